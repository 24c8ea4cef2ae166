//! The compact dialect: binary records that two nodes add to a JSON dialect once both have shown
//! the [`Marker`]. `docs/compact-dialect.md` specifies it.

pub(super) mod bytes_io;
pub(super) mod event;
mod marker;

use alloc::vec::Vec;

use bytes::Bytes;
use nostr::event::{EventId, Kind};
use nostr::key::PublicKey;
use nostr::message::SubscriptionId;

use self::bytes_io::{Reader, WriteBinary};
pub(crate) use self::event::PackedEvent;
pub use self::marker::Marker;
use super::{Inventory, WireError};
use crate::error::Excerpt;
use crate::event::VerifiedEvent;

/// The most entries that an `Offer`, `Want` or `DontHave` may hold.
pub const MAX_BATCH: usize = 1_024;

/// Records of this size are allowed however small the largest event is.
const MIN_RECORD_LIMIT: usize = 65_536;

/// A message of the compact dialect.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Message {
    /// Offers events that match the receiver's subscriptions.
    Offer(Vec<Offer>),
    /// Asks for events.
    Want(Vec<EventId>),
    /// Answers a `Want`.
    Event(VerifiedEvent),
    /// Sends an event unasked.
    Push {
        /// How many links it may still cross, this one included. At least 1.
        hops: u8,
        /// The event.
        event: VerifiedEvent,
    },
    /// Answers a `Want` for events that will not come.
    DontHave(Vec<EventId>),
    /// Flow control. Both numbers count offers and pushes since the upgrade.
    Credit {
        /// How many the sender of this message has finished with.
        settled: u64,
        /// How many it allows in all.
        limit: u64,
    },
    /// Asks that this author's next events be pushed.
    Lease {
        /// The author.
        author: PublicKey,
        /// For how long. Zero ends the lease.
        seconds: u32,
    },
    /// One round of reconciling the caches, from the side that is to replay.
    Sync {
        /// Grows with each reconciliation on a link.
        session: u64,
        /// How many events the sender has for the subscription.
        events: u64,
        /// The receiver's subscription.
        subscription: SubscriptionId,
        /// A Negentropy message.
        payload: Bytes,
    },
    /// Answers a `Sync`.
    SyncReply {
        /// As in the `Sync`.
        session: u64,
        /// A Negentropy message, or nothing to decline.
        payload: Bytes,
    },
    /// No more cached events will be offered for a subscription.
    EndOfReplay {
        /// The receiver's subscription.
        subscription: SubscriptionId,
        /// Whether that is because the subscription was refused.
        refused: bool,
    },
    /// A record of a type that is set aside for later use, and is safe to skip.
    Ignorable {
        /// From `0xF0` to `0xFF`.
        record_type: u8,
        /// The rest of the record.
        body: Bytes,
    },
}

/// One entry of a [`Message::Offer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offer {
    /// The event, with at least one hop.
    pub inventory: Inventory,
    /// The start of its author's key, which tells a receiver whether to expect a push of it.
    pub author_hint: [u8; 4],
}

impl Offer {
    /// A truthful offer of `event`.
    pub fn of(event: &VerifiedEvent, hops: u8) -> Self {
        Self { inventory: Inventory::of(event, hops), author_hint: author_hint(&event.author()) }
    }
}

pub(crate) fn author_hint(author: &PublicKey) -> [u8; 4] {
    let [a, b, c, d, ..] = *author.as_bytes();
    [a, b, c, d]
}

/// Whether a record belongs to this dialect. No JSON text starts with such a byte.
pub fn is_compact(record: &[u8]) -> bool {
    record.first().is_some_and(|&first| first >= 0x80)
}

const OFFER: u8 = 0x81;
const WANT: u8 = 0x82;
const EVENT: u8 = 0x83;
const PUSH: u8 = 0x84;
const DONT_HAVE: u8 = 0x85;
const CREDIT: u8 = 0x86;
const LEASE: u8 = 0x87;
const SYNC: u8 = 0x88;
const SYNC_REPLY: u8 = 0x89;
const END_OF_REPLAY: u8 = 0x8A;
const IGNORABLE: u8 = 0xF0;
const COUNT: u8 = 0xF1;
const ASIDE: u8 = 0xF2;

/// Reads and writes [`Message`]s whose events are within a size limit, by default 1 MiB.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Codec {
    max_event_bytes: usize,
}

impl Default for Codec {
    fn default() -> Self {
        Self::for_events_up_to(1 << 20)
    }
}

impl Codec {
    /// A codec for events whose canonical JSON is at most this long.
    pub const fn for_events_up_to(max_event_bytes: usize) -> Self {
        Self { max_event_bytes }
    }

    /// The longest record that it reads or writes. An event's record is shorter than its JSON.
    pub fn max_record_bytes(&self) -> usize {
        self.max_event_bytes.max(MIN_RECORD_LIMIT)
    }

    /// Reads one record, and verifies the event if there is one.
    ///
    /// # Errors
    ///
    /// If it is over the size limit or malformed, or its event does not verify.
    pub fn decode(&self, record: &[u8]) -> Result<Message, WireError> {
        let verify = |event: PackedEvent<'_>| Ok::<_, WireError>(event.unpack()?.verify()?);
        Ok(match self.parse(record)? {
            Parsed::Offer(offers) => Message::Offer(offers.collect()),
            Parsed::Want(ids) => Message::Want(event_ids(ids).collect()),
            Parsed::Event(event) => Message::Event(verify(event)?),
            Parsed::Push(hops, event) => Message::Push { hops, event: verify(event)? },
            Parsed::DontHave(ids) => Message::DontHave(event_ids(ids).collect()),
            Parsed::Credit { settled, limit } => Message::Credit { settled, limit },
            Parsed::Lease(author, seconds) => Message::Lease { author, seconds },
            Parsed::Sync { session, events, subscription, payload } => Message::Sync {
                session,
                events,
                subscription: SubscriptionId::new(subscription),
                payload: Bytes::copy_from_slice(payload),
            },
            Parsed::SyncReply(session, payload) => {
                Message::SyncReply { session, payload: Bytes::copy_from_slice(payload) }
            }
            Parsed::EndOfReplay(subscription, refused) => {
                Message::EndOfReplay { subscription: SubscriptionId::new(subscription), refused }
            }
            Parsed::Count(_) | Parsed::Aside(_) | Parsed::Ignorable => Message::Ignorable {
                record_type: record[0],
                body: Bytes::copy_from_slice(&record[1..]),
            },
        })
    }

    /// Writes one record. It refuses whatever [`decode`](Self::decode) would.
    ///
    /// # Errors
    ///
    /// If the record would be over the size limit, or could not be decoded again.
    pub fn encode(&self, message: &Message) -> Result<Bytes, WireError> {
        if let Message::Event(event) | Message::Push { event, .. } = message {
            WireError::check_size(event.size(), self.max_event_bytes)?;
        }
        let record = match message {
            Message::Offer(offers) => offer(offers),
            Message::Want(ids) => want(ids),
            Message::Event(event) => answer(event),
            Message::Push { hops, event } => push(*hops, event),
            Message::DontHave(ids) => dont_have(ids),
            Message::Credit { settled, limit } => credit(*settled, *limit),
            Message::Lease { author, seconds } => lease(author, *seconds),
            Message::Sync { session, events, subscription, payload } => {
                sync(*session, *events, subscription.as_str(), payload)
            }
            Message::SyncReply { session, payload } => sync_reply(*session, payload),
            Message::EndOfReplay { subscription, refused } => {
                end_of_replay(subscription.as_str(), *refused)
            }
            Message::Ignorable { record_type: ..IGNORABLE, .. } => Err(WireError::bad("type"))?,
            Message::Ignorable { record_type, body } => write(*record_type, 0, |out| out.put(body)),
        };
        self.parse(&record)?;
        Ok(record)
    }

    /// Checks everything but an event's tags and content, and allocates nothing.
    pub(crate) fn parse<'a>(&self, record: &'a [u8]) -> Result<Parsed<'a>, WireError> {
        WireError::check_size(record.len(), self.max_record_bytes())?;
        let mut body = Reader::new(record);
        let parsed = match body.byte()? {
            OFFER => Parsed::Offer(Offers::checked(body.rest())?),
            WANT => Parsed::Want(id_list(body.rest())?),
            EVENT => Parsed::Event(PackedEvent::new(body.rest(), self.max_event_bytes)?),
            PUSH => {
                Parsed::Push(hops(&mut body)?, PackedEvent::new(body.rest(), self.max_event_bytes)?)
            }
            DONT_HAVE => Parsed::DontHave(id_list(body.rest())?),
            CREDIT => Parsed::Credit { settled: body.varint()?, limit: body.varint()? },
            LEASE => Parsed::Lease(PublicKey::from_byte_array(body.array()?), body.varint()?),
            SYNC => Parsed::Sync {
                session: body.varint()?,
                events: body.varint()?,
                subscription: body.text()?,
                payload: body.rest(),
            },
            SYNC_REPLY => Parsed::SyncReply(body.varint()?, body.rest()),
            END_OF_REPLAY => Parsed::EndOfReplay(body.text()?, body.flag()?),
            COUNT => {
                let count = body.varint().ok().filter(|_| body.is_empty());
                return Ok(count.map_or(Parsed::Ignorable, Parsed::Count));
            }
            ASIDE => Parsed::Aside(body.rest()),
            IGNORABLE.. => return Ok(Parsed::Ignorable),
            other => {
                return Err(WireError::UnknownType(Excerpt::new(format_args!("{other:#04x}"))));
            }
        };
        if body.is_empty() { Ok(parsed) } else { Err(WireError::WrongLength) }
    }
}

/// A message that borrows from its record.
pub(crate) enum Parsed<'a> {
    Offer(Offers<'a>),
    Want(&'a [[u8; 32]]),
    Event(PackedEvent<'a>),
    Push(u8, PackedEvent<'a>),
    DontHave(&'a [[u8; 32]]),
    Credit {
        settled: u64,
        limit: u64,
    },
    Lease(PublicKey, u32),
    Sync {
        session: u64,
        events: u64,
        subscription: &'a str,
        payload: &'a [u8],
    },
    SyncReply(u64, &'a [u8]),
    EndOfReplay(&'a str, bool),
    /// How many announcements its sender has made.
    Count(u64),
    Aside(&'a [u8]),
    Ignorable,
}

/// A batch of offers that has been read through once, so that none of a bad record is acted on.
pub(crate) struct Offers<'a> {
    entries: Reader<'a>,
    count: usize,
}

impl<'a> Offers<'a> {
    fn checked(entries: &'a [u8]) -> Result<Self, WireError> {
        let (mut reader, mut count) = (Reader::new(entries), 0);
        while !reader.is_empty() && count <= MAX_BATCH {
            read_offer(&mut reader)?;
            count += 1;
        }
        check_batch(count)?;
        Ok(Self { entries: Reader::new(entries), count })
    }
}

impl Iterator for Offers<'_> {
    type Item = Offer;

    fn next(&mut self) -> Option<Offer> {
        self.count = self.count.checked_sub(1)?;
        read_offer(&mut self.entries).ok()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.count, Some(self.count))
    }
}

impl ExactSizeIterator for Offers<'_> {}

fn read_offer(reader: &mut Reader<'_>) -> Result<Offer, WireError> {
    let (event_id, author_hint) = (EventId::from_byte_array(reader.array()?), reader.array()?);
    let (kind, payload_bytes) = (Kind::from_u16(reader.varint()?), reader.varint()?);
    let inventory = Inventory { event_id, kind, payload_bytes, hops: hops(reader)? };
    Ok(Offer { inventory, author_hint })
}

fn hops(reader: &mut Reader<'_>) -> Result<u8, WireError> {
    Some(reader.byte()?).filter(|&hops| hops > 0).ok_or_else(|| WireError::bad("hop count"))
}

pub(super) fn id_list(bytes: &[u8]) -> Result<&[[u8; 32]], WireError> {
    let (ids, []) = bytes.as_chunks() else { return Err(WireError::Truncated) };
    check_batch(ids.len()).map(|()| ids)
}

fn check_batch(entries: usize) -> Result<(), WireError> {
    if (1..=MAX_BATCH).contains(&entries) { Ok(()) } else { Err(WireError::WrongLength) }
}

pub(crate) fn event_ids(ids: &[[u8; 32]]) -> impl Iterator<Item = EventId> {
    ids.iter().copied().map(EventId::from_byte_array)
}

pub(super) fn write(
    record_type: u8,
    body_bytes: usize,
    body: impl FnOnce(&mut Vec<u8>) -> &mut Vec<u8>,
) -> Bytes {
    let mut out = Vec::with_capacity(1 + body_bytes);
    body(out.put(&[record_type]));
    out.into()
}

pub(crate) fn offer(offers: &[Offer]) -> Bytes {
    // Exact for the commonest offer: a kind under 128, and an event under 16 KiB.
    write(OFFER, 40 * offers.len(), |out| {
        offers.iter().fold(out, |out, Offer { inventory, author_hint }| {
            out.put(inventory.event_id.as_bytes()).put(author_hint);
            out.varint(inventory.kind.as_u16())
                .varint(inventory.payload_bytes)
                .put(&[inventory.hops])
        })
    })
}

fn ids(record_type: u8, ids: &[EventId]) -> Bytes {
    write(record_type, 32 * ids.len(), |out| ids.iter().fold(out, |out, id| out.put(id.as_bytes())))
}

pub(crate) fn want(wanted: &[EventId]) -> Bytes {
    ids(WANT, wanted)
}

pub(crate) fn dont_have(missing: &[EventId]) -> Bytes {
    ids(DONT_HAVE, missing)
}

pub(crate) fn answer(event: &VerifiedEvent) -> Bytes {
    write(EVENT, event::packed_bytes_estimate(event), |out| event::pack(out, event))
}

pub(crate) fn push(hops: u8, event: &VerifiedEvent) -> Bytes {
    write(PUSH, 1 + event::packed_bytes_estimate(event), |out| event::pack(out.put(&[hops]), event))
}

pub(crate) fn credit(settled: u64, limit: u64) -> Bytes {
    write(CREDIT, 8, |out| out.varint(settled).varint(limit))
}

pub(crate) fn count(announced: u64) -> Bytes {
    write(COUNT, 4, |out| out.varint(announced))
}

pub(crate) fn aside(body: &[u8]) -> Bytes {
    write(ASIDE, body.len(), |out| out.put(body))
}

pub(crate) fn lease(author: &PublicKey, seconds: u32) -> Bytes {
    write(LEASE, 34, |out| out.put(author.as_bytes()).varint(seconds))
}

pub(crate) fn sync(session: u64, events: u64, subscription: &str, payload: &[u8]) -> Bytes {
    write(SYNC, 8 + payload.len(), |out| {
        out.varint(session).varint(events).text(subscription).put(payload)
    })
}

pub(crate) fn sync_reply(session: u64, payload: &[u8]) -> Bytes {
    write(SYNC_REPLY, 1 + payload.len(), |out| out.varint(session).put(payload))
}

pub(crate) fn end_of_replay(subscription: &str, refused: bool) -> Bytes {
    write(END_OF_REPLAY, 2 + subscription.len(), |out| {
        out.text(subscription).put(&[refused.into()])
    })
}
