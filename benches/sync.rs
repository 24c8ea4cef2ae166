//! The bytes that a sync takes, beside those of fetching everything again.
//!
//! Both run through the client against the simulator's relay, and count every message in both
//! directions. The notes are as short as notes get, and the differences are spread evenly over time:
//! both work against the sync. The count does not depend on the machine or the build profile.

use nostr_sansio::VerifiedEvent;
use nostr_sansio::relay::client::Direction;

use common::relay_world::World;
use common::scripted::{Sync, habits};
use common::{EPOCH, event};

const EVENTS: usize = 100_000;
const DIFFERENCES: usize = 100;

fn world(local: Vec<VerifiedEvent>, stored: Vec<VerifiedEvent>) -> World {
    let mut world = World::with(habits(|h| h.sync = Sync::Speaks), |config| {
        // Large pages make fetching as cheap as it can be.
        (config.max_events_per_filter, config.page_size) = (2 * EVENTS, 10_000);
    });
    (world.local, world.relay.stored) = (local, stored);
    world
}

/// Returns the bytes, once the request has ended as complete with this many events delivered.
fn finish(world: &mut World, delivered: usize) -> usize {
    world.wait(60_000);
    assert_eq!((world.news(1), world.events(1).len()), (vec!["Complete".into()], delivered));
    world.bytes
}

fn main() {
    let note = |n: u64| event(n % 50, 1, EPOCH - n * 7, &[], &format!("note {n}"));
    let all: Vec<_> = (0..EVENTS as u64).map(note).collect();
    let without = |every: usize, first: usize| {
        let kept = all.iter().enumerate().filter(|(n, _)| n % every != first);
        kept.map(|(_, event)| event.clone()).collect()
    };

    let mut fetching = world(vec![], all.clone());
    fetching.fetch(1, &["{}"]);
    let fetched = finish(&mut fetching, EVENTS);
    println!("fetching {EVENTS} events: {fetched} bytes");

    let gap = EVENTS / DIFFERENCES;
    for (direction, local, stored, received) in [
        (Direction::Down, without(gap, 500), all.clone(), DIFFERENCES),
        (Direction::Up, all.clone(), without(gap, 500), 0),
        (Direction::Both, without(2 * gap, 500), without(2 * gap, 500 + gap), DIFFERENCES / 2),
    ] {
        let mut syncing = world(local, stored);
        syncing.sync(1, "{}", direction);
        let bytes = finish(&mut syncing, received);
        assert_eq!(syncing.relay.stored.len(), EVENTS);
        let share = 100.0 * bytes as f64 / fetched as f64;
        println!("syncing {DIFFERENCES} differences, {direction:?}: {bytes} bytes, {share:.2}%");
    }
}
