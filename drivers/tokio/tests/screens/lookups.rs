//! Profiles and quoted notes.

use std::time::Duration;

use nostr_sansio::sim::clients::Condition;
use nostr_sansio_tokio::Error;
use nostr_sansio_tokio::prelude::*;
use tokio::time::Instant;

use crate::rig::{DAY, Rig, key, named, url, wait};

fn profile(rig: &Rig, person: u64) -> VerifiedEvent {
    rig.old(person, DAY, named(format!("person {person}")))
}

async fn fifty_profiles(node: &Node) -> usize {
    let profiles = node.latest_of(Kind::Metadata, (0..50).map(key)).await.unwrap();
    profiles
        .iter()
        .filter(|(key, it)| it.event.as_ref().is_some_and(|it| it.author() == **key))
        .count()
}

fn reqs(rig: &Rig) -> Vec<usize> {
    (0..10).map(|relay| rig.reqs(relay).len()).collect()
}

#[tokio::test(start_paused = true)]
async fn fifty_profiles_cost_at_most_two_reqs_a_relay_and_then_none() {
    for follows_lists in [false, true] {
        let rig = Rig::new();
        // The last five have no profile, and every fifth has no list.
        for person in 0..45 {
            let has_list = follows_lists && person % 5 != 0;
            let homes = if has_list { [3 + person % 7, person % 3] } else { [person % 3; 2] };
            rig.stock(homes[0], [profile(&rig, person)]);
            rig.stock(person % 2, has_list.then(|| rig.writes_at(person, &homes)));
        }
        let node = if follows_lists { rig.routed(0..3).await } else { rig.node(0..3).await };
        assert_eq!(fifty_profiles(&node).await, 45);
        wait(20).await;
        let cost = reqs(&rig);
        assert!(cost[0] > 0 && cost.iter().all(|reqs| *reqs <= 2), "{cost:?}");

        let asked = Instant::now();
        assert_eq!(fifty_profiles(&node).await, 45);
        assert_eq!(asked.elapsed(), Duration::ZERO);
        wait(20).await;
        assert_eq!(reqs(&rig), [0; 10]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_frozen_relay_holds_up_no_profile_that_another_has() {
    for follows_lists in [false, true] {
        let rig = Rig::new();
        rig.stock(0, (0..50).map(|person| profile(&rig, person)));
        rig.set(1, Condition::Frozen);
        let node = if follows_lists { rig.routed([0, 1]).await } else { rig.node([0, 1]).await };
        let asked = Instant::now();
        assert_eq!(fifty_profiles(&node).await, 50);
        assert!(asked.elapsed() < Duration::from_secs(1), "{:?}", asked.elapsed());

        let missing = node.latest(Kind::Metadata, key(99)).await.unwrap();
        assert!(missing.event.is_none() && !missing.is_complete);
        assert!(asked.elapsed() < Duration::from_secs(4), "{:?}", asked.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn an_old_copy_comes_at_once_and_is_refreshed_behind() {
    let rig = Rig::new();
    let (node, old) = (rig.node([0]).await, profile(&rig, 1));
    rig.stock(0, [old.clone()]);
    let latest = async || node.latest(Kind::Metadata, key(1)).await.unwrap();
    assert_eq!(latest().await.event.as_ref(), Some(&old));

    wait(700).await;
    let new = rig.fresh(1, named("new"));
    rig.post(0, &new);
    let stale = latest().await;
    assert_eq!((stale.event, stale.is_complete), (Some(old), false));
    wait(5).await;
    let fresh = latest().await;
    assert_eq!((fresh.event, fresh.is_complete), (Some(new), true));
}

#[tokio::test(start_paused = true)]
async fn a_quote_is_found_by_its_hint_or_its_authors_list() {
    let rig = Rig::new();
    let (hinted, listed) = (rig.note(1, DAY), rig.note(2, DAY));
    let draft = EventBuilder::new(Kind::LongFormTextNote, "").tag(Tag::identifier("essay"));
    let article = rig.old(2, DAY, draft);
    rig.stock(0, [rig.writes_at(2, &[2])]);
    rig.stock(1, [hinted.clone()]);
    rig.stock(2, [listed.clone(), article.clone()]);
    let node = rig.routed([0]).await;

    assert_eq!(node.get(hinted.id()).await.unwrap().event, None);
    let nevent = Nip19Event::new(hinted.id()).relays([url(1)]).to_nostr_uri().unwrap();
    assert_eq!(node.get(nevent.as_str()).await.unwrap().event, Some(hinted));
    let nevent = Nip19Event::new(listed.id()).author(key(2));
    assert_eq!(node.get(nevent).await.unwrap().event, Some(listed));
    let address = Coordinate::new(article.kind(), key(2)).identifier("essay");
    let naddr = Nip19Coordinate::new(address, []).to_bech32().unwrap().to_uppercase();
    assert_eq!(node.get(naddr.as_str()).await.unwrap().event, Some(article));

    assert!(matches!(node.get("nevent1oops").await, Err(Error::Pasted(_))));
    let refused = node.latest(Kind::TextNote, key(1)).await;
    assert_eq!(refused, Err(Error::Refused(Refusal::NotReplaceable)));
}
