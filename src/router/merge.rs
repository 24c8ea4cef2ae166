//! Making one answer of several.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use nostr::types::Timestamp;

use super::fetch::Fetch;
use super::setup::Setup;
use super::{Dropped, Found, Provenance};
use crate::filter::{Address, CompiledFilter, Deletions, Position, Selection};

/// The answer that some fetches give together.
pub(super) struct Merged {
    pub(super) events: Vec<Found>,
    /// For each fetch, in the order given.
    pub(super) dropped: Vec<Dropped>,
    /// For each filter whose limit, or the overall one, is met: the event that met it.
    cutoffs: Vec<Option<Position>>,
}

impl Merged {
    /// No limit may be zero. If it `is_ranked`, every filter is a search that a relay has been asked.
    pub(super) fn new(
        (fetches, deletions): (&[&Fetch], Deletions),
        (filters, limit, is_ranked): (&[CompiledFilter], Option<usize>, bool),
        setup: &Setup,
        now: Timestamp,
    ) -> Self {
        let mut dropped: Vec<_> = fetches.iter().map(|fetch| fetch.dropped).collect();
        let mut found = admit(fetches, setup, now, &mut dropped);
        for position in obsolete(&found, deletions) {
            found.remove(&position);
            for (fetch, dropped) in fetches.iter().zip(&mut dropped) {
                let is_admitted = |event| setup.allows(fetch.choice.source, event);
                let is_uncounted = !fetch.hidden.contains(&position);
                let event = if is_uncounted { fetch.events.get(&position) } else { None };
                dropped.obsolete += u64::from(event.is_some_and(is_admitted));
            }
        }
        let Selection { is_selected, mut cutoffs, .. } =
            Selection::with_hits(filters, found.values().map(|found| &found.event));
        if is_ranked {
            let events = by_rank(found, fetches, filters, limit);
            return Self { events, dropped, cutoffs };
        }
        let selected = found.into_values().zip(is_selected).filter(|(_, is_selected)| *is_selected);
        let events: Vec<_> =
            selected.map(|(found, _)| found).take(limit.unwrap_or(usize::MAX)).collect();
        if let Some(last) = events.last()
            && Some(events.len()) == limit
        {
            let last = Position::of(&last.event);
            for at in &mut cutoffs {
                *at = Some(at.map_or(last, |at| at.min(last)));
            }
        }
        Self { events, dropped, cutoffs }
    }

    /// The date before which a limit may have cut events off.
    pub(super) fn cut_at(&self) -> Option<Timestamp> {
        self.cutoffs.iter().flatten().map(|last| last.second().saturating_add(1).into()).max()
    }

    /// Whether events that belong in the answer may lie beyond where a source met a limit. That
    /// happens when some of those that it counted were dropped here.
    pub(super) fn needs_more_from(&self, fetch: &Fetch, filters: &[CompiledFilter]) -> bool {
        filters.iter().zip(&self.cutoffs).any(|(filter, cutoff)| {
            fetch.frontier(filter).is_some_and(|frontier| cutoff.is_none_or(|at| at > frontier))
        })
    }
}

/// Each relay's best hit comes first, then each one's second, and last what only other sources have.
fn by_rank(
    mut found: BTreeMap<Position, Found>,
    fetches: &[&Fetch],
    filters: &[CompiledFilter],
    limit: Option<usize>,
) -> Vec<Found> {
    let mut ranked = Vec::from_iter(fetches.iter().flat_map(|it| it.ranking.iter().enumerate()));
    ranked.sort_by_key(|(rank, _)| *rank);
    let mut events = Vec::from_iter(ranked.into_iter().filter_map(|(_, at)| found.remove(at)));
    events.extend(found.into_values());
    // Which of several searches a relay's hit is for cannot be told, so they share their limits.
    let own = filters.iter().map(|filter| filter.limit.unwrap_or(usize::MAX));
    events.truncate(own.fold(0, usize::saturating_add).min(limit.unwrap_or(usize::MAX)));
    events
}

/// Unites the events that policy allows and that have not expired.
fn admit(
    fetches: &[&Fetch],
    setup: &Setup,
    now: Timestamp,
    dropped: &mut [Dropped],
) -> BTreeMap<Position, Found> {
    let mut found = BTreeMap::new();
    for (fetch, dropped) in fetches.iter().zip(dropped) {
        let source = fetch.choice.source;
        for (position, event) in &fetch.events {
            match setup.admit(source, event) {
                None => dropped.by_policy += 1,
                Some(_) if event.is_expired(now) || fetch.hidden.contains(position) => {
                    dropped.obsolete += 1;
                }
                Some(priority) => {
                    let new = || Found { event: event.clone(), provenance: Vec::new() };
                    let provenance = &mut found.entry(*position).or_insert_with(new).provenance;
                    if provenance.iter().all(|known| known.source != source) {
                        let priority = fetch.choice.priority.saturating_add(priority);
                        provenance.push(Provenance { source, priority });
                    }
                }
            }
        }
    }
    found
}

/// The events that others among them replace, or that those or the `deletions` delete.
fn obsolete(found: &BTreeMap<Position, Found>, mut deletions: Deletions) -> Vec<Position> {
    for found in found.values() {
        deletions.add(&found.event);
    }
    // In standard order, the first version of an address is the one that wins.
    let mut addresses = BTreeSet::new();
    let obsolete = found.iter().filter(|(_, Found { event, .. })| {
        deletions.covers(event) || Address::of(event).is_some_and(|at| !addresses.insert(at))
    });
    obsolete.map(|(position, _)| *position).collect()
}
