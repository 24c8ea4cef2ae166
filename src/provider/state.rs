//! How much a provider holds.

use crate::relay::{client, server};
use crate::{mesh, nip65, outbox, router, store};

/// The size of every table of a [`Provider`](super::Provider). A part that it lacks is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct RetainedState {
    /// Open requests: the application's, and those made for clients and peers.
    pub requests: usize,
    /// IDs remembered so that an event is kept once.
    pub taken_in: usize,
    /// Events that wait for a local index to vet them.
    #[cfg_attr(feature = "serde", serde(default))]
    pub unvetted: usize,
    /// Queries that wait for mesh peers.
    pub mesh_queries: usize,
    /// Events that wait for a busy mesh.
    pub mesh_backlog: usize,
    /// Peers whose share of the local indexes' time is counted.
    pub mesh_askers: usize,
    /// The index of the events that the mesh has carried lately.
    pub mesh_index: Option<store::RetainedState>,
    /// The router's.
    pub router: router::RetainedState,
    /// The store's.
    pub store: Option<store::RetainedState>,
    /// The mesh's.
    pub mesh: Option<mesh::RetainedState>,
    /// The relay links'.
    pub client: Option<client::RetainedState>,
    /// The serving end's.
    pub server: Option<server::RetainedState>,
    /// Open feeds, those that look up relay lists included.
    #[cfg_attr(feature = "serde", serde(default))]
    pub feeds: usize,
    /// The IDs that they remember.
    #[cfg_attr(feature = "serde", serde(default))]
    pub feed_ids: usize,
    /// The outbox's.
    pub outbox: Option<outbox::RetainedState>,
    /// That of the planner for outbox routing.
    pub nip65: Option<nip65::RetainedState>,
}
