//! Counting the events that retention policies would remove, without writing anything.

use std::cmp::Reverse;
use std::iter;

use nostr_sansio::store::backend::{Record, Rules};
use nostr_sansio::store::{Config, RetentionPolicy};

use crate::error::Cause;

pub(crate) struct RetentionCheck<'a> {
    rules: &'a Rules,
    /// By their numbers.
    pools: Vec<Pool<'a>>,
    total: usize,
}

struct Pool<'a> {
    policy: &'a RetentionPolicy,
    /// The rank, the start of the ID, and the size of each event.
    events: Vec<(u64, Reverse<[u8; 8]>, usize)>,
}

impl<'a> RetentionCheck<'a> {
    /// `None` if the policies keep everything.
    pub(crate) fn new(rules: &'a Rules, config: &'a Config) -> Option<Self> {
        let policies = iter::once(&config.deletions).chain(&config.retention);
        let keeps_all = |policy: &RetentionPolicy| {
            policy.filters.is_empty()
                && (policy.max_events, policy.max_bytes) == (usize::MAX, usize::MAX)
        };
        if policies.clone().all(keeps_all) {
            return None;
        }
        let pools = policies.map(|policy| Pool { policy, events: Vec::new() }).collect();
        Some(Self { rules, pools, total: 0 })
    }

    pub(crate) fn add(&mut self, record: &Record) {
        self.total += 1;
        let event = record.event();
        if let Some(pool) = self.rules.pool_for(event, record.mark()) {
            let id = *event.id().as_bytes().first_chunk().expect("an ID has 32 bytes");
            self.pools[pool as usize].events.push((record.rank(), Reverse(id), event.size()));
        }
    }

    pub(crate) fn require_room_for_all(self) -> Result<(), Cause> {
        let kept: usize = self.pools.into_iter().map(Pool::kept).sum();
        if kept < self.total {
            return Err(Cause::WouldRemove { events: self.total - kept, of: self.total });
        }
        Ok(())
    }
}

impl Pool<'_> {
    /// How many of the events fit, from the highest rank down.
    fn kept(mut self) -> usize {
        self.events.sort_unstable();
        let (mut kept, mut bytes) = (0, 0_usize);
        for (_, _, size) in self.events.iter().rev() {
            bytes = bytes.saturating_add(*size);
            if kept == self.policy.max_events || bytes > self.policy.max_bytes {
                break;
            }
            kept += 1;
        }
        kept
    }
}
