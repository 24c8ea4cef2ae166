//! What each end can say.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;

use nostr::event::EventId;
use nostr::filter::Filter;
use nostr::message::SubscriptionId;

use super::Reason;
use crate::error::Excerpt;
use crate::event::VerifiedEvent;

/// A message from a client to a relay.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ToRelay {
    /// `EVENT`: publishes an event.
    Event(VerifiedEvent),
    /// `REQ`: asks for stored events, and then for new ones.
    Req {
        /// The client's name for the subscription. Using it again replaces the subscription.
        subscription: SubscriptionId,
        /// An event must match one of these.
        filters: Vec<Filter>,
    },
    /// `COUNT`: asks how many stored events match (NIP-45).
    Count {
        /// The client's name for the question.
        subscription: SubscriptionId,
        /// An event counts once if it matches any of these.
        filters: Vec<Filter>,
    },
    /// `CLOSE`: ends a subscription.
    Close(SubscriptionId),
    /// `AUTH`: answers a challenge (NIP-42).
    Auth(VerifiedEvent),
    /// `NEG-OPEN`: starts to compare the events that match a filter (NIP-77).
    NegOpen {
        /// The client's name for the sync, apart from those of `REQ`s. Using it again starts anew.
        subscription: SubscriptionId,
        /// Which events.
        filter: Box<Filter>,
        /// The first query. It is twice as long on the wire, as hex.
        message: Vec<u8>,
    },
    /// `NEG-MSG`: goes on with a sync.
    NegMsg {
        /// The sync.
        subscription: SubscriptionId,
        /// The next query.
        message: Vec<u8>,
    },
    /// `NEG-CLOSE`: ends a sync.
    NegClose(SubscriptionId),
}

/// A message from a relay to a client.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ToClient {
    /// `EVENT`: an event for a subscription.
    Event {
        /// The subscription that asked for it.
        subscription: SubscriptionId,
        /// The event.
        event: VerifiedEvent,
    },
    /// `OK`: the verdict on an `EVENT` or an `AUTH`.
    Ok {
        /// The event that was judged.
        event_id: EventId,
        /// Whether the relay took it.
        accepted: bool,
        /// Why. It may be empty.
        reason: Reason,
    },
    /// `EOSE`: the end of the stored events.
    Eose {
        /// The subscription, which stays open.
        subscription: SubscriptionId,
        /// Whether those were all, if the relay says.
        hint: Option<Hint>,
    },
    /// `CLOSED`: the relay has refused or ended a subscription.
    Closed {
        /// The subscription.
        subscription: SubscriptionId,
        /// Why. It may be empty.
        reason: Reason,
    },
    /// `COUNT`: answers the client's (NIP-45).
    Count {
        /// The question.
        subscription: SubscriptionId,
        /// The answer.
        count: Count,
    },
    /// `NOTICE`: text for a person.
    Notice(Excerpt),
    /// `AUTH`: a challenge to sign (NIP-42).
    Auth(String),
    /// `NEG-MSG`: answers a query of a sync (NIP-77).
    NegMsg {
        /// The sync.
        subscription: SubscriptionId,
        /// The answer. It is twice as long on the wire, as hex.
        message: Vec<u8>,
    },
    /// `NEG-ERR`: the relay has refused or ended a sync.
    NegErr {
        /// The sync.
        subscription: SubscriptionId,
        /// Why. It may be empty.
        reason: Reason,
    },
}

/// How many events match (NIP-45).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[allow(clippy::exhaustive_structs, reason = "a server's owner builds it")]
pub struct Count {
    /// The number.
    pub events: u64,
    /// Whether it is an estimate.
    pub is_approximate: bool,
}

/// What a relay says about the stored events that it has sent (NIP-67).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Hint {
    /// They were all that match.
    Finish,
    /// It holds more that match.
    More,
    /// It may hold more for a client that has authenticated (NIP-42).
    Auth,
}
