//! An index of the events that the mesh has carried lately.
//!
//! The mesh delivers an event once, so a later query must find it here. Its own cache would have to
//! be scanned, and knows nothing of deletions or newer versions. The two share their events' bytes.

use alloc::collections::VecDeque;
use alloc::vec;
use core::time::Duration;

use nostr::event::EventId;
use nostr::types::Timestamp;

use crate::error::ConfigError;
use crate::event::VerifiedEvent;
use crate::mesh;
use crate::seed::Seed;
use crate::store::{self, EventStore, Insertion, RetentionPolicy};

/// Holds as many events as the mesh's cache. The first to arrive goes first, whatever its date, since
/// an old event may have arrived for a query that is still open.
#[derive(Clone, Debug)]
pub(super) struct Mirror {
    events: EventStore,
    arrivals: VecDeque<(EventId, usize)>,
    bytes: usize,
    max_events: usize,
    max_bytes: usize,
}

impl Mirror {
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
            events: EventStore::new(config, seed)?,
            arrivals: VecDeque::new(),
            bytes: 0,
            max_events: mesh.max_cached_events,
            max_bytes: mesh.max_cached_bytes,
        })
    }

    pub(super) fn events(&self) -> &EventStore {
        &self.events
    }

    pub(super) fn insert(&mut self, now: Timestamp, event: &VerifiedEvent) {
        if self.events.insert(now, event.clone()) == Ok(Insertion::Stored) {
            self.arrivals.push_back((event.id(), event.size()));
            self.bytes += event.size();
        }
        while !self.fits()
            && let Some((oldest, size)) = self.arrivals.pop_front()
        {
            self.events.remove(&oldest);
            self.bytes -= size;
        }
    }

    pub(super) fn check_invariants(&self) {
        self.events.check_invariants();
        assert!(self.fits() && self.events.retained_state().events <= self.arrivals.len());
        assert_eq!(self.bytes, self.arrivals.iter().map(|(_, size)| size).sum::<usize>());
    }

    fn fits(&self) -> bool {
        self.arrivals.len() <= self.max_events && self.bytes <= self.max_bytes
    }
}
