//! The commands that back up, export, import and delete events.

use std::collections::BTreeMap;
use std::error::Error;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::sync_channel;
use std::time::{Duration, Instant};
use std::{iter, thread};

use anyhow::{Context, Result, bail, ensure};
use examples::events;
use nostr_sansio::Filter;
use nostr_sansio::database::{Archive, DeleteFilter, write_line};
use nostr_sansio::nostr::types::Timestamp;
use nostr_sansio::store::{Insertion, Refusal};
use nostr_sansio_disk::Disk;
use serde_json::Value;
use tracing::{info, warn};

use crate::database::{Database, Flags, Location, find};

/// The events in one transaction of an import, and their summed size.
const BATCH: usize = 1_024;
const BATCH_BYTES: usize = 8 << 20;
/// How many lines that are lost are named. The rest are only counted.
const NAMED_LINES: u64 = 100;

#[derive(Clone, clap::Subcommand)]
pub enum Command {
    /// Copy a database, with its bans and its outbox, into a new directory. A gateway may be running on it
    Backup {
        /// The database's directory
        #[arg(long, value_name = "DIR")]
        db: PathBuf,
        /// A directory that holds no database. To restore, give it to a gateway as --db
        to: PathBuf,
    },
    /// Write events to standard output as JSON Lines, private ones too. A gateway may be running
    Export {
        /// The database
        #[arg(long, value_name = "DIR|URL")]
        db: PathBuf,
        /// Only the events that match this NIP-01 filter
        #[arg(long, value_name = "JSON", value_parser = examples::filter, default_value = "{}")]
        filter: Filter,
    },
    /// Verify and store the events of a JSON Lines file. Stop the gateway first, unless it is on PostgreSQL
    #[command(mut_arg("db", |db| db.required(true)))]
    Import {
        #[command(flatten)]
        database: Flags,
        /// The file, or - for standard input
        file: PathBuf,
    },
    /// Remove the events that match a filter. Stop the gateway first, unless it is on PostgreSQL
    #[command(mut_arg("db", |db| db.required(true)))]
    Delete {
        #[command(flatten)]
        database: Flags,
        /// A NIP-01 filter. An export with the same one shows what would go
        #[arg(long, value_name = "JSON", value_parser = delete_filter)]
        filter: DeleteFilter,
    },
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Backup { db, to } => backup(&db, &to),
            Self::Export { db, filter } => match find(&db)? {
                Database::Disk(disk) => export(&disk, &filter),
                Database::Postgres(postgres) => export(&postgres, &filter),
            },
            Self::Import { database, file } => {
                let (input, mut rules) = (open_input(&file)?, database.rules());
                // What another relay has stored is not turned away for its size.
                rules.max_event_bytes = usize::MAX;
                match database.open(database.db.as_ref().expect("it is required"), rules)? {
                    Database::Disk(disk) => import(&disk, input, database.is_bounded()),
                    Database::Postgres(postgres) => import(&postgres, input, database.is_bounded()),
                }
            }
            Self::Delete { database, filter } => {
                let db = database.db.as_ref().expect("it is required");
                // A mistyped name must not make a database, and delete nothing from that.
                find(db)?;
                match database.open(db, database.rules())? {
                    Database::Disk(disk) => delete(&disk, &filter),
                    Database::Postgres(postgres) => delete(&postgres, &filter),
                }
            }
        }
    }
}

/// A query takes `null` for no condition, but a script writes it for a value that it did not find.
fn delete_filter(json: &str) -> Result<DeleteFilter> {
    let filter = examples::filter(json)?;
    for (name, value) in serde_json::from_str::<BTreeMap<String, Value>>(json)? {
        ensure!(!value.is_null(), "{name:?} has no value");
    }
    Ok(DeleteFilter::new(filter, Timestamp::now())?)
}

trait Failure: Error + Send + Sync + 'static {}
impl<E: Error + Send + Sync + 'static> Failure for E {}

/// A count that is logged now and then.
struct Progress {
    unit: &'static str,
    count: u64,
    logged_at: Instant,
}

impl Progress {
    fn of(unit: &'static str) -> Self {
        Self { unit, count: 0, logged_at: Instant::now() }
    }

    fn set(&mut self, count: u64) {
        self.count = count;
        if self.logged_at.elapsed() >= Duration::from_secs(1) {
            self.logged_at = Instant::now();
            info!("{count} {} so far", self.unit);
        }
    }

    fn add(&mut self, more: usize) {
        self.set(self.count + more as u64);
    }
}

fn backup(db: &Path, to: &Path) -> Result<()> {
    let Location::Directory(directory) = Location::of(db)? else {
        bail!("back up a PostgreSQL database with pg_dump");
    };
    let mut progress = Progress::of("bytes");
    let copied = Disk::open_read_only(directory, Default::default())?
        .backup(to, |bytes| progress.set(bytes));
    copied.with_context(|| format!("cannot back up into {to:?}"))?;
    info!("copied {} bytes into {to:?}", progress.count);
    Ok(())
}

fn export(archive: &impl Archive<Error: Failure>, filter: &Filter) -> Result<()> {
    let (mut out, mut written) = (BufWriter::new(io::stdout()), Ok(()));
    let mut progress = Progress::of("events");
    archive.export(filter, |record| {
        written = writeln!(out, "{}", write_line(record.event(), record.mark()));
        progress.add(1);
        written.is_ok()
    })?;
    match written.and_then(|()| out.flush()) {
        // The reader has all that it wants, as `head` does.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
        written => written.context("cannot write the export")?,
    }
    info!("exported {} events", progress.count);
    Ok(())
}

fn delete(archive: &impl Archive<Error: Failure>, filter: &DeleteFilter) -> Result<()> {
    let mut progress = Progress::of("events");
    archive.delete(filter, |more| progress.add(more))?;
    info!("deleted {} events", progress.count);
    Ok(())
}

fn open_input(file: &Path) -> Result<Box<dyn Read + Send>> {
    if file == Path::new("-") {
        return Ok(Box::new(io::stdin()));
    }
    Ok(Box::new(File::open(file).with_context(|| format!("cannot read {file:?}"))?))
}

fn import(
    archive: &impl Archive<Error: Failure>,
    input: impl Read + Send + 'static,
    is_bounded: bool,
) -> Result<()> {
    let before = if is_bounded { Some(count(archive)?) } else { None };
    // The next batch is verified while one is written.
    let (sender, batches) = sync_channel(1);
    let reader = thread::spawn(move || {
        let mut lines = events::read_marked(input);
        iter::from_fn(|| next_batch(&mut lines)).try_for_each(|batch| sender.send(batch)).is_ok()
    });
    let (mut tally, mut progress) = (Tally::default(), Progress::of("events read"));
    for batch in batches {
        progress.add(batch.len());
        let (mut numbers, mut events) = (Vec::new(), Vec::new());
        for (number, event) in batch {
            match event {
                Ok(event) => {
                    numbers.push(number);
                    events.push(event);
                }
                Err(error) => tally.lose(number, "not a valid event", error),
            }
        }
        let failed = || format!("the import has failed, with {} events stored", tally.stored);
        for (number, verdict) in iter::zip(numbers, archive.import(&events).with_context(failed)?) {
            tally.add(number, verdict);
        }
    }
    ensure!(reader.join().is_ok(), "the input was not read to its end");
    info!("imported {} of {} events", tally.stored, progress.count);
    for (why, count) in &tally.others {
        info!("{count} not stored: {why}");
    }
    if let Some(before) = before {
        let gone = (before + tally.stored).saturating_sub(count(archive)?);
        if gone > 0 {
            warn!(
                "{gone} events have been evicted to stay within --db-max-bytes, or replaced or deleted"
            );
        }
    }
    ensure!(tally.lost == 0, "{} events could not be imported", tally.lost);
    Ok(())
}

fn count(archive: &impl Archive<Error: Failure>) -> Result<u64> {
    let mut events = 0;
    archive.export(&Filter::new(), |_| {
        events += 1;
        true
    })?;
    Ok(events)
}

fn next_batch(
    lines: &mut impl Iterator<Item = events::MarkedLine>,
) -> Option<Vec<events::MarkedLine>> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    while batch.len() < BATCH
        && bytes < BATCH_BYTES
        && let Some(line) = lines.next()
    {
        bytes += line.1.as_ref().map_or(0, |(event, _)| event.size());
        batch.push(line);
    }
    (!batch.is_empty()).then_some(batch)
}

#[derive(Default)]
struct Tally {
    stored: u64,
    /// How many were not, for each reason.
    others: BTreeMap<String, u64>,
    /// Those among them that an operator would miss, unlike a duplicate or one that has expired.
    lost: u64,
}

impl Tally {
    fn add(&mut self, line: u64, verdict: Result<Insertion, Refusal>) {
        use Refusal::{Banned, Deleted, Expired, Superseded};
        match verdict {
            Ok(Insertion::Stored) => self.stored += 1,
            Ok(Insertion::Duplicate) => self.skip("stored already"),
            Ok(Insertion::Ephemeral) => self.skip("ephemeral"),
            Ok(_) => self.skip("a deletion that was carried out, and has no room"),
            Err(why @ (Superseded | Deleted | Expired | Banned)) => self.skip(&why.to_string()),
            Err(why) => self.lose(line, &why.to_string(), why),
        }
    }

    fn skip(&mut self, why: &str) {
        *self.others.entry(why.into()).or_default() += 1;
    }

    fn lose(&mut self, line: u64, why: &str, detail: impl std::fmt::Display) {
        self.skip(why);
        self.lost += 1;
        if self.lost <= NAMED_LINES {
            warn!("line {line}: {detail}");
        } else if self.lost == NAMED_LINES + 1 {
            warn!("from line {line} on, the lines that are lost are counted and not named");
        }
    }
}
