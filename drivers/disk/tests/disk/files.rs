//! Who may read and write a directory, and files that were cut short.

use std::fs;
use std::path::Path;

use nostr_sansio::router::PublishOutcome;
use nostr_sansio::{Event, VerifiedEvent};
use nostr_sansio_disk::{Cause, Config, Disk};
use tempfile::tempdir;

use crate::migration::write_old;
use common::disk_rig::Rig;
use common::{EPOCH, event, note, sized_note};

fn refusal(directory: impl AsRef<Path>) -> Cause {
    Disk::open(directory, Config::default()).unwrap_err().cause
}

#[cfg(unix)]
mod modes {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn mode(path: &Path) -> u32 {
        path.metadata().unwrap().permissions().mode() & 0o777
    }

    fn set_mode(path: &Path, mode: u32) {
        fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
    }

    #[test]
    fn a_database_is_for_its_owner_only_however_it_was_left() {
        let parent = tempdir().unwrap();
        let directory = parent.path().join("events");
        let files = || directory.read_dir().unwrap().map(|entry| entry.unwrap().path());
        let check = |count| {
            assert_eq!(mode(&directory), 0o700);
            assert_eq!(Vec::from_iter(files().map(|file| mode(&file))), vec![0o600; count]);
        };
        Rig::open(&directory).store([&note(1)]);
        check(4);

        write_old(&directory, [note(2).into()]);
        fs::write(directory.join("lock.mdb"), "").unwrap();
        files().for_each(|file| set_mode(&file, 0o644));
        set_mode(&directory, 0o755);
        assert_eq!(Rig::open(&directory).find("{}").len(), 2);
        check(6);
    }

    #[test]
    fn a_directory_that_holds_other_files_keeps_its_mode_and_theirs() {
        let directory = tempdir().unwrap();
        let (directory, other) = (directory.path(), directory.path().join("index.html"));
        fs::write(&other, "").unwrap();
        set_mode(&other, 0o644);
        set_mode(directory, 0o755);
        drop(Rig::open(directory));
        assert_eq!(
            [directory, &other, &directory.join("events.mdb")].map(mode),
            [0o755, 0o644, 0o600]
        );
    }
}

#[test]
fn a_second_writer_is_refused_until_the_first_has_gone() {
    let directory = tempdir().unwrap();
    let mut first = Rig::open(&directory);
    assert!(matches!(refusal(&directory), Cause::InUse));
    first.store([&note(1)]);
    drop(first);
    assert_eq!(Rig::open(&directory).find("{}"), [note(1)]);
}

#[test]
fn a_reader_makes_and_changes_nothing() {
    let directory = tempdir().unwrap();
    let tight = || Config::default().with_max_bytes(1);
    assert!(Disk::open_read_only(&directory, tight()).is_err());
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);

    Rig::open(&directory).store([&note(1)]);
    let mut reader = Rig::around(Disk::open_read_only(&directory, tight()).unwrap());
    assert!(matches!(reader.publish([&note(2)])[..], [PublishOutcome::Failed(_)]));
    assert_eq!(reader.find("{}"), [note(1)]);
}

/// Lengths within the headers, and on and beside the edge of each page.
fn cuts(length: usize) -> impl Iterator<Item = usize> {
    let edges = (4_096..length).step_by(4_096).flat_map(|edge| [edge - 1, edge, edge + 200]);
    [1, 100].into_iter().chain(edges).chain([length - 1])
}

#[test]
fn a_file_that_was_cut_short_is_an_error_and_is_left_alone() {
    let directory = tempdir().unwrap();
    let file = directory.path().join("events.mdb");
    let mut disk = Rig::open(&directory);
    disk.store(&Vec::from_iter((0..40).map(note)));
    // No free run of pages holds it, so it is at the end of the file.
    disk.store([&sized_note(40, 300_000)]);
    drop(disk);
    let whole = fs::read(&file).unwrap();
    for length in cuts(whole.len()).chain([0]) {
        fs::write(&file, &whole[..length]).unwrap();
        let read_only = Disk::open_read_only(&directory, Config::default()).unwrap_err().cause;
        for cause in [refusal(&directory), read_only] {
            assert!(matches!(cause, Cause::CutShort { bytes, .. } if bytes == length as u64));
        }
        assert!(fs::read(&file).unwrap() == whole[..length]);
    }
}

#[test]
fn a_file_to_migrate_that_was_cut_short_is_an_error() {
    let directory = tempdir().unwrap();
    let file = directory.path().join("data.mdb");
    write_old(&directory, [Event::from(sized_note(1, 100_000))]);
    let whole = fs::read(&file).unwrap();
    for length in cuts(whole.len()) {
        fs::write(&file, &whole[..length]).unwrap();
        assert!(matches!(refusal(&directory), Cause::CutShort { .. }), "at {length}");
    }
    fs::write(&file, whole).unwrap();
    assert_eq!(Rig::open(&directory).find("{}").len(), 1);
}

/// LMDB leaves such a file itself, when a transaction frees pages that it has just taken.
#[test]
fn a_file_that_lacks_only_free_pages_opens_whole() {
    let directory = tempdir().unwrap();
    let file = directory.path().join("events.mdb");
    let mut disk = Rig::open(&directory);
    let large: Vec<VerifiedEvent> = (0..3).map(|n| sized_note(n, 900_000)).collect();
    let ids = Vec::from_iter(large.iter().map(|event| event.id().to_hex()));
    (0..5).for_each(|n| disk.store([&note(n)]));
    disk.store(&large);
    disk.store([&event(0, 5, EPOCH, &[&["e", &ids[0]], &["e", &ids[1]], &["e", &ids[2]]], "")]);
    // These move the pages that are in use towards the start.
    (5..10).for_each(|n| disk.store([&note(n)]));
    let held = disk.find("{}");
    drop(disk);

    let length = file.metadata().unwrap().len();
    fs::File::options().write(true).open(&file).unwrap().set_len(length - (1 << 20)).unwrap();
    let mut disk = Rig::open(&directory);
    assert_eq!(disk.find("{}"), held);
    disk.store([&sized_note(10, 900_000)]);
}
