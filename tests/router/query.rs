//! Historical queries.

use std::time::Duration;

use nostr_sansio::filter::{Decision, EventRule};
use nostr_sansio::router::FetchOutcome::{
    Complete, CutShort, Failed, Interrupted, TimedOut, WindowEnded,
};
use nostr_sansio::router::{
    Action, Answer, Config, Input, Query, Refusal, Role, Route, Router, SourceKind, SourceRule,
};
use nostr_sansio::{Excerpt, RequestId, Seed, SourceId, VerifiedEvent};
use serde_json::Value;

use crate::harness::{Harness, REQUEST, dropping, events, outcomes, query, relay};
use common::{self, event, filter, public_key, sign};

/// Newest first.
fn notes(count: u64) -> Vec<VerifiedEvent> {
    (0..count).map(|n| event(1, 1, 1_000 - n, &[], "")).collect()
}

#[test]
#[ignore = "needs the outside data"]
fn the_default_priorities_match_the_outside_data() {
    let vectors = common::outside::vectors();
    let best_first = [
        ("localIndex", SourceKind::LocalIndex),
        ("fipsEndpoint", SourceKind::FipsEndpoint),
        ("peer", SourceKind::Peer),
        ("relay", SourceKind::Relay),
    ];
    for (name, kind) in best_first {
        assert_eq!(vectors["routeDefaults"]["expectedPriorities"][name], kind.default_priority());
    }
    let routes = [3, 1, 0, 2].map(|n| Route::new(SourceId(n), best_first[n as usize].1));
    let mut harness = Harness::new(routes);
    harness.ask(query("{}"));
    harness.tick();
    assert_eq!(outcomes(&harness.take_report()), [0, 1, 2, 3].map(|n| (n, TimedOut)));
}

/// The vector's routes are replicas, which here takes a dataset name.
#[test]
#[ignore = "needs the outside data"]
fn the_routed_query_of_the_outside_data_holds() {
    let vectors = common::outside::vectors();
    let case = &vectors["routedQueryCase"];
    let list = |value: &Value| value.as_array().unwrap().clone();
    let (specs, mut routes, mut rules) = (list(&case["routes"]), Vec::new(), Vec::new());
    for (source, spec) in (0..).map(SourceId).zip(&specs) {
        let kind = match spec["route"]["kind"].as_str().unwrap() {
            "relay" => SourceKind::Relay,
            "fips" => SourceKind::FipsEndpoint,
            _ => SourceKind::Peer,
        };
        let priority =
            spec["route"]["priority"].as_i64().map_or(kind.default_priority(), |p| p as i32);
        routes.push(Route::new(source, kind).with_dataset("default").with_priority(priority));
        let priority = spec["policyDecision"]["priority"].as_i64().unwrap() as i32;
        let decision = match spec["policyDecision"]["reason"].as_str() {
            Some(reason) => Decision::Throttle { priority, reason: Excerpt::new(reason) },
            None => Decision::Allow { priority },
        };
        rules.push(SourceRule::new(decision).with_source(source));
    }
    let mut harness = Harness::with(routes, |config| config.policy.sources = rules);
    let query = Query::new(list(&case["filters"]).iter().map(|f| filter(&f.to_string())));
    harness.ask(query.with_limit(case["limit"].as_u64().unwrap() as usize));
    while let Some(&source) = harness.asked().first() {
        let json = |name: &Value| vectors["events"][name.as_str().unwrap()].to_string();
        let names = list(&specs[source as usize]["events"]);
        let held: Vec<_> =
            names.iter().map(|n| VerifiedEvent::from_json(json(n)).unwrap()).collect();
        harness.answer(source, &held, Complete);
    }
    let report = harness.take_report();
    let asked: Value =
        report.fetches().map(|f| specs[f.source.0 as usize]["route"]["id"].clone()).collect();
    assert_eq!(asked, case["expectedAttempts"]);
    assert_eq!(
        Value::from_iter(events(&report).iter().map(|e| e.id().to_hex())),
        case["expectedEvents"]
    );
}

#[test]
fn a_source_that_hangs_is_named_at_the_deadline() {
    let (notes, mut harness) = (notes(2), Harness::new([1, 2, 3].map(relay)));
    harness.ask(query("{}").with_timeout(Duration::from_secs(2)));
    let (hung, _) = harness.fetches[&1];
    harness.answer(2, &[], Complete);
    harness.ms = 800;
    harness.answer(3, &notes, Complete);
    harness.tick();
    let report = harness.take_report();
    assert_eq!((harness.ms, harness.asked(), events(&report)), (2_000, vec![], notes.clone()));
    assert_eq!(outcomes(&report), [(1, TimedOut), (2, Complete), (3, Complete)]);
    assert!(!report.is_complete() && report.missing().map(|fetch| fetch.source.0).eq([1]));

    // Its late answer is not taken for one to a new request with the same ID.
    harness.ask(query("{}"));
    harness.send(Answer::Events { attempt: hung, events: notes });
    harness.send(Answer::Fetched { attempt: hung, outcome: Complete });
    assert_eq!(harness.router.retained_state().fetched_events, 0);
    assert_eq!(harness.send(Input::Cancel { request: REQUEST }).len(), 3);
    harness.assert_idle();
}

#[test]
fn replicas_take_turns_until_one_is_complete() {
    let replica = |n: u64| relay(n).with_dataset("archive").with_priority(-(n as i32));
    let (notes, mut harness) = (notes(2), Harness::new([6, 5, 4, 3, 2, 1].map(replica)));
    harness.ask(query("{}").with_timeout(Duration::from_secs(6)));
    harness.tick();
    assert_eq!((harness.ms, harness.asked()), (1_000, vec![2]), "each gets its share of the time");
    let (attempt, _) = harness.fetches.remove(&2).unwrap();
    harness.send(Answer::Failed { attempt, reason: Excerpt::new("down") });
    harness.answer(3, &notes[1..], CutShort);
    harness.answer(4, &notes, WindowEnded);
    harness.answer(5, &[], Complete);
    let report = harness.take_report();
    let failed = Failed(Excerpt::new("down"));
    let expected = [(1, TimedOut), (2, failed), (3, CutShort), (4, WindowEnded), (5, Complete)];
    assert_eq!((outcomes(&report), events(&report)), (expected.to_vec(), notes));
    assert!(report.is_complete() && report.missing().next().is_none());
    assert!(
        report.events[1].provenance.iter().map(|p| (p.source.0, p.priority)).eq([(3, -3), (4, -4)])
    );
}

#[test]
fn what_cannot_match_is_never_sent() {
    let mut harness = Harness::new([relay(1)]);
    let hopeless = [r#"{"authors":[]}"#, r##"{"#e":[]}"##, r#"{"limit":0}"#].map(filter);
    for query in [Query::new([]), Query::new(hopeless.clone()), query("{}").with_limit(0)] {
        assert_eq!(harness.ask(query).len(), 1);
        assert_eq!(harness.take_report(), Default::default());
    }
    harness.ask(Query::new(hopeless.into_iter().chain([filter("{}")])).with_limit(5));
    assert_eq!(harness.fetches[&1].1, [filter(r#"{"limit":5}"#)]);
}

#[test]
fn bad_events_are_dropped_and_counted() {
    let mut harness = Harness::with([relay(1)], |config| {
        config.policy.events.rules =
            vec![EventRule::new(filter(r#"{"search":"spam"}"#), dropping())];
    });
    harness.ask(query(r#"{"kinds":[0,1]}"#));
    let good = sign(1, 0, 20, &[], "");
    let mut forged = good.clone();
    forged.sig = sign(1, 0, 21, &[], "").sig;
    let expired = sign(1, 1, 20, &[&["expiration", "100"]], "");
    let others =
        [(7, ""), (1, "spam"), (0, "old")].map(|(kind, text)| sign(1, kind, 10, &[], text));
    let batch = [forged, good.clone(), expired].into_iter().chain(others).collect();
    harness.send(Answer::UnverifiedEvents { attempt: harness.fetches[&1].0, events: batch });
    harness.answer(1, &[], Complete);
    let report = harness.take_report();
    assert_eq!(events(&report), [good.try_into().unwrap()]);
    let dropped = report.datasets[0].fetches[0].dropped;
    assert_eq!(
        (dropped.invalid, dropped.unmatched, dropped.by_policy, dropped.obsolete),
        (1, 1, 1, 2)
    );
}

#[test]
fn a_replaced_event_does_not_use_up_the_limit() {
    let [new, old, hidden, last] =
        [(1, 40), (1, 30), (2, 20), (3, 10)].map(|(author, time)| event(author, 0, time, &[], ""));
    for has_time in [true, false] {
        let mut harness = Harness::new([1, 2].map(relay));
        harness.ask(Query::new([filter(r#"{"limit":2}"#)]));
        harness.answer(1, &[new.clone(), last.clone()], Complete);
        let (attempt, _) = harness.fetches.remove(&2).unwrap();
        let page = vec![old.clone(), event(1, 0, 25, &[], "")];
        harness.send(Answer::Events { attempt, events: page.clone() });
        harness.ms = if has_time { 0 } else { 10_000 };
        harness.send(Answer::Fetched { attempt, outcome: Complete });
        if has_time {
            assert_eq!(harness.fetches[&2].1[0].limit, Some(8));
            harness.answer(2, &[page, vec![hidden.clone()]].concat(), Complete);
        }
        let report = harness.take_report();
        let second = if has_time { &hidden } else { &last };
        assert_eq!(events(&report), [new.clone(), second.clone()]);
        assert_eq!(report.is_complete(), has_time);
    }
}

#[test]
fn a_flood_keeps_its_newest_and_displaces_nobody() {
    let notes = notes(6);
    let mut harness = Harness::with([1, 2].map(relay), |config| config.max_fetch_events = 2);
    harness.ask(query("{}"));
    harness.answer(1, &notes[5..], Complete);
    harness.answer(2, &[3, 0, 4, 1, 2].map(|n| notes[n].clone()), Complete);
    let report = harness.take_report();
    assert_eq!(events(&report), [0, 1, 5].map(|n| notes[n].clone()));
    assert_eq!(outcomes(&report), [(1, Complete), (2, CutShort)]);

    harness.ask(query(r#"{"limit":2}"#));
    harness.answer(1, &notes[..2], CutShort);
    harness.answer(2, &notes, Complete);
    assert!(harness.take_report().is_complete(), "nothing within the limit is missing");
}

#[test]
fn roles_rules_and_context_choose_the_sources() {
    let tree =
        Route::new(SourceId(3), SourceKind::LocalIndex).with_capability(Route::HASHTREE_FETCH);
    let routes = [relay(1), relay(2).with_roles([Role::Publish, Role::Live]), tree];
    let mut harness = Harness::with(routes, |config| {
        config.policy.sources = vec![
            SourceRule::new(dropping()).with_kind(SourceKind::Relay).with_author(public_key(1)),
            SourceRule::new(dropping()).with_capability(Route::HASHTREE_FETCH),
        ];
    });
    let mut asked = |author: Option<u64>, capabilities, source: Option<u64>| {
        let mut query = query("{}");
        query.context.author = author.map(public_key);
        query.context.capabilities = capabilities;
        query.context.source = source.map(SourceId);
        harness.ask(query);
        let asked = harness.asked();
        harness.send(Input::Cancel { request: REQUEST });
        asked
    };
    assert_eq!(asked(None, None, None), [1]);
    assert_eq!(asked(Some(2), Some(vec![]), None), [1, 3]);
    assert_eq!(asked(Some(1), Some(vec![]), None), [3]);
    assert_eq!(asked(None, Some(vec![]), Some(3)), [3]);
}

#[test]
fn a_route_that_is_removed_is_left_at_once() {
    let replica = |n| relay(n).with_dataset("archive");
    let mut harness = Harness::new([1, 2, 3].map(replica));
    harness.ask(query("{}"));
    let refused = harness.send(Input::SetRoutes(vec![relay(1), relay(1)]));
    assert!(matches!(refused[..], [Action::RoutesRefused { .. }]));
    harness.send(Input::SetRoutes(vec![replica(3)]));
    assert_eq!(harness.asked(), [3]);
    harness.answer(3, &[], Complete);
    assert_eq!(outcomes(&harness.take_report()), [(1, Interrupted), (3, Complete)]);
}

#[test]
fn requests_past_a_limit_are_refused_and_busy_is_followed_by_ready() {
    let mut harness = Harness::with([relay(1)], |config| {
        (config.max_requests, config.max_filters, config.max_filter_cost) = (2, 1, 100);
    });
    let mut refusal = |request, query| match &harness
        .send(Input::Query { request: RequestId(request), query })[0]
    {
        Action::Refused { reason, .. } => Some(reason.clone()),
        _ => None,
    };
    assert_eq!(refusal(1, Query::new(["{}", "{}"].map(filter))), Some(Refusal::TooManyFilters));
    assert_eq!(refusal(1, query(r#"{"search":"x"}"#)), Some(Refusal::TooCostly));
    let refusals = [1, 1, 2, 3].map(|request| refusal(request, query("{}")));
    assert_eq!(refusals, [None, Some(Refusal::InUse), None, Some(Refusal::Busy)]);
    assert_eq!(harness.answer(1, &[], Complete).last(), Some(&Action::Ready));
    assert!(!harness.send(Input::Cancel { request: REQUEST }).contains(&Action::Ready));
}

#[test]
fn bad_config_names_the_field() {
    let field = |change: fn(&mut Config)| {
        let mut config = Config::default();
        change(&mut config);
        Router::new(config, Seed::insecure(1)).unwrap_err().field().to_owned()
    };
    assert_eq!(field(|config| config.max_remembered_events = 0), "max_remembered_events");
    assert_eq!(field(|config| config.routes = vec![relay(1).with_dataset("")]), "routes");
    assert_eq!(field(|config| config.max_retry_delay = Duration::ZERO), "max_retry_delay");
}

#[test]
fn only_a_relay_is_trusted_with_search() {
    let [hit, stray] =
        ["The best apps for Nostr", "nothing"].map(|text| event(1, 1, 50, &[], text));
    let mut harness = Harness::new([relay(1), Route::new(SourceId(2), SourceKind::Peer)]);
    harness.ask(query(r#"{"search":"top applications","limit":5}"#));
    harness.answer(1, std::slice::from_ref(&hit), Complete);
    harness.answer(2, &[stray], Complete);
    assert_eq!(events(&harness.take_report()), [hit]);
}
