//! The events that peers can fetch from us.
//!
//! The oldest event that nothing pins leaves first, of the heaviest classes that hold a quarter of the
//! cache with such events. If everything is pinned the oldest leaves all
//! the same, so the caps always hold; flow control is what keeps that from happening.
//!
//! Events sit in a ring, where finding or pinning one is an index. One that is still pinned when
//! its turn to leave comes is set aside, so that the ring never has holes. So is one of a class that is
//! spared, and one that has been offered again since it came: its age then counts from that offer, which may yet be taken up.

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
use crate::mesh::link::{Notice, ShortId, Tree, short_id};
use crate::mesh::shares::{ByClass, Class};
use crate::seed::{QuickSalt, Salt};
use crate::time::{Instant, earliest};

/// An offer this soon after an event came is part of its arrival.
const PROMPT: Duration = Duration::from_secs(1);

/// An entry's place in the order of arrival. It is never reused, so a stale one finds nothing.
pub(crate) type Seq = u64;

/// The tree that an event travels on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Path {
    pub(crate) tree: Tree,
    /// Whether the tree has carried an event here before. Until then its trunk stands in for it.
    pub(crate) is_grown: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub(super) event: VerifiedEvent,
    /// The budget that our offers carry. At zero the event is served but not offered.
    pub(super) hops: u8,
    pub(super) path: Option<Path>,
    pub(super) class: Class,
    pins: u32,
    /// Copies, so that finding, pinning and evicting an event need not fetch it from memory.
    id: EventId,
    bytes: u32,
    pub(super) arrived: Instant,
    /// When it arrived, or was last offered well after that.
    offered: Instant,
}

impl Entry {
    pub(super) fn is_offerable(&self, now: Timestamp) -> bool {
        self.hops > 0 && !self.event.is_expired(now)
    }

    pub(super) fn notice(&self) -> Notice<'_> {
        Notice { event: &self.event, hops: self.hops, tree: self.path.map(|path| path.tree) }
    }
}

/// An amount of cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Load {
    pub(super) events: usize,
    pub(super) bytes: usize,
}

impl Load {
    /// Whether it is more than this many sixteenths of `whole`, in events or in bytes.
    pub(super) fn exceeds(self, sixteenths: u64, whole: Self) -> bool {
        let exceeds =
            |part: usize, all: usize| part as u64 * 16 > (all as u64).saturating_mul(sixteenths);
        exceeds(self.events, whole.events) || exceeds(self.bytes, whole.bytes)
    }

    pub(super) fn minus(self, other: Self) -> Self {
        Self { events: self.events - other.events, bytes: self.bytes - other.bytes }
    }
}

/// For each class, its load together with that of all heavier ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Loads(ByClass<Load>);

impl Loads {
    fn total(&self) -> Load {
        self.0[Class::Favoured]
    }

    fn add(&mut self, class: Class, bytes: u32) {
        for load in &mut self.0.0[..=class as usize] {
            *load = Load { events: load.events + 1, bytes: load.bytes + bytes as usize };
        }
    }

    fn subtract(&mut self, class: Class, bytes: u32) {
        for load in &mut self.0.0[..=class as usize] {
            *load = load.minus(Load { events: 1, bytes: bytes as usize });
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Cache {
    ring: VecDeque<Entry>,
    ring_start: Seq,
    /// All older than the ring.
    set_aside: BTreeMap<Seq, Entry>,
    /// Those of them that nothing pins, by when they were offered.
    released: ByClass<BTreeSet<(Instant, Seq)>>,
    by_id: HashTable<Seq>,
    salt: QuickSalt,
    load: Loads,
    pinned: Loads,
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
            released: ByClass::default(),
            by_id: HashTable::new(),
            salt: salt.quick(),
            load: Loads::default(),
            pinned: Loads::default(),
            capacity: Load { events: config.max_cached_events, bytes: config.max_cached_bytes },
            ttl: config.cache_ttl,
            hold: config.cache_ttl.min(config.route_ttl.saturating_add(config.max_request_timeout)),
        }
    }

    pub(super) fn capacity(&self) -> Load {
        self.capacity
    }

    pub(super) fn load(&self) -> Load {
        self.load.total()
    }

    pub(super) fn pinned(&self) -> Load {
        self.pinned.total()
    }

    /// What is pinned of this class and of heavier ones.
    pub(super) fn pinned_from(&self, class: Class) -> Load {
        self.pinned.0[class]
    }

    /// What is pinned of this class and of lighter ones.
    pub(super) fn pinned_up_to(&self, class: Class) -> Load {
        self.pinned().minus(self.pinned.0.0.get(class as usize + 1).copied().unwrap_or_default())
    }

    pub(super) fn next_seq(&self) -> Seq {
        self.ring_start + self.ring.len() as Seq
    }

    pub(super) fn find(&self, id: &EventId) -> Option<Seq> {
        let is_it = |seq: &Seq| self.get(*seq).is_some_and(|entry| entry.id == *id);
        self.by_id.find(self.hash(short_id(id)), is_it).copied()
    }

    pub(super) fn find_short(&self, id: ShortId) -> Option<Seq> {
        let is_it = |seq: &Seq| self.get(*seq).is_some_and(|entry| short_id(&entry.id) == id);
        self.by_id.find(self.hash(id), is_it).copied()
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
    pub(super) fn insert(
        &mut self,
        now: Instant,
        event: VerifiedEvent,
        hops: u8,
        path: Option<Path>,
        class: Class,
    ) -> Seq {
        let id = event.id();
        if let Some(seq) = self.find(&id) {
            if let Some(entry) = self.get_mut(seq) {
                entry.hops = entry.hops.max(hops);
            }
            return seq;
        }
        let bytes = event.size();
        while self.load().events >= self.capacity.events
            || bytes > self.capacity.bytes - self.load().bytes
        {
            self.make_room();
        }
        let (seq, bytes) = (self.next_seq(), bytes as u32);
        self.load.add(class, bytes);
        self.ring.push_back(Entry {
            event,
            hops,
            path,
            class,
            pins: 0,
            id,
            bytes,
            arrived: now,
            offered: now,
        });
        let mut by_id = take(&mut self.by_id);
        by_id.insert_unique(self.hash(short_id(&id)), seq, |seq| self.hash_of(*seq));
        self.by_id = by_id;
        seq
    }

    pub(super) fn pin(&mut self, seq: Seq) {
        let Some(entry) = self.get_mut(seq) else { return };
        entry.pins += 1;
        if let Entry { pins: 1, class, bytes, offered, .. } = *entry {
            self.pinned.add(class, bytes);
            if seq < self.ring_start {
                self.released[class].remove(&(offered, seq));
            }
        }
    }

    pub(super) fn unpin(&mut self, seq: Seq) {
        let Some(entry) = self.get_mut(seq) else { return };
        entry.pins -= 1;
        if let Entry { pins: 0, class, bytes, offered, .. } = *entry {
            self.pinned.subtract(class, bytes);
            if seq < self.ring_start {
                self.released[class].insert((offered, seq));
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
        let (before, class) = (core::mem::replace(&mut entry.offered, now), entry.class);
        if self.released[class].remove(&(before, seq)) {
            self.released[class].insert((now, seq));
        }
    }

    /// An event outlives its TTL while it is pinned, or an offer of it may be taken up.
    pub(super) fn expire(&mut self, now: Instant) {
        while self.ring.front().is_some_and(|oldest| !self.is_fresh(now, oldest)) {
            self.retire_oldest(Class::Favoured);
        }
        for class in Class::ALL {
            while self.expiry_of_released(class).is_some_and(|expiry| expiry <= now) {
                self.evict_released(class);
            }
        }
        if self.ring.capacity() > 4 * self.ring.len() {
            self.ring.shrink_to(2 * self.ring.len());
            let mut by_id = take(&mut self.by_id);
            by_id.shrink_to(2 * self.load().events, |seq| self.hash_of(*seq));
            self.by_id = by_id;
        }
    }

    pub(super) fn next_expiry(&self) -> Option<Instant> {
        let in_ring = self.ring.front().map(|entry| entry.arrived + self.ttl);
        if self.set_aside.is_empty() {
            return in_ring;
        }
        earliest([in_ring, earliest(Class::ALL.map(|class| self.expiry_of_released(class)))])
    }

    fn expiry_of_released(&self, class: Class) -> Option<Instant> {
        let entry = &self.set_aside[&self.released[class].first()?.1];
        Some((entry.arrived + self.ttl).max(entry.offered + self.hold))
    }

    /// Nobody can make more than a few IDs that start alike for this long.
    fn hash(&self, id: ShortId) -> u64 {
        self.salt.hash_one(u64::from_le_bytes(id))
    }

    fn hash_of(&self, seq: Seq) -> u64 {
        self.hash(short_id(&self.get(seq).expect("the index lists only what is cached").id))
    }

    /// One step towards evicting the event that was offered longest ago, of those that are not spared.
    fn make_room(&mut self) {
        let has_its_share = |class: &Class| {
            self.load.0[*class].minus(self.pinned.0[*class]).exceeds(4, self.capacity)
        };
        let shed =
            [Class::Heavy, Class::Light].into_iter().find(has_its_share).unwrap_or(Class::Favoured);
        let classes = Class::ALL[shed as usize..].iter();
        let released =
            classes.filter_map(|&class| Some((self.released[class].first()?, class))).min();
        match (released, self.ring.front()) {
            (Some((&(offered, _), _)), Some(oldest)) if oldest.arrived < offered => {
                self.retire_oldest(shed)
            }
            (Some((_, class)), _) => self.evict_released(class),
            (None, Some(_)) => self.retire_oldest(shed),
            (None, None) => {
                let (seq, entry) =
                    self.set_aside.pop_first().expect("an event fits an empty cache");
                self.evict(seq, &entry);
            }
        }
    }

    /// Takes the oldest event out of the ring, and out of the cache unless it is still needed or of a
    /// class before `shed`.
    fn retire_oldest(&mut self, shed: Class) {
        let (seq, entry) = (self.ring_start, self.ring.pop_front().expect("the ring has an event"));
        self.ring_start += 1;
        if entry.pins == 0 && entry.offered == entry.arrived && entry.class >= shed {
            return self.evict(seq, &entry);
        } else if entry.pins == 0 {
            self.released[entry.class].insert((entry.offered, seq));
        }
        self.set_aside.insert(seq, entry);
    }

    fn evict_released(&mut self, class: Class) {
        let (_, seq) = self.released[class].pop_first().expect("an event is released");
        let entry = self.set_aside.remove(&seq).expect("what is released is set aside");
        self.evict(seq, &entry);
    }

    fn evict(&mut self, seq: Seq, entry: &Entry) {
        if let Ok(found) = self.by_id.find_entry(self.hash(short_id(&entry.id)), |at| *at == seq) {
            found.remove();
        }
        self.load.subtract(entry.class, entry.bytes);
        if entry.pins > 0 {
            self.pinned.subtract(entry.class, entry.bytes);
        }
    }

    /// `pins` says how often each entry should be pinned.
    pub(super) fn check_invariants(&self, pins: &BTreeMap<Seq, u32>) {
        let (mut load, mut pinned) = (Loads::default(), Loads::default());
        for (seq, entry) in self.iter() {
            assert_eq!(self.find(&entry.event.id()), Some(seq));
            assert_eq!(entry.pins, pins.get(&seq).copied().unwrap_or(0));
            assert_eq!(
                entry.pins == 0 && seq < self.ring_start,
                self.released[entry.class].contains(&(entry.offered, seq))
            );
            load.add(entry.class, entry.event.size() as u32);
            if entry.pins > 0 {
                pinned.add(entry.class, entry.event.size() as u32);
            }
        }
        assert_eq!((self.load, self.pinned, self.by_id.len()), (load, pinned, load.total().events));
        assert!(!load.total().exceeds(16, self.capacity));
    }
}
