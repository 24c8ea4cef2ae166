//! Messages that have begun to arrive. Each has a deadline, and together they have a cap.

use std::collections::HashMap;
use std::time::Duration;

use nostr_sansio::LinkId;
use tokio::time::{Instant, Interval, MissedTickBehavior};

const MAX_BYTES: usize = 32 << 20;
/// Closing a connection that holds less would free next to nothing.
const SMALL_BYTES: usize = 16 << 10;
/// How long a message may stall, and the head start that it has on [`MIN_BYTES_PER_SECOND`].
const PATIENCE: Duration = Duration::from_secs(30);
const MIN_BYTES_PER_SECOND: usize = 4 << 10;

/// When to look for overdue connections.
pub(crate) fn sweeps() -> Interval {
    let mut sweeps = tokio::time::interval(Duration::from_secs(2));
    sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
    sweeps
}

#[derive(Debug, Default)]
pub(crate) struct Unfinished {
    messages: HashMap<LinkId, Message>,
    bytes: usize,
}

#[derive(Debug)]
struct Message {
    bytes: usize,
    began_at: Instant,
    grew_at: Instant,
}

impl Unfinished {
    /// `read` bytes have arrived, after which the connection holds `held` of an unfinished message.
    pub(crate) fn note(&mut self, link: LinkId, read: usize, held: usize) {
        if read == 0 {
            return;
        }
        let same_message = self.take(link).filter(|_| held > read);
        if held > 0 {
            let now = Instant::now();
            let began_at = same_message.map_or(now, |message| message.began_at);
            self.messages.insert(link, Message { bytes: held, began_at, grew_at: now });
            self.bytes += held;
        }
    }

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

    /// The connections whose message has stalled, or only trickles.
    pub(crate) fn overdue(&self) -> Vec<LinkId> {
        let now = Instant::now();
        let overdue = self.messages.iter().filter(|(_, message)| message.deadline() <= now);
        overdue.map(|(link, _)| *link).collect()
    }

    /// Starts every deadline again, after a time in which we did not read.
    #[cfg(any(feature = "relays", feature = "server"))]
    pub(crate) fn excuse(&mut self) {
        let now = Instant::now();
        for message in self.messages.values_mut() {
            (message.began_at, message.grew_at) = (now, now);
        }
    }

    fn take(&mut self, link: LinkId) -> Option<Message> {
        self.messages.remove(&link).inspect(|message| self.bytes -= message.bytes)
    }
}

impl Message {
    fn deadline(&self) -> Instant {
        let earned = Duration::from_secs((self.bytes / MIN_BYTES_PER_SECOND) as u64);
        self.grew_at.min(self.began_at + earned) + PATIENCE
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn a_message_must_neither_stall_nor_trickle() {
        let [stalled, trickling, slow, streaming] = [1, 2, 3, 4].map(LinkId);
        let mut unfinished = Unfinished::default();
        unfinished.note(stalled, 1 << 20, 1 << 20);
        for second in 1..=30 {
            assert_eq!(unfinished.overdue(), []);
            unfinished.note(trickling, 1, second);
            unfinished.note(slow, 5_000, 5_000 * second);
            // Each read ends in the middle of another message.
            unfinished.note(streaming, 100, 40);
            advance(SECOND).await;
        }
        let mut overdue = unfinished.overdue();
        overdue.sort();
        assert_eq!(overdue, [stalled, trickling]);
    }

    #[tokio::test(start_paused = true)]
    async fn the_oldest_large_message_makes_room() {
        let mut unfinished = Unfinished::default();
        for (link, bytes) in [100, MAX_BYTES / 4, MAX_BYTES / 2].into_iter().enumerate() {
            unfinished.note(LinkId(link as u64), bytes, bytes);
            assert_eq!(unfinished.next_excess(), None);
            advance(SECOND).await;
        }
        unfinished.note(LinkId(3), MAX_BYTES / 4, MAX_BYTES / 4);
        assert_eq!([(); 2].map(|()| unfinished.next_excess()), [Some(LinkId(1)), None]);
    }
}
