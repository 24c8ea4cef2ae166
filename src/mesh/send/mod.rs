//! Giving events to peers: who hears of one, how fast, and who is served.

mod fanout;
mod marks;
mod outbox;
mod reconcile;
mod replay;
mod sender;
mod window;

use alloc::vec::Vec;

use nostr::event::EventId;
use nostr::message::SubscriptionId;

pub use self::fanout::{Candidate, select_peers};
use self::marks::Mark;
pub(super) use self::outbox::Outbox;
pub(super) use self::sender::SLICE_EVENTS;
use self::sender::Sender;
use self::window::NARROW;
use super::cache::{Cache, Entry, Seq};
use super::evidence::MAX_SCORE;
use super::peers::Peers;
use super::{Config, Dialect, GapCause, Mesh, Offence, Step};
use crate::filter::SubscriptionStore;
use crate::id::PeerId;
use crate::seed::Salt;

/// The parts of the mesh that sending needs, borrowed apart from the rest.
pub(super) struct Sending<'a, 's> {
    config: &'a Config,
    subscriptions: &'a SubscriptionStore,
    cache: &'a mut Cache,
    peers: &'a mut Peers,
    step: &'a mut Step<'s>,
}

/// Where an event came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    /// No peer can have it yet, so a push costs no duplicate.
    Here,
    Peer,
}

/// One peer's subscriptions that match an event.
type Matches<'a> = &'a [(PeerId, &'a SubscriptionId)];

impl Mesh {
    pub(super) fn sending<'a, 's>(&'a mut self, step: &'a mut Step<'s>) -> Sending<'a, 's> {
        let Self { config, subscriptions, cache, peers, .. } = self;
        Sending { config, subscriptions, cache, peers, step }
    }

    pub(super) fn on_want(&mut self, step: &mut Step<'_>, peer: PeerId, id: EventId) {
        if let Some(seq) = self.cache.find(&id) {
            return self.sending(step).serve(peer, seq);
        }
        if self.delivered.contains(&id) {
            step.gap(peer, 1, GapCause::Evicted);
        }
        if !self.add_reverse_want(peer, id)
            && let Some(session) =
                self.peers.touch_link(peer).and_then(|link| link.session.as_mut())
        {
            session.batches().missing.push(id);
        }
    }
}

impl<'s> Sending<'_, 's> {
    /// Tells the lessees and the best `fanout` of the others, and returns whether any are left.
    pub(super) fn tell_fanout(&mut self, seq: Seq, origin: Origin, salt: Salt) -> bool {
        let Some(entry) = self.offerable(seq) else { return false };
        let matches = self.subscriptions.matches(&entry.event);
        let by_peer = || matches.chunk_by(|a, b| a.0 == b.0);
        if by_peer().count() <= self.config.fanout {
            by_peer().for_each(|matches| self.tell(seq, &entry, matches, origin));
            return false;
        }
        for matches in by_peer() {
            if self
                .peers
                .link(matches[0].0)
                .is_some_and(|link| link.has_lease(self.step.now, &entry.event))
            {
                self.tell(seq, &entry, matches, origin);
            }
        }
        let luck = salt.mix(0, entry.event.id().as_bytes());
        let mut candidates: Vec<_> = by_peer()
            .filter_map(|matches| {
                self.candidate(matches[0].0, seq, salt.mix(luck ^ matches[0].0.0, &[]))
            })
            .collect();
        let interested = candidates.len();
        let chosen =
            select_peers(&mut candidates, self.config.fanout, self.config.unknown_peer_reserve);
        for &Candidate { peer, .. } in chosen {
            let from = matches.partition_point(|other| other.0 < peer);
            let count = matches[from..].partition_point(|other| other.0 == peer);
            self.tell(seq, &entry, &matches[from..][..count], origin);
        }
        interested > chosen.len()
    }

    /// Tells every interested peer that has not heard of the event.
    pub(super) fn tell_everyone(&mut self, seq: Seq) {
        let Some(entry) = self.offerable(seq) else { return };
        let matches = self.subscriptions.matches(&entry.event);
        matches
            .chunk_by(|a, b| a.0 == b.0)
            .for_each(|matches| self.tell(seq, &entry, matches, Origin::Peer));
    }

    /// Tells one peer if it is interested, even if it has heard of the event before.
    pub(super) fn tell_again(&mut self, peer: PeerId, seq: Seq) {
        if let Some(mut sender) = self.to(peer) {
            sender.tell_again(seq);
        }
    }

    /// Notes that the peer has the event, so that it is not offered there.
    pub(super) fn note_has(&mut self, peer: PeerId, seq: Seq) {
        let Some(link) = self.peers.link_mut(peer) else { return };
        link.outbox.note_has(self.cache, self.step.now, seq);
        // Most offers are duplicates, and need no turn unless they make room for something.
        if link.outbox.has_work() {
            self.peers.touch(peer);
        }
    }

    pub(super) fn serve(&mut self, peer: PeerId, seq: Seq) {
        if let Some(mut sender) = self.to(peer) {
            sender.serve(seq);
        }
    }

    pub(super) fn start_replay(&mut self, peer: PeerId, subscription: &str) {
        if let Some(link) = self.peers.touch_link(peer) {
            link.outbox.start_replay(self.cache, subscription);
            if let Some(session) = &mut link.session {
                session.ends.open(subscription, self.config.hold_replays);
            } else if link.dialect == Dialect::Array {
                let filters = self.subscriptions.get(peer, subscription).unwrap_or_default();
                if filters.iter().any(|filter| matches!(filter.limit, Some(1..=NARROW))) {
                    link.outbox.narrow();
                }
            }
        }
    }

    pub(super) fn on_credit(
        &mut self,
        peer: PeerId,
        settled: u64,
        limit: u64,
    ) -> Result<(), Offence> {
        let Some(sender) = self.to(peer) else { return Ok(()) };
        sender.link.outbox.on_credit(sender.cache, sender.step.now, settled, limit, sender.may_pin)
    }

    pub(super) fn flush(&mut self, peer: PeerId) {
        if let Some(mut sender) = self.to(peer) {
            sender.flush();
        }
    }

    pub(super) fn expire_pins(&mut self, peer: PeerId) {
        if let Some(link) = self.peers.touch_link(peer) {
            link.outbox.expire_pins(self.cache, self.step.now, self.config);
        }
    }

    fn offerable(&self, seq: Seq) -> Option<Entry> {
        self.cache.get(seq).filter(|entry| entry.is_offerable(self.step.unix)).cloned()
    }

    fn candidate(&self, id: PeerId, seq: Seq, tie_break: u64) -> Option<Candidate> {
        let peer = self.peers.get(id)?;
        let link =
            peer.link.as_ref().filter(|link| !link.outbox.marks(seq).intersects(Mark::INFORMED))?;
        let observation = peer.evidence.observation(self.step.now);
        let score = match (observation.is_known().then_some(observation.score), link.outside_score)
        {
            (Some(ours), Some(theirs)) => Some(ours.saturating_add(theirs)),
            (ours, theirs) => ours.or(theirs),
        };
        let score = score.map(|score| score.clamp(-MAX_SCORE, MAX_SCORE));
        Some(Candidate { peer: id, priority: link.priority, score, tie_break })
    }

    fn tell(&mut self, seq: Seq, entry: &Entry, matches: Matches<'_>, origin: Origin) {
        if let Some(mut sender) = self.to(matches[0].0) {
            sender.tell(seq, entry, matches.iter().map(|(_, id)| id.as_str()), origin);
        }
    }

    fn to(&mut self, id: PeerId) -> Option<Sender<'_, 's>> {
        let scans = self.peers.scans();
        let peer = self.peers.touch(id)?;
        Some(Sender {
            peer: id,
            scans,
            may_pin: peer.stalls.may_pin(self.step.now),
            link: peer.link.as_mut()?,
            config: self.config,
            subscriptions: self.subscriptions,
            cache: self.cache,
            step: self.step,
        })
    }
}
