//! What a link gains when both ends speak the compact dialect.
//!
//! The rules stay the mesh's own. This module adds the negotiation, and the messages that the JSON
//! dialects have no words for: credit, "don't have it", leases, reconciliation and end of replay.

mod catch_up;
mod credit;
mod leases;
mod responder;

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::mem::take;

use nostr::event::EventId;
use smallvec::SmallVec;

pub(super) use self::catch_up::{AwaitedEnds, Ends};
use self::credit::Credit;
pub(super) use self::credit::{CREDIT_STEP, INITIAL_CREDIT};
pub(super) use self::leases::{Leases, Lessees, Trust};
use self::responder::Responder;
use super::fetch::{Payload, Sent};
use super::peers::Link;
use super::{Action, Config, Dialect, Mesh, Offence, Step};
use crate::bounded::Budget;
use crate::event::VerifiedEvent;
use crate::id::PeerId;
use crate::time::{Instant, earliest};
use crate::wire::WireError;
use crate::wire::compact::{self, Codec, MAX_BATCH, Marker, Parsed};

/// The state of an upgraded link. It ends with the stream.
#[derive(Clone, Debug)]
pub(super) struct Session {
    /// The largest event that the peer takes.
    pub(super) max_event_bytes: usize,
    batches: Option<Box<Batches>>,
    pub(super) ends: Ends,
    pub(super) lessees: Lessees,
    /// What we have pushed, so that we stay well inside the budget that the peer keeps for us.
    pub(super) pushed: Budget,
    credit: Credit,
    responder: Responder,
}

/// What is gathered during one input, and written in the peer's turn.
#[derive(Clone, Debug, Default)]
pub(super) struct Batches {
    pub(super) offers: SmallVec<[compact::Offer; 1]>,
    pub(super) wants: SmallVec<[EventId; 1]>,
    pub(super) missing: Vec<EventId>,
}

impl Session {
    pub(super) fn batches(&mut self) -> &mut Batches {
        self.batches.get_or_insert_default()
    }

    pub(super) fn holds_snapshot(&self) -> bool {
        self.responder.is_active()
    }
}

impl Link {
    /// Whether the peer has asked for this author's events to be pushed.
    pub(super) fn has_lease(&self, now: Instant, event: &VerifiedEvent) -> bool {
        self.session.as_ref().is_some_and(|session| session.lessees.covers(now, &event.author()))
    }

    pub(super) fn session_deadline(&self, now: Instant, config: &Config) -> Option<Instant> {
        let session = self.session.as_ref()?;
        earliest([
            session.credit.keepalive_at(&self.intake, config).filter(|_| !self.is_congested),
            session.responder.next_deadline(now, self.is_congested),
            session.lessees.next_expiry(),
        ])
    }
}

impl Mesh {
    pub(super) fn marker(&self) -> Option<Marker> {
        self.config.upgrade.then(|| Marker::new(self.config.max_event_bytes as u32))
    }

    /// Our own marker went out when the link came up, so both have now been shown.
    pub(super) fn on_marker(&mut self, step: &mut Step<'_>, peer: PeerId, marker: Marker) {
        let salt = self.peers.salt();
        let link = self.peers.touch_link(peer).filter(|_| self.config.upgrade);
        let Some(link) = link.filter(|link| link.session.is_none()) else { return };
        link.outbox.use_credit();
        link.intake.let_window_grow();
        let mut ends = Ends::default();
        if link.dialect == Dialect::Envelope {
            // Its one subscription opened with the link.
            ends.open("", false);
        }
        let session = Session {
            max_event_bytes: marker.max_event_bytes as usize,
            batches: None,
            ends,
            lessees: Lessees::new(&self.config, salt),
            pushed: Budget::default(),
            credit: Credit::default(),
            responder: Responder::default(),
        };
        self.peers.upgrade(peer, session);
        step.emit(Action::Upgraded { peer });
        self.restore_leases(step, peer);
    }

    pub(super) fn on_compact_record(
        &mut self,
        step: &mut Step<'_>,
        peer: PeerId,
        record: &[u8],
    ) -> Result<(), Offence> {
        let link = self.peers.touch_link(peer).ok_or(Offence::OutOfTurn)?;
        let session = link.session.as_mut().ok_or(Offence::OutOfTurn)?;
        match Codec::for_events_up_to(self.config.max_event_bytes).parse(record)? {
            Parsed::Offer(offers) => {
                session.credit.spend(offers.len())?;
                offers.for_each(|o| self.on_offer(step, peer, o.inventory, Some(o.author_hint)));
            }
            Parsed::Want(ids) => {
                compact::event_ids(ids).for_each(|id| self.on_want(step, peer, id))
            }
            Parsed::Event(event) => {
                self.on_frame(step, peer, event.claimed_id(), Sent::Answer, Payload::Packed(event));
            }
            Parsed::Push(hops, event) => {
                session.credit.spend(1)?;
                self.on_frame(
                    step,
                    peer,
                    event.claimed_id(),
                    Sent::Push(hops),
                    Payload::Packed(event),
                );
            }
            Parsed::DontHave(ids) => {
                compact::event_ids(ids).for_each(|id| self.on_dont_have(step, peer, id));
            }
            Parsed::Credit { settled, limit } => {
                self.sending(step).on_credit(peer, settled, limit)?
            }
            Parsed::Lease(author, seconds) => session.lessees.set(step.now, author, seconds),
            Parsed::Sync { session: number, events, subscription, payload } => {
                session.responder.on_query(&self.cache, number, events, subscription, payload)?;
            }
            Parsed::SyncReply(number, payload) => {
                link.outbox.on_sync_reply(&self.cache, number, payload)?;
            }
            Parsed::EndOfReplay(subscription, refused) => {
                session.responder.finish(subscription);
                link.awaited_ends.on_end(subscription, refused);
            }
            Parsed::Ignorable => {}
        }
        Ok(())
    }

    /// The end of an upgraded link's turn. The order matters: credit releases the pins of offers
    /// that were not wanted, and an end of replay has to follow that replay's offers.
    pub(super) fn finish_session_turn(&mut self, step: &mut Step<'_>, peer: PeerId) {
        let scans = self.peers.scans();
        let Some(link) = self.peers.touch_link(peer) else { return };
        let Some(session) = &mut link.session else { return };
        let Batches { offers, wants, missing } =
            session.batches.as_deref_mut().map(take).unwrap_or_default();
        for batch in wants.chunks(MAX_BATCH) {
            step.send(link.id, compact::want(batch));
        }
        for batch in offers.chunks(MAX_BATCH) {
            step.send(link.id, compact::offer(batch));
        }

        session.lessees.expire(step.now);
        if link.is_congested {
            return session.responder.expire(step.now);
        }
        missing.chunks(MAX_BATCH).for_each(|batch| step.send(link.id, compact::dont_have(batch)));
        session.ends.send_due(step, link.id, &link.outbox);
        if let Some(credit) = session.credit.renew(step.now, &link.intake, &self.config) {
            step.send(link.id, credit);
        }
        match session.responder.work(step.now, &self.cache, &self.interests, &self.config, scans) {
            Ok(reply) => reply.into_iter().for_each(|reply| step.send(link.id, reply)),
            Err(error) => self.charge(step, peer, None, bad_negentropy(error)),
        }
    }
}

/// Negentropy messages are cut to this size, which fits any link's records.
pub(super) const NEGENTROPY_FRAME_BYTES: u64 = 60_000;

pub(super) fn bad_negentropy(error: negentropy::Error) -> Offence {
    WireError::Syntax(crate::error::Excerpt::new(format_args!("negentropy: {error}"))).into()
}
