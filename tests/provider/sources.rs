//! An application's requests, across the store, the mesh, relays and a source of its own.

use std::time::Duration;

use nostr_sansio::filter::{Decision, EventRule};
use nostr_sansio::mesh::{self, Dialect};
use nostr_sansio::provider::{Action, Config, Input, LinkEvent, Mode, Provider};
use nostr_sansio::relay::client;
use nostr_sansio::router::DeliveryStatus::{Active, Closed};
use nostr_sansio::router::{self, FetchOutcome, PublishOutcome, Refusal, Route, SourceKind};
use nostr_sansio::{Excerpt, LinkId, Machine, PeerId, RequestId, Seed, SourceId, VerifiedEvent};

use crate::net::*;
use common::{EPOCH, at_ms, event, filter, note, to_mesh};

#[test]
fn an_event_that_every_source_brings_is_delivered_once_and_kept() {
    let node = || with_relay(with_mesh(relay_config()), 2);
    let mut net = Net::new([node(), node(), relay_config()]);
    net.join(0, 1);
    (0..2).for_each(|node| net.subscribe(node, "{}"));
    net.publish(1, &note(1));
    net.wait(1_000);
    assert_eq!(net.delivered(0), [note(1)]);
    let news = net.take(1);
    assert_eq!(news.iter().filter(|action| matches!(action, Action::Deliver { .. })).count(), 1);
    let Some(Action::PublishDone { report, .. }) =
        news.iter().find(|action| matches!(action, Action::PublishDone { .. }))
    else {
        panic!("{news:?}")
    };
    assert_eq!(
        report.to_string(),
        "store: accepted; mesh: accepted; ws://127.0.0.1:1002: accepted"
    );

    let (report, _) = net.ask(0, query("{}"));
    let sources: Vec<_> = report.events[0].provenance.iter().map(|from| from.source).collect();
    assert_eq!(sources, [Provider::STORE, Provider::MESH, relay_source(2)]);

    net.send(0, Input::Cancel { request: REQUEST });
    net.publish(1, &note(2));
    assert_eq!(net.delivered(0), []);
    assert_eq!(net.node(2).retained_state().server.unwrap().subscriptions, 1);
    assert_eq!(net.node(0).retained_state().router.requests, 0);
}

#[test]
fn a_request_id_is_free_only_once_its_request_is_over() {
    let mut net = Net::new([relay_config()]);
    net.subscribe(0, "{}");
    net.take(0);
    net.send(0, Input::publish(REQUEST, note(1)));
    assert!(matches!(net.take(0)[..], [Action::Refused { reason: Refusal::InUse, .. }]));
    net.send(0, Input::Cancel { request: REQUEST });
    assert_eq!(net.node(0).status(REQUEST), None);
    net.send(0, Input::publish(REQUEST, note(1)));
    assert!(matches!(net.take(0)[..], [_, Action::PublishDone { request: REQUEST, .. }]));
}

#[test]
fn a_subscription_outlasts_a_relays_long_outage_with_no_loss_or_repeat() {
    let app = with_relay(Config::new(Mode::DirectRelay), 1);
    let mut net = Net::new([app, relay_config()]);
    net.subscribe(0, "{}");
    net.publish(1, &note(1));
    assert_eq!(net.delivered(0), [note(1)]);

    net.cut(1);
    let backdated = event(1, 1, EPOCH - 500, &[], "");
    net.publish(1, &backdated);
    net.wait(300_000);
    assert_eq!(net.node(0).status(REQUEST).unwrap().overall, Closed);
    net.mend(1);
    net.wait(30_000);
    assert_eq!(net.delivered(0), [backdated]);
    assert_eq!(net.node(0).status(REQUEST).unwrap().overall, Active);
}

#[test]
fn a_relays_demand_for_auth_reaches_the_embedder_and_its_answer_the_relay() {
    let mut config = with_relay(Config::default(), 1);
    config.client.relays[0].authenticate = true;
    let mut provider = Provider::new(config, Seed::insecure(1)).unwrap();
    let is_wanted = |it: &Action| matches!(it, Action::Client(_) | Action::PublishDone { .. });
    let mut step = |input| provider.handle_input(at_ms(0), input).into_iter().rfind(is_wanted);
    let connect = step(Input::publish(REQUEST, note(1)));
    let Some(Action::Client(client::Action::Connect { link, .. })) = connect else { panic!() };
    let says = |text: String| Input::Client(LinkEvent::Received { link, message: text.into() });
    step(Input::Client(LinkEvent::LinkUp { link }));
    step(says(r#"["AUTH","riddle"]"#.into()));
    let sign = step(says(format!(r#"["OK","{}",false,"auth-required: who?"]"#, note(1).id())));
    let Some(Action::Client(client::Action::Sign { relay, request, .. })) = sign else { panic!() };
    let tags: [&[&str]; 2] = [&["relay", "ws://127.0.0.1:1001"], &["challenge", "riddle"]];
    let answer = event(1, 22_242, EPOCH, &tags, "");
    step(Input::Signed { relay, request, event: Some(answer.clone()) });
    step(says(format!(r#"["OK","{}",true,""]"#, answer.id())));
    let done = step(says(format!(r#"["OK","{}",true,""]"#, note(1).id())));
    assert!(matches!(done, Some(Action::PublishDone { report, .. }) if report.is_accepted()));
}

/// A node with no store, which hears only what it asks for.
fn narrow() -> Config {
    let mut config = storeless().with_mesh();
    config.mesh.as_mut().unwrap().filters.clear();
    config
}

fn mesh_outcome(report: &router::QueryReport) -> FetchOutcome {
    report.fetches().find(|fetch| fetch.source == Provider::MESH).unwrap().outcome.clone()
}

#[test]
fn a_mesh_query_ends_on_a_window_only_with_old_peers() {
    for (upgrade, outcome) in
        [(false, (FetchOutcome::WindowEnded, 500)), (true, (FetchOutcome::Complete, 0))]
    {
        let mut peer = with_mesh(Config::default());
        peer.mesh.as_mut().unwrap().upgrade = upgrade;
        let mut net = Net::new([narrow(), peer]);
        assert!(net.ask(0, query("{}")).0.is_complete(), "there is nobody to wait for");
        net.publish(1, &note(1));
        net.publish(1, &event(1, 7, EPOCH, &[], ""));
        net.join(0, 1);
        // The second time, the mesh delivers nothing.
        for _ in 0..2 {
            let (report, ms) = net.ask(0, query(r#"{"kinds":[1]}"#));
            assert_eq!(
                (events(&report), (mesh_outcome(&report), ms)),
                (vec![note(1)], outcome.clone())
            );
        }
        let mesh = net.node(0).retained_state().mesh.unwrap();
        assert_eq!(
            (mesh.cached_events, mesh.own_subscriptions),
            (0, 0),
            "an answer is not carried"
        );
    }
}

#[test]
fn stored_events_are_offered_to_peers_only_if_shared_and_never_if_protected() {
    for share in [false, true] {
        let mut peer = with_mesh(relay_config());
        peer.share = share;
        let mut net = Net::new([narrow(), peer]);
        net.publish(1, &note(1));
        net.publish(1, &event(1, 1, EPOCH, &[&["-"]], ""));
        net.wait(700_000);
        net.join(0, 1);
        let (report, _) = net.ask(0, query("{}"));
        assert_eq!(events(&report), Vec::from_iter(share.then(|| note(1))));
        assert!(report.is_complete());
        assert_eq!(net.node(1).retained_state().mesh.unwrap().cached_events, usize::from(share));
    }
}

#[test]
fn a_peer_that_is_offered_only_part_of_a_store_is_not_told_that_it_has_all() {
    let mut peer = with_mesh(relay_config());
    peer.share = true;
    let mut net = Net::new([narrow(), peer]);
    (0..1_001).for_each(|n| net.publish(1, &note(n)));
    net.wait(700_000);
    net.join(0, 1);
    let (report, _) = net.ask(0, query("{}"));
    assert_eq!((report.events.len(), mesh_outcome(&report)), (1_000, FetchOutcome::WindowEnded));
    assert!(net.ask(0, query(r#"{"limit":5}"#)).0.is_complete());
}

#[test]
fn the_mesh_does_not_relay_what_is_protected_or_against_policy() {
    let (mut careless, mut middle) = (with_mesh(Config::default()), with_mesh(relay_config()));
    careless.router.forward_protected = true;
    let drop = Decision::Drop { reason: Excerpt::new("no reactions") };
    middle.router.policy.events.rules.push(EventRule::new(filter(r#"{"kinds":[7]}"#), drop));
    let mut net = Net::new([careless, middle, with_mesh(Config::default())]);
    net.join(0, 1);
    net.join(1, 2);
    net.subscribe(2, "{}");
    for event in [event(1, 1, EPOCH, &[&["-"]], ""), event(1, 7, EPOCH, &[], ""), note(1)] {
        net.publish(0, &event);
    }
    net.wait(1_000);
    assert_eq!(net.delivered(2), [note(1)]);
    assert_eq!(net.node(1).retained_state().mesh.unwrap().cached_events, 1);
}

#[test]
fn a_frame_that_may_not_enter_still_answers_its_request() {
    let mut provider = Provider::new(with_mesh(Config::default()), Seed::insecure(1)).unwrap();
    let (link, peer, event) = (LinkId(1), PeerId(1), event(1, 1, EPOCH, &[&["-"]], ""));
    let record = format!(r#"["INV",["0"],"{}",1,{},8]"#, event.id(), event.size()).into();
    let up =
        mesh::Input::LinkUp { link, peer, dialect: Dialect::Array, policy: Default::default() };
    let open_requests = |provider: &Provider| provider.retained_state().mesh.unwrap().open_requests;
    for input in [up, mesh::Input::Record { link, record }] {
        _ = provider.handle_input(at_ms(0), to_mesh(input));
    }
    assert_eq!(open_requests(&provider), 1);
    assert_eq!(provider.handle_input(at_ms(1), to_mesh(mesh::Input::Frame { link, event })), []);
    assert_eq!(open_requests(&provider), 0);
    assert_eq!(provider.handle_input(at_ms(200_000), Input::Tick), []);
    assert_eq!(provider.mesh().unwrap().cached_events().count(), 0);
}

#[test]
fn a_late_tick_loses_no_answer_that_is_at_hand() {
    let mut old_peer = with_mesh(Config::default());
    old_peer.mesh.as_mut().unwrap().upgrade = false;
    let mut net = Net::new([with_mesh(Config::default()), old_peer]);
    net.join(0, 1);
    net.publish(1, &note(1));
    for request in [1, 2].map(RequestId) {
        net.send(0, Input::Query { request, query: query("{}") });
    }
    net.world.skip(Duration::from_secs(60));
    net.send(0, Input::Tick);
    let answer = |action| match action {
        Action::QueryDone { report, .. } => Some((events(&report), mesh_outcome(&report))),
        _ => None,
    };
    let answers = Vec::from_iter(net.take(0).into_iter().filter_map(answer));
    assert_eq!(answers, vec![(vec![note(1)], FetchOutcome::WindowEnded); 2]);
}

/// A tick can make room for a waiting event, and publishing that can release one that has expired.
#[test]
fn what_a_tick_sets_off_leaves_no_deadline_behind_it() {
    for (cached, peers, burst) in
        (3..6).flat_map(|c| (2..4).flat_map(move |p| (1..6).map(move |b| (c, p, b))))
    {
        let mut config = with_mesh(Config::default());
        let mesh = config.mesh.as_mut().unwrap();
        (mesh.max_cached_events, mesh.max_backlog, mesh.fanout) = (cached, 2, 1);
        (mesh.cache_ttl, mesh.pin_timeout) = (Duration::from_millis(100), Duration::from_secs(60));
        let (mut provider, mut ms) = (Provider::new(config, Seed::insecure(1)).unwrap(), 0);
        for n in 0..peers {
            let (link, peer, dialect) = (LinkId(n), PeerId(n), Dialect::Envelope);
            let up = mesh::Input::LinkUp { link, peer, dialect, policy: Default::default() };
            _ = provider.handle_input(at_ms(ms), to_mesh(up));
        }
        for n in 0..24 {
            _ = provider.handle_input(at_ms(ms), Input::publish(RequestId(n), note(n)));
            if n % burst == 0 {
                ms += 1_200;
                _ = provider.handle_input(at_ms(ms), Input::Tick);
                assert!(provider.next_deadline().is_none_or(|at| at > at_ms(ms).monotonic));
            }
        }
    }
}

#[test]
fn a_restore_without_a_store_is_answered() {
    let mut net = Net::new([with_mesh(storeless())]);
    net.send(0, Input::Restore { request: REQUEST, json: "{}".into() });
    let [Action::Restored { request: REQUEST, result, .. }] = &net.take(0)[..] else { panic!() };
    assert_eq!(*result, Err(nostr_sansio::store::RestoreError::NoStore));
}

#[test]
fn a_driver_that_does_not_restore_a_durable_outbox_is_told() {
    let mut config = Config::default();
    config.outbox.as_mut().unwrap().durable = true;
    let mut net = Net::new([config]);
    net.publish(0, &note(1));
    assert!(matches!(
        net.take(0)[..],
        [Action::Refused { reason: Refusal::OutboxNotRestored, .. }]
    ));
    net.send(0, Input::RestoreOutbox { records: vec![] });
    net.publish(0, &note(1));
    assert!(matches!(net.take(0)[..], [.., Action::PublishDone { .. }]));
}

#[test]
fn a_bad_setting_is_named_by_its_whole_path() {
    let mut config = with_mesh(relay_config());
    config.mesh.as_mut().unwrap().subscriptions.max_id_bytes = 0;
    let error = Provider::new(config, Seed::insecure(1)).unwrap_err();
    assert_eq!(error.field(), "mesh.subscriptions.max_id_bytes");
}

#[test]
fn what_is_known_here_to_be_deleted_makes_room_for_the_next_event() {
    let mut net = Net::new([with_relay(relay_config(), 1), relay_config()]);
    let [new, old] = [0, 1].map(|age| event(1, 1, EPOCH - age, &[], ""));
    [&new, &old].into_iter().for_each(|event| net.publish(1, event));
    let deletion = event(1, 5, EPOCH, &[&["e", &new.id().to_hex()]], "");
    let export = format!(r#"{{"version":1,"events":[{}]}}"#, deletion.as_json());
    net.send(0, Input::Restore { request: RequestId(0), json: export.into() });
    assert!(
        matches!(&net.take(0)[..], [Action::Restored { result: Ok(restored), .. }] if restored.stored == 1)
    );
    let (report, _) = net.ask(0, query(r#"{"kinds":[1],"limit":1}"#));
    assert_eq!((events(&report), report.is_complete()), (vec![old], true));
}

#[test]
fn events_wait_in_order_for_a_busy_mesh() {
    let mut small = with_mesh(Config::default());
    let mesh = small.mesh.as_mut().unwrap();
    // Every offer on an array link is answered, so only the paused peer holds the four places.
    mesh.max_cached_events = 4;
    let mut net = Net::new([small, with_mesh(Config::default())]);
    net.join(0, 1);
    net.subscribe(1, "{}");
    net.send(1, to_mesh(nostr_sansio::mesh::Input::PauseFetching));
    let notes: Vec<_> = (0..20).map(note).collect();
    notes.iter().for_each(|event| net.publish(0, event));
    assert!(net.node(0).retained_state().mesh_backlog >= 16);
    net.send(1, to_mesh(nostr_sansio::mesh::Input::ResumeFetching));
    net.wait(1_000);
    assert_eq!(net.delivered(1), notes);
    assert_eq!(net.node(0).retained_state().mesh_backlog, 0);
}

pub const DATABASE: SourceId = SourceId(2);

pub fn with_database(config: Config) -> Config {
    config.with_source(Route::new(DATABASE, SourceKind::LocalIndex))
}

/// Answers the writes that wait for the database, and returns their events.
pub fn commit(net: &mut Net, node: usize, outcome: PublishOutcome) -> Vec<VerifiedEvent> {
    let mut written = Vec::new();
    for action in net.take(node) {
        if let Action::Source(router::Ask::Publish { attempt, event, .. }) = action {
            let outcome = outcome.clone();
            net.send(node, Input::Source(router::Answer::Published { attempt, outcome }));
            written.push(event);
        }
    }
    written
}

#[test]
fn a_deletion_that_was_published_twice_leaves_no_lookup_behind() {
    let mut config = with_database(with_relay(Config::default(), 1));
    config.nip65 = Some(Default::default());
    let mut net = Net::new([config, relay_config()]);
    net.cut(1);
    let deletion = event(1, 5, EPOCH, &[&["e", &note(1).id().to_hex()]], "");
    for request in [RequestId(1), RequestId(2)] {
        net.send(0, Input::publish(request, deletion.clone()));
        net.wait(1_000);
    }
    net.wait(60_000);
    net.send(0, Input::Withdraw { event_id: deletion.id() });
    net.wait(600_000);
    assert_eq!(net.node(0).next_deadline(), None);
}

#[test]
fn peers_wait_for_a_slow_database_and_lose_nothing() {
    let mut net =
        Net::new([with_mesh(with_database(Config::default())), with_mesh(Config::default())]);
    (0..2_000).for_each(|n| net.publish(1, &note(n)));
    net.join(0, 1);
    net.wait(1_000);
    let first = commit(&mut net, 0, PublishOutcome::Accepted).len();
    assert!((1_024..2_000).contains(&first), "{first}");
    net.wait(1_000);
    assert_eq!(first + commit(&mut net, 0, PublishOutcome::Accepted).len(), 2_000);
}

#[test]
fn a_source_of_the_embedders_is_subscribed_heard_and_cancelled() {
    let (mut config, source) = (relay_config(), SourceId(5));
    config.router.routes.push(Route::new(source, SourceKind::FipsEndpoint));
    let mut net = Net::new([config]);
    net.subscribe(0, NEWS);
    let Action::Source(router::Ask::Subscribe { attempt, .. }) = net.take(0)[0] else { panic!() };
    net.send(0, Input::Source(router::Answer::Events { attempt, events: vec![note(1)] }));
    net.send(0, Input::Source(router::Answer::Heard { source, event: note(2) }));
    assert_eq!(net.delivered(0), [note(1), note(2)]);
    assert_eq!(net.node(0).retained_state().store.unwrap().events, 2);
    net.send(0, Input::Cancel { request: RequestId(8) });
    assert_eq!(net.take(0), []);
    net.send(0, Input::Cancel { request: REQUEST });
    assert!(matches!(net.take(0)[..], [Action::Source(router::Ask::Cancel { .. })]));
}
