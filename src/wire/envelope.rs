//! The envelope dialect: `inventory`, `want` and `frame` inside an object that names a protocol
//! and a version. It has no subscriptions.
//!
//! Output has a fixed key order, because some carriers authenticate the bytes. Input may have any
//! order, and unknown keys are skipped.

use alloc::string::{String, ToString};

use bytes::Bytes;
use nostr::event::EventId;

use super::compact::Marker;
use super::{Inventory, WireError, event_id, inventory, part, text_within};
use crate::error::Excerpt;
use crate::event::{RawEvent, VerifiedEvent};
use crate::json::{self, Raw, Stop, WriteJson};

/// The longest record that deployed peers accept: a 1 MiB event and 4 KiB around it.
pub const MAX_RECORD_BYTES: usize = 1_052_672;

/// A message of the envelope dialect.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Message {
    /// Offers an event.
    Inventory(Inventory),
    /// Asks for one event.
    Want(EventId),
    /// A want for the all-zero ID that shows its sender to speak the compact dialect.
    Upgrade(Marker),
    /// Carries an event that was asked for.
    Frame(VerifiedEvent),
}

/// Reads and writes [`Message`]s of one protocol name and version, within a size limit.
///
/// The default is `nostr.pubsub`, version 1 and [`MAX_RECORD_BYTES`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
pub struct Codec {
    protocol: String,
    version: u8,
    max_record_bytes: usize,
}

impl Default for Codec {
    fn default() -> Self {
        Self::new("nostr.pubsub", 1)
    }
}

impl Codec {
    /// A codec for this protocol name and version.
    pub fn new(protocol: impl Into<String>, version: u8) -> Self {
        Self { protocol: protocol.into(), version, max_record_bytes: MAX_RECORD_BYTES }
    }

    /// Sets the longest record that it reads or writes.
    #[must_use]
    pub fn with_max_record_bytes(self, max_record_bytes: usize) -> Self {
        Self { max_record_bytes, ..self }
    }

    /// The longest record that it reads or writes.
    pub fn max_record_bytes(&self) -> usize {
        self.max_record_bytes
    }

    /// Reads one record, and verifies the event if there is one.
    pub fn decode(&self, record: &[u8]) -> Result<Message, WireError> {
        Ok(match self.parse(record)? {
            Parsed::Inventory(inventory) => Message::Inventory(inventory),
            Parsed::Want(id) => Message::Want(id),
            Parsed::Upgrade(marker) => Message::Upgrade(marker),
            Parsed::Frame(id, json) => {
                Message::Frame(framed_event(id, json)?.canonicalize()?.verify()?)
            }
        })
    }

    /// Writes one record.
    pub fn encode(&self, message: &Message) -> Result<Bytes, WireError> {
        let record = match message {
            Message::Inventory(inventory) => self.inventory(inventory),
            Message::Want(id) => self.want(id),
            Message::Upgrade(marker) => self.upgrade(*marker),
            Message::Frame(event) => self.frame(event),
        };
        WireError::check_size(record.len(), self.max_record_bytes)?;
        Ok(record)
    }

    pub(crate) fn parse<'a>(&self, record: &'a [u8]) -> Result<Parsed<'a>, WireError> {
        let text = text_within(record, self.max_record_bytes)?;
        let [protocol, version, message] = members(text, ["protocol", "version", "message"])?;
        if part(protocol, "protocol", Raw::string)? != self.protocol
            || part(version, "version", Raw::scalar::<u8>)? != self.version
        {
            return Err(WireError::OtherProtocol);
        }
        let names = ["type", "event_id", "event_kind", "payload_bytes", "hop_limit", "event"];
        let [name, id, kind, size, hops, event] =
            members(part(message, "message", Some)?.text(), names)?;
        Ok(match &*part(name, "message type", Raw::string)? {
            "inventory" => Parsed::Inventory(inventory([id, kind, size, hops])?),
            "want" => match event_id(id)? {
                id if id == NO_EVENT => {
                    message.and_then(marker).map_or(Parsed::Want(id), Parsed::Upgrade)
                }
                id => Parsed::Want(id),
            },
            "frame" => Parsed::Frame(event_id(id)?, part(event, "event", Some)?.text()),
            other => Err(WireError::UnknownType(Excerpt::new(other)))?,
        })
    }

    pub(crate) fn inventory(&self, offer: &Inventory) -> Bytes {
        self.write("inventory", &offer.event_id, 224 + self.protocol.len(), |out| {
            out.raw(r#","event_kind":"#).number(offer.kind.as_u16());
            out.raw(r#","payload_bytes":"#).number(offer.payload_bytes);
            out.raw(r#","hop_limit":"#).number(offer.hops)
        })
    }

    pub(crate) fn want(&self, id: &EventId) -> Bytes {
        self.write("want", id, 131 + self.protocol.len(), |out| out)
    }

    pub(crate) fn upgrade(&self, marker: Marker) -> Bytes {
        self.write("want", &NO_EVENT, 256, |out| {
            out.raw(r#","upgrade":"#).string(&marker.to_string())
        })
    }

    pub(crate) fn frame(&self, event: &VerifiedEvent) -> Bytes {
        self.write("frame", &event.id(), self.frame_bytes(event.size()), |out| {
            out.raw(r#","event":"#).raw(event.as_json())
        })
    }

    /// The length of the frame of an event of this size.
    pub(crate) fn frame_bytes(&self, event_bytes: usize) -> usize {
        let version = itoa::Buffer::new().format(self.version).len();
        event_bytes.saturating_add(140 + version + json::escape(&self.protocol).len())
    }

    fn write(
        &self,
        message_type: &str,
        id: &EventId,
        capacity: usize,
        other_members: impl FnOnce(&mut String) -> &mut String,
    ) -> Bytes {
        json::record(capacity, |out| {
            out.raw(r#"{"protocol":"#).string(&self.protocol);
            out.raw(r#","version":"#).number(self.version);
            out.raw(r#","message":{"type":""#).raw(message_type);
            other_members(out.raw(r#"","event_id":"#).hex(id.as_bytes())).raw("}}")
        })
    }
}

/// A message that borrows from its record, with its event not yet looked into.
pub(crate) enum Parsed<'a> {
    Inventory(Inventory),
    Want(EventId),
    Upgrade(Marker),
    Frame(EventId, &'a str),
}

const NO_EVENT: EventId = EventId::from_byte_array([0; 32]);

fn marker(message: Raw<'_>) -> Option<Marker> {
    let [text] = json::members(message.text(), ["upgrade"]).ok()?;
    Marker::parse(&text?.string()?)
}

/// Splits a frame's event, which has to be the one that the frame names.
pub(crate) fn framed_event(id: EventId, json: &str) -> Result<RawEvent<'_>, WireError> {
    let event = RawEvent::parse(json)?;
    if event.claimed_id() == id { Ok(event) } else { Err(WireError::bad("event ID")) }
}

fn members<'a, const N: usize>(
    text: &'a str,
    names: [&str; N],
) -> Result<[Option<Raw<'a>>; N], WireError> {
    json::members(text, names).map_err(|stop| match stop {
        Stop::Syntax(detail) => WireError::Syntax(detail),
        Stop::Refused(repeated) => WireError::bad(names[repeated]),
    })
}
