//! What a subscription yields, and the bounded queue in which that waits for its reader.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use nostr_sansio::router::{DeliveryStatus, PublishReport, QueryReport, Refusal, Removal};
use nostr_sansio::{EventId, Excerpt, PublicKey, RelayUrl, SourceId, Timestamp, VerifiedEvent};

/// The updates that may wait for one reader.
const MAX_WAITING_BYTES: usize = 16 << 20;
/// With so many the feed is paused, and with half as many it goes on.
const PAUSE_BYTES: usize = 2 << 20;

/// What a [`Subscription`](super::Subscription) yields. Events may be missing only where a report,
/// a `Status`, a `Gap`, an `Uncovered` or a `Lagged` says so.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Update {
    /// An event: first those of the local index, newest first, and then any source's as they come.
    #[non_exhaustive]
    Event {
        /// The event.
        event: VerifiedEvent,
        /// A source that had it. [`Node::relay_url`](super::Node::relay_url) names a relay.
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
    /// A [request](super::Node::request_with) awaits no more replies: its time is up, or every relay has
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
    fn bytes(&self) -> usize {
        match self {
            Self::Event { event, .. } => size_of::<Self>() + event.as_json().len(),
            Self::Uncovered { authors } => size_of::<Self>() + size_of_val(authors.as_slice()),
            _ => size_of::<Self>(),
        }
    }
}

pub(super) fn channel() -> (Sender, Receiver) {
    let queue = Arc::<Mutex<Queue>>::default();
    (Sender(queue.clone()), Receiver(queue))
}

/// Dropping it ends the subscription's stream, after what is queued.
#[derive(Debug)]
pub(super) struct Sender(Arc<Mutex<Queue>>);

#[derive(Debug)]
pub(super) struct Receiver(Arc<Mutex<Queue>>);

#[derive(Debug, Default)]
struct Queue {
    /// Each with what it counts toward `bytes`.
    updates: VecDeque<(Update, usize)>,
    bytes: usize,
    reader: Option<Waker>,
    is_closed: bool,
    /// Whether the feed has been told to wait for the reader.
    is_paused: bool,
}

impl Sender {
    pub(super) fn send(&self, update: Update) {
        let mut queue = lock(&self.0);
        let bytes = update.bytes();
        // What comes before the feed can be paused is one step's, which the provider bounds.
        let has_room = queue.bytes < MAX_WAITING_BYTES || !queue.is_paused;
        // A query cannot make up for these.
        let must_arrive = matches!(
            update,
            Update::CaughtUp { .. } | Update::TimedOut { .. } | Update::Refused { .. }
        ) || matches!(update, Update::Removed { .. })
            && queue.bytes < 2 * MAX_WAITING_BYTES;
        if has_room || must_arrive {
            return queue.push(update, bytes);
        }
        let (dropped, date) = match update {
            Update::Event { event, .. } => (1, event.created_at()),
            Update::Gap { since, .. } => (0, since),
            _ => (0, Timestamp::now()),
        };
        match queue.updates.back_mut() {
            Some((Update::Lagged { events, since }, _)) => {
                *events += dropped;
                *since = date.min(*since);
            }
            _ => queue.push(Update::Lagged { events: dropped, since: date }, 0),
        }
    }

    /// Returns whether the feed is to be paused now.
    pub(super) fn take_pause(&self) -> bool {
        let mut queue = lock(&self.0);
        queue.bytes >= PAUSE_BYTES && !std::mem::replace(&mut queue.is_paused, true)
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        let mut queue = lock(&self.0);
        queue.is_closed = true;
        queue.wake_reader();
    }
}

impl Receiver {
    /// Returns whether the feed is to go on now.
    pub(super) fn take_resume(&self) -> bool {
        let mut queue = lock(&self.0);
        queue.bytes < PAUSE_BYTES / 2 && std::mem::take(&mut queue.is_paused)
    }

    pub(super) fn poll(&self, context: &Context<'_>) -> Poll<Option<Update>> {
        let mut queue = lock(&self.0);
        if let Some((update, bytes)) = queue.updates.pop_front() {
            queue.bytes -= bytes;
            return Poll::Ready(Some(update));
        }
        if queue.is_closed {
            return Poll::Ready(None);
        }
        queue.updates.shrink_to(64);
        queue.reader = Some(context.waker().clone());
        Poll::Pending
    }
}

impl Queue {
    fn push(&mut self, update: Update, bytes: usize) {
        self.bytes += bytes;
        self.updates.push_back((update, bytes));
        self.wake_reader();
    }

    fn wake_reader(&mut self) {
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }
}

fn lock(queue: &Mutex<Queue>) -> MutexGuard<'_, Queue> {
    queue.lock().unwrap_or_else(PoisonError::into_inner)
}
