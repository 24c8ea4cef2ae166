//! Feeds, which is what subscriptions are: they start with the local indexes, and backfill each source
//! when it comes up.
//!
//! A backfill skips what the local indexes hold, so whatever is written there meanwhile must reach
//! the feeds another way. They are therefore shown every event that is kept, whoever asked for it.

mod ahead;
mod backfill;
mod context;
mod coverage;
mod feed;
mod relay_plan;
mod removals;
mod routing;
mod scroll;
mod shown;
mod source_feed;
mod stored;
mod subscription;
mod telling;
mod timeline;

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use nostr::filter::Filter;
use nostr::message::SubscriptionId;

use self::backfill::Backfill;
use self::context::{FeedContext, Shared, Timer};
pub(super) use self::context::{FeedNews, Proof};
use self::feed::Feed;
pub(super) use self::relay_plan::RelayPlan;
use self::source_feed::SourceFeed;
use super::attempts::Purpose;
use super::fetch::Batch;
use super::jobs::Jobs;
use super::owner::{FeedId, SourceFeedId, Ticket};
use super::plan::Plan;
use super::setup::Setup;
use super::step::{Step, Synced};
use super::{Answer, AttemptId, Config, DeliveryStatus, Query, QueryReport, SubscriptionStatus};
use crate::bounded::Timers;
use crate::error::ConfigError;
use crate::event::VerifiedEvent;
use crate::filter::{Mark, SubscriptionLimits, SubscriptionStore, is_deletion, is_ephemeral};
use crate::id::{PeerId, SourceId};
use crate::nip65::Party;
use crate::seed::Seed;
use crate::time::Instant;

/// How many feeds may look up relay lists.
pub(super) const MAX_LOOKUPS: usize = 64;

#[derive(Clone, Debug)]
pub(super) struct Feeds {
    open: BTreeMap<FeedId, Feed>,
    latest: FeedId,
    /// The filters of all but guests' feeds. Each feed stands in it as a peer of its own.
    index: SubscriptionStore,
    /// Those that are in the index.
    indexed: BTreeSet<FeedId>,
    shared: Shared,
    relay_plan: RelayPlan,
    /// Those whose lists have changed since the spread was made.
    stale: BTreeSet<Party>,
    /// Those that may need source feeds, or have something to say.
    touched: BTreeSet<FeedId>,
    needs_reroute: bool,
    has_new_parties: bool,
}

/// Opening and closing.
impl Feeds {
    pub(super) fn new(config: &Config, seed: Seed) -> Result<Self, ConfigError> {
        let limits = SubscriptionLimits {
            max_filters_per_subscription: usize::MAX,
            max_cost_per_peer: usize::MAX,
            ..SubscriptionLimits::default()
        };
        let most = config.max_requests.saturating_add(MAX_LOOKUPS);
        Ok(Self {
            open: BTreeMap::new(),
            latest: FeedId(0),
            index: SubscriptionStore::new(most, limits, seed)?,
            indexed: BTreeSet::new(),
            shared: Shared {
                timers: Timers::default(),
                news: Vec::new(),
                due: Vec::new(),
                latest_source_feed: 0,
                salt: seed.salt("feeds"),
            },
            relay_plan: RelayPlan::default(),
            stale: BTreeSet::new(),
            touched: BTreeSet::new(),
            needs_reroute: false,
            has_new_parties: false,
        })
    }

    pub(super) fn len(&self) -> usize {
        self.open.len()
    }

    pub(super) fn seen_ids(&self) -> usize {
        self.open.values().map(|feed| feed.shown.len()).sum()
    }

    pub(super) fn attempts(&self) -> impl Iterator<Item = (AttemptId, Purpose)> {
        let source_feeds = self.open.values().flat_map(|feed| &feed.source_feeds);
        source_feeds
            .filter_map(|(&id, source_feed)| Some((source_feed.attempt()?.0, Purpose::Live(id))))
    }

    pub(super) fn check_invariants(&self, config: &Config) {
        assert_eq!(self.index.stats().subscriptions, self.indexed.len());
        assert_eq!(self.open.values().filter(|feed| !feed.is_guests()).count(), self.indexed.len());
        assert!(self.open.values().all(|feed| feed.shown.len() <= config.max_remembered_events));
        assert!(self.touched.is_empty() && self.shared.news.is_empty());
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.shared.timers.next()
    }

    pub(super) fn status(&self, setup: &Setup, id: FeedId) -> SubscriptionStatus {
        self.open[&id].coverage(setup, &self.stale).status()
    }

    /// Those whose relays the application's feeds read.
    pub(super) fn parties(&self) -> impl Iterator<Item = &Party> {
        self.routed().flat_map(|feed| &feed.plan.parties)
    }

    fn routed(&self) -> impl Iterator<Item = &Feed> {
        self.open.values().filter(|feed| feed.ticket.is_some() && !feed.plan.parties.is_empty())
    }

    /// Whether a feed of the application's, or a lookup, wants the event.
    pub(super) fn wants(&self, event: &VerifiedEvent) -> bool {
        !self.indexed.is_empty() && self.index.matches(event).into_iter().next().is_some()
    }

    /// Without a ticket it looks up relay lists. No filter may match nothing.
    pub(super) fn open(
        &mut self,
        step: &mut Step<'_>,
        jobs: &mut Jobs,
        ticket: Option<Ticket>,
        (mut query, plan): (Query, Plan),
    ) -> FeedId {
        query.apply_limit();
        let is_routed = !plan.parties.is_empty();
        self.latest.0 += 1;
        let (id, cx) = (self.latest, &mut FeedContext { jobs, shared: &mut self.shared });
        if !ticket.is_some_and(|ticket| ticket.request_info().is_guest) {
            self.indexed.insert(id);
            index_feed(&mut self.index, id, &query.filters);
        }
        let mut feed = Feed::open(step, cx, (id, ticket), (query, plan));
        // Sources are thus subscribed before any query that follows, and no event falls in between.
        if !is_routed {
            feed.reroute(step, cx, &self.relay_plan);
        }
        self.has_new_parties |= is_routed && ticket.is_some();
        self.open.insert(id, feed);
        self.touched.insert(id);
        id
    }

    pub(super) fn close(&mut self, step: &mut Step<'_>, jobs: &mut Jobs, id: FeedId) {
        let Some(feed) = self.open.remove(&id) else { return };
        if self.indexed.remove(&id) {
            self.index.remove_peer(PeerId(id.0));
        }
        self.has_new_parties |= feed.ticket.is_some() && !feed.plan.parties.is_empty();
        self.touched.remove(&id);
        feed.close(step, &mut FeedContext { jobs, shared: &mut self.shared });
    }

    /// The query with which it was opened, and its filters now.
    pub(super) fn query(&self, id: FeedId) -> &Query {
        &self.open[&id].query
    }

    /// The parties of the others, beside which this one's count.
    pub(super) fn parties_beside(&self, id: FeedId) -> impl Iterator<Item = &Party> {
        self.routed().filter(move |feed| feed.id != id).flat_map(|feed| &feed.plan.parties)
    }

    pub(super) fn load_more(
        &mut self,
        step: &Step<'_>,
        jobs: &mut Jobs,
        id: FeedId,
        events: usize,
    ) {
        if let Some((feed, mut cx)) = self.touch(jobs, id) {
            feed.load_more(step, &mut cx, events);
        }
    }

    pub(super) fn set_filters(
        &mut self,
        step: &mut Step<'_>,
        jobs: &mut Jobs,
        id: FeedId,
        (mut query, plan): (Query, Plan),
    ) {
        query.apply_limit();
        index_feed(&mut self.index, id, &query.filters);
        self.has_new_parties = true;
        if let Some((feed, mut cx)) = self.touch(jobs, id) {
            feed.set_filters(step, &mut cx, query.filters, plan);
        }
    }

    /// The event policy has changed. If it `is_looser`, it may let in what it has kept out.
    pub(super) fn on_new_policy(&mut self, step: &mut Step<'_>, jobs: &mut Jobs, is_looser: bool) {
        let cx = &mut FeedContext { jobs, shared: &mut self.shared };
        for feed in self.open.values_mut().filter(|feed| !feed.is_guests()) {
            feed.remove_muted(step);
            if is_looser {
                feed.start_over(step, cx);
                self.touched.insert(feed.id);
            }
        }
    }

    /// A relay is now asked under another identity, to which it may show other events.
    pub(super) fn ask_anew(&mut self, step: &mut Step<'_>, jobs: &mut Jobs, relay: SourceId) {
        let cx = &mut FeedContext { jobs, shared: &mut self.shared };
        for feed in self.open.values_mut().filter(|feed| !feed.is_guests()) {
            feed.close_source_feeds(step, cx, |id, _| id.source == relay);
            self.touched.insert(feed.id);
            self.needs_reroute = true;
        }
    }

    /// While it is paused, it reads no further in the local indexes.
    pub(super) fn set_paused(
        &mut self,
        step: &mut Step<'_>,
        jobs: &mut Jobs,
        id: FeedId,
        is_paused: bool,
    ) {
        if let Some((feed, mut cx)) = self.touch(jobs, id) {
            feed.set_paused(step, &mut cx, is_paused);
        }
    }
}

/// What sources and jobs bring.
impl Feeds {
    /// Whether a live attempt is one that its source has heard of. A retry has its token before that.
    pub(super) fn is_announced(&self, id: SourceFeedId) -> bool {
        let source_feed = self.open.get(&id.feed).and_then(|feed| feed.source_feeds.get(&id));
        source_feed.and_then(SourceFeed::attempt).is_some_and(|(_, is_announced)| is_announced)
    }

    pub(super) fn is_done_with(&self, id: FeedId, event: &VerifiedEvent) -> bool {
        self.open.get(&id).is_some_and(|feed| feed.is_done_with(&event.id()))
    }

    pub(super) fn ticket(&self, id: FeedId) -> Option<Ticket> {
        self.open.get(&id)?.ticket
    }

    pub(super) fn is_guests(&self, id: FeedId) -> bool {
        self.open.get(&id).is_some_and(Feed::is_guests)
    }

    /// An admitted event has come in, whoever asked for it.
    pub(super) fn show(
        &mut self,
        step: &mut Step<'_>,
        jobs: &mut Jobs,
        source: SourceId,
        event: &VerifiedEvent,
        is_history: bool,
    ) {
        if self.indexed.is_empty() {
            return;
        } else if may_end_others(event) {
            for id in &self.indexed {
                self.open.get_mut(id).expect("it is open").remove_ended_by(step, event);
            }
        }
        let (is_kept, cx) =
            (step.setup.keeps_events(), &mut FeedContext { jobs, shared: &mut self.shared });
        for (peer, _) in self.index.matches(event) {
            let feed = self.open.get_mut(&FeedId(peer.0)).expect("the index has only open feeds");
            let is_wanted = !is_history || feed.takes_from_history(event);
            if is_wanted && (is_kept || feed.listens_to(step, source)) {
                let is_live = !is_history && !feed.may_be_a_replay(step, source, event);
                feed.deliver(step, cx, source, (event, is_live));
            }
        }
    }

    /// An event of a source's could not be passed on. It visits every feed.
    pub(super) fn miss(
        &mut self,
        step: &mut Step<'_>,
        jobs: &mut Jobs,
        source: SourceId,
        event: &VerifiedEvent,
    ) {
        let cx = &mut FeedContext { jobs, shared: &mut self.shared };
        for (&id, feed) in &mut self.open {
            let source_feed =
                feed.source_feeds_at(source).find(|source_feed| source_feed.wants(event));
            if let Some(gap) = source_feed.map(|source_feed| source_feed.miss(step, cx)) {
                feed.tell_gap(step, source, gap);
                self.touched.insert(id);
            }
        }
    }

    /// A local index has failed to take a source's event. It visits every feed.
    pub(super) fn on_unstored(
        &mut self,
        step: &Step<'_>,
        jobs: &mut Jobs,
        source: SourceId,
        event: &VerifiedEvent,
    ) {
        let cx = &mut FeedContext { jobs, shared: &mut self.shared };
        for (&id, feed) in self.open.iter_mut().filter(|(_, feed)| !feed.is_guests()) {
            if feed.on_unstored(step, cx, source, event) {
                self.touched.insert(id);
            }
        }
    }

    /// A source's event is dated ahead of our clock.
    pub(super) fn hold(
        &mut self,
        step: &Step<'_>,
        jobs: &mut Jobs,
        source: SourceId,
        event: &VerifiedEvent,
    ) {
        let cx = &mut FeedContext { jobs, shared: &mut self.shared };
        for (peer, _) in self.index.matches(event) {
            let feed = self.open.get_mut(&FeedId(peer.0)).expect("the index has only open feeds");
            if feed.listens_to(step, source) {
                feed.hold(step, cx, source, event);
                self.touched.insert(feed.id);
            }
        }
    }

    /// The events that were held, and whose dates have come. Each must end in [`on_passed`](Self::on_passed).
    pub(super) fn take_due(&mut self) -> Vec<(SourceId, VerifiedEvent)> {
        core::mem::take(&mut self.shared.due)
    }

    pub(super) fn on_passed(&mut self, event: &VerifiedEvent) {
        for (&id, feed) in &mut self.open {
            if feed.ahead.on_passed(&event.id()) {
                self.touched.insert(id);
            }
        }
    }

    /// Takes a source's live events, and returns those that were asked for and are let in, each with
    /// whether it is new. A relay also sends stored ones when it is subscribed to, or after an outage.
    pub(super) fn on_live_events(
        &mut self,
        step: &mut Step<'_>,
        jobs: &mut Jobs,
        source_feed @ SourceFeedId { feed: id, source, .. }: SourceFeedId,
        batch: Batch,
    ) -> Vec<(bool, VerifiedEvent)> {
        let cx = &mut FeedContext { jobs, shared: &mut self.shared };
        let Some(feed) = self.open.get_mut(&id) else { return Vec::new() };
        let Some(source_feed) = feed.source_feeds.get_mut(&source_feed) else { return Vec::new() };
        let before = source_feed.status().0;
        let gap =
            if source_feed.is_suspended() { None } else { source_feed.confirm(step, cx, false) };
        if source_feed.status().0 != before {
            self.touched.insert(id);
        }
        let mut taken = Vec::new();
        match batch {
            Batch::Hidden(events) => source_feed.dropped.obsolete += events.len() as u64,
            Batch::Invalid(count) => source_feed.dropped.invalid += count as u64,
            Batch::Shown(events) => taken = events,
        }
        taken.retain(|event| {
            let count = if !source_feed.wants(event) {
                &mut source_feed.dropped.unmatched
            } else if !step.setup.allows(source, event) {
                &mut source_feed.dropped.by_policy
            } else if !source_feed.query.audience.may_see(event) {
                &mut source_feed.dropped.obsolete
            } else {
                return true;
            };
            *count += 1;
            false
        });
        let is_read = matches!(before, DeliveryStatus::Active | DeliveryStatus::Lagged);
        let (opened, is_back) = (feed.opened, before == DeliveryStatus::Closed);
        let is_new = |event: &VerifiedEvent| {
            is_read || is_ephemeral(event.kind()) || !is_back && event.created_at() >= opened
        };
        let taken = Vec::from_iter(taken.into_iter().map(|event| (is_new(&event), event)));
        feed.tell_gap(step, source, gap);
        for (is_live, event) in &taken {
            feed.deliver(step, cx, source, (event, *is_live));
        }
        taken
    }

    /// Takes any other answer to a live attempt. `None` is its deadline.
    pub(super) fn on_live_answer(
        &mut self,
        step: &mut Step<'_>,
        jobs: &mut Jobs,
        source_feed @ SourceFeedId { feed: id, source, .. }: SourceFeedId,
        answer: Option<Answer>,
    ) {
        let Some((feed, mut cx)) = self.touch(jobs, id) else { return };
        let (Some(source_feed), cx) = (feed.source_feeds.get_mut(&source_feed), &mut cx) else {
            return;
        };
        let mut gap = None;
        match answer {
            None => source_feed.on_deadline(step, cx),
            Some(Answer::Subscribed { .. }) => gap = source_feed.confirm(step, cx, false),
            Some(Answer::Lagged { .. }) => gap = source_feed.confirm(step, cx, true),
            Some(Answer::Suspended { reason, .. }) => source_feed.suspend(step, cx, reason),
            Some(Answer::Failed { reason, .. }) => source_feed.fail(step, cx, reason),
            Some(_) => {}
        }
        feed.tell_gap(step, source, gap);
    }

    pub(super) fn on_page(
        &mut self,
        step: &mut Step<'_>,
        jobs: &mut Jobs,
        id: FeedId,
        page: &QueryReport,
    ) {
        if let Some((feed, mut cx)) = self.touch(jobs, id) {
            feed.on_page(step, &mut cx, page);
        }
    }

    /// Takes an event of a backfill, and returns whether it is to be stored.
    pub(super) fn on_stored_event(
        &mut self,
        step: &mut Step<'_>,
        jobs: &mut Jobs,
        source_feed: SourceFeedId,
        event: &VerifiedEvent,
    ) -> bool {
        let cx = &mut FeedContext { jobs, shared: &mut self.shared };
        self.open
            .get_mut(&source_feed.feed)
            .is_some_and(|feed| feed.deliver_stored(step, cx, source_feed, event))
    }

    /// A backfill's query is over, and its events have been stored.
    pub(super) fn on_fetched(
        &mut self,
        step: &mut Step<'_>,
        jobs: &mut Jobs,
        source_feed: SourceFeedId,
        report: &QueryReport,
    ) {
        self.backfill_on(step, jobs, source_feed, |backfill, step, jobs| {
            backfill.on_fetched(step, jobs, report)
        });
    }

    /// Likewise a backfill's sync.
    pub(super) fn on_synced(
        &mut self,
        step: &mut Step<'_>,
        jobs: &mut Jobs,
        source_feed: SourceFeedId,
        synced: Synced,
    ) {
        self.backfill_on(step, jobs, source_feed, |backfill, step, jobs| {
            backfill.on_synced(step, jobs, synced)
        });
    }

    /// Ends a backfill unless it `goes_on`.
    fn backfill_on(
        &mut self,
        step: &mut Step<'_>,
        jobs: &mut Jobs,
        id: SourceFeedId,
        goes_on: impl FnOnce(&mut Backfill, &mut Step<'_>, &mut Jobs) -> bool,
    ) {
        if let Some((feed, mut cx)) = self.touch(jobs, id.feed)
            && let Some(source_feed) = feed.source_feeds.get_mut(&id)
            && let Some(backfill) = &mut source_feed.backfill
            && !goes_on(backfill, step, cx.jobs)
        {
            let gap = source_feed.end_backfill(step, &mut cx, &feed.scroll);
            feed.tell_gap(step, id.source, gap);
        }
    }

    /// A source has come up without a word to its subscriptions, as a mesh does with its first link.
    pub(super) fn read_again(&mut self, step: &mut Step<'_>, jobs: &mut Jobs, source: SourceId) {
        let cx = &mut FeedContext { jobs, shared: &mut self.shared };
        for (&id, feed) in &mut self.open {
            for source_feed in feed.source_feeds_at(source) {
                source_feed.read_again(step, cx);
                self.touched.insert(id);
            }
        }
    }

    pub(super) fn tick(&mut self, step: &mut Step<'_>, jobs: &mut Jobs) {
        // No timer that is set here is due at once, and each concerns a feed, or a source feed, of its own.
        while let Some((id, timer)) = self.shared.timers.pop_due(step.now.monotonic) {
            let feed = self.open.get_mut(&id).expect("a feed's timers end with it");
            let cx = &mut FeedContext { jobs, shared: &mut self.shared };
            self.touched.insert(id);
            match timer {
                Timer::Report => feed.report(step, cx, &self.stale),
                timer => feed.on_timer(step, cx, timer),
            }
        }
    }

    fn touch<'a>(
        &'a mut self,
        jobs: &'a mut Jobs,
        id: FeedId,
    ) -> Option<(&'a mut Feed, FeedContext<'a>)> {
        let feed = self.open.get_mut(&id)?;
        self.touched.insert(id);
        Some((feed, FeedContext { jobs, shared: &mut self.shared }))
    }
}

/// Routing.
impl Feeds {
    pub(super) fn has_news(&self) -> bool {
        !self.shared.news.is_empty()
    }

    /// Whether a feed may need source feeds, or have something to say.
    pub(super) fn is_touched(&self) -> bool {
        !self.touched.is_empty()
    }

    pub(super) fn take_news(&mut self) -> Vec<(FeedId, FeedNews)> {
        core::mem::take(&mut self.shared.news)
    }

    /// The parties of all routed feeds, if that set may have changed.
    pub(super) fn take_parties(&mut self) -> Option<BTreeSet<Party>> {
        core::mem::take(&mut self.has_new_parties).then(|| self.parties().cloned().collect())
    }

    /// The authors of whom nothing has come, once no routed feed is still being read.
    pub(super) fn silent(&self) -> Option<BTreeSet<Party>> {
        let is_read = |feed: &Feed| {
            !feed.needs_routing() && !feed.source_feeds.values().any(SourceFeed::is_busy)
        };
        let silent = || self.routed().flat_map(|feed| &feed.silent).cloned().collect();
        (!self.needs_reroute && self.routed().all(is_read)).then(silent)
    }

    pub(super) fn relay_plan(&self) -> &RelayPlan {
        &self.relay_plan
    }

    pub(super) fn set_relay_plan(&mut self, relay_plan: RelayPlan) {
        self.needs_reroute |= relay_plan != self.relay_plan || !self.stale.is_empty();
        (self.relay_plan, self.stale) = (relay_plan, BTreeSet::new());
    }

    /// Until the next spread, no feed of this party counts as whole.
    pub(super) fn note_stale(&mut self, party: Party) {
        self.stale.insert(party);
    }

    /// Leaves at once the sources that may no longer be used. `has_new_sources` is whether there may
    /// be others to take up, which happens once all else is followed up.
    pub(super) fn reroute(&mut self, step: &mut Step<'_>, jobs: &mut Jobs, has_new_sources: bool) {
        let cx = &mut FeedContext { jobs, shared: &mut self.shared };
        for feed in self.open.values_mut() {
            feed.leave_unrouted(step, cx);
        }
        self.touched.extend(self.open.keys());
        self.needs_reroute |= has_new_sources;
    }

    /// Call it once all else is followed up, and outbox routing has heard the news. It returns as soon
    /// as it has set off anything more, so that nothing is reported which that would change.
    pub(super) fn on_idle(&mut self, step: &mut Step<'_>, jobs: &mut Jobs) {
        let needs_reroute = core::mem::take(&mut self.needs_reroute);
        if needs_reroute {
            self.touched.extend(self.open.keys());
        }
        let cx = &mut FeedContext { jobs, shared: &mut self.shared };
        for id in &self.touched {
            let feed = self.open.get_mut(id).expect("only an open feed is touched");
            if needs_reroute || feed.needs_routing() {
                feed.reroute(step, cx, &self.relay_plan);
            }
            feed.read_pages(step, cx);
        }
        if !step.is_idle() {
            return;
        }
        while cx.shared.news.is_empty()
            && let Some(id) = self.touched.pop_first()
        {
            let feed = self.open.get_mut(&id).expect("only an open feed is touched");
            feed.tell(step, cx, (&self.relay_plan, &self.stale));
        }
    }
}

/// It takes the place of the filters that the feed had.
fn index_feed(index: &mut SubscriptionStore, id: FeedId, filters: &[Filter]) {
    index
        .subscribe(PeerId(id.0), SubscriptionId::new(""), filters)
        .expect("the feed was admitted under the same limits");
}

fn may_end_others(event: &VerifiedEvent) -> bool {
    let kind = event.kind();
    kind.is_replaceable() || kind.is_addressable() || is_deletion(event, Mark::default())
}
