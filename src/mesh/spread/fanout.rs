//! Who hears first.

use core::cmp::Reverse;

use crate::id::PeerId;

/// A peer that [`select_peers`] may choose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Candidate {
    /// The peer.
    pub peer: PeerId,
    /// Higher goes first.
    pub priority: i32,
    /// Higher goes first. `None` is an unknown peer, which ranks just after a score of 0.
    pub score: Option<i32>,
    /// Lower goes first. Use a salted hash of the event and the peer, or the same peers always win.
    pub tie_break: u64,
}

/// Moves the best `fanout` candidates to the front, in order, and returns them.
///
/// Up to `unknown_reserve` places go to the best unknown peers, however they rank. Without that a
/// newcomer would never get the chance to earn a score.
pub fn select_peers(
    candidates: &mut [Candidate],
    fanout: usize,
    unknown_reserve: usize,
) -> &[Candidate] {
    let rank = |c: &Candidate| {
        (Reverse((c.priority, c.score.unwrap_or(0), c.score.is_some())), c.tie_break, c.peer)
    };
    candidates.sort_unstable_by_key(rank);
    let (chosen, rest) = candidates.split_at_mut(fanout.min(candidates.len()));
    let missing =
        unknown_reserve.saturating_sub(chosen.iter().filter(|c| c.score.is_none()).count());
    let worst_known = chosen.iter_mut().rev().filter(|c| c.score.is_some());
    let best_unknown = rest.iter_mut().filter(|c| c.score.is_none());
    for (a, b) in worst_known.zip(best_unknown).take(missing) {
        core::mem::swap(a, b);
    }
    chosen.sort_unstable_by_key(rank);
    chosen
}
