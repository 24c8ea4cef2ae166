//! A node's key, and its file.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;

use nostr_sansio::nostr::nips::nip19::ToBech32;
use nostr_sansio::{SecretKey, pasted};

use super::text::read_text;
use crate::clock::random_bytes;
use crate::files;

const MAX_FILE_BYTES: usize = 1_024;

pub(super) fn generate() -> SecretKey {
    SecretKey::from_slice(&random_bytes::<32>()).expect("all but one in 2¹²⁷ are keys")
}

pub(super) fn read_or_create(path: &Path) -> io::Result<SecretKey> {
    if !path.try_exists()? {
        create(path)?;
    }
    let text = read_text(path, MAX_FILE_BYTES)?.ok_or(ErrorKind::NotFound)?;
    // The parser's own error could quote a part of the secret.
    let invalid = || io::Error::new(ErrorKind::InvalidData, "expected one nsec, or 64 hex digits");
    let key = pasted::secret_key(&text).map_err(|_| invalid())?;
    // It may belong to another user, or be mounted read-only.
    if let Err(error) = files::close_to_others(path) {
        tracing::warn!("cannot close the key file {path:?} to other users: {error}");
    }
    Ok(key)
}

fn create(path: &Path) -> io::Result<()> {
    let text = generate().to_bech32().map_err(io::Error::other)? + "\n";
    match files::draft(path, &text)?.persist_noclobber(path) {
        // Another start was quicker, and its key counts.
        Err(failure) if failure.error.kind() == ErrorKind::AlreadyExists => {}
        result => drop(result?),
    }
    if cfg!(unix) {
        File::open(files::directory_of(path))?.sync_all()?;
    }
    Ok(())
}
