//! All the decisions in force, and what they say of an event or an address.

use alloc::collections::BTreeMap;
use alloc::string::String;
use core::net::IpAddr;

use nostr::event::{EventId, Kind};
use nostr::key::PublicKey;

use super::change::{Change, Decision, Update};
use crate::event::VerifiedEvent;
use crate::filter::{relays_to_vanish_from, vanishes};
use crate::scope::subscriber_of;

/// The most that a stranger can store with one request to vanish.
const MAX_REQUEST_BYTES: usize = 2_048;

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
pub(crate) enum Unwelcome {
    /// It is banned, or its author is.
    #[error("blocked: the event or its author is banned")]
    Banned,
    /// Other keys are allowed, and not its author.
    #[error("restricted: this key may not publish here")]
    Author,
    /// It is a gift wrap, and its sender has proved no key.
    #[error("auth-required: only members may send messages here")]
    Unproved,
    /// Its kind is banned, or only others are allowed.
    #[error("blocked: events of this kind are not taken")]
    Kind,
}

impl Moderation {
    /// Takes one decision.
    pub fn apply(&mut self, change: Change) {
        let unless_empty = |text: String| (!text.is_empty()).then_some(text);
        match change {
            Change::Key(key, decision) => self.keys.set(key, decision),
            Change::Event(id, decision) => self.events.set(id, decision),
            Change::Kind(kind, decision) => self.kinds.set(kind.as_u16(), decision),
            Change::Address(address, decision) => {
                self.addresses.set(subscriber_of(address), decision);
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

    /// Judges an event that comes from a peer, another relay, or a client that has `proved` these keys.
    pub(crate) fn admit(
        &self,
        event: &VerifiedEvent,
        proved: &[PublicKey],
        names_this_relay: bool,
    ) -> Result<(), Unwelcome> {
        let kind = event.kind();
        if self.bans(event) {
            return Err(Unwelcome::Banned);
        } else if self.events.allowed.contains_key(&event.id()) {
            return Ok(());
        } else if self.kinds.banned.contains_key(&kind.as_u16()) {
            return Err(Unwelcome::Kind);
        } else if only_asks_to_vanish(event, names_this_relay) {
            // NIP-62 asks this of a relay that restricts who may write.
            return Ok(());
        } else if !self.kinds.allows(&kind.as_u16()) && kind != Kind::EventDeletion {
            return Err(Unwelcome::Kind);
        }
        if self.keys.allows(&event.author()) {
            return Ok(());
        }
        // A gift wrap is signed by a key that is used once, so its sender has to prove their own.
        let is_member = |key| self.keys.allows(key) && !self.keys.banned.contains_key(key);
        match kind {
            Kind::GiftWrap if proved.is_empty() => Err(Unwelcome::Unproved),
            Kind::GiftWrap if proved.iter().any(is_member) => Ok(()),
            _ => Err(Unwelcome::Author),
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

/// Whether it is a request to vanish from here that is short, and has no tag to reach anybody with.
fn only_asks_to_vanish(event: &VerifiedEvent, names_this_relay: bool) -> bool {
    let named = relays_to_vanish_from(event).count();
    vanishes(event, names_this_relay)
        && event.tags().count() == named
        && event.size() <= MAX_REQUEST_BYTES
}

impl<T> Default for Lists<T> {
    fn default() -> Self {
        Self { banned: BTreeMap::new(), allowed: BTreeMap::new() }
    }
}

impl<T: Ord> Lists<T> {
    fn set(&mut self, subject: T, decision: Decision) {
        match decision {
            Decision::Ban(reason) => self.banned.insert(subject, reason),
            Decision::Unban => self.banned.remove(&subject),
            Decision::Allow(reason) => self.allowed.insert(subject, reason),
            Decision::Unallow => self.allowed.remove(&subject),
        };
    }

    /// An empty allow list restricts nothing.
    fn allows(&self, subject: &T) -> bool {
        self.allowed.is_empty() || self.allowed.contains_key(subject)
    }
}
