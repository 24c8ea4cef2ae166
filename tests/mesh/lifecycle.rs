//! Settings, links that end, tables that fill, and restarts.

use std::time::Duration;

use nostr_sansio::mesh::{Config, Dialect, Input, Mesh, Snapshot, SnapshotError};
use nostr_sansio::wire::envelope;
use nostr_sansio::{Seed, VerifiedEvent};

use crate::harness::*;
use common::{filter, note, sized_note};

#[test]
fn a_bad_setting_is_named() {
    for (field, config) in [
        ("max_hops", config(|c| c.max_hops = 0)),
        ("max_routes_per_event", config(|c| c.max_routes_per_event = Some(0))),
        ("fanout", config(|c| c.unknown_peer_reserve = 9)),
        ("max_cached_bytes", config(|c| c.max_cached_bytes = 1_000)),
        ("max_delivered_ids", config(|c| c.max_delivered_ids = 1)),
        ("route_ttl", config(|c| c.route_ttl = Duration::ZERO)),
        ("envelope", config(|c| c.envelope = envelope::Codec::default().with_max_record_bytes(9))),
        ("filters", config(|c| c.filters = vec![filter("{}"); 257])),
        ("subscriptions.max_id_bytes", config(|c| c.subscriptions.max_id_bytes = 0)),
    ] {
        assert_eq!(Mesh::new(config, Seed::insecure(0)).unwrap_err().field(), field);
    }
}

#[test]
fn input_from_a_replaced_link_is_ignored() {
    for mut node in Node::each(Config::default(), &[A]) {
        let link = node.link(A);
        assert_eq!(
            only("disconnect", &node.connect(A, Default::default())),
            "disconnect 0: Replaced"
        );
        let junk = Input::Record { link, record: "junk".into() };
        for stale in [junk, Input::Congested { link }, Input::LinkDown { link }] {
            assert_eq!(node.input(stale), "");
        }
        assert_eq!(node.supply(A, &note(1)), "deliver e1 from A");
    }
}

#[test]
fn a_peer_that_reconnects_and_offers_again_is_asked_again() {
    for mut node in Node::each(Config::default(), &[A]) {
        node.offer(A, &note(1));
        node.leave(A);
        node.join(A);
        assert_eq!(node.supply(A, &note(1)), "deliver e1 from A");
        assert_eq!(node.wait(200_000), "");
    }
}

#[test]
fn the_cache_is_bounded_by_bytes() {
    let config = config(|c| (c.max_event_bytes, c.max_cached_bytes) = (1_000, 2_500));
    let mut node = Node::new(Dialect::Array, config, &[]);
    for n in [1, 2, 3] {
        node.publish(&sized_note(n, 1_000));
    }
    assert_eq!(node.state().cached_event_bytes, 2_000);
    assert_eq!(node.join(A), "offer e2/16 to A; offer e3/16 to A");
}

#[test]
fn delivery_is_exactly_once_inside_the_reported_window() {
    for mut node in
        Node::each(config(|c| (c.max_cached_events, c.max_delivered_ids) = (1, 3)), &[H])
    {
        assert_eq!(node.state().delivered_window, Duration::from_secs(3_600));
        for n in 0..4 {
            node.wait(1_000);
            node.supply(H, &note(n));
        }
        assert_eq!(node.state().delivered_window, Duration::from_secs(2));
        assert_eq!([1, 0].map(|n| node.offer(H, &note(n))), ["", "want e0 from H"]);
    }
}

#[test]
fn a_seeded_node_serves_its_cache_and_delivers_nothing_twice() {
    let mut old = Node::new(Dialect::Array, config(|c| c.max_cached_events = 1), &[H]);
    for n in [1, 2] {
        old.supply(H, &note(n));
    }
    let (snapshot, skipped) = Snapshot::decode(old.mesh.export().encode().as_bytes()).unwrap();
    assert_eq!((&snapshot, skipped), (&old.mesh.export(), vec![]));
    for mut node in Node::each(Config::default(), &[H]) {
        assert_eq!(node.input(Input::Restore(snapshot.clone())), "");
        assert_eq!([1, 2].map(|n| node.offer(H, &note(n))), ["", ""]);
        assert_eq!(node.join(A), "offer e2/15 to A");
    }
}

#[test]
fn version_1_of_the_snapshot_stays_readable_and_a_bad_line_loses_only_itself() {
    let event = VerifiedEvent::from_json(include_str!("../data/note.json")).unwrap();
    let header = r#"{"format":"nostr-sansio/mesh","version":1}"#;
    let delivered = format!(r#"{{"delivered":"{}"}}"#, "ab".repeat(32));
    let cached = |json: &str| format!(r#"{{"hops":3,"event":{json}}}"#);
    let (good, bad) = (cached(event.as_json()), cached(&forged(&event)));
    let stored = format!("\u{feff}{header}\r\n{delivered}\n\n{bad}\n{good}\n{{\"hops\":");
    let (snapshot, skipped) = Snapshot::decode(stored.as_bytes()).unwrap();
    assert_eq!(snapshot.encode(), format!("{header}\n{delivered}\n{good}\n"));
    assert_eq!(
        skipped.iter().map(ToString::to_string).collect::<Vec<_>>(),
        ["line 4: the signature is not valid", "line 6: neither a delivered ID nor an event"]
    );
    let later = header.replace('1', "2");
    assert_eq!(Snapshot::decode(later.as_bytes()), Err(SnapshotError::UnknownVersion(2)));
    assert_eq!(Snapshot::decode(b""), Err(SnapshotError::NotASnapshot));
}
