//! `VerifiedEvent`: what it accepts, what it refuses, and its canonical form.

use common::*;
use nostr_sansio::event::{EventError, Field, VerificationCache};
use nostr_sansio::{Event, Seed, Timestamp, VerifiedEvent};
use proptest::prelude::*;

#[test]
fn control_characters_are_hashed_as_escapes() {
    let signed = sign(1, 1, 5, &[], "\u{1}");
    let preimage = format!(r#"[0,"{}",5,1,[],"\u0001"]"#, signed.pubkey);
    let event = VerifiedEvent::try_from(signed).unwrap();
    assert_eq!(event.id().as_bytes()[..], <sha2::Sha256 as sha2::Digest>::digest(preimage)[..]);
    assert_eq!(event.content(), "\u{1}");
}

#[test]
fn wire_spelling_changes_neither_id_nor_size() {
    let event = event(1, 1, 5, &[&["t", "ß/\n😀"]], "ß/\n😀");
    let respelt = event.as_json().replace(r"ß/\n😀", r"\u00df\/\u000A\ud83d\ude00");
    assert_ne!(respelt, event.as_json());
    assert_eq!(VerifiedEvent::from_json(respelt).unwrap().as_json(), event.as_json());
}

#[test]
fn key_order_white_space_hex_case_and_extra_fields_give_the_same_event() {
    let event = event(1, 1, 5, &[&["e", "x"], &["-"]], "hello");
    let mut value: serde_json::Value = serde_json::from_str(event.as_json()).unwrap();
    value["seen_on"] = serde_json::json!([{"id": 1}]);
    value["id"] = event.id().to_hex().to_uppercase().into();
    let parsed = VerifiedEvent::from_json(serde_json::to_string_pretty(&value).unwrap()).unwrap();
    assert_eq!(parsed.as_json(), event.as_json());
}

#[test]
fn each_fault_is_named() {
    let event = event(1, 1, 5, &[&["t", "x"]], "hello");
    let id = event.id().to_hex();
    let cases = [
        ("hello", r"\ud83d", EventError::Invalid(Field::Content)),
        (r#""x""#, r#""\ude00""#, EventError::Invalid(Field::Tags)),
        (r#""kind":1"#, r#""kind":65537"#, EventError::Invalid(Field::Kind)),
        (r#""kind":1"#, r#""kind":1.0"#, EventError::Invalid(Field::Kind)),
        (r#""kind":1"#, r#""kind":1,"k\u0069nd":1"#, EventError::Repeated(Field::Kind)),
        (r#""kind":1,"#, "", EventError::Missing(Field::Kind)),
        (":5,", ":-5,", EventError::Invalid(Field::CreatedAt)),
        (r#"["t","x"]"#, "[]", EventError::Invalid(Field::Tags)),
        (r#"["t","x"]"#, r#"["t",1]"#, EventError::Invalid(Field::Tags)),
        (r#""hello""#, "null", EventError::Invalid(Field::Content)),
        (&id, &format!("0x{}", &id[2..]), EventError::Invalid(Field::Id)),
        ("hello", "jello", EventError::WrongId),
        (&event.signature().to_hex(), &note(0).signature().to_hex(), EventError::BadSignature),
    ];
    for (from, to, expected) in cases {
        assert_eq!(VerifiedEvent::from_json(event.as_json().replace(from, to)), Err(expected));
    }
    for text in [&b""[..], b"[]", b"{", b"\xff", format!("{} x", event.as_json()).as_bytes()] {
        assert!(matches!(VerifiedEvent::from_json(text), Err(EventError::Syntax(_))));
    }
}

#[test]
fn size_follows_the_wire_formula() {
    assert_eq!(event(1, 37195, 1_700_000_001, &[&["d", "fips.peer"]], "fips advert").size(), 374);
}

#[test]
fn only_the_first_expiration_tag_counts() {
    let event = event(1, 1, 5, &[&["expiration", "100"], &["expiration", "900"]], "");
    assert!(!event.is_expired(Timestamp::from_secs(99)));
    assert!(event.is_expired(Timestamp::from_secs(100)));
    assert_eq!(common::event(1, 1, 5, &[&["expiration", "soon"]], "").expiration(), None);
}

#[test]
fn the_cache_spares_the_signature_check_but_accepts_nothing_more() {
    let mut cache = VerificationCache::new(1, Seed::insecure(0));
    let (first, second) = (note(1), note(2));
    for _ in 0..3 {
        assert_eq!(cache.verify_json(first.as_json()).as_ref(), Ok(&first));
    }
    assert_eq!(cache.signature_checks(), 1);
    let edited = first.as_json().replace("note", "vote");
    assert_eq!(cache.verify_json(&edited), Err(EventError::WrongId));
    let forged = first.as_json().replace(&first.signature().to_hex(), &second.signature().to_hex());
    assert_eq!(cache.verify_json(&forged), Err(EventError::BadSignature));
    cache.verify_json(second.as_json()).unwrap();
    cache.verify_json(first.as_json()).unwrap();
    assert_eq!(cache.signature_checks(), 4);
}

#[cfg(feature = "serde")]
#[test]
fn deserialising_verifies() {
    let json = serde_json::to_string(&note(1)).unwrap();
    assert_eq!(serde_json::from_str::<VerifiedEvent>(&json).unwrap(), note(1));
    assert!(serde_json::from_str::<VerifiedEvent>(&json.replace("note", "vote")).is_err());
}

#[test]
#[ignore = "needs the outside data"]
fn outside_data_is_read_as_the_nostr_crate_reads_it() {
    let text = outside::text("events.jsonl");
    let mut expired = 0;
    for line in text.lines() {
        let (ours, theirs) =
            (VerifiedEvent::from_json(line).unwrap(), Event::from_json(line).unwrap());
        assert_eq!(ours.as_json(), theirs.as_json());
        assert_eq!(Event::from(&ours), theirs);
        expired += usize::from(ours.is_expired(at_ms(0).unix));
    }
    assert_eq!((text.lines().count(), expired), (1_782, 19));
}

const AWKWARD_TEXT: &str = r#"[\x00-\x1f"\\/\[\],a-c\x7fé\u{2028}😀]{0,12}"#;

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn any_event_round_trips(
        kind: u16,
        created_at: u64,
        tags in prop::collection::vec(prop::collection::vec(AWKWARD_TEXT, 1..4), 0..4),
        content in AWKWARD_TEXT,
    ) {
        let tags: Vec<Vec<&str>> = tags.iter().map(|t| t.iter().map(String::as_str).collect()).collect();
        let tags: Vec<&[&str]> = tags.iter().map(Vec::as_slice).collect();
        let signed = sign(1, kind, created_at, &tags, &content);
        let parsed = VerifiedEvent::from_json(signed.as_json()).unwrap();
        prop_assert_eq!(parsed.as_json(), signed.as_json());
        prop_assert_eq!(VerifiedEvent::try_from(&signed).unwrap().as_json().to_owned(), signed.as_json());
        prop_assert_eq!(Event::from(&parsed), signed);
    }
}

#[test]
fn text_that_looks_like_a_tag_is_not_one() {
    let decoys: [&[&str]; 3] =
        [&["t", "expiration", "1"], &[r#"["-"]"#, r#"["expiration","1"]"#], &["[", "-"]];
    let plain = event(1, 1, 5, &decoys, r#"["-"]"#);
    assert_eq!((plain.expiration(), plain.is_protected()), (None, false));
    let tagged = event(1, 1, 5, &[&decoys[..], &[&["-"], &["expiration", "7"]]].concat(), "");
    assert_eq!((tagged.expiration(), tagged.is_protected()), (Some(Timestamp::from_secs(7)), true));
}
