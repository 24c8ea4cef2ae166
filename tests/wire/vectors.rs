//! The vectors that deployed implementations share.

use nostr_sansio::wire::{Inventory, WireError, array, envelope};
use nostr_sansio::{EventId, Kind, SubscriptionId, VerifiedEvent};
use serde_json::Value;

use common::{filter, outside};

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().filter(|list| !list.is_empty()).unwrap()
}

fn event(vectors: &Value, message: &Value) -> VerifiedEvent {
    VerifiedEvent::from_json(vectors["events"][text(&message["event"])].to_string()).unwrap()
}

fn event_id(message: &Value) -> EventId {
    EventId::from_hex(text(&message["eventId"])).unwrap()
}

fn inventory(message: &Value) -> Inventory {
    let number = |key| message[key].as_u64().unwrap();
    Inventory {
        event_id: event_id(message),
        kind: Kind::from_u16(number("eventKind") as u16),
        payload_bytes: number("payloadBytes") as u32,
        hops: number("hopLimit") as u8,
    }
}

#[test]
#[ignore = "needs the outside data"]
fn array_cases_of_the_outside_data_match_byte_for_byte() {
    let vectors = outside::vectors();
    let codec = array::Codec::default();
    for case in list(&vectors["wireCases"]) {
        let (given, json) = (&case["message"], text(&case["json"]));
        let subscription = given["subscriptionId"].as_str().map(SubscriptionId::new);
        let message = match text(&given["type"]) {
            "req" => array::Message::Req {
                subscription: subscription.unwrap(),
                filters: list(&given["filters"]).iter().map(|f| filter(&f.to_string())).collect(),
            },
            "close" => array::Message::Close(subscription.unwrap()),
            "event" => array::Message::Event { subscription, event: event(&vectors, given) },
            "inv" => array::Message::Inv {
                subscriptions: list(&given["subscriptionIds"])
                    .iter()
                    .map(text)
                    .map(SubscriptionId::new)
                    .collect(),
                inventory: inventory(given),
            },
            _ => array::Message::Want(event_id(given)),
        };
        assert_eq!(codec.encode(&message).unwrap(), json);
        assert_eq!(codec.decode(json.as_bytes()), Ok(message));
    }
    for case in list(&vectors["invalidWireCases"]) {
        assert!(matches!(codec.decode(text(&case["json"]).as_bytes()), Err(WireError::Event(_))));
    }
}

#[test]
#[ignore = "needs the outside data"]
fn envelope_cases_of_the_outside_data_match_byte_for_byte() {
    let vectors = outside::vectors();
    for case in list(&vectors["meshWireCases"]) {
        let (given, json) = (&case["message"], text(&case["json"]));
        let version = case["version"].as_u64().unwrap() as u8;
        let codec = envelope::Codec::new(text(&case["protocol"]), version);
        let message = match text(&given["type"]) {
            "inventory" => envelope::Message::Inventory(inventory(given)),
            "frame" => envelope::Message::Frame(event(&vectors, given)),
            _ => envelope::Message::Want(event_id(given)),
        };
        assert_eq!(codec.encode(&message).unwrap(), json);
        assert_eq!(codec.decode(json.as_bytes()), Ok(message));
    }
}
