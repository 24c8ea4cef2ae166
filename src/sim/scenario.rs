//! What to simulate.

use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use nostr::filter::Filter;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use sha2::{Digest, Sha256};

use super::workload::MAX_TIME;
use super::{Background, Entry, Hostile, Notes, Topology, Workload};
use crate::error::ConfigError;
use crate::mesh::{Config, Dialect};

/// Everything that decides a run. Start from the default or from [`Scenario::named`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Scenario {
    /// Repeated in the report. Default: `clean`.
    pub name: String,
    /// The source of every random choice. Default: 1.
    pub seed: u64,
    /// How many nodes, hostile ones included. Default: 1,000.
    pub nodes: usize,
    /// Links per node, where the topology leaves that open. Default: 8.
    pub degree: usize,
    /// Who is linked to whom. Default: a random graph.
    pub topology: Topology,
    /// How links behave.
    pub links: Links,
    /// Times during which the network is cut in two. Default: none.
    pub partitions: Vec<Partition>,
    /// How nodes restart. Default: never.
    pub restarts: Restarts,
    /// The hostile nodes. Default: none.
    pub hostile: Vec<Hostile>,
    /// What is published. Default: 90 notes of 500 bytes, 3 s apart.
    pub workload: Workload,
    /// Where its events enter the network. Default: where the workload has them.
    pub entry: Entry,
    /// Other traffic, which competes with the workload and is reported apart. Default: none.
    pub background: Option<Background>,
    /// Whether every node [favours](Config::favoured_authors) the workload's authors. Default: no.
    pub favours_workload: bool,
    /// How many of the first events count towards delivery but not towards its costs. Default: 0.
    pub warm_up: usize,
    /// What each honest node wants. Default: `config.filters`.
    pub subscriptions: Subscriptions,
    /// Subscriptions that honest nodes open and cancel again. Default: none.
    pub glances: Glances,
    /// How long the run goes on once publishing, churn and floods have ended. Default: 130 s,
    /// which outlasts a route.
    pub settle: Duration,
    /// What every link starts in. With `config.upgrade` it moves on to compact. Default: array.
    pub dialect: Dialect,
    /// Every node's settings.
    pub config: Config,
    /// Spares a node the signature check of bytes that are exactly a published event's. That is
    /// faster, and changes no action. Default: yes.
    pub share_signature_checks: bool,
    /// Counts charges of one honest node against another, instead of failing at the first. It is
    /// for measuring implementations that make them. Default: no.
    pub allow_false_charges: bool,
    /// The events that the nodes' policy should drop. Nobody is expected to get one that matches, and
    /// the run fails if an honest node delivers it. Default: none.
    pub dropped: Vec<Filter>,
}

/// How links behave. A link is a stream: it keeps order, and a break loses all that is on it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Links {
    /// The least one-way latency. Each link draws its own. Default: 10 ms.
    pub min_latency: Duration,
    /// The greatest one-way latency. Default: 100 ms.
    pub max_latency: Duration,
    /// Whether every link of a hostile node has the least latency, so that it earns many leases. Default: no.
    pub hostile_are_nearest: bool,
    /// The bandwidth of each direction. Default: `None`, unlimited.
    pub bytes_per_second: Option<u64>,
    /// Nodes whose links all share one uplink, ahead of that. Default: none.
    pub uplinks: Option<Uplinks>,
    /// A sender is told of congestion once this many bytes wait, and of room at half of it.
    /// Default: 256 KiB.
    pub send_queue_bytes: u64,
    /// The share of all links that break in each second. Default: 0.
    pub breaks_per_second: f64,
    /// How long after a break the ends dial again. Connecting takes a round trip. Default: 500 ms.
    pub redial: Duration,
    /// The share of records that vanish with neither end noticing. The marker that opens an
    /// upgrade never does. Default: 0.
    pub silent_loss: f64,
}

/// Some nodes, picked at random, each of whose links take turns on one uplink, 1,500 bytes at a time.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Uplinks {
    /// Their share of all nodes.
    pub share: f64,
    /// The bandwidth of each.
    pub bytes_per_second: u64,
    /// Whether the node of the first event is always among them. With [`Authors::Real`](super::Authors::Real)
    /// that is the busiest author's.
    pub with_first_publisher: bool,
}

impl Uplinks {
    /// This share of the nodes, each with this bandwidth.
    pub fn new(share: f64, bytes_per_second: u64) -> Self {
        Self { share, bytes_per_second, with_first_publisher: false }
    }
}

/// A time during which no link joins the lowest-numbered nodes to the rest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Partition {
    /// When it starts.
    pub at: Duration,
    /// How long it lasts.
    pub lasts: Duration,
    /// The share of the nodes that is cut off.
    pub share: f64,
}

/// How nodes restart.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Restarts {
    /// The share of all nodes that restart between one event and the next. Default: 0.
    pub per_event: f64,
    /// How long a node is away. Default: 1 s.
    pub downtime: Duration,
    /// Whether it comes back with its [snapshot](super::Node::export). Default: no.
    pub keep_state: bool,
    /// Whether nodes that publish restart too, and so may take an event's only copy with them. What
    /// is due while one is away is published on its return. Default: no.
    pub publishers: bool,
}

/// Short subscriptions, as when a user opens a view and leaves it. They add to what a node wants, and
/// nothing is expected of them but that they do no harm.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Glances {
    /// The share of all nodes that open one between one event and the next. Default: 0.
    pub per_event: f64,
    /// Each is cancelled after a random time up to this. Default: 300 ms, a few round trips.
    pub longest: Duration,
    /// What each asks for. Default: everything.
    pub filters: Vec<Filter>,
}

/// What honest nodes want. A node relays only what it wants.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Subscriptions {
    /// Every node has the config's filters.
    #[default]
    Same,
    /// Each node follows a few `t` tags, and each generated note bears one of its publisher's.
    Topics {
        /// How many there are.
        topics: usize,
        /// How many of them a node follows.
        per_node: usize,
    },
    /// The filters of each node in turn.
    PerNode(Vec<Vec<Filter>>),
}

impl Default for Scenario {
    fn default() -> Self {
        Self {
            name: "clean".into(),
            seed: 1,
            nodes: 1_000,
            degree: 8,
            topology: Topology::Random,
            links: Links::default(),
            partitions: Vec::new(),
            restarts: Restarts::default(),
            hostile: Vec::new(),
            workload: Workload::Notes(Notes::default()),
            entry: Entry::Home,
            background: None,
            favours_workload: false,
            warm_up: 0,
            subscriptions: Subscriptions::Same,
            glances: Glances::default(),
            settle: Duration::from_secs(130),
            dialect: Dialect::Array,
            config: Config::default(),
            share_signature_checks: true,
            allow_false_charges: false,
            dropped: Vec::new(),
        }
    }
}

impl Default for Links {
    fn default() -> Self {
        Self {
            min_latency: Duration::from_millis(10),
            max_latency: Duration::from_millis(100),
            hostile_are_nearest: false,
            bytes_per_second: None,
            uplinks: None,
            send_queue_bytes: 256 << 10,
            breaks_per_second: 0.0,
            redial: Duration::from_millis(500),
            silent_loss: 0.0,
        }
    }
}

impl Default for Restarts {
    fn default() -> Self {
        Self {
            per_event: 0.0,
            downtime: Duration::from_secs(1),
            keep_state: false,
            publishers: false,
        }
    }
}

impl Default for Glances {
    fn default() -> Self {
        Self {
            per_event: 0.0,
            longest: Duration::from_millis(300),
            filters: [Filter::new()].into(),
        }
    }
}

impl Scenario {
    /// Each purpose has its own generator, so that adding a fault leaves the graph as it was.
    pub(super) fn rng(&self, purpose: &str) -> ChaCha8Rng {
        let hash = Sha256::new().chain_update(self.seed.to_le_bytes()).chain_update(purpose);
        ChaCha8Rng::from_seed(hash.finalize().into())
    }

    pub(super) fn validate(&self) -> Result<(), ConfigError> {
        let Self { nodes, links, restarts, .. } = self;
        let require = ConfigError::require;
        require((2..=100_000).contains(nodes), "nodes", "must be from 2 to 100,000")?;
        ConfigError::refuse_zeros(&[
            ("links.min_latency", links.min_latency.is_zero()),
            ("links.bytes_per_second", links.bytes_per_second == Some(0)),
            ("links.uplinks", links.uplinks.is_some_and(|uplinks| uplinks.bytes_per_second == 0)),
            ("entry", self.entry == Entry::Random(0)),
            ("links.send_queue_bytes", links.send_queue_bytes == 0),
            ("links.redial", links.redial.is_zero()),
        ])?;
        let is_ordered = links.min_latency <= links.max_latency;
        require(is_ordered, "links.max_latency", "must be at least `links.min_latency`")?;

        let mut shares = Vec::from([
            ("links.breaks_per_second", links.breaks_per_second),
            ("links.silent_loss", links.silent_loss),
            ("restarts.per_event", restarts.per_event),
            ("glances.per_event", self.glances.per_event),
        ]);
        shares.extend(self.partitions.iter().map(|cut| ("partitions.share", cut.share)));
        shares.extend(links.uplinks.map(|uplinks| ("links.uplinks", uplinks.share)));
        shares.extend(self.hostile.iter().map(|group| ("hostile.share", group.share)));
        for (field, share) in shares {
            require((0.0..=1.0).contains(&share), field, "must be from 0 to 1")?;
        }

        let mut times = Vec::from([
            ("links.max_latency", links.max_latency),
            ("links.redial", links.redial),
            ("restarts.downtime", restarts.downtime),
            ("glances.longest", self.glances.longest),
            ("settle", self.settle),
        ]);
        times.extend(self.partitions.iter().map(|cut| ("partitions", cut.at.max(cut.lasts))));
        for (field, time) in times {
            require(time <= MAX_TIME, field, "must be at most a year")?;
        }

        let fits = match &self.subscriptions {
            Subscriptions::Same => true,
            Subscriptions::Topics { topics, per_node } => (1..=*topics).contains(per_node),
            Subscriptions::PerNode(filters) => filters.len() == *nodes,
        };
        require(fits, "subscriptions", "must give each node its filters, or topics that exist")?;
        self.topology.validate(*nodes, self.degree)?;
        self.workload.validate(*nodes, self.warm_up)
    }
}
