//! Keys and references to events, as people paste them.
//!
//! A QR code gives upper case, a link has a `nostr:` prefix (NIP-21), and a clipboard adds spaces. No
//! error repeats the text, which may be a secret key in the wrong place.
//!
//! ```
//! use nostr_sansio::pasted;
//!
//! let text = " NOSTR:NPUB180CVV07TJDRRGPA0J7J7TMNYL2YR6YR7L8J4S3EVF6U64TH6GKWSYJH6W6\n";
//! assert!(pasted::profile(text)?.public_key.to_hex().starts_with("3bf0c63f"));
//! # Ok::<(), pasted::PasteError>(())
//! ```

use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::vec::Vec;
use core::str::FromStr;

use nostr::event::{EventId, Kind};
use nostr::filter::{Filter, SingleLetterTag};
use nostr::key::{PublicKey, SecretKey};
use nostr::nips::nip01::Coordinate;
use nostr::nips::nip19::{FromBech32, Nip19, Nip19Coordinate, Nip19Event, Nip19Profile};
use nostr::types::RelayUrl;

/// What a text should have been.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum PasteError {
    /// Someone's public key.
    #[error("not an npub, an nprofile or 64 hex digits")]
    PublicKey,
    /// A secret key.
    #[error("not one nsec, or 64 hex digits")]
    SecretKey,
    /// A reference to an event.
    #[error("not a note, an nevent, an naddr, an npub, an nprofile or 64 hex digits")]
    Pointer,
}

/// Reads someone's key, with the relays that an `nprofile` names.
///
/// # Errors
///
/// If it is not an `npub`, an `nprofile` or hex.
pub fn profile(text: &str) -> Result<Nip19Profile, PasteError> {
    let text = tidy(text);
    match (Nip19::from_bech32(&text), PublicKey::from_hex(&text)) {
        (Ok(Nip19::Profile(profile)), _) => Ok(profile),
        (Ok(Nip19::Pubkey(key)), _) | (_, Ok(key)) => Ok(Nip19Profile::new(key, [])),
        _ => Err(PasteError::PublicKey),
    }
}

/// Reads a secret key.
///
/// # Errors
///
/// If it is not an `nsec` or hex.
pub fn secret_key(text: &str) -> Result<SecretKey, PasteError> {
    SecretKey::parse(&tidy(text)).map_err(|_| PasteError::SecretKey)
}

fn tidy(text: &str) -> String {
    let text = text.trim().to_ascii_lowercase();
    text.strip_prefix("nostr:").unwrap_or(&text).into()
}

/// Names one event, and says where it may be. It converts from the `nostr` crate's IDs, coordinates
/// and NIP-19 types, and parses from their text. A key stands for its profile (kind 0).
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Pointer {
    /// Which event.
    pub event: EventName,
    /// Its author, at whose relays it is looked for.
    pub author: Option<PublicKey>,
    /// Further relays. They are a stranger's text, and meet the same rules as a relay list's.
    pub hints: Vec<RelayUrl>,
}

/// How a [`Pointer`] names its event.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum EventName {
    /// The event with this ID.
    Id(EventId),
    /// The newest of an author's events of a kind, with this `d` tag if the kind is addressable.
    Latest(Coordinate),
}

impl Pointer {
    /// Sets [`hints`](Self::hints).
    #[must_use]
    pub fn with_hints(self, hints: impl IntoIterator<Item = RelayUrl>) -> Self {
        Self { hints: hints.into_iter().collect(), ..self }
    }
}

impl From<EventId> for Pointer {
    fn from(id: EventId) -> Self {
        Self { event: EventName::Id(id), author: None, hints: Vec::new() }
    }
}

impl From<Coordinate> for Pointer {
    fn from(mut address: Coordinate) -> Self {
        if !address.kind.is_addressable() {
            address.identifier.clear();
        }
        let author = Some(address.public_key);
        Self { event: EventName::Latest(address), author, hints: Vec::new() }
    }
}

impl From<Nip19Event> for Pointer {
    fn from(Nip19Event { event_id, author, relays, .. }: Nip19Event) -> Self {
        Self { event: EventName::Id(event_id), author, hints: relays }
    }
}

impl From<Nip19Coordinate> for Pointer {
    fn from(address: Nip19Coordinate) -> Self {
        Self::from(address.coordinate).with_hints(address.relays)
    }
}

impl From<Nip19Profile> for Pointer {
    fn from(profile: Nip19Profile) -> Self {
        Self::from(Coordinate::new(Kind::Metadata, profile.public_key)).with_hints(profile.relays)
    }
}

impl FromStr for Pointer {
    type Err = PasteError;

    /// Hex is an event's ID.
    fn from_str(text: &str) -> Result<Self, PasteError> {
        let text = tidy(text);
        match (Nip19::from_bech32(&text), EventId::from_hex(&text)) {
            (Ok(Nip19::Event(event)), _) => Ok(event.into()),
            (Ok(Nip19::Coordinate(address)), _) => Ok(address.into()),
            (Ok(Nip19::EventId(id)), _) | (_, Ok(id)) => Ok(id.into()),
            _ => profile(&text).map(Self::from).map_err(|_| PasteError::Pointer),
        }
    }
}

impl TryFrom<&str> for Pointer {
    type Error = PasteError;

    fn try_from(text: &str) -> Result<Self, PasteError> {
        text.parse()
    }
}

impl TryFrom<&String> for Pointer {
    type Error = PasteError;

    fn try_from(text: &String) -> Result<Self, PasteError> {
        text.parse()
    }
}

impl TryFrom<String> for Pointer {
    type Error = PasteError;

    fn try_from(text: String) -> Result<Self, PasteError> {
        text.parse()
    }
}

const KEY_TAGS: [SingleLetterTag; 2] = [SingleLetterTag::LOWERCASE_P, SingleLetterTag::UPPERCASE_P];
const ID_TAGS: [SingleLetterTag; 2] = [SingleLetterTag::LOWERCASE_E, SingleLetterTag::UPPERCASE_E];

/// Rewrites the pasted keys in a filter's `#p`, and the pasted IDs in its `#e`, as the hex that tags hold.
/// A node does this to every request.
///
/// # Errors
///
/// If a value begins as NIP-19 text does, and is not one of the right sort.
pub fn spell_in_hex(filter: &mut Filter) -> Result<(), PasteError> {
    for (tag, values) in &mut filter.generic_tags {
        let is_for_keys = KEY_TAGS.contains(tag);
        if !is_for_keys && !ID_TAGS.contains(tag) || !values.iter().any(|it| is_pasted(it)) {
            continue;
        }
        let mut spelt = BTreeSet::new();
        for value in values.iter() {
            spelt.insert(if !is_pasted(value) {
                value.clone()
            } else if is_for_keys {
                profile(value)?.public_key.to_hex()
            } else if let EventName::Id(id) = value.parse::<Pointer>()?.event {
                id.to_hex()
            } else {
                return Err(PasteError::Pointer);
            });
        }
        *values = spelt;
    }
    Ok(())
}

/// Whether [`spell_in_hex`] would change or refuse the filter.
pub(crate) fn has_pasted_values(filter: &Filter) -> bool {
    let tags = KEY_TAGS.iter().chain(&ID_TAGS);
    tags.filter_map(|tag| filter.generic_tags.get(tag)).flatten().any(|value| is_pasted(value))
}

fn is_pasted(value: &str) -> bool {
    if value.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f')) {
        return false;
    }
    let text = tidy(value);
    let prefixes = ["npub1", "nprofile1", "nsec1", "note1", "nevent1", "naddr1"];
    prefixes.iter().any(|prefix| text.starts_with(prefix)) || EventId::from_hex(&text).is_ok()
}
