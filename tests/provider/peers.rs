//! Queries and subscriptions that go to mesh peers.

use nostr_sansio::mesh::{self, Dialect};
use nostr_sansio::provider::{Action, Config};
use nostr_sansio::router::DeliveryStatus;
use serde_json::json;

use crate::net::*;
use common::{EPOCH, event, note};

fn mesh_only(change: impl FnOnce(&mut mesh::Config)) -> Config {
    let mut config = with_mesh(storeless());
    change(config.mesh.as_mut().unwrap());
    config
}

fn sharing_store() -> Config {
    let mut config = with_mesh(relay_config());
    config.share = true;
    config
}

#[test]
fn a_gateway_fetches_a_note_that_it_has_evicted_for_the_asker_only() {
    let mut gateway = mesh_only(|mesh| mesh.max_cached_events = 8);
    gateway.server = Some(Default::default());
    let mut net = Net::new([gateway, sharing_store()]);
    net.join(0, 1);
    net.subscribe(0, "{}");
    for n in 0..20 {
        net.publish(1, &note(n));
        net.wait(100);
    }
    assert_eq!(net.delivered(0).len(), 20);

    let client = net.connect(0);
    let mut heard = net.say(client, json!(["REQ", "s", {"ids": [note(0).id()]}]));
    net.wait(100);
    heard.extend(net.heard(client));
    assert_eq!(heard, [json!(["EVENT", "s", note(0)]), json!(["EOSE", "s", ["finish"]])]);
    assert_eq!(net.delivered(0), []);
}

#[test]
fn stored_events_that_a_client_asks_for_do_not_spread() {
    let mut store = sharing_store();
    store.mesh.as_mut().unwrap().cache_ttl = std::time::Duration::from_secs(1);
    // So that the asker's standing subscription is not offered them when the link comes up.
    let asker = mesh_only(|mesh| mesh.filters[0].limit = Some(0));
    let mut net = Net::new([asker, store, mesh_only(|_| {})]);
    (0..100).for_each(|n| net.publish(1, &event(1, 1, EPOCH - 30 * 86_400, &[], &n.to_string())));
    net.wait(5_000);
    net.subscribe(2, "{}");
    net.join(0, 1);
    net.join(0, 2);
    let (report, _) = net.ask(0, query(r#"{"kinds":[1]}"#));
    net.wait(5_000);
    assert_eq!((report.events.len(), report.is_complete(), net.delivered(2).len()), (100, true, 0));
}

#[test]
fn an_answer_that_overflows_the_index_says_that_it_is_not_whole() {
    let asker = mesh_only(|mesh| (mesh.max_cached_events, mesh.filters) = (8, vec![]));
    let mut net = Net::new([asker, mesh_only(|_| {})]);
    (0..20).for_each(|n| net.publish(1, &note(n)));
    net.join(0, 1);
    for (json, expected) in [("{}", (8, false)), (r#"{"limit":8}"#, (8, true))] {
        let (report, _) = net.ask(0, query(json));
        assert_eq!((report.events.len(), report.is_complete()), expected);
    }
}

#[test]
fn a_query_is_complete_over_an_upgraded_envelope_link() {
    let mut net = Net::new([mesh_only(|_| {}), mesh_only(|_| {})]);
    net.publish(1, &note(1));
    net.join_in(Dialect::Envelope, 0, 1);
    let (report, ms) = net.ask(0, query("{}"));
    assert_eq!((events(&report), report.is_complete(), ms), (vec![note(1)], true, 0));
}

#[test]
fn a_query_over_an_envelope_link_says_that_it_cannot_have_again_what_was_offered_once() {
    let evicts = mesh_only(|mesh| mesh.max_cached_events = 8);
    for asker in [evicts, mesh_only(|mesh| mesh.filters = vec![])] {
        let mut net = Net::new([asker, mesh_only(|_| {})]);
        (0..20).for_each(|n| net.publish(1, &note(n)));
        net.join_in(Dialect::Envelope, 0, 1);
        net.wait(5_000);
        let (report, _) = net.ask(0, query(&json!({"ids": [note(0).id()]}).to_string()));
        assert_eq!((events(&report), report.is_complete()), (vec![], false));
    }
}

#[test]
fn a_subscription_gets_what_a_peer_had_since_its_start_when_their_link_comes_up() {
    let dated = |date, text| event(1, 1, date, &[&["t", "a"]], text);
    let [before, first, second] =
        [(EPOCH - 60, "0"), (EPOCH, "1"), (EPOCH + 5, "2")].map(|(date, text)| dated(date, text));
    let mut net = Net::new([(); 2].map(|()| mesh_only(|mesh| mesh.filters = vec![])));
    net.subscribe(0, r##"{"#t":["a"],"limit":0}"##);
    net.publish(1, &before);
    for missed in [first, second] {
        net.publish(1, &missed);
        net.wait(5_000);
        net.join(0, 1);
        net.wait(1_000);
        assert_eq!(net.delivered(0), [missed]);
        net.part(0, 1);
    }
}

#[test]
fn what_a_peer_refuses_is_not_reported_as_whole() {
    let strict = mesh_only(|mesh| mesh.subscriptions.max_cost_per_peer = 1);
    let mut net = Net::new([mesh_only(|mesh| mesh.filters = vec![]), strict]);
    net.join(0, 1);
    net.subscribe(0, "{}");
    net.wait(3_000);
    let news = net.take(0);
    assert!(news.iter().any(|news| matches!(news, Action::Mesh(mesh::Action::Refused { .. }))));
    let last_status = news.iter().rev().find_map(|news| match news {
        Action::Status { status, .. } => Some(*status),
        _ => None,
    });
    assert_eq!(last_status, Some(DeliveryStatus::Lagged));
    assert!(!net.ask(0, query("{}")).0.is_complete());
}
