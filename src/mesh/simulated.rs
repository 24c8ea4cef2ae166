//! Two shortcuts for a mesh in the simulator, where a run is millions of steps. Neither changes an
//! action.

use alloc::sync::Arc;

use hashbrown::HashMap;
use nostr::event::EventId;

use super::inspect::PeerTables;
use super::{Mesh, RetainedState};
use crate::event::VerifiedEvent;
use crate::id::PeerId;
use crate::seed::QuickSalt;

/// Events that have verified already. A copy with the very same bytes needs no second check.
pub(crate) type Preverified = Arc<HashMap<EventId, VerifiedEvent, QuickSalt>>;

#[derive(Clone, Debug, Default)]
pub(super) struct Simulated {
    preverified: Preverified,
    /// What each peer held after its last turn, so that the sum needs no walk over all of them.
    held: HashMap<PeerId, PeerTables, QuickSalt>,
    total: PeerTables,
}

impl Mesh {
    /// To be called before the first input.
    pub(crate) fn simulate(&mut self, preverified: Preverified) {
        self.simulated = Some(Simulated { preverified, ..Simulated::default() });
    }

    pub(super) fn preverified(&self, id: &EventId) -> Option<&VerifiedEvent> {
        self.simulated.as_ref()?.preverified.get(id)
    }

    pub(super) fn recount(&mut self, peer: PeerId) {
        let Some(Simulated { held, total, .. }) = &mut self.simulated else { return };
        let now = self.peers.get(peer).map(PeerTables::of);
        let before = match now {
            Some(now) => held.insert(peer, now),
            None => held.remove(&peer),
        };
        *total = total.replacing(before.unwrap_or_default(), now.unwrap_or_default());
    }

    /// [`Self::retained_state`] in constant time, but for `unanswered_offers`, which can fall
    /// without its peer having a turn.
    pub(crate) fn simulated_state(&self) -> RetainedState {
        self.state_with(self.simulated.as_ref().map(|sim| sim.total).unwrap_or_default())
    }
}
