//! The envelope dialect: `inventory`, `want` and `frame` inside an object that names a protocol
//! and a version. It has no subscriptions.
//!
//! Output has a fixed key order, because some carriers authenticate the bytes. Input may have any
//! order, and unknown keys are skipped.

use alloc::string::{String, ToString};

use bytes::Bytes;
use nostr::event::EventId;

use super::compact::Marker;
use super::{
    Inventory, WireError, event_id, inventory, inventory_digits, part, scan_inventory, utf8,
};
use crate::error::Excerpt;
use crate::event::{EventJson, RawEvent, VerifiedEvent};
use crate::json::{self, Raw, Scanner, Stop, WriteJson};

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
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(from = "Settings")
)]
pub struct Codec {
    protocol: String,
    version: u8,
    max_record_bytes: usize,
    /// What every record starts with, up to the text of its type.
    #[cfg_attr(feature = "serde", serde(skip))]
    opening: String,
}

#[cfg(feature = "serde")]
#[derive(serde::Deserialize)]
struct Settings {
    protocol: String,
    version: u8,
    max_record_bytes: Option<usize>,
}

#[cfg(feature = "serde")]
impl From<Settings> for Codec {
    fn from(Settings { protocol, version, max_record_bytes }: Settings) -> Self {
        Self::new(protocol, version)
            .with_max_record_bytes(max_record_bytes.unwrap_or(MAX_RECORD_BYTES))
    }
}

const ID_KEY: &str = r#"","event_id":"#;
const EVENT_KEY: &str = r#","event":"#;
const INVENTORY_KEYS: [&str; 3] = [r#","event_kind":"#, r#","payload_bytes":"#, r#","hop_limit":"#];

impl Default for Codec {
    fn default() -> Self {
        Self::new("nostr.pubsub", 1)
    }
}

impl Codec {
    /// A codec for this protocol name and version.
    pub fn new(protocol: impl Into<String>, version: u8) -> Self {
        let (protocol, mut opening) = (protocol.into(), String::new());
        opening.raw(r#"{"protocol":"#).string(&protocol).raw(r#","version":"#).number(version);
        opening.raw(r#","message":{"type":""#);
        Self { protocol, version, max_record_bytes: MAX_RECORD_BYTES, opening }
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
    ///
    /// # Errors
    ///
    /// If it is over the size limit or malformed, or its event does not verify.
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
    ///
    /// # Errors
    ///
    /// If the record would be over the size limit, or could not be decoded again.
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
        WireError::check_size(record.len(), self.max_record_bytes)?;
        self.scan(record).map_or_else(|| self.parse_any_spelling(utf8(record)?), Ok)
    }

    /// The fast path, for the bytes that we would write ourselves.
    #[inline]
    fn scan<'a>(&self, record: &'a [u8]) -> Option<Parsed<'a>> {
        let scanner = &mut Scanner::new(record);
        scanner.skip(&self.opening)?;
        let parsed = if scanner.skip(r#"inventory","event_id":"#).is_some() {
            Parsed::Inventory(scan_inventory(scanner, INVENTORY_KEYS)?)
        } else if scanner.skip(r#"want","event_id":"#).is_some() {
            Parsed::Want(EventId::from_byte_array(scanner.hex()?))
        } else {
            let id = EventId::from_byte_array(scanner.skip(r#"frame","event_id":"#)?.hex()?);
            Parsed::Frame(id, EventJson::Split(RawEvent::scan(scanner.skip(EVENT_KEY)?)?))
        };
        scanner.end("}}").map(|()| parsed)
    }

    fn parse_any_spelling<'a>(&self, text: &'a str) -> Result<Parsed<'a>, WireError> {
        let [protocol, version, message] = members(text, ["protocol", "version", "message"])?;
        if part(protocol, "protocol", Raw::string)? != self.protocol
            || part(version, "version", Raw::scalar::<u8>)? != self.version
        {
            return Err(WireError::OtherProtocol);
        }
        let names = ["type", "event_id", "event_kind", "payload_bytes", "hop_limit", "event"];
        let message = part(message, "message", Some)?.text();
        let [name, id, kind, size, hops, event] = members(message, names)?;
        Ok(match &*part(name, "message type", Raw::string)? {
            "inventory" => Parsed::Inventory(inventory([id, kind, size, hops])?),
            "want" => match event_id(id)? {
                id if id == NO_EVENT => marker(message)?.map_or(Parsed::Want(id), Parsed::Upgrade),
                id => Parsed::Want(id),
            },
            "frame" => Parsed::Frame(event_id(id)?, part(event, "event", Some)?.text().into()),
            other => Err(WireError::UnknownType(Excerpt::new(other)))?,
        })
    }

    pub(crate) fn inventory(&self, offer: &Inventory) -> Bytes {
        let [kind, size, hops] = INVENTORY_KEYS;
        let bytes = kind.len() + size.len() + hops.len() + inventory_digits(offer);
        self.write("inventory", &offer.event_id, bytes, |out| {
            out.raw(kind).number(offer.kind.as_u16()).raw(size).number(offer.payload_bytes);
            out.raw(hops).number(offer.hops)
        })
    }

    pub(crate) fn want(&self, id: &EventId) -> Bytes {
        self.write("want", id, 0, |out| out)
    }

    pub(crate) fn upgrade(&self, marker: Marker) -> Bytes {
        self.write("want", &NO_EVENT, 64, |out| {
            out.raw(r#","upgrade":"#).string(&marker.to_string())
        })
    }

    pub(crate) fn frame(&self, event: &VerifiedEvent) -> Bytes {
        self.write("frame", &event.id(), EVENT_KEY.len() + event.size(), |out| {
            out.raw(EVENT_KEY).raw(event.as_json())
        })
    }

    /// The length of the frame of an event of this size.
    pub(crate) fn frame_bytes(&self, event_bytes: usize) -> usize {
        event_bytes.saturating_add(self.bytes_around("frame") + EVENT_KEY.len())
    }

    /// The length of a record that has only a type and an ID.
    fn bytes_around(&self, message_type: &str) -> usize {
        self.opening.len() + message_type.len() + ID_KEY.len() + 66 + "}}".len()
    }

    #[inline]
    fn write(
        &self,
        message_type: &str,
        id: &EventId,
        other_bytes: usize,
        other_members: impl FnOnce(&mut String) -> &mut String,
    ) -> Bytes {
        json::record(self.bytes_around(message_type) + other_bytes, |out| {
            out.raw(&self.opening).raw(message_type).raw(ID_KEY).hex(id.as_bytes());
            other_members(out).raw("}}")
        })
    }
}

/// A message that borrows from its record, with its event not yet looked into.
pub(crate) enum Parsed<'a> {
    Inventory(Inventory),
    Want(EventId),
    Upgrade(Marker),
    Frame(EventId, EventJson<'a>),
}

const NO_EVENT: EventId = EventId::from_byte_array([0; 32]);

fn marker(message: &str) -> Result<Option<Marker>, WireError> {
    let [text] = members(message, ["upgrade"])?;
    Ok(text.and_then(Raw::string).and_then(|text| Marker::parse(&text)))
}

/// Splits a frame's event, which has to be the one that the frame names.
pub(crate) fn framed_event(id: EventId, json: EventJson<'_>) -> Result<RawEvent<'_>, WireError> {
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
