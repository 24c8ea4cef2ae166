//! Reading the local indexes for a feed, a page at a time, so that the first events wait for no others.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;

use nostr::filter::Filter;
use nostr::types::Timestamp;

use super::scroll::{Scroll, is_paged, whole_since_in};
use crate::id::{RequestId, SourceId};
use crate::router::step::Step;
use crate::router::{
    FetchOutcome, HistoryCursor, PageStatus, Query, QueryReport, Role, SourceKind,
};

const PAGE_SIZE: usize = 512;
const MAX_PAGE_SIZE: usize = 65_536;
/// A feed reads one page at a time, so they need no names of their own.
const PAGE: RequestId = RequestId(0);

/// How a source has been read before it has a source feed.
pub(super) struct Read {
    pub(super) outcome: FetchOutcome,
    pub(super) whole_since: BTreeMap<usize, Timestamp>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Stored {
    parts: VecDeque<Part>,
    /// The size of the page that is under way.
    asked: usize,
    /// Whether the feed goes on to a relay, which has again what an index has evicted of its events.
    asks_relays: bool,
    /// The first flaw of each index, or that it has none.
    outcomes: BTreeMap<SourceId, FetchOutcome>,
    /// For the filters that have a limit, by their places in the feed, the date from which each is whole.
    whole_since: BTreeMap<usize, Timestamp>,
    /// They are not read before this date.
    floor: Timestamp,
}

#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "a feed has few, and not for long")]
enum Part {
    /// The filters that have a limit, from all indexes together.
    Limited(Vec<(usize, Filter)>),
    Paged(SourceId, HistoryCursor),
}

impl Stored {
    /// The local indexes that a feed reads.
    pub(super) fn indexes(step: &Step<'_>, query: &Query) -> Vec<SourceId> {
        let is_used = |source: &SourceId| step.setup.uses_for(*source, Role::Query, &query.context);
        step.setup.local_indexes().filter(is_used).collect()
    }

    /// Each filter comes with its place in the feed.
    pub(super) fn new(
        step: &Step<'_>,
        query: &Query,
        filters: Vec<(usize, Filter)>,
        scroll: &Scroll,
    ) -> Self {
        let is_used = |source: &SourceId| step.setup.uses_for(*source, Role::Query, &query.context);
        let indexes = Self::indexes(step, query);
        let (limited, unlimited): (Vec<_>, Vec<_>) = filters
            .into_iter()
            .map(|(place, it)| (place, scroll.first_page(&it)))
            .partition(|(_, filter)| filter.limit.is_some());
        let mut parts = VecDeque::new();
        if !indexes.is_empty() && limited.iter().any(|(_, filter)| is_paged(filter)) {
            parts.push_back(Part::Limited(limited));
        }
        let largest = step.config.max_fetch_events.min(MAX_PAGE_SIZE);
        // An event may be dated ahead, and a database may keep dates as signed numbers.
        let latest = Timestamp::from_secs(i64::MAX.unsigned_abs());
        for (filter, &index) in
            unlimited.iter().flat_map(|(_, f)| indexes.iter().map(move |i| (f, i)))
        {
            let filter = filter.clone().limit(PAGE_SIZE.min(largest));
            // It fails only for a span of time that holds no event.
            let cursor = HistoryCursor::new(index, filter, largest, latest);
            parts.extend(cursor.map(|cursor| Part::Paged(index, cursor)));
        }
        let outcomes = indexes.into_iter().map(|index| (index, FetchOutcome::Complete)).collect();
        let mut relays = step.config.routes.iter().filter(|route| route.kind == SourceKind::Relay);
        let asks_relays = relays.any(|route| is_used(&route.source));
        Self {
            parts,
            asked: 0,
            asks_relays,
            outcomes,
            whole_since: BTreeMap::new(),
            floor: scroll.floor(),
        }
    }

    /// How an index has been read, once all is.
    pub(super) fn read(&self, index: SourceId) -> Option<Read> {
        let outcome = self.outcomes.get(&index)?.clone();
        Some(Read { outcome, whole_since: self.whole_since.clone() })
    }

    /// The next page's query, unless all is read.
    pub(super) fn begin(&mut self, query: &Query) -> Option<Query> {
        let (filters, sources) = loop {
            match self.parts.front_mut()? {
                Part::Limited(filters) => {
                    let filters = Vec::from_iter(filters.iter().map(|(_, filter)| filter.clone()));
                    break (filters, self.outcomes.keys().copied().collect());
                }
                Part::Paged(index, cursor) => match cursor.begin(PAGE) {
                    Some(page) => break (page.filters, Vec::from([*index])),
                    None => _ = self.parts.pop_front(),
                },
            }
        };
        self.asked = filters.iter().filter_map(|filter| filter.limit).min().unwrap_or(0);
        let page = Query::new(filters).with_audience(query.audience.clone());
        let (context, asks_relays_too) = (query.context.clone(), self.asks_relays);
        Some(Query { context, asks_relays_too, ..page }.with_sources(sources))
    }

    /// Returns whether there may be another page.
    pub(super) fn finish(&mut self, report: &QueryReport) -> bool {
        self.take_page(report) || !self.parts.is_empty()
    }

    /// Returns whether the same part has another page.
    fn take_page(&mut self, report: &QueryReport) -> bool {
        let Some(Part::Paged(index, cursor)) = self.parts.front_mut() else {
            for fetch in report.missing() {
                self.note(fetch.source, fetch.outcome.clone());
            }
            if let Some(Part::Limited(filters)) = self.parts.pop_front() {
                for (place, filter) in filters {
                    self.whole_since.insert(place, whole_since_in(report, &filter).max(self.floor));
                }
            }
            return false;
        };
        let (index, status) = (*index, cursor.finish_with_report(PAGE, report).status);
        // Unlike a relay, a local index says so if it has cut a page short.
        let is_short = report.fetches().all(|fetch| fetch.received < self.asked);
        let is_last = is_short && report.missing().all(|it| it.outcome.has_all_that_is_held());
        for fetch in report.missing() {
            if let FetchOutcome::Evicted(_) = fetch.outcome {
                self.note(index, fetch.outcome.clone());
            }
        }
        let Some(Part::Paged(_, cursor)) = self.parts.front_mut() else { return false };
        match status {
            PageStatus::Advanced | PageStatus::Limited(_) if is_last => {}
            PageStatus::Advanced => return true,
            PageStatus::Limited(_) => {
                cursor.skip_second();
                self.note(index, FetchOutcome::CutShort);
                return true;
            }
            PageStatus::Exhausted => {}
            PageStatus::Retry | PageStatus::Stale => {
                let outcome = report.missing().next().map(|fetch| fetch.outcome.clone());
                self.note(index, outcome.unwrap_or(FetchOutcome::Interrupted));
            }
        }
        self.parts.pop_front();
        false
    }

    fn note(&mut self, index: SourceId, flaw: FetchOutcome) {
        if let Some(outcome @ FetchOutcome::Complete) = self.outcomes.get_mut(&index) {
            *outcome = flaw;
        }
    }
}
