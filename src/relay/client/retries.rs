//! What a relay has refused for now, and when to try it again.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::time::Duration;

use nostr::event::EventId;

use crate::bounded::{Timers, backoff};
use crate::id::RequestId;
use crate::time::Instant;
use crate::wire::nip01::Reason;

const FIRST_DELAY: Duration = Duration::from_secs(1);
const LONGEST_DELAY: Duration = Duration::from_secs(8);

/// On whose behalf a message is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Asker {
    Publish(EventId, RequestId),
    /// The number of a live filter.
    Live(u64),
    Read(RequestId),
    /// The merging and pruning of live `REQ`s.
    Tidying,
}

/// One connection's. It has an entry at most for each asker, which must be forgotten with it.
#[derive(Clone, Debug, Default)]
pub(super) struct Retries {
    tries: BTreeMap<Asker, Tries>,
    delayed: Timers<Asker>,
    awaiting_auth: BTreeSet<Asker>,
}

#[derive(Clone, Debug, Default)]
struct Tries {
    for_auth: u8,
    lighter: u8,
    delays: u32,
    due: Option<Instant>,
    /// Why it was last delayed.
    reason: Option<Reason>,
}

impl Retries {
    /// Counts a demand for `AUTH`, and returns whether it is one of the first `most`.
    pub(super) fn allows_auth(&mut self, asker: Asker, most: u8) -> bool {
        count(&mut self.tries.entry(asker).or_default().for_auth, most)
    }

    /// Counts a try in a lighter form. Each halves something, so few can be of use.
    pub(super) fn allows_lighter(&mut self, asker: Asker) -> bool {
        count(&mut self.tries.entry(asker).or_default().lighter, 32)
    }

    pub(super) fn await_auth(&mut self, asker: Asker) {
        self.awaiting_auth.insert(asker);
    }

    pub(super) fn take_awaiting_auth(&mut self) -> Vec<Asker> {
        core::mem::take(&mut self.awaiting_auth).into_iter().collect()
    }

    pub(super) fn delay(&mut self, now: Instant, asker: Asker, reason: Reason, dice: u64) {
        let tries = self.tries.entry(asker).or_default();
        let due = now + backoff(FIRST_DELAY, LONGEST_DELAY, tries.delays, dice);
        (tries.delays, tries.reason) = (tries.delays.saturating_add(1), Some(reason));
        self.delayed.reset(&mut tries.due, Some(due), asker);
    }

    /// Has it resumed at this time, or with `None` not at all.
    pub(super) fn wait_until(&mut self, asker: Asker, due: Option<Instant>) {
        self.delayed.reset(&mut self.tries.entry(asker).or_default().due, due, asker);
    }

    /// The refusal that has delayed it, if one has.
    pub(super) fn reason(&self, asker: Asker) -> Option<Reason> {
        self.tries.get(&asker)?.reason.clone()
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.delayed.next()
    }

    pub(super) fn pop_due(&mut self, now: Instant) -> Option<Asker> {
        let asker = self.delayed.pop_due(now)?;
        self.tries.entry(asker).and_modify(|tries| tries.due = None);
        Some(asker)
    }

    pub(super) fn forget(&mut self, asker: Asker) {
        self.awaiting_auth.remove(&asker);
        if let Some(mut tries) = self.tries.remove(&asker) {
            self.delayed.reset(&mut tries.due, None, asker);
        }
    }

    pub(super) fn askers(&self) -> impl Iterator<Item = Asker> {
        self.tries.keys().chain(&self.awaiting_auth).copied()
    }

    pub(super) fn is_awaiting_auth(&self) -> bool {
        !self.awaiting_auth.is_empty()
    }
}

fn count(tries: &mut u8, most: u8) -> bool {
    *tries = tries.saturating_add(1);
    *tries <= most && *tries < u8::MAX
}
