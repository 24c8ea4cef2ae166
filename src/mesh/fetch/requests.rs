//! Asking: whom, when, and what happens when no answer comes.

use core::time::Duration;

use nostr::event::EventId;

use super::ledger::{Debt, Request};
use super::route::Offer;
use crate::id::PeerId;
use crate::mesh::evidence::Rank;
use crate::mesh::{Action, Config, GapCause, Mesh, Offence, Step};
use crate::time::{Instant, earliest};

/// Every bad frame is a wasted payload. So a peer that has sent one waits for honest offers to come
/// in, and when there are both such peers and proven ones about (`is_wary`), a stranger waits too.
fn earliest_ask(
    offer: &Offer,
    rank: Rank,
    awaited_push: Option<(PeerId, Instant)>,
    is_wary: bool,
    config: &Config,
) -> Instant {
    let hold = match rank {
        _ if offer.asks > 0 => Duration::ZERO,
        Rank::Cheated => config.max_request_timeout,
        Rank::Unknown | Rank::Failed if is_wary => config.request_timeout,
        _ => Duration::ZERO,
    };
    // An offer from the peer that should push means that it will not.
    let push_due = awaited_push.filter(|(lessor, _)| *lessor != offer.peer).map(|(_, due)| due);
    (offer.since + hold).max(push_due.unwrap_or_default())
}

impl Mesh {
    /// Asks the best provider of an event, unless a request that is worth waiting for is out.
    pub(super) fn advance(&mut self, step: &mut Step<'_>, id: EventId) {
        let Some(fetch) = self.fetching.fetches.get_mut(&id) else { return };
        if fetch.is_abandoned() {
            self.remove_fetch(id, &[]);
            return;
        }
        let (now, pace) = (step.now, self.flow.pace());
        let in_flight = fetch.offers.iter().filter(|offer| offer.is_in_flight);
        let awaited =
            in_flight.filter_map(|o| Some(self.peers.get(o.peer)?.evidence.rank(now))).min();
        let (mut best, mut wake_at) = (None, None);
        let is_wary = now < self.fetching.cheated_until.min(self.fetching.served_until);
        let is_waiting = fetch.pending_verdicts > 0 || awaited.is_some_and(|r| r < Rank::Failed);
        for (position, offer) in fetch.offers.iter().enumerate().filter(|_| !is_waiting) {
            if !fetch.may_ask(offer, self.config.max_routes_per_event) {
                continue;
            }
            // Not touched, or each new offer would give every earlier provider a turn.
            let Some(peer) = self.peers.get(offer.peer) else { continue };
            let rank = peer.evidence.rank(now);
            let link = peer.link.as_ref().filter(|_| awaited.is_none() || rank < Rank::Failed);
            let Some(link) = link else { continue };
            let not_before = earliest_ask(offer, rank, fetch.awaited_push, is_wary, &self.config);
            if not_before > now {
                wake_at = earliest([wake_at, Some(not_before)]);
            } else if link.is_congested
                || !link.intake.has_room(now, &self.config, pace, &peer.ledger)
            {
                if let Some(link) = self.peers.touch_link(offer.peer) {
                    link.intake.queued.get_or_push(id, || ());
                }
            } else {
                let luck = self.tie_break.mix(offer.peer.0, id.as_bytes());
                let key = (rank, offer.asks, !fetch.joins(offer), luck, position);
                best = Some(best.map_or(key, |best| key.min(best)));
            }
        }
        self.fetching.timers.reset(&mut fetch.wake_at, wake_at, id);
        if let Some((.., position)) = best {
            let offer = fetch.ask(position);
            self.send_want(step, id, offer);
        }
    }

    fn send_want(&mut self, step: &mut Step<'_>, id: EventId, offer: Offer) {
        let Some(peer) = self.peers.touch(offer.peer) else { return };
        let Some(link) = &mut peer.link else { return };
        self.fetching.waiting_offers -= usize::from(link.intake.unasked.remove(&id).is_some());
        link.intake.queued.remove(&id);
        // An earlier fetch of the same event may have left a request in flight.
        if peer.ledger.contains(&id) {
            link.intake.abandon(&id);
        }
        link.intake.start(step.now, id, offer.claim.bytes);
        peer.ledger.ask(step.now, id, offer.claim, offer.hops);
        match &mut link.session {
            Some(session) => session.batches().wants.push(id),
            None => step.send(link.id, link.dialect.want(&self.config, &id)),
        }
    }

    /// Fills the link's window from the offers that were waiting for room.
    pub(in crate::mesh) fn ask_queued(&mut self, step: &mut Step<'_>, peer: PeerId) {
        let link = self.peers.touch_link(peer).filter(|link| !link.is_congested);
        if !link.is_some_and(|link| link.intake.start_refill(&self.config)) {
            return;
        }
        while let Some(peer) = self.peers.touch(peer)
            && let Some(link) = &mut peer.link
        {
            let has_room =
                link.intake.has_room(step.now, &self.config, self.flow.pace(), &peer.ledger);
            match has_room.then(|| link.intake.queued.pop_oldest()).flatten() {
                Some((id, ())) => self.advance(step, id),
                None => return link.intake.end_refill(),
            }
        }
    }

    /// The peer has said that no answer will come, so its request expires now.
    pub(in crate::mesh) fn on_dont_have(&mut self, step: &mut Step<'_>, peer: PeerId, id: EventId) {
        let Some(state) = self.peers.touch(peer) else { return };
        if let Some(request) = state.ledger.answer(&id).filter(|request| request.debt != Debt::Paid)
        {
            state.evidence.note_timeout(step.now);
            self.close_request(step, peer, id, request);
        }
    }

    pub(in crate::mesh) fn on_disruption(
        &mut self,
        step: &mut Step<'_>,
        peer: PeerId,
        id: EventId,
    ) {
        let Some(state) = self.peers.touch(peer) else { return };
        // With the event in hand there is no attempt left for the mark to belong to.
        let excuse =
            if self.fetching.fetches.contains(&id) { Debt::Disrupted } else { Debt::Waived };
        if state.ledger.change_debt(&id, &[Debt::Owed], excuse) {
            if let Some(link) = &mut state.link {
                link.intake.abandon(&id);
            }
            self.move_on(step, peer, id);
        }
    }

    /// Stops waiting for one provider. It is asked again only after a pause, since on a stream an
    /// answer is more often slow than lost.
    fn move_on(&mut self, step: &mut Step<'_>, peer: PeerId, id: EventId) {
        let offer = self.fetching.fetches.get_mut(&id).and_then(|fetch| fetch.offer_mut(peer));
        if let Some(offer) = offer.filter(|offer| offer.is_in_flight) {
            let pause =
                self.config.request_timeout.saturating_mul(2 * u32::from(offer.asks).pow(2));
            (offer.is_in_flight, offer.since) = (false, step.now + pause);
            self.advance(step, id);
        }
    }

    /// Handles whatever of one peer's requests and offers has run out of time.
    pub(in crate::mesh) fn expire_requests(&mut self, step: &mut Step<'_>, peer: PeerId) {
        let now = step.now;
        let is_due = |deadline: Option<Instant>| deadline.is_some_and(|deadline| deadline <= now);
        while let Some(state) = self.peers.touch(peer)
            && let Some(link) = &mut state.link
            && let Some(event_id) = link.intake.pop_overdue(now, &self.config)
        {
            state.evidence.note_timeout(now);
            step.emit(Action::TimedOut { peer, event_id });
            self.move_on(step, peer, event_id);
        }
        while is_due(self.peers.get(peer).and_then(|p| p.ledger.next_expiry(&self.config))) {
            self.close_oldest_request(step, peer);
        }
        let mut expired = 0;
        while let Some(link) = self.peers.link(peer)
            && is_due(link.intake.offer_expiry(&self.config, &self.flow))
            && let Some((&id, _)) = link.intake.unasked.oldest()
        {
            self.withdraw_offer(step, peer, id);
            expired += 1;
        }
        step.gap(peer, expired, GapCause::OfferExpired);
    }

    /// Expires a peer's requests early, all but the newest `keep`.
    pub(in crate::mesh) fn close_requests(
        &mut self,
        step: &mut Step<'_>,
        peer: PeerId,
        keep: usize,
    ) {
        while self.peers.get(peer).is_some_and(|peer| peer.ledger.len() > keep) {
            self.close_oldest_request(step, peer);
        }
    }

    fn close_oldest_request(&mut self, step: &mut Step<'_>, peer: PeerId) {
        let Some(state) = self.peers.touch(peer) else { return };
        if let Some((id, request)) = state.ledger.pop_oldest() {
            self.close_request(step, peer, id, request);
        }
    }

    fn close_request(&mut self, step: &mut Step<'_>, peer: PeerId, id: EventId, request: Request) {
        if let Some(link) = self.peers.touch_link(peer) {
            link.intake.abandon(&id);
        }
        if request.debt == Debt::Owed {
            self.charge(step, peer, Some(id), Offence::Unserved);
        }
        // A renewed offer is back in the peer's quota, and expires from there.
        let offer = self.fetching.fetches.get_mut(&id).and_then(|fetch| fetch.offer_mut(peer));
        if offer.is_some_and(|offer| offer.asks > 0) {
            self.withdraw_offer(step, peer, id);
        }
    }

    pub(in crate::mesh) fn fire_fetch_timers(&mut self, step: &mut Step<'_>) {
        self.expire_admissions(step);
        while let Some(id) = self.fetching.timers.pop_due(step.now) {
            if let Some(fetch) = self.fetching.fetches.get_mut(&id) {
                fetch.wake_at = None;
            }
            self.advance(step, id);
        }
    }
}
