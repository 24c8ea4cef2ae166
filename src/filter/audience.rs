//! Who is asking, where some events are not for everyone.

use alloc::collections::BTreeSet;

use nostr::event::Kind;
use nostr::filter::{Filter, SingleLetterTag};
use nostr::key::PublicKey;

use super::mark::{Mark, Origin};
use crate::event::VerifiedEvent;
use crate::json;

/// Whether events of this kind are private messages: 4 (NIP-04), and the gift wraps 1059 and 21059
/// (NIP-59). They are for their author and the keys in their `p` tags.
pub fn is_message(kind: Kind) -> bool {
    matches!(kind.as_u16(), 4 | 1_059 | 21_059)
}

/// Whether events of this kind are drafts: 30024 (NIP-23), 30403 (NIP-99), 1234 and 31234 (NIP-37).
/// They are for their author alone.
pub(crate) fn is_draft(kind: Kind) -> bool {
    matches!(kind.as_u16(), 1_234 | 30_024 | 30_403 | 31_234)
}

/// Whether events of this kind are [messages](is_message) or drafts.
pub fn is_private(kind: Kind) -> bool {
    is_message(kind) || is_draft(kind)
}

/// Whether a filter looks for private events: it lists such a kind, or lists none and has a `#p` key.
pub(crate) fn seeks_private(filter: &Filter) -> bool {
    match &filter.kinds {
        Some(kinds) => kinds.iter().copied().any(is_private),
        None => filter.generic_tags.contains_key(&SingleLetterTag::LOWERCASE_P),
    }
}

/// What one asker may see. The default is the application, which sees everything.
///
/// A source applies it before any `limit`, with
/// [`CompiledFilter::for_audience`](super::CompiledFilter::for_audience). Otherwise a short answer
/// would show that hidden events exist, and would lack visible ones.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
pub struct Audience {
    asker: Asker,
    /// Those that the operator has added.
    private_kinds: BTreeSet<Kind>,
    keys: BTreeSet<PublicKey>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
enum Asker {
    #[default]
    Application,
    Client,
    Peer,
    PeerWithShare,
    Relay,
}

impl Audience {
    /// A Nostr client that has proved these keys. It sees no [confined](Mark::is_confined) event,
    /// and only its own [private](is_private) ones. `private_kinds` count as messages too.
    pub fn client(
        private_kinds: impl IntoIterator<Item = Kind>,
        keys: impl IntoIterator<Item = PublicKey>,
    ) -> Self {
        let (private_kinds, keys) = (BTreeSet::from_iter(private_kinds), BTreeSet::from_iter(keys));
        Self { asker: Asker::Client, private_kinds, keys }
    }

    /// A mesh peer. It sees what is [on the mesh](Mark::is_on_mesh), and with `share` also what an
    /// anonymous client sees. It never sees `private_kinds`.
    pub fn peer(private_kinds: impl IntoIterator<Item = Kind>, share: bool) -> Self {
        let asker = if share { Asker::PeerWithShare } else { Asker::Peer };
        Self { asker, private_kinds: BTreeSet::from_iter(private_kinds), keys: BTreeSet::new() }
    }

    /// A relay that is synced with. It sees no [confined](Mark::is_confined) event, and of the
    /// private ones only those that would have been sent to it: the application's, and the messages
    /// of clients that are not of `private_kinds`.
    pub(crate) fn relay(private_kinds: impl IntoIterator<Item = Kind>) -> Self {
        let private_kinds = BTreeSet::from_iter(private_kinds);
        Self { asker: Asker::Relay, private_kinds, keys: BTreeSet::new() }
    }

    /// Whether nothing is hidden.
    pub(crate) fn sees_all(&self) -> bool {
        self.asker == Asker::Application && self.private_kinds.is_empty()
    }

    /// Whether the asker may see an event that has the default [`Mark`].
    pub fn may_see(&self, event: &VerifiedEvent) -> bool {
        self.may_see_marked(event, Mark::default())
    }

    /// Whether the asker may see an event that has this mark.
    pub fn may_see_marked(&self, event: &VerifiedEvent, mark: Mark) -> bool {
        self.may_see_kind(event.kind(), mark).unwrap_or_else(|| {
            self.keys.contains(&event.author())
                || !is_draft(event.kind()) && recipients(event).any(|key| self.keys.contains(&key))
        })
    }

    /// `None` if it depends on whom the event is from or to.
    pub(crate) fn may_see_kind(&self, kind: Kind, mark: Mark) -> Option<bool> {
        let is_added = self.private_kinds.contains(&kind);
        let is_public = match self.asker {
            Asker::Application => !is_added,
            Asker::Peer | Asker::PeerWithShare if mark.is_on_mesh => !is_added,
            Asker::Peer => false,
            _ if mark.is_confined => return Some(false),
            Asker::Relay if mark.origin == Origin::Application => true,
            Asker::Relay if mark.origin == Origin::Client => !is_added && !is_draft(kind),
            Asker::Client | Asker::PeerWithShare | Asker::Relay => !is_added && !is_private(kind),
        };
        if is_public || self.keys.is_empty() { Some(is_public) } else { None }
    }
}

fn recipients(event: &VerifiedEvent) -> impl Iterator<Item = PublicKey> {
    let tags = event.tags().filter(|tag| tag.escaped_name() == "p");
    let keys = tags.filter_map(|tag| json::decode_hex(tag.escaped_value()?.as_bytes()));
    keys.map(PublicKey::from_byte_array)
}
