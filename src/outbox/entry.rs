//! One event's way to its relays, and its stored form.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;

use bytes::Bytes;
use nostr::types::{RelayUrl, Timestamp};
use serde_json::value::RawValue;

use crate::error::Excerpt;
use crate::event::VerifiedEvent;
use crate::filter::is_private;
use crate::id::LinkId;

const VERSION: u32 = 2;

/// An event, and how it stands at each of its relays.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Entry {
    /// The event.
    pub event: VerifiedEvent,
    /// When it was first added.
    pub added_at: Timestamp,
    /// Where it is to go.
    pub relays: BTreeMap<RelayUrl, Delivery>,
    /// Whether more relays are to come, since relay lists have yet to be looked up.
    pub is_open: bool,
    /// Whose it is.
    #[cfg_attr(feature = "serde", serde(default))]
    pub sender: Sender,
}

/// Who has put an event in the outbox. Of two, the greater counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Sender {
    /// Its record is of version 1, which does not say.
    Unknown,
    /// A Nostr client or a mesh neighbour. It has only a share of the room.
    Guest {
        /// A client's connection. It is not saved.
        link: Option<LinkId>,
    },
    /// The application, which has named the relays.
    Targeted,
    /// The application, for whichever relays are configured.
    #[default]
    Application,
}

/// One relay's part in an [`Entry`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Delivery {
    /// How it stands.
    pub state: State,
    /// Whether only a relay list (NIP-65) names the relay.
    pub is_listed: bool,
    /// Whether that list is the author's own.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "core::ops::Not::not"))]
    pub is_own: bool,
    /// Whether the application has named the relay by its URL, so that it need not be configured.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "core::ops::Not::not"))]
    pub is_named: bool,
    /// While it is pending, the words of the relay's last refusal in this run.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "Option::is_none"))]
    pub refusal: Option<Excerpt>,
}

impl Delivery {
    pub(super) fn to_configured() -> Self {
        Self {
            state: State::Pending,
            is_listed: false,
            is_own: false,
            is_named: false,
            refusal: None,
        }
    }
}

/// How an event stands at one relay.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum State {
    /// It will be sent, or sent again.
    Pending,
    /// The relay has it.
    Accepted,
    /// The relay will not take it, for this reason.
    Refused(Excerpt),
    /// The relay has not taken it within `give_up_after`, and another has.
    GivenUp,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pending => f.write_str("not sent"),
            Self::Accepted => f.write_str("accepted"),
            Self::Refused(reason) => write!(f, "refused: {reason}"),
            Self::GivenUp => f.write_str("given up"),
        }
    }
}

/// An entry as it is written down: a line of JSON that states its version. Keep it as it is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(transparent))]
pub struct Record(#[cfg_attr(feature = "serde", serde(with = "crate::serde_bytes"))] pub Bytes);

#[derive(serde::Deserialize)]
struct Versioned {
    version: u32,
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Stored<'a> {
    version: u32,
    number: u64,
    added_at: Timestamp,
    is_open: bool,
    /// Version 1 has none.
    sender: Option<StoredSender>,
    relays: Vec<(RelayUrl, bool, StoredState)>,
    /// Those of `relays` that the author's own list names. Version 1 has none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    own: Vec<RelayUrl>,
    /// Those that the application has named by URL. Version 1 has none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    named: Vec<RelayUrl>,
    #[serde(borrow)]
    event: &'a RawValue,
}

#[derive(serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredSender {
    Guest,
    Targeted,
    Application,
}

#[derive(serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredState {
    Pending,
    Accepted,
    Refused(String),
    GivenUp,
}

/// Whether an event that was meant for some relays would do no harm at others.
pub(crate) fn is_public(event: &VerifiedEvent) -> bool {
    !is_private(event.kind()) && !event.is_protected()
}

impl Entry {
    /// Whether any relay has the event.
    pub fn has_reached_a_relay(&self) -> bool {
        self.relays.values().any(|delivery| delivery.state == State::Accepted)
    }

    pub(crate) fn pending(&self) -> impl Iterator<Item = &RelayUrl> {
        self.relays.iter().filter(|(_, to)| to.state == State::Pending).map(|(relay, _)| relay)
    }

    /// `number` is its place in the order of sending.
    pub(super) fn encode(&self, number: u64) -> Record {
        let relay = |(relay, to): (&RelayUrl, &Delivery)| {
            let state = match &to.state {
                State::Pending => StoredState::Pending,
                State::Accepted => StoredState::Accepted,
                State::Refused(reason) => StoredState::Refused(reason.as_str().into()),
                State::GivenUp => StoredState::GivenUp,
            };
            (relay.clone(), to.is_listed, state)
        };
        let own = self.relays.iter().filter(|(_, to)| to.is_own);
        let named = self.relays.iter().filter(|(_, to)| to.is_named);
        let stored = Stored {
            version: VERSION,
            number,
            added_at: self.added_at,
            is_open: self.is_open,
            sender: match self.sender {
                Sender::Unknown => None,
                Sender::Guest { .. } => Some(StoredSender::Guest),
                Sender::Targeted => Some(StoredSender::Targeted),
                Sender::Application => Some(StoredSender::Application),
            },
            relays: self.relays.iter().map(relay).collect(),
            own: own.map(|(relay, _)| relay.clone()).collect(),
            named: named.map(|(relay, _)| relay.clone()).collect(),
            event: serde_json::from_str(self.event.as_json()).expect("an event is JSON"),
        };
        Record(serde_json::to_vec(&stored).expect("it is plain data").into())
    }

    pub(super) fn decode(Record(bytes): &Record) -> Result<(u64, Self), Excerpt> {
        let Versioned { version } = serde_json::from_slice(bytes).map_err(Excerpt::new)?;
        if !(1..=VERSION).contains(&version) {
            return Err(Excerpt::new(format_args!("this release cannot read version {version}")));
        }
        let Stored { number, added_at, is_open, sender, relays, own, named, event, .. } =
            serde_json::from_slice(bytes).map_err(Excerpt::new)?;
        let relay = |(relay, is_listed, state)| {
            let state = match state {
                StoredState::Pending => State::Pending,
                StoredState::Accepted => State::Accepted,
                StoredState::Refused(reason) => State::Refused(Excerpt::new(reason)),
                StoredState::GivenUp => State::GivenUp,
            };
            let (is_own, is_named) = (own.contains(&relay), named.contains(&relay));
            (relay, Delivery { state, is_listed, is_own, is_named, refusal: None })
        };
        let event = VerifiedEvent::from_json(event.get()).map_err(Excerpt::new)?;
        let relays = relays.into_iter().map(relay).collect();
        let sender = match sender {
            None => Sender::Unknown,
            Some(StoredSender::Guest) => Sender::Guest { link: None },
            Some(StoredSender::Targeted) => Sender::Targeted,
            Some(StoredSender::Application) => Sender::Application,
        };
        Ok((number, Self { event, added_at, relays, is_open, sender }))
    }
}
