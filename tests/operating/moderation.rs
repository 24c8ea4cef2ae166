//! Bans, allow lists and the relay's name (NIP-86), and an embedder's own judge.

use nostr_sansio::moderation::{Change, Decision};
use nostr_sansio::nostr::nips::nip19::ToBech32;
use nostr_sansio::relay::client::{Direction, FetchOutcome};
use nostr_sansio::{Filter, VerifiedEvent};
use nostr_sansio_disk::Disk;
use nostr_sansio_tokio::{Error, Node, StartError};
use serde_json::json;

use crate::both::{NewDatabase, on_both_databases};
use common::gateway::{Client, Gateway, now};
use common::nodes::{ANY_PORT, dead_url, fresh, held, sorted, start, until};
use common::operator::*;
use common::{event, public_key};

const BANNED: &str = "blocked: the event or its author is banned";
const NO_MEMBER: &str = "restricted: this key may not publish here";

on_both_databases! {
    a_ban_removes_what_it_bans_and_outlasts_a_kill,
    allow_lists_govern_only_new_traffic,
    no_ban_lets_more_in_and_no_allowance_lifts_a_ban,
    only_an_administrators_fresh_token_for_this_relay_and_body_works,
}

fn a_ban_removes_what_it_bans_and_outlasts_a_kill(new: NewDatabase) {
    let (db, now) = (new(), now());
    let honest = sorted((0..5).map(|n| event(1, 1, now - 20_000 - n, &[], "honest")));
    let spam = Vec::from_iter((0..10_100).map(|n| event(2, 1, now - n, &[], "spam")));
    run_well(&["import", "--db", &db, "-"], &lines_of(honest.iter().chain(&spam)));
    let gateway = Gateway::managed(&db, &[]);
    gateway.change("banpubkey", json!([public_key(2).to_bech32().unwrap(), "spam \"\u{0}é"]));
    gateway.change("banevent", json!([honest[4].id()]));
    gateway.change("changerelayname", json!(["Ours <b>"]));
    gateway.change("changerelaydescription", json!(["For us"]));
    gateway.change("changerelayicon", json!(["https://relay.example/icon.png"]));

    let check = |gateway: &Gateway| {
        let mut client = gateway.client();
        let answer = client.ask(json!({ "limit": 20 }));
        assert_eq!(answer, (honest[..4].to_vec(), json!(["EOSE", "q", ["finish"]])));
        for event in [&spam[0], &honest[4], &fresh(2, 20_001, "")] {
            assert_eq!(client.publish(event), Err(BANNED.into()));
        }
        let synced = tokio::runtime::Runtime::new().unwrap().block_on(async {
            let node = start(Node::builder().relay(gateway.url())).await;
            let report = node.sync(gateway.url(), Filter::new(), Direction::Down).await.unwrap();
            assert_eq!(report.outcome, FetchOutcome::Complete);
            held(&node).await
        });
        assert_eq!(synced, honest[..4]);
        let banned = json!([{ "pubkey": hex(2), "reason": "spam \"\u{0}é" }]);
        assert_eq!(gateway.result("listbannedpubkeys", json!([])), banned);
        let banned = json!([{ "id": honest[4].id(), "reason": "" }]);
        assert_eq!(gateway.result("listbannedevents", json!([])), banned);
        let information = gateway.information();
        let said = ["name", "description", "icon"].map(|member| information[member].clone());
        assert_eq!(said, ["Ours <b>", "For us", "https://relay.example/icon.png"]);
        assert!(information["supported_nips"].as_array().unwrap().contains(&json!(86)));
    };
    check(&gateway);
    drop(gateway);
    check(&Gateway::managed(&db, &[]));

    // The store itself keeps them out, and so does a gateway that has no administrator.
    let ran = run_well(&["import", "--db", &db, "-"], &lines_of([&spam[1], &honest[4]]));
    assert!(ran.stderr.contains(&format!("2 not stored: {BANNED}")), "{}", ran.stderr);
    let unmanaged = Gateway::start(&["--db", &db]);
    assert_eq!(unmanaged.client().publish(&spam[0]), Err(BANNED.into()));
    assert!(!unmanaged.information()["supported_nips"].as_array().unwrap().contains(&json!(86)));
    assert_eq!(unmanaged.call("supportedmethods", json!([])).status, 400);
    drop(unmanaged);

    let gateway = Gateway::managed(&db, &[]);
    gateway.change("unallowpubkey", json!([hex(2)]));
    assert_eq!(gateway.client().publish(&spam[0]), Err(BANNED.into()));
    gateway.change("unbanpubkey", json!([hex(2)]));
    gateway.change("unbanevent", json!([honest[4].id()]));
    assert_eq!(gateway.client().publish_all(&[spam[0].clone(), honest[4].clone()]).len(), 2);
    assert_eq!(gateway.information()["limitation"]["restricted_writes"], false);
}

fn allow_lists_govern_only_new_traffic(new: NewDatabase) {
    let gateway = Gateway::managed(&new(), &[]);
    let mut client = gateway.client();
    let earlier = sorted([fresh(2, 1, "earlier"), fresh(1, 7, "+")]);
    client.publish_all(&earlier);
    let is_restricted = || gateway.information()["limitation"]["restricted_writes"] == true;
    let wrong_kind = Err("blocked: events of this kind are not taken".to_owned());

    gateway.change("disallowkind", json!([7]));
    assert_eq!((client.publish(&fresh(1, 7, "-")), is_restricted()), (wrong_kind.clone(), false));
    assert_eq!(gateway.result("listdisallowedkinds", json!([])), json!([7]));
    gateway.change("allowkind", json!([7]));
    assert!(!is_restricted(), "to undo that must not shut out every other kind");
    gateway.change("allowkind", json!([1]));
    assert_eq!((client.publish(&fresh(1, 7, "-")), is_restricted()), (wrong_kind, true));
    assert_eq!(gateway.result("listallowedkinds", json!([])), json!([1]));

    gateway.change("allowpubkey", json!([hex(1), "a member"]));
    let guest = fresh(2, 1, "later");
    assert_eq!(client.publish(&guest), Err(NO_MEMBER.into()));
    assert_eq!(client.ask(json!({})).0, earlier);
    gateway.change("allowevent", json!([guest.id()]));
    let deletion = event(1, 5, now(), &[&["e", &fresh(1, 7, "?").id().to_hex()]], "");
    let vanishing = event(2, 62, now() + 1, &[&["relay", "ALL_RELAYS"]], "");
    for event in [&guest, &fresh(1, 1, "a member's"), &deletion, &vanishing] {
        assert_eq!(client.publish(event), Ok(()));
    }
    assert_eq!(client.ask(json!({ "authors": [hex(2)] })).0, [vanishing]);
}

fn no_ban_lets_more_in_and_no_allowance_lifts_a_ban(new: NewDatabase) {
    let db = new();
    let gateway = Gateway::managed(&db, &[]);
    for method in ["allowpubkey", "banpubkey", "allowpubkey"] {
        gateway.change(method, json!([hex(1)]));
    }
    drop(gateway);
    let gateway = Gateway::managed(&db, &[]);
    let mut client = gateway.client();
    assert_eq!(client.publish(&fresh(1, 1, "")), Err(BANNED.into()));
    assert_eq!(client.publish(&fresh(2, 1, "")), Err(NO_MEMBER.into()));
    gateway.change("unbanpubkey", json!([hex(1)]));
    gateway.change("allowkind", json!([7]));
    gateway.change("disallowkind", json!([7]));
    assert!([1, 7].iter().all(|kind| client.publish(&fresh(1, *kind, "")).is_err()));
    gateway.change("allowkind", json!([7]));
    assert_eq!(client.publish(&fresh(1, 7, "")), Ok(()));
    gateway.change("unallowkind", json!([7]));
    assert_eq!(client.publish(&fresh(1, 1, "")), Ok(()));
}

#[test]
fn members_send_gift_wraps_and_a_stranger_can_only_vanish_from_here() {
    let directory = tempfile::tempdir().unwrap();
    let gateway = Gateway::managed(directory.path().to_str().unwrap(), &[]);
    gateway.change("allowpubkey", json!([hex(1)]));
    let (here, mut client) = (gateway.url(), gateway.client());
    let request = |tags: &[&[&str]], reason: &str| event(2, 62, now(), tags, reason);
    for spam in [
        request(&[], ""),
        request(&[&["relay", "wss://other.example"]], ""),
        request(&[&["relay", &here], &["p", &hex(1)]], ""),
        request(&[&["relay", "ALL_RELAYS"]], &"spam ".repeat(500)),
    ] {
        assert_eq!(client.publish(&spam), Err(NO_MEMBER.into()));
    }
    assert_eq!(client.publish(&request(&[&["relay", &here]], "goodbye")), Ok(()));

    let wrap = event(3, 1_059, now(), &[&["p", &hex(1)]], "sealed");
    for (key, verdict) in [(2, Err(NO_MEMBER.to_owned())), (1, Ok(()))] {
        let mut client = gateway.client();
        client.send(json!(["EVENT", wrap]));
        let mut answers = [client.next(), client.next()];
        answers.sort_by_key(|answer| answer[0] == "OK");
        assert!(answers[1][3].as_str().unwrap().starts_with("auth-required:"));
        let tags: [&[&str]; 2] =
            [&["relay", &here], &["challenge", answers[0][1].as_str().unwrap()]];
        client.send(json!(["AUTH", event(key, 22_242, now(), &tags, "")]));
        assert_eq!(client.next()[2], true);
        assert_eq!(client.publish(&wrap), verdict);
    }
}

fn only_an_administrators_fresh_token_for_this_relay_and_body_works(new: NewDatabase) {
    let (db, url) = (new(), ["--url", "wss://relay.example/nostr"]);
    let mut gateway = Gateway::managed(&db, &url);
    let body = json!({ "method": "banpubkey", "params": [hex(2)] }).to_string();
    let status =
        |at: &Gateway, headers: &str| http(&at.address, "POST /nostr", headers, &body).status;
    for refused in [
        String::new(),
        signed(1, url[1], &body),
        signed(ADMIN, url[1], "{}"),
        signed(ADMIN, "wss://relay.example", &body),
        signed(ADMIN, "ws://relay.example/nostr", &body),
        signed(ADMIN, "wss://other.example/nostr", &body),
        signed(ADMIN, &gateway.url(), &body),
    ] {
        assert_eq!(status(&gateway, &refused), 401);
    }
    assert_eq!(gateway.client().publish(&fresh(2, 1, "")), Ok(()));
    let tokens = ["wss://relay.example/nostr", "https://relay.example:443/nostr/"];
    let tokens = tokens.map(|url| signed(ADMIN, url, &body));
    for token in &tokens {
        assert_eq!([status(&gateway, token), status(&gateway, token)], [200, 401]);
    }
    drop(gateway);
    gateway = Gateway::managed(&db, &url);
    assert_eq!(status(&gateway, &tokens[0]), 401);
    assert_eq!(status(&gateway, &signed(ADMIN, url[1], &body)), 200);
}

#[test]
fn a_bad_call_is_told_what_is_wrong_and_changes_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let gateway = Gateway::managed(directory.path().to_str().unwrap(), &[]);
    let methods = gateway.result("supportedmethods", json!(null));
    assert_eq!(methods.as_array().unwrap().len(), 23);
    for method in methods.as_array().unwrap().iter().map(|method| method.as_str().unwrap()) {
        let answer = gateway.call(method, json!([{}])).json();
        if method.starts_with("list") {
            assert_eq!(answer, json!({ "result": [] }));
        } else {
            assert!(answer["error"].as_str().unwrap().starts_with("expected"), "{method}");
        }
    }
    for (method, params) in [
        ("allowkind", json!([65_536])),
        ("blockip", json!(["10.0.0.0/8"])),
        ("changerelayicon", json!(["no URL"])),
    ] {
        assert!(gateway.call(method, params).json()["error"].is_string());
    }
    let unknown = gateway.call("createrole", json!([])).json();
    assert_eq!(unknown["error"], "the method `createrole` is not supported");
    let by_another_name = gateway.url().replace("ws://127.0.0.1", "http://localhost");
    let garbage = http(&gateway.address, "POST /", &signed(ADMIN, &by_another_name, "["), "[");
    assert!(garbage.status == 400 && garbage.body.contains("not a NIP-86 call"));
    let preflight = http(&gateway.address, "OPTIONS /", "", "").head;
    assert!(preflight.contains("Authorization") && preflight.contains("POST"));
}

#[test]
fn the_lists_hold_for_the_mesh_and_for_upstream_relays() {
    let (directory, upstream) = (tempfile::tempdir().unwrap(), Gateway::start(&[]));
    let more = ["--mesh-listen", "0", "--relay", &upstream.url()];
    let gateway = Gateway::managed(directory.path().to_str().unwrap(), &more);
    gateway.change("banpubkey", json!([hex(2)]));
    gateway.change("disallowkind", json!([7]));
    let peer = Gateway::start(&["--connect", &gateway.mesh_address()]);
    let mut welcome = Vec::new();
    for (at, text) in [(&upstream, "upstream"), (&peer, "mesh")] {
        let events = [fresh(2, 1, text), fresh(1, 7, text), fresh(1, 1, text)];
        assert_eq!(at.client().publish_all(&events).len(), 3);
        welcome.push(events[2].clone());
    }
    let mut seen = Vec::new();
    until(|| {
        seen = gateway.client().ask(json!({})).0;
        welcome.iter().all(|event| seen.contains(event))
    });
    assert_eq!(seen, sorted(welcome));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_ban_through_the_handle_empties_the_outbox_and_needs_a_database() {
    let ban = || Change::Key(public_key(2), Decision::Ban("spam".into()));
    let in_memory = start(Node::builder()).await;
    assert!(matches!(in_memory.moderate(ban()).await, Err(Error::NotStored(_))));
    let started = Node::builder().serve(ANY_PORT).admin(public_key(ADMIN)).start().await;
    assert!(matches!(started, Err(StartError::Serving(_))));

    let directory = tempfile::tempdir().unwrap();
    let disk = Disk::open(&directory, Default::default()).unwrap();
    let node = start(Node::builder().disk(disk).serve(ANY_PORT).relay(dead_url())).await;
    let events = [fresh(1, 1, ""), fresh(2, 1, "")];
    Client::connect(node.server_address().unwrap()).publish_all(&events);
    assert_eq!(node.unsent().await.unwrap().len(), 2);
    node.moderate(ban()).await.unwrap();
    let unsent: Vec<VerifiedEvent> =
        node.unsent().await.unwrap().into_iter().map(|it| it.event).collect();
    assert_eq!([unsent, held(&node).await], [[events[0].clone()], [events[0].clone()]]);
    assert!(node.moderation().await.unwrap().bans(&events[1]));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_embedder_judges_each_write_by_the_clients_keys_and_address() {
    let builder = Node::builder().serve(ANY_PORT).real_ip_header("X-Forwarded-For");
    let node = start(builder.judge_writes(|write| async move {
        tokio::task::yield_now().await;
        match write.keys() {
            [] => Err("auth-required: who are you?".to_owned()),
            [key] if *key == write.event().author() => Ok(()),
            _ => Err(format!("not yours, {}", write.address().unwrap())),
        }
    }))
    .await;
    let address = node.server_address().unwrap().to_string();
    let (mut client, own) = (connect(&address, "/", &["203.0.113.7"]).unwrap(), fresh(1, 1, ""));
    client.send_event(&own);
    let (challenge, ok) = (client.next(), client.next());
    assert_eq!((&challenge[0], &ok[3]), (&json!("AUTH"), &json!("auth-required: who are you?")));
    let url = format!("ws://{address}");
    let tags: [&[&str]; 2] = [&["relay", &url], &["challenge", challenge[1].as_str().unwrap()]];
    client.send(format!(r#"["AUTH",{}]"#, event(1, 22_242, now(), &tags, "").as_json()));
    assert_eq!(client.next()[2], true);
    assert_eq!(client.publish(&own), Ok(()));
    assert_eq!(client.publish(&fresh(2, 1, "")), Err("blocked: not yours, 203.0.113.7".into()));
    assert_eq!(held(&node).await, [own]);
}
