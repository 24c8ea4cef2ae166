//! The compact dialect between real nodes.

use std::sync::LazyLock;

use nostr_sansio::mesh::{Action, Config, Dialect, DisconnectReason, Input};
use nostr_sansio::wire::compact::{self, Message, Offer};
use nostr_sansio::{Bytes, EventId, LinkId, RequestId, SubscriptionId, VerifiedEvent};

use crate::harness::{DIALECTS, config};
use crate::pair::Net;
use common::*;

const NONE: [&str; 0] = [];

static MANY: LazyLock<Vec<VerifiedEvent>> = LazyLock::new(|| {
    (0..10_010).map(|n| event(n % 50, 1, EPOCH - 600 + n / 17, &[], &n.to_string())).collect()
});

fn defaults<const N: usize>() -> [Config; N] {
    std::array::from_fn(|_| Config::default())
}

fn is_payload(record: &[u8]) -> bool {
    matches!(record[0], 0x83 | 0x84)
}

fn fake_offers(count: u32) -> Message {
    let fake = |n: u32| {
        let mut offer = Offer::of(&MANY[0], 3);
        offer.inventory.event_id =
            EventId::from_byte_array([n.to_le_bytes(); 8].concat().try_into().unwrap());
        offer
    };
    Message::Offer((0..count).map(fake).collect())
}

#[test]
fn a_link_upgrades_only_when_both_ends_show_the_marker() {
    for dialect in DIALECTS {
        for upgrades in [[true, true], [true, false], [false, true], [false, false]] {
            let mut net = Net::new(upgrades.map(|upgrade| config(|c| c.upgrade = upgrade)));
            net.publish(0, &note(1)).unwrap();
            net.connect(0, 1, dialect, 10);
            net.publish(1, &note(2)).unwrap();
            net.run(1_000);
            assert_eq!(
                (net.delivered(1), net.delivered(0)),
                (vec![note(1).id()], vec![note(2).id()])
            );
            assert_eq!(
                net.sent.iter().any(|sent| compact::is_compact(&sent.2)),
                upgrades == [true; 2]
            );
            assert_eq!(net.trouble(), NONE);
        }
    }
}

/// Node 1 stands for release 0.1.0: it sends no marker itself, and that release's is sent for it.
fn with_a_peer_of_version_1(config: Config, dialect: Dialect) -> Net {
    let mut net = Net::new([config, self::config(|c| c.upgrade = false)]);
    let link = net.connect(0, 1, dialect, 10);
    let marker = "nostr-sansio compact=1 max=1048576";
    let record = match dialect {
        Dialect::Array => format!(r#"["CLOSE","{marker}"]"#),
        _ => format!(
            r#"{{"protocol":"nostr.pubsub","version":1,"message":{{"type":"want","event_id":"{:064}","upgrade":"{marker}"}}}}"#,
            0
        ),
    };
    net.input(0, Input::Record { link, record: record.into() });
    net.publish(0, &note(1)).unwrap();
    net.publish(1, &note(2)).unwrap();
    net.run(1_000);
    net
}

#[test]
fn the_link_of_a_peer_that_lists_only_version_1_is_closed() {
    for dialect in DIALECTS {
        for departed in [0, 8] {
            let net =
                with_a_peer_of_version_1(config(|c| c.max_departed_peers = departed), dialect);
            let closed = net.news.iter().filter_map(|(node, action)| match action {
                Action::Disconnect { link, reason, .. } => Some((*node, *link, *reason)),
                _ => None,
            });
            assert_eq!(Vec::from_iter(closed), [(0, LinkId(0), DisconnectReason::OldDialect)]);
            assert_eq!(net.nodes[0].retained_state().links, 0);
            assert_eq!((net.delivered(0), net.delivered(1)), (vec![], vec![]));
            assert_eq!(net.trouble(), NONE);
        }
    }
}

#[test]
fn without_the_upgrade_a_peer_of_version_1_is_spoken_to() {
    for dialect in DIALECTS {
        let net = with_a_peer_of_version_1(config(|c| c.upgrade = false), dialect);
        assert_eq!((net.delivered(1), net.delivered(0)), (vec![note(1).id()], vec![note(2).id()]));
        assert_eq!(net.trouble(), NONE);
    }
}

#[test]
fn the_upgrade_ends_with_the_stream() {
    let mut net = Net::pair(defaults());
    assert_eq!(net.nodes[0].retained_state().compact_links, 1);
    net.gate = |from, _, record| from == 0 || !record.starts_with(br#"["CLOSE""#);
    net.connect(0, 1, Dialect::Array, 10);
    net.clear();
    net.run(15);
    net.publish(0, &note(1)).unwrap();
    assert_eq!(net.nodes[0].retained_state().compact_links, 0);
    assert!(net.sent.last().unwrap().2.starts_with(br#"["INV""#));
}

#[test]
fn a_large_event_crosses_compact_links_and_is_withheld_from_the_others() {
    let small = config(|c| c.max_event_bytes = 70_000);
    let mut net =
        Net::new([Config::default(), Config::default(), config(|c| c.upgrade = false), small]);
    (1..4).for_each(|peer| _ = net.connect(0, peer, Dialect::Array, 10));
    net.run(100);
    net.publish(0, &sized_note(1, 76_000)).unwrap();
    net.publish(0, &sized_note(2, 1 << 20)).unwrap();
    net.run(1_000);
    assert_eq!([1, 2, 3].map(|node| net.delivered(node).len()), [2, 0, 0]);
    assert_eq!(
        net.trouble(),
        ["0 misses 2: TooLargeToSend", "0 misses 3: TooLargeToSend"].repeat(2)
    );
}

#[test]
fn records_out_of_turn_are_refused_and_the_link_goes_on() {
    let sync = |session| Message::Sync {
        session,
        events: 99,
        subscription: SubscriptionId::new("0"),
        payload: vec![0x61].into(),
    };
    let mut old = Net::pair([Config::default(), config(|c| c.upgrade = false)]);
    old.inject(0, &Message::Want(vec![note(1).id()]));
    assert_eq!(old.trouble(), ["0 blames 1: OutOfTurn"]);

    let cases = [
        (vec![fake_offers(257)], "OutOfTurn"),
        (vec![Message::Credit { settled: 1, limit: 9 }], "OutOfTurn"),
        (vec![Message::SyncReply { session: 9, payload: Bytes::new() }], "OutOfTurn"),
        (vec![sync(5), sync(4)], "OutOfTurn"),
        (vec![Message::Event(note(1))], "Unsolicited"),
        (
            vec![Message::Sync {
                session: 9,
                events: 9,
                subscription: SubscriptionId::new("0"),
                payload: vec![0; 60_001].into(),
            }],
            "BadRecord(TooLarge { bytes: 60001, limit: 60000 })",
        ),
    ];
    for (messages, offence) in cases {
        let mut net = Net::pair(defaults());
        net.gate = |from, _, record| from == 1 || record[0] != 0x89;
        net.inject(0, &Message::Ignorable { record_type: 0xf7, body: "later".into() });
        messages.iter().for_each(|message| net.inject(0, message));
        net.publish(1, &note(1)).unwrap();
        net.run(100);
        assert_eq!(net.trouble(), [format!("0 blames 1: {offence}")]);
        assert_eq!(net.delivered(0), [note(1).id()]);
    }
}

#[test]
fn a_peer_that_says_it_lacks_an_event_is_left_at_once() {
    let mut net = Net::pair(defaults());
    net.clear();
    net.inject(0, &Message::Offer(vec![Offer::of(&note(1), 3)]));
    net.run(20);
    assert_eq!(net.said(1, 0), "DontHave");
    assert_eq!(net.trouble(), ["0 blames 1: Unserved"]);
    assert_eq!(net.nodes[0].retained_state().routes, 0);
}

#[test]
fn a_receiver_that_pauses_for_minutes_loses_nothing() {
    let tiny = config(|c| (c.max_cached_events, c.max_offers_per_peer) = (1_000, 300));
    let mut net = Net::pair([tiny.clone(), tiny]);
    net.input(1, Input::PauseFetching);
    let mut waits = 0;
    for event in &MANY[..3_000] {
        net.publish(0, event);
        while net.waiting(0) > 0 {
            waits += 1;
            net.run(if waits <= 5 { 60_000 } else { 50 });
            if waits == 5 {
                assert_eq!(net.delivered(1), []);
                net.input(1, Input::ResumeFetching);
            }
        }
    }
    net.run(5_000);
    assert_eq!((net.delivered(1).len(), net.trouble()), (3_000, vec![]));
    let wants = net.said(1, 0).matches("Want").count();
    assert!(wants < 3_000 / 4, "WANTs are not batched: {wants} records");
}

#[test]
fn an_ignored_offer_does_not_cost_a_peer_its_pins() {
    let mut net = Net::pair([config(|c| c.max_cached_events = 400), Config::default()]);
    net.input(1, Input::Restore([note(1)].into_iter().collect()));
    net.publish(0, &note(1)).unwrap();
    net.run(10_000);
    assert_eq!(net.nodes[0].retained_state().pinned_events, 0);
    let accepted = MANY.iter().take_while(|event| net.publish(0, event).is_some()).count();
    net.run(1_000);
    assert_eq!((accepted, net.delivered(1).len()), (300, 301));
}

#[test]
fn a_cache_smaller_than_a_step_of_credit_does_not_stall() {
    let mut net = Net::pair([config(|c| c.max_cached_events = 4), Config::default()]);
    for event in &MANY[..20] {
        net.publish(0, event);
        while net.waiting(0) > 0 {
            net.run(10);
        }
    }
    net.run(100);
    assert_eq!(net.delivered(1).len(), 20);
    assert!(net.elapsed.as_millis() < 1_000);
}

#[test]
fn caches_that_differ_in_ten_events_resync_in_under_20_kb() {
    for dialect in DIALECTS {
        let mut net = Net::new(defaults::<2>());
        // Spread evenly, which is the worst case: no two fall into one range.
        for (node, lacks) in [(0, 500), (1, 1_501)] {
            let events = MANY[..10_005].iter().enumerate().filter(|(n, _)| n % 2_000 != lacks);
            net.input(node, Input::Restore(events.map(|(_, event)| event.clone()).collect()));
            assert_eq!(net.nodes[node].retained_state().cached_events, 10_000);
        }
        net.connect(0, 1, dialect, 50);
        net.run(2_000);
        assert_eq!((net.delivered(0).len(), net.delivered(1).len()), (5, 5));
        let control = net.sent.iter().filter(|sent| !is_payload(&sent.2));
        let bytes: usize = control.map(|sent| 4 + sent.2.len()).sum();
        println!("{dialect:?}: {bytes} bytes of control traffic");
        assert!(bytes < 20_000);
        assert!(net.nodes.iter().all(|node| node.retained_state().reconciliations == 0));
    }
}

#[test]
fn a_replay_is_whole_however_the_reconciliation_goes() {
    type Gate = fn(usize, usize, &[u8]) -> bool;
    let (open, no_replies): (Gate, Gate) = (|_, _, _| true, |_, _, record| record[0] != 0x89);
    for (theirs, gate) in
        [(0..0, open), (200..900, open), (400..3_000, open), (100..300, no_replies)]
    {
        let mut net = Net::new(defaults::<2>());
        net.input(0, Input::Restore(MANY[..500].iter().cloned().collect()));
        net.input(1, Input::Restore(MANY[theirs.clone()].iter().cloned().collect()));
        net.gate = gate;
        net.connect(0, 1, Dialect::Array, 10);
        net.run(20_000);
        assert_eq!(net.delivered(1).len(), (0..500).filter(|n| !theirs.contains(n)).count());
        assert_eq!(net.delivered(0).len(), theirs.filter(|n| *n >= 500).count());
        assert_eq!(net.trouble(), NONE);
    }
}

fn query(net: &mut Net) -> Option<usize> {
    net.clear();
    net.input(
        0,
        Input::Subscribe { request: RequestId(7), filters: vec![filter(r#"{"kinds":[1]}"#)] },
    );
    net.run(1_000);
    caught_up_after(net)
}

/// How many events were delivered before `CaughtUp`.
fn caught_up_after(net: &Net) -> Option<usize> {
    let at = net.news.iter().position(|(_, action)| matches!(action, Action::CaughtUp { .. }))?;
    Some(
        net.news[..at]
            .iter()
            .filter(|(_, action)| matches!(action, Action::Deliver { .. }))
            .count(),
    )
}

#[test]
fn a_query_ends_when_every_peer_has_replayed() {
    let quiet = |change: fn(&mut Config)| config(|c| (c.filters = vec![], change(c)).1);
    let star = |change| {
        let mut net = Net::new([quiet(|_| {}), quiet(|_| {}), quiet(change)]);
        for (peer, events) in [(1, &MANY[..100]), (2, &MANY[90..120])] {
            net.input(peer, Input::Restore(events.iter().cloned().collect()));
            net.connect(0, peer, Dialect::Array, 10 * peer as u64);
        }
        net.run(100);
        net
    };
    assert_eq!(query(&mut Net::new([quiet(|_| {})])), Some(0));
    assert_eq!(query(&mut star(|_| {})), Some(120));
    assert_eq!(query(&mut star(|c| c.upgrade = false)), None);
    assert_eq!(query(&mut star(|c| c.subscriptions.max_cost_per_peer = 1)), None);
}

/// The publisher, 0, reaches 3 through 1 in 20 ms and through 2 in 50 ms.
fn diamond() -> Net {
    let mut net = Net::new(defaults::<4>());
    for (a, b, ms) in [(1, 3, 10), (0, 1, 10), (0, 2, 25), (2, 3, 25)] {
        net.connect(a, b, Dialect::Array, ms);
    }
    net.run(200);
    net
}

/// Publishes, and returns how many milliseconds the event takes to reach node 3.
fn time_to_arrive(net: &mut Net, event: &VerifiedEvent) -> u64 {
    net.clear();
    net.publish(0, event).unwrap();
    let ms = (1..2_000).find(|_| (net.run(1), !net.delivered(3).is_empty()).1).unwrap();
    net.run(3_000);
    ms
}

#[test]
fn an_author_who_keeps_publishing_is_pushed_along_the_fastest_path() {
    let mut net = diamond();
    assert_eq!([1, 2, 3, 4].map(|n| time_to_arrive(&mut net, &note(n))), [40, 40, 20, 20]);
    assert_eq!(net.sent.iter().filter(|sent| is_payload(&sent.2)).count(), 3);
    assert_eq!(time_to_arrive(&mut net, &event(9, 1, EPOCH, &[], "a new author")), 40);

    net.run(86_500_000);
    assert!(
        net.nodes
            .iter()
            .map(|node| node.retained_state())
            .all(|s| s.leases_held + s.leases_granted == 0)
    );
    assert_eq!(time_to_arrive(&mut net, &note(5)), 40);
}

#[test]
fn a_lease_that_is_not_kept_costs_one_wait_and_then_moves() {
    let mut net = diamond();
    (1..=3).for_each(|n| _ = time_to_arrive(&mut net, &note(n)));
    net.gate = |from, to, record| (from, to) != (1, 3) || !is_payload(record);
    // The other offer comes at 50 ms, the push is waited for 100 ms, and the pull takes 50 ms.
    assert_eq!(time_to_arrive(&mut net, &note(4)), 200);
    assert_eq!(net.said(3, 1), "Lease Offer");
    assert_eq!(time_to_arrive(&mut net, &note(5)), 50);
}

#[test]
fn a_lease_ends_with_its_link() {
    let mut net = diamond();
    (1..=3).for_each(|n| _ = time_to_arrive(&mut net, &note(n)));
    [1, 3].into_iter().for_each(|node| net.input(node, Input::LinkDown { link: LinkId(0) }));
    assert_eq!([4, 5].map(|n| time_to_arrive(&mut net, &note(n))), [100, 50]);
}

#[test]
fn a_peer_holds_a_bounded_number_of_leases() {
    let mut net = Net::pair([config(|c| c.max_leases = 5), Config::default()]);
    (0..20)
        .for_each(|n| net.inject(0, &Message::Lease { author: public_key(n), seconds: u32::MAX }));
    assert_eq!(net.nodes[0].retained_state().leases_granted, 5);
    net.run(86_401_000);
    assert_eq!(net.nodes[0].retained_state().leases_granted, 0);
}
