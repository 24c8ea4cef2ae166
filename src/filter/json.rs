//! Filters as JSON.

use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::vec::Vec;

use nostr::event::{EventId, Kind};
use nostr::filter::{Filter, SingleLetterTag};
use nostr::key::PublicKey;
use nostr::types::Timestamp;

use crate::error::Excerpt;
use crate::json::{self, Raw, Stop, WriteJson};

/// Why some JSON is not a filter that we can honour.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum FilterError {
    /// It is not a JSON object.
    #[error("a filter must be a JSON object: {0}")]
    Syntax(Excerpt),
    /// It has a condition that we do not know, such as `#word`.
    #[error("unknown filter key `{0}`")]
    UnknownKey(Excerpt),
    /// A key appears twice.
    #[error("filter key `{0}` appears twice")]
    RepeatedKey(Excerpt),
    /// This key's value has the wrong type or is out of range.
    #[error("filter key `{0}` has a value of the wrong type or range: it takes {kind}", kind = type_of(.0))]
    InvalidValue(Excerpt),
}

fn type_of(key: &Excerpt) -> &'static str {
    match key.as_str() {
        "ids" | "authors" => "a list of strings of 64 hex digits",
        "kinds" => "a list of numbers up to 65535",
        "since" | "until" => "a number of seconds since 1970",
        "limit" => "a whole number",
        "search" => "a string",
        _ => "a list of strings",
    }
}

/// Parses a filter, refusing any key that it does not know.
///
/// `Filter::from_json` skips such keys, which turns `{"#word":["x"]}` into "everything".
///
/// # Errors
///
/// If it is not a JSON object, or a key is unknown, repeated or has a value of the wrong type.
pub fn parse_filter(json: &str) -> Result<Filter, FilterError> {
    let mut filter = Filter::new();
    json::for_each_member(json, |key, value| read_member(&mut filter, key, value)).map_err(
        |stop| match stop {
            Stop::Syntax(detail) => FilterError::Syntax(detail),
            Stop::Refused(error) => error,
        },
    )?;
    Ok(filter)
}

fn read_member(filter: &mut Filter, key: &str, value: Raw<'_>) -> Result<(), FilterError> {
    let time = |raw: Raw<'_>| raw.scalar().map(Timestamp::from_secs);
    let text = |raw: Raw<'_>| raw.string().map(String::from);
    let id = |raw: Raw<'_>| raw.hex().map(EventId::from_byte_array);
    let author = |raw: Raw<'_>| raw.hex().map(PublicKey::from_byte_array);
    let kind = |raw: Raw<'_>| raw.scalar().map(Kind::from_u16);
    let was_set = match key {
        "ids" => fill(&mut filter.ids, value, |raw| list(raw, id)),
        "authors" => fill(&mut filter.authors, value, |raw| list(raw, author)),
        "kinds" => fill(&mut filter.kinds, value, |raw| list(raw, kind)),
        "since" => fill(&mut filter.since, value, time),
        "until" => fill(&mut filter.until, value, time),
        // Saturating gives 32-bit and 64-bit platforms the same answer.
        "limit" => fill(&mut filter.limit, value, |raw| {
            raw.scalar::<u64>().map(|limit| usize::try_from(limit).unwrap_or(usize::MAX))
        }),
        "search" => fill(&mut filter.search, value, text),
        _ => {
            let letter =
                tag_letter(key).ok_or_else(|| FilterError::UnknownKey(Excerpt::new(key)))?;
            list(value, text).map(|values| filter.generic_tags.insert(letter, values).is_some())
        }
    };
    match was_set {
        Some(false) => Ok(()),
        Some(true) => Err(FilterError::RepeatedKey(Excerpt::new(key))),
        None => Err(FilterError::InvalidValue(Excerpt::new(key))),
    }
}

fn tag_letter(key: &str) -> Option<SingleLetterTag> {
    match *key.as_bytes() {
        [b'#', letter] => SingleLetterTag::from_byte(letter).ok(),
        _ => None,
    }
}

/// Returns whether the slot was set already, or `None` for a bad value. `null` means absent.
fn fill<'a, T>(
    slot: &mut Option<T>,
    value: Raw<'a>,
    read: impl FnOnce(Raw<'a>) -> Option<T>,
) -> Option<bool> {
    if value.is_null() { Some(slot.is_some()) } else { Some(slot.replace(read(value)?).is_some()) }
}

fn list<'a, T: Ord>(array: Raw<'a>, read: impl Fn(Raw<'a>) -> Option<T>) -> Option<BTreeSet<T>> {
    let mut items = Vec::new();
    json::for_each_element(array.text(), |raw| read(raw).map(|item| items.push(item)).ok_or(()))
        .ok()?;
    Some(items.into_iter().collect())
}

/// Writes compact JSON with the keys sorted bytewise, as deployed mesh peers do.
pub(crate) fn write_filter<'o>(out: &'o mut String, filter: &Filter) -> &'o mut String {
    let opened = out.raw("{").len();
    let key = |out: &mut String, name: &str| {
        let separator = if out.len() > opened { "," } else { "" };
        out.raw(separator).string(name).raw(":");
    };
    let mut tags: Vec<_> = filter.generic_tags.iter().collect();
    tags.sort_unstable_by_key(|(letter, _)| letter.as_byte());
    for (letter, values) in tags {
        key(out, &["#", letter.as_str()].concat());
        out.array(values, |out, value| out.string(value));
    }
    if let Some(authors) = &filter.authors {
        key(out, "authors");
        out.array(authors, |out, author| out.hex(author.as_bytes()));
    }
    if let Some(ids) = &filter.ids {
        key(out, "ids");
        out.array(ids, |out, id| out.hex(id.as_bytes()));
    }
    if let Some(kinds) = &filter.kinds {
        key(out, "kinds");
        out.array(kinds, |out, kind| out.number(kind.as_u16()));
    }
    if let Some(limit) = filter.limit {
        key(out, "limit");
        out.number(limit);
    }
    if let Some(search) = &filter.search {
        key(out, "search");
        out.string(search);
    }
    for (name, time) in [("since", filter.since), ("until", filter.until)] {
        if let Some(time) = time {
            key(out, name);
            out.number(time.as_secs());
        }
    }
    out.raw("}")
}
