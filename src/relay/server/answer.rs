//! Turns what the owner found into what a `REQ` asked for.

use alloc::vec::Vec;

use crate::event::VerifiedEvent;
use crate::filter::{CompiledFilter, Selection, standard_order};

/// Keeps each filter's newest `limit` matches, once each and newest first, within `max_bytes`.
/// Returns whether a match was left out.
pub(super) fn select(
    events: &mut Vec<VerifiedEvent>,
    filters: &[CompiledFilter],
    max_bytes: usize,
) -> bool {
    events.sort_unstable_by(standard_order);
    events.dedup();
    let Selection { is_selected, is_cut, .. } = Selection::new(filters, events.iter());
    let (mut is_selected, mut bytes) = (is_selected.into_iter(), 0);
    events.retain(|event| {
        if is_selected.next() != Some(true) {
            return false;
        }
        bytes += event.size();
        bytes <= max_bytes
    });
    is_cut || bytes > max_bytes
}
