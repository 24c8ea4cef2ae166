//! What can happen to a router.

use alloc::vec::Vec;
use core::time::Duration;

use nostr::filter::Filter;
use nostr::types::RelayUrl;

use super::{Answer, Context, Listing, Policy, Route};
use crate::event::VerifiedEvent;
use crate::filter::Audience;
use crate::id::{RequestId, SourceId};

/// The events that a request asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Query {
    /// An event must match one. Each filter's `limit` holds across all sources together.
    pub filters: Vec<Filter>,
    /// Keeps only this many of the newest, over all filters. Default: none.
    pub limit: Option<usize>,
    /// Takes the place of [`Config::query_timeout`](super::Config::query_timeout). Default: none.
    pub timeout: Option<Duration>,
    /// Bears on the choice of sources. Default: empty.
    pub context: Context,
    /// With outbox routing, further relays that may have the events, as an `nevent` names them. They
    /// are a stranger's text, and meet the same rules as a list's. Default: none.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "Vec::is_empty"))]
    pub hints: Vec<RelayUrl>,
    /// What they may not see is left out, before the limits. Default: sees everything.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "Audience::sees_all"))]
    pub audience: Audience,
    /// Whether protected events (NIP-70) count only if a local index has them, as for a relay's
    /// clients. The others are left out of the stored events before the limits. Default: false.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "core::ops::Not::not"))]
    pub only_local_protected: bool,
    /// The asker has no use for more than this many bytes of the newest events, so a source may stop
    /// there. Default: none.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "Option::is_none"))]
    pub max_bytes: Option<usize>,
    /// Whether the asker goes to relays by other requests, as a feed does.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "core::ops::Not::not"))]
    pub(crate) asks_relays_too: bool,
    /// Whether it goes to its hints, and to no other source.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) is_for_hints: bool,
    /// Whether it is the part of a count that is not local, in which relays send no events.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) is_count: bool,
}

/// Where an event is to go.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(untagged))]
#[non_exhaustive]
pub enum Target {
    /// One of the provider's sources.
    Source(SourceId),
    /// Any relay. One that is no source is connected to for this event alone, also after a restart.
    Relay(RelayUrl),
}

impl From<SourceId> for Target {
    fn from(source: SourceId) -> Self {
        Self::Source(source)
    }
}

impl From<RelayUrl> for Target {
    fn from(relay: RelayUrl) -> Self {
        Self::Relay(relay)
    }
}

impl Query {
    /// Asks every source that policy allows.
    pub fn new(filters: impl IntoIterator<Item = Filter>) -> Self {
        Self {
            filters: filters.into_iter().collect(),
            limit: None,
            timeout: None,
            context: Context::default(),
            hints: Vec::new(),
            audience: Audience::default(),
            only_local_protected: false,
            max_bytes: None,
            asks_relays_too: false,
            is_for_hints: false,
            is_count: false,
        }
    }

    /// Lowers each filter's limit to the overall one.
    pub(super) fn apply_limit(&mut self) {
        for filter in &mut self.filters {
            filter.limit = filter.limit.into_iter().chain(self.limit).min();
        }
    }

    /// Sets [`limit`](Self::limit).
    #[must_use]
    pub fn with_limit(self, limit: usize) -> Self {
        Self { limit: Some(limit), ..self }
    }

    /// Sets [`timeout`](Self::timeout).
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Sets [`Context::source`].
    #[must_use]
    pub fn with_source(mut self, source: SourceId) -> Self {
        self.context.source = Some(source);
        self
    }

    /// Sets [`Context::sources`].
    #[must_use]
    pub fn with_sources(mut self, sources: impl IntoIterator<Item = SourceId>) -> Self {
        self.context.sources = Some(sources.into_iter().collect());
        self
    }

    /// Sets [`hints`](Self::hints).
    #[must_use]
    pub fn with_hints(self, hints: impl IntoIterator<Item = RelayUrl>) -> Self {
        Self { hints: hints.into_iter().collect(), ..self }
    }

    /// Sets [`audience`](Self::audience).
    #[must_use]
    pub fn with_audience(self, audience: Audience) -> Self {
        Self { audience, ..self }
    }
}

/// A request of the application's, or an answer of a source's.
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
    /// Fetch stored events. It ends in one [`QueryDone`](super::Action::QueryDone).
    Query {
        /// Repeated in the outcome.
        request: RequestId,
        /// What to fetch.
        query: Query,
    },
    /// [`Deliver`](super::Action::Deliver) the events of the local indexes at once, then each source's
    /// stored ones as they come, and new ones until cancelled. One
    /// [`QueryDone`](super::Action::QueryDone) without events says how each source has answered. A
    /// source is backfilled whenever it comes up, and is `Active` only while nothing of it is missing.
    Subscribe {
        /// Repeated with each event.
        request: RequestId,
        /// What to deliver. A limit holds for each source, and one of 0 asks for new events alone.
        /// The timeout is for the report.
        query: Query,
    },
    /// Have a subscription reach further back, by so many events of the filters that have a `limit`.
    /// Another [`QueryDone`](super::Action::QueryDone) follows them.
    LoadMore {
        /// One that is no open subscription is ignored.
        request: RequestId,
        /// How many more it is to be whole for.
        events: usize,
    },
    /// Replace a subscription's filters. Of one that has only gained authors, only those are read. Another
    /// [`QueryDone`](super::Action::QueryDone) follows, or a [`Refused`](super::Action::Refused) that ends it.
    SetFilters {
        /// One that is no open subscription is ignored.
        request: RequestId,
        /// What to deliver from now on.
        filters: Vec<Filter>,
    },
    /// Count stored events. It ends in one [`CountDone`](super::Action::CountDone).
    Count {
        /// Repeated in the outcome.
        request: RequestId,
        /// What to count. Limits play no part, and the timeout is 3 s unless it has one.
        query: Query,
    },
    /// Send an event to its sources at once. It ends in one
    /// [`PublishDone`](super::Action::PublishDone). Subscribers get it once a local index has taken it.
    Publish {
        /// Repeated in the outcomes.
        request: RequestId,
        /// What to send.
        event: VerifiedEvent,
        /// The source that it came from, if any. Policy sees this, and it is not sent back there.
        origin: Option<SourceId>,
        /// With `None` it goes to every source, but a [private](crate::filter::is_private) one to no
        /// mesh. Otherwise it goes to these and no other. Roles and policy hold either way.
        targets: Option<Vec<SourceId>>,
    },
    /// End a request of any sort at every source. Nothing more is reported for it.
    Cancel {
        /// One that is not open is ignored.
        request: RequestId,
    },
    /// Replace the routes. Subscriptions take up new sources, and every request leaves those that
    /// are gone. This visits every open request.
    SetRoutes(Vec<Route>),
    /// Replace the policy, with the same effect on open requests.
    SetPolicy(Policy),
    /// Ask every local index for dates and IDs. One without [`Route::LIST`] is asked to fetch the
    /// events. Event policy plays no part. It ends in one [`ListDone`](super::Action::ListDone).
    List {
        /// Repeated in the outcome.
        request: RequestId,
        /// What to list.
        listing: Listing,
    },
    /// What a source says.
    Answer(Answer),
}

impl Input {
    /// A [`Publish`](Self::Publish) of the application's own event, which names no targets.
    pub fn publish(request: RequestId, event: VerifiedEvent) -> Self {
        Self::Publish { request, event, origin: None, targets: None }
    }
}

impl From<Answer> for Input {
    fn from(answer: Answer) -> Self {
        Self::Answer(answer)
    }
}
