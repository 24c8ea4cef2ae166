//! What a feed has delivered: enough to repeat no event, and to tell when one is gone.
//!
//! It keeps a few fields of each and not the event, so that a long feed stays small.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use nostr::event::{EventId, Kind};
use nostr::key::PublicKey;
use nostr::types::Timestamp;

use crate::bounded::QueueMap;
use crate::event::VerifiedEvent;
use crate::filter::{Address, Position, Target};
use crate::router::Removal;
use crate::seed::Salt;

/// A set of a feed's filters, by their places. Those past the last bit share it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Places(u32);

impl Places {
    /// The first place that has no bit of its own.
    pub(super) const SHARED: usize = 31;

    pub(super) fn has(self, place: usize) -> bool {
        self.overlaps(Self::from_iter([place]))
    }

    pub(super) fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub(super) fn is_empty(self) -> bool {
        self.0 == 0
    }
}

impl FromIterator<usize> for Places {
    fn from_iter<I: IntoIterator<Item = usize>>(places: I) -> Self {
        Self(places.into_iter().fold(0, |bits, place| bits | 1 << place.min(Self::SHARED)))
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub(super) id: EventId,
    /// Its author, or the recipient of a gift wrap: who can delete it.
    pub(super) owner: PublicKey,
    pub(super) date: Timestamp,
    pub(super) kind: Kind,
    /// The filters that it matches. There are none if the subscriber never had it, or has it no more.
    pub(super) places: Places,
}

#[derive(Clone, Copy, Debug)]
struct Fields {
    owner: PublicKey,
    date: Timestamp,
    kind: Kind,
    places: Places,
}

/// Each table has at most `capacity` entries.
#[derive(Clone, Debug)]
pub(super) struct Shown {
    events: QueueMap<EventId, Fields>,
    versions: BTreeMap<Address, Position>,
    expiring: BTreeSet<(Timestamp, EventId)>,
    capacity: usize,
}

impl Shown {
    pub(super) fn new(capacity: usize, salt: Salt) -> Self {
        let (versions, expiring) = Default::default();
        Self { events: QueueMap::new(salt), versions, expiring, capacity }
    }

    pub(super) fn len(&self) -> usize {
        self.events.len()
    }

    pub(super) fn contains(&self, event: &EventId) -> bool {
        self.events.contains(event)
    }

    /// Whether the subscriber has a newer version of the event.
    pub(super) fn has_newer(&self, event: &VerifiedEvent) -> bool {
        let version = Address::of(event).and_then(|address| self.versions.get(&address));
        version.is_some_and(|it| *it < Position::of(event) && self.visible(it.id()).is_some())
    }

    pub(super) fn add(&mut self, event: &VerifiedEvent, places: Places) {
        let (date, kind) = (event.created_at(), event.kind());
        let owner = recipient(event).unwrap_or(event.author());
        self.events.push_within(self.capacity, event.id(), Fields { owner, date, kind, places });
        if places.is_empty() {
            return;
        }
        self.versions.extend(Address::of(event).map(|address| (address, Position::of(event))));
        self.expiring.extend(event.expiration().map(|at| (at, event.id())));
        if self.versions.len() > self.capacity {
            self.versions.pop_last();
        }
        if self.expiring.len() > self.capacity {
            self.expiring.pop_last();
        }
    }

    /// The event has come again, perhaps for filters that are new.
    pub(super) fn add_places(&mut self, event: &EventId, places: impl FnOnce() -> Places) {
        if let Some(fields) = self.events.get_mut(event)
            && !fields.places.is_empty()
        {
            fields.places.0 |= places().0;
        }
    }

    /// Takes out the events that this one replaces or deletes. They stay known, and so cannot come again.
    pub(super) fn end_by(&mut self, event: &VerifiedEvent) -> Vec<(Entry, Removal)> {
        let mut ended = Vec::new();
        if let Some(address) = Address::of(event)
            && let Some(&older) = self.versions.get(&address)
            && Position::of(event) < older
        {
            ended.extend(self.end(older.id()).map(|entry| (entry, Removal::Replaced)));
        }
        for target in Target::all(event) {
            for id in self.named_by(&target, event.created_at()) {
                ended.extend(self.end(id).map(|entry| (entry, Removal::Deleted)));
            }
        }
        ended
    }

    fn named_by(&self, target: &Target, date: Timestamp) -> Vec<EventId> {
        match target {
            Target::Event(id, key) => {
                let is_theirs = |it: &Entry| it.owner == *key && it.kind != Kind::EventDeletion;
                self.visible(*id).filter(is_theirs).map(|it| it.id).into_iter().collect()
            }
            Target::Address(address) => {
                let version = self.versions.get(address).filter(|it| it.second() <= date.as_secs());
                version.map(Position::id).into_iter().collect()
            }
            Target::Key(key) => {
                let theirs = self.entries().filter(|it| it.owner == *key && it.date <= date);
                theirs.map(|it| it.id).collect()
            }
        }
    }

    pub(super) fn next_expiry(&self) -> Option<Timestamp> {
        self.expiring.first().map(|(at, _)| *at)
    }

    pub(super) fn expire(&mut self, now: Timestamp) -> Vec<Entry> {
        let mut expired = Vec::new();
        while let Some(&(at, id)) = self.expiring.first()
            && at <= now
        {
            self.expiring.pop_first();
            expired.extend(self.end(id));
        }
        expired
    }

    /// Gives each event the places that `review` returns. Those that get none are forgotten, so that
    /// they can come again, and are returned as they were.
    pub(super) fn review(&mut self, review: impl Fn(&Entry) -> Places) -> Vec<Entry> {
        let mut unwanted = Vec::new();
        for entry in Vec::from_iter(self.entries()) {
            let places = review(&entry);
            if places.is_empty() {
                self.events.remove(&entry.id);
                unwanted.push(entry);
            } else if let Some(fields) = self.events.get_mut(&entry.id) {
                fields.places = places;
            }
        }
        unwanted
    }

    /// The events that the subscriber has.
    pub(super) fn entries(&self) -> impl Iterator<Item = Entry> {
        self.events.iter().filter_map(|(id, fields)| fields.entry(*id))
    }

    fn visible(&self, id: EventId) -> Option<Entry> {
        self.events.get(&id)?.entry(id)
    }

    fn end(&mut self, id: EventId) -> Option<Entry> {
        let entry = self.visible(id)?;
        self.events.get_mut(&id)?.places = Places::default();
        Some(entry)
    }
}

impl Fields {
    fn entry(&self, id: EventId) -> Option<Entry> {
        let Self { owner, date, kind, places } = *self;
        (!places.is_empty()).then_some(Entry { id, owner, date, kind, places })
    }
}

/// A gift wrap's author is a key that has been thrown away.
fn recipient(event: &VerifiedEvent) -> Option<PublicKey> {
    if event.kind() != Kind::GiftWrap {
        return None;
    }
    let tag = event.tags().find(|tag| tag.escaped_name() == "p")?;
    PublicKey::from_hex(tag.escaped_value()?).ok()
}
