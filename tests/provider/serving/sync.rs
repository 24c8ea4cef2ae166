//! NIP-77 from the local indexes.

use std::process::Command;

use nostr_sansio::EventId;
use nostr_sansio::SourceId;
use nostr_sansio::router::{Route, SourceKind};
use nostr_sansio::sync::Set;
use nostr_sansio::wire::nip01::{Codec, ToClient};

use super::private::{log_in, message, private};
use super::*;
use common::gateway::Gateway;
use common::process::{Process, project_root};

/// From a client that has nothing.
fn open(filter: Value) -> Value {
    json!(["NEG-OPEN", "s", filter, "6100000200"])
}

fn listed(replies: &[Value]) -> Vec<EventId> {
    let reply = Codec::new(usize::MAX).decode_to_client(replies[0].to_string().as_bytes());
    let Ok(ToClient::NegMsg { message, .. }) = reply else { panic!("{replies:?}") };
    Set::default().compare(&message, 0).unwrap().only_theirs
}

#[test]
fn a_sync_lists_the_store_without_private_kinds_even_for_their_recipient() {
    let mut config = private(relay_config());
    config.server.as_mut().unwrap().max_sync_items = 2;
    let mut net = Net::new([config]);
    let older = event(1, 1, EPOCH - 1, &[], "");
    for event in [note(1), older.clone(), message(1, 2), message(2, 2)] {
        net.publish(0, &event);
    }
    let client = log_in(&mut net, 0, Some(2));
    let mut both = [note(1).id(), older.id()];
    both.sort();
    assert_eq!(listed(&net.say(client, open(json!({})))), both);
    assert_eq!(listed(&net.say(client, open(json!({ "limit": 1 })))), [note(1).id()]);

    net.publish(0, &note(2));
    let refusal = "blocked: the matches cannot all be listed; the limit is 2";
    assert_eq!(net.say(client, open(json!({}))), [json!(["NEG-ERR", "s", refusal])]);
    assert_eq!(net.node(0).retained_state().router.requests, 0);
}

#[test]
fn a_database_is_asked_for_its_list_and_is_let_off_when_the_client_leaves() {
    let mut config = relay_config();
    config.store = None;
    let route = Route::new(SourceId(2), SourceKind::LocalIndex).with_capability(Route::LIST);
    config.router.routes.push(route);
    let mut net = Net::new([config]);
    let client = net.connect(0);
    let ask = |net: &mut Net| {
        assert!(net.say(client, open(json!({}))).is_empty());
        let [Action::Source(router::Ask::List { attempt, .. })] = net.take(0)[..] else { panic!() };
        attempt
    };
    let (attempt, items) = (ask(&mut net), vec![(EPOCH.into(), note(1).id())]);
    net.send(0, Input::Source(router::Answer::Listed { attempt, items, is_complete: true }));
    assert_eq!(listed(&net.heard(client)), [note(1).id()]);

    let (attempt, reason) = (ask(&mut net), Excerpt::new("disk"));
    net.send(0, Input::Source(router::Answer::Failed { attempt, reason }));
    assert_eq!(net.heard(client)[0][0], "NEG-ERR");

    let open = ask(&mut net);
    net.hang_up(client);
    let news = net.take(0);
    assert!(
        matches!(news[..], [Action::Source(router::Ask::Cancel { attempt, .. })] if attempt == open)
    );
}

#[test]
fn a_proxy_does_not_pass_for_an_empty_relay() {
    let mut proxy = with_relay(storeless(), 1);
    proxy.server = Some(Default::default());
    assert!(!proxy.relay_information().unwrap().supported_nips.contains(&77));
    let mut net = Net::new([proxy, relay_config()]);
    let client = net.connect(0);
    let refusal = json!(["NEG-ERR", "s", "blocked: this relay stores nothing to sync with"]);
    assert_eq!(net.say(client, open(json!({}))), [refusal]);
}

#[test]
#[ignore = "needs node and the packages in tests/js; tests/run runs it"]
fn nostr_tools_syncs_both_ways_with_a_gateway_and_reads_its_private_kinds() {
    let directory = tempfile::tempdir().unwrap();
    for storage in [&[][..], &["--db", directory.path().to_str().unwrap()]] {
        let gateway = Gateway::start(&[&["--private-kinds", "4,1059"], storage].concat());
        let script = project_root().join("tests/js/sync.mjs");
        let client = Process::spawn(Command::new("node").arg(script).arg(gateway.url()));
        assert_eq!(client.line(), "have 15, need 24");
        assert_eq!(client.line(), r#"{"have":[],"need":[]}"#);
        assert!(client.line().starts_with("blocked: "));
        assert!(client.line().starts_with("auth-required: "));
        assert_eq!(client.line(), "true");
    }
}
