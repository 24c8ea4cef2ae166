//! Live subscriptions: every source at once, each event once, and failed sources tried again.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use nostr::event::EventId;
use nostr::filter::Filter;
use nostr::message::SubscriptionId;
use nostr::types::Timestamp;

use super::attempts::{Attempt, Attempts};
use super::fetch::Batch;
use super::policy::Choice;
use super::{
    Action, AttemptId, Config, Context, DeliveryStatus, Dropped, Found, Provenance, Query, Role,
    Router, SourceStatus, SubscriptionStatus,
};
use crate::bounded::{QueueMap, backoff};
use crate::error::Excerpt;
use crate::event::VerifiedEvent;
use crate::filter::Interest;
use crate::id::{PeerId, RequestId, SourceId};
use crate::time::{Instant, Now};

#[derive(Clone, Debug)]
pub(super) struct Subscription {
    request: RequestId,
    /// As sources get them.
    filters: Vec<Filter>,
    context: Context,
    feeds: BTreeMap<SourceId, Feed>,
    seen: QueueMap<EventId, ()>,
    /// While the history is being fetched, the live events that wait for it.
    held: Option<Vec<(VerifiedEvent, Provenance)>>,
}

/// One source's part in one subscription.
#[derive(Clone, Debug)]
struct Feed {
    choice: Choice,
    attempt: AttemptId,
    phase: Phase,
    failures: u32,
    /// Up to this time nothing was missed that has not been reported.
    whole_until: Timestamp,
    /// It has been down since `whole_until`. The gap is reported once a query could fill it.
    owes_gap: bool,
    has_lagged: bool,
    dropped: Dropped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// The source has not heard of the attempt yet. Its deadline is when it will.
    Waiting,
    Opening,
    /// The source is recovering by itself, and what it sends meanwhile may have holes.
    Suspended,
    Open {
        since: Instant,
    },
}

impl Feed {
    fn status(&self) -> DeliveryStatus {
        match self.phase {
            Phase::Open { .. } if self.has_lagged => DeliveryStatus::Lagged,
            Phase::Open { .. } => DeliveryStatus::Active,
            Phase::Opening if !self.owes_gap => DeliveryStatus::Unreported,
            Phase::Opening | Phase::Waiting | Phase::Suspended => DeliveryStatus::Closed,
        }
    }

    fn close(&self, attempts: &mut Attempts, out: &mut Vec<Action>) {
        match self.phase {
            Phase::Waiting => attempts.close(self.attempt),
            _ => attempts.cancel(self.attempt, out),
        };
    }
}

impl Subscription {
    pub(super) fn attempts(&self) -> impl Iterator<Item = AttemptId> {
        self.feeds.values().map(|feed| feed.attempt)
    }

    pub(super) fn held_events(&self) -> usize {
        self.held.as_ref().map_or(0, Vec::len)
    }

    pub(super) fn seen_ids(&self) -> usize {
        self.seen.len()
    }

    pub(super) fn check_invariants(&self, config: &Config, has_query: bool) {
        assert_eq!(self.held.is_some(), has_query);
        assert!(self.held_events() < config.max_held_events);
        assert!(self.seen.len() <= config.max_remembered_events);
    }

    /// Returns the held events that the history does not have.
    pub(super) fn end_history(
        &mut self,
        history: &[Found],
        window: usize,
    ) -> Vec<(VerifiedEvent, Provenance)> {
        let mut held = self.held.take().unwrap_or_default();
        if !held.is_empty() {
            let ids: BTreeSet<_> = history.iter().map(|found| found.event.id()).collect();
            held.retain(|(event, _)| !ids.contains(&event.id()));
        }
        // The newest are the likeliest to arrive again, so they are the last to be forgotten.
        let stored = history.iter().take(window).rev().map(|found| &found.event);
        for event in stored.chain(held.iter().map(|(event, _)| event)) {
            self.remember(event.id(), window);
        }
        held
    }

    /// Returns whether the ID is new.
    fn remember(&mut self, id: EventId, window: usize) -> bool {
        self.seen.push_within(window, id, ()).is_none()
    }

    fn overall(&self) -> DeliveryStatus {
        DeliveryStatus::overall(self.feeds.values().map(Feed::status))
    }

    fn announce(&self, source: SourceId, reason: Option<Excerpt>, out: &mut Vec<Action>) {
        let status = self.feeds.get(&source).map_or(DeliveryStatus::Closed, Feed::status);
        let (request, overall) = (self.request, self.overall());
        out.push(Action::Status { request, source, status, overall, reason });
    }

    /// Brings the feeds in line with the routes and the policy.
    fn reroute(
        &mut self,
        now: Now,
        attempts: &mut Attempts,
        config: &Config,
        out: &mut Vec<Action>,
    ) {
        if self.filters.is_empty() {
            return;
        }
        let mut previous = core::mem::take(&mut self.feeds);
        for (_, choice) in config.choices(Role::Live, &self.context) {
            let source = choice.source;
            let feed = previous.remove(&source).unwrap_or_else(|| {
                let deadline = now.monotonic + choice.timeout;
                let attempt = attempts.open(Role::Live, self.request, source, deadline);
                out.push(Action::Subscribe { attempt, source, filters: self.filters.clone() });
                Feed {
                    choice: choice.clone(),
                    attempt,
                    phase: Phase::Opening,
                    failures: 0,
                    whole_until: now.unix,
                    owes_gap: false,
                    has_lagged: false,
                    dropped: Dropped::default(),
                }
            });
            self.feeds.insert(source, Feed { choice, ..feed });
        }
        for (source, feed) in previous {
            feed.close(attempts, out);
            self.announce(source, Some(Excerpt::new("no longer routed")), out);
        }
    }
}

/// The name of a subscription in the router's index.
fn subscriber(request: RequestId) -> PeerId {
    PeerId(request.0)
}

impl Router {
    /// How an open subscription stands.
    pub fn status(&self, request: RequestId) -> Option<SubscriptionStatus> {
        let subscription = self.subscriptions.get(&request)?;
        let sources = subscription.feeds.iter().map(|(&source, feed)| SourceStatus {
            source,
            status: feed.status(),
            dropped: feed.dropped,
        });
        Some(SubscriptionStatus { overall: subscription.overall(), sources: sources.collect() })
    }

    pub(super) fn subscribe(
        &mut self,
        now: Now,
        request: RequestId,
        query: Query,
        with_history: bool,
        out: &mut Vec<Action>,
    ) {
        self.index
            .subscribe(subscriber(request), SubscriptionId::new(""), &query.filters)
            .expect("the request was admitted under the same limits");
        let mut subscription = Subscription {
            request,
            filters: query.filters.iter().map(|filter| filter.clone().limit(0)).collect(),
            context: query.context.clone(),
            feeds: BTreeMap::new(),
            seen: QueueMap::new(self.salt),
            held: with_history.then(Vec::new),
        };
        // Sources are subscribed before they are queried, so that no event falls in between.
        subscription.reroute(now, &mut self.attempts, &self.config, out);
        self.subscriptions.insert(request, subscription);
        if with_history {
            self.start_query(now, request, query, &|_| true, out);
        }
    }

    pub(super) fn unsubscribe(&mut self, request: RequestId, out: &mut Vec<Action>) {
        if let Some(subscription) = self.subscriptions.remove(&request) {
            self.index.remove_peer(subscriber(request));
            subscription.feeds.values().for_each(|feed| feed.close(&mut self.attempts, out));
        }
    }

    pub(super) fn reroute_subscriptions(&mut self, now: Now, out: &mut Vec<Action>) {
        for subscription in self.subscriptions.values_mut() {
            subscription.reroute(now, &mut self.attempts, &self.config, out);
        }
    }

    /// Takes a sign of life from a source.
    pub(super) fn confirm(
        &mut self,
        now: Now,
        attempt: AttemptId,
        has_lost_events: bool,
        out: &mut Vec<Action>,
    ) {
        let Some(Attempt { request, source, .. }) = self.attempt(attempt, Role::Live) else {
            return;
        };
        let Some(subscription) = self.subscriptions.get_mut(&request) else { return };
        let Some(feed) = subscription.feeds.get_mut(&source) else { return };
        let before = feed.status();
        match feed.phase {
            Phase::Waiting => return,
            Phase::Opening | Phase::Suspended => {
                feed.phase = Phase::Open { since: now.monotonic };
                self.attempts.set_deadline(attempt, None);
            }
            Phase::Open { .. } => {}
        }
        if core::mem::take(&mut feed.owes_gap) || has_lost_events {
            feed.has_lagged = true;
            out.push(Action::Gap { request, source, since: feed.whole_until });
        }
        feed.whole_until = now.unix;
        if feed.status() != before {
            subscription.announce(source, None, out);
        }
    }

    pub(super) fn suspend(&mut self, attempt: Attempt, reason: Excerpt, out: &mut Vec<Action>) {
        let Attempt { id, request, source, .. } = attempt;
        let Some(subscription) = self.subscriptions.get_mut(&request) else { return };
        let Some(feed) = subscription.feeds.get_mut(&source) else { return };
        if let Phase::Opening | Phase::Open { .. } = feed.phase {
            feed.phase = Phase::Suspended;
            self.attempts.set_deadline(id, None);
            subscription.announce(source, Some(reason), out);
        }
    }

    /// An open attempt that its source has heard of. A retry has its token before that.
    pub(super) fn announced(&mut self, id: AttemptId) -> Option<Attempt> {
        let attempt = self.attempts.get(id)?;
        let feed = self.feed_mut(attempt).filter(|feed| feed.attempt == id);
        feed.is_none_or(|feed| feed.phase != Phase::Waiting).then_some(attempt)
    }

    fn feed_mut(&mut self, attempt: Attempt) -> Option<&mut Feed> {
        self.subscriptions.get_mut(&attempt.request)?.feeds.get_mut(&attempt.source)
    }

    pub(super) fn receive_live(
        &mut self,
        now: Now,
        attempt: Attempt,
        Batch { events, obsolete, invalid }: Batch,
        out: &mut Vec<Action>,
    ) {
        let Attempt { request, source, .. } = attempt;
        if self.feed_mut(attempt).is_some_and(|feed| feed.phase != Phase::Suspended) {
            self.confirm(now, attempt.id, false, out);
        }
        let mut unmatched = 0;
        for event in &events {
            if self.index.interest(subscriber(request), event) == Interest::Subscribed {
                let priority = self.event_policy.judge(event, Some(source)).priority();
                self.deliver(now, request, source, event, priority, out);
            } else {
                unmatched += 1;
            }
        }
        if let Some(feed) = self.feed_mut(attempt) {
            feed.dropped.obsolete += obsolete.len() as u64;
            feed.dropped.invalid += invalid;
            feed.dropped.unmatched += unmatched;
        }
    }

    pub(super) fn hear(
        &mut self,
        now: Now,
        source: SourceId,
        event: &VerifiedEvent,
        out: &mut Vec<Action>,
    ) {
        let priority = self.event_policy.judge(event, Some(source)).priority();
        let matches = self.index.matches(event).into_iter();
        let requests: Vec<_> = matches.map(|(subscriber, _)| RequestId(subscriber.0)).collect();
        for request in requests {
            self.deliver(now, request, source, event, priority, out);
        }
    }

    /// `priority` is what event policy gives, and `None` if it drops the event.
    fn deliver(
        &mut self,
        now: Now,
        request: RequestId,
        source: SourceId,
        event: &VerifiedEvent,
        priority: Option<i32>,
        out: &mut Vec<Action>,
    ) {
        let Some(subscription) = self.subscriptions.get_mut(&request) else { return };
        let Some(feed) = subscription.feeds.get_mut(&source) else { return };
        if let Phase::Open { .. } = feed.phase {
            feed.whole_until = now.unix;
        }
        let Some(priority) = priority else {
            feed.dropped.by_policy += 1;
            return;
        };
        if event.is_expired(now.unix) {
            feed.dropped.obsolete += 1;
            return;
        }
        let from = Provenance { source, priority: feed.choice.priority.saturating_add(priority) };
        if !subscription.remember(event.id(), self.config.max_remembered_events) {
            return;
        }
        match &mut subscription.held {
            Some(held) => held.push((event.clone(), from)),
            None => out.push(Action::Deliver { request, event: event.clone(), from }),
        }
        if subscription.held_events() >= self.config.max_held_events {
            self.interrupt_query(now, request, out);
        }
    }

    /// Either it is time to try a source again, or it has not confirmed in time.
    pub(super) fn live_deadline(&mut self, now: Now, attempt: Attempt, out: &mut Vec<Action>) {
        let Attempt { id, request, source, .. } = attempt;
        let Some(subscription) = self.subscriptions.get_mut(&request) else { return };
        let Some(feed) = subscription.feeds.get_mut(&source) else { return };
        if feed.phase == Phase::Waiting {
            feed.phase = Phase::Opening;
            self.attempts.set_deadline(id, Some(now.monotonic + feed.choice.timeout));
            out.push(Action::Subscribe {
                attempt: id,
                source,
                filters: subscription.filters.clone(),
            });
        } else {
            self.attempts.cancel(id, out);
            self.fail_live(now, attempt, Excerpt::new("not confirmed in time"), out);
        }
    }

    pub(super) fn fail_live(
        &mut self,
        now: Now,
        attempt: Attempt,
        reason: Excerpt,
        out: &mut Vec<Action>,
    ) {
        let Attempt { id, request, source, .. } = attempt;
        self.attempts.close(id);
        let Some(subscription) = self.subscriptions.get_mut(&request) else { return };
        let Some(feed) = subscription.feeds.get_mut(&source) else { return };
        // A source that confirms and fails at once, over and over, must still back off.
        if let Phase::Open { since } = feed.phase
            && now.monotonic.duration_since(since) >= self.config.max_retry_delay
        {
            feed.failures = 0;
        }
        let Config { retry_delay, max_retry_delay, .. } = self.config;
        let delay =
            backoff(retry_delay, max_retry_delay, feed.failures, self.salt.mix(id.0, b"retry"));
        feed.failures = feed.failures.saturating_add(1);
        feed.attempt = self.attempts.open(Role::Live, request, source, now.monotonic + delay);
        feed.phase = Phase::Waiting;
        feed.owes_gap = true;
        subscription.announce(source, Some(reason), out);
    }
}
