//! The [event store](nostr_sansio::store) on disk, as a source for any provider or router.
//!
//! The rules and the query planner are those of the store in memory, run over LMDB. A [`Disk`]
//! takes the router's actions for a source without blocking, and answers from two threads of its
//! own, so it needs no particular runtime.
//!
//! ```
//! use nostr_sansio::provider::{self, Provider};
//! use nostr_sansio::{Filter, Machine, Now, RequestId, Seed, SourceId, router};
//! use nostr_sansio_disk::{Config, Disk};
//!
//! # let (directory, seed) = (tempfile::tempdir()?, Seed::insecure(1));
//! # let now = Now::new(Default::default(), std::time::UNIX_EPOCH.elapsed()?);
//! let mut disk = Disk::open(&directory, Config::default().with_max_bytes(10 << 30))?;
//! let (answers, answered) = std::sync::mpsc::channel();
//! disk.start(move |answer| _ = answers.send(answer));
//!
//! let config = provider::Config::default().with_source(Disk::route(SourceId(2)));
//! let mut provider = Provider::new(config, seed)?;
//!
//! let query = router::Query::new([Filter::new().limit(20)]);
//! let mut input = provider::Input::Query { request: RequestId(1), query };
//! let report = 'query: loop {
//!     for action in provider.handle_input(now, input) {
//!         match action {
//!             provider::Action::Source(request) => disk.ask(request),
//!             provider::Action::QueryDone { report, .. } => break 'query report,
//!             _ => {}
//!         }
//!     }
//!     input = provider::Input::Source(answered.recv()?);
//! };
//! assert!(report.is_complete());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Writing
//!
//! A directory has one writer at a time, and other processes may [read](Disk::open_read_only) beside it.
//!
//! One thread writes. Events that wait together share a commit, and each is answered once that is synced, so
//! an acknowledged event survives a crash. A transaction ends after 8,192 changes, or with the event that
//! passes them, which bounds the memory that it holds. If a commit fails, as on a full disk, the waiting
//! publishes fail and what is stored can still be read. Expired events are purged as their time comes.
//!
//! A write waits for no query. The one exception is when the file outgrows its map, which then grows by half:
//! that waits for one turn of the reader.
//!
//! # Reading
//!
//! Another thread reads, in turns of about a millisecond. The request that has had the fewest turns goes
//! next. Each turn sends what it found, newest first, and a `Cancel` takes effect after the turn. A read sees
//! every publish that was asked before it.
//!
//! Signatures are checked before an event is stored, and not again. A checksum finds a damaged event: the
//! answer then has all the others, and ends as failed.

#![deny(unsafe_code)]
#![warn(missing_docs, unnameable_types, unreachable_pub)]
#![warn(clippy::exhaustive_enums, clippy::missing_errors_doc)]

mod archive;
mod config;
mod database;
mod directory;
mod disk;
mod error;
mod length;
#[cfg(feature = "migrate")]
mod migrate;
mod moderation;
mod reader;
mod retention;
mod retention_check;
mod shared;
mod start;
mod tables;
mod upgrade;
mod words;
mod writer;

pub use nostr_sansio;

pub use self::config::Config;
pub use self::disk::Disk;
pub use self::error::{Cause, Error};
