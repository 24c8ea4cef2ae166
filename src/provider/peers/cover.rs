//! A few filters that match all that many others do, and as little else as their size allows.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::string::String;
use alloc::vec::Vec;

use nostr::filter::Filter;

use crate::filter::CompiledFilter;

const MAX_FILTERS: usize = 8;
/// A subscription states each filter twice, so this is half of what a peer allows us.
const MAX_COST: usize = 4_096;
/// A longer value might not fit a record, which would fail the whole cover.
const MAX_TAG_BYTES: usize = 1_024;

pub(super) fn cost(filters: &[Filter]) -> usize {
    filters.iter().map(|filter| CompiledFilter::new(filter).cost()).sum()
}

/// They have no dates, `limit` or `search`.
pub(super) fn cover<'a>(filters: impl Iterator<Item = &'a Filter>) -> Vec<Filter> {
    let mut cover = unite_by_shape(filters);
    // The costliest gives up all but its kinds, and so on until they fit.
    while cover.len() > MAX_FILTERS || cost(&cover) > MAX_COST {
        let narrow = cover.iter_mut().filter(|filter| **filter != only_kinds(filter));
        let Some(costliest) = narrow.max_by_key(|filter| CompiledFilter::new(filter).cost()) else {
            return [Filter::new()].into();
        };
        *costliest = only_kinds(costliest);
        cover = unite_by_shape(cover.iter());
    }
    cover
}

fn only_kinds(filter: &Filter) -> Filter {
    Filter { kinds: filter.kinds.clone(), ..Filter::new() }
}

/// Each keeps its kinds and its narrowest other list, and those that then look alike become one. Two
/// long lists in one filter would take too many `REQ`s.
fn unite_by_shape<'a>(filters: impl Iterator<Item = &'a Filter>) -> Vec<Filter> {
    fn add<T: Ord + Copy>(list: &mut Option<BTreeSet<T>>, more: Option<&BTreeSet<T>>) {
        if let Some(more) = more {
            list.get_or_insert_default().extend(more);
        }
    }
    let is_short = |values: &BTreeSet<String>| values.iter().all(|it| it.len() <= MAX_TAG_BYTES);
    let mut by_shape = BTreeMap::<_, Filter>::new();
    for filter in filters {
        let (ids, kinds) = (filter.ids.as_ref(), filter.kinds.as_ref());
        let authors = if ids.is_none() { filter.authors.as_ref() } else { None };
        let tag = filter.generic_tags.iter().find(|(_, values)| is_short(values));
        let tag = if ids.is_none() && authors.is_none() { tag } else { None };
        let shape = (ids.is_some(), authors.is_some(), kinds.is_some(), tag.map(|(name, _)| *name));
        let united = by_shape.entry(shape).or_default();
        add(&mut united.ids, ids);
        add(&mut united.authors, authors);
        add(&mut united.kinds, kinds);
        if let Some((name, values)) = tag {
            united.generic_tags.entry(*name).or_default().extend(values.iter().cloned());
        }
    }
    by_shape.into_values().collect()
}

#[cfg(test)]
mod tests {
    use nostr::event::{EventId, Kind};

    use super::*;

    fn by_ids(kind: u16, ids: core::ops::Range<u16>) -> Filter {
        let id =
            |n: u16| EventId::from_byte_array(core::array::from_fn(|at| n.to_le_bytes()[at % 2]));
        Filter::new().kind(Kind::from(kind)).ids(ids.map(id))
    }

    #[test]
    fn filters_of_one_shape_become_one() {
        let filters = [by_ids(1, 0..2).limit(5), Filter::new().hashtag("a"), by_ids(7, 2..4)];
        let expected = [Filter::new().hashtag("a"), by_ids(1, 0..4).kind(Kind::from(7))];
        assert_eq!(cover(filters.iter()), expected);
    }

    #[test]
    fn what_does_not_fit_is_widened_and_the_rest_is_not() {
        let filters = [by_ids(1, 0..5_000), Filter::new().hashtag("a")];
        let expected = [Filter::new().hashtag("a"), Filter::new().kind(Kind::from(1))];
        assert_eq!(cover(filters.iter()), expected);
        assert_eq!(
            cover([Filter::new().kinds((0..5_000).map(Kind::from))].iter()),
            [Filter::new()]
        );
    }
}
