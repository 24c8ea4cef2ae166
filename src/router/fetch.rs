//! What one source returns for one query.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use nostr::types::{RelayUrl, Timestamp};

use super::config::Choice;
use super::input::Query;
use super::{AttemptId, Config, Dropped, FetchOutcome, FetchReport, SourceKind};
use crate::error::Excerpt;
use crate::event::VerifiedEvent;
use crate::filter::{CompiledFilter, Position, Probe};

/// What a source has sent for an attempt.
pub(super) enum Batch {
    Shown(Vec<VerifiedEvent>),
    /// Those that the gate has found unfit.
    Hidden(Vec<VerifiedEvent>),
    /// So many that did not verify.
    Invalid(usize),
}

#[derive(Clone, Debug)]
pub(super) struct Fetch {
    pub(super) choice: Choice,
    pub(super) state: State,
    /// The factor by which the filters' limits were raised for it.
    pub(super) scale: usize,
    /// Each fetch has its own room, so one source's flood never displaces another's events.
    pub(super) events: BTreeMap<Position, VerifiedEvent>,
    /// Those among them that the asker is not to get. They still count towards the source's limit.
    pub(super) hidden: BTreeSet<Position>,
    /// For a search at a relay, the events in the order in which they came.
    pub(super) ranking: Vec<Position>,
    /// What a relay has answered in place of events.
    pub(super) count: Option<usize>,
    pub(super) dropped: Dropped,
    bytes: usize,
    /// The newest event that had no room. Nothing older is kept, so there is no hole.
    overflow: Option<Position>,
    has_holes: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum State {
    Open(AttemptId),
    Ended(FetchOutcome),
}

impl Fetch {
    pub(super) fn new(choice: Choice, state: State, scale: usize) -> Self {
        let (events, hidden, ranking, count, dropped, bytes, overflow, has_holes) =
            Default::default();
        Self {
            choice,
            state,
            scale,
            events,
            hidden,
            ranking,
            count,
            dropped,
            bytes,
            overflow,
            has_holes,
        }
    }

    pub(super) fn attempt(&self) -> Option<AttemptId> {
        match self.state {
            State::Open(attempt) => Some(attempt),
            State::Ended(_) => None,
        }
    }

    pub(super) fn is_complete(&self) -> bool {
        self.state == State::Ended(FetchOutcome::Complete)
    }

    pub(super) fn has_all_that_is_held(&self) -> bool {
        matches!(&self.state, State::Ended(outcome) if outcome.has_all_that_is_held())
    }

    pub(super) fn receive(
        &mut self,
        batch: Batch,
        filters: &[CompiledFilter],
        query: &Query,
        config: &Config,
    ) {
        let (events, are_hidden) = match batch {
            Batch::Shown(events) => (events, false),
            Batch::Hidden(events) => (events, true),
            Batch::Invalid(count) => return self.dropped.invalid += count as u64,
        };
        let is_ranked = self.choice.is_relay && query.filters.iter().any(|it| it.search.is_some());
        for event in events {
            let position = Position::of(&event);
            let is_foreign =
                query.only_local_protected && !self.choice.is_local && event.is_protected();
            let may_see = self.choice.keeps_marks || query.audience.may_see(&event);
            let is_hidden = are_hidden || is_foreign || !may_see;
            self.add(event, filters, config);
            if is_ranked && self.ranking.len() < config.max_fetch_events {
                self.ranking.push(position);
            }
            if is_hidden && self.events.contains_key(&position) {
                self.hidden.insert(position);
            }
        }
    }

    pub(super) fn note_loss(&mut self) {
        self.has_holes = true;
    }

    fn add(&mut self, event: VerifiedEvent, filters: &[CompiledFilter], config: &Config) {
        if !Probe::new(&event).matches_any(filters) {
            self.dropped.unmatched += 1;
            return;
        }
        let (position, size) = (Position::of(&event), event.size());
        if self.overflow.is_none_or(|overflow| position < overflow)
            && self.events.insert(position, event).is_none()
        {
            self.bytes += size;
        }
        while !self.fits(config) {
            let Some((position, oldest)) = self.events.pop_last() else { break };
            self.bytes -= oldest.size();
            self.hidden.remove(&position);
            self.overflow = Some(position);
        }
    }

    pub(super) fn end(&mut self, outcome: FetchOutcome, filters: &[CompiledFilter]) {
        let is_full = || filters.iter().all(|filter| self.frontier(filter).is_some());
        self.state = State::Ended(match outcome {
            // Each of these says that what has come is the newest that there is.
            FetchOutcome::Complete
            | FetchOutcome::CutShort
            | FetchOutcome::WindowEnded
            | FetchOutcome::Evicted(_)
                if self.has_holes =>
            {
                FetchOutcome::Failed(Excerpt::new("some of its events were lost"))
            }
            FetchOutcome::Complete | FetchOutcome::Evicted(_)
                if self.overflow.is_some() && !is_full() =>
            {
                FetchOutcome::CutShort
            }
            // "There is more" is no loss once the limit is met. With several filters, one could
            // seem to be met by older events that were sent for another.
            FetchOutcome::CutShort if filters.len() == 1 && is_full() => FetchOutcome::Complete,
            outcome => outcome,
        });
    }

    /// If the source met a filter's limit, the last event within it. More may lie beyond.
    pub(super) fn frontier(&self, filter: &CompiledFilter) -> Option<Position> {
        let asked = filter.limit?.saturating_mul(self.scale);
        let mut matches = self.events.iter().filter(|(_, event)| filter.matches(event));
        matches.nth(asked - 1).map(|(position, _)| *position)
    }

    /// The earliest date among those of its events that were too far ahead to be let in.
    pub(super) fn first_ahead(&self, latest_date: Timestamp) -> Option<Timestamp> {
        let dates = self.hidden.iter().map(|position| Timestamp::from_secs(position.second()));
        dates.filter(|date| *date > latest_date).min()
    }

    /// A fetch that is still open counts as interrupted.
    pub(super) fn into_report(
        self,
        url: Option<RelayUrl>,
        kind: Option<SourceKind>,
        dropped: Dropped,
    ) -> FetchReport {
        let oldest = self.events.last_key_value().map(|(position, _)| position.second());
        FetchReport {
            source: self.choice.source,
            url,
            kind,
            decision: self.choice.decision,
            outcome: match self.state {
                State::Open(_) => FetchOutcome::Interrupted,
                State::Ended(outcome) => outcome,
            },
            received: self.count.unwrap_or(self.events.len()),
            oldest: oldest.map(Timestamp::from_secs),
            dropped,
        }
    }

    pub(super) fn check_invariants(&self, config: &Config) {
        assert_eq!(self.bytes, self.events.values().map(VerifiedEvent::size).sum::<usize>());
        assert!(self.fits(config));
    }

    fn fits(&self, config: &Config) -> bool {
        self.events.len() <= config.max_fetch_events && self.bytes <= config.max_fetch_bytes
    }
}
