//! Splitting and uniting filters without changing what they match.

use alloc::collections::BTreeSet;
use alloc::string::String;

use nostr::filter::{Filter, SingleLetterTag};

use crate::filter::{CompiledFilter, write_filter};

/// What surrounds the filters of a `REQ`.
pub(super) const REQ_BYTES: usize = r#"["REQ","18446744073709551615"]"#.len();
/// What a comma, a `limit` and the bounds of a page can add to a filter.
const PAGING_BYTES: usize = 96;

/// The most that a filter takes of a `REQ`.
pub(super) fn size(filter: &Filter) -> usize {
    write_filter(&mut String::new(), filter).len() + PAGING_BYTES
}

/// A relay judges `search` in its own way, and is trusted with it.
pub(super) fn compile(filter: &Filter) -> CompiledFilter {
    CompiledFilter::new(filter).without_search()
}

/// One of a filter's lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum List {
    Ids,
    Authors,
    Kinds,
    /// The longest list of tag values.
    Tags,
}

impl List {
    /// By its bytes. `None` if no list has two values.
    pub(super) fn longest_in(filter: &Filter) -> Option<Self> {
        let bytes = |list: &Self| match list {
            Self::Ids | Self::Authors => 67 * list.len_in(filter),
            Self::Kinds => 6 * list.len_in(filter),
            Self::Tags => longest_tag(filter).map_or(0, |(bytes, _)| bytes),
        };
        let lists = [Self::Tags, Self::Kinds, Self::Authors, Self::Ids].into_iter();
        lists.filter(|list| list.len_in(filter) > 1).max_by_key(bytes)
    }

    pub(super) fn len_in(self, filter: &Filter) -> usize {
        match self {
            Self::Ids => filter.ids.as_ref().map_or(0, BTreeSet::len),
            Self::Authors => filter.authors.as_ref().map_or(0, BTreeSet::len),
            Self::Kinds => filter.kinds.as_ref().map_or(0, BTreeSet::len),
            Self::Tags => filter.generic_tags.values().map(BTreeSet::len).max().unwrap_or(0),
        }
    }

    /// Moves half of it to another filter. `None` unless it has two values.
    pub(super) fn split_off(self, filter: &mut Filter) -> Option<Filter> {
        let mut other = (self.len_in(filter) > 1).then(|| filter.clone())?;
        match self {
            Self::Ids => other.ids = filter.ids.as_mut().and_then(upper_half),
            Self::Authors => other.authors = filter.authors.as_mut().and_then(upper_half),
            Self::Kinds => other.kinds = filter.kinds.as_mut().and_then(upper_half),
            Self::Tags => {
                let (_, name) = longest_tag(filter)?;
                other.generic_tags.insert(name, upper_half(filter.generic_tags.get_mut(&name)?)?);
            }
        }
        Some(other)
    }
}

/// Of the tags that have two values, with its bytes.
fn longest_tag(filter: &Filter) -> Option<(usize, SingleLetterTag)> {
    let tags = filter.generic_tags.iter().filter(|(_, values)| values.len() > 1);
    tags.map(|(name, values)| (values.iter().map(|value| value.len() + 3).sum(), *name)).max()
}

/// Moves half of the filter's longest list to another filter. `None` if no list has two values.
pub(super) fn split_off(filter: &mut Filter) -> Option<Filter> {
    List::longest_in(filter)?.split_off(filter)
}

fn upper_half<T: Ord + Clone>(list: &mut BTreeSet<T>) -> Option<BTreeSet<T>> {
    let middle = list.iter().nth(list.len() / 2)?.clone();
    Some(list.split_off(&middle))
}

/// Makes `filter` match what `other` does too, if they differ in the values of one list at most.
pub(super) fn unite(filter: &mut Filter, other: &Filter) -> bool {
    fn add<T: Ord + Clone>(list: &mut Option<BTreeSet<T>>, more: &Option<BTreeSet<T>>) {
        for list in list.iter_mut() {
            list.extend(more.iter().flatten().cloned());
        }
    }
    let outline =
        |f: &Filter| (f.ids.is_some(), f.authors.is_some(), f.kinds.is_some(), f.since, f.until);
    if outline(filter) != outline(other)
        || filter.search != other.search
        || !filter.generic_tags.keys().eq(other.generic_tags.keys())
    {
        return false;
    }
    let tags = filter.generic_tags.values().zip(other.generic_tags.values()).map(|(a, b)| a != b);
    let lists =
        [filter.ids != other.ids, filter.authors != other.authors, filter.kinds != other.kinds];
    if tags.chain(lists).filter(|differs| *differs).count() > 1 {
        return false;
    }
    add(&mut filter.ids, &other.ids);
    add(&mut filter.authors, &other.authors);
    add(&mut filter.kinds, &other.kinds);
    for (list, more) in filter.generic_tags.values_mut().zip(other.generic_tags.values()) {
        list.extend(more.iter().cloned());
    }
    true
}
