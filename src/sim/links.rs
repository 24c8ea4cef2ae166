//! The connection on each edge of the graph, and the time that a record spends on it.

use alloc::vec;
use alloc::vec::Vec;
use core::time::Duration;

use super::Links;
use super::graph::{Edge, Graph};
use crate::id::LinkId;
use crate::time::Instant;

#[derive(Debug)]
pub(super) struct Connections<'a> {
    settings: &'a Links,
    edges: &'a [Edge],
    states: Vec<Connection>,
}

#[derive(Clone, Debug, Default)]
struct Connection {
    /// How many connections the edge has had before this one.
    generation: u64,
    is_up: bool,
    queues: [SendQueue; 2],
    has_lost_a_record: bool,
    /// When the edge's previous connection ended.
    broke_at: Option<Instant>,
}

#[derive(Clone, Copy, Debug, Default)]
struct SendQueue {
    /// In nanoseconds, since a short record on a fast link takes less than a microsecond.
    empty_at: u128,
    is_congested: bool,
    is_used: bool,
}

/// A record on its way.
pub(super) struct Transit {
    pub(super) to: usize,
    pub(super) arrives_at: Instant,
    /// Whether it is the one that filled the sender's queue.
    pub(super) congests: bool,
    /// Whether it is the first in its direction.
    pub(super) is_first: bool,
}

impl<'a> Connections<'a> {
    pub(super) fn new(graph: &'a Graph, settings: &'a Links) -> Self {
        let states = vec![Connection::default(); graph.edges.len()];
        Self { settings, edges: &graph.edges, states }
    }

    fn link(&self, edge: usize) -> LinkId {
        LinkId(self.states[edge].generation * self.edges.len() as u64 + edge as u64)
    }

    /// The edge of a connection that is still up.
    pub(super) fn edge(&self, link: LinkId) -> Option<usize> {
        let edge = link.0.checked_rem(self.edges.len() as u64)? as usize;
        (self.states[edge].is_up && self.link(edge) == link).then_some(edge)
    }

    /// The same, and which end `node` is.
    pub(super) fn end(&self, link: LinkId, node: usize) -> Option<(usize, usize)> {
        let edge = self.edge(link)?;
        Some((edge, self.edges[edge].ends.iter().position(|&end| end == node)?))
    }

    pub(super) fn open(&mut self, edge: usize) -> LinkId {
        self.states[edge].is_up = true;
        self.link(edge)
    }

    /// Ends the edge's connection, if it has one.
    pub(super) fn close(&mut self, now: Instant, edge: usize) -> Option<LinkId> {
        let (link, state) = (self.link(edge), &mut self.states[edge]);
        state.is_up.then(|| {
            let (generation, broke_at) = (state.generation + 1, Some(now));
            *state = Connection { generation, broke_at, ..Connection::default() };
            link
        })
    }

    pub(super) fn note_silent_loss(&mut self, link: LinkId) {
        if let Some(edge) = self.edge(link) {
            self.states[edge].has_lost_a_record = true;
        }
    }

    /// Whether the edge's connection has lost no record, and no earlier one ended within `lately`.
    pub(super) fn is_sound(&self, now: Instant, edge: usize, lately: Duration) -> bool {
        let state = &self.states[edge];
        !state.has_lost_a_record && state.broke_at.is_none_or(|at| now.duration_since(at) > lately)
    }

    /// Queues `bytes` behind what `node` has already written. `None` if the connection is gone.
    pub(super) fn transmit(
        &mut self,
        now: Instant,
        link: LinkId,
        node: usize,
        bytes: u64,
    ) -> Option<Transit> {
        let (edge, end) = self.end(link, node)?;
        let (takes, limit) = (self.time_for(bytes), self.time_for(self.settings.send_queue_bytes));
        let queue = &mut self.states[edge].queues[end];
        queue.empty_at = queue.empty_at.max(nanos(now)) + takes;
        let congests = !queue.is_congested && queue.empty_at - nanos(now) > limit;
        queue.is_congested |= congests;
        let is_first = !core::mem::replace(&mut queue.is_used, true);
        let Edge { ends, latency } = self.edges[edge];
        Some(Transit {
            to: ends[1 - end],
            arrives_at: instant(queue.empty_at) + latency,
            congests,
            is_first,
        })
    }

    /// When the queue is down to half its limit. If that time has come, the congestion ends.
    pub(super) fn drain(&mut self, now: Instant, link: LinkId, node: usize) -> Option<Instant> {
        let (edge, end) = self.end(link, node)?;
        let half = self.time_for(self.settings.send_queue_bytes / 2);
        let queue = &mut self.states[edge].queues[end];
        let drained_at = instant(queue.empty_at.saturating_sub(half));
        queue.is_congested = drained_at > now;
        Some(drained_at)
    }

    fn time_for(&self, bytes: u64) -> u128 {
        let rate = self.settings.bytes_per_second;
        rate.map_or(0, |rate| u128::from(bytes) * 1_000_000_000 / u128::from(rate))
    }
}

fn nanos(instant: Instant) -> u128 {
    u128::from(instant.as_micros()) * 1_000
}

fn instant(nanos: u128) -> Instant {
    Instant::from_micros(u64::try_from(nanos.div_ceil(1_000)).unwrap_or(u64::MAX))
}
