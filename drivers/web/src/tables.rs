//! The store's tables in redb. `docs/stored-formats.md` has their layout.

use std::cell::Cell;

use nostr_sansio::store::backend::{Key, Record, RecordCodec, Tables, TablesMut, Usage, WordIndex};
use nostr_sansio::{EventId, Timestamp};
use redb::{Error, ReadableTable, Table, TableDefinition, WriteTransaction};

pub const META: TableDefinition<&str, &[u8]> = TableDefinition::new("meta");
pub const OUTBOX: TableDefinition<&[u8; 32], &[u8]> = TableDefinition::new("outbox");
/// By date first, so that a page of a timeline lies together.
const RECORDS: TableDefinition<(u64, &[u8; 32]), &[u8]> = TableDefinition::new("records");
const DATES: TableDefinition<&[u8; 32], u64> = TableDefinition::new("dates");
const INDEX: TableDefinition<&[u8; 48], u64> = TableDefinition::new("index");
const WORDS: TableDefinition<u128, &[u8]> = TableDefinition::new("words");
const USAGE: TableDefinition<u32, (u64, u64)> = TableDefinition::new("usage");

pub struct View<'a> {
    records: Table<'a, (u64, &'static [u8; 32]), &'static [u8]>,
    dates: Table<'a, &'static [u8; 32], u64>,
    index: Table<'a, &'static [u8; 48], u64>,
    words: Table<'a, u128, &'static [u8]>,
    usage: Table<'a, u32, (u64, u64)>,
    codec: RecordCodec,
    has_met_damage: Cell<bool>,
}

impl<'a> View<'a> {
    pub fn new(transaction: &'a WriteTransaction, codec: RecordCodec) -> Result<Self, Error> {
        Ok(Self {
            records: transaction.open_table(RECORDS)?,
            dates: transaction.open_table(DATES)?,
            index: transaction.open_table(INDEX)?,
            words: transaction.open_table(WORDS)?,
            usage: transaction.open_table(USAGE)?,
            codec,
            has_met_damage: Cell::new(false),
        })
    }

    /// Starts a new read, which has met no damaged record.
    pub fn forget_damage(&self) {
        self.has_met_damage.set(false);
    }
}

impl Tables for View<'_> {
    type Error = Error;

    fn created_at(&self, id: &EventId) -> Result<Option<Timestamp>, Error> {
        Ok(self.dates.get(id.as_bytes())?.map(|date| date.value().into()))
    }

    fn record(&self, created_at: Timestamp, id: &EventId) -> Result<Option<Record>, Error> {
        let Some(bytes) = self.records.get((created_at.as_secs(), id.as_bytes()))? else {
            return Ok(None);
        };
        let record = self.codec.decode(bytes.value());
        if record.is_none() {
            self.has_met_damage.set(true);
        }
        Ok(record)
    }

    fn scan(&self, first: &Key, mut visit: impl FnMut(&Key, u64) -> bool) -> Result<(), Error> {
        for entry in self.index.range(&first.to_bytes()..)? {
            let (key, value) = entry?;
            if !Key::from_bytes(key.value()).is_some_and(|key| visit(&key, value.value())) {
                break;
            }
        }
        Ok(())
    }

    fn word_index(&self) -> Result<WordIndex, Error> {
        Ok(WordIndex::Whole)
    }

    fn scan_blocks(
        &self,
        first: u128,
        mut visit: impl FnMut(u128, &[u8]) -> bool,
    ) -> Result<(), Error> {
        for entry in self.words.range(first..)? {
            let (key, block) = entry?;
            if !visit(key.value(), block.value()) {
                break;
            }
        }
        Ok(())
    }

    fn has_met_damage(&self) -> bool {
        self.has_met_damage.get()
    }

    fn usage(&self, pool: u32) -> Result<Usage, Error> {
        let (events, bytes) = self.usage.get(pool)?.map(|it| it.value()).unwrap_or_default();
        Ok(Usage { events, bytes })
    }
}

impl TablesMut for View<'_> {
    fn put_record(&mut self, record: Record) -> Result<(), Error> {
        let (date, id) = (record.event().created_at().as_secs(), record.event().id());
        self.dates.insert(id.as_bytes(), date)?;
        self.records.insert((date, id.as_bytes()), &*self.codec.encode(&record))?;
        Ok(())
    }

    fn delete_record(&mut self, created_at: Timestamp, id: &EventId) -> Result<(), Error> {
        self.dates.remove(id.as_bytes())?;
        self.records.remove((created_at.as_secs(), id.as_bytes()))?;
        Ok(())
    }

    fn put_entry(&mut self, key: Key, value: u64) -> Result<(), Error> {
        self.index.insert(&key.to_bytes(), value)?;
        Ok(())
    }

    fn delete_entry(&mut self, key: &Key) -> Result<(), Error> {
        self.index.remove(&key.to_bytes())?;
        Ok(())
    }

    fn put_block(&mut self, key: u128, block: &[u8]) -> Result<(), Error> {
        self.words.insert(key, block)?;
        Ok(())
    }

    fn delete_block(&mut self, key: u128) -> Result<(), Error> {
        self.words.remove(key)?;
        Ok(())
    }

    fn set_usage(&mut self, pool: u32, usage: Usage) -> Result<(), Error> {
        self.usage.insert(pool, (usage.events, usage.bytes))?;
        Ok(())
    }
}
