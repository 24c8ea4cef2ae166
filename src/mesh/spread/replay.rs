//! Offering the cache to a new subscription, one event at a time so that it can pause anywhere.
//!
//! A filter's `limit` picks its newest matches by `created_at`. Deployed clients ask for at most 8,
//! and drop a subscription that is sent more than they can take.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::string::String;

use core::ops::Range;
use core::time::Duration;

use nostr::types::Timestamp;

use super::cache::{Cache, Entry, Seq};
use super::reconcile::{Next, Reconciler};
use super::scan::Scans;
use crate::bounded::Budget;
use crate::filter::{CompiledFilter, Match, Probe, Selector, SubscriptionStore};
use crate::id::PeerId;
use crate::mesh::action::Offence;
use crate::mesh::link::{Link, SyncQuery};
use crate::mesh::out::Out;
use crate::time::Instant;

/// Limits that add up to more are not tracked: such a subscription is offered every match.
const MAX_TRACKED: usize = 4_096;

#[derive(Clone, Debug, Default)]
pub(super) struct Replays {
    /// At most one for each subscription. Only the first is under way.
    queue: VecDeque<Replay>,
    budget: Budget,
    not_before: Instant,
    /// Up to when the peer is paying off repeats that it drew with its last replay.
    in_debt_until: Instant,
    /// The number of the latest reconciliation.
    session: u64,
}

#[derive(Clone, Debug)]
struct Replay {
    subscription: String,
    unscanned: Range<Seq>,
    method: Method,
}

#[derive(Clone, Debug)]
enum Method {
    /// Chosen when its turn comes.
    Undecided,
    Offer(Selector<Seq>),
    Reconcile(Box<Reconciler>),
}

pub(super) enum Progress {
    Offer(Seq),
    Continued,
    Paused,
}

/// What a replay reads.
pub(super) struct Context<'a> {
    pub(super) peer: PeerId,
    pub(super) cache: &'a Cache,
    pub(super) subscriptions: &'a SubscriptionStore,
    pub(super) link: &'a Link,
    pub(super) scans: Scans,
    pub(super) unix: Timestamp,
}

impl Replays {
    pub(super) fn len(&self) -> usize {
        self.queue.len()
    }

    pub(super) fn contains(&self, subscription: &str) -> bool {
        self.queue.iter().any(|replay| replay.subscription == subscription)
    }

    pub(super) fn holds_snapshot(&self) -> bool {
        let method = self.queue.front().map(|replay| &replay.method);
        matches!(method, Some(Method::Reconcile(reconciler)) if reconciler.holds_snapshot())
    }

    /// When there is next something to do.
    pub(super) fn due(&self) -> Option<Instant> {
        (!self.queue.is_empty()).then_some(self.not_before.max(self.in_debt_until))
    }

    pub(super) fn wait_until(&mut self, not_before: Instant) {
        self.not_before = not_before;
    }

    pub(super) fn add_debt(&mut self, now: Instant, time: Duration) {
        self.in_debt_until = self.in_debt_until.max(now) + time;
    }

    /// Later events reach the subscription as they come.
    pub(super) fn start(&mut self, subscription: &str, cache: &Cache) {
        self.cancel(subscription);
        let (subscription, unscanned) = (subscription.into(), 0..cache.next_seq());
        self.queue.push_back(Replay { subscription, unscanned, method: Method::Undecided });
    }

    pub(super) fn cancel(&mut self, subscription: &str) {
        if self.queue.front().is_some_and(|replay| replay.subscription == subscription) {
            self.not_before = Instant::ZERO;
        }
        self.queue.retain(|replay| replay.subscription != subscription);
    }

    pub(super) fn on_sync_reply(
        &mut self,
        cache: &Cache,
        session: u64,
        reply: &[u8],
    ) -> Result<(), Offence> {
        match self.queue.front_mut().map(|replay| &mut replay.method) {
            _ if session == 0 || session > self.session => Err(Offence::OutOfTurn),
            Some(Method::Reconcile(reconciler)) if session == self.session => {
                self.not_before = Instant::ZERO;
                reconciler.on_reply(cache, reply)
            }
            // Its subscription has been closed or replaced since.
            _ => Ok(()),
        }
    }

    /// Looks at one more event.
    pub(super) fn advance(&mut self, out: &mut Out<'_>, context: &Context<'_>) -> Progress {
        let is_due = self.due().is_some_and(|due| due <= out.now);
        if !is_due {
            return Progress::Paused;
        }
        let Some(replay) = self.queue.front_mut() else {
            return Progress::Paused;
        };
        if let Err(later) = context.scans.price().pay(&mut self.budget, out.now, 1) {
            self.not_before = later;
            return Progress::Paused;
        }
        let filters =
            context.subscriptions.get(context.peer, &replay.subscription).unwrap_or_default();
        let next = (filters.iter().any(|filter| filter.limit != Some(0)))
            .then(|| context.cache.range(replay.unscanned.clone()).next())
            .flatten();
        match (&mut replay.method, next) {
            // With a limit the two sides would pick different sets, and the replay is small anyway.
            (Method::Undecided, _)
                if context.link.is_upgraded()
                    && context.scans.has_room_for_snapshot()
                    && filters.iter().all(|f| f.limit.is_none()) =>
            {
                self.session += 1;
                replay.method = Method::Reconcile(Box::default());
            }
            (Method::Undecided, _) => replay.method = Method::Offer(Selector::default()),
            (method, Some((seq, entry))) => {
                replay.unscanned.start = seq + 1;
                if entry.is_offerable(context.unix)
                    && context.cache.is_fresh(out.now, entry)
                    && method.consider(filters, seq, entry)
                {
                    return Progress::Offer(seq);
                }
            }
            (Method::Offer(newest), None) => match newest.pop() {
                Some(seq) => return Progress::Offer(seq),
                None => self.finish(),
            },
            (Method::Reconcile(reconciler), None) => {
                let until = out.now + out.config.max_request_timeout;
                match reconciler.next(out.now, until) {
                    Next::Send(payload, events) => {
                        let (session, subscription) = (self.session, replay.subscription.as_str());
                        context.link.sync(
                            out,
                            &SyncQuery { session, events, subscription, payload: &payload },
                        );
                    }
                    Next::Offer(seq) => return Progress::Offer(seq),
                    Next::Wait(until) => self.not_before = until,
                    Next::Done => self.finish(),
                }
            }
        }
        Progress::Continued
    }

    fn finish(&mut self) {
        self.queue.pop_front();
        if self.queue.is_empty() {
            self.queue = VecDeque::new();
        }
    }
}

impl Method {
    /// Returns whether to offer the event now. Otherwise a match is kept for the end of the scan.
    fn consider(
        &mut self,
        filters: &[CompiledFilter],
        seq: Seq,
        Entry { event, .. }: &Entry,
    ) -> bool {
        let probe = Probe::new(event);
        let limits = filters.iter().filter_map(|filter| filter.limit);
        match self {
            Self::Offer(_) if limits.fold(0, usize::saturating_add) > MAX_TRACKED => {
                filters.iter().any(|filter| filter.limit != Some(0) && probe.matches(filter))
            }
            Self::Offer(newest) => newest.offer(filters, &probe, seq) == Match::Unlimited,
            Self::Reconcile(reconciler) if probe.matches_any(filters) => {
                reconciler.add(seq, event);
                false
            }
            Self::Reconcile(_) | Self::Undecided => false,
        }
    }
}
