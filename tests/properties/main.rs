//! The fuzz targets as quick, seeded tests: each replays its corpus, and then tries variations of it.

use common::targets;

common::properties! {
    record: 1_000 edited,
    event: 300 edited,
    filter: 1_000 edited,
    array: 1_000 edited,
    envelope: 1_000 edited,
    compact: 1_000 edited,
    nip01: 1_000 edited,
    sync: 100 edited,
    nip98: 300 edited,
    snapshot: 200 edited,
    text: 500 edited,
    trace: 30 scripts,
    subscriptions: 100 scripts,
    store: 30 scripts,
    mesh: 100 scripts,
    router: 100 scripts,
    guard: 100 scripts,
    client: 100 scripts,
    server: 100 scripts,
    provider: 100 scripts,
    outbox: 100 scripts,
    planner: 100 scripts,
}
