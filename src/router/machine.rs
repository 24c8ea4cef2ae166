//! The router: its settings, its attempts, and the requests that they are lent to.

use alloc::vec::Vec;

use nostr::types::Timestamp;

use super::attempts::Attempts;
use super::config::validate_routes;
use super::publish::judge;
use super::requests::Requests;
use super::step::Step;
use super::{
    Action, AttemptId, Config, Context, Input, Refusal, RetainedState, Role, SubscriptionStatus,
};
use crate::error::{ConfigError, Excerpt};
use crate::event::VerifiedEvent;
use crate::filter::CompiledPolicy;
use crate::id::{RequestId, SourceId};
use crate::machine::Machine;
use crate::seed::Seed;
use crate::time::{Clock, Instant, Now};

/// Routes queries, subscriptions and publishes across sources. See the [module](super) for its
/// loop.
#[derive(Clone, Debug)]
pub struct Router {
    config: Config,
    event_policy: CompiledPolicy,
    attempts: Attempts,
    requests: Requests,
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
        Ok(Self {
            event_policy: CompiledPolicy::new(&config.policy.events),
            attempts: Attempts::default(),
            requests: Requests::new(&config, seed)?,
            clock: Clock::default(),
            config,
        })
    }

    /// The settings in force, with the latest routes and policy.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// How an open subscription stands.
    pub fn status(&self, request: RequestId) -> Option<SubscriptionStatus> {
        self.requests.status(request)
    }

    /// Whether a request of any sort has this ID.
    pub fn is_open(&self, request: RequestId) -> bool {
        self.requests.contains(request)
    }

    /// Whom an attempt is for, while it is open.
    pub fn source_of(&self, attempt: AttemptId) -> Option<SourceId> {
        self.attempts.get(attempt).map(|attempt| attempt.source)
    }

    /// Which request an attempt is part of, while it is open.
    pub fn request_of(&self, attempt: AttemptId) -> Option<RequestId> {
        self.attempts.get(attempt).map(|attempt| attempt.request)
    }

    /// Whether the routes and the policy let a request that names a source use it in a role.
    pub fn uses(&self, source: SourceId, role: Role) -> bool {
        self.uses_for(source, role, &Context { source: Some(source), ..Context::default() })
    }

    /// Whether they let a request with this context do so.
    pub fn uses_for(&self, source: SourceId, role: Role, context: &Context) -> bool {
        self.config.allows(source, role, context)
    }

    /// Judges an event of the owner's as a publish would.
    ///
    /// # Errors
    ///
    /// If it has expired, is of kind 22242 or is dropped by event policy.
    pub fn check(&self, now: Timestamp, event: &VerifiedEvent) -> Result<(), Refusal> {
        judge(&self.event_policy, now, event, None).map(drop)
    }

    /// Whether event policy lets in an event from this source.
    pub fn allows(&self, source: SourceId, event: &VerifiedEvent) -> bool {
        self.event_policy.judge(event, Some(source)).priority().is_some()
    }

    /// The size of every table. It visits every open request.
    pub fn retained_state(&self) -> RetainedState {
        self.requests.retained_state(&self.attempts)
    }

    /// Panics unless the tables agree with each other and every cap holds.
    #[doc(hidden)]
    pub fn check_invariants(&self) {
        self.requests.check_invariants(&self.config, &self.attempts);
    }
}

impl Machine for Router {
    type Input = Input;
    type Action = Action;

    fn handle_input_into(&mut self, now: Now, input: Input, out: &mut Vec<Action>) {
        let now = self.clock.advance(now);
        match &input {
            Input::SetRoutes(routes) => {
                if let Err(error) = validate_routes(routes) {
                    return out.push(Action::RoutesRefused { reason: Excerpt::new(error) });
                }
                self.config.routes.clone_from(routes);
            }
            Input::SetPolicy(policy) => {
                self.event_policy = CompiledPolicy::new(&policy.events);
                self.config.policy.clone_from(policy);
            }
            _ => {}
        }
        let Self { config, event_policy, attempts, requests, .. } = self;
        requests.handle(&mut Step { now, config, event_policy, attempts, out }, input);
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.attempts.next_deadline()
    }
}
