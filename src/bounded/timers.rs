//! Deadlines in order.

use alloc::collections::BTreeSet;

use crate::time::Instant;

/// Deadlines, earliest first and then by key. A timer is cancelled by naming its time and key, so
/// the owner keeps the time beside the thing that it belongs to and no stale timer piles up.
#[derive(Clone, Debug)]
pub(crate) struct Timers<K> {
    queue: BTreeSet<(Instant, K)>,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self { queue: BTreeSet::new() }
    }
}

impl<K: Ord + Clone> Timers<K> {
    pub(crate) fn len(&self) -> usize {
        self.queue.len()
    }

    pub(crate) fn set(&mut self, at: Instant, key: K) {
        self.queue.insert((at, key));
    }

    pub(crate) fn cancel(&mut self, at: Instant, key: K) {
        self.queue.remove(&(at, key));
    }

    /// Moves the timer whose time the owner keeps in `slot`. `None` cancels it.
    pub(crate) fn reset(&mut self, slot: &mut Option<Instant>, to: Option<Instant>, key: K) {
        if *slot == to {
            return;
        }
        if let Some(old) = core::mem::replace(slot, to) {
            self.cancel(old, key.clone());
        }
        if let Some(new) = to {
            self.set(new, key);
        }
    }

    pub(crate) fn next(&self) -> Option<Instant> {
        self.queue.first().map(|(at, _)| *at)
    }

    /// Takes the earliest timer, if its time has come.
    pub(crate) fn pop_due(&mut self, now: Instant) -> Option<K> {
        if self.next()? <= now { self.queue.pop_first().map(|(_, key)| key) } else { None }
    }
}
