//! One clock for the guard and its seen-sets, which needs no runtime.

use std::sync::LazyLock;
use std::time::{Instant, UNIX_EPOCH};

use nostr_sansio::Now;

pub(crate) fn now() -> Now {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    Now::new(START.elapsed(), UNIX_EPOCH.elapsed().unwrap_or_default())
}
