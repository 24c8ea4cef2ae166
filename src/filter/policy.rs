//! Which events count: the rules of the protocol, and the embedder's own.

mod deletions;
mod lifecycle;
mod rules;

pub use self::deletions::deletes;
pub(crate) use self::deletions::{Deletions, Target, is_deletion, relays_to_vanish_from, vanishes};
pub(crate) use self::lifecycle::Address;
pub(crate) use self::lifecycle::Position;
pub use self::lifecycle::{is_ephemeral, standard_order, supersedes};
pub(crate) use self::rules::CompiledPolicy;
pub use self::rules::{Decision, EventPolicy, EventRule};
