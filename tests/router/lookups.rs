//! Vetting, hiding, listing, and naming sources.

use nostr_sansio::filter::Audience;
use nostr_sansio::router::{
    Action, Answer, Ask, FetchOutcome, Input, Listing, Refusal, Route, SourceKind,
};
use nostr_sansio::{EventId, RequestId, SourceId, Timestamp, VerifiedEvent};

use crate::harness::{Harness, REQUEST, events, query, relay};
use common::{EPOCH, event, filter, note};

fn index(source: u64) -> Route {
    Route::new(SourceId(source), SourceKind::LocalIndex)
}

fn aged(age: u64) -> VerifiedEvent {
    event(1, 1, EPOCH - age, &[], "")
}

fn item(age: u64) -> (Timestamp, EventId) {
    (aged(age).created_at(), aged(age).id())
}

#[test]
fn only_a_source_that_opts_in_is_asked_to_vet_even_when_the_router_is_busy() {
    let routes = [index(1), index(2).with_capability(Route::VET), relay(3)];
    let mut harness = Harness::with(routes, |config| config.max_requests = 2);
    for request in [8, 9].map(RequestId) {
        harness.send(Input::Subscribe { request, query: query(r#"{"limit":0}"#) });
    }
    let asked = harness
        .send(Answer::Events { attempt: harness.attempts[&3], events: vec![note(1), note(2)] });
    let [Action::Ask(Ask::Vet { attempt, source: SourceId(2), .. })] = asked[..] else {
        panic!("{asked:?}")
    };
    harness.send(Answer::Vetted { attempt, obsolete: vec![note(3).id(), note(2).id()] });
    assert_eq!(harness.delivered, [note(1), note(1)], "once for each subscription");
}

#[test]
fn a_listing_unites_the_local_indexes_and_fetches_from_one_that_cannot_list() {
    for (json, max_items, ages, is_whole) in [
        ("{}", 3, &[3, 2, 1][..], true),
        ("{}", 2, &[2, 1], false),
        (r#"{"limit":2}"#, 2, &[2, 1], true),
    ] {
        let mut harness = Harness::new([index(1).with_capability(Route::LIST), index(2), relay(3)]);
        let listing = Listing::new(filter(json), max_items);
        let asked = harness.send(Input::List { request: REQUEST, listing });
        let [Action::Ask(Ask::List { attempt, .. }), Action::Ask(Ask::Fetch { .. })] = asked[..]
        else {
            panic!()
        };
        harness.send(Answer::Listed { attempt, items: vec![item(1), item(3)], is_complete: true });
        let done = harness.answer(2, &[aged(2), aged(1)], FetchOutcome::Complete);
        let [Action::ListDone { items, is_complete, .. }] = &done[..] else { panic!("{done:?}") };
        assert_eq!((items, *is_complete), (&ages.iter().map(|&age| item(age)).collect(), is_whole));
        harness.assert_idle();
    }
}

#[test]
fn a_listing_is_cancelled_at_its_index_and_is_not_complete_after_a_timeout() {
    let mut harness = Harness::new([index(1).with_capability(Route::LIST)]);
    let list = Input::List { request: REQUEST, listing: Listing::new(filter("{}"), 10) };
    harness.send(list.clone());
    assert!(matches!(
        harness.send(Input::Cancel { request: REQUEST })[..],
        [Action::Ask(Ask::Cancel { .. })]
    ));
    harness.send(list);
    let done = harness.tick();
    assert!(matches!(
        done[..],
        [Action::Ask(Ask::Cancel { .. }), Action::ListDone { is_complete: false, .. }]
    ));
    harness.assert_idle();
}

#[test]
fn a_source_is_asked_for_more_in_place_of_what_is_hidden_or_not_for_the_audience() {
    let (private, public) = (event(1, 4, EPOCH, &[], ""), aged(1));
    let expired = event(1, 1, EPOCH, &[&["expiration", "100"]], "");
    for hidden in [private, expired] {
        let mut harness = Harness::new([relay(1), relay(2)]);
        let query = query(r#"{"limit":1}"#).with_audience(Audience::client([], []));
        harness.ask(query.with_sources([SourceId(2)]));
        assert_eq!(harness.asked(), [2]);
        for rest in [vec![], vec![public.clone()]] {
            harness.send(Answer::Events {
                attempt: harness.fetches[&2].0,
                events: vec![hidden.clone()],
            });
            harness.answer(2, &rest, FetchOutcome::Complete);
        }
        let report = harness.take_report();
        assert_eq!((events(&report), report.is_complete()), (vec![public.clone()], true));
    }
}

#[test]
fn a_publish_goes_only_to_its_targets() {
    let mut harness = Harness::new([index(1), relay(2), relay(3)]);
    let mut publish = |targets: &[u64]| {
        let targets = Some(targets.iter().copied().map(SourceId).collect());
        harness.send(Input::Publish { request: REQUEST, event: note(1), origin: None, targets })
    };
    assert!(matches!(
        publish(&[3, 9])[..],
        [Action::Refused { reason: Refusal::NoSuchSource(SourceId(9)), .. }]
    ));
    assert!(matches!(publish(&[3])[..], [Action::Ask(Ask::Publish { source: SourceId(3), .. })]));
}
