//! Answering filters.

use alloc::vec::Vec;

use nostr::event::EventId;
use nostr::filter::Filter;
use nostr::types::Timestamp;

use super::EventStore;
use crate::event::VerifiedEvent;
use crate::filter::{CompiledFilter, standard_order};

/// The result of [`EventStore::query`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Answer {
    /// In [`standard_order`], each once.
    pub events: Vec<VerifiedEvent>,
    /// False if the query ran into `max_misses_per_query`, so that matches may be missing.
    pub is_complete: bool,
}

impl EventStore {
    /// The newest matches of each filter, up to its own `limit`, and of those the newest `limit`.
    /// No filters match nothing.
    pub fn query(&self, now: Timestamp, filters: &[Filter], limit: Option<usize>) -> Answer {
        let limit = limit.unwrap_or(usize::MAX);
        let mut scan =
            Scan { now, events: Vec::new(), misses_left: Some(self.config.max_misses_per_query) };
        for filter in filters {
            let mut filter = CompiledFilter::new(filter);
            filter.until = filter.until.min(self.config.latest_date(now));
            filter.limit = Some(filter.limit.map_or(limit, |own| own.min(limit)));
            if filter.matches_nothing() {
                continue;
            } else if let Some(ids) = &filter.ids {
                let held = |id: &[u8; 32]| self.by_id.get(&EventId::from_byte_array(*id));
                let mut events: Vec<_> = ids.iter().filter_map(held).collect();
                events.sort_unstable_by(|a, b| standard_order(a, b));
                scan.take(&filter, events.into_iter().map(Some));
            } else {
                scan.take(&filter, self.index.candidates(&filter));
            }
        }
        let mut events = scan.events;
        if filters.len() > 1 {
            events.sort_by(|a, b| standard_order(a, b));
            events.dedup();
            events.truncate(limit);
        }
        let events = events.into_iter().cloned().collect();
        Answer { events, is_complete: scan.misses_left.is_some() }
    }
}

struct Scan<'a> {
    now: Timestamp,
    events: Vec<&'a VerifiedEvent>,
    /// `None` once there has been one too many.
    misses_left: Option<usize>,
}

impl<'a> Scan<'a> {
    fn take(
        &mut self,
        filter: &CompiledFilter,
        mut candidates: impl Iterator<Item = Option<&'a VerifiedEvent>>,
    ) {
        let mut wanted = filter.limit.unwrap_or(usize::MAX);
        while wanted > 0 {
            let Some(candidate) = candidates.next() else { return };
            match candidate.filter(|event| !event.is_expired(self.now) && filter.matches(event)) {
                Some(event) => {
                    self.events.push(event);
                    wanted -= 1;
                }
                None => {
                    self.misses_left = self.misses_left.and_then(|left| left.checked_sub(1));
                    if self.misses_left.is_none() {
                        return;
                    }
                }
            }
        }
    }
}
