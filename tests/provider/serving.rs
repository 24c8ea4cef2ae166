//! Nostr clients of a provider.

mod private;
mod sync;
mod turns;

use nostr_sansio::provider::{Action, Config, Input};
use nostr_sansio::router::{self, PublishOutcome};
use nostr_sansio::{Event, Excerpt, VerifiedEvent, mesh};
use serde_json::{Value, json};

use crate::net::*;
use crate::sources::{commit, with_database};
use common::{EPOCH, event, note, sized_note, to_mesh};

fn publish(event: &VerifiedEvent) -> Value {
    json!(["EVENT", Event::from(event)])
}

fn delivery(event: &VerifiedEvent) -> Value {
    json!(["EVENT", "s", Event::from(event)])
}

fn ok(event: &VerifiedEvent, accepted: bool, reason: &str) -> Value {
    json!(["OK", event.id(), accepted, reason])
}

#[test]
fn the_ok_and_the_spreading_wait_for_the_database() {
    let mut gateway = with_mesh(with_database(relay_config()));
    gateway.share = true;
    let mut net = Net::new([gateway, with_mesh(relay_config())]);
    net.join(0, 1);
    net.subscribe(1, "{}");
    // What the peer's subscription has had looked up.
    net.take(0);
    let (writer, reader) = (net.connect(0), net.connect(0));
    net.say(reader, json!(["REQ", "s", { "limit": 0 }]));
    let refused = PublishOutcome::Refused(Excerpt::new("blocked: no"));
    let failed = PublishOutcome::Failed(Excerpt::new("/var/db is full"));
    for (n, outcome, accepted, reason) in [
        (1, refused, false, "blocked: no"),
        (2, failed, false, "error: the event could not be stored"),
        (3, PublishOutcome::Accepted, true, ""),
    ] {
        assert!(net.say(writer, publish(&note(n))).is_empty());
        net.wait(1_000);
        assert_eq!((net.heard(reader), net.delivered(1)), (vec![], vec![]));
        assert_eq!(commit(&mut net, 0, outcome), [note(n)]);
        assert_eq!(net.heard(writer), [ok(&note(n), accepted, reason)]);
    }
    assert_eq!((net.heard(reader), net.delivered(1)), (vec![delivery(&note(3))], vec![note(3)]));

    net.say(writer, publish(&note(4)));
    net.wait(5_000);
    assert_eq!(net.heard(writer), [ok(&note(4), false, "error: the event could not be stored")]);
}

#[test]
fn a_gateway_with_lanes_says_when_the_mesh_falls_short() {
    let mut config = with_mesh(relay_config());
    config.mesh.as_mut().unwrap().filters.clear();
    config.share = true;
    let mut net = Net::new([config, with_mesh(relay_config())]);
    net.send(0, to_mesh(mesh::Input::Lanes(Default::default())));
    let client = net.connect(0);
    let mut heard = net.say(client, json!(["REQ", "s", { "kinds": [7], "limit": 0 }]));
    net.wait(10_000);
    heard.extend(net.heard(client));
    let uncovered = "error: the mesh does not cover these filters, so events may be missing";
    assert!(
        heard.contains(&json!(["NOTICE", format!("{uncovered} (subscription s)")])),
        "{heard:?}"
    );

    let unheard = |net: &mut Net, event: &VerifiedEvent| {
        assert_eq!(net.say(client, publish(event)), [ok(event, true, "")]);
        net.take(0).iter().any(|action| matches!(action, Action::NotPassedOn { .. }))
    };
    assert!(unheard(&mut net, &note(1)));
    net.join(0, 1);
    net.wait(1_000);
    let covered = json!(["NOTICE", "the mesh covers these filters now (subscription s)"]);
    assert_eq!(net.heard(client), [covered]);
    assert!(!unheard(&mut net, &note(2)));
}

#[test]
fn a_database_that_cannot_be_read_is_not_taken_for_an_empty_one() {
    let mut net = Net::new([with_database(relay_config())]);
    let client = net.connect(0);
    net.say(client, json!(["REQ", "s", {}]));
    let Action::Source(router::Ask::Fetch { attempt, .. }) = net.take(0)[0] else { panic!() };
    net.send(0, Input::Source(router::Answer::Failed { attempt, reason: Excerpt::new("disk") }));
    let closed = json!(["CLOSED", "s", "error: the stored events cannot be read"]);
    assert_eq!(net.heard(client), [closed]);
}

#[test]
fn eose_says_finish_only_when_nothing_is_left_out() {
    let mut net = Net::new([relay_config()]);
    let client = net.connect(0);
    assert_eq!(net.say(client, publish(&note(1))), [ok(&note(1), true, "")]);
    let again = ok(&note(1), true, "duplicate: already stored");
    assert_eq!(net.say(client, publish(&note(1))), [again]);
    for (limit, eose) in [(1, json!(["EOSE", "s"])), (2, json!(["EOSE", "s", ["finish"]]))] {
        let answer = net.say(client, json!(["REQ", "s", { "limit": limit }]));
        assert_eq!(answer, [delivery(&note(1)), eose]);
    }
}

#[test]
fn a_client_reads_and_writes_through_an_upstream_relay() {
    let mut gateway = with_relay(with_mesh(relay_config()), 1);
    gateway.share = true;
    let mut net = Net::new([gateway, relay_config(), with_mesh(relay_config())]);
    net.join(0, 2);
    net.subscribe(2, "{}");
    net.publish(1, &event(1, 1, EPOCH - 5, &[], "history"));
    let client = net.connect(0);
    net.say(client, json!(["REQ", "s", {}]));
    net.wait(1_000);
    net.heard(client);

    net.publish(1, &note(1));
    assert_eq!(net.heard(client), [delivery(&note(1))]);
    assert_eq!(net.say(client, publish(&note(2))), [delivery(&note(2)), ok(&note(2), true, "")]);
    net.publish(2, &note(3));
    assert_eq!(net.heard(client), [delivery(&note(3))]);
    assert_eq!(net.delivered(2), [1, 2, 3].map(note));
    let upstream = net.node(1).store().unwrap();
    let has = |n| upstream.get(EPOCH.into(), &note(n).id()).is_some();
    assert!(has(2) && !has(3), "a peer's event is not ours to publish");

    net.say(client, json!(["CLOSE", "s"]));
    assert_eq!(net.node(0).retained_state().router.requests, 0);
    assert_eq!(net.node(1).retained_state().server.unwrap().subscriptions, 0);
}

#[test]
fn an_upstream_relay_that_is_down_delays_no_ok_and_gets_the_event_later() {
    let mut net = Net::new([with_relay(relay_config(), 1), relay_config()]);
    net.cut(1);
    let client = net.connect(0);
    assert_eq!(net.say(client, publish(&note(1))), [ok(&note(1), true, "")]);
    net.wait(10_000);
    assert_eq!(net.node(0).unsent().len(), 1);
    net.mend(1);
    net.wait(90_000);
    assert!(net.node(1).store().unwrap().get(EPOCH.into(), &note(1).id()).is_some());
}

#[test]
fn clients_and_the_log_hear_of_a_lost_upstream_once() {
    let mut net = Net::new([with_relay(relay_config(), 1), relay_config()]);
    let clients = [net.connect(0), net.connect(0)];
    for client in clients {
        net.say(client, json!(["REQ", "s", { "limit": 0 }]));
    }
    let expect = |net: &mut Net, notice: &str, expected| {
        net.wait(60_000);
        for client in clients {
            assert_eq!(
                net.heard(client),
                [json!(["NOTICE", format!("{notice} (subscription s)")])]
            );
        }
        let news = net.take(0);
        let [Action::Upstream { source, status, .. }] = news[..] else { panic!("{news:?}") };
        assert_eq!((source, status), (relay_source(1), expected));
    };
    net.cut(1);
    let lost = "error: an upstream source is unavailable, so events may be missing";
    expect(&mut net, lost, router::DeliveryStatus::Closed);
    net.mend(1);
    expect(&mut net, "an upstream source is available again", router::DeliveryStatus::Active);
    net.publish(1, &note(1));
    assert_eq!(net.heard(clients[0]), [delivery(&note(1))]);
}

#[test]
fn the_information_document_states_the_limits_that_are_enforced() {
    let mut config = with_mesh(relay_config());
    config.store.as_mut().unwrap().max_event_bytes = 1_000;
    (config.router.max_filters, config.server.as_mut().unwrap().max_event_tags) = (2, 3);
    let document = json!(config.relay_information().unwrap());
    assert_eq!(document["supported_nips"], json!([1, 9, 11, 40, 45, 50, 62, 67, 70, 77]));
    let limit = |name| document["limitation"][name].as_u64().unwrap();
    let mut net = Net::new([config]);
    let client = net.connect(0);
    for over in [0, 1] {
        let size = |name| (limit(name) + over) as usize;
        for event in [
            sized_note(1, size("max_event_bytes")),
            sized_note(2, size("max_message_length") - 10),
            event(1, 1, EPOCH, &[], &"x".repeat(size("max_content_length"))),
            event(1, 1, EPOCH, &vec![&["t"][..]; size("max_event_tags")], ""),
            event(1, 1, EPOCH + limit("created_at_upper_limit") + over, &[], ""),
        ] {
            assert_eq!(net.say(client, publish(&event))[0][2], over == 0, "{event:?}");
        }
        let mut req = vec![json!("REQ"), json!("s")];
        req.extend(vec![json!({ "kinds": [7] }); size("max_filters")]);
        assert_eq!(net.say(client, req.into())[0][0] == "CLOSED", over == 1);
        net.say(client, json!(["CLOSE", "s"]));
    }
    assert_eq!(Config::default().relay_information(), None);
}

#[test]
fn without_a_local_index_the_relays_answer_is_the_ok() {
    let mut proxy = with_relay(storeless(), 1);
    proxy.server = Some(Default::default());
    let mut net = Net::new([proxy, relay_config()]);
    let (client, early) = (net.connect(0), event(1, 1, EPOCH + 1_000, &[], ""));
    assert_eq!(net.say(client, publish(&note(1))), [ok(&note(1), true, "")]);
    let reason = "invalid: the event is dated too far in the future";
    assert_eq!(net.say(client, publish(&early)), [ok(&early, false, reason)]);
}

#[test]
fn an_event_that_the_mesh_cannot_carry_is_refused() {
    let mut config = with_mesh(relay_config());
    config.mesh.as_mut().unwrap().max_event_bytes = 1_000;
    let mut net = Net::new([config]);
    let (client, fits, over) = (net.connect(0), sized_note(1, 1_000), sized_note(2, 1_001));
    assert_eq!(net.say(client, publish(&fits)), [ok(&fits, true, "")]);
    let refusal = ok(&over, false, "invalid: an event has at most 1000 bytes");
    assert_eq!(net.say(client, publish(&over)), [refusal]);
}
