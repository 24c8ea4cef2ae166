//! Back-pressure, and the gaps that are reported when it gives way.

use std::time::Duration;

use nostr_sansio::mesh::{Config, Dialect, Input};
use nostr_sansio::{Machine, RequestId};

use crate::harness::*;
use common::note;

/// Twelve pinned events put it under pressure.
fn small() -> Config {
    config(|c| c.max_cached_events = 16)
}

fn filled() -> [Node; 2] {
    Node::each(small(), &[A]).map(|mut node| {
        (0..12).for_each(|n| assert_eq!(count("offer", &node.publish(&note(n))), 1));
        let replay = Input::Replay { request: RequestId(0), peer: A, event: note(12) };
        assert_eq!(node.input(replay), "refuse: Busy");
        node
    })
}

#[test]
fn a_pin_ends_when_the_peer_is_served_announces_or_wants_a_later_offer() {
    for mut node in filled() {
        assert_eq!(node.want(A, note(0).id()), "serve e0 to A");
        assert_eq!(node.offer(A, &note(5)), "ready");
        assert_eq!(node.state().pinned_events, 10);
        assert_eq!(node.want(A, note(9).id()), "serve e9 to A");
        assert_eq!(node.state().pinned_events, 2);
    }
}

#[test]
fn a_quiet_peer_pins_nothing_until_it_asks_again() {
    for mut node in filled() {
        assert_eq!([node.wait(1_999), node.wait(1)], ["", "ready"]);
        (12..40).for_each(|n| assert_eq!(count("offer", &node.publish(&note(n))), 1));
        assert_eq!(node.state().pinned_events, 0);
        assert_eq!(node.want(A, note(0).id()), "gap A: 1 Evicted");
        node.want(A, note(35).id());
        assert_eq!(node.state().pinned_events, 4);
    }
}

#[test]
fn a_peer_that_keeps_others_waiting_loses_its_pins() {
    for mut node in Node::each(small(), &[H, M]) {
        let mut next = 0;
        let mut pinned_after_a_second = |node: &mut Node| {
            for _ in 0..20 {
                if node.state().waiting_publishes == 0 {
                    node.publish(&note(next));
                    next += 1;
                }
                node.fetch_all(H);
            }
            node.wait(1_000);
            let (_, oldest) = node.offers.remove(0);
            node.want(M, oldest);
            node.state().pinned_events
        };
        let pinned = [(); 8].map(|()| pinned_after_a_second(&mut node));
        assert!(pinned[..4].iter().all(|&events| events >= 10), "{pinned:?}");
        assert_eq!(pinned[5..], [0; 3]);
    }
}

#[test]
fn pressure_slows_fetching() {
    for mut node in filled() {
        node.connect(H, policy(|p| p.filters.clear()));
        assert_eq!([20, 21].map(|n| node.offer(H, &note(n))), ["want e20 from H", ""]);
        assert_eq!(only("want", &node.frame(H, &note(20))), "");
        assert_eq!(node.wait(500), "want e21 from H");
    }
}

#[test]
fn offers_outlast_a_pause_of_any_length() {
    for mut node in Node::each(Config::default(), &[H]) {
        node.input(Input::PauseFetching);
        assert_eq!([node.offer(H, &note(1)), node.wait(60_000)], ["", ""]);
        node.offer(H, &note(2));
        assert_eq!(node.wait(6_000_000), "");
        assert_eq!(node.input(Input::ResumeFetching), "want e1 from H; want e2 from H");
    }
}

#[test]
fn a_congested_link_gets_a_bounded_backlog_with_answers_first() {
    for mut node in Node::each(config(|c| c.max_backlog = 2), &[A]) {
        node.publish(&note(0));
        node.input(Input::Congested { link: node.link(A) });
        assert_eq!([1, 2, 3].map(|n| node.publish(&note(n))), ["", "", "gap A: 1 BacklogFull"]);
        assert_eq!(node.want(A, note(0).id()), "");
        assert_eq!(node.clone().leave(A), "gap A: 3 LinkDown");
        let drained = node.input(Input::Drained { link: node.link(A) });
        assert_eq!(drained, "serve e0 to A; offer e2/16 to A; offer e3/16 to A");
    }
}

#[test]
fn a_backlog_that_left_the_cache_is_a_gap() {
    for mut node in Node::each(Config::default(), &[A]) {
        node.input(Input::Congested { link: node.link(A) });
        for n in [1, 2] {
            node.publish(&note(n));
        }
        node.wait(700_000);
        assert_eq!(node.input(Input::Drained { link: node.link(A) }), "gap A: 2 Evicted");
    }
}

#[test]
fn a_congested_peer_is_passed_over_when_asking() {
    for mut node in Node::each(Config::default(), &[A, B]) {
        node.input(Input::Congested { link: node.link(A) });
        assert_eq!([1, 2].map(|n| node.offer(A, &note(n))), ["", ""]);
        assert_eq!(node.offer(B, &note(1)), "want e1 from B");
        assert_eq!(node.input(Input::Drained { link: node.link(A) }), "want e2 from A");
    }
}

#[test]
fn a_peer_with_a_small_limit_is_never_sent_a_burst() {
    let mut node = Node::new(Dialect::Array, Config::default(), &[A]);
    node.req(A, "adverts", &[r#"{"kinds":[37195],"limit":8}"#]);
    assert_eq!(count("offer", &join((0..100).map(|n| node.publish(&note(n))))), 8);
    assert_eq!(node.want(A, note(0).id()), "serve e0 to A; offer e8/16 to A");
    // Silence doubles the window once in 500 ms, but what is then asked for is paced.
    assert_eq!([(); 2].map(|()| count("offer", &node.wait(500))), [8, 16]);
    assert_eq!(count("serve", &join((1..33).map(|n| node.want(A, note(n).id())))), 1);
    assert_eq!(count("serve", &node.wait(100)), 10);
}

#[test]
fn an_array_peer_has_64_offers_outstanding() {
    let mut node = Node::new(Dialect::Array, Config::default(), &[A]);
    assert_eq!(count("offer", &join((0..70).map(|n| node.publish(&note(n))))), 64);
    assert_eq!(node.want(A, note(0).id()), "serve e0 to A; offer e64/16 to A");
    assert_eq!(count("offer", &node.wait(500)), 5);
}

#[test]
fn a_tick_that_unpins_an_old_event_leaves_no_deadline_behind() {
    let config = config(|c| {
        (c.cache_ttl, c.pin_timeout) = (Duration::from_secs(1), Duration::from_secs(60));
    });
    let mut node = Node::new(Dialect::Array, config, &[A]);
    (0..65).for_each(|n| drop(node.publish(&note(n))));
    node.record(A, r#"["CLOSE","s"]"#);
    node.lag(5_000);
    node.input(Input::Tick);
    assert_eq!(node.state().cached_events, 64);
}

#[test]
fn pressure_needs_no_ticks_while_nobody_can_keep_another_waiting() {
    let late = Duration::from_secs(3_000);
    let config = config(|c| (c.max_cached_events, c.fanout, c.fanout_delay) = (4, 1, late));
    let mut node = Node::new(Dialect::Array, config, &[A, B]);
    (0..3).for_each(|n| drop(node.publish(&note(n))));
    node.leave(B);
    node.wait(10_000);
    assert_eq!(node.state().pinned_events, 3);
    assert!(node.mesh.next_deadline().unwrap().as_micros() > 100_000_000);
}
