//! A token bucket.

use crate::time::Instant;

/// How much may be spent at once, and how fast that comes back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Rate {
    /// The most that can be saved up.
    pub burst: u32,
    /// What is regained each second.
    pub per_second: u32,
}

/// What one party has spent against a [`Rate`]. The default has spent nothing.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Budget {
    /// In millionths of a unit, so that a microsecond refills a whole number.
    spent: u64,
    updated: Instant,
}

const SCALE: u64 = 1_000_000;

impl Budget {
    /// Spends `amount` if all of it is there.
    pub(crate) fn try_spend(&mut self, now: Instant, rate: Rate, amount: usize) -> bool {
        let elapsed = now.as_micros().saturating_sub(self.updated.as_micros());
        self.spent = self.spent.saturating_sub(elapsed.saturating_mul(rate.per_second.into()));
        self.updated = now;
        let total = self.spent.saturating_add((amount as u64).saturating_mul(SCALE));
        let affordable = total <= u64::from(rate.burst) * SCALE;
        if affordable {
            self.spent = total;
        }
        affordable
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refills_at_its_rate_up_to_the_burst() {
        let rate = Rate { burst: 10, per_second: 2 };
        let mut budget = Budget::default();
        let mut spend = |ms: u64, n| budget.try_spend(Instant::from_micros(ms * 1_000), rate, n);
        assert!(spend(0, 10));
        assert!(!spend(499, 1));
        assert!(spend(500, 1));
        assert!(!spend(1_000_000, 11));
        assert!(spend(1_000_000, 10));
    }
}
