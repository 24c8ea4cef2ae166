//! The parsed keys of recent authors. Parsing one takes a tenth of the time of a signature check.

use alloc::vec::Vec;

use secp256k1::XOnlyPublicKey;

const PLACES: usize = 2_048;

/// Each author has one place, and takes it from whoever had it. Someone who makes keys to push out
/// another's gains only that the other is parsed again.
#[derive(Clone, Debug, Default)]
pub(crate) struct Keys(Vec<Option<([u8; 32], XOnlyPublicKey)>>);

impl Keys {
    pub(crate) const BYTES: usize = PLACES * size_of::<Option<([u8; 32], XOnlyPublicKey)>>();

    /// `None` if the bytes are no key.
    pub(super) fn parse(&mut self, author: &[u8; 32]) -> Option<&XOnlyPublicKey> {
        self.0.resize(PLACES, None);
        let place = &mut self.0[usize::from(u16::from_le_bytes([author[30], author[31]])) % PLACES];
        if place.as_ref().is_none_or(|(known, _)| known != author) {
            *place = Some((*author, XOnlyPublicKey::from_byte_array(author).ok()?));
        }
        place.as_ref().map(|(_, key)| key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn authors_that_share_a_place_never_get_each_other_s_key() {
        let mut keys = Keys::default();
        let mut valid = 0;
        for first in (1..=40).chain(1..=40) {
            let mut author = [7; 32];
            author[0] = first;
            let parsed = XOnlyPublicKey::from_byte_array(&author).ok();
            assert_eq!(keys.parse(&author).copied(), parsed);
            assert_eq!(keys.parse(&author).copied(), parsed);
            valid += usize::from(parsed.is_some());
        }
        assert!((10..70).contains(&valid));
    }
}
