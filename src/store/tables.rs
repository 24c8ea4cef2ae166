//! What the rules and the planner need of the place where events are kept.

use nostr::event::EventId;
use nostr::types::Timestamp;

use super::key::{Key, ListId};
use super::planner::Planner;
use super::record::Record;

/// Records, an index of ordered keys, and a total for each pool. They hold what was put there
/// through [`TablesMut`], and know nothing of its meaning.
#[expect(clippy::missing_errors_doc, reason = "each fails if the storage does")]
pub trait Tables {
    /// How the storage fails.
    type Error;

    /// The date of the event with this ID, if there is a record of it.
    fn created_at(&self, id: &EventId) -> Result<Option<Timestamp>, Self::Error>;

    /// The record of the event with this date and ID.
    fn record(&self, created_at: Timestamp, id: &EventId) -> Result<Option<Record>, Self::Error>;

    /// Visits the index in order, from `first` on, until `visit` returns false. With a [`planner`](Self::planner)
    /// it may end with the list of `first`, whose keys start with the same eight bytes.
    fn scan(&self, first: &Key, visit: impl FnMut(&Key, u64) -> bool) -> Result<(), Self::Error>;

    /// What was last set for the pool, or the default.
    fn usage(&self, pool: u32) -> Result<Usage, Self::Error>;

    /// Whether a record was passed over because it is damaged.
    fn has_met_damage(&self) -> bool {
        false
    }

    /// Whether the tables keep the words of their events. Without those or a [`planner`](Self::planner), a search
    /// reads each event.
    fn word_index(&self) -> Result<WordIndex, Self::Error> {
        Ok(WordIndex::Off)
    }

    /// Visits the blocks of the word index in the order of their keys, from `first` on, until `visit` returns
    /// false. Tables whose index is [`Off`](WordIndex::Off) have none.
    fn scan_blocks(
        &self,
        _first: u128,
        _visit: impl FnMut(u128, &[u8]) -> bool,
    ) -> Result<(), Self::Error> {
        Ok(())
    }

    /// The database's own way to find a filter's events, if it has one. Its index then gets only the
    /// entries that the rules need, and none for authors, kinds, tags and words.
    fn planner(&self) -> Option<&dyn Planner<Self::Error>> {
        None
    }
}

/// Tables that can be changed. After an error they may be out of step, so a database makes the
/// changes in a transaction and rolls it back.
#[expect(clippy::missing_errors_doc, reason = "each fails if the storage does")]
pub trait TablesMut: Tables {
    /// Adds a record.
    fn put_record(&mut self, record: Record) -> Result<(), Self::Error>;

    /// Removes the record of the event with this date and ID, if there is one.
    fn delete_record(&mut self, created_at: Timestamp, id: &EventId) -> Result<(), Self::Error>;

    /// Adds an entry to the index, or replaces its value.
    fn put_entry(&mut self, key: Key, value: u64) -> Result<(), Self::Error>;

    /// Removes an entry from the index, if it is there.
    fn delete_entry(&mut self, key: &Key) -> Result<(), Self::Error>;

    /// Adds a block of up to 512 bytes to the word index, or replaces it.
    fn put_block(&mut self, _key: u128, _block: &[u8]) -> Result<(), Self::Error> {
        Ok(())
    }

    /// Removes a block from the word index.
    fn delete_block(&mut self, _key: u128) -> Result<(), Self::Error> {
        Ok(())
    }

    /// Whether a new event's words are left for a [`WordBatch`](super::backend::WordBatch).
    /// They lie all over the index, so a B-tree on disk adds those of many events far more cheaply at once.
    fn defers_words(&self) -> bool {
        false
    }

    /// Sets a pool's total.
    fn set_usage(&mut self, pool: u32, usage: Usage) -> Result<(), Self::Error>;
}

/// How far some [`Tables`] have the words of their events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WordIndex {
    /// They keep none.
    Off,
    /// They keep those of new events, and have yet to [index](super::backend::Rules::index_words) some
    /// older ones. A search cannot go by them yet.
    Partial,
    /// They have those of every event.
    Whole,
}

/// How much is kept under one retention policy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// The number of events.
    pub events: u64,
    /// Their summed [`size`](crate::VerifiedEvent::size).
    pub bytes: u64,
}

impl Usage {
    pub(super) fn with(self, size: u64) -> Self {
        Self { events: self.events + 1, bytes: self.bytes + size }
    }

    pub(super) fn without(self, size: u64) -> Self {
        Self { events: self.events - 1, bytes: self.bytes - size }
    }
}

/// Visits what is left of one list, from `first` on.
pub(super) fn scan_list<T: Tables>(
    tables: &T,
    first: &Key,
    mut visit: impl FnMut(&Key, u64) -> bool,
) -> Result<(), T::Error> {
    tables.scan(first, |key, value| key.list == first.list && visit(key, value))
}

/// The first entry of a list, from `first` on, whose value is wanted.
pub(super) fn find<T: Tables>(
    tables: &T,
    first: &Key,
    is_wanted: impl Fn(u64) -> bool,
) -> Result<Option<(Key, u64)>, T::Error> {
    let mut found = None;
    scan_list(tables, first, |key, value| {
        found = is_wanted(value).then_some((*key, value));
        found.is_none()
    })?;
    Ok(found)
}

/// The value of a list that is one number, if it has been set.
pub(super) fn number<T: Tables>(tables: &T, list: ListId) -> Result<Option<u64>, T::Error> {
    Ok(find(tables, &list.start(), |_| true)?.map(|(_, value)| value))
}

pub(super) fn record_by_id<T: Tables>(
    tables: &T,
    id: &EventId,
) -> Result<Option<Record>, T::Error> {
    tables.created_at(id)?.map_or(Ok(None), |created_at| tables.record(created_at, id))
}
