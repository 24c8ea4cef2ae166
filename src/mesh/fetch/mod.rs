//! Getting events from peers: offers come in, one provider at a time is asked, and frames are judged.
//!
//! An offer lives in two places. The event's [`Fetch`] lists it, to choose whom to ask. Its sender
//! owns it, in the link's [`Intake`] until it is asked and in the peer's [`Ledger`] from then on,
//! so quotas and expiry are per peer and one peer's flood cannot push out another's offer.

mod admission;
mod frames;
mod intake;
mod ledger;
mod offers;
mod requests;
mod route;

use nostr::event::{EventId, Kind};

use self::admission::Admissions;
pub(super) use self::frames::{Payload, Sent};
pub(super) use self::intake::Intake;
pub(super) use self::ledger::Ledger;
use self::route::Fetch;
use super::Mesh;
use crate::bounded::{QueueMap, Timers};
use crate::seed::Salt;
use crate::time::{Instant, earliest};
use crate::wire::Inventory;

/// What an offer says about its event. The frame has to bear it out exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Claim {
    kind: u16,
    bytes: u32,
}

impl Claim {
    fn new(kind: Kind, bytes: usize) -> Self {
        Self { kind: kind.as_u16(), bytes: u32::try_from(bytes).unwrap_or(u32::MAX) }
    }

    fn inventory(self, event_id: EventId, hops: u8) -> Inventory {
        Inventory { event_id, kind: Kind::from_u16(self.kind), payload_bytes: self.bytes, hops }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Fetching {
    fetches: QueueMap<EventId, Fetch>,
    /// For fetches whose best offer may not be asked yet.
    timers: Timers<EventId>,
    admissions: Admissions,
    /// The sum of all links' unasked offers.
    waiting_offers: usize,
    /// Up to when some peer counts as having served, and as having cheated, lately.
    served_until: Instant,
    cheated_until: Instant,
}

impl Fetching {
    pub(super) fn new(salt: Salt) -> Self {
        Self {
            fetches: QueueMap::new(salt),
            timers: Timers::default(),
            admissions: Admissions::new(salt),
            waiting_offers: 0,
            served_until: Instant::ZERO,
            cheated_until: Instant::ZERO,
        }
    }

    pub(super) fn routes(&self) -> usize {
        self.fetches.len()
    }

    pub(super) fn pending_verdicts(&self) -> usize {
        self.admissions.len()
    }

    pub(super) fn waiting_offers(&self) -> usize {
        self.waiting_offers
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        earliest([self.timers.next(), self.admissions.next_deadline()])
    }
}

impl Mesh {
    pub(super) fn check_fetching_invariants(&self) {
        let (mut unasked, mut askers, mut timers, mut verdicts) = (0, 0, 0, 0);
        for (id, fetch) in self.fetching.fetches.iter() {
            assert!(!self.knows(id), "fetching an event that is known");
            assert!(!fetch.is_abandoned());
            for offer in &fetch.offers {
                let peer = self.peers.get(offer.peer).expect("an offer outlived its peer");
                let intake = peer.link.as_ref().map(|link| &link.intake);
                let is_unasked = intake.is_some_and(|intake| intake.unasked.contains(id));
                assert_eq!(is_unasked, offer.asks == 0);
                assert!(is_unasked || peer.ledger.contains(id), "an offer has no owner");
                assert!(!offer.is_in_flight || intake.is_some_and(|intake| intake.awaits(id)));
                unasked += usize::from(is_unasked);
            }
            askers += fetch.askers.len();
            timers += usize::from(fetch.wake_at.is_some());
            verdicts += fetch.pending_verdicts as usize;
        }
        let intakes = || self.peers.links().map(|(_, link)| &link.intake);
        assert_eq!(unasked, self.fetching.waiting_offers);
        assert_eq!(unasked, intakes().map(|intake| intake.unasked.len()).sum::<usize>());
        assert_eq!(askers, intakes().map(|intake| intake.reverse_wants.len()).sum::<usize>());
        assert_eq!(timers, self.fetching.timers.len());
        assert!(verdicts <= self.fetching.admissions.len());
        intakes().for_each(|intake| intake.check_invariants(&self.config));
        self.peers.iter().for_each(|(_, peer)| peer.ledger.check_invariants(&self.config));
    }
}
