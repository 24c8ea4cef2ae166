//! An event, or a question, goes no further than was meant.

use std::io::Read;
use std::net::TcpStream;

use nostr_sansio::provider::Provider;
use nostr_sansio::relay::client::Direction;
use nostr_sansio::router::{PublishOutcome, Query};
use nostr_sansio::{Filter, Kind, SecretKey, VerifiedEvent};
use nostr_sansio_disk::Disk;
use nostr_sansio_tokio::nostr::key::Keys;
use nostr_sansio_tokio::{Error, Node};
use serde_json::json;

use crate::upstream::Upstream;
use common::gateway::{Client, Gateway, now};
use common::nodes::*;
use common::process::PATIENCE;
use common::{event, filter, keypair, public_key};

const MESSAGES: [u16; 2] = [4, 1_059];
const DRAFTS: [u16; 4] = [1_234, 30_024, 30_403, 31_234];

#[tokio::test(flavor = "multi_thread")]
async fn a_gateway_gives_messages_and_drafts_only_to_those_whom_they_are_for() {
    for on_disk in [false, true] {
        let (upstream, directory) = (Upstream::start(), tempfile::tempdir().unwrap());
        let db = ["--db", directory.path().to_str().unwrap()];
        let flags = ["--mesh-listen", "0", "--relay", &upstream.url, "--private-kinds", "7"];
        let gateway = Gateway::start(&[&flags[..], if on_disk { &db } else { &[] }].concat());
        let mesh = gateway.mesh_address();
        let peer = start(Node::builder().peer(&mesh)).await;
        let mut at_peer =
            peer.subscribe_with(Query::new([Filter::new()]).with_source(Provider::MESH));
        let mut watcher = gateway.client();
        watcher.subscribe(json!({}));

        let (messages, drafts) =
            (MESSAGES.map(|k| addressed(k, 2)), DRAFTS.map(|k| addressed(k, 2)));
        let (added, ephemeral, note) = (addressed(7, 2), addressed(21_059, 2), fresh(1, 1, ""));
        let mut writer = gateway.client();
        for event in messages.iter().chain(&drafts).chain([&added, &ephemeral, &note]) {
            writer.publish(event).unwrap();
        }
        assert_eq!(
            (watcher.next_event(), next_event(&mut at_peer).await),
            (note.clone(), note.clone())
        );
        assert_eq!(held(&peer).await, std::slice::from_ref(&note));
        until(|| upstream.state().events.len() >= 4);
        let passed_on = sorted(messages.iter().chain([&ephemeral, &note]).cloned());
        assert_eq!(sorted(upstream.state().events.drain(..)), passed_on);

        // A newcomer catches up, and asks outright.
        let newcomer = Gateway::start(&["--connect", &mesh]);
        until(|| !newcomer.client().ask(json!({})).0.is_empty());
        let everything = Query::new([Filter::new()]).with_source(Provider::MESH);
        assert_eq!(peer.query_with(everything).await.unwrap().events.len(), 1);
        let mut there = newcomer.client();
        assert_eq!(there.log_in(1, &newcomer.url()), "");
        assert_eq!(there.ask(json!({})).0, std::slice::from_ref(&note));

        let for_recipient = || messages.iter().chain([&added, &note]).cloned();
        for (key, expected) in [
            (3, vec![note.clone()]),
            (2, sorted(for_recipient())),
            (1, sorted(for_recipient().chain(drafts.clone()))),
        ] {
            let mut reader = gateway.client();
            assert_eq!(reader.log_in(key, &gateway.url()), "");
            assert_eq!(reader.ask(json!({})).0, expected, "key {key}");
        }
    }
}

#[test]
fn an_ordinary_client_sees_no_challenge_and_gets_finish() {
    let gateway = Gateway::start(&[]);
    let mut client = gateway.client();
    client.publish(&addressed(4, 2)).unwrap();
    for filter in [
        json!({}),
        json!({ "authors": [public_key(1)] }),
        json!({ "kinds": [1], "#p": [public_key(2)] }),
    ] {
        client.send(json!(["REQ", "s", filter]));
        assert_eq!(client.next(), json!(["EOSE", "s", ["finish"]]));
    }
    client.send(json!(["REQ", "s", { "#p": [public_key(2)] }]));
    assert_eq!(
        (&client.next()[0], client.next()),
        (&json!("AUTH"), json!(["EOSE", "s", ["auth"]]))
    );
}

#[test]
fn a_gateway_has_the_names_that_its_operator_gave_it() {
    let gateway = Gateway::start(&["--url", "wss://a.example", "--url", "wss://b.example/nostr"]);
    for name in ["wss://a.example/", "wss://b.example/nostr"] {
        assert_eq!(gateway.client().log_in(1, name), "");
    }
    // The client's `Host` header says this too.
    assert!(gateway.client().log_in(1, &gateway.url()).contains("--url"));
    assert!(gateway.process.wait_for("AUTH refused").contains("--url"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_private_event_enters_the_mesh_only_if_the_mesh_is_named() {
    let directory = tempfile::tempdir().unwrap();
    let joining = |name| Node::builder().key_file(directory.path().join(name));
    let carrier = start(joining("carrier").listen(ANY_PORT)).await;
    let node = start(joining("node").join(carrier.joined().unwrap().contact().unwrap())).await;
    let mut carried = carrier.subscribe([Filter::new()]);

    let Err(Error::NotPublished(report)) = node.publish(addressed(1_059, 2)).await else {
        panic!()
    };
    assert!(
        report
            .sources
            .iter()
            .any(|at| (at.source, &at.outcome) == (Provider::MESH, &PublishOutcome::Withheld))
    );
    node.publish(addressed(30_024, 2)).await.unwrap();
    let named = addressed(4, 2);
    node.publish_to(named.clone(), [Provider::MESH]).await.unwrap();
    assert_eq!(next_event(&mut carried).await, named);
    assert_eq!(held(&carrier).await, [named]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_gets_nothing_through_the_users_authentication_or_of_the_users_own() {
    for on_disk in [false, true] {
        let (upstream, directory) = (Upstream::start(), tempfile::tempdir().unwrap());
        let (message, for_members, public) = (addressed(4, 2), fresh(5, 7, "+"), fresh(5, 1, ""));
        upstream.state().events.extend([message.clone(), for_members.clone()]);
        let keys = Keys::new(SecretKey::from_slice(&keypair(2).secret_bytes()).unwrap());
        let builder = || {
            let builder = Node::builder().relay(&upstream.url).signer(keys.clone()).serve(ANY_PORT);
            if on_disk {
                builder.disk(Disk::open(&directory, Default::default()).unwrap())
            } else {
                builder
            }
        };
        let mut node = start(builder()).await;
        let mut watcher = Client::connect(node.server_address().unwrap());
        watcher.subscribe(json!({ "kinds": [1] }));
        for kind in [4, 7] {
            assert_eq!(
                node.query([Filter::new().kind(kind.into())]).await.unwrap().events.len(),
                1
            );
        }
        node.publish_to(fresh(2, 1, "for myself"), node.local_indexes()).await.unwrap();
        node.publish(public.clone()).await.unwrap();
        assert_eq!(watcher.next_event(), public);
        upstream.state().events.retain(|event| *event != for_members);
        assert_eq!(held(&node).await.len(), 4);
        if on_disk {
            node.shutdown().await;
            node = start(builder()).await;
            node.query([filter(r#"{"kinds":[4]}"#)]).await.unwrap();
        }

        let address = node.server_address().unwrap();
        let mut client = Client::connect(address);
        assert_eq!(client.log_in(2, &format!("ws://{address}")), "");
        assert_eq!(client.ask(json!({ "since": 777 })).0, std::slice::from_ref(&public));
        assert_eq!(client.ask(json!({ "kinds": [4], "since": 777 })).0, []);
        let own = fresh(3, 1, "a client's");
        Client::connect(address).publish(&own).unwrap();
        until(|| upstream.has(&own));
        let as_user = upstream.state().heard_as_user.concat();
        assert!(as_user.contains(&public.id().to_hex()));
        assert!(!as_user.contains(":777") && !as_user.contains(&own.id().to_hex()), "{as_user}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn only_with_share_does_a_peer_get_what_clients_and_relays_have_brought() {
    for share in [false, true] {
        let upstream = Upstream::start();
        let [fetched, from_client, kept, published] = [1, 2, 3, 4].map(|n| fresh(n, 1, ""));
        upstream.state().events.push(fetched.clone());
        let builder = Node::builder().relay(&upstream.url).serve(ANY_PORT).listen(ANY_PORT);
        let node = start(builder.configure(move |config| config.share = share)).await;
        node.query([Filter::new()]).await.unwrap();
        Client::connect(node.server_address().unwrap()).publish(&from_client).unwrap();
        node.publish_to(kept, node.local_indexes()).await.unwrap();
        node.publish(published.clone()).await.unwrap();

        let peer = start(Node::builder().peer(node.mesh_address().unwrap())).await;
        let found = peer.query([Filter::new()]).await.unwrap().events;
        let expected = if share { vec![fetched, from_client, published] } else { vec![published] };
        assert_eq!(sorted(found.into_iter().map(|found| found.event)), sorted(expected));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_socket_that_only_connects_is_told_no_search_and_no_private_filter() {
    let node = start(Node::builder().listen(ANY_PORT).serve(ANY_PORT)).await;
    let mut socket = TcpStream::connect(node.mesh_address().unwrap()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut heard = Vec::new();
    let mut hear_up_to = |text: &str| {
        while !String::from_utf8_lossy(&heard).contains(text) {
            let mut bytes = [0; 4_096];
            let count = socket.read(&mut bytes).unwrap();
            heard.extend(&bytes[..count]);
            assert_ne!(count, 0);
        }
        String::from_utf8_lossy(&heard).into_owned()
    };
    let _first = node.subscribe([filter(r#"{"kinds":[11111]}"#)]);
    hear_up_to("11111");

    let secrets = [r#"{"search":"illness"}"#, r#"{"kinds":[30024]}"#, r#"{"kinds":[22222,31234]}"#];
    let _feed = node.subscribe(secrets.map(filter));
    node.query(secrets.map(filter)).await.unwrap();
    assert!(node.query([filter(secrets[0])]).await.unwrap().is_complete());
    Client::connect(node.server_address().unwrap()).ask(json!({ "search": "illness" }));
    let _named = node
        .subscribe_with(Query::new([Filter::new().search("named")]).with_source(Provider::MESH));
    let text = hear_up_to("named");
    assert!(text.contains("22222"));
    assert!(["illness", "30024", "31234"].iter().all(|secret| !text.contains(secret)), "{text}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_list_of_people_or_a_draft_is_not_sent_to_them() {
    let (own, inbox) = (Upstream::start(), Upstream::start());
    own.state().events.push(event(2, 10_002, now(), &[&["r", &inbox.url]], ""));
    let builder = Node::builder().relay(&own.url).nip65();
    let node =
        start(builder.configure(|config| config.nip65.as_mut().unwrap().allow_private = true))
            .await;
    for kind in [3, 10_000, 30_000, 30_007, 39_089, 39_092, 30_024, 1_234, 1, 30_023] {
        let event = addressed(kind, 2);
        node.publish(event.clone()).await.unwrap();
        node.sent(event.id()).await.unwrap();
        assert!(own.has(&event));
    }
    let kinds = Vec::from_iter(inbox.state().events.iter().map(VerifiedEvent::kind));
    assert_eq!(kinds, [Kind::TextNote, Kind::LongFormTextNote]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sync_uploads_only_what_would_have_been_sent_to_a_configured_relay() {
    for on_disk in [false, true] {
        let (inbox, other) = (Upstream::start(), Upstream::start());
        let directory = tempfile::tempdir().unwrap();
        let keys = Keys::new(SecretKey::from_slice(&keypair(2).secret_bytes()).unwrap());
        let mut builder = Node::builder().signer(keys).serve(ANY_PORT);
        if on_disk {
            builder = builder.disk(Disk::open(&directory, Default::default()).unwrap());
        }
        let node = start(builder).await;
        let mut client = Client::connect(node.server_address().unwrap());
        let mut sent = vec![fresh(1, 1, "public"), addressed(31_234, 3)];
        for event in &sent {
            node.publish(event.clone()).await.unwrap();
        }
        sent.push(addressed(4, 4));
        client.publish(&sent[2]).unwrap();
        client.publish(&addressed(30_024, 4)).unwrap();
        node.publish_to(fresh(1, 1, "for myself"), node.local_indexes()).await.unwrap();

        inbox.state().events = vec![addressed(1_059, 2), addressed(4, 2)];
        let mut targets = Vec::from_iter(node.local_indexes());
        targets.push(node.add_relay(&inbox.url).await.unwrap());
        for kind in [1_059, 4] {
            node.query([Filter::new().kind(kind.into())]).await.unwrap();
        }
        node.publish_to(addressed(1_059, 5), targets).await.unwrap();
        assert_eq!(held(&node).await.len(), 8);

        node.add_relay(&other.url).await.unwrap();
        let report = node.sync(&other.url, Filter::new(), Direction::Both).await.unwrap();
        assert_eq!(sorted(other.state().events.clone()), sorted(sent));
        assert_eq!((report.sent, report.unsent), (3, 5));
    }
}

#[test]
fn a_kind_that_has_become_private_is_taken_out_of_the_outbox() {
    let (directory, upstream) = (tempfile::tempdir().unwrap(), Upstream::start());
    let flags = ["--db", directory.path().to_str().unwrap(), "--relay", &upstream.url];
    upstream.state().refusal = Some("error: not now");
    let (private, public) = (fresh(1, 9_999, ""), fresh(1, 1, ""));
    let gateway = Gateway::start(&flags);
    for event in [&private, &public] {
        gateway.client().publish(event).unwrap();
    }
    until(|| upstream.state().refusals >= 2);
    drop(gateway);

    upstream.state().refusal = None;
    let _gateway = Gateway::start(&[&flags[..], &["--private-kinds", "9999"]].concat());
    until(|| upstream.has(&public));
    assert_eq!(upstream.state().events, [public]);
}
