//! The files that a node writes beside its database.
#![cfg(unix)]

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use nostr_sansio::Filter;
use nostr_sansio::router::PublishOutcome;
use nostr_sansio_disk::{Config, Disk};
use nostr_sansio_tokio::{Builder, Error, Joining, Node};

use common::small_disk::{fill, small_disk};
use common::{note, sized_note};

fn joining(joining: Joining) -> Builder {
    Node::builder().joining(joining)
}

fn names(directory: &Path) -> Vec<String> {
    let entries = directory.read_dir().unwrap();
    let mut names =
        Vec::from_iter(entries.map(|it| it.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names
}

#[tokio::test]
async fn the_key_the_book_and_the_trace_are_for_their_owner_only_however_they_were_left() {
    let directory = tempfile::tempdir().unwrap();
    let files = ["book", "key", "trace", "trace.1"];
    let [book, key, trace, _] = files.map(|name| directory.path().join(name));
    for _ in 0..2 {
        let builder = joining(Joining::default().key_file(&key).book_file(&book));
        let node = builder.trace(&trace).trace_max_bytes(100).start().await.unwrap();
        node.publish_to(note(1), node.local_indexes()).await.unwrap();
        node.shutdown().await;
        for file in files.map(|name| directory.path().join(name)) {
            assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600, "{file:?}");
            fs::set_permissions(file, PermissionsExt::from_mode(0o644)).unwrap();
        }
    }
}

#[tokio::test]
async fn a_full_disk_leaves_no_file_half_made() {
    let Some(disk) = small_disk() else { return };
    let [book, key, trace] = ["book", "key", "trace"].map(|name| disk.join(name));
    let with_book = || joining(Joining::default().book_file(&book));
    let each = || [with_book(), Node::builder().key_file(&key), Node::builder().trace(&trace)];
    let filler = fill(&disk);
    for builder in each() {
        assert!(builder.start().await.is_err());
    }
    assert_eq!(names(&disk), ["filler"]);

    fs::remove_file(filler).unwrap();
    let [_, _, traced] = each().map(Builder::start);
    let traced = traced.await.unwrap();
    with_book().key_file(&key).start().await.unwrap().shutdown().await;
    fill(&disk);
    traced.publish(sized_note(1, 20_000)).await.unwrap();
    traced.shutdown().await;
    let read = || [&book, &key, &trace].map(|file| fs::read_to_string(file).unwrap());
    let before = read();
    assert!(before.iter().all(|text| text.ends_with('\n')));

    fill(&disk);
    with_book().key_file(&key).start().await.unwrap().shutdown().await;
    assert!(Node::builder().trace(&trace).start().await.is_err());
    assert_eq!(read(), before);
    assert_eq!(names(&disk), ["book", "filler", "key", "trace"]);
}

#[tokio::test]
async fn what_a_disk_with_a_full_queue_does_not_keep_is_reported_as_failed() {
    let (directory, mut config) = (tempfile::tempdir().unwrap(), Config::default());
    config.max_queued_bytes = 1;
    let builder = Node::builder().local_only().disk(Disk::open(&directory, config).unwrap());
    let node = builder.start().await.unwrap();
    let notes = Vec::from_iter((0..100).map(note));
    let results = futures_util::future::join_all(notes.iter().map(|it| node.publish(it.clone())));
    let mut accepted = 0;
    for result in results.await {
        match result {
            Ok(_) => accepted += 1,
            Err(Error::NotPublished(report)) => {
                assert!(matches!(report.sources[0].outcome, PublishOutcome::Failed(_)), "{report}");
            }
            Err(other) => panic!("{other}"),
        }
    }
    assert!((1..100).contains(&accepted));
    assert_eq!(node.query([Filter::new()]).await.unwrap().events.len(), accepted);
}
