//! Filters, replacement, deletion and expiry.

use nostr_sansio::filter::{deletes, supersedes};
use nostr_sansio::store::{Insertion, Refusal};
use nostr_sansio::{Timestamp, VerifiedEvent};

use crate::{NOW, find, store_of, store_with};
use common::{EPOCH, event, filter, public_key};

#[test]
fn filters_mean_what_nip01_says() {
    let note = event(1, 1, 100, &[&["t", "Rust", "second"], &["E", "x"], &["q", "a\"\n"]], "");
    let first = event(1, 1, 0, &[], "");
    let store = store_of([&note, &first]);
    for (json, expected) in [
        (r#"{"authors":[]}"#, vec![]),
        (r#"{"ids":[]}"#, vec![]),
        (r#"{"kinds":[]}"#, vec![]),
        (r##"{"#e":[]}"##, vec![]),
        (r#"{"since":100,"until":100}"#, vec![&note]),
        (r#"{"since":101,"until":100}"#, vec![]),
        (r#"{"until":0}"#, vec![&first]),
        (r##"{"#t":["rust"]}"##, vec![]),
        (r##"{"#t":["second"]}"##, vec![]),
        (r##"{"#t":["Rust"]}"##, vec![&note]),
        (r##"{"#e":["x"]}"##, vec![]),
        (r##"{"#E":["x"]}"##, vec![&note]),
        (r##"{"#q":["a\"\n"]}"##, vec![&note]),
        (r#"{"limit":0}"#, vec![]),
        ("{}", vec![&note, &first]),
    ] {
        assert!(find(&store, json).iter().eq(expected), "{json}");
    }
    assert_eq!(store.query(NOW, &[], None).events, []);
}

#[test]
fn within_one_second_the_lower_id_wins_in_either_order() {
    for kind in [0, 3, 10_000, 19_999, 30_000, 39_999] {
        let mut versions = ["a", "b"].map(|content| event(1, kind, 100, &[], content));
        versions.sort_by_key(VerifiedEvent::id);
        let [winner, loser] = &versions;
        assert!(supersedes(winner, loser) && !supersedes(loser, winner));
        assert_eq!(find(&store_of([loser, winner]), "{}"), versions[..1]);
        let mut store = store_of([winner]);
        assert_eq!(store.insert(NOW, loser.clone()), Err(Refusal::Superseded));
        assert_eq!(store.insert(NOW, winner.clone()), Ok(Insertion::Duplicate));
    }
    for kind in [1, 41, 9_999, 40_000] {
        let both = [100, 101].map(|time| event(1, kind, time, &[], ""));
        assert_eq!(find(&store_of(&both), "{}").len(), 2, "kind {kind}");
    }
}

#[test]
fn the_first_d_tag_names_the_event() {
    let old = event(1, 30_023, 100, &[&["d", "a"], &["d", "b"]], "");
    let new = event(1, 30_023, 103, &[&["d", "a"]], "");
    let other = event(1, 30_023, 102, &[&["d", "b"]], "");
    let unnamed = event(1, 30_023, 100, &[], "");
    let empty = event(1, 30_023, 101, &[&["d"], &["d", "a"]], "");
    let store = store_of([&old, &new, &other, &unnamed, &empty]);
    assert_eq!(find(&store, "{}"), [new, other, empty]);
}

#[test]
fn a_deletion_by_address_covers_versions_up_to_its_date() {
    let version = |time| event(1, 30_023, time, &[&["d", "a:b"]], "");
    let address = format!("30023:{}:a:b", public_key(1));
    let deletion = |author| event(author, 5, 150, &[&["a", &address]], "");
    let prefix = event(1, 30_023, 90, &[&["d", "a"]], "");

    let mut store = store_of([&version(100), &prefix, &deletion(2)]);
    assert_eq!(find(&store, r#"{"kinds":[30023]}"#), [version(100), prefix.clone()]);
    store.insert(NOW, deletion(1)).unwrap();
    assert_eq!(store.insert(NOW, version(100)), Err(Refusal::Deleted));
    assert_eq!(store.insert(NOW, version(150)), Err(Refusal::Deleted));
    assert_eq!(store.insert(NOW, version(200)), Ok(Insertion::Stored));
    assert_eq!(find(&store, r#"{"kinds":[30023]}"#), [version(200), prefix]);
}

#[test]
fn only_the_author_deletes_and_a_deletion_is_final() {
    let note = event(1, 1, 100, &[], "");
    let tags: &[&[&str]] = &[&["e", "not hex"], &["a", "1"], &["e", &note.id().to_hex()]];
    let (own, others) = (event(1, 5, 110, tags, ""), event(2, 5, 110, tags, ""));
    let undo = event(1, 5, 120, &[&["e", &own.id().to_hex()]], "");
    assert!(deletes(&own, &note) && !deletes(&others, &note) && !deletes(&undo, &own));
    assert!(!deletes(&event(1, 1, 110, tags, "a reply"), &note));

    assert_eq!(find(&store_of([&others, &note]), r#"{"kinds":[1]}"#).len(), 1);
    for order in [[&note, &own, &undo], [&own, &undo, &note]] {
        let store = store_of(order);
        assert!(store.is_obsolete(&note));
        assert_eq!(find(&store, "{}"), [undo.clone(), own.clone()]);
    }
}

#[test]
fn a_gift_wrap_is_deleted_by_its_recipient() {
    let to_two: &[&[&str]] = &[&["p", &public_key(2).to_hex()]];
    let (wrap, message) = (event(9, 1_059, 100, to_two, ""), event(9, 4, 100, to_two, ""));
    let both: &[&[&str]] = &[&["e", &wrap.id().to_hex()], &["e", &message.id().to_hex()]];
    let (recipients, strangers) = (event(2, 5, 90, both, ""), event(3, 5, 110, both, ""));
    assert!(deletes(&recipients, &wrap) && !deletes(&recipients, &message));

    let held = |order| find(&store_of(order), r#"{"kinds":[4,1059]}"#);
    assert_eq!(held([&wrap, &message, &strangers]).len(), 2);
    for order in [[&wrap, &message, &recipients], [&recipients, &wrap, &message]] {
        assert!(held(order).iter().eq([&message]));
    }
}

#[test]
fn an_expired_event_is_neither_accepted_nor_served() {
    let at = Timestamp::from_secs;
    let brief = event(1, 1, 50, &[&["expiration", "100"]], "");
    let mut store = store_with(|_| {});
    assert_eq!(store.insert(at(101), brief.clone()), Err(Refusal::Expired));
    assert_eq!(store.insert(at(99), brief.clone()), Ok(Insertion::Stored));
    assert_eq!(store.get(at(99), &brief.id()), Some(&brief));
    assert_eq!(store.get(at(100), &brief.id()), None);
    assert_eq!(store.query(at(100), &[filter("{}")], None).events, []);
    assert_eq!(store.next_expiry(), Some(at(100)));
    assert_eq!(store.expire(at(100)), 1);
    assert_eq!(store.retained_state(), Default::default());
}

#[test]
fn events_outside_the_limits_are_refused_by_name() {
    let mut store = store_with(|config| config.max_event_bytes = 400);
    let mut insert = |event| store.insert(NOW, event);
    assert_eq!(insert(common::sized_note(0, 400)), Ok(Insertion::Stored));
    assert_eq!(insert(common::sized_note(0, 401)), Err(Refusal::TooLarge));
    assert_eq!(insert(event(1, 1, EPOCH + 300, &[], "")), Ok(Insertion::Stored));
    assert_eq!(insert(event(1, 1, EPOCH + 301, &[], "")), Err(Refusal::FromTheFuture));
    assert_eq!(insert(event(1, 20_000, EPOCH, &[], "")), Ok(Insertion::Ephemeral));
    for tag in [&["expiration"][..], &["expiration", "soon"], &["expiration", "+9999999999"]] {
        assert_eq!(insert(event(1, 1, EPOCH, &[tag], "")), Err(Refusal::BadExpiration));
    }
    assert_eq!(find(&store, "{}").len(), 2);
    let clock_set_back = Timestamp::from_secs(EPOCH - 1);
    assert_eq!(store.query(clock_set_back, &[filter("{}")], None).events.len(), 1);
}
