//! One feed: the local indexes first, then source feeds at every source, each event once, and a report.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::time::Duration;

use nostr::event::{EventId, Kind};
use nostr::filter::Filter;
use nostr::key::PublicKey;
use nostr::types::Timestamp;

use super::ahead::Ahead;
use super::context::{FeedContext, FeedNews, Proof, Timer};
use super::scroll::{Scroll, is_paged};
use super::shown::{Places, Shown};
use super::source_feed::SourceFeed;
use super::stored::Stored;
use crate::event::VerifiedEvent;
use crate::filter::{CompiledFilter, Probe};
use crate::id::{RequestId, SourceId};
use crate::nip65::Party;
use crate::router::accounts::is_wrap;
use crate::router::deletions::MaybeDeleted;
use crate::router::output::Output;
use crate::router::owner::{Asker, FeedId, Owner, RequestInfo, SourceFeedId, Ticket};
use crate::router::plan::{Plan, filters_for};
use crate::router::step::Step;
use crate::router::{Action, DeliveryStatus, Hole, Provenance, Query, QueryReport, Role};
use crate::time::Instant;

/// The first wait before the relays are asked about more authors' deletions. It doubles each time.
pub(super) const FIRST_WATCH_DELAY: Duration = Duration::from_secs(1);
/// A wrong clock may be put right at any time, so a wait for a date is never longer.
pub(super) const CLOCK_CHECK: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub(super) struct Feed {
    pub(super) id: FeedId,
    /// Without one it looks up relay lists.
    pub(super) ticket: Option<Ticket>,
    pub(super) query: Query,
    pub(super) plan: Plan,
    filters: Box<[CompiledFilter]>,
    /// Those of them that can be scrolled back.
    pub(super) paged: Places,
    pub(super) opened: Timestamp,
    pub(super) shown: Shown,
    pub(super) expiry_timer: Option<Instant>,
    /// Those of `shown` that a local index has failed to take.
    unstored: BTreeSet<EventId>,
    pub(super) stored: Stored,
    pub(super) maybe_deleted: MaybeDeleted,
    pub(super) watch_timer: Option<Instant>,
    pub(super) watch_delay: Duration,
    pub(super) scroll: Scroll,
    /// Whether it has scrolled back, and the local indexes have yet to give their part.
    pub(super) is_scrolling: bool,
    pub(super) ahead: Ahead,
    ahead_timer: Option<Instant>,
    /// The authors of whom nothing has come.
    pub(super) silent: BTreeSet<Party>,
    pub(super) phase: Phase,
    /// Whether its reader is behind.
    is_paused: bool,
    pub(super) source_feeds: BTreeMap<SourceFeedId, SourceFeed>,
    /// Whether a source feed waits to be narrowed.
    pub(super) has_wide_source_feed: bool,
    /// Those of its plan, as of the last routing.
    pub(super) holes: Vec<Hole>,
    /// When the report is due, until it has been made.
    pub(super) report_at: Option<Instant>,
    pub(super) told: Told,
}

/// What the subscriber has heard.
#[derive(Clone, Debug, Default)]
pub(super) struct Told {
    pub(super) sources: BTreeMap<SourceId, DeliveryStatus>,
    pub(super) overall: Option<DeliveryStatus>,
    pub(super) uncovered: Vec<PublicKey>,
    pub(super) proof: Proof,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Reading,
    /// The next page waits for a tick, so that no one input reads a whole index in memory.
    Yielding(Instant),
    /// It waits for the reader. So does the report, if it had this long to go.
    Paused(Option<Duration>),
    /// The local indexes are read, and the source feeds have yet to be opened.
    Read,
    Following,
}

impl Feed {
    pub(super) fn open(
        step: &mut Step<'_>,
        cx: &mut FeedContext<'_>,
        (id, ticket): (FeedId, Option<Ticket>),
        (mut query, plan): (Query, Plan),
    ) -> Self {
        let filters = core::mem::take(&mut query.filters);
        let mut feed = Self {
            id,
            ticket,
            query,
            plan: Plan::default(),
            filters: Box::default(),
            paged: Places::default(),
            opened: step.now.unix,
            shown: Shown::new(step.config.max_remembered_events, cx.shared.salt),
            expiry_timer: None,
            stored: Stored::default(),
            watch_timer: None,
            watch_delay: FIRST_WATCH_DELAY,
            scroll: Scroll::default(),
            is_scrolling: false,
            silent: BTreeSet::new(),
            unstored: BTreeSet::new(),
            maybe_deleted: MaybeDeleted::default(),
            ahead: Ahead::default(),
            ahead_timer: None,
            phase: Phase::Read,
            is_paused: false,
            source_feeds: BTreeMap::new(),
            has_wide_source_feed: false,
            holes: Vec::new(),
            report_at: None,
            told: Told::default(),
        };
        feed.take_filters(filters, plan);
        if !feed.is_guests() {
            feed.owe_report(step, cx);
        }
        feed.read_stored(step, cx);
        feed
    }

    pub(super) fn take_filters(&mut self, filters: Vec<Filter>, plan: Plan) {
        let compile = |filter| CompiledFilter::new(filter).without_search();
        self.filters = filters.iter().map(compile).collect();
        self.paged = (0..filters.len()).filter(|place| is_paged(&filters[*place])).collect();
        if self.ticket.is_some() {
            let is_new = |party: &&Party| !self.plan.parties.contains(party);
            let authors = plan.parties.iter().filter(|party| matches!(party, Party::Author(_)));
            self.silent.extend(Vec::from_iter(authors.filter(is_new).cloned()));
            self.silent.retain(|party| plan.parties.contains(party));
        }
        (self.query.filters, self.plan) = (filters, plan);
    }

    /// Reads the local indexes for the pieces that have no source feed there. The other source feeds follow.
    pub(super) fn read_stored(&mut self, step: &mut Step<'_>, cx: &mut FeedContext<'_>) {
        self.stop_reading(step, cx);
        let pieces = self.unread_pieces(step, cx, &Stored::indexes(step, &self.query));
        let filters = filters_for(&self.query.filters, &pieces);
        self.stored = Stored::new(step, &self.query, filters, &self.scroll);
        self.read_page(step, cx);
    }

    fn stop_reading(&mut self, step: &mut Step<'_>, cx: &mut FeedContext<'_>) {
        match self.phase {
            Phase::Reading => {
                cx.jobs.cancel(step, Owner::Page(self.id));
                step.outcomes.retain(|(owner, _)| *owner != Owner::Page(self.id));
            }
            Phase::Yielding(until) => cx.shared.timers.cancel(until, (self.id, Timer::Page)),
            Phase::Paused(Some(_)) => self.owe_report(step, cx),
            Phase::Paused(None) | Phase::Read | Phase::Following => {}
        }
    }

    /// A report follows, once every source has had its say or its time.
    pub(super) fn owe_report(&mut self, step: &Step<'_>, cx: &mut FeedContext<'_>) {
        let time = self.query.timeout.unwrap_or(step.config.query_timeout);
        self.set_report_timer(cx, Some(step.now.monotonic + time));
        for source_feed in self.source_feeds.values_mut() {
            source_feed.renew_outcome();
        }
    }

    pub(super) fn close(mut self, step: &mut Step<'_>, cx: &mut FeedContext<'_>) {
        self.stop_reading(step, cx);
        cx.shared.timers.reset(&mut self.expiry_timer, None, (self.id, Timer::Expiry));
        cx.shared.timers.reset(&mut self.watch_timer, None, (self.id, Timer::Watch));
        self.set_report_timer(cx, None);
        cx.shared.timers.reset(&mut self.ahead_timer, None, (self.id, Timer::Ahead));
        for source_feed in self.source_feeds.into_values() {
            source_feed.close(step, cx);
        }
    }

    /// A client's feed only keeps a source supplied with its filters. The server makes its answers,
    /// and drops repeats for all its clients together.
    pub(super) fn is_guests(&self) -> bool {
        self.ticket.is_some_and(|ticket| ticket.request_info().is_guest)
    }

    pub(super) fn is_applications(&self) -> bool {
        self.ticket.is_some_and(|ticket| ticket.asker == Asker::Application)
    }

    /// Whether relays are also asked for the deletion requests that concern it.
    pub(super) fn follows_deletions(&self, step: &Step<'_>) -> bool {
        self.is_applications() && step.setup.keeps_events()
    }

    pub(super) fn request_info(&self) -> RequestInfo {
        let is_guest = self.is_guests();
        let names_sources = !is_guest && self.query.context.names_sources();
        RequestInfo { is_guest, names_sources, reads_history: false }
    }

    pub(super) fn source_feeds_at(
        &mut self,
        source: SourceId,
    ) -> impl Iterator<Item = &mut SourceFeed> {
        let [first, last] =
            [0, u64::MAX].map(|number| SourceFeedId { feed: self.id, source, number });
        self.source_feeds.range_mut(first..=last).map(|(_, source_feed)| source_feed)
    }

    /// Whether it takes live events from a source.
    pub(super) fn listens_to(&mut self, step: &Step<'_>, source: SourceId) -> bool {
        self.source_feeds_at(source).next().is_some()
            || step.setup.uses_for(source, Role::Live, &self.query.context)
    }

    /// Whether it takes a match that another request has found among a source's stored events.
    pub(super) fn takes_from_history(&self, event: &VerifiedEvent) -> bool {
        let mut with_history = self.filters.iter().filter(|filter| filter.limit != Some(0));
        event.created_at() > self.opened || with_history.any(|filter| filter.matches(event))
    }

    /// A peer offers its cached events just as it does new ones, so only their dates tell them apart.
    /// A gift wrap's date is random.
    pub(super) fn may_be_a_replay(
        &self,
        step: &Step<'_>,
        source: SourceId,
        event: &VerifiedEvent,
    ) -> bool {
        step.setup.is_own_mesh(source) && event.created_at() < self.opened && !is_wrap(event)
    }

    /// Whether it has had the event, and that needs no storing.
    pub(super) fn is_done_with(&self, event: &EventId) -> bool {
        self.shown.contains(event) && !self.unstored.contains(event)
    }

    /// Returns whether the event is new to it.
    pub(super) fn deliver(
        &mut self,
        step: &mut Step<'_>,
        cx: &mut FeedContext<'_>,
        source: SourceId,
        (event, is_live): (&VerifiedEvent, bool),
    ) -> bool {
        let places = || {
            let probe = Probe::new(event);
            (0..self.filters.len()).filter(|place| probe.matches(&self.filters[*place])).collect()
        };
        if self.shown.contains(&event.id()) || !self.query.audience.may_see(event) {
            if !is_live && step.setup.is_local(source) {
                self.shown.add_places(&event.id(), places);
            }
            return false;
        }
        let places: Places = if self.shown.has_newer(event) { Places::default() } else { places() };
        self.remove_ended_by(step, event);
        // Any other that matches nothing is of an author who has been dropped, and may be added again.
        if !self.is_guests() && (!places.is_empty() || event.kind() == Kind::EventDeletion) {
            self.shown.add(event, places);
        }
        if places.is_empty() {
            return true;
        } else if self.ticket.is_none() {
            cx.shared.news.push((self.id, FeedNews::Event(event.clone())));
            return true;
        } else if self.is_applications() {
            self.note_delivered(step, cx, event, places);
        }
        if step.setup.is_local(source) && !is_live {
            self.maybe_deleted.add(event);
        }
        self.silent.remove(&Party::Author(event.author()));
        let context = self
            .source_feeds_at(source)
            .next()
            .map(|source_feed| source_feed.query.context.clone());
        let priority =
            step.setup.priority(source, context.as_ref().unwrap_or(&self.query.context), event);
        let (event, from) = (event.clone(), Provenance { source, priority });
        self.tell_asker(step, |request| Action::Deliver { request, event, from, is_live });
        true
    }

    fn note_delivered(
        &mut self,
        step: &Step<'_>,
        cx: &mut FeedContext<'_>,
        event: &VerifiedEvent,
        places: Places,
    ) {
        if places.overlaps(self.paged) {
            self.scroll.add(event.created_at());
        }
        if event.expiration().is_some() {
            self.set_expiry_timer(step, cx);
        }
        self.watch_author(step, cx, event);
    }

    /// Takes an event of a backfill, and returns whether it is to be stored.
    pub(super) fn deliver_stored(
        &mut self,
        step: &mut Step<'_>,
        cx: &mut FeedContext<'_>,
        source_feed: SourceFeedId,
        event: &VerifiedEvent,
    ) -> bool {
        let is_new = self.deliver(step, cx, source_feed.source, (event, false));
        if let Some(source_feed) = self.source_feeds.get_mut(&source_feed)
            && is_new
        {
            source_feed.received += 1;
            source_feed.oldest = source_feed.oldest.into_iter().chain([event.created_at()]).min();
        }
        self.unstored.remove(&event.id()) || is_new
    }

    /// A local index has failed to take a source's event. Returns whether that concerns this feed.
    pub(super) fn on_unstored(
        &mut self,
        step: &Step<'_>,
        cx: &mut FeedContext<'_>,
        source: SourceId,
        event: &VerifiedEvent,
    ) -> bool {
        let source_feeds =
            self.source_feeds_at(source).filter(|source_feed| source_feed.wants(event));
        let is_concerned =
            source_feeds.map(|source_feed| source_feed.on_unstored(step, cx)).count() > 0;
        if is_concerned && self.unstored.len() < self.shown.len() {
            self.unstored.insert(event.id());
        }
        is_concerned
    }

    /// Keeps an event that is dated ahead of our clock.
    pub(super) fn hold(
        &mut self,
        step: &Step<'_>,
        cx: &mut FeedContext<'_>,
        source: SourceId,
        event: &VerifiedEvent,
    ) {
        if !self.shown.contains(&event.id()) && self.query.audience.may_see(event) {
            self.ahead.hold(source, event);
            self.set_ahead_timer(step, cx);
        }
    }

    fn set_ahead_timer(&mut self, step: &Step<'_>, cx: &mut FeedContext<'_>) {
        let (now, latest) = (step.now.monotonic, step.setup.latest_date(step.now.unix));
        let seconds =
            self.ahead.next_date().map(|date| date.as_secs().saturating_sub(latest.as_secs()));
        let at = seconds
            .map(|seconds| (now + CLOCK_CHECK.min(Duration::from_secs(seconds))).kept_after(now));
        cx.shared.timers.reset(&mut self.ahead_timer, at, (self.id, Timer::Ahead));
    }

    pub(super) fn set_report_timer(&mut self, cx: &mut FeedContext<'_>, at: Option<Instant>) {
        cx.shared.timers.reset(&mut self.report_at, at, (self.id, Timer::Report));
    }

    pub(super) fn tell_gap(&self, step: &mut Step<'_>, source: SourceId, since: Option<Timestamp>) {
        if let Some(since) = since {
            self.tell_asker(step, |request| Action::Gap { request, source, since });
        }
    }

    pub(super) fn on_page(
        &mut self,
        step: &mut Step<'_>,
        cx: &mut FeedContext<'_>,
        page: &QueryReport,
    ) {
        for found in &page.events {
            let source = found.provenance.first().expect("it was found somewhere").source;
            self.deliver(step, cx, source, (&found.event, false));
        }
        if self.stored.finish(page) {
            let next = step.now.monotonic + Duration::from_micros(1);
            self.phase = Phase::Yielding(next);
            cx.shared.timers.set(next, (self.id, Timer::Page));
        } else {
            self.read_page(step, cx);
        }
    }

    pub(super) fn set_paused(
        &mut self,
        step: &mut Step<'_>,
        cx: &mut FeedContext<'_>,
        is_paused: bool,
    ) {
        self.is_paused = is_paused;
        if let (Phase::Paused(left), false) = (self.phase, is_paused) {
            self.set_report_timer(
                cx,
                left.map(|left| (step.now.monotonic + left).kept_after(step.now.monotonic)),
            );
            self.read_page(step, cx);
        }
    }

    /// Any timer but the report's.
    pub(super) fn on_timer(&mut self, step: &mut Step<'_>, cx: &mut FeedContext<'_>, timer: Timer) {
        match timer {
            Timer::Page if self.is_paused => {
                self.phase =
                    Phase::Paused(self.report_at.map(|at| at.duration_since(step.now.monotonic)));
                self.set_report_timer(cx, None);
            }
            Timer::Page => self.read_page(step, cx),
            Timer::Backfill(source_feed) => {
                self.source_feeds
                    .get_mut(&source_feed)
                    .expect("a source feed's timer ends with it")
                    .on_timer(step, cx);
            }
            Timer::Ahead => {
                let latest = step.setup.latest_date(step.now.unix);
                cx.shared.due.extend(self.ahead.release(latest));
                for source in self.ahead.take_dropped(latest) {
                    for source_feed in self.source_feeds_at(source) {
                        source_feed.read_again(step, cx);
                    }
                }
                self.set_ahead_timer(step, cx);
            }
            Timer::Expiry => self.remove_expired(step, cx),
            Timer::Watch => self.watch_deletions(step, cx),
            Timer::Report => unreachable!("a report needs the plan"),
        }
    }

    fn read_page(&mut self, step: &mut Step<'_>, cx: &mut FeedContext<'_>) {
        if let Some(query) = self.stored.begin(&self.query) {
            self.phase = Phase::Reading;
            return cx.jobs.queries.start(step, Owner::Page(self.id), self.request_info(), query);
        }
        self.phase = Phase::Read;
        if self.ticket.is_none() {
            cx.shared.news.push((self.id, FeedNews::StoredRead));
        }
    }

    pub(super) fn tell_asker(&self, step: &mut Step<'_>, action: impl FnOnce(RequestId) -> Action) {
        if let Some(Ticket { asker, request }) = self.ticket {
            step.emit(Output::Tell(asker, action(request)));
        }
    }
}
