//! Losing nothing to a peer's pause, and recovering from a link's losses.

use std::cell::Cell;
use std::sync::LazyLock;
use std::time::Duration;

use nostr_sansio::VerifiedEvent;
use nostr_sansio::mesh::{Action, Config, Dialect, GapCause, Input};

use crate::harness::*;
use crate::pair::Net;
use common::*;

static NOTES: LazyLock<Vec<VerifiedEvent>> = LazyLock::new(|| (0..900).map(note).collect());

fn patient(change: impl FnOnce(&mut Config)) -> Config {
    config(|c| {
        (c.max_cached_events, c.publish_patience) = (256, Duration::from_secs(30));
        change(c);
    })
}

/// Publishes each event once the one before has had its outcome.
fn publish_all(net: &mut Net, events: &[VerifiedEvent]) {
    for event in events {
        if net.publish(0, event).is_none() {
            (0..1_000).find(|_| (net.run(50), net.waiting(0) == 0).1).expect("never published");
        }
    }
}

/// How many of 600 events reach a peer whose process stands still for the first 5 s.
fn arrivals_across_a_pause(publisher: Config, dialect: Dialect) -> usize {
    let mut net = Net::new([publisher, Config::default()]);
    net.connect(0, 1, dialect, 10);
    net.run(1_000);
    net.freeze(1, 5_000);
    publish_all(&mut net, &NOTES[..600]);
    net.run(20_000);
    net.delivered(1).len()
}

#[test]
fn with_patience_every_event_outlasts_a_pause_of_the_only_peer() {
    assert!(
        arrivals_across_a_pause(patient(|c| c.publish_patience = Duration::ZERO), Dialect::Array)
            < 600
    );
    for (change, dialect) in [
        ((|_| {}) as fn(&mut Config), Dialect::Array),
        (|c| c.upgrade = false, Dialect::Array),
        (|c| c.upgrade = false, Dialect::Envelope),
        (|c| c.max_cached_events = 32, Dialect::Array),
        (|c| (c.max_cached_events, c.max_backlog) = (16_384, 100), Dialect::Array),
    ] {
        assert_eq!(arrivals_across_a_pause(patient(change), dialect), 600);
    }
}

#[test]
fn a_peer_that_never_fetches_blocks_publishing_only_until_the_patience_is_up() {
    // One is silent, and the other keeps saying that it will get round to it.
    for stop in
        [(|net| net.freeze(1, 1_000_000)) as fn(&mut Net), |net| net.input(1, Input::PauseFetching)]
    {
        let mut net = Net::pair([patient(|_| {}), Config::default()]);
        stop(&mut net);
        publish_all(&mut net, &NOTES[..600]);
        assert_eq!(net.elapsed.as_secs(), 30);
        net.run(5_000);
        assert!(NOTES[600..900].iter().all(|event| net.publish(0, event).is_some()));
    }
}

#[test]
fn there_is_no_patience_with_one_peer_while_another_is_waiting() {
    let mut net = Net::new([patient(|_| {}), Config::default(), Config::default()]);
    (1..=2).for_each(|peer| _ = net.connect(0, peer, Dialect::Array, 10));
    net.run(100);
    net.freeze(1, 1_000_000);
    publish_all(&mut net, &NOTES[..600]);
    net.run(1_000);
    assert_eq!((net.delivered(2).len(), net.elapsed.as_secs() < 5), (600, true));
}

thread_local!(static RECORDS: Cell<u64> = const { Cell::new(0) });

/// Loses one record in `ONE_IN`, in no simple rhythm.
fn lossy<const ONE_IN: u64>(_: usize, _: usize, _: &[u8]) -> bool {
    RECORDS.set(
        RECORDS
            .get()
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407),
    );
    !(RECORDS.get() >> 33).is_multiple_of(ONE_IN)
}

/// Publishes `before` events and then `after` more, and returns how many of those arrive.
fn arrivals_on_a_lossy_link(net: &mut Net, before: u64, after: u64) -> usize {
    for n in 0..before + after {
        if n == before {
            net.run(30_000);
            net.clear();
        }
        if n < before {
            net.clear();
        }
        publish_all(net, &[note(n)]);
        net.advance(10);
    }
    net.run(30_000);
    net.delivered(1).len()
}

#[test]
fn credit_that_a_link_has_lost_comes_back_and_the_loss_is_reported() {
    // With a quota of 64 the credit is 256 at most, and would be gone after about 1,300 events.
    let mut net = Net::pair([Config::default(), config(|c| c.max_offers_per_peer = 64)]);
    net.gate = lossy::<5>;
    let arrived = arrivals_on_a_lossy_link(&mut net, 1_500, 500);
    assert!(arrived > 350, "{arrived} of 500");
    assert!(
        net.news
            .iter()
            .any(|news| matches!(news, (1, Action::Gap { cause: GapCause::OfferLost, .. })))
    );
}

#[test]
#[ignore = "signs and verifies 31,000 events"]
fn a_link_that_loses_a_twentieth_still_carries_events_after_30_000() {
    let mut net = Net::pair([Config::default(), Config::default()]);
    net.gate = lossy::<20>;
    let arrived = arrivals_on_a_lossy_link(&mut net, 30_000, 1_000);
    assert!(arrived > 920, "{arrived} of 1,000");
}
