//! NIP-01's `limit`: of the events that match a filter, only the newest count.

use alloc::collections::BinaryHeap;
use alloc::vec::Vec;

use super::{CompiledFilter, Position, Probe};
use crate::event::VerifiedEvent;

/// Keeps each filter's newest `limit` matches among events that come in any order, each once.
///
/// It holds a `T` for an event, such as its place in the caller's table, and never more of them than
/// the limits add up to. Every call must be given the same filters.
#[derive(Clone, Debug)]
pub(crate) struct Selector<T> {
    /// For each filter, with the first to go on top.
    newest: Vec<BinaryHeap<(Position, T)>>,
}

impl<T> Default for Selector<T> {
    fn default() -> Self {
        Self { newest: Vec::new() }
    }
}

/// What an event's matches mean for it. Of several, the greatest holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Match {
    None,
    /// It is selected only if [`Selector::pop`] gives it in the end.
    Limited,
    /// A filter without a limit selects it, so the selector need not remember that.
    Unlimited,
}

impl<T: Copy + Ord> Selector<T> {
    pub(crate) fn offer(
        &mut self,
        filters: &[CompiledFilter],
        event: &Probe<'_>,
        item: T,
    ) -> Match {
        self.newest.resize_with(filters.len(), BinaryHeap::new);
        let mut best = Match::None;
        for (filter, newest) in filters.iter().zip(&mut self.newest) {
            if !event.matches(filter) {
                continue;
            }
            let Some(limit) = filter.limit else {
                best = Match::Unlimited;
                continue;
            };
            best = best.max(Match::Limited);
            newest.push((Position::of(event.event()), item));
            if newest.len() > limit {
                newest.pop();
            }
        }
        best
    }

    /// Takes out what is selected: filter by filter, the oldest first. An event comes once for each
    /// filter that selects it.
    pub(crate) fn pop(&mut self) -> Option<T> {
        self.newest.iter_mut().find_map(BinaryHeap::pop).map(|(_, item)| item)
    }
}

/// What some filters select from a list of distinct events.
#[derive(Debug)]
pub(crate) struct Selection {
    /// For each event, whether it is selected.
    pub(crate) is_selected: Vec<bool>,
    /// For each filter whose limit is met, the oldest event within it.
    pub(crate) cutoffs: Vec<Option<Position>>,
    /// Whether a limit has left out a match.
    pub(crate) is_cut: bool,
}

impl Selection {
    /// Also selects the [hits](Probe::is_hit) of a relay's own search, which no limit here can count.
    pub(crate) fn with_hits<'a>(
        filters: &[CompiledFilter],
        events: impl Iterator<Item = &'a VerifiedEvent> + Clone,
    ) -> Self {
        let mut selection = Self::new(filters, events.clone());
        for (is_selected, event) in selection.is_selected.iter_mut().zip(events) {
            *is_selected = *is_selected || Probe::new(event).is_hit(filters);
        }
        selection
    }

    pub(crate) fn new<'a>(
        filters: &[CompiledFilter],
        events: impl IntoIterator<Item = &'a VerifiedEvent>,
    ) -> Self {
        let mut selector = Selector { newest: alloc::vec![BinaryHeap::new(); filters.len()] };
        let offer = |(at, event)| selector.offer(filters, &Probe::new(event), at);
        let mut matches: Vec<_> = events.into_iter().enumerate().map(offer).collect();
        let cutoff = |(filter, newest): (&CompiledFilter, &BinaryHeap<(Position, usize)>)| {
            let (oldest, _) = newest.peek()?;
            (filter.limit == Some(newest.len())).then_some(*oldest)
        };
        let cutoffs = filters.iter().zip(&selector.newest).map(cutoff).collect();
        while let Some(at) = selector.pop() {
            matches[at] = Match::Unlimited;
        }
        Self {
            is_selected: matches.iter().map(|found| *found == Match::Unlimited).collect(),
            is_cut: matches.contains(&Match::Limited),
            cutoffs,
        }
    }
}
