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

/// The most entries that an `Offer`, a `Want` or any other list may hold.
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
    /// An `Offer` of events that travel on trees.
    TreeOffer(Vec<(Offer, Tree)>),
    /// A `Push` of an event that travels on a tree.
    TreePush {
        /// As in a `Push`.
        hops: u8,
        /// The tree.
        tree: Tree,
        /// The event.
        event: VerifiedEvent,
    },
    /// Asks that this tree's next events be pushed.
    TreeLease {
        /// The tree.
        tree: Tree,
        /// For how long. Zero ends the lease.
        seconds: u32,
    },
    /// Names events that the receiver most likely has, in place of offering them.
    Have(Vec<ShortId>),
    /// Answers a `Have` for events that are to be offered after all.
    Lack(Vec<ShortId>),
}

/// Names the paths from the node at which an event entered the mesh. Nothing vouches for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tree {
    /// Shared by nodes that are close to each other.
    pub trunk: [u8; 2],
    /// Which of them. The one that founded the trunk is zero.
    pub branch: u8,
}

/// The start of an event's ID.
pub type ShortId = [u8; 8];

pub(crate) fn short_id(id: &EventId) -> ShortId {
    *id.as_bytes().first_chunk().expect("an ID is longer")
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
const TREE_OFFER: u8 = 0x8B;
const TREE_PUSH: u8 = 0x8C;
const TREE_LEASE: u8 = 0x8D;
const HAVE: u8 = 0x8E;
const LACK: u8 = 0x8F;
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
            Parsed::Offer(offers) if offers.has_trees => Message::TreeOffer(
                offers.filter_map(|(offer, tree)| Some((offer, tree?))).collect(),
            ),
            Parsed::Offer(offers) => Message::Offer(offers.map(|(offer, _)| offer).collect()),
            Parsed::Want(ids) => Message::Want(event_ids(ids).collect()),
            Parsed::Event(event) => Message::Event(verify(event)?),
            Parsed::Push(hops, None, event) => Message::Push { hops, event: verify(event)? },
            Parsed::Push(hops, Some(tree), event) => {
                Message::TreePush { hops, tree, event: verify(event)? }
            }
            Parsed::TreeLease(tree, seconds) => Message::TreeLease { tree, seconds },
            Parsed::Have(ids) => Message::Have(ids.into()),
            Parsed::Lack(ids) => Message::Lack(ids.into()),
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
        if let Message::Event(event)
        | Message::Push { event, .. }
        | Message::TreePush { event, .. } = message
        {
            WireError::check_size(event.size(), self.max_event_bytes)?;
        }
        let record = match message {
            Message::Offer(offers) => offer(offers),
            Message::Want(ids) => want(ids),
            Message::Event(event) => answer(event),
            Message::Push { hops, event } => push(*hops, None, event),
            Message::TreeOffer(offers) => tree_offer(offers),
            Message::TreePush { hops, tree, event } => push(*hops, Some(*tree), event),
            Message::TreeLease { tree, seconds } => tree_lease(*tree, *seconds),
            Message::Have(ids) => have(ids),
            Message::Lack(ids) => lack(ids),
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
        let record_type = body.byte()?;
        let parsed = match record_type {
            OFFER | TREE_OFFER => {
                Parsed::Offer(Offers::checked(body.rest(), record_type == TREE_OFFER)?)
            }
            WANT => Parsed::Want(id_list(body.rest())?),
            EVENT => Parsed::Event(PackedEvent::new(body.rest(), self.max_event_bytes)?),
            PUSH | TREE_PUSH => Parsed::Push(
                hops(&mut body)?,
                (record_type == TREE_PUSH).then(|| tree(&mut body)).transpose()?,
                PackedEvent::new(body.rest(), self.max_event_bytes)?,
            ),
            TREE_LEASE => Parsed::TreeLease(tree(&mut body)?, body.varint()?),
            HAVE => Parsed::Have(id_list(body.rest())?),
            LACK => Parsed::Lack(id_list(body.rest())?),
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
                return Ok(match body.varint() {
                    Ok(count) if body.is_empty() => Parsed::Count(count),
                    _ => Parsed::Ignorable,
                });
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
    Push(u8, Option<Tree>, PackedEvent<'a>),
    TreeLease(Tree, u32),
    Have(&'a [ShortId]),
    Lack(&'a [ShortId]),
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
    has_trees: bool,
}

impl<'a> Offers<'a> {
    fn checked(entries: &'a [u8], has_trees: bool) -> Result<Self, WireError> {
        let (mut reader, mut count) = (Reader::new(entries), 0);
        while !reader.is_empty() && count <= MAX_BATCH {
            read_offer(&mut reader, has_trees)?;
            count += 1;
        }
        check_batch(count)?;
        Ok(Self { entries: Reader::new(entries), count, has_trees })
    }
}

impl Iterator for Offers<'_> {
    type Item = (Offer, Option<Tree>);

    fn next(&mut self) -> Option<Self::Item> {
        self.count = self.count.checked_sub(1)?;
        read_offer(&mut self.entries, self.has_trees).ok()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.count, Some(self.count))
    }
}

impl ExactSizeIterator for Offers<'_> {}

#[inline]
fn read_offer(reader: &mut Reader<'_>, has_tree: bool) -> Result<(Offer, Option<Tree>), WireError> {
    let (event_id, author_hint) = (EventId::from_byte_array(reader.array()?), reader.array()?);
    let (kind, payload_bytes) = (Kind::from_u16(reader.varint()?), reader.varint()?);
    let inventory = Inventory { event_id, kind, payload_bytes, hops: hops(reader)? };
    Ok((Offer { inventory, author_hint }, has_tree.then(|| tree(reader)).transpose()?))
}

fn tree(reader: &mut Reader<'_>) -> Result<Tree, WireError> {
    Ok(Tree { trunk: reader.array()?, branch: reader.byte()? })
}

fn hops(reader: &mut Reader<'_>) -> Result<u8, WireError> {
    Some(reader.byte()?).filter(|&hops| hops > 0).ok_or_else(|| WireError::bad("hop count"))
}

pub(super) fn id_list<const N: usize>(bytes: &[u8]) -> Result<&[[u8; N]], WireError> {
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
    write(OFFER, 40 * offers.len(), |out| offers.iter().fold(out, put_offer))
}

pub(crate) fn tree_offer(offers: &[(Offer, Tree)]) -> Bytes {
    write(TREE_OFFER, 43 * offers.len(), |out| {
        offers.iter().fold(out, |out, (offer, tree)| put_tree(put_offer(out, offer), *tree))
    })
}

fn put_offer<'o>(
    out: &'o mut Vec<u8>,
    Offer { inventory, author_hint }: &Offer,
) -> &'o mut Vec<u8> {
    out.put(inventory.event_id.as_bytes()).put(author_hint);
    out.varint(inventory.kind.as_u16()).varint(inventory.payload_bytes).put(&[inventory.hops])
}

fn put_tree(out: &mut Vec<u8>, tree: Tree) -> &mut Vec<u8> {
    out.put(&tree.trunk).put(&[tree.branch])
}

pub(crate) fn have(ids: &[ShortId]) -> Bytes {
    write(HAVE, size_of_val(ids), |out| out.put(ids.as_flattened()))
}

pub(crate) fn lack(ids: &[ShortId]) -> Bytes {
    write(LACK, size_of_val(ids), |out| out.put(ids.as_flattened()))
}

pub(crate) fn tree_lease(tree: Tree, seconds: u32) -> Bytes {
    write(TREE_LEASE, 5, |out| put_tree(out, tree).varint(seconds))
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

pub(crate) fn push(hops: u8, tree: Option<Tree>, event: &VerifiedEvent) -> Bytes {
    let bytes = event::packed_bytes_estimate(event);
    match tree {
        None => write(PUSH, 1 + bytes, |out| event::pack(out.put(&[hops]), event)),
        Some(tree) => {
            write(TREE_PUSH, 4 + bytes, |out| event::pack(put_tree(out.put(&[hops]), tree), event))
        }
    }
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
