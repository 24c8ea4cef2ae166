//! Shallow JSON reading and canonical JSON writing, on top of `serde_json`.
//!
//! Readers split one level of a document into borrowed slices and build no tree, so a message can
//! be refused before its large parts are looked into.

mod scan;

use alloc::borrow::Cow;
use alloc::string::String;
use core::fmt;

use bytes::Bytes;
use serde::de::{self, Deserializer as _, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

pub(crate) use self::scan::{Scanner, decode_lowercase_hex};
use crate::error::Excerpt;

/// One syntactically valid JSON value, not yet interpreted.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Raw<'a>(&'a str);

impl<'a> Raw<'a> {
    pub(crate) fn text(self) -> &'a str {
        self.0
    }

    pub(crate) fn is_null(self) -> bool {
        self.0 == "null"
    }

    /// The value, if it is a string.
    pub(crate) fn string(self) -> Option<Cow<'a, str>> {
        let inner = self.0.strip_prefix('"')?.strip_suffix('"')?;
        if inner.contains('\\') {
            serde_json::from_str::<String>(self.0).ok().map(Cow::Owned)
        } else {
            Some(Cow::Borrowed(inner))
        }
    }

    /// The value, if it is an integer or boolean that `T` holds. `1.0` and `1e0` are not integers.
    pub(crate) fn scalar<T: core::str::FromStr>(self) -> Option<T> {
        self.0.parse().ok()
    }

    /// The value, if it is a string of exactly `N` bytes in hex of either case.
    pub(crate) fn hex<const N: usize>(self) -> Option<[u8; N]> {
        decode_hex(self.string()?.as_bytes())
    }
}

/// Decodes exactly `N` bytes of hex of either case.
#[inline]
pub(crate) fn decode_hex<const N: usize>(digits: &[u8]) -> Option<[u8; N]> {
    // The length check also rules out the `0x` prefix that `const_hex` would skip.
    if digits.len() != 2 * N {
        return None;
    }
    let mut bytes = [0; N];
    const_hex::decode_to_slice(digits, &mut bytes).ok().map(|()| bytes)
}

/// Why a document could not be split.
#[derive(Debug)]
pub(crate) enum Stop<E> {
    /// It is not valid JSON of the expected type.
    Syntax(Excerpt),
    /// The caller's closure refused a part.
    Refused(E),
}

/// Calls `each` with every element of a JSON array.
pub(crate) fn for_each_element<'a, E>(
    text: &'a str,
    mut each: impl FnMut(Raw<'a>) -> Result<(), E>,
) -> Result<(), Stop<E>> {
    split(text, Container::Array, |_, value| each(value))
}

/// Calls `each` with every key and value of a JSON object.
pub(crate) fn for_each_member<'a, E>(
    text: &'a str,
    each: impl FnMut(&str, Raw<'a>) -> Result<(), E>,
) -> Result<(), Stop<E>> {
    split(text, Container::Object, each)
}

/// Picks the named members of an object and skips the rest. A name that appears twice is refused,
/// with its position in `names`.
pub(crate) fn members<'a, const N: usize>(
    text: &'a str,
    names: [&str; N],
) -> Result<[Option<Raw<'a>>; N], Stop<usize>> {
    let mut found = [None; N];
    for_each_member(text, |key, value| match names.iter().position(|name| *name == key) {
        Some(at) if found[at].replace(value).is_some() => Err(at),
        _ => Ok(()),
    })?;
    Ok(found)
}

#[derive(Clone, Copy)]
enum Container {
    Array,
    Object,
}

fn split<'a, E>(
    text: &'a str,
    container: Container,
    mut each: impl FnMut(&str, Raw<'a>) -> Result<(), E>,
) -> Result<(), Stop<E>> {
    let mut refusal = None;
    let visitor = Splitter {
        container,
        keep_going: |key: &str, value| each(key, value).map_err(|e| refusal = Some(e)).is_ok(),
    };
    let mut json = serde_json::Deserializer::from_str(text);
    let outcome = match container {
        Container::Array => json.deserialize_seq(visitor),
        Container::Object => json.deserialize_map(visitor),
    };
    outcome.and_then(|IgnoredAny| json.end()).map_err(|error| match refusal {
        Some(refusal) => Stop::Refused(refusal),
        None => Stop::Syntax(Excerpt::new(error)),
    })
}

struct Splitter<F> {
    container: Container,
    keep_going: F,
}

/// A key, borrowed unless it has escapes.
#[derive(serde::Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a, F: FnMut(&str, Raw<'a>) -> bool> Visitor<'a> for Splitter<F> {
    type Value = IgnoredAny;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.container {
            Container::Array => "an array",
            Container::Object => "an object",
        })
    }

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut seq: A) -> Result<IgnoredAny, A::Error> {
        while let Some(value) = seq.next_element::<&RawValue>()? {
            if !(self.keep_going)("", Raw(value.get())) {
                return Err(de::Error::custom(""));
            }
        }
        Ok(IgnoredAny)
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<IgnoredAny, A::Error> {
        while let Some((Key(key), value)) = map.next_entry::<Key<'_>, &RawValue>()? {
            if !(self.keep_going)(&key, Raw(value.get())) {
                return Err(de::Error::custom(""));
            }
        }
        Ok(IgnoredAny)
    }
}

/// How many bytes come before the first quote, backslash or control character.
#[inline]
pub(crate) fn plain_prefix(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    // The lowest byte that is under `limit` gets its top bit set. Higher ones may too.
    let under = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word & (ONES * 0x80);
    let (words, tail) = bytes.as_chunks::<8>();
    for (position, word) in words.iter().copied().map(u64::from_le_bytes).enumerate() {
        let equal = |byte: u8| under(word ^ (ONES * u64::from(byte)), 1);
        let found = under(word, 0x20) | equal(b'"') | equal(b'\\');
        if found != 0 {
            return 8 * position + found.trailing_zeros() as usize / 8;
        }
    }
    8 * words.len() + tail.iter().take_while(|byte| !matches!(byte, ..0x20 | b'"' | b'\\')).count()
}

/// How many digits a number has.
pub(crate) fn digits(number: impl Into<u64>) -> usize {
    number.into().checked_ilog10().map_or(1, |log| log as usize + 1)
}

/// `text` as it stands between the quotes of a canonical JSON string.
pub(crate) fn escape(text: &str) -> Cow<'_, str> {
    if plain_prefix(text.as_bytes()) == text.len() {
        return Cow::Borrowed(text);
    }
    let mut quoted = serde_json::to_string(text).expect("a string always serialises");
    quoted.pop();
    quoted.remove(0);
    Cow::Owned(quoted)
}

/// The text of a canonical JSON string, given with its quotes.
pub(crate) fn unquote(canonical: &str) -> Cow<'_, str> {
    Raw(canonical).string().expect("canonical JSON strings are valid")
}

/// Builds a record. With an exact `capacity` that takes one allocation.
pub(crate) fn record(capacity: usize, write: impl FnOnce(&mut String) -> &mut String) -> Bytes {
    let mut out = String::with_capacity(capacity);
    write(&mut out);
    out.into()
}

/// Appends canonical JSON to a buffer.
pub(crate) trait WriteJson {
    /// Appends text that is JSON already.
    fn raw(&mut self, json: &str) -> &mut Self;

    fn string(&mut self, text: &str) -> &mut Self {
        self.raw("\"").raw(&escape(text)).raw("\"")
    }

    fn number(&mut self, number: impl itoa::Integer) -> &mut Self {
        self.raw(itoa::Buffer::new().format(number))
    }

    /// Appends a string of lowercase hex.
    fn hex<const N: usize>(&mut self, bytes: &[u8; N]) -> &mut Self {
        self.raw("\"").raw(const_hex::Buffer::<N>::new().format(bytes)).raw("\"")
    }

    /// Appends an array, using `write` for each item.
    fn array<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        self.raw("[");
        for (position, item) in items.into_iter().enumerate() {
            if position > 0 {
                self.raw(",");
            }
            write(self, item);
        }
        self.raw("]")
    }
}

impl WriteJson for String {
    #[inline]
    fn raw(&mut self, json: &str) -> &mut Self {
        self.push_str(json);
        self
    }
}
