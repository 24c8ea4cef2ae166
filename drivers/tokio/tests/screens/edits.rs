//! Pressing Follow.

use nostr_sansio::sim::clients::Condition;
use nostr_sansio_tokio::Error;
use nostr_sansio_tokio::prelude::*;

use crate::rig::{DAY, Rig, key, keys, wait};

fn list(rig: &Rig, age: u64, people: &[u64]) -> VerifiedEvent {
    let tags = people.iter().map(|person| Tag::public_key(key(*person)));
    rig.old(0, age, EventBuilder::new(Kind::ContactList, "kept").tags(tags))
}

async fn follow(node: &Node, edit: impl Into<Edit>, person: u64) -> Result<PublishReport, Error> {
    node.edit(&keys(0), edit, |list| list.tag(Tag::public_key(key(person)))).await
}

fn followed_at(rig: &Rig, relay: u64) -> Vec<PublicKey> {
    let lists = rig.stored(relay, Kind::ContactList).into_iter();
    let newest = lists.max_by_key(VerifiedEvent::created_at).map(Event::from);
    newest.iter().flat_map(|list| list.tags.public_keys()).collect()
}

#[tokio::test(start_paused = true)]
async fn an_edit_goes_on_from_the_newest_version_anywhere() {
    let rig = Rig::new();
    rig.stock(0, [list(&rig, DAY, &[1]), rig.writes_at(0, &[1])]);
    let node = rig.routed([0]).await;
    node.latest(Kind::ContactList, key(0)).await.unwrap();
    wait(5).await;
    rig.stock(1, [list(&rig, 60, &[1, 2])]);
    follow(&node, Kind::ContactList, 3).await.unwrap();
    wait(5).await;
    assert_eq!(followed_at(&rig, 1), [1, 2, 3].map(key));
    assert_eq!(rig.stored(0, Kind::ContactList).pop().unwrap().content(), "kept");
}

#[tokio::test(start_paused = true)]
async fn it_fails_while_a_relay_is_silent_unless_the_caller_insists() {
    for condition in [Condition::Down, Condition::Frozen] {
        let rig = Rig::new();
        rig.stock(1, [list(&rig, DAY, &[1, 2])]);
        rig.set(1, condition);
        let node = rig.node([0, 1]).await;
        let error = follow(&node, Kind::ContactList, 3).await.unwrap_err();
        assert!(matches!(error, Error::Refused(Refusal::Unproved(_))), "{error}");
        assert!(error.to_string().contains("wss://relay1.example.com"), "{error}");
        assert_eq!((followed_at(&rig, 0), node.unsent().await.unwrap()), (vec![], vec![]));

        follow(&node, Edit::of(Kind::ContactList).insisting(), 3).await.unwrap();
        assert_eq!(followed_at(&rig, 0), [key(3)]);
    }
}

#[tokio::test(start_paused = true)]
async fn edits_at_once_lose_nothing() {
    let rig = Rig::new();
    let node = rig.node([0]).await;
    let edits = [1, 2, 3].map(|person| follow(&node, Kind::ContactList, person));
    futures_util::future::try_join_all(edits).await.unwrap();
    assert_eq!(followed_at(&rig, 0), [1, 2, 3].map(key));
}

#[tokio::test(start_paused = true)]
async fn an_addressable_event_is_edited_by_its_identifier() {
    let rig = Rig::new();
    let node = rig.node([0]).await;
    for (name, person) in [("a", 1), ("b", 2), ("a", 3)] {
        follow(&node, Edit::of(Kind::FollowSet).with_identifier(name), person).await.unwrap();
    }
    let set = node.get(Coordinate::new(Kind::FollowSet, key(0)).identifier("a")).await.unwrap();
    assert!(Event::from(set.event.unwrap()).tags.public_keys().eq([1, 3].map(key)));
}
