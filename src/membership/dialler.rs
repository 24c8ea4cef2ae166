//! Whom to dial next.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::time::Duration;

use nostr::key::PublicKey;

use super::address::{Contact, Group};
use super::api::Config;
use super::book::{Book, Draw};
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
    /// The config's contacts that have yet to be dialled once, whatever else the book holds.
    unvisited: Vec<Contact>,
    /// Where nodes that dialled us say that they listen, oldest first.
    unchecked: VecDeque<Contact>,
    fills: Budget,
    checks: Budget,
    /// When a dial that has to wait may be possible.
    wake_at: Option<Instant>,
}

/// What a choice depends on.
pub(super) struct View<'a> {
    pub(super) now: Instant,
    pub(super) config: &'a Config,
    pub(super) table: &'a Table,
    pub(super) banned: &'a Recent<PublicKey>,
}

impl View<'_> {
    pub(super) fn is_free(&self, group: Group, key: &PublicKey) -> bool {
        self.table.is_free(group, key) && !self.banned.contains(key)
    }
}

impl Dialler {
    pub(super) fn new(config: &Config) -> Self {
        Self {
            unvisited: config.join.iter().rev().copied().collect(),
            unchecked: VecDeque::new(),
            fills: Budget::default(),
            checks: Budget::default(),
            wake_at: Some(Instant::ZERO),
        }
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

    /// The next dial to start. Once there is none, [`Self::wake_at`] is up to date.
    pub(super) fn next(&mut self, view: &View<'_>, book: &mut Book) -> Option<(Contact, Purpose)> {
        self.wake_at = None;
        while let Some(contact) = self.unvisited.pop() {
            if view.is_free(book.group(contact.address), &contact.key) {
                return Some((contact, Purpose::Explore { asks: true, replaces: true }));
            }
        }
        let fill = self.next_fill(view, book).map(|contact| (contact, Purpose::Fill));
        fill.or_else(|| Some((self.next_check(view, book)?, Purpose::Check)))
    }

    fn wake(&mut self, at: Option<Instant>) {
        self.wake_at = earliest([self.wake_at, at]);
    }

    fn next_fill(&mut self, view: &View<'_>, book: &mut Book) -> Option<Contact> {
        let View { now, config, table, .. } = *view;
        let held = table.count(Link::holds_place);
        let missing = config.outbound.checked_sub(held).filter(|missing| *missing > 0)?;
        let is_filling = |l: &Link| l.state == State::Dialling && l.purpose == Some(Purpose::Fill);
        let stall_times =
            || table.iter().filter(|(_, l)| is_filling(l)).map(|(_, l)| l.since + STALL);
        let (filling, stalled) =
            (table.count(is_filling), stall_times().filter(|at| *at <= now).count());
        // Each stalled dial is replaced by two, so the search widens fast when most hosts are dead.
        if filling >= MAX_FILLING.min(missing + 2 * stalled) {
            self.wake(stall_times().filter(|at| *at > now).min());
            return None;
        }
        // With no link at all, the config's contacts are a better bet than a book that may be stale.
        let given = config.join.iter().filter(|_| held == 0).find(|contact| {
            book.due(contact) <= now && view.is_free(book.group(contact.address), &contact.key)
        });
        let draw = match given {
            Some(contact) => Draw::Dial(*contact),
            None => book.draw(now, |group, key| view.is_free(group, key)),
        };
        match draw {
            Draw::Dial(contact) if self.fills.try_spend(now, FILL_RATE, 1) => return Some(contact),
            Draw::Dial(_) => self.wake(Some(now + BUDGET_PAUSE)),
            Draw::Wait(due) => self.wake(earliest([due, view.banned.next_expiry()])),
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
