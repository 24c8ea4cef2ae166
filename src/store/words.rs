//! The word index: which lists an event is on, and which a search reads.
//!
//! A list is named by its word's first characters, a few bits of each, so the lists of all words that
//! start alike lie side by side. Words can share a list, so each hit is checked against its event. A run
//! without spaces is on the list of each pair of neighbours in it, and of its last character.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::RangeInclusive;

use super::key::ListId;
use super::tables::Tables;
use super::union::Work;
use crate::event::VerifiedEvent;
use crate::filter::{Search, Words, is_run, is_unspaced};

/// The bits of a list's number that spell a word.
const BITS: u32 = 60;
/// An event with more different words is on the list [`WORDY`] alone, which every search reads.
const MAX_WORDS: usize = 4_096;
const WORDY: ListId = ListId::word(1 << BITS);
/// A start that more words have is common, so the index would not be quicker than looking.
const MAX_COMPLETIONS: usize = 256;
/// How many entries of one list are read past, before it is cheaper to seek the next.
const MAX_PASSED: usize = 8;
/// Further lists would not narrow a search enough to pay for reading them.
const MAX_CONDITIONS: usize = 8;

/// The lists of an event's words, each once.
pub(super) fn lists_of(event: &VerifiedEvent) -> Vec<ListId> {
    let mut lists = Vec::new();
    for word in Words::of(event).iter() {
        if is_run(word) {
            lists.extend(pairs(word).map(|pair| *starting_with(pair).start()));
        } else {
            lists.push(*starting_with(word).start());
        }
    }
    lists.sort_unstable();
    lists.dedup();
    if lists.len() > MAX_WORDS { vec![WORDY] } else { lists }
}

/// Unions of lists, each of which has every hit. There are none if the index is of no use.
pub(super) fn conditions<T: Tables>(
    tables: &T,
    work: &mut Work,
    search: &Search,
) -> Result<Vec<Vec<ListId>>, T::Error> {
    let mut ranges = Vec::new();
    let only = |word| *starting_with(word).start()..=*starting_with(word).start();
    for (word, is_whole) in search.words() {
        if is_run(word) && word.chars().nth(1).is_some() {
            ranges.extend(pairs(word).take(word.chars().count() - 1).map(only));
        } else {
            ranges.push(if is_whole { only(word) } else { starting_with(word) });
        }
    }
    let mut conditions = Vec::new();
    for range in ranges.into_iter().take(MAX_CONDITIONS) {
        let mut lists = lists_in(tables, work, range)?;
        if lists.len() <= MAX_COMPLETIONS {
            lists.extend([WORDY, ListId::PENDING_WORDS]);
            conditions.push(lists);
        }
    }
    Ok(conditions)
}

/// Each character of a run with the one after it, if there is one.
fn pairs(run: &str) -> impl Iterator<Item = &str> {
    run.char_indices().map(|(at, _)| {
        let rest = &run[at..];
        rest.char_indices().nth(2).map_or(rest, |(end, _)| &rest[..end])
    })
}

/// The lists of the words that start so. The first is that of the word itself. The numbers are stored.
fn starting_with(word: &str) -> RangeInclusive<ListId> {
    let (mut number, mut free) = (0, BITS);
    for character in word.chars() {
        let point = u64::from(character);
        let (code, bits) = match character {
            '0'..='9' => (point - 21, 6),
            'a'..='z' => (point - 96, 6),
            _ if is_unspaced(character) => (point, 18),
            // The syllables of Korean, above all.
            '\u{3000}'.. => (point % 4_093, 12),
            _ => (point % 64, 6),
        };
        if bits > free {
            break;
        }
        free -= bits;
        number |= code << free;
    }
    ListId::word(number)..=ListId::word(number | ((1 << free) - 1))
}

/// The lists in a range that may have entries, up to one more than [`MAX_COMPLETIONS`].
fn lists_in<T: Tables>(
    tables: &T,
    work: &mut Work,
    range: RangeInclusive<ListId>,
) -> Result<Vec<ListId>, T::Error> {
    let (first, last) = range.into_inner();
    if first == last {
        return Ok(vec![first]);
    } else if let Some(planner) = tables.planner() {
        let tags = planner.tags_in(first.tag()..=last.tag(), MAX_COMPLETIONS + 1)?;
        work.add(tags.len() * Work::SEEK);
        return Ok(tags.into_iter().map(ListId::word).collect());
    }
    let (mut lists, mut next) = (Vec::new(), Some(first));
    while let Some(from) = next.take() {
        let mut passed = 0;
        work.add(Work::SEEK);
        tables.scan(&from.start(), |key, _| {
            work.add(1);
            if key.list > last || lists.len() > MAX_COMPLETIONS {
                return false;
            } else if lists.last() != Some(&key.list) {
                lists.push(key.list);
                passed = 0;
            }
            passed += 1;
            if passed > MAX_PASSED {
                next = Some(ListId::word(key.list.number() + 1));
            }
            next.is_none()
        })?;
    }
    Ok(lists)
}
