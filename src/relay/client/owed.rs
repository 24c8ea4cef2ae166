//! The events that a relay has listed, and that have yet to come from it or from another.

use alloc::collections::btree_map::Entry;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;

use nostr::event::EventId;
use nostr::filter::Filter;

use super::cursor::FilterCursor;
use super::downloads::Way;
use super::shape;
use crate::event::VerifiedEvent;
use crate::filter::CompiledFilter;
use crate::time::{Instant, earliest};

const IDS_PER_CURSOR: usize = 500;

#[derive(Clone, Debug, Default)]
pub(super) struct Owed {
    /// Each with the place in `filters` of the one that it was listed for.
    ids: BTreeMap<EventId, usize>,
    filters: Vec<(Filter, CompiledFilter)>,
    /// Those that the relay has not been asked for, in the order of asking. Some may have come.
    unasked: VecDeque<EventId>,
}

/// What to do next about the unasked.
#[derive(Default)]
pub(super) struct Next {
    pub(super) cursors: Vec<FilterCursor>,
    /// Those that another relay has sent.
    pub(super) at_hand: Vec<VerifiedEvent>,
    /// When the first of the others' claims ends.
    pub(super) claimed_until: Option<Instant>,
}

impl Owed {
    pub(super) fn add(&mut self, filter: &Filter, ids: impl Iterator<Item = EventId>) {
        let before = self.unasked.len();
        for id in ids {
            if let Entry::Vacant(entry) = self.ids.entry(id) {
                entry.insert(self.filters.len());
                self.unasked.push_back(id);
            }
        }
        if self.unasked.len() > before {
            self.filters.push((filter.clone(), shape::compile(filter)));
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }

    pub(super) fn contains(&self, id: &EventId) -> bool {
        self.ids.contains_key(id)
    }

    pub(super) fn has_unasked(&self) -> bool {
        !self.unasked.is_empty()
    }

    /// If the event was owed, returns the filter that it was listed for.
    pub(super) fn remove(&mut self, id: &EventId) -> Option<&CompiledFilter> {
        let place = self.ids.remove(id)?;
        while self.unasked.front().is_some_and(|id| !self.ids.contains_key(id)) {
            self.unasked.pop_front();
        }
        Some(&self.filters[place].1)
    }

    /// Goes through the unasked, until it has this many pages of them to ask for.
    pub(super) fn next(&mut self, pages: usize, mut way_to: impl FnMut(EventId) -> Way) -> Next {
        let (mut next, mut claimed) = (Next::default(), Vec::new());
        let (mut to_ask, mut room) = (Vec::new(), pages.saturating_mul(IDS_PER_CURSOR));
        while room > 0
            && let Some(id) = self.unasked.pop_front()
        {
            let Some(&place) = self.ids.get(&id) else { continue };
            match way_to(id) {
                Way::Ask => {
                    to_ask.push((place, id));
                    room -= 1;
                }
                Way::Take(event) => next.at_hand.push(event),
                Way::WaitUntil(end) => {
                    next.claimed_until = earliest([next.claimed_until, Some(end)]);
                    claimed.push(id);
                }
            }
        }
        for id in claimed.into_iter().rev() {
            self.unasked.push_front(id);
        }
        for of_one_filter in to_ask.chunk_by(|a, b| a.0 == b.0) {
            for page in of_one_filter.chunks(IDS_PER_CURSOR) {
                let ids = Vec::from_iter(page.iter().map(|(_, id)| *id));
                next.cursors.push(FilterCursor::for_ids(&ids, &self.filters[page[0].0].0));
            }
        }
        next
    }
}
