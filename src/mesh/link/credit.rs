//! The credit that we give a peer for its offers and pushes, so that they never overflow its quota.

use crate::mesh::action::Offence;
use crate::mesh::config::Config;
use crate::time::Instant;

/// What either side may send before it has been granted anything.
pub(super) const INITIAL_CREDIT: u64 = 256;
/// Credit is renewed in steps this large, so a link that is mostly idle spends no bytes on it.
pub(super) const CREDIT_STEP: usize = 64;
const MAX_WINDOW: usize = 1_024;

#[derive(Clone, Debug)]
pub(super) struct Credit {
    received: u64,
    /// What our last `Credit` said, and when.
    settled: u64,
    limit: u64,
    sent_at: Instant,
    /// Whether the peer has asked to hear it again.
    is_asked: bool,
}

impl Default for Credit {
    fn default() -> Self {
        Self {
            received: 0,
            settled: 0,
            limit: INITIAL_CREDIT,
            sent_at: Instant::ZERO,
            is_asked: false,
        }
    }
}

impl Credit {
    pub(super) fn spend(&mut self, announcements: usize) -> Result<(), Offence> {
        let received = self.received + announcements as u64;
        if received > self.limit {
            return Err(Offence::OutOfTurn);
        }
        self.received = received;
        Ok(())
    }

    /// The peer says how many it has sent. Those that never arrived count as received, or their credit
    /// would be gone for good. Returns how many that is.
    pub(super) fn correct(&mut self, announced: u64) -> usize {
        let lost = announced.min(self.limit).saturating_sub(self.received);
        self.received += lost;
        self.is_asked = true;
        lost as usize
    }

    /// While offers wait here, repeating our credit tells the peer to keep their events pinned.
    pub(super) fn keepalive_at(&self, config: &Config, since: Option<Instant>) -> Option<Instant> {
        Some(since?.max(self.sent_at) + config.pin_timeout / 2)
    }

    /// The `settled` and `limit` to send, if it is time to.
    pub(super) fn renew(
        &mut self,
        now: Instant,
        config: &Config,
        waiting: usize,
        since: Option<Instant>,
    ) -> Option<(u64, u64)> {
        let window = config.max_offers_per_peer.min(MAX_WINDOW);
        let settled = self.received.saturating_sub(waiting as u64).max(self.settled);
        let is_due = core::mem::take(&mut self.is_asked)
            || settled - self.settled >= CREDIT_STEP.min(window.div_ceil(2)) as u64
            || self.keepalive_at(config, since).is_some_and(|at| at <= now);
        if !is_due {
            return None;
        }
        (self.settled, self.sent_at) = (settled, now);
        self.limit = self.limit.max(settled + window as u64);
        Some((self.settled, self.limit))
    }
}
