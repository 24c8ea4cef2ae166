//! The store's tables in PostgreSQL, as one transaction sees them.
//!
//! The rules ask for one thing at a time, and a round trip for each would be slow. So they are first
//! [rehearsed](View::rehearse): what has not been read yet counts as absent, and is noted. All of that is
//! read at once, and they start again, until a run has lacked nothing. Its changes are then written at once.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::Bound;

use nostr_sansio::store::backend::{
    Conditions, Key, Page, Planner, Record, RecordCodec, Rules, Tables, TablesMut, Usage,
};
use nostr_sansio::{EventId, Timestamp};

use crate::cache::{Cache, Extent, Missing, Stored, date_and_id, list_of};
use crate::connection::Connection;
use crate::error::{Error, Result};
use crate::schema::State;
use crate::statement::{Statement, bytes_of, signed};
use crate::{plan, words};

/// A long read forgets the records that it has passed, once they sum to this.
const MAX_CACHED_BYTES: usize = 32 << 20;

pub(crate) struct View<'a> {
    connection: &'a Connection,
    codec: RecordCodec,
    /// The tables as they were when the transaction began.
    cache: RefCell<Cache>,
    usage: Vec<Usage>,
    /// `Some` during a rehearsal. Otherwise what is missing is read at once.
    missing: RefCell<Option<Missing>>,
    draft: Draft,
    has_met_damage: Cell<bool>,
}

/// The changes of the latest rehearsal.
#[derive(Default)]
struct Draft {
    /// `None` removes.
    records: BTreeMap<EventId, Option<Record>>,
    /// The cache's entries, as changed. Outside a rehearsal there is no copy.
    entries: Option<BTreeMap<Key, u64>>,
    changed_entries: BTreeSet<Key>,
    usage: Vec<Usage>,
}

impl<'a> View<'a> {
    pub(crate) fn new(connection: &'a Connection, codec: RecordCodec, usage: Vec<Usage>) -> Self {
        let (cache, missing, has_met_damage) = Default::default();
        let draft = Draft { usage: usage.clone(), ..Draft::default() };
        Self { connection, codec, cache, usage, missing, draft, has_met_damage }
    }

    /// Runs `work` until it has lacked nothing, and returns what that run has come to.
    pub(crate) fn rehearse<T>(
        &mut self,
        mut work: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        loop {
            let entries = Some(self.cache.get_mut().entries.clone());
            self.draft = Draft { entries, usage: self.usage.clone(), ..Draft::default() };
            self.missing.replace(Some(Missing::default()));
            let result = work(self)?;
            let missing = self.missing.take().unwrap_or_default();
            if missing.is_empty() {
                return Ok(result);
            }
            self.cache.get_mut().load(self.connection, self.codec, missing)?;
        }
    }

    /// The statements that write what the last rehearsal has changed.
    pub(crate) fn into_statements(mut self, rules: &Rules) -> Vec<Statement> {
        let Draft { records, entries, changed_entries, usage } = mem::take(&mut self.draft);
        let (cache, entries) = (self.cache.get_mut(), entries.unwrap_or_default());
        let held = |id| cache.events.get(id)?.as_ref()?.record.as_ref();
        let (removed, added) = (
            Vec::from_iter(records.keys().filter_map(held)),
            Vec::from_iter(records.values().flatten()),
        );
        let (kept, gone): (Vec<_>, Vec<_>) =
            changed_entries.into_iter().partition(|key| entries.contains_key(key));
        let bytes = |keys: &[Key]| Vec::from_iter(keys.iter().map(|key| key.to_bytes().to_vec()));

        let mut statements = Vec::new();
        if !removed.is_empty() {
            let ids = Vec::from_iter(removed.iter().map(|record| bytes_of(&record.event().id())));
            statements
                .push(Statement::new("DELETE FROM nostr_events WHERE id = ANY($1)").with(ids));
            let delete = "
                DELETE FROM nostr_tags t USING unnest($1, $2, $3, $4) gone(tag, created_at, kind, id)
                WHERE (t.tag, t.created_at, t.id) = (gone.tag, gone.created_at, gone.id)";
            statements.push(with_tags(delete, rules, &removed));
        }
        if !added.is_empty() {
            statements.push(insert_events(self.codec, rules, &added));
            let insert = "INSERT INTO nostr_tags SELECT * FROM unnest($1, $2, $3, $4)";
            statements.push(with_tags(insert, rules, &added));
        }
        if !gone.is_empty() {
            let delete = Statement::new("DELETE FROM nostr_entries WHERE key = ANY($1)");
            statements.push(delete.with(bytes(&gone)));
        }
        if !kept.is_empty() {
            let insert = "
                INSERT INTO nostr_entries SELECT * FROM unnest($1, $2)
                ON CONFLICT (key) DO UPDATE SET value = excluded.value";
            let values = Vec::from_iter(kept.iter().map(|key| entries[key] as i64));
            statements.push(Statement::new(insert).with(bytes(&kept)).with(values));
        }
        if usage != self.usage {
            statements.push(State::set_usage(&usage));
        }
        statements
    }

    /// Returns whether it has been read now, which in a rehearsal it has not.
    fn miss(&self, note: impl FnOnce(&mut Missing) -> bool) -> Result<bool> {
        if let Some(missing) = &mut *self.missing.borrow_mut() {
            note(missing);
            return Ok(false);
        }
        let mut missing = Missing::default();
        note(&mut missing);
        self.cache.borrow_mut().load(self.connection, self.codec, missing)?;
        Ok(true)
    }

    fn stored(&self, id: &EventId) -> Result<Option<Stored>> {
        if let Some(changed) = self.draft.records.get(id) {
            let stored = |record: &Record| Stored {
                created_at: record.event().created_at(),
                record: Some(record.clone()),
            };
            return Ok(changed.as_ref().map(stored));
        } else if !self.cache.borrow().events.contains_key(id) {
            self.miss(|missing| missing.events.insert(*id))?;
        }
        Ok(self.cache.borrow().events.get(id).cloned().flatten())
    }

    fn drafted_entries(&mut self, changed: Key) -> &mut BTreeMap<Key, u64> {
        self.draft.changed_entries.insert(changed);
        self.draft.entries.as_mut().expect("changes are rehearsed")
    }
}

impl Tables for View<'_> {
    type Error = Error;

    fn created_at(&self, id: &EventId) -> Result<Option<Timestamp>> {
        Ok(self.stored(id)?.map(|stored| stored.created_at))
    }

    fn record(&self, _: Timestamp, id: &EventId) -> Result<Option<Record>> {
        let Some(Stored { record, .. }) = self.stored(id)? else { return Ok(None) };
        if record.is_none() {
            tracing::warn!("passed over a damaged event");
            self.has_met_damage.set(true);
        }
        Ok(record)
    }

    fn scan(&self, first: &Key, mut visit: impl FnMut(&Key, u64) -> bool) -> Result<()> {
        let (list, mut from) = (list_of(first), Bound::Included(*first));
        loop {
            let cache = self.cache.borrow();
            let extent = cache.lists.get(&list).copied();
            let is_read = |key: &Key| match extent {
                None => false,
                Some(Extent::UpTo { last, .. }) => *key <= last,
                Some(Extent::All) => list_of(key) == list,
            };
            let entries = self.draft.entries.as_ref().unwrap_or(&cache.entries);
            for (key, value) in entries.range((from, Bound::Unbounded)) {
                if !is_read(key) {
                    break;
                } else if !visit(key, *value) {
                    return Ok(());
                }
                from = Bound::Excluded(*key);
            }
            drop(cache);
            if extent == Some(Extent::All) || !self.miss(|missing| missing.lists.insert(list))? {
                return Ok(());
            }
        }
    }

    fn usage(&self, pool: u32) -> Result<Usage> {
        Ok(self.draft.usage.get(pool as usize).copied().unwrap_or_default())
    }

    fn has_met_damage(&self) -> bool {
        self.has_met_damage.get()
    }

    fn planner(&self) -> Option<&dyn Planner<Error>> {
        Some(self)
    }
}

/// It does not find what this transaction has added.
impl Planner<Error> for View<'_> {
    fn candidates(&self, conditions: &Conditions<'_>) -> Result<Page> {
        let select = plan::select(conditions);
        let rows = if conditions.words.is_empty() {
            self.connection.run(&select)?
        } else {
            // The word index is read only by bitmap scans, which are off for all else.
            let set = |value| Statement::new(format!("SET LOCAL enable_bitmapscan = {value}"));
            self.connection.run_all(&[set("on"), select, set("off")])?.swap_remove(1)
        };
        let mut cache = self.cache.borrow_mut();
        if cache.bytes > MAX_CACHED_BYTES && self.draft.entries.is_none() {
            (cache.events, cache.bytes) = Default::default();
        }
        let mut page = Page { candidates: Vec::new(), is_last: rows.len() < conditions.count };
        for row in rows {
            let (created_at, id) = date_and_id(&row)?;
            match row.try_get(3)? {
                Some(record) => cache.add_event(self.codec, (created_at, id), record),
                None if conditions.needs_records => return Ok(Page { is_last: false, ..page }),
                None => {}
            }
            page.candidates.push((created_at, id, row.try_get::<_, i64>(2)? as u64));
        }
        Ok(page)
    }
}

impl TablesMut for View<'_> {
    fn put_record(&mut self, record: Record) -> Result<()> {
        self.draft.records.insert(record.event().id(), Some(record));
        Ok(())
    }

    fn delete_record(&mut self, _: Timestamp, id: &EventId) -> Result<()> {
        self.draft.records.insert(*id, None);
        Ok(())
    }

    fn put_entry(&mut self, key: Key, value: u64) -> Result<()> {
        self.drafted_entries(key).insert(key, value);
        Ok(())
    }

    fn delete_entry(&mut self, key: &Key) -> Result<()> {
        self.drafted_entries(*key).remove(key);
        Ok(())
    }

    fn set_usage(&mut self, pool: u32, usage: Usage) -> Result<()> {
        let (pools, pool) = (&mut self.draft.usage, pool as usize);
        pools.resize(pools.len().max(pool + 1), Usage::default());
        pools[pool] = usage;
        Ok(())
    }
}

fn insert_events(codec: RecordCodec, rules: &Rules, records: &[&Record]) -> Statement {
    let events = || records.iter().map(|record| record.event());
    let insert =
        "INSERT INTO nostr_events SELECT * FROM unnest($1, $2, $3, $4, $5, $6, $7::tsvector[])";
    Statement::new(insert)
        .with(Vec::from_iter(events().map(|event| signed(event.created_at().as_secs()))))
        .with(Vec::from_iter(records.iter().map(|record| record.summary() as i64)))
        .with(Vec::from_iter(events().map(|event| i32::from(event.kind().as_u16()))))
        .with(Vec::from_iter(events().map(|event| bytes_of(&event.id()))))
        .with(Vec::from_iter(events().map(|event| event.author().to_bytes().to_vec())))
        .with(Vec::from_iter(records.iter().map(|record| codec.encode(record))))
        .with(Vec::from_iter(events().map(|event| words::vector(&rules.words(event)))))
}

/// Gives a statement the columns of `nostr_tags` for some records.
fn with_tags(sql: &str, rules: &Rules, records: &[&Record]) -> Statement {
    let (mut tags, mut dates, mut kinds, mut ids) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for event in records.iter().map(|record| record.event()) {
        for tag in rules.tags(event) {
            tags.push(signed(tag));
            dates.push(signed(event.created_at().as_secs()));
            kinds.push(i32::from(event.kind().as_u16()));
            ids.push(bytes_of(&event.id()));
        }
    }
    Statement::new(sql).with(tags).with(dates).with(kinds).with(ids)
}
