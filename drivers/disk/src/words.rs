//! Adding words to the index, a step at a time: those of the latest events, and all those of a database
//! that was made without one.

use std::sync::PoisonError;

use nostr_sansio::store::backend::{Rules, Tables, WordBatch, WordIndex};

use crate::error::Cause;
use crate::shared::Shared;
use crate::tables::{WORDS, Writing};

/// Returns whether there may be more to do.
pub(crate) fn step(shared: &Shared) -> Result<bool, Cause> {
    let Shared { database, rules, .. } = shared;
    if index_pending(shared)? {
        return Ok(true);
    }
    if database.read(|tables| tables.word_index())? == WordIndex::Whole {
        return Ok(false);
    }
    if !database.write(|tables| list_older(tables, rules))? {
        tracing::info!("the words of all stored events are indexed");
    }
    Ok(true)
}

/// Returns whether it may have left some.
pub(crate) fn index_pending(shared: &Shared) -> Result<bool, Cause> {
    let Shared { database, indexing, .. } = shared;
    let _alone = indexing.lock().unwrap_or_else(PoisonError::into_inner);
    let batch = database.read(|tables| WordBatch::read(tables))?;
    let mut next = (!batch.is_empty()).then_some(0);
    while next.is_some() {
        next = database.write(|tables| {
            let mut next = next;
            while !tables.is_full()
                && let Some(place) = next
            {
                next = batch.write(tables, place)?;
            }
            Ok(next)
        })?;
    }
    Ok(batch.is_full())
}

/// Puts some of an older database's events on the list of those that wait, and returns whether there are more.
/// The place that it has reached outlasts a restart.
fn list_older(tables: &mut Writing<'_>, rules: &Rules) -> heed::Result<bool> {
    let mut place = tables.meta(WORDS)?.unwrap_or_default();
    while !tables.is_full() {
        let Some((next, record)) = tables.record_after(&place)? else {
            tables.set_meta(WORDS, &[])?;
            return Ok(false);
        };
        rules.index_words(tables, &record)?;
        place = next;
    }
    tables.set_meta(WORDS, &place)?;
    Ok(true)
}
