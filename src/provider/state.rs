//! How much a provider holds.

use crate::relay::{client, server};
use crate::{mesh, nip65, outbox, router, store};

/// The size of every table of a [`Provider`](super::Provider). A part that it lacks is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct RetainedState {
    /// The router's, which has every request: the application's, and those of clients and peers.
    pub router: router::RetainedState,
    /// The application's lookups, edits and requests that await replies.
    pub app_requests: usize,
    /// Queries that wait for mesh peers.
    pub mesh_queries: usize,
    /// Events that wait for a busy mesh.
    pub mesh_backlog: usize,
    /// Peers whose share of the local indexes' time is counted.
    pub mesh_askers: usize,
    /// The index of the events that the mesh has carried lately.
    pub mesh_index: Option<store::RetainedState>,
    /// The store's.
    pub store: Option<store::RetainedState>,
    /// The mesh's.
    pub mesh: Option<mesh::RetainedState>,
    /// The relay links'.
    pub client: Option<client::RetainedState>,
    /// The serving end's.
    pub server: Option<server::RetainedState>,
    /// The outbox's.
    pub outbox: Option<outbox::RetainedState>,
    /// That of the planner for outbox routing.
    pub nip65: Option<nip65::RetainedState>,
}
