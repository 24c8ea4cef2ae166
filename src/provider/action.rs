//! What a provider asks of its driver, and tells the application.

use alloc::vec::Vec;

use nostr::event::EventId;
use nostr::key::PublicKey;
use nostr::types::{RelayUrl, Timestamp};

use super::client_write::ClientWrite;
use crate::error::Excerpt;
use crate::event::VerifiedEvent;
use crate::id::{RequestId, SourceId};
use crate::relay::{client, server};
use crate::router::{
    Ask, CountReport, DeliveryStatus, Provenance, PublishOutcome, PublishReport, QueryReport,
    Refusal, Removal,
};
use crate::store::{RestoreError, Restored};
use crate::{mesh, outbox};

/// `Mesh`, `Client`, `Server`, `Source` and `Outbox` are for the driver. The rest are for the
/// application.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[must_use = "the driver must carry out the action"]
#[non_exhaustive]
pub enum Action {
    /// For the mesh's transport: `Send`, `Disconnect`, `Admit` if the driver verifies or judges, and
    /// news of peers.
    Mesh(mesh::Action),
    /// For the connections to relays: `Connect`, `Send`, `Ping`, `Disconnect`, `FetchInformation` and `Sign`, and as news `Notice`
    /// and `BadMessage`.
    Client(client::Action),
    /// For the connections of Nostr clients: `Send`, `Ping` and `Disconnect`, and as news `BadMessage` and
    /// `UnknownName`.
    Server(server::Action),
    /// For a source of the embedder's. A local index is never asked to subscribe, since the provider
    /// delivers what it accepts.
    Source(Ask),
    /// With [`judges_writes`](super::Config::judges_writes): say whether a client's event is taken. Answer
    /// with [`Judged`](super::Input::Judged), within the server's `answer_timeout`.
    Judge(ClientWrite),
    /// A query's answer, or how each source has answered a subscription.
    #[non_exhaustive]
    QueryDone {
        /// The input's token.
        request: RequestId,
        /// What was found, and who did not answer in full.
        report: QueryReport,
    },
    /// An event for a subscription.
    #[non_exhaustive]
    Deliver {
        /// The subscription's token.
        request: RequestId,
        /// The first copy to arrive.
        event: VerifiedEvent,
        /// Where it came from.
        from: Provenance,
        /// Whether it has only now been published, and does not come out of a source's history.
        #[cfg_attr(feature = "serde", serde(default))]
        is_live: bool,
    },
    /// An event that a subscription has delivered is no longer one of its own.
    #[non_exhaustive]
    Removed {
        /// The subscription's token.
        request: RequestId,
        /// The event.
        event_id: EventId,
        /// Why.
        reason: Removal,
    },
    /// A lookup is over, though its event may still be refreshed.
    #[non_exhaustive]
    LookupDone {
        /// The input's token.
        request: RequestId,
        /// What was found.
        lookup: Lookup,
    },
    /// A count is over.
    #[non_exhaustive]
    CountDone {
        /// The input's token.
        request: RequestId,
        /// How many events there are, and by whose word.
        report: CountReport,
    },
    /// No more replies are awaited: the time is up, or every source elsewhere has refused the event.
    #[non_exhaustive]
    RequestDone {
        /// The input's token.
        request: RequestId,
        /// What became of the event at each source.
        report: PublishReport,
    },
    /// A source of a subscription has come up, lagged or gone down.
    #[non_exhaustive]
    Status {
        /// The subscription's token.
        request: RequestId,
        /// The source.
        source: SourceId,
        /// Its address, if it is a relay.
        #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "Option::is_none"))]
        url: Option<RelayUrl>,
        /// Its state now.
        status: DeliveryStatus,
        /// The state of the whole subscription.
        overall: DeliveryStatus,
        /// Why it is down, if it is.
        reason: Option<Excerpt>,
    },
    /// A subscription may lack events of one source. Query for them.
    #[non_exhaustive]
    Gap {
        /// The subscription's token.
        request: RequestId,
        /// The source.
        source: SourceId,
        /// Its address, if it is a relay.
        #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "Option::is_none"))]
        url: Option<RelayUrl>,
        /// When it last delivered. A missing event can be dated earlier.
        since: Timestamp,
    },
    /// One source has answered a publish.
    #[non_exhaustive]
    PublishProgress {
        /// The input's token.
        request: RequestId,
        /// The source.
        source: SourceId,
        /// Its answer.
        outcome: PublishOutcome,
    },
    /// A publish is over.
    #[non_exhaustive]
    PublishDone {
        /// The input's token.
        request: RequestId,
        /// Every source's answer.
        report: PublishReport,
    },
    /// A request was not started.
    #[non_exhaustive]
    Refused {
        /// The input's token.
        request: RequestId,
        /// Why.
        reason: Refusal,
    },
    /// There is room again after [`Refusal::Busy`].
    Ready,
    /// The outcome of [`Restore`](super::Input::Restore).
    #[non_exhaustive]
    Restored {
        /// The input's token.
        request: RequestId,
        /// What was stored, or why nothing was.
        result: Result<Restored, RestoreError>,
    },
    /// The provider passed an event on of its own accord, for a client or to keep it, and a source
    /// failed, did not answer or, if it is not local, refused. A mesh with lanes has failed if no
    /// neighbour carries or wants a client's event, though it goes on offering that to new links.
    #[non_exhaustive]
    NotPassedOn {
        /// The event.
        event_id: EventId,
        /// The source.
        source: SourceId,
        /// Its answer.
        outcome: PublishOutcome,
    },
    /// From the outbox: `Save` and `Erase` if it is durable, and as news `Done` and `Unreadable`.
    Outbox(outbox::Action),
    /// A sync is over.
    #[non_exhaustive]
    SyncDone {
        /// The input's token.
        request: RequestId,
        /// It is `CutShort` also if a local index could not list or store something.
        report: client::SyncReport,
    },
    /// For the log: a source that Nostr clients' subscriptions use has gone down, come back or lost
    /// events. The clients have been told.
    #[non_exhaustive]
    Upstream {
        /// The source.
        source: SourceId,
        /// Its state now.
        status: DeliveryStatus,
        /// Why it is down, if it is.
        reason: Option<Excerpt>,
        /// Whether the last such news was that it is down.
        #[cfg_attr(feature = "serde", serde(default))]
        was_lost: bool,
    },
    /// For the log: a relay has refused an event for now, or has not answered. The outbox will send
    /// it again.
    #[non_exhaustive]
    Deferred {
        /// The event.
        event_id: EventId,
        /// The relay.
        source: SourceId,
        /// Its answer.
        outcome: PublishOutcome,
    },
    /// With outbox routing, the authors of a feed that none of their own relays is serving. It
    /// replaces the last such list. They are read from the configured relays meanwhile.
    #[non_exhaustive]
    Uncovered {
        /// The feed's token.
        request: RequestId,
        /// In ascending order. It is empty once all are covered again.
        authors: Vec<PublicKey>,
    },
    /// The provider has a new source: at the application's word, or because a relay list names it.
    #[non_exhaustive]
    SourceAdded {
        /// The source. A listed relay has the same ID each time.
        source: SourceId,
        /// Its address, if it is a relay.
        url: Option<RelayUrl>,
    },
    /// A source is gone.
    #[non_exhaustive]
    SourceRemoved {
        /// The source.
        source: SourceId,
    },
    /// A source was not added or removed, or has spoken though the provider lacks it.
    #[non_exhaustive]
    SourceRefused {
        /// The source.
        source: SourceId,
        /// What is wrong.
        reason: Excerpt,
    },
}

/// The result of a lookup.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Lookup {
    /// The event, or the newest version that is known.
    pub event: Option<VerifiedEvent>,
    /// Whether every source that ought to hold it has been heard within the last ten minutes, or the
    /// event with that ID is here. If not, there may be a newer version, or one where none was found.
    pub is_complete: bool,
}
