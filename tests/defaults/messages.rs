//! The `dm` program, with another of its kind and with nostr-tools.

use std::io::Write;
use std::net::TcpListener;
use std::process::Command;

use nostr_sansio::nostr::nips::nip19::{Nip19Profile, ToBech32};
use serde_json::Value;
use tempfile::TempDir;

use common::gateway::Gateway;
use common::process::{Process, example, project_root};
use common::{keypair, public_key};

struct User(TempDir);

impl User {
    fn new(person: u64) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("key"), secret(person)).unwrap();
        Self(folder)
    }

    fn dm(&self, relay: &str, more: &[&str]) -> Process {
        let mut command = example("dm");
        command.current_dir(&self.0).args(["--db", "db", "--key", "key", "--allow-private"]);
        Process::spawn(command.args(["--relay", relay]).args(more))
    }
}

fn secret(person: u64) -> String {
    keypair(person).display_secret().to_string()
}

/// The next messages, which must be from this person, sorted.
fn received(dm: &Process, from: u64, count: usize) -> Vec<String> {
    let text = |_| {
        let message: Value = serde_json::from_str(&dm.line()).unwrap();
        assert_eq!(message["pubkey"], public_key(from).to_hex());
        message["content"].as_str().unwrap().to_owned()
    };
    let mut texts = Vec::from_iter((0..count).map(text));
    texts.sort();
    texts
}

#[test]
fn each_line_arrives_once_also_across_a_restart() {
    let (index, inbox, alice, bob) =
        (Gateway::start(&[]), Gateway::start(&[]), User::new(1), User::new(2));
    let reader = bob.dm(&inbox.url(), &[]);
    reader.wait_for("listed as your inboxes");

    // Only the hint leads to his list.
    let to = Nip19Profile::new(public_key(2), [inbox.url().parse().unwrap()]).to_bech32().unwrap();
    let mut writer = alice.dm(&index.url(), &["--to", &format!("nostr:{}", to.to_uppercase())]);
    let mut lines = writer.stdin();
    lines.write_all(b"\xef\xbb\xbfok\r\nok\r\n\r\n\xff\r\n  \"\xc3\xa9\"\r\n").unwrap();
    writer.wait_for("line 4 is not sent: it is not UTF-8");
    assert_eq!(received(&reader, 1, 3), ["  \"é\"", "ok", "ok"]);
    // A message is noted as printed before the next is looked at.
    lines.write_all(b"last\n").unwrap();
    assert_eq!(received(&reader, 1, 1), ["last"]);
    drop(reader);

    let reader = bob.dm(&inbox.url(), &[]);
    reader.wait_for("the inbox has been read");
    lines.write_all(b"new").unwrap();
    drop(lines);
    let mut since = std::iter::repeat_with(|| received(&reader, 1, 1).remove(0));
    assert_eq!(since.find(|text| text != "last").unwrap(), "new");
}

#[test]
#[ignore = "needs node and the packages in tests/js; tests/run runs it"]
fn messages_pass_both_ways_with_nostr_tools_also_when_written_offline() {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let (url, alice, to) = (format!("ws://{address}"), User::new(1), public_key(2).to_hex());
    let mut offline = alice.dm(&url, &["--to", &to]);
    offline.stdin().write_all(b"written offline\n").unwrap();
    offline.wait_for("line 1: ");
    drop(offline);

    let index = Process::spawn(example("gateway").arg("--listen").arg(address.to_string()));
    index.wait_for("listening on");
    let inbox = Gateway::start(&[]);
    let bob = |args: &[&str]| {
        let mut script = Command::new("node");
        script.arg(project_root().join("tests/js/dm.mjs")).args([&url, &secret(2)]);
        Process::spawn(script.args(args))
    };
    assert!(bob(&["list", &inbox.url()]).wait().success());

    let mut online = alice.dm(&url, &["--to", &to]);
    online.stdin().write_all(b"written online\n").unwrap();
    let (reader, from) = (bob(&["read", "2"]), public_key(1).to_hex());
    let mut read = [reader.line(), reader.line()];
    read.sort();
    assert_eq!(read, [format!("{from} written offline"), format!("{from} written online")]);

    for text in ["a reply", "another"] {
        assert!(bob(&["send", &from, text]).wait().success());
        assert_eq!(received(&online, 2, 1), [text]);
    }
}

#[test]
fn a_message_that_has_waited_and_finds_no_inbox_is_reported() {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let alice = User::new(1);
    let mut dm = alice.dm(&format!("ws://{address}"), &["--to", &public_key(2).to_hex()]);
    // Two bytes, on a pipe that stays open.
    let mut lines = dm.stdin();
    lines.write_all(b"k\n").unwrap();
    dm.wait_for("line 1: ");
    let _relay = Process::spawn(example("gateway").arg("--listen").arg(address.to_string()));
    dm.wait_for("is not sent: its recipient lists no inbox");
}

#[test]
fn a_secret_in_the_wrong_place_is_refused_and_not_repeated() {
    let is_also_a_public_key =
        |person: &u64| secret(*person).parse::<secp256k1::XOnlyPublicKey>().is_ok();
    let person = (1..).find(is_also_a_public_key).unwrap();
    let (user, secret) = (User::new(person), secret(person));
    for (key, to, why) in
        [("key", &secret, "is your secret"), (&secret, &public_key(0).to_hex(), "it is a key")]
    {
        let mut dm = example("dm");
        dm.current_dir(&user.0).args(["--db", "db", "--relay", "ws://127.0.0.1:1"]);
        let output = dm.args(["--key", key, "--to", to]).output().unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(
            !output.status.success() && error.contains(why) && !error.contains(&secret),
            "{error}"
        );
    }
}

#[test]
fn it_has_at_most_100_lines() {
    assert!(include_str!("../../examples/dm/main.rs").lines().count() <= 100);
}
