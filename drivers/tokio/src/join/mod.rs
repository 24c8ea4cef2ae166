//! Secure links and joining: the key, the address book and the listener of an overlay.

mod book;
mod error;
mod interfaces;
mod joining;
mod key;
#[cfg(feature = "lan")]
mod lan;
mod origins;
mod text;
mod watcher;

pub use self::error::JoinError;
pub use self::joining::{Joined, Joining};
pub(crate) use self::origins::Origins;
pub(crate) use self::watcher::Watcher;
