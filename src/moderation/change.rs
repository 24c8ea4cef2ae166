//! One decision of a relay's operator, and its stored form.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::net::IpAddr;

use nostr::event::{EventId, Kind};
use nostr::key::PublicKey;
use serde::{Deserialize, Serialize};

use crate::error::Excerpt;
use crate::scope::subscriber_of;

const VERSION: u64 = 1;

/// What is done with a key, an event, a kind or an address. The text is the operator's reason, and may be
/// empty.
///
/// The two lists are apart, and a ban wins. So no ban empties an allow list, which would let everybody in,
/// and no allowance lifts a ban.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(clippy::exhaustive_enums, reason = "NIP-86 has two lists of each sort")]
pub enum Decision {
    /// Put it on the ban list.
    Ban(String),
    /// Take it off that.
    Unban,
    /// Put it on the allow list.
    Allow(String),
    /// Take it off that.
    Unallow,
}

/// One decision. It takes the place of any earlier one with the same [`subject`](Self::subject).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Change {
    /// A ban removes the key's events. While any key is allowed, no other may publish.
    Key(PublicKey, Decision),
    /// A ban removes the event. One that is allowed passes the lists of kinds and of allowed keys.
    Event(EventId, Decision),
    /// While any kind is allowed, no other is taken. What is stored stays either way.
    Kind(Kind, Decision),
    /// A ban closes and refuses its connections, and for IPv6 those of its /64. To allow it does nothing.
    Address(IpAddr, Decision),
    /// The relay's name (NIP-11). An empty one unsets it.
    Name(String),
    /// Its description, likewise.
    Description(String),
    /// The URL of its icon, likewise.
    Icon(String),
}

/// What a database tells a provider of the decisions that it holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Update {
    /// These are all that there are.
    All(Vec<Change>),
    /// This one has been stored.
    One(Change),
}

/// A stored decision cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RecordError {
    /// It is not what [`Change::to_record`] writes.
    #[error("a moderation record is damaged: {0}")]
    Damaged(Excerpt),
    /// A later release wrote it.
    #[error("a moderation record has version {0}, which this release cannot read")]
    UnknownVersion(u64),
}

#[derive(Serialize, Deserialize)]
struct Record<T> {
    version: u64,
    change: T,
}

impl Decision {
    fn list(&self) -> &'static str {
        match self {
            Self::Ban(_) | Self::Unban => "banned",
            Self::Allow(_) | Self::Unallow => "allowed",
        }
    }
}

impl Change {
    /// What it is about, as at most 80 bytes of ASCII. A database keeps one record for each subject.
    pub fn subject(&self) -> String {
        match self {
            Self::Key(key, it) => format!("{} key {}", it.list(), key.to_hex()),
            Self::Event(id, it) => format!("{} event {}", it.list(), id.to_hex()),
            Self::Kind(kind, it) => format!("{} kind {}", it.list(), kind.as_u16()),
            Self::Address(ip, it) => format!("{} address {}", it.list(), subscriber_of(*ip)),
            Self::Name(_) => "name".into(),
            Self::Description(_) => "description".into(),
            Self::Icon(_) => "icon".into(),
        }
    }

    /// Its stored form, which is JSON.
    pub fn to_record(&self) -> String {
        serde_json::to_string(&Record { version: VERSION, change: self }).expect("it is plain data")
    }

    /// Reads what [`to_record`](Self::to_record) wrote.
    ///
    /// # Errors
    ///
    /// If it is damaged, or of a later version.
    pub fn from_record(record: &[u8]) -> Result<Self, RecordError> {
        let damaged = |error| RecordError::Damaged(Excerpt::new(error));
        let Record { version, change } = serde_json::from_slice(record).map_err(damaged)?;
        if version != VERSION {
            return Err(RecordError::UnknownVersion(version));
        }
        serde_json::from_value(change).map_err(damaged)
    }
}
