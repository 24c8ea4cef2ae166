//! The fast path for JSON as every known peer writes it: no white space, and no needless escapes.
//!
//! Going through `serde_json` costs several times what the mesh then does with an offer or a WANT.
//! A scanner never refuses anything. It gives `None` for whatever it is not sure of, and the caller
//! falls back on `serde_json`, which alone defines what is accepted.

use super::{decode_hex, plain_prefix};

#[derive(Clone, Copy)]
pub(crate) struct Scanner<'a>(&'a [u8]);

impl<'a> Scanner<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// Steps over exactly this text.
    #[inline]
    pub(crate) fn skip(&mut self, text: &str) -> Option<&mut Self> {
        self.0 = self.0.strip_prefix(text.as_bytes())?;
        Some(self)
    }

    /// Whether exactly this text is left.
    #[inline]
    pub(crate) fn end(&self, text: &str) -> Option<()> {
        (self.0 == text.as_bytes()).then_some(())
    }

    /// A string of `N` bytes in lowercase hex.
    #[inline]
    pub(crate) fn hex<const N: usize>(&mut self) -> Option<[u8; N]> {
        let digits = self.skip("\"")?.0.split_off(..2 * N)?;
        self.skip("\"")?;
        decode_lowercase_hex(digits)
    }

    /// A whole number that `T` holds. The caller checks what follows, which rules out `1.0`.
    #[inline]
    pub(crate) fn number<T: TryFrom<u64>>(&mut self) -> Option<T> {
        let count = self.0.iter().take_while(|byte| byte.is_ascii_digit()).count();
        match self.0.split_off(..count)? {
            [] | [b'0', _, ..] => None,
            // Nineteen digits cannot overflow.
            digits if count <= 19 => digits
                .iter()
                .fold(0, |sum, digit| sum * 10 + u64::from(digit - b'0'))
                .try_into()
                .ok(),
            _ => None,
        }
    }

    /// The text of a string that has no escapes.
    #[inline]
    pub(crate) fn plain_string(&mut self) -> Option<&'a str> {
        let length = plain_prefix(self.skip("\"")?.0);
        let text = self.0.split_off(..length)?;
        self.skip("\"")?;
        core::str::from_utf8(text).ok()
    }

    /// The JSON of a string that is in canonical form.
    pub(crate) fn canonical_string(&mut self) -> Option<&'a str> {
        self.capture(Self::skip_string)
    }

    /// The JSON of an array of non-empty arrays of such strings.
    pub(crate) fn canonical_tags(&mut self) -> Option<&'a str> {
        self.capture(|scanner| match scanner.skip("[]") {
            Some(_) => Some(()),
            None => scanner.skip_array(|tag| tag.skip_array(Self::skip_string)),
        })
    }

    fn capture(&mut self, skip: impl FnOnce(&mut Self) -> Option<()>) -> Option<&'a str> {
        let start = self.0;
        skip(self)?;
        core::str::from_utf8(&start[..start.len() - self.0.len()]).ok()
    }

    fn skip_array(&mut self, skip_item: impl Fn(&mut Self) -> Option<()>) -> Option<()> {
        self.skip("[")?;
        loop {
            skip_item(self)?;
            if self.skip(",").is_none() {
                return self.skip("]").map(drop);
            }
        }
    }

    fn skip_string(&mut self) -> Option<()> {
        self.skip("\"")?;
        loop {
            match &self.0[plain_prefix(self.0)..] {
                [b'"', rest @ ..] => {
                    self.0 = rest;
                    return Some(());
                }
                [b'\\', b'"' | b'\\' | b'b' | b'f' | b'n' | b'r' | b't', rest @ ..] => {
                    self.0 = rest
                }
                _ => return None,
            }
        }
    }
}

/// Decodes exactly `N` bytes of lowercase hex.
#[inline]
pub(crate) fn decode_lowercase_hex<const N: usize>(digits: &[u8]) -> Option<[u8; N]> {
    // Of the hex digits, only `A` to `F` lack this bit.
    let is_lowercase = digits.iter().fold(0x20, |all, digit| all & digit) != 0;
    if is_lowercase { decode_hex(digits) } else { None }
}
