//! Noticing that this node has been cut off for longer than its peers' caches go back.
//!
//! Nobody can count what is gone, so there are only signs: we have had no link for that long, or a
//! new link brings an event from our own lifetime that is about to leave its cache.

use nostr::event::Kind;
use nostr::types::Timestamp;

use super::action::{Action, GapCause};
use super::slot::{Peer, PerPeer};
use super::step::Step;
use crate::event::VerifiedEvent;
use crate::time::Instant;

#[derive(Clone, Debug, Default)]
pub(super) struct Absence {
    /// The date of our first link or subscription. Nothing older was ours to miss.
    started: Option<Timestamp>,
    alone_since: Option<Instant>,
    /// Until when each link may still be replaying its cache, unless it has had its gap.
    replaying_until: PerPeer<Instant>,
}

impl Absence {
    pub(super) fn on_subscribe(&mut self, step: &Step<'_>) {
        if self.started.is_none() {
            (self.started, self.alone_since) = (Some(step.unix), Some(step.now));
        }
    }

    pub(super) fn connect(&mut self, step: &mut Step<'_>, peer: Peer, is_subscribed: bool) {
        self.started.get_or_insert(step.unix);
        let is_long = |since: Instant| since + step.config.cache_ttl < step.now;
        if self.alone_since.take().is_some_and(is_long) && is_subscribed {
            report(step, peer);
        } else {
            self.replaying_until.get_or_insert_with(peer, || step.now + step.config.route_ttl);
        }
    }

    pub(super) fn disconnect(&mut self, step: &Step<'_>, peer: Peer) {
        self.replaying_until.remove(peer);
        if step.peers.connected() == 0 {
            self.alone_since = Some(step.now);
        }
    }

    pub(super) fn on_news(&mut self, step: &mut Step<'_>, peer: Peer, event: &VerifiedEvent) {
        let is_late = event.created_at() < step.unix - step.config.cache_ttl / 4 * 3;
        if is_late
            // Gift wraps are dated back on purpose (NIP-59).
            && event.kind() != Kind::GiftWrap
            && self.started.is_some_and(|started| started <= event.created_at())
            && self.replaying_until.remove(peer).is_some_and(|until| step.now < until)
        {
            report(step, peer);
        }
    }
}

fn report(step: &mut Step<'_>, peer: Peer) {
    step.out.emit(Action::Gap { peer: step.peers.id(peer), events: 0, cause: GapCause::Absence });
}
