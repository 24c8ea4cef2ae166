//! A guess at a message's event, for a small part of the cost of decoding it.

use nostr::event::EventId;

use crate::json;

/// What seems to be the event of an `EVENT` message, in either direction. Nothing in it is checked, so
/// it only tells a driver what to verify ahead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Peek<'a> {
    /// The ID that it claims.
    pub id: EventId,
    /// Its JSON.
    pub json: &'a [u8],
}

impl<'a> Peek<'a> {
    /// `None` if the message seems to have no event.
    pub fn of(message: &'a [u8]) -> Option<Self> {
        let rest = after(after(message, b"[")?, br#""EVENT""#)?;
        let json = rest.get(memchr::memchr(b'{', rest)?..=memchr::memrchr(b'}', rest)?)?;
        let id_at = |at: usize| {
            let value = after(after(after(&json[at..], br#""id""#)?, b":")?, b"\"")?;
            json::decode_hex(value.get(..64)?)
        };
        let id = memchr::memchr_iter(b'"', json).find_map(id_at)?;
        Some(Self { id: EventId::from_byte_array(id), json })
    }
}

fn after<'a>(text: &'a [u8], token: &[u8]) -> Option<&'a [u8]> {
    text.trim_ascii_start().strip_prefix(token)
}
