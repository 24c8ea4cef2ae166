//! A small version of every built-in scenario, in every dialect. `real.rs` has the realistic ones.

use std::time::Duration;

use nostr_sansio::mesh::Dialect;
use nostr_sansio::sim::{Attack, Authors, Hostile, Report, Scenario, Workload};

use crate::run;

const DIALECTS: [(Dialect, bool); 3] =
    [(Dialect::Array, false), (Dialect::Envelope, false), (Dialect::Array, true)];

fn small(name: &str, (dialect, upgrade): (Dialect, bool)) -> Scenario {
    let mut scenario = Scenario::named(name).unwrap();
    (scenario.nodes, scenario.degree) = (30, 8);
    (scenario.dialect, scenario.config.upgrade) = (dialect, upgrade);
    scenario.restarts.per_event *= 3.0;
    scenario.warm_up = scenario.warm_up.min(6);
    let Workload::Notes(notes) = &mut scenario.workload else { panic!("{name} has no notes") };
    notes.count = scenario.warm_up + 12;
    if let Authors::Repeating(authors) = &mut notes.authors {
        *authors = 2;
    }
    match name {
        "inventory-flood" => scenario.hostile = vec![Hostile::one(Attack::InventoryFlood(1_000))],
        "want-flood" => scenario.hostile = vec![Hostile::one(Attack::WantFlood(1_000))],
        "subscription-flood" => {
            scenario.hostile = vec![Hostile::one(Attack::SubscriptionFlood(300))];
        }
        "ring" => scenario.degree = 2,
        "slow-links" => (scenario.nodes, scenario.degree) = (10, 3),
        "subscribe-cancel" => {
            notes.count = 120;
            (scenario.nodes, scenario.degree, scenario.glances.per_event) = (12, 6, 0.02);
        }
        "full-tables" | "long-loss" => {
            notes.count = 150;
            (scenario.config.max_cached_events, scenario.config.max_delivered_ids) = (100, 120);
            (scenario.nodes, scenario.degree) = (8, 6);
        }
        _ => {}
    }
    scenario
}

/// Whether the run shows that its fault or attack took place.
fn was_felt(report: &Report, clean: &Report) -> bool {
    let peak = |name| report.peak_state[name];
    let is_compact = report.dialect == "compact";
    match report.scenario.as_str() {
        "clean" => report.records_lost == 0 && report.hostile_charges == 0,
        "churn" | "churn-seeded" | "repeating-hostile" => {
            report.link_breaks > 100 && report.restarts >= 10
        }
        "loss" => report.records_lost > report.records / 40,
        "partition" => report.link_breaks > 20 && report.delay_ms[100] > 20_000.0,
        "slow-links" => report.delay_ms[100] > 12.0 * 160.0 / 3.0,
        "silent" => report.expected < clean.expected && report.records < clean.records,
        "never-serve" | "never-serve-50" | "never-serve-forewarned" | "defect" => {
            report.latency_ratio_p99 > clean.latency_ratio_p99
        }
        "wrong-size" | "wrong-size-50" | "bad-signature" => {
            report.hostile_charges > 0 && report.copies > 1.0
        }
        "low-hops" => report.hostile_nodes == 6,
        "withhold" => !is_compact || peak("leases_held") == 2,
        "inventory-flood" => peak("waiting_offers") > 150,
        "want-flood" => report.wire_bytes > clean.wire_bytes * 2,
        "subscription-flood" => peak("peer_subscriptions") > 60 || report.hostile_charges > 1_000,
        "star" => peak("links") == 29,
        "ring" => report.flood_delay_ms[50] > clean.flood_delay_ms[50],
        "clustered" => report.flood_delay_ms[10] < clean.flood_delay_ms[10],
        "concurrent" | "burst" => peak("routes") > 3,
        "topics" => report.expected < clean.expected * 2 / 3,
        // Only the entry points' trees are leased.
        "new-authors" => (peak("leases_held") > 0) == is_compact,
        "repeating-authors" => !is_compact || report.latency_ratio <= 1.25,
        "sparse-topics" => report.reach < 0.5,
        "subscribe-cancel" => {
            peak("peer_subscriptions") > peak("links") || report.dialect == "envelope"
        }
        "publisher-restarts" | "publisher-crashes" => report.restarts >= 40,
        "full-tables" | "long-loss" => (peak("cached_events"), peak("delivered_ids")) == (100, 120),
        other => panic!("nothing is expected of the scenario {other}"),
    }
}

fn is_thrifty(report: &Report) -> bool {
    match report.scenario.as_str() {
        // Finding a liar out costs a copy for each of its links, however few events follow.
        "wrong-size" | "wrong-size-50" | "bad-signature" => {
            let bad_copies = report.hostile_charges as f64 / report.delivered as f64;
            report.hostile_charges < report.links as u64 && report.copies - bad_copies <= 1.10
        }
        // A push can queue for so long that the event is pulled as well.
        "slow-links" if report.dialect == "compact" => report.copies <= 1.3,
        // What arrives after its glance has ended is dropped, and fetched again for the next. There
        // is no goal for that, so this only guards against its getting worse.
        "subscribe-cancel" => report.copies <= 1.4,
        "repeating-hostile" => report.copies <= 1.3,
        _ => report.copies <= 1.10,
    }
}

fn every_scenario_delivers(dialect: (Dialect, bool)) {
    let clean = run(&small("clean", dialect));
    let mut failed = Vec::new();
    for (name, _) in Scenario::catalogue().filter(|(name, _)| !name.starts_with("real-")) {
        let report = run(&small(name, dialect));
        // What a publisher takes with it in a crash is gone, and the reports say so.
        let delivers = report.delivery == 1.0 || name == "publisher-crashes";
        if !(delivers && is_thrifty(&report) && was_felt(&report, &clean)) {
            failed.push(format!("{report:?}"));
        }
    }
    assert!(failed.is_empty(), "{failed:#?}");
}

#[test]
fn every_scenario_delivers_in_the_array_dialect() {
    every_scenario_delivers(DIALECTS[0]);
}

#[test]
fn every_scenario_delivers_in_the_envelope_dialect() {
    every_scenario_delivers(DIALECTS[1]);
}

#[test]
fn every_scenario_delivers_in_the_compact_dialect() {
    every_scenario_delivers(DIALECTS[2]);
}

#[test]
fn a_seed_decides_the_report() {
    let mut scenario = small("repeating-hostile", DIALECTS[2]);
    let report = run(&scenario);
    assert_eq!(run(&scenario), report);
    scenario.seed += 1;
    assert_ne!(run(&scenario).wire_bytes, report.wire_bytes);
}

#[test]
fn sharing_signature_checks_changes_no_figure() {
    for (name, dialect) in ["bad-signature", "burst", "repeating-hostile", "churn"]
        .into_iter()
        .zip(DIALECTS.into_iter().cycle())
    {
        let mut scenario = small(name, dialect);
        let shared = run(&scenario);
        scenario.share_signature_checks = false;
        assert_eq!(run(&scenario), shared);
    }
}

#[test]
fn a_restart_keeps_nothing_unless_it_is_seeded() {
    let mut scenario = small("clean", DIALECTS[0]);
    (scenario.restarts.per_event, scenario.restarts.downtime) = (0.1, Duration::from_millis(1));
    let forgetful = run(&scenario);
    scenario.restarts.keep_state = true;
    let seeded = run(&scenario);
    assert_eq!(forgetful.restarts, seeded.restarts);
    // Those that forget fetch the whole cache again.
    assert!(forgetful.wire_bytes > seeded.wire_bytes + 100 * 500);
}
