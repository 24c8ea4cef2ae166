//! The relays, the people and the applications of one run.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::net::SocketAddr;
use core::time::Duration;

use nostr::event::{Kind, Tag};
use nostr::key::{PublicKey, SecretKey};
use nostr::types::{RelayUrl, Timestamp};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::habits;
use crate::event::VerifiedEvent;
use crate::id::{RequestId, SourceId};
use crate::provider::Config;
use crate::relay::client::RelayConfig;
use crate::sim::clients::{Device, NodeId, World};

/// Every application is given the first two, where all lists are.
pub(super) const RELAYS: usize = 7;
pub(super) const CONFIGURED: usize = 2;
pub(super) const PEOPLE: usize = 7;
/// The first people have one each.
pub(super) const APPS: usize = 4;
const DAY: u64 = 86_400;

pub(super) struct Cast {
    pub(super) world: World,
    rng: ChaCha8Rng,
    pub(super) people: Vec<Person>,
    pub(super) apps: Vec<App>,
    /// Numbers requests, and tells events apart.
    count: u64,
}

pub(super) struct Person {
    secret: SecretKey,
    pub(super) key: PublicKey,
    pub(super) write: Vec<usize>,
    pub(super) read: Vec<usize>,
    pub(super) notes: Vec<VerifiedEvent>,
}

#[derive(Default)]
pub(super) struct App {
    pub(super) feeds: Vec<RequestId>,
    pub(super) clock_offset: i64,
    pub(super) is_asleep: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mesh {
    None,
    ByHand,
    Joined,
}

pub(super) fn url(relay: usize) -> RelayUrl {
    RelayUrl::parse(&format!("wss://relay{relay}.example.com")).expect("it is a URL")
}

pub(super) fn source(relay: usize) -> SourceId {
    SourceId(10 + relay as u64)
}

pub(super) fn tag<const N: usize>(items: [&str; N]) -> Tag {
    Tag::parse(items).expect("it is not empty")
}

fn address(app: usize) -> SocketAddr {
    ([11 + app as u8, 0, 0, 1], 7368).into()
}

impl Cast {
    pub(super) fn draw(seed: u64) -> Self {
        let (world, rng) = (World::new(seed).with_judge(), ChaCha8Rng::seed_from_u64(seed));
        let mut cast = Self { world, rng, people: Vec::new(), apps: Vec::new(), count: 0 };
        for relay in 0..RELAYS {
            _ = cast.world.add_relay(url(relay), habits::draw(&mut cast.rng));
        }
        for person in 0..PEOPLE {
            cast.add_person(person);
        }
        let mesh = cast.pick(&[Mesh::None, Mesh::None, Mesh::ByHand, Mesh::Joined]);
        for app in 0..APPS {
            cast.add_app(app, mesh);
        }
        cast
    }

    fn add_person(&mut self, person: usize) {
        let secret = SecretKey::from_slice(&[1 + person as u8; 32]).expect("it is in range");
        let key =
            sign(&secret, Timestamp::zero(), Kind::TextNote, Vec::new(), String::new()).author();
        let configured = Vec::from_iter(0..CONFIGURED);
        self.people.push(Person {
            secret,
            key,
            write: configured.clone(),
            read: configured,
            notes: Vec::new(),
        });
        let long_ago = self.world.now().unix - 30 * DAY;
        if !self.one_in(6) {
            let list = self.draw_list(person, long_ago);
            self.announce(&list);
        }
        if !self.one_in(4) {
            let relays =
                self.some_relays(2).into_iter().map(|relay| tag(["relay", url(relay).as_str()]));
            let inbox = self.sign(person, long_ago, Kind::InboxRelays, relays.collect());
            self.announce(&inbox);
        }
        for _ in 0..self.below(25) {
            let (date, kind) =
                (long_ago + self.below(25 * DAY as usize) as u64, self.pick(&[1, 1, 6, 7]));
            let note = self.sign(person, date, kind.into(), Vec::new());
            self.post_at_own_relays(person, note);
        }
    }

    /// Gives a person new relays, and returns the list that says so.
    pub(super) fn draw_list(&mut self, person: usize, date: Timestamp) -> VerifiedEvent {
        let (write, read) = (self.some_relays(5), self.some_relays(2));
        let marked = write
            .iter()
            .map(|relay| (relay, "write"))
            .chain(read.iter().map(|relay| (relay, "read")));
        let tags = marked.map(|(relay, marker)| tag(["r", url(*relay).as_str(), marker])).collect();
        (self.people[person].write, self.people[person].read) = (write, read);
        self.sign(person, date, Kind::RelayList, tags)
    }

    pub(super) fn announce(&mut self, list: &VerifiedEvent) {
        for relay in 0..CONFIGURED {
            self.world.post(&url(relay), list.clone());
        }
    }

    /// People's other software reaches some of their relays, and not always all.
    pub(super) fn post_at_own_relays(&mut self, person: usize, event: VerifiedEvent) {
        let relays = self.people[person].write.clone();
        let sure = self.pick(&relays);
        for relay in relays {
            if relay == sure || self.one_in(2) {
                self.world.post(&url(relay), event.clone());
            }
        }
        self.people[person].notes.push(event);
    }

    fn add_app(&mut self, app: usize, mesh: Mesh) {
        let mut config =
            if mesh == Mesh::None { Config::default() } else { Config::default().with_mesh() };
        config
            .client
            .relays
            .extend((0..CONFIGURED).map(|relay| RelayConfig::new(source(relay), url(relay))));
        config.nip65 = (!self.one_in(4)).then(Default::default);
        config.expects_peers = mesh == Mesh::ByHand && app > 0;
        let mut device = Device::from(config);
        if mesh != Mesh::None {
            device = device.listening(address(app));
        }
        if mesh == Mesh::ByHand && app > 0 {
            device = device.dialling(address(self.below(app)));
        }
        #[cfg(feature = "link")]
        if mesh == Mesh::Joined {
            let mut overlay = crate::overlay::Config::default();
            let first = crate::membership::Contact { key: self.people[0].key, address: address(0) };
            overlay.membership.join.extend((app > 0).then_some(first));
            device = device.joining(overlay, self.people[app].secret.clone());
        }
        self.world.add_node(device).expect("its settings are the defaults");
        self.apps.push(App::default());
    }

    pub(super) fn sign(
        &mut self,
        person: usize,
        date: Timestamp,
        kind: Kind,
        tags: Vec<Tag>,
    ) -> VerifiedEvent {
        let content = self.next_number().to_string();
        sign(&self.people[person].secret, date, kind, tags, content)
    }

    pub(super) fn next_number(&mut self) -> u64 {
        self.count += 1;
        self.count
    }

    pub(super) fn wait(&mut self, time: Duration) {
        self.world.run_for(time);
        for node in (0..APPS).map(NodeId) {
            self.world.take_news(node);
            self.world.take_log(node);
        }
    }

    pub(super) fn one_in(&mut self, times: u32) -> bool {
        self.rng.random_ratio(1, times)
    }

    pub(super) fn below(&mut self, end: usize) -> usize {
        self.rng.random_range(0..end)
    }

    pub(super) fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// At least one.
    fn some_relays(&mut self, most: usize) -> Vec<usize> {
        let mut relays = Vec::from_iter((0..=self.below(most)).map(|_| self.below(RELAYS)));
        relays.sort_unstable();
        relays.dedup();
        relays
    }
}

fn sign(
    key: &SecretKey,
    date: Timestamp,
    kind: Kind,
    tags: Vec<Tag>,
    content: String,
) -> VerifiedEvent {
    VerifiedEvent::sign(key, date, kind, tags, content).expect("no tag is empty")
}
