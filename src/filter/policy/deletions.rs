//! Deletion requests (NIP-09), and requests to vanish (NIP-62).

use alloc::borrow::Cow;
use alloc::collections::BTreeSet;

use nostr::event::{EventId, Kind};
use nostr::key::PublicKey;

use super::{Address, Position};
use crate::event::VerifiedEvent;
use crate::filter::Mark;
use crate::json;

const VANISH: u16 = 62;

/// Whether `request` is a deletion request (NIP-09), or a request to vanish from all relays
/// (NIP-62), that removes `event`.
///
/// An `e` tag removes that event, and an `a` tag every version dated up to the request's own
/// second. The request must be by the event's author or, for a gift wrap, whose author is a key
/// that was thrown away, by a recipient (NIP-59). A deletion request deletes no other request.
///
/// A request to vanish removes all its author's events up to its own second, and the gift wraps
/// that are addressed to that key.
pub fn deletes(request: &VerifiedEvent, event: &VerifiedEvent) -> bool {
    let mut deletions = Deletions::default();
    deletions.add(request);
    deletions.covers(event)
}

/// Whether the event is a request that a store carries out.
pub(crate) fn is_deletion(event: &VerifiedEvent, mark: Mark) -> bool {
    event.kind() == Kind::EventDeletion || vanishes(event, mark.names_this_relay)
}

/// The relays that a request to vanish names. There are none for an event of another kind.
pub(crate) fn relays_to_vanish_from(event: &VerifiedEvent) -> impl Iterator<Item = Cow<'_, str>> {
    let tags = (event.kind().as_u16() == VANISH).then(|| event.tags()).into_iter().flatten();
    tags.filter(|tag| tag.escaped_name() == "relay").filter_map(|tag| tag.value())
}

pub(crate) fn vanishes(event: &VerifiedEvent, names_this_relay: bool) -> bool {
    relays_to_vanish_from(event).any(|relay| names_this_relay || relay == "ALL_RELAYS")
}

/// Something that a request asks to delete.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Target {
    /// The event with this ID, if this key may delete it.
    Event(EventId, PublicKey),
    Address(Address),
    /// The events of this key, and the gift wraps for it.
    Key(PublicKey),
}

impl Target {
    /// Nothing for an event of another kind. Malformed tags and others' addresses are skipped.
    pub(crate) fn all(request: &VerifiedEvent) -> impl Iterator<Item = Self> {
        Self::all_marked(request, Mark::default())
    }

    pub(crate) fn all_marked(request: &VerifiedEvent, mark: Mark) -> impl Iterator<Item = Self> {
        let author = request.author();
        let is_deletion = request.kind() == Kind::EventDeletion;
        let tags = is_deletion.then(|| request.tags()).into_iter().flatten();
        let named = tags.filter_map(move |tag| match tag.indexed()? {
            (b'e', id) => json::decode_hex(id.as_bytes())
                .map(|id| Self::Event(EventId::from_byte_array(id), author)),
            (b'a', address) => {
                Address::parse(address).filter(|a| a.author == author).map(Self::Address)
            }
            _ => None,
        });
        named.chain(vanishes(request, mark.names_this_relay).then_some(Self::Key(author)))
    }

    /// Each target by which a request can delete the event.
    pub(crate) fn naming(event: &VerifiedEvent) -> impl Iterator<Item = Self> {
        let tags = (event.kind() == Kind::GiftWrap).then(|| event.tags()).into_iter().flatten();
        let recipients = tags.filter_map(|tag| match tag.indexed()? {
            (b'p', key) => json::decode_hex(key.as_bytes()).map(PublicKey::from_byte_array),
            _ => None,
        });
        let is_request = event.kind() == Kind::EventDeletion || event.kind().as_u16() == VANISH;
        let by_key = move |key| {
            let by_id = (!is_request).then(|| Self::Event(event.id(), key));
            by_id.into_iter().chain([Self::Key(key)])
        };
        let keys = [event.author()].into_iter().chain(recipients);
        keys.flat_map(by_key).chain(Address::of(event).map(Self::Address))
    }

    /// Whether a request of this second deletes an event that the target names.
    pub(crate) fn reaches(&self, second: u64, event: &VerifiedEvent) -> bool {
        match self {
            Self::Event(..) => true,
            // A request to vanish has to stay, to keep the rest from coming back.
            Self::Key(_) if event.kind().as_u16() == VANISH => {
                event.created_at().as_secs() < second
            }
            Self::Key(_) | Self::Address(_) => event.created_at().as_secs() <= second,
        }
    }
}

/// What a set of requests deletes. The owner bounds it by bounding the requests.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Deletions {
    /// With the position of the request, so that a target's newest request comes first.
    targets: BTreeSet<(Target, Position)>,
}

impl Deletions {
    pub(crate) fn add(&mut self, request: &VerifiedEvent) {
        self.targets.extend(Target::all(request).map(|target| (target, Position::of(request))));
    }

    pub(crate) fn covers(&self, event: &VerifiedEvent) -> bool {
        !self.targets.is_empty()
            && Target::naming(event).any(|target| {
                self.latest(target.clone()).is_some_and(|second| target.reaches(second, event))
            })
    }

    /// The date of the newest request that names the target.
    fn latest(&self, target: Target) -> Option<u64> {
        let from = (target, Position::first_at(u64::MAX));
        let (found, position) = self.targets.range(&from..).next()?;
        (*found == from.0).then(|| position.second())
    }
}
