//! All that a router has to say to its owner, in order.

use alloc::boxed::Box;
use alloc::vec::Vec;

use nostr::event::EventId;
use nostr::filter::Filter;
use nostr::key::PublicKey;
use nostr::types::{RelayUrl, Timestamp};

use super::gate::Inadmissible;
use super::owner::{Asker, RequestInfo, Ticket};
use super::{Action, Ask, AttemptId, PublishOutcome, PublishReport, Route};
use crate::event::VerifiedEvent;
use crate::filter::Mark;
use crate::id::{RequestId, SourceId};
use crate::outbox;
use crate::relay::client::{Direction, SyncReport};

/// The driver of a bare router gets the first three. The rest are for the parts of a provider.
#[derive(Clone, Debug)]
pub(crate) enum Output {
    Ask(RequestInfo, Ask),
    /// Its request ID is the asker's.
    Tell(Asker, Action),
    /// A publish of the application's is over.
    Published {
        request: RequestId,
        event: VerifiedEvent,
        report: PublishReport,
        is_in_outbox: bool,
    },
    /// For a relay, which answers with events, calls for ours, and reports.
    Sync {
        attempt: AttemptId,
        source: SourceId,
        filter: Box<Filter>,
        direction: Direction,
        items: Vec<(Timestamp, EventId)>,
    },
    /// For a relay, which answers with a number.
    Count {
        request_info: RequestInfo,
        attempt: AttemptId,
        source: SourceId,
        filters: Vec<Filter>,
    },
    /// The events that a sync's relay has called for.
    Supplied {
        attempt: AttemptId,
        source: SourceId,
        events: Vec<VerifiedEvent>,
    },
    /// A sync of the application's is over.
    Synced {
        request: RequestId,
        report: SyncReport,
    },
    /// The authors of a subscription whom none of their own relays is serving.
    Uncovered {
        request: RequestId,
        authors: Vec<PublicKey>,
    },
    /// Whether an event may come in.
    Ruled {
        ticket: Ticket,
        event: VerifiedEvent,
        ruling: Result<(), Inadmissible>,
    },
    /// What has come of an offered event.
    Taken {
        ticket: Ticket,
        event: VerifiedEvent,
        /// What the local indexes have made of it, if there are any.
        outcome: Result<Option<PublishOutcome>, Inadmissible>,
    },
    /// Whether a guest's event is safe in the outbox.
    Posted {
        ticket: Ticket,
        result: Result<(), outbox::AddError>,
    },
    /// An event has come in that is new here.
    News {
        event: VerifiedEvent,
        mark: Mark,
        is_from_a_peer: bool,
    },
    /// A source has not taken an event that nobody waits for.
    NotPassedOn {
        event_id: EventId,
        source: SourceId,
        outcome: PublishOutcome,
    },
    /// A relay has not taken an event, and the outbox will send it again.
    Deferred {
        event_id: EventId,
        source: SourceId,
        outcome: PublishOutcome,
    },
    /// `Save`, `Erase`, `Done` or `Unreadable`.
    Outbox(Box<outbox::Action>),
    /// A relay that a list or a publish names is a source from now on.
    RelayAcquired {
        route: Box<Route>,
        url: RelayUrl,
        /// Whether the application has given the URL, and not a stranger.
        is_named: bool,
    },
    /// The user is no longer the same at this relay.
    LoginsChanged(SourceId),
    /// A source is gone, and has been told to cancel all that it was asked.
    Removed(SourceId),
}
