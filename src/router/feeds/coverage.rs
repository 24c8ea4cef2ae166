//! What has been read of a feed, and all that the feed claims from that.
//!
//! Each [source feed](super::source feed) says what it has proved. The statuses and the report are functions of that and
//! of the holes in the plan, and are made nowhere else.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use nostr::types::Timestamp;

use super::ahead::Ahead;
use super::source_feed::SourceFeed;
use crate::error::Excerpt;
use crate::id::SourceId;
use crate::router::owner::SourceFeedId;
use crate::router::setup::Setup;
use crate::router::{
    DatasetReport, DeliveryStatus, Dropped, FetchOutcome, FetchReport, Hole, HoleCause,
    QueryReport, SourceStatus, SubscriptionStatus,
};

pub(super) struct Coverage<'a> {
    pub(super) setup: &'a Setup,
    pub(super) source_feeds: &'a BTreeMap<SourceFeedId, SourceFeed>,
    pub(super) ahead: &'a Ahead,
    /// Those of the plan.
    pub(super) holes: Vec<Hole>,
    /// Whether the local indexes are still being read, for pieces that have no source feeds yet.
    pub(super) is_reading: bool,
}

impl Coverage<'_> {
    fn by_source(&self) -> BTreeMap<SourceId, Vec<&SourceFeed>> {
        let mut source_feeds = BTreeMap::<_, Vec<_>>::new();
        for (id, source_feed) in
            self.source_feeds.iter().filter(|(_, source_feed)| !source_feed.is_watch())
        {
            source_feeds.entry(id.source).or_default().push(source_feed);
        }
        source_feeds
    }

    /// Each source stands as the worst of its source feeds does. With the reason, if it is closed or lagged.
    pub(super) fn sources(&self) -> Vec<(SourceId, DeliveryStatus, Option<Excerpt>)> {
        let weight = |(status, _): &(DeliveryStatus, _)| match status {
            DeliveryStatus::Active => 0,
            DeliveryStatus::Unreported => 1,
            DeliveryStatus::Lagged => 2,
            DeliveryStatus::Closed => 3,
        };
        let standing = |(source, source_feeds): (SourceId, Vec<&SourceFeed>)| {
            let clock = self.ahead.first(Some(source)).map(|first| HoleCause::Clock { first });
            let clock = clock.map(|cause| (DeliveryStatus::Lagged, Some(Excerpt::new(cause))));
            let (status, reason) =
                source_feeds.into_iter().map(SourceFeed::status).chain(clock).max_by_key(weight)?;
            Some((source, status, reason))
        };
        self.by_source().into_iter().filter_map(standing).collect()
    }

    pub(super) fn overall(&self) -> DeliveryStatus {
        let sources = self.sources();
        let remote =
            Vec::from_iter(sources.iter().filter(|(source, ..)| !self.setup.is_local(*source)));
        if !remote.is_empty()
            && remote.iter().all(|(_, status, _)| *status == DeliveryStatus::Closed)
        {
            return DeliveryStatus::Closed;
        }
        let holes = self.all_holes().into_iter().map(|hole| match hole.cause {
            HoleCause::LookingUp => DeliveryStatus::Unreported,
            _ => DeliveryStatus::Lagged,
        });
        let is_reading = self.is_reading || self.source_feeds.values().any(SourceFeed::is_paging);
        let reading = is_reading.then_some(DeliveryStatus::Unreported);
        let sources = sources.iter().map(|(_, status, _)| *status);
        DeliveryStatus::overall(sources.chain(holes).chain(reading))
    }

    /// Whether every source has had its say, so that a report need wait no longer.
    pub(super) fn is_settled(&self) -> bool {
        let has_answered = |source_feed: &SourceFeed| {
            !source_feed.has_history || source_feed.is_watch() || source_feed.outcome().is_some()
        };
        !self.is_reading
            && self.holes.iter().all(|hole| hole.cause != HoleCause::LookingUp)
            && self.source_feeds.values().all(has_answered)
    }

    pub(super) fn status(&self) -> SubscriptionStatus {
        let (overall, source_feeds) = (self.overall(), self.by_source());
        let source = |(source, status, _)| {
            let dropped = source_feeds[&source]
                .iter()
                .fold(Dropped::default(), |sum, source_feed| sum + source_feed.dropped);
            SourceStatus { source, url: self.setup.url(source).cloned(), status, dropped }
        };
        SubscriptionStatus {
            overall,
            whole_since: (overall == DeliveryStatus::Active).then(|| self.whole_since()),
            holes: self.all_holes(),
            sources: self.sources().into_iter().map(source).collect(),
        }
    }

    pub(super) fn report(&self) -> QueryReport {
        let dataset = |(source, mut source_feeds): (SourceId, Vec<&SourceFeed>)| {
            source_feeds.retain(|source_feed| source_feed.has_history);
            let outcomes = source_feeds.iter().map(|source_feed| {
                source_feed.outcome().cloned().unwrap_or(FetchOutcome::TimedOut)
            });
            let outcome = outcomes.max_by_key(|outcome| *outcome != FetchOutcome::Complete)?;
            let received = source_feeds.iter().map(|source_feed| source_feed.received).sum();
            let oldest = source_feeds.iter().filter_map(|source_feed| source_feed.oldest).min();
            Some(dataset(self.setup, source, outcome, (received, oldest)))
        };
        QueryReport {
            events: Vec::new(),
            datasets: self.by_source().into_iter().filter_map(dataset).collect(),
            holes: self.all_holes(),
            cut_at: Some(self.whole_since()).filter(|date| !date.is_zero()),
        }
    }

    fn all_holes(&self) -> Vec<Hole> {
        self.holes.iter().cloned().chain(self.ahead.first(None).map(Hole::of_clock)).collect()
    }

    fn whole_since(&self) -> Timestamp {
        self.source_feeds.values().map(SourceFeed::whole_since).max().unwrap_or_default()
    }
}

/// The report of a feed whose time is up before it has read the local indexes.
pub(super) fn unread(setup: &Setup) -> QueryReport {
    let routes = setup.config.routes.iter();
    let timed_out =
        routes.map(|route| dataset(setup, route.source, FetchOutcome::TimedOut, (0, None)));
    QueryReport { datasets: timed_out.collect(), ..QueryReport::default() }
}

fn dataset(
    setup: &Setup,
    source: SourceId,
    outcome: FetchOutcome,
    (received, oldest): (usize, Option<Timestamp>),
) -> DatasetReport {
    let (url, (decision, dropped)) = (setup.url(source).cloned(), Default::default());
    let kind = setup.route(source).map(|route| route.kind);
    let fetch = FetchReport { source, url, kind, decision, outcome, received, oldest, dropped };
    DatasetReport { name: None, fetches: [fetch].into() }
}
