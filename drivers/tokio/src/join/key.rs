//! A node's key, and its file.

use std::fs::OpenOptions;
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use nostr_sansio::SecretKey;
use nostr_sansio::nostr::nips::nip19::ToBech32;

use super::text::read_text;
use crate::clock::random_bytes;

const MAX_FILE_BYTES: usize = 1_024;

pub(super) fn generate() -> SecretKey {
    SecretKey::from_slice(&random_bytes::<32>()).expect("all but one in 2¹²⁷ are keys")
}

pub(super) fn read_or_create(path: &Path) -> io::Result<SecretKey> {
    let Some(text) = read_text(path, MAX_FILE_BYTES)? else { return create(path) };
    // The parser's own error could quote a part of the secret.
    let invalid = || io::Error::new(ErrorKind::InvalidData, "expected one nsec, or 64 hex digits");
    let key = SecretKey::parse(text.trim()).map_err(|_| invalid())?;
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&path.metadata()?) & 0o044 != 0 {
        tracing::warn!("other users can read the key file {path:?}");
    }
    Ok(key)
}

fn create(path: &Path) -> io::Result<SecretKey> {
    let (key, mut options) = (generate(), OpenOptions::new());
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let mut file = options.write(true).create_new(true).open(path)?;
    file.write_all((key.to_bech32().map_err(io::Error::other)? + "\n").as_bytes())?;
    file.sync_all()?;
    Ok(key)
}
