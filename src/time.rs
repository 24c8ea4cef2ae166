//! The explicit clock. Machines never read one: every input comes with a [`Now`].

use core::ops::Add;
use core::time::Duration;

use nostr::types::Timestamp;

/// A reading of the driver's monotonic clock, in microseconds since an origin that it picks.
///
/// Arithmetic saturates, so no time or timeout can overflow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Instant(u64);

impl Instant {
    /// The clock's origin.
    pub const ZERO: Self = Self(0);

    /// The instant this many microseconds after the origin.
    pub const fn from_micros(micros: u64) -> Self {
        Self(micros)
    }

    /// Microseconds since the origin.
    pub const fn as_micros(self) -> u64 {
        self.0
    }

    /// The time from `earlier` to this instant, or zero if `earlier` is later.
    pub const fn duration_since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }

    /// This deadline, or a moment after `now` if it is overdue, so that a driver does not spin.
    pub(crate) fn kept_after(self, now: Self) -> Self {
        if self > now { self } else { now + Duration::from_millis(1) }
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    /// Rounds up, so that a timeout that is not zero always lies in the future.
    fn add(self, duration: Duration) -> Self {
        let whole = duration.as_secs().saturating_mul(1_000_000);
        let part = u64::from(duration.subsec_nanos().div_ceil(1_000));
        Self(self.0.saturating_add(whole).saturating_add(part))
    }
}

/// The time of an input, on both clocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Now {
    /// Drives timeouts. A reading that is earlier than the last one counts as the last one.
    pub monotonic: Instant,
    /// Judges the dates inside events. It may jump either way.
    pub unix: Timestamp,
}

impl Now {
    /// Builds the pair from the time since the driver started and the time since 1970.
    pub fn new(since_start: Duration, since_unix_epoch: Duration) -> Self {
        Self {
            monotonic: Instant::ZERO + since_start,
            unix: Timestamp::from_secs(since_unix_epoch.as_secs()),
        }
    }

    /// How long a driver may wait before a machine's deadline: zero if a tick is due, and
    /// `Duration::MAX` if there is no deadline.
    pub fn until(self, deadline: Option<Instant>) -> Duration {
        deadline.map_or(Duration::MAX, |deadline| deadline.duration_since(self.monotonic))
    }
}

/// The first of some deadlines.
#[inline]
pub(crate) fn earliest<const N: usize>(deadlines: [Option<Instant>; N]) -> Option<Instant> {
    deadlines.into_iter().fold(None, |first, deadline| match (first, deadline) {
        (Some(first), Some(deadline)) => Some(deadline.min(first)),
        _ => first.or(deadline),
    })
}

/// A machine's view of the monotonic clock, which never runs backwards.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Clock {
    latest: Instant,
}

impl Clock {
    pub(crate) fn latest(&self) -> Instant {
        self.latest
    }

    /// Takes a reading, and returns it clamped.
    pub(crate) fn advance(&mut self, now: Now) -> Now {
        // The last instant is never reached, so a deadline that saturates stays in the future.
        let reading = now.monotonic.min(Instant(u64::MAX - 1));
        self.latest = self.latest.max(reading);
        Now { monotonic: self.latest, ..now }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(micros: u64) -> Now {
        Now { monotonic: Instant(micros), unix: Timestamp::from_secs(0) }
    }

    #[test]
    fn time_that_runs_backwards_is_clamped() {
        let mut clock = Clock::default();
        clock.advance(at(10));
        assert_eq!(clock.advance(at(3)).monotonic, Instant(10));
    }

    #[test]
    fn a_timeout_lies_in_the_future_even_at_the_end_of_time() {
        for reading in [0, u64::MAX] {
            let now = Clock::default().advance(at(reading)).monotonic;
            assert!(now + Duration::from_nanos(1) > now);
            assert!(now + Duration::MAX > now);
        }
    }
}
