//! How an event enters the cache and starts to spread.

use super::cache::Seq;
use super::send::Origin;
use super::{Mesh, PublishError, Step};
use crate::event::VerifiedEvent;
use crate::id::PeerId;

impl Mesh {
    pub(super) fn publish(
        &mut self,
        step: &mut Step<'_>,
        event: VerifiedEvent,
        only_to: Option<PeerId>,
    ) -> Result<(), PublishError> {
        self.check_publishable(step, &event)?;
        if self.cache.find(&event.id()).is_none() && !self.flow.admits(&self.cache, event.size()) {
            return Err(PublishError::Busy);
        }
        let seq = self.keep(step, event, self.config.max_hops);
        match only_to {
            Some(peer) => self.sending(step).tell_again(peer, seq),
            None => self.spread(step, seq, Origin::Here),
        }
        Ok(())
    }

    pub(super) fn check_publishable(
        &self,
        step: &Step<'_>,
        event: &VerifiedEvent,
    ) -> Result<(), PublishError> {
        let (bytes, limit) = (event.size(), self.config.max_event_bytes);
        if event.is_expired(step.unix) {
            Err(PublishError::Expired)
        } else if bytes > limit {
            Err(PublishError::TooLarge { bytes, limit })
        } else if !self.config.allows(event.kind()) {
            Err(PublishError::KindNotAllowed)
        } else {
            Ok(())
        }
    }

    /// Caches an event from any source, and ends the attempt to fetch it if there is one.
    pub(super) fn keep(&mut self, step: &mut Step<'_>, event: VerifiedEvent, hops: u8) -> Seq {
        let id = event.id();
        let settled = self.settle_fetch(&event);
        let seq = self.cache.insert(step.now, event, hops.max(settled.onward_hops));
        self.delivered.insert(step.now, id, ());
        let mut sending = self.sending(step);
        settled.providers.iter().for_each(|&peer| sending.note_has(peer, seq));
        settled.askers.iter().for_each(|&peer| sending.serve(peer, seq));
        seq
    }

    /// Tells the best `fanout` interested peers now, and the others shortly.
    pub(super) fn spread(&mut self, step: &mut Step<'_>, seq: Seq, origin: Origin) {
        let salt = self.tie_break;
        if !self.sending(step).tell_fanout(seq, origin, salt) {
            return;
        }
        // Republishing must not grow the queue without end.
        if self.deferred.len() >= self.config.max_cached_events {
            return self.sending(step).tell_everyone(seq);
        }
        self.cache.pin(seq);
        self.deferred.push_back((step.now + self.config.fanout_delay, seq));
    }
}
