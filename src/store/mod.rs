//! A bounded, indexed event store in memory.
//!
//! [`EventStore`] answers at once, so it is a plain data structure whose methods take the time. It
//! keeps only the newest version of a replaceable or addressable event, carries out deletion
//! requests (NIP-09) and requests to vanish (NIP-62), forgets expired events (NIP-40), and never keeps ephemeral ones.
//!
//! ```
//! use nostr_sansio::store::{Config, EventStore, RetentionPolicy};
//! use nostr_sansio::{Filter, Kind, Seed, Timestamp};
//!
//! // Profiles have room of their own, so a flood of notes cannot push them out.
//! let mut config = Config::default();
//! config.retention = vec![
//!     RetentionPolicy::new([Filter::new().kind(Kind::Metadata)], 10_000),
//!     RetentionPolicy::new([], 50_000),
//! ];
//! let mut store = EventStore::new(config, Seed::insecure(1))?;
//!
//! let now = Timestamp::from_secs(1_790_000_000);
//! store.restore(now, r#"{"version":1,"events":[]}"#)?;
//! let answer = store.query(now, &[Filter::new().kind(Kind::TextNote).limit(20)], None);
//! assert!(answer.events.is_empty() && answer.is_complete);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # The index
//!
//! IDs, authors, kinds, pairs of an author and a kind, tags, words and dates are indexed. With several conditions,
//! their lists leap over each other, so the work is bounded by the rarest. Each entry of the index also tells
//! its event's author and kind. So a feed of a thousand authors first reads the newest entries of its kinds,
//! and opens a list for each author only once it has wasted about as much as that costs.
//!
//! A query that has looked at `max_misses_per_query` (131,072) events in vain stops,
//! and says `is_complete: false`. `Answer::work` is what a query cost: one for each seek in the index, 16
//! entries there, event read, and 256 bytes of those events. A relay server charges it to the client.

mod blocks;
mod config;
mod events;
mod evictions;
mod key;
mod matches;
mod memory;
mod plan;
mod planner;
mod pool;
mod query;
mod record;
mod rules;
mod scan;
mod shares;
mod snapshot;
mod tables;
mod union;
mod verdict;
mod word_batch;
mod words;

pub use self::config::{Config, RetentionPolicy};
pub use self::events::{EventStore, RetainedState};
pub use self::query::{Answer, Listed};
pub use self::snapshot::{RestoreError, Restored};
pub use self::verdict::{Insertion, Refusal};

/// The store's rules and query planner, for a database to run over its own tables.
///
/// Implement [`Tables`](backend::Tables) and [`TablesMut`](backend::TablesMut) on any storage with
/// ordered keys. [`Rules`](backend::Rules) then gives the same verdicts, and
/// [`Query`](backend::Query) the same answers, as an [`EventStore`], which is built from them too.
pub mod backend {
    pub use super::key::Key;
    pub use super::matches::Matches;
    pub use super::planner::{Conditions, Page, Planner};
    pub use super::query::{Listing, Query};
    pub use super::record::{Record, RecordCodec};
    pub use super::rules::Rules;
    pub use super::tables::{Tables, TablesMut, Usage, WordIndex};
    pub use super::word_batch::WordBatch;
}
