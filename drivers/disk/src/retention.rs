//! Bringing what is stored under retention policies that have changed.

use std::fmt::Write;
use std::iter;

use nostr_sansio::store::Config;
use nostr_sansio::store::backend::Rules;

use crate::database::Database;
use crate::error::Cause;

/// The policies that every record is filed by. It is empty while they are being moved.
const POLICIES: &str = "policies";

pub(crate) fn apply(database: &Database, rules: &Rules, config: &Config) -> Result<(), Cause> {
    let policies = describe(config);
    let filed_by = database.read(|tables| tables.meta(POLICIES))?;
    if filed_by.as_deref() == Some(policies.as_bytes()) {
        return Ok(());
    } else if filed_by.is_some() {
        tracing::info!("applying new retention policies to the stored events");
        database.write(|tables| tables.set_meta(POLICIES, &[]))?;
        refile(database, rules)?;
        database.repeat(|tables| rules.trim_one(tables))?;
    }
    database.write(|tables| tables.set_meta(POLICIES, policies.as_bytes()))
}

fn refile(database: &Database, rules: &Rules) -> Result<(), Cause> {
    let mut start = Some(Vec::new());
    while let Some(after) = start {
        start = database.write(|tables| {
            let mut place = after.clone();
            while !tables.is_full() {
                let Some((next, record)) = tables.record_after(&place)? else { return Ok(None) };
                rules.refile(tables, record)?;
                place = next;
            }
            Ok(Some(place))
        })?;
    }
    Ok(())
}

fn describe(config: &Config) -> String {
    let mut text = String::new();
    for policy in iter::once(&config.deletions).chain(&config.retention) {
        let filters: String = policy.filters.iter().map(|filter| filter.as_json()).collect();
        _ = writeln!(text, "{} {} {filters}", policy.max_events, policy.max_bytes);
    }
    text
}
