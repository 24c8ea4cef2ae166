//! A [`Provider`](nostr_sansio::provider::Provider) on a task of its own, behind a handle.

#[cfg(not(all(feature = "relays", feature = "server")))]
mod absent;
mod builder;
#[cfg(feature = "server")]
mod clients;
mod command;
#[cfg(any(feature = "disk", feature = "postgres"))]
mod databases;
mod error;
mod handle;
mod host;
#[cfg(feature = "server")]
mod http;
mod intake;
mod log;
mod moderation;
mod names;
#[cfg(feature = "relays")]
mod relays;
mod requests;
mod screens;
mod signer;
#[cfg(feature = "sim")]
mod simulated;
mod sources;
mod subscription;
mod task;
mod updates;

pub use self::builder::Builder;
pub use self::command::Status;
pub use self::error::{Error, StartError};
pub use self::handle::{IntoTarget, Node};
pub use self::screens::Edit;
pub use self::signer::Signer;
#[cfg(feature = "sim")]
pub use self::simulated::Simulated;
pub use self::sources::{Answers, Done, Source};
pub use self::subscription::Subscription;
pub use self::updates::Update;

#[cfg(not(feature = "server"))]
use self::absent::clients;
#[cfg(not(feature = "relays"))]
use self::absent::relays;
