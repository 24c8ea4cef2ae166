//! What has been asked of which source, and until when.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use super::AttemptId;
use super::owner::{Owner, SourceFeedId};
use crate::bounded::Timers;
use crate::id::SourceId;
use crate::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Fetch(Owner),
    List(Owner),
    Write(Owner),
    /// With the sync's number.
    Sync(u64),
    Live(SourceFeedId),
    Vet,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Attempt {
    pub(super) id: AttemptId,
    pub(super) purpose: Purpose,
    pub(super) source: SourceId,
    /// `None` for a confirmed subscription, and for a sync, which its relay link times.
    deadline: Option<Instant>,
}

/// At most one for each purpose and route, so the caps on requests bound it.
#[derive(Clone, Debug, Default)]
pub(super) struct Attempts {
    open: BTreeMap<AttemptId, Attempt>,
    timers: Timers<AttemptId>,
    issued: u64,
}

impl Attempts {
    pub(super) fn len(&self) -> usize {
        self.open.len()
    }

    pub(super) fn get(&self, id: AttemptId) -> Option<Attempt> {
        self.open.get(&id).copied()
    }

    pub(super) fn open(
        &mut self,
        purpose: Purpose,
        source: SourceId,
        deadline: Option<Instant>,
    ) -> AttemptId {
        self.issued += 1;
        let id = AttemptId(self.issued);
        self.open.insert(id, Attempt { id, purpose, source, deadline });
        if let Some(deadline) = deadline {
            self.timers.set(deadline, id);
        }
        id
    }

    pub(super) fn set_deadline(&mut self, id: AttemptId, deadline: Option<Instant>) {
        if let Some(attempt) = self.open.get_mut(&id) {
            self.timers.reset(&mut attempt.deadline, deadline, id);
        }
    }

    /// Forgets an attempt, without telling its source.
    pub(super) fn close(&mut self, id: AttemptId) -> Option<Attempt> {
        self.set_deadline(id, None);
        self.open.remove(&id)
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.timers.next()
    }

    /// An attempt whose deadline has come. It stays open, without one.
    pub(super) fn pop_due(&mut self, now: Instant) -> Option<Attempt> {
        let attempt = self.open.get_mut(&self.timers.pop_due(now)?)?;
        attempt.deadline = None;
        Some(*attempt)
    }

    /// `expected` is every attempt that a request holds.
    pub(super) fn check_invariants(&self, mut expected: Vec<(AttemptId, Purpose)>) {
        expected.sort_unstable_by_key(|(id, _)| *id);
        assert!(self.open.values().map(|attempt| (attempt.id, attempt.purpose)).eq(expected));
        let may_last = |it: &Attempt| matches!(it.purpose, Purpose::Live(_) | Purpose::Sync(_));
        assert!(self.open.values().all(|attempt| attempt.deadline.is_some() || may_last(attempt)));
        assert_eq!(self.timers.len(), self.open.values().filter_map(|a| a.deadline).count());
    }
}
