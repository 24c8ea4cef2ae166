//! The machine: its state, and which part takes each input.

mod conversation;
mod locating;
mod upkeep;

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::net::SocketAddr;

use nostr::key::{PublicKey, SecretKey};

use super::address::Contact;
use super::advert::{Advert, CheckEach, ReadAdvert};
use super::api::{Action, Config, Input, RetainedState};
use super::book::Book;
use super::dialler::Dialler;
use super::lane::Load;
use super::message::Type;
use super::needs::Needs;
use super::own::Own;
use super::pace::Pace;
use super::random::Random;
use super::search::Search;
use super::snapshot::Snapshot;
use super::table::{Link, State, Table};
use super::tried::Origin;
use crate::bounded::Recent;
use crate::error::ConfigError;
use crate::filter::LanePlan;
use crate::id::LinkId;
use crate::machine::Machine;
use crate::seed::Seed;
use crate::time::{Clock, Instant, Now, earliest};

const MAX_VISITORS: usize = 128;
const MAX_BANNED: usize = 4_096;

/// One node's view of who is in the network. See the [module](super).
///
/// It holds the node's secret key, to sign adverts, and so is never traced.
#[derive(Clone, Debug)]
pub struct Membership {
    config: Config,
    clock: Clock,
    random: Random,
    own: Own,
    book: Book,
    table: Table,
    dialler: Dialler,
    pace: Pace,
    banned: Recent<PublicKey>,
    needs: Needs,
    search: Search,
    /// What the mesh was last told.
    plan: Option<LanePlan>,
    /// What the user was last told to hand out.
    contacts: Vec<Contact>,
    /// When the neighbours were last greeted, and when they next will be.
    greeted_at: Instant,
    greet_at: Option<Instant>,
    roam_at: Option<Instant>,
    dials: u64,
    pub(crate) advert_reader: Arc<dyn ReadAdvert>,
}

/// A link that carries the mesh.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Neighbour {
    /// The connection.
    pub link: LinkId,
    /// Who is at its other end.
    pub key: PublicKey,
    /// What we dialled, or where it came from.
    pub address: SocketAddr,
    /// Whether we dialled it.
    pub is_outbound: bool,
}

/// The time of one input, and where its actions go.
struct Step<'a> {
    now: Now,
    out: &'a mut Vec<Action>,
    /// Whether the input has no bearing on whom to dial, as with most of a visitor's.
    is_idle: bool,
}

impl Step<'_> {
    fn send<'a>(
        &mut self,
        link: LinkId,
        kind: Type,
        adverts: impl IntoIterator<Item = &'a Advert>,
    ) {
        self.out.push(Action::Send { link, bytes: kind.encode(adverts) });
    }

    /// Says what we carry, and then sends a hello or a join.
    fn greet(&mut self, own: &mut Own, link: LinkId, kind: Type, peer: SocketAddr) {
        if *own.load() != Load::ALL {
            self.out.push(Action::Send { link, bytes: Type::Lanes.encode_lanes(own.load()) });
        }
        self.send(link, kind, own.advert_for(self.now.unix, peer));
    }
}

impl Membership {
    /// A node that knows only [`Config::join`]. Its own key among those is ignored, so every node
    /// can be given the same list.
    ///
    /// # Errors
    ///
    /// If a setting is out of range. The error names the field.
    pub fn new(mut config: Config, key: &SecretKey, seed: Seed) -> Result<Self, ConfigError> {
        config.validate()?;
        let (mut own, mut book) = (Own::new(&config, key), Book::new(seed, config.shard_bits));
        let needs = Needs::new(&config, &own.key());
        own.set_load(needs.load());
        config.join.retain(|contact| contact.key != own.key());
        config.join_by_name.retain(|contact| contact.key != own.key());
        let dialler = Dialler::new(&config);
        book.set_own_addresses(&own.own_addresses.all());
        for given in dialler.given() {
            book.insert(Instant::ZERO, *given, Origin::Given);
        }
        Ok(Self {
            contacts: own.contacts(),
            clock: Clock::default(),
            random: Random::new(seed.salt("membership")),
            own,
            book,
            table: Table::default(),
            dialler,
            pace: Pace::default(),
            banned: Recent::new(MAX_BANNED, config.ban_time, seed.salt("banned")),
            needs,
            search: Search::default(),
            plan: None,
            greeted_at: Instant::ZERO,
            greet_at: None,
            roam_at: None,
            dials: 0,
            advert_reader: Arc::new(CheckEach),
            config,
        })
    }

    /// Its settings.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// What others can join through, best first.
    pub fn contacts(&self) -> &[Contact] {
        &self.contacts
    }

    /// The links that carry the mesh.
    pub fn neighbours(&self) -> impl Iterator<Item = Neighbour> {
        self.table.iter().filter(|(_, link)| link.is_neighbour()).map(|(id, link)| Neighbour {
            link: id,
            key: link.contact.key,
            address: link.contact.address,
            is_outbound: link.is_outbound(),
        })
    }

    /// The size of every table.
    pub fn retained_state(&self) -> RetainedState {
        RetainedState {
            links: self.table.iter().count(),
            neighbours: self.table.count(Link::is_neighbour),
            groups: self.book.group_count(),
            answers: self.book.source_count(),
            banned: self.banned.len(),
        }
    }

    /// The book, for an [`Input::Restore`] after a restart.
    pub fn export(&self) -> Snapshot {
        self.book.export()
    }

    /// A number that the addresses of one group share.
    pub(crate) fn origin(&self, address: SocketAddr) -> u64 {
        self.book.group(address).0
    }

    /// Checks the caps and rebuilds every index, for tests and fuzzers.
    ///
    /// # Panics
    ///
    /// If the machine has a bug.
    #[doc(hidden)]
    pub fn check_invariants(&self) {
        self.book.check_invariants();
        assert!(self.table.count(Link::is_outbound) <= self.needs.most_links(&self.config));
        assert!(
            self.table.count(|link| link.state == State::Inbound) <= self.config.inbound_places()
        );
        assert!(self.table.count(Link::is_visitor) <= MAX_VISITORS);
        for (id, link) in self.table.iter().filter(|(_, l)| l.is_neighbour() || l.holds_place()) {
            assert_eq!(self.table.mesh_link(&link.contact.key).map(|(id, _)| id), Some(id));
            let is_first = |l: &Link| l.holds_place() && l.group == link.group && !l.is_extra;
            assert!(self.table.count(is_first) <= 1);
        }
    }

    fn restore(&mut self, now: Instant, mut snapshot: Snapshot) {
        let is_other = |contact: &Contact| contact.key != self.own.key();
        snapshot.tried.retain(is_other);
        for answer in &mut snapshot.answers {
            answer.contacts.retain(is_other);
        }
        // The book is our own, and holds a local address only if we once belonged there.
        self.own.belong(snapshot.tried.iter().map(|contact| contact.address));
        self.book.restore(now, &snapshot);
    }
}

impl Machine for Membership {
    type Input = Input;
    type Action = Action;

    fn handle_input_into(&mut self, now: Now, input: Input, out: &mut Vec<Action>) {
        let step = &mut Step { now: self.clock.advance(now), out, is_idle: false };
        let now = step.now.monotonic;
        self.banned.expire(now);
        match input {
            Input::Tick => {}
            Input::Resolved { link, address } => self.on_resolved(link, address),
            Input::Connected { link } => self.on_connected(step, link),
            Input::Accepted { link, key, from } => {
                self.on_accepted(step, link, Contact { key, address: from });
            }
            Input::Received { link, .. } if self.table.get(link).is_none() => {}
            Input::Received { link, bytes } => {
                self.on_message(step, link, bytes)
                    .unwrap_or_else(|why| self.close(step, link, why));
            }
            Input::Closed { link } => {
                step.is_idle = self.table.get(link).is_none_or(Link::is_visitor);
                self.on_closed(now, link);
            }
            Input::Hostile { key } => self.ban(step, key),
            Input::Restore(snapshot) => self.restore(now, snapshot),
            Input::Interfaces(ips) => {
                if self.own.set_interfaces(&ips) {
                    self.on_moved(step);
                }
            }
            Input::Nearby(contact) => self.on_nearby(contact),
            Input::Wanted(lanes) => self.needs.want(lanes),
            Input::Published(lanes) => self.needs.note_published(now, lanes),
            Input::Audit { events, heard } => {
                for id in self.table.ids(Link::is_outbound) {
                    let link = self.table.link(id);
                    link.audit(&events, heard.contains(&link.contact.key));
                }
            }
        }
        if !step.is_idle || step.now.until(self.next_deadline()).is_zero() {
            self.upkeep(step);
        }
    }

    fn next_deadline(&self) -> Option<Instant> {
        earliest([
            self.table.next_deadline(),
            self.dialler.wake_at(),
            self.pace.due(),
            self.search.due(),
            self.needs.next_deadline(),
            self.greet_at,
            self.roam_at,
        ])
    }
}
