//! A stranger can cause a log message with every record, so only so many are written.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

const MESSAGES_PER_SECOND: u32 = 20;

/// Logs at a `tracing` level, through a [`Throttle`] that belongs to the place of the call.
macro_rules! throttled {
    ($level:ident, $($message:tt)+) => {{
        static THROTTLE: $crate::throttle::Throttle = $crate::throttle::Throttle::new();
        if THROTTLE.allows() {
            tracing::$level!($($message)+);
        }
    }};
}

/// Lets 20 log messages a second through. Give each sort of message its own, so that a flood of
/// one hides no other.
///
/// ```
/// use nostr_sansio_tokio::Throttle;
///
/// static REFUSALS: Throttle = Throttle::new();
/// if REFUSALS.allows() {
///     tracing::warn!("a request was refused");
/// }
/// ```
#[derive(Debug, Default)]
pub struct Throttle {
    /// When the current second began, and its messages so far.
    second: Mutex<Option<(Instant, u32)>>,
}

impl Throttle {
    /// One that has let nothing through yet.
    pub const fn new() -> Self {
        Self { second: Mutex::new(None) }
    }

    /// Counts a message, and says whether to log it. The log is told when messages are left out.
    pub fn allows(&self) -> bool {
        let earlier = self.count(Instant::now());
        if earlier == MESSAGES_PER_SECOND {
            tracing::warn!("(further messages of this second are only counted)");
        }
        earlier < MESSAGES_PER_SECOND
    }

    /// Returns how many messages came before this one in its second.
    fn count(&self, now: Instant) -> u32 {
        let mut second = self.second.lock().unwrap_or_else(PoisonError::into_inner);
        let current = second.filter(|(since, _)| now - *since < Duration::from_secs(1));
        let (since, earlier) = current.unwrap_or((now, 0));
        *second = Some((since, earlier + 1));
        earlier
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_second_is_counted_afresh() {
        let (throttle, start) = (Throttle::new(), Instant::now());
        let counts = [0, 1, 999, 1_000, 1_999, 2_000]
            .map(|ms| throttle.count(start + Duration::from_millis(ms)));
        assert_eq!(counts, [0, 1, 2, 0, 1, 0]);
    }
}
