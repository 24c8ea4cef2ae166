//! Deciding whether an event is kept, and what goes in its place.

use nostr::types::Timestamp;

use super::{Config, EventStore};
use crate::event::VerifiedEvent;
use crate::filter::{Deletions, Target, is_deletion, is_ephemeral, standard_order};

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
    /// Its author asked for it to be deleted.
    #[error("blocked: the author deleted the event")]
    Deleted,
    /// No retention policy accepts it.
    #[error("blocked: such events are not kept here")]
    NotRetained,
    /// Its retention policy is full of newer events.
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

impl EventStore {
    /// Takes an event, and removes what it replaces, deletes or needs the room of. A refused event
    /// removes nothing.
    ///
    /// # Errors
    ///
    /// If the event is one that the store does not take, or there is no room for it.
    pub fn insert(&mut self, now: Timestamp, event: VerifiedEvent) -> Result<Insertion, Refusal> {
        self.expire(now);
        self.config.check(now, &event)?;
        if is_ephemeral(event.kind()) {
            return Ok(Insertion::Ephemeral);
        } else if self.by_id.contains(&event.id()) {
            return Ok(Insertion::Duplicate);
        } else if self.deletions.covers(&event) {
            return Err(Refusal::Deleted);
        }
        let deletion_pool = self.config.retention.len();
        if is_deletion(&event) {
            self.carry_out(&event);
            let is_kept = self.pools[deletion_pool].accepts(&event)
                && self.keep(deletion_pool, event).is_ok();
            return Ok(if is_kept { Insertion::Stored } else { Insertion::Applied });
        }
        let pool = self.pools[..deletion_pool].iter().position(|pool| pool.accepts(&event));
        self.keep(pool.ok_or(Refusal::NotRetained)?, event)?;
        Ok(Insertion::Stored)
    }

    fn keep(&mut self, pool: usize, event: VerifiedEvent) -> Result<(), Refusal> {
        let replaced = self.held_version(&event).cloned();
        if replaced.as_ref().is_some_and(|held| standard_order(held, &event).is_lt()) {
            return Err(Refusal::Superseded);
        }
        let evicted =
            self.pools[pool].room_for(&event, replaced.as_ref()).ok_or(Refusal::NoRoom)?;
        for old in evicted.into_iter().chain(replaced) {
            self.remove(&old.id());
        }
        self.add(pool, event);
        Ok(())
    }

    fn carry_out(&mut self, request: &VerifiedEvent) {
        let mut deletions = Deletions::default();
        deletions.add(request);
        for target in Target::all(request) {
            let held = match &target {
                Target::Event(id, _) => self.by_id.get(id),
                Target::Address(address) => self.by_address.get(address),
            };
            if let Some(id) = held.filter(|held| deletions.covers(held)).map(VerifiedEvent::id) {
                self.remove(&id);
            }
        }
    }
}

fn has_bad_expiration(event: &VerifiedEvent) -> bool {
    event.tags().find(|tag| tag.escaped_name() == "expiration").is_some_and(|tag| {
        event.expiration().is_none() || tag.escaped_value().is_some_and(|v| v.starts_with('+'))
    })
}
