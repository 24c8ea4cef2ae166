//! Declaring a Redis new, which is a step of its own.

use crate::faults::{BRIEF_OUTAGE, assert_survives_reset};
use common::pods::*;
use common::tokens::*;

#[track_caller]
fn assert_in_use(store: &str) {
    let error = init(store).unwrap_err();
    assert!(error.contains("in use"), "{error}");
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn a_first_start_names_init_which_ends_the_wait_and_works_once() {
    let redis = Redis::start("");
    let store = format!("--redis {}", redis.url());
    let process = Pod::spawn(&format!("{store} {PATIENT}"));
    assert!(process.wait_for("is not ready").contains("http_auth init"));
    let pod = Pod::listening(process);
    pod.get(&new_header()).assert(503, "http_auth init");
    pod.readiness().assert(503, "http_auth init");

    // A token of this date is one that waiting would never admit.
    let header = new_header();
    init(&store).unwrap();
    assert_in_use(&store);
    pod.process.wait_for("is ready");
    assert_eq!(pod.get(&header).status, 200);
    assert_eq!(Pod::start(&format!("{store} {PATIENT}")).get(&new_header()).status, 200);
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn init_refuses_a_redis_that_shows_a_reset_and_no_pod_invites_it() {
    let failover = |redis: &Redis| {
        let empty = Redis::start("");
        redis.run(&format!("REPLICAOF 127.0.0.1 {}", empty.port));
        redis.wait_for("INFO replication", "master_link_status:up");
        redis.run("REPLICAOF NO ONE");
    };
    for reset in ["FLUSHALL", "FLUSHDB", "SWAPDB 0 1", "a failover"] {
        for is_init_first in [true, false] {
            let redis = Redis::start("");
            let store = format!("--redis {}", redis.url());
            let used = Pod::on(&redis, PATIENT).wait_for_service();
            if reset == "a failover" {
                failover(&redis)
            } else {
                redis.run(reset)
            }
            let assert_refused = || {
                let error = init(&store).unwrap_err();
                assert!(error.contains("without `init`") && error.contains("90 s"), "{error}");
            };
            if is_init_first {
                assert_refused();
            }
            let pod = Pod::start(&store);
            assert_refused();
            for reply in [pod.get(&used), pod.readiness(), Pod::start(&store).get(&used)] {
                reply.assert(503, "was reset");
                assert!(!reply.body.contains("init"), "{reset}: {reply:?}");
            }
        }
    }
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn init_says_nothing_of_a_redis_that_has_restarted_since() {
    for has_dump in [false, true] {
        let mut redis = Redis::start("");
        let store = format!("--redis {}", redis.url());
        init(&store).unwrap();
        if has_dump {
            redis.run("SAVE");
        }
        let used = Pod::start(&store).wait_for_service();
        redis.kill();
        redis.restart();
        assert_eq!(redis.query::<u64>("DBSIZE"), if has_dump { 2 } else { 0 });
        Pod::start(&store).get(&used).assert(503, "was reset");
    }
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn init_refuses_a_redis_with_only_another_writers_claim_and_writes_nothing() {
    let redis = Redis::start("");
    let store = format!("--redis {}", redis.url());
    redis.run("MSET buzz:acme:nip98:ab 1 buzz:acme:presence 1");
    assert_in_use(&store);
    assert_eq!(redis.query::<u64>("DBSIZE"), 2);
    redis.run("DEL buzz:acme:nip98:ab");
    init(&store).unwrap();
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn an_init_after_a_restart_misleads_no_pod_that_was_running_and_that_pod_takes_it_back() {
    let mut redis = Redis::start("");
    let store = format!("--redis {}", redis.url());
    let pods = [Pod::on(&redis, BRIEF_OUTAGE)];
    let used = [pods[0].wait_for_service()];
    pods[0].process.signal("STOP");
    redis.kill();
    redis.restart();
    init(&store).unwrap();
    pods[0].process.signal("CONT");
    assert_survives_reset(&pods, &used);
    Pod::start(&store).get(&used[0]).assert(503, "was reset");

    redis.kill();
    redis.restart();
    pods[0].process.wait_for("Redis was reset");
    assert_in_use(&store);
}
