//! The events that peers can fetch from us.
//!
//! The oldest event that nothing pins leaves first. If everything is pinned the oldest leaves all
//! the same, so the caps always hold; flow control is what keeps that from happening.

use alloc::collections::{BTreeMap, BTreeSet};
use core::ops::RangeBounds;
use core::time::Duration;

use nostr::event::EventId;
use nostr::types::Timestamp;

use super::Config;
use crate::bounded::QueueMap;
use crate::event::VerifiedEvent;
use crate::seed::Salt;
use crate::time::Instant;

/// An entry's place in the order of arrival. It is never reused, so a stale one finds nothing.
pub(super) type Seq = u64;

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub(super) event: VerifiedEvent,
    /// The budget that our offers carry. At zero the event is served but not offered.
    pub(super) hops: u8,
    pins: u32,
    expires: Instant,
}

impl Entry {
    pub(super) fn is_offerable(&self, now: Timestamp) -> bool {
        self.hops > 0 && !self.event.is_expired(now)
    }
}

/// An amount of cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Load {
    pub(super) events: usize,
    pub(super) bytes: usize,
}

#[derive(Clone, Debug)]
pub(super) struct Cache {
    entries: BTreeMap<Seq, Entry>,
    by_id: QueueMap<EventId, Seq>,
    unpinned: BTreeSet<Seq>,
    next_seq: Seq,
    bytes: usize,
    pinned_bytes: usize,
    capacity: Load,
    ttl: Duration,
}

impl Cache {
    pub(super) fn new(config: &Config, salt: Salt) -> Self {
        Self {
            entries: BTreeMap::new(),
            by_id: QueueMap::new(salt),
            unpinned: BTreeSet::new(),
            next_seq: 0,
            bytes: 0,
            pinned_bytes: 0,
            capacity: Load { events: config.max_cached_events, bytes: config.max_cached_bytes },
            ttl: config.cache_ttl,
        }
    }

    pub(super) fn capacity(&self) -> Load {
        self.capacity
    }

    pub(super) fn load(&self) -> Load {
        Load { events: self.entries.len(), bytes: self.bytes }
    }

    pub(super) fn pinned(&self) -> Load {
        Load { events: self.entries.len() - self.unpinned.len(), bytes: self.pinned_bytes }
    }

    pub(super) fn next_seq(&self) -> Seq {
        self.next_seq
    }

    pub(super) fn find(&self, id: &EventId) -> Option<Seq> {
        self.by_id.get(id).copied()
    }

    pub(super) fn get(&self, seq: Seq) -> Option<&Entry> {
        self.entries.get(&seq)
    }

    pub(super) fn get_mut(&mut self, seq: Seq) -> Option<&mut Entry> {
        self.entries.get_mut(&seq)
    }

    /// Oldest first.
    pub(super) fn range(&self, seqs: impl RangeBounds<Seq>) -> impl Iterator<Item = (Seq, &Entry)> {
        self.entries.range(seqs).map(|(seq, entry)| (*seq, entry))
    }

    /// Adds an event, or raises its hop budget if it is there already.
    pub(super) fn insert(&mut self, now: Instant, event: VerifiedEvent, hops: u8) -> Seq {
        if let Some(seq) = self.find(&event.id()) {
            self.entries.entry(seq).and_modify(|entry| entry.hops = entry.hops.max(hops));
            return seq;
        }
        while self.entries.len() >= self.capacity.events
            || event.size() > self.capacity.bytes - self.bytes
        {
            let Some(&oldest) = self.unpinned.first().or(self.entries.keys().next()) else { break };
            self.remove(oldest);
        }
        let seq = self.next_seq;
        self.next_seq += 1;
        self.bytes += event.size();
        self.by_id.push(event.id(), seq);
        self.unpinned.insert(seq);
        self.entries.insert(seq, Entry { event, hops, pins: 0, expires: now + self.ttl });
        seq
    }

    pub(super) fn pin(&mut self, seq: Seq) {
        let Some(entry) = self.entries.get_mut(&seq) else { return };
        entry.pins += 1;
        if entry.pins == 1 {
            self.unpinned.remove(&seq);
            self.pinned_bytes += entry.event.size();
        }
    }

    pub(super) fn unpin(&mut self, seq: Seq) {
        let Some(entry) = self.entries.get_mut(&seq) else { return };
        entry.pins -= 1;
        if entry.pins == 0 {
            self.unpinned.insert(seq);
            self.pinned_bytes -= entry.event.size();
        }
    }

    /// A pinned event outlives its TTL, so that an offer just made can still be served.
    pub(super) fn expire(&mut self, now: Instant) {
        while let Some(&oldest) = self.unpinned.first()
            && self.entries[&oldest].expires <= now
        {
            self.remove(oldest);
        }
    }

    pub(super) fn next_expiry(&self) -> Option<Instant> {
        self.unpinned.first().map(|oldest| self.entries[oldest].expires)
    }

    fn remove(&mut self, seq: Seq) {
        let Some(entry) = self.entries.remove(&seq) else { return };
        self.by_id.remove(&entry.event.id());
        self.bytes -= entry.event.size();
        if !self.unpinned.remove(&seq) {
            self.pinned_bytes -= entry.event.size();
        }
    }

    /// `pins` says how often each entry should be pinned.
    pub(super) fn check_invariants(&self, pins: &BTreeMap<Seq, u32>) {
        let (mut bytes, mut pinned) = (0, Load::default());
        for (seq, entry) in &self.entries {
            assert_eq!(self.find(&entry.event.id()), Some(*seq));
            assert_eq!(entry.pins, pins.get(seq).copied().unwrap_or(0));
            assert_eq!(entry.pins == 0, self.unpinned.contains(seq));
            bytes += entry.event.size();
            if entry.pins > 0 {
                pinned =
                    Load { events: pinned.events + 1, bytes: pinned.bytes + entry.event.size() };
            }
        }
        assert_eq!(
            (self.load(), self.pinned()),
            (Load { events: self.by_id.len(), bytes }, pinned)
        );
        assert!(self.entries.len() <= self.capacity.events && bytes <= self.capacity.bytes);
    }
}
