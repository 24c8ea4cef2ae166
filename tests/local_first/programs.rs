//! `feed`, and the gateway's outbox, on loopback.

use std::io::Write;
use std::net::TcpListener;
use std::path::Path;

use nostr_sansio::VerifiedEvent;
use nostr_sansio::nostr::nips::nip19::ToBech32;
use serde_json::json;

use crate::rig::ids;
use common::gateway::{Gateway, now};
use common::process::{Process, example};
use common::{event, keypair, public_key};

fn feed(database: &Path, relay: &str, more: &[&str]) -> Process {
    Process::spawn(example("feed").arg("--db").arg(database).args(["--relay", relay]).args(more))
}

fn printed(feed: &Process, count: usize) -> Vec<VerifiedEvent> {
    (0..count).map(|_| VerifiedEvent::from_json(feed.line()).unwrap()).collect()
}

fn note(author: u64, n: u64) -> VerifiedEvent {
    event(author, 1, 1_700_000_000 + n, &[], "hello")
}

fn list(author: u64, relay: &str) -> VerifiedEvent {
    event(author, 10_002, now(), &[&["r", relay]], "")
}

#[test]
fn feed_prints_the_stored_notes_first_then_the_relays_and_then_new_ones() {
    let (directory, index, home) =
        (tempfile::tempdir().unwrap(), Gateway::start(&[]), Gateway::start(&[]));
    let (mut at_index, mut at_home) = (index.client(), home.client());
    for event in [list(1, &home.url()), note(2, 1), note(3, 1), event(2, 7, 1, &[], "+")] {
        at_index.publish(&event).unwrap();
    }
    at_home.publish(&note(1, 2)).unwrap();
    let keys = [public_key(1).to_bech32().unwrap(), public_key(2).to_hex()];
    let args = ["--allow-private", "--follow", &keys[0], "--follow", &keys[1]];

    let first = feed(directory.path(), &index.url(), &args);
    assert_eq!(ids(&printed(&first, 2)), ids(&[note(2, 1), note(1, 2)]));
    first.wait_for("caught up");
    at_home.publish(&note(1, 3)).unwrap();
    assert_eq!(printed(&first, 1), [note(1, 3)]);
    // A note passes the database only after those before it are written.
    at_home.publish(&note(1, 0)).unwrap();
    assert_eq!(printed(&first, 1), [note(1, 0)]);
    drop(first);

    at_home.publish(&note(1, 4)).unwrap();
    let second = feed(directory.path(), &index.url(), &args);
    assert_eq!(printed(&second, 3), [note(1, 3), note(1, 2), note(2, 1)]);
    assert_eq!(ids(&printed(&second, 2)), ids(&[note(1, 0), note(1, 4)]));
}

#[test]
fn feed_dials_no_private_address_out_of_a_list_unless_allowed() {
    let (directory, index) = (tempfile::tempdir().unwrap(), Gateway::start(&[]));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let private = format!("ws://{}", listener.local_addr().unwrap());
    [list(1, &private), note(1, 1)].iter().for_each(|event| index.client().publish(event).unwrap());
    let feed = feed(directory.path(), &index.url(), &["--follow", &public_key(1).to_hex()]);
    assert_eq!(printed(&feed, 1), [note(1, 1)]);
    feed.wait_for("needs --allow-private");
    feed.wait_for("caught up in part");
    assert!(listener.accept().is_err());
}

#[test]
fn what_feed_has_queued_is_sent_after_it_is_killed() {
    let (directory, relay) = (tempfile::tempdir().unwrap(), Gateway::start(&[]));
    let key = directory.path().join("key");
    std::fs::write(&key, format!("\u{feff}{}\r\n", keypair(1).display_secret())).unwrap();
    relay.process.signal("STOP");
    let args =
        ["--follow", &public_key(1).to_hex(), "--key", key.to_str().unwrap(), "--publish", "-"];
    let mut first = feed(directory.path(), &relay.url(), &args);
    writeln!(first.stdin(), "junk\n{}", note(1, 1).as_json()).unwrap();
    first.wait_for("line 1: ");
    assert_eq!(printed(&first, 1), [note(1, 1)]);
    assert!(first.wait_for("published ").ends_with("queued"));
    drop(first);

    let mut command = example("feed");
    let elsewhere = Process::spawn(command.arg("--db").arg(directory.path()).args([
        "--publish",
        "-",
        "--allow-private",
    ]));
    elsewhere.wait_for(&format!("relay {} is not configured, and 1 unsent", relay.url()));
    drop(elsewhere);

    relay.process.signal("CONT");
    let mut client = relay.client();
    assert_eq!(client.subscribe(json!({})), []);
    let _second = feed(directory.path(), &relay.url(), &args[..2]);
    assert_eq!(client.next_event(), note(1, 1));
}

#[test]
fn feed_names_a_wrong_key_without_quoting_it() {
    let directory = tempfile::tempdir().unwrap();
    let secret = nostr_sansio::SecretKey::from_slice(&[1; 32]).unwrap().to_bech32().unwrap();
    let mut command = example("feed");
    let output =
        command.arg("--db").arg(directory.path()).args(["--follow", &secret]).output().unwrap();
    let errors = String::from_utf8(output.stderr).unwrap();
    assert!(
        !output.status.success()
            && errors.contains("key 1 of --follow")
            && !errors.contains(&secret)
    );
}

#[test]
fn what_a_gateway_has_acknowledged_reaches_its_upstream_after_it_is_killed() {
    let (directory, upstream) = (tempfile::tempdir().unwrap(), Gateway::start(&[]));
    let args = ["--db", directory.path().to_str().unwrap(), "--relay", &upstream.url()];
    upstream.process.signal("STOP");
    let (first, notes) = (Gateway::start(&args), Vec::from_iter((0..20).map(|n| note(1, n))));
    let mut client = first.client();
    notes.iter().for_each(|note| client.publish(note).unwrap());
    drop(first);

    upstream.process.signal("CONT");
    let mut client = upstream.client();
    assert_eq!(client.subscribe(json!({})), []);
    let _second = Gateway::start(&args);
    assert_eq!(Vec::from_iter(notes.iter().map(|_| client.next_event())), notes);
}
