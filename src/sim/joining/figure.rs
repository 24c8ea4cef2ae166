//! What a run measures.

use core::ops::RangeInclusive;
use core::time::Duration;

/// Something that a run measured.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Figure {
    /// What it is, with its unit.
    pub name: &'static str,
    /// Infinite for the time until something that did not happen.
    pub value: f64,
    /// What it should be at 1,000 nodes, if there is a goal.
    pub goal: Option<RangeInclusive<f64>>,
}

impl Figure {
    /// Whether it is within its goal, or has none.
    pub fn is_met(&self) -> bool {
        self.goal.as_ref().is_none_or(|goal| goal.contains(&self.value))
    }

    pub(super) fn new(name: &'static str, value: f64, most: Option<f64>) -> Self {
        Self { name, value, goal: most.map(|most| 0.0..=most) }
    }

    pub(super) fn time(name: &'static str, time: Option<Duration>, most_secs: f64) -> Self {
        Self::new(name, time.map_or(f64::INFINITY, |time| time.as_secs_f64()), Some(most_secs))
    }

    pub(super) fn percent(name: &'static str, share: f64, least: Option<f64>) -> Self {
        Self { name, value: 100.0 * share, goal: least.map(|least| least..=100.0) }
    }
}
