//! The compact dialect. The bytes are tried as a record, as a marker, and as an event to be packed.

use nostr_sansio::VerifiedEvent;
use nostr_sansio::wire::WireError;
use nostr_sansio::wire::compact::{Codec, Marker, Message, is_compact};

use super::events::{read_event, signed_again};
use super::json::assert_fit_to_log;
use crate::sign;

pub fn compact(data: &[u8]) {
    let codec = Codec::default();
    match codec.decode(data).map_err(assert_fit_to_log) {
        Ok(Message::Event(event) | Message::Push { event, .. }) => check_event(&event),
        // Only an event's strings have two spellings.
        Ok(message) => assert!(is_compact(data) && codec.encode(&message).unwrap() == data),
        Err(()) => {}
    }
    if let Some((record, expected)) = packed_and_signed_again(data) {
        assert_eq!(codec.decode(&record), Ok(Message::Event(expected.clone())));
        check_event(&expected);
    }
    if let Some(event) = signed_again(data).and_then(|json| VerifiedEvent::from_json(json).ok()) {
        check_event(&event);
    }
    if let Some(marker) = str::from_utf8(data).ok().and_then(Marker::parse) {
        assert_eq!(Marker::parse(&marker.to_string()), Some(marker));
    }
}

/// It is what its JSON says, packs to less, comes back byte for byte, and meets the limit exactly.
fn check_event(event: &VerifiedEvent) {
    let from_json = read_event(&serde_json::from_str(event.as_json()).unwrap()).unwrap();
    assert_eq!(from_json.as_json(), event.as_json());
    let codec = Codec::for_events_up_to(event.size());
    let record = codec.encode(&Message::Event(event.clone())).unwrap();
    assert!(record.len() < event.size());
    assert!(
        matches!(codec.decode(&record), Ok(Message::Event(e)) if e.as_json() == event.as_json())
    );
    assert!(matches!(
        Codec::for_events_up_to(event.size() - 1).decode(&record),
        Err(WireError::TooLarge { .. })
    ));
}

/// Reads an `Event` record as the specification has it, and puts in a valid ID, author and signature.
fn packed_and_signed_again(record: &[u8]) -> Option<(Vec<u8>, VerifiedEvent)> {
    let body = record.strip_prefix(&[0x83])?.get(128..)?;
    let rest = &mut &*body;
    let (created_at, kind, content) = (varint(rest)?, varint(rest)?.try_into().ok()?, text(rest)?);
    let mut tags: Vec<Vec<String>> = Vec::new();
    while !rest.is_empty() {
        let items = varint(rest).filter(|&items| items > 0)?;
        tags.push((0..items).map(|_| text(rest)).collect::<Option<_>>()?);
    }
    let tags: Vec<Vec<&str>> =
        tags.iter().map(|t| t.iter().map(String::as_str).collect()).collect();
    let event =
        sign(0, kind, created_at, &Vec::from_iter(tags.iter().map(Vec::as_slice)), &content);
    let (id, author, signature) =
        (event.id.to_bytes(), event.pubkey.to_bytes(), event.sig.to_bytes());
    Some(([&[0x83][..], &id, &author, &signature, body].concat(), event.try_into().unwrap()))
}

fn varint(rest: &mut &[u8]) -> Option<u64> {
    let digits = rest.split_off(..=rest.iter().take(10).position(|&byte| byte < 0x80)?)?;
    let value =
        digits.iter().rev().fold(0_u128, |value, byte| value << 7 | u128::from(byte & 0x7f));
    value.try_into().ok().filter(|_| digits.len() == 1 || digits.last() != Some(&0))
}

fn text(rest: &mut &[u8]) -> Option<String> {
    let head = usize::try_from(varint(rest)?).ok()?;
    let bytes = rest.split_off(..head / 2)?;
    match head % 2 {
        0 => String::from_utf8(bytes.to_vec()).ok(),
        _ => Some(bytes.iter().map(|byte| format!("{byte:02x}")).collect()),
    }
}
