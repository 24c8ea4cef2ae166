//! Keeping a few links free of large events.
//!
//! A link is first in, first out, and the mesh does not know how fast its uplink is. If every neighbour
//! asked for a large event at once, a slow node's small events would wait behind it on every link. So some
//! peers, always the same, hear of it only once another has said that it has arrived.

use alloc::vec::Vec;
use core::time::Duration;

use super::cache::Seq;
use super::sender::Origin;
use crate::id::PeerId;
use crate::seed::Salt;
use crate::time::Instant;

/// A larger event would hold up every link of a 64 kB/s uplink for some seconds.
pub(crate) const LARGE_EVENT_BYTES: usize = 32 << 10;
/// Few peers ask for an event that we pass on, so only this many hear late.
const LATE_FOR_OTHERS_EVENTS: usize = 2;
/// Every peer asks for one of our own, so only this many hear at once.
const EARLY_FOR_OWN_EVENTS: usize = 3;
/// If no peer has asked by then, no link is held up.
const WAIT_FOR_REQUEST: Duration = Duration::from_secs(1);
/// The receipt is waited for as long as those three take on such an uplink, and a little more.
const MICROS_PER_BYTE: u64 = 64;

/// The offers that are held back. There are few, since each pins a large event.
#[derive(Clone, Debug, Default)]
pub(super) struct Reserve(Vec<Held>);

#[derive(Clone, Debug)]
pub(super) struct Held {
    pub(super) seq: Seq,
    pub(super) peers: Vec<PeerId>,
    served_at: Option<Instant>,
    due: Instant,
}

impl Reserve {
    /// Those of the interested peers that are to hear late.
    pub(super) fn choose(mut peers: Vec<PeerId>, origin: Origin, salt: &Salt) -> Vec<PeerId> {
        let spare = peers.len().saturating_sub(EARLY_FOR_OWN_EVENTS);
        peers.sort_by_cached_key(|peer| salt.mix(peer.0, b"reserve"));
        peers.truncate(if origin == Origin::Here {
            spare
        } else {
            spare.min(LATE_FOR_OTHERS_EVENTS)
        });
        peers
    }

    pub(super) fn hold_back(&mut self, now: Instant, seq: Seq, peers: Vec<PeerId>) {
        self.0.push(Held { seq, peers, served_at: None, due: now + WAIT_FOR_REQUEST });
    }

    pub(super) fn holds(&self, seq: Seq) -> bool {
        self.0.iter().any(|held| held.seq == seq)
    }

    /// A peer that sends receipts has asked for an event.
    pub(super) fn note_request(&mut self, now: Instant, seq: Seq, bytes: usize) {
        for held in &mut self.0 {
            if held.seq == seq && held.served_at.is_none() {
                held.served_at = Some(now);
                held.due = now + Duration::from_micros(bytes as u64 * MICROS_PER_BYTE);
            }
        }
    }

    /// The longer that took, the more it is worth waiting for the others to get it elsewhere.
    pub(super) fn note_receipt(&mut self, now: Instant, seq: Seq) {
        for held in &mut self.0 {
            if held.seq == seq
                && let Some(served_at) = held.served_at
            {
                held.due = held.due.min(now + now.duration_since(served_at) / 4);
            }
        }
    }

    pub(super) fn pop_due(&mut self, now: Instant) -> Option<Held> {
        Some(self.0.remove(self.0.iter().position(|held| held.due <= now)?))
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.0.iter().map(|held| held.due).min()
    }

    pub(super) fn pinned(&self) -> impl Iterator<Item = Seq> {
        self.0.iter().map(|held| held.seq)
    }
}
