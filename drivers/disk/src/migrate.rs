//! Taking over the events of a `nostr-lmdb` database.
//!
//! Its events, deletion requests included, are inserted by the store's rules, oldest first. It is
//! only read, and counts as migrated once the last event is synced. So a migration can be cut off
//! anywhere: the next passes over the events that are here already.

use std::path::Path;
use std::time::{Duration, Instant, UNIX_EPOCH};
use std::{fs, io, panic, thread};

use nostr_database::NostrDatabase;
use nostr_lmdb::NostrLmdb;
use nostr_sansio::filter::Mark;
use nostr_sansio::store::backend::{Record, Rules, Tables};
use nostr_sansio::store::{Config, Insertion};
use nostr_sansio::{EventId, Filter, Timestamp, VerifiedEvent};

use crate::database::{Database, insert_some, map_size};
use crate::directory::{OLD_LOCK, fill_lock_file};
use crate::error::Cause;
use crate::length;
use crate::retention_check::RetentionCheck;

/// The size and date of the file that was migrated. If an earlier release is run again and writes
/// to it, they change, and what it added is migrated too.
const MIGRATED: &str = "migrated";
/// The events in one span of time, unless they all have one date.
const SPAN_EVENTS: usize = 4_096;
/// Events are read this many at a time, since each may be a megabyte.
const READ_EVENTS: usize = 16;
const PENDING_BYTES: usize = 4 << 20;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) fn is_done(old_file: &Path, database: &Database) -> Result<bool, Cause> {
    Ok(database.read(|tables| tables.meta(MIGRATED))? == Some(fingerprint(old_file)?))
}

/// Adds the events that a migration would bring to a census.
pub(crate) fn count(
    old_file: &Path,
    database: &Database,
    rules: &Rules,
    now: Timestamp,
    retention_check: &mut RetentionCheck<'_>,
) -> Result<(), Cause> {
    tracing::info!("counting the events in {old_file:?}");
    let count = |event: VerifiedEvent| {
        if !event.is_expired(now) && !database.read(|tables| rules.is_obsolete(tables, &event))? {
            retention_check.add(&Record::unfiled(event, now));
        }
        Ok(())
    };
    read_missing(old_file, database, "counted", count).map(drop)
}

pub(crate) fn migrate(
    old_file: &Path,
    database: &Database,
    config: &Config,
    now: Timestamp,
) -> Result<(), Cause> {
    tracing::info!("migrating the events in {old_file:?}");
    // These limits are for new events. What was acknowledged stays.
    let mut config = config.clone();
    (config.max_event_bytes, config.future_tolerance) = (usize::MAX, Duration::MAX);
    let rules = Rules::new(config, database.seed())?;
    let mut migration =
        Migration { database, rules, now, pending: Vec::new(), pending_bytes: 0, stored: 0 };
    let Pass { fingerprint, total, invalid } =
        read_missing(old_file, database, "migrated", |event| migration.add(event))?;
    migration.flush()?;
    database.write(|tables| tables.set_meta(MIGRATED, &fingerprint))?;
    let stored = migration.stored;
    tracing::info!(
        "migrated {total} of {total} events: {stored} newly stored, {invalid} invalid; \
         {old_file:?} is no longer needed"
    );
    Ok(())
}

struct Migration<'a> {
    database: &'a Database,
    rules: Rules,
    now: Timestamp,
    pending: Vec<VerifiedEvent>,
    pending_bytes: usize,
    stored: usize,
}

impl Migration<'_> {
    fn add(&mut self, event: VerifiedEvent) -> Result<(), Cause> {
        self.pending_bytes += event.size();
        self.pending.push(event);
        if self.pending_bytes >= PENDING_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<(), Cause> {
        while !self.pending.is_empty() {
            let events = || self.pending.iter().map(|event| (event, Mark::default()));
            let rules = &self.rules;
            let verdicts = self.database.write(|to| insert_some(to, rules, self.now, events()))?;
            self.stored += verdicts.iter().filter(|v| **v == Ok(Insertion::Stored)).count();
            self.pending.drain(..verdicts.len());
        }
        self.pending_bytes = 0;
        Ok(())
    }
}

/// What one pass over the old file has met.
struct Pass {
    fingerprint: Vec<u8>,
    total: usize,
    invalid: usize,
}

/// Gives `take` each valid event that the database lacks, oldest first. `verb` is for the log.
fn read_missing(
    old_file: &Path,
    database: &Database,
    verb: &str,
    mut take: impl FnMut(VerifiedEvent) -> Result<(), Cause> + Send,
) -> Result<Pass, Cause> {
    let mut read = async || {
        let old = open(old_file).await?;
        let fingerprint = fingerprint(old_file)?;
        let spans = spans(&old).await?;
        let total: usize = spans.iter().map(|(_, count)| count).sum();
        let (mut done, mut invalid, mut reported) = (0, 0, Instant::now());
        for (span, count) in spans {
            for ids in missing(&old, database, span).await?.chunks(READ_EVENTS) {
                let events = old.query(Filter::new().ids(ids.iter().copied())).await;
                let events = events.map_err(unreadable)?;
                invalid += ids.len();
                for event in events.iter().rev().flat_map(VerifiedEvent::try_from) {
                    invalid -= 1;
                    take(event)?;
                }
            }
            done += count;
            if reported.elapsed() >= PROGRESS_INTERVAL {
                tracing::info!("{verb} {done} of {total} events");
                reported = Instant::now();
            }
        }
        Ok(Pass { fingerprint, total, invalid })
    };
    // `nostr-lmdb` needs a runtime, and the caller's thread may be inside another.
    let run = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().max_blocking_threads(1).build();
        runtime?.block_on(read())
    };
    thread::scope(|scope| scope.spawn(run).join()).unwrap_or_else(|p| panic::resume_unwind(p))
}

async fn open(old_file: &Path) -> Result<NostrLmdb, Cause> {
    let directory = old_file.parent().expect("the file was named by its directory");
    let bytes = fs::metadata(old_file)?.len();
    // `nostr-lmdb` makes its file in place, so an empty one is a start that did not finish.
    if bytes > 0 {
        length::check(old_file).map_err(|cause| match cause {
            Cause::Storage(error) => unreadable(error),
            other => other,
        })?;
    }
    fill_lock_file(&directory.join(OLD_LOCK))?;
    let builder = NostrLmdb::builder(directory).map_size(map_size(bytes + (1 << 20))?);
    builder.build().await.map_err(unreadable)
}

async fn missing(
    old: &NostrLmdb,
    database: &Database,
    span: Filter,
) -> Result<Vec<EventId>, Cause> {
    let mut items = old.negentropy_items(span).await.map_err(unreadable)?;
    items.sort_unstable_by_key(|&(id, created_at)| (created_at, id));
    database.read(|tables| {
        let if_missing = |&(id, _): &(_, _)| {
            tables.created_at(&id).map(|held| held.is_none().then_some(id)).transpose()
        };
        items.iter().filter_map(if_missing).collect()
    })
}

/// Cuts all of time into spans of few events, oldest first, each with its count. A `limit` only
/// guides the cuts: which events it would leave out is not relied on.
async fn spans(old: &NostrLmdb) -> Result<Vec<(Filter, usize)>, Cause> {
    let (mut spans, mut uncut) = (Vec::new(), vec![(0, u64::MAX)]);
    while let Some((first, last)) = uncut.pop() {
        let span = Filter::new().since(first.into()).until(last.into());
        let sample = if first < last { span.clone().limit(SPAN_EVENTS + 1) } else { span.clone() };
        let count = old.count(sample).await.map_err(unreadable)?;
        if count > SPAN_EVENTS && first < last {
            let middle = first.midpoint(last);
            uncut.extend([(middle + 1, last), (first, middle)]);
        } else {
            spans.push((span, count));
        }
    }
    Ok(spans)
}

fn fingerprint(file: &Path) -> io::Result<Vec<u8>> {
    let metadata = fs::metadata(file)?;
    let modified = metadata.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
    Ok(format!("{} {}", metadata.len(), modified.as_nanos()).into())
}

fn unreadable(error: impl ToString) -> Cause {
    Cause::Migration(error.to_string())
}
