//! Why an event is not in an answer.

use std::time::Duration;

use nostr_sansio::provider::{Config, Input};
use nostr_sansio::relay::client::RelayConfig;
use nostr_sansio::router::Query;
use nostr_sansio::sim::clients::{Habits, NodeId, World};
use nostr_sansio::{Filter, Kind, RelayUrl, RequestId, SourceId, VerifiedEvent};

use common::stepper::{Run, run};
use common::{EPOCH, event, public_key};

fn url(relay: usize) -> RelayUrl {
    format!("wss://relay{relay}.example.com").parse().unwrap()
}

/// Node 0 reads what node 1 has published. Each has the relay of this number.
fn why(
    relays: [usize; 2],
    stock: &[VerifiedEvent],
    published: &VerifiedEvent,
    query: Query,
) -> Run {
    let mut world = World::new(1).with_traces();
    (0..2).for_each(|relay| {
        world.add_relay(url(relay), Habits::default()).stored.extend(stock.to_vec())
    });
    for (node, relay) in relays.into_iter().enumerate() {
        let mut config = Config::default();
        config.client.relays.push(RelayConfig::new(SourceId(2), url(relay)));
        config.nip65 = (node == 0).then(Default::default);
        world.add_node(config).unwrap();
    }
    world.input(NodeId(1), Input::publish(RequestId(1), published.clone()));
    world.run_for(Duration::from_secs(1));
    world.input(NodeId(0), Input::Query { request: RequestId(7), query });
    world.run_for(Duration::from_secs(15));
    let directory = tempfile::tempdir().unwrap();
    let paths = ["reader", "writer"].map(|name| directory.path().join(name));
    (0..2).for_each(|node| std::fs::write(&paths[node], world.trace(NodeId(node))).unwrap());
    run(&[&paths[0], &paths[1]], format!("why {}", published.id()))
}

fn notes() -> Filter {
    Filter::new().kind(Kind::TextNote).author(public_key(1))
}

#[test]
fn it_was_dropped_for_its_date() {
    let shown = why([0, 0], &[], &event(1, 1, EPOCH + 1_000, &[], ""), Query::new([notes()]));
    shown.assert_shows(&[
        "sent by: wss://relay0.example.com",
        "not let in for its date, which was 999 s",
    ]);
}

#[test]
fn it_was_cut_by_a_limit() {
    let newer = [1, 2].map(|n| event(1, 1, EPOCH - n, &[], ""));
    let shown =
        why([0, 0], &newer, &event(1, 1, EPOCH - 9, &[], ""), Query::new([notes().limit(2)]));
    shown.assert_shows(&["cut by a limit: request 7", "the newest 2"]);
}

#[test]
fn it_is_at_a_relay_that_was_not_asked() {
    let note = event(1, 1, EPOCH, &[], "");
    let shown = why([0, 1], &[], &note, Query::new([notes()]));
    shown.assert_shows(&["not asked at wss://relay1.example.com, which has it"]);

    let list = event(1, 10_002, EPOCH, &[&["r", "ws://192.168.0.1"]], "");
    let shown = why([0, 1], &[list], &note, Query::new([notes()]));
    shown.assert_shows(&["not asked at ws://192.168.0.1: the relay is not allowed"]);
}
