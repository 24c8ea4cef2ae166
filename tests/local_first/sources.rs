//! Relays and sources that come and go.

use nostr_sansio::SourceId;
use nostr_sansio::provider::{Action, Config, Input, Provider};
use nostr_sansio::relay::client::RelayConfig;
use nostr_sansio::router::{self, DeliveryStatus, FetchOutcome, Role, Route, SourceKind};

use crate::rig::*;
use common::note;

fn add(relay: u64, route: Option<Route>) -> Input {
    Input::AddRelay { relay: RelayConfig::new(source(relay), url(relay)), route }
}

fn refusal(app: &mut App, input: Input) -> String {
    let before = app.world.provider(app.node).config().clone();
    app.input(input);
    assert_eq!(app.world.provider(app.node).config(), &before);
    let Some(Action::SourceRefused { reason, .. }) = app.news.pop() else {
        panic!("{:?}", app.news)
    };
    reason.to_string()
}

#[test]
fn an_open_feed_takes_up_a_new_relay_and_leaves_a_removed_one() {
    let mut app = App::new(config([]));
    app.stock(0, [old_note(0, 1)]);
    app.follow(notes_of([0]));
    app.wait(1);
    app.input(add(0, None));
    app.wait(2);
    assert_eq!(app.delivered(), [old_note(0, 1)]);
    app.publish(&note(1));
    assert!(app.at(0).contains(&note(1).id()));

    app.input(Input::RemoveSource(source(0)));
    assert_eq!(app.world.connections(app.node).count(), 0);
    assert_eq!(app.status(source(0)), Some(DeliveryStatus::Closed));
    app.world.post(&url(0), note(2));
    app.wait(600);
    assert_eq!(app.delivered().len(), 2);
    app.input(add(0, None));
    app.wait(2);
    assert_eq!(app.delivered().last(), Some(&note(2)));
}

#[test]
fn what_waits_for_a_removed_relay_is_sent_only_once_it_is_back() {
    let mut app = App::new(config([0]));
    app.set_online(false);
    app.publish(&note(1));
    app.input(Input::RemoveSource(source(0)));
    app.set_online(true);
    app.wait(600);
    assert_eq!((app.at(0).len(), app.unsent()), (0, 1));
    app.input(add(0, None));
    app.wait(1);
    assert_eq!((app.at(0).len(), app.unsent()), (1, 0));
}

#[test]
fn a_relay_on_request_sees_only_what_names_it() {
    let mut app = App::new(config([0]));
    let route = Route::new(source(1), SourceKind::Relay).with_capability(Route::ON_REQUEST);
    app.input(add(1, Some(route)));
    app.follow(notes_of([0]));
    app.publish(&note(1));
    assert!(app.world.connections(app.node).eq([url(0)]));
    app.try_publish(&note(2), Some(vec![source(1)])).unwrap();
    assert_eq!((app.at(0), app.at(1)), (ids([&note(1)]), ids([&note(2)])));
}

#[test]
fn a_new_source_of_ones_own_is_backfilled() {
    let (mut app, own) = (App::new(Config::default()), SourceId(5));
    app.follow(notes_of([0]));
    app.wait(1);
    app.input(Input::AddSource(Route::new(own, SourceKind::Peer).with_roles([Role::Query])));
    let asked = app.news.iter().rfind(|action| matches!(action, Action::Source(_)));
    let Some(&Action::Source(router::Ask::Fetch { attempt, .. })) = asked else { panic!() };
    app.input(Input::Source(router::Answer::Events { attempt, events: vec![note(1)] }));
    app.input(Input::Source(router::Answer::Fetched { attempt, outcome: FetchOutcome::Complete }));
    app.wait(1);
    assert_eq!((app.delivered(), app.status(own)), (vec![note(1)], Some(DeliveryStatus::Active)));
}

#[test]
fn a_change_that_is_not_allowed_says_why_and_changes_nothing() {
    let mut local = App::new(Config::new(nostr_sansio::provider::Mode::LocalOnly));
    assert!(refusal(&mut local, add(0, None)).contains("`mode`"));
    let relay = Route::new(source(0), SourceKind::Relay);
    assert!(refusal(&mut local, Input::AddSource(relay.clone())).contains("`mode`"));

    let mut app = App::new(config([0]));
    assert!(refusal(&mut app, Input::AddSource(relay.clone())).contains("twice"));
    assert!(refusal(&mut app, add(1, Some(relay))).contains("`route`"));
    let again = Input::AddRelay { relay: RelayConfig::new(source(1), url(0)), route: None };
    app.input(again);
    assert_eq!(app.world.provider(app.node).config().client, config([0]).client);
    for source in [Provider::STORE, Provider::MESH, source(7)] {
        assert!(refusal(&mut app, Input::RemoveSource(source)).contains("`source`"));
    }
}
