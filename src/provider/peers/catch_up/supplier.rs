//! Answering peers that catch up from our local indexes: one request at a time, in their order.
//!
//! Each request stands alone, so nothing is kept between two of them.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;

use bytes::Bytes;
use nostr::event::EventId;
use nostr::filter::Filter;

use super::talk::{rest_after, say};
use crate::filter::Audience;
use crate::id::{PeerId, RequestId};
use crate::machine::Nested;
use crate::mesh::Mesh;
use crate::provider::requests::Requests;
use crate::provider::step::Step;
use crate::relay::may_forward;
use crate::router::{self, Asker, Listing, Query, QueryReport, Ticket};
use crate::sync::Set;
use crate::time::Instant;
use crate::wire::catch_up::{self, Dates, MAX_ITEMS, MAX_PAYLOAD_BYTES, Request};

/// Reading an event costs about as much as listing so many.
const ITEMS_PER_EVENT: usize = 8;

#[derive(Clone, Debug)]
pub(super) struct Supplier {
    for_peers: Audience,
    /// The connected peers that have greeted us.
    listeners: BTreeMap<PeerId, Listener>,
    /// Those whose request may be started.
    queue: VecDeque<PeerId>,
    /// At most one.
    lookups: Requests<Lookup>,
    not_before: Instant,
}

#[derive(Clone, Debug)]
struct Listener {
    max_event_bytes: usize,
    /// A newer one replaces it.
    request: Option<(u64, Request)>,
    is_congested: bool,
}

#[derive(Clone, Debug)]
struct Lookup {
    peer: PeerId,
    number: u64,
    request: Request,
}

impl Supplier {
    pub(super) fn new(for_peers: Audience) -> Self {
        let (listeners, queue) = Default::default();
        let lookups = Requests::new(Asker::Supplier);
        Self { for_peers, listeners, queue, lookups, not_before: Instant::ZERO }
    }

    pub(super) fn tickets(&self) -> impl Iterator<Item = Ticket> {
        self.lookups.tickets()
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        (!self.queue.is_empty() && self.lookups.len() == 0).then_some(self.not_before)
    }

    pub(super) fn on_hello(
        &mut self,
        step: &mut Step<'_>,
        mesh: &mut Nested<Mesh>,
        peer: PeerId,
        max_event_bytes: usize,
    ) {
        self.listeners.entry(peer).or_insert_with(|| {
            say(step.now, mesh, peer, catch_up::have(Dates::ALL));
            Listener { max_event_bytes, request: None, is_congested: false }
        });
    }

    pub(super) fn on_link_down(&mut self, step: &mut Step<'_>, peer: PeerId) {
        if self.listeners.remove(&peer).is_some() {
            self.queue.retain(|other| *other != peer);
            let is_theirs = |id: &RequestId| self.lookups.get(*id).is_some_and(|l| l.peer == peer);
            let lookup = self.lookups.tickets().map(|ticket| ticket.request).find(is_theirs);
            if let Some(id) = lookup {
                self.lookups.cancel(step, id);
            }
        }
    }

    pub(super) fn set_congested(&mut self, peer: PeerId, is_congested: bool) {
        self.change(peer, |listener| listener.is_congested = is_congested);
    }

    pub(super) fn on_request(&mut self, peer: PeerId, number: u64, request: Request) {
        self.change(peer, |listener| listener.request = Some((number, request)));
    }

    /// Keeps the queue in step with a change to one listener.
    fn change(&mut self, peer: PeerId, change: impl FnOnce(&mut Listener)) {
        let Some(listener) = self.listeners.get_mut(&peer) else { return };
        let is_ready = |listener: &Listener| listener.request.is_some() && !listener.is_congested;
        let was_ready = is_ready(listener);
        change(listener);
        match (was_ready, is_ready(listener)) {
            (false, true) => self.queue.push_back(peer),
            (true, false) => self.queue.retain(|other| *other != peer),
            _ => {}
        }
    }

    /// Tells all but the peer that they came from of events of these dates.
    pub(super) fn pass_on(
        &self,
        step: &mut Step<'_>,
        mesh: &mut Nested<Mesh>,
        source: PeerId,
        dates: Dates,
    ) {
        for &peer in self.listeners.keys().filter(|peer| **peer != source) {
            say(step.now, mesh, peer, catch_up::have(dates));
        }
    }

    pub(super) fn advance(&mut self, step: &mut Step<'_>) {
        if self.next_deadline().is_none_or(|due| step.now.monotonic < due) {
            return;
        }
        let peer = self.queue.pop_front().expect("there is a deadline only with a queue");
        let waiting = self.listeners.get_mut(&peer).and_then(|listener| listener.request.take());
        let (number, asked) = waiting.expect("only a listener with a request is queued");
        let ticket = self.lookups.open(Lookup { peer, number, request: asked.clone() });
        let audience = self.for_peers.clone();
        match asked {
            Request::Compare { filter, .. } => {
                step.router()
                    .list(ticket, Listing::new(*filter, MAX_ITEMS).with_audience(audience));
            }
            Request::Fetch(ids) => {
                let query = Query::new([Filter::new().ids(ids)]).with_audience(audience);
                let query = query.with_sources(step.setup().local_indexes());
                step.router().query(ticket, query);
            }
        }
    }

    pub(super) fn on_outcome(
        &mut self,
        step: &mut Step<'_>,
        mesh: &mut Nested<Mesh>,
        id: RequestId,
        outcome: router::Action,
    ) {
        use router::Action as A;
        let Some(Lookup { peer, number, request }) = self.lookups.remove(id) else { return };
        let (reply, work) = match (request, outcome) {
            (Request::Compare { query, .. }, A::ListDone { items, is_complete: true, .. }) => {
                let set = Set::from_iter(items);
                let answer = set.answer(&query, MAX_PAYLOAD_BYTES).unwrap_or_default();
                (catch_up::compared(number, &answer), set.len())
            }
            (Request::Compare { .. }, _) => (catch_up::compared(number, &[]), MAX_ITEMS),
            (Request::Fetch(ids), A::QueryDone { report, .. }) => {
                let work = report.events.len() * ITEMS_PER_EVENT;
                (pack(number, &ids, report, self.listeners[&peer].max_event_bytes), work)
            }
            (Request::Fetch(ids), _) => (catch_up::events(number, ids.len(), false, &[]), 0),
        };
        self.not_before = step.now.monotonic + rest_after(work);
        say(step.now, mesh, peer, reply);
    }

    pub(super) fn check_invariants(&self, links: usize) {
        let ready = self.listeners.values().filter(|l| l.request.is_some() && !l.is_congested);
        assert_eq!(self.queue.len(), ready.count());
        assert!(self.listeners.len() <= links && self.lookups.len() <= 1);
    }
}

/// Answers as many of the IDs as fit one message, and at least one.
fn pack(number: u64, ids: &[EventId], report: QueryReport, max_event_bytes: usize) -> Bytes {
    let is_complete = report.is_complete();
    let mut found = BTreeMap::from_iter(report.events.into_iter().map(|f| (f.event.id(), f.event)));
    let (mut events, mut bytes, mut handled, mut is_whole) = (Vec::new(), 0, 0, true);
    for id in ids {
        match found.remove(id) {
            Some(event) if !may_forward(&event) => {}
            Some(event) if event.size() > max_event_bytes => is_whole = false,
            Some(event) if bytes > 0 && bytes + event.size() > MAX_PAYLOAD_BYTES => break,
            Some(event) => {
                bytes += event.size();
                events.push(event);
            }
            // It has been deleted or replaced since it was listed.
            None if is_complete => {}
            // The answer may have been too large for the router. Fewer IDs may fare better.
            None if handled > 0 => break,
            None => is_whole = false,
        }
        handled += 1;
    }
    catch_up::events(number, handled, is_whole, &events)
}
