//! The address book: whom this node has reached, and what others have told it.
//!
//! Everything is filed by address group, and a draw is a draw of a group. Keys cost nothing, so
//! having many of them must gain nothing.

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::vec::Vec;
use core::net::SocketAddr;
use core::time::Duration;

use nostr::key::PublicKey;
use nostr::types::Timestamp;

use super::address::{Contact, Group};
use super::advert::Advert;
use super::dice::Dice;
use super::message::MAX_ADVERTS;
use super::snapshot::{Answer, Snapshot};
use super::tried::{MAX_TRIED, Origin, Tried};
use crate::bounded::{Recent, backoff};
use crate::seed::{Salt, Seed};
use crate::time::{Instant, earliest};

pub(super) const MAX_SOURCES: usize = 64;
/// The wait after a dial on someone else's word has failed. It holds for the whole group, so that
/// adverts with ever new keys, hosts and ports cannot keep us dialling a victim.
const FIRST_RETRY: Duration = Duration::from_secs(10);
const LONGEST_RETRY: Duration = Duration::from_secs(3_600);
const MAX_FAILING_GROUPS: usize = 4_096;

#[derive(Clone, Debug)]
pub(super) struct Book {
    salt: Salt,
    dice: Dice,
    tried: Tried,
    /// By the contact's group, and then by the group of the source that named it.
    heard: BTreeMap<(Group, Group), Contact>,
    /// Oldest first, and one for each group.
    sources: VecDeque<Source>,
    /// Every group that has an entry of either kind.
    groups: BTreeSet<Group>,
    failing: Recent<Group, Failing>,
}

#[derive(Clone, Debug)]
struct Source {
    address: SocketAddr,
    group: Group,
    named: Vec<Group>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Failing {
    failures: u32,
    due: Instant,
}

/// How a link that we dialled has turned out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    /// We ended it, with no complaint.
    Fine,
    /// The node is there, but has no place for us.
    Full,
    /// It had served for a good while when it broke.
    Lost,
    Failed,
}

/// What a draw gave.
pub(super) enum Draw {
    Dial(Contact),
    /// Nobody can be dialled before this time, if ever.
    Wait(Option<Instant>),
}

impl Book {
    pub(super) fn new(seed: Seed) -> Self {
        let salt = seed.salt("address groups");
        Self {
            salt,
            dice: Dice::new(seed.salt("book draws")),
            tried: Tried::default(),
            heard: BTreeMap::new(),
            sources: VecDeque::new(),
            groups: BTreeSet::new(),
            failing: Recent::new(MAX_FAILING_GROUPS, LONGEST_RETRY * 2, salt),
        }
    }

    pub(super) fn group(&self, address: SocketAddr) -> Group {
        Group::of(address, &self.salt)
    }

    pub(super) fn group_count(&self) -> usize {
        self.groups.len()
    }

    pub(super) fn source_count(&self) -> usize {
        self.sources.len()
    }

    /// Files a contact as tried.
    pub(super) fn insert(&mut self, now: Instant, contact: Contact, origin: Origin) {
        let group = self.group(contact.address);
        self.groups.insert(group);
        if let Some(evicted) = self.tried.insert(now, group, contact, origin) {
            self.drop_if_empty(evicted);
        }
    }

    /// A dial has got through, and the node has greeted us.
    pub(super) fn reached(
        &mut self,
        now: Instant,
        contact: Contact,
        origin: Origin,
        advert: Option<Advert>,
    ) {
        let group = self.group(contact.address);
        if self.tried.get(group, &contact).is_none() && self.failing.contains(&group) {
            self.failing.insert(now, group, Failing::default());
        }
        self.insert(now, contact, origin);
        if let Some(entry) = self.tried.get_mut(group, &contact) {
            entry.vouch(advert);
        }
    }

    /// Takes a newer advert of a node that we vouch for at one of its addresses, if it is one.
    pub(super) fn renew(&mut self, now: Instant, advert: &Advert) -> bool {
        let mut contacts =
            advert.addresses().iter().map(|&address| Contact { key: advert.key(), address });
        let vouched_for = contacts.find(|contact| {
            let entry = self.tried.get(self.group(contact.address), contact);
            entry.is_some_and(|entry| entry.is_vouched_for())
        });
        let Some(contact) = vouched_for else { return false };
        self.reached(now, contact, Origin::Introduced, Some(advert.clone()));
        true
    }

    pub(super) fn note(&mut self, now: Instant, contact: Contact, outcome: Outcome) {
        let group = self.group(contact.address);
        let Some(entry) = self.tried.get_mut(group, &contact) else {
            if outcome != Outcome::Fine {
                self.distrust(now, group);
            }
            return;
        };
        if matches!(outcome, Outcome::Fine | Outcome::Lost) {
            entry.forgive();
        }
        if matches!(outcome, Outcome::Lost | Outcome::Failed) {
            entry.vouch(None);
        }
        if outcome != Outcome::Fine {
            entry.postpone(now, &mut self.dice);
        }
    }

    fn distrust(&mut self, now: Instant, group: Group) {
        self.failing.expire(now);
        let failures = self.failing.get(&group).map_or(0, |failing| failing.failures);
        let due = now + backoff(FIRST_RETRY, LONGEST_RETRY, failures, self.dice.roll());
        self.failing.insert(now, group, Failing { failures: failures.saturating_add(1), due });
    }

    /// When a contact may next be dialled. What we have seen ourselves outweighs its group's record.
    pub(super) fn due(&self, contact: &Contact) -> Instant {
        let group = self.group(contact.address);
        match self.tried.get(group, contact) {
            Some(entry) => entry.due,
            None => self.failing.get(&group).map_or(Instant::ZERO, |failing| failing.due),
        }
    }

    /// Files an answer in place of the last from that source's group, and counts the new groups.
    pub(super) fn hear(&mut self, address: SocketAddr, contacts: &[Contact]) -> usize {
        if contacts.is_empty() {
            return 0;
        }
        let source = self.group(address);
        let contacts = contacts.iter().take(MAX_ADVERTS);
        let named: BTreeMap<_, _> = contacts.map(|c| (self.group(c.address), *c)).collect();
        let news = named.keys().filter(|group| !self.groups.contains(group)).count();
        let same = self.sources.iter().position(|old| old.group == source);
        let outdated = same.or((self.sources.len() == MAX_SOURCES).then_some(0));
        if let Some(old) = outdated.and_then(|index| self.sources.remove(index)) {
            for group in old.named {
                self.heard.remove(&(group, old.group));
                self.drop_if_empty(group);
            }
        }
        self.groups.extend(named.keys());
        self.heard.extend(named.iter().map(|(group, contact)| ((*group, source), *contact)));
        self.sources.push_back(Source {
            address,
            group: source,
            named: named.into_keys().collect(),
        });
        news
    }

    fn heard_in(&self, group: Group) -> impl Iterator<Item = &Contact> {
        self.heard.range((group, Group(0))..=(group, Group(u64::MAX))).map(|(_, contact)| contact)
    }

    fn drop_if_empty(&mut self, group: Group) {
        if self.tried.in_group(group).is_empty() && self.heard_in(group).next().is_none() {
            self.groups.remove(&group);
        }
    }

    /// Draws a group, and then a contact in it that `is_free` and not backed off.
    pub(super) fn draw(
        &mut self,
        now: Instant,
        is_free: impl Fn(Group, &PublicKey) -> bool,
    ) -> Draw {
        let (start, dice) = (Group(self.dice.roll()), self.dice.roll());
        let mut first_due = None;
        for &group in self.groups.range(start..).chain(self.groups.range(..start)) {
            let tried = self.tried.in_group(group).iter().map(|entry| &entry.contact);
            let mut ready: Vec<Contact> = Vec::new();
            for contact in tried.chain(self.heard_in(group)).filter(|c| is_free(group, &c.key)) {
                match self.due(contact) {
                    due if due > now => first_due = earliest([first_due, Some(due)]),
                    _ => ready.push(*contact),
                }
            }
            if let Some(index) = dice.checked_rem(ready.len() as u64) {
                return Draw::Dial(ready[index as usize]);
            }
        }
        Draw::Wait(first_due)
    }

    pub(super) fn answer(&mut self, now: Timestamp, asker: Contact) -> Vec<&Advert> {
        self.tried.answer(now, asker, &mut self.dice)
    }

    pub(super) fn export(&self) -> Snapshot {
        let answer = |source: &Source| Answer {
            source: source.address,
            contacts: source
                .named
                .iter()
                .map(|group| self.heard[&(*group, source.group)])
                .collect(),
        };
        let mut tried: Vec<_> = self.tried.iter().map(|entry| entry.contact).collect();
        let mut answers: Vec<_> = self.sources.iter().map(answer).collect();
        // The book's own order would show how this node ranks groups.
        tried.sort();
        answers.iter_mut().for_each(|answer| answer.contacts.sort());
        Snapshot { tried, answers }
    }

    pub(super) fn restore(&mut self, now: Instant, snapshot: &Snapshot) {
        for contact in snapshot.tried.iter().take(MAX_TRIED) {
            self.insert(now, *contact, Origin::Introduced);
        }
        for answer in snapshot.answers.iter().take(MAX_SOURCES) {
            self.hear(answer.source, &answer.contacts);
        }
    }

    pub(super) fn check_invariants(&self) {
        assert!(self.tried.len() <= MAX_TRIED && self.sources.len() <= MAX_SOURCES);
        assert_eq!(self.tried.len(), self.tried.iter().count());
        assert!(self.sources.iter().all(|source| source.named.len() <= MAX_ADVERTS));
        assert_eq!(self.heard.len(), self.sources.iter().map(|s| s.named.len()).sum::<usize>());
        let snapshot = self.export();
        let groups: BTreeSet<_> = snapshot.contacts().map(|c| self.group(c.address)).collect();
        assert_eq!(self.groups, groups);
    }
}
