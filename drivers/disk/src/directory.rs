//! The files of a database's directory: their names, who may read them, and who may write.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use fs4::{FileExt, TryLockError};

use crate::error::Cause;

pub(crate) const EVENTS: &str = "events.mdb";
pub(crate) const EVENTS_LOCK: &str = "events.mdb-lock";
/// A new database, until it is whole.
pub(crate) const DRAFT: &str = "events.new";
pub(crate) const DRAFT_LOCK: &str = "events.new-lock";
/// Where `nostr-lmdb` keeps its events.
pub(crate) const OLD_EVENTS: &str = "data.mdb";
pub(crate) const OLD_LOCK: &str = "lock.mdb";
const WRITER_LOCK: &str = "writer.lock";
const RESERVE: &str = "reserve";
const FILES: [&str; 8] =
    [EVENTS, EVENTS_LOCK, DRAFT, DRAFT_LOCK, OLD_EVENTS, OLD_LOCK, WRITER_LOCK, RESERVE];

/// What LMDB needs for its default of 126 readers.
const LOCK_FILE_BYTES: u64 = 8_192;
const RESERVE_BYTES: u64 = 2 << 20;

/// A directory that no other writer has, until this is dropped or the process ends.
#[derive(Debug)]
pub(crate) struct Directory {
    path: PathBuf,
    lock: File,
}

impl Directory {
    /// Makes the directory if need be, and closes what it holds to other users.
    pub(crate) fn claim(path: &Path) -> Result<Self, Cause> {
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(path)?;
        let path = path.canonicalize()?;
        let lock = open_private(&path.join(WRITER_LOCK))?;
        match FileExt::try_lock(&lock) {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(Cause::InUse),
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
        let directory = Self { path, lock };
        directory.make_private()?;
        Ok(directory)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Makes the draft the database, durably.
    pub(crate) fn adopt_draft(&self) -> io::Result<()> {
        fs::rename(self.path.join(DRAFT), self.path.join(EVENTS))?;
        if cfg!(unix) { File::open(&self.path)?.sync_all() } else { Ok(()) }
    }

    /// Fails if another process has the database open, as an earlier release may without taking the
    /// writer's lock. This process must not have it open, or it would lose its own locks.
    pub(crate) fn require_no_other_user(&self) -> Result<(), Cause> {
        // LMDB holds a shared lock on this file for as long as it is open.
        #[cfg(unix)]
        {
            use rustix::fs::{FlockOperation, fcntl_lock};
            use rustix::io::Errno;
            let file = open_private(&self.path.join(EVENTS_LOCK))?;
            match fcntl_lock(file, FlockOperation::NonBlockingLockExclusive) {
                Err(Errno::AGAIN | Errno::ACCESS) => return Err(Cause::InUse),
                result => result.map_err(io::Error::from)?,
            }
        }
        Ok(())
    }

    /// Sets room aside, since LMDB needs some even to remove events. It takes no more than half of
    /// what is free.
    pub(crate) fn fill_reserve(&self) -> io::Result<()> {
        let reserve = open_private(&self.path.join(RESERVE))?;
        let held = reserve.metadata()?.len();
        let wanted = RESERVE_BYTES.min(held.midpoint(fs4::available_space(&self.path)?));
        if wanted > held { FileExt::allocate(&reserve, wanted) } else { Ok(()) }
    }

    pub(crate) fn release_reserve(&self) -> io::Result<()> {
        let reserve = open_private(&self.path.join(RESERVE))?;
        reserve.set_len(0)?;
        // Some file systems give the blocks back only then.
        reserve.sync_all()
    }

    fn make_private(&self) -> io::Result<()> {
        let mut holds_other_files = false;
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            if FILES.iter().any(|name| entry.file_name() == *name) {
                close_to_others(&entry.path())?;
            } else {
                holds_other_files = true;
            }
        }
        // Then it may be a home or `/tmp`, whose mode is not ours to change.
        if holds_other_files { Ok(()) } else { close_to_others(&self.path) }
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        // Closing is not enough while a child that is being spawned has a copy of the descriptor.
        _ = FileExt::unlock(&self.lock);
    }
}

/// LMDB would map its lock file with no blocks behind it, and on a full disk die of a bus error.
pub(crate) fn fill_lock_file(path: &Path) -> io::Result<()> {
    // A whole one is not opened: to close it would drop this process's locks on it.
    let held = fs::metadata(path).map_or(0, |file| file.len());
    if held < LOCK_FILE_BYTES {
        // It appends, since another process may have mapped the file by now.
        let mut file = private().append(true).open(path)?;
        file.write_all(&vec![0; (LOCK_FILE_BYTES - held) as usize])?;
    }
    Ok(())
}

/// Opens or makes a file, and leaves what it holds.
pub(crate) fn open_private(path: &Path) -> io::Result<File> {
    private().write(true).open(path)
}

fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.create(true).truncate(false);
    options
}

#[cfg(unix)]
fn close_to_others(path: &Path) -> io::Result<()> {
    use std::os::unix::fs::PermissionsExt;
    let mode = fs::metadata(path)?.permissions().mode();
    if mode & 0o077 != 0
        && let Err(error) = fs::set_permissions(path, PermissionsExt::from_mode(mode & !0o077))
    {
        // It belongs to another user, or its file system has no modes.
        tracing::warn!("cannot close {path:?} to other users: {error}");
    }
    Ok(())
}

#[cfg(not(unix))]
fn close_to_others(_: &Path) -> io::Result<()> {
    Ok(())
}
