//! The store's tables, and keeping them in step.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::iter;

use nostr::event::EventId;
use nostr::types::Timestamp;

use super::Config;
use super::index::Index;
use super::pool::Pool;
use crate::bounded::QueueMap;
use crate::error::ConfigError;
use crate::event::VerifiedEvent;
use crate::filter::{Address, Deletions, standard_order};
use crate::seed::Seed;

/// Events in memory, within the bounds of a [`Config`]. See the [module](super) for an example.
#[derive(Clone, Debug)]
pub struct EventStore {
    pub(super) config: Config,
    pub(super) by_id: QueueMap<EventId, VerifiedEvent>,
    pub(super) by_address: BTreeMap<Address, VerifiedEvent>,
    pub(super) index: Index,
    pub(super) deletions: Deletions,
    /// One for each retention policy, and last the one for deletion requests.
    pub(super) pools: Vec<Pool>,
    expiries: BTreeSet<(Timestamp, EventId)>,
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
    /// Three for each event, and one for each of its distinct single-letter tags.
    pub index_entries: usize,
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
        ConfigError::require(!config.retention.is_empty(), "retention", "must not be empty")?;
        ConfigError::refuse_zeros(&[
            ("max_event_bytes", config.max_event_bytes == 0),
            ("max_misses_per_query", config.max_misses_per_query == 0),
        ])?;
        let policies = config.retention.iter().chain(iter::once(&config.deletions));
        Ok(Self {
            pools: policies.map(Pool::new).collect(),
            config,
            by_id: QueueMap::new(seed.salt("store ids")),
            by_address: BTreeMap::new(),
            index: Index::new(seed.salt("store index")),
            deletions: Deletions::default(),
            expiries: BTreeSet::new(),
        })
    }

    /// The settings in force.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The size of every table.
    pub fn retained_state(&self) -> RetainedState {
        RetainedState {
            events: self.by_id.len(),
            bytes: self.pools.iter().map(Pool::bytes).sum(),
            addresses: self.by_address.len(),
            expiries: self.expiries.len(),
            index_entries: self.index.len(),
            tombstones: self.deletions.len(),
        }
    }

    /// The event with this ID.
    pub fn get(&self, now: Timestamp, id: &EventId) -> Option<&VerifiedEvent> {
        self.by_id.get(id).filter(|event| self.is_current(now, event))
    }

    /// Whether an event has neither expired nor a date too far ahead. Every read tests this again,
    /// since the clock can jump either way.
    pub fn is_current(&self, now: Timestamp, event: &VerifiedEvent) -> bool {
        !event.is_expired(now) && event.created_at().as_secs() <= self.config.latest_date(now)
    }

    /// Whether the store holds a newer version of an event, or a request that deletes it.
    pub fn is_obsolete(&self, event: &VerifiedEvent) -> bool {
        self.deletions.covers(event)
            || self.held_version(event).is_some_and(|held| standard_order(held, event).is_lt())
    }

    /// Frees the memory of expired events, and returns their number. Every insert does this too,
    /// and no read returns an expired event either way.
    pub fn expire(&mut self, now: Timestamp) -> usize {
        let before = self.by_id.len();
        while let Some(&(_, id)) = self.expiries.first().filter(|(at, _)| *at <= now) {
            self.remove(&id);
        }
        before - self.by_id.len()
    }

    /// When [`expire`](Self::expire) next has something to do.
    pub fn next_expiry(&self) -> Option<Timestamp> {
        self.expiries.first().map(|(at, _)| *at)
    }

    /// Forgets an event without leaving a trace, so that it can be inserted again.
    pub fn remove(&mut self, id: &EventId) -> Option<VerifiedEvent> {
        let event = self.by_id.remove(id)?;
        self.pools.iter_mut().for_each(|pool| pool.remove(&event));
        self.index.remove(&event);
        self.deletions.remove(&event);
        if let Some(address) = Address::of(&event) {
            self.by_address.remove(&address);
        }
        if let Some(at) = event.expiration() {
            self.expiries.remove(&(at, *id));
        }
        Some(event)
    }

    pub(super) fn add(&mut self, pool: usize, event: VerifiedEvent) {
        self.pools[pool].add(event.clone());
        self.index.add(&event);
        self.deletions.add(&event);
        if let Some(address) = Address::of(&event) {
            self.by_address.insert(address, event.clone());
        }
        if let Some(at) = event.expiration() {
            self.expiries.insert((at, event.id()));
        }
        self.by_id.push(event.id(), event);
    }

    pub(super) fn held_version(&self, event: &VerifiedEvent) -> Option<&VerifiedEvent> {
        self.by_address.get(&Address::of(event)?)
    }

    /// Panics unless every table agrees with the events and every bound holds.
    #[doc(hidden)]
    pub fn check_invariants(&self) {
        let events: Vec<_> = self.pools.iter().flat_map(Pool::check_invariants).collect();
        assert_eq!(events.len(), self.by_id.len());
        let mut deletions = Deletions::default();
        for event in &events {
            assert!(self.by_id.contains(&event.id()) && !self.is_obsolete(event));
            assert!(self.held_version(event).is_none_or(|held| held == *event));
            deletions.add(event);
        }
        assert_eq!(deletions, self.deletions);
        assert_eq!(self.by_address.len(), events.iter().filter_map(|e| Address::of(e)).count());
        let expiries = events.iter().filter_map(|event| Some((event.expiration()?, event.id())));
        assert_eq!(self.expiries, expiries.collect());
        self.index.check_invariants(&events);
    }
}
