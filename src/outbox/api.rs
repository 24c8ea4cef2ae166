//! What goes into the outbox and what comes out.

use alloc::vec::Vec;
use core::fmt;

use nostr::event::EventId;
use nostr::types::RelayUrl;

use super::entry::{Entry, Record, Sender};
use crate::error::Excerpt;
use crate::event::VerifiedEvent;
use crate::id::RequestId;
use crate::wire::nip01::{Prefix, Reason};

/// What can happen to an [`Outbox`](super::Outbox). Input about an event that it lacks is ignored.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Input {
    /// The deadline has come.
    Tick,
    /// Takes up what an earlier run has saved, also beyond the bounds.
    Restore {
        /// The latest record of each event that was not erased, in any order.
        records: Vec<Record>,
    },
    /// Sends an event until each relay has taken or refused it. One [`Action::Added`] follows.
    Add {
        /// Repeated in the outcome.
        request: RequestId,
        /// If it waits already, it gains the relays.
        event: VerifiedEvent,
        /// Where to.
        relays: Vec<RelayUrl>,
        /// Further relays, which the application has named by URL.
        #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "Vec::is_empty"))]
        named: Vec<RelayUrl>,
        /// Whether it must wait for a last [`Route`](Self::Route).
        is_open: bool,
        /// Whose it is.
        #[cfg_attr(feature = "serde", serde(default))]
        sender: Sender,
    },
    /// Sends an event to other relays in place of some that it waits for.
    Redirect {
        /// Which entry.
        event_id: EventId,
        /// Those that it is no longer to wait for.
        from: Vec<RelayUrl>,
        /// Those that it gains, as far as `max_relays` allows.
        to: Vec<RelayUrl>,
    },
    /// An event waits only for relays that are gone. It stays, and counts towards no guest's share.
    Park {
        /// Which entry.
        event_id: EventId,
    },
    /// Gives an open entry the relays that lists name, as far as `max_relays` allows.
    Route {
        /// Which entry.
        event_id: EventId,
        /// Those of `relays` that are its author's write relays.
        #[cfg_attr(feature = "serde", serde(default))]
        own: Vec<RelayUrl>,
        /// The most important first.
        relays: Vec<RelayUrl>,
        /// Whether there are no more to come.
        is_last: bool,
    },
    /// Answers [`Action::Save`].
    Saved(Saved),
    /// Answers [`Action::Send`].
    Answered {
        /// What was sent.
        event_id: EventId,
        /// Where to.
        relay: RelayUrl,
        /// What came of it.
        answer: Answer,
    },
    /// An event from anywhere, which may replace or delete one that waits.
    Seen {
        /// The event.
        event: VerifiedEvent,
    },
    /// Stops sending an event. Relays that have it keep it.
    Withdraw {
        /// Which one.
        event_id: EventId,
    },
    /// The user may now be someone else at the relays, so what they have refused is sent again at once.
    RetryRefused,
    /// A relay may be reachable again, so its backoff ends.
    Reachable {
        /// `None` for every relay.
        relay: Option<RelayUrl>,
    },
}

/// The answer to a [`Save`](Action::Save), once the record would survive a crash.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[allow(clippy::exhaustive_structs, reason = "a driver builds it")]
pub struct Saved {
    /// The action's token.
    pub request: RequestId,
    /// Why it could not be written, if so.
    pub error: Option<Excerpt>,
}

/// What came of sending an event to a relay.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Answer {
    /// `OK true`.
    Accepted,
    /// `OK false`. The reason's prefix tells whether to try again.
    Refused(Reason),
    /// It was sent, and no `OK` came.
    Unknown,
    /// It could not be sent.
    Unreachable,
}

/// What an [`Answer`] means for the next try.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Taken,
    Final(Excerpt),
    /// It may pass, or else concern this event alone.
    Doubtful(Excerpt),
    Unanswered,
    /// The relay takes nothing for now.
    Busy,
    Down,
}

impl Answer {
    /// A gift wrap is sent under a key that its relay may not know, which the user can change.
    pub(super) fn verdict(self, is_wrap: bool) -> Verdict {
        let reason = match self {
            Self::Accepted => return Verdict::Taken,
            Self::Unknown => return Verdict::Unanswered,
            Self::Unreachable => return Verdict::Down,
            Self::Refused(reason) => reason,
        };
        match reason.prefix() {
            Some(Prefix::Duplicate) => Verdict::Taken,
            Some(Prefix::RateLimited) => Verdict::Busy,
            Some(Prefix::Restricted) if is_wrap => Verdict::Doubtful(Excerpt::new(reason)),
            Some(
                Prefix::Blocked
                | Prefix::Invalid
                | Prefix::Pow
                | Prefix::Restricted
                | Prefix::Unsupported
                | Prefix::Mute
                | Prefix::Replaced
                | Prefix::Deleted,
            ) => Verdict::Final(Excerpt::new(reason)),
            _ => Verdict::Doubtful(Excerpt::new(reason)),
        }
    }
}

/// What the outbox asks of its driver, or tells its owner.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[must_use = "the driver must carry out the action"]
#[non_exhaustive]
pub enum Action {
    /// Write a record in place of the event's last one, and answer with [`Saved`]. Keep the
    /// order of these and of `Erase`.
    #[non_exhaustive]
    Save {
        /// To repeat in the answer.
        request: RequestId,
        /// The key.
        event_id: EventId,
        /// The value.
        record: Record,
    },
    /// Remove an event's record. It needs no answer.
    #[non_exhaustive]
    Erase {
        /// The key.
        event_id: EventId,
    },
    /// Publish an event, and answer with one [`Input::Answered`], whatever comes of it.
    #[doc(hidden)]
    #[non_exhaustive]
    Send {
        /// What to send.
        event: VerifiedEvent,
        /// Where to.
        relay: RelayUrl,
        /// Whether only a relay list names it.
        is_listed: bool,
    },
    /// The outcome of [`Input::Add`]. If the outbox is durable, the event now survives a crash.
    #[doc(hidden)]
    #[non_exhaustive]
    Added {
        /// The input's token.
        request: RequestId,
        /// Why that is not so.
        result: Result<(), AddError>,
    },
    /// An event has left the outbox.
    #[non_exhaustive]
    Done {
        /// How it stood at each relay.
        entry: Entry,
        /// Why.
        end: End,
    },
    /// A restored record was passed over. The others are taken up.
    #[non_exhaustive]
    Unreadable {
        /// What is wrong with it.
        reason: Excerpt,
    },
}

/// Why an event is not safely in the outbox. Each message starts with a NIP-01 prefix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum AddError {
    /// It would exceed `max_events` or `max_bytes`.
    #[error("rate-limited: the outbox is full")]
    Full,
    /// A [guest](Sender::Guest) would take more than its share.
    #[error("rate-limited: too many such events wait to be passed on")]
    OverShare,
    /// It would exceed `max_relays`.
    #[error("invalid: the event has too many relays")]
    TooManyRelays,
    /// It is being sent, but a crash would lose it.
    #[error("error: the outbox cannot be saved: {0}")]
    NotSaved(Excerpt),
}

/// Why an event has left the outbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum End {
    /// No relay is pending.
    Settled,
    /// There is a newer version.
    Replaced,
    /// A deletion request (NIP-09) names it, or its author has vanished (NIP-62).
    Deleted,
    /// Its expiration time has come (NIP-40).
    Expired,
    /// The application has withdrawn it.
    Withdrawn,
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Settled => "settled",
            Self::Replaced => "replaced",
            Self::Deleted => "deleted",
            Self::Expired => "expired",
            Self::Withdrawn => "withdrawn",
        })
    }
}

/// The size of everything that the outbox holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct RetainedState {
    /// Events that wait.
    pub events: usize,
    /// Their summed size.
    pub bytes: usize,
    /// Relays that an event waits for.
    pub relays: usize,
    /// `Send`s that await their answer.
    pub sending: usize,
    /// `Add`s that await a `Saved`.
    pub unsaved: usize,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_that_another_try_cannot_change_is_final() {
        for text in [
            "replaced: have newer event",
            "deleted: user requested deletion",
            "mute: no one was listening",
        ] {
            let verdict = Answer::Refused(Reason::from_text(text)).verdict(false);
            assert_eq!(verdict, Verdict::Final(Excerpt::new(text)));
        }
    }
}
