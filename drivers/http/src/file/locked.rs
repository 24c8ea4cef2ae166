//! A file that only this process writes, and that a crash never leaves half made.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::mem;
use std::path::{Path, PathBuf};

use nostr_sansio::replay::{LogWrite, SeenLog};

use super::FileErrorKind;
use super::handle::Handle;

/// Backups by hard link, and NFS, keep a name for every file that is replaced.
const MAX_FORMER_FILES: usize = 8;

pub(super) struct LockedFile {
    /// The path that was given, which is where the next start will look.
    name: PathBuf,
    current: Handle,
    /// What the last write left, if that succeeded.
    length: Option<u64>,
    /// Earlier files that a hard link or a move has kept. Their locks keep a second process out.
    former: Vec<Handle>,
}

impl LockedFile {
    pub(super) fn lock(path: &Path) -> Result<Self, FileErrorKind> {
        let name = std::path::absolute(path)?;
        Ok(Self { current: Handle::lock(&name)?, name, length: None, former: Vec::new() })
    }

    pub(super) fn path(&self) -> &Path {
        &self.name
    }

    /// Its bytes, unless it was missing.
    pub(super) fn read(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        self.current.file.rewind()?;
        self.current.file.read_to_end(&mut bytes)?;
        Ok(if self.current.is_placeholder { None } else { Some(bytes) })
    }

    /// Whether the path still leads to this file, and nothing else has cut or extended it.
    pub(super) fn is_intact(&self) -> bool {
        let has_length = |length| self.current.file.metadata().is_ok_and(|it| it.len() == length);
        self.current.is_at(&self.name) && self.length.is_some_and(has_length)
    }

    /// Locks whatever the path leads to now.
    pub(super) fn retake(&mut self) -> Result<(), FileErrorKind> {
        self.length = None;
        if !self.current.is_at(&self.name) {
            // One that was moved back would be locked against us.
            self.former.retain(|former| former.has_name() && !former.is_at(&self.name));
            let found = Handle::lock(&self.name)?;
            self.former.push(mem::replace(&mut self.current, found));
        }
        Ok(())
    }

    /// Writes what the log has for it.
    pub(super) fn catch_up(&mut self, log: &mut SeenLog) -> io::Result<()> {
        let length = match log.next_write() {
            Some(LogWrite::Append { offset, records, header }) => {
                self.append(offset, &records, &header).map(|()| offset + records.len() as u64)
            }
            Some(LogWrite::Replace(bytes)) => self.replace(&bytes).map(|()| bytes.len() as u64),
            None => return Ok(()),
        };
        self.length = length.as_ref().ok().copied();
        length.map(drop).inspect_err(|_| log.write_failed())
    }

    fn append(&mut self, offset: u64, records: &[u8], header: &[u8]) -> io::Result<()> {
        let file = &mut self.current.file;
        file.seek(SeekFrom::Start(offset))?;
        file.write_all(records)?;
        file.sync_data()?;
        file.rewind()?;
        file.write_all(header)
    }

    fn replace(&mut self, bytes: &[u8]) -> io::Result<()> {
        let mut draft = self.current.path.clone().into_os_string();
        draft.push(".new");
        // One that a crash left behind.
        _ = fs::remove_file(&draft);
        let mut next = self.current.successor(draft.as_ref())?;
        let placed = (next.file.write_all(bytes))
            .and_then(|()| next.file.sync_all())
            .and_then(|()| fs::rename(&draft, &next.path));
        if let Err(error) = placed {
            _ = fs::remove_file(&draft);
            return Err(error);
        }
        self.former.push(mem::replace(&mut self.current, next));
        // The new name is safe from a power cut only once its directory is synced.
        if cfg!(unix) {
            File::open(self.current.path.parent().expect("it is an absolute path"))?.sync_all()?;
        }
        self.empty_former()
    }

    /// They would look whole to a later start, and yet lack every token from now on.
    fn empty_former(&mut self) -> io::Result<()> {
        self.former.retain(Handle::has_name);
        for Handle { file, .. } in &self.former {
            file.set_len(0)?;
            file.sync_all()?;
        }
        self.former.drain(..self.former.len().saturating_sub(MAX_FORMER_FILES));
        Ok(())
    }
}
