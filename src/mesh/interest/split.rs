//! Cutting a filter into filters that each fit a record, and together match the same events.

use alloc::collections::BTreeSet;
use alloc::vec;
use alloc::vec::Vec;

use nostr::filter::Filter;

use crate::filter::SubscribeError;

/// Halves the longest list until every piece `fits`. Each piece keeps the `limit`, so together they
/// may draw more events than the whole would, but never fewer.
pub(super) fn split(
    filter: Filter,
    max_pieces: usize,
    fits: impl Fn(&Filter) -> bool,
) -> Result<Vec<Filter>, SubscribeError> {
    let (mut pieces, mut to_do) = (Vec::new(), vec![filter]);
    while let Some(mut filter) = to_do.pop() {
        if pieces.len() + to_do.len() >= max_pieces {
            return Err(SubscribeError::TooCostly);
        } else if fits(&filter) {
            pieces.push(filter);
        } else {
            let second = halve(&mut filter).ok_or(SubscribeError::TooLarge)?;
            to_do.extend([second, filter]);
        }
    }
    Ok(pieces)
}

/// Leaves the first half of the longest list in `first`, and returns a filter with the second.
/// `None` if no list has two values.
fn halve(first: &mut Filter) -> Option<Filter> {
    let mut second = first.clone();
    let ids = first.ids.as_ref().map_or(0, |ids| bytes(ids, |_| 64));
    let authors = first.authors.as_ref().map_or(0, |authors| bytes(authors, |_| 64));
    let kinds = first.kinds.as_ref().map_or(0, |kinds| bytes(kinds, |_| 3));
    let tags =
        first.generic_tags.iter().map(|(tag, values)| (bytes(values, |value| value.len()), *tag));
    let tag = tags.max();
    match ids.max(authors).max(kinds).max(tag.map_or(0, |(bytes, _)| bytes)) {
        0 => return None,
        most if most == ids => second.ids = first.ids.as_mut().map(second_half),
        most if most == authors => second.authors = first.authors.as_mut().map(second_half),
        most if most == kinds => second.kinds = first.kinds.as_mut().map(second_half),
        _ => {
            _ = second
                .generic_tags
                .insert(tag?.1, second_half(first.generic_tags.get_mut(&tag?.1)?))
        }
    }
    Some(second)
}

/// About what a list takes as JSON, or 0 if it cannot be halved.
fn bytes<T>(list: &BTreeSet<T>, length: impl Fn(&T) -> usize) -> usize {
    if list.len() < 2 { 0 } else { list.iter().map(|value| length(value) + 3).sum() }
}

fn second_half<T: Ord + Clone>(list: &mut BTreeSet<T>) -> BTreeSet<T> {
    let middle = list.iter().nth(list.len() / 2).cloned();
    middle.map(|middle| list.split_off(&middle)).unwrap_or_default()
}
