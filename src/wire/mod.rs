//! Record framing and the codecs. They work without a machine, hold no state beyond a partial
//! record, and never hand out an event that has not been verified.
//!
//! # Fixed limits
//!
//! | Limit | Value | Past it | Memory, at most |
//! |---|---|---|---|
//! | array record | 65,525 B | `TooLarge`, unread | 16 MiB while one is read |
//! | envelope record | 1,052,672 B | `TooLarge`, unread | 16 × its size while one is read |
//! | compact record | `max_event_bytes`, at least 64 KiB | `TooLarge`, unread | 16 × the limit while one is read |
//! | entries in a compact batch | 1,024 | `WrongLength` | |
//! | filters in a NIP-01 `REQ` | 256 | `TooManyFilters`, none parsed | |
//! | a record on a stream | the reader's limit | an error at once; the bytes are skipped | the limit; twice what has come |
//! | nesting | as the format has it | a typed error; unknown keys are skipped at any depth | a byte a level |
//! | quoted text | 160 B | cut | |

pub mod array;
pub(crate) mod catch_up;
pub mod compact;
pub mod envelope;
pub mod nip01;
mod record;

use nostr::event::{EventId, Kind};

pub use self::record::{RecordReader, length_prefix};
use crate::error::Excerpt;
use crate::event::{EventError, VerifiedEvent};
use crate::filter::FilterError;
use crate::json::{self, Raw, Scanner, Stop, decode_lowercase_hex};

/// What a secure link begins with. No codec takes a record as long as this reads.
pub(crate) const SECURE_MAGIC: [u8; 4] = *b"NSIO";

/// An offer of one event, in any dialect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
    /// It is how a secure link begins, and this link is plain.
    #[error("a greeting for a secure link: join that node by its key, as npub1…@host:port")]
    SecureLink,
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

fn utf8(record: &[u8]) -> Result<&str, WireError> {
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
    part(raw, "event ID", |raw| decode_lowercase_hex(raw.string()?.as_bytes()))
        .map(EventId::from_byte_array)
}

fn inventory([id, kind, size, hops]: [Option<Raw<'_>>; 4]) -> Result<Inventory, WireError> {
    Ok(Inventory {
        event_id: event_id(id)?,
        kind: Kind::from_u16(part(kind, "kind", Raw::scalar)?),
        payload_bytes: part(size, "payload size", Raw::scalar)?,
        hops: part(hops, "hop count", Raw::scalar)?,
    })
}

/// The fast path for an offer's four values. `separators` stand between them.
#[inline]
fn scan_inventory(scanner: &mut Scanner<'_>, separators: [&str; 3]) -> Option<Inventory> {
    Some(Inventory {
        event_id: EventId::from_byte_array(scanner.hex()?),
        kind: Kind::from_u16(scanner.skip(separators[0])?.number()?),
        payload_bytes: scanner.skip(separators[1])?.number()?,
        hops: scanner.skip(separators[2])?.number()?,
    })
}

/// How many digits an offer's three numbers have.
fn inventory_digits(offer: &Inventory) -> usize {
    json::digits(offer.kind.as_u16()) + json::digits(offer.payload_bytes) + json::digits(offer.hops)
}
