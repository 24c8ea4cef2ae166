//! The first step of reading an event: its top level, borrowed from the input.

use alloc::string::String;
use core::fmt;

use nostr::event::EventId;
use serde::de::{self, DeserializeSeed, Deserializer, SeqAccess, Visitor};

use super::unverified::{Header, UnverifiedEvent};
use super::{EventError, Field};
use crate::error::Excerpt;
use crate::json::{self, Scanner, Stop, WriteJson};

/// What an event claims to be. Its tags and content are known to be JSON, and nothing more.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RawEvent<'a> {
    header: Header,
    tags: &'a str,
    content: &'a str,
    is_canonical: bool,
}

/// The JSON of an event inside a record, which reading the record may have split already.
#[derive(Clone, Copy, Debug)]
pub(crate) enum EventJson<'a> {
    Text(&'a str),
    Split(RawEvent<'a>),
}

impl<'a> From<&'a str> for EventJson<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text)
    }
}

impl<'a> RawEvent<'a> {
    /// Allocates nothing. Keys may come in any order, and unknown ones are dropped.
    pub(crate) fn parse(json: impl Into<EventJson<'a>>) -> Result<Self, EventError> {
        match json.into() {
            EventJson::Split(event) => Ok(event),
            EventJson::Text(text) => {
                let mut scanner = Scanner::new(text.as_bytes());
                match Self::scan(&mut scanner) {
                    Some(event) if scanner.end("").is_some() => Ok(event),
                    _ => Self::parse_any_spelling(text),
                }
            }
        }
    }

    pub(super) fn from_bytes(json: &'a [u8]) -> Result<Self, EventError> {
        Self::parse(str::from_utf8(json).map_err(|error| EventError::Syntax(Excerpt::new(error)))?)
    }

    /// The fast path: the seven fields in any order, each in canonical form.
    pub(crate) fn scan(scanner: &mut Scanner<'a>) -> Option<Self> {
        let (mut id, mut author, mut created_at, mut kind, mut signature) = Default::default();
        let (mut tags, mut content) = (None, None);
        // Seven members fill seven slots only if none is repeated.
        for separator in ["{", ",", ",", ",", ",", ",", ","] {
            let name = scanner.skip(separator)?.plain_string()?;
            scanner.skip(":")?;
            match name {
                "id" => id = Some(scanner.hex()?),
                "pubkey" => author = Some(scanner.hex()?),
                "created_at" => created_at = Some(scanner.number()?),
                "kind" => kind = Some(scanner.number()?),
                "tags" => tags = Some(scanner.canonical_tags()?),
                "content" => content = Some(scanner.canonical_string()?),
                "sig" => signature = Some(scanner.hex()?),
                _ => return None,
            }
        }
        scanner.skip("}")?;
        let header = Header {
            id: id?,
            author: author?,
            created_at: created_at?,
            kind: kind?,
            signature: signature?,
        };
        Some(Self { header, tags: tags?, content: content?, is_canonical: true })
    }

    fn parse_any_spelling(text: &'a str) -> Result<Self, EventError> {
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
        let (tags, content) = (get(Field::Tags)?.text(), get(Field::Content)?.text());
        Ok(Self { header, tags, content, is_canonical: false })
    }

    pub(crate) fn claimed_id(&self) -> EventId {
        EventId::from_byte_array(self.header.id)
    }

    /// Decodes the tags and content and writes them again, because the ID covers the text and not
    /// the way that it was spelt on the wire.
    pub(crate) fn canonicalize(&self) -> Result<UnverifiedEvent, EventError> {
        let Self { tags, content, .. } = *self;
        let transcode = |text, depth, out: &mut String| {
            if self.is_canonical {
                out.raw(text);
                return Ok(());
            }
            Transcoder { depth, out }.deserialize(&mut serde_json::Deserializer::from_str(text))
        };
        UnverifiedEvent::assemble(
            &self.header,
            tags.len() + content.len(),
            |out| transcode(tags, 2, out).map_err(|_| EventError::Invalid(Field::Tags)),
            |out| transcode(content, 0, out).map_err(|_| EventError::Invalid(Field::Content)),
        )
    }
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
