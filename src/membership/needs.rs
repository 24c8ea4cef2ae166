//! Which lanes this node carries, how many links it needs into each, and which link it can spare.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::cmp::Reverse;
use core::time::Duration;

use nostr::key::PublicKey;

use super::api::{Carry, Config};
use super::lane::{Lane, Load};
use super::table::{Link, Table};
use crate::filter::{LanePlan, Lanes, MAX_TOPICS, Shards};
use crate::id::LinkId;
use crate::time::Instant;

const LINKS_INTO_OWN_SHARD: usize = 4;
const LINKS_INTO_A_LANE: usize = 3;
const LINKS_FOR_A_HAND_OFF: usize = 2;
/// How long a publish counts as a need of its lanes.
const AFTER_A_PUBLISH: Duration = Duration::from_secs(300);
pub(super) const MAX_HAND_OFFS: usize = 32;
/// How long a shard has to be short of carriers before we stand in for them.
const STAND_IN_DELAY: Duration = Duration::from_secs(3);
/// The oldest outbound links are not given up for silence, which an attacker can make look so.
const ANCHORS: usize = 2;

/// So many outbound links into one lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Need {
    pub(super) lane: Lane,
    pub(super) links: usize,
    /// Whether those that only stand in do not count. Otherwise two of them would keep each other at it.
    is_firm: bool,
}

impl Need {
    pub(super) fn is_met_by(&self, load: &Load) -> bool {
        if self.is_firm { load.firmly_covers(self.lane) } else { load.covers(self.lane) }
    }

    pub(super) fn counts(&self, link: &Link) -> bool {
        link.holds_place() && !link.is_silent() && self.is_met_by(&link.load)
    }

    /// Whether it lacks links, even with those that others dialled.
    pub(super) fn is_thin(&self, table: &Table) -> bool {
        let mut links = table.iter().filter(|(_, l)| l.is_neighbour() && self.is_met_by(&l.load));
        links.nth(self.links.min(LINKS_INTO_A_LANE) - 1).is_none()
    }
}

#[derive(Clone, Debug)]
pub(super) struct Needs {
    carry: Carry,
    bits: u8,
    p_lanes: bool,
    /// The shards that its settings give it.
    own: Shards,
    standing_in: Shards,
    /// The shards that are short of carriers, and since when.
    thin_since: BTreeMap<Shards, Instant>,
    /// Those of its shards for which it has looked for another carrier in vain.
    alone_in: Shards,
    wanted: Lanes,
    /// The lanes that it has published into, and until when that counts.
    published: BTreeMap<Lane, Instant>,
    /// Whether one of those shards has turned out to be short of carriers.
    hands_off: bool,
    review_at: Option<Instant>,
    list: Vec<Need>,
}

impl Needs {
    pub(super) fn new(config: &Config, key: &PublicKey) -> Self {
        let own = match config.carry {
            Carry::All => Some(Shards::ALL),
            Carry::Shard => Shards::each(config.shard_bits).find(|s| s.meets(Shards::of(key))),
            Carry::None => None,
        };
        let mut needs = Self {
            carry: config.carry,
            bits: config.shard_bits,
            p_lanes: config.p_lanes,
            own: own.unwrap_or_default(),
            standing_in: Shards::NONE,
            thin_since: BTreeMap::new(),
            alone_in: Shards::NONE,
            wanted: Lanes::default(),
            published: BTreeMap::new(),
            hands_off: false,
            review_at: None,
            list: Vec::new(),
        };
        needs.make_list();
        needs
    }

    pub(super) fn list(&self) -> &[Need] {
        &self.list
    }

    pub(super) fn load(&self) -> Load {
        let lanes = Lanes::new(self.own | self.standing_in, self.wanted.topics.clone());
        Load { lanes, standing_in: self.standing_in }
    }

    /// A full node needs everything as it is, and has no reason to show its topics.
    pub(super) fn want(&mut self, mut lanes: Lanes) {
        if self.carry != Carry::All {
            lanes.topics.truncate(MAX_TOPICS);
            self.wanted = lanes;
            self.make_list();
        }
    }

    pub(super) fn note_published(&mut self, now: Instant, mut lanes: Lanes) {
        if self.carry == Carry::All {
            return;
        }
        lanes.topics.truncate(MAX_TOPICS);
        self.published.extend(Lane::each(&lanes, self.bits).map(|l| (l, now + AFTER_A_PUBLISH)));
        while self.published_topics().count() > MAX_HAND_OFFS {
            let oldest = self.published_topics().min_by_key(|lane| self.published[lane]);
            self.published.remove(&oldest.expect("there are many"));
        }
        self.make_list();
    }

    fn published_topics(&self) -> impl Iterator<Item = Lane> {
        self.published.keys().copied().filter(|lane| matches!(lane, Lane::Topic(_)))
    }

    pub(super) fn expire(&mut self, now: Instant) {
        self.published.retain(|_, until| now < *until);
        self.hands_off &= !self.published.is_empty();
        self.make_list();
    }

    fn make_list(&mut self) {
        let need = |lane, links| Need { lane, links, is_firm: false };
        let topics = self.wanted.topics.iter().map(|t| need(Lane::Topic(*t), LINKS_INTO_A_LANE));
        let mut list = Vec::from_iter(topics);
        for shard in Shards::each(self.bits) {
            let lane = Lane::Shard(shard);
            let is_needed = self.carry != Carry::None
                || self.wanted.shards.meets(shard)
                || self.published.contains_key(&lane);
            let links = match is_needed {
                true if self.own.contains(shard) => LINKS_INTO_OWN_SHARD,
                true => LINKS_INTO_A_LANE,
                false => 1,
            };
            list.push(Need { lane, links, is_firm: self.carry == Carry::Shard });
        }
        if self.hands_off {
            for lane in self.published_topics() {
                if list.iter().all(|need| need.lane != lane) {
                    list.push(need(lane, LINKS_FOR_A_HAND_OFF));
                }
            }
        }
        self.list = list;
    }

    /// Acts on the lanes that are `scarce`: short of links, and with nobody left to dial. Returns
    /// whether there are new needs.
    pub(super) fn review(&mut self, now: Instant, table: &Table, scarce: &[Lane]) -> bool {
        let has_company = table.iter().any(|(_, link)| link.is_neighbour());
        for need in &self.list {
            let Lane::Shard(shard) = need.lane else { continue };
            let is_scarce = scarce.contains(&need.lane);
            if !has_company || !need.is_thin(table) {
                self.thin_since.remove(&shard);
                self.alone_in = self.alone_in & !shard;
                if has_company {
                    self.standing_in = self.standing_in & !shard;
                }
            } else if self.own.contains(shard) {
                self.alone_in |= if is_scarce { shard } else { Shards::NONE };
            } else if self.carry == Carry::Shard {
                let since = *self.thin_since.entry(shard).or_insert(now);
                if is_scarce && now >= since + STAND_IN_DELAY {
                    self.standing_in |= shard;
                    self.alone_in |= shard;
                }
            }
        }
        let delays = self.thin_since.values().map(|since| *since + STAND_IN_DELAY);
        self.review_at = delays.filter(|at| *at > now).min();
        let is_lacking =
            |lane| matches!(lane, Lane::Shard(_)) && self.published.contains_key(&lane);
        let starts = !self.hands_off && has_company && scarce.iter().copied().any(is_lacking);
        if starts {
            self.hands_off = true;
            self.make_list();
        }
        starts
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.review_at
    }

    /// A shard that only this node carries is covered, since its publishers can turn to nobody else.
    pub(super) fn plan(&self, table: &Table) -> LanePlan {
        let neighbours = || table.iter().map(|(_, link)| link).filter(|link| link.is_neighbour());
        let shards = neighbours().fold(self.alone_in, |all, link| all | link.load.lanes.shards);
        let is_covered = |topic: &_| neighbours().any(|link| link.load.covers(Lane::Topic(*topic)));
        let topics = self.wanted.topics.iter().copied().filter(is_covered).collect();
        let (carried, covered) = (self.own | self.standing_in, Lanes::new(shards, topics));
        LanePlan { carried, covered, p_lanes: self.p_lanes }
    }

    /// A bound on its outbound links, whatever it wants. The last is one that has just come.
    pub(super) fn most_links(&self, config: &Config) -> usize {
        let shards = LINKS_INTO_OWN_SHARD << self.bits;
        let topics = MAX_TOPICS * LINKS_INTO_A_LANE + MAX_HAND_OFFS * LINKS_FOR_A_HAND_OFF;
        config.outbound.max(shards + topics + ANCHORS + 1)
    }

    /// Whether a link to a node with this load would fill a place in some lane.
    pub(super) fn lacks(&self, table: &Table, load: &Load) -> bool {
        self.list.iter().any(|n| n.is_met_by(load) && table.count(|l| n.counts(l)) < n.links)
    }

    /// The outbound link that is best given up, of those that no lane needs, counting a link that is
    /// `coming`. That is a silent one, one of several into a group, one that was drawn from far less
    /// than this `breadth`, or else the one dialled last: only that place roams, and the others stay put.
    pub(super) fn spare(
        &self,
        table: &Table,
        breadth: usize,
        coming: Option<&Load>,
        keep: Option<LinkId>,
    ) -> Option<LinkId> {
        let outbound = Vec::from_iter(table.iter().filter(|(_, link)| link.is_outbound()));
        let is_tight = |need: &&Need| {
            let links = outbound.iter().filter(|(_, link)| need.counts(link)).count();
            links + usize::from(coming.is_some_and(|load| need.is_met_by(load))) <= need.links
        };
        let tight = Vec::from_iter(self.list.iter().filter(is_tight));
        let spare = outbound.iter().enumerate().filter(|&(age, (id, link))| {
            Some(*id) != keep
                && !(link.is_silent() && age < ANCHORS)
                && !tight.iter().any(|need| need.counts(link))
        });
        let worst = spare.map(|(_, spare)| *spare).max_by_key(|(id, link)| {
            let haste = link.hastily_drawn(breadth).map(|from| Reverse((from, *id)));
            (link.is_silent(), table.places_of(link.group) > 1, haste, *id)
        });
        worst.map(|(id, _)| id)
    }
}
