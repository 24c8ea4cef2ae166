//! Syncs between the local indexes and a relay.
//!
//! The indexes list what they hold, and the relay link finds the differences. What comes down passes
//! the gate like any other answer. What goes up is read from the indexes, and meets the same policy
//! as a publish. A sync ends once the last of that is through.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use nostr::event::EventId;
use nostr::filter::Filter;
use nostr::types::Timestamp;

use super::attempts::Purpose;
use super::output::Output;
use super::owner::Owner;
use super::step::{Outcome, Step, Synced};
use super::{AttemptId, FetchOutcome, QueryReport};
use crate::error::Excerpt;
use crate::event::VerifiedEvent;
use crate::id::SourceId;
use crate::relay::client::{self, Direction, Failure, SyncReport};

/// The open syncs, by number. Each ends in one [`Outcome::Synced`].
#[derive(Clone, Debug, Default)]
pub(super) struct Syncs {
    open: BTreeMap<u64, Sync>,
    numbers: BTreeMap<Owner, u64>,
    latest: u64,
}

#[derive(Clone, Debug)]
struct Sync {
    owner: Owner,
    relay: SourceId,
    direction: Direction,
    stage: Stage,
    listed: Vec<(Timestamp, EventId)>,
    /// `None` unless the filter has a `limit`.
    received: Option<Vec<(Timestamp, EventId)>>,
    /// Events that have come down and are not yet stored.
    unstored: usize,
    has_hidden: bool,
    is_flawed: bool,
    /// The link's, once it has done its part.
    report: Option<SyncReport>,
}

#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "syncs are few")]
enum Stage {
    Listing(Filter),
    Comparing(AttemptId),
    Storing,
}

impl Syncs {
    pub(super) fn len(&self) -> usize {
        self.open.len()
    }

    pub(super) fn attempts(&self) -> impl Iterator<Item = (AttemptId, Purpose)> {
        self.open.iter().filter_map(|(&number, sync)| match sync.stage {
            Stage::Comparing(attempt) => Some((attempt, Purpose::Sync(number))),
            Stage::Listing(_) | Stage::Storing => None,
        })
    }

    pub(super) fn owner(&self, number: u64) -> Option<Owner> {
        self.open.get(&number).map(|sync| sync.owner)
    }

    /// Returns its number. It goes on with [`on_listed`](Self::on_listed).
    pub(super) fn open(
        &mut self,
        owner: Owner,
        relay: SourceId,
        filter: Filter,
        direction: Direction,
    ) -> u64 {
        let received = filter.limit.map(|_| Vec::new());
        let (stage, (listed, unstored, has_hidden, is_flawed, report)) =
            (Stage::Listing(filter), Default::default());
        self.latest += 1;
        let sync = Sync {
            owner,
            relay,
            direction,
            stage,
            listed,
            received,
            unstored,
            has_hidden,
            is_flawed,
            report,
        };
        self.open.insert(self.latest, sync);
        self.numbers.insert(owner, self.latest);
        self.latest
    }

    /// Returns its number, if it was open.
    pub(super) fn cancel(&mut self, step: &mut Step<'_>, owner: Owner) -> Option<u64> {
        let number = self.numbers.remove(&owner)?;
        if let Stage::Comparing(attempt) = self.open.remove(&number)?.stage {
            step.cancel(attempt);
        }
        Some(number)
    }

    pub(super) fn on_listed(
        &mut self,
        step: &mut Step<'_>,
        number: u64,
        items: Vec<(Timestamp, EventId)>,
        is_complete: bool,
    ) {
        let Some(sync) = self.open.get_mut(&number) else { return };
        let Stage::Listing(filter) = core::mem::replace(&mut sync.stage, Stage::Storing) else {
            unreachable!("a sync lists once");
        };
        let (source, direction) = (sync.relay, sync.direction);
        if step.setup.url(source).is_none() {
            sync.report = Some(SyncReport::failed(Failure::UnknownRelay));
            return self.end_if_through(step, number);
        }
        // On the way down, what was not listed merely comes again.
        sync.is_flawed = !is_complete && direction != Direction::Down;
        sync.listed.clone_from(&items);
        let attempt = step.attempts.open(Purpose::Sync(number), source, None);
        sync.stage = Stage::Comparing(attempt);
        step.emit(Output::Sync { attempt, source, filter: filter.into(), direction, items });
    }

    /// Gives the relay what the local indexes have of the events that it has called for.
    pub(super) fn on_found(&mut self, step: &mut Step<'_>, number: u64, found: QueryReport) {
        let Some(&Sync { relay: source, stage: Stage::Comparing(attempt), .. }) =
            self.open.get(&number)
        else {
            return;
        };
        let may_leave = |event: &VerifiedEvent| {
            step.setup.allows(source, event)
                && (!event.is_protected() || step.config.forward_protected)
        };
        let events = found.events.into_iter().map(|found| found.event).filter(may_leave).collect();
        step.emit(Output::Supplied { attempt, source, events });
    }

    pub(super) fn on_received(&mut self, number: u64, events: &[VerifiedEvent]) {
        if let Some(Sync { received: Some(received), .. }) = self.open.get_mut(&number) {
            received.extend(events.iter().map(|event| (event.created_at(), event.id())));
        }
    }

    /// An event has come down, and is on its way into the local indexes.
    pub(super) fn on_storing(&mut self, number: u64) {
        self.open.entry(number).and_modify(|sync| sync.unstored += 1);
    }

    pub(super) fn on_stored(&mut self, step: &mut Step<'_>, number: u64, is_kept: bool) {
        let Some(sync) = self.open.get_mut(&number) else { return };
        sync.unstored -= 1;
        sync.is_flawed |= !is_kept;
        self.end_if_through(step, number);
    }

    pub(super) fn note_hidden(&mut self, number: u64) {
        self.open.entry(number).and_modify(|sync| sync.has_hidden = true);
    }

    pub(super) fn note_loss(&mut self, number: u64) {
        self.open.entry(number).and_modify(|sync| sync.is_flawed = true);
    }

    /// The link has done its part, though its last events may still be at the gate.
    pub(super) fn on_report(&mut self, number: u64, report: SyncReport) {
        self.open.entry(number).and_modify(|sync| sync.report = Some(report));
    }

    /// All that the link has said has passed the gate.
    pub(super) fn on_compared(&mut self, step: &mut Step<'_>, number: u64, attempt: AttemptId) {
        step.attempts.close(attempt);
        self.open.entry(number).and_modify(|sync| sync.stage = Stage::Storing);
        self.end_if_through(step, number);
    }

    fn end_if_through(&mut self, step: &mut Step<'_>, number: u64) {
        let is_through = |sync: &Sync| matches!(sync.stage, Stage::Storing) && sync.unstored == 0;
        if self.open.get(&number).is_some_and(is_through)
            && let Some(Sync { owner, listed, received, has_hidden, is_flawed, report, .. }) =
                self.open.remove(&number)
        {
            self.numbers.remove(&owner);
            let report = report.expect("a link reports before it ends");
            let received = received.unwrap_or_default();
            step.report(
                owner,
                Outcome::Synced(Synced { report, listed, received, has_hidden, is_flawed }),
            );
        }
    }
}

impl From<client::FetchOutcome> for FetchOutcome {
    fn from(outcome: client::FetchOutcome) -> Self {
        match outcome {
            client::FetchOutcome::Complete => Self::Complete,
            client::FetchOutcome::CutShort | client::FetchOutcome::Restricted => Self::CutShort,
            client::FetchOutcome::Failed(Failure::TimedOut) => Self::TimedOut,
            client::FetchOutcome::Failed(failure) => Self::Failed(Excerpt::new(failure)),
        }
    }
}
