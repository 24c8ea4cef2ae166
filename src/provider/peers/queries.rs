//! The queries that are open at the mesh, and those that wait for room there.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;
use core::time::Duration;

use nostr::filter::Filter;

use crate::bounded::Timers;
use crate::filter::Audience;
use crate::router::AttemptId;
use crate::time::Instant;

/// It holds only attempts that are open at the router.
#[derive(Clone, Debug, Default)]
pub(super) struct Queries {
    open: BTreeMap<AttemptId, (OpenQuery, Option<Instant>)>,
    windows: Timers<AttemptId>,
    waiting: VecDeque<AttemptId>,
}

#[derive(Clone, Debug)]
pub(super) struct OpenQuery {
    pub(super) filters: Vec<Filter>,
    /// What peers are told of those.
    pub(super) asked: Vec<Filter>,
    pub(super) audience: Audience,
    /// When it must end, however long it has waited.
    pub(super) latest: Instant,
    /// The mesh index's next arrival and the count of gaps, when it opened.
    pub(super) first_arrival: u64,
    pub(super) gaps: u64,
}

impl Queries {
    pub(super) fn len(&self) -> usize {
        self.open.len()
    }

    pub(super) fn contains(&self, attempt: AttemptId) -> bool {
        self.open.contains_key(&attempt)
    }

    pub(super) fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub(super) fn is_waiting(&self, attempt: AttemptId) -> bool {
        self.waiting.contains(&attempt)
    }

    /// Whether one is at the mesh, whose end will make room.
    pub(super) fn has_running(&self) -> bool {
        self.open.len() > self.waiting.len()
    }

    /// Whether it is open, and not the only one at the mesh.
    pub(super) fn has_others_running(&self, attempt: AttemptId) -> bool {
        self.contains(attempt) && self.open.len() > self.waiting.len() + 1
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.windows.next()
    }

    pub(super) fn check_invariants(&self) {
        assert_eq!(self.windows.len(), self.open.len());
        assert!(self.waiting.iter().all(|attempt| self.contains(*attempt)));
    }

    /// It waits for its turn.
    pub(super) fn insert(&mut self, attempt: AttemptId, query: OpenQuery) {
        self.open.insert(attempt, (query, None));
        self.end_at(attempt, None);
        self.waiting.push_back(attempt);
    }

    /// Starts the window of the query whose turn it is, and returns what to ask.
    pub(super) fn start_next(
        &mut self,
        now: Instant,
        window: Duration,
    ) -> Option<(AttemptId, Vec<Filter>)> {
        let attempt = self.waiting.pop_front()?;
        self.end_at(attempt, Some(now + window));
        Some((attempt, self.open[&attempt].0.asked.clone()))
    }

    /// The mesh had no room for it, so it waits again, in the order of asking.
    pub(super) fn put_back(&mut self, attempt: AttemptId) {
        self.end_at(attempt, None);
        self.waiting.insert(self.waiting.partition_point(|other| *other < attempt), attempt);
    }

    /// One whose time is up. It must be removed.
    pub(super) fn pop_due(&mut self, now: Instant) -> Option<AttemptId> {
        let attempt = self.windows.pop_due(now)?;
        self.open.entry(attempt).and_modify(|(_, timer)| *timer = None);
        Some(attempt)
    }

    pub(super) fn remove(&mut self, attempt: AttemptId) -> Option<OpenQuery> {
        let (query, mut timer) = self.open.remove(&attempt)?;
        self.windows.reset(&mut timer, None, attempt);
        self.waiting.retain(|other| *other != attempt);
        Some(query)
    }

    fn end_at(&mut self, attempt: AttemptId, at: Option<Instant>) {
        if let Some((query, timer)) = self.open.get_mut(&attempt) {
            let at = at.map_or(query.latest, |at| at.min(query.latest));
            self.windows.reset(timer, Some(at), attempt);
        }
    }
}
