//! The relay links as sources. An attempt's number is its token at the link.

use alloc::collections::BTreeSet;
use alloc::vec;
use alloc::vec::Vec;

use nostr::filter::Filter;

use super::admission::Unfit;
use super::step::{Message, Pull, Step};
use super::syncs::Syncs;
use super::{Action, IgnoreReason};
use crate::error::{ConfigError, Excerpt};
use crate::event::VerifiedEvent;
use crate::id::{RequestId, SourceId};
use crate::machine::Machine;
use crate::relay::client::{self, Client, Direction, Failure, RelayConfig};
use crate::router::{self, AttemptId, FetchOutcome, Listing, PublishOutcome};
use crate::seed::Seed;
use crate::time::Instant;
use crate::wire::nip01::Prefix;

#[derive(Clone, Debug)]
pub(super) struct Relays {
    client: Client,
    sources: BTreeSet<SourceId>,
    syncs: Syncs,
    /// They stay until the router has cancelled what it has open there.
    removed: Vec<SourceId>,
}

impl Relays {
    pub(super) fn new(config: client::Config, seed: Seed) -> Result<Self, ConfigError> {
        let sources = config.relays.iter().map(|relay| relay.id).collect();
        let (client, syncs) = (Client::new(config, seed)?, Syncs::new());
        Ok(Self { client, sources, syncs, removed: Vec::new() })
    }

    pub(super) fn add(&mut self, step: &mut Step<'_>, relay: RelayConfig) {
        // A listed relay can come back before it has gone.
        self.removed.retain(|&source| source != relay.id);
        if self.sources.insert(relay.id) {
            self.tell(step, client::Input::AddRelay(relay));
        }
    }

    pub(super) fn remove(&mut self, source: SourceId) {
        self.removed.push(source);
    }

    pub(super) fn on_idle(&mut self, step: &mut Step<'_>) {
        while let Some(relay) = self.removed.pop() {
            self.sources.remove(&relay);
            self.tell(step, client::Input::RemoveRelay { relay });
        }
    }

    pub(super) fn has(&self, source: SourceId) -> bool {
        self.sources.contains(&source)
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.client.next_deadline()
    }

    pub(super) fn retained_state(&self) -> client::RetainedState {
        self.client.retained_state()
    }

    pub(super) fn check_invariants(&self) {
        self.client.check_invariants();
    }

    pub(super) fn tick(&mut self, step: &mut Step<'_>) {
        self.tell(step, client::Input::Tick);
    }

    pub(super) fn on_input(&mut self, step: &mut Step<'_>, input: client::Input) {
        use client::Input::{Information, LinkDown, LinkUp, NetworkUp, Received, Signed};
        match input {
            LinkUp { link } | LinkDown { link } => {
                let (relay, is_up) = (self.client.relay_of(link), matches!(input, LinkUp { .. }));
                self.tell(step, input);
                if relay.is_some_and(|relay| is_up || self.client.is_unreachable(relay)) {
                    step.send(Message::Dialled { relay, is_up });
                }
            }
            NetworkUp => {
                self.tell(step, input);
                step.send(Message::Dialled { relay: None, is_up: true });
            }
            Received { .. } | Signed { .. } | Information { .. } => self.tell(step, input),
            _ => step.ignore(super::Input::Client(input), IgnoreReason::NotForDrivers),
        }
    }

    pub(super) fn requests(&self) -> impl Iterator<Item = RequestId> {
        self.syncs.requests()
    }

    pub(super) fn is_syncing(&self, request: RequestId) -> bool {
        self.syncs.is_open(request)
    }

    pub(super) fn sync(
        &mut self,
        step: &mut Step<'_>,
        request: RequestId,
        relay: SourceId,
        filter: Filter,
        direction: Direction,
    ) {
        let listing = Listing::new(filter, self.client.config().max_sync_events);
        self.syncs.start(step, request, relay, direction, listing);
    }

    pub(super) fn cancel_sync(&mut self, step: &mut Step<'_>, request: RequestId) {
        self.syncs.cancel(step, request).into_iter().for_each(|input| self.tell(step, input));
    }

    pub(super) fn on_ruling(
        &mut self,
        step: &mut Step<'_>,
        ticket: RequestId,
        event: VerifiedEvent,
        ruling: Result<(), Unfit>,
    ) {
        self.syncs.on_ruling(step, ticket, event, ruling);
    }

    pub(super) fn on_outcome(
        &mut self,
        step: &mut Step<'_>,
        id: RequestId,
        outcome: router::Action,
    ) {
        self.syncs
            .on_outcome(step, id, outcome)
            .into_iter()
            .for_each(|input| self.tell(step, input));
    }

    /// A subscription `is_backfilled` if its owner reads the whole history once it is open.
    pub(super) fn on_ask(&mut self, step: &mut Step<'_>, ask: router::Action, is_backfilled: bool) {
        use router::Action as A;
        let input = match ask {
            A::Fetch { attempt, source: relay, filters, .. } => {
                client::Input::Fetch { relay, request: RequestId(attempt.0), filters }
            }
            A::Subscribe { attempt, source: relay, filters } if is_backfilled => {
                client::Input::Watch { relay, request: RequestId(attempt.0), filters }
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
            other => unreachable!("a relay's route does not offer {other:?}"),
        };
        self.tell(step, input);
    }

    pub(super) fn on_action(&mut self, step: &mut Step<'_>, action: client::Action) {
        use client::Action as A;
        use router::Input;
        let input = match action {
            A::Deliver { request, event, .. } if self.syncs.owns(request) => {
                return self.syncs.on_event(step, request, event);
            }
            A::Supply { request, ids, .. } => return self.syncs.on_supply(step, request, ids),
            A::Synced { request, report, .. } => {
                return match Pull::errand(request) {
                    Some(errand) => step.send(Message::Pulled(errand, Pull::End(report))),
                    None => self.syncs.on_synced(step, request, report),
                };
            }
            A::Deliver { request, event, .. } => match Pull::errand(request) {
                Some(errand) => return step.send(Message::Pulled(errand, Pull::Event(event))),
                None => Input::Events { attempt: AttemptId(request.0), events: vec![event] },
            },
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
            A::Interrupted { request, is_connected, .. } => {
                let reason = match is_connected {
                    true => Excerpt::new("the relay has no room for it, or it is catching up"),
                    false => Excerpt::new(Failure::Unreachable),
                };
                Input::Suspended { attempt: AttemptId(request.0), reason }
            }
            A::Ready { .. } => return,
            for_the_driver => return step.emit(Action::Client(for_the_driver)),
        };
        step.answer(input);
    }

    pub(super) fn tell(&mut self, step: &mut Step<'_>, input: client::Input) {
        step.drive(&mut self.client, input, Message::Client);
    }
}

pub(super) fn fetched(outcome: client::FetchOutcome) -> FetchOutcome {
    match outcome {
        client::FetchOutcome::Complete => FetchOutcome::Complete,
        client::FetchOutcome::CutShort | client::FetchOutcome::Restricted => FetchOutcome::CutShort,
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
