//! How a store takes or refuses an event, and the limits that hold whatever is stored.

use nostr::types::Timestamp;

use super::config::Config;
use crate::event::VerifiedEvent;

/// How a store took an event. A relay answers each of these with `OK true`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Insertion {
    /// It is new, and now held.
    Stored,
    /// It was held already.
    Duplicate,
    /// It is ephemeral: pass it on, but nothing is kept.
    Ephemeral,
    /// It is a deletion request that was carried out, but there is no room to keep it.
    Applied,
}

/// Why a store did not take an event. Each message starts with a NIP-01 prefix, for an `OK false`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Refusal {
    /// It is over `max_event_bytes`.
    #[error("invalid: the event is too large")]
    TooLarge,
    /// It is dated more than `future_tolerance` ahead.
    #[error("invalid: the event is dated too far in the future")]
    FromTheFuture,
    /// Its expiration time has come.
    #[error("invalid: the event has expired")]
    Expired,
    /// Its first `expiration` tag is not plain digits, so nobody can tell how long it may be kept.
    #[error("invalid: the expiration tag is not a whole number of seconds")]
    BadExpiration,
    /// A newer version is held.
    #[error("duplicate: a newer version of the event is stored")]
    Superseded,
    /// Its author, or a gift wrap's recipient, asked for it to be deleted.
    #[error("blocked: the author deleted the event")]
    Deleted,
    /// The relay's operator has banned it, or its author.
    #[error("blocked: the event or its author is banned")]
    Banned,
    /// No retention policy accepts it.
    #[error("blocked: such events are not kept here")]
    NotRetained,
    /// Its retention policy is full of newer events, or of those that were published here.
    #[error("error: the store is full of newer events")]
    NoRoom,
}

impl Config {
    /// Refuses an event that is too large, dated too far ahead or expired, whatever is stored. A
    /// database that takes the store's place can apply the same limits with it.
    ///
    /// # Errors
    ///
    /// If the event is one that the store does not take.
    pub fn check(&self, now: Timestamp, event: &VerifiedEvent) -> Result<(), Refusal> {
        if event.size() > self.max_event_bytes {
            Err(Refusal::TooLarge)
        } else if event.created_at().as_secs() > self.latest_date(now) {
            Err(Refusal::FromTheFuture)
        } else if event.is_expired(now) {
            Err(Refusal::Expired)
        } else if has_bad_expiration(event) {
            Err(Refusal::BadExpiration)
        } else {
            Ok(())
        }
    }

    pub(super) fn latest_date(&self, now: Timestamp) -> u64 {
        now.as_secs().saturating_add(self.future_tolerance.as_secs())
    }
}

fn has_bad_expiration(event: &VerifiedEvent) -> bool {
    event.tags().find(|tag| tag.escaped_name() == "expiration").is_some_and(|tag| {
        event.expiration().is_none() || tag.escaped_value().is_some_and(|v| v.starts_with('+'))
    })
}
