//! Reading several lists of the index as one.
//!
//! Nothing here borrows the tables, so a query can be put aside and go on in a later transaction.

use alloc::collections::{BinaryHeap, binary_heap::PeekMut};
use alloc::vec::Vec;
use core::cmp::Reverse;

use super::blocks::{self, ShortPosition};
use super::key::{ListId, Summary};
use super::tables::{Tables, scan_list};
use crate::filter::Position;

/// What a query has cost, counted in index entries. Sixteen take about a microsecond.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Work(usize);

impl Work {
    pub(super) const SEEK: usize = 16;

    pub(super) fn add(&mut self, entries: usize) {
        self.0 = self.0.saturating_add(entries);
    }

    pub(super) fn units(self) -> usize {
        self.0.div_ceil(Self::SEEK)
    }
}

/// The entries that one list, and all lists of a union, may read ahead.
const MAX_BATCH: usize = 128;
const MAX_READ_AHEAD: usize = 8_192;
const MIN_BATCH: usize = 2;

/// The events in any of some lists, in standard order.
///
/// A word's list knows only [short positions](ShortPosition), and no summaries. So it can rule events out,
/// but not name one.
#[derive(Clone, Debug)]
pub(super) struct Union {
    lists: Vec<List>,
    /// The first position of each list that has one, with its place in `lists`.
    heads: BinaryHeap<Reverse<(Position, usize)>>,
    last: Position,
    max_batch: usize,
    is_of_words: bool,
}

#[derive(Clone, Debug)]
struct List {
    id: ListId,
    /// The entries that were read last, of which `passed` are behind us.
    entries: Vec<(Position, Summary)>,
    passed: usize,
    /// How many were asked for. If there are fewer, the list ends with them.
    batch: usize,
}

impl Union {
    /// About `wanted` entries will be read, from `first` to `last`.
    pub(super) fn open<T: Tables>(
        tables: &T,
        work: &mut Work,
        mut ids: Vec<ListId>,
        (first, last): (Position, Position),
        wanted: usize,
    ) -> Result<Self, T::Error> {
        // Neighbours share the pages that lead to them.
        ids.sort_unstable();
        let (count, is_of_words) = (ids.len().max(1), ids.iter().any(|id| id.as_word().is_some()));
        let max_batch = (MAX_READ_AHEAD / count).clamp(MIN_BATCH, MAX_BATCH);
        let batch = (wanted / count).saturating_add(1).clamp(MIN_BATCH, max_batch);
        let (mut lists, mut heads) = (Vec::new(), Vec::new());
        for id in ids {
            // Between two turns its entries may move to lists that have been read past already.
            let batch = if id == ListId::PENDING_WORDS { usize::MAX } else { batch };
            let mut list = List { id, entries: Vec::new(), passed: 0, batch };
            list.read(tables, work, (first, last))?;
            if let Some((position, _)) = list.head() {
                heads.push(Reverse((position, lists.len())));
                lists.push(list);
            }
        }
        Ok(Self { lists, heads: heads.into(), last, max_batch, is_of_words })
    }

    pub(super) fn head(&self) -> Option<(Position, Summary)> {
        self.heads.peek().and_then(|&Reverse((_, list))| self.lists[list].head())
    }

    /// The first position that it may still have.
    pub(super) fn earliest(&self) -> Option<Position> {
        let (head, _) = self.head()?;
        Some(if self.is_of_words { ShortPosition::of(head).first() } else { head })
    }

    /// Leaves nothing before `target`.
    pub(super) fn seek<T: Tables>(
        &mut self,
        tables: &T,
        work: &mut Work,
        target: Position,
    ) -> Result<(), T::Error> {
        while let Some(mut top) = self.heads.peek_mut().filter(|top| top.0.0 < target) {
            let list = &mut self.lists[top.0.1];
            let ahead = &list.entries[list.passed..];
            let behind = ahead.iter().take_while(|(position, _)| *position < target).count();
            list.passed += behind;
            if list.passed == list.batch {
                // A list that is stepped through is read further ahead, and one that leaps less far.
                let batch = if behind == 1 { list.batch * 2 } else { list.batch / 2 };
                list.batch = batch.clamp(MIN_BATCH, self.max_batch);
                list.read(tables, work, (target, self.last))?;
            }
            match list.head() {
                Some((position, _)) => top.0.0 = position,
                None => drop(PeekMut::pop(top)),
            }
        }
        Ok(())
    }
}

impl List {
    fn head(&self) -> Option<(Position, Summary)> {
        self.entries.get(self.passed).copied()
    }

    fn read<T: Tables>(
        &mut self,
        tables: &T,
        work: &mut Work,
        (first, last): (Position, Position),
    ) -> Result<(), T::Error> {
        self.entries.clear();
        self.passed = 0;
        let mut take = |position, summary| {
            if self.entries.is_empty() {
                self.entries.reserve_exact(self.batch.min(MAX_BATCH));
            }
            self.entries.push((position, Summary(summary)));
            self.entries.len() < self.batch
        };
        if let Some(word) = self.id.as_word() {
            let (first, last) = (ShortPosition::of(first), ShortPosition::of(last));
            blocks::scan(tables, word, first, |event| event <= last && take(event.last(), 0))?;
        } else {
            scan_list(tables, &self.id.at(first), |key, summary| {
                key.position <= last && take(key.position, summary)
            })?;
        }
        work.add(Work::SEEK + self.entries.len());
        Ok(())
    }
}
