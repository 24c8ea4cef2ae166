//! The subscriber's side of a reconciliation: it shows what it has, and the peer offers the rest.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Range;

use nostr::event::EventId;
use nostr::types::Timestamp;

use super::cache::{Cache, Seq};
use super::reconcile::NEGENTROPY_FRAME_BYTES;
use super::scan::{SLICE_EVENTS, Scans};
use crate::bounded::Budget;
use crate::event::VerifiedEvent;
use crate::mesh::action::Offence;
use crate::mesh::config::Config;
use crate::mesh::link::SyncQuery;
use crate::sync::{Set, SyncError};
use crate::time::Instant;
use crate::wire::WireError;

/// Answering a round reads every item, at a small fraction of the cost of matching it.
const ITEMS_PER_SCAN: usize = 64;

#[derive(Clone, Debug, Default)]
pub(super) struct Responder {
    job: Option<Box<Job>>,
    latest_session: u64,
    budget: Budget,
    not_before: Instant,
}

#[derive(Clone, Debug)]
struct Job {
    subscription: String,
    /// With more items than this, describing them costs more than being offered all of the peer's.
    max_items: u64,
    unscanned: Range<Seq>,
    collected: Vec<(Timestamp, EventId)>,
    /// What was collected, once the scan is through.
    items: Option<Set>,
    state: State,
}

#[derive(Clone, Debug)]
enum State {
    Asked(Vec<u8>),
    Answered { forget_at: Instant },
}

impl Responder {
    pub(super) fn has_job(&self) -> bool {
        self.job.is_some()
    }

    pub(super) fn is_active(&self) -> bool {
        self.job.as_ref().is_some_and(|job| job.count() > 0)
    }

    pub(super) fn on_query(
        &mut self,
        cached: Range<Seq>,
        query: &SyncQuery<'_>,
    ) -> Result<(), Offence> {
        let SyncQuery { session, events, subscription, payload } = *query;
        // It is held until its turn comes.
        if payload.len() > NEGENTROPY_FRAME_BYTES {
            return Err(WireError::TooLarge {
                bytes: payload.len() as u64,
                limit: NEGENTROPY_FRAME_BYTES as u64,
            }
            .into());
        }
        let state = State::Asked(payload.into());
        match &mut self.job {
            _ if session < self.latest_session => return Err(Offence::OutOfTurn),
            Some(job) if session == self.latest_session => match job.state {
                State::Asked(_) => return Err(Offence::OutOfTurn),
                State::Answered { .. } => job.state = state,
            },
            job => {
                *job = Some(Box::new(Job {
                    subscription: subscription.into(),
                    max_items: events.saturating_mul(2),
                    unscanned: cached,
                    collected: Vec::new(),
                    items: None,
                    state,
                }));
            }
        }
        self.latest_session = session;
        Ok(())
    }

    pub(super) fn finish(&mut self, subscription: &str) {
        self.job.take_if(|job| job.subscription == subscription);
    }

    pub(super) fn expire(&mut self, now: Instant) {
        self.job
            .take_if(|job| matches!(job.state, State::Answered { forget_at } if forget_at <= now));
    }

    pub(super) fn next_deadline(&self, now: Instant, is_congested: bool) -> Option<Instant> {
        match self.job.as_ref()?.state {
            State::Asked(_) => (!is_congested).then_some(self.not_before.max(now)),
            State::Answered { forget_at } => Some(forget_at),
        }
    }

    /// Scans one slice of the cache, and gives the session and the reply once the scan is through.
    pub(super) fn work(
        &mut self,
        now: Instant,
        cache: &Cache,
        matches: impl FnMut(&str, &VerifiedEvent) -> bool,
        config: &Config,
        scans: Scans,
    ) -> Result<Option<(u64, Vec<u8>)>, SyncError> {
        self.expire(now);
        let Some(job) = self.job.as_mut().filter(|job| matches!(job.state, State::Asked(_))) else {
            return Ok(None);
        };
        let unscanned = (job.unscanned.end - job.unscanned.start).min(SLICE_EVENTS as u64) as usize;
        let cost = if job.items.is_some() { 1 + job.count() / ITEMS_PER_SCAN } else { unscanned };
        if let Err(later) = scans.price().pay(&mut self.budget, now, cost) {
            self.not_before = later;
            return Ok(None);
        }
        let may_scan = scans.has_room_for_snapshot() || job.count() > 0;
        if may_scan && !job.scan(cache, matches) {
            return Ok(None);
        }
        let forget_at = now + config.max_request_timeout;
        let asked = core::mem::replace(&mut job.state, State::Answered { forget_at });
        let reply = match (asked, &job.items) {
            (State::Asked(query), Some(items))
                if (1..=job.max_items).contains(&(items.len() as u64)) =>
            {
                items.answer(&query, NEGENTROPY_FRAME_BYTES)?
            }
            _ => {
                self.job = None;
                Vec::new()
            }
        };
        Ok(Some((self.latest_session, reply)))
    }
}

impl Job {
    fn count(&self) -> usize {
        self.items.as_ref().map_or(self.collected.len(), Set::len)
    }

    /// Returns whether the scan is complete.
    fn scan(
        &mut self,
        cache: &Cache,
        mut matches: impl FnMut(&str, &VerifiedEvent) -> bool,
    ) -> bool {
        if self.items.is_some() {
            return true;
        }
        let mut entries = cache.range(self.unscanned.clone());
        for (seq, entry) in entries.by_ref().take(SLICE_EVENTS) {
            self.unscanned.start = seq + 1;
            if matches(&self.subscription, &entry.event) {
                self.collected.push((entry.event.created_at(), entry.event.id()));
            }
        }
        if entries.next().is_none() {
            self.items = Some(core::mem::take(&mut self.collected).into_iter().collect());
        }
        self.items.is_some()
    }
}
