//! Who may see an event, what outlasts what, and what cannot come back.

use nostr_sansio::filter::{Audience, Loss, Mark, Origin};
use nostr_sansio::store::{EventStore, Insertion, Refusal, RetentionPolicy};
use nostr_sansio::{Kind, VerifiedEvent};

use crate::{NOW, find, store_of, store_under, store_with};
use common::{EPOCH, event, filter, public_key};

const OWN: Mark = Mark::new(Origin::Application);

fn to_key_2(kind: u16) -> VerifiedEvent {
    event(1, kind, EPOCH, &[&["p", &public_key(2).to_hex()]], "")
}

/// By a query and by a listing, which reads only the index where it can.
fn sees(store: &EventStore, audience: &Audience) -> bool {
    let found = store.query_for(NOW, &[filter("{}")], None, audience).events.len();
    assert_eq!(store.list(NOW, &filter("{}"), audience, 9).items.len(), found);
    found == 1
}

#[test]
fn each_asker_sees_what_the_kind_and_the_mark_allow_also_after_an_export() {
    let added = [Kind::from_u16(7)];
    let askers = [
        Audience::peer(added, false),
        Audience::peer(added, true),
        Audience::client(added, []),
        Audience::client(added, [public_key(2)]),
        Audience::client(added, [public_key(1)]),
    ];
    for (kind, mark, expected) in [
        (1, Mark::MESH, [1, 1, 1, 1, 1]),
        (1, Mark::default(), [0, 1, 1, 1, 1]),
        (1, OWN.confined(), [0, 0, 0, 0, 0]),
        (1, OWN.confined().on_mesh(), [1, 1, 0, 0, 0]),
        (1_059, Mark::new(Origin::Client), [0, 0, 0, 1, 1]),
        (1_059, Mark::MESH, [1, 1, 0, 1, 1]),
        (4, Mark::default().confined(), [0, 0, 0, 0, 0]),
        (30_024, OWN, [0, 0, 0, 0, 1]),
        (7, Mark::MESH, [0, 0, 0, 1, 1]),
    ] {
        let (mut store, mut restored) = (store_of([]), store_of([]));
        store.insert_marked(NOW, to_key_2(kind), mark).unwrap();
        restored.restore(NOW, store.export()).unwrap();
        for store in [store, restored] {
            let seen = askers.each_ref().map(|asker| u8::from(sees(&store, asker)));
            assert_eq!(seen, expected, "{kind} {mark:?}");
            assert!(sees(&store, &Audience::default()));
        }
    }
}

#[test]
fn publishing_again_releases_a_confined_event_and_reading_it_back_does_not() {
    let (mut store, anyone) = (store_of([]), Audience::client([], []));
    for (mark, verdict, is_served) in [
        (OWN.confined(), Insertion::Stored, false),
        (Mark::MESH, Insertion::Duplicate, false),
        (OWN, Insertion::Stored, true),
        (OWN.confined(), Insertion::Duplicate, true),
    ] {
        assert_eq!(store.insert_marked(NOW, to_key_2(1), mark), Ok(verdict));
        assert_eq!(sees(&store, &anyone), is_served);
        store.check_invariants();
    }
}

#[test]
fn only_an_answer_that_an_eviction_may_have_touched_is_incomplete() {
    let mut store = store_under([RetentionPolicy::new([], 4)]);
    let draft = event(1, 30_024, 1, &[], "");
    store.insert_marked(NOW, draft.clone(), OWN).unwrap();
    store.insert_marked(NOW, event(3, 7, 5, &[], ""), Mark::MESH).unwrap();
    for time in 10..20 {
        store.insert(NOW, event(2, 1, time, &[], "")).unwrap();
    }
    let mut restored = store_of([]);
    restored.restore(NOW, store.export()).unwrap();
    for (json, evicted) in [
        ("{}".into(), Some(Loss::Originals)),
        (r#"{"kinds":[1]}"#.into(), Some(Loss::Copies)),
        (r#"{"limit":3}"#.into(), None),
        (r#"{"limit":4}"#.into(), Some(Loss::Originals)),
        (r#"{"since":16}"#.into(), Some(Loss::Copies)),
        (r#"{"since":17}"#.into(), None),
        (r#"{"kinds":[30024]}"#.into(), None),
        (format!(r#"{{"authors":["{}"]}}"#, public_key(1)), None),
        (format!(r#"{{"ids":["{}"]}}"#, draft.id()), None),
    ] {
        for store in [&store, &restored] {
            let answer = store.query(NOW, &[filter(&json)], None);
            assert_eq!(
                (answer.evicted, answer.is_complete),
                (evicted, evicted.is_none()),
                "{json}"
            );
        }
    }
}

#[test]
fn no_flood_of_deletion_requests_brings_another_keys_note_back() {
    let request = |key, time, of: &VerifiedEvent, padding: usize| {
        event(key, 5, time, &[&["e", &of.id().to_hex()]], &"x".repeat(padding))
    };
    let note = event(1, 1, 1, &[], "");
    // With how many keys, how large, whether they delete something, and whether the note was here.
    for (keys, padding, are_real, was_held) in
        [(1, 0, false, false), (1, 0, true, false), (99, 9_000, false, false), (99, 0, false, true)]
    {
        let room = RetentionPolicy::new([], 32).with_max_bytes(200_000);
        let mut store = store_with(|config| config.deletions = room);
        if was_held {
            store.insert(NOW, note.clone()).unwrap();
        }
        store.insert(NOW, request(1, 2, &note, 0)).unwrap();
        for n in 0..99 {
            let own = event(2 + n % keys, 1, 10 + n, &[], "");
            if are_real {
                store.insert(NOW, own.clone()).unwrap();
            }
            store.insert(NOW, request(2 + n % keys, 10 + n, &own, padding)).unwrap();
        }
        store.check_invariants();
        assert_eq!(store.insert(NOW, note.clone()), Err(Refusal::Deleted), "{keys} {padding}");
    }
}

#[test]
fn a_request_to_vanish_holds_if_it_is_for_all_relays_or_this_one() {
    let vanish = |relay| event(2, 62, 50, &[&["relay", relay]], "");
    let to_them = |kind, time| event(3, kind, time, &[&["p", &public_key(2).to_hex()]], "");
    let gone = [
        event(2, 1, 50, &[], ""),
        event(2, 5, 30, &[], ""),
        event(2, 0, 9, &[], ""),
        to_them(1_059, 8),
    ];
    let kept = [event(2, 1, 51, &[], ""), to_them(1, 7)];
    let mut for_us = Mark::default();
    for_us.names_this_relay = true;

    let mut store = store_of(gone.iter().chain(&kept));
    store.insert(NOW, vanish("wss://a.example")).unwrap();
    assert_eq!(find(&store, "{}").len(), 7);
    for (request, mark) in
        [(vanish("ALL_RELAYS"), Mark::default()), (vanish("wss://a.example"), for_us)]
    {
        let mut store = store_of(gone.iter().chain(&kept));
        store.insert_marked(NOW, request.clone(), mark).unwrap();
        store.insert(NOW, event(2, 5, 60, &[&["e", &request.id().to_hex()]], "")).unwrap();
        assert_eq!(find(&store, r#"{"until":59}"#), [kept[0].clone(), request, kept[1].clone()]);
        for event in &gone {
            assert_eq!(store.insert(NOW, event.clone()), Err(Refusal::Deleted));
        }
    }
}
