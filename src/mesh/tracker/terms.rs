//! The words that the tracker shares with its owner.

use core::time::Duration;

use nostr::event::{EventId, Kind};

use crate::mesh::action::GapCause;
use crate::mesh::clue::{Basis, Clue};
use crate::mesh::config::Config;
use crate::mesh::link::Tree;
use crate::mesh::shares::Class;
use crate::mesh::slot::Peer;
use crate::time::Instant;

/// What the tracker needs of its owner.
pub(crate) trait Host {
    fn now(&self) -> Instant;
    /// Something has changed for the peer, which is to get a turn before the input ends.
    fn book_turn(&mut self, peer: Peer);
    fn tell(&mut self, peer: Peer, news: News);
    /// The class that an offer has now. Its author may have grown heavy while it waited.
    fn class_of(&self, peer: Peer, terms: &Terms) -> Class;
    /// Whether an offer is still worth asking for.
    fn still_wants(&self, id: EventId, terms: &Terms) -> bool;
    /// Whether we may have cancelled what the offer was made for, so that the peer owes nothing.
    fn has_cancelled(&self, peer: Peer, id: EventId, terms: &Terms) -> bool;
}

/// What the tracker has decided about one peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum News {
    /// Send it a WANT.
    Ask(EventId),
    /// It is late, and others may be asked.
    TimedOut(EventId),
    /// It never answered, and has no excuse.
    Unserved(EventId),
    /// So many of its offers were dropped unasked.
    Dropped(usize, GapCause),
}

/// What an offer says about its event. The frame has to bear it out exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Claim {
    pub(crate) kind: u16,
    pub(crate) bytes: u32,
}

impl Claim {
    pub(crate) fn new(kind: Kind, bytes: usize) -> Self {
        Self { kind: kind.as_u16(), bytes: u32::try_from(bytes).unwrap_or(u32::MAX) }
    }
}

/// One peer's offer of an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Terms {
    pub(crate) claim: Claim,
    pub(crate) hops: u8,
    pub(crate) basis: Basis,
    pub(crate) tree: Option<Tree>,
    /// Its place among the announcements of a link that counts them.
    pub(crate) number: u32,
    pub(crate) made_at: Instant,
}

impl Terms {
    pub(crate) fn clue(&self, id: EventId) -> Clue {
        Clue { id, kind: self.claim.kind, basis: self.basis }
    }

    /// The peer has made the offer again, perhaps for another subscription.
    pub(super) fn repeat(&mut self, again: Self) {
        self.hops = self.hops.max(again.hops);
        if self.basis != again.basis {
            self.basis = Basis::Unknown;
        }
    }
}

/// How fast events may be asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pace {
    Full {
        since: Instant,
    },
    /// Just enough to keep our pins alive upstream, which passes the pressure on. Classes before this
    /// one are spared.
    Trickle(Class),
    Paused,
}

impl Pace {
    pub(super) fn is_full_for(self, class: Class) -> bool {
        match self {
            Self::Full { .. } => true,
            Self::Trickle(held) => class < held,
            Self::Paused => false,
        }
    }
}

/// The settings that bear on the tracker, under their names in [`Config`].
#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub(super) request_timeout: Duration,
    pub(super) max_request_timeout: Duration,
    pub(super) route_ttl: Duration,
    pub(super) lease_patience: Duration,
    pub(super) pin_timeout: Duration,
    pub(super) max_routes_per_event: Option<u32>,
    pub(super) max_wants_in_flight: usize,
    pub(super) max_offers_per_peer: usize,
    pub(super) offer_pool: usize,
    pub(super) max_cached_events: usize,
    pub(super) max_cached_bytes: usize,
}

impl Limits {
    pub(super) fn of(config: &Config) -> Self {
        Self {
            request_timeout: config.request_timeout,
            max_request_timeout: config.max_request_timeout,
            route_ttl: config.route_ttl,
            lease_patience: config.lease_patience,
            pin_timeout: config.pin_timeout,
            max_routes_per_event: config.max_routes_per_event,
            max_wants_in_flight: config.max_wants_in_flight,
            max_offers_per_peer: config.max_offers_per_peer,
            offer_pool: config.offer_pool,
            max_cached_events: config.max_cached_events,
            max_cached_bytes: config.max_cached_bytes,
        }
    }
}
