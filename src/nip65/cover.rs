//! The weighted greedy cover, on numbers in place of relays and authors.

use alloc::vec;
use alloc::vec::Vec;
use core::cmp::Reverse;

/// How many relays each author should have before anybody has more.
const COPIES: u8 = 2;

#[derive(Debug)]
pub(super) struct Candidate {
    /// Those who write there.
    pub(super) authors: Vec<usize>,
    pub(super) weight: u64,
    /// It is connected in any case.
    pub(super) is_free: bool,
    /// It has failed, and has not answered since. It counts for nobody's cover.
    pub(super) is_suspect: bool,
}

/// Picks the free candidates and up to `room` others, the most useful first.
///
/// A suspect gets the last place, or one that nothing sound needs to cover an author. Trying dead
/// relays again then costs the least useful connection, and upsets no other.
pub(super) fn cover(candidates: &[Candidate], authors: usize, mut room: usize) -> Vec<usize> {
    let mut cover = Cover { candidates, copies: vec![0; authors], picked: Vec::new() };
    for at in (0..candidates.len()).filter(|&at| candidates[at].is_free) {
        cover.pick(at);
    }
    while room > 0 {
        let is_last = room == 1;
        let best = (cover.best(1, |candidate| is_last || !candidate.is_suspect))
            .or_else(|| cover.best(1, |_| true))
            .or_else(|| cover.best(COPIES, |candidate| !candidate.is_suspect))
            .or_else(|| cover.best(u8::MAX, |candidate| !candidate.is_suspect))
            .or_else(|| cover.best(u8::MAX, |_| true));
        let Some(best) = best else { break };
        cover.pick(best);
        room -= 1;
    }
    cover.picked
}

struct Cover<'a> {
    candidates: &'a [Candidate],
    copies: Vec<u8>,
    picked: Vec<usize>,
}

impl Cover<'_> {
    /// The candidate that does most for the authors who have fewer than `copies` relays.
    fn best(&self, copies: u8, is_eligible: impl Fn(&Candidate) -> bool) -> Option<usize> {
        let open = self.candidates.iter().enumerate();
        let open =
            open.filter(|(at, candidate)| is_eligible(candidate) && !self.picked.contains(at));
        let scores = open.map(|(at, Candidate { authors, weight, .. })| {
            let gain = authors.iter().filter(|&&author| self.copies[author] < copies).count();
            (gain as u64 * weight, Reverse(at))
        });
        scores.max().filter(|(score, _)| *score > 0).map(|(_, Reverse(at))| at)
    }

    fn pick(&mut self, at: usize) {
        self.picked.push(at);
        let Candidate { authors, is_suspect, .. } = &self.candidates[at];
        if *is_suspect {
            return;
        }
        for &author in authors {
            self.copies[author] = self.copies[author].saturating_add(1);
        }
    }
}
