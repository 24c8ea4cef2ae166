//! What all feeds share: their requests and their timers.

use crate::bounded::Timers;
use crate::id::{RequestId, SourceId};
use crate::provider::requests::{Asker, Requests};
use crate::provider::step::FeedId;
use crate::seed::Salt;

#[derive(Clone, Debug)]
pub(super) struct Desk {
    pub(super) errands: Requests<(FeedId, Errand)>,
    pub(super) timers: Timers<(FeedId, Timer)>,
    pub(super) salt: Salt,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Errand {
    /// A page of the local indexes.
    Page,
    /// A leg's subscription, and whether the leg reads the whole history besides.
    Live(SourceId, bool),
    /// A step of a leg's backfill that the router takes.
    Read(SourceId),
    /// One that a relay link takes.
    Sync(SourceId),
    /// An event at the gate, of the backfill that has this number.
    Admit(SourceId, u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    Page,
    Leg(SourceId),
    Report,
}

impl Desk {
    pub(super) fn new(salt: Salt) -> Self {
        Self { errands: Requests::new(Asker::Feeds), timers: Timers::default(), salt }
    }

    pub(super) fn open(&mut self, feed: FeedId, errand: Errand) -> RequestId {
        self.errands.open((feed, errand))
    }
}
