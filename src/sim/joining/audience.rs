//! Who wants what, who carries what, and who is hostile, in each scenario of the lanes.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};

use nostr::event::Tag;
use nostr::filter::Filter;
use nostr::key::{PublicKey, SecretKey};
use secp256k1::Secp256k1;

use super::member::{Misbehaviour, Role};
use crate::membership::Carry;
use crate::seed::{Salt, Seed};

/// Who subscribes to what.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scenario {
    /// There are as many authors as nodes. Each node follows a tenth of them, up to 100, drawn by
    /// Zipf's law, and carries one shard.
    Follows {
        /// The share of the nodes, up to 90, that drop, withhold or censor: a third of them each.
        hostile_percent: u8,
    },
    /// There is a topic for every five nodes. Each node wants one to five, drawn by Zipf's law. A
    /// tenth of the nodes carry a shard.
    Topics,
    /// Each node follows one of these lists of numbered authors, in turn. A quarter carry a shard.
    Lists(Vec<Vec<u32>>),
    /// Every second node is a member of one topic, and passes nothing on. A hundredth of the nodes,
    /// and at least two, are its honest members. Every event is in that topic.
    Crowded {
        /// Whether a fifth of the honest nodes carry a shard. Otherwise nobody does.
        has_carriers: bool,
    },
}

/// A subject is an author or a topic, by its number.
pub(super) struct Audience {
    seed: Seed,
    salt: Salt,
    rolls: u64,
    is_by_author: bool,
    authors: BTreeMap<u32, PublicKey>,
    /// For each host: what it carries, what it wants, and its vice.
    hosts: Vec<(Carry, BTreeSet<u32>, Option<Misbehaviour>)>,
    /// In the order in which they are published on.
    pub(super) subjects: Vec<u32>,
}

impl Audience {
    pub(super) fn new(scenario: &Scenario, hosts: usize, nodes: usize, seed: Seed) -> Self {
        let is_by_author = matches!(scenario, Scenario::Follows { .. } | Scenario::Lists(_));
        let (salt, (authors, subjects)) = (seed.salt("audience"), Default::default());
        let mut all = Self { seed, salt, rolls: 0, is_by_author, authors, hosts: vec![], subjects };
        let count = if is_by_author { nodes } else { nodes.div_ceil(5) };
        let zipf = (1..=count as u64).scan(0, |sum, rank| {
            *sum += u64::from(u32::MAX) / rank;
            Some(*sum)
        });
        let zipf = Vec::from_iter(zipf);
        let carry = |is_carrier| if is_carrier { Carry::Shard } else { Carry::None };
        for host in 0..hosts {
            let role = match *scenario {
                Scenario::Follows { hostile_percent } => {
                    let before = |host: usize| host * usize::from(hostile_percent) / 100;
                    let misbehaviour =
                        [Misbehaviour::Drop, Misbehaviour::Withhold, Misbehaviour::Censor]
                            [before(host) % 3];
                    let misbehaviour =
                        (before(host + 1) > before(host) && host < nodes).then_some(misbehaviour);
                    (Carry::Shard, all.draw(&zipf, nodes.div_ceil(10).min(100)), misbehaviour)
                }
                Scenario::Topics => {
                    let topics = 1 + all.below(5);
                    (carry(host % 10 == 0), all.draw(&zipf, topics), None)
                }
                Scenario::Lists(ref lists) => {
                    // Otherwise a list would always fall to a carrier, or never.
                    let list = &lists[(host + host / lists.len()) % lists.len()];
                    (carry(host % 4 == 0), list.iter().copied().collect(), None)
                }
                Scenario::Crowded { .. } if host % 2 == 1 && host < nodes => {
                    (Carry::None, [0].into(), Some(Misbehaviour::Drop))
                }
                Scenario::Crowded { has_carriers } => {
                    let is_member = host % (nodes / 2).clamp(2, 100).next_multiple_of(2) == 2;
                    let topic = if is_member { 0 } else { 1 + all.below(count) as u32 };
                    (carry(has_carriers && host % 10 == 0), [topic].into(), None)
                }
            };
            all.hosts.push(role);
        }
        let wanted = BTreeSet::from_iter(all.hosts.iter().flat_map(|host| host.1.iter().copied()));
        all.subjects = match scenario {
            Scenario::Crowded { .. } => vec![0],
            Scenario::Lists(_) => wanted.iter().copied().collect(),
            _ => (0..count as u32).collect(),
        };
        all.subjects.sort_by_cached_key(|subject| salt.mix((*subject).into(), b"order"));
        if !is_by_author {
            return all;
        }
        let context = Secp256k1::signing_only();
        for &author in wanted.iter() {
            let key = all.secret(author).x_only_public_key(&context).0.serialize();
            all.authors.insert(author, PublicKey::from_byte_array(key));
        }
        all
    }

    /// A random number below `count`.
    pub(super) fn below(&mut self, count: usize) -> usize {
        (self.roll() % count as u64) as usize
    }

    fn roll(&mut self) -> u64 {
        self.rolls += 1;
        self.salt.mix(self.rolls, &[])
    }

    /// Distinct subjects, given the running sums of their weights.
    fn draw(&mut self, sums: &[u64], count: usize) -> BTreeSet<u32> {
        let mut drawn = BTreeSet::new();
        while drawn.len() < count.min(sums.len()) {
            let point = self.roll() % sums[sums.len() - 1];
            drawn.insert(sums.partition_point(|sum| *sum <= point) as u32);
        }
        drawn
    }

    fn secret(&self, author: u32) -> SecretKey {
        SecretKey::from_slice(&self.seed.secret(&format!("author {author}")))
            .expect("nearly all are")
    }

    pub(super) fn role(&self, host: usize) -> Role {
        let (carry, _, misbehaviour) = self.hosts[host];
        Role { carry, filters: vec![self.filter(host)], misbehaviour }
    }

    pub(super) fn filter(&self, host: usize) -> Filter {
        let wanted = self.hosts[host].1.iter();
        match self.is_by_author {
            true => Filter::new().authors(wanted.map(|author| self.authors[author])),
            false => Filter::new().hashtags(wanted.copied().map(topic)),
        }
    }

    pub(super) fn is_honest(&self, host: usize) -> bool {
        self.hosts[host].2.is_none()
    }

    pub(super) fn is_leaf(&self, host: usize) -> bool {
        self.hosts[host].0 == Carry::None
    }

    pub(super) fn wants(&self, host: usize, subject: u32) -> bool {
        self.hosts[host].1.contains(&subject)
    }

    /// Who signs an event on a subject, which host that is likely to be at, and its tags. An author
    /// stays at one host, and anyone writes on a topic.
    pub(super) fn source(&mut self, subject: u32, nodes: usize) -> (SecretKey, usize, Vec<Tag>) {
        let author = if self.is_by_author { subject } else { self.below(nodes) as u32 };
        let tags = (!self.is_by_author).then(|| Tag::hashtag(topic(subject)));
        let host = self.salt.mix(author.into(), b"host") % nodes as u64;
        (self.secret(author), host as usize, tags.into_iter().collect())
    }
}

fn topic(number: u32) -> String {
    format!("topic{number}")
}
