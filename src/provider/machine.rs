//! The provider: it takes each input to the router or to a part, and carries what they say to each other.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use nostr::event::EventId;
use nostr::key::PublicKey;
use nostr::types::RelayUrl;

use super::billing::Bill;
use super::changes::Change;
use super::indexes::Indexes;
use super::mesh_index::MeshIndex;
use super::parts::Parts;
use super::step::Step;
use super::{Action, Config, Input, Mode, RetainedState, config};
use crate::error::{ConfigError, Excerpt};
use crate::id::{LinkId, RequestId, SourceId};
use crate::machine::Machine;
use crate::mesh::Mesh;
use crate::moderation::{self, Moderation, Update};
use crate::outbox::{Entry, Outbox};
use crate::relay::client::{self, RelayConfig};
use crate::relay::server;
use crate::router::{Output, Refusal, Route, Router, SubscriptionStatus, Ticket};
use crate::seed::Seed;
use crate::store::{EventStore, RestoreError};
use crate::time::{Clock, Instant, Now, earliest};

/// Each round only finishes what the last one began, so few are ever needed.
const MAX_TICK_ROUNDS: usize = 8;
const MAX_ACCOUNTS: usize = 64;

/// Publishes, queries and subscribes across the sources in its config. See the [module](super).
#[derive(Clone, Debug)]
pub struct Provider {
    config: Config,
    router: Router,
    indexes: Indexes,
    parts: Parts,
    bills: VecDeque<(RequestId, Bill)>,
    has_started: bool,
    clock: Clock,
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
        let store = |own| EventStore::new(own, seed.derive("store")).map_err(within("store"));
        let store = config.store.clone().map(store).transpose()?;
        let parts = Parts::new(&config, seed)?;
        let index = |mesh| MeshIndex::new(mesh, config.future_tolerance(), seed.derive("mirror"));
        let mesh_index = config.mesh.as_ref().map(index).transpose().map_err(within("mesh"))?;
        config.router.validate().map_err(within("router"))?;
        let (own, relays) = (config.router.clone(), &config.client.relays);
        let router = Router::with_provider_settings(
            own,
            config.provider_settings(),
            relays,
            seed.derive("router"),
        )?;
        let (bills, has_started, clock) = Default::default();
        Ok(Self {
            config,
            router,
            indexes: Indexes { store, mesh_index },
            parts,
            bills,
            has_started,
            clock,
        })
    }

    /// The settings in force, with a route for every part, and the latest sources and policy.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The mode, which never changes.
    pub fn mode(&self) -> Mode {
        self.config.mode
    }

    /// The keys that it authenticates as, the latest last.
    pub fn accounts(&self) -> &[PublicKey] {
        self.router.accounts()
    }

    /// The relay at a URL, among those that the application has given.
    pub fn relay_at(&self, url: &RelayUrl) -> Option<SourceId> {
        self.router.setup().configured_at(url)
    }

    /// The store, to read or export.
    pub fn store(&self) -> Option<&EventStore> {
        self.indexes.store.as_ref()
    }

    /// Whether it would check the signature of an event with this ID, from a relay or else from a `client`,
    /// after `waiting` others. Only then does a driver gain by [verifying it ahead](super::LinkEvent::Verified).
    pub fn would_check(&self, id: &EventId, client: Option<LinkId>, waiting: usize) -> bool {
        if self.store().is_some_and(|store| store.contains(id)) {
            return false;
        }
        match (client, &self.parts.clients) {
            (None, _) => !self.parts.relays.client.has_verified(id),
            (Some(link), Some(clients)) => clients.server.would_check(link, waiting + 1),
            (Some(_), None) => false,
        }
    }

    /// The mesh, for its record limits, its peers' scores and its snapshot.
    pub fn mesh(&self) -> Option<&Mesh> {
        self.parts.peers.as_ref().map(|peers| &*peers.mesh)
    }

    /// The bans and the allow lists in force.
    pub fn moderation(&self) -> &Moderation {
        &self.router.setup().moderation
    }

    /// The NIP-11 document of [`Config::relay_information`], with what moderation says of the relay.
    pub fn relay_information(&self) -> Option<server::Information> {
        Some(self.config.relay_information()?.moderated(self.moderation()))
    }

    /// What the server has done since the start, if there is one.
    pub fn server_totals(&self) -> Option<server::Totals> {
        self.parts.clients.as_ref().map(|clients| clients.server.totals())
    }

    /// The events that wait in the outbox.
    pub fn outbox(&self) -> impl Iterator<Item = &Entry> {
        self.router.outbox().into_iter().flat_map(Outbox::entries)
    }

    /// How an event stands in the outbox, if it is there.
    pub fn outbox_entry(&self, event: &EventId) -> Option<&Entry> {
        self.router.outbox()?.get(event)
    }

    /// The events that would never be sent if the provider ended now: those in an outbox that is not
    /// durable, and, with no relays in their entries, those that no mesh peer has yet asked for.
    pub fn unsent(&self) -> Vec<Entry> {
        let mut entries =
            Vec::from_iter(self.passing_outbox().into_iter().flat_map(Outbox::entries).cloned());
        // From an index that lasts, peers can still catch up on them.
        let lasts = |route: &Route| route.keeps_events() && route.source != Self::STORE;
        if !self.config.router.routes.iter().any(lasts) {
            entries.extend(self.parts.unoffered());
        }
        entries
    }

    /// The outbox, if it will not outlive the provider.
    fn passing_outbox(&self) -> Option<&Outbox> {
        self.router.outbox().filter(|outbox| !outbox.config().durable)
    }

    /// Whether a publish of the application's is open, or an outbox that will not outlive the
    /// provider may be about to get a relay's answer.
    pub(crate) fn is_publishing(&self) -> bool {
        let may_hear = self.router.is_sending() && self.parts.relays.client.is_connected();
        self.router.is_publishing()
            || self.parts.app.edits.is_asking()
            || may_hear && self.passing_outbox().is_some()
    }

    /// How an open subscription stands.
    pub fn status(&self, request: RequestId) -> Option<SubscriptionStatus> {
        self.router.status(request)
    }

    /// The size of every table. It visits every request and connection.
    pub fn retained_state(&self) -> RetainedState {
        let Parts { peers, relays, clients, .. } = &self.parts;
        let mut state = RetainedState {
            router: self.router.retained_state(),
            app_requests: self.parts.app.len(),
            store: self.store().map(EventStore::retained_state),
            mesh_index: self.indexes.mesh_index.as_ref().map(|it| it.events().retained_state()),
            client: (!self.config.client.relays.is_empty()).then(|| relays.client.retained_state()),
            server: clients.as_ref().map(|clients| clients.server.retained_state()),
            outbox: self.router.outbox().map(Outbox::retained_state),
            nip65: self.router.planner_state(),
            ..RetainedState::default()
        };
        if let Some(peers) = peers {
            peers.count(&mut state);
        }
        state
    }

    /// Panics unless the tables agree with each other and every cap holds.
    #[doc(hidden)]
    pub fn check_invariants(&self) {
        let Self { config, router, indexes, parts, .. } = self;
        router.check_invariants();
        router.check_open(parts.tickets());
        if let Some(store) = &indexes.store {
            store.check_invariants();
        }
        if let Some(index) = &indexes.mesh_index {
            index.check_invariants();
        }
        if let Some(peers) = &parts.peers {
            peers.check_invariants();
        }
        parts.relays.client.check_invariants();
        if let Some(clients) = &parts.clients {
            clients.check_invariants(router);
        }
        assert_eq!(config.router.routes, router.config().routes);
        let RetainedState { router, mesh_queries, mesh_backlog, .. } = self.retained_state();
        assert!(mesh_queries + mesh_backlog <= router.attempts);
    }

    fn lend<'a>(&'a mut self, now: Now, out: &'a mut Vec<Action>) -> (&'a mut Parts, Step<'a>) {
        let Self { config, router, indexes, parts, bills, .. } = self;
        (parts, Step { now, config, router, indexes, bills, out })
    }

    fn on_input(&mut self, now: Now, input: Input, out: &mut Vec<Action>) {
        let (parts, mut step) = self.lend(now, out);
        let (step, own) = (&mut step, Ticket::application);
        if let Some(request) = input.request().filter(|request| parts.app.contains(*request)) {
            return step.emit(Action::Refused { request, reason: Refusal::InUse });
        }
        match input {
            Input::Tick => self.tick(now, out),
            Input::Publish { request, event, targets } => {
                step.router().publish(request, event, None, targets)
            }
            Input::Edit { request, event, base, insists } => {
                parts.start_in_app(step, request, |app, step| {
                    app.edits.start(step, request, (event, base), insists)
                });
            }
            Input::Request { request, event, replies } => {
                parts.start_in_app(step, request, |app, step| {
                    app.replies.start(step, request, event, replies)
                });
            }
            Input::Lookup { request, pointer } => {
                parts.start_in_app(step, request, |app, step| {
                    app.lookups.start(step, request, pointer)
                });
            }
            Input::Count { request, query } => step.router().count(own(request), query, None),
            Input::LoadMore { request, events } => step.router().load_more(request, events),
            Input::SetFilters { request, filters } => step.router().set_filters(request, filters),
            Input::Query { request, query } => step.router().query(own(request), query),
            Input::Subscribe { request, query } => step.router().subscribe(own(request), query),
            Input::Sync { request, relay, filter, direction } => {
                step.router().sync(request, relay, filter, direction);
            }
            Input::Pause { request, is_paused } => step.router().set_paused(request, is_paused),
            Input::Cancel { request } => {
                parts.app.cancel(step, request);
                step.router().cancel(own(request));
            }
            Input::Withdraw { event_id } => step.router().withdraw(event_id),
            Input::Restore { request, json } => {
                let store = step.indexes.store.as_mut().ok_or(RestoreError::NoStore);
                let result = store.and_then(|store| store.restore(now.unix, json));
                step.emit(Action::Restored { request, result });
                parts.vanishing.review(step, Self::STORE);
            }
            Input::AddAccount(key) => self.add_account(now, key),
            Input::RemoveAccount(key) => self.router.remove_account(now, &self.indexes, key),
            Input::SetPolicy(policy) => {
                parts.app.lookups.forget_checks();
                self.config.router.policy.clone_from(&policy);
                self.router.set_policy(now, &self.indexes, policy);
            }
            Input::AddRelay { relay, route } => {
                let route = route.unwrap_or_else(|| self.config.relay_route(relay.id));
                match self.relay_at(&relay.url) {
                    Some(source) => self.add_again(now, Route { source, ..route }, relay.url, out),
                    None => self.request_change(now, Change::Add(route, Some(relay)), out),
                }
            }
            Input::AddSource(route) => self.request_change(now, Change::Add(route, None), out),
            Input::RemoveSource(source) => self.request_change(now, Change::Remove(source), out),
            Input::NetworkUp => {
                parts.app.lookups.forget_checks();
                parts.relays.tell(step, client::Input::NetworkUp);
                step.router().on_network_up();
            }

            Input::Mesh(input) => parts.on_mesh_input(step, input.0),
            Input::Client(event) => parts.relays.on_link_event(step, event),
            Input::Server(event) => parts.on_client_event(step, event),
            Input::Source(answer) => Parts::on_answer(step, answer),
            Input::Signed { relay, request, event } => {
                parts.relays.on_signed(step, relay, request, event);
            }
            Input::Information { relay, document } => {
                parts.relays.on_information(step, relay, &document)
            }
            Input::RestoreOutbox { records } => step.router().restore_outbox(records),
            Input::Saved(saved) => step.router().on_saved(saved),
            Input::Moderate(update) => self.moderate(now, update, out),
            Input::Judged { write, verdict } => {
                if let Some(clients) = &mut parts.clients {
                    clients.on_judged(step, write, verdict);
                }
            }
        }
    }

    fn moderate(&mut self, now: Now, update: Update, out: &mut Vec<Action>) {
        let may_block =
            matches!(update, Update::All(_) | Update::One(moderation::Change::Address(..)));
        self.router.moderate(now, &self.indexes, update);
        let (parts, mut step) = self.lend(now, out);
        if may_block && let Some(clients) = &mut parts.clients {
            clients.expel_the_blocked(&mut step);
        }
    }

    /// One part's tick can give work that is due already to a part that has had its own.
    fn tick(&mut self, now: Now, out: &mut Vec<Action>) {
        // Each waits for those before it, so that an answer which is due beats its deadline.
        let turns: [fn(&mut Parts, &mut Step<'_>); 3] = [
            |parts, step| {
                if let Some(peers) = &mut parts.peers {
                    peers.tick(step);
                }
                parts.relays.tell(step, client::Input::Tick);
            },
            |_, step| step.router().tick(),
            |parts, step| {
                parts.app.tick(step);
                if let Some(it) = &mut parts.clients {
                    it.tell(step, server::Input::Tick);
                }
            },
        ];
        for _ in 0..MAX_TICK_ROUNDS {
            for turn in turns {
                let (parts, mut step) = self.lend(now, out);
                turn(parts, &mut step);
                self.follow_up(now, out);
            }
            if self.next_deadline().is_none_or(|deadline| deadline > now.monotonic) {
                return;
            }
        }
    }

    /// Goes on until neither the router nor a part has anything left to say. The router goes first,
    /// so that each event is stored before the next one is judged.
    fn follow_up(&mut self, now: Now, out: &mut Vec<Action>) {
        let mut has_rested = false;
        loop {
            let (parts, mut step) = self.lend(now, out);
            let step = &mut step;
            if let Some((request, bill)) = step.bills.pop_front() {
                if let Some(clients) = &mut parts.clients {
                    clients.on_bill(step, request, bill);
                }
            } else if let Some(output) = step.router.next_output(now, step.indexes) {
                match output {
                    Output::RelayAcquired { route, url, is_named } => {
                        self.on_acquired(now, *route, (url, is_named), out)
                    }
                    Output::Removed(source) => self.apply(now, Change::Remove(source), out),
                    output => parts.on_output(step, output),
                }
            } else if !parts.take_action(step) && !step.router.settle(now, step.indexes) {
                match &mut parts.peers {
                    Some(peers) if !has_rested => peers.on_idle(step),
                    _ => return,
                }
                has_rested = true;
                continue;
            }
            has_rested = false;
        }
    }

    fn request_change(&mut self, now: Now, change: Change, out: &mut Vec<Action>) {
        match (self.config.check(&change), change) {
            (Err(error), change) => {
                out.push(Action::SourceRefused {
                    source: change.source(),
                    reason: Excerpt::new(error),
                });
            }
            (Ok(()), Change::Add(route, relay)) => {
                self.parts.app.lookups.forget_checks();
                self.router.add_source(now, &self.indexes, route.clone(), relay.as_ref());
                self.apply(now, Change::Add(route, relay), out);
            }
            (Ok(()), Change::Remove(source)) => {
                self.router.remove_source(now, &self.indexes, source)
            }
        }
    }

    /// It stays as it is, unless it was only for requests that name it and is now wanted for all.
    fn add_again(&mut self, now: Now, route: Route, url: RelayUrl, out: &mut Vec<Action>) {
        let source = route.source;
        let known = self.config.router.routes.iter_mut().find(|known| known.source == source);
        if let Some(known) =
            known.filter(|it| it.can(Route::ON_REQUEST) && !route.can(Route::ON_REQUEST))
        {
            known.capabilities.retain(|it| *it != Route::ON_REQUEST);
            self.router.set_route(now, &self.indexes, known.clone());
        }
        out.push(Action::SourceAdded { source, url: Some(url) });
    }

    fn add_account(&mut self, now: Now, key: PublicKey) {
        if self.accounts().len() >= MAX_ACCOUNTS && !self.accounts().contains(&key) {
            self.router.remove_account(now, &self.indexes, self.accounts()[0]);
        }
        self.parts.relays.on_account_added(key);
        self.parts.app.lookups.forget_checks();
        self.router.add_account(now, &self.indexes, key);
    }

    /// A stranger's URL must not lead into the user's own network.
    fn on_acquired(
        &mut self,
        now: Now,
        route: Route,
        (url, is_named): (RelayUrl, bool),
        out: &mut Vec<Action>,
    ) {
        let mut relay = RelayConfig::new(route.source, url);
        let allows_private = self.config.nip65.as_ref().is_some_and(|nip65| nip65.allow_private);
        relay.public_only = !is_named && !allows_private;
        self.apply(now, Change::Add(route, Some(relay)), out);
    }

    /// Follows a change that the router has made.
    fn apply(&mut self, now: Now, change: Change, out: &mut Vec<Action>) {
        self.config.apply(&change);
        let (source, (parts, mut step)) = (change.source(), self.lend(now, out));
        match change {
            Change::Add(_, relay) => {
                step.emit(Action::SourceAdded {
                    source,
                    url: relay.as_ref().map(|it| it.url.clone()),
                });
                parts.on_source_added(&mut step, source);
            }
            Change::Remove(_) => {
                step.emit(Action::SourceRemoved { source });
                parts.on_source_removed(&mut step, source);
            }
        }
    }
}

impl Machine for Provider {
    type Input = Input;
    type Action = Action;

    fn handle_input_into(&mut self, now: Now, input: Input, out: &mut Vec<Action>) {
        let now = self.clock.advance(now);
        if !core::mem::replace(&mut self.has_started, true) {
            let (parts, mut step) = self.lend(now, out);
            parts.start(&mut step);
        }
        self.on_input(now, input, out);
        self.follow_up(now, out);
    }

    fn next_deadline(&self) -> Option<Instant> {
        earliest([self.router.next_deadline(), self.parts.next_deadline()])
    }
}
