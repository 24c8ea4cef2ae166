//! Offering the cache to a new subscription, one event at a time so that it can pause anywhere.
//!
//! A filter's `limit` picks its newest matches by `created_at`. Deployed clients ask for at most 8,
//! and drop a subscription that is sent more than they can take.

use alloc::collections::{BinaryHeap, VecDeque};
use alloc::string::String;
use alloc::vec::Vec;
use core::cmp::Reverse;
use core::ops::Range;
use core::time::Duration;

use nostr::event::EventId;
use nostr::types::Timestamp;

use crate::bounded::{Budget, Rate};
use crate::filter::{CompiledFilter, Probe, SubscriptionStore};
use crate::id::PeerId;
use crate::mesh::Step;
use crate::mesh::cache::{Cache, Entry, Seq};
use crate::time::Instant;

/// Cached events that one link may have us look at, so that a stream of REQs cannot keep us busy.
const SCAN_RATE: Rate = Rate { burst: 65_536, per_second: 16_384 };
const SCAN_PAUSE: Duration = Duration::from_millis(16);
/// Limits that add up to more are not tracked: such a subscription is offered every match.
const MAX_TRACKED: usize = 4_096;

#[derive(Clone, Debug, Default)]
pub(super) struct Replays {
    /// At most one for each subscription. Only the first is under way.
    queue: VecDeque<Replay>,
    budget: Budget,
    not_before: Instant,
}

#[derive(Clone, Debug)]
struct Replay {
    subscription: String,
    unscanned: Range<Seq>,
    /// For each filter, its newest matches so far, with the first to go on top.
    newest: Vec<BinaryHeap<(Reverse<Timestamp>, EventId, Seq)>>,
}

pub(super) enum Progress {
    Offer(Seq),
    Skipped,
    Paused,
}

impl Replays {
    pub(super) fn len(&self) -> usize {
        self.queue.len()
    }

    /// When there is next something to do.
    pub(super) fn due(&self) -> Option<Instant> {
        (!self.queue.is_empty()).then_some(self.not_before)
    }

    /// Later events reach the subscription as they come.
    pub(super) fn start(&mut self, subscription: &str, cache: &Cache) {
        self.cancel(subscription);
        let (subscription, unscanned) = (subscription.into(), 0..cache.next_seq());
        self.queue.push_back(Replay { subscription, unscanned, newest: Vec::new() });
    }

    pub(super) fn cancel(&mut self, subscription: &str) {
        self.queue.retain(|replay| replay.subscription != subscription);
    }

    /// Looks at one more event.
    pub(super) fn advance(
        &mut self,
        step: &Step<'_>,
        cache: &Cache,
        subscriptions: &SubscriptionStore,
        peer: PeerId,
    ) -> Progress {
        let Some(replay) = self.queue.front_mut() else { return Progress::Paused };
        if !self.budget.try_spend(step.now, SCAN_RATE, 1) {
            self.not_before = step.now + SCAN_PAUSE;
            return Progress::Paused;
        }
        let filters = subscriptions.get(peer, &replay.subscription).unwrap_or_default();
        let wants_history = filters.iter().any(|filter| filter.limit != Some(0));
        if wants_history && let Some((seq, entry)) = cache.range(replay.unscanned.clone()).next() {
            replay.unscanned.start = seq + 1;
            let offer_now = entry.is_offerable(step.unix) && replay.consider(filters, seq, entry);
            return if offer_now { Progress::Offer(seq) } else { Progress::Skipped };
        }
        if let Some((.., seq)) = replay.newest.iter_mut().find_map(BinaryHeap::pop) {
            return Progress::Offer(seq);
        }
        self.queue.pop_front();
        if self.queue.is_empty() {
            self.queue = VecDeque::new();
        }
        Progress::Skipped
    }
}

impl Replay {
    /// Returns whether a filter without a limit matches. The others keep the event for the end.
    fn consider(
        &mut self,
        filters: &[CompiledFilter],
        seq: Seq,
        Entry { event, .. }: &Entry,
    ) -> bool {
        let probe = Probe::new(event);
        let limits = filters.iter().filter_map(|filter| filter.limit);
        let is_tracked = limits.fold(0, usize::saturating_add) <= MAX_TRACKED;
        self.newest.resize_with(filters.len(), BinaryHeap::new);
        let mut offer_now = false;
        for (filter, newest) in filters.iter().zip(&mut self.newest) {
            match filter.limit {
                _ if !probe.matches(filter) => {}
                Some(limit) if is_tracked || limit == 0 => {
                    newest.push((Reverse(event.created_at()), event.id(), seq));
                    if newest.len() > limit {
                        newest.pop();
                    }
                }
                _ => offer_now = true,
            }
        }
        offer_now
    }
}
