//! Taking offers in, and letting them go.

use alloc::vec::Vec;

use nostr::event::EventId;
use smallvec::SmallVec;

use super::ledger::Debt;
use super::route::{ASKS_PER_OFFER, Fetch, Offer};
use super::{Claim, Intake, Ledger};
use crate::event::VerifiedEvent;
use crate::id::PeerId;
use crate::mesh::cache::Seq;
use crate::mesh::send::Origin;
use crate::mesh::{GapCause, Mesh, Offence, Step};
use crate::time::Instant;
use crate::wire::Inventory;

/// What was hanging on a fetch when its event turned up.
#[derive(Default)]
pub(in crate::mesh) struct Settled {
    pub(in crate::mesh) onward_hops: u8,
    pub(in crate::mesh) providers: SmallVec<[PeerId; 8]>,
    pub(in crate::mesh) askers: Vec<PeerId>,
}

impl Mesh {
    pub(in crate::mesh) fn on_offer(
        &mut self,
        step: &mut Step<'_>,
        peer: PeerId,
        offer: Inventory,
        author_hint: Option<[u8; 4]>,
    ) {
        let (id, claim) = (offer.event_id, Claim::new(offer.kind, offer.payload_bytes as usize));
        let hops = offer.hops.min(self.config.max_hops);
        if let Err(offence) = self.check_bounds(claim) {
            self.charge(step, peer, Some(id), offence);
        } else if hops == 0 {
            // It says nothing, not even that the peer has the event.
        } else if let Some(seq) = self.cache.find(&id) {
            self.on_offer_of_cached(step, peer, seq, claim, hops);
        } else if self.interests.may_match(offer.kind) && !self.knows(&id) {
            let lessor = author_hint.and_then(|hint| self.lessor(step.now, &hint));
            self.add_offer(step, id, Offer::new(peer, claim, hops, step.now), lessor);
        }
    }

    pub(super) fn check_bounds(&self, claim: Claim) -> Result<(), Offence> {
        if !self.config.allows(claim.kind.into()) {
            Err(Offence::KindNotAllowed)
        } else if claim.bytes as usize > self.config.max_event_bytes {
            Err(Offence::EventTooLarge)
        } else {
            Ok(())
        }
    }

    fn on_offer_of_cached(
        &mut self,
        step: &mut Step<'_>,
        peer: PeerId,
        seq: Seq,
        claim: Claim,
        hops: u8,
    ) {
        self.sending(step).note_has(peer, seq);
        // Otherwise whoever served first could stop the event here, by giving it a single hop.
        if let Some(entry) = self.cache.get_mut(seq)
            && hops - 1 > entry.hops
            && claim == Claim::new(entry.event.kind(), entry.event.size())
            && core::mem::replace(&mut entry.hops, hops - 1) == 0
        {
            self.spread(step, seq, Origin::Peer);
        }
    }

    /// Who has offered an event that we are fetching and when, earliest first, as far as unasked.
    pub(in crate::mesh) fn offers_of(
        &self,
        id: &EventId,
    ) -> impl Iterator<Item = (PeerId, Instant)> {
        let offers = self.fetching.fetches.get(id).into_iter().flat_map(|fetch| &fetch.offers);
        offers.filter(|offer| offer.asks == 0).map(|offer| (offer.peer, offer.since))
    }

    fn add_offer(
        &mut self,
        step: &mut Step<'_>,
        id: EventId,
        offer: Offer,
        lessor: Option<PeerId>,
    ) {
        let fetch = self.fetching.fetches.get_or_push(id, || {
            Fetch::new(lessor.map(|lessor| (lessor, step.now + self.config.lease_patience)))
        });
        match fetch.offer_mut(offer.peer) {
            Some(known) if known.asks < ASKS_PER_OFFER || known.is_in_flight => {
                known.hops = known.hops.max(offer.hops);
                return;
            }
            Some(spent) => spent.renew(offer),
            None => fetch.offers.push(offer),
        }
        let (pool_is_full, share) = (
            self.fetching.waiting_offers >= self.config.offer_pool,
            self.config.offer_pool.div_ceil(self.peers.connected()),
        );
        let Some(link) = self.peers.touch_link(offer.peer) else { return };
        let unasked = &mut link.intake.unasked;
        let is_over_quota = unasked.len() >= self.config.max_offers_per_peer
            || pool_is_full && unasked.len() >= share;
        if let Some((&oldest, _)) = unasked.oldest().filter(|_| is_over_quota) {
            self.withdraw_offer(step, offer.peer, oldest);
            step.gap(offer.peer, 1, GapCause::OfferOverflow);
        }
        if let Some(link) = self.peers.touch_link(offer.peer) {
            link.intake.unasked.push(id, step.now);
            self.fetching.waiting_offers += 1;
        }
        self.advance(step, id);
    }

    /// Removes one peer's offer, and lets the fetch go on without it.
    pub(super) fn withdraw_offer(&mut self, step: &mut Step<'_>, peer: PeerId, id: EventId) {
        self.disown_offer(peer, &id);
        if let Some(fetch) = self.fetching.fetches.get_mut(&id) {
            fetch.offers.retain(|offer| offer.peer != peer);
            self.advance(step, id);
        }
    }

    fn disown_offer(&mut self, peer: PeerId, id: &EventId) {
        if let Some(link) = self.peers.touch_link(peer) {
            link.intake.queued.remove(id);
            self.fetching.waiting_offers -= usize::from(link.intake.unasked.remove(id).is_some());
        }
    }

    /// Keeps a peer's WANT if we are fetching the event, and returns whether we are. The peer's oldest
    /// gives way to its newest.
    pub(in crate::mesh) fn add_reverse_want(&mut self, peer: PeerId, id: EventId) -> bool {
        let fetch = self.fetching.fetches.get_mut(&id).filter(|fetch| fetch.has_route());
        let (Some(fetch), Some(link)) = (fetch, self.peers.touch_link(peer)) else { return false };
        let wants = &mut link.intake.reverse_wants;
        if wants.push(id, ()).is_none() {
            fetch.askers.push(peer);
        }
        if wants.len() > Ledger::capacity(&self.config)
            && let Some((oldest, ())) = wants.pop_oldest()
        {
            self.forget_asker(peer, &oldest);
        }
        true
    }

    fn forget_asker(&mut self, peer: PeerId, id: &EventId) {
        if let Some(fetch) = self.fetching.fetches.get_mut(id) {
            fetch.askers.retain(|asker| *asker != peer);
        }
    }

    /// Lets go of what a link that has ended was offering. What it was asked for, it still owes.
    pub(in crate::mesh) fn abandon_intake(
        &mut self,
        step: &mut Step<'_>,
        peer: PeerId,
        intake: Intake,
    ) {
        self.fetching.waiting_offers -= intake.unasked.len();
        intake.reverse_wants.iter().for_each(|(id, ())| self.forget_asker(peer, id));
        // Only the last window can still be answered, by a peer that carries its queue over.
        self.close_requests(step, peer, self.config.max_wants_in_flight);
        let asked: Vec<_> = self.peers.get(peer).into_iter().flat_map(|p| p.ledger.ids()).collect();
        for id in asked {
            if let Some(offer) = self.fetching.fetches.get_mut(&id).and_then(|f| f.offer_mut(peer))
            {
                (offer.asks, offer.is_in_flight) = (ASKS_PER_OFFER, false);
                self.advance(step, id);
            }
        }
        intake.unasked.iter().for_each(|(id, _)| self.withdraw_offer(step, peer, *id));
    }

    /// Ends a fetch because we have the event. A peer that was asked still owes its answer, unless
    /// a disruption excused it.
    pub(in crate::mesh) fn settle_fetch(&mut self, event: &VerifiedEvent) -> Settled {
        let Some(fetch) = self.remove_fetch(event.id(), &[Debt::Disrupted]) else {
            return Settled::default();
        };
        let truth = Claim::new(event.kind(), event.size());
        let truthful = fetch.offers.iter().filter(|offer| offer.claim == truth);
        Settled {
            onward_hops: truthful.map(|offer| offer.hops - 1).max().unwrap_or(0),
            providers: fetch.offers.iter().map(|offer| offer.peer).collect(),
            askers: fetch.askers,
        }
    }

    /// Ends a fetch because the event is not wanted after all. Nobody owes anything.
    pub(in crate::mesh) fn cancel_fetch(&mut self, id: EventId) {
        self.remove_fetch(id, &[Debt::Owed, Debt::Disrupted]);
    }

    pub(super) fn remove_fetch(&mut self, id: EventId, waive: &[Debt]) -> Option<Fetch> {
        let mut fetch = self.fetching.fetches.remove(&id)?;
        self.fetching.timers.reset(&mut fetch.wake_at, None, id);
        for offer in &fetch.offers {
            self.disown_offer(offer.peer, &id);
            if let Some(peer) = self.peers.touch(offer.peer) {
                peer.ledger.change_debt(&id, waive, Debt::Waived);
            }
        }
        for &asker in &fetch.askers {
            if let Some(link) = self.peers.touch_link(asker) {
                link.intake.reverse_wants.remove(&id);
            }
        }
        Some(fetch)
    }
}
