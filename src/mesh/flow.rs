//! Back-pressure: when pins fill the cache, publishing is refused and fetching slows.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::time::Duration;

use super::cache::Cache;
use super::{Action, Config, Mesh, Step};
use crate::time::Instant;

/// Pressure starts when this many sixteenths of the cache are pinned, which leaves room for the
/// answers in flight. It ends a little lower, so that it does not flip with every event.
const PRESSURE_STARTS: u64 = 12;
const PRESSURE_ENDS: u64 = 11;
const STALL_CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// How fast events may be asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pace {
    Full,
    /// Just enough to keep our pins alive upstream, which passes the pressure on.
    Trickle,
    Paused,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Flow {
    /// Under pressure: the time up to which the peers at fault have been charged.
    pressure: Option<Instant>,
    is_paused: bool,
    /// When the pace last changed.
    pace_since: Instant,
    /// The largest event refused as busy since the last `Ready`.
    refused_bytes: Option<usize>,
}

impl Flow {
    pub(super) fn pace(&self) -> Pace {
        match self.pressure {
            _ if self.is_paused => Pace::Paused,
            Some(_) => Pace::Trickle,
            None => Pace::Full,
        }
    }

    /// Since when nothing has slowed the fetching. Waiting on us does not count against an offer.
    pub(super) fn full_pace_since(&self) -> Option<Instant> {
        (self.pace() == Pace::Full).then_some(self.pace_since)
    }

    /// Whether an event may be published. A refusal books a `Ready`.
    pub(super) fn admits(&mut self, cache: &Cache, bytes: usize) -> bool {
        let has_room = self.has_room(cache, bytes);
        if !has_room {
            self.refused_bytes = self.refused_bytes.max(Some(bytes));
        }
        has_room
    }

    fn has_room(&self, cache: &Cache, bytes: usize) -> bool {
        self.pressure.is_none() && bytes <= cache.capacity().bytes - cache.pinned().bytes
    }
}

/// When one peer has kept others waiting.
#[derive(Clone, Debug, Default)]
pub(super) struct Stalls {
    /// Stalls that end within a second of each other share an entry.
    log: VecDeque<(Instant, Duration)>,
    barred_until: Instant,
}

impl Stalls {
    pub(super) fn may_pin(&self, now: Instant) -> bool {
        now >= self.barred_until
    }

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

impl Mesh {
    pub(super) fn set_paused(&mut self, step: &Step<'_>, is_paused: bool) {
        if core::mem::replace(&mut self.flow.is_paused, is_paused) && !is_paused {
            self.flow.pace_since = step.now;
            self.peers.touch_all_links();
        }
    }

    pub(super) fn update_flow(&mut self, step: &mut Step<'_>) {
        let (pinned, capacity) = (self.cache.pinned(), self.cache.capacity());
        let reaches = |sixteenths: u64| {
            let reaches = |used: usize, all: usize| {
                used as u64 * 16 >= (all as u64).saturating_mul(sixteenths)
            };
            reaches(pinned.events, capacity.events) || reaches(pinned.bytes, capacity.bytes)
        };
        match self.flow.pressure {
            None if reaches(PRESSURE_STARTS) => self.flow.pressure = Some(step.now),
            Some(_) if !reaches(PRESSURE_ENDS) => {
                self.charge_stalls(step);
                (self.flow.pressure, self.flow.pace_since) = (None, step.now);
                self.peers.touch_all_links();
            }
            _ => {}
        }
        if self.flow.refused_bytes.is_some_and(|bytes| self.flow.has_room(&self.cache, bytes)) {
            self.flow.refused_bytes = None;
            step.emit(Action::Ready);
        }
    }

    /// When to charge next. One peer alone can keep no other waiting.
    pub(super) fn next_stall_check(&self) -> Option<Instant> {
        let charged_to = self.flow.pressure.filter(|_| self.peers.connected() > 1)?;
        Some(charged_to + STALL_CHECK_INTERVAL)
    }

    /// Charges the time under pressure to the peers that are furthest behind.
    pub(super) fn charge_stalls(&mut self, step: &mut Step<'_>) {
        let Some(charged_to) = &mut self.flow.pressure else { return };
        let stall = step.now.duration_since(core::mem::replace(charged_to, step.now));
        let most = self.peers.links().map(|(_, link)| link.outbox.pins()).max().unwrap_or(0);
        let behind = self.peers.links().filter(|(_, link)| link.outbox.pins() > most / 2);
        let behind: Vec<_> = behind.map(|(peer, _)| peer).collect();
        let work_waits = self.flow.refused_bytes.is_some() || self.fetching.waiting_offers() > 0;
        // If all are equally slow, none keeps another waiting, and the publisher can bear it.
        if !work_waits || behind.len() == self.peers.connected() {
            return;
        }
        for id in behind {
            let Some(peer) = self.peers.touch(id) else { continue };
            peer.stalls.add(step.now, stall, &self.config);
            if let Some(link) = peer.link.as_mut().filter(|_| !peer.stalls.may_pin(step.now)) {
                link.outbox.stop_pinning(&mut self.cache);
            }
        }
    }
}
