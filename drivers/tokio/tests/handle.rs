//! The handle, as an application uses it.

use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use nostr::prelude::{EventBuilder, FinalizeEvent, Keys};
use nostr_sansio::provider::Provider;
use nostr_sansio::relay::client::Direction;
use nostr_sansio::router::{self, FetchOutcome, Refusal, Role, Route, SourceKind};
use nostr_sansio::{Event, Filter, Kind, Timestamp, VerifiedEvent};
use nostr_sansio_disk::Disk;
use nostr_sansio_tokio::{Answers, Builder, Error, Node, Source, StartError, Subscription, Update};
use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{sleep, timeout};

use common::process::PATIENCE;
use common::{event, note, sized_note};

const ANY_PORT: &str = "127.0.0.1:0";

fn notes() -> [Filter; 1] {
    [Filter::new().kind(Kind::TextNote)]
}

async fn start(builder: Builder) -> Node {
    builder.start().await.unwrap()
}

fn url(relay: &Node) -> String {
    format!("ws://{}", relay.server_address().unwrap())
}

/// The next update that is not a status.
async fn next(subscription: &mut Subscription) -> Update {
    loop {
        match timeout(PATIENCE, subscription.next()).await.unwrap().unwrap() {
            Update::Status { .. } => {}
            update => return update,
        }
    }
}

async fn next_event(subscription: &mut Subscription) -> VerifiedEvent {
    loop {
        match next(subscription).await {
            Update::Event { event, .. } => return event,
            Update::CaughtUp { .. } => {}
            other => panic!("{other:?}"),
        }
    }
}

async fn until(node: &Node, holds: impl Fn(nostr_sansio_tokio::Status) -> bool) {
    let polling = async {
        while !holds(node.status().await.unwrap()) {
            sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(PATIENCE, polling).await.unwrap();
}

/// A source that hands what it is asked to the test.
struct Scripted(UnboundedSender<(router::Ask, Answers)>);

impl Source for Scripted {
    fn ask(&mut self, action: router::Ask, answers: &Answers) {
        self.0.send((action, answers.clone())).unwrap();
    }
}

async fn with_scripted_source() -> (Node, UnboundedReceiver<(router::Ask, Answers)>) {
    let (sender, asked) = unbounded_channel();
    let route = |id| Route::new(id, SourceKind::LocalIndex).with_roles([Role::Query]);
    (start(Node::builder().source(route, Scripted(sender))).await, asked)
}

#[tokio::test]
async fn events_cross_a_relay_and_a_mesh_peer_both_ways() {
    let relay = start(Node::builder().serve(ANY_PORT)).await;
    let peer = start(Node::builder().listen(ANY_PORT)).await;
    relay.publish(note(1)).await.unwrap();
    let app = start(Node::builder().relay(url(&relay)).peer(peer.mesh_address().unwrap())).await;
    let [mut at_app, mut at_relay, mut at_peer] =
        [&app, &relay, &peer].map(|n| n.subscribe(notes()));

    let Update::Event { event, source, .. } = next(&mut at_app).await else { panic!() };
    assert_eq!((event, app.relay_url(source).unwrap().as_str()), (note(1), &*url(&relay)));
    assert!(matches!(next(&mut at_app).await, Update::CaughtUp { .. }));
    let report = app.publish(Event::from(note(2))).await.unwrap();
    assert_eq!(report.sources.iter().filter(|each| each.outcome.is_accepted()).count(), 3);
    assert_eq!(next_event(&mut at_app).await, note(2));
    assert_eq!(next_event(&mut at_peer).await, note(2));
    assert_eq!(
        [next_event(&mut at_relay).await, next_event(&mut at_relay).await],
        [1, 2].map(note)
    );
    for (from, n) in [(&relay, 3), (&peer, 4)] {
        from.publish(note(n)).await.unwrap();
        assert_eq!(next_event(&mut at_app).await, note(n));
    }
    let status = app.status().await.unwrap();
    assert_eq!((status.peers.len(), status.relays), (1, vec![source]));
}

#[tokio::test]
async fn a_leaf_fetches_only_what_is_subscribed_to_until_the_stream_is_dropped() {
    let (near, far) = tokio::io::duplex(512);
    let leaf = Node::builder().carry(nostr_sansio::membership::Carry::None);
    let (alice, bob) = (start(Node::builder().mesh()).await, start(leaf).await);
    alice.peers().unwrap().attach(near);
    bob.peers().unwrap().attach(far);
    let mut subscription = bob.subscribe(notes());
    alice.publish(event(1, 7, 100, &[], &"+".repeat(50_000))).await.unwrap();
    alice.publish(sized_note(1, 5_000)).await.unwrap();
    assert_eq!(next_event(&mut subscription).await, sized_note(1, 5_000));
    assert!(bob.status().await.unwrap().traffic.bytes_read < 20_000);
    drop(subscription);
    until(&alice, |status| status.retained.mesh.unwrap().peer_subscriptions.filters == 0).await;
    assert_eq!(bob.status().await.unwrap().retained.router.requests, 0);
}

#[tokio::test]
async fn the_local_index_waits_for_a_slow_reader() {
    let node = start(Node::builder()).await;
    for n in 0..2_500 {
        node.publish(event(1, 1, 100 + n, &[], &"x".repeat(10_000))).await.unwrap();
    }
    let mut slow = node.subscribe(notes());
    for n in (0..2_500).rev() {
        // The node gets all the turns that it can use.
        node.status().await.unwrap();
        if n == 2_499 {
            tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        }
        let Some(Update::Event { event, .. }) = slow.next().await else { panic!("{n} is missing") };
        assert_eq!(event.created_at().as_secs(), 100 + n);
    }
}

#[tokio::test]
async fn a_slow_reader_is_told_exactly_what_it_has_missed() {
    let node = start(Node::builder()).await;
    let mut slow = node.subscribe(notes());
    let events = Vec::from_iter((0..20).map(|n| event(1, 1, 100 + n, &[], &"x".repeat(1_000_000))));
    for event in &events {
        node.publish(event.clone()).await.unwrap();
    }
    for event in &events[..17] {
        assert!(next_event(&mut slow).await == *event);
    }
    let Update::Lagged { events, since, .. } = next(&mut slow).await else { panic!() };
    assert_eq!((events, since), (3, Timestamp::from_secs(117)));
    node.publish(note(1)).await.unwrap();
    assert_eq!(next_event(&mut slow).await, note(1));
}

#[tokio::test]
async fn a_query_is_not_complete_while_the_peer_that_was_given_is_away() {
    let peer = start(Node::builder().listen(ANY_PORT)).await;
    let node = start(Node::builder().peer(peer.mesh_address().unwrap())).await;
    peer.shutdown().await;
    until(&node, |status| status.retained.mesh.unwrap().links == 0).await;
    assert!(!node.query(notes()).await.unwrap().is_complete());
    let listener = start(Node::builder().listen(ANY_PORT)).await;
    assert!(listener.query(notes()).await.unwrap().is_complete());
}

#[tokio::test]
async fn a_source_that_is_added_later_is_asked_until_it_is_removed() {
    let (node, (sender, mut asked)) = (start(Node::builder()).await, unbounded_channel());
    let route = |id| Route::new(id, SourceKind::LocalIndex).with_roles([Role::Query]);
    let source = node.add_source(route, Scripted(sender)).await.unwrap();
    assert!(node.query(notes()).now_or_never().is_none());
    assert!(matches!(asked.recv().await.unwrap().0, router::Ask::Fetch { .. }));
    node.remove_source(source).await.unwrap();
    assert!(node.query(notes()).await.unwrap().is_complete());
}

#[tokio::test]
async fn a_source_of_ones_own_is_asked_and_told_when_the_asker_leaves() {
    let (node, mut asked) = with_scripted_source().await;
    let answering = async {
        let (router::Ask::Fetch { attempt, .. }, answers) = asked.recv().await.unwrap() else {
            panic!()
        };
        answers.send(router::Answer::Events { attempt, events: vec![note(1)] });
        answers.send(router::Answer::Fetched { attempt, outcome: FetchOutcome::CutShort });
    };
    let report = tokio::join!(node.query(notes()), answering).0.unwrap();
    assert_eq!((&report.events[0].event, report.is_complete()), (&note(1), false));

    assert!(node.query(notes()).now_or_never().is_none());
    assert!(matches!(asked.recv().await.unwrap().0, router::Ask::Fetch { .. }));
    assert!(matches!(asked.recv().await.unwrap().0, router::Ask::Cancel { .. }));
    node.shutdown().await;
    assert!(asked.is_closed());
}

#[tokio::test]
async fn keys_answer_a_relays_challenge() {
    let private = |config: &mut nostr_sansio::provider::Config| {
        config.server.as_mut().unwrap().private_kinds.insert(Kind::EncryptedDirectMessage);
    };
    let (relay, keys) =
        (start(Node::builder().serve(ANY_PORT).configure(private)).await, Keys::generate());
    let message = EventBuilder::new(Kind::EncryptedDirectMessage, "?").finalize(&keys).unwrap();
    relay.publish(message).await.unwrap();
    let filters = [Filter::new().kind(Kind::EncryptedDirectMessage).author(keys.public_key())];

    let stranger = start(Node::builder().relay(url(&relay))).await;
    let report = stranger.query(filters.clone()).await.unwrap();
    assert_eq!((report.events.len(), report.is_complete()), (0, false));
    let author = start(Node::builder().relay(url(&relay)).signer(keys)).await;
    let report = author.query(filters).await.unwrap();
    assert_eq!((report.events.len(), report.is_complete()), (1, true));
}

#[tokio::test]
async fn a_node_on_disk_syncs_with_a_relay_and_still_has_the_events_after_a_restart() {
    let directory = tempfile::tempdir().unwrap();
    let on_disk = || Node::builder().disk(Disk::open(&directory, Default::default()).unwrap());
    let relay = start(Node::builder().serve(ANY_PORT)).await;
    relay.publish(note(1)).await.unwrap();
    let offline = start(on_disk()).await;
    offline.publish(note(2)).await.unwrap();
    let unknown = offline.sync(url(&relay), Filter::new(), Direction::Both).await;
    assert_eq!(unknown, Err(Error::NoSuchRelay));
    offline.shutdown().await;

    let online = start(on_disk().relay(url(&relay))).await;
    let report = online.sync(url(&relay), Filter::new(), Direction::Both).await.unwrap();
    assert_eq!((report.is_reconciled, report.received, report.sent), (true, 1, 1));
    online.shutdown().await;
    for node in [start(on_disk()).await, relay] {
        assert_eq!(node.query(notes()).await.unwrap().events.len(), 2);
    }
}

#[tokio::test]
async fn shutting_down_lets_peers_fetch_ends_the_streams_and_frees_the_ports() {
    let node = start(Node::builder().listen(ANY_PORT).serve(ANY_PORT)).await;
    let peer = start(Node::builder().peer(node.mesh_address().unwrap())).await;
    let (own, mut theirs) =
        (node.subscribe([Filter::new().kind(Kind::Repost)]), peer.subscribe(notes()));
    for n in 0..200 {
        node.publish(note(n)).await.unwrap();
    }
    node.clone().shutdown().await;
    for address in [node.mesh_address(), node.server_address()] {
        TcpListener::bind(address.unwrap()).await.unwrap();
    }
    timeout(PATIENCE, own.count()).await.unwrap();
    for _ in 0..200 {
        next_event(&mut theirs).await;
    }
    assert_eq!(node.publish(note(1)).await, Err(Error::Stopped));
    assert_eq!(node.subscribe(notes()).next().await, None);
}

#[tokio::test]
async fn a_node_stops_with_its_last_handle_or_subscription() {
    let (node, mut asked) = with_scripted_source().await;
    let subscription = node.subscribe([Filter::new().limit(0)]);
    drop(node);
    assert!(subscription.status().await.is_some());
    drop(subscription);
    while timeout(PATIENCE, asked.recv()).await.unwrap().is_some() {}
}

#[tokio::test(start_paused = true)]
async fn a_link_whose_record_stalls_is_closed() {
    let (near, mut far) = tokio::io::duplex(1 << 16);
    let node = start(Node::builder().mesh()).await;
    node.peers().unwrap().attach(near);
    sleep(Duration::from_secs(100)).await;
    tokio::io::AsyncWriteExt::write_all(&mut far, b"\0\0\0\x09[\"RE").await.unwrap();
    let began = tokio::time::Instant::now();
    timeout(PATIENCE, far.read_to_end(&mut Vec::new())).await.unwrap().unwrap();
    assert!((30..=32).contains(&began.elapsed().as_secs()));
}

#[tokio::test]
async fn mistakes_are_typed() {
    let node = start(Node::builder().listen(ANY_PORT)).await;
    let mut forged = Event::from(note(1));
    forged.content.push('!');
    assert!(matches!(node.publish(forged).await, Err(Error::Invalid(_))));
    let expired = event(1, 1, 50, &[&["expiration", "100"]], "");
    assert_eq!(node.publish(expired).await, Err(Refusal::Expired.into()));
    let too_many = Vec::from_iter((0..17).map(|kind| Filter::new().kind(Kind::from(kind))));
    assert_eq!(node.query(too_many.clone()).await, Err(Refusal::TooManyFilters.into()));
    let updates = node.subscribe(too_many).collect::<Vec<_>>().await;
    assert!(matches!(updates[..], [Update::Refused { reason: Refusal::TooManyFilters, .. }]));
    assert_eq!(node.relay_url(Provider::MESH), None);

    let failure = async |builder: Builder| builder.start().await.unwrap_err();
    assert!(matches!(
        failure(Node::builder().relay("https://x")).await,
        StartError::RelayUrl { .. }
    ));
    let taken = Node::builder().serve(node.mesh_address().unwrap());
    assert!(matches!(failure(taken).await, StartError::Listen(..)));
    let zero = Node::builder().configure(|config| config.router.max_filters = 0);
    assert!(matches!(failure(zero).await, StartError::Config(_)));
}
