//! Pods on one healthy Redis.

use std::collections::BTreeSet;

use common::pods::*;
use common::process::{Process, example};
use common::replay_fixtures::{decode, forge};
use common::tokens::*;

/// The marker key of a Redis that is not a cluster.
pub const MARKER: &str = "buzz:nip98:marker:0";
pub const RECORD: &str = "buzz:nip98:reset:0";

/// Whether Redis holds its marker and its record, and no claim.
pub fn notes_only(redis: &Redis) -> bool {
    redis.query::<BTreeSet<String>>("KEYS *") == [MARKER.into(), RECORD.into()].into()
}

pub fn key(community: &str, header: &str) -> String {
    format!("buzz:{community}:nip98:{}", decode(header)["id"].as_str().unwrap())
}

const LOG_EVERY_COMMAND: &str = "--slowlog-log-slower-than 0 --slowlog-max-len 100000";

/// Each `SET` that Redis has run, newest first, but for the probes, which write nothing.
fn writes(redis: &Redis) -> Vec<String> {
    let log: Vec<Vec<redis::Value>> = redis.query("SLOWLOG GET -1");
    let words = |entry: &Vec<_>| redis::from_redis_value_ref::<Vec<String>>(&entry[3]).unwrap();
    let commands = log.iter().map(|entry| words(entry).join(" "));
    commands.filter(|it| it.starts_with("SET ") && it != "SET buzz:nip98:probe:0 1 XX").collect()
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn a_token_is_admitted_once_across_two_processes_with_one_set_for_each_claim() {
    let redis = Redis::start(LOG_EVERY_COMMAND);
    assert_admitted_once(&[Pod::on(&redis, PATIENT), Pod::on(&redis, PATIENT)]);
    // 260 claims, the marker and the record.
    assert_eq!(writes(&redis).len(), 262);
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn one_event_in_two_communities_is_two_rows() {
    let redis = Redis::start("");
    let acme = Pod::on(&redis, &format!("{PATIENT} --tenant shop=https://shop.example"));
    // An event names its URL, so only communities at the same origin can both accept it.
    let options = format!("--listen 127.0.0.1:0 {PATIENT} --redis {}", redis.url());
    let mut command = example("http_auth");
    command.args(options.split(' ')).args(["--tenant", "twin=https://acme.example"]);
    let twin = Pod::listening(Process::spawn(&mut command));

    let header = new_header();
    let statuses = [&acme, &twin, &acme, &twin].map(|pod| pod.get(&header).status);
    assert_eq!(statuses, [200, 200, 401, 401]);

    let for_shop = sign(token("GET", "https://shop.example/q", unix_now()));
    let at_shop = |header: &str| {
        acme.connect().send("GET /q", &[("Host", "shop.example"), ("Authorization", header)], "")
    };
    at_shop(&header).assert(401, "`u` tag");
    assert_eq!(at_shop(&for_shop).status, 200);

    let expected = [
        key("acme", &header),
        key("twin", &header),
        key("shop", &for_shop),
        MARKER.into(),
        RECORD.into(),
    ];
    assert_eq!(redis.query::<BTreeSet<String>>("KEYS *"), expected.into());
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn redis_gets_the_exact_command_with_the_ttl_lifted_or_lowered() {
    let redis = Redis::start(LOG_EVERY_COMMAND);
    for (options, ttl) in [
        ("", 150),
        ("--ttl 5", 150),
        ("--ttl 5 --future-tolerance 5", 120),
        ("--ttl 600", 600),
        ("--ttl 86400", 3_600),
    ] {
        let pod = Pod::on(&redis, &format!("{PATIENT} {options}"));
        let (header, start) = (new_header(), std::time::Instant::now());
        assert_eq!(pod.get(&header).status, 200);
        let key = key("acme", &header);
        let left: u64 = redis.query(&format!("TTL {key}"));
        assert!((ttl - start.elapsed().as_secs() - 1..=ttl).contains(&left), "{options}: {left}");
        assert_eq!(writes(&redis)[0], format!("SET {key} 1 NX EX {ttl}"));
    }
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn a_forgery_with_a_real_id_does_not_stop_the_real_event() {
    let redis = Redis::start(LOG_EVERY_COMMAND);
    let (pod, real) = (Pod::on(&redis, PATIENT), new_header());
    redis.run("SLOWLOG RESET");
    pod.get(&forge(&real, "sig", "11".repeat(64))).assert(401, "signature is not valid");
    pod.get(&forge(&real, "content", "x")).assert(401, "ID is not the hash");
    pod.get(&forge(new_header(), "id", decode(&real)["id"].clone())).assert(401, "ID is not");
    let elsewhere = pod.connect().send("GET /x", &[("Host", HOST), ("Authorization", &real)], "");
    elsewhere.assert(401, "`u` tag");
    assert_eq!(writes(&redis), [""; 0]);
    assert_eq!(pod.get(&real).status, 200);
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn it_refuses_an_evicting_policy_and_warns_if_it_cannot_read_one() {
    let redis = Redis::start("");
    for policy in ["allkeys-lru", "volatile-ttl"] {
        redis.run(&format!("CONFIG SET maxmemory-policy {policy}"));
        let mut process = Pod::spawn(&format!("--redis {}", redis.url()));
        process.wait_for(&format!("maxmemory-policy is {policy}"));
        assert!(!process.wait().success());
    }
    let allowed = "+set +get +info|server +info|replication +info|cluster";
    redis.run(&format!("ACL SETUSER pod on >secret ~buzz:* {allowed}"));
    let url = redis.pod_url();
    redis.run("CONFIG SET maxmemory-policy noeviction");
    redis.declare_new();
    redis.run("CONFIG SET maxmemory-policy volatile-ttl");
    let process = Pod::spawn(&format!("--redis {url} {PATIENT}"));
    process.wait_for("warning: cannot read maxmemory-policy");
    assert_eq!(Pod::listening(process).get(&new_header()).status, 200);
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn a_young_redis_counts_as_reset_and_an_old_one_does_not() {
    let redis = Redis::start("");
    let reply = Pod::start(&format!("--redis {}", redis.url())).get(&new_header());
    reply.assert(503, "was reset");
    let wait: u64 = reply.header("retry-after").unwrap().parse().unwrap();
    assert!((89 - redis.uptime()..=90).contains(&wait), "{wait}");
    assert!(notes_only(&redis));

    wait_until("Redis is older than the outage", || redis.uptime() >= 9);
    let brief = "--future-tolerance 0 --margin 6 --claim-timeout 5";
    let pod = Pod::start(&format!("--redis {} {brief}", redis.url()));
    assert_eq!(pod.get(&new_header()).status, 200);
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn a_tenant_behind_a_proxy_that_strips_its_path() {
    let redis = Redis::start("");
    let pod = Pod::on(&redis, &format!("{PATIENT} --tenant shop=https://shop.example/api"));
    let stripped = |header: &str| {
        let headers = [("Host", "shop.example"), ("Authorization", header)];
        pod.connect().send("GET /q?x=1", &headers, "")
    };
    let header = sign(token("GET", "https://shop.example/api/q?x=1", unix_now()));
    assert_eq!([stripped(&header).status, stripped(&header).status], [200, 401]);
    assert_eq!(redis.query::<u64>(&format!("EXISTS {}", key("shop", &header))), 1);
    // A token for whatever else is served at that host.
    stripped(&sign(token("GET", "https://shop.example/q?x=1", unix_now()))).assert(401, "`u` tag");
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn the_documented_acl_is_enough_also_for_another_database() {
    let redis = Redis::start("");
    redis.run("ACL SETUSER pod on >secret ~buzz:* +set +get +info +select +scan");
    let store = format!("--redis {}/3", redis.pod_url());
    init(&store).unwrap();
    redis.run("ACL SETUSER pod -scan");
    assert_eq!(Pod::start(&format!("{store} {PATIENT}")).get(&new_header()).status, 200);
    assert!(!redis.query::<String>("INFO errorstats").contains("NOPERM"));
}
