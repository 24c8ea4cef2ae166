//! Links coming and going, and what their peers subscribe to.

use alloc::vec::Vec;

use nostr::filter::Filter;
use nostr::message::SubscriptionId;

use super::{Action, Dialect, DisconnectReason, GapCause, LinkPolicy, Mesh, Step};
use crate::filter::{CompiledFilter, SubscribeError};
use crate::id::{LinkId, PeerId};
use crate::wire::compact;

impl Mesh {
    pub(super) fn link_up(
        &mut self,
        step: &mut Step<'_>,
        link: LinkId,
        peer: PeerId,
        dialect: Dialect,
        policy: LinkPolicy,
    ) {
        if self.peers.on_link(link).is_some() {
            return;
        }
        if let Some(old) = self.peers.link(peer).map(|old| old.id) {
            self.drop_link(step, peer);
            step.emit(Action::Disconnect { link: old, reason: DisconnectReason::Replaced });
        } else if self.peers.connected() >= self.config.max_peers {
            return step.emit(Action::Disconnect { link, reason: DisconnectReason::TooManyPeers });
        }
        if self.next_stall_check().is_none() {
            // The time up to now must not be charged once there are two.
            self.charge_stalls(step);
        }
        self.peers.connect(peer, link, dialect, step.now);
        if let Some(marker) = self.marker() {
            step.send(link, dialect.marker(&self.config, marker));
        }
        if dialect == Dialect::Array {
            self.interests.requests().for_each(|request| step.send(link, request));
        }
        self.set_policy(step, link, policy);
        // An array peer's marker comes before its REQs. An envelope peer is subscribed from the start,
        // so its replay gives a marker a moment to arrive. New events do not wait.
        if dialect == Dialect::Envelope
            && self.config.upgrade
            && let Some(link) = self.peers.touch_link(peer)
        {
            link.outbox.delay_replay(step.now + self.config.fanout_delay);
        }
    }

    pub(super) fn link_down(&mut self, step: &mut Step<'_>, link: LinkId) {
        let Some(peer) = self.peers.on_link(link) else { return };
        self.drop_link(step, peer);
        while let Some(oldest) = self.peers.surplus_departed(self.config.max_departed_peers) {
            self.close_requests(step, oldest, 0);
            self.peers.forget(oldest);
        }
    }

    fn drop_link(&mut self, step: &mut Step<'_>, peer: PeerId) {
        let Some(link) = self.peers.disconnect(peer) else { return };
        self.subscriptions.remove_peer(peer);
        step.gap(peer, link.outbox.close(&mut self.cache), GapCause::LinkDown);
        self.abandon_intake(step, peer, link.intake);
    }

    pub(super) fn set_congested(&mut self, link: LinkId, is_congested: bool) {
        if let Some(link) = self.peers.on_link(link).and_then(|peer| self.peers.touch_link(peer)) {
            link.is_congested = is_congested;
        }
    }

    pub(super) fn set_policy(&mut self, step: &mut Step<'_>, link: LinkId, policy: LinkPolicy) {
        let Some(peer) = self.peers.on_link(link) else { return };
        let Some(link) = self.peers.touch_link(peer) else { return };
        (link.priority, link.outside_score, link.push) =
            (policy.priority, policy.score, policy.push);
        if link.dialect == Dialect::Envelope {
            self.on_req(step, peer, "", policy.filters);
        }
    }

    pub(super) fn on_req(
        &mut self,
        step: &mut Step<'_>,
        peer: PeerId,
        id: &str,
        filters: Vec<Filter>,
    ) {
        // Deployed clients may send the same REQ twice on one stream.
        let is_same = |open: &[CompiledFilter]| {
            open.len() == filters.len()
                && open.iter().zip(&filters).all(|(open, new)| *open == CompiledFilter::new(new))
        };
        if self.subscriptions.get(peer, id).is_some_and(is_same) {
            return;
        }
        let result = self.subscriptions.subscribe(peer, SubscriptionId::new(id), &filters);
        let id = if result == Err(SubscribeError::IdTooLong) { "" } else { id };
        step.emit(Action::PeerSubscribed {
            peer,
            subscription: SubscriptionId::new(id),
            filters,
            result,
        });
        match result {
            Ok(()) => self.sending(step).start_replay(peer, id),
            Err(SubscribeError::IdTooLong) => {}
            Err(_) => {
                // The peer takes the old filters to be gone, and would charge us for their events.
                self.on_close(peer, id);
                let link = self
                    .peers
                    .link(peer)
                    .filter(|link| link.session.is_some() && !link.is_congested);
                link.into_iter()
                    .for_each(|link| step.send(link.id, compact::end_of_replay(id, true)));
            }
        }
    }

    pub(super) fn end_replay(&mut self, peer: PeerId, subscription: &SubscriptionId) {
        if let Some(session) = self.peers.touch_link(peer).and_then(|link| link.session.as_mut()) {
            session.ends.release(subscription.as_str());
        }
    }

    pub(super) fn on_close(&mut self, peer: PeerId, id: &str) {
        self.subscriptions.unsubscribe(peer, &SubscriptionId::new(id));
        if let Some(link) = self.peers.touch_link(peer) {
            link.outbox.cancel_replay(id);
            link.session.iter_mut().for_each(|session| session.ends.cancel(id));
        }
    }
}
