//! The receiving half of one link: its unasked offers, and the pace and timing of our requests.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use core::time::Duration;

use nostr::event::EventId;

use super::ledger::Ledger;
use super::terms::{Limits, Pace};
use crate::bounded::QueueMap;
use crate::mesh::link::Waiting;
use crate::mesh::shares::{ByClass, Class};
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
/// How much longer than the link's quickest an answer may take before fewer bytes are asked at once.
const QUEUEING_MS: u32 = 150;
const FIRST_PIPE_BYTES: u32 = 8 << 10;
const LEAST_PIPE_BYTES: u32 = 2 << 10;
const MOST_PIPE_BYTES: u32 = 1 << 30;

pub(super) fn transfer_time(bytes: u32) -> Duration {
    Duration::from_micros(u64::from(bytes) * MICROS_PER_BYTE)
}

#[derive(Clone, Debug)]
pub(super) struct Intake {
    /// The peer's quota: its offers that have not been asked, with the time and number of each.
    pub(super) unasked: QueueMap<EventId, (Instant, u32)>,
    /// Offers that would be asked if the link had room, once there have been any.
    queued: Option<Box<ByClass<QueueMap<EventId, ()>>>>,
    /// On an upgraded link, which batches WANTs and may be asked in any order. Other peers take a WANT
    /// to mean that their earlier offers are not needed, so all of theirs are in one class.
    pipe: Option<Pipe>,
    /// What the peer has asked of us while we were still fetching it.
    pub(super) reverse_wants: QueueMap<EventId, ()>,
    pub(super) is_congested: bool,
    in_flight: VecDeque<InFlight>,
    bytes_in_flight: ByClass<u32>,
    /// Whether `queued` is being worked off. At other times a new offer may not pass it.
    is_refilling: bool,
    /// When the head of `in_flight` was last answered.
    progress_at: Instant,
    next_trickle: Instant,
    response_time: Option<Duration>,
}

/// How much may be in flight.
#[derive(Clone, Copy, Debug)]
struct Pipe {
    /// How far the window has grown. It gains one for each answer in time, and a timeout takes it all back.
    growth: usize,
    /// Of each class. They are what the link carries without queueing, so that heavy events wait
    /// here, where others can pass them, and not in the peer's socket.
    bytes: u32,
    quickest_ms: u32,
}

impl Pipe {
    fn note_answer(&mut self, took: Duration, bytes: u32, in_flight: u32) {
        let took_ms = u32::try_from(took.as_millis()).unwrap_or(u32::MAX);
        self.quickest_ms = self.quickest_ms.min(took_ms);
        if took_ms - self.quickest_ms > QUEUEING_MS {
            self.bytes = self.bytes.saturating_sub(bytes / 2).max(LEAST_PIPE_BYTES);
        } else if in_flight >= self.bytes / 2 {
            self.bytes = (self.bytes + bytes).min(MOST_PIPE_BYTES);
        }
    }
}

#[derive(Clone, Copy, Debug)]
struct InFlight {
    id: EventId,
    bytes: u32,
    class: Class,
    asked_at: Instant,
    /// Whether it queued behind other requests, and so says nothing about the round trip.
    was_queued: bool,
}

impl Intake {
    pub(super) fn new(salt: Salt) -> Self {
        Self {
            unasked: QueueMap::new(salt),
            queued: None,
            pipe: None,
            reverse_wants: QueueMap::new(salt),
            is_congested: false,
            in_flight: VecDeque::new(),
            bytes_in_flight: ByClass::default(),
            is_refilling: false,
            progress_at: Instant::ZERO,
            next_trickle: Instant::ZERO,
            response_time: None,
        }
    }

    pub(super) fn waiting(&self) -> Waiting {
        Waiting { count: self.unasked.len(), oldest: self.unasked.oldest().map(|(_, came)| *came) }
    }

    pub(super) fn upgrade(&mut self) {
        self.pipe = Some(Pipe { growth: 0, bytes: FIRST_PIPE_BYTES, quickest_ms: u32::MAX });
    }

    pub(super) fn takes_any_order(&self) -> bool {
        self.pipe.is_some()
    }

    pub(super) fn queued(&self) -> usize {
        self.queued.as_ref().map_or(0, |queued| queued.0.iter().map(QueueMap::len).sum())
    }

    /// An offer that is queued already keeps its place.
    pub(super) fn enqueue(&mut self, id: EventId, class: Class, salt: Salt) {
        let new = || Box::new(ByClass(Class::ALL.map(|_| QueueMap::new(salt))));
        let queued = self.queued.get_or_insert_with(new);
        if !queued.0.iter().any(|queue| queue.contains(&id)) {
            queued[class].push(id, ());
        }
    }

    pub(super) fn pop_queued(&mut self, class: Class) -> Option<EventId> {
        Some(self.queued.as_mut()?[class].pop_oldest()?.0)
    }

    /// Takes an offer out of the quota, and returns whether it was there.
    pub(super) fn disown(&mut self, id: &EventId) -> bool {
        for queue in self.queued.iter_mut().flat_map(|queued| &mut queued.0) {
            queue.remove(id);
        }
        self.unasked.remove(id).is_some()
    }

    /// Returns whether it is time to. A link that batches WANTs waits for a quarter of its window, to fill a batch.
    pub(super) fn start_refill(&mut self, limits: &Limits) -> bool {
        let window = self.window(limits);
        self.is_refilling = self.pipe.is_none()
            || self.in_flight.len() <= window - window / 4
            || self.in_flight.iter().all(|request| Some(request.class) > self.first_queued());
        self.is_refilling
    }

    fn first_queued(&self) -> Option<Class> {
        let queued = self.queued.as_ref()?;
        Class::ALL.into_iter().find(|&class| !queued[class].is_empty())
    }

    pub(super) fn is_refilling(&self) -> bool {
        self.is_refilling
    }

    pub(super) fn end_refill(&mut self) {
        self.is_refilling = false;
    }

    fn window(&self, limits: &Limits) -> usize {
        let growth = self.pipe.map_or(0, |pipe| pipe.growth);
        let window = limits.max_wants_in_flight.saturating_add(growth);
        window.min(limits.max_cached_events.div_ceil(CACHE_FRACTION_IN_FLIGHT))
    }

    pub(super) fn response_time(&self) -> Option<Duration> {
        self.response_time
    }

    pub(super) fn in_flight(&self) -> usize {
        self.in_flight.len()
    }

    pub(super) fn awaits(&self, id: &EventId) -> bool {
        self.in_flight.iter().any(|request| request.id == *id)
    }

    /// Whether the request is in flight, and was made behind others.
    pub(super) fn was_queued(&self, id: &EventId) -> bool {
        self.in_flight.iter().find(|request| request.id == *id).is_some_and(|r| r.was_queued)
    }

    pub(super) fn has_room(
        &self,
        now: Instant,
        limits: &Limits,
        pace: Pace,
        ledger: &Ledger,
        class: Class,
    ) -> bool {
        let is_next =
            self.is_refilling || self.queued.as_ref().is_none_or(|queued| queued[class].is_empty());
        if self.is_congested || !is_next || ledger.is_full(limits) {
            return false;
        }
        let busy = self.in_flight.len() + ledger.pending_verdicts;
        if !pace.is_full_for(class) {
            return pace != Pace::Paused && busy == 0 && now >= self.next_trickle;
        }
        // Heavier requests do not keep this class waiting, within the most that a link may have.
        let heavier = || self.in_flight.iter().filter(|request| request.class > class).count();
        let (window, bytes) = (self.window(limits), self.bytes_in_flight[class]);
        let most = limits.max_wants_in_flight.saturating_mul(MAX_GROWTH);
        (busy < window || busy < most && busy - heavier() < window)
            && (bytes as usize) < limits.max_cached_bytes.div_ceil(CACHE_FRACTION_IN_FLIGHT)
            && bytes < self.pipe.map_or(MOST_PIPE_BYTES, |pipe| pipe.bytes)
    }

    pub(super) fn start(&mut self, now: Instant, id: EventId, bytes: u32, class: Class) {
        let was_queued = !self.in_flight.is_empty();
        self.in_flight.push_back(InFlight { id, bytes, class, asked_at: now, was_queued });
        self.bytes_in_flight[class] += bytes;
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
            if let Some(pipe) = &mut self.pipe {
                pipe.growth = most.min(pipe.growth + 1);
            }
        }
        let request = self.take(id);
        if let (Some(pipe), Some(InFlight { bytes, class, asked_at, .. })) =
            (&mut self.pipe, request)
        {
            pipe.note_answer(
                now.duration_since(asked_at),
                bytes,
                self.bytes_in_flight[class] + bytes,
            );
        }
        let was_queued = request.is_some_and(|request| request.was_queued);
        if let Some(asked_at) = only_asked_at
            && !was_queued
        {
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
        if let Some(pipe) = &mut self.pipe {
            pipe.growth = 0;
            pipe.bytes = (pipe.bytes / 2).max(LEAST_PIPE_BYTES);
        }
        self.take(&id).map(|request| request.id)
    }

    /// Waiting on us does not count against an offer.
    pub(super) fn offer_expiry(&self, limits: &Limits, pace: Pace) -> Option<Instant> {
        let Pace::Full { since } = pace else { return None };
        Some(self.waiting().oldest?.0.max(since) + limits.route_ttl)
    }

    pub(super) fn next_deadline(
        &self,
        now: Instant,
        limits: &Limits,
        pace: Pace,
    ) -> Option<Instant> {
        let trickles =
            matches!(pace, Pace::Trickle(_)) && self.queued() > 0 && self.next_trickle > now;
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
        let expected = head.asked_at.max(self.progress_at) + round_trip + transfer_time(head.bytes);
        Some(expected.min(head.asked_at + limits.max_request_timeout))
    }

    fn take(&mut self, id: &EventId) -> Option<InFlight> {
        let position = self.in_flight.iter().position(|request| request.id == *id)?;
        let request = self.in_flight.remove(position)?;
        self.bytes_in_flight[request.class] -= request.bytes;
        Some(request)
    }

    pub(super) fn check_invariants(&self, limits: &Limits) {
        let mut bytes = ByClass::default();
        for request in &self.in_flight {
            bytes[request.class] += request.bytes;
        }
        assert_eq!(self.bytes_in_flight, bytes);
        assert!(self.in_flight.len() <= limits.max_wants_in_flight.saturating_mul(MAX_GROWTH));
        assert!(self.unasked.len() <= limits.max_offers_per_peer);
        assert!(self.queued() <= self.unasked.len().saturating_add(Ledger::capacity(limits)));
    }
}
