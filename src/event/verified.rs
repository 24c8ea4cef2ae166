//! The event type that everything else in the crate carries.

use alloc::borrow::Cow;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use core::hash::{Hash, Hasher};

use nostr::event::{Event, EventId, Kind, Signature, Tag};
use nostr::key::PublicKey;
use nostr::types::Timestamp;

use super::tags::{self, TagRef};
use super::{EventError, Field, Keys, RawEvent, UnverifiedEvent};

use crate::json;

/// An event whose ID and Schnorr signature hold. Verifying is the only way to get one.
///
/// It keeps its canonical JSON once, in a shared buffer: a clone copies a pointer, and codecs
/// splice the bytes instead of serialising again. Two are equal when their IDs are.
///
/// ```
/// # use nostr_sansio::event::{EventError, VerifiedEvent};
/// let error = VerifiedEvent::from_json(r#"{"id":"not hex"}"#).unwrap_err();
/// assert_eq!(error.to_string(), "`id` must be 64 hex digits");
/// ```
#[derive(Clone)]
pub struct VerifiedEvent(Arc<Shared>);

struct Shared {
    event: UnverifiedEvent,
    expiration: Option<u64>,
    is_protected: bool,
}

impl UnverifiedEvent {
    /// Checks the ID and then the signature.
    pub(crate) fn verify(self) -> Result<VerifiedEvent, EventError> {
        self.verify_with(None)
    }

    /// The same, for a caller that keeps the keys of recent authors.
    pub(crate) fn verify_with(self, keys: Option<&mut Keys>) -> Result<VerifiedEvent, EventError> {
        self.check_id()?;
        self.check_signature(keys)?;
        Ok(VerifiedEvent::checked(self))
    }
}

impl VerifiedEvent {
    /// Parses and verifies an event.
    ///
    /// Keys may come in any order, with any white space and escapes. Unknown keys are dropped.
    ///
    /// # Errors
    ///
    /// If it is not an event, or its ID or signature does not hold.
    pub fn from_json(json: impl AsRef<[u8]>) -> Result<Self, EventError> {
        RawEvent::from_bytes(json.as_ref())?.canonicalize()?.verify()
    }

    /// Wraps an event that has passed both checks, just now or before a store sealed it.
    pub(crate) fn checked(event: UnverifiedEvent) -> Self {
        let tags = event.field(Field::Tags);
        let expiration =
            tags::find(tags, r#"["expiration""#).and_then(|tag| tag.escaped_value()?.parse().ok());
        let is_protected = tags::find(tags, r#"["-""#).is_some();
        Self(Arc::new(Shared { event, expiration, is_protected }))
    }

    pub(super) fn unverified(&self) -> &UnverifiedEvent {
        &self.0.event
    }

    /// The event's ID.
    pub fn id(&self) -> EventId {
        self.0.event.id
    }

    /// Who signed it.
    pub fn author(&self) -> PublicKey {
        self.0.event.author()
    }

    /// When its author says that it was made.
    pub fn created_at(&self) -> Timestamp {
        Timestamp::from_secs(self.0.event.created_at)
    }

    /// Its kind.
    pub fn kind(&self) -> Kind {
        Kind::from_u16(self.0.event.kind)
    }

    /// Its tags, in order.
    pub fn tags(&self) -> impl Iterator<Item = TagRef<'_>> + Clone {
        tags::iter(self.field(Field::Tags))
    }

    /// Its content, borrowed unless the JSON has escapes.
    pub fn content(&self) -> Cow<'_, str> {
        json::unquote(self.field(Field::Content))
    }

    /// Its signature.
    pub fn signature(&self) -> Signature {
        Signature::from_byte_array(self.0.event.signature())
    }

    /// The time in its first `expiration` tag (NIP-40), if that is a number.
    pub fn expiration(&self) -> Option<Timestamp> {
        self.0.expiration.map(Timestamp::from_secs)
    }

    /// Whether its expiration time has come.
    pub fn is_expired(&self, now: Timestamp) -> bool {
        self.0.expiration.is_some_and(|expiration| expiration <= now.as_secs())
    }

    /// Whether only its author may publish it (NIP-70).
    pub fn is_protected(&self) -> bool {
        self.0.is_protected
    }

    /// The canonical JSON: compact, on one line, with the keys in the order `id`, `pubkey`,
    /// `created_at`, `kind`, `tags`, `content`, `sig`.
    pub fn as_json(&self) -> &str {
        self.0.event.json()
    }

    /// The length of the canonical JSON: what offers announce and what byte limits count.
    pub fn size(&self) -> usize {
        self.as_json().len()
    }

    pub(crate) fn as_unverified(&self) -> &UnverifiedEvent {
        &self.0.event
    }

    /// The JSON of one field's value.
    #[inline]
    pub(crate) fn field(&self, field: Field) -> &str {
        self.0.event.field(field)
    }
}

impl TryFrom<&Event> for VerifiedEvent {
    type Error = EventError;

    fn try_from(event: &Event) -> Result<Self, EventError> {
        UnverifiedEvent::from_event(event)?.verify()
    }
}

impl TryFrom<Event> for VerifiedEvent {
    type Error = EventError;

    fn try_from(event: Event) -> Result<Self, EventError> {
        Self::try_from(&event)
    }
}

impl From<&VerifiedEvent> for Event {
    fn from(event: &VerifiedEvent) -> Self {
        let tags: Vec<Tag> =
            event.tags().map(|tag| Tag::parse(tag.items()).expect("no tag is empty")).collect();
        let (id, author, created_at) = (event.id(), event.author(), event.created_at());
        Self::new(id, author, created_at, event.kind(), tags, event.content(), event.signature())
    }
}

impl From<VerifiedEvent> for Event {
    fn from(event: VerifiedEvent) -> Self {
        Self::from(&event)
    }
}

impl PartialEq for VerifiedEvent {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for VerifiedEvent {}

impl Hash for VerifiedEvent {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id().hash(state);
    }
}

impl fmt::Debug for VerifiedEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("VerifiedEvent")
            .field("id", &format_args!("{}", self.id()))
            .field("kind", &self.0.event.kind)
            .field("size", &self.size())
            .finish_non_exhaustive()
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for VerifiedEvent {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Event::from(self).serialize(serializer)
    }
}

/// Verifies, like every other way of making one.
#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for VerifiedEvent {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::try_from(Event::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}
