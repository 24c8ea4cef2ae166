//! The LMDB file: making it, mapping it, and transactions on it.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::sync::{PoisonError, RwLock};

use heed::{CompactionOption, Env, EnvFlags, EnvOpenOptions, MdbError, WithoutTls};
use nostr_sansio::filter::Mark;
use nostr_sansio::store::backend::{Record, RecordCodec, Rules};
use nostr_sansio::store::{Insertion, Refusal};
use nostr_sansio::{Seed, Timestamp, VerifiedEvent};

use crate::directory::{DRAFT, DRAFT_LOCK, Directory, EVENTS, EVENTS_LOCK, fill_lock_file};
use crate::error::{Cause, storage};
use crate::length;
use crate::tables::{MAX_CHANGES, Reading, Schema, Table, View, WORDS, Writing};

pub(crate) const FORMAT: u32 = 2;
const TABLES: [&str; 4] = ["meta", "records", "dates", "index"];
/// Maps are whole multiples of this, and so of any size of page.
const MAP_STEP: u64 = 64 << 20;

#[derive(Debug)]
pub(crate) struct Database {
    path: PathBuf,
    flags: EnvFlags,
    seed: Seed,
    /// Each transaction holds the lock for reading, since the map cannot move under one. `None` if
    /// the file could not be mapped again.
    map: RwLock<Option<Map>>,
}

#[derive(Debug)]
struct Map {
    env: Env<WithoutTls>,
    schema: Schema,
    seed: Seed,
}

impl Database {
    pub(crate) fn open(directory: &Directory) -> Result<Self, Cause> {
        if !directory.path().join(EVENTS).try_exists()? {
            create(directory)?;
            tracing::info!("made a new database in {:?}", directory.path());
        }
        Self::open_with(directory.path(), EnvFlags::empty())
    }

    pub(crate) fn open_read_only(directory: &Path) -> Result<Self, Cause> {
        Self::open_with(&directory.canonicalize()?, EnvFlags::READ_ONLY)
    }

    fn open_with(directory: &Path, flags: EnvFlags) -> Result<Self, Cause> {
        let path = directory.join(EVENTS);
        length::check(&path)?;
        match fill_lock_file(&directory.join(EVENTS_LOCK)) {
            // LMDB reads there without one.
            Err(error) if error.kind() == io::ErrorKind::ReadOnlyFilesystem => {}
            result => result?,
        }
        let map = Map::open(&path, flags, room_to_grow(fs::metadata(&path)?.len()))?;
        // A process that was killed while it read would keep old pages from being used again.
        map.env.clear_stale_readers().map_err(storage)?;
        Ok(Self { path, flags, seed: map.seed, map: Some(map).into() })
    }

    /// The secret that was drawn when the file was made.
    pub(crate) fn seed(&self) -> Seed {
        self.seed
    }

    pub(crate) fn read<T>(
        &self,
        mut read: impl FnMut(&Reading<'_>) -> heed::Result<T>,
    ) -> Result<T, Cause> {
        self.with_map(|map| read(&View::new(&map.env.read_txn()?, map.schema)))
    }

    pub(crate) fn for_each_record(&self, mut visit: impl FnMut(Record)) -> Result<(), Cause> {
        let mut place = Vec::new();
        self.read(|tables| {
            while let Some((next, record)) = tables.record_after(&place)? {
                visit(record);
                place = next;
            }
            Ok(())
        })
    }

    /// Writes a compact copy over what the file holds.
    pub(crate) fn copy_to(&self, file: &File) -> Result<(), Cause> {
        let mut file = file.try_clone()?;
        self.with_map(|map| {
            file.set_len(0)?;
            file.rewind()?;
            map.env.copy_to_file(&mut file, CompactionOption::Enabled)
        })
    }

    /// Returns once the changes are synced. If the map fills up, `write` is run again.
    pub(crate) fn write<T>(
        &self,
        mut write: impl FnMut(&mut Writing<'_>) -> heed::Result<T>,
    ) -> Result<T, Cause> {
        self.with_map(|map| {
            let mut tables = View::new(map.env.write_txn()?, map.schema);
            let result = write(&mut tables)?;
            tables.commit().map(|()| result)
        })
    }

    /// Takes steps until one has nothing to do. Each may move `place` on.
    ///
    /// A transaction needs room for a copy of each page that it changes. So the first is of one
    /// step, and they grow while they succeed: on a full disk, each uses what earlier ones freed.
    pub(crate) fn repeat<P: Clone>(
        &self,
        mut place: P,
        mut step: impl FnMut(&mut Writing<'_>, &mut P) -> heed::Result<bool>,
    ) -> Result<(), Cause> {
        let (mut max_changes, mut has_failed) = (1, false);
        loop {
            let committed = self.write(|tables| {
                let mut place = place.clone();
                while tables.changes() < max_changes {
                    if !step(tables, &mut place)? {
                        return Ok(None);
                    }
                }
                Ok(Some(place))
            });
            match committed {
                Ok(None) => return Ok(()),
                Ok(Some(next)) => {
                    (place, has_failed) = (next, false);
                    max_changes = MAX_CHANGES.min(max_changes * 2);
                }
                Err(error) if has_failed => return Err(error),
                Err(_) => {
                    // What the last commit freed can be used only after one more.
                    self.write(|tables| tables.set_meta("format", &FORMAT.to_be_bytes()))?;
                    (max_changes, has_failed) = (1, true);
                }
            }
        }
    }

    fn with_map<T>(&self, mut transact: impl FnMut(&Map) -> heed::Result<T>) -> Result<T, Cause> {
        loop {
            let guard = self.map.read().unwrap_or_else(PoisonError::into_inner);
            let too_small = match guard.as_ref().map(|map| (map, transact(map))) {
                // The second is the work of another process.
                Some((map, Err(heed::Error::Mdb(MdbError::MapFull | MdbError::MapResized)))) => {
                    map.env.info().map_size as u64
                }
                Some((_, result)) => return result.map_err(storage),
                None => 0,
            };
            drop(guard);
            self.grow(too_small)?;
        }
    }

    /// Opens the file again, since LMDB cannot be used at all after it has failed to resize a map.
    fn grow(&self, too_small: u64) -> Result<(), Cause> {
        let mut map = self.map.write().unwrap_or_else(PoisonError::into_inner);
        let file_bytes = fs::metadata(&self.path)?.len();
        *map = None;
        let grown = Map::open(&self.path, self.flags, room_to_grow(too_small.max(file_bytes)));
        // Out of address space, what is stored can still be read.
        let kept = |_: &Cause| *map = Map::open(&self.path, self.flags, file_bytes).ok();
        *map = Some(grown.inspect_err(kept)?);
        Ok(())
    }
}

/// Inserts as many of the first events as one transaction should hold, and at least one.
pub(crate) fn insert_some<'a>(
    tables: &mut Writing<'_>,
    rules: &Rules,
    now: Timestamp,
    events: impl IntoIterator<Item = (&'a VerifiedEvent, Mark)>,
) -> heed::Result<Vec<Result<Insertion, Refusal>>> {
    let mut verdicts = Vec::new();
    for (event, mark) in events {
        verdicts.push(rules.insert(tables, now, event.clone(), mark)?);
        if tables.is_full() {
            break;
        }
    }
    Ok(verdicts)
}

/// The map follows the file's size, so that a limit on address space is not met at the start.
fn room_to_grow(bytes: u64) -> u64 {
    bytes + (bytes / 2).max(MAP_STEP)
}

/// The size of a map that holds this many bytes.
pub(crate) fn map_size(bytes: u64) -> io::Result<usize> {
    usize::try_from(bytes.next_multiple_of(MAP_STEP))
        .map_err(|_| io::ErrorKind::FileTooLarge.into())
}

impl Map {
    fn open(path: &Path, flags: EnvFlags, bytes: u64) -> Result<Self, Cause> {
        let env = open_env(path, flags, bytes)?;
        let txn = env.read_txn().map_err(storage)?;
        let not_ours = || io::Error::other(format!("`{EVENTS}` is not an event store"));
        let table = |name| -> Result<Table, Cause> {
            Ok(env.open_database(&txn, Some(name)).map_err(storage)?.ok_or_else(not_ours)?)
        };
        let meta = table(TABLES[0])?;
        let get =
            |name: &[u8]| meta.get(&txn, name).map(Option::unwrap_or_default).map_err(storage);
        // The format is read alone, because another may have any other tables.
        let format = u32::from_be_bytes(get(b"format")?.try_into().map_err(|_| not_ours())?);
        if !(1..=FORMAT).contains(&format) {
            return Err(Cause::UnknownFormat(format));
        }
        let seed = Seed::new(get(b"seed")?.try_into().map_err(|_| not_ours())?);
        let [_, records, dates, index] = TABLES.map(table);
        let codec = RecordCodec::new(seed);
        let schema = Schema { meta, records: records?, dates: dates?, index: index?, codec };
        // The tables stay open only if the transaction that opened them is committed.
        txn.commit().map_err(storage)?;
        Ok(Self { env, schema, seed })
    }
}

/// Makes the file under another name, so that a crash or a full disk leaves no half of one.
fn create(directory: &Directory) -> Result<(), Cause> {
    let (draft, lock) = (directory.path().join(DRAFT), directory.path().join(DRAFT_LOCK));
    let discard = || {
        _ = fs::remove_file(&draft);
        _ = fs::remove_file(&lock);
    };
    discard();
    let made = write_empty(&draft, &lock).and_then(|()| Ok(directory.adopt_draft()?));
    discard();
    made
}

fn write_empty(path: &Path, lock: &Path) -> Result<(), Cause> {
    fill_lock_file(lock)?;
    let mut seed = [0; 32];
    getrandom::fill(&mut seed).map_err(io::Error::from)?;
    let env = open_env(path, EnvFlags::empty(), MAP_STEP)?;
    let fill = || {
        let mut txn = env.write_txn()?;
        let [meta, others @ ..] = TABLES.map(|name| env.create_database(&mut txn, Some(name)));
        others.into_iter().try_for_each(|table| table.map(drop))?;
        let meta: Table = meta?;
        meta.put(&mut txn, b"format", &FORMAT.to_be_bytes())?;
        meta.put(&mut txn, b"seed", &seed)?;
        meta.put(&mut txn, WORDS.as_bytes(), &[])?;
        txn.commit()
    };
    fill().map_err(storage)
}

#[expect(unsafe_code, reason = "LMDB maps its file into memory")]
fn open_env(path: &Path, flags: EnvFlags, bytes: u64) -> Result<Env<WithoutTls>, Cause> {
    let mut options = EnvOpenOptions::new().read_txn_without_tls();
    options.map_size(map_size(bytes)?).max_dbs(TABLES.len() as u32);
    // SAFETY: The flags only name the files or forbid writing, and leave locking and syncing on.
    // Nothing but LMDB changes the file, and `heed` refuses to open it twice in one process.
    unsafe { options.flags(flags | EnvFlags::NO_SUB_DIR).open(path) }.map_err(storage)
}
