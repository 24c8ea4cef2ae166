//! What a router asks of sources, and what it tells the application.

use alloc::vec::Vec;

use nostr::event::EventId;
use nostr::types::Timestamp;

use super::{
    Ask, CountReport, DeliveryStatus, Provenance, PublishOutcome, PublishReport, QueryReport,
};
use crate::error::Excerpt;
use crate::event::VerifiedEvent;
use crate::id::{RequestId, SourceId};
use crate::pasted::PasteError;

/// The first is for a source, and the rest are for the application.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[must_use = "the driver must carry out the action"]
#[allow(clippy::large_enum_variant, reason = "the large one is the common one")]
#[non_exhaustive]
pub enum Action {
    /// For a [source](Ask::source).
    Ask(Ask),
    /// A query's answer, or how each source has answered a subscription.
    #[non_exhaustive]
    QueryDone {
        /// Which one.
        request: RequestId,
        /// The events, and what may be missing.
        report: QueryReport,
    },
    /// An event for a subscription.
    #[non_exhaustive]
    Deliver {
        /// Which subscription.
        request: RequestId,
        /// The event.
        event: VerifiedEvent,
        /// The source that had it first.
        from: Provenance,
        /// Whether it has only now been published, and does not come out of a source's history.
        #[cfg_attr(feature = "serde", serde(default))]
        is_live: bool,
    },
    /// An event that a subscription has delivered is no longer one of its own.
    #[non_exhaustive]
    Removed {
        /// Which subscription.
        request: RequestId,
        /// The event.
        event_id: EventId,
        /// Why.
        reason: Removal,
    },
    /// One source of a subscription has been confirmed, has lagged or has failed.
    #[non_exhaustive]
    Status {
        /// Which subscription.
        request: RequestId,
        /// Which source.
        source: SourceId,
        /// How that source stands.
        status: DeliveryStatus,
        /// How all the subscription's sources stand together.
        overall: DeliveryStatus,
        /// Why the source is closed, if it is.
        reason: Option<Excerpt>,
    },
    /// A subscription may lack events of one source that no backfill brings. Query for them.
    #[non_exhaustive]
    Gap {
        /// Which subscription.
        request: RequestId,
        /// Which source.
        source: SourceId,
        /// When the source was last known to deliver. Events can be dated earlier than they arrive.
        since: Timestamp,
    },
    /// One source's part in a publish is over. Others may still be pending.
    #[non_exhaustive]
    PublishProgress {
        /// Which publish.
        request: RequestId,
        /// Which source.
        source: SourceId,
        /// What became of the event there.
        outcome: PublishOutcome,
    },
    /// Every source's part in a publish is over.
    #[non_exhaustive]
    PublishDone {
        /// Which publish.
        request: RequestId,
        /// Each source's outcome.
        report: PublishReport,
    },
    /// A request was not started.
    #[non_exhaustive]
    Refused {
        /// Which one.
        request: RequestId,
        /// Why.
        reason: Refusal,
    },
    /// There is room again after [`Refusal::Busy`].
    Ready,
    /// [`SetRoutes`](super::Input::SetRoutes) was not valid, and changed nothing.
    #[non_exhaustive]
    RoutesRefused {
        /// What is wrong.
        reason: Excerpt,
    },
    /// A [`Count`](super::Input::Count) is over.
    #[non_exhaustive]
    CountDone {
        /// Which one.
        request: RequestId,
        /// How many events there are, and by whose word.
        report: CountReport,
    },
    /// A [`List`](super::Input::List) is over.
    #[non_exhaustive]
    ListDone {
        /// Which one.
        request: RequestId,
        /// At most `max_items`, each once, in ascending order.
        items: Vec<(Timestamp, EventId)>,
        /// Whether these are all that the local indexes hold.
        is_complete: bool,
    },
}

impl Action {
    /// The application's request that it is about, if any.
    pub(crate) fn request(&self) -> Option<RequestId> {
        match *self {
            Self::QueryDone { request, .. }
            | Self::Deliver { request, .. }
            | Self::Removed { request, .. }
            | Self::CountDone { request, .. }
            | Self::Status { request, .. }
            | Self::Gap { request, .. }
            | Self::PublishProgress { request, .. }
            | Self::PublishDone { request, .. }
            | Self::Refused { request, .. }
            | Self::ListDone { request, .. } => Some(request),
            _ => None,
        }
    }
}

/// Why an event has left a subscription.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Removal {
    /// Its author has deleted it (NIP-09), or has vanished (NIP-62).
    Deleted,
    /// There is a newer version, which follows if it matches.
    Replaced,
    /// Its expiration time has come (NIP-40).
    Expired,
    /// A new policy drops it by its ID, its author, its kind or its date.
    Muted,
    /// The filters that it was delivered for have been taken away.
    Unmatched,
}

/// Why a request was not started. Each message starts with a NIP-01 prefix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Refusal {
    /// An open request has this ID. That one goes on.
    #[error("duplicate: the request ID is in use")]
    InUse,
    /// `max_requests` are open. [`Action::Ready`] will follow.
    #[error("rate-limited: too many open requests")]
    Busy,
    /// It exceeds `max_filters`.
    #[error("invalid: too many filters")]
    TooManyFilters,
    /// It exceeds `max_filter_cost`.
    #[error("invalid: the filters list too many values or searches")]
    TooCostly,
    /// The event's expiration time has come (NIP-40).
    #[error("invalid: the event has expired")]
    Expired,
    /// The event is of kind 22242, which only ever answers one relay's challenge (NIP-42).
    #[error("invalid: an authentication event cannot be published")]
    Authentication,
    /// Event policy drops the event, for this reason.
    #[error("blocked: {0}")]
    Policy(Excerpt),
    /// A provider's outbox has no room for the event.
    #[error("rate-limited: the outbox is full")]
    OutboxFull,
    /// A provider's outbox is durable, and its driver has not yet sent it `RestoreOutbox`.
    #[error("error: the driver has not restored the outbox")]
    OutboxNotRestored,
    /// There is no source of this ID.
    #[error("invalid: there is no source {0}")]
    NoSuchSource(SourceId),
    /// A publish names a relay, and the provider is `local-only`.
    #[error("blocked: this node uses no relay")]
    NoRelays,
    /// A filter's `#p` or `#e` has a value that looks like NIP-19 text, and would match nothing.
    #[error("invalid: a value of #p or #e is {0}")]
    TagValue(PasteError),
    /// The kind has no versions, so none is the latest.
    #[error("invalid: the kind is neither replaceable nor addressable")]
    NotReplaceable,
    /// An edit does not replace its base: it has another kind, author or `d` tag, or is not dated later.
    #[error("invalid: the event does not replace its base")]
    NotAReplacement,
    /// An edit is not based on this version, which is the newest.
    #[error("replaced: the edit is not based on the newest version")]
    Outdated(VerifiedEvent),
    /// An edit may not be based on the newest version, since this was not heard from.
    #[error("error: there may be a newer version: {0}")]
    Unproved(Excerpt),
}
