//! Processes that are killed, or run out of room. Each test runs itself again as the victim.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use nostr_sansio::router::PublishOutcome;
use nostr_sansio::{Event, EventId};
use nostr_sansio_disk::{Config, Disk};
use tempfile::tempdir;

use crate::migration::write_old;
use common::disk_rig::{Rig, file_bytes};
use common::process::{PATIENCE, Process};
use common::{note, sized_note};

const VICTIM: &str = "DISK_TEST_VICTIM";
/// A limit on the size of files stands in for a full disk. It is 5 or 10 MiB, by the shell.
const FULL_DISK: &str = "trap '' XFSZ; ulimit -f 10240";

/// The directory to use, if this process is the victim.
fn victims_directory() -> Option<PathBuf> {
    let directory = env::var_os(VICTIM)?;
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    Some(directory.into())
}

fn spawn_victim(directory: impl AsRef<Path>, limits: &str) -> Process {
    let mut command = Command::new("sh");
    command.args(["-c", &format!(r#"{limits}; exec "$@""#), "sh"]).arg(env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", thread::current().name().unwrap()]);
    Process::spawn(command.env(VICTIM, directory.as_ref()))
}

fn held(directory: impl AsRef<Path>) -> Vec<EventId> {
    let listing = nostr_sansio::router::Listing::new(Default::default(), usize::MAX);
    let (items, is_complete) = Rig::open(directory).list(listing);
    assert!(is_complete);
    items.into_iter().map(|(_, id)| id).collect()
}

#[test]
fn acknowledged_events_survive_kill_9() {
    if let Some(directory) = victims_directory() {
        let mut disk = Rig::open(directory);
        // Twenty are always under way.
        for n in 0..u64::MAX {
            disk.begin_publish(&note(n));
            if let Some(oldest) = n.checked_sub(20) {
                assert!(disk.outcome().is_accepted());
                eprintln!("acknowledged {oldest}.");
            }
        }
    }
    let directory = tempdir().unwrap();
    for at_least in [0, 150, 400] {
        // With 8 GB of address space.
        let mut victim = spawn_victim(&directory, "ulimit -v 8000000");
        victim.wait_for(&format!("acknowledged {at_least}."));
        victim.signal("KILL");
        victim.wait();
        let number =
            |line: String| line.strip_prefix("acknowledged ")?.strip_suffix('.')?.parse().ok();
        let last = victim.stderr.iter().filter_map(number).last().unwrap_or(at_least);
        let held = Rig::open(&directory).find("{}");
        assert!((0..=last).all(|n| held.contains(&note(n))));
    }
}

#[test]
fn a_full_disk_fails_publishes_and_loses_nothing() {
    let large = |n| sized_note(n, 200_000);
    if let Some(directory) = victims_directory() {
        let mut disk = Rig::open(directory);
        let mut outcomes = (0..).map(|n| (n, disk.publish([&large(n)]).remove(0)));
        let (stored, outcome) = outcomes.find(|(_, outcome)| !outcome.is_accepted()).unwrap();
        assert!(matches!(outcome, PublishOutcome::Failed(_)));
        assert_eq!(disk.find(r#"{"limit":1}"#).len(), 1);
        return eprintln!("full after {stored}");
    }
    let directory = tempdir().unwrap();
    let stored: u64 = spawn_victim(&directory, FULL_DISK).wait_for("full after ").parse().unwrap();
    assert!(stored > 10);
    assert_eq!(held(&directory).len() as u64, stored);
    Rig::open(&directory).store([&large(stored)]);
}

#[test]
fn a_migration_goes_on_after_a_full_disk_and_after_kill_9() {
    if let Some(directory) = victims_directory() {
        return eprintln!("opened: {:?}", Disk::open(directory, Config::default()).map(drop));
    }
    let directory = tempdir().unwrap();
    let events = Vec::from_iter((0..400).map(|n| sized_note(n, 50_000)));
    write_old(&directory, events.iter().map(Event::from));
    let old = || fs::read(directory.path().join("data.mdb")).unwrap();
    let old_bytes = old();

    for limits in ["trap '' XFSZ; ulimit -f 20", FULL_DISK] {
        assert!(spawn_victim(&directory, limits).wait_for("opened: ").starts_with("Err"));
    }
    let (partly, started) = (file_bytes(&directory), Instant::now());
    assert!(partly > 4 << 20);

    let victim = spawn_victim(&directory, "ulimit -v 8000000");
    victim.wait_for("migrating the events in ");
    while file_bytes(&directory) <= partly && started.elapsed() < PATIENCE {
        thread::sleep(Duration::from_millis(1));
    }
    drop(victim);
    assert!(file_bytes(&directory) > partly);

    let mut expected: Vec<_> = events.iter().map(|event| event.id()).collect();
    expected.sort();
    assert_eq!(held(&directory), expected);
    assert!(old() == old_bytes);
}

#[test]
fn a_migration_shows_its_progress_and_is_done_once() {
    if let Some(directory) = victims_directory() {
        drop(Disk::open(directory, Config::default()).unwrap());
        return;
    }
    let directory = tempdir().unwrap();
    write_old(&directory, (0..3).map(|n| note(n).into()));
    let log = || {
        let mut victim = spawn_victim(&directory, ":");
        assert!(victim.wait().success());
        victim.stderr.iter().collect::<String>()
    };
    assert!(log().contains("migrated 3 of 3 events: 3 newly stored, 0 invalid"));
    assert_eq!(log(), "");
}
