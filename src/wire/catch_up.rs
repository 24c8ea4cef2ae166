//! The messages by which one provider catches up from another's store. Each is the body of an aside.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;

use bytes::Bytes;
use nostr::event::EventId;
use nostr::filter::Filter;
use nostr::types::Timestamp;

use super::compact::bytes_io::{Reader, WriteBinary};
use super::compact::event::{self, PackedEvent};
use super::compact::{self, event_ids, id_list};
use crate::event::VerifiedEvent;
use crate::filter::{parse_filter, write_filter};
use crate::wire::WireError;

/// The most events that either side lists for one comparison.
pub(crate) const MAX_ITEMS: usize = 16_384;
pub(crate) const MAX_FETCHED: usize = 128;
/// The most that a Negentropy message or several events may take, which fits any link's records.
pub(crate) const MAX_PAYLOAD_BYTES: usize = 60_000;

const HELLO: u8 = 1;
const COMPARE: u8 = 2;
const FETCH: u8 = 3;
const HAVE: u8 = 4;
const COMPARED: u8 = 5;
const EVENTS: u8 = 6;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Message<'a> {
    Hello {
        max_event_bytes: usize,
    },
    Request {
        number: u64,
        request: Request,
    },
    /// The sender may hold events of these dates that the receiver lacks.
    Have(Dates),
    Reply {
        number: u64,
        reply: Reply<'a>,
    },
    /// Of a type that a later release has added.
    Unknown,
}

/// Both ends count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Dates {
    pub(crate) since: Timestamp,
    pub(crate) until: Timestamp,
}

impl Dates {
    pub(crate) const ALL: Self = Self { since: Timestamp::min(), until: Timestamp::max() };

    pub(crate) fn of(event: &VerifiedEvent) -> Self {
        Self { since: event.created_at(), until: event.created_at() }
    }

    pub(crate) fn add_to(self, others: &mut Option<Self>) {
        let other = others.unwrap_or(self);
        *others =
            Some(Self { since: self.since.min(other.since), until: self.until.max(other.until) });
    }

    /// The filter for these of its dates, with no limit, unless that leaves none.
    pub(crate) fn narrow(self, filter: &Filter) -> Option<Filter> {
        let since = filter.since.map_or(self.since, |own| own.max(self.since));
        let until = filter.until.map_or(self.until, |own| own.min(self.until));
        (since <= until).then(|| Filter { limit: None, ..filter.clone() }.since(since).until(until))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Request {
    Compare { filter: Box<Filter>, query: Vec<u8> },
    Fetch(Vec<EventId>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Reply<'a> {
    /// Empty if the matches could not all be listed.
    Compared(&'a [u8]),
    /// What there is of the first `handled` IDs. It is read only once it is known to be asked for.
    Events { handled: usize, is_whole: bool, events: Packed<'a> },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Packed<'a>(&'a [u8]);

impl Packed<'_> {
    pub(crate) fn verify(&self, max_event_bytes: usize) -> Result<Vec<VerifiedEvent>, WireError> {
        let (mut reader, mut events) = (Reader::new(self.0), Vec::new());
        while !reader.is_empty() {
            if events.len() == MAX_FETCHED {
                return Err(WireError::WrongLength);
            }
            let length = reader.varint()?;
            let event = PackedEvent::new(reader.take(length)?, max_event_bytes)?;
            events.push(event.unpack()?.verify()?);
        }
        Ok(events)
    }
}

pub(crate) fn decode(body: &[u8]) -> Result<Message<'_>, WireError> {
    let mut body = Reader::new(body);
    Ok(match body.byte()? {
        HELLO => Message::Hello { max_event_bytes: body.varint()? },
        COMPARE => {
            let (number, filter, query) = (body.varint()?, body.text()?, body.rest());
            WireError::check_size(query.len(), MAX_PAYLOAD_BYTES)?;
            let filter = Box::new(parse_filter(filter).map_err(|_| WireError::bad("filter"))?);
            Message::Request { number, request: Request::Compare { filter, query: query.into() } }
        }
        FETCH => {
            let (number, ids) = (body.varint()?, id_list(body.rest())?);
            WireError::check_size(ids.len(), MAX_FETCHED)?;
            Message::Request { number, request: Request::Fetch(event_ids(ids).collect()) }
        }
        HAVE => {
            let [since, until] = [body.varint()?, body.varint()?].map(Timestamp::from_secs);
            Message::Have(Dates { since, until })
        }
        COMPARED => {
            let (number, answer) = (body.varint()?, body.rest());
            WireError::check_size(answer.len(), MAX_PAYLOAD_BYTES)?;
            Message::Reply { number, reply: Reply::Compared(answer) }
        }
        EVENTS => {
            let (number, handled, is_whole) = (body.varint()?, body.varint()?, body.flag()?);
            let reply = Reply::Events { handled, is_whole, events: Packed(body.rest()) };
            Message::Reply { number, reply }
        }
        _ => Message::Unknown,
    })
}

fn write(message_type: u8, fields: impl FnOnce(&mut Vec<u8>) -> &mut Vec<u8>) -> Bytes {
    compact::write(message_type, 16, fields)
}

pub(crate) fn hello(max_event_bytes: usize) -> Bytes {
    write(HELLO, |out| out.varint(max_event_bytes as u64))
}

pub(crate) fn compare(number: u64, filter: &Filter, query: &[u8]) -> Bytes {
    write(COMPARE, |out| {
        out.varint(number).text(write_filter(&mut String::new(), filter)).put(query)
    })
}

pub(crate) fn fetch(number: u64, ids: &[EventId]) -> Bytes {
    write(FETCH, |out| ids.iter().fold(out.varint(number), |out, id| out.put(id.as_bytes())))
}

pub(crate) fn have(Dates { since, until }: Dates) -> Bytes {
    write(HAVE, |out| out.varint(since.as_secs()).varint(until.as_secs()))
}

pub(crate) fn compared(number: u64, answer: &[u8]) -> Bytes {
    write(COMPARED, |out| out.varint(number).put(answer))
}

pub(crate) fn events(
    number: u64,
    handled: usize,
    is_whole: bool,
    events: &[VerifiedEvent],
) -> Bytes {
    write(EVENTS, |out| {
        out.varint(number).varint(handled as u64).put(&[is_whole.into()]);
        events.iter().fold(out, |out, event| {
            let mut packed = Vec::with_capacity(event::packed_bytes_estimate(event));
            event::pack(&mut packed, event);
            out.varint(packed.len() as u64).put(&packed)
        })
    })
}
