//! A database with a clock that tests set. Its answers are read as they are, before a router has
//! sorted or cut them.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex};
use std::thread;

use nostr_sansio::filter::Mark;
use nostr_sansio::router::{
    self, Action, Answer, Ask, FetchOutcome, Input, Listing, PublishOutcome, Query, Role, Route,
    SourceKind,
};
use nostr_sansio::{EventId, Filter, Machine, Now, RequestId, Seed, SourceId};
use nostr_sansio::{Timestamp, VerifiedEvent};

use crate::process::PATIENCE;
use crate::{filter, note};

pub const REQUEST: RequestId = RequestId(0);

const PEER: SourceId = SourceId(3);

pub trait Database {
    fn start(&mut self, answer: impl Fn(Answer) + Send + Sync + 'static);
    fn ask(&mut self, ask: Ask);
}

pub struct Rig<D> {
    pub database: D,
    /// While it is locked, the reader stops in the middle of a turn, once it has sent events.
    pub gate: Arc<Mutex<()>>,
    /// Only a router can make the asks.
    router: router::Router,
    answers: Receiver<Answer>,
    clock: Arc<AtomicU64>,
}

impl<D: Database> Rig<D> {
    pub fn with_clock(
        now: u64,
        open: impl FnOnce(Box<dyn Fn() -> Timestamp + Send + Sync>) -> D,
    ) -> Self {
        let clock = Arc::new(AtomicU64::new(now));
        let time = clock.clone();
        let time = move || Timestamp::from_secs(time.load(Ordering::SeqCst));
        Self { clock, ..Self::around(open(Box::new(time))) }
    }

    pub fn around(mut database: D) -> Self {
        let (sender, answers) = channel();
        let gate = Arc::new(Mutex::new(()));
        let (readers_gate, asker) = (gate.clone(), thread::current().id());
        database.start(move |answer| {
            let has_events =
                matches!(answer, Answer::Events { .. }) && thread::current().id() != asker;
            _ = sender.send(answer);
            drop(has_events.then(|| readers_gate.lock()));
        });
        let mut config = router::Config::default();
        config.routes = vec![
            nostr_sansio::database::route(SourceId(2)),
            Route::new(PEER, SourceKind::Peer).with_roles([Role::Live]),
        ];
        let router = router::Router::new(config, Seed::insecure(1)).unwrap();
        Self { database, gate, router, answers, clock: Arc::default() }
    }

    pub fn set_clock(&self, now: u64) {
        self.clock.store(now, Ordering::SeqCst);
    }

    /// What the router asks of the database, if anything.
    fn route(&mut self, input: impl Into<Input>) -> Option<Ask> {
        // At this time nothing has expired, so the router refuses nothing.
        let now = Now::new(Default::default(), Default::default());
        self.router.handle_input(now, input.into()).into_iter().find_map(|action| match action {
            Action::Ask(ask) => Some(ask),
            _ => None,
        })
    }

    /// Passes a request on, and returns what cancels it. `None` if the router had no need to ask.
    pub fn begin(&mut self, request: Input) -> Option<Ask> {
        let ask = self.route(request)?;
        self.database.ask(ask);
        self.route(Input::Cancel { request: REQUEST })
    }

    pub fn begin_publish(&mut self, event: &VerifiedEvent) {
        self.begin_publish_marked(event, Mark::default());
    }

    pub fn begin_publish_marked(&mut self, event: &VerifiedEvent, mark: Mark) {
        let Some(mut ask) = self.route(Input::publish(REQUEST, event.clone())) else { return };
        let Ask::Publish { mark: given, .. } = &mut ask else { panic!("{ask:?}") };
        *given = mark;
        self.database.ask(ask);
        self.route(Input::Cancel { request: REQUEST });
    }

    pub fn begin_query(&mut self, filters: Vec<Filter>) -> Option<Ask> {
        self.begin(Input::Query { request: REQUEST, query: Query::new(filters) })
    }

    pub fn answer(&self) -> Answer {
        self.answers.recv_timeout(PATIENCE).unwrap()
    }

    pub fn outcome(&self) -> PublishOutcome {
        match self.answer() {
            Answer::Published { outcome, .. } => outcome,
            other => panic!("{other:?}"),
        }
    }

    pub fn publish<'a>(
        &mut self,
        events: impl IntoIterator<Item = &'a VerifiedEvent>,
    ) -> Vec<PublishOutcome> {
        let count = events.into_iter().map(|event| self.begin_publish(event)).count();
        (0..count).map(|_| self.outcome()).collect()
    }

    pub fn store<'a>(&mut self, events: impl IntoIterator<Item = &'a VerifiedEvent>) {
        for outcome in self.publish(events) {
            assert_eq!(outcome, PublishOutcome::Accepted);
        }
    }

    /// Reads the answers up to the end of a fetch, passing over those to publishes.
    pub fn fetched(&self) -> (Vec<VerifiedEvent>, FetchOutcome) {
        let mut found = Vec::new();
        loop {
            match self.answer() {
                Answer::Events { events, .. } => found.extend(events),
                Answer::Fetched { outcome, .. } => return (found, outcome),
                Answer::Published { .. } => {}
                other => panic!("{other:?}"),
            }
        }
    }

    pub fn fetch(&mut self, filters: Vec<Filter>) -> (Vec<VerifiedEvent>, FetchOutcome) {
        self.begin_query(filters).map_or((vec![], FetchOutcome::Complete), |_| self.fetched())
    }

    pub fn find(&mut self, json: &str) -> Vec<VerifiedEvent> {
        let (events, outcome) = self.fetch(vec![filter(json)]);
        assert_eq!(outcome, FetchOutcome::Complete);
        events
    }

    /// All that is held, after some events had to go.
    pub fn what_is_left(&mut self) -> Vec<VerifiedEvent> {
        let (events, outcome) = self.fetch(vec![Filter::new()]);
        assert!(matches!(outcome, FetchOutcome::Evicted(_)), "{outcome}");
        events
    }

    pub fn list(&mut self, listing: Listing) -> (Vec<(Timestamp, EventId)>, bool) {
        match self.begin(Input::List { request: REQUEST, listing }).map(|_| self.answer()) {
            Some(Answer::Listed { items, is_complete, .. }) => (items, is_complete),
            None => (vec![], true),
            other => panic!("{other:?}"),
        }
    }

    pub fn obsolete(&mut self, events: Vec<VerifiedEvent>) -> Vec<EventId> {
        let mut ask = self.route(Answer::Heard { source: PEER, event: note(0) }).unwrap();
        let Ask::Vet { attempt, events: given, .. } = &mut ask else { panic!("{ask:?}") };
        *given = events;
        self.route(Answer::Vetted { attempt: *attempt, obsolete: Vec::new() });
        self.database.ask(ask);
        match self.answer() {
            Answer::Vetted { obsolete, .. } => obsolete,
            other => panic!("{other:?}"),
        }
    }
}
