//! An index of the events that the mesh has carried, or fetched for a query, lately.
//!
//! The mesh delivers an event once, so a later query must find it here. Its own cache would have to
//! be scanned, and knows nothing of deletions or newer versions. The two share their events' bytes.

use alloc::vec;
use core::time::Duration;

use nostr::event::EventId;
use nostr::types::Timestamp;

use crate::bounded::QueueMap;
use crate::error::ConfigError;
use crate::event::VerifiedEvent;
use crate::filter::Mark;
use crate::mesh;
use crate::seed::Seed;
use crate::store::{self, EventStore, Insertion, RetentionPolicy};

/// Holds as many events as the mesh's cache. The first to arrive goes first, whatever its date, since
/// an old event may have arrived for a query that is still open.
#[derive(Clone, Debug)]
pub(super) struct MeshIndex {
    events: EventStore,
    /// Each event's size, and its number in the order of arrival.
    arrivals: QueueMap<EventId, (usize, u64)>,
    next_arrival: u64,
    /// Every arrival from this number on is still here.
    first_kept: u64,
    bytes: usize,
    max_events: usize,
    max_bytes: usize,
}

impl MeshIndex {
    pub(super) fn new(
        mesh: &mesh::Config,
        future_tolerance: Duration,
        seed: Seed,
    ) -> Result<Self, ConfigError> {
        let unbounded = RetentionPolicy::new([], usize::MAX).with_max_bytes(usize::MAX);
        let config = store::Config {
            retention: vec![unbounded.clone()],
            deletions: unbounded,
            max_event_bytes: mesh.max_event_bytes,
            future_tolerance,
            ..store::Config::default()
        };
        Ok(Self {
            events: EventStore::new(config, seed)?.without_word_index(),
            arrivals: QueueMap::new(seed.salt("arrivals")),
            next_arrival: 0,
            first_kept: 0,
            bytes: 0,
            max_events: mesh.max_cached_events,
            max_bytes: mesh.max_cached_bytes,
        })
    }

    pub(super) fn events(&self) -> &EventStore {
        &self.events
    }

    pub(super) fn next_arrival(&self) -> u64 {
        self.next_arrival
    }

    /// Whether it has had room for every event from that arrival on.
    pub(super) fn is_whole_from(&self, arrival: u64) -> bool {
        self.first_kept <= arrival
    }

    /// An event that is here already counts as arriving again.
    pub(super) fn insert(&mut self, now: Timestamp, event: &VerifiedEvent, mark: Mark) {
        if self.events.insert_marked(now, event.clone(), mark) == Ok(Insertion::Stored)
            || self.arrivals.contains(&event.id())
        {
            let earlier = self.arrivals.push(event.id(), (event.size(), self.next_arrival));
            self.next_arrival += 1;
            self.bytes += if earlier.is_none() { event.size() } else { 0 };
        }
        while !self.fits()
            && let Some((oldest, (size, arrival))) = self.arrivals.pop_oldest()
        {
            self.events.remove(&oldest);
            self.bytes -= size;
            self.first_kept = arrival + 1;
        }
    }

    pub(super) fn check_invariants(&self) {
        self.events.check_invariants();
        assert!(self.fits() && self.events.retained_state().events <= self.arrivals.len());
        assert_eq!(self.bytes, self.arrivals.iter().map(|(_, (size, _))| size).sum::<usize>());
    }

    fn fits(&self) -> bool {
        self.arrivals.len() <= self.max_events && self.bytes <= self.max_bytes
    }
}
