//! What keeps an answer from being complete, apart from a source that was asked and has failed.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::fmt;

use nostr::key::PublicKey;
use nostr::types::{RelayUrl, Timestamp};

use crate::id::SourceId;
use crate::nip65::Party;

/// A place where events may be that the answer lacks.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Hole {
    /// Why they were not read.
    pub cause: HoleCause,
    /// The relay that was not asked, if one is known.
    pub relay: Option<RelayUrl>,
    /// The authors or the tagged users whom it concerns, if it is about some only.
    pub keys: Vec<PublicKey>,
}

/// Why there is a [`Hole`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum HoleCause {
    /// The request names this source, which does not exist or may not be used.
    UnknownSource(SourceId),
    /// Their relay lists are still being looked up.
    LookingUp,
    /// A configured relay has failed to say whether it has newer lists of theirs.
    LookupFailed,
    /// No relay is known for them.
    NoRelay,
    /// The relay is private, blocked or against policy, or it is a hint and outbox routing is off.
    NotAllowed,
    /// There was no connection to spare for the relay.
    NoRoom,
    /// The relay has failed, and is left alone for a while.
    Unreachable,
    /// Events are dated ahead of our clock. Either their dates or the clock are wrong.
    #[non_exhaustive]
    Clock {
        /// The earliest of those dates.
        first: Timestamp,
    },
}

impl Hole {
    pub(super) fn new(cause: HoleCause, relay: Option<&RelayUrl>) -> Self {
        Self { cause, relay: relay.cloned(), keys: Vec::new() }
    }

    pub(super) fn of_clock(first: Timestamp) -> Self {
        Self::new(HoleCause::Clock { first }, None)
    }
}

impl fmt::Display for HoleCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnknownSource(source) => {
                write!(f, "there is no source {source} that may be used")
            }
            Self::LookingUp => f.write_str("relay lists are still being looked up"),
            Self::LookupFailed => f.write_str("relay lists could not be looked up everywhere"),
            Self::NoRelay => f.write_str("no relay is known"),
            Self::NotAllowed => f.write_str("the relay is not allowed"),
            Self::NoRoom => f.write_str("there is no connection to spare"),
            Self::Unreachable => f.write_str("the relay has failed"),
            Self::Clock { first } => {
                write!(
                    f,
                    "events dated from {first} on are ahead of our clock, which may be behind"
                )
            }
        }
    }
}

impl fmt::Display for Hole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(relay) = &self.relay {
            write!(f, "{relay}: ")?;
        }
        match self.keys[..] {
            [] => write!(f, "{}", self.cause),
            [key] => write!(f, "{}, for {key}", self.cause),
            _ => write!(f, "{}, for {} keys", self.cause, self.keys.len()),
        }
    }
}

/// The holes of a plan, each with the parties that it concerns.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Holes(BTreeMap<(HoleCause, Option<RelayUrl>), BTreeSet<Party>>);

impl Holes {
    pub(super) fn add(&mut self, cause: HoleCause, relay: Option<&RelayUrl>, party: &Party) {
        self.0.entry((cause, relay.cloned())).or_default().insert(party.clone());
    }

    pub(super) fn has(&self, cause: HoleCause) -> bool {
        self.0.keys().any(|(other, _)| *other == cause)
    }

    /// Those that concern a request with these parties.
    pub(super) fn of(&self, parties: &BTreeSet<Party>) -> Vec<Hole> {
        let own = self.0.iter().filter(|(_, all)| !all.is_disjoint(parties));
        let hole = |((cause, relay), all): (&(_, Option<_>), &BTreeSet<Party>)| {
            let keys = BTreeSet::from_iter(all.intersection(parties).filter_map(Party::key));
            Hole { cause: *cause, relay: relay.clone(), keys: keys.into_iter().collect() }
        };
        own.map(hole).collect()
    }
}
