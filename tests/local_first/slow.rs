//! Slow links and slow relays.

use std::time::Duration;

use nostr_sansio::provider::{Action, Config, Input};
use nostr_sansio::router::{DeliveryStatus, Query};
use nostr_sansio::sim::clients::{Condition, Habits};
use nostr_sansio::{Filter, RequestId, VerifiedEvent};

use crate::rig::*;
use common::{EPOCH, event, note, public_key, sized_note};

/// 128 kbit/s.
const BYTES_PER_SECOND: u64 = 16_000;
const AUTHORS: u64 = 2_000;

fn on_a_slow_link(config: Config) -> App {
    let mut app = App::new(config);
    app.world.set_bandwidth(app.node, BYTES_PER_SECOND);
    app
}

/// One for each author, and 1 MB in all.
fn notes() -> Vec<VerifiedEvent> {
    Vec::from_iter((0..AUTHORS).map(|n| event(n, 1, EPOCH - 2 * DAY - n, &[], &".".repeat(158))))
}

fn seconds_for(events: &[VerifiedEvent]) -> u64 {
    events.iter().map(|event| event.size() as u64).sum::<u64>() / BYTES_PER_SECOND
}

/// How long it takes, up to 15 minutes.
fn seconds_until(app: &mut App, is_done: impl Fn(&App) -> bool) -> u64 {
    let waited = (0..900).find(|_| {
        let is_done = is_done(app);
        app.wait(u64::from(!is_done));
        is_done
    });
    waited.expect("it is not done in 15 minutes")
}

fn deliveries(app: &App) -> usize {
    app.news.iter().filter(|action| matches!(action, Action::Deliver { .. })).count()
}

/// Returns the seconds that the feed has taken to deliver so many.
fn read_feed(app: &mut App, notes: usize) -> u64 {
    app.follow(notes_of(0..AUTHORS));
    let seconds = seconds_until(app, |app| deliveries(app) == notes);
    println!("{seconds} s, and {} bytes sent", app.world.bytes_sent(app.node));
    assert_eq!(app.delivered().len(), notes);
    seconds
}

fn publish_all(app: &mut App, events: impl IntoIterator<Item = VerifiedEvent>) {
    for (n, event) in events.into_iter().enumerate() {
        app.input(Input::publish(RequestId(1_000 + n as u64), event));
    }
}

/// Returns how many events a complete answer has had, and the seconds that it took.
fn ask(app: &mut App, query: Query) -> (usize, u64) {
    let (start, report) = (app.world.now().monotonic, app.ask(query));
    assert!(report.is_complete(), "{report:?}");
    (report.events.len(), app.world.now().monotonic.duration_since(start).as_secs())
}

#[test]
fn a_large_feed_takes_about_what_its_bytes_take() {
    let notes = notes();
    assert_eq!(seconds_for(&notes), 62);
    for habits in [syncing(), Habits::default()] {
        let mut app = on_a_slow_link(config([0]));
        app.world.relay_mut(&url(0)).habits = habits;
        app.stock(0, notes.clone());
        assert!(read_feed(&mut app, notes.len()) * 2 <= seconds_for(&notes) * 5);
        seconds_until(&mut app, |app| app.status(source(0)) == Some(DeliveryStatus::Active));
        let was_closed = |action: &Action| {
            matches!(action, Action::Status { status: DeliveryStatus::Closed, .. })
        };
        assert!(!app.news.iter().any(was_closed));
    }
}

#[test]
fn relays_share_a_slow_link() {
    let notes = notes();
    let mut app = on_a_slow_link(config(0..4));
    for (relay, part) in notes.chunks(500).enumerate() {
        app.stock(relay as u64, part.to_vec());
    }
    assert!(read_feed(&mut app, notes.len()) * 2 <= seconds_for(&notes) * 5);
}

#[test]
fn lists_are_looked_up_over_a_slow_link() {
    let notes = notes();
    let lists =
        Vec::from_iter((0..AUTHORS).map(|n| relay_list(n, EPOCH - DAY - n, &[(1 + n % 8, "")])));
    let mut app = on_a_slow_link(routed([0]));
    app.stock(0, lists.clone());
    for (n, note) in notes.iter().enumerate() {
        app.stock(1 + n as u64 % 8, [note.clone()]);
    }
    assert!(
        read_feed(&mut app, notes.len()) * 2 <= (seconds_for(&notes) + seconds_for(&lists)) * 5
    );
}

#[test]
fn large_events_cross_a_slow_link_once_each_way() {
    let events = Vec::from_iter((0..3).map(|n| sized_note(n, 400_000)));
    let mut app = on_a_slow_link(config(0..3));
    publish_all(&mut app, events.clone());
    let seconds = seconds_until(&mut app, |app| app.unsent() == 0);
    assert!(seconds <= 3 * seconds_for(&events) + 5, "{seconds} s");
    assert!((0..3).all(|relay| app.world.relay(&url(relay)).writes == 3));

    let mut reader = on_a_slow_link(config(0..8));
    (0..8).for_each(|relay| reader.stock(relay, [sized_note(relay, 200_000)]));
    let query = Query::new([notes_of([0])]).with_timeout(Duration::from_secs(600));
    assert_eq!(ask(&mut reader, query).0, 8);
}

#[test]
fn a_link_that_turns_slow_is_found_out() {
    let notes = notes();
    let mut app = App::new(config([0]));
    ask(&mut app, Query::new([notes_of(0..AUTHORS)]));
    app.stock(0, notes.clone());
    app.world.set_bandwidth(app.node, BYTES_PER_SECOND / 4);
    assert!(read_feed(&mut app, notes.len()) * 2 <= 4 * seconds_for(&notes) * 5);
}

#[test]
fn a_large_request_earns_a_frozen_relay_little_time_on_a_fast_link() {
    let [small, large] = [1, AUTHORS].map(|authors| {
        let mut app = App::new(config([0, 1]));
        app.world.set_condition(&url(1), Condition::Frozen);
        app.follow(notes_of(0..authors));
        [DeliveryStatus::Lagged, DeliveryStatus::Closed]
            .map(|status| seconds_until(&mut app, |app| app.status(source(1)) == Some(status)))
    });
    assert!(large[0] <= small[0] + 3 && large[1] <= small[1] + 10, "{small:?} {large:?}");
}

#[test]
fn a_relay_that_is_slow_to_store_is_kept_busy_and_still_read() {
    let mut app = App::new(config([0]));
    app.world.relay_mut(&url(0)).habits.time_per_write = Duration::from_millis(400);
    app.stock(0, [old_note(1, 0)]);
    publish_all(&mut app, (0..2_000).map(note));
    app.wait(300);
    let (found, seconds) = ask(&mut app, Query::new([notes_of([1]).limit(1)]));
    assert_eq!(found, 1);
    app.wait(300 - seconds);
    let (stored, writes) = (app.at(0).len() - 1, app.world.relay(&url(0)).writes);
    println!("{stored} stored of {writes} sent, and a read took {seconds} s");
    assert!(stored >= 1_350 && (writes - stored) * 20 < stored);
}

#[test]
fn ones_own_relay_does_not_wait_for_inboxes_that_hang() {
    let mut app = App::new(routed([0]));
    app.stock(0, [relay_list(0, EPOCH - DAY, &[(1, "write")])]);
    for person in 100..180 {
        app.world.add_relay(url(person), Habits::default());
        app.world.set_condition(&url(person), Condition::Frozen);
        app.stock(0, [relay_list(person, EPOCH - DAY, &[(person, "read")])]);
    }
    let tagging = [100, 120, 140, 160].map(|first| {
        let keys = Vec::from_iter((first..first + 20).map(|n| public_key(n).to_hex()));
        let tags = Vec::from_iter(keys.iter().map(|key| ["p", key]));
        event(0, 1, EPOCH, &Vec::from_iter(tags.iter().map(|tag| &tag[..])), "")
    });
    app.world.set_condition(&url(1), Condition::Down);
    publish_all(&mut app, tagging);
    app.wait(3);

    // Which relay is whose is remembered through a restart.
    app.world.set_condition(&url(1), Condition::Up);
    app.restart();
    assert!(seconds_until(&mut app, |app| app.at(1).len() == 4) <= 2);
    app.wait(3);
    publish_all(&mut app, [note(0)]);
    assert!(seconds_until(&mut app, |app| app.at(1).len() == 5) <= 2);
    // The author's list goes to the inboxes too.
    assert_eq!(app.unsent(), 4 + 1);
}

#[test]
fn a_limit_on_writes_does_not_slow_reads() {
    let mut app = App::new(config([0]));
    app.world.relay_mut(&url(0)).habits.writes_per_minute = Some(6);
    app.world.relay_mut(&url(0)).habits.cap = Some(20);
    app.stock(0, (0..400).map(|n| old_note(1, n)));
    let query = || Query::new([Filter::new().author(public_key(1))]).with_source(source(0));
    let (_, alone) = ask(&mut app, query());
    publish_all(&mut app, (0..100).map(note));
    app.wait(20);
    assert!(app.world.relay(&url(0)).refusals > 50);
    let (found, seconds) = ask(&mut app, query());
    assert!(found == 400 && seconds <= alone + 1, "{found} in {seconds} s, against {alone} s");
}
