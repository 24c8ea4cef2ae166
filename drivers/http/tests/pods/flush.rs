//! Redis emptied while it runs, which only the marker key shows.

use crate::faults::{BRIEF_OUTAGE, assert_survives_reset};
use crate::redis_store::{MARKER, key, notes_only};
use common::pods::*;
use common::tokens::*;

fn use_tokens(pod: &Pod, count: usize) -> Vec<String> {
    (0..count).map(|_| pod.wait_for_service()).collect()
}

/// A pod that nobody vouches for, with the shortest outage.
fn newcomer(redis: &Redis) -> Pod {
    Pod::start(&format!("--redis {} {BRIEF_OUTAGE}", redis.url()))
}

/// A Redis that has been up for longer than such an outage.
fn old_redis() -> Redis {
    let redis = Redis::start("");
    wait_until("Redis is older than the outage", || redis.uptime() >= 7);
    redis
}

/// All that a pod of the first release does to Redis for a token. Returns whether it admits it.
fn claim_without_marker(redis: &Redis, header: &str) -> bool {
    redis.query::<Option<String>>(&format!("SET {} 1 NX EX 150", key("acme", header))).is_some()
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn no_used_token_is_admitted_after_any_kind_of_flush() {
    let redis = Redis::start("");
    let pods = [(); 2].map(|()| Pod::on(&redis, BRIEF_OUTAGE));
    for flush in ["FLUSHALL", "FLUSHDB ASYNC", "SWAPDB 0 1"] {
        let used = use_tokens(&pods[0], 20);
        redis.run(flush);
        // Sooner than the next look, so the read behind each claim has to catch it.
        for (header, pod) in used.iter().zip(pods.iter().cycle()) {
            pod.get(header).assert(503, "was reset");
        }
        assert_survives_reset(&pods, &used);
    }
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn a_marker_that_another_pod_has_set_again_still_shows_the_flush() {
    let redis = Redis::start("");
    let pods = [Pod::on(&redis, BRIEF_OUTAGE)];
    let used = use_tokens(&pods[0], 5);
    pods[0].process.signal("STOP");
    redis.run("FLUSHALL");
    drop(Pod::on(&redis, BRIEF_OUTAGE));
    assert!(notes_only(&redis));
    pods[0].process.signal("CONT");
    assert_survives_reset(&pods, &used);
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn pods_that_start_after_a_flush_know_of_it_and_later_ones_serve_at_once() {
    let redis = old_redis();
    let used = use_tokens(&newcomer(&redis), 5);
    redis.run("FLUSHALL");
    // The first finds no marker, and the second finds the first one's.
    let pods = [newcomer(&redis), newcomer(&redis)];
    for pod in &pods {
        used.iter().for_each(|header| pod.get(header).assert(503, "was reset"));
    }
    pods[0].wait_for_service();
    assert_eq!(newcomer(&redis).get(&new_header()).status, 200);
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn a_pod_joins_those_that_know_no_marker_or_no_record_at_once() {
    let (marked, marker) = (Redis::start(""), "1 0 00000000000000ab");
    let mut connection = redis::Client::open(marked.url()).unwrap().get_connection().unwrap();
    redis::cmd("SET").arg(MARKER).arg(marker).exec(&mut connection).unwrap();
    assert!(init(&format!("--redis {}", marked.url())).unwrap_err().contains("in use"));

    for redis in [&old_redis(), &marked] {
        let (theirs, ours) = (new_header(), new_header());
        assert!(claim_without_marker(redis, &theirs));
        let pod = newcomer(redis);
        pod.get(&theirs).assert(401, "already used");
        assert_eq!(pod.get(&ours).status, 200);
        assert!(!claim_without_marker(redis, &ours));
        assert!(claim_without_marker(redis, &new_header()));
    }
    // Any change to it would be a reset for them.
    assert_eq!(marked.query::<String>(&format!("GET {MARKER}")), marker);
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn an_acl_that_denies_the_marker_gets_one_warning_and_stops_no_service() {
    let redis = old_redis();
    for rules in ["~buzz:* +set +info", "~buzz:acme:* +@all", "%R~* ~buzz:acme:* +@all"] {
        redis.run(&format!("ACL SETUSER pod reset on >secret {rules}"));
        let process = Pod::spawn(&format!("--redis {} {BRIEF_OUTAGE}", redis.pod_url()));
        process.wait_for("warning: an ACL denies GET or SET on buzz:nip98:marker:0");
        let (pod, header) = (Pod::listening(process), new_header());
        assert_eq!([pod.get(&header).status, pod.get(&header).status], [200, 401], "{rules}");

        redis.wait_for_denials(3);
        assert_eq!(pod.get(&new_header()).status, 200);
        assert_eq!(Vec::from_iter(pod.process.stderr.try_iter()), [""; 0]);
    }
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn the_marker_can_be_denied_and_allowed_again_under_a_running_pod() {
    let redis = Redis::start("");
    redis.run("ACL SETUSER pod on >secret ~buzz:* +set +get +info");
    redis.declare_new();
    let pods = [Pod::start(&format!("--redis {} {BRIEF_OUTAGE}", redis.pod_url()))];
    let used = use_tokens(&pods[0], 1);
    redis.run("ACL SETUSER pod -get");
    assert_eq!(pods[0].get(&new_header()).status, 200);
    pods[0].process.wait_for("warning: an ACL denies");
    redis.run("FLUSHALL");
    redis.run("ACL SETUSER pod +get");
    pods[0].process.wait_for("Redis was reset");
    pods[0].get(&used[0]).assert(503, "was reset");
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn a_pod_starts_on_a_redis_that_has_no_room_for_the_marker_yet() {
    let redis = Redis::start("--maxmemory 1");
    let process = Pod::spawn(&format!("--redis {} {PATIENT}", redis.url()));
    assert!(process.wait_for("Redis is out of service").contains("OOM"));
    let pod = Pod::listening(process);
    pod.get(&new_header()).assert(503, "unavailable");
    redis.run("CONFIG SET maxmemory 0");
    pod.process.wait_for("Redis is back");
    redis.declare_new();
    pod.wait_for_service();
}
