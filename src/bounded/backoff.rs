//! The wait before another try.

use core::time::Duration;

/// The wait before another try. Doubles `first` for each earlier failure, up to `longest`. The `dice` then take up to half of
/// that off, so that those who failed together do not try again together.
pub fn backoff(first: Duration, longest: Duration, failures: u32, dice: u64) -> Duration {
    let ceiling = first.saturating_mul(2_u32.saturating_pow(failures)).min(longest);
    ceiling - ceiling / 2_048 * (dice % 1_024) as u32
}
