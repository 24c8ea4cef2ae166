//! Choosing the lists that answer a filter, and walking them.
//!
//! Each condition of a filter is a union of lists. Each leaps to where the others stand, so the
//! walk is as short as the rarest one makes it, with no statistics to keep or to be misled by.
//!
//! Opening a list costs a seek, and a feed names a thousand. But every posting tells its event's
//! author and kind, so a walk starts without their lists, and opens them only once it has wasted
//! about as much as that costs. Either way it takes at most twice as long as the better plan.

use alloc::vec;
use alloc::vec::Vec;

use nostr::event::EventId;

use super::key::{ListId, Lists, Summary};
use super::planner::{Conditions, Planner};
use super::tables::Tables;
use super::union::{Union, Work};
use super::words;
use crate::filter::{CompiledFilter, Position};

/// Up to this many pairs of an author and a kind are looked up one by one.
const MAX_PAIRS: usize = 4_096;
/// Up to this many kinds are worth opening from the start.
const FEW_KINDS: usize = 8;
/// The candidates that a database's own planner is asked for. Each page has four times as many as the
/// last, since those were not enough.
const MAX_FIRST_PAGE: usize = 1_024;
const MAX_PAGE: usize = 16_384;

/// One step of a walk.
pub(super) enum Step {
    /// An event that may match. One that was asked for by ID has no summary.
    Candidate(Position, Option<Summary>),
    /// Nothing, at a cost that the size of the filter bounds.
    Passed,
    /// Nothing, and there may be any number of such steps.
    Missed,
    Ended,
}

/// The events that may match one filter, in standard order.
#[derive(Clone, Debug)]
pub(super) enum Walk {
    Unopened {
        may_defer: bool,
    },
    /// The next is last.
    Ids(Vec<Position>),
    Lists {
        conditions: Vec<Union>,
        /// While authors or kinds are not among the conditions, the entries that may yet be read
        /// in vain.
        patience: Option<usize>,
    },
    /// The database plans it.
    Pages {
        /// The next is last.
        page: Vec<(Position, Summary)>,
        /// Where the next page starts, if there is one, and its size.
        next: Option<(Position, usize)>,
    },
}

/// What a walk goes by.
pub(super) struct Terms<'a> {
    pub(super) filter: &'a CompiledFilter,
    pub(super) lists: &'a Lists,
    pub(super) wanted: usize,
    pub(super) needs_records: bool,
}

impl Walk {
    pub(super) fn step<T: Tables>(
        &mut self,
        tables: &T,
        work: &mut Work,
        terms: &Terms<'_>,
    ) -> Result<Step, T::Error> {
        let (conditions, patience) = match self {
            Self::Unopened { may_defer } => {
                *self = terms.open(tables, work, *may_defer)?;
                return Ok(Step::Passed);
            }
            Self::Ids(ids) => {
                return Ok(ids.pop().map_or(Step::Ended, |p| Step::Candidate(p, None)));
            }
            Self::Pages { page, next } => {
                if let Some((position, summary)) = page.pop() {
                    return Ok(Step::Candidate(position, Some(summary)));
                }
                let Some((planner, next)) = tables.planner().zip(*next) else {
                    return Ok(Step::Ended);
                };
                *self = terms.read_page(planner, work, next)?;
                return Ok(Step::Passed);
            }
            Self::Lists { conditions, patience } => (conditions, patience),
        };
        let step = leap(tables, work, conditions)?;
        let Some(left) = patience else { return Ok(step) };
        let wasted = match step {
            Step::Candidate(_, Some(summary)) if terms.allow(summary) => {
                *left = left.saturating_add(Work::SEEK);
                return Ok(step);
            }
            Step::Ended => return Ok(step),
            Step::Missed => Work::SEEK,
            Step::Candidate(..) | Step::Passed => 1,
        };
        *left = left.saturating_sub(wasted);
        if *left == 0 {
            let Some((next, _)) = conditions[0].head() else { return Ok(Step::Ended) };
            let conditions = terms.every_condition(terms.tags());
            *self = terms.open_lists(tables, work, conditions, next, None)?;
        }
        Ok(Step::Passed)
    }
}

fn leap<T: Tables>(
    tables: &T,
    work: &mut Work,
    conditions: &mut [Union],
) -> Result<Step, T::Error> {
    let (first, others) = conditions.split_first_mut().expect("every plan has a condition");
    let Some((position, summary)) = first.head() else { return Ok(Step::Ended) };
    let mut furthest = position;
    for other in others {
        other.seek(tables, work, furthest)?;
        let Some(earliest) = other.earliest() else { return Ok(Step::Ended) };
        furthest = furthest.max(earliest);
    }
    if furthest != position {
        first.seek(tables, work, furthest)?;
        return Ok(Step::Missed);
    }
    first.seek(tables, work, position.next())?;
    Ok(Step::Candidate(position, Some(summary)))
}

impl Terms<'_> {
    fn open<T: Tables>(
        &self,
        tables: &T,
        work: &mut Work,
        may_defer: bool,
    ) -> Result<Walk, T::Error> {
        let first = Position::first_at(self.filter.until);
        if let Some(planner) = tables.planner() {
            return self.read_page(planner, work, (first, self.wanted.min(MAX_FIRST_PAGE)));
        } else if let Some(ids) = &self.filter.ids {
            work.add(ids.len() * Work::SEEK);
            let mut held = Vec::new();
            for id in ids.iter().copied().map(EventId::from_byte_array) {
                held.extend(tables.created_at(&id)?.map(|at| Position::new(at.as_secs(), id)));
            }
            held.sort_unstable_by(|a, b| b.cmp(a));
            return Ok(Walk::Ids(held));
        }
        let tags = self.tags();
        let all = self.count_every_list(&tags);
        let fewest = self.fewest_conditions(&tags);
        if may_defer && fewest.iter().map(Vec::len).sum::<usize>() < all {
            self.open_lists(tables, work, fewest, first, Some(all * Work::SEEK))
        } else {
            self.open_lists(tables, work, self.every_condition(tags), first, None)
        }
    }

    fn read_page<E>(
        &self,
        planner: &dyn Planner<E>,
        work: &mut Work,
        (first, count): (Position, usize),
    ) -> Result<Walk, E> {
        let numbers = |lists: Vec<ListId>| lists.into_iter().map(ListId::number).collect();
        let found = planner.candidates(&Conditions {
            ids: self.filter.ids.as_deref(),
            authors: self.filter.authors.as_deref(),
            kinds: self.filter.kinds.as_deref(),
            tags: self.tags().into_iter().map(numbers).collect(),
            words: self.filter.search.as_ref().map(words::ranges).unwrap_or_default(),
            since: self.filter.since,
            until: first.second(),
            first_id: first.id(),
            count,
            needs_records: self.needs_records,
        })?;
        work.add(found.candidates.len() * Work::SEEK);
        let mut page = Vec::new();
        for &(created_at, id, summary) in found.candidates.iter().rev() {
            page.push((Position::new(created_at.as_secs(), id), Summary(summary)));
        }
        let next = match page.first() {
            Some((last, _)) if !found.is_last => Some((last.next(), MAX_PAGE.min(4 * page.len()))),
            _ => None,
        };
        Ok(Walk::Pages { page, next })
    }

    fn open_lists<T: Tables>(
        &self,
        tables: &T,
        work: &mut Work,
        mut conditions: Vec<Vec<ListId>>,
        first: Position,
        patience: Option<usize>,
    ) -> Result<Walk, T::Error> {
        // These come last, because the first condition has to name the candidates.
        if let Some(search) = &self.filter.search {
            conditions.extend(words::conditions(tables, work, search)?);
        }
        let span = (first, Position::last_at(self.filter.since));
        let open = |lists| Union::open(tables, work, lists, span, self.wanted);
        let conditions = conditions.into_iter().map(open).collect::<Result<_, _>>()?;
        Ok(Walk::Lists { conditions, patience })
    }

    fn allow(&self, summary: Summary) -> bool {
        let CompiledFilter { kinds, authors, .. } = self.filter;
        kinds.as_ref().is_none_or(|kinds| kinds.binary_search(&summary.kind()).is_ok())
            && authors.as_ref().is_none_or(|authors| summary.may_be_by(authors))
    }

    /// Those that leave only what a summary can settle.
    fn fewest_conditions(&self, tags: &[Vec<ListId>]) -> Vec<Vec<ListId>> {
        if !tags.is_empty() {
            return tags.into();
        }
        let has_few_kinds = self.filter.kinds.as_ref().is_some_and(|k| k.len() <= FEW_KINDS);
        let kinds = if has_few_kinds { self.kinds() } else { None };
        vec![kinds.unwrap_or_else(|| vec![self.lists.everything()])]
    }

    fn every_condition(&self, tags: Vec<Vec<ListId>>) -> Vec<Vec<ListId>> {
        let mut conditions = tags;
        if let Some((authors, kinds)) = self.pairs() {
            let of = |author| kinds.iter().map(move |&k| self.lists.author_and_kind(author, k));
            conditions.push(authors.iter().flat_map(of).collect());
        } else {
            let lists = |authors: &[_]| authors.iter().map(|a| self.lists.author(a)).collect();
            conditions.extend(self.filter.authors.as_deref().map(lists));
            conditions.extend(self.kinds());
        }
        if conditions.is_empty() {
            conditions.push(vec![self.lists.everything()]);
        }
        conditions
    }

    /// The lists in [`every_condition`](Self::every_condition), without hashing their names.
    fn count_every_list(&self, tags: &[Vec<ListId>]) -> usize {
        let CompiledFilter { kinds, authors, .. } = self.filter;
        let apart = authors.as_ref().map_or(0, |a| a.len()) + kinds.as_ref().map_or(0, |k| k.len());
        self.pairs().map_or(apart, |(authors, kinds)| authors.len() * kinds.len())
            + tags.iter().map(Vec::len).sum::<usize>()
    }

    /// The authors and kinds, if each pair is to have its own list.
    fn pairs(&self) -> Option<(&[[u8; 32]], &[u16])> {
        let (authors, kinds) = (self.filter.authors.as_deref()?, self.filter.kinds.as_deref()?);
        let is_few = kinds.len() == 1 || authors.len().saturating_mul(kinds.len()) <= MAX_PAIRS;
        is_few.then_some((authors, kinds))
    }

    fn kinds(&self) -> Option<Vec<ListId>> {
        Some(self.filter.kinds.as_ref()?.iter().map(|&kind| self.lists.kind(kind)).collect())
    }

    /// The conditions of the tags, which no summary can settle.
    fn tags(&self) -> Vec<Vec<ListId>> {
        let mut conditions = Vec::new();
        for tag in &self.filter.tags {
            conditions.push(tag.values.iter().map(|it| self.lists.tag(tag.letter, it)).collect());
        }
        conditions
    }
}
