//! Historical queries: datasets run at once, and a dataset's replicas in turn.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::string::String;
use alloc::vec::Vec;
use core::cmp::Reverse;

use nostr::filter::Filter;
use nostr::types::{RelayUrl, Timestamp};

use super::attempts::Purpose;
use super::config::Choice;
use super::deletions::MaybeDeleted;
use super::fetch::{Batch, Fetch, State};
use super::merge::Merged;
use super::output::Output;
use super::owner::{Owner, RequestInfo};
use super::step::{Outcome, Step};
use super::{
    Ask, AttemptId, Config, Context, DatasetReport, FetchOutcome, Hole, Query, QueryReport, Role,
};
use crate::event::VerifiedEvent;
use crate::filter::{CompiledFilter, Deletions, Loss, trusting_search};
use crate::id::SourceId;
use crate::time::{Instant, Now};

/// How much more a source is asked for each time that its answer fell short. The asking ends, at
/// the latest, when the answer exceeds `max_fetch_events`.
const REFILL_FACTOR: usize = 4;

#[derive(Clone, Debug)]
struct PendingQuery {
    owner: Owner,
    request_info: RequestInfo,
    /// No filter's limit is zero or above the overall one.
    query: Query,
    /// What the answer is cut to its limits by.
    compiled: Box<[CompiledFilter]>,
    search: Option<Search>,
    began: Timestamp,
    deadline: Instant,
    datasets: Vec<Dataset>,
    /// `None` while more relays may be added.
    holes: Option<Vec<Hole>>,
    /// What the relays have been asked about stored events that they lack, once they have.
    deletion_filter: Option<[CompiledFilter; 1]>,
}

/// What a source's events must match, when a relay is asked for a `search`.
#[derive(Clone, Debug)]
struct Search {
    for_relays: Box<[CompiledFilter]>,
    for_others: Box<[CompiledFilter]>,
}

#[derive(Clone, Debug)]
struct Dataset {
    name: Option<String>,
    /// Replicas that have yet to be asked, best first.
    waiting: VecDeque<Choice>,
    /// Only the last can be open.
    fetches: Vec<Fetch>,
    scale: usize,
    /// For a relay that is asked for something else than the query's filters, and so has to be named.
    part: Option<(Vec<Filter>, Context)>,
    /// Whether it is asked for deletions, which are no part of the answer.
    is_check: bool,
    /// The address of each relay that has been asked, which may be gone by the end.
    urls: BTreeMap<SourceId, RelayUrl>,
}

impl Dataset {
    fn new(name: Option<String>, choice: Choice) -> Self {
        let (fetches, part, is_check, urls) = Default::default();
        Self { name, waiting: [choice].into(), fetches, scale: 1, part, is_check, urls }
    }

    /// `None` if the routes or the policy do not allow the relay.
    fn of_part(
        step: &Step<'_>,
        own: &Context,
        relay: SourceId,
        filters: Vec<Filter>,
    ) -> Option<Self> {
        let context = Context { source: Some(relay), ..own.clone() };
        let choice = step.config.choice(relay, Role::Query, &context)?;
        Some(Self { part: Some((filters, context)), ..Self::new(None, choice) })
    }

    fn may_ask(&self, step: &Step<'_>, query: &Query, source: SourceId) -> bool {
        let context = self.part.as_ref().map_or(&query.context, |(_, context)| context);
        step.setup.uses_for(source, Role::Query, context)
    }

    fn attempt(&self) -> Option<AttemptId> {
        self.fetches.last()?.attempt()
    }

    fn needs_a_fetch(&self) -> bool {
        self.fetches.last().is_none_or(|last| last.attempt().is_none() && !last.is_complete())
    }
}

impl PendingQuery {
    fn new(
        now: Now,
        (owner, request_info): (Owner, RequestInfo),
        mut query: Query,
        config: &Config,
    ) -> Self {
        query.apply_limit();
        query.filters.retain(|filter| filter.limit != Some(0));
        let datasets = if query.filters.is_empty() || query.is_for_hints {
            Vec::new()
        } else {
            plan(&query, config)
        };
        let mut choices = datasets.iter().flat_map(|dataset| &dataset.waiting);
        let asks_a_relay = choices.any(|choice| choice.is_relay);
        query.asks_relays_too |= asks_a_relay;
        let mut compiled: Box<[_]> = query.filters.iter().map(CompiledFilter::new).collect();
        let mut search = None;
        if asks_a_relay && query.filters.iter().any(|filter| filter.search.is_some()) {
            let for_relays: Box<[_]> =
                compiled.iter().map(|f| f.clone().without_search()).collect();
            let for_others = compiled;
            compiled = trusting_search(&for_others);
            search = Some(Search { for_relays, for_others });
        }
        Self {
            owner,
            request_info,
            compiled,
            search,
            began: now.unix,
            deadline: now.monotonic + query.timeout.unwrap_or(config.query_timeout),
            datasets,
            holes: Some(Vec::new()),
            deletion_filter: None,
            query,
        }
    }

    fn attempts(&self) -> impl Iterator<Item = AttemptId> {
        self.datasets.iter().filter_map(Dataset::attempt)
    }

    fn fetched_events(&self) -> usize {
        self.fetches().map(|fetch| fetch.events.len()).sum()
    }

    fn check_invariants(&self, config: &Config) {
        assert!(self.attempts().next().is_some() || self.holes.is_none());
        for fetch in self.fetches() {
            fetch.check_invariants(config);
        }
    }

    fn fetches(&self) -> impl Iterator<Item = &Fetch> {
        self.datasets.iter().flat_map(|dataset| &dataset.fetches)
    }

    /// Those whose events make the answer.
    fn answering(&self) -> impl Iterator<Item = &Dataset> {
        self.datasets.iter().filter(|dataset| !dataset.is_check)
    }

    fn has_met_a_limit(&self) -> bool {
        let latest = self.answering().filter_map(|dataset| dataset.fetches.last());
        let mut complete = latest.filter(|fetch| fetch.has_all_that_is_held());
        complete.any(|fetch| self.compiled.iter().any(|filter| fetch.frontier(filter).is_some()))
    }

    fn open_fetch(datasets: &mut [Dataset], attempt: AttemptId) -> Option<&mut Fetch> {
        datasets.iter_mut().find(|dataset| dataset.attempt() == Some(attempt))?.fetches.last_mut()
    }

    /// Asks the best waiting replica of each dataset that lacks a complete answer.
    fn fail_over(&mut self, step: &mut Step<'_>) {
        let now = step.now.monotonic;
        let left = self.deadline.duration_since(now);
        for at in 0..self.datasets.len() {
            if !self.datasets[at].needs_a_fetch() {
                continue;
            }
            let dataset = &mut self.datasets[at];
            let mut waiting = core::mem::take(&mut dataset.waiting);
            waiting.retain(|choice| dataset.may_ask(step, &self.query, choice.source));
            dataset.waiting = waiting;
            // Each replica gets at most its share, so that one which hangs leaves time for the rest.
            let share = left / u32::try_from(dataset.waiting.len().max(1)).unwrap_or(u32::MAX);
            if left.is_zero() {
                let timed_out =
                    |choice| Fetch::new(choice, State::Ended(FetchOutcome::TimedOut), 1);
                dataset.fetches.extend(dataset.waiting.drain(..).map(timed_out));
            } else if let Some(choice) = dataset.waiting.pop_front() {
                let deadline = now + choice.timeout.min(share);
                self.ask(step, at, choice, deadline);
            }
        }
    }

    /// Asks again, for more, wherever dropped events may hide others that belong in the answer.
    fn refill(&mut self, step: &mut Step<'_>, merged: &Merged) {
        let now = step.now.monotonic;
        for at in 0..self.datasets.len() {
            let dataset = &mut self.datasets[at];
            if dataset.is_check {
                continue;
            }
            let Some(last) = dataset.fetches.last() else { continue };
            if !last.has_all_that_is_held() || !merged.needs_more_from(last, &self.compiled) {
                continue;
            }
            let choice = last.choice.clone();
            if now < self.deadline && dataset.may_ask(step, &self.query, choice.source) {
                dataset.scale = dataset.scale.saturating_mul(REFILL_FACTOR);
                let deadline = self.deadline.min(now + choice.timeout);
                self.ask(step, at, choice, deadline);
            }
        }
    }

    fn ask(&mut self, step: &mut Step<'_>, dataset: usize, choice: Choice, deadline: Instant) {
        let (dataset, source) = (&mut self.datasets[dataset], choice.source);
        let attempt = step.attempts.open(Purpose::Fetch(self.owner), source, Some(deadline));
        let scale = |filter: &Filter| Filter {
            limit: filter.limit.map(|limit| limit.saturating_mul(dataset.scale)),
            ..filter.clone()
        };
        let filters = dataset.part.as_ref().map_or(&self.query.filters, |(filters, _)| filters);
        let filters = filters.iter().map(scale).collect();
        dataset.urls.extend(step.setup.url(source).map(|url| (source, url.clone())));
        dataset.fetches.push(Fetch::new(choice, State::Open(attempt), dataset.scale));
        if self.query.is_count && step.setup.url(source).is_some() {
            return step.emit(Output::Count {
                request_info: self.request_info,
                attempt,
                source,
                filters,
            });
        }
        let (audience, max_bytes) = (self.query.audience.clone(), self.query.max_bytes);
        step.ask(
            self.request_info,
            Ask::Fetch { attempt, source, filters, audience, max_bytes, deadline },
        );
    }

    /// Asks the relays that have answered whether the events that only a local index has were deleted.
    fn check_deletions(&mut self, step: &mut Step<'_>, merged: &Merged) {
        let is_asked_for = matches!(self.owner, Owner::Asker(_));
        if !is_asked_for || self.deletion_filter.is_some() || step.now.monotonic >= self.deadline {
            return;
        }
        let mut maybe_deleted = MaybeDeleted::default();
        if self.search.is_none() {
            for found in &merged.events {
                if found.provenance.iter().all(|from| step.setup.is_local(from.source)) {
                    maybe_deleted.add(&found.event);
                }
            }
        }
        let Some(filter) = maybe_deleted.filter() else { return };
        let answered =
            self.fetches().filter(|fetch| fetch.is_complete()).map(|it| it.choice.source);
        for relay in BTreeSet::from_iter(answered.filter(|it| step.setup.url(*it).is_some())) {
            let check = Dataset::of_part(step, &self.query.context, relay, [filter.clone()].into());
            self.datasets.extend(check.map(|check| Dataset { is_check: true, ..check }));
        }
        self.deletion_filter = Some([CompiledFilter::new(&filter)]);
        self.fail_over(step);
    }

    fn deletions(&self) -> impl Iterator<Item = (SourceId, &VerifiedEvent)> {
        let checks = self.datasets.iter().filter(|it| it.is_check).flat_map(|it| &it.fetches);
        checks.flat_map(|fetch| {
            let shown = fetch.events.iter().filter(|(at, _)| !fetch.hidden.contains(at));
            shown.map(|(_, event)| (fetch.choice.source, event))
        })
    }

    fn merge(&self, step: &Step<'_>) -> Merged {
        let fetches = Vec::from_iter(self.answering().flat_map(|dataset| &dataset.fetches));
        let mut deletions = Deletions::default();
        for (_, event) in self.deletions() {
            deletions.add(event);
        }
        let is_ranked = self.search.is_some()
            && self.query.filters.iter().all(|filter| filter.search.is_some());
        Merged::new(
            (&fetches, deletions),
            (&self.compiled, self.query.limit, is_ranked),
            step.setup,
            step.now.unix,
        )
    }

    fn into_report(mut self, step: &Step<'_>, merged: Merged) -> QueryReport {
        let mut holes = self.holes.take().unwrap_or_default();
        let ahead = self.answering().flat_map(|dataset| &dataset.fetches);
        // The clock may have been set back meanwhile.
        let latest = step.setup.latest_date(self.began.min(step.now.unix));
        let ahead = ahead.filter_map(|fetch| fetch.first_ahead(latest));
        holes.extend(ahead.min().map(Hole::of_clock));
        // A check that has worked is of no interest, and one that has not leaves the answer in doubt.
        self.datasets.retain(|it| !it.is_check || it.needs_a_fetch());
        // These needed a refill, and could not have one.
        for last in self.datasets.iter_mut().filter_map(|dataset| dataset.fetches.last_mut()) {
            if last.is_complete() && merged.needs_more_from(last, &self.compiled) {
                last.state = State::Ended(FetchOutcome::CutShort);
            }
        }
        let cut_at = merged.cut_at();
        let mut dropped = merged.dropped.into_iter();
        let report = |Dataset { name, fetches, urls, is_check, .. }| {
            let report = |fetch: Fetch| {
                let dropped = if is_check { None } else { dropped.next() };
                let url = urls.get(&fetch.choice.source).cloned();
                let kind = step.setup.route(fetch.choice.source).map(|route| route.kind);
                fetch.into_report(url, kind, dropped.unwrap_or_default())
            };
            DatasetReport { name, fetches: fetches.into_iter().map(report).collect() }
        };
        let datasets = self.datasets.into_iter().map(report).collect();
        QueryReport { events: merged.events, datasets, holes, cut_at }
    }
}

/// Groups the allowed routes into datasets, each placed by its best route.
fn plan(query: &Query, config: &Config) -> Vec<Dataset> {
    let mut choices: Vec<_> = config.choices(Role::Query, &query.context).collect();
    choices.retain(|(_, choice)| !(query.is_count && choice.is_local));
    choices.sort_by_key(|(_, choice)| Reverse(choice.priority));
    let mut datasets: Vec<Dataset> = Vec::new();
    for (route, choice) in choices {
        let name = &route.dataset;
        match name.as_ref().and_then(|_| datasets.iter_mut().find(|d| d.name == *name)) {
            Some(dataset) => dataset.waiting.push_back(choice),
            None => datasets.push(Dataset::new(name.clone(), choice)),
        }
    }
    datasets
}

/// The open queries. Each ends in one [`Outcome::Queried`].
#[derive(Clone, Debug, Default)]
pub(super) struct Queries {
    open: BTreeMap<Owner, PendingQuery>,
}

impl Queries {
    pub(super) fn len(&self) -> usize {
        self.open.len()
    }

    pub(super) fn attempts(&self) -> impl Iterator<Item = (AttemptId, Purpose)> {
        let open = self.open.values();
        open.flat_map(|query| {
            query.attempts().map(|attempt| (attempt, Purpose::Fetch(query.owner)))
        })
    }

    pub(super) fn fetched_events(&self) -> usize {
        self.open.values().map(PendingQuery::fetched_events).sum()
    }

    pub(super) fn check_invariants(&self, config: &Config) {
        for query in self.open.values() {
            query.check_invariants(config);
        }
    }

    pub(super) fn start(
        &mut self,
        step: &mut Step<'_>,
        owner: Owner,
        request_info: RequestInfo,
        query: Query,
    ) {
        self.start_planning(step, owner, request_info, query);
        self.end_plan(step, owner, Vec::new());
    }

    /// Asks the configured sources. It goes on until [`end_plan`](Self::end_plan) at least, and returns
    /// its deadline.
    pub(super) fn start_planning(
        &mut self,
        step: &mut Step<'_>,
        owner: Owner,
        request_info: RequestInfo,
        query: Query,
    ) -> Instant {
        let mut query = PendingQuery::new(step.now, (owner, request_info), query, step.config);
        let deadline = query.deadline;
        query.holes = None;
        query.fail_over(step);
        self.open.insert(owner, query);
        deadline
    }

    /// Asks one more relay for its part. Returns whether the routes and the policy allow that.
    pub(super) fn add_relay(
        &mut self,
        step: &mut Step<'_>,
        owner: Owner,
        relay: SourceId,
        filters: Vec<Filter>,
    ) -> bool {
        let Some(query) = self.open.get_mut(&owner) else { return false };
        let Some(dataset) = Dataset::of_part(step, &query.query.context, relay, filters) else {
            return false;
        };
        query.datasets.push(dataset);
        query.fail_over(step);
        true
    }

    pub(super) fn is_asking(&self, owner: Owner, source: SourceId) -> bool {
        let mut fetches = self.open.get(&owner).into_iter().flat_map(PendingQuery::fetches);
        fetches.any(|fetch| fetch.choice.source == source && fetch.attempt().is_some())
    }

    pub(super) fn contains(&self, owner: Owner) -> bool {
        self.open.contains_key(&owner)
    }

    pub(super) fn end_plan(&mut self, step: &mut Step<'_>, owner: Owner, holes: Vec<Hole>) {
        if let Some(query) = self.open.get_mut(&owner) {
            query.holes = Some(holes);
            self.advance(step, owner);
        }
    }

    pub(super) fn receive(
        &mut self,
        config: &Config,
        owner: Owner,
        attempt: AttemptId,
        batch: Batch,
    ) {
        if let Some(pending) = self.open.get_mut(&owner)
            && let is_check =
                pending.datasets.iter().any(|it| it.is_check && it.attempt() == Some(attempt))
            && let Some(fetch) = PendingQuery::open_fetch(&mut pending.datasets, attempt)
        {
            let filters: &[_] = match &pending.search {
                _ if is_check => pending.deletion_filter.as_ref().expect("a check has its filter"),
                Some(search) if fetch.choice.is_relay => &search.for_relays,
                Some(search) => &search.for_others,
                None => &pending.compiled,
            };
            fetch.receive(batch, filters, &pending.query, config);
        }
    }

    pub(super) fn note_count(&mut self, owner: Owner, attempt: AttemptId, events: u64) {
        if let Some(pending) = self.open.get_mut(&owner)
            && let Some(fetch) = PendingQuery::open_fetch(&mut pending.datasets, attempt)
        {
            fetch.count = Some(usize::try_from(events).unwrap_or(usize::MAX));
        }
    }

    pub(super) fn note_loss(&mut self, owner: Owner, attempt: AttemptId) {
        if let Some(pending) = self.open.get_mut(&owner)
            && let Some(fetch) = PendingQuery::open_fetch(&mut pending.datasets, attempt)
        {
            fetch.note_loss();
        }
    }

    pub(super) fn end_fetch(
        &mut self,
        step: &mut Step<'_>,
        owner: Owner,
        attempt: AttemptId,
        outcome: FetchOutcome,
    ) {
        step.attempts.close(attempt);
        let Some(pending) = self.open.get_mut(&owner) else { return };
        let outcome = match outcome {
            // The relays that ought to hold them answer for those events themselves.
            FetchOutcome::Evicted(Loss::Copies) if pending.query.asks_relays_too => {
                FetchOutcome::Complete
            }
            outcome => outcome,
        };
        if let Some(fetch) = PendingQuery::open_fetch(&mut pending.datasets, attempt) {
            fetch.end(outcome, &pending.compiled);
            self.advance(step, owner);
        }
    }

    pub(super) fn cancel(&mut self, step: &mut Step<'_>, owner: Owner) {
        if let Some(query) = self.open.remove(&owner) {
            for attempt in query.attempts() {
                step.cancel(attempt);
            }
        }
    }

    /// Ends the fetches that the routes or the policy no longer allow.
    pub(super) fn reroute(&mut self, step: &mut Step<'_>) {
        let mut lost = Vec::new();
        for (&owner, pending) in &self.open {
            for dataset in &pending.datasets {
                let last = dataset.fetches.last();
                let last =
                    last.filter(|it| !dataset.may_ask(step, &pending.query, it.choice.source));
                lost.extend(last.and_then(Fetch::attempt).map(|attempt| (owner, attempt)));
            }
        }
        for (owner, attempt) in lost {
            step.cancel(attempt);
            self.end_fetch(step, owner, attempt, FetchOutcome::Interrupted);
        }
    }

    fn advance(&mut self, step: &mut Step<'_>, owner: Owner) {
        let Some(query) = self.open.get_mut(&owner) else { return };
        query.fail_over(step);
        // A refill does not wait for the other datasets, since one that hangs may use up the time.
        let is_over =
            |query: &PendingQuery| query.attempts().next().is_none() && query.holes.is_some();
        if !is_over(query) && !query.has_met_a_limit() {
            return;
        }
        let merged = query.merge(step);
        query.refill(step, &merged);
        if is_over(query) {
            query.check_deletions(step, &merged);
        }
        if is_over(query)
            && let Some(query) = self.open.remove(&owner)
        {
            for (source, event) in query.deletions() {
                step.report(owner, Outcome::Deletion(source, event.clone()));
            }
            let report = query.into_report(step, merged);
            step.report(owner, Outcome::Queried(report));
        }
    }
}
