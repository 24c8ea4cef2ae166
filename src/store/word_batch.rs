//! Adding the words of many events at once.

use alloc::vec::Vec;

use nostr::types::Timestamp;

use super::blocks::{self, ShortPosition};
use super::key::{Key, ListId};
use super::tables::{Tables, TablesMut, scan_list};
use super::words;

/// A batch ends with the event that brings it to either of these.
const MAX_EVENTS: usize = 1 << 15;
const MAX_WORDS: usize = 1 << 18;

/// The words of some events for which they were [deferred](TablesMut::defers_words), sorted so that each
/// block is written once. No event may be removed until it is written, or its words would stay behind.
#[derive(Debug)]
pub struct WordBatch {
    words: Vec<(u64, ShortPosition)>,
    /// The events' entries on the list of those that wait.
    events: Vec<Key>,
    is_full: bool,
}

impl WordBatch {
    /// Reads the first of the events that wait.
    ///
    /// # Errors
    ///
    /// If the tables fail.
    pub fn read<T: Tables>(tables: &T) -> Result<Self, T::Error> {
        let mut waiting = Vec::new();
        scan_list(tables, &ListId::PENDING_WORDS.start(), |key, _| {
            waiting.push(*key);
            waiting.len() < MAX_EVENTS
        })?;
        let mut batch = Self { words: Vec::new(), events: Vec::new(), is_full: false };
        for key in waiting {
            let (position, short) = (key.position, ShortPosition::of(key.position));
            let created_at = Timestamp::from_secs(position.second());
            if let Some(record) = tables.record(created_at, &position.id())? {
                batch.words.extend(words::of(&record.event).into_iter().map(|word| (word, short)));
            }
            batch.events.push(key);
            batch.is_full = batch.words.len() >= MAX_WORDS || batch.events.len() >= MAX_EVENTS;
            if batch.is_full {
                break;
            }
        }
        batch.words.sort_unstable();
        Ok(batch)
    }

    /// Whether no event waits.
    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    /// Whether more events may wait than it has.
    pub fn is_full(&self) -> bool {
        self.is_full
    }

    /// Writes one part, and returns the place of the next if there is one. The first is at 0. Each may have
    /// a transaction of its own, since the events stay on their list until all their words are written.
    ///
    /// # Errors
    ///
    /// If the tables fail.
    pub fn write<T: TablesMut>(
        &self,
        tables: &mut T,
        place: usize,
    ) -> Result<Option<usize>, T::Error> {
        if let Some(&(word, _)) = self.words.get(place) {
            let count = self.words[place..].iter().take_while(|(other, _)| *other == word).count();
            blocks::add(tables, word, self.words[place..][..count].iter().map(|(_, at)| *at))?;
            return Ok(Some(place + count));
        }
        let Some(event) = self.events.get(place - self.words.len()) else { return Ok(None) };
        tables.delete_entry(event)?;
        Ok(Some(place + 1))
    }
}
