//! Floods a machine with hostile messages, and then with nine times as many.
//!
//! The tests run a small flood. `FLOOD_PEERS=1000` makes it a million messages from 1,000 peers.

use crate::heap::Gauge;

pub trait Victim {
    /// Handles the `n`th hostile message, and whatever honest traffic is due.
    fn attack(&mut self, n: u64);

    /// Checks that all honest traffic got through, has every peer leave and every TTL pass, and
    /// checks that the tables are empty.
    fn recover(&mut self);
}

/// How many peers send how many messages at first.
pub fn size() -> (u64, u64) {
    match std::env::var("FLOOD_PEERS").map(|peers| peers.parse().expect("a number of peers")) {
        Ok(peers) => (peers, 1_000 * peers),
        Err(_) => (6, 3_000),
    }
}

/// Returns the most heap that any of the first messages left behind, and the most that any did. The
/// peak, which also counts the actions of one input, has to be under `bound`.
pub fn flood<V: Victim>(name: &str, bound: usize, build: impl FnOnce(u64) -> V) -> [usize; 2] {
    let ((peers, messages), heap) = (size(), Gauge::start());
    let (mut victim, mut most) = (build(peers), 0);
    let kept = [0..messages, messages..10 * messages].map(|numbers| {
        for n in numbers {
            victim.attack(n);
            most = heap.held().max(most);
        }
        println!(
            "{name}: so far {} KiB kept at most, and a peak of {}",
            most >> 10,
            heap.peak() >> 10
        );
        most
    });
    let peak = heap.peak();
    victim.recover();
    println!("{name}: {} KiB once idle; the bound is {}", heap.held() >> 10, bound >> 10);
    assert!(peak <= bound, "the heap exceeds its bound");
    kept
}

/// A longer run meets more arrangements of the same full tables, such as how full a tree's nodes
/// are, which moves the heap by up to 2% or, with few peers, 8 KiB. A leak of a byte for each
/// message is several times that.
pub fn assert_level([first, all]: [usize; 2]) {
    assert!(all - first <= (first / 50).max(8 << 10), "the heap grew from {first} to {all} bytes");
}

/// 32 bytes that differ for every pair of numbers.
pub fn fake(n: u64, index: u64) -> [u8; 32] {
    let mut bytes = [0xaa; 32];
    bytes[..8].copy_from_slice(&n.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes());
    bytes[8..16].copy_from_slice(&index.to_be_bytes());
    bytes
}
