//! What we have seen a peer do. It is local, and nothing that another peer says can change it.

use core::time::Duration;

use super::action::Offence;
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

#[derive(Clone, Debug, Default)]
pub(crate) struct Evidence {
    record: PeerBehaviorObservation,
    /// The time up to which `record.score` has faded.
    faded_to: Instant,
    credit: Budget,
}

pub(crate) const MAX_SCORE: i32 = 100;
const FADE_MICROS_PER_POINT: u64 = 6_000_000;
const CREDIT_RATE: Rate = Rate { burst: 5 * CREDIT_COST as u32, per_second: 1 };
const CREDIT_COST: usize = 10;

impl Evidence {
    pub(crate) fn observation(&self, now: Instant) -> PeerBehaviorObservation {
        let PeerBehaviorObservation { score, .. } = self.record;
        let faded = self.points_faded(now).min(score.unsigned_abs().into()) as i32;
        PeerBehaviorObservation { score: score - faded * score.signum(), ..self.record }
    }

    /// It served a new event.
    pub(crate) fn credit(&mut self, now: Instant) {
        let points = if self.credit.try_spend(now, CREDIT_RATE, CREDIT_COST) { 20 } else { 0 };
        self.add_sample(now, points, |record| &mut record.valid_frames);
    }

    pub(crate) fn charge(&mut self, now: Instant, offence: &Offence) {
        match offence {
            Offence::Unserved => self.add_sample(now, -20, |r| &mut r.unserved_inventories),
            _ => self.add_sample(now, -40, |record| &mut record.invalid_messages),
        }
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
