//! Counts: the local indexes list their matches, relays are asked by NIP-45, and any other source
//! sends its events.

use alloc::collections::{BTreeMap, BTreeSet};

use nostr::event::EventId;
use nostr::types::Timestamp;

use super::jobs::Jobs;
use super::owner::{Owner, Ticket};
use super::step::Step;
use super::{CountReport, Listing, Query, QueryReport};

/// The counts under way, which `max_requests` bounds.
#[derive(Clone, Debug, Default)]
pub(super) struct Counts {
    open: BTreeMap<Ticket, Counting>,
}

#[derive(Clone, Debug)]
struct Counting {
    /// The filters whose listings have yet to end.
    listings: BTreeSet<usize>,
    /// At most `most`.
    ids: BTreeSet<EventId>,
    most: usize,
    is_cut: bool,
    elsewhere: Option<QueryReport>,
}

impl Counts {
    /// Asks the local indexes. The other sources' part is a query, which ends in
    /// [`on_queried`](Self::on_queried).
    pub(super) fn start(
        &mut self,
        step: &mut Step<'_>,
        jobs: &mut Jobs,
        ticket: Ticket,
        (query, most): (&Query, usize),
    ) {
        let mut indexes = step.setup.local_indexes();
        let is_local =
            indexes.any(|index| step.setup.uses_for(index, super::Role::Query, &query.context));
        let listings = BTreeSet::from_iter(0..if is_local { query.filters.len() } else { 0 });
        for &place in &listings {
            let listing = Listing::new(query.filters[place].clone(), most);
            let listing = listing.with_audience(query.audience.clone());
            jobs.listings.start(step, Owner::Count(ticket, place), listing);
        }
        let count =
            Counting { listings, ids: BTreeSet::new(), most, is_cut: false, elsewhere: None };
        self.open.insert(ticket, count);
    }

    pub(super) fn contains(&self, ticket: Ticket) -> bool {
        self.open.contains_key(&ticket)
    }

    pub(super) fn cancel(&mut self, step: &mut Step<'_>, jobs: &mut Jobs, ticket: Ticket) {
        for place in self.open.remove(&ticket).into_iter().flat_map(|count| count.listings) {
            jobs.cancel(step, Owner::Count(ticket, place));
        }
    }

    /// Returns the report, if that was the last part.
    pub(super) fn on_listed(
        &mut self,
        (ticket, place): (Ticket, usize),
        items: &[(Timestamp, EventId)],
        is_complete: bool,
    ) -> Option<CountReport> {
        let count = self.open.get_mut(&ticket)?;
        count.listings.remove(&place);
        count.is_cut |= !is_complete;
        count.add(items.iter().map(|(_, id)| *id));
        self.end_if_done(ticket)
    }

    /// Likewise.
    pub(super) fn on_queried(
        &mut self,
        ticket: Ticket,
        mut report: QueryReport,
    ) -> Option<CountReport> {
        let count = self.open.get_mut(&ticket)?;
        count.add(report.events.drain(..).map(|found| found.event.id()));
        count.elsewhere = Some(report);
        self.end_if_done(ticket)
    }

    fn end_if_done(&mut self, ticket: Ticket) -> Option<CountReport> {
        let count = self.open.get(&ticket)?;
        if !count.listings.is_empty() || count.elsewhere.is_none() {
            return None;
        }
        let Counting { ids, is_cut, elsewhere, .. } = self.open.remove(&ticket)?;
        let elsewhere = elsewhere?;
        let at_relays =
            elsewhere.fetches().filter(|it| it.url.is_some()).map(|it| it.received).max();
        Some(CountReport {
            count: ids.len().max(at_relays.unwrap_or(0)) as u64,
            is_approximate: is_cut || at_relays.is_some() || !elsewhere.is_complete(),
            elsewhere,
        })
    }
}

impl Counting {
    fn add(&mut self, ids: impl Iterator<Item = EventId>) {
        for id in ids {
            if self.ids.len() < self.most {
                self.ids.insert(id);
            } else {
                self.is_cut |= !self.ids.contains(&id);
            }
        }
    }
}
