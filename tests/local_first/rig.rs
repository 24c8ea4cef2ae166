//! A world with one application in it.

use std::collections::BTreeSet;
use std::time::Duration;

use nostr_sansio::provider::{Action, Config, Input};
use nostr_sansio::relay::client::RelayConfig;
use nostr_sansio::router::{DeliveryStatus, PublishReport, Query, QueryReport, Refusal};
use nostr_sansio::sim::clients::{Habits, Negentropy, NodeId, World};
use nostr_sansio::{EventId, Filter, Kind, RelayUrl, RequestId, SourceId, VerifiedEvent};

use common::{EPOCH, event, public_key};

pub const FEED: RequestId = RequestId(0);
pub const DAY: u64 = 86_400;

pub fn url(relay: u64) -> RelayUrl {
    format!("wss://relay{relay}.example.com").parse().unwrap()
}

pub fn source(relay: u64) -> SourceId {
    SourceId(10 + relay)
}

pub fn with_habits(change: impl FnOnce(&mut Habits)) -> Habits {
    let mut habits = Habits::default();
    change(&mut habits);
    habits
}

pub fn syncing() -> Habits {
    with_habits(|habits| habits.sync = Negentropy::Speaks)
}

/// The defaults, with these relays.
pub fn config(relays: impl IntoIterator<Item = u64>) -> Config {
    let mut config = Config::default();
    config.client.relays.extend(relays.into_iter().map(|n| RelayConfig::new(source(n), url(n))));
    config
}

/// The same, with outbox routing.
pub fn routed(relays: impl IntoIterator<Item = u64>) -> Config {
    let mut config = config(relays);
    config.nip65 = Some(Default::default());
    config
}

pub fn writes_at(author: u64, relays: &[u64]) -> VerifiedEvent {
    relay_list(author, EPOCH - DAY, &Vec::from_iter(relays.iter().map(|&relay| (relay, ""))))
}

pub fn inbox_at(author: u64, relay: u64) -> VerifiedEvent {
    event(author, 10_050, EPOCH - DAY, &[&["relay", url(relay).as_str()]], "")
}

pub fn found(report: &QueryReport) -> Vec<VerifiedEvent> {
    report.events.iter().map(|found| found.event.clone()).collect()
}

/// The `n`th note of an author, days old, and so beyond any look-back.
pub fn old_note(author: u64, n: u64) -> VerifiedEvent {
    event(author, 1, EPOCH - 2 * DAY - n, &[], &format!("note {n}"))
}

pub fn relay_list(author: u64, created_at: u64, relays: &[(u64, &str)]) -> VerifiedEvent {
    let urls = Vec::from_iter(relays.iter().map(|(relay, _)| url(*relay).to_string()));
    let tags = urls.iter().zip(relays).map(|(url, (_, marker))| match *marker {
        "" => vec!["r", url],
        marker => vec!["r", url, marker],
    });
    let tags = Vec::from_iter(tags);
    event(author, 10_002, created_at, &Vec::from_iter(tags.iter().map(Vec::as_slice)), "")
}

pub fn notes_of(authors: impl IntoIterator<Item = u64>) -> Filter {
    Filter::new().kind(Kind::TextNote).authors(authors.into_iter().map(public_key))
}

pub fn ids<'a>(events: impl IntoIterator<Item = &'a VerifiedEvent>) -> BTreeSet<EventId> {
    events.into_iter().map(VerifiedEvent::id).collect()
}

pub struct App {
    pub world: World,
    pub node: NodeId,
    /// What the node has said since its last start.
    pub news: Vec<Action>,
    requests: u64,
}

impl App {
    /// Relays 0 to 9 are up, and speak NIP-77.
    pub fn new(config: Config) -> Self {
        let mut world = World::new(1).with_judge();
        (0..10).for_each(|relay| _ = world.add_relay(url(relay), syncing()));
        Self { node: world.add_node(config).unwrap(), world, news: Vec::new(), requests: 0 }
    }

    pub fn input(&mut self, input: Input) {
        self.world.input(self.node, input);
        self.news.extend(self.world.take_news(self.node));
    }

    pub fn wait_ms(&mut self, ms: u64) {
        self.world.run_for(Duration::from_millis(ms));
        self.news.extend(self.world.take_news(self.node));
    }

    pub fn wait(&mut self, seconds: u64) {
        self.wait_ms(seconds * 1_000);
    }

    pub fn restart(&mut self) {
        self.news.clear();
        self.world.restart(self.node);
    }

    pub fn set_online(&mut self, is_online: bool) {
        self.world.set_online(self.node, is_online);
    }

    pub fn at(&self, relay: u64) -> BTreeSet<EventId> {
        ids(&self.world.relay(&url(relay)).stored)
    }

    pub fn stock(&mut self, relay: u64, events: impl IntoIterator<Item = VerifiedEvent>) {
        self.world.relay_mut(&url(relay)).stored.extend(events);
    }

    pub fn unsent(&self) -> usize {
        self.world.provider(self.node).outbox().count()
    }

    pub fn publish(&mut self, event: &VerifiedEvent) -> PublishReport {
        self.try_publish(event, None).unwrap().0
    }

    /// Returns the report, and the milliseconds that it took.
    pub fn try_publish(
        &mut self,
        event: &VerifiedEvent,
        targets: Option<Vec<SourceId>>,
    ) -> Result<(PublishReport, u64), Refusal> {
        self.requests += 1;
        let (own, event, earlier) = (RequestId(self.requests), event.clone(), self.news.len());
        let targets = targets.map(|targets| targets.into_iter().map(Into::into).collect());
        self.input(Input::Publish { request: own, event, targets });
        for ms in (0..60_000).step_by(10) {
            for action in &self.news[earlier..] {
                match action.clone() {
                    Action::PublishDone { request, report, .. } if request == own => {
                        return Ok((report, ms));
                    }
                    Action::Refused { request, reason, .. } if request == own => {
                        return Err(reason);
                    }
                    _ => {}
                }
            }
            self.wait_ms(10);
        }
        panic!("the publish does not end");
    }

    pub fn ask(&mut self, query: Query) -> QueryReport {
        self.requests += 1;
        let own = RequestId(self.requests);
        self.input(Input::Query { request: own, query });
        loop {
            let is_own =
                |it: &Action| matches!(it, Action::QueryDone { request, .. } if *request == own);
            if let Some(Action::QueryDone { report, .. }) =
                self.news.iter().position(is_own).map(|at| self.news.remove(at))
            {
                return report;
            }
            self.wait_ms(100);
        }
    }

    /// What the feed has last said of itself.
    pub fn overall(&self) -> DeliveryStatus {
        let said = self.news.iter().rev().find_map(|action| match action {
            Action::Status { request: FEED, overall, .. } => Some(*overall),
            _ => None,
        });
        assert_eq!(said, self.world.provider(self.node).status(FEED).map(|it| it.overall));
        said.unwrap()
    }

    pub fn follow(&mut self, filter: Filter) {
        self.input(Input::Subscribe { request: FEED, query: Query::new([filter]) });
    }

    /// What the feed has delivered, in order. It must have no repeat.
    pub fn delivered(&self) -> Vec<VerifiedEvent> {
        let events = Vec::from_iter(self.news.iter().filter_map(|action| match action {
            Action::Deliver { request: FEED, event, .. } => Some(event.clone()),
            _ => None,
        }));
        assert_eq!(ids(&events).len(), events.len(), "an event has come twice");
        events
    }

    pub fn report(&self) -> Option<&QueryReport> {
        self.news.iter().find_map(|action| match action {
            Action::QueryDone { report, .. } => Some(report),
            _ => None,
        })
    }

    /// What the feed has last said of a source.
    pub fn status(&self, of: SourceId) -> Option<DeliveryStatus> {
        self.news.iter().rev().find_map(|action| match action {
            Action::Status { source, status, .. } if *source == of => Some(*status),
            _ => None,
        })
    }
}

impl Drop for App {
    fn drop(&mut self) {
        let verdict = self.world.verdict();
        assert!(verdict.is_clean() || std::thread::panicking(), "{verdict:#?}");
    }
}
