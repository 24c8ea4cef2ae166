//! Subscribing, asking once and cancelling, between real nodes.

use std::sync::LazyLock;

use nostr_sansio::filter::SubscribeError;
use nostr_sansio::mesh::{Action, Admission, Config, Dialect, Input, Verdict};
use nostr_sansio::wire::compact::Message;
use nostr_sansio::{Filter, LinkId, PeerId, PublicKey, RequestId, VerifiedEvent};

use crate::harness::{self, A, M, Node, config, count, only};
use crate::pair::Net;
use common::*;

const NONE: [&str; 0] = [];
const ASKER: RequestId = RequestId(1);
const MONTH: u64 = 30 * 86_400;
/// The JSON dialect that can subscribe, and the compact one.
const UPGRADES: [bool; 2] = [false, true];

static TOPICAL: LazyLock<Vec<VerifiedEvent>> = LazyLock::new(|| {
    (0..500).map(|n| event(n % 9, 1, EPOCH, &[&["t", "a"]], &n.to_string())).collect()
});

fn topic(name: &str) -> Filter {
    Filter::new().hashtag(name)
}

fn subscribe(filter: Filter) -> Input {
    Input::Subscribe { request: ASKER, filters: vec![filter] }
}

fn query(filter: Filter) -> Input {
    Input::Query { request: ASKER, filters: vec![filter] }
}

fn following(filters: &[Filter], upgrade: bool) -> Config {
    config(|c| (c.filters, c.upgrade) = (filters.to_vec(), upgrade))
}

/// Node 1 has these events cached.
fn pair_with(asker: Config, events: &[VerifiedEvent]) -> Net {
    let mut net = Net::pair([asker, following(&[], true)]);
    net.input(1, Input::Restore(events.iter().cloned().collect()));
    net
}

fn tally(net: &Net, is_it: fn(&Action) -> bool) -> usize {
    net.news.iter().filter(|(node, action)| *node == 0 && is_it(action)).count()
}

fn answers(net: &Net) -> usize {
    tally(net, |action| matches!(action, Action::Answer { request: ASKER, .. }))
}

fn is_caught_up(net: &Net) -> bool {
    tally(net, |action| matches!(action, Action::CaughtUp { request: ASKER, .. })) == 1
}

#[test]
fn a_cancel_never_gets_an_honest_peer_charged() {
    let endings = [Input::Cancel { request: ASKER }, subscribe(topic("b"))];
    for (upgrade, standing) in
        [(false, vec![]), (true, vec![]), (false, vec![topic("c")]), (true, vec![topic("c")])]
    {
        for (after_ms, ending) in [5, 15, 25, 45, 65].into_iter().zip(endings.iter().cycle()) {
            let mut net = pair_with(following(&standing, upgrade), &TOPICAL);
            net.input(0, subscribe(topic("a")));
            net.run(after_ms);
            net.input(0, ending.clone());
            net.run(300_000);
            assert_eq!(net.trouble(), NONE, "after {after_ms} ms");
            assert_eq!(net.nodes[0].retained_state().routes, 0);
        }
    }
}

#[test]
fn a_cancel_stops_the_asking_and_excuses_a_peer_that_then_falls_silent() {
    for upgrade in UPGRADES {
        let mut net = pair_with(following(&[], upgrade), &TOPICAL);
        net.gate = |_, _, record| !record.starts_with(b"[\"EVENT") && record[0] != 0x83;
        net.input(0, subscribe(topic("a")));
        net.run(60);
        // A compact link starts with 8 KiB in flight.
        assert_eq!(net.nodes[0].retained_state().open_requests, if upgrade { 24 } else { 64 });
        net.input(0, Input::Cancel { request: ASKER });
        net.clear();
        net.run(300_000);
        let is_want = |record: &[u8]| record.starts_with(b"[\"WANT") || record[0] == 0x82;
        assert!(!net.sent.iter().any(|(.., record)| is_want(record)));
        assert_eq!(net.trouble(), NONE);
    }
}

#[test]
fn a_cancel_excuses_nothing_that_is_still_subscribed_to() {
    for mut node in Node::each(Config::default(), &[M]) {
        node.input(subscribe(Filter::new()));
        node.offer(M, &note(1));
        node.input(Input::Cancel { request: ASKER });
        assert_eq!(only("blame", &node.wait(300_000)), "blame M: Unserved");
    }
}

#[test]
fn what_was_offered_is_served_after_its_subscription_has_closed() {
    let mut net = pair_with(following(&[], true), &TOPICAL[..2]);
    net.input(0, Input::PauseFetching);
    net.input(0, subscribe(Filter::new().id(TOPICAL[0].id())));
    net.run(100);
    net.input(0, Input::Cancel { request: ASKER });
    net.run(100);
    net.clear();
    net.inject(1, &Message::Want(vec![TOPICAL[0].id(), TOPICAL[1].id()]));
    assert_eq!(net.said(1, 0), "Event DontHave");
}

#[test]
fn an_event_that_is_offered_at_the_end_of_its_time_is_kept_while_it_may_be_asked_for() {
    let mut node = Node::new(Dialect::Array, Config::default(), &[]);
    node.publish(&note(1));
    node.wait(599_000);
    assert_eq!(node.join(A), "offer e1/16 to A");
    node.wait(120_000);
    assert_eq!([node.want(A, note(1).id()), node.join(harness::B)], ["serve e1 to A", ""]);
    node.wait(10_000);
    assert_eq!(node.state().cached_events, 0);
}

#[test]
fn a_peer_that_we_kept_waiting_need_not_have_kept_the_event() {
    for mut node in Node::each(Config::default(), &[A]) {
        node.input(Input::PauseFetching);
        node.offer(A, &note(1));
        node.wait(700_000);
        assert_eq!(node.input(Input::ResumeFetching), "want e1 from A");
        assert_eq!(only("blame", &node.wait(300_000)), "");
    }
}

#[test]
fn a_query_fetches_what_we_no_longer_hold_with_no_second_delivery() {
    for (upgrade, publisher) in [(false, 0), (false, 1), (true, 0), (true, 1)] {
        let mut net = Net::pair([
            config(|c| (c.max_cached_events, c.upgrade) = (8, upgrade)),
            Config::default(),
        ]);
        for n in 0..20 {
            net.publish(publisher, &note(n)).unwrap();
            net.run(100);
        }
        // The publisher has dropped it, or the receiver has.
        assert!(net.nodes[0].cached_events().all(|event| *event != note(0)));
        for _ in 0..2 {
            net.clear();
            net.input(0, query(Filter::new().ids([note(0).id(), note(19).id()])));
            net.run(1_000);
            assert_eq!(
                (answers(&net), net.delivered(0).len(), is_caught_up(&net)),
                (2, 0, upgrade)
            );
            assert!(
                net.trouble().is_empty()
                    && net.nodes[0].cached_events().all(|event| *event != note(0))
            );
        }
    }
}

#[test]
fn a_query_gets_what_both_sides_hold_though_reconciling_spares_the_offers() {
    let mut net = pair_with(following(&[], true), &TOPICAL[..100]);
    net.input(0, Input::Restore(TOPICAL[..90].iter().cloned().collect()));
    net.input(0, query(topic("a")));
    net.run(1_000);
    assert!(net.said(1, 0).starts_with("Sync") && is_caught_up(&net));
    assert_eq!((answers(&net), net.said(1, 0).matches("Event").count()), (100, 10));
}

#[test]
fn repeated_queries_are_slowed_by_the_repeat_budget_but_never_left_unserved() {
    let mut net = Net::pair([following(&[], true), config(|c| c.repeat_budget.burst = 0)]);
    net.publish(1, &sized_note(1, 60_000)).unwrap();
    let ms_to_answer = [(); 3].map(|()| {
        net.clear();
        net.input(0, query(Filter::new()));
        (1..100).find(|_| (net.run(20), answers(&net) == 1).1).unwrap() * 20
    });
    assert!(ms_to_answer[1] < 100 && ms_to_answer[2] > 900, "{ms_to_answer:?}");
    net.run(300_000);
    assert_eq!(net.trouble(), NONE);
}

/// The asker, 0, is between a store, 1, and a bystander, 2.
fn line(upgrade: bool) -> Net {
    let mut net = Net::new([(); 3].map(|()| following(&[Filter::new()], upgrade)));
    net.connect(0, 1, Dialect::Array, 10);
    net.connect(0, 2, Dialect::Array, 10);
    net.run(100);
    net
}

#[test]
fn an_answer_goes_to_the_asker_only() {
    for (upgrade, age) in [(false, MONTH), (true, MONTH), (true, 0)] {
        let mut net = line(upgrade);
        net.input(0, query(topic("a")));
        net.run(20);
        for n in 0..100 {
            let event = event(1, 1, EPOCH - age, &[&["t", "a"]], &n.to_string());
            net.input(1, Input::Replay { request: RequestId(0), peer: PeerId(0), event });
        }
        net.run(5_000);
        // Nor does either node offer them to a peer that comes later.
        net.connect(1, 2, Dialect::Array, 10);
        net.connect(0, 2, Dialect::Array, 10);
        net.run(5_000);
        assert_eq!((answers(&net), net.delivered(2).len()), (100, 0));
    }
}

#[test]
fn a_query_holds_back_nothing_that_has_hops_left() {
    for mut node in Node::each(Config::default(), &[A, harness::B]) {
        node.input(query(Filter::new()));
        let old = |n: u64| event(1, 1, EPOCH - MONTH, &[], &n.to_string());
        assert_eq!(node.supply(A, &old(1)), "deliver e1 from A; answer e1; offer e1/15 to B");
        node.offer_as(A, &old(2), |offer| offer.hops = 1);
        assert_eq!(node.frame(A, &old(2)), "deliver e2 from A; answer e2");
        node.input(Input::Cancel { request: ASKER });
        assert_eq!(node.supply(A, &old(3)), "deliver e3 from A; offer e3/15 to B");
    }
}

fn strangers(count: u32) -> impl Iterator<Item = PublicKey> {
    (0..count).map(|n| {
        let mut key = [7; 32];
        key[..4].copy_from_slice(&n.wrapping_mul(0x9e37_79b9).to_be_bytes());
        PublicKey::from_byte_array(key)
    })
}

#[test]
fn a_subscription_to_thousands_of_authors_is_split_to_fit_the_records() {
    for (upgrade, authors) in [(false, 978), (false, 3_000), (true, 3_000)] {
        let mut net = pair_with(following(&[], upgrade), &TOPICAL[..9]);
        net.input(
            0,
            subscribe(Filter::new().authors(strangers(authors - 8).chain((0..8).map(public_key)))),
        );
        net.run(1_000);
        assert_eq!((net.delivered(0).len(), is_caught_up(&net)), (8, upgrade));
        assert!(
            net.trouble().is_empty() && net.sent.iter().all(|(.., record)| record.len() <= 65_525)
        );
    }
}

#[test]
fn a_filter_that_cannot_be_split_to_fit_is_refused_for_the_right_reason() {
    let mut node = Node::new(Dialect::Array, Config::default(), &[A]);
    for (filter, error) in [
        (topic(&"x".repeat(70_000)), SubscribeError::TooLarge),
        (Filter::new().authors(strangers(70_000)), SubscribeError::TooCostly),
    ] {
        assert_eq!(node.input(subscribe(filter)), format!("refuse: {error:?}"));
    }
}

fn refusals(net: &Net) -> Vec<(PeerId, Option<RequestId>)> {
    let refusals = net.news.iter().filter_map(|news| match news {
        (0, Action::Refused { peer, request, .. }) => Some((*peer, *request)),
        _ => None,
    });
    refusals.collect()
}

#[test]
fn the_embedder_is_told_when_a_peer_refuses() {
    let strict = config(|c| c.subscriptions.max_subscriptions_per_peer = 1);
    let mut net = Net::pair([Config::default(), strict]);
    net.input(1, Input::Congested { link: LinkId(0) });
    net.input(0, subscribe(topic("a")));
    net.run(1_000);
    net.input(1, Input::Drained { link: LinkId(0) });
    net.run(1_000);
    assert_eq!((refusals(&net), is_caught_up(&net)), (vec![(PeerId(1), Some(ASKER))], false));

    // On a link that comes up later too, and for the standing subscription.
    net.connect(0, 1, Dialect::Array, 10);
    net.run(100);
    assert_eq!(refusals(&net).len(), 2);
    for dialect in harness::DIALECTS {
        let mut net =
            Net::new([Config::default(), config(|c| c.subscriptions.max_cost_per_peer = 1)]);
        net.connect(0, 1, dialect, 10);
        net.run(1_000);
        assert_eq!(refusals(&net), [(PeerId(1), None)]);
    }
}

#[test]
fn a_query_catches_up_over_an_upgraded_envelope_link() {
    // Before the upgrade, during the link's replay, and long after it.
    for (after_ms, expected) in [(0, 100), (25, 100), (5_000, 0)] {
        let mut net = Net::new([Config::default(), Config::default()]);
        net.input(1, Input::Restore(TOPICAL[..100].iter().cloned().collect()));
        net.connect(0, 1, Dialect::Envelope, 10);
        net.run(after_ms);
        net.input(0, query(topic("a")));
        (0..1_000).find(|_| is_caught_up(&net) || (net.run(1), false).1).unwrap();
        assert_eq!((net.delivered(0).len(), answers(&net)), (100, expected));
    }
}

#[test]
fn dismissals_stand_except_for_events_that_a_new_subscription_matches() {
    let events = [["t", "a"], ["t", "b"]]
        .map(|tag| event(1, 1, EPOCH, &[&tag], if tag[1] == "a" { "1" } else { "2" }));
    for mut node in Node::each(config(|c| c.admission = Admission::Delegated), &[A]) {
        for event in &events {
            node.supply(A, event);
            node.input(Input::Verdict {
                request: node.admits.last().unwrap().0,
                verdict: Verdict::Dismissed,
            });
        }
        node.input(subscribe(Filter::new().author(public_key(2))));
        assert_eq!(events.each_ref().map(|event| node.offer(A, event)), ["", ""]);
        node.input(subscribe(topic("b")));
        assert_eq!(events.each_ref().map(|event| node.offer(A, event)), ["", "want e2 from A"]);
        assert_eq!(node.frame(A, &events[1]), "admit e2 from A");
        node.input(Input::Verdict {
            request: node.admits.last().unwrap().0,
            verdict: Verdict::Dismissed,
        });
        assert_eq!((node.offer(A, &events[1]), node.state().dismissed_ids), (String::new(), 2));
    }
}

#[test]
fn a_frame_that_is_dismissed_beforehand_settles_its_request_and_goes_no_further() {
    for mut node in Node::each(Config::default(), &[A, harness::B]) {
        node.offer(A, &note(1));
        node.input(Input::Dismiss { event: note(1) });
        let log =
            node.input(Input::Frame { link: node.link(A), event: note(1) }) + &node.wait(300_000);
        assert_eq!(
            (count("deliver", &log) + count("blame", &log), node.state().open_requests),
            (0, 0)
        );
    }
}
