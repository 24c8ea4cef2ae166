//! The events that relays have yet to take.
//!
//! The outbox keeps a state for each event and relay, says what to send and what to write down,
//! and tries again only where that is needed. It is bounded by refusing a new event, never by dropping
//! an old one. A [provider](crate::provider) runs it, and here are its settings and its reports.
//! `docs/local-first.md` gives the rules.

#![cfg_attr(
    not(feature = "internals"),
    allow(dead_code, unnameable_types, unreachable_pub, reason = "it has internal parts")
)]

mod api;
mod config;
mod entries;
mod entry;
mod machine;
mod relay_queues;
mod shares;

pub use self::api::{Action, End, RetainedState, Saved};
pub use self::config::Config;
pub(crate) use self::entry::is_public;
pub use self::entry::{Delivery, Entry, Record, Sender, State};

internal! { use self::{api::{AddError, Answer, Input}, machine::Outbox}; }
