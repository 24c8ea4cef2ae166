//! What we can tell about an event that we do not hold, and whether a filter may match it.

use alloc::boxed::Box;

use arrayvec::ArrayVec;
use nostr::event::EventId;

use crate::event::UnverifiedEvent;
use crate::filter::{CompiledFilter, Shards};
use crate::wire::compact::author_hint;

/// What an offer shows of why it was made, beyond the event's ID and kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Basis {
    Unknown,
    /// It named only our subscription of this number.
    Subscription(u32),
    /// The author's key starts so.
    Author([u8; 4]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Clue {
    pub(crate) id: EventId,
    pub(crate) kind: u16,
    pub(crate) basis: Basis,
}

impl Clue {
    pub(crate) fn may_match(&self, filter: &CompiledFilter) -> bool {
        let has_author = |authors: &[[u8; 32]]| match self.basis {
            Basis::Author(hint) => authors.binary_search_by(|key| key[..4].cmp(&hint)).is_ok(),
            _ => true,
        };
        let is_in_shards = match self.basis {
            Basis::Author(hint) => filter.shards.meets(Shards::of_start(hint[0])),
            _ => true,
        };
        is_in_shards
            && filter.kinds.as_ref().is_none_or(|kinds| kinds.binary_search(&self.kind).is_ok())
            && filter.ids.as_ref().is_none_or(|ids| ids.binary_search(self.id.as_bytes()).is_ok())
            && filter.authors.as_deref().is_none_or(has_author)
    }

    /// Whether the filter asks about nothing that the clue leaves open, and matches.
    pub(crate) fn must_match(&self, filter: &CompiledFilter) -> bool {
        filter.authors.is_none()
            && filter.tags.is_empty()
            && filter.search.is_none()
            && (filter.since, filter.until) == (0, u64::MAX)
            && self.may_match(filter)
    }
}

const SKETCHED_TAGS: usize = 6;
type TagStart = [u8; 15];

/// A fixed-size outline of an event that we have seen. It can match a filter that the event does not,
/// but never the other way round.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Sketch {
    kind: u16,
    author: [u8; 4],
    created_at: u64,
    /// `None` if there are too many.
    tags: Option<ArrayVec<(u8, TagStart), SKETCHED_TAGS>>,
}

impl Sketch {
    pub(crate) fn of(event: &UnverifiedEvent) -> Self {
        let mut indexed = event.tags().filter_map(|tag| tag.indexed());
        let first = indexed.by_ref().take(SKETCHED_TAGS);
        let tags = first.map(|(letter, value)| (letter, start_of(value))).collect();
        Self {
            kind: event.kind(),
            author: author_hint(&event.author()),
            created_at: event.created_at(),
            tags: indexed.next().is_none().then_some(tags),
        }
    }

    pub(crate) fn may_match(&self, id: EventId, filter: &CompiledFilter) -> bool {
        let has_tag = |letter: u8, values: &[Box<str>]| {
            let is_listed =
                |start| values.binary_search_by(|value| start_of(value).cmp(start)).is_ok();
            let tags = self.tags.as_ref();
            tags.is_none_or(|tags| {
                tags.iter().any(|(name, start)| *name == letter && is_listed(start))
            })
        };
        Clue { id, kind: self.kind, basis: Basis::Author(self.author) }.may_match(filter)
            && (filter.since..=filter.until).contains(&self.created_at)
            && filter.tags.iter().all(|tag| has_tag(tag.letter, &tag.values))
    }
}

/// Escaped text has no zero bytes, so padding with them keeps its order.
fn start_of(value: &str) -> TagStart {
    let mut start = TagStart::default();
    for (place, byte) in start.iter_mut().zip(value.bytes()) {
        *place = byte;
    }
    start
}
