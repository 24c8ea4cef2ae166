//! The parts of a provider.

use alloc::vec::Vec;
use core::time::Duration;

use nostr::filter::Filter;

use super::Mode;
use crate::bounded::Rate;
use crate::error::ConfigError;
use crate::id::SourceId;
use crate::pasted::spell_in_hex;
use crate::relay::client::{self, RelayConfig};
use crate::relay::server;
use crate::router::{LISTED, Privacy, ProviderSettings, Route, SourceKind};
use crate::{mesh, nip65, outbox, router, store};

pub(super) const STORE: SourceId = SourceId(0);
pub(super) const MESH: SourceId = SourceId(1);
/// Set in the IDs of a relay's links beyond its first.
pub(super) const FURTHER_LINKS: u64 = 1 << 63;

const CATCH_UP_IN_MEMORY: Duration = Duration::from_secs(3_600);
const CATCH_UP: Duration = Duration::from_secs(24 * 3_600);

/// What a [`Provider`](super::Provider) is made of. By default it has a store in memory and an outbox, and
/// talks to nobody.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
#[non_exhaustive]
pub struct Config {
    /// Which sources it may have. Default: `router`.
    pub mode: Mode,
    /// An in-memory store, as the source [`STORE`](super::Provider::STORE). Default: one, except in
    /// `direct-relay`.
    pub store: Option<store::Config>,
    /// A mesh, as the source [`MESH`](super::Provider::MESH).
    /// Default: none.
    pub mesh: Option<mesh::Config>,
    /// Relays, each a source under its own ID, from 2 up. Default: none.
    pub client: client::Config,
    /// Serves Nostr clients from all the sources. Default: none.
    pub server: Option<server::Config>,
    /// Whether the embedder has the last word on each event of a client's, through
    /// [`Judge`](super::Action::Judge). Default: false.
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "core::ops::Not::not"))]
    pub judges_writes: bool,
    /// Policy, timeouts and routes. Each part above gets a default route unless it has one here.
    /// Any other route is a source of the embedder's own: give it an ID from 2 up, and only
    /// [`Role::Query`](router::Role) if it is read-only.
    pub router: router::Config,
    /// How long a query waits for mesh peers that cannot say when they are done. Default: 500 ms.
    pub mesh_window: Duration,
    /// Whether the mesh is meant to have peers, so that a query is cut short while it has none. That
    /// always holds of a mesh with lanes. Default: false.
    pub expects_peers: bool,
    /// Whether the driver checks the signatures of mesh peers' events, on other threads say. It then
    /// answers each `Admit` with what the event's `verify` says. Default: false.
    pub driver_verifies: bool,
    /// Whether events that arrive from peers and subscriptions are written to the local indexes.
    /// Default: true.
    pub keep: bool,
    /// Whether that holds of all that a mesh carries whose `filters` cover everything. If not, a node that
    /// neither serves nor shares keeps only what it subscribes to, and caches the rest for its peers.
    /// Default: true, and false after [`with_mesh`](Self::with_mesh).
    pub keep_carried: bool,
    /// Whether mesh peers are also offered what clients publish, what subscriptions bring from
    /// other sources, and what the local indexes hold, as far as it is public. Default: false.
    pub share: bool,
    /// How far ahead of the clock an event from any source may be dated. Default: none, which means
    /// as in `store`, or 300 s with another local index, and no limit without one.
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Option::is_none"))]
    pub future_tolerance: Option<Duration>,
    /// How far back to compare the local indexes with those of each new mesh peer, and to fetch
    /// what they lack of all that this node subscribes to. Peers can then do the same here. It has no effect without
    /// `keep`, or if the embedder gives the mesh's verdicts. Zero turns it off. Default: an hour, and
    /// a day once [`with_source`](Self::with_source) has replaced the store.
    pub catch_up: Duration,
    /// Whether what the application's queries fetch is written to the local indexes too. It needs
    /// `keep`. Default: true.
    pub keep_fetched: bool,
    /// An outbox, through which events go to relays. Without one each is tried once. Default: one,
    /// except in `local-only`.
    pub outbox: Option<outbox::Config>,
    /// How long a publish waits for a relay's answer, before it reports the event as queued in the
    /// outbox. Default: 3 s.
    pub outbox_wait: Duration,
    /// Outbox routing, by which the provider connects to relays that authors' lists name. It needs
    /// `outbox`. Default: none.
    pub nip65: Option<nip65::Config>,
    /// Passes mesh peers' events on to the relays. Default: none.
    pub bridge: Option<Bridge>,
}

/// Which events of mesh peers go on to the relays, and how many. One that is past either budget is
/// reported as [`NotPassedOn`](super::Action::NotPassedOn).
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
#[non_exhaustive]
pub struct Bridge {
    /// An event must match one. The mesh asks its peers for them. Default: none.
    pub filters: Vec<Filter>,
    /// Default: 256 at once, and 1 a second.
    pub events: Rate,
    /// Default: 1 MiB at once, and 4 KiB a second.
    pub bytes: Rate,
}

impl Default for Bridge {
    fn default() -> Self {
        Self::new([])
    }
}

impl Bridge {
    /// A bridge with the default budgets.
    pub fn new(filters: impl IntoIterator<Item = Filter>) -> Self {
        Self {
            filters: filters.into_iter().collect(),
            events: Rate { burst: 256, per_second: 1 },
            bytes: Rate { burst: 1 << 20, per_second: 4 << 10 },
        }
    }
}

impl Default for Config {
    fn default() -> Self {
        Self::new(Mode::default())
    }
}

impl Config {
    /// The defaults, as far as the mode allows them.
    pub fn new(mode: Mode) -> Self {
        Self {
            mode,
            store: (mode != Mode::DirectRelay).then(store::Config::default),
            mesh: None,
            client: client::Config::default(),
            server: None,
            judges_writes: false,
            router: router::Config::default(),
            mesh_window: Duration::from_millis(500),
            expects_peers: false,
            driver_verifies: false,
            keep: true,
            keep_carried: true,
            share: false,
            future_tolerance: None,
            catch_up: CATCH_UP_IN_MEMORY,
            keep_fetched: true,
            outbox: (mode != Mode::LocalOnly).then(outbox::Config::default),
            outbox_wait: Duration::from_secs(3),
            nip65: None,
            bridge: None,
        }
    }

    /// Adds a source of the embedder's own. A local index that takes events, such as a database,
    /// replaces the store in memory.
    #[must_use]
    pub fn with_source(mut self, route: Route) -> Self {
        if route.keeps_events() {
            self.store = None;
            self.catch_up = CATCH_UP;
        }
        self.router.routes.push(route);
        self
    }

    /// Adds a mesh. The node passes on all of its events, and keeps those that it subscribes to. To fetch
    /// only those, clear the mesh's `filters`.
    #[must_use]
    pub fn with_mesh(self) -> Self {
        Self { mesh: Some(mesh::Config::default()), keep_carried: false, ..self }
    }

    /// The relay that is this source, if it is one.
    pub fn relay(&self, source: SourceId) -> Option<&RelayConfig> {
        self.client.relays.iter().find(|relay| relay.id == source)
    }

    pub(super) fn route(&self, source: SourceId) -> Option<&Route> {
        self.router.routes.iter().find(|route| route.source == source)
    }

    /// Whether it is a relay that only a list or a publish names.
    pub(super) fn is_listed(&self, source: SourceId) -> bool {
        self.mode != Mode::LocalOnly && LISTED.contains(&source.0)
    }

    /// Whether the provider runs this source itself.
    pub(super) fn is_part(&self, source: SourceId) -> bool {
        [STORE, MESH].contains(&source) || self.relay(source).is_some()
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

    pub(super) fn has_index(&self) -> bool {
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

    /// Whether the mesh's standing subscription covers everything, so that no other need add to it.
    pub(super) fn mesh_hears_all(&self) -> bool {
        let is_all = |filter: &Filter| Filter { limit: None, ..filter.clone() } == Filter::new();
        self.mesh.as_ref().is_some_and(|mesh| mesh.filters.iter().any(is_all))
    }

    /// Whether all that the mesh delivers is for the local indexes.
    pub(super) fn keeps_carried(&self) -> bool {
        self.keep_carried || self.server.is_some() || self.share || !self.mesh_hears_all()
    }

    /// Gives every part a route, and checks the routes against the parts and the mode.
    pub(super) fn complete(&mut self) -> Result<(), ConfigError> {
        self.validate_parts()?;
        self.validate_extras()?;
        if let Some(server) = &mut self.server {
            server.counts = true;
        }
        let standing = self.mesh.iter_mut().flat_map(|mesh| &mut mesh.filters);
        let mut filters = standing.chain(self.bridge.iter_mut().flat_map(|it| &mut it.filters));
        let holds = filters.try_for_each(spell_in_hex).is_ok();
        ConfigError::require(holds, "filters", "must have valid keys in `#p`, and IDs in `#e`")?;
        let hears_all = self.mesh_hears_all();
        if let Some(mesh) = &mut self.mesh {
            let mut bridged = Vec::from_iter(self.bridge.iter().flat_map(|it| it.filters.clone()));
            bridged.retain(|filter| !hears_all && !mesh.filters.contains(filter));
            mesh.filters.extend(bridged);
        }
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
                    require(holds, "must give `Route::VET` only to a source of the embedder's")?;
                }
                None => routes.insert(0, default),
            }
        }
        if let Some(store) = routes.iter_mut().find(|route| route.source == STORE) {
            for capability in [Route::LIST, Route::MARKS] {
                if !store.capabilities.contains(&capability) {
                    store.capabilities.push(capability);
                }
            }
        }
        require(!routes.is_empty(), "must not be empty without a store, a mesh or a relay")?;
        let is_in_mode = routes.iter().all(|route| self.mode.allows(route.kind));
        require(is_in_mode, "must name no relay in `local-only`, and only relays in `direct-relay`")
    }

    fn validate_extras(&self) -> Result<(), ConfigError> {
        let (require, is_local) = (ConfigError::require, self.mode == Mode::LocalOnly);
        require(!is_local || self.nip65.is_none(), "nip65", "must be unset in `local-only`")?;
        require(!is_local || self.bridge.is_none(), "bridge", "must be unset in `local-only`")?;
        require(self.nip65.is_none() || self.outbox.is_some(), "nip65", "needs `outbox`")?;
        require(self.bridge.is_none() || self.mesh.is_some(), "bridge", "needs `mesh`")?;
        let routes = self.router.routes.iter().map(|route| route.source);
        let mut sources = routes.chain(self.client.relays.iter().map(|relay| relay.id));
        let holds = !sources.any(|source| self.is_listed(source));
        require(holds, "router.routes", "must not use the IDs from 2^48 up to 2^49")?;
        self.client.validate().map_err(|error| error.within("client"))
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
        let holds = relays.iter().all(|relay| relay.id.0 < FURTHER_LINKS);
        require(holds, "client.relays", "must have IDs under 2^63")?;
        ConfigError::refuse_zeros(&[("mesh_window", self.mesh_window.is_zero())])
    }

    fn default_routes(&self) -> Vec<Route> {
        let store = self.store.iter().map(|_| Route::new(STORE, SourceKind::LocalIndex));
        let mesh = self.mesh.iter().map(|_| Route::new(MESH, SourceKind::Peer));
        let relays = self.client.relays.iter().map(|relay| self.relay_route(relay.id));
        store.chain(mesh).chain(relays).collect()
    }

    /// The route that a relay gets unless it is given another.
    pub fn relay_route(&self, relay: SourceId) -> Route {
        Route::of_relay(relay)
    }

    pub(super) fn privacy(&self) -> Privacy {
        let server = self.server.iter();
        Privacy {
            serves: self.server.is_some(),
            shares: self.share,
            bridges: self.bridge.is_some(),
            private_kinds: server.clone().flat_map(|it| it.private_kinds.iter().copied()).collect(),
            names: server.flat_map(server::Config::names).cloned().collect(),
        }
    }

    /// What the router has to do, beyond routing.
    pub(super) fn provider_settings(&self) -> ProviderSettings {
        ProviderSettings {
            dials_relays: self.mode != Mode::LocalOnly,
            keep: self.keep,
            keep_fetched: self.keep_fetched,
            keep_carried: self.keeps_carried(),
            future_tolerance: Some(self.future_tolerance()),
            privacy: self.privacy(),
            mesh: self.mesh.as_ref().map(|_| MESH),
            outbox: self.outbox.clone(),
            outbox_wait: self.outbox_wait,
            nip65: self.nip65.clone(),
            relay_outage: self.client.max_retry_delay,
            max_sync_events: self.client.max_sync_events,
        }
    }
}
