//! Openings with retention policies that have no room for what is stored.

use std::fs;
use std::path::Path;

use nostr_sansio::router::PublishOutcome;
use nostr_sansio::{Event, VerifiedEvent};
use nostr_sansio_disk::{Cause, Config, Disk};
use tempfile::tempdir;

use crate::migration::write_old;
use common::disk_rig::Rig;
use common::small_disk::{fill, small_disk};
use common::{EPOCH, event};

/// They are of one size, and the later ones are newer.
fn dated(n: u64) -> VerifiedEvent {
    event(n % 7, 1, 10_000 + n, &[&["t", &format!("{n:05}")]], &"x".repeat(1_000))
}

fn room_for(events: usize) -> Config {
    Config::default().with_max_bytes(events * dated(0).size())
}

fn confirmed(mut config: Config) -> Config {
    config.allow_removal = true;
    config
}

#[track_caller]
pub fn would_remove(directory: impl AsRef<Path>, config: Config) -> (usize, usize) {
    match Disk::open(directory, config).unwrap_err().cause {
        Cause::WouldRemove { events, of, .. } => (events, of),
        other => panic!("{other}"),
    }
}

#[test]
fn an_opening_that_would_remove_events_says_how_many_and_changes_nothing() {
    let directory = tempdir().unwrap();
    let notes = Vec::from_iter((0..20).rev().map(dated));
    Rig::open(&directory).store(&notes);
    let file = || fs::read(directory.path().join("events.mdb")).unwrap();
    let before = file();
    assert_eq!(would_remove(&directory, room_for(19)), (1, 20));
    assert_eq!(would_remove(&directory, Config::default().with_max_bytes(500)), (20, 20));
    assert!(file() == before);

    assert_eq!(Rig::open_with(&directory, room_for(20), EPOCH).find("{}"), notes);
    assert_eq!(
        Rig::open_with(&directory, confirmed(room_for(3)), EPOCH).what_is_left(),
        notes[..3]
    );
    assert_eq!(Rig::open_with(&directory, room_for(3), EPOCH).what_is_left(), notes[..3]);
}

#[test]
fn deletion_requests_count_against_their_own_room() {
    let directory = tempdir().unwrap();
    let request = event(1, 5, EPOCH, &[&["e", &dated(1).id().to_hex()]], "");
    Rig::open(&directory).store([&request, &dated(2)]);
    assert_eq!(would_remove(&directory, room_for(2)), (1, 2));
}

#[test]
fn a_migration_that_would_leave_events_out_is_refused_too() {
    let directory = tempdir().unwrap();
    let notes = Vec::from_iter((0..20).rev().map(dated));
    Rig::open_with(&directory, room_for(5), EPOCH).store(&notes[..2]);
    write_old(&directory, notes[1..].iter().map(Event::from));
    assert_eq!(would_remove(&directory, room_for(5)), (15, 20));
    assert_eq!(
        Rig::open_with(&directory, confirmed(room_for(5)), EPOCH).what_is_left(),
        notes[..5]
    );
    assert_eq!(Rig::open_with(&directory, room_for(5), EPOCH).what_is_left(), notes[..5]);
}

fn remove_on_a_full_disk(disk: &Path, stored: u64) {
    let directory = disk.join("events");
    fill(disk);
    assert_eq!(would_remove(&directory, room_for(10)), (stored as usize - 10, stored as usize));
    let mut rig = Rig::open_with(&directory, confirmed(room_for(10)), EPOCH);
    assert_eq!(rig.what_is_left(), Vec::from_iter((stored - 10..stored).rev().map(dated)));
    rig.store([&dated(stored)]);
}

#[test]
fn a_confirmed_removal_works_on_a_disk_that_something_else_has_filled() {
    let Some(disk) = small_disk() else { return };
    // In few commits, which leave few free pages in the file.
    let mut rig = Rig::open(disk.join("events"));
    rig.store(&Vec::from_iter((0..2_000).map(dated)));
    drop(rig);
    remove_on_a_full_disk(&disk, 2_000);
}

#[test]
fn a_confirmed_removal_works_on_a_disk_that_an_earlier_release_has_filled() {
    let Some(disk) = small_disk() else { return };
    let mut rig = Rig::open(disk.join("events"));
    // It set no room aside.
    fs::remove_file(disk.join("events/reserve")).unwrap();
    let stored = (0..).find(|n| rig.publish([&dated(*n)]) != [PublishOutcome::Accepted]).unwrap();
    drop(rig);
    remove_on_a_full_disk(&disk, stored);
}

#[test]
fn a_first_start_on_a_full_disk_leaves_no_half_of_a_database() {
    let Some(disk) = small_disk() else { return };
    let directory = disk.join("events");
    let filler = fs::File::options().write(true).open(fill(&disk)).unwrap();
    let mut failures = 0;
    while Disk::open(&directory, Config::default()).is_err() {
        assert!(!directory.join("events.new").exists());
        filler.set_len(filler.metadata().unwrap().len() - 4_096).unwrap();
        failures += 1;
        assert!(failures < 100);
    }
    assert!(failures > 2);
    filler.set_len(0).unwrap();
    Rig::open(&directory).store([&dated(1)]);
}
