//! Whether a relay has listed all that it has in a comparison.
//!
//! Some list only their newest events, without a word. Another comparison, from the old end of the
//! listing on, shows whether there are more.

use alloc::collections::BTreeSet;

use nostr::event::EventId;
use nostr::filter::Filter;

use crate::event::VerifiedEvent;

/// What a relay has listed for one filter.
#[derive(Clone, Debug)]
pub(super) struct Listing {
    filter: Filter,
    pub(super) events: usize,
    /// Those that we lack, and so have no date for yet.
    undated: BTreeSet<EventId>,
    /// The oldest second that is known, and how many events have it.
    oldest: Option<(u64, usize)>,
}

impl Listing {
    /// `shared` has the dates of the listed events that we hold.
    pub(super) fn new(
        filter: Filter,
        shared: impl Iterator<Item = u64>,
        undated: BTreeSet<EventId>,
    ) -> Self {
        let mut listing = Self { filter, events: undated.len(), undated, oldest: None };
        for second in shared {
            listing.events += 1;
            listing.note_date(second);
        }
        listing
    }

    pub(super) fn on_event(&mut self, event: &VerifiedEvent) {
        if self.undated.remove(&event.id()) {
            self.note_date(event.created_at().as_secs());
        }
    }

    fn note_date(&mut self, second: u64) {
        self.oldest = Some(match self.oldest {
            Some((oldest, ties)) if oldest <= second => {
                (oldest, ties + usize::from(oldest == second))
            }
            _ => (second, 1),
        });
    }

    /// If all that was listed has one second, no comparison can show more of that second, but a page may.
    pub(super) fn crowded_second(&self, most_listed: usize, page: usize) -> Option<Filter> {
        let (second, ties) = self.oldest?;
        let is_met = self.filter.limit.is_some_and(|limit| self.events >= limit);
        let may_be_cut = ties == self.events && ties >= most_listed.max(2) && !is_met;
        (may_be_cut && ties < page)
            .then(|| self.filter.clone().since(second.into()).until(second.into()))
    }

    /// The filter for what may lie beyond it, given the most that the relay has ever listed. A lone
    /// event is no sign of a cap.
    pub(super) fn rest(&self, most_listed: usize) -> Option<Filter> {
        if self.events < most_listed.max(2) {
            return None;
        }
        let (oldest, ties) = self.oldest?;
        // The oldest second is asked for again, unless that would only give the same listing.
        let (until, passed) = match self.events - ties {
            0 => (oldest.checked_sub(1)?, self.events),
            newer => (oldest, newer),
        };
        let is_met = self.filter.limit.is_some_and(|limit| self.events >= limit);
        let is_further = self.filter.until.is_none_or(|before| until < before.as_secs());
        let is_in_span = self.filter.since.is_none_or(|since| since.as_secs() <= until);
        (!is_met && is_further && is_in_span).then(|| {
            let limit = self.filter.limit.map(|limit| limit - passed);
            Filter { until: Some(until.into()), limit, ..self.filter.clone() }
        })
    }
}
