//! One filter's way back through a relay's stored events.

use alloc::collections::BTreeSet;

use nostr::event::{EventId, Kind};
use nostr::filter::Filter;
use nostr::key::PublicKey;
use nostr::types::Timestamp;

use super::profile::Profile;
use super::shape::{self, List};
use crate::event::VerifiedEvent;
use crate::filter::{CompiledFilter, Page, Pager, Position, Probe, ShortPage, Sizes, Turn};

#[derive(Clone, Debug)]
pub(super) struct FilterCursor {
    /// Without its `limit`. If it [names its events](Self::named_events), it loses each name as that comes.
    filter: Filter,
    bytes: usize,
    /// What an event must match to be delivered.
    wanted: CompiledFilter,
    pager: Pager,
    /// The newest events so far, up to the quota. A relay may send them in any order.
    kept: BTreeSet<Position>,
    quota: usize,
    /// Whether the quota is our cap, and not the filter's `limit`.
    is_capped: bool,
    /// How many more events may be kept or found expired, whatever the relay does.
    allowance: usize,
    /// Whether it asks for one event of each of its authors.
    is_by_author: bool,
    /// How many events the next page will repeat.
    ties: usize,
    /// Whether it needs a `REQ` to itself.
    pub(super) is_alone: bool,
}

/// What has come for one cursor in one `REQ`.
#[derive(Clone, Debug)]
pub(super) struct CursorPage {
    /// The filter as it was sent.
    sent: CompiledFilter,
    ids: BTreeSet<EventId>,
    /// Those whose event has come, for a cursor that goes by them.
    authors: BTreeSet<PublicKey>,
    /// The oldest second, and how many events have it.
    oldest: Option<(u64, usize)>,
    last: Option<u64>,
    /// How often an event was newer than the one before it, and how often older.
    rises: usize,
    falls: usize,
    /// Events from the extra second after `until`, which took room.
    too_new: usize,
    has_turned_away: bool,
    /// Whether an event may have been sent for another filter, which makes the page prove nothing.
    pub(super) is_void: bool,
}

/// What bears on every cursor of a `REQ` that has ended.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ending {
    pub(super) sizes: Sizes,
    pub(super) is_finished: bool,
    pub(super) has_more: bool,
    /// Events that were dropped as invalid or unasked for. Their dates prove nothing.
    pub(super) junk: usize,
    /// Whether the relay, if it limits the `REQ` as a whole, may have had no room for this cursor.
    pub(super) is_crowded: bool,
    /// Whether nothing at all has come, for any cursor, and the relay does not say that there is more.
    pub(super) is_empty: bool,
}

/// What follows for a cursor from a page.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Progress {
    pub(super) is_done: bool,
    /// Whether the page has told nothing.
    pub(super) is_stalled: bool,
    /// The newest second in which events may have been missed.
    pub(super) doubt: Option<u64>,
    /// The same, unless the relay can send more than this many events.
    pub(super) unproven: Option<ShortPage>,
}

impl FilterCursor {
    pub(super) fn new(mut filter: Filter, max_events: usize) -> Self {
        let (wanted, limit) = (shape::compile(&filter), filter.limit.take());
        let has_room = |authors| limit.unwrap_or(usize::MAX).min(max_events) > authors;
        Self {
            bytes: shape::size(&filter),
            is_by_author: authors_of_one_event(&filter).is_some_and(has_room),
            filter,
            pager: Pager::new(wanted.since, wanted.until),
            wanted,
            kept: BTreeSet::new(),
            quota: limit.unwrap_or(usize::MAX).min(max_events),
            is_capped: limit.is_none_or(|limit| limit > max_events),
            allowance: max_events.saturating_mul(2),
            ties: 0,
            is_alone: false,
        }
    }

    /// Asks for these events, which the relay has listed as matching `filter`.
    pub(super) fn for_ids(ids: &[EventId], filter: &Filter) -> Self {
        let by_id = Filter::new().ids(ids.iter().copied()).limit(ids.len());
        Self { wanted: shape::compile(filter), ..Self::new(by_id, ids.len()) }
    }

    pub(super) fn filter(&self) -> &Filter {
        &self.filter
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// The newest second that has not been read to its end.
    pub(super) fn until(&self) -> u64 {
        self.pager.until().min(self.wanted.until)
    }

    /// How many events it names, if it does: by their IDs, or as the authors of one replaceable kind.
    fn named_events(&self) -> Option<usize> {
        let authors = if self.is_by_author { self.filter.authors.as_ref() } else { None };
        self.filter.ids.as_ref().map(BTreeSet::len).or(authors.map(BTreeSet::len))
    }

    /// Whether it names more events than one page can answer.
    pub(super) fn names_too_many(&self, sizes: Sizes) -> bool {
        self.named_events().is_some_and(|events| events > sizes.wide.max(1))
    }

    /// Gives half of its longest list to a new cursor. Each then has the whole `limit`.
    pub(super) fn split_off(&mut self) -> Option<Self> {
        self.split_at(List::longest_in(&self.filter)?)
    }

    pub(super) fn split_at(&mut self, list: List) -> Option<Self> {
        let filter = list.split_off(&mut self.filter)?;
        self.bytes = shape::size(&self.filter);
        Some(Self { bytes: shape::size(&filter), filter, ..self.clone() })
    }

    /// The filter to send for the next page.
    pub(super) fn open(
        &self,
        page_size: usize,
        sizes: Sizes,
        profile: &Profile,
    ) -> (Filter, CursorPage) {
        let mut filter = self.filter.clone();
        let size = match self.named_events() {
            Some(events) => events.min(sizes.largest),
            // Results that are ranked cannot be paged by date, so they are asked for all at once.
            None if filter.search.is_some() && !self.is_capped => {
                self.pager.size(self.quota, sizes)
            }
            None => {
                let news = (self.quota - self.kept.len()).clamp(1, page_size);
                self.pager.size(news.saturating_add(self.ties), sizes)
            }
        };
        if self.pager.until() < u64::MAX {
            filter.until = Some(Timestamp::from_secs(self.pager.until()));
        }
        let filter = profile.widen(filter.limit(size));
        let cursor_page = CursorPage {
            sent: shape::compile(&filter),
            ids: BTreeSet::new(),
            authors: BTreeSet::new(),
            oldest: None,
            last: None,
            rises: 0,
            falls: 0,
            too_new: 0,
            has_turned_away: false,
            is_void: false,
        };
        (filter, cursor_page)
    }

    /// Notes an event that was sent for this cursor, and returns whether it is one to deliver.
    pub(super) fn observe(
        &mut self,
        cursor_page: &mut CursorPage,
        event: &VerifiedEvent,
        now: Timestamp,
        profile: &mut Profile,
    ) -> bool {
        let second = event.created_at().as_secs();
        if second == cursor_page.sent.until {
            profile.note_inclusive();
        }
        if second > self.pager.until() {
            cursor_page.too_new += 1;
            return false;
        }
        let is_in_span = second >= self.wanted.since || self.filter.ids.is_some();
        let has_room = cursor_page.ids.len()
            < cursor_page.asked().saturating_add(self.quota).saturating_add(self.allowance);
        if cursor_page.is_void || !is_in_span || !has_room || !cursor_page.note(event) {
            return false;
        }
        if self.is_by_author {
            cursor_page.authors.insert(event.author());
        }
        let position = Position::of(event);
        if self.kept.contains(&position) || !self.wanted.matches(event) {
            return false;
        }
        let is_beyond = self.kept.len() >= self.quota && self.kept.last() < Some(&position);
        if is_beyond || self.allowance == 0 {
            cursor_page.has_turned_away = true;
            return false;
        }
        self.allowance -= 1;
        if event.is_expired(now) {
            return false;
        }
        self.kept.insert(position);
        if self.kept.len() > self.quota {
            self.kept.pop_last();
        }
        true
    }

    /// The page will never end. Its next attempt needs room for what it has brought already.
    pub(super) fn abandon(&mut self, cursor_page: &CursorPage) {
        self.ties = self.ties.max(cursor_page.ids.len());
    }

    pub(super) fn close(&mut self, cursor_page: &CursorPage, ending: Ending) -> Progress {
        let until = self.until();
        let done = |doubt| Progress { is_done: true, doubt, ..Progress::default() };
        if cursor_page.is_void {
            self.is_alone = true;
            self.abandon(cursor_page);
            return Progress::default();
        }
        let reach = cursor_page.reach(self.pager.until());
        let is_full = self.kept.len() >= self.quota
            && self.kept.last().zip(reach).is_some_and(|(last, reach)| last.second() >= reach);
        let is_ranked = self.filter.search.is_some() && cursor_page.rises > 0;
        if is_full && !self.is_capped || ending.is_finished && !cursor_page.has_turned_away {
            done(None)
        } else if is_ranked && self.kept.len() >= self.quota {
            done(self.is_capped.then_some(until))
        } else if is_full || self.allowance == 0 {
            done(Some(self.kept.last().map_or(until, Position::second)))
        } else if self.named_events().is_some() {
            self.strike_names(cursor_page, ending)
        } else if is_ranked {
            self.close_ranked(cursor_page, ending)
        } else {
            self.turn_page(cursor_page, reach, ending)
        }
    }

    /// Events that are named need no dates: ask for the rest until none of them comes.
    fn strike_names(&mut self, cursor_page: &CursorPage, ending: Ending) -> Progress {
        let mut progress = Progress::default();
        if let Some(ids) = &mut self.filter.ids {
            ids.retain(|id| !cursor_page.ids.contains(id));
        } else if let Some(authors) = &mut self.filter.authors {
            authors.retain(|author| !cursor_page.authors.contains(author));
        }
        let has_all = self.named_events() == Some(0);
        if cursor_page.ids.is_empty()
            && (ending.is_crowded && !ending.is_empty || cursor_page.too_new > 0)
        {
            progress.is_stalled = true;
        } else if cursor_page.ids.is_empty() || has_all {
            let is_hiding = !has_all && cursor_page.may_hide_more(ending);
            (progress.is_done, progress.doubt) = (true, is_hiding.then(|| self.until()));
        }
        self.bytes = shape::size(&self.filter);
        progress
    }

    /// Only a page with room to spare shows that a search has no more hits.
    fn close_ranked(&mut self, cursor_page: &CursorPage, ending: Ending) -> Progress {
        let (until, events) = (self.until(), cursor_page.ids.len());
        if cursor_page.asked() < ending.sizes.wide {
            self.pager.turn(
                Page { asked: cursor_page.asked(), events: 0, oldest: None, has_more: false },
                ending.sizes,
            );
            return Progress::default();
        }
        let is_cut = events >= cursor_page.asked() || cursor_page.may_hide_more(ending);
        let unproven = Some(ShortPage { oldest: until, events });
        Progress { is_done: true, is_stalled: false, doubt: is_cut.then_some(until), unproven }
    }

    fn turn_page(
        &mut self,
        cursor_page: &CursorPage,
        reach: Option<u64>,
        ending: Ending,
    ) -> Progress {
        let mut progress = Progress::default();
        let is_wide = cursor_page.asked() >= ending.sizes.wide;
        let gets_further = reach.is_some_and(|reach| reach < self.pager.until());
        let is_squeezed =
            cursor_page.too_new > 0 && cursor_page.is_filled(cursor_page.too_new, ending.sizes);
        if !gets_further && (ending.is_crowded && is_wide || is_squeezed) {
            progress.is_stalled = true;
            return progress;
        }
        // Junk takes room as an event does, but gives no date to go on from.
        let (events, has_more) = match reach {
            Some(_) => (cursor_page.ids.len() + ending.junk, ending.has_more),
            None => (0, cursor_page.may_hide_more(ending)),
        };
        let page = Page { asked: cursor_page.asked(), events, oldest: reach, has_more };
        self.ties = cursor_page.oldest.map_or(0, |(_, ties)| ties);
        let turn = match self.pager.turn(page, ending.sizes) {
            Turn::Crowded(second) => {
                (progress.doubt, self.ties) = (Some(second), 0);
                // With no event to go by, there is no telling where to go on.
                if reach.is_some() { self.pager.skip_second() } else { Turn::End }
            }
            turn => turn,
        };
        progress.is_done = turn == Turn::End;
        progress.unproven = if progress.is_done { self.pager.unproven() } else { None };
        progress
    }
}

/// How many authors a filter has, if all that it asks for is each one's event of a replaceable kind.
/// A relay that keeps older versions sends the newest first.
fn authors_of_one_event(filter: &Filter) -> Option<usize> {
    let (authors, kinds) = (filter.authors.as_ref()?, filter.kinds.as_ref()?);
    let is_plain = filter.ids.is_none()
        && filter.search.is_none()
        && filter.generic_tags.is_empty()
        && (filter.since, filter.until) == (None, None);
    let is_replaceable = |kind: &Kind| matches!(kind.as_u16(), 0 | 3 | 10_000..20_000);
    (is_plain && kinds.len() == 1 && kinds.iter().all(is_replaceable)).then_some(authors.len())
}

impl CursorPage {
    pub(super) fn asked(&self) -> usize {
        self.sent.limit.unwrap_or(usize::MAX)
    }

    pub(super) fn events(&self) -> usize {
        self.ids.len()
    }

    pub(super) fn expects(&self, event: &Probe<'_>) -> bool {
        event.matches(&self.sent)
    }

    /// Returns whether the event is new to the page.
    fn note(&mut self, event: &VerifiedEvent) -> bool {
        let second = event.created_at().as_secs();
        if !self.ids.insert(event.id()) {
            return false;
        }
        if let Some(last) = self.last.replace(second) {
            self.rises += usize::from(second > last);
            self.falls += usize::from(second < last);
        }
        self.oldest = Some(match self.oldest {
            Some((oldest, ties)) if oldest <= second => {
                (oldest, ties + usize::from(oldest == second))
            }
            _ => (second, 1),
        });
        true
    }

    /// The second that the page gets back to. A relay may slip a backdated live event into a page
    /// that is newest first, and to go on from that one would skip all that lie between.
    fn reach(&self, until: u64) -> Option<u64> {
        let last = self.last.filter(|last| self.falls >= self.rises && *last < until);
        last.or(self.oldest.map(|(oldest, _)| oldest))
    }

    fn may_hide_more(&self, ending: Ending) -> bool {
        ending.has_more || ending.junk > 0 && self.is_filled(ending.junk, ending.sizes)
    }

    /// Whether the page may have had no more room, counting these other events.
    fn is_filled(&self, others: usize, sizes: Sizes) -> bool {
        self.ids.len() + others >= sizes.shown.min(self.asked())
    }
}
