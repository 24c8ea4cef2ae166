//! The provider's parts, and the loop that carries each one's actions to the others.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;

use nostr::event::EventId;

use super::peers::MeshSource;
use super::requests::{Owner, Requests};
use super::{Action, Config, Input, Mode};
use crate::bounded::QueueMap;
use crate::error::ConfigError;
use crate::event::VerifiedEvent;
use crate::id::{RequestId, SourceId};
use crate::machine::Machine;
use crate::mesh::{self, Mesh};
use crate::relay::client::{self, Client};
use crate::relay::server::{self, Server};
use crate::router::{self, Knowledge, Route, Router, SourceKind, SubscriptionStatus};
use crate::seed::Seed;
use crate::store::{self, EventStore, RestoreError};
use crate::time::{Clock, Instant, Now, earliest};

/// Publishes, queries and subscribes across the sources in its config. See the [module](super).
#[derive(Clone, Debug)]
pub struct Provider {
    pub(super) config: Config,
    pub(super) router: Router,
    pub(super) store: Option<EventStore>,
    pub(super) mesh: Option<MeshSource>,
    pub(super) client: Option<Client>,
    pub(super) server: Option<Server>,
    pub(super) requests: Requests,
    /// What each subscription of a client has opened at the router, if anything.
    pub(super) served: BTreeMap<RequestId, Vec<RequestId>>,
    /// The latest events that were taken in, since many subscriptions can bring the same one.
    pub(super) taken_in: QueueMap<EventId, ()>,
    clock: Clock,
    ticked_at: Option<Instant>,
}

/// The size of every table of a [`Provider`]. A part that it lacks is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct RetainedState {
    /// Open requests: the application's, and those made for clients and peers.
    pub requests: usize,
    /// IDs remembered so that an event is kept once.
    pub taken_in: usize,
    /// Queries that wait for mesh peers.
    pub mesh_queries: usize,
    /// Events that wait for a busy mesh.
    pub mesh_backlog: usize,
    /// Peers whose share of the local indexes' time is counted.
    pub mesh_askers: usize,
    /// The index of the events that the mesh has carried lately.
    pub mesh_index: Option<store::RetainedState>,
    /// The router's.
    pub router: router::RetainedState,
    /// The store's.
    pub store: Option<store::RetainedState>,
    /// The mesh's.
    pub mesh: Option<mesh::RetainedState>,
    /// The relay links'.
    pub client: Option<client::RetainedState>,
    /// The serving end's.
    pub server: Option<server::RetainedState>,
}

/// One input's time and output, and the parts' actions that have yet to be followed up.
///
/// They are followed up in order, and never from within each other, so the stack stays flat.
pub(super) struct Step<'a> {
    pub(super) now: Now,
    pub(super) out: &'a mut Vec<Action>,
    pub(super) pending: VecDeque<Pending>,
}

pub(super) enum Pending {
    Router(router::Action),
    Mesh(mesh::Action),
    Client(client::Action),
    Server(server::Action),
}

impl Step<'_> {
    /// Gives a part an input, if the provider has that part.
    pub(super) fn drive<M: Machine>(
        &mut self,
        part: Option<&mut M>,
        input: M::Input,
        wrap: fn(M::Action) -> Pending,
    ) {
        if let Some(part) = part {
            self.pending.extend(part.handle_input(self.now, input).into_iter().map(wrap));
        }
    }
}

impl Provider {
    /// Source 0, which is kept for [`Config::store`].
    pub const STORE: SourceId = SourceId(0);
    /// Source 1, which is kept for [`Config::mesh`].
    pub const MESH: SourceId = SourceId(1);

    /// Builds the parts that the config names, if its mode allows them.
    ///
    /// # Errors
    ///
    /// If a setting is out of range. The error names the field.
    pub fn new(mut config: Config, seed: Seed) -> Result<Self, ConfigError> {
        config.complete()?;
        let within = |part| move |error: ConfigError| error.within(part);
        let store = |config| EventStore::new(config, seed.derive("store")).map_err(within("store"));
        let mesh = |config| MeshSource::new(config, seed.derive("mesh")).map_err(within("mesh"));
        let client = |config| Client::new(config, seed.derive("client")).map_err(within("client"));
        let server = |config| Server::new(config, seed.derive("server")).map_err(within("server"));
        let router = |config| Router::new(config, seed.derive("router")).map_err(within("router"));
        let relays = Some(config.client.clone()).filter(|client| !client.relays.is_empty());
        Ok(Self {
            store: config.store.clone().map(store).transpose()?,
            mesh: config.mesh.clone().map(mesh).transpose()?,
            client: relays.map(client).transpose()?,
            server: config.server.clone().map(server).transpose()?,
            router: router(config.router.clone())?,
            requests: Requests::default(),
            served: BTreeMap::new(),
            taken_in: QueueMap::new(seed.salt("taken in")),
            clock: Clock::default(),
            ticked_at: None,
            config,
        })
    }

    /// The settings in force, with a route for every part and the latest policy.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The mode, which never changes.
    pub fn mode(&self) -> Mode {
        self.config.mode
    }

    /// The store, to read or export.
    pub fn store(&self) -> Option<&EventStore> {
        self.store.as_ref()
    }

    /// The mesh, for its record limits, its peers' scores and its snapshot.
    pub fn mesh(&self) -> Option<&Mesh> {
        self.mesh.as_ref().map(|source| &source.mesh)
    }

    /// How an open subscription stands.
    pub fn status(&self, request: RequestId) -> Option<SubscriptionStatus> {
        self.router.status(self.requests.of_application(request)?)
    }

    /// The size of every table. It visits every request and connection.
    pub fn retained_state(&self) -> RetainedState {
        let mut state = RetainedState {
            requests: self.requests.len(),
            taken_in: self.taken_in.len(),
            router: self.router.retained_state(),
            store: self.store.as_ref().map(EventStore::retained_state),
            client: self.client.as_ref().map(Client::retained_state),
            server: self.server.as_ref().map(Server::retained_state),
            ..RetainedState::default()
        };
        self.mesh.iter().for_each(|mesh| mesh.count(&mut state));
        state
    }

    /// Panics unless the tables agree with each other and every cap holds.
    #[doc(hidden)]
    pub fn check_invariants(&self) {
        self.router.check_invariants();
        self.store.iter().for_each(EventStore::check_invariants);
        self.mesh.iter().for_each(MeshSource::check_invariants);
        self.client.iter().for_each(Client::check_invariants);
        self.server.iter().for_each(Server::check_invariants);
        self.requests.check_invariants(&self.router);
        let state = self.retained_state();
        assert!(self.served.len() <= state.server.map_or(0, |server| server.subscriptions));
        assert!(state.mesh_queries + state.mesh_backlog <= state.router.attempts);
        assert!(state.taken_in <= Self::MAX_TAKEN_IN);
    }

    pub(super) fn is_local(&self, source: SourceId) -> bool {
        self.config.router.routes.iter().any(|route| route.source == source && is_local(route))
    }

    /// Whether an event is replaced or deleted by one that the store or the mesh has had.
    pub(super) fn is_obsolete(&self, event: &VerifiedEvent) -> bool {
        is_obsolete(&self.store, &self.mesh, event)
    }

    pub(super) fn tell_router(&mut self, step: &mut Step<'_>, input: router::Input) {
        self.tell_router_within(step, input, &|_| true);
    }

    /// A publish or a query uses only the routes within `reach`.
    pub(super) fn tell_router_within(
        &mut self,
        step: &mut Step<'_>,
        input: router::Input,
        reach: &dyn Fn(&Route) -> bool,
    ) {
        let is_obsolete = &|event: &VerifiedEvent| is_obsolete(&self.store, &self.mesh, event);
        let mut actions = Vec::new();
        self.router.handle_knowing(step.now, input, Knowledge { is_obsolete, reach }, &mut actions);
        step.pending.extend(actions.into_iter().map(Pending::Router));
    }

    fn dispatch(&mut self, step: &mut Step<'_>, input: Input) {
        match input {
            Input::Tick => self.tick(step),
            Input::Publish { request, event } => {
                let owner = Owner::Publish { request, unannounced: Some(event.clone()) };
                let publish = |request| router::Input::Publish { request, event, origin: None };
                self.start(step, owner, publish);
            }
            Input::Query { request, query } => {
                let query = |request| router::Input::Query { request, query };
                self.start(step, Owner::Query(request), query);
            }
            Input::Subscribe { request, query, with_history } => {
                let subscribe = |request| router::Input::Subscribe { request, query, with_history };
                self.start(step, Owner::Subscription(request), subscribe);
            }
            Input::Cancel { request } => {
                self.requests.of_application(request).into_iter().for_each(|r| self.close(step, r));
            }
            Input::SetPolicy(policy) => {
                self.config.router.policy = policy.clone();
                self.tell_router(step, router::Input::SetPolicy(policy));
            }
            Input::Restore { request, json } => {
                let store = self.store.as_mut().ok_or(RestoreError::NoStore);
                let result = store.and_then(|store| store.restore(step.now.unix, json));
                step.out.push(Action::Restored { request, result });
            }
            Input::Mesh(input) => self.on_mesh_input(step, input),
            Input::Client(input) => self.on_relay_input(step, input),
            Input::Server(input) => self.on_client_input(step, input),
            Input::Source(input) => self.on_source_input(step, input),
        }
    }

    /// The sources go first, so that an answer which is due beats the router's deadline for it.
    fn tick(&mut self, step: &mut Step<'_>) {
        self.ticked_at = Some(step.now.monotonic);
        self.tick_mesh(step);
        self.tell_relays(step, client::Input::Tick);
        self.follow_up(step);
        self.tell_router(step, router::Input::Tick);
        self.follow_up(step);
        self.tell_server(step, server::Input::Tick);
    }

    fn follow_up(&mut self, step: &mut Step<'_>) {
        while let Some(action) = step.pending.pop_front() {
            match action {
                Pending::Router(action) => self.on_router_action(step, action),
                Pending::Mesh(action) => self.on_mesh_action(step, action),
                Pending::Client(action) => self.on_relay_action(step, action),
                Pending::Server(action) => self.on_server_action(step, action),
            }
            if step.pending.is_empty() {
                self.pace_mesh(step);
            }
        }
    }
}

pub(super) fn is_local(route: &Route) -> bool {
    route.kind == SourceKind::LocalIndex
}

fn is_obsolete(
    store: &Option<EventStore>,
    mesh: &Option<MeshSource>,
    event: &VerifiedEvent,
) -> bool {
    let mut stores = store.iter().chain(mesh.iter().map(|mesh| mesh.mirror.events()));
    stores.any(|store| store.is_obsolete(event))
}

impl Machine for Provider {
    type Input = Input;
    type Action = Action;

    fn handle_input_into(&mut self, now: Now, input: Input, out: &mut Vec<Action>) {
        let step = &mut Step { now: self.clock.advance(now), out, pending: VecDeque::new() };
        self.dispatch(step, input);
        self.follow_up(step);
    }

    fn next_deadline(&self) -> Option<Instant> {
        let deadline = earliest([
            self.router.next_deadline(),
            self.mesh.as_ref().and_then(MeshSource::next_deadline),
            self.client.as_ref().and_then(Client::next_deadline),
            self.server.as_ref().and_then(Server::next_deadline),
        ])?;
        // A tick leads to other inputs for parts that have had theirs, which can make work overdue.
        Some(self.ticked_at.map_or(deadline, |now| deadline.kept_after(now)))
    }
}
