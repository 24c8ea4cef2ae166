//! Some of a feed's pieces at one source: a live subscription, and a backfill whenever that comes up.
//!
//! The backfill starts only once the subscription is open, so no moment is uncovered. A source feed keeps its
//! filters for life. When a source is to be asked for more, another source feed opens, and nothing is read twice.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::time::Duration;

use nostr::filter::Filter;
use nostr::key::PublicKey;
use nostr::types::Timestamp;

use super::backfill::Backfill;
use super::context::{FeedContext, FeedNews, Timer};
use super::scroll::{Scroll, is_paged};
use super::stored::Read;
use super::subscription::LiveSubscription;
use crate::bounded::backoff;
use crate::error::Excerpt;
use crate::event::VerifiedEvent;
use crate::filter::{CompiledFilter, Probe};
use crate::nip65::{Outcome, Party};
use crate::router::deletions::MaybeDeleted;
use crate::router::owner::{Owner, RequestInfo, SourceFeedId};
use crate::router::plan::Piece;
use crate::router::setup::Setup;
use crate::router::step::Step;
use crate::router::{
    AttemptId, DeliveryStatus, Dropped, FetchOutcome, Query, Role, Route, SourceKind,
};
use crate::time::Instant;

/// How seldom a long history is paged through again, merely for what was backdated beyond the link's
/// look-back during an outage. It is also the longest wait after a failure.
const REREAD: Duration = Duration::from_secs(600);
/// How many events a filter with a `limit` may need to fill a gap. With more, the gap is reported.
const MAX_REFILL: usize = 2_000;

/// What a source feed is opened for.
pub(super) struct Part {
    pub(super) pieces: BTreeSet<Piece>,
    /// It names the source.
    pub(super) query: Query,
    /// The place in the feed of each of its filters. Those beyond are for deletions.
    pub(super) places: Vec<usize>,
}

/// What a source feed goes by of its feed.
pub(super) struct Terms<'a> {
    pub(super) request_info: RequestInfo,
    /// When the feed began to want new events.
    pub(super) opened: Timestamp,
    pub(super) scroll: &'a Scroll,
    /// Whether it has been given what the local indexes hold, so that a relay need not send that.
    pub(super) has_stored: bool,
}

#[derive(Clone, Debug)]
pub(super) struct SourceFeed {
    id: SourceFeedId,
    request_info: RequestInfo,
    opened: Timestamp,
    has_stored: bool,
    /// Those that the feed still has, of the `width` that it was opened for.
    pub(super) pieces: BTreeSet<Piece>,
    pub(super) width: usize,
    pub(super) query: Query,
    pub(super) places: Vec<usize>,
    /// What the source's live events must match.
    filters: Box<[CompiledFilter]>,
    /// Whether it reads anything at its start.
    pub(super) has_history: bool,
    /// What the next backfill reads, with each filter's place among its own.
    history: Vec<(usize, Filter)>,
    /// Whether that is all that may be missing, so that a backfill fills any gap.
    fills_gaps: bool,
    /// For each of the feed's filters that it has, the date from which it is whole, while it is. It is
    /// empty until it has been read in full.
    whole_since: Vec<Timestamp>,
    /// The date before which the limited filters of the next or the current read are not read.
    floor: Timestamp,
    /// Whether the feed has scrolled back since it last read a page.
    owes_a_page: bool,
    /// While the backfill is only such a page, its floor and the feed's depth.
    page: Option<(Timestamp, usize)>,
    /// A source without the live role has none, and counts as up.
    subscription: Option<LiveSubscription>,
    pub(super) backfill: Option<Backfill>,
    /// How the last backfill has ended, unless something may have been missed since it began.
    proof: Option<FetchOutcome>,
    /// Whether something may have been missed since the one under way began.
    is_outdated: bool,
    /// Whether it has opened after its feed, or had a gap, and has yet to read what a `limit` of 0 was
    /// owed meanwhile.
    is_late: bool,
    /// Whether it has had a gap that a backfill cannot be trusted to fill.
    has_gap: bool,
    /// When the last backfill ended, and whether it was cheap.
    last: Option<(Instant, bool)>,
    failures: u32,
    timer: Option<Instant>,
    /// For the feed's report: how it has first or last fared, and what it has brought.
    outcome: Option<FetchOutcome>,
    pub(super) received: usize,
    pub(super) oldest: Option<Timestamp>,
    pub(super) dropped: Dropped,
}

impl SourceFeed {
    /// `read` is how the source's history has been read already, if it has.
    pub(super) fn open(
        step: &mut Step<'_>,
        cx: &mut FeedContext<'_>,
        id: SourceFeedId,
        (Part { pieces, query, places }, terms): (Part, Terms<'_>),
        read: Option<Read>,
    ) -> Self {
        let Terms { request_info, opened, scroll, has_stored } = terms;
        let route = step.setup.route(id.source).expect("a source feed is opened at a route");
        let may_read = step.setup.uses_for(id.source, Role::Query, &query.context);
        let history = if may_read { first_pages(&query, scroll) } else { Vec::new() };
        let (has_history, outcome) =
            (!history.is_empty(), read.as_ref().map(|it| it.outcome.clone()));
        // A relay matches `search` in its own way (NIP-50), so its hits are not tested again.
        let compile = |filter| match route.kind {
            SourceKind::Relay => CompiledFilter::new(filter).without_search(),
            _ => CompiledFilter::new(filter),
        };
        let reads_all = may_read && query.filters.iter().all(|filter| filter.limit.is_none());
        let is_late =
            opened < step.now.unix && query.filters.iter().any(|filter| filter.limit == Some(0));
        let mut source_feed = Self {
            id,
            request_info,
            opened,
            has_stored,
            width: pieces.len(),
            pieces,
            filters: query.filters.iter().map(compile).collect(),
            query,
            places,
            has_history,
            history,
            // A mesh answers in full with what its peers still have, which says nothing of what they had.
            fills_gaps: reads_all && !Route::is_mesh(route),
            whole_since: Vec::new(),
            floor: scroll.floor(),
            owes_a_page: false,
            page: None,
            subscription: None,
            backfill: None,
            proof: if has_history { outcome.clone() } else { Some(FetchOutcome::Complete) },
            is_outdated: false,
            is_late,
            has_gap: false,
            last: None,
            failures: 0,
            timer: None,
            outcome,
            received: 0,
            oldest: None,
            dropped: Dropped::default(),
        };
        if source_feed.proof.is_some() {
            let dates = read.map(|read| read.whole_since).unwrap_or_default();
            let own = source_feed
                .places
                .iter()
                .enumerate()
                .filter_map(|(own, at)| Some((own, *dates.get(at)?)));
            source_feed.note_read(step, &own.collect(), scroll.depth());
            source_feed.proof.take_if(|_| source_feed.is_outdated);
        }
        match step.config.choice(id.source, Role::Live, &source_feed.query.context) {
            Some(choice) => {
                let terms =
                    (RequestInfo { reads_history: reads_all, ..request_info }, choice.timeout);
                source_feed.subscription =
                    Some(LiveSubscription::open(step, id, terms, &source_feed.query.filters));
            }
            None => source_feed.on_up(step, cx, false),
        }
        if source_feed.proof.as_ref().is_some_and(is_failure) {
            source_feed.retry(step, cx);
        }
        source_feed
    }

    /// The source has been read up to the limits, which were met at these dates.
    fn note_read(&mut self, step: &Step<'_>, dates: &BTreeMap<usize, Timestamp>, depth: usize) {
        let date = |(own, filter): (usize, &Filter)| match filter.limit {
            None => Timestamp::zero(),
            Some(0) => self.opened + 1,
            Some(_) => self.floor.max(dates.get(&own).copied().unwrap_or_default()),
        };
        let own = self.query.filters.iter().take(self.places.len());
        self.whole_since = own.enumerate().map(date).collect();
        self.plan_refill(step, depth);
    }

    /// From now on a relay is read from where the limits have reached, so that the feed stays whole
    /// from there.
    fn plan_refill(&mut self, step: &Step<'_>, depth: usize) {
        let is_relay = step.setup.url(self.id.source).is_some();
        let may_read = step.setup.uses_for(self.id.source, Role::Query, &self.query.context);
        if !is_relay
            || !may_read
            || self.has_search()
            || self.request_info.is_guest
            || self.is_outdated
        {
            return;
        }
        let dates = self.whole_since.iter().copied().chain(core::iter::repeat(self.whole_since()));
        let from = |(filter, date): (&Filter, Timestamp)| match filter.limit {
            None => filter.clone(),
            Some(limit) => {
                // The second before holds the last event within the limit.
                let since = if limit == 0 { date } else { date - 1 };
                let limit = Some(limit.max(MAX_REFILL).saturating_add(depth));
                Filter { since: filter.since.max(Some(since)), limit, ..filter.clone() }
            }
        };
        self.history = self.query.filters.iter().zip(dates).map(from).enumerate().collect();
        self.fills_gaps = true;
        self.is_outdated |= core::mem::take(&mut self.is_late);
    }

    fn has_search(&self) -> bool {
        self.query.filters.iter().any(|filter| filter.search.is_some())
    }

    /// The date from which it is whole, while it is.
    pub(super) fn whole_since(&self) -> Timestamp {
        self.whole_since.iter().copied().max().unwrap_or_default()
    }

    /// The same, for the filters that can be scrolled back.
    pub(super) fn paged_since(&self) -> Timestamp {
        let dates = self.whole_since.iter().zip(&self.query.filters);
        dates.filter(|(_, it)| is_paged(it)).map(|(date, _)| *date).max().unwrap_or_default()
    }

    /// Whether it only asks for [deletion requests](super::removals).
    pub(super) fn is_watch(&self) -> bool {
        self.places.is_empty()
    }

    /// For the feed's report, once it has had its say.
    pub(super) fn outcome(&self) -> Option<&FetchOutcome> {
        self.outcome.as_ref().filter(|it| !self.owes_a_page || is_failure(it))
    }

    /// Another report is to be made, which says how it stands now.
    pub(super) fn renew_outcome(&mut self) {
        self.outcome = match (
            self.subscription.as_ref().and_then(|subscription| subscription.outage.clone()),
            &self.proof,
        ) {
            (Some(reason), _) => Some(FetchOutcome::Failed(reason)),
            (None, _) if self.backfill.is_some() => None,
            (None, Some(FetchOutcome::Complete)) if self.has_gap => Some(FetchOutcome::CutShort),
            (None, proof) => proof.clone(),
        };
    }

    /// Whether it is reading a page, or is about to.
    pub(super) fn is_paging(&self) -> bool {
        self.page.is_some() || self.owes_a_page && self.is_up()
    }

    pub(super) fn ask_for_a_page(&mut self) {
        self.owes_a_page |= self.has_history && self.query.filters.iter().any(is_paged);
    }

    /// Reads the page that it owes, once it is free to. The page also asks whether the `maybe_deleted` were deleted.
    pub(super) fn read_page(
        &mut self,
        step: &mut Step<'_>,
        cx: &mut FeedContext<'_>,
        scroll: &Scroll,
        maybe_deleted: Option<&MaybeDeleted>,
    ) {
        if !self.owes_a_page || self.backfill.is_some() || self.proof.is_none() || !self.is_up() {
            return;
        }
        self.owes_a_page = false;
        // Hits that are ranked have no date to go on from.
        if self.whole_since.is_empty() || self.has_search() {
            (self.history, self.floor) = (first_pages(&self.query, scroll), scroll.floor());
            self.read_again(step, cx);
            return self.renew_outcome();
        }
        let (mut places, mut filters) = (Vec::new(), Vec::new());
        for (own, (filter, date)) in self.query.filters.iter().zip(&self.whole_since).enumerate() {
            if let Some(page) = scroll.next_page(filter, *date) {
                places.push(own);
                filters.push(page);
            }
        }
        if let Some(maybe_deleted) = maybe_deleted {
            maybe_deleted.follow(&mut filters);
            filters.retain(|filter| filter.limit != Some(0));
            places.resize(filters.len(), usize::MAX);
        }
        if !filters.is_empty() {
            self.page = Some((scroll.floor(), scroll.depth()));
            self.start_backfill(step, cx, filters, places);
        }
        self.renew_outcome();
    }

    /// The events of authors whom the feed no longer has must not fill a page.
    fn without_the_dropped(&self, own: usize, mut page: Filter) -> Filter {
        let place = if is_paged(&page) && Party::routing_authors(&page).is_some() {
            self.places.get(own)
        } else {
            None
        };
        if let (Some(&place), Some(authors)) = (place, &mut page.authors) {
            let is_kept = |author: &PublicKey| self.pieces.contains(&(place, Some(*author)));
            if authors.iter().any(is_kept) {
                authors.retain(is_kept);
            }
        }
        page
    }

    fn end_page(&mut self, step: &Step<'_>, page: Backfill, (floor, depth): (Timestamp, usize)) {
        // Something may have been missed meanwhile, so it is read again once that is mended.
        self.owes_a_page |= self.is_outdated || !self.is_up();
        if page.outcome != FetchOutcome::Complete {
            self.outcome = Some(page.outcome);
            return;
        } else if !self.is_outdated {
            for (own, date) in page.whole_since {
                if let Some(known) = self.whole_since.get_mut(own) {
                    *known = date.max(floor).min(*known);
                }
            }
            self.plan_refill(step, depth);
        }
        self.renew_outcome();
    }

    /// Its live attempt, and whether the source has heard of that.
    pub(super) fn attempt(&self) -> Option<(AttemptId, bool)> {
        self.subscription
            .as_ref()
            .map(|subscription| (subscription.attempt, !subscription.is_waiting()))
    }

    /// Whether the routes and the policy still let it do all that it does.
    pub(super) fn is_routed(&self, setup: &Setup) -> bool {
        let may = |role| setup.uses_for(self.id.source, role, &self.query.context);
        may(Role::Live) == self.subscription.is_some()
            && (may(Role::Query) || !self.has_history && self.subscription.is_some())
    }

    /// Whether it is opening, or being read.
    pub(super) fn is_busy(&self) -> bool {
        self.status().0 == DeliveryStatus::Unreported
    }

    pub(super) fn wants(&self, event: &VerifiedEvent) -> bool {
        Probe::new(event).matches_any(&self.filters)
    }

    /// With the reason, if it is closed or lagged.
    pub(super) fn status(&self) -> (DeliveryStatus, Option<Excerpt>) {
        if let Some(reason) =
            self.subscription.as_ref().and_then(|subscription| subscription.outage.clone())
        {
            return (DeliveryStatus::Closed, Some(reason));
        }
        if !self.is_up() {
            return (DeliveryStatus::Unreported, None);
        }
        match &self.proof {
            None => (DeliveryStatus::Unreported, None),
            Some(FetchOutcome::Complete) if self.has_gap => (DeliveryStatus::Lagged, None),
            Some(FetchOutcome::Complete) => (DeliveryStatus::Active, None),
            Some(flaw) => (DeliveryStatus::Lagged, Some(Excerpt::new(flaw))),
        }
    }

    fn is_up(&self) -> bool {
        self.subscription.as_ref().is_none_or(LiveSubscription::is_up)
    }

    pub(super) fn is_suspended(&self) -> bool {
        self.subscription.as_ref().is_some_and(LiveSubscription::is_suspended)
    }

    /// Takes a sign of life from the source. Returns since when events may be missing, if the
    /// subscriber must hear of that, since a backfill may not bring them.
    pub(super) fn confirm(
        &mut self,
        step: &mut Step<'_>,
        cx: &mut FeedContext<'_>,
        has_lost_events: bool,
    ) -> Option<Timestamp> {
        let subscription = self.subscription.as_mut()?;
        let (was_up, was_down) = (subscription.is_up(), subscription.outage.is_some());
        subscription.owes_gap |= has_lost_events;
        let gap = subscription.confirm(step);
        if gap.is_some() && !self.history.is_empty() {
            (self.proof, self.is_outdated) = (None, true);
            // Gaps come in runs, so the backfill waits a moment, unless it is waiting already.
            if was_up && self.backfill.is_none() && self.failures == 0 {
                self.retry(step, cx);
            }
        }
        if !was_up {
            self.on_up(step, cx, was_down);
        }
        // One that asks for new events alone is owed them whatever their dates.
        let mut own = self.query.filters.iter().take(self.places.len());
        let wants_new = own.any(|filter| filter.limit == Some(0));
        self.is_late |= gap.is_some() && wants_new;
        let lasting = if !self.fills_gaps || wants_new { gap } else { None };
        self.has_gap |= lasting.is_some();
        lasting
    }

    /// An event of the source's could not be passed on. Returns as [`confirm`](Self::confirm) does.
    pub(super) fn miss(
        &mut self,
        step: &mut Step<'_>,
        cx: &mut FeedContext<'_>,
    ) -> Option<Timestamp> {
        let subscription = self.subscription.as_mut()?;
        subscription.owes_gap = true;
        if subscription.is_up() { self.confirm(step, cx, true) } else { None }
    }

    pub(super) fn suspend(
        &mut self,
        step: &mut Step<'_>,
        cx: &mut FeedContext<'_>,
        reason: Excerpt,
    ) {
        if let Some(subscription) =
            self.subscription.as_mut().filter(|subscription| !subscription.is_suspended())
        {
            subscription.suspend(step, reason.clone());
            self.on_down(step, cx, reason);
        }
    }

    pub(super) fn fail(&mut self, step: &mut Step<'_>, cx: &mut FeedContext<'_>, reason: Excerpt) {
        if let Some(subscription) = &mut self.subscription {
            subscription.fail(step, cx.shared.salt, reason.clone());
            self.on_down(step, cx, reason);
        }
    }

    /// Either it is time to try the source again, or it has not confirmed in time.
    pub(super) fn on_deadline(&mut self, step: &mut Step<'_>, cx: &mut FeedContext<'_>) {
        match &mut self.subscription {
            Some(subscription) if subscription.is_waiting() => {
                subscription.subscribe(step, &self.query.filters)
            }
            Some(subscription) => {
                step.cancel(subscription.attempt);
                self.fail(step, cx, Excerpt::new("not confirmed in time"));
            }
            None => unreachable!("the attempt is its line's"),
        }
    }

    fn on_up(&mut self, step: &mut Step<'_>, cx: &mut FeedContext<'_>, was_down: bool) {
        let is_back_at_relay = was_down && step.setup.url(self.id.source).is_some();
        match (self.last, &self.proof) {
            (Some((ended, false)), Some(_)) if is_back_at_relay && self.failures == 0 => {
                self.proof = Some(FetchOutcome::Interrupted);
                self.set_timer(cx, Some((ended + REREAD).kept_after(step.now.monotonic)));
                self.tell_planner(step, cx, Outcome::Delivered);
            }
            (_, Some(_)) if !is_back_at_relay || self.history.is_empty() => {
                if !self.has_history {
                    self.tell_planner(step, cx, Outcome::Delivered);
                }
            }
            _ => self.read_again(step, cx),
        }
    }

    fn on_down(&mut self, step: &Step<'_>, cx: &mut FeedContext<'_>, reason: Excerpt) {
        self.outcome.get_or_insert(FetchOutcome::Failed(reason));
        self.tell_planner(step, cx, Outcome::Failed);
    }

    /// The source may have events that it has not shown.
    pub(super) fn read_again(&mut self, step: &mut Step<'_>, cx: &mut FeedContext<'_>) {
        if !self.history.is_empty() {
            (self.proof, self.is_outdated) = (None, true);
            self.read(step, cx);
        }
    }

    /// One of its events is not in a local index, which has failed. It is read again after a while.
    pub(super) fn on_unstored(&mut self, step: &Step<'_>, cx: &mut FeedContext<'_>) {
        let flaw = FetchOutcome::Failed(Excerpt::new("its events could not be stored"));
        if let Some(backfill) = &mut self.backfill {
            backfill.note(flaw.clone());
        }
        if (self.backfill.is_none() || self.page.is_some()) && !self.history.is_empty() {
            self.proof = Some(flaw);
            if self.timer.is_none() {
                self.retry(step, cx);
            }
        }
    }

    pub(super) fn on_timer(&mut self, step: &mut Step<'_>, cx: &mut FeedContext<'_>) {
        self.timer = None;
        if self.is_up() {
            self.read(step, cx);
        } else {
            self.proof = None;
        }
    }

    /// Returns since when events may be missing, if the backfill has failed to fill a gap.
    pub(super) fn end_backfill(
        &mut self,
        step: &mut Step<'_>,
        cx: &mut FeedContext<'_>,
        scroll: &Scroll,
    ) -> Option<Timestamp> {
        let backfill = self.backfill.take()?;
        if let Some(terms) = self.page.take() {
            self.end_page(step, backfill, terms);
            if self.proof.as_ref().is_none_or(is_failure) && self.timer.is_none() {
                self.retry(step, cx);
            }
            return None;
        }
        let gap = (self.fills_gaps && backfill.has_met_a_limit).then_some(self.whole_since());
        self.has_gap |= gap.is_some();
        let (is_cheap, has_events) = (backfill.is_cheap(), backfill.events > 0);
        let outcome = backfill.outcome;
        let has_failed = is_failure(&outcome);
        self.last = Some((step.now.monotonic, is_cheap));
        if outcome == FetchOutcome::Complete && !self.fills_gaps {
            self.note_read(step, &backfill.whole_since, scroll.depth());
        }
        self.outcome = Some(outcome.clone());
        self.proof = (has_failed || !self.is_outdated).then_some(outcome);
        if has_failed || self.is_outdated {
            self.retry(step, cx);
        } else {
            self.failures = 0;
        }
        let answer = if has_events { Outcome::Delivered } else { Outcome::Empty };
        self.tell_planner(step, cx, if has_failed { Outcome::Failed } else { answer });
        gap
    }

    pub(super) fn close(mut self, step: &mut Step<'_>, cx: &mut FeedContext<'_>) {
        self.set_timer(cx, None);
        if let Some(subscription) = self.subscription {
            subscription.close(step);
        }
        if self.backfill.is_some() {
            cx.jobs.cancel(step, Owner::Backfill(self.id));
        }
    }

    fn read(&mut self, step: &mut Step<'_>, cx: &mut FeedContext<'_>) {
        if self.backfill.is_some() || self.history.is_empty() || !self.is_up() {
            return;
        }
        self.set_timer(cx, None);
        self.is_outdated = false;
        let (places, filters) = self.history.iter().cloned().unzip();
        self.start_backfill(step, cx, filters, places);
    }

    fn start_backfill(
        &mut self,
        step: &mut Step<'_>,
        cx: &mut FeedContext<'_>,
        filters: Vec<Filter>,
        places: Vec<usize>,
    ) {
        let narrowed = |(filter, own): (Filter, &usize)| self.without_the_dropped(*own, filter);
        let filters = filters.into_iter().zip(&places).map(narrowed).collect();
        let (owner, query) =
            ((self.id, self.request_info), Query { filters, ..self.query.clone() });
        self.backfill =
            Some(Backfill::start(step, cx.jobs, owner, (query, places), self.has_stored));
    }

    fn retry(&mut self, step: &Step<'_>, cx: &mut FeedContext<'_>) {
        let (now, first) = (step.now.monotonic, step.config.retry_delay);
        let dice = cx.shared.salt.mix(now.as_micros(), &self.id.source.0.to_le_bytes());
        let delay = backoff(first, REREAD, self.failures, dice);
        self.failures = self.failures.saturating_add(1);
        self.set_timer(cx, Some((now + delay).kept_after(now)));
    }

    fn set_timer(&mut self, cx: &mut FeedContext<'_>, at: Option<Instant>) {
        cx.shared.timers.reset(&mut self.timer, at, (self.id.feed, Timer::Backfill(self.id)));
    }

    fn tell_planner(&self, step: &Step<'_>, cx: &mut FeedContext<'_>, outcome: Outcome) {
        if step.setup.provider_settings.nip65.is_some()
            && !self.request_info.is_guest
            && !self.is_watch()
        {
            cx.shared.news.push((self.id.feed, FeedNews::Asked(self.id.source, outcome)));
        }
    }
}

/// What a source is asked that has not been read, with each filter's place.
fn first_pages(query: &Query, scroll: &Scroll) -> Vec<(usize, Filter)> {
    let with_history = query.filters.iter().enumerate().filter(|(_, it)| it.limit != Some(0));
    with_history.map(|(own, filter)| (own, scroll.first_page(filter))).collect()
}

/// Whether another try may end otherwise.
fn is_failure(outcome: &FetchOutcome) -> bool {
    matches!(outcome, FetchOutcome::Failed(_) | FetchOutcome::TimedOut | FetchOutcome::Interrupted)
}
