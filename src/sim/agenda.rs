//! The virtual clock, and everything that is yet to happen.

use alloc::collections::BinaryHeap;
use core::cmp::Reverse;

use bytes::Bytes;
use slab::Slab;

use crate::id::LinkId;
use crate::time::Instant;

#[derive(Debug)]
pub(super) enum Happening {
    Arrive {
        link: LinkId,
        node: usize,
        record: Bytes,
    },
    /// A node's deadline, unless that has moved since.
    Wake(usize),
    /// A congested sender's queue may have room.
    Drain {
        link: LinkId,
        node: usize,
    },
    /// A packet has left a node's shared uplink.
    PacketSent(usize),
    /// A publication, at one of its nodes.
    Publish(usize, usize),
    /// A glance begins.
    Subscribe(usize),
    Cancel(usize),
    Dial(usize),
    /// One end learns that its connection has broken.
    Notice {
        link: LinkId,
        node: usize,
    },
    BreakSomeLink,
    Partition(usize),
    Stop(usize),
    Start(usize),
}

/// Happenings come out in order of time, and those of one instant in the order that they went in.
#[derive(Debug, Default)]
pub(super) struct Agenda {
    now: Instant,
    order: BinaryHeap<Reverse<(Instant, u64, usize)>>,
    happenings: Slab<Happening>,
    added: u64,
}

impl Agenda {
    pub(super) fn now(&self) -> Instant {
        self.now
    }

    pub(super) fn add(&mut self, at: Instant, happening: Happening) {
        self.added += 1;
        self.order.push(Reverse((at.max(self.now), self.added, self.happenings.insert(happening))));
    }

    /// Moves the clock to the next happening, unless that comes after `end`.
    pub(super) fn next(&mut self, end: Instant) -> Option<Happening> {
        let Reverse((at, _, key)) = self.order.pop().filter(|Reverse((at, ..))| *at <= end)?;
        self.now = at;
        Some(self.happenings.remove(key))
    }
}
