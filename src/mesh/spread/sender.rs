//! Writing offers and frames to one link, as fast as it takes them.

use core::time::Duration;

use nostr::message::SubscriptionId;
use nostr::types::Timestamp;
use smallvec::SmallVec;

use super::cache::{Cache, Entry, Seq};
use super::marks::Mark;
use super::replay::{Context, Progress};
use super::scan::{SLICE_EVENTS, Scans};
use super::send_queue::SendQueue;
use crate::filter::SubscriptionStore;
use crate::id::PeerId;
use crate::mesh::action::GapCause;
use crate::mesh::link::Link;
use crate::mesh::out::Out;
use crate::mesh::shares::Class;

/// One turn writes about this many bytes.
const SLICE_BYTES: usize = 256 * 1024;

/// Where an event came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    /// No peer can have it yet, so a push costs no duplicate.
    Here,
    Peer,
    /// A peer pushed it, so most others are getting it by a push too.
    Push,
}

pub(super) struct Sender<'a, 'o> {
    pub(super) peer: PeerId,
    pub(super) link: &'a mut Link,
    pub(super) send_queue: &'a mut SendQueue,
    pub(super) may_pin: bool,
    pub(super) scans: Scans,
    pub(super) subscriptions: &'a SubscriptionStore,
    pub(super) cache: &'a mut Cache,
    pub(super) unix: Timestamp,
    pub(super) out: &'a mut Out<'o>,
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
        if self.send_queue.marks(seq).intersects(Mark::INFORMED) {
            return;
        }
        if self.is_next(entry.class) {
            self.announce(seq, entry, names, Some(origin));
        } else {
            self.enqueue(seq, Mark::UNSENT);
        }
    }

    /// The same for a peer that may not be interested.
    pub(super) fn tell_if_subscribed(&mut self, seq: Seq, entry: &Entry, origin: Origin) {
        let (subscriptions, event) = (self.subscriptions, &entry.event);
        if let Some(name) = subscriptions.oldest_match(self.peer, event) {
            self.tell(seq, entry, [name].into_iter(), origin);
        }
    }

    fn is_next(&mut self, class: Class) -> bool {
        self.send_queue.unsent.first().is_none_or(|(first, _)| class < first)
            && self.send_queue.may_offer(self.out.now, self.link, class)
    }

    /// Tells the peer if it is interested, even if it has heard of the event before.
    pub(super) fn tell_again(&mut self, seq: Seq) {
        if !self.mark(seq, Mark::empty(), Mark::HAS | Mark::TOLD).contains(Mark::UNSENT) {
            self.enqueue(seq, Mark::UNSENT);
        }
    }

    /// Answers a WANT. Only a busy link delays the first answer, and repeats spend a budget.
    pub(super) fn serve(&mut self, seq: Seq) {
        let (now, send_queue) = (self.out.now, &mut *self.send_queue);
        let is_free = !self.link.is_congested()
            && send_queue.owed.is_empty()
            && !self.link.window().is_overextended(send_queue.unanswered())
            && self.out.sent_bytes() < SLICE_BYTES;
        let marks = send_queue.marks(seq);
        let is_repeat = marks.contains(Mark::SERVED);
        send_queue.note_wanted(self.cache, now, self.link, seq, self.may_pin && !is_repeat);
        if marks.contains(Mark::OWED) {
            return;
        }
        if is_repeat && !self.pay_for_repeat(seq) {
            return;
        }
        if is_free {
            self.send_frame(seq);
        } else {
            self.enqueue(seq, Mark::OWED);
        }
    }

    /// A repeat that we have invited with a new offer is always served. If the budget does not cover
    /// it, the peer's replays wait until it would have.
    fn pay_for_repeat(&mut self, seq: Seq) -> bool {
        let (now, rate) = (self.out.now, self.out.config.repeat_budget);
        let bytes = self.cache.get(seq).map_or(0, |entry| entry.event.size());
        let is_promised = self.send_queue.marks(seq).contains(Mark::PROMISED);
        let may_pay = is_promised || !self.link.is_congested();
        let is_paid = may_pay && self.send_queue.repeat_budget.try_spend(now, rate, bytes);
        if is_promised && !is_paid {
            self.send_queue
                .replays
                .add_debt(now, Duration::from_secs(bytes as u64) / rate.per_second.max(1));
        }
        is_paid || is_promised
    }

    /// Sends one slice of what is waiting: frames, then new offers, then replays.
    pub(super) fn flush(&mut self) {
        let (now, enough) = (self.out.now, self.out.sent_bytes() + SLICE_BYTES);
        let mut evicted = 0;
        for _ in 0..SLICE_EVENTS {
            if self.link.is_congested() || self.out.sent_bytes() >= enough {
                break;
            }
            let send_queue = &mut *self.send_queue;
            if let Some(seq) = send_queue.pop_owed(now, self.link.window()) {
                send_queue.note_progress(now);
                self.mark(seq, Mark::empty(), Mark::OWED);
                evicted += usize::from(!self.send_frame(seq));
            } else if !send_queue.owed.is_empty()
                || !send_queue.has_work()
                || !send_queue.may_offer(now, self.link, send_queue.next_class())
            {
                break;
            } else if let Some((_, seq)) = send_queue.unsent.first() {
                // It stays queued meanwhile, so that the wait for this peer does not start afresh.
                evicted += usize::from(!self.offer_cached(seq, Some(Origin::Peer)));
                self.send_queue.unsent.pop();
                self.mark(seq, Mark::empty(), Mark::UNSENT);
            } else {
                let Self { peer, subscriptions, scans, unix, .. } = *self;
                let (cache, link) = (&*self.cache, &*self.link);
                let context = Context { peer, cache, subscriptions, link, scans, unix };
                match send_queue.replays.advance(self.out, &context) {
                    Progress::Offer(seq) => _ = self.offer_cached(seq, None),
                    Progress::Continued => {}
                    Progress::Paused => break,
                }
            }
        }
        self.out.gap(self.peer, evicted, GapCause::Evicted);
    }

    fn mark(&mut self, seq: Seq, add: Mark, remove: Mark) -> Mark {
        self.send_queue.mark(self.cache, seq, add, remove)
    }

    /// Adds to the backlog that `reason` stands for. A full one sheds an entry.
    fn enqueue(&mut self, seq: Seq, reason: Mark) {
        let send_queue = &mut *self.send_queue;
        send_queue.start_holding(self.out.now, self.link.window_mut());
        let queue =
            if reason == Mark::OWED { &mut send_queue.owed } else { &mut send_queue.unsent };
        let class = self.cache.get(seq).map_or(Class::Heavy, |entry| entry.class);
        let shed = queue.push(class, seq, self.out.config.max_backlog);
        self.mark(seq, reason, Mark::empty());
        if shed.is_some_and(|shed| !self.mark(shed, Mark::empty(), reason).contains(Mark::HAS)) {
            self.out.gap(self.peer, 1, GapCause::BacklogFull);
        }
    }

    /// Offers an event if the peer still wants it. Returns false if it has left the cache.
    fn offer_cached(&mut self, seq: Seq, news: Option<Origin>) -> bool {
        if self.send_queue.marks(seq).intersects(Mark::HAS | Mark::TOLD) {
            return true;
        }
        let Some(mut entry) = self.cache.get(seq).cloned() else { return false };
        // Only an event for this peer alone is queued with no hops left.
        entry.hops = entry.hops.max(1);
        let matches = self.subscriptions.peer_matches(self.peer, &entry.event);
        let names: SmallVec<[&str; 4]> = matches.map(SubscriptionId::as_str).collect();
        if !names.is_empty() && entry.is_offerable(self.unix) {
            self.announce(seq, &entry, names.iter().copied(), news);
        }
        true
    }

    /// Writes the offer or push. Only `news` is pushed, never a replay.
    fn announce<'n>(
        &mut self,
        seq: Seq,
        entry: &Entry,
        names: impl Iterator<Item = &'n str> + Clone,
        news: Option<Origin>,
    ) {
        let (now, config) = (self.out.now, self.out.config);
        let (Entry { event, class, .. }, notice) = (entry, entry.notice());
        // A peer charges us for an offer that we cannot serve.
        if !names.clone().all(|name| self.link.fits(config, name, event.size())) {
            return self.withhold(seq);
        }
        let wants_push = news.is_some() && self.send_queue.wants_push(now, entry);
        if self.link.is_upgraded() {
            self.send_queue.note_offered(self.cache, now, config, self.link.window_mut(), seq);
            // A push stays pinned until credit comes, which a small cache cannot wait for. An offer draws a WANT.
            let has_slack = || !self.cache.pinned_up_to(*class).exceeds(4, self.cache.capacity());
            // Whoever is best served straight from here has taken a lease on a tree that is grown.
            let is_first =
                news == Some(Origin::Here) && !entry.path.is_some_and(|path| path.is_grown);
            if !((wants_push || is_first)
                && has_slack()
                && self.link.push(self.out, notice, *class))
            {
                self.link.offer(self.out, names, notice);
            }
        } else if wants_push && self.link.push(self.out, notice, *class) {
            self.mark(seq, Mark::TOLD, Mark::empty());
            self.send_queue.note_progress(now);
        } else if self.link.offer(self.out, names, notice) {
            self.send_queue.note_offered(self.cache, now, config, self.link.window_mut(), seq);
        } else {
            self.withhold(seq);
        }
    }

    /// Serves an event if the peer could have been offered it. Returns false if it has left the cache.
    fn send_frame(&mut self, seq: Seq) -> bool {
        let Some(Entry { event, .. }) = self.cache.get(seq) else { return false };
        // The peer's WANT may have crossed its own CLOSE, or have been queued behind it.
        let is_promised = || {
            self.link.answers_after_close() && self.send_queue.marks(seq).contains(Mark::PROMISED)
        };
        let name = self
            .subscriptions
            .oldest_match(self.peer, event)
            .or_else(|| is_promised().then_some(""));
        match name {
            _ if event.is_expired(self.unix) => self.link.dont_have(event.id()),
            Some(name) if self.link.fits(self.out.config, name, event.size()) => {
                self.link.answer(self.out, name, event);
                self.mark(seq, Mark::SERVED | Mark::TOLD, Mark::PROMISED);
            }
            Some(_) => {
                self.link.dont_have(event.id());
                self.withhold(seq);
            }
            None => self.link.dont_have(event.id()),
        }
        true
    }

    fn withhold(&mut self, seq: Seq) {
        self.mark(seq, Mark::TOLD, Mark::empty());
        self.out.gap(self.peer, 1, GapCause::TooLargeToSend);
    }
}
