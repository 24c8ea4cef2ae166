//! One wanted event: who has offered it, and who is to be asked next.
//!
//! A route is one attempt to fetch it. The first provider asked fixes the kind and size, others
//! join by repeating both, and three at most are asked. Any other offer opens the next route, so a
//! liar or a few silent peers cost time but never the event.

use alloc::vec::Vec;

use smallvec::SmallVec;

use super::Claim;
use crate::id::PeerId;
use crate::time::Instant;

const PROVIDERS_PER_ROUTE: u8 = 3;
/// This bounds the work that an offer can cause.
pub(super) const ASKS_PER_OFFER: u8 = 3;

#[derive(Clone, Debug, Default)]
pub(super) struct Fetch {
    /// At most one from each peer.
    pub(super) offers: SmallVec<[Offer; 1]>,
    /// Peers that asked us for the event meanwhile.
    pub(super) askers: Vec<PeerId>,
    /// Frames of it that are with the embedder. Nobody is asked while there is one.
    pub(super) pending_verdicts: u32,
    pub(super) wake_at: Option<Instant>,
    /// The peer that should push it, and up to when the others' offers wait for that.
    pub(super) awaited_push: Option<(PeerId, Instant)>,
    route: Option<Route>,
}

#[derive(Clone, Copy, Debug)]
struct Route {
    /// Counted from 1.
    number: u32,
    claim: Claim,
    providers: u8,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Offer {
    pub(super) peer: PeerId,
    pub(super) claim: Claim,
    pub(super) hops: u8,
    pub(super) asks: u8,
    pub(super) is_in_flight: bool,
    /// When it came, or once it has been asked, when it may be asked again.
    pub(super) since: Instant,
    /// The number of the route that last asked it, or 0.
    route: u32,
}

impl Offer {
    pub(super) fn new(peer: PeerId, claim: Claim, hops: u8, now: Instant) -> Self {
        Self { peer, claim, hops, asks: 0, is_in_flight: false, since: now, route: 0 }
    }

    /// Starts it afresh, as the same provider in its route.
    pub(super) fn renew(&mut self, fresh: Self) {
        *self = Self { route: self.route, ..fresh };
    }
}

impl Fetch {
    pub(super) fn new(awaited_push: Option<(PeerId, Instant)>) -> Self {
        Self { awaited_push, ..Self::default() }
    }

    pub(super) fn offer_mut(&mut self, peer: PeerId) -> Option<&mut Offer> {
        self.offers.iter_mut().find(|offer| offer.peer == peer)
    }

    pub(super) fn has_route(&self) -> bool {
        self.route.is_some() || self.pending_verdicts > 0
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.offers.is_empty() && self.pending_verdicts == 0
    }

    /// Whether the offer can be asked within the present route.
    pub(super) fn joins(&self, offer: &Offer) -> bool {
        self.route.is_some_and(|route| {
            route.claim == offer.claim
                && (route.number == offer.route || route.providers < PROVIDERS_PER_ROUTE)
        })
    }

    /// Whether the offer can be asked again at all.
    pub(super) fn may_ask(&self, offer: &Offer, max_routes: Option<u32>) -> bool {
        let may_open = max_routes.is_none_or(|max| self.routes_opened() < max);
        !offer.is_in_flight && offer.asks < ASKS_PER_OFFER && (may_open || self.joins(offer))
    }

    /// Books a request to the offer at `position`, and returns the offer as it was.
    pub(super) fn ask(&mut self, position: usize) -> Offer {
        let before = self.offers[position];
        let mut route = self.route.filter(|_| self.joins(&before)).unwrap_or(Route {
            number: self.routes_opened().saturating_add(1),
            claim: before.claim,
            providers: 0,
        });
        route.providers += u8::from(before.route != route.number);
        self.route = Some(route);
        self.offers[position] =
            Offer { asks: before.asks + 1, is_in_flight: true, route: route.number, ..before };
        before
    }

    fn routes_opened(&self) -> u32 {
        self.route.map_or(0, |route| route.number)
    }
}
