//! The tables, their migrations, and the one row that says what the database is.
//! `docs/stored-formats.md` describes them.

use std::iter;

use nostr_sansio::store::backend::Usage;
use nostr_sansio::{Seed, store};
use tokio_postgres::Row;

use crate::connection::Connection;
use crate::error::{Error, Result};
use crate::statement::{Statement, signed};

/// The schema's version is how many of these it has had.
///
/// The fixed `n_distinct` keeps a lookup by author on its own index even where one author has written
/// nearly everything, since the next may be of somebody who has written nothing.
const MIGRATIONS: [&str; 1] = ["
    CREATE TABLE nostr_state (
        version integer NOT NULL, seed bytea NOT NULL, policies text NOT NULL,
        pool_events bigint[] NOT NULL, pool_bytes bigint[] NOT NULL);
    CREATE TABLE nostr_events (
        created_at bigint NOT NULL, summary bigint NOT NULL, kind integer NOT NULL,
        id bytea PRIMARY KEY, author bytea NOT NULL, record bytea NOT NULL, words tsvector NOT NULL);
    CREATE INDEX nostr_events_by_date ON nostr_events (created_at DESC, id);
    CREATE INDEX nostr_events_by_kind ON nostr_events (kind, created_at DESC, id);
    CREATE INDEX nostr_events_by_author ON nostr_events (author, created_at DESC, id);
    CREATE INDEX nostr_events_by_author_and_kind ON nostr_events (author, kind, created_at DESC, id);
    CREATE INDEX nostr_events_by_word ON nostr_events USING gin (words) WITH (gin_pending_list_limit = 512);
    ALTER TABLE nostr_events ALTER author SET (n_distinct = -0.05), ALTER kind SET (n_distinct = 100);
    CREATE TABLE nostr_tags (
        tag bigint NOT NULL, created_at bigint NOT NULL, kind integer NOT NULL, id bytea NOT NULL);
    CREATE UNIQUE INDEX nostr_tags_by_tag ON nostr_tags (tag, created_at DESC, id) INCLUDE (kind);
    ALTER TABLE nostr_tags REPLICA IDENTITY USING INDEX nostr_tags_by_tag;
    CREATE TABLE nostr_entries (key bytea PRIMARY KEY, value bigint NOT NULL);
    CREATE TABLE nostr_changes (
        number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        at timestamptz NOT NULL DEFAULT clock_timestamp(), mark integer, id bytea, record bytea);
    CREATE INDEX nostr_changes_by_time ON nostr_changes (at);
    INSERT INTO nostr_changes DEFAULT VALUES;
    CREATE TABLE nostr_moderation (subject text PRIMARY KEY, number bigint NOT NULL, record bytea NOT NULL);
    CREATE INDEX nostr_moderation_by_number ON nostr_moderation (number);
    CREATE TABLE nostr_claims (key text PRIMARY KEY, expires_at timestamptz NOT NULL);
    CREATE TABLE nostr_outbox (id bytea PRIMARY KEY, owner bigint NOT NULL, record bytea NOT NULL);
"];
const VERSION: i32 = MIGRATIONS.len() as i32;

/// Nodes that start together take turns. The lock's number is "nostr" in ASCII.
const BEGIN_MIGRATION: &str = "BEGIN; SELECT pg_advisory_xact_lock(474316239986)";

/// What `nostr_state` holds.
pub(crate) struct State {
    pub(crate) seed: Seed,
    /// By the number of the pool.
    pub(crate) usage: Vec<Usage>,
}

impl State {
    pub(crate) const SELECT: &str = "SELECT * FROM nostr_state";

    pub(crate) fn from_rows(rows: &[Row]) -> Result<Self> {
        let [row] = rows else { return Err(Error::BadRestore) };
        let version = row.try_get("version")?;
        if version != VERSION {
            return Err(Error::UnknownSchema(version));
        }
        let seed = row.try_get::<_, &[u8]>("seed")?.try_into().map_err(|_| Error::Replaced)?;
        let (events, bytes): (Vec<i64>, Vec<i64>) =
            (row.try_get("pool_events")?, row.try_get("pool_bytes")?);
        let usage = |(events, bytes)| Usage { events: events as u64, bytes: bytes as u64 };
        Ok(Self { seed: Seed::new(seed), usage: iter::zip(events, bytes).map(usage).collect() })
    }

    pub(crate) fn set_usage(usage: &[Usage]) -> Statement {
        Statement::new("UPDATE nostr_state SET pool_events = $1, pool_bytes = $2")
            .with(Vec::from_iter(usage.iter().map(|pool| signed(pool.events))))
            .with(Vec::from_iter(usage.iter().map(|pool| signed(pool.bytes))))
    }
}

fn has_tables(connection: &Connection) -> Result<bool> {
    let found = Statement::new("SELECT WHERE to_regclass('nostr_state') IS NOT NULL");
    Ok(!connection.run(&found)?.is_empty())
}

/// Reads the state of a database that is there, and changes nothing.
pub(crate) fn find(connection: &Connection) -> Result<State> {
    if !has_tables(connection)? {
        return Err(Error::NoTables);
    }
    State::from_rows(&connection.run(&Statement::new(State::SELECT))?)
}

/// Makes the tables or brings them up to date, all or nothing.
pub(crate) fn migrate(connection: &Connection, config: &store::Config) -> Result<State> {
    connection.run_script(BEGIN_MIGRATION)?;
    let mut version = 0;
    if has_tables(connection)? {
        let rows = connection.run(&Statement::new("SELECT version FROM nostr_state"))?;
        version = rows.first().ok_or(Error::BadRestore)?.try_get::<_, i32>(0)? as usize;
    }
    for migration in MIGRATIONS.iter().skip(version) {
        connection.run_script(migration)?;
    }
    if version == 0 {
        let mut seed = vec![0; 32];
        getrandom::fill(&mut seed).map_err(std::io::Error::from)?;
        let insert = Statement::new("INSERT INTO nostr_state VALUES (0, $1, $2, '{}', '{}')");
        connection.run(&insert.with(seed).with(describe_policies(config)))?;
    }
    let set_version = Statement::new("UPDATE nostr_state SET version = $1 WHERE version < $1");
    connection.run(&set_version.with(VERSION))?;
    let rows = connection.run(&Statement::new(State::SELECT))?;
    let state = State::from_rows(&rows)?;
    if rows[0].try_get::<_, &str>("policies")? != describe_policies(config) {
        return Err(Error::OtherPolicies);
    }
    connection.run_script("COMMIT")?;
    if version == 0 {
        tracing::info!("made the tables of a new database");
    }
    Ok(state)
}

/// What decides the pool that an event is filed in.
fn describe_policies(config: &store::Config) -> String {
    let mut text = String::new();
    for policy in iter::once(&config.deletions).chain(&config.retention) {
        text.extend(policy.filters.iter().map(|filter| filter.as_json()));
        text.push('\n');
    }
    text
}
