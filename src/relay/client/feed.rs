//! What a subscription remembers, so that a reconnect neither loses nor repeats an event.
//!
//! Each connection opens a live `REQ` first and then pages through the look-back, so no moment is
//! uncovered. The first pass also learns which events were there before the subscription. Without
//! it, a reconnect could not tell them from events that were backdated during the outage.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use nostr::event::EventId;
use nostr::filter::Filter;
use nostr::types::Timestamp;

use super::Config;
use crate::event::VerifiedEvent;
use crate::filter::{CompiledFilter, Probe};

#[derive(Clone, Debug)]
pub(super) struct Feed {
    filters: Vec<Filter>,
    compiled: Vec<CompiledFilter>,
    pub(super) stage: Stage,
    /// Whether the owner has been told that there is no connection.
    pub(super) is_interrupted: bool,
    /// Until the first pass ends, the second before which stored events are history.
    history_before: Option<u64>,
    /// The latest time at which the subscription was known to be up to date.
    current_at: u64,
    /// By date, each with whether it was delivered or only noted as history.
    seen: BTreeMap<(u64, EventId), bool>,
    /// Events dated before this may have been delivered and then forgotten for lack of room.
    forgotten_before: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// The relay has not confirmed the live `REQ`.
    Opening,
    CatchingUp,
    Current,
}

impl Feed {
    pub(super) fn new(filters: Vec<Filter>, now: Timestamp) -> Self {
        Self {
            compiled: filters.iter().map(CompiledFilter::new).collect(),
            filters,
            stage: Stage::Opening,
            is_interrupted: false,
            history_before: Some(now.as_secs()),
            current_at: now.as_secs(),
            seen: BTreeMap::new(),
            forgotten_before: 0,
        }
    }

    pub(super) fn remembered(&self) -> usize {
        self.seen.len()
    }

    pub(super) fn matches_nothing(&self) -> bool {
        self.filters.is_empty()
    }

    pub(super) fn names_only_ids(&self) -> bool {
        self.filters.iter().all(|filter| filter.ids.is_some())
    }

    pub(super) fn expects(&self, event: &VerifiedEvent) -> bool {
        Probe::new(event).matches_any(&self.compiled)
    }

    pub(super) fn live_filters(&self) -> Vec<Filter> {
        self.filters.iter().map(|filter| filter.clone().limit(0)).collect()
    }

    pub(super) fn catch_up_filters(&self, config: &Config) -> Vec<Filter> {
        let since = Some(Timestamp::from_secs(self.horizon(config).max(self.forgotten_before)));
        let narrow = |f: &Filter| Filter { since: f.since.max(since), limit: None, ..f.clone() };
        self.filters.iter().map(narrow).collect()
    }

    /// Notes a stored event, and returns whether it is one to deliver.
    pub(super) fn admit_stored(&mut self, event: &VerifiedEvent, config: &Config) -> bool {
        let key = (event.created_at().as_secs(), event.id());
        if key.0 < self.horizon(config).max(self.forgotten_before) || self.seen.contains_key(&key) {
            return false;
        }
        let is_news = self.history_before.is_none_or(|start| key.0 >= start);
        self.seen.insert(key, is_news);
        self.evict(config);
        is_news
    }

    /// Notes a live event, and returns whether it is one to deliver.
    pub(super) fn admit_live(
        &mut self,
        event: &VerifiedEvent,
        now: Timestamp,
        config: &Config,
    ) -> bool {
        self.heard_at(now);
        self.trim(config);
        let before = self.seen.insert((event.created_at().as_secs(), event.id()), true);
        self.evict(config);
        before != Some(true)
    }

    /// Ends a pass that may have missed events up to `doubt`, and returns whether that is a gap.
    pub(super) fn caught_up(&mut self, doubt: Option<u64>, config: &Config) -> bool {
        let owed_from = self.history_before.take().unwrap_or(self.horizon(config));
        self.stage = Stage::Current;
        self.is_interrupted = false;
        doubt.is_some_and(|second| second >= owed_from) || self.forgotten_before > owed_from
    }

    /// The live `REQ` is gone. The relay was last heard from at `last_heard`.
    pub(super) fn reopen(&mut self, last_heard: Timestamp) {
        self.heard_at(last_heard);
        if self.stage != Stage::Opening {
            // Better to deliver a little history than to lose an event backdated from now on.
            self.history_before = None;
        }
        self.stage = Stage::Opening;
    }

    fn heard_at(&mut self, time: Timestamp) {
        if self.stage == Stage::Current {
            self.current_at = time.as_secs();
        }
    }

    fn horizon(&self, config: &Config) -> u64 {
        self.current_at.saturating_sub(config.look_back.as_secs())
    }

    /// Drops the IDs that no recovery will reach.
    fn trim(&mut self, config: &Config) {
        let horizon = self.horizon(config);
        while self.seen.first_key_value().is_some_and(|(key, _)| key.0 < horizon) {
            self.forget_oldest();
        }
    }

    fn evict(&mut self, config: &Config) {
        if self.seen.len() > config.max_remembered_events {
            self.forget_oldest();
        }
    }

    fn forget_oldest(&mut self) {
        if let Some(((second, _), _)) = self.seen.pop_first() {
            self.forgotten_before = self.forgotten_before.max(second.saturating_add(1));
        }
    }
}
