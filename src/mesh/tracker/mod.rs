//! Whom to ask for which event. It knows no codec and no cache.
//!
//! One offerer is asked at a time, so that a payload crosses a link once: the best by rank, then
//! the least asked, then one that joins the present route, then by a salted hash.
//!
//! An offer lives in two places. The event's [`Fetch`] lists it, to choose whom to ask. Its sender
//! owns it, in the link's [`Intake`] until it is asked and in the peer's [`Ledger`] from then on,
//! so quotas and expiry are per peer and one peer's flood cannot push out another's offer.
//!
//! # Offers
//!
//! | Rule | Reason |
//! |---|---|
//! | An offer outside `allowed_kinds` or over `max_event_bytes` (1 MiB) is an invalid message. | It could never be accepted. |
//! | Its hop budget is capped at `max_hops` (16), and zero is ignored. | A peer with other settings is not hostile. |
//! | A later offer with more hops raises the budget, even after the event came. Nobody is told twice. | Whoever serves first must not be able to stop an event. |
//! | Unasked offers wait in their sender's quota, `max_offers_per_peer` (16,384), or an equal share once `offer_pool` (131,072) is full. Overflow drops that peer's oldest. | A flood costs only its sender. |
//!
//! # Routes
//!
//! A route is one attempt to fetch an event. Its first offerer fixes the kind and size, others join by
//! repeating both, and at most three are asked. Any other offer opens the next route.
//!
//! | `max_routes_per_event` | Effect |
//! |---|---|
//! | `None` (default) | Every offer is asked in the end. Silent peers and liars cost time but never the event. |
//! | `Some(1)` | Three offerers in all, with one kind and size. Three silent peers, or one silent liar, can cost the event; the other offers expire as gaps. The count starts again once no offer of the event is left. |
//!
//! - One offerer is asked at a time, so that a payload crosses a link once. The mesh moves on at once after
//!   a bad frame, a disconnect or `Disrupted`, and otherwise after a timeout.
//! - The timeout is `request_timeout` (500 ms) for a new link, and then twice its measured response time plus
//!   100 ms. It starts when the request before it was answered, allows 8 µs a byte, and never exceeds
//!   `max_request_timeout` (8 s).
//! - Peers that served in the last 10 minutes are asked first, then unknown ones, then ones that failed. The
//!   first two do not wait behind a request to the third. A salted hash breaks ties, so no peer can place
//!   itself first.
//! - An answer that takes over twice `request_timeout`, apart from its transfer, counts as a failure however
//!   slow the link has been. So does a leased push that comes that long after the event. The next good peer
//!   to offer is then asked at once.
//! - A peer that lately answered with a bad frame is asked only after `max_request_timeout`. While there is
//!   such a peer and also one that serves, unproven peers wait `request_timeout`. Every bad frame is a wasted
//!   payload.
//! - An offer is asked at most three times, with pauses of 2 and 8 times `request_timeout`, or of 64 µs a
//!   byte if that is longer. A link has at most `max_wants_in_flight` (64) requests out (up to 8 times that
//!   on a compact link that answers in time), and no more than an eighth of the cache.
//! - A frame must verify and have the ID, kind and exact size that its sender announced. Disagreeing with
//!   another peer is no offence. An ID counts as seen only once a copy has verified, because the ID does not
//!   cover the signature.
//! - A request is remembered for `route_ttl` (120 s) after its last WANT, so a late answer is harmless. A
//!   peer with 16 windows of open requests is asked nothing more until the oldest is answered or
//!   `max_request_timeout` old.

mod intake;
mod ledger;
mod route;
mod standing;
mod terms;

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::time::Duration;

use nostr::event::EventId;
use smallvec::SmallVec;

use self::intake::{Intake, transfer_time};
use self::ledger::{Debt, Ledger, Request};
use self::route::{Fetch, Offer, State};
use self::standing::{LATELY, Rank, Standing};
pub(crate) use self::terms::{Claim, Host, News, Terms};
use self::terms::{Limits, Pace};
use super::action::GapCause;
use super::config::Config;
use super::link::Waiting;
use super::shares::Class;
use super::slot::{Peer, PerPeer, Tally};
use super::state::RetainedState;
use crate::bounded::{QueueMap, Timers};
use crate::id::PeerId;
use crate::seed::Salt;
use crate::time::{Instant, earliest};

/// How many times slower than usual a transfer can be before it is taken for lost.
const SHARED_UPLINK_FACTOR: u32 = 8;

#[derive(Clone, Debug)]
pub(crate) struct Tracker {
    limits: Limits,
    offerers: PerPeer<Box<Offerer>>,
    fetches: QueueMap<EventId, Fetch>,
    /// For fetches whose best offer may not be asked yet.
    timers: Timers<EventId>,
    pace: Pace,
    is_paused: bool,
    /// The first class that pressure holds back.
    pressure: Option<Class>,
    links: usize,
    /// The sum of all links' unasked offers.
    waiting_offers: usize,
    tally: Tally<4>,
    /// Up to when some peer counts as having served, and as having cheated, lately.
    served_until: Instant,
    cheated_until: Instant,
    tables: Salt,
    tie_break: Salt,
}

/// All but `intake` outlives a reconnect.
#[derive(Clone, Debug)]
struct Offerer {
    id: PeerId,
    standing: Standing,
    ledger: Ledger,
    intake: Option<Box<Intake>>,
    tally: Tally<4>,
}

impl Offerer {
    fn sizes(&self) -> [usize; 4] {
        let intake = self.intake.as_ref();
        let (in_flight, askers) = intake.map_or((0, 0), |i| (i.in_flight(), i.reverse_wants.len()));
        [self.ledger.len(), self.ledger.disrupted(), in_flight, askers]
    }
}

/// What a frame is to the requests that its sender has had.
pub(crate) enum Reply {
    Unasked,
    /// The answer to a WANT that we repeated, after one that came already.
    Repeat,
    Answer(Terms),
}

/// What was hanging on a fetch when its event turned up.
#[derive(Default)]
pub(crate) struct Settled {
    pub(crate) onward_hops: u8,
    pub(crate) offerers: SmallVec<[Peer; 8]>,
    pub(crate) askers: Vec<Peer>,
}

/// Peers and the pace.
impl Tracker {
    pub(crate) fn new(config: &Config, tables: Salt, tie_break: Salt) -> Self {
        Self {
            limits: Limits::of(config),
            offerers: PerPeer::default(),
            fetches: QueueMap::new(tables),
            timers: Timers::default(),
            pace: Pace::Full { since: Instant::ZERO },
            is_paused: false,
            pressure: None,
            links: 0,
            waiting_offers: 0,
            tally: Tally::ZERO,
            served_until: Instant::ZERO,
            cheated_until: Instant::ZERO,
            tables,
            tie_break,
        }
    }

    pub(crate) fn connect(&mut self, peer: Peer, id: PeerId) {
        let (standing, ledger) = (Standing::default(), Ledger::new(self.tables));
        let new = || Box::new(Offerer { id, standing, ledger, intake: None, tally: Tally::ZERO });
        self.offerers.get_or_insert_with(peer, new).intake =
            Some(Box::new(Intake::new(self.tables)));
        self.links += 1;
    }

    /// Lets go of what a link that has ended was offering. What it was asked for, it still owes.
    pub(crate) fn disconnect(&mut self, host: &mut impl Host, peer: Peer) {
        let intake = self.offerers[peer].intake.take().expect("the peer is connected");
        self.links -= 1;
        self.waiting_offers -= intake.unasked.len();
        for (id, ()) in intake.reverse_wants.iter() {
            self.forget_asker(peer, id);
        }
        // Only the last window can still be answered, by a peer that carries its queue over.
        self.close_requests(host, peer, self.limits.max_wants_in_flight);
        for id in Vec::from_iter(self.offerers[peer].ledger.ids()) {
            if let Some(offer) = self.offer_mut(peer, &id) {
                offer.state = State::Spent;
                self.advance(host, id);
            }
        }
        for (id, _) in intake.unasked.iter() {
            self.withdraw(host, peer, *id);
        }
    }

    /// Drops a peer that is not connected. What it owes is charged now.
    pub(crate) fn forget(&mut self, host: &mut impl Host, peer: Peer) {
        self.close_requests(host, peer, 0);
        let mut offerer = self.offerers.remove(peer).expect("the peer is remembered");
        self.tally.update(&mut offerer.tally, [0; 4]);
    }

    pub(crate) fn set_congested(&mut self, peer: Peer, is_congested: bool) {
        self.intake(peer).is_congested = is_congested;
    }

    /// The peer's link batches WANTs, and bears more of them.
    pub(crate) fn upgrade(&mut self, peer: Peer) {
        self.intake(peer).upgrade();
    }

    /// Returns whether that ended a pause.
    pub(crate) fn set_paused(&mut self, now: Instant, is_paused: bool) -> bool {
        let was_paused = core::mem::replace(&mut self.is_paused, is_paused);
        if was_paused != is_paused {
            self.set_pressure(now, self.pressure);
        }
        was_paused && !is_paused
    }

    pub(crate) fn set_pressure(&mut self, now: Instant, pressure: Option<Class>) {
        self.pressure = pressure;
        self.pace = match (self.is_paused, pressure) {
            (true, _) => Pace::Paused,
            (false, Some(class)) => Pace::Trickle(class),
            (false, None) => Pace::Full { since: now },
        };
    }

    /// Whether the peer has lately neither failed a request nor cheated.
    pub(crate) fn is_reliable(&self, now: Instant, peer: Peer) -> bool {
        self.offerers[peer].standing.rank(now) < Rank::Failed
    }

    /// How long the peer takes to answer on its present link, once it has.
    pub(crate) fn response_time(&self, peer: Peer) -> Option<Duration> {
        self.offerers[peer].intake.as_ref()?.response_time()
    }

    pub(crate) fn has_waiting_offers(&self) -> bool {
        self.waiting_offers > 0
    }

    pub(crate) fn waiting(&self, peer: Peer) -> Waiting {
        self.offerers[peer].intake.as_deref().map(Intake::waiting).unwrap_or_default()
    }

    /// Whether nothing that the peer has offered is outstanding.
    pub(crate) fn is_done_with(&self, peer: Peer) -> bool {
        self.waiting(peer).count == 0 && self.offerers[peer].ledger.is_clear()
    }

    /// Fills the link's window from the offers that were waiting for room.
    pub(crate) fn take_turn(&mut self, host: &mut impl Host, peer: Peer) {
        let Some(intake) = &mut self.offerers[peer].intake else { return };
        if intake.queued() == 0 || intake.is_congested || !intake.start_refill(&self.limits) {
            return;
        }
        for class in Class::ALL {
            while self.has_room(host.now(), peer, class)
                && let Some(id) = self.intake(peer).pop_queued(class)
            {
                self.advance(host, id);
            }
        }
        self.intake(peer).end_refill();
    }

    /// Returns when the peer next needs [`Self::expire`] and a turn.
    pub(crate) fn end_turn(&mut self, now: Instant, peer: Peer) -> Option<Instant> {
        let offerer = &mut *self.offerers[peer];
        let sizes = offerer.sizes();
        self.tally.update(&mut offerer.tally, sizes);
        let intake = offerer.intake.as_ref();
        earliest([
            offerer.ledger.next_expiry(&self.limits),
            intake.and_then(|intake| intake.next_deadline(now, &self.limits, self.pace)),
        ])
    }

    fn intake(&mut self, peer: Peer) -> &mut Intake {
        self.offerers[peer].intake.as_mut().expect("the peer is connected")
    }

    fn has_room(&self, now: Instant, peer: Peer, class: Class) -> bool {
        let Offerer { intake, ledger, .. } = &*self.offerers[peer];
        intake
            .as_ref()
            .is_some_and(|intake| intake.has_room(now, &self.limits, self.pace, ledger, class))
    }
}

/// Offers, and the fetches that they start.
impl Tracker {
    /// Takes an offer of an event that we want. If a `lessor` should push it, others wait for that.
    pub(crate) fn offer(
        &mut self,
        host: &mut impl Host,
        peer: Peer,
        id: EventId,
        terms: Terms,
        lessor: Option<Peer>,
    ) {
        let (now, limits) = (host.now(), &self.limits);
        let awaited_push = lessor.map(|lessor| (lessor, now + limits.lease_patience));
        let fetch = self.fetches.get_or_push(id, Fetch::default);
        fetch.awaited_push = fetch.awaited_push.or(awaited_push);
        let offer = Offer { peer, terms, state: State::Unasked };
        match fetch.offer_mut(peer) {
            Some(known) if known.state != State::Spent => return known.terms.repeat(terms),
            Some(spent) => *spent = offer,
            None => fetch.offers.push(offer),
        }
        let quota = match self.waiting_offers >= limits.offer_pool {
            true => limits.max_offers_per_peer.min(limits.offer_pool.div_ceil(self.links)),
            false => limits.max_offers_per_peer,
        };
        host.book_turn(peer);
        let unasked = &self.intake(peer).unasked;
        if let Some((&oldest, _)) = unasked.oldest()
            && unasked.len() >= quota
        {
            self.withdraw(host, peer, oldest);
            host.tell(peer, News::Dropped(1, GapCause::OfferOverflow));
        }
        self.intake(peer).unasked.push(id, (now, terms.number));
        self.waiting_offers += 1;
        self.advance(host, id);
    }

    /// Who has offered an event and has not been asked, and how, earliest first.
    pub(crate) fn unasked_offers(
        &self,
        id: &EventId,
    ) -> impl Iterator<Item = (Peer, &Terms)> + Clone {
        let offers = self.fetches.get(id).map_or(&[][..], |fetch| &fetch.offers);
        offers.iter().filter(|offer| offer.state.is_unasked()).map(|o| (o.peer, &o.terms))
    }

    /// Keeps a peer's WANT if we are fetching the event, and returns whether we are. The peer's oldest
    /// gives way to its newest.
    pub(crate) fn add_asker(&mut self, peer: Peer, id: EventId) -> bool {
        let Some(fetch) = self.fetches.get_mut(&id).filter(|f| f.has_route()) else { return false };
        let intake = self.offerers[peer].intake.as_mut().expect("the peer is connected");
        if intake.reverse_wants.push(id, ()).is_none() {
            fetch.askers.push(peer);
        }
        if intake.reverse_wants.len() > Ledger::capacity(&self.limits)
            && let Some((oldest, ())) = intake.reverse_wants.pop_oldest()
        {
            self.forget_asker(peer, &oldest);
        }
        true
    }

    /// Ends a fetch because we have the event. A peer that was asked still owes its answer, unless
    /// a disruption excused it.
    pub(crate) fn settle(&mut self, host: &mut impl Host, id: EventId, truth: Claim) -> Settled {
        let Some(fetch) = self.remove_fetch(host, id, &[Debt::Disrupted]) else {
            return Settled::default();
        };
        let truthful = fetch.offers.iter().filter(|offer| offer.terms.claim == truth);
        Settled {
            onward_hops: truthful.map(|offer| offer.terms.hops - 1).max().unwrap_or(0),
            offerers: fetch.offers.iter().map(|offer| offer.peer).collect(),
            askers: fetch.askers,
        }
    }

    /// Ends a fetch because the event is not wanted after all. Nobody owes anything.
    pub(crate) fn cancel(&mut self, host: &mut impl Host, id: EventId) {
        self.remove_fetch(host, id, &[Debt::Owed, Debt::Disrupted]);
    }

    /// Removes one peer's offer, and lets the fetch go on without it.
    fn withdraw(&mut self, host: &mut impl Host, peer: Peer, id: EventId) {
        self.disown(host, peer, &id);
        if let Some(fetch) = self.fetches.get_mut(&id) {
            fetch.remove_offer(peer);
            self.advance(host, id);
        }
    }

    /// Takes an offer out of its sender's quota.
    fn disown(&mut self, host: &mut impl Host, peer: Peer, id: &EventId) {
        host.book_turn(peer);
        if let Some(intake) = &mut self.offerers[peer].intake {
            self.waiting_offers -= usize::from(intake.disown(id));
        }
    }

    fn remove_fetch(&mut self, host: &mut impl Host, id: EventId, waive: &[Debt]) -> Option<Fetch> {
        let mut fetch = self.fetches.remove(&id)?;
        self.timers.reset(&mut fetch.wake_at, None, id);
        for offer in &fetch.offers {
            self.disown(host, offer.peer, &id);
            self.offerers[offer.peer].ledger.change_debt(&id, waive, Debt::Waived);
        }
        for &asker in &fetch.askers {
            host.book_turn(asker);
            self.intake(asker).reverse_wants.remove(&id);
        }
        Some(fetch)
    }

    fn forget_asker(&mut self, peer: Peer, id: &EventId) {
        if let Some(fetch) = self.fetches.get_mut(id) {
            fetch.askers.retain(|asker| *asker != peer);
        }
    }

    fn offer_mut(&mut self, peer: Peer, id: &EventId) -> Option<&mut Offer> {
        self.fetches.get_mut(id)?.offer_mut(peer)
    }

    /// Asks the best offerer of an event, unless a request that is worth waiting for is out.
    pub(crate) fn advance(&mut self, host: &mut impl Host, id: EventId) {
        let Some(fetch) = self.fetches.get_mut(&id) else { return };
        // Whatever was offered for a cancelled subscription goes here, at the moment it would be asked.
        let is_moot =
            |offer: &&Offer| !offer.state.is_in_flight() && !host.still_wants(id, &offer.terms);
        let moot = Vec::from_iter(fetch.offers.iter().filter(is_moot).map(|offer| offer.peer));
        if !moot.is_empty() {
            for &peer in &moot {
                fetch.remove_offer(peer);
            }
            for &peer in &moot {
                self.disown(host, peer, &id);
            }
            return self.advance(host, id);
        }
        if fetch.is_abandoned() {
            self.remove_fetch(host, id, &[]);
            return;
        }
        let (now, limits) = (host.now(), &self.limits);
        let in_flight = fetch.offers.iter().filter(|offer| offer.state.is_in_flight());
        let awaited = in_flight.map(|offer| self.offerers[offer.peer].standing.rank(now)).min();
        if fetch.pending_verdicts > 0 || awaited.is_some_and(|rank| rank < Rank::Failed) {
            return self.timers.reset(&mut fetch.wake_at, None, id);
        }
        let cheats_about = now < self.cheated_until.min(self.served_until);
        let (mut best, mut wake_at) = (None, None);
        for (position, offer) in fetch.offers.iter().enumerate() {
            let Offerer { id: peer_id, standing, ledger, intake, .. } =
                &mut *self.offerers[offer.peer];
            let rank = standing.rank(now);
            let (asks, ready_at) = match offer.state {
                State::Unasked => (0, offer.terms.made_at + first_wait(rank, cheats_about, limits)),
                State::Resting { asks, until } => (asks, until),
                State::InFlight { .. } | State::Spent => continue,
            };
            let Some(intake) = intake else { continue };
            let is_no_better = awaited.is_some() && rank >= Rank::Failed;
            if is_no_better || !fetch.has_place_for(offer, limits.max_routes_per_event) {
                continue;
            }
            // An offer from the peer that should push means that it will not.
            let push = fetch.awaited_push.filter(|(lessor, _)| *lessor != offer.peer);
            let ready_at = push.map_or(ready_at, |(_, due)| ready_at.max(due));
            if ready_at > now {
                wake_at = earliest([wake_at, Some(ready_at)]);
                continue;
            }
            let class = match intake.takes_any_order() {
                true => host.class_of(offer.peer, &offer.terms),
                false => Class::Heavy,
            };
            if intake.has_room(now, limits, self.pace, ledger, class) {
                let tie_break = self.tie_break.mix(peer_id.0, id.as_bytes());
                let key = (rank, asks, !fetch.joins(offer), tie_break, position, class);
                best = Some(best.map_or(key, |best| key.min(best)));
            } else {
                host.book_turn(offer.peer);
                intake.enqueue(id, class, self.tables);
            }
        }
        self.timers.reset(&mut fetch.wake_at, wake_at, id);
        if let Some((_, asks, .., position, class)) = best {
            let offer = fetch.ask(position, asks);
            self.ask(host, id, offer, class);
        }
    }

    fn ask(&mut self, host: &mut impl Host, id: EventId, offer: Offer, class: Class) {
        let Offer { peer, terms, .. } = offer;
        let was_queued = self.intake(peer).is_refilling();
        self.disown(host, peer, &id);
        // A peer need not keep an event for as long as we choose to make it wait.
        let was_held_up = !matches!(self.pace, Pace::Full { since } if since <= terms.made_at)
            || was_queued && self.intake(peer).takes_any_order();
        let is_late = was_held_up && host.now() > terms.made_at + self.limits.pin_timeout;
        let Offerer { ledger, intake, .. } = &mut *self.offerers[peer];
        let intake = intake.as_mut().expect("only a connected peer is chosen");
        // An earlier fetch of the same event may have left a request in flight.
        if ledger.contains(&id) {
            intake.abandon(&id);
        }
        intake.start(host.now(), id, terms.claim.bytes, class);
        ledger.ask(host.now(), id, terms, if is_late { Debt::Waived } else { Debt::Owed });
        host.tell(peer, News::Ask(id));
    }
}

/// How long after it was due an event is late, however its sender has been until now.
pub(crate) fn lateness(request_timeout: Duration) -> Duration {
    request_timeout.saturating_mul(2)
}

/// Every bad frame is a wasted payload. So a peer that has sent one waits for honest offers to come
/// in, and when there are both such peers and proven ones about, a stranger waits too.
fn first_wait(rank: Rank, cheats_about: bool, limits: &Limits) -> Duration {
    match rank {
        Rank::Cheated => limits.max_request_timeout,
        Rank::Unknown | Rank::Failed if cheats_about => limits.request_timeout,
        _ => Duration::ZERO,
    }
}

/// Answers, and the lack of them.
impl Tracker {
    pub(crate) fn has_asked(&self, peer: Peer, id: &EventId) -> bool {
        self.offerers[peer].ledger.contains(id)
    }

    /// Books a frame as an answer, if it is one. Its fetch goes on until it is judged.
    pub(crate) fn reply(&mut self, now: Instant, peer: Peer, id: &EventId) -> Reply {
        let limits = self.limits;
        match self.offerers[peer].ledger.answer(id) {
            None => Reply::Unasked,
            Some(Request { debt: Debt::Paid, .. }) => Reply::Repeat,
            Some(Request { terms, asked_at, unanswered, .. }) => {
                let intake = self.intake(peer);
                let is_late = !intake.was_queued(id)
                    && now
                        > asked_at
                            + lateness(limits.request_timeout)
                            + transfer_time(terms.claim.bytes);
                intake.answered(now, id, (unanswered == 1).then_some(asked_at), &limits);
                if is_late {
                    self.note_late(now, peer);
                }
                Reply::Answer(terms)
            }
        }
    }

    /// Whether a push may be judged now, as it would be if we had asked for it.
    pub(crate) fn has_room_for_push(&self, peer: Peer, id: &EventId, class: Class) -> bool {
        self.pace.is_full_for(class)
            && self.offerers[peer].ledger.pending_verdicts < self.limits.max_wants_in_flight
            && self.fetches.get(id).is_none_or(|fetch| fetch.pending_verdicts == 0)
    }

    /// The peer has sent an event long after a good one would have. Others are asked beside it.
    pub(crate) fn note_late(&mut self, now: Instant, peer: Peer) {
        self.offerers[peer].standing.note_late(now);
    }

    pub(crate) fn note_good_answer(&mut self, now: Instant, peer: Peer) {
        // Answers that come in a stream are not judged one by one, so they must not redeem a slow peer.
        if self.response_time(peer).is_none_or(|time| time <= lateness(self.limits.request_timeout))
        {
            self.offerers[peer].standing.note_answer(now);
        }
        self.served_until = now + LATELY;
    }

    /// The peer's frame was bad, so another is asked.
    pub(crate) fn reject(
        &mut self,
        host: &mut impl Host,
        peer: Peer,
        id: EventId,
        was_asked: bool,
    ) {
        if was_asked {
            self.offerers[peer].standing.note_bad_frame(host.now());
            self.cheated_until = host.now() + LATELY;
        }
        self.withdraw(host, peer, id);
    }

    /// A frame is with the embedder. It counts against its sender's window, which bounds such frames
    /// and slows the asking to the embedder's speed.
    pub(crate) fn begin_verdict(&mut self, host: &mut impl Host, peer: Peer, id: EventId) {
        self.fetches.get_or_push(id, Fetch::default).pending_verdicts += 1;
        self.offerers[peer].ledger.pending_verdicts += 1;
        self.withdraw(host, peer, id);
    }

    /// The fetch and the peer may have been dropped and made anew meanwhile, hence the saturation.
    pub(crate) fn end_verdict(&mut self, host: &mut impl Host, peer: Option<Peer>, id: &EventId) {
        if let Some(fetch) = self.fetches.get_mut(id) {
            fetch.pending_verdicts = fetch.pending_verdicts.saturating_sub(1);
        }
        if let Some(peer) = peer {
            host.book_turn(peer);
            let ledger = &mut self.offerers[peer].ledger;
            ledger.pending_verdicts = ledger.pending_verdicts.saturating_sub(1);
        }
    }

    /// The peer has said that no answer will come, so its request expires now.
    pub(crate) fn dont_have(&mut self, host: &mut impl Host, peer: Peer, id: EventId) {
        let Offerer { ledger, standing, .. } = &mut *self.offerers[peer];
        if let Some(request) = ledger.answer(&id).filter(|request| request.debt != Debt::Paid) {
            if !host.has_cancelled(peer, id, &request.terms) {
                standing.note_timeout(host.now());
            }
            self.close_request(host, peer, id, request);
        }
    }

    /// Our transport may have lost the request or its answer.
    pub(crate) fn disrupted(&mut self, host: &mut impl Host, peer: Peer, id: EventId) {
        host.book_turn(peer);
        // With the event in hand there is no attempt left for the mark to belong to.
        let excuse = if self.fetches.contains(&id) { Debt::Disrupted } else { Debt::Waived };
        let Offerer { ledger, intake, .. } = &mut *self.offerers[peer];
        if ledger.change_debt(&id, &[Debt::Owed], excuse) {
            for intake in intake.iter_mut() {
                intake.abandon(&id);
            }
            self.move_on(host, peer, id);
        }
    }

    /// Handles whatever of one peer's requests and offers has run out of time.
    pub(crate) fn expire(&mut self, host: &mut impl Host, peer: Peer) {
        let (now, limits) = (host.now(), self.limits);
        let is_due = |deadline: Option<Instant>| deadline.is_some_and(|deadline| deadline <= now);
        while let Some(intake) = &mut self.offerers[peer].intake
            && let Some(id) = intake.pop_overdue(now, &limits)
        {
            self.offerers[peer].standing.note_timeout(now);
            host.tell(peer, News::TimedOut(id));
            self.move_on(host, peer, id);
        }
        while is_due(self.offerers[peer].ledger.next_expiry(&limits)) {
            self.close_requests(host, peer, self.offerers[peer].ledger.len() - 1);
        }
        let mut expired = 0;
        while let Some(intake) = &self.offerers[peer].intake
            && is_due(intake.offer_expiry(&limits, self.pace))
            && let Some((&id, _)) = intake.unasked.oldest()
        {
            let terms =
                self.offer_mut(peer, &id).expect("its fetch lists every unasked offer").terms;
            expired += usize::from(host.still_wants(id, &terms));
            self.withdraw(host, peer, id);
        }
        if expired > 0 {
            host.tell(peer, News::Dropped(expired, GapCause::OfferExpired));
        }
    }

    /// When some offer's wait ends.
    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.timers.next()
    }

    pub(crate) fn tick(&mut self, host: &mut impl Host) {
        while let Some(id) = self.timers.pop_due(host.now()) {
            self.fetches.get_mut(&id).expect("a timer ends with its fetch").wake_at = None;
            self.advance(host, id);
        }
    }

    /// Stops waiting for one offerer.
    fn move_on(&mut self, host: &mut impl Host, peer: Peer, id: EventId) {
        let timeout = self.limits.request_timeout;
        let Some(offer) = self.offer_mut(peer, &id) else { return };
        // A large event may be sharing a slow uplink, and to ask again would have it sent twice.
        let timeout = timeout.max(transfer_time(offer.terms.claim.bytes) * SHARED_UPLINK_FACTOR);
        if offer.state.give_up(host.now(), timeout) {
            self.advance(host, id);
        }
    }

    /// Expires a peer's oldest requests, all but `keep`. Closing one may open others, which stay.
    fn close_requests(&mut self, host: &mut impl Host, peer: Peer, keep: usize) {
        for _ in keep..self.offerers[peer].ledger.len() {
            let (id, request) = self.offerers[peer].ledger.pop_oldest().expect("it was counted");
            self.close_request(host, peer, id, request);
        }
    }

    fn close_request(&mut self, host: &mut impl Host, peer: Peer, id: EventId, request: Request) {
        host.book_turn(peer);
        if let Some(intake) = &mut self.offerers[peer].intake {
            intake.abandon(&id);
        }
        if request.debt == Debt::Owed && !host.has_cancelled(peer, id, &request.terms) {
            host.tell(peer, News::Unserved(id));
        }
        // A renewed offer is back in the peer's quota, and expires from there.
        if self.offer_mut(peer, &id).is_some_and(|offer| !offer.state.is_unasked()) {
            self.withdraw(host, peer, id);
        }
    }

    pub(crate) fn count(&self, state: &mut RetainedState) {
        (state.routes, state.waiting_offers) = (self.fetches.len(), self.waiting_offers);
        [
            state.open_requests,
            state.disrupted_requests,
            state.requests_in_flight,
            state.reverse_wants,
        ] = self.tally.sizes();
    }

    /// Returns how many frames it takes to be with the embedder.
    pub(crate) fn check_invariants(&self, is_known: impl Fn(&EventId) -> bool) -> usize {
        let (mut unasked, mut askers, mut timers, mut verdicts) = (0, 0, 0, 0);
        for (id, fetch) in self.fetches.iter() {
            assert!(!is_known(id), "fetching an event that is known");
            assert!(!fetch.is_abandoned());
            for Offer { peer, state, .. } in &fetch.offers {
                let Offerer { intake, ledger, .. } = &*self.offerers[*peer];
                let is_unasked = intake.as_ref().is_some_and(|intake| intake.unasked.contains(id));
                assert_eq!(is_unasked, state.is_unasked());
                assert!(is_unasked || ledger.contains(id), "an offer has no owner");
                assert!(!state.is_in_flight() || intake.as_ref().is_some_and(|i| i.awaits(id)));
                unasked += usize::from(is_unasked);
            }
            askers += fetch.askers.len();
            timers += usize::from(fetch.wake_at.is_some());
            verdicts += fetch.pending_verdicts as usize;
        }
        let intakes = || self.offerers.values().filter_map(|offerer| offerer.intake.as_ref());
        assert_eq!((unasked, timers), (self.waiting_offers, self.timers.len()));
        assert_eq!(unasked, intakes().map(|intake| intake.unasked.len()).sum::<usize>());
        assert_eq!(askers, intakes().map(|intake| intake.reverse_wants.len()).sum::<usize>());
        assert_eq!(self.tally, Tally::sum(self.offerers.values().map(|peer| peer.sizes())));
        for intake in intakes() {
            intake.check_invariants(&self.limits);
        }
        for peer in self.offerers.values() {
            peer.ledger.check_invariants(&self.limits);
        }
        verdicts
    }
}

#[cfg(test)]
mod model;
