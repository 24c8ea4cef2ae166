//! What the parts' unit tests share.

use alloc::format;
use alloc::vec::Vec;

use nostr::event::Tag;
use nostr::filter::Filter;

use super::action::Action;
use super::config::Config;
use super::link::{Dialect, Link};
use super::out::Out;
use super::peers::Peers;
use super::slot::Peer;
use super::step::Step;
use crate::event::VerifiedEvent;
use crate::id::{LinkId, PeerId};
use crate::seed::{Salt, Seed};
use crate::time::Instant;

pub(super) const UNIX: u64 = 1_790_000_000;

pub(super) fn salt() -> Salt {
    Seed::insecure(1).salt("test")
}

pub(super) fn ms(ms: u64) -> Instant {
    Instant::from_micros(ms * 1_000)
}

pub(super) fn filter(json: &str) -> Filter {
    crate::filter::parse_filter(json).unwrap()
}

pub(super) fn note(n: u32, topics: &[&str]) -> VerifiedEvent {
    let key = nostr::key::SecretKey::from_slice(&[1; 32]).unwrap();
    let tags = topics.iter().map(|topic| Tag::parse(["t", topic]).unwrap());
    VerifiedEvent::sign(&key, UNIX.into(), 1.into(), tags, format!("note {n}")).unwrap()
}

/// What a part is handed, with no other part.
pub(super) struct Bench {
    pub(super) config: Config,
    pub(super) peers: Peers,
    pub(super) now: Instant,
}

impl Bench {
    pub(super) fn new(config: Config) -> Self {
        Self { config, peers: Peers::new(salt()), now: Instant::ZERO }
    }

    pub(super) fn connect(&mut self, number: u64) -> Peer {
        self.peers.connect(PeerId(number), Link::new(LinkId(number), Dialect::default()))
    }

    pub(super) fn step(&mut self, run: impl FnOnce(&mut Step<'_>)) -> Vec<Action> {
        let (Self { config, peers, now }, mut actions) = (self, Vec::new());
        let out = Out::new(*now, config, &mut actions);
        run(&mut Step { now: *now, unix: UNIX.into(), config, peers, out });
        actions
    }
}
