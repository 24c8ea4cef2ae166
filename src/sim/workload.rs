//! What is published, by whom and when.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::string::{String, ToString};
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
        Self { count: 90, bytes: 500, burst: 1, interval, authors: Authors::OnePerNode }
    }
}

/// A publication whose node is settled.
#[derive(Clone, Debug)]
pub(super) struct Scheduled {
    pub(super) at: Duration,
    pub(super) node: usize,
    pub(super) event: VerifiedEvent,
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
            Self::Notes(Notes { count, bytes, burst, interval, authors }) => {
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
        rng: &mut ChaCha8Rng,
    ) -> Vec<Scheduled> {
        match self {
            Self::Notes(notes) => notes.schedule(honest, topics, rng),
            Self::Script(script) => {
                let mut script: Vec<_> = script.iter().collect();
                script.sort_by_key(|entry| entry.at);
                let (mut homes, mut seen) = (BTreeMap::new(), BTreeSet::new());
                script.retain(|entry| seen.insert(entry.event.id()));
                let settle = |Publication { at, node, event }: &Publication| {
                    let home = *homes.entry(event.author()).or_insert_with(|| pick(honest, rng));
                    Scheduled { at: *at, node: node.unwrap_or(home), event: event.clone() }
                };
                script.into_iter().map(settle).collect()
            }
        }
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
        let mut schedule = Vec::with_capacity(self.count);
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
                };
            }
            let at = LEAD_IN + self.interval * turn as u32;
            let topic = topics.get(node).and_then(|topics| topics.choose(rng));
            let sign = |content: &str| signer.note(author, at, topic, content);
            let label = number.to_string();
            let empty = *empty_sizes.entry(topic).or_insert_with(|| sign("").size());
            let padding = ".".repeat(self.bytes.saturating_sub(empty + label.len()));
            schedule.push(Scheduled { at, node, event: sign(&(label + &padding)) });
        }
        schedule
    }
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
        content: &str,
    ) -> VerifiedEvent {
        let secret = Sha256::digest([self.salt, author as u64].map(u64::to_le_bytes).concat());
        let key = SecretKey::from_slice(&secret).expect("a hash is a key");
        let tags = topic.map(|topic| Tag::custom("t", [topic]));
        let date = Timestamp::from_secs((EPOCH + at).as_secs());
        VerifiedEvent::sign(&key, date, Kind::TextNote, tags, content).expect("no tag is empty")
    }
}
