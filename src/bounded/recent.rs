//! What happened lately, within a count and an age.

use core::hash::{BuildHasher, Hash};
use core::time::Duration;

use super::QueueMap;
use crate::seed::Salt;
use crate::time::Instant;

/// A map that forgets its oldest entry when it is full, and any entry after a fixed time.
#[derive(Clone, Debug)]
pub(crate) struct Recent<K, V = (), S = Salt> {
    entries: QueueMap<K, (Instant, V), S>,
    capacity: usize,
    ttl: Duration,
}

impl<K: Hash + Eq, V, S: BuildHasher> Recent<K, V, S> {
    pub(crate) fn new(capacity: usize, ttl: Duration, salt: S) -> Self {
        Self { entries: QueueMap::new(salt), capacity, ttl }
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn contains(&self, key: &K) -> bool {
        self.entries.contains(key)
    }

    pub(crate) fn get(&self, key: &K) -> Option<&V> {
        self.entries.get(key).map(|(_, value)| value)
    }

    /// Adds or renews an entry, and returns whether it is new.
    pub(crate) fn insert(&mut self, now: Instant, key: K, value: V) -> bool {
        self.entries.push_within(self.capacity, key, (now, value)).is_none()
    }

    /// How far back the map is sure to remember: its TTL, or less while it is full.
    pub(crate) fn window(&self, now: Instant) -> Duration {
        match self.entries.oldest() {
            Some((_, (added, _))) if self.len() >= self.capacity => {
                now.duration_since(*added).min(self.ttl)
            }
            _ => self.ttl,
        }
    }

    pub(crate) fn remove(&mut self, key: &K) -> Option<V> {
        self.entries.remove(key).map(|(_, value)| value)
    }

    /// Forgets every entry whose time is up.
    pub(crate) fn expire(&mut self, now: Instant) {
        while self.next_expiry().is_some_and(|expiry| expiry <= now) {
            self.entries.pop_oldest();
        }
    }

    pub(crate) fn next_expiry(&self) -> Option<Instant> {
        self.entries.oldest().map(|(_, (added, _))| *added + self.ttl)
    }

    /// Oldest first, each with the time at which it was added.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&K, Instant, &V)> {
        self.entries.iter().map(|(key, (added, value))| (key, *added, value))
    }
}
