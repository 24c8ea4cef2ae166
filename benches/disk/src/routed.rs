//! One of our databases as a side. It is asked through a router, whose time counts as its own.

use std::sync::mpsc::Receiver;

use anyhow::{Result, bail, ensure};
use nostr_sansio::router::{self, Action, Answer, Ask, Input, Query, Route, Router};
use nostr_sansio::{EventId, Filter, Machine, Now, RequestId, Seed, SourceId, VerifiedEvent};

use crate::side::Side;

pub const SOURCE: SourceId = SourceId(2);

pub struct Routed<F> {
    router: Router,
    ask: F,
    answers: Receiver<Answer>,
    now: Now,
}

impl<F: FnMut(Ask)> Routed<F> {
    pub fn new(route: Route, ask: F, answers: Receiver<Answer>) -> Result<Self> {
        let mut config = router::Config::default();
        config.routes = vec![route];
        let now = Now::new(Default::default(), std::time::UNIX_EPOCH.elapsed()?);
        Ok(Self { router: Router::new(config, Seed::insecure(1))?, ask, answers, now })
    }

    /// Returns the events that the requests found.
    fn run(&mut self, requests: Vec<Input>) -> Result<Vec<VerifiedEvent>> {
        let (mut open, mut requests, mut found) = (requests.len(), requests.into_iter(), vec![]);
        while open > 0 {
            let input =
                requests.next().map_or_else(|| self.answers.recv().map(Input::Answer), Ok)?;
            for action in self.router.handle_input(self.now, input) {
                match action {
                    Action::PublishDone { .. } => open -= 1,
                    Action::QueryDone { report, .. } => {
                        ensure!(report.is_complete(), "an answer is not complete");
                        found.extend(report.events.into_iter().map(|found| found.event));
                        open -= 1;
                    }
                    Action::PublishProgress { outcome, .. } => {
                        let is_old = outcome.to_string().contains("a newer version");
                        ensure!(outcome.is_accepted() || is_old, "{outcome}");
                    }
                    Action::Refused { reason, .. } => bail!(reason),
                    Action::Ask(ask) => (self.ask)(ask),
                    _ => {}
                }
            }
        }
        Ok(found)
    }
}

impl<F: FnMut(Ask)> Side for Routed<F> {
    type Event = VerifiedEvent;

    fn parse(json: &str) -> Result<VerifiedEvent> {
        Ok(VerifiedEvent::from_json(json)?)
    }

    fn id(event: &VerifiedEvent) -> EventId {
        event.id()
    }

    fn store(&mut self, events: Vec<VerifiedEvent>) -> Result<()> {
        let publish = |(n, event)| Input::publish(RequestId(n), event);
        self.run((0..).zip(events).map(publish).collect()).map(drop)
    }

    fn query(&mut self, filter: Filter) -> Result<Vec<VerifiedEvent>> {
        self.run(vec![Input::Query { request: RequestId(0), query: Query::new([filter]) }])
    }
}
