//! Splitting and uniting filters without changing what they match.

use alloc::collections::BTreeSet;
use alloc::string::String;

use nostr::filter::Filter;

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

/// Moves half of the filter's longest list to another filter. `None` if no list has two values.
pub(super) fn split_off(filter: &mut Filter) -> Option<Filter> {
    fn weight<T>(list: Option<&BTreeSet<T>>, bytes: impl Fn(&T) -> usize) -> usize {
        list.filter(|list| list.len() > 1).map_or(0, |list| list.iter().map(bytes).sum())
    }
    let ids = weight(filter.ids.as_ref(), |_| 67);
    let authors = weight(filter.authors.as_ref(), |_| 67);
    let kinds = weight(filter.kinds.as_ref(), |_| 6);
    let tags = filter.generic_tags.iter();
    let tag = tags.map(|(name, list)| (weight(Some(list), |value| value.len() + 3), *name)).max();
    let longest = ids.max(authors).max(kinds).max(tag.map_or(0, |(bytes, _)| bytes));
    let mut other = (longest > 0).then(|| filter.clone())?;
    if longest == ids {
        other.ids = filter.ids.as_mut().and_then(upper_half);
    } else if longest == authors {
        other.authors = filter.authors.as_mut().and_then(upper_half);
    } else if longest == kinds {
        other.kinds = filter.kinds.as_mut().and_then(upper_half);
    } else {
        let (_, name) = tag?;
        other.generic_tags.insert(name, upper_half(filter.generic_tags.get_mut(&name)?)?);
    }
    Some(other)
}

fn upper_half<T: Ord + Clone>(list: &mut BTreeSet<T>) -> Option<BTreeSet<T>> {
    let middle = list.iter().nth(list.len() / 2)?.clone();
    Some(list.split_off(&middle))
}

/// Makes `filter` match what `other` does too, if they differ in the values of one list at most.
pub(super) fn unite(filter: &mut Filter, other: &Filter) -> bool {
    fn add<T: Ord + Clone>(list: &mut Option<BTreeSet<T>>, more: &Option<BTreeSet<T>>) {
        list.iter_mut().for_each(|list| list.extend(more.iter().flatten().cloned()));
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
