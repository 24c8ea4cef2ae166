//! The codec on its own.

use nostr_sansio::event::EventError;
use nostr_sansio::wire::nip01::*;
use nostr_sansio::{ClientMessage, Excerpt, RelayMessage, SubscriptionId};

use common::{filter, note};

const CODEC: Codec = Codec::new(4_096);

fn id() -> SubscriptionId {
    SubscriptionId::new("a \"quoted\"\nname")
}

#[test]
fn every_message_survives_a_round_trip_and_the_nostr_crate_reads_it() {
    let filters = vec![filter(r##"{"#t":["é"],"limit":0}"##), filter("{}")];
    for message in [
        ToRelay::Event(note(1)),
        ToRelay::Auth(note(2)),
        ToRelay::Close(id()),
        ToRelay::Req { subscription: id(), filters },
        ToRelay::NegOpen {
            subscription: id(),
            filter: filter("{}").into(),
            message: vec![0x61, 0],
        },
        ToRelay::NegMsg { subscription: id(), message: vec![0x61, 0xff] },
        ToRelay::NegClose(id()),
    ] {
        let theirs = ClientMessage::from_json(CODEC.encode_to_relay(&message).unwrap()).unwrap();
        assert_eq!(CODEC.decode_to_relay(theirs.as_json().as_bytes()), Ok(message));
    }
    for message in [
        ToClient::Event { subscription: id(), event: note(1) },
        ToClient::Ok { event_id: note(1).id(), accepted: true, reason: Reason::none() },
        ToClient::Eose { subscription: id(), hint: None },
        ToClient::Closed { subscription: id(), reason: Reason::new(Prefix::Pow, "a \"b\"") },
        ToClient::Notice(Excerpt::new("hello")),
        ToClient::Auth("\\\n".into()),
        ToClient::NegMsg { subscription: id(), message: vec![0x61, 0xff] },
        ToClient::NegErr { subscription: id(), reason: Reason::new(Prefix::Closed, "too slow") },
    ] {
        let theirs = RelayMessage::from_json(CODEC.encode_to_client(&message).unwrap()).unwrap();
        assert_eq!(CODEC.decode_to_client(theirs.as_json().as_bytes()), Ok(message));
    }
}

#[test]
fn a_forged_event_is_never_returned() {
    let forged = note(1).as_json().replace("note 1", "note 2");
    let error = DecodeError::Event { event_id: Some(note(1).id()), error: EventError::WrongId };
    for name in ["EVENT", "AUTH"] {
        let message = format!(r#"["{name}",{forged}]"#);
        assert_eq!(CODEC.decode_to_relay(message.as_bytes()), Err(error.clone()));
    }
    let message = format!(r#"["EVENT","s",{forged}]"#);
    assert_eq!(CODEC.decode_to_client(message.as_bytes()), Err(error));
}

#[test]
fn the_size_limit_counts_the_framing_in_both_directions() {
    let message = ToRelay::Event(note(1));
    let text = CODEC.encode_to_relay(&message).unwrap();
    let (size, limit) = (text.len(), text.len() - 1);
    assert_eq!(Codec::new(size).decode_to_relay(text.as_bytes()), Ok(message.clone()));
    let tight = Codec::new(limit);
    assert_eq!(
        tight.decode_to_relay(text.as_bytes()),
        Err(DecodeError::TooLarge { bytes: size, limit })
    );
    assert_eq!(tight.encode_to_relay(&message), Err(EncodeError::TooLarge { bytes: size, limit }));
}

#[test]
fn hints_are_read_and_unknown_ones_ignored() {
    for (tail, hint) in [
        ("", None),
        (",[]", None),
        (r#","more""#, None),
        (r#",["x",7,"finish"],9"#, Some(Hint::Finish)),
        (r#",["more","finish"]"#, Some(Hint::More)),
        (r#",["auth","more","finish"]"#, Some(Hint::Auth)),
    ] {
        let message = CODEC.decode_to_client(format!(r#"["EOSE","s"{tail}]"#).as_bytes());
        assert_eq!(message, Ok(ToClient::Eose { subscription: SubscriptionId::new("s"), hint }));
    }
}

#[test]
fn an_empty_list_is_never_written() {
    let encode = |filters: &[&str]| {
        let filters = filters.iter().map(|json| filter(json)).collect();
        CODEC.encode_to_relay(&ToRelay::Req { subscription: SubscriptionId::new("s"), filters })
    };
    assert_eq!(
        encode(&[r#"{"ids":[]}"#, r#"{"kinds":[1]}"#]).unwrap(),
        r#"["REQ","s",{"kinds":[1]}]"#
    );
    assert_eq!(encode(&[r##"{"#e":[]}"##]), Err(EncodeError::MatchesNothing));
}

#[test]
fn the_number_of_filters_is_bounded() {
    let decode = |n| CODEC.decode_to_relay(format!(r#"["REQ","s"{}]"#, ",{}".repeat(n)).as_bytes());
    assert!(matches!(decode(256), Ok(ToRelay::Req { filters, .. }) if filters.len() == 256));
    assert_eq!(decode(257), Err(DecodeError::TooManyFilters(SubscriptionId::new("s"))));
}

#[test]
fn a_prefix_is_found_behind_strfrys_own() {
    let reason = Reason::from_text("ERROR: auth-required: members only");
    assert_eq!(reason.prefix(), Some(Prefix::AuthRequired));
}

#[test]
fn a_sync_answer_of_a_megabyte_is_read() {
    let text = format!(r#"["NEG-MSG","s","{}"]"#, "aB".repeat(500_000));
    let (subscription, message) = (SubscriptionId::new("s"), vec![0xab; 500_000]);
    let decoded = Codec::new(1 << 20).decode_to_client(text.as_bytes());
    assert!(decoded == Ok(ToClient::NegMsg { subscription, message }));
}

#[test]
fn a_bad_sync_message_names_its_sync() {
    for text in [
        r#"["NEG-OPEN","s"]"#,
        r#"["NEG-OPEN","s",{}]"#,
        r##"["NEG-OPEN","s",{"#word":[]},"61"]"##,
        r#"["NEG-OPEN","s",{},32,"61"]"#,
        r#"["NEG-MSG","s","6"]"#,
        r#"["NEG-MSG","s","0x61"]"#,
    ] {
        let error = CODEC.decode_to_relay(text.as_bytes()).unwrap_err();
        assert!(
            matches!(error, DecodeError::Sync { subscription, .. } if subscription.as_str() == "s")
        );
    }
}

#[test]
fn a_peek_finds_the_event_however_it_is_spelled() {
    use nostr_sansio::wire::nip01::Peek;
    let event = common::event(1, 1, 5, &[&["id", "x"]], r#"{"id":"0"}"#);
    let sorted: serde_json::Value = event.as_json().parse().unwrap();
    for json in [event.as_json().to_owned(), format!("{sorted:#}")] {
        for message in [format!(r#"["EVENT",{json}]"#), format!(r#" [ "EVENT", "s", {json} ]"#)] {
            let peek = Peek::of(message.as_bytes()).unwrap();
            assert_eq!((peek.id, peek.json), (event.id(), json.as_bytes()));
        }
    }
    for other in
        [r#"["EVENT"]"#, r#"["EVENT",}{]"#, r#"["EVENT",{"id":"00"}]"#, r#"["REQ","s",{}]"#]
    {
        assert_eq!(Peek::of(other.as_bytes()), None);
    }
}
