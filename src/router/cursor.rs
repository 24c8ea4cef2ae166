//! Paging back through one source's history.

use alloc::collections::BTreeSet;

use nostr::event::EventId;
use nostr::filter::Filter;
use nostr::types::Timestamp;

use super::{FetchOutcome, Query, QueryReport};
use crate::error::ConfigError;
use crate::event::VerifiedEvent;
use crate::filter::{self, CompiledFilter, Pager, Sizes, Turn};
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
    sizes: Sizes,
    pager: Pager,
    state: State,
}

#[derive(Clone, Debug)]
enum State {
    Ready,
    Open(Page),
    /// Not all events of one second can be had.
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
            pager: Pager::new(filter.since.map_or(0, |since| since.as_secs()), until.as_secs()),
            filter,
            page_size: size,
            sizes: Sizes { wide: size, largest: max_page_size, shown: 0 },
            state: if is_empty { State::Ended } else { State::Ready },
        })
    }

    /// Follows each short page with one of `max_page_size`. That is for a relay which you ask
    /// yourself: some apply the limit first, and then hide events. The relay client does it already.
    #[must_use]
    pub fn doubting_short_pages(mut self) -> Self {
        self.sizes.wide = self.sizes.largest;
        self
    }

    fn size(&self) -> usize {
        self.pager.size(self.page_size, self.sizes)
    }

    /// Opens the next page under an ID that no other page has, and returns its query, which has
    /// one filter. It is `None` while a page is open, and when there is no next page.
    pub fn begin(&mut self, request: RequestId) -> Option<Query> {
        let State::Ready = self.state else { return None };
        let filter = self.filter.clone().until(self.pager.until().into()).limit(self.size());
        let compiled = CompiledFilter::new(&filter).without_search();
        self.state =
            State::Open(Page { request, filter: compiled, ids: BTreeSet::new(), oldest: None });
        Some(Query::new([filter]).with_source(self.source))
    }

    /// Counts an event that the source sent, before any filtering or deduplication of yours.
    /// Returns whether it belongs to the open page and is new to it.
    pub fn observe(&mut self, request: RequestId, source: SourceId, event: &VerifiedEvent) -> bool {
        let State::Open(page) = &mut self.state else { return false };
        let counts = (request, source) == (page.request, self.source)
            && page.ids.len() <= self.sizes.largest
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
        if !is_open {
            return self.finish(request, &FetchOutcome::Interrupted);
        }
        let Some(fetch) = fetch else {
            return self.finish(request, &FetchOutcome::Interrupted);
        };
        // A source may send more than the limit. What the router then cut off has to come again.
        let cutoff = report.events.get(self.size() - 1).map(|found| found.event.created_at());
        self.end_page(&fetch.outcome, fetch.received.min(self.size()), fetch.oldest.max(cutoff))
    }

    /// After [`PageStatus::Limited`], gives up the rest of that second and goes on before it.
    pub fn skip_second(&mut self) {
        if let State::Limited = self.state {
            let turn = self.pager.skip_second();
            self.follow(turn);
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
        let has_more = *outcome == FetchOutcome::CutShort;
        let status = if events > self.sizes.largest {
            self.follow(Turn::Crowded(self.pager.until()))
        } else if has_more || outcome.has_all_that_is_held() {
            self.sizes.shown = self.sizes.shown.max(events);
            let oldest = oldest.map(|oldest| oldest.as_secs());
            let page = filter::Page { asked: self.size(), events, oldest, has_more };
            let turn = self.pager.turn(page, self.sizes);
            self.follow(turn)
        } else {
            self.state = State::Ready;
            PageStatus::Retry
        };
        PageReport { status, oldest, events }
    }

    fn follow(&mut self, turn: Turn) -> PageStatus {
        let status;
        (self.state, status) = match turn {
            Turn::Next => (State::Ready, PageStatus::Advanced),
            Turn::End => (State::Ended, PageStatus::Exhausted),
            Turn::Crowded(second) => (State::Limited, PageStatus::Limited(second.into())),
        };
        status
    }
}
