//! Writing offers and frames to one link, as fast as it takes them.

use bytes::Bytes;
use nostr::message::SubscriptionId;
use smallvec::SmallVec;

use super::Origin;
use super::marks::Mark;
use super::replay::{Context, Progress};
use crate::bounded::Rate;
use crate::event::VerifiedEvent;
use crate::filter::SubscriptionStore;
use crate::id::PeerId;
use crate::mesh::cache::{Cache, Entry, Seq};
use crate::mesh::peers::Link;
use crate::mesh::scan::Scans;
use crate::mesh::{Config, Dialect, GapCause, Step};
use crate::wire::{Inventory, compact};

/// One turn handles at most this many queued or cached events, and about this many bytes.
pub(in crate::mesh) const SLICE_EVENTS: usize = 256;
const SLICE_BYTES: usize = 256 * 1024;

pub(super) struct Sender<'a, 's> {
    pub(super) peer: PeerId,
    pub(super) link: &'a mut Link,
    pub(super) may_pin: bool,
    pub(super) scans: Scans,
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
        origin: Origin,
    ) {
        if self.link.outbox.marks(seq).intersects(Mark::INFORMED) {
            return;
        }
        if self.link.outbox.unsent.is_empty() && self.may_offer() {
            self.announce(seq, entry, names, Some(origin));
        } else {
            self.enqueue(seq, Mark::UNSENT);
        }
    }

    pub(super) fn tell_again(&mut self, seq: Seq) {
        if !self.mark(seq, Mark::empty(), Mark::HAS | Mark::TOLD).contains(Mark::UNSENT) {
            self.enqueue(seq, Mark::UNSENT);
        }
    }

    /// Answers a WANT. Only a busy link delays the first answer, and repeats spend a budget.
    pub(super) fn serve(&mut self, seq: Seq) {
        let (now, outbox) = (self.step.now, &mut self.link.outbox);
        let is_free = !self.link.is_congested
            && outbox.owed.is_empty()
            && !outbox.is_overextended()
            && self.step.sent_bytes < SLICE_BYTES;
        let is_repeat = outbox.marks(seq).contains(Mark::SERVED);
        outbox.note_wanted(self.cache, now, seq, self.may_pin && !is_repeat);
        if outbox.marks(seq).contains(Mark::OWED) {
            return;
        }
        if is_repeat {
            let bytes = self.cache.get(seq).map_or(0, |entry| entry.event.size());
            if self.link.is_congested
                || !outbox.repeat_budget.try_spend(now, self.config.repeat_budget, bytes)
            {
                return;
            }
        }
        if is_free {
            self.send_frame(seq);
        } else {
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
            let sent = if let Some(seq) = outbox.pop_owed(self.step.now) {
                outbox.note_progress(self.step.now);
                self.mark(seq, Mark::empty(), Mark::OWED);
                self.send_frame(seq)
            } else if !outbox.owed.is_empty()
                || !outbox.has_work()
                || !outbox.window_is_open(self.step.now)
            {
                break;
            } else if let Some(&seq) = outbox.unsent.front() {
                // It stays queued meanwhile, so that the wait for this peer does not start afresh.
                let sent = self.offer_cached(seq, Some(Origin::Peer));
                self.link.outbox.unsent.pop_front();
                self.mark(seq, Mark::empty(), Mark::UNSENT);
                sent
            } else {
                let context = Context {
                    peer: self.peer,
                    cache: self.cache,
                    subscriptions: self.subscriptions,
                    price: self.scans.price(),
                    may_reconcile: self.scans.has_room_for_snapshot()
                        && self.link.session.is_some(),
                    reply_timeout: self.config.max_request_timeout,
                };
                match outbox.replays.advance(self.step, &context) {
                    Progress::Send(record) => Some(self.send(record)),
                    Progress::Offer(seq) => self.offer_cached(seq, None).or(Some(0)),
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
    fn offer_cached(&mut self, seq: Seq, news: Option<Origin>) -> Option<usize> {
        if self.link.outbox.marks(seq).intersects(Mark::HAS | Mark::TOLD) {
            return Some(0);
        }
        let entry = self.cache.get(seq)?.clone();
        let matches = self.subscriptions.peer_matches(self.peer, &entry.event);
        let names: SmallVec<[&str; 4]> = matches.map(SubscriptionId::as_str).collect();
        if names.is_empty() || !entry.is_offerable(self.step.unix) {
            return Some(0);
        }
        Some(self.announce(seq, &entry, names.iter().copied(), news))
    }

    /// Writes the offer or push, and returns its length. Only `news` is pushed, never a replay.
    fn announce<'n>(
        &mut self,
        seq: Seq,
        Entry { event, hops, .. }: &Entry,
        names: impl Iterator<Item = &'n str> + Clone,
        news: Option<Origin>,
    ) -> usize {
        let (now, dialect, config) = (self.step.now, self.link.dialect, self.config);
        // A peer charges us for an offer that we cannot serve.
        if !names.clone().all(|name| self.fits(name, event)) {
            return self.withhold(seq);
        }
        let wants_push = news.is_some() && (self.link.push || self.link.has_lease(now, event));
        if let Some(session) = &mut self.link.session {
            self.link.outbox.note_offered(self.cache, now, config, seq);
            // A push past the peer's budget would have to be fetched after all. Its budget is taken
            // to be like ours, and half is left for the difference between the two clocks.
            let Rate { burst, per_second } = config.push_budget;
            let rate = Rate { burst: burst / 2, per_second: per_second / 2 };
            // It stays pinned until credit comes, which a small cache cannot wait for. An offer draws a WANT.
            let has_slack = self.cache.pinned().events <= config.max_cached_events / 4
                && self.cache.pinned().bytes <= config.max_cached_bytes / 4;
            if (wants_push || news == Some(Origin::Here))
                && has_slack
                && session.pushed.try_spend(now, rate, event.size())
            {
                return self.send(compact::push(*hops, event));
            }
            session.batches().offers.push(compact::Offer::of(event, *hops));
            0
        } else if let Some(push) = wants_push.then(|| dialect.push(event, *hops)).flatten() {
            self.mark(seq, Mark::TOLD, Mark::empty());
            self.link.outbox.note_progress(now);
            self.send(push)
        } else if let Some(offer) = self.json_offer(names, Inventory::of(event, *hops)) {
            self.link.outbox.note_offered(self.cache, now, config, seq);
            self.send(offer)
        } else {
            self.withhold(seq)
        }
    }

    /// Serves an event if the peer could have been offered it. Returns the bytes sent, or `None` if
    /// the event is gone.
    fn send_frame(&mut self, seq: Seq) -> Option<usize> {
        let event = &self.cache.get(seq)?.event;
        let name = self.subscriptions.oldest_match(self.peer, event);
        let name = name.filter(|_| !event.is_expired(self.step.unix));
        let Some(name) = name.filter(|name| self.fits(name, event)) else {
            self.link
                .session
                .iter_mut()
                .for_each(|session| session.batches().missing.push(event.id()));
            return Some(if name.is_some() { self.withhold(seq) } else { 0 });
        };
        let record = match self.link.session {
            Some(_) => compact::answer(event),
            None => self.link.dialect.answer(self.config, name, event),
        };
        self.mark(seq, Mark::SERVED | Mark::TOLD, Mark::empty());
        Some(self.send(record))
    }

    /// An envelope offer is the same for every peer, so it is written once for all of an input's.
    fn json_offer<'n>(
        &mut self,
        names: impl Iterator<Item = &'n str> + Clone,
        offer: Inventory,
    ) -> Option<Bytes> {
        let write = || self.link.dialect.offer(self.config, names, &offer);
        if self.link.dialect != Dialect::Envelope {
            return write();
        }
        let latest = &mut self.step.envelope_offer;
        if latest.as_ref().is_none_or(|(latest, _)| *latest != offer) {
            *latest = Some((offer, write()?));
        }
        latest.as_ref().map(|(_, record)| record.clone())
    }

    fn fits(&self, subscription: &str, event: &VerifiedEvent) -> bool {
        match &self.link.session {
            Some(session) => event.size() <= session.max_event_bytes,
            None => self.link.dialect.fits(self.config, subscription, event.size()),
        }
    }

    fn withhold(&mut self, seq: Seq) -> usize {
        self.mark(seq, Mark::TOLD, Mark::empty());
        self.step.gap(self.peer, 1, GapCause::TooLargeToSend);
        0
    }

    fn send(&mut self, record: Bytes) -> usize {
        let bytes = record.len();
        self.step.send(self.link.id, record);
        bytes
    }
}
