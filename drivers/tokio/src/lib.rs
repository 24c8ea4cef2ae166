//! Runs the machines of [`nostr_sansio`] on tokio.

#![forbid(unsafe_code)]
#![warn(missing_docs, unnameable_types, unreachable_pub)]

mod clock;
mod throttle;
#[cfg(feature = "trace")]
mod traced;

pub use self::clock::{Clock, random_seed};
pub use self::throttle::Throttle;
#[cfg(feature = "trace")]
pub use self::traced::{TraceError, Traced, create_private};
