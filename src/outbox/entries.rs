//! The entries, and which of them a later event replaces or deletes.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use nostr::event::EventId;

use super::api::End;
use super::entry::{Entry, Sender};
use super::shares::Shares;
use crate::event::VerifiedEvent;
use crate::filter::{Address, Target, supersedes};
use crate::time::Instant;

#[derive(Clone, Debug)]
pub(super) struct Slot {
    pub(super) entry: Entry,
    /// Its place in the order of sending.
    pub(super) number: u64,
    /// When it expires or is given up.
    pub(super) timer: Option<Instant>,
    /// Whether it counts towards its sender's share.
    is_counted: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Entries {
    slots: BTreeMap<EventId, Slot>,
    bytes: usize,
    shares: Shares,
    /// Each entry under every name by which it can be deleted or replaced.
    names: Index,
    /// Each deletion request under what it deletes.
    deletions: Index,
}

#[derive(Clone, Debug, Default)]
struct Index(BTreeSet<(Target, EventId)>);

impl Index {
    fn get(&self, target: Target) -> impl Iterator<Item = EventId> {
        let [first, last] = [0, u8::MAX].map(|byte| EventId::from_byte_array([byte; 32]));
        self.0.range((target.clone(), first)..=(target, last)).map(|(_, id)| *id)
    }
}

impl Entries {
    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn shares(&self) -> &Shares {
        &self.shares
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Slot> {
        self.slots.values()
    }

    pub(super) fn get(&self, id: &EventId) -> Option<&Slot> {
        self.slots.get(id)
    }

    pub(super) fn get_mut(&mut self, id: &EventId) -> Option<&mut Slot> {
        self.slots.get_mut(id)
    }

    /// Its event must be new here.
    pub(super) fn insert(&mut self, number: u64, entry: Entry) {
        let (event, id) = (&entry.event, entry.event.id());
        self.bytes += event.size();
        self.shares.add(event, entry.sender);
        self.names.0.extend(Target::naming(event).map(|target| (target, id)));
        self.deletions.0.extend(Target::all(event).map(|target| (target, id)));
        self.slots.insert(id, Slot { entry, number, timer: None, is_counted: true });
    }

    /// Another sender has added an event that waits. A guest does not take over another's.
    pub(super) fn add_sender(&mut self, id: &EventId, sender: Sender) {
        let Some(Slot { entry, .. }) = self.slots.get(id) else { return };
        if sender > entry.sender && !matches!(sender, Sender::Guest { .. }) {
            self.end_share(id);
            self.slots.entry(*id).and_modify(|slot| slot.entry.sender = sender);
        }
    }

    pub(super) fn end_share(&mut self, id: &EventId) {
        if let Some(slot) = self.slots.get_mut(id).filter(|slot| slot.is_counted) {
            slot.is_counted = false;
            self.shares.remove(&slot.entry.event, slot.entry.sender);
        }
    }

    pub(super) fn remove(&mut self, id: EventId) -> Option<Slot> {
        self.end_share(&id);
        let slot = self.slots.remove(&id)?;
        let event = &slot.entry.event;
        self.bytes -= event.size();
        for target in Target::naming(event) {
            self.names.0.remove(&(target, id));
        }
        for target in Target::all(event) {
            self.deletions.0.remove(&(target, id));
        }
        Some(slot)
    }

    /// The entries that an event makes obsolete.
    pub(super) fn ended_by(&self, event: &VerifiedEvent) -> Vec<(EventId, End)> {
        let older = self.versions(event).filter(|old| supersedes(event, old));
        let mut ended: Vec<_> = older.map(|old| (old.id(), End::Replaced)).collect();
        for target in Target::all(event) {
            let named = self.names.get(target.clone()).map(|id| self.event(id));
            let deleted = named.filter(|old| target.reaches(event.created_at().as_secs(), old));
            ended.extend(deleted.map(|old| (old.id(), End::Deleted)));
        }
        ended
    }

    /// How an entry makes this event obsolete, if one does.
    pub(super) fn end_of(&self, event: &VerifiedEvent) -> Option<End> {
        let is_deleted = Target::naming(event).any(|target| {
            let mut requests = self.deletions.get(target.clone()).map(|id| self.event(id));
            requests.any(|request| target.reaches(request.created_at().as_secs(), event))
        });
        let is_replaced = self.versions(event).any(|other| supersedes(other, event));
        is_deleted.then_some(End::Deleted).or(is_replaced.then_some(End::Replaced))
    }

    pub(super) fn check_invariants(&self) {
        let mut recounted = Self::default();
        for slot in self.iter() {
            recounted.insert(slot.number, slot.entry.clone());
            if !slot.is_counted {
                recounted.end_share(&slot.entry.event.id());
            }
        }
        assert_eq!((self.bytes, &self.names.0), (recounted.bytes, &recounted.names.0));
        assert_eq!(self.shares, recounted.shares);
        assert_eq!(self.deletions.0, recounted.deletions.0);
    }

    fn versions(&self, event: &VerifiedEvent) -> impl Iterator<Item = &VerifiedEvent> {
        let address = Address::of(event).map(Target::Address);
        address.into_iter().flat_map(|target| self.names.get(target)).map(|id| self.event(id))
    }

    fn event(&self, id: EventId) -> &VerifiedEvent {
        &self.slots[&id].entry.event
    }
}
