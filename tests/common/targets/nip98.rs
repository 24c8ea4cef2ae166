//! The NIP-98 header is accepted exactly if it carries a valid token for the request.

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use nostr_sansio::replay::{Config, authorization_header, verify};
use nostr_sansio::{Event, VerifiedEvent};

use super::events::signed_again;
use super::json::assert_fit_to_log;
use crate::replay_fixtures::{encode, get};
use crate::{EPOCH, at_ms};

const EMPTY_SHA256: &str = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";

/// The bytes are tried as a header, and as a token's JSON with and without a valid signature.
pub fn nip98(data: &[u8]) {
    let mut config = Config::default();
    config.max_header_bytes = usize::MAX;
    let check = |header: &[u8]| {
        verify(&config, &get(header), at_ms(0).unix).map_err(assert_fit_to_log).ok()
    };
    if let Some(token) = check(data) {
        assert_eq!(Some(&token), valid_token(&unwrap_header(data)).as_ref());
        assert_eq!(check(authorization_header(&token).as_bytes()), Some(token));
    }
    for json in signed_again(data).iter().map(String::as_bytes).chain([data]) {
        let (header, expected) = (encode(json), valid_token(json));
        assert_eq!(check(header.as_bytes()), expected);
        let for_urls = header.trim_end_matches('=').replace('+', "-").replace('/', "_");
        assert_eq!(check(for_urls.as_bytes()), expected);
    }
}

pub fn unwrap_header(header: &[u8]) -> Vec<u8> {
    let (scheme, token) = str::from_utf8(header).unwrap().trim().split_once(' ').unwrap();
    assert_eq!(scheme.to_lowercase(), "nostr");
    let token = token.trim().trim_end_matches('=').replace('-', "+").replace('_', "/");
    BASE64_STANDARD_NO_PAD.decode(token).unwrap()
}

fn valid_token(json: &[u8]) -> Option<VerifiedEvent> {
    let token = VerifiedEvent::from_json(json).ok()?;
    let event = Event::from(&token);
    let values = |name: &str| -> Vec<Option<&str>> {
        event.tags.iter().filter(|tag| tag.as_slice()[0] == name).map(|tag| tag.content()).collect()
    };
    let is_our_url = |url: &str| {
        let origin = url.strip_suffix("/q?x=1").map(str::to_ascii_lowercase);
        matches!(origin.as_deref(), Some("https://acme.example" | "https://acme.example:443"))
    };
    let is_valid = event.kind.as_u16() == 27_235
        && event.created_at.as_secs().abs_diff(EPOCH) <= 60
        && matches!(values("u")[..], [Some(url)] if is_our_url(url))
        && matches!(values("method")[..], [Some(method)] if method.eq_ignore_ascii_case("get"))
        && match values("payload")[..] {
            [] => true,
            [Some(digest)] => digest.eq_ignore_ascii_case(EMPTY_SHA256),
            _ => false,
        };
    is_valid.then_some(token)
}
