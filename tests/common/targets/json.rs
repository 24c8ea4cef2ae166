//! `serde_json` defines what JSON is, so every parser is held against a plain reader of its `Value`.

use std::fmt::{Debug, Display};

use nostr_sansio::EventId;
use serde::de::IgnoredAny;
use serde_json::Value;

/// Checks that `parse` reads what `reference` reads, however the document is spelt, and returns that.
///
/// Two differences are allowed. A parser may refuse a repeated key, where `Value` keeps the last. And
/// it may skip a part that is well formed but fits no `Value`, such as `1e999` or deep nesting.
pub fn agree<T: PartialEq + Debug, E: Display>(
    bytes: &[u8],
    parse: impl Fn(&[u8]) -> Result<T, E>,
    reference: impl Fn(&Value) -> Option<T>,
) -> Option<T> {
    let parse = |bytes: &[u8]| parse(bytes).map_err(assert_fit_to_log).ok();
    let parsed = parse(bytes);
    if str::from_utf8(bytes).is_err() || serde_json::from_slice::<IgnoredAny>(bytes).is_err() {
        assert_eq!(parsed, None, "it is not JSON");
        return None;
    }
    // No hand-written fast path takes white space, so this also holds each against its fallback.
    assert_eq!(parsed, parse(&spaced(bytes)), "white space changed the meaning");
    if let Some(value) = value(bytes) {
        let (expected, respelt) = (reference(&value), value.to_string());
        assert_eq!(parse(respelt.as_bytes()), expected, "respelt as {respelt}");
        let repeats_a_key = keys(bytes) > keys(respelt.as_bytes());
        assert!(parsed == expected || repeats_a_key && parsed.is_none(), "{parsed:?} {expected:?}");
    }
    parsed
}

pub fn value(bytes: &[u8]) -> Option<Value> {
    // `Value` gives a key with this prefix a meaning of its own.
    let is_plain = !bytes.windows(11).any(|window| window == b"$serde_json");
    serde_json::from_slice(bytes).ok().filter(|_| is_plain)
}

/// Whatever a stranger sent, the error is one short line.
pub fn assert_fit_to_log(error: impl Display) {
    let text = error.to_string();
    assert!((1..400).contains(&text.len()) && !text.contains(char::is_control), "{text:?}");
}

pub fn number<T: TryFrom<u64>>(value: &Value) -> Option<T> {
    value.as_u64()?.try_into().ok()
}

pub fn hex<const N: usize>(value: &Value) -> Option<[u8; N]> {
    let digits: Vec<u32> = list_of(value.as_str()?.chars(), |digit| digit.to_digit(16))?;
    let bytes = digits.chunks(2).map(|pair| Some((pair[0] * 16 + pair.get(1)?) as u8));
    bytes.collect::<Option<Vec<u8>>>()?.try_into().ok()
}

pub fn event_id(value: &Value) -> Option<EventId> {
    hex(value).map(EventId::from_byte_array)
}

pub fn text(value: &Value) -> Option<String> {
    value.as_str().map(String::from)
}

pub fn list<T, C: FromIterator<T>>(value: &Value, read: impl Fn(&Value) -> Option<T>) -> Option<C> {
    list_of(value.as_array()?, read)
}

pub fn list_of<I: IntoIterator, T, C: FromIterator<T>>(
    items: I,
    read: impl Fn(I::Item) -> Option<T>,
) -> Option<C> {
    items.into_iter().map(read).collect()
}

/// Each byte of a valid document, and whether it stands outside every string.
fn scan(json: &[u8]) -> impl Iterator<Item = (u8, bool)> {
    let (mut in_string, mut is_escaped) = (false, false);
    json.iter().map(move |&byte| {
        in_string ^= byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        (byte, !in_string)
    })
}

fn keys(json: &[u8]) -> usize {
    scan(json).filter(|&item| item == (b':', true)).count()
}

fn spaced(json: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    for (byte, is_outside) in scan(json) {
        if is_outside && b"[]{},:".contains(&byte) {
            out.extend([b' ', byte, b'\n']);
        } else {
            out.push(byte);
        }
    }
    out
}
