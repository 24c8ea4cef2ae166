//! The router's state, and the way from each input to the code that handles it.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use nostr::event::Event;

use super::attempts::{Attempt, Attempts};
use super::config::validate_routes;
use super::fetch::Batch;
use super::live::Subscription;
use super::publish::PendingPublish;
use super::query::PendingQuery;
use super::{
    Action, AttemptId, Config, Context, FetchOutcome, Input, PublishOutcome, Query, Refusal, Role,
    Route,
};
use crate::bounded::QueueMap;
use crate::error::{ConfigError, Excerpt};
use crate::event::{UnverifiedEvent, VerificationCache, VerifiedEvent};
use crate::filter::{CompiledFilter, CompiledPolicy, SubscriptionLimits, SubscriptionStore};
use crate::id::{RequestId, SourceId};
use crate::machine::Machine;
use crate::seed::{Salt, Seed};
use crate::time::{Clock, Instant, Now};

/// Routes queries, subscriptions and publishes across sources. See the [module](super) for its
/// loop.
#[derive(Clone, Debug)]
pub struct Router {
    pub(super) config: Config,
    pub(super) event_policy: CompiledPolicy,
    pub(super) attempts: Attempts,
    /// Includes the history of each subscription that waits for one.
    pub(super) queries: BTreeMap<RequestId, PendingQuery>,
    pub(super) subscriptions: BTreeMap<RequestId, Subscription>,
    /// The subscriptions' filters. Each subscription stands in it as a peer of its own.
    pub(super) index: SubscriptionStore,
    pub(super) publishes: QueueMap<RequestId, PendingPublish>,
    pub(super) salt: Salt,
    verifier: VerificationCache,
    clock: Clock,
    owes_ready: bool,
}

/// What the provider knows about one input, and the router cannot.
#[derive(Clone, Copy)]
pub(crate) struct Knowledge<'a> {
    /// Whether an event is replaced or deleted by one that no source need have returned.
    pub(crate) is_obsolete: &'a dyn Fn(&VerifiedEvent) -> bool,
    /// Whether a publish or a query may use a route.
    pub(crate) reach: &'a dyn Fn(&Route) -> bool,
}

/// The size of every table of a [`Router`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct RetainedState {
    /// Open queries, subscriptions' histories included.
    pub queries: usize,
    /// Open subscriptions.
    pub subscriptions: usize,
    /// Publishes that await an outcome.
    pub publishes: usize,
    /// Attempts that are open, or wait to be retried.
    pub attempts: usize,
    /// Events that open queries have received.
    pub fetched_events: usize,
    /// Live events that wait for a history.
    pub held_events: usize,
    /// IDs in the subscriptions' dedup windows.
    pub seen_ids: usize,
}

impl Router {
    /// A router with nothing open.
    ///
    /// # Errors
    ///
    /// If a setting is out of range. The error names the field.
    pub fn new(config: Config, seed: Seed) -> Result<Self, ConfigError> {
        config.validate()?;
        let limits = SubscriptionLimits {
            max_filters_per_subscription: config.max_filters,
            max_cost_per_peer: config.max_filter_cost,
            ..SubscriptionLimits::default()
        };
        Ok(Self {
            event_policy: CompiledPolicy::new(&config.policy.events),
            attempts: Attempts::default(),
            queries: BTreeMap::new(),
            subscriptions: BTreeMap::new(),
            index: SubscriptionStore::new(
                config.max_requests,
                limits,
                seed.derive("router index"),
            )?,
            publishes: QueueMap::new(seed.salt("router publishes")),
            salt: seed.salt("router"),
            verifier: VerificationCache::new(
                config.verification_cache,
                seed.derive("router cache"),
            ),
            clock: Clock::default(),
            owes_ready: false,
            config,
        })
    }

    /// The settings in force, with the latest routes and policy.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The size of every table. It visits every open request.
    pub fn retained_state(&self) -> RetainedState {
        RetainedState {
            queries: self.queries.len(),
            subscriptions: self.subscriptions.len(),
            publishes: self.publishes.len(),
            attempts: self.attempts.len(),
            fetched_events: self.queries.values().map(PendingQuery::fetched_events).sum(),
            held_events: self.subscriptions.values().map(Subscription::held_events).sum(),
            seen_ids: self.subscriptions.values().map(Subscription::seen_ids).sum(),
        }
    }

    /// Panics unless the tables agree with each other and every cap holds.
    #[doc(hidden)]
    pub fn check_invariants(&self) {
        assert!(self.open_requests() <= self.config.max_requests);
        assert!(self.publishes.len() <= self.config.max_publishes);
        assert_eq!(self.index.stats().subscriptions, self.subscriptions.len());
        let mut attempts = Vec::new();
        for (&request, query) in &self.queries {
            query.check_invariants(&self.config);
            attempts.extend(query.attempts().map(|id| (id, Role::Query, request)));
        }
        for (&request, subscription) in &self.subscriptions {
            subscription.check_invariants(&self.config, self.queries.contains_key(&request));
            attempts.extend(subscription.attempts().map(|id| (id, Role::Live, request)));
        }
        for (&request, publish) in self.publishes.iter() {
            assert!(publish.attempts().next().is_some());
            attempts.extend(publish.attempts().map(|id| (id, Role::Publish, request)));
        }
        self.attempts.check_invariants(attempts);
    }

    /// Whether event policy lets in an event from this source.
    pub(crate) fn allows(&self, source: SourceId, event: &VerifiedEvent) -> bool {
        self.event_policy.judge(event, Some(source)).priority().is_some()
    }

    /// Whether a subscription to everything would use this source.
    pub(crate) fn listens_to(&self, source: SourceId) -> bool {
        self.config.allows(source, Role::Live, &Context::default())
    }

    pub(crate) fn handle_knowing(
        &mut self,
        now: Now,
        input: Input,
        knowledge: Knowledge<'_>,
        out: &mut Vec<Action>,
    ) {
        let now = self.clock.advance(now);
        let open_before = self.open_requests();
        self.dispatch(now, input, knowledge, out);
        if self.owes_ready && self.open_requests() < open_before {
            self.owes_ready = false;
            out.push(Action::Ready);
        }
    }

    pub(crate) fn is_open(&self, request: RequestId) -> bool {
        self.queries.contains_key(&request)
            || self.subscriptions.contains_key(&request)
            || self.publishes.contains(&request)
    }

    /// A subscription that waits for its history counts twice.
    fn open_requests(&self) -> usize {
        self.queries.len() + self.subscriptions.len()
    }

    /// Checks a query or a subscription that takes `places` of `max_requests`, and removes the
    /// filters that match nothing, which other software may read as "everything".
    fn admit(
        &mut self,
        request: RequestId,
        query: &mut Query,
        places: usize,
    ) -> Result<(), Refusal> {
        if self.is_open(request) {
            return Err(Refusal::InUse);
        } else if query.filters.len() > self.config.max_filters {
            return Err(Refusal::TooManyFilters);
        }
        let mut cost = 0;
        query.filters.retain(|filter| {
            let compiled = CompiledFilter::new(filter);
            cost += compiled.cost();
            !compiled.matches_nothing()
        });
        if cost > self.config.max_filter_cost {
            return Err(Refusal::TooCostly);
        } else if self.open_requests() + places > self.config.max_requests {
            self.owes_ready = true;
            return Err(Refusal::Busy);
        }
        Ok(())
    }

    fn dispatch(&mut self, now: Now, input: Input, known: Knowledge<'_>, out: &mut Vec<Action>) {
        let batch = |mut events: Vec<VerifiedEvent>, invalid| {
            let obsolete = events.extract_if(.., |event| (known.is_obsolete)(event)).collect();
            Batch { events, obsolete, invalid }
        };
        match input {
            // Only here, so that the answers which a late driver has at hand beat their deadlines.
            Input::Tick => self.run_timers(now, out),
            Input::Query { request, mut query } => match self.admit(request, &mut query, 1) {
                Ok(()) => self.start_query(now, request, query, known.reach, out),
                Err(reason) => out.push(Action::Refused { request, reason }),
            },
            Input::Subscribe { request, mut query, with_history } => {
                match self.admit(request, &mut query, 1 + usize::from(with_history)) {
                    Ok(()) => self.subscribe(now, request, query, with_history, out),
                    Err(reason) => out.push(Action::Refused { request, reason }),
                }
            }
            Input::Publish { request, event, origin } => {
                if let Err(reason) = self.publish(now, request, &event, origin, known.reach, out) {
                    out.push(Action::Refused { request, reason });
                }
            }
            Input::Cancel { request } => self.close(request, out),
            Input::Events { attempt, events } => self.receive(now, attempt, batch(events, 0), out),
            Input::UnverifiedEvents { attempt, events } => {
                // Nobody waits for a stale attempt's events, so they are not worth a signature check.
                if self.attempts.get(attempt).is_some() {
                    let verified = self.verify(&events);
                    let invalid = (events.len() - verified.len()) as u64;
                    self.receive(now, attempt, batch(verified, invalid), out);
                }
            }
            Input::Heard { source, event } => self.hear(now, source, &event, out),
            Input::Fetched { attempt, outcome } => {
                if let Some(attempt) = self.attempt(attempt, Role::Query) {
                    self.end_fetch(now, attempt, outcome, out);
                }
            }
            Input::Published { attempt, outcome } => {
                if let Some(attempt) = self.attempt(attempt, Role::Publish) {
                    self.end_publish(attempt, outcome, out);
                }
            }
            Input::Subscribed { attempt } => self.confirm(now, attempt, false, out),
            Input::Lagged { attempt } => self.confirm(now, attempt, true, out),
            Input::Suspended { attempt, reason } => {
                if let Some(attempt) = self.attempt(attempt, Role::Live) {
                    self.suspend(attempt, reason, out);
                }
            }
            Input::Failed { attempt, reason } => self.fail(now, attempt, reason, out),
            Input::SetRoutes(routes) => match validate_routes(&routes) {
                Ok(()) => {
                    self.config.routes = routes;
                    self.reroute(now, out);
                }
                Err(error) => out.push(Action::RoutesRefused { reason: Excerpt::new(error) }),
            },
            Input::SetPolicy(policy) => {
                self.event_policy = CompiledPolicy::new(&policy.events);
                self.config.policy = policy;
                self.reroute(now, out);
            }
        }
    }

    pub(super) fn attempt(&self, id: AttemptId, role: Role) -> Option<Attempt> {
        self.attempts.get(id).filter(|attempt| attempt.role == role)
    }

    fn close(&mut self, request: RequestId, out: &mut Vec<Action>) {
        let (query, publish) = (self.queries.remove(&request), self.publishes.remove(&request));
        let fetches = query.iter().flat_map(PendingQuery::attempts);
        for attempt in fetches.chain(publish.iter().flat_map(PendingPublish::attempts)) {
            self.attempts.cancel(attempt, out);
        }
        self.unsubscribe(request, out);
    }

    fn verify(&mut self, events: &[Event]) -> Vec<VerifiedEvent> {
        let verify = |event| self.verifier.verify(UnverifiedEvent::from_event(event).ok()?).ok();
        events.iter().filter_map(verify).collect()
    }

    fn receive(&mut self, now: Now, attempt: AttemptId, batch: Batch, out: &mut Vec<Action>) {
        let Some(attempt) = self.announced(attempt) else { return };
        match attempt.role {
            Role::Query => self.receive_stored(attempt, batch),
            Role::Live => self.receive_live(now, attempt, batch, out),
            Role::Publish => {}
        }
    }

    fn fail(&mut self, now: Now, attempt: AttemptId, reason: Excerpt, out: &mut Vec<Action>) {
        let Some(attempt) = self.announced(attempt) else { return };
        match attempt.role {
            Role::Query => self.end_fetch(now, attempt, FetchOutcome::Failed(reason), out),
            Role::Publish => self.end_publish(attempt, PublishOutcome::Failed(reason), out),
            Role::Live => self.fail_live(now, attempt, reason, out),
        }
    }

    fn reroute(&mut self, now: Now, out: &mut Vec<Action>) {
        self.reroute_subscriptions(now, out);
        self.reroute_queries(now, out);
        self.reroute_publishes(out);
    }

    fn run_timers(&mut self, now: Now, out: &mut Vec<Action>) {
        while let Some(attempt) = self.attempts.pop_due(now.monotonic) {
            match attempt.role {
                Role::Query => self.abandon_fetch(now, attempt.id, FetchOutcome::TimedOut, out),
                Role::Publish => self.abandon_publish(attempt.id, out),
                Role::Live => self.live_deadline(now, attempt, out),
            }
        }
    }
}

impl Machine for Router {
    type Input = Input;
    type Action = Action;

    fn handle_input_into(&mut self, now: Now, input: Input, out: &mut Vec<Action>) {
        let nothing = Knowledge { is_obsolete: &|_| false, reach: &|_| true };
        self.handle_knowing(now, input, nothing, out);
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.attempts.next_deadline()
    }
}
