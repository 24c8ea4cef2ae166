//! Bad, oddly spelt and barely fitting events, as a link sees them.

use nostr_sansio::mesh::{Config, Dialect, Input};
use nostr_sansio::wire::{WireError, array, envelope};

use crate::harness::*;
use common::{EPOCH, event, note, sized_note};

#[test]
fn a_bad_event_is_refused_alone_and_the_next_provider_is_asked_at_once() {
    let e = note(1);
    for bad in [
        e.as_json().replace("note 1", r"\ud800"),
        e.as_json().replace(r#""kind":1"#, r#""kind":65537"#),
        e.as_json().replace(r#""kind":1"#, r#""kind":1,"kind":1"#),
        e.as_json().replace(r#""tags":[],"#, ""),
        forged(&e),
    ] {
        for mut node in Node::each(Config::default(), &[H, M]) {
            for peer in [M, H] {
                node.offer(peer, &e);
            }
            node.offer(M, &note(2));
            let log = node.frame_as(M, &e, &bad);
            assert!(log.starts_with("blame M: BadRecord(Event("), "{log}");
            assert_eq!(only("want", &log), "want e1 from H", "{bad}");
            assert_eq!(only("deliver", &node.frame(H, &e)), "deliver e1 from H");
            assert_eq!(only("deliver", &node.frame(M, &note(2))), "deliver e2 from M");
            assert_eq!(node.wait(200_000), "");
        }
    }
}

#[test]
fn a_pushed_forgery_does_not_shadow_the_real_event() {
    let mut node = Node::new(Dialect::Array, Config::default(), &[H, M]);
    let blame = node.frame_as(M, &note(1), &forged(&note(1)));
    assert_eq!(blame, "blame M: BadRecord(Event(BadSignature))");
    assert_eq!(only("deliver", &node.frame(H, &note(1))), "deliver e1 from H");
}

#[test]
fn the_announced_size_is_that_of_the_canonical_form() {
    let e = event(0, 1, EPOCH, &[], "ß/\n\u{1}😀 1");
    let respelt = e.as_json().replace(r"ß/\n", r"\u00df\/\u000A").replace('😀', r"\ud83d\ude00");
    let respelt = respelt.replace('{', r#"{ "extra" : [1], "#);
    for mut node in Node::each(Config::default(), &[H]) {
        node.offer(H, &e);
        assert_eq!(node.frame_as(H, &e, &respelt), "deliver e1 from H");
        assert_eq!(node.mesh.cached_events().next().unwrap().as_json(), e.as_json());
    }
}

#[test]
fn an_event_at_the_size_limit_is_sent_and_one_past_it_is_refused() {
    let mut node = Node::new(Dialect::Envelope, Config::default(), &[H]);
    node.publish(&sized_note(1, 1 << 20));
    assert_eq!(node.fetch_all(H), "serve e1 to H");
    let refusal = node.publish(&sized_note(2, (1 << 20) + 1));
    assert_eq!(refusal, "refuse: TooLarge { bytes: 1048577, limit: 1048576 }");
}

#[test]
fn an_event_that_just_fits_a_record_crosses_and_a_larger_one_is_a_gap() {
    let config = config(|c| c.envelope = envelope::Codec::default().with_max_record_bytes(2_000));
    let largest = [array::MAX_RECORD_BYTES - 14, 2_000 - 141 - "nostr.pubsub".len()];
    for (mut node, size) in Node::each(config, &[H]).into_iter().zip(largest) {
        node.publish(&sized_note(1, size));
        assert_eq!(node.fetch_all(H), "serve e1 to H");
        assert_eq!(node.publish(&sized_note(2, size + 1)), "gap H: 1 TooLargeToSend");
        assert_eq!(node.supply(H, &sized_note(3, size)), "deliver e3 from H");
        assert_eq!(node.offer(H, &sized_note(4, size + 1)), "gap H: 1 TooLargeToFetch");
        assert_eq!(node.offer(H, &sized_note(2, size + 1)), "");
    }
}

#[test]
fn a_record_that_the_transport_refused_is_an_invalid_message() {
    let mut node = Node::new(Dialect::Array, Config::default(), &[M]);
    let error = WireError::TooLarge { bytes: 9, limit: 8 };
    let blame = node.input(Input::BadRecord { link: node.link(M), error });
    assert_eq!(blame, "blame M: BadRecord(TooLarge { bytes: 9, limit: 8 })");
}
