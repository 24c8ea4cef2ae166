//! The simulator: its scenarios, its metrics, its checks and its command.

mod checks;
mod command;
mod metrics;
mod policy;
mod real;
mod scenarios;

use std::time::Duration;

use nostr_sansio::sim::{Publication, Report, Scenario, Simulation, Topology, Workload};

fn run(scenario: &Scenario) -> Report {
    Simulation::new(scenario).run().unwrap_or_else(|error| panic!("{}: {error}", scenario.name))
}

/// Nodes in a row on array links of 50 ms, the first of which publishes one 500-byte note.
fn line(nodes: usize) -> Scenario {
    let mut scenario = Scenario::default();
    scenario.nodes = nodes;
    scenario.topology = Topology::Edges((1..nodes).map(|node| (node - 1, node)).collect());
    scenario.links.min_latency = Duration::from_millis(50);
    scenario.links.max_latency = Duration::from_millis(50);
    scenario.config.upgrade = false;
    scenario.workload = Workload::Script(vec![from_first_node(0, 500)]);
    scenario
}

fn from_first_node(n: u64, size: usize) -> Publication {
    Publication { at: Duration::from_secs(1), node: Some(0), event: common::sized_note(n, size) }
}
