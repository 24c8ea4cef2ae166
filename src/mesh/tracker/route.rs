//! One wanted event: who has offered it, and who may be asked next.
//!
//! A route is one attempt to fetch it. The first offerer asked fixes the kind and size, others
//! join by repeating both, and three at most are asked. Any other offer opens the next route, so a
//! liar or a few silent peers cost time but never the event.

use alloc::vec::Vec;
use core::time::Duration;

use arrayvec::ArrayVec;
use smallvec::SmallVec;

use super::terms::{Claim, Terms};
use crate::mesh::slot::Peer;
use crate::time::Instant;

const OFFERERS_PER_ROUTE: usize = 3;
/// This bounds the work that an offer can cause.
const ASKS_PER_OFFER: u8 = 3;

#[derive(Clone, Debug, Default)]
pub(super) struct Fetch {
    /// At most one from each peer.
    pub(super) offers: SmallVec<[Offer; 1]>,
    /// Peers that asked us for the event meanwhile.
    pub(super) askers: Vec<Peer>,
    /// Frames of it that are with the embedder. Nobody is asked while there is one.
    pub(super) pending_verdicts: u32,
    pub(super) wake_at: Option<Instant>,
    /// The peer that should push it, and up to when the others' offers wait for that.
    pub(super) awaited_push: Option<(Peer, Instant)>,
    route: Option<Route>,
}

#[derive(Clone, Debug)]
struct Route {
    /// Counted from 1.
    number: u32,
    claim: Claim,
    /// A offerer whose offer is withdrawn does not give its place back.
    offerers: ArrayVec<Option<Peer>, OFFERERS_PER_ROUTE>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Offer {
    pub(super) peer: Peer,
    pub(super) terms: Terms,
    pub(super) state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// It waits in its sender's quota.
    Unasked,
    InFlight {
        asks: u8,
    },
    /// It went unanswered. On a stream an answer is more often slow than lost, hence the pause.
    Resting {
        asks: u8,
        until: Instant,
    },
    /// It will not be asked again, unless it is made again.
    Spent,
}

impl State {
    pub(super) fn is_unasked(self) -> bool {
        self == Self::Unasked
    }

    pub(super) fn is_in_flight(self) -> bool {
        matches!(self, Self::InFlight { .. })
    }

    /// Stops waiting for the answer, and returns whether one was awaited.
    pub(super) fn give_up(&mut self, now: Instant, request_timeout: Duration) -> bool {
        let Self::InFlight { asks } = *self else { return false };
        let until = now + request_timeout.saturating_mul(2 * u32::from(asks).pow(2));
        *self = if asks < ASKS_PER_OFFER { Self::Resting { asks, until } } else { Self::Spent };
        true
    }
}

impl Fetch {
    pub(super) fn offer_mut(&mut self, peer: Peer) -> Option<&mut Offer> {
        self.offers.iter_mut().find(|offer| offer.peer == peer)
    }

    pub(super) fn remove_offer(&mut self, peer: Peer) {
        self.offers.retain(|offer| offer.peer != peer);
        for place in self.route.iter_mut().flat_map(|route| &mut route.offerers) {
            place.take_if(|offerer| *offerer == peer);
        }
    }

    pub(super) fn has_route(&self) -> bool {
        self.route.is_some() || self.pending_verdicts > 0
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.offers.is_empty() && self.pending_verdicts == 0
    }

    /// Whether the offer can be asked within the present route.
    pub(super) fn joins(&self, offer: &Offer) -> bool {
        self.route.as_ref().is_some_and(|Route { claim, offerers, .. }| {
            *claim == offer.terms.claim
                && (!offerers.is_full() || offerers.contains(&Some(offer.peer)))
        })
    }

    /// Whether the offer can be asked within this route or a later one.
    pub(super) fn has_place_for(&self, offer: &Offer, max_routes: Option<u32>) -> bool {
        max_routes.is_none_or(|max| self.routes_opened() < max) || self.joins(offer)
    }

    /// Books the request that follows `asks` earlier ones to the offer at `position`.
    pub(super) fn ask(&mut self, position: usize, asks: u8) -> Offer {
        let offer = self.offers[position];
        let (joins, number) = (self.joins(&offer), self.routes_opened().saturating_add(1));
        let route = match &mut self.route {
            Some(route) if joins => route,
            other => {
                other.insert(Route { number, claim: offer.terms.claim, offerers: ArrayVec::new() })
            }
        };
        if !route.offerers.contains(&Some(offer.peer)) {
            route.offerers.push(Some(offer.peer));
        }
        self.offers[position].state = State::InFlight { asks: asks + 1 };
        offer
    }

    fn routes_opened(&self) -> u32 {
        self.route.as_ref().map_or(0, |route| route.number)
    }
}
