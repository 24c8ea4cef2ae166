//! Real nodes wired to each other, with a log of what crosses the wires.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use nostr_sansio::mesh::{Action, Config, Dialect, Input, LinkPolicy, Mesh};
use nostr_sansio::wire::compact::{self, Message};
use nostr_sansio::{
    Bytes, EventId, Instant, LinkId, Machine, Now, PeerId, RequestId, Seed, VerifiedEvent,
};

use common::EPOCH;

/// Node `n` is `PeerId(n)` to the others.
pub struct Net {
    pub nodes: Vec<Mesh>,
    /// Every record sent, as (from, to, bytes), and every other action with its node.
    pub sent: Vec<(usize, usize, Bytes)>,
    pub news: Vec<(usize, Action)>,
    /// Says whether a record (from, to, bytes) gets through.
    pub gate: fn(usize, usize, &[u8]) -> bool,
    pub elapsed: Duration,
    /// A node that stands still, and until when.
    frozen: (usize, Duration),
    links: Vec<(usize, usize, Duration)>,
    in_transit: BTreeMap<Duration, VecDeque<(usize, Input)>>,
}

impl Net {
    pub fn new(configs: impl IntoIterator<Item = Config>) -> Self {
        let node = |(n, config)| Mesh::new(config, Seed::insecure(n)).unwrap();
        Self {
            nodes: (0..).zip(configs).map(node).collect(),
            sent: Vec::new(),
            news: Vec::new(),
            gate: |_, _, _| true,
            elapsed: Duration::ZERO,
            frozen: (0, Duration::ZERO),
            links: Vec::new(),
            in_transit: BTreeMap::new(),
        }
    }

    /// Two nodes, 10 ms apart, that have greeted each other.
    pub fn pair(configs: [Config; 2]) -> Self {
        let mut net = Self::new(configs);
        net.connect(0, 1, Dialect::Array, 10);
        net.run(100);
        net
    }

    pub fn connect(&mut self, a: usize, b: usize, dialect: Dialect, latency_ms: u64) -> LinkId {
        let link = LinkId(self.links.len() as u64);
        self.links.push((a, b, Duration::from_millis(latency_ms)));
        for (node, peer) in [(a, b), (b, a)] {
            let (peer, policy) = (PeerId(peer as u64), LinkPolicy::default());
            self.input(node, Input::LinkUp { link, peer, dialect, policy });
        }
        link
    }

    pub fn input(&mut self, node: usize, input: Input) {
        let now = Now::new(self.elapsed, Duration::from_secs(EPOCH) + self.elapsed);
        let is_tick = input == Input::Tick;
        for action in self.nodes[node].handle_input(now, input) {
            let Action::Send { link, record, .. } = action else {
                self.news.push((node, action));
                continue;
            };
            let (a, b, latency) = self.links[link.0 as usize];
            let to = a + b - node;
            self.sent.push((node, to, record.clone()));
            if (self.gate)(node, to, &record) {
                let arrives = self.when_running(to, self.elapsed + latency);
                let queue = self.in_transit.entry(arrives).or_default();
                queue.push_back((to, Input::Record { link, record }));
            }
        }
        assert!(!is_tick || self.nodes[node].next_deadline().is_none_or(|at| at > now.monotonic));
    }

    /// Sends a record that `from`'s mesh did not write, on the first link.
    pub fn inject(&mut self, to: usize, message: &Message) {
        let record = compact::Codec::default().encode(message).unwrap();
        self.input(to, Input::Record { link: LinkId(0), record });
    }

    /// `None` if the event has to wait. A refusal fails the test.
    pub fn publish(&mut self, node: usize, event: &VerifiedEvent) -> Option<()> {
        let before = self.news.len();
        self.input(node, Input::Publish { request: RequestId(0), event: event.clone() });
        let outcome = self.news[before..].iter().find_map(|(_, action)| match action {
            Action::Published { result, .. } => Some(*result),
            _ => None,
        });
        outcome.transpose().unwrap()
    }

    pub fn waiting(&self, node: usize) -> usize {
        self.nodes[node].retained_state().waiting_publishes
    }

    /// Stops a node's process for a while. What is sent to it meanwhile waits.
    pub fn freeze(&mut self, node: usize, ms: u64) {
        self.frozen = (node, self.elapsed + Duration::from_millis(ms));
    }

    fn when_running(&self, node: usize, at: Duration) -> Duration {
        if node == self.frozen.0 { at.max(self.frozen.1) } else { at }
    }

    pub fn run(&mut self, ms: u64) {
        self.advance(ms);
        self.nodes.iter().for_each(Mesh::check_invariants);
    }

    /// Runs without the check, which takes time in proportion to the tables.
    pub fn advance(&mut self, ms: u64) {
        let end = self.elapsed + Duration::from_millis(ms);
        loop {
            let deadline = |(n, node): (usize, &Mesh)| {
                Some((self.when_running(n, node.next_deadline()?.duration_since(Instant::ZERO)), n))
            };
            let tick =
                self.nodes.iter().enumerate().filter_map(deadline).min().filter(|t| t.0 <= end);
            match self.in_transit.first_entry() {
                Some(entry) if *entry.key() <= tick.map_or(end, |tick| tick.0) => {
                    let (at, arrivals) = entry.remove_entry();
                    self.elapsed = self.elapsed.max(at);
                    arrivals.into_iter().for_each(|(node, input)| self.input(node, input));
                }
                _ => {
                    let Some((at, node)) = tick else { break };
                    self.elapsed = self.elapsed.max(at);
                    self.input(node, Input::Tick);
                }
            }
        }
        self.elapsed = end;
    }

    pub fn clear(&mut self) {
        self.sent.clear();
        self.news.clear();
    }

    pub fn delivered(&self, node: usize) -> Vec<EventId> {
        let deliveries = self.news.iter().filter_map(|(at, action)| match action {
            Action::Deliver { event, .. } if *at == node => Some(event.id()),
            _ => None,
        });
        deliveries.collect()
    }

    /// Every charge and gap so far.
    pub fn trouble(&self) -> Vec<String> {
        let lines = self.news.iter().filter_map(|(node, action)| match action {
            Action::Misbehaved { peer, offence, .. } => {
                Some(format!("{node} blames {peer}: {offence:?}"))
            }
            Action::Gap { peer, cause, .. } => Some(format!("{node} misses {peer}: {cause:?}")),
            _ => None,
        });
        lines.collect()
    }

    /// The types of the compact records that went one way, such as `Offer Push`.
    pub fn said(&self, from: usize, to: usize) -> String {
        let records = self
            .sent
            .iter()
            .filter(|(a, b, record)| (*a, *b) == (from, to) && compact::is_compact(record));
        let name = |record: &[u8]| {
            let message = format!("{:?}", compact::Codec::default().decode(record).unwrap());
            message.split(|c: char| !c.is_alphabetic()).next().unwrap().to_owned()
        };
        records.map(|(.., record)| name(record)).collect::<Vec<_>>().join(" ")
    }
}
