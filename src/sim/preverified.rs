//! Spares a thousand nodes checking the same signature.

use alloc::sync::Arc;

use hashbrown::HashMap;
use nostr::event::EventId;

use crate::event::{EventError, UnverifiedEvent, VerifiedEvent};
use crate::seed::QuickSalt;

/// The workload's events, which have verified already.
pub(super) type Preverified = Arc<HashMap<EventId, VerifiedEvent, QuickSalt>>;

/// A copy with the very same bytes needs no second check.
pub(super) fn verify(
    known: &Preverified,
    copy: UnverifiedEvent,
) -> Result<VerifiedEvent, EventError> {
    match known.get(&copy.id()) {
        Some(event) if event.as_json() == copy.json() => Ok(event.clone()),
        _ => copy.verify(),
    }
}
