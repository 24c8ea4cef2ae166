//! The provider's parts, and the loop that carries each one's messages to the others.

use alloc::collections::{BTreeSet, VecDeque};
use alloc::vec::Vec;

use super::application::Application;
use super::clients::Clients;
use super::external::External;
use super::gate::Gate;
use super::held::Item;
use super::keeper::Keeper;
use super::memory::Memory;
use super::peers::Peers;
use super::relays::Relays;
use super::requests::Asker;
use super::step::{Message, Step};
use super::{Action, Config, IgnoreReason, Input, Mode, RetainedState, config, syncs};
use crate::error::ConfigError;
use crate::event::VerifiedEvent;
use crate::id::{RequestId, SourceId};
use crate::machine::Machine;
use crate::mesh::Mesh;
use crate::relay::client::Failure;
use crate::router::{self, Refusal, Router, SubscriptionStatus};
use crate::seed::Seed;
use crate::store::{EventStore, RestoreError};
use crate::time::{Clock, Instant, Now, earliest};

/// Publishes, queries and subscribes across the sources in its config. See the [module](super).
#[derive(Clone, Debug)]
pub struct Provider {
    config: Config,
    router: Router,
    parts: Parts,
    clock: Clock,
    ticked_at: Option<Instant>,
}

/// All but the router, which they may read.
#[derive(Clone, Debug)]
struct Parts {
    application: Application,
    gate: Gate,
    keeper: Keeper,
    external: External,
    memory: Option<Memory>,
    peers: Option<Peers>,
    relays: Option<Relays>,
    clients: Option<Clients>,
}

impl Provider {
    /// Source 0, which is kept for [`Config::store`].
    pub const STORE: SourceId = config::STORE;
    /// Source 1, which is kept for [`Config::mesh`].
    pub const MESH: SourceId = config::MESH;

    /// Builds the parts that the config names, if its mode allows them.
    ///
    /// # Errors
    ///
    /// If a setting is out of range. The error names the field.
    pub fn new(mut config: Config, seed: Seed) -> Result<Self, ConfigError> {
        config.complete()?;
        let within = |part| move |error: ConfigError| error.within(part);
        let memory = |own| Memory::new(own, seed.derive("store")).map_err(within("store"));
        let peers = |own| Peers::new(own, &config, seed.derive("mesh")).map_err(within("mesh"));
        let relays = |own| Relays::new(own, seed.derive("client")).map_err(within("client"));
        let clients =
            |own| Clients::new(own, &config, seed.derive("server")).map_err(within("server"));
        let client = Some(config.client.clone()).filter(|client| !client.relays.is_empty());
        let parts = Parts {
            application: Application::new(),
            gate: Gate::new(&config, seed.derive("gate")),
            keeper: Keeper::new(&config, seed),
            external: External::new(&config, seed.derive("external")),
            memory: config.store.clone().map(memory).transpose()?,
            peers: config.mesh.clone().map(peers).transpose()?,
            relays: client.map(relays).transpose()?,
            clients: config.server.clone().map(clients).transpose()?,
        };
        let router =
            Router::new(config.router.clone(), seed.derive("router")).map_err(within("router"))?;
        Ok(Self { config, router, parts, clock: Clock::default(), ticked_at: None })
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
        self.parts.memory.as_ref().map(Memory::store)
    }

    /// The mesh, for its record limits, its peers' scores and its snapshot.
    pub fn mesh(&self) -> Option<&Mesh> {
        self.parts.peers.as_ref().map(Peers::mesh)
    }

    /// How an open subscription stands.
    pub fn status(&self, request: RequestId) -> Option<SubscriptionStatus> {
        self.router.status(self.parts.application.routed(request)?)
    }

    /// The size of every table. It visits every request and connection.
    pub fn retained_state(&self) -> RetainedState {
        let Parts { gate, keeper, peers, relays, clients, .. } = &self.parts;
        let mut state = RetainedState {
            requests: self.parts.requests().count(),
            taken_in: keeper.remembered(),
            unvetted: gate.held_events(),
            router: self.router.retained_state(),
            store: self.store().map(EventStore::retained_state),
            client: relays.as_ref().map(Relays::retained_state),
            server: clients.as_ref().map(Clients::retained_state),
            ..RetainedState::default()
        };
        peers.iter().for_each(|peers| peers.count(&mut state));
        state
    }

    /// Panics unless the tables agree with each other and every cap holds.
    #[doc(hidden)]
    pub fn check_invariants(&self) {
        let Parts { application, gate, keeper, peers, relays, clients, .. } = &self.parts;
        self.router.check_invariants();
        application.check_invariants();
        gate.check_invariants();
        keeper.check_invariants();
        self.store().into_iter().for_each(EventStore::check_invariants);
        peers.iter().for_each(Peers::check_invariants);
        relays.iter().for_each(Relays::check_invariants);
        clients.iter().for_each(|clients| clients.check_invariants(&self.router));

        let tickets: BTreeSet<_> = gate.tickets().collect();
        assert!(self.parts.requests().all(|id| self.router.is_open(id) || tickets.contains(&id)));
        let RetainedState { requests, router, mesh_queries, mesh_backlog, .. } =
            self.retained_state();
        let routed = router.publishes + router.lookups + router.subscriptions.max(router.queries);
        assert!(requests >= routed);
        assert!(mesh_queries + mesh_backlog <= router.attempts);
    }

    /// Lets the parts act, and follows up all that comes of it.
    fn run(
        &mut self,
        now: Now,
        out: &mut Vec<Action>,
        act: impl FnOnce(&mut Parts, &mut Step<'_>),
    ) {
        let Self { router, parts, .. } = self;
        let (mut messages, mut routed) = (VecDeque::new(), Vec::new());
        act(parts, &mut Step::new(now, router, out, &mut messages));
        loop {
            if messages.is_empty() {
                parts.on_idle(&mut Step::new(now, router, out, &mut messages));
            }
            match messages.pop_front() {
                Some(Message::Request(input)) => {
                    let attempt = input.attempt();
                    router.handle_input_into(now, input, &mut routed);
                    let ended = attempt.filter(|&attempt| router.source_of(attempt).is_none());
                    messages.extend(ended.map(Message::Ended));
                    messages.extend(routed.drain(..).map(Message::Router));
                }
                Some(other) => parts.carry(&mut Step::new(now, router, out, &mut messages), other),
                None => return,
            }
        }
    }
}

impl Parts {
    fn requests(&self) -> impl Iterator<Item = RequestId> {
        let own = self.application.requests().chain(self.gate.requests());
        own.chain(self.keeper.requests())
            .chain(self.peers.iter().flat_map(Peers::requests))
            .chain(self.relays.iter().flat_map(Relays::requests))
            .chain(self.clients.iter().flat_map(Clients::requests))
    }

    fn on_input(&mut self, step: &mut Step<'_>, input: Input) {
        let Self { application, external, memory, peers, relays, clients, .. } = self;
        match input {
            Input::Tick => {
                peers.iter_mut().for_each(|peers| peers.tick(step));
                relays.iter_mut().for_each(|relays| relays.tick(step));
            }
            Input::Publish { request, .. }
            | Input::Query { request, .. }
            | Input::Subscribe { request, .. }
            | Input::Sync { request, .. }
                if application.routed(request).is_some()
                    || relays.as_ref().is_some_and(|relays| relays.is_syncing(request)) =>
            {
                step.emit(Action::Refused { request, reason: Refusal::InUse });
            }
            Input::Publish { request, event } => application.publish(step, request, event),
            Input::Query { request, query } => application.query(step, request, query),
            Input::Subscribe { request, query, with_history } => {
                application.subscribe(step, request, query, with_history);
            }
            Input::Sync { request, relay, filter, direction } => {
                match relays.as_mut().filter(|relays| relays.has(relay)) {
                    Some(relays) => relays.sync(step, request, relay, filter, direction),
                    None => syncs::fail(step, request, Failure::UnknownRelay),
                }
            }
            Input::Cancel { request } => {
                application.cancel(step, request);
                relays.iter_mut().for_each(|relays| relays.cancel_sync(step, request));
            }
            Input::SetPolicy(policy) => step.request(router::Input::SetPolicy(policy)),
            Input::Restore { request, json } => {
                let memory = memory.as_mut().ok_or(RestoreError::NoStore);
                let result = memory.and_then(|memory| memory.restore(step.now.unix, json));
                step.emit(Action::Restored { request, result });
            }
            Input::Mesh(input) => match peers {
                Some(peers) => peers.on_input(step, input),
                None => step.ignore(Input::Mesh(input), IgnoreReason::NoSuchPart),
            },
            Input::Client(input) => match relays {
                Some(relays) => relays.on_input(step, input),
                None => step.ignore(Input::Client(input), IgnoreReason::NoSuchPart),
            },
            Input::Server(input) => match clients {
                Some(clients) => clients.on_input(step, input),
                None => step.ignore(Input::Server(input), IgnoreReason::NoSuchPart),
            },
            Input::Source(input) => external.on_input(step, input),
        }
    }

    fn on_idle(&mut self, step: &mut Step<'_>) {
        self.gate.on_idle(step);
        if let Some(peers) = &mut self.peers {
            peers.on_idle(step, self.keeper.is_behind());
        }
    }

    fn carry(&mut self, step: &mut Step<'_>, message: Message) {
        let Self { gate, keeper, memory, peers, relays, clients, .. } = self;
        match message {
            Message::Request(_) => unreachable!("`run` gives it to the router"),
            Message::Answer(answer) => {
                clients.iter_mut().for_each(|clients| clients.on_answer(step, &answer));
                gate.on_answer(step, &known(memory, peers), answer);
            }
            Message::Cost { attempt, work } => {
                clients.iter_mut().for_each(|clients| clients.charge(step, attempt, work));
            }
            Message::Ended(attempt) => {
                clients.iter_mut().for_each(|clients| clients.on_ended(step, attempt));
            }
            Message::Heard { source, event, arrival } => {
                gate.take(step, &known(memory, peers), Item::Heard { source, event, arrival });
            }
            Message::Admit { ticket, source, event } => {
                gate.take(step, &known(memory, peers), Item::Ticket { source, event, ticket });
            }
            Message::Ruled { ticket, event, ruling } => match Asker::of(ticket) {
                Asker::Peers | Asker::CatchUp => {
                    present(peers).on_ruling(step, ticket, event, ruling)
                }
                Asker::Clients => present(clients).on_ruling(step, ticket, event, ruling),
                Asker::Relays => present(relays).on_ruling(step, ticket, event, ruling),
                other => unreachable!("{other:?} asks for no ruling"),
            },
            Message::TakeIn { source, event } => keeper.take_in(step, source, event),
            Message::Live(event) => {
                if let Some(clients) = clients {
                    clients.on_live(step, event);
                }
            }
            Message::Mesh(action) => present(peers).on_action(step, action),
            Message::Client(action) => present(relays).on_action(step, action),
            Message::Server(action) => present(clients).on_action(step, action),
            Message::Router(action) => match (action.source(), action.request()) {
                (Some(source), _) => self.ask(step, source, action),
                (None, Some(request)) => self.report(step, request, action),
                // The routes never change, so nothing else is left but `Ready`.
                (None, None) => self.application.on_ready(step),
            },
        }
    }

    fn ask(&mut self, step: &mut Step<'_>, source: SourceId, ask: router::Action) {
        self.clients.iter_mut().for_each(|clients| clients.on_ask(step, source, &ask));
        let relays = self.relays.as_mut().filter(|relays| relays.has(source));
        match (ask, source, relays) {
            (router::Action::Subscribe { attempt, .. }, ..) if step.is_local(source) => {
                step.answer(router::Input::Subscribed { attempt });
            }
            (ask, config::STORE, _) => present(&mut self.memory).on_ask(step, ask),
            (ask, config::MESH, _) => present(&mut self.peers).on_ask(step, ask),
            (ask, _, Some(relays)) => relays.on_ask(step, ask),
            (ask, _, None) => step.emit(Action::Source(ask)),
        }
    }

    fn report(&mut self, step: &mut Step<'_>, request: RequestId, outcome: router::Action) {
        let Self { application, gate, keeper, memory, peers, relays, clients, .. } = self;
        // What the mesh and the local indexes deliver has been taken in already.
        if let router::Action::Deliver { event, from, .. } = &outcome
            && from.source != config::MESH
            && !step.is_local(from.source)
        {
            keeper.take_in(step, from.source, event.clone());
        }
        match Asker::of(request) {
            Asker::Application => application.on_outcome(step, request, outcome),
            Asker::Gate => gate.on_outcome(step, &known(memory, peers), outcome),
            Asker::Keeper => keeper.on_outcome(step, request, outcome),
            Asker::Clients => present(clients).on_outcome(step, request, outcome),
            Asker::Peers | Asker::Sharing | Asker::CatchUp | Asker::Supplier => {
                present(peers).on_outcome(step, request, outcome)
            }
            Asker::Relays => present(relays).on_outcome(step, request, outcome),
        }
    }
}

fn present<T>(part: &mut Option<T>) -> &mut T {
    part.as_mut().expect("only a part that is there has a route, or sends messages")
}

/// Whether an event is replaced or deleted by one that the store or the mesh has had.
fn known(memory: &Option<Memory>, peers: &Option<Peers>) -> impl Fn(&VerifiedEvent) -> bool {
    move |event| {
        let mut stores = memory.iter().map(Memory::store).chain(peers.iter().map(Peers::index));
        stores.any(|store| store.is_obsolete(event))
    }
}

impl Machine for Provider {
    type Input = Input;
    type Action = Action;

    fn handle_input_into(&mut self, now: Now, input: Input, out: &mut Vec<Action>) {
        let (now, is_tick) = (self.clock.advance(now), matches!(input, Input::Tick));
        if let Input::SetPolicy(policy) = &input {
            self.config.router.policy.clone_from(policy);
        }
        self.run(now, out, |parts, step| parts.on_input(step, input));
        if is_tick {
            // The sources have gone first, so that an answer which is due beats its deadline.
            self.ticked_at = Some(now.monotonic);
            self.run(now, out, |_, step| step.request(router::Input::Tick));
            self.run(now, out, |parts, step| parts.clients.iter_mut().for_each(|c| c.tick(step)));
        }
    }

    fn next_deadline(&self) -> Option<Instant> {
        let deadline = earliest([
            self.router.next_deadline(),
            self.parts.peers.as_ref().and_then(Peers::next_deadline),
            self.parts.relays.as_ref().and_then(Relays::next_deadline),
            self.parts.clients.as_ref().and_then(Clients::next_deadline),
        ])?;
        // A tick leads to other inputs for parts that have had theirs, which can make work overdue.
        Some(self.ticked_at.map_or(deadline, |now| deadline.kept_after(now)))
    }
}
