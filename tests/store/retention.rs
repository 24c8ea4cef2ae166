//! Bounds, the cost of queries, and export.

use nostr_sansio::store::{Config, EventStore, Insertion, Refusal, RestoreError, RetentionPolicy};
use nostr_sansio::{Seed, Timestamp, VerifiedEvent};

use crate::{NOW, find, store_of, store_under, store_with};
use common::{self, EPOCH, event, filter, public_key};

fn note_at(time: u64) -> VerifiedEvent {
    event(1, 1, time, &[], "")
}

fn what_is_left(store: &EventStore) -> Vec<VerifiedEvent> {
    store.check_invariants();
    let answer = store.query(NOW, &[filter("{}")], None);
    assert!(!answer.is_complete && answer.evicted.is_some());
    answer.events
}

#[test]
#[ignore = "needs the outside data"]
fn the_retention_cases_of_the_outside_data_hold() {
    let vectors = common::outside::vectors();
    let cases = vectors["retentionCases"].as_array().unwrap();
    assert!(!cases.is_empty());
    for case in cases {
        let filters = case["policy"]["filters"].as_array().unwrap().iter();
        let max_events = case["policy"]["maxEvents"].as_u64().unwrap() as usize;
        let policy = RetentionPolicy::new(filters.map(|f| filter(&f.to_string())), max_events);
        let json = vectors["events"][case["event"].as_str().unwrap()].to_string();
        let event = VerifiedEvent::from_json(json).unwrap();
        assert_eq!(case["accepts"], policy.accepts(&event), "{}", case["name"]);
        assert_eq!(case["accepts"], store_under([policy]).insert(NOW, event).is_ok());
    }
}

#[test]
fn each_policy_has_room_of_its_own() {
    let policy = |json, max_events| RetentionPolicy::new([filter(json)], max_events);
    let mut store = store_under([policy(r#"{"kinds":[0]}"#, 1), policy(r#"{"kinds":[0,1]}"#, 2)]);
    let profile = event(1, 0, 1, &[], "");
    for event in [profile.clone(), note_at(10), note_at(12), note_at(11)] {
        assert_eq!(store.insert(NOW, event), Ok(Insertion::Stored));
    }
    assert_eq!(store.insert(NOW, note_at(10)), Err(Refusal::NoRoom));
    assert_eq!(store.insert(NOW, event(1, 7, 20, &[], "")), Err(Refusal::NotRetained));
    assert_eq!(what_is_left(&store), [note_at(12), note_at(11), profile]);
}

#[test]
fn events_dated_ahead_lock_no_writer_out() {
    let mut store = store_under([RetentionPolicy::new([], 77)]);
    for n in 0..77 {
        store.insert(NOW, event(2, 1, EPOCH + 290, &[], &n.to_string())).unwrap();
    }
    // The first in the very second of the flood.
    for n in 0..77 {
        let time = EPOCH + n / 20;
        let note = event(1, 1, time, &[], &n.to_string());
        assert_eq!(store.insert(Timestamp::from_secs(time), note), Ok(Insertion::Stored));
    }
    assert!(what_is_left(&store).iter().all(|event| event.author() == public_key(1)));
}

#[test]
fn a_version_that_does_not_fit_leaves_the_old_one() {
    let (old, note) = (event(1, 0, 10, &[], ""), note_at(30));
    let mut store =
        store_under([RetentionPolicy::default().with_max_bytes(old.size() + note.size())]);
    store.insert(NOW, old.clone()).unwrap();
    store.insert(NOW, note.clone()).unwrap();
    assert_eq!(store.insert(NOW, event(1, 0, 20, &[], "x")), Err(Refusal::NoRoom));
    assert_eq!(what_is_left(&store), [note, old]);
}

#[test]
fn a_deletion_outlasts_filters_and_floods() {
    let deletion = event(1, 5, 21, &[&["e", &note_at(20).id().to_hex()]], "");
    let mut store = store_under([RetentionPolicy::new([filter(r#"{"kinds":[1]}"#)], 3)]);
    store.insert(NOW, deletion.clone()).unwrap();
    (30..40).for_each(|time| assert!(store.insert(NOW, note_at(time)).is_ok()));
    assert_eq!(store.insert(NOW, note_at(20)), Err(Refusal::Deleted));

    let mut store = store_with(|config| config.deletions.max_events = 0);
    store.insert(NOW, note_at(20)).unwrap();
    assert_eq!(store.insert(NOW, deletion), Ok(Insertion::Applied));
    assert_eq!(find(&store, "{}"), []);
}

#[test]
fn indexed_queries_pass_over_other_events_and_a_vain_search_is_cut_short() {
    let mut store = store_with(|config| config.max_misses_per_query = 4);
    let needle = event(2, 7, 1, &[&["t", "rare"], &["t", "common"]], "needle");
    store.insert(NOW, needle.clone()).unwrap();
    for time in 2..100 {
        store.insert(NOW, event(1, 1, time, &[&["t", "common"]], "interchangeable")).unwrap();
    }
    let by_author = format!(r##"{{"authors":["{}"],"#t":["common"]}}"##, public_key(2));
    let by_id = format!(r#"{{"ids":["{}"]}}"#, needle.id());
    let rare_last = r##"{"#t":["common"],"kinds":[7]}"##;
    for json in [&by_author, &by_id, rare_last, r##"{"#t":["rare"]}"##, r#"{"until":1}"#] {
        assert!(find(&store, json).iter().eq([&needle]), "{json}");
    }
    assert_eq!(find(&store, r#"{"search":"needle"}"#), [needle]);
    // The index tells words apart by their first ten letters.
    let answer = store.query(NOW, &[filter(r#"{"search":"interchangeably"}"#)], None);
    assert_eq!((answer.events, answer.is_complete), (vec![], false));
}

#[test]
fn the_rarest_condition_bounds_the_work() {
    let mut store = store_with(|config| config.max_misses_per_query = 4);
    let needle = event(1, 7, 1, &[&["t", "x"]], "");
    store.insert(NOW, needle.clone()).unwrap();
    // The author and the tag alternate and never meet, so only the kind can make the leap.
    for time in 2..50 {
        let topic = ["x", "y"][time as usize % 2];
        store.insert(NOW, event(time % 2, 1, time, &[&["t", topic]], "")).unwrap();
    }
    let json = format!(r##"{{"authors":["{}"],"#t":["x"],"kinds":[7]}}"##, public_key(1));
    assert_eq!(find(&store, &json), [needle]);
}

#[test]
fn restoring_skips_only_the_bad_events() {
    let events = [event(1, 1, 30, &[], "first"), note_at(20), note_at(10)];
    let export = store_of(events.iter().rev()).export();
    let listed = events.each_ref().map(VerifiedEvent::as_json).join(",");
    assert_eq!(
        export,
        format!(r#"{{"version":2,"events":[{listed}],"marks":{{}},"evictions":[]}}"#)
    );

    let mut store = store_of([&events[2]]);
    let damaged = export.replace("first", "forged").replace(r#""events":["#, r#""events":[7,"#);
    let restored = store.restore(NOW, damaged).unwrap();
    assert_eq!((restored.stored, restored.skipped, restored.invalid), (1, 1, 2));

    let future = r#"{"version":3,"events":{}}"#;
    assert_eq!(store.restore(NOW, future), Err(RestoreError::UnknownVersion(3)));
    for broken in ["", r#"{"events":[]}"#, r#"{"version":1}"#, &export[..export.len() - 2]] {
        assert!(matches!(store.restore(NOW, broken), Err(RestoreError::Syntax(_))), "{broken}");
    }
    assert_eq!(find(&store, "{}"), events[1..]);
}

#[test]
fn mixed_events_survive_export_and_restore() {
    let events = common::mixed::events();
    let (store, mut copy) = (store_of(&events), store_with(|_| {}));
    assert!(store.retained_state().events > events.len() / 2);
    copy.restore(NOW, store.export()).unwrap();
    assert_eq!(copy.retained_state(), store.retained_state());
    assert_eq!(find(&copy, "{}"), find(&store, "{}"));
}

#[test]
fn bad_config_names_the_field() {
    let mut config = Config::default();
    config.retention.clear();
    assert_eq!(EventStore::new(config, Seed::insecure(1)).unwrap_err().field(), "retention");
}
