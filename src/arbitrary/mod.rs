//! `Arbitrary` for the inputs of every machine.
//!
//! Random IDs would never meet, and random bytes never bear a signature. So every value comes from
//! a tiny universe: a few of each ID, and a fixed list of validly signed events.

mod compact;
mod mesh;
mod outbox;
mod provider;
mod relay;
mod replay;
mod router;
mod universe;

use alloc::vec::Vec;

use arbitrary::{Arbitrary, Result, Unstructured};
use bytes::Bytes;

use crate::error::Excerpt;
use crate::id::{LinkId, PeerId, RequestId, SourceId};

macro_rules! small_ids {
    ($($name:ident <= $largest:literal),*) => {$(
        #[doc = concat!("From 0 to ", $largest, ".")]
        impl Arbitrary<'_> for $name {
            fn arbitrary(u: &mut Unstructured<'_>) -> Result<Self> {
                u.int_in_range(0..=$largest).map(Self)
            }
        }
    )*};
}

small_ids!(PeerId <= 3, LinkId <= 3, SourceId <= 3, RequestId <= 3);

/// Up to `most` values.
fn list<'a, T>(
    u: &mut Unstructured<'a>,
    most: usize,
    mut draw: impl FnMut(&mut Unstructured<'a>) -> Result<T>,
) -> Result<Vec<T>> {
    (0..u.int_in_range(0..=most)?).map(|_| draw(u)).collect()
}

/// True once in `n` times, and false once the data has run out.
fn one_in(u: &mut Unstructured<'_>, n: u8) -> Result<bool> {
    Ok(u.int_in_range(1..=n)? == n)
}

fn rarely<'a, T>(
    u: &mut Unstructured<'a>,
    draw: impl FnOnce(&mut Unstructured<'a>) -> Result<T>,
) -> Result<Option<T>> {
    if one_in(u, 4)? { draw(u).map(Some) } else { Ok(None) }
}

/// Mostly the message as it is. Otherwise it is cut short, or has one byte changed, which inside
/// an event makes a forgery.
fn damaged(u: &mut Unstructured<'_>, message: impl Into<Bytes>) -> Result<Bytes> {
    let message: Bytes = message.into();
    if message.is_empty() || !one_in(u, 8)? {
        return Ok(message);
    }
    let (at, mut bytes) = (u.choose_index(message.len())?, message.to_vec());
    match u.int_in_range(0..=3)? {
        0 => bytes.truncate(at),
        1 => bytes[at] = u.arbitrary()?,
        _ => bytes[at] = *u.choose(b"0123456789abcdef")?,
    }
    Ok(bytes.into())
}

fn excuse() -> Excerpt {
    Excerpt::new("arbitrary")
}
