//! Reads a relay's stored events for some filters, one `REQ` at a time: for a fetch, a catch-up, a
//! sync or a count.
//!
//! Given the events that we hold, it first compares each filter by NIP-77 and then asks for the
//! missing IDs. Otherwise, or if that fails, it pages. Filters share a `REQ` for as long as the answer
//! can be told apart, and then go alone.

use alloc::collections::{BTreeSet, VecDeque};
use alloc::vec;
use alloc::vec::Vec;

use nostr::event::EventId;
use nostr::filter::Filter;
use nostr::types::Timestamp;

use super::api::{Direction, Failure, FetchOutcome};
use super::comparison::{Comparison, Reply};
use super::config::Config;
use super::cursor::{CursorPage, Ending, FilterCursor, Progress};
use super::downloads::Way;
use super::id_lists::emptied;
use super::listing::Listing;
use super::owed::Owed;
use super::profile::{Profile, Weight};
use super::shape::{self, List, REQ_BYTES};
use crate::event::VerifiedEvent;
use crate::filter::{Probe, ShortPage, Sizes};
use crate::sync::Set;
use crate::time::Instant;
use crate::wire::nip01::{Count, Hint};

/// Splitting stops here, since two long lists in one filter multiply.
const MAX_PARTS: usize = 4_096;
/// Room for the first message of NIP-77, as hex, beside its filter.
const OPENING_BYTES: usize = 2_560;
/// The limits to try, in turn, after refusals in unknown words.
const MODEST_LIMITS: [usize; 2] = [100, 10];
const MAX_STRIKES: u8 = 3;

#[derive(Clone, Debug)]
pub(super) struct Reading {
    filters: Vec<Filter>,
    /// For each filter.
    max_events: usize,
    local: Option<Local>,
    /// Events that were delivered.
    known: BTreeSet<EventId>,
    /// Whether it only asks how many there are (NIP-45).
    is_count: bool,
    pass: Pass,
}

/// What we hold, to compare with.
#[derive(Clone, Debug)]
struct Local {
    set: Set,
    /// Those that the relay is not known to have, if anybody asks.
    only_ours: Option<BTreeSet<EventId>>,
    wants_theirs: bool,
}

/// All that starts over once the relay knows who we are.
#[derive(Clone, Debug, Default)]
struct Pass {
    needs_count: bool,
    count: Count,
    to_compare: Vec<Filter>,
    cursors: VecDeque<FilterCursor>,
    open: Option<Open>,
    /// The comparisons that are done, and have yet to be checked for a cap.
    listings: Vec<Listing>,
    owed: Owed,
    /// Whether all that is left is what other relays have been asked for.
    is_waiting: bool,
    /// The newest second in which events may have been missed.
    doubt: Option<u64>,
    /// The same, unless the relay can send more than this many events in a page.
    unproven: Option<ShortPage>,
    has_gauged: bool,
    failure: Option<Failure>,
    is_restricted: bool,
    has_paged: bool,
    /// A `REQ` that was refused in unknown words, and the limit that it has kept to since.
    refused: Option<(Weight, usize)>,
    /// How many pages in a row have come with a `NOTICE` that may have been their failure.
    strikes: u8,
}

#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "a reading has at most one")]
enum Open {
    Page {
        cursor_pages: Vec<(FilterCursor, CursorPage)>,
        junk: usize,
    },
    Comparison(Comparison),
    Count,
    /// Asks for any events, to see whether the relay sends more than this many.
    Gauge(usize, BTreeSet<EventId>),
}

/// What to send.
pub(super) enum Ask {
    Req(Vec<Filter>),
    Compare(Filter, Vec<u8>),
    Count(Vec<Filter>),
}

/// How a page has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum End {
    Eose(Option<Hint>),
    Silence,
}

impl Reading {
    pub(super) fn new(mut filters: Vec<Filter>, max_events: usize) -> Self {
        filters.retain(|f| f.limit != Some(0) && !shape::compile(f).matches_nothing());
        let (local, known, pass) = Default::default();
        let mut reading = Self { filters, max_events, local, known, is_count: false, pass };
        reading.restart();
        reading
    }

    /// Each filter must be able to match.
    pub(super) fn counting(filters: Vec<Filter>) -> Self {
        let filters = filters.into_iter().map(Filter::remove_limit).collect();
        let mut reading = Self { filters, is_count: true, ..Self::new(Vec::new(), 0) };
        reading.restart();
        reading
    }

    /// Compares with these events, and delivers none of them. On the way up, it reads only
    /// what it must to find which of them the relay lacks.
    pub(super) fn against(
        mut self,
        items: Vec<(Timestamp, EventId)>,
        direction: Direction,
    ) -> Self {
        let only_ours =
            (direction != Direction::Down).then(|| items.iter().map(|(_, id)| *id).collect());
        let (set, wants_theirs) = (items.into_iter().collect(), direction != Direction::Up);
        self.local = Some(Local { set, only_ours, wants_theirs });
        self.restart();
        self
    }

    /// Starts from the top, and repeats no event.
    pub(super) fn restart(&mut self) {
        self.pass = Pass::default();
        if self.is_count {
            self.pass.needs_count = !self.filters.is_empty();
            return;
        }
        for filter in self.filters.clone() {
            if self.local.is_some() && filter.search.is_none() {
                self.pass.to_compare.push(filter);
            } else {
                self.page_through(filter);
            }
        }
    }

    fn page_through(&mut self, filter: Filter) {
        self.pass.has_paged = true;
        self.pass.cursors.push_back(FilterCursor::new(filter, self.max_events));
    }

    pub(super) fn remembered(&self) -> usize {
        self.known.len() + self.local.as_ref().map_or(0, |local| local.set.len())
    }

    pub(super) fn filters(&self) -> &[Filter] {
        &self.filters
    }

    pub(super) fn is_done(&self, profile: &Profile, config: &Config) -> bool {
        let Pass { to_compare, cursors, open, listings, has_gauged, doubt, .. } = &self.pass;
        let needs_gauge =
            !has_gauged && self.unproven(profile, config).map(|page| page.oldest) > *doubt;
        let (most, page) = (profile.largest_listing, self.sizes(profile, config).wide);
        let needs_check =
            listings.iter().any(|it| it.rest(most).or(it.crowded_second(most, page)).is_some());
        to_compare.is_empty()
            && cursors.is_empty()
            && open.is_none()
            && !self.pass.owed.has_unasked()
            && !needs_check
            && !needs_gauge
            && !self.pass.needs_count
    }

    /// A lone event is no sign of a cap, and nor is a page that has only checked a listing.
    fn unproven(&self, profile: &Profile, config: &Config) -> Option<ShortPage> {
        let least = profile.sizes(config).shown.max(2);
        self.pass.unproven.filter(|page| self.pass.has_paged && page.events >= least)
    }

    /// The newest second in which events may have been missed.
    pub(super) fn doubt(&self, profile: &Profile, config: &Config) -> Option<u64> {
        let is_owed = !self.pass.owed.is_empty() || self.pass.is_restricted;
        let unproven = self.unproven(profile, config).map(|page| page.oldest);
        self.pass.doubt.max(unproven).max(is_owed.then_some(u64::MAX))
    }

    pub(super) fn outcome(&self, profile: &Profile, config: &Config) -> FetchOutcome {
        match self.pass.failure.clone() {
            Some(failure) => FetchOutcome::Failed(failure),
            None if self.pass.is_restricted => FetchOutcome::Restricted,
            None if self.doubt(profile, config).is_some() => FetchOutcome::CutShort,
            None => FetchOutcome::Complete,
        }
    }

    /// Once it is done, what a count has come to.
    pub(super) fn count(&self) -> Result<Count, Failure> {
        self.pass.failure.clone().map_or(Ok(self.pass.count), Err)
    }

    pub(super) fn is_reconciled(&self) -> bool {
        !self.pass.has_paged
    }

    pub(super) fn take_only_ours(&mut self) -> BTreeSet<EventId> {
        self.local.take().and_then(|local| local.only_ours).unwrap_or_default()
    }

    pub(super) fn is_restricted(&self) -> bool {
        self.pass.is_restricted
    }

    /// Opens the next `REQ` or comparison. `None` if it is done after all.
    pub(super) fn open(&mut self, profile: &Profile, config: &Config) -> Option<Ask> {
        let ask = self
            .open_count(profile, config)
            .or_else(|| self.open_comparison(profile, config))
            .or_else(|| self.open_page(profile, config));
        if ask.is_some() || self.pass.owed.has_unasked() {
            return ask;
        }
        self.open_check(profile, config).or_else(|| self.open_gauge(profile, config))
    }

    /// Prepares this many pages of listed events, once all else has been asked for. Returns those that
    /// other relays have sent, and when to go on if it can only wait for more from them.
    pub(super) fn plan_downloads(
        &mut self,
        pages: usize,
        way_to: impl FnMut(EventId) -> Way,
    ) -> (Vec<VerifiedEvent>, Option<Instant>) {
        if !self.pass.to_compare.is_empty() || !self.pass.cursors.is_empty() {
            return (Vec::new(), None);
        }
        let next = self.pass.owed.next(pages, way_to);
        let wait = if next.cursors.is_empty() { next.claimed_until } else { None };
        self.pass.is_waiting = wait.is_some();
        self.pass.cursors.extend(next.cursors);
        (next.at_hand, wait)
    }

    pub(super) fn is_owed(&self, id: &EventId) -> bool {
        self.pass.owed.contains(id)
    }

    pub(super) fn has_waited_enough(&self) -> bool {
        self.pass.is_waiting && !self.pass.owed.has_unasked()
    }

    /// Takes an event that another reading has downloaded. Returns whether to deliver it, or `None` if
    /// this relay has not listed it.
    pub(super) fn on_shared(&mut self, event: &VerifiedEvent, now: Timestamp) -> Option<bool> {
        let is_kept = self.pay(event)? && !event.is_expired(now);
        Some(self.is_wanted(event) && is_kept && self.known.insert(event.id()))
    }

    /// If the event was owed, returns whether it matches what it was listed for.
    fn pay(&mut self, event: &VerifiedEvent) -> Option<bool> {
        let matches = self.pass.owed.remove(&event.id())?.matches(event);
        for listing in &mut self.pass.listings {
            listing.on_event(event);
        }
        Some(matches)
    }

    fn is_wanted(&mut self, event: &VerifiedEvent) -> bool {
        self.local.as_mut().is_none_or(|local| {
            if let Some(ids) = &mut local.only_ours {
                ids.remove(&event.id());
            }
            local.wants_theirs && !local.set.contains(event.created_at(), event.id())
        })
    }

    /// The counts of a filter's halves would not add up, so it is never split.
    fn open_count(&mut self, profile: &Profile, config: &Config) -> Option<Ask> {
        if !core::mem::take(&mut self.pass.needs_count) {
            return None;
        }
        let bytes = REQ_BYTES + self.filters.iter().map(shape::size).sum::<usize>();
        if profile.lacks_count() {
            self.pass.failure = Some(Failure::DoesNotCount);
        } else if bytes > profile.max_bytes(config) || self.filters.len() > profile.max_filters() {
            self.pass.failure = Some(Failure::TooLarge);
        } else {
            self.pass.open = Some(Open::Count);
            return Some(Ask::Count(self.filters.clone()));
        }
        None
    }

    /// The relay `may_hide` events from us without saying so.
    pub(super) fn on_count(&mut self, count: Count, may_hide: bool) {
        self.pass.open = None;
        self.pass.count = Count { is_approximate: count.is_approximate || may_hide, ..count };
    }

    fn open_comparison(&mut self, profile: &Profile, config: &Config) -> Option<Ask> {
        let room = profile.req_bytes(config);
        let can_compare = !profile.lacks_sync() && message_bytes(room) >= Set::MIN_MESSAGE_BYTES;
        while let Some(mut filter) = self.pass.to_compare.pop() {
            if can_compare && shape::size(&filter) + OPENING_BYTES <= room {
                let Local { set, .. } = self.local.as_ref()?;
                let comparison = Comparison::new(filter.clone());
                self.pass.open = Some(Open::Comparison(comparison));
                return Some(Ask::Compare(filter, emptied(&set.open())));
            }
            let may_split = can_compare && self.pass.to_compare.len() < MAX_PARTS;
            match may_split.then(|| shape::split_off(&mut filter)).flatten() {
                Some(other) => self.pass.to_compare.extend([filter, other]),
                None => self.page_through(filter),
            }
        }
        None
    }

    fn sizes(&self, profile: &Profile, config: &Config) -> Sizes {
        let sizes = profile.sizes(config);
        let most = self.pass.refused.map_or(usize::MAX, |(_, limit)| limit);
        Sizes { wide: sizes.wide.min(most), largest: sizes.largest.min(most), ..sizes }
    }

    fn open_page(&mut self, profile: &Profile, config: &Config) -> Option<Ask> {
        let sizes = self.sizes(profile, config);
        let (mut filters, mut cursor_pages, mut bytes) = (vec![], vec![], REQ_BYTES);
        let most = if self.pass.refused.is_some() { 1 } else { profile.max_filters() };
        while filters.len() < most
            && let Some(cursor) = self.next_cursor(profile, config, sizes)
        {
            // Relays match the events of a search in their own way, so any event could be its.
            let is_alone = cursor.is_alone || cursor.filter().search.is_some();
            bytes += cursor.bytes();
            if !filters.is_empty() && (is_alone || bytes > profile.req_bytes(config)) {
                self.pass.cursors.push_front(cursor);
                break;
            }
            let (filter, cursor_page) = cursor.open(config.page_size, sizes, profile);
            filters.push(filter);
            cursor_pages.push((cursor, cursor_page));
            if is_alone {
                break;
            }
        }
        self.pass.open = (!cursor_pages.is_empty()).then_some(Open::Page { cursor_pages, junk: 0 });
        (!filters.is_empty()).then_some(Ask::Req(filters))
    }

    /// The next cursor, split until it fits. One that cannot be made to fit fails.
    fn next_cursor(
        &mut self,
        profile: &Profile,
        config: &Config,
        sizes: Sizes,
    ) -> Option<FilterCursor> {
        loop {
            let mut cursor = self.pass.cursors.pop_front()?;
            while (REQ_BYTES + cursor.bytes() > profile.req_bytes(config)
                || cursor.names_too_many(sizes))
                && self.pass.cursors.len() < MAX_PARTS
                && let Some(other) = cursor.split_off()
            {
                self.pass.cursors.push_front(other);
            }
            if REQ_BYTES + cursor.bytes() <= profile.max_bytes(config) {
                return Some(cursor);
            }
            self.give_up(&cursor, Failure::TooLarge);
        }
    }

    /// Call it once the events of the listings have come.
    fn open_check(&mut self, profile: &Profile, config: &Config) -> Option<Ask> {
        let (most, page) = (profile.largest_listing, self.sizes(profile, config).wide);
        for listing in self.pass.listings.drain(..) {
            self.pass.to_compare.extend(listing.rest(most));
            let second = listing.crowded_second(most, page);
            self.pass
                .cursors
                .extend(second.map(|filter| FilterCursor::new(filter, self.max_events)));
        }
        self.open_comparison(profile, config).or_else(|| self.open_page(profile, config))
    }

    fn open_gauge(&mut self, profile: &Profile, config: &Config) -> Option<Ask> {
        if self.pass.has_gauged {
            return None;
        }
        let events = self.unproven(profile, config)?.events;
        self.pass.open = Some(Open::Gauge(events, BTreeSet::new()));
        Some(Ask::Req(vec![Filter::new().limit(events + 1)]))
    }

    /// Returns whether the event is one to deliver, or `None` if it was not asked for. It calls `share`
    /// if the event was listed, as other relays may have too.
    pub(super) fn on_event(
        &mut self,
        event: &VerifiedEvent,
        now: Timestamp,
        profile: &mut Profile,
        share: impl FnOnce(),
    ) -> Option<bool> {
        let cursor_pages = match self.pass.open.as_mut()? {
            Open::Page { cursor_pages, .. } => cursor_pages,
            Open::Comparison(_) | Open::Count => return None,
            Open::Gauge(events, ids) => {
                ids.extend((ids.len() <= *events).then(|| event.id()));
                profile.note_page(ids.len());
                return Some(false);
            }
        };
        let probe = Probe::new(event);
        let mut matching: Vec<_> =
            cursor_pages.iter_mut().filter(|(_, s)| s.expects(&probe)).collect();
        let is_kept = match &mut matching[..] {
            [] => return None,
            [(cursor, cursor_page)] => cursor.observe(cursor_page, event, now, profile),
            several => {
                for (_, cursor_page) in several.iter_mut() {
                    cursor_page.is_void = true;
                }
                false
            }
        };
        if self.pay(event).is_some() {
            share();
        }
        Some(self.is_wanted(event) && is_kept && self.known.insert(event.id()))
    }

    /// The page held something that had to be dropped. If it `may_be_real`, an event is lost.
    pub(super) fn on_junk(&mut self, may_be_real: bool) {
        if let Some(Open::Page { cursor_pages, junk }) = &mut self.pass.open {
            *junk += 1;
            let until = cursor_pages.iter().map(|(cursor, _)| cursor.until()).max();
            if may_be_real {
                self.pass.doubt = self.pass.doubt.max(until);
            }
        }
    }

    /// The relay `may_hide` events from us without saying so.
    pub(super) fn close_page(
        &mut self,
        end: End,
        may_hide: bool,
        profile: &mut Profile,
        config: &Config,
    ) {
        self.pass.strikes = 0;
        let Some(Open::Page { cursor_pages, junk }) = self.pass.open.take() else {
            self.pass.has_gauged = true;
            return;
        };
        self.pass.is_restricted |= match end {
            End::Eose(Some(Hint::Auth)) => true,
            End::Eose(Some(Hint::Finish)) => false,
            End::Eose(_) | End::Silence => may_hide,
        };
        let counts = || cursor_pages.iter().filter(|(_, s)| !s.is_void).map(|(_, s)| s.events());
        profile.note_page(counts().max().unwrap_or(0));
        let sizes = self.sizes(profile, config);
        let total = cursor_pages.iter().map(|(_, cursor_page)| cursor_page.events()).sum::<usize>();
        let least_asked =
            cursor_pages.iter().map(|(_, cursor_page)| cursor_page.asked()).min().unwrap_or(0);
        let is_shared = cursor_pages.len() > 1;
        let has_more = end == End::Eose(Some(Hint::More));
        let is_void = cursor_pages.iter().any(|(_, cursor_page)| cursor_page.is_void);
        let is_tight = total > 0 && total >= sizes.shown.min(least_asked);
        let is_empty = total + junk == 0 && !is_void && !has_more;
        let mut stalled = Vec::new();
        let cursors = cursor_pages.len();
        for (mut cursor, cursor_page) in cursor_pages {
            let is_squeezed = is_tight && total > cursor_page.events()
                || least_asked < cursor_page.asked().min(sizes.wide);
            let is_crowded = is_shared && (is_squeezed || is_void || has_more || junk > 0);
            let is_finished = end == End::Eose(Some(Hint::Finish));
            let until = cursor.until();
            let mut progress = cursor.close(
                &cursor_page,
                Ending { sizes, is_finished, has_more, junk, is_crowded, is_empty },
            );
            if end == End::Silence && cursor_page.events() < cursor_page.asked() {
                // The relay may only have paused, so a short page proves nothing.
                progress.doubt = Some(until);
                progress.is_done |= cursor.until() == until && !cursor_page.is_void;
            }
            self.note(progress);
            if progress.is_stalled && !progress.is_done {
                stalled.push(cursor);
            } else if !progress.is_done {
                self.pass.cursors.push_back(cursor);
            }
        }
        let is_stuck = stalled.len() == cursors;
        for cursor in &mut stalled {
            cursor.is_alone |= is_stuck && is_shared;
        }
        self.pass.cursors.extend(stalled);
    }

    fn note(&mut self, progress: Progress) {
        self.pass.doubt = self.pass.doubt.max(progress.doubt);
        if let Some(page) = progress.unproven {
            let known = self.pass.unproven.get_or_insert(page);
            *known = ShortPage {
                oldest: known.oldest.max(page.oldest),
                events: known.events.max(page.events),
            };
        }
    }

    /// Takes a `NEG-MSG`, and returns the next one to send. With `None` the comparison is over.
    pub(super) fn on_comparison(
        &mut self,
        message: &[u8],
        may_hide: bool,
        profile: &mut Profile,
        config: &Config,
    ) -> Option<Vec<u8>> {
        let (Some(Open::Comparison(comparison)), Some(local)) =
            (&mut self.pass.open, &mut self.local)
        else {
            return None;
        };
        let max_bytes = message_bytes(profile.req_bytes(config));
        match comparison.on_message(&local.set, message, max_bytes, self.max_events) {
            Reply::Send(message) => return Some(message),
            Reply::Failed => self.fall_back(),
            Reply::Done => {
                let unlisted = &comparison.only_ours;
                if let Some(ids) = &mut local.only_ours {
                    ids.retain(|id| unlisted.contains(id));
                }
                // A relay that never ends could otherwise list for ever.
                if self.known.len() >= self.max_events {
                    self.pass.doubt = Some(u64::MAX);
                } else if local.wants_theirs {
                    let shared = local.set.items().filter(|(_, id)| !unlisted.contains(id));
                    let theirs = comparison.only_theirs.iter().copied().collect();
                    let dates = shared.map(|(date, _)| date.as_secs());
                    let listing = Listing::new(comparison.filter.clone(), dates, theirs);
                    profile.largest_listing = profile.largest_listing.max(listing.events);
                    self.pass.listings.push(listing);
                }
                // The newest come first, and those of one page lie together in a database.
                let theirs = comparison.only_theirs.iter().rev().copied();
                let theirs = theirs.filter(|id| local.wants_theirs && !self.known.contains(id));
                self.pass.owed.add(&comparison.filter, theirs);
                self.pass.is_restricted |= may_hide;
                self.pass.open = None;
            }
        }
        None
    }

    /// Pages through the filter that was being compared.
    pub(super) fn fall_back(&mut self) {
        if let Some(Open::Comparison(comparison)) = self.pass.open.take() {
            self.page_through(comparison.filter);
        }
    }

    /// What is open will never end, and is to be asked again.
    pub(super) fn abandon(&mut self) {
        self.pass.is_waiting = false;
        match self.pass.open.take() {
            Some(Open::Page { cursor_pages, .. }) => {
                for (mut cursor, cursor_page) in cursor_pages.into_iter().rev() {
                    cursor.abandon(&cursor_page);
                    self.pass.cursors.push_front(cursor);
                }
            }
            Some(Open::Comparison(comparison)) => self.pass.to_compare.push(comparison.filter),
            Some(Open::Count) => self.pass.needs_count = true,
            Some(Open::Gauge(..)) | None => {}
        }
    }

    /// Whether the `EOSE` of what is open proves nothing, if a `NOTICE` has come before it. Some relays
    /// report a filter's failure so, and go on with the others.
    pub(super) fn may_have_failed(&self) -> bool {
        let Some(Open::Page { cursor_pages, .. }) = &self.pass.open else { return false };
        cursor_pages.iter().any(|(_, cursor_page)| cursor_page.events() == 0)
    }

    /// What is open may have failed. Returns whether to ask again, with each filter alone.
    pub(super) fn strike(&mut self) -> bool {
        if let Some(Open::Page { cursor_pages, .. }) = &mut self.pass.open {
            for (cursor, _) in cursor_pages.iter_mut() {
                cursor.is_alone = true;
            }
        }
        self.pass.strikes += 1;
        self.pass.strikes <= MAX_STRIKES
    }

    /// The relay finds a list of what is open too long. Returns whether that could be halved.
    pub(super) fn halve(&mut self, list: List) -> bool {
        let Some(Open::Page { cursor_pages, .. }) = &mut self.pass.open else { return false };
        let longest =
            cursor_pages.iter_mut().max_by_key(|(cursor, _)| list.len_in(cursor.filter()));
        let longest = if self.pass.cursors.len() < MAX_PARTS { longest } else { None };
        let half = longest.and_then(|(cursor, _)| cursor.split_at(list));
        half.map(|half| self.pass.cursors.push_front(half)).is_some()
    }

    /// Asks for less from now on, after a refusal in unknown words. Returns whether it can.
    pub(super) fn ask_for_less(&mut self, refused: Weight) -> bool {
        let tried = self.pass.refused.map_or(usize::MAX, |_| refused.limit);
        let next = MODEST_LIMITS.into_iter().find(|limit| *limit < tried);
        next.map(|limit| self.pass.refused = Some((refused, limit))).is_some()
    }

    /// Once it is done: if asking for little has helped, other readings should do so from the start.
    pub(super) fn teach(&self, now: Instant, profile: &mut Profile) {
        if let Some((refused, limit)) = self.pass.refused
            && self.pass.failure.is_none()
        {
            profile.learn_modesty(now, refused, limit);
        }
    }

    /// The relay will not answer what is open. A filter fails only once it has been refused alone.
    pub(super) fn fail(&mut self, failure: Failure) {
        self.pass.strikes = 0;
        match &mut self.pass.open {
            Some(Open::Page { cursor_pages, .. })
                if cursor_pages.len() > 1 && failure != Failure::TimedOut =>
            {
                for (cursor, _) in cursor_pages.iter_mut() {
                    cursor.is_alone = true;
                }
                self.abandon();
            }
            Some(Open::Page { cursor_pages, .. }) => {
                for (cursor, _) in core::mem::take(cursor_pages) {
                    self.give_up(&cursor, failure.clone());
                }
                (self.pass.open, self.pass.refused) = (None, None);
            }
            Some(Open::Comparison(_)) => self.fall_back(),
            Some(Open::Count) => (self.pass.open, self.pass.failure) = (None, Some(failure)),
            Some(Open::Gauge(..)) => (self.pass.open, self.pass.has_gauged) = (None, true),
            None => {}
        }
    }

    fn give_up(&mut self, cursor: &FilterCursor, failure: Failure) {
        self.pass.doubt = self.pass.doubt.max(Some(cursor.until()));
        self.pass.failure.get_or_insert(failure);
    }
}

/// The size of a NIP-77 message that fits a `NEG-MSG` of this length.
fn message_bytes(room: usize) -> usize {
    room.saturating_sub(2 * REQ_BYTES) / 2
}
