//! The relays that lists name. Each is a source for as long as something uses it.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use nostr::types::RelayUrl;

use crate::id::SourceId;
use crate::provider::Config;
use crate::provider::changes::Change;
use crate::provider::config::LISTED;
use crate::provider::step::{Message, Step};
use crate::relay::client::RelayConfig;
use crate::router::Route;
use crate::seed::Salt;

#[derive(Clone, Debug)]
pub(in crate::provider) struct Leases {
    users: BTreeMap<SourceId, usize>,
    /// They go once all messages are followed up, unless they are in use again by then.
    released: Vec<SourceId>,
    salt: Salt,
}

impl Leases {
    pub(in crate::provider) fn new(salt: Salt) -> Self {
        Self { users: BTreeMap::new(), released: Vec::new(), salt }
    }

    /// The configured relay at a URL, or else the ID that it has while it is leased. The salt is
    /// secret, so nobody can write two URLs that share one.
    pub(in crate::provider) fn source_at(&self, config: &Config, url: &RelayUrl) -> SourceId {
        let hash = || self.salt.mix(0, url.as_str_without_trailing_slash().as_bytes());
        config.configured_at(url).unwrap_or_else(|| SourceId(LISTED.start + hash() % LISTED.start))
    }

    pub(in crate::provider) fn is_leased(&self, source: SourceId) -> bool {
        self.users.contains_key(&source)
    }

    /// A listed relay never learns who we are, and is used only where it is named.
    pub(in crate::provider) fn lease(&mut self, step: &mut Step<'_>, url: &RelayUrl) -> SourceId {
        let source = self.source_at(step.config, url);
        let Some(nip65) = step.config.nip65.as_ref().filter(|_| step.config.is_listed(source))
        else {
            return source;
        };
        if !self.is_leased(source) {
            let mut relay = RelayConfig::new(source, url.clone());
            relay.public_only = !nip65.allow_private;
            let route = step.config.relay_route(source).with_capability(Route::ON_REQUEST);
            step.send(Message::Change(Change::Add(route, Some(relay)).into()));
        }
        *self.users.entry(source).or_default() += 1;
        source
    }

    pub(in crate::provider) fn release(&mut self, source: SourceId) {
        if let Some(users) = self.users.get_mut(&source) {
            *users -= 1;
            self.released.extend((*users == 0).then_some(source));
        }
    }

    pub(in crate::provider) fn on_idle(&mut self, step: &mut Step<'_>) {
        while let Some(source) = self.released.pop() {
            if self.users.get(&source) == Some(&0) {
                self.users.remove(&source);
                step.send(Message::Change(Change::Remove(source).into()));
            }
        }
    }
}
