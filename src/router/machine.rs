//! The router: what it goes by, its parts, and what it has yet to say.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use nostr::key::PublicKey;

use super::attempts::{Attempts, Purpose};
use super::config::validate_routes;
use super::gate::Known;
use super::output::Output;
use super::owner::{Owner, Ticket};
use super::parts::{Parts, Session};
use super::setup::{ProviderSettings, Setup};
use super::step::{Outcome, Step};
use super::{
    Action, AttemptId, Config, Input, Login, Policy, RetainedState, Route, SubscriptionStatus,
    Target,
};
use crate::error::{ConfigError, Excerpt};
use crate::id::{RequestId, SourceId};
use crate::machine::Machine;
use crate::outbox::Outbox;
use crate::relay::client::RelayConfig;
use crate::seed::Seed;
use crate::time::{Clock, Instant, Now, earliest};
use crate::{moderation, nip65};

/// Routes queries, subscriptions and publishes across sources. See the [module](super) for its
/// loop.
#[derive(Clone, Debug)]
pub struct Router {
    setup: Setup,
    parts: Parts,
    attempts: Attempts,
    outcomes: VecDeque<(Owner, Outcome)>,
    outputs: VecDeque<Output>,
    clock: Clock,
}

impl Router {
    /// A router with nothing open.
    ///
    /// # Errors
    ///
    /// If a setting is out of range. The error names the field.
    pub fn new(config: Config, seed: Seed) -> Result<Self, ConfigError> {
        config.validate()?;
        Self::with_provider_settings(config, ProviderSettings::default(), &[], seed)
    }

    /// The settings in force, with the latest routes and policy.
    pub fn config(&self) -> &Config {
        &self.setup.config
    }

    /// How an open subscription stands.
    pub fn status(&self, request: RequestId) -> Option<SubscriptionStatus> {
        let feed = (*self.parts.requests.get(&Ticket::application(request))?)?;
        Some(self.parts.feeds.status(&self.setup, feed))
    }

    /// The size of every table. It visits every open request.
    pub fn retained_state(&self) -> RetainedState {
        self.parts.retained_state(&self.attempts)
    }

    /// Panics unless the tables agree with each other and every cap holds.
    #[doc(hidden)]
    pub fn check_invariants(&self) {
        assert!(self.outcomes.is_empty() && self.outputs.is_empty());
        self.parts.check_invariants(&self.setup, &self.attempts);
    }
}

/// What a provider needs. It makes calls in a [`session`](Self::session), and then takes each
/// [`next_output`](Self::next_output) until the router has none, even after it has [settled](Self::settle).
impl Router {
    /// The config must be valid. The `relays` can sync and count.
    pub(crate) fn with_provider_settings(
        config: Config,
        provider_settings: ProviderSettings,
        relays: &[RelayConfig],
        seed: Seed,
    ) -> Result<Self, ConfigError> {
        let setup = Setup::new(config, provider_settings, relays);
        let (attempts, outcomes, outputs, clock) = Default::default();
        Ok(Self { parts: Parts::new(&setup, seed)?, setup, attempts, outcomes, outputs, clock })
    }

    pub(crate) fn setup(&self) -> &Setup {
        &self.setup
    }

    pub(crate) fn outbox(&self) -> Option<&Outbox> {
        self.parts.posts.as_ref().map(|posts| posts.outbox())
    }

    pub(crate) fn planner_state(&self) -> Option<nip65::RetainedState> {
        self.parts.lists.as_ref().map(|lists| lists.reading.planner().retained_state())
    }

    /// Whether the application has a request of this ID open here.
    pub(crate) fn is_open(&self, request: RequestId) -> bool {
        self.parts.is_in_use(Ticket::application(request))
    }

    /// Whether a publish of the application's is open.
    pub(crate) fn is_publishing(&self) -> bool {
        self.parts.publishes.len() > 0
    }

    /// Whether an event of the outbox awaits a relay's answer.
    pub(crate) fn is_sending(&self) -> bool {
        self.parts.posts.as_ref().is_some_and(|posts| posts.is_sending())
    }

    /// Whether too many events wait for a local index.
    pub(crate) fn is_behind(&self) -> bool {
        self.parts.intake.is_behind()
    }

    /// Whom an attempt is for, while it is open.
    pub(crate) fn source_of(&self, attempt: AttemptId) -> Option<SourceId> {
        self.attempts.get(attempt).map(|attempt| attempt.source)
    }

    /// The asker's query, listing or subscription that an open attempt is part of.
    pub(crate) fn ticket_of(&self, attempt: AttemptId) -> Option<Ticket> {
        match self.attempts.get(attempt)?.purpose {
            Purpose::Fetch(Owner::Asker(ticket)) | Purpose::List(Owner::Asker(ticket)) => {
                Some(ticket)
            }
            Purpose::List(Owner::Count(ticket, _)) => Some(ticket),
            Purpose::Live(source_feed) => self.parts.feeds.ticket(source_feed.feed),
            _ => None,
        }
    }

    /// Panics unless each of these requests has its outcome still to come.
    pub(crate) fn check_open(&self, mut tickets: impl Iterator<Item = Ticket>) {
        let (parts, waiting) = (&self.parts, self.parts.waiting_tickets());
        assert!(tickets.all(|ticket| {
            parts.requests.contains_key(&ticket)
                || parts.jobs.writes.contains(Owner::Asker(ticket))
                || waiting.contains(&ticket)
        }));
    }

    pub(crate) fn session<'a>(&'a mut self, now: Now, known: &'a dyn Known) -> Session<'a> {
        let Self { setup, parts, attempts, outcomes, outputs, .. } = self;
        let step = Step { now, setup, config: &setup.config, attempts, outputs, outcomes };
        Session { parts, step, known }
    }

    pub(crate) fn next_output(&mut self, now: Now, known: &dyn Known) -> Option<Output> {
        self.session(now, known).follow_up();
        self.outputs.pop_front()
    }

    /// Does what has waited until all outputs were followed up. Returns whether that has set off more.
    pub(crate) fn settle(&mut self, now: Now, known: &dyn Known) -> bool {
        self.session(now, known).follow_lists();
        let lists = self.parts.lists.as_mut().map(|it| it.directory.take_accounts_lists());
        for (key, kind, relays) in lists.into_iter().flatten() {
            self.change_logins(now, known, |setup| setup.accounts.set_list(key, kind, relays));
        }
        if self.session(now, known).is_idle() {
            self.renew_temporary_relays(now, known);
        }
        let mut session = self.session(now, known);
        let has_asked = session.is_idle() && session.finish_settling();
        has_asked
            || !session.is_idle()
            || self.parts.temporary_relays.has_changes()
            || self.parts.feeds.is_touched()
    }

    /// A relay is thus disconnected before its successor is dialled.
    fn renew_temporary_relays(&mut self, now: Now, known: &dyn Known) {
        for (source, url, is_named) in self.parts.temporary_relays.take_acquired() {
            let (route, relay) =
                (Setup::listed_route(source), RelayConfig::new(source, url.clone()));
            self.outputs.push_back(Output::RelayAcquired {
                route: route.clone().into(),
                url,
                is_named,
            });
            self.add_source(now, known, route, Some(&relay));
        }
        while let Some(source) = self.parts.temporary_relays.pop_released() {
            self.remove_source(now, known, source);
        }
    }

    /// With a config it is a relay that can sync.
    pub(crate) fn add_source(
        &mut self,
        now: Now,
        known: &dyn Known,
        route: Route,
        relay: Option<&RelayConfig>,
    ) {
        let source = route.source;
        self.setup.config.routes.push(route);
        if let Some(relay) = relay {
            self.setup.add_relay(relay);
        }
        self.session(now, known).on_source_changed(source);
    }

    /// Replaces the route of a source that is there.
    pub(crate) fn set_route(&mut self, now: Now, known: &dyn Known, route: Route) {
        let (source, routes) = (route.source, &mut self.setup.config.routes);
        if let Some(old) = routes.iter_mut().find(|old| old.source == source) {
            *old = route;
        }
        self.session(now, known).on_source_changed(source);
    }

    /// It ends in [`Output::Removed`].
    pub(crate) fn remove_source(&mut self, now: Now, known: &dyn Known, source: SourceId) {
        self.setup.remove(source);
        self.session(now, known).on_source_changed(source);
        self.outputs.push_back(Output::Removed(source));
    }

    pub(crate) fn set_policy(&mut self, now: Now, known: &dyn Known, policy: Policy) {
        let is_looser = policy.events.may_allow_more_than(&self.setup.config.policy.events);
        self.change_logins(now, known, |setup| setup.set_policy(policy));
        let mut session = self.session(now, known);
        session.reroute(false);
        session.on_new_policy(is_looser);
        session.retry_outbox();
    }

    /// What is banned now is taken out of the outbox.
    pub(crate) fn moderate(&mut self, now: Now, known: &dyn Known, update: moderation::Update) {
        self.setup.moderation.update(update);
        let waiting = self.outbox().into_iter().flat_map(Outbox::entries).map(|it| &it.event);
        let banned = waiting.filter(|event| self.setup.moderation.bans(event));
        for id in Vec::from_iter(banned.map(|event| event.id())) {
            self.session(now, known).withdraw(id);
        }
    }

    /// Adds an account, or makes it the latest. Either way its relays are asked anew.
    pub(crate) fn add_account(&mut self, now: Now, known: &dyn Known, key: PublicKey) {
        self.change_logins(now, known, |setup| setup.accounts.add(key));
        for relay in Vec::from_iter(self.setup.relays()) {
            if self.setup.logins_at(relay).contains(&Login::Account(key)) {
                self.session(now, known).ask_anew(relay);
            }
        }
        self.session(now, known).retry_outbox();
        self.tell_directory();
    }

    pub(crate) fn remove_account(&mut self, now: Now, known: &dyn Known, key: PublicKey) {
        if self.accounts().contains(&key) {
            self.change_logins(now, known, |setup| setup.accounts.remove(key));
            self.tell_directory();
        }
    }

    pub(crate) fn accounts(&self) -> &[PublicKey] {
        self.setup.accounts.keys()
    }

    fn tell_directory(&mut self) {
        if let Some(lists) = &mut self.parts.lists {
            lists.directory.set_accounts(self.setup.accounts.keys());
        }
    }

    /// Makes a change, and asks anew at each relay where the user is then someone else.
    fn change_logins(&mut self, now: Now, known: &dyn Known, change: impl FnOnce(&mut Setup)) {
        let before = Vec::from_iter(self.setup.relays().map(|it| (it, self.setup.logins_at(it))));
        change(&mut self.setup);
        for (relay, logins) in before {
            if self.setup.logins_at(relay) != logins {
                self.session(now, known).ask_anew(relay);
                self.outputs.push_back(Output::LoginsChanged(relay));
            }
        }
    }

    /// The signer has been asked for a relay, so all that the user reads there is confined.
    pub(crate) fn on_signing_in(&mut self, relay: SourceId) {
        self.setup.signed_in.insert(relay);
    }
}

impl Machine for Router {
    type Input = Input;
    type Action = Action;

    fn handle_input_into(&mut self, now: Now, input: Input, out: &mut Vec<Action>) {
        let now = self.clock.advance(now);
        let mut session = self.session(now, &());
        match input {
            Input::Tick => session.tick(),
            Input::Query { request, query } => session.query(Ticket::application(request), query),
            Input::Subscribe { request, query } => {
                session.subscribe(Ticket::application(request), query)
            }
            Input::LoadMore { request, events } => session.load_more(request, events),
            Input::SetFilters { request, filters } => session.set_filters(request, filters),
            Input::Count { request, query } => {
                session.count(Ticket::application(request), query, None)
            }
            Input::Publish { request, event, origin, targets } => {
                let targets = targets.map(|all| all.into_iter().map(Target::Source).collect());
                session.publish(request, event, origin, targets)
            }
            Input::List { request, listing } => session.list(Ticket::application(request), listing),
            Input::Cancel { request } => session.cancel(Ticket::application(request)),
            Input::Answer(answer) => session.answer(answer),
            Input::SetPolicy(policy) => self.set_policy(now, &(), policy),
            Input::SetRoutes(routes) => {
                if let Err(error) = validate_routes(&routes) {
                    return out.push(Action::RoutesRefused { reason: Excerpt::new(error) });
                }
                self.setup.config.routes = routes;
                self.session(now, &()).reroute(false);
            }
        }
        loop {
            match self.next_output(now, &()) {
                Some(Output::Ask(_, ask)) => out.push(Action::Ask(ask)),
                Some(Output::Tell(_, action)) => out.push(action),
                Some(Output::Published { request, report, .. }) => {
                    out.push(Action::PublishDone { request, report });
                }
                // The rest is news for the parts of a provider.
                Some(_) => {}
                None if self.settle(now, &()) => {}
                None => return,
            }
        }
    }

    fn next_deadline(&self) -> Option<Instant> {
        earliest([self.attempts.next_deadline(), self.parts.next_deadline()])
    }
}
