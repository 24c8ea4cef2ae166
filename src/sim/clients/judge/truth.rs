//! What every relay holds and since when, and which of them ought to hold a filter's events.
//!
//! It shares no code with the router, whose work it is there to check.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::string::String;
use alloc::vec::Vec;

use nostr::event::{EventId, Kind};
use nostr::filter::{Filter, SingleLetterTag};
use nostr::key::PublicKey;
use nostr::types::RelayUrl;

use crate::event::VerifiedEvent;
use crate::filter::{deletes, supersedes};
use crate::provider::Config;
use crate::router::LISTED;
use crate::sim::clients::host::Host;
use crate::sim::clients::relay::Relay;
use crate::time::Instant;

/// A time, and the order of what happens at it.
pub(super) type Moment = (Instant, u64);

#[derive(Debug, Default)]
pub(super) struct Truth {
    pub(super) relays: BTreeMap<RelayUrl, usize>,
    /// By host. An event stays here once the relay has dropped it.
    arrivals: BTreeMap<(usize, EventId), Moment>,
    /// Every event that deletes or replaces others, from wherever, by its author.
    enders: BTreeMap<PublicKey, BTreeMap<EventId, VerifiedEvent>>,
    moments: u64,
}

/// Which of a list's relays are meant.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Use {
    Write,
    Read,
    Inbox,
}

impl Truth {
    pub(super) fn moment(&mut self, now: Instant) -> Moment {
        self.moments += 1;
        (now, self.moments)
    }

    pub(super) fn relay<'a>(&self, hosts: &'a [Host], url: &RelayUrl) -> Option<&'a Relay> {
        if let Host::Relay(relay) = &hosts[*self.relays.get(url)?] { Some(relay) } else { None }
    }

    /// Returns the events that have come to a relay since the last look.
    pub(super) fn observe(
        &mut self,
        now: Instant,
        host: usize,
        relay: &Relay,
    ) -> Vec<VerifiedEvent> {
        let is_new = |event: &&VerifiedEvent| !self.arrivals.contains_key(&(host, event.id()));
        let new = Vec::from_iter(relay.stored.iter().rev().take_while(is_new).cloned());
        for event in &new {
            let moment = self.moment(now);
            self.arrivals.insert((host, event.id()), moment);
            self.note(event);
        }
        new
    }

    /// The event exists somewhere.
    pub(super) fn note(&mut self, event: &VerifiedEvent) {
        let kind = event.kind();
        if kind == Kind::EventDeletion || kind.is_replaceable() || kind.is_addressable() {
            self.enders.entry(event.author()).or_default().insert(event.id(), event.clone());
        }
    }

    pub(super) fn arrival(&self, url: &RelayUrl, event: &EventId) -> Option<Moment> {
        self.arrivals.get(&(*self.relays.get(url)?, *event)).copied()
    }

    /// Whether anything in the world replaces or deletes it.
    pub(super) fn is_ended(&self, event: &VerifiedEvent) -> bool {
        self.by(event.author()).any(|other| {
            other.kind() == event.kind() && supersedes(other, event)
                || other.kind() == Kind::EventDeletion && deletes(other, event)
        })
    }

    fn by(&self, author: PublicKey) -> impl Iterator<Item = &VerifiedEvent> {
        self.enders.get(&author).into_iter().flat_map(BTreeMap::values)
    }

    /// Every relay that any version of someone's list has named.
    pub(super) fn ever_listed(&self, key: PublicKey, sort: Use) -> BTreeSet<RelayUrl> {
        self.lists(key, sort).flat_map(|list| listed(list, sort)).collect()
    }

    fn lists(&self, key: PublicKey, sort: Use) -> impl Iterator<Item = &VerifiedEvent> {
        let kind = if sort == Use::Inbox { Kind::InboxRelays } else { Kind::RelayList };
        self.by(key).filter(move |event| event.kind() == kind)
    }

    /// Someone's relays by the list that the configured relays had at a moment, as far as every newer one
    /// agrees, since a node may go by any of those. With no list they are the configured ones.
    fn relays_of(
        &self,
        config: &Config,
        (key, sort): (PublicKey, Use),
        at: Moment,
    ) -> BTreeSet<RelayUrl> {
        let was_known = |list: &&VerifiedEvent| {
            configured(config)
                .any(|url| self.arrival(url, &list.id()).is_some_and(|came| came < at))
        };
        let known = self.lists(key, sort).filter(was_known).max_by_key(|list| list.created_at());
        let newer = self
            .lists(key, sort)
            .filter(|list| Some(list.created_at()) >= known.map(|it| it.created_at()));
        let or_configured = |relays: BTreeSet<RelayUrl>| {
            if relays.is_empty() { configured(config).cloned().collect() } else { relays }
        };
        let first = or_configured(known.map(|list| listed(list, sort)).unwrap_or_default());
        newer.fold(first, |agreed, list| &agreed & &or_configured(listed(list, sort)))
    }

    /// The relays that ought to hold a filter's events, each with its part of the filter. A feed reads an
    /// author at their own relays alone.
    pub(super) fn plan(
        &self,
        config: &Config,
        filter: &Filter,
        is_feed: bool,
        at: Moment,
    ) -> Vec<(RelayUrl, Filter)> {
        let mut plan = Vec::from_iter(configured(config).map(|url| (url.clone(), filter.clone())));
        if config.nip65.is_none() || filter.search.is_some() {
            return plan;
        }
        let kinds =
            |is: fn(&Kind) -> bool| filter.kinds.as_ref().is_none_or(|kinds| kinds.iter().any(is));
        let (has_wraps, has_others) =
            (kinds(|it| *it == Kind::GiftWrap), kinds(|it| *it != Kind::GiftWrap));
        let mut add = |party, part: Filter| {
            plan.extend(
                self.relays_of(config, party, at).into_iter().map(|url| (url, part.clone())),
            );
        };
        if let Some(authors) = filter.authors.as_ref()
            && has_others
        {
            for &author in authors {
                add(
                    (author, Use::Write),
                    Filter { authors: Some([author].into()), ..filter.clone() },
                );
            }
            return plan.split_off(if is_feed { configured(config).count() } else { 0 });
        }
        for value in filter.generic_tags.get(&SingleLetterTag::LOWERCASE_P).into_iter().flatten() {
            let Ok(key) = PublicKey::from_hex(value) else { continue };
            let mut part = filter.clone();
            part.generic_tags.insert(SingleLetterTag::LOWERCASE_P, [value.clone()].into());
            let sorts = [has_others.then_some(Use::Read), has_wraps.then_some(Use::Inbox)];
            for sort in sorts.into_iter().flatten() {
                add((key, sort), part.clone());
            }
        }
        plan
    }
}

pub(super) fn configured(config: &Config) -> impl Iterator<Item = &RelayUrl> {
    let is_used = |source| {
        let route = config.router.routes.iter().find(|route| route.source == source);
        route.is_some_and(|route| !route.can(crate::router::Route::ON_REQUEST))
    };
    config
        .client
        .relays
        .iter()
        .filter(move |it| !LISTED.contains(&it.id.0) && is_used(it.id))
        .map(|it| &it.url)
}

fn listed(list: &VerifiedEvent, sort: Use) -> BTreeSet<RelayUrl> {
    let url = |tag: Vec<String>| match (tag.first()?.as_str(), tag.get(2).map(String::as_str), sort)
    {
        ("r", Some("read"), Use::Write) | ("r", Some("write"), Use::Read) => None,
        ("r", _, Use::Write | Use::Read) | ("relay", _, Use::Inbox) => {
            RelayUrl::parse(tag.get(1)?).ok()
        }
        _ => None,
    };
    list.tags().filter_map(|tag| url(tag.items().map(String::from).collect())).collect()
}
