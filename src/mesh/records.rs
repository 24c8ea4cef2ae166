//! Where the dialects meet the rules: records in, and records out.

use alloc::string::ToString;

use bytes::Bytes;
use nostr::event::EventId;

use super::fetch::{Payload, Sent};
use super::{Action, Config, Dialect, GapCause, Mesh, Offence, Step};
use crate::event::{EventJson, RawEvent, VerifiedEvent};
use crate::id::{LinkId, PeerId};
use crate::json::{self, Raw, Stop};
use crate::wire::compact::{self, Marker};
use crate::wire::{Inventory, WireError, array, envelope};

impl Mesh {
    pub(super) fn on_record(&mut self, step: &mut Step<'_>, link: LinkId, record: &[u8]) {
        let Some(peer) = self.peers.on_link(link) else { return };
        let outcome = match self.peers.link(peer).map(|link| link.dialect) {
            _ if compact::is_compact(record) => self.on_compact_record(step, peer, record),
            Some(Dialect::Array) => self.on_array_record(step, peer, record).map_err(Offence::from),
            Some(Dialect::Envelope) => {
                self.on_envelope_record(step, peer, record).map_err(Offence::from)
            }
            None => Ok(()),
        };
        if let Err(offence) = outcome {
            self.charge(step, peer, None, offence);
        }
    }

    pub(super) fn on_bad_record(&mut self, step: &mut Step<'_>, link: LinkId, error: WireError) {
        if let Some(peer) = self.peers.on_link(link) {
            self.charge(step, peer, None, error.into());
        }
    }

    pub(super) fn on_verified_frame(
        &mut self,
        step: &mut Step<'_>,
        link: LinkId,
        event: VerifiedEvent,
    ) {
        if let Some(peer) = self.peers.on_link(link) {
            self.on_frame(step, peer, event.id(), Sent::Either, Payload::Verified(event));
        }
    }

    fn on_array_record(
        &mut self,
        step: &mut Step<'_>,
        peer: PeerId,
        record: &[u8],
    ) -> Result<(), WireError> {
        match array::Codec::default().parse(record)? {
            array::Parsed::Inv(names, offer) => {
                // One under a closed subscription may have crossed our CLOSE on the way.
                if let Some(name) = names.iter().find(|name| self.interests.is_open(name)) {
                    self.on_inventory(step, peer, Dialect::Array, name, offer);
                }
            }
            array::Parsed::Want(id) => self.on_want(step, peer, id),
            array::Parsed::Event(_, json) => match RawEvent::parse(json) {
                Ok(event) => self.on_frame(
                    step,
                    peer,
                    event.claimed_id(),
                    Sent::Either,
                    Payload::Split(event),
                ),
                // If it is an answer, its request must not be left to time out.
                Err(error) => match first_id(json).filter(|id| self.has_asked(peer, id)) {
                    Some(id) => {
                        self.on_frame(step, peer, id, Sent::Either, Payload::Malformed(error))
                    }
                    None => return Err(error.into()),
                },
            },
            array::Parsed::Req(id, filters) => self.on_req(step, peer, &id, filters),
            array::Parsed::Close(id) => match Marker::parse(&id) {
                Some(marker) => self.on_marker(step, peer, marker),
                None => self.on_close(peer, &id),
            },
            // We never send one either: older peers charge for it.
            array::Parsed::Ok(..) => {}
        }
        Ok(())
    }

    fn on_envelope_record(
        &mut self,
        step: &mut Step<'_>,
        peer: PeerId,
        record: &[u8],
    ) -> Result<(), WireError> {
        match self.config.envelope.parse(record)? {
            envelope::Parsed::Inventory(offer) => {
                self.on_inventory(step, peer, Dialect::Envelope, "", offer)
            }
            envelope::Parsed::Upgrade(marker) => self.on_marker(step, peer, marker),
            envelope::Parsed::Want(id) => self.on_want(step, peer, id),
            envelope::Parsed::Frame(id, json) => {
                self.on_frame(step, peer, id, Sent::Either, Payload::Framed(json))
            }
        }
        Ok(())
    }

    /// Deployed clients announce events that they cannot send. Asking would get them charged.
    fn on_inventory(
        &mut self,
        step: &mut Step<'_>,
        peer: PeerId,
        dialect: Dialect,
        subscription: &str,
        offer: Inventory,
    ) {
        let size = offer.payload_bytes as usize;
        let is_out_of_reach = !dialect.fits(&self.config, subscription, size)
            && size <= self.config.max_event_bytes
            && self.config.allows(offer.kind)
            && !self.knows(&offer.event_id);
        if is_out_of_reach {
            step.gap(peer, 1, GapCause::TooLargeToFetch);
        } else {
            self.on_offer(step, peer, offer, None);
        }
    }

    pub(super) fn charge(
        &mut self,
        step: &mut Step<'_>,
        peer: PeerId,
        event_id: Option<EventId>,
        offence: Offence,
    ) {
        if let Some(state) = self.peers.touch(peer) {
            state.evidence.charge(step.now, &offence);
        }
        step.emit(Action::Misbehaved { peer, event_id, offence });
    }
}

/// The ID of an event that is otherwise unreadable.
fn first_id(event: EventJson<'_>) -> Option<EventId> {
    let EventJson::Text(event) = event else { return None };
    let stop_at_id =
        |key: &str, value: Raw<'_>| if key == "id" { Err(value.hex()) } else { Ok(()) };
    match json::for_each_member(event, stop_at_id) {
        Err(Stop::Refused(id)) => id.map(EventId::from_byte_array),
        _ => None,
    }
}

impl Dialect {
    pub(super) fn marker(self, config: &Config, marker: Marker) -> Bytes {
        match self {
            Self::Array => array::close(&marker.to_string()),
            Self::Envelope => config.envelope.upgrade(marker),
        }
    }

    /// Whether an event of this size can be served under this subscription.
    pub(super) fn fits(self, config: &Config, subscription: &str, event_bytes: usize) -> bool {
        match self {
            Self::Array => {
                array::event_record_bytes(Some(subscription), event_bytes)
                    <= array::MAX_RECORD_BYTES
            }
            Self::Envelope => {
                config.envelope.frame_bytes(event_bytes) <= config.envelope.max_record_bytes()
            }
        }
    }

    /// `None` if the subscriptions' names alone overflow a record.
    pub(super) fn offer<'a>(
        self,
        config: &Config,
        subscriptions: impl Iterator<Item = &'a str> + Clone,
        offer: &Inventory,
    ) -> Option<Bytes> {
        match self {
            Self::Array => Some(array::inv(subscriptions, offer))
                .filter(|record| record.len() <= array::MAX_RECORD_BYTES),
            Self::Envelope => Some(config.envelope.inventory(offer)),
        }
    }

    pub(super) fn want(self, config: &Config, id: &EventId) -> Bytes {
        match self {
            Self::Array => array::want(id),
            Self::Envelope => config.envelope.want(id),
        }
    }

    pub(super) fn answer(
        self,
        config: &Config,
        subscription: &str,
        event: &VerifiedEvent,
    ) -> Bytes {
        match self {
            Self::Array => array::event(Some(subscription), event),
            Self::Envelope => config.envelope.frame(event),
        }
    }

    /// `None` where a push is not allowed, or would stretch the hop budget.
    pub(super) fn push(self, event: &VerifiedEvent, hops: u8) -> Option<Bytes> {
        // Unaddressed, because the TypeScript client drops an addressed event that it did not ask for.
        self.hops_of_push().filter(|&implied| hops >= implied).map(|_| array::event(None, event))
    }

    /// The budget that a push stands for. It has no hop count, so it is passed on once.
    pub(super) fn hops_of_push(self) -> Option<u8> {
        match self {
            Self::Array => Some(2),
            Self::Envelope => None,
        }
    }

    /// How many unanswered offers a deployed peer bears. The array client's send queue holds 74
    /// WANTs, and the envelope mesh takes a frame as unsolicited once 4,096 newer offers have come.
    pub(super) fn offer_window(self) -> usize {
        match self {
            Self::Array => 64,
            Self::Envelope => 1_024,
        }
    }
}
