//! One membership machine, whose peers the test plays.

use std::net::SocketAddr;

use nostr_sansio::filter::LanePlan;
use nostr_sansio::membership::{
    Action, Advert, AdvertError, Carry, Config, Contact, Input, Membership, Reason,
};
use nostr_sansio::{Bytes, LinkId, Machine, Seed};

use crate::secret;
use common::{at_ms, public_key};

pub const HELLO: u8 = 0;
pub const ASK: u8 = 1;
pub const ANSWER: u8 = 2;
pub const JOIN: u8 = 3;
pub const WELCOME: u8 = 4;
pub const DECLINE: u8 = 5;
pub const LANES: u8 = 6;
pub const FIND: u8 = 7;
pub const WHERE: u8 = 8;
pub const SEEN: u8 = 9;

/// Node `n`, in a group of its own. No socket is ever opened to it.
pub fn contact(n: u64) -> Contact {
    at(n, &format!("{}.{}.0.1:7368", 11 + n / 256, n % 256))
}

pub fn at(n: u64, address: &str) -> Contact {
    Contact { key: public_key(n), address: address.parse().unwrap() }
}

pub fn message(kind: u8, adverts: &[String]) -> Bytes {
    let framed = |json: &String| [&(json.len() as u16).to_be_bytes(), json.as_bytes()].concat();
    [kind].into_iter().chain(adverts.iter().flat_map(framed)).collect()
}

pub struct Node {
    pub membership: Membership,
    pub ms: u64,
    /// Those that the test has yet to answer.
    pub dials: Vec<(LinkId, Contact)>,
    /// The names among all its dials.
    pub names: Vec<(LinkId, String)>,
    pub sent: Vec<(LinkId, Bytes)>,
    pub closed: Vec<(LinkId, Reason)>,
    pub refused: Vec<AdvertError>,
    pub plan: LanePlan,
    accepted: u64,
}

impl Node {
    pub fn new(key: u64, change: impl FnOnce(&mut Config)) -> Self {
        let mut config = Config::default();
        change(&mut config);
        let membership = Membership::new(config, &secret(key), Seed::insecure(key)).unwrap();
        let (dials, names, sent, closed, refused, plan) = Default::default();
        let mut node =
            Self { membership, ms: 0, dials, names, sent, closed, refused, plan, accepted: 0 };
        node.tell(Input::Tick);
        node
    }

    /// Node 0, which has joined through `first` as node 1, and waits for its answer.
    pub fn joined_through(first: Contact) -> (Self, LinkId) {
        let mut node = Self::new(0, |config| config.join = vec![first]);
        let (link, dialled) = node.dials.remove(0);
        assert_eq!(dialled, first);
        node.open(link, &[]);
        node.hear(link, WELCOME, &[]);
        (node, link)
    }

    /// A full node's searches for carriers find nobody.
    pub fn tell(&mut self, input: Input) {
        let (first_sent, is_full) = (self.sent.len(), self.membership.config().carry == Carry::All);
        for action in self.membership.handle_input(at_ms(self.ms), input) {
            match action {
                Action::Dial { link, contact, name, .. } => {
                    self.dials.push((link, contact));
                    self.names.extend(name.map(|name| (link, name)));
                }
                Action::Send { link, bytes, .. } => self.sent.push((link, bytes)),
                Action::Close { link, reason, .. } => {
                    self.dials.retain(|(dial, _)| *dial != link);
                    self.closed.push((link, reason));
                }
                Action::Refused { error, .. } => self.refused.push(error),
                Action::Lanes { plan, .. } => self.plan = plan,
                _ => {}
            }
        }
        self.membership.check_invariants();
        let finds = self.sent[first_sent..].iter().filter(|(_, bytes)| is_full && bytes[0] == FIND);
        for link in Vec::from_iter(finds.map(|(link, _)| *link)) {
            self.hear(link, ANSWER, &[]);
        }
    }

    pub fn hear(&mut self, link: LinkId, kind: u8, adverts: &[String]) {
        self.tell(Input::Received { link, bytes: message(kind, adverts) });
    }

    pub fn open(&mut self, link: LinkId, advert: &[String]) {
        self.tell(Input::Connected { link });
        self.hear(link, HELLO, advert);
    }

    pub fn accept(&mut self, from: Contact) -> LinkId {
        self.accepted += 1;
        let link = LinkId(self.accepted);
        self.tell(Input::Accepted { link, key: from.key, from: from.address });
        link
    }

    pub fn advert(&self, n: u64, address: SocketAddr) -> String {
        Advert::sign(&secret(n), &[address], at_ms(self.ms).unix).event().as_json().into()
    }

    pub fn adverts(&self, nodes: impl IntoIterator<Item = u64>) -> Vec<String> {
        nodes.into_iter().map(|n| self.advert(n, contact(n).address)).collect()
    }

    pub fn has_sent(&self, link: LinkId, kind: u8) -> bool {
        self.sent.iter().any(|(to, bytes)| *to == link && bytes[0] == kind)
    }

    /// Lets every dial through, and welcomes it if it asks to stay.
    pub fn welcome_all(&mut self) {
        while let Some((link, dialled)) = self.dials.pop() {
            let n = (0..).find(|n| public_key(*n) == dialled.key).unwrap();
            self.open(link, &[self.advert(n, dialled.address)]);
            if self.has_sent(link, ASK) {
                self.hear(link, ANSWER, &[]);
            }
            if self.has_sent(link, JOIN) {
                self.hear(link, WELCOME, &[]);
            }
        }
    }

    /// Runs until `end_ms` with every dial refused, and returns them with their times.
    pub fn refuse_until(&mut self, end_ms: u64) -> Vec<(u64, Contact)> {
        let mut refused = Vec::new();
        loop {
            while let Some((link, contact)) = self.dials.pop() {
                refused.push((self.ms, contact));
                self.tell(Input::Closed { link });
            }
            if self.ms == end_ms {
                return refused;
            }
            self.step(end_ms);
        }
    }

    /// Ticks at the next deadline, or at `end_ms` if that is sooner.
    pub fn step(&mut self, end_ms: u64) {
        self.ms = self.membership.next_deadline().unwrap().as_micros().div_ceil(1_000).min(end_ms);
        self.tell(Input::Tick);
    }

    /// What it answers a visitor.
    pub fn answer(&mut self, asker: Contact) -> Vec<Advert> {
        let link = self.accept(asker);
        self.hear(link, ASK, &[]);
        self.answer_on(link)
    }

    pub fn answer_on(&self, link: LinkId) -> Vec<Advert> {
        self.adverts_in(link, ANSWER)
    }

    /// Those in the last message of a kind that it has sent on a link.
    pub fn adverts_in(&self, link: LinkId, kind: u8) -> Vec<Advert> {
        let (_, bytes) =
            self.sent.iter().rfind(|(to, bytes)| *to == link && bytes[0] == kind).unwrap();
        let (mut rest, mut adverts) = (&bytes[1..], Vec::new());
        while let Some((length, after)) = rest.split_first_chunk() {
            let (json, after) = after.split_at(u16::from_be_bytes(*length).into());
            adverts.push(Advert::from_json(json).unwrap());
            rest = after;
        }
        adverts
    }

    pub fn known(&self) -> Vec<Contact> {
        self.membership.export().contacts().copied().collect()
    }

    pub fn outbound(&self) -> Vec<Contact> {
        let outbound = self.membership.neighbours().filter(|neighbour| neighbour.is_outbound);
        outbound
            .map(|neighbour| Contact { key: neighbour.key, address: neighbour.address })
            .collect()
    }
}
