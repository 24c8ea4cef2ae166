//! Clients, and those of other projects, at a gateway with no flag.

use std::process::Command;

use serde_json::json;

use common::gateway::Gateway;
use common::nodes::fresh;
use common::process::project_root;

/// Each script publishes a note and a message, and prints what three readers are given.
fn check(mut script: Command) {
    let gateway = Gateway::start(&[]);
    let output = script.arg(gateway.url()).output().unwrap();
    assert_eq!(
        Vec::from_iter(String::from_utf8_lossy(&output.stdout).lines()),
        ["anyone: a note", "the recipient: a message", "a stranger:"],
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

#[test]
#[ignore = "needs node and the packages in tests/js; tests/run runs it"]
fn nostr_tools_publishes_queries_and_reads_its_messages_after_auth() {
    let mut script = Command::new("node");
    script.arg(project_root().join("tests/js/messages.mjs"));
    check(script);
}

#[test]
#[ignore = "needs nostr-sdk in tests/python/venv; tests/run runs it"]
fn the_python_nostr_sdk_publishes_queries_and_reads_its_messages_after_auth() {
    let mut script = Command::new(project_root().join("tests/python/venv/bin/python"));
    script.arg(project_root().join("tests/python/messages.py"));
    check(script);
}

/// In the second round each forgery has the ID and the signature of an event that is held.
#[test]
fn a_burst_is_answered_in_order_and_no_forgery_in_it_passes() {
    let directory = tempfile::tempdir().unwrap();
    for args in [&[][..], &["--db", directory.path().to_str().unwrap()]] {
        let gateway = Gateway::start(args);
        let (mut client, mut reader) = (gateway.client(), gateway.client());
        reader.subscribe(json!({}));
        let events = Vec::from_iter((0..600).map(|n| fresh(n % 7, 1, format!("honest {n}"))));
        for _ in 0..2 {
            for event in &events {
                let message = json!(["EVENT", event]).to_string();
                client.send(message.replace("honest", "forged"));
                client.send(message);
            }
            let verdicts = Vec::from_iter((0..2 * events.len()).map(|_| client.next()));
            for is_taken in [true, false] {
                let ids = verdicts.iter().filter(|ok| ok[2] == is_taken).map(|ok| ok[1].clone());
                assert!(ids.eq(events.iter().map(|event| json!(event.id()))));
            }
        }
        assert!(events.iter().all(|event| reader.next_event().as_json() == event.as_json()));
    }
}
