//! The event store, through its public API.

mod lifecycle;
mod marks;
mod model;
mod planner;
mod retention;
mod search;

use nostr_sansio::store::{Config, EventStore, RetentionPolicy};
use nostr_sansio::{Seed, Timestamp, VerifiedEvent};

const NOW: Timestamp = Timestamp::from_secs(common::EPOCH);

fn store_with(change: impl FnOnce(&mut Config)) -> EventStore {
    let mut config = Config::default();
    change(&mut config);
    EventStore::new(config, Seed::insecure(1)).unwrap()
}

fn store_under(retention: impl IntoIterator<Item = RetentionPolicy>) -> EventStore {
    store_with(|config| config.retention = retention.into_iter().collect())
}

/// Offers the events in order. Some may be refused.
fn store_of<'a>(events: impl IntoIterator<Item = &'a VerifiedEvent>) -> EventStore {
    let mut store = store_with(|_| {});
    for event in events {
        let _ = store.insert(NOW, event.clone());
    }
    store
}

fn find(store: &EventStore, filter: &str) -> Vec<VerifiedEvent> {
    store.check_invariants();
    let answer = store.query(NOW, &[common::filter(filter)], None);
    assert!(answer.is_complete);
    answer.events
}
