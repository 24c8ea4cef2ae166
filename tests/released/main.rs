//! What the released commit wrote opens whole. The files in `data` are never written again.

#[path = "../common/mod.rs"]
mod common;
#[path = "../provider/process.rs"]
mod gateway;
#[path = "../trace/stepper.rs"]
#[expect(dead_code, reason = "the debugger's tests use the rest")]
mod stepper;

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use nostr_sansio::mesh::{self, Mesh, Snapshot};
use nostr_sansio::provider::Provider;
use nostr_sansio::relay::{client::Client, server::Server};
use nostr_sansio::replay::ReplayGuard;
use nostr_sansio::router::Router;
use nostr_sansio::store::{self, EventStore};
use nostr_sansio::trace::{self, Trace, TraceError, Traceable};
use nostr_sansio::{EventId, Filter, Machine, Seed, VerifiedEvent};
use serde_json::{Value, json};

use self::common::at_ms;
use self::gateway::Gateway;

fn path(name: &str) -> PathBuf {
    common::process::project_root().join("tests/released/data").join(name)
}

fn read(name: &str) -> String {
    fs::read_to_string(path(name)).unwrap()
}

/// The events that were published, in order. Four of them are replaced or deleted by later ones.
fn history() -> Vec<VerifiedEvent> {
    read("history.jsonl").lines().map(|line| VerifiedEvent::from_json(line).unwrap()).collect()
}

/// What the released gateway then answered to `{}`.
fn served() -> Vec<VerifiedEvent> {
    let (history, ids) = (history(), serde_json::from_str::<Vec<EventId>>(&read("served.json")));
    let find = |id| history.iter().find(|event| event.id() == id).unwrap().clone();
    ids.unwrap().into_iter().map(find).collect()
}

fn obsolete() -> Vec<VerifiedEvent> {
    let (mut events, served) = (history(), served());
    events.retain(|event| !served.contains(event));
    assert_eq!((served.len(), events.len()), (11, 4));
    events
}

/// Whether `new` says all that `old` does. It may have further members.
fn covers(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            old.iter().all(|(key, old)| new.get(key).is_some_and(|new| covers(new, old)))
        }
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| covers(new, old))
        }
        _ => new == old,
    }
}

/// Corrected behaviour may answer an input otherwise, but no setting or input may be lost.
fn check_traces<M: Traceable>() {
    let mut count = 0;
    for file in path("traces").read_dir().unwrap() {
        let file = file.unwrap().path();
        let text = fs::read_to_string(&file).unwrap();
        if trace::machine_name(text.as_bytes()).unwrap() != M::NAME {
            continue;
        }
        count += 1;
        let lines = Vec::from_iter(text.lines().map(|line| line.parse::<Value>().unwrap()));
        let config: M::Config = serde_json::from_value(lines[0]["config"].clone()).unwrap();
        assert!(covers(&json!(config), &lines[0]["config"]), "{file:?}: {}", json!(config));

        let trace = Trace::<M>::open(text.as_bytes()).unwrap();
        let mut machine = trace.start().unwrap_or_else(|error| panic!("{file:?}: {error}"));
        let inputs = Vec::from_iter(lines.iter().filter_map(|line| line.get("input")));
        assert_eq!(trace.steps().map(Result::unwrap).count(), inputs.len());
        for (step, recorded) in trace.steps().map(Result::unwrap).zip(&inputs) {
            assert!(covers(&json!(step.input), recorded), "{file:?}: {}", json!(step.input));
            let result = step.replay(&mut machine, &mut Vec::new());
            assert!(matches!(result, Ok(()) | Err(TraceError::Diverged(_))), "{result:?}");
        }
        let shown = stepper::run(&[&file], "");
        assert_eq!(shown.steps(), Vec::from_iter(1..=inputs.len()), "{file:?}: {}", shown.errors);
    }
    assert_ne!(count, 0);
}

#[test]
fn traces_of_every_machine_open_whole_and_step() {
    check_traces::<Mesh>();
    check_traces::<Provider>();
    check_traces::<Router>();
    check_traces::<ReplayGuard>();
    check_traces::<Client>();
    check_traces::<Server>();
}

#[test]
fn a_mesh_snapshot_restores_every_event_and_delivered_id() {
    let stored = read("mesh-snapshot.jsonl");
    let (snapshot, damaged) = Snapshot::decode(stored.as_bytes()).unwrap();
    assert_eq!(damaged, []);
    let mut mesh = Mesh::new(mesh::Config::default(), Seed::insecure(1)).unwrap();
    assert_eq!(mesh.handle_input(at_ms(0), mesh::Input::Restore(snapshot.clone())), []);

    let cached = BTreeSet::from_iter(mesh.cached_events().map(VerifiedEvent::id));
    assert_eq!(cached, history().iter().map(VerifiedEvent::id).collect());
    assert_eq!(stored.matches(r#"{"delivered":"#).count(), history().len());
    assert_eq!(mesh.retained_state().delivered_ids, history().len());
    assert_eq!(mesh.export(), snapshot);
}

#[test]
fn a_store_export_restores_every_event_and_its_deletions_hold() {
    let mut store = EventStore::new(store::Config::default(), Seed::insecure(1)).unwrap();
    let now = at_ms(0).unix;
    let restored = store.restore(now, read("store-export.json")).unwrap();
    assert_eq!((restored.stored, restored.skipped, restored.invalid), (11, 0, 0));
    obsolete().into_iter().for_each(|event| assert!(store.insert(now, event).is_err()));
    assert_eq!(store.query(now, &[Filter::new()], None).events, served());
}

#[test]
#[cfg_attr(
    not(all(target_pointer_width = "64", target_endian = "little")),
    ignore = "an LMDB file is for one word size and byte order"
)]
fn the_gateway_serves_a_database_whole_and_again_after_a_restart() {
    let directory = tempfile::tempdir().unwrap();
    let database = directory.path().join("events");
    fs::create_dir(&database).unwrap();
    fs::copy(path("database/data.mdb"), database.join("data.mdb")).unwrap();
    for _ in 0..2 {
        let gateway = Gateway::start(&["--db", database.to_str().unwrap()]);
        // An `OK` may call a replaced event a duplicate, so what is served afterwards decides.
        obsolete().iter().for_each(|event| _ = gateway.client().publish(event));
        assert_eq!(gateway.client().subscribe(json!({})), served());
        assert_eq!(gateway.client().subscribe(json!({ "#t": ["rust"] })), history()[..1]);
    }
}
