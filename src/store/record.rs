//! An event as it is kept, and its stored form.

use alloc::string::String;
use alloc::vec::Vec;
use core::convert::Infallible;

use nostr::types::Timestamp;

use super::key::{Key, ListId, Summary};
use crate::event::{Field, Header, UnverifiedEvent, VerifiedEvent};
use crate::filter::Mark;
use crate::seed::{Salt, Seed};

/// Pools are numbered in three bytes, since the mark is stored in the fourth.
pub(super) const MAX_POOLS: usize = 1 << MARK_SHIFT;
const MARK_SHIFT: u32 = 24;
/// A rank has its tier in the top four bits.
const TIER_SHIFT: u32 = 60;
const AGE_MASK: u64 = (1 << TIER_SHIFT) - 1;

/// An event, its mark, and its place in the order of eviction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub(super) event: VerifiedEvent,
    pub(super) mark: Mark,
    pub(super) pool: u32,
    /// The lowest goes first: by tier, and within one by age.
    rank: u64,
}

impl Record {
    /// An event counts as no newer than its arrival, or a date ahead would keep it while every
    /// honest one was turned away. Within that second, it goes before those that were on time.
    pub(super) fn new(event: VerifiedEvent, mark: Mark, pool: u32, arrival: Timestamp) -> Self {
        let second = event.created_at().min(arrival).as_secs().min(AGE_MASK / 2);
        let is_on_time = event.created_at() <= arrival;
        Self { rank: second << 1 | u64::from(is_on_time), event, mark, pool }
    }

    /// The record that an event with the default mark would get, apart from its pool.
    pub fn unfiled(event: VerifiedEvent, arrival: Timestamp) -> Self {
        Self::new(event, Mark::default(), 0, arrival)
    }

    /// Its place in its pool. The lowest is evicted first.
    pub fn rank(&self) -> u64 {
        self.rank
    }

    /// The event.
    pub fn event(&self) -> &VerifiedEvent {
        &self.event
    }

    /// Who brought the event, and how far it may go.
    pub fn mark(&self) -> Mark {
        self.mark
    }

    /// What a [`Planner`](super::backend::Planner) tells of it, so that it can often be judged unread.
    pub fn summary(&self) -> u64 {
        Summary::of(&self.event, self.mark).0
    }

    pub(super) fn tier(&self) -> u8 {
        (self.rank >> TIER_SHIFT) as u8
    }

    pub(super) fn with_tier(self, tier: u8) -> Self {
        Self { rank: u64::from(tier) << TIER_SHIFT | self.rank & AGE_MASK, ..self }
    }

    pub(super) fn age_key(&self) -> Key {
        Key::rising(ListId::ages(self.pool), self.rank, self.event.id())
    }
}

/// Turns records into bytes and back.
///
/// A signature is checked once, before its event is stored. The bytes carry a checksum that is
/// keyed by the seed, and only those that were written under the same seed are read back.
#[derive(Clone, Copy, Debug)]
pub struct RecordCodec(Salt);

const CHECKSUM_BYTES: usize = 8;

impl RecordCodec {
    /// The codec of the store with this seed.
    pub fn new(seed: Seed) -> Self {
        Self(seed.salt("store records"))
    }

    /// The stored form of a record.
    pub fn encode(&self, Record { event, mark, pool, rank }: &Record) -> Vec<u8> {
        let (tags, content) = (event.field(Field::Tags), event.field(Field::Content));
        let fields: [&[u8]; 11] = [
            &[0; CHECKSUM_BYTES],
            &(u32::from(mark.to_byte()) << MARK_SHIFT | pool).to_le_bytes(),
            &rank.to_le_bytes(),
            &event.id().to_bytes(),
            &event.author().to_bytes(),
            &event.created_at().as_secs().to_le_bytes(),
            &event.kind().as_u16().to_le_bytes(),
            &event.signature().to_bytes(),
            &(tags.len() as u64).to_le_bytes(),
            tags.as_bytes(),
            content.as_bytes(),
        ];
        let mut bytes = fields.concat();
        let (checksum, body) = bytes.split_at_mut(CHECKSUM_BYTES);
        checksum.copy_from_slice(&self.0.mix(0, body).to_le_bytes());
        bytes
    }

    /// Reads what [`encode`](Self::encode) wrote. `None` if the bytes are damaged.
    ///
    /// It checks no signature, so whoever can write the storage and read the seed can forge events.
    pub fn decode(&self, mut bytes: &[u8]) -> Option<Record> {
        let bytes = &mut bytes;
        if u64::from_le_bytes(take(bytes)?) != self.0.mix(0, bytes) {
            return None;
        }
        let (pool, rank) = (u32::from_le_bytes(take(bytes)?), u64::from_le_bytes(take(bytes)?));
        let (mark, pool) = (Mark::from_byte((pool >> MARK_SHIFT) as u8), pool % MAX_POOLS as u32);
        let header = Header {
            id: take(bytes)?,
            author: take(bytes)?,
            created_at: u64::from_le_bytes(take(bytes)?),
            kind: u16::from_le_bytes(take(bytes)?),
            signature: take(bytes)?,
        };
        let tag_bytes = usize::try_from(u64::from_le_bytes(take(bytes)?)).ok()?;
        let (tags, content) = str::from_utf8(bytes).ok()?.split_at_checked(tag_bytes)?;
        let append = |text| {
            move |json: &mut String| {
                json.push_str(text);
                Ok::<(), Infallible>(())
            }
        };
        let Ok(event) =
            UnverifiedEvent::assemble(&header, bytes.len(), append(tags), append(content));
        Some(Record { event: VerifiedEvent::checked(event), mark, pool, rank })
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (field, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*field)
}
