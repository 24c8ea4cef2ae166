//! Databases, and the outbox in one.

use std::env;
use std::io::{self, Write};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use nostr_sansio::filter::{is_private, standard_order};
use nostr_sansio::outbox::State;
use nostr_sansio::{Filter, VerifiedEvent};
use nostr_sansio_disk::{Cause, Disk};
use nostr_sansio_tokio::Node;
use serde_json::{Value, json};
use tracing_subscriber::filter::LevelFilter;

use crate::data::{B9C5FD8, B811A9D};
use common::gateway::Gateway;
use common::process::{PATIENCE, Process};
use common::{filter, note};

/// It has no relay, so it dials none of those that the outbox names.
async fn start(directory: impl AsRef<Path>) -> Node {
    let disk = Disk::open(directory, Default::default()).unwrap();
    Node::builder().disk(disk).start().await.unwrap()
}

async fn find(node: &Node, filter: Filter) -> Vec<VerifiedEvent> {
    let report = node.query([filter]).await.unwrap();
    assert!(report.is_complete());
    report.events.into_iter().map(|found| found.event).collect()
}

#[test]
fn the_gateway_serves_a_nostr_lmdb_database_whole_and_again_after_a_restart() {
    let directory = B811A9D.copy("database/data.mdb");
    for _ in 0..2 {
        let gateway = Gateway::start(&["--db", directory.path().to_str().unwrap()]);
        // An `OK` may call a replaced event a duplicate, so what is served afterwards decides.
        B811A9D.obsolete().iter().for_each(|event| _ = gateway.client().publish(event));
        assert_eq!(gateway.client().subscribe(json!({})), B811A9D.served());
        assert_eq!(gateway.client().subscribe(json!({ "#t": ["rust"] })), B811A9D.history()[..1]);
    }
}

#[tokio::test]
async fn a_database_opens_whole_with_its_deletions_and_again_after_a_restart() {
    let (directory, history) = (B9C5FD8.copy("database/events.mdb"), B9C5FD8.history());
    for _ in 0..2 {
        let node = start(&directory).await;
        for event in B9C5FD8.obsolete() {
            // What is held afterwards decides.
            _ = node.publish_to(event, node.local_indexes()).await;
        }
        assert_eq!(find(&node, Filter::new()).await, B9C5FD8.served());
        assert_eq!(find(&node, filter(r##"{"#t":["rust"]}"##)).await, history[..1]);
        let private = find(&node, filter(r#"{"kinds":[4,30024]}"#)).await;
        assert!(private.iter().rev().eq(&history[15..]) && private.len() == 2);
        node.shutdown().await;
    }
}

#[tokio::test]
async fn an_outbox_holds_each_waiting_event_for_its_relays() {
    let directory = B9C5FD8.copy("database/events.mdb");
    let recorded: Value = B9C5FD8.read("outbox.json").parse().unwrap();
    for _ in 0..2 {
        let node = start(&directory).await;
        let mut waiting = Vec::new();
        for entry in node.unsent().await.unwrap() {
            assert!(entry.relays.values().all(|relay| relay.state == State::Pending), "{entry:?}");
            let relays = Vec::from_iter(entry.relays.keys());
            waiting
                .push(json!({ "id": entry.event.id(), "added_at": entry.added_at, "to": relays }));
        }
        assert_eq!(json!(waiting), recorded["waiting"]);
        node.shutdown().await;
    }
}

#[tokio::test]
async fn a_stored_request_to_vanish_is_carried_out() {
    let [its_authors_note, other, request] = B9C5FD8.events("vanish.jsonl").try_into().unwrap();
    let directory = B9C5FD8.copy("vanish/events.mdb");
    let node = start(&directory).await;
    assert!(node.publish(its_authors_note).await.is_err());
    let held = find(&node, Filter::new()).await;
    assert!(held.contains(&request) && held.contains(&other) && held.len() == 2, "{held:?}");
}

/// Kills the process when it comes to a line of its log, which is within a transaction.
struct KillAtLine(AtomicUsize);

impl Write for &KillAtLine {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.0.fetch_sub(1, Ordering::SeqCst) == 0 {
            Command::new("kill").args(["-9", &std::process::id().to_string()]).status()?;
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(unix)]
#[tokio::test]
async fn an_upgrade_that_is_killed_at_any_step_loses_nothing() {
    const NAME: &str = "databases::an_upgrade_that_is_killed_at_any_step_loses_nothing";
    if let (Ok(directory), Ok(line)) = (env::var("VICTIM"), env::var("VICTIM_LINE")) {
        let log = Arc::new(KillAtLine(line.parse::<usize>().unwrap().into()));
        tracing_subscriber::fmt().with_max_level(LevelFilter::TRACE).with_writer(log).init();
        return drop(Disk::open(directory, Default::default()).unwrap());
    }
    let [_, other, request] = B9C5FD8.events("vanish.jsonl").try_into().unwrap();
    let mut after_vanishing = vec![other, request];
    after_vanishing.sort_by(standard_order);
    let mut kills = 0;
    for (file, expected) in [("database", B9C5FD8.served()), ("vanish", after_vanishing)] {
        for line in 0.. {
            let directory = B9C5FD8.copy(&format!("{file}/events.mdb"));
            let mut victim = Command::new(env::current_exe().unwrap());
            victim.env("VICTIM", directory.path()).env("VICTIM_LINE", line.to_string());
            if victim.args(["--exact", NAME]).output().unwrap().status.success() {
                break;
            }
            kills += 1;
            let node = start(&directory).await;
            assert_eq!(find(&node, Filter::new()).await, expected);
            assert_eq!(node.unsent().await.unwrap().len(), if file == "database" { 4 } else { 0 });
            assert!(line < 20);
        }
    }
    assert!(kills >= 5, "{kills}");
}

/// A reader stands in for the earlier release, since it takes no writer's lock either.
#[cfg(unix)]
#[test]
fn a_database_that_another_process_has_open_is_not_upgraded() {
    const NAME: &str = "databases::a_database_that_another_process_has_open_is_not_upgraded";
    if let Ok(directory) = env::var("HOLDER") {
        let _disk = Disk::open_read_only(directory, Default::default()).unwrap();
        eprintln!("it is open");
        return std::thread::sleep(PATIENCE);
    }
    let directory = B9C5FD8.copy("database/events.mdb");
    let mut command = Command::new(env::current_exe().unwrap());
    command.env("HOLDER", directory.path()).args(["--exact", "--nocapture", NAME]);
    let holder = Process::spawn(&mut command);
    holder.wait_for("it is open");
    let refusal = Disk::open(&directory, Default::default()).unwrap_err();
    assert!(matches!(refusal.cause, Cause::InUse));
    drop(holder);
    Disk::open(&directory, Default::default()).unwrap();
}

#[tokio::test]
async fn an_older_event_is_served_and_sent_by_its_kind() {
    let directory = B9C5FD8.copy("database/events.mdb");
    let upstream = Gateway::start(&[]);
    let app = start(&directory).await;
    let waiting = app.unsent().await.unwrap();
    // Its record does not say whether the application named the relays.
    app.add_relay(upstream.url()).await.unwrap();
    assert_eq!(app.unsent().await.unwrap(), waiting);
    app.shutdown().await;

    let gateway = Gateway::start(&["--db", directory.path().to_str().unwrap()]);
    let mut public = B9C5FD8.served();
    public.retain(|event| !is_private(event.kind()));
    assert_eq!(public.len() + 2, B9C5FD8.served().len());
    assert_eq!(gateway.client().subscribe(json!({})), public);
}

#[tokio::test]
async fn a_node_reads_beside_the_gateway_that_writes_and_leaves_it_the_outbox() {
    let directory = B9C5FD8.copy("database/events.mdb");
    let gateway = Gateway::start(&["--db", directory.path().to_str().unwrap()]);
    let disk = Disk::open_read_only(&directory, Default::default()).unwrap();
    let reader = Node::builder().disk(disk).start().await.unwrap();
    assert_eq!(find(&reader, Filter::new()).await, B9C5FD8.served());
    assert_eq!(reader.unsent().await.unwrap(), []);
    gateway.client().publish(&note(1)).unwrap();
    assert_eq!(find(&reader, Filter::new().id(note(1).id())).await, [note(1)]);

    let report = reader.publish(note(2)).await.unwrap();
    assert!(report.sources.iter().all(|source| source.outcome.is_accepted()), "{report:?}");
    assert_eq!(gateway.client().subscribe(json!({ "ids": [note(2).id()] })), []);
}

#[tokio::test]
async fn a_database_is_searched_rightly_before_and_after_it_gains_its_word_index() {
    let (directory, served) = (B9C5FD8.copy("database/events.mdb"), B9C5FD8.served());
    let note = served.iter().find(|event| event.kind().as_u16() == 1).unwrap();
    let search = Filter::new().search(note.content());
    // With no room to look at events in vain, only the index can say that no event has a word.
    let mut config = nostr_sansio_disk::Config::default();
    config.store.max_misses_per_query = 1;
    let open =
        async |disk: Result<Disk, _>| Node::builder().disk(disk.unwrap()).start().await.unwrap();
    let is_indexed = async |node: &Node| {
        node.query([Filter::new().search("absent")]).await.unwrap().is_complete()
    };

    let node = open(Disk::open_read_only(&directory, config.clone())).await;
    assert!(!is_indexed(&node).await);
    node.shutdown().await;
    let node = open(Disk::open_read_only(&directory, Default::default())).await;
    let hits = find(&node, search.clone()).await;
    assert!(hits.contains(note));
    node.shutdown().await;

    let node = open(Disk::open(&directory, config)).await;
    tokio::time::timeout(PATIENCE, async { while !is_indexed(&node).await {} }).await.unwrap();
    node.shutdown().await;
    assert_eq!(find(&start(&directory).await, search).await, hits);
}
