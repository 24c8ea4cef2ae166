//! The metrics, on networks small enough to work them out by hand.

use std::time::Duration;

use nostr_sansio::mesh::Dialect;
use nostr_sansio::sim::{
    Attack, Error, Hostile, Notes, Publication, Scenario, Simulation, Subscriptions, Topology,
    Workload,
};

use crate::{from_first_node, line, run};
use common::{self, filter};

#[test]
fn one_pull_crosses_the_link_three_times_and_every_byte_counts() {
    let mut scenario = line(2);
    scenario.dialect = Dialect::Envelope;
    let report = run(&scenario);
    assert_eq!((report.delivery, report.copies, report.latency_ratio), (1.0, 1.0, 3.0));
    assert_eq!((report.delay_ms[50], report.flood_delay_ms[50]), (150.0, 50.0));
    let envelope = r#"{"protocol":"nostr.pubsub","version":1,"message":{"type":"","event_id":""}}"#;
    let bodies = [
        r#"inventory,"event_kind":1,"payload_bytes":500,"hop_limit":16"#.len(),
        "want".len(),
        r#"frame,"event":"#.len() + 500,
    ];
    let bytes: usize = bodies.iter().map(|body| 4 + envelope.len() + 64 + body).sum();
    assert_eq!((report.records, report.wire_bytes), (3, bytes as u64));
    assert_eq!(report.wire_ratio, bytes as f64 / 500.0);
}

#[test]
fn a_compact_push_is_a_copy_at_the_speed_of_a_flood() {
    let mut scenario = line(2);
    scenario.config.upgrade = true;
    let report = run(&scenario);
    assert_eq!((report.dialect, report.copies, report.latency_ratio), ("compact", 1.0, 1.0));
}

#[test]
fn bandwidth_delays_a_record_by_its_length_and_fills_the_queue() {
    let mut scenario = line(2);
    (scenario.links.bytes_per_second, scenario.links.send_queue_bytes) = (Some(100_000), 20_000);
    scenario.workload = Workload::Script((0..10).map(|n| from_first_node(n, 10_000)).collect());
    let report = run(&scenario);
    assert_eq!(report.delivery, 1.0);
    assert!((250.0..270.0).contains(&report.delay_ms[0]), "{report:?}");
    assert!((1_150.0..1_180.0).contains(&report.delay_ms[100]), "{report:?}");
    assert!(report.peak_state["backlog"] > 0);
}

#[test]
fn a_node_that_no_honest_path_reaches_is_not_expected() {
    let mut scenario = line(4);
    scenario.hostile = vec![Hostile::one(Attack::Silent)];
    // Publishers are honest, which leaves node 2 to be the hostile one.
    let from = |node| Publication { node: Some(node), ..from_first_node(node as u64, 500) };
    scenario.workload = Workload::Script([0, 1, 3].map(from).into());
    let report = run(&scenario);
    assert_eq!((report.hostile_nodes, report.expected, report.delivered), (1, 2, 2));
}

#[test]
fn a_node_that_does_not_subscribe_is_no_path() {
    let mut scenario = line(4);
    let kinds = [1, 1, 7, 1].map(|kind| vec![filter(&format!(r#"{{"kinds":[{kind}]}}"#))]);
    scenario.subscriptions = Subscriptions::PerNode(kinds.into());
    let report = run(&scenario);
    assert_eq!((report.expected, report.delivered), (1, 1));
    assert_eq!((report.reach, report.subscribers, report.delivery), (0.5, 2, 1.0));
}

#[test]
fn a_publisher_that_restarts_publishes_on_its_return_and_may_take_the_only_copy_with_it() {
    let mut scenario = line(2);
    // Both nodes restart at the first event, which is before its offer has crossed the link.
    let second = Publication { at: Duration::from_millis(1_001), ..from_first_node(1, 500) };
    let third = Publication { at: Duration::from_millis(1_002), ..from_first_node(2, 500) };
    scenario.workload = Workload::Script(vec![from_first_node(0, 500), second, third]);
    (scenario.restarts.per_event, scenario.restarts.publishers) = (1.0, true);
    scenario.restarts.downtime = Duration::from_secs(10);
    let crashed = run(&scenario);
    assert_eq!(crashed.restarts, 2);
    assert_eq!(crashed.reached + 1, crashed.subscribers, "{crashed:?}");
    assert_eq!(crashed.peak_state["cached_events"], 2);
    scenario.restarts.keep_state = true;
    let seeded = run(&scenario);
    assert_eq!((seeded.reach, seeded.peak_state["cached_events"]), (1.0, 3));
}

#[test]
fn a_glance_fetches_what_the_node_does_not_follow_and_is_cancelled() {
    let mut scenario = line(2);
    scenario.subscriptions = Subscriptions::PerNode(vec![vec![], vec![]]);
    assert_eq!(run(&scenario).records, 0);
    (scenario.glances.per_event, scenario.glances.longest) = (1.0, Duration::from_secs(60));
    let report = run(&scenario);
    // A `REQ`, an offer and a `CLOSE` each way, and one request and event.
    assert_eq!((report.records, report.copies, report.subscribers), (8, 1.0, 0));
}

#[test]
fn a_missed_delivery_lowers_the_figure() {
    let mut scenario = line(5);
    scenario.config.max_hops = 3;
    assert_eq!(run(&scenario).delivery, 0.75);
    scenario.links.silent_loss = 1.0;
    let report = run(&scenario);
    assert!(report.delivery == 0.0 && report.copies.is_nan() && report.delay_ms.is_empty());
}

#[test]
fn a_burst_waits_for_a_small_cache_and_a_refused_event_is_set_aside() {
    let mut scenario = line(2);
    (scenario.config.max_cached_events, scenario.config.max_event_bytes) = (8, 1_000);
    let sizes = (0..40).map(|n| from_first_node(n, if n == 7 { 1_001 } else { 500 }));
    scenario.workload = Workload::Script(sizes.collect());
    let report = run(&scenario);
    assert_eq!((report.events_refused, report.expected, report.delivered), (1, 39, 39));
}

#[test]
fn generated_notes_have_the_size_asked_for_and_graphs_the_degree() {
    let mut scenario = Scenario::default();
    let mut notes = Notes::default();
    (notes.count, notes.bytes) = (2, 777);
    (scenario.nodes, scenario.degree, scenario.workload) = (100, 5, Workload::Notes(notes));
    let report = run(&scenario);
    assert_eq!((report.peak_state["cached_event_bytes"], report.peak_state["links"]), (1_554, 5));
    assert!((240..=250).contains(&report.links));
}

#[test]
fn a_bad_line_costs_only_itself() {
    let (a, b) = (common::note(1), common::note(2));
    let text = [a.as_json(), "{oops", "", b.as_json(), a.as_json()].join("\r\n");
    let (workload, errors) = Workload::from_json_lines(text.as_bytes(), Duration::from_secs(1));
    assert_eq!(errors.iter().map(|error| error.line).collect::<Vec<_>>(), [2]);
    let mut scenario = line(3);
    scenario.workload = workload;
    let report = run(&scenario);
    assert_eq!((report.events, report.delivered), (2, 4));
}

#[test]
fn an_impossible_scenario_names_its_field() {
    let refused = |spoil: fn(&mut Scenario)| {
        let mut scenario = line(3);
        spoil(&mut scenario);
        match Simulation::new(&scenario).run() {
            Err(Error::Config(error)) => error.field().to_owned(),
            other => panic!("{other:?}"),
        }
    };
    assert_eq!(refused(|s| s.nodes = usize::MAX), "nodes");
    assert_eq!(refused(|s| s.topology = Topology::Random), "degree");
    assert_eq!(refused(|s| s.topology = Topology::Edges(vec![(0, 3)])), "topology");
    assert_eq!(refused(|s| s.links.silent_loss = f64::NAN), "links.silent_loss");
    assert_eq!(refused(|s| s.links.bytes_per_second = Some(0)), "links.bytes_per_second");
    assert_eq!(refused(|s| s.settle = Duration::MAX), "settle");
    assert_eq!(refused(|s| s.hostile = vec![Hostile::share(1.0, Attack::Silent)]), "hostile");
    assert_eq!(refused(|s| s.warm_up = 1), "workload");
    assert_eq!(refused(|s| s.subscriptions = Subscriptions::PerNode(vec![])), "subscriptions");
    assert_eq!(refused(|s| s.config.fanout = 0), "fanout");
}
