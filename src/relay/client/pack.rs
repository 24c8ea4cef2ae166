//! Fitting live filters into one `REQ`.

use alloc::vec::Vec;

use nostr::filter::Filter;

use super::shape::{self, REQ_BYTES};

/// What one `REQ` can hold.
#[derive(Clone, Copy, Debug)]
pub(super) struct Room {
    pub(super) bytes: usize,
    pub(super) filters: usize,
    /// Filters before they are united.
    pub(super) wants: usize,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Pack {
    pub(super) wants: Vec<u64>,
    pub(super) filters: Vec<Filter>,
    bytes: usize,
    is_sealed: bool,
}

impl Pack {
    /// The first always fits. One that `is_solitary` shares with no other.
    pub(super) fn add(
        &mut self,
        want: u64,
        filter: &Filter,
        bytes: usize,
        is_solitary: bool,
        room: Room,
    ) -> bool {
        let is_full = self.is_sealed
            || self.wants.len() >= room.wants
            || REQ_BYTES + self.bytes + bytes > room.bytes;
        if !self.wants.is_empty() && (is_full || is_solitary) {
            return false;
        }
        if !self.filters.iter_mut().any(|packed| shape::unite(packed, filter)) {
            if self.filters.len() >= room.filters {
                return false;
            }
            self.filters.push(filter.clone());
        }
        self.wants.push(want);
        (self.bytes, self.is_sealed) = (self.bytes + bytes, is_solitary);
        true
    }
}
