//! The parts of a provider.

use alloc::vec::Vec;
use core::time::Duration;

use nostr::filter::Filter;

use super::Mode;
use crate::error::ConfigError;
use crate::filter::Audience;
use crate::id::SourceId;
use crate::relay::{client, server};
use crate::router::{Route, SourceKind};
use crate::{mesh, router, store};

pub(super) const STORE: SourceId = SourceId(0);
pub(super) const MESH: SourceId = SourceId(1);

/// What a [`Provider`](super::Provider) is made of. It needs at least one source, and has none by default.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
#[non_exhaustive]
pub struct Config {
    /// Which sources it may have. Default: `local-only`.
    pub mode: Mode,
    /// An in-memory store, as the source [`STORE`](super::Provider::STORE). Default: none.
    pub store: Option<store::Config>,
    /// A mesh, as the source [`MESH`](super::Provider::MESH). Its `hold_replays` follows `share`.
    /// Default: none.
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
    /// How far ahead of the clock an event from any source may be dated. Default: none, which means
    /// as in `store`, or 300 s with another local index, and no limit without one.
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Option::is_none"))]
    pub future_tolerance: Option<Duration>,
    /// How far back to compare the local indexes with those of each new mesh peer that has `share`,
    /// and to fetch what they lack of all that this node subscribes to. It has no effect without
    /// `keep`, or if the embedder gives the mesh's verdicts. Default: zero, which turns it off.
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Duration::is_zero"))]
    pub catch_up: Duration,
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
            future_tolerance: None,
            catch_up: Duration::ZERO,
        }
    }

    /// A node that keeps nothing need not trust its clock, and may have none to speak of.
    pub(super) fn future_tolerance(&self) -> Duration {
        match (self.future_tolerance, &self.store) {
            (Some(tolerance), _) => tolerance,
            (None, Some(store)) => store.future_tolerance,
            (None, None) if self.has_index() => store::Config::default().future_tolerance,
            (None, None) => Duration::MAX,
        }
    }

    fn has_index(&self) -> bool {
        self.router.routes.iter().any(|route| route.kind == SourceKind::LocalIndex)
    }

    /// What is caught up does not pass through the mesh, and so would get round the embedder's verdict.
    pub(super) fn catches_up(&self) -> bool {
        let judges_itself = |mesh: &mesh::Config| mesh.admission == mesh::Admission::Inline;
        !self.catch_up.is_zero()
            && self.keep
            && self.has_index()
            && self.mesh.as_ref().is_some_and(judges_itself)
    }

    /// Sees all that may leave this node, which is all but the server's private kinds.
    pub(super) fn public(&self) -> Audience {
        self.server.as_ref().map(server::Config::anonymous).unwrap_or_default()
    }

    /// Whether the mesh's standing subscription covers everything, so that no other need add to it.
    pub(super) fn mesh_hears_all(&self) -> bool {
        let is_all = |filter: &Filter| Filter { limit: None, ..filter.clone() } == Filter::new();
        self.mesh.as_ref().is_some_and(|mesh| mesh.filters.iter().any(is_all))
    }

    /// Gives every part a route, and checks the routes against the parts and the mode.
    pub(super) fn complete(&mut self) -> Result<(), ConfigError> {
        self.validate_parts()?;
        self.mesh.iter_mut().for_each(|mesh| mesh.hold_replays = self.share);
        let require =
            |holds, requirement| ConfigError::require(holds, "router.routes", requirement);
        let defaults = self.default_routes();
        let routes = &mut self.router.routes;
        for reserved in [STORE, MESH] {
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
                    let holds = !route.can(Route::VET);
                    require(holds, "must give `index.vet` only to a source of the embedder's")?;
                }
                None => routes.insert(0, default),
            }
        }
        for route in routes.iter_mut().filter(|r| r.source == STORE && !r.can(Route::LIST)) {
            route.capabilities.push(Route::LIST.into());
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
        let holds = relays.iter().all(|r| ![STORE, MESH].contains(&r.id));
        require(holds, "client.relays", "must not use the IDs 0 and 1 of the store and the mesh")?;
        ConfigError::refuse_zeros(&[("mesh_window", self.mesh_window.is_zero())])
    }

    fn default_routes(&self) -> Vec<Route> {
        let store = self.store.iter().map(|_| Route::new(STORE, SourceKind::LocalIndex));
        let mesh = self.mesh.iter().map(|_| Route::new(MESH, SourceKind::Peer));
        // The link has timers of its own, and a subscription that is cancelled before they have run
        // forgets where to catch up from.
        let patience = self.client.connect_timeout.saturating_add(self.client.request_timeout);
        let patience = patience.max(self.router.attempt_timeout);
        let relay = |id| Route::new(id, SourceKind::Relay).with_timeout(patience);
        store.chain(mesh).chain(self.client.relays.iter().map(|r| relay(r.id))).collect()
    }
}
