//! The client's side: making the `Authorization` header.

use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;

use base64::prelude::{BASE64_STANDARD, Engine};
use nostr::event::{Kind, Tag, UnsignedEvent};
use nostr::key::{PublicKey, SecretKey};
use nostr::types::Timestamp;

use super::{AuthTag, BodyHash};
use crate::event::VerifiedEvent;

/// A NIP-98 token that is yet to be signed. It is good for one request, so make another to retry.
///
/// ```
/// # use nostr_sansio::{SecretKey, Timestamp, replay::{BodyHash, Token}};
/// # let (key, now) = (SecretKey::from_slice(&[1; 32]).unwrap(), Timestamp::from_secs(1 << 30));
/// # let random_bytes = [7; 16];
/// let header = Token::new("POST", "https://api.example.com/items", now, random_bytes)
///     .with_body(BodyHash::of(r#"{"name":"pen"}"#))
///     .sign(&key);
/// assert!(header.starts_with("Nostr "));
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Token<'a> {
    method: &'a str,
    url: &'a str,
    created_at: Timestamp,
    nonce: [u8; 16],
    body: Option<BodyHash>,
}

impl<'a> Token<'a> {
    /// A token for a request without a body.
    ///
    /// Give `url` as it will be sent: with its query, a path of at least `/`, and no fragment.
    /// `nonce` must differ each time, or two like requests in one second would share an ID and the
    /// second would be a replay. Random bytes do, and they need not be secret.
    pub fn new(method: &'a str, url: &'a str, now: Timestamp, nonce: [u8; 16]) -> Self {
        Self { method, url, created_at: now, nonce, body: None }
    }

    /// Ties the token to a body.
    pub fn with_body(self, body: BodyHash) -> Self {
        Self { body: Some(body), ..self }
    }

    /// The event for an outside signer to sign. Pass the result to [`authorization_header`].
    pub fn into_unsigned(self, author: PublicKey) -> UnsignedEvent {
        UnsignedEvent::new(author, self.created_at, Kind::HttpAuth, self.tags(), "")
    }

    /// Signs the token, with [`VerifiedEvent::sign`], and returns the header's value.
    pub fn sign(self, key: &SecretKey) -> String {
        let event = VerifiedEvent::sign(key, self.created_at, Kind::HttpAuth, self.tags(), "");
        authorization_header(&event.expect("no tag is empty"))
    }

    fn tags(self) -> Vec<Tag> {
        let mut tags = vec![
            Tag::custom(AuthTag::Url.name(), [self.url]),
            Tag::custom(AuthTag::Method.name(), [self.method]),
        ];
        if let Some(BodyHash(digest)) = self.body {
            tags.push(Tag::custom(AuthTag::Payload.name(), [const_hex::encode(digest)]));
        }
        tags.push(Tag::custom("nonce", [const_hex::encode(self.nonce)]));
        tags
    }
}

/// The value of the `Authorization` header that carries a signed token.
pub fn authorization_header(event: &VerifiedEvent) -> String {
    let mut header = String::from("Nostr ");
    BASE64_STANDARD.encode_string(event.as_json(), &mut header);
    header
}
