//! What a node says that it carries, and the one lane that a link is sought for.

use alloc::vec::Vec;

use bytes::{Buf, BufMut, Bytes};

use crate::filter::{Lanes, Shards, Topic};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lane {
    Shard(Shards),
    Topic(Topic),
}

impl Lane {
    /// A full node is in every lane, and is filed under this one alone.
    pub(super) const ALL: Self = Self::Shard(Shards::ALL);

    /// Each of the topics, and each shard with a prefix of this length that the set touches.
    pub(super) fn each(lanes: &Lanes, bits: u8) -> impl Iterator<Item = Self> {
        let shards = Shards::each(bits).filter(|shard| shard.meets(lanes.shards));
        lanes.topics.iter().copied().map(Self::Topic).chain(shards.map(Self::Shard))
    }
}

/// The lanes that a node declares.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Load {
    pub(crate) lanes: Lanes,
    /// Those of its shards that it carries only until it has met enough others who do.
    pub(crate) standing_in: Shards,
}

impl Load {
    /// What a node carries unless it says otherwise.
    pub(crate) const ALL: Self = Self::new(Lanes::ALL);

    pub(crate) const fn new(lanes: Lanes) -> Self {
        Self { lanes, standing_in: Shards::NONE }
    }

    pub(super) fn covers(&self, lane: Lane) -> bool {
        self.covers_with(self.lanes.shards, lane)
    }

    /// Whether it would do so without standing in.
    pub(super) fn firmly_covers(&self, lane: Lane) -> bool {
        self.covers_with(self.firm_shards(), lane)
    }

    pub(super) fn firm_shards(&self) -> Shards {
        self.lanes.shards & !self.standing_in
    }

    fn covers_with(&self, shards: Shards, lane: Lane) -> bool {
        match lane {
            Lane::Shard(shard) => shards.contains(shard),
            Lane::Topic(topic) => shards == Shards::ALL || self.lanes.topics.contains(&topic),
        }
    }

    /// The lanes under which a book files it.
    pub(super) fn headings(&self, bits: u8) -> impl Iterator<Item = Lane> {
        let is_full = self.lanes.shards == Shards::ALL;
        let lanes =
            Lane::each(&self.lanes, bits).filter(move |lane| !is_full && self.covers(*lane));
        lanes.chain(is_full.then_some(Lane::ALL))
    }

    pub(super) fn write(&self, out: &mut Vec<u8>) {
        let topics = self.lanes.topics.iter().map(|topic| topic.0);
        for n in [self.lanes.shards.0, self.standing_in.0].into_iter().chain(topics) {
            out.put_u64(n);
        }
    }

    pub(super) fn read(mut bytes: Bytes, max_topics: usize) -> Option<Self> {
        let (shards, standing_in) = (bytes.try_get_u64().ok()?, bytes.try_get_u64().ok()?);
        let (topics, []) = bytes.as_chunks() else { return None };
        let topics =
            topics.iter().take(max_topics).map(|topic| Topic(u64::from_be_bytes(*topic))).collect();
        Some(Self { lanes: Lanes::new(Shards(shards), topics), standing_in: Shards(standing_in) })
    }
}
