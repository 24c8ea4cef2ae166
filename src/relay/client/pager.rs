//! Reads a relay's stored events backwards in time, one filter after another.
//!
//! A relay may cap a page below what was asked, so a short page is not the end: only a `finish` hint
//! or a page with nothing new is. Each page starts at the oldest second of the one before, and asks
//! for more by the number of events already seen in that second, so that no tie is skipped.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use nostr::event::EventId;
use nostr::filter::Filter;
use nostr::types::Timestamp;

use super::Config;
use crate::event::VerifiedEvent;
use crate::filter::CompiledFilter;
use crate::wire::nip01::Hint;

#[derive(Clone, Debug)]
pub(super) struct Pager {
    /// The filters not yet begun, the next one last.
    waiting: Vec<Filter>,
    cursor: Option<Cursor>,
    /// The number of the last page that held each event.
    seen: BTreeMap<EventId, u64>,
    page: Page,
    /// The newest second in which events may have been missed.
    doubt: Option<u64>,
}

/// The progress of one filter.
#[derive(Clone, Debug)]
struct Cursor {
    filter: Filter,
    /// Its `until` moves back with each page.
    compiled: CompiledFilter,
    first_page: u64,
    /// How many more events the filter asks for.
    wanted: usize,
    /// How many more events we are willing to read.
    allowance: usize,
    /// How many events the next page will repeat: mostly, those dated `until`.
    ties: usize,
    /// A second that we stepped over, and that had been cut short if older events turn up.
    stepped_over: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Page {
    number: u64,
    events: usize,
    has_news: bool,
    /// The oldest second, and how many events have it.
    oldest: Option<(u64, usize)>,
    /// Whether it held something that we had to drop.
    is_spoilt: bool,
}

impl Cursor {
    fn new(filter: Filter, first_page: u64, config: &Config) -> Self {
        let ids = filter.ids.as_ref().map_or(usize::MAX, |ids| ids.len());
        Self {
            compiled: CompiledFilter::new(&filter),
            first_page,
            wanted: filter.limit.unwrap_or(usize::MAX).min(ids),
            allowance: config.max_events_per_filter,
            ties: 0,
            stepped_over: None,
            filter,
        }
    }

    fn move_to(&mut self, until: u64, ties: usize) {
        (self.compiled.until, self.ties) = (until, ties);
        self.filter.until = Some(Timestamp::from_secs(until));
    }
}

impl Pager {
    pub(super) fn new(mut filters: Vec<Filter>, config: &Config) -> Self {
        filters.reverse();
        let (seen, page) = Default::default();
        let mut pager = Self { waiting: filters, cursor: None, seen, page, doubt: None };
        pager.next_filter(config);
        pager
    }

    pub(super) fn is_done(&self) -> bool {
        self.cursor.is_none()
    }

    pub(super) fn doubt(&self) -> Option<u64> {
        self.doubt
    }

    pub(super) fn remembered(&self) -> usize {
        self.seen.len()
    }

    /// Begins a page, or begins it again, and returns the filter to send.
    pub(super) fn open_page(&mut self, config: &Config) -> Option<Filter> {
        let cursor = self.cursor.as_ref()?;
        self.page = Page { number: self.page.number + 1, ..Page::default() };
        let news = cursor.wanted.min(config.page_size).max(1);
        Some(cursor.filter.clone().limit(news.saturating_add(cursor.ties)))
    }

    /// The current page will never end. Its next attempt needs room for what it has brought already.
    pub(super) fn abandon_page(&mut self) {
        if let Some(cursor) = &mut self.cursor {
            cursor.ties = cursor.ties.max(self.page.events);
        }
    }

    pub(super) fn spoil_page(&mut self) {
        self.page.is_spoilt = true;
    }

    pub(super) fn expects(&self, event: &VerifiedEvent) -> bool {
        self.cursor.as_ref().is_some_and(|cursor| cursor.compiled.matches(event))
    }

    /// Notes an event of the current page, and returns whether it is one to deliver.
    pub(super) fn observe(&mut self, event: &VerifiedEvent, now: Timestamp) -> bool {
        let (Some(cursor), page) = (&mut self.cursor, &mut self.page) else { return false };
        let second = event.created_at().as_secs();
        let last_page = self.seen.get(&event.id()).copied();
        if last_page == Some(page.number) {
            return false;
        }
        if last_page.is_none_or(|number| number < cursor.first_page) {
            if cursor.allowance == 0 {
                self.doubt = self.doubt.max(Some(second));
                return false;
            }
            cursor.allowance -= 1;
            cursor.wanted = cursor.wanted.saturating_sub(usize::from(!event.is_expired(now)));
            page.has_news = true;
            self.doubt = self.doubt.max(cursor.stepped_over);
        }
        self.seen.insert(event.id(), page.number);
        page.events += 1;
        page.oldest = Some(match page.oldest {
            Some((oldest, ties)) if oldest <= second => {
                (oldest, ties + usize::from(oldest == second))
            }
            _ => (second, 1),
        });
        last_page.is_none()
    }

    /// Ends the current page. `largest_page` is the most that this relay has ever sent in one.
    pub(super) fn close_page(
        &mut self,
        hint: Option<Hint>,
        largest_page: &mut usize,
        config: &Config,
    ) {
        *largest_page = self.page.events.max(*largest_page);
        if !self.advance(hint, self.page.events == *largest_page) {
            self.next_filter(config);
        }
        self.page = Page { number: self.page.number, ..Page::default() };
    }

    /// Moves the cursor, and returns whether its filter needs another page.
    fn advance(&mut self, hint: Option<Hint>, may_be_capped: bool) -> bool {
        let (Some(cursor), page) = (&mut self.cursor, self.page) else { return false };
        let until = cursor.compiled.until;
        let has_more = hint == Some(Hint::More);
        if cursor.wanted == 0 || hint == Some(Hint::Finish) {
            return false;
        }
        let Some((oldest, ties)) = page.oldest else {
            if has_more || page.is_spoilt {
                self.doubt = self.doubt.max(Some(until));
            }
            return false;
        };
        if cursor.allowance == 0 {
            self.doubt = self.doubt.max(Some(oldest));
            return false;
        } else if page.has_news || oldest < until {
            cursor.move_to(oldest, ties);
            return true;
        } else if !(has_more || may_be_capped || page.is_spoilt) {
            return false;
        }
        // The page is all one second, and may be as much as the relay will ever show of it. A lone
        // event is no sign of a cap, unless older ones were left out for it.
        if has_more || page.is_spoilt || page.events > 1 {
            self.doubt = self.doubt.max(Some(oldest));
        }
        cursor.stepped_over = cursor.stepped_over.max(Some(oldest));
        cursor.move_to(oldest.saturating_sub(1), 0);
        oldest > cursor.compiled.since
    }

    fn next_filter(&mut self, config: &Config) {
        let first_page = self.page.number + 1;
        self.cursor = core::iter::from_fn(|| self.waiting.pop())
            .map(|filter| Cursor::new(filter, first_page, config))
            .find(|cursor| cursor.wanted > 0 && !cursor.compiled.matches_nothing());
    }
}
