//! The links that exist, what each is for, and which gives way to which.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::net::IpAddr;

use nostr::key::PublicKey;

use super::address::{Contact, Group};
use super::lane::Load;
use crate::bounded::{Budget, Timers};
use crate::filter::Lanes;
use crate::id::LinkId;
use crate::time::Instant;

/// A link is silent once this many events of its lanes have come since it last offered any.
const SILENCE: usize = 4;

#[derive(Clone, Debug)]
pub(super) struct Link {
    /// For a link that we accepted, the address is where it comes from.
    pub(super) contact: Contact,
    /// What the book has for the name that we dialled, once that has led to an address.
    pub(super) stand_in: Option<Contact>,
    pub(super) group: Group,
    /// Whether it took a place while another link into its group had one.
    pub(super) is_extra: bool,
    /// Where the other end says that our dial comes from.
    pub(super) saw_us_at: Option<IpAddr>,
    /// The port that the other end listens on, if it has asked where it is.
    pub(super) port: Option<u16>,
    pub(super) state: State,
    /// Why we dialled it, if we did.
    pub(super) purpose: Option<Purpose>,
    pub(super) since: Instant,
    pub(super) is_greeted: bool,
    pub(super) asked: Option<Question>,
    /// What it has said that it carries. Until it has greeted us, what the book says.
    pub(super) load: Load,
    /// What it has declared for its next greeting.
    pub(super) declared: Option<Load>,
    /// The events that have come since it last offered any. `None` before its first audit.
    unoffered: Option<usize>,
    pub(super) messages: Budget,
    pub(super) answers: Budget,
    deadline: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Question {
    Ask,
    Find,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Dialling,
    /// We dialled it, and will hang up once we have been greeted and answered.
    Probing,
    /// We dialled it, and have asked to stay.
    Joining,
    /// It carries the mesh. The book had this breadth when it came to.
    Outbound {
        drawn_from: usize,
    },
    /// We accepted it, and it has not asked to stay.
    Visiting,
    /// It asked to stay and may not. It hangs up once it has its answer.
    Declined,
    Inbound,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    /// To take a free place among the outbound links, if one is still free by then.
    Fill,
    /// To learn of more nodes, to take the place of an outbound link, or both.
    Explore { asks: bool, replaces: bool },
    /// To see whether a node that dialled us listens where it says.
    Check,
}

impl Link {
    pub(super) fn new(
        now: Instant,
        contact: Contact,
        group: Group,
        purpose: Option<Purpose>,
    ) -> Self {
        Self {
            contact,
            stand_in: None,
            group,
            is_extra: false,
            saw_us_at: None,
            port: None,
            state: if purpose.is_some() { State::Dialling } else { State::Visiting },
            purpose,
            since: now,
            is_greeted: false,
            asked: None,
            load: Load::default(),
            declared: None,
            unoffered: None,
            messages: Budget::default(),
            answers: Budget::default(),
            deadline: None,
        }
    }

    pub(super) fn is_outbound(&self) -> bool {
        matches!(self.state, State::Outbound { .. })
    }

    pub(super) fn is_neighbour(&self) -> bool {
        self.is_outbound() || self.state == State::Inbound
    }

    /// Whether it has one of the outbound places, or has asked for one.
    pub(super) fn holds_place(&self) -> bool {
        self.is_outbound() || self.state == State::Joining
    }

    pub(super) fn is_silent(&self) -> bool {
        self.unoffered.is_some_and(|events| events >= SILENCE)
    }

    /// Its first audit counts nothing, since it was not up for the whole of it.
    pub(super) fn audit(&mut self, events: &[Lanes], was_heard: bool) {
        let due = || events.iter().filter(|event| self.load.lanes.meets(event)).count();
        let unoffered = if !was_heard { self.unoffered } else { None };
        self.unoffered = Some(unoffered.map_or(0, |before| before.saturating_add(due())));
    }

    /// The breadth of the book that it was drawn from, if that was four fifths of this `breadth` or
    /// less. A new node's first links come from one or two answers, which is too few to be fair.
    pub(super) fn hastily_drawn(&self, breadth: usize) -> Option<usize> {
        let State::Outbound { drawn_from } = self.state else { return None };
        (drawn_from * 5 <= breadth * 4).then_some(drawn_from)
    }

    pub(super) fn is_visitor(&self) -> bool {
        matches!(self.state, State::Visiting | State::Declined)
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Table {
    /// In the order of their IDs. Most questions are about all of them, so they are kept side by side.
    links: Vec<(LinkId, Link)>,
    deadlines: Timers<LinkId>,
}

impl Table {
    pub(super) fn get(&self, id: LinkId) -> Option<&Link> {
        Some(&self.links[self.position(id).ok()?].1)
    }

    fn position(&self, id: LinkId) -> Result<usize, usize> {
        self.links.binary_search_by_key(&id, |(id, _)| *id)
    }

    /// A link that the caller knows to exist.
    pub(super) fn link(&mut self, id: LinkId) -> &mut Link {
        let at = self.position(id).expect("the link was looked up before");
        &mut self.links[at].1
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (LinkId, &Link)> {
        self.links.iter().map(|(id, link)| (*id, link))
    }

    pub(super) fn ids(&self, matches: impl Fn(&Link) -> bool) -> Vec<LinkId> {
        self.iter().filter(|(_, link)| matches(link)).map(|(id, _)| id).collect()
    }

    pub(super) fn count(&self, matches: impl Fn(&Link) -> bool) -> usize {
        self.iter().filter(|(_, link)| matches(link)).count()
    }

    pub(super) fn insert(&mut self, id: LinkId, link: Link, deadline: Instant) {
        self.links.insert(self.position(id).expect_err("an ID is used once"), (id, link));
        self.set_deadline(id, Some(deadline));
    }

    pub(super) fn remove(&mut self, id: LinkId) -> Option<Link> {
        let (_, mut link) = self.links.remove(self.position(id).ok()?);
        self.deadlines.reset(&mut link.deadline, None, id);
        Some(link)
    }

    pub(super) fn set_deadline(&mut self, id: LinkId, deadline: Option<Instant>) {
        let at = self.position(id).expect("the link was looked up before");
        self.deadlines.reset(&mut self.links[at].1.deadline, deadline, id);
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.next()
    }

    pub(super) fn pop_overdue(&mut self, now: Instant) -> Option<LinkId> {
        self.deadlines.pop_due(now)
    }

    /// The link to `key` that carries the mesh, or that we have asked to.
    pub(super) fn mesh_link(&self, key: &PublicKey) -> Option<(LinkId, &Link)> {
        self.iter().find(|(_, link)| {
            link.contact.key == *key && (link.is_neighbour() || link.holds_place())
        })
    }

    /// How many outbound places a group has.
    pub(super) fn places_of(&self, group: Group) -> usize {
        self.count(|link| link.holds_place() && link.group == group)
    }

    /// How many groups have one.
    pub(super) fn groups_with_a_place(&self) -> usize {
        let held = self.iter().filter(|(_, link)| link.holds_place());
        BTreeSet::from_iter(held.map(|(_, link)| link.group)).len()
    }

    /// Whether a dial would neither double a link nor, if its group is given, be a second into that.
    pub(super) fn is_free(&self, group: Option<Group>, key: &PublicKey) -> bool {
        self.iter().all(|(_, link)| match link.purpose {
            Some(_) => Some(link.group) != group && link.contact.key != *key,
            None => link.state != State::Inbound || link.contact.key != *key,
        })
    }

    /// The accepted link that gives way, of those that match: the newest of the largest group, and
    /// among equals of the group that ranks last. Nobody can tell how their group will rank.
    pub(super) fn most_dispensable(&self, matches: impl Fn(&Link) -> bool) -> Option<LinkId> {
        let mut sizes = BTreeMap::<Group, usize>::new();
        let candidates = || self.iter().filter(|(_, link)| matches(link));
        for (_, link) in candidates() {
            *sizes.entry(link.group).or_default() += 1;
        }
        let worst = candidates().max_by_key(|(_, l)| (sizes[&l.group], l.group, l.since));
        worst.map(|(id, _)| id)
    }
}
