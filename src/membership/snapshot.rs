//! The address book as a file.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use core::net::SocketAddr;

use nostr::key::PublicKey;
use serde::{Deserialize, Serialize};

use super::address::Contact;
use crate::error::Excerpt;
use crate::filter::Shards;

const FORMAT: &str = "nostr-sansio-peers";
const VERSION: u32 = 1;

/// The addresses that a node knows, to be kept across a restart. It holds no secret.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    /// Nodes that it has reached.
    pub(super) tried: Vec<Contact>,
    /// What it was told, oldest first.
    pub(super) answers: Vec<Answer>,
    /// What the carriers among them carry.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) shards: BTreeMap<PublicKey, Shards>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Answer {
    pub(super) source: SocketAddr,
    pub(super) contacts: Vec<Contact>,
}

/// Why some bytes are not a [`Snapshot`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SnapshotError {
    /// It is longer than [`Snapshot::MAX_BYTES`].
    #[error("too large for an address book")]
    TooLarge,
    /// It is damaged, or is some other file.
    #[error("not an address book: {0}")]
    Malformed(Excerpt),
    /// A later release wrote it.
    #[error("the address book has version {0}, and this release reads version {VERSION}")]
    Version(u32),
}

#[derive(Serialize, Deserialize)]
struct Header {
    format: String,
    version: u32,
}

impl Snapshot {
    /// The longest JSON that is read. A full book is about half of it.
    pub const MAX_BYTES: usize = 1 << 20;

    /// The book as JSON, with the format's name and version.
    pub fn encode(&self) -> String {
        #[derive(Serialize)]
        struct File<'a> {
            #[serde(flatten)]
            header: Header,
            #[serde(flatten)]
            book: &'a Snapshot,
        }
        let file = File { header: Header { format: FORMAT.into(), version: VERSION }, book: self };
        serde_json::to_string_pretty(&file).expect("a book is plain data") + "\n"
    }

    /// Reads what [`encode`](Self::encode) wrote.
    ///
    /// # Errors
    ///
    /// If it is too long, damaged, or of another version.
    pub fn decode(json: impl AsRef<[u8]>) -> Result<Self, SnapshotError> {
        let json = json.as_ref();
        if json.len() > Self::MAX_BYTES {
            return Err(SnapshotError::TooLarge);
        }
        let malformed = |error| SnapshotError::Malformed(Excerpt::new(error));
        let Header { format, version } = serde_json::from_slice(json).map_err(malformed)?;
        if format != FORMAT {
            return Err(SnapshotError::Malformed(Excerpt::new("it names another format")));
        }
        if version != VERSION {
            return Err(SnapshotError::Version(version));
        }
        serde_json::from_slice(json).map_err(malformed)
    }

    /// Every contact in it, some more than once.
    pub fn contacts(&self) -> impl Iterator<Item = &Contact> {
        self.tried.iter().chain(self.answers.iter().flat_map(|answer| &answer.contacts))
    }
}
