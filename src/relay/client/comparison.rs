//! Finding by NIP-77 what a relay has that we lack, and the other way round.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use nostr::event::EventId;
use nostr::filter::Filter;

use crate::sync::Set;

/// Far more than a million differences take, at the smallest message size.
const MAX_ROUNDS: usize = 65_536;

/// The rounds for one filter.
#[derive(Clone, Debug)]
pub(super) struct Comparison {
    pub(super) filter: Filter,
    pub(super) only_ours: BTreeSet<EventId>,
    pub(super) only_theirs: BTreeSet<EventId>,
    rounds: usize,
}

pub(super) enum Reply {
    Send(Vec<u8>),
    Done,
    /// The relay makes no sense, or differs in more events than may be read.
    Failed,
}

impl Comparison {
    pub(super) fn new(filter: Filter) -> Self {
        Self { filter, only_ours: BTreeSet::new(), only_theirs: BTreeSet::new(), rounds: 0 }
    }

    pub(super) fn on_message(
        &mut self,
        ours: &Set,
        message: &[u8],
        max_bytes: usize,
        max_events: usize,
    ) -> Reply {
        let Ok(round) = ours.compare(message, max_bytes) else { return Reply::Failed };
        self.only_ours.extend(round.only_ours);
        self.only_theirs.extend(round.only_theirs);
        self.rounds += 1;
        if self.only_theirs.len() > max_events || self.rounds > MAX_ROUNDS {
            return Reply::Failed;
        }
        round.next.map_or(Reply::Done, Reply::Send)
    }
}
