//! What a record means, in whichever dialect.

use nostr_sansio::mesh::{Config, Dialect};
use nostr_sansio::wire::{Inventory, array, compact, envelope};
use nostr_sansio::{Bytes, EventId, Filter, SubscriptionId, VerifiedEvent};

#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    Offers(Vec<Inventory>),
    Wants(Vec<EventId>),
    Event {
        event: VerifiedEvent,
        may_answer: bool,
    },
    Req(SubscriptionId, Vec<Filter>),
    Close(SubscriptionId),
    /// A compact record that the JSON dialects have no words for.
    Compact(compact::Message),
    /// Well formed, and of no consequence.
    Other,
}

impl Message {
    pub fn event(event: VerifiedEvent) -> Self {
        Self::Event { event, may_answer: true }
    }
}

/// `None` if the record is malformed or too large, or its event does not verify.
pub fn read(config: &Config, dialect: Dialect, record: &[u8]) -> Option<Message> {
    Some(match dialect {
        _ if compact::is_compact(record) => {
            match compact::Codec::for_events_up_to(config.max_event_bytes).decode(record).ok()? {
                compact::Message::Offer(all) => {
                    Message::Offers(all.iter().map(|o| o.inventory).collect())
                }
                compact::Message::TreeOffer(all) => {
                    Message::Offers(all.into_iter().map(|(offer, _)| offer.inventory).collect())
                }
                compact::Message::Want(ids) => Message::Wants(ids),
                compact::Message::Event(event) => Message::event(event),
                compact::Message::Push { event, .. } | compact::Message::TreePush { event, .. } => {
                    Message::Event { event, may_answer: false }
                }
                other => Message::Compact(other),
            }
        }
        Dialect::Envelope => match config.envelope.decode(record).ok()? {
            envelope::Message::Inventory(offer) => Message::Offers(vec![offer]),
            envelope::Message::Want(id) => Message::Wants(vec![id]),
            envelope::Message::Frame(event) => Message::event(event),
            _ => Message::Other,
        },
        _ => match array::Codec::default().decode(record).ok()? {
            array::Message::Inv { inventory, .. } => Message::Offers(vec![inventory]),
            array::Message::Want(id) => Message::Wants(vec![id]),
            array::Message::Event { event, .. } => Message::event(event),
            array::Message::Req { subscription, filters } => Message::Req(subscription, filters),
            array::Message::Close(subscription) => Message::Close(subscription),
            _ => Message::Other,
        },
    })
}

/// The answer to a WANT that was written like `want`. A forged one has its signature changed.
pub fn answer(want: &[u8], event: &VerifiedEvent, is_forged: bool) -> Bytes {
    let (record, signature) = match (want[0], event.clone()) {
        (b'[', event) => {
            let message = array::Message::Event { subscription: None, event };
            (array::Codec::default().encode(&message), None)
        }
        (b'{', event) => {
            (envelope::Codec::default().encode(&envelope::Message::Frame(event)), None)
        }
        (_, event) => (compact::Codec::default().encode(&compact::Message::Event(event)), Some(65)),
    };
    let mut record = record.unwrap().to_vec();
    if is_forged {
        let key = record.windows(7).position(|key| key == br#""sig":""#);
        let at = signature.or(key.map(|at| at + 7)).unwrap();
        record[at] = if record[at] == b'0' { b'1' } else { b'0' };
    }
    record.into()
}

/// The WANT for an offer that was written like `offer`.
pub fn want(offer: &[u8], id: EventId) -> Bytes {
    match offer[0] {
        b'[' => array::Codec::default().encode(&array::Message::Want(id)),
        b'{' => envelope::Codec::default().encode(&envelope::Message::Want(id)),
        _ => compact::Codec::default().encode(&compact::Message::Want(vec![id])),
    }
    .unwrap()
}
