//! Lookups that share their queries: what is wanted, what has been found, and whom to ask for it.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use nostr::event::Kind;
use nostr::filter::{Filter, SingleLetterTag};
use nostr::key::PublicKey;
use nostr::nips::nip01::Coordinate;
use nostr::types::RelayUrl;

use crate::event::VerifiedEvent;
use crate::filter::supersedes;
use crate::id::RequestId;
use crate::nip65::{self, RelayList};
use crate::pasted::{EventName, Pointer};
use crate::router::{Setup, may_ask_about};

const MAX_EVENTS: usize = 250;
/// Each takes a filter.
const MAX_KINDS: usize = 4;
/// How many of an author's relays are asked, and how many of an event's hints.
pub(super) const MAX_RELAYS: usize = 4;

#[derive(Clone, Debug, Default)]
pub(super) struct Batch {
    pub(super) wanted: BTreeMap<EventName, Wanted>,
    /// The authors' newest relay lists (NIP-65).
    lists: BTreeMap<PublicKey, VerifiedEvent>,
    asked: BTreeSet<(RelayUrl, EventName)>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Wanted {
    pub(super) author: Option<PublicKey>,
    pub(super) hints: BTreeSet<RelayUrl>,
    pub(super) found: Option<VerifiedEvent>,
    /// Whether a source that ought to hold it has not been heard in full.
    pub(super) is_in_doubt: bool,
    pub(super) waiters: Vec<RequestId>,
}

impl Batch {
    pub(super) fn has_room_for(&self, name: &EventName) -> bool {
        let kinds = self.wanted.keys().chain([name]).filter_map(|name| match name {
            EventName::Latest(address) => Some(address.kind),
            EventName::Id(_) => None,
        });
        self.wanted.len() < MAX_EVENTS && BTreeSet::from_iter(kinds).len() <= MAX_KINDS
    }

    /// Whether it is looking for the event wherever the pointer says.
    pub(super) fn covers(&self, pointer: &Pointer) -> bool {
        self.wanted.get(&pointer.event).is_some_and(|wanted| {
            pointer.author.is_none_or(|author| wanted.author == Some(author))
                && pointer.hints.iter().all(|hint| wanted.hints.contains(hint))
        })
    }

    pub(super) fn add(&mut self, pointer: Pointer, stored: Option<VerifiedEvent>) -> &mut Wanted {
        let wanted = self.wanted.entry(pointer.event).or_default();
        wanted.author = wanted.author.or(pointer.author);
        for hint in pointer.hints {
            if wanted.hints.len() < 2 * MAX_RELAYS {
                wanted.hints.insert(hint);
            }
        }
        wanted.found = stored.or(wanted.found.take());
        wanted
    }

    /// For the relay lists of the authors.
    pub(super) fn lists_filter(&self) -> Filter {
        let authors = self.wanted.values().filter_map(|wanted| wanted.author);
        Filter { authors: Some(authors.collect()), ..Filter::new().kind(Kind::RelayList) }
    }

    /// For these events. One that is here already cannot change, and can only have been deleted.
    pub(super) fn filters(&self, names: &[EventName], with_lists: bool) -> Vec<Filter> {
        let (mut ids, mut deletions) = (BTreeSet::new(), [Vec::new(), Vec::new()]);
        let mut by_kind = BTreeMap::<Kind, Vec<&Coordinate>>::new();
        for name in names {
            let found = self.wanted[name].found.as_ref();
            let may_ask = found.is_some_and(|event| may_ask_about(event.kind()));
            match name {
                EventName::Id(id) if found.is_none() => _ = ids.insert(*id),
                EventName::Id(id) => deletions[0].extend(may_ask.then(|| id.to_hex())),
                EventName::Latest(address) => {
                    by_kind.entry(address.kind).or_default().push(address);
                    let is_deletable = may_ask && address.kind.is_addressable();
                    deletions[1].extend(is_deletable.then(|| alloc::format!("{address}")));
                }
            }
        }
        let mut filters = Vec::from_iter(by_kind.values().map(|addresses| latest_of(addresses)));
        if let Some(authors) = self.lists_filter().authors.filter(|it| with_lists && !it.is_empty())
        {
            match filters.iter_mut().find(|it| it.kinds == Some([Kind::RelayList].into())) {
                Some(own) => own.authors.get_or_insert_default().extend(authors),
                None => filters.push(self.lists_filter()),
            }
        }
        if !ids.is_empty() {
            filters.push(Filter::new().ids(ids));
        }
        for (tag, values) in
            [SingleLetterTag::LOWERCASE_E, SingleLetterTag::LOWERCASE_A].into_iter().zip(deletions)
        {
            if !values.is_empty() {
                filters.push(Filter::new().kind(Kind::EventDeletion).custom_tags(tag, values));
            }
        }
        filters
    }

    /// Takes an event that a query has found.
    pub(super) fn take(&mut self, event: &VerifiedEvent) {
        let is_newer = |known: &VerifiedEvent| supersedes(event, known);
        if event.kind() == Kind::RelayList && self.lists.get(&event.author()).is_none_or(is_newer) {
            self.lists.insert(event.author(), event.clone());
        }
        for name in [EventName::Id(event.id()), EventName::Latest(address_of(event))] {
            if let Some(wanted) = self.wanted.get_mut(&name)
                && wanted.found.as_ref().is_none_or(is_newer)
            {
                wanted.found = Some(event.clone());
            }
        }
    }

    /// The relays that are not configured and have yet to be asked, each with what for. They are the
    /// hints, and with `nip65` the authors' own.
    pub(super) fn next_relays(
        &mut self,
        setup: &Setup,
        nip65: Option<&nip65::Config>,
    ) -> BTreeMap<RelayUrl, Vec<EventName>> {
        let mut relays = BTreeMap::<_, Vec<_>>::new();
        for (name, wanted) in &mut self.wanted {
            if matches!(name, EventName::Id(_)) && wanted.found.is_some() {
                continue;
            }
            let mut urls = Vec::from_iter(wanted.hints.iter().cloned());
            if let Some((list, config)) =
                wanted.author.and_then(|key| self.lists.get(&key)).zip(nip65)
            {
                let RelayList { mut write, barred: [barred, _], .. } = RelayList::new(list, config);
                write.retain(|url| setup.configured_at(url).is_none());
                wanted.is_in_doubt |= write.len() > MAX_RELAYS
                    || barred.iter().any(|url| setup.configured_at(url).is_none());
                urls.extend(write.into_iter().take(MAX_RELAYS));
            }
            for url in urls.into_iter().filter(|url| setup.configured_at(url).is_none()) {
                if self.asked.insert((url.clone(), name.clone())) {
                    relays.entry(url).or_default().push(name.clone());
                }
            }
        }
        relays
    }
}

/// For one event, as a local index is asked.
pub(super) fn filter_for(name: &EventName) -> Filter {
    match name {
        EventName::Id(id) => Filter::new().id(*id),
        EventName::Latest(address) => latest_of(&[address]),
    }
}

/// Whether the event is the one that is named, or a version of it.
pub(super) fn is_named(event: &VerifiedEvent, name: &EventName) -> bool {
    match name {
        EventName::Id(id) => event.id() == *id,
        EventName::Latest(address) => address_of(event) == *address,
    }
}

/// The addresses have one kind. An event without a `d` tag has the empty identifier, and no filter finds
/// it by that.
fn latest_of(addresses: &[&Coordinate]) -> Filter {
    let filter =
        Filter::new().kind(addresses[0].kind).authors(addresses.iter().map(|it| it.public_key));
    if addresses.iter().any(|address| address.identifier.is_empty()) {
        return filter;
    }
    filter.identifiers(addresses.iter().map(|address| &address.identifier))
}

fn address_of(event: &VerifiedEvent) -> Coordinate {
    let address = Coordinate::new(event.kind(), event.author());
    let tag = event.tags().find(|tag| tag.escaped_name() == "d").and_then(|tag| tag.value());
    match tag {
        Some(identifier) if event.kind().is_addressable() => address.identifier(identifier),
        _ => address,
    }
}
