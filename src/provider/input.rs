//! What can happen to a provider.

use alloc::vec::Vec;

use bytes::Bytes;
use nostr::event::EventId;
use nostr::filter::Filter;
use nostr::key::PublicKey;

use super::client_write::ClientWrite;
use super::links::{LinkEvent, MeshInput, NotForProviders};
use crate::event::VerifiedEvent;
use crate::id::{RequestId, SourceId};
use crate::outbox::{Record, Saved};
use crate::pasted::Pointer;
use crate::relay::client;
use crate::router::{Answer, Policy, Query, Route, Target};
use crate::wire::nip01::Reason;
use crate::{mesh, moderation};

/// A request of the application's, or news from a link or a source.
///
/// Requests of every sort share one space of request IDs. An ID is free again once
/// its request is done, refused or closed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Input {
    /// The time of [`next_deadline`](crate::Machine::next_deadline) has come.
    Tick,
    /// Send an event to its sources at once. It ends in one
    /// [`PublishDone`](super::Action::PublishDone). Subscribers here get it once a local index or
    /// the mesh has taken it.
    Publish {
        /// Repeated in the outcomes.
        request: RequestId,
        /// What to send.
        event: VerifiedEvent,
        /// With `None` it goes to every source, but a [private](crate::filter::is_private) one to no
        /// mesh. Otherwise it goes to these and no other, and is served to no client. Name a local
        /// index too, if the event is to be kept. Roles and policy hold either way.
        targets: Option<Vec<Target>>,
    },
    /// Publish a new version of a replaceable or addressable event, unless the sources have a newer one
    /// than it was made from. It ends as a `Publish` does, or is refused as
    /// [`Outdated`](crate::router::Refusal::Outdated) or [`Unproved`](crate::router::Refusal::Unproved).
    Edit {
        /// Repeated in the outcomes.
        request: RequestId,
        /// The new version.
        event: VerifiedEvent,
        /// The version that it was made from, or `None` if it is the first.
        base: Option<VerifiedEvent>,
        /// Whether to go on after 2 s, although a source that may have a newer version has not answered.
        insists: bool,
    },
    /// Send an event to each source once that is listening for the replies, which are
    /// [delivered](super::Action::Deliver). It is not queued, and follows no relay lists. Unless it is
    /// cancelled, it ends in one [`RequestDone`](super::Action::RequestDone).
    Request {
        /// Repeated with each reply.
        request: RequestId,
        /// What to send.
        event: VerifiedEvent,
        /// Which new events are replies, and at which sources. The timeout is 60 s unless it has one.
        replies: Query,
    },
    /// Find one event: here at once if it is stored, and otherwise together with other lookups. It ends in
    /// one [`LookupDone`](super::Action::LookupDone).
    Lookup {
        /// Repeated in the outcome.
        request: RequestId,
        /// Which event.
        pointer: Pointer,
    },
    /// Count stored events, at relays by NIP-45. It ends in one [`CountDone`](super::Action::CountDone).
    Count {
        /// Repeated in the outcome.
        request: RequestId,
        /// What to count. Limits play no part, and the timeout is 3 s unless it has one.
        query: Query,
    },
    /// Fetch stored events. It ends in one [`QueryDone`](super::Action::QueryDone).
    Query {
        /// Repeated in the outcome.
        request: RequestId,
        /// What to fetch.
        query: Query,
    },
    /// Open a feed: [`Deliver`](super::Action::Deliver) the events of the local indexes at once, then
    /// each source's stored ones as they come, and new ones until closed. One
    /// [`QueryDone`](super::Action::QueryDone) without events says how each source has answered. A
    /// source is backfilled whenever it comes up, and is `Active` only while nothing of it is missing.
    Subscribe {
        /// Repeated with each event.
        request: RequestId,
        /// What to deliver. A limit holds for each source, and one of 0 asks for new events alone.
        /// The timeout is for the report.
        query: Query,
    },
    /// Have a feed reach further back, by so many events of the filters that have a `limit`. Another
    /// [`QueryDone`](super::Action::QueryDone) follows them.
    LoadMore {
        /// One that is no open feed is ignored.
        request: RequestId,
        /// How many more it is to be whole for.
        events: usize,
    },
    /// Replace a feed's filters. Of one that has only gained authors, only those are read. Another
    /// [`QueryDone`](super::Action::QueryDone) follows, or a [`Refused`](super::Action::Refused) that ends it.
    SetFilters {
        /// One that is no open feed is ignored.
        request: RequestId,
        /// What to deliver from now on.
        filters: Vec<Filter>,
    },
    /// A feed's reader is behind, or has caught up. Meanwhile the feed reads no further in the local
    /// indexes, and its report's time stands still.
    Pause {
        /// One that is no open feed is ignored.
        request: RequestId,
        /// False lets it go on.
        is_paused: bool,
    },
    /// End a request of any sort at every source. Nothing more is reported for it.
    Cancel {
        /// One that is not open is ignored.
        request: RequestId,
    },
    /// Replace the policy, also for open requests.
    SetPolicy(Policy),
    /// Authenticate (NIP-42) as this key from now on, where the [policy](Policy::auth) allows: `Sign`
    /// will name it. To add it again makes it the latest, and forgets what its signer has declined.
    AddAccount(PublicKey),
    /// Close the connections on which this key may have authenticated, and use it no more.
    RemoveAccount(PublicKey),
    /// Fill the store from an [export](crate::store::EventStore::export), telling no subscriber.
    Restore {
        /// Repeated by [`Restored`](super::Action::Restored).
        request: RequestId,
        /// The export.
        #[cfg_attr(feature = "serde", serde(with = "crate::serde_bytes"))]
        json: Bytes,
    },
    /// Bring the local indexes and a relay in line on a filter, by NIP-77 or else by paging. It ends
    /// in one [`SyncDone`](super::Action::SyncDone). Subscribers here get what comes down.
    Sync {
        /// Repeated in the outcome.
        request: RequestId,
        /// One of the config's relays. Its route needs the query role for the way down, and the publish
        /// role for the way up.
        relay: SourceId,
        /// Which events. Event policy holds both ways.
        filter: Filter,
        /// Which way.
        direction: client::Direction,
    },
    /// Add a relay, which open subscriptions and feeds take up. It ends in
    /// [`SourceAdded`](super::Action::SourceAdded) or [`SourceRefused`](super::Action::SourceRefused).
    AddRelay {
        /// Its ID must be free. If the provider has a relay at that URL, `SourceAdded` names that one.
        relay: client::RelayConfig,
        /// Takes the place of the default route.
        route: Option<Route>,
    },
    /// Add a source of the embedder's, likewise.
    AddSource(Route),
    /// Remove a relay or a source of the embedder's. It ends in
    /// [`SourceRemoved`](super::Action::SourceRemoved) or `SourceRefused`. Public events that wait for a
    /// relay go to any that replaces it, and the others wait until it is added again.
    RemoveSource(SourceId),
    /// Take an event out of the outbox. Relays that have it keep it.
    Withdraw {
        /// Which one.
        event_id: EventId,
    },
    /// The device is online again. Every relay's backoff ends, and every open connection is probed.
    NetworkUp,

    /// From the mesh's transport, unless a [`Net`](crate::net::Net) is that. Make it with `try_from`.
    Mesh(MeshInput),
    /// From a connection to a relay.
    Client(LinkEvent),
    /// From a connection of a Nostr client.
    Server(LinkEvent),
    /// From a source of the embedder's.
    Source(Answer),
    /// Answers a relay client's [`Sign`](client::Action::Sign).
    Signed {
        /// The relay that sent the challenge.
        relay: SourceId,
        /// The token of the action.
        request: RequestId,
        /// The signed challenge. `None`, or any other event, declines.
        event: Option<VerifiedEvent>,
    },
    /// Answers a relay client's [`FetchInformation`](client::Action::FetchInformation).
    Information {
        /// The relay that it describes.
        relay: SourceId,
        /// The body of the HTTP response, 256 KiB at most.
        #[cfg_attr(feature = "serde", serde(with = "crate::serde_bytes"))]
        document: Bytes,
    },
    /// Takes up what an earlier run has saved of a durable outbox. Send it at every start, even with no
    /// records: until then a publish is refused.
    RestoreOutbox {
        /// The latest record of each event that was not erased, in any order.
        records: Vec<Record>,
    },
    /// Answers the outbox's [`Save`](crate::outbox::Action::Save).
    Saved(Saved),
    /// From the database that keeps the relay's bans and allow lists: all of them at the start, and then
    /// each change once it is stored. They govern what comes from clients, peers and relays.
    Moderate(moderation::Update),
    /// Answers [`Judge`](super::Action::Judge).
    Judged {
        /// From that action.
        write: ClientWrite,
        /// A refusal is what the client's `OK` says.
        verdict: Result<(), Reason>,
    },
}

impl Input {
    /// The request that it starts, if any.
    pub fn request(&self) -> Option<RequestId> {
        match *self {
            Self::Publish { request, .. }
            | Self::Edit { request, .. }
            | Self::Request { request, .. }
            | Self::Lookup { request, .. }
            | Self::Count { request, .. }
            | Self::Query { request, .. }
            | Self::Subscribe { request, .. }
            | Self::Sync { request, .. } => Some(request),
            _ => None,
        }
    }

    /// A [`Publish`](Self::Publish) that names no targets.
    pub fn publish(request: RequestId, event: VerifiedEvent) -> Self {
        Self::Publish { request, event, targets: None }
    }
}

impl TryFrom<mesh::Input> for Input {
    type Error = NotForProviders;

    fn try_from(input: mesh::Input) -> Result<Self, NotForProviders> {
        match input {
            mesh::Input::Tick => Ok(Self::Tick),
            input => input.try_into().map(Self::Mesh),
        }
    }
}
