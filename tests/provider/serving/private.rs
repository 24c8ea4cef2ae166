//! Protected events and private kinds, with every source behind the server.

use nostr_sansio::provider::Provider;
use nostr_sansio::{Kind, RequestId};

use super::*;
use crate::net::{Client, events, query};
use common::public_key;

const URL: &str = "wss://relay.example.com";

pub fn private(mut config: Config) -> Config {
    let server = config.server.as_mut().unwrap();
    server.auth_url = Some(URL.parse().unwrap());
    server.private_kinds = [4, 7, 1059].map(Kind::from_u16).into();
    config
}

pub fn log_in(net: &mut Net, node: usize, key: Option<u64>) -> Client {
    let client = net.connect(node);
    let demand = net.say(client, json!(["REQ", "s", { "kinds": [4] }]));
    let challenge = demand[0][1].as_str().unwrap().to_owned();
    if let Some(key) = key {
        let proof = event(key, 22242, EPOCH, &[&["relay", URL], &["challenge", &challenge]], "");
        assert_eq!(net.say(client, json!(["AUTH", Event::from(&proof)])), [ok(&proof, true, "")]);
    }
    client
}

pub fn message(n: u64, to: u64) -> VerifiedEvent {
    event(1, 4, EPOCH + n, &[&["p", &public_key(to).to_hex()]], "")
}

/// A private gateway that shares, with a mesh peer at node 1 and an upstream relay at node 2.
fn surrounded() -> Net {
    let mut gateway = private(with_relay(with_mesh(relay_config()), 2));
    gateway.share = true;
    let mut net =
        Net::new([gateway, with_mesh(relay_config()), relay_config(), with_mesh(relay_config())]);
    net.join(0, 1);
    net
}

fn holds(net: &Net, node: usize, event: &VerifiedEvent) -> bool {
    net.node(node).store().unwrap().get(EPOCH.into(), &event.id()).is_some()
}

#[test]
fn hidden_events_change_neither_an_answer_nor_its_hint() {
    let own = message(0, 2);
    let answers = [0, 30].map(|hidden| {
        let mut net = Net::new([private(relay_config())]);
        let notes = (1..=3).map(|age| event(1, 1, EPOCH - age, &[], ""));
        let events = notes.chain([own.clone()]).chain((1..=hidden).map(|n| message(n, 3)));
        events.for_each(|event| net.publish(0, &event));
        let mut answers = Vec::new();
        for key in [None, Some(2)] {
            let client = log_in(&mut net, 0, key);
            for filter in [
                json!({ "limit": 2 }),
                json!({ "limit": 10 }),
                json!({ "kinds": [1, 4], "limit": 5 }),
                json!({ "kinds": [4], "limit": 2 }),
                json!({ "authors": [public_key(1)], "limit": 1 }),
                json!({ "ids": [message(1, 3).id()], "limit": 1 }),
                json!({ "#p": [public_key(3)], "limit": 1 }),
            ] {
                answers.push(net.say(client, json!(["REQ", "s", filter])));
            }
        }
        answers
    });
    assert_eq!(answers[0], answers[1]);
    let sizes: Vec<usize> = answers[1].iter().map(|answer| answer.len() - 1).collect();
    assert_eq!(sizes, [2, 3, 3, 0, 1, 0, 0, 2, 4, 4, 1, 1, 0, 0]);
    assert_eq!(answers[1][10], [delivery(&own), json!(["EOSE", "s", ["finish"]])]);
}

#[test]
fn a_private_event_reaches_its_recipient_and_no_peer_wherever_it_comes_from() {
    let mut net = surrounded();
    net.join(0, 3);
    let [recipient, stranger] = [2, 3].map(|key| log_in(&mut net, 0, Some(key)));
    for client in [recipient, stranger] {
        net.say(client, json!(["REQ", "s", { "limit": 0 }]));
    }
    let [from_client, from_app, from_peer] = [1, 2, 4].map(|n| message(n, 2));
    // Of a kind that is private only here, or the relay would not give it out.
    let from_upstream = event(1, 7, EPOCH, &[&["p", &public_key(2).to_hex()]], "");
    assert_eq!(net.say(stranger, publish(&from_client)), [ok(&from_client, true, "")]);
    net.publish(0, &from_app);
    net.publish(2, &from_upstream);
    let (request, event) = (RequestId(99), from_peer.clone());
    net.send(3, Input::Publish { request, event, targets: Some(vec![Provider::MESH.into()]) });
    net.publish(0, &note(1));
    net.wait(2_000);

    let all = [&from_client, &from_app, &from_upstream, &from_peer, &note(1)];
    assert_eq!(net.heard(recipient), all.map(delivery));
    assert_eq!(net.heard(stranger), [delivery(&note(1))]);
    assert!(all.iter().all(|event| holds(&net, 0, event)) && !holds(&net, 2, &from_client));
    assert_eq!(events(&net.ask(1, query("{}")).0), [note(1)]);
}

#[test]
fn a_protected_event_goes_no_further_and_none_is_taken_from_upstream() {
    let mut net = surrounded();
    let (author, reader) = (log_in(&mut net, 0, Some(1)), log_in(&mut net, 0, Some(2)));
    let protected = event(1, 1, EPOCH, &[&["-"]], "");
    net.say(reader, json!(["REQ", "s", { "limit": 0 }]));
    assert_eq!(net.say(author, publish(&protected)), [ok(&protected, true, "")]);
    net.wait(2_000);
    assert_eq!(net.heard(reader), [delivery(&protected)]);
    assert!(holds(&net, 0, &protected) && !holds(&net, 2, &protected));
    assert!(!net.take(0).iter().any(|action| matches!(action, Action::NotPassedOn { .. })));
    assert_eq!(events(&net.ask(1, query("{}")).0), []);

    let mut upstream = private(relay_config());
    upstream.server.as_mut().unwrap().private_kinds.clear();
    let mut net = Net::new([private(with_relay(relay_config(), 1)), upstream]);
    let reader = log_in(&mut net, 0, Some(2));
    net.say(reader, json!(["REQ", "s", { "limit": 0 }]));
    net.publish(1, &protected);
    net.publish(1, &note(1));
    assert_eq!(net.heard(reader), [delivery(&note(1))]);
    let answer = net.say(reader, json!(["REQ", "s", {}]));
    assert!(answer.len() == 2 && answer[0] == delivery(&note(1)) && !holds(&net, 0, &protected));

    // Nor does it use up a limit.
    net.publish(1, &event(1, 1, EPOCH + 100, &[&["-"]], "the newest"));
    assert_eq!(net.say(reader, json!(["REQ", "s", { "limit": 1 }]))[0], delivery(&note(1)));
}
