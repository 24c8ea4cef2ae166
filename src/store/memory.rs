//! The tables in memory.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use core::cmp::Ordering;
use core::convert::Infallible;

use hashbrown::HashMap;
use nostr::event::EventId;
use nostr::types::Timestamp;

use super::key::{Key, ListId, Section};
use super::record::Record;
use super::tables::{Tables, TablesMut, Usage, WordIndex};
use crate::filter::Position;
use crate::seed::{QuickSalt, Seed};

const WORDS: usize = Section::Words as usize;

#[derive(Clone, Debug)]
pub(super) struct Memory {
    pub(super) records: HashMap<EventId, Record, QuickSalt>,
    /// A tree for each section but the words, so that each can be counted.
    pub(super) index: [BTreeMap<Key, u64>; WORDS],
    /// An event has many, so they share what they tell of it. `None` if none are kept.
    pub(super) words: Option<BTreeSet<(ListId, Arc<Posting>)>>,
    /// What the last word was put with. The next is mostly of the same event.
    latest: Option<Arc<Posting>>,
    /// Of the pools that are not empty.
    pub(super) usage: BTreeMap<u32, Usage>,
}

/// It is compared by its position alone.
#[derive(Debug)]
pub(super) struct Posting {
    position: Position,
    summary: u64,
}

impl Memory {
    pub(super) fn new(seed: Seed) -> Self {
        let records = HashMap::with_hasher(seed.salt("store ids").quick());
        let (index, latest, usage) = Default::default();
        Self { records, index, words: Some(BTreeSet::new()), latest, usage }
    }

    fn posting(&mut self, position: Position, summary: u64) -> Arc<Posting> {
        self.latest.take_if(|it| (it.position, it.summary) != (position, summary));
        self.latest.get_or_insert_with(|| Arc::new(Posting { position, summary })).clone()
    }
}

impl Tables for Memory {
    type Error = Infallible;

    fn created_at(&self, id: &EventId) -> Result<Option<Timestamp>, Infallible> {
        Ok(self.records.get(id).map(|record| record.event.created_at()))
    }

    fn record(&self, _: Timestamp, id: &EventId) -> Result<Option<Record>, Infallible> {
        Ok(self.records.get(id).cloned())
    }

    /// Ends with the section, since nothing is read beyond one.
    fn scan(
        &self,
        first: &Key,
        mut visit: impl FnMut(&Key, u64) -> bool,
    ) -> Result<(), Infallible> {
        if let Some(section) = self.index.get(first.list.section()) {
            section.range(first..).all(|(key, value)| visit(key, *value));
        } else if let Some(words) = &self.words {
            let first = (first.list, Arc::new(Posting { position: first.position, summary: 0 }));
            words.range(first..).all(|(list, it)| visit(&list.at(it.position), it.summary));
        }
        Ok(())
    }

    fn usage(&self, pool: u32) -> Result<Usage, Infallible> {
        Ok(self.usage.get(&pool).copied().unwrap_or_default())
    }

    fn word_index(&self) -> Result<WordIndex, Infallible> {
        Ok(if self.words.is_some() { WordIndex::Whole } else { WordIndex::Off })
    }
}

impl TablesMut for Memory {
    fn put_record(&mut self, record: Record) -> Result<(), Infallible> {
        self.records.insert(record.event.id(), record);
        Ok(())
    }

    fn delete_record(&mut self, _: Timestamp, id: &EventId) -> Result<(), Infallible> {
        self.records.remove(id);
        Ok(())
    }

    fn put_entry(&mut self, key: Key, value: u64) -> Result<(), Infallible> {
        if let Some(section) = self.index.get_mut(key.list.section()) {
            section.insert(key, value);
        } else {
            let entry = (key.list, self.posting(key.position, value));
            self.words.as_mut().map(|words| words.replace(entry));
        }
        Ok(())
    }

    fn delete_entry(&mut self, key: &Key) -> Result<(), Infallible> {
        if let Some(section) = self.index.get_mut(key.list.section()) {
            section.remove(key);
        } else {
            let entry = (key.list, self.posting(key.position, 0));
            self.words.as_mut().map(|words| words.remove(&entry));
        }
        Ok(())
    }

    fn set_usage(&mut self, pool: u32, usage: Usage) -> Result<(), Infallible> {
        if usage.events == 0 {
            self.usage.remove(&pool);
        } else {
            self.usage.insert(pool, usage);
        }
        Ok(())
    }
}

impl Ord for Posting {
    fn cmp(&self, other: &Self) -> Ordering {
        self.position.cmp(&other.position)
    }
}

impl PartialOrd for Posting {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Posting {
    fn eq(&self, other: &Self) -> bool {
        self.position == other.position
    }
}

impl Eq for Posting {}
