//! The relay links as sources. An attempt's number is its token at the link.

use alloc::vec;

use super::machine::{Pending, Step};
use super::{Action, Provider};
use crate::error::Excerpt;
use crate::id::RequestId;
use crate::relay::client::{self, Failure};
use crate::router::{self, AttemptId, FetchOutcome, PublishOutcome};
use crate::wire::nip01::Prefix;

impl Provider {
    pub(super) fn tell_relays(&mut self, step: &mut Step<'_>, input: client::Input) {
        step.drive(self.client.as_mut(), input, Pending::Client);
    }

    pub(super) fn on_relay_input(&mut self, step: &mut Step<'_>, input: client::Input) {
        use client::Input::{LinkDown, LinkUp, Received, Signed};
        if let LinkUp { .. } | Received { .. } | LinkDown { .. } | Signed { .. } = input {
            self.tell_relays(step, input);
        }
    }

    pub(super) fn ask_relay(&mut self, step: &mut Step<'_>, ask: router::Action) {
        use router::Action as A;
        let input = match ask {
            A::Fetch { attempt, source: relay, filters, .. } => {
                client::Input::Fetch { relay, request: RequestId(attempt.0), filters }
            }
            A::Subscribe { attempt, source: relay, filters } => {
                client::Input::Subscribe { relay, request: RequestId(attempt.0), filters }
            }
            A::Publish { attempt, source: relay, event } => {
                client::Input::Publish { relay, request: RequestId(attempt.0), event }
            }
            A::Cancel { attempt, source: relay } => {
                client::Input::Cancel { relay, request: RequestId(attempt.0) }
            }
            _ => return,
        };
        self.tell_relays(step, input);
    }

    pub(super) fn on_relay_action(&mut self, step: &mut Step<'_>, action: client::Action) {
        use client::Action as A;
        use router::Input;
        let input = match action {
            A::Deliver { request, event, .. } => {
                Input::Events { attempt: AttemptId(request.0), events: vec![event] }
            }
            A::Fetched { request, outcome, .. } => {
                Input::Fetched { attempt: AttemptId(request.0), outcome: fetched(outcome) }
            }
            A::Published { request, outcome, .. } => {
                Input::Published { attempt: AttemptId(request.0), outcome: published(outcome) }
            }
            A::CaughtUp { request, has_gap: true, .. } => {
                Input::Lagged { attempt: AttemptId(request.0) }
            }
            // One that has nothing left to match is as up to date as it will ever be.
            A::CaughtUp { request, .. } | A::Ended { request, failure: None, .. } => {
                Input::Subscribed { attempt: AttemptId(request.0) }
            }
            A::Ended { request, failure: Some(failure), .. } => {
                Input::Failed { attempt: AttemptId(request.0), reason: Excerpt::new(failure) }
            }
            A::Interrupted { request, .. } => {
                let reason = Excerpt::new(Failure::Unreachable);
                Input::Suspended { attempt: AttemptId(request.0), reason }
            }
            A::Ready { .. } => return,
            for_the_driver => return step.out.push(Action::Client(for_the_driver)),
        };
        self.tell_router(step, input);
    }
}

fn fetched(outcome: client::FetchOutcome) -> FetchOutcome {
    match outcome {
        client::FetchOutcome::Complete => FetchOutcome::Complete,
        client::FetchOutcome::CutShort => FetchOutcome::CutShort,
        client::FetchOutcome::Failed(Failure::TimedOut) => FetchOutcome::TimedOut,
        client::FetchOutcome::Failed(failure) => FetchOutcome::Failed(Excerpt::new(failure)),
    }
}

fn published(outcome: client::PublishOutcome) -> PublishOutcome {
    use client::PublishOutcome::{Accepted, Failed, Unknown};
    match outcome {
        Accepted(reason) if reason.prefix() == Some(Prefix::Duplicate) => PublishOutcome::Duplicate,
        Accepted(_) => PublishOutcome::Accepted,
        Failed(Failure::Refused(reason)) => PublishOutcome::Refused(Excerpt::new(reason)),
        Failed(Failure::NotForwardable) => PublishOutcome::Withheld,
        Failed(failure) => PublishOutcome::Failed(Excerpt::new(failure)),
        Unknown => PublishOutcome::Unknown,
    }
}
