//! The choices that are made before a run, and so are the same whatever the nodes do.

use alloc::format;
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use core::time::Duration;

use nostr::filter::Filter;
use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom, index};
use rand_chacha::ChaCha8Rng;

use super::attack::portion;
use super::graph::Graph;
use super::workload::Scheduled;
use super::{Attack, Scenario, Subscriptions};
use crate::error::ConfigError;

/// Churn and floods outlast the last publication by this much, so that it meets them too.
const TAIL: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub(super) struct Plan {
    pub(super) graph: Graph,
    /// For each node, what it does if it is hostile.
    pub(super) attacks: Vec<Option<Attack>>,
    /// For each node, what it wants.
    pub(super) filters: Vec<Vec<Filter>>,
    /// The workload's, and then the background's.
    pub(super) publications: Vec<Scheduled>,
    pub(super) workload_events: usize,
    /// The nodes whose links share an uplink.
    pub(super) uplinks: Vec<usize>,
    pub(super) restarts: Vec<(Duration, usize)>,
    pub(super) glances: Vec<Glance>,
    /// When the warm-up ends.
    pub(super) measure_from: Duration,
    /// When churn and floods end.
    pub(super) calm_from: Duration,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Glance {
    pub(super) node: usize,
    pub(super) from: Duration,
    pub(super) until: Duration,
}

impl Plan {
    pub(super) fn draw(scenario: &Scenario) -> Result<Self, ConfigError> {
        scenario.validate()?;
        let attacks = draw_attacks(scenario)?;
        let honest: Vec<_> = (0..scenario.nodes).filter(|&node| attacks[node].is_none()).collect();
        let topics = draw_topics(scenario);
        let rng = &mut scenario.rng("workload");
        let schedule = scenario.workload.schedule(&honest, &topics, scenario.entry, rng);
        let (mut background, publications): (Vec<_>, Vec<_>) =
            schedule.into_iter().partition(|entry| entry.is_large);
        if let (Some(settings), Some(last)) = (&scenario.background, publications.last()) {
            let workload = settings.until(last.at)?;
            workload.validate(scenario.nodes, 0).map_err(|error| error.within("background"))?;
            background.extend(workload.schedule(&honest, &topics, settings.entry, rng));
        }
        let filters_of = |node: usize| match &scenario.subscriptions {
            _ if attacks[node].is_some() => vec![Filter::new()],
            Subscriptions::Same => scenario.config.filters.clone(),
            Subscriptions::Topics { .. } => vec![Filter::new().hashtags(&topics[node])],
            Subscriptions::PerNode(filters) => filters[node].clone(),
        };
        let calm_from = publications.last().map_or(TAIL, |last| last.at + TAIL);
        let mut graph = Graph::draw(scenario);
        if scenario.links.hostile_are_nearest {
            for edge in &mut graph.edges {
                if edge.ends.iter().any(|&node| attacks[node].is_some()) {
                    edge.latency = scenario.links.min_latency;
                }
            }
        }
        Ok(Self {
            graph,
            filters: (0..scenario.nodes).map(filters_of).collect(),
            restarts: draw_restarts(scenario, &publications, calm_from),
            glances: draw_glances(scenario, &honest, &publications, calm_from),
            measure_from: match scenario.warm_up {
                0 => Duration::ZERO,
                events => publications.get(events).map_or(calm_from, |first| first.at),
            },
            calm_from,
            attacks,
            uplinks: draw_uplinks(scenario, publications[0].nodes[0]),
            workload_events: publications.len(),
            publications: [publications, background].concat(),
        })
    }

    pub(super) fn is_honest(&self, node: usize) -> bool {
        self.attacks.get(node).is_some_and(Option::is_none)
    }
}

fn draw_attacks(scenario: &Scenario) -> Result<Vec<Option<Attack>>, ConfigError> {
    let mut free = all_but(scenario.nodes, scenario.workload.named_nodes());
    free.shuffle(&mut scenario.rng("roles"));
    let mut attacks = vec![None; scenario.nodes];
    for group in &scenario.hostile {
        let count = group.count(scenario.nodes);
        ConfigError::require(count <= free.len(), "hostile", "must leave honest nodes to publish")?;
        for node in free.drain(..count) {
            attacks[node] = Some(group.attack);
        }
    }
    ConfigError::require(attacks.contains(&None), "hostile", "must leave honest nodes to publish")?;
    Ok(attacks)
}

fn draw_uplinks(scenario: &Scenario, first_publisher: usize) -> Vec<usize> {
    let Some(uplinks) = scenario.links.uplinks else { return Vec::new() };
    let count = portion(uplinks.share, scenario.nodes);
    let mut nodes = index::sample(&mut scenario.rng("uplinks"), scenario.nodes, count).into_vec();
    if uplinks.with_first_publisher && !nodes.contains(&first_publisher) {
        nodes.pop();
        nodes.push(first_publisher);
    }
    nodes
}

fn draw_topics(scenario: &Scenario) -> Vec<Vec<String>> {
    let Subscriptions::Topics { topics, per_node } = scenario.subscriptions else {
        return Vec::new();
    };
    let mut rng = scenario.rng("topics");
    let mut draw = || index::sample(&mut rng, topics, per_node).into_iter();
    (0..scenario.nodes).map(|_| draw().map(|topic| format!("topic{topic}")).collect()).collect()
}

fn draw_restarts(
    scenario: &Scenario,
    publications: &[Scheduled],
    calm_from: Duration,
) -> Vec<(Duration, usize)> {
    let spared = if scenario.restarts.publishers { &[] } else { publications }.iter();
    let candidates = all_but(scenario.nodes, spared.flat_map(|entry| entry.nodes.iter().copied()));
    let per_event = scenario.restarts.per_event * scenario.nodes as f64;
    scatter(&mut scenario.rng("restarts"), &candidates, per_event, publications, calm_from)
}

fn draw_glances(
    scenario: &Scenario,
    honest: &[usize],
    publications: &[Scheduled],
    calm_from: Duration,
) -> Vec<Glance> {
    let (rng, glances) = (&mut scenario.rng("glances"), &scenario.glances);
    let per_event = glances.per_event * scenario.nodes as f64;
    let starts = scatter(rng, honest, per_event, publications, calm_from);
    let glance = |(from, node)| Glance { node, from, until: from + up_to(rng, glances.longest) };
    starts.into_iter().map(glance).collect()
}

/// Picks `per_event` nodes after each publication, each with a time before the next.
fn scatter(
    rng: &mut ChaCha8Rng,
    candidates: &[usize],
    per_event: f64,
    publications: &[Scheduled],
    calm_from: Duration,
) -> Vec<(Duration, usize)> {
    let (mut picks, mut owed) = (Vec::new(), 0.0);
    for (number, entry) in publications.iter().enumerate() {
        let gap = publications.get(number + 1).map_or(calm_from, |next| next.at) - entry.at;
        // Fractions carry over, so that a small network has its share too.
        owed += per_event;
        let count = owed as usize;
        owed -= count as f64;
        for &node in candidates.sample(rng, count) {
            picks.push((entry.at + up_to(rng, gap), node));
        }
    }
    picks
}

fn up_to(rng: &mut ChaCha8Rng, longest: Duration) -> Duration {
    Duration::from_micros(rng.random_range(0..=longest.as_micros() as u64))
}

fn all_but(nodes: usize, excluded: impl Iterator<Item = usize>) -> Vec<usize> {
    let mut is_left = vec![true; nodes];
    for node in excluded {
        is_left[node] = false;
    }
    (0..nodes).filter(|&node| is_left[node]).collect()
}
