//! Writing offers and frames to one link, as fast as it takes them.

use nostr::message::SubscriptionId;
use smallvec::SmallVec;

use super::marks::Mark;
use super::replay::Progress;
use crate::filter::SubscriptionStore;
use crate::id::PeerId;
use crate::mesh::cache::{Cache, Entry, Seq};
use crate::mesh::peers::Link;
use crate::mesh::{Config, GapCause, Step};
use crate::wire::Inventory;

/// One turn handles at most this many queued or cached events, and about this many bytes.
const SLICE_EVENTS: usize = 256;
const SLICE_BYTES: usize = 256 * 1024;

pub(super) struct Sender<'a, 's> {
    pub(super) peer: PeerId,
    pub(super) link: &'a mut Link,
    pub(super) may_pin: bool,
    pub(super) config: &'a Config,
    pub(super) subscriptions: &'a SubscriptionStore,
    pub(super) cache: &'a mut Cache,
    pub(super) step: &'a mut Step<'s>,
}

impl Sender<'_, '_> {
    /// Tells the peer of a new event, now or when the link has room.
    pub(super) fn tell<'n>(
        &mut self,
        seq: Seq,
        entry: &Entry,
        names: impl Iterator<Item = &'n str> + Clone,
    ) {
        if self.link.outbox.marks(seq).intersects(Mark::INFORMED) {
            return;
        }
        if self.link.outbox.unsent.is_empty() && self.may_offer() {
            self.announce(seq, entry, names, self.link.push);
        } else {
            self.enqueue(seq, Mark::UNSENT);
        }
    }

    pub(super) fn tell_again(&mut self, seq: Seq) {
        if !self.mark(seq, Mark::empty(), Mark::HAS | Mark::TOLD).contains(Mark::UNSENT) {
            self.enqueue(seq, Mark::UNSENT);
        }
    }

    /// Answers a WANT. Only congestion delays the first answer, and repeats spend a budget.
    pub(super) fn serve(&mut self, seq: Seq) {
        let (now, outbox) = (self.step.now, &mut self.link.outbox);
        let is_free = !self.link.is_congested && outbox.owed.is_empty();
        let is_repeat = outbox.marks(seq).contains(Mark::SERVED);
        outbox.note_wanted(self.cache, now, seq, self.may_pin && !is_repeat);
        if is_repeat {
            let bytes = self.cache.get(seq).map_or(0, |entry| entry.event.size());
            if is_free && outbox.repeat_budget.try_spend(now, self.config.repeat_budget, bytes) {
                self.send_frame(seq);
            }
        } else if is_free {
            self.send_frame(seq);
        } else if !outbox.marks(seq).contains(Mark::OWED) {
            self.enqueue(seq, Mark::OWED);
        }
    }

    /// Sends one slice of what is waiting: frames, then new offers, then replays.
    pub(super) fn flush(&mut self) {
        let (mut bytes, mut evicted) = (0, 0);
        for _ in 0..SLICE_EVENTS {
            if self.link.is_congested || bytes >= SLICE_BYTES {
                break;
            }
            let outbox = &mut self.link.outbox;
            let sent = if let Some(seq) = outbox.owed.pop_front() {
                outbox.note_progress(self.step.now);
                self.mark(seq, Mark::empty(), Mark::OWED);
                self.send_frame(seq)
            } else if outbox.unsent.is_empty() && outbox.replays.due().is_none()
                || !outbox.window_is_open(self.step.now)
            {
                break;
            } else if let Some(&seq) = outbox.unsent.front() {
                // It stays queued meanwhile, so that the wait for this peer does not start afresh.
                let sent = self.offer_cached(seq, self.link.push);
                self.link.outbox.unsent.pop_front();
                self.mark(seq, Mark::empty(), Mark::UNSENT);
                sent
            } else {
                match outbox.replays.advance(self.step, self.cache, self.subscriptions, self.peer) {
                    Progress::Offer(seq) => self.offer_cached(seq, false).or(Some(0)),
                    Progress::Skipped => Some(0),
                    Progress::Paused => break,
                }
            };
            bytes += sent.unwrap_or(0);
            evicted += usize::from(sent.is_none());
        }
        self.step.gap(self.peer, evicted, GapCause::Evicted);
    }

    fn may_offer(&mut self) -> bool {
        !self.link.is_congested && self.link.outbox.window_is_open(self.step.now)
    }

    fn mark(&mut self, seq: Seq, add: Mark, remove: Mark) -> Mark {
        self.link.outbox.mark(self.cache, seq, add, remove)
    }

    /// Adds to the backlog that `reason` stands for. A full one loses its oldest entry.
    fn enqueue(&mut self, seq: Seq, reason: Mark) {
        let outbox = &mut self.link.outbox;
        outbox.start_holding(self.step.now);
        let queue = if reason == Mark::OWED { &mut outbox.owed } else { &mut outbox.unsent };
        let dropped = (queue.len() >= self.config.max_backlog).then(|| queue.pop_front()).flatten();
        queue.push_back(seq);
        if let Some(oldest) = dropped
            && !self.mark(oldest, Mark::empty(), reason).contains(Mark::HAS)
        {
            self.step.gap(self.peer, 1, GapCause::BacklogFull);
        }
        self.mark(seq, reason, Mark::empty());
    }

    /// Offers an event if the peer still wants it. Returns the bytes sent, or `None` if it is gone.
    fn offer_cached(&mut self, seq: Seq, push: bool) -> Option<usize> {
        if self.link.outbox.marks(seq).intersects(Mark::HAS | Mark::TOLD) {
            return Some(0);
        }
        let entry = self.cache.get(seq)?.clone();
        let matches = self.subscriptions.peer_matches(self.peer, &entry.event);
        let names: SmallVec<[&str; 4]> = matches.map(SubscriptionId::as_str).collect();
        if names.is_empty() || !entry.is_offerable(self.step.unix) {
            return Some(0);
        }
        Some(self.announce(seq, &entry, names.iter().copied(), push))
    }

    /// Writes the offer or push, and returns its length.
    fn announce<'n>(
        &mut self,
        seq: Seq,
        Entry { event, hops, .. }: &Entry,
        names: impl Iterator<Item = &'n str> + Clone,
        push: bool,
    ) -> usize {
        let (dialect, config) = (self.link.dialect, self.config);
        // A peer charges us for an offer that we cannot serve.
        let fits = names.clone().all(|name| dialect.fits(config, name, event.size()));
        let record =
            if let Some(record) = (push && fits).then(|| dialect.push(event, *hops)).flatten() {
                self.mark(seq, Mark::TOLD, Mark::empty());
                self.link.outbox.note_progress(self.step.now);
                record
            } else if fits
                && let Some(record) = dialect.offer(config, names, &Inventory::of(event, *hops))
            {
                self.link.outbox.note_offered(self.cache, self.step.now, config, seq);
                record
            } else {
                self.mark(seq, Mark::TOLD, Mark::empty());
                self.step.gap(self.peer, 1, GapCause::TooLargeToSend);
                return 0;
            };
        let bytes = record.len();
        self.step.send(self.link.id, record);
        bytes
    }

    /// Serves an event if the peer could have been offered it. Returns the bytes sent, or `None` if
    /// the event is gone.
    fn send_frame(&mut self, seq: Seq) -> Option<usize> {
        let event = &self.cache.get(seq)?.event;
        let name = self.subscriptions.oldest_match(self.peer, event);
        let Some(name) = name.filter(|_| !event.is_expired(self.step.unix)) else { return Some(0) };
        if !self.link.dialect.fits(self.config, name, event.size()) {
            self.step.gap(self.peer, 1, GapCause::TooLargeToSend);
            return Some(0);
        }
        let record = self.link.dialect.answer(self.config, name, event);
        let bytes = record.len();
        self.mark(seq, Mark::SERVED | Mark::TOLD, Mark::empty());
        self.step.send(self.link.id, record);
        Some(bytes)
    }
}
