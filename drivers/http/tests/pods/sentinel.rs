//! Pods on a primary and its replica, under Sentinel.

use crate::faults::{BRIEF_OUTAGE, assert_survives_reset};
use crate::redis_store::RECORD;
use common::pods::*;
use common::tokens::*;

/// A Sentinel that watches the primary at this port as `main`. `more` ends its config.
pub fn sentinel(port: u16, more: &str, settings: &str) -> Redis {
    let config = format!("sentinel monitor main 127.0.0.1 {port} 1\n{more}\n");
    Redis::start_with(&config, &format!("{settings} --sentinel"))
}

fn through(sentinel: &Redis) -> String {
    format!("--redis {} --sentinel main", sentinel.url())
}

fn pod(sentinel: &Redis) -> Pod {
    Pod::start(&format!("{} {BRIEF_OUTAGE}", through(sentinel)))
}

/// A primary that has been declared new, its replica, and a Sentinel that knows both.
fn group(sentinel_config: &str) -> [Redis; 3] {
    let primary = Redis::start("");
    let replica = Redis::start(&format!("--replicaof 127.0.0.1 {}", primary.port));
    replica.wait_for("INFO replication", "master_link_status:up");
    let sentinel = sentinel(primary.port, sentinel_config, "");
    wait_until("the Sentinel has heard from the replica", || {
        let replicas: Vec<Vec<String>> = sentinel.query("SENTINEL REPLICAS main");
        replicas.concat().windows(2).any(|field| field == ["master-link-status", "ok"])
    });
    init(&through(&sentinel)).unwrap();
    wait_until("the replica has the record", || replica.query::<u64>("DBSIZE") == 2);
    [primary, replica, sentinel]
}

fn wait_for_promotion(replica: &Redis, sentinel: &Redis) {
    wait_until("the Sentinel names the replica", || {
        let (_, port): (String, u16) = sentinel.query("SENTINEL GET-MASTER-ADDR-BY-NAME main");
        port == replica.port
    });
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn pods_follow_a_failover_and_one_that_starts_later_serves_at_once() {
    let [mut primary, replica, sentinel] = group("sentinel down-after-milliseconds main 2000");
    let pods = [pod(&sentinel), pod(&sentinel)];
    // The replica is cut off, so that it lacks the keys when it takes over.
    replica.run("CONFIG SET masterauth wrong masteruser nobody");
    replica.run("CLIENT KILL TYPE master");
    let used = [pods[0].wait_for_service(), pods[1].wait_for_service()];
    pods[1].get(&used[0]).assert(401, "already used");
    primary.kill();
    assert_eq!(replica.query::<u64>("DBSIZE"), 2);
    assert_survives_reset(&pods, &used);

    let record: String = replica.query(&format!("GET {RECORD}"));
    let run_id: String = replica.query::<redis::InfoDict>("INFO server").get("run_id").unwrap();
    assert!(record.contains(&run_id), "{record}");
    drop(pods);
    let late = pod(&sentinel);
    late.readiness().assert(200, "ready");
    assert_eq!(late.get(&new_header()).status, 200);
    late.get(&used[0]).assert(503, "was reset");
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn a_pod_leaves_an_old_primary_that_is_still_up() {
    let [primary, replica, sentinel] = group("");
    let pods = [pod(&sentinel)];
    let used = [pods[0].wait_for_service()];
    // The Sentinel can never demote it.
    primary.run("ACL SETUSER default -slaveof -replicaof");
    sentinel.run("SENTINEL FAILOVER main");
    wait_for_promotion(&replica, &sentinel);
    assert_survives_reset(&pods, &used);

    let key = crate::redis_store::key("acme", &pods[0].wait_for_service());
    let holds = |redis: &Redis| redis.query::<bool>(&format!("EXISTS {key}"));
    assert_eq!([holds(&primary), holds(&replica)], [false, true]);
    assert!(primary.query::<String>("INFO replication").contains("role:master"));
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn after_a_failover_that_no_pod_saw_the_first_waits_and_logs_each_change_of_cause() {
    let [_primary, mut replica, sentinel] = group("");
    let used = pod(&sentinel).wait_for_service();
    sentinel.run("SENTINEL FAILOVER main");
    wait_for_promotion(&replica, &sentinel);

    // The replica has the old primary's record, which says that nothing was ever lost.
    let process = Pod::spawn(&format!("{} {BRIEF_OUTAGE}", through(&sentinel)));
    process.wait_for("it was promoted, and no record says when");
    process.wait_for("is not ready: the replay store was reset");
    let first = Pod::listening(process);
    first.get(&used).assert(503, "was reset");
    // No request is sent meanwhile.
    first.process.wait_for("is ready");
    first.readiness().assert(200, "ready");
    assert_eq!(pod(&sentinel).get(&new_header()).status, 200);

    replica.run("CONFIG SET maxmemory-policy allkeys-lru");
    first.process.wait_for("maxmemory-policy is allkeys-lru");
    first.process.wait_for("is not ready: the replay store is unavailable");
    first.readiness().assert(503, "unavailable");
    replica.kill();
    first.process.wait_for("Connection refused");
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn a_pod_turns_to_another_sentinel_and_stops_when_none_is_left() {
    let primary = Redis::start("");
    let [mut first, mut second] = [(); 2].map(|()| sentinel(primary.port, "", ""));
    first.wait_for("INFO sentinel", "sentinels=2");
    init(&through(&first)).unwrap();
    let pod = Pod::start(&format!("{} {PATIENT}", through(&first)));
    first.kill();
    wait_until("the second is asked", || {
        second.query::<String>("CLIENT LIST").contains("cmd=sentinel|sentinels")
    });
    assert_eq!(pod.get(&new_header()).status, 200);
    assert_eq!(Vec::from_iter(pod.process.stderr.try_iter()), [""; 0]);

    second.kill();
    pod.process.wait_for("no Sentinel names the primary");
    pod.get(&new_header()).assert(503, "unavailable");
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn a_sentinel_may_have_no_password_the_primarys_or_its_own_and_mistakes_are_named() {
    let primary = Redis::start("--requirepass secret");
    let own = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&own, "other\n").unwrap();
    let with_own = format!("--sentinel-password-file {}", own.path().display());
    for (database, config, option) in
        [(1, "", ""), (2, "requirepass secret", ""), (3, "requirepass other", &with_own)]
    {
        let sentinel = sentinel(primary.port, config, "");
        let url = format!("redis://:secret@127.0.0.1:{}/{database}", sentinel.port);
        let store = format!("--redis {url} --sentinel main {option}");
        init(&store).unwrap();
        assert_eq!(Pod::start(&format!("{store} {PATIENT}")).get(&new_header()).status, 200);
    }
    let sentinel = sentinel(primary.port, "", "");
    for (option, cause) in [("", "it is a Sentinel"), ("--sentinel mian", "no primary named mian")]
    {
        let mut process = Pod::spawn(&format!("--redis {} {option}", sentinel.url()));
        process.wait_for(cause);
        assert!(!process.wait().success());
    }
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn claims_follow_a_primary_that_is_given_another_address() {
    let primary = Redis::start("--bind 127.0.0.1 127.0.0.2");
    let sentinel = sentinel(primary.port, "", "");
    init(&through(&sentinel)).unwrap();
    let pod = Pod::start(&format!("{} {PATIENT}", through(&sentinel)));
    // With the pod stopped, no look of its own can fail in between.
    pod.process.signal("STOP");
    sentinel.run("SENTINEL REMOVE main");
    sentinel.run(&format!("SENTINEL MONITOR main 127.0.0.2 {} 1", primary.port));
    pod.process.signal("CONT");
    wait_until("the pod has looked at the new address", || {
        let clients: String = primary.query("CLIENT LIST");
        clients.lines().any(|it| it.contains("laddr=127.0.0.2") && it.contains("cmd=get"))
    });
    primary.run(&format!("CLIENT KILL LADDR 127.0.0.1:{}", primary.port));
    pod.wait_for_service();
}
