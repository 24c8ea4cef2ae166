//! The store's words, as PostgreSQL's text search takes them.
//!
//! They are given as finished lexemes, so the server's language, locale and encoding have no say.

use std::ops::RangeInclusive;

const DIGITS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
const DIGITS_PER_WORD: usize = 10;

/// The `tsvector` of an event's words.
pub(crate) fn vector(words: &[u64]) -> String {
    words.iter().flat_map(|word| spell(*word).chain([' '])).collect()
}

/// The `tsquery` for the events that have a word of each range, or the word 0.
pub(crate) fn query(ranges: &[RangeInclusive<u64>]) -> String {
    let mut terms = Vec::new();
    for range in ranges {
        let digits = spell(*range.start()).zip(spell(*range.end()));
        let shared = String::from_iter(digits.map_while(|(a, b)| (a == b).then_some(a)));
        let suffix = if shared.len() < DIGITS_PER_WORD { ":*" } else { "" };
        terms.push(format!("'{shared}'{suffix}"));
    }
    format!("{} | '{}'", terms.join(" & "), String::from_iter(spell(0)))
}

/// Six bits to a digit, so that the words of a range start alike.
fn spell(word: u64) -> impl Iterator<Item = char> {
    (0..DIGITS_PER_WORD).rev().map(move |place| DIGITS[(word >> (6 * place)) as usize % 64].into())
}
