//! The word index: which words an event is filed under, and which a search reads.
//!
//! A word is a number that spells its first characters, a few bits of each, so all words that start alike
//! lie side by side. Words can share a number, so each hit is checked against its event. A run without
//! spaces is filed under each pair of neighbours in it, and under its last character.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::RangeInclusive;

use nostr::types::Timestamp;

use super::blocks::{self, ShortPosition};
use super::key::{ListId, Lists};
use super::record::Record;
use super::tables::{Tables, TablesMut, WordIndex, scan_list};
use super::union::Work;
use crate::event::VerifiedEvent;
use crate::filter::{Position, Search, Words, is_run, is_unspaced};

/// The bits that spell a word.
const BITS: u32 = 60;
/// An event with more different words is filed under [`WORDY`] alone, which every search reads.
const MAX_WORDS: usize = 4_096;
const WORDY: u64 = 0;
/// A start that more words have is common, so the index would not be quicker than looking.
const MAX_COMPLETIONS: usize = 1_024;
/// Further words would not narrow a search enough to pay for reading their lists.
const MAX_CONDITIONS: usize = 8;

/// An event's words, sorted and each once.
pub(super) fn of(event: &VerifiedEvent) -> Vec<u64> {
    let mut words = Vec::new();
    for word in Words::of(event).iter() {
        if is_run(word) {
            words.extend(pairs(word).map(|pair| *starting_with(pair).start()));
        } else {
            words.push(*starting_with(word).start());
        }
    }
    words.sort_unstable();
    words.dedup();
    if words.len() > MAX_WORDS { vec![WORDY] } else { words }
}

/// Files a record under its words, or on the list of those that wait for that.
pub(super) fn add<T: TablesMut>(tables: &mut T, record: &Record) -> Result<(), T::Error> {
    let position = Position::of(&record.event);
    if tables.defers_words() {
        tables.put_entry(ListId::PENDING_WORDS.at(position), record.summary())?;
    } else if tables.word_index()? != WordIndex::Off {
        for word in of(&record.event) {
            blocks::add(tables, word, [ShortPosition::of(position)])?;
        }
    }
    Ok(())
}

/// To be called once the event's other entries are gone.
pub(super) fn remove<T: TablesMut>(
    tables: &mut T,
    lists: &Lists,
    event: &VerifiedEvent,
) -> Result<(), T::Error> {
    if tables.word_index()? == WordIndex::Off {
        return Ok(());
    } else if tables.defers_words() {
        tables.delete_entry(&ListId::PENDING_WORDS.at(Position::of(event)))?;
    }
    let (short, mut words) = (ShortPosition::of(Position::of(event)), of(event));
    // Events that share its short position still need the words that they have in common with it.
    let mut twins = Vec::new();
    scan_list(tables, &lists.everything().at(short.first()), |key, _| {
        let is_twin = key.position <= short.last();
        twins.extend(is_twin.then_some(key.position));
        is_twin
    })?;
    for twin in twins {
        if let Some(twin) = tables.record(Timestamp::from_secs(twin.second()), &twin.id())? {
            let shared = of(&twin.event);
            words.retain(|word| shared.binary_search(word).is_err());
        }
    }
    words.into_iter().try_for_each(|word| blocks::remove(tables, word, short))
}

/// Each hit has a word in each of these ranges, unless it is filed under [`WORDY`].
pub(super) fn ranges(search: &Search) -> Vec<RangeInclusive<u64>> {
    let mut ranges = Vec::new();
    let only = |word| *starting_with(word).start()..=*starting_with(word).start();
    for (word, is_whole) in search.words() {
        if is_run(word) && word.chars().nth(1).is_some() {
            ranges.extend(pairs(word).take(word.chars().count() - 1).map(only));
        } else {
            ranges.push(if is_whole { only(word) } else { starting_with(word) });
        }
    }
    ranges.truncate(MAX_CONDITIONS);
    ranges
}

/// Unions of lists, each of which has every hit. There are none if the index is of no use.
pub(super) fn conditions<T: Tables>(
    tables: &T,
    work: &mut Work,
    search: &Search,
) -> Result<Vec<Vec<ListId>>, T::Error> {
    let mut conditions = Vec::new();
    if tables.word_index()? == WordIndex::Whole {
        for range in ranges(search) {
            let words = words_in(tables, work, range)?;
            if words.len() <= MAX_COMPLETIONS {
                let lists = words.into_iter().chain([WORDY]).map(ListId::word);
                conditions.push(lists.chain([ListId::PENDING_WORDS]).collect());
            }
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

/// The words that start so. The first is the word itself. The numbers are stored.
fn starting_with(word: &str) -> RangeInclusive<u64> {
    let (mut number, mut free) = (0, BITS);
    for character in word.chars() {
        let point = u64::from(character);
        let (code, bits) = match character {
            '0'..='9' => (point - 21, 6),
            'a'..='z' => (point - 96, 6),
            _ if is_unspaced(character) => (point, 18),
            _ => (point % 64, 6),
        };
        if bits > free {
            break;
        }
        free -= bits;
        number |= code << free;
    }
    number..=number | ((1 << free) - 1)
}

/// The words in a range that may have events, up to one more than [`MAX_COMPLETIONS`].
fn words_in<T: Tables>(
    tables: &T,
    work: &mut Work,
    range: RangeInclusive<u64>,
) -> Result<Vec<u64>, T::Error> {
    if range.start() == range.end() {
        return Ok(vec![*range.start()]);
    }
    let (mut words, mut next) = (Vec::new(), Some(*range.start()));
    while let Some(from) = next.take() {
        work.add(Work::SEEK);
        tables.scan_blocks(blocks::first_key(from), |key, _| {
            work.add(1);
            let word = blocks::word_of(key);
            if !range.contains(&word) || words.len() > MAX_COMPLETIONS {
                return false;
            } else if words.last() == Some(&word) {
                // It has several blocks, and may have thousands.
                next = Some(word + 1);
                return false;
            }
            words.push(word);
            true
        })?;
    }
    Ok(words)
}
