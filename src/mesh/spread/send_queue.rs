//! The sending half of one link: what waits for it, what it may yet ask for, and the pins that follow.
//!
//! An offer counts as answered when the peer asks for it, announces the event itself, settles it with
//! credit, or asks for a later offer where it has to ask in order.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use core::time::Duration;

use super::backlog::Backlog;
use super::cache::{Cache, Entry, Seq};
use super::ends::{End, Ends};
use super::lessees::Lessees;
use super::marks::{Mark, Marks};
use super::replay::Replays;
use super::responder::Responder;
use crate::bounded::Budget;
use crate::mesh::config::Config;
use crate::mesh::link::{Link, Window};
use crate::mesh::out::Out;
use crate::mesh::shares::Class;
use crate::seed::Salt;
use crate::time::{Instant, earliest};

/// The pause between two slices of a long flush, in which the driver can report congestion.
const SLICE_INTERVAL: Duration = Duration::from_millis(1);
/// The pause between two queued frames for a peer with a narrow window.
const NARROW_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone, Debug)]
pub(super) struct SendQueue {
    /// From the link's policy.
    pub(super) priority: i32,
    pub(super) outside_score: Option<i32>,
    pub(super) push: bool,
    /// Whether the peer has shown that it has an event since it last lacked one. It then most likely
    /// gets the next from elsewhere too.
    pub(super) is_well_fed: bool,
    pub(super) extras: Option<Box<Extras>>,
    marks: Marks,
    /// Frames, and then offers, that wait for the link.
    pub(super) owed: Backlog,
    pub(super) unsent: Backlog,
    pub(super) replays: Replays,
    pub(super) repeat_budget: Budget,
    /// Offers in the order sent. One that has lost its `AWAITED` mark stays until it is the oldest.
    offered: VecDeque<(Seq, Instant)>,
    next_owed_at: Instant,
    /// Whether the marks that hold an event also pin it.
    is_pinning: bool,
    /// Since when we have been holding events for the peer with no sign of progress.
    waiting_since: Instant,
    /// The same, but credit that settles nothing is no progress.
    stuck_since: Instant,
}

/// What only an upgraded link has.
#[derive(Clone, Debug)]
pub(super) struct Extras {
    pub(super) ends: Ends,
    pub(super) lessees: Lessees,
    pub(super) responder: Responder,
}

impl SendQueue {
    pub(super) fn new(is_pinning: bool) -> Self {
        Self {
            priority: 0,
            outside_score: None,
            push: false,
            is_well_fed: false,
            extras: None,
            marks: Marks::default(),
            owed: Backlog::default(),
            unsent: Backlog::default(),
            replays: Replays::default(),
            repeat_budget: Budget::default(),
            offered: VecDeque::new(),
            next_owed_at: Instant::ZERO,
            is_pinning,
            waiting_since: Instant::ZERO,
            stuck_since: Instant::ZERO,
        }
    }

    pub(super) fn upgrade(&mut self, salt: Salt) -> &mut Extras {
        self.replays.wait_until(Instant::ZERO);
        let (ends, responder) = Default::default();
        self.extras.insert(Box::new(Extras { ends, lessees: Lessees::new(salt), responder }))
    }

    pub(super) fn extras(&mut self) -> &mut Extras {
        self.extras.as_mut().expect("only an upgraded link has a word for this")
    }

    /// Whether the peer has asked for such events to be pushed.
    pub(super) fn has_lease(&self, now: Instant, Entry { event, path, .. }: &Entry) -> bool {
        self.extras.as_ref().is_some_and(|extras| extras.lessees.covers(now, event, *path))
    }

    pub(super) fn wants_push(&self, now: Instant, entry: &Entry) -> bool {
        self.push || self.has_lease(now, entry)
    }

    /// Whether a few bytes about the event will most likely do in place of an offer.
    pub(super) fn takes_short_notice(&self, now: Instant, link: &Link, entry: &Entry) -> bool {
        self.is_well_fed
            && entry.class != Class::Heavy
            && link.is_upgraded()
            && !link.is_congested()
            && !self.wants_push(now, entry)
    }

    /// Whether it reads the cache, the copies of the cache's IDs that it holds, and the sizes of its
    /// backlog, replays, leases and unanswered offers.
    pub(super) fn sizes(&self) -> [usize; 6] {
        let extras = self.extras.as_ref();
        let (responds, leases) =
            extras.map_or((false, 0), |e| (e.responder.is_active(), e.lessees.len()));
        let scans = usize::from(responds || self.replays.len() > 0);
        let snapshots = usize::from(self.replays.holds_snapshot()) + usize::from(responds);
        [scans, snapshots, self.backlog(), self.replays.len(), leases, self.unanswered()]
    }

    /// Releases every pin, and returns how many events were still to be sent.
    pub(super) fn close(mut self, cache: &mut Cache) -> usize {
        self.set_pinning(cache, false);
        self.backlog()
    }

    /// About how many events it pins.
    pub(super) fn pins(&self) -> usize {
        if self.is_pinning { self.held() } else { 0 }
    }

    /// Whether anything waits to be sent.
    pub(super) fn has_work(&self) -> bool {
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
    pub(super) fn start_holding(&mut self, now: Instant, window: &mut Window) {
        if self.held() == 0 {
            self.waiting_since = now;
            if self.is_pinning {
                self.stuck_since = now;
            }
            window.reset();
        }
    }

    pub(super) fn note_progress(&mut self, now: Instant) {
        (self.waiting_since, self.stuck_since) = (now, now);
    }

    /// Whether another offer of this class may go out.
    pub(super) fn may_offer(&self, now: Instant, link: &mut Link, class: Class) -> bool {
        !link.is_congested() && link.window_mut().is_open(now, class, &self.offered)
    }

    /// The class of the next offer that waits. Replays come last.
    pub(super) fn next_class(&self) -> Class {
        self.unsent.first().map_or(Class::Heavy, |(class, _)| class)
    }

    /// The next queued frame, unless it has to wait its turn.
    pub(super) fn pop_owed(&mut self, now: Instant, window: &Window) -> Option<Seq> {
        let seq = (now >= self.next_owed_at).then(|| self.owed.pop())??;
        if window.is_narrow() {
            self.next_owed_at = now + NARROW_INTERVAL;
        }
        Some(seq)
    }

    /// Any credit shows that the peer is still working through our offers, however slowly.
    pub(super) fn on_credit(
        &mut self,
        cache: &mut Cache,
        now: Instant,
        config: &Config,
        unsettled: u64,
        may_pin: bool,
    ) {
        while self.offered.len() as u64 > unsettled {
            self.pop_offered(cache);
            self.stuck_since = now;
        }
        self.waiting_since = now;
        let has_time = self.patience_ends(config).is_none_or(|end| now < end);
        self.set_pinning(cache, may_pin && (self.is_pinning || has_time));
    }

    pub(super) fn note_offered(
        &mut self,
        cache: &mut Cache,
        now: Instant,
        config: &Config,
        window: &mut Window,
        seq: Seq,
    ) {
        while let Some(&(_, offered_at)) = self.offered.front()
            && (self.offered.len() >= config.max_backlog
                || !self.is_pinning && offered_at + config.pin_timeout <= now)
        {
            self.pop_offered(cache);
        }
        self.start_holding(now, window);
        cache.note_offered(now, seq);
        if !self
            .mark(cache, seq, Mark::TOLD | Mark::AWAITED | Mark::PROMISED, Mark::UNSENT)
            .contains(Mark::AWAITED)
        {
            self.offered.push_back((seq, now));
        }
    }

    pub(super) fn note_wanted(
        &mut self,
        cache: &mut Cache,
        now: Instant,
        link: &mut Link,
        seq: Seq,
        may_pin: bool,
    ) {
        self.is_well_fed = false;
        if self.marks(seq).contains(Mark::AWAITED) {
            if link.is_upgraded() {
                self.mark(cache, seq, Mark::empty(), Mark::AWAITED);
            } else {
                // It asks in order, so it needs none of the offers before this one.
                while self.pop_offered(cache).is_some_and(|popped| popped != seq) {}
            }
            self.drop_answered();
            self.note_progress(now);
            link.window_mut().reset();
        }
        if may_pin && !self.is_pinning {
            self.set_pinning(cache, true);
            self.note_progress(now);
        }
    }

    /// Returns whether fewer offers are unanswered.
    pub(super) fn note_has(&mut self, cache: &mut Cache, now: Instant, seq: Seq) -> bool {
        self.is_well_fed = true;
        let before = self.mark(cache, seq, Mark::HAS, Mark::AWAITED | Mark::UNSENT);
        let has_shrunk = before.contains(Mark::AWAITED) && self.drop_answered();
        if has_shrunk {
            self.note_progress(now);
        }
        has_shrunk
    }

    /// A new subscription is offered the cache, whatever the peer has had: it may have dropped that.
    pub(super) fn start_replay(&mut self, cache: &Cache, subscription: &str) {
        self.marks.forget_informed();
        self.replays.start(subscription, cache);
    }

    /// Closes each replay whose every match has been offered.
    pub(super) fn send_ends(&mut self, link: &Link, out: &mut Out<'_>) {
        let Some(extras) = &mut self.extras else { return };
        extras.lessees.expire(out.now);
        if link.is_congested() {
            return;
        }
        let has_replayed = |name: &str| self.unsent.is_empty() && !self.replays.contains(name);
        for (name, end) in extras.ends.take_due(has_replayed) {
            link.end_replay(out, &name, end == End::Refused);
        }
    }

    /// Whether the peer owes us no word about what it has been offered.
    pub(super) fn is_up_to_date(&self, window: &Window) -> bool {
        self.held() == 0 || self.backlog() == 0 && window.excuses_silence(self.offered.len())
    }

    /// With `is_patient` the pins last until `publish_patience` is up.
    pub(super) fn expire_pins(
        &mut self,
        cache: &mut Cache,
        now: Instant,
        config: &Config,
        window: &Window,
        is_patient: bool,
    ) {
        if self.pin_deadline(config).is_some_and(|deadline| deadline <= now) {
            if is_patient && self.patience_ends(config).is_some_and(|end| now < end) {
                self.waiting_since = now;
            } else if self.is_up_to_date(window) {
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

    pub(super) fn stop_pinning(&mut self, cache: &mut Cache) {
        self.set_pinning(cache, false);
    }

    pub(super) fn next_deadline(
        &self,
        now: Instant,
        config: &Config,
        link: &Link,
    ) -> Option<Instant> {
        let next_slice = now + SLICE_INTERVAL;
        let offers_due = if self.unsent.is_empty() { self.replays.due() } else { Some(now) };
        let sending = match offers_due {
            _ if link.is_congested() => None,
            _ if !self.owed.is_empty() => Some(next_slice.max(self.next_owed_at)),
            due => due.and_then(|due| {
                Some(due.max(next_slice).max(link.window().opens_at(
                    now,
                    self.next_class(),
                    &self.offered,
                )?))
            }),
        };
        let stale = if !self.is_pinning { self.offered.back() } else { None };
        let stale = stale.map(|(_, at)| (*at + config.pin_timeout).max(next_slice));
        let extras = self.extras.as_ref().and_then(|extras| {
            earliest([
                extras.responder.next_deadline(now, link.is_congested()),
                extras.lessees.next_expiry(),
            ])
        });
        earliest([sending, self.pin_deadline(config), stale, extras])
    }

    fn pin_deadline(&self, config: &Config) -> Option<Instant> {
        let timeout = (self.pins() > 0).then(|| self.waiting_since + config.pin_timeout)?;
        earliest([Some(timeout), self.patience_ends(config)])
    }

    fn patience_ends(&self, config: &Config) -> Option<Instant> {
        (!config.publish_patience.is_zero()).then(|| self.stuck_since + config.publish_patience)
    }

    fn held(&self) -> usize {
        self.backlog() + self.offered.len()
    }

    fn set_pinning(&mut self, cache: &mut Cache, is_pinning: bool) {
        if core::mem::replace(&mut self.is_pinning, is_pinning) != is_pinning {
            let change = if is_pinning { Cache::pin } else { Cache::unpin };
            for seq in self.marks.held() {
                change(cache, seq);
            }
        }
    }

    fn pop_offered(&mut self, cache: &mut Cache) -> Option<Seq> {
        let (seq, _) = self.offered.pop_front()?;
        self.mark(cache, seq, Mark::empty(), Mark::AWAITED);
        Some(seq)
    }

    /// Drops the answered offers at the front, and returns whether there were any.
    fn drop_answered(&mut self) -> bool {
        let before = self.offered.len();
        while self.offered.front().is_some_and(|&(seq, _)| !self.marks(seq).contains(Mark::AWAITED))
        {
            self.offered.pop_front();
        }
        self.offered.len() < before
    }

    pub(super) fn unanswered(&self) -> usize {
        self.offered.len()
    }

    pub(super) fn backlog(&self) -> usize {
        self.owed.len() + self.unsent.len()
    }

    /// Calls `pin` for each event that this link should be pinning.
    pub(super) fn check_invariants(&self, config: &Config, pin: &mut impl FnMut(Seq)) {
        let offered = self.offered.iter().map(|(seq, _)| seq);
        let queued: alloc::collections::BTreeSet<_> =
            offered.chain(self.owed.iter()).chain(self.unsent.iter()).collect();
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
