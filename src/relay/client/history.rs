//! What a subscription remembers, so that a reconnect neither loses nor repeats an event.
//!
//! Each connection opens a live `REQ` first and then reads through the look-back, so no moment is
//! uncovered. The first pass also learns which events were there before the subscription. Without
//! it, a reconnect could not tell them from events that were backdated during the outage.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;
use core::time::Duration;

use nostr::event::{EventId, Kind};
use nostr::filter::Filter;
use nostr::types::Timestamp;

use super::api::Direction;
use super::config::Config;
use super::reading::Reading;
use crate::event::VerifiedEvent;
use crate::filter::seeks_private;

/// With fewer events to spare us, a comparison costs more than a page does.
const WORTH_COMPARING: usize = 16;
/// Enough to tell the copies that two `REQ`s bring of one event.
const MAX_STALE_IDS: usize = 64;

#[derive(Clone, Debug)]
pub(super) struct SubscriptionHistory {
    filters: Vec<Filter>,
    start: Start,
    stage: Stage,
    /// Whether the owner has been told that it is not up to date.
    is_interrupted: bool,
    /// Whether the live `REQ` is known to lack events.
    is_flawed: bool,
    /// Whether the pass under way asks for gift wraps for a filter that does not look for them.
    guesses_wraps: bool,
    /// Until the first pass ends, the second before which stored events are history.
    history_before: Option<u64>,
    /// The latest time at which the subscription was known to be up to date.
    current_at: u64,
    notes: Memory,
    /// Gift wraps are dated up to two days back on purpose (NIP-59).
    wraps: Memory,
    /// The latest live events that were too old to remember.
    stale: VecDeque<EventId>,
}

/// Where a subscription's events begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Start {
    Now,
    /// The owner reads the history itself, and so needs no first pass and minds no old event.
    Anywhere,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// The relay has not confirmed a live `REQ` for every filter.
    Opening,
    CatchingUp,
    Current,
}

#[derive(Clone, Debug)]
struct Memory {
    look_back: u64,
    capacity: usize,
    /// By date, each with whether it was delivered or only noted as history.
    seen: BTreeMap<(u64, EventId), bool>,
    /// Events dated before this may have been delivered and then forgotten.
    forgotten_before: u64,
}

impl SubscriptionHistory {
    pub(super) fn new(filters: Vec<Filter>, start: Start, now: Timestamp, config: &Config) -> Self {
        Self {
            filters,
            start,
            stage: Stage::Opening,
            is_interrupted: false,
            is_flawed: false,
            guesses_wraps: false,
            history_before: Some(now.as_secs()),
            current_at: now.as_secs(),
            notes: Memory::new(config.look_back, config),
            wraps: Memory::new(config.look_back.saturating_add(config.wrap_look_back), config),
            stale: VecDeque::new(),
        }
    }

    pub(super) fn remembered(&self) -> usize {
        self.notes.seen.len() + self.wraps.seen.len()
    }

    pub(super) fn filters(&self) -> &[Filter] {
        &self.filters
    }

    pub(super) fn stage(&self) -> Stage {
        self.stage
    }

    /// Returns whether the owner has yet to be told.
    pub(super) fn interrupt(&mut self) -> bool {
        !core::mem::replace(&mut self.is_interrupted, true)
    }

    pub(super) fn note_flaw(&mut self) {
        self.is_flawed = true;
    }

    pub(super) fn guesses_wraps(&self) -> bool {
        self.guesses_wraps && self.stage == Stage::CatchingUp
    }

    /// Begins the pass through the look-back. A relay that `guards_wraps` gives them only to a filter
    /// that looks for them, so no other has any to catch up on.
    pub(super) fn catch_up(&mut self, config: &Config, guards_wraps: bool) -> Reading {
        (self.stage, self.guesses_wraps) = (Stage::CatchingUp, false);
        if self.is_left_to_owner() {
            return Reading::new(Vec::new(), config.max_events_per_filter);
        }
        let (notes, wraps) = (self.notes.floor(self.current_at), self.wraps.floor(self.current_at));
        let mut filters = Vec::new();
        for filter in &self.filters {
            let since = |second: u64| Filter {
                since: filter.since.max(Some(second.into())),
                limit: None,
                ..filter.clone()
            };
            let has_wraps =
                filter.kinds.as_ref().is_none_or(|kinds| kinds.contains(&Kind::GiftWrap));
            if has_wraps && filter.kinds.as_ref().is_some_and(|kinds| kinds.len() == 1) {
                filters.push(since(wraps));
                continue;
            }
            filters.push(since(notes));
            let is_guess = filter.kinds.is_none() && !seeks_private(filter);
            if has_wraps && wraps < notes && !(is_guess && guards_wraps) {
                self.guesses_wraps |= is_guess;
                let until = filter.until.into_iter().chain([(notes - 1).into()]).min();
                filters.push(Filter {
                    kinds: Some([Kind::GiftWrap].into()),
                    until,
                    ..since(wraps)
                });
            }
        }
        let reading = Reading::new(filters, config.max_events_per_filter);
        let held = self
            .notes
            .seen
            .range((notes, LOWEST_ID)..)
            .chain(self.wraps.seen.range((wraps, LOWEST_ID)..));
        let held: Vec<_> =
            held.map(|((second, id), _)| (Timestamp::from_secs(*second), *id)).collect();
        if held.len() < WORTH_COMPARING { reading } else { reading.against(held, Direction::Down) }
    }

    fn is_left_to_owner(&self) -> bool {
        self.start == Start::Anywhere && self.history_before.is_some()
    }

    fn memory(&mut self, event: &VerifiedEvent) -> &mut Memory {
        if event.kind() == Kind::GiftWrap { &mut self.wraps } else { &mut self.notes }
    }

    /// Notes a stored event, and returns whether it is one to deliver.
    pub(super) fn admit_stored(&mut self, event: &VerifiedEvent) -> bool {
        let (key, current_at) = ((event.created_at().as_secs(), event.id()), self.current_at);
        let is_left_to_owner = self.is_left_to_owner();
        let is_news = is_left_to_owner || self.history_before.is_none_or(|start| key.0 >= start);
        let memory = self.memory(event);
        if memory.seen.contains_key(&key) {
            return false;
        } else if key.0 < memory.floor(current_at) {
            return is_left_to_owner;
        }
        memory.insert(key, is_news);
        is_news
    }

    /// Notes a live event, and returns whether it is one to deliver.
    pub(super) fn admit_live(&mut self, event: &VerifiedEvent, now: Timestamp) -> bool {
        self.heard_at(now);
        let (key, current_at) = ((event.created_at().as_secs(), event.id()), self.current_at);
        self.notes.trim(current_at);
        self.wraps.trim(current_at);
        let memory = self.memory(event);
        if key.0 >= memory.floor(current_at) || memory.seen.contains_key(&key) {
            return memory.insert(key, true) != Some(true);
        } else if self.stale.contains(&key.1) {
            return false;
        }
        self.stale.truncate(MAX_STALE_IDS - 1);
        self.stale.push_front(key.1);
        true
    }

    /// Ends a pass that may have missed events up to `doubt`, and returns whether that is a gap.
    pub(super) fn caught_up(&mut self, doubt: Option<u64>) -> bool {
        let start = self.history_before.take();
        (self.stage, self.is_interrupted) = (Stage::Current, false);
        let has_forgotten = [&self.notes, &self.wraps].iter().any(|memory| {
            memory.forgotten_before > start.unwrap_or(memory.horizon(self.current_at))
        });
        core::mem::take(&mut self.is_flawed) || has_forgotten || doubt >= Some(start.unwrap_or(0))
    }

    /// A live `REQ` is gone. The relay was last heard from at `last_heard`.
    pub(super) fn reopen(&mut self, last_heard: Timestamp) {
        self.heard_at(last_heard);
        (self.stage, self.is_flawed) = (Stage::Opening, false);
    }

    /// The connection is gone. Better to deliver a little history than to lose an event that is
    /// backdated from now on.
    pub(super) fn on_outage(&mut self) {
        if self.stage != Stage::Opening {
            self.history_before = None;
        }
    }

    fn heard_at(&mut self, time: Timestamp) {
        if self.stage == Stage::Current {
            self.current_at = time.as_secs();
        }
    }
}

const LOWEST_ID: EventId = EventId::from_byte_array([0; 32]);

impl Memory {
    fn new(look_back: Duration, config: &Config) -> Self {
        let (look_back, capacity) = (look_back.as_secs(), config.max_remembered_events);
        Self { look_back, capacity, seen: BTreeMap::new(), forgotten_before: 0 }
    }

    fn horizon(&self, current_at: u64) -> u64 {
        current_at.saturating_sub(self.look_back)
    }

    /// The oldest second that a recovery can reach without repeating an event.
    fn floor(&self, current_at: u64) -> u64 {
        self.horizon(current_at).max(self.forgotten_before)
    }

    fn insert(&mut self, key: (u64, EventId), is_delivered: bool) -> Option<bool> {
        let before = self.seen.insert(key, is_delivered);
        if self.seen.len() > self.capacity {
            self.forget_oldest();
        }
        before
    }

    /// Drops the IDs that no recovery will reach.
    fn trim(&mut self, current_at: u64) {
        let horizon = self.horizon(current_at);
        while self.seen.first_key_value().is_some_and(|(key, _)| key.0 < horizon) {
            self.forget_oldest();
        }
    }

    fn forget_oldest(&mut self) {
        if let Some(((second, _), _)) = self.seen.pop_first() {
            self.forgotten_before = self.forgotten_before.max(second.saturating_add(1));
        }
    }
}
