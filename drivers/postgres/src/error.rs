//! What can go wrong with a database.

use std::error::Error as _;
use std::io;

use nostr_sansio::ConfigError;
use nostr_sansio::moderation::RecordError;

/// Why a database cannot be used. No message repeats the URL, which may hold a password.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is out of range.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The URL is wrong, or PostgreSQL cannot be reached or has refused.
    #[error("PostgreSQL: {0}")]
    Database(String),
    /// The operating system has refused a thread or a socket.
    #[error(transparent)]
    System(#[from] io::Error),
    /// A later release has migrated the tables.
    #[error("the database has schema {0}, which this release cannot use")]
    UnknownSchema(i32),
    /// The tables have been dropped and made again since they were opened.
    #[error("the database has been replaced by another, so start again")]
    Replaced,
    /// The table that says what the database is does not have exactly one row.
    #[error(
        "a dump is half loaded, or was loaded over other tables: \
         restore it with `pg_restore --clean --if-exists --single-transaction`"
    )]
    BadRestore,
    /// No node has ever used the database.
    #[error("the database has no tables of events")]
    NoTables,
    /// The retention policies have other filters than those that the events are kept by.
    #[error(
        "the database was made with other retention filters: export it, and import into a new one"
    )]
    OtherPolicies,
    /// The bounds have no room for all that is stored, and
    /// [`allow_removal`](crate::Config::allow_removal) is off.
    #[error(
        "the limits have no room for {events} events of {bytes} bytes, and `allow_removal` is off"
    )]
    #[non_exhaustive]
    OverBounds {
        /// How many are stored under the policy that is too small.
        events: u64,
        /// Their summed size.
        bytes: u64,
    },
    /// A stored event has a wrong checksum, and was passed over.
    #[error("damaged events were passed over")]
    Damaged,
    /// A stored ban cannot be read.
    #[error(transparent)]
    Moderation(#[from] RecordError),
}

/// Keeps the client's types out of the API. Its own message says little without its causes.
impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        if let Some(refusal) = error.as_db_error() {
            return Self::Database(refusal.message().into());
        }
        let causes = std::iter::successors(error.source(), |cause| (*cause).source());
        Self::Database(causes.fold(error.to_string(), |text, cause| format!("{text}: {cause}")))
    }
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;
