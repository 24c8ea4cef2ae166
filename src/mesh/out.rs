//! Where the actions of one input go.

use alloc::vec::Vec;

use bytes::Bytes;

use super::action::{Action, GapCause};
use super::config::Config;
use crate::id::{LinkId, PeerId};
use crate::time::Instant;
use crate::wire::Inventory;

pub(crate) struct Out<'a> {
    pub(crate) now: Instant,
    pub(crate) config: &'a Config,
    actions: &'a mut Vec<Action>,
    sent_bytes: usize,
    shared_offer: Option<(Inventory, Bytes)>,
}

impl<'a> Out<'a> {
    pub(crate) fn new(now: Instant, config: &'a Config, actions: &'a mut Vec<Action>) -> Self {
        Self { now, config, actions, sent_bytes: 0, shared_offer: None }
    }

    /// The driver cannot report congestion in the middle of an input, so we keep count.
    pub(crate) fn sent_bytes(&self) -> usize {
        self.sent_bytes
    }

    pub(crate) fn emit(&mut self, action: Action) {
        self.actions.push(action);
    }

    pub(crate) fn send(&mut self, link: LinkId, record: Bytes) {
        self.sent_bytes += record.len();
        self.emit(Action::Send { link, record });
    }

    pub(crate) fn gap(&mut self, peer: PeerId, events: usize, cause: GapCause) {
        if events > 0 {
            self.emit(Action::Gap { peer, events, cause });
        }
    }

    /// The record of an offer that is the same for every peer, written once for all of them.
    pub(crate) fn shared_offer(
        &mut self,
        offer: Inventory,
        write: impl FnOnce() -> Bytes,
    ) -> Bytes {
        self.shared_offer.take_if(|(latest, _)| *latest != offer);
        self.shared_offer.get_or_insert_with(|| (offer, write())).1.clone()
    }
}
