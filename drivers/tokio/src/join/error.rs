//! Why joining did not start.

use std::io;
use std::path::PathBuf;

use nostr_sansio::membership::ContactError;
use nostr_sansio::{ConfigError, Excerpt};

/// Why a node cannot begin to join. That nobody answers is no error: it goes on trying.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum JoinError {
    /// A setting is out of range.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// What to join through is not `npub1…@host:port`.
    #[error("cannot join")]
    Contact(#[from] ContactError),
    /// A site whose pages are to be allowed is neither `*` nor an HTTP URL.
    #[error("cannot allow the origin `{0}`: expected one such as https://app.example.com, or *")]
    Origin(Excerpt),
    /// An address to advertise cannot be looked up.
    #[error("cannot look up `{0}`")]
    Lookup(Excerpt, #[source] io::Error),
    /// The address to listen on cannot be resolved or bound.
    #[error("cannot listen on {0:?}")]
    Listen(String, #[source] io::Error),
    /// There is an address to advertise, and none to listen on.
    #[error("cannot advertise an address without listening for mesh peers")]
    NotListening,
    /// mDNS cannot be started.
    #[cfg(feature = "lan")]
    #[error("cannot look for neighbours on the LAN")]
    Lan(#[source] io::Error),
    /// The key file cannot be read or created, or holds no key. It is left as it was.
    #[error("cannot use the key file {0:?}")]
    KeyFile(PathBuf, #[source] io::Error),
    /// The address book cannot be read or written, is a key file or too large, or is a later release's.
    /// It is left as it was. A damaged book is no error.
    #[error("cannot use the address book {0:?}")]
    BookFile(PathBuf, #[source] io::Error),
}
