//! What can happen to a provider.

use bytes::Bytes;

use crate::event::VerifiedEvent;
use crate::id::RequestId;
use crate::mesh;
use crate::relay::{client, server};
use crate::router::{self, Policy, Query};

/// A request of the application's, or news from a link or a source.
///
/// Queries, subscriptions and publishes share one space of request IDs. An ID is free again once
/// its request is done, refused or closed.
///
/// The last four variants wrap a part's own input type, so that a driver written for that part fits.
/// Each lists what it passes on. Anything else comes back as [`Ignored`](super::Action::Ignored), as
/// does input for a part that is not there.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Input {
    /// The time of [`next_deadline`](crate::Machine::next_deadline) has come.
    Tick,
    /// Send an event to every source at once. It ends in one
    /// [`PublishDone`](super::Action::PublishDone). Subscribers here get it once a local index or
    /// the mesh has taken it.
    Publish {
        /// Repeated in the outcomes.
        request: RequestId,
        /// What to send.
        event: VerifiedEvent,
    },
    /// Fetch stored events. It ends in one [`QueryDone`](super::Action::QueryDone).
    Query {
        /// Repeated in the outcome.
        request: RequestId,
        /// What to fetch.
        query: Query,
    },
    /// Deliver new events until closed.
    Subscribe {
        /// Repeated with each event.
        request: RequestId,
        /// What to deliver. Its limits and timeout bear on the history alone.
        query: Query,
        /// Whether stored events come first, in one [`QueryDone`](super::Action::QueryDone).
        with_history: bool,
    },
    /// End a request of any sort at every source. Nothing more is reported for it.
    Cancel {
        /// One that is not open is ignored.
        request: RequestId,
    },
    /// Replace the policy, also for open requests.
    SetPolicy(Policy),
    /// Fill the store from an [export](crate::store::EventStore::export), telling no subscriber.
    Restore {
        /// Repeated by [`Restored`](super::Action::Restored).
        request: RequestId,
        /// The export.
        #[cfg_attr(feature = "serde", serde(with = "crate::serde_bytes"))]
        json: Bytes,
    },

    /// From the mesh's transport: all but `Tick`, `Publish`, `Replay`, `EndReplay`, `Subscribe` and
    /// `Cancel`.
    Mesh(mesh::Input),
    /// From a connection to a relay: `LinkUp`, `Received`, `LinkDown` and `Signed`.
    Client(client::Input),
    /// From a connection of a Nostr client: `LinkUp`, `Received`, `Congested`, `Drained` and
    /// `LinkDown`.
    Server(server::Input),
    /// From a source of the embedder's: `Heard`, `Missed`, and every input that has an `attempt`.
    Source(router::Input),
}
