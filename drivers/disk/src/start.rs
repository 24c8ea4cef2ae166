//! What a writer does before it takes requests: it applies changed policies, and migrates.

use nostr_sansio::Timestamp;
use nostr_sansio::store::backend::Rules;

use crate::config::Config;
use crate::database::Database;
use crate::directory::{Directory, OLD_EVENTS};
use crate::error::Cause;
#[cfg(feature = "migrate")]
use crate::migrate;
use crate::retention_check::RetentionCheck;
use crate::{retention, upgrade};

pub(crate) fn open(directory: &Directory) -> Result<Database, Cause> {
    let database = Database::open(directory)?;
    if !upgrade::is_due(&database)? {
        return Ok(database);
    }
    // An earlier release that is still running would serve new events whatever their marks.
    drop(database);
    directory.require_no_other_user()?;
    Database::open(directory)
}

#[cfg_attr(not(feature = "migrate"), expect(unused_variables, reason = "`now` is for migrating"))]
pub(crate) fn prepare(
    directory: &Directory,
    database: &Database,
    rules: &Rules,
    config: &Config,
    now: Timestamp,
) -> Result<(), Cause> {
    let old_file = directory.path().join(OLD_EVENTS);
    let must_migrate = old_file.try_exists()?;
    #[cfg(feature = "migrate")]
    let must_migrate = must_migrate && !migrate::is_done(&old_file, database)?;
    if must_migrate && cfg!(not(feature = "migrate")) {
        return Err(Cause::Migration("the feature `migrate` is off".into()));
    }
    let has_new_policies = retention::has_changed(database, &config.store)?;
    if (has_new_policies || must_migrate)
        && !config.allow_removal
        && let Some(mut retention_check) = RetentionCheck::new(rules, &config.store)
    {
        database.for_each_record(|record| retention_check.add(&record))?;
        #[cfg(feature = "migrate")]
        if must_migrate {
            migrate::count(&old_file, database, rules, now, &mut retention_check)?;
        }
        retention_check.require_room_for_all()?;
    }
    let must_upgrade = upgrade::is_due(database)?;
    if has_new_policies || must_upgrade {
        directory.release_reserve()?;
    }
    if must_upgrade {
        upgrade::begin(database)?;
    }
    // On a full disk, this frees the room that the rest needs.
    if has_new_policies {
        retention::apply(database, rules, &config.store)?;
    }
    if must_upgrade {
        upgrade::finish(database, rules)?;
    }
    #[cfg(feature = "migrate")]
    if must_migrate {
        migrate::migrate(&old_file, database, &config.store, now)?;
    }
    if let Err(error) = directory.fill_reserve() {
        // Only a later start on a full disk needs it.
        tracing::debug!("cannot set room aside: {error}");
    }
    Ok(())
}
