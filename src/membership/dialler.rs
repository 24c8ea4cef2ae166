//! Whom to dial next.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::time::Duration;

use nostr::key::PublicKey;

use super::address::{Contact, Group};
use super::api::Config;
use super::book::{Book, Draw};
use super::lane::{Lane, Load};
use super::names::stand_ins;
use super::needs::{Need, Needs};
use super::table::{Link, Purpose, State, Table};
use crate::bounded::{Budget, Rate, Recent};
use crate::time::{Instant, earliest};

/// A dial that has taken this long is probably to a dead host, and others start beside it.
const STALL: Duration = Duration::from_secs(1);
const MAX_FILLING: usize = 32;
const FILL_RATE: Rate = Rate { burst: 128, per_second: 2 };
/// Strangers cause checks, so those have limits of their own and cannot starve the other dials.
const MAX_CHECKING: usize = 8;
const MAX_UNCHECKED: usize = 32;
const CHECK_RATE: Rate = Rate { burst: 32, per_second: 4 };
const BUDGET_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub(super) struct Dialler {
    /// The config's contacts, with a stand-in for each name.
    given: Vec<Contact>,
    /// Those that have yet to be dialled once, whatever else the book holds.
    unvisited: Vec<Contact>,
    /// Where nodes that dialled us say that they listen, oldest first.
    unchecked: VecDeque<Contact>,
    fills: Budget,
    checks: Budget,
    /// When a dial that has to wait may be possible.
    wake_at: Option<Instant>,
    /// The lanes that lack links, and have nobody left to dial or to wait for.
    scarce: Vec<Lane>,
}

pub(super) struct Dial {
    pub(super) contact: Contact,
    /// What it is said to carry.
    pub(super) load: Load,
    pub(super) purpose: Purpose,
}

/// What a choice depends on.
pub(super) struct View<'a> {
    pub(super) now: Instant,
    pub(super) config: &'a Config,
    pub(super) table: &'a Table,
    pub(super) needs: &'a Needs,
    pub(super) banned: &'a Recent<PublicKey>,
}

impl View<'_> {
    pub(super) fn is_free(&self, group: Group, key: &PublicKey) -> bool {
        self.table.is_free(Some(group), key) && !self.banned.contains(key)
    }

    pub(super) fn may_dial(&self, book: &Book, contact: &Contact) -> bool {
        book.due(contact) <= self.now && self.is_free(book.group(contact.address), &contact.key)
    }

    /// The group that may have more places than one, while too few others have any.
    pub(super) fn roomy_group(&self, book: &Book) -> Option<Group> {
        if self.table.groups_with_a_place() < self.config.outbound { book.home() } else { None }
    }

    /// Draws a node that is free, and that would count for the need if there is one. Only if no
    /// other group has one may it be a further node of the home group.
    pub(super) fn draw(&self, book: &mut Book, need: Option<&Need>) -> Draw {
        let counts = |load: &Load| need.is_none_or(|need| need.is_met_by(load));
        let draw = book.draw(self.now, need.map(|need| need.lane), |group, key, load| {
            counts(load) && self.is_free(group, key)
        });
        let Draw::Wait(due) = draw else { return draw };
        let Some(home) = self.roomy_group(book) else { return draw };
        let is_fit = |key: &PublicKey, load: &Load| {
            counts(load) && self.table.is_free(None, key) && !self.banned.contains(key)
        };
        match book.draw_within(self.now, home, is_fit) {
            Draw::Wait(due_at_home) => Draw::Wait(earliest([due, due_at_home])),
            dial => dial,
        }
    }
}

impl Dialler {
    pub(super) fn new(config: &Config) -> Self {
        let given =
            Vec::from_iter(config.join.iter().copied().chain(stand_ins(&config.join_by_name)));
        Self {
            unvisited: given.iter().rev().copied().collect(),
            given,
            unchecked: VecDeque::new(),
            fills: Budget::default(),
            checks: Budget::default(),
            wake_at: Some(Instant::ZERO),
            scarce: Vec::new(),
        }
    }

    pub(super) fn given(&self) -> &[Contact] {
        &self.given
    }

    pub(super) fn wake_at(&self) -> Option<Instant> {
        self.wake_at
    }

    pub(super) fn check_later(&mut self, contact: Contact) {
        self.unchecked.retain(|old| old.key != contact.key);
        if self.unchecked.len() == MAX_UNCHECKED {
            self.unchecked.pop_front();
        }
        self.unchecked.push_back(contact);
    }

    pub(super) fn scarce(&self) -> &[Lane] {
        &self.scarce
    }

    /// The next dial to start. Once there is none, [`Self::wake_at`] and [`Self::scarce`] are up to date.
    pub(super) fn next(&mut self, view: &View<'_>, book: &mut Book) -> Option<Dial> {
        self.wake_at = None;
        self.scarce.clear();
        while let Some(contact) = self.unvisited.pop() {
            if view.is_free(book.group(contact.address), &contact.key) {
                let purpose = Purpose::Explore { asks: true, replaces: true };
                return Some(Dial { contact, load: book.load(&contact), purpose });
            }
        }
        if let Some((contact, load)) = self.next_fill(view, book) {
            return Some(Dial { contact, load, purpose: Purpose::Fill });
        }
        let contact = self.next_check(view, book)?;
        Some(Dial { contact, load: Load::default(), purpose: Purpose::Check })
    }

    fn wake(&mut self, at: Option<Instant>) {
        self.wake_at = earliest([self.wake_at, at]);
    }

    /// The lanes come first, since their links also count among the `outbound`.
    fn next_fill(&mut self, view: &View<'_>, book: &mut Book) -> Option<(Contact, Load)> {
        let View { now, config, table, needs, .. } = *view;
        let is_filling = |l: &Link| l.state == State::Dialling && l.purpose == Some(Purpose::Fill);
        let links = table.iter().map(|(_, link)| link);
        let (held, filling): (Vec<_>, Vec<_>) =
            links.filter(|l| l.holds_place() || is_filling(l)).partition(|l| l.holds_place());
        // With no link at all, the config's contacts are a better bet than a book that may be stale.
        let mut given = if held.is_empty() { &self.given[..] } else { &[] }.iter().copied();
        let given = given.find(|contact| view.may_dial(book, contact));
        let lanes = if given.is_none() { needs.list() } else { &[] }.iter();
        for need in lanes.map(Some).chain([None]) {
            let missing = match need {
                Some(need) => {
                    need.links.saturating_sub(held.iter().filter(|l| need.counts(l)).count())
                }
                None => config.outbound.saturating_sub(held.len()),
            };
            if missing == 0 {
                continue;
            }
            let is_for_it = |link: &&&Link| need.is_none_or(|need| need.is_met_by(&link.load));
            let stall_times = || filling.iter().filter(is_for_it).map(|link| link.since + STALL);
            let (dials, stalled) =
                (stall_times().count(), stall_times().filter(|at| *at <= now).count());
            self.wake(stall_times().filter(|at| *at > now).min());
            // Each stalled dial is replaced by two, so the search widens fast when most hosts are dead.
            if dials >= missing + 2 * stalled || filling.len() >= MAX_FILLING {
                continue;
            }
            let draw = match given {
                Some(contact) => Draw::Dial(contact, book.load(&contact)),
                None => view.draw(book, need),
            };
            match draw {
                Draw::Dial(contact, load) if self.fills.try_spend(now, FILL_RATE, 1) => {
                    return Some((contact, load));
                }
                Draw::Dial(..) => self.wake(Some(now + BUDGET_PAUSE)),
                Draw::Wait(due) => {
                    self.wake(earliest([due, view.banned.next_expiry()]));
                    let is_joining =
                        |need: &Need| held.iter().any(|l| !l.is_outbound() && need.counts(l));
                    let scarce =
                        need.filter(|n| dials == stalled && !is_joining(n) && n.is_thin(table));
                    self.scarce.extend(scarce.map(|need| need.lane));
                }
            }
        }
        None
    }

    fn next_check(&mut self, view: &View<'_>, book: &Book) -> Option<Contact> {
        let View { now, table, .. } = *view;
        if self.unchecked.is_empty()
            || table.count(|link| link.purpose == Some(Purpose::Check)) >= MAX_CHECKING
        {
            return None;
        }
        // One dial at a time into a group, so that a failure holds back the next.
        let is_clear = |contact: &&Contact| {
            let group = book.group(contact.address);
            table.count(|l| l.group == group && l.purpose.is_some() && !l.is_greeted) == 0
        };
        let clear = self.unchecked.iter().enumerate().filter(|(_, contact)| is_clear(contact));
        let (due, index) = clear.map(|(index, c)| (book.due(c).max(now), index)).min()?;
        if due > now {
            self.wake(Some(due));
        } else if self.checks.try_spend(now, CHECK_RATE, 1) {
            return self.unchecked.remove(index);
        } else {
            self.wake(Some(now + BUDGET_PAUSE));
        }
        None
    }
}
