//! `node` and `gateway` with a key, as processes on loopback.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use nostr_sansio::membership::{Contact, Snapshot};

use crate::secret;
use common::process::{PATIENCE, Process, example};
use common::{EPOCH, event, note, public_key};

/// A node that publishes its standard input, and what it says to join with.
fn node(flags: &[&str]) -> (Process, Contact) {
    let node = Process::spawn(example("node").args(["--publish", "-"]).args(flags));
    node.wait_for("listening on ");
    let contact = node.wait_for("join with ").parse().unwrap();
    (node, contact)
}

fn publish(node: &mut Process, n: u64) {
    writeln!(node.stdin(), "{}", note(n).as_json()).unwrap();
}

fn path(directory: &tempfile::TempDir, name: &str) -> String {
    directory.path().join(name).to_str().unwrap().into()
}

/// What `node` says as it refuses to start.
fn refusal(flags: &[&str]) -> String {
    let output = example("node").args(flags).output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

fn wait_for_book(path: &str, is_ready: impl Fn(BTreeSet<Contact>) -> bool) {
    let deadline = Instant::now() + PATIENCE;
    let read = || Snapshot::decode(fs::read_to_string(path).unwrap()).unwrap();
    while !is_ready(read().contacts().copied().collect()) {
        assert!(Instant::now() < deadline, "{:?}", read());
        std::thread::sleep(Duration::from_millis(100));
    }
}

#[test]
fn twenty_four_join_through_one_and_outlive_it_and_half_of_them() {
    let directory = tempfile::tempdir().unwrap();
    let (first, contact) = node(&["--key", &path(&directory, "first")]);
    let mut nodes = BTreeMap::from_iter((0..24).map(|n| {
        let [key, book] = ["key", "book"].map(|file| path(&directory, &format!("{file} {n}")));
        (n, node(&["--key", &key, "--peers", &book, "--join", &contact.to_string()]).0)
    }));
    // Whoever knows 14 nodes knows one that will survive.
    (0..24).for_each(|n| {
        wait_for_book(&path(&directory, &format!("book {n}")), |book| book.len() >= 14)
    });
    drop(first);
    nodes.retain(|n, _| n % 2 == 1);

    nodes.iter_mut().for_each(|(n, node)| publish(node, *n));
    for (n, node) in &nodes {
        let others = nodes.keys().filter(|other| *other != n);
        let expected: BTreeSet<String> = others.map(|n| note(*n).as_json().into()).collect();
        assert_eq!(BTreeSet::from_iter((0..11).map(|_| node.line())), expected, "node {n}");
    }
}

#[test]
fn a_restarted_node_keeps_its_key_and_rejoins_from_its_book_alone() {
    let directory = tempfile::tempdir().unwrap();
    let (key, book) = (path(&directory, "key"), path(&directory, "book"));
    let (first, contact) = node(&["--key", &path(&directory, "first")]);
    let (mut second, second_contact) = node(&["--join", &contact.to_string()]);
    let (third, before) = node(&["--key", &key, "--peers", &book, "--join", &contact.to_string()]);
    assert_eq!(fs::metadata(&key).unwrap().permissions().mode() & 0o777, 0o600);
    wait_for_book(&book, |book| book.contains(&second_contact));
    drop((first, third));

    let (third, after) = node(&["--key", &key, "--peers", &book]);
    assert_eq!(after.key, before.key);
    publish(&mut second, 1);
    assert_eq!(third.line(), note(1).as_json());
}

#[test]
fn a_wrong_key_and_a_plain_peer_are_named_and_connect_stays_plain() {
    let directory = tempfile::tempdir().unwrap();
    let mut plain = Process::spawn(example("node").args(["--publish", "-"]));
    let plain_address = plain.wait_for("listening on ");
    let (secure, contact) = node(&["--key", &path(&directory, "key"), "--connect", &plain_address]);
    publish(&mut plain, 1);
    assert_eq!(secure.line(), note(1).as_json());

    let refused = Process::spawn(example("node").args(["--connect", &contact.address.to_string()]));
    secure.wait_for("does not speak secure links");
    refused.wait_for("a greeting for a secure link");
    let wrong = Contact { key: public_key(1), ..contact };
    node(&["--join", &wrong.to_string()]).0.wait_for("another key than the one that was dialled");
    let not_secure = Contact { address: plain_address.parse().unwrap(), ..contact };
    node(&["--join", &not_secure.to_string()]).0.wait_for("does not speak secure links");
}

#[test]
fn a_gateway_relays_between_nodes_that_joined_through_it() {
    let directory = tempfile::tempdir().unwrap();
    let flags = ["--listen", "0", "--mesh-listen", "0", "--key", &path(&directory, "key")];
    let gateway = Process::spawn(example("gateway").args(flags));
    gateway.wait_for("listening on ");
    let contact = gateway.wait_for("join with ");

    let (mut sender, _) = node(&["--join", &contact]);
    gateway.wait_for("linked with");
    publish(&mut sender, 1);
    // It has only a plain link, to a second gateway that cannot be dialled.
    let plain = Process::spawn(&mut example("node"));
    let flags =
        ["--listen", "0", "--join", &contact, "--connect", &plain.wait_for("listening on ")];
    let _second = Process::spawn(example("gateway").args(flags));
    assert_eq!(plain.line(), note(1).as_json());
}

#[test]
fn a_key_file_reads_as_editors_save_it_and_another_address_can_be_advertised() {
    let directory = tempfile::tempdir().unwrap();
    let key = path(&directory, "key");
    fs::write(&key, format!("\u{feff}{}\r\n", secret(1).to_secret_hex())).unwrap();
    // Nobody is told of it, so nobody dials it.
    let (_node, contact) = node(&["--key", &key, "--advertise", "127.0.0.1:7368"]);
    assert_eq!(contact, Contact { key: public_key(1), address: ([127, 0, 0, 1], 7368).into() });
}

#[test]
fn a_wrong_file_or_contact_is_named_and_nothing_is_overwritten_or_shown() {
    let directory = tempfile::tempdir().unwrap();
    let (file, text) = (path(&directory, "notes"), secret(1).to_secret_hex() + "0");
    fs::write(&file, &text).unwrap();
    let (key, later) = (path(&directory, "key"), path(&directory, "later"));
    fs::write(&key, secret(1).to_secret_hex()).unwrap();
    fs::write(&later, r#"{"format":"nostr-sansio-peers","version":2}"#).unwrap();
    let cases = [
        (["--key", &file], "expected one nsec"),
        (["--peers", &key], "not an address book"),
        (["--peers", &later], "has version 2"),
        (["--key", &path(&directory, "absent/key")], "cannot use the key file"),
        (["--peers", &path(&directory, "absent/book")], "cannot use the address book"),
        (["--join", "127.0.0.1:1"], "expected npub1…@ADDRESS:PORT"),
        (["--join", &format!("{text}@127.0.0.1:1")], "not a valid npub"),
        (["--advertise", "0.0.0.0:1"], "must not hold a wildcard"),
    ];
    for (flags, expected) in cases {
        let said = refusal(&flags);
        assert!(said.contains(expected) && !said.contains(&text[..64]), "{flags:?}: {said}");
    }
    assert_eq!(fs::read_to_string(Path::new(&file)).unwrap(), text);
    assert_eq!(fs::read_to_string(&key).unwrap(), text[..64]);
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 3);
}

#[test]
fn a_damaged_book_is_set_aside_whole_and_the_node_joins_and_keeps_a_new_one() {
    let directory = tempfile::tempdir().unwrap();
    let (book, (_first, contact)) = (path(&directory, "book"), node(&["--carry", "all"]));
    let whole = Snapshot::default().encode();
    let damaged = [&whole.as_bytes()[..40], &[0; 512], b"\xff\xfe junk", b"junk"];
    for bytes in damaged {
        fs::write(&book, bytes).unwrap();
        let flags = ["--peers", &book, "--join", &contact.to_string()];
        let node = Process::spawn(example("node").args(flags));
        node.wait_for("is damaged, and is set aside as");
        node.wait_for("linked with");
        wait_for_book(&book, |book| book.contains(&contact));
    }
    let files = fs::read_dir(&directory).unwrap().map(|entry| entry.unwrap().path());
    let aside = files.filter(|file| file.to_str().unwrap().contains("book.damaged-"));
    let aside = BTreeSet::from_iter(aside.map(|file| fs::read(file).unwrap()));
    assert_eq!(aside, damaged.map(Vec::from).into());
}

/// A node that carries nothing, and wants one topic.
fn member(topic: &str, join: Option<Contact>) -> (Process, Contact) {
    let (filter, join) =
        (format!(r##"{{"#t":["{topic}"]}}"##), join.map(|at| format!("--join={at}")));
    node(&Vec::from_iter(
        ["--carry", "none", "--filter", &filter].into_iter().chain(join.as_deref()),
    ))
}

#[test]
fn forty_leaves_get_their_own_topics_and_read_under_twice_what_they_want() {
    let (first, contact) = member("0", None);
    let others = (1..40).map(|n| member(&(n % 10).to_string(), Some(contact)).0);
    let mut nodes = Vec::from_iter([first].into_iter().chain(others));
    let mut inputs = Vec::from_iter(nodes.iter_mut().map(Process::stdin));
    // Each writes to its own topic and to the next, of which it is no member. The events have to
    // outweigh the adverts that a node reads as it joins, which are counted too. They go one at a
    // time, or requests would time out on a machine with far fewer cores than nodes.
    let (content, mut wanted) = ("long text ".repeat(6_000), [0; 40]);
    for (round, from) in (0..8).flat_map(|round| (0..40).map(move |from| (round, from))) {
        let topic = (from + round % 2) % 10;
        let event =
            event(from as u64, 1, EPOCH + round as u64, &[&["t", &topic.to_string()]], &content);
        writeln!(inputs[from], "{}", event.as_json()).unwrap();
        for to in (topic..40).step_by(10).filter(|to| *to != from) {
            assert!(nodes[to].line() == event.as_json(), "from {from} to {to}");
            wanted[to] += event.size();
        }
    }
    nodes.iter().for_each(|node| node.signal("INT"));
    for (node, wanted) in nodes.iter().zip(wanted) {
        let read: usize =
            node.wait_for("sockets").split_whitespace().next().unwrap().parse().unwrap();
        println!("read {read} bytes for {wanted}");
        assert!((wanted / 2..=2 * wanted).contains(&read), "read {read} bytes for {wanted}");
        assert!(node.stdout.recv().is_err(), "it printed more than it wanted");
    }
}

#[test]
fn a_node_says_that_it_is_not_covered_and_reached_nobody_until_a_carrier_comes() {
    let (mut first, contact) = member("a", None);
    let (second, _) = member("b", Some(contact));
    publish(&mut first, 1);
    second.wait_for("not covered");
    first.wait_for(&format!("event {} has reached nobody", note(1).id()));

    // With a filter it carries a shard, and here stands in for the other three.
    let (third, _) = node(&["--join", &contact.to_string(), "--filter", r#"{"kinds":[1]}"#]);
    assert_eq!(third.line(), note(1).as_json());
    second.wait_for("covered: the links bring all");
}
