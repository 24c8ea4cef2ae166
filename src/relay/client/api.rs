//! What goes into the client and what comes out.

use alloc::string::String;
use alloc::vec::Vec;

use bytes::Bytes;
use nostr::event::EventId;
use nostr::filter::Filter;
use nostr::key::PublicKey;
use nostr::types::{RelayUrl, Timestamp};

use super::challenge::Challenge;
use super::config::RelayConfig;
use crate::error::Excerpt;
use crate::event::VerifiedEvent;
use crate::id::{LinkId, RequestId, SourceId};
use crate::wire::nip01::{Count, DecodeError, Reason};

/// What can happen to a [`Client`](super::Client).
///
/// A request is named by its relay and its token together. Using a name that is still in use cancels
/// the earlier request. Input for a link that has ended is ignored.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Input {
    /// The deadline has come.
    Tick,
    /// The connection of an [`Action::Connect`] is open.
    LinkUp {
        /// The connection.
        link: LinkId,
    },
    /// A relay has sent a WebSocket message.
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
    /// A connection has ended, or could not be opened.
    LinkDown {
        /// The connection.
        link: LinkId,
    },
    /// Asks for stored events, page after page, until each filter has its `limit` or the relay has
    /// no more. A filter that has to be split can bring its `limit` for each part. Any number of [`Action::Deliver`] and one [`Action::Fetched`] follow.
    Fetch {
        /// Whom to ask.
        relay: SourceId,
        /// The request's token.
        request: RequestId,
        /// An event must match one of these.
        filters: Vec<Filter>,
    },
    /// Asks how many stored events match (NIP-45). One [`Action::Counted`] follows.
    Count {
        /// Whom to ask.
        relay: SourceId,
        /// The request's token.
        request: RequestId,
        /// An event counts once if it matches any of these. They must fit one message.
        filters: Vec<Filter>,
    },
    /// Asks for new events from now on, across reconnects. `limit` plays no part: for history, fetch.
    Subscribe {
        /// Whom to ask.
        relay: SourceId,
        /// The request's token.
        request: RequestId,
        /// An event must match one of these.
        filters: Vec<Filter>,
        /// Whether the owner reads the whole history once it has [`CaughtUp`](Action::CaughtUp). The
        /// first connection then reads no look-back, and the stored events that the live `REQ` brings
        /// are delivered.
        #[cfg_attr(feature = "serde", serde(default))]
        reads_history: bool,
    },
    /// Publishes an event, as soon as there is a connection. One [`Action::Published`] follows.
    Publish {
        /// Where to.
        relay: SourceId,
        /// The request's token.
        request: RequestId,
        /// The event.
        event: VerifiedEvent,
    },
    /// Ends a request. Nothing more is said about it.
    Cancel {
        /// Its relay.
        relay: SourceId,
        /// Its token.
        request: RequestId,
    },
    /// Answers [`Action::Sign`].
    Signed {
        /// The relay that sent the challenge.
        relay: SourceId,
        /// The token of the action.
        request: RequestId,
        /// The signed [`Challenge::to_unsigned`]. `None`, or any other event, declines.
        event: Option<VerifiedEvent>,
    },
    /// A relay's NIP-11 document, whose limits the client then keeps. It answers
    /// [`Action::FetchInformation`].
    Information {
        /// The relay that it describes.
        relay: SourceId,
        /// The body of the HTTP response, 256 KiB at most.
        #[cfg_attr(feature = "serde", serde(with = "crate::serde_bytes"))]
        document: Bytes,
    },
    /// The network is back. Every backoff ends, and every open connection is probed.
    NetworkUp,
    /// Compares a filter's events with the relay's, by NIP-77 or else by paging, and carries the
    /// differences across. [`Action::Deliver`]s, then [`Action::Supply`]s, and one [`Action::Synced`]
    /// follow. It takes as long as it makes progress.
    Sync {
        /// With whom.
        relay: SourceId,
        /// The request's token.
        request: RequestId,
        /// Which events.
        filter: Filter,
        /// Which way.
        direction: Direction,
        /// The date and ID of each matching event that you hold, in any order.
        items: Vec<(Timestamp, EventId)>,
    },
    /// Answers [`Action::Supply`].
    Supplied {
        /// The sync's relay.
        relay: SourceId,
        /// Its token.
        request: RequestId,
        /// Those of the events that you have and will part with. Any other is ignored.
        events: Vec<VerifiedEvent>,
    },
    /// Adds a relay, or is answered with [`Action::NotAdded`].
    AddRelay(RelayConfig),
    /// Closes a relay's connection and forgets it. Its requests end as [`Failure::UnknownRelay`].
    RemoveRelay {
        /// One that is not there is ignored.
        relay: SourceId,
    },
}

/// Which way a sync carries events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Direction {
    /// From the relay.
    Down,
    /// To the relay.
    Up,
    /// Each side gets what it lacks.
    Both,
}

/// What a [`Client`](super::Client) asks of its driver or its owner, or tells them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[must_use = "the driver must carry out the action"]
#[non_exhaustive]
pub enum Action {
    /// Open a WebSocket, and answer with [`Input::LinkUp`] or [`Input::LinkDown`].
    #[non_exhaustive]
    Connect {
        /// The relay.
        relay: SourceId,
        /// The client's name for the connection, unique among its own.
        link: LinkId,
        /// The relay's address.
        url: RelayUrl,
        /// Whether to connect only to an address that is [public](crate::nip65::is_public), after the
        /// name is resolved.
        #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "core::ops::Not::not"))]
        public_only: bool,
    },
    /// Send a WebSocket text message.
    #[non_exhaustive]
    Send {
        /// The connection.
        link: LinkId,
        /// The whole message.
        message: String,
    },
    /// Send a WebSocket ping, if the platform can, and report the pong as [`Input::Arriving`].
    #[non_exhaustive]
    Ping {
        /// The connection.
        link: LinkId,
    },
    /// Fetch a relay's NIP-11 document for [`Input::Information`]. A failure needs no answer.
    #[non_exhaustive]
    FetchInformation {
        /// The relay.
        relay: SourceId,
        /// The relay's address.
        url: RelayUrl,
        /// As for [`Connect`](Self::Connect).
        public_only: bool,
        /// How long it is worth waiting.
        timeout: core::time::Duration,
    },
    /// Close a connection, or stop opening it. The client has forgotten it already.
    #[non_exhaustive]
    Disconnect {
        /// The connection.
        link: LinkId,
        /// Why.
        reason: DisconnectReason,
    },
    /// Answer with [`Input::Signed`]. It comes only for a relay that has `authenticate` set.
    #[non_exhaustive]
    Sign {
        /// The relay that demands it.
        relay: SourceId,
        /// The token to repeat, which the client picks.
        request: RequestId,
        /// What to sign.
        challenge: Challenge,
        /// Whose signature it must be, if the relay's config names an [`account`](RelayConfig::account).
        #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "Option::is_none"))]
        account: Option<PublicKey>,
    },
    /// An event that matches a fetch, a subscription or a sync, and has not expired. It comes once.
    #[non_exhaustive]
    Deliver {
        /// The relay that sent it.
        relay: SourceId,
        /// The request that it matches.
        request: RequestId,
        /// The event.
        event: VerifiedEvent,
    },
    /// A fetch has ended. Its events stand, whatever the outcome.
    #[non_exhaustive]
    Fetched {
        /// Its relay.
        relay: SourceId,
        /// Its token.
        request: RequestId,
        /// How it ended.
        outcome: FetchOutcome,
    },
    /// A count has ended.
    #[non_exhaustive]
    Counted {
        /// Its relay.
        relay: SourceId,
        /// Its token.
        request: RequestId,
        /// What the relay says. It is approximate also if the relay may count more after `AUTH`.
        result: Result<Count, Failure>,
    },
    /// A subscription is up to date, for the first time or after [`Action::Interrupted`].
    #[non_exhaustive]
    CaughtUp {
        /// Its relay.
        relay: SourceId,
        /// Its token.
        request: RequestId,
        /// Whether events may be missing: from the interruption, or because the relay hides them.
        has_gap: bool,
    },
    /// A subscription has no connection, no room at the relay, or has not caught up within
    /// `request_timeout`. The client keeps trying, and delivers what it can meanwhile.
    #[non_exhaustive]
    Interrupted {
        /// Its relay.
        relay: SourceId,
        /// Its token.
        request: RequestId,
        /// Whether the connection stands, so that the cause is one of the others.
        #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "core::ops::Not::not"))]
        is_connected: bool,
    },
    /// A subscription has ended for good.
    #[non_exhaustive]
    Ended {
        /// Its relay.
        relay: SourceId,
        /// Its token.
        request: RequestId,
        /// `None` if there is nothing left that could match.
        failure: Option<Failure>,
    },
    /// A publish has ended.
    #[non_exhaustive]
    Published {
        /// Its relay.
        relay: SourceId,
        /// Its token.
        request: RequestId,
        /// How it ended.
        outcome: PublishOutcome,
    },
    /// The relay lacks these events of a sync. Answer with one [`Input::Supplied`].
    #[non_exhaustive]
    Supply {
        /// Its relay.
        relay: SourceId,
        /// Its token.
        request: RequestId,
        /// At most 64 of the sync's `items`.
        ids: Vec<EventId>,
    },
    /// A sync has ended.
    #[non_exhaustive]
    Synced {
        /// Its relay.
        relay: SourceId,
        /// Its token.
        request: RequestId,
        /// How it ended.
        report: SyncReport,
    },
    /// A relay that was [`Failure::Busy`] has finished a request since.
    #[non_exhaustive]
    Ready {
        /// The relay.
        relay: SourceId,
    },
    /// A relay has sent a `NOTICE`.
    #[non_exhaustive]
    Notice {
        /// The relay.
        relay: SourceId,
        /// Its text.
        text: Excerpt,
    },
    /// A relay's message was dropped. The connection stays up.
    #[non_exhaustive]
    BadMessage {
        /// The relay.
        relay: SourceId,
        /// What was wrong.
        error: Fault,
    },
    /// An [`Input::AddRelay`] has a setting out of range, or an ID in use.
    #[non_exhaustive]
    NotAdded {
        /// The relay.
        relay: SourceId,
        /// What is wrong.
        reason: Excerpt,
    },
}

/// How a fetch ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum FetchOutcome {
    /// Each filter got its `limit`, or all that the relay has.
    Complete,
    /// The relay may hold events that were asked for, and paging cannot reach them.
    CutShort,
    /// It, or one of its filters, was given up.
    Failed(Failure),
    /// The relay may show more after `AUTH`: it has hinted so, or has sent a challenge that stands
    /// unanswered.
    Restricted,
}

/// How a sync ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct SyncReport {
    /// `Complete` if every difference was found, and carried across in the direction asked for.
    pub outcome: FetchOutcome,
    /// Whether the differences were found with NIP-77, and not by paging.
    pub is_reconciled: bool,
    /// Events that came from the relay.
    pub received: usize,
    /// Events that the relay accepted.
    pub sent: usize,
    /// Events that the relay lacks, and that were not supplied, may not be forwarded, were refused or
    /// got no `OK`.
    pub unsent: usize,
}

impl SyncReport {
    /// The report of a sync that has not begun.
    pub(crate) fn failed(failure: Failure) -> Self {
        let outcome = FetchOutcome::Failed(failure);
        Self { outcome, is_reconciled: false, received: 0, sent: 0, unsent: 0 }
    }
}

/// How a publish ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum PublishOutcome {
    /// The relay has the event. The reason is usually empty, or says `duplicate:`.
    Accepted(Reason),
    /// The relay refused the event, or was never sent it.
    Failed(Failure),
    /// The event was sent, and no `OK` came by the deadline.
    Unknown,
}

/// Why a request failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Failure {
    /// The relay said no, to the request or to our `AUTH`.
    #[error("the relay refused: {0}")]
    Refused(Reason),
    /// There is no connection to the relay.
    #[error("the relay cannot be reached")]
    Unreachable,
    /// `request_timeout` has passed.
    #[error("the relay did not answer in time")]
    TimedOut,
    /// `max_requests` or `max_publish_bytes` is used up. [`Action::Ready`] follows.
    #[error("too many requests are under way")]
    Busy,
    /// It exceeds `max_message_bytes`, `max_filters` or `max_sync_events`, or cannot be split to fit
    /// the relay's limit.
    #[error("the request is too large")]
    TooLarge,
    /// The event has expired, has kind 22242 (NIP-42) or is protected (NIP-70) and not the signer's.
    #[error("the event must not be forwarded")]
    NotForwardable,
    /// The config does not name this relay.
    #[error("no such relay")]
    UnknownRelay,
    /// The relay does not answer `COUNT` (NIP-45).
    #[error("the relay does not count")]
    DoesNotCount,
}

/// What was wrong with a relay's message.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Fault {
    /// It could not be read, or its event did not verify.
    #[error(transparent)]
    Invalid(DecodeError),
    /// Its event does not match the filters that it was sent for.
    #[error("the event was not asked for")]
    OutsideFilter,
    /// Its `AUTH` challenge is over 1,024 bytes.
    #[error("the challenge is too long")]
    LongChallenge,
    /// Its NIP-11 document cannot be read. The limits known so far stand.
    #[error("the relay's information document cannot be read: {0}")]
    BadDocument(Excerpt),
}

/// Why the client closes a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum DisconnectReason {
    /// It did not open, or answer a probe, within `connect_timeout`.
    #[error("the relay does not answer")]
    Unresponsive,
    /// Nothing needs it. The next request opens another.
    #[error("the connection is not in use")]
    Unused,
    /// A message has stalled for 30 s, or after its first 30 s has averaged under 4 KiB a second.
    #[error("a message has not arrived in time")]
    Overdue,
    /// All connections together hold 32 MiB of unfinished messages, and this has the oldest large one.
    #[error("too many messages are unfinished")]
    Overloaded,
}

/// The size of everything that a [`Client`](super::Client) holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct RetainedState {
    /// Connections that are open or opening.
    pub links: usize,
    /// Fetches, subscriptions, publishes and syncs under way.
    pub requests: usize,
    /// `REQ`s that are open at relays.
    pub open_reqs: usize,
    /// The size of the published events that await an `OK`.
    pub publish_bytes: usize,
    /// IDs that requests keep so as not to repeat an event.
    pub remembered_events: usize,
    /// Running timers.
    pub timers: usize,
}
