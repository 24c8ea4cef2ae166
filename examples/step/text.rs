//! JSON values as text for people. Whatever a peer wrote comes out short and with nothing in it
//! that a terminal would obey.

use std::fmt::Display;

use nostr_sansio::Excerpt;
use serde_json::{Map, Value};

pub type Fields = Map<String, Value>;

const SHORT_ID_DIGITS: usize = 8;
const BRIEF_STRING_CHARS: usize = 60;
const BRIEF_LIST_ITEMS: usize = 4;
const BRIEF_LINE_CHARS: usize = 400;
const DETAIL_STRING_CHARS: usize = 2_000;

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn seconds(micros: u64) -> String {
    format!("{}.{:06} s", micros / 1_000_000, micros % 1_000_000)
}

pub fn join(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(separator)
}

/// The text of an ID or a key.
pub fn hex_id(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| text.len() == 64 && text.bytes().all(|b| b.is_ascii_hexdigit()))
}

/// The ID that an event claims, if the value has the shape of one.
pub fn claimed_id(value: &Value) -> Option<&str> {
    value.get("sig").and(hex_id(&value["id"]))
}

pub fn duration(value: &Value) -> Option<String> {
    let nanos = u32::try_from(value["nanos"].as_u64()?).ok().filter(|&n| n < 1_000_000_000)?;
    Some(format!("{:?}", std::time::Duration::new(value["secs"].as_u64()?, nanos)))
}

/// Named values on one line, with the event first. Those that are absent are left out.
pub fn brief_fields<'a>(fields: impl Iterator<Item = (&'a String, &'a Value)>) -> String {
    let fields = fields.filter(|(_, value)| !value.is_null());
    let (bare, named): (Vec<_>, Vec<_>) = fields.partition(|(name, value)| match name.as_str() {
        "event" | "event_id" => claimed_id(value).or(hex_id(value)).is_some(),
        other => other.is_empty(),
    });
    let bare = bare.into_iter().map(|(_, value)| brief(value));
    let named = named.into_iter().map(|(name, value)| format!("{}={}", word(name), brief(value)));
    shorten(&join(bare.chain(named), " "), BRIEF_LINE_CHARS)
}

pub fn brief(value: &Value) -> String {
    if let Some(id) = hex_id(value) {
        return id[..SHORT_ID_DIGITS].into();
    }
    if claimed_id(value).is_some() {
        let [id, kind] = ["id", "kind"].map(|name| brief(&value[name]));
        return format!("{id} (kind {kind}, {})", quoted(value["content"].as_str().unwrap_or("")));
    }
    match value {
        Value::String(text) => word(text),
        Value::Array(items) => {
            let more = items.len().checked_sub(BRIEF_LIST_ITEMS).filter(|&more| more > 0);
            let shown = items.iter().take(BRIEF_LIST_ITEMS).map(brief);
            format!("[{}]", join(shown.chain(more.map(|more| format!("{more} more"))), ", "))
        }
        Value::Object(_) if value.get("Ok") == Some(&Value::Null) => "ok".into(),
        Value::Object(members) => {
            duration(value).unwrap_or_else(|| format!("{{{}}}", brief_fields(members.iter())))
        }
        other => other.to_string(),
    }
}

/// JSON on one line, cut short.
pub fn json(value: &Value) -> String {
    printable(&shorten(&value.to_string(), BRIEF_LINE_CHARS))
}

/// JSON has escaped the first 32 characters, but not the other invisible ones.
fn printable(json: &str) -> String {
    let mut text = String::new();
    for c in json.chars() {
        if c < '\x7f' { text.push(c) } else { text.extend(c.escape_debug()) }
    }
    text
}

/// Quotes anything but a plain word, so that a peer's text cannot pass for another field.
pub fn word(text: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-#".contains(&byte);
    let is_word = (1..=BRIEF_STRING_CHARS).contains(&text.len()) && text.bytes().all(is_plain);
    if is_word { text.into() } else { quoted(text) }
}

fn quoted(text: &str) -> String {
    let text = shorten(text, BRIEF_STRING_CHARS).replace('\\', r"\\").replace('"', "\\\"");
    format!("\"{}\"", Excerpt::new(text))
}

fn shorten(text: &str, chars: usize) -> String {
    text.char_indices()
        .nth(chars)
        .map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}

/// Every field on a line of its own, as JSON, with only very long strings cut short.
pub fn detail(fields: &Fields) -> String {
    let mut lines = String::new();
    for (name, value) in fields.iter() {
        push_detail(&mut lines, 0, name, value);
    }
    lines
}

fn push_detail(lines: &mut String, indent: usize, name: &str, value: &Value) {
    *lines += &format!("{:indent$}{}:", "", word(if name.is_empty() { "value" } else { name }));
    match value {
        Value::Object(members) if !members.is_empty() => {
            lines.push('\n');
            for (name, value) in members.iter() {
                push_detail(lines, indent + 2, name, value);
            }
        }
        Value::Array(items) if items.iter().any(Value::is_object) => {
            lines.push('\n');
            for (at, item) in items.iter().enumerate() {
                push_detail(lines, indent + 2, &at.to_string(), item);
            }
        }
        _ => {
            *lines +=
                &format!(" {}\n", printable(&shorten(&value.to_string(), DETAIL_STRING_CHARS)));
        }
    }
}
