//! The subscriber's side of a reconciliation: it shows what it has, and the peer offers the rest.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Range;

use negentropy::{Id, Negentropy, NegentropyStorageVector};

use super::cache::{Cache, Seq};
use super::reconcile::NEGENTROPY_FRAME_BYTES;
use super::scan::{SLICE_EVENTS, Scans};
use crate::bounded::Budget;
use crate::event::VerifiedEvent;
use crate::mesh::action::Offence;
use crate::mesh::config::Config;
use crate::mesh::link::SyncQuery;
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
    items: NegentropyStorageVector,
    count: usize,
    is_sealed: bool,
    state: State,
}

#[derive(Clone, Debug)]
enum State {
    Asked(Vec<u8>),
    Answered { forget_at: Instant },
}

impl Responder {
    pub(super) fn is_active(&self) -> bool {
        self.job.as_ref().is_some_and(|job| job.count > 0)
    }

    pub(super) fn on_query(
        &mut self,
        cached: Range<Seq>,
        query: &SyncQuery<'_>,
    ) -> Result<(), Offence> {
        let SyncQuery { session, events, subscription, payload } = *query;
        // It is held until its turn comes.
        if payload.len() as u64 > NEGENTROPY_FRAME_BYTES {
            return Err(WireError::TooLarge {
                bytes: payload.len() as u64,
                limit: NEGENTROPY_FRAME_BYTES,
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
                    items: NegentropyStorageVector::new(),
                    count: 0,
                    is_sealed: false,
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
    ) -> Result<Option<(u64, Vec<u8>)>, negentropy::Error> {
        self.expire(now);
        let Some(job) = self.job.as_mut().filter(|job| matches!(job.state, State::Asked(_))) else {
            return Ok(None);
        };
        let unscanned = (job.unscanned.end - job.unscanned.start).min(SLICE_EVENTS as u64) as usize;
        let cost = if job.is_sealed { 1 + job.count / ITEMS_PER_SCAN } else { unscanned };
        if let Err(later) = scans.price().pay(&mut self.budget, now, cost) {
            self.not_before = later;
            return Ok(None);
        }
        let may_scan = scans.has_room_for_snapshot() || job.count > 0;
        if may_scan && !job.scan(cache, matches)? {
            return Ok(None);
        }
        let forget_at = now + config.max_request_timeout;
        let reply = match core::mem::replace(&mut job.state, State::Answered { forget_at }) {
            State::Asked(query) if (1..=job.max_items).contains(&(job.count as u64)) => {
                Negentropy::borrowed(&job.items, NEGENTROPY_FRAME_BYTES)?.reconcile(&query)?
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
    /// Returns whether the scan is complete.
    fn scan(
        &mut self,
        cache: &Cache,
        mut matches: impl FnMut(&str, &VerifiedEvent) -> bool,
    ) -> Result<bool, negentropy::Error> {
        if self.is_sealed {
            return Ok(true);
        }
        let mut entries = cache.range(self.unscanned.clone());
        for (seq, entry) in entries.by_ref().take(SLICE_EVENTS) {
            self.unscanned.start = seq + 1;
            if matches(&self.subscription, &entry.event) {
                let id = Id::from_byte_array(entry.event.id().to_bytes());
                self.items.insert(entry.event.created_at().as_secs(), id)?;
                self.count += 1;
            }
        }
        if entries.next().is_none() {
            self.items.seal()?;
            self.is_sealed = true;
        }
        Ok(self.is_sealed)
    }
}
