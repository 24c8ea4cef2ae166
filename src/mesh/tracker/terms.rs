//! The words that the tracker shares with its owner.

use core::time::Duration;

use nostr::event::{EventId, Kind};

use crate::mesh::action::GapCause;
use crate::mesh::config::Config;
use crate::mesh::slot::Peer;
use crate::time::Instant;

/// What the tracker needs of its owner.
pub(crate) trait Host {
    fn now(&self) -> Instant;
    /// Something has changed for the peer, which is to get a turn before the input ends.
    fn book_turn(&mut self, peer: Peer);
    fn tell(&mut self, peer: Peer, news: News);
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

/// How fast events may be asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pace {
    Full {
        since: Instant,
    },
    /// Just enough to keep our pins alive upstream, which passes the pressure on.
    Trickle,
    Paused,
}

/// The settings that bear on the tracker, under their names in [`Config`].
#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub(super) request_timeout: Duration,
    pub(super) max_request_timeout: Duration,
    pub(super) route_ttl: Duration,
    pub(super) lease_patience: Duration,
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
            max_routes_per_event: config.max_routes_per_event,
            max_wants_in_flight: config.max_wants_in_flight,
            max_offers_per_peer: config.max_offers_per_peer,
            offer_pool: config.offer_pool,
            max_cached_events: config.max_cached_events,
            max_cached_bytes: config.max_cached_bytes,
        }
    }
}
