//! What can happen to a router.

use alloc::vec::Vec;
use core::time::Duration;

use nostr::event::Event;
use nostr::filter::Filter;

use super::{AttemptId, Context, FetchOutcome, Policy, PublishOutcome, Route};
use crate::error::Excerpt;
use crate::event::VerifiedEvent;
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
}

impl Query {
    /// Asks every source that policy allows.
    pub fn new(filters: impl IntoIterator<Item = Filter>) -> Self {
        let filters = filters.into_iter().collect();
        Self { filters, limit: None, timeout: None, context: Context::default() }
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
}

/// A request of the application's, or an answer of a source's.
///
/// Queries, subscriptions and publishes share one space of request IDs. An ID is free again once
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
    /// Deliver new events until closed.
    Subscribe {
        /// Repeated with each event.
        request: RequestId,
        /// What to deliver. Its limits and timeout bear on the history alone.
        query: Query,
        /// Whether stored events come first, as for a NIP-01 `REQ`: one
        /// [`QueryDone`](super::Action::QueryDone), then live events, with none lost or repeated
        /// in between.
        with_history: bool,
    },
    /// Send an event to every publish route at once. It ends in one
    /// [`PublishDone`](super::Action::PublishDone).
    Publish {
        /// Repeated in the outcomes.
        request: RequestId,
        /// What to send.
        event: VerifiedEvent,
        /// The source that it came from, if any. Policy sees this, and it is not sent back there.
        origin: Option<SourceId>,
    },
    /// End a request of any sort at every source. Nothing more is reported for it.
    Cancel {
        /// One that is not open is ignored.
        request: RequestId,
    },
    /// A source has events for a fetch or a subscription, in any order.
    Events {
        /// From the action that asked.
        attempt: AttemptId,
        /// Those outside the filters are dropped and counted.
        events: Vec<VerifiedEvent>,
    },
    /// As [`Events`](Self::Events), from a source that has not verified them.
    UnverifiedEvents {
        /// From the action that asked.
        attempt: AttemptId,
        /// Those that do not verify are dropped and counted.
        events: Vec<Event>,
    },
    /// A source has a new event, and leaves it to the router's index to find the subscriptions
    /// that use the source and want the event. Such a source need not keep filters itself.
    Heard {
        /// Where it turned up.
        source: SourceId,
        /// What turned up.
        event: VerifiedEvent,
    },
    /// A source has ended a fetch.
    Fetched {
        /// From [`Fetch`](super::Action::Fetch).
        attempt: AttemptId,
        /// How.
        outcome: FetchOutcome,
    },
    /// A source has answered a publish.
    Published {
        /// From [`Publish`](super::Action::Publish).
        attempt: AttemptId,
        /// How.
        outcome: PublishOutcome,
    },
    /// A source confirms a subscription. Sending events for it does the same.
    Subscribed {
        /// From [`Subscribe`](super::Action::Subscribe).
        attempt: AttemptId,
    },
    /// A source has lost events of a subscription, which stays open.
    Lagged {
        /// From [`Subscribe`](super::Action::Subscribe).
        attempt: AttemptId,
    },
    /// A source is down, and will take a subscription up again by itself. It is not asked again,
    /// and counts as closed until it sends [`Subscribed`](Self::Subscribed), if nothing was lost, or
    /// [`Lagged`](Self::Lagged).
    Suspended {
        /// From [`Subscribe`](super::Action::Subscribe).
        attempt: AttemptId,
        /// Repeated in the status.
        reason: Excerpt,
    },
    /// A source cannot go on with an attempt of any sort. A query moves to the next replica, and a
    /// subscription is tried again later.
    Failed {
        /// From the action that asked.
        attempt: AttemptId,
        /// Repeated in the report or the status.
        reason: Excerpt,
    },
    /// Replace the routes. Subscriptions take up new sources, and every request leaves those that
    /// are gone. This visits every open request.
    SetRoutes(Vec<Route>),
    /// Replace the policy, with the same effect on open requests.
    SetPolicy(Policy),
}
