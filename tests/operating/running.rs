//! Stopping, metrics, and where the relay is.

use std::process::Command;

use serde_json::json;

use crate::both::{NewDatabase, on_both_databases};
use common::gateway::Gateway;
use common::nodes::{fresh, sorted};
use common::operator::*;
use common::process::{Process, example};

on_both_databases! {
    sigterm_closes_clients_and_keeps_what_was_acknowledged,
}

fn sigterm_closes_clients_and_keeps_what_was_acknowledged(new: NewDatabase) {
    let db = new();
    let mut gateway = Gateway::start(&["--db", &db]);
    let (mut idle, mut busy) = (gateway.client(), gateway.client());
    idle.subscribe(json!({ "kinds": [7] }));
    let events = Vec::from_iter((0..500).map(|n| fresh(1, 1, n)));
    for event in &events {
        busy.send_event(event);
    }
    let mut oks = vec![busy.next()];
    gateway.process.signal("TERM");
    assert_eq!(idle.closing().0, 1_001);
    oks.extend(std::iter::from_fn(|| busy.try_next()));
    drop((idle, busy));
    assert_eq!(gateway.process.wait().code(), Some(0));

    let is_taken = |id| oks.iter().any(|ok| ok[1] == json!(id) && ok[2] == true);
    let taken = sorted(events.into_iter().filter(|event| is_taken(event.id())));
    let stored = Gateway::start(&["--db", &db]).everything();
    assert!(!taken.is_empty() && taken.iter().all(|event| stored.contains(event)));
}

#[test]
#[ignore = "needs unshare"]
fn sigterm_works_as_process_1() {
    let mut command = Command::new("unshare");
    command.args(["-rpf", "--kill-child"]).arg(example("gateway").get_program());
    let process = Process::spawn(command.args(["--listen", "0"]));
    let mut gateway = Gateway { address: process.wait_for("listening on ws://"), process };
    let mut client = gateway.client();
    assert!(client.is_served());
    let parent = gateway.process.id();
    let child = Command::new("pgrep").args(["-P", &parent.to_string()]).output().unwrap().stdout;
    let child = String::from_utf8(child).unwrap();
    let status = std::fs::read_to_string(format!("/proc/{}/status", child.trim())).unwrap();
    assert!(status.lines().any(|line| line.starts_with("NSpid:") && line.ends_with("\t1")));
    assert!(Command::new("kill").arg(child.trim()).status().unwrap().success());
    assert_eq!(client.closing().0, 1_001);
    drop(client);
    assert_eq!(gateway.process.wait().code(), Some(0));
}

#[test]
fn metrics_count_what_clients_do_at_an_address_of_their_own() {
    let gateway = Gateway::start(&["--metrics", "0"]);
    let address = gateway.process.wait_for("metrics on http://").replace("/metrics", "");
    let mut client = gateway.client();
    client.publish_all(&[fresh(1, 1, 1), fresh(1, 1, 2), fresh(1, 22_242, 3)]);
    client.subscribe(json!({}));
    let text = http(&address, "GET /metrics", "", "").body;
    for line in [
        "nostr_accepted_events_total 2",
        "nostr_refused_events_total 1",
        "nostr_requests_total 1",
        "nostr_clients 1",
        "nostr_subscriptions 1",
        "nostr_database_up 1",
        "# TYPE nostr_clients gauge",
    ] {
        assert!(text.lines().any(|it| it == line), "no {line} in {text}");
    }
    assert!(!text.contains("nostr_sent_bytes_total 0\n"));
    let statuses =
        ["/health", "/"].map(|path| http(&address, &format!("GET {path}"), "", "").status);
    assert_eq!(statuses, [200, 404]);
    assert_eq!(http(&gateway.address, "GET /metrics", "", "").status, 404);
}

#[test]
fn only_the_relays_own_paths_are_a_relay() {
    let gateway = Gateway::start(&["--url", "wss://relay.example/nostr"]);
    for path in ["/", "/?key=1", "/nostr", "/nostr/"] {
        assert!(connect(&gateway.address, path, &[]).unwrap().is_served());
        assert_eq!(http(&gateway.address, &format!("GET {path}"), "", "").status, 200);
    }
    for path in ["/favicon.ico", "/nostr/x", "/.well-known/nostr.json"] {
        assert_eq!(connect(&gateway.address, path, &[]).err(), Some(404));
        assert_eq!(http(&gateway.address, &format!("GET {path}"), "", "").status, 404);
    }
}
