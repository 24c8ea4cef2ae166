//! Who has made a request, and so gets its outcome.

use crate::id::{RequestId, SourceId};

/// Someone outside the router who makes requests, each under IDs of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Asker {
    Application,
    /// The application's lookups, its edits, and its requests that await replies.
    Lookups,
    Edits,
    Replies,
    /// The relay server, for Nostr clients.
    Clients,
    /// The mesh, which asks whether a peer's event may come in.
    Mesh,
    /// A peer's subscription, which is offered stored events.
    Sharing,
    /// Our side of a catch-up.
    CatchUp,
    /// A peer's side of one.
    Supplier,
    Bridge,
    Vanishing,
}

impl Asker {
    /// Whether its requests go where relay lists say, and what they fetch is kept.
    pub(super) fn reads_for_the_user(self) -> bool {
        matches!(self, Self::Application | Self::Lookups | Self::Edits)
    }
}

/// Names an asker's request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Ticket {
    pub(crate) asker: Asker,
    pub(crate) request: RequestId,
}

impl Ticket {
    pub(crate) fn application(request: RequestId) -> Self {
        Self { asker: Asker::Application, request }
    }

    pub(super) fn request_info(self) -> RequestInfo {
        let is_guest = matches!(self.asker, Asker::Clients | Asker::Bridge);
        RequestInfo { is_guest, ..RequestInfo::default() }
    }
}

/// What a source may need to know of the request that it is asked for.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RequestInfo {
    /// It is a client's or a neighbour's, and so must not ride on the user's authentication.
    pub(crate) is_guest: bool,
    /// The application has named the sources itself.
    pub(crate) names_sources: bool,
    /// It is a subscription that reads the whole history once it is open.
    pub(crate) reads_history: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct FeedId(pub(super) u64);

/// One of a feed's subscriptions at a source. No number is used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct SourceFeedId {
    pub(super) feed: FeedId,
    pub(super) source: SourceId,
    pub(super) number: u64,
}

/// Whom a [job](super::jobs) is for. Each has one job at a time, which it thus names. No number is
/// used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Owner {
    Asker(Ticket),
    /// A publish of the application's.
    Publish(u64),
    /// A count, for what the local indexes have of one of its filters.
    Count(Ticket, usize),
    /// A feed, while it reads the local indexes.
    Page(FeedId),
    Backfill(SourceFeedId),
    /// A sync, for what it reads and stores here.
    Sync(u64),
    /// An event on its way into the local indexes.
    Intake(u64),
    /// An event on its way from the outbox to a relay.
    Send(u64),
    /// What the outbox reads here to know where an event goes.
    Address(u64),
}
