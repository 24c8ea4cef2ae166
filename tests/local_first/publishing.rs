//! The outbox, targets, the report and the bridge.

use nostr_sansio::outbox::{self, End, State};
use nostr_sansio::provider::{Action, Bridge, Config, Input, Mode};
use nostr_sansio::router::{PublishOutcome, PublishReport, Reach, Refusal};
use nostr_sansio::sim::clients::{Condition, World};
use nostr_sansio::{Filter, Kind, Rate, RequestId, SourceId, VerifiedEvent, mesh};

use crate::rig::*;
use common::{EPOCH, event, note};

fn outcome(report: &PublishReport, source: SourceId) -> PublishOutcome {
    report.sources.iter().find(|each| each.source == source).unwrap().outcome.clone()
}

fn ended(app: &App, event: &VerifiedEvent) -> Option<(Vec<State>, End)> {
    app.news.iter().find_map(|action| match action {
        Action::Outbox(outbox::Action::Done { entry, end, .. }) if entry.event == *event => {
            Some((entry.relays.values().map(|to| to.state.clone()).collect(), *end))
        }
        _ => None,
    })
}

fn writes(app: &App, relay: u64) -> usize {
    app.world.relay(&url(relay)).writes
}

#[test]
fn what_is_published_offline_survives_a_crash_and_reaches_the_relays_in_order() {
    let mut app = App::new(config([0, 1]));
    app.set_online(false);
    let notes = Vec::from_iter((0..100).map(note));
    for note in &notes {
        let (report, ms) = app.try_publish(note, None).unwrap();
        assert!(ms < 300 && report.is_queued() && report.reach() == Reach::Here, "{ms}: {report}");
    }
    app.restart();
    app.wait(DAY / 24);
    assert_eq!(app.unsent(), 100);
    app.set_online(true);
    app.input(Input::NetworkUp);
    app.wait(2);
    for relay in [0, 1] {
        assert_eq!((&app.world.relay(&url(relay)).stored, writes(&app, relay)), (&notes, 100));
    }
    app.restart();
    assert_eq!(app.unsent(), 0);
}

#[test]
fn an_event_is_sent_again_only_where_it_is_needed() {
    let mut app = App::new(config([0, 1]));
    app.world.set_condition(&url(1), Condition::Frozen);
    let (report, ms) = app.try_publish(&note(1), None).unwrap();
    let outcomes = [0, 1].map(|relay| outcome(&report, source(relay)));
    assert_eq!(outcomes, [PublishOutcome::Accepted, PublishOutcome::Queued]);
    assert_eq!((report.reach(), ms), (Reach::Relay, 3_000));
    app.restart();
    app.world.set_condition(&url(1), Condition::Up);
    app.wait(120);
    assert_eq!((writes(&app, 0), writes(&app, 1)), (1, 1));
    assert_eq!(ended(&app, &note(1)), Some((vec![State::Accepted; 2], End::Settled)));
}

#[test]
fn what_is_replaced_deleted_expired_or_withdrawn_is_never_sent() {
    let mut app = App::new(config([0]));
    app.set_online(false);
    let [old, new] = [0, 1].map(|n| event(0, 0, EPOCH + n, &[], "profile"));
    let article = event(0, 30_023, EPOCH, &[&["d", "a:b"]], "");
    let address = format!("30023:{}:a:b", article.author());
    let request = event(0, 5, EPOCH, &[&["e", &note(1).id().to_hex()], &["a", &address]], "");
    let strangers = event(1, 5, EPOCH, &[&["e", &note(2).id().to_hex()]], "");
    let fleeting = event(0, 1, EPOCH, &[&["expiration", &(EPOCH + 5).to_string()]], "");
    for event in
        [&fleeting, &old, &note(1), &note(2), &note(3), &article, &new, &request, &strangers]
    {
        app.publish(event);
    }
    app.input(Input::Withdraw { event_id: note(3).id() });
    // The first is then still waiting at the link for a connection.
    app.wait(5);
    app.set_online(true);
    app.wait(120);
    let ends = [&old, &note(1), &article, &fleeting, &note(3)].map(|it| ended(&app, it).unwrap().1);
    assert_eq!(ends, [End::Replaced, End::Deleted, End::Deleted, End::Expired, End::Withdrawn]);
    assert_eq!((app.at(0), writes(&app, 0)), (ids([&note(2), &new, &request, &strangers]), 4));
}

#[test]
fn a_final_refusal_ends_the_tries_and_a_passing_one_does_not() {
    let mut app = App::new(config([0, 1, 2, 3, 4]));
    let habits = [
        with_habits(|habits| habits.banned_kinds = vec![Kind::TextNote]),
        with_habits(|habits| habits.fails_one_write_in = Some(2)),
        with_habits(|habits| habits.per_minute = Some(2)),
        with_habits(|habits| habits.loses_one_ok_in = Some(2)),
        with_habits(|habits| habits.fails_one_write_in = Some(1)),
    ];
    (0..).zip(habits).for_each(|(relay, habits)| _ = app.world.add_relay(url(relay), habits));
    let notes = Vec::from_iter((0..10).map(note));
    for note in &notes {
        let report = app.publish(note);
        assert!(matches!(outcome(&report, source(0)), PublishOutcome::Refused(_)), "{report}");
        assert_eq!(outcome(&report, source(4)), PublishOutcome::Queued);
    }
    let is_told = |action: &Action| matches!(action, Action::Deferred { outcome, .. } if outcome.to_string().ends_with("is busy"));
    assert!(app.news.iter().any(is_told));
    app.wait(3_600);
    assert_eq!((app.unsent(), writes(&app, 0), writes(&app, 4)), (0, 10, 170));
    assert_eq!([1, 2, 3].map(|relay| app.at(relay)), [(); 3].map(|()| ids(&notes)));
    let states = ended(&app, &notes[9]).unwrap().0.into_iter().map(|state| state.to_string());
    let expected = ["refused: blocked: no", "accepted", "accepted", "accepted"];
    assert!(states.eq(expected.into_iter().chain(["refused: error: the database is busy"])));
}

#[test]
fn a_full_outbox_refuses_and_drops_nothing() {
    let mut config = config([0]);
    config.outbox.as_mut().unwrap().max_events = 3;
    let mut app = App::new(config);
    app.set_online(false);
    (0..3).for_each(|n| _ = app.publish(&note(n)));
    assert_eq!(app.try_publish(&note(3), None), Err(Refusal::OutboxFull));
    assert!(app.world.stored(app.node).get(EPOCH.into(), &note(3).id()).is_none());
    app.wait(8 * DAY);
    app.set_online(true);
    app.wait(120);
    assert_eq!(app.at(0), ids(&[0, 1, 2].map(note)));
    assert_eq!(app.publish(&note(3)).reach(), Reach::Relay);
}

#[test]
fn a_dead_relay_is_given_up_after_a_week_if_another_has_the_event() {
    let mut app = App::new(config([0, 99]));
    app.publish(&note(1));
    app.wait(6 * DAY);
    app.restart();
    assert_eq!(app.unsent(), 1);
    app.wait(DAY);
    assert_eq!(ended(&app, &note(1)), Some((vec![State::Accepted, State::GivenUp], End::Settled)));
}

#[test]
fn a_damaged_or_later_record_loses_only_itself() {
    let record = |version: u32, event: &VerifiedEvent| {
        let head = format!(r#""version":{version},"number":1,"added_at":1,"is_open":false"#);
        let relays =
            format!(r#"[["{}",false,"pending"],["{}",true,{{"refused":"no"}}]]"#, url(0), url(1));
        format!(r#"{{{head},"relays":{relays},"event":{}}}"#, event.as_json())
    };
    let texts =
        [record(3, &note(1)), record(1, &note(2)).replace("note 2", "x"), record(1, &note(3))];
    let mut app = App::new(config([0, 1]));
    let records = texts.into_iter().map(|text| outbox::Record(text.into())).collect();
    app.input(Input::RestoreOutbox { records });
    app.wait(1);
    let is_unreadable =
        |action: &&Action| matches!(action, Action::Outbox(outbox::Action::Unreadable { .. }));
    assert_eq!(app.news.iter().filter(is_unreadable).count(), 2);
    assert_eq!((app.at(0), app.at(1)), (ids([&note(3)]), ids([])));
}

fn with_mesh(mut config: Config) -> Config {
    config.mesh = Some(mesh::Config::default());
    config
}

#[test]
fn a_publish_goes_to_its_targets_and_no_further() {
    let mut app = App::new(with_mesh(config([0, 1, 2])));
    let peer = app.world.add_node(with_mesh(Config::default())).unwrap();
    app.world.link(app.node, peer);
    app.world.set_condition(&url(1), Condition::Down);
    let message = event(0, 1_059, EPOCH, &[], "secret");
    let (report, _) = app.try_publish(&message, Some(vec![source(0), source(1)])).unwrap();
    assert_eq!(
        report.to_string(),
        "wss://relay0.example.com: accepted; wss://relay1.example.com: queued"
    );
    app.world.set_condition(&url(1), Condition::Up);
    app.publish(&note(1));
    app.wait(60);
    let both = ids([&message, &note(1)]);
    assert_eq!([0, 1, 2].map(|relay| app.at(relay)), [both.clone(), both, ids([&note(1)])]);
    assert_eq!(
        app.world.stored(peer).query(EPOCH.into(), &[Filter::new()], None).events,
        [note(1)]
    );
    let unknown = app.try_publish(&message, Some(vec![source(7)]));
    assert_eq!(unknown, Err(Refusal::NoSuchSource(source(7))));
}

#[test]
fn the_report_tells_kept_here_from_reached_someone() {
    for has_outbox in [false, true] {
        let mut config = with_mesh(config([0]));
        config.outbox.take_if(|_| !has_outbox);
        let mut app = App::new(config);
        app.set_online(false);
        let alone = app.publish(&note(1));
        assert_eq!(
            (alone.is_accepted(), alone.reach(), alone.is_queued()),
            (true, Reach::Here, has_outbox)
        );
        let peer = app.world.add_node(with_mesh(Config::default())).unwrap();
        app.world.link(app.node, peer);
        app.wait(1);
        assert_eq!(app.publish(&note(2)).reach(), Reach::Offered);
        app.set_online(true);
        app.wait(60);
        assert_eq!(app.publish(&note(3)).reach(), Reach::Relay);
        let nowhere = app.try_publish(&note(4), Some(vec![])).unwrap().0;
        assert_eq!(nowhere.reach(), Reach::Nowhere);
    }
}

#[test]
fn a_peer_that_does_not_want_the_event_has_not_been_offered_it() {
    let mut app = App::new(with_mesh(Config::default()));
    let mut config = with_mesh(Config::default());
    config.mesh.as_mut().unwrap().filters = vec![Filter::new().kind(Kind::Reaction)];
    let peer = app.world.add_node(config).unwrap();
    app.world.link(app.node, peer);
    app.wait(1);
    assert_eq!(app.publish(&note(1)).reach(), Reach::Here);
    assert_eq!(app.publish(&event(0, 7, EPOCH, &[], "+")).reach(), Reach::Offered);
}

#[test]
fn a_bridge_passes_on_what_matches_within_its_budget_and_through_an_outage() {
    let mut config = with_mesh(config([0]));
    config.mesh.as_mut().unwrap().filters = vec![Filter::new().kind(Kind::Reaction)];
    let bridge = config.bridge.insert(Bridge::new([Filter::new().kind(Kind::TextNote)]));
    bridge.events = Rate { burst: 3, per_second: 0 };
    let mut app = App::new(config);
    let neighbour = app.world.add_node(with_mesh(Config::default())).unwrap();
    app.world.link(app.node, neighbour);
    app.set_online(false);
    let events = [event(1, 7, EPOCH, &[], "+")].into_iter().chain((0..5).map(note));
    for (request, event) in (0..).map(RequestId).zip(events) {
        app.world.input(neighbour, Input::publish(request, event));
        app.wait(1);
    }
    let is_refusal = |action: &&Action| matches!(action, Action::NotPassedOn { .. });
    assert_eq!(app.news.iter().filter(is_refusal).count(), 2);
    app.restart();
    app.set_online(true);
    app.wait(60);
    assert_eq!(app.at(0), ids(&[0, 1, 2].map(note)));
}

#[test]
fn local_only_refuses_outbox_routing_and_the_bridge() {
    let field = |change: fn(&mut Config)| {
        let mut config = with_mesh(Config::new(Mode::LocalOnly));
        config.outbox = Some(Default::default());
        change(&mut config);
        World::new(1).add_node(config).unwrap_err().field().to_owned()
    };
    assert_eq!(field(|config| config.nip65 = Some(Default::default())), "nip65");
    assert_eq!(field(|config| config.bridge = Some(Default::default())), "bridge");
}
