//! Offers, and whom the node asks.

use std::collections::BTreeSet;

use nostr_sansio::mesh::{Config, Dialect};
use nostr_sansio::{Kind, PeerId};

use crate::harness::*;
use common::{filter, note};

#[test]
fn one_provider_is_asked_at_a_time_and_a_late_answer_is_harmless() {
    let e = note(1);
    for mut node in Node::each(Config::default(), &[A, B]) {
        assert_eq!(node.offer(A, &e), "want e1 from A");
        assert_eq!(node.offer(B, &e), "");
        assert_eq!(node.wait(500), "");
        assert_eq!(node.wait(10), "timeout e1 at A; want e1 from B");
        assert_eq!(node.frame(B, &e), "deliver e1 from B");
        let mut other = node.clone();
        assert_eq!(node.frame(A, &e), "");
        assert_eq!(node.wait(200_000), "");
        assert_eq!(node.seen(A).samples, 0);
        assert_eq!(other.frame_as(A, &e, &forged(&e)), "blame A: BadRecord(Event(BadSignature))");
    }
}

#[test]
fn a_disconnect_moves_on_at_once_and_excuses_nothing() {
    for mut node in Node::each(Config::default(), &[A, B]) {
        for peer in [A, B] {
            node.offer(peer, &note(1));
        }
        assert_eq!(node.leave(A), "want e1 from B");
        node.frame(B, &note(1));
        assert_eq!(node.wait(120_000), "blame A: Unserved");
    }
}

#[test]
fn an_offer_is_asked_three_times_and_charged_once() {
    for mut node in Node::each(Config::default(), &[M]) {
        node.offer(M, &note(1));
        let retry = "timeout e1 at M; want e1 from M";
        assert_eq!(node.wait(100_000), format!("{retry}; {retry}; timeout e1 at M"));
        assert_eq!(node.wait(30_000), "blame M: Unserved");
        assert_eq!((node.state().routes, node.state().open_requests), (0, 0));
    }
}

#[test]
fn each_repeated_want_may_draw_an_answer() {
    for mut node in Node::each(Config::default(), &[H]) {
        node.offer(H, &note(1));
        node.wait(10_000);
        assert_eq!([(); 3].map(|()| node.frame(H, &note(1))), ["deliver e1 from H", "", ""]);
    }
}

#[test]
fn one_route_for_each_event_asks_three_providers_in_all() {
    for (limit, providers) in [(Some(1), 3), (Some(2), 6), (None, 8)] {
        let peers: Vec<_> = crowd(8).collect();
        for mut node in Node::each(config(|c| c.max_routes_per_event = limit), &peers) {
            peers.iter().for_each(|&peer| drop(node.offer(peer, &note(1))));
            let log = node.wait(300_000);
            assert_eq!(node.wants.iter().collect::<BTreeSet<_>>().len(), providers);
            assert_eq!((count("blame", &log), count("gap", &log)), (providers, 8 - providers));
        }
    }
}

#[test]
fn an_offer_with_another_size_needs_a_route_of_its_own() {
    for (limit, wants) in [(Some(1), ""), (None, "want e1 from H")] {
        for mut node in Node::each(config(|c| c.max_routes_per_event = limit), &[H, M]) {
            node.offer_as(M, &note(1), |offer| offer.payload_bytes += 1);
            node.offer(H, &note(1));
            assert_eq!(only("want", &node.wait(600)), wants);
        }
    }
}

/// A has served, B is unknown and C has failed.
fn ranked() -> [Node; 2] {
    Node::each(Config::default(), &[A, B, C, D]).map(|mut node| {
        node.supply(A, &note(100));
        node.offer(C, &note(101));
        node.wait(10_000);
        node.wants.clear();
        node
    })
}

#[test]
fn proven_peers_are_asked_before_unknown_ones_and_failed_ones_last() {
    for mut node in ranked() {
        for peer in [D, C, B, A] {
            node.offer(peer, &note(1));
        }
        node.wait(1_200);
        assert_eq!(node.wants.iter().map(|want| want.0).collect::<Vec<_>>(), [D, A, B, C]);
    }
}

#[test]
fn a_proven_peer_does_not_wait_behind_a_failed_one() {
    for mut node in ranked() {
        assert_eq!(node.offer(C, &note(1)), "want e1 from C");
        assert_eq!(node.offer(A, &note(1)), "want e1 from A");
        assert_eq!(node.offer(B, &note(1)), "");
    }
}

#[test]
fn ties_follow_neither_the_id_nor_the_order_of_arrival() {
    let second_asked = |n, order: [PeerId; 3]| {
        let mut node = Node::new(Dialect::Array, Config::default(), &[A, B, C, M]);
        node.offer(M, &note(n));
        for peer in order {
            node.offer(peer, &note(n));
        }
        node.leave(M);
        node.wants[1].0
    };
    (0..8).for_each(|n| assert_eq!(second_asked(n, [A, B, C]), second_asked(n, [C, B, A])));
    assert_eq!((0..20).map(|n| second_asked(n, [A, B, C])).collect::<BTreeSet<_>>().len(), 3);
}

#[test]
fn the_timeout_follows_the_measured_response_time() {
    for (response, timeout) in [(10, 120), (450, 1_000)] {
        let mut node = Node::new(Dialect::Array, Config::default(), &[A]);
        node.offer(A, &note(1));
        node.wait(response);
        node.frame(A, &note(1));
        node.offer(A, &note(2));
        assert_eq!(node.wait(timeout), "");
        assert_eq!(node.wait(5), "timeout e2 at A");
    }
}

#[test]
fn a_peer_that_sent_a_bad_frame_is_asked_only_after_a_delay() {
    for mut node in Node::each(Config::default(), &[M]) {
        node.offer(M, &note(1));
        node.frame_as(M, &note(1), &forged(&note(1)));
        assert_eq!(node.offer(M, &note(2)), "");
        assert_eq!([node.wait(7_999), node.wait(1)], ["", "want e2 from M"]);
    }
}

#[test]
fn a_want_waits_on_a_live_route_and_is_otherwise_not_kept() {
    let e = note(1);
    for mut node in Node::each(Config::default(), &[A, B, H]) {
        assert_eq!(node.want(B, e.id()), "");
        assert_eq!(node.state().reverse_wants, 0);
        node.offer(H, &e);
        assert_eq!([node.want(A, e.id()), node.want(A, e.id())], ["", ""]);
        assert_eq!(node.state().reverse_wants, 1);
        let mut unserved = node.clone();
        assert_eq!(node.frame(H, &e), "deliver e1 from H; serve e1 to A; offer e1/15 to B");
        unserved.wait(130_000);
        assert_eq!(unserved.state().reverse_wants, 0);
    }
}

#[test]
fn an_offer_with_no_hops_is_ignored() {
    let [mut array, mut envelope] = Node::each(Config::default(), &[H]);
    assert_eq!(array.record(H, format!(r#"["INV",["0"],"{}",1,400,0]"#, note(1).id())), "");
    assert_eq!(envelope.offer_as(H, &note(1), |offer| offer.hops = 0), "");
}

#[test]
fn an_offer_must_fit_the_bounds_and_is_fetched_only_if_it_may_match() {
    let config = config(|c| {
        c.allowed_kinds = Some([1, 7].map(Kind::from_u16).into());
        c.filters = vec![filter(r#"{"kinds":[1]}"#)];
        c.max_event_bytes = 1_000;
    });
    for mut node in Node::each(config, &[M]) {
        let e = note(1);
        assert_eq!(node.offer_as(M, &e, |o| o.kind = 3.into()), "blame M: KindNotAllowed");
        assert_eq!(node.offer_as(M, &e, |o| o.payload_bytes = 1_001), "blame M: EventTooLarge");
        assert_eq!(node.offer_as(M, &e, |o| o.kind = 7.into()), "");
        assert_eq!(node.offer_as(M, &e, |o| o.payload_bytes = 1_000), "want e1 from M");
    }
}

#[test]
fn overflow_drops_the_senders_own_oldest_unasked_offer() {
    let config = config(|c| (c.max_offers_per_peer, c.max_wants_in_flight) = (2, 1));
    for mut node in Node::each(config, &[H, M]) {
        for n in [1, 2] {
            node.offer(H, &note(n));
        }
        for n in [3, 4, 5] {
            node.offer(M, &note(n));
        }
        assert_eq!(node.offer(M, &note(6)), "gap M: 1 OfferOverflow");
        assert_eq!(only("want", &node.frame(M, &note(3))), "want e5 from M");
        assert_eq!(only("want", &node.frame(H, &note(1))), "want e2 from H");
    }
}
