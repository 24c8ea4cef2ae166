//! Signed events, and the one place that checks an ID and a signature.
//!
//! An event is read in three steps, cheapest first, so that a machine can stop after any of them:
//! its top level is split (`RawEvent`), its tags and content are written in canonical form
//! (`UnverifiedEvent`), and its ID and signature are checked ([`VerifiedEvent`]). Only the last is
//! public.

mod cache;
mod keys;
mod raw;
mod sign;
mod tags;
mod unverified;
mod verified;

use core::fmt;

pub use self::cache::VerificationCache;
pub(crate) use self::keys::Keys;
pub(crate) use self::raw::{EventJson, RawEvent};
pub use self::tags::TagRef;
#[cfg(feature = "link")]
pub(crate) use self::unverified::schnorr_holds;
pub(crate) use self::unverified::{Header, UnverifiedEvent};
pub use self::verified::VerifiedEvent;
use crate::error::Excerpt;

/// Why some JSON is not a valid event.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum EventError {
    /// It is not a JSON object.
    #[error("not a JSON object: {0}")]
    Syntax(Excerpt),
    /// One of the seven fields is absent.
    #[error("`{0}` is missing")]
    Missing(Field),
    /// A field appears twice, so two parsers could read two different events.
    #[error("`{0}` appears twice")]
    Repeated(Field),
    /// A field has the wrong type or is out of range.
    #[error("`{0}` must be {expected}", expected = .0.expected())]
    Invalid(Field),
    /// The ID is not the hash of the other fields.
    #[error("the ID is not the hash of the event")]
    WrongId,
    /// The author did not sign this ID.
    #[error("the signature is not valid")]
    BadSignature,
}

/// One of an event's seven fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[expect(missing_docs, reason = "each variant is the field of that name")]
#[non_exhaustive]
pub enum Field {
    Id,
    Pubkey,
    CreatedAt,
    Kind,
    Tags,
    Content,
    Sig,
}

impl Field {
    /// In canonical order.
    const ALL: [Self; 7] =
        [Self::Id, Self::Pubkey, Self::CreatedAt, Self::Kind, Self::Tags, Self::Content, Self::Sig];
    const NAMES: [&str; 7] = ["id", "pubkey", "created_at", "kind", "tags", "content", "sig"];

    fn expected(self) -> &'static str {
        match self {
            Self::Id | Self::Pubkey => "64 hex digits",
            Self::CreatedAt => "a whole number of seconds",
            Self::Kind => "an integer from 0 to 65535",
            Self::Tags => "an array of non-empty arrays of valid Unicode strings",
            Self::Content => "a valid Unicode string",
            Self::Sig => "128 hex digits",
        }
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::NAMES[*self as usize])
    }
}
