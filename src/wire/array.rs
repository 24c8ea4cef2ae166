//! The array dialect: NIP-01's `REQ`, `CLOSE`, `EVENT` and `OK`, plus `INV` and `WANT`.
//!
//! Output is compact with object keys sorted bytewise, as deployed peers write it. `EOSE` and the
//! rest of NIP-01 are not part of it.

use alloc::borrow::Cow;
use alloc::string::String;
use alloc::vec::Vec;

use bytes::Bytes;
use nostr::event::EventId;
use nostr::filter::Filter;
use nostr::message::SubscriptionId;
use smallvec::{SmallVec, smallvec};

use super::{
    Inventory, WireError, event_id, inventory, inventory_digits, part, scan_inventory, utf8,
};
use crate::error::Excerpt;
use crate::event::{EventJson, Field, RawEvent, VerifiedEvent};
use crate::filter::{parse_filter, write_filter};
use crate::json::{self, Raw, Scanner, WriteJson};

/// The longest record that deployed clients accept.
pub const MAX_RECORD_BYTES: usize = 65_525;

/// The largest event that fits a record under any subscription ID of up to 64 plain characters.
pub const MAX_EVENT_BYTES: usize = MAX_RECORD_BYTES - ADDRESSED_EVENT_OVERHEAD - 64;

const ADDRESSED_EVENT_OVERHEAD: usize = r#"["EVENT","",]"#.len();

/// A message of the array dialect.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Message {
    /// Opens or replaces a subscription.
    Req {
        /// The sender's name for it.
        subscription: SubscriptionId,
        /// At least one.
        filters: Vec<Filter>,
    },
    /// Ends one of the sender's subscriptions.
    Close(SubscriptionId),
    /// Carries an event.
    Event {
        /// The receiver's subscription that it matches, or `None` for a push.
        subscription: Option<SubscriptionId>,
        /// The event.
        event: VerifiedEvent,
    },
    /// A receipt for a pushed event.
    Ok {
        /// The event.
        event_id: EventId,
        /// Whether it was taken.
        accepted: bool,
        /// Why not.
        message: String,
    },
    /// Offers an event.
    Inv {
        /// The receiver's subscriptions that it matches: at least one, and no repeats.
        subscriptions: Vec<SubscriptionId>,
        /// The offer, with at least one hop.
        inventory: Inventory,
    },
    /// Asks for one event.
    Want(EventId),
}

/// Reads and writes [`Message`]s within a size limit, by default [`MAX_RECORD_BYTES`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Codec {
    max_record_bytes: usize,
}

impl Default for Codec {
    fn default() -> Self {
        Self::new(MAX_RECORD_BYTES)
    }
}

impl Codec {
    /// A codec with another limit.
    pub const fn new(max_record_bytes: usize) -> Self {
        Self { max_record_bytes }
    }

    /// Reads one record, and verifies the event if there is one.
    ///
    /// # Errors
    ///
    /// If it is over the size limit or malformed, or its event does not verify.
    pub fn decode(&self, record: &[u8]) -> Result<Message, WireError> {
        let message = match self.parse(record)? {
            Parsed::Req(id, filters) => {
                Message::Req { subscription: SubscriptionId::new(id), filters }
            }
            Parsed::Close(id) => Message::Close(SubscriptionId::new(id)),
            Parsed::Event(id, json) => Message::Event {
                subscription: id.map(SubscriptionId::new),
                event: RawEvent::parse(json)?.canonicalize()?.verify()?,
            },
            Parsed::Ok(event_id, accepted, message) => {
                Message::Ok { event_id, accepted, message: message.into() }
            }
            Parsed::Inv(_, Inventory { hops: 0, .. }) => return Err(WireError::bad("hop count")),
            Parsed::Inv(ids, inventory) => Message::Inv {
                subscriptions: ids.into_iter().map(SubscriptionId::new).collect(),
                inventory,
            },
            Parsed::Want(id) => Message::Want(id),
        };
        Ok(message)
    }

    /// Writes one record. It refuses whatever [`decode`](Self::decode) would.
    ///
    /// # Errors
    ///
    /// If the record would be over the size limit, or could not be decoded again.
    pub fn encode(&self, message: &Message) -> Result<Bytes, WireError> {
        let record = match message {
            Message::Req { filters, .. } if filters.is_empty() => Err(WireError::WrongLength)?,
            Message::Req { subscription, filters } => req(subscription.as_str(), filters),
            Message::Close(subscription) => close(subscription.as_str()),
            Message::Event { subscription, event: verified } => {
                event(subscription.as_ref().map(SubscriptionId::as_str), verified)
            }
            Message::Ok { event_id, accepted, message } => ok(event_id, *accepted, message),
            Message::Inv { inventory: Inventory { hops: 0, .. }, .. } => {
                Err(WireError::bad("hop count"))?
            }
            Message::Inv { subscriptions, inventory } => {
                let ids = subscriptions.iter().map(SubscriptionId::as_str);
                check_subscription_list(ids.clone())?;
                inv(ids, inventory)
            }
            Message::Want(id) => want(id),
        };
        WireError::check_size(record.len(), self.max_record_bytes)?;
        Ok(record)
    }

    pub(crate) fn parse<'a>(&self, record: &'a [u8]) -> Result<Parsed<'a>, WireError> {
        WireError::check_size(record.len(), self.max_record_bytes)?;
        scan(record).map_or_else(|| Self::parse_any_spelling(utf8(record)?), Ok)
    }

    fn parse_any_spelling<'a>(text: &'a str) -> Result<Parsed<'a>, WireError> {
        let mut elements = SmallVec::<[Raw<'a>; 6]>::new();
        json::for_each_element(text, |element| {
            elements.push(element);
            Ok::<_, WireError>(())
        })?;
        let name = part(elements.first().copied(), "message type", Raw::string)?;
        let subscription = |raw| part(Some(raw), "subscription ID", Raw::string);
        Ok(match (&*name, &elements[1..]) {
            ("INV", &[ids, id, kind, size, hops]) => {
                Parsed::Inv(subscription_list(ids)?, inventory([id, kind, size, hops].map(Some))?)
            }
            ("WANT", &[id]) => Parsed::Want(event_id(Some(id))?),
            ("EVENT", &[event]) => Parsed::Event(None, event.text().into()),
            ("EVENT", &[id, event]) => Parsed::Event(Some(subscription(id)?), event.text().into()),
            ("REQ", &[id, ref filters @ ..]) if !filters.is_empty() => {
                let filters = filters.iter().map(|filter| parse_filter(filter.text()));
                Parsed::Req(subscription(id)?, filters.collect::<Result<_, _>>()?)
            }
            ("CLOSE", &[id]) => Parsed::Close(subscription(id)?),
            ("OK", &[id, accepted, message]) => Parsed::Ok(
                event_id(Some(id))?,
                part(Some(accepted), "OK flag", Raw::scalar)?,
                part(Some(message), "OK message", Raw::string)?,
            ),
            ("INV" | "WANT" | "EVENT" | "REQ" | "CLOSE" | "OK", _) => Err(WireError::WrongLength)?,
            _ => Err(WireError::UnknownType(Excerpt::new(name)))?,
        })
    }
}

/// A message that borrows from its record, with its event not yet looked into.
pub(crate) enum Parsed<'a> {
    Req(Cow<'a, str>, Vec<Filter>),
    Close(Cow<'a, str>),
    Event(Option<Cow<'a, str>>, EventJson<'a>),
    Ok(EventId, bool, Cow<'a, str>),
    Inv(SubscriptionList<'a>, Inventory),
    Want(EventId),
}

/// The fast path for the three messages that every event causes.
#[inline]
fn scan(record: &[u8]) -> Option<Parsed<'_>> {
    let scanner = &mut Scanner::new(record);
    let parsed = if scanner.skip(r#"["INV",["#).is_some() {
        let name = scanner.plain_string()?;
        Parsed::Inv(smallvec![name.into()], scan_inventory(scanner.skip("],")?, [","; 3])?)
    } else if scanner.skip(r#"["WANT","#).is_some() {
        Parsed::Want(EventId::from_byte_array(scanner.hex()?))
    } else {
        let name = scanner.skip(r#"["EVENT","#)?.plain_string()?;
        Parsed::Event(Some(name.into()), EventJson::Split(RawEvent::scan(scanner.skip(",")?)?))
    };
    scanner.end("]").map(|()| parsed)
}

type SubscriptionList<'a> = SmallVec<[Cow<'a, str>; 2]>;

fn subscription_list(array: Raw<'_>) -> Result<SubscriptionList<'_>, WireError> {
    let mut ids = SubscriptionList::new();
    json::for_each_element(array.text(), |id| id.string().map(|id| ids.push(id)).ok_or(()))
        .map_err(|_| WireError::bad("subscription list"))?;
    check_subscription_list(ids.iter().map(|id| &**id))?;
    Ok(ids)
}

fn check_subscription_list<'a>(ids: impl Iterator<Item = &'a str>) -> Result<(), WireError> {
    let mut ids: SmallVec<[&str; 8]> = ids.collect();
    ids.sort_unstable();
    if ids.is_empty() || ids.windows(2).any(|pair| pair[0] == pair[1]) {
        return Err(WireError::bad("subscription list"));
    }
    Ok(())
}

pub(crate) fn req(subscription: &str, filters: &[Filter]) -> Bytes {
    json::record(128, |out| {
        out.raw(r#"["REQ","#).string(subscription);
        filters.iter().fold(out, |out, filter| write_filter(out.raw(","), filter)).raw("]")
    })
}

pub(crate) fn close(subscription: &str) -> Bytes {
    json::record(32, |out| out.raw(r#"["CLOSE","#).string(subscription).raw("]"))
}

fn ok(id: &EventId, accepted: bool, message: &str) -> Bytes {
    let flag = if accepted { ",true," } else { ",false," };
    json::record(128, |out| {
        out.raw(r#"["OK","#).hex(id.as_bytes()).raw(flag).string(message).raw("]")
    })
}

pub(crate) fn want(id: &EventId) -> Bytes {
    json::record(75, |out| out.raw(r#"["WANT","#).hex(id.as_bytes()).raw("]"))
}

pub(crate) fn inv<'a>(
    subscriptions: impl Iterator<Item = &'a str> + Clone,
    offer: &Inventory,
) -> Bytes {
    let names: usize = subscriptions.clone().map(|name| name.len() + 3).sum();
    json::record(79 + names + inventory_digits(offer), |out| {
        out.raw(r#"["INV","#).array(subscriptions, |out, id| out.string(id));
        out.raw(",").hex(offer.event_id.as_bytes()).raw(",").number(offer.kind.as_u16());
        out.raw(",").number(offer.payload_bytes).raw(",").number(offer.hops).raw("]")
    })
}

/// The length of the record that [`event`] writes for an event of this size.
pub(crate) fn event_record_bytes(subscription: Option<&str>, event_bytes: usize) -> usize {
    event_bytes.saturating_add(match subscription {
        Some(id) => ADDRESSED_EVENT_OVERHEAD + json::escape(id).len(),
        None => r#"["EVENT",]"#.len(),
    })
}

pub(crate) fn event(subscription: Option<&str>, event: &VerifiedEvent) -> Bytes {
    const SORTED: [(&str, Field); 7] = [
        (r#",{"content":"#, Field::Content),
        (r#","created_at":"#, Field::CreatedAt),
        (r#","id":"#, Field::Id),
        (r#","kind":"#, Field::Kind),
        (r#","pubkey":"#, Field::Pubkey),
        (r#","sig":"#, Field::Sig),
        (r#","tags":"#, Field::Tags),
    ];
    json::record(event_record_bytes(subscription, event.size()), |out| {
        out.raw(r#"["EVENT""#);
        if let Some(id) = subscription {
            out.raw(",").string(id);
        }
        SORTED.iter().fold(out, |out, &(key, field)| out.raw(key).raw(event.field(field))).raw("}]")
    })
}
