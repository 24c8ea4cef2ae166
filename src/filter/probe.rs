//! Matches one event against many filters.

use core::cell::OnceCell;

use smallvec::SmallVec;

use super::compiled::{CompiledFilter, TagCondition};
use super::lanes::Shards;
use super::mark::Mark;
use super::words::Words;
use crate::event::VerifiedEvent;

impl CompiledFilter {
    /// Whether the event meets every condition.
    pub fn matches(&self, event: &VerifiedEvent) -> bool {
        Probe::new(event).matches(self)
    }

    /// The same for a stored event, whose mark counts if the filter has an audience.
    pub fn matches_marked(&self, event: &VerifiedEvent, mark: Mark) -> bool {
        Probe::marked(event, mark).matches(self)
    }
}

/// The condition of a filter under which an index has found it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Anchor {
    Nothing,
    Ids,
    Authors,
    Kinds,
    Tag(u8),
}

/// An event, with its tags and content prepared on first use. A large event is then read once,
/// however many filters it meets.
pub(crate) struct Probe<'a> {
    event: &'a VerifiedEvent,
    mark: Mark,
    tags: OnceCell<SmallVec<[(u8, &'a str); 8]>>,
    words: OnceCell<Words>,
}

impl<'a> Probe<'a> {
    pub(crate) fn new(event: &'a VerifiedEvent) -> Self {
        Self::marked(event, Mark::default())
    }

    pub(crate) fn marked(event: &'a VerifiedEvent, mark: Mark) -> Self {
        Self { event, mark, tags: OnceCell::new(), words: OnceCell::new() }
    }

    pub(crate) fn event(&self) -> &'a VerifiedEvent {
        self.event
    }

    pub(crate) fn matches_any(&self, filters: &[CompiledFilter]) -> bool {
        filters.iter().any(|filter| self.matches(filter))
    }

    pub(crate) fn matches(&self, filter: &CompiledFilter) -> bool {
        self.matches_beyond(Anchor::Nothing, filter)
    }

    /// Checks every condition but one that is known to hold.
    pub(super) fn matches_beyond(&self, met: Anchor, filter: &CompiledFilter) -> bool {
        self.meets_all_but_search(met, filter)
            && filter.search.as_ref().is_none_or(|search| search.matches(self.words()))
    }

    /// Whether only a relay's own way to `search` can have found the event for these filters.
    pub(crate) fn is_hit(&self, filters: &[CompiledFilter]) -> bool {
        let mut searches = filters.iter().filter(|filter| filter.search.is_some());
        searches.any(|filter| self.meets_all_but_search(Anchor::Nothing, filter))
            && !self.matches_any(filters)
    }

    fn meets_all_but_search(&self, met: Anchor, filter: &CompiledFilter) -> bool {
        let event = self.event;
        (filter.since..=filter.until).contains(&event.created_at().as_secs())
            && allows(filter.kinds.as_deref(), &event.kind().as_u16())
            && (filter.shards == Shards::ALL || filter.shards.meets(Shards::of(&event.author())))
            && (met == Anchor::Authors
                || allows(filter.authors.as_deref(), event.author().as_bytes()))
            && (met == Anchor::Ids || allows(filter.ids.as_deref(), event.id().as_bytes()))
            && filter.tags.iter().all(|tag| met == Anchor::Tag(tag.letter) || self.has_tag(tag))
            && filter.audience.as_ref().is_none_or(|asker| asker.may_see_marked(event, self.mark))
    }

    /// The single-letter tags with their escaped first values, sorted and without repeats.
    pub(crate) fn tags(&self) -> &[(u8, &'a str)] {
        self.tags.get_or_init(|| {
            let mut tags: SmallVec<_> = self.event.tags().filter_map(|tag| tag.indexed()).collect();
            tags.sort_unstable();
            tags.dedup();
            tags
        })
    }

    /// Walks the shorter list and searches the longer.
    fn has_tag(&self, TagCondition { letter, values }: &TagCondition) -> bool {
        let tags = self.tags();
        if tags.len() <= values.len() {
            let is_listed = |value| values.binary_search_by(|v| (**v).cmp(value)).is_ok();
            tags.iter().any(|&(name, value)| name == *letter && is_listed(value))
        } else {
            values.iter().any(|value| tags.binary_search(&(*letter, value)).is_ok())
        }
    }

    fn words(&self) -> &Words {
        self.words.get_or_init(|| Words::of(self.event))
    }
}

fn allows<T: Ord>(list: Option<&[T]>, value: &T) -> bool {
    list.is_none_or(|list| list.binary_search(value).is_ok())
}
