//! The nodes that this one has reached itself, and those that it was told to join through.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::net::SocketAddr;
use core::time::Duration;

use nostr::types::Timestamp;

use super::address::{Contact, Group, Scope};
use super::advert::Advert;
use super::lane::{Lane, Load};
use super::message::MAX_ADVERTS;
use super::random::Random;
use crate::bounded::backoff;
use crate::time::Instant;

pub(super) const MAX_TRIED: usize = 256;
const MAX_IN_A_GROUP: usize = 4;
pub(super) const MAX_AT_HOME: usize = 64;
/// An answer that names fewer groups than this is made up with nodes of the home group.
pub(super) const ENOUGH_GROUPS: usize = 8;
pub(super) const MAX_NAMED_AT_HOME: usize = 16;
/// Anyone can dial us, so those who did fill one in so many places of an answer while others can.
const PLACES_FOR_EACH_INTRODUCED: usize = 4;
const MAX_FOUND_IN_A_LANE: usize = 4;
const FIRST_RETRY: Duration = Duration::from_secs(1);
/// The longest wait is this, or a sixteenth of the time for which a node has been away.
const LONGEST_RETRY: Duration = Duration::from_secs(60);

/// How a node came to be dialled, from the least to the most trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Origin {
    /// It dialled us, and named its address.
    Introduced,
    /// We drew it from the book.
    Chosen,
    /// It is in the config.
    Given,
}

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub(super) contact: Contact,
    pub(super) origin: Origin,
    /// When it may be dialled again.
    pub(super) due: Instant,
    /// What it carries. Nothing, until it has said.
    pub(super) load: Load,
    /// Kept only while we can vouch for it.
    advert: Option<Advert>,
    failures: u32,
    reached_at: Instant,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Tried {
    groups: BTreeMap<Group, Vec<Entry>>,
    len: usize,
}

impl Tried {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.groups.values().flatten()
    }

    pub(super) fn in_group(&self, group: Group) -> &[Entry] {
        self.groups.get(&group).map_or(&[], Vec::as_slice)
    }

    pub(super) fn get(&self, group: Group, contact: &Contact) -> Option<&Entry> {
        self.in_group(group).iter().find(|entry| entry.contact == *contact)
    }

    pub(super) fn get_mut(&mut self, group: Group, contact: &Contact) -> Option<&mut Entry> {
        self.groups.get_mut(&group)?.iter_mut().find(|entry| entry.contact == *contact)
    }

    /// Adds or refreshes an entry, and returns the group of the one that had to go for it.
    pub(super) fn insert(
        &mut self,
        now: Instant,
        group: Group,
        contact: Contact,
        origin: Origin,
        is_home: bool,
    ) -> Option<Group> {
        if let Some(entry) = self.get_mut(group, &contact) {
            (entry.origin, entry.reached_at) = (entry.origin.max(origin), now);
            return None;
        }
        let entries = self.groups.entry(group).or_default();
        let before = entries.len();
        // One listener has one key, so whoever had this address before has left it.
        entries.retain(|old| old.contact.address != contact.address || old.origin == Origin::Given);
        entries.push(Entry {
            contact,
            origin,
            due: now,
            load: Load::default(),
            advert: None,
            failures: 0,
            reached_at: now,
        });
        self.len = self.len + entries.len() - before;
        if entries.len() > if is_home { MAX_AT_HOME } else { MAX_IN_A_GROUP } {
            self.evict(group..=group)
        } else if self.len > MAX_TRIED {
            self.evict(..)
        } else {
            None
        }
    }

    /// A crowded group loses an entry first, so that many keys in few groups push out only each other.
    fn evict(&mut self, among: impl core::ops::RangeBounds<Group>) -> Option<Group> {
        let candidates = self.groups.range(among).flat_map(|(group, entries)| {
            let evictable = entries.iter().enumerate().filter(|(_, e)| e.origin != Origin::Given);
            evictable.map(move |(index, entry)| {
                let worth =
                    (entries.len() == 1, entry.failures == 0, entry.origin, entry.reached_at);
                (worth, *group, index)
            })
        });
        let (_, group, index) = candidates.min()?;
        let entries = self.groups.get_mut(&group).expect("it was just found");
        entries.remove(index);
        if entries.is_empty() {
            self.groups.remove(&group);
        }
        self.len -= 1;
        Some(group)
    }

    /// A random answer for a peer at `asker`, with one advert at most from each group but `home`.
    pub(super) fn answer(
        &self,
        now: Timestamp,
        asker: Contact,
        home: Option<Group>,
        random: &mut Random,
    ) -> Vec<&Advert> {
        distinct(self.sample(now, asker, home, |_| true, MAX_ADVERTS, random))
    }

    /// The same, with a few for each of these lanes and no others.
    pub(super) fn find(
        &self,
        now: Timestamp,
        asker: Contact,
        home: Option<Group>,
        mut lanes: Vec<Lane>,
        random: &mut Random,
    ) -> Vec<&Advert> {
        // There may be more lanes than fit.
        lanes.sort_by_cached_key(|_| random.roll());
        let found = lanes.into_iter().flat_map(|lane| {
            self.sample(now, asker, home, |load| load.covers(lane), MAX_FOUND_IN_A_LANE, random)
        });
        distinct(found)
    }

    fn sample(
        &self,
        now: Timestamp,
        asker: Contact,
        home: Option<Group>,
        is_wanted: impl Fn(&Load) -> bool,
        count: usize,
        random: &mut Random,
    ) -> Vec<&Entry> {
        let is_of_use = |entry: &&Entry| {
            is_wanted(&entry.load)
                && entry.contact.key != asker.key
                && entry.advert.as_ref().is_some_and(|advert| advert.check_time(now).is_ok())
                && is_shared(entry.contact.address, asker.address)
        };
        let mut groups =
            Vec::from_iter(self.groups.values().filter(|g| g.iter().any(|e| is_wanted(&e.load))));
        let (mut first, mut spare, mut introduced) = (Vec::new(), Vec::new(), 0);
        while first.len() < count && !groups.is_empty() {
            let entries = groups.swap_remove((random.roll() % groups.len() as u64) as usize);
            let Some(entry) = entries.iter().filter(is_of_use).min_by_key(|_| random.roll()) else {
                continue;
            };
            introduced += usize::from(entry.origin == Origin::Introduced);
            match entry.origin {
                Origin::Introduced if introduced > count / PLACES_FOR_EACH_INTRODUCED => {
                    spare.push(entry)
                }
                _ => first.push(entry),
            }
        }
        first.extend(spare);
        if let Some(home) = home
            && first.len() < ENOUGH_GROUPS.min(count)
        {
            let is_new = |entry: &&Entry| first.iter().all(|old| old.contact != entry.contact);
            let mut more =
                Vec::from_iter(self.in_group(home).iter().filter(is_of_use).filter(is_new));
            more.sort_by_cached_key(|_| random.roll());
            first.extend(more.into_iter().take(MAX_NAMED_AT_HOME - 1));
        }
        first.truncate(count);
        first
    }
}

fn distinct<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Vec<&'a Advert> {
    let mut keys = BTreeSet::new();
    let entries = entries.into_iter().filter(|entry| keys.insert(entry.contact.key));
    entries.filter_map(|entry| entry.advert.as_ref()).take(MAX_ADVERTS).collect()
}

fn is_shared(address: SocketAddr, peer: SocketAddr) -> bool {
    Scope::of(address).is_some_and(|scope| scope.is_shared_with(peer))
}

impl Entry {
    /// Keeps the node's advert for others, if it names the address at which we found it.
    pub(super) fn vouch(&mut self, advert: Option<Advert>) {
        self.advert = advert.filter(|advert| advert.addresses().contains(&self.contact.address));
    }

    pub(super) fn is_vouched_for(&self) -> bool {
        self.advert.is_some()
    }

    pub(super) fn forgive(&mut self) {
        self.failures = 0;
    }

    pub(super) fn postpone(&mut self, now: Instant, random: &mut Random) {
        let longest = LONGEST_RETRY.max(now.duration_since(self.reached_at) / 16);
        self.due = now + backoff(FIRST_RETRY, longest, self.failures, random.roll());
        self.failures = self.failures.saturating_add(1);
    }
}
