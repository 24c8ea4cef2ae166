//! How many offers a link takes before it has to answer some.

use alloc::collections::VecDeque;
use core::time::Duration;

use crate::mesh::cache::Seq;
use crate::time::Instant;

/// A peer that leaves a whole guessed window unanswered this long most likely has those events.
const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug)]
pub(super) enum Window {
    /// The JSON dialects cannot say, so it starts at what deployed peers bear, doubles while offers
    /// are ignored, and falls back at the next WANT.
    Guessed { base: usize, size: usize },
    /// The peer's credit. Both count offers and pushes since the upgrade.
    Granted { announced: u64, limit: u64 },
}

impl Window {
    /// Whether another offer may go out, given those that are unanswered.
    pub(super) fn is_open(&mut self, now: Instant, offered: &VecDeque<(Seq, Instant)>) -> bool {
        loop {
            match (self.opens_at(now, offered), &mut *self) {
                (Some(at), Self::Guessed { size, .. }) if at <= now && offered.len() >= *size => {
                    *size *= 2
                }
                (opens_at, _) => return opens_at.is_some_and(|at| at <= now),
            }
        }
    }

    /// `None` if only the peer can open it.
    pub(super) fn opens_at(
        &self,
        now: Instant,
        offered: &VecDeque<(Seq, Instant)>,
    ) -> Option<Instant> {
        match *self {
            Self::Guessed { size, .. } => Some(
                offered.len().checked_sub(size).map_or(now, |oldest| offered[oldest].1 + PATIENCE),
            ),
            Self::Granted { announced, limit } => (announced < limit).then_some(now),
        }
    }

    pub(super) fn note_announced(&mut self) {
        if let Self::Granted { announced, .. } = self {
            *announced += 1;
        }
    }

    pub(super) fn reset(&mut self) {
        if let Self::Guessed { base, size } = self {
            *size = *base;
        }
    }
}
