//! Judging an event that a peer sent. The cheap checks come first and the signature last.

use nostr::event::EventId;

use super::Claim;
use super::ledger::{Debt, Request};
use crate::event::{EventError, EventJson, RawEvent, UnverifiedEvent, VerifiedEvent};
use crate::id::PeerId;
use crate::mesh::evidence::LATELY;
use crate::mesh::flow::Pace;
use crate::mesh::send::Origin;
use crate::mesh::{Action, Admission, Mesh, Offence, Step};
use crate::time::Instant;
use crate::wire::compact::PackedEvent;
use crate::wire::{WireError, envelope};

/// An event as it arrived, read no further than finding its ID took.
pub(in crate::mesh) enum Payload<'a> {
    /// The JSON inside an envelope's frame.
    Framed(EventJson<'a>),
    Split(RawEvent<'a>),
    Packed(PackedEvent<'a>),
    Verified(VerifiedEvent),
    Malformed(EventError),
}

/// What a record says about why its event was sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::mesh) enum Sent {
    Answer,
    /// With this hop budget.
    Push(u8),
    /// The JSON dialects do not say: it is an answer if we asked.
    Either,
}

/// An event in canonical form, so that its size is known.
enum Body {
    Unverified(UnverifiedEvent),
    Verified(VerifiedEvent),
}

impl Payload<'_> {
    fn read(self, id: EventId) -> Result<(Claim, Body), WireError> {
        let event = match self {
            Self::Framed(json) => envelope::framed_event(id, json)?.canonicalize()?,
            Self::Split(event) => event.canonicalize()?,
            Self::Malformed(error) => return Err(error.into()),
            Self::Packed(event) => event.unpack()?,
            Self::Verified(event) => {
                return Ok((Claim::new(event.kind(), event.size()), Body::Verified(event)));
            }
        };
        Ok((Claim::new(event.kind().into(), event.json().len()), Body::Unverified(event)))
    }
}

/// How an event came.
#[derive(Clone, Copy, Debug)]
pub(super) struct Arrival {
    pub(super) peer: PeerId,
    pub(super) id: EventId,
    hops: u8,
    was_asked: bool,
}

impl Mesh {
    pub(in crate::mesh) fn has_asked(&self, peer: PeerId, id: &EventId) -> bool {
        self.peers.get(peer).is_some_and(|peer| peer.ledger.contains(id))
    }

    pub(in crate::mesh) fn on_frame(
        &mut self,
        step: &mut Step<'_>,
        peer: PeerId,
        id: EventId,
        sent: Sent,
        payload: Payload<'_>,
    ) {
        let Some(state) = self.peers.touch(peer) else { return };
        let Some(link) = &mut state.link else { return };
        let (request, push_hops) = match sent {
            Sent::Answer => (state.ledger.answer(&id), None),
            Sent::Push(hops) => (None, Some(hops)),
            Sent::Either => (state.ledger.answer(&id), link.dialect.hops_of_push()),
        };
        let (hops, was_asked) = match (request, push_hops) {
            (Some(Request { debt: Debt::Paid, .. }), _) => return,
            (Some(request), _) => {
                let only_asked_at = (request.unanswered == 1).then_some(request.asked_at);
                link.intake.answered(step.now, &id, only_asked_at, &self.config);
                (request.hops, true)
            }
            (None, Some(hops)) => (hops.min(self.config.max_hops), false),
            (None, None) => return self.charge(step, peer, Some(id), Offence::Unsolicited),
        };
        let arrival = Arrival { peer, id, hops, was_asked };
        let outcome = match request {
            Some(request) => self.on_answer(step, arrival, request.claim, payload),
            None => self.on_push(step, arrival, payload),
        };
        if let Err(offence) = outcome {
            self.reject(step, arrival, offence);
        }
    }

    fn on_answer(
        &mut self,
        step: &mut Step<'_>,
        arrival: Arrival,
        announced: Claim,
        payload: Payload<'_>,
    ) -> Result<(), Offence> {
        let (claim, body) = payload.read(arrival.id)?;
        if claim != announced {
            return Err(Offence::NotAsAnnounced);
        }
        self.verify(step, arrival, body)
    }

    fn on_push(
        &mut self,
        step: &mut Step<'_>,
        arrival: Arrival,
        payload: Payload<'_>,
    ) -> Result<(), Offence> {
        if self.knows(&arrival.id) {
            if let Some(seq) = self.cache.find(&arrival.id) {
                self.sending(step).note_has(arrival.peer, seq);
            }
            return Ok(());
        }
        let (claim, body) = payload.read(arrival.id)?;
        self.check_bounds(claim)?;
        let Some(peer) = self.peers.touch(arrival.peer) else { return Ok(()) };
        let Some(link) = &mut peer.link else { return Ok(()) };
        let is_being_judged =
            self.fetching.fetches.get(&arrival.id).is_some_and(|fetch| fetch.pending_verdicts > 0);
        let has_room = !is_being_judged
            && self.flow.pace() == Pace::Full
            && peer.ledger.pending_verdicts < self.config.max_wants_in_flight
            && link.intake.push_budget.try_spend(
                step.now,
                self.config.push_budget,
                claim.bytes as usize,
            );
        if has_room {
            return self.verify(step, arrival, body);
        }
        // The sender cannot know our budget, so the event is not lost: it is fetched in its turn.
        self.on_offer(step, arrival.peer, claim.inventory(arrival.id, arrival.hops), None);
        Ok(())
    }

    fn verify(&mut self, step: &mut Step<'_>, arrival: Arrival, body: Body) -> Result<(), Offence> {
        let is_delegated = self.config.admission == Admission::Delegated;
        let checked = self.cache.find(&arrival.id).and_then(|seq| self.cache.get(seq));
        let checked = checked.map(|entry| &entry.event);
        #[cfg(feature = "sim")]
        let checked = checked.or_else(|| self.preverified(&arrival.id).filter(|_| !is_delegated));
        let event = match (body, checked) {
            (Body::Verified(event), _) => event,
            (Body::Unverified(copy), Some(event)) if copy.json() == event.as_json() => {
                event.clone()
            }
            (Body::Unverified(event), _) if is_delegated && !self.knows(&arrival.id) => {
                // Without this, a forgery could get a real event's ID dismissed.
                event.check_id().map_err(WireError::from)?;
                self.delegate(step, arrival, &event);
                return Ok(());
            }
            (Body::Unverified(event), _) => event.verify().map_err(WireError::from)?,
        };
        self.accept(step, arrival, event);
        Ok(())
    }

    pub(super) fn accept(&mut self, step: &mut Step<'_>, arrival: Arrival, event: VerifiedEvent) {
        let Arrival { peer, id, hops, was_asked } = arrival;
        let is_new = !self.knows(&id);
        let is_match = self.interests.matches(&event);
        let is_wanted = is_new && is_match && !event.is_expired(step.unix);
        if let Some(state) = self.peers.touch(peer).filter(|_| was_asked) {
            self.fetching.served_until = step.now + LATELY;
            state.evidence.note_answer(step.now);
            if is_wanted {
                state.evidence.credit(step.now);
            }
        }
        if is_wanted {
            step.emit(Action::Deliver { peer, event: event.clone() });
            self.review_lease(step, &event, peer, !was_asked);
            let seq = self.keep(step, event, hops - 1);
            self.sending(step).note_has(peer, seq);
            self.spread(step, seq, Origin::Peer);
        } else if is_new {
            self.dismiss(step.now, id);
            let grace = self.interests.narrowed_at().map(|at| at + self.config.route_ttl);
            if !is_match && !was_asked && grace.is_none_or(|grace| step.now >= grace) {
                self.charge(step, peer, Some(id), Offence::OutsideSubscriptions);
            }
        }
    }

    pub(in crate::mesh) fn dismiss(&mut self, now: Instant, id: EventId) {
        self.dismissed.insert(now, id, ());
        self.cancel_fetch(id);
    }

    pub(super) fn reject(&mut self, step: &mut Step<'_>, arrival: Arrival, offence: Offence) {
        self.charge(step, arrival.peer, Some(arrival.id), offence);
        if let Some(peer) = self.peers.touch(arrival.peer).filter(|_| arrival.was_asked) {
            peer.evidence.note_bad_frame(step.now);
            self.fetching.cheated_until = step.now + LATELY;
        }
        self.withdraw_offer(step, arrival.peer, arrival.id);
    }
}
