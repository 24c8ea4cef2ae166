//! An event's way from a peer: offered, asked for, judged and accepted.

use nostr::event::EventId;

use super::{Exchange, Label, claim_of};
use crate::event::VerifiedEvent;
use crate::id::RequestId;
use crate::mesh::action::{Action, GapCause, Offence};
use crate::mesh::admit::{self, Arrival, Prior};
use crate::mesh::clue::{Basis, Clue, Sketch};
use crate::mesh::input::Verdict;
use crate::mesh::link::{Body, Frame, ShortId, Source, Tree, author_hint};
use crate::mesh::slot::Peer;
use crate::mesh::spread::{Delivery, LARGE_EVENT_BYTES, Origin, Seq};
use crate::mesh::tracker::{Claim, Reply, Terms, lateness};
use crate::wire::{Inventory, WireError};

impl Exchange<'_> {
    pub(super) fn on_offer(
        &mut self,
        peer: Peer,
        offer: Inventory,
        Label { basis, tree, number }: Label,
    ) {
        let Inventory { event_id: id, kind, payload_bytes, hops } = offer;
        let (now, config) = (self.step.now, self.step.config);
        let (claim, hops) = (Claim::new(kind, payload_bytes as usize), hops.min(config.max_hops));
        let terms = Terms { claim, hops, basis, tree, number, made_at: now };
        if let Err(offence) = admit::check_bounds(config, kind, payload_bytes as usize) {
            self.charge(peer, Some(id), offence);
        } else if hops == 0 {
            // It says nothing, not even that the peer has the event.
        } else if let Some(seq) = self.spread.find(&id) {
            self.on_duplicate(peer, seq);
            self.spread.raise_hops(&mut self.step, seq, hops - 1, |event| claim == claim_of(event));
        } else if self.interests.wants(&terms.clue(id)) {
            let is_reliable = |peer| self.tracker.is_reliable(now, peer);
            let lessor = match basis {
                Basis::Author(hint) => self.leases.lessor(&self.step, tree, hint, is_reliable),
                _ => None,
            };
            self.track(|tracker, host| tracker.offer(host, peer, id, terms, lessor));
        }
    }

    /// Deployed clients announce events that they cannot send. Asking would get them charged.
    pub(super) fn on_oversized_offer(&mut self, peer: Peer, offer: Inventory, basis: Basis) {
        let Inventory { event_id: id, kind, payload_bytes, .. } = offer;
        if admit::check_bounds(self.step.config, kind, payload_bytes as usize).is_ok()
            && self.spread.find(&id).is_none()
            && self.interests.wants(&Clue { id, kind: kind.as_u16(), basis })
        {
            self.step.gap(peer, 1, GapCause::TooLargeToFetch);
        } else {
            self.on_offer(peer, offer, Label { basis, tree: None, number: 0 });
        }
    }

    pub(super) fn on_have(&mut self, peer: Peer, id: ShortId) {
        if let Some(seq) = self.spread.find_short(id) {
            return self.on_duplicate(peer, seq);
        }
        self.step.peers.book_turn(peer);
        self.link(peer).lack(id);
    }

    /// The peer has shown that it has an event that is cached here.
    fn on_duplicate(&mut self, peer: Peer, seq: Seq) {
        self.spread.note_has(&mut self.step, peer, seq);
        if self.interests.may_deliver_carried()
            && let Some(event) = self.spread.event(seq)
        {
            self.interests.deliver_carried(&mut self.step, peer, event);
        }
        if self.interests.has_queries()
            && let Some(event) = self.spread.event(seq)
        {
            let id = self.step.peers.id(peer);
            self.interests.answer(&mut self.step, id, event);
        }
    }

    pub(super) fn on_want(&mut self, peer: Peer, id: EventId) {
        if let Some(seq) = self.spread.find(&id) {
            return self.spread.serve(&mut self.step, peer, seq);
        }
        self.step.peers.book_turn(peer);
        if self.interests.was_delivered(&id) {
            self.step.gap(peer, 1, GapCause::Evicted);
        }
        if !self.tracker.add_asker(peer, id) {
            self.link(peer).dont_have(id);
        }
    }

    /// The cheap checks come first and the signature last.
    pub(super) fn on_frame(&mut self, peer: Peer, frame: Frame<'_>) {
        let (now, id) = (self.step.now, frame.id);
        self.step.peers.book_turn(peer);
        let reply =
            if frame.may_answer { self.tracker.reply(now, peer, &id) } else { Reply::Unasked };
        let (hops, tree, announced) = match (reply, frame.push_hops) {
            (Reply::Repeat, _) => return,
            (Reply::Answer(terms), _) => (terms.hops, terms.tree, Some(terms.claim)),
            (Reply::Unasked, Some(hops)) => (hops.min(self.step.config.max_hops), frame.tree, None),
            (Reply::Unasked, None) => return self.charge(peer, Some(id), Offence::Unsolicited),
        };
        let arrival = Arrival {
            peer: self.step.peers.id(peer),
            id,
            hops,
            tree,
            was_asked: announced.is_some(),
        };
        let outcome = match announced {
            Some(claim) => self.on_answer(peer, arrival, claim, frame),
            None => self.on_push(peer, arrival, frame),
        };
        if let Err(offence) = outcome {
            self.reject(arrival, offence);
        }
    }

    fn on_answer(
        &mut self,
        peer: Peer,
        arrival: Arrival,
        announced: Claim,
        frame: Frame<'_>,
    ) -> Result<(), Offence> {
        let body = frame.read()?;
        let (kind, bytes) = body.kind_and_size();
        if Claim::new(kind, bytes) != announced {
            return Err(Offence::NotAsAnnounced);
        }
        if bytes > LARGE_EVENT_BYTES && self.link(peer).is_upgraded() {
            // A receipt, which the sender's other peers may be waiting for.
            self.link(peer).have(&arrival.id);
        }
        self.judge(peer, arrival, body)
    }

    fn on_push(&mut self, peer: Peer, arrival: Arrival, frame: Frame<'_>) -> Result<(), Offence> {
        let (now, config, id) = (self.step.now, self.step.config, arrival.id);
        if let Some(seq) = self.spread.find(&id) {
            self.on_duplicate(peer, seq);
            self.on_needless_push(peer, seq, arrival.tree);
            return Ok(());
        } else if self.interests.is_done_with(&id) {
            return Ok(());
        }
        let (number, body) = (frame.number, frame.read()?);
        let ((kind, bytes), hint) = (body.kind_and_size(), author_hint(&body.author()));
        admit::check_bounds(config, kind, bytes)?;
        if self.tracker.has_room_for_push(peer, &id, self.shares.of_offer(now, peer, hint, bytes))
            && self.link(peer).take_push(now, config, bytes)
        {
            return self.judge(peer, arrival, body);
        }
        // The sender cannot know our budget, so the event is not lost: it is fetched in its turn.
        let offer =
            Inventory { event_id: id, kind, payload_bytes: bytes as u32, hops: arrival.hops };
        self.on_offer(
            peer,
            offer,
            Label { basis: Basis::Author(hint), tree: arrival.tree, number },
        );
        Ok(())
    }

    fn on_needless_push(&mut self, peer: Peer, seq: Seq, tree: Option<Tree>) {
        let Some((arrived, path)) = self.spread.arrival(seq) else { return };
        let now = self.step.now;
        if now > arrived + lateness(self.step.config.request_timeout)
            && self.leases.has_missed(now, peer)
        {
            self.tracker.note_late(now, peer);
        }
        // The quickest way leads through peers that know no trees, so no delivery will move this lease.
        if let (Some(tree), None) = (tree, path) {
            self.leases.end(&mut self.step, Source::Tree(tree));
        }
    }

    fn judge(&mut self, peer: Peer, arrival: Arrival, body: Body) -> Result<(), Offence> {
        let prior = match self.spread.find(&arrival.id).and_then(|seq| self.spread.event(seq)) {
            Some(event) => Prior::Copy(event),
            None if self.interests.is_done_with(&arrival.id) => Prior::Id,
            None => Prior::Nothing,
        };
        let is_of_use = matches!(prior, Prior::Nothing);
        match self.admit.check(&mut self.step.out, self.verifier, arrival, body, prior)? {
            Some(event) => self.accept(Some(peer), arrival, event, is_of_use),
            None => self.track(|tracker, host| tracker.begin_verdict(host, peer, arrival.id)),
        }
        Ok(())
    }

    pub(super) fn on_verdict(&mut self, request: RequestId, verdict: Verdict) {
        let Some((arrival, sketch)) = self.admit.take(request, &verdict) else { return };
        let peer = self.end_verdict(arrival);
        match verdict {
            Verdict::Verified(event) => {
                let is_done = self.spread.find(&arrival.id).is_some()
                    || self.interests.is_done_with(&arrival.id);
                self.accept(peer, arrival, event, !is_done);
            }
            Verdict::Invalid(error) => self.reject(arrival, WireError::from(error).into()),
            Verdict::Dismissed => self.dismiss(arrival.id, sketch),
        }
    }

    /// Returns the sender, unless it has been forgotten meanwhile.
    pub(super) fn end_verdict(&mut self, arrival: Arrival) -> Option<Peer> {
        let peer = self.step.peers.find(arrival.peer);
        self.track(|tracker, host| tracker.end_verdict(host, peer, &arrival.id));
        peer
    }

    fn accept(
        &mut self,
        from: Option<Peer>,
        arrival: Arrival,
        event: VerifiedEvent,
        is_of_use: bool,
    ) {
        let (Arrival { peer, id, hops, tree, was_asked }, now) = (arrival, self.step.now);
        let is_fresh = is_of_use && !event.is_expired(self.step.unix);
        let is_wanted = is_fresh && self.interests.is_news(&event);
        let is_news = is_wanted || is_fresh && self.interests.carries(&event);
        if is_wanted {
            self.step.out.emit(Action::Deliver { peer, event: event.clone() });
        }
        let is_answer = is_of_use && self.interests.answer(&mut self.step, peer, &event);
        if let Some(peer) = from
            && was_asked
        {
            self.tracker.note_good_answer(now, peer);
            if is_news || is_answer {
                self.step.peers.evidence_mut(peer).credit(now);
            }
        }
        if is_news {
            if let Some(peer) = from {
                self.absence.on_news(&mut self.step, peer, &event);
            }
            let path = tree.map(|tree| self.leases.path(tree));
            let rootward = match path {
                Some(path) if !was_asked => self.leases.towards_root(&self.step, path),
                _ => None,
            };
            self.review_lease(&event, from, arrival);
            let is_reliable = |peer| self.tracker.is_reliable(now, peer);
            self.interests.note_new(&mut self.step, &event, is_reliable);
            let class = self.shares.count(now, from, &event);
            let seq = self.keep(event, hops - 1, path, class);
            if !is_wanted {
                self.interests.note_only_carried(now, id);
            }
            if let Some(peer) = from {
                self.spread.note_has(&mut self.step, peer, seq);
            }
            if let Some(peer) = rootward {
                self.spread.tell_one(&mut self.step, peer, seq, Origin::Here);
            }
            let origin = if was_asked { Origin::Peer } else { Origin::Push };
            return self.spread.tell(&mut self.step, seq, origin);
        }
        self.track(|tracker, host| tracker.cancel(host, id));
        if is_of_use && !is_answer {
            self.interests.dismiss(now, id, Sketch::of(event.as_unverified()));
            let is_excused = was_asked
                || self.interests.was_delivered(&id)
                || self.interests.carries_shards()
                || self.interests.has_narrowed(now, self.step.config);
            if !is_excused && !self.interests.matches("", &event) {
                self.step.charge(peer, Some(id), Offence::OutsideSubscriptions);
            }
        }
    }

    /// To be called while the event's fetch is open.
    fn review_lease(&mut self, event: &VerifiedEvent, from: Option<Peer>, arrival: Arrival) {
        if self.step.peers.upgraded() == 0 || self.step.config.max_leases == 0 {
            return;
        }
        let (now, tracker, spread) = (self.step.now, &*self.tracker, &*self.spread);
        let Arrival { peer, id, hops, tree, was_asked } = arrival;
        let tree = if spread.carries_all(peer) { tree } else { None };
        let offers =
            tracker.unasked_offers(&id).filter(|(_, terms)| tree.is_none() || terms.tree == tree);
        let offers = offers.map(|(peer, terms)| (peer, terms.made_at));
        let (author, was_pushed) = (event.author(), !was_asked);
        let response_time = from.and_then(|peer| tracker.response_time(peer));
        let delivery = Delivery { author, tree, hops, from, response_time, was_pushed, offers };
        self.leases.review(&mut self.step, delivery, |peer| tracker.is_reliable(now, peer));
    }

    fn reject(&mut self, Arrival { peer, id, was_asked, .. }: Arrival, offence: Offence) {
        self.step.charge(peer, Some(id), offence);
        match self.step.peers.find(peer) {
            Some(peer) => self.track(|tracker, host| tracker.reject(host, peer, id, was_asked)),
            None => self.track(|tracker, host| tracker.advance(host, id)),
        }
    }

    pub(super) fn dismiss(&mut self, id: EventId, sketch: Sketch) {
        self.interests.dismiss(self.step.now, id, sketch);
        self.track(|tracker, host| tracker.cancel(host, id));
    }
}
