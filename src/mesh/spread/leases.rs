//! Push leases: for an author who keeps publishing, the neighbour that is first pushes.
//!
//! Every node picks its own neighbour for each author, so the leases form a shortest-path tree from
//! that author, and events travel it at the speed of a flood with one copy each. Offers still go to
//! everyone else, so a lease that is broken, or abused, costs a short wait or one duplicate.

use core::time::Duration;

use nostr::key::PublicKey;

use crate::bounded::{QueueMap, Recent};
use crate::id::PeerId;
use crate::mesh::config::Config;
use crate::mesh::link::author_hint;
use crate::mesh::slot::{Peer, PerPeer};
use crate::mesh::state::RetainedState;
use crate::mesh::step::Step;
use crate::seed::Salt;
use crate::time::{Instant, earliest};

/// A neighbour whose offer beats the push by this much takes the lease over.
const TAKEOVER_LEAD: Duration = Duration::from_millis(10);
/// Authors seen once are remembered in a table this many times the size of the leases'.
const AUTHORS_PER_LEASE: usize = 4;

type Hint = [u8; 4];

/// The leases that we hold. Authors are filed under the hint that offers carry.
#[derive(Clone, Debug)]
pub(crate) struct Leases {
    held: Recent<Hint, Lease>,
    seen: Recent<Hint>,
    trust: PerPeer<Trust>,
}

#[derive(Clone, Copy, Debug)]
struct Lease {
    author: PublicKey,
    peer: PeerId,
    renew_at: Instant,
}

/// How a new event came.
pub(crate) struct Delivery<O> {
    pub(crate) from: Option<Peer>,
    pub(crate) was_pushed: bool,
    /// The peers that offered it and were not asked, and when, earliest first.
    pub(crate) offers: O,
}

impl Leases {
    pub(crate) fn new(config: &Config, salt: Salt) -> Self {
        let authors = config.max_leases.saturating_mul(AUTHORS_PER_LEASE);
        Self {
            held: Recent::new(config.max_leases, config.lease_ttl, salt),
            seen: Recent::new(authors, config.lease_ttl, salt),
            trust: PerPeer::default(),
        }
    }

    pub(crate) fn forget(&mut self, peer: Peer) {
        self.trust.remove(peer);
    }

    /// The peer that should push events with this hint, if we still rely on it.
    pub(crate) fn lessor(
        &self,
        step: &Step<'_>,
        hint: &Hint,
        is_reliable: impl Fn(Peer) -> bool,
    ) -> Option<Peer> {
        let peer = step.peers.find(self.held.get(hint)?.peer)?;
        (is_reliable(peer) && self.may_hold(step, peer)).then_some(peer)
    }

    /// A grant ends with its stream, so a peer that is back is asked again for what is left of ours.
    /// Otherwise an author who publishes less often than links break would never be pushed.
    pub(crate) fn restore(&self, step: &mut Step<'_>, peer: Peer) {
        if !self.may_hold(step, peer) {
            return;
        }
        let id = step.peers.id(peer);
        for (_, taken_at, lease) in self.held.iter().filter(|held| held.2.peer == id) {
            let left = (taken_at + step.config.lease_ttl).duration_since(step.now);
            step.say(peer, |link, out| link.lease(out, &lease.author, left));
        }
    }

    /// Takes, renews or moves the lease on a new event's author.
    pub(crate) fn review(
        &mut self,
        step: &mut Step<'_>,
        author: PublicKey,
        delivery: Delivery<impl Iterator<Item = (Peer, Instant)> + Clone>,
        is_reliable: impl Fn(Peer) -> bool,
    ) {
        let Delivery { from, was_pushed, offers } = delivery;
        let (now, hint) = (step.now, author_hint(&author));
        let is_first_sighting = self.seen.insert(now, hint, ());
        let old = self.held.get(&hint).copied();
        let is_full = self.held.len() == step.config.max_leases;
        if old.map_or(is_first_sighting || is_full, |old| old.author != author) {
            return;
        }
        if let Some(lessor) = self.lessor(step, &hint, &is_reliable) {
            step.peers.book_turn(lessor);
            let trust = self.trust.get_or_insert_with(lessor, Trust::default);
            match (Some(lessor) == from, was_pushed) {
                (true, true) => trust.misses_in_a_row = 0,
                (false, false) => trust.note_miss(now),
                _ => {}
            }
        }
        let far_ahead = offers.clone().filter(|&(_, at)| was_pushed && at + TAKEOVER_LEAD <= now);
        let mut in_order =
            far_ahead.map(|(peer, _)| peer).chain(from).chain(offers.map(|(peer, _)| peer));
        let Some(new) = in_order.find(|&peer| is_reliable(peer) && self.may_hold(step, peer))
        else {
            return;
        };
        let (peer, ttl) = (step.peers.id(new), step.config.lease_ttl);
        if old.is_some_and(|old| old.peer == peer && now < old.renew_at) {
            return;
        }
        if let Some(old) =
            old.filter(|old| old.peer != peer).and_then(|old| step.peers.find(old.peer))
        {
            step.say(old, |link, out| link.lease(out, &author, Duration::ZERO));
        }
        self.held.insert(now, hint, Lease { author, peer, renew_at: now + ttl / 2 });
        step.say(new, |link, out| link.lease(out, &author, ttl));
    }

    fn may_hold(&self, step: &Step<'_>, peer: Peer) -> bool {
        self.trust.get(peer).is_none_or(|trust| step.now >= trust.barred_until)
            && step.peers.link(peer).is_some_and(|link| link.is_upgraded() && !link.is_congested())
    }

    pub(crate) fn count(&self, state: &mut RetainedState) {
        (state.leases_held, state.recent_authors) = (self.held.len(), self.seen.len());
    }

    pub(crate) fn expire(&mut self, now: Instant) {
        self.held.expire(now);
        self.seen.expire(now);
    }

    pub(crate) fn next_expiry(&self) -> Option<Instant> {
        earliest([self.held.next_expiry(), self.seen.next_expiry()])
    }
}

/// Whether a peer keeps its leases. One miss can be its upstream's fault, but not a run of them.
#[derive(Clone, Copy, Debug, Default)]
struct Trust {
    misses_in_a_row: u8,
    barred_until: Instant,
}

impl Trust {
    const MISSES_ALLOWED: u8 = 2;
    const BAR: Duration = Duration::from_secs(600);

    fn note_miss(&mut self, now: Instant) {
        self.misses_in_a_row += 1;
        if self.misses_in_a_row > Self::MISSES_ALLOWED {
            *self = Self { misses_in_a_row: 0, barred_until: now + Self::BAR };
        }
    }
}

/// The authors whose events one peer has asked us to push, with when each lease ends.
#[derive(Clone, Debug)]
pub(super) struct Lessees {
    authors: QueueMap<PublicKey, Instant>,
}

impl Lessees {
    pub(super) fn new(salt: Salt) -> Self {
        Self { authors: QueueMap::new(salt) }
    }

    pub(super) fn len(&self) -> usize {
        self.authors.len()
    }

    pub(super) fn covers(&self, now: Instant, author: &PublicKey) -> bool {
        self.authors.get(author).is_some_and(|ends| now < *ends)
    }

    /// Past the cap the peer's oldest lease gives way. It is then sent offers, as without one.
    pub(super) fn set(&mut self, now: Instant, config: &Config, author: PublicKey, seconds: u32) {
        self.authors.remove(&author);
        if seconds > 0 && config.max_leases > 0 {
            let ends = now + Duration::from_secs(seconds.into()).min(config.lease_ttl);
            self.authors.push_within(config.max_leases, author, ends);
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
