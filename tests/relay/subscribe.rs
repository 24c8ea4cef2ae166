//! Subscriptions across reconnects.

use std::time::Duration;

use proptest::prelude::*;

use crate::rig::{Rig, dated, sorted};
use common::{note, seeded};

#[test]
fn a_reconnect_misses_nothing_and_repeats_nothing() {
    let mut rig = Rig::new(|config| config.look_back = Duration::from_secs(600));
    rig.cap = 3;
    rig.stored = (1..8).map(|n| dated(-n, 0)).collect();
    rig.subscribe(1, "{}");
    rig.gain(dated(0, 1));
    assert_eq!(rig.events(), [dated(0, 1)]);
    rig.drop_link();
    let gained = sorted(vec![dated(0, 2), dated(-100, 3), dated(-600, 4), dated(5, 5)]);
    gained.iter().for_each(|event| rig.gain(event.clone()));
    rig.gain(dated(-601, 6));
    rig.wait(1_000);
    assert_eq!(rig.events(), gained);
    assert_eq!(rig.news(), ["1 caught up", "1 interrupted", "1 caught up"]);
    assert_eq!(rig.open.len(), 1);
}

#[test]
fn an_outage_longer_than_the_look_back_is_covered_whole() {
    let mut rig = Rig::new(|_| {});
    rig.is_down = true;
    rig.subscribe(1, "{}");
    rig.gain(dated(10, 0));
    rig.wait(3_600_000);
    rig.is_down = false;
    rig.wait(30_000);
    assert_eq!(rig.events(), [dated(10, 0)]);
    assert_eq!(rig.news(), ["1 interrupted", "1 caught up"]);
}

#[test]
fn a_full_memory_gives_a_gap_and_no_repeat() {
    let mut rig = Rig::new(|config| config.max_remembered_events = 2);
    rig.subscribe(1, "{}");
    (0..5).for_each(|n| rig.gain(dated(n, 0)));
    assert_eq!((rig.events().len(), rig.client.retained_state().remembered_events), (5, 2));
    rig.drop_link();
    rig.wait(1_000);
    assert_eq!(rig.news(), ["1 caught up", "1 interrupted", "1 gap"]);
}

#[test]
fn ids_older_than_the_look_back_are_let_go() {
    let mut rig = Rig::new(|config| config.look_back = Duration::from_secs(600));
    rig.subscribe(1, "{}");
    for minute in 0..30 {
        rig.gain(dated(minute * 60, 0));
        rig.wait(60_000);
    }
    assert_eq!(rig.client.retained_state().remembered_events, 11);
}

#[test]
fn a_failed_catch_up_is_a_gap_and_live_events_go_on() {
    let mut rig = Rig::new(|_| {});
    rig.answers = 1;
    rig.subscribe(1, "{}");
    rig.wait(10_000);
    rig.gain(note(1));
    assert_eq!(rig.events(), [note(1)]);
    assert_eq!(rig.news(), ["1 gap"]);
}

#[test]
fn an_empty_closed_is_a_normal_end_only_for_ids() {
    let by_id = format!(r#"{{"ids":["{}"]}}"#, note(1).id());
    for (json, end) in [(&*by_id, "1 ended None"), ("{}", "1 ended Some(Refused())")] {
        let mut rig = Rig::new(|_| {});
        rig.subscribe(1, json);
        let live = rig.open.keys().next().unwrap().clone();
        rig.say(&format!(r#"["CLOSED","{live}",""]"#));
        assert_eq!(rig.news(), ["1 caught up", end]);
    }
}

proptest! {
    #![proptest_config(seeded(100))]

    /// The link also drops in the middle of catching up, because the relay stops answering.
    #[test]
    fn each_event_comes_once_however_the_link_fails(
        steps in prop::collection::vec((0..5u8, 0..500i64), 0..50),
        cap in 3..6usize,
    ) {
        let mut rig = Rig::new(|_| {});
        rig.cap = cap;
        rig.subscribe(1, "{}");
        for (n, (step, amount)) in (0..).zip(steps) {
            match step {
                0 => rig.drop_link(),
                1 => rig.wait(amount as u64 * 10),
                2 => {
                    rig.drop_link();
                    rig.answers = 1 + amount as usize % 6;
                    while rig.link.is_none() {
                        rig.wait(500);
                    }
                    rig.drop_link();
                    rig.answers = usize::MAX;
                }
                _ => rig.gain(dated(rig.ms as i64 / 1_000 - amount, n)),
            }
        }
        rig.wait(30_000);
        prop_assert_eq!(rig.events(), sorted(rig.stored.clone()));
    }
}
