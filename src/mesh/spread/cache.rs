//! The events that peers can fetch from us.
//!
//! The oldest event that nothing pins leaves first. If everything is pinned the oldest leaves all
//! the same, so the caps always hold; flow control is what keeps that from happening.
//!
//! Events sit in a ring, where finding or pinning one is an index. One that is still pinned when
//! its turn to leave comes is set aside, so that the ring never has holes. So is one that has been
//! offered again since it came: its age then counts from that offer, which may yet be taken up.

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use core::hash::BuildHasher;
use core::mem::take;
use core::ops::Range;
use core::time::Duration;

use hashbrown::HashTable;
use nostr::event::EventId;
use nostr::types::Timestamp;

use crate::event::VerifiedEvent;
use crate::mesh::config::Config;
use crate::seed::{QuickSalt, Salt};
use crate::time::{Instant, earliest};

/// An offer this soon after an event came is part of its arrival.
const PROMPT: Duration = Duration::from_secs(1);

/// An entry's place in the order of arrival. It is never reused, so a stale one finds nothing.
pub(crate) type Seq = u64;

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub(super) event: VerifiedEvent,
    /// The budget that our offers carry. At zero the event is served but not offered.
    pub(super) hops: u8,
    pins: u32,
    /// Copies, so that finding, pinning and evicting an event need not fetch it from memory.
    id: EventId,
    bytes: usize,
    arrived: Instant,
    /// When it arrived, or was last offered well after that.
    offered: Instant,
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

impl Load {
    fn add(&mut self, bytes: usize) {
        *self = Self { events: self.events + 1, bytes: self.bytes + bytes };
    }

    fn subtract(&mut self, bytes: usize) {
        *self = Self { events: self.events - 1, bytes: self.bytes - bytes };
    }
}

#[derive(Clone, Debug)]
pub(super) struct Cache {
    ring: VecDeque<Entry>,
    ring_start: Seq,
    /// All older than the ring.
    set_aside: BTreeMap<Seq, Entry>,
    /// Those of them that nothing pins, by when they were offered.
    released: BTreeSet<(Instant, Seq)>,
    by_id: HashTable<Seq>,
    salt: QuickSalt,
    load: Load,
    pinned: Load,
    capacity: Load,
    ttl: Duration,
    /// How long after an offer a WANT may come.
    hold: Duration,
}

impl Cache {
    pub(super) fn new(config: &Config, salt: Salt) -> Self {
        Self {
            ring: VecDeque::new(),
            ring_start: 0,
            set_aside: BTreeMap::new(),
            released: BTreeSet::new(),
            by_id: HashTable::new(),
            salt: salt.quick(),
            load: Load::default(),
            pinned: Load::default(),
            capacity: Load { events: config.max_cached_events, bytes: config.max_cached_bytes },
            ttl: config.cache_ttl,
            hold: config.cache_ttl.min(config.route_ttl.saturating_add(config.max_request_timeout)),
        }
    }

    pub(super) fn capacity(&self) -> Load {
        self.capacity
    }

    pub(super) fn load(&self) -> Load {
        self.load
    }

    pub(super) fn pinned(&self) -> Load {
        self.pinned
    }

    pub(super) fn next_seq(&self) -> Seq {
        self.ring_start + self.ring.len() as Seq
    }

    pub(super) fn find(&self, id: &EventId) -> Option<Seq> {
        let is_it = |seq: &Seq| self.get(*seq).is_some_and(|entry| entry.id == *id);
        self.by_id.find(self.salt.hash_one(id), is_it).copied()
    }

    pub(super) fn get(&self, seq: Seq) -> Option<&Entry> {
        match seq.checked_sub(self.ring_start) {
            Some(offset) => self.ring.get(offset as usize),
            None => self.set_aside.get(&seq),
        }
    }

    pub(super) fn get_mut(&mut self, seq: Seq) -> Option<&mut Entry> {
        match seq.checked_sub(self.ring_start) {
            Some(offset) => self.ring.get_mut(offset as usize),
            None => self.set_aside.get_mut(&seq),
        }
    }

    /// Oldest first.
    pub(super) fn iter(&self) -> impl Iterator<Item = (Seq, &Entry)> {
        self.range(0..self.next_seq())
    }

    pub(super) fn range(&self, seqs: Range<Seq>) -> impl Iterator<Item = (Seq, &Entry)> {
        let [start, end] =
            [seqs.start, seqs.end].map(|seq| seq.clamp(self.ring_start, self.next_seq()));
        let in_ring = (start..end).map(|seq| (seq, &self.ring[(seq - self.ring_start) as usize]));
        self.set_aside.range(seqs).map(|(seq, entry)| (*seq, entry)).chain(in_ring)
    }

    /// Adds an event, or raises its hop budget if it is there already.
    pub(super) fn insert(&mut self, now: Instant, event: VerifiedEvent, hops: u8) -> Seq {
        let id = event.id();
        if let Some(seq) = self.find(&id) {
            self.get_mut(seq).into_iter().for_each(|entry| entry.hops = entry.hops.max(hops));
            return seq;
        }
        let bytes = event.size();
        while self.load.events >= self.capacity.events
            || bytes > self.capacity.bytes - self.load.bytes
        {
            self.make_room();
        }
        let seq = self.next_seq();
        self.load.add(bytes);
        self.ring.push_back(Entry { event, hops, pins: 0, id, bytes, arrived: now, offered: now });
        let mut by_id = take(&mut self.by_id);
        by_id.insert_unique(self.salt.hash_one(id), seq, |seq| self.hash_of(*seq));
        self.by_id = by_id;
        seq
    }

    pub(super) fn pin(&mut self, seq: Seq) {
        let Some(entry) = self.get_mut(seq) else { return };
        entry.pins += 1;
        if let Entry { pins: 1, bytes, offered, .. } = *entry {
            self.pinned.add(bytes);
            if seq < self.ring_start {
                self.released.remove(&(offered, seq));
            }
        }
    }

    pub(super) fn unpin(&mut self, seq: Seq) {
        let Some(entry) = self.get_mut(seq) else { return };
        entry.pins -= 1;
        if let Entry { pins: 0, bytes, offered, .. } = *entry {
            self.pinned.subtract(bytes);
            if seq < self.ring_start {
                self.released.insert((offered, seq));
            }
        }
    }

    /// Whether the event is within its TTL. Past that it is kept only for those who were offered it.
    pub(super) fn is_fresh(&self, now: Instant, entry: &Entry) -> bool {
        now < entry.arrived + self.ttl
    }

    pub(super) fn note_offered(&mut self, now: Instant, seq: Seq) {
        let Some(entry) = self.get_mut(seq).filter(|entry| now >= entry.arrived + PROMPT) else {
            return;
        };
        let before = core::mem::replace(&mut entry.offered, now);
        if self.released.remove(&(before, seq)) {
            self.released.insert((now, seq));
        }
    }

    /// An event outlives its TTL while it is pinned, or an offer of it may be taken up.
    pub(super) fn expire(&mut self, now: Instant) {
        while self.ring.front().is_some_and(|oldest| !self.is_fresh(now, oldest)) {
            self.retire_oldest();
        }
        while self.next_expiry().is_some_and(|expiry| expiry <= now) {
            self.evict_released();
        }
        if self.ring.capacity() > 4 * self.ring.len() {
            self.ring.shrink_to(2 * self.ring.len());
            let mut by_id = take(&mut self.by_id);
            by_id.shrink_to(2 * self.load.events, |seq| self.hash_of(*seq));
            self.by_id = by_id;
        }
    }

    pub(super) fn next_expiry(&self) -> Option<Instant> {
        let released = self.released.first().map(|(_, seq)| &self.set_aside[seq]);
        earliest([
            released.map(|entry| (entry.arrived + self.ttl).max(entry.offered + self.hold)),
            self.ring.front().map(|entry| entry.arrived + self.ttl),
        ])
    }

    fn hash_of(&self, seq: Seq) -> u64 {
        self.salt.hash_one(self.get(seq).expect("the index lists only what is cached").id)
    }

    /// One step towards evicting the event that was offered longest ago.
    fn make_room(&mut self) {
        match (self.released.first(), self.ring.front()) {
            (Some(&(offered, _)), Some(oldest)) if oldest.arrived < offered => self.retire_oldest(),
            (Some(_), _) => self.evict_released(),
            (None, Some(_)) => self.retire_oldest(),
            (None, None) => {
                let (seq, entry) =
                    self.set_aside.pop_first().expect("an event fits an empty cache");
                self.evict(seq, &entry);
            }
        }
    }

    /// Takes the oldest event out of the ring, and out of the cache unless it is still needed.
    fn retire_oldest(&mut self) {
        let (seq, entry) = (self.ring_start, self.ring.pop_front().expect("the ring has an event"));
        self.ring_start += 1;
        if entry.pins == 0 && entry.offered == entry.arrived {
            return self.evict(seq, &entry);
        } else if entry.pins == 0 {
            self.released.insert((entry.offered, seq));
        }
        self.set_aside.insert(seq, entry);
    }

    fn evict_released(&mut self) {
        let (_, seq) = self.released.pop_first().expect("an event is released");
        let entry = self.set_aside.remove(&seq).expect("what is released is set aside");
        self.evict(seq, &entry);
    }

    fn evict(&mut self, seq: Seq, entry: &Entry) {
        if let Ok(found) = self.by_id.find_entry(self.salt.hash_one(entry.id), |at| *at == seq) {
            found.remove();
        }
        self.load.subtract(entry.bytes);
        if entry.pins > 0 {
            self.pinned.subtract(entry.bytes);
        }
    }

    /// `pins` says how often each entry should be pinned.
    pub(super) fn check_invariants(&self, pins: &BTreeMap<Seq, u32>) {
        let (mut load, mut pinned) = (Load::default(), Load::default());
        for (seq, entry) in self.iter() {
            assert_eq!(self.find(&entry.event.id()), Some(seq));
            assert_eq!(entry.pins, pins.get(&seq).copied().unwrap_or(0));
            assert_eq!(
                entry.pins == 0 && seq < self.ring_start,
                self.released.contains(&(entry.offered, seq))
            );
            load.add(entry.event.size());
            if entry.pins > 0 {
                pinned.add(entry.event.size());
            }
        }
        assert_eq!((self.load, self.pinned, self.by_id.len()), (load, pinned, load.events));
        assert!(load.events <= self.capacity.events && load.bytes <= self.capacity.bytes);
    }
}
