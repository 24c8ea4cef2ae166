//! Our mesh on real FIPS endpoints. `tests/adapters` runs these in a network namespace.

mod client;
mod node;
mod rig;

use std::sync::atomic::{AtomicU64, Ordering};

use nostr::{Event, EventBuilder, Keys};

/// FIPS would reach outside if one of its settings were wrong, so every test calls this first.
fn require_isolation() {
    let table = std::fs::read_to_string("/proc/self/net/dev").unwrap_or_default();
    let interfaces: Vec<_> =
        table.lines().filter_map(|line| Some(line.split_once(':')?.0.trim())).collect();
    assert!(
        interfaces == ["lo"],
        "refusing to run with the interfaces {interfaces:?}: run `tests/adapters fips`"
    );
}

/// Distinct text notes, each dated after the last so that a replay's `limit` picks the latest.
fn notes(count: usize, bytes: usize) -> Vec<Event> {
    static DATE: AtomicU64 = AtomicU64::new(1_700_000_000);
    let keys = Keys::generate();
    let note = |n| {
        let date = DATE.fetch_add(1, Ordering::Relaxed).into();
        EventBuilder::text_note(format!("{n:0bytes$}"))
            .custom_created_at(date)
            .sign_with_keys(&keys)
            .unwrap()
    };
    (0..count).map(note).collect()
}
