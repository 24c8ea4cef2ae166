//! Keeps the address book in a file.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use nostr_sansio::membership::{Snapshot, SnapshotError};

use super::text::read_text;
use crate::files;

#[derive(Clone, Debug)]
pub(super) struct BookFile {
    path: PathBuf,
    /// What the file holds. The lock also keeps two writes apart.
    saved: Arc<Mutex<Snapshot>>,
}

impl BookFile {
    /// Reads the book, and writes it back, so that a file which cannot be kept is an error now.
    pub(super) fn open(path: &Path) -> io::Result<(Self, Snapshot)> {
        // Renaming would put a plain file in the place of a link or a device.
        let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
        if path.exists() && !path.is_file() {
            return Err(io::Error::new(ErrorKind::InvalidInput, "not a regular file"));
        }
        let book = match read(&path) {
            Err(damage) if damage.kind() == ErrorKind::InvalidData => {
                let aside = set_aside(&path)?;
                tracing::warn!(
                    "the address book {path:?} is damaged, and is set aside as {aside:?}: {damage}"
                );
                Snapshot::default()
            }
            book => book?,
        };
        match replace(&path, &book) {
            // The book is whole, and a full disk must not keep the node from starting.
            Err(error) if error.kind() == ErrorKind::StorageFull && path.exists() => {
                files::close_to_others(&path)?;
            }
            result => result?,
        }
        Ok((Self { path, saved: Arc::new(Mutex::new(book.clone())) }, book))
    }

    /// It blocks. A failure is logged, and the next change tries again.
    pub(super) fn save(&self, book: Snapshot) {
        let mut saved = self.saved.lock().unwrap_or_else(PoisonError::into_inner);
        if *saved != book {
            match replace(&self.path, &book) {
                Ok(()) => *saved = book,
                Err(error) => {
                    tracing::warn!("cannot write the address book {:?}: {error}", self.path)
                }
            }
        }
    }
}

/// Damage is `InvalidData`. A key, a large file and a later release's book are whole, and in use elsewhere.
fn read(path: &Path) -> io::Result<Snapshot> {
    let text = read_text(path, Snapshot::MAX_BYTES)?.unwrap_or_default();
    if text.trim().is_empty() {
        return Ok(Snapshot::default());
    }
    if nostr_sansio::pasted::secret_key(&text).is_ok() {
        return Err(io::Error::new(ErrorKind::InvalidInput, "not an address book, but a key"));
    }
    Snapshot::decode(text).map_err(|error| match error {
        SnapshotError::Malformed(_) => io::Error::new(ErrorKind::InvalidData, error),
        _ => io::Error::new(ErrorKind::Unsupported, error),
    })
}

/// The new name is one that no other file has, so an earlier damaged book stays too.
fn set_aside(path: &Path) -> io::Result<PathBuf> {
    let mut prefix = path.file_name().unwrap_or_default().to_owned();
    prefix.push(".damaged-");
    let aside = tempfile::Builder::new().prefix(&prefix).tempfile_in(files::directory_of(path))?;
    let aside = aside.into_temp_path().keep()?;
    fs::rename(path, &aside).inspect_err(|_| _ = fs::remove_file(&aside))?;
    Ok(aside)
}

/// A crash leaves either the old book or the new one.
fn replace(path: &Path, book: &Snapshot) -> io::Result<()> {
    files::draft(path, &book.encode())?.persist(path)?;
    Ok(())
}
