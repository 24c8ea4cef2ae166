//! Counting here, at relays (NIP-45), and for a node's own clients.

use std::time::Duration;

use nostr_sansio::sim::clients::Condition;
use nostr_sansio::wire::nip01::ToRelay;
use nostr_sansio_tokio::prelude::*;
use tokio::time::Instant;

use crate::rig::{DAY, Rig, key, keys, notes_of};

#[tokio::test(start_paused = true)]
async fn a_local_count_is_exact_and_takes_each_event_once() {
    let rig = Rig::new();
    let node = rig.node([]).await;
    for n in 0..30 {
        node.publish(rig.note(n % 3, DAY + n)).await.unwrap();
    }
    let report = node.count([notes_of([0, 1]).limit(5), notes_of([1])]).await.unwrap();
    assert_eq!((report.count, report.is_approximate), (20, false));
}

#[tokio::test(start_paused = true)]
async fn across_relays_it_is_the_largest_and_fetches_nothing() {
    let rig = Rig::new();
    for (relay, notes) in [(0, 7), (1, 12), (2, 30), (3, 30)] {
        rig.stock(relay, (0..notes).map(|n| rig.note(1, DAY + n)));
    }
    rig.habits(2, |habits| habits.lacks_count = true);
    rig.set(3, Condition::Frozen);
    let (node, asked) = (rig.node(0..4).await, Instant::now());
    let report = node.count([notes_of([1])]).await.unwrap();
    assert_eq!((report.count, report.is_approximate), (12, true));
    assert!(asked.elapsed() < Duration::from_secs(4));
    let missing = report.elsewhere.to_string();
    assert!(
        missing.contains("relay2.example.com") && missing.contains("relay3.example.com"),
        "{missing}"
    );
    assert!(matches!(rig.heard(1)[..], [(_, ToRelay::Count { .. })]));
}

#[tokio::test(start_paused = true)]
async fn a_server_counts_only_what_the_asker_may_see() {
    let rig = Rig::new();
    let server = rig.builder([]).serve("127.0.0.1:7000").start().await.unwrap();
    let client = || rig.builder([]).relay("ws://127.0.0.1:7000");
    let sender = client().start().await.unwrap();
    sender.publish(rig.note(1, DAY)).await.unwrap();
    for text in ["one", "two"] {
        let wrap = PrivateDirectMessageBuilder::new(key(2), text).finalize(&keys(1)).unwrap();
        sender.publish(wrap).await.unwrap();
    }
    assert_eq!(server.count([Filter::new()]).await.unwrap().count, 3);

    let inbox = Filter::new().kind(Kind::GiftWrap).pubkey(key(2));
    for (person, messages) in [(None, 0), (Some(3), 0), (Some(2), 2)] {
        let node =
            person.map(keys).into_iter().fold(client(), Builder::signer).start().await.unwrap();
        assert_eq!(node.count([inbox.clone()]).await.unwrap().count, messages, "{person:?}");
        assert_eq!(node.count([Filter::new()]).await.unwrap().count, 1 + messages, "{person:?}");
    }
}
