//! What a database keeps for a relay's administrators.

use crate::error::Excerpt;
use crate::moderation::Change;
use crate::replay::Claim;

/// Something to store durably, apart from events.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::exhaustive_enums, reason = "a database has to keep each")]
pub enum Write {
    /// Carry it out with [`Rules::moderate`](crate::store::backend::Rules::moderate), keep its record, and
    /// pass it on to each provider.
    Change(Change),
    /// Set its key if that is absent or has expired, so that an administrator's request works once.
    Claim(Claim),
}

/// How a [`Write`] has ended: false if it was a claim whose key is set already, or why it has failed.
pub type Written = Result<bool, Excerpt>;
