//! The conversation on each link, from the dial to the welcome or the close.

use alloc::vec::Vec;
use core::net::SocketAddr;
use core::time::Duration;

use bytes::{Buf, Bytes};
use nostr::key::PublicKey;

use super::{MAX_VISITORS, Membership, Step};
use crate::bounded::Rate;
use crate::filter::Lanes;
use crate::id::{FIRST_RESERVED, LinkId};
use crate::membership::address::{Contact, Scope};
use crate::membership::advert::{Advert, AdvertError};
use crate::membership::api::{Action, Reason};
use crate::membership::book::{MAX_SOURCES, Outcome};
use crate::membership::dialler::View;
use crate::membership::lane::Load;
use crate::membership::message::{Message, SeenAddress, Type, encode_where};
use crate::membership::names::is_stand_in;
use crate::membership::table::{Link, Purpose, Question, State};
use crate::membership::tried::Origin;
use crate::time::{Instant, earliest};

const MESSAGE_RATE: Rate = Rate { burst: 32, per_second: 2 };
/// Six answers at once and then one in 10 s. A link that asks for more gets empty ones.
const ANSWER_RATE: Rate = Rate { burst: 6 * ANSWER_COST as u32, per_second: 1 };
const ANSWER_COST: usize = 10;
/// A link that breaks sooner than this counts as a failed dial.
const STEADY: Duration = Duration::from_secs(60);
/// An answer with this many new groups, or with half of its own, is worth following up.
const NEWS: usize = 4;
/// The neighbours hear of a change of lanes or addresses no more often than this.
const GREETING_PAUSE: Duration = Duration::from_secs(2);

impl Membership {
    /// The user gave the name, so where it leads counts as an address that they gave.
    pub(super) fn on_resolved(&mut self, id: LinkId, address: SocketAddr) {
        let is_named = |link: &Link| link.state == State::Dialling && is_stand_in(&link.contact);
        if self.table.get(id).is_some_and(is_named) && Scope::of(address).is_some() {
            self.own.belong([address].into_iter());
            let link = self.table.link(id);
            link.stand_in = Some(link.contact);
            (link.contact.address, link.group) = (address, self.book.group(address));
        }
    }

    pub(super) fn on_connected(&mut self, step: &mut Step<'_>, id: LinkId) {
        let Some(link) = self.table.get(id).filter(|link| link.state == State::Dialling) else {
            return;
        };
        let (contact, wanted) = (link.contact, self.config.outbound);
        let has_place = self.table.count(Link::holds_place) < wanted
            || self.needs.lacks(&self.table, &link.load);
        let (asks, joins) = match link.purpose.expect("we dialled it") {
            Purpose::Fill => (self.book.source_count() < wanted, has_place),
            Purpose::Explore { asks, replaces } => (asks, has_place || replaces),
            Purpose::Check => (false, false),
        };
        let Self { config, table, needs, banned, book, .. } = &*self;
        let view = View { now: step.now.monotonic, config, table, needs, banned };
        let is_extra = table.places_of(link.group) > 0;
        let joins = joins
            && table.mesh_link(&contact.key).is_none()
            && (!is_extra || view.roomy_group(book) == Some(link.group));
        let link = self.table.link(id);
        link.is_extra = is_extra;
        link.state = if joins { State::Joining } else { State::Probing };
        self.table.set_deadline(id, Some(step.now.monotonic + self.config.dial_timeout));
        if asks {
            self.ask(step, id);
        }
        if joins {
            let question = self.own.own_addresses.port_in_question().map(encode_where);
            step.out.extend(question.map(|bytes| Action::Send { link: id, bytes }));
            step.greet(&mut self.own, id, Type::Join, contact.address);
        }
    }

    pub(super) fn ask(&mut self, step: &mut Step<'_>, id: LinkId) {
        self.table.link(id).asked = Some(Question::Ask);
        step.send(id, Type::Ask, []);
    }

    pub(super) fn on_accepted(&mut self, step: &mut Step<'_>, id: LinkId, contact: Contact) {
        if self.table.get(id).is_some() || id.0 >= FIRST_RESERVED {
            return;
        }
        let now = step.now.monotonic;
        let link = Link::new(now, contact, self.book.group(contact.address), None);
        self.table.insert(id, link, now + self.config.dial_timeout);
        if self.banned.contains(&contact.key) {
            return self.close(step, id, Reason::Hostile);
        }
        step.greet(&mut self.own, id, Type::Hello, contact.address);
        step.is_idle = true;
        if self.own.own_addresses.note_visit(contact.address) {
            self.report_contacts(step);
        }
        self.limit_visitors(step);
    }

    fn limit_visitors(&mut self, step: &mut Step<'_>) {
        if self.table.count(Link::is_visitor) > MAX_VISITORS {
            let surplus = self.table.most_dispensable(Link::is_visitor).expect("there are many");
            self.close(step, surplus, Reason::Replaced);
        }
    }

    pub(super) fn on_message(
        &mut self,
        step: &mut Step<'_>,
        id: LinkId,
        bytes: Bytes,
    ) -> Result<(), Reason> {
        let link = self.table.link(id);
        if link.state == State::Dialling
            || !link.messages.try_spend(step.now.monotonic, MESSAGE_RATE, 1)
        {
            return Err(Reason::Violation);
        }
        let Some(Message { kind, adverts, load, mut body }) =
            Message::decode(bytes).or(Err(Reason::Violation))?
        else {
            return Ok(());
        };
        step.is_idle = matches!(kind, Type::Ask | Type::Find | Type::Lanes | Type::Where);
        match (kind, link.state) {
            (Type::Hello, _) => self.on_hello(step, id, &adverts)?,
            (Type::Ask, _) => self.on_ask(step, id, None),
            (Type::Find, _) => self.on_ask(step, id, Some(&load.lanes)),
            (Type::Lanes, _) => link.declared = Some(load),
            (Type::Answer, _) if link.asked.is_some() => self.on_answer(step, id, &adverts)?,
            (Type::Where, State::Visiting) if link.port.is_none() => {
                link.port = Some(body.try_get_u16().or(Err(Reason::Violation))?);
                self.on_where(step, id);
            }
            (Type::Seen, State::Joining)
                if link.saw_us_at.is_none()
                    && self.own.own_addresses.port_in_question().is_some() =>
            {
                self.on_seen(id, SeenAddress::decode(&body).ok_or(Reason::Violation)?);
            }
            (Type::Join, State::Visiting) => {
                self.on_hello(step, id, &adverts)?;
                self.on_join(step, id);
            }
            (Type::Welcome, State::Joining) if link.is_greeted => self.on_welcome(step, id),
            // Our request for adverts went first, so its answer has come.
            (Type::Decline, State::Joining) if link.is_greeted => return Err(Reason::Declined),
            _ => return Err(Reason::Violation),
        }
        let is_done = |l: &Link| l.state == State::Probing && l.is_greeted && l.asked.is_none();
        if self.table.get(id).is_some_and(is_done) { Err(Reason::Done) } else { Ok(()) }
    }

    /// The adverts that are of use, each with the address to dial. One forgery fails them all.
    fn read_adverts(
        &mut self,
        step: &mut Step<'_>,
        id: LinkId,
        adverts: &[Bytes],
        author: Option<PublicKey>,
    ) -> Result<Vec<(Advert, Contact)>, Reason> {
        let source = self.table.link(id).contact.address;
        let (mut usable, mut refusal) = (Vec::new(), None);
        for json in adverts {
            let checked = self.advert_reader.read(json).and_then(|advert| {
                if author.is_some_and(|author| author != advert.key()) {
                    return Err(AdvertError::WrongAuthor);
                }
                advert.check_time(step.now.unix)?;
                let contact = self.own.contact(&advert, source, &mut self.random)?;
                Ok((advert, contact))
            });
            match checked {
                Ok((advert, _)) if advert.key() == self.own.key() => {}
                Ok(found) => usable.push(found),
                Err(error) if error.is_offence() => return Err(Reason::BadAdvert(error)),
                Err(error) => refusal = refusal.or(Some(error)),
            }
        }
        step.out.extend(refusal.map(|error| Action::Refused { link: id, error }));
        Ok(usable)
    }

    fn on_hello(
        &mut self,
        step: &mut Step<'_>,
        id: LinkId,
        adverts: &[Bytes],
    ) -> Result<(), Reason> {
        let (now, contact) = (step.now.monotonic, self.table.link(id).contact);
        let advertised = self.read_adverts(step, id, adverts, Some(contact.key))?.pop();
        let link = self.table.link(id);
        link.is_greeted = true;
        link.load = link.declared.take().unwrap_or(Load::ALL);
        if let Some(purpose) = link.purpose {
            let origin =
                if purpose == Purpose::Check { Origin::Introduced } else { Origin::Chosen };
            let (advert, listener) = advertised.unzip();
            // It has moved, or we know it only by a name or by an address that it does not know.
            if purpose != Purpose::Check
                && advert.as_ref().is_some_and(|it| !it.addresses().contains(&contact.address))
                && let Some(listener) = listener
            {
                self.dialler.check_later(listener);
            }
            self.book.reached(now, contact, origin, advert, &link.load);
            if let Some(stand_in) = link.stand_in {
                self.book.reached(now, stand_in, origin, None, &link.load);
            }
        } else if let Some((advert, listener)) = advertised
            && !self.book.renew(now, &advert)
        {
            self.dialler.check_later(listener);
        }
        Ok(())
    }

    pub(super) fn greet_soon(&mut self) {
        self.greet_at = earliest([self.greet_at, Some(self.greeted_at + GREETING_PAUSE)]);
    }

    fn on_ask(&mut self, step: &mut Step<'_>, id: LinkId, lanes: Option<&Lanes>) {
        let link = self.table.link(id);
        let may_ask = link.answers.try_spend(step.now.monotonic, ANSWER_RATE, ANSWER_COST);
        let adverts = match lanes {
            _ if !may_ask => Vec::new(),
            Some(lanes) => self.book.find(step.now.unix, link.contact, lanes),
            None => self.book.answer(step.now.unix, link.contact),
        };
        step.send(id, Type::Answer, adverts);
    }

    fn on_answer(
        &mut self,
        step: &mut Step<'_>,
        id: LinkId,
        adverts: &[Bytes],
    ) -> Result<(), Reason> {
        let found = self.read_adverts(step, id, adverts, None)?;
        let enough = NEWS.min(found.len() / 2 + 1);
        let broadens =
            |(_, contact): &&(_, _)| self.book.would_broaden(step.now.monotonic, contact);
        let news_at_home = found.iter().filter(broadens).count();
        let contacts = found.into_iter().map(|(advert, contact)| (contact, advert.load().clone()));
        let link = self.table.link(id);
        let adds = link.asked.take() == Some(Question::Find);
        let news = self.book.hear(link.contact.address, contacts.collect(), adds);
        if self.book.source_count() == MAX_SOURCES {
            return Ok(());
        }
        if news.len().max(news_at_home) >= enough {
            self.pace.quicken(step.now.monotonic, &news, &mut self.random);
        } else if !adds {
            self.follow_lead(step);
        }
        Ok(())
    }

    fn follow_lead(&mut self, step: &mut Step<'_>) {
        let Self { config, table, needs, banned, book, .. } = self;
        let view = View { now: step.now.monotonic, config, table, needs, banned };
        let is_fit = |lead: &Contact| book.is_little_known(lead) && view.may_dial(book, lead);
        if let Some(contact) = self.pace.next_lead(is_fit) {
            self.consult(step, contact);
        }
    }

    fn on_join(&mut self, step: &mut Step<'_>, id: LinkId) {
        let key = self.table.link(id).contact.key;
        if let Some((other, link)) = self.table.mesh_link(&key) {
            // When both ends have dialled, both keep the link that the smaller key opened.
            if link.holds_place() && self.own.key() < key {
                // If the peer has restarted instead, writing to the old link shows that it is dead.
                step.greet(&mut self.own, other, Type::Hello, link.contact.address);
                return self.decline(step, id);
            }
            self.close(step, other, Reason::Duplicate);
        }
        self.table.link(id).state = State::Inbound;
        let is_inbound = |link: &Link| link.state == State::Inbound;
        if self.table.count(is_inbound) > self.config.inbound_places() {
            match self.table.most_dispensable(is_inbound).expect("there are too many") {
                surplus if surplus == id => return self.decline(step, id),
                surplus => self.close(step, surplus, Reason::Replaced),
            }
        }
        self.table.set_deadline(id, None);
        step.send(id, Type::Welcome, []);
        step.out.push(Action::Joined { link: id });
    }

    fn decline(&mut self, step: &mut Step<'_>, id: LinkId) {
        self.table.link(id).state = State::Declined;
        step.send(id, Type::Decline, []);
    }

    fn on_welcome(&mut self, step: &mut Step<'_>, id: LinkId) {
        self.table.link(id).state = State::Outbound { drawn_from: self.book.breadth() };
        self.table.set_deadline(id, None);
        self.trim(step, Some(id));
        step.out.push(Action::Joined { link: id });
    }

    /// Gives up the outbound links past the `outbound` that no lane needs.
    pub(super) fn trim(&mut self, step: &mut Step<'_>, keep: Option<LinkId>) {
        while self.table.count(Link::is_outbound) > self.config.outbound
            && let Some(id) = self.needs.spare(&self.table, self.book.breadth(), None, keep)
        {
            let is_silent = self.table.link(id).is_silent();
            self.close(step, id, if is_silent { Reason::Silent } else { Reason::Replaced });
        }
    }

    pub(super) fn ban(&mut self, step: &mut Step<'_>, key: PublicKey) {
        self.banned.insert(step.now.monotonic, key, ());
        for id in self.table.ids(|link| link.contact.key == key) {
            self.close(step, id, Reason::Hostile);
        }
    }

    pub(super) fn close(&mut self, step: &mut Step<'_>, id: LinkId, reason: Reason) {
        let outcome = match reason {
            Reason::Done | Reason::Duplicate | Reason::Replaced => Outcome::Fine,
            Reason::Declined => Outcome::Full,
            Reason::Silent => Outcome::Silent,
            _ => Outcome::Failed,
        };
        step.is_idle = false;
        let is_offence = matches!(reason, Reason::Violation | Reason::BadAdvert(_));
        let key = self.table.link(id).contact.key;
        self.forget(step.now.monotonic, id, outcome);
        step.out.push(Action::Close { link: id, reason });
        if is_offence {
            self.ban(step, key);
        }
    }

    pub(super) fn on_closed(&mut self, now: Instant, id: LinkId) {
        let was_steady = |link: &Link| link.is_outbound() && now >= link.since + STEADY;
        let is_loss = self.table.get(id).is_some_and(was_steady);
        self.forget(now, id, if is_loss { Outcome::Lost } else { Outcome::Failed });
    }

    fn forget(&mut self, now: Instant, id: LinkId, outcome: Outcome) {
        if let Some(link) = self.table.remove(id).filter(|link| link.purpose.is_some()) {
            self.book.note(now, link.contact, outcome);
            if let Some(stand_in) = link.stand_in {
                // The name may lead into a group that has its place, which no draw can foresee.
                let was_in_vain =
                    link.state == State::Probing && link.purpose == Some(Purpose::Fill);
                self.book.note(now, stand_in, if was_in_vain { Outcome::Full } else { outcome });
            }
        }
    }
}
