//! The address book: whom this node has reached, and what others have told it.
//!
//! Everything is filed by address group, and a draw is a draw of a group. Keys cost nothing, so
//! having many of them must gain nothing. One group, the [home](Book::home), is kept in more detail, for
//! a network that has too few others. It has the same chance in a draw as any.

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::vec::Vec;
use core::net::SocketAddr;
use core::time::Duration;

use nostr::key::PublicKey;
use nostr::types::Timestamp;
use smallvec::SmallVec;

use super::address::{Contact, Group, Scope};
use super::advert::Advert;
use super::lane::{Lane, Load};
use super::message::MAX_ADVERTS;
use super::names::is_stand_in;
use super::random::Random;
use super::snapshot::{Answer, Snapshot};
use super::tried::{ENOUGH_GROUPS, MAX_AT_HOME, MAX_NAMED_AT_HOME, MAX_TRIED, Origin, Tried};
use crate::bounded::{Recent, backoff};
use crate::filter::{Lanes, Shards};
use crate::seed::{Salt, Seed};
use crate::time::{Instant, earliest};

pub(super) const MAX_SOURCES: usize = 64;
/// The wait after a dial on someone else's word has failed. It holds for the whole group, so that
/// adverts with ever new keys, hosts and ports cannot keep us dialling a victim.
const FIRST_RETRY: Duration = Duration::from_secs(10);
const LONGEST_RETRY: Duration = Duration::from_secs(3_600);
const MAX_FAILING_GROUPS: usize = 4_096;
/// A draw looks at no more groups than this. If there are others, the next is after a pause.
const GROUPS_IN_A_DRAW: usize = 64;
const DRAW_PAUSE: Duration = Duration::from_secs(1);
/// How long a node that was given up as silent is left alone.
const AFTER_SILENCE: Duration = Duration::from_secs(600);

#[derive(Clone, Debug)]
pub(super) struct Book {
    salt: Salt,
    random: Random,
    tried: Tried,
    shard_bits: u8,
    /// Oldest first, and one for each group.
    sources: VecDeque<Source>,
    /// Every group that has an entry of either kind.
    groups: BTreeMap<Group, Page>,
    /// Those of them that are on the open internet.
    public: BTreeSet<Group>,
    /// The group of this node's own public address.
    own: Option<Group>,
    /// The groups that have an entry in each lane.
    lanes: BTreeSet<(Lane, Group)>,
    failing: Recent<Group, Failing>,
}

#[derive(Clone, Debug, Default)]
struct Page {
    /// One at most from each source, except in the home group.
    heard: Vec<Heard>,
    /// The lanes under which the group is filed, in order.
    headings: SmallVec<[Lane; 1]>,
}

#[derive(Clone, Debug)]
struct Heard {
    source: Group,
    contact: Contact,
    load: Load,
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
    /// It did not carry what it had said.
    Silent,
}

/// What a draw gave.
pub(super) enum Draw {
    /// With what it is said to carry.
    Dial(Contact, Load),
    /// Nobody can be dialled before this time, if ever.
    Wait(Option<Instant>),
}

impl Book {
    pub(super) fn new(seed: Seed, shard_bits: u8) -> Self {
        let salt = seed.salt("address groups");
        Self {
            salt,
            random: Random::new(seed.salt("book draws")),
            tried: Tried::default(),
            shard_bits,
            sources: VecDeque::new(),
            groups: BTreeMap::new(),
            public: BTreeSet::new(),
            own: None,
            lanes: BTreeSet::new(),
            failing: Recent::new(MAX_FAILING_GROUPS, LONGEST_RETRY * 2, salt),
        }
    }

    pub(super) fn group(&self, address: SocketAddr) -> Group {
        Group::of(address, &self.salt)
    }

    pub(super) fn set_own_addresses(&mut self, addresses: &[SocketAddr]) {
        self.own = addresses.iter().find(|at| is_public(**at)).map(|at| self.group(*at));
    }

    /// The only public group that is known, or else this node's own. Otherwise one visitor from
    /// elsewhere would take a network in one cloud region down to two links a node.
    pub(super) fn home(&self) -> Option<Group> {
        if self.public.len() == 1 { self.public.first().copied() } else { self.own }
    }

    pub(super) fn group_count(&self) -> usize {
        self.groups.len()
    }

    /// Whether one answer at most names its group. Sybils name each other over and over.
    pub(super) fn is_little_known(&self, contact: &Contact) -> bool {
        self.groups.get(&self.group(contact.address)).is_none_or(|page| page.heard.len() <= 1)
    }

    /// The home group, while there are so few that its nodes count one by one.
    fn crowded_home(&self) -> Option<Group> {
        if self.groups.len() < ENOUGH_GROUPS { self.home() } else { None }
    }

    /// How much there is to draw from: the groups, and the further nodes of a crowded home.
    pub(super) fn breadth(&self) -> usize {
        let at_home = self.crowded_home().map_or(0, |home| self.tried.in_group(home).len());
        self.groups.len() + at_home.saturating_sub(1)
    }

    /// Whether a contact in a group that is known could still add to the [breadth](Self::breadth).
    pub(super) fn would_broaden(&self, now: Instant, contact: &Contact) -> bool {
        self.crowded_home().is_some_and(|home| {
            self.group(contact.address) == home
                && self.tried.in_group(home).len() < MAX_AT_HOME
                && self.tried.get(home, contact).is_none()
                && self.due(contact) <= now
        })
    }

    pub(super) fn source_count(&self) -> usize {
        self.sources.len()
    }

    /// Files a contact as tried.
    pub(super) fn insert(&mut self, now: Instant, contact: Contact, origin: Origin) {
        let group = self.group(contact.address);
        let evicted = self.tried.insert(now, group, contact, origin, self.home() == Some(group));
        for group in evicted.into_iter().chain([group]) {
            self.refile(group);
        }
    }

    /// A dial has got through, and the node has greeted us.
    pub(super) fn reached(
        &mut self,
        now: Instant,
        contact: Contact,
        origin: Origin,
        advert: Option<Advert>,
        load: &Load,
    ) {
        let group = self.group(contact.address);
        if self.tried.get(group, &contact).is_none() && self.failing.contains(&group) {
            self.failing.insert(now, group, Failing::default());
        }
        self.insert(now, contact, origin);
        if let Some(entry) = self.tried.get_mut(group, &contact) {
            entry.vouch(advert);
        }
        self.set_load(contact, load);
    }

    /// A node's own word on its lanes outweighs what was heard of them.
    fn set_load(&mut self, contact: Contact, load: &Load) {
        let group = self.group(contact.address);
        let heard = self.groups.get_mut(&group).into_iter().flat_map(|page| &mut page.heard);
        let heard = heard.filter(|heard| heard.contact == contact).map(|heard| &mut heard.load);
        let tried = self.tried.get_mut(group, &contact).map(|entry| &mut entry.load);
        let outdated = heard.chain(tried).filter(|old| *old != load);
        if outdated.map(|old| old.clone_from(load)).count() > 0 {
            self.refile(group);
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
        self.reached(now, contact, Origin::Introduced, Some(advert.clone()), advert.load());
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
        match outcome {
            Outcome::Fine => {}
            Outcome::Silent => entry.due = now + AFTER_SILENCE,
            _ => entry.postpone(now, &mut self.random),
        }
    }

    fn distrust(&mut self, now: Instant, group: Group) {
        self.failing.expire(now);
        let failures = self.failing.get(&group).map_or(0, |failing| failing.failures);
        let due = now + backoff(FIRST_RETRY, LONGEST_RETRY, failures, self.random.roll());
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

    /// Files an answer in place of the last from that source's group, and returns its contacts in
    /// groups that are new.
    /// One that `adds` keeps as much of the last as there is room for.
    pub(super) fn hear(
        &mut self,
        address: SocketAddr,
        contacts: Vec<(Contact, Load)>,
        adds: bool,
    ) -> Vec<Contact> {
        if contacts.is_empty() {
            return Vec::new();
        }
        let source = self.group(address);
        let (home, mut new, mut at_home) = (self.home(), BTreeMap::new(), Vec::new());
        for (contact, load) in contacts.into_iter().take(MAX_ADVERTS) {
            let group = self.group(contact.address);
            let earlier = new.insert(group, (contact, load));
            let displaced = if Some(group) == home { earlier } else { None };
            at_home.extend(displaced.map(|entry| (group, entry)));
        }
        at_home.truncate(MAX_NAMED_AT_HOME - 1);
        let news = new.iter().filter(|(group, _)| !self.groups.contains_key(group));
        let news = news.map(|(_, (contact, _))| *contact).collect();
        let mut named = Vec::from_iter(new.keys().copied());
        let same = self.sources.iter().position(|old| old.group == source);
        let outdated = same.or((self.sources.len() == MAX_SOURCES).then_some(0));
        if let Some(old) = outdated.and_then(|index| self.sources.remove(index)) {
            for group in old.named {
                if adds && same.is_some() && named.len() < MAX_ADVERTS && !new.contains_key(&group)
                {
                    named.push(group);
                    continue;
                }
                let page = self.groups.get_mut(&group).expect("it holds what the source named");
                page.heard.retain(|heard| heard.source != old.group);
                self.refile(group);
            }
        }
        for (group, (contact, load)) in new.into_iter().chain(at_home) {
            let page = self.groups.entry(group).or_default();
            let is_filed = page.heard.iter().any(|heard| heard.load == load);
            page.heard.reserve_exact(1);
            page.heard.push(Heard { source, contact, load });
            if !is_filed {
                self.refile(group);
            }
        }
        self.sources.push_back(Source { address, group: source, named });
        news
    }

    /// A group's entries of both kinds.
    fn entries(&self, group: Group) -> impl Iterator<Item = (&Contact, &Load)> {
        let tried = self.tried.in_group(group).iter().map(|entry| (&entry.contact, &entry.load));
        let heard = self.groups.get(&group).into_iter().flat_map(|page| &page.heard);
        tried.chain(heard.map(|heard| (&heard.contact, &heard.load)))
    }

    /// `None` if the group has no entry.
    fn headings(&self, group: Group) -> Option<SmallVec<[Lane; 1]>> {
        let (mut headings, mut last) = (SmallVec::new(), None);
        for (_, load) in self.entries(group) {
            if last.replace(load) != Some(load) {
                headings.extend(load.headings(self.shard_bits));
            }
        }
        headings.sort_unstable();
        headings.dedup();
        last.map(|_| headings)
    }

    /// Brings the indexes up to date with a group's entries.
    fn refile(&mut self, group: Group) {
        let new = self.headings(group);
        if self.entries(group).next().is_some_and(|(contact, _)| is_public(contact.address)) {
            self.public.insert(group);
        } else {
            self.public.remove(&group);
        }
        let old = match &new {
            Some(new) => {
                core::mem::replace(&mut self.groups.entry(group).or_default().headings, new.clone())
            }
            None => self.groups.remove(&group).unwrap_or_default().headings,
        };
        let new = new.unwrap_or_default();
        if old != new {
            for lane in &old {
                self.lanes.remove(&(*lane, group));
            }
            self.lanes.extend(new.iter().map(|lane| (*lane, group)));
        }
    }

    /// The groups that a draw looks at: those that follow `start`, all the way round.
    fn following(&self, start: Group, lane: Option<Lane>) -> impl Iterator<Item = Group> {
        let all = self.groups.range(start..).chain(self.groups.range(..start));
        let all = all.map(|(group, _)| *group).take(if lane.is_none() { usize::MAX } else { 0 });
        let [mut own, mut full] = [lane, lane.map(|_| Lane::ALL)].map(|lane| {
            let ranges = lane.map(|lane| {
                let after = self.lanes.range((lane, start)..=(lane, Group(u64::MAX)));
                after.chain(self.lanes.range((lane, Group(0))..(lane, start)))
            });
            ranges.into_iter().flatten().map(|(_, group)| *group).peekable()
        });
        let in_lane = core::iter::from_fn(move || {
            let heads = own.peek().into_iter().chain(full.peek());
            let next = *heads.min_by_key(|group| group.0.wrapping_sub(start.0))?;
            own.next_if_eq(&next);
            full.next_if_eq(&next);
            Some(next)
        });
        all.chain(in_lane)
    }

    /// Draws a group, from one lane if that is given, and then a contact in it that `is_fit` and not
    /// backed off.
    pub(super) fn draw(
        &mut self,
        now: Instant,
        lane: Option<Lane>,
        is_fit: impl Fn(Group, &PublicKey, &Load) -> bool,
    ) -> Draw {
        let (start, random) = (Group(self.random.roll()), self.random.roll());
        let (mut groups, mut first_due) = (self.following(start, lane), None);
        for group in groups.by_ref().take(GROUPS_IN_A_DRAW) {
            match self.pick(now, group, |key, load| is_fit(group, key, load), || random) {
                Draw::Wait(due) => first_due = earliest([first_due, due]),
                dial => return dial,
            }
        }
        Draw::Wait(earliest([first_due, groups.next().map(|_| now + DRAW_PAUSE)]))
    }

    /// Draws such a contact from one group.
    pub(super) fn draw_within(
        &mut self,
        now: Instant,
        group: Group,
        is_fit: impl Fn(&PublicKey, &Load) -> bool,
    ) -> Draw {
        let mut random = self.random.clone();
        let draw = self.pick(now, group, is_fit, || random.roll());
        self.random = random;
        draw
    }

    fn pick(
        &self,
        now: Instant,
        group: Group,
        is_fit: impl Fn(&PublicKey, &Load) -> bool,
        roll: impl FnOnce() -> u64,
    ) -> Draw {
        let (mut ready, mut passed_over, mut first_due) = (Vec::new(), None, None);
        for entry @ (contact, load) in self.entries(group) {
            // Many sources name the same node.
            if passed_over == Some(entry) {
                continue;
            }
            match is_fit(&contact.key, load).then(|| self.due(contact)) {
                Some(due) if due <= now => ready.push(entry),
                due => (first_due, passed_over) = (earliest([first_due, due]), Some(entry)),
            }
        }
        if ready.is_empty() {
            return Draw::Wait(first_due);
        }
        let (contact, load) = ready[(roll() % ready.len() as u64) as usize];
        Draw::Dial(*contact, load.clone())
    }

    /// What a contact that has been tried said that it carries.
    pub(super) fn load(&self, contact: &Contact) -> Load {
        let entry = self.tried.get(self.group(contact.address), contact);
        entry.map(|entry| entry.load.clone()).unwrap_or_default()
    }

    pub(super) fn answer(&mut self, now: Timestamp, asker: Contact) -> Vec<&Advert> {
        self.tried.answer(now, asker, self.home(), &mut self.random)
    }

    pub(super) fn find(&mut self, now: Timestamp, asker: Contact, lanes: &Lanes) -> Vec<&Advert> {
        let lanes = Lane::each(lanes, self.shard_bits).collect();
        self.tried.find(now, asker, self.home(), lanes, &mut self.random)
    }

    pub(super) fn export(&self) -> Snapshot {
        let answer = |source: &Source| {
            let heard = source.named.iter().flat_map(|group| &self.groups[group].heard);
            let own = heard.filter(|heard| heard.source == source.group);
            Answer { source: source.address, contacts: own.map(|heard| heard.contact).collect() }
        };
        let mut tried: Vec<_> = self.tried.iter().map(|entry| entry.contact).collect();
        tried.retain(|contact| !is_stand_in(contact));
        let mut answers: Vec<_> = self.sources.iter().map(answer).collect();
        // The book's own order would show how this node ranks groups.
        tried.sort();
        for answer in &mut answers {
            answer.contacts.sort();
        }
        let mut shards = BTreeMap::new();
        for (contact, load) in self.groups.keys().flat_map(|group| self.entries(*group)) {
            if load.firm_shards() != Shards::NONE {
                shards.entry(contact.key).or_insert(load.firm_shards());
            }
        }
        Snapshot { tried, answers, shards }
    }

    pub(super) fn restore(&mut self, now: Instant, snapshot: &Snapshot) {
        let load = |contact: &Contact| {
            let shards = snapshot.shards.get(&contact.key).copied().unwrap_or_default();
            Load::new(Lanes::new(shards, Vec::new()))
        };
        for contact in snapshot.tried.iter().take(MAX_TRIED) {
            self.insert(now, *contact, Origin::Introduced);
            self.set_load(*contact, &load(contact));
        }
        for answer in snapshot.answers.iter().take(MAX_SOURCES) {
            let contacts = answer.contacts.iter().take(MAX_ADVERTS).map(|c| (*c, load(c)));
            self.hear(answer.source, contacts.collect(), false);
        }
    }

    pub(super) fn check_invariants(&self) {
        assert!(self.tried.len() <= MAX_TRIED && self.sources.len() <= MAX_SOURCES);
        assert_eq!(self.tried.len(), self.tried.iter().count());
        assert!(self.sources.iter().all(|source| source.named.len() <= MAX_ADVERTS));
        let sources = |page: &Page| BTreeSet::from_iter(page.heard.iter().map(|h| h.source)).len();
        assert!(self.groups.values().all(|p| p.heard.len() <= sources(p) * MAX_NAMED_AT_HOME));
        let heard: usize = self.groups.values().map(sources).sum();
        assert_eq!(heard, self.sources.iter().map(|s| s.named.len()).sum::<usize>());
        let tried = self.tried.iter().map(|entry| self.group(entry.contact.address));
        let named = self.sources.iter().flat_map(|source| source.named.iter().copied());
        let groups: BTreeSet<_> = tried.chain(named).collect();
        assert!(self.groups.keys().eq(&groups));
        let is_open = |group: &&Group| self.entries(**group).any(|(c, _)| is_public(c.address));
        assert!(self.public.iter().eq(groups.iter().filter(is_open)));
        let filed = |&group| self.headings(group).into_iter().flatten().map(move |l| (l, group));
        assert_eq!(self.lanes, groups.iter().flat_map(filed).collect());
    }
}

fn is_public(address: SocketAddr) -> bool {
    Scope::of(address) == Some(Scope::Public)
}
