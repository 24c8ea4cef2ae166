//! What goes into the server and what comes out.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use core::net::IpAddr;

use bytes::Bytes;
use nostr::event::EventId;
use nostr::filter::Filter;
use nostr::key::PublicKey;
use nostr::types::Timestamp;

use crate::error::Excerpt;
use crate::event::VerifiedEvent;
use crate::filter::Audience;
use crate::id::{LinkId, RequestId};
use crate::wire::nip01::{Count, DecodeError, Hint, Reason};

/// What can happen to a [`Server`](super::Server). An unknown link or request is ignored.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Input {
    /// The deadline has come.
    Tick,
    /// A client has connected.
    LinkUp {
        /// The driver's name for the connection.
        link: LinkId,
    },
    /// A client has connected from an address that is known, so it shares that address's limits.
    Accepted {
        /// The driver's name for the connection.
        link: LinkId,
        /// Where the client is, behind any proxy.
        address: IpAddr,
    },
    /// Close the connections of addresses that the owner has blocked.
    Expel {
        /// One of IPv6 stands for its /64.
        addresses: Vec<IpAddr>,
    },
    /// A client has sent a WebSocket message.
    Received {
        /// The connection.
        link: LinkId,
        /// The whole message.
        #[cfg_attr(feature = "serde", serde(with = "crate::serde_bytes"))]
        message: Bytes,
    },
    /// The event of the next `Received`, which the driver has verified already, say on another thread. If
    /// that message has any other, it is checked as usual.
    Verified {
        /// The event.
        event: VerifiedEvent,
    },
    /// Bytes have been read that are no whole message: a pong, or a part of one. A driver that sees
    /// only whole messages leaves this out.
    Arriving {
        /// The connection.
        link: LinkId,
        /// How many bytes.
        read: usize,
        /// How much of a message is now held while the rest has yet to come. Report it also once it
        /// is zero again.
        held: usize,
    },
    /// The driver's queue for a client is full. Nothing is sent to it until [`Input::Drained`].
    Congested {
        /// The connection.
        link: LinkId,
    },
    /// The driver's queue for a client has room again.
    Drained {
        /// The connection.
        link: LinkId,
    },
    /// A connection has ended.
    LinkDown {
        /// The connection.
        link: LinkId,
    },
    /// Answers [`Action::Query`].
    Stored {
        /// The query's token.
        request: RequestId,
        /// In any order. The server applies the filters and their limits again.
        events: Vec<VerifiedEvent>,
        /// Whether these are all that match, if the owner knows.
        hint: Option<Hint>,
    },
    /// Refuses or ends a subscription or a sync, before or after its query is answered.
    End {
        /// Its token.
        request: RequestId,
        /// What the `CLOSED` or the `NEG-ERR` says.
        reason: Reason,
    },
    /// Answers [`Action::Publish`]. Subscribers get the event only through [`Input::Live`].
    Verdict {
        /// The token of the publish.
        request: RequestId,
        /// Whether the event was taken.
        accepted: bool,
        /// What the `OK` says.
        reason: Reason,
    },
    /// A new event, for every subscription that it matches.
    Live {
        /// The event.
        event: VerifiedEvent,
        /// A subscription whose `search` it matches by the owner's own judgement. The event is then
        /// for that one alone, and only if the server's search would not find it.
        found_for: Option<RequestId>,
    },
    /// Tells a client something about a subscription that stays open, in a `NOTICE` that names it.
    Notice {
        /// The subscription's token.
        request: RequestId,
        /// What to say.
        text: Excerpt,
    },
    /// Answers [`Action::List`].
    Listed {
        /// The sync's token.
        request: RequestId,
        /// The dates and IDs, in any order.
        items: Vec<(Timestamp, EventId)>,
        /// Whether those are all. If not, the sync is refused.
        is_complete: bool,
    },
    /// Answers [`Action::Count`].
    Counted {
        /// Its token.
        request: RequestId,
        /// How many events match.
        count: Count,
    },
    /// A request has cost work, which its client pays for by waiting. Send it before the answer.
    Charge {
        /// The token of a subscription, a sync or a publish.
        request: RequestId,
        /// In the units of [`work_rate`](super::Config::work_rate).
        work: usize,
    },
    /// A query or a listing has gone to a worker that all clients share, such as a database's thread.
    /// Its client starts nothing else, and pays for the time, until [`Input::Worked`] or the answer.
    Working {
        /// Its token.
        request: RequestId,
    },
    /// The owner has read what it stores, although the answer may still wait for other sources. That
    /// ends any [`Input::Working`], and frees the memory that was reserved for the answer.
    Worked {
        /// The token of the subscription or the sync.
        request: RequestId,
    },
    /// The owner holds this much more for an answer, which counts towards
    /// [`max_memory_bytes`](super::Config::max_memory_bytes) until it is given.
    Gathered {
        /// The subscription's token.
        request: RequestId,
        /// The size of the events that have come since the last such input.
        bytes: usize,
    },
}

/// What a [`Server`](super::Server) asks of its driver or its owner, or tells them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[must_use = "the driver must carry out the action"]
#[non_exhaustive]
pub enum Action {
    /// Send a WebSocket text message.
    #[non_exhaustive]
    Send {
        /// The connection.
        link: LinkId,
        /// The whole message.
        message: String,
    },
    /// Send a WebSocket ping. It needs no answer: the write shows whether the client has vanished,
    /// and keeps proxies from closing a quiet connection.
    #[non_exhaustive]
    Ping {
        /// The connection.
        link: LinkId,
    },
    /// Close a connection and drop its queue. The server has forgotten it already.
    #[non_exhaustive]
    Disconnect {
        /// The connection.
        link: LinkId,
        /// Why.
        reason: DisconnectReason,
    },
    /// A subscription has had its turn, and wants matching events through [`Input::Live`].
    #[non_exhaustive]
    Subscribed {
        /// Its token.
        request: RequestId,
        /// The client.
        link: LinkId,
        /// At least one. Each can match something, and has a `limit`.
        filters: Vec<Filter>,
    },
    /// Answer with [`Input::Stored`] or [`Input::End`]. It follows [`Action::Subscribed`], unless
    /// every `limit` is zero.
    #[non_exhaustive]
    Query {
        /// The subscription's token.
        request: RequestId,
        /// The subscription's filters whose `limit` is not zero.
        filters: Vec<Filter>,
        /// What the client may see. The server hides the rest, but only the owner can do so before
        /// the limits apply.
        #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "Audience::sees_all"))]
        audience: Audience,
    },
    /// A subscription has ended, and with it any unanswered query. It comes once for each
    /// [`Action::Subscribed`], whoever ended it.
    #[non_exhaustive]
    Unsubscribed {
        /// Its token.
        request: RequestId,
    },
    /// A client has published an event. Answer with [`Input::Verdict`].
    #[non_exhaustive]
    Publish {
        /// The token of the publish.
        request: RequestId,
        /// The client.
        link: LinkId,
        /// The event, which has not expired. Pass on no protected event and no draft, and keep
        /// private messages from those who would serve them to anyone.
        event: VerifiedEvent,
        /// The keys that the client has proved. A refusal with `auth-required:` challenges it.
        #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "Vec::is_empty"))]
        keys: Vec<PublicKey>,
        /// Where the client is, if that is known.
        #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "Option::is_none"))]
        address: Option<IpAddr>,
    },
    /// A client has sent something invalid. It has been told, and keeps its connection.
    #[non_exhaustive]
    BadMessage {
        /// The client.
        link: LinkId,
        /// What was wrong.
        error: DecodeError,
    },
    /// For the log: a client's proof (NIP-42) is for a URL that is not among this relay's. That is
    /// what happens behind a proxy, until the operator names its URL.
    #[non_exhaustive]
    UnknownName {
        /// The client.
        link: LinkId,
        /// What it was told.
        reason: Excerpt,
    },
    /// A client wants to sync. Answer with [`Input::Listed`] or [`Input::End`].
    #[non_exhaustive]
    List {
        /// The sync's token.
        request: RequestId,
        /// Which events. It can match something, and has a `limit` only if the client gave one.
        filter: Box<Filter>,
        /// What the client may see. The server cannot check this.
        audience: Audience,
        /// With more matches than this, the owner can stop and say that the list is not complete.
        max_items: usize,
    },
    /// A client wants to know how many events match. Answer with [`Input::Counted`] or [`Input::End`].
    #[non_exhaustive]
    Count {
        /// Its token.
        request: RequestId,
        /// An event counts once if it matches any. A `limit` plays no part.
        filters: Vec<Filter>,
        /// What the client may see. The server cannot check this.
        audience: Audience,
        /// With more matches than this, the owner can stop and call its count approximate.
        max_count: usize,
    },
    /// A client no longer waits for the answer to an [`Action::Count`].
    #[non_exhaustive]
    CancelCount {
        /// Its token.
        request: RequestId,
    },
    /// A sync has ended before its [`Action::List`] was answered.
    #[non_exhaustive]
    CancelList {
        /// Its token.
        request: RequestId,
    },
}

/// Why the server closes a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum DisconnectReason {
    /// `max_clients` are connected already.
    #[error("too many clients")]
    TooManyClients,
    /// `max_clients_per_address` are connected from its address already.
    #[error("too many connections from this address")]
    TooManyFromAddress,
    /// The operator has blocked its address.
    #[error("this address is blocked")]
    Blocked,
    /// The client has exceeded `max_backlog_bytes`, or has been congested for 30 s.
    #[error("the client does not read fast enough")]
    TooSlow,
    /// All clients together have reached `max_memory_bytes`, and this one is the first to give way.
    #[error("the relay is short of memory, and this client holds the most")]
    Heaviest,
    /// A message has stalled for 30 s, or after its first 30 s has averaged under 4 KiB a second.
    #[error("a message has not arrived in time")]
    Overdue,
    /// All connections together hold 32 MiB of unfinished messages, and this has the oldest large one.
    #[error("too many messages are unfinished")]
    Overloaded,
    /// A provider that has no server was given a client.
    #[error("this node serves no clients")]
    NoServer,
}

/// The size of everything that a [`Server`](super::Server) holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
#[non_exhaustive]
pub struct RetainedState {
    /// Connections.
    pub clients: usize,
    /// The addresses that they come from, apart from loopback.
    pub addresses: usize,
    /// Open subscriptions.
    pub subscriptions: usize,
    /// Their filters.
    pub filters: usize,
    /// Events that await a verdict.
    pub pending_publishes: usize,
    /// Output that waits for clients to read.
    pub backlog_bytes: usize,
    /// Live events that wait for a query's answer.
    pub held_bytes: usize,
    /// Stored events whose live copy would be recognised.
    pub overlap_ids: usize,
    /// Live events that would be recognised.
    pub remembered_events: usize,
    /// Subscriptions and syncs that wait for their turn.
    pub waiting_requests: usize,
    /// Open syncs.
    pub syncs: usize,
    /// The events that they list.
    pub sync_items: usize,
    /// `COUNT`s that have yet to be answered.
    pub counts: usize,
    /// What counts towards `max_memory_bytes`.
    pub memory_bytes: usize,
    /// Running timers, beside the one for each client's ping.
    pub timers: usize,
}

/// What a [`Server`](super::Server) has done since its start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Totals {
    /// The connections that it has admitted.
    pub connections: u64,
    /// Those that it has turned away or closed.
    pub disconnections: u64,
    /// The `REQ` messages that it has read.
    pub requests: u64,
    /// The events that it has answered with `OK true`.
    pub accepted_events: u64,
    /// Those that it has answered with `OK false`.
    pub refused_events: u64,
    /// The bytes of the messages that it has been given.
    pub received_bytes: u64,
    /// The bytes of those that it has sent.
    pub sent_bytes: u64,
}
