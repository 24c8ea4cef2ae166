//! The client's side: making the `Authorization` header.

use alloc::string::String;
use alloc::vec;

use base64::prelude::{BASE64_STANDARD, Engine};
use nostr::event::{Event, Kind, Signature, Tag, UnsignedEvent};
use nostr::key::{PublicKey, SecretKey};
use nostr::types::Timestamp;
use secp256k1::{Keypair, Secp256k1};

use super::{AuthTag, BodyHash};
use crate::event::VerifiedEvent;

/// A NIP-98 token that is yet to be signed. It is good for one request, so make another to retry.
///
/// ```
/// # use nostr_sansio::{Timestamp, nostr::key::SecretKey, replay::{BodyHash, Token}};
/// # let (key, now) = (SecretKey::from_slice(&[1; 32]).unwrap(), Timestamp::from_secs(1 << 30));
/// # let random_bytes = [7; 16];
/// let header = Token::new("POST", "https://api.example.com/items", now, random_bytes)
///     .body(BodyHash::of(r#"{"name":"pen"}"#))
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
    pub fn body(self, body: BodyHash) -> Self {
        Self { body: Some(body), ..self }
    }

    /// The event for an outside signer to sign. Pass the result to [`authorization_header`].
    pub fn unsigned(self, author: PublicKey) -> UnsignedEvent {
        let mut tags = vec![
            Tag::custom(AuthTag::Url.name(), [self.url]),
            Tag::custom(AuthTag::Method.name(), [self.method]),
        ];
        if let Some(BodyHash(digest)) = self.body {
            tags.push(Tag::custom(AuthTag::Payload.name(), [const_hex::encode(digest)]));
        }
        tags.push(Tag::custom("nonce", [const_hex::encode(self.nonce)]));
        UnsignedEvent::new(author, self.created_at, Kind::HttpAuth, tags, "")
    }

    /// Signs the token and returns the header's value. The signature is BIP-340's deterministic
    /// one, which needs no randomness.
    pub fn sign(self, key: &SecretKey) -> String {
        let context = Secp256k1::signing_only();
        let mut keys = Keypair::from_secret_key(&context, key);
        let author = PublicKey::from_byte_array(keys.x_only_public_key().0.serialize());
        let unsigned = self.unsigned(author);
        let id = unsigned.compute_id();
        let signature = context.sign_schnorr_no_aux_rand(id.as_bytes(), &keys).to_byte_array();
        keys.non_secure_erase();
        let UnsignedEvent { created_at, kind, tags, content, .. } = unsigned;
        let signature = Signature::from_byte_array(signature);
        let event = Event::new(id, author, created_at, kind, tags, content, signature);
        // BIP-340 advises verifying, since a signature spoilt by a fault can leak the key.
        authorization_header(&event.try_into().expect("our own signature holds"))
    }
}

/// The value of the `Authorization` header that carries a signed token.
pub fn authorization_header(event: &VerifiedEvent) -> String {
    let mut header = String::from("Nostr ");
    BASE64_STANDARD.encode_string(event.as_json(), &mut header);
    header
}
