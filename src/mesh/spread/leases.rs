//! Push leases: for each source of events, the neighbour that is first pushes.
//!
//! Every node picks its own neighbour for a source, so the leases form a shortest-path tree from it,
//! and events travel that at the speed of a flood with one copy each. Offers still go to the others,
//! so a lease that is broken, or abused, costs a short wait or one duplicate.
//!
//! The best paths depend on where an event entered, so the source is the [`Tree`] that its first node
//! names. Nodes that are close share a trunk, whose leases carry the first event of a new branch. For
//! an event that names no tree, the source is its author.

use core::cmp::Reverse;
use core::time::Duration;

use nostr::key::PublicKey;

use super::cache::Path;
use crate::bounded::Recent;
use crate::id::PeerId;
use crate::mesh::config::Config;
use crate::mesh::link::{Source, Tree, author_hint};
use crate::mesh::slot::{Peer, PerPeer};
use crate::mesh::state::RetainedState;
use crate::mesh::step::Step;
use crate::seed::Salt;
use crate::time::{Instant, earliest};

/// A neighbour whose offer beats the push by this much takes the lease over.
const TAKEOVER_LEAD: Duration = Duration::from_millis(10);
/// After so long without an event, a lease may give way to a new one. One that is in use is renewed in
/// half of this, which is also before a peer with a short `lease_ttl` ends it.
const IDLE: Duration = Duration::from_secs(600);
/// Authors seen once are remembered in a table this many times the size of the leases'.
const AUTHORS_PER_LEASE: usize = 4;
/// So many sources for each link show that the network is much larger than our neighbourhood.
const LEASES_PER_LINK_TO_RIDE: usize = 2;

type Hint = [u8; 4];

/// A source as an offer shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Key {
    Author(Hint),
    Tree(Tree),
}

fn key_of(source: Source) -> Key {
    match source {
        Source::Author(author) => Key::Author(author_hint(&author)),
        Source::Tree(tree) => Key::Tree(tree),
    }
}

fn trunk_of(tree: Tree) -> Tree {
    Tree { branch: 0, ..tree }
}

/// The leases that we hold, and our own tree.
#[derive(Clone, Debug)]
pub(crate) struct Leases {
    held: Recent<Key, Lease>,
    seen: Recent<Hint>,
    trust: PerPeer<Trust>,
    /// With the time of its last event. Its leases do not outlast `lease_ttl`, and nor does its name.
    own: Option<(Tree, Instant)>,
    nearest_trunk: Option<Trunk>,
    names: Salt,
}

#[derive(Clone, Copy, Debug)]
struct Lease {
    source: Source,
    peer: PeerId,
    renew_at: Instant,
}

#[derive(Clone, Copy, Debug)]
struct Trunk {
    tree: Tree,
    /// What its founder's events have left of their budget when they get here.
    hops: u8,
    /// That of the peer which brings them.
    response_time: Duration,
}

impl Trunk {
    fn distance(&self) -> impl Ord {
        (Reverse(self.hops), self.response_time)
    }
}

/// How a new event came.
pub(crate) struct Delivery<O> {
    pub(crate) author: PublicKey,
    /// Its tree, if its sender can be relied on for all of that.
    pub(crate) tree: Option<Tree>,
    pub(crate) hops: u8,
    pub(crate) from: Option<Peer>,
    /// That of `from`, if it is known.
    pub(crate) response_time: Option<Duration>,
    pub(crate) was_pushed: bool,
    /// The peers that offered it on that tree and were not asked, and when, earliest first.
    pub(crate) offers: O,
}

impl Leases {
    pub(crate) fn new(config: &Config, salt: Salt, names: Salt) -> Self {
        let authors = config.max_leases.saturating_mul(AUTHORS_PER_LEASE);
        Self {
            held: Recent::new(config.max_leases, config.lease_ttl, salt),
            seen: Recent::new(authors, config.lease_ttl, salt),
            trust: PerPeer::default(),
            own: None,
            nearest_trunk: None,
            names,
        }
    }

    pub(crate) fn forget(&mut self, peer: Peer) {
        self.trust.remove(peer);
    }

    /// The path of an event that we publish. A node that has not `relayed_at` any time lately names no
    /// tree, which would tell everyone that its authors belong together.
    pub(crate) fn own_path(
        &mut self,
        step: &Step<'_>,
        relayed_at: Option<Instant>,
    ) -> Option<Path> {
        let is_recent = |at: Instant| step.now < at + step.config.lease_ttl;
        let is_relaying = relayed_at.is_some_and(|at| is_recent(at) && step.now < at + IDLE);
        if !step.config.own_tree || !is_relaying {
            return None;
        }
        let grown = self.own.filter(|(_, used_at)| is_recent(*used_at)).map(|(tree, _)| tree);
        let tree = grown.unwrap_or_else(|| {
            let [a, b, branch, ..] = self.names.mix(step.now.as_micros(), &[]).to_le_bytes();
            // Its founder is a neighbour, so its paths are nearly as good as our own will be.
            let is_near = |trunk: &Trunk| trunk.hops == step.config.max_hops;
            // A ride costs each neighbour up to one duplicate, which only a larger network repays.
            let is_large = self.held.len() >= LEASES_PER_LINK_TO_RIDE * step.peers.connected();
            match self.living_trunk().filter(|trunk| is_large && is_near(trunk)) {
                Some(trunk) => Tree { branch: branch.max(1), ..trunk.tree },
                None => Tree { trunk: [a, b], branch: 0 },
            }
        });
        self.own = Some((tree, step.now));
        Some(Path { tree, is_grown: grown.is_some() })
    }

    fn note_trunk(&mut self, trunk: Trunk) {
        if self.living_trunk().is_none_or(|known| trunk.distance() < known.distance()) {
            self.nearest_trunk = Some(trunk);
        }
    }

    fn living_trunk(&self) -> Option<Trunk> {
        self.nearest_trunk.filter(|trunk| self.held.contains(&Key::Tree(trunk.tree)))
    }

    /// The path of an event that comes on this tree. To be called before [`Self::review`].
    pub(crate) fn path(&self, tree: Tree) -> Path {
        Path { tree, is_grown: self.held.contains(&Key::Tree(tree)) }
    }

    /// The peer that leads to the founder of a trunk. A branch that rides on it has to get there.
    pub(crate) fn towards_root(&self, step: &Step<'_>, path: Path) -> Option<Peer> {
        if path.is_grown {
            return None;
        }
        let lease = self.held.get(&Key::Tree(trunk_of(path.tree)))?;
        step.peers.find(lease.peer)
    }

    /// The peer that should push an event with this tree or author, if we still rely on it.
    pub(crate) fn lessor(
        &self,
        step: &Step<'_>,
        tree: Option<Tree>,
        hint: Hint,
        is_reliable: impl Fn(Peer) -> bool,
    ) -> Option<Peer> {
        let of_tree = |tree| self.held.get(&Key::Tree(tree));
        let lease = tree.and_then(|tree| of_tree(tree).or_else(|| of_tree(trunk_of(tree))));
        let lease = lease.or_else(|| self.held.get(&Key::Author(hint)))?;
        self.holder(step, lease, is_reliable)
    }

    /// A grant ends with its stream, so a peer that is back is asked again for what is left of ours.
    /// Otherwise a source that publishes less often than links break would never be pushed.
    pub(crate) fn restore(&self, step: &mut Step<'_>, peer: Peer) {
        if !self.may_hold(step, peer) {
            return;
        }
        let id = step.peers.id(peer);
        for (_, taken_at, lease) in self.held.iter().filter(|held| held.2.peer == id) {
            let left = (taken_at + step.config.lease_ttl).duration_since(step.now);
            step.say(peer, |link, out| link.lease(out, lease.source, left));
        }
    }

    /// Takes, renews or moves the lease on a new event's source.
    pub(crate) fn review(
        &mut self,
        step: &mut Step<'_>,
        delivery: Delivery<impl Iterator<Item = (Peer, Instant)> + Clone>,
        is_reliable: impl Fn(Peer) -> bool,
    ) {
        let Delivery { author, tree, hops, from, response_time, was_pushed, offers } = delivery;
        let response_time = response_time.unwrap_or(step.config.request_timeout);
        let (now, source) = (step.now, tree.map_or(Source::Author(author), Source::Tree));
        let is_worth_taking = match tree {
            Some(_) => {
                self.end(step, Source::Author(author));
                true
            }
            None => !self.seen.insert(now, author_hint(&author), ()),
        };
        let old = self.held.get(&key_of(source)).copied();
        if old.map_or(!is_worth_taking, |old| old.source != source) {
            return;
        }
        if let Some(lessor) = old.and_then(|old| self.holder(step, &old, &is_reliable)) {
            // Anyone can sign an event and name a tree, so one peer's word is not held against another.
            let is_missed = !was_pushed
                && offers.clone().all(|(peer, _)| peer != lessor)
                && (tree.is_none() || offers.clone().next().is_some());
            let trust = self.trust.get_or_insert_with(lessor, Trust::default);
            match Some(lessor) == from {
                true if was_pushed => trust.misses_in_a_row = 0,
                false if is_missed => trust.note_miss(now),
                _ => {}
            }
        }
        let far_ahead = offers.clone().filter(|&(_, at)| was_pushed && at + TAKEOVER_LEAD <= now);
        let mut in_order =
            far_ahead.map(|(peer, _)| peer).chain(from).chain(offers.map(|(peer, _)| peer));
        let Some(best) = in_order.find(|&peer| is_reliable(peer) && self.may_hold(step, peer))
        else {
            return;
        };
        match tree {
            Some(tree) if tree.branch == 0 => self.note_trunk(Trunk { tree, hops, response_time }),
            Some(tree) if old.is_none() => {
                self.keep_trunk(step, trunk_of(tree), best, &is_reliable)
            }
            _ => {}
        }
        self.take(step, source, best);
    }

    /// A branch's events do not move its trunk's lease, but they mend it and keep it alive.
    fn keep_trunk(
        &mut self,
        step: &mut Step<'_>,
        trunk: Tree,
        best: Peer,
        is_reliable: impl Fn(Peer) -> bool,
    ) {
        if self.own.is_none_or(|(own, _)| own != trunk) {
            let holder = self
                .held
                .get(&Key::Tree(trunk))
                .and_then(|old| self.holder(step, old, is_reliable));
            self.take(step, Source::Tree(trunk), holder.unwrap_or(best));
        }
    }

    fn take(&mut self, step: &mut Step<'_>, source: Source, from: Peer) {
        let (now, peer, config) = (step.now, step.peers.id(from), step.config);
        // Each trunk serves many branches, so the last of the room is kept from those.
        let is_branch = matches!(source, Source::Tree(tree) if tree.branch > 0);
        let room = config.max_leases - if is_branch { config.max_leases / 8 } else { 0 };
        if self.held.len() >= room && !self.held.contains(&key_of(source)) {
            self.end_the_idlest(step);
        }
        match self.held.get(&key_of(source)) {
            None if self.held.len() >= room => return,
            Some(old) if old.peer == peer && now < old.renew_at => return,
            Some(old) if old.peer != peer => self.end(step, source),
            _ => {}
        }
        self.held.insert(
            now,
            key_of(source),
            Lease { source, peer, renew_at: now + config.lease_ttl.min(IDLE) / 2 },
        );
        step.say(from, |link, out| link.lease(out, source, config.lease_ttl));
    }

    fn end_the_idlest(&mut self, step: &mut Step<'_>) {
        let oldest = self.held.iter().next().map(|(_, renewed_at, lease)| (renewed_at, *lease));
        if let Some((renewed_at, lease)) = oldest
            && renewed_at + IDLE <= step.now
        {
            self.end(step, lease.source);
        }
    }

    pub(crate) fn end(&mut self, step: &mut Step<'_>, source: Source) {
        if let Some(old) = self.held.remove(&key_of(source))
            && let Some(peer) = step.peers.find(old.peer)
        {
            step.say(peer, |link, out| link.lease(out, old.source, Duration::ZERO));
        }
    }

    /// Whether the last event that the peer should have pushed had to be fetched elsewhere.
    pub(crate) fn has_missed(&self, now: Instant, peer: Peer) -> bool {
        self.trust
            .get(peer)
            .is_some_and(|trust| trust.misses_in_a_row > 0 || now < trust.barred_until)
    }

    fn holder(
        &self,
        step: &Step<'_>,
        lease: &Lease,
        is_reliable: impl Fn(Peer) -> bool,
    ) -> Option<Peer> {
        step.peers.find(lease.peer).filter(|&peer| is_reliable(peer) && self.may_hold(step, peer))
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
