//! Answers that were wrong and said that they were complete. A judge watches each of them too.

use std::time::Duration;

use nostr_sansio::provider::{Action, Config, Input};
use nostr_sansio::router::{DeliveryStatus, HoleCause, Query};
use nostr_sansio::sim::clients::{Condition, Habits, Negentropy};
use nostr_sansio::{Filter, Kind, RequestId, SourceId, VerifiedEvent};

use crate::rig::*;
use common::{EPOCH, event, public_key};

fn notes(author: u64, count: u64) -> Vec<VerifiedEvent> {
    Vec::from_iter((0..count).map(|n| old_note(author, n)))
}

fn dated(author: u64, created_at: u64) -> VerifiedEvent {
    event(author, 1, created_at, &[], "")
}

fn deletion_of(note: &VerifiedEvent, author: u64) -> VerifiedEvent {
    event(author, 5, EPOCH, &[&["e", &note.id().to_hex()]], "")
}

#[test]
fn a_query_is_asked_at_its_authors_write_relays() {
    let mut app = App::new(routed([0]));
    let (stale, current) = (event(1, 3, EPOCH - DAY, &[], "2"), event(1, 3, EPOCH - 1, &[], "50"));
    app.stock(0, [writes_at(1, &[1]), stale]);
    app.stock(1, [current.clone()]);
    let follows = || Query::new([Filter::new().kind(Kind::ContactList).author(public_key(1))]);

    app.world.set_condition(&url(1), Condition::Down);
    let report = app.ask(follows());
    assert_eq!(Vec::from_iter(report.missing().map(|fetch| fetch.url.clone())), [Some(url(1))]);

    app.world.set_condition(&url(1), Condition::Up);
    let report = app.ask(follows());
    assert!(report.is_complete() && found(&report) == [current]);
    app.wait(1);
    assert!(app.world.connections(app.node).eq([url(0)]));
}

#[test]
fn a_query_visits_more_relays_than_it_may_have_connections() {
    let mut config = routed([0]);
    config.nip65.as_mut().unwrap().max_connections = 2;
    let mut app = App::new(config);
    for author in 1..10 {
        app.stock(0, [writes_at(author, &[author])]);
        app.stock(author, [old_note(author, 0)]);
    }
    let report = app.ask(Query::new([notes_of(1..10)]));
    assert!(
        report.is_complete() && report.events.len() == 9,
        "{:?}",
        (&report.holes, &report.datasets)
    );
}

#[test]
fn a_lookup_that_has_failed_is_a_hole() {
    let mut app = App::new(routed([0, 1]));
    app.stock(0, [writes_at(1, &[2])]);
    app.world.set_condition(&url(1), Condition::Down);
    app.follow(notes_of([1]));
    app.wait(5);
    let holes = &app.report().unwrap().holes;
    assert_eq!(
        (holes[0].cause, &holes[0].keys[..]),
        (HoleCause::LookupFailed, &[public_key(1)][..])
    );
    assert_eq!(app.overall(), DeliveryStatus::Lagged);
    app.world.set_condition(&url(1), Condition::Up);
    app.wait(60);
    assert_eq!(app.overall(), DeliveryStatus::Active);
}

#[test]
fn mentions_and_wraps_are_read_where_they_are_sent() {
    let mut app = App::new(routed([0]));
    let me = public_key(1).to_hex();
    app.stock(0, [relay_list(1, EPOCH - DAY, &[(1, "write"), (2, "read")]), inbox_at(1, 3)]);
    let (mention, wrap) =
        (event(2, 1, EPOCH, &[&["p", &me]], ""), event(3, 1059, EPOCH, &[&["p", &me]], ""));
    app.stock(2, [mention.clone()]);
    app.stock(3, [wrap.clone()]);
    let report = app.ask(Query::new([Filter::new().kind(Kind::GiftWrap).pubkey(public_key(1))]));
    assert!(report.is_complete() && found(&report) == [wrap]);
    app.news.clear();
    app.follow(Filter::new().kind(Kind::TextNote).pubkey(public_key(1)));
    app.wait(5);
    assert!(app.report().unwrap().is_complete() && app.delivered() == [mention]);
}

#[test]
fn a_gift_wrap_goes_to_the_inbox_alone_and_fails_without_one() {
    let mut app = App::new(routed([0]));
    app.stock(0, [writes_at(1, &[1]), inbox_at(1, 2), writes_at(2, &[3])]);
    let wrap_for = |to: u64| event(9, 1059, EPOCH, &[&["p", &public_key(to).to_hex()]], "");

    app.set_online(false);
    let report = app.publish(&wrap_for(1));
    assert!(report.is_queued() && !report.has_failed());
    app.restart();
    app.set_online(true);
    app.wait(60);
    let holders =
        Vec::from_iter((0..10).filter(|relay| app.at(*relay).contains(&wrap_for(1).id())));
    assert_eq!(holders, [2]);

    let report = app.publish(&wrap_for(2));
    assert!(report.has_failed() && report.to_string().contains("no inbox"), "{report}");
    assert!(app.unsent() == 0 && (0..10).all(|relay| !app.at(relay).contains(&wrap_for(2).id())));
}

#[test]
fn notes_are_found_at_any_one_of_an_authors_relays() {
    for (connections, holder) in [20, 3].into_iter().flat_map(|it| (1..10).map(move |at| (it, at)))
    {
        let mut config = routed([0]);
        config.nip65.as_mut().unwrap().max_connections = connections;
        let mut app = App::new(config);
        app.stock(0, [writes_at(1, &Vec::from_iter(1..10))]);
        app.stock(holder, notes(1, 3));
        app.follow(notes_of([1]));
        app.wait(20);
        assert_eq!(app.delivered().len(), 3);
        // With too few connections it reads on down the list, and cannot know that that is all.
        let holes = Vec::from_iter(app.report().unwrap().holes.iter().map(|hole| hole.cause));
        assert_eq!(holes, vec![HoleCause::NoRoom; 10usize.saturating_sub(connections)]);
        app.world.post(&url(holder), dated(1, EPOCH));
        app.wait(1);
        assert_eq!(app.delivered().len(), 4, "{connections} {holder}");
    }
}

#[test]
fn a_deletion_at_the_relay_is_found_out() {
    let note = event(1, 1, EPOCH - DAY, &[&["t", "a"]], "");
    for filter in
        [notes_of([1]), notes_of([1]).limit(5), Filter::new().kind(Kind::TextNote).hashtag("a")]
    {
        for by_query in [false, true] {
            let mut app = App::new(config([0]));
            app.stock(0, [note.clone()]);
            assert_eq!(app.ask(Query::new([filter.clone()])).events.len(), 1);
            app.wait(1);
            app.world.post(&url(0), deletion_of(&note, 1));
            if by_query {
                let report = app.ask(Query::new([filter.clone()]));
                assert!(report.is_complete() && report.events.is_empty());
            } else {
                app.follow(filter.clone());
            }
            app.wait(5);
            assert!(app.delivered().iter().all(|event| event.kind() == Kind::TextNote));
            app.set_online(false);
            app.restart();
            app.follow(filter.clone());
            app.wait(1);
            assert_eq!(app.delivered(), []);
        }
    }
}

#[test]
fn a_relay_that_lists_only_its_newest_is_paged_beyond_them() {
    for sync in [Negentropy::Speaks, Negentropy::Errs] {
        let mut app = App::new(config([0]));
        let habits =
            with_habits(|it| (it.sync, it.max_listed, it.cap) = (sync, Some(100), Some(100)));
        app.world.relay_mut(&url(0)).habits = habits;
        app.stock(0, notes(1, 300));
        app.follow(notes_of([1]));
        // Less than the wait for a relay that does not answer `NEG-OPEN`.
        app.wait(3);
        assert!(app.report().unwrap().is_complete() && app.delivered().len() == 300);
    }
}

#[test]
fn a_notice_before_an_empty_answer_is_a_failure() {
    let filter = notes_of([1]).kinds((20..30).map(Kind::from));
    for (max_kinds, events) in [(10, 20), (1, 20), (0, 0)] {
        let mut app = App::new(config([0]));
        app.world.relay_mut(&url(0)).habits = with_habits(|it| it.max_kinds = Some(max_kinds));
        app.stock(0, notes(1, 20));
        let report = app.ask(Query::new([filter.clone()]).with_timeout(Duration::from_secs(30)));
        assert_eq!((report.events.len(), report.is_complete()), (events, events > 0));
    }
}

#[test]
fn a_clock_that_is_behind_is_named_and_its_events_come_in_their_time() {
    for (behind, count, step) in [(310, 3, 1), (DAY, 100, 1_700)] {
        let mut app = App::new(config([0]));
        app.world.set_clock_offset(app.node, -(behind as i64));
        app.stock(0, (0..count).map(|n| dated(1, EPOCH - n * step)));
        let report = app.ask(Query::new([notes_of([1])]));
        assert!(
            report.events.len() < count as usize && report.holes[0].to_string().contains("clock")
        );

        app.news.clear();
        app.follow(notes_of([1]));
        app.wait(2);
        assert!(matches!(app.report().unwrap().holes[0].cause, HoleCause::Clock { .. }));
        assert_eq!(app.overall(), DeliveryStatus::Lagged);
        app.wait(behind);
        assert_eq!(
            (app.delivered().len(), app.overall()),
            (count as usize, DeliveryStatus::Active)
        );
    }
}

#[test]
fn what_the_disk_has_hidden_from_a_wrong_clock_comes_once_that_is_right() {
    let mut app = App::new(config([0]));
    app.stock(0, [dated(1, EPOCH - 1)]);
    assert_eq!(app.ask(Query::new([notes_of([1])])).events.len(), 1);

    app.world.set_condition(&url(0), Condition::Down);
    app.world.set_clock_offset(app.node, -(DAY as i64));
    app.news.clear();
    app.follow(notes_of([1]));
    app.wait(5);
    app.world.set_clock_offset(app.node, 0);
    app.world.set_condition(&url(0), Condition::Up);
    app.wait(120);
    assert_eq!((app.delivered().len(), app.overall()), (1, DeliveryStatus::Active));
}

#[test]
fn a_disk_is_not_said_to_be_empty_while_the_clock_is_behind() {
    let mut app = App::new(config([]));
    for n in 0..600 {
        app.publish(&dated(1, EPOCH - n));
    }
    app.wait(5);
    app.world.set_clock_offset(app.node, -(DAY as i64));
    let report = app.ask(Query::new([notes_of([1]).limit(5)]));
    assert!(report.events.is_empty() && !report.is_complete(), "{report}");

    app.news.clear();
    app.follow(notes_of([1]));
    app.wait(5);
    assert_eq!((app.delivered().len(), app.overall()), (0, DeliveryStatus::Lagged));
    app.world.set_clock_offset(app.node, 0);
    app.wait(60);
    assert_eq!((app.delivered().len(), app.overall()), (600, DeliveryStatus::Active));
}

#[test]
fn a_list_that_is_ahead_of_our_clock_leaves_the_answer_in_doubt() {
    let mut app = App::new(routed([0]));
    app.world.set_clock_offset(app.node, -(DAY as i64));
    app.stock(0, [event(1, 10_002, EPOCH, &[&["r", url(1).as_str()]], "")]);
    app.stock(1, [dated(1, EPOCH - 2 * DAY)]);
    let report = app.ask(Query::new([notes_of([1])]));
    assert_eq!(report.holes[0].cause, HoleCause::LookupFailed);
}

#[test]
fn a_feed_of_new_notes_gets_those_of_a_relay_that_it_learns_of_late() {
    let mut app = App::new(routed([0]));
    app.stock(0, [writes_at(1, &[1])]);
    app.world.set_condition(&url(0), Condition::Down);
    app.follow(notes_of([1]).limit(0));
    app.wait(30);
    let note = dated(1, EPOCH + 20);
    app.stock(1, [old_note(1, 0), note.clone()]);
    app.world.set_condition(&url(0), Condition::Up);
    app.wait(120);
    assert_eq!(app.delivered(), [note]);
}

#[test]
fn notes_from_the_future_do_not_use_up_a_limit() {
    for habits in [syncing(), Habits::default()] {
        let mut app = App::new(config([0]));
        app.world.relay_mut(&url(0)).habits = habits;
        app.stock(0, (0..20).map(|n| dated(1, EPOCH + 365 * DAY + n)).chain(notes(1, 50)));
        app.follow(notes_of([1]).limit(20));
        app.wait(5);
        assert_eq!(ids(&app.delivered()), ids(&notes(1, 20)));
    }
}

#[test]
fn a_feed_with_a_limit_says_from_when_it_is_whole_and_stays_so() {
    let mut app = App::new(config([0]));
    app.stock(0, notes(1, 20));
    app.follow(notes_of([1]).limit(20));
    app.wait(5);
    app.restart();
    app.stock(0, (0..100).map(|n| dated(1, EPOCH - n)));
    app.follow(notes_of([1]).limit(20));
    app.wait(5);
    let since = Some((EPOCH - 18).into());
    assert_eq!((app.delivered().len(), app.report().unwrap().whole_since()), (40, since));

    app.set_online(false);
    app.stock(0, (1..=100).map(|n| dated(1, EPOCH + n)));
    app.wait(7_200);
    app.set_online(true);
    app.wait(60);
    let status = app.world.provider(app.node).status(FEED).unwrap();
    assert_eq!((app.delivered().len(), status.whole_since), (140, since));
}

#[test]
fn what_is_backdated_during_an_outage_or_a_sleep_is_found() {
    for (filter, sleeps) in
        [None, Some(20), Some(0)].into_iter().flat_map(|it| [(it, false), (it, true)])
    {
        let mut app = App::new(config([0]));
        app.follow(Filter { limit: filter, ..notes_of([1]) });
        app.wait(3 * 3_600);
        if sleeps {
            app.world.set_asleep(app.node, true)
        } else {
            app.set_online(false)
        }
        app.world.post(&url(0), dated(1, EPOCH + 3 * 3_600));
        app.wait(60);
        app.world.post(&url(0), dated(1, EPOCH + 3_600));
        app.wait(8 * 3_600);
        app.world.set_asleep(app.node, false);
        app.set_online(true);
        app.wait(60);
        assert_eq!((app.delivered().len(), app.overall()), (2, DeliveryStatus::Active));
    }
}

#[test]
fn what_a_full_disk_has_refused_is_fetched_again() {
    let mut app = App::new(config([0]));
    app.world.set_disk_full(app.node, true);
    app.stock(0, notes(1, 600));
    app.follow(notes_of([1]));
    app.wait(30);
    assert!(!app.report().unwrap().is_complete() && app.overall() == DeliveryStatus::Lagged);
    app.world.set_disk_full(app.node, false);
    app.wait(120);
    assert_eq!((app.delivered().len(), app.overall()), (600, DeliveryStatus::Active));
    assert_eq!(app.world.stored(app.node).retained_state().events, 600);
}

#[test]
fn a_source_that_is_unknown_or_down_is_never_passed_over() {
    let mut app = App::new(config([0]));
    let report = app.ask(Query::new([notes_of([1])]).with_source(SourceId(77)));
    assert_eq!(report.holes[0].cause, HoleCause::UnknownSource(SourceId(77)));
    let report = app.ask(Query::new([notes_of([1])]).with_hints([url(1)]));
    assert_eq!(
        (report.holes[0].cause, &report.holes[0].relay),
        (HoleCause::NotAllowed, &Some(url(1)))
    );

    app.world.set_condition(&url(0), Condition::Down);
    app.follow(notes_of([1]));
    app.wait(5);
    assert_eq!(app.overall(), DeliveryStatus::Closed);
}

#[test]
fn hints_are_followed_and_blocked_relays_are_not() {
    let mut config = routed([0]);
    config.nip65.as_mut().unwrap().users.push(public_key(0));
    let mut app = App::new(config);
    let blocked = event(0, 10_006, EPOCH - DAY, &[&["relay", url(2).as_str()]], "");
    app.stock(0, [blocked, writes_at(1, &[1, 2])]);
    (1..=3).for_each(|relay| app.stock(relay, [old_note(1, relay)]));

    let report = app.ask(Query::new([Filter::new().id(old_note(1, 3).id())]).with_hints([url(3)]));
    assert!(report.is_complete() && found(&report) == [old_note(1, 3)]);

    app.news.clear();
    app.follow(notes_of([1]));
    app.publish(&event(5, 1, EPOCH, &[&["p", &public_key(1).to_hex()]], ""));
    app.wait(5);
    let hole = &app.report().unwrap().holes[0];
    assert_eq!((hole.cause, &hole.relay), (HoleCause::NotAllowed, &Some(url(2))));
    let dialled = |action: &Action| matches!(action, Action::SourceAdded { url: Some(at), .. } if *at == url(2));
    assert!(!app.news.iter().any(dialled) && app.at(1).len() == 2);
}

#[test]
fn a_publish_reaches_all_of_ones_own_relays_and_a_deletion_follows_it() {
    let mut app = App::new(routed([0]));
    (10..30).for_each(|relay| _ = app.world.add_relay(url(relay), syncing()));
    let list = writes_at(0, &Vec::from_iter(10..30));
    app.stock(0, [list.clone(), writes_at(1, &[1])]);
    let reply = event(0, 1, EPOCH, &[&["p", &public_key(1).to_hex()]], "");
    app.publish(&reply);
    app.wait(10);
    assert!((10..30).all(|relay| app.at(relay) == ids([&reply])));
    assert_eq!(app.at(1), ids([&reply, &list]));

    app.restart();
    app.publish(&deletion_of(&reply, 0));
    app.wait(10);
    assert_eq!(app.at(1), ids([&deletion_of(&reply, 0), &list]));
}

/// What the node sends and is sent while something happens.
fn cost(app: &mut App, happen: impl FnOnce(&mut App)) -> u64 {
    let bytes = |app: &App| app.world.bytes_sent(app.node) + app.world.bytes_received(app.node);
    let before = bytes(app);
    happen(app);
    bytes(app) - before
}

#[test]
fn another_relays_outage_reads_nothing_twice() {
    let mut app = App::new(routed([0]));
    app.world.relay_mut(&url(0)).habits = Habits::default();
    app.stock(0, notes(1, 3_000).into_iter().chain([writes_at(1, &[0]), writes_at(2, &[2])]));
    app.follow(notes_of([1, 2]));
    app.wait(30);
    assert_eq!(app.delivered().len(), 3_000);
    let bytes = cost(&mut app, |app| {
        for condition in [Condition::Down, Condition::Up].repeat(5) {
            app.world.set_condition(&url(2), condition);
            app.wait(60);
        }
    });
    println!("five drops cost {bytes} bytes");
    assert!(bytes < 30_000 && app.overall() == DeliveryStatus::Active, "{bytes}");
}

#[test]
fn one_more_author_costs_one_authors_requests() {
    let mut app = App::new(routed([0]));
    app.stock(0, (1..=3_000).step_by(10).map(|author| writes_at(author, &[1 + author % 9])));
    app.follow(notes_of(1..=3_000));
    app.wait(30);
    let bytes = cost(&mut app, |app| {
        app.input(Input::Subscribe {
            request: RequestId(9),
            query: Query::new([notes_of([5_000])]),
        });
        app.wait(5);
        app.input(Input::Cancel { request: RequestId(9) });
        app.wait(5);
    });
    println!("a profile costs {bytes} bytes");
    assert!(bytes < 5_000, "{bytes}");
}

#[test]
fn a_feed_waits_for_its_reader() {
    let mut app = App::new(Config::default());
    (0..1_200).for_each(|n| app.input(Input::publish(RequestId(10 + n), old_note(1, n))));
    app.wait(1);
    app.follow(notes_of([1]));
    app.input(Input::Pause { request: FEED, is_paused: true });
    app.wait(60);
    assert!(app.delivered().len() == 512 && app.report().is_none());
    app.input(Input::Pause { request: FEED, is_paused: false });
    app.wait(1);
    assert!(app.delivered().len() == 1_200 && app.report().unwrap().is_complete());
}

#[test]
fn a_listing_that_is_capped_within_one_second_is_read_to_its_end() {
    let mut app = App::new(config([0]));
    app.world.relay_mut(&url(0)).habits.max_listed = Some(5);
    let notes = Vec::from_iter((0..7).map(|author| old_note(author, 0)));
    app.stock(0, notes.clone());
    app.follow(notes_of(0..7));
    app.wait(5);
    assert_eq!((ids(&app.delivered()), app.overall()), (ids(&notes), DeliveryStatus::Active));
}
