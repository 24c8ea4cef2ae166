//! Who hears of an event, and when.

use alloc::vec::Vec;

use super::cache::{Entry, Seq};
use super::fanout::{Candidate, select_peers};
use super::marks::Mark;
use super::reserve::{Held, LARGE_EVENT_BYTES, Reserve};
use super::sender::Origin;
use super::{SendState, Spread, subscriber};
use crate::id::PeerId;
use crate::mesh::action::GapCause;
use crate::mesh::evidence::MAX_SCORE;
use crate::mesh::link::{Link, ShortId};
use crate::mesh::slot::Peer;
use crate::mesh::step::Step;
use crate::time::Instant;

/// Of the peers that most likely get a pushed event from elsewhere, one in so many hears only later.
const LATER_ONE_IN: u64 = 3;
/// With fewer interested peers than this, each offer is needed in case others are lost.
const PEERS_TO_SPARE_OFFERS: usize = 6;

impl Spread {
    pub(crate) fn tell_again(&mut self, step: &mut Step<'_>, peer: Peer, seq: Seq) {
        if let Some(mut sender) = self.sending.to(step, &self.subscriptions, peer) {
            sender.tell_again(seq);
        }
    }

    /// Tells one peer, unless it has heard or is not interested.
    pub(crate) fn tell_one(&mut self, step: &mut Step<'_>, peer: Peer, seq: Seq, origin: Origin) {
        if let Some(entry) = self.sending.offerable(step, seq)
            && let Some(mut sender) = self.sending.to(step, &self.subscriptions, peer)
        {
            sender.tell_if_subscribed(seq, &entry, origin);
        }
    }

    /// The peer turns out not to have an event of which it had short notice.
    pub(crate) fn on_lack(&mut self, step: &mut Step<'_>, peer: Peer, id: ShortId) {
        self.sending.send_queue(peer).is_well_fed = false;
        match self.find_short(id) {
            Some(seq) => self.tell_one(step, peer, seq, Origin::Peer),
            None => step.gap(peer, 1, GapCause::Evicted),
        }
    }

    /// When we last told a peer of an event that came from another.
    pub(crate) fn relayed_at(&self) -> Option<Instant> {
        self.sending.relayed_at
    }

    /// Tells the best `fanout` interested peers now, and the others shortly.
    pub(crate) fn tell(&mut self, step: &mut Step<'_>, seq: Seq, origin: Origin) {
        self.reserve_links(step, seq, origin);
        if !self.tell_fanout(step, seq, origin) {
            return;
        }
        // Republishing must not grow the queue without end.
        if self.deferred.len() >= step.config.max_cached_events {
            return self.tell_everyone(step, seq);
        }
        self.sending.cache.pin(seq);
        self.deferred.push_back((step.now + step.config.fanout_delay, seq));
    }

    /// Holds a large event back from some upgraded peers, unless the cache is short of room.
    fn reserve_links(&mut self, step: &Step<'_>, seq: Seq, origin: Origin) {
        let SendState { cache, subscribers, .. } = &mut self.sending;
        let Some(Entry { event, .. }) = cache.get(seq) else { return };
        if event.size() <= LARGE_EVENT_BYTES || cache.pinned().exceeds(4, cache.capacity()) {
            return;
        }
        let mut peers = Vec::new();
        for matches in self.subscriptions.matches(event).chunk_by(|a, b| a.0 == b.0) {
            if step.peers.link(subscriber(step, matches)).is_some_and(Link::is_upgraded) {
                peers.push(matches[0].0);
            }
        }
        let mut late = Vec::new();
        for id in Reserve::choose(peers, origin, &self.tie_break) {
            let peer = step.peers.find(id).expect("a subscription ends with its link");
            let send_queue = subscribers[peer].send_queue.as_mut().expect("the peer is connected");
            if !send_queue.marks(seq).intersects(Mark::INFORMED) {
                // Until it is due, it is passed over like a peer that has heard.
                send_queue.mark(cache, seq, Mark::TOLD, Mark::empty());
                late.push(id);
            }
        }
        if !late.is_empty() {
            cache.pin(seq);
            self.reserve.hold_back(step.now, seq, late);
        }
    }

    pub(super) fn tell_reserved(&mut self, step: &mut Step<'_>, Held { seq, peers, .. }: Held) {
        for id in peers {
            if let Some(peer) = step.peers.find(id)
                && let Some(send_queue) = &mut self.sending.subscribers[peer].send_queue
                && !send_queue.marks(seq).intersects(Mark::PROMISED | Mark::SERVED)
            {
                send_queue.mark(&mut self.sending.cache, seq, Mark::empty(), Mark::TOLD);
                self.tell_one(step, peer, seq, Origin::Peer);
            }
        }
        self.sending.cache.unpin(seq);
    }

    /// Tells the lessees and the best `fanout` of the others, and returns whether any are left.
    fn tell_fanout(&mut self, step: &mut Step<'_>, seq: Seq, origin: Origin) -> bool {
        let Self { subscriptions, sending, tie_break, .. } = self;
        let Some(entry) = sending.offerable(step, seq) else { return false };
        let matches = subscriptions.matches(&entry.event);
        let by_peer = || matches.chunk_by(|a, b| a.0 == b.0);
        let all_fit = by_peer().count() <= step.config.fanout;
        let is_on_tree = origin == Origin::Push
            && entry.path.is_some()
            && by_peer().count() >= PEERS_TO_SPARE_OFFERS;
        let of_event =
            (is_on_tree || !all_fit).then(|| tie_break.mix(0, entry.event.id().as_bytes()));
        let draw = |id: PeerId| tie_break.mix(of_event.unwrap_or_default() ^ id.0, &[]);
        let (mut candidates, mut has_left_out) = (Vec::new(), false);
        for matches in by_peer() {
            let (id, peer) = (matches[0].0, subscriber(step, matches));
            let send_queue =
                sending.subscribers[peer].send_queue.as_ref().expect("the peer is connected");
            if send_queue.marks(seq).intersects(Mark::INFORMED) {
                continue;
            } else if origin != Origin::Here {
                sending.relayed_at = Some(step.now);
            }
            let can_wait = |link| send_queue.takes_short_notice(step.now, link, &entry);
            if is_on_tree
                && draw(id).is_multiple_of(LATER_ONE_IN)
                && step.peers.link(peer).is_some_and(can_wait)
            {
                has_left_out = true;
            } else if all_fit || send_queue.has_lease(step.now, &entry) {
                sending.tell(step, subscriptions, (seq, &entry), (peer, matches), origin);
            } else {
                let (priority, score) =
                    (send_queue.priority, score(step, peer, send_queue.outside_score));
                candidates.push(Candidate { peer: id, priority, score, tie_break: draw(id) });
            }
        }
        if all_fit {
            return has_left_out;
        }
        let interested = candidates.len();
        let chosen =
            select_peers(&mut candidates, step.config.fanout, step.config.unknown_peer_reserve);
        for &Candidate { peer, .. } in chosen {
            let from = matches.partition_point(|other| other.0 < peer);
            let matches =
                &matches[from..][..matches[from..].partition_point(|other| other.0 == peer)];
            sending.tell(
                step,
                subscriptions,
                (seq, &entry),
                (subscriber(step, matches), matches),
                origin,
            );
        }
        has_left_out || interested > chosen.len()
    }

    /// Tells every interested peer that has not heard of the event, in short where that will do.
    pub(super) fn tell_everyone(&mut self, step: &mut Step<'_>, seq: Seq) {
        let Some(entry) = self.sending.offerable(step, seq) else { return };
        for matches in self.subscriptions.matches(&entry.event).chunk_by(|a, b| a.0 == b.0) {
            let peer = subscriber(step, matches);
            let (send_queue, link) = (self.sending.send_queue(peer), step.peers.link_mut(peer));
            if send_queue.marks(seq).intersects(Mark::INFORMED) {
                continue;
            }
            match link.filter(|link| send_queue.takes_short_notice(step.now, link, &entry)) {
                Some(link) => {
                    link.have(&entry.event.id());
                    step.peers.book_turn(peer);
                }
                None => self.sending.tell(
                    step,
                    &self.subscriptions,
                    (seq, &entry),
                    (peer, matches),
                    Origin::Peer,
                ),
            }
        }
    }
}

/// Our score of a peer and the embedder's together, if there is either.
fn score(step: &Step<'_>, peer: Peer, outside: Option<i32>) -> Option<i32> {
    let observation = step.peers.evidence(peer).observation(step.now);
    let score = match (observation.is_known().then_some(observation.score), outside) {
        (Some(ours), Some(theirs)) => Some(ours.saturating_add(theirs)),
        (ours, theirs) => ours.or(theirs),
    };
    score.map(|score| score.clamp(-MAX_SCORE, MAX_SCORE))
}
