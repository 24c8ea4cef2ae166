//! The gateway example, as its users run it.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::process::Command;

use nostr_sansio::provider::Provider;
use nostr_sansio::trace::Trace;
use nostr_sansio::wire::array;
use serde_json::{Value, json};

use common::gateway::{Gateway, now};
use common::process::{Process, example, project_root};
use common::{event, note};

#[test]
#[ignore = "needs node and the packages in tests/js; tests/run runs it"]
fn nostr_tools_clients_meet_across_two_mesh_hops() {
    for dialect in [&[][..], &["--no-upgrade"]] {
        let start = |args: &[&str]| Gateway::start(&[args, dialect].concat());
        let first = start(&["--mesh-listen", "0"]);
        let middle = start(&["--mesh-listen", "0", "--connect", &first.mesh_address()]);
        let last = start(&["--connect", &middle.mesh_address()]);
        let script = project_root().join("tests/js/gateway.mjs");
        let clients =
            Process::spawn(Command::new("node").arg(script).args([first.url(), last.url()]));
        let published = clients.line();
        assert_eq!(published.split(' ').count(), 2);
        assert_eq!(clients.line(), published, "delivered live");
        assert_eq!(clients.line(), published, "found later");
        assert_eq!(clients.line(), "nostr-sansio gateway");
    }
}

#[test]
fn kill_9_loses_no_acknowledged_event() {
    let directory = tempfile::tempdir().unwrap();
    let args = ["--db", directory.path().to_str().unwrap()];
    let mut acknowledged = Vec::new();
    for (round, kill_after) in [1, 40, 150].into_iter().enumerate() {
        let mut gateway = Gateway::start(&args);
        let mut client = gateway.client();
        (0..400).for_each(|n| client.send_event(&note(round as u64 * 1_000 + n)));
        let mut oks: Vec<_> = (0..kill_after).map(|_| client.next()).collect();
        gateway.process.signal("KILL");
        gateway.process.wait();
        oks.extend(std::iter::from_fn(|| client.try_next()));
        assert!(oks.iter().all(|ok| ok[2] == true));
        acknowledged.extend(oks.into_iter().map(|ok| ok[1].clone()));
    }
    let stored = Gateway::start(&args).client().subscribe(json!({ "limit": 5_000 }));
    let stored: Vec<_> = stored.iter().map(|event| json!(event.id())).collect();
    println!("{} of 1200 acknowledged, {} stored", acknowledged.len(), stored.len());
    assert_eq!(acknowledged.iter().find(|id| !stored.contains(id)), None);
}

#[test]
#[ignore = "moves 5,000 events through a debug build; tests/run runs it"]
fn a_gateway_that_was_away_gets_the_last_day_from_its_peers_disk() {
    let directories = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let [first, second] = directories.each_ref().map(|it| it.path().to_str().unwrap());
    let (gateway, start) = (Gateway::start(&["--db", first]), now());
    let mut client = gateway.client();
    for batch in 0..50 {
        let date = |n| start - 10 * (100 * batch + n);
        (0..100).for_each(|n| client.send_event(&event(n % 9, 1, date(n), &[], "")));
        (0..100).for_each(|_| assert_eq!(client.next()[2], true));
    }
    drop(gateway);

    let peer = Gateway::start(&["--db", first, "--mesh-listen", "0"]);
    let away = Gateway::start(&["--db", second, "--connect", &peer.mesh_address()]);
    let mut client = away.client();
    let mut heard = BTreeSet::from_iter(client.subscribe(json!({})).iter().map(|it| it.id()));
    while heard.len() < 5_000 {
        heard.insert(client.next_event().id());
    }
}

#[test]
fn a_new_peer_gets_what_a_restarted_gateway_has_on_disk() {
    let directory = tempfile::tempdir().unwrap();
    let args = ["--db", directory.path().to_str().unwrap(), "--mesh-listen", "0"];
    Gateway::start(&args).client().publish(&note(1)).unwrap();
    let restarted = Gateway::start(&args);
    let newcomer = Gateway::start(&["--connect", &restarted.mesh_address()]);
    let mut client = newcomer.client();
    let found = client.subscribe(json!({})).pop().unwrap_or_else(|| client.next_event());
    assert_eq!(found, note(1));
}

fn http(gateway: &Gateway, request: &str) -> String {
    let (mut stream, mut response) = (gateway.stream(), String::new());
    stream.write_all(request.as_bytes()).unwrap();
    stream.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn the_nip11_document_states_the_limits_in_force() {
    for (args, longest) in
        [(&[][..], 1 << 20), (&["--mesh-listen", "0", "--no-upgrade"], array::MAX_EVENT_BYTES + 10)]
    {
        let gateway = Gateway::start(args);
        let response = http(&gateway, "GET / HTTP/1.1\r\nAccept: application/nostr+json\r\n\r\n");
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        assert!(head.contains("application/nostr+json") && head.contains("Allow-Origin: *"));
        let document: Value = serde_json::from_str(body).unwrap();
        assert_eq!(document["limitation"]["max_message_length"], longest);
        let mut client = gateway.client();
        assert_eq!(client.publish(&common::sized_note(1, longest - 10)), Ok(()));
        client.send_event(&common::sized_note(2, longest - 9));
        assert!(client.next().to_string().contains("invalid: "));
        assert!(http(&gateway, "OPTIONS / HTTP/1.1\r\n\r\n").starts_with("HTTP/1.1 200"));
        assert!(http(&gateway, "\0garbage\r\n\r\n").starts_with("HTTP/1.1 400"));
    }
}

#[test]
fn a_trace_replays() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let gateway = Gateway::start(&["--mesh-listen", "0", "--trace", file.path().to_str().unwrap()]);
    let mut client = gateway.client();
    client.publish(&event(1, 1, now(), &[], "")).unwrap();
    assert_eq!(client.subscribe(json!({})).len(), 1);
    let text = std::fs::read(file.path()).unwrap();
    let state = Trace::<Provider>::open(&text[..]).unwrap().replay().unwrap().retained_state();
    assert_eq!((state.store.unwrap().events, state.server.unwrap().subscriptions), (1, 1));
}

#[test]
fn a_bad_flag_is_named_and_nothing_starts() {
    let (taken, file) = (Gateway::start(&[]), tempfile::NamedTempFile::new().unwrap());
    for (args, complaint) in [
        (["--listen", "0", "--relay", "http://127.0.0.1:1"], "--relay"),
        (["--listen", "0", "--db", file.path().to_str().unwrap()], "cannot open the database"),
        (["--listen", "0", "--mesh-listen", &taken.address], "cannot listen on"),
    ] {
        let output = example("gateway").args(args).output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && stderr.contains(complaint), "{stderr}");
        assert!(!stderr.contains("listening on"));
    }
}
