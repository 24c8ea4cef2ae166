//! One filter, compiled.

use alloc::boxed::Box;
use alloc::vec::Vec;

use nostr::filter::Filter;

use smallvec::SmallVec;

use super::audience::Audience;
use super::lanes::Shards;
use super::search::Search;
use crate::json;

/// A [`Filter`] as sorted arrays, which match an event's canonical bytes without decoding them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CompiledFilter {
    pub(crate) ids: Option<Box<[[u8; 32]]>>,
    pub(crate) authors: Option<Box<[[u8; 32]]>>,
    /// Inline, since nearly every filter has a few and they are the first thing read.
    pub(crate) kinds: Option<SmallVec<[u16; 8]>>,
    pub(crate) tags: Box<[TagCondition]>,
    pub(crate) search: Option<Search>,
    /// `None` if it sees everything.
    pub(crate) audience: Option<Box<Audience>>,
    /// The authors that a carrier's subscription is narrowed to. NIP-01 has no word for it.
    pub(crate) shards: Shards,
    pub(crate) since: u64,
    pub(crate) until: u64,
    pub(crate) limit: Option<usize>,
}

/// One `#x` list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TagCondition {
    pub(crate) letter: u8,
    /// Escaped as in canonical JSON, and sorted in that form.
    pub(crate) values: Box<[Box<str>]>,
}

const COST_PER_FILTER: usize = 4;

impl CompiledFilter {
    /// Compiles a filter.
    pub fn new(filter: &Filter) -> Self {
        let tags = filter.generic_tags.iter().map(|(letter, values)| TagCondition {
            letter: letter.as_byte(),
            values: sorted(values, |value| json::escape(value).into()),
        });
        Self {
            ids: filter.ids.as_ref().map(|ids| sorted(ids, |id| id.to_bytes())),
            authors: filter.authors.as_ref().map(|keys| sorted(keys, |key| key.to_bytes())),
            kinds: filter
                .kinds
                .as_ref()
                .map(|kinds| sorted(kinds, |kind| kind.as_u16()).iter().copied().collect()),
            tags: tags.collect(),
            search: filter.search.as_deref().map(Search::new),
            audience: None,
            shards: Shards::ALL,
            since: filter.since.map_or(0, |time| time.as_secs()),
            until: filter.until.map_or(u64::MAX, |time| time.as_secs()),
            limit: filter.limit,
        }
    }

    /// The same filter, which no longer matches what is hidden from `audience`.
    #[must_use]
    pub fn for_audience(self, audience: &Audience) -> Self {
        Self { audience: (!audience.sees_all()).then(|| Box::new(audience.clone())), ..self }
    }

    /// Compiles a filter that matches only these authors.
    pub(crate) fn within(filter: &Filter, shards: Shards) -> Self {
        Self { shards, ..Self::new(filter) }
    }

    /// How many things it asks of an event.
    pub(crate) fn conditions(&self) -> usize {
        let asked = [
            self.ids.is_some(),
            self.authors.is_some(),
            self.kinds.is_some(),
            self.search.is_some(),
            self.shards != Shards::ALL,
            (self.since, self.until) != (0, u64::MAX),
        ];
        asked.into_iter().filter(|&is_asked| is_asked).count() + self.tags.len()
    }

    pub(crate) fn is_everything(&self) -> bool {
        self.conditions() == 0
    }

    /// Whether it matches all that `other` does, as far as can be told list by list.
    pub(crate) fn includes(&self, other: &Self) -> bool {
        fn has_all<T: Ord>(own: Option<&[T]>, other: Option<&[T]>) -> bool {
            own.is_none_or(|own| {
                other.is_some_and(|all| all.iter().all(|it| own.binary_search(it).is_ok()))
            })
        }
        let has_tag = |tag: &TagCondition| {
            let same = other.tags.iter().find(|it| it.letter == tag.letter);
            has_all(Some(&tag.values), same.map(|it| &*it.values))
        };
        has_all(self.ids.as_deref(), other.ids.as_deref())
            && has_all(self.authors.as_deref(), other.authors.as_deref())
            && has_all(self.kinds.as_deref(), other.kinds.as_deref())
            && self.tags.iter().all(has_tag)
            && (self.search.is_none() || self.search == other.search)
            && self.shards.contains(other.shards)
            && (self.since <= other.since && other.until <= self.until)
    }

    /// The same filter without its `search`, for answers from a relay, which searches in its own way.
    #[must_use]
    pub(crate) fn without_search(self) -> Self {
        Self { search: None, ..self }
    }

    /// Whether an empty list or an empty span of time rules out every event.
    ///
    /// Other software may read an empty list as "anything", so such a filter is never sent.
    pub fn matches_nothing(&self) -> bool {
        self.since > self.until
            || self.ids.as_deref().is_some_and(<[_]>::is_empty)
            || self.authors.as_deref().is_some_and(<[_]>::is_empty)
            || self.kinds.as_deref().is_some_and(<[_]>::is_empty)
            || self.tags.iter().any(|tag| tag.values.is_empty())
    }

    /// Whether its `search` is only punctuation. A relay may still find something, in its own way.
    pub(crate) fn is_hopeless_search(&self) -> bool {
        self.search.as_ref().is_some_and(|search| search.is_hopeless)
    }

    /// What keeping and matching the filter costs: 4, plus 1 for each listed value and for each
    /// whole 32 bytes of text, plus 2,048 for a `search` and 256 for each of its words but one.
    pub fn cost(&self) -> usize {
        let text_cost = |text: &str| 1 + text.len() / 32;
        let tag_values = self.tags.iter().flat_map(|tag| &tag.values);
        COST_PER_FILTER
            + self.ids.as_deref().map_or(0, <[_]>::len)
            + self.authors.as_deref().map_or(0, <[_]>::len)
            + self.kinds.as_deref().map_or(0, <[_]>::len)
            + tag_values.map(|value| text_cost(value)).sum::<usize>()
            + self.search.as_ref().map_or(0, Search::cost)
    }
}

/// The filters whose limits hold for a relay's answer, which has matched `search` in its own way.
///
/// A lone search loses its words, so that every hit counts. Beside other filters it keeps them, since
/// their events would use up its limit, and [`Selection::with_hits`](super::Selection) adds the rest.
pub(crate) fn trusting_search(filters: &[CompiledFilter]) -> Box<[CompiledFilter]> {
    match filters {
        [lone] => [lone.clone().without_search()].into(),
        several => several.into(),
    }
}

fn sorted<I: IntoIterator, T: Ord>(items: I, convert: impl FnMut(I::Item) -> T) -> Box<[T]> {
    let mut items: Vec<T> = items.into_iter().map(convert).collect();
    items.sort_unstable();
    items.into()
}
