//! When to ask the neighbours for the members of lanes that the book cannot fill.

use alloc::vec::Vec;
use core::time::Duration;

use super::lane::Lane;
use super::random::Random;
use crate::bounded::backoff;
use crate::time::Instant;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, Default)]
pub(super) struct Search {
    /// The lanes that have been asked for, and have been short of links ever since.
    sought: Vec<Lane>,
    rounds: u32,
    asked_at: Instant,
    due: Instant,
    is_waiting: bool,
}

impl Search {
    pub(super) fn due(&self) -> Option<Instant> {
        self.is_waiting.then_some(self.due)
    }

    /// Whether to ask for these lanes now. A new one starts the pauses afresh.
    pub(super) fn beat(
        &mut self,
        now: Instant,
        scarce: &[Lane],
        is_thin: impl Fn(Lane) -> bool,
        random: &mut Random,
    ) -> bool {
        self.sought.retain(|lane| is_thin(*lane));
        for lane in scarce {
            if !self.sought.contains(lane) {
                self.sought.push(*lane);
                self.rounds = 0;
            }
        }
        if self.rounds == 0 {
            self.due = self.due.min(self.asked_at + FIRST_PAUSE / 2);
        }
        let asks = !scarce.is_empty() && self.due <= now;
        if asks {
            self.asked_at = now;
            self.due = now + backoff(FIRST_PAUSE, LONGEST_PAUSE, self.rounds, random.roll());
            self.rounds = self.rounds.saturating_add(1);
        }
        self.is_waiting = !scarce.is_empty();
        asks
    }
}
