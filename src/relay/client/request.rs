//! One fetch, count, subscription, publish or sync.

use alloc::boxed::Box;
use alloc::vec::Vec;

use nostr::event::EventId;
use nostr::filter::Filter;
use nostr::types::Timestamp;

use super::api::{Action, Direction, Failure, FetchOutcome, PublishOutcome};
use super::config::Config;
use super::history::{Start, SubscriptionHistory};
use super::reading::Reading;
use super::shape::{self, REQ_BYTES};
use super::step::Step;
use super::transfer::Transfer;
use crate::event::VerifiedEvent;
use crate::id::{RequestId, SourceId};
use crate::time::Instant;

#[derive(Clone, Debug)]
pub(super) struct Request {
    pub(super) job: Job,
    pub(super) deadline: Option<Instant>,
    /// When it began, or last got on.
    pub(super) started: Instant,
    /// Whether the relay has left one of its `REQ`s unanswered since.
    pub(super) has_timed_out: bool,
}

#[derive(Clone, Debug)]
pub(super) enum Job {
    Fetch,
    Count,
    Subscribe(Box<SubscriptionHistory>),
    Publish(VerifiedEvent),
    Sync(Box<Transfer>),
}

/// What an owner can ask for.
pub(super) enum Order {
    Fetch(Vec<Filter>),
    Count(Vec<Filter>),
    Subscribe(Vec<Filter>, Start),
    Publish(VerifiedEvent),
    Sync(Box<Filter>, Direction, Vec<(Timestamp, EventId)>),
}

impl Job {
    /// Also gives the reading that it starts with, unless it is past a limit of the config.
    pub(super) fn new(order: Order, step: &Step<'_>) -> (Self, Result<Option<Reading>, Failure>) {
        let config = step.config;
        match order {
            Order::Fetch(filters) => {
                let reading = |filters| Some(Reading::new(filters, config.max_events_per_filter));
                (Self::Fetch, checked(filters, config).map(reading))
            }
            Order::Count(filters) => {
                (Self::Count, checked(filters, config).map(Reading::counting).map(Some))
            }
            Order::Subscribe(filters, start) => {
                let filters = checked(filters, config);
                let history = SubscriptionHistory::new(
                    filters.clone().unwrap_or_default(),
                    start,
                    step.now.unix,
                    config,
                );
                (Self::Subscribe(history.into()), filters.map(|_| None))
            }
            Order::Publish(event) => (Self::Publish(event), Ok(None)),
            Order::Sync(filter, direction, items) => {
                let job = Self::Sync(Transfer::new(&filter, direction).into());
                if items.len() > config.max_sync_events {
                    return (job, Err(Failure::TooLarge));
                }
                let reading = |filters| {
                    Reading::new(filters, config.max_sync_events).against(items, direction)
                };
                (job, checked([*filter].into(), config).map(reading).map(Some))
            }
        }
    }

    pub(super) fn publish_bytes(&self) -> usize {
        if let Self::Publish(event) = self { event.size() } else { 0 }
    }

    /// The last word on a request that has failed.
    pub(super) fn failed(&self, relay: SourceId, request: RequestId, failure: Failure) -> Action {
        match self {
            Self::Fetch => {
                Action::Fetched { relay, request, outcome: FetchOutcome::Failed(failure) }
            }
            Self::Count => Action::Counted { relay, request, result: Err(failure) },
            Self::Subscribe(_) => Action::Ended { relay, request, failure: Some(failure) },
            Self::Publish(_) => {
                Action::Published { relay, request, outcome: PublishOutcome::Failed(failure) }
            }
            Self::Sync(transfer) => {
                Action::Synced { relay, request, report: transfer.report(Some(failure)) }
            }
        }
    }
}

/// Leaves only the filters that can match.
fn checked(mut filters: Vec<Filter>, config: &Config) -> Result<Vec<Filter>, Failure> {
    if filters.len() > config.max_filters {
        return Err(Failure::TooLarge);
    }
    filters.retain(|filter| !shape::compile(filter).matches_nothing());
    let bytes = REQ_BYTES + filters.iter().map(shape::size).sum::<usize>();
    if bytes > config.max_message_bytes { Err(Failure::TooLarge) } else { Ok(filters) }
}
