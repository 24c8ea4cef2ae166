//! The events that are kept under one retention policy.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use super::RetentionPolicy;
use crate::event::VerifiedEvent;
use crate::filter::{CompiledFilter, Position, Probe};

#[derive(Clone, Debug)]
pub(super) struct Pool {
    filters: Box<[CompiledFilter]>,
    max_events: usize,
    max_bytes: usize,
    events: BTreeMap<Position, VerifiedEvent>,
    bytes: usize,
}

impl Pool {
    pub(super) fn new(policy: &RetentionPolicy) -> Self {
        Self {
            filters: policy.filters.iter().map(CompiledFilter::new).collect(),
            max_events: policy.max_events,
            max_bytes: policy.max_bytes,
            events: BTreeMap::new(),
            bytes: 0,
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn accepts(&self, event: &VerifiedEvent) -> bool {
        self.fits(1, event.size())
            && (self.filters.is_empty() || Probe::new(event).matches_any(&self.filters))
    }

    /// The older events that must go for `event` to fit once `replaced` is gone, or `None` if it
    /// would take newer ones.
    pub(super) fn room_for(
        &self,
        event: &VerifiedEvent,
        replaced: Option<&VerifiedEvent>,
    ) -> Option<Vec<VerifiedEvent>> {
        let replaced = replaced.filter(|old| self.events.contains_key(&Position::of(old)));
        let mut count = self.events.len() + 1 - usize::from(replaced.is_some());
        let mut bytes = self.bytes + event.size() - replaced.map_or(0, VerifiedEvent::size);
        let older = self.events.range(Position::of(event)..).map(|(_, older)| older);
        let mut oldest_first = older.rev().filter(|&older| Some(older) != replaced);
        let mut evicted = Vec::new();
        while !self.fits(count, bytes) {
            let oldest = oldest_first.next()?;
            count -= 1;
            bytes -= oldest.size();
            evicted.push(oldest.clone());
        }
        Some(evicted)
    }

    pub(super) fn add(&mut self, event: VerifiedEvent) {
        self.bytes += event.size();
        self.events.insert(Position::of(&event), event);
    }

    /// Does nothing if the event is in another pool.
    pub(super) fn remove(&mut self, event: &VerifiedEvent) {
        self.bytes -= self.events.remove(&Position::of(event)).map_or(0, |held| held.size());
    }

    /// Returns the events.
    pub(super) fn check_invariants(&self) -> impl Iterator<Item = &VerifiedEvent> {
        assert_eq!(self.bytes, self.events.values().map(VerifiedEvent::size).sum::<usize>());
        assert!(self.fits(self.events.len(), self.bytes));
        self.events.values()
    }

    fn fits(&self, count: usize, bytes: usize) -> bool {
        count <= self.max_events && bytes <= self.max_bytes
    }
}
