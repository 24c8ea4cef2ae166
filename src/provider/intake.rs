//! Where a new event goes: to subscribers, to the local indexes and on to other sources.

use super::Provider;
use super::machine::{Step, is_local};
use super::requests::Owner;
use crate::event::VerifiedEvent;
use crate::id::SourceId;
use crate::relay::{may_forward, server};
use crate::router::{self, Route};

impl Provider {
    pub(super) const MAX_TAKEN_IN: usize = 4_096;

    /// A source that keeps no subscriptions has a new event.
    pub(super) fn hear(&mut self, step: &mut Step<'_>, source: SourceId, event: &VerifiedEvent) {
        if self.is_local(source) {
            self.announce(step, source, event);
        } else if self.admits(source, event) {
            self.tell_router(step, router::Input::Heard { source, event: event.clone() });
            self.take_in(step, source, event);
        }
    }

    /// Gives subscribers an event that needs no keeping.
    pub(super) fn announce(
        &mut self,
        step: &mut Step<'_>,
        source: SourceId,
        event: &VerifiedEvent,
    ) {
        if self.admits(source, event) {
            self.tell_router(step, router::Input::Heard { source, event: event.clone() });
            self.tell_server(step, server::Input::Live { event: event.clone() });
        }
    }

    /// Gives clients an event from elsewhere, and keeps and shares it as the config says.
    pub(super) fn take_in(&mut self, step: &mut Step<'_>, source: SourceId, event: &VerifiedEvent) {
        if self.taken_in.contains(&event.id()) {
            return;
        }
        self.taken_in.push_within(Self::MAX_TAKEN_IN, event.id(), ());
        self.tell_server(step, server::Input::Live { event: event.clone() });
        let (keep, share) = (self.config.keep, self.config.share && may_forward(event));
        let reach = |route: &Route| keep && is_local(route) || share && route.source == Self::MESH;
        self.publish(step, Owner::Keep(event.id()), event, Some(source), &reach);
    }

    pub(super) fn publish(
        &mut self,
        step: &mut Step<'_>,
        owner: Owner,
        event: &VerifiedEvent,
        origin: Option<SourceId>,
        reach: &dyn Fn(&Route) -> bool,
    ) {
        let (request, event) = (self.requests.open(owner), event.clone());
        self.tell_router_within(step, router::Input::Publish { request, event, origin }, reach);
    }

    fn admits(&self, source: SourceId, event: &VerifiedEvent) -> bool {
        self.router.listens_to(source)
            && self.router.allows(source, event)
            && !self.is_obsolete(event)
    }
}
