//! Clients with crashes, outages and odd relays. `CHAOS_SEEDS=500` runs more seeds.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use nostr_sansio::outbox::{self, State};
use nostr_sansio::provider::{Action, Input};
use nostr_sansio::router::{DeliveryStatus, PublishOutcome, Query};
use nostr_sansio::sim::clients::{Condition, Eose, Guard, Habits, Negentropy, NodeId, World};
use nostr_sansio::{EventId, Kind, PublicKey, RelayUrl, RequestId, SourceId, VerifiedEvent};
use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::rig::*;
use common::{EPOCH, event, public_key};

const CLIENTS: u64 = 4;
/// Every client is given the first two, and each author lists two of the others.
const RELAYS: u64 = 6;
const STEPS: u64 = 80;

#[derive(Default)]
struct Client {
    publishing: BTreeMap<RequestId, VerifiedEvent>,
    delivered: BTreeSet<EventId>,
    statuses: BTreeMap<SourceId, DeliveryStatus>,
    uncovered: Vec<PublicKey>,
}

#[derive(Debug, Default)]
struct Totals {
    accepted: usize,
    queued: usize,
    crashes: usize,
    refusals: usize,
    whole_feeds: usize,
    doubted_feeds: usize,
}

struct Run<'a> {
    world: World,
    rng: TestRng,
    clients: Vec<Client>,
    lists: Vec<[u64; 2]>,
    accepted: Vec<(usize, VerifiedEvent)>,
    refused: BTreeSet<(EventId, RelayUrl)>,
    totals: &'a mut Totals,
}

fn odd_habits(rng: &mut TestRng) -> Habits {
    let mut sometimes = |value: usize| rng.random_ratio(1, 4).then_some(value);
    let mut habits = Habits::default();
    (habits.cap, habits.max_limit, habits.max_filters) =
        (sometimes(7), sometimes(20), sometimes(1));
    (habits.max_subscriptions, habits.per_minute) = (sometimes(4), sometimes(100));
    (habits.fails_one_write_in, habits.loses_one_ok_in) = (sometimes(3), sometimes(4));
    let flags = [
        &mut habits.uses_notices,
        &mut habits.states_limits,
        &mut habits.gives_hints,
        &mut habits.excludes_until,
        &mut habits.sends_oldest_first,
        &mut habits.sends_junk,
    ];
    flags.into_iter().for_each(|flag| *flag = sometimes(0).is_some());
    habits.banned_kinds.extend(sometimes(0).map(|_| Kind::Reaction));
    habits.eose = if rng.random_ratio(1, 20) { Eose::Never } else { Eose::NotForLimitZero };
    habits.guard = if rng.random_ratio(1, 20) { Guard::Silent } else { Guard::None };
    let syncs = [Negentropy::Notice, Negentropy::Refuses, Negentropy::Silent, Negentropy::Speaks];
    habits.sync = syncs[rng.random_range(0..6).min(3)];
    habits
}

impl<'a> Run<'a> {
    fn new(seed: u64, totals: &'a mut Totals) -> Self {
        let mut rng = TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4));
        let mut world = World::new(seed);
        (0..RELAYS).for_each(|relay| _ = world.add_relay(url(relay), odd_habits(&mut rng)));
        let lists =
            Vec::from_iter((0..CLIENTS).map(|_| [(); 2].map(|()| rng.random_range(2..RELAYS))));
        for (author, list) in (0..).zip(&lists) {
            let announced = relay_list(author, EPOCH - DAY, &list.map(|relay| (relay, "")));
            [0, 1].into_iter().for_each(|relay| world.post(&url(relay), announced.clone()));
            (0..10).for_each(|n| world.post(&url(list[n as usize % 2]), old_note(author, n)));
            let mut config = config([0, 1]);
            config.nip65 = (author % 2 == 0).then(Default::default);
            world.add_node(config).unwrap();
        }
        let (clients, accepted, refused) = Default::default();
        let mut run = Self { world, rng, clients, lists, accepted, refused, totals };
        run.clients.resize_with(CLIENTS as usize, Client::default);
        (0..CLIENTS as usize).for_each(|client| run.follow(client));
        run
    }

    fn follow(&mut self, client: usize) {
        self.clients[client] = Client::default();
        let query = Query::new([notes_of(0..CLIENTS)]);
        self.world.input(NodeId(client), Input::Subscribe { request: FEED, query });
    }

    fn step(&mut self, number: u64) {
        let client = self.rng.random_range(0..CLIENTS as usize);
        let (node, relay) = (NodeId(client), url(self.rng.random_range(0..RELAYS)));
        match self.rng.random_range(0..12) {
            0 | 1 => {
                self.totals.crashes += 1;
                self.world.restart(node);
                self.follow(client);
            }
            2 | 3 => self.world.set_online(node, self.rng.random()),
            4 | 5 => {
                let conditions = [Condition::Up, Condition::Up, Condition::Down, Condition::Frozen];
                self.world.set_condition(&relay, conditions[self.rng.random_range(0..4)]);
            }
            choice => {
                let (kind, now) =
                    (if choice == 6 { 7 } else { 1 }, self.world.now().unix.as_secs());
                let event = event(client as u64, kind, now, &[], &number.to_string());
                self.clients[client].publishing.insert(RequestId(number), event.clone());
                self.world.input(node, Input::publish(RequestId(number), event));
            }
        }
        let pauses = [0, 3, 50, 300, 2_000, 15_000, 100_000];
        let pause = if number % 40 == 39 { 4_000_000 } else { pauses[self.rng.random_range(0..7)] };
        self.wait(Duration::from_millis(pause));
    }

    fn wait(&mut self, time: Duration) {
        self.world.run_for(time);
        for client in 0..self.clients.len() {
            self.world
                .take_news(NodeId(client))
                .into_iter()
                .for_each(|news| self.hear(client, news));
        }
    }

    fn hear(&mut self, number: usize, news: Action) {
        let client = &mut self.clients[number];
        match news {
            Action::Deliver { event, .. } => {
                assert!(client.delivered.insert(event.id()), "a repeat")
            }
            Action::Status { source, status, .. } => _ = client.statuses.insert(source, status),
            Action::Uncovered { authors, .. } => client.uncovered = authors,
            Action::PublishDone { request, report, .. } => {
                let is_failure =
                    |outcome: &PublishOutcome| matches!(outcome, PublishOutcome::Failed(_));
                assert!(
                    report.is_accepted()
                        && !report.sources.iter().any(|it| is_failure(&it.outcome))
                );
                self.totals.queued += usize::from(report.is_queued());
                self.accepted.push((number, client.publishing.remove(&request).unwrap()));
            }
            Action::Outbox(outbox::Action::Done { entry, .. }) => {
                let refused =
                    entry.relays.iter().filter(|(_, to)| matches!(to.state, State::Refused(_)));
                self.refused.extend(refused.map(|(relay, _)| (entry.event.id(), relay.clone())));
            }
            Action::Refused { .. } | Action::SourceRefused { .. } => panic!("{news:?}"),
            _ => {}
        }
    }

    fn heal(&mut self) {
        (0..RELAYS).for_each(|relay| self.world.set_condition(&url(relay), Condition::Up));
        (0..self.clients.len()).for_each(|client| self.world.set_online(NodeId(client), true));
        self.wait(Duration::from_secs(3_600));
    }

    fn check_publishes(&mut self) {
        for (client, event) in &self.accepted {
            let listed = self.lists[*client].into_iter().filter(|_| client % 2 == 0);
            for relay in [0, 1].into_iter().chain(listed).map(url) {
                let is_banned =
                    self.world.relay(&relay).habits.banned_kinds.contains(&event.kind());
                assert_eq!(
                    self.refused.contains(&(event.id(), relay.clone())),
                    is_banned,
                    "{relay}: {event:?}"
                );
                assert_eq!(
                    self.world.relay(&relay).stored.contains(event),
                    !is_banned,
                    "{relay}: {event:?}"
                );
            }
        }
        for client in 0..self.clients.len() {
            assert_eq!(
                self.world.provider(NodeId(client)).retained_state().outbox.unwrap(),
                Default::default()
            );
        }
        self.totals.accepted += self.accepted.len();
        self.totals.refusals += self.refused.len();
    }

    /// A feed that has no doubt has every note of its authors' relays. One that has must have cause.
    fn check_feed(&mut self, number: usize) {
        let (client, provider) = (&self.clients[number], self.world.provider(NodeId(number)));
        let status = provider.status(FEED).unwrap();
        let mut is_whole = client.uncovered.is_empty();
        for each in &status.sources {
            let told = client.statuses.get(&each.source).copied();
            assert_eq!(told.unwrap_or(DeliveryStatus::Unreported), each.status);
            is_whole &= each.status == DeliveryStatus::Active;
        }
        if !is_whole {
            self.totals.doubted_feeds += 1;
            let is_opaque = |habits: &Habits| {
                habits.eose == Eose::Never
                    || habits.guard != Guard::None
                    || habits.sends_junk
                    || habits.cap.is_some()
            };
            let has_cause =
                (0..RELAYS).any(|relay| is_opaque(&self.world.relay(&url(relay)).habits));
            return assert!(has_cause, "{status:?} {:?}", client.uncovered);
        }
        self.totals.whole_feeds += 1;
        for author in 0..CLIENTS {
            for relay in if number.is_multiple_of(2) { self.lists[author as usize] } else { [0, 1] }
            {
                let notes = self.world.relay(&url(relay)).truth(&notes_of([author]));
                let lacking = Vec::from_iter(
                    notes.iter().filter(|note| !client.delivered.contains(&note.id())),
                );
                assert!(
                    lacking.is_empty(),
                    "client {number} lacks {lacking:?} of {} at {relay}",
                    public_key(author)
                );
            }
        }
    }
}

#[test]
fn every_accepted_publish_reaches_its_relays_and_every_feed_is_whole_or_says_so() {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let (first, mut totals) = (number("CHAOS_FIRST").unwrap_or(0), Totals::default());
    for seed in first..first + number("CHAOS_SEEDS").unwrap_or(3) {
        println!("seed {seed}");
        let mut run = Run::new(seed, &mut totals);
        (1..=STEPS).for_each(|step| run.step(step));
        run.heal();
        run.check_publishes();
        (0..CLIENTS as usize).for_each(|client| run.check_feed(client));
    }
    println!("{totals:?}");
    assert!(totals.queued > 0 && totals.crashes > 0 && totals.whole_feeds > totals.doubted_feeds);
}
