//! Gift wraps, and targets that are URLs.

use nostr_sansio::sim::clients::{Condition, NodeId, Writers};
use nostr_sansio_tokio::prelude::*;

use crate::rig::{DAY, Rig, key, keys, url, wait};

fn wrap(text: &str) -> Event {
    PrivateDirectMessageBuilder::new(key(1), text).finalize(&keys(0)).unwrap()
}

fn wraps(rig: &Rig) -> [usize; 3] {
    [0, 1, 2].map(|relay| rig.stored(relay, Kind::GiftWrap).len())
}

#[tokio::test(start_paused = true)]
async fn two_wraps_at_once_reach_a_strangers_inbox_under_a_throwaway_key() {
    let rig = Rig::new();
    rig.stock(0, [rig.inbox_at(1, 1)]);
    rig.habits(1, |habits| habits.writers = Writers::Authenticated);
    let node = rig.builder([0]).nip65().signer(keys(0)).start().await.unwrap();
    let (first, _) = tokio::try_join!(node.publish(wrap("a")), node.publish(wrap("b"))).unwrap();
    assert!(first.to_string().contains("wss://relay1.example.com: accepted"), "{first}");
    assert_eq!(wraps(&rig), [0, 2, 0]);
    let logins = rig.logins(1);
    assert!(logins.len() == 1 && !logins[0].contains(&key(0)));
}

#[tokio::test(start_paused = true)]
async fn wraps_that_have_waited_for_the_list_leave_in_their_order() {
    let rig = Rig::new();
    rig.stock(0, [rig.inbox_at(1, 1)]);
    let (node, sent) = (rig.routed([0]).await, Vec::from_iter((0..10).map(|_| wrap(""))));
    futures_util::future::try_join_all(sent.iter().map(|it| node.publish(it))).await.unwrap();
    assert_eq!(Vec::from_iter(rig.stored(1, Kind::GiftWrap).iter().map(Event::from)), sent);
}

#[tokio::test(start_paused = true)]
async fn a_wrap_that_an_inbox_refuses_stays_queued_until_the_policy_lets_the_account_in() {
    let rig = Rig::new();
    rig.stock(0, [rig.inbox_at(1, 1)]);
    rig.habits(1, |habits| habits.writers = Writers::Members(vec![key(0)]));
    let node = rig.builder([0]).nip65().signer(keys(0)).start().await.unwrap();
    let report = node.publish(wrap("a")).await.unwrap();
    assert!(report.is_queued() && report.to_string().contains("restricted:"), "{report}");
    wait(3_600).await;
    assert_eq!((wraps(&rig), node.unsent().await.unwrap().len()), ([0; 3], 1));
    assert!(rig.logins(1).iter().all(|proved| !proved.contains(&key(0))));

    node.change_policy(|policy| {
        policy.auth.push(AuthRule::new(Identity::Account).with_relay(url(1)))
    });
    wait(10).await;
    assert_eq!(wraps(&rig), [0, 1, 0]);
    assert!(rig.logins(1).iter().all(|proved| proved.len() == 1));
}

#[tokio::test(start_paused = true)]
async fn what_is_written_offline_arrives_after_a_restart() {
    let (rig, folder) = (Rig::new(), tempfile::tempdir().unwrap());
    rig.stock(0, [rig.inbox_at(1, 1)]);
    let start = async || {
        let disk = Disk::open(folder.path(), Default::default()).unwrap();
        rig.builder([0]).nip65().disk(disk).start().await.unwrap()
    };
    (0..3).for_each(|relay| rig.set(relay, Condition::Down));
    let (node, note) = (start().await, rig.note(0, DAY));
    assert!(node.publish(wrap("by the list")).await.unwrap().is_queued());
    assert!(node.publish_to(wrap("by its URL"), [url(2)]).await.unwrap().is_queued());
    assert!(node.publish_to(note.clone(), ["wss://relay2.example.com"]).await.unwrap().is_queued());
    rig.world.with(|world| world.kill(NodeId(0)));

    (0..3).for_each(|relay| rig.set(relay, Condition::Up));
    let node = start().await;
    wait(10).await;
    assert_eq!(wraps(&rig), [0, 1, 1]);
    assert_eq!([0, 2].map(|relay| rig.stored(relay, Kind::TextNote)), [vec![], vec![note]]);
    assert_eq!(node.unsent().await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn a_url_is_a_target_without_outbox_routing_and_adding_a_relay_twice_is_harmless() {
    let rig = Rig::new();
    let node = rig.node([0]).await;
    assert_eq!(node.publish_to(wrap("a"), [url(1)]).await.unwrap().reach(), Reach::Relay);
    assert_eq!(wraps(&rig), [0, 1, 0]);

    let (first, second) = tokio::try_join!(node.add_relay(url(2)), node.add_relay(url(2))).unwrap();
    assert_eq!((first, node.add_relay(url(0)).await), (second, node.relay(url(0))));
    node.publish(rig.note(0, DAY)).await.unwrap();
    assert_eq!([0, 1, 2].map(|relay| rig.stored(relay, Kind::TextNote).len()), [1, 0, 1]);
}
