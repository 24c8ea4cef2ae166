//! A node's one way out or in, which its links share packet by packet, as TCP connections do.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::time::Duration;

use crate::id::LinkId;
use crate::wire::length_prefix;

const PACKET_BYTES: u64 = 1_500;

#[derive(Debug)]
pub(super) struct Bottleneck<T> {
    pub(super) bytes_per_second: u64,
    queue_limit: u64,
    /// The links that have something to send, in turn. The first one's packet is on its way out.
    flows: VecDeque<Flow<T>>,
    packet_bytes: u64,
}

#[derive(Debug)]
struct Flow<T> {
    link: LinkId,
    /// Each with its size.
    records: VecDeque<(T, u64)>,
    unsent: u64,
    /// How much of the first record has gone.
    sent_of_first: u64,
    is_congested: bool,
}

/// What one packet has brought about.
pub(super) struct Sent<T> {
    pub(super) link: LinkId,
    pub(super) records: Vec<T>,
    pub(super) bytes: u64,
    /// How much has gone of the record that comes after those.
    pub(super) unfinished: u64,
    pub(super) ends_congestion: bool,
}

pub(super) fn framed_bytes(record: &[u8]) -> u64 {
    (length_prefix(record).len() + record.len()) as u64
}

impl<T> Bottleneck<T> {
    pub(super) fn new(bytes_per_second: u64, queue_limit: u64) -> Self {
        Self { bytes_per_second, queue_limit, flows: VecDeque::new(), packet_bytes: 0 }
    }

    /// Returns whether the record congests its link.
    pub(super) fn queue(&mut self, link: LinkId, record: T, bytes: u64) -> bool {
        let at = self.flows.iter().position(|flow| flow.link == link).unwrap_or_else(|| {
            let records = VecDeque::new();
            let flow = Flow { link, records, unsent: 0, sent_of_first: 0, is_congested: false };
            self.flows.push_back(flow);
            self.flows.len() - 1
        });
        let flow = &mut self.flows[at];
        flow.unsent += bytes;
        flow.records.push_back((record, bytes));
        flow.unsent > self.queue_limit && !core::mem::replace(&mut flow.is_congested, true)
    }

    /// Starts a packet unless one is under way or nothing waits, and returns how long it takes.
    pub(super) fn start_packet(&mut self) -> Option<Duration> {
        if self.packet_bytes != 0 {
            return None;
        }
        let flow = self.flows.front()?;
        self.packet_bytes = flow.unsent.min(PACKET_BYTES);
        Some(Duration::from_micros((self.packet_bytes * 1_000_000).div_ceil(self.bytes_per_second)))
    }

    /// A link that is no longer up loses all that it had queued.
    pub(super) fn finish_packet(&mut self, is_up: impl Fn(LinkId) -> bool) -> Sent<T> {
        let mut flow = self.flows.pop_front().expect("a packet is under way");
        let packet = core::mem::take(&mut self.packet_bytes);
        let bytes = if is_up(flow.link) { packet } else { flow.unsent };
        flow.unsent -= bytes;
        flow.sent_of_first += bytes;
        let mut records = Vec::new();
        while let Some(&(_, first)) = flow.records.front()
            && let Some(rest) = flow.sent_of_first.checked_sub(first)
        {
            flow.sent_of_first = rest;
            records.extend(flow.records.pop_front().map(|(record, _)| record));
        }
        let ends_congestion = flow.is_congested && flow.unsent <= self.queue_limit / 2;
        flow.is_congested &= !ends_congestion;
        let (link, unfinished) = (flow.link, flow.sent_of_first);
        self.flows.extend((flow.unsent > 0).then_some(flow));
        Sent { link, records, bytes, unfinished, ends_congestion }
    }
}
