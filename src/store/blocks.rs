//! The events that have a word, packed into blocks.
//!
//! An event has dozens of words, so an index entry for each would outweigh the event. A block has eight
//! bytes for each of its events instead, in standard order. Its key is its word, and then a position at or
//! after its last. So the block in which a position belongs is the first one from there on.

use alloc::vec::Vec;

use nostr::event::EventId;

use super::tables::{Tables, TablesMut};
use crate::filter::Position;

/// A change rewrites its whole block, so blocks are small.
const MAX_BLOCK_LEN: usize = 64;
const ID_BITS: u32 = 30;
/// In the year 2514. All events from then on share one short position.
const LAST_SECOND: u64 = u64::MAX >> ID_BITS;

/// An event's date and the start of its ID. It stands for a range of positions, which nearly always has
/// only that event in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ShortPosition(u64);

impl ShortPosition {
    const FIRST: Self = Self(0);
    const LAST: Self = Self(u64::MAX);

    pub(super) fn of(position: Position) -> Self {
        if position.second() >= LAST_SECOND {
            return Self::FIRST;
        }
        let start = *position.id().as_bytes().first_chunk().expect("an ID has 32 bytes");
        let id_bits = u64::from_be_bytes(start) >> (u64::BITS - ID_BITS);
        Self((LAST_SECOND - position.second()) << ID_BITS | id_bits)
    }

    /// The first position of its range.
    pub(super) fn first(self) -> Position {
        if self == Self::FIRST { Position::first_at(u64::MAX) } else { self.filled_with(0) }
    }

    /// The last position of its range.
    pub(super) fn last(self) -> Position {
        if self == Self::FIRST { Position::last_at(LAST_SECOND) } else { self.filled_with(u8::MAX) }
    }

    fn filled_with(self, byte: u8) -> Position {
        let start = self.0 << (u64::BITS - ID_BITS) | u64::from_be_bytes([byte; 8]) >> ID_BITS;
        let mut id = [byte; 32];
        id[..8].copy_from_slice(&start.to_be_bytes());
        Position::new(LAST_SECOND - (self.0 >> ID_BITS), EventId::from_byte_array(id))
    }
}

pub(super) fn key(word: u64, last: ShortPosition) -> u128 {
    u128::from(word) << 64 | u128::from(last.0)
}

pub(super) fn first_key(word: u64) -> u128 {
    key(word, ShortPosition::FIRST)
}

pub(super) fn word_of(key: u128) -> u64 {
    (key >> 64) as u64
}

pub(super) fn decode(block: &[u8]) -> impl ExactSizeIterator<Item = ShortPosition> {
    block.as_chunks().0.iter().map(|bytes| ShortPosition(u64::from_be_bytes(*bytes)))
}

/// Visits the events that have a word, from `first` on, until `visit` returns false.
pub(super) fn scan<T: Tables>(
    tables: &T,
    word: u64,
    first: ShortPosition,
    mut visit: impl FnMut(ShortPosition) -> bool,
) -> Result<(), T::Error> {
    tables.scan_blocks(key(word, first), |key, block| {
        word_of(key) == word && decode(block).skip_while(|event| *event < first).all(&mut visit)
    })
}

/// Notes that some events, which are sorted, have a word. Doing so twice changes nothing.
pub(super) fn add<T: TablesMut>(
    tables: &mut T,
    word: u64,
    events: impl IntoIterator<Item = ShortPosition>,
) -> Result<(), T::Error> {
    let mut events = events.into_iter().peekable();
    while let Some(&first) = events.peek() {
        let mut block = Block::read(tables, word, first)?;
        while let Some(event) = events.next_if(|event| *event <= block.last) {
            if let Err(place) = block.events.binary_search(&event) {
                block.events.insert(place, event);
            }
        }
        block.write(tables)?;
    }
    Ok(())
}

pub(super) fn remove<T: TablesMut>(
    tables: &mut T,
    word: u64,
    event: ShortPosition,
) -> Result<(), T::Error> {
    let mut block = Block::read(tables, word, event)?;
    let Ok(place) = block.events.binary_search(&event) else { return Ok(()) };
    block.events.remove(place);
    block.write(tables)
}

struct Block {
    word: u64,
    /// No event in it comes later.
    last: ShortPosition,
    events: Vec<ShortPosition>,
}

impl Block {
    /// The block in which an event belongs. It is a new one if the word's others all end before that.
    fn read<T: Tables>(tables: &T, word: u64, event: ShortPosition) -> Result<Self, T::Error> {
        let mut block = Self { word, last: ShortPosition::LAST, events: Vec::new() };
        tables.scan_blocks(key(word, event), |key, bytes| {
            if word_of(key) == word {
                block.last = ShortPosition(key as u64);
                block.events.reserve(MAX_BLOCK_LEN + 1);
                block.events.extend(decode(bytes));
            }
            false
        })?;
        Ok(block)
    }

    /// One that has grown too long is split evenly, since nobody knows at which end it will grow next.
    fn write<T: TablesMut>(self, tables: &mut T) -> Result<(), T::Error> {
        if self.events.is_empty() {
            return tables.delete_block(key(self.word, self.last));
        }
        let parts = self.events.len().div_ceil(MAX_BLOCK_LEN);
        let mut parts = self.events.chunks(self.events.len().div_ceil(parts)).peekable();
        let mut buffer = [[0; 8]; MAX_BLOCK_LEN];
        while let Some(part) = parts.next() {
            let last = if parts.peek().is_some() { part[part.len() - 1] } else { self.last };
            for (bytes, event) in buffer.iter_mut().zip(part) {
                *bytes = event.0.to_be_bytes();
            }
            tables.put_block(key(self.word, last), buffer[..part.len()].as_flattened())?;
        }
        Ok(())
    }
}
