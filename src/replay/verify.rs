//! The stateless checks of NIP-98, cheapest first.

use alloc::borrow::Cow;
use alloc::vec::Vec;

use base64::Engine;
use base64::alphabet::{STANDARD, URL_SAFE};
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use nostr::event::Kind;
use nostr::types::Timestamp;

use super::{AuthTag, BodyHash, Config, Refusal, Request};
use crate::event::{RawEvent, UnverifiedEvent, VerifiedEvent};
use crate::json;

/// Checks that a request's token is signed, current, and made for this URL, method and body.
///
/// This says nothing of whether the token was used before. [`ReplayGuard`](super::ReplayGuard)
/// does both.
///
/// # Errors
///
/// If the header is not a valid token for this request at this time.
pub fn verify(
    config: &Config,
    request: &Request,
    now: Timestamp,
) -> Result<VerifiedEvent, Refusal> {
    if request.authorization.len() > config.max_header_bytes {
        return Err(Refusal::HeaderTooLarge { limit: config.max_header_bytes });
    }
    let decoded = decode_header(&request.authorization)?;
    let text = core::str::from_utf8(&decoded).map_err(|_| Refusal::NotJson)?;
    let event = RawEvent::parse(text)?.canonicalize()?;
    if event.kind() != Kind::HttpAuth.as_u16() {
        return Err(Refusal::WrongKind);
    }
    if now.as_secs().saturating_sub(event.created_at()) > config.past_tolerance_secs {
        return Err(Refusal::Expired);
    }
    if event.created_at().saturating_sub(now.as_secs()) > config.future_tolerance_secs {
        return Err(Refusal::FromTheFuture);
    }
    check_tags(config, request, &event)?;
    Ok(event.verify()?)
}

fn decode_header(header: &[u8]) -> Result<Vec<u8>, Refusal> {
    const ANY_PADDING: GeneralPurposeConfig =
        GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
    static PLAIN: GeneralPurpose = GeneralPurpose::new(&STANDARD, ANY_PADDING);
    static FOR_URLS: GeneralPurpose = GeneralPurpose::new(&URL_SAFE, ANY_PADDING);
    const SCHEME: &[u8] = b"Nostr ";

    let header = header.trim_ascii();
    if header.is_empty() {
        return Err(Refusal::MissingHeader);
    }
    let token = match header.split_at_checked(SCHEME.len()) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case(SCHEME) => token.trim_ascii_start(),
        _ => return Err(Refusal::WrongScheme),
    };
    PLAIN.decode(token).or_else(|_| FOR_URLS.decode(token)).map_err(|_| Refusal::NotBase64)
}

fn check_tags(config: &Config, request: &Request, event: &UnverifiedEvent) -> Result<(), Refusal> {
    let [url, method, payload] =
        unique_values(event, [AuthTag::Url, AuthTag::Method, AuthTag::Payload])?;
    let check = |tag, matches: Option<bool>| match matches {
        Some(true) => Ok(()),
        Some(false) => Err(Refusal::Mismatch(tag)),
        None => Err(Refusal::MissingTag(tag)),
    };
    check(AuthTag::Url, url.map(|url| request.tenant.origin.has_url(&url, &request.target)))?;
    check(AuthTag::Method, method.map(|method| method.eq_ignore_ascii_case(&request.method)))?;
    if payload.is_some() || (config.require_payload && request.body != BodyHash::EMPTY) {
        let digest = payload.map(|hex| json::decode_hex(hex.as_bytes()));
        check(AuthTag::Payload, digest.map(|digest| digest == Some(request.body.0)))?;
    }
    Ok(())
}

/// The value of each wanted tag, which may be absent but not repeated or bare.
fn unique_values<const N: usize>(
    event: &UnverifiedEvent,
    wanted: [AuthTag; N],
) -> Result<[Option<Cow<'_, str>>; N], Refusal> {
    let mut values = [const { None }; N];
    for tag in event.tags() {
        let Some(at) = wanted.iter().position(|wanted| wanted.name() == tag.escaped_name()) else {
            continue;
        };
        if values[at].is_some() {
            return Err(Refusal::RepeatedTag(wanted[at]));
        }
        values[at] = Some(tag.value().ok_or(Refusal::MissingTag(wanted[at]))?);
    }
    Ok(values)
}
