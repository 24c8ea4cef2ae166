//! Selective subscribers on a network that never stops restarting, and what is measured of them.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec;
use alloc::vec::Vec;
use core::time::Duration;

use nostr::event::EventId;

use super::audience::{Audience, Scenario};
use super::figure::Figure;
use super::member::Counts;
use super::network::Network;
use super::processes::Node;
use crate::error::ConfigError;
use crate::id::RequestId;
use crate::mesh::Input;
use crate::seed::Seed;
use crate::time::Instant;

const STEP: Duration = Duration::from_millis(50);
const STEPS_IN_A_SECOND: usize = 20;
const WARM_UP_SECS: usize = 240;
const PROMPT: Duration = Duration::from_secs(10);
const LATER: Duration = Duration::from_secs(130);
const DOWNTIME: Duration = Duration::from_secs(5);
const NEWCOMERS: usize = 20;

/// One run of a [`Scenario`].
///
/// The nodes start, and from then on 2% of them restart in every 30 s while events are published.
/// Those of the first four minutes are not measured.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LaneTrial {
    /// Who wants what.
    pub scenario: Scenario,
    /// How many nodes form the network, from 4 to 10,000.
    pub nodes: usize,
    /// The same seed gives the same run.
    pub seed: u64,
    /// How many events are published each second. With none, nothing restarts either, and only the
    /// upkeep is measured, for 20 minutes from the 15th on. Default: 1 for follows and a crowded
    /// topic, 4 for lists, and one for each 500 nodes for topics.
    pub rate: usize,
    /// For how many seconds they are measured. Default: 300, and 990 for follows with nobody hostile,
    /// whose cost is right only once every author has published.
    pub seconds: usize,
}

/// One node's time from a start to a stop.
struct Life {
    host: usize,
    started: Instant,
    stopped: Instant,
    events: BTreeMap<EventId, Instant>,
    counts: Counts,
}

struct Run {
    network: Network,
    audience: Audience,
    nodes: usize,
    rate: usize,
    steps: usize,
    /// The hosts that are down, and when they start again.
    down: VecDeque<(Instant, usize)>,
    lives: Vec<Life>,
    /// Each with its time, its subject and its publisher.
    events: Vec<(EventId, Instant, u32, usize)>,
}

impl LaneTrial {
    /// A trial with the default rate and length.
    pub fn new(scenario: Scenario, nodes: usize, seed: u64) -> Self {
        let rate = match scenario {
            Scenario::Follows { .. } | Scenario::Crowded { .. } => 1,
            Scenario::Topics => nodes.div_ceil(500),
            Scenario::Lists(_) => 4,
        };
        let seconds =
            if scenario == (Scenario::Follows { hostile_percent: 0 }) { 990 } else { 300 };
        Self { scenario, nodes, seed, rate, seconds }
    }

    /// Forms the network, and runs the scenario.
    ///
    /// # Errors
    ///
    /// If a setting is out of range. The error names the field.
    pub fn run(&self) -> Result<Vec<Figure>, ConfigError> {
        self.validate()?;
        let Self { nodes, rate, .. } = *self;
        let seed = Seed::insecure(self.seed);
        let audience = Audience::new(&self.scenario, nodes + 2 * NEWCOMERS, nodes, seed);
        let (network, (down, lives, events)) = (Network::new(self.seed, false), Default::default());
        let mut run = Run { network, audience, nodes, rate, steps: 0, down, lives, events };
        for host in 0..nodes {
            run.network.add_node_as(run.audience.role(host), true);
            run.network.processes.run_for(Duration::from_secs(100) / nodes.max(1_000) as u32);
        }
        if rate == 0 {
            return Ok(run.network.idle(
                Duration::from_secs(900),
                Duration::from_secs(1_200),
                300.0,
            ));
        }
        run.pass(WARM_UP_SECS);
        run.network.start_counting();
        let (first, is_attacked) =
            (run.events.len(), (0..nodes).any(|h| !run.audience.is_honest(h)));
        run.lives.clear();
        run.pass(self.seconds);
        let (measured, tail) = (first..run.events.len(), if is_attacked { LATER } else { PROMPT });
        run.pass(tail.as_secs() as usize);
        let end = run.network.processes.now().monotonic + STEP;
        run.lives.extend(run.network.nodes().map(|(host, node)| Life::of(host, node, end)));
        run.events = run.events[measured].to_vec();

        let [prompt, later, mean, leaves, bytes] = self.goals();
        let (reach, mut delays) = run.reach(PROMPT);
        let mut figures = vec![Figure::percent("reach within 10 s, %", reach, prompt)];
        if is_attacked {
            figures.push(Figure::percent("and two minutes later, %", run.reach(LATER).0, later));
        }
        delays.sort_unstable();
        let delay =
            |share: usize| delays.get(delays.len() * share / 100).map(Duration::as_secs_f64);
        figures.extend([
            Figure::new("median delay, ms", 1e3 * delay(50).unwrap_or(f64::INFINITY), None),
            Figure::new("99th percentile, ms", 1e3 * delay(99).unwrap_or(f64::INFINITY), None),
        ]);
        figures.extend(run.costs(self.seconds as f64 + tail.as_secs_f64(), [mean, leaves, bytes]));
        figures.extend((!is_attacked).then(|| run.subscribe_anew()));
        Ok(figures)
    }

    fn validate(&self) -> Result<(), ConfigError> {
        let is_valid = match &self.scenario {
            Scenario::Follows { hostile_percent } => *hostile_percent <= 90,
            Scenario::Lists(lists) => {
                lists.iter().all(|list| list.len() <= 15_000)
                    && lists.first().is_some_and(|l| !l.is_empty())
            }
            _ => true,
        };
        ConfigError::require(is_valid, "scenario", "is out of range")?;
        ConfigError::require((4..=10_000).contains(&self.nodes), "nodes", "must be 4 to 10,000")?;
        ConfigError::require(self.rate <= 1_000, "rate", "must be at most 1,000")?;
        ConfigError::require((1..=86_400).contains(&self.seconds), "seconds", "must be 1 to 86,400")
    }

    /// For the reach, soon and later, and the ratios of the mean node, the leaves and their bytes.
    fn goals(&self) -> [Option<f64>; 5] {
        match self.scenario {
            Scenario::Follows { hostile_percent: 0 } => [Some(99.9), None, Some(3.5), None, None],
            Scenario::Follows { hostile_percent: ..=20 } => {
                [Some(99.5), Some(99.99), None, None, None]
            }
            Scenario::Follows { hostile_percent: ..=50 } => {
                [Some(97.0), Some(99.5), None, None, None]
            }
            Scenario::Topics => {
                [Some(99.9), None, (self.nodes <= 1_000).then_some(4.0), Some(1.05), None]
            }
            Scenario::Lists(_) => [Some(99.9), None, None, Some(1.05), Some(1.6)],
            _ => [None; 5],
        }
    }
}

impl Life {
    fn of(host: usize, node: &Node, stopped: Instant) -> Self {
        let node = node.inner();
        let events = node.events.iter().rev().map(|&(at, id)| (id, at)).collect();
        Self { host, started: node.started, stopped, events, counts: node.counts }
    }
}

impl Run {
    /// Lets time pass, with its events and restarts spread evenly.
    fn pass(&mut self, seconds: usize) {
        for _ in 0..seconds * STEPS_IN_A_SECOND {
            let (step, now) = (self.steps, self.network.processes.now().monotonic);
            let due = |count: usize, steps: usize| step * count / steps..(step + 1) * count / steps;
            while self.down.front().is_some_and(|(at, _)| *at <= now) {
                self.down.pop_front().inspect(|(_, host)| self.network.start(*host));
            }
            for _ in due(self.nodes, 50 * 30 * STEPS_IN_A_SECOND) {
                let host = self.audience.below(self.nodes);
                let host = self.first_from(host, |_, _| true);
                let node = self.network.stop(host).expect("it is up");
                self.lives.push(Life::of(host, &node, now));
                self.down.push_back((now + DOWNTIME, host));
            }
            for number in due(self.rate, STEPS_IN_A_SECOND) {
                let subject = self.audience.subjects[number % self.audience.subjects.len()];
                let (key, host, tags) = self.audience.source(subject, self.nodes);
                let host = self.first_from(host, Audience::is_honest);
                self.events.push((self.network.publish_as(host, &key, tags), now, subject, host));
            }
            self.network.processes.run_for(STEP);
            self.steps += 1;
        }
    }

    fn first_from(&self, host: usize, is_fit: fn(&Audience, usize) -> bool) -> usize {
        let mut hosts = (host..self.nodes).chain(0..host);
        let is_up = |host: usize| self.network.processes.hosts[host].process.is_some();
        hosts.find(|host| is_up(*host) && is_fit(&self.audience, *host)).unwrap_or(host)
    }

    /// The share of the honest subscribers that had an event within `span`, of those that were up
    /// for all that time, and how long each waited.
    fn reach(&self, span: Duration) -> (f64, Vec<Duration>) {
        let (mut due, mut delays) = (0, Vec::new());
        for life in self.lives.iter().filter(|life| self.audience.is_honest(life.host)) {
            for &(id, at, subject, publisher) in &self.events {
                let was_up = life.started <= at && at + span <= life.stopped;
                if was_up && life.host != publisher && self.audience.wants(life.host, subject) {
                    due += 1;
                    let delay = life.events.get(&id).map(|came| came.duration_since(at));
                    delays.extend(delay.filter(|delay| *delay <= span));
                }
            }
        }
        (delays.len() as f64 / f64::from(due), delays)
    }

    /// What the honest nodes received, beside what their applications were given.
    fn costs(&self, seconds: f64, [mean, leaves, bytes]: [Option<f64>; 3]) -> Vec<Figure> {
        let honest = Vec::from_iter((0..self.nodes).filter(|host| self.audience.is_honest(*host)));
        let mut lives = vec![Vec::new(); self.nodes];
        for life in &self.lives {
            lives[life.host].push(life.counts);
        }
        let sum = |hosts: &[usize], count: fn(&Counts) -> usize| {
            hosts.iter().flat_map(|host| &lives[*host]).map(count).sum::<usize>() as f64
        };
        let ratio = |hosts: &[usize]| sum(hosts, |c| c.payloads) / sum(hosts, |c| c.delivered);
        let ratios = Vec::from_iter(honest.chunks(1).map(ratio).filter(|ratio| ratio.is_finite()));
        let mean_ratio = ratios.iter().sum::<f64>() / ratios.len() as f64;
        let mut figures = vec![Figure::new("payloads ÷ wanted, mean", mean_ratio, mean)];

        let (of_leaves, of_carriers): (Vec<_>, Vec<_>) =
            honest.iter().partition(|host| self.audience.is_leaf(**host));
        if !of_leaves.is_empty() {
            let in_bytes = sum(&of_leaves, |c| c.bytes_in) / sum(&of_leaves, |c| c.delivered_bytes);
            figures.push(Figure::new("of the leaves", ratio(&of_leaves), leaves));
            figures.push(Figure::new("of the leaves, in bytes before upkeep", in_bytes, bytes));
        }
        let names = [
            ["a leaf receives, B/s", "and sends for events, B/s", "and for upkeep, B/s"],
            ["a carrier receives, B/s", "and sends for events, B/s", "and for upkeep, B/s"],
        ];
        for (hosts, names) in
            [of_leaves, of_carriers].iter().zip(names).filter(|(h, _)| !h.is_empty())
        {
            let sockets = || hosts.iter().map(|host| &self.network.processes.internet.hosts[*host]);
            let received = sockets().map(|host| host.bytes_received).sum::<u64>() as f64;
            let sent = sockets().map(|host| host.bytes_sent).sum::<u64>() as f64;
            let for_events = sum(hosts, |counts| counts.bytes_out);
            let rates = [received, for_events, sent - for_events]
                .map(|bytes| bytes / seconds / hosts.len() as f64);
            figures.extend(
                names.into_iter().zip(rates).map(|(name, rate)| Figure::new(name, rate, None)),
            );
        }
        figures
    }

    /// Some nodes join with a subscription and an empty book, and as many others open a new one.
    fn subscribe_anew(&mut self) -> Figure {
        let mut hosts = self.network.shuffled("subscribers");
        hosts.truncate(NEWCOMERS);
        for (_, host) in self.down.drain(..) {
            self.network.start(host);
        }
        for (&host, other) in hosts.iter().zip(self.nodes + NEWCOMERS..) {
            let filters = vec![self.audience.filter(other)];
            self.network.order(host, Input::Subscribe { request: RequestId(1), filters });
        }
        for host in self.nodes..self.nodes + NEWCOMERS {
            hosts.push(self.network.add_node_as(self.audience.role(host), true));
        }
        let wait = self.network.wait(Duration::from_secs(60), |network| {
            network
                .nodes()
                .all(|(host, node)| node.inner().uncovered.is_empty() || !hosts.contains(&host))
        });
        Figure::time("slowest new subscription is covered after, s", wait, 5.0)
    }
}
