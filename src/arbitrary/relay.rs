//! The inputs of both ends of a relay link.

use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::net::IpAddr;

use arbitrary::{Arbitrary, Result, Unstructured};
use bytes::Bytes;
use nostr::event::EventId;
use nostr::message::SubscriptionId;
use nostr::types::Timestamp;

use super::universe::{event_id, filter, filters, subscription};
use super::{damaged, excuse, list, one_in};
use crate::error::Excerpt;
use crate::event::VerifiedEvent;
use crate::id::{LinkId, RequestId};
use crate::relay::{client, server};
use crate::sync::Set;
use crate::wire::nip01::{Codec, Count, Hint, Prefix, Reason, ToClient, ToRelay};

/// A link or a `REQ` is one of the first that a client opens, and a message is mostly valid.
impl Arbitrary<'_> for client::Input {
    fn arbitrary(u: &mut Unstructured<'_>) -> Result<Self> {
        let (relay, request) = u.arbitrary()?;
        let link = LinkId(u.int_in_range(1..=8)?);
        Ok(match u.int_in_range(0..=31)? {
            0 => Self::Tick,
            1..=3 => Self::LinkUp { link },
            4 => Self::LinkDown { link },
            5 | 6 => Self::Fetch { relay, request, filters: filters(u)? },
            7 | 8 => Self::Subscribe { relay, request, filters: filters(u)?, reads_history: false },
            9 => Self::Publish { relay, request, event: u.arbitrary()? },
            10 => Self::Cancel { relay, request },
            11 => Self::Signed { relay, request, event: u.arbitrary()? },
            24 | 25 => Self::Sync {
                relay,
                request,
                filter: filter(u)?,
                direction: u.arbitrary()?,
                items: items(u)?,
            },
            26 => Self::Supplied { relay, request, events: list(u, 6, VerifiedEvent::arbitrary)? },
            27 if one_in(u, 3)? => Self::NetworkUp,
            29 if one_in(u, 3)? => Self::Verified { event: u.arbitrary()? },
            29 => Self::Count { relay, request, filters: filters(u)? },
            28 => Self::Arriving { link, read: u.arbitrary()?, held: held(u)? },
            27 => Self::Information { relay, document: information(u)? },
            _ => Self::Received { link, message: to_client(u)? },
        })
    }
}

/// Two of them are one subscriber's.
pub(super) fn address(u: &mut Unstructured<'_>) -> Result<IpAddr> {
    let text = u.choose(&["127.0.0.1", "203.0.113.7", "2001:db8::1", "2001:db8::2"])?;
    Ok(text.parse().expect("it is an address"))
}

pub(super) fn held(u: &mut Unstructured<'_>) -> Result<usize> {
    u.choose(&[0, 100, 20 << 20, usize::MAX]).copied()
}

/// A token is one of the first sixteen that a server issues, and a message is mostly valid.
impl Arbitrary<'_> for server::Input {
    fn arbitrary(u: &mut Unstructured<'_>) -> Result<Self> {
        let (link, request) = (u.arbitrary()?, RequestId(u.int_in_range(1..=16)?));
        Ok(match u.int_in_range(0..=31)? {
            0 => Self::Tick,
            1 => Self::LinkUp { link },
            2 if one_in(u, 8)? => Self::Expel { addresses: list(u, 2, address)? },
            2 => Self::Accepted { link, address: address(u)? },
            3 => Self::LinkDown { link },
            4 if one_in(u, 3)? => Self::Arriving { link, read: u.arbitrary()?, held: held(u)? },
            4 => Self::Congested { link },
            5 | 6 => Self::Drained { link },
            7..=9 => {
                let events = list(u, 6, VerifiedEvent::arbitrary)?;
                Self::Stored { request, events, hint: u.arbitrary()? }
            }
            10 => Self::End { request, reason: u.arbitrary()? },
            11 | 12 => Self::Verdict { request, accepted: u.arbitrary()?, reason: u.arbitrary()? },
            13..=16 => Self::Live { event: u.arbitrary()?, found_for: None },
            24 => Self::Listed { request, items: items(u)?, is_complete: !one_in(u, 4)? },
            25 if u.arbitrary()? => {
                Self::Gathered { request, bytes: *u.choose(&[1, 9_000, usize::MAX])? }
            }
            25 => Self::Charge { request, work: *u.choose(&[1, 200_000, usize::MAX])? },
            26 => Self::Working { request },
            27 => Self::Worked { request },
            28 => Self::Notice { request, text: excuse() },
            29 if one_in(u, 3)? => Self::Verified { event: u.arbitrary()? },
            29 => Self::Counted { request, count: u.arbitrary()? },
            _ => Self::Received { link, message: to_relay(u)? },
        })
    }
}

impl Arbitrary<'_> for client::Direction {
    fn arbitrary(u: &mut Unstructured<'_>) -> Result<Self> {
        u.choose(&[Self::Both, Self::Down, Self::Up]).copied()
    }
}

impl Arbitrary<'_> for Count {
    fn arbitrary(u: &mut Unstructured<'_>) -> Result<Self> {
        Ok(Self { events: *u.choose(&[0, 3, u64::MAX])?, is_approximate: u.arbitrary()? })
    }
}

impl Arbitrary<'_> for Hint {
    fn arbitrary(u: &mut Unstructured<'_>) -> Result<Self> {
        u.choose(&[Self::Finish, Self::More, Self::Auth]).copied()
    }
}

impl Arbitrary<'_> for Reason {
    fn arbitrary(u: &mut Unstructured<'_>) -> Result<Self> {
        let prefixes =
            [Prefix::AuthRequired, Prefix::AuthRequired, Prefix::Duplicate, Prefix::Error];
        Ok(if one_in(u, 4)? { Self::none() } else { Self::new(*u.choose(&prefixes)?, excuse()) })
    }
}

/// One of each kind that the client reads.
const COMPLAINTS: [&str; 6] = [
    "rate-limited: slow down",
    "too many subscriptions",
    "too many filters",
    "limit must be at most 1",
    "message too large",
    "ERROR: auth-required: who?",
];

pub(super) fn information(u: &mut Unstructured<'_>) -> Result<Bytes> {
    let name =
        u.choose(&["max_subscriptions", "max_filters", "max_limit", "max_message_length"])?;
    let limit = u.choose(&[1, 2, 3, 300, 0, u64::MAX])?;
    damaged(u, alloc::format!(r#"{{"limitation":{{"{name}":{limit}}}}}"#))
}

pub(super) fn to_client(u: &mut Unstructured<'_>) -> Result<Bytes> {
    let subscription = SubscriptionId::new(u.int_in_range(1..=16)?.to_string());
    let message = match u.int_in_range(0..=22)? {
        0..=6 => ToClient::Event { subscription, event: u.arbitrary()? },
        7..=10 => ToClient::Eose { subscription, hint: u.arbitrary()? },
        11 => ToClient::Closed { subscription, reason: u.arbitrary()? },
        12 | 13 => ToClient::Ok {
            event_id: event_id(u)?,
            accepted: u.arbitrary()?,
            reason: u.arbitrary()?,
        },
        14 => ToClient::Auth(String::from(*u.choose(&["c", "d"])?)),
        15 => ToClient::Notice(excuse()),
        16 => ToClient::Notice(Excerpt::new(u.choose(&COMPLAINTS)?)),
        17 => ToClient::Closed { subscription, reason: Reason::from_text(u.choose(&COMPLAINTS)?) },
        22 => ToClient::Count { subscription, count: u.arbitrary()? },
        18 => ToClient::NegErr { subscription, reason: u.arbitrary()? },
        _ => {
            // So few items are compared in one round, whatever the client has opened with.
            let answer = Set::from_iter(items(u)?).answer(&Set::default().open(), usize::MAX);
            ToClient::NegMsg { subscription, message: answer.unwrap_or_default() }
        }
    };
    damaged(u, message.to_json())
}

fn items(u: &mut Unstructured<'_>) -> Result<Vec<(Timestamp, EventId)>> {
    list(u, 6, |u| VerifiedEvent::arbitrary(u).map(|event| (event.created_at(), event.id())))
}

pub(super) fn to_relay(u: &mut Unstructured<'_>) -> Result<Bytes> {
    let query = |u: &mut Unstructured<'_>| Ok(Set::from_iter(items(u)?).open());
    let message = match u.int_in_range(0..=12)? {
        0..=3 => {
            // This writer keeps the filters that match nothing, which the client's leaves out.
            let record = crate::wire::array::req(subscription(u)?.as_str(), &filters(u)?);
            return damaged(u, record);
        }
        4 => ToRelay::Close(subscription(u)?),
        5 | 6 => ToRelay::Event(u.arbitrary()?),
        7 => ToRelay::Auth(u.arbitrary()?),
        8 | 9 => {
            let filter = filters(u)?.pop().unwrap_or_default().into();
            ToRelay::NegOpen { subscription: subscription(u)?, filter, message: query(u)? }
        }
        10 => ToRelay::NegMsg { subscription: subscription(u)?, message: query(u)? },
        12 => ToRelay::Count { subscription: subscription(u)?, filters: filters(u)? },
        _ => ToRelay::NegClose(subscription(u)?),
    };
    damaged(u, Codec::new(usize::MAX).encode_to_relay(&message).unwrap_or_default())
}
