//! Mixed events, split with overlap over a store, a mesh peer and two relays, one of which hangs.

use std::time::Duration;

use nostr_sansio::nostr::filter::SingleLetterTag;
use nostr_sansio::provider::{Config, Input, Provider};
use nostr_sansio::router::{FetchOutcome, Query};
use nostr_sansio::{Event, Filter, RequestId, VerifiedEvent};
use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use crate::net::{Net, relay_config, relay_source, with_mesh, with_relay};
use common::naive::{deletes, is_expired, replaces, scan};
use common::{EPOCH, mixed, seeded};

const APP: usize = 0;
const PEER: usize = 1;
const RELAY: usize = 2;
const HUNG: usize = 3;
const DEADLINE_MS: u64 = 2_000;

/// Each condition comes from one of the events, so that most filters match something.
fn any_filter(events: &[Event]) -> impl Strategy<Value = Filter> {
    let some = |chance| weighted(chance, vec(any::<Index>(), 1..6));
    let one = || weighted(0.2, any::<Index>());
    let limit = weighted(0.7, select(vec![0, 1, 2, 5, 20, 100, 600]));
    (some(0.1), some(0.25), some(0.5), some(0.2), one(), one(), limit).prop_map(
        |(ids, authors, kinds, tagged, since, until, limit)| {
            let pick = |list: Vec<Index>| list.into_iter().map(|index| index.get(events));
            let mut filter = Filter { limit, ..Filter::new() };
            filter.ids = ids.map(|list| pick(list).map(|event| event.id).collect());
            filter.authors = authors.map(|list| pick(list).map(|event| event.pubkey).collect());
            filter.kinds = kinds.map(|list| pick(list).map(|event| event.kind).collect());
            filter.since = since.map(|index| index.get(events).created_at);
            filter.until = until.map(|index| index.get(events).created_at);
            let tags =
                tagged.into_iter().flat_map(pick).flat_map(|event| event.tags.iter().take(3));
            for tag in tags.map(|tag| tag.as_slice()).filter(|tag| tag.len() > 1 && tag[0] == "p") {
                filter = filter.custom_tag(SingleLetterTag::from_byte(b'p').unwrap(), &tag[1]);
            }
            filter
        },
    )
}

/// Gives each event to some of the four, and returns those that a query can reach.
fn split<'a>(net: &mut Net, verified: &[VerifiedEvent], all: &'a [Event]) -> Vec<&'a Event> {
    let mut reachable = Vec::new();
    let mut in_store = Vec::new();
    for (event, plain) in verified.iter().zip(all) {
        let holders = 1 + event.id().as_bytes()[31] % 15;
        let holds = |node: usize| holders >> node & 1 == 1;
        // Only what is stored here bears on a query that does not ask for it.
        let outdates = all.iter().any(|other| replaces(plain, other) || deletes(plain, other));
        let is_stored = outdates || holds(APP);
        in_store.extend(is_stored.then(|| event.as_json()));
        for node in [PEER, RELAY, HUNG].into_iter().filter(|&node| holds(node)) {
            net.publish(node, event);
        }
        let can_come = holds(RELAY) || holds(PEER);
        // Neither gives a stranger a message.
        let is_private = event.is_protected() || event.kind().as_u16() == 4;
        if is_stored || can_come && !is_private {
            reachable.push(plain);
        }
    }
    let export = format!(r#"{{"version":1,"events":[{}]}}"#, in_store.join(","));
    net.send(APP, Input::Restore { request: RequestId(0), json: export.into() });
    let is_current = |event: &&Event| {
        let is_outdated = reachable.iter().any(|r| replaces(r, event) || deletes(r, event));
        !is_outdated && !is_expired(event, EPOCH) && !event.kind.is_ephemeral()
    };
    reachable.iter().copied().filter(is_current).collect()
}

#[test]
fn queries_equal_a_naive_scan_and_name_the_hung_relay() {
    let verified = mixed::events();
    let all: Vec<Event> = verified.iter().map(Event::from).collect();
    let mut app = with_relay(with_relay(with_mesh(relay_config()), RELAY), HUNG);
    app.keep = false;
    let mut net = Net::new([app, with_mesh(Config::default()), relay_config(), relay_config()]);
    let reachable = split(&mut net, &verified, &all);
    assert!((all.len() / 2..all.len() * 19 / 20).contains(&reachable.len()));
    net.hang(HUNG);
    net.join(APP, PEER);
    net.wait(1_000);

    let mut runner = TestRunner::new(seeded(0));
    let queries = (vec(any_filter(&all), 1..4), weighted(0.3, 1..200_usize));
    let (mut answered, mut only_there) = (0, [0; 3]);
    for _ in 0..120 {
        let (filters, limit) = queries.new_tree(&mut runner).unwrap().current();
        let mut query =
            Query::new(filters.clone()).with_timeout(Duration::from_millis(DEADLINE_MS));
        query.limit = limit;
        let (report, ms) = net.ask(APP, query);
        let ids: Vec<_> = report.events.iter().map(|found| found.event.id()).collect();
        let expected: Vec<_> = scan(&reachable, &filters, limit).iter().map(|e| e.id).collect();
        assert_eq!(ids, expected, "{filters:?}, {limit:?}");
        assert!(ms <= DEADLINE_MS);
        if !ids.is_empty() {
            let mut missing = report.missing().map(|fetch| (fetch.source, &fetch.outcome));
            assert!(missing.any(|each| each == (relay_source(HUNG), &FetchOutcome::TimedOut)));
            answered += 1;
        }
        let sources = [Provider::STORE, Provider::MESH, relay_source(RELAY)];
        for (source, count) in sources.into_iter().zip(&mut only_there) {
            let sole = report.events.iter().filter(|found| found.provenance.len() == 1);
            *count += sole.filter(|found| found.provenance[0].source == source).count();
        }
    }
    println!("{answered} of 120 queries had events; found at one source only: {only_there:?}");
    assert!(answered > 60 && only_there.iter().all(|&count| count > 100));
    net.node(APP).check_invariants();
    assert_eq!(net.node(APP).retained_state().router.requests, 0);
}
