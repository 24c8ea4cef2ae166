//! What a store keeps, and how much.

use alloc::vec;
use alloc::vec::Vec;
use core::time::Duration;

use nostr::filter::Filter;

/// Room for the events that match some filters. When it is full, those that were only read go
/// first, then clients' and then the application's. Among each the oldest go, by the earlier of their
/// date and their arrival.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
#[non_exhaustive]
pub struct RetentionPolicy {
    /// An event must match one of these, unless there are none. Default: none.
    pub filters: Vec<Filter>,
    /// How many events it keeps. Zero accepts nothing. Default: 100,000.
    pub max_events: usize,
    /// Their summed [`size`](crate::VerifiedEvent::size). Default: 64 MiB.
    pub max_bytes: usize,
}

impl Default for RetentionPolicy {
    fn default() -> Self {
        Self { filters: Vec::new(), max_events: 100_000, max_bytes: 64 << 20 }
    }
}

impl RetentionPolicy {
    /// Keeps up to `max_events` events that match a filter, or any events if there is no filter.
    pub fn new(filters: impl IntoIterator<Item = Filter>, max_events: usize) -> Self {
        Self { filters: filters.into_iter().collect(), max_events, ..Self::default() }
    }

    /// Sets [`max_bytes`](Self::max_bytes).
    #[must_use]
    pub fn with_max_bytes(self, max_bytes: usize) -> Self {
        Self { max_bytes, ..self }
    }
}

/// The settings of an [`EventStore`](super::EventStore).
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
#[non_exhaustive]
pub struct Config {
    /// An event is kept under the first policy that accepts it, and competes for room only there.
    /// Default: one default policy.
    pub retention: Vec<RetentionPolicy>,
    /// Room for deletion requests, which keep what they deleted from coming back. It is apart from
    /// `retention`, so that no filter or flood of other events undoes a deletion. When it is full,
    /// the requests of authors who take more than their share go first, then those that have removed
    /// nothing, and then the oldest. Default: 16,384 requests and 8 MiB.
    pub deletions: RetentionPolicy,
    /// The size of one event. A larger one is refused. Default: 1 MiB.
    pub max_event_bytes: usize,
    /// How far ahead of the clock an event may be dated. A later one is refused. Default: 300 s.
    pub future_tolerance: Duration,
    /// How many events one query may look at in vain before it is cut short. This bounds what the
    /// index cannot narrow down, such as two common tags that never meet. Default: 131,072.
    pub max_misses_per_query: usize,
}

impl Config {
    /// The defaults of a database, which keeps events whose JSON sums to `max_bytes`, and an eighth as
    /// much again of deletion requests. With `usize::MAX` it keeps everything.
    pub fn up_to(max_bytes: usize) -> Self {
        let room = |bytes| RetentionPolicy::new([], usize::MAX).with_max_bytes(bytes);
        let for_deletions = if max_bytes == usize::MAX { max_bytes } else { max_bytes / 8 };
        Self { retention: vec![room(max_bytes)], deletions: room(for_deletions), ..Self::default() }
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            retention: vec![RetentionPolicy::default()],
            deletions: RetentionPolicy::new([], 16_384).with_max_bytes(8 << 20),
            max_event_bytes: 1 << 20,
            future_tolerance: Duration::from_secs(300),
            max_misses_per_query: 131_072,
        }
    }
}
