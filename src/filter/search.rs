//! The `search` condition (NIP-50).

use alloc::boxed::Box;
use alloc::vec::Vec;

/// A search reads the whole content of every event, which no index can spare.
const COST: usize = 2_048;
/// Each further word is another pass over content that has been decoded already.
const COST_PER_FURTHER_WORD: usize = 256;

/// Words that the content must all contain, in any order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Search {
    /// In ASCII lowercase, each once.
    words: Box<[Box<str>]>,
}

impl Search {
    pub(super) fn new(query: &str) -> Self {
        let query = query.to_ascii_lowercase();
        let mut words: Vec<&str> = query.split_whitespace().filter(|w| !is_extension(w)).collect();
        words.sort_unstable();
        words.dedup();
        Self { words: words.into_iter().map(Box::from).collect() }
    }

    pub(super) fn matches(&self, lowercase_content: &str) -> bool {
        let content = lowercase_content.as_bytes();
        self.words.iter().all(|word| memchr::memmem::find(content, word.as_bytes()).is_some())
    }

    pub(super) fn cost(&self) -> usize {
        let bytes: usize = self.words.iter().map(|word| word.len()).sum();
        COST + COST_PER_FURTHER_WORD * self.words.len().saturating_sub(1) + bytes / 32
    }
}

/// Whether it is a `key:value` pair. A link or a time of day is a word like any other.
fn is_extension(word: &str) -> bool {
    let Some((key, value)) = word.split_once(':') else { return false };
    let is_name = key.starts_with(|c: char| c.is_ascii_alphabetic())
        && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
    let is_link = key == "nostr" || value.starts_with("//");
    is_name && !value.is_empty() && !is_link
}
