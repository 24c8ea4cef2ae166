//! Deciding whether an event is kept and what goes in its place, and keeping the tables in step.

use alloc::vec::Vec;
use core::iter;

use nostr::event::{EventId, Kind};
use nostr::filter::Filter;
use nostr::key::PublicKey;
use nostr::types::Timestamp;

use super::config::Config;
use super::key::{Key, ListId, Lists, Name};
use super::matches::Matches;
use super::pool::Pool;
use super::record::{MAX_POOLS, Record};
use super::tables::{Tables, TablesMut, find, record_by_id, scan_list};
use super::verdict::{Insertion, Refusal};
use super::{evictions, shares, words};
use crate::error::ConfigError;
use crate::event::VerifiedEvent;
use crate::filter::{Address, Mark, Origin, Position, Target, is_deletion, is_ephemeral};
use crate::moderation::{Change, Decision};
use crate::seed::Seed;

/// The pool of deletion requests. Those of the retention policies follow it.
const DELETIONS: u32 = 0;
/// How many events one step of a ban removes.
const BAN_STEP: usize = 512;

/// Replacement, deletion, bans, expiry and retention, over any [`Tables`].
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
        ConfigError::require(config.retention.len() < MAX_POOLS, "retention", "is too long")?;
        ConfigError::refuse_zeros(&[
            ("max_event_bytes", config.max_event_bytes == 0),
            ("max_misses_per_query", config.max_misses_per_query == 0),
        ])?;
        let pools = iter::once(&config.deletions).chain(&config.retention).map(Pool::new).collect();
        Ok(Self { config, lists: Lists(seed.salt("store index")), pools })
    }

    /// Removes what has expired. Then takes an event, and removes what it replaces, deletes or
    /// needs the room of. A refused event removes nothing. One that is held already has its marks
    /// [merged](Mark::merge), and counts as newly stored if that ends its confinement.
    pub fn insert<T: TablesMut>(
        &self,
        tables: &mut T,
        now: Timestamp,
        event: VerifiedEvent,
        mark: Mark,
    ) -> Result<Result<Insertion, Refusal>, T::Error> {
        while self.expire_one(tables, now)? {}
        if let Err(refusal) = self.config.check(now, &event) {
            return Ok(Err(refusal));
        } else if self.is_banned(tables, &event)? {
            return Ok(Err(Refusal::Banned));
        } else if is_ephemeral(event.kind()) {
            return Ok(Ok(Insertion::Ephemeral));
        } else if tables.created_at(&event.id())?.is_some() {
            return self.mark_again(tables, &event, mark).map(Ok);
        } else if self.is_deleted(tables, &event)? {
            return Ok(Err(Refusal::Deleted));
        }
        let is_request = is_deletion(&event, mark);
        let has_removed = self.carry_out(tables, &event, mark)?;
        let verdict = match self.pool_for(&event, mark) {
            Some(pool) => {
                let record = self.rank(tables, Record::new(event, mark, pool, now), has_removed)?;
                self.keep(tables, record)?
            }
            None => Err(Refusal::NotRetained),
        };
        Ok(if is_request { verdict.or(Ok(Insertion::Applied)) } else { verdict })
    }

    /// The IDs of the deletion requests and the requests to vanish, for [`upgrade`](Self::upgrade).
    pub fn requests<T: Tables>(&self, tables: &T) -> Result<Vec<EventId>, T::Error> {
        let mut ids = Vec::new();
        for kind in [Kind::RequestToVanish, Kind::EventDeletion] {
            scan_list(tables, &self.lists.kind(kind.as_u16()).start(), |key, _| {
                ids.push(key.position.id());
                true
            })?;
        }
        Ok(ids)
    }

    /// Ranks a request that was stored without a mark, and carries it out if it is one to vanish.
    /// Doing so twice changes nothing. No other such record needs a change.
    pub fn upgrade<T: TablesMut>(&self, tables: &mut T, request: &EventId) -> Result<(), T::Error> {
        match record_by_id(tables, request)? {
            Some(record) if record.tier() == 0 && is_deletion(&record.event, record.mark) => {
                self.file_again(tables, &record, record.mark)
            }
            _ => Ok(()),
        }
    }

    /// Whether the tables hold a newer version of an event, a request that deletes it, or a ban.
    pub fn is_obsolete<T: Tables>(
        &self,
        tables: &T,
        event: &VerifiedEvent,
    ) -> Result<bool, T::Error> {
        let held = self.held_version(tables, event)?;
        Ok(held.is_some_and(|held| held < Position::of(event))
            || self.is_deleted(tables, event)?
            || self.is_banned(tables, event)?)
    }

    /// Takes a step towards banning a key or an event, or lifts such a ban, and returns whether the change
    /// is now in force. Each step may have a transaction of its own. The ban is set by the one that
    /// finds nothing left to remove, so no crash leaves a banned event stored.
    pub fn moderate<T: TablesMut>(
        &self,
        tables: &mut T,
        change: &Change,
    ) -> Result<bool, T::Error> {
        let (name, banned, decision) = match change {
            Change::Key(key, it) => (self.lists.key_ban(*key), Filter::new().author(*key), it),
            Change::Event(id, it) => (self.lists.event_ban(*id), Filter::new().id(*id), it),
            _ => return Ok(true),
        };
        if *decision == Decision::Unban {
            tables.delete_entry(&name.list.start())?;
        }
        if !matches!(decision, Decision::Ban(_)) {
            return Ok(true);
        }
        let (mut matches, mut removed) = (self.matches(&banned.limit(BAN_STEP)), 0);
        while self.remove_next(tables, &mut matches)?.is_some() {
            removed += 1;
        }
        if removed < BAN_STEP {
            tables.put_entry(name.list.start(), name.check)?;
        }
        Ok(removed < BAN_STEP)
    }

    /// Every record that matches a filter.
    pub fn matches(&self, filter: &Filter) -> Matches {
        Matches::new(self.lists, filter)
    }

    /// Removes the next of some matches without leaving a trace, and returns its ID.
    pub fn remove_next<T: TablesMut>(
        &self,
        tables: &mut T,
        matches: &mut Matches,
    ) -> Result<Option<EventId>, T::Error> {
        let Some(record) = matches.next(tables)? else { return Ok(None) };
        self.erase(tables, &record)?;
        Ok(Some(record.event.id()))
    }

    /// Adds the words of a record that was stored before its tables kept them.
    pub fn index_words<T: TablesMut>(
        &self,
        tables: &mut T,
        record: &Record,
    ) -> Result<(), T::Error> {
        words::add(tables, record)
    }

    /// A number under 2⁶¹ for each of an event's tags that a filter can name, for a
    /// [`Planner`](super::backend::Planner) to find it by. Each comes once.
    pub fn tags(&self, event: &VerifiedEvent) -> Vec<u64> {
        let mut tags = Vec::from_iter(self.lists.tags(event).into_iter().map(ListId::number));
        tags.sort_unstable();
        tags.dedup();
        tags
    }

    /// Likewise, a number under 2⁶⁰ for each of its words.
    pub fn words(&self, event: &VerifiedEvent) -> Vec<u64> {
        words::of(event)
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
        let pool = self.pool_for(&record.event, record.mark);
        if pool == Some(record.pool) {
            return Ok(());
        }
        self.erase(tables, &record)?;
        let Some(pool) = pool else { return evictions::note(tables, &record) };
        record.pool = pool;
        self.file(tables, record)
    }

    /// Removes the least event of a policy that holds more than it may. False if none does.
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
        for (key, value) in self.entries(tables, &record) {
            tables.put_entry(key, value)?;
        }
        words::add(tables, &record)?;
        if has_share(&record) {
            shares::add(tables, self.lists.share(record.event.author()), &record)?;
        }
        let size = record.event.size() as u64;
        tables.put_entry(record.age_key(), size)?;
        tables.set_usage(record.pool, tables.usage(record.pool)?.with(size))?;
        tables.put_record(record)
    }

    /// The number of the pool that keeps an event, if any does: 0 for `deletions`, and from 1 up
    /// those of `retention`.
    pub fn pool_for(&self, event: &VerifiedEvent, mark: Mark) -> Option<u32> {
        let mut pools = (0..).zip(&self.pools);
        let takes = |number, pool: &Pool| {
            (number == DELETIONS) == is_deletion(event, mark) && pool.accepts(event)
        };
        pools.find_map(|(number, pool)| takes(number, pool).then_some(number))
    }

    /// Every entry of a record but the one in its pool, and those of its words.
    fn entries<T: Tables>(&self, tables: &T, record: &Record) -> Vec<(Key, u64)> {
        let mut entries = self.lists.entries(&record.event, record.mark);
        if tables.planner().is_none() {
            entries.extend(self.lists.postings(&record.event, record.mark));
        }
        entries
    }

    fn erase<T: TablesMut>(&self, tables: &mut T, record: &Record) -> Result<(), T::Error> {
        let event = &record.event;
        for (key, _) in self.entries(tables, record) {
            tables.delete_entry(&key)?;
        }
        words::remove(tables, &self.lists, event)?;
        if has_share(record) {
            shares::subtract(tables, self.lists.share(event.author()), record)?;
        }
        leave_pool(tables, record.pool, (record.age_key(), event.size() as u64))?;
        tables.delete_record(event.created_at(), &event.id())
    }

    /// Gives a record its tier. What was published here outlasts what was only read.
    fn rank<T: Tables>(
        &self,
        tables: &T,
        record: Record,
        has_removed: bool,
    ) -> Result<Record, T::Error> {
        let tier = if record.pool == DELETIONS {
            let room = (&self.pools[DELETIONS as usize], self.lists.share(record.event.author()));
            shares::tier(tables, room, &record, has_removed)? as u8
        } else {
            record.mark.origin as u8
        };
        Ok(record.with_tier(tier))
    }

    fn mark_again<T: TablesMut>(
        &self,
        tables: &mut T,
        event: &VerifiedEvent,
        again: Mark,
    ) -> Result<Insertion, T::Error> {
        let Some(held) = tables.record(event.created_at(), &event.id())? else {
            return Ok(Insertion::Duplicate);
        };
        let mark = held.mark.merge(again);
        if mark != held.mark {
            self.file_again(tables, &held, mark)?;
            // A request to vanish may have moved to a pool that was full.
            while self.trim_one(tables)? {}
        }
        let is_released = held.mark.is_confined && !mark.is_confined;
        Ok(if is_released { Insertion::Stored } else { Insertion::Duplicate })
    }

    fn file_again<T: TablesMut>(
        &self,
        tables: &mut T,
        held: &Record,
        mark: Mark,
    ) -> Result<(), T::Error> {
        self.erase(tables, held)?;
        let has_removed =
            self.carry_out(tables, &held.event, mark)? || shares::may_have_removed(held);
        let Some(pool) = self.pool_for(&held.event, mark) else { return Ok(()) };
        let mut record = held.clone();
        (record.mark, record.pool) = (mark, pool);
        let record = self.rank(tables, record, has_removed)?;
        self.file(tables, record)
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
            // Whoever publishes an event hears that it was refused, and whoever reads one does not.
            if record.mark.origin == Origin::Read {
                evictions::note(tables, &record)?;
            }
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
        let Some(record) = record_by_id(tables, &entry.0.rising_parts().1)? else {
            // Its record is damaged, and must not hold up those behind it.
            return leave_pool(tables, pool, entry);
        };
        self.erase(tables, &record)?;
        evictions::note(tables, &record)
    }

    /// Removes what the event deletes, if it is a request. Returns whether there was any.
    fn carry_out<T: TablesMut>(
        &self,
        tables: &mut T,
        request: &VerifiedEvent,
        mark: Mark,
    ) -> Result<bool, T::Error> {
        let mut targets: Vec<_> = Target::all_marked(request, mark).collect();
        targets.sort_unstable();
        targets.dedup();
        let (second, mut has_removed) = (request.created_at().as_secs(), false);
        for target in targets {
            let ids = match &target {
                Target::Event(id, _) => [*id].into(),
                Target::Address(at) => {
                    Vec::from_iter(newest(tables, self.lists.address(at))?.map(|at| at.id()))
                }
                Target::Key(key) => self.events_of(tables, *key, second)?,
            };
            for id in ids {
                if let Some(held) = record_by_id(tables, &id)?
                    && Target::naming(&held.event).any(|named| named == target)
                    && target.reaches(second, &held.event)
                {
                    self.erase(tables, &held)?;
                    has_removed = true;
                }
            }
        }
        Ok(has_removed)
    }

    /// The events by a key, and the gift wraps for it, up to a second.
    fn events_of<T: Tables>(
        &self,
        tables: &T,
        key: PublicKey,
        until: u64,
    ) -> Result<Vec<EventId>, T::Error> {
        let (earlier, mut ids) = (Filter::new().until(until.into()), Vec::new());
        for filter in [earlier.clone().author(key), earlier.kind(Kind::GiftWrap).pubkey(key)] {
            let mut matches = self.matches(&filter);
            while let Some(record) = matches.next(tables)? {
                ids.push(record.event.id());
            }
        }
        Ok(ids)
    }

    fn is_banned<T: Tables>(&self, tables: &T, event: &VerifiedEvent) -> Result<bool, T::Error> {
        Ok(newest(tables, self.lists.key_ban(event.author()))?.is_some()
            || newest(tables, self.lists.event_ban(event.id()))?.is_some())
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

/// Whether the record counts towards its author's share of the room for deletion requests.
fn has_share(record: &Record) -> bool {
    record.pool == DELETIONS && record.tier() != 0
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
