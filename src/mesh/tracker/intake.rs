//! The receiving half of one link: its unasked offers, and the pace and timing of our requests.

use alloc::collections::VecDeque;
use core::time::Duration;

use nostr::event::EventId;

use super::ledger::Ledger;
use super::terms::{Limits, Pace};
use crate::bounded::QueueMap;
use crate::seed::Salt;
use crate::time::{Instant, earliest};

/// Under pressure, one request in this time. It is well inside a peer's `pin_timeout`.
const TRICKLE_INTERVAL: Duration = Duration::from_millis(500);
/// A link's requests may add up to this fraction of the cache, to fit the room that pressure leaves.
const CACHE_FRACTION_IN_FLIGHT: usize = 8;
/// How many times `max_wants_in_flight` a window that grows can reach.
const MAX_GROWTH: usize = 8;
/// Added to every measured timeout, for scheduling noise.
const TIMEOUT_SLACK: Duration = Duration::from_millis(100);
/// The transfer time allowed for each byte: 1 Mbit/s.
const MICROS_PER_BYTE: u64 = 8;

#[derive(Clone, Debug)]
pub(super) struct Intake {
    /// The peer's quota: its offers that have not been asked, with the time that each came.
    pub(super) unasked: QueueMap<EventId, Instant>,
    /// Offers that would be asked if the link had room. First in, first asked, because a peer takes
    /// a WANT to mean that its earlier offers are not needed.
    pub(super) queued: QueueMap<EventId, ()>,
    /// What the peer has asked of us while we were still fetching it.
    pub(super) reverse_wants: QueueMap<EventId, ()>,
    pub(super) is_congested: bool,
    in_flight: VecDeque<InFlight>,
    bytes_in_flight: usize,
    /// On a link that batches WANTs, how far the window has grown. It gains one for each answer in time, and a
    /// timeout takes it all back.
    growth: Option<usize>,
    /// Whether `queued` is being worked off. At other times a new offer may not pass it.
    is_refilling: bool,
    /// When the head of `in_flight` was last answered.
    progress_at: Instant,
    next_trickle: Instant,
    response_time: Option<Duration>,
}

#[derive(Clone, Copy, Debug)]
struct InFlight {
    id: EventId,
    bytes: u32,
    asked_at: Instant,
    /// Whether it queued behind other requests, and so says nothing about the round trip.
    was_queued: bool,
}

impl Intake {
    pub(super) fn new(salt: Salt) -> Self {
        Self {
            unasked: QueueMap::new(salt),
            queued: QueueMap::new(salt),
            reverse_wants: QueueMap::new(salt),
            is_congested: false,
            in_flight: VecDeque::new(),
            bytes_in_flight: 0,
            growth: None,
            is_refilling: false,
            progress_at: Instant::ZERO,
            next_trickle: Instant::ZERO,
            response_time: None,
        }
    }

    pub(super) fn oldest_unasked_at(&self) -> Option<Instant> {
        self.unasked.oldest().map(|(_, came_at)| *came_at)
    }

    pub(super) fn let_window_grow(&mut self) {
        self.growth = Some(0);
    }

    /// Returns whether it is time to. A link that batches WANTs waits for a quarter of its window, to fill a batch.
    pub(super) fn start_refill(&mut self, limits: &Limits) -> bool {
        let window = self.window(limits);
        self.is_refilling = self.growth.is_none() || self.in_flight.len() <= window - window / 4;
        self.is_refilling
    }

    pub(super) fn end_refill(&mut self) {
        self.is_refilling = false;
    }

    fn window(&self, limits: &Limits) -> usize {
        let window = limits.max_wants_in_flight.saturating_add(self.growth.unwrap_or(0));
        window.min(limits.max_cached_events.div_ceil(CACHE_FRACTION_IN_FLIGHT))
    }

    pub(super) fn in_flight(&self) -> usize {
        self.in_flight.len()
    }

    pub(super) fn awaits(&self, id: &EventId) -> bool {
        self.in_flight.iter().any(|request| request.id == *id)
    }

    pub(super) fn has_room(
        &self,
        now: Instant,
        limits: &Limits,
        pace: Pace,
        ledger: &Ledger,
    ) -> bool {
        let busy = self.in_flight.len() + ledger.pending_verdicts;
        !self.is_congested
            && (self.is_refilling || self.queued.is_empty())
            && !ledger.is_full(limits)
            && match pace {
                Pace::Full { .. } => {
                    busy < self.window(limits)
                        && self.bytes_in_flight
                            < limits.max_cached_bytes.div_ceil(CACHE_FRACTION_IN_FLIGHT)
                }
                Pace::Trickle => busy == 0 && now >= self.next_trickle,
                Pace::Paused => false,
            }
    }

    pub(super) fn start(&mut self, now: Instant, id: EventId, bytes: u32) {
        let was_queued = !self.in_flight.is_empty();
        self.in_flight.push_back(InFlight { id, bytes, asked_at: now, was_queued });
        self.bytes_in_flight += bytes as usize;
        self.next_trickle = now + TRICKLE_INTERVAL;
    }

    /// Takes a request out of flight with no verdict on the peer's speed.
    pub(super) fn abandon(&mut self, id: &EventId) {
        self.take(id);
    }

    /// `only_asked_at` is the time of the WANT, if just one is unanswered.
    pub(super) fn answered(
        &mut self,
        now: Instant,
        id: &EventId,
        only_asked_at: Option<Instant>,
        limits: &Limits,
    ) {
        // Answers out of turn are no progress, or a peer could stall one event by serving others.
        if self.in_flight.front().is_some_and(|head| head.id == *id) {
            self.progress_at = now;
            let most = limits.max_wants_in_flight.saturating_mul(MAX_GROWTH - 1);
            self.growth = self.growth.map(|growth| most.min(growth + 1));
        }
        let was_queued = self.take(id).is_some_and(|request| request.was_queued);
        if let Some(asked_at) = only_asked_at.filter(|_| !was_queued) {
            // Quick to rise and slow to fall: a timeout that is too short costs a second copy.
            let sample = now.duration_since(asked_at);
            let smoothed = self.response_time.map_or(sample, |old| old - old / 8 + sample / 8);
            self.response_time = Some(smoothed.max(sample));
        }
    }

    /// Takes the oldest request out of flight if its time is up.
    pub(super) fn pop_overdue(&mut self, now: Instant, limits: &Limits) -> Option<EventId> {
        self.timeout(limits).filter(|timeout| *timeout <= now)?;
        let id = self.in_flight.front()?.id;
        self.growth = self.growth.and(Some(0));
        self.take(&id).map(|request| request.id)
    }

    /// Waiting on us does not count against an offer.
    pub(super) fn offer_expiry(&self, limits: &Limits, pace: Pace) -> Option<Instant> {
        let Pace::Full { since } = pace else { return None };
        Some(self.oldest_unasked_at()?.max(since) + limits.route_ttl)
    }

    pub(super) fn next_deadline(
        &self,
        now: Instant,
        limits: &Limits,
        pace: Pace,
    ) -> Option<Instant> {
        let trickles = pace == Pace::Trickle && !self.queued.is_empty() && self.next_trickle > now;
        earliest([
            self.timeout(limits),
            self.offer_expiry(limits, pace),
            trickles.then_some(self.next_trickle),
        ])
    }

    /// A peer answers in order, so a request's clock starts when the one before it was answered.
    fn timeout(&self, limits: &Limits) -> Option<Instant> {
        let head = self.in_flight.front()?;
        let round_trip = self
            .response_time
            .map_or(limits.request_timeout, |time| time.saturating_mul(2) + TIMEOUT_SLACK);
        let transfer = Duration::from_micros(u64::from(head.bytes) * MICROS_PER_BYTE);
        let expected = head.asked_at.max(self.progress_at) + round_trip + transfer;
        Some(expected.min(head.asked_at + limits.max_request_timeout))
    }

    fn take(&mut self, id: &EventId) -> Option<InFlight> {
        let position = self.in_flight.iter().position(|request| request.id == *id)?;
        let request = self.in_flight.remove(position)?;
        self.bytes_in_flight -= request.bytes as usize;
        Some(request)
    }

    pub(super) fn check_invariants(&self, limits: &Limits) {
        let bytes: usize = self.in_flight.iter().map(|request| request.bytes as usize).sum();
        assert_eq!(self.bytes_in_flight, bytes);
        assert!(self.in_flight.len() <= limits.max_wants_in_flight.saturating_mul(MAX_GROWTH));
        assert!(self.unasked.len() <= limits.max_offers_per_peer);
        assert!(self.queued.len() <= self.unasked.len().saturating_add(Ledger::capacity(limits)));
    }
}
