//! The allocation and heap goals. They do not depend on timing, so they are tests.

use common::counting;
use common::mesh_rig as rig;

use common::{EPOCH, event};
use counting::{allocations, heap_bytes};
use nostr_sansio::mesh::{Config, Input};
use nostr_sansio::{RequestId, VerifiedEvent};
use rig::{Rig, Traffic, Wire, old_ids, short_note};

#[global_allocator]
static ALLOCATOR: common::counting::Counting = common::counting::Counting;

const WIRES: [Wire; 3] = [Wire::Array, Wire::Envelope, Wire::Compact];

/// The most allocations that `operation` takes for any of 200 events, once the tables have grown.
fn most_allocations(wire: Wire, operation: fn(&mut Rig, &Traffic)) -> u64 {
    let mut rig = Rig::new(wire, Config::default(), 8, 8);
    let counts = (0..400).map(|n| {
        let traffic = Traffic::new(wire, short_note(n));
        rig.take_in(&traffic);
        let before = allocations();
        operation(&mut rig, &traffic);
        let count = allocations() - before;
        (2..8).for_each(|peer| rig.record(peer, &traffic.want));
        count
    });
    Vec::from_iter(counts).into_iter().skip(200).max().unwrap()
}

#[test]
fn a_duplicate_inventory_allocates_nothing() {
    for wire in [Wire::Array, Wire::Envelope] {
        assert_eq!(
            most_allocations(wire, |rig, traffic| rig.record(1, &traffic.offer)),
            0,
            "{wire:?}"
        );
    }
}

#[test]
fn a_want_is_served_with_at_most_two_allocations() {
    for wire in WIRES {
        let count = most_allocations(wire, |rig, traffic| rig.record(1, &traffic.want));
        assert!((1..=2).contains(&count), "{wire:?}: {count}");
    }
}

#[test]
fn an_idle_peer_takes_at_most_a_kilobyte() {
    for wire in WIRES {
        let mut rig = Rig::new(wire, Config::default(), 0, 0);
        let before = heap_bytes();
        (0..1_000).for_each(|peer| rig.connect(wire, peer, None));
        (0..100).for_each(|_| rig.pass_time());
        let each = (heap_bytes() - before) / 1_000;
        println!("{wire:?}: {each} bytes for an idle peer");
        assert!(each <= 1_000, "{wire:?}: {each} bytes");
    }
}

/// The heap that `ids` delivered IDs take.
fn id_table_bytes(ids: usize) -> isize {
    let mut rig = Rig::new(Wire::Array, Config::default(), 0, 0);
    let before = heap_bytes();
    rig.input(Input::Restore(old_ids(ids)));
    heap_bytes() - before
}

#[test]
fn a_delivered_id_takes_at_most_66_bytes_in_a_full_table() {
    let ids = Config::default().max_delivered_ids;
    let each = id_table_bytes(ids + 1_000) as f64 / ids as f64;
    println!("{each:.1} bytes for a delivered ID");
    assert!(each <= 66.1);
}

#[test]
fn a_full_cache_takes_at_most_one_and_a_half_times_its_cap_whatever_the_events() {
    type Shape = fn(u64) -> VerifiedEvent;
    let shapes: [(&str, u64, Shape); 4] = [
        // The worst case, in which the caps on count and on bytes are reached together.
        ("1 KiB notes", 17_000, |n| event(0, 1, EPOCH, &[], &format!("{n:>682}"))),
        ("tiny tags", 180, |n| event(0, 1, EPOCH, &vec![&[""][..]; 20_000], &n.to_string())),
        ("contact lists", 360, rig::contact_list),
        ("1 MB of escapes", 20, |n| event(0, 1, EPOCH + n, &[], &"\u{1}".repeat(170_000))),
    ];
    for (name, count, shape) in shapes {
        let cap = Config::default().max_cached_bytes;
        let before = heap_bytes();
        let mut rig = Rig::new(Wire::Envelope, Config::default(), 8, 8);
        for n in 0..count {
            let traffic = Traffic::new(Wire::Envelope, shape(n));
            rig.pass_time();
            rig.input(Input::Publish { request: RequestId(0), event: traffic.event.clone() });
            (0..8).for_each(|peer| rig.record(peer, &traffic.offer));
        }
        assert!(
            rig.mesh.retained_state().cached_event_bytes > cap - (1 << 20),
            "{name} do not fill it"
        );
        let ratio = (heap_bytes() - before - id_table_bytes(count as usize)) as f64 / cap as f64;
        println!("{name}: {ratio:.3} times the cap");
        assert!(ratio <= 1.5, "{name}: {ratio}");
    }
}
