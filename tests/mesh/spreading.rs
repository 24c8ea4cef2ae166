//! Who hears of an event, and how.

use nostr_sansio::mesh::{Config, Dialect, Input};
use nostr_sansio::{Rate, RequestId};

use crate::harness::*;
use common::{EPOCH, event, filter, note, sized_note};

#[test]
fn one_offer_names_all_matching_subscriptions_and_without_one_a_peer_gets_nothing() {
    let mut node = Node::new(Dialect::Array, Config::default(), &[]);
    for peer in [A, B] {
        node.connect(peer, Default::default());
    }
    node.req(A, "notes", &[r#"{"kinds":[1]}"#]);
    node.req(A, "likes", &[r#"{"kinds":[7]}"#]);
    node.req(A, "all", &["{}"]);
    assert_eq!(node.publish(&note(1)), "offer e1/16 to A as all,notes");
    assert_eq!(node.want(B, note(1).id()), "");
    node.record(A, r#"["CLOSE","notes"]"#);
    assert_eq!(node.want(A, note(1).id()), "serve e1 to A as all");
}

#[test]
fn the_embedder_sets_an_envelope_peers_filters() {
    let mut node = Node::new(Dialect::Envelope, Config::default(), &[]);
    node.connect(A, policy(|p| p.filters = vec![filter(r#"{"kinds":[7]}"#)]));
    assert_eq!([node.publish(&note(1)), node.want(A, note(1).id())], ["", ""]);
    let widen = Input::SetPolicy { link: node.link(A), policy: Default::default() };
    assert_eq!(node.input(widen), "offer e1/16 to A");
}

#[test]
fn the_best_peers_and_an_unknown_one_hear_first_and_the_rest_unless_they_announce() {
    for mut node in Node::each(config(|c| c.fanout = 3), &[H]) {
        for (peer, priority, score) in [(A, 0, 10), (B, 0, 90), (C, 1, -50), (D, 0, 20)] {
            node.join_with(peer, policy(|p| (p.priority, p.score) = (priority, Some(score))));
        }
        assert_eq!(node.publish(&note(1)), "offer e1/16 to C; offer e1/16 to B; offer e1/16 to H");
        node.offer(D, &note(1));
        assert_eq!([node.wait(249), node.wait(1)], ["", "offer e1/16 to A"]);
    }
}

#[test]
fn equal_peers_take_turns_to_hear_first() {
    for mut node in Node::each(config(|c| c.fanout = 1), &[A, B, C]) {
        (0..30).for_each(|n| assert_eq!(count("offer", &node.publish(&note(n))), 1));
        assert!([A, B, C].iter().all(|peer| node.offers.iter().any(|offer| offer.0 == *peer)));
    }
}

#[test]
fn a_raised_budget_reaches_late_peers_but_nobody_is_told_twice() {
    for mut node in Node::each(Config::default(), &[A, B, H]) {
        node.offer_as(H, &note(1), |offer| offer.hops = 2);
        node.frame(H, &note(1));
        assert_eq!(node.offer(B, &note(1)), "");
        assert_eq!(node.join(C), "offer e1/15 to C");
        assert_eq!([node.publish(&note(1)), node.wait(1_000)], ["", ""]);
    }
}

#[test]
fn an_event_out_of_hops_is_served_but_not_offered() {
    for mut node in Node::each(Config::default(), &[H]) {
        node.offer_as(H, &note(1), |offer| offer.hops = 1);
        node.frame(H, &note(1));
        assert_eq!([node.join(A), node.want(A, note(1).id())], ["", "serve e1 to A"]);
    }
}

#[test]
fn a_limit_replays_the_newest_matches_and_leaves_the_subscription_live() {
    let mut node = Node::new(Dialect::Array, Config::default(), &[]);
    for n in [3, 1, 4, 2] {
        node.publish(&event(0, 1, EPOCH + n, &[], &n.to_string()));
    }
    for peer in [A, B] {
        node.connect(peer, Default::default());
    }
    assert_eq!(node.req(A, "s", &[r#"{"limit":2}"#]), "offer e3/16 to A; offer e4/16 to A");
    assert_eq!(node.req(A, "s", &[r#"{"limit":2}"#]), "");
    assert_eq!(node.req(B, "s", &[r#"{"limit":0}"#]), "");
    assert_eq!(node.publish(&note(5)), "offer e5/16 to A; offer e5/16 to B");
}

#[test]
fn a_long_replay_runs_in_slices_and_misses_nothing() {
    for mut node in Node::each(Config::default(), &[]) {
        node.check_rarely();
        node.input(Input::Restore((0..600).map(note).collect()));
        assert!(count("offer", &node.join(A)) <= 256);
        let log = join([node.fetch_all(A), node.wait(10), node.fetch_all(A)]);
        assert_eq!((count("serve", &log), node.state().replays), (600, 0));
    }
}

#[test]
fn a_crowd_of_replays_shares_the_time_of_sixteen() {
    let events = Vec::from_iter((0..2_000).map(note));
    for (peers, left_after_100_ms) in [(16, 0), (640, 640)] {
        let mut node = Node::new(Dialect::Array, Config::default(), &[]);
        node.check_rarely();
        node.input(Input::Restore(events.iter().cloned().collect()));
        for peer in crowd(peers) {
            node.connect(peer, Default::default());
            node.req(peer, "s", &[r#"{"kinds":[7]}"#]);
        }
        node.wait(100);
        assert_eq!(node.state().replays, left_after_100_ms);
        node.wait(3_000);
        assert_eq!(node.state().replays, 0);
    }
}

#[test]
fn a_replay_input_tells_one_peer_even_if_it_has_heard() {
    for mut node in Node::each(Config::default(), &[A, B]) {
        node.learn(&note(1));
        let replay = Input::Replay { request: RequestId(1), peer: A, event: note(1) };
        assert_eq!([node.input(replay.clone()), node.input(replay)], ["offer e1/1 to A"; 2]);
    }
}

#[test]
fn push_applies_only_where_the_dialect_allows_it() {
    let [array, envelope] = Node::each(Config::default(), &[]).map(|mut node| {
        node.join_with(A, policy(|p| p.push = true));
        node.publish(&note(1))
    });
    assert_eq!([array, envelope], ["push e1 to A", "offer e1/16 to A"]);
}

#[test]
fn a_pushed_event_must_match_and_is_passed_on_once() {
    let config = config(|c| c.filters = vec![filter(r#"{"kinds":[1]}"#)]);
    let [mut array, mut envelope] = Node::each(config, &[H]);
    array.join_with(A, policy(|p| p.push = true));
    assert_eq!(array.frame(H, &note(1)), "deliver e1 from H; offer e1/1 to A");
    assert_eq!(array.frame(H, &event(0, 7, EPOCH, &[], "2")), "blame H: OutsideSubscriptions");
    assert_eq!(envelope.frame(H, &note(1)), "blame H: Unsolicited");
}

#[test]
fn a_push_over_budget_counts_as_an_offer() {
    let config = config(|c| c.push_budget = Rate { burst: 1_000, per_second: 1 });
    let mut node = Node::new(Dialect::Array, config, &[H]);
    assert_eq!(
        [1, 2, 3, 3].map(|n| node.frame(H, &sized_note(n, 500))),
        ["deliver e1 from H", "deliver e2 from H", "want e3 from H", "deliver e3 from H"]
    );
}

#[test]
fn an_expired_event_is_not_accepted_served_or_relayed() {
    let e = event(0, 1, EPOCH, &[&["expiration", &(EPOCH + 10).to_string()]], "1");
    for mut node in Node::each(Config::default(), &[A, H]) {
        let mut holder = node.clone();
        node.wait(10_000);
        assert_eq!(node.publish(&e), "refuse: Expired");
        assert_eq!([node.supply(H, &e), node.offer(A, &e)], ["", ""]);

        assert_eq!(count("offer", &holder.publish(&e)), 2);
        holder.wait(10_000);
        assert_eq!([holder.want(A, e.id()), holder.join(B)], ["", ""]);
    }
}

#[test]
fn our_subscriptions_go_out_four_filters_at_a_time_and_never_empty() {
    let mut node = Node::new(Dialect::Array, config(|c| c.filters.clear()), &[H]);
    let mut filters = vec![filter(r#"{"kinds":[1]}"#); 5];
    filters.push(filter(r#"{"authors":[]}"#));
    let subscribe = Input::Subscribe { request: RequestId(9), filters };
    assert_eq!(node.input(subscribe), "req 0 of 4 to H; req 1 of 1 to H");
    assert_eq!(node.connect(A, Default::default()), "req 0 of 4 to A; req 1 of 1 to A");
    node.leave(A);
    assert_eq!(node.input(Input::Cancel { request: RequestId(9) }), "close 0 to H; close 1 to H");
    // Both may have crossed the CLOSE on the way.
    assert_eq!([node.offer(H, &note(1)), node.frame(H, &note(2))], ["", ""]);
}
