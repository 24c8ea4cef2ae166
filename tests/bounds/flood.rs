//! Floods a machine with hostile messages, and then with nine times as many.
//!
//! The tests run a small flood. `FULL_FLOOD=1` makes it a million messages from 1,000 peers.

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
    if std::env::var_os("FULL_FLOOD").is_some() { (1_000, 1_000_000) } else { (6, 3_000) }
}

/// Returns the peaks of the heap after the first messages and after all. Both are under `bound`.
pub fn flood<V: Victim>(name: &str, bound: usize, build: impl FnOnce(u64) -> V) -> [usize; 2] {
    let ((peers, messages), heap) = (size(), Gauge::start());
    let mut victim = build(peers);
    let peaks = [0..messages, messages..10 * messages].map(|numbers| {
        numbers.for_each(|n| victim.attack(n));
        heap.peak()
    });
    victim.recover();
    let [first, all, left, bound] =
        [peaks[0], peaks[1], heap.held(), bound].map(|bytes| bytes >> 10);
    println!(
        "{name}: {first} KiB after {messages} messages, {all} KiB after ten times as many, {left} KiB once idle; the bound is {bound} KiB"
    );
    assert!(all <= bound, "the heap exceeds its bound");
    peaks
}

/// A longer run meets more arrangements of the same full tables, such as how full a tree's nodes
/// are, which moves the peak by up to 2% or, with few peers, 8 KiB. A leak of a byte for each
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
