//! What one transaction has read of the records and of the rules' index.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use nostr_sansio::store::backend::{Key, Record, RecordCodec};
use nostr_sansio::{EventId, Timestamp};
use tokio_postgres::Row;

use crate::connection::Connection;
use crate::error::{Error, Result};
use crate::statement::{Statement, bytes_of, signed};

/// The entries that are read of a list at first. Each further read is four times what there is by then.
const FIRST_ENTRIES: u64 = 8;

/// What the keys of one list start with.
pub(crate) type ListName = [u8; 8];

pub(crate) fn list_of(key: &Key) -> ListName {
    *key.to_bytes().first_chunk().expect("a key has 48 bytes")
}

#[derive(Debug, Default)]
pub(crate) struct Cache {
    /// `None` if there is no such event.
    pub(crate) events: HashMap<EventId, Option<Stored>>,
    /// The summed size of their records.
    pub(crate) bytes: usize,
    pub(crate) entries: BTreeMap<Key, u64>,
    pub(crate) lists: HashMap<ListName, Extent>,
}

#[derive(Clone, Debug)]
pub(crate) struct Stored {
    pub(crate) created_at: Timestamp,
    /// `None` if it is damaged.
    pub(crate) record: Option<Record>,
}

/// How much of a list has been read, from its start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Extent {
    UpTo { last: Key, entries: u64 },
    All,
}

/// What has been asked for, and is not in the cache.
#[derive(Debug, Default)]
pub(crate) struct Missing {
    pub(crate) events: BTreeSet<EventId>,
    pub(crate) lists: BTreeSet<ListName>,
}

impl Missing {
    pub(crate) fn is_empty(&self) -> bool {
        self.events.is_empty() && self.lists.is_empty()
    }
}

impl Cache {
    /// Reads it all in one round trip.
    pub(crate) fn load(
        &mut self,
        connection: &Connection,
        codec: RecordCodec,
        Missing { events, lists }: Missing,
    ) -> Result<()> {
        let mut statements = Vec::new();
        if !events.is_empty() {
            let select = "SELECT created_at, id, record FROM nostr_events WHERE id = ANY($1)";
            statements
                .push(Statement::new(select).with(Vec::from_iter(events.iter().map(bytes_of))));
        }
        if !lists.is_empty() {
            statements.push(self.select_entries(&lists));
        }
        let mut answers = connection.run_all(&statements)?;
        if !lists.is_empty() {
            self.add_entries(&lists, &answers.pop().unwrap_or_default())?;
        }
        self.events.extend(events.into_iter().map(|id| (id, None)));
        for row in answers.pop().unwrap_or_default() {
            self.add_event(codec, date_and_id(&row)?, row.try_get(2)?);
        }
        Ok(())
    }

    pub(crate) fn add_event(
        &mut self,
        codec: RecordCodec,
        (created_at, id): (Timestamp, EventId),
        record: &[u8],
    ) {
        self.bytes += record.len();
        self.events.insert(id, Some(Stored { created_at, record: codec.decode(record) }));
    }

    /// The key after which more of a list is read, what has been read, and how much more is.
    fn next_read(&self, list: &ListName) -> (Vec<u8>, u64, u64) {
        match self.lists.get(list) {
            Some(Extent::UpTo { last, entries }) => (last.to_bytes().into(), *entries, 4 * entries),
            _ => (list.into(), 0, FIRST_ENTRIES),
        }
    }

    fn select_entries(&self, lists: &BTreeSet<ListName>) -> Statement {
        let (mut starts, mut ends, mut counts) = (Vec::new(), Vec::new(), Vec::new());
        for list in lists {
            let (start, _, count) = self.next_read(list);
            starts.push(start);
            ends.push([list.as_slice(), &[u8::MAX; 40]].concat());
            counts.push(signed(count));
        }
        let select = "
            SELECT key, value FROM unnest($1, $2, $3) list(start, finish, count), LATERAL (
                SELECT * FROM nostr_entries WHERE key > start AND key <= finish ORDER BY key LIMIT count
            ) entry";
        Statement::new(select).with(starts).with(ends).with(counts)
    }

    fn add_entries(&mut self, lists: &BTreeSet<ListName>, rows: &[Row]) -> Result<()> {
        let mut found = HashMap::<ListName, Vec<Key>>::new();
        for row in rows {
            let key = Key::from_bytes(row.try_get(0)?).ok_or(Error::Damaged)?;
            self.entries.insert(key, row.try_get::<_, i64>(1)? as u64);
            found.entry(list_of(&key)).or_default().push(key);
        }
        for list in lists {
            let ((_, before, asked), keys) =
                (self.next_read(list), found.remove(list).unwrap_or_default());
            let extent = match keys.iter().max() {
                Some(&last) if keys.len() as u64 == asked => {
                    Extent::UpTo { last, entries: before + asked }
                }
                _ => Extent::All,
            };
            self.lists.insert(*list, extent);
        }
        Ok(())
    }
}

/// From a row's first two columns.
pub(crate) fn date_and_id(row: &Row) -> Result<(Timestamp, EventId)> {
    let id = EventId::from_slice(row.try_get(1)?).map_err(|_| Error::Damaged)?;
    Ok((Timestamp::from_secs(row.try_get::<_, i64>(0)? as u64), id))
}
