//! All the decisions in force, and what they say of an event or an address.

use alloc::collections::BTreeMap;
use alloc::string::String;
use core::net::IpAddr;

use nostr::event::{EventId, Kind};
use nostr::key::PublicKey;

use super::change::{Change, Standing, Update};
use crate::event::VerifiedEvent;
use crate::scope::subscriber_of;

/// A relay's lists, and what it calls itself. The default admits everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Moderation {
    pub(super) keys: Lists<PublicKey>,
    pub(super) events: Lists<EventId>,
    pub(super) kinds: Lists<u16>,
    pub(super) addresses: Lists<IpAddr>,
    pub(crate) name: Option<String>,
    pub(crate) description: Option<String>,
    pub(crate) icon: Option<String>,
}

/// Each entry has its reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Lists<T> {
    pub(super) banned: BTreeMap<T, String>,
    pub(super) allowed: BTreeMap<T, String>,
}

/// Why a relay's lists keep an event out. Each message starts with a NIP-01 prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unwelcome {
    /// It is banned, or its author is.
    #[error("blocked: the event or its author is banned")]
    Banned,
    /// Other keys are allowed, and not its author.
    #[error("restricted: this key may not publish here")]
    Author,
    /// Its kind is banned, or only others are allowed.
    #[error("blocked: events of this kind are not taken")]
    Kind,
}

impl Moderation {
    /// Takes one decision.
    pub fn apply(&mut self, change: Change) {
        let unless_empty = |text: String| (!text.is_empty()).then_some(text);
        match change {
            Change::Key(key, standing) => self.keys.set(key, standing),
            Change::Event(id, standing) => self.events.set(id, standing),
            Change::Kind(kind, standing) => self.kinds.set(kind.as_u16(), standing),
            Change::Address(address, standing) => {
                self.addresses.set(subscriber_of(address), standing);
            }
            Change::Name(text) => self.name = unless_empty(text),
            Change::Description(text) => self.description = unless_empty(text),
            Change::Icon(text) => self.icon = unless_empty(text),
        }
    }

    pub(crate) fn update(&mut self, update: Update) {
        match update {
            Update::One(change) => self.apply(change),
            Update::All(changes) => {
                *self = Self::default();
                for change in changes {
                    self.apply(change);
                }
            }
        }
    }

    /// Judges an event that comes from a client, a peer or another relay.
    ///
    /// # Errors
    ///
    /// If a list keeps it out.
    pub fn admit(&self, event: &VerifiedEvent) -> Result<(), Unwelcome> {
        let kind = event.kind();
        if self.bans(event) {
            Err(Unwelcome::Banned)
        } else if self.events.allowed.contains_key(&event.id()) {
            Ok(())
        } else if self.kinds.banned.contains_key(&kind.as_u16()) {
            Err(Unwelcome::Kind)
        } else if kind == Kind::RequestToVanish {
            // NIP-62 asks this of a relay that restricts who may write.
            Ok(())
        } else if !self.keys.allows(&event.author()) {
            Err(Unwelcome::Author)
        } else if !self.kinds.allows(&kind.as_u16()) && kind != Kind::EventDeletion {
            Err(Unwelcome::Kind)
        } else {
            Ok(())
        }
    }

    /// Whether the event or its author is banned.
    pub fn bans(&self, event: &VerifiedEvent) -> bool {
        self.keys.banned.contains_key(&event.author())
            || self.events.banned.contains_key(&event.id())
    }

    /// Whether connections from this address are refused.
    pub fn blocks(&self, address: IpAddr) -> bool {
        self.addresses.banned.contains_key(&subscriber_of(address))
    }

    pub(crate) fn blocked_addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.addresses.banned.keys().copied()
    }

    /// Whether only some keys or kinds are taken.
    pub(crate) fn restricts_writes(&self) -> bool {
        !self.keys.allowed.is_empty() || !self.kinds.allowed.is_empty()
    }
}

impl<T> Default for Lists<T> {
    fn default() -> Self {
        Self { banned: BTreeMap::new(), allowed: BTreeMap::new() }
    }
}

impl<T: Ord> Lists<T> {
    fn set(&mut self, subject: T, standing: Standing) {
        self.banned.remove(&subject);
        self.allowed.remove(&subject);
        match standing {
            Standing::Unlisted => {}
            Standing::Banned(reason) => _ = self.banned.insert(subject, reason),
            Standing::Allowed(reason) => _ = self.allowed.insert(subject, reason),
        }
    }

    /// An empty allow list restricts nothing.
    fn allows(&self, subject: &T) -> bool {
        self.allowed.is_empty() || self.allowed.contains_key(subject)
    }
}
