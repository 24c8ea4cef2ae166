//! The four sorts of work that every request is made of. Each job asks some sources, and ends in one
//! [outcome](super::step::Outcome) for its [`Owner`].

use alloc::vec::Vec;

use nostr::event::EventId;
use nostr::filter::Filter;

use super::attempts::Purpose;
use super::listings::Listings;
use super::owner::{Owner, RequestInfo};
use super::query::Queries;
use super::step::Step;
use super::syncs::Syncs;
use super::writes::Writes;
use super::{AttemptId, Listing, Query};
use crate::id::SourceId;
use crate::relay::client::Direction;
use crate::seed::Seed;

#[derive(Clone, Debug)]
pub(super) struct Jobs {
    pub(super) queries: Queries,
    pub(super) listings: Listings,
    pub(super) writes: Writes,
    pub(super) syncs: Syncs,
}

impl Jobs {
    pub(super) fn new(seed: Seed) -> Self {
        let (queries, listings, syncs) = Default::default();
        Self { queries, listings, writes: Writes::new(seed), syncs }
    }

    pub(super) fn attempts(&self) -> impl Iterator<Item = (AttemptId, Purpose)> {
        let reading = self.queries.attempts().chain(self.listings.attempts());
        reading.chain(self.writes.attempts()).chain(self.syncs.attempts())
    }

    pub(super) fn sync(
        &mut self,
        step: &mut Step<'_>,
        owner: Owner,
        relay: SourceId,
        filter: Filter,
        direction: Direction,
    ) {
        let listing = Listing::new(filter.clone(), step.setup.provider_settings.max_sync_events);
        let number = self.syncs.open(owner, relay, filter, direction);
        self.listings.start(step, Owner::Sync(number), listing);
    }

    /// Reads the events that a sync's relay has called for.
    pub(super) fn supply(&mut self, step: &mut Step<'_>, sync: u64, ids: Vec<EventId>) {
        let query = Query::new([Filter::new().ids(ids)]).with_sources(step.setup.local_indexes());
        let query = query.with_audience(step.setup.provider_settings.privacy.for_relays());
        self.queries.cancel(step, Owner::Sync(sync));
        self.queries.start(step, Owner::Sync(sync), RequestInfo::default(), query);
    }

    /// Ends an owner's job at every source, with no outcome.
    pub(super) fn cancel(&mut self, step: &mut Step<'_>, owner: Owner) {
        self.queries.cancel(step, owner);
        self.listings.cancel(step, owner);
        self.writes.cancel(step, owner);
        if let Some(sync) = self.syncs.cancel(step, owner) {
            self.cancel(step, Owner::Sync(sync));
        }
    }

    /// Leaves the sources that the routes or the policy no longer allow.
    pub(super) fn reroute(&mut self, step: &mut Step<'_>) {
        self.queries.reroute(step);
        self.writes.reroute(step);
        self.listings.reroute(step);
    }
}
