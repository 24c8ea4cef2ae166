//! What a feed is lent beside the step, and what it has to say to outbox routing.

use alloc::vec::Vec;

use crate::bounded::Timers;
use crate::event::VerifiedEvent;
use crate::id::SourceId;
use crate::nip65;
use crate::router::jobs::Jobs;
use crate::router::owner::{FeedId, SourceFeedId};
use crate::seed::Salt;

/// What all feeds share.
#[derive(Clone, Debug)]
pub(super) struct Shared {
    pub(super) timers: Timers<(FeedId, Timer)>,
    pub(super) news: Vec<(FeedId, FeedNews)>,
    /// Events whose dates have come, for the gate.
    pub(super) due: Vec<(SourceId, VerifiedEvent)>,
    pub(super) latest_source_feed: u64,
    pub(super) salt: Salt,
}

pub(super) struct FeedContext<'a> {
    pub(super) jobs: &'a mut Jobs,
    pub(super) shared: &'a mut Shared,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    Page,
    Backfill(SourceFeedId),
    Ahead,
    Expiry,
    Watch,
    Report,
}

/// What a feed has found out, for outbox routing.
#[derive(Clone, Debug)]
pub(in crate::router) enum FeedNews {
    /// These four come only from a feed that looks up relay lists.
    Event(VerifiedEvent),
    StoredRead,
    Reported,
    Proved(Proof),
    Asked(SourceId, nip65::Outcome),
}

/// Whether a lookup has all that the local indexes and the configured relays hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::router) enum Proof {
    Whole,
    Failed,
    #[default]
    Pending,
}
