//! The pace at which peers may have us read the cache, so that streams of REQs cannot keep us busy.

use core::time::Duration;

use crate::bounded::{Budget, Rate};
use crate::time::Instant;

/// One turn handles at most this many queued or cached events.
pub(super) const SLICE_EVENTS: usize = 256;
/// Cached events for one link.
const RATE: Rate = Rate { burst: 65_536, per_second: 16_384 };
const PAUSE: Duration = Duration::from_millis(16);
/// So many links can scan at that rate together. More share what those would get.
const LINKS_AT_FULL_RATE: usize = 16;
/// Each takes 48 bytes an event. With no room for another, a replay offers every match.
pub(super) const MAX_SNAPSHOTS: usize = 32;

/// What reading one event takes from a link's budget at present.
#[derive(Clone, Copy, Debug)]
pub(super) struct ScanPrice(u16);

/// The reading of the cache that is under way, over all links.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Scans {
    pub(super) links: usize,
    /// The copies of the cache's IDs that reconciliations hold.
    pub(super) snapshots: usize,
}

impl Scans {
    pub(super) fn price(self) -> ScanPrice {
        ScanPrice(self.links.div_ceil(LINKS_AT_FULL_RATE).max(1).try_into().unwrap_or(u16::MAX))
    }

    pub(super) fn has_room_for_snapshot(self) -> bool {
        self.snapshots < MAX_SNAPSHOTS
    }
}

impl ScanPrice {
    /// Pays for reading some events, or says when to try again.
    pub(super) fn pay(
        self,
        budget: &mut Budget,
        now: Instant,
        events: usize,
    ) -> Result<(), Instant> {
        let cost = events.saturating_mul(self.0.into()).min(RATE.burst as usize);
        if budget.try_spend(now, RATE, cost) { Ok(()) } else { Err(now + PAUSE * self.0.into()) }
    }
}
