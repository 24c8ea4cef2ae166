//! Events, nodes and waiting. Clients here block, so every test has a runtime with threads.

use std::time::{Duration, Instant};

use nostr_sansio::router::{Query, QueryReport};
use nostr_sansio::{Event, Filter, VerifiedEvent};
use nostr_sansio_tokio::{Builder, Node, Subscription, Update};
use serde_json::{Value, json};

use crate::gateway::{Client, event_in, now};
use crate::process::PATIENCE;
use crate::{event, public_key};

pub const ANY_PORT: &str = "127.0.0.1:0";

pub async fn start(builder: Builder) -> Node {
    builder.start().await.unwrap()
}

pub fn fresh(key: u64, kind: u16, content: impl ToString) -> VerifiedEvent {
    event(key, kind, now(), &[], &content.to_string())
}

/// From key 1, and tagging another.
pub fn addressed(kind: u16, to: u64) -> VerifiedEvent {
    event(1, kind, now(), &[&["p", &public_key(to).to_hex()], &["d", ""]], "")
}

/// A relay's URL at which nothing listens. Its port stays bound, so that no other test is given it.
pub fn dead_url() -> String {
    let socket = Box::leak(Box::new(tokio::net::TcpSocket::new_v4().unwrap()));
    socket.set_reuseaddr(true).unwrap();
    socket.bind(ANY_PORT.parse().unwrap()).unwrap();
    format!("ws://{}", socket.local_addr().unwrap())
}

#[track_caller]
pub fn until(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE);
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub async fn next_event(feed: &mut Subscription) -> VerifiedEvent {
    loop {
        let update = tokio::time::timeout(PATIENCE, feed.next()).await.unwrap().unwrap();
        if let Update::Event { event, .. } = update {
            return event;
        }
    }
}

pub async fn ask_here(node: &Node, filter: Filter) -> QueryReport {
    node.query_with(Query::new([filter]).with_sources(node.local_indexes())).await.unwrap()
}

pub async fn held(node: &Node) -> Vec<VerifiedEvent> {
    ask_here(node, Filter::new()).await.events.into_iter().map(|found| found.event).collect()
}

pub fn sorted(events: impl IntoIterator<Item = VerifiedEvent>) -> Vec<VerifiedEvent> {
    let mut events = Vec::from_iter(events);
    events.sort_by(nostr_sansio::filter::standard_order);
    events
}

impl Client {
    /// The stored events, and the `EOSE` or `CLOSED` after them. It passes over all else.
    pub fn ask(&mut self, filter: Value) -> (Vec<VerifiedEvent>, Value) {
        self.send(json!(["REQ", "q", filter]));
        let mut events = Vec::new();
        loop {
            let message = self.next();
            match message[0].as_str().unwrap() {
                "EVENT" => events.push(event_in(&message)),
                "EOSE" | "CLOSED" => {
                    self.send(json!(["CLOSE", "q"]));
                    return (events, message);
                }
                _ => {}
            }
        }
    }

    /// Proves a key for a URL, and returns the reason of the `OK`.
    pub fn log_in(&mut self, key: u64, url: &str) -> String {
        self.send(json!(["REQ", "q", { "kinds": [4] }]));
        let (challenge, closed) = (self.next(), self.next());
        assert_eq!((&challenge[0], &closed[0]), (&json!("AUTH"), &json!("CLOSED")));
        let tags: [&[&str]; 2] = [&["relay", url], &["challenge", challenge[1].as_str().unwrap()]];
        self.send(json!(["AUTH", Event::from(&event(key, 22_242, now(), &tags, ""))]));
        self.next()[3].as_str().unwrap().into()
    }
}
