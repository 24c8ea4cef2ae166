//! One rule for every source's events, and a database on another thread that vets them.

use std::time::Duration;

use nostr_sansio::provider::{Action, Config, Input, LinkEvent, Mode, Provider};
use nostr_sansio::relay::server;
use nostr_sansio::router::DeliveryStatus::Lagged;
use nostr_sansio::router::{self, FetchOutcome, PublishOutcome, Route, SourceKind};
use nostr_sansio::store::{EventStore, Insertion};
use nostr_sansio::{
    Event, Excerpt, LinkId, Machine, RequestId, Seed, SourceId, VerifiedEvent, mesh,
};
use serde_json::{Value, json};

use crate::net::*;
use common::{EPOCH, at_ms, event, filter, note, to_mesh};

const DATABASE: SourceId = SourceId(2);
const OWN: SourceId = SourceId(5);

fn with_vetter(config: Config) -> Config {
    config.with_source(Route::new(DATABASE, SourceKind::LocalIndex).with_capability(Route::VET))
}

fn with_own_source(config: Config) -> Config {
    config.with_source(Route::new(OWN, SourceKind::FipsEndpoint))
}

fn deletion_of(target: &VerifiedEvent) -> VerifiedEvent {
    event(1, 5, EPOCH, &[&["e", &target.id().to_hex()]], "")
}

/// Node 0's database, which answers only when it is told to.
struct Database {
    store: EventStore,
    /// The size of each `Vet`.
    vets: Vec<usize>,
}

impl Database {
    fn holding(events: &[VerifiedEvent]) -> Self {
        let mut store = EventStore::new(Default::default(), Seed::insecure(1)).unwrap();
        events.iter().for_each(|event| _ = store.insert(at_ms(0).unix, event.clone()).unwrap());
        Self { store, vets: Vec::new() }
    }

    /// Answers until nothing is asked, and returns the node's other actions.
    fn work(&mut self, net: &mut Net) -> Vec<Action> {
        let mut others = Vec::new();
        loop {
            let is_ours = |a: &Action| matches!(a, Action::Source(a) if a.source() == DATABASE);
            let (asks, rest): (Vec<_>, Vec<_>) = net.take(0).into_iter().partition(is_ours);
            others.extend(rest);
            if asks.is_empty() {
                return others;
            }
            for answer in Vec::from_iter(asks.into_iter().flat_map(|ask| self.answer(ask))) {
                net.send(0, Input::Source(answer));
            }
        }
    }

    fn answer(&mut self, ask: Action) -> Vec<router::Answer> {
        use router::{Answer as I, Ask as A};
        let (Action::Source(ask), now) = (ask, at_ms(0).unix) else { unreachable!() };
        match ask {
            A::Vet { attempt, events, .. } => {
                self.vets.push(events.len());
                let obsolete = events.iter().filter(|event| self.store.is_obsolete(event));
                vec![I::Vetted { attempt, obsolete: obsolete.map(VerifiedEvent::id).collect() }]
            }
            A::Fetch { attempt, filters, .. } => {
                let events = self.store.query(now, &filters, None).events;
                let outcome = FetchOutcome::Complete;
                vec![I::Events { attempt, events }, I::Fetched { attempt, outcome }]
            }
            A::Publish { attempt, event, .. } => {
                let outcome = match self.store.insert(now, event) {
                    Ok(Insertion::Duplicate) => PublishOutcome::Duplicate,
                    Ok(_) => PublishOutcome::Accepted,
                    Err(refusal) => PublishOutcome::Refused(Excerpt::new(refusal)),
                };
                vec![I::Published { attempt, outcome }]
            }
            _ => Vec::new(),
        }
    }
}

fn delivered(actions: &[Action]) -> Vec<VerifiedEvent> {
    let event = |action: &Action| match action {
        Action::Deliver { event, .. } => Some(event.clone()),
        _ => None,
    };
    actions.iter().filter_map(event).collect()
}

fn report(actions: Vec<Action>) -> router::QueryReport {
    let report = |action| match action {
        Action::QueryDone { report, .. } => Some(report),
        _ => None,
    };
    actions.into_iter().find_map(report).expect("the query is over")
}

fn hear(net: &mut Net, event: &VerifiedEvent) {
    net.send(0, Input::Source(router::Answer::Heard { source: OWN, event: event.clone() }));
}

/// Opens node 0's subscription, and returns its attempt at the embedder's own source.
fn subscribe_at_own_source(net: &mut Net) -> router::AttemptId {
    net.subscribe(0, NEWS);
    let attempt = net.take(0).into_iter().find_map(|action| match action {
        Action::Source(router::Ask::Subscribe { attempt, source: OWN, .. }) => Some(attempt),
        _ => None,
    });
    net.send(0, Input::Source(router::Answer::Subscribed { attempt: attempt.unwrap() }));
    attempt.unwrap()
}

#[test]
fn what_the_database_knows_to_be_obsolete_is_hidden_in_a_relays_and_a_peers_answers() {
    let [gone, kept] = [0, 1].map(|age| event(1, 1, EPOCH - age, &[], ""));
    let [old, new] = [9, 8].map(|age| event(1, 0, EPOCH - age, &[], ""));
    let with_peer = (with_mesh(Config::default()), with_mesh(Config::default()));
    for (node, other) in [(with_relay(Config::default(), 1), relay_config()), with_peer] {
        let is_mesh = node.mesh.is_some();
        let mut net = Net::new([with_vetter(node), other]);
        let mut database = Database::holding(&[deletion_of(&gone), new.clone()]);
        [&gone, &kept, &old].into_iter().for_each(|event| net.publish(1, event));
        if is_mesh {
            net.join(0, 1);
        }
        for (json, expected) in [
            (r#"{"kinds":[1],"limit":1}"#, vec![kept.clone()]),
            (&format!(r#"{{"ids":["{}"]}}"#, old.id()), vec![]),
        ] {
            net.send(0, Input::Query { request: REQUEST, query: query(json) });
            let report = report(database.work(&mut net));
            assert_eq!((events(&report), report.is_complete()), (expected, true));
        }
    }
}

#[test]
fn a_deleted_event_is_neither_delivered_live_nor_relayed_whoever_brings_it() {
    let node = with_vetter(with_own_source(with_relay(with_mesh(Config::default()), 3)));
    let peer = || with_mesh(Config::default());
    let mut net = Net::new([node, peer(), peer(), relay_config()]);
    let mut database = Database::holding(&[1, 2, 3, 4].map(|n| deletion_of(&gone(n))));
    (1..=2).for_each(|peer| net.join(0, peer));
    net.subscribe(2, "{}");
    let attempt = subscribe_at_own_source(&mut net);

    [gone(1), note(1)].iter().for_each(|event| net.publish(1, event));
    [gone(2), note(2)].iter().for_each(|event| net.publish(3, event));
    [gone(3), note(3)].iter().for_each(|event| hear(&mut net, event));
    let events = [gone(4), note(4)].iter().map(Event::from).collect();
    net.send(0, Input::Source(router::Answer::UnverifiedEvents { attempt, events }));
    assert_eq!(net.node(0).retained_state().router.held_events, 8);
    assert_eq!(net.delivered(2), []);

    let mut got = delivered(&database.work(&mut net));
    got.sort_by_key(|event| event.content().into_owned());
    assert_eq!(got, [1, 2, 3, 4].map(note));
    assert_eq!(database.vets, [1, 7], "what gathers during one question is the next");
    net.wait(1_000);
    assert_eq!(net.delivered(2), [note(1)]);
}

fn gone(n: u64) -> VerifiedEvent {
    event(1, 1, EPOCH, &[], &format!("gone {n}"))
}

#[test]
fn a_deletion_hides_what_follows_it_in_the_same_batch_or_the_next() {
    let mut net = Net::new([with_vetter(with_own_source(Config::default()))]);
    subscribe_at_own_source(&mut net);
    let requests = [1, 2].map(|n| deletion_of(&gone(n)));
    for event in [&requests[0], &gone(1), &requests[1], &gone(2)] {
        hear(&mut net, event);
    }
    let mut database = Database::holding(&[]);
    assert_eq!(delivered(&database.work(&mut net)), requests);
    assert_eq!(database.vets, [1, 3]);
}

#[test]
fn what_cannot_be_vetted_is_not_passed_on_and_is_reported_missing() {
    let mut config = with_vetter(with_own_source(with_relay(Config::default(), 1)));
    config.router.query_timeout = Duration::from_secs(60);
    let mut net = Net::new([config, relay_config()]);
    subscribe_at_own_source(&mut net);
    hear(&mut net, &note(1));
    net.publish(1, &note(2));
    let query = query("{}").with_source(SourceId(11));
    net.send(0, Input::Query { request: RequestId(1), query });
    net.wait(10_000);

    let actions = net.take(0);
    assert_eq!(delivered(&actions), []);
    let gaps = actions.iter().filter_map(|action| match action {
        Action::Gap { source, .. } => Some(source.0),
        _ => None,
    });
    assert_eq!(Vec::from_iter(gaps), [OWN.0, 11]);
    assert_eq!(net.node(0).status(REQUEST).unwrap().overall, Lagged);
    let report = report(actions);
    assert!(report.events.is_empty());
    assert!(matches!(report.missing().next().unwrap().outcome, FetchOutcome::Failed(_)));
    assert_eq!(net.node(0).retained_state().router.held_events, 0);
}

#[test]
fn one_sources_flood_at_the_gate_is_bounded_and_costs_another_nothing() {
    let mut config = with_vetter(with_own_source(with_relay(Config::default(), 1)));
    config.router.max_fetch_bytes = 2_000;
    let mut net = Net::new([config, relay_config()]);
    subscribe_at_own_source(&mut net);
    (0..50).for_each(|n| hear(&mut net, &note(n)));
    net.publish(1, &note(50));
    let held = net.node(0).retained_state().router.held_events;
    assert!((8..=12).contains(&held), "{held}");
    let got = delivered(&Database::holding(&[]).work(&mut net));
    assert_eq!((got.len(), got.last()), (held, Some(&note(50))));
    assert_eq!(net.node(0).status(REQUEST).unwrap().overall, Lagged);
}

#[test]
fn a_clients_deleted_event_is_refused_although_another_index_would_take_it() {
    let mut config = with_vetter(relay_config());
    config.store = Some(Default::default());
    let mut net = Net::new([config]);
    let mut database = Database::holding(&[deletion_of(&gone(1))]);
    let client = net.connect(0);
    for (event, answer) in [(gone(1), "blocked: the event is deleted or replaced"), (note(1), "")] {
        let event: Value = serde_json::from_str(event.as_json()).unwrap();
        assert!(net.say(client, json!(["EVENT", event])).is_empty());
        database.work(&mut net);
        assert_eq!(net.heard(client), [json!(["OK", event["id"], answer.is_empty(), answer])]);
    }
    assert_eq!(net.node(0).retained_state().store.unwrap().events, 1);
}

#[test]
fn what_the_store_refuses_for_its_dates_no_source_brings() {
    let unfit =
        [event(1, 1, EPOCH + 400, &[], ""), event(1, 1, EPOCH, &[&["expiration", "x"]], "")];
    let node = with_own_source(with_mesh(relay_config()));
    let mut net = Net::new([node, with_mesh(storeless()), with_mesh(storeless())]);
    (1..=2).for_each(|peer| net.join(0, peer));
    let attempt = subscribe_at_own_source(&mut net);
    for event in unfit.iter().chain([&note(1)]) {
        net.publish(1, event);
        hear(&mut net, event);
        net.send(0, Input::Source(router::Answer::Events { attempt, events: vec![event.clone()] }));
    }
    hear(&mut net, &event(1, 22_242, EPOCH, &[], ""));
    net.wait(1_000);
    assert_eq!(net.delivered(0), [note(1)]);
    assert_eq!(Vec::from_iter(net.node(2).mesh().unwrap().cached_events()), [&note(1)]);

    net.send(0, Input::Query { request: RequestId(1), query: query("{}").with_source(OWN) });
    let [Action::Source(router::Ask::Fetch { attempt, .. })] = net.take(0)[..] else { panic!() };
    let outcome = FetchOutcome::Complete;
    net.send(0, Input::Source(router::Answer::Events { attempt, events: unfit.into() }));
    net.send(0, Input::Source(router::Answer::Fetched { attempt, outcome }));
    let report = report(net.take(0));
    assert_eq!((report.events.len(), report.fetches().next().unwrap().dropped.obsolete), (0, 2));
}

#[test]
fn a_node_that_keeps_nothing_trusts_its_clock_only_if_told_to() {
    let ahead = event(1, 1, EPOCH + 86_400, &[], "");
    for tolerance in [None, Some(Duration::from_secs(60))] {
        let mut config = with_own_source(storeless());
        config.future_tolerance = tolerance;
        let mut net = Net::new([config]);
        subscribe_at_own_source(&mut net);
        hear(&mut net, &ahead);
        assert_eq!(net.delivered(0).len(), usize::from(tolerance.is_none()));
    }
}

#[test]
fn a_database_stops_working_for_a_client_or_a_peer_that_has_left() {
    let mut config = with_vetter(with_mesh(Config::default()));
    (config.share, config.server) = (true, Some(Default::default()));
    let mut provider = Provider::new(config, Seed::insecure(1)).unwrap();
    let link = LinkId(1);
    let (peer, dialect, policy) =
        (nostr_sansio::PeerId(1), mesh::Dialect::Array, Default::default());
    let peer_up = to_mesh(mesh::Input::LinkUp { link, peer, dialect, policy });
    let record = |text: &'static str| to_mesh(mesh::Input::Record { link, record: text.into() });
    let message =
        |text: &'static str| Input::Server(LinkEvent::Received { link, message: text.into() });
    let (open, close) = (r#"["REQ","a",{"kinds":[1]}]"#, r#"["CLOSE","a"]"#);
    let mut step = |input| {
        let actions = provider.handle_input(at_ms(0), input);
        provider.check_invariants();
        let asks = actions.into_iter().filter_map(|action| match action {
            Action::Source(router::Ask::Fetch { attempt, .. }) => Some((true, attempt)),
            Action::Source(router::Ask::Cancel { attempt, .. }) => Some((false, attempt)),
            _ => None,
        });
        Vec::from_iter(asks)
    };
    step(peer_up);
    step(Input::Server(LinkEvent::LinkUp { link }));
    for (ask, leave) in [
        (record(open), record(close)),
        (record(open), to_mesh(mesh::Input::LinkDown { link })),
        (message(open), message(close)),
        (message(open), Input::Server(LinkEvent::LinkDown { link })),
    ] {
        let [(true, attempt)] = step(ask)[..] else { panic!("nothing is fetched") };
        assert_eq!(step(leave), [(false, attempt)]);
    }
    assert_eq!(provider.retained_state().router.requests, 0);
}

#[test]
fn a_link_or_a_source_that_the_provider_has_no_part_for_is_refused() {
    let mut provider = Provider::new(Config::new(Mode::LocalOnly), Seed::insecure(1)).unwrap();
    let (link, peer, dialect) = (LinkId(1), nostr_sansio::PeerId(1), mesh::Dialect::Array);
    let inputs = [
        to_mesh(mesh::Input::LinkUp { link, peer, dialect, policy: Default::default() }),
        Input::Server(LinkEvent::LinkUp { link }),
        Input::Source(router::Answer::Heard { source: Provider::MESH, event: note(1) }),
    ];
    let actions = inputs.into_iter().flat_map(|input| provider.handle_input(at_ms(0), input));
    assert!(matches!(
        Vec::from_iter(actions)[..],
        [
            Action::Mesh(mesh::Action::Disconnect { reason: mesh::DisconnectReason::NoMesh, .. }),
            Action::Server(server::Action::Disconnect {
                reason: server::DisconnectReason::NoServer,
                ..
            }),
            Action::SourceRefused { source: Provider::MESH, .. },
        ]
    ));
}

#[test]
fn a_request_for_the_mesh_makes_no_input_of_a_provider() {
    let subscribe = mesh::Input::Subscribe { request: REQUEST, filters: vec![filter("{}")] };
    assert!(serde_json::from_value::<Input>(json!({ "mesh": subscribe })).is_err());
    assert!(Input::try_from(subscribe).is_err());
}
