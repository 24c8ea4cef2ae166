//! Catching up from peers' stores, and letting them catch up from ours.
//!
//! A node with [`Config::catch_up`] greets each compact link. A peer that shares or catches up answers,
//! and the two compare what they hold. What is fetched so does not spread through the mesh, where it would flood
//! nodes that had it long ago. Each node tells its other peers the dates of what it has gained, and
//! they compare those in turn.
//!
//! `docs/compact-dialect.md` specifies the messages.

mod asker;
mod round;
mod supplier;
mod talk;

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use nostr::filter::Filter;

use self::asker::{Asker, Outcome};
use self::supplier::Supplier;
use crate::event::VerifiedEvent;
use crate::id::{LinkId, PeerId, RequestId};
use crate::machine::Nested;
use crate::mesh::{Action, GapCause, Input, Mesh};
use crate::provider::step::Step;
use crate::provider::{self, Config};
use crate::router::{self, Inadmissible, PublishOutcome, Ticket};
use crate::time::{Instant, earliest};
use crate::wire::catch_up::{Message, decode};

#[derive(Clone, Debug)]
pub(super) struct CatchUp {
    asker: Option<Asker>,
    supplier: Option<Supplier>,
    links: BTreeMap<LinkId, PeerId>,
}

impl CatchUp {
    pub(super) fn new(config: &Config) -> Self {
        let supplies = config.share || config.catches_up();
        Self {
            asker: config.catches_up().then(|| Asker::new(config)),
            supplier: supplies.then(|| Supplier::new(config.privacy().for_peers())),
            links: BTreeMap::new(),
        }
    }

    pub(super) fn tickets(&self) -> impl Iterator<Item = Ticket> {
        let asked = self.asker.iter().flat_map(Asker::tickets);
        asked.chain(self.supplier.iter().flat_map(Supplier::tickets))
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        earliest([
            self.asker.as_ref().and_then(Asker::next_deadline),
            self.supplier.as_ref().and_then(Supplier::next_deadline),
        ])
    }

    pub(super) fn check_invariants(&self, mesh: &Mesh) {
        assert_eq!(self.links.len(), mesh.retained_state().links);
        if let Some(asker) = &self.asker {
            asker.check_invariants(self.links.len());
        }
        if let Some(supplier) = &self.supplier {
            supplier.check_invariants(self.links.len());
        }
    }

    /// Sees what the driver tells the mesh.
    pub(super) fn on_input(&mut self, step: &mut Step<'_>, input: &Input) {
        match *input {
            Input::LinkUp { link, peer, .. } if !self.links.contains_key(&link) => {
                let replaced = self.links.iter().find(|(_, other)| **other == peer);
                if let Some((&replaced, _)) = replaced {
                    self.on_link_down(step, replaced);
                }
                self.links.insert(link, peer);
                if let Some(a) = &mut self.asker {
                    a.on_link_up(step.now.monotonic, peer);
                }
            }
            Input::LinkDown { link } => self.on_link_down(step, link),
            Input::Congested { link } | Input::Drained { link } => {
                if let (Some(supplier), Some(&peer)) = (&mut self.supplier, self.links.get(&link)) {
                    supplier.set_congested(peer, matches!(input, Input::Congested { .. }));
                }
            }
            _ => {}
        }
    }

    fn on_link_down(&mut self, step: &mut Step<'_>, link: LinkId) {
        let Some(peer) = self.links.remove(&link) else { return };
        if let Some(asker) = &mut self.asker {
            asker.on_link_down(step, peer);
        }
        if let Some(supplier) = &mut self.supplier {
            supplier.on_link_down(step, peer);
        }
    }

    /// Sees what the mesh says, and gives it back unless it is dealt with.
    pub(super) fn on_action(
        &mut self,
        step: &mut Step<'_>,
        mesh: &mut Nested<Mesh>,
        action: Action,
    ) -> Option<Action> {
        match (&action, &mut self.asker) {
            (Action::Aside { peer, body }, _) => {
                self.on_aside(step, mesh, *peer, body);
                return None;
            }
            (Action::Gap { peer, cause: GapCause::Absence, .. }, Some(asker)) => {
                return (!asker.on_absence(*peer)).then_some(action);
            }
            (Action::Upgraded { peer }, Some(asker)) => asker.greet(step, mesh, *peer),
            (Action::Deliver { peer, event }, Some(asker)) => asker.on_delivered(*peer, event),
            (Action::Disconnect { link, .. }, _) => self.on_link_down(step, *link),
            _ => {}
        }
        Some(action)
    }

    /// One that cannot be read may be another embedder's. If it was a reply, its request times out.
    fn on_aside(
        &mut self,
        step: &mut Step<'_>,
        mesh: &mut Nested<Mesh>,
        peer: PeerId,
        body: &[u8],
    ) {
        match (decode(body), &mut self.asker, &mut self.supplier) {
            (Ok(Message::Hello { max_event_bytes }), _, Some(supplier)) => {
                supplier.on_hello(step, mesh, peer, max_event_bytes);
            }
            (Ok(Message::Request { number, request }), _, Some(supplier)) => {
                supplier.on_request(peer, number, request);
            }
            (Ok(Message::Have(dates)), Some(asker), _) => {
                asker.on_have(step.now.monotonic, peer, dates);
            }
            (Ok(Message::Reply { number, reply }), Some(asker), _) => {
                asker.on_reply(step, mesh, (peer, number), reply);
            }
            _ => {}
        }
    }

    pub(super) fn on_taken(
        &mut self,
        ticket: RequestId,
        event: &VerifiedEvent,
        outcome: Result<Option<PublishOutcome>, Inadmissible>,
    ) {
        if let Some(asker) = &mut self.asker {
            asker.on_taken(ticket, event, outcome);
        }
    }

    pub(super) fn on_outcome(
        &mut self,
        step: &mut Step<'_>,
        mesh: &mut Nested<Mesh>,
        Ticket { asker, request: id }: Ticket,
        outcome: router::Action,
    ) {
        match (asker, &mut self.asker, &mut self.supplier) {
            (router::Asker::CatchUp, Some(asker), _) => asker.on_listed(step, id, outcome),
            (_, _, Some(supplier)) => supplier.on_outcome(step, mesh, id, outcome),
            _ => unreachable!("only a part that is there makes requests"),
        }
    }

    /// Does whatever is due, and returns whether subscriptions here may have missed events.
    /// `wants` gives the filters of all that this node subscribes to.
    pub(super) fn advance(
        &mut self,
        step: &mut Step<'_>,
        mesh: &mut Nested<Mesh>,
        wants: impl Fn(&Mesh) -> Vec<Filter>,
    ) -> bool {
        if let Some(supplier) = &mut self.supplier {
            supplier.advance(step);
        }
        let Some(asker) = &mut self.asker else { return false };
        asker.advance(step, mesh, wants);
        let mut has_missed = false;
        for outcome in asker.take_outcomes() {
            match outcome {
                Outcome::Gained(peer, dates) => {
                    if let Some(own) = &self.supplier {
                        own.pass_on(step, mesh, peer, dates);
                    }
                }
                Outcome::Missed(peer) | Outcome::MissedWhileAway(peer) => {
                    has_missed |= matches!(outcome, Outcome::Missed(_));
                    let gap = Action::Gap { peer, events: 0, cause: GapCause::Absence };
                    step.emit(provider::Action::Mesh(gap));
                }
            }
        }
        has_missed
    }
}
