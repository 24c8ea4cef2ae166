//! The router's inputs.

use alloc::string::String;
use core::time::Duration;

use arbitrary::{Arbitrary, Result, Unstructured};
use nostr::event::{Event, EventId};
use nostr::types::Timestamp;

use super::outbox::url;
use super::universe::{count, events, filter, filters};
use super::{excuse, list, one_in, rarely};
use crate::event::VerifiedEvent;
use crate::filter::Mark;
use crate::filter::{Decision, EventPolicy, EventRule};
use crate::router::{
    Answer, AttemptId, AuthRule, Capability, Context, FetchOutcome, Identity, Input, Listing,
    Policy, PublishOutcome, Query, Role, Route, SourceKind, SourceRule,
};

impl Arbitrary<'_> for Input {
    fn arbitrary(u: &mut Unstructured<'_>) -> Result<Self> {
        let request = u.arbitrary()?;
        Ok(match u.int_in_range(0..=32)? {
            0 => Self::Tick,
            1 | 2 => Self::Query { request, query: u.arbitrary()? },
            3 | 4 => Self::Subscribe { request, query: u.arbitrary()? },
            5 => Self::publish(request, u.arbitrary()?),
            6 | 7 => Self::Cancel { request },
            8 => Self::List { request, listing: Listing::new(filter(u)?, count(u)?) },
            9 => {
                let (event, targets) = (u.arbitrary()?, list(u, 2, Arbitrary::arbitrary)?);
                Self::Publish { request, event, origin: u.arbitrary()?, targets: Some(targets) }
            }
            10 if u.arbitrary()? => Self::SetRoutes(list(u, 3, Route::arbitrary)?),
            10 => Self::SetPolicy(u.arbitrary()?),
            30 => Self::LoadMore { request, events: u.int_in_range(0..=3)? },
            31 => Self::SetFilters { request, filters: filters(u)? },
            32 => Self::Count { request, query: u.arbitrary()? },
            _ => Self::Answer(u.arbitrary()?),
        })
    }
}

/// An attempt is one of the first sixteen that a router makes.
impl Arbitrary<'_> for Answer {
    fn arbitrary(u: &mut Unstructured<'_>) -> Result<Self> {
        let attempt = AttemptId(u.int_in_range(1..=16)?);
        Ok(match u.int_in_range(0..=19)? {
            0..=3 => Self::Events { attempt, events: list(u, 6, VerifiedEvent::arbitrary)? },
            4 => Self::UnverifiedEvents { attempt, events: list(u, 2, unverified)? },
            7 => {
                let (source, event, mark) = u.arbitrary()?;
                Self::Stored { source, event, mark: Mark::from_byte(mark) }
            }
            5 | 6 => Self::Heard { source: u.arbitrary()?, event: u.arbitrary()? },
            8..=11 => Self::Fetched { attempt, outcome: u.arbitrary()? },
            12 => Self::Published { attempt, outcome: u.arbitrary()? },
            13 | 14 => Self::Subscribed { attempt },
            15 if u.arbitrary()? => Self::Lagged { attempt },
            15 => Self::Suspended { attempt, reason: excuse() },
            16 => Self::Failed { attempt, reason: excuse() },
            17 | 18 => Self::Vetted { attempt, obsolete: list(u, 2, |u| Ok(item(u)?.1))? },
            _ => Self::Listed { attempt, items: list(u, 3, item)?, is_complete: u.arbitrary()? },
        })
    }
}

impl Arbitrary<'_> for Query {
    fn arbitrary(u: &mut Unstructured<'_>) -> Result<Self> {
        let context = |u: &mut Unstructured<'_>| {
            let author = rarely(u, |u| Ok(u.choose(events())?.author()))?;
            let capabilities = rarely(u, |u| list(u, 1, capability))?;
            Ok(Context { source: u.arbitrary()?, author, capabilities, sources: None })
        };
        Ok(Self {
            filters: filters(u)?,
            limit: rarely(u, count)?,
            timeout: rarely(u, timeout)?,
            context: rarely(u, context)?.unwrap_or_default(),
            ..Self::new([])
        })
    }
}

impl Arbitrary<'_> for Route {
    fn arbitrary(u: &mut Unstructured<'_>) -> Result<Self> {
        let kinds = [SourceKind::Relay, SourceKind::Peer, SourceKind::LocalIndex];
        let mut route = Self::new(u.arbitrary()?, *u.choose(&kinds)?);
        route.dataset = if u.arbitrary()? { Some(name(u)?) } else { None };
        if one_in(u, 4)? {
            let role = |u: &mut Unstructured<'_>| {
                Ok(*u.choose(&[Role::Query, Role::Publish, Role::Live])?)
            };
            (route.roles, route.capabilities) = (list(u, 3, role)?, list(u, 1, capability)?);
            (route.priority, route.timeout) = (priority(u)?, rarely(u, timeout)?);
        }
        Ok(route)
    }
}

impl Arbitrary<'_> for Policy {
    fn arbitrary(u: &mut Unstructured<'_>) -> Result<Self> {
        let source_rule = |u: &mut Unstructured<'_>| {
            let mut rule = SourceRule::new(u.arbitrary()?);
            (rule.source, rule.capability) = (u.arbitrary()?, rarely(u, capability)?);
            rule.author = rarely(u, |u| Ok(u.choose(events())?.author()))?;
            Ok(rule)
        };
        let auth_rule = |u: &mut Unstructured<'_>| {
            let identity =
                *u.choose(&[Identity::Account, Identity::Throwaway, Identity::Nobody])?;
            Ok(AuthRule { relay: rarely(u, url)?, identity })
        };
        let (events, sources) = (u.arbitrary()?, list(u, 2, source_rule)?);
        Ok(Self { events, sources, auth: list(u, 1, auth_rule)? })
    }
}

impl Arbitrary<'_> for EventPolicy {
    fn arbitrary(u: &mut Unstructured<'_>) -> Result<Self> {
        let rule = |u: &mut Unstructured<'_>| {
            Ok(EventRule { filter: filter(u)?, source: u.arbitrary()?, decision: u.arbitrary()? })
        };
        let otherwise = rarely(u, Decision::arbitrary)?.unwrap_or_default();
        Ok(Self { rules: list(u, 2, rule)?, otherwise })
    }
}

impl Arbitrary<'_> for Decision {
    fn arbitrary(u: &mut Unstructured<'_>) -> Result<Self> {
        Ok(match u.int_in_range(0..=2)? {
            0 => Self::Allow { priority: priority(u)? },
            1 => Self::Throttle { priority: priority(u)?, reason: excuse() },
            _ => Self::Drop { reason: excuse() },
        })
    }
}

impl Arbitrary<'_> for FetchOutcome {
    fn arbitrary(u: &mut Unstructured<'_>) -> Result<Self> {
        Ok(match u.int_in_range(0..=9)? {
            5 => Self::CutShort,
            6 => Self::WindowEnded,
            7 => Self::Failed(excuse()),
            8 => Self::TimedOut,
            9 => Self::Interrupted,
            _ => Self::Complete,
        })
    }
}

impl Arbitrary<'_> for PublishOutcome {
    fn arbitrary(u: &mut Unstructured<'_>) -> Result<Self> {
        u.choose(&[Self::Accepted, Self::Duplicate, Self::Failed(excuse())]).cloned()
    }
}

/// Half of the time it bears another event's signature or content.
fn unverified(u: &mut Unstructured<'_>) -> Result<Event> {
    let mut event = Event::from(u.choose(events())?);
    match u.int_in_range(0..=3)? {
        2 => event.sig = u.choose(events())?.signature(),
        3 => event.content.push('!'),
        _ => {}
    }
    Ok(event)
}

fn item(u: &mut Unstructured<'_>) -> Result<(Timestamp, EventId)> {
    u.choose(events()).map(|event| (event.created_at(), event.id()))
}

pub(super) fn priority(u: &mut Unstructured<'_>) -> Result<i32> {
    u.choose(&[0, 1, -1, i32::MAX, i32::MIN]).copied()
}

fn name(u: &mut Unstructured<'_>) -> Result<String> {
    Ok(String::from(*u.choose(&["shared", "other"])?))
}

fn capability(u: &mut Unstructured<'_>) -> Result<Capability> {
    name(u).map(Capability::named)
}

fn timeout(u: &mut Unstructured<'_>) -> Result<Duration> {
    let all = [Duration::from_secs(1), Duration::from_nanos(1), Duration::ZERO, Duration::MAX];
    u.choose(&all).copied()
}
