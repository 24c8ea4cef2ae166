//! A world of ten relays, and what a screen makes of a subscription.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use nostr_sansio::LinkId;
use nostr_sansio::sim::clients::{Condition, Habits, World};
use nostr_sansio::wire::nip01::ToRelay;
use nostr_sansio_tokio::prelude::*;
use tokio::time::{Instant, timeout_at};

pub const DAY: u64 = 86_400;

pub fn keys(person: u64) -> Keys {
    Keys::parse(&format!("{:064x}", person + 1)).unwrap()
}

pub fn key(person: u64) -> PublicKey {
    keys(person).public_key()
}

pub fn url(relay: u64) -> RelayUrl {
    RelayUrl::parse(&format!("wss://relay{relay}.example.com")).unwrap()
}

pub fn notes_of(people: impl IntoIterator<Item = u64>) -> Filter {
    Filter::new().kind(Kind::TextNote).authors(people.into_iter().map(key))
}

pub fn named(name: impl Into<String>) -> EventBuilder {
    Metadata::new().name(name).into_event_builder()
}

pub fn ids<'a>(events: impl IntoIterator<Item = &'a VerifiedEvent>) -> BTreeSet<EventId> {
    events.into_iter().map(VerifiedEvent::id).collect()
}

pub async fn wait(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

pub struct Rig {
    pub world: Simulated,
    began: Timestamp,
}

impl Rig {
    pub fn new() -> Self {
        let began = Timestamp::now();
        let mut world = World::new(1).with_judge().starting_at(began);
        for relay in 0..10 {
            world.add_relay(url(relay), Habits::default()).heard = Some(Vec::new());
        }
        Self { world: world.into(), began }
    }

    pub fn builder(&self, relays: impl IntoIterator<Item = u64>) -> Builder {
        relays.into_iter().map(url).fold(Node::builder().in_world(&self.world), Builder::relay)
    }

    pub async fn node(&self, relays: impl IntoIterator<Item = u64>) -> Node {
        self.builder(relays).start().await.unwrap()
    }

    /// With outbox routing.
    pub async fn routed(&self, relays: impl IntoIterator<Item = u64>) -> Node {
        self.builder(relays).nip65().start().await.unwrap()
    }

    /// An event from `age` seconds before the world began.
    pub fn old(&self, person: u64, age: u64, draft: EventBuilder) -> VerifiedEvent {
        let draft = draft.custom_created_at(self.began - age);
        draft.finalize(&keys(person)).unwrap().try_into().unwrap()
    }

    pub fn fresh(&self, person: u64, draft: EventBuilder) -> VerifiedEvent {
        let draft = draft.custom_created_at(self.world.now());
        draft.finalize(&keys(person)).unwrap().try_into().unwrap()
    }

    pub fn note(&self, person: u64, age: u64) -> VerifiedEvent {
        self.old(person, age, EventBuilder::new(Kind::TextNote, format!("{age} s ago")))
    }

    pub fn writes_at(&self, person: u64, relays: &[u64]) -> VerifiedEvent {
        let tags = relays.iter().map(|relay| Tag::custom("r", [url(*relay).to_string()]));
        self.old(person, DAY, EventBuilder::new(Kind::RelayList, "").tags(tags))
    }

    pub fn inbox_at(&self, person: u64, relay: u64) -> VerifiedEvent {
        self.old(person, DAY, InboxRelayList::new([url(relay)]).into_event_builder())
    }

    pub fn stock(&self, relay: u64, events: impl IntoIterator<Item = VerifiedEvent>) {
        self.world.with(|world| world.relay_mut(&url(relay)).stored.extend(events));
    }

    pub fn post(&self, relay: u64, event: &VerifiedEvent) {
        self.world.with(|world| world.post(&url(relay), event.clone()));
    }

    pub fn stored(&self, relay: u64, kind: Kind) -> Vec<VerifiedEvent> {
        let mut stored = self.world.with(|world| world.relay(&url(relay)).stored.clone());
        stored.retain(|event| event.kind() == kind);
        stored
    }

    pub fn set(&self, relay: u64, condition: Condition) {
        self.world.with(|world| world.set_condition(&url(relay), condition));
    }

    pub fn habits(&self, relay: u64, change: impl FnOnce(&mut Habits)) {
        self.world.with(|world| change(&mut world.relay_mut(&url(relay)).habits));
    }

    /// What a relay has been sent since the last call.
    pub fn heard(&self, relay: u64) -> Vec<(LinkId, ToRelay)> {
        self.world.with(|world| world.relay_mut(&url(relay)).heard.replace(Vec::new()).unwrap())
    }

    /// The filters of each `REQ` among that.
    pub fn reqs(&self, relay: u64) -> Vec<Vec<Filter>> {
        let filters = |(_, message)| match message {
            ToRelay::Req { filters, .. } => Some(filters),
            _ => None,
        };
        self.heard(relay).into_iter().filter_map(filters).collect()
    }

    /// The keys that each connection has proved among that.
    pub fn logins(&self, relay: u64) -> Vec<BTreeSet<PublicKey>> {
        let mut logins = BTreeMap::<_, BTreeSet<_>>::new();
        for (link, message) in self.heard(relay) {
            if let ToRelay::Auth(event) = message {
                logins.entry(link).or_default().insert(event.author());
            }
        }
        logins.into_values().collect()
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            let verdict = self.world.with(World::verdict);
            assert!(verdict.is_clean(), "{verdict:#?}");
        }
    }
}

pub struct Screen {
    pub feed: Subscription,
    /// Each with whether it came live.
    pub shown: BTreeMap<EventId, bool>,
    pub removed: Vec<(EventId, Removal)>,
}

impl Screen {
    pub fn new(node: &Node, filter: Filter) -> Self {
        Self { feed: node.subscribe([filter]), shown: BTreeMap::new(), removed: Vec::new() }
    }

    pub fn ids(&self) -> BTreeSet<EventId> {
        self.shown.keys().copied().collect()
    }

    pub async fn caught_up(&mut self) -> QueryReport {
        self.read(60).await.expect("no report came")
    }

    pub async fn watch(&mut self, seconds: u64) {
        assert_eq!(self.read(seconds).await, None, "a report that nobody asked for");
    }

    async fn read(&mut self, seconds: u64) -> Option<QueryReport> {
        let end = Instant::now() + Duration::from_secs(seconds);
        loop {
            match timeout_at(end, self.feed.next()).await.ok()?.unwrap() {
                Update::Event { event, is_live, .. } => {
                    assert_eq!(self.shown.insert(event.id(), is_live), None, "it came twice");
                }
                Update::Removed { event_id, reason, .. } => {
                    assert!(self.shown.remove(&event_id).is_some(), "it was not shown");
                    self.removed.push((event_id, reason));
                }
                Update::CaughtUp { report, .. } => return Some(report),
                _ => {}
            }
        }
    }
}
