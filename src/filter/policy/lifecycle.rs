//! NIP-01's order of events, and which ones replace which.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::cmp::{Ordering, Reverse};

use nostr::event::{EventId, Kind};
use nostr::key::PublicKey;

use crate::event::VerifiedEvent;
use crate::json;

/// The order of query results: newest first, and within one second the lowest ID first.
pub fn standard_order(a: &VerifiedEvent, b: &VerifiedEvent) -> Ordering {
    Position::of(a).cmp(&Position::of(b))
}

/// Whether `event` replaces `other`: they have one kind, author and `d` tag, and `event` is later or, within
/// one second, has the lower ID.
pub fn supersedes(event: &VerifiedEvent, other: &VerifiedEvent) -> bool {
    standard_order(event, other).is_lt()
        && Address::of(event).is_some_and(|address| Some(address) == Address::of(other))
}

/// Whether events of this kind are passed on but never stored: 20000 to 29999.
pub fn is_ephemeral(kind: Kind) -> bool {
    matches!(kind.as_u16(), 20_000..30_000)
}

/// An event's place in the standard order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position(Reverse<u64>, IdWords);

/// An ID as big-endian numbers, which sort as its bytes do and are quicker to compare.
type IdWords = [u64; 4];

impl Position {
    pub(crate) fn new(second: u64, id: EventId) -> Self {
        let words = id.as_bytes().as_chunks().0;
        Self(Reverse(second), core::array::from_fn(|at| u64::from_be_bytes(words[at])))
    }

    pub(crate) fn of(event: &VerifiedEvent) -> Self {
        Self::new(event.created_at().as_secs(), event.id())
    }

    /// No event of this second comes earlier.
    pub(crate) fn first_at(second: u64) -> Self {
        Self(Reverse(second), [0; 4])
    }

    /// No event of this second comes later.
    pub(crate) fn last_at(second: u64) -> Self {
        Self(Reverse(second), [u64::MAX; 4])
    }

    pub(crate) fn second(&self) -> u64 {
        self.0.0
    }

    pub(crate) fn id(&self) -> EventId {
        let bytes = self.1.map(u64::to_be_bytes);
        EventId::from_byte_array(bytes.as_flattened().try_into().expect("four words are 32 bytes"))
    }

    /// The first position after an event's. No hash is all ones, so it is in the same second.
    pub(crate) fn next(mut self) -> Self {
        for word in self.1.iter_mut().rev() {
            *word = word.wrapping_add(1);
            if *word != 0 {
                break;
            }
        }
        self
    }
}

/// What all versions of a replaceable or addressable event share.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Address {
    pub(super) author: PublicKey,
    kind: u16,
    /// Escaped as in canonical JSON.
    identifier: Box<str>,
}

impl Address {
    /// Kind and author for kinds 0, 3 and 10000 to 19999. For 30000 to 39999, also the value of
    /// the first `d` tag, which is empty if there is none. Other kinds have no address.
    pub(crate) fn of(event: &VerifiedEvent) -> Option<Self> {
        let kind = event.kind().as_u16();
        let identifier = if has_identifier(kind)? {
            let first = event.tags().find(|tag| tag.escaped_name() == "d");
            first.and_then(|tag| tag.escaped_value()).unwrap_or_default()
        } else {
            ""
        };
        Some(Self { author: event.author(), kind, identifier: identifier.into() })
    }

    /// Bytes that no other address has. A store on disk keeps their hash.
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let identifier = self.identifier.as_bytes();
        [self.author.as_bytes().as_slice(), &self.kind.to_le_bytes(), identifier].concat()
    }

    /// Reads the escaped value of an `a` tag. The identifier keeps any colons of its own.
    pub(super) fn parse(escaped: &str) -> Option<Self> {
        let mut parts = escaped.splitn(3, ':');
        let kind = parts.next()?.parse().ok()?;
        let author = PublicKey::from_byte_array(json::decode_hex(parts.next()?.as_bytes())?);
        Some(Self { author, kind, identifier: parts.next().unwrap_or_default().into() })
    }
}

/// `None` for a kind that is never replaced.
fn has_identifier(kind: u16) -> Option<bool> {
    match kind {
        0 | 3 | 10_000..20_000 => Some(false),
        30_000..40_000 => Some(true),
        _ => None,
    }
}
