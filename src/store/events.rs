//! The rules and the planner over tables in memory.

use nostr::event::EventId;
use nostr::filter::Filter;
use nostr::types::Timestamp;

use super::config::Config;
use super::key::Section;
use super::memory::Memory;
use super::query::{Answer, Listed, Listing, Query};
use super::record::Record;
use super::rules::Rules;
use super::tables::WordIndex;
use super::verdict::{Insertion, Refusal};
use crate::error::ConfigError;
use crate::event::VerifiedEvent;
use crate::filter::{Audience, CompiledFilter, Mark};
use crate::seed::Seed;

/// Events in memory, within the bounds of a [`Config`]. See the [module](super) for an example.
#[derive(Clone, Debug)]
pub struct EventStore {
    rules: Rules,
    pub(super) tables: Memory,
}

/// The size of every table of an [`EventStore`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct RetainedState {
    /// Events, deletion requests included.
    pub events: usize,
    /// Their summed [`VerifiedEvent::size`].
    pub bytes: usize,
    /// Those that are replaceable or addressable.
    pub addresses: usize,
    /// Those that will expire.
    pub expiries: usize,
    /// Four for each event, and one for each of its distinct single-letter tags.
    pub index_entries: usize,
    /// The distinct words of each event, summed.
    #[cfg_attr(feature = "serde", serde(default))]
    pub word_entries: usize,
    /// The IDs and addresses that the deletion requests name.
    pub tombstones: usize,
}

impl EventStore {
    /// An empty store.
    ///
    /// # Errors
    ///
    /// If a setting is out of range. The error names the field.
    pub fn new(config: Config, seed: Seed) -> Result<Self, ConfigError> {
        Ok(Self { rules: Rules::new(config, seed)?, tables: Memory::new(seed, WordIndex::Whole) })
    }

    /// For a small store that is seldom searched. It must be empty.
    pub(crate) fn without_word_index(mut self) -> Self {
        self.tables.word_index = WordIndex::Off;
        self
    }

    /// The settings in force.
    pub fn config(&self) -> &Config {
        &self.rules.config
    }

    /// The size of every table.
    pub fn retained_state(&self) -> RetainedState {
        let entries = |section: Section| self.tables.index[section as usize].len();
        RetainedState {
            events: self.tables.records.len(),
            bytes: self.tables.usage.values().map(|usage| usage.bytes as usize).sum(),
            addresses: entries(Section::Addresses),
            expiries: entries(Section::Expiries),
            index_entries: entries(Section::Postings),
            word_entries: self.tables.word_entries,
            tombstones: entries(Section::Tombstones),
        }
    }

    /// Takes an event, and removes what it replaces, deletes or needs the room of. A refused event
    /// removes nothing.
    ///
    /// # Errors
    ///
    /// If the event is one that the store does not take, or there is no room for it.
    pub fn insert(&mut self, now: Timestamp, event: VerifiedEvent) -> Result<Insertion, Refusal> {
        self.insert_marked(now, event, Mark::default())
    }

    /// As [`insert`](Self::insert), with who brought the event and how far it may go. An event that
    /// is held already has its marks [merged](Mark::merge).
    ///
    /// # Errors
    ///
    /// As for `insert`.
    pub fn insert_marked(
        &mut self,
        now: Timestamp,
        event: VerifiedEvent,
        mark: Mark,
    ) -> Result<Insertion, Refusal> {
        let Ok(verdict) = self.rules.insert(&mut self.tables, now, event, mark);
        verdict
    }

    /// The newest matches of each filter, up to its own `limit`, and of those the newest `limit`.
    /// No filters match nothing.
    pub fn query(&self, now: Timestamp, filters: &[Filter], limit: Option<usize>) -> Answer {
        self.query_for(now, filters, limit, &Audience::default())
    }

    /// As [`query`](Self::query), among the events that the audience may see.
    pub fn query_for(
        &self,
        now: Timestamp,
        filters: &[Filter],
        limit: Option<usize>,
        audience: &Audience,
    ) -> Answer {
        let compile = |filter| {
            let mut filter = CompiledFilter::new(filter).for_audience(audience);
            filter.until = filter.until.min(self.config().latest_date(now));
            filter
        };
        self.run(now, filters.iter().map(compile), limit)
    }

    /// The same for a router, which is also given what is dated ahead of the clock.
    pub(crate) fn fetch(
        &self,
        now: Timestamp,
        filters: &[Filter],
        limit: Option<usize>,
        audience: &Audience,
    ) -> Answer {
        let compile = |filter| CompiledFilter::new(filter).for_audience(audience);
        self.run(now, filters.iter().map(compile), limit)
    }

    fn run(
        &self,
        now: Timestamp,
        filters: impl Iterator<Item = CompiledFilter>,
        limit: Option<usize>,
    ) -> Answer {
        let mut query = Query::new(&self.rules, now, filters, limit);
        let Ok(_) = query.run(&self.tables, usize::MAX);
        query.take()
    }

    /// The dates and IDs of up to `max_items` matches of a filter, for set reconciliation (NIP-77).
    /// They are those of the events that [`query_for`](Self::query_for) would return.
    pub fn list(
        &self,
        now: Timestamp,
        filter: &Filter,
        audience: &Audience,
        max_items: usize,
    ) -> Listed {
        let filter = CompiledFilter::new(filter).for_audience(audience);
        let mut listing = Listing::new(&self.rules, now, filter, max_items);
        let Ok(_) = listing.run(&self.tables, usize::MAX);
        listing.take()
    }

    /// The event with this ID.
    pub fn get(&self, now: Timestamp, id: &EventId) -> Option<&VerifiedEvent> {
        self.tables.records.get(id).map(Record::event).filter(|event| self.is_current(now, event))
    }

    pub(crate) fn contains(&self, id: &EventId) -> bool {
        self.tables.records.get(id).is_some()
    }

    /// Whether an event has neither expired nor a date too far ahead. Every read tests this again,
    /// since the clock can jump either way.
    pub fn is_current(&self, now: Timestamp, event: &VerifiedEvent) -> bool {
        !event.is_expired(now) && event.created_at().as_secs() <= self.config().latest_date(now)
    }

    /// Whether the store holds a newer version of an event, or a request that deletes it.
    pub fn is_obsolete(&self, event: &VerifiedEvent) -> bool {
        let Ok(is_obsolete) = self.rules.is_obsolete(&self.tables, event);
        is_obsolete
    }

    /// Frees the memory of expired events, and returns their number. Every insert does this too,
    /// and no read returns an expired event either way.
    pub fn expire(&mut self, now: Timestamp) -> usize {
        let before = self.tables.records.len();
        while self.rules.expire_one(&mut self.tables, now) == Ok(true) {}
        before - self.tables.records.len()
    }

    /// When [`expire`](Self::expire) next has something to do.
    pub fn next_expiry(&self) -> Option<Timestamp> {
        let Ok(next) = self.rules.next_expiry(&self.tables);
        next
    }

    /// Forgets an event without leaving a trace, so that it can be inserted again.
    pub fn remove(&mut self, id: &EventId) -> Option<VerifiedEvent> {
        let Ok(removed) = self.rules.remove(&mut self.tables, id);
        removed
    }

    /// Panics unless every table agrees with the events and every bound holds.
    #[doc(hidden)]
    pub fn check_invariants(&self) {
        let mut rebuilt = Memory::new(Seed::insecure(0), self.tables.word_index);
        for record in self.tables.records.values() {
            assert!(!self.is_obsolete(&record.event));
            assert_eq!(self.rules.pool_for(&record.event, record.mark), Some(record.pool));
            let Ok(()) = self.rules.file(&mut rebuilt, record.clone());
        }
        let evictions = Section::Evictions as usize;
        rebuilt.index[evictions].clone_from(&self.tables.index[evictions]);
        assert!(rebuilt.index == self.tables.index && rebuilt.usage == self.tables.usage);
        assert!(rebuilt.words().eq(self.tables.words()));
        assert_eq!(rebuilt.words().count(), self.tables.word_entries);
        assert_eq!(self.rules.trim_one(&mut rebuilt), Ok(false), "a policy is over its bounds");
    }
}
