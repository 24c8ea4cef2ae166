//! The table of peers, connected and lately departed, with one timer for each.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;

use hashbrown::HashMap;

use super::compact::{AwaitedEnds, Session, Trust};
use super::evidence::Evidence;
use super::fetch::{Intake, Ledger};
use super::flow::{Flow, Stalls};
use super::scan::Scans;
use super::send::Outbox;
use super::{Config, Dialect};
use crate::bounded::{QueueMap, Timers};
use crate::id::{LinkId, PeerId};
use crate::seed::{QuickSalt, Salt};
use crate::time::{Instant, earliest};

/// What is kept about an identity. All but `link` outlives a reconnect, so hanging up clears nothing.
#[derive(Clone, Debug)]
pub(super) struct Peer {
    pub(super) link: Option<Box<Link>>,
    pub(super) evidence: Evidence,
    pub(super) ledger: Ledger,
    pub(super) stalls: Stalls,
    pub(super) trust: Trust,
    /// Its part in the sum, as of its last turn.
    scans: Scans,
    wake_at: Option<Instant>,
    is_touched: bool,
}

/// What is kept about one connection.
#[derive(Clone, Debug)]
pub(super) struct Link {
    pub(super) id: LinkId,
    pub(super) dialect: Dialect,
    pub(super) priority: i32,
    pub(super) outside_score: Option<i32>,
    pub(super) push: bool,
    pub(super) is_congested: bool,
    pub(super) intake: Intake,
    pub(super) outbox: Outbox,
    pub(super) awaited_ends: AwaitedEnds,
    /// Present once the link has moved to the compact dialect.
    pub(super) session: Option<Box<Session>>,
}

impl Link {
    fn scans(&self) -> Scans {
        let responds = self.session.as_ref().is_some_and(|session| session.holds_snapshot());
        Scans {
            links: u32::from(responds || self.outbox.replays() > 0),
            snapshots: u32::from(self.outbox.holds_snapshot()) + u32::from(responds),
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Peers {
    /// Its order must reach no action.
    all: HashMap<PeerId, Box<Peer>, QuickSalt>,
    by_link: BTreeMap<LinkId, PeerId>,
    departed: QueueMap<PeerId, ()>,
    timers: Timers<PeerId>,
    /// Peers that the current input has changed, and that have yet to get their turn.
    touched: VecDeque<PeerId>,
    /// The sum over all links.
    scans: Scans,
    /// The links that speak the compact dialect.
    upgraded: usize,
    salt: Salt,
}

impl Peers {
    pub(super) fn new(salt: Salt) -> Self {
        Self {
            all: HashMap::with_hasher(salt.quick()),
            by_link: BTreeMap::new(),
            departed: QueueMap::new(salt),
            timers: Timers::default(),
            touched: VecDeque::new(),
            scans: Scans::default(),
            upgraded: 0,
            salt,
        }
    }

    pub(super) fn salt(&self) -> Salt {
        self.salt
    }

    pub(super) fn scans(&self) -> Scans {
        self.scans
    }

    pub(super) fn connected(&self) -> usize {
        self.by_link.len()
    }

    pub(super) fn upgraded(&self) -> usize {
        self.upgraded
    }

    /// Gives a link that has none its session.
    pub(super) fn upgrade(&mut self, id: PeerId, session: Session) {
        if let Some(link) = self.touch_link(id) {
            link.session = Some(Box::new(session));
            self.upgraded += 1;
        }
    }

    pub(super) fn departed(&self) -> usize {
        self.departed.len()
    }

    pub(super) fn on_link(&self, link: LinkId) -> Option<PeerId> {
        self.by_link.get(&link).copied()
    }

    pub(super) fn get(&self, id: PeerId) -> Option<&Peer> {
        self.all.get(&id).map(|peer| &**peer)
    }

    pub(super) fn link(&self, id: PeerId) -> Option<&Link> {
        self.get(id)?.link.as_deref()
    }

    /// In no fixed order.
    pub(super) fn iter(&self) -> impl Iterator<Item = (PeerId, &Peer)> {
        self.all.iter().map(|(id, peer)| (*id, &**peer))
    }

    pub(super) fn links(&self) -> impl Iterator<Item = (PeerId, &Link)> {
        self.by_link.values().filter_map(|&id| Some((id, self.link(id)?)))
    }

    /// For changes that bring no deadline forward and leave nothing to send.
    pub(super) fn link_mut(&mut self, id: PeerId) -> Option<&mut Link> {
        self.all.get_mut(&id)?.link.as_deref_mut()
    }

    pub(super) fn linked(&self) -> Vec<PeerId> {
        self.by_link.values().copied().collect()
    }

    /// Lends a peer for changing, and books it a turn at the end of the input.
    pub(super) fn touch(&mut self, id: PeerId) -> Option<&mut Peer> {
        let peer = self.all.get_mut(&id)?;
        if !core::mem::replace(&mut peer.is_touched, true) {
            self.touched.push_back(id);
        }
        Some(peer)
    }

    pub(super) fn touch_link(&mut self, id: PeerId) -> Option<&mut Link> {
        self.touch(id)?.link.as_deref_mut()
    }

    pub(super) fn touch_all_links(&mut self) {
        for id in self.linked() {
            self.touch(id);
        }
    }

    pub(super) fn next_touched(&mut self) -> Option<PeerId> {
        self.touched.pop_front()
    }

    /// Ends a peer's turn by making sure that its timer fires no later than it has to. A timer that
    /// is too early stays, since one idle tick is cheaper than moving it for every record.
    pub(super) fn finish_turn(&mut self, id: PeerId, now: Instant, config: &Config, flow: &Flow) {
        let Some(peer) = self.all.get_mut(&id) else { return };
        peer.is_touched = false;
        let link = peer.link.as_deref();
        let scans = link.map(Link::scans).unwrap_or_default();
        self.scans.exchange(core::mem::replace(&mut peer.scans, scans), scans);
        let needed = earliest([
            peer.ledger.next_expiry(config),
            link.and_then(|link| link.intake.next_deadline(now, config, flow)),
            link.and_then(|link| link.session_deadline(now, config)),
            link.and_then(|link| link.outbox.next_deadline(now, config, link.is_congested)),
        ]);
        // The turn itself can make work overdue, as by filling the ledger.
        let needed = needed.map(|at| at.kept_after(now));
        let deadline = earliest([peer.wake_at, needed]);
        self.timers.reset(&mut peer.wake_at, deadline, id);
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.timers.next()
    }

    pub(super) fn pop_due(&mut self, now: Instant) -> Option<PeerId> {
        let id = self.timers.pop_due(now)?;
        self.touch(id)?.wake_at = None;
        Some(id)
    }

    /// Attaches a new link to a peer that has none.
    pub(super) fn connect(&mut self, id: PeerId, link: LinkId, dialect: Dialect, now: Instant) {
        self.departed.remove(&id);
        self.by_link.insert(link, id);
        let peer = self.all.entry(id).or_insert_with(|| {
            Box::new(Peer {
                link: None,
                evidence: Evidence::default(),
                ledger: Ledger::new(self.salt),
                stalls: Stalls::default(),
                trust: Trust::default(),
                scans: Scans::default(),
                wake_at: None,
                is_touched: false,
            })
        });
        peer.link = Some(Box::new(Link {
            id: link,
            dialect,
            priority: 0,
            outside_score: None,
            push: false,
            is_congested: false,
            intake: Intake::new(self.salt),
            outbox: Outbox::new(dialect, peer.stalls.may_pin(now)),
            awaited_ends: AwaitedEnds::default(),
            session: None,
        }));
    }

    pub(super) fn disconnect(&mut self, id: PeerId) -> Option<Box<Link>> {
        let link = self.touch(id)?.link.take()?;
        self.by_link.remove(&link.id);
        self.upgraded -= usize::from(link.session.is_some());
        self.departed.push(id, ());
        Some(link)
    }

    /// The peer that left longest ago, if more than `limit` have left.
    pub(super) fn surplus_departed(&self, limit: usize) -> Option<PeerId> {
        self.departed.oldest().filter(|_| self.departed.len() > limit).map(|(id, ())| *id)
    }

    pub(super) fn forget(&mut self, id: PeerId) {
        self.departed.remove(&id);
        if let Some(mut peer) = self.all.remove(&id) {
            self.scans.exchange(peer.scans, Scans::default());
            self.timers.reset(&mut peer.wake_at, None, id);
        }
    }

    pub(super) fn check_invariants(&self) {
        assert!(self.touched.is_empty());
        self.scans.check_invariants(self.iter().map(|(_, peer)| peer.scans));
        assert_eq!(self.upgraded, self.links().filter(|(_, link)| link.session.is_some()).count());
        assert_eq!(self.all.len(), self.connected() + self.departed());
        assert_eq!(self.timers.len(), self.iter().filter(|(_, p)| p.wake_at.is_some()).count());
        for (id, peer) in self.iter() {
            assert!(!peer.is_touched);
            match &peer.link {
                Some(link) => assert_eq!(self.on_link(link.id), Some(id)),
                None => assert!(self.departed.contains(&id)),
            }
        }
    }
}
