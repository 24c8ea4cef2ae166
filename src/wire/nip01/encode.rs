//! Writing messages. An event's canonical bytes are spliced in, never serialised again.

use alloc::string::String;

use nostr::message::SubscriptionId;

use super::{Codec, Hint, ToClient, ToRelay};
use crate::event::VerifiedEvent;
use crate::filter::{CompiledFilter, write_filter};
use crate::json::WriteJson;

/// Why a message cannot be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum EncodeError {
    /// It would exceed the codec's limit.
    #[error("the message would be {bytes} bytes, and the limit is {limit}")]
    TooLarge {
        /// Its length.
        bytes: usize,
        /// The codec's limit.
        limit: usize,
    },
    /// No filter of a `REQ`, a `COUNT` or a `NEG-OPEN` can match an event.
    #[error("no filter can match an event")]
    MatchesNothing,
}

/// Room for what surrounds an event, apart from a subscription ID.
const EVENT_FRAMING_BYTES: usize = r#"["EVENT","",]"#.len();

impl Codec {
    /// Writes a client's message. Filters that match nothing are left out, because some relays read
    /// an empty list as "anything".
    ///
    /// # Errors
    ///
    /// If it would be over the size limit, or is a `REQ` or a `NEG-OPEN` that can match nothing.
    pub fn encode_to_relay(&self, message: &ToRelay) -> Result<String, EncodeError> {
        let mut out = String::new();
        match message {
            ToRelay::Event(event) => {
                out.reserve_exact(EVENT_FRAMING_BYTES + event.size());
                out.raw(r#"["EVENT","#).raw(event.as_json())
            }
            ToRelay::Auth(event) => out.raw(r#"["AUTH","#).raw(event.as_json()),
            ToRelay::Close(subscription) => out.raw(r#"["CLOSE","#).string(subscription.as_str()),
            ToRelay::Req { subscription, filters } | ToRelay::Count { subscription, filters } => {
                let is_req = matches!(message, ToRelay::Req { .. });
                let start = if is_req { r#"["REQ","# } else { r#"["COUNT","# };
                let bare = out.raw(start).string(subscription.as_str()).len();
                for filter in filters.iter().filter(|f| !CompiledFilter::new(f).matches_nothing()) {
                    write_filter(out.raw(","), filter);
                }
                if out.len() == bare {
                    return Err(EncodeError::MatchesNothing);
                }
                &mut out
            }
            ToRelay::NegOpen { subscription, filter, message } => {
                if CompiledFilter::new(filter).matches_nothing() {
                    return Err(EncodeError::MatchesNothing);
                }
                out.raw(r#"["NEG-OPEN","#).string(subscription.as_str());
                write_filter(out.raw(","), filter).raw(",").string(&const_hex::encode(message))
            }
            ToRelay::NegMsg { subscription, message } => neg_msg(&mut out, subscription, message),
            ToRelay::NegClose(subscription) => {
                out.raw(r#"["NEG-CLOSE","#).string(subscription.as_str())
            }
        }
        .raw("]");
        self.within_limit(out)
    }

    /// Writes a relay's message.
    ///
    /// # Errors
    ///
    /// If it would be over the size limit.
    pub fn encode_to_client(&self, message: &ToClient) -> Result<String, EncodeError> {
        self.within_limit(message.to_json())
    }

    fn within_limit(&self, message: String) -> Result<String, EncodeError> {
        let (size, limit) = (message.len(), self.max_message_bytes);
        if size <= limit { Ok(message) } else { Err(EncodeError::TooLarge { bytes: size, limit }) }
    }
}

impl ToClient {
    /// An `EVENT`, for a caller that would otherwise copy its parts for each of many clients.
    pub(crate) fn event_json(subscription: &SubscriptionId, event: &VerifiedEvent) -> String {
        let subscription = subscription.as_str();
        let mut out =
            String::with_capacity(EVENT_FRAMING_BYTES + subscription.len() + event.size());
        out.raw(r#"["EVENT","#).string(subscription).raw(",").raw(event.as_json()).raw("]");
        out
    }

    pub(crate) fn to_json(&self) -> String {
        let mut out = String::new();
        match self {
            Self::Event { subscription, event } => return Self::event_json(subscription, event),
            Self::Ok { event_id: id, accepted, reason } => {
                let accepted = if *accepted { ",true," } else { ",false," };
                out.raw(r#"["OK","#).hex(id.as_bytes()).raw(accepted).string(reason.as_str())
            }
            Self::Eose { subscription, hint } => {
                out.raw(r#"["EOSE","#).string(subscription.as_str()).raw(match hint {
                    Some(Hint::Finish) => r#",["finish"]"#,
                    Some(Hint::More) => r#",["more"]"#,
                    Some(Hint::Auth) => r#",["auth"]"#,
                    None => "",
                })
            }
            Self::Closed { subscription, reason } => {
                out.raw(r#"["CLOSED","#).string(subscription.as_str());
                out.raw(",").string(reason.as_str())
            }
            Self::Count { subscription, count } => {
                out.raw(r#"["COUNT","#).string(subscription.as_str());
                out.raw(r#",{"count":"#).number(count.events);
                out.raw(if count.is_approximate { r#","approximate":true}"# } else { "}" })
            }
            Self::Notice(text) => out.raw(r#"["NOTICE","#).string(text.as_str()),
            Self::Auth(challenge) => out.raw(r#"["AUTH","#).string(challenge),
            Self::NegMsg { subscription, message } => neg_msg(&mut out, subscription, message),
            Self::NegErr { subscription, reason } => {
                out.raw(r#"["NEG-ERR","#).string(subscription.as_str());
                out.raw(",").string(reason.as_str())
            }
        }
        .raw("]");
        out
    }
}

/// It is the same in both directions.
fn neg_msg<'o>(out: &'o mut String, sync: &SubscriptionId, message: &[u8]) -> &'o mut String {
    out.raw(r#"["NEG-MSG","#).string(sync.as_str()).raw(",").string(&const_hex::encode(message))
}
