//! Events without JSON and without hex.

use alloc::string::String;
use alloc::vec::Vec;

use nostr::event::EventId;

use super::bytes_io::{Reader, WriteBinary, utf8};
use crate::event::{EventError, Field, Header, UnverifiedEvent, VerifiedEvent};
use crate::json::WriteJson;
use crate::wire::WireError;

/// What an event claims to be. Its content and tags have not been looked into.
pub(crate) struct PackedEvent<'a> {
    header: Header,
    /// The content, and then the tags up to the end of the record.
    body: &'a [u8],
    max_event_bytes: usize,
}

impl<'a> PackedEvent<'a> {
    pub(in crate::wire) fn new(bytes: &'a [u8], max_event_bytes: usize) -> Result<Self, WireError> {
        let mut reader = Reader::new(bytes);
        let header = Header {
            id: reader.array()?,
            author: reader.array()?,
            signature: reader.array()?,
            created_at: reader.varint()?,
            kind: reader.varint()?,
        };
        Ok(Self { header, body: reader.rest(), max_event_bytes })
    }

    pub(crate) fn claimed_id(&self) -> EventId {
        EventId::from_byte_array(self.header.id)
    }

    /// Writes the canonical JSON, and stops as soon as that is too large.
    pub(crate) fn unpack(&self) -> Result<UnverifiedEvent, WireError> {
        let (mut reader, limit) = (Reader::new(self.body), self.max_event_bytes);
        let content = Text::read(&mut reader)?;
        let write_tags = |out: &mut String| {
            let first = out.raw("[").len();
            while !reader.is_empty() {
                let items: u64 = reader.varint()?;
                if items == 0 {
                    return Err(EventError::Invalid(Field::Tags).into());
                }
                out.raw(if out.len() == first { "[" } else { ",[" });
                for left in (0..items).rev() {
                    Text::read(&mut reader)?.write(out, limit)?;
                    out.raw(if left == 0 { "]" } else { "," });
                }
            }
            out.raw("]");
            Ok(())
        };
        let write_content = |out: &mut String| content.write(out, limit);
        let event = UnverifiedEvent::assemble(
            &self.header,
            self.body.len() + 4,
            write_tags,
            write_content,
        )?;
        WireError::check_size(event.json().len(), limit).map(|()| event)
    }
}

/// A string of an event. Most of the bytes in real tags are hex, which packs to half.
#[derive(Clone, Copy)]
enum Text<'a> {
    Plain(&'a str),
    Hex(&'a [u8]),
}

impl<'a> Text<'a> {
    fn read(reader: &mut Reader<'a>) -> Result<Self, WireError> {
        let head: u64 = reader.varint()?;
        let bytes = reader.take(head >> 1)?;
        if head & 1 == 1 { Ok(Self::Hex(bytes)) } else { utf8(bytes).map(Self::Plain) }
    }

    fn write(self, out: &mut String, limit: usize) -> Result<(), WireError> {
        match self {
            Self::Plain(text) => out.string(text),
            Self::Hex(bytes) => match <&[u8; 32]>::try_from(bytes) {
                Ok(key_or_id) => out.hex(key_or_id),
                Err(_) => out.raw("\"").raw(&const_hex::encode(bytes)).raw("\""),
            },
        };
        WireError::check_size(out.len(), limit)
    }
}

/// Right for a note without tags, and otherwise a little too much.
pub(in crate::wire) fn packed_bytes_estimate(event: &VerifiedEvent) -> usize {
    132 + event.field(Field::Tags).len() + event.field(Field::Content).len()
}

pub(in crate::wire) fn pack<'o>(out: &'o mut Vec<u8>, event: &VerifiedEvent) -> &'o mut Vec<u8> {
    out.put(event.id().as_bytes()).put(event.author().as_bytes()).put(event.signature().as_bytes());
    out.varint(event.created_at().as_secs()).varint(event.kind().as_u16());
    pack_text(out, &event.content());
    for tag in event.tags() {
        out.varint(tag.items().count() as u64);
        for item in tag.items() {
            pack_text(out, &item);
        }
    }
    out
}

fn pack_text(out: &mut Vec<u8>, text: &str) {
    let is_digit = |byte: u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    if text.is_empty() || text.len() % 2 == 1 || !text.bytes().all(is_digit) {
        out.varint((text.len() as u64) << 1).put(text.as_bytes());
    } else {
        let start = out.varint(text.len() as u64 | 1).len();
        out.resize(start + text.len() / 2, 0);
        const_hex::decode_to_slice(text, &mut out[start..]).expect("checked to be hex");
    }
}
