//! Push leases: for an author who keeps publishing, the neighbour that is first pushes.
//!
//! Every node picks its own neighbour for each author, so the leases form a shortest-path tree from
//! that author, and events travel it at the speed of a flood with one copy each. Offers still go to
//! everyone else, so a lease that is broken, or abused, costs a short wait or one duplicate.

use core::time::Duration;

use bytes::Bytes;
use nostr::key::PublicKey;

use crate::bounded::{QueueMap, Recent};
use crate::event::VerifiedEvent;
use crate::id::{LinkId, PeerId};
use crate::mesh::evidence::{LATELY, Rank};
use crate::mesh::peers::Peer;
use crate::mesh::{Config, Mesh, Step};
use crate::seed::Salt;
use crate::time::{Instant, earliest};
use crate::wire::compact::{self, author_hint};

/// A neighbour whose offer beats the push by this much takes the lease over.
const TAKEOVER_LEAD: Duration = Duration::from_millis(10);
/// Authors seen once are remembered in a table this many times the size of the leases'.
const AUTHORS_PER_LEASE: usize = 4;

type Hint = [u8; 4];

/// The leases that we hold. Authors are filed under the hint that offers carry.
#[derive(Clone, Debug)]
pub(in crate::mesh) struct Leases {
    held: Recent<Hint, Lease>,
    seen: Recent<Hint>,
}

#[derive(Clone, Copy, Debug)]
struct Lease {
    author: PublicKey,
    peer: PeerId,
    renew_at: Instant,
}

impl Leases {
    pub(in crate::mesh) fn new(config: &Config, salt: Salt) -> Self {
        let authors = config.max_leases.saturating_mul(AUTHORS_PER_LEASE);
        Self {
            held: Recent::new(config.max_leases, config.lease_ttl, salt),
            seen: Recent::new(authors, config.lease_ttl, salt),
        }
    }

    /// The leases held, and the authors remembered.
    pub(in crate::mesh) fn len(&self) -> (usize, usize) {
        (self.held.len(), self.seen.len())
    }

    pub(in crate::mesh) fn expire(&mut self, now: Instant) {
        self.held.expire(now);
        self.seen.expire(now);
    }

    pub(in crate::mesh) fn next_expiry(&self) -> Option<Instant> {
        earliest([self.held.next_expiry(), self.seen.next_expiry()])
    }
}

/// Whether a peer keeps its leases. One miss can be its upstream's fault, but not a run of them.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::mesh) struct Trust {
    misses_in_a_row: u8,
    barred_until: Instant,
}

impl Trust {
    const MISSES_ALLOWED: u8 = 2;

    fn note_miss(&mut self, now: Instant) {
        self.misses_in_a_row += 1;
        if self.misses_in_a_row > Self::MISSES_ALLOWED {
            *self = Self { misses_in_a_row: 0, barred_until: now + LATELY };
        }
    }
}

/// The authors whose events one peer has asked us to push, with when each lease ends.
#[derive(Clone, Debug)]
pub(in crate::mesh) struct Lessees {
    authors: QueueMap<PublicKey, Instant>,
    capacity: usize,
    max_ttl: Duration,
}

impl Lessees {
    pub(super) fn new(config: &Config, salt: Salt) -> Self {
        Self {
            authors: QueueMap::new(salt),
            capacity: config.max_leases,
            max_ttl: config.lease_ttl,
        }
    }

    pub(in crate::mesh) fn len(&self) -> usize {
        self.authors.len()
    }

    pub(in crate::mesh) fn covers(&self, now: Instant, author: &PublicKey) -> bool {
        self.authors.get(author).is_some_and(|ends| now < *ends)
    }

    /// Past the cap the peer's oldest lease gives way. It is then sent offers, as without one.
    pub(super) fn set(&mut self, now: Instant, author: PublicKey, seconds: u32) {
        self.authors.remove(&author);
        if seconds > 0 && self.capacity > 0 {
            if self.authors.len() == self.capacity {
                self.authors.pop_oldest();
            }
            self.authors.push(author, now + Duration::from_secs(seconds.into()).min(self.max_ttl));
        }
    }

    pub(super) fn expire(&mut self, now: Instant) {
        while self.next_expiry().is_some_and(|ends| ends <= now) {
            self.authors.pop_oldest();
        }
    }

    pub(super) fn next_expiry(&self) -> Option<Instant> {
        self.authors.oldest().map(|(_, ends)| *ends)
    }
}

fn request(author: &PublicKey, time: Duration) -> Bytes {
    compact::lease(author, u32::try_from(time.as_secs()).unwrap_or(u32::MAX))
}

impl Mesh {
    /// The peer that should push events with this hint, if we still rely on it.
    pub(in crate::mesh) fn lessor(&self, now: Instant, hint: &Hint) -> Option<PeerId> {
        let lease = self.leases.held.get(hint)?;
        self.leasable_link(now, lease.peer).map(|_| lease.peer)
    }

    /// A grant ends with its stream, so a peer that is back is asked again for what is left of ours.
    /// Otherwise an author who publishes less often than links break would never be pushed.
    pub(super) fn restore_leases(&self, step: &mut Step<'_>, peer: PeerId) {
        let Some(link) = self.leasable_link(step.now, peer) else { return };
        for (_, taken_at, lease) in self.leases.held.iter().filter(|held| held.2.peer == peer) {
            let left = (taken_at + self.config.lease_ttl).duration_since(step.now);
            step.send(link, request(&lease.author, left));
        }
    }

    /// Takes, renews or moves the lease on a new event's author. Call it while the fetch is open.
    pub(in crate::mesh) fn review_lease(
        &mut self,
        step: &mut Step<'_>,
        event: &VerifiedEvent,
        from: PeerId,
        was_pushed: bool,
    ) {
        if self.peers.upgraded() == 0 || self.config.max_leases == 0 {
            return;
        }
        let (now, author) = (step.now, event.author());
        let hint = author_hint(&author);
        let is_first_sighting = self.leases.seen.insert(now, hint, ());
        let old = self.leases.held.get(&hint).copied();
        let is_full = self.leases.held.len() == self.config.max_leases;
        if old.map_or(is_first_sighting || is_full, |old| old.author != author) {
            return;
        }
        if let Some(lessor) = self.lessor(now, &hint)
            && let Some(Peer { trust, .. }) = self.peers.touch(lessor)
        {
            match (lessor == from, was_pushed) {
                (true, true) => trust.misses_in_a_row = 0,
                (false, false) => trust.note_miss(now),
                _ => {}
            }
        }
        let id = event.id();
        let offers = || self.offers_of(&id);
        let far_ahead = offers().filter(|&(_, at)| was_pushed && at + TAKEOVER_LEAD <= now);
        let in_order =
            far_ahead.map(|(peer, _)| peer).chain([from]).chain(offers().map(|(peer, _)| peer));
        let new = { in_order }.find_map(|peer| Some((peer, self.leasable_link(now, peer)?)));
        let Some((peer, link)) = new else { return };
        match old {
            Some(old) if old.peer == peer && now < old.renew_at => return,
            Some(old) if old.peer != peer => {
                if let Some(link) = self.peers.link(old.peer).filter(|link| link.session.is_some())
                {
                    step.send(link.id, request(&author, Duration::ZERO));
                }
            }
            _ => {}
        }
        let ttl = self.config.lease_ttl;
        self.leases.held.insert(now, hint, Lease { author, peer, renew_at: now + ttl / 2 });
        step.send(link, request(&author, ttl));
    }

    fn leasable_link(&self, now: Instant, id: PeerId) -> Option<LinkId> {
        let peer = self.peers.get(id)?;
        let is_trusted = now >= peer.trust.barred_until && peer.evidence.rank(now) < Rank::Failed;
        peer.link
            .as_ref()
            .filter(|link| is_trusted && link.session.is_some() && !link.is_congested)
            .map(|link| link.id)
    }
}
