//! One pass through a source's history. A relay's is compared with what the local indexes hold, filter
//! by filter, and any other source's is fetched.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::time::Duration;

use nostr::filter::Filter;
use nostr::types::Timestamp;

use super::scroll::{whole_since, whole_since_in};
use crate::error::Excerpt;
use crate::relay::client::Direction;
use crate::router::gate::Inadmissible;
use crate::router::jobs::Jobs;
use crate::router::owner::{Owner, RequestInfo, SourceFeedId};
use crate::router::step::{Step, Synced};
use crate::router::{FetchOutcome, Query, QueryReport};

/// Two pages.
const FEW_EVENTS: usize = 1_000;

#[derive(Clone, Debug)]
pub(super) struct Backfill {
    source_feed: SourceFeedId,
    request_info: RequestInfo,
    /// With the filters that have yet to be read. The last is under way.
    query: Query,
    /// The place of each of those among its source feed's.
    places: Vec<usize>,
    /// By that place, the date from which each filter that has been read is whole.
    pub(super) whole_since: BTreeMap<usize, Timestamp>,
    syncs: bool,
    /// Whether a sync may leave out what the local indexes hold.
    skips_stored: bool,
    /// Its first flaw.
    pub(super) outcome: FetchOutcome,
    /// Whether only the differences have crossed.
    is_reconciled: bool,
    /// Those that were here, and those that have come: about the most that the source has.
    pub(super) events: usize,
    /// Whether a filter's `limit` may have been reached.
    pub(super) has_met_a_limit: bool,
}

impl Backfill {
    /// `query` names the source, and has a filter for each of the `places`.
    pub(super) fn start(
        step: &mut Step<'_>,
        jobs: &mut Jobs,
        (source_feed, request_info): (SourceFeedId, RequestInfo),
        (query, places): (Query, Vec<usize>),
        skips_stored: bool,
    ) -> Self {
        let syncs = step.setup.url(source_feed.source).is_some();
        let mut backfill = Self {
            source_feed,
            request_info,
            query,
            places,
            whole_since: BTreeMap::new(),
            syncs,
            skips_stored,
            outcome: FetchOutcome::Complete,
            is_reconciled: syncs && skips_stored && step.setup.keeps_events(),
            events: 0,
            has_met_a_limit: false,
        };
        if syncs {
            backfill.sync_last(step, jobs);
        } else {
            jobs.queries.start(
                step,
                Owner::Backfill(source_feed),
                request_info,
                backfill.query.clone(),
            );
        }
        backfill
    }

    /// Whether another would cost little.
    pub(super) fn is_cheap(&self) -> bool {
        self.is_reconciled || self.events <= FEW_EVENTS
    }

    /// Returns whether it goes on, with another filter.
    pub(super) fn on_fetched(
        &mut self,
        step: &mut Step<'_>,
        jobs: &mut Jobs,
        report: &QueryReport,
    ) -> bool {
        for fetch in report.missing() {
            self.note(fetch.outcome.clone());
        }
        let asked = if self.syncs { 1 } else { self.query.filters.len() };
        for _ in 0..asked {
            self.end_last(|filter| whole_since_in(report, filter));
        }
        if !self.syncs {
            self.events = report.events.len();
            self.has_met_a_limit = report.cut_at.is_some();
        }
        self.sync_last(step, jobs)
    }

    fn end_last(&mut self, whole_since: impl FnOnce(&Filter) -> Timestamp) {
        if let Some((filter, place)) = self.query.filters.pop().zip(self.places.pop()) {
            self.whole_since.insert(place, whole_since(&filter));
        }
    }

    /// Returns whether it goes on.
    pub(super) fn on_synced(
        &mut self,
        step: &mut Step<'_>,
        jobs: &mut Jobs,
        synced: Synced,
    ) -> bool {
        let Synced { report, listed, received, has_hidden, is_flawed } = synced;
        let filter = self.query.filters.last().expect("a sync is of a filter");
        let has_met_limit =
            filter.limit.is_some_and(|limit| listed.len() + report.received >= limit);
        let refill = (has_met_limit && has_hidden).then(|| filter.clone());
        self.has_met_a_limit |= has_met_limit;
        self.is_reconciled &= report.is_reconciled;
        self.events += listed.len() + report.received;
        if is_flawed {
            self.note(FetchOutcome::Failed(Excerpt::new(Inadmissible::Unchecked)));
        }
        self.note(report.outcome.into());
        let Some(filter) = refill else {
            // The relay's newest are among these, which may be more.
            let all = BTreeSet::from_iter(listed.into_iter().chain(received));
            self.end_last(|filter| whole_since(filter, all.into_iter().map(|(date, _)| date)));
            return self.sync_last(step, jobs);
        };
        // Events that were not let in have used up some of the limit, and a query makes up for those.
        let query = Query { filters: Vec::from([filter]), ..self.query.clone() };
        jobs.queries.start(
            step,
            Owner::Backfill(self.source_feed),
            self.request_info,
            query.with_timeout(Duration::from_secs(600)),
        );
        true
    }

    fn sync_last(&mut self, step: &mut Step<'_>, jobs: &mut Jobs) -> bool {
        let Some(filter) = self.query.filters.last().cloned() else { return false };
        let (owner, relay) = (Owner::Backfill(self.source_feed), self.source_feed.source);
        if self.skips_stored {
            jobs.sync(step, owner, relay, filter, Direction::Down);
        } else {
            let number = jobs.syncs.open(owner, relay, filter, Direction::Down);
            jobs.syncs.on_listed(step, number, Vec::new(), true);
        }
        true
    }

    pub(super) fn note(&mut self, outcome: FetchOutcome) {
        if self.outcome == FetchOutcome::Complete {
            self.outcome = outcome;
        }
    }
}
