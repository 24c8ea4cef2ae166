//! The table of peers, connected and lately departed: their links, their evidence and their turns.
//!
//! A part that changes something for a peer *books* it a turn. At the end of the input the peer gets
//! to ask and to send, and its timer is set, so no handler can forget a wake-up.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;

use hashbrown::HashMap;
use slab::Slab;

use super::evidence::Evidence;
use super::link::Link;
use super::slot::Peer;
use crate::bounded::{QueueMap, Timers};
use crate::id::{LinkId, PeerId};
use crate::seed::{QuickSalt, Salt};
use crate::time::{Instant, earliest};

/// All but `link` outlives a reconnect, so hanging up clears nothing.
#[derive(Clone, Debug)]
struct Record {
    id: PeerId,
    link: Option<Box<Link>>,
    evidence: Evidence,
    wake_at: Option<Instant>,
    is_booked: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Peers {
    records: Slab<Record>,
    by_id: HashMap<PeerId, Peer, QuickSalt>,
    by_link: BTreeMap<LinkId, Peer>,
    departed: QueueMap<PeerId, ()>,
    timers: Timers<PeerId>,
    turns: VecDeque<Peer>,
    upgraded: usize,
}

impl Peers {
    pub(crate) fn new(salt: Salt) -> Self {
        Self {
            records: Slab::new(),
            by_id: HashMap::with_hasher(salt.quick()),
            by_link: BTreeMap::new(),
            departed: QueueMap::new(salt),
            timers: Timers::default(),
            turns: VecDeque::new(),
            upgraded: 0,
        }
    }

    pub(crate) fn connected(&self) -> usize {
        self.by_link.len()
    }

    /// How many links are upgraded.
    pub(crate) fn upgraded(&self) -> usize {
        self.upgraded
    }

    pub(crate) fn note_upgrade(&mut self) {
        self.upgraded += 1;
    }

    pub(crate) fn departed(&self) -> usize {
        self.departed.len()
    }

    pub(crate) fn find(&self, id: PeerId) -> Option<Peer> {
        self.by_id.get(&id).copied()
    }

    pub(crate) fn on_link(&self, link: LinkId) -> Option<Peer> {
        self.by_link.get(&link).copied()
    }

    /// The connected peers, by link ID.
    pub(crate) fn linked(&self) -> impl Iterator<Item = Peer> {
        self.by_link.values().copied()
    }

    pub(crate) fn id(&self, peer: Peer) -> PeerId {
        self.record(peer).id
    }

    pub(crate) fn link(&self, peer: Peer) -> Option<&Link> {
        self.record(peer).link.as_deref()
    }

    pub(crate) fn link_mut(&mut self, peer: Peer) -> Option<&mut Link> {
        self.record_mut(peer).link.as_deref_mut()
    }

    pub(crate) fn evidence(&self, peer: Peer) -> &Evidence {
        &self.record(peer).evidence
    }

    pub(crate) fn evidence_mut(&mut self, peer: Peer) -> &mut Evidence {
        &mut self.record_mut(peer).evidence
    }

    pub(crate) fn book_turn(&mut self, peer: Peer) {
        if !core::mem::replace(&mut self.record_mut(peer).is_booked, true) {
            self.turns.push_back(peer);
        }
    }

    pub(crate) fn book_all_links(&mut self) {
        for peer in Vec::from_iter(self.linked()) {
            self.book_turn(peer);
        }
    }

    pub(crate) fn next_turn(&mut self) -> Option<Peer> {
        self.turns.pop_front()
    }

    /// Makes sure that the peer's timer fires no later than it is `needed`. A timer that is too
    /// early stays, since one idle tick is cheaper than moving it for every record.
    pub(crate) fn end_turn(&mut self, peer: Peer, now: Instant, needed: Option<Instant>) {
        let record = &mut self.records[peer.0 as usize];
        record.is_booked = false;
        // The turn itself can make work overdue, as by filling the ledger.
        let deadline = earliest([record.wake_at, needed.map(|at| at.kept_after(now))]);
        self.timers.reset(&mut record.wake_at, deadline, record.id);
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.timers.next()
    }

    /// A peer whose timer has fired. It has been booked a turn.
    pub(crate) fn pop_due(&mut self, now: Instant) -> Option<Peer> {
        let peer = self.by_id[&self.timers.pop_due(now)?];
        self.record_mut(peer).wake_at = None;
        self.book_turn(peer);
        Some(peer)
    }

    /// Attaches a new link to a peer that has none.
    pub(crate) fn connect(&mut self, id: PeerId, link: Link) -> Peer {
        self.departed.remove(&id);
        let peer = *self.by_id.entry(id).or_insert_with(|| {
            let evidence = Evidence::default();
            let record = Record { id, link: None, evidence, wake_at: None, is_booked: false };
            Peer(self.records.insert(record) as u32)
        });
        self.by_link.insert(link.id(), peer);
        self.record_mut(peer).link = Some(Box::new(link));
        peer
    }

    pub(crate) fn disconnect(&mut self, peer: Peer) {
        self.book_turn(peer);
        let link = self.record_mut(peer).link.take().expect("the peer is connected");
        self.by_link.remove(&link.id());
        self.upgraded -= usize::from(link.is_upgraded());
        self.departed.push(self.id(peer), ());
    }

    /// The peer that left longest ago, if more than `limit` have left.
    pub(crate) fn surplus_departed(&self, limit: usize) -> Option<Peer> {
        if self.departed.len() <= limit {
            return None;
        }
        let (id, ()) = self.departed.oldest()?;
        self.find(*id)
    }

    pub(crate) fn forget(&mut self, peer: Peer) {
        let mut record = self.records.remove(peer.0 as usize);
        self.by_id.remove(&record.id);
        self.departed.remove(&record.id);
        self.timers.reset(&mut record.wake_at, None, record.id);
        self.turns.retain(|other| *other != peer);
    }

    fn record(&self, peer: Peer) -> &Record {
        &self.records[peer.0 as usize]
    }

    fn record_mut(&mut self, peer: Peer) -> &mut Record {
        &mut self.records[peer.0 as usize]
    }

    pub(crate) fn check_invariants(&self) {
        let records = || self.records.iter().map(|(_, record)| record);
        assert!(self.turns.is_empty() && records().all(|record| !record.is_booked));
        assert_eq!(self.records.len(), self.connected() + self.departed());
        assert_eq!(self.timers.len(), records().filter(|record| record.wake_at.is_some()).count());
        let links = records().filter_map(|record| record.link.as_ref());
        assert_eq!(self.upgraded, links.filter(|link| link.is_upgraded()).count());
        for record in records() {
            match &record.link {
                Some(link) => assert_eq!(self.on_link(link.id()), self.find(record.id)),
                None => assert!(self.departed.contains(&record.id)),
            }
        }
    }
}
