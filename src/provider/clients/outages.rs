//! Following the databases that other nodes write to as well, whose live events can be late or lost.

use alloc::collections::BTreeSet;

use crate::error::Excerpt;
use crate::id::SourceId;
use crate::wire::nip01::{Prefix, Reason};

/// Those that are away.
#[derive(Clone, Debug, Default)]
pub(super) struct Outages(BTreeSet<SourceId>);

impl Outages {
    /// Returns what to tell every subscription, if that has changed.
    pub(super) fn note(&mut self, source: SourceId, is_away: bool) -> Option<Excerpt> {
        let was_any = !self.0.is_empty();
        if is_away {
            self.0.insert(source);
        } else {
            self.0.remove(&source);
        }
        match (was_any, self.notice()) {
            (false, Some(notice)) => Some(notice),
            (true, None) => Some(Excerpt::new("the database is available again")),
            _ => None,
        }
    }

    /// What to tell a new subscription.
    pub(super) fn notice(&self) -> Option<Excerpt> {
        let text = "error: the database is unavailable, so new events will be late";
        (!self.0.is_empty()).then(|| Excerpt::new(text))
    }
}

pub(super) fn lost_events() -> Reason {
    Reason::new(Prefix::Error, "new events may have been missed, so subscribe again")
}
