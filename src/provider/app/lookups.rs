//! Looking up single events: a profile, a quoted note, an article.
//!
//! What is stored is the answer at once, and is refreshed behind it. The rest is answered by the first
//! source that has it, so a relay that hangs holds up only what nobody has. A screen asks for many at
//! once, so they are gathered for a moment, and each source gets one query for them all.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::time::Duration;

use nostr::types::RelayUrl;

use super::batch::{Batch, MAX_RELAYS, filter_for, is_named};
use crate::bounded::{QueueMap, Timers};
use crate::event::VerifiedEvent;
use crate::id::RequestId;
use crate::pasted::{EventName, Pointer};
use crate::provider::requests::Requests;
use crate::provider::step::Step;
use crate::provider::{Action, Lookup};
use crate::router::{self, Asker, FetchOutcome, Query, QueryReport, Refusal, Role, Ticket};
use crate::seed::Seed;
use crate::time::Instant;

const GATHERING: Duration = Duration::from_millis(20);
/// How long the authors' own relays wait for a configured one, which may have newer lists.
const LISTS_WAIT: Duration = Duration::from_secs(1);
/// How long an event that has not turned up is waited for, once some relay has answered.
const PATIENCE: Duration = Duration::from_secs(2);
/// How long an event is not asked for again: if it was found, and if it was not.
const FRESH: Duration = Duration::from_secs(600);
const FRESH_IF_MISSING: Duration = Duration::from_secs(60);
const MAX_REMEMBERED: usize = 16_384;
/// With more under way, what is stored is not refreshed.
const MAX_BATCHES: usize = 64;

#[derive(Clone, Debug)]
pub(in crate::provider) struct Lookups {
    /// The application's, each with where it waits.
    open: BTreeMap<RequestId, Waiting>,
    queries: Requests<Purpose>,
    rounds: BTreeMap<u64, Round>,
    latest: u64,
    timers: Timers<(u64, Timer)>,
    checked: QueueMap<EventName, Checked>,
}

#[derive(Clone, Debug)]
enum Waiting {
    ForTheStore(RequestId),
    InRound(u64, EventName),
}

#[derive(Clone, Debug)]
enum Purpose {
    Stored(RequestId, Pointer),
    /// `is_first` for the configured sources and the stored lists, which say what other relays there are.
    Round {
        number: u64,
        names: Vec<EventName>,
        is_first: bool,
    },
}

/// A batch, from when it is gathered until its last query has ended.
#[derive(Clone, Debug, Default)]
struct Round {
    batch: Batch,
    has_started: bool,
    queries: usize,
    first_queries: usize,
    /// Whether a source elsewhere has answered.
    has_heard: bool,
    timers: [Option<Instant>; 3],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Start,
    Lists,
    Patience,
}

/// What has come of the last round for an event.
#[derive(Clone, Debug)]
struct Checked {
    until: Instant,
    was_found: bool,
    is_complete: bool,
    hints: BTreeSet<RelayUrl>,
    had_author: bool,
}

impl Lookups {
    pub(super) fn new(seed: Seed) -> Self {
        let (open, rounds, latest, timers) = Default::default();
        let (queries, checked) =
            (Requests::new(Asker::Lookups), QueueMap::new(seed.salt("lookups")));
        Self { open, queries, rounds, latest, timers, checked }
    }

    pub(super) fn len(&self) -> usize {
        self.open.len()
    }

    pub(super) fn contains(&self, request: RequestId) -> bool {
        self.open.contains_key(&request)
    }

    pub(super) fn tickets(&self) -> impl Iterator<Item = Ticket> {
        self.queries.tickets()
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.timers.next()
    }

    pub(in crate::provider) fn start(
        &mut self,
        step: &mut Step<'_>,
        request: RequestId,
        mut pointer: Pointer,
    ) -> Result<(), Refusal> {
        if let EventName::Latest(address) = &pointer.event
            && !address.kind.is_replaceable()
            && !address.kind.is_addressable()
        {
            return Err(Refusal::NotReplaceable);
        }
        pointer.hints.truncate(MAX_RELAYS);
        let query = stored(step, filter_for(&pointer.event));
        let ticket = self.queries.open(Purpose::Stored(request, pointer));
        self.open.insert(request, Waiting::ForTheStore(ticket.request));
        step.router().query(ticket, query);
        Ok(())
    }

    /// A round goes on without it, since others may want the same.
    pub(super) fn cancel(&mut self, step: &mut Step<'_>, request: RequestId) {
        match self.open.remove(&request) {
            Some(Waiting::ForTheStore(query)) => self.queries.cancel(step, query),
            Some(Waiting::InRound(number, name)) => {
                let round = self.rounds.get_mut(&number).expect("it answers all before it ends");
                round
                    .batch
                    .wanted
                    .entry(name)
                    .and_modify(|it| it.waiters.retain(|it| *it != request));
            }
            None => {}
        }
    }

    /// The sources have changed, or may answer now, so what they have said no longer counts.
    pub(in crate::provider) fn forget_checks(&mut self) {
        while self.checked.pop_oldest().is_some() {}
    }

    pub(super) fn tick(&mut self, step: &mut Step<'_>) {
        while let Some((number, timer)) = self.timers.pop_due(step.now.monotonic) {
            self.rounds.entry(number).and_modify(|round| round.timers[timer as usize] = None);
            match timer {
                Timer::Start => self.start_round(step, number),
                Timer::Lists => self.ask_other_relays(step, number, true),
                Timer::Patience => self.answer(step, number, true),
            }
        }
    }

    pub(super) fn on_outcome(
        &mut self,
        step: &mut Step<'_>,
        id: RequestId,
        outcome: router::Action,
    ) {
        let report = match outcome {
            router::Action::QueryDone { report, .. } => Some(report),
            _ => None,
        };
        match self.queries.remove(id) {
            Some(Purpose::Stored(request, pointer)) => {
                let mut events = report.into_iter().flat_map(|it| it.events).map(|it| it.event);
                let event = events.find(|event| is_named(event, &pointer.event));
                self.on_stored(step, request, pointer, event);
            }
            Some(Purpose::Round { number, names, is_first }) => {
                self.on_queried(step, number, (&names, is_first), report);
            }
            None => {}
        }
    }

    fn on_stored(
        &mut self,
        step: &mut Step<'_>,
        request: RequestId,
        pointer: Pointer,
        event: Option<VerifiedEvent>,
    ) {
        let checked = self.checked.get(&pointer.event).filter(|checked| {
            let knows_no_more = pointer.hints.iter().all(|hint| checked.hints.contains(hint))
                && (checked.had_author || pointer.author.is_none());
            step.now.monotonic < checked.until
                && (event.is_some() || !checked.was_found && knows_no_more)
        });
        let (is_fresh, is_complete) = (checked.is_some(), checked.is_some_and(|it| it.is_complete));
        let is_answered = is_fresh || event.is_some();
        if is_answered {
            self.open.remove(&request);
            step.emit(done(request, &pointer.event, event.clone(), is_complete));
        }
        if is_fresh || is_answered && self.rounds.len() >= MAX_BATCHES {
            return;
        }
        let (number, name) = (self.round_for(step, &pointer), pointer.event.clone());
        let round = self.rounds.get_mut(&number).expect("it has just been found");
        let wanted = round.batch.add(pointer, event);
        if !is_answered {
            wanted.waiters.push(request);
            self.open.insert(request, Waiting::InRound(number, name));
            let has_lost_patience =
                round.has_heard && round.timers[Timer::Patience as usize].is_none();
            self.answer(step, number, has_lost_patience);
        }
    }

    fn round_for(&mut self, step: &Step<'_>, pointer: &Pointer) -> u64 {
        let covering = self.rounds.iter().find(|(_, round)| round.batch.covers(pointer));
        let gathering = self.rounds.last_key_value();
        let gathering =
            gathering.filter(|(_, it)| !it.has_started && it.batch.has_room_for(&pointer.event));
        if let Some((number, _)) = covering.or(gathering) {
            return *number;
        }
        self.latest += 1;
        self.rounds.insert(self.latest, Round::default());
        self.set_timer(step, self.latest, Timer::Start, Some(GATHERING));
        self.latest
    }

    fn start_round(&mut self, step: &mut Step<'_>, number: u64) {
        let round = self.rounds.get_mut(&number).expect("its timers end with it");
        round.has_started = true;
        let (names, has_lists) =
            (Vec::from_iter(round.batch.wanted.keys().cloned()), step.config.nip65.is_some());
        let filters = round.batch.filters(&names, has_lists);
        let mut queries = Vec::new();
        if has_lists {
            queries.push((stored(step, round.batch.lists_filter()), Vec::new()));
        }
        for route in step.setup().remote_routes().filter(|route| route.roles.contains(&Role::Query))
        {
            if step.setup().uses_for(route.source, Role::Query, &Default::default()) {
                queries
                    .push((Query::new(filters.clone()).with_source(route.source), names.clone()));
            }
        }
        // Whoever has no list is read at the configured relays, and there may be none.
        if has_lists && queries.len() == 1 {
            for wanted in round.batch.wanted.values_mut() {
                wanted.is_in_doubt = true;
            }
        }
        for (query, names) in queries {
            self.ask(step, number, query, (names, true));
        }
        self.ask_other_relays(step, number, false);
        self.set_timer(step, number, Timer::Lists, has_lists.then_some(LISTS_WAIT));
        self.end_if_through(step, number);
    }

    fn ask_other_relays(&mut self, step: &mut Step<'_>, number: u64, by_lists: bool) {
        let round = self.rounds.get_mut(&number).expect("its timers end with it");
        let nip65 = if by_lists { step.config.nip65.as_ref() } else { None };
        for (url, names) in round.batch.next_relays(step.setup(), nip65) {
            let filters = self.rounds[&number].batch.filters(&names, false);
            let query = Query { is_for_hints: true, ..Query::new(filters).with_hints([url]) };
            self.ask(step, number, query, (names, false));
            if self.rounds[&number].has_heard {
                self.set_timer(step, number, Timer::Patience, Some(PATIENCE));
            }
        }
    }

    fn ask(
        &mut self,
        step: &mut Step<'_>,
        number: u64,
        query: Query,
        (names, is_first): (Vec<EventName>, bool),
    ) {
        let round = self.rounds.get_mut(&number).expect("the caller has it");
        round.queries += 1;
        round.first_queries += usize::from(is_first);
        step.router().query(self.queries.open(Purpose::Round { number, names, is_first }), query);
    }

    /// There is no report if the router has refused the query.
    fn on_queried(
        &mut self,
        step: &mut Step<'_>,
        number: u64,
        (names, is_first): (&[EventName], bool),
        report: Option<QueryReport>,
    ) {
        let round = self.rounds.get_mut(&number).expect("it lasts as long as its queries");
        round.queries -= 1;
        round.first_queries -= usize::from(is_first);
        for found in report.iter().flat_map(|report| &report.events) {
            round.batch.take(&found.event);
        }
        if !report.as_ref().is_some_and(QueryReport::is_complete) {
            for name in names {
                round.batch.wanted.entry(name.clone()).and_modify(|it| it.is_in_doubt = true);
            }
        }
        let mut fetches = report.iter().flat_map(QueryReport::fetches);
        let has_heard = fetches.any(|it| it.url.is_some() && it.outcome == FetchOutcome::Complete);
        round.has_heard |= has_heard;
        if is_first && round.first_queries == 0 {
            self.set_timer(step, number, Timer::Lists, None);
            self.ask_other_relays(step, number, true);
        }
        if has_heard {
            self.set_timer(step, number, Timer::Patience, Some(PATIENCE));
        }
        self.end_if_through(step, number);
    }

    /// Answers those whose event has been found, and with `all` the others too.
    fn answer(&mut self, step: &mut Step<'_>, number: u64, all: bool) {
        let round = self.rounds.get_mut(&number).expect("its timers end with it");
        let is_through = round.has_started && round.queries == 0;
        for (name, wanted) in
            round.batch.wanted.iter_mut().filter(|(_, it)| all || it.found.is_some())
        {
            for request in core::mem::take(&mut wanted.waiters) {
                self.open.remove(&request);
                step.emit(done(
                    request,
                    name,
                    wanted.found.clone(),
                    is_through && !wanted.is_in_doubt,
                ));
            }
        }
    }

    fn end_if_through(&mut self, step: &mut Step<'_>, number: u64) {
        let is_through = self.rounds[&number].queries == 0;
        self.answer(step, number, is_through);
        if !is_through {
            return;
        }
        self.set_timer(step, number, Timer::Lists, None);
        self.set_timer(step, number, Timer::Patience, None);
        let Round { batch, has_heard, .. } =
            self.rounds.remove(&number).expect("it has just been seen");
        for (name, wanted) in batch.wanted {
            let (was_found, is_complete) = (wanted.found.is_some(), !wanted.is_in_doubt);
            let time = match (was_found, has_heard || is_complete) {
                // A relay that was hinted at may only have been down for a moment.
                (false, _) if !is_complete && !wanted.hints.is_empty() => continue,
                (true, true) => FRESH,
                (true, false) | (false, true) => FRESH_IF_MISSING,
                (false, false) => continue,
            };
            let (until, had_author) = (step.now.monotonic + time, wanted.author.is_some());
            let checked =
                Checked { until, was_found, is_complete, hints: wanted.hints, had_author };
            self.checked.push_within(MAX_REMEMBERED, name, checked);
        }
    }

    fn set_timer(&mut self, step: &Step<'_>, number: u64, timer: Timer, after: Option<Duration>) {
        let round = self.rounds.get_mut(&number).expect("the caller has it");
        let at = after.map(|after| (step.now.monotonic + after).kept_after(step.now.monotonic));
        self.timers.reset(&mut round.timers[timer as usize], at, (number, timer));
    }
}

fn stored(step: &Step<'_>, filter: nostr::filter::Filter) -> Query {
    Query::new([filter]).with_sources(step.setup().local_indexes())
}

fn done(
    request: RequestId,
    name: &EventName,
    event: Option<VerifiedEvent>,
    is_complete: bool,
) -> Action {
    let is_complete = is_complete || matches!(name, EventName::Id(_)) && event.is_some();
    Action::LookupDone { request, lookup: Lookup { event, is_complete } }
}
