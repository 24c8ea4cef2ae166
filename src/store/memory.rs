//! The tables in memory.

use alloc::borrow::ToOwned;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::convert::Infallible;

use hashbrown::HashMap;
use nostr::event::EventId;
use nostr::types::Timestamp;

use super::blocks::{self, ShortPosition};
use super::key::{Key, Section};
use super::record::Record;
use super::tables::{Tables, TablesMut, Usage, WordIndex};
use crate::seed::{QuickSalt, Seed};

#[derive(Clone, Debug)]
pub(super) struct Memory {
    pub(super) records: HashMap<EventId, Record, QuickSalt>,
    /// A tree for each section, so that each can be counted.
    pub(super) index: [BTreeMap<Key, u64>; Section::Words as usize + 1],
    pub(super) word_index: WordIndex,
    blocks: BTreeMap<u128, Vec<u8>>,
    /// How many events the blocks have between them.
    pub(super) word_entries: usize,
    /// Of the pools that are not empty.
    pub(super) usage: BTreeMap<u32, Usage>,
}

impl Memory {
    pub(super) fn new(seed: Seed, word_index: WordIndex) -> Self {
        let records = HashMap::with_hasher(seed.salt("store ids").quick());
        let (index, blocks, word_entries, usage) = Default::default();
        Self { records, index, word_index, blocks, word_entries, usage }
    }

    /// What the word index holds, however it is cut into blocks.
    pub(super) fn words(&self) -> impl Iterator<Item = (u64, ShortPosition)> {
        self.blocks.iter().flat_map(|(key, block)| {
            blocks::decode(block).map(|event| (blocks::word_of(*key), event))
        })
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
        self.index[first.list.section()].range(first..).all(|(key, value)| visit(key, *value));
        Ok(())
    }

    fn usage(&self, pool: u32) -> Result<Usage, Infallible> {
        Ok(self.usage.get(&pool).copied().unwrap_or_default())
    }

    fn word_index(&self) -> Result<WordIndex, Infallible> {
        Ok(self.word_index)
    }

    fn scan_blocks(
        &self,
        first: u128,
        mut visit: impl FnMut(u128, &[u8]) -> bool,
    ) -> Result<(), Infallible> {
        self.blocks.range(first..).all(|(key, block)| visit(*key, block));
        Ok(())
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

    fn put_block(&mut self, key: u128, block: &[u8]) -> Result<(), Infallible> {
        let held = self.blocks.entry(key).or_default();
        self.word_entries -= blocks::decode(held).len();
        self.word_entries += blocks::decode(block).len();
        block.clone_into(held);
        Ok(())
    }

    fn delete_block(&mut self, key: u128) -> Result<(), Infallible> {
        self.word_entries -= blocks::decode(&self.blocks.remove(&key).unwrap_or_default()).len();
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
