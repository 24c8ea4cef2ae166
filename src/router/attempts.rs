//! What has been asked of which source, and until when.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use super::AttemptId;
use crate::bounded::Timers;
use crate::id::{RequestId, SourceId};
use crate::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Fetch,
    Live,
    Publish,
    Lookup,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Attempt {
    pub(super) id: AttemptId,
    pub(super) purpose: Purpose,
    pub(super) request: RequestId,
    pub(super) source: SourceId,
    /// `None` for a confirmed subscription.
    deadline: Option<Instant>,
}

/// At most one for each request, purpose and route, so the caps on requests bound it.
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
        request: RequestId,
        source: SourceId,
        deadline: Instant,
    ) -> AttemptId {
        self.issued += 1;
        let id = AttemptId(self.issued);
        self.open.insert(id, Attempt { id, purpose, request, source, deadline: Some(deadline) });
        self.timers.set(deadline, id);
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
    pub(super) fn check_invariants(&self, mut expected: Vec<(AttemptId, Purpose, RequestId)>) {
        expected.sort_unstable_by_key(|(id, ..)| *id);
        assert!(self.open.values().map(|a| (a.id, a.purpose, a.request)).eq(expected));
        assert!(self.open.values().all(|a| a.deadline.is_some() || a.purpose == Purpose::Live));
        assert_eq!(self.timers.len(), self.open.values().filter_map(|a| a.deadline).count());
    }
}
