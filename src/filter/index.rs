//! The inverted index: from an event's ID, author, kind and tags to the filters that may match it.

use alloc::collections::BTreeSet;
use core::num::NonZeroU32;

use super::probe::Anchor;
use super::{CompiledFilter, Probe};
use crate::seed::Salt;

/// Files each filter under the values of its most selective condition, its anchor, so that an event
/// meets only the filters that name something about it.
///
/// Values are kept as 64-bit hashes under a secret key, and a hit is taken to meet the anchor.
/// Searching each candidate's list again would cost more than all the rest. With ten million values
/// filed, fewer than one lookup in 10^12 finds a subscriber that it should not.
#[derive(Clone, Debug)]
pub(super) struct Index {
    postings: BTreeSet<(u64, Slot)>,
    /// How many filters each kind of anchor has, so that lookups skip the unused ones.
    filters_by_anchor: [u32; 5],
    salt: Salt,
}

/// Where the owner keeps a filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Slot {
    pub(super) subscription: u32,
    /// Counted from 1. `None` if the anchor is all that the filter asks, so a hit is a match.
    pub(super) filter: Option<NonZeroU32>,
}

impl Anchor {
    fn of(filter: &CompiledFilter) -> Self {
        match (filter, filter.tags.iter().min_by_key(|tag| tag.values.len())) {
            (CompiledFilter { ids: Some(_), .. }, _) => Self::Ids,
            (CompiledFilter { authors: Some(_), .. }, _) => Self::Authors,
            (_, Some(tag)) => Self::Tag(tag.letter),
            (CompiledFilter { kinds: Some(_), .. }, _) => Self::Kinds,
            _ => Self::Nothing,
        }
    }

    fn class(self) -> usize {
        match self {
            Self::Nothing => 0,
            Self::Ids => 1,
            Self::Authors => 2,
            Self::Kinds => 3,
            Self::Tag(_) => 4,
        }
    }

    fn key(self, salt: Salt, value: &[u8]) -> u64 {
        match self {
            Self::Nothing => 0,
            Self::Tag(letter) => salt.mix(letter.into(), value),
            _ => salt.mix(self.class() as u64, value),
        }
    }
}

impl Index {
    pub(super) fn new(salt: Salt) -> Self {
        Self { postings: BTreeSet::new(), filters_by_anchor: [0; 5], salt }
    }

    pub(super) fn insert(&mut self, subscription: u32, filters: &[CompiledFilter]) {
        for (filter, slot) in slots(subscription, filters) {
            for_each_key(self.salt, filter, |key| self.postings.insert((key, slot)));
            self.filters_by_anchor[Anchor::of(filter).class()] += 1;
        }
    }

    pub(super) fn remove(&mut self, subscription: u32, filters: &[CompiledFilter]) {
        for (filter, slot) in slots(subscription, filters) {
            for_each_key(self.salt, filter, |key| self.postings.remove(&(key, slot)));
            self.filters_by_anchor[Anchor::of(filter).class()] -= 1;
        }
    }

    /// Calls `each` for every filter whose anchor the event meets, perhaps more than once.
    pub(super) fn candidates(&self, probe: &Probe<'_>, mut each: impl FnMut(Slot, Anchor)) {
        let is_used = |anchor: Anchor| self.filters_by_anchor[anchor.class()] > 0;
        let mut look_up = |anchor: Anchor, value: &[u8]| {
            if is_used(anchor) {
                let key = anchor.key(self.salt, value);
                let from = (key, Slot { subscription: 0, filter: None });
                let postings = self.postings.range(from..).take_while(|posting| posting.0 == key);
                for &(_, slot) in postings {
                    each(slot, anchor);
                }
            }
        };
        let event = probe.event();
        look_up(Anchor::Nothing, &[]);
        look_up(Anchor::Ids, event.id().as_bytes());
        look_up(Anchor::Authors, event.author().as_bytes());
        look_up(Anchor::Kinds, &event.kind().as_u16().to_le_bytes());
        if is_used(Anchor::Tag(0)) {
            for &(letter, value) in probe.tags() {
                look_up(Anchor::Tag(letter), value.as_bytes());
            }
        }
    }
}

fn slots(
    subscription: u32,
    filters: &[CompiledFilter],
) -> impl Iterator<Item = (&CompiledFilter, Slot)> {
    filters.iter().zip(1..).map(move |(filter, number)| {
        let asks_more = filter.conditions() > usize::from(Anchor::of(filter) != Anchor::Nothing);
        (
            filter,
            Slot { subscription, filter: if asks_more { NonZeroU32::new(number) } else { None } },
        )
    })
}

/// Calls `each` with the keys that a filter is filed under.
fn for_each_key(salt: Salt, filter: &CompiledFilter, mut each: impl FnMut(u64) -> bool) {
    let anchor = Anchor::of(filter);
    let mut file = |value: &[u8]| {
        each(anchor.key(salt, value));
    };
    match anchor {
        Anchor::Nothing => file(&[]),
        Anchor::Ids => {
            for id in filter.ids.iter().flatten() {
                file(id);
            }
        }
        Anchor::Authors => {
            for author in filter.authors.iter().flatten() {
                file(author);
            }
        }
        Anchor::Kinds => {
            for kind in filter.kinds.iter().flatten() {
                file(&kind.to_le_bytes());
            }
        }
        Anchor::Tag(letter) => {
            let tags = filter.tags.iter().filter(|tag| tag.letter == letter);
            for value in tags.flat_map(|tag| &tag.values) {
                file(value.as_bytes());
            }
        }
    }
}
