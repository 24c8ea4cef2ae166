//! The authors and trees whose events one peer has asked us to push.

use core::time::Duration;

use super::cache::Path;
use crate::bounded::QueueMap;
use crate::event::VerifiedEvent;
use crate::mesh::config::Config;
use crate::mesh::link::{Source, Tree};
use crate::seed::Salt;
use crate::time::Instant;

/// When each lease ends.
#[derive(Clone, Debug)]
pub(super) struct Lessees(QueueMap<Source, Instant>);

impl Lessees {
    pub(super) fn new(salt: Salt) -> Self {
        Self(QueueMap::new(salt))
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn covers(&self, now: Instant, event: &VerifiedEvent, path: Option<Path>) -> bool {
        let holds = |source| self.0.get(&source).is_some_and(|ends| now < *ends);
        let holds_tree = |Path { tree, is_grown }| {
            holds(Source::Tree(tree))
                || !is_grown && holds(Source::Tree(Tree { branch: 0, ..tree }))
        };
        !self.0.is_empty()
            && (path.is_some_and(holds_tree) || holds(Source::Author(event.author())))
    }

    /// Past the cap the peer's oldest lease gives way. It is then sent offers, as without one.
    pub(super) fn set(&mut self, now: Instant, config: &Config, source: Source, seconds: u32) {
        self.0.remove(&source);
        if seconds > 0 && config.max_leases > 0 {
            let ends = now + Duration::from_secs(seconds.into()).min(config.lease_ttl);
            self.0.push_within(config.max_leases, source, ends);
        }
    }

    pub(super) fn expire(&mut self, now: Instant) {
        while self.next_expiry().is_some_and(|ends| ends <= now) {
            self.0.pop_oldest();
        }
    }

    pub(super) fn next_expiry(&self) -> Option<Instant> {
        self.0.oldest().map(|(_, ends)| *ends)
    }
}
