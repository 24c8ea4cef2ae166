//! Filters, the subscription store and the content-key vocabulary.

use std::collections::BTreeMap;

use common::{event, filter, note, outside, public_key};
use nostr_sansio::content::{ContentKey, Frame, Message};
use nostr_sansio::filter::{
    Applied, CompiledFilter, Delivery, Interest, SubscribeError, SubscriptionLimits,
    SubscriptionStats, SubscriptionStore, parse_filter,
};
use nostr_sansio::nostr::filter::MatchEventOptions;
use nostr_sansio::{ClientMessage, Event, Filter, PeerId, Seed, SubscriptionId, VerifiedEvent};
use proptest::prelude::*;
use serde_json::Value;

fn store(max_peers: usize, limits: SubscriptionLimits) -> SubscriptionStore {
    SubscriptionStore::new(max_peers, limits, Seed::insecure(0)).unwrap()
}

#[test]
fn matching_follows_nip_01() {
    let tags: &[&[&str]] = &[&["t", "Rust", "second"], &["E", "x"], &["r", "a\"\n"], &["p"]];
    let event = event(0, 1, 100, tags, "Hello\nWorld");
    for (json, matches) in [
        ("{}", true),
        (r#"{"authors":[]}"#, false),
        (r#"{"ids":[]}"#, false),
        (r#"{"kinds":[]}"#, false),
        (r##"{"#e":[]}"##, false),
        (r#"{"since":100,"until":100}"#, true),
        (r#"{"since":101}"#, false),
        (r#"{"until":0}"#, false),
        (r#"{"limit":0}"#, true),
        (r##"{"#t":["Rust"]}"##, true),
        (r##"{"#t":["rust"]}"##, false),
        (r##"{"#t":["second"]}"##, false),
        (r##"{"#e":["x"]}"##, false),
        (r##"{"#p":[""]}"##, false),
        (r##"{"#E":["x"],"#r":["a\u0022\u000a"]}"##, true),
        (r##"{"#E":["x"],"kinds":[7]}"##, false),
        (r#"{"search":"hello\nw"}"#, true),
        (r#"{"search":"hell world"}"#, false),
        (r#"{"search":"orld"}"#, false),
        (r#"{"search":"?!"}"#, false),
        (r#"{"search":"nworld"}"#, false),
        (r#"{"search":" world  HELLO "}"#, true),
        (r#"{"search":"world peace"}"#, false),
        (r#"{"search":"language:en world include:spam"}"#, true),
        (r#"{"search":"language:en peace"}"#, false),
        (r#"{"search":"https://example.com"}"#, false),
        (r#"{"search":"nostr:note1"}"#, false),
        (r#"{"search":"12:30"}"#, false),
        (r#"{"search":"peace:"}"#, false),
    ] {
        assert_eq!(CompiledFilter::new(&filter(json)).matches(&event), matches, "{json}");
    }
}

#[test]
fn a_condition_that_cannot_be_honoured_is_refused_and_never_widened() {
    for (json, reason) in [
        (r##"{"#word":["x"]}"##, "unknown filter key `#word`"),
        (r##"{"#1":["x"]}"##, "unknown filter key `#1`"),
        (r#"{"kinds":[1],"kinds":[2]}"#, "appears twice"),
        (r#"{"kinds":[65537]}"#, "wrong type or range"),
        (r#"{"authors":["abcd"]}"#, "wrong type or range: it takes a list of strings of 64 hex"),
        (r#"{"since":-1}"#, "wrong type or range"),
        ("[]", "must be a JSON object"),
    ] {
        let error = parse_filter(json).unwrap_err().to_string();
        assert!(error.contains(reason), "{json}: {error}");
    }
}

#[test]
fn client_messages_open_and_close_subscriptions_and_their_sizes_are_counted() {
    let (mut store, event) = (store(9, SubscriptionLimits::default()), note(1));
    let reqs = [r#"["REQ","é\"",{"kinds":[1]},{}]"#, r#"["REQ","b",{"kinds":[1]}]"#];
    let other = r#"["REQ","b",{"kinds":[7]}]"#;
    let apply = |store: &mut SubscriptionStore, peer, json: &str| {
        store.apply(PeerId(peer), &ClientMessage::from_json(json).unwrap()).unwrap()
    };
    for (peer, req) in [(2, reqs[0]), (2, reqs[1]), (1, reqs[1]), (1, other)] {
        assert_eq!(apply(&mut store, peer, req), Applied::Subscribed);
    }
    assert_eq!(
        apply(&mut store, 3, &format!(r#"["EVENT",{}]"#, event.as_json())),
        Applied::Ignored
    );
    assert_eq!(store.interested_peers(&event), [PeerId(2)]);
    assert_eq!(store.stats().req_bytes, reqs.concat().len() + other.len());
    assert_eq!(store.stats().filter_bytes, 3 * r#"{"kinds":[1]}"#.len() + "{}".len());

    for (peer, interest, delivery) in [
        (1, Interest::Unsubscribed, Delivery::Skip),
        (2, Interest::Subscribed, Delivery::Push),
        (3, Interest::Unknown, Delivery::Skip),
    ] {
        assert_eq!(
            Interest::of(store.get(PeerId(peer), "b").unwrap_or_default(), &event),
            interest
        );
        assert_eq!(store.interest(PeerId(peer), &event).delivery(Delivery::Push), delivery);
    }
    assert_eq!(apply(&mut store, 1, r#"["CLOSE","b"]"#), Applied::Closed);
    store.remove_peer(PeerId(2));
    assert_eq!(store.stats(), SubscriptionStats::default());
}

#[test]
fn each_limit_refuses_and_changes_nothing() {
    let mut limits = SubscriptionLimits::default();
    (limits.max_subscriptions_per_peer, limits.max_id_bytes) = (2, 1);
    (limits.max_filters_per_subscription, limits.max_cost_per_peer) = (2, 12);
    let mut store = store(1, limits);
    for (peer, id, filters, outcome) in [
        (1, "a", 1, Ok(())),
        (1, "b", 2, Ok(())),
        (1, "b", 2, Ok(())),
        (2, "a", 1, Err(SubscribeError::TooManyPeers)),
        (1, "c", 1, Err(SubscribeError::TooManySubscriptions)),
        (1, "a", 3, Err(SubscribeError::TooManyFilters)),
        (1, "a", 2, Err(SubscribeError::TooCostly)),
        (1, "long", 1, Err(SubscribeError::IdTooLong)),
    ] {
        let (before, filters) = (store.stats(), vec![Filter::new(); filters]);
        assert_eq!(store.subscribe(PeerId(peer), SubscriptionId::new(id), &filters), outcome);
        assert!(outcome.is_ok() || store.stats() == before);
    }
    store.remove_peer(PeerId(1));
    assert_eq!(store.stats(), SubscriptionStats::default());
}

fn any_filter() -> impl Strategy<Value = Filter> {
    let some = || prop::option::weighted(0.4, prop::collection::vec(0..3u16, 1..3));
    (some(), some(), some(), prop::option::of(0..4u64)).prop_map(|(authors, kinds, tags, since)| {
        let mut filter = Filter::new();
        filter.authors = authors.map(|list| list.iter().map(|&n| public_key(n.into())).collect());
        filter.kinds = kinds.map(|list| list.into_iter().map(Into::into).collect());
        filter.since = since.map(Into::into);
        tags.into_iter().flatten().fold(filter, |filter, n| filter.hashtag(n.to_string()))
    })
}

proptest! {
    #![proptest_config(common::seeded(60))]

    #[test]
    fn the_index_agrees_with_a_scan(
        changes in prop::collection::vec((0..4u64, "[ab]", prop::collection::vec(any_filter(), 0..3)), 0..20),
    ) {
        let (mut store, mut model) = (store(1_024, SubscriptionLimits::default()), BTreeMap::new());
        for (peer, id, filters) in changes {
            let key = (PeerId(peer), SubscriptionId::new(id));
            if filters.is_empty() {
                prop_assert_eq!(store.unsubscribe(key.0, &key.1), model.remove(&key).is_some());
            } else {
                store.subscribe(key.0, key.1.clone(), &filters).unwrap();
                model.insert(key, filters);
            }
        }
        for n in 0..27 {
            let event = event(n % 3, n as u16 / 3 % 3, n % 4, &[&["t", &(n / 9).to_string()]], "");
            let plain = Event::from(&event);
            let matches = |filter: &Filter| filter.match_event(&plain, MatchEventOptions::new());
            let scan = model.iter().filter(|(_, filters)| filters.iter().any(matches));
            let scan: Vec<_> = scan.map(|((peer, id), _)| (*peer, id)).collect();
            prop_assert_eq!(store.matches(&event), scan);
        }
    }
}

#[test]
#[ignore = "needs the outside data"]
fn the_subscription_case_of_the_outside_data_holds() {
    let vectors = outside::vectors();
    let list = |value: &Value| value.as_array().filter(|list| !list.is_empty()).unwrap().clone();
    let case = &vectors["peerSubscriptionCase"];
    let operations = list(&case["operations"]);
    let peer = |name: &Value| {
        PeerId(operations.iter().take_while(|other| other["peerId"] != *name).count() as u64)
    };
    let event = |name: &Value| {
        VerifiedEvent::from_json(vectors["events"][name.as_str().unwrap()].to_string()).unwrap()
    };
    let mut store = store(1_024, SubscriptionLimits::default());
    for operation in &operations {
        let id = SubscriptionId::new(operation["subscriptionId"].as_str().unwrap());
        let filters: Vec<_> =
            list(&operation["filters"]).iter().map(|f| filter(&f.to_string())).collect();
        store.subscribe(peer(&operation["peerId"]), id, &filters).unwrap();
    }
    assert_eq!(case["expectedPeerCount"], store.stats().peers);
    assert_eq!(case["expectedSubscriptionCount"], store.stats().subscriptions);
    for row in list(&case["interests"]) {
        let interest = store.interest(peer(&row["peerId"]), &event(&row["event"]));
        assert_eq!(row["interest"], format!("{interest:?}").to_lowercase());
    }
    for row in list(&case["interestedPeers"]) {
        let found: Vec<_> = store.matches(&event(&row["event"])).iter().map(|m| m.0).collect();
        assert_eq!(found, list(&row["peers"]).iter().map(peer).collect::<Vec<_>>());
    }
}

#[test]
#[ignore = "needs the outside data"]
fn the_content_key_case_of_the_outside_data_holds() {
    let vectors = outside::vectors();
    let case = &vectors["invWantCase"];
    let text = |name| case["key"][name].as_str().unwrap().into();
    let seq = case["key"]["seq"].as_u64().unwrap();
    let key = ContentKey { stream_id: text("streamId"), origin: text("origin"), seq };
    let payload: Vec<u8> = serde_json::from_value(case["payload"].clone()).unwrap();
    let hop_limit = case["hopLimit"].as_u64().unwrap() as u8;
    let inventory = Frame { key: key.clone(), payload: payload.into(), hop_limit }.inventory();
    assert_eq!(case["expectedPayloadBytes"], inventory.payload_bytes);
    assert_eq!((inventory.hop_limit, Message::Want(inventory.want()).key()), (hop_limit, &key));
}
