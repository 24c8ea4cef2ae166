//! What a part has at hand during one input.

use nostr::event::EventId;
use nostr::types::Timestamp;

use super::action::{Action, GapCause, Offence};
use super::config::Config;
use super::link::Link;
use super::out::Out;
use super::peers::Peers;
use super::slot::Peer;
use crate::id::PeerId;
use crate::time::Instant;

pub(crate) struct Step<'a> {
    pub(crate) now: Instant,
    pub(crate) unix: Timestamp,
    pub(crate) config: &'a Config,
    pub(crate) peers: &'a mut Peers,
    pub(crate) out: Out<'a>,
}

impl Step<'_> {
    /// Has the peer's link say something, if it has one.
    pub(crate) fn say(&mut self, peer: Peer, say: impl FnOnce(&mut Link, &mut Out<'_>)) {
        if let Some(link) = self.peers.link_mut(peer) {
            say(link, &mut self.out);
        }
    }

    pub(crate) fn gap(&mut self, peer: Peer, events: usize, cause: GapCause) {
        self.out.gap(self.peers.id(peer), events, cause);
    }

    /// A peer that has been forgotten is reported all the same.
    pub(crate) fn charge(&mut self, id: PeerId, event_id: Option<EventId>, offence: Offence) {
        if let Some(peer) = self.peers.find(id) {
            self.peers.book_turn(peer);
            self.peers.evidence_mut(peer).charge(self.now, &offence);
        }
        self.out.emit(Action::Misbehaved { peer: id, event_id, offence });
    }
}
