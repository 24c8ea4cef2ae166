//! The live `REQ`s of one connection, which its subscriptions share.
//!
//! Each distinct filter is one *want*, however many subscriptions have it. While the relay has room,
//! new wants get a `REQ` of their own. After that a `REQ` is replaced by one that also holds the new
//! wants, and is closed only once its successor is open, so that no event falls in between. What
//! still finds no room waits.
//!
//! If a shared `REQ` is refused, each of its new wants is tried alone, and only one that is refused
//! alone fails. A search is always alone, since only the relay knows what it matches.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use nostr::filter::Filter;

use super::ledger::ReqId;
use super::pack::{Pack, Room};
use super::shape::{self, REQ_BYTES};
use crate::event::VerifiedEvent;
use crate::filter::{CompiledFilter, Probe};
use crate::id::RequestId;

/// An event is matched against each want of its `REQ`.
const MAX_WANTS_PER_REQ: usize = 256;
/// Splitting stops here, since two long lists in one filter multiply.
const MAX_WANTS_PER_SUBSCRIPTION: usize = 1_024;
/// How many `REQ`s are looked at to find room for new wants.
const CANDIDATES: usize = 16;

#[derive(Clone, Debug, Default)]
pub(super) struct Live {
    wants: BTreeMap<u64, Want>,
    by_filter: BTreeMap<Filter, u64>,
    subscriptions: BTreeMap<RequestId, BTreeSet<u64>>,
    groups: BTreeMap<ReqId, Group>,
    /// The wants that are in no `REQ`, and may be put in one.
    unplaced: BTreeSet<u64>,
    /// Subscriptions whose [`State`] may have changed.
    touched: BTreeSet<RequestId>,
    /// `REQ`s that serve nobody any more.
    to_close: Vec<ReqId>,
    dropped_wants: Vec<u64>,
    /// How many wants this relay takes in one `REQ`, if it has refused more that were each fine.
    max_wants: Option<usize>,
    numbers: u64,
    needs_planning: bool,
    /// Whether to leave the open `REQ`s as they are, because the relay has refused a change.
    is_tidying_paused: bool,
}

#[derive(Clone, Debug)]
struct Want {
    filter: Filter,
    compiled: CompiledFilter,
    bytes: usize,
    subscriptions: BTreeSet<RequestId>,
    /// The open `REQ` that serves it, and the one that is about to.
    served_by: Option<ReqId>,
    joining: Option<ReqId>,
    standing: Standing,
    /// Whether its last `REQ` held other wants too.
    was_shared: bool,
    has_had_second_chance: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
    Ordinary,
    /// It was in a `REQ` that was refused.
    Suspect,
    /// It has since been accepted alone.
    Cleared,
}

#[derive(Clone, Debug)]
struct Group {
    wants: BTreeSet<u64>,
    /// The filters as they were sent, and for how many wants.
    sent: Vec<CompiledFilter>,
    sent_for: usize,
    is_open: bool,
    is_solitary: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// Some of its filters are in no open `REQ`.
    Waiting,
    Open,
    /// Nothing is left that could match.
    Exhausted,
}

/// What the relay allows at the moment.
#[derive(Clone, Copy, Debug)]
pub(super) struct Space {
    pub(super) req_bytes: usize,
    pub(super) max_bytes: usize,
    pub(super) max_filters: usize,
    /// How many live `REQ`s to keep open.
    pub(super) quota: usize,
    /// How many subscriptions the relay allows, if that is known.
    pub(super) limit: Option<usize>,
    pub(super) has_free_slot: bool,
}

pub(super) enum Plan {
    /// Send this, and tell [`Live::opened`].
    Open(Pack),
    /// The filter of these subscriptions fits no message.
    TooLarge(Vec<RequestId>),
    /// A `REQ` has been given up to make room.
    Evicted,
}

impl Live {
    pub(super) fn subscribe(&mut self, id: RequestId, filters: &[Filter]) {
        for filter in filters {
            self.join(&BTreeSet::from([id]), Filter { limit: None, ..filter.clone() });
        }
    }

    fn join(&mut self, subscriptions: &BTreeSet<RequestId>, filter: Filter) {
        let number = *self.by_filter.entry(filter.clone()).or_insert_with(|| {
            self.numbers += 1;
            self.numbers
        });
        let want = self.wants.entry(number).or_insert_with(|| {
            self.unplaced.insert(number);
            self.needs_planning = true;
            let (compiled, bytes) = (shape::compile(&filter), shape::size(&filter));
            Want {
                filter,
                compiled,
                bytes,
                subscriptions: BTreeSet::new(),
                served_by: None,
                joining: None,
                standing: Standing::Ordinary,
                was_shared: false,
                has_had_second_chance: false,
            }
        });
        want.subscriptions.extend(subscriptions);
        for id in subscriptions {
            self.subscriptions.entry(*id).or_default().insert(number);
            self.touched.insert(*id);
        }
    }

    pub(super) fn unsubscribe(&mut self, id: RequestId) {
        self.touched.remove(&id);
        for number in self.subscriptions.remove(&id).unwrap_or_default() {
            let want = self.want_mut(number);
            want.subscriptions.remove(&id);
            if want.subscriptions.is_empty() {
                self.drop_want(number);
            }
        }
    }

    fn want_mut(&mut self, number: u64) -> &mut Want {
        self.wants.get_mut(&number).expect("a want leaves every table at once")
    }

    /// Its subscriptions go on with their other wants.
    pub(super) fn drop_want(&mut self, number: u64) -> Option<(Filter, BTreeSet<RequestId>)> {
        let want = self.wants.remove(&number)?;
        self.by_filter.remove(&want.filter);
        self.unplaced.remove(&number);
        self.dropped_wants.push(number);
        for req in want.served_by.into_iter().chain(want.joining) {
            self.leave(req, number);
        }
        for id in &want.subscriptions {
            self.subscriptions.entry(*id).and_modify(|wants| _ = wants.remove(&number));
            self.touched.insert(*id);
        }
        Some((want.filter, want.subscriptions))
    }

    fn leave(&mut self, req: ReqId, number: u64) {
        let Some(group) = self.groups.get_mut(&req) else { return };
        group.wants.remove(&number);
        self.needs_planning = true;
        if group.wants.is_empty() {
            self.groups.remove(&req);
            self.to_close.push(req);
        }
    }

    pub(super) fn state(&self, id: RequestId) -> Option<State> {
        let wants = self.subscriptions.get(&id)?;
        Some(match wants.iter().all(|number| self.wants[number].served_by.is_some()) {
            _ if wants.is_empty() => State::Exhausted,
            true => State::Open,
            false => State::Waiting,
        })
    }

    pub(super) fn pop_touched(&mut self) -> Option<RequestId> {
        self.touched.pop_first()
    }

    pub(super) fn pop_to_close(&mut self) -> Option<ReqId> {
        self.to_close.pop()
    }

    pub(super) fn pop_dropped_want(&mut self) -> Option<u64> {
        self.dropped_wants.pop()
    }

    pub(super) fn is_open(&self, req: ReqId) -> bool {
        self.groups.get(&req).is_some_and(|group| group.is_open)
    }

    /// The subscriptions that an event is for, or `None` if it was not asked for.
    pub(super) fn audience(
        &self,
        req: ReqId,
        event: &VerifiedEvent,
    ) -> Option<BTreeSet<RequestId>> {
        let (group, probe) = (self.groups.get(&req)?, Probe::new(event));
        let wants = group.wants.iter().map(|number| &self.wants[number]);
        let matching = wants.filter(|want| probe.matches(&want.compiled));
        let audience: BTreeSet<_> =
            matching.flat_map(|want| &want.subscriptions).copied().collect();
        (!audience.is_empty() || probe.matches_any(&group.sent)).then_some(audience)
    }

    pub(super) fn subscriptions_of(&self, req: ReqId) -> BTreeSet<RequestId> {
        let wants = self.groups.get(&req).into_iter().flat_map(|group| &group.wants);
        wants.flat_map(|number| &self.wants[number].subscriptions).copied().collect()
    }

    pub(super) fn subscriptions_of_want(&self, number: u64) -> Vec<RequestId> {
        self.wants.get(&number).into_iter().flat_map(|want| &want.subscriptions).copied().collect()
    }

    pub(super) fn has_want(&self, number: u64) -> bool {
        self.wants.contains_key(&number)
    }

    /// The want of an open `REQ` that asks for nothing but some IDs.
    pub(super) fn only_ids(&self, req: ReqId) -> Option<u64> {
        let group = self.groups.get(&req).filter(|group| group.is_open && group.sent_for == 1)?;
        group.wants.first().copied().filter(|number| self.wants[number].filter.ids.is_some())
    }

    pub(super) fn replan(&mut self) {
        self.needs_planning = true;
    }

    pub(super) fn pause_tidying(&mut self, is_paused: bool) {
        (self.is_tidying_paused, self.needs_planning) = (is_paused, true);
    }

    /// Whether a subscription's state may have changed.
    pub(super) fn has_news(&self) -> bool {
        !self.touched.is_empty()
    }

    pub(super) fn needs_planning(&self) -> bool {
        self.needs_planning
    }

    /// The next change to make, if any.
    pub(super) fn plan(&mut self, space: Space) -> Option<Plan> {
        if !self.needs_planning {
            return None;
        }
        if let Some(too_large) = self.split_to_fit(space) {
            return Some(Plan::TooLarge(too_large));
        }
        let wants = self.max_wants.unwrap_or(MAX_WANTS_PER_REQ);
        let room = Room { bytes: space.req_bytes, filters: space.max_filters, wants };
        let is_over = space.limit.is_some() && self.groups.len() > space.quota;
        let is_changing = self.groups.values().any(|group| !group.is_open);
        let plan = if !space.has_free_slot {
            let is_stuck = is_over && !is_changing && Some(self.groups.len()) >= space.limit;
            // Otherwise a page will end, and leave its slot.
            return is_stuck.then(|| self.evict()).flatten();
        } else if self.groups.len() < space.quota && !self.unplaced.is_empty() {
            Some(Plan::Open(self.fill(Pack::default(), room)))
        } else if is_changing {
            None
        } else if is_over && !self.is_tidying_paused {
            self.merge(room).map(Plan::Open).or_else(|| self.evict())
        } else if self.unplaced.is_empty() {
            if self.is_tidying_paused { None } else { self.prune(room).map(Plan::Open) }
        } else {
            self.make_room(room, space.limit.is_none()).map(Plan::Open)
        };
        self.needs_planning = plan.is_some();
        plan
    }

    fn next_unplaced(&self) -> impl Iterator<Item = u64> {
        self.unplaced.iter().take(MAX_WANTS_PER_REQ).copied()
    }

    /// Returns the subscriptions of a want that cannot be made to fit.
    fn split_to_fit(&mut self, space: Space) -> Option<Vec<RequestId>> {
        let mut unsplittable = BTreeSet::new();
        loop {
            let is_long = |number: &u64| REQ_BYTES + self.wants[number].bytes > space.req_bytes;
            let number =
                self.next_unplaced().filter(is_long).find(|n| !unsplittable.contains(n))?;
            let want = &self.wants[&number];
            let mut filter = want.filter.clone();
            let is_few = |id| self.subscriptions[id].len() < MAX_WANTS_PER_SUBSCRIPTION;
            let may_split = want.subscriptions.iter().all(is_few);
            let other = if may_split { shape::split_off(&mut filter) } else { None };
            match other {
                Some(other) => {
                    let (_, subscriptions) = self.drop_want(number)?;
                    self.join(&subscriptions, filter);
                    self.join(&subscriptions, other);
                }
                None if REQ_BYTES + want.bytes > space.max_bytes => {
                    return Some(self.subscriptions_of_want(number));
                }
                None => _ = unsplittable.insert(number),
            }
        }
    }

    fn add(&self, pack: &mut Pack, number: u64, room: Room) -> bool {
        let want = &self.wants[&number];
        pack.add(number, &want.filter, want.bytes, want.is_solitary(), room)
    }

    fn fill(&self, mut pack: Pack, room: Room) -> Pack {
        for number in self.next_unplaced() {
            _ = self.add(&mut pack, number, room);
        }
        pack
    }

    /// The wants of these groups, if they fit one `REQ`.
    fn repack(&self, groups: &[&Group], room: Room) -> Option<Pack> {
        let mut pack = Pack::default();
        let mut wants = groups.iter().flat_map(|group| &group.wants);
        wants.all(|number| self.add(&mut pack, *number, room)).then_some(pack)
    }

    /// The groups that can take more, with the most room first.
    fn roomiest(&self) -> Vec<&Group> {
        let mut groups: Vec<_> = self.groups.values().filter(|group| !group.is_solitary).collect();
        groups.sort_by_key(|group| group.wants.len());
        groups.truncate(CANDIDATES);
        groups
    }

    fn merge(&self, room: Room) -> Option<Pack> {
        if self.is_tidying_paused {
            return None;
        }
        let groups = self.roomiest();
        // Where a relay takes few filters, only those of one shape fit together, whatever their size.
        for (place, first) in groups.iter().enumerate() {
            for second in &groups[place + 1..] {
                let wants = first.wants.iter().chain(&second.wants);
                let bytes: usize = wants.map(|number| self.wants[number].bytes).sum();
                if first.wants.len() + second.wants.len() <= room.wants
                    && REQ_BYTES + bytes <= room.bytes
                    && let Some(pack) = self.repack(&[first, second], room)
                {
                    return Some(pack);
                }
            }
        }
        None
    }

    /// At the quota: a `REQ` takes more wants, or two become one. Failing that, a new one is worth a
    /// try if the quota is only a guess, or to clear a suspect, which can then share.
    fn make_room(&self, room: Room, may_exceed: bool) -> Option<Pack> {
        let grown = |group: &&Group| {
            let pack = self.fill(self.repack(&[group], room)?, room);
            (pack.wants.len() > group.wants.len()).then_some(pack)
        };
        self.roomiest().iter().find_map(grown).or_else(|| self.merge(room)).or_else(|| {
            let is_suspect = |number: &u64| self.wants[number].standing == Standing::Suspect;
            let first = self.next_unplaced().find(|number| may_exceed || is_suspect(number))?;
            let mut pack = Pack::default();
            self.add(&mut pack, first, room);
            let others = self.next_unplaced().filter(|number| *number != first);
            for number in others {
                _ = self.add(&mut pack, number, room);
            }
            Some(pack)
        })
    }

    /// Renews a `REQ` that has lost half of its wants, so that the relay stops sending their events.
    fn prune(&self, room: Room) -> Option<Pack> {
        let mut stale =
            self.groups.values().filter(|group| 2 * group.wants.len() <= group.sent_for);
        stale.find_map(|group| self.repack(&[group], room))
    }

    fn evict(&mut self) -> Option<Plan> {
        let (req, _) = self.groups.iter().rev().min_by_key(|(_, group)| group.wants.len())?;
        self.withdraw(*req);
        Some(Plan::Evicted)
    }

    pub(super) fn opened(&mut self, req: ReqId, wants: Vec<u64>, sent: &[Filter]) {
        for number in &wants {
            self.unplaced.remove(number);
            let want = self.want_mut(*number);
            (want.joining, want.was_shared) = (Some(req), wants.len() > 1);
        }
        let is_solitary = wants.iter().any(|number| self.wants[number].filter.search.is_some());
        let (sent, sent_for) = (sent.iter().map(shape::compile).collect(), wants.len());
        let wants = wants.into_iter().collect();
        self.groups.insert(req, Group { wants, sent, sent_for, is_open: false, is_solitary });
    }

    /// The relay has accepted a `REQ`, which takes over from those that it replaces.
    pub(super) fn confirm(&mut self, req: ReqId) {
        let Some(group) = self.groups.get_mut(&req).filter(|group| !group.is_open) else { return };
        (group.is_open, self.needs_planning) = (true, true);
        for number in group.wants.clone() {
            let want = self.want_mut(number);
            want.joining = None;
            if want.standing == Standing::Suspect {
                want.standing = Standing::Cleared;
            }
            match want.served_by.replace(req) {
                Some(replaced) => self.leave(replaced, number),
                None => self.touched.extend(&self.wants[&number].subscriptions),
            }
        }
    }

    /// Forgets a `REQ`, and returns the wants that now have none. They wait to be resumed.
    pub(super) fn remove(&mut self, req: ReqId) -> Vec<u64> {
        let mut homeless = Vec::new();
        self.needs_planning = true;
        for number in self.groups.remove(&req).map(|group| group.wants).unwrap_or_default() {
            let want = self.want_mut(number);
            want.served_by.take_if(|served_by| *served_by == req);
            want.joining.take_if(|joining| *joining == req);
            homeless.extend(want.served_by.or(want.joining).is_none().then_some(number));
            self.touched.extend(&self.wants[&number].subscriptions);
        }
        homeless
    }

    /// Gives up a `REQ`, whose wants are placed anew.
    pub(super) fn withdraw(&mut self, req: ReqId) {
        self.to_close.push(req);
        for number in self.remove(req) {
            self.resume(number);
        }
    }

    pub(super) fn withdraw_all(&mut self) {
        for req in self.groups.keys().copied().collect::<Vec<_>>() {
            self.withdraw(req);
        }
    }

    pub(super) fn resume(&mut self, number: u64) {
        if self.wants.get(&number).is_some_and(|want| want.served_by.or(want.joining).is_none()) {
            self.unplaced.insert(number);
            self.needs_planning = true;
        }
    }

    /// The relay will not have a `REQ`. If its new wants were each fine alone, there were too many.
    pub(super) fn note_refusal(&mut self, req: ReqId) {
        let Some(group) = self.groups.get(&req).filter(|group| group.sent_for > 1) else { return };
        let is_fine = |want: &Want| {
            want.standing == Standing::Cleared || want.served_by.is_some_and(|other| other != req)
        };
        if group.wants.iter().all(|number| is_fine(&self.wants[number])) {
            self.max_wants = Some(group.sent_for / 2);
        }
    }

    /// Gives a refused want another try, if the fault may have been another's. It goes alone, unless
    /// it has just been accepted alone.
    pub(super) fn try_again(&mut self, number: u64) -> bool {
        let Some(want) = self.wants.get_mut(&number).filter(|want| want.was_shared) else {
            return false;
        };
        want.standing =
            if want.standing == Standing::Cleared { Standing::Ordinary } else { Standing::Suspect };
        self.resume(number);
        true
    }

    /// Returns whether a `REQ` is one want's, which has not yet been blamed for a `NOTICE`.
    pub(super) fn give_second_chance(&mut self, req: ReqId) -> bool {
        let group = self.groups.get(&req).filter(|group| group.sent_for == 1);
        let number = group.and_then(|group| group.wants.first().copied());
        number.is_some_and(|number| {
            !core::mem::replace(&mut self.want_mut(number).has_had_second_chance, true)
        })
    }

    /// The connection has ended.
    pub(super) fn reset(&mut self) {
        self.withdraw_all();
        self.to_close.clear();
        self.unplaced = self.wants.keys().copied().collect();
        self.max_wants = None;
        self.pause_tidying(false);
    }

    /// Returns how many `REQ`s it has.
    pub(super) fn check_invariants(&self) -> usize {
        assert_eq!(self.wants.len(), self.by_filter.len());
        for (number, want) in &self.wants {
            assert!(!want.subscriptions.is_empty());
            assert!(want.subscriptions.iter().all(|id| self.subscriptions[id].contains(number)));
            let mut reqs = want.served_by.iter().chain(&want.joining);
            assert!(reqs.clone().next().is_none() || !self.unplaced.contains(number));
            assert!(reqs.all(|req| self.groups[req].wants.contains(number)));
        }
        for (req, group) in &self.groups {
            let place = |want: &Want| if group.is_open { want.served_by } else { want.joining };
            assert!(!group.wants.is_empty());
            assert!(group.wants.iter().all(|number| place(&self.wants[number]) == Some(*req)));
        }
        self.groups.len()
    }
}

impl Want {
    fn is_solitary(&self) -> bool {
        self.filter.search.is_some() || self.standing == Standing::Suspect
    }
}
