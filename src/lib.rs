//! Sans-IO state machines for Nostr.
//!
//! Nothing here opens a socket, reads a clock or spawns a task. Each machine is a [`Machine`]: it
//! takes the time and an input and returns actions, so it runs in any runtime, in a simulator or
//! under a fuzzer.
//!
//! | To | Use |
//! |---|---|
//! | move signed events between peers | [`mesh`] |
//! | join a mesh from one address, over secure links | `overlay`, or its parts: `link`, `membership` |
//! | ask once and get each event once, from a store, the mesh and relays | [`provider`], or its parts: [`router`], [`store`], [`relay`], [`outbox`], [`nip65`] |
//! | check NIP-98 HTTP auth and stop replays | [`replay`] |
//! | verify, match, compare, read and write events without a machine | [`event`], [`filter`], [`sync`], [`wire`] |
//! | read keys and references as people paste them | [`pasted`] |
//!
//! The crate is `no_std` with `alloc`. Its features are `std` (the default), `serde`, `link` (secure
//! links and joining), `trace` (record and replay), `sim` (a network simulator) and `arbitrary`.

#![no_std]
#![forbid(unsafe_code)]
#![warn(missing_docs, unnameable_types, unreachable_pub)]
#![warn(clippy::exhaustive_enums, clippy::missing_errors_doc)]

extern crate alloc;
#[cfg(any(test, feature = "std"))]
extern crate std;

#[macro_use]
mod internal;

mod error;
mod id;
mod json;
mod machine;
mod scope;
mod seed;
#[cfg(feature = "serde")]
mod serde_bytes;
mod time;

mod bounded;

pub mod content;
pub mod event;
pub mod pasted;

pub mod filter;
pub mod sync;

pub mod moderation;
pub mod wire;

pub mod mesh;
pub mod nip65;
pub mod outbox;
pub mod relay;
pub mod replay;
pub mod router;
pub mod store;

pub mod database;

#[cfg(feature = "link")]
pub mod link;
#[cfg(feature = "link")]
pub mod membership;

#[cfg(feature = "link")]
pub mod overlay;
pub mod provider;

pub mod net;

#[cfg(feature = "arbitrary")]
mod arbitrary;

#[cfg(feature = "trace")]
pub mod trace;

#[cfg(feature = "sim")]
pub mod sim;

#[doc(no_inline)]
pub use bytes::Bytes;
pub use nostr;
#[doc(no_inline)]
pub use nostr::{
    event::{Event, EventId, Kind, Tag},
    filter::Filter,
    key::{PublicKey, SecretKey},
    message::{ClientMessage, RelayMessage, SubscriptionId},
    types::{RelayUrl, Timestamp},
};

pub use self::bounded::{Rate, backoff};
pub use self::error::{ConfigError, Excerpt};
pub use self::event::VerifiedEvent;
pub use self::id::{LinkId, PeerId, RequestId, SourceId};
pub use self::machine::Machine;
pub use self::seed::Seed;
pub use self::time::{Instant, Now};

/// The manual's code is compiled and run with the doctests. That of `adapters.md` needs the adapters,
/// and `tests/outside` runs the README's.
#[cfg(all(doctest, feature = "sim", feature = "arbitrary"))]
mod manual {
    macro_rules! pages {
        ($($name:ident: $path:literal,)+) => {$(#[doc = include_str!($path)] mod $name {})+};
    }
    pages! {
        architecture: "../docs/architecture.md",
        compact_dialect: "../docs/compact-dialect.md",
        debugging: "../docs/debugging.md",
        embedding: "../docs/embedding.md",
        fuzzing: "../docs/fuzzing.md",
        guide_machine: "../docs/guide-machine.md",
        limits: "../docs/limits.md",
        mesh: "../docs/mesh.md",
        migrating: "../docs/migrating.md",
        performance: "../docs/performance.md",
        provider: "../docs/provider.md",
        relay_links: "../docs/relay-links.md",
        relay_server: "../docs/relay-server.md",
        replay_guard: "../docs/replay-guard.md",
        routing: "../docs/routing.md",
        store: "../docs/store.md",
        wire_formats: "../docs/wire-formats.md",
    }
}
