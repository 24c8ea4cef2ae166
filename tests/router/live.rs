//! Live subscriptions.

use nostr_sansio::filter::EventRule;
use nostr_sansio::router::DeliveryStatus::{Active, Closed, Lagged, Unreported};
use nostr_sansio::router::{
    Action, Answer, Ask, DeliveryStatus, FetchOutcome, Input, Policy, SourceRule,
};
use nostr_sansio::{Excerpt, RequestId, SourceId, VerifiedEvent};

use crate::harness::{Harness, REQUEST, dropping, outcomes, query, relay};
use common::{EPOCH, event, filter, note};

impl Harness {
    /// For new events alone.
    fn subscribe(&mut self, json: &str) -> Vec<Action> {
        self.send(Input::Subscribe { request: REQUEST, query: query(json).with_limit(0) })
    }

    fn subscribe_with_history(&mut self) {
        self.send(Input::Subscribe { request: REQUEST, query: query("{}") });
    }

    fn feed(
        &mut self,
        source: u64,
        events: impl IntoIterator<Item = VerifiedEvent>,
    ) -> Vec<Action> {
        self.send(Answer::Events {
            attempt: self.attempts[&source],
            events: Vec::from_iter(events),
        })
    }

    fn fail(&mut self, source: u64) -> Vec<Action> {
        let attempt = self.attempts.remove(&source).unwrap();
        self.send(Answer::Failed { attempt, reason: Excerpt::new("down") })
    }

    fn statuses(&self) -> (DeliveryStatus, Vec<DeliveryStatus>) {
        let status = self.router.status(REQUEST).unwrap();
        (status.overall, status.sources.iter().map(|source| source.status).collect())
    }
}

#[test]
fn a_retry_takes_no_input_before_its_source_is_asked() {
    let mut harness = Harness::new([relay(1)]);
    harness.subscribe("{}");
    let attempt = nostr_sansio::router::AttemptId(harness.attempts[&1].0 + 1);
    harness.fail(1);
    assert_eq!(harness.send(Answer::Events { attempt, events: vec![note(0)] }), []);
    assert_eq!(harness.send(Answer::Failed { attempt, reason: Excerpt::new("down") }), []);
    harness.tick();
    assert_eq!(harness.attempts[&1], attempt);
}

#[test]
fn each_event_comes_once_within_the_window_and_one_close_ends_all() {
    let mut harness = Harness::with([1, 2].map(relay), |config| config.max_remembered_events = 2);
    let opened = harness.subscribe(r#"{"limit":9}"#);
    assert!(
        matches!(&opened[0], Action::Ask(Ask::Subscribe { filters, .. }) if filters[0].limit == Some(0))
    );
    harness.feed(1, [0, 1].map(note));
    harness.feed(2, [0, 1, 2, 0].map(note));
    assert_eq!(harness.delivered, [0, 1, 2, 0].map(note));

    let attempt = harness.attempts[&1];
    harness.send(Input::Cancel { request: REQUEST });
    assert!(harness.attempts.is_empty());
    assert_eq!(harness.send(Answer::Events { attempt, events: vec![note(3)] }), []);
    harness.assert_idle();
}

#[test]
fn one_source_fails_and_is_retried_while_the_others_go_on() {
    let mut harness = Harness::new([1, 2].map(relay));
    harness.subscribe("{}");
    harness.feed(1, []);
    assert_eq!(harness.statuses(), (Unreported, vec![Active, Unreported]));
    harness.ms = 3_000;
    harness.feed(2, [note(0)]);
    harness.ms = 9_000;
    let failed = harness.fail(2);
    assert!(matches!(
        failed[..],
        [Action::Status { status: Closed, overall: Lagged, reason: Some(_), .. }]
    ));
    harness.feed(1, [note(1)]);
    harness.tick();
    let back = harness.send(Answer::Subscribed { attempt: harness.attempts[&2] });
    assert!(
        matches!(back[0], Action::Gap { source: SourceId(2), since, .. } if since.as_secs() == EPOCH + 3)
    );
    assert_eq!(harness.statuses(), (Lagged, vec![Active, Lagged]));
    assert_eq!(harness.delivered, [0, 1].map(note));

    let lagged = harness.send(Answer::Lagged { attempt: harness.attempts[&1] });
    assert!(matches!(lagged[..], [Action::Gap { .. }, Action::Status { status: Lagged, .. }]));
}

#[test]
fn retries_back_off_until_a_source_stays_up() {
    let mut harness = Harness::new([relay(1)]);
    harness.subscribe("{}");
    harness.tick();
    assert_eq!((harness.ms, harness.attempts.len()), (5_000, 0), "an unconfirmed one is cancelled");
    assert_eq!(harness.statuses(), (Closed, vec![Closed]));
    for (longest, uptime) in
        [(1, 0), (2, 0), (4, 0), (8, 0), (16, 0), (32, 0), (60, 0), (60, 60), (1, 0)]
    {
        let failed_at = harness.ms;
        harness.tick();
        assert!((longest * 500..=longest * 1_000).contains(&(harness.ms - failed_at)));
        harness.feed(1, []);
        harness.ms += uptime * 1_000;
        harness.fail(1);
    }
    assert_eq!(harness.send(Input::Cancel { request: REQUEST }), [], "no source holds anything");
    harness.assert_idle();
}

#[test]
fn history_is_fetched_once_the_source_has_confirmed_with_nothing_lost_or_repeated() {
    let mut harness = Harness::new([relay(1)]);
    harness.subscribe_with_history();
    assert!(harness.fetches.is_empty());
    harness.feed(1, [0, 1].map(note));
    assert_eq!(harness.statuses(), (Unreported, vec![Unreported]));
    let stored = [event(1, 1, EPOCH + 1, &[], ""), note(0)];
    harness.answer(1, &stored, FetchOutcome::Complete);
    assert_eq!(outcomes(&harness.take_report()), [(1, FetchOutcome::Complete)]);
    harness.feed(1, stored.iter().cloned().chain([1, 2].map(note)));
    assert_eq!(harness.delivered, [note(0), note(1), stored[0].clone(), note(2)]);
    assert_eq!(harness.statuses(), (Active, vec![Active]));
}

#[test]
fn what_an_outage_has_hidden_is_backfilled_and_is_no_gap() {
    let mut harness = Harness::new([relay(1)]);
    harness.subscribe_with_history();
    harness.feed(1, []);
    harness.answer(1, &[note(0)], FetchOutcome::Complete);
    harness.fail(1);
    harness.tick();
    let back = harness.feed(1, []);
    assert!(!back.iter().any(|action| matches!(action, Action::Gap { .. })), "{back:?}");
    assert_eq!(harness.statuses(), (Unreported, vec![Unreported]));
    harness.answer(1, &[note(0), note(1)], FetchOutcome::Complete);
    assert_eq!(harness.delivered, [0, 1].map(note));
    assert_eq!(harness.statuses(), (Active, vec![Active]));
}

#[test]
fn a_limit_of_zero_has_no_history_and_stays_live() {
    let mut harness = Harness::new([relay(1)]);
    harness.subscribe("{}");
    assert!(harness.take_report().is_complete() && harness.fetches.is_empty());
    harness.feed(1, [note(0)]);
    assert_eq!(harness.delivered, [note(0)]);

    let mut harness = Harness::new([relay(1)]);
    assert!(matches!(harness.subscribe(r#"{"kinds":[]}"#)[..], [Action::QueryDone { .. }]));
}

#[test]
fn a_heard_event_reaches_the_subscriptions_that_want_it_from_that_source() {
    let mut harness = Harness::new([1, 2].map(relay));
    for (request, kind, source) in [(1, 1, 1), (2, 7, 1), (3, 1, 2), (4, 1, 1)] {
        let query = query(&format!(r#"{{"kinds":[{kind}]}}"#)).with_source(SourceId(source));
        harness.send(Input::Subscribe { request: RequestId(request), query });
    }
    let heard = Answer::Heard { source: SourceId(1), event: note(0) };
    let actions = harness.send(heard.clone());
    assert!(matches!(
        actions[..],
        [
            Action::Deliver { request: RequestId(1), .. },
            Action::Deliver { request: RequestId(4), .. },
        ]
    ));
    assert_eq!(harness.send(heard), []);
}

#[test]
fn policy_and_routes_apply_to_open_subscriptions() {
    let mut harness = Harness::new([1, 2].map(relay));
    harness.subscribe(r#"{"kinds":[1]}"#);
    let mut policy = Policy::default();
    policy.events.rules = vec![EventRule::new(filter("{}"), dropping()).with_source(SourceId(3))];
    policy.sources = vec![SourceRule::new(dropping()).with_source(SourceId(1))];
    harness.send(Input::SetPolicy(policy));
    harness.send(Input::SetRoutes([1, 2, 3].map(relay).into()));
    assert!(harness.attempts.keys().eq(&[2, 3]));

    harness.feed(3, [note(0)]);
    assert_eq!(harness.delivered, []);
    let expired = event(1, 1, 50, &[&["expiration", "100"]], "");
    harness.feed(2, [expired, event(1, 7, 50, &[], ""), note(0)]);
    assert_eq!(harness.delivered, [note(0)]);
    let sources = harness.router.status(REQUEST).unwrap().sources;
    let counts =
        sources.iter().map(|s| (s.dropped.unmatched, s.dropped.by_policy, s.dropped.obsolete));
    assert!(counts.eq([(1, 0, 1), (0, 1, 0)]));
}
