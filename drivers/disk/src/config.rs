//! What a disk keeps, and what one request may cost.

use nostr_sansio::database::Limits;
use nostr_sansio::store;

/// The settings of a [`Disk`](crate::Disk).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// The rules. Its retention policies apply to what is stored already. Default: the store's,
    /// with no bound on the number or bytes of events.
    pub store: store::Config,
    /// Whether opening may remove the stored events that the retention policies have no room for,
    /// or leave them out of a migration. Without it, such an opening fails with
    /// [`WouldRemove`](crate::Cause::WouldRemove). Default: false.
    pub allow_removal: bool,
    /// The events in one answer. The newest are sent, and it is cut short. Default: 10,000.
    pub max_query_events: usize,
    /// Their summed size, likewise. Default: 16 MiB.
    pub max_query_bytes: usize,
    /// The [work](store::Answer::work) after which a query is cut short. Default: 2,000,000.
    pub max_query_work: usize,
    /// The work of a read that is done on the thread that asks, so that a small read needs no other.
    /// That thread then waits for the pages that are not in memory. Default: 256, which is about 0.2 ms.
    pub max_work_in_place: usize,
    /// The summed size of the events that wait to be written. A publish beyond it fails.
    /// Default: 32 MiB.
    pub max_queued_bytes: usize,
}

impl Default for Config {
    fn default() -> Self {
        let Limits { max_events, max_bytes, max_work } = Limits::default();
        Self {
            store: store::Config::up_to(usize::MAX),
            allow_removal: false,
            max_query_events: max_events,
            max_query_bytes: max_bytes,
            max_query_work: max_work,
            max_work_in_place: 256,
            max_queued_bytes: 32 << 20,
        }
    }
}

impl Config {
    /// Keeps events whose JSON sums to `max_bytes`, and an eighth as much again of
    /// deletion requests. The index comes on top.
    #[must_use]
    pub fn with_max_bytes(mut self, max_bytes: usize) -> Self {
        let store::Config { retention, deletions, .. } = store::Config::up_to(max_bytes);
        (self.store.retention, self.store.deletions) = (retention, deletions);
        self
    }

    pub(crate) fn limits(&self) -> Limits {
        let Self { max_query_events, max_query_bytes, max_query_work, .. } = *self;
        Limits {
            max_events: max_query_events,
            max_bytes: max_query_bytes,
            max_work: max_query_work,
        }
    }
}
