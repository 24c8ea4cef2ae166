//! What a source is asked, and what it answers.

use alloc::vec::Vec;

use nostr::event::{Event, EventId};
use nostr::filter::Filter;
use nostr::types::Timestamp;

use super::{FetchOutcome, Listing, PublishOutcome};
use crate::error::Excerpt;
use crate::event::VerifiedEvent;
use crate::filter::{Audience, Mark};
use crate::id::{SourceId, id};
use crate::time::Instant;

id! {
    /// Ties a source's answers to what it was asked. A router never uses one twice.
    AttemptId
}

/// What a source is to do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[must_use = "the source must carry it out"]
#[non_exhaustive]
pub enum Ask {
    /// Look up stored events. Answer with any number of [`Events`](Answer::Events), and then
    /// [`Fetched`](Answer::Fetched). Send at least each filter's newest `limit` matches, in any
    /// order: the router sorts and cuts.
    #[non_exhaustive]
    Fetch {
        /// To repeat in the answers.
        attempt: AttemptId,
        /// Who is asked.
        source: SourceId,
        /// At least one. None has an empty list or a limit of 0.
        filters: Vec<Filter>,
        /// Leave out what they may not see, before the limits. A source that does not is asked again
        /// for more.
        #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "Audience::sees_all"))]
        audience: Audience,
        /// The source may stop after this many bytes of the newest events, as `CutShort`.
        #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "Option::is_none"))]
        max_bytes: Option<usize>,
        /// When the router stops waiting.
        deadline: Instant,
    },
    /// Start passing on new events. Answer with [`Subscribed`](Answer::Subscribed).
    #[non_exhaustive]
    Subscribe {
        /// To repeat in the answers.
        attempt: AttemptId,
        /// Who is asked.
        source: SourceId,
        /// At least one. None has an empty list, and each has a limit of 0, which is how NIP-01
        /// says "no stored events".
        filters: Vec<Filter>,
    },
    /// Store or send an event. Answer with [`Published`](Answer::Published).
    #[non_exhaustive]
    Publish {
        /// To repeat in the answer.
        attempt: AttemptId,
        /// Who is asked.
        source: SourceId,
        /// What to take.
        event: VerifiedEvent,
        /// For a local index with [`Route::MARKS`](super::Route::MARKS) to keep with it.
        #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "Mark::is_default"))]
        mark: Mark,
    },
    /// The router has given up an attempt that the source had not ended. It needs no answer.
    #[non_exhaustive]
    Cancel {
        /// Which one.
        attempt: AttemptId,
        /// Who was asked.
        source: SourceId,
    },
    /// For a source with [`Route::VET`](super::Route::VET): say which of these events you know to be
    /// deleted or replaced, counting every `Publish` that came before. Answer with
    /// [`Vetted`](Answer::Vetted), and soon, since live events wait for it.
    #[non_exhaustive]
    Vet {
        /// To repeat in the answer.
        attempt: AttemptId,
        /// Who is asked.
        source: SourceId,
        /// At least one.
        events: Vec<VerifiedEvent>,
    },
    /// For a local index with [`Route::LIST`](super::Route::LIST): look up dates and IDs. Answer with
    /// [`Listed`](Answer::Listed).
    #[non_exhaustive]
    List {
        /// To repeat in the answer.
        attempt: AttemptId,
        /// Who is asked.
        source: SourceId,
        /// Its filter has no empty list and no limit of 0.
        listing: Listing,
        /// When the router stops waiting.
        deadline: Instant,
    },
}

impl Ask {
    /// The source that it is for.
    pub fn source(&self) -> SourceId {
        self.address().0
    }

    /// The attempt that it opens or cancels.
    pub fn attempt(&self) -> AttemptId {
        self.address().1
    }

    fn address(&self) -> (SourceId, AttemptId) {
        match *self {
            Self::Fetch { source, attempt, .. }
            | Self::Subscribe { source, attempt, .. }
            | Self::Publish { source, attempt, .. }
            | Self::Cancel { source, attempt }
            | Self::Vet { source, attempt, .. }
            | Self::List { source, attempt, .. } => (source, attempt),
        }
    }
}

/// What a source says. One for an attempt that is over changes nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Answer {
    /// A source has events for a fetch or a subscription, in any order.
    Events {
        /// From the ask.
        attempt: AttemptId,
        /// Those outside the filters are dropped and counted.
        events: Vec<VerifiedEvent>,
    },
    /// As [`Events`](Self::Events), from a source that has not verified them.
    UnverifiedEvents {
        /// From the ask.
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
    /// A local index with [`Route::SHARED`](super::Route::SHARED) has taken a new event, perhaps from
    /// another node. Subscribers and clients here get it, as far as its mark allows.
    Stored {
        /// The index.
        source: SourceId,
        /// What it has taken. It may be ephemeral.
        event: VerifiedEvent,
        /// How far it may go.
        mark: Mark,
    },
    /// A source has ended a fetch.
    Fetched {
        /// From [`Fetch`](Ask::Fetch).
        attempt: AttemptId,
        /// How.
        outcome: FetchOutcome,
    },
    /// A source has answered a publish.
    Published {
        /// From [`Publish`](Ask::Publish).
        attempt: AttemptId,
        /// How.
        outcome: PublishOutcome,
    },
    /// A source confirms a subscription. Sending events for it does the same.
    Subscribed {
        /// From [`Subscribe`](Ask::Subscribe).
        attempt: AttemptId,
    },
    /// A source has lost events of an attempt, which stays open. A subscription reports a gap, and a
    /// fetch ends as failed.
    Lagged {
        /// From the ask.
        attempt: AttemptId,
    },
    /// A source is down, and will take a subscription up again by itself. It is not asked again,
    /// and counts as closed until it sends [`Subscribed`](Self::Subscribed), if nothing was lost, or
    /// [`Lagged`](Self::Lagged).
    Suspended {
        /// From [`Subscribe`](Ask::Subscribe).
        attempt: AttemptId,
        /// Repeated in the status.
        reason: Excerpt,
    },
    /// A source cannot go on with an attempt of any sort. A query moves to the next replica, and a
    /// subscription is tried again later.
    Failed {
        /// From the ask.
        attempt: AttemptId,
        /// Repeated in the report or the status.
        reason: Excerpt,
    },
    /// A source has answered a [`Vet`](Ask::Vet).
    Vetted {
        /// From that ask.
        attempt: AttemptId,
        /// The events that it knows to be deleted or replaced, in any order.
        obsolete: Vec<EventId>,
    },
    /// A source has answered a [`List`](Ask::List).
    Listed {
        /// From that ask.
        attempt: AttemptId,
        /// Each event's date and ID, in any order.
        items: Vec<(Timestamp, EventId)>,
        /// False if it has stopped at `max_items` or at a bound of its own.
        is_complete: bool,
    },
}

impl Answer {
    /// The attempt that it answers, unless it is [`Heard`](Self::Heard) or [`Stored`](Self::Stored).
    pub fn attempt(&self) -> Option<AttemptId> {
        match *self {
            Self::Events { attempt, .. }
            | Self::UnverifiedEvents { attempt, .. }
            | Self::Fetched { attempt, .. }
            | Self::Published { attempt, .. }
            | Self::Subscribed { attempt }
            | Self::Lagged { attempt }
            | Self::Suspended { attempt, .. }
            | Self::Failed { attempt, .. }
            | Self::Vetted { attempt, .. }
            | Self::Listed { attempt, .. } => Some(attempt),
            Self::Heard { .. } | Self::Stored { .. } => None,
        }
    }
}
