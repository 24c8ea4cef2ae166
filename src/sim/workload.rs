//! What is published, by whom and when.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::string::{String, ToString};
use alloc::vec;
use alloc::vec::Vec;
use core::time::Duration;

use nostr::event::{Kind, Tag};
use nostr::key::SecretKey;
use nostr::types::Timestamp;
use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};
use rand_chacha::ChaCha8Rng;
use sha2::{Digest, Sha256};

use crate::error::ConfigError;
use crate::event::{EventError, VerifiedEvent};

/// The Unix time at which every run starts.
pub(super) const EPOCH: Duration = Duration::from_secs(1_790_000_000);
/// The longest that any one setting may be, so that sums of times cannot overflow.
pub(super) const MAX_TIME: Duration = Duration::from_secs(365 * 86_400);
/// When publishing starts, so that links have had time to exchange subscriptions.
const LEAD_IN: Duration = Duration::from_secs(1);
const LARGE_BYTES: usize = 200_000;

/// The events of a run.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Workload {
    /// Text notes that the simulator signs.
    Notes(Notes),
    /// Your own events. Only the first publication of each counts.
    Script(Vec<Publication>),
}

/// Generated text notes, published from honest nodes from one second into the run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Notes {
    /// How many. Default: 90.
    pub count: usize,
    /// The size of each one's canonical JSON. Default: 500.
    pub bytes: usize,
    /// How many one author publishes at the same instant. Default: 1.
    pub burst: usize,
    /// The time from one burst to the next. Default: 3 s.
    pub interval: Duration,
    /// Who signs them. Default: the node that publishes.
    pub authors: Authors,
    /// Gives them the sizes of real events in place of `bytes`: 640 at the median and 1,160 on
    /// average, with as much hex in their tags. Default: no.
    pub real_sizes: bool,
    /// Has the bursts come at random times, `interval` apart on average. Default: no.
    pub random_times: bool,
    /// One note in so many has 200 KB, and is reported as background traffic. Default: `None`.
    pub large_one_in: Option<u32>,
}

/// Where events enter the network.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Entry {
    /// Each at its author's node, or the one that its script names.
    #[default]
    Home,
    /// Each at this many random honest nodes at once.
    Random(usize),
}

/// Notes that are published at a steady pace for as long as the workload runs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Background {
    /// The size of each one's canonical JSON. Default: 5,000.
    pub bytes: usize,
    /// The time between two. Default: 25 ms, which makes 200 kB a second.
    pub interval: Duration,
    /// Who signs them. Default: one author.
    pub authors: Authors,
    /// Where they enter. Default: each at a random node.
    pub entry: Entry,
}

impl Default for Background {
    fn default() -> Self {
        let (interval, authors) = (Duration::from_millis(25), Authors::Repeating(1));
        Self { bytes: 5_000, interval, authors, entry: Entry::Random(1) }
    }
}

impl Background {
    /// The workload that lasts until `end`.
    pub(super) fn until(&self, end: Duration) -> Result<Workload, ConfigError> {
        let Self { bytes, interval, authors, entry } = *self;
        ConfigError::refuse_zeros(&[
            ("background.interval", interval.is_zero()),
            ("background.entry", entry == Entry::Random(0)),
        ])?;
        let turns = end.saturating_sub(LEAD_IN).as_nanos() / interval.as_nanos();
        let count = usize::try_from(turns + 1).unwrap_or(usize::MAX);
        Ok(Workload::Notes(Notes { count, bytes, interval, authors, ..Notes::default() }))
    }
}

/// Who signs generated notes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Authors {
    /// A random node publishes, under a key of its own.
    OnePerNode,
    /// A random node publishes, under a key that was never used before.
    AlwaysNew,
    /// This many authors, each at a node of its own choice, publish in rounds of random order.
    Repeating(usize),
    /// As among real events: six notes in ten are an author's first, and one author writes one in
    /// seven. Each has a node of its own choice.
    Real,
}

/// One event of a [`Workload::Script`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Publication {
    /// The time since the start of the run, which is at Unix time 1,790,000,000.
    pub at: Duration,
    /// The node that publishes it, which will be honest. `None` gives each author a random one.
    pub node: Option<usize>,
    /// The event.
    pub event: VerifiedEvent,
}

/// A line of JSON Lines that is not a valid event.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {error}")]
#[non_exhaustive]
pub struct LineError {
    /// Its number, from 1.
    pub line: usize,
    /// What is wrong with it.
    pub error: EventError,
}

impl Default for Notes {
    fn default() -> Self {
        let interval = Duration::from_secs(3);
        let authors = Authors::OnePerNode;
        let (real_sizes, random_times, large_one_in) = Default::default();
        Self {
            count: 90,
            bytes: 500,
            burst: 1,
            interval,
            authors,
            real_sizes,
            random_times,
            large_one_in,
        }
    }
}

/// A publication whose nodes are settled.
#[derive(Clone, Debug)]
pub(super) struct Scheduled {
    pub(super) at: Duration,
    pub(super) nodes: Vec<usize>,
    pub(super) event: VerifiedEvent,
    pub(super) is_large: bool,
}

impl Workload {
    /// A script of one event per line, `interval` apart, and the lines that had to be left out.
    pub fn from_json_lines(text: &[u8], interval: Duration) -> (Self, Vec<LineError>) {
        let (mut script, mut errors, mut at) = (Vec::new(), Vec::new(), LEAD_IN);
        let lines = (1..).zip(text.split(|&byte| byte == b'\n'));
        for (line, json) in lines.filter(|(_, json)| !json.trim_ascii().is_empty()) {
            match VerifiedEvent::from_json(json) {
                Ok(event) => {
                    script.push(Publication { at, node: None, event });
                    at = at.saturating_add(interval);
                }
                Err(error) => errors.push(LineError { line, error }),
            }
        }
        (Self::Script(script), errors)
    }

    pub(super) fn validate(&self, nodes: usize, warm_up: usize) -> Result<(), ConfigError> {
        let require = ConfigError::require;
        let (count, length) = match self {
            Self::Notes(Notes { count, bytes, burst, interval, authors, large_one_in, .. }) => {
                let fits = large_one_in.is_none_or(|one_in| one_in > 1);
                require(fits, "workload.large_one_in", "must be at least 2")?;
                require(*burst > 0, "workload.burst", "must not be zero")?;
                let fits = (400..=16 << 20).contains(bytes);
                require(fits, "workload.bytes", "must be from 400 to 16 MiB")?;
                let fits = !matches!(authors, Authors::Repeating(0 | 1_000_001..));
                require(fits, "workload.authors", "must number from 1 to a million")?;
                (*count, interval.saturating_mul(u32::try_from(count / burst).unwrap_or(u32::MAX)))
            }
            Self::Script(script) => {
                let exist = self.named_nodes().all(|node| node < nodes);
                require(exist, "workload", "must only name nodes that exist")?;
                (script.len(), script.iter().map(|entry| entry.at).max().unwrap_or_default())
            }
        };
        require(count > warm_up, "workload", "must hold more events than `warm_up`")?;
        let fits = count.saturating_mul(nodes) <= 100_000_000;
        require(fits, "workload", "must keep events times nodes within 100 million")?;
        require(length <= MAX_TIME, "workload", "must last at most a year")
    }

    pub(super) fn named_nodes(&self) -> impl Iterator<Item = usize> {
        let script = if let Self::Script(script) = self { &script[..] } else { &[] };
        script.iter().filter_map(|entry| entry.node)
    }

    /// Every publication in order of time. `topics` has each node's, or is empty.
    pub(super) fn schedule(
        &self,
        honest: &[usize],
        topics: &[Vec<String>],
        entry: Entry,
        rng: &mut ChaCha8Rng,
    ) -> Vec<Scheduled> {
        let mut schedule = match self {
            Self::Notes(notes) => notes.schedule(honest, topics, rng),
            Self::Script(script) => {
                let mut script: Vec<_> = script.iter().collect();
                script.sort_by_key(|entry| entry.at);
                let (mut homes, mut seen) = (BTreeMap::new(), BTreeSet::new());
                script.retain(|entry| seen.insert(entry.event.id()));
                let settle = |Publication { at, node, event }: &Publication| {
                    let home = *homes.entry(event.author()).or_insert_with(|| pick(honest, rng));
                    let nodes = vec![node.unwrap_or(home)];
                    Scheduled { at: *at, nodes, event: event.clone(), is_large: false }
                };
                script.into_iter().map(settle).collect()
            }
        };
        if let Entry::Random(count) = entry {
            for publication in &mut schedule {
                publication.nodes = honest.sample(rng, count).copied().collect();
            }
        }
        schedule
    }
}

fn pick(nodes: &[usize], rng: &mut ChaCha8Rng) -> usize {
    *nodes.choose(rng).expect("some node is honest")
}

impl Notes {
    fn schedule(
        &self,
        honest: &[usize],
        topics: &[Vec<String>],
        rng: &mut ChaCha8Rng,
    ) -> Vec<Scheduled> {
        let signer = Signer { salt: rng.random() };
        let repeating = if let Authors::Repeating(count) = self.authors { count } else { 0 };
        let mut round: Vec<_> = (0..repeating).map(|author| (author, pick(honest, rng))).collect();
        let (mut author, mut node) = (0, 0);
        // Signing is most of the work, so each topic's empty note is measured once.
        let mut empty_sizes = BTreeMap::new();
        let (mut schedule, times) = (Vec::with_capacity(self.count), self.times(rng));
        for number in 0..self.count {
            let turn = number / self.burst;
            if number % self.burst == 0 {
                node = pick(honest, rng);
                (author, node) = match self.authors {
                    Authors::OnePerNode => (node, node),
                    Authors::AlwaysNew => (turn, node),
                    Authors::Repeating(count) => {
                        if turn.is_multiple_of(count) {
                            round.shuffle(rng);
                        }
                        round[turn % count]
                    }
                    Authors::Real => match rng.random_range(0..100) {
                        ..14 if turn > 0 => round[0],
                        ..38 if turn > 0 => round[rng.random_range(0..round.len())],
                        _ => {
                            round.push((turn, node));
                            (turn, node)
                        }
                    },
                };
            }
            let at = LEAD_IN + times[turn];
            let topic = topics.get(node).and_then(|topics| topics.choose(rng));
            let sign = |mentions, content: &str| signer.note(author, at, topic, mentions, content);
            let label = number.to_string();
            let empty = *empty_sizes.entry(topic).or_insert_with(|| sign(0, "").size());
            // The first is small, so that every run has something to measure.
            let is_large = number > 0 && self.large_one_in.is_some_and(|n| rng.random_ratio(1, n));
            let usual = if self.real_sizes { real_size(number) } else { self.bytes };
            let bytes = if is_large { LARGE_BYTES } else { usual };
            let room = bytes.saturating_sub(empty + label.len());
            let mentions = if self.real_sizes { room * 7 / 10 / MENTION_BYTES } else { 0 };
            let padding = ".".repeat(room - mentions * MENTION_BYTES);
            let event = sign(mentions, &(label + &padding));
            schedule.push(Scheduled { at, nodes: vec![node], event, is_large });
        }
        schedule
    }

    /// When each burst comes. Uniform draws, once sorted, are a Poisson process.
    fn times(&self, rng: &mut ChaCha8Rng) -> Vec<Duration> {
        let bursts = self.count.div_ceil(self.burst) as u32;
        if !self.random_times {
            return (0..bursts).map(|turn| self.interval * turn).collect();
        }
        let length = (self.interval * bursts).as_micros() as u64;
        let mut micros = Vec::from_iter((0..bursts).map(|_| rng.random_range(0..=length)));
        micros.sort_unstable();
        micros.into_iter().map(Duration::from_micros).collect()
    }
}

/// Sizes of real events, each with how many in 1,000 are smaller.
const REAL_SIZES: [(usize, usize); 11] = [
    (0, 342),
    (100, 488),
    (250, 501),
    (500, 637),
    (750, 870),
    (900, 1_222),
    (950, 2_660),
    (980, 4_794),
    (990, 8_916),
    (997, 30_000),
    (1_000, 76_563),
];
/// A `p` tag and its comma.
const MENTION_BYTES: usize = 73;

/// Steps of the golden ratio cover the sizes evenly, so that a short run has the same mean.
fn real_size(number: usize) -> usize {
    let rank = number % 1_000 * 617 % 1_000;
    let next = REAL_SIZES.partition_point(|(below, _)| *below <= rank);
    let ((from, smaller), (to, larger)) = (REAL_SIZES[next - 1], REAL_SIZES[next]);
    smaller + (larger - smaller) * (rank - from) / (to - from)
}

struct Signer {
    salt: u64,
}

impl Signer {
    fn note(
        &self,
        author: usize,
        at: Duration,
        topic: Option<&String>,
        mentions: usize,
        content: &str,
    ) -> VerifiedEvent {
        let secret = Sha256::digest([self.salt, author as u64].map(u64::to_le_bytes).concat());
        let key = SecretKey::from_slice(&secret).expect("a hash is a key");
        let mentioned = (0..mentions).map(|n| Tag::custom("p", [alloc::format!("{n:064x}")]));
        let tags = topic.map(|topic| Tag::custom("t", [topic])).into_iter().chain(mentioned);
        let date = Timestamp::from_secs((EPOCH + at).as_secs());
        VerifiedEvent::sign(&key, date, Kind::TextNote, tags, content).expect("no tag is empty")
    }
}
