//! The live subscription at one source, which is tried again whenever it fails.

use alloc::vec::Vec;
use core::time::Duration;

use nostr::filter::Filter;
use nostr::types::Timestamp;

use crate::bounded::backoff;
use crate::error::Excerpt;
use crate::router::attempts::Purpose;
use crate::router::owner::{RequestInfo, SourceFeedId};
use crate::router::step::Step;
use crate::router::{Ask, AttemptId, Config};
use crate::seed::Salt;
use crate::time::Instant;

#[derive(Clone, Debug)]
pub(super) struct LiveSubscription {
    source_feed: SourceFeedId,
    request_info: RequestInfo,
    timeout: Duration,
    pub(super) attempt: AttemptId,
    phase: Phase,
    /// Why it is down, until it is confirmed again.
    pub(super) outage: Option<Excerpt>,
    failures: u32,
    /// Up to this time nothing was missed that has not been reported.
    whole_until: Timestamp,
    /// It has lost events since then. That is reported once they could be fetched.
    pub(super) owes_gap: bool,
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

impl LiveSubscription {
    pub(super) fn open(
        step: &mut Step<'_>,
        source_feed: SourceFeedId,
        (request_info, timeout): (RequestInfo, Duration),
        filters: &[Filter],
    ) -> Self {
        let mut subscription = Self {
            source_feed,
            request_info,
            timeout,
            attempt: step.attempts.open(Purpose::Live(source_feed), source_feed.source, None),
            phase: Phase::Waiting,
            outage: None,
            failures: 0,
            whole_until: step.now.unix,
            owes_gap: false,
        };
        subscription.subscribe(step, filters);
        subscription
    }

    pub(super) fn is_up(&self) -> bool {
        matches!(self.phase, Phase::Open { .. })
    }

    pub(super) fn is_suspended(&self) -> bool {
        self.phase == Phase::Suspended
    }

    /// Whether it is a retry that its source has yet to hear of.
    pub(super) fn is_waiting(&self) -> bool {
        self.phase == Phase::Waiting
    }

    pub(super) fn subscribe(&mut self, step: &mut Step<'_>, filters: &[Filter]) {
        self.phase = Phase::Opening;
        step.attempts.set_deadline(self.attempt, Some(step.now.monotonic + self.timeout));
        let filters = Vec::from_iter(filters.iter().map(|filter| filter.clone().limit(0)));
        step.ask(
            self.request_info,
            Ask::Subscribe { attempt: self.attempt, source: self.source_feed.source, filters },
        );
    }

    /// Takes a sign of life. Returns since when events may be missing, if any may be.
    pub(super) fn confirm(&mut self, step: &mut Step<'_>) -> Option<Timestamp> {
        if !self.is_up() {
            (self.phase, self.outage) = (Phase::Open { since: step.now.monotonic }, None);
            step.attempts.set_deadline(self.attempt, None);
        }
        let since = core::mem::replace(&mut self.whole_until, step.now.unix);
        core::mem::take(&mut self.owes_gap).then_some(since)
    }

    pub(super) fn suspend(&mut self, step: &mut Step<'_>, reason: Excerpt) {
        (self.phase, self.outage) = (Phase::Suspended, Some(reason));
        step.attempts.set_deadline(self.attempt, None);
    }

    pub(super) fn fail(&mut self, step: &mut Step<'_>, salt: Salt, reason: Excerpt) {
        let (Config { retry_delay, max_retry_delay, .. }, now) = (step.config, step.now.monotonic);
        step.attempts.close(self.attempt);
        // A source that confirms and fails at once, over and over, must still back off.
        if let Phase::Open { since } = self.phase
            && now.duration_since(since) >= *max_retry_delay
        {
            self.failures = 0;
        }
        let dice = salt.mix(self.attempt.0, b"retry");
        let retry_at = now + backoff(*retry_delay, *max_retry_delay, self.failures, dice);
        self.failures = self.failures.saturating_add(1);
        self.attempt = step.attempts.open(
            Purpose::Live(self.source_feed),
            self.source_feed.source,
            Some(retry_at),
        );
        (self.phase, self.outage, self.owes_gap) = (Phase::Waiting, Some(reason), true);
    }

    pub(super) fn close(self, step: &mut Step<'_>) {
        match self.phase {
            Phase::Waiting => _ = step.attempts.close(self.attempt),
            _ => step.cancel(self.attempt),
        }
    }
}
