//! The first step of reading an event: its top level, borrowed from the input.

use alloc::string::String;
use core::fmt;

use nostr::event::EventId;
use serde::de::{self, DeserializeSeed, Deserializer, SeqAccess, Visitor};

use super::unverified::{Header, UnverifiedEvent};
use super::{EventError, Field};
use crate::json::{self, Raw, Stop, WriteJson};

/// What an event claims to be. Its tags and content are known to be JSON, and nothing more.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RawEvent<'a> {
    header: Header,
    tags: Raw<'a>,
    content: Raw<'a>,
}

impl<'a> RawEvent<'a> {
    /// Allocates nothing. Keys may come in any order, and unknown ones are dropped.
    pub(crate) fn parse(text: &'a str) -> Result<Self, EventError> {
        let members = json::members(text, Field::NAMES).map_err(|stop| match stop {
            Stop::Syntax(detail) => EventError::Syntax(detail),
            Stop::Refused(at) => EventError::Repeated(Field::ALL[at]),
        })?;
        let get = |field: Field| members[field as usize].ok_or(EventError::Missing(field));
        let header = Header {
            id: get(Field::Id)?.hex().ok_or(EventError::Invalid(Field::Id))?,
            author: get(Field::Pubkey)?.hex().ok_or(EventError::Invalid(Field::Pubkey))?,
            created_at: (get(Field::CreatedAt)?.scalar())
                .ok_or(EventError::Invalid(Field::CreatedAt))?,
            kind: get(Field::Kind)?.scalar().ok_or(EventError::Invalid(Field::Kind))?,
            signature: get(Field::Sig)?.hex().ok_or(EventError::Invalid(Field::Sig))?,
        };
        Ok(Self { header, tags: get(Field::Tags)?, content: get(Field::Content)? })
    }

    pub(crate) fn claimed_id(&self) -> EventId {
        EventId::from_byte_array(self.header.id)
    }

    /// Decodes the tags and content and writes them again, because the ID covers the text and not
    /// the way that it was spelt on the wire.
    pub(crate) fn canonicalize(&self) -> Result<UnverifiedEvent, EventError> {
        let (tags, content) = (self.tags.text(), self.content.text());
        UnverifiedEvent::assemble(
            &self.header,
            tags.len() + content.len(),
            |out| transcode(tags, 2, out).map_err(|_| EventError::Invalid(Field::Tags)),
            |out| transcode(content, 0, out).map_err(|_| EventError::Invalid(Field::Content)),
        )
    }
}

fn transcode(text: &str, depth: u8, out: &mut String) -> serde_json::Result<()> {
    Transcoder { depth, out }.deserialize(&mut serde_json::Deserializer::from_str(text))
}

/// Copies strings nested in `depth` arrays into canonical form, building nothing in between.
struct Transcoder<'o> {
    depth: u8,
    out: &'o mut String,
}

impl<'de> DeserializeSeed<'de> for Transcoder<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        if self.depth == 0 { json.deserialize_str(self) } else { json.deserialize_seq(self) }
    }
}

impl<'de> Visitor<'de> for Transcoder<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("strings")
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<(), E> {
        // `serde_json` lends a string only if it has no escapes, and then it needs none.
        self.out.raw("\"").raw(text).raw("\"");
        Ok(())
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        self.out.string(text);
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<(), A::Error> {
        let Self { depth, out } = self;
        out.push('[');
        let mut is_empty = true;
        while seq.next_element_seed(Transcoder { depth: depth - 1, out })?.is_some() {
            out.push(',');
            is_empty = false;
        }
        if !is_empty {
            out.pop();
        } else if depth == 1 {
            return Err(de::Error::custom("empty tag"));
        }
        out.push(']');
        Ok(())
    }
}
