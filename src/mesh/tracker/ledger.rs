//! What one peer has been asked for and has not answered.
//!
//! An entry outlives its timeout, its link and the arrival of the event from elsewhere. That is
//! what makes a late answer harmless and an unserved offer chargeable.

use nostr::event::EventId;

use super::terms::{Limits, Terms};
use crate::bounded::QueueMap;

use crate::seed::Salt;
use crate::time::Instant;

/// The ledger holds this many windows of requests.
const WINDOWS: usize = 16;

#[derive(Clone, Debug)]
pub(super) struct Ledger {
    /// By the time of the last WANT.
    requests: QueueMap<EventId, Request>,
    disrupted: usize,
    /// Its frames that are with the embedder.
    pub(super) pending_verdicts: usize,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Request {
    pub(super) terms: Terms,
    pub(super) asked_at: Instant,
    /// Each WANT may draw one answer.
    pub(super) unanswered: u8,
    pub(super) debt: Debt,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Debt {
    /// It is charged if the request expires.
    Owed,
    /// The transport has excused this attempt.
    Disrupted,
    /// Nothing is owed any more, though an answer may come.
    Waived,
    /// It has answered. Answers to repeated WANTs are dropped unread.
    Paid,
}

impl Ledger {
    pub(super) fn new(salt: Salt) -> Self {
        Self { requests: QueueMap::new(salt), disrupted: 0, pending_verdicts: 0 }
    }

    pub(super) fn capacity(limits: &Limits) -> usize {
        limits.max_wants_in_flight.saturating_mul(WINDOWS)
    }

    pub(super) fn len(&self) -> usize {
        self.requests.len()
    }

    /// Whether every request has been answered, and every answer judged.
    pub(super) fn is_clear(&self) -> bool {
        self.requests.is_empty() && self.pending_verdicts == 0
    }

    pub(super) fn disrupted(&self) -> usize {
        self.disrupted
    }

    pub(super) fn contains(&self, id: &EventId) -> bool {
        self.requests.contains(id)
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = EventId> {
        self.requests.iter().map(|(id, _)| *id)
    }

    pub(super) fn is_full(&self, limits: &Limits) -> bool {
        self.len() >= Self::capacity(limits)
    }

    /// Books a WANT, which also ends any excuse for an earlier one.
    pub(super) fn ask(&mut self, now: Instant, id: EventId, terms: Terms, debt: Debt) {
        let request = Request { terms, asked_at: now, unanswered: 1, debt };
        if let Some(earlier) = self.requests.push(id, request) {
            self.disrupted -= usize::from(earlier.debt == Debt::Disrupted);
            let unanswered = earlier.unanswered.saturating_add(1);
            self.requests.push(id, Request { unanswered, ..request });
        }
    }

    /// Books an answer, and returns the request as it stood.
    pub(super) fn answer(&mut self, id: &EventId) -> Option<Request> {
        let request = self.requests.get_mut(id)?;
        let before = *request;
        (request.unanswered, request.debt) = (before.unanswered - 1, Debt::Paid);
        if before.unanswered == 1 {
            self.requests.remove(id);
        }
        self.disrupted -= usize::from(before.debt == Debt::Disrupted);
        Some(before)
    }

    /// Changes a debt that is one of `from`, and returns whether it was.
    pub(super) fn change_debt(&mut self, id: &EventId, from: &[Debt], to: Debt) -> bool {
        let Some(request) = self.requests.get_mut(id).filter(|r| from.contains(&r.debt)) else {
            return false;
        };
        self.disrupted += usize::from(to == Debt::Disrupted);
        self.disrupted -= usize::from(request.debt == Debt::Disrupted);
        request.debt = to;
        true
    }

    /// A full ledger stops the asking, so its oldest entry is then given less time.
    pub(super) fn next_expiry(&self, limits: &Limits) -> Option<Instant> {
        let ttl = if self.is_full(limits) { limits.max_request_timeout } else { limits.route_ttl };
        self.requests.oldest().map(|(_, request)| request.asked_at + ttl)
    }

    pub(super) fn pop_oldest(&mut self) -> Option<(EventId, Request)> {
        let (id, request) = self.requests.pop_oldest()?;
        self.disrupted -= usize::from(request.debt == Debt::Disrupted);
        Some((id, request))
    }

    pub(super) fn check_invariants(&self, limits: &Limits) {
        let disrupted = self.requests.iter().filter(|(_, r)| r.debt == Debt::Disrupted).count();
        assert_eq!(self.disrupted, disrupted);
        assert!(self.len() <= Self::capacity(limits));
    }
}
