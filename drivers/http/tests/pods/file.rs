//! One process that keeps its used tokens in a file, or in memory alone.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use nostr_sansio::replay::{Claim, Mark};
use nostr_sansio_http::{FileSeenSet, SharedSeenSet};

use crate::faults::BRIEF_OUTAGE;
use common::pods::*;
use common::process::{Process, example};
use common::tokens::*;

#[test]
fn a_file_outlasts_kill_9_with_no_wait() {
    let directory = tempfile::tempdir().unwrap();
    let options = format!("{} {PATIENT}", new_file(directory.path()));
    let mut used = Vec::<String>::new();
    for _ in 0..5 {
        let mut pod = Pod::start(&options);
        pod.readiness().assert(200, "ready");
        for header in &used {
            pod.get(header).assert(401, "already used");
        }
        for _ in 0..5 {
            used.push(new_header());
            assert_eq!(pod.get(used.last().unwrap()).status, 200);
        }
        pod.process.signal("KILL");
        pod.process.wait();
    }
    for entry in std::fs::read_dir(&directory).unwrap() {
        assert_eq!(entry.unwrap().metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[test]
fn claims_that_share_a_sync_are_fresh_once_and_are_all_kept() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("seen");
    FileSeenSet::init(&path).unwrap();
    let claims = Vec::from_iter((0..1_000).map(|n| Claim::new((n / 2).to_string(), 150)));
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    for expected in [500, 0] {
        let set = FileSeenSet::open(&path).unwrap();
        let marks = futures_util::future::try_join_all(claims.iter().map(|it| set.claim(it)));
        let marks = runtime.block_on(marks).unwrap();
        assert_eq!(marks.iter().filter(|mark| **mark != Mark::Seen).count(), expected);
    }
}

#[test]
#[ignore = "takes 5 s; tests/run runs it"]
fn memory_alone_waits_after_each_start() {
    let process = Pod::spawn(BRIEF_OUTAGE);
    process.wait_for("warning: without --seen or --redis");
    let used = Pod::listening(process).wait_for_service();
    let pod = Pod::start("");
    pod.get(&used).assert(503, "was reset");
    pod.readiness().assert(503, "was reset");
}

#[test]
fn a_file_that_is_lost_or_cut_short_waits() {
    for is_lost in [true, false] {
        let directory = tempfile::tempdir().unwrap();
        let (seen, path) = (new_file(directory.path()), directory.path().join("seen"));
        let used = Pod::start(&seen).wait_for_service();
        let bytes = std::fs::read(&path).unwrap();
        std::fs::remove_file(&path).unwrap();
        if !is_lost {
            std::fs::write(&path, &bytes[..bytes.len() - 32]).unwrap();
        }
        let process = Pod::spawn(&seen);
        process.wait_for(if is_lost { "it is missing" } else { "cut short" });
        Pod::listening(process).get(&used).assert(503, "was reset");
        // The file that the last start made does not end the wait.
        Pod::start(&seen).get(&used).assert(503, "was reset");
    }
}

#[test]
fn a_first_start_names_init_which_works_once_and_never_on_an_open_file() {
    let directory = tempfile::tempdir().unwrap();
    let seen = format!("--seen {}", directory.path().join("seen").display());
    let pod = Pod::start(&seen);
    pod.get(&new_header()).assert(503, "http_auth init");
    assert!(init(&seen).unwrap_err().contains("in use by a running process"));
    drop(pod);

    init(&seen).unwrap();
    let (pod, header) = (Pod::start(&format!("{seen} {PATIENT}")), new_header());
    assert_eq!(pod.get(&header).status, 200);
    drop(pod);
    assert!(init(&seen).unwrap_err().contains("it is in use"));
    Pod::start(&seen).get(&header).assert(401, "already used");
}

#[test]
fn a_second_process_is_refused_also_through_a_link_and_another_file_is_left_alone() {
    let directory = tempfile::tempdir().unwrap();
    let _first = Pod::start(&new_file(directory.path()));
    let [link, other] = ["link", "other"].map(|name| directory.path().join(name));
    std::os::unix::fs::symlink("seen", &link).unwrap();
    std::fs::write(&other, "my notes").unwrap();
    for (path, cause) in [(&link, "in use by a running process"), (&other, "not a seen-set")] {
        let mut second = Pod::spawn(&format!("--seen {}", path.display()));
        second.wait_for(cause);
        assert!(!second.wait().success());
    }
    assert_eq!(std::fs::read(other).unwrap(), b"my notes");
}

fn shell(directory: &Path, script: &str) {
    let status = Command::new("sh").args(["-ec", script]).current_dir(directory).status();
    assert!(status.unwrap().success(), "{script}");
}

#[test]
fn a_file_that_is_removed_replaced_or_changed_under_a_process_is_written_again() {
    for change in [
        "cp seen copy; mv copy seen",
        "rm seen",
        "mv seen elsewhere",
        "mv old seen",
        "cp old seen",
        ": >seen",
        "ln -sf old seen",
    ] {
        for is_idle in [false, true] {
            let directory = tempfile::tempdir().unwrap();
            let options = format!("{} {PATIENT}", new_file(directory.path()));
            shell(directory.path(), "cp seen old");
            let pod = Pod::start(&options);
            let mut used = vec![pod.wait_for_service()];
            shell(directory.path(), change);
            if is_idle {
                let path = directory.path().join("seen");
                wait_until(change, || {
                    let length = std::fs::metadata(&path).map_or(0, |it| it.len());
                    length == 56 + 32
                });
            } else {
                used.push(pod.wait_for_service());
            }
            pod.process.wait_for("writing it again from memory");
            drop(pod);

            let pod = Pod::start(&options);
            used.iter().for_each(|header| pod.get(header).assert(401, "already used"));
            assert_eq!(pod.get(&new_header()).status, 200, "{change}");
        }
    }
}

#[test]
fn another_file_in_its_place_is_left_alone_and_stops_service_until_it_is_gone() {
    let directory = tempfile::tempdir().unwrap();
    let pod = Pod::start(&format!("{} {PATIENT}", new_file(directory.path())));
    let used = pod.wait_for_service();
    shell(directory.path(), "ln seen kept; echo my notes >notes; mv notes seen");
    pod.get(&new_header()).assert(503, "unavailable");
    pod.process.wait_for("is out of service: it is not a seen-set");
    pod.process.wait_for("is not ready");
    shell(directory.path(), "grep -q 'my notes' seen; mv kept seen");
    pod.process.wait_for("is ready");
    pod.get(&used).assert(401, "already used");
}

#[test]
fn no_removal_move_or_hard_link_lets_a_second_process_or_init_in() {
    for (before, after, name) in [
        ("", "rm -f seen.*", "seen"),
        ("", "rm seen*", "seen"),
        ("", "cp seen copy; mv copy seen", "seen"),
        ("", "mv seen other", "other"),
        ("", "ln seen other", "other"),
        ("ln seen other", "", "other"),
    ] {
        let directory = tempfile::tempdir().unwrap();
        let options = format!("{} {PATIENT}", new_file(directory.path()));
        shell(directory.path(), before);
        let pod = Pod::start(&options);
        let used = pod.wait_for_service();
        shell(directory.path(), after);
        let second = format!("--seen {}", directory.path().join(name).display());
        assert!(init(&second).unwrap_err().contains("in use by a running process"), "{after}");
        Pod::spawn(&second).wait_for("in use by a running process");
        pod.get(&used).assert(401, "already used");

        // The other name may have been left behind, and must not pass for the whole set.
        let later = pod.wait_for_service();
        drop(pod);
        assert_ne!(Pod::start(&second).get(&later).status, 200, "{before}{after}");
    }
}

#[test]
fn init_refuses_a_file_that_was_cut_to_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let seen = new_file(directory.path());
    let used = Pod::start(&seen).wait_for_service();
    shell(directory.path(), ": >seen");
    assert!(init(&seen).unwrap_err().contains("is empty or damaged"));
    let reply = Pod::start(&seen).get(&used);
    assert!(reply.status == 503 && !reply.body.contains("init"), "{reply:?}");
    assert!(init(&seen).is_err());
}

#[test]
fn an_init_that_cannot_write_leaves_no_file_to_refuse_the_next() {
    let directory = tempfile::tempdir().unwrap();
    let [path, draft] = ["seen", "seen.new"].map(|name| directory.path().join(name));
    std::fs::create_dir(&draft).unwrap();
    FileSeenSet::init(&path).unwrap_err();
    std::fs::remove_dir(&draft).unwrap();
    FileSeenSet::init(&path).unwrap();
}

#[test]
fn a_damaged_magic_or_version_fails_the_start_and_says_what_to_do() {
    for byte in [3, 23] {
        let directory = tempfile::tempdir().unwrap();
        let (seen, path) = (new_file(directory.path()), directory.path().join("seen"));
        let mut bytes = std::fs::read(&path).unwrap();
        bytes[byte] ^= 4;
        std::fs::write(&path, &bytes).unwrap();
        Pod::spawn(&seen).wait_for("delete the file and start without `init`");
        assert_eq!(std::fs::read(&path).unwrap(), bytes);
    }
}

/// A pod whose file has reached the size that it is allowed, and the tokens that it admitted.
fn filled(options: &str) -> (Pod, Vec<String>) {
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"trap '' XFSZ && ulimit -S -f 1 && exec "$0" "$@""#]);
    shell.arg(example("http_auth").get_program()).args(ACME).args(options.split(' '));
    let pod = Pod::listening(Process::spawn(&mut shell));
    let headers = std::iter::repeat_with(new_header).take(100);
    let used = Vec::from_iter(headers.take_while(|header| pod.get(header).status == 200));
    assert!((10..100).contains(&used.len()), "{}", used.len());
    pod.process.wait_for("is out of service");
    pod.get(&new_header()).assert(503, "unavailable");
    pod.readiness().assert(503, "unavailable");
    (pod, used)
}

#[test]
#[ignore = "needs prlimit; tests/run runs it"]
fn a_file_that_has_room_again_is_back_without_a_request() {
    let directory = tempfile::tempdir().unwrap();
    let options = format!("{} {PATIENT}", new_file(directory.path()));
    let (pod, mut used) = filled(&options);
    let limit = [format!("--pid={}", pod.process.id()), "--fsize=1000000:".into()];
    assert!(Command::new("prlimit").args(limit).status().unwrap().success());
    pod.process.wait_for("is back");
    used.push(pod.wait_for_service());
    drop(pod);

    let pod = Pod::start(&options);
    for header in &used {
        pod.get(header).assert(401, "already used");
    }
}

#[test]
fn a_file_that_cannot_grow_admits_nothing_more_and_loses_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let options = format!("{} {PATIENT}", new_file(directory.path()));
    let (pod, used) = filled(&options);
    drop(pod);

    let pod = Pod::start(&options);
    for header in &used {
        pod.get(header).assert(401, "already used");
    }
    assert_eq!(pod.get(&new_header()).status, 200);
}
