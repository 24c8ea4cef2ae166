//! The `node`, `blocking`, `bare_mesh`, `demo` and `gateway` examples, as processes on loopback.

mod files;
use common::gateway;
mod limits;
mod sockets;

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::LazyLock;

use common::process::{PATIENCE, Process, example};
use common::*;
use nostr_sansio::VerifiedEvent;
use nostr_sansio::wire::length_prefix;

fn node(args: &[&str]) -> (Process, String) {
    let process = Process::spawn(example("node").args(["--listen", "127.0.0.1:0"]).args(args));
    let address = process.wait_for("listening on ");
    (process, address)
}

fn write_records(stream: &mut TcpStream, records: &[&[u8]]) {
    let framed = records.iter().flat_map(|record| [&length_prefix(record)[..], record].concat());
    stream.write_all(&Vec::from_iter(framed)).unwrap();
}

/// Checks that the node prints exactly these lines, each once, and returns its summary.
fn expect_exactly(mut node: Process, expected: &[String]) -> String {
    let printed: BTreeSet<String> = expected.iter().map(|_| node.line()).collect();
    assert!(printed == expected.iter().cloned().collect(), "events were repeated or changed");
    node.signal("INT");
    assert!(node.wait().success());
    assert_eq!(node.stdout.iter().count(), 0, "events were repeated");
    node.wait_for("summary:");
    Vec::from_iter(node.stderr.iter()).join("\n")
}

fn lines(events: &[VerifiedEvent]) -> Vec<String> {
    events.iter().map(|event| event.as_json().to_owned()).collect()
}

/// More than a cache holds, so only flow control gets them all across.
static BURST: LazyLock<Vec<String>> = LazyLock::new(|| {
    (0..20_000).map(|n| sign(n % 7, 1, EPOCH, &[], &format!("{n:0158}")).as_json()).collect()
});

fn cross_a_chain(args: &[&str], with_deaf_peer: bool) {
    let (last, last_address) = node(args);
    let (middle, middle_address) = node(&[args, &["--connect", &last_address]].concat());
    middle.wait_for("subscribed");
    let _deaf = with_deaf_peer.then(|| {
        let mut stream = TcpStream::connect(&middle_address).unwrap();
        write_records(&mut stream, &[br#"["REQ","all",{}]"#]);
        middle.wait_for("subscribed");
        stream
    });
    let (mut first, _) = node(&[args, &["--connect", &middle_address, "--publish", "-"]].concat());
    first.stdin().write_all(BURST.join("\n").as_bytes()).unwrap();
    assert_eq!(first.wait_for("published "), "20000 events, refused 0");
    assert!(expect_exactly(last, &BURST).contains("delivered  20000 events"));
    expect_exactly(middle, &BURST);
}

#[test]
fn a_burst_crosses_a_chain_of_three() {
    cross_a_chain(&[], false);
    cross_a_chain(&["--no-upgrade"], false);
}

#[test]
fn a_burst_crosses_a_chain_past_a_peer_that_never_reads() {
    cross_a_chain(&[], true);
    cross_a_chain(&["--no-upgrade"], true);
}

#[test]
#[ignore = "moves 50,000 events"]
fn publishing_waits_for_an_only_peer_that_is_paused() {
    let burst =
        Vec::from_iter((0..50_000).map(|n| sign(n % 7, 1, EPOCH, &[], &format!("{n}")).as_json()));
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(burst.join("\n").as_bytes()).unwrap();
    let (receiver, address) = node(&[]);
    let (sender, _) = node(&["--connect", &address, "--publish", file.path().to_str().unwrap()]);
    sender.wait_for("subscribed");
    receiver.signal("STOP");
    std::thread::sleep(std::time::Duration::from_secs(5));
    receiver.signal("CONT");
    expect_exactly(receiver, &burst);
}

#[test]
fn a_burst_crosses_from_the_blocking_driver_to_the_tokio_one_and_back() {
    let blocking = |address: &str| Process::spawn(example("blocking").args(["--connect", address]));
    let (middle, address) = node(&[]);
    let last = blocking(&address);
    middle.wait_for("subscribed");
    let mut first = blocking(&address);
    first.stdin().write_all(format!("junk\n{}", BURST.join("\n")).as_bytes()).unwrap();
    assert!(first.wait_for("line 1: ").starts_with("not a JSON object"));
    let printed: BTreeSet<String> = BURST.iter().map(|_| last.line()).collect();
    assert!(printed == BURST.iter().cloned().collect(), "events were repeated or changed");
    assert!(expect_exactly(middle, &BURST).contains(" 0 offences"));
}

#[test]
fn the_blocking_driver_serves_a_peer_that_dials_it_after_one_that_has_left() {
    let mut blocking = Process::spawn(&mut example("blocking"));
    let (address, events) = (blocking.wait_for("listening on "), lines(&[note(1), note(2)]));
    blocking.stdin().write_all(events.join("\n").as_bytes()).unwrap();
    for flags in [&[][..], &["--no-upgrade"]] {
        expect_exactly(node(&[flags, &["--connect", &address]].concat()).0, &events);
    }
}

#[test]
fn the_blocking_driver_reads_what_its_filter_matches_from_a_relay_and_publishes_there() {
    let relay = gateway::Gateway::start(&[]);
    let [stored, live, own] = [1, 2, 3].map(|n| event(n, 1, gateway::now(), &[], ""));
    for event in [&stored, &event(1, 7, gateway::now(), &[], "")] {
        relay.client().publish(event).unwrap();
    }
    let flags = ["--relay", &relay.url(), "--filter", r#"{"kinds":[1]}"#];
    let mut blocking = Process::spawn(example("blocking").args(flags));
    assert_eq!(blocking.line(), stored.as_json());
    let mut watcher = relay.client();
    watcher.subscribe(serde_json::json!({ "limit": 0 }));
    blocking.stdin().write_all(own.as_json().as_bytes()).unwrap();
    assert_eq!(watcher.next_event(), own);
    relay.client().publish(&live).unwrap();
    assert_eq!(blocking.line(), live.as_json());
}

#[test]
fn a_bare_mesh_with_no_driver_crate_prints_and_relays() {
    let events = lines(&[note(1), sized_note(2, 900_000)]);
    let (last, address) = node(&[]);
    let bare = Process::spawn(example("bare_mesh").args(["--connect", &address]));
    let (mut first, _) = node(&["--connect", &bare.wait_for("listening on "), "--publish", "-"]);
    first.stdin().write_all(events.join("\n").as_bytes()).unwrap();
    assert_eq!(BTreeSet::from([bare.line(), bare.line()]), events.iter().cloned().collect());
    expect_exactly(last, &events);
}

#[test]
#[ignore = "needs the outside data"]
fn the_outside_data_crosses_in_under_nine_tenths_of_its_json() {
    let (path, events) = (outside::path("events.jsonl"), outside::events());
    let now = nostr_sansio::Timestamp::now();
    let live = lines(&Vec::from_iter(events.into_iter().filter(|event| !event.is_expired(now))));
    let (receiver, address) = node(&[]);
    let _sender = node(&["--connect", &address, "--publish", path.to_str().unwrap()]);
    let summary = expect_exactly(receiver, &live);
    let traffic = summary.lines().find(|line| line.contains("traffic")).unwrap();
    let bytes: usize = traffic.split(' ').filter_map(|word| word.parse::<usize>().ok()).sum();
    let ratio = bytes as f64 / live.concat().len() as f64;
    println!("{} events crossed in {ratio:.3} of their JSON", live.len());
    assert!(ratio < 0.9);
}

#[test]
fn without_the_upgrade_an_event_that_no_link_carries_is_refused() {
    let (mut sender, _) = node(&["--no-upgrade", "--publish", "-"]);
    sender.stdin().write_all(sized_note(1, 65_449).as_json().as_bytes()).unwrap();
    assert!(
        sender.wait_for("line 1: ").ends_with("too large: 65449 bytes, and the limit is 65448")
    );
}

#[test]
fn a_peer_of_compact_version_1_is_closed_and_the_log_says_what_to_do() {
    let (node, address) = node(&[]);
    let mut stream = TcpStream::connect(&address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    write_records(&mut stream, &[br#"["CLOSE","nostr-sansio compact=1 max=1048576"]"#]);
    stream.read_to_end(&mut Vec::new()).unwrap();
    assert!(node.wait_for("closed: it speaks only version 1").ends_with("--no-upgrade"));
}

#[test]
fn bad_lines_are_named_and_the_others_go_through() {
    let good: Vec<_> = (0..5).map(note).collect();
    let json = lines(&good);
    let expired = event(1, 1, 50, &[&["expiration", "100"]], "");
    let input = [
        format!("\u{feff}{}\r", json[0]),
        String::new(),
        format!(r#"["EVENT",{}]"#, json[1]),
        "{\"id\":\u{1b}[2J".into(),
        format!(r#"  ["EVENT","sub",{}]"#, json[2]),
        expired.as_json().into(),
        sized_note(0, (1 << 20) + 1).as_json().into(),
        json[3].replace("note", "vote"),
        "x".repeat(9 << 20),
        json[3].clone(),
        json[4].clone(),
    ];
    for dialect in ["array", "envelope"] {
        let (receiver, address) = node(&["--dialect", dialect]);
        let (mut sender, _) =
            node(&["--dialect", dialect, "--connect", &address, "--publish", "-"]);
        sender.stdin().write_all(input.join("\n").as_bytes()).unwrap();
        assert!(sender.wait_for("line 4: ").starts_with("not a JSON object"));
        assert_eq!(sender.wait_for("line 6: "), format!("event {}: expired", expired.id()));
        assert!(sender.wait_for("line 7: ").contains("too large: 1048577 bytes"));
        assert_eq!(sender.wait_for("line 8: "), "the ID is not the hash of the event");
        assert!(sender.wait_for("line 9: ").starts_with("too large"));
        assert_eq!(sender.wait_for("published "), "5 events, refused 5");
        expect_exactly(receiver, &json);
    }
}

#[test]
fn filters_choose_what_is_printed_also_with_worker_threads() {
    let events: Vec<_> =
        (0..300).map(|n| event(n, [1, 7, 9][n as usize % 3], EPOCH, &[], "")).collect();
    let wanted: Vec<_> =
        events.iter().filter(|event| event.kind().as_u16() != 9).cloned().collect();
    for dialect in ["array", "envelope"] {
        let filters = ["--filter", r#"{"kinds":[1]}"#, "--filter", r#"{"kinds":[7]}"#];
        let (receiver, address) =
            node(&[&filters[..], &["--dialect", dialect, "--verify-threads", "2"]].concat());
        let (mut sender, _) =
            node(&["--dialect", dialect, "--connect", &address, "--publish", "-"]);
        sender.stdin().write_all(lines(&events).join("\n").as_bytes()).unwrap();
        expect_exactly(receiver, &lines(&wanted));
    }
}

#[test]
fn bad_records_cost_nothing_else_in_the_same_read() {
    let (receiver, address) = node(&[]);
    let push = |n| format!(r#"["EVENT",{}]"#, note(n).as_json()).into_bytes();
    let mut stream = TcpStream::connect(address).unwrap();
    write_records(&mut stream, &[&push(1), b"junk", b"", &vec![b' '; 2 << 20], &push(2)]);
    assert!(receiver.wait_for("a record of 2097152 bytes").starts_with(" exceeds the limit"));
    assert!(expect_exactly(receiver, &lines(&[note(1), note(2)])).contains("3 offences"));
}

#[test]
fn a_lost_connection_is_dialled_again() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (_node, _) = node(&["--connect", &listener.local_addr().unwrap().to_string()]);
    for _ in 0..2 {
        let (mut stream, _) = listener.accept().unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut greeting = [0; 6];
        stream.read_exact(&mut greeting).unwrap();
        assert_eq!(&greeting[4..], b"[\"");
    }
}

#[test]
fn bad_arguments_are_refused_by_name() {
    let cases = [
        (["--filter", r##"{"#word":["x"]}"##], "unknown filter key `#word`"),
        (["--publish", "no/such/file"], "cannot read \"no/such/file\""),
        (["--listen", "127.0.0.1:99999"], "cannot listen on"),
    ];
    for (args, message) in cases {
        let output = example("node").args(args).output().unwrap();
        assert!(!output.status.success());
        assert!(String::from_utf8_lossy(&output.stderr).contains(message), "{output:?}");
    }
}

#[test]
fn the_demo_moves_its_own_events() {
    let output = example("demo").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stdout).contains("all 2000 events exactly once"));
}

#[test]
fn the_demo_moves_the_events_of_a_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, lines(&mixed::events()).join("\n")).unwrap();
    let success = format!("all {} events exactly once", mixed::COUNT - mixed::EXPIRED - 1);
    for flags in [&[][..], &["--no-upgrade"]] {
        let output = example("demo").args(flags).arg(file.path()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        assert!(String::from_utf8_lossy(&output.stdout).contains(&success));
        let refusals = String::from_utf8_lossy(&output.stderr);
        assert_eq!(
            (refusals.matches(": expired").count(), refusals.matches(": too large").count()),
            (mixed::EXPIRED, 1)
        );
    }
}
