//! Historical queries: datasets run at once, and a dataset's replicas in turn.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::string::String;
use alloc::vec::Vec;
use core::cmp::Reverse;

use nostr::filter::Filter;

use super::attempts::{Attempt, Attempts};
use super::fetch::{Batch, Fetch, State};
use super::merge::Merged;
use super::policy::Choice;
use super::{
    Action, AttemptId, Config, DatasetReport, FetchOutcome, Query, QueryReport, Role, Route, Router,
};
use crate::filter::{CompiledFilter, CompiledPolicy};
use crate::id::RequestId;
use crate::time::{Instant, Now};

/// How much more a source is asked for each time that its answer fell short. The asking ends, at
/// the latest, when the answer exceeds `max_fetch_events`.
const REFILL_FACTOR: usize = 4;

#[derive(Clone, Debug)]
pub(super) struct PendingQuery {
    request: RequestId,
    /// No filter's limit is zero or above the overall one.
    query: Query,
    compiled: Box<[CompiledFilter]>,
    deadline: Instant,
    datasets: Vec<Dataset>,
}

#[derive(Clone, Debug)]
struct Dataset {
    name: Option<String>,
    /// Replicas that have yet to be asked, best first.
    waiting: VecDeque<Choice>,
    /// Only the last can be open.
    fetches: Vec<Fetch>,
    scale: usize,
}

impl Dataset {
    fn attempt(&self) -> Option<AttemptId> {
        self.fetches.last()?.attempt()
    }

    fn needs_a_fetch(&self) -> bool {
        self.fetches.last().is_none_or(|last| last.attempt().is_none() && !last.is_complete())
    }
}

impl PendingQuery {
    fn new(
        now: Instant,
        request: RequestId,
        mut query: Query,
        reach: &dyn Fn(&Route) -> bool,
        config: &Config,
    ) -> Self {
        for filter in &mut query.filters {
            filter.limit = filter.limit.into_iter().chain(query.limit).min();
        }
        query.filters.retain(|filter| filter.limit != Some(0));
        Self {
            request,
            compiled: query.filters.iter().map(CompiledFilter::new).collect(),
            deadline: now + query.timeout.unwrap_or(config.query_timeout),
            datasets: if query.filters.is_empty() {
                Vec::new()
            } else {
                plan(&query, reach, config)
            },
            query,
        }
    }

    pub(super) fn attempts(&self) -> impl Iterator<Item = AttemptId> {
        self.datasets.iter().filter_map(Dataset::attempt)
    }

    pub(super) fn fetched_events(&self) -> usize {
        self.fetches().map(|fetch| fetch.events.len()).sum()
    }

    pub(super) fn check_invariants(&self, config: &Config) {
        assert!(self.attempts().next().is_some());
        self.fetches().for_each(|fetch| fetch.check_invariants(config));
    }

    fn fetches(&self) -> impl Iterator<Item = &Fetch> {
        self.datasets.iter().flat_map(|dataset| &dataset.fetches)
    }

    fn has_met_a_limit(&self) -> bool {
        let latest = self.datasets.iter().filter_map(|dataset| dataset.fetches.last());
        let mut complete = latest.filter(|fetch| fetch.is_complete());
        complete.any(|fetch| self.compiled.iter().any(|filter| fetch.frontier(filter).is_some()))
    }

    fn open_fetch(&mut self, attempt: AttemptId) -> Option<(&mut Fetch, &[CompiledFilter])> {
        let dataset = self.datasets.iter_mut().find(|d| d.attempt() == Some(attempt))?;
        Some((dataset.fetches.last_mut()?, &self.compiled))
    }

    /// Asks the best waiting replica of each dataset that lacks a complete answer.
    fn fail_over(
        &mut self,
        now: Instant,
        attempts: &mut Attempts,
        config: &Config,
        out: &mut Vec<Action>,
    ) {
        let left = self.deadline.duration_since(now);
        for at in 0..self.datasets.len() {
            if !self.datasets[at].needs_a_fetch() {
                continue;
            }
            let dataset = &mut self.datasets[at];
            dataset.waiting.retain(|c| config.allows(c.source, Role::Query, &self.query.context));
            // Each replica gets at most its share, so that one which hangs leaves time for the rest.
            let share = left / u32::try_from(dataset.waiting.len().max(1)).unwrap_or(u32::MAX);
            if left.is_zero() {
                let timed_out =
                    |choice| Fetch::new(choice, State::Ended(FetchOutcome::TimedOut), 1);
                dataset.fetches.extend(dataset.waiting.drain(..).map(timed_out));
            } else if let Some(choice) = dataset.waiting.pop_front() {
                let deadline = now + choice.timeout.min(share);
                self.ask(at, choice, deadline, attempts, out);
            }
        }
    }

    /// Asks again, for more, wherever dropped events may hide others that belong in the answer.
    fn refill(
        &mut self,
        now: Instant,
        merged: &Merged,
        attempts: &mut Attempts,
        config: &Config,
        out: &mut Vec<Action>,
    ) {
        for at in 0..self.datasets.len() {
            let dataset = &mut self.datasets[at];
            let Some(last) = dataset.fetches.last() else { continue };
            if !last.is_complete() || !merged.needs_more_from(last, &self.compiled) {
                continue;
            }
            let choice = last.choice.clone();
            if now < self.deadline && config.allows(choice.source, Role::Query, &self.query.context)
            {
                dataset.scale = dataset.scale.saturating_mul(REFILL_FACTOR);
                let deadline = self.deadline.min(now + choice.timeout);
                self.ask(at, choice, deadline, attempts, out);
            }
        }
    }

    fn ask(
        &mut self,
        dataset: usize,
        choice: Choice,
        deadline: Instant,
        attempts: &mut Attempts,
        out: &mut Vec<Action>,
    ) {
        let (dataset, source) = (&mut self.datasets[dataset], choice.source);
        let attempt = attempts.open(Role::Query, self.request, source, deadline);
        let scale = |filter: &Filter| Filter {
            limit: filter.limit.map(|limit| limit.saturating_mul(dataset.scale)),
            ..filter.clone()
        };
        let filters = self.query.filters.iter().map(scale).collect();
        dataset.fetches.push(Fetch::new(choice, State::Open(attempt), dataset.scale));
        out.push(Action::Fetch { attempt, source, filters, deadline });
    }

    fn merge(&self, now: Now, policy: &CompiledPolicy) -> Merged {
        let fetches: Vec<_> = self.fetches().collect();
        Merged::new(&fetches, &self.compiled, self.query.limit, policy, now.unix)
    }

    fn into_report(mut self, merged: Merged) -> QueryReport {
        // These needed a refill, and could not have one.
        for last in self.datasets.iter_mut().filter_map(|dataset| dataset.fetches.last_mut()) {
            if last.is_complete() && merged.needs_more_from(last, &self.compiled) {
                last.state = State::Ended(FetchOutcome::CutShort);
            }
        }
        let mut dropped = merged.dropped.into_iter();
        let report = |Dataset { name, fetches, .. }| {
            let fetches = fetches.into_iter().zip(&mut dropped);
            DatasetReport { name, fetches: fetches.map(|(f, d)| f.into_report(d)).collect() }
        };
        QueryReport {
            events: merged.events,
            datasets: self.datasets.into_iter().map(report).collect(),
        }
    }
}

/// Groups the allowed routes into datasets, each placed by its best route.
fn plan(query: &Query, reach: &dyn Fn(&Route) -> bool, config: &Config) -> Vec<Dataset> {
    let mut choices: Vec<_> = config.choices(Role::Query, &query.context).collect();
    choices.retain(|(route, _)| reach(route));
    choices.sort_by_key(|(_, choice)| Reverse(choice.priority));
    let mut datasets: Vec<Dataset> = Vec::new();
    for (route, choice) in choices {
        let name = &route.dataset;
        match name.as_ref().and_then(|_| datasets.iter_mut().find(|d| d.name == *name)) {
            Some(dataset) => dataset.waiting.push_back(choice),
            None => datasets.push(Dataset {
                name: name.clone(),
                waiting: [choice].into(),
                fetches: Vec::new(),
                scale: 1,
            }),
        }
    }
    datasets
}

impl Router {
    pub(super) fn start_query(
        &mut self,
        now: Now,
        request: RequestId,
        query: Query,
        reach: &dyn Fn(&Route) -> bool,
        out: &mut Vec<Action>,
    ) {
        self.queries
            .insert(request, PendingQuery::new(now.monotonic, request, query, reach, &self.config));
        self.advance_query(now, request, out);
    }

    pub(super) fn receive_stored(&mut self, attempt: Attempt, batch: Batch) {
        let query = self.queries.get_mut(&attempt.request);
        if let Some((fetch, filters)) = query.and_then(|query| query.open_fetch(attempt.id)) {
            fetch.receive(batch, filters, &self.config);
        }
    }

    pub(super) fn end_fetch(
        &mut self,
        now: Now,
        attempt: Attempt,
        outcome: FetchOutcome,
        out: &mut Vec<Action>,
    ) {
        self.attempts.close(attempt.id);
        let query = self.queries.get_mut(&attempt.request);
        if let Some((fetch, filters)) = query.and_then(|query| query.open_fetch(attempt.id)) {
            fetch.end(outcome, filters);
            self.advance_query(now, attempt.request, out);
        }
    }

    pub(super) fn abandon_fetch(
        &mut self,
        now: Now,
        attempt: AttemptId,
        outcome: FetchOutcome,
        out: &mut Vec<Action>,
    ) {
        if let Some(attempt) = self.attempts.cancel(attempt, out) {
            self.end_fetch(now, attempt, outcome, out);
        }
    }

    /// Reports what a query has so far.
    pub(super) fn interrupt_query(&mut self, now: Now, request: RequestId, out: &mut Vec<Action>) {
        let Some(query) = self.queries.get(&request) else { return };
        for attempt in query.attempts() {
            self.attempts.cancel(attempt, out);
        }
        self.finish_query(request, query.merge(now, &self.event_policy), out);
    }

    pub(super) fn reroute_queries(&mut self, now: Now, out: &mut Vec<Action>) {
        let mut lost = Vec::new();
        for pending in self.queries.values() {
            let context = &pending.query.context;
            let is_lost = |f: &&Fetch| !self.config.allows(f.choice.source, Role::Query, context);
            lost.extend(pending.fetches().filter(is_lost).filter_map(Fetch::attempt));
        }
        for attempt in lost {
            self.abandon_fetch(now, attempt, FetchOutcome::Interrupted, out);
        }
    }

    fn advance_query(&mut self, now: Now, request: RequestId, out: &mut Vec<Action>) {
        let Some(query) = self.queries.get_mut(&request) else { return };
        query.fail_over(now.monotonic, &mut self.attempts, &self.config, out);
        // A refill does not wait for the other datasets, since one that hangs may use up the time.
        if query.attempts().next().is_some() && !query.has_met_a_limit() {
            return;
        }
        let merged = query.merge(now, &self.event_policy);
        query.refill(now.monotonic, &merged, &mut self.attempts, &self.config, out);
        if query.attempts().next().is_none() {
            self.finish_query(request, merged, out);
        }
    }

    fn finish_query(&mut self, request: RequestId, merged: Merged, out: &mut Vec<Action>) {
        let Some(query) = self.queries.remove(&request) else { return };
        let report = query.into_report(merged);
        let subscription = self.subscriptions.get_mut(&request);
        let held =
            subscription.map(|s| s.end_history(&report.events, self.config.max_remembered_events));
        out.push(Action::QueryDone { request, report });
        let held = held.into_iter().flatten();
        out.extend(held.map(|(event, from)| Action::Deliver { request, event, from }));
    }
}
