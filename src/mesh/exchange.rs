//! The messages that pass between the parts during one input. No state is kept here.

use alloc::vec::Vec;

use bytes::Bytes;
use nostr::event::EventId;

use super::absence::Absence;
use super::action::{Action, DisconnectReason, GapCause, Offence, PublishError};
use super::admit::{self, Admit, Arrival, Prior, Verifier};
use super::clue::{Basis, Clue, Sketch};
use super::input::{Input, LinkPolicy, Verdict};
use super::interest::{Interests, Purpose};
use super::link::{Body, Dialect, Frame, Link, Message, ShortId, Source, Tree, author_hint};
use super::shares::{Class, Shares};
use super::slot::Peer;
use super::snapshot::Snapshot;
use super::spread::{Delivery, LARGE_EVENT_BYTES, Leases, Origin, Path, Seq, Spread};
use super::step::Step;
use super::tracker::{Claim, Host, News, Reply, Terms, Tracker, lateness};
use super::waiting::Waiting;
use crate::event::VerifiedEvent;
use crate::id::{LinkId, PeerId, RequestId};
use crate::time::{Instant, earliest};
use crate::wire::{Inventory, WireError};

pub(super) struct Exchange<'a> {
    pub(super) step: Step<'a>,
    pub(super) verifier: Verifier<'a>,
    pub(super) interests: &'a mut Interests,
    pub(super) tracker: &'a mut Tracker,
    pub(super) admit: &'a mut Admit,
    pub(super) spread: &'a mut Spread,
    pub(super) leases: &'a mut Leases,
    pub(super) absence: &'a mut Absence,
    pub(super) shares: &'a mut Shares,
    pub(super) waiting: &'a mut Waiting,
}

/// Carries out what the tracker decides.
struct Asking<'a, 's> {
    step: &'a mut Step<'s>,
    interests: &'a Interests,
    shares: &'a Shares,
}

/// What an offer says beside its inventory.
#[derive(Clone, Copy)]
struct Label {
    basis: Basis,
    tree: Option<Tree>,
    number: u32,
}

impl Host for Asking<'_, '_> {
    fn now(&self) -> Instant {
        self.step.now
    }

    fn book_turn(&mut self, peer: Peer) {
        self.step.peers.book_turn(peer);
    }

    fn class_of(&self, peer: Peer, terms: &Terms) -> Class {
        let Basis::Author(hint) = terms.basis else { return Class::Heavy };
        self.shares.of_offer(self.step.now, peer, hint, terms.claim.bytes as usize)
    }

    fn still_wants(&self, id: EventId, terms: &Terms) -> bool {
        self.interests.still_wants(&terms.clue(id), terms.made_at)
    }

    fn has_cancelled(&self, peer: Peer, id: EventId, terms: &Terms) -> bool {
        let was_told = self.step.peers.link(peer).is_none_or(Link::takes_subscriptions);
        was_told && self.interests.has_cancelled(self.step.config, &terms.clue(id), terms.made_at)
    }

    fn tell(&mut self, peer: Peer, news: News) {
        let (id, step) = (self.step.peers.id(peer), &mut *self.step);
        match news {
            News::Ask(event_id) => step.say(peer, |link, out| link.want(out, event_id)),
            News::TimedOut(event_id) => step.out.emit(Action::TimedOut { peer: id, event_id }),
            News::Unserved(event_id) => step.charge(id, Some(event_id), Offence::Unserved),
            News::Dropped(offers, cause) => step.gap(peer, offers, cause),
        }
    }
}

/// Inputs, timers and turns.
impl<'a> Exchange<'a> {
    pub(super) fn handle(&mut self, input: Input) {
        self.dispatch(input);
        self.finish();
    }

    pub(super) fn end_replay(&mut self, peer: PeerId, subscription: &str) {
        if let Some(peer) = self.step.peers.find(peer) {
            self.step.peers.book_turn(peer);
            self.spread.release_replay(peer, subscription);
        }
        self.finish();
    }

    fn finish(&mut self) {
        self.take_turns();
        while self.spread.take_new_room() {
            self.publish_waiting();
        }
    }

    fn dispatch(&mut self, input: Input) {
        match input {
            Input::Tick => self.tick(),
            Input::LinkUp { link, peer, dialect, policy } => {
                self.link_up(link, peer, dialect, policy)
            }
            Input::LinkDown { link } => self.on_link(link, Self::link_down),
            Input::Congested { link } => self.on_link(link, |x, peer| x.set_congested(peer, true)),
            Input::Drained { link } => self.on_link(link, |x, peer| x.set_congested(peer, false)),
            Input::SetPolicy { link, policy } => {
                self.on_link(link, |x, peer| x.set_policy(peer, policy))
            }
            Input::Record { link, record } => self.on_link(link, |x, peer| {
                if let Err(offence) = x.on_record(peer, &record) {
                    x.charge(peer, None, offence);
                }
            }),
            Input::BadRecord { link, error } => {
                self.on_link(link, |x, peer| x.charge(peer, None, error.into()))
            }
            Input::Frame { link, event } => self.on_link(link, |x, peer| {
                let frame = x.link(peer).verified_frame(event);
                x.on_frame(peer, frame);
            }),
            Input::Disrupted { peer, event_id } => {
                if let Some(peer) = self.step.peers.find(peer) {
                    self.track(|tracker, host| tracker.disrupted(host, peer, event_id));
                }
            }
            Input::Verdict { request, verdict } => self.on_verdict(request, verdict),
            Input::Publish { request, event } => self.on_publish(request, event),
            Input::Replay { request, peer, event } => {
                let result = self.check_room(&event, Class::Heavy).map(|()| {
                    let seq = self.keep(event, 0, None, Class::Heavy);
                    if let Some(peer) = self.step.peers.find(peer) {
                        self.spread.tell_again(&mut self.step, peer, seq);
                    }
                });
                self.report_published(request, result);
            }
            Input::Restore(snapshot) => self.restore(snapshot),
            Input::Subscribe { request, filters } => {
                self.absence.on_subscribe(&self.step);
                self.interests.open(&mut self.step, Purpose::Subscription(request), filters)
            }
            Input::Query { request, filters } => {
                self.interests.open(&mut self.step, Purpose::Query(request), filters);
            }
            Input::Dismiss { event } => self.dismiss(event.id(), Sketch::of(event.as_unverified())),
            Input::Cancel { request } => {
                // Publishes have tokens of their own, so ending a subscription must not cost an event.
                if !self.interests.is_open(request) {
                    self.waiting.cancel(request);
                }
                self.interests.cancel(&mut self.step, request);
            }
            Input::Aside { peer, body } => {
                if let Some(peer) = self.step.peers.find(peer) {
                    self.step.say(peer, |link, out| link.aside(out, &body));
                }
            }
            Input::Lanes(plan) => self.interests.set_plan(&mut self.step, plan),
            Input::Favour { authors } => self.shares.favour(authors),
            Input::LiftPublishLimit => self.waiting.lift_limit(),
            Input::PauseFetching => self.set_paused(true),
            Input::ResumeFetching => self.set_paused(false),
        }
    }

    /// Timers fire only here. A driver that is behind can therefore hand over the answers that it
    /// has already read before their requests are judged late.
    fn tick(&mut self) {
        let now = self.step.now;
        self.interests.expire(now);
        self.leases.expire(now);
        let is_patient = self.spread.is_patient(&self.step);
        while let Some(peer) = self.step.peers.pop_due(now) {
            self.track(|tracker, host| tracker.expire(host, peer));
            self.spread.expire_pins(&mut self.step, peer, is_patient);
        }
        while let Some(arrival) = self.admit.pop_overdue(now) {
            self.end_verdict(arrival);
            self.step.out.gap(arrival.peer, 1, GapCause::NoVerdict);
            self.track(|tracker, host| tracker.advance(host, arrival.id));
        }
        self.track(|tracker, host| tracker.tick(host));
        self.spread.tick(&mut self.step, self.tracker.has_waiting_offers());
        // The peers' turns can unpin events that are past their time.
        self.take_turns();
        self.spread.expire(now);
    }

    fn take_turns(&mut self) {
        self.pass_on_pressure();
        while let Some(peer) = self.step.peers.next_turn() {
            self.take_turn(peer);
            self.pass_on_pressure();
        }
    }

    fn take_turn(&mut self, peer: Peer) {
        let mut credit_due = None;
        if let Some(is_upgraded) = self.step.peers.link(peer).map(Link::is_upgraded) {
            self.track(|tracker, host| tracker.take_turn(host, peer));
            self.spread.take_turn(&mut self.step, peer);
            if is_upgraded {
                credit_due = self.finish_upgraded_turn(peer);
            }
        }
        let asking = self.tracker.end_turn(self.step.now, peer);
        let sending = self.spread.end_turn(&self.step, peer);
        self.step.peers.end_turn(peer, self.step.now, earliest([asking, sending, credit_due]));
    }

    /// The order matters: an end of replay has to follow that replay's offers, and credit releases
    /// the pins of offers that were not wanted. Returns when the link next needs a turn.
    fn finish_upgraded_turn(&mut self, peer: Peer) -> Option<Instant> {
        let waiting = self.tracker.waiting(peer);
        self.step.say(peer, |link, out| link.flush(out, waiting));
        self.spread.end_replays(&mut self.step, peer);
        self.step.say(peer, |link, out| link.renew_credit(out, waiting));
        self.step.say(peer, Link::chase_credit);
        if self.spread.is_asked_to_reconcile(peer) {
            self.reconcile(peer);
        }
        if self.tracker.is_done_with(peer) {
            self.interests.report_caught_up(&mut self.step, peer);
        }
        self.step.peers.link(peer)?.next_deadline(self.step.config, waiting)
    }

    /// The peer offers none of the events that we show it, so the queries get those from our cache.
    fn reconcile(&mut self, peer: Peer) {
        let (mut shown, mut carried) = (Vec::new(), Vec::new());
        self.spread.reconcile(&mut self.step, peer, |name, event| {
            let matches = self.interests.matches(name, event);
            shown.extend((matches && self.interests.has_queries()).then(|| event.clone()));
            carried
                .extend((matches && self.interests.may_deliver_carried()).then(|| event.clone()));
            matches
        });
        carried
            .iter()
            .for_each(|event| self.interests.deliver_carried(&mut self.step, peer, event));
        let id = self.step.peers.id(peer);
        shown.iter().for_each(|event| _ = self.interests.answer(&mut self.step, id, event));
    }

    fn pass_on_pressure(&mut self) {
        let offers_wait = self.tracker.has_waiting_offers();
        if let Some(held_back) = self.spread.update_pressure(&mut self.step, offers_wait) {
            self.tracker.set_pressure(self.step.now, held_back);
            if held_back != Some(Class::Favoured) {
                self.step.peers.book_all_links();
            }
        }
    }

    fn set_paused(&mut self, is_paused: bool) {
        if self.tracker.set_paused(self.step.now, is_paused) {
            self.step.peers.book_all_links();
        }
    }

    fn track<T>(&mut self, call: impl FnOnce(&mut Tracker, &mut Asking<'_, 'a>) -> T) -> T {
        call(
            self.tracker,
            &mut Asking { step: &mut self.step, interests: self.interests, shares: self.shares },
        )
    }

    /// An input that names an unknown link is ignored.
    fn on_link(&mut self, link: LinkId, handle: impl FnOnce(&mut Self, Peer)) {
        if let Some(peer) = self.step.peers.on_link(link) {
            handle(self, peer);
        }
    }

    fn link(&mut self, peer: Peer) -> &mut Link {
        self.step.peers.link_mut(peer).expect("the peer is connected")
    }

    fn charge(&mut self, peer: Peer, event_id: Option<EventId>, offence: Offence) {
        self.step.charge(self.step.peers.id(peer), event_id, offence);
    }
}

/// Links coming and going, and their records.
impl Exchange<'_> {
    fn link_up(&mut self, link: LinkId, id: PeerId, dialect: Dialect, policy: LinkPolicy) {
        let (now, config, peers) = (self.step.now, self.step.config, &*self.step.peers);
        if peers.on_link(link).is_some() {
            return;
        }
        if let Some((peer, old)) =
            peers.find(id).and_then(|peer| Some((peer, peers.link(peer)?.id())))
        {
            self.drop_link(peer);
            self.step
                .out
                .emit(Action::Disconnect { link: old, reason: DisconnectReason::Replaced });
        } else if peers.connected() >= config.max_peers {
            return self
                .step
                .out
                .emit(Action::Disconnect { link, reason: DisconnectReason::TooManyPeers });
        }
        self.spread.expect_company(&self.step);
        let peer = self.step.peers.connect(id, Link::new(link, dialect));
        self.tracker.connect(peer, id);
        self.spread.connect(now, peer);
        self.step.say(peer, |link, out| link.greet(out));
        self.interests.connect(&mut self.step, peer);
        self.absence.connect(&mut self.step, peer, self.interests.has_subscriptions());
        self.set_policy(peer, policy);
        // A peer's marker comes before its subscriptions. One that is subscribed from the start is
        // given a moment for its marker to arrive.
        if config.upgrade && !self.link(peer).takes_subscriptions() {
            self.spread.delay_replays(peer, now + config.fanout_delay);
        }
    }

    fn link_down(&mut self, peer: Peer) {
        self.drop_link(peer);
        while let Some(oldest) =
            self.step.peers.surplus_departed(self.step.config.max_departed_peers)
        {
            self.track(|tracker, host| tracker.forget(host, oldest));
            self.spread.forget(oldest);
            self.leases.forget(oldest);
            self.step.peers.forget(oldest);
        }
    }

    fn drop_link(&mut self, peer: Peer) {
        self.step.peers.disconnect(peer);
        self.interests.disconnect(peer);
        self.absence.disconnect(&self.step, peer);
        self.spread.disconnect(&mut self.step, peer);
        self.review_subscriber(peer);
        self.track(|tracker, host| tracker.disconnect(host, peer));
    }

    fn set_congested(&mut self, peer: Peer, is_congested: bool) {
        self.step.peers.book_turn(peer);
        self.link(peer).set_congested(is_congested);
        self.tracker.set_congested(peer, is_congested);
    }

    fn set_policy(&mut self, peer: Peer, policy: LinkPolicy) {
        self.step.peers.book_turn(peer);
        self.spread.set_policy(peer, &policy);
        if !self.link(peer).takes_subscriptions() {
            self.spread.subscribe(&mut self.step, peer, "", policy.filters);
            self.review_subscriber(peer);
        }
    }

    fn review_subscriber(&mut self, peer: Peer) {
        self.interests.review_peer(&mut self.step, peer, self.spread.subscriptions());
    }

    fn on_record(&mut self, peer: Peer, record: &[u8]) -> Result<(), Offence> {
        let config = self.step.config;
        let link = self.step.peers.link_mut(peer).expect("the peer is connected");
        let message = link.read(config, record, |name| self.interests.number_of(name))?;
        // These are mostly duplicates that change nothing. They book a turn if they do.
        if !matches!(
            message,
            Message::Offer { .. }
                | Message::Offers { .. }
                | Message::Have(_)
                | Message::Want(_)
                | Message::Subscribe(..)
                | Message::TooOld
                | Message::Nothing
        ) {
            self.step.peers.book_turn(peer);
        }
        if matches!(
            message,
            Message::Offer { .. } | Message::Offers { .. } | Message::Have(_) | Message::Event(_)
        ) {
            self.interests.note_heard(peer);
        }
        match message {
            Message::Offer { inventory, basis, fits: true } => {
                self.on_offer(peer, inventory, Label { basis, tree: None, number: 0 })
            }
            Message::Offer { inventory, basis, fits: false } => {
                self.on_oversized_offer(peer, inventory, basis)
            }
            Message::Offers { first, offers } => {
                if self.link(peer).may_owe_credit(config) {
                    self.step.peers.book_turn(peer);
                }
                for ((offer, tree), position) in offers.zip(0..) {
                    let (basis, number) =
                        (Basis::Author(offer.author_hint), first.wrapping_add(position));
                    self.on_offer(peer, offer.inventory, Label { basis, tree, number });
                }
            }
            Message::Have(ids) => ids.iter().for_each(|&id| self.on_have(peer, id)),
            Message::Lack(ids) => {
                ids.iter().for_each(|&id| self.spread.on_lack(&mut self.step, peer, id))
            }
            Message::Want(id) => self.on_want(peer, id),
            Message::Wants(ids) => ids.iter().for_each(|id| self.on_want(peer, id)),
            Message::DontHave(ids) => {
                self.track(|tracker, host| {
                    ids.iter().for_each(|id| tracker.dont_have(host, peer, id))
                });
            }
            Message::Event(frame) => self.on_frame(peer, frame),
            // If it is an answer, its request must not be left to time out.
            Message::Unreadable(Some(id), error) if self.tracker.has_asked(peer, &id) => {
                let frame = self.link(peer).malformed_frame(id, error);
                self.on_frame(peer, frame);
            }
            Message::Unreadable(_, error) => return Err(WireError::from(error).into()),
            Message::Subscribe(name, filters) => {
                self.spread.subscribe(&mut self.step, peer, &name, filters);
                self.review_subscriber(peer);
            }
            Message::Unsubscribe(name) => {
                self.spread.unsubscribe(&mut self.step, peer, &name);
                self.review_subscriber(peer);
            }
            Message::Upgraded => self.on_upgrade(peer),
            Message::TooOld => {
                let (link, reason) = (self.link(peer).id(), DisconnectReason::OldDialect);
                self.link_down(peer);
                self.step.out.emit(Action::Disconnect { link, reason });
            }
            Message::Credit { unsettled } => self.spread.on_credit(&self.step, peer, unsettled),
            Message::Lost(offers) => self.step.gap(peer, offers, GapCause::OfferLost),
            Message::Lease { source, seconds } => {
                self.spread.on_lease(&self.step, peer, source, seconds)
            }
            Message::Sync(query) => self.spread.on_sync(peer, &query)?,
            Message::SyncReply { session, payload } => {
                self.spread.on_sync_reply(peer, session, payload)?
            }
            Message::EndOfReplay { subscription, refused } => {
                self.spread.on_end_of_replay(peer, subscription);
                self.interests.on_end_of_replay(&mut self.step, peer, subscription, refused);
            }
            Message::Aside(body) => {
                let (peer, body) = (self.step.peers.id(peer), Bytes::copy_from_slice(body));
                self.step.out.emit(Action::Aside { peer, body });
            }
            Message::Nothing => {}
        }
        Ok(())
    }

    fn on_upgrade(&mut self, peer: Peer) {
        self.step.peers.note_upgrade();
        self.tracker.upgrade(peer);
        self.spread.upgrade(&self.step, peer);
        self.step.out.emit(Action::Upgraded { peer: self.step.peers.id(peer) });
        if self.tracker.is_reliable(self.step.now, peer) {
            self.leases.restore(&mut self.step, peer);
        }
    }
}

/// An event's way: offered, asked for, judged, kept and spread.
impl Exchange<'_> {
    fn on_offer(&mut self, peer: Peer, offer: Inventory, Label { basis, tree, number }: Label) {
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
    fn on_oversized_offer(&mut self, peer: Peer, offer: Inventory, basis: Basis) {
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

    fn on_have(&mut self, peer: Peer, id: ShortId) {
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

    fn on_want(&mut self, peer: Peer, id: EventId) {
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
    fn on_frame(&mut self, peer: Peer, frame: Frame<'_>) {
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

    fn on_verdict(&mut self, request: RequestId, verdict: Verdict) {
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
    fn end_verdict(&mut self, arrival: Arrival) -> Option<Peer> {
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
        if let Some(peer) = from.filter(|_| was_asked) {
            self.tracker.note_good_answer(now, peer);
            if is_news || is_answer {
                self.step.peers.evidence_mut(peer).credit(now);
            }
        }
        if is_news {
            from.into_iter().for_each(|peer| self.absence.on_news(&mut self.step, peer, &event));
            let path = tree.map(|tree| self.leases.path(tree));
            let rootward = path
                .filter(|_| !was_asked)
                .and_then(|path| self.leases.towards_root(&self.step, path));
            self.review_lease(&event, from, arrival);
            let is_reliable = |peer| self.tracker.is_reliable(now, peer);
            self.interests.note_new(&mut self.step, &event, is_reliable);
            let class = self.shares.count(now, from, &event);
            let seq = self.keep(event, hops - 1, path, class);
            if !is_wanted {
                self.interests.note_only_carried(now, id);
            }
            from.into_iter().for_each(|peer| self.spread.note_has(&mut self.step, peer, seq));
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
        let tree = tree.filter(|_| spread.carries_all(peer));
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

    fn dismiss(&mut self, id: EventId, sketch: Sketch) {
        self.interests.dismiss(self.step.now, id, sketch);
        self.track(|tracker, host| tracker.cancel(host, id));
    }

    fn on_publish(&mut self, request: RequestId, event: VerifiedEvent) {
        let result = if self.waiting.has_author(&event.author()) {
            admit::check_publishable(self.step.config, self.step.unix, &event)
                .and(Err(PublishError::Busy))
        } else {
            self.publish(&event)
        };
        if result != Err(PublishError::Busy) {
            self.report_published(request, result);
        } else if let Err(error) = self.waiting.push(self.step.config, request, event) {
            self.report_published(request, Err(error));
        }
    }

    /// Goes on until one finds no room, which has [`Spread`] watch for room again.
    fn publish_waiting(&mut self) {
        while let Some(event) = self.waiting.first().cloned() {
            let result = self.publish(&event);
            if result == Err(PublishError::Busy) {
                return;
            }
            let (request, _) = self.waiting.pop().expect("it is the first");
            self.report_published(request, result);
            // Its pins count against the next one.
            self.take_turns();
        }
        if self.waiting.take_ready() {
            self.step.out.emit(Action::Ready);
        }
    }

    fn report_published(&mut self, request: RequestId, result: Result<(), PublishError>) {
        if result == Err(PublishError::Busy) {
            self.waiting.note_refusal();
        }
        self.step.out.emit(Action::Published { request, result });
    }

    fn publish(&mut self, event: &VerifiedEvent) -> Result<(), PublishError> {
        let now = self.step.now;
        self.check_room(event, self.shares.of_event(now, None, event))?;
        let (path, class) = match self.spread.find(&event.id()) {
            // It keeps those that it has.
            Some(_) => (None, Class::Heavy),
            // A tree would tie a key that is meant for one use to the others that publish here.
            None if has_throwaway_author(event) => (None, self.shares.count(now, None, event)),
            None => (
                self.leases.own_path(&self.step, self.spread.relayed_at()),
                self.shares.count(now, None, event),
            ),
        };
        let seq = self.keep(event.clone(), self.step.config.max_hops, path, class);
        self.spread.tell(&mut self.step, seq, Origin::Here);
        self.interests.note_published(&mut self.step, event);
        Ok(())
    }

    /// Whether we can cache an event that the embedder gives us.
    fn check_room(&mut self, event: &VerifiedEvent, class: Class) -> Result<(), PublishError> {
        admit::check_publishable(self.step.config, self.step.unix, event)?;
        if self.spread.admits(&self.step, event, class) { Ok(()) } else { Err(PublishError::Busy) }
    }

    /// Caches an event from any source, and ends the attempt to fetch it if there is one.
    fn keep(&mut self, event: VerifiedEvent, hops: u8, path: Option<Path>, class: Class) -> Seq {
        let (now, id, truth) = (self.step.now, event.id(), claim_of(&event));
        let settled = self.track(|tracker, host| tracker.settle(host, id, truth));
        let seq = self.spread.keep(now, event, hops.max(settled.onward_hops), path, class);
        self.interests.note_delivered(now, id);
        settled.providers.iter().for_each(|&peer| self.spread.note_has(&mut self.step, peer, seq));
        settled.askers.iter().for_each(|&peer| self.spread.serve(&mut self.step, peer, seq));
        seq
    }

    fn restore(&mut self, snapshot: Snapshot) {
        let config = self.step.config;
        for id in snapshot.delivered {
            self.interests.note_delivered(self.step.now, id);
            self.track(|tracker, host| tracker.cancel(host, id));
        }
        for (event, hops) in snapshot.events {
            if admit::check_publishable(config, self.step.unix, &event).is_ok() {
                self.keep(event, hops.min(config.max_hops), None, Class::Heavy);
            }
        }
    }
}

fn claim_of(event: &VerifiedEvent) -> Claim {
    Claim::new(event.kind(), event.size())
}

/// Gift wraps (NIP-59), and the messages of an MLS group (NIP-EE).
fn has_throwaway_author(event: &VerifiedEvent) -> bool {
    matches!(event.kind().as_u16(), 445 | 1_059 | 21_059)
}
