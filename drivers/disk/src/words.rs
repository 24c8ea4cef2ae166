//! Giving an older database its word index, a step at a time, while it is in use.

use nostr_sansio::store::backend::Rules;

use crate::tables::{WORDS, Writing};

/// A step ends after this many records, however few words they have.
const MAX_RECORDS: usize = 512;

/// Returns whether there is more to do. The place that it has reached outlasts a restart.
pub(crate) fn index_some(tables: &mut Writing<'_>, rules: &Rules) -> heed::Result<bool> {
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
