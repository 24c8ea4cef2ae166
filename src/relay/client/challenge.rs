//! What the embedder signs for NIP-42.

use alloc::string::String;

use nostr::event::{Kind, Tag, UnsignedEvent};
use nostr::key::{PublicKey, SecretKey};
use nostr::types::{RelayUrl, Timestamp};

use crate::event::VerifiedEvent;

/// A relay's demand for proof of who we are.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Challenge {
    url: RelayUrl,
    text: String,
    created_at: Timestamp,
}

impl Challenge {
    pub(super) fn new(url: RelayUrl, text: String, created_at: Timestamp) -> Self {
        Self { url, text, created_at }
    }

    /// The relay that asks.
    pub fn relay(&self) -> &RelayUrl {
        &self.url
    }

    pub(super) fn text(&self) -> &str {
        &self.text
    }

    /// The kind 22242 event that answers it, ready for `author` to sign.
    pub fn to_unsigned(&self, author: PublicKey) -> UnsignedEvent {
        let tags = self.tags().map(|tag| Tag::parse(tag).expect("no tag is empty"));
        UnsignedEvent::new(author, self.created_at, Kind::Authentication, tags, "")
    }

    /// The answer, by a key that is at hand.
    pub fn sign(&self, key: &SecretKey) -> Option<VerifiedEvent> {
        let tags = self.tags().map(|tag| Tag::parse(tag).expect("no tag is empty"));
        VerifiedEvent::sign(key, self.created_at, Kind::Authentication, tags, "").ok()
    }

    fn tags(&self) -> [[&str; 2]; 2] {
        [["relay", self.url.as_str()], ["challenge", &self.text]]
    }

    /// Keeps a mix-up in the signer from showing one relay what was meant for another.
    pub(super) fn is_answered_by(&self, event: &VerifiedEvent) -> bool {
        let has = |[name, value]: [&str; 2]| {
            event.tags().any(|tag| tag.name() == name && tag.value().as_deref() == Some(value))
        };
        event.kind() == Kind::Authentication && self.tags().into_iter().all(has)
    }
}
