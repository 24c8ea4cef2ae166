//! What happens to the network in each case, and what is measured.

use alloc::collections::BTreeSet;
use alloc::vec;
use alloc::vec::Vec;
use core::time::Duration;

use super::figure::Figure;
use super::network::{MAX_GROUPS, Network, outbound};
use crate::error::ConfigError;

/// What befalls the network once it has formed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Case {
    /// Twenty more nodes join, while four events a second are published.
    Join,
    /// This share of the nodes crashes at once, the first among them. Their links are reset. Each
    /// survivor publishes an event at that moment.
    Crash {
        /// From 1 to 99.
        percent: u8,
    },
    /// Every second node cannot be dialled, from the start, and advertises its address all the same.
    Undiallable,
    /// Two halves are cut apart for 30 minutes. Providers, which catch up, also publish meanwhile.
    Partition,
    /// Ten Sybil keys arrive for each node, and 100 of them dial each node. Then every node restarts
    /// with its book, and so draws all of its links anew, while a tenth more join.
    Sybils {
        /// How many address groups the Sybils have, from 1 to 1,000.
        groups: usize,
    },
    /// Nothing happens. Traffic is counted for 30 minutes, from the 20th on.
    Idle,
    /// All nodes are in one /16. Then half of them crash, as in [`Crash`](Self::Crash).
    OneGroup,
    /// All nodes but the first listen on a wildcard behind NAT, which forwards their port. Then
    /// half of them crash, the first among them.
    Nat,
}

/// One run of a [`Case`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trial {
    /// What happens.
    pub case: Case,
    /// How many nodes form the network, from 2 to 10,000.
    pub nodes: usize,
    /// The same seed gives the same run.
    pub seed: u64,
    /// Computes every key agreement and cipher, and checks every signature anew, which takes far longer and
    /// changes no figure. Default: no.
    pub real_crypto: bool,
    /// Runs a whole provider on every node, with its defaults and one subscription to everything, in
    /// place of a bare mesh. Each checks every event's signature itself. Default: no.
    pub providers: bool,
}

const START_INTERVAL: Duration = Duration::from_millis(100);
const MINUTE: Duration = Duration::from_secs(60);
const ATTACKERS_OF_A_NODE: usize = 100;

impl Trial {
    /// A trial with the simulator's shortcuts.
    pub fn new(case: Case, nodes: usize, seed: u64) -> Self {
        Self { case, nodes, seed, real_crypto: false, providers: false }
    }

    /// Forms the network, and runs the case.
    ///
    /// # Errors
    ///
    /// If a setting is out of range. The error names the field.
    pub fn run(&self) -> Result<Vec<Figure>, ConfigError> {
        const { assert!(10_000 + 1_000 + 1_000 <= MAX_GROUPS) };
        let is_valid = match self.case {
            Case::Crash { percent } => (1..=99).contains(&percent),
            Case::Sybils { groups } => (1..=1_000).contains(&groups),
            _ => true,
        };
        ConfigError::require(is_valid, "case", "is out of range")?;
        ConfigError::require((2..=10_000).contains(&self.nodes), "nodes", "must be 2 to 10,000")?;

        let network = &mut Network::new(self.seed, self.real_crypto);
        network.has_providers = self.providers;
        network.is_one_group = self.case == Case::OneGroup;
        network.is_behind_nat = self.case == Case::Nat;
        for n in 0..self.nodes {
            network.add_node(self.case != Case::Undiallable || n % 2 == 0);
            network.processes.run_for(START_INTERVAL);
        }
        network.processes.run_for(5 * MINUTE);
        Ok(match self.case {
            Case::Join => join(network),
            Case::Crash { percent } => crash(network, self.nodes * usize::from(percent) / 100),
            Case::Undiallable => vec![spread(network)],
            Case::Partition => partition(network),
            Case::Sybils { groups } => sybils(network, groups),
            Case::Idle => network.idle(15 * MINUTE, 30 * MINUTE, 100.0),
            Case::OneGroup => {
                let full = network.wait(2 * MINUTE, Network::is_at_full_degree);
                let full = Figure::time("at full degree before the crash after, s", full, 30.0);
                [vec![full], crash(network, self.nodes / 2)].concat()
            }
            Case::Nat => {
                let known = network.know_their_contact();
                let known = Figure::percent("know a contact that works, %", known, Some(100.0));
                [vec![known], crash(network, self.nodes / 2)].concat()
            }
        })
    }
}

/// Has twenty random nodes publish.
fn spread(network: &mut Network) -> Figure {
    for host in network.shuffled("publishers").into_iter().take(20) {
        network.publish(host);
    }
    network.processes.run_for(MINUTE / 2);
    reach(network)
}

fn join(network: &mut Network) -> Vec<Figure> {
    let (mut events, mut newcomers) = (Vec::new(), Vec::new());
    for host in network.shuffled("publishers").into_iter().cycle().take(32) {
        if newcomers.len() < 20 {
            newcomers.push((network.add_node(true), network.processes.now().monotonic));
        }
        events.push(network.publish(host));
        network.processes.run_for(Duration::from_millis(250));
    }
    network.processes.run_for(MINUTE / 2);
    // What was published before a node started is no sign that it keeps up.
    let waits = newcomers.iter().enumerate().map(|(n, &(host, started))| {
        let (_, node) = network.nodes().find(|(other, _)| *other == host)?;
        let (at, _) = node.inner().events.iter().find(|(_, id)| events[n..].contains(id))?;
        Some(at.duration_since(started))
    });
    let slowest = waits.collect::<Option<Vec<_>>>().and_then(|waits| waits.into_iter().max());
    vec![Figure::time("slowest to receive a new event, s", slowest, 3.0), reach(network)]
}

fn crash(network: &mut Network, count: usize) -> Vec<Figure> {
    let others = network.shuffled("crash").into_iter().filter(|host| *host != 0);
    for host in [0].into_iter().chain(others).take(count.max(1)) {
        network.processes.kill(host);
    }
    for host in network.shuffled("publishers") {
        network.publish(host);
    }
    let connected = network.wait(2 * MINUTE, Network::is_connected);
    let full = network.wait(2 * MINUTE, Network::is_at_full_degree);
    network.processes.run_for(MINUTE / 2);
    vec![
        Figure::time("connected after, s", connected, 10.0),
        Figure::time("at full degree after, s", connected.zip(full).map(|(a, b)| a + b), 30.0),
        reach(network),
    ]
}

fn partition(network: &mut Network) -> Vec<Figure> {
    let hosts = network.shuffled("partition");
    for host in hosts.iter().step_by(2) {
        network.processes.internet.hosts[*host].side = 1;
    }
    network.processes.run_for(5 * MINUTE);
    if network.has_providers {
        for host in hosts.iter().take(20) {
            _ = network.publish(*host);
        }
    }
    network.processes.run_for(25 * MINUTE);
    assert!(!network.is_connected(), "links across a partition time out");
    for host in &hosts {
        network.processes.internet.hosts[*host].side = 0;
    }
    let merged = network.wait(30 * MINUTE, Network::is_connected);
    vec![Figure::time("one network after, s", merged, 300.0), spread(network)]
}

fn sybils(network: &mut Network, groups: usize) -> Vec<Figure> {
    let old = network.shuffled("victims");
    let sybils = network.add_sybils(10 * old.len(), groups);
    let attack = |network: &mut Network, victim: usize| {
        for n in 0..ATTACKERS_OF_A_NODE.min(sybils.len()) {
            network.attack(sybils[(victim * ATTACKERS_OF_A_NODE + n) % sybils.len()], victim);
        }
    };
    for &victim in &old {
        attack(network, victim);
        network.processes.run_for(START_INTERVAL);
    }
    let mut newcomers = BTreeSet::new();
    for (n, &victim) in old.iter().enumerate() {
        network.restart(victim);
        attack(network, victim);
        if n % 10 == 0 {
            let newcomer = network.add_node(true);
            newcomers.insert(newcomer);
            attack(network, newcomer);
        }
        network.processes.run_for(START_INTERVAL);
    }
    network.processes.run_for(5 * MINUTE);

    let honest = network.hosts();
    let share = |counts: &dyn Fn(usize) -> bool| {
        let nodes = network.nodes().filter(|(host, _)| counts(*host));
        let links: Vec<_> = nodes.flat_map(|(_, node)| outbound(node)).collect();
        let taken = links.iter().filter(|link| !honest.contains_key(&link.key)).count();
        100.0 * taken as f64 / links.len() as f64
    };
    let eclipsed = network
        .nodes()
        .filter(|(_, node)| !outbound(node).any(|link| honest.contains_key(&link.key)));
    let goal = [(16, 5.0), (100, 25.0)]
        .into_iter()
        .find(|(most, _)| groups <= *most)
        .map(|(_, goal)| goal);
    vec![
        Figure::new("Sybils' share of outbound links, %", share(&|_| true), goal),
        Figure::new("of the newcomers' alone, %", share(&|host| newcomers.contains(&host)), None),
        Figure::new("nodes with no honest outbound link", eclipsed.count() as f64, Some(0.0)),
        spread(network),
    ]
}

fn reach(network: &Network) -> Figure {
    Figure::percent("reach, %", network.reach(), Some(100.0))
}
