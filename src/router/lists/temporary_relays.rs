//! The relays that lists or publishes name. Each is a source for as long as something uses it.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use nostr::types::RelayUrl;

use crate::id::SourceId;
use crate::router::setup::{LISTED, Setup};
use crate::seed::Salt;

/// Sources come and go only once all else is followed up.
#[derive(Clone, Debug)]
pub(in crate::router) struct TemporaryRelays {
    users: BTreeMap<SourceId, usize>,
    /// Each with whether the application has named it.
    acquired: Vec<(SourceId, RelayUrl, bool)>,
    /// They go unless they are in use again by then.
    released: Vec<SourceId>,
    salt: Salt,
}

impl TemporaryRelays {
    pub(in crate::router) fn new(salt: Salt) -> Self {
        Self { users: BTreeMap::new(), acquired: Vec::new(), released: Vec::new(), salt }
    }

    /// The configured relay at a URL, or else the ID that it has while it is acquired. The salt is
    /// secret, so nobody can write two URLs that share one.
    pub(in crate::router) fn source_at(&self, setup: &Setup, url: &RelayUrl) -> SourceId {
        let hash = || self.salt.mix(0, url.as_str().as_bytes());
        setup.configured_at(url).unwrap_or_else(|| SourceId(LISTED.start + hash() % LISTED.start))
    }

    pub(in crate::router) fn acquire(&mut self, setup: &Setup, url: &RelayUrl) -> SourceId {
        self.take(setup, url, false)
    }

    /// For a URL of the application's own, which may be a private one.
    pub(in crate::router) fn acquire_named(&mut self, setup: &Setup, url: &RelayUrl) -> SourceId {
        self.take(setup, url, true)
    }

    fn take(&mut self, setup: &Setup, url: &RelayUrl, is_named: bool) -> SourceId {
        let source = self.source_at(setup, url);
        if setup.is_listed(source) {
            if !self.users.contains_key(&source) {
                self.acquired.push((source, url.clone(), is_named));
            }
            *self.users.entry(source).or_default() += 1;
        }
        source
    }

    pub(in crate::router) fn release(&mut self, source: SourceId) {
        if let Some(users) = self.users.get_mut(&source) {
            *users -= 1;
            self.released.extend((*users == 0).then_some(source));
        }
    }

    /// The relays that are to become sources.
    pub(in crate::router) fn take_acquired(&mut self) -> Vec<(SourceId, RelayUrl, bool)> {
        core::mem::take(&mut self.acquired)
    }

    /// A source that nothing uses any more.
    pub(in crate::router) fn pop_released(&mut self) -> Option<SourceId> {
        while let Some(source) = self.released.pop() {
            if self.users.get(&source) == Some(&0) {
                self.users.remove(&source);
                return Some(source);
            }
        }
        None
    }

    pub(in crate::router) fn has_changes(&self) -> bool {
        !self.acquired.is_empty() || !self.released.is_empty()
    }
}
