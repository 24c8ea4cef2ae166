//! The messages that pass between the parts during one input. No state is kept here.

mod links;
mod publishing;
mod receiving;

use alloc::vec::Vec;

use nostr::event::EventId;

use super::absence::Absence;
use super::action::{Action, GapCause, Offence};
use super::admit::{Admit, Verifier};
use super::clue::{Basis, Sketch};
use super::input::Input;
use super::interest::{Interests, Purpose};
use super::link::{Link, Tree};
use super::shares::{Class, Shares};
use super::slot::Peer;
use super::spread::{Leases, Spread};
use super::step::Step;
use super::tracker::{Claim, Host, News, Terms, Tracker};
use super::waiting::Waiting;
use crate::event::VerifiedEvent;
use crate::id::{LinkId, PeerId};
use crate::time::{Instant, earliest};

pub(super) struct Exchange<'a> {
    pub(super) step: Step<'a>,
    pub(super) verifier: Verifier<'a>,
    pub(super) interests: &'a mut Interests,
    pub(super) tracker: &'a mut Tracker,
    pub(super) admit: &'a mut Admit,
    pub(super) spread: &'a mut Spread,
    pub(super) leases: &'a mut Leases,
    pub(super) absence: &'a mut Absence,
    pub(super) shares: &'a mut Shares,
    pub(super) waiting: &'a mut Waiting,
}

/// Carries out what the tracker decides.
struct Asking<'a, 's> {
    step: &'a mut Step<'s>,
    interests: &'a Interests,
    shares: &'a Shares,
}

/// What an offer says beside its inventory.
#[derive(Clone, Copy)]
struct Label {
    basis: Basis,
    tree: Option<Tree>,
    number: u32,
}

impl Host for Asking<'_, '_> {
    fn now(&self) -> Instant {
        self.step.now
    }

    fn book_turn(&mut self, peer: Peer) {
        self.step.peers.book_turn(peer);
    }

    fn class_of(&self, peer: Peer, terms: &Terms) -> Class {
        let Basis::Author(hint) = terms.basis else { return Class::Heavy };
        self.shares.of_offer(self.step.now, peer, hint, terms.claim.bytes as usize)
    }

    fn still_wants(&self, id: EventId, terms: &Terms) -> bool {
        self.interests.still_wants(&terms.clue(id), terms.made_at)
    }

    fn has_cancelled(&self, peer: Peer, id: EventId, terms: &Terms) -> bool {
        let was_told = self.step.peers.link(peer).is_none_or(Link::takes_subscriptions);
        was_told && self.interests.has_cancelled(self.step.config, &terms.clue(id), terms.made_at)
    }

    fn tell(&mut self, peer: Peer, news: News) {
        let (id, step) = (self.step.peers.id(peer), &mut *self.step);
        match news {
            News::Ask(event_id) => step.say(peer, |link, out| link.want(out, event_id)),
            News::TimedOut(event_id) => step.out.emit(Action::TimedOut { peer: id, event_id }),
            News::Unserved(event_id) => step.charge(id, Some(event_id), Offence::Unserved),
            News::Dropped(offers, cause) => step.gap(peer, offers, cause),
        }
    }
}

/// Inputs, timers and turns.
impl<'a> Exchange<'a> {
    pub(super) fn handle(&mut self, input: Input) {
        let (is_tick, now) = (matches!(input, Input::Tick), self.step.now);
        self.dispatch(input);
        self.finish();
        // A publish that has waited can push an old event out of a backlog, past its time.
        while is_tick && self.spread.next_expiry().is_some_and(|expiry| expiry < now) {
            self.spread.expire(now);
            self.finish();
        }
    }

    pub(super) fn end_replay(&mut self, peer: PeerId, subscription: &str) {
        if let Some(peer) = self.step.peers.find(peer) {
            self.step.peers.book_turn(peer);
            self.spread.release_replay(peer, subscription);
        }
        self.finish();
    }

    fn finish(&mut self) {
        self.take_turns();
        while self.spread.take_new_room() {
            self.publish_waiting();
        }
    }

    fn dispatch(&mut self, input: Input) {
        match input {
            Input::Tick => self.tick(),
            Input::LinkUp { link, peer, dialect, policy } => {
                self.link_up(link, peer, dialect, policy)
            }
            Input::LinkDown { link } => self.on_link(link, Self::link_down),
            Input::Congested { link } => self.on_link(link, |x, peer| x.set_congested(peer, true)),
            Input::Drained { link } => self.on_link(link, |x, peer| x.set_congested(peer, false)),
            Input::SetPolicy { link, policy } => {
                self.on_link(link, |x, peer| x.set_policy(peer, policy))
            }
            Input::Record { link, record } => self.on_link(link, |x, peer| {
                if let Err(offence) = x.on_record(peer, &record) {
                    x.charge(peer, None, offence);
                }
            }),
            Input::BadRecord { link, error } => {
                self.on_link(link, |x, peer| x.charge(peer, None, error.into()))
            }
            Input::Frame { link, event } => self.on_link(link, |x, peer| {
                let frame = x.link(peer).verified_frame(event);
                x.on_frame(peer, frame);
            }),
            Input::Disrupted { peer, event_id } => {
                if let Some(peer) = self.step.peers.find(peer) {
                    self.track(|tracker, host| tracker.disrupted(host, peer, event_id));
                }
            }
            Input::Verdict { request, verdict } => self.on_verdict(request, verdict),
            Input::Publish { request, event } => self.on_publish(request, event),
            Input::Replay { request, peer, event } => {
                let result = self.check_room(&event, Class::Heavy).map(|()| {
                    let seq = self.keep(event, 0, None, Class::Heavy);
                    if let Some(peer) = self.step.peers.find(peer) {
                        self.spread.tell_again(&mut self.step, peer, seq);
                    }
                });
                self.report_published(request, result);
            }
            Input::Restore(snapshot) => self.restore(snapshot),
            Input::Subscribe { request, filters } => {
                self.absence.on_subscribe(&self.step);
                self.interests.open(&mut self.step, Purpose::Subscription(request), filters)
            }
            Input::Query { request, filters } => {
                self.interests.open(&mut self.step, Purpose::Query(request), filters);
            }
            Input::Dismiss { event } => self.dismiss(event.id(), Sketch::of(event.as_unverified())),
            Input::Cancel { request } => {
                // Publishes have tokens of their own, so ending a subscription must not cost an event.
                if !self.interests.is_open(request) {
                    self.waiting.cancel(request);
                }
                self.interests.cancel(&mut self.step, request);
            }
            Input::Aside { peer, body } => {
                if let Some(peer) = self.step.peers.find(peer) {
                    self.step.say(peer, |link, out| link.aside(out, &body));
                }
            }
            Input::Lanes(plan) => self.interests.set_plan(&mut self.step, plan),
            Input::Favour { authors } => self.shares.favour(authors),
            Input::LiftPublishLimit => self.waiting.lift_limit(),
            Input::PauseFetching => self.set_paused(true),
            Input::ResumeFetching => self.set_paused(false),
        }
    }

    /// Timers fire only here. A driver that is behind can therefore hand over the answers that it
    /// has already read before their requests are judged late.
    fn tick(&mut self) {
        let now = self.step.now;
        self.interests.expire(now);
        self.leases.expire(now);
        let is_patient = self.spread.is_patient(&self.step);
        while let Some(peer) = self.step.peers.pop_due(now) {
            self.track(|tracker, host| tracker.expire(host, peer));
            self.spread.expire_pins(&mut self.step, peer, is_patient);
        }
        while let Some(arrival) = self.admit.pop_overdue(now) {
            self.end_verdict(arrival);
            self.step.out.gap(arrival.peer, 1, GapCause::NoVerdict);
            self.track(|tracker, host| tracker.advance(host, arrival.id));
        }
        self.track(|tracker, host| tracker.tick(host));
        self.spread.tick(&mut self.step, self.tracker.has_waiting_offers());
        // The peers' turns can unpin events that are past their time.
        self.take_turns();
        self.spread.expire(now);
    }

    fn take_turns(&mut self) {
        self.pass_on_pressure();
        while let Some(peer) = self.step.peers.next_turn() {
            self.take_turn(peer);
            self.pass_on_pressure();
        }
    }

    fn take_turn(&mut self, peer: Peer) {
        let mut credit_due = None;
        if let Some(is_upgraded) = self.step.peers.link(peer).map(Link::is_upgraded) {
            self.track(|tracker, host| tracker.take_turn(host, peer));
            self.spread.take_turn(&mut self.step, peer);
            if is_upgraded {
                credit_due = self.finish_upgraded_turn(peer);
            }
        }
        let asking = self.tracker.end_turn(self.step.now, peer);
        let sending = self.spread.end_turn(&self.step, peer);
        self.step.peers.end_turn(peer, self.step.now, earliest([asking, sending, credit_due]));
    }

    /// The order matters: an end of replay has to follow that replay's offers, and credit releases
    /// the pins of offers that were not wanted. Returns when the link next needs a turn.
    fn finish_upgraded_turn(&mut self, peer: Peer) -> Option<Instant> {
        let waiting = self.tracker.waiting(peer);
        self.step.say(peer, |link, out| link.flush(out, waiting));
        self.spread.end_replays(&mut self.step, peer);
        self.step.say(peer, |link, out| link.renew_credit(out, waiting));
        self.step.say(peer, Link::chase_credit);
        if self.spread.is_asked_to_reconcile(peer) {
            self.reconcile(peer);
        }
        if self.tracker.is_done_with(peer) {
            self.interests.report_caught_up(&mut self.step, peer);
        }
        self.step.peers.link(peer)?.next_deadline(self.step.config, waiting)
    }

    /// The peer offers none of the events that we show it, so the queries get those from our cache.
    fn reconcile(&mut self, peer: Peer) {
        let (mut shown, mut carried) = (Vec::new(), Vec::new());
        self.spread.reconcile(&mut self.step, peer, |name, event| {
            let matches = self.interests.matches(name, event);
            shown.extend((matches && self.interests.has_queries()).then(|| event.clone()));
            carried
                .extend((matches && self.interests.may_deliver_carried()).then(|| event.clone()));
            matches
        });
        for event in &carried {
            self.interests.deliver_carried(&mut self.step, peer, event);
        }
        let id = self.step.peers.id(peer);
        for event in &shown {
            _ = self.interests.answer(&mut self.step, id, event);
        }
    }

    fn pass_on_pressure(&mut self) {
        let offers_wait = self.tracker.has_waiting_offers();
        if let Some(held_back) = self.spread.update_pressure(&mut self.step, offers_wait) {
            self.tracker.set_pressure(self.step.now, held_back);
            if held_back != Some(Class::Favoured) {
                self.step.peers.book_all_links();
            }
        }
    }

    fn set_paused(&mut self, is_paused: bool) {
        if self.tracker.set_paused(self.step.now, is_paused) {
            self.step.peers.book_all_links();
        }
    }

    fn track<T>(&mut self, call: impl FnOnce(&mut Tracker, &mut Asking<'_, 'a>) -> T) -> T {
        call(
            self.tracker,
            &mut Asking { step: &mut self.step, interests: self.interests, shares: self.shares },
        )
    }

    /// An input that names an unknown link is ignored.
    fn on_link(&mut self, link: LinkId, handle: impl FnOnce(&mut Self, Peer)) {
        if let Some(peer) = self.step.peers.on_link(link) {
            handle(self, peer);
        }
    }

    fn link(&mut self, peer: Peer) -> &mut Link {
        self.step.peers.link_mut(peer).expect("the peer is connected")
    }

    fn charge(&mut self, peer: Peer, event_id: Option<EventId>, offence: Offence) {
        self.step.charge(self.step.peers.id(peer), event_id, offence);
    }
}

fn claim_of(event: &VerifiedEvent) -> Claim {
    Claim::new(event.kind(), event.size())
}
