//! The parts of a provider.

use alloc::vec::Vec;
use core::time::Duration;

use super::{Mode, Provider};
use crate::error::ConfigError;
use crate::relay::{client, server};
use crate::router::{Route, SourceKind};
use crate::{mesh, router, store};

/// What a [`Provider`] is made of. It needs at least one source, and has none by default.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
#[non_exhaustive]
pub struct Config {
    /// Which sources it may have. Default: `local-only`.
    pub mode: Mode,
    /// An in-memory store, as the source [`Provider::STORE`]. Default: none.
    pub store: Option<store::Config>,
    /// A mesh, as the source [`Provider::MESH`]. Its `hold_replays` follows `share`. Default: none.
    pub mesh: Option<mesh::Config>,
    /// Relays, each a source under its own ID, from 2 up. Default: none.
    pub client: client::Config,
    /// Serves Nostr clients from all the sources. Default: none.
    pub server: Option<server::Config>,
    /// Policy, timeouts and routes. Each part above gets a default route unless it has one here.
    /// Any other route is a source of the embedder's own: give it an ID from 2 up, and only
    /// [`Role::Query`](router::Role) if it is read-only.
    pub router: router::Config,
    /// How long a query waits for mesh peers that cannot say when they are done. Default: 500 ms.
    pub mesh_window: Duration,
    /// Whether events that arrive from peers and subscriptions are written to the local indexes.
    /// Default: true.
    pub keep: bool,
    /// Whether mesh peers are also offered what the local indexes hold, and what subscriptions
    /// bring from other sources. Default: false.
    pub share: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self::new(Mode::default())
    }
}

impl Config {
    /// A provider with no parts yet.
    pub fn new(mode: Mode) -> Self {
        Self {
            mode,
            store: None,
            mesh: None,
            client: client::Config::default(),
            server: None,
            router: router::Config::default(),
            mesh_window: Duration::from_millis(500),
            keep: true,
            share: false,
        }
    }

    /// Gives every part a route, and checks the routes against the parts and the mode.
    pub(super) fn complete(&mut self) -> Result<(), ConfigError> {
        self.validate_parts()?;
        self.mesh.iter_mut().for_each(|mesh| mesh.hold_replays = self.share);
        let require =
            |holds, requirement| ConfigError::require(holds, "router.routes", requirement);
        let defaults = self.default_routes();
        let routes = &mut self.router.routes;
        for reserved in [Provider::STORE, Provider::MESH] {
            let names = |routes: &[Route]| routes.iter().any(|route| route.source == reserved);
            let holds = names(&defaults) || !names(routes);
            require(holds, "must use source 0 only for `store`, and 1 only for `mesh`")?;
        }
        for default in defaults.into_iter().rev() {
            match routes.iter().find(|route| route.source == default.source) {
                Some(route) => {
                    let is_fips_mesh =
                        (default.kind, route.kind) == (SourceKind::Peer, SourceKind::FipsEndpoint);
                    let holds = route.kind == default.kind || is_fips_mesh;
                    require(holds, "must not give the store, the mesh or a relay another kind")?;
                }
                None => routes.insert(0, default),
            }
        }
        require(!routes.is_empty(), "must not be empty without a store, a mesh or a relay")?;
        let is_in_mode = routes.iter().all(|route| self.mode.allows(route.kind));
        require(is_in_mode, "must name no relay in `local-only`, and only relays in `direct-relay`")
    }

    fn validate_parts(&self) -> Result<(), ConfigError> {
        let (require, relays) = (ConfigError::require, &self.client.relays);
        let is_direct = self.mode == Mode::DirectRelay;
        require(!is_direct || self.store.is_none(), "store", "must be unset in `direct-relay`")?;
        require(!is_direct || self.mesh.is_none(), "mesh", "must be unset in `direct-relay`")?;
        let holds = self.mode != Mode::LocalOnly || relays.is_empty();
        require(holds, "client.relays", "must be empty in `local-only`")?;
        let holds = relays.iter().all(|r| ![Provider::STORE, Provider::MESH].contains(&r.id));
        require(holds, "client.relays", "must not use the IDs 0 and 1 of the store and the mesh")?;
        ConfigError::refuse_zeros(&[("mesh_window", self.mesh_window.is_zero())])
    }

    fn default_routes(&self) -> Vec<Route> {
        let store = self.store.iter().map(|_| Route::new(Provider::STORE, SourceKind::LocalIndex));
        let mesh = self.mesh.iter().map(|_| Route::new(Provider::MESH, SourceKind::Peer));
        // The link has timers of its own, and a subscription that is cancelled before they have run
        // forgets where to catch up from.
        let patience = self.client.connect_timeout.saturating_add(self.client.request_timeout);
        let patience = patience.max(self.router.attempt_timeout);
        let relay = |id| Route::new(id, SourceKind::Relay).with_timeout(patience);
        store.chain(mesh).chain(self.client.relays.iter().map(|r| relay(r.id))).collect()
    }
}
