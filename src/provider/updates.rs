//! What a driver's subscription yields, and the bounded queue in which that waits for its reader.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use nostr::event::EventId;
use nostr::key::PublicKey;
use nostr::types::{RelayUrl, Timestamp};

use super::action::Action;
use crate::error::Excerpt;
use crate::event::VerifiedEvent;
use crate::id::{RequestId, SourceId};
use crate::router::{DeliveryStatus, PublishReport, QueryReport, Refusal, Removal};

/// The updates that may wait for one reader.
const MAX_WAITING_BYTES: usize = 16 << 20;
/// With so many the feed is paused, and with half as many it goes on.
const PAUSE_BYTES: usize = 2 << 20;

/// What a subscription yields. Events may be missing only where a report,
/// a `Status`, a `Gap`, an `Uncovered` or a `Lagged` says so.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Update {
    /// An event: first those of the local index, newest first, and then any source's as they come.
    #[non_exhaustive]
    Event {
        /// The event.
        event: VerifiedEvent,
        /// A source that had it.
        source: SourceId,
        /// Whether it has only now been published, and does not come out of a source's history.
        is_live: bool,
    },
    /// An event that was yielded is to leave the screen.
    #[non_exhaustive]
    Removed {
        /// The event.
        event_id: EventId,
        /// Why.
        reason: Removal,
    },
    /// Every source has sent its stored events, has failed or has had its time. It comes again after
    /// `load_more` and `set_filters`. One that is not done
    /// yet goes on, and says so with a `Status` of `Active`.
    #[non_exhaustive]
    CaughtUp {
        /// Whether every source answered in full. Its `events` are empty.
        report: QueryReport,
    },
    /// A source is up and backfilled, has lagged or has gone down.
    #[non_exhaustive]
    Status {
        /// The source.
        source: SourceId,
        /// Its address, if it is a relay.
        url: Option<RelayUrl>,
        /// Its state now.
        status: DeliveryStatus,
        /// The state of the whole subscription.
        overall: DeliveryStatus,
        /// Why it is not `Active`, if that is known.
        reason: Option<Excerpt>,
    },
    /// Events of one source may be missing. Query for them.
    #[non_exhaustive]
    Gap {
        /// The source.
        source: SourceId,
        /// Its address, if it is a relay.
        url: Option<RelayUrl>,
        /// When it last delivered. A missing event can be dated earlier.
        since: Timestamp,
    },
    /// With outbox routing, the authors whom none of their own relays is serving.
    #[non_exhaustive]
    Uncovered {
        /// It replaces the last such list, and is empty once all are covered again.
        authors: Vec<PublicKey>,
    },
    /// The reader was 16 MiB behind, so updates were dropped here. Query for the events.
    #[non_exhaustive]
    Lagged {
        /// How many events were dropped.
        events: u64,
        /// The earliest date among them, and among the `Gap`s that were dropped.
        since: Timestamp,
    },
    /// A [request](super::Input::Request) awaits no more replies: its time is up, or every relay has
    /// refused it. This is its last update.
    #[non_exhaustive]
    TimedOut {
        /// What became of the event at each source.
        report: PublishReport,
    },
    /// The subscription was not started, or its new filters are past a limit. This is its last update.
    #[non_exhaustive]
    Refused {
        /// Why.
        reason: Refusal,
    },
}

impl Update {
    /// An action as a subscription would yield it, with its request. Other requests have some of these
    /// too: a query ends in `CaughtUp`, and any can be `Refused`.
    ///
    /// # Errors
    ///
    /// Any other action is given back.
    #[allow(clippy::result_large_err, reason = "it is the argument")]
    pub fn from_action(action: Action) -> Result<(RequestId, Self), Action> {
        Ok(match action {
            Action::Deliver { request, event, from, is_live } => {
                (request, Self::Event { event, source: from.source, is_live })
            }
            Action::Removed { request, event_id, reason } => {
                (request, Self::Removed { event_id, reason })
            }
            Action::QueryDone { request, report } => (request, Self::CaughtUp { report }),
            Action::Status { request, source, url, status, overall, reason } => {
                (request, Self::Status { source, url, status, overall, reason })
            }
            Action::Gap { request, source, url, since } => {
                (request, Self::Gap { source, url, since })
            }
            Action::Uncovered { request, authors } => (request, Self::Uncovered { authors }),
            Action::RequestDone { request, report } => (request, Self::TimedOut { report }),
            Action::Refused { request, reason } => (request, Self::Refused { reason }),
            other => return Err(other),
        })
    }

    /// Whether it ends its subscription.
    pub fn is_last(&self) -> bool {
        matches!(self, Self::TimedOut { .. } | Self::Refused { .. })
    }

    fn bytes(&self) -> usize {
        match self {
            Self::Event { event, .. } => size_of::<Self>() + event.as_json().len(),
            Self::Uncovered { authors } => size_of::<Self>() + size_of_val(authors.as_slice()),
            _ => size_of::<Self>(),
        }
    }
}

/// One subscription's updates, until its reader takes them. It says when to [pause](super::Input::Pause)
/// the feed, and past 16 MiB it drops updates and leaves a [`Lagged`](Update::Lagged).
#[derive(Clone, Debug, Default)]
pub struct UpdateQueue {
    /// Each with what it counts toward `bytes`.
    updates: VecDeque<(Update, usize)>,
    bytes: usize,
    /// Whether the feed has been told to wait for the reader.
    is_paused: bool,
}

impl UpdateQueue {
    /// Adds an update. `now` is asked only if it is dropped, and has no date of its own.
    pub fn push(&mut self, update: Update, now: impl FnOnce() -> Timestamp) {
        // What comes before the feed can be paused is one step's, which the provider bounds.
        let has_room = self.bytes < MAX_WAITING_BYTES || !self.is_paused;
        // A query cannot make up for these.
        let must_arrive = match update {
            Update::CaughtUp { .. } => true,
            Update::Removed { .. } => self.bytes < 2 * MAX_WAITING_BYTES,
            _ => update.is_last(),
        };
        if has_room || must_arrive {
            let bytes = update.bytes();
            self.bytes += bytes;
            return self.updates.push_back((update, bytes));
        }
        let (dropped, date) = match update {
            Update::Event { event, .. } => (1, event.created_at()),
            Update::Gap { since, .. } => (0, since),
            _ => (0, now()),
        };
        match self.updates.back_mut() {
            Some((Update::Lagged { events, since }, _)) => {
                *events += dropped;
                *since = date.min(*since);
            }
            _ => self.updates.push_back((Update::Lagged { events: dropped, since: date }, 0)),
        }
    }

    /// The oldest update.
    pub fn pop(&mut self) -> Option<Update> {
        let Some((update, bytes)) = self.updates.pop_front() else {
            self.updates.shrink_to(64);
            return None;
        };
        self.bytes -= bytes;
        Some(update)
    }

    /// Returns whether the feed is to be paused now.
    pub fn take_pause(&mut self) -> bool {
        self.bytes >= PAUSE_BYTES && !core::mem::replace(&mut self.is_paused, true)
    }

    /// Returns whether the feed is to go on now.
    pub fn take_resume(&mut self) -> bool {
        self.bytes < PAUSE_BYTES / 2 && core::mem::take(&mut self.is_paused)
    }
}
