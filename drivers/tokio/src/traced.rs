//! A machine that records its inputs in a file, for the `step` debugger.

use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Deref;
use std::path::{Path, PathBuf};

use nostr_sansio::trace::{self, Traceable};
use nostr_sansio::{Instant, Machine, Now, Seed};

/// Why a [`Traced`] machine was not built.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TraceError {
    /// The machine refused its config, or the config cannot be recorded.
    #[error(transparent)]
    Config(Box<dyn std::error::Error + Send + Sync>),
    /// The file cannot be created or written.
    #[error("cannot write the trace {0:?}")]
    Write(PathBuf, #[source] io::Error),
}

/// An `M`, and the file that it is recorded in, if any. It derefs to the `M` for reading.
#[derive(Debug)]
pub struct Traced<M> {
    machine: M,
    /// Unbuffered, so that a process that is killed loses at most part of one line.
    file: Option<File>,
}

impl<M: Traceable> Traced<M> {
    /// Builds the machine. A file at `path` is overwritten.
    ///
    /// # Errors
    ///
    /// If the machine refuses the config, or the file cannot be written.
    pub fn new(config: M::Config, seed: Seed, path: Option<&Path>) -> Result<Self, TraceError> {
        let header =
            trace::header::<M>(&config, seed).map_err(|error| TraceError::Config(error.into()))?;
        let machine = M::build(config, seed).map_err(TraceError::Config)?;
        let start = |path: &Path| {
            let file = create_private(path)
                .and_then(|mut file| file.write_all(header.as_bytes()).map(|()| file));
            file.map_err(|error| TraceError::Write(path.into(), error))
        };
        Ok(Self { machine, file: path.map(start).transpose()? })
    }
}

impl<M: Traceable> Machine for Traced<M> {
    type Input = M::Input;
    type Action = M::Action;

    fn handle_input_into(&mut self, now: Now, input: M::Input, out: &mut Vec<M::Action>) {
        let Some(file) = &mut self.file else {
            return self.machine.handle_input_into(now, input, out);
        };
        let mut written = Ok(());
        let recorded = trace::record(&mut self.machine, now, input, out, |line| {
            if written.is_ok() {
                written = file.write_all(line.as_bytes());
            }
        });
        // A full disk ends the trace, not the service.
        if let Err(error) = written.and(recorded.map_err(io::Error::other)) {
            tracing::error!("the trace ends here: {error}");
            self.file = None;
        }
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.machine.next_deadline()
    }
}

impl<M> Deref for Traced<M> {
    type Target = M;

    fn deref(&self) -> &M {
        &self.machine
    }
}

/// Creates or empties a file that only its owner can read, since traces hold secrets.
///
/// # Errors
///
/// If the file cannot be opened, or its mode cannot be set.
pub fn create_private(path: &Path) -> io::Result<File> {
    let mut options = fs::OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let file = options.write(true).create(true).truncate(true).open(path)?;
    // A file that was there already has kept its mode. A pipe or device is not ours to change.
    #[cfg(unix)]
    if file.metadata()?.is_file() {
        file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
    }
    Ok(file)
}
