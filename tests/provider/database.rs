//! The gateway's `--db`, when it is shared, cut short or given too little room.

use std::fs;

use serde_json::json;
use tempfile::tempdir;

use common::gateway::Gateway;
use common::process::{PATIENCE, Process, example};
use common::{EPOCH, event, note};

fn spawn(args: &[&str]) -> Process {
    Process::spawn(example("gateway").args(["--listen", "0"]).args(args))
}

/// What a gateway says as it refuses to start.
fn refusal(args: &[&str]) -> String {
    let mut gateway = spawn(args);
    let message = gateway.wait_for("Error: ");
    assert_eq!(gateway.wait().code(), Some(1));
    message
}

#[test]
fn a_limit_that_would_remove_events_needs_a_flag_that_the_refusal_names() {
    let directory = tempdir().unwrap();
    let db = directory.path().to_str().unwrap();
    let notes = Vec::from_iter((0..10).map(|n| event(1, 1, EPOCH - n, &[], "")));
    let gateway = Gateway::start(&["--db", db]);
    notes.iter().for_each(|note| gateway.client().publish(note).unwrap());
    drop(gateway);

    let message = refusal(&["--db", db, "--db-max-bytes", "500"]);
    assert!(message.contains("9 of the 10 events") && message.contains("--db-allow-removal"));
    assert_eq!(Gateway::start(&["--db", db]).client().subscribe(json!({})), notes);
    let gateway = Gateway::start(&["--db", db, "--db-max-bytes", "500", "--db-allow-removal"]);
    assert_eq!(gateway.client().subscribe(json!({})), notes[..1]);
}

#[test]
fn of_several_first_starts_one_serves_and_the_others_are_told_why_not() {
    for _ in 0..10 {
        let directory = tempdir().unwrap();
        let db = directory.path().join("events");
        let args = ["--db", db.to_str().unwrap()];
        let gateways = [(); 3].map(|()| spawn(&args));
        let lines = gateways.each_ref().map(|it| {
            let mut lines = std::iter::repeat_with(|| it.stderr.recv_timeout(PATIENCE).unwrap());
            lines.find(|line| !line.starts_with("made a new database")).unwrap()
        });
        let count = |text| lines.iter().filter(|line| line.contains(text)).count();
        assert_eq!(
            (count("listening on"), count("in use by another process")),
            (1, 2),
            "{lines:?}"
        );
        drop(gateways);
        Gateway::start(&args).client().publish(&note(1)).unwrap();
    }
}

#[test]
fn a_database_that_was_cut_short_is_named() {
    let directory = tempdir().unwrap();
    let args = ["--db", directory.path().to_str().unwrap()];
    Gateway::start(&args).client().publish(&note(1)).unwrap();
    let file = fs::File::options().write(true).open(directory.path().join("events.mdb")).unwrap();
    file.set_len(8_192).unwrap();
    assert!(refusal(&args).ends_with(r#"events.mdb" was cut short, at 8192 bytes"#));
}
