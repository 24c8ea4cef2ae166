//! Short forms of the realistic scenarios, held to the goals of the full ones.

use std::time::Duration;

use nostr_sansio::sim::{Background, Entry, Report, Scenario, Uplinks, Workload};

use crate::{from_first_node, line, run};

fn short(name: &str, nodes: usize, events: usize) -> Scenario {
    let mut scenario = Scenario::named(name).unwrap();
    let Workload::Notes(notes) = &mut scenario.workload else { panic!("{name} has no notes") };
    scenario.warm_up = scenario.warm_up.min(events / 2);
    (scenario.nodes, notes.count) = (nodes, events);
    scenario
}

fn delivering(scenario: &Scenario) -> Report {
    let report = run(scenario);
    assert_eq!((report.reach, report.honest_unserved), (1.0, 0), "{report:?}");
    report
}

/// The ceilings for events that enter anywhere are iroh-gossip's median and half its bytes at 100 nodes.
#[test]
fn real_events_spread_nearly_as_fast_as_a_flood_on_fewer_bytes_than_their_json() {
    for (name, latency, wire) in
        [("real-authors", 1.25, 1.0), ("real-anywhere", 1.99, 1.39), ("real-thrice", 2.0, 1.57)]
    {
        let report = delivering(&short(name, 30, 200));
        assert!(report.latency_ratio <= latency && report.wire_ratio <= wire, "{report:?}");
    }
}

#[test]
fn many_links_cost_few_bytes() {
    let report = delivering(&short("real-degree-32", 60, 150));
    assert!(report.wire_ratio <= 1.2, "{report:?}");
}

#[test]
fn peers_that_serve_late_are_left_behind() {
    for name in ["real-late", "real-late-defect"] {
        let report = delivering(&short(name, 30, 400));
        assert!(report.latency_ratio_p99 <= 5.0 && report.copies <= 1.3, "{report:?}");
    }
}

#[test]
fn honest_events_pass_spam() {
    for name in ["real-spam", "real-spam-keys"] {
        let mut scenario = short(name, 12, 40);
        // So that it turns over in this short a run.
        scenario.config.max_cached_bytes = 2 << 20;
        let report = delivering(&scenario);
        assert!(report.delay_ms[99] <= 5_000.0, "{report:?}");
        assert!(report.peak_state["cached_event_bytes"] > 2_000_000, "{report:?}");
    }
}

#[test]
fn small_events_pass_large_ones_on_slow_uplinks() {
    let report = delivering(&short("real-slow-uplinks", 30, 150));
    assert!(
        report.delay_ms[99] <= 3_000.0 && report.background_delivery == Some(1.0),
        "{report:?}"
    );
}

#[test]
fn a_slow_author_s_small_events_pass_its_own_large_ones() {
    let report = delivering(&short("real-slow-author", 30, 300));
    assert!(report.delay_ms[99] <= 3_000.0, "{report:?}");
    assert_eq!(report.background_delivery, Some(1.0));
}

#[test]
fn a_quiet_group_is_as_quick_as_a_busy_one() {
    let report = delivering(&short("real-quiet", 30, 200));
    assert!(report.latency_ratio <= 1.25 && report.wire_ratio <= 1.15, "{report:?}");
}

#[test]
fn links_take_turns_on_a_shared_uplink() {
    let mut scenario = line(3);
    scenario.links.uplinks = Some(Uplinks::new(1.0, 100_000));
    let mut publication = from_first_node(0, 30_000);
    publication.node = Some(1);
    scenario.workload = Workload::Script(vec![publication]);
    // Three crossings of 50 ms, and both copies at 100 bytes a millisecond.
    let report = run(&scenario);
    assert!(report.delay_ms.iter().all(|ms| (735.0..765.0).contains(ms)), "{report:?}");
}

#[test]
fn the_background_is_reported_apart_and_every_entry_point_is_a_source() {
    let mut scenario = short("real-authors", 10, 3);
    let mut background = Background::default();
    background.interval = Duration::from_millis(100);
    (scenario.entry, scenario.background) = (Entry::Random(3), Some(background));
    let report = run(&scenario);
    assert_eq!((report.events, report.expected, report.background_delivery), (3, 21, Some(1.0)));
    assert_eq!(report.peak_state["cached_events"], 3 + 11);
}
