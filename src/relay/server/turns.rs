//! When a client's next request may start.
//!
//! A request starts at once unless its address owes too much for earlier work, has one that the owner
//! is still working on, has `max_open_queries` unanswered or has yet to read earlier answers, or there
//! is no memory for its answer. Then it waits in that client's own line, where it costs nobody
//! anything and from which it goes if the client closes it or leaves.

use alloc::collections::{BTreeMap, VecDeque};
use core::time::Duration;

use super::accounts::{AccountId, Work};
use super::memory::Waiter;
use super::step::{Step, Timer};
use crate::id::{LinkId, RequestId};
use crate::time::Instant;

/// Between two turns of one client, so that the driver can hand in what others have sent.
const PAUSE: Duration = Duration::from_millis(1);
/// The most that one wait for the owner costs, since a source that hangs is not the client's doing.
const MAX_BILLED_WAIT: Duration = Duration::from_millis(500);

#[derive(Clone, Debug)]
pub(super) struct Turns {
    link: LinkId,
    /// Each with the memory to reserve for it.
    line: VecDeque<(RequestId, usize)>,
    /// Whether the first of those stands in the line for memory too.
    awaits_memory: bool,
    /// Whether more than a full answer waits for the client to read it.
    is_behind: bool,
    /// Started, and not yet answered.
    open: BTreeMap<RequestId, Room>,
    /// The one that the owner is working on, and since when.
    working: Option<(RequestId, Instant)>,
    pub(super) account: AccountId,
    timer: Option<Instant>,
}

/// The owner's memory for one answer.
#[derive(Clone, Copy, Debug)]
struct Room {
    reserved: usize,
    gathered: usize,
}

impl Turns {
    pub(super) fn new(link: LinkId, account: AccountId) -> Self {
        let (line, awaits_memory, is_behind, open) = Default::default();
        Self { link, line, awaits_memory, is_behind, open, working: None, account, timer: None }
    }

    pub(super) fn waiting(&self) -> usize {
        self.line.len()
    }

    /// What the owner has gathered for the open requests.
    pub(super) fn gathered(&self) -> usize {
        self.open.values().map(|room| room.gathered).sum()
    }

    pub(super) fn reserved(&self) -> usize {
        self.open.values().map(|room| room.reserved).sum()
    }

    /// The memory that the first in line needs.
    pub(super) fn need(&self) -> usize {
        self.line.front().map_or(0, |(_, need)| *need)
    }

    /// `need` is an estimate. No one request reserves more than half of the budget.
    pub(super) fn join(&mut self, step: &Step<'_>, request: RequestId, need: usize) {
        self.line.push_back((request, need.min(step.config.countable_bytes() / 2)));
    }

    /// Starts the first in line, if it may.
    pub(super) fn take(&mut self, step: &mut Step<'_>) -> Option<RequestId> {
        let (now, rate) = (step.now.monotonic, step.config.work_rate);
        if self.is_held(step) || !self.work(step).wait(now, rate).is_zero() {
            return None;
        }
        if !step.memory.has_room(step.config, self.need()) {
            self.awaits_memory = true;
            step.memory.line.insert(Waiter::new(self.link, now, self.need()));
            return None;
        }
        let (request, reserved) = self.line.pop_front()?;
        step.memory.reserved += reserved;
        self.open.insert(request, Room { reserved, gathered: 0 });
        Some(request)
    }

    /// The client has left the line for memory.
    pub(super) fn on_room(&mut self) {
        self.awaits_memory = false;
    }

    /// `bytes` of stored events wait for the client to read them.
    pub(super) fn set_unread(&mut self, step: &mut Step<'_>, bytes: usize) {
        let is_behind = bytes > step.config.max_answer_bytes;
        if is_behind != self.is_behind {
            self.is_behind = is_behind;
            self.schedule(step);
        }
    }

    /// What has come takes the place of as much of the estimate.
    pub(super) fn on_gathered(&mut self, step: &mut Step<'_>, request: RequestId, bytes: usize) {
        if let Some(room) = self.open.get_mut(&request) {
            // More than the budget would change nothing, and the sums could overflow.
            let most = step.config.countable_bytes().min(u32::MAX as usize / 2);
            room.gathered = room.gathered.saturating_add(bytes).min(most);
            self.release(step, request, bytes);
        }
    }

    fn release(&mut self, step: &mut Step<'_>, request: RequestId, most: usize) {
        if let Some(room) = self.open.get_mut(&request) {
            let freed = room.reserved.min(most);
            room.reserved -= freed;
            step.memory.reserved -= freed;
        }
    }

    pub(super) fn charge(&self, step: &mut Step<'_>, work: usize) {
        let (now, rate) = (step.now.monotonic, step.config.work_rate);
        self.work(step).charge_fresh(now, rate, work);
    }

    fn work<'a>(&self, step: &'a mut Step<'_>) -> &'a mut Work {
        &mut step.accounts[self.account].work
    }

    pub(super) fn on_working(&mut self, step: &Step<'_>, request: RequestId) {
        if self.working.is_none() && self.open.contains_key(&request) {
            self.working = Some((request, step.now.monotonic));
        }
    }

    /// Returns whether that was holding up the line.
    pub(super) fn on_worked(&mut self, step: &mut Step<'_>, request: RequestId) -> bool {
        self.release(step, request, usize::MAX);
        let Some((_, since)) = self.working.take_if(|(held, _)| *held == request) else {
            return false;
        };
        let (now, rate) = (step.now.monotonic, step.config.work_rate);
        let waited = now.duration_since(since).min(MAX_BILLED_WAIT);
        self.work(step).charge(now, rate, waited.as_micros() as usize);
        true
    }

    /// The request has been answered or has ended, whether or not it had started.
    pub(super) fn finish(&mut self, step: &mut Step<'_>, request: RequestId) {
        self.on_worked(step, request);
        if self.open.remove(&request).is_none() {
            self.line.retain(|(waiting, _)| *waiting != request);
        }
    }

    pub(super) fn on_timer(&mut self) {
        self.timer = None;
    }

    /// Runs a timer while only time keeps the first in line from starting.
    pub(super) fn schedule(&mut self, step: &mut Step<'_>) {
        let (now, rate) = (step.now.monotonic, step.config.work_rate);
        let at = if self.line.is_empty() || self.is_held(step) {
            None
        } else {
            let wait = self.work(step).wait(now, rate);
            // The rest starts once the work is seen to be over, which takes a later reading.
            let rest = if self.work(step).is_fresh(now) { PAUSE } else { wait.max(PAUSE) };
            self.timer.or(Some(now + rest))
        };
        step.timers.reset(&mut self.timer, at, Timer::Turn(self.link));
    }

    fn is_held(&self, step: &Step<'_>) -> bool {
        self.awaits_memory
            || self.is_behind
            || self.working.is_some()
            || self.open.len() >= step.config.max_open_queries
    }

    /// Returns how many timers it runs.
    pub(super) fn check_invariants(&self, max_open: usize) -> usize {
        assert!(self.working.is_none_or(|(request, _)| self.open.contains_key(&request)));
        let is_held = self.awaits_memory
            || self.is_behind
            || self.working.is_some()
            || self.open.len() == max_open;
        assert!(self.open.len() <= max_open);
        assert_eq!(self.timer.is_some(), !self.line.is_empty() && !is_held);
        self.timer.iter().count()
    }
}
