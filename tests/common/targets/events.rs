//! Events and filters, against the `nostr` crate.

use nostr_sansio::event::VerificationCache;
use nostr_sansio::filter::{CompiledFilter, parse_filter};
use nostr_sansio::nostr::event::{Signature, Tag};
use nostr_sansio::nostr::filter::SingleLetterTag;
use nostr_sansio::{Event, Filter, Kind, PublicKey, Seed, Timestamp, VerifiedEvent};
use serde_json::Value;

use super::json::{self, hex, list, number, text};
use crate::naive;
use crate::sign;

/// The bytes are an event's JSON. They are tried as they are, and again with a valid signature.
pub fn event(data: &[u8]) {
    let mut cache = VerificationCache::new(1, Seed::insecure(0));
    for bytes in signed_again(data).iter().map(String::as_bytes).chain([data]) {
        let parse = |bytes: &[u8]| VerifiedEvent::from_json(bytes);
        let ours = json::agree(bytes, parse, read_event);
        if let Ok(text) = str::from_utf8(bytes) {
            assert_eq!(cache.verify_json(text).ok(), ours, "the cache accepts something else");
        }
        let Some(ours) = ours else { continue };
        let theirs = Event::from_json(bytes).or_else(|_| Event::from_json(ours.as_json())).unwrap();
        assert_eq!(theirs.verify().ok(), Some(()));
        assert_eq!((ours.id(), ours.as_json()), (theirs.id, &*theirs.as_json()));
        assert_eq!(Event::from(&ours).as_json(), ours.as_json(), "an accessor is wrong");
        assert_eq!(ours.is_protected(), theirs.tags.iter().any(|tag| tag.as_slice()[0] == "-"));
    }
}

/// The same text with the ID, author and signature that make it valid, so that a fuzzer gets past them.
pub fn signed_again(bytes: &[u8]) -> Option<String> {
    let value = json::value(bytes)?;
    let old = read_fields(&value)?;
    let tags: Vec<Vec<&str>> =
        old.tags.iter().map(|tag| tag.as_slice().iter().map(String::as_str).collect()).collect();
    let tags: Vec<&[&str]> = tags.iter().map(Vec::as_slice).collect();
    let new = sign(0, old.kind.as_u16(), old.created_at.as_secs(), &tags, &old.content);
    let fields =
        [("sig", new.sig.to_hex()), ("id", new.id.to_hex()), ("pubkey", new.pubkey.to_hex())];
    fields.iter().try_fold(str::from_utf8(bytes).ok()?.to_owned(), |text, (name, digits)| {
        Some(text.replacen(value[name].as_str()?, digits, 1))
    })
}

pub fn read_event(value: &Value) -> Option<VerifiedEvent> {
    let event = read_fields(value)?;
    let ours = VerifiedEvent::try_from(&event).ok();
    assert_eq!(ours.is_some(), event.verify().is_ok());
    ours
}

fn read_fields(value: &Value) -> Option<Event> {
    Some(Event::new(
        json::event_id(&value["id"])?,
        PublicKey::from_byte_array(hex(&value["pubkey"])?),
        Timestamp::from_secs(number(&value["created_at"])?),
        Kind::from_u16(number(&value["kind"])?),
        list::<_, Vec<_>>(&value["tags"], |tag| Tag::parse(list::<_, Vec<_>>(tag, text)?).ok())?,
        text(&value["content"])?,
        Signature::from_byte_array(hex(&value["sig"])?),
    ))
}

/// The bytes are a filter's JSON. It must be read, and match, as the `nostr` crate has it.
pub fn filter(data: &[u8]) {
    let Ok(text) = str::from_utf8(data) else { return };
    let parse = |bytes: &[u8]| parse_filter(str::from_utf8(bytes).unwrap());
    let Some(filter) = json::agree(data, parse, read_filter) else { return };
    assert_eq!(parse_filter(&filter.as_json()).as_ref(), Ok(&filter));
    assert!(Filter::from_json(text).ok().is_none_or(|theirs| theirs == filter));
    if let Some(search) = filter.search.as_ref().filter(|search| !search.is_ascii()) {
        // The plain model knows no accents, nor where a word ends in other scripts.
        // Punctuation alone finds nothing, but with one word before it any text finds itself.
        let search = format!("word {search}");
        let only_search = CompiledFilter::new(&Filter::new().search(&search));
        assert!(only_search.matches(&crate::event(0, 1, 0, &[], &search)));
        return assert!(!only_search.matches_nothing());
    }
    let compiled = CompiledFilter::new(&filter);
    for (ours, theirs) in naive::VERIFIED.iter().zip(&*naive::UNIVERSE) {
        assert_eq!(compiled.matches(ours), matches(&filter, theirs));
        assert!(!(compiled.matches(ours) && compiled.matches_nothing()));
    }
}

/// The `nostr` crate reads an empty list as "anything", and we as "nothing".
pub fn has_empty_list(filter: &Filter) -> bool {
    filter.ids.as_ref().is_some_and(|ids| ids.is_empty())
        || filter.authors.as_ref().is_some_and(|authors| authors.is_empty())
        || filter.kinds.as_ref().is_some_and(|kinds| kinds.is_empty())
        || filter.generic_tags.values().any(|values| values.is_empty())
}

pub fn matches(filter: &Filter, event: &Event) -> bool {
    let terms = filter.search.iter().flat_map(|search| search.split_whitespace());
    let search = Vec::from_iter(terms.filter(|term| !is_extension(term))).join(" ");
    !has_empty_list(filter) && naive::matches(&filter.clone().search(search), event)
}

fn is_extension(word: &str) -> bool {
    let word = word.to_ascii_lowercase();
    let rest = word.trim_start_matches(|c| matches!(c, 'a'..='z' | '0'..='9' | '_' | '-'));
    word.as_bytes()[0].is_ascii_lowercase()
        && matches!(rest.as_bytes(), [b':', _, ..])
        && !rest.starts_with("://")
        && !["nostr:", "bitcoin:", "lightning:", "cashu:", "magnet:", "mailto:"]
            .iter()
            .any(|scheme| word.starts_with(scheme))
}

pub fn read_filter(value: &Value) -> Option<Filter> {
    let mut filter = Filter::new();
    let author = |value: &Value| hex(value).map(PublicKey::from_byte_array);
    for (key, value) in value.as_object()? {
        match key.as_str() {
            "ids" | "authors" | "kinds" | "since" | "until" | "limit" | "search"
                if value.is_null() => {}
            "ids" => filter.ids = Some(list(value, json::event_id)?),
            "authors" => filter.authors = Some(list(value, author)?),
            "kinds" => filter.kinds = Some(list(value, |kind| number(kind).map(Kind::from_u16))?),
            "since" => filter.since = Some(Timestamp::from_secs(number(value)?)),
            "until" => filter.until = Some(Timestamp::from_secs(number(value)?)),
            "limit" => filter.limit = Some(number(value)?),
            "search" => filter.search = Some(text(value)?),
            _ => {
                let &[b'#', letter] = key.as_bytes() else { return None };
                let letter = SingleLetterTag::from_byte(letter).ok()?;
                filter.generic_tags.insert(letter, list(value, text)?);
            }
        }
    }
    Some(filter)
}
