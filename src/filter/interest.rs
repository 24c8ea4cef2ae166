//! Whether a peer wants an event, and what to send it then.

use super::{CompiledFilter, Probe};
use crate::event::VerifiedEvent;

/// What a peer's subscriptions say about an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Interest {
    /// One of them matches.
    Subscribed,
    /// It has some, and none matches.
    Unsubscribed,
    /// It has none.
    Unknown,
}

/// What a peer is sent of an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Delivery {
    /// An offer, which it can take up.
    Offer,
    /// The event itself.
    Push,
    /// Nothing.
    Skip,
}

impl Interest {
    /// The interest of a peer that has these filters.
    pub fn of(filters: &[CompiledFilter], event: &VerifiedEvent) -> Self {
        match filters {
            [] => Self::Unknown,
            _ if Probe::new(event).matches_any(filters) => Self::Subscribed,
            _ => Self::Unsubscribed,
        }
    }

    /// The mesh's rule, for a protocol of your own: a subscriber gets what you prefer, and any other
    /// peer nothing.
    pub fn delivery(self, preferred: Delivery) -> Delivery {
        if self == Self::Subscribed { preferred } else { Delivery::Skip }
    }
}
