//! The inverted index: from an event's ID, author, kind and tags to the filters that may match it.

use alloc::collections::BTreeSet;

use super::{CompiledFilter, Probe};
use crate::seed::Salt;

/// Files each filter under the values of its most selective condition, so that an event meets only
/// the filters that name something about it.
///
/// Values are kept as salted hashes. A collision costs one needless comparison, because every
/// candidate is matched in full afterwards.
#[derive(Clone, Debug)]
pub(super) struct Index {
    postings: BTreeSet<(u64, Slot)>,
    /// How many filters each condition anchors, so that lookups skip the unused ones.
    filters_by_anchor: [u32; ANCHORS],
    filters_by_tag: u32,
    salt: Salt,
}

/// Where the owner keeps a filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Slot {
    pub(super) subscription: u32,
    pub(super) filter: u32,
}

// A tag's anchor is its ASCII letter.
const ANY: u8 = 0;
const ID: u8 = 1;
const AUTHOR: u8 = 2;
const KIND: u8 = 3;
const ANCHORS: usize = 128;

impl Index {
    pub(super) fn new(salt: Salt) -> Self {
        Self { postings: BTreeSet::new(), filters_by_anchor: [0; ANCHORS], filters_by_tag: 0, salt }
    }

    pub(super) fn insert(&mut self, slot: Slot, filter: &CompiledFilter) {
        let anchor = for_each_key(self.salt, filter, |key| self.postings.insert((key, slot)));
        self.filters_by_anchor[usize::from(anchor)] += 1;
        self.filters_by_tag += u32::from(anchor > KIND);
    }

    pub(super) fn remove(&mut self, slot: Slot, filter: &CompiledFilter) {
        let anchor = for_each_key(self.salt, filter, |key| self.postings.remove(&(key, slot)));
        self.filters_by_anchor[usize::from(anchor)] -= 1;
        self.filters_by_tag -= u32::from(anchor > KIND);
    }

    /// Calls `each` for every filter that may match, perhaps more than once.
    pub(super) fn candidates(&self, probe: &Probe<'_>, mut each: impl FnMut(Slot)) {
        let mut look_up = |anchor: u8, value: &[u8]| {
            if self.filters_by_anchor[usize::from(anchor)] > 0 {
                let key = self.salt.mix(anchor.into(), value);
                let from = (key, Slot { subscription: 0, filter: 0 });
                let postings = self.postings.range(from..).take_while(|posting| posting.0 == key);
                postings.for_each(|&(_, slot)| each(slot));
            }
        };
        let event = probe.event();
        look_up(ANY, &[]);
        look_up(ID, event.id().as_bytes());
        look_up(AUTHOR, event.author().as_bytes());
        look_up(KIND, &event.kind().as_u16().to_le_bytes());
        if self.filters_by_tag > 0 {
            probe.tags().iter().for_each(|&(letter, value)| look_up(letter, value.as_bytes()));
        }
    }
}

/// Calls `each` with the keys that a filter is filed under, and returns its anchor.
fn for_each_key(salt: Salt, filter: &CompiledFilter, mut each: impl FnMut(u64) -> bool) -> u8 {
    let mut file = |anchor: u8, value: &[u8]| {
        each(salt.mix(anchor.into(), value));
    };
    if let Some(ids) = &filter.ids {
        ids.iter().for_each(|id| file(ID, id));
        ID
    } else if let Some(authors) = &filter.authors {
        authors.iter().for_each(|author| file(AUTHOR, author));
        AUTHOR
    } else if let Some(tag) = filter.tags.iter().min_by_key(|tag| tag.values.len()) {
        tag.values.iter().for_each(|value| file(tag.letter, value.as_bytes()));
        tag.letter
    } else if let Some(kinds) = &filter.kinds {
        kinds.iter().for_each(|kind| file(KIND, &kind.to_le_bytes()));
        KIND
    } else {
        file(ANY, &[]);
        ANY
    }
}
