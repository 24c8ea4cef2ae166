//! Turns what the owner found into what a `REQ` asked for.

use alloc::vec::Vec;

use crate::event::VerifiedEvent;
use crate::filter::{CompiledFilter, Probe, standard_order};

/// Keeps each filter's newest `limit` matches, once each and newest first, within `max_bytes`.
/// Returns whether a match was left out.
pub(super) fn select(
    events: &mut Vec<VerifiedEvent>,
    filters: &[CompiledFilter],
    max_bytes: usize,
) -> bool {
    events.sort_unstable_by(standard_order);
    events.dedup();
    let mut room: Vec<usize> = filters.iter().map(|f| f.limit.unwrap_or(usize::MAX)).collect();
    let (mut bytes, mut is_cut) = (0, false);
    events.retain(|event| {
        let probe = Probe::new(event);
        let (mut matches, mut is_wanted) = (false, false);
        for (_, room) in filters.iter().zip(&mut room).filter(|(f, _)| probe.matches(f)) {
            matches = true;
            is_wanted |= *room > 0;
            *room = room.saturating_sub(1);
        }
        if is_wanted {
            bytes += event.size();
        }
        let is_kept = is_wanted && bytes <= max_bytes;
        is_cut |= matches && !is_kept;
        is_kept
    });
    is_cut
}
