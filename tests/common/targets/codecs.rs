//! The mesh's JSON dialects. The bytes are one record.

use std::collections::BTreeSet;
use std::fmt::Debug;

use nostr_sansio::wire::compact::Marker;
use nostr_sansio::wire::{Inventory, WireError, array, envelope};
use nostr_sansio::{Bytes, EventId, Kind, SubscriptionId};
use serde_json::Value;

use super::events::{read_event, read_filter};
use super::json::{self, list, list_of, number, text};

pub fn array(data: &[u8]) {
    let codec = array::Codec::new;
    if let Some(message) = json::agree(data, |bytes| codec(usize::MAX).decode(bytes), read_array) {
        round_trip(&message, |limit, m| codec(limit).encode(m), |limit, r| codec(limit).decode(r));
    }
}

pub fn envelope(data: &[u8]) {
    let codec = |limit| envelope::Codec::default().with_max_record_bytes(limit);
    let parse = |bytes: &[u8]| codec(usize::MAX).decode(bytes);
    if let Some(message) = json::agree(data, parse, read_envelope) {
        round_trip(&message, |limit, m| codec(limit).encode(m), |limit, r| codec(limit).decode(r));
    }
}

/// A message comes back as it went in, and the size limit is exact in both directions.
fn round_trip<M: PartialEq + Debug>(
    message: &M,
    encode: impl Fn(usize, &M) -> Result<Bytes, WireError>,
    decode: impl Fn(usize, &[u8]) -> Result<M, WireError>,
) {
    let record = encode(usize::MAX, message).unwrap();
    let size = record.len();
    let again = decode(size, &record).unwrap();
    assert_eq!((&again, encode(size, &again)), (message, Ok(record.clone())));
    let too_large = WireError::TooLarge { bytes: size as u64, limit: size as u64 - 1 };
    assert_eq!(encode(size - 1, message), Err(too_large.clone()));
    assert_eq!(decode(size - 1, &record), Err(too_large));
}

fn read_array(value: &Value) -> Option<array::Message> {
    use array::Message::*;
    let name = |value: &Value| text(value).map(SubscriptionId::new);
    let (verb, rest) = value.as_array()?.split_first()?;
    Some(match (verb.as_str()?, rest) {
        ("REQ", [id, filters @ ..]) if !filters.is_empty() => {
            Req { subscription: name(id)?, filters: list_of(filters, read_filter)? }
        }
        ("CLOSE", [id]) => Close(name(id)?),
        ("EVENT", [event]) => Event { subscription: None, event: read_event(event)? },
        ("EVENT", [id, event]) => {
            Event { subscription: Some(name(id)?), event: read_event(event)? }
        }
        ("OK", [id, accepted, message]) => Ok {
            event_id: lowercase_id(id)?,
            accepted: accepted.as_bool()?,
            message: text(message)?,
        },
        ("INV", [names, id, kind, size, hops]) => {
            let subscriptions: Vec<_> = list(names, name)?;
            let inventory = read_inventory([id, kind, size, hops])?;
            let distinct = BTreeSet::from_iter(&subscriptions).len();
            let is_valid = inventory.hops > 0 && distinct > 0 && distinct == subscriptions.len();
            is_valid.then_some(Inv { subscriptions, inventory })?
        }
        ("WANT", [id]) => Want(lowercase_id(id)?),
        _ => return None,
    })
}

fn read_envelope(value: &Value) -> Option<envelope::Message> {
    use envelope::Message::*;
    let is_ours = value["protocol"] == "nostr.pubsub" && value["version"].as_u64() == Some(1);
    let message = is_ours.then_some(&value["message"])?;
    let id = lowercase_id(&message["event_id"])?;
    let offer = ["event_id", "event_kind", "payload_bytes", "hop_limit"].map(|key| &message[key]);
    match message["type"].as_str()? {
        "inventory" => read_inventory(offer).map(Inventory),
        "want" => {
            let marker = message["upgrade"].as_str().filter(|_| id.to_bytes() == [0; 32]);
            Some(marker.and_then(Marker::parse).map_or(Want(id), Upgrade))
        }
        "frame" => read_event(&message["event"]).filter(|event| event.id() == id).map(Frame),
        _ => None,
    }
}

fn lowercase_id(value: &Value) -> Option<EventId> {
    json::event_id(value).filter(|id| *value == id.to_hex())
}

fn read_inventory([id, kind, size, hops]: [&Value; 4]) -> Option<Inventory> {
    let (event_id, kind) = (lowercase_id(id)?, Kind::from_u16(number(kind)?));
    Some(Inventory { event_id, kind, payload_bytes: number(size)?, hops: number(hops)? })
}
