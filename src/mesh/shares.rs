//! Whose events go first when a queue, a link or the cache cannot take them all.
//!
//! Every event is put in a [`Class`] by what its author and its link have lately brought. The count is
//! a fixed table of sums that halve with time, so that it costs the same however many keys there are.
//!
//! | Where | Rule |
//! |---|---|
//! | A link's backlog | The first class goes first. A full one sheds its oldest heaviest event, with a `Gap`. |
//! | Credit | Each class leaves up to 128 announcements to the one before it. |
//! | Requests, on a compact link | The first class is asked first. Each has its own bytes in flight, which shrink when answers take 150 ms longer than the link's quickest. Heavy events therefore wait in our queue, where others pass them, and not in the peer's socket. |
//! | Pushes, on a compact link | At most 16 KiB are unsettled. The first two classes may each push 2 KiB a second beyond that. The rest is offered. |
//! | Pressure | While heavier classes hold most of the pins, lighter ones are not `Busy` or slowed, until 15/16 of the cache is pinned. |
//! | The cache | The heaviest classes that hold a quarter of it, unpinned, are evicted first. |

use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::vec;
use alloc::vec::Vec;
use core::ops::{Index, IndexMut};

use nostr::key::PublicKey;

use super::slot::Peer;
use crate::event::VerifiedEvent;
use crate::seed::Salt;
use crate::time::Instant;
use crate::wire::compact::author_hint;

const HALF_LIFE_MICROS: u64 = 4_000_000;
const AUTHOR_BITS: u32 = 10;
const LINK_SUMS: usize = 64;
/// A larger event is heavy by itself.
const LIGHT_EVENT_BYTES: usize = 16 << 10;
/// An author stays under this sum at up to 4 KiB a second.
const LIGHT_AUTHOR_BYTES: usize = 32 << 10;
/// Past this sum, a link may bring no more than half of all light bytes.
const LIGHT_LINK_BYTES: u32 = 256 << 10;

/// In the order in which they are sent and asked for. The last is shed first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Class {
    /// The embedder has named its author.
    Favoured,
    Light,
    Heavy,
}

impl Class {
    pub(crate) const ALL: [Self; 3] = [Self::Favoured, Self::Light, Self::Heavy];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ByClass<T>(pub(crate) [T; 3]);

impl<T> Index<Class> for ByClass<T> {
    type Output = T;

    fn index(&self, class: Class) -> &T {
        &self.0[class as usize]
    }
}

impl<T> IndexMut<Class> for ByClass<T> {
    fn index_mut(&mut self, class: Class) -> &mut T {
        &mut self.0[class as usize]
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Shares {
    /// Sorted.
    favoured: Vec<PublicKey>,
    /// Authors that share a sum look heavier than they are, which only costs them their place.
    by_author: Box<[u32]>,
    /// Light bytes only, so that a heavy author does not weigh on others who share its link.
    by_link: [u32; LINK_SUMS],
    light_bytes: u32,
    half_lives: u64,
    multiplier: u64,
}

impl Shares {
    pub(crate) fn new(favoured: &BTreeSet<PublicKey>, salt: Salt) -> Self {
        Self {
            favoured: favoured.iter().copied().collect(),
            by_author: vec![0; 1 << AUTHOR_BITS].into(),
            by_link: [0; LINK_SUMS],
            light_bytes: 0,
            half_lives: 0,
            multiplier: salt.mix(0, b"shares") | 1,
        }
    }

    pub(crate) fn favour(&mut self, authors: BTreeSet<PublicKey>) {
        self.favoured = authors.into_iter().collect();
    }

    /// The class of an event that a peer offers, taking its word. A lie only reorders its own link.
    pub(crate) fn of_offer(&self, now: Instant, from: Peer, hint: [u8; 4], bytes: usize) -> Class {
        match self.favoured.binary_search_by_key(&hint, author_hint) {
            Ok(_) => Class::Favoured,
            Err(_) => self.weigh(now, Some(from), hint, bytes),
        }
    }

    /// The class of an event that comes from a peer or, with none, from the embedder.
    pub(crate) fn of_event(
        &self,
        now: Instant,
        from: Option<Peer>,
        event: &VerifiedEvent,
    ) -> Class {
        let author = event.author();
        match self.favoured.binary_search(&author) {
            Ok(_) => Class::Favoured,
            Err(_) => self.weigh(now, from, author_hint(&author), event.size()),
        }
    }

    /// The same for an event that is taken in, which then counts against its author and its link.
    pub(crate) fn count(
        &mut self,
        now: Instant,
        from: Option<Peer>,
        event: &VerifiedEvent,
    ) -> Class {
        let halvings = self.halvings(now);
        if halvings > 0 {
            let sums = self.by_author.iter_mut().chain(&mut self.by_link);
            for sum in sums.chain([&mut self.light_bytes]) {
                *sum = sum.unbounded_shr(halvings);
            }
            self.half_lives = now.as_micros() / HALF_LIFE_MICROS;
        }
        let class = self.of_event(now, from, event);
        let add = |sum: &mut u32| *sum = sum.saturating_add(event.size() as u32);
        add(&mut self.by_author[self.place_of_author(author_hint(&event.author()))]);
        if class == Class::Light {
            add(&mut self.by_link[place_of_link(from)]);
            add(&mut self.light_bytes);
        }
        class
    }

    fn weigh(&self, now: Instant, from: Option<Peer>, hint: [u8; 4], bytes: usize) -> Class {
        let halvings = self.halvings(now);
        let of_author = self.by_author[self.place_of_author(hint)].unbounded_shr(halvings) as usize;
        let of_link = self.by_link[place_of_link(from)];
        let is_heavy = bytes > LIGHT_EVENT_BYTES
            || of_author > LIGHT_AUTHOR_BYTES - bytes
            || of_link.unbounded_shr(halvings) > LIGHT_LINK_BYTES && of_link > self.light_bytes / 2;
        if is_heavy { Class::Heavy } else { Class::Light }
    }

    /// How often the sums should have been halved since they last were.
    fn halvings(&self, now: Instant) -> u32 {
        (now.as_micros() / HALF_LIFE_MICROS - self.half_lives).min(u32::BITS.into()) as u32
    }

    fn place_of_author(&self, hint: [u8; 4]) -> usize {
        let product = u64::from(u32::from_le_bytes(hint)).wrapping_mul(self.multiplier);
        (product >> (u64::BITS - AUTHOR_BITS)) as usize
    }
}

fn place_of_link(from: Option<Peer>) -> usize {
    from.map_or(0, |peer| 1 + peer.0 as usize % (LINK_SUMS - 1))
}
