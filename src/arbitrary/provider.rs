//! The provider's inputs.

use alloc::format;
use alloc::vec::Vec;

use arbitrary::{Arbitrary, Result, Unstructured};
use bytes::Bytes;
use nostr::nips::nip01::Coordinate;

use super::outbox::{record, url};
use super::relay::{address, held, information, to_client, to_relay};
use super::universe::filter;
use super::{damaged, list, rarely};
use crate::event::VerifiedEvent;
use crate::mesh;
use crate::moderation::{Change, Decision, Update};
use crate::pasted::Pointer;
use crate::provider::{Input, LinkEvent};
use crate::relay::client::RelayConfig;
use crate::router::Target;

impl Arbitrary<'_> for Input {
    fn arbitrary(u: &mut Unstructured<'_>) -> Result<Self> {
        let request = u.arbitrary()?;
        Ok(match u.int_in_range(0..=70)? {
            0 => Self::Tick,
            1..=3 => Self::publish(request, u.arbitrary()?),
            4 | 5 => Self::Query { request, query: u.arbitrary()? },
            6..=8 | 48..=51 => Self::Subscribe { request, query: u.arbitrary()? },
            9 => Self::Cancel { request },
            10 if u.arbitrary()? => Self::Cancel { request },
            10 => Self::Pause { request, is_paused: u.arbitrary()? },
            11 if u.arbitrary()? => Self::SetPolicy(u.arbitrary()?),
            11 => {
                let events = list(u, 3, VerifiedEvent::arbitrary)?;
                let events: Vec<_> = events.iter().map(VerifiedEvent::as_json).collect();
                let json = format!(r#"{{"version":1,"events":[{}]}}"#, events.join(","));
                Self::Restore { request, json: damaged(u, json)? }
            }
            12 => {
                let (relay, direction) = u.arbitrary()?;
                Self::Sync { request, relay, filter: filter(u)?, direction }
            }
            13..=23 => mesh::Input::arbitrary(u)?.try_into().unwrap_or(Self::Tick),
            24 => match u.int_in_range(0..=2)? {
                0 => Self::Signed { relay: u.arbitrary()?, request, event: u.arbitrary()? },
                1 => Self::Information { relay: u.arbitrary()?, document: information(u)? },
                _ => Self::NetworkUp,
            },
            25..=32 => Self::Client(link_event(u, to_client)?),
            33..=42 => Self::Server(link_event(u, to_relay)?),
            43..=47 => Self::Source(u.arbitrary()?),
            52 => {
                let targets = list(u, 3, |u| match u.arbitrary()? {
                    true => url(u).map(Target::Relay),
                    false => u.arbitrary().map(Target::Source),
                })?;
                Self::Publish { request, event: u.arbitrary()?, targets: Some(targets) }
            }
            53 | 54 => {
                let relay = RelayConfig::new(u.arbitrary()?, url(u)?);
                Self::AddRelay { relay, route: rarely(u, |u| u.arbitrary())? }
            }
            55 => Self::AddSource(u.arbitrary()?),
            56 => Self::RemoveSource(u.arbitrary()?),
            57 if u.arbitrary()? => Self::RestoreOutbox { records: list(u, 2, record)? },
            57 => Self::Withdraw { event_id: VerifiedEvent::arbitrary(u)?.id() },
            60 | 61 => Self::LoadMore { request, events: u.int_in_range(0..=3)? },
            62 | 63 => Self::SetFilters { request, filters: list(u, 2, filter)? },
            64 => Self::Count { request, query: u.arbitrary()? },
            65 | 66 => {
                let event = VerifiedEvent::arbitrary(u)?;
                let pointer = match u.arbitrary()? {
                    true => Pointer::from(event.id()),
                    false => Coordinate::new(event.kind(), event.author()).into(),
                };
                Self::Lookup { request, pointer: pointer.with_hints(list(u, 2, url)?) }
            }
            67 => {
                let (event, base, insists) = u.arbitrary()?;
                Self::Edit { request, event, base, insists }
            }
            68 => Self::Request { request, event: u.arbitrary()?, replies: u.arbitrary()? },
            69 if u.arbitrary()? => Self::AddAccount(VerifiedEvent::arbitrary(u)?.author()),
            69 => Self::RemoveAccount(VerifiedEvent::arbitrary(u)?.author()),
            70 if u.arbitrary()? => Self::Moderate(Update::One(change(u)?)),
            70 => Self::Moderate(Update::All(list(u, 2, change)?)),
            _ => Self::Saved(u.arbitrary()?),
        })
    }
}

fn change(u: &mut Unstructured<'_>) -> Result<Change> {
    let event = VerifiedEvent::arbitrary(u)?;
    let decisions =
        [Decision::Ban("".into()), Decision::Unban, Decision::Allow("".into()), Decision::Unallow];
    let decision = u.choose(&decisions)?.clone();
    Ok(match u.int_in_range(0..=3)? {
        0 => Change::Key(event.author(), decision),
        1 => Change::Event(event.id(), decision),
        2 => Change::Kind(event.kind(), decision),
        _ => Change::Address(address(u)?, decision),
    })
}

fn link_event(
    u: &mut Unstructured<'_>,
    message: fn(&mut Unstructured<'_>) -> Result<Bytes>,
) -> Result<LinkEvent> {
    let link = u.arbitrary()?;
    Ok(match u.int_in_range(0..=19)? {
        0 | 1 => LinkEvent::LinkUp { link },
        2 => LinkEvent::Accepted { link, address: address(u)? },
        3 => LinkEvent::LinkDown { link },
        4 => LinkEvent::Arriving { link, read: u.arbitrary()?, held: held(u)? },
        5 => LinkEvent::Congested { link },
        6 | 7 => LinkEvent::Drained { link },
        _ => LinkEvent::Received { link, message: message(u)? },
    })
}
