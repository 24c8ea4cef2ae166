//! Back-pressure: when pins fill the cache, publishing is refused and fetching slows.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use core::time::Duration;

use super::cache::Cache;
use crate::mesh::config::Config;
use crate::time::Instant;

/// Pressure starts when this many sixteenths of the cache are pinned, which leaves room for the
/// answers in flight. It ends a little lower, so that it does not flip with every event.
const PRESSURE_STARTS: u64 = 12;
const PRESSURE_ENDS: u64 = 11;
const STALL_CHECK_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, Default)]
pub(super) struct Flow {
    /// Under pressure: the time up to which the peers at fault have been charged.
    pressure: Option<Instant>,
    /// The largest event refused as busy since the last `Ready`.
    refused_bytes: Option<usize>,
}

impl Flow {
    pub(super) fn is_under_pressure(&self) -> bool {
        self.pressure.is_some()
    }

    /// Whether the pins now call for pressure.
    pub(super) fn needs_pressure(&self, cache: &Cache) -> bool {
        let sixteenths = if self.is_under_pressure() { PRESSURE_ENDS } else { PRESSURE_STARTS };
        let reaches =
            |used: usize, all: usize| used as u64 * 16 >= (all as u64).saturating_mul(sixteenths);
        let (pinned, capacity) = (cache.pinned(), cache.capacity());
        reaches(pinned.events, capacity.events) || reaches(pinned.bytes, capacity.bytes)
    }

    pub(super) fn set_pressure(&mut self, now: Instant, is_on: bool) {
        self.pressure = is_on.then_some(now);
    }

    /// The time under pressure that nobody has been charged for yet.
    pub(super) fn take_stall(&mut self, now: Instant) -> Option<Duration> {
        Some(now.duration_since(core::mem::replace(self.pressure.as_mut()?, now)))
    }

    pub(super) fn next_stall_check(&self) -> Option<Instant> {
        Some(self.pressure? + STALL_CHECK_INTERVAL)
    }

    pub(super) fn refused_bytes(&self) -> Option<usize> {
        self.refused_bytes
    }

    pub(super) fn has_room(&self, cache: &Cache, bytes: usize) -> bool {
        self.pressure.is_none() && bytes <= cache.capacity().bytes - cache.pinned().bytes
    }

    /// Books a `Ready`.
    pub(super) fn refuse(&mut self, bytes: usize) {
        self.refused_bytes = self.refused_bytes.max(Some(bytes));
    }

    pub(super) fn note_ready(&mut self) {
        self.refused_bytes = None;
    }
}

/// When one peer has kept others waiting. Most never do.
#[derive(Clone, Debug, Default)]
pub(super) struct Stalls(Option<Box<History>>);

#[derive(Clone, Debug, Default)]
struct History {
    /// Stalls that end within a second of each other share an entry.
    log: VecDeque<(Instant, Duration)>,
    barred_until: Instant,
}

impl Stalls {
    pub(super) fn may_pin(&self, now: Instant) -> bool {
        self.0.as_ref().is_none_or(|history| now >= history.barred_until)
    }

    pub(super) fn add(&mut self, now: Instant, stall: Duration, config: &Config) {
        self.0.get_or_insert_default().add(now, stall, config);
    }
}

impl History {
    fn add(&mut self, now: Instant, stall: Duration, config: &Config) {
        self.log.retain(|(at, _)| now.duration_since(*at) < config.stall_window);
        match self.log.back_mut() {
            Some((at, sum)) if now.duration_since(*at) < Duration::from_secs(1) => *sum += stall,
            _ => self.log.push_back((now, stall)),
        }
        if self.log.iter().map(|(_, stall)| *stall).sum::<Duration>() >= config.max_stall {
            *self = Self { log: VecDeque::new(), barred_until: now + config.stall_window };
        }
    }
}
