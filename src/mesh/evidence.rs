//! What we have seen a peer do. It is local, and nothing that another peer says can change it.

use core::time::Duration;

use super::Offence;
use crate::bounded::{Budget, Rate};
use crate::time::Instant;

/// A peer's record with this node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct PeerBehaviorObservation {
    /// From −100 to 100: +20 for a valid frame, −40 for an invalid message and −20 for an unserved
    /// offer. It fades towards zero by a point every 6 s. Anyone can sign events to serve, so after
    /// five frames at most one in 10 s earns credit.
    pub score: i32,
    /// The sum of the three counts.
    pub samples: u32,
    /// New events that it served when asked.
    pub valid_frames: u32,
    /// Records that were malformed, forged or against the rules.
    pub invalid_messages: u32,
    /// Offers that it was asked for and never served.
    pub unserved_inventories: u32,
}

impl PeerBehaviorObservation {
    /// Whether there are the three samples that it takes for the score to count.
    pub fn is_known(&self) -> bool {
        self.samples >= 3
    }
}

/// Whom to ask first. This follows the last few requests, and so turns faster than the score.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    Proven,
    Unknown,
    /// It has lately left requests unanswered.
    Failed,
    /// It has lately answered with a bad frame, which no honest peer does.
    Cheated,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Evidence {
    record: PeerBehaviorObservation,
    /// The time up to which `record.score` has faded.
    faded_to: Instant,
    credit: Budget,
    /// Above zero it is proven, below zero it has failed.
    reliability: i8,
    reliability_until: Instant,
    cheated_until: Instant,
}

pub(super) const MAX_SCORE: i32 = 100;
/// How long an outcome bears on a peer's rank.
pub(super) const LATELY: Duration = Duration::from_secs(600);
const FADE_MICROS_PER_POINT: u64 = 6_000_000;
const CREDIT_RATE: Rate = Rate { burst: 5 * CREDIT_COST as u32, per_second: 1 };
const CREDIT_COST: usize = 10;

impl Evidence {
    pub(super) fn observation(&self, now: Instant) -> PeerBehaviorObservation {
        let PeerBehaviorObservation { score, .. } = self.record;
        let faded = self.points_faded(now).min(score.unsigned_abs().into()) as i32;
        PeerBehaviorObservation { score: score - faded * score.signum(), ..self.record }
    }

    pub(super) fn rank(&self, now: Instant) -> Rank {
        match self.reliability(now) {
            _ if now < self.cheated_until => Rank::Cheated,
            1.. => Rank::Proven,
            0 => Rank::Unknown,
            _ => Rank::Failed,
        }
    }

    /// It served a new event.
    pub(super) fn credit(&mut self, now: Instant) {
        let points = if self.credit.try_spend(now, CREDIT_RATE, CREDIT_COST) { 20 } else { 0 };
        self.add_sample(now, points, |record| &mut record.valid_frames);
    }

    pub(super) fn charge(&mut self, now: Instant, offence: &Offence) {
        match offence {
            Offence::Unserved => self.add_sample(now, -20, |r| &mut r.unserved_inventories),
            _ => self.add_sample(now, -40, |record| &mut record.invalid_messages),
        }
    }

    /// It answered a request well, whether or not the event was still needed.
    pub(super) fn note_answer(&mut self, now: Instant) {
        self.set_reliability(now, self.reliability(now) + 1);
    }

    /// One lost record does not undo a good run, but two in a row do.
    pub(super) fn note_timeout(&mut self, now: Instant) {
        self.set_reliability(now, self.reliability(now) - 2);
    }

    pub(super) fn note_bad_frame(&mut self, now: Instant) {
        self.cheated_until = now + LATELY;
    }

    fn reliability(&self, now: Instant) -> i8 {
        if now < self.reliability_until { self.reliability } else { 0 }
    }

    fn set_reliability(&mut self, now: Instant, reliability: i8) {
        self.reliability = reliability.clamp(-2, 3);
        self.reliability_until = now + LATELY;
    }

    fn points_faded(&self, now: Instant) -> u64 {
        now.as_micros().saturating_sub(self.faded_to.as_micros()) / FADE_MICROS_PER_POINT
    }

    fn add_sample(
        &mut self,
        now: Instant,
        points: i32,
        counter: fn(&mut PeerBehaviorObservation) -> &mut u32,
    ) {
        let score = self.observation(now).score;
        // Only whole points are taken off, so frequent samples do not stop the fading.
        let faded_for = Duration::from_micros(self.points_faded(now) * FADE_MICROS_PER_POINT);
        self.faded_to = if score == 0 { now } else { self.faded_to + faded_for };
        self.record.score = (score + points).clamp(-MAX_SCORE, MAX_SCORE);
        self.record.samples = self.record.samples.saturating_add(1);
        let count = counter(&mut self.record);
        *count = count.saturating_add(1);
    }
}
