//! Streamed results, kept history and backfill.

use nostr_sansio::provider::{Action, Config, Input, Mode, Provider};
use nostr_sansio::router::{
    Answer, Ask, DeliveryStatus, FetchOutcome, Query, Refusal, Role, Route, SourceKind,
};
use nostr_sansio::sim::clients::{Condition, Guard, Habits, World};
use nostr_sansio::trace::Trace;
use nostr_sansio::{Excerpt, Filter, RequestId, SourceId, VerifiedEvent};

use crate::rig::*;
use common::{EPOCH, event, note};

fn history(notes: std::ops::Range<u64>) -> Vec<VerifiedEvent> {
    notes.map(|n| old_note(0, n)).collect()
}

#[test]
fn a_frozen_relay_holds_up_nothing_but_the_report() {
    let mut app = App::new(config([0, 1]));
    for note in history(0..3) {
        app.try_publish(&note, Some(vec![World::DISK])).unwrap();
    }
    app.stock(0, history(2..6));
    app.world.set_condition(&url(1), Condition::Frozen);
    app.follow(notes_of([0]));
    app.wait_ms(20);
    assert_eq!(app.delivered(), history(0..3));
    app.input(Input::publish(RequestId(9), note(1)));
    app.wait_ms(10);
    assert_eq!(app.delivered().last(), Some(&note(1)));
    app.wait(2);
    assert_eq!((app.delivered().len(), app.report()), (7, None));
    assert_eq!(
        (app.status(source(0)), app.status(source(1))),
        (Some(DeliveryStatus::Active), None)
    );
    app.wait(10);
    let missing = Vec::from_iter(app.report().unwrap().missing().map(|fetch| fetch.source));
    assert_eq!(missing, [source(1)]);
}

#[test]
fn what_a_feed_or_a_query_has_fetched_is_there_after_a_restart_offline() {
    let mut app = App::new(config([0]));
    app.stock(0, history(0..1_200).into_iter().chain([old_note(1, 0)]));
    app.input(Input::Query { request: RequestId(1), query: Query::new([notes_of([1])]) });
    app.follow(notes_of([0]));
    app.wait(5);
    app.restart();
    app.set_online(false);
    app.follow(notes_of([0, 1]));
    app.wait(1);
    assert_eq!(app.delivered().len(), 1_201);
    assert!(app.delivered().is_sorted_by_key(|note| std::cmp::Reverse(note.created_at())));
    assert!(!app.report().unwrap().is_complete());
}

#[test]
fn a_source_is_backfilled_each_time_that_it_comes_up() {
    for habits in [syncing(), Habits::default()] {
        let mut app = App::new(config([0]));
        app.world.add_relay(url(0), habits).stored = history(0..40);
        app.set_online(false);
        app.follow(notes_of([0]));
        app.wait(100);
        assert_eq!(
            (app.delivered(), app.status(source(0))),
            (vec![], Some(DeliveryStatus::Closed))
        );
        app.set_online(true);
        app.wait(60);
        assert_eq!(ids(&app.delivered()), ids(&history(0..40)));
        assert_eq!(app.status(source(0)), Some(DeliveryStatus::Active));

        // As from an author who was offline for days.
        app.set_online(false);
        app.stock(0, history(40..45));
        app.wait(10);
        app.set_online(true);
        app.wait(60);
        assert_eq!(ids(&app.delivered()), ids(&history(0..45)));
    }
}

#[test]
fn a_long_history_is_not_paged_through_at_each_outage_and_says_so_meanwhile() {
    let mut app = App::new(config([0]));
    app.world.add_relay(url(0), Habits::default()).stored = history(0..1_001);
    app.follow(notes_of([0]));
    app.wait(10);
    app.stock(0, history(1_001..1_002));
    for _ in 0..2 {
        app.set_online(false);
        app.set_online(true);
        app.wait(60);
        assert_eq!(
            (app.delivered().len(), app.status(source(0))),
            (1_001, Some(DeliveryStatus::Lagged))
        );
    }
    app.wait(600);
    assert_eq!(
        (app.delivered().len(), app.status(source(0))),
        (1_002, Some(DeliveryStatus::Active))
    );
}

#[test]
fn after_a_restart_only_the_differences_cross() {
    let mut world = World::new(1).with_traces();
    world.add_relay(url(0), syncing()).stored = history(0..300);
    let mut app = App::new(config([0]));
    (app.node, app.world) = (world.add_node(config([0])).unwrap(), world);
    app.follow(notes_of([0]));
    app.wait(5);
    app.restart();
    app.stock(0, history(300..303));
    app.follow(notes_of([0]));
    app.wait(5);
    assert_eq!(app.delivered().len(), 303);
    assert_eq!(app.report().unwrap().fetches().map(|fetch| fetch.received).sum::<usize>(), 3);

    let text = app.world.trace(app.node);
    let trace = Trace::<Provider>::open(text.as_bytes()).unwrap();
    let (mut replica, mut received) = (trace.start().unwrap(), 0);
    for step in trace.steps().map(Result::unwrap) {
        received += usize::from(matches!(step.input, Input::Client(_)));
        step.replay(&mut replica, &mut Vec::new()).unwrap();
    }
    assert!(received < 20, "{received} messages");
}

#[test]
fn a_feed_gets_what_another_request_has_stored_meanwhile() {
    let mut app = App::new(config([0, 1]));
    app.stock(0, history(0..5));
    app.stock(1, history(0..5));
    app.world.set_condition(&url(0), Condition::Down);
    let query = Query::new([notes_of([0])]).with_sources([World::DISK, source(0)]);
    app.input(Input::Subscribe { request: FEED, query });
    app.wait(1);
    app.input(Input::Query { request: RequestId(1), query: Query::new([notes_of([0])]) });
    app.wait(1);
    app.world.set_condition(&url(0), Condition::Up);
    app.wait(60);
    assert_eq!(ids(&app.delivered()), ids(&history(0..5)));
}

#[test]
fn a_limit_holds_for_each_source_and_zero_means_only_new_events() {
    for (limit, expected) in [(2, [history(0..2), history(10..12)].concat()), (0, vec![])] {
        let mut app = App::new(config([0, 1]));
        app.world.add_relay(url(1), Habits::default()).stored = history(10..20);
        app.stock(0, history(0..10));
        app.world.set_condition(&url(1), Condition::Down);
        app.follow(notes_of([0]).limit(limit));
        app.wait(5);
        app.world.set_condition(&url(1), Condition::Up);
        app.wait(60);
        app.world.post(&url(0), note(1));
        app.wait(1);
        assert_eq!(ids(&app.delivered()), ids(expected.iter().chain([&note(1)])));
    }
}

#[test]
fn a_deleted_note_stays_out_whoever_still_has_it() {
    let mut app = App::new(config([0]));
    app.stock(0, history(0..2));
    let request = event(0, 5, EPOCH, &[&["e", &old_note(0, 0).id().to_hex()]], "");
    app.try_publish(&request, Some(vec![World::DISK])).unwrap();
    app.follow(notes_of([0]));
    app.wait(5);
    assert_eq!((app.delivered(), app.report().unwrap().is_complete()), (history(1..2), true));
}

#[test]
fn a_relay_that_may_be_hiding_events_is_never_active() {
    let mut app = App::new(config([0]));
    app.world.add_relay(url(0), with_habits(|habits| habits.guard = Guard::Silent));
    app.follow(Filter::new());
    app.wait(60);
    assert_eq!(app.status(source(0)), Some(DeliveryStatus::Lagged));
    assert!(app.report().unwrap().missing().all(|fetch| fetch.outcome == FetchOutcome::CutShort));
    assert!(!app.report().unwrap().is_complete());
}

#[test]
fn the_mesh_is_backfilled_at_its_first_link() {
    let mut config = Config::default().with_mesh();
    config.share = true;
    let mut app = App::new(config.clone());
    let peer = app.world.add_node(config).unwrap();
    for (request, event) in (0..).map(RequestId).zip(history(0..5)) {
        app.world.input(peer, Input::publish(request, event));
    }
    // Until only its disk has them.
    app.wait(700);
    app.follow(notes_of([0]));
    app.wait(5);
    app.world.link(app.node, peer);
    app.wait(5);
    assert_eq!(ids(&app.delivered()), ids(&history(0..5)));
    assert_eq!(app.status(Provider::MESH), Some(DeliveryStatus::Active));
}

#[test]
fn a_feed_works_without_a_local_index_and_leaves_nothing_behind() {
    let mut config = config([0, 1]);
    (config.mode, config.store, config.router.max_requests) = (Mode::DirectRelay, None, 1);
    let mut app = App::new(config);
    app.stock(0, history(0..30));
    app.stock(1, history(20..50));
    app.follow(notes_of([0]));
    app.input(Input::Subscribe { request: RequestId(1), query: Query::new([Filter::new()]) });
    assert!(matches!(app.news[..], [Action::Refused { reason: Refusal::Busy, .. }]));
    app.wait(5);
    assert_eq!(ids(&app.delivered()), ids(&history(0..50)));
    app.input(Input::Cancel { request: FEED });
    assert_eq!(app.news.last(), Some(&Action::Ready));
    app.wait(200);
    let state = app.world.provider(app.node).retained_state();
    assert_eq!(
        (state.router.subscriptions, state.router.requests, state.client.unwrap()),
        Default::default()
    );
}

#[test]
fn a_filter_for_new_events_is_not_given_the_old_ones_that_another_request_fetches() {
    let mut app = App::new(config([0]));
    app.stock(0, [old_note(1, 0), old_note(2, 1)]);
    let query = Query::new([notes_of([1]).limit(0), notes_of([2])]);
    app.input(Input::Subscribe { request: FEED, query });
    app.wait(5);
    app.stock(0, [old_note(2, 2)]);
    app.input(Input::Query { request: RequestId(9), query: Query::new([notes_of([1, 2])]) });
    app.wait(5);
    assert_eq!(app.delivered(), [old_note(2, 1), old_note(2, 2)]);

    // What a relay passes on live is new there, whatever its date.
    app.world.post(&url(0), old_note(1, 3));
    app.wait(5);
    assert_eq!(app.delivered()[2..], [old_note(1, 3)]);
}

#[test]
fn a_local_index_that_has_failed_is_read_again() {
    let index = Route::new(SourceId(2), SourceKind::LocalIndex).with_roles([Role::Query]);
    let mut app = App::new(config([]).with_source(index));
    let latest_fetch = |app: &App| {
        app.news.iter().rev().find_map(|action| match action {
            Action::Source(Ask::Fetch { attempt, .. }) => Some(*attempt),
            _ => None,
        })
    };
    app.follow(notes_of([1]));
    for _ in 0..2 {
        let attempt = latest_fetch(&app).unwrap();
        app.input(Input::Source(Answer::Failed { attempt, reason: Excerpt::new("down") }));
        app.wait(3);
        assert_eq!(app.status(SourceId(2)), Some(DeliveryStatus::Lagged));
    }
    let attempt = latest_fetch(&app).unwrap();
    app.input(Input::Source(Answer::Events { attempt, events: vec![old_note(1, 0)] }));
    app.input(Input::Source(Answer::Fetched { attempt, outcome: FetchOutcome::Complete }));
    app.wait(1);
    assert_eq!(app.delivered(), [old_note(1, 0)]);
    assert_eq!(app.status(SourceId(2)), Some(DeliveryStatus::Active));
}
