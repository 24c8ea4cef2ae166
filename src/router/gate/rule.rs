//! The one rule for whether an event may come in, whatever its source.

use core::time::Duration;

use nostr::event::Kind;
use nostr::types::Timestamp;

use crate::event::VerifiedEvent;
use crate::store;

/// Why an event may not come in. Each message starts with a NIP-01 prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Inadmissible {
    #[error(transparent)]
    Untimely(store::Refusal),
    #[error("blocked: an authentication event is for one relay alone")]
    Authentication,
    #[error("blocked: the event is deleted or replaced")]
    Obsolete,
    #[error("blocked: events from this source are not taken")]
    Policy,
    /// No judgement of the event. It may be offered again.
    #[error("error: the event could not be checked against the stored ones")]
    Unchecked,
}

/// What can be told from the event and the clock alone.
#[derive(Clone, Debug)]
pub(super) struct Rule {
    limits: store::Config,
}

impl Rule {
    pub(super) fn new(future_tolerance: Duration) -> Self {
        // An event's size says where it can be kept or carried, and not whether it is fit to see.
        let max_event_bytes = usize::MAX;
        Self { limits: store::Config { future_tolerance, max_event_bytes, ..Default::default() } }
    }

    /// For a store that takes all that the rule admits.
    pub(super) fn limits(&self) -> &store::Config {
        &self.limits
    }

    pub(super) fn check(&self, now: Timestamp, event: &VerifiedEvent) -> Result<(), Inadmissible> {
        if event.kind() == Kind::Authentication {
            return Err(Inadmissible::Authentication);
        }
        self.limits.check(now, event).map_err(Inadmissible::Untimely)
    }
}
