//! The compact dialect's codec and marker, and the vectors of its specification.

use nostr_sansio::wire::compact::{Codec, MAX_BATCH, Marker, Message, Offer, Tree};
use nostr_sansio::wire::{Inventory, WireError, envelope};
use nostr_sansio::{Bytes, EventId, Kind, PublicKey, SubscriptionId, VerifiedEvent};
use proptest::prelude::*;
use serde_json::Value;

use common::*;

fn vectors() -> Value {
    serde_json::from_str(include_str!("../../docs/compact-vectors.json")).unwrap()
}

fn hex(value: &Value) -> Bytes {
    const_hex::decode(value.as_str().unwrap()).unwrap().into()
}

fn message(case: &Value, event: VerifiedEvent) -> Message {
    let number = |value: &Value| value.as_u64().unwrap();
    let id = |value: &Value| EventId::from_slice(&hex(value)).unwrap();
    let ids = || case["ids"].as_array().unwrap().iter().map(id).collect();
    let subscription = || case["subscription"].as_str().unwrap().to_owned();
    let offer = |offer: &Value| Offer {
        author_hint: hex(&offer["author_hint"])[..].try_into().unwrap(),
        inventory: Inventory {
            event_id: id(&offer["id"]),
            kind: Kind::from_u16(number(&offer["kind"]) as u16),
            payload_bytes: number(&offer["size"]) as u32,
            hops: number(&offer["hops"]) as u8,
        },
    };
    let tree = || Tree {
        trunk: hex(&case["trunk"])[..].try_into().unwrap(),
        branch: number(&case["branch"]) as u8,
    };
    let short_ids = || {
        case["ids"].as_array().unwrap().iter().map(|id| hex(id)[..].try_into().unwrap()).collect()
    };
    match case["type"].as_str().unwrap() {
        "offer" => Message::Offer(case["offers"].as_array().unwrap().iter().map(offer).collect()),
        "want" => Message::Want(ids()),
        "event" => Message::Event(event),
        "push" => Message::Push { hops: number(&case["hops"]) as u8, event },
        "dont_have" => Message::DontHave(ids()),
        "credit" => {
            Message::Credit { settled: number(&case["settled"]), limit: number(&case["limit"]) }
        }
        "lease" => Message::Lease {
            author: PublicKey::from_slice(&hex(&case["author"])).unwrap(),
            seconds: number(&case["seconds"]) as u32,
        },
        "sync" => Message::Sync {
            session: number(&case["session"]),
            events: number(&case["events"]),
            subscription: SubscriptionId::new(subscription()),
            payload: hex(&case["payload"]),
        },
        "sync_reply" => {
            Message::SyncReply { session: number(&case["session"]), payload: hex(&case["payload"]) }
        }
        "end_of_replay" => Message::EndOfReplay {
            subscription: SubscriptionId::new(subscription()),
            refused: case["refused"] == true,
        },
        "tree_offer" => Message::TreeOffer(vec![(offer(&case["offers"][0]), tree())]),
        "tree_push" => Message::TreePush { hops: number(&case["hops"]) as u8, tree: tree(), event },
        "tree_lease" => {
            Message::TreeLease { tree: tree(), seconds: number(&case["seconds"]) as u32 }
        }
        "have" => Message::Have(short_ids()),
        "lack" => Message::Lack(short_ids()),
        "ignorable" => Message::Ignorable {
            record_type: number(&case["record_type"]) as u8,
            body: hex(&case["body"]),
        },
        other => panic!("{other}"),
    }
}

#[test]
fn the_valid_vectors_match_byte_for_byte() {
    let vectors = vectors();
    let event = VerifiedEvent::from_json(vectors["event"].to_string()).unwrap();
    assert_eq!(vectors["valid"].as_array().unwrap().len(), 16);
    for case in vectors["valid"].as_array().unwrap() {
        let (message, record) = (message(case, event.clone()), hex(&case["hex"]));
        assert_eq!(Codec::default().decode(&record).as_ref(), Ok(&message));
        assert_eq!(Codec::default().encode(&message), Ok(record));
    }
}

#[test]
fn the_invalid_vectors_are_refused_for_the_reason_given() {
    for case in vectors()["invalid"].as_array().unwrap() {
        let error =
            serde_json::to_value(Codec::default().decode(&hex(&case["hex"])).unwrap_err()).unwrap();
        let reason = error.as_str().or_else(|| Some(error.as_object()?.keys().next()?));
        assert_eq!(reason, case["error"].as_str(), "{}", case["name"]);
    }
}

#[test]
fn every_cut_of_an_event_is_refused() {
    let record =
        Codec::default().encode(&Message::Event(event(1, 1, 5, &[&["t", "00ff"]], "hi"))).unwrap();
    (0..record.len())
        .for_each(|length| assert!(Codec::default().decode(&record[..length]).is_err()));
}

#[test]
fn limits_hold_at_their_edges() {
    let wants = |count| Codec::default().encode(&Message::Want(vec![note(1).id(); count]));
    assert!(wants(MAX_BATCH).is_ok());
    assert_eq!(wants(MAX_BATCH + 1), Err(WireError::WrongLength));

    // Its record is a sixth of its JSON, and the limit is on the JSON.
    let escapes = event(1, 1, 5, &[], &"\u{1}".repeat(20_000));
    let record =
        Codec::for_events_up_to(escapes.size()).encode(&Message::Event(escapes.clone())).unwrap();
    assert!(Codec::for_events_up_to(escapes.size()).decode(&record).is_ok());
    let smaller = Codec::for_events_up_to(escapes.size() - 1);
    assert!(matches!(smaller.decode(&record), Err(WireError::TooLarge { .. })));
    assert!(matches!(smaller.encode(&Message::Event(escapes)), Err(WireError::TooLarge { .. })));
}

#[test]
fn markers_leave_room_for_later_versions() {
    assert_eq!(Marker::new(1 << 20).to_string(), "nostr-sansio compact=1,2 max=1048576");
    for versions in ["1,2", "2", "3,2,1"] {
        let text = format!("nostr-sansio zip max=7 x=y compact={versions}");
        assert_eq!(Marker::parse(&text), Some(Marker::new(7)));
    }
    let old = Marker::parse("nostr-sansio compact=3,1 max=7").unwrap();
    assert!(!old.has_version_2);
    assert_eq!(old.to_string(), "nostr-sansio compact=1 max=7");
    for other in ["nostr-sansio compact=22,11 max=7", "nostr-sansio compact=1,2", "fips-1", ""] {
        assert_eq!(Marker::parse(other), None);
    }
    let (codec, message) = (envelope::Codec::default(), envelope::Message::Upgrade(Marker::new(7)));
    let record = codec.encode(&message).unwrap();
    let ending =
        format!(r#""want","event_id":"{:064}","upgrade":"nostr-sansio compact=1,2 max=7"}}}}"#, 0);
    assert!(record.ends_with(ending.as_bytes()));
    assert_eq!(codec.decode(&record), Ok(message));
}

const TEXT: &str = r#"[0-9a-fA]{0,6}|[0-9a-f]{64}|[\x00-\x1f"\\aé😀]{0,9}"#;

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn any_event_round_trips_in_fewer_bytes_than_its_json(
        kind: u16,
        created_at: u64,
        tags in prop::collection::vec((TEXT, TEXT), 0..4),
        content in TEXT,
    ) {
        let tags = Vec::from_iter(tags.iter().map(|(name, value)| [&**name, value]));
        let event = event(1, kind, created_at, &Vec::from_iter(tags.iter().map(|tag| &tag[..])), &content);
        let record = Codec::default().encode(&Message::Event(event.clone())).unwrap();
        prop_assert!(record.len() < event.size());
        let Ok(Message::Event(decoded)) = Codec::default().decode(&record) else { panic!() };
        prop_assert_eq!(decoded.as_json(), event.as_json());
    }
}
