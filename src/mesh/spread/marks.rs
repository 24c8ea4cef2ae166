//! One byte for each cached event that a link has had to do with.
//!
//! The marks live with the link and not with the event, so a link that ends takes them along, and
//! an eviction touches no link.

use alloc::vec::Vec;

use super::cache::{Cache, Seq};

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(super) struct Mark: u8 {
        /// The peer has offered or sent it to us since its last REQ.
        const HAS = 1;
        /// We have told the peer of it since its last REQ.
        const TOLD = 1 << 1;
        /// We have answered a WANT for it, so the next one is a repeat.
        const SERVED = 1 << 2;
        /// Its offer waits for the link.
        const UNSENT = 1 << 3;
        /// Its offer is out and unanswered.
        const AWAITED = 1 << 4;
        /// Its frame waits for the link.
        const OWED = 1 << 5;
/// We have offered it since we last served it, so a WANT must be answered.
const PROMISED = 1 << 6;

        const INFORMED = Self::HAS.bits() | Self::TOLD.bits() | Self::UNSENT.bits();
        const HELD = Self::UNSENT.bits() | Self::AWAITED.bits() | Self::OWED.bits();
    }
}

const BLOCK: usize = 32;

#[derive(Clone, Debug, Default)]
pub(super) struct Marks {
    /// Sorted by the first sequence number of each block.
    blocks: Vec<(Seq, [Mark; BLOCK])>,
}

fn split(seq: Seq) -> (Seq, usize) {
    let offset = seq % BLOCK as Seq;
    (seq - offset, offset as usize)
}

impl Marks {
    pub(super) fn get(&self, seq: Seq) -> Mark {
        let (first, offset) = split(seq);
        self.position(first).map_or(Mark::empty(), |at| self.blocks[at].1[offset])
    }

    pub(super) fn get_mut(&mut self, cache: &Cache, seq: Seq) -> &mut Mark {
        let (first, offset) = split(seq);
        let at = self.position(first).unwrap_or_else(|_| self.add_block(cache, first));
        &mut self.blocks[at].1[offset]
    }

    /// The events that the peer may yet need.
    pub(super) fn held(&self) -> impl Iterator<Item = Seq> {
        let marks = self.blocks.iter().flat_map(|(first, marks)| (*first..).zip(marks));
        marks.filter(|(_, mark)| mark.intersects(Mark::HELD)).map(|(seq, _)| seq)
    }

    pub(super) fn forget_informed(&mut self) {
        for mark in self.blocks.iter_mut().flat_map(|(_, marks)| marks) {
            mark.remove(Mark::HAS | Mark::TOLD);
        }
    }

    fn position(&self, first: Seq) -> Result<usize, usize> {
        // Right whenever no later block is missing, as on a link that hears of most events.
        let newest = self.blocks.last().map_or(0, |(newest, _)| *newest);
        let behind =
            usize::try_from(newest.saturating_sub(first) / BLOCK as Seq).unwrap_or(usize::MAX);
        match self.blocks.len().saturating_sub(1).saturating_sub(behind) {
            guess if self.blocks.get(guess).is_some_and(|block| block.0 == first) => Ok(guess),
            _ => self.blocks.binary_search_by_key(&first, |(first, _)| *first),
        }
    }

    /// Blocks whose events have all left the cache are dropped whenever the vector would grow.
    fn add_block(&mut self, cache: &Cache, first: Seq) -> usize {
        if self.blocks.len() == self.blocks.capacity() {
            self.blocks
                .retain(|&(first, _)| cache.range(first..first + BLOCK as Seq).next().is_some());
            let room = self.blocks.len() / 2 + 1;
            self.blocks.shrink_to(self.blocks.len() + room);
            self.blocks.reserve_exact(room);
        }
        let at = self.blocks.partition_point(|(other, _)| *other < first);
        self.blocks.insert(at, (first, [Mark::empty(); BLOCK]));
        at
    }
}
