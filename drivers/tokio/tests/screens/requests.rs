//! Asking a wallet or a remote signer, and awaiting its reply.

use std::time::Duration;

use nostr_sansio::sim::clients::Condition;
use nostr_sansio_tokio::Error;
use nostr_sansio_tokio::prelude::*;
use tokio::time::Instant;

use crate::rig::{Rig, key, keys, wait};

const REQUEST: Kind = Kind::WalletConnectRequest;
const REPLY: Kind = Kind::WalletConnectResponse;

/// Person 1, who answers after so many seconds.
async fn wallet(node: Node, delay: u64) {
    let mut requests = node.subscribe([Filter::new().kind(REQUEST).pubkey(key(1)).limit(0)]);
    while let Some(update) = requests.next().await {
        if let Update::Event { event, .. } = update {
            wait(delay).await;
            let tags = [Tag::public_key(event.author()), Tag::event(event.id())];
            let reply = EventBuilder::new(REPLY, event.content()).tags(tags);
            node.publish(reply.finalize(&keys(1)).unwrap()).await.unwrap();
        }
    }
}

async fn ask(rig: &Rig, node: &Node, text: &str) -> Result<VerifiedEvent, Error> {
    let request = rig.fresh(0, EventBuilder::new(REQUEST, text).tag(Tag::public_key(key(1))));
    let reply = Filter::new().kind(REPLY).author(key(1)).event(request.id());
    node.request(request, reply).await
}

#[tokio::test(start_paused = true)]
async fn the_first_reply_is_heard_and_a_frozen_relay_costs_nothing() {
    for follows_lists in [false, true] {
        let rig = Rig::new();
        tokio::spawn(wallet(rig.node([1]).await, 0));
        wait(1).await;
        rig.set(0, Condition::Frozen);
        let node = if follows_lists { rig.routed([0, 1]).await } else { rig.node([0, 1]).await };
        let asked = Instant::now();
        let (a, b) = tokio::try_join!(ask(&rig, &node, "a"), ask(&rig, &node, "b")).unwrap();
        assert_eq!([a.content(), b.content()], ["a", "b"]);
        assert!(asked.elapsed() < Duration::from_millis(1_500), "{:?}", asked.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_can_no_longer_go_to_a_late_relay_still_gets_its_reply() {
    let rig = Rig::new();
    tokio::spawn(wallet(rig.node([1]).await, 40));
    wait(1).await;
    rig.set(0, Condition::Frozen);
    let node = rig.node([0, 1]).await;
    let (reply, ()) = tokio::join!(ask(&rig, &node, "a"), async {
        wait(2).await;
        node.change_policy(|policy| policy.set_muted([key(0)]));
        rig.set(0, Condition::Up);
    });
    assert_eq!(reply.unwrap().content(), "a");
    assert!(!rig.reqs(0).is_empty(), "the late relay has not come back");
}

#[tokio::test(start_paused = true)]
async fn no_reply_is_an_error_that_says_where_the_request_went() {
    let rig = Rig::new();
    let (node, asked) = (rig.node([0]).await, Instant::now());
    let error = ask(&rig, &node, "a").await.unwrap_err().to_string();
    assert!(error.contains("wss://relay0.example.com: accepted"), "{error}");
    assert_eq!(asked.elapsed().as_secs(), 60);

    rig.habits(0, |habits| habits.banned_kinds = vec![REQUEST]);
    let error = ask(&rig, &node, "b").await.unwrap_err().to_string();
    assert!(error.contains("blocked:") && asked.elapsed().as_secs() < 62, "{error}");
}
