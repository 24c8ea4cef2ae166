//! Who is linked to whom, and how far apart they are.

use alloc::collections::{BTreeMap, BinaryHeap};
use alloc::vec;
use alloc::vec::Vec;
use core::cmp::Reverse;
use core::time::Duration;

use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};
use rand_chacha::ChaCha8Rng;

use super::{Scenario, Topology};

#[derive(Clone, Copy, Debug)]
pub(super) struct Edge {
    pub(super) ends: [usize; 2],
    pub(super) latency: Duration,
}

impl Edge {
    pub(super) fn other_end(&self, node: usize) -> usize {
        self.ends[0] + self.ends[1] - node
    }
}

#[derive(Debug)]
pub(super) struct Graph {
    pub(super) edges: Vec<Edge>,
    /// For each node, its edges.
    pub(super) incident: Vec<Vec<usize>>,
}

impl Graph {
    pub(super) fn draw(scenario: &Scenario) -> Self {
        let Scenario { nodes, degree, ref links, .. } = *scenario;
        let micros = |time: Duration| time.as_nanos().div_ceil(1_000) as u64;
        let (near, far) = (micros(links.min_latency), micros(links.max_latency));
        let mut draft = Draft { rng: scenario.rng("graph"), near, far, links: BTreeMap::new() };
        let mut all: Vec<_> = (0..nodes).collect();
        match &scenario.topology {
            Topology::Random => draft.near_regular(&mut all, degree),
            Topology::Ring => {
                for stride in 1..=degree / 2 {
                    draft.circle(&all, stride);
                }
            }
            Topology::Star => {
                for leaf in 1..nodes {
                    draft.link(0, leaf);
                }
            }
            Topology::Clustered { clusters } => draft.clusters(&all, *clusters, degree),
            Topology::Edges(edges) => {
                for &(a, b) in edges {
                    draft.link(a, b);
                }
            }
        }
        let edges: Vec<_> =
            draft.links.into_iter().map(|(ends, latency)| Edge { ends, latency }).collect();
        let mut incident = vec![Vec::new(); nodes];
        for (index, edge) in edges.iter().enumerate() {
            for &node in &edge.ends {
                incident[node].push(index);
            }
        }
        Self { edges, incident }
    }

    /// How long a flood from `sources` takes to reach each node, through those that `relay`.
    pub(super) fn flood(&self, sources: &[usize], relay: &[bool]) -> Vec<Option<Duration>> {
        let mut times = vec![None; self.incident.len()];
        for &source in sources {
            times[source] = Some(Duration::ZERO);
        }
        let mut front =
            BinaryHeap::from_iter(sources.iter().map(|&s| Reverse((Duration::ZERO, s))));
        while let Some(Reverse((time, node))) = front.pop() {
            if times[node] != Some(time) {
                continue;
            }
            for edge in self.incident[node].iter().map(|&edge| self.edges[edge]) {
                let (next, arrival) = (edge.other_end(node), time + edge.latency);
                if relay[next] && times[next].is_none_or(|best| arrival < best) {
                    times[next] = Some(arrival);
                    front.push(Reverse((arrival, next)));
                }
            }
        }
        times
    }
}

struct Draft {
    rng: ChaCha8Rng,
    /// The range of new links' latencies, in microseconds.
    near: u64,
    far: u64,
    links: BTreeMap<[usize; 2], Duration>,
}

impl Draft {
    fn link(&mut self, a: usize, b: usize) {
        let latency = Duration::from_micros(self.rng.random_range(self.near..=self.far));
        if a != b {
            self.links.entry([a.min(b), a.max(b)]).or_insert(latency);
        }
    }

    fn circle(&mut self, order: &[usize], stride: usize) {
        for (position, &node) in order.iter().enumerate() {
            self.link(node, order[(position + stride) % order.len()]);
        }
    }

    /// Random circles laid over each other: connected, and regular but for the few repeated links.
    fn near_regular(&mut self, nodes: &mut [usize], degree: usize) {
        for _ in 0..degree / 2 {
            nodes.shuffle(&mut self.rng);
            self.circle(nodes, 1);
        }
        if degree % 2 == 1 {
            nodes.shuffle(&mut self.rng);
            for pair in nodes.chunks_exact(2) {
                self.link(pair[0], pair[1]);
            }
        }
    }

    fn clusters(&mut self, nodes: &[usize], count: usize, degree: usize) {
        let start = |cluster: usize| (cluster as u64 * nodes.len() as u64 / count as u64) as usize;
        let cluster = |index: usize| &nodes[start(index)..start(index + 1)];
        for index in (0..count).flat_map(|index| core::iter::repeat_n(index, degree)) {
            let ends = [index, (index + 1) % count].map(|end| cluster(end).choose(&mut self.rng));
            if let [Some(&a), Some(&b)] = ends {
                self.link(a, b);
            }
        }
        self.far = self.near + (self.far - self.near) / 5;
        for index in 0..count {
            self.near_regular(&mut cluster(index).to_vec(), degree);
        }
    }
}
