//! What follows every input: dialling the links that are missing, and looking for more peers.

use core::time::Duration;

use super::{Membership, Step};
use crate::bounded::backoff;
use crate::id::{FIRST_RESERVED, LinkId};
use crate::membership::address::Contact;
use crate::membership::api::{Action, Carry, Reason};
use crate::membership::book::{Draw, MAX_SOURCES};
use crate::membership::dialler::{Dial, View};
use crate::membership::lane::{Lane, Load};
use crate::membership::message::Type;
use crate::membership::names::name_of;
use crate::membership::needs::Need;
use crate::membership::own::RENEWAL_SECS;
use crate::membership::table::{Link, Purpose, Question, State};
use crate::time::Instant;

/// At most this long after the last, a new link into some lane brings what the old ones left out.
const ROAM_INTERVAL: Duration = Duration::from_secs(160);
const NEIGHBOURS_IN_A_SEARCH: usize = 2;
/// A dial by name waits for a resolver too, and perhaps for a second one.
const TIMEOUTS_FOR_A_NAME: u32 = 3;

impl Membership {
    /// Does whatever is due, and starts the dials that have become possible.
    pub(super) fn upkeep(&mut self, step: &mut Step<'_>) {
        let now = step.now.monotonic;
        while let Some(id) = self.table.pop_overdue(now) {
            self.close(step, id, Reason::TimedOut);
        }
        self.poll_witnesses(step);
        self.roam(step);
        self.fill(step);
        if self.needs.review(now, &self.table, self.dialler.scarce()) {
            self.fill(step);
        }
        self.declare(step);
        self.explore(step);
        self.seek(step);
    }

    fn fill(&mut self, step: &mut Step<'_>) {
        loop {
            let Self { config, table, needs, banned, .. } = self;
            let view = View { now: step.now.monotonic, config, table, needs, banned };
            let Some(dial) = self.dialler.next(&view, &mut self.book) else { break };
            self.dial(step, dial);
        }
    }

    fn draw(&mut self, now: Instant, need: Option<&Need>) -> Draw {
        let Self { config, table, needs, banned, book, .. } = self;
        View { now, config, table, needs, banned }.draw(book, need)
    }

    /// Tells the neighbours and the mesh what has changed, and renews the advert in time.
    fn declare(&mut self, step: &mut Step<'_>) {
        let now = step.now.monotonic;
        if self.own.set_load(self.needs.load()) {
            self.greet_soon();
        }
        if self.greet_at.is_none_or(|at| at <= now) {
            (self.greeted_at, self.greet_at) = (now, Some(now + Duration::from_secs(RENEWAL_SECS)));
            self.own.renew();
            // A link that is about to join has been told of our old lanes.
            for (id, link) in self.table.iter().filter(|(_, l)| l.state != State::Dialling) {
                step.greet(&mut self.own, id, Type::Hello, link.contact.address);
            }
        }
        let plan = self.needs.plan(&self.table);
        if self.plan.as_ref() != Some(&plan) {
            step.out.push(Action::Lanes { plan: plan.clone() });
            self.plan = Some(plan);
        }
    }

    /// Probes a random node, or asks a neighbour if the book has nobody else.
    fn explore(&mut self, step: &mut Step<'_>) {
        let (now, breadth) = (step.now.monotonic, self.book.breadth());
        let is_short = self.table.count(Link::holds_place) < self.config.outbound;
        let Some(beat) = self.pace.beat(now, is_short, &mut self.random) else { return };
        if let Draw::Dial(contact, load) = self.draw(now, None) {
            let spare = self.needs.spare(&self.table, breadth, Some(&load), None);
            let is_new_group = self.table.places_of(self.book.group(contact.address)) == 0;
            let replaces = spare.and_then(|id| self.table.get(id)).is_some_and(|link| {
                beat.is_settled
                    || link.is_silent()
                    || link.hastily_drawn(breadth).is_some()
                    || is_new_group && self.table.places_of(link.group) > 1
            });
            let purpose = Purpose::Explore { asks: beat.asks, replaces };
            self.dial(step, Dial { contact, load, purpose });
        }
        if beat.asks
            && (is_short || self.table.count(|link| link.state == State::Dialling) == 0)
            && let Some(id) = self.informant()
        {
            self.ask(step, id);
        }
        if beat.asks && self.book.source_count() < MAX_SOURCES && !self.pace.has_leads() {
            self.ask_again(step);
        }
    }

    /// Goes back to a contact that the user gave, whose first answer may have held only Sybils.
    fn ask_again(&mut self, step: &mut Step<'_>) {
        let Some(contact) = self.random.choose(self.dialler.given()) else { return };
        let Self { config, table, needs, banned, book, .. } = self;
        let view = View { now: step.now.monotonic, config, table, needs, banned };
        if view.may_dial(book, &contact) {
            self.consult(step, contact);
        }
    }

    /// Dials a node only to ask it for adverts.
    pub(super) fn consult(&mut self, step: &mut Step<'_>, contact: Contact) {
        let purpose = Purpose::Explore { asks: true, replaces: false };
        self.dial(step, Dial { contact, load: Load::default(), purpose });
    }

    /// A random neighbour to ask. Anyone can become an inbound peer, so those are asked only if
    /// there are no others.
    fn informant(&mut self) -> Option<LinkId> {
        let has_outbound = self.table.count(Link::is_outbound) > 0;
        self.random.choose(&self.table.ids(|link| {
            link.is_neighbour() && link.is_outbound() == has_outbound && link.asked.is_none()
        }))
    }

    /// Asks for members of the lanes that the book cannot fill.
    fn seek(&mut self, step: &mut Step<'_>) {
        let (table, needs, dialler) = (&self.table, &self.needs, &self.dialler);
        let has_company = table.iter().any(|(_, link)| link.is_neighbour());
        let scarce = if has_company { dialler.scarce() } else { &[] };
        let is_thin =
            |lane| needs.list().iter().any(|need| need.lane == lane && need.is_thin(table));
        if !self.search.beat(step.now.monotonic, scarce, is_thin, &mut self.random) {
            return;
        }
        let mut sought = Load::default();
        for lane in scarce {
            match *lane {
                Lane::Shard(shard) => sought.lanes.shards |= shard,
                Lane::Topic(topic) => sought.lanes.topics.push(topic),
            }
        }
        for _ in 0..NEIGHBOURS_IN_A_SEARCH {
            let Some(link) = self.informant() else { break };
            self.table.link(link).asked = Some(Question::Find);
            step.out.push(Action::Send { link, bytes: Type::Find.encode_lanes(&sought) });
        }
    }

    /// Now and then, gives up what is no longer needed, and moves one link within a random lane. A
    /// full node's probes do that already.
    fn roam(&mut self, step: &mut Step<'_>) {
        let now = step.now.monotonic;
        if self.config.carry == Carry::All || self.roam_at.is_some_and(|at| now < at) {
            return;
        }
        let pause = backoff(ROAM_INTERVAL, ROAM_INTERVAL, 0, self.random.roll());
        if self.roam_at.replace(now + pause).is_none() {
            return;
        }
        self.needs.expire(now);
        self.trim(step, None);
        let need = self.random.choose(self.needs.list());
        if let Draw::Dial(contact, load) = self.draw(now, need.as_ref()) {
            let purpose = Purpose::Explore { asks: false, replaces: true };
            self.dial(step, Dial { contact, load, purpose });
        }
    }

    fn dial(&mut self, step: &mut Step<'_>, Dial { contact, load, purpose }: Dial) {
        let (now, id) = (step.now.monotonic, LinkId(FIRST_RESERVED + self.dials));
        self.dials += 1;
        let mut link = Link::new(now, contact, self.book.group(contact.address), Some(purpose));
        link.load = load;
        let name = name_of(&contact, &self.config.join_by_name).map(Into::into);
        let timeouts = if name.is_some() { TIMEOUTS_FOR_A_NAME } else { 1 };
        self.table.insert(id, link, now + self.config.dial_timeout.saturating_mul(timeouts));
        step.out.push(Action::Dial { link: id, contact, name });
    }
}
