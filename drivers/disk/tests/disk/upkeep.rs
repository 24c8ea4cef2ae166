//! Expiry, retention, the size of the file, and files that are not as they should be.

use std::fs;

use nostr_sansio::router::{FetchOutcome, PublishOutcome};
use nostr_sansio::store::RetentionPolicy;
use nostr_sansio::{Filter, VerifiedEvent};
use nostr_sansio_disk::{Cause, Config, Disk};
use tempfile::tempdir;

use crate::removal::would_remove;
use common::disk_rig::{Rig, file_bytes};
use common::{EPOCH, event, filter, note, sized_note};

/// Overwrites every copy of some bytes in the file.
fn tamper(directory: &tempfile::TempDir, from: &[u8], to: &[u8]) {
    let path = directory.path().join("events.mdb");
    let mut bytes = fs::read(&path).unwrap();
    let places = bytes.windows(from.len()).enumerate().filter(|(_, there)| *there == from);
    let places: Vec<_> = places.map(|(at, _)| at).collect();
    assert!(!places.is_empty());
    places.into_iter().for_each(|at| bytes[at..at + to.len()].copy_from_slice(to));
    fs::write(path, bytes).unwrap();
}

#[test]
fn expired_events_hide_nothing_and_are_purged() {
    let (directory, expiration) = (tempdir().unwrap(), (EPOCH + 1).to_string());
    let brief = |n: u64| event(1, 1, 1_000 + n, &[&["expiration", &expiration]], "");
    let notes = Vec::from_iter((0..10).map(|n| event(1, 1, 100 - n, &[], "")));
    let mut disk = Rig::open(&directory);
    disk.store(&notes);
    // More than one transaction removes.
    disk.store(&Vec::from_iter((0..1_500).map(brief)));
    disk.set_clock(EPOCH + 1);
    assert_eq!(disk.find(r#"{"limit":10}"#), notes);
    drop(disk);

    drop(Rig::open_with(&directory, Config::default(), EPOCH + 1));
    assert_eq!(Rig::open(&directory).find("{}"), notes, "with the clock set back");
}

#[test]
fn changed_policies_apply_to_what_is_stored() {
    let directory = tempdir().unwrap();
    let notes = Vec::from_iter((0..9).map(|n| event(1, 1, 900 - n, &[], "")));
    let (profile, reaction) = (event(1, 0, 1, &[], ""), event(1, 7, 999, &[], ""));
    Rig::open(&directory).store(notes.iter().chain([&profile, &reaction]));

    let mut config = Config::default();
    let policy = |json, max_events| RetentionPolicy::new([filter(json)], max_events);
    config.store.retention = vec![policy(r#"{"kinds":[0]}"#, 1), policy(r#"{"kinds":[1]}"#, 5)];
    assert_eq!(would_remove(&directory, config.clone()), (5, 11));
    config.allow_removal = true;
    let kept = Rig::open_with(&directory, config, EPOCH).what_is_left();
    assert!(kept.iter().eq(notes[..5].iter().chain([&profile])));

    let mut room_for_three = Config::default().with_max_bytes(notes[0].size() * 3);
    room_for_three.allow_removal = true;
    let mut disk = Rig::open_with(&directory, room_for_three, EPOCH);
    assert_eq!(disk.what_is_left(), notes[..3]);
    disk.store([&reaction]);
    assert!(disk.what_is_left().iter().eq([&reaction].into_iter().chain(&notes[..2])));
}

#[test]
fn a_bounded_file_stops_growing() {
    let directory = tempdir().unwrap();
    let mut disk = Rig::open_with(&directory, Config::default().with_max_bytes(200_000), EPOCH);
    for n in 0..200 {
        disk.store([&event(1, 1, n, &[], &"x".repeat(20_000))]);
    }
    assert!(file_bytes(&directory) < 1_000_000);
}

#[test]
#[ignore = "writes 140 MB"]
fn the_map_grows_with_the_file() {
    let directory = tempdir().unwrap();
    let mut disk = Rig::open(&directory);
    let events = Vec::from_iter((0..140).map(|n| sized_note(n, 1_000_000)));
    events.chunks(20).for_each(|some| disk.store(some));
    assert!(file_bytes(&directory) > 128 << 20, "the first map has 128 MiB");
    let ends = Filter::new().ids([events[0].id(), events[139].id()]);
    assert_eq!(disk.fetch(vec![ends]).0.len(), 2);
}

#[test]
fn an_event_with_75_000_tags_takes_little_room() {
    let values = Vec::from_iter((0..75_000).map(|n| format!("{n:x}")));
    let tags = Vec::from_iter(values.iter().map(|value| ["t", value.as_str()]));
    let event = event(1, 1, 1, &Vec::from_iter(tags.iter().map(|tag| &tag[..])), "");
    let directory = tempdir().unwrap();
    let mut disk = Rig::open(&directory);
    disk.store([&event]);
    assert_eq!(disk.find(r##"{"#t":["beef"]}"##), [event]);
    assert!(file_bytes(&directory) < 10 << 20, "{}", file_bytes(&directory));
}

#[test]
fn a_full_queue_fails_publishes_and_a_drop_commits_the_rest() {
    let (directory, mut config) = (tempdir().unwrap(), Config::default());
    config.max_queued_bytes = 1;
    let mut disk = Rig::open_with(&directory, config, EPOCH);
    let notes: Vec<VerifiedEvent> = (0..200).map(note).collect();
    let (accepted, failed): (Vec<_>, _) =
        disk.publish(&notes).into_iter().partition(PublishOutcome::is_accepted);
    assert!(matches!(&failed[0], PublishOutcome::Failed(why) if why.as_str().contains("behind")));
    assert!(!disk.database.is_behind());
    disk.begin_publish(&note(200));
    drop(disk);
    assert_eq!(Rig::open(&directory).find("{}").len(), accepted.len() + 1);
}

#[test]
fn a_damaged_event_is_reported_and_costs_no_other() {
    let directory = tempdir().unwrap();
    let (damaged, whole) = (event(1, 1, 20, &[], "pay Alice"), event(1, 1, 10, &[], ""));
    Rig::open(&directory).store([&damaged, &whole]);
    tamper(&directory, b"pay Alice", b"pay Carol");
    let (events, outcome) = Rig::open(&directory).fetch(vec![Filter::new()]);
    assert!(matches!(outcome, FetchOutcome::Failed(why) if why.as_str().contains("damaged")));
    assert_eq!(events, [whole]);
}

#[test]
fn what_cannot_be_opened_is_named_and_left_alone() {
    let directory = tempdir().unwrap();
    let open = |config| Disk::open(&directory, config).unwrap_err();
    let mut config = Config::default();
    config.store.retention.clear();
    assert!(matches!(open(config).cause, Cause::Config(error) if error.field() == "retention"));

    tamper(&directory, b"format\0\0\0\x02", b"format\0\0\0\x03");
    assert!(matches!(open(Config::default()).cause, Cause::UnknownFormat(3)));

    for name in ["events.mdb", "data.mdb"] {
        let (file, text) = (directory.path().join(name), "not a database\n".repeat(999));
        fs::write(&file, &text).unwrap();
        let message = open(Config::default()).to_string();
        assert!(message.contains(directory.path().to_str().unwrap()), "{message}");
        assert_eq!(fs::read_to_string(&file).unwrap(), text);
        fs::remove_file(file).unwrap();
    }
}
