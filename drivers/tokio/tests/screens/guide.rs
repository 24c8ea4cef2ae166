//! The social client of `docs/guide-app.md`.

use std::cell::RefCell;

use nostr_sansio::sim::clients::World;
use nostr_sansio_tokio::prelude::*;

use crate::rig::{DAY, Rig, key, keys, named, url, wait};
use crate::social::browse;

/// Person 0 follows 1 and 2, who have 30 notes each. The newest note is that of 3, whom 0 is about to
/// follow. It has two likes and a reply.
fn community(rig: &Rig) -> Vec<VerifiedEvent> {
    let follows =
        EventBuilder::new(Kind::ContactList, "").tags([1, 2].map(key).map(Tag::public_key));
    let top = rig.note(3, 60);
    let mut events = vec![rig.old(0, DAY, follows), top.clone()];
    for person in 1..=3 {
        events.push(rig.old(person, DAY, named(format!("person {person}"))));
    }
    events.extend((0..60).map(|n| rig.note(1 + n % 2, 3_600 * (n + 1))));
    for (person, kind) in [(4, Kind::Reaction), (5, Kind::Reaction), (6, Kind::TextNote)] {
        events.push(rig.old(person, 30, EventBuilder::new(kind, "+").tag(Tag::event(top.id()))));
    }
    events
}

async fn check_the_screen(node: &Node) {
    let lines = RefCell::new(Vec::new());
    browse(node, keys(0), key(3), |line| lines.borrow_mut().push(line)).await.unwrap();
    let lines = lines.into_inner();
    assert!(lines[0].starts_with("whole since Some("), "{lines:#?}");
    assert_eq!(lines[1], r#""person 3": "60 s ago""#);
    let pages = (0..40).map(|n| format!(r#""person {}": "{} s ago""#, 1 + n % 2, 3_600 * (n + 1)));
    assert_eq!(lines[2..42], Vec::from_iter(pages));
    assert_eq!(lines.last().unwrap(), "2 likes, 1 replies (complete)");
}

fn followed(list: VerifiedEvent) -> Vec<PublicKey> {
    Event::from(list).tags.public_keys().collect()
}

#[test]
fn the_guide_shows_this_client_in_at_most_60_lines() {
    let client = include_str!("social.rs");
    assert!(include_str!("../../../../docs/guide-app.md").contains(client));
    assert!(client.lines().count() <= 60);
}

#[tokio::test]
async fn it_runs_on_sockets() {
    let relay = Node::builder().serve("127.0.0.1:0").start().await.unwrap();
    for event in community(&Rig::new()) {
        relay.publish(event).await.unwrap();
    }
    let url = format!("ws://{}", relay.server_address().unwrap());
    check_the_screen(&Node::builder().relay(url).nip65().start().await.unwrap()).await;

    let list = relay.latest(Kind::ContactList, key(0)).await.unwrap().event.unwrap();
    assert_eq!(followed(list), [1, 2, 3].map(key));
    let own = relay.query([Filter::new().author(key(0)).kind(Kind::TextNote)]).await.unwrap();
    assert_eq!(own.events, []);
}

#[tokio::test(start_paused = true)]
async fn it_runs_under_the_judge() {
    let rig = Rig::new();
    for event in community(&rig) {
        let home = (0..=3).find(|person| key(*person) == event.author()).unwrap_or(0);
        rig.stock(home, [event]);
    }
    rig.stock(0, (0..=3).map(|person| rig.writes_at(person, &[person])));
    let node = Node::builder().relay(url(0)).nip65().in_world(&rig.world).start().await.unwrap();
    check_the_screen(&node).await;

    wait(60).await;
    assert_eq!(followed(rig.stored(0, Kind::ContactList).pop().unwrap()), [1, 2, 3].map(key));
    assert_eq!(rig.stored(0, Kind::EventDeletion).len(), 1);
    let verdict = rig.world.with(World::verdict);
    assert!(verdict.claims >= 4 && verdict.publishes == 3, "{verdict:#?}");
}
