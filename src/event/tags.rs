//! Reads tags in place, from canonical JSON that this crate wrote.

use alloc::borrow::Cow;
use core::iter;

use crate::json;

/// One tag of a [`VerifiedEvent`](super::VerifiedEvent): a name and any number of values.
#[derive(Clone, Copy, Debug)]
pub struct TagRef<'a> {
    /// Quoted strings. The name and first value are split off, since little else is ever read.
    name: &'a str,
    value: Option<&'a str>,
    /// The remaining quoted strings, each with the comma before it.
    rest: &'a str,
}

impl<'a> TagRef<'a> {
    /// The first item.
    pub fn name(&self) -> Cow<'a, str> {
        json::unquote(self.name)
    }

    /// The second item, which is the one that filters match.
    pub fn value(&self) -> Option<Cow<'a, str>> {
        self.value.map(json::unquote)
    }

    /// Every item, the name included.
    pub fn items(&self) -> impl Iterator<Item = Cow<'a, str>> + use<'a> {
        let mut rest = self.rest;
        let others = iter::from_fn(move || take_item(&mut rest));
        iter::once(self.name).chain(self.value).chain(others).map(json::unquote)
    }

    /// The name as [`json::escape`] would write it, so that comparing needs no decoding.
    pub(crate) fn escaped_name(&self) -> &'a str {
        between_quotes(self.name)
    }

    /// The first value as [`json::escape`] would write it.
    pub(crate) fn escaped_value(&self) -> Option<&'a str> {
        self.value.map(between_quotes)
    }

    /// The letter and escaped value by which a filter can find this tag.
    pub(crate) fn indexed(&self) -> Option<(u8, &'a str)> {
        match *self.escaped_name().as_bytes() {
            [letter] if letter.is_ascii_alphabetic() => Some((letter, self.escaped_value()?)),
            _ => None,
        }
    }
}

/// Walks the canonical JSON of a `tags` field.
pub(super) fn iter(mut json: &str) -> impl Iterator<Item = TagRef<'_>> + Clone {
    iter::from_fn(move || {
        // One byte stands before each tag: the outer bracket or a comma.
        json = json.get(1..)?.strip_prefix('[')?;
        let name = take_string(&mut json);
        let value = take_item(&mut json);
        let rest = json;
        while take_item(&mut json).is_some() {}
        let rest = &rest[..rest.len() - json.len()];
        json = &json[1..];
        Some(TagRef { name, value, rest })
    })
}

/// The first tag whose JSON starts with `opening`, such as `["e"`, found without walking the others.
///
/// A quote inside a string is escaped, and a closing one is followed by `,` or `]`, so such text can
/// only be the start of a tag.
pub(super) fn find<'a>(json: &'a str, opening: &str) -> Option<TagRef<'a>> {
    let at = memchr::memmem::find(json.as_bytes(), opening.as_bytes())?;
    iter(&json[at - 1..]).next()
}

fn take_item<'a>(json: &mut &'a str) -> Option<&'a str> {
    *json = json.strip_prefix(',')?;
    Some(take_string(json))
}

/// Splits off the quoted string that `json` starts with.
fn take_string<'a>(json: &mut &'a str) -> &'a str {
    let bytes = json.as_bytes();
    let mut at = 1 + json::plain_prefix(&bytes[1..]);
    while bytes[at] == b'\\' {
        at += 2 + json::plain_prefix(&bytes[at + 2..]);
    }
    let (string, rest) = json.split_at(at + 1);
    *json = rest;
    string
}

fn between_quotes(quoted: &str) -> &str {
    &quoted[1..quoted.len() - 1]
}
