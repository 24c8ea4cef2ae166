//! A relay's ban lists and allow lists, its name, and the calls that manage them (NIP-86).
//!
//! A [`Call`] either reads a [`Moderation`] or asks for a [`Change`]. A database stores the change, and
//! removes what it bans. Each provider on that database then gets it as an [`Update`].
//!
//! ```
//! use nostr_sansio::moderation::{Call, Moderation, Reply};
//!
//! let mut moderation = Moderation::default();
//! let block = Call::parse(br#"{"method":"blockip","params":["203.0.113.7","spam"]}"#)?;
//! let Reply::AfterStoring(changes) = block.reply(&moderation) else { unreachable!() };
//! for change in changes {
//!     moderation.apply(change);
//! }
//! assert!(moderation.blocks("203.0.113.7".parse().unwrap()));
//! # Ok::<(), nostr_sansio::moderation::CallError>(())
//! ```

mod call;
mod change;
mod lists;

pub use self::call::{Call, CallError, Reply};
pub use self::change::{Change, Decision, RecordError, Update};
pub use self::lists::Moderation;
pub(crate) use self::lists::Unwelcome;
