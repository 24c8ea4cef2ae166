//! How many offers a link takes before it has to answer some.

use alloc::collections::VecDeque;
use core::time::Duration;

use super::credit::{CREDIT_STEP, INITIAL_CREDIT};
use crate::mesh::shares::Class;
use crate::time::Instant;

/// A peer that leaves a whole guessed window unanswered this long most likely has those events.
const PATIENCE: Duration = Duration::from_millis(500);
/// The deployed FIPS client shows how few events it can queue by a `limit` of at most this. Sent
/// many more at once, it closes the subscription and bans us for those still on their way.
const NARROW: usize = 8;
/// The most credit that each class leaves to the one before it.
const MAX_RESERVE: u64 = 128;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Window(Size);

#[derive(Clone, Copy, Debug)]
enum Size {
    /// The JSON dialects cannot say, so it starts at what deployed peers bear, doubles while offers
    /// are ignored, and falls back at the next WANT.
    Guessed { base: usize, size: usize, grown_at: Instant },
    /// The peer's credit. Both count offers and pushes since the upgrade.
    Granted { announced: u64, settled: u64, limit: u64 },
}

impl Window {
    pub(super) fn guess(base: usize) -> Self {
        Self(Size::Guessed { base, size: base, grown_at: Instant::ZERO })
    }

    pub(super) fn granted() -> Self {
        Self(Size::Granted { announced: 0, settled: 0, limit: INITIAL_CREDIT })
    }

    pub(super) fn note_limit(&mut self, limit: Option<usize>) {
        if matches!((limit, self.0), (Some(1..=NARROW), Size::Guessed { .. })) && !self.is_narrow()
        {
            *self = Self::guess(NARROW);
        }
    }

    pub(super) fn note_announced(&mut self) {
        if let Size::Granted { announced, .. } = &mut self.0 {
            *announced += 1;
        }
    }

    /// Takes the peer's credit, and returns how many announcements it leaves unsettled. `None` if
    /// it settles more than were made.
    pub(super) fn grant(&mut self, settled: u64, granted: u64) -> Option<u64> {
        let Size::Granted { announced, settled: most_settled, limit } = &mut self.0 else {
            return None;
        };
        let unsettled = announced.checked_sub(settled)?;
        (*most_settled, *limit) = (settled.max(*most_settled), granted.max(*limit));
        Some(unsettled)
    }

    /// How many announcements we have made, if that is enough for the peer to owe us credit.
    pub(super) fn awaits_credit(&self) -> Option<u64> {
        let Size::Granted { announced, settled, limit } = self.0 else { return None };
        let is_blocked = announced + reserve(settled, limit, Class::Heavy) >= limit;
        (is_blocked || announced - settled > CREDIT_STEP as u64).then_some(announced)
    }

    pub(super) fn announced(&self) -> u64 {
        if let Size::Granted { announced, .. } = self.0 { announced } else { 0 }
    }

    pub(crate) fn is_narrow(&self) -> bool {
        matches!(self.0, Size::Guessed { base: ..=NARROW, .. })
    }

    /// Whether the peer, silent for a while, may now ask for more at once than it can take.
    pub(crate) fn is_overextended(&self, unanswered: usize) -> bool {
        self.is_narrow() && unanswered > NARROW
    }

    /// Fewer than a step of offers need no credit, so silence about them is no fault.
    pub(crate) fn excuses_silence(&self, unanswered: usize) -> bool {
        matches!(self.0, Size::Granted { .. }) && unanswered <= CREDIT_STEP
    }

    /// Whether another offer may go out, given those that are unanswered and when each was made.
    pub(crate) fn is_open<T>(
        &mut self,
        now: Instant,
        class: Class,
        offered: &VecDeque<(T, Instant)>,
    ) -> bool {
        let is_open = self.opens_at(now, class, offered).is_some_and(|at| at <= now);
        if let Size::Guessed { size, grown_at, .. } = &mut self.0
            && is_open
            && offered.len() >= *size
        {
            (*size, *grown_at) = (offered.len() * 2, now);
        }
        is_open
    }

    /// `None` if only the peer can open it.
    pub(crate) fn opens_at<T>(
        &self,
        now: Instant,
        class: Class,
        offered: &VecDeque<(T, Instant)>,
    ) -> Option<Instant> {
        match self.0 {
            Size::Guessed { size, grown_at, .. } => Some(match offered.len().checked_sub(size) {
                Some(oldest) => offered[oldest].1.max(grown_at) + PATIENCE,
                None => now,
            }),
            Size::Granted { announced, settled, limit } => {
                (announced + reserve(settled, limit, class) < limit).then_some(now)
            }
        }
    }

    pub(crate) fn reset(&mut self) {
        if let Size::Guessed { base, .. } = self.0 {
            *self = Self::guess(base);
        }
    }
}

/// The credit that a class may not use, so that a peer which is behind with it still hears of others.
fn reserve(settled: u64, limit: u64, class: Class) -> u64 {
    (limit.saturating_sub(settled) / 8).min(MAX_RESERVE) * class as u64
}
