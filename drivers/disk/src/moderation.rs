//! The decisions of a relay's operator, and the claims on their requests, in the `meta` table.

use std::io;

use nostr_sansio::Timestamp;
use nostr_sansio::database::{Write, Written};
use nostr_sansio::moderation::Change;
use nostr_sansio::replay::Claim;
use nostr_sansio::store::backend::Rules;

use crate::database::Database;
use crate::error::Cause;
use crate::tables::Writing;

const CHANGES: &str = "moderation ";
const CLAIMS: &str = "claim ";

pub(crate) type Done = Box<dyn FnOnce(Written) + Send>;

pub(crate) fn read(database: &Database) -> Result<Vec<Change>, Cause> {
    let mut changes = Vec::new();
    for (_, record) in database.read(|tables| tables.meta_under(CHANGES))? {
        changes.push(Change::from_record(&record).map_err(io::Error::other)?);
    }
    Ok(changes)
}

/// Does one transaction's worth. `None` if there is more to do, and otherwise whether it was new.
pub(crate) fn step(
    tables: &mut Writing<'_>,
    rules: &Rules,
    now: Timestamp,
    write: &Write,
) -> heed::Result<Option<bool>> {
    match write {
        Write::Claim(claim) => set_if_absent(tables, now, claim).map(Some),
        Write::Change(change) => {
            if !rules.moderate(tables, change)? {
                return Ok(None);
            }
            let name = [CHANGES, &change.subject()].concat();
            tables.set_meta(&name, change.to_record().as_bytes())?;
            Ok(Some(true))
        }
    }
}

fn set_if_absent(tables: &mut Writing<'_>, now: Timestamp, claim: &Claim) -> heed::Result<bool> {
    for (name, expiry) in tables.meta_under(CLAIMS)? {
        if expiry.as_slice() < now.as_secs().to_be_bytes().as_slice() {
            tables.delete_meta(&name)?;
        }
    }
    let name = [CLAIMS, claim.key()].concat();
    let is_absent = tables.meta(&name)?.is_none();
    if is_absent {
        tables.set_meta(&name, &(now + claim.ttl_secs()).as_secs().to_be_bytes())?;
    }
    Ok(is_absent)
}
