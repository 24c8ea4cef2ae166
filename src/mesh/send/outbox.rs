//! The sending half of one link: what waits for it, what it may yet ask for, and the pins that follow.
//!
//! The old dialects have no acknowledgement. An offer counts as answered when the peer asks for it,
//! announces the event itself, or asks for a later offer. The compact dialect adds credit.

use alloc::collections::VecDeque;
use core::time::Duration;

use super::marks::{Mark, Marks};
use super::replay::Replays;
use super::window::{NARROW, Window};
use crate::bounded::Budget;
use crate::mesh::cache::{Cache, Seq};
use crate::mesh::compact::{CREDIT_STEP, INITIAL_CREDIT};
use crate::mesh::{Config, Dialect, Offence};
use crate::time::{Instant, earliest};

/// The pause between two slices of a long flush, in which the driver can report congestion.
const SLICE_INTERVAL: Duration = Duration::from_millis(1);
/// The pause between two queued frames for a peer with a narrow window.
const NARROW_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone, Debug)]
pub(in crate::mesh) struct Outbox {
    marks: Marks,
    /// Frames, and then offers, that wait for the link.
    pub(super) owed: VecDeque<Seq>,
    pub(super) unsent: VecDeque<Seq>,
    pub(super) replays: Replays,
    pub(super) repeat_budget: Budget,
    /// Offers in the order sent. One that has lost its `AWAITED` mark stays until it is the oldest.
    offered: VecDeque<(Seq, Instant)>,
    window: Window,
    next_owed_at: Instant,
    /// Whether the marks that hold an event also pin it.
    is_pinning: bool,
    /// Since when we have been holding events for the peer with no sign of progress.
    waiting_since: Instant,
}

impl Outbox {
    pub(in crate::mesh) fn new(dialect: Dialect, is_pinning: bool) -> Self {
        Self {
            marks: Marks::default(),
            owed: VecDeque::new(),
            unsent: VecDeque::new(),
            replays: Replays::default(),
            repeat_budget: Budget::default(),
            offered: VecDeque::new(),
            window: Window::guess(dialect.offer_window()),
            next_owed_at: Instant::ZERO,
            is_pinning,
            waiting_since: Instant::ZERO,
        }
    }

    /// Releases every pin, and returns how many events were still to be sent.
    pub(in crate::mesh) fn close(mut self, cache: &mut Cache) -> usize {
        self.set_pinning(cache, false);
        self.backlog()
    }

    /// About how many events it pins.
    pub(in crate::mesh) fn pins(&self) -> usize {
        if self.is_pinning { self.held() } else { 0 }
    }

    /// Whether anything waits to be sent.
    pub(in crate::mesh) fn has_work(&self) -> bool {
        !self.owed.is_empty() || !self.unsent.is_empty() || self.replays.due().is_some()
    }

    pub(super) fn marks(&self, seq: Seq) -> Mark {
        self.marks.get(seq)
    }

    /// Changes an event's marks and keeps its pin in step. Returns the marks that it had.
    pub(super) fn mark(&mut self, cache: &mut Cache, seq: Seq, add: Mark, remove: Mark) -> Mark {
        let mark = self.marks.get_mut(cache, seq);
        let before = *mark;
        *mark = before.difference(remove).union(add);
        match (before.intersects(Mark::HELD), mark.intersects(Mark::HELD)) {
            (false, true) if self.is_pinning => cache.pin(seq),
            (true, false) if self.is_pinning => cache.unpin(seq),
            _ => {}
        }
        before
    }

    /// To be called before anything is added to a queue.
    pub(super) fn start_holding(&mut self, now: Instant) {
        if self.held() == 0 {
            self.waiting_since = now;
            self.window.reset();
        }
    }

    pub(super) fn note_progress(&mut self, now: Instant) {
        self.waiting_since = now;
    }

    /// Whether another offer may go out.
    pub(super) fn window_is_open(&mut self, now: Instant) -> bool {
        self.window.is_open(now, &self.offered)
    }

    pub(super) fn narrow(&mut self) {
        if !self.window.is_narrow() {
            self.window = Window::guess(NARROW);
        }
    }

    /// Whether the peer, silent for a while, may now ask for more at once than it can take.
    pub(super) fn is_overextended(&self) -> bool {
        self.window.is_narrow() && self.offered.len() > NARROW
    }

    /// The next queued frame, unless it has to wait its turn.
    pub(super) fn pop_owed(&mut self, now: Instant) -> Option<Seq> {
        let seq = (now >= self.next_owed_at).then(|| self.owed.pop_front())??;
        if self.window.is_narrow() {
            self.next_owed_at = now + NARROW_INTERVAL;
        }
        Some(seq)
    }

    pub(in crate::mesh) fn use_credit(&mut self) {
        self.window = Window::Granted { announced: 0, limit: INITIAL_CREDIT };
        self.replays.wait_until(Instant::ZERO);
    }

    /// Any credit shows that the peer is still working through our offers, however slowly.
    pub(super) fn on_credit(
        &mut self,
        cache: &mut Cache,
        now: Instant,
        settled: u64,
        granted: u64,
        may_pin: bool,
    ) -> Result<(), Offence> {
        let Window::Granted { announced, limit } = &mut self.window else {
            return Err(Offence::OutOfTurn);
        };
        let unsettled = announced.checked_sub(settled).ok_or(Offence::OutOfTurn)?;
        *limit = granted.max(*limit);
        while self.offered.len() as u64 > unsettled {
            self.pop_offered(cache);
        }
        self.set_pinning(cache, may_pin);
        self.waiting_since = now;
        Ok(())
    }

    pub(super) fn note_offered(
        &mut self,
        cache: &mut Cache,
        now: Instant,
        config: &Config,
        seq: Seq,
    ) {
        while let Some(&(_, offered_at)) = self.offered.front()
            && (self.offered.len() >= config.max_backlog
                || !self.is_pinning && offered_at + config.pin_timeout <= now)
        {
            self.pop_offered(cache);
        }
        self.start_holding(now);
        self.window.note_announced();
        if !self.mark(cache, seq, Mark::TOLD | Mark::AWAITED, Mark::UNSENT).contains(Mark::AWAITED)
        {
            self.offered.push_back((seq, now));
        }
    }

    /// The peer has asked for `seq`, so it needs none of the offers before that one.
    pub(super) fn note_wanted(&mut self, cache: &mut Cache, now: Instant, seq: Seq, may_pin: bool) {
        if self.marks(seq).contains(Mark::AWAITED) {
            while self.pop_offered(cache).is_some_and(|popped| popped != seq) {}
            self.drop_answered(cache);
            self.waiting_since = now;
            self.window.reset();
        }
        if may_pin && !self.is_pinning {
            self.set_pinning(cache, true);
            self.waiting_since = now;
        }
    }

    pub(super) fn note_has(&mut self, cache: &mut Cache, now: Instant, seq: Seq) {
        let before = self.mark(cache, seq, Mark::HAS, Mark::AWAITED | Mark::UNSENT);
        if before.contains(Mark::AWAITED) && self.drop_answered(cache) {
            self.waiting_since = now;
        }
    }

    /// A new subscription is offered the cache, whatever the peer heard under its other ones.
    pub(super) fn start_replay(&mut self, cache: &Cache, subscription: &str) {
        self.marks.forget_told();
        self.replays.start(subscription, cache);
    }

    pub(in crate::mesh) fn delay_replay(&mut self, until: Instant) {
        self.replays.wait_until(until);
    }

    /// Whether everything that was cached for this subscription has been offered.
    pub(in crate::mesh) fn has_replayed(&self, subscription: &str) -> bool {
        self.unsent.is_empty() && !self.replays.contains(subscription)
    }

    pub(in crate::mesh) fn holds_snapshot(&self) -> bool {
        self.replays.holds_snapshot()
    }

    pub(in crate::mesh) fn on_sync_reply(
        &mut self,
        cache: &Cache,
        session: u64,
        reply: &[u8],
    ) -> Result<(), Offence> {
        self.replays.on_sync_reply(cache, session, reply)
    }

    pub(in crate::mesh) fn cancel_replay(&mut self, subscription: &str) {
        self.replays.cancel(subscription);
    }

    pub(super) fn expire_pins(&mut self, cache: &mut Cache, now: Instant, config: &Config) {
        if self.pin_deadline(config).is_some_and(|deadline| deadline <= now) {
            // Fewer than a step of offers need no credit, so silence about them is no fault.
            let is_up_to_date = matches!(self.window, Window::Granted { .. })
                && self.held() == self.offered.len()
                && self.offered.len() <= CREDIT_STEP;
            if is_up_to_date {
                while self.pop_offered(cache).is_some() {}
            } else {
                self.stop_pinning(cache);
            }
        }
        while !self.is_pinning
            && self.offered.front().is_some_and(|(_, at)| *at + config.pin_timeout <= now)
        {
            self.pop_offered(cache);
        }
    }

    pub(in crate::mesh) fn stop_pinning(&mut self, cache: &mut Cache) {
        self.set_pinning(cache, false);
    }

    pub(in crate::mesh) fn next_deadline(
        &self,
        now: Instant,
        config: &Config,
        is_congested: bool,
    ) -> Option<Instant> {
        let next_slice = now + SLICE_INTERVAL;
        let offers_due = if self.unsent.is_empty() { self.replays.due() } else { Some(now) };
        let sending = match offers_due {
            _ if is_congested => None,
            _ if !self.owed.is_empty() => Some(next_slice.max(self.next_owed_at)),
            due => due.and_then(|due| {
                Some(due.max(next_slice).max(self.window.opens_at(now, &self.offered)?))
            }),
        };
        let stale = self.offered.back().filter(|_| !self.is_pinning);
        let stale = stale.map(|(_, at)| (*at + config.pin_timeout).max(next_slice));
        earliest([sending, self.pin_deadline(config), stale])
    }

    fn pin_deadline(&self, config: &Config) -> Option<Instant> {
        (self.pins() > 0).then(|| self.waiting_since + config.pin_timeout)
    }

    fn held(&self) -> usize {
        self.backlog() + self.offered.len()
    }

    fn set_pinning(&mut self, cache: &mut Cache, is_pinning: bool) {
        if core::mem::replace(&mut self.is_pinning, is_pinning) != is_pinning {
            let change = if is_pinning { Cache::pin } else { Cache::unpin };
            self.marks.held().for_each(|seq| change(cache, seq));
        }
    }

    fn pop_offered(&mut self, cache: &mut Cache) -> Option<Seq> {
        let (seq, _) = self.offered.pop_front()?;
        self.mark(cache, seq, Mark::empty(), Mark::AWAITED);
        Some(seq)
    }

    /// Drops the answered offers at the front, and returns whether there were any.
    fn drop_answered(&mut self, cache: &mut Cache) -> bool {
        let before = self.offered.len();
        while self.offered.front().is_some_and(|&(seq, _)| !self.marks(seq).contains(Mark::AWAITED))
        {
            self.pop_offered(cache);
        }
        self.offered.len() < before
    }

    pub(in crate::mesh) fn unanswered(&self) -> usize {
        self.offered.len()
    }

    pub(in crate::mesh) fn backlog(&self) -> usize {
        self.owed.len() + self.unsent.len()
    }

    pub(in crate::mesh) fn replays(&self) -> usize {
        self.replays.len()
    }

    /// Calls `pin` for each event that this link should be pinning.
    pub(in crate::mesh) fn check_invariants(&self, config: &Config, pin: &mut impl FnMut(Seq)) {
        let offered = self.offered.iter().map(|(seq, _)| seq);
        let queued: alloc::collections::BTreeSet<_> =
            offered.chain(&self.owed).chain(&self.unsent).collect();
        for seq in self.marks.held() {
            assert!(queued.contains(&seq), "an event is held by no queue");
            if self.is_pinning {
                pin(seq);
            }
        }
        assert!(
            self.offered.len().max(self.owed.len()).max(self.unsent.len()) <= config.max_backlog
        );
        assert!(self.replays.len() <= config.subscriptions.max_subscriptions_per_peer);
    }
}
