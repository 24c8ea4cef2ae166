//! What the codecs refuse, and what they let pass.

use nostr_sansio::SubscriptionId;
use nostr_sansio::wire::{Inventory, WireError, array, envelope};

use common::note;

fn fill(template: &str) -> String {
    let e = note(1);
    let forged = e.as_json().replace(&e.signature().to_string(), &"1".repeat(128));
    (template.replace("$id", &format!("\"{}\"", e.id())))
        .replace("$ID", &format!("\"{}\"", e.id().to_hex().to_uppercase()))
        .replace("$other", note(2).as_json())
        .replace("$forged", &forged)
}

fn wrap(message: &str) -> String {
    format!(r#"{{"protocol":"nostr.pubsub","version":1,"message":{message}}}"#)
}

#[test]
fn the_array_codec_says_why_it_refuses() {
    for (record, reason) in [
        ("", "malformed"),
        ("{}", "malformed"),
        (r#"["CLOSE","s"] x"#, "malformed"),
        ("[]", "message type"),
        ("[1]", "message type"),
        (r#"["EOSE","s"]"#, "unknown message type EOSE"),
        (r#"["want",$id]"#, "unknown message type want"),
        (r#"["WANT",$id,$id]"#, "number of elements"),
        (r#"["REQ","s"]"#, "number of elements"),
        (r#"["WANT",$ID]"#, "event ID"),
        (r#"["WANT","abc"]"#, "event ID"),
        (r#"["CLOSE",1]"#, "subscription ID"),
        (r#"["INV",[],$id,1,1,1]"#, "subscription list"),
        (r#"["INV",["a","a"],$id,1,1,1]"#, "subscription list"),
        (r#"["INV",["a"],$id,65536,1,1]"#, "kind"),
        (r#"["INV",["a"],$id,1,4294967296,1]"#, "payload size"),
        (r#"["INV",["a"],$id,1,1.0,1]"#, "payload size"),
        (r#"["INV",["a"],$id,1,1,0]"#, "hop count"),
        (r#"["INV",["a"],$id,1,1,256]"#, "hop count"),
        (r#"["OK",$id,1,""]"#, "OK flag"),
        (r##"["REQ","s",{"#word":["x"]}]"##, "unknown filter key"),
        (r#"["EVENT",$forged]"#, "signature"),
    ] {
        let error = array::Codec::default().decode(fill(record).as_bytes()).unwrap_err();
        assert!(error.to_string().contains(reason), "{record}: {error}");
    }
    assert!(matches!(array::Codec::default().decode(b"[\"\xff\"]"), Err(WireError::Syntax(_))));
}

#[test]
fn the_envelope_codec_says_why_it_refuses() {
    let want = wrap(r#"{"type":"want","event_id":$id}"#);
    for (record, reason) in [
        ("[]".into(), "malformed"),
        (want.replace("nostr.pubsub", "other"), "another protocol"),
        (want.replace(":1,", ":2,"), "another protocol"),
        (want.replace(":1,", r#":1,"version":1,"#), "invalid version"),
        (want.replace("want", "ping"), "unknown message type ping"),
        (want.replace("$id", "$ID"), "event ID"),
        (want.replace("want", "inventory"), "kind"),
        (want.replace("want", "frame"), "invalid event"),
        (wrap(r#"{"type":"frame","event_id":$id,"event":$other}"#), "event ID"),
        (wrap(r#"{"type":"frame","event_id":$id,"event":$forged}"#), "signature"),
    ] {
        let error = envelope::Codec::default().decode(fill(&record).as_bytes()).unwrap_err();
        assert!(error.to_string().contains(reason), "{record}: {error}");
    }
}

#[test]
fn an_envelope_may_have_any_order_and_unknown_keys() {
    let record = r#"{ "message": {"x":[],"event_id":$id,"type":"want"}, "y":0, "version":1,
        "protocol":"nostr.pubsub" }"#;
    let message = envelope::Codec::default().decode(fill(record).as_bytes());
    assert_eq!(message, Ok(envelope::Message::Want(note(1).id())));
}

#[test]
fn the_size_limit_is_exact_in_both_directions() {
    let message = array::Message::Want(note(1).id());
    let record = array::Codec::new(75).encode(&message).unwrap();
    assert_eq!(array::Codec::new(75).decode(&record).as_ref(), Ok(&message));
    let (tight, error) = (array::Codec::new(74), WireError::TooLarge { bytes: 75, limit: 74 });
    assert_eq!(
        [tight.encode(&message).unwrap_err(), tight.decode(&record).unwrap_err()],
        [error.clone(), error]
    );

    let message = envelope::Message::Frame(note(1));
    let size = 141 + "nostr.pubsub".len() + note(1).size();
    let [exact, tight] =
        [size, size - 1].map(|n| envelope::Codec::default().with_max_record_bytes(n));
    let record = exact.encode(&message).unwrap();
    assert!(tight.encode(&message).is_err() && tight.decode(&record).is_err());
    assert_eq!(exact.decode(&record), Ok(message));
}

#[test]
fn the_array_codec_does_not_write_what_it_would_refuse() {
    let s = SubscriptionId::new("s");
    let inv = |names, hops| array::Message::Inv {
        subscriptions: vec![s.clone(); names],
        inventory: Inventory::of(&note(1), hops),
    };
    let req = array::Message::Req { subscription: s.clone(), filters: vec![] };
    for message in [inv(0, 1), inv(2, 1), inv(1, 0), req] {
        assert!(array::Codec::default().encode(&message).is_err(), "{message:?}");
    }
}
