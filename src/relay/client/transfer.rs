//! How far a sync has got.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use nostr::event::EventId;
use nostr::filter::Filter;

use super::api::{Direction, Failure, FetchOutcome, SyncReport};
use super::shape;
use crate::event::VerifiedEvent;
use crate::filter::CompiledFilter;

/// How many events are asked of the owner, and then await their `OK`, at a time.
const BATCH: usize = 64;

#[derive(Clone, Debug)]
pub(super) struct Transfer {
    filter: CompiledFilter,
    direction: Direction,
    report: SyncReport,
    /// What the relay lacks: yet to be asked of the owner, asked, and on its way.
    to_ask: BTreeSet<EventId>,
    asked: BTreeSet<EventId>,
    sending: BTreeSet<EventId>,
}

impl Transfer {
    pub(super) fn new(filter: &Filter, direction: Direction) -> Self {
        let outcome = FetchOutcome::Complete;
        let report = SyncReport { outcome, is_reconciled: false, received: 0, sent: 0, unsent: 0 };
        let (to_ask, asked, sending) = Default::default();
        Self { filter: shape::compile(filter), direction, report, to_ask, asked, sending }
    }

    pub(super) fn note_received(&mut self) {
        self.report.received += 1;
    }

    /// The relay has been read. If that failed, what it lacks is not known, and nothing is sent.
    pub(super) fn on_read(
        &mut self,
        outcome: FetchOutcome,
        is_reconciled: bool,
        only_ours: BTreeSet<EventId>,
    ) {
        if self.direction != Direction::Down && !matches!(outcome, FetchOutcome::Failed(_)) {
            self.to_ask = only_ours;
        }
        (self.report.outcome, self.report.is_reconciled) = (outcome, is_reconciled);
    }

    pub(super) fn is_waiting(&self) -> bool {
        !self.asked.is_empty() || !self.sending.is_empty()
    }

    /// The next events to ask the owner for. It is empty at the end.
    pub(super) fn next_batch(&mut self) -> Vec<EventId> {
        self.asked = core::iter::from_fn(|| self.to_ask.pop_first()).take(BATCH).collect();
        self.asked.iter().copied().collect()
    }

    /// Returns those that were asked for, which are now on their way.
    pub(super) fn on_supplied(
        &mut self,
        mut events: Vec<VerifiedEvent>,
    ) -> Option<Vec<VerifiedEvent>> {
        let mut asked = Some(core::mem::take(&mut self.asked)).filter(|asked| !asked.is_empty())?;
        events.retain(|event| self.filter.matches(event) && asked.remove(&event.id()));
        self.report.unsent += asked.len();
        self.sending = events.iter().map(VerifiedEvent::id).collect();
        Some(events)
    }

    pub(super) fn on_published(&mut self, event: EventId, is_accepted: bool) {
        self.sending.remove(&event);
        *if is_accepted { &mut self.report.sent } else { &mut self.report.unsent } += 1;
    }

    pub(super) fn sending(&self) -> impl Iterator<Item = EventId> {
        self.sending.iter().copied()
    }

    pub(super) fn report(&self, failure: Option<Failure>) -> SyncReport {
        let mut report = self.report.clone();
        report.unsent += self.to_ask.len() + self.asked.len() + self.sending.len();
        if let Some(failure) = failure {
            report.outcome = FetchOutcome::Failed(failure);
        } else if report.unsent > 0 && report.outcome == FetchOutcome::Complete {
            report.outcome = FetchOutcome::CutShort;
        }
        report
    }
}
