//! The keys of the index, and the entries that an event has there.
//!
//! The index is made of lists, each in standard order. Keys have one size whatever a tag holds,
//! because a list is named by a salted hash.

use alloc::vec::Vec;

use nostr::event::EventId;
use nostr::key::PublicKey;
use nostr::types::Timestamp;

use crate::event::VerifiedEvent;
use crate::filter::{Address, Mark, Position, Probe, Target};
use crate::seed::Salt;

/// What a list is for. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Section {
    /// The events with some author, kind or tag. The value is a [`Summary`].
    Postings = 0,
    /// The version that is held of an address. The value is the [`Name`]'s check.
    Addresses = 1,
    /// The requests that delete a target, or the one entry of a ban. The value is the [`Name`]'s check.
    Tombstones = 2,
    /// Events that will expire, soonest first.
    Expiries = 3,
    /// The events of a pool, in the order of eviction. The value is the event's size.
    Ages = 4,
    /// How much one author's deletion requests take up. Each list is one number.
    Shares = 5,
    /// The newest date among some events that were evicted. Each list is one number.
    Evictions = 6,
    /// The events with some word. But for [`ListId::PENDING_WORDS`], these lists are kept in blocks.
    Words = 7,
}

/// A section in the top three bits, and a number within it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ListId(u64);

impl ListId {
    pub(super) const EXPIRIES: Self = Self::new(Section::Expiries, 0);

    const fn new(section: Section, number: u64) -> Self {
        Self((section as u64) << 61 | number & u64::MAX >> 3)
    }

    pub(super) fn ages(pool: u32) -> Self {
        Self::new(Section::Ages, pool.into())
    }

    pub(super) fn evictions(number: u64) -> Self {
        Self::new(Section::Evictions, number)
    }

    /// The events whose words have yet to be added, which every search reads. No word has its number.
    pub(super) const PENDING_WORDS: Self = Self::word((1 << 60) + 1);

    pub(super) const fn word(number: u64) -> Self {
        Self::new(Section::Words, number)
    }

    /// The word, if this is the list of one.
    pub(super) fn as_word(self) -> Option<u64> {
        let is_word = self.section() == Section::Words as usize && self != Self::PENDING_WORDS;
        is_word.then_some(self.number())
    }

    /// Its number within its section.
    pub(super) fn number(self) -> u64 {
        self.0 & u64::MAX >> 3
    }

    pub(super) fn section(self) -> usize {
        (self.0 >> 61) as usize
    }

    pub(super) fn at(self, position: Position) -> Key {
        Key { list: self, position }
    }

    /// No key of the list comes earlier.
    pub(super) fn start(self) -> Key {
        self.at(Position::first_at(u64::MAX))
    }
}

/// A key of the index. Keys and their bytes sort alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub(super) list: ListId,
    pub(super) position: Position,
}

impl Key {
    /// The form in which it is stored.
    pub fn to_bytes(&self) -> [u8; 48] {
        let mut bytes = [0; 48];
        bytes[..8].copy_from_slice(&self.list.0.to_be_bytes());
        bytes[8..16].copy_from_slice(&(!self.position.second()).to_be_bytes());
        bytes[16..].copy_from_slice(self.position.id().as_bytes());
        bytes
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote. `None` if the length is wrong.
    #[inline]
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (list, rest) = bytes.split_first_chunk()?;
        let (second, id) = rest.split_first_chunk()?;
        let id = EventId::from_byte_array(id.try_into().ok()?);
        Some(ListId(u64::from_be_bytes(*list)).at(Position::new(!u64::from_be_bytes(*second), id)))
    }

    /// A key in a list that runs against the standard order: the lowest number comes first, and
    /// then the highest ID.
    pub(super) fn rising(list: ListId, number: u64, id: EventId) -> Self {
        list.at(Position::new(!number, complement(id)))
    }

    /// What [`rising`](Self::rising) was given.
    pub(super) fn rising_parts(&self) -> (u64, EventId) {
        (!self.position.second(), complement(self.position.id()))
    }
}

fn complement(id: EventId) -> EventId {
    EventId::from_byte_array(id.to_bytes().map(|byte| !byte))
}

/// What a posting tells of its event, so that most others are passed over unread: the first five
/// bytes of its author, a byte with its mark and whether it expires, and its kind.
#[derive(Clone, Copy, Debug)]
pub(super) struct Summary(pub(super) u64);

impl Summary {
    const EXPIRES: u64 = 1 << 16;
    const MARK_SHIFT: u32 = 17;

    pub(super) fn of(event: &VerifiedEvent, mark: Mark) -> Self {
        let expires = if event.expiration().is_some() { Self::EXPIRES } else { 0 };
        let flags = expires | u64::from(mark.to_byte()) << Self::MARK_SHIFT;
        let author = author_prefix(event.author().as_bytes());
        Self(author << 24 | flags | u64::from(event.kind().as_u16()))
    }

    pub(super) fn kind(self) -> u16 {
        self.0 as u16
    }

    pub(super) fn mark(self) -> Mark {
        Mark::from_byte((self.0 >> Self::MARK_SHIFT) as u8 & 0x7f)
    }

    pub(super) fn expires(self) -> bool {
        self.0 & Self::EXPIRES != 0
    }

    /// Whether its author may be among these, which are sorted.
    pub(super) fn may_be_by(self, authors: &[[u8; 32]]) -> bool {
        authors.binary_search_by_key(&(self.0 >> 24), author_prefix).is_ok()
    }
}

fn author_prefix(&[a, b, c, d, e, ..]: &[u8; 32]) -> u64 {
    u64::from_be_bytes([0, 0, 0, a, b, c, d, e])
}

/// 125 bits of salted hash for an address or a target. A verdict rests on these alone, where a
/// posting is checked against its event.
#[derive(Clone, Copy, Debug)]
pub(super) struct Name {
    pub(super) list: ListId,
    pub(super) check: u64,
}

// What is hashed. The numbers are stored, and a tag's is its ASCII letter.
const EVERYTHING: u64 = 0;
const AUTHOR: u64 = 1;
const KIND: u64 = 2;
const ADDRESS: u64 = 3;
const EVENT: u64 = 4;
/// With the kind in the low 16 bits.
const AUTHOR_AND_KIND: u64 = 1 << 16;
const BAN: u64 = 1 << 24;
const CHECK: u64 = 1 << 32;

/// Names the lists.
#[derive(Clone, Copy, Debug)]
pub(super) struct Lists(pub(super) Salt);

impl Lists {
    pub(super) fn everything(&self) -> ListId {
        self.postings_of(EVERYTHING, &[])
    }

    pub(super) fn author(&self, author: &[u8; 32]) -> ListId {
        self.postings_of(AUTHOR, author)
    }

    pub(super) fn kind(&self, kind: u16) -> ListId {
        self.postings_of(KIND, &kind.to_le_bytes())
    }

    pub(super) fn author_and_kind(&self, author: &[u8; 32], kind: u16) -> ListId {
        self.postings_of(AUTHOR_AND_KIND | u64::from(kind), author)
    }

    pub(super) fn tag(&self, letter: u8, escaped_value: &str) -> ListId {
        self.postings_of(letter.into(), escaped_value.as_bytes())
    }

    pub(super) fn address(&self, address: &Address) -> Name {
        self.name(Section::Addresses, ADDRESS, &address.to_bytes())
    }

    pub(super) fn tombstone(&self, target: &Target) -> Name {
        match target {
            Target::Event(id, asker) => {
                let both = [id.to_bytes(), asker.to_bytes()];
                self.name(Section::Tombstones, EVENT, both.as_flattened())
            }
            Target::Address(at) => self.name(Section::Tombstones, ADDRESS, &at.to_bytes()),
            Target::Key(key) => self.name(Section::Tombstones, AUTHOR, key.as_bytes()),
        }
    }

    pub(super) fn key_ban(&self, key: PublicKey) -> Name {
        self.name(Section::Tombstones, BAN | AUTHOR, key.as_bytes())
    }

    pub(super) fn event_ban(&self, id: EventId) -> Name {
        self.name(Section::Tombstones, BAN | EVENT, id.as_bytes())
    }

    pub(super) fn share(&self, author: PublicKey) -> ListId {
        ListId::new(Section::Shares, self.0.mix(AUTHOR, author.as_bytes()))
    }

    /// The lists of an event's tags.
    pub(super) fn tags(&self, event: &VerifiedEvent) -> Vec<ListId> {
        Probe::new(event).tags().iter().map(|(letter, value)| self.tag(*letter, value)).collect()
    }

    /// The entries by which a query finds an event.
    pub(super) fn postings(
        &self,
        event: &VerifiedEvent,
        mark: Mark,
    ) -> impl Iterator<Item = (Key, u64)> + use<> {
        let (position, summary) = (Position::of(event), Summary::of(event, mark));
        let (author, kind) = (event.author().to_bytes(), event.kind().as_u16());
        let fields = [
            self.everything(),
            self.kind(kind),
            self.author(&author),
            self.author_and_kind(&author, kind),
        ];
        self.tags(event).into_iter().chain(fields).map(move |list| (list.at(position), summary.0))
    }

    /// The entries by which the rules know of an event, but the one in its pool.
    pub(super) fn entries(&self, event: &VerifiedEvent, mark: Mark) -> Vec<(Key, u64)> {
        let position = Position::of(event);
        let address = Address::of(event).map(|address| self.address(&address));
        let tombstones = Target::all_marked(event, mark).map(|target| self.tombstone(&target));
        let names = tombstones.chain(address).map(|name| (name.list.at(position), name.check));

        let expiry = |at: Timestamp| (Key::rising(ListId::EXPIRIES, at.as_secs(), event.id()), 0);
        names.chain(event.expiration().map(expiry)).collect()
    }

    fn postings_of(&self, class: u64, value: &[u8]) -> ListId {
        ListId::new(Section::Postings, self.0.mix(class, value))
    }

    fn name(&self, section: Section, class: u64, value: &[u8]) -> Name {
        let list = ListId::new(section, self.0.mix(class, value));
        Name { list, check: self.0.mix(CHECK | class, value) }
    }
}
