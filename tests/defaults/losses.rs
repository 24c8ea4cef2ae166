//! What was accepted stays, or somebody is told.

use std::time::Duration;

use nostr_sansio::membership::Carry;
use nostr_sansio::outbox::End;
use nostr_sansio::router::{PublishOutcome, Reach, Route};
use nostr_sansio::{EventId, Filter, VerifiedEvent};
use nostr_sansio_disk::Disk;
use nostr_sansio_tokio::{Error, Node, Update};
use serde_json::json;

use crate::upstream::Upstream;
use common::gateway::{Client, Gateway, now};
use common::nodes::*;
use common::{event, filter, public_key};

#[tokio::test(flavor = "multi_thread")]
async fn the_outbox_keeps_trying_while_no_relay_has_the_event() {
    for refusal in ["error: the disk is full", "auth-required: members only"] {
        let upstream = Upstream::start();
        upstream.state().refusal = Some(refusal);
        // The same tries as in over half an hour.
        let builder = Node::builder().relay(&upstream.url).configure(|config| {
            let outbox = config.outbox.as_mut().unwrap();
            [outbox.retry_delay, outbox.max_retry_delay] = [Duration::from_millis(1); 2];
        });
        let (node, note) = (start(builder).await, fresh(1, 1, ""));
        assert!(node.publish(note.clone()).await.unwrap().is_queued());
        until(|| upstream.state().refusals > 50);
        upstream.state().refusal = None;
        until(|| upstream.has(&note));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_publish_fails_if_it_was_meant_to_leave_and_will_not() {
    let (refusing, dead) = (Upstream::start(), dead_url());
    refusing.state().refusal = Some("blocked: no");
    let (note, ephemeral) = (fresh(1, 1, ""), fresh(1, 20_001, ""));
    let protected = event(1, 1, now(), &[&["-"]], "");
    for (url, event) in [(&refusing.url, &note), (&dead, &ephemeral), (&dead, &protected)] {
        let node = start(Node::builder().relay(url)).await;
        let Err(Error::NotPublished(report)) = node.publish(event.clone()).await else { panic!() };
        assert!(!report.is_accepted() && report.sources.len() == 2, "{report}");
        assert_eq!(report.sources[0].outcome, PublishOutcome::Accepted);
        node.publish_to(event.clone(), node.local_indexes()).await.unwrap();
    }
    let queued = start(Node::builder().relay(&refusing.url).relay(&dead)).await;
    assert!(queued.publish(note.clone()).await.unwrap().is_queued());
    let alone = start(Node::builder()).await;
    for event in [note, ephemeral, protected, addressed(4, 2)] {
        assert_eq!(alone.publish(event).await.unwrap().reach(), Reach::Here);
    }
    alone.publish(event(1, 0, 20, &[], "")).await.unwrap();
    assert!(matches!(alone.publish(event(1, 0, 10, &[], "")).await, Err(Error::NotPublished(_))));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_event_that_is_too_large_for_the_relay_is_refused_for_good() {
    let upstream = Upstream::start();
    let builder = Node::builder().relay(&upstream.url);
    let node = start(builder.configure(|config| config.client.max_message_bytes = 2_000)).await;
    let result = node.publish(fresh(1, 1, "x".repeat(2_000))).await;
    let Err(Error::NotPublished(report)) = result else { panic!("{result:?}") };
    assert_eq!(report.sources[1].outcome.to_string(), "refused: invalid: the request is too large");
    assert_eq!(node.unsent().await.unwrap(), []);
}

#[tokio::test(flavor = "multi_thread")]
async fn what_was_published_here_outlasts_70_mb_that_were_read() {
    let upstream = Upstream::start();
    let node = start(Node::builder().relay(&upstream.url).serve(ANY_PORT)).await;
    let (draft, acknowledged) = (event(1, 30_024, 5, &[], ""), event(2, 7, 6, &[], ""));
    node.publish_to(draft.clone(), node.local_indexes()).await.unwrap();
    let mut client = Client::connect(node.server_address().unwrap());
    client.publish(&acknowledged).unwrap();
    for n in 0..78 {
        let large = event(3, 1, 100 + n, &[], &"x".repeat(900_000));
        upstream.state().events = vec![large.clone()];
        assert_eq!(node.query([Filter::new().id(large.id())]).await.unwrap().events.len(), 1);
    }
    let own = ask_here(&node, filter(r#"{"kinds":[7,30024]}"#)).await;
    assert!(
        own.events.iter().map(|found| &found.event).eq([&acknowledged, &draft])
            && own.is_complete()
    );

    let oldest = || filter(r#"{"kinds":[1],"until":101}"#);
    let evicted = ask_here(&node, oldest()).await;
    assert!(evicted.events.is_empty() && !evicted.is_complete());
    // The relay that they came from answers for them, while there is one.
    assert!(node.query([oldest()]).await.unwrap().is_complete());
    node.remove_source(node.relay(&upstream.url).unwrap()).await.unwrap();
    assert_eq!(client.ask(json!(oldest())), (vec![], json!(["EOSE", "q"])));
    let mut feed = node.subscribe([oldest()]);
    loop {
        if let Update::CaughtUp { report, .. } = feed.next().await.unwrap() {
            break assert!(!report.is_complete());
        }
    }
}

#[test]
fn one_keys_deletion_requests_do_not_bring_anothers_note_back() {
    let gateway = Gateway::start(&[]);
    let (mut client, note) = (gateway.client(), event(1, 1, now() - 9, &[], ""));
    client.publish(&note).unwrap();
    client.publish(&event(1, 5, now() - 8, &[&["e", &note.id().to_hex()]], "")).unwrap();
    for request in 0..120_u32 {
        let ids = Vec::from_iter((0..1_000).map(|n| format!("{request:032x}{n:032x}")));
        let tags = Vec::from_iter(ids.iter().map(|id| ["e", id.as_str()]));
        client
            .publish(&event(2, 5, now(), &Vec::from_iter(tags.iter().map(|tag| &tag[..])), ""))
            .unwrap();
    }
    assert!(client.publish(&note).unwrap_err().starts_with("blocked: "));
}

#[test]
fn a_request_to_vanish_is_honoured_for_good() {
    for (relay, is_for_us) in
        [("ALL_RELAYS", true), ("wss://b.example/", true), ("wss://c.example", false)]
    {
        let (upstream, directory) = (Upstream::start(), tempfile::tempdir().unwrap());
        let db = directory.path().to_str().unwrap();
        let flags = [
            "--db",
            db,
            "--relay",
            &upstream.url,
            "--url",
            "wss://a.example",
            "--url",
            "wss://b.example",
        ];
        let theirs = [event(2, 1, now() - 9, &[], ""), addressed(1_059, 2)];
        let (later, other) = (event(2, 1, now() + 99, &[], ""), addressed(1, 2));
        let request = event(2, 62, now() + 9, &[&["relay", relay]], "");
        let gateway = Gateway::start(&flags);
        for event in theirs.iter().chain([&later, &other, &request]) {
            gateway.client().publish(event).unwrap();
        }
        drop(gateway);

        upstream.state().events = theirs.to_vec();
        let gateway = Gateway::start(&flags);
        let mut client = gateway.client();
        assert!(theirs.iter().all(|event| client.publish(event).is_err() == is_for_us));
        assert_eq!(client.log_in(2, "wss://a.example"), "");
        let kept =
            [later, other, request].into_iter().chain(theirs.into_iter().filter(|_| !is_for_us));
        assert_eq!(client.ask(json!({})).0, sorted(kept));
        assert_eq!(
            client.ask(json!({ "#p": [public_key(2)] })).0.len(),
            if is_for_us { 1 } else { 2 }
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn shutting_down_returns_the_unsent_events_that_no_disk_keeps() {
    let (directory, note) = (tempfile::tempdir().unwrap(), fresh(1, 1, ""));
    let disk = Disk::open(&directory, Default::default()).unwrap();
    for (builder, lost) in
        [(Node::builder(), vec![note.clone()]), (Node::builder().disk(disk), vec![])]
    {
        let node = start(builder.relay(dead_url())).await;
        node.publish(note.clone()).await.unwrap();
        assert_eq!(
            Vec::from_iter(node.shutdown().await.into_iter().map(|entry| entry.event)),
            lost
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn shutting_down_returns_what_no_peer_has_asked_for() {
    let node = start(Node::builder().listen(ANY_PORT)).await;
    let (wanted, unwanted) = (fresh(1, 1, ""), fresh(1, 7, ""));
    for event in [&wanted, &unwanted] {
        assert_eq!(node.publish(event.clone()).await.unwrap().reach(), Reach::Here);
    }
    let peer = start(Node::builder().carry(Carry::None).peer(node.mesh_address().unwrap())).await;
    assert_eq!(next_event(&mut peer.subscribe([filter(r#"{"kinds":[1]}"#)])).await, wanted);
    let [entry] = &node.shutdown().await[..] else { panic!() };
    assert!(entry.event == unwanted && entry.relays.is_empty());
}

#[test]
fn a_gateway_that_is_told_to_stop_logs_its_unsent_events() {
    let dead = dead_url();
    let (relay, peer) = (["--relay", &dead], ["--connect", dead.trim_start_matches("ws://")]);
    for (signal, flags) in [("TERM", relay), ("INT", relay), ("TERM", peer)] {
        let (mut gateway, note) = (Gateway::start(&flags), fresh(1, 1, ""));
        gateway.client().publish(&note).unwrap();
        gateway.process.signal(signal);
        gateway.process.wait_for("1 unsent events are lost");
        gateway.process.wait_for(&note.id().to_hex());
        assert!(gateway.process.wait().success());
    }
}

/// Publishes until it is refused, and returns what was taken.
fn fill(client: &mut Client, make: impl Fn(u64) -> VerifiedEvent) -> Vec<VerifiedEvent> {
    let mut taken = Vec::new();
    loop {
        let event = make(taken.len() as u64);
        match client.publish(&event) {
            Ok(()) => taken.push(event),
            Err(reason) if reason.starts_with("rate-limited: ") => return taken,
            Err(reason) => panic!("{reason}"),
        }
    }
}

#[test]
fn public_events_follow_a_replaced_upstream_and_a_client_has_only_a_share_of_the_outbox() {
    let (directory, dead, upstream) = (tempfile::tempdir().unwrap(), dead_url(), Upstream::start());
    let db = directory.path().to_str().unwrap();
    let gateway = Gateway::start(&["--db", db, "--relay", &dead]);
    let message = addressed(4, 2);
    gateway.client().publish(&message).unwrap();
    let large = |key, n| event(key, 1, n, &[], &"x".repeat(900_000));
    // With a new key each time, and then with one key on a new connection each time.
    let mut owed = fill(&mut gateway.client(), |n| large(100 + n, n));
    assert!((20..40).contains(&owed.len()), "{}", owed.len());
    for n in 0.. {
        if gateway.client().publish(&large(3, n)).is_err() {
            break;
        }
        owed.push(large(3, n));
    }
    owed.push(fresh(4, 1, "there is room for a newcomer"));
    gateway.client().publish(owed.last().unwrap()).unwrap();
    drop(gateway);

    let gateway = Gateway::start(&["--db", db, "--relay", &upstream.url]);
    let ids = |events: &[VerifiedEvent]| {
        std::collections::BTreeSet::<EventId>::from_iter(events.iter().map(VerifiedEvent::id))
    };
    until(|| upstream.state().events.len() >= owed.len());
    assert_eq!(ids(&upstream.state().events), ids(&owed));
    gateway.client().publish(&large(3, 999)).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn only_what_was_public_and_for_any_relay_goes_to_a_relay_that_replaces_another() {
    let (dead, upstream, inbox) = (dead_url(), Upstream::start(), Upstream::start());
    let node = start(Node::builder().relay(&dead)).await;
    let (old, [public, named, message]) =
        (node.relay(&dead).unwrap(), [fresh(1, 1, "a"), fresh(1, 1, "b"), addressed(4, 2)]);
    node.publish(public.clone()).await.unwrap();
    node.publish_to(named.clone(), [old]).await.unwrap();
    node.publish(message.clone()).await.unwrap();
    node.remove_source(old).await.unwrap();
    node.add_relay_with(&inbox.url, |route| route.with_capability(Route::ON_REQUEST))
        .await
        .unwrap();
    let (sent, _) = tokio::join!(biased; node.sent(public.id()), node.add_relay(&upstream.url));
    assert_eq!(sent.unwrap().unwrap().1, End::Settled);

    assert_eq!((upstream.state().events.clone(), inbox.state().events.len()), (vec![public], 0));
    let waiting = node.unsent().await.unwrap();
    assert!(
        waiting.iter().all(|entry| entry.relays.keys().map(ToString::to_string).eq([dead.clone()]))
    );
    assert_eq!(sorted(waiting.into_iter().map(|entry| entry.event)), sorted([named, message]));
}

#[test]
fn messages_that_wait_for_a_dead_upstream_keep_no_others_out() {
    let (directory, dead, upstream) = (tempfile::tempdir().unwrap(), dead_url(), Upstream::start());
    let db = directory.path().to_str().unwrap();
    let gateway = Gateway::start(&["--db", db, "--relay", &dead]);
    let large = |key, n| event(key, 4, n, &[], &"x".repeat(900_000));
    fill(&mut gateway.client(), |n| large(1, n));
    gateway.client().publish(&fresh(2, 4, "a newcomer's")).unwrap();
    for key in 3.. {
        if fill(&mut gateway.client(), |n| large(key, n)).is_empty() {
            break;
        }
    }
    drop(gateway);

    let gateway = Gateway::start(&["--db", db, "--relay", &upstream.url]);
    let message = large(1, 999);
    gateway.client().publish(&message).unwrap();
    until(|| upstream.has(&message));
    assert_eq!(upstream.state().events.len(), 1);
}

#[test]
fn a_stored_request_to_vanish_is_honoured_once_the_relay_has_the_url_that_it_names() {
    let directory = tempfile::tempdir().unwrap();
    let db = directory.path().to_str().unwrap();
    let note = event(2, 1, now() - 9, &[], "");
    let request = event(2, 62, now(), &[&["relay", "wss://a.example"]], "");
    let gateway = Gateway::start(&["--db", db]);
    for event in [&note, &request] {
        gateway.client().publish(event).unwrap();
    }
    assert_eq!(gateway.client().ask(json!({})).0.len(), 2);
    drop(gateway);

    let gateway = Gateway::start(&["--db", db, "--url", "wss://a.example"]);
    until(|| gateway.client().ask(json!({})).0 == std::slice::from_ref(&request));
    assert!(gateway.client().publish(&note).is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_relay_that_refuses_an_event_as_a_duplicate_has_it() {
    let upstream = Upstream::start();
    upstream.state().refusal = Some("duplicate: seen before");
    let node = start(Node::builder().relay(&upstream.url)).await;
    for kind in [1, 20_001] {
        assert_eq!(node.publish(fresh(1, kind, "")).await.unwrap().reach(), Reach::Relay);
    }
}
