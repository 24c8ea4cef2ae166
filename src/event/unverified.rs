//! The canonical form of an event, and the checks of its ID and its signature.

use alloc::boxed::Box;
use alloc::string::String;

use nostr::event::{Event, EventId};
use nostr::key::PublicKey;
use once_cell::race::OnceBox;
use secp256k1::{Secp256k1, VerifyOnly, XOnlyPublicKey, schnorr};
use sha2::{Digest, Sha256};

use super::keys::Keys;
use super::tags::{self, TagRef};
use super::{EventError, Field};
use crate::json::{self, WriteJson};

/// The fixed-size fields.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Header {
    pub(crate) id: [u8; 32],
    pub(crate) author: [u8; 32],
    pub(crate) created_at: u64,
    pub(crate) kind: u16,
    pub(crate) signature: [u8; 64],
}

/// An event's canonical JSON, with the values and offsets that spare parsing it again.
#[derive(Clone, Debug)]
pub(crate) struct UnverifiedEvent {
    json: Box<str>,
    pub(super) id: EventId,
    pub(super) author: [u8; 32],
    pub(super) created_at: u64,
    pub(super) kind: u16,
    /// Where the values of these fields start. The others stand at fixed offsets.
    kind_at: u8,
    tags_at: u8,
    content_at: usize,
}

const ID_AT: usize = r#"{"id":"#.len();
const PUBKEY_AT: usize = ID_AT + 66 + r#","pubkey":"#.len();
const CREATED_AT_AT: usize = PUBKEY_AT + 66 + r#","created_at":"#.len();
/// All of the JSON apart from the two numbers, the tags and the content.
const FIXED_BYTES: usize = 327;

impl UnverifiedEvent {
    /// Writes the canonical JSON. The closures append the tags and the content, in canonical form
    /// and about `body_bytes` long in all.
    pub(crate) fn assemble<E>(
        header: &Header,
        body_bytes: usize,
        write_tags: impl FnOnce(&mut String) -> Result<(), E>,
        write_content: impl FnOnce(&mut String) -> Result<(), E>,
    ) -> Result<Self, E> {
        let numbers = json::digits(header.created_at) + json::digits(header.kind);
        let mut json = String::with_capacity(FIXED_BYTES + numbers + body_bytes);
        json.raw(r#"{"id":"#).hex(&header.id).raw(r#","pubkey":"#).hex(&header.author);
        json.raw(r#","created_at":"#).number(header.created_at);
        // Neither offset can exceed 202.
        let kind_at = json.raw(r#","kind":"#).len() as u8;
        let tags_at = json.number(header.kind).raw(r#","tags":"#).len() as u8;
        write_tags(&mut json)?;
        let content_at = json.raw(r#","content":"#).len();
        write_content(&mut json)?;
        json.raw(r#","sig":"#).hex(&header.signature).raw("}");
        Ok(Self {
            json: json.into_boxed_str(),
            id: EventId::from_byte_array(header.id),
            author: header.author,
            created_at: header.created_at,
            kind: header.kind,
            kind_at,
            tags_at,
            content_at,
        })
    }

    pub(crate) fn from_event(event: &Event) -> Result<Self, EventError> {
        let header = Header {
            id: event.id.to_bytes(),
            author: event.pubkey.to_bytes(),
            created_at: event.created_at.as_secs(),
            kind: event.kind.as_u16(),
            signature: event.sig.to_bytes(),
        };
        let write_tags = |out: &mut String| {
            if event.tags.iter().any(|tag| tag.as_slice().is_empty()) {
                return Err(EventError::Invalid(Field::Tags));
            }
            out.array(event.tags.iter(), |out, tag| out.array(tag.as_slice(), |o, s| o.string(s)));
            Ok(())
        };
        Self::assemble(&header, event.content.len(), write_tags, |out| {
            out.string(&event.content);
            Ok(())
        })
    }

    pub(crate) fn json(&self) -> &str {
        &self.json
    }

    pub(crate) fn id(&self) -> EventId {
        self.id
    }

    pub(crate) fn kind(&self) -> u16 {
        self.kind
    }

    pub(crate) fn created_at(&self) -> u64 {
        self.created_at
    }

    pub(crate) fn tags(&self) -> impl Iterator<Item = TagRef<'_>> + Clone {
        tags::iter(self.field(Field::Tags))
    }

    /// The JSON of one field's value, with its quotes or brackets.
    #[inline]
    pub(crate) fn field(&self, field: Field) -> &str {
        let (kind_at, tags_at) = (usize::from(self.kind_at), usize::from(self.tags_at));
        let sig_at = self.json.len() - 131;
        &self.json[match field {
            Field::Id => ID_AT..ID_AT + 66,
            Field::Pubkey => PUBKEY_AT..PUBKEY_AT + 66,
            Field::CreatedAt => CREATED_AT_AT..kind_at - r#","kind":"#.len(),
            Field::Kind => kind_at..tags_at - r#","tags":"#.len(),
            Field::Tags => tags_at..self.content_at - r#","content":"#.len(),
            Field::Content => self.content_at..sig_at - r#","sig":"#.len(),
            Field::Sig => sig_at..sig_at + 130,
        }]
    }

    pub(crate) fn author(&self) -> PublicKey {
        PublicKey::from_byte_array(self.author)
    }

    pub(super) fn signature(&self) -> [u8; 64] {
        json::decode_hex(&self.field(Field::Sig).as_bytes()[1..129]).expect("we wrote this hex")
    }

    pub(crate) fn check_id(&self) -> Result<(), EventError> {
        let mut hash = Sha256::new_with_prefix("[0");
        for field in [Field::Pubkey, Field::CreatedAt, Field::Kind, Field::Tags, Field::Content] {
            hash.update(",");
            hash.update(self.field(field));
        }
        let computed: [u8; 32] = hash.chain_update("]").finalize().into();
        if computed == *self.id.as_bytes() { Ok(()) } else { Err(EventError::WrongId) }
    }

    pub(super) fn check_signature(&self, keys: Option<&mut Keys>) -> Result<(), EventError> {
        let (id, signature) = (self.id.as_bytes(), self.signature());
        let holds = match keys {
            Some(keys) => keys.parse(&self.author).is_some_and(|key| signs(key, id, signature)),
            None => schnorr_holds(&self.author, id, signature),
        };
        if holds { Ok(()) } else { Err(EventError::BadSignature) }
    }
}

pub(crate) fn schnorr_holds(author: &[u8; 32], message: &[u8], signature: [u8; 64]) -> bool {
    XOnlyPublicKey::from_byte_array(author).is_ok_and(|key| signs(&key, message, signature))
}

fn signs(key: &XOnlyPublicKey, message: &[u8], signature: [u8; 64]) -> bool {
    // Immutable once built, and `OnceBox` takes no lock.
    static CONTEXT: OnceBox<Secp256k1<VerifyOnly>> = OnceBox::new();
    let context = CONTEXT.get_or_init(|| Box::new(Secp256k1::verification_only()));
    context.verify_schnorr(&schnorr::Signature::from_byte_array(signature), message, key).is_ok()
}
