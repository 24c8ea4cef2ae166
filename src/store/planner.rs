//! Leaving the search for a filter's events to a database that has a query planner of its own.
//!
//! It only proposes events. Who may see them, expiry, limits and completeness are still judged here.

use alloc::vec::Vec;
use core::ops::RangeInclusive;

use nostr::event::EventId;
use nostr::types::Timestamp;

/// Finds the events that may match a filter. See [`Tables::planner`](super::backend::Tables::planner).
pub trait Planner<E> {
    /// The first events that meet the conditions: the newest first, and within a second the lowest ID.
    ///
    /// # Errors
    ///
    /// If the database fails.
    fn candidates(&self, conditions: &Conditions<'_>) -> Result<Page, E>;
}

/// What a [`Planner`] is to find. No list is empty.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Conditions<'a> {
    /// An event has one of these IDs.
    pub ids: Option<&'a [[u8; 32]]>,
    /// It is by one of these keys.
    pub authors: Option<&'a [[u8; 32]]>,
    /// It is of one of these kinds.
    pub kinds: Option<&'a [u16]>,
    /// It has one of each of these lists among its [`tags`](super::backend::Rules::tags).
    pub tags: Vec<Vec<u64>>,
    /// It has a word of each of these ranges among its [`words`](super::backend::Rules::words), or else the
    /// word 0. The words of a range differ only in their last bits, whose number is a multiple of six.
    pub words: Vec<RangeInclusive<u64>>,
    /// It is dated this second or later.
    pub since: u64,
    /// It is dated this second or earlier.
    pub until: u64,
    /// If it is dated `until`, it has this ID or a higher one.
    pub first_id: EventId,
    /// How many to return at most.
    pub count: usize,
    /// Whether their records will be read next.
    pub needs_records: bool,
}

/// What a [`Planner`] has found.
#[derive(Clone, Debug, Default)]
pub struct Page {
    /// Each event's date, ID and [`summary`](super::backend::Record::summary). There is at least one,
    /// unless the page is the last.
    pub candidates: Vec<(Timestamp, EventId, u64)>,
    /// Whether no more meet the conditions.
    pub is_last: bool,
}
