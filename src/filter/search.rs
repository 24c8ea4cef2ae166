//! The `search` condition (NIP-50).

use alloc::boxed::Box;
use alloc::format;
use alloc::vec::Vec;

use super::words::{Words, is_run};

/// A live event has its whole content read for a search.
const COST: usize = 2_048;
/// Each further word is another pass over content that has been decoded already.
const COST_PER_FURTHER_WORD: usize = 256;

/// The links that have no `//`, and would otherwise pass for extensions.
const SCHEMES: [&str; 6] = ["nostr", "bitcoin", "lightning", "cashu", "magnet", "mailto"];

/// Words that an event must all have, in any order. Of the last it needs only the start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Search {
    /// Each as it stands in [`Words`], once: with a space before it where it must start a word, and one
    /// after it where it must end one.
    parts: Box<[Box<str>]>,
    /// It is only punctuation, which no event is found by.
    pub(super) is_hopeless: bool,
}

impl Search {
    pub(super) fn new(query: &str) -> Self {
        let terms = Vec::from_iter(query.split_whitespace().filter(|term| !is_extension(term)));
        let words = Words::of_text(&terms.join(" "));
        let mut parts = Vec::<Box<str>>::new();
        for (place, word) in words.iter().rev().enumerate() {
            parts.push(match place {
                _ if is_run(word) => word.into(),
                0 => format!(" {word}").into(),
                _ => format!(" {word} ").into(),
            });
        }
        parts.sort_unstable();
        parts.dedup();
        Self { is_hopeless: parts.is_empty() && !terms.is_empty(), parts: parts.into() }
    }

    pub(super) fn matches(&self, words: &Words) -> bool {
        !self.is_hopeless && self.parts.iter().all(|part| words.as_str().contains(&**part))
    }

    /// Each word or run, and whether it must be a whole word.
    pub(crate) fn words(&self) -> impl Iterator<Item = (&str, bool)> {
        self.parts.iter().map(|part| (part.trim_ascii(), part.ends_with(' ')))
    }

    pub(super) fn cost(&self) -> usize {
        let bytes: usize = self.words().map(|(word, _)| word.len()).sum();
        COST + COST_PER_FURTHER_WORD * self.parts.len().saturating_sub(1) + bytes / 32
    }
}

/// Whether it is a `key:value` pair. A link or a time of day is a word like any other.
fn is_extension(word: &str) -> bool {
    let Some((key, value)) = word.split_once(':') else { return false };
    let is_name = key.starts_with(|c: char| c.is_ascii_alphabetic())
        && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
    let is_link =
        SCHEMES.iter().any(|scheme| key.eq_ignore_ascii_case(scheme)) || value.starts_with("//");
    is_name && !value.is_empty() && !is_link
}
