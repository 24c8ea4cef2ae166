//! The accepted connections that have yet to finish their handshake.

use alloc::collections::BTreeMap;

use crate::bounded::QueueMap;
use crate::id::LinkId;
use crate::seed::Salt;

#[derive(Debug)]
pub(super) struct Strangers {
    origins: QueueMap<LinkId, u64, Salt>,
    counts: BTreeMap<u64, usize>,
}

impl Strangers {
    pub(super) fn new(salt: Salt) -> Self {
        Self { origins: QueueMap::new(salt), counts: BTreeMap::new() }
    }

    pub(super) fn count_from(&self, origin: u64) -> usize {
        self.counts.get(&origin).copied().unwrap_or(0)
    }

    /// The oldest, if there are `at_least` in all.
    pub(super) fn oldest_of(&self, at_least: usize) -> Option<LinkId> {
        if self.origins.len() < at_least {
            return None;
        }
        self.origins.oldest().map(|(link, _)| *link)
    }

    pub(super) fn insert(&mut self, link: LinkId, origin: u64) {
        self.origins.push(link, origin);
        *self.counts.entry(origin).or_default() += 1;
    }

    pub(super) fn remove(&mut self, link: LinkId) {
        let Some(origin) = self.origins.remove(&link) else { return };
        match self.count_from(origin) {
            1 => self.counts.remove(&origin),
            count => self.counts.insert(origin, count - 1),
        };
    }
}
