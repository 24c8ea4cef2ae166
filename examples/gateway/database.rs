//! The flags that name a database, and opening it.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use nostr_sansio::store;
use nostr_sansio_disk::{Cause, Disk};
use nostr_sansio_postgres::Postgres;
use tracing::warn;

#[derive(Clone, clap::Args)]
pub struct Flags {
    /// Keep events, bans, and what upstream relays have yet to take, in this directory or at this
    /// postgres:// URL. Any number of gateways can share the second
    #[arg(long, value_name = "DIR|URL")]
    pub db: Option<PathBuf>,
    /// Drop old events once all together have more bytes of JSON than this, and first those that were only read
    #[arg(long, value_name = "N", requires = "db")]
    db_max_bytes: Option<usize>,
    /// Let this start remove the stored events that --db-max-bytes has no room for
    #[arg(long, requires = "db_max_bytes")]
    db_allow_removal: bool,
}

#[expect(clippy::large_enum_variant, reason = "there is one")]
pub enum Database {
    Disk(Disk),
    Postgres(Postgres),
}

pub enum Location<'a> {
    Directory(&'a Path),
    Url(&'a str),
}

impl<'a> Location<'a> {
    pub fn of(db: &'a Path) -> Result<Self> {
        let text = db.to_str().unwrap_or_default();
        let is_meant_for_a_server =
            ["://", "postgres:", "postgresql:", "host=", "dbname=", "password="];
        if text.starts_with("postgres://") || text.starts_with("postgresql://") {
            Ok(Self::Url(text))
        } else if is_meant_for_a_server.iter().any(|sign| text.contains(sign)) {
            // It is not repeated, since it may hold a password.
            bail!("--db takes a directory, or a URL that starts with postgres://")
        } else {
            Ok(Self::Directory(db))
        }
    }
}

impl Flags {
    pub fn is_bounded(&self) -> bool {
        self.db_max_bytes.is_some()
    }

    pub fn rules(&self) -> store::Config {
        store::Config::up_to(self.db_max_bytes.unwrap_or(usize::MAX))
    }

    /// Opens it for writing, and makes it if need be.
    pub fn open(&self, db: &Path, rules: store::Config) -> Result<Database> {
        // The first try is without the flag, because its refusal says how much is at stake.
        match Location::of(db)? {
            Location::Directory(directory) => {
                let mut config = nostr_sansio_disk::Config::default();
                config.store = rules;
                let (events, of) = match Disk::open(directory, config.clone()) {
                    Err(nostr_sansio_disk::Error {
                        cause: Cause::WouldRemove { events, of, .. },
                        ..
                    }) => (events, of),
                    opened => return Ok(Database::Disk(opened?)),
                };
                self.confirm(&format!(
                    "--db-max-bytes, which counts bytes, would remove {events} of the {of} events \
                     in {directory:?}"
                ))?;
                config.allow_removal = true;
                Ok(Database::Disk(Disk::open(directory, config)?))
            }
            Location::Url(url) => {
                let mut config = nostr_sansio_postgres::Config::default();
                config.store = rules;
                let (events, bytes) = match Postgres::open(url, config.clone()) {
                    Err(nostr_sansio_postgres::Error::OverBounds { events, bytes, .. }) => {
                        (events, bytes)
                    }
                    opened => return Ok(Database::Postgres(opened?)),
                };
                self.confirm(&format!(
                    "--db-max-bytes has no room for {events} stored events of {bytes} bytes"
                ))?;
                config.allow_removal = true;
                Ok(Database::Postgres(Postgres::open(url, config)?))
            }
        }
    }

    fn confirm(&self, removal: &str) -> Result<()> {
        ensure!(self.db_allow_removal, "{removal}. Raise it, or confirm with --db-allow-removal");
        warn!("{removal}. Going ahead, as --db-allow-removal is given");
        Ok(())
    }
}

/// Opens a database that is there, and changes nothing in it.
pub fn find(db: &Path) -> Result<Database> {
    Ok(match Location::of(db)? {
        Location::Directory(path) => {
            Database::Disk(Disk::open_read_only(path, Default::default())?)
        }
        Location::Url(url) => Database::Postgres(Postgres::open_existing(url, Default::default())?),
    })
}
