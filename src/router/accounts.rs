//! The user's keys, and the relays that each one lists.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use nostr::event::Kind;
use nostr::filter::{Filter, SingleLetterTag};
use nostr::key::PublicKey;
use nostr::types::RelayUrl;

use crate::event::VerifiedEvent;

const MAX_FORMER: usize = 1_024;

/// Whom a connection may prove to be. No two share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Login {
    Nobody,
    /// Whichever key the embedder signs with, if it names no accounts.
    Signer,
    Account(PublicKey),
    /// A key that the provider makes up for each connection.
    Throwaway,
}

/// What is asked of a relay.
#[derive(Clone, Copy)]
pub(crate) enum Operation<'a> {
    Reading(&'a [Filter]),
    Publishing(&'a VerifiedEvent),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Accounts {
    /// The latest comes last. It is `None` until the embedder has named any.
    pub(super) keys: Option<Vec<PublicKey>>,
    /// Those that have left. What they had queued must not go out under another's name.
    former: BTreeSet<PublicKey>,
    /// The relays in each account's list of a kind.
    lists: BTreeMap<(PublicKey, Kind), Vec<RelayUrl>>,
}

impl Accounts {
    pub(super) fn keys(&self) -> &[PublicKey] {
        self.keys.as_deref().unwrap_or_default()
    }

    pub(super) fn add(&mut self, key: PublicKey) {
        let keys = self.keys.get_or_insert_default();
        keys.retain(|other| *other != key);
        keys.push(key);
    }

    pub(super) fn remove(&mut self, key: PublicKey) {
        if let Some(keys) = &mut self.keys {
            keys.retain(|other| *other != key);
        }
        self.lists.retain(|(owner, _), _| *owner != key);
        if self.former.len() >= MAX_FORMER {
            self.former.pop_first();
        }
        self.former.insert(key);
    }

    pub(super) fn set_list(&mut self, key: PublicKey, kind: Kind, relays: Vec<RelayUrl>) {
        self.lists.insert((key, kind), relays);
    }

    pub(super) fn lists(&self, key: PublicKey, relay: &RelayUrl) -> bool {
        let mut own = self.lists.iter().filter(|((owner, _), _)| *owner == key);
        own.any(|(_, relays)| relays.contains(relay))
    }

    /// The account, present or past, whose affair it is.
    pub(super) fn subject(&self, operation: Operation<'_>) -> Option<PublicKey> {
        let mut all = self.keys().iter().rev().chain(&self.former).copied();
        match operation {
            Operation::Publishing(event) => {
                all.find(|key| *key == event.author() || is_for(event, key))
            }
            Operation::Reading(filters) => {
                let is_about = |filter: &Filter, key: &PublicKey| {
                    let tagged = filter.generic_tags.get(&SingleLetterTag::LOWERCASE_P);
                    tagged.is_some_and(|tagged| tagged.contains(&key.to_hex()))
                        || filter.authors.as_ref().is_some_and(|authors| authors.iter().eq([key]))
                };
                all.find(|key| filters.iter().any(|filter| is_about(filter, key)))
            }
        }
    }
}

/// Whether it is a gift wrap for this key.
fn is_for(event: &VerifiedEvent, key: &PublicKey) -> bool {
    let mut tagged = event.tags().filter(|tag| tag.escaped_name() == "p");
    is_wrap(event) && tagged.any(|tag| tag.escaped_value() == Some(&key.to_hex()))
}

pub(super) fn is_wrap(event: &VerifiedEvent) -> bool {
    matches!(event.kind().as_u16(), 1_059 | 21_059)
}
