//! Mesh snapshots and store exports.

use std::collections::BTreeSet;

use nostr_sansio::mesh::{self, Mesh, Snapshot};
use nostr_sansio::store::{self, EventStore};
use nostr_sansio::{Filter, Machine, Seed, VerifiedEvent};

use crate::data::RELEASES;
use common::at_ms;

#[test]
fn a_mesh_snapshot_restores_every_event_and_delivered_id() {
    for release in RELEASES {
        let stored = release.read("mesh-snapshot.jsonl");
        let (snapshot, damaged) = Snapshot::decode(stored.as_bytes()).unwrap();
        assert_eq!(damaged, []);
        let mut mesh = Mesh::new(mesh::Config::default(), Seed::insecure(1)).unwrap();
        assert_eq!(mesh.handle_input(at_ms(0), mesh::Input::Restore(snapshot.clone())), []);

        let cached = BTreeSet::from_iter(mesh.cached_events().map(VerifiedEvent::id));
        assert_eq!(cached, release.history().iter().map(VerifiedEvent::id).collect());
        assert_eq!(stored.matches(r#"{"delivered":"#).count(), release.history().len());
        assert_eq!(mesh.retained_state().delivered_ids, release.history().len());
        assert_eq!(mesh.export(), snapshot);
    }
}

#[test]
fn a_store_export_restores_every_event_and_its_deletions_hold() {
    for release in RELEASES {
        let mut store = EventStore::new(store::Config::default(), Seed::insecure(1)).unwrap();
        let now = at_ms(0).unix;
        let restored = store.restore(now, release.read("store-export.json")).unwrap();
        assert_eq!(
            (restored.stored, restored.skipped, restored.invalid),
            (release.served().len(), 0, 0)
        );
        release.obsolete().into_iter().for_each(|event| assert!(store.insert(now, event).is_err()));
        assert_eq!(store.query(now, &[Filter::new()], None).events, release.served());
    }
}
