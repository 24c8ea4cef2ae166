//! Lanes: the sets of events that a node can promise to carry whole. `docs/lanes.md` has the rules.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;
use core::ops::{BitAnd, BitOr, BitOrAssign, Not};

use nostr::key::PublicKey;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::{Digest, Sha256};

use crate::event::VerifiedEvent;
use crate::id::PeerId;
use crate::json;

/// The most topics that a node is a member of, and that an event is handed to.
pub(crate) const MAX_TOPICS: usize = 8;
/// What follows a subscription's own name, if it is only for some shards.
const NAME_SUFFIX: &str = "/shards=";

/// A set of authors, by the first 6 bits of their keys. It is written as 16 hex digits, whose first
/// bit stands for the keys that start with `000000`.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Shards(pub(crate) u64);

impl Shards {
    /// Nobody.
    pub const NONE: Self = Self(0);
    /// Every author.
    pub const ALL: Self = Self(u64::MAX);
    #[cfg(feature = "link")]
    pub(crate) const MAX_BITS: u8 = 6;

    /// The smallest set that holds this author.
    pub fn of(author: &PublicKey) -> Self {
        Self::of_start(author.as_bytes()[0])
    }

    pub(crate) fn of_start(first_byte: u8) -> Self {
        Self(1 << (63 - (first_byte >> 2)))
    }

    /// Whether every author of `other` is in this set.
    pub fn contains(self, other: Self) -> bool {
        self & other == other
    }

    pub(crate) fn meets(self, other: Self) -> bool {
        self & other != Self::NONE
    }

    /// The shard of each prefix of this length.
    #[cfg(feature = "link")]
    pub(crate) fn each(bits: u8) -> impl Iterator<Item = Self> + Clone {
        let width = 64 >> bits;
        (0..1_u32 << bits).map(move |prefix| Self(u64::MAX << (64 - width) >> (prefix * width)))
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        parse_hex(text).map(Self)
    }

    /// The name of a subscription that is only for these authors.
    pub(crate) fn name_subscription(self, name: &str) -> String {
        alloc::format!("{name}{NAME_SUFFIX}{self}")
    }

    /// The authors that a subscription of this name is for.
    pub fn of_subscription(name: &str) -> Self {
        name.rsplit_once(NAME_SUFFIX).and_then(|(_, hex)| Self::parse(hex)).unwrap_or(Self::ALL)
    }
}

impl BitOr for Shards {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Shards {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl BitAnd for Shards {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Not for Shards {
    type Output = Self;

    fn not(self) -> Self {
        Self(!self.0)
    }
}

/// The events that have one tag value. It is written as 16 hex digits: the start of the SHA-256 of
/// the tag's letter and its value, escaped as in an event's canonical JSON.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Topic(pub(crate) u64);

impl Topic {
    /// The topic of a tag such as `["t", "nostr"]`.
    pub fn new(letter: nostr::filter::SingleLetterTag, value: &str) -> Self {
        Self::of_escaped(letter.as_byte(), &json::escape(value))
    }

    pub(crate) fn of_escaped(letter: u8, value: &str) -> Self {
        let hash = Sha256::new().chain_update([letter]).chain_update(value).finalize();
        Self(u64::from_be_bytes(*hash.first_chunk().expect("it has 32 bytes")))
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        parse_hex(text).map(Self)
    }
}

fn parse_hex(text: &str) -> Option<u64> {
    json::decode_hex(text.as_bytes()).map(u64::from_be_bytes)
}

macro_rules! written_as_hex {
    ($($name:ident),+) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:016x}", self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}({self})", stringify!($name))
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                Self::parse(&String::deserialize(deserializer)?)
                    .ok_or_else(|| serde::de::Error::custom("expected 16 hex digits"))
            }
        }
    )+};
}

written_as_hex!(Shards, Topic);

/// Some shards and some topics. The default has neither.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
#[non_exhaustive]
pub struct Lanes {
    /// Every event by these authors.
    pub shards: Shards,
    /// Every event with one of these tag values.
    pub topics: Vec<Topic>,
}

impl Lanes {
    /// The lanes of a full node.
    pub const ALL: Self = Self::new(Shards::ALL, Vec::new());

    /// These shards and topics.
    pub const fn new(shards: Shards, topics: Vec<Topic>) -> Self {
        Self { shards, topics }
    }

    /// An event's author, and its first 8 single-letter tags.
    pub fn of(event: &VerifiedEvent) -> Self {
        let tags = event.tags().filter_map(|tag| tag.indexed()).take(MAX_TOPICS);
        let topics = tags.map(|(letter, value)| Topic::of_escaped(letter, value));
        Self::new(Shards::of(&event.author()), topics.collect())
    }

    /// Whether the two have an author or a topic in common.
    pub fn meets(&self, other: &Self) -> bool {
        self.shards.meets(other.shards) || self.topics.iter().any(|t| other.topics.contains(t))
    }
}

/// What a membership has decided and found, for its mesh.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
#[non_exhaustive]
pub struct LanePlan {
    /// The authors whose events the mesh fetches and passes on, whether or not it delivers them.
    pub carried: Shards,
    /// The lanes that its links bring it.
    pub covered: Lanes,
    /// Whether a `#p` or `#P` filter makes the node a member of a topic.
    pub p_lanes: bool,
}

/// What a mesh that has a [`LanePlan`] tells its membership.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum LaneNews {
    /// Its subscriptions now need these shards, and make it a member of these topics.
    Wanted(Lanes),
    /// It has published into these lanes. That is not repeated for 30 s.
    Published(Lanes),
    /// What came in the last 30 s or more, and who had a part in it.
    Audit {
        /// The lanes of each of the first 256 new events.
        events: Vec<Lanes>,
        /// The peers that offered or sent anything, and have not lately failed to serve.
        heard: Vec<PeerId>,
    },
}
