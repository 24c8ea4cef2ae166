//! The `fips-node` program.

use std::collections::BTreeSet;
use std::io::Write;
use std::net::UdpSocket;
use std::process::Command;

use nostr::{Event, JsonUtil, Keys, ToBech32};

use crate::notes;
use common::process::Process;

fn spawn(args: &[&str]) -> Process {
    crate::require_isolation();
    Process::spawn(Command::new(env!("CARGO_BIN_EXE_fips-node")).args(args))
}

#[test]
fn events_cross_a_chain_of_three() {
    let (keys, mut file) = (Keys::generate(), tempfile::NamedTempFile::new().unwrap());
    writeln!(file, "{}", keys.secret_key().to_bech32().unwrap()).unwrap();
    let mut last = spawn(&["--key", file.path().to_str().unwrap()]);
    let address = last.wait_for("listening on ");
    let npub = keys.public_key().to_bech32().unwrap();
    assert!(address.starts_with(&format!("{npub}@127.0.0.1:")), "{address}");
    let middle = spawn(&["--connect", &address]);
    let mut first = spawn(&["--connect", &middle.wait_for("listening on "), "--publish", "-"]);

    let events = notes(200, 200);
    let lines = Vec::from_iter(events.iter().map(Event::as_json));
    first.stdin().write_all(lines.join("\n").as_bytes()).unwrap();
    assert_eq!(first.wait_for("published "), "200 events, refused 0");
    let printed = BTreeSet::from_iter(events.iter().map(|_| last.line()));
    assert!(printed == BTreeSet::from_iter(lines), "events were repeated or changed");
    last.signal("INT");
    assert_eq!(last.wait_for("delivered  "), "200 events");
    assert!(last.wait().success());
}

#[test]
fn bad_arguments_are_explained() {
    crate::require_isolation();
    let mut file = tempfile::NamedTempFile::new().unwrap();
    write!(file, "nsec1mistyped").unwrap();
    let taken = UdpSocket::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().to_string();
    for (args, message) in [
        (["--connect", "127.0.0.1:1"], "expected NPUB@ADDRESS:PORT"),
        (["--connect", "npub1x@127.0.0.1:1"], "expected an npub"),
        (["--key", file.path().to_str().unwrap()], "neither an nsec nor 64 hex digits"),
        (["--listen", &taken], "cannot listen on"),
    ] {
        let mut node = spawn(&args);
        node.wait_for(message);
        assert!(!node.wait().success());
    }
}
