//! Clients that ask for much, and read nothing.

use futures_util::future::join_all;
use nostr_sansio_disk::Disk;
use nostr_sansio_tokio::Node;
use serde_json::json;

use common::event;
use common::gateway::{Client, Gateway};
use common::nodes::*;

const GIVES_WAY: &str = "the relay is short of memory, and this client holds the most";

#[cfg(target_os = "linux")]
fn peak_mib(gateway: &Gateway) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", gateway.process.id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    peak.trim().trim_end_matches(" kB").parse::<usize>().unwrap() >> 10
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "takes 250 MB of memory"]
fn a_hundred_clients_that_never_read_stay_within_the_budget_and_others_are_served() {
    let directory = tempfile::tempdir().unwrap();
    let gateway = Gateway::start(&["--db", directory.path().to_str().unwrap()]);
    let mut reader = gateway.client();
    for n in 0..100 {
        reader.publish(&event(1, 1, n, &[], &"x".repeat(50_000))).unwrap();
    }
    let before = peak_mib(&gateway);
    let mut hoarders = Vec::from_iter((0..100).map(|_| gateway.client()));
    for hoarder in &mut hoarders {
        for name in ["a", "b", "c"] {
            hoarder.send(json!(["REQ", name, {}]));
        }
    }
    gateway.process.wait_for(GIVES_WAY);
    // These take their turns behind the others' requests.
    for _ in 0..4 {
        assert_eq!(reader.ask(json!({})).1, json!(["EOSE", "q", ["more"]]));
    }
    let grown = peak_mib(&gateway) - before;
    assert!(grown < 256, "{grown} MiB");
}

#[tokio::test(flavor = "multi_thread")]
async fn syncs_share_the_budget_and_the_heaviest_is_told_why_it_ends() {
    const BUDGET: usize = 400_000;
    let directory = tempfile::tempdir().unwrap();
    let builder = Node::builder().disk(Disk::open(&directory, Default::default()).unwrap());
    let tight = builder.serve(ANY_PORT).configure(|config| {
        config.server.as_mut().unwrap().max_memory_bytes = BUDGET;
    });
    let node = start(tight).await;
    join_all((0..1_000).map(|n| node.publish(event(1, 1, n, &[], "")))).await;

    let mut clients =
        Vec::from_iter((0..20).map(|_| Client::connect(node.server_address().unwrap())));
    for client in &mut clients {
        client.send(json!(["NEG-OPEN", "s", {}, "6100000200"]));
    }
    for client in &mut clients {
        assert_eq!(client.next()[0], "NEG-MSG");
        assert!(node.status().await.unwrap().retained.server.unwrap().memory_bytes <= BUDGET);
    }
    let open = node.status().await.unwrap().retained.server.unwrap().syncs;
    assert!((1..10).contains(&open), "{open}");
    let mut ended = 0;
    for client in &mut clients {
        client.send(json!(["REQ", "q", { "ids": [] }]));
        ended += usize::from(
            client.next() == json!(["NEG-ERR", "s", format!("rate-limited: {GIVES_WAY}")]),
        );
    }
    assert_eq!(ended + open, 20);
}

#[tokio::test(flavor = "multi_thread")]
async fn clients_that_read_are_all_served_however_much_they_ask_for_together() {
    let directory = tempfile::tempdir().unwrap();
    let builder = Node::builder().disk(Disk::open(&directory, Default::default()).unwrap());
    let tight = builder.serve(ANY_PORT).configure(|config| {
        let server = config.server.as_mut().unwrap();
        (server.max_message_bytes, server.max_answer_bytes) = (10_000, 100_000);
        (server.burst_bytes, server.max_memory_bytes) = (5_000, 1_000_000);
    });
    let node = start(tight).await;
    join_all((0..120).map(|n| node.publish(event(1, 1, n, &[], &"x".repeat(700))))).await;
    let mut clients =
        Vec::from_iter((0..40).map(|_| Client::connect(node.server_address().unwrap())));
    for client in &mut clients {
        client.send(json!(["REQ", "s", {}]));
    }
    for client in &mut clients {
        while client.next()[0] != "EOSE" {}
    }
}

/// As a gateway does upstream, for its own clients.
#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_reads_is_not_closed_for_asking_for_more_than_its_backlog_at_once() {
    let node = start(Node::builder().serve(ANY_PORT)).await;
    join_all((0..40).map(|n| node.publish(event(1, 1, n, &[], &"x".repeat(100_000))))).await;
    let mut client = Client::connect(node.server_address().unwrap());
    for n in 0..10 {
        client.send(json!(["REQ", n.to_string(), {}]));
    }
    for _ in 0..10 {
        for _ in 0..40 {
            assert_eq!(client.next()[0], "EVENT");
        }
        assert_eq!(client.next()[0], "EOSE");
    }
}
