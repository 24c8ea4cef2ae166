//! Links coming and going, and what their records say.

use bytes::Bytes;

use super::{Exchange, Label};
use crate::id::{LinkId, PeerId};
use crate::mesh::action::{Action, DisconnectReason, GapCause, Offence};
use crate::mesh::clue::Basis;
use crate::mesh::input::LinkPolicy;
use crate::mesh::link::{Dialect, Link, Message};
use crate::mesh::slot::Peer;
use crate::wire::WireError;

impl Exchange<'_> {
    pub(super) fn link_up(
        &mut self,
        link: LinkId,
        id: PeerId,
        dialect: Dialect,
        policy: LinkPolicy,
    ) {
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

    pub(super) fn link_down(&mut self, peer: Peer) {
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

    pub(super) fn set_congested(&mut self, peer: Peer, is_congested: bool) {
        self.step.peers.book_turn(peer);
        self.link(peer).set_congested(is_congested);
        self.tracker.set_congested(peer, is_congested);
    }

    pub(super) fn set_policy(&mut self, peer: Peer, policy: LinkPolicy) {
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

    pub(super) fn on_record(&mut self, peer: Peer, record: &[u8]) -> Result<(), Offence> {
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
            Message::Have(ids) => {
                for &id in ids {
                    self.on_have(peer, id);
                }
            }
            Message::Lack(ids) => {
                for &id in ids {
                    self.spread.on_lack(&mut self.step, peer, id);
                }
            }
            Message::Want(id) => self.on_want(peer, id),
            Message::Wants(ids) => {
                for id in ids.iter() {
                    self.on_want(peer, id);
                }
            }
            Message::DontHave(ids) => {
                self.track(|tracker, host| {
                    for id in ids.iter() {
                        tracker.dont_have(host, peer, id);
                    }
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
