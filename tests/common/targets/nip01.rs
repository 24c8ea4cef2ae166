//! NIP-01 messages. The bytes are one message, which is read as a client's and as a relay's.

use nostr_sansio::filter::CompiledFilter;
use nostr_sansio::wire::nip01::{Codec, Count, EncodeError, Hint, Reason, ToClient, ToRelay};
use nostr_sansio::{ClientMessage, Excerpt, RelayMessage, SubscriptionId};
use serde_json::Value;

use super::events::{read_event, read_filter};
use super::json::{self, list_of, text};

const CODEC: Codec = Codec::new(usize::MAX);

pub fn nip01(data: &[u8]) {
    if let Some(mut message) = json::agree(data, |b| CODEC.decode_to_relay(b), read_to_relay) {
        let written = CODEC.encode_to_relay(&message);
        if let ToRelay::Req { filters, .. } | ToRelay::Count { filters, .. } = &mut message {
            filters.retain(|filter| !CompiledFilter::new(filter).matches_nothing());
            if filters.is_empty() {
                return assert_eq!(written, Err(EncodeError::MatchesNothing));
            }
        }
        if let ToRelay::NegOpen { filter, .. } = &message
            && CompiledFilter::new(filter).matches_nothing()
        {
            return assert_eq!(written, Err(EncodeError::MatchesNothing));
        }
        let written = written.unwrap();
        assert_eq!(Codec::new(written.len()).decode_to_relay(written.as_bytes()), Ok(message));
        assert!(Codec::new(written.len() - 1).decode_to_relay(written.as_bytes()).is_err());
        ClientMessage::from_json(&written).expect("the `nostr` crate reads what we write");
    }
    if let Some(message) = json::agree(data, |b| CODEC.decode_to_client(b), read_to_client) {
        let written = CODEC.encode_to_client(&message).unwrap();
        assert!(Codec::new(written.len() - 1).encode_to_client(&message).is_err());
        assert_eq!(Codec::new(written.len()).decode_to_client(written.as_bytes()), Ok(message));
        RelayMessage::from_json(&written).expect("the `nostr` crate reads what we write");
    }
}

fn read_to_relay(value: &Value) -> Option<ToRelay> {
    let subscription = || text(&value[1]).map(SubscriptionId::new);
    Some(match value[0].as_str()? {
        "EVENT" => ToRelay::Event(read_event(&value[1])?),
        "AUTH" => ToRelay::Auth(read_event(&value[1])?),
        "CLOSE" => ToRelay::Close(subscription()?),
        "REQ" => {
            let filters = value.as_array()?.get(2..).filter(|f| f.len() <= Codec::MAX_FILTERS)?;
            ToRelay::Req { subscription: subscription()?, filters: list_of(filters, read_filter)? }
        }
        "COUNT" => {
            let filters = value.as_array()?.get(2..).filter(|f| f.len() <= Codec::MAX_FILTERS)?;
            ToRelay::Count {
                subscription: subscription()?,
                filters: list_of(filters, read_filter)?,
            }
        }
        "NEG-OPEN" => ToRelay::NegOpen {
            subscription: subscription()?,
            filter: read_filter(&value[2])?.into(),
            message: hex(&value[3])?,
        },
        "NEG-MSG" => ToRelay::NegMsg { subscription: subscription()?, message: hex(&value[2])? },
        "NEG-CLOSE" => ToRelay::NegClose(subscription()?),
        _ => return None,
    })
}

fn read_to_client(value: &Value) -> Option<ToClient> {
    let subscription = || text(&value[1]).map(SubscriptionId::new);
    let reason = |at: usize| {
        serde_json::from_value::<Reason>(value[at].clone()).unwrap_or_else(|_| Reason::none())
    };
    Some(match value[0].as_str()? {
        "EVENT" => ToClient::Event { subscription: subscription()?, event: read_event(&value[2])? },
        "OK" => {
            let (id, accepted) = (json::event_id(&value[1])?, value[2].as_bool()?);
            ToClient::Ok { event_id: id, accepted, reason: reason(3) }
        }
        "EOSE" => {
            let says = |word| value[2].as_array().is_some_and(|all| all.iter().any(|w| w == word));
            let hints = [("auth", Hint::Auth), ("more", Hint::More), ("finish", Hint::Finish)];
            let hint = hints.into_iter().find(|(word, _)| says(*word)).map(|(_, hint)| hint);
            ToClient::Eose { subscription: subscription()?, hint }
        }
        "COUNT" => {
            let (events, is_approximate) =
                (value[2]["count"].as_u64()?, value[2]["approximate"] == true);
            ToClient::Count {
                subscription: subscription()?,
                count: Count { events, is_approximate },
            }
        }
        "CLOSED" => ToClient::Closed { subscription: subscription()?, reason: reason(2) },
        "NOTICE" => ToClient::Notice(Excerpt::new(text(&value[1])?)),
        "AUTH" => ToClient::Auth(text(&value[1])?),
        "NEG-MSG" => ToClient::NegMsg { subscription: subscription()?, message: hex(&value[2])? },
        "NEG-ERR" => ToClient::NegErr { subscription: subscription()?, reason: reason(2) },
        _ => return None,
    })
}

fn hex(value: &Value) -> Option<Vec<u8>> {
    let digits: Vec<u32> =
        value.as_str()?.chars().map(|c| c.to_digit(16)).collect::<Option<_>>()?;
    digits.chunks(2).map(|pair| Some((pair[0] * 16 + pair.get(1)?) as u8)).collect()
}
