//! The gateway example with `nostr-relay-builder` as its upstream relay.

use nostr_relay_builder::prelude::NostrDatabase;
use serde_json::json;

use crate::{CAP, Relay, ids, notes};
use common::gateway::{Gateway, event_in};

#[tokio::test]
async fn a_client_pages_publishes_and_outlasts_a_restart_through_the_gateway() {
    let mut relay = Relay::new(false);
    let history = notes((10..).step_by(2).take(3 * CAP));
    relay.store(&history).await;
    let url = format!("ws://127.0.0.1:{}", relay.port());
    let (gateway, other) = (Gateway::start(&["--relay", &url]), Gateway::start(&["--relay", &url]));
    let (mut reader, mut writer) = (gateway.client(), other.client());
    assert_eq!(reader.subscribe(json!({ "kinds": [1] })), history);
    let mut notices = Vec::new();
    let mut next_event = || loop {
        let message = reader.next();
        if message[0] != "NOTICE" {
            break event_in(&message);
        }
        notices.push(message[1].to_string());
    };

    for missed in [notes([]), notes((0..2 * CAP as u64).map(|n| n * 20))] {
        if !missed.is_empty() {
            relay.kill();
            relay.store(&missed).await;
            relay.start();
        }
        let recovered: Vec<_> = missed.iter().map(|_| next_event()).collect();
        assert_eq!(ids(&recovered), ids(&missed));
        // The two gateways share nothing but the relay. A repeat would come before this event.
        let live = notes([0]).remove(0);
        writer.publish(&live).unwrap();
        assert_eq!(next_event(), live);
        let id = nostr44::EventId::from_byte_array(live.id().to_bytes());
        assert!(relay.database.event_by_id(&id).await.unwrap().is_some());
    }
    assert!(notices[0].contains("an upstream source is unavailable"), "{notices:?}");
}
