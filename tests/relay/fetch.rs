//! Fetching and paging.

use nostr_sansio::relay::client::*;
use nostr_sansio::*;
use proptest::prelude::*;

use crate::rig::{RELAY, Rig, dated, sorted};
use common::{at_ms, event, filter, note, seeded};

#[test]
fn a_short_page_is_not_the_end() {
    let mut rig = Rig::new(|_| {});
    rig.stored = (0..700).map(|n| dated(-n, 0)).collect();
    rig.cap = 300;
    rig.fetch(1, &[r#"{"limit":500}"#]);
    assert_eq!(rig.events(), rig.stored[..500]);
    rig.fetch(2, &["{}"]);
    assert_eq!(rig.events(), rig.stored);
    assert_eq!(rig.news(), ["1 Complete", "2 Complete"]);
    assert!(rig.open.is_empty());
}

#[test]
fn five_events_in_one_second_are_all_fetched_or_reported_incomplete() {
    for (cap, hints, count, outcome) in [
        (usize::MAX, true, 5, "1 Complete"),
        // Without a hint, this looks just like a relay whose cap is five.
        (usize::MAX, false, 5, "1 CutShort"),
        (2, true, 2, "1 CutShort"),
        (2, false, 2, "1 CutShort"),
    ] {
        let mut rig = Rig::new(|config| config.page_size = 2);
        (rig.stored, rig.cap, rig.gives_hints) = ((0..5).map(note).collect(), cap, hints);
        rig.fetch(1, &["{}"]);
        assert_eq!((rig.events().len(), rig.news()), (count, vec![outcome.into()]));
    }
}

#[test]
fn a_finish_hint_spares_the_second_page() {
    let mut rig = Rig::new(|_| {});
    (rig.stored, rig.gives_hints) = (vec![note(1)], true);
    rig.fetch(1, &["{}"]);
    assert_eq!((rig.events().len(), rig.reqs()), (1, 1));
}

#[test]
fn paging_stops_at_its_cap_and_says_so() {
    let mut rig = Rig::new(|config| config.max_events_per_filter = 3);
    rig.stored = (0..9).map(|n| dated(-n, 0)).collect();
    rig.fetch(1, &["{}"]);
    assert_eq!(rig.events(), rig.stored[..3]);
    assert_eq!(rig.news(), ["1 CutShort"]);
}

#[test]
fn what_can_match_nothing_never_reaches_the_relay() {
    let mut rig = Rig::new(|_| {});
    rig.fetch(1, &[r#"{"authors":[]}"#, r#"{"limit":0}"#]);
    rig.subscribe(2, r##"{"#e":[]}"##);
    assert_eq!(rig.news(), ["1 Complete", "2 ended None"]);
    assert!(rig.connects.is_empty());
}

#[test]
fn bad_events_are_dropped_and_the_real_one_is_delivered() {
    let mut rig = Rig::scripted(|_| {});
    rig.fetch(1, &[r#"{"kinds":[1]}"#]);
    let real = note(1);
    let damaged = real.as_json().replace(&real.signature().to_string(), &"0".repeat(128));
    let expired = event(0, 1, 50, &[&["expiration", "100"]], "");
    let other_kind = event(0, 7, 50, &[], "");
    for json in [&damaged, other_kind.as_json(), expired.as_json(), real.as_json(), real.as_json()]
    {
        rig.say(&format!(r#"["EVENT",$,{json}]"#));
    }
    rig.say(r#"["NOTICE","a\nb"]"#);
    rig.say(r#"["EOSE",$,["finish"]]"#);
    assert_eq!(rig.events(), [real]);
    let bad = ["bad: the signature is not valid", "bad: the event was not asked for"];
    assert_eq!(rig.news(), [bad[0], bad[1], r"notice: a\nb", "1 Complete"]);
}

#[test]
fn a_fetch_fails_at_its_deadline_and_a_late_answer_is_ignored() {
    let mut rig = Rig::scripted(|_| {});
    rig.fetch(1, &["{}"]);
    rig.wait(9_999);
    assert!(rig.told.is_empty());
    rig.wait(1);
    rig.say(&format!(r#"["EVENT",$,{}]"#, note(1).as_json()));
    rig.say(r#"["EOSE",$]"#);
    assert_eq!(rig.news(), ["1 Failed(TimedOut)"]);
    assert_eq!(rig.client.signature_checks(), 0);
}

#[test]
fn a_fetch_resumes_in_mid_page_after_a_reconnect() {
    let mut rig = Rig::scripted(|_| {});
    rig.stored = (0..6).map(|n| dated(-n, 0)).collect();
    rig.fetch(1, &[r#"{"limit":4}"#]);
    rig.say(&format!(r#"["EVENT",$,{}]"#, rig.stored[0].as_json()));
    rig.drop_link();
    rig.answers = usize::MAX;
    rig.wait(1_000);
    assert_eq!(rig.events(), rig.stored[..4]);
    assert_eq!(rig.news(), ["1 Complete"]);
}

#[test]
fn pages_wait_their_turn_and_a_cancelled_fetch_frees_its_place() {
    let mut rig = Rig::scripted(|config| config.max_open_pages = 1);
    rig.fetch(1, &["{}"]);
    rig.fetch(2, &["{}"]);
    assert_eq!(rig.reqs(), 1);
    rig.input(Input::Cancel { relay: RELAY, request: RequestId(1) });
    rig.say(r#"["CLOSED",$,"blocked: no"]"#);
    assert_eq!(rig.news(), ["2 Failed(Refused(blocked: no))"]);
}

#[test]
fn each_relay_has_its_own_outcome_and_a_signature_is_checked_once() {
    let mut config = Config::default();
    let url = || "ws://127.0.0.1:1".parse().unwrap();
    config.relays = (0..3).map(|n| RelayConfig::new(SourceId(n), url())).collect();
    let mut client = Client::new(config, Seed::insecure(1)).unwrap();
    let mut told = vec![];
    for (n, answers_at) in [(0, None), (1, Some(0)), (2, Some(800))] {
        let (relay, filters) = (SourceId(n), vec![filter("{}")]);
        let actions =
            client.handle_input(at_ms(0), Input::Fetch { relay, request: RequestId(1), filters });
        let [Action::Connect { link, .. }] = actions[..] else { panic!("{actions:?}") };
        let Some(ms) = answers_at else { continue };
        let actions = client.handle_input(at_ms(0), Input::LinkUp { link });
        let [_, Action::Send { message, .. }] = &actions[..] else { panic!("{actions:?}") };
        let id = message.split(',').nth(1).unwrap();
        let event = format!(r#"["EVENT",{id},{}]"#, note(1).as_json());
        for message in [event.into(), format!(r#"["EOSE",{id},["finish"]]"#).into()] {
            client.handle_input_into(at_ms(ms), Input::Received { link, message }, &mut told);
        }
    }
    client.handle_input_into(at_ms(10_000), Input::Tick, &mut told);
    let outcomes = told.iter().filter_map(|action| match action {
        Action::Deliver { relay, .. } => Some(format!("{relay} event")),
        Action::Fetched { relay, outcome, .. } => Some(format!("{relay} {outcome:?}")),
        _ => None,
    });
    let expected = ["1 event", "1 Complete", "2 event", "2 Complete", "0 Failed(Unreachable)"];
    assert_eq!(outcomes.collect::<Vec<_>>(), expected);
    assert_eq!(client.signature_checks(), 1);
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_complete_fetch_equals_a_naive_scan(
        dates in prop::collection::vec(0..12u64, 0..24),
        bounds in prop::collection::vec((0..4u64, 6..14u64, 1..30usize), 1..3),
        (page_size, cap, hints) in (1..6usize, 2..9usize, any::<bool>()),
    ) {
        let mut rig = Rig::new(|config| config.page_size = page_size);
        rig.stored = dates.iter().zip(0..).map(|(&at, n)| event(0, 1, at, &[], &format!("{n}"))).collect();
        (rig.cap, rig.gives_hints) = (cap, hints);
        let filters: Vec<Filter> = (bounds.iter())
            .map(|&(since, until, limit)| Filter::new().since(since.into()).until(until.into()).limit(limit))
            .collect();
        let scan = |f: &Filter| rig.scan(f).into_iter().take(f.limit.unwrap());
        let mut expected = sorted(filters.iter().flat_map(scan).collect());
        expected.dedup();
        rig.input(Input::Fetch { relay: RELAY, request: RequestId(1), filters });
        let (events, news) = (rig.events(), rig.news());
        prop_assert!(events.windows(2).all(|pair| pair[0] != pair[1]));
        if news == ["1 Complete"] {
            prop_assert_eq!(events, expected);
        } else {
            prop_assert_eq!(news, ["1 CutShort"]);
            let most_ties = dates.iter().map(|a| dates.iter().filter(|b| a == *b).count()).max();
            let fewest_in_doubt = if hints { cap } else { 2 };
            prop_assert!(most_ties.unwrap() >= fewest_in_doubt);
        }
    }
}
