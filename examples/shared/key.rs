//! A user's secret key, in a file.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, anyhow};
use encoding_rs_io::DecodeReaderBytesBuilder;
use nostr_sansio::{SecretKey, pasted};

const MAX_FILE_BYTES: u64 = 1_024;

/// Reads one nsec, or 64 hex digits.
pub fn read_secret_key(path: &Path) -> anyhow::Result<SecretKey> {
    let read = |file: File| {
        io::read_to_string(DecodeReaderBytesBuilder::new().build(file.take(MAX_FILE_BYTES)))
    };
    let text = File::open(path).and_then(read).with_context(|| format!("cannot read {path:?}"))?;
    pasted::secret_key(&text).map_err(|error| anyhow!("{path:?} is {error}"))
}
