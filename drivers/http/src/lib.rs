#![cfg_attr(all(feature = "axum", feature = "redis", feature = "server"), doc = include_str!("../README.md"))]
//!
//! Start at [`Nip98Layer::builder`].

#![forbid(unsafe_code)]
#![warn(missing_docs, unnameable_types, unreachable_pub)]

mod body;
mod builder;
mod caller;
mod clock;
mod cors;
mod gate;
mod layer;
#[cfg(feature = "redis")]
mod redis;
mod rejection;
#[cfg(feature = "server")]
mod server;
mod store;
mod tenants;

pub use nostr_sansio;

pub use self::builder::{BuildError, Builder};
pub use self::caller::Caller;
pub use self::cors::Cors;
pub use self::layer::{Nip98, Nip98Layer};
#[cfg(feature = "redis")]
pub use self::redis::{RedisError, RedisSeenSet};
pub use self::rejection::Rejection;
#[cfg(feature = "server")]
pub use self::server::serve;
pub use self::store::SharedSeenSet;

/// The guide's code is compiled and run with the doctests.
#[cfg(all(doctest, feature = "axum", feature = "server"))]
#[doc = include_str!("../../../docs/guide-nip98.md")]
mod guide {}
