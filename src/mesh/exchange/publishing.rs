//! Events that the embedder gives the mesh, and the cache that all new events go into.

use super::{Exchange, claim_of};
use crate::event::VerifiedEvent;
use crate::id::RequestId;
use crate::mesh::action::{Action, PublishError};
use crate::mesh::admit;
use crate::mesh::shares::Class;
use crate::mesh::snapshot::Snapshot;
use crate::mesh::spread::{Origin, Path, Seq};

impl Exchange<'_> {
    pub(super) fn on_publish(&mut self, request: RequestId, event: VerifiedEvent) {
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

    /// Goes on until one finds no room, which has `Spread` watch for room again.
    pub(super) fn publish_waiting(&mut self) {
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

    pub(super) fn report_published(
        &mut self,
        request: RequestId,
        result: Result<(), PublishError>,
    ) {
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
    pub(super) fn check_room(
        &mut self,
        event: &VerifiedEvent,
        class: Class,
    ) -> Result<(), PublishError> {
        admit::check_publishable(self.step.config, self.step.unix, event)?;
        if self.spread.admits(&self.step, event, class) { Ok(()) } else { Err(PublishError::Busy) }
    }

    /// Caches an event from any source, and ends the attempt to fetch it if there is one.
    pub(super) fn keep(
        &mut self,
        event: VerifiedEvent,
        hops: u8,
        path: Option<Path>,
        class: Class,
    ) -> Seq {
        let (now, id, truth) = (self.step.now, event.id(), claim_of(&event));
        let settled = self.track(|tracker, host| tracker.settle(host, id, truth));
        let seq = self.spread.keep(now, event, hops.max(settled.onward_hops), path, class);
        self.interests.note_delivered(now, id);
        for &peer in &settled.offerers {
            self.spread.note_has(&mut self.step, peer, seq);
        }
        for &peer in &settled.askers {
            self.spread.serve(&mut self.step, peer, seq);
        }
        seq
    }

    pub(super) fn restore(&mut self, snapshot: Snapshot) {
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

/// Gift wraps (NIP-59), and the messages of an MLS group (NIP-EE).
fn has_throwaway_author(event: &VerifiedEvent) -> bool {
    matches!(event.kind().as_u16(), 445 | 1_059 | 21_059)
}
