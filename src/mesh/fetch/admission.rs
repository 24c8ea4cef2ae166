//! Frames that the embedder is asked to judge.
//!
//! They count against their sender's window of requests, which bounds them and slows the asking to
//! the embedder's speed.

use bytes::Bytes;

use super::frames::Arrival;
use super::route::Fetch;
use crate::bounded::QueueMap;
use crate::event::UnverifiedEvent;
use crate::id::RequestId;
use crate::mesh::{Action, GapCause, Mesh, Step, Verdict};
use crate::seed::Salt;
use crate::time::Instant;
use crate::wire::WireError;

#[derive(Clone, Debug)]
pub(super) struct Admissions {
    /// Each with its deadline.
    pending: QueueMap<RequestId, (Instant, Arrival)>,
    next_request: u64,
}

impl Admissions {
    pub(super) fn new(salt: Salt) -> Self {
        Self { pending: QueueMap::new(salt), next_request: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.pending.len()
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.pending.oldest().map(|(_, (deadline, _))| *deadline)
    }
}

impl Mesh {
    pub(super) fn delegate(
        &mut self,
        step: &mut Step<'_>,
        arrival: Arrival,
        event: &UnverifiedEvent,
    ) {
        let admissions = &mut self.fetching.admissions;
        let request = RequestId(admissions.next_request);
        admissions.next_request += 1;
        admissions.pending.push(request, (step.now + self.config.verdict_timeout, arrival));
        self.fetching.fetches.get_or_push(arrival.id, Fetch::default).pending_verdicts += 1;
        if let Some(peer) = self.peers.touch(arrival.peer) {
            peer.ledger.pending_verdicts += 1;
        }
        self.withdraw_offer(step, arrival.peer, arrival.id);
        step.emit(Action::Admit {
            request,
            peer: arrival.peer,
            event_id: arrival.id,
            author: event.author(),
            kind: event.kind().into(),
            json: Bytes::copy_from_slice(event.json().as_bytes()),
        });
    }

    pub(in crate::mesh) fn on_verdict(
        &mut self,
        step: &mut Step<'_>,
        request: RequestId,
        verdict: Verdict,
    ) {
        let Some(&(_, arrival)) = self.fetching.admissions.pending.get(&request) else { return };
        if matches!(&verdict, Verdict::Verified(event) if event.id() != arrival.id) {
            return;
        }
        self.end_admission(request, arrival);
        match verdict {
            Verdict::Verified(event) => self.accept(step, arrival, event),
            Verdict::Invalid(error) => self.reject(step, arrival, WireError::from(error).into()),
            Verdict::Dismissed => self.dismiss(step.now, arrival.id),
        }
    }

    pub(super) fn expire_admissions(&mut self, step: &mut Step<'_>) {
        while let Some((&request, &(deadline, arrival))) = self.fetching.admissions.pending.oldest()
            && deadline <= step.now
        {
            self.end_admission(request, arrival);
            step.gap(arrival.peer, 1, GapCause::NoVerdict);
            self.advance(step, arrival.id);
        }
    }

    /// The fetch and the peer may have been dropped and made anew meanwhile, hence the saturation.
    fn end_admission(&mut self, request: RequestId, arrival: Arrival) {
        self.fetching.admissions.pending.remove(&request);
        if let Some(fetch) = self.fetching.fetches.get_mut(&arrival.id) {
            fetch.pending_verdicts = fetch.pending_verdicts.saturating_sub(1);
        }
        if let Some(peer) = self.peers.touch(arrival.peer) {
            peer.ledger.pending_verdicts = peer.ledger.pending_verdicts.saturating_sub(1);
        }
    }
}
