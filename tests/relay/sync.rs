//! NIP-77 at the client, and paging in its place.

use nostr_sansio::relay::client::{Direction, FetchOutcome, Input};
use nostr_sansio::{EventId, Filter, RequestId, VerifiedEvent};

use crate::rig::dated;
use common::relay_world::{RELAY, World, many_authors};
use common::scripted::{BANNED, Habits, Sync, habits, newest_first};
use common::{EPOCH, event};

/// Each side has 100 events that the other lacks, among 300 that both have.
fn world(habits: Habits) -> (World, Vec<VerifiedEvent>) {
    let all: Vec<_> = (0..500).map(|n| dated(-n / 2, n as u64)).collect();
    let without =
        |rest| all.iter().zip(0..).filter(move |(_, n)| n % 5 != rest).map(|(e, _)| e.clone());
    let mut world = World::new(habits);
    (world.local, world.relay.stored) = (without(0).collect(), without(1).collect());
    (world, newest_first(all.into_iter().step_by(5).collect()))
}

fn counts(world: &World, request: u64) -> (FetchOutcome, bool, [usize; 3]) {
    let report = world.requests[&request].report.clone().unwrap();
    (report.outcome, report.is_reconciled, [report.received, report.sent, report.unsent])
}

#[test]
fn a_sync_goes_down_up_or_both_ways_with_or_without_nip_77() {
    for sync in [Sync::Speaks, Sync::Refuses, Sync::Notice, Sync::Silent] {
        for (direction, received, sent) in
            [(Direction::Down, 100, 0), (Direction::Up, 0, 100), (Direction::Both, 100, 100)]
        {
            let (mut world, lacking) = world(habits(|h| (h.sync, h.cap) = (sync, Some(70))));
            world.sync(1, "{}", direction);
            world.wait(9_000);
            assert_eq!(
                counts(&world, 1),
                (FetchOutcome::Complete, sync == Sync::Speaks, [received, sent, 0])
            );
            assert_eq!(world.events(1), lacking[..received]);
            assert_eq!((world.relay.stored.len(), world.count("EVENT")), (400 + sent, sent));
            assert_eq!(world.client.retained_state().requests, 0);
        }
    }
}

#[test]
fn silence_delays_paging_by_3_s_and_is_remembered() {
    for (sync, delay, tries) in
        [(Sync::Silent, 3_000, 1), (Sync::Notice, 40, 1), (Sync::Refuses, 40, 2)]
    {
        let (mut world, _) = world(habits(|h| h.sync = sync));
        for request in [1, 2] {
            world.sync(request, "{}", Direction::Down);
            world.wait(5_000);
            assert_eq!(world.news(request), ["Complete"]);
        }
        assert_eq!((world.sent[1].0 - world.sent[0].0, world.count("NEG-OPEN")), (delay, tries));
    }
}

#[test]
fn a_sync_survives_a_reconnect_at_any_moment_and_a_split_filter() {
    for cut_at in (50..500).step_by(60) {
        let (mut world, lacking) = world(habits(|h| h.sync = Sync::Speaks));
        world.sync(1, &many_authors(2_000), Direction::Both);
        world.wait(cut_at);
        world.drop_link();
        world.wait(9_000);
        assert_eq!(counts(&world, 1), (FetchOutcome::Complete, true, [100, 100, 0]));
        assert_eq!((world.events(1), world.relay.stored.len()), (lacking, 500));
    }
}

#[test]
fn what_is_not_carried_across_is_reported() {
    let (mut world, _) = world(habits(|h| h.sync = Sync::Speaks));
    let vanishing = dated(-1, 1_000);
    world.local.extend([
        event(1, BANNED, EPOCH, &[], ""),
        event(1, 1, EPOCH, &[&["-"]], ""),
        vanishing,
    ]);
    world.sync(1, "{}", Direction::Up);
    world.local.pop();
    world.wait(5_000);
    assert_eq!(counts(&world, 1), (FetchOutcome::CutShort, true, [0, 100, 3]));

    // The relay lists an event, and has lost it by the time that it is asked for.
    world.sync(2, "{}", Direction::Down);
    world.wait(30);
    world.relay.stored.remove(0);
    world.wait(5_000);
    assert_eq!(counts(&world, 2), (FetchOutcome::CutShort, true, [99, 0, 0]));
}

#[test]
fn a_reply_of_a_megabyte_is_read() {
    let mut world = World::new(Habits::default());
    let id = |n: u32| EventId::from_byte_array(std::array::from_fn(|at| n.to_be_bytes()[at % 4]));
    let theirs: nostr_sansio::sync::Set = (0..15_600).map(|n| (EPOCH.into(), id(n))).collect();
    world.relay.habits.sync = Sync::Silent;
    let (request, filter, direction) = (RequestId(1), Filter::new(), Direction::Up);
    world.input(Input::Sync { relay: RELAY, request, filter, direction, items: vec![] });
    world.wait(100);
    let open: serde_json::Value = serde_json::from_str(&world.sent[0].1).unwrap();
    let query = const_hex::decode(open[3].as_str().unwrap()).unwrap();
    let reply = const_hex::encode(theirs.answer(&query, 500_000).unwrap());
    world.reply(vec![(
        common::scripted::CLIENT,
        serde_json::json!(["NEG-MSG", open[1], reply]).to_string(),
    )]);
    world.wait(100);
    assert!(world.longest_reply > 998_000);
    assert_eq!(counts(&world, 1), (FetchOutcome::Complete, true, [0, 0, 0]));
}

#[test]
fn a_sync_brings_the_newest_first_and_sends_none_of_our_ids() {
    let note = |n| common::event(0, 1, common::EPOCH - 5_000 + n, &[], "");
    let mut world = World::new(habits(|h| {
        (h.sync, h.max_filters, h.states_limits) = (Sync::Speaks, Some(1), true)
    }));
    (world.local, world.relay.stored) =
        ((0..20).map(note).collect(), (10..700).map(note).collect());
    world.sync(1, "{}", Direction::Down);
    world.wait(5_000);
    let events = &world.requests[&1].events;
    assert_eq!((events.len(), &events[0], &events[679]), (680, &note(699), &note(20)));
    assert!(world.sent.iter().all(|(_, text)| !text.contains(&note(0).id().to_hex())));
}

#[test]
fn a_page_of_a_sync_may_take_any_time_while_its_events_keep_coming() {
    use common::scripted::CLIENT;

    let mut world = World::new(habits(|h| h.sync = Sync::Speaks));
    let notes = Vec::from_iter((0..8).map(|n| event(0, 1, EPOCH - n, &[], "")));
    world.relay.stored.clone_from(&notes);
    world.sync(1, "{}", Direction::Down);
    while world.count("REQ") == 0 {
        world.wait(1);
    }
    // The relay's answer is ours to dribble.
    let request =
        world.sent.iter().rfind(|(_, text)| text.starts_with("[\"REQ")).unwrap().1.clone();
    let answer = world.relay.receive(common::at_ms(0).monotonic, CLIENT, &request).unwrap();
    let mute = habits(|h| (h.eose, h.sync) = (common::scripted::Eose::Never, Sync::Speaks));
    world.relay = common::scripted::relay(mute);
    _ = world.relay.connect(CLIENT);
    for message in answer {
        world.reply(vec![message]);
        world.wait(1_900);
    }
    assert_eq!((world.events(1).len(), world.news(1)), (8, vec!["Complete".to_owned()]));
}
