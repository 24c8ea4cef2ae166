//! How far back a feed with a `limit` is to be read.
//!
//! Each source gives its newest events up to the limit, and so is whole from the date of the last of
//! them. To scroll back is to raise that limit. A source is then asked only for what lies before its own
//! date, and only for as many events as the feed still lacks there.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use nostr::filter::Filter;
use nostr::types::Timestamp;

use crate::filter::CompiledFilter;
use crate::router::QueryReport;

/// With more, the newest are counted as one, which only ever makes a page longer.
const MAX_SECONDS: usize = 65_536;

#[derive(Clone, Debug, Default)]
pub(super) struct Scroll {
    /// How many events of the limited filters the subscriber has, by date.
    shown: BTreeMap<Timestamp, usize>,
    /// How many of the newest it is to have. It is 0 while the filters' own limits hold.
    depth: usize,
    /// Nothing older is needed for that.
    floor: Timestamp,
    /// The most events that the subscriber has had before a mute took some away.
    most_before_a_mute: usize,
}

/// Whether the filter is read a page at a time.
pub(super) fn is_paged(filter: &Filter) -> bool {
    filter.limit.is_some_and(|limit| limit > 0)
}

/// The date from which a source is whole, if it has given events of these dates for the filter.
pub(super) fn whole_since(filter: &Filter, dates: impl Iterator<Item = Timestamp>) -> Timestamp {
    let Some(limit) = filter.limit.filter(|limit| *limit > 0) else { return Timestamp::zero() };
    let mut dates = Vec::from_iter(dates);
    dates.sort_unstable_by(|a, b| b.cmp(a));
    // The last one's second may hold more.
    dates.get(limit - 1).map_or(0, |last| last.as_secs().saturating_add(1)).into()
}

/// The same, of the sources that have answered a query with the filter.
pub(super) fn whole_since_in(report: &QueryReport, filter: &Filter) -> Timestamp {
    if !is_paged(filter) {
        return Timestamp::zero();
    }
    let compiled = CompiledFilter::new(filter).without_search();
    let matches = report.events.iter().filter(|found| compiled.matches(&found.event));
    whole_since(filter, matches.map(|found| found.event.created_at()))
}

impl Scroll {
    pub(super) fn add(&mut self, date: Timestamp) {
        *self.shown.entry(date).or_default() += 1;
        if self.shown.len() > MAX_SECONDS
            && let Some((_, events)) = self.shown.pop_last()
            && let Some(mut newest) = self.shown.last_entry()
        {
            *newest.get_mut() += events;
        }
    }

    pub(super) fn remove(&mut self, date: Timestamp) {
        match self.shown.get_mut(&date) {
            Some(1) => _ = self.shown.remove(&date),
            Some(events) => *events -= 1,
            None => {}
        }
    }

    pub(super) fn floor(&self) -> Timestamp {
        self.floor
    }

    pub(super) fn depth(&self) -> usize {
        self.depth
    }

    /// Asks for so many more than it has had from the date on, if it has been read that far. It had
    /// asked for `least` at its start.
    pub(super) fn deepen(&mut self, whole_since: Option<Timestamp>, least: usize, more: usize) {
        let had = whole_since.map_or(0, |date| self.count_since(date - 1));
        self.depth = self.depth.max(least).max(had).saturating_add(more);
        self.floor = Timestamp::zero();
        self.raise_floor();
    }

    /// Events have come, which may leave less to be read.
    pub(super) fn raise_floor(&mut self) {
        let mut lacking = self.depth;
        for (&date, &events) in self.shown.iter().rev() {
            lacking = lacking.saturating_sub(events);
            if lacking == 0 {
                self.floor = date;
                return;
            }
        }
    }

    /// Asks for no more than it has had from the date on, and returns how many that are.
    pub(super) fn hold_at(&mut self, whole_since: Option<Timestamp>) -> usize {
        self.floor = whole_since.unwrap_or_default();
        self.depth = whole_since.map_or(0, |date| self.count_since(date - 1));
        self.depth
    }

    pub(super) fn before_mute(&mut self) {
        self.most_before_a_mute = self.most_before_a_mute.max(self.count_since(Timestamp::zero()));
    }

    /// Makes room for the muted events to come back, without pushing out older ones.
    pub(super) fn after_unmute(&mut self, whole_since: Option<Timestamp>) {
        // Only a page with room to spare shows that nothing older exists.
        let spare = usize::from(whole_since == Some(Timestamp::zero()));
        self.depth = self.depth.max(self.most_before_a_mute + spare);
    }

    /// What to ask of a source that has not been read for the filter.
    pub(super) fn first_page(&self, filter: &Filter) -> Filter {
        let mut page = filter.clone();
        if is_paged(filter) && self.depth > 0 {
            let shown = if self.floor.is_zero() { 0 } else { self.count_since(self.floor) };
            page.limit = page.limit.max(Some(self.depth.max(shown)));
        }
        self.bound(page)
    }

    /// What to ask of one that is whole from a date, if anything.
    pub(super) fn next_page(&self, filter: &Filter, whole_since: Timestamp) -> Option<Filter> {
        let lacking = self.depth.saturating_sub(self.count_since(whole_since));
        let start = self.floor.max(filter.since.unwrap_or_default());
        if !is_paged(filter) || lacking == 0 || whole_since <= start {
            return None;
        }
        let until = filter.until.unwrap_or(whole_since).min(whole_since - 1);
        Some(self.bound(filter.clone().until(until).limit(lacking)))
    }

    fn bound(&self, mut page: Filter) -> Filter {
        if is_paged(&page) && !self.floor.is_zero() && page.search.is_none() {
            page.since = page.since.max(Some(self.floor));
        }
        page
    }

    fn count_since(&self, date: Timestamp) -> usize {
        self.shown.range(date..).map(|(_, events)| events).sum()
    }
}
