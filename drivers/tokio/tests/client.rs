//! The handle as a local-first client.

use nostr_sansio::outbox::End;
use nostr_sansio::provider::Bridge;
use nostr_sansio::router::{DeliveryStatus, Reach, Route};
use nostr_sansio::{Filter, VerifiedEvent};
use nostr_sansio_disk::Disk;
use nostr_sansio_tokio::{Builder, Error, Node, StartError, Subscription, Update};
use tokio::net::TcpListener;
use tokio::time::timeout;

use common::note;
use common::process::PATIENCE;

const ANY_PORT: &str = "127.0.0.1:0";

async fn start(builder: Builder) -> Node {
    builder.start().await.unwrap()
}

async fn relay() -> (Node, String) {
    let relay = start(Node::builder().serve(ANY_PORT)).await;
    let url = format!("ws://{}", relay.server_address().unwrap());
    (relay, url)
}

async fn first<T>(feed: &mut Subscription, pick: impl Fn(Update) -> Option<T>) -> T {
    loop {
        if let Some(found) = pick(timeout(PATIENCE, feed.next()).await.unwrap().unwrap()) {
            return found;
        }
    }
}

async fn next_event(feed: &mut Subscription) -> VerifiedEvent {
    first(feed, |update| if let Update::Event { event, .. } = update { Some(event) } else { None })
        .await
}

async fn held(node: &Node) -> Vec<VerifiedEvent> {
    node.query([Filter::new()]).await.unwrap().events.into_iter().map(|found| found.event).collect()
}

#[tokio::test]
async fn an_event_waits_on_disk_for_a_relay_that_is_frozen_and_then_removed() {
    let (directory, frozen) =
        (tempfile::tempdir().unwrap(), TcpListener::bind(ANY_PORT).await.unwrap());
    let url = format!("ws://{}", frozen.local_addr().unwrap());
    let on_disk = || Node::builder().disk(Disk::open(&directory, Default::default()).unwrap());
    let app = start(on_disk().relay(&url)).await;
    let mut feed = app.subscribe([Filter::new()]);
    let (report, shown) = tokio::join!(app.publish(note(1)), next_event(&mut feed));
    assert_eq!((report.unwrap().reach(), shown), (Reach::Here, note(1)));
    app.shutdown().await;

    let app = start(on_disk()).await;
    let [entry] = &app.unsent().await.unwrap()[..] else { panic!() };
    assert!(entry.event == note(1) && entry.relays.keys().map(ToString::to_string).eq([url]));
    let (sent, ()) =
        tokio::join!(biased; app.sent(note(1).id()), async { app.withdraw(note(1).id()) });
    assert_eq!(sent.unwrap().unwrap().1, End::Withdrawn);
    let disk = app.local_indexes().next().unwrap();
    assert!(matches!(app.remove_source(disk).await, Err(Error::Source(_))));
    app.shutdown().await;
    assert_eq!(start(on_disk()).await.unsent().await.unwrap(), []);
}

#[tokio::test]
async fn relays_come_and_go_and_a_publish_names_its_targets() {
    let [(public, public_url), (inbox, inbox_url)] = [relay().await, relay().await];
    public.publish(note(1)).await.unwrap();
    let app = start(Node::builder()).await;
    let mut feed = app.subscribe([Filter::new()]);
    let source = app.add_relay(&public_url).await.unwrap();
    assert_eq!(next_event(&mut feed).await, note(1));
    assert_eq!(app.add_relay(&public_url).await, Ok(source));

    let named = app.add_relay_with(&inbox_url, |route| route.with_capability(Route::ON_REQUEST));
    let targets = [named.await.unwrap()];
    app.publish_to(note(2), targets).await.unwrap();
    app.sent(note(2).id()).await.unwrap();
    app.remove_source(source).await.unwrap();
    let closed = |update| matches!(update, Update::Status { status: DeliveryStatus::Closed, .. });
    first(&mut feed, |update| closed(update).then_some(())).await;
    assert_eq!(app.publish(note(3)).await.unwrap().reach(), Reach::Here);
    assert_eq!((held(&public).await, held(&inbox).await), (vec![note(1)], vec![note(2)]));
    assert_eq!(app.relay(&public_url), Err(Error::NoSuchRelay));
    assert_eq!(app.relay_url(source).unwrap().as_str(), public_url);
}

#[tokio::test]
async fn a_neighbour_posts_through_a_bridge() {
    let (relay, url) = relay().await;
    let bridge = Node::builder().relay(url).listen(ANY_PORT).bridge(Bridge::new([Filter::new()]));
    let bridge = start(bridge).await;
    let neighbour = start(Node::builder().local_only().peer(bridge.mesh_address().unwrap())).await;
    neighbour.publish(note(1)).await.unwrap();
    assert_eq!(next_event(&mut relay.subscribe([Filter::new()])).await, note(1));
}

#[tokio::test]
async fn local_only_refuses_relays_outbox_routing_and_the_bridge() {
    let (local, (_relay, url)) = (|| Node::builder().local_only(), relay().await);
    assert!(matches!(start(local()).await.add_relay(&url).await, Err(Error::Source(_))));
    for builder in [local().relay(url), local().nip65(), local().bridge(Bridge::default())] {
        assert!(matches!(builder.start().await, Err(StartError::Config(_))));
    }
}

#[tokio::test]
async fn a_name_that_resolves_to_a_private_address_is_not_dialled_for_a_stranger() {
    let listener = std::net::TcpListener::bind(ANY_PORT).unwrap();
    listener.set_nonblocking(true).unwrap();
    let url = format!("ws://localhost:{}", listener.local_addr().unwrap().port());
    let builder =
        Node::builder().relay(url).configure(|config| config.client.relays[0].public_only = true);
    let report = start(builder).await.query([Filter::new()]).await.unwrap();
    assert!(!report.is_complete() && listener.accept().is_err());
}
