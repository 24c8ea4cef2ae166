//! Messages that have begun to arrive. Each has a deadline, and together they have a cap.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::time::Duration;

use crate::id::LinkId;
use crate::time::Instant;

const MAX_BYTES: usize = 32 << 20;
/// Closing a connection that holds less would free next to nothing.
const SMALL_BYTES: usize = 16 << 10;
/// How long a message may stall, and the head start that it has on [`MIN_BYTES_PER_SECOND`].
const PATIENCE: Duration = Duration::from_secs(30);
const MIN_BYTES_PER_SECOND: u64 = 4 << 10;

/// How often to look for connections that have stalled.
pub(crate) const SWEEP_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default)]
pub(crate) struct Unfinished {
    sweep_at: Option<Instant>,
    messages: BTreeMap<LinkId, Message>,
    bytes: usize,
}

#[derive(Clone, Debug)]
struct Message {
    bytes: usize,
    began_at: Instant,
    grew_at: Instant,
}

impl Unfinished {
    /// When to ask for the [overdue](Self::overdue) ones.
    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        if !self.messages.is_empty() { self.sweep_at } else { None }
    }

    /// `read` bytes have arrived, after which the connection holds `held` of an unfinished message.
    pub(crate) fn note(&mut self, now: Instant, link: LinkId, read: usize, held: usize) {
        if read == 0 {
            return;
        }
        // More would change nothing, and the sum could overflow.
        let held = held.min(MAX_BYTES + 1);
        let earlier = self.take(link);
        let same_message = if held > read { earlier } else { None };
        if held > 0 {
            let began_at = same_message.map_or(now, |message| message.began_at);
            self.messages.insert(link, Message { bytes: held, began_at, grew_at: now });
            self.bytes += held;
            self.sweep_at.get_or_insert(now + SWEEP_INTERVAL);
        }
    }

    pub(crate) fn began_at(&self, link: LinkId) -> Option<Instant> {
        self.messages.get(&link).map(|message| message.began_at)
    }

    /// The connection has ended.
    pub(crate) fn forget(&mut self, link: LinkId) {
        self.take(link);
    }

    /// The next connection to close, while the cap is exceeded. The oldest goes first, so that those
    /// who stall cannot keep out a message that is sent at once.
    pub(crate) fn next_excess(&mut self) -> Option<LinkId> {
        if self.bytes <= MAX_BYTES {
            return None;
        }
        let by_claim = |(_, m): &(_, &Message)| (m.bytes <= SMALL_BYTES, m.began_at);
        let link = *self.messages.iter().min_by_key(by_claim)?.0;
        self.forget(link);
        Some(link)
    }

    /// The connections to close, whose message has stalled or only trickles. A slow line may be
    /// divided among so many `sharers`.
    pub(crate) fn overdue(&mut self, now: Instant, sharers: usize) -> Vec<LinkId> {
        if self.sweep_at.is_none_or(|at| at > now) {
            return Vec::new();
        }
        self.sweep_at = Some(now + SWEEP_INTERVAL);
        let overdue = self.messages.iter().filter(|(_, message)| message.deadline(sharers) <= now);
        overdue.map(|(link, _)| *link).collect()
    }

    fn take(&mut self, link: LinkId) -> Option<Message> {
        self.messages.remove(&link).inspect(|message| self.bytes -= message.bytes)
    }
}

impl Message {
    fn deadline(&self, sharers: usize) -> Instant {
        let earned = Duration::from_secs(self.bytes as u64 * sharers as u64 / MIN_BYTES_PER_SECOND);
        self.grew_at.min(self.began_at + earned) + PATIENCE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: usize) -> Instant {
        Instant::from_micros(second as u64 * 1_000_000)
    }

    #[test]
    fn a_message_must_neither_stall_nor_trickle() {
        let [stalled, trickling, slow, streaming] = [1, 2, 3, 4].map(LinkId);
        let mut unfinished = Unfinished::default();
        unfinished.note(at(1), stalled, 1 << 20, 1 << 20);
        for second in 1..=30 {
            assert_eq!(unfinished.overdue(at(second), 1), []);
            unfinished.note(at(second), trickling, 1, second);
            unfinished.note(at(second), slow, 5_000, 5_000 * second);
            // Each read ends in the middle of another message.
            unfinished.note(at(second), streaming, 100, 40);
        }
        assert_eq!(unfinished.overdue(at(31), 1), [stalled, trickling]);
    }

    #[test]
    fn the_oldest_large_message_makes_room() {
        let mut unfinished = Unfinished::default();
        for (link, bytes) in [100, MAX_BYTES / 4, MAX_BYTES / 2].into_iter().enumerate() {
            unfinished.note(at(link), LinkId(link as u64), bytes, bytes);
            assert_eq!(unfinished.next_excess(), None);
        }
        unfinished.note(at(3), LinkId(3), MAX_BYTES / 4, MAX_BYTES / 4);
        assert_eq!([(); 2].map(|()| unfinished.next_excess()), [Some(LinkId(1)), None]);
    }
}
