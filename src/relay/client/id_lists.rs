//! The lists of IDs inside a Negentropy message, which the library reads but does not show.

use alloc::vec::Vec;
use core::ops::Range;

use nostr::event::EventId;

const ID_BYTES: usize = 32;
const FINGERPRINT_BYTES: usize = 16;

/// The IDs that an answer lists, in its order, which is oldest first.
pub(super) fn listed(answer: &[u8]) -> impl Iterator<Item = EventId> {
    let ids = lists(answer).flat_map(|(_, ids)| answer[ids].as_chunks::<ID_BYTES>().0);
    ids.copied().map(EventId::from_byte_array)
}

/// The same query with every list emptied. A relay answers a list with all its own IDs in that range,
/// whatever ours were, and we do the comparing. To send ours would only double the bytes.
pub(super) fn emptied(query: &[u8]) -> Vec<u8> {
    let (mut emptied, mut copied) = (Vec::new(), 0);
    for (count_at, ids) in lists(query) {
        emptied.extend(&query[copied..count_at]);
        emptied.push(0);
        copied = ids.end;
    }
    emptied.extend(&query[copied..]);
    emptied
}

/// Where each list's count is, and where its IDs are. It ends at anything malformed.
fn lists(message: &[u8]) -> impl Iterator<Item = (usize, Range<usize>)> {
    // The first byte is the version.
    let mut reader = Reader { message, at: 1 };
    core::iter::from_fn(move || reader.next_list())
}

struct Reader<'a> {
    message: &'a [u8],
    at: usize,
}

impl Reader<'_> {
    /// A range is its upper bound (a date, and the start of an ID), a mode, and what that calls for.
    fn next_list(&mut self) -> Option<(usize, Range<usize>)> {
        loop {
            let (_date, id_bytes) = (self.number()?, self.number()?);
            self.skip(id_bytes)?;
            match self.number()? {
                0 => {}
                1 => _ = self.skip(FINGERPRINT_BYTES)?,
                _ => {
                    let (count_at, count) = (self.at, self.number()?);
                    return Some((count_at, self.skip(count.checked_mul(ID_BYTES)?)?));
                }
            }
        }
    }

    /// Seven bits a byte, the highest first.
    fn number(&mut self) -> Option<usize> {
        let mut number = 0_usize;
        loop {
            let byte = self.message[self.skip(1)?][0];
            number = number.saturating_mul(128) | usize::from(byte & 0x7f);
            if byte < 0x80 {
                return Some(number);
            }
        }
    }

    fn skip(&mut self, bytes: usize) -> Option<Range<usize>> {
        let end = self.at.checked_add(bytes).filter(|&end| end <= self.message.len())?;
        Some(core::mem::replace(&mut self.at, end)..end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sync::Set;

    #[test]
    fn an_emptied_query_gets_the_same_answer_which_lists_the_oldest_first() {
        let item = |n: u8| (u64::from(n).into(), EventId::from_byte_array([!n; 32]));
        let (ours, theirs) =
            (Set::from_iter((0..20).map(item)), Set::from_iter((5..200).map(item)));
        let (query, answer) = (emptied(&ours.open()), theirs.answer(&ours.open(), 60_000).unwrap());
        assert_eq!((query.len(), &theirs.answer(&query, 60_000).unwrap()), (5, &answer));
        assert!(listed(&answer).eq((5..200).map(|n| item(n).1)));
        assert_eq!((emptied(&theirs.open()), listed(&answer[..100]).count()), (theirs.open(), 0));
    }
}
