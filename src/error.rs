//! What the errors of every module share.

use alloc::string::String;
use core::fmt::{self, Write};

/// A setting that a machine cannot run with.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("config field `{field}` {requirement}")]
pub struct ConfigError {
    field: String,
    requirement: &'static str,
}

impl ConfigError {
    /// The field at fault, as a path from the config that was given, such as `mesh.max_peers`.
    pub fn field(&self) -> &str {
        &self.field
    }

    /// The same error, seen from a config that holds the faulty one as `part`.
    pub(crate) fn within(self, part: &str) -> Self {
        Self { field: alloc::format!("{part}.{}", self.field), ..self }
    }

    /// Fails unless `holds`. The requirement completes "config field `x` …".
    pub(crate) fn require(
        holds: bool,
        field: &'static str,
        requirement: &'static str,
    ) -> Result<(), Self> {
        if holds { Ok(()) } else { Err(Self { field: field.into(), requirement }) }
    }

    /// Fails for the first field whose flag says that it is zero.
    pub(crate) fn refuse_zeros(fields: &[(&'static str, bool)]) -> Result<(), Self> {
        fields
            .iter()
            .try_for_each(|&(field, is_zero)| Self::require(!is_zero, field, "must not be zero"))
    }
}

/// The start of someone else's text, safe to log: about 160 bytes at most, on one line, with
/// control and invisible characters escaped.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Excerpt(String);

impl Excerpt {
    const MAX_BYTES: usize = 160;

    /// Quotes the start of `text`. The rest is never formatted.
    pub fn new(text: impl fmt::Display) -> Self {
        let mut writer = Truncating(String::new());
        if write!(writer, "{text}").is_err() {
            writer.0.push('…');
        }
        Self(writer.0)
    }

    /// The escaped text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Excerpt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for Excerpt {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::new)
    }
}

/// Fails at the first character that does not fit. Quoting an excerpt again changes nothing.
struct Truncating(String);

impl Write for Truncating {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for c in text.chars() {
            let before = self.0.len();
            match c {
                '"' | '\'' | '\\' => self.0.push(c),
                _ => self.0.extend(c.escape_debug()),
            }
            if self.0.len() > Excerpt::MAX_BYTES {
                self.0.truncate(before);
                return Err(fmt::Error);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_excerpt_is_short_and_on_one_line() {
        assert_eq!(Excerpt::new("a\r\n\x1b[2J\u{202e}é").as_str(), r"a\r\n\u{1b}[2J\u{202e}é");
        let long = Excerpt::new("x".repeat(1 << 20));
        assert_eq!(long.as_str(), "x".repeat(160) + "…");
        assert_eq!(Excerpt::new(&long), long);
    }
}
