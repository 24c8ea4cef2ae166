//! Requests and tokens for the tests that need no server.

use base64::prelude::{BASE64_STANDARD, Engine};
use nostr_sansio::replay::{
    BodyHash, Config, Mark, ReplayGuard, Request, Tenant, Token, authorization_header,
};
use nostr_sansio::{Seed, Timestamp};

use crate::EPOCH;

pub const ORIGIN: &str = "https://acme.example";
pub const URL: &str = "https://acme.example/q?x=1";

/// The answer of a store that has never lost a key.
pub const FRESH: Mark = Mark::Fresh { remembers_since: Timestamp::from_secs(0) };

pub fn config(change: impl FnOnce(&mut Config)) -> Config {
    let mut config = Config::default();
    change(&mut config);
    config
}

pub fn guard(config: Config) -> ReplayGuard {
    ReplayGuard::new(config, Seed::insecure(1)).unwrap()
}

pub fn tenant(community: &str, origin: &str) -> Tenant {
    Tenant::new(community.parse().unwrap(), origin.parse().unwrap())
}

/// A `GET` of [`URL`] with this header.
pub fn get(header: impl AsRef<[u8]>) -> Request {
    Request::new(tenant("acme", ORIGIN), "GET", "/q?x=1", header, BodyHash::EMPTY)
}

/// A `GET` of [`URL`] with the `n`th valid token of that date.
pub fn signed_get(n: u128, created_at: u64) -> Request {
    let token = Token::new("GET", URL, Timestamp::from_secs(created_at), n.to_le_bytes());
    get(token.sign(&crate::keypair(1).secret_key().into()))
}

/// A header with exactly these tags.
pub fn header(tags: &[&[&str]]) -> String {
    authorization_header(&crate::event(1, 27235, EPOCH, tags, ""))
}

/// A header that carries this text.
pub fn encode(json: impl AsRef<[u8]>) -> String {
    format!("Nostr {}", BASE64_STANDARD.encode(json))
}

/// The event in a header, as JSON.
pub fn decode(header: impl AsRef<[u8]>) -> serde_json::Value {
    let token = &header.as_ref()["Nostr ".len()..];
    let json = BASE64_STANDARD.decode(token).unwrap();
    serde_json::from_slice(&json).unwrap()
}

/// The same header with one field of its event replaced, and nothing signed again.
pub fn forge(header: impl AsRef<[u8]>, field: &str, value: impl Into<serde_json::Value>) -> String {
    let mut event = decode(header);
    event[field] = value.into();
    encode(event.to_string())
}
