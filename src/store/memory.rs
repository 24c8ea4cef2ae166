//! The tables in memory.

use alloc::collections::BTreeMap;
use core::convert::Infallible;

use hashbrown::HashMap;
use nostr::event::EventId;
use nostr::types::Timestamp;

use super::key::{Key, Section};
use super::record::Record;
use super::tables::{Tables, TablesMut, Usage};
use crate::seed::{QuickSalt, Seed};

#[derive(Clone, Debug)]
pub(super) struct Memory {
    pub(super) records: HashMap<EventId, Record, QuickSalt>,
    /// A tree for each section, so that each can be counted.
    pub(super) index: [BTreeMap<Key, u64>; Section::COUNT],
    /// Of the pools that are not empty.
    pub(super) usage: BTreeMap<u32, Usage>,
}

impl Memory {
    pub(super) fn new(seed: Seed) -> Self {
        let records = HashMap::with_hasher(seed.salt("store ids").quick());
        Self { records, index: Default::default(), usage: BTreeMap::new() }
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

    /// Ends with the section, since no list reaches beyond one.
    fn scan(
        &self,
        first: &Key,
        mut visit: impl FnMut(&Key, u64) -> bool,
    ) -> Result<(), Infallible> {
        self.index[first.list.section()].range(first..).all(|(key, value)| visit(key, *value));
        Ok(())
    }

    fn usage(&self, pool: u32) -> Result<Usage, Infallible> {
        Ok(self.usage.get(&pool).copied().unwrap_or_default())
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
        self.index[key.list.section()].insert(key, value);
        Ok(())
    }

    fn delete_entry(&mut self, key: &Key) -> Result<(), Infallible> {
        self.index[key.list.section()].remove(key);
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
