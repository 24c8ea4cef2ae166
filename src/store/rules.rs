//! Deciding whether an event is kept and what goes in its place, and keeping the tables in step.

use alloc::vec::Vec;
use core::iter;

use nostr::event::EventId;
use nostr::types::Timestamp;

use super::config::Config;
use super::key::{Key, ListId, Lists, Name};
use super::pool::Pool;
use super::record::Record;
use super::tables::{Tables, TablesMut, find, record_by_id};
use super::verdict::{Insertion, Refusal};
use crate::error::ConfigError;
use crate::event::VerifiedEvent;
use crate::filter::{Address, Position, Target, is_deletion, is_ephemeral};
use crate::seed::Seed;

/// The pool of deletion requests. Those of the retention policies follow it.
const DELETIONS: u32 = 0;

/// Replacement, deletion, expiry and retention, over any [`Tables`].
#[derive(Clone, Debug)]
pub struct Rules {
    pub(super) config: Config,
    pub(super) lists: Lists,
    pools: Vec<Pool>,
}

#[expect(clippy::missing_errors_doc, reason = "each fails if the tables do")]
impl Rules {
    /// The seed salts the index, so tables that last must be given the same one every time.
    ///
    /// # Errors
    ///
    /// If a setting is out of range. The error names the field.
    pub fn new(config: Config, seed: Seed) -> Result<Self, ConfigError> {
        ConfigError::require(!config.retention.is_empty(), "retention", "must not be empty")?;
        ConfigError::refuse_zeros(&[
            ("max_event_bytes", config.max_event_bytes == 0),
            ("max_misses_per_query", config.max_misses_per_query == 0),
        ])?;
        let pools = iter::once(&config.deletions).chain(&config.retention).map(Pool::new).collect();
        Ok(Self { config, lists: Lists(seed.salt("store index")), pools })
    }

    /// Removes what has expired. Then takes an event, and removes what it replaces, deletes or
    /// needs the room of. A refused event removes nothing.
    pub fn insert<T: TablesMut>(
        &self,
        tables: &mut T,
        now: Timestamp,
        event: VerifiedEvent,
    ) -> Result<Result<Insertion, Refusal>, T::Error> {
        while self.expire_one(tables, now)? {}
        if let Err(refusal) = self.config.check(now, &event) {
            return Ok(Err(refusal));
        } else if is_ephemeral(event.kind()) {
            return Ok(Ok(Insertion::Ephemeral));
        } else if tables.created_at(&event.id())?.is_some() {
            return Ok(Ok(Insertion::Duplicate));
        } else if self.is_deleted(tables, &event)? {
            return Ok(Err(Refusal::Deleted));
        }
        let is_request = is_deletion(&event);
        self.carry_out(tables, &event)?;
        let verdict = match self.pool_for(&event) {
            Some(pool) => self.keep(tables, Record::new(event, pool, now))?,
            None => Err(Refusal::NotRetained),
        };
        Ok(if is_request { verdict.or(Ok(Insertion::Applied)) } else { verdict })
    }

    /// Whether the tables hold a newer version of an event, or a request that deletes it.
    pub fn is_obsolete<T: Tables>(
        &self,
        tables: &T,
        event: &VerifiedEvent,
    ) -> Result<bool, T::Error> {
        let held = self.held_version(tables, event)?;
        Ok(held.is_some_and(|held| held < Position::of(event)) || self.is_deleted(tables, event)?)
    }

    /// Removes the event that expired first. False if none has expired.
    pub fn expire_one<T: TablesMut>(
        &self,
        tables: &mut T,
        now: Timestamp,
    ) -> Result<bool, T::Error> {
        let first = find(tables, &ListId::EXPIRIES.start(), |_| true)?;
        let Some((key, _)) = first.filter(|(key, _)| key.rising_parts().0 <= now.as_secs()) else {
            return Ok(false);
        };
        if self.remove(tables, &key.rising_parts().1)?.is_none() {
            // Its record is damaged, and must not hold up those behind it.
            tables.delete_entry(&key)?;
        }
        Ok(true)
    }

    /// When [`expire_one`](Self::expire_one) next has something to do.
    pub fn next_expiry<T: Tables>(&self, tables: &T) -> Result<Option<Timestamp>, T::Error> {
        let first = find(tables, &ListId::EXPIRIES.start(), |_| true)?;
        Ok(first.map(|(key, _)| Timestamp::from_secs(key.rising_parts().0)))
    }

    /// Moves a record that was kept under other retention policies to the one that accepts it now,
    /// or removes it if none does. Once all are moved, [`trim_one`](Self::trim_one) restores the
    /// bounds.
    pub fn refile<T: TablesMut>(&self, tables: &mut T, mut record: Record) -> Result<(), T::Error> {
        let pool = self.pool_for(&record.event);
        if pool == Some(record.pool) {
            return Ok(());
        }
        self.erase(tables, &record)?;
        let Some(pool) = pool else { return Ok(()) };
        record.pool = pool;
        self.file(tables, record)
    }

    /// Removes the oldest event of a policy that holds more than it may. False if none does.
    pub fn trim_one<T: TablesMut>(&self, tables: &mut T) -> Result<bool, T::Error> {
        for (number, pool) in (0..).zip(&self.pools) {
            if !pool.fits(tables.usage(number)?)
                && let Some(oldest) = find(tables, &ListId::ages(number).start(), |_| true)?
            {
                self.evict(tables, number, oldest)?;
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Rules {
    pub(super) fn remove<T: TablesMut>(
        &self,
        tables: &mut T,
        id: &EventId,
    ) -> Result<Option<VerifiedEvent>, T::Error> {
        let Some(record) = record_by_id(tables, id)? else { return Ok(None) };
        self.erase(tables, &record)?;
        Ok(Some(record.event))
    }

    pub(super) fn file<T: TablesMut>(
        &self,
        tables: &mut T,
        record: Record,
    ) -> Result<(), T::Error> {
        for (key, value) in self.lists.entries(&record.event) {
            tables.put_entry(key, value)?;
        }
        let size = record.event.size() as u64;
        tables.put_entry(record.age_key(), size)?;
        tables.set_usage(record.pool, tables.usage(record.pool)?.with(size))?;
        tables.put_record(record)
    }

    pub(super) fn pool_for(&self, event: &VerifiedEvent) -> Option<u32> {
        let mut pools = (0..).zip(&self.pools);
        let takes = |number, pool: &Pool| {
            (number == DELETIONS) == is_deletion(event) && pool.accepts(event)
        };
        pools.find_map(|(number, pool)| takes(number, pool).then_some(number))
    }

    fn erase<T: TablesMut>(&self, tables: &mut T, record: &Record) -> Result<(), T::Error> {
        let event = &record.event;
        for (key, _) in self.lists.entries(event) {
            tables.delete_entry(&key)?;
        }
        leave_pool(tables, record.pool, (record.age_key(), event.size() as u64))?;
        tables.delete_record(event.created_at(), &event.id())
    }

    fn keep<T: TablesMut>(
        &self,
        tables: &mut T,
        record: Record,
    ) -> Result<Result<Insertion, Refusal>, T::Error> {
        let replaced = match self.held_version(tables, &record.event)? {
            Some(held) if held < Position::of(&record.event) => {
                return Ok(Err(Refusal::Superseded));
            }
            Some(held) => record_by_id(tables, &held.id())?,
            None => None,
        };
        let pool = &self.pools[record.pool as usize];
        let Some(evicted) = pool.room_for(tables, &record, replaced.as_ref())? else {
            return Ok(Err(Refusal::NoRoom));
        };
        for entry in evicted {
            self.evict(tables, record.pool, entry)?;
        }
        if let Some(replaced) = replaced {
            self.erase(tables, &replaced)?;
        }
        self.file(tables, record)?;
        Ok(Ok(Insertion::Stored))
    }

    fn evict<T: TablesMut>(
        &self,
        tables: &mut T,
        pool: u32,
        entry: (Key, u64),
    ) -> Result<(), T::Error> {
        if self.remove(tables, &entry.0.rising_parts().1)?.is_none() {
            // Its record is damaged, and must not hold up those behind it.
            leave_pool(tables, pool, entry)?;
        }
        Ok(())
    }

    /// Removes what the event deletes, if it is a deletion request.
    fn carry_out<T: TablesMut>(
        &self,
        tables: &mut T,
        request: &VerifiedEvent,
    ) -> Result<(), T::Error> {
        let mut targets: Vec<_> = Target::all(request).collect();
        targets.sort_unstable();
        targets.dedup();
        for target in targets {
            let id = match &target {
                Target::Event(id, _) => Some(*id),
                Target::Address(at) => newest(tables, self.lists.address(at))?.map(|at| at.id()),
            };
            if let Some(id) = id
                && let Some(held) = record_by_id(tables, &id)?
                && Target::naming(&held.event).any(|named| named == target)
                && target.reaches(request.created_at().as_secs(), &held.event)
            {
                self.erase(tables, &held)?;
            }
        }
        Ok(())
    }

    fn is_deleted<T: Tables>(&self, tables: &T, event: &VerifiedEvent) -> Result<bool, T::Error> {
        if tables.usage(DELETIONS)?.events == 0 {
            return Ok(false);
        }
        for target in Target::naming(event) {
            let request = newest(tables, self.lists.tombstone(&target))?;
            if request.is_some_and(|request| target.reaches(request.second(), event)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn held_version<T: Tables>(
        &self,
        tables: &T,
        event: &VerifiedEvent,
    ) -> Result<Option<Position>, T::Error> {
        Address::of(event).map_or(Ok(None), |at| newest(tables, self.lists.address(&at)))
    }
}

fn newest<T: Tables>(tables: &T, name: Name) -> Result<Option<Position>, T::Error> {
    let found = find(tables, &name.list.start(), |check| check == name.check)?;
    Ok(found.map(|(key, _)| key.position))
}

fn leave_pool<T: TablesMut>(
    tables: &mut T,
    pool: u32,
    (key, size): (Key, u64),
) -> Result<(), T::Error> {
    tables.delete_entry(&key)?;
    tables.set_usage(pool, tables.usage(pool)?.without(size))
}
