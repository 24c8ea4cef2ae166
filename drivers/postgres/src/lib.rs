//! The [event store](nostr_sansio::store) on PostgreSQL, as a source that any number of nodes share.
//!
//! The store's own rules decide what is kept, replaced, deleted and banned, and SQL finds a filter's
//! events. A [`Postgres`] takes the router's asks without blocking, and answers from threads of its own, so
//! it needs no particular runtime.
//!
//! ```no_run
//! use nostr_sansio::{SourceId, provider};
//! use nostr_sansio_postgres::{Config, Postgres};
//!
//! let mut database = Postgres::open("postgres://relay@localhost/relay", Config::default())?;
//! let (answers, answered) = std::sync::mpsc::channel();
//! database.start(SourceId(2), move |answer| _ = answers.send(answer));
//! let config = provider::Config::default().with_source(Postgres::route(SourceId(2)));
//! // Give `database.ask` each `Action::Source`, and the provider each answer as `Input::Source`.
//! # Ok::<(), nostr_sansio_postgres::Error>(())
//! ```
//!
//! # Writing
//!
//! One thread writes. Events that wait together share a transaction, and each is answered once that is
//! committed. Every writer of every node first locks one row, so the rules always judge by all that was
//! stored before. They run on what has been read ahead for the whole batch, so the lock is held for a few
//! round trips, however many events there are.
//!
//! # Reading
//!
//! Several threads read, each ask from one snapshot. A read sees every publish that was asked before it,
//! and all that any node has had acknowledged.
//!
//! # Live events
//!
//! Each transaction adds what it has taken to a log, and wakes the nodes with `NOTIFY`. A thread follows
//! that log, and after an outage goes on where it was. If the log no longer reaches back that far, or the
//! database has been restored from a backup, subscriptions are told that they have lost events.

#![forbid(unsafe_code)]
#![warn(missing_docs, unnameable_types, unreachable_pub)]
#![warn(clippy::exhaustive_enums, clippy::missing_errors_doc)]

mod archive;
mod cache;
mod changes;
mod config;
mod connection;
mod error;
mod follower;
mod moderation;
mod outbox;
mod plan;
mod postgres;
mod reader;
mod schema;
mod shared;
mod statement;
mod store;
mod tables;
mod words;
mod writer;

pub use nostr_sansio;

pub use self::config::Config;
pub use self::error::Error;
pub use self::postgres::Postgres;
