//! Pods on a Redis Cluster of three primaries.

use crate::faults::{BRIEF_OUTAGE, assert_survives_reset};
use common::pods::*;
use common::tokens::new_header;

const NODE: &str = "--cluster-enabled yes";

fn introduce(node: &Redis, to: &Redis) {
    node.run(&format!("CLUSTER MEET 127.0.0.1 {} {}", to.port, to.bus_port));
}

fn cluster() -> [Redis; 3] {
    let nodes = [(); 3].map(|()| Redis::start(NODE));
    for (n, slots) in ["0 5460", "5461 10922", "10923 16383"].into_iter().enumerate() {
        nodes[n].run(&format!("CLUSTER SET-CONFIG-EPOCH {}", n + 1));
        nodes[n].run(&format!("CLUSTER ADDSLOTSRANGE {slots}"));
    }
    (0..3).for_each(|n| introduce(&nodes[n], &nodes[(n + 1) % 3]));
    nodes.iter().for_each(|node| node.wait_for("CLUSTER INFO", "cluster_state:ok"));
    nodes
}

/// Uses tokens until every node holds one, beside its marker and record.
fn use_every_node(pod: &Pod, nodes: &[Redis]) -> Vec<String> {
    let mut used = Vec::new();
    while nodes.iter().any(|node| node.query::<u64>("DBSIZE") < 3) {
        used.push(pod.wait_for_service());
    }
    used
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn a_token_is_admitted_once_on_a_cluster() {
    let nodes = cluster();
    let pods = [Pod::on(&nodes[0], PATIENT), Pod::on(&nodes[2], PATIENT)];
    assert_admitted_once(&pods);
    for header in use_every_node(&pods[0], &nodes) {
        pods[1].get(&header).assert(401, "already used");
    }
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn one_node_restarted_empty_is_a_reset() {
    let mut nodes = cluster();
    let pods = [Pod::on(&nodes[0], BRIEF_OUTAGE)];
    let used = use_every_node(&pods[0], &nodes);
    nodes[1].kill();
    nodes[1].restart();
    nodes[1].wait_for("CLUSTER INFO", "cluster_state:ok");
    assert_survives_reset(&pods, &used);
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn a_failover_of_the_node_in_the_url_is_a_reset() {
    let (mut nodes, replica) = (cluster(), Redis::start(NODE));
    let primary_id: String = nodes[0].query("CLUSTER MYID");
    nodes.iter().for_each(|node| introduce(&replica, node));
    replica.wait_for("CLUSTER NODES", &primary_id);
    replica.run(&format!("CLUSTER REPLICATE {primary_id}"));
    replica.wait_for("INFO replication", "master_link_status:up");
    let replica_id: String = replica.query("CLUSTER MYID");
    nodes.iter().for_each(|node| node.wait_for("CLUSTER NODES", &replica_id));
    replica.wait_for("CLUSTER INFO", "cluster_current_epoch:3");

    // The replica is cut off, so that it lacks the keys when it takes over.
    replica.run("CONFIG SET masterauth wrong masteruser nobody");
    replica.run("CLIENT KILL TYPE master");
    let pods = [Pod::on(&nodes[0], BRIEF_OUTAGE)];
    let used = use_every_node(&pods[0], &nodes);
    nodes[0].kill();
    assert_eq!(replica.query::<u64>("DBSIZE"), 0);
    replica.run("CLUSTER FAILOVER TAKEOVER");
    assert_survives_reset(&pods, &used);
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn a_flush_of_any_one_node_is_a_reset() {
    let nodes = cluster();
    let pods = [Pod::on(&nodes[0], BRIEF_OUTAGE), Pod::on(&nodes[1], BRIEF_OUTAGE)];
    for node in &nodes {
        assert_eq!(node.query::<Vec<String>>("KEYS buzz:nip98:marker:*").len(), 1);
    }
    let used = use_every_node(&pods[0], &nodes);
    nodes[2].run("FLUSHALL");
    assert_survives_reset(&pods, &used);
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn a_nil_endpoint_is_the_same_host_and_an_unknown_one_is_named() {
    let nodes = cluster();
    let prefer = |kind| {
        let command = format!("CONFIG SET cluster-preferred-endpoint-type {kind}");
        nodes.iter().for_each(|node| node.run(&command));
    };
    prefer("unknown-endpoint");
    let rows: Vec<Vec<redis::Value>> = nodes[0].query("CLUSTER SLOTS");
    assert!(rows.iter().all(|row| row[2].as_sequence().unwrap()[0] == redis::Value::Nil));
    let pod = Pod::on(&nodes[0], PATIENT);
    let url = format!("{}/?protocol=resp3", nodes[1].url());
    let on_resp3 = Pod::start(&format!("--redis {url} {PATIENT}"));
    for header in use_every_node(&pod, &nodes) {
        on_resp3.get(&header).assert(401, "already used");
    }
    assert_eq!(on_resp3.get(&new_header()).status, 200);

    // No node has announced a host name, so each is given as `?`.
    prefer("hostname");
    pod.process.wait_for("set its cluster-announce-hostname");
    pod.get(&new_header()).assert(503, "unavailable");
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn a_lone_node_that_does_not_know_its_address_is_on_the_same_host() {
    let node = Redis::start(NODE);
    node.run("CLUSTER ADDSLOTSRANGE 0 16383");
    node.wait_for("CLUSTER INFO", "cluster_state:ok");
    assert_eq!(Pod::on(&node, PATIENT).get(&new_header()).status, 200);
}
