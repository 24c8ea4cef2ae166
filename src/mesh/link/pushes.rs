//! How much we push on one link. What may not be pushed is offered, and the peer sets the pace.

use alloc::collections::VecDeque;

use super::credit::PUSH_WINDOW_BYTES;
use crate::bounded::{Budget, Rate};
use crate::mesh::shares::Class;
use crate::time::Instant;

/// What a class that is not heavy may push past the window: too little to fill a slow link.
const ALLOWANCE: Rate = Rate { burst: 8 << 10, per_second: 2 << 10 };

/// The pushes that the peer's credit has yet to settle. They follow the link's real speed, which
/// the transport reports only once its queue is seconds long.
#[derive(Clone, Debug, Default)]
pub(super) struct Pushes {
    /// Each one's number among our announcements, and its bytes.
    unsettled: VecDeque<(u64, u32)>,
    unsettled_bytes: u32,
    favoured: Budget,
    light: Budget,
}

impl Pushes {
    /// Whether an event may be pushed as announcement `number`, which it then is taken to be.
    pub(super) fn admit(&mut self, now: Instant, class: Class, number: u64, bytes: usize) -> bool {
        if bytes <= (PUSH_WINDOW_BYTES - self.unsettled_bytes) as usize {
            self.unsettled.push_back((number, bytes as u32));
            self.unsettled_bytes += bytes as u32;
            return true;
        }
        match class {
            Class::Favoured => self.favoured.try_spend(now, ALLOWANCE, bytes),
            Class::Light => self.light.try_spend(now, ALLOWANCE, bytes),
            Class::Heavy => false,
        }
    }

    pub(super) fn settle(&mut self, settled: u64) {
        while let Some(&(_, bytes)) = self.unsettled.front().filter(|push| push.0 < settled) {
            self.unsettled.pop_front();
            self.unsettled_bytes -= bytes;
        }
    }
}
