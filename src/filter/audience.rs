//! Who is asking, where some events are not for everyone.

use alloc::collections::BTreeSet;

use nostr::event::Kind;
use nostr::key::PublicKey;

use crate::event::VerifiedEvent;
use crate::json;

/// What one asker may see. An event of a private kind is only for its author and for the keys in its
/// `p` tags. The default has no private kinds, and sees everything.
///
/// A source applies it before any `limit`, with
/// [`CompiledFilter::for_audience`](super::CompiledFilter::for_audience). Otherwise a short answer
/// would show that hidden events exist, and would lack visible ones.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
pub struct Audience {
    private_kinds: BTreeSet<Kind>,
    keys: BTreeSet<PublicKey>,
}

impl Audience {
    /// An asker who has proved that they hold these keys.
    pub fn new(
        private_kinds: impl IntoIterator<Item = Kind>,
        keys: impl IntoIterator<Item = PublicKey>,
    ) -> Self {
        let private_kinds: BTreeSet<Kind> = private_kinds.into_iter().collect();
        let keys =
            if private_kinds.is_empty() { BTreeSet::new() } else { keys.into_iter().collect() };
        Self { private_kinds, keys }
    }

    /// Whether nothing is hidden.
    pub fn sees_all(&self) -> bool {
        self.private_kinds.is_empty()
    }

    /// Whether the event is public, or is from or to this asker.
    pub fn may_see(&self, event: &VerifiedEvent) -> bool {
        self.may_see_kind(event.kind()).unwrap_or_else(|| {
            self.keys.contains(&event.author())
                || recipients(event).any(|key| self.keys.contains(&key))
        })
    }

    /// What [`may_see`](Self::may_see) says of every event of a kind, if it says the same of all.
    pub(crate) fn may_see_kind(&self, kind: Kind) -> Option<bool> {
        if self.private_kinds.contains(&kind) {
            self.keys.is_empty().then_some(false)
        } else {
            Some(true)
        }
    }
}

fn recipients(event: &VerifiedEvent) -> impl Iterator<Item = PublicKey> {
    let tags = event.tags().filter(|tag| tag.escaped_name() == "p");
    let keys = tags.filter_map(|tag| json::decode_hex(tag.escaped_value()?.as_bytes()));
    keys.map(PublicKey::from_byte_array)
}
