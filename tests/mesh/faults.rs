//! Sequences in which other meshes lose events, blame the wrong peer or do unbounded work.

use nostr_sansio::mesh::{Admission, Config, Dialect};

use crate::harness::*;
use common::{note, sized_note};

#[test]
fn all_32_peers_hear_of_each_of_1000_events() {
    let events: Vec<_> = (0..1_000).map(note).collect();
    for mut node in Node::each(Config::default(), &crowd(32).collect::<Vec<_>>()) {
        node.check_rarely();
        events.iter().for_each(|event| drop(node.publish(event)));
        node.wait(5_000);
        assert_eq!(node.offers.len(), 32_000);
        node.offers.sort();
        node.offers.dedup();
        assert_eq!(node.offers.len(), 32_000);
    }
}

#[test]
fn a_lie_about_the_size_is_blamed_on_the_liar_alone() {
    let e = note(1);
    for mut node in Node::each(Config::default(), &[H, M]) {
        assert_eq!(node.offer_as(M, &e, |offer| offer.payload_bytes += 1), "want e1 from M");
        assert_eq!(node.offer(H, &e), "");
        assert_eq!(node.frame(M, &e), "blame M: NotAsAnnounced; want e1 from H");
        assert_eq!(only("deliver", &node.frame(H, &e)), "deliver e1 from H");
        assert_eq!((node.seen(H).score, node.seen(M).score), (20, -40));
        assert_eq!(node.wait(200_000), "");
    }
}

#[test]
fn three_silent_peers_cost_time_but_not_the_event() {
    let e = note(1);
    for mut node in Node::each(Config::default(), &[A, B, C, H]) {
        for peer in [A, B, C] {
            node.offer(peer, &e);
        }
        assert_eq!(count("want", &node.wait(1_100)), 2);
        assert_eq!(node.offer(H, &e), "");
        assert_eq!(only("want", &node.wait(500)), "want e1 from H");
        assert_eq!(node.frame(H, &e), "deliver e1 from H");
    }
}

#[test]
fn a_flood_of_fake_offers_leaves_another_peers_request_alone() {
    let e = note(1);
    for mut node in Node::each(Config::default(), &[H, M]) {
        node.check_rarely();
        assert_eq!(node.offer(H, &e), "want e1 from H");
        assert_eq!(count("want", &join((0..4_096).map(|n| node.offer_fake(M, &e, n)))), 64);
        assert_eq!(only("deliver", &node.frame(H, &e)), "deliver e1 from H");
        node.wait(30_000);
        assert_eq!(node.seen(M).score, -100);
        assert_eq!(node.seen(H).samples, 1);
    }
}

#[test]
fn an_event_served_with_one_hop_is_relayed_once_an_offer_gives_it_more() {
    let e = note(1);
    for mut node in Node::each(Config::default(), &[A, H, M]) {
        node.offer_as(M, &e, |offer| offer.hops = 1);
        let mut offered_meanwhile = node.clone();
        assert_eq!(node.frame(M, &e), "deliver e1 from M");
        assert_eq!(node.offer(H, &e), "offer e1/15 to A");

        offered_meanwhile.offer(H, &e);
        assert_eq!(offered_meanwhile.frame(M, &e), "deliver e1 from M; offer e1/15 to A");
    }
}

#[test]
fn an_offer_does_not_silence_our_own_publication() {
    for mut node in Node::each(Config::default(), &[H, M]) {
        node.offer(M, &note(1));
        assert_eq!(node.publish(&note(1)), "offer e1/16 to H");
    }
}

#[test]
fn every_event_of_a_burst_can_be_fetched_or_was_refused_as_busy() {
    let events: Vec<_> = (0..2_000).map(note).collect();
    for (cache, refusals) in [(16_384, 0), (1_024, 1)] {
        for mut node in Node::each(config(|c| c.max_cached_events = cache), &[H]) {
            node.check_rarely();
            let mut log = Vec::new();
            for event in &events {
                if node.publish(event) == "refuse: Busy" {
                    log.push(node.fetch_all(H));
                    assert_eq!(count("refuse", &node.publish(event)), 0);
                }
            }
            let log = join([join(log), node.fetch_all(H)]);
            assert_eq!(["serve", "ready", "gap"].map(|v| count(v, &log)), [2_000, refusals, 0]);
        }
    }
}

#[test]
fn a_larger_hop_budget_is_capped_and_not_punished() {
    let e = note(1);
    for mut node in Node::each(config(|c| c.max_hops = 4), &[A, H]) {
        assert_eq!(node.offer_as(H, &e, |offer| offer.hops = 255), "want e1 from H");
        assert_eq!(node.frame(H, &e), "deliver e1 from H; offer e1/3 to A");
    }
}

#[test]
fn repeated_wants_draw_a_bounded_amount() {
    for (dialect, size) in [(Dialect::Envelope, 1_000_000), (Dialect::Array, 60_000)] {
        let (mut node, e) = (Node::new(dialect, Config::default(), &[M]), sized_note(1, size));
        node.publish(&e);
        let served = count("serve", &join((0..100).map(|_| node.want(M, e.id()))));
        assert_eq!(served, 1 + (2 << 20) / size);
    }
}

#[test]
fn an_unsolicited_megabyte_is_refused_before_its_event_is_parsed() {
    // Had it been parsed, the blame would be for the missing fields.
    let not_an_event = format!(r#"{{"content":"{}"}}"#, "x".repeat(1_000_000));
    let [mut array, mut envelope] = Node::each(Config::default(), &[M]);
    assert_eq!(envelope.frame_as(M, &note(1), &not_an_event), "blame M: Unsolicited");
    let refusal = array.frame_as(M, &note(1), &not_an_event);
    assert!(refusal.starts_with("blame M: BadRecord(TooLarge"), "{refusal}");
}

#[test]
fn a_repeated_frame_is_verified_at_most_once() {
    let e = note(1);
    for admission in [Admission::Inline, Admission::Delegated] {
        for mut node in Node::each(config(|c| c.admission = admission), &[M]) {
            node.supply(M, &e);
            // Had a repeat been verified, the blame would be for its signature.
            let repeat = if node.dialect == Dialect::Array { "" } else { "blame M: Unsolicited" };
            assert_eq!(node.frame(M, &e), repeat);
            assert_eq!(node.frame_as(M, &e, &forged(&e)), repeat);
        }
    }
}

#[test]
fn search_filters_are_capped_by_cost() {
    let mut node = Node::new(Dialect::Array, Config::default(), &[M]);
    let search = r#"{"search":"needle"}"#;
    assert_eq!(node.req(M, "many", &[search; 16]), "refuse M: TooCostly");
    let log = join((0..60).map(|n| node.req(M, &n.to_string(), &[search])));
    assert_eq!(count("refuse M: TooCostly", &log), 53);
}

#[test]
fn newcomers_are_refused_visibly_and_push_nobody_out() {
    for mut node in Node::each(Config::default(), &[H]) {
        node.check_rarely();
        crowd(1_023).for_each(|peer| assert_eq!(node.join(peer), ""));
        assert_eq!(node.connect(M, Default::default()), "disconnect 1024: TooManyPeers");
        assert_eq!(node.mesh.subscriptions().subscriptions(H).len(), 1);
    }
}

#[test]
fn every_peer_that_may_connect_may_subscribe() {
    for mut node in Node::each(config(|c| c.max_peers = 1_025), &[H]) {
        node.check_rarely();
        crowd(1_024).for_each(|peer| assert_eq!(node.join(peer), ""));
        assert_eq!(node.mesh.subscriptions().stats().peers, 1_025);
    }
}

#[test]
fn an_error_quotes_only_a_short_excerpt() {
    let [mut array, mut envelope] = Node::each(Config::default(), &[M]);
    let wrap =
        |message| format!(r#"{{"protocol":"nostr.pubsub","version":1,"message":{message}}}"#);
    let (long, huge) = ("x".repeat(60_000), "x".repeat(1_000_000));
    for blame in [
        envelope.record(M, wrap(format!(r#"{{"type":"want","event_id":"{huge}"}}"#))),
        envelope.record(M, wrap(format!(r#"{{"type":"{huge}"}}"#))),
        envelope.record(M, format!(r#""{huge}""#)),
        array.record(M, format!(r#"["WANT","{long}"]"#)),
        array.record(M, format!(r#"["{long}"]"#)),
        array.record(M, format!(r#"["REQ","s",{{"{long}":1}}]"#)),
    ] {
        assert!(blame.starts_with("blame M: BadRecord") && blame.len() < 256, "{blame}");
    }
}
