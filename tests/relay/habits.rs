//! The habits of real relays, one at a time.

use nostr_sansio::relay::client::{Action, Fault, Input};
use nostr_sansio::{Machine, RequestId, VerifiedEvent};

use crate::rig::dated;
use common::relay_world::{RELAY, SIGNER, World, many_authors};
use common::scripted::{Eose, Guard, Habits, SECRET, Sync, WRAP, habits, newest_first};
use common::{EPOCH, at_ms, event, filter, note, sized_note};

const NOTES: &str = r#"{"kinds":[1]}"#;

/// A world whose relay holds this many notes, a second apart, newest first.
fn with_notes(count: i64, adjust: impl FnOnce(&mut Habits)) -> World {
    let mut world = World::new(habits(adjust));
    world.relay.stored = (1..=count).map(|n| dated(-n, 0)).collect();
    world
}

fn of_kind(kind: u16, seconds: i64) -> VerifiedEvent {
    event(1, kind, EPOCH.saturating_add_signed(seconds), &[], "")
}

#[test]
fn a_filter_too_long_for_the_relay_is_split() {
    for (max_message, states_limits, most_connects) in
        [(128 << 10, false, 1), (16 << 10, true, 1), (16 << 10, false, 5)]
    {
        let mut world = with_notes(5, |h| {
            (h.max_message, h.states_limits) = (Some(max_message), states_limits)
        });
        world.relay.stored.push(of_kind(7, -9));
        world.fetch(1, &[&many_authors(2_000)]);
        world.subscribe(2, &[&many_authors(2_000)]);
        world.fetch(3, &[NOTES]);
        world.wait(20_000);
        world.gain(note(1));
        world.wait(100);
        assert_eq!((world.events(1).len(), world.news(1)), (6, vec!["Complete".into()]));
        assert_eq!(
            (world.events(2), world.news(2).pop()),
            (vec![note(1)], Some("caught up".into()))
        );
        assert_eq!((world.events(3).len(), world.news(3)), (5, vec!["Complete".into()]));
        assert!(world.connects.len() <= most_connects, "{:?}", world.connects);
    }
}

#[test]
fn what_cannot_be_split_fails_alone() {
    for states_limits in [false, true] {
        let mut world =
            with_notes(5, |h| (h.max_message, h.states_limits) = (Some(128 << 10), states_limits));
        (1..=3).for_each(|n| world.publish(n, sized_note(n, 400_000 - n as usize * 50_000)));
        world.publish(4, sized_note(4, 100_000));
        world.publish(5, note(5));
        world.fetch(6, &[NOTES]);
        world.fetch(7, &[&format!(r#"{{"search":"{}"}}"#, "x".repeat(140_000))]);
        world.wait(9_000);
        for n in 1..=3 {
            assert!(
                matches!(&*world.news(n)[0], "Unknown" | "Failed(TooLarge)"),
                "{:?}",
                world.news(n)
            );
        }
        let others = [4, 5, 6, 7].map(|n| world.news(n).concat());
        assert_eq!(others, ["Accepted()", "Accepted()", "Complete", "Failed(TooLarge)"]);
        let connects = world.connects.len();
        world.publish(8, sized_note(8, 300_000));
        world.wait(5_000);
        assert_eq!(
            (world.news(8), world.connects.len()),
            (vec!["Failed(TooLarge)".into()], connects)
        );
    }
}

#[test]
fn like_filters_share_one_req() {
    for most in [10, 20] {
        let mut world =
            with_notes(30, |h| (h.max_subscriptions, h.uses_notices) = (Some(most), true));
        for n in 0..25 {
            world.subscribe(n, &[NOTES]);
            world.fetch(100 + n, &[NOTES]);
        }
        world.wait(5_000);
        world.gain(note(1));
        world.wait(100);
        for n in 0..25 {
            assert_eq!((world.events(n), world.news(n)), (vec![note(1)], vec!["caught up".into()]));
            assert_eq!(
                (world.events(100 + n).len(), world.news(100 + n)),
                (30, vec!["Complete".into()])
            );
        }
        assert_eq!((world.relay.subscriptions().count(), world.relay.refusals), (1, 0));
    }
}

#[test]
fn a_hundred_clients_with_different_filters_are_served_through_20_subscriptions() {
    for (most, uses_notices, states_limits) in
        [(20, true, false), (20, false, true), (10, true, false), (10, false, false)]
    {
        let mut world = World::new(habits(|h| {
            (h.max_subscriptions, h.uses_notices, h.states_limits) =
                (Some(most), uses_notices, states_limits)
        }));
        let tagged = |n: u64, at| event(1, 1 + n as u16 % 2 * 6, at, &[&["t", &n.to_string()]], "");
        world.relay.stored =
            (0..100).flat_map(|n| [tagged(n, EPOCH - 9), tagged(n, EPOCH - 5)]).collect();
        for n in 0..100 {
            // With 20, no two can be united either.
            let since = if most == 20 { n } else { n % 3 };
            let json = format!(r##"{{"kinds":[{}],"#t":["{n}"],"since":{since}}}"##, 1 + n % 2 * 6);
            world.subscribe(n, &[&json]);
            world.fetch(100 + n, &[&json]);
        }
        world.wait(9_000);
        (0..100).for_each(|n| world.gain(tagged(n, EPOCH + 9)));
        world.wait(100);
        for n in 0..100 {
            assert_eq!(
                (world.events(n), world.news(n).pop()),
                (vec![tagged(n, EPOCH + 9)], Some("caught up".into()))
            );
            assert_eq!(
                (world.events(100 + n).len(), world.news(100 + n)),
                (2, vec!["Complete".into()])
            );
        }
        assert!(world.relay.subscriptions().count() < most, "room is kept for pages");
        (0..100).for_each(|n| world.input(Input::Cancel { relay: RELAY, request: RequestId(n) }));
        world.wait(1_000);
        assert_eq!(world.relay.subscriptions().count(), 0);
    }
}

#[test]
fn a_subscription_with_no_room_is_told_and_gets_the_next_place() {
    let mut world = with_notes(0, |h| {
        (h.max_subscriptions, h.max_filters, h.states_limits) = (Some(2), Some(1), true)
    });
    world.subscribe(1, &[NOTES]);
    world.wait(1_000);
    world.subscribe(2, &[r#"{"kinds":[7],"since":1}"#]);
    world.wait(11_000);
    world.gain(of_kind(7, 11));
    world.input(Input::Cancel { relay: RELAY, request: RequestId(1) });
    world.wait(1_000);
    assert_eq!(world.news(2), ["interrupted", "caught up"]);
    assert_eq!(world.events(2), [of_kind(7, 11)]);
}

#[test]
fn any_two_reqs_of_one_shape_are_merged_to_make_room() {
    let mut world = with_notes(0, |h| {
        (h.max_subscriptions, h.max_filters, h.states_limits) = (Some(8), Some(1), true)
    });
    // Six fill the room for live ones, and only the last two of those can be one filter.
    for (request, since) in (0..).zip([1, 2, 3, 4, 5, 5, 6]) {
        world.subscribe(request, &[&format!(r##"{{"#t":["{request}"],"since":{since}}}"##)]);
        world.wait(1_000);
    }
    assert_eq!(world.news(6), ["caught up"]);
}

#[test]
fn a_refused_filter_fails_alone_even_in_a_shared_req() {
    for uses_notices in [false, true] {
        let mut world = with_notes(3, |h| h.uses_notices = uses_notices);
        (0..5).for_each(|n| {
            world.subscribe(n, &[&format!(r#"{{"kinds":[{}]}}"#, [1, 7, 666, 8, 9][n as usize])])
        });
        world.fetch(5, &[NOTES, r#"{"kinds":[666]}"#]);
        world.wait(9_000);
        let refusal = "Refused(ERROR: bad req: that kind is not served)";
        let news = [0, 1, 2, 3, 4, 5].map(|n| world.news(n).concat());
        assert_eq!(
            news,
            [
                "caught up",
                "caught up",
                &format!("ended Some({refusal})"),
                "caught up",
                "caught up",
                &format!("Failed({refusal})")
            ]
        );
        assert_eq!(world.events(5).len(), 3);
    }
}

#[test]
fn small_talk_and_a_slow_answer_fail_nothing() {
    let mut world = with_notes(3, |_| {});
    world.latency = 700;
    world.fetch(1, &[NOTES]);
    world.subscribe(2, &[NOTES]);
    world.wait(700);
    world.reply(vec![(common::scripted::CLIENT, r#"["NOTICE","welcome"]"#.into())]);
    world.wait(9_000);
    assert_eq!([1, 2].map(|n| world.news(n).concat()), ["Complete", "caught up"]);
}

#[test]
fn live_events_need_no_eose() {
    for (eose, news) in [(Eose::NotForLimitZero, "caught up"), (Eose::Never, "gap")] {
        let mut world = with_notes(3, |h| h.eose = eose);
        world.subscribe(1, &[NOTES]);
        let live: Vec<_> = (0..300).map(|n| dated(n, 1)).collect();
        for event in &live {
            world.gain(event.clone());
            world.wait(1_000);
        }
        world.wait(600_000);
        assert_eq!(world.events(1), newest_first(live));
        assert_eq!((world.news(1).pop(), world.connects.len()), (Some(news.into()), 1));
    }
}

#[test]
fn without_eose_a_fetch_gets_what_it_can_and_says_so() {
    let mut world = with_notes(30, |h| (h.eose, h.cap) = (Eose::Never, Some(20)));
    world.fetch(1, &[NOTES]);
    world.fetch(2, &[r#"{"limit":10}"#]);
    world.wait(10_000);
    assert_eq!((world.events(1).len(), world.news(1)), (30, vec!["CutShort".into()]));
    assert_eq!((world.events(2).len(), world.news(2)), (10, vec!["Complete".into()]));
}

#[test]
fn the_page_size_adapts_to_a_refused_limit() {
    for (uses_notices, is_terse, learnt) in
        [(true, false, 300), (false, false, 300), (true, true, 100)]
    {
        let mut world = with_notes(700, |h| {
            (h.max_limit, h.uses_notices, h.is_terse) = (Some(300), uses_notices, is_terse)
        });
        for request in [1, 2] {
            world.fetch(request, &[NOTES]);
            world.wait(5_000);
            assert_eq!(
                (world.events(request).len(), world.news(request)),
                (700, vec!["Complete".into()])
            );
        }
        assert_eq!(
            (world.client.limits(RELAY).unwrap().max_limit, world.relay.refusals),
            (Some(learnt), 1)
        );
    }
}

#[test]
fn a_short_page_is_believed_only_at_the_largest_limit() {
    for (wraps, states_limits) in [(25, false), (600, true)] {
        let mut world = with_notes(0, |h| {
            (h.hides_wraps, h.cap, h.states_limits) = (true, Some(1_000), states_limits)
        });
        let mentions: Vec<_> = (0..30).map(|n| dated(-1_000 - n, 0)).collect();
        world.relay.stored =
            (0..wraps).map(|n| of_kind(WRAP, -n)).chain(mentions.clone()).collect();
        world.fetch(1, &[r#"{"limit":20}"#]);
        world.fetch(2, &[&format!(r#"{{"limit":20,"since":{}}}"#, EPOCH - 1_009)]);
        world.wait(1_000);
        assert_eq!(
            (world.events(1), world.news(1)),
            (mentions[..20].to_vec(), vec!["Complete".into()])
        );
        assert_eq!(
            (world.events(2), world.news(2)),
            (mentions[..10].to_vec(), vec!["Complete".into()])
        );
    }
}

#[test]
fn three_filters_share_their_messages() {
    let mut world = with_notes(5, |_| {});
    world.relay.stored.extend([of_kind(6, -3), of_kind(7, -8), of_kind(7, -2)]);
    let filters = [NOTES, r#"{"kinds":[6]}"#, r#"{"kinds":[7]}"#];
    world.subscribe(1, &filters);
    world.fetch(2, &filters);
    world.wait(1_000);
    assert_eq!([1, 2].map(|n| world.news(n).concat()), ["caught up", "Complete"]);
    assert_eq!((world.events(2).len(), world.sent.len()), (8, 9));
}

#[test]
fn what_is_rate_limited_is_paced_and_retried() {
    for (uses_notices, configured) in [(false, None), (true, None), (false, Some(240))] {
        let habits = habits(|h| (h.per_minute, h.uses_notices) = (Some(240), uses_notices));
        let mut world =
            World::with(habits, |c| c.relays[0].limits.messages_per_minute = configured);
        world.relay.stored = (1..5).map(|n| of_kind(7, -n)).collect();
        (0..280).for_each(|n| world.publish(n, note(n)));
        (280..285).for_each(|n| world.fetch(n, &[r#"{"kinds":[7]}"#]));
        world.wait(100_000);
        assert!((0..280).all(|n| world.news(n) == ["Accepted()"]));
        assert!((280..285).all(|n| world.news(n) == ["Complete"] && world.events(n).len() == 4));
        assert_eq!(
            (world.relay.refusals == 0, world.relay.subscriptions().count()),
            (configured.is_some(), 0)
        );
        assert!(world.sent.len() < 420, "{}", world.sent.len());
    }
}

#[test]
fn a_relay_that_guards_events_gets_auth_if_allowed_and_is_otherwise_incomplete() {
    let refused = "Failed(Refused(ERROR: auth-required: that kind needs authentication))";
    for (guard, authenticate, on_challenge, outcome) in [
        (Guard::Refuses, true, false, "Complete"),
        (Guard::Refuses, false, false, refused),
        (Guard::Hints, true, false, "Complete"),
        (Guard::Hints, false, false, "Restricted"),
        (Guard::Silent, true, true, "Complete"),
        (Guard::Silent, true, false, "Restricted"),
        (Guard::Silent, false, false, "Restricted"),
    ] {
        let mut world = World::with(habits(|h| h.guard = guard), |config| {
            let relay = &mut config.relays[0];
            (relay.authenticate, relay.authenticate_on_challenge) = (authenticate, on_challenge);
        });
        world.relay.stored = vec![of_kind(SECRET, -1), dated(-2, 0), of_kind(SECRET, -3)];
        world.fetch(1, &[r#"{"kinds":[1,4]}"#]);
        world.subscribe(2, &[r#"{"kinds":[1,4]}"#]);
        world.wait(1_000);
        world.gain(of_kind(SECRET, 1));
        world.wait(1_000);
        let is_whole = outcome == "Complete";
        assert_eq!(world.news(1), [outcome]);
        assert_eq!(
            (world.events(1).len() == 3, world.signatures),
            (is_whole, usize::from(is_whole))
        );
        assert_eq!(world.news(2) == ["caught up"], is_whole, "{guard:?} {:?}", world.news(2));
        assert_eq!(world.events(2).len(), usize::from(is_whole));
    }
}

#[test]
fn only_the_signers_own_protected_event_is_published() {
    let protected = |author| event(author, 1, EPOCH, &[&["-"]], "");
    let mut world = World::with(Habits::default(), |config| config.relays[0].authenticate = true);
    world.publish(1, protected(SIGNER + 1));
    world.publish(2, protected(SIGNER));
    world.wait(1_000);
    world.publish(3, protected(SIGNER + 1));
    let news = [1, 2, 3].map(|n| world.news(n).concat());
    assert_eq!(news, ["Failed(NotForwardable)", "Accepted()", "Failed(NotForwardable)"]);
    assert_eq!(world.relay.stored, [protected(SIGNER)]);
    let foreign = protected(SIGNER + 1).id().to_hex();
    assert_eq!(world.count("AUTH"), 1);
    assert!(world.sent.iter().all(|(_, text)| !text.contains(&foreign)));
}

#[test]
fn a_relays_search_is_trusted_and_a_ranked_answer_is_not_paged_by_date() {
    let search = r#"{"search":"best nostr applications"}"#;
    let hit = |n: u64| {
        event(
            1,
            1,
            EPOCH - 50 + n * 7 % 11,
            &[],
            &format!("The best apps for Nostr{}", "!".repeat(n as usize)),
        )
    };
    for (cap, found, outcome) in [(None, 9, "Complete"), (Some(5), 5, "CutShort")] {
        let mut world = with_notes(20, |h| h.cap = cap);
        world.relay.stored.extend((0..9).map(hit));
        world.fetch(1, &[search]);
        world.subscribe(2, &[search]);
        world.subscribe(3, &[r#"{"search":"other"}"#, r#"{"kinds":[7]}"#]);
        world.wait(1_000);
        world.gain(hit(20));
        world.wait(1_000);
        assert_eq!((world.events(1).len(), world.news(1)), (found, vec![outcome.into()]));
        assert_eq!((world.events(2), world.events(3)), (vec![hit(20)], vec![]));
    }
}

#[test]
fn events_backdated_during_an_outage_are_recovered() {
    for sync in [Sync::Speaks, Sync::Notice, Sync::Silent] {
        for json in ["{}", r#"{"kinds":[1,1059]}"#] {
            let mut world = with_notes(200, |h| h.sync = sync);
            world.relay.stored.push(of_kind(WRAP, -90_000));
            world.subscribe(1, &[json]);
            world.wait(1_000);
            world.drop_link();
            let missed = [
                dated(-1_200, 1),
                of_kind(WRAP, -3_600),
                of_kind(WRAP, -86_400),
                of_kind(WRAP, -172_800),
            ];
            missed.iter().for_each(|event| world.gain(event.clone()));
            let bytes = world.bytes;
            world.wait(5_000);
            assert_eq!(world.events(1), missed);
            assert_eq!(world.news(1), ["caught up", "interrupted", "caught up"]);
            assert_eq!(world.bytes - bytes < bytes / 2, sync == Sync::Speaks);
        }
    }
}

#[test]
fn no_second_is_lost_at_a_relay_that_excludes_until() {
    let mut world = with_notes(0, |h| (h.excludes_until, h.cap) = (true, Some(10)));
    world.relay.stored = newest_first((0..45).map(|n| dated(-n / 3, n as u64)).collect());
    world.fetch(1, &["{}"]);
    world.fetch(2, &[&format!(r#"{{"since":{EPOCH},"until":{EPOCH}}}"#)]);
    world.wait(2_000);
    assert_eq!(
        (world.events(1), world.news(1)),
        (world.relay.stored.clone(), vec!["Complete".into()])
    );
    assert_eq!((world.events(2).len(), world.news(2)), (3, vec!["Complete".into()]));
}

#[test]
fn a_crowded_last_second_is_complete_once_the_relay_has_shown_a_larger_page() {
    let mut world = with_notes(5, |_| {});
    world.relay.stored.extend([of_kind(0, -9), of_kind(3, -9)]);
    world.fetch(1, &[r#"{"kinds":[0,3]}"#]);
    world.wait(1_000);
    assert_eq!((world.events(1).len(), world.news(1)), (2, vec!["Complete".into()]));
}

#[test]
fn an_event_too_long_to_read_is_not_lost_in_silence() {
    let mut world = World::with(Habits::default(), |config| config.max_message_bytes = 2_000);
    world.subscribe(1, &[NOTES]);
    world.wait(1_000);
    [note(1), sized_note(2, 3_000)].into_iter().for_each(|event| world.gain(event));
    world.fetch(2, &[NOTES]);
    world.wait(1_000);
    assert_eq!(world.news(1), ["caught up", "interrupted", "gap"]);
    assert_eq!((world.events(2), world.news(2)), (vec![note(1)], vec!["CutShort".into()]));
}

#[test]
fn limits_come_from_the_config_before_the_document_and_a_bad_one_changes_nothing() {
    let mut client =
        World::with(Habits::default(), |c| c.relays[0].limits.max_limit = Some(900)).client;
    let mut inform = |text: &str| {
        let input = Input::Information { relay: RELAY, document: text.to_owned().into() };
        let actions = client.handle_input(at_ms(0), input);
        let is_bad =
            matches!(actions[..], [Action::BadMessage { error: Fault::BadDocument(_), .. }]);
        let limits = client.limits(RELAY).unwrap();
        (
            is_bad,
            limits.max_subscriptions,
            limits.max_limit,
            limits.max_filters,
            limits.max_message_bytes,
        )
    };
    let stated = r#"{"name":7,"limitation":{"max_subscriptions":20,"max_limit":500,"max_filters":0,"max_message_length":"big"}}"#;
    assert_eq!(inform(stated), (false, Some(20), Some(900), None, None));
    for bad in ["<html>", "[]", "", &format!(r#"{{"name":"{}"}}"#, "x".repeat(300_000))] {
        assert_eq!(inform(bad), (true, Some(20), Some(900), None, None));
    }
    assert_eq!(inform(r#"{"limitation":null}"#), (false, None, Some(900), None, None));
}

#[test]
fn the_networks_return_ends_the_backoff() {
    let mut world = with_notes(0, |_| {});
    world.is_down = true;
    world.subscribe(1, &[NOTES]);
    world.wait(300_000);
    world.is_down = false;
    world.input(Input::NetworkUp);
    assert_eq!(world.connects.last(), Some(&world.ms));
    world.wait(500);
    assert_eq!(world.news(1), ["interrupted", "caught up"]);
    let sent = world.sent.len();
    world.input(Input::NetworkUp);
    world.wait(20_000);
    assert!(world.sent[sent].1.contains("probe") && world.news(1).len() == 2);
    assert_eq!(world.relay.subscriptions().collect::<Vec<_>>()[0][0].kinds, filter(NOTES).kinds);
}

#[test]
fn a_req_that_a_notice_has_refused_does_not_pass_for_room() {
    let mut world = with_notes(3, |h| (h.max_subscriptions, h.uses_notices) = (Some(4), true));
    world.fetch(0, &[r#"{"kinds":[666]}"#]);
    world.wait(60);
    (1..7).for_each(|n| world.subscribe(n, &[&format!(r#"{{"since":{n}}}"#)]));
    world.wait(9_000);
    assert!((1..7).all(|n| world.news(n).pop().is_some_and(|news| news == "caught up")));
    assert_eq!(world.client.limits(RELAY).unwrap().max_subscriptions, Some(4));
}
