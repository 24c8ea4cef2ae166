//! The matches of some filters, merged into standard order, a bounded step at a time.

use alloc::vec::Vec;

use nostr::event::Kind;
use nostr::types::Timestamp;

use super::evictions;
use super::key::{Lists, Summary};
use super::plan::{Step, Terms, Walk};
use super::record::Record;
use super::rules::Rules;
use super::tables::Tables;
use super::union::Work;
use crate::event::VerifiedEvent;
use crate::filter::{CompiledFilter, Loss, Position, Probe};

/// Reading this many bytes of an event costs as much as one entry of the index.
const BYTES_PER_ENTRY: usize = 16;

/// What is wanted of each match.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Yield {
    Events,
    /// Events are read only where the index cannot tell whether they match.
    Positions,
}

/// A match, with its event if that was read.
pub(super) type Match = (Position, Option<VerifiedEvent>);

#[derive(Debug)]
pub(super) struct Scan {
    now: Timestamp,
    lists: Lists,
    yields: Yield,
    /// Those that may have more.
    filters: Vec<FilterScan>,
    /// Those that have ended since the last turn, each with the date back to which it has read.
    ended: Vec<(CompiledFilter, u64)>,
    evicted: Option<Loss>,
    wanted: usize,
    misses_left: usize,
    is_cut_short: bool,
    work: Work,
}

#[derive(Debug)]
struct FilterScan {
    filter: CompiledFilter,
    walk: Walk,
    next: Option<(Position, Option<Summary>)>,
    wanted: usize,
    /// Whether it names IDs and has room for all, so that nothing is missing once `wanted` is met.
    wants_every_id: bool,
}

impl Scan {
    pub(super) fn new(
        rules: &Rules,
        now: Timestamp,
        filters: impl IntoIterator<Item = CompiledFilter>,
        limit: Option<usize>,
        yields: Yield,
    ) -> Self {
        let (wanted, mut work) = (limit.unwrap_or(usize::MAX), Work::default());
        let start = |filter: CompiledFilter| {
            work.add(filter.cost());
            let most = filter.ids.as_ref().map_or(wanted, |ids| ids.len().min(wanted));
            let wanted = filter.limit.map_or(most, |own| own.min(most));
            // A summary has only the start of the author's key, so the event must confirm it.
            let may_defer = yields == Yield::Events || filter.authors.is_none();
            let walk = Walk::Unopened { may_defer };
            let may_match = wanted > 0 && !filter.matches_nothing() && !filter.is_hopeless_search();
            let wants_every_id = filter.ids.as_ref().is_some_and(|ids| ids.len() == wanted);
            may_match.then_some(FilterScan { filter, walk, next: None, wanted, wants_every_id })
        };
        let filters = filters.into_iter().filter_map(start).collect();
        let (lists, misses_left) = (rules.lists, rules.config.max_misses_per_query);
        let (ended, evicted, is_cut_short) = Default::default();
        Self {
            now,
            lists,
            yields,
            filters,
            ended,
            evicted,
            wanted,
            misses_left,
            is_cut_short,
            work,
        }
    }

    pub(super) fn work(&self) -> usize {
        self.work.units()
    }

    pub(super) fn is_complete(&self) -> bool {
        self.filters.is_empty() && !self.is_cut_short
    }

    pub(super) fn evicted(&self) -> Option<Loss> {
        self.evicted
    }

    /// Goes on for about `work` more, and returns whether it is over. It is cut short at a match
    /// for which `take` returns false.
    pub(super) fn run<T: Tables>(
        &mut self,
        tables: &T,
        work: usize,
        mut take: impl FnMut(Match) -> bool,
    ) -> Result<bool, T::Error> {
        let pause_at = self.work().saturating_add(work);
        while !self.filters.is_empty() && self.work() <= pause_at {
            if let Some(behind) = self.filters.iter().position(|filter| filter.next.is_none()) {
                self.walk(tables, behind)?;
            } else if let Some(found) = self.judge_first(tables)? {
                self.wanted -= 1;
                let second = found.0.second();
                let is_taken = take(found);
                self.is_cut_short |= !is_taken;
                if !is_taken || self.wanted == 0 {
                    self.ended.extend(self.filters.drain(..).map(|scan| (scan.filter, second)));
                }
            }
        }
        // Only once a filter has ended, so that what is evicted between two turns counts too.
        for (filter, since) in self.ended.drain(..) {
            if self.yields == Yield::Events {
                self.evicted = self.evicted.max(evictions::loss(tables, &filter, since)?);
            }
        }
        Ok(self.filters.is_empty())
    }

    /// Takes one step towards a filter's next candidate.
    fn walk<T: Tables>(&mut self, tables: &T, at: usize) -> Result<(), T::Error> {
        let scan = &mut self.filters[at];
        let (filter, wanted) = (&scan.filter, scan.wanted);
        let needs_records = self.yields == Yield::Events || filter.search.is_some();
        let terms = Terms { filter, lists: &self.lists, wanted, needs_records };
        match scan.walk.step(tables, &mut self.work, &terms)? {
            Step::Candidate(_, Some(summary)) if scan.may_see(summary) == Some(false) => {}
            Step::Candidate(position, summary) => scan.next = Some((position, summary)),
            Step::Passed => {}
            Step::Missed if self.misses_left > 0 => self.misses_left -= 1,
            Step::Missed => {
                self.is_cut_short = true;
                self.filters.remove(at);
            }
            Step::Ended => {
                let FilterScan { filter, .. } = self.filters.remove(at);
                let since = filter.since;
                self.ended.push((filter, since));
            }
        }
        Ok(())
    }

    /// Settles the first of the candidates, for each filter whose candidate it is.
    fn judge_first<T: Tables>(&mut self, tables: &T) -> Result<Option<Match>, T::Error> {
        let candidates = self.filters.iter().filter_map(|filter| filter.next);
        let (position, summary) =
            candidates.min_by_key(|(position, _)| *position).expect("each filter has a candidate");
        let is_settled = summary.is_some_and(|summary| self.is_settled_by(summary));
        let record = if is_settled { None } else { self.read(tables, position)? };
        let current = record.as_ref().filter(|record| !record.event.is_expired(self.now));
        let probe = current.map(|record| Probe::marked(&record.event, record.mark));
        let mut is_found = false;
        let is_over = |scan: &mut FilterScan| {
            if scan.next.take_if(|(next, _)| *next == position).is_none() {
                false
            } else if is_settled || probe.as_ref().is_some_and(|p| p.matches(&scan.filter)) {
                is_found = true;
                scan.wanted -= 1;
                scan.wanted == 0
            } else if self.misses_left > 0 {
                self.misses_left -= 1;
                false
            } else {
                self.is_cut_short = true;
                true
            }
        };
        for scan in self.filters.extract_if(.., is_over) {
            if !scan.wants_every_id {
                self.ended.push((scan.filter, position.second()));
            }
        }
        drop(probe);
        Ok(is_found.then(|| (position, record.map(|record| record.event))))
    }

    fn is_settled_by(&self, summary: Summary) -> bool {
        let needs_no_event =
            |scan: &FilterScan| scan.filter.search.is_none() && scan.may_see(summary) == Some(true);
        self.yields == Yield::Positions
            && !summary.expires()
            && self.filters.iter().all(needs_no_event)
    }

    /// `None` if the event has gone since its entry was read.
    fn read<T: Tables>(
        &mut self,
        tables: &T,
        position: Position,
    ) -> Result<Option<Record>, T::Error> {
        let record = tables.record(Timestamp::from_secs(position.second()), &position.id())?;
        self.work.add(Work::SEEK + record.as_ref().map_or(0, |r| r.event.size() / BYTES_PER_ENTRY));
        Ok(record)
    }
}

impl FilterScan {
    /// Whether the asker may see an event, if its kind and its mark settle that.
    fn may_see(&self, summary: Summary) -> Option<bool> {
        let Some(audience) = &self.filter.audience else { return Some(true) };
        audience.may_see_kind(Kind::from_u16(summary.kind()), summary.mark())
    }
}
