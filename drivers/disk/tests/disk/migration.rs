//! Directories that `nostr-lmdb` wrote.

use std::fs;
use std::path::Path;

use nostr_database::NostrDatabase;
use nostr_lmdb::NostrLmdb;
use nostr_sansio::router::{Listing, PublishOutcome};
use nostr_sansio::store::Refusal;
use nostr_sansio::{Event, Excerpt, Filter, VerifiedEvent};
use nostr_sansio_disk::Config;
use tempfile::tempdir;

use common::disk_rig::Rig;
use common::{EPOCH, event, note, sign};

/// Puts a `nostr-lmdb` database with these events in the directory.
pub fn write_old(directory: impl AsRef<Path>, events: impl IntoIterator<Item = Event>) {
    // Elsewhere, since `nostr-lmdb` never closes a directory.
    let (elsewhere, events) = (tempdir().unwrap(), Vec::from_iter(events));
    let builder = NostrLmdb::builder(&elsewhere).map_size(1 << 30).process_nip09(false);
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        let old = builder.build().await.unwrap();
        let saves = events.iter().map(|event| old.save_event(event));
        for saved in futures_util::future::join_all(saves).await {
            assert!(saved.unwrap().is_success());
        }
    });
    fs::copy(elsewhere.path().join("data.mdb"), directory.as_ref().join("data.mdb")).unwrap();
}

/// `data/first-release.mdb` is the `data.mdb` of the first release's `gateway --db`, which had
/// acknowledged each event of `data/first-release.jsonl`. An event's content tells its fate.
#[test]
#[cfg(all(target_pointer_width = "64", target_endian = "little"))]
fn the_first_releases_directory_opens_whole_with_its_deletions() {
    let (directory, old) = (tempdir().unwrap(), include_bytes!("../data/first-release.mdb"));
    fs::write(directory.path().join("data.mdb"), old).unwrap();
    let lines = include_str!("../data/first-release.jsonl").lines();
    let events = Vec::from_iter(lines.map(|line| VerifiedEvent::from_json(line).unwrap()));
    let fated = |fate| events.iter().filter(move |event| event.content().starts_with(fate));
    let mut kept: Vec<_> = fated("kept").cloned().collect();
    kept.sort_by(nostr_sansio::filter::standard_order);

    // Neither a clock that is behind nor a lower limit loses what was acknowledged.
    let mut config = Config::default();
    config.store.max_event_bytes = 400;
    drop(Rig::open_with(&directory, config, 0));

    let mut disk = Rig::open(&directory);
    assert_eq!(disk.find("{}"), kept);
    for (fate, refusal) in [("deleted", Refusal::Deleted), ("replaced", Refusal::Superseded)] {
        let refused = PublishOutcome::Refused(Excerpt::new(refusal));
        assert_eq!(disk.publish(fated(fate)), [refused.clone(), refused]);
    }
}

#[test]
fn many_events_of_one_date_are_migrated_and_a_forged_one_is_not() {
    let directory = tempdir().unwrap();
    let mut forged = sign(1, 1, 5, &[], "signed");
    forged.content = "forged".into();
    let spread = [0, 1, EPOCH - 1, EPOCH + 1].map(|time| sign(1, 1, time, &[], ""));
    let crowd = (0..4_200).map(|n| sign(1, 1, EPOCH, &[], &n.to_string()));
    write_old(&directory, crowd.chain(spread).chain([forged]));
    let (items, is_complete) = Rig::open(&directory).list(Listing::new(Filter::new(), 9_999));
    assert_eq!((items.len(), is_complete), (4_204, true));
}

#[test]
fn what_an_earlier_release_adds_later_is_migrated_too() {
    let (first, second) = (tempdir().unwrap(), tempdir().unwrap());
    let deletion = event(0, 5, EPOCH, &[&["e", &note(1).id().to_hex()]], "");
    write_old(&first, [note(1).into()]);
    Rig::open(&first).store([&deletion]);

    fs::copy(first.path().join("events.mdb"), second.path().join("events.mdb")).unwrap();
    write_old(&second, [note(1).into(), note(2).into()]);
    assert_eq!(Rig::open(&second).find(r#"{"kinds":[1]}"#), [note(2)]);
}
