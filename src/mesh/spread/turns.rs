//! Each link's turn to send, the timers, and the pressure of a full cache.

use alloc::vec::Vec;

use super::reconcile::bad_negentropy;
use super::sender::Sender;
use super::{SendState, Spread, Subscriber};
use crate::event::VerifiedEvent;
use crate::mesh::shares::Class;
use crate::mesh::slot::Peer;
use crate::mesh::step::Step;
use crate::time::{Instant, earliest};

impl Spread {
    /// Sends a slice of what waits for the peer.
    pub(crate) fn take_turn(&mut self, step: &mut Step<'_>, peer: Peer) {
        if self.sending.send_queue(peer).has_work()
            && let Some(mut sender) = self.sending.to(step, &self.subscriptions, peer)
        {
            sender.flush();
        }
    }

    /// Closes the replays that have been offered in full.
    pub(crate) fn end_replays(&mut self, step: &mut Step<'_>, peer: Peer) {
        let send_queue = self.sending.send_queue(peer);
        step.say(peer, |link, out| send_queue.send_ends(link, out));
    }

    pub(crate) fn is_asked_to_reconcile(&mut self, peer: Peer) -> bool {
        self.sending.send_queue(peer).extras().responder.has_job()
    }

    /// Goes on with showing the peer which of our events `matches` a subscription of ours.
    pub(crate) fn reconcile(
        &mut self,
        step: &mut Step<'_>,
        peer: Peer,
        matches: impl FnMut(&str, &VerifiedEvent) -> bool,
    ) {
        let Some(Sender { peer: id, link, send_queue, cache, scans, out, .. }) =
            self.sending.to(step, &self.subscriptions, peer)
        else {
            return;
        };
        let responder = &mut send_queue.extras().responder;
        if link.is_congested() {
            return responder.expire(out.now);
        }
        match responder.work(out.now, cache, matches, out.config, scans) {
            Ok(Some((session, reply))) => link.sync_reply(out, session, &reply),
            Ok(None) => {}
            Err(error) => step.charge(id, None, bad_negentropy(error)),
        }
    }

    /// Returns when the peer next needs [`Self::expire_pins`] and a turn.
    pub(crate) fn end_turn(&mut self, step: &Step<'_>, peer: Peer) -> Option<Instant> {
        self.sending.recount(peer);
        let send_queue = self.sending.subscribers[peer].send_queue.as_ref()?;
        send_queue.next_deadline(step.now, step.config, step.peers.link(peer)?)
    }

    pub(crate) fn expire_pins(&mut self, step: &mut Step<'_>, peer: Peer, is_patient: bool) {
        if let Some(Sender { link, send_queue, cache, out, .. }) =
            self.sending.to(step, &self.subscriptions, peer)
        {
            send_queue.expire_pins(cache, out.now, out.config, link.window(), is_patient);
        }
    }

    /// `offers_wait` says whether our own fetching is being held up.
    pub(crate) fn tick(&mut self, step: &mut Step<'_>, offers_wait: bool) {
        while let Some(&(_, seq)) = self.deferred.front().filter(|(due, _)| *due <= step.now) {
            self.deferred.pop_front();
            self.tell_everyone(step, seq);
            self.sending.cache.unpin(seq);
        }
        while let Some(held) = self.reserve.pop_due(step.now) {
            self.tell_reserved(step, held);
        }
        if self.next_stall_check(step.peers.connected()).is_some_and(|due| due <= step.now) {
            self.charge_stalls(step, offers_wait);
        }
    }

    pub(crate) fn next_deadline(&self, links: usize) -> Option<Instant> {
        let deferred = self.deferred.front().map(|(due, _)| *due);
        earliest([deferred, self.reserve.next_deadline(), self.next_stall_check(links)])
    }

    pub(crate) fn expire(&mut self, now: Instant) {
        self.sending.cache.expire(now);
    }

    pub(crate) fn next_expiry(&self) -> Option<Instant> {
        self.sending.cache.next_expiry()
    }

    /// Returns the first class that pressure holds back, or none, if that has changed.
    #[inline]
    pub(crate) fn update_pressure(
        &mut self,
        step: &mut Step<'_>,
        offers_wait: bool,
    ) -> Option<Option<Class>> {
        if self.flow.is_calm(&self.sending.cache) {
            return None;
        }
        let is_on = self.flow.needs_pressure(&self.sending.cache);
        if is_on != self.flow.is_under_pressure() {
            self.charge_stalls(step, offers_wait);
            self.flow.set_pressure(step.now, is_on);
        }
        if self.flow.has_refused() {
            self.look_for_room(step);
        }
        let held_back = self.flow.held_back(&self.sending.cache);
        (core::mem::replace(&mut self.held_back, held_back) != held_back).then_some(held_back)
    }

    fn look_for_room(&mut self, step: &Step<'_>) {
        for class in Class::ALL {
            if self.flow.refused_bytes(class).is_some_and(|bytes| self.has_room(step, class, bytes))
            {
                self.flow.note_room(class);
            }
        }
    }

    /// Whether room has come, since the last call, for an event that [`Self::admits`] refused.
    pub(crate) fn take_new_room(&mut self) -> bool {
        self.flow.take_new_room()
    }

    /// To be called before a link is added. The time in which one peer was alone is charged to nobody.
    pub(crate) fn expect_company(&mut self, step: &Step<'_>) {
        if step.peers.connected() <= 1 {
            self.flow.take_stall(step.now);
        }
    }

    /// One peer alone can keep no other waiting.
    fn next_stall_check(&self, links: usize) -> Option<Instant> {
        if links > 1 { self.flow.next_stall_check() } else { None }
    }

    /// Charges the time under pressure to the peers that are furthest behind.
    fn charge_stalls(&mut self, step: &mut Step<'_>, offers_wait: bool) {
        let Some(stall) = self.flow.take_stall(step.now) else { return };
        let pins = |peer| self.sending.pins(peer);
        let most = step.peers.linked().map(pins).max().unwrap_or(0);
        let behind = Vec::from_iter(step.peers.linked().filter(|&peer| pins(peer) > most / 2));
        // If all are equally slow, none keeps another waiting, and the publisher can bear it.
        let work_waits = offers_wait || self.flow.has_refused();
        if !work_waits || behind.len() == step.peers.connected() || self.is_patient(step) {
            return;
        }
        let SendState { cache, subscribers, .. } = &mut self.sending;
        for peer in behind {
            step.peers.book_turn(peer);
            let Subscriber { send_queue, stalls, .. } = &mut subscribers[peer];
            stalls.add(step.now, stall);
            if let Some(send_queue) = send_queue.as_mut()
                && !stalls.may_pin(step.now)
            {
                send_queue.stop_pinning(cache);
            }
        }
    }
}
