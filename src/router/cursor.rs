//! Paging back through one source's history.

use alloc::collections::BTreeSet;

use nostr::event::EventId;
use nostr::filter::Filter;
use nostr::types::Timestamp;

use super::{FetchOutcome, Query, QueryReport};
use crate::error::ConfigError;
use crate::event::VerifiedEvent;
use crate::filter::CompiledFilter;
use crate::id::{RequestId, SourceId};

/// Pages back through one source's events for one filter, and never silently skips events that
/// share a second.
///
/// NIP-01 can only page by whole seconds. So each page starts at the oldest second of the last
/// one, which repeats some events, and grows while one second fills it.
///
/// ```
/// use nostr_sansio::router::{FetchOutcome, HistoryCursor, PageStatus};
/// use nostr_sansio::{Filter, RequestId, SourceId, Timestamp};
///
/// let now = Timestamp::from_secs(1_790_000_000);
/// let mut cursor = HistoryCursor::new(SourceId(1), Filter::new().limit(50), 1_000, now)?;
/// let request = RequestId(1);
/// let page = cursor.begin(request).unwrap();
/// assert_eq!(page.filters[0].until, Some(now));
/// // Send `page` to a router and call `finish_with_report`, or ask the source yourself,
/// // `observe` each event, and then:
/// assert_eq!(cursor.finish(request, &FetchOutcome::Complete).status, PageStatus::Exhausted);
/// # Ok::<(), nostr_sansio::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
pub struct HistoryCursor {
    source: SourceId,
    /// Without `until` and `limit`, which belong to the page.
    filter: Filter,
    page_size: usize,
    max_page_size: usize,
    until: u64,
    size: usize,
    state: State,
    /// The last page had room to spare. If older events turn up, the source had capped it.
    short_page: Option<ShortPage>,
    /// The size at which the source was last seen to cap a page.
    source_cap: Option<usize>,
}

#[derive(Clone, Debug)]
enum State {
    Ready,
    Open(Page),
    /// Not all events of the second `until` can be had.
    Limited,
    Ended,
}

#[derive(Clone, Debug)]
struct Page {
    request: RequestId,
    filter: CompiledFilter,
    /// At most one more than `max_page_size`.
    ids: BTreeSet<EventId>,
    oldest: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug)]
struct ShortPage {
    oldest: u64,
    events: usize,
}

/// What the end of a page means for the paging.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum PageStatus {
    /// There is a next page.
    Advanced,
    /// The page was not answered in full, so the next one is the same.
    Retry,
    /// There are no older events.
    Exhausted,
    /// This second may hold more events than a page can, by our cap or by the source's. There is
    /// no next page unless [`HistoryCursor::skip_second`] is called.
    Limited(Timestamp),
    /// That request is not the open page. Nothing has changed.
    Stale,
}

/// The end of a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct PageReport {
    /// What comes next.
    pub status: PageStatus,
    /// The date of the page's oldest event.
    pub oldest: Option<Timestamp>,
    /// Its distinct events.
    pub events: usize,
}

impl HistoryCursor {
    /// The size of a page if the filter has no `limit`.
    pub const DEFAULT_PAGE_SIZE: usize = 100;

    /// Starts at the filter's `until`, or else at `now`. The filter's `limit` is the size of a
    /// page, which may grow to `max_page_size`, and that is 65,536 at most.
    ///
    /// # Errors
    ///
    /// If a setting is out of range. The error names the field.
    pub fn new(
        source: SourceId,
        mut filter: Filter,
        max_page_size: usize,
        now: Timestamp,
    ) -> Result<Self, ConfigError> {
        let size = filter.limit.take().unwrap_or(Self::DEFAULT_PAGE_SIZE);
        let until = filter.until.take().unwrap_or(now);
        let require = ConfigError::require;
        require(max_page_size <= 65_536, "max_page_size", "must not be over 65,536")?;
        require((1..=max_page_size).contains(&size), "limit", "must be from 1 to `max_page_size`")?;
        require(filter.since.is_none_or(|s| s <= until), "since", "must not be after `until`")?;
        let is_empty = CompiledFilter::new(&filter).matches_nothing();
        Ok(Self {
            source,
            filter,
            page_size: size,
            max_page_size,
            until: until.as_secs(),
            size,
            state: if is_empty { State::Ended } else { State::Ready },
            short_page: None,
            source_cap: None,
        })
    }

    /// Opens the next page under an ID that no other page has, and returns its query, which has
    /// one filter. It is `None` while a page is open, and when there is no next page.
    pub fn begin(&mut self, request: RequestId) -> Option<Query> {
        let State::Ready = self.state else { return None };
        let filter = self.filter.clone().until(Timestamp::from_secs(self.until)).limit(self.size);
        let compiled = CompiledFilter::new(&filter);
        self.state =
            State::Open(Page { request, filter: compiled, ids: BTreeSet::new(), oldest: None });
        Some(Query::new([filter]).with_source(self.source))
    }

    /// Counts an event that the source sent, before any filtering or deduplication of yours.
    /// Returns whether it belongs to the open page and is new to it.
    pub fn observe(&mut self, request: RequestId, source: SourceId, event: &VerifiedEvent) -> bool {
        let State::Open(page) = &mut self.state else { return false };
        let counts = (request, source) == (page.request, self.source)
            && page.ids.len() <= self.max_page_size
            && page.filter.matches(event)
            && page.ids.insert(event.id());
        if counts {
            page.oldest = page.oldest.into_iter().chain([event.created_at()]).min();
        }
        counts
    }

    /// Ends a page whose events were given to [`observe`](Self::observe).
    pub fn finish(&mut self, request: RequestId, outcome: &FetchOutcome) -> PageReport {
        match &self.state {
            State::Open(page) if page.request == request => {
                self.end_page(outcome, page.ids.len(), page.oldest)
            }
            _ => PageReport { status: PageStatus::Stale, oldest: None, events: 0 },
        }
    }

    /// Ends a page that a [`Router`](super::Router) fetched. It goes by what the source sent, so
    /// events that the router dropped do not make the page seem short.
    pub fn finish_with_report(&mut self, request: RequestId, report: &QueryReport) -> PageReport {
        let is_open = matches!(&self.state, State::Open(page) if page.request == request);
        let fetch = report.fetches().find(|fetch| fetch.source == self.source);
        let Some(fetch) = fetch.filter(|_| is_open) else {
            return self.finish(request, &FetchOutcome::Interrupted);
        };
        // A source may send more than the limit. What the router then cut off has to come again.
        let cutoff = report.events.get(self.size - 1).map(|found| found.event.created_at());
        self.end_page(&fetch.outcome, fetch.received.min(self.size), fetch.oldest.max(cutoff))
    }

    /// After [`PageStatus::Limited`], gives up the rest of that second and goes on before it.
    pub fn skip_second(&mut self) {
        if let State::Limited = self.state {
            self.short_page = None;
            self.step_back();
        }
    }

    /// Ends the paging for good.
    pub fn cancel(&mut self) {
        self.state = State::Ended;
    }

    fn end_page(
        &mut self,
        outcome: &FetchOutcome,
        events: usize,
        oldest: Option<Timestamp>,
    ) -> PageReport {
        self.state = State::Ready;
        let is_cut_short = *outcome == FetchOutcome::CutShort;
        let status = match oldest {
            _ if events > self.max_page_size => self.limit_at(self.until),
            _ if !is_cut_short && *outcome != FetchOutcome::Complete => PageStatus::Retry,
            None if is_cut_short => self.limit_at(self.until),
            None => self.exhaust(),
            Some(oldest) => self.advance(events, oldest.as_secs(), is_cut_short),
        };
        PageReport { status, oldest, events }
    }

    fn advance(&mut self, events: usize, oldest: u64, is_cut_short: bool) -> PageStatus {
        let is_full = events >= self.size;
        let previous = self.short_page.take();
        self.short_page = (!is_full).then_some(ShortPage { oldest, events });
        if let Some(capped) = previous.filter(|previous| oldest < previous.oldest) {
            self.source_cap = Some(capped.events);
            // That page lay within one second, which was left on the belief that it was whole.
            if self.until < capped.oldest {
                return self.limit_at(capped.oldest);
            }
        }
        if oldest < self.until {
            (self.until, self.size) = (oldest, self.page_size);
            PageStatus::Advanced
        } else if is_full && self.size < self.max_page_size {
            self.size = (self.size * 2).min(self.max_page_size);
            PageStatus::Advanced
        } else if is_full || is_cut_short || self.source_cap.is_some_and(|cap| events >= cap) {
            self.limit_at(self.until)
        } else {
            self.step_back()
        }
    }

    fn step_back(&mut self) -> PageStatus {
        if self.until <= self.filter.since.map_or(0, |since| since.as_secs()) {
            return self.exhaust();
        }
        (self.until, self.size, self.state) = (self.until - 1, self.page_size, State::Ready);
        PageStatus::Advanced
    }

    fn limit_at(&mut self, second: u64) -> PageStatus {
        (self.until, self.state) = (second, State::Limited);
        PageStatus::Limited(Timestamp::from_secs(second))
    }

    fn exhaust(&mut self) -> PageStatus {
        self.state = State::Ended;
        PageStatus::Exhausted
    }
}
