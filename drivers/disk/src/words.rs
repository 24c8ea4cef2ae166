//! Adding words to the index, a step at a time: those of the latest events, and all those of a database
//! that was made without one.

use std::sync::PoisonError;

use nostr_sansio::store::backend::{Rules, Tables, TablesMut, WordIndex};

use crate::error::Cause;
use crate::shared::Shared;
use crate::tables::{WORDS, Writing};

/// The events whose entries are sorted and added together, and those entries.
const MAX_EVENTS: usize = 1 << 14;
const MAX_ENTRIES: usize = 1 << 17;
/// A step through an older database ends after this many records, however few words they have.
const MAX_RECORDS: usize = 512;

/// Returns whether there may be more to do.
pub(crate) fn step(shared: &Shared) -> Result<bool, Cause> {
    let Shared { database, rules, .. } = shared;
    if index_pending(shared)? {
        return Ok(true);
    }
    if database.read(|tables| tables.word_index())? == WordIndex::Whole {
        return Ok(false);
    }
    let has_more = database.write(|tables| index_older(tables, rules))?;
    if !has_more {
        tracing::info!("the words of all stored events are indexed");
    }
    Ok(has_more)
}

/// Returns whether it may have left some.
pub(crate) fn index_pending(shared: &Shared) -> Result<bool, Cause> {
    let Shared { database, rules, indexing, .. } = shared;
    let _alone = indexing.lock().unwrap_or_else(PoisonError::into_inner);
    let changes = database.read(|tables| rules.pending_words(tables, MAX_EVENTS, MAX_ENTRIES))?;
    let mut rest = &changes[..];
    while !rest.is_empty() {
        rest = database.write(|tables| {
            let mut changes = rest.iter();
            while !tables.is_full()
                && let Some((key, value)) = changes.next()
            {
                match value {
                    Some(value) => tables.put_entry(*key, *value)?,
                    None => tables.delete_entry(key)?,
                }
            }
            Ok(changes.as_slice())
        })?;
    }
    let events = changes.iter().filter(|(_, value)| value.is_none()).count();
    Ok(changes.len() >= MAX_ENTRIES || events >= MAX_EVENTS)
}

/// Returns whether there is more to do. The place that it has reached outlasts a restart.
fn index_older(tables: &mut Writing<'_>, rules: &Rules) -> heed::Result<bool> {
    let mut place = tables.meta(WORDS)?.unwrap_or_default();
    for _ in 0..MAX_RECORDS {
        let Some((next, record)) = tables.record_after(&place)? else {
            tables.set_meta(WORDS, &[])?;
            return Ok(false);
        };
        rules.index_words(tables, &record)?;
        place = next;
        if tables.is_full() {
            break;
        }
    }
    tables.set_meta(WORDS, &place)?;
    Ok(true)
}
