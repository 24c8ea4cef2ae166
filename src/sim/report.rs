//! What a run measured.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;

use super::plan::Plan;
use super::{Scenario, records};

/// The outcome of a run. A ratio with nothing to measure is NaN, which JSON writes as `null`.
///
/// Reach and delivery count every event. Copies, wire bytes and latency leave out the warm-up.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The scenario's name.
    pub scenario: String,
    /// Its seed.
    pub seed: u64,
    /// What the nodes spoke.
    pub dialect: &'static str,
    /// How many nodes there were.
    pub nodes: usize,
    /// How many of them were hostile.
    pub hostile_nodes: usize,
    /// How many links joined them.
    pub links: usize,
    /// How many events the workload held.
    pub events: usize,
    /// Those that their own publisher refused, for instance as expired. They count nowhere else.
    pub events_refused: usize,

    /// `reached` over `subscribers`, from 0 to 1: the share of those who wanted an event that got it.
    pub reach: f64,
    /// Pairs of an event and an honest node, other than its publisher, that wants it and was up when
    /// it was published.
    pub subscribers: u64,
    /// Those of them in which the node delivered the event.
    pub reached: u64,
    /// `delivered` over `expected`, from 0 to 1. It leaves out whoever no path could serve.
    pub delivery: f64,
    /// Pairs of an event and an honest node that wants it, that has stayed up since it was
    /// published, and that a path of honest nodes who want it reaches.
    pub expected: u64,
    /// Those of them in which the node delivered the event.
    pub delivered: u64,
    /// The same share for the scenario's background traffic, if it has any. That counts in
    /// `wire_bytes` and `wire_ratio` too, and in no other figure of this group.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub background_delivery: Option<f64>,
    /// Payloads received per delivery, at honest nodes that stayed up. Bad ones count too.
    pub copies: f64,
    /// Bytes sent by honest nodes, length prefixes included.
    pub wire_bytes: u64,
    /// `wire_bytes` per delivery, over the event's size.
    pub wire_ratio: f64,
    /// The median of each delivery's delay over that of a flood among honest nodes.
    pub latency_ratio: f64,
    /// The 99th percentile of the same.
    pub latency_ratio_p99: f64,
    /// The percentiles of the delay from 0 to 100, in milliseconds. Empty without deliveries.
    pub delay_ms: Vec<f64>,
    /// The same for the flood.
    pub flood_delay_ms: Vec<f64>,
    /// The largest that each table grew at any honest node.
    pub peak_state: BTreeMap<&'static str, usize>,

    /// Records sent by all nodes.
    pub records: u64,
    /// Those that a break or silent loss took.
    pub records_lost: u64,
    /// Connections that ended.
    pub link_breaks: u64,
    /// Restarts of nodes.
    pub restarts: u64,
    /// Invalid messages that honest nodes charged to hostile ones.
    pub hostile_charges: u64,
    /// Charges among them that would fail the run, if the scenario allows those.
    pub false_charges: u64,
    /// Offers that they charged to each other as unserved where that fails no run: after a fault of
    /// the link, or against a node that does not [promise](super::Node::keeps_its_offers) otherwise.
    pub honest_unserved: u64,
}

/// What the ratios are made from.
#[derive(Default)]
pub(super) struct Outcomes {
    pub(super) subscribers: u64,
    pub(super) reached: u64,
    pub(super) expected: u64,
    pub(super) delivered: u64,
    pub(super) payloads: u64,
    pub(super) deliveries: u64,
    pub(super) delivered_bytes: u64,
    /// Each delivery's delay and a flood's, in microseconds.
    pub(super) delays: Vec<(u64, u64)>,
}

impl Report {
    pub(super) fn blank(scenario: &Scenario, plan: &Plan) -> Self {
        Self {
            scenario: scenario.name.clone(),
            seed: scenario.seed,
            dialect: records::dialect_name(scenario.dialect, &scenario.config),
            nodes: scenario.nodes,
            hostile_nodes: plan.attacks.iter().flatten().count(),
            links: plan.graph.edges.len(),
            events: plan.workload_events,
            ..Self::default()
        }
    }

    pub(super) fn conclude(self, outcomes: Outcomes, background: &Outcomes) -> Self {
        let delays = || outcomes.delays.iter();
        let ratios = percentiles(delays().map(|&(delay, flood)| ratio(delay, flood)));
        Self {
            reach: ratio(outcomes.reached, outcomes.subscribers),
            subscribers: outcomes.subscribers,
            reached: outcomes.reached,
            delivery: ratio(outcomes.delivered, outcomes.expected),
            expected: outcomes.expected,
            delivered: outcomes.delivered,
            background_delivery: (background.expected > 0)
                .then(|| ratio(background.delivered, background.expected)),
            copies: ratio(outcomes.payloads, outcomes.deliveries),
            wire_ratio: ratio(self.wire_bytes, outcomes.delivered_bytes),
            latency_ratio: ratios.get(50).copied().unwrap_or(f64::NAN),
            latency_ratio_p99: ratios.get(99).copied().unwrap_or(f64::NAN),
            delay_ms: percentiles(delays().map(|&(delay, _)| ratio(delay, 1_000))),
            flood_delay_ms: percentiles(delays().map(|&(_, flood)| ratio(flood, 1_000))),
            ..self
        }
    }
}

fn ratio(part: u64, whole: u64) -> f64 {
    if whole == 0 { f64::NAN } else { part as f64 / whole as f64 }
}

fn percentiles(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable_by(f64::total_cmp);
    let Some(last) = (values.len() as u64).checked_sub(1) else { return Vec::new() };
    (0..=100).map(|percent| values[(last * percent / 100) as usize]).collect()
}
