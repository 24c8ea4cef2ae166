//! The store's tables in LMDB, as one transaction sees them. `docs/stored-formats.md` gives the format.

use std::cell::Cell;
use std::ops::{Bound, Deref};

use heed::types::Bytes;
use heed::{MdbError, RoTxn, RwTxn, WithoutTls};
use nostr_sansio::store::backend::{Key, Record, RecordCodec, Tables, TablesMut, Usage, WordIndex};
use nostr_sansio::{EventId, Timestamp, outbox};

pub(crate) type Table = heed::Database<Bytes, Bytes>;

/// A transaction holds each page that it has changed in memory, and a change touches about one.
pub(crate) const MAX_CHANGES: usize = 8_192;
const PAGE_BYTES: usize = 4_096;
/// What the key of an outbox record starts with.
const OUTBOX: &str = "outbox";
/// What the key of a block of the word index starts with. Every other key of the index comes earlier.
const BLOCK: u8 = 0xff;
/// The last record whose words an older database has indexed, and empty once it has all.
pub(crate) const WORDS: &str = "words";

#[derive(Clone, Copy, Debug)]
pub(crate) struct Schema {
    pub(crate) meta: Table,
    /// By date and ID, so that new events fill pages at the end, and a feed's are neighbours.
    pub(crate) records: Table,
    pub(crate) dates: Table,
    pub(crate) index: Table,
    pub(crate) codec: RecordCodec,
}

pub(crate) struct View<T> {
    txn: T,
    schema: Schema,
    changes: usize,
    has_met_damage: Cell<bool>,
}

pub(crate) type Reading<'e> = View<&'e RoTxn<'e, WithoutTls>>;
pub(crate) type Writing<'e> = View<RwTxn<'e>>;

impl<'e, T: Deref<Target = RoTxn<'e, WithoutTls>>> View<T> {
    pub(crate) fn new(txn: T, schema: Schema) -> Self {
        Self { txn, schema, changes: 0, has_met_damage: Cell::new(false) }
    }

    pub(crate) fn meta(&self, name: &str) -> heed::Result<Option<Vec<u8>>> {
        Ok(self.schema.meta.get(&self.txn, name.as_bytes())?.map(<[u8]>::to_vec))
    }

    /// The names that start so, with their values.
    pub(crate) fn meta_under(&self, start: &str) -> heed::Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let entries = self.schema.meta.prefix_iter(&self.txn, start.as_bytes())?;
        entries.map(|entry| entry.map(|(name, value)| (name.into(), value.into()))).collect()
    }

    pub(crate) fn outbox(&self) -> heed::Result<Vec<outbox::Record>> {
        let records = self.meta_under(OUTBOX)?.into_iter();
        Ok(records.map(|(_, record)| outbox::Record(record.into())).collect())
    }

    /// The first record after a place in the table, and its own place. Start with an empty one.
    pub(crate) fn record_after(&self, place: &[u8]) -> heed::Result<Option<(Vec<u8>, Record)>> {
        let start = if place.is_empty() { Bound::Unbounded } else { Bound::Excluded(place) };
        for entry in self.schema.records.range(&self.txn, &(start, Bound::Unbounded))? {
            let (place, bytes) = entry?;
            if let Some(record) = self.decode(bytes) {
                return Ok(Some((place.to_vec(), record)));
            }
        }
        Ok(None)
    }

    fn decode(&self, bytes: &[u8]) -> Option<Record> {
        let record = self.schema.codec.decode(bytes);
        if record.is_none() {
            tracing::warn!("passed over a damaged event");
            self.has_met_damage.set(true);
        }
        record
    }
}

impl<'e, T: Deref<Target = RoTxn<'e, WithoutTls>>> Tables for View<T> {
    type Error = heed::Error;

    fn created_at(&self, id: &EventId) -> heed::Result<Option<Timestamp>> {
        let date = self.schema.dates.get(&self.txn, id.as_bytes())?;
        date.map(|date| number(date).map(Timestamp::from_secs)).transpose()
    }

    fn record(&self, created_at: Timestamp, id: &EventId) -> heed::Result<Option<Record>> {
        let bytes = self.schema.records.get(&self.txn, &record_key(created_at, id))?;
        Ok(bytes.and_then(|bytes| self.decode(bytes)))
    }

    fn scan(&self, first: &Key, mut visit: impl FnMut(&Key, u64) -> bool) -> heed::Result<()> {
        let first = first.to_bytes();
        let range = (Bound::Included(first.as_slice()), Bound::Unbounded);
        for entry in self.schema.index.range(&self.txn, &range)? {
            let (key, value) = entry?;
            if key.first() == Some(&BLOCK)
                || !visit(&Key::from_bytes(key).ok_or(MdbError::Corrupted)?, number(value)?)
            {
                break;
            }
        }
        Ok(())
    }

    fn word_index(&self) -> heed::Result<WordIndex> {
        let is_whole =
            self.schema.meta.get(&self.txn, WORDS.as_bytes())?.is_some_and(<[u8]>::is_empty);
        Ok(if is_whole { WordIndex::Whole } else { WordIndex::Partial })
    }

    fn scan_blocks(
        &self,
        first: u128,
        mut visit: impl FnMut(u128, &[u8]) -> bool,
    ) -> heed::Result<()> {
        let first = block_key(first);
        let range = (Bound::Included(first.as_slice()), Bound::Unbounded);
        for entry in self.schema.index.range(&self.txn, &range)? {
            let (key, block) = entry?;
            if !visit(u128::from_be_bytes(*key.last_chunk().ok_or(MdbError::Corrupted)?), block) {
                break;
            }
        }
        Ok(())
    }

    fn has_met_damage(&self) -> bool {
        self.has_met_damage.get()
    }

    fn usage(&self, pool: u32) -> heed::Result<Usage> {
        let Some(both) = self.schema.meta.get(&self.txn, &usage_key(pool))? else {
            return Ok(Usage::default());
        };
        let (events, bytes) = both.split_at(both.len() / 2);
        Ok(Usage { events: number(events)?, bytes: number(bytes)? })
    }
}

impl Writing<'_> {
    pub(crate) fn changes(&self) -> usize {
        self.changes
    }

    /// Whether it is time to commit.
    pub(crate) fn is_full(&self) -> bool {
        self.changes >= MAX_CHANGES
    }

    pub(crate) fn set_meta(&mut self, name: &str, value: &[u8]) -> heed::Result<()> {
        self.put(self.schema.meta, name.as_bytes(), value)
    }

    pub(crate) fn delete_meta(&mut self, name: &[u8]) -> heed::Result<()> {
        self.delete(self.schema.meta, name)
    }

    /// `None` removes the event's record.
    pub(crate) fn set_outbox(
        &mut self,
        id: &EventId,
        record: Option<&outbox::Record>,
    ) -> heed::Result<()> {
        let key = [OUTBOX.as_bytes(), id.as_bytes()].concat();
        match record {
            Some(outbox::Record(bytes)) => self.put(self.schema.meta, &key, bytes),
            None => self.delete(self.schema.meta, &key),
        }
    }

    pub(crate) fn commit(self) -> heed::Result<()> {
        self.txn.commit()
    }

    fn put(&mut self, table: Table, key: &[u8], value: &[u8]) -> heed::Result<()> {
        self.changes += 1 + value.len() / PAGE_BYTES;
        table.put(&mut self.txn, key, value)
    }

    fn delete(&mut self, table: Table, key: &[u8]) -> heed::Result<()> {
        self.changes += 1;
        table.delete(&mut self.txn, key).map(drop)
    }
}

impl TablesMut for Writing<'_> {
    fn defers_words(&self) -> bool {
        true
    }

    fn put_record(&mut self, record: Record) -> heed::Result<()> {
        let Schema { records, dates, codec, .. } = self.schema;
        let (created_at, id) = (record.event().created_at(), record.event().id());
        self.put(dates, id.as_bytes(), &created_at.as_secs().to_be_bytes())?;
        self.put(records, &record_key(created_at, &id), &codec.encode(&record))
    }

    fn delete_record(&mut self, created_at: Timestamp, id: &EventId) -> heed::Result<()> {
        self.delete(self.schema.dates, id.as_bytes())?;
        self.delete(self.schema.records, &record_key(created_at, id))
    }

    fn put_entry(&mut self, key: Key, value: u64) -> heed::Result<()> {
        self.put(self.schema.index, &key.to_bytes(), &value.to_be_bytes())
    }

    fn delete_entry(&mut self, key: &Key) -> heed::Result<()> {
        self.delete(self.schema.index, &key.to_bytes())
    }

    fn put_block(&mut self, key: u128, block: &[u8]) -> heed::Result<()> {
        self.put(self.schema.index, &block_key(key), block)
    }

    fn delete_block(&mut self, key: u128) -> heed::Result<()> {
        self.delete(self.schema.index, &block_key(key))
    }

    /// Not counted as a change, since it is always the same page.
    fn set_usage(&mut self, pool: u32, Usage { events, bytes }: Usage) -> heed::Result<()> {
        let both = [events, bytes].map(u64::to_be_bytes);
        self.schema.meta.put(&mut self.txn, &usage_key(pool), both.as_flattened())
    }
}

fn record_key(created_at: Timestamp, id: &EventId) -> [u8; 40] {
    let mut key = [0; 40];
    key[..8].copy_from_slice(&created_at.as_secs().to_be_bytes());
    key[8..].copy_from_slice(id.as_bytes());
    key
}

fn block_key(key: u128) -> [u8; 17] {
    let mut bytes = [BLOCK; 17];
    bytes[1..].copy_from_slice(&key.to_be_bytes());
    bytes
}

fn usage_key(pool: u32) -> [u8; 9] {
    let mut key = *b"usage....";
    key[5..].copy_from_slice(&pool.to_be_bytes());
    key
}

#[inline]
fn number(bytes: &[u8]) -> heed::Result<u64> {
    Ok(u64::from_be_bytes(bytes.try_into().map_err(|_| MdbError::Corrupted)?))
}
