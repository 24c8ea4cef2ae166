//! Publishing.

use nostr_sansio::filter::EventRule;
use nostr_sansio::router::PublishOutcome::{Accepted, Refused, Unknown, Withheld};
use nostr_sansio::router::{
    Action, Answer, Ask, Input, PublishReport, Refusal, Role, Route, SourceKind,
};
use nostr_sansio::{Excerpt, RequestId, SourceId, VerifiedEvent};

use crate::harness::{Harness, REQUEST, dropping, relay};
use common::{EPOCH, event, filter, note};

fn local() -> Route {
    Route::new(SourceId(0), SourceKind::LocalIndex)
}

fn publish(event: VerifiedEvent) -> Input {
    Input::publish(REQUEST, event)
}

fn done(actions: &[Action]) -> &PublishReport {
    match actions.last() {
        Some(Action::PublishDone { report, .. }) => report,
        _ => panic!("not done: {actions:?}"),
    }
}

#[test]
fn each_source_has_its_outcome_as_soon_as_it_is_known() {
    let reader = relay(4).with_roles([Role::Query]);
    let mut harness = Harness::new([local(), relay(1), relay(2), relay(3), reader]);
    harness.send(publish(note(0)));
    let stored = Answer::Published { attempt: harness.attempts[&0], outcome: Accepted };
    let progress = harness.send(stored.clone());
    assert!(matches!(
        progress[..],
        [Action::PublishProgress { source: SourceId(0), outcome: Accepted, .. }]
    ));
    assert_eq!(harness.send(stored), []);
    let outcome = Refused(Excerpt::new("blocked: no\nentry"));
    harness.send(Answer::Published { attempt: harness.attempts[&1], outcome });
    harness.send(Answer::Failed { attempt: harness.attempts[&2], reason: Excerpt::new("down") });
    let actions = harness.tick();
    let expected = r"store: accepted; source 1: refused: blocked: no\nentry; source 2: failed: down; source 3: unknown";
    assert_eq!((harness.ms, done(&actions).to_string().as_str()), (5_000, expected));
    assert_eq!(done(&actions).priority(), Some(300));
    harness.assert_idle();
}

#[test]
fn an_event_does_not_go_back_where_it_came_from() {
    let mut harness = Harness::new([relay(1)]);
    let origin = Some(SourceId(1));
    let actions =
        harness.send(Input::Publish { request: REQUEST, event: note(0), origin, targets: None });
    assert_eq!(done(&actions).to_string(), "no route was selected");
    assert!(!done(&actions).is_accepted());
}

#[test]
fn some_events_never_leave() {
    let protected = event(1, 1, EPOCH, &[&["-"]], "");
    let mut harness = Harness::with([local(), relay(1)], |config| {
        config.policy.events.rules = vec![EventRule::new(filter(r#"{"kinds":[4]}"#), dropping())];
    });
    for (event, expected) in [
        (event(1, 22_242, EPOCH, &[], ""), Refusal::Authentication),
        (event(1, 1, 50, &[&["expiration", "100"]], ""), Refusal::Expired),
        (event(1, 4, EPOCH, &[], ""), Refusal::Policy(Excerpt::new("unwanted"))),
    ] {
        let actions = harness.send(publish(event));
        assert!(matches!(&actions[..], [Action::Refused { reason, .. }] if *reason == expected));
    }
    harness.send(publish(protected.clone()));
    assert!(harness.attempts.keys().eq(&[0]));
    assert_eq!(done(&harness.tick()).sources[1].outcome, Withheld);

    let mut harness = Harness::with([relay(1)], |config| config.forward_protected = true);
    harness.send(publish(protected));
    assert!(harness.attempts.keys().eq(&[1]));
}

#[test]
fn a_source_that_hangs_never_blocks_publishing() {
    let mut harness = Harness::with([relay(1)], |config| config.max_publishes = 1);
    harness.send(publish(note(0)));
    let actions = harness.send(Input::publish(RequestId(2), note(1)));
    assert!(matches!(actions[0], Action::Ask(Ask::Publish { .. })));
    assert!(matches!(actions.last(), Some(Action::PublishDone { request: REQUEST, .. })));
    assert_eq!(done(&actions).sources[0].outcome, Unknown);
    assert_eq!(done(&harness.send(Input::SetRoutes(vec![]))).sources[0].outcome, Unknown);
    harness.assert_idle();
}
