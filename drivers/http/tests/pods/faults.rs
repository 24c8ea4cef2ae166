//! Redis killed, frozen, out of memory, restarted and failed over under running pods.

use std::time::{Duration, Instant};

use crate::redis_store::RECORD;
use common::pods::*;
use common::tokens::*;

/// Shortens the outage after a reset from 90 s to 5 s.
pub const BRIEF_OUTAGE: &str = "--future-tolerance 0 --margin 4 --claim-timeout 2";

/// Checks for a 503 that nothing but the claim timeout held up.
fn assert_unavailable(pod: &Pod, header: &str) -> Reply {
    let start = Instant::now();
    let reply = pod.get(header);
    assert_eq!(reply.status, 503, "{reply:?}");
    assert!(reply.header("retry-after").is_some());
    // Twice the timeout, for a loaded machine's sake.
    assert!(start.elapsed() < Duration::from_secs(4), "{:?}", start.elapsed());
    reply
}

fn two_pods(redis: &Redis) -> [Pod; 2] {
    [(); 2].map(|()| Pod::on(redis, BRIEF_OUTAGE))
}

/// Replays `used` until each pod has noticed the reset, and checks that service then comes back
/// for new tokens only.
pub fn assert_survives_reset(pods: &[Pod], used: &[String]) {
    for pod in pods {
        wait_until("the pod notices the reset", || {
            let replies = Vec::from_iter(used.iter().map(|header| pod.get(header)));
            assert!(replies.iter().all(|reply| reply.status != 200), "{replies:?}");
            pod.process.stderr.try_iter().any(|line| line.contains("Redis was reset"))
        });
    }
    for pod in pods {
        let new = pod.wait_for_service();
        pod.get(&new).assert(401, "already used");
        used.iter().for_each(|header| pod.get(header).assert(503, "was reset"));
    }
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn killed_and_restarted_empty() {
    let mut redis = Redis::start("");
    let pods = two_pods(&redis);
    let used = [pods[0].wait_for_service()];
    redis.kill();
    for pod in &pods {
        assert_unavailable(pod, &used[0]);
        assert_unavailable(pod, &new_header());
    }
    redis.restart();
    let newcomer = Pod::start(&format!("--redis {} {BRIEF_OUTAGE}", redis.url()));
    newcomer.get(&used[0]).assert(503, "was reset");
    assert_survives_reset(&pods, &used);
    let id = common::replay_fixtures::decode(&used[0])["id"].as_str().unwrap().to_owned();
    assert_eq!(redis.query::<Vec<String>>(&format!("KEYS *{id}")), [""; 0]);
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn restarted_while_no_request_saw_it() {
    let mut redis = Redis::start("");
    let pods = two_pods(&redis);
    let used = [pods[0].wait_for_service()];
    redis.kill();
    redis.restart();
    assert_survives_reset(&pods, &used);
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn frozen_and_thawed() {
    let redis = Redis::start("");
    let pod = Pod::on(&redis, "");
    let (used, during) = (pod.wait_for_service(), new_header());
    redis.process.signal("STOP");
    // One after another, these would take 40 s.
    std::thread::scope(|scope| {
        for header in [&used, &during].repeat(10) {
            let mut client = pod.connect();
            scope.spawn(move || {
                let start = Instant::now();
                client.get(header).assert(503, "in time");
                assert!(start.elapsed() < Duration::from_secs(4), "{:?}", start.elapsed());
            });
        }
    });
    pod.process.wait_for("Redis is out of service");
    pod.readiness().assert(503, "unavailable");
    assert_unavailable(&pod, &new_header());

    // It is the same process, so there is no outage to sit out.
    redis.process.signal("CONT");
    pod.process.wait_for("Redis is back");
    assert_eq!(pod.get(&new_header()).status, 200);
    pod.get(&used).assert(401, "already used");
    pod.get(&during).assert(401, "already used");
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn out_of_memory() {
    let redis = Redis::start("");
    let pod = Pod::on(&redis, "");
    let used = pod.wait_for_service();
    redis.run("CONFIG SET maxmemory 1");
    assert_eq!(assert_unavailable(&pod, &new_header()).body, "the replay store is unavailable\n");
    pod.process.wait_for("OOM");
    assert_unavailable(&pod, &used);
    redis.run("CONFIG SET maxmemory 0");
    pod.wait_for_service();
    pod.get(&used).assert(401, "already used");
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn readiness_follows_whether_writes_work_without_any_request() {
    let redis = Redis::start("--save 3600 1");
    let pod = Pod::on(&redis, PATIENT);
    let used = pod.wait_for_service();
    // A directory in the dump's place makes the save fail.
    let [_, directory]: [String; 2] = redis.query("CONFIG GET dir");
    std::fs::create_dir(format!("{directory}/dump.rdb")).unwrap();
    for (fault, cause, cure) in [
        ("CONFIG SET min-replicas-to-write 1", "NOREPLICAS", "CONFIG SET min-replicas-to-write 0"),
        ("ACL SETUSER default -set", "'set' command", "ACL SETUSER default +set"),
        ("CONFIG SET maxmemory 1", "OOM", "CONFIG SET maxmemory 0"),
        ("CLIENT PAUSE 100000 WRITE", "no answer", "CLIENT UNPAUSE"),
        ("BGSAVE", "MISCONF", "CONFIG SET stop-writes-on-bgsave-error no"),
    ] {
        redis.run(fault);
        let logged = pod.process.wait_for("it takes no writes");
        assert!(logged.contains(cause), "{logged}");
        pod.process.wait_for("is not ready");
        pod.readiness().assert(503, "unavailable");
        redis.run(cure);
        pod.process.wait_for("is ready");
        pod.readiness().assert(200, "ready");
    }
    assert_eq!(pod.get(&new_header()).status, 200);
    pod.get(&used).assert(401, "already used");
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn set_to_evict_while_in_use() {
    let redis = Redis::start("");
    let pods = [Pod::on(&redis, BRIEF_OUTAGE)];
    let used = [pods[0].wait_for_service()];
    redis.run("CONFIG SET maxmemory-policy allkeys-lru");
    pods[0].process.wait_for("maxmemory-policy is allkeys-lru");
    redis.run("CONFIG SET maxmemory 1");
    wait_until("the key is evicted", || redis.query::<u64>("DBSIZE") == 0);
    assert_unavailable(&pods[0], &used[0]);
    redis.run("CONFIG SET maxmemory 0 maxmemory-policy noeviction");
    assert_survives_reset(&pods, &used);
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn demoted_and_promoted_again_without_a_restart() {
    let (redis, empty) = (Redis::start(""), Redis::start(""));
    let pods = [Pod::on(&redis, BRIEF_OUTAGE)];
    let used = [pods[0].wait_for_service()];
    redis.run(&format!("REPLICAOF 127.0.0.1 {}", empty.port));
    redis.wait_for("INFO replication", "master_link_status:up");
    pods[0].process.wait_for("it is a replica");
    assert_eq!(redis.query::<u64>("DBSIZE"), 0);
    redis.run("REPLICAOF NO ONE");
    assert_survives_reset(&pods, &used);

    // The record is of this very promotion, so it spares a new pod the wait.
    let newcomer = Pod::start(&format!("--redis {} {BRIEF_OUTAGE}", redis.url()));
    assert_eq!(newcomer.get(&new_header()).status, 200);
    drop((pods, newcomer));

    // It says nothing of the next one, though the process and its keys are the same.
    empty.process.signal("STOP");
    redis.run(&format!("REPLICAOF 127.0.0.1 {}", empty.port));
    redis.run("REPLICAOF NO ONE");
    assert_eq!(redis.query::<u64>(&format!("EXISTS {RECORD}")), 1);
    let start = unix_now();
    let reply = Pod::start(&format!("--redis {}", redis.url())).get(&new_header());
    let wait: u64 = reply.header("retry-after").unwrap().parse().unwrap();
    assert!(unix_now() + wait >= start + 90, "{reply:?}");
}
