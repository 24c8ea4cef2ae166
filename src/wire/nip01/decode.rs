//! Reading messages. The machines stop before the signature, so that cheap checks come first.

use alloc::borrow::Cow;
use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;

use nostr::event::EventId;
use nostr::filter::Filter;
use nostr::message::SubscriptionId;
use smallvec::SmallVec;

use super::{Codec, Count, Hint, Reason, ToClient, ToRelay};
use crate::error::Excerpt;
use crate::event::{EventError, RawEvent, VerifiedEvent};
use crate::filter::{FilterError, parse_filter};
use crate::json::{self, Raw, Stop};

/// Why some bytes are not a message that we can act on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum DecodeError {
    /// It exceeds the codec's limit.
    #[error("the message is {bytes} bytes, and the limit is {limit}")]
    TooLarge {
        /// Its length.
        bytes: usize,
        /// The codec's limit.
        limit: usize,
    },
    /// It is not a JSON array in UTF-8.
    #[error("not a JSON array: {0}")]
    Syntax(Excerpt),
    /// Its first element names no message that this end receives.
    #[error("unknown message type `{0}`")]
    UnknownType(Excerpt),
    /// The element at this position is missing or has the wrong type.
    #[error("element {0} of the message is missing or has the wrong type")]
    Element(usize),
    /// Its event is not valid.
    #[error("{error}")]
    Event {
        /// The ID that the event claims, if that is readable, so that an `OK` can name it.
        event_id: Option<EventId>,
        /// What is wrong with it.
        error: EventError,
    },
    /// A filter of a `REQ` or a `COUNT` is not valid.
    #[error("{error}")]
    Filter {
        /// The subscription, so that a `CLOSED` can name it.
        subscription: SubscriptionId,
        /// What is wrong with the filter.
        error: FilterError,
    },
    /// This `REQ` or `COUNT` has more than [`Codec::MAX_FILTERS`].
    #[error("too many filters in one subscription")]
    TooManyFilters(SubscriptionId),
    /// The filter or the hex of a `NEG-OPEN` or a `NEG-MSG` is not valid.
    #[error("{detail}")]
    Sync {
        /// The sync, so that a `NEG-ERR` can name it.
        subscription: SubscriptionId,
        /// What is wrong.
        detail: Excerpt,
    },
}

impl Codec {
    /// The most filters that a `REQ` can have, since a parsed one is far larger than `{}`.
    pub const MAX_FILTERS: usize = 256;

    /// Reads a client's message, and verifies its event if it has one.
    ///
    /// # Errors
    ///
    /// If it is over the size limit or malformed, or its event does not verify.
    pub fn decode_to_relay(&self, bytes: &[u8]) -> Result<ToRelay, DecodeError> {
        Ok(match self.split_to_relay(bytes)? {
            SplitToRelay::Event(event) => ToRelay::Event(verify(&event)?),
            SplitToRelay::Auth(event) => ToRelay::Auth(verify(&event)?),
            SplitToRelay::Req { subscription, filters } => ToRelay::Req { subscription, filters },
            SplitToRelay::Count { subscription, filters } => {
                ToRelay::Count { subscription, filters }
            }
            SplitToRelay::Close(subscription) => ToRelay::Close(subscription),
            SplitToRelay::NegOpen { subscription, filter, message } => {
                ToRelay::NegOpen { subscription, filter, message }
            }
            SplitToRelay::NegMsg { subscription, message } => {
                ToRelay::NegMsg { subscription, message }
            }
            SplitToRelay::NegClose(subscription) => ToRelay::NegClose(subscription),
        })
    }

    /// Reads a relay's message, and verifies its event if it has one.
    ///
    /// # Errors
    ///
    /// If it is over the size limit or malformed, or its event does not verify.
    pub fn decode_to_client(&self, bytes: &[u8]) -> Result<ToClient, DecodeError> {
        Ok(match self.split_to_client(bytes)? {
            SplitToClient::Event { subscription, event } => {
                ToClient::Event { subscription, event: verify(&raw_event(event)?)? }
            }
            SplitToClient::Ok { event_id, accepted, reason } => {
                ToClient::Ok { event_id, accepted, reason }
            }
            SplitToClient::Eose { subscription, hint } => ToClient::Eose { subscription, hint },
            SplitToClient::Closed { subscription, reason } => {
                ToClient::Closed { subscription, reason }
            }
            SplitToClient::Count { subscription, count } => ToClient::Count { subscription, count },
            SplitToClient::Notice(text) => ToClient::Notice(text),
            SplitToClient::Auth(challenge) => ToClient::Auth(challenge),
            SplitToClient::NegMsg { subscription, message } => {
                ToClient::NegMsg { subscription, message }
            }
            SplitToClient::NegErr { subscription, reason } => {
                ToClient::NegErr { subscription, reason }
            }
        })
    }

    pub(crate) fn split_to_relay<'a>(
        &self,
        bytes: &'a [u8],
    ) -> Result<SplitToRelay<'a>, DecodeError> {
        let parts = self.split(bytes)?;
        match &*parts.string(0)? {
            "EVENT" => raw_event(parts.read(1, Some)?).map(SplitToRelay::Event),
            "AUTH" => raw_event(parts.read(1, Some)?).map(SplitToRelay::Auth),
            "CLOSE" => parts.subscription().map(SplitToRelay::Close),
            "REQ" => Ok(SplitToRelay::Req {
                subscription: parts.subscription()?,
                filters: parts.filters()?,
            }),
            "COUNT" => Ok(SplitToRelay::Count {
                subscription: parts.subscription()?,
                filters: parts.filters()?,
            }),
            "NEG-OPEN" => Ok(SplitToRelay::NegOpen {
                subscription: parts.subscription()?,
                filter: parts.sync_filter(2)?.into(),
                message: parts.sync_message(3)?,
            }),
            "NEG-MSG" => Ok(SplitToRelay::NegMsg {
                subscription: parts.subscription()?,
                message: parts.sync_message(2)?,
            }),
            "NEG-CLOSE" => parts.subscription().map(SplitToRelay::NegClose),
            other => Err(DecodeError::UnknownType(Excerpt::new(other))),
        }
    }

    /// Leaves an event unread, since nobody may be waiting for it.
    pub(crate) fn split_to_client<'a>(
        &self,
        bytes: &'a [u8],
    ) -> Result<SplitToClient<'a>, DecodeError> {
        let parts = self.split(bytes)?;
        Ok(match &*parts.string(0)? {
            "EVENT" => SplitToClient::Event {
                subscription: parts.subscription()?,
                event: parts.read(2, Some)?,
            },
            "OK" => SplitToClient::Ok {
                event_id: EventId::from_byte_array(parts.read(1, Raw::hex)?),
                accepted: parts.read(2, Raw::scalar)?,
                reason: parts.reason(3),
            },
            "EOSE" => {
                SplitToClient::Eose { subscription: parts.subscription()?, hint: parts.hint(2) }
            }
            "CLOSED" => SplitToClient::Closed {
                subscription: parts.subscription()?,
                reason: parts.reason(2),
            },
            "COUNT" => SplitToClient::Count {
                subscription: parts.subscription()?,
                count: parts.read(2, count)?,
            },
            "NOTICE" => SplitToClient::Notice(Excerpt::new(parts.string(1)?)),
            "AUTH" => SplitToClient::Auth(parts.string(1)?.into_owned()),
            "NEG-MSG" => SplitToClient::NegMsg {
                subscription: parts.subscription()?,
                message: parts.sync_message(2)?,
            },
            // khatru has its own name for it.
            "NEG-ERR" | "NEG-ERROR" => SplitToClient::NegErr {
                subscription: parts.subscription()?,
                reason: parts.reason(2),
            },
            other => return Err(DecodeError::UnknownType(Excerpt::new(other))),
        })
    }

    fn split<'a>(&self, bytes: &'a [u8]) -> Result<Parts<'a>, DecodeError> {
        let (size, limit) = (bytes.len(), self.max_message_bytes);
        if size > limit {
            return Err(DecodeError::TooLarge { bytes: size, limit });
        }
        let text = str::from_utf8(bytes).map_err(|e| DecodeError::Syntax(Excerpt::new(e)))?;
        let mut parts = SmallVec::new();
        let keep = |part| {
            // One filter too many is enough to refuse a `REQ`.
            if parts.len() <= 2 + Self::MAX_FILTERS {
                parts.push(part);
            }
            Ok::<_, core::convert::Infallible>(())
        };
        json::for_each_element(text, keep)
            .map_err(|Stop::Syntax(detail)| DecodeError::Syntax(detail))?;
        Ok(Parts(parts))
    }
}

/// A [`ToRelay`] whose event is yet to be verified.
pub(crate) enum SplitToRelay<'a> {
    Event(RawEvent<'a>),
    Req { subscription: SubscriptionId, filters: Vec<Filter> },
    Count { subscription: SubscriptionId, filters: Vec<Filter> },
    Close(SubscriptionId),
    Auth(RawEvent<'a>),
    NegOpen { subscription: SubscriptionId, filter: Box<Filter>, message: Vec<u8> },
    NegMsg { subscription: SubscriptionId, message: Vec<u8> },
    NegClose(SubscriptionId),
}

/// A [`ToClient`] whose event is yet to be read.
pub(crate) enum SplitToClient<'a> {
    Event { subscription: SubscriptionId, event: Raw<'a> },
    Ok { event_id: EventId, accepted: bool, reason: Reason },
    Eose { subscription: SubscriptionId, hint: Option<Hint> },
    Closed { subscription: SubscriptionId, reason: Reason },
    Count { subscription: SubscriptionId, count: Count },
    Notice(Excerpt),
    Auth(String),
    NegMsg { subscription: SubscriptionId, message: Vec<u8> },
    NegErr { subscription: SubscriptionId, reason: Reason },
}

/// The elements of a message.
struct Parts<'a>(SmallVec<[Raw<'a>; 4]>);

impl<'a> Parts<'a> {
    fn read<T>(&self, at: usize, read: fn(Raw<'a>) -> Option<T>) -> Result<T, DecodeError> {
        self.0.get(at).copied().and_then(read).ok_or(DecodeError::Element(at))
    }

    fn string(&self, at: usize) -> Result<Cow<'a, str>, DecodeError> {
        self.read(at, Raw::string)
    }

    fn subscription(&self) -> Result<SubscriptionId, DecodeError> {
        self.string(1).map(SubscriptionId::new)
    }

    /// All that follow the subscription ID.
    fn filters(&self) -> Result<Vec<Filter>, DecodeError> {
        let (subscription, filters) = (self.subscription()?, &self.0[2..]);
        if filters.len() > Codec::MAX_FILTERS {
            return Err(DecodeError::TooManyFilters(subscription));
        }
        let filters = filters.iter().map(|filter| parse_filter(filter.text()));
        filters
            .collect::<Result<_, _>>()
            .map_err(|error| DecodeError::Filter { subscription, error })
    }

    /// A verdict stands even if its reason is missing.
    fn reason(&self, at: usize) -> Reason {
        Reason::from_text(self.string(at).unwrap_or_default())
    }

    fn sync_filter(&self, at: usize) -> Result<Filter, DecodeError> {
        let json = self.read(at, Some).map_err(|error| self.sync_error(error))?;
        parse_filter(json.text()).map_err(|error| self.sync_error(error))
    }

    fn sync_message(&self, at: usize) -> Result<Vec<u8>, DecodeError> {
        let digits = self.string(at).map_err(|error| self.sync_error(error))?;
        // `const_hex` would skip a `0x`.
        let message = const_hex::decode(&*digits).ok().filter(|m| 2 * m.len() == digits.len());
        message.ok_or_else(|| self.sync_error("the Negentropy message is not hex"))
    }

    fn sync_error(&self, detail: impl core::fmt::Display) -> DecodeError {
        match self.subscription() {
            Ok(subscription) => DecodeError::Sync { subscription, detail: Excerpt::new(detail) },
            Err(error) => error,
        }
    }

    /// Unknown hints are ignored. Of several known ones, the most cautious wins.
    fn hint(&self, at: usize) -> Option<Hint> {
        let mut hint = None;
        json::for_each_element(self.0.get(at)?.text(), |word| {
            match word.string().as_deref() {
                Some("auth") => hint = Some(Hint::Auth),
                Some("more") if hint != Some(Hint::Auth) => hint = Some(Hint::More),
                Some("finish") => hint = hint.or(Some(Hint::Finish)),
                _ => {}
            }
            Ok::<_, ()>(())
        })
        .ok()?;
        hint
    }
}

fn count(object: Raw<'_>) -> Option<Count> {
    let [events, approximate] = json::members(object.text(), ["count", "approximate"]).ok()?;
    let is_approximate = approximate.and_then(Raw::scalar) == Some(true);
    Some(Count { events: events?.scalar()?, is_approximate })
}

fn raw_event(event: Raw<'_>) -> Result<RawEvent<'_>, DecodeError> {
    RawEvent::parse(event.text()).map_err(|error| {
        let id = json::members(event.text(), ["id"]).ok().and_then(|[id]| id?.hex());
        DecodeError::Event { event_id: id.map(EventId::from_byte_array), error }
    })
}

fn verify(event: &RawEvent<'_>) -> Result<VerifiedEvent, DecodeError> {
    (event.canonicalize().and_then(|event| event.verify()))
        .map_err(|error| DecodeError::Event { event_id: Some(event.claimed_id()), error })
}
