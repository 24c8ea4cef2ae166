//! How many offers a link takes before it has to answer some.

use alloc::collections::VecDeque;
use core::time::Duration;

use crate::mesh::cache::Seq;
use crate::time::Instant;

/// A peer that leaves a whole guessed window unanswered this long most likely has those events.
const PATIENCE: Duration = Duration::from_millis(500);
/// The deployed FIPS client shows how few events it can queue by a `limit` of at most this. Sent
/// many more at once, it closes the subscription and bans us for those still on their way.
pub(super) const NARROW: usize = 8;

#[derive(Clone, Copy, Debug)]
pub(super) enum Window {
    /// The JSON dialects cannot say, so it starts at what deployed peers bear, doubles while offers
    /// are ignored, and falls back at the next WANT.
    Guessed { base: usize, size: usize, grown_at: Instant },
    /// The peer's credit. Both count offers and pushes since the upgrade.
    Granted { announced: u64, limit: u64 },
}

impl Window {
    pub(super) fn guess(base: usize) -> Self {
        Self::Guessed { base, size: base, grown_at: Instant::ZERO }
    }

    pub(super) fn is_narrow(&self) -> bool {
        matches!(self, Self::Guessed { base: ..=NARROW, .. })
    }

    /// Whether another offer may go out, given those that are unanswered.
    pub(super) fn is_open(&mut self, now: Instant, offered: &VecDeque<(Seq, Instant)>) -> bool {
        let is_open = self.opens_at(now, offered).is_some_and(|at| at <= now);
        if let Self::Guessed { size, grown_at, .. } = self
            && is_open
            && offered.len() >= *size
        {
            (*size, *grown_at) = (offered.len() * 2, now);
        }
        is_open
    }

    /// `None` if only the peer can open it.
    pub(super) fn opens_at(
        &self,
        now: Instant,
        offered: &VecDeque<(Seq, Instant)>,
    ) -> Option<Instant> {
        match *self {
            Self::Guessed { size, grown_at, .. } => Some(match offered.len().checked_sub(size) {
                Some(oldest) => offered[oldest].1.max(grown_at) + PATIENCE,
                None => now,
            }),
            Self::Granted { announced, limit } => (announced < limit).then_some(now),
        }
    }

    pub(super) fn note_announced(&mut self) {
        if let Self::Granted { announced, .. } = self {
            *announced += 1;
        }
    }

    pub(super) fn reset(&mut self) {
        if let Self::Guessed { base, .. } = *self {
            *self = Self::guess(base);
        }
    }
}
