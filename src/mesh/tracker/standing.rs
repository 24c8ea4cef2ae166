//! Whom to ask first. This follows the last few requests, and so turns faster than the score.

use core::time::Duration;

use crate::time::Instant;

/// How long an outcome bears on a peer's rank.
pub(super) const LATELY: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    Proven,
    Unknown,
    /// It has lately left requests unanswered, or been late.
    Failed,
    /// It has lately answered with a bad frame, which no honest peer does.
    Cheated,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Standing {
    /// Above zero it is proven, below zero it has failed.
    reliability: i8,
    reliability_until: Instant,
    cheated_until: Instant,
}

impl Standing {
    pub(super) fn rank(&self, now: Instant) -> Rank {
        match self.reliability(now) {
            _ if now < self.cheated_until => Rank::Cheated,
            1.. => Rank::Proven,
            0 => Rank::Unknown,
            _ => Rank::Failed,
        }
    }

    /// It answered a request well, whether or not the event was still needed.
    pub(super) fn note_answer(&mut self, now: Instant) {
        self.add(now, 1);
    }

    /// One lost record does not undo a good run, but two in a row do.
    pub(super) fn note_timeout(&mut self, now: Instant) {
        self.add(now, -2);
    }

    /// The answer itself earns a point, and that must not make up for it.
    pub(super) fn note_late(&mut self, now: Instant) {
        self.add(now, -5);
    }

    pub(super) fn note_bad_frame(&mut self, now: Instant) {
        self.cheated_until = now + LATELY;
    }

    fn reliability(&self, now: Instant) -> i8 {
        if now < self.reliability_until { self.reliability } else { 0 }
    }

    fn add(&mut self, now: Instant, points: i8) {
        self.reliability = (self.reliability(now) + points).clamp(-2, 3);
        self.reliability_until = now + LATELY;
    }
}
