//! What an operator does with a database: backups, exports, imports and deletions.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::PoisonError;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::Duration;

use nostr_sansio::database::{Archive, DeleteFilter};
use nostr_sansio::filter::Mark;
use nostr_sansio::store::backend::{Record, Tables};
use nostr_sansio::store::{Insertion, Refusal};
use nostr_sansio::{Filter, VerifiedEvent};

use crate::database::{Database, insert_some};
use crate::directory::{
    DRAFT, Directory, EVENTS, EVENTS_LOCK, OLD_EVENTS, fill_lock_file, open_private,
};
use crate::disk::{Disk, READ_ONLY};
use crate::error::Cause;
use crate::shared::Shared;
use crate::words;

const PROGRESS_EVERY: Duration = Duration::from_millis(250);

impl Disk {
    /// Copies the database as it is at one moment into another directory, and leaves out its free pages.
    /// Writing goes on meanwhile. The copy has the outbox and the bans, and appears whole or not at all.
    /// `progress` is told how many bytes it has so far.
    ///
    /// # Errors
    ///
    /// If that directory holds a database already, or cannot be written.
    pub fn backup(&self, to: impl AsRef<Path>, progress: impl FnMut(u64)) -> Result<(), Cause> {
        let to = to.as_ref();
        if to.join(EVENTS).try_exists()? || to.join(OLD_EVENTS).try_exists()? {
            let why = "the directory holds a database already";
            return Err(io::Error::new(io::ErrorKind::AlreadyExists, why).into());
        }
        let directory = Directory::claim(to)?;
        let draft = directory.path().join(DRAFT);
        // Otherwise the first to read the copy would own this, and might lock out its owner.
        fill_lock_file(&directory.path().join(EVENTS_LOCK))?;
        let copied = copy(&self.shared.database, &draft, progress);
        let copied = copied.and_then(|()| Ok(directory.adopt_draft()?));
        _ = fs::remove_file(draft);
        copied
    }

    fn writable(&self) -> Result<&Directory, Cause> {
        self.directory.as_ref().ok_or_else(|| io::Error::other(READ_ONLY).into())
    }
}

fn copy(database: &Database, to: &Path, mut progress: impl FnMut(u64)) -> Result<(), Cause> {
    let file = open_private(to)?;
    let length = |file: &File| file.metadata().map_or(0, |file| file.len());
    let (sender, outcome) = channel();
    thread::scope(|scope| {
        scope.spawn(|| { sender }.send(database.copy_to(&file)));
        loop {
            let waited = outcome.recv_timeout(PROGRESS_EVERY);
            progress(length(&file));
            match waited {
                Ok(result) => return result,
                Err(RecvTimeoutError::Timeout) => {}
                Err(error) => return Err(io::Error::other(error).into()),
            }
        }
    })?;
    Ok(file.sync_all()?)
}

impl Archive for Disk {
    type Error = Cause;

    fn export(&self, filter: &Filter, mut visit: impl FnMut(&Record) -> bool) -> Result<(), Cause> {
        let Shared { database, rules, .. } = &*self.shared;
        let mut matches = rules.matches(filter);
        let has_met_damage = database.read(|tables| {
            while matches.next(tables)?.is_some_and(|record| visit(&record)) {}
            Ok(tables.has_met_damage())
        })?;
        if has_met_damage {
            return Err(io::Error::other("damaged events were passed over").into());
        }
        Ok(())
    }

    fn import(
        &self,
        events: &[(VerifiedEvent, Mark)],
    ) -> Result<Vec<Result<Insertion, Refusal>>, Cause> {
        self.writable()?;
        let Shared { database, rules, clock, indexing, .. } = &*self.shared;
        let alone = indexing.lock().unwrap_or_else(PoisonError::into_inner);
        let mut verdicts = Vec::new();
        while verdicts.len() < events.len() {
            let rest = || events[verdicts.len()..].iter().map(|(event, mark)| (event, *mark));
            let more = database.write(|tables| insert_some(tables, rules, clock(), rest()))?;
            verdicts.extend(more);
        }
        drop(alone);
        words::index_pending(&self.shared)?;
        Ok(verdicts)
    }

    fn delete(&self, filter: &DeleteFilter, mut progress: impl FnMut(usize)) -> Result<(), Cause> {
        let Shared { database, rules, indexing, .. } = &*self.shared;
        let _alone = indexing.lock().unwrap_or_else(PoisonError::into_inner);
        // The disk may be full, which is a likely reason to delete.
        let directory = self.writable()?;
        directory.release_reserve()?;
        let mut reported = 0;
        database.repeat((rules.matches(filter.as_filter()), 0), |tables, (matches, removed)| {
            let Some(id) = rules.remove_next(tables, matches)? else { return Ok(false) };
            tables.set_outbox(&id, None)?;
            *removed += 1;
            // A transaction that fails is tried again.
            if *removed > reported {
                reported = *removed;
                progress(1);
            }
            Ok(true)
        })?;
        // Only a later removal on a full disk needs it.
        _ = directory.fill_reserve();
        Ok(())
    }
}
