//! The events that a provider holds in memory.

use super::mesh_index::MeshIndex;
use crate::event::VerifiedEvent;
use crate::router::Known;
use crate::store::EventStore;

#[derive(Clone, Debug)]
pub(super) struct Indexes {
    pub(super) store: Option<EventStore>,
    /// A provider with a mesh has one.
    pub(super) mesh_index: Option<MeshIndex>,
}

impl Known for Indexes {
    fn is_obsolete(&self, event: &VerifiedEvent) -> bool {
        let mut all = self.store.iter().chain(self.mesh_index.iter().map(MeshIndex::events));
        all.any(|index| index.is_obsolete(event))
    }
}
