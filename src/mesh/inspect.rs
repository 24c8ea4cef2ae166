//! Looking inside the mesh without changing it.

use alloc::collections::BTreeMap;
use core::time::Duration;

use super::peers::{Link, Peer};
use super::{Config, Mesh, PeerBehaviorObservation};
use crate::event::VerifiedEvent;
use crate::filter::{SubscriptionStats, SubscriptionStore};
use crate::id::PeerId;

/// The size of every table in a [`Mesh`], as of its last input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct RetainedState {
    /// Events in the cache.
    pub cached_events: usize,
    /// The summed length of their canonical JSON.
    pub cached_event_bytes: usize,
    /// Those among them that a peer has yet to fetch.
    pub pinned_events: usize,
    /// IDs that will not be delivered again.
    pub delivered_ids: usize,
    /// How far back delivery is exactly once: `delivered_ttl`, or less while that table is full.
    pub delivered_window: Duration,
    /// IDs of events that were looked at and not wanted.
    pub dismissed_ids: usize,
    /// Events being fetched.
    pub routes: usize,
    /// Offers that have not been asked.
    pub waiting_offers: usize,
    /// Requests that may still be answered.
    pub open_requests: usize,
    /// Those among them that still hold up a route.
    pub requests_in_flight: usize,
    /// Those among them that a transport disruption excuses.
    pub disrupted_requests: usize,
    /// Peers' requests for events that we are fetching.
    pub reverse_wants: usize,
    /// Frames that wait for a verdict.
    pub pending_verdicts: usize,
    /// Events that the peers past the fanout have yet to hear of.
    pub deferred_announcements: usize,
    /// Our offers that a peer may still take up.
    pub unanswered_offers: usize,
    /// Offers and answers that wait for a slow link.
    pub backlog: usize,
    /// Subscriptions that are being offered the cache.
    pub replays: usize,
    /// Reconciliations that hold a copy of the cache's IDs.
    pub reconciliations: usize,
    /// Authors whose events we have asked to have pushed.
    pub leases_held: usize,
    /// Such requests of peers to us.
    pub leases_granted: usize,
    /// Authors seen lately, who are leased when they publish again.
    pub recent_authors: usize,
    /// Connected peers.
    pub links: usize,
    /// Those among them that speak the compact dialect.
    pub compact_links: usize,
    /// Disconnected peers whose evidence is kept.
    pub departed_peers: usize,
    /// Our own subscriptions, counted as REQs.
    pub own_subscriptions: usize,
    /// Peers' subscriptions.
    pub peer_subscriptions: SubscriptionStats,
}

/// The sizes of the tables that each peer has to itself, or their sum over several peers.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct PeerTables {
    open_requests: usize,
    disrupted_requests: usize,
    requests_in_flight: usize,
    reverse_wants: usize,
    backlog: usize,
    replays: usize,
    leases_granted: usize,
}

impl PeerTables {
    pub(super) fn of(peer: &Peer) -> Self {
        let of_link = |count: fn(&Link) -> usize| peer.link.as_deref().map_or(0, count);
        Self {
            open_requests: peer.ledger.len(),
            disrupted_requests: peer.ledger.disrupted(),
            requests_in_flight: of_link(|link| link.intake.in_flight()),
            reverse_wants: of_link(|link| link.intake.reverse_wants()),
            backlog: of_link(|link| link.outbox.backlog()),
            replays: of_link(|link| link.outbox.replays()),
            leases_granted: of_link(|link| link.session.as_ref().map_or(0, |s| s.lessees.len())),
        }
    }

    /// This sum, with one of its terms exchanged for another.
    pub(super) fn replacing(self, old: Self, new: Self) -> Self {
        let sum = |size: fn(&Self) -> usize| size(&self) - size(&old) + size(&new);
        Self {
            open_requests: sum(|tables| tables.open_requests),
            disrupted_requests: sum(|tables| tables.disrupted_requests),
            requests_in_flight: sum(|tables| tables.requests_in_flight),
            reverse_wants: sum(|tables| tables.reverse_wants),
            backlog: sum(|tables| tables.backlog),
            replays: sum(|tables| tables.replays),
            leases_granted: sum(|tables| tables.leases_granted),
        }
    }
}

impl Mesh {
    /// The settings in force.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// A peer's record as of the last input, or `None` if it never connected or is forgotten.
    pub fn observation(&self, peer: PeerId) -> Option<PeerBehaviorObservation> {
        Some(self.peers.get(peer)?.evidence.observation(self.clock.latest()))
    }

    /// What connected peers have subscribed to.
    pub fn subscriptions(&self) -> &SubscriptionStore {
        &self.subscriptions
    }

    /// The cache, oldest first.
    pub fn cached_events(&self) -> impl Iterator<Item = &VerifiedEvent> {
        self.cache.iter().map(|(_, entry)| &entry.event)
    }

    /// The size of every table. It takes time in proportion to the number of peers.
    pub fn retained_state(&self) -> RetainedState {
        let (none, peers) = (PeerTables::default(), self.peers.iter());
        let total = peers.fold(none, |sum, (_, peer)| sum.replacing(none, PeerTables::of(peer)));
        let unanswered_offers = self.peers.links().map(|(_, link)| link.outbox.unanswered()).sum();
        RetainedState { unanswered_offers, ..self.state_with(total) }
    }

    pub(super) fn state_with(&self, peers: PeerTables) -> RetainedState {
        let (leases_held, recent_authors) = self.leases.len();
        RetainedState {
            cached_events: self.cache.load().events,
            cached_event_bytes: self.cache.load().bytes,
            pinned_events: self.cache.pinned().events,
            delivered_ids: self.delivered.len(),
            delivered_window: self.delivered.window(self.clock.latest()),
            dismissed_ids: self.dismissed.len(),
            routes: self.fetching.routes(),
            waiting_offers: self.fetching.waiting_offers(),
            open_requests: peers.open_requests,
            requests_in_flight: peers.requests_in_flight,
            disrupted_requests: peers.disrupted_requests,
            reverse_wants: peers.reverse_wants,
            pending_verdicts: self.fetching.pending_verdicts(),
            deferred_announcements: self.deferred.len(),
            unanswered_offers: 0,
            backlog: peers.backlog,
            replays: peers.replays,
            reconciliations: self.peers.scans().snapshots as usize,
            leases_held,
            leases_granted: peers.leases_granted,
            recent_authors,
            links: self.peers.connected(),
            compact_links: self.peers.upgraded(),
            departed_peers: self.peers.departed(),
            own_subscriptions: self.interests.len(),
            peer_subscriptions: self.subscriptions.stats(),
        }
    }

    /// Rebuilds every cached count and checks every cap. For tests and fuzzers.
    #[doc(hidden)]
    pub fn check_invariants(&self) {
        let mut pins = BTreeMap::new();
        let mut pin = |seq| *pins.entry(seq).or_insert(0) += 1;
        self.deferred.iter().for_each(|&(_, seq)| pin(seq));
        for (_, link) in self.peers.links() {
            link.outbox.check_invariants(&self.config, &mut pin);
        }
        self.cache.check_invariants(&pins);
        self.peers.check_invariants();
        self.check_fetching_invariants();
        assert!(self.delivered.len() <= self.config.max_delivered_ids);
        assert!(self.deferred.len() <= self.config.max_cached_events);
        assert!(self.peers.connected() <= self.config.max_peers);
        assert!(self.peers.departed() <= self.config.max_departed_peers);
        assert!(self.subscriptions.stats().peers <= self.peers.connected());
    }
}
