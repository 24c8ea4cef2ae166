//! Prints messages as JSON Lines, and keeps in a file which ones it has printed.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::Context;
use nostr_sansio::nostr::event::UnsignedEvent;

/// Its file is a line with the format's version, and then the 32 bytes of each message's ID.
#[derive(Debug)]
pub struct Printer {
    file: File,
    printed: HashSet<[u8; 32]>,
}

const HEADER: &[u8] = b"printed 1\n";

impl Printer {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        Self::read(path).with_context(|| format!("cannot use {path:?}"))
    }

    fn read(path: &Path) -> anyhow::Result<Self> {
        let mut options = File::options();
        // An ID confirms a guess at what its message says.
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let mut file = options.create(true).read(true).append(true).open(path)?;
        let mut bytes = Vec::new();
        if file.read_to_end(&mut bytes)? == 0 {
            file.write_all(HEADER)?;
            bytes.extend(HEADER);
        }
        let (ids, torn) = bytes.strip_prefix(HEADER).context("its format is unknown")?.as_chunks();
        file.set_len((bytes.len() - torn.len()) as u64)?;
        Ok(Self { file, printed: ids.iter().copied().collect() })
    }

    /// A sender may wrap one message several times, and may claim any ID for it.
    pub fn print_once(&mut self, mut message: UnsignedEvent) -> anyhow::Result<()> {
        message.id = None;
        let id = message.id().to_bytes();
        if self.printed.insert(id) {
            writeln!(io::stdout(), "{}", message.as_json()).context("cannot print")?;
            self.file.write_all(&id).context("cannot record what was printed")?;
        }
        Ok(())
    }
}
