//! What is sent to each relay, and when.
//!
//! A relay that is down or busy holds up its whole queue, and is then probed with one event. An event
//! that it leaves unanswered or refuses for now waits alone, so that it holds up no other.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use nostr::event::EventId;
use nostr::types::RelayUrl;

use super::api::Verdict;
use super::config::Config;
use super::entry::State;
use crate::bounded::{Timers, backoff};
use crate::seed::Salt;
use crate::time::Instant;

/// An entry's number and ID.
pub(super) type Place = (u64, EventId);

#[derive(Clone, Debug)]
pub(super) struct RelayQueues {
    relay_queues: BTreeMap<RelayUrl, RelayQueue>,
    /// For a whole queue, or for one event in it.
    timers: Timers<(RelayUrl, Option<Place>)>,
    /// Those that may have something to send.
    touched: BTreeSet<RelayUrl>,
    salt: Salt,
}

#[derive(Clone, Debug, Default)]
struct RelayQueue {
    pending: BTreeMap<Place, Tries>,
    ready: BTreeSet<Place>,
    /// An event stays here until its answer, also if its entry has ended.
    sending: BTreeSet<EventId>,
    /// Rounds in a row in which the relay took nothing.
    failures: u32,
    resume_at: Option<Instant>,
    /// Whether it has asked for the pause, which a new connection then does not end.
    is_busy: bool,
}

#[derive(Clone, Debug, Default)]
struct Tries {
    count: u32,
    refusals: u32,
    retry_at: Option<Instant>,
}

impl RelayQueues {
    pub(super) fn new(salt: Salt) -> Self {
        Self {
            relay_queues: BTreeMap::new(),
            timers: Timers::default(),
            touched: BTreeSet::new(),
            salt,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.relay_queues.len()
    }

    pub(super) fn sending(&self) -> usize {
        self.relay_queues.values().map(|relay_queue| relay_queue.sending.len()).sum()
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.timers.next()
    }

    /// A new event is worth a try at a relay that was down.
    pub(super) fn add(&mut self, relay: &RelayUrl, place: Place) {
        let relay_queue = self.relay_queues.entry(relay.clone()).or_default();
        if !relay_queue.pending.contains_key(&place) && !relay_queue.sending.contains(&place.1) {
            relay_queue.ready.insert(place);
        }
        relay_queue.pending.entry(place).or_default();
        self.wake(relay);
    }

    pub(super) fn remove(&mut self, relay: &RelayUrl, place: Place) {
        let Some(relay_queue) = self.relay_queues.get_mut(relay) else { return };
        if let Some(at) = relay_queue.pending.remove(&place).and_then(|tries| tries.retry_at) {
            self.timers.cancel(at, (relay.clone(), Some(place)));
        }
        relay_queue.ready.remove(&place);
        self.touched.insert(relay.clone());
    }

    pub(super) fn wake(&mut self, relay: &RelayUrl) {
        if let Some(relay_queue) =
            self.relay_queues.get_mut(relay).filter(|relay_queue| !relay_queue.is_busy)
        {
            self.timers.reset(&mut relay_queue.resume_at, None, (relay.clone(), None));
            self.touched.insert(relay.clone());
        }
    }

    pub(super) fn wake_all(&mut self) {
        for relay in &Vec::from_iter(self.relay_queues.keys().cloned()) {
            self.wake(relay);
        }
    }

    pub(super) fn retry_refused(&mut self) {
        for (relay, relay_queue) in &mut self.relay_queues {
            for (place, tries) in &mut relay_queue.pending {
                if tries.refusals > 0 && tries.retry_at.is_some() {
                    self.timers.reset(&mut tries.retry_at, None, (relay.clone(), Some(*place)));
                    relay_queue.ready.insert(*place);
                    self.touched.insert(relay.clone());
                }
            }
        }
    }

    pub(super) fn tick(&mut self, now: Instant) {
        while let Some((relay, place)) = self.timers.pop_due(now) {
            let relay_queue =
                self.relay_queues.get_mut(&relay).expect("a lane's timers end with it");
            match place {
                Some(place) => {
                    relay_queue.pending.entry(place).and_modify(|tries| tries.retry_at = None);
                    relay_queue.ready.insert(place);
                }
                None => (relay_queue.resume_at, relay_queue.is_busy) = (None, false),
            }
            self.touched.insert(relay);
        }
    }

    /// Returns the event's last state there, if it has reached one. `entry` has the number of its
    /// entry, if that is still there, and whether another relay has the event.
    pub(super) fn on_answer(
        &mut self,
        (now, config): (Instant, &Config),
        relay: &RelayUrl,
        (entry, id): (Option<(u64, bool)>, EventId),
        verdict: Verdict,
    ) -> Option<State> {
        let relay_queue = self.relay_queues.get_mut(relay)?;
        relay_queue.sending.take(&id)?;
        self.touched.insert(relay.clone());
        let dice = self.salt.mix(now.as_micros(), relay.as_str().as_bytes());
        let after = |tries| now + backoff(config.retry_delay, config.max_retry_delay, tries, dice);
        let holds_up_all = matches!(verdict, Verdict::Busy | Verdict::Down);
        if holds_up_all && relay_queue.resume_at.is_none() {
            let resume_at = Some(after(relay_queue.failures));
            self.timers.reset(&mut relay_queue.resume_at, resume_at, (relay.clone(), None));
            relay_queue.failures = relay_queue.failures.saturating_add(1);
            relay_queue.is_busy = verdict == Verdict::Busy;
        } else if !holds_up_all && verdict != Verdict::Unanswered {
            relay_queue.failures = 0;
        }

        let (number, is_elsewhere) = entry?;
        let place = (number, id);
        let tries = relay_queue.pending.get_mut(&place)?;
        match verdict {
            Verdict::Taken => return Some(State::Accepted),
            Verdict::Final(reason) => return Some(State::Refused(reason)),
            Verdict::Doubtful(reason) if is_elsewhere && tries.refusals >= config.max_refusals => {
                return Some(State::Refused(reason));
            }
            Verdict::Doubtful(_) => tries.refusals = tries.refusals.saturating_add(1),
            Verdict::Unanswered | Verdict::Busy | Verdict::Down => {}
        }
        if holds_up_all {
            relay_queue.ready.insert(place);
        } else {
            let retry_at = Some(after(tries.count));
            self.timers.reset(&mut tries.retry_at, retry_at, (relay.clone(), Some(place)));
            tries.count = tries.count.saturating_add(1);
        }
        None
    }

    /// What to send now, each relay's in order.
    pub(super) fn take_due(&mut self, config: &Config) -> Vec<(RelayUrl, EventId)> {
        let mut due = Vec::new();
        while let Some(relay) = self.touched.pop_first() {
            let Some(relay_queue) = self.relay_queues.get_mut(&relay) else { continue };
            let window = if relay_queue.failures == 0 { config.window } else { 1 };
            while relay_queue.resume_at.is_none()
                && relay_queue.sending.len() < window
                && let Some((_, id)) = relay_queue.ready.pop_first()
            {
                relay_queue.sending.insert(id);
                due.push((relay.clone(), id));
            }
            if relay_queue.pending.is_empty() && relay_queue.sending.is_empty() {
                self.timers.reset(&mut relay_queue.resume_at, None, (relay.clone(), None));
                self.relay_queues.remove(&relay);
            }
        }
        due
    }

    /// `expected` is every delivery that is pending.
    pub(super) fn check_invariants(&self, config: &Config, expected: BTreeSet<(&RelayUrl, Place)>) {
        let (mut pending, mut timers) = (BTreeSet::new(), 0);
        for (relay, relay_queue) in &self.relay_queues {
            assert!(relay_queue.sending.len() <= config.window);
            assert!(relay_queue.ready.iter().all(|place| relay_queue.pending.contains_key(place)));
            assert!(
                relay_queue.ready.is_empty()
                    || relay_queue.resume_at.is_some()
                    || !relay_queue.sending.is_empty()
            );
            timers += usize::from(relay_queue.resume_at.is_some());
            for (place, tries) in &relay_queue.pending {
                let is_sending = relay_queue.sending.contains(&place.1);
                let ways =
                    [relay_queue.ready.contains(place), is_sending, tries.retry_at.is_some()];
                assert_eq!(ways.into_iter().filter(|way| *way).count(), 1);
                timers += usize::from(tries.retry_at.is_some());
                pending.insert((relay, *place));
            }
        }
        assert_eq!((pending, timers), (expected, self.timers.len()));
    }
}
