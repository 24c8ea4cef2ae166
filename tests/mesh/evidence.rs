//! Scores, and what excuses a peer.

use nostr_sansio::mesh::{Config, Dialect, Input};

use crate::harness::*;
use common::note;

#[test]
fn a_peer_is_unknown_until_three_samples() {
    for mut node in Node::each(Config::default(), &[A]) {
        node.offer(A, &note(1));
        node.wait(126_100);
        node.supply(A, &note(2));
        assert!(!node.seen(A).is_known());
        node.record(A, "junk");
        let seen = node.seen(A);
        assert!(seen.is_known());
        assert_eq!(
            (seen.valid_frames, seen.invalid_messages, seen.unserved_inventories),
            (1, 1, 1)
        );
        assert_eq!(seen.score, -40);
    }
}

#[test]
fn a_score_is_clamped_outlives_a_reconnect_and_fades() {
    let mut node = Node::new(Dialect::Array, Config::default(), &[M]);
    for _ in 0..5 {
        node.record(M, "junk");
    }
    node.leave(M);
    node.join(M);
    for (ms, score) in [(0, -100), (60_000, -90), (3_600_000, 0)] {
        node.wait(ms);
        node.input(Input::Tick);
        assert_eq!(node.seen(M).score, score);
    }
}

#[test]
fn serving_many_events_does_not_buy_off_offences() {
    let mut node = Node::new(Dialect::Array, Config::default(), &[M]);
    for n in 0..30 {
        node.supply(M, &note(n));
        if n % 5 == 4 {
            node.record(M, "junk");
        }
    }
    assert_eq!((node.seen(M).score, node.seen(M).valid_frames), (-100, 30));
}

#[test]
fn a_disruption_moves_on_and_excuses_that_attempt_only() {
    let disrupted = Input::Disrupted { peer: A, event_id: note(1).id() };
    for mut node in Node::each(Config::default(), &[A, B]) {
        assert_eq!(node.input(disrupted.clone()), "");
        node.offer(A, &note(1));

        let mut asked_again = node.clone();
        asked_again.input(disrupted.clone());
        assert_eq!(asked_again.state().disrupted_requests, 1);
        assert_eq!(asked_again.wait(1_000), "want e1 from A");
        assert_eq!(only("blame", &asked_again.wait(200_000)), "blame A: Unserved");

        node.offer(B, &note(1));
        assert_eq!(node.input(disrupted.clone()), "want e1 from B");
        node.frame(B, &note(1));
        assert_eq!(node.state().disrupted_requests, 0);
        assert_eq!(node.wait(200_000), "");
    }
}
