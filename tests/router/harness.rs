//! A router on a test clock, which keeps what it asked and what it said.

use std::collections::BTreeMap;

use nostr_sansio::filter::Decision;
use nostr_sansio::router::{
    Action, Answer, Ask, AttemptId, Config, FetchOutcome, Input, Query, QueryReport, Route, Router,
    SourceKind,
};
use nostr_sansio::{Excerpt, Filter, Machine, RequestId, Seed, SourceId, VerifiedEvent};

use common::{at_ms, filter};

pub const REQUEST: RequestId = RequestId(1);

pub fn relay(source: u64) -> Route {
    Route::new(SourceId(source), SourceKind::Relay)
}

pub fn query(json: &str) -> Query {
    Query::new([filter(json)])
}

pub fn dropping() -> Decision {
    Decision::Drop { reason: Excerpt::new("unwanted") }
}

pub fn events(report: &QueryReport) -> Vec<VerifiedEvent> {
    report.events.iter().map(|found| found.event.clone()).collect()
}

pub fn outcomes(report: &QueryReport) -> Vec<(u64, FetchOutcome)> {
    report.fetches().map(|fetch| (fetch.source.0, fetch.outcome.clone())).collect()
}

pub struct Harness {
    pub router: Router,
    pub ms: u64,
    /// Each source's fetch, until it is answered or cancelled.
    pub fetches: BTreeMap<u64, (AttemptId, Vec<Filter>)>,
    /// Each source's latest subscription or publish, until it is cancelled.
    pub attempts: BTreeMap<u64, AttemptId>,
    pub report: Option<QueryReport>,
    pub delivered: Vec<VerifiedEvent>,
}

impl Harness {
    pub fn new(routes: impl IntoIterator<Item = Route>) -> Self {
        Self::with(routes, |_| {})
    }

    pub fn with(routes: impl IntoIterator<Item = Route>, change: impl FnOnce(&mut Config)) -> Self {
        let mut config = Config::default();
        config.routes = routes.into_iter().collect();
        change(&mut config);
        let router = Router::new(config, Seed::insecure(1)).unwrap();
        let (fetches, attempts, report, delivered) = Default::default();
        Self { router, ms: 0, fetches, attempts, report, delivered }
    }

    pub fn send(&mut self, input: impl Into<Input>) -> Vec<Action> {
        let (now, input) = (at_ms(self.ms), input.into());
        let is_due = |router: &Router| router.next_deadline().is_some_and(|at| at <= now.monotonic);
        let owes_tick = is_due(&self.router) && input != Input::Tick;
        let actions = self.router.handle_input(now, input);
        self.router.check_invariants();
        assert!(owes_tick || !is_due(&self.router));
        for action in actions.iter().cloned() {
            match action {
                Action::Ask(Ask::Fetch { attempt, source, filters, .. }) => {
                    self.fetches.insert(source.0, (attempt, filters));
                }
                Action::Ask(Ask::Subscribe { attempt, source, .. })
                | Action::Ask(Ask::Publish { attempt, source, .. }) => {
                    self.attempts.insert(source.0, attempt);
                }
                Action::Ask(Ask::Cancel { attempt, .. }) => {
                    self.fetches.retain(|_, (open, _)| *open != attempt);
                    self.attempts.retain(|_, open| *open != attempt);
                }
                Action::QueryDone { report, .. } => self.report = Some(report),
                Action::Deliver { event, .. } => self.delivered.push(event),
                _ => {}
            }
        }
        actions
    }

    pub fn ask(&mut self, query: Query) -> Vec<Action> {
        self.send(Input::Query { request: REQUEST, query })
    }

    /// Moves to the next deadline.
    pub fn tick(&mut self) -> Vec<Action> {
        self.ms = self.router.next_deadline().unwrap().as_micros().div_ceil(1_000);
        self.send(Input::Tick)
    }

    pub fn answer(
        &mut self,
        source: u64,
        events: &[VerifiedEvent],
        outcome: FetchOutcome,
    ) -> Vec<Action> {
        let (attempt, _) = self.fetches.remove(&source).unwrap();
        self.send(Answer::Events { attempt, events: events.to_vec() });
        self.send(Answer::Fetched { attempt, outcome })
    }

    pub fn asked(&self) -> Vec<u64> {
        self.fetches.keys().copied().collect()
    }

    pub fn take_report(&mut self) -> QueryReport {
        self.report.take().expect("the query is over")
    }

    pub fn assert_idle(&self) {
        let mut state = self.router.retained_state();
        state.taken_in = 0;
        assert_eq!(state, Default::default());
        assert_eq!(self.router.next_deadline(), None);
    }
}
