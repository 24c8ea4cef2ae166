//! Backups, exports, imports and deletions.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use nostr_sansio::database::{read_line, write_line};
use nostr_sansio::filter::{Mark, Origin};
use nostr_sansio_disk::Disk;
use nostr_sansio_tokio::Node;
use serde_json::json;

use crate::both::{NewDatabase, on_both_databases};
use common::event;
use common::gateway::{Gateway, now};
use common::nodes::{addressed, dead_url, fresh, sorted, start, until};
use common::operator::*;

on_both_databases! {
    an_export_loses_nothing_and_its_import_widens_nothing,
    an_import_counts_what_it_refuses_and_keeps_the_rest,
    an_import_says_how_many_events_had_to_make_room,
    a_deletion_takes_only_its_matches,
}

fn an_export_loses_nothing_and_its_import_widens_nothing(new: NewDatabase) {
    let (first, second) = (new(), new());
    let (confined, protected) = (fresh(3, 1, "for one relay"), event(1, 1, now(), &[&["-"]], ""));
    let line = write_line(&confined, Mark::new(Origin::Application).confined());
    run_well(&["import", "--db", &first, "-"], &line);
    let gateway = Gateway::start(&["--db", &first]);
    let (mut client, public, message) =
        (gateway.client(), fresh(1, 1, "\u{2028}é\n"), addressed(4, 2));
    assert_eq!(client.log_in(1, &gateway.url()), "");
    let sent = [public.clone(), message.clone(), addressed(30_024, 2), protected.clone()];
    assert_eq!(client.publish_all(&sent).len(), 4);

    let export = run_well(&["export", "--db", &first], "").stdout;
    let read = export.lines().map(|line| read_line(line.as_bytes()).unwrap().0);
    assert_eq!(Vec::from_iter(read), sorted(sent.into_iter().chain([confined])));
    let plain = Vec::from_iter(export.lines().filter(|line| !line.contains(r#""sansio""#)));
    assert_eq!(plain, [public.as_json()]);
    let messages = run_well(&["export", "--db", &first, "--filter", r#"{"kinds":[4]}"#], "").stdout;
    assert_eq!(
        read_line(messages.as_bytes()).unwrap(),
        (message.clone(), Mark::new(Origin::Client))
    );

    run_well(&["import", "--db", &second, "-"], &export);
    assert_eq!(run_well(&["export", "--db", &second], "").stdout, export);
    let copy = Gateway::start(&["--db", &second]);
    assert_eq!(copy.everything(), sorted([public, protected]));
    let mut recipient = copy.client();
    recipient.log_in(2, &copy.url());
    assert_eq!(recipient.ask(json!({ "kinds": [4, 30_024] })).0, [message]);
}

fn an_import_counts_what_it_refuses_and_keeps_the_rest(new: NewDatabase) {
    let (db, now) = (new(), now());
    let kept =
        [fresh(1, 1, "x".repeat(1_100_000)), event(1, 0, now, &[], "new"), fresh(1, 1, "last")];
    let later_mark =
        write_line(&addressed(4, 2), Mark::default()).replace(":1,\"mark", ":2,\"mark");
    let lines = [
        kept[0].as_json(),
        kept[1].as_json(),
        kept[1].as_json(),
        event(1, 0, now - 1, &[], "old").as_json(),
        event(1, 1, now, &[&["expiration", "1"]], "").as_json(),
        &fresh(1, 1, "genuine").as_json().replace("genuine", "forged"),
        "not JSON",
        &later_mark,
        event(1, 1, now + 9_999, &[], "").as_json(),
        kept[2].as_json(),
    ]
    .join("\r\n");
    let ran = run(&["import", "--db", &db, "-"], &format!("\u{feff}{lines}"));
    for said in [
        "imported 3 of 10 events",
        "1 not stored: stored already",
        "1 not stored: duplicate: a newer version",
        "1 not stored: invalid: the event has expired",
        "3 not stored: not a valid event",
        "line 7: ",
        "line 8: its `sansio` member",
        "line 9: invalid: the event is dated too far",
        "4 events could not be imported",
    ] {
        assert!(!ran.is_ok && ran.stderr.contains(said), "no {said:?} in {}", ran.stderr);
    }
    let many = run(&["import", "--db", &db, "-"], &"{}\n".repeat(150)).stderr;
    assert!(many.contains("line 100: ") && many.contains("from line 101 on"), "{many}");
    assert_eq!(run_well(&["export", "--db", &db], "").stdout, lines_of(&sorted(kept)));
}

fn an_import_says_how_many_events_had_to_make_room(new: NewDatabase) {
    let (db, now) = (new(), now());
    let events = Vec::from_iter((0..18).map(|n| event(1, 1, now - 100 + n, &[], "")));
    let ran = run_well(&["import", "--db", &db, "--db-max-bytes", "3000", "-"], &lines_of(&events));
    let gone = 18 - run_well(&["export", "--db", &db], "").stdout.lines().count();
    assert!(ran.stderr.contains(&format!("{gone} events have been evicted")), "{}", ran.stderr);

    let ran =
        run_well(&["import", "--db", &db, "--db-max-bytes", "1000", "--db-allow-removal", "-"], "");
    assert!(ran.stderr.contains(&format!(" {} ", 18 - gone)), "{}", ran.stderr);
    assert!(ran.stderr.contains("Going ahead"), "{}", ran.stderr);
    assert!(run_well(&["export", "--db", &db], "").stdout.len() < 1_100);
}

fn a_deletion_takes_only_its_matches(new: NewDatabase) {
    let (db, now) = (new(), now());
    let events =
        sorted((0..3_000).map(|n| event(n % 2, 1, now - n / 7, &[], &format!("{n} w{}", n % 3))));
    run_well(&["import", "--db", &db, "-"], &lines_of(&events));
    let delete = |filter: serde_json::Value| {
        run_well(&["delete", "--db", &db, "--filter", &filter.to_string()], "").stderr
    };
    assert!(delete(json!({ "authors": [] })).contains("deleted 0 events"));
    assert!(delete(json!({ "authors": [hex(1)] })).contains("deleted 1500 events"));
    assert!(delete(json!({ "search": "w1" })).contains("deleted 500 events"));
    assert!(delete(json!({ "since": 0, "limit": 3 })).contains("deleted 3 events"));
    assert!(delete(json!({ "search": "café नमस्ते 東京 ❤️" })).contains("deleted 0 events"));
    for (slip, why) in [
        (json!({ "author": [] }), "author"),
        (json!({}), "no condition"),
        (json!({ "limit": 100_000 }), "no condition"),
        (json!({ "kinds": null }), "no value"),
        (json!({ "search": " " }), "no value"),
        (json!({ "search": "w2 telegram:spammer" }), "punctuation"),
        (json!({ "search": "w++" }), "punctuation"),
        (json!({ "search": "“w”" }), "punctuation"),
        (json!({ "until": now * 10 }), "in the future"),
        (json!({ "until": now * 1_000 }), "in the future"),
    ] {
        let ran = run(&["delete", "--db", &db, "--filter", &slip.to_string()], "");
        assert!(!ran.is_ok && ran.stderr.contains(why), "{slip}: {}", ran.stderr);
    }
    let mut left = events;
    left.retain(|it| it.author().to_hex() == hex(0) && !it.content().contains("w1"));
    assert_eq!(Gateway::start(&["--db", &db]).everything(), left[3..]);
}

#[test]
fn commands_refuse_a_database_that_is_missing_in_use_or_in_the_way() {
    let directory = tempfile::tempdir().unwrap();
    let [db, missing] =
        ["db", "missing"].map(|it| directory.path().join(it).to_str().unwrap().to_owned());
    let _gateway = Gateway::start(&["--db", &db]);
    let all = r#"{"since":0}"#;
    let refusals: [(&[&str], &str); 10] = [
        (&["import", "--db", "postgres:/relay:hunter2@localhost/relay", "-"], "postgres://"),
        (&["import", "--db", "host=localhost password=hunter2", "-"], "postgres://"),
        (&["import", "--db", &db, "-"], "in use"),
        (&["delete", "--db", &db, "--filter", all], "in use"),
        (&["backup", "--db", &db, &db], "holds a database already"),
        (&["import", "--db", &missing, "nothing.jsonl"], "cannot read"),
        (&["delete", "--db", &missing, "--filter", all], "cannot open"),
        (&["export", "--db", &missing], "cannot open"),
        (&["backup", "--db", "postgres://relay:hunter2@localhost/relay", &missing], "pg_dump"),
        (&["export", "--db", "mysql://relay:hunter2@localhost/relay"], "postgres://"),
    ];
    for (args, why) in refusals {
        let Ran { is_ok, stderr, .. } = run(args, "");
        assert!(
            !is_ok && stderr.contains(why) && !stderr.contains("hunter2"),
            "{args:?}: {stderr}"
        );
    }
    assert!(!std::fs::exists(missing).unwrap());
}

#[test]
fn backups_under_load_open_whole_with_the_outbox_and_the_bans() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name: &str| directory.path().join(name).to_str().unwrap().to_owned();
    let upstream = dead_url();
    let gateway = Gateway::managed(&path("db"), &["--relay", &upstream]);
    gateway.change("banpubkey", json!([hex(2)]));
    let (acknowledged, is_done) = (Mutex::new(Vec::new()), AtomicBool::new(false));
    let (mut client, mut before) = (gateway.client(), Vec::new());
    thread::scope(|scope| {
        scope.spawn(|| {
            for round in (0..).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                let events = Vec::from_iter((0..10).map(|n| fresh(1, 1, round * 10 + n)));
                let taken = client.publish_all(&events);
                acknowledged.lock().unwrap().extend(taken);
            }
        });
        until(|| !acknowledged.lock().unwrap().is_empty());
        for n in 0..5 {
            let known = acknowledged.lock().unwrap().clone();
            before.push((known, run(&["backup", "--db", &path("db"), &path(&n.to_string())], "")));
        }
        is_done.store(true, Ordering::Relaxed);
    });
    assert!(before[0].0.len() < before[4].0.len(), "there was no load");
    for (n, (known, ran)) in before.into_iter().enumerate() {
        assert!(ran.is_ok, "{}", ran.stderr);
        let copy = path(&n.to_string());
        let export = run_well(&["export", "--db", &copy], "").stdout;
        assert!(known.iter().all(|event| export.contains(event.as_json())));
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let disk = Disk::open(&copy, Default::default()).unwrap();
            let node = start(Node::builder().disk(disk).relay(&upstream)).await;
            let unsent = node.unsent().await.unwrap();
            assert!(known.iter().all(|event| unsent.iter().any(|entry| entry.event == *event)));
            assert!(node.moderation().await.unwrap().bans(&fresh(2, 1, "")));
        });
    }
}

#[test]
fn a_backup_leaves_out_the_room_of_what_was_deleted() {
    let directory = tempfile::tempdir().unwrap();
    let [db, copy] =
        ["db", "copy"].map(|it| directory.path().join(it).to_str().unwrap().to_owned());
    let events = Vec::from_iter((0..200).map(|n| fresh(1, 1, format!("{n:5000}"))));
    run_well(&["import", "--db", &db, "-"], &lines_of(&events));
    run_well(&["delete", "--db", &db, "--filter", r#"{"since":0,"limit":190}"#], "");
    run_well(&["backup", "--db", &db, &copy], "");
    let bytes =
        |directory: &str| std::fs::metadata(format!("{directory}/events.mdb")).unwrap().len();
    assert!(bytes(&copy) * 5 < bytes(&db));
    assert_eq!(Gateway::start(&["--db", &copy]).everything(), sorted(events)[190..]);
}

#[test]
fn a_file_that_is_compressed_or_unmarked_utf_16_is_named_as_such() {
    let directory = tempfile::tempdir().unwrap();
    let [db, file] =
        ["db", "events.gz"].map(|it| directory.path().join(it).to_str().unwrap().to_owned());
    let files: [(&[u8], _); 2] =
        [(b"\x1f\x8b\x08\xff\n\xfe\n\xfd", "is compressed"), (b"{\0}\0\n\0{\0}\0", "is UTF-16")];
    for (bytes, cause) in files {
        std::fs::write(&file, bytes).unwrap();
        let Ran { is_ok, stderr, .. } = run(&["import", "--db", &db, &file], "");
        assert!(!is_ok && stderr.contains(cause) && !stderr.contains("line 2"), "{stderr}");
    }
}
