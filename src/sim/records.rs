//! All that the simulator knows of the dialects: enough to count payloads and to tell lies.

use alloc::format;

use bytes::Bytes;
use nostr::event::EventId;
use nostr::filter::Filter;
use smallvec::{SmallVec, smallvec};

use crate::event::RawEvent;
use crate::id::PeerId;
use crate::mesh::{Config, Dialect, Mesh};
use crate::wire::compact::{self, Offer};
use crate::wire::{Inventory, array, envelope};

/// How a record is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    Array,
    Envelope,
    Compact,
}

/// What a record says about one event.
#[derive(Clone, Copy, Debug)]
pub(super) enum Part {
    Offer(Offer),
    Want(EventId),
    Payload(EventId),
    /// An answer that the event will not come.
    Apology,
}

pub(super) type Parts = SmallVec<[Part; 1]>;

/// No record that holds an event as JSON is shorter.
const MIN_JSON_PAYLOAD_BYTES: usize = 327;

/// The name of what the nodes of a scenario speak.
pub(super) fn dialect_name(dialect: Dialect, config: &Config) -> &'static str {
    match dialect {
        _ if config.upgrade => "compact",
        Dialect::Array => "array",
        Dialect::Envelope => "envelope",
    }
}

/// Reads a record without verifying it. One that does not decode has no parts.
pub(super) fn parts(config: &Config, record: &[u8]) -> Parts {
    let parts = match Format::of(record) {
        Format::Array => array_parts(record),
        Format::Envelope => envelope_parts(config, record),
        Format::Compact => compact_parts(config, record),
    };
    parts.unwrap_or_default()
}

/// The events that a record carries.
pub(super) fn payloads(config: &Config, record: &[u8]) -> impl Iterator<Item = EventId> + use<> {
    let is_too_short = record.len() < MIN_JSON_PAYLOAD_BYTES && !compact::is_compact(record);
    let parts = if is_too_short { Parts::new() } else { parts(config, record) };
    parts.into_iter().filter_map(|part| if let Part::Payload(id) = part { Some(id) } else { None })
}

fn array_parts(record: &[u8]) -> Option<Parts> {
    Some(smallvec![match array::Codec::default().parse(record).ok()? {
        array::Parsed::Inv(_, offer) => without_hint(offer),
        array::Parsed::Want(id) => Part::Want(id),
        array::Parsed::Event(_, json) => Part::Payload(RawEvent::parse(json).ok()?.claimed_id()),
        _ => return None,
    }])
}

fn envelope_parts(config: &Config, record: &[u8]) -> Option<Parts> {
    Some(smallvec![match config.envelope.parse(record).ok()? {
        envelope::Parsed::Inventory(offer) => without_hint(offer),
        envelope::Parsed::Want(id) => Part::Want(id),
        envelope::Parsed::Frame(id, _) => Part::Payload(id),
        envelope::Parsed::Upgrade(_) => return None,
    }])
}

fn without_hint(inventory: Inventory) -> Part {
    Part::Offer(Offer { inventory, author_hint: [0; 4] })
}

fn compact_parts(config: &Config, record: &[u8]) -> Option<Parts> {
    Some(match compact::Codec::for_events_up_to(config.max_event_bytes).parse(record).ok()? {
        compact::Parsed::Offer(offers) => offers.map(|(offer, _)| Part::Offer(offer)).collect(),
        compact::Parsed::Want(ids) => compact::event_ids(ids).map(Part::Want).collect(),
        compact::Parsed::DontHave(_) => smallvec![Part::Apology],
        compact::Parsed::Event(event) | compact::Parsed::Push(.., event) => {
            smallvec![Part::Payload(event.claimed_id())]
        }
        _ => return None,
    })
}

/// A copy of a payload record with one byte of its signature changed.
pub(super) fn with_bad_signature(record: &[u8]) -> Bytes {
    let inside_signature = match Format::of(record) {
        Format::Array | Format::Envelope => {
            memchr::memmem::rfind(record, br#""sig":""#).map(|key| key + 100)
        }
        // It follows a byte or two of header, the ID and the author.
        Format::Compact => Some(100),
    };
    let mut forged = record.to_vec();
    if let Some(byte) = inside_signature.and_then(|at| forged.get_mut(at)) {
        *byte = if *byte == b'0' { b'1' } else { b'0' };
    }
    forged.into()
}

impl From<Dialect> for Format {
    fn from(dialect: Dialect) -> Self {
        match dialect {
            Dialect::Array => Self::Array,
            Dialect::Envelope => Self::Envelope,
        }
    }
}

impl Format {
    pub(super) fn of(record: &[u8]) -> Self {
        match record.trim_ascii_start().first() {
            _ if compact::is_compact(record) => Self::Compact,
            Some(b'{') => Self::Envelope,
            _ => Self::Array,
        }
    }

    /// An offer from `mesh` to `peer`, or `None` if that peer has yet to subscribe.
    pub(super) fn offer(self, mesh: &Mesh, peer: PeerId, offer: &Offer) -> Option<Bytes> {
        let (subscription, _) = mesh.subscriptions().subscriptions(peer).next()?;
        Some(match self {
            Self::Array => array::inv([subscription.as_str()].into_iter(), &offer.inventory),
            Self::Envelope => mesh.config().envelope.inventory(&offer.inventory),
            Self::Compact => compact::offer(&[*offer]),
        })
    }

    pub(super) fn want(self, config: &Config, id: &EventId) -> Bytes {
        match self {
            Self::Array => array::want(id),
            Self::Envelope => config.envelope.want(id),
            Self::Compact => compact::want(&[*id]),
        }
    }
}

/// Opens or replaces a subscription. Envelope links have none, so there it is an invalid message.
pub(super) fn subscription(number: u64, filter: Filter) -> Bytes {
    array::req(&format!("flood{number}"), &[filter])
}
