//! Tokens for the tenant `acme`, by the real clock.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::UNIX_EPOCH;

use nostr_sansio::Timestamp;
use nostr_sansio::replay::Token;

pub const HOST: &str = "acme.example";

pub fn unix_now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs()
}

/// A token that no other call returns.
pub fn token<'a>(method: &'a str, url: &'a str, created_at: u64) -> Token<'a> {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    let nonce = u128::from(COUNT.fetch_add(1, Ordering::Relaxed));
    Token::new(method, url, Timestamp::from_secs(created_at), nonce.to_le_bytes())
}

pub fn sign(token: Token<'_>) -> String {
    token.sign(&crate::keypair(1).secret_key().into())
}

/// A new header for a `GET` of `/q`.
pub fn new_header() -> String {
    sign(token("GET", "https://acme.example/q", unix_now()))
}
