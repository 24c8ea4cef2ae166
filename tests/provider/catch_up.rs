//! Catching up from peers' stores.

use std::collections::BTreeSet;
use std::time::Duration;

use nostr_sansio::mesh::{self, GapCause};
use nostr_sansio::provider::{Action, Config};
use nostr_sansio::router::Query;
use nostr_sansio::store::RetentionPolicy;
use nostr_sansio::{Bytes, EventId, Filter, Kind, LinkId, Timestamp, VerifiedEvent};

use crate::net::*;
use common::{EPOCH, event, to_mesh};

const MINUTE: u64 = 60_000;
const ASIDE: u8 = 0xF2;

fn gateway() -> Config {
    let mut config = with_mesh(relay_config());
    (config.share, config.catch_up) = (true, Duration::from_secs(86_400));
    config.store.as_mut().unwrap().retention = vec![RetentionPolicy::new([], 100_000)];
    config
}

fn gateway_with(change: impl FnOnce(&mut Config)) -> Config {
    let mut config = gateway();
    change(&mut config);
    config
}

fn dated(date: u64, n: u64) -> VerifiedEvent {
    event(n % 7, 1, date, &[], &n.to_string())
}

/// Stores events at a node, and lets its cache forget them.
fn fill(net: &mut Net, node: usize, events: &[VerifiedEvent]) {
    events.iter().for_each(|event| net.publish(node, event));
    net.wait(11 * MINUTE);
}

fn stored(net: &Net, node: usize) -> BTreeSet<EventId> {
    let now = Timestamp::from_secs(EPOCH + net.ms() / 1_000);
    let answer = net.node(node).store().unwrap().query(now, &[Filter::new()], None);
    answer.events.iter().map(VerifiedEvent::id).collect()
}

fn ids(events: &[VerifiedEvent]) -> BTreeSet<EventId> {
    events.iter().map(VerifiedEvent::id).collect()
}

/// How often the driver, and how often the subscription, has been told of missing events.
fn gaps(news: &[Action]) -> [usize; 2] {
    let is_absence =
        |a: &&Action| matches!(a, Action::Mesh(mesh::Action::Gap { cause: GapCause::Absence, .. }));
    let is_gap = |a: &&Action| matches!(a, Action::Gap { .. });
    [news.iter().filter(is_absence).count(), news.iter().filter(is_gap).count()]
}

fn aside_bytes(net: &mut Net) -> usize {
    net.take_records()
        .into_iter()
        .filter(|record| record[0] == ASIDE)
        .map(|record| record.len())
        .sum()
}

/// Two halves, 0–1 and 2–3, are apart for 20 minutes in which both publish.
fn partition(config: Config) -> (Net, Vec<VerifiedEvent>) {
    partition_of([config.clone(), config])
}

fn partition_of(halves: [Config; 2]) -> (Net, Vec<VerifiedEvent>) {
    let mut net = Net::new([0, 0, 1, 1].map(|half| halves[half].clone()));
    (0..4).for_each(|node| net.subscribe(node, "{}"));
    (0..3).for_each(|node| net.join(node, node + 1));
    net.part(1, 2);
    let events = Vec::from_iter((0..120).map(|n| dated(EPOCH + 10 * n, n)));
    for (event, node) in events.iter().zip([0, 3].into_iter().cycle()) {
        net.publish(node, event);
        net.wait(10_000);
    }
    net.join(1, 2);
    net.wait(MINUTE);
    (net, events)
}

#[test]
fn after_a_partition_every_node_gets_every_event_once() {
    let (mut net, events) = partition(gateway());
    for node in 0..4 {
        let news = net.take(node);
        let delivered = news.iter().filter(|news| matches!(news, Action::Deliver { .. }));
        assert_eq!((delivered.count(), gaps(&news)), (events.len(), [0, 0]), "node {node}");
        assert_eq!(stored(&net, node), ids(&events));
    }
    aside_bytes(&mut net);
    net.wait(10 * MINUTE);
    assert_eq!(aside_bytes(&mut net), 0, "the telling of news comes to an end");
}

#[test]
fn where_nobody_can_supply_what_a_partition_lost_the_subscription_is_told() {
    let neither = gateway_with(|config| (config.share, config.catch_up) = (false, Duration::ZERO));
    let no_share = gateway_with(|config| config.share = false);
    for halves in [[neither.clone(), neither.clone()], [no_share, neither]] {
        let (mut net, events) = partition_of(halves);
        assert!(stored(&net, 1).len() < events.len());
        assert_eq!([1, 2].map(|node| gaps(&net.take(node))), [[1, 1]; 2]);
    }
}

#[test]
fn what_was_published_to_the_mesh_is_caught_up_without_share() {
    let (net, events) = partition(gateway_with(|config| config.share = false));
    assert!((0..4).all(|node| stored(&net, node) == ids(&events)));
}

#[test]
fn a_node_that_was_away_gets_all_in_bytes_that_follow_the_difference() {
    let events = Vec::from_iter((0..1_500).map(|n| dated(EPOCH - 50 * n, n)));
    let mut net = Net::new([gateway(), gateway()]);
    fill(&mut net, 1, &events);
    net.join(0, 1);
    net.wait(MINUTE);
    assert_eq!(stored(&net, 0), ids(&events));
    let all = aside_bytes(&mut net);

    net.part(0, 1);
    // Too old to be among the newest that a subscription is offered.
    fill(&mut net, 1, &[dated(EPOCH - 70_000, 9_999)]);
    net.join(0, 1);
    net.wait(MINUTE);
    assert_eq!((stored(&net, 0).len(), gaps(&net.take(0))), (1_501, [0, 0]));
    let one = aside_bytes(&mut net);
    assert!(one < 3_000 && all > 100_000, "{one} and {all} bytes");
}

#[test]
#[ignore = "signs and verifies 17,000 events"]
fn a_span_with_more_events_than_one_comparison_holds_is_cut_up() {
    let events = Vec::from_iter((0..17_000).map(|n| dated(EPOCH - n / 100, n)));
    let mut net = Net::new([gateway(), gateway()]);
    fill(&mut net, 1, &events);
    net.join(0, 1);
    net.wait(MINUTE);
    assert_eq!((stored(&net, 0).len(), gaps(&net.take(0))), (events.len(), [0, 0]));
}

/// Its peers' stores reach it only by catching up.
fn quiet_gateway() -> Config {
    gateway_with(|config| config.mesh.as_mut().unwrap().filters[0].limit = Some(0))
}

/// Node 0 has been cut off from node 1, which has stored these events meanwhile.
fn apart(configs: [Config; 2], events: &[VerifiedEvent]) -> Net {
    let mut net = Net::new(configs);
    net.subscribe(0, NEWS);
    net.join(0, 1);
    net.wait(1_000);
    net.part(0, 1);
    fill(&mut net, 1, events);
    net
}

#[test]
fn what_is_missing_from_before_the_span_is_reported_and_not_fetched() {
    let events = [dated(EPOCH, 1), dated(EPOCH - 90_000, 2)];
    let mut net = apart([quiet_gateway(), gateway()], &events);
    net.join(0, 1);
    net.wait(MINUTE);
    assert_eq!((stored(&net, 0), gaps(&net.take(0))), (ids(&events[..1]), [1, 1]));
}

#[test]
fn only_what_may_leave_and_may_come_in_crosses() {
    let deleted = dated(EPOCH, 1);
    let deletion = event(1, 5, EPOCH, &[&["e", &deleted.id().to_hex()]], "");
    let (private, protected) = (event(1, 4, EPOCH, &[], ""), event(1, 1, EPOCH, &[&["-"]], ""));
    let (unwanted, note) = (event(1, 7, EPOCH, &[], ""), dated(EPOCH, 2));
    let mut asker = quiet_gateway();
    asker.mesh.as_mut().unwrap().filters[0].kinds = Some([1, 4].map(Kind::from).into());
    let supplier = gateway_with(|config| {
        let server = config.server.as_mut().unwrap();
        server.private_kinds = [Kind::from(4)].into();
        server.auth_url = "ws://127.0.0.1:1".parse().ok();
    });
    let mut net = Net::new([asker, supplier]);
    net.publish(0, &deletion);
    fill(&mut net, 1, &[deleted, private.clone(), protected, unwanted, note.clone()]);
    net.join(0, 1);
    net.wait(MINUTE);
    assert_eq!(stored(&net, 0), ids(&[deletion, note]));
    let id = private.id().to_bytes();
    assert!(!net.take_records().iter().any(|record| record.windows(32).any(|bytes| bytes == id)));
}

#[test]
fn a_selective_subscriber_catches_up_on_its_own_filter_from_its_start() {
    let topical = |date, topic| event(1, 1, date, &[&["t", topic]], "");
    let events = [topical(EPOCH + 1, "a"), topical(EPOCH + 1, "b"), topical(EPOCH - 1, "a")];
    let mut net = Net::new([gateway_with(|c| c.mesh.as_mut().unwrap().filters.clear()), gateway()]);
    net.subscribe(0, r##"{"#t":["a"],"limit":0}"##);
    fill(&mut net, 1, &events);
    net.join(0, 1);
    net.wait(MINUTE);
    assert_eq!(stored(&net, 0), ids(&events[..1]));
    assert_eq!(gaps(&net.take(0)), [0, 0]);
}

#[test]
fn an_event_that_is_too_large_for_us_is_a_gap_and_costs_no_other() {
    let mut small = quiet_gateway();
    small.mesh.as_mut().unwrap().max_event_bytes = 2_000;
    let sizes = [10, 70_000, 1_500];
    let events = sizes.map(|size| event(1, 1, EPOCH, &[], &"x".repeat(size)));
    for (asker, expected) in [(quiet_gateway(), (3, [0, 0])), (small, (2, [1, 1]))] {
        let mut net = apart([asker, gateway()], &events);
        net.join(0, 1);
        net.wait(MINUTE);
        assert_eq!((stored(&net, 0).len(), gaps(&net.take(0))), expected);
    }
}

#[test]
fn a_catch_up_that_has_stalled_is_resumed() {
    let missed = [dated(EPOCH, 1)];
    let mut net = apart([quiet_gateway(), gateway()], &missed);
    net.join(0, 1);
    net.tamper(|record| (record[0] != ASIDE).then_some(record));
    net.wait(35_000);
    assert_eq!(stored(&net, 0), ids(&[]));
    net.tamper(Some);
    net.wait(60_000);
    assert_eq!(stored(&net, 0), ids(&missed));
}

#[test]
fn a_congested_link_is_answered_once_it_has_drained() {
    let mut net = apart([quiet_gateway(), gateway()], &[dated(EPOCH, 1)]);
    net.join(0, 1);
    // The world numbers its connections from 0, and this is the second.
    let link = LinkId(1);
    net.send(1, to_mesh(mesh::Input::Congested { link }));
    net.wait(10_000);
    assert_eq!(stored(&net, 0).len(), 0);
    net.send(1, to_mesh(mesh::Input::Drained { link }));
    net.wait(10_000);
    assert_eq!(stored(&net, 0).len(), 1);
}

#[test]
fn whichever_message_is_lost_or_damaged_all_arrives_or_a_gap_is_reported() {
    let events = Vec::from_iter((0..3).map(|n| dated(EPOCH, n)));
    let damages: [fn(Bytes) -> Option<Bytes>; 4] = [
        |_| None,
        |record| Some(record.slice(..record.len() - 1)),
        |record| Some(record.slice(..record.len().min(3))),
        |record| Some([&record[..2], &[0xFF; 40]].concat().into()),
    ];
    let mut gaps_seen = 0;
    for (damage, nth) in damages.into_iter().flat_map(|d| (0..14).map(move |nth| (d, nth))) {
        let mut net = apart([quiet_gateway(), gateway()], &events);
        let mut count = 0;
        net.tamper(move |record| {
            count += usize::from(record[0] == ASIDE);
            if record[0] == ASIDE && count == nth + 1 { damage(record) } else { Some(record) }
        });
        net.join(0, 1);
        net.wait(2 * MINUTE);
        let [_, told] = gaps(&net.take(0));
        assert!(told > 0 || stored(&net, 0) == ids(&events), "message {nth}");
        gaps_seen += told;
        assert!(net.ask(0, Query::new([Filter::new()]).with_limit(1)).1 < 1_000);
    }
    assert!(gaps_seen >= 16, "{gaps_seen}");
}
