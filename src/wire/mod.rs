//! Record framing and the codecs. They work without a machine, hold no state beyond a partial
//! record, and never hand out an event that has not been verified.

pub mod array;
pub mod compact;
pub mod envelope;
pub mod nip01;
mod record;

use nostr::event::{EventId, Kind};

pub use self::record::{RecordReader, length_prefix};
use crate::error::Excerpt;
use crate::event::{EventError, VerifiedEvent};
use crate::filter::FilterError;
use crate::json::{Raw, Stop};

/// An offer of one event, in any dialect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Inventory {
    /// The event on offer.
    pub event_id: EventId,
    /// Its kind.
    pub kind: Kind,
    /// The length of its canonical JSON.
    pub payload_bytes: u32,
    /// How many links it may still cross, this one included.
    pub hops: u8,
}

impl Inventory {
    /// A truthful offer of `event`.
    pub fn of(event: &VerifiedEvent, hops: u8) -> Self {
        let payload_bytes = u32::try_from(event.size()).unwrap_or(u32::MAX);
        Self { event_id: event.id(), kind: event.kind(), payload_bytes, hops }
    }
}

/// Why a record cannot be read or written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum WireError {
    /// It is longer than the limit.
    #[error("a record of {bytes} bytes exceeds the limit of {limit}")]
    TooLarge {
        /// Its actual or declared length.
        bytes: u64,
        /// The longest allowed.
        limit: u64,
    },
    /// It is not well formed, for instance not JSON.
    #[error("malformed record: {0}")]
    Syntax(Excerpt),
    /// It ends in the middle of a field.
    #[error("the record is cut short")]
    Truncated,
    /// Its type is not part of the dialect.
    #[error("unknown message type {0}")]
    UnknownType(Excerpt),
    /// Its envelope names another protocol or version.
    #[error("the envelope names another protocol or version")]
    OtherProtocol,
    /// It has too few or too many elements for its type.
    #[error("wrong number of elements")]
    WrongLength,
    /// The named part is missing, repeated, of the wrong type or out of range.
    #[error("missing, repeated or invalid {0}")]
    BadPart(Excerpt),
    /// A filter in it is bad.
    #[error(transparent)]
    Filter(#[from] FilterError),
    /// The event in it is bad.
    #[error("invalid event: {0}")]
    Event(#[from] EventError),
}

impl WireError {
    fn bad(part: &str) -> Self {
        Self::BadPart(Excerpt::new(part))
    }

    fn check_size(bytes: usize, limit: usize) -> Result<(), Self> {
        if bytes <= limit {
            Ok(())
        } else {
            Err(Self::TooLarge { bytes: bytes as u64, limit: limit as u64 })
        }
    }
}

impl From<Stop<Self>> for WireError {
    fn from(stop: Stop<Self>) -> Self {
        match stop {
            Stop::Syntax(detail) => Self::Syntax(detail),
            Stop::Refused(error) => error,
        }
    }
}

/// A record of a JSON dialect as text. The size is checked before any byte is read.
fn text_within(record: &[u8], limit: usize) -> Result<&str, WireError> {
    WireError::check_size(record.len(), limit)?;
    core::str::from_utf8(record).map_err(|error| WireError::Syntax(Excerpt::new(error)))
}

/// Reads a part that has to be there.
fn part<'a, T>(
    raw: Option<Raw<'a>>,
    name: &str,
    read: impl FnOnce(Raw<'a>) -> Option<T>,
) -> Result<T, WireError> {
    raw.and_then(read).ok_or_else(|| WireError::bad(name))
}

/// Reads an event ID, which has one spelling only: 64 lowercase hex digits.
fn event_id(raw: Option<Raw<'_>>) -> Result<EventId, WireError> {
    part(raw, "event ID", |raw| lowercase_id(raw.string()?.as_bytes()))
}

fn lowercase_id(digits: &[u8]) -> Option<EventId> {
    // Of the hex digits, only `A` to `F` lack this bit.
    let is_lowercase = digits.iter().fold(0x20, |all, digit| all & digit) != 0;
    crate::json::decode_hex(digits).filter(|_| is_lowercase).map(EventId::from_byte_array)
}

fn inventory([id, kind, size, hops]: [Option<Raw<'_>>; 4]) -> Result<Inventory, WireError> {
    Ok(Inventory {
        event_id: event_id(id)?,
        kind: Kind::from_u16(part(kind, "kind", Raw::scalar)?),
        payload_bytes: part(size, "payload size", Raw::scalar)?,
        hops: part(hops, "hop count", Raw::scalar)?,
    })
}
