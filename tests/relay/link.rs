//! Connecting, probing and backing off.

use nostr_sansio::relay::client::{Client, Config, DisconnectReason, Input};
use nostr_sansio::{Machine, Seed};

use crate::rig::Rig;

#[test]
fn a_quiet_socket_is_probed_and_a_dead_one_replaced() {
    let mut rig = Rig::new(|_| {});
    rig.subscribe(1, "{}");
    rig.wait(120_000);
    assert_eq!((rig.closes.len(), rig.open.len()), (0, 1));
    let old = rig.link.unwrap();
    rig.answers = 0;
    rig.wait(70_000);
    assert_eq!(rig.closes, [(190_000, DisconnectReason::Unresponsive)]);
    rig.answers = usize::MAX;
    rig.wait(500);
    rig.input(Input::LinkDown { link: old });
    assert_eq!(rig.news(), ["1 caught up", "1 interrupted", "1 caught up"]);
}

#[test]
fn backoff_doubles_with_jitter_up_to_its_cap() {
    let mut rig = Rig::new(|_| {});
    rig.is_down = true;
    rig.subscribe(1, "{}");
    rig.wait(300_000);
    let delays: Vec<u64> = rig.connects.windows(2).map(|pair| pair[1] - pair[0]).collect();
    for (attempt, delay) in delays.iter().enumerate() {
        let ceiling = (500 << attempt).min(30_000);
        assert!((ceiling / 2..=ceiling).contains(delay), "{delays:?}");
    }
    assert_ne!(delays[8], delays[9]);
}

#[test]
fn a_fetch_does_not_wait_for_an_unreachable_relay() {
    let mut rig = Rig::new(|_| {});
    rig.is_down = true;
    rig.fetch(1, &["{}"]);
    rig.fetch(2, &["{}"]);
    assert_eq!(rig.news(), ["1 Failed(Unreachable)", "2 Failed(Unreachable)"]);
}

#[test]
fn an_unused_connection_is_closed_and_nothing_remains() {
    let mut rig = Rig::new(|_| {});
    rig.fetch(1, &["{}"]);
    rig.wait(600_000);
    assert_eq!(rig.closes, [(60_000, DisconnectReason::Unused)]);
    assert_eq!((rig.client.retained_state(), rig.client.next_deadline()), Default::default());
}

#[test]
fn bad_config_names_its_field() {
    let mut config = Config::default();
    config.page_size = 0;
    assert_eq!(Client::new(config, Seed::insecure(1)).unwrap_err().field(), "page_size");
}
