//! Serving Nostr clients from the sources.
//!
//! The server matches live events against its own index, so an event costs the router nothing for
//! each subscriber. A `REQ` is subscribed at the router only where a source needs its filters.

mod outages;
mod upstreams;

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::fmt::Display;

use nostr::filter::Filter;

use self::outages::Outages;
use self::upstreams::{Upstreams, gap_notice, status_notice};
use super::billing::{Bill, COST_PER_REMOTE_ASK, Workers};
use super::client_write::ClientWrite;
use super::config::{MESH, STORE};
use super::links::LinkEvent;
use super::peers::Peers;
use super::requests::Requests;
use super::step::Step;
use super::unoffered::Unoffered;
use super::{Action, Config};
use crate::error::{ConfigError, Excerpt};
use crate::event::VerifiedEvent;
use crate::filter::{Mark, Origin};
use crate::id::{LinkId, RequestId, SourceId};
use crate::machine::{Machine, Nested};
use crate::outbox::{AddError, Sender};
use crate::relay::server::{self, Input, Server};
use crate::router::{
    self, Arrival, Ask, Asker, AttemptId, DeliveryStatus, FetchOutcome, Inadmissible, Listing,
    PublishOutcome, Query, QueryReport, Role, Router, Ticket, Write,
};
use crate::seed::Seed;
use crate::wire::nip01::{Count, Hint, Prefix, Reason};

const MARK: Mark = Mark::new(Origin::Client);

#[derive(Clone, Debug)]
pub(super) struct Clients {
    pub(super) server: Nested<Server>,
    requests: Requests<Purpose>,
    /// What each `REQ` or sync has opened at the router, if anything.
    served: BTreeMap<RequestId, Vec<RequestId>>,
    workers: Workers,
    upstreams: Upstreams,
    /// The one feed that all clients have at each shared database.
    shared: BTreeMap<SourceId, RequestId>,
    outages: Outages,
    mesh_hears_all: bool,
    /// What the mesh can carry.
    max_event_bytes: usize,
    pub(super) unoffered: Unoffered,
}

/// Each `token` is the server's.
#[derive(Clone, Debug)]
enum Purpose {
    /// A `REQ`'s stored events, with the lowest of its limits.
    Query {
        token: RequestId,
        limit: usize,
    },
    /// A `REQ` at one source that has to be told the filters.
    Feed {
        token: RequestId,
        is_down: bool,
        has_search: bool,
    },
    /// Whether a shared database can tell of new events.
    Shared,
    /// A sync's dates and IDs.
    List {
        token: RequestId,
    },
    Count {
        token: RequestId,
    },
    /// An event at the intake.
    Store {
        token: RequestId,
        link: LinkId,
    },
    /// An event that no local index will vouch for, until a source has taken it.
    Unstored {
        token: RequestId,
        event: VerifiedEvent,
    },
    /// A stored event, whose `OK` waits until the outbox has it too.
    Queue {
        token: RequestId,
        outcome: PublishOutcome,
    },
    /// An event that has had its `OK`.
    Forward(VerifiedEvent),
}

impl Clients {
    pub(super) fn new(
        own: server::Config,
        config: &Config,
        seed: Seed,
    ) -> Result<Self, ConfigError> {
        Ok(Self {
            server: Nested::new(Server::new(own, seed)?),
            requests: Requests::new(Asker::Clients),
            served: BTreeMap::new(),
            workers: Workers::default(),
            upstreams: Upstreams::default(),
            shared: BTreeMap::new(),
            outages: Outages::default(),
            mesh_hears_all: config.mesh_hears_all(),
            max_event_bytes: config.mesh.as_ref().map_or(usize::MAX, |mesh| mesh.max_event_bytes),
            unoffered: Unoffered::new(Sender::Guest { link: None }, seed),
        })
    }

    pub(super) fn tickets(&self) -> impl Iterator<Item = Ticket> {
        self.requests.tickets()
    }

    pub(super) fn check_invariants(&self, router: &Router) {
        self.server.check_invariants();
        self.workers.check_invariants(router);
        let state = self.server.retained_state();
        assert!(self.served.len() <= state.subscriptions + state.syncs + state.counts);
    }

    pub(super) fn on_action(&mut self, step: &mut Step<'_>, action: server::Action) {
        match action {
            server::Action::Subscribed { request, filters, .. } => {
                self.open_feeds(step, request, &filters);
            }
            server::Action::Query { request: token, filters, audience } => {
                let limit = filters.iter().filter_map(|filter| filter.limit).min();
                let ticket =
                    self.serve(token, Purpose::Query { token, limit: limit.unwrap_or(usize::MAX) });
                let mut query = Query::new(filters).with_audience(audience);
                // A protected event is served only by the relay that its author gave it to.
                query.only_local_protected = true;
                query.max_bytes = Some(self.server.config().max_useful_bytes());
                let context = &query.context;
                let is_asked = |index| step.setup().uses_for(index, Role::Query, context);
                if !step.setup().local_indexes().any(|index| index != STORE && is_asked(index)) {
                    // The store in memory shares its events, so there is nothing to reserve for.
                    self.tell(step, Input::Worked { request: token });
                }
                step.router().query(ticket, query);
            }
            server::Action::List { request: token, .. }
                if step.setup().local_indexes().next().is_none() =>
            {
                self.refuse_req(step, token, "blocked: this relay stores nothing to sync with");
            }
            server::Action::List { request: token, filter, audience, max_items } => {
                let ticket = self.serve(token, Purpose::List { token });
                let listing = Listing::new(*filter, max_items).with_audience(audience);
                step.router().list(ticket, listing);
            }
            server::Action::Count { request: token, filters, audience, max_count } => {
                let ticket = self.serve(token, Purpose::Count { token });
                if step.setup().local_indexes().all(|index| index == STORE) {
                    // The store lists at once, so no memory waits for the relays.
                    self.tell(step, Input::Worked { request: token });
                }
                step.router().count(
                    ticket,
                    Query::new(filters).with_audience(audience),
                    Some(max_count),
                );
            }
            server::Action::Unsubscribed { request }
            | server::Action::CancelList { request }
            | server::Action::CancelCount { request } => {
                for request in self.served.remove(&request).unwrap_or_default() {
                    self.requests.cancel(step, request);
                }
            }
            server::Action::Publish { request: token, link, event, keys, address } => {
                if let Err(unwelcome) = step.setup().welcome(&event, &keys) {
                    self.refuse_event(step, token, unwelcome);
                } else if step.config.judges_writes {
                    step.emit(Action::Judge(ClientWrite { token, link, event, keys, address }));
                } else {
                    self.on_event(step, (token, link), event);
                }
            }
            for_the_driver => step.emit(Action::Server(for_the_driver)),
        }
    }

    pub(super) fn on_link_event(&mut self, step: &mut Step<'_>, event: LinkEvent) {
        if let Some(event) = event.verified_copy(step) {
            self.tell(step, Input::Verified { event });
        }
        match event {
            LinkEvent::Accepted { link, address } if step.setup().moderation.blocks(address) => {
                let reason = server::DisconnectReason::Blocked;
                step.emit(Action::Server(server::Action::Disconnect { link, reason }));
            }
            event => self.tell(step, event.for_server()),
        }
    }

    pub(super) fn expel_the_blocked(&mut self, step: &mut Step<'_>) {
        let addresses = step.setup().moderation.blocked_addresses().collect();
        self.tell(step, Input::Expel { addresses });
    }

    pub(super) fn follow_if_shared(&mut self, step: &mut Step<'_>, source: SourceId) {
        if step.setup().is_shared(source) {
            let ticket = self.requests.open(Purpose::Shared);
            self.shared.insert(source, ticket.request);
            let query = Query::new([Filter::new()]).with_limit(0).with_source(source);
            step.router().subscribe(ticket, query);
        }
    }

    pub(super) fn unfollow(&mut self, step: &mut Step<'_>, source: SourceId) {
        if let Some(request) = self.shared.remove(&source) {
            self.requests.cancel(step, request);
            self.on_outage(step, source, false);
        }
    }

    fn on_outage(&mut self, step: &mut Step<'_>, source: SourceId, is_away: bool) {
        let Some(text) = self.outages.note(source, is_away) else { return };
        for request in Vec::from_iter(self.served.keys().copied()) {
            self.tell(step, Input::Notice { request, text: text.clone() });
        }
    }

    pub(super) fn on_judged(
        &mut self,
        step: &mut Step<'_>,
        ClientWrite { token, link, event, keys, .. }: ClientWrite,
        verdict: Result<(), Reason>,
    ) {
        // The lists may have changed meanwhile.
        if let Err(unwelcome) = step.setup().welcome(&event, &keys) {
            return self.refuse_event(step, token, unwelcome);
        }
        match verdict {
            Ok(()) => self.on_event(step, (token, link), event),
            Err(reason) if reason.prefix().is_some() => self.refuse_event(step, token, reason),
            Err(bare) => self.refuse_event(step, token, Reason::new(Prefix::Blocked, bare)),
        }
    }

    /// The local indexes go first, so that what they refuse does not spread.
    fn on_event(
        &mut self,
        step: &mut Step<'_>,
        (token, link): (RequestId, LinkId),
        event: VerifiedEvent,
    ) {
        let limit = self.max_event_bytes;
        if event.size() > limit {
            let why = alloc::format!("invalid: an event has at most {limit} bytes");
            return self.refuse_event(step, token, why);
        }
        if let Some(outbox) = step.router.outbox()
            && let Err(error) = outbox.check_room(&event, Sender::Guest { link: Some(link) })
            && !step.setup().take_queued(&event, &mut onward(step, &event)).is_empty()
        {
            return self.refuse_event(step, token, error);
        }
        step.router().offer(
            self.requests.open(Purpose::Store { token, link }),
            None,
            (event, MARK),
        );
    }

    pub(super) fn on_taken(
        &mut self,
        step: &mut Step<'_>,
        ticket: RequestId,
        event: VerifiedEvent,
        outcome: Result<Option<PublishOutcome>, Inadmissible>,
    ) {
        let Some(Purpose::Store { token, link }) = self.requests.remove(ticket) else { return };
        let mut targets = onward(step, &event);
        let purpose = match outcome {
            Err(inadmissible) => return self.refuse_event(step, token, inadmissible),
            Ok(None) => Purpose::Unstored { token, event: event.clone() },
            Ok(Some(outcome)) if outcome.is_accepted() => {
                let relays = step.setup().take_queued(&event, &mut targets);
                if relays.is_empty() {
                    self.send_ok(step, token, Some(&outcome));
                } else {
                    let ticket = self.requests.open(Purpose::Queue { token, outcome });
                    step.router().post(ticket, (event.clone(), Some(link)), relays);
                }
                Purpose::Forward(event.clone())
            }
            Ok(Some(outcome)) => return self.send_ok(step, token, Some(&outcome)),
        };
        step.router()
            .write(self.requests.open(purpose), Write { event, mark: MARK, origin: None, targets });
    }

    pub(super) fn on_outcome(
        &mut self,
        step: &mut Step<'_>,
        id: RequestId,
        outcome: router::Action,
        peers: Option<&Peers>,
    ) {
        use router::Action as A;
        match outcome {
            A::QueryDone { report, .. } => {
                if let Some(Purpose::Query { token, limit }) = self.requests.remove(id) {
                    self.answer(step, token, limit, report);
                }
            }
            A::ListDone { items, is_complete, .. } => {
                if let Some(Purpose::List { token }) = self.requests.remove(id) {
                    self.served.remove(&token);
                    self.tell(step, Input::Listed { request: token, items, is_complete });
                }
            }
            A::CountDone { report, .. } => {
                if let Some(Purpose::Count { token }) = self.requests.remove(id) {
                    self.served.remove(&token);
                    let count =
                        Count { events: report.count, is_approximate: report.is_approximate };
                    self.tell(step, Input::Counted { request: token, count });
                }
            }
            A::Status { source, status, .. } if self.shared.get(&source) == Some(&id) => {
                self.on_outage(step, source, status == DeliveryStatus::Closed);
            }
            A::Gap { source, .. } if self.shared.get(&source) == Some(&id) => {
                for request in Vec::from_iter(self.served.keys().copied()) {
                    self.tell(step, Input::End { request, reason: outages::lost_events() });
                }
            }
            A::Status { source, status, reason, .. } => {
                self.on_status(step, id, source, status, reason);
            }
            A::Gap { since, .. } => {
                if let Some(&Purpose::Feed { token, .. }) = self.requests.get(id) {
                    self.tell(step, Input::Notice { request: token, text: gap_notice(since) });
                }
            }
            A::PublishProgress { source, outcome, .. } => {
                self.on_progress(step, id, source, outcome, peers)
            }
            A::PublishDone { report, .. } => {
                if let Some(Purpose::Unstored { token, .. }) = self.requests.remove(id) {
                    self.send_ok(step, token, report.sources.first().map(|s| &s.outcome));
                }
            }
            A::Refused { reason, .. } => match self.requests.remove(id) {
                Some(
                    Purpose::Query { token, .. }
                    | Purpose::Feed { token, .. }
                    | Purpose::Count { token }
                    | Purpose::List { token },
                ) => {
                    self.refuse_req(step, token, reason);
                }
                Some(Purpose::Unstored { token, .. }) => {
                    self.refuse_event(step, token, reason);
                }
                _ => {}
            },
            // A feed's events come as news, once for all subscriptions, unless only a relay's
            // own search has found them.
            A::Deliver { event, .. } if !event.is_protected() => {
                if let Some(&Purpose::Feed { token, has_search: true, .. }) = self.requests.get(id)
                {
                    self.tell(step, Input::Live { event, found_for: Some(token) });
                }
            }
            _ => {}
        }
    }

    pub(super) fn on_posted(
        &mut self,
        step: &mut Step<'_>,
        ticket: RequestId,
        result: Result<(), AddError>,
    ) {
        let Some(Purpose::Queue { token, outcome }) = self.requests.remove(ticket) else { return };
        match result {
            Ok(()) => self.send_ok(step, token, Some(&outcome)),
            Err(full @ (AddError::Full | AddError::OverShare)) => {
                self.refuse_event(step, token, full)
            }
            Err(_) => self.refuse_event(step, token, "error: the event could not be passed on"),
        }
    }

    /// The router is asking a source for something, perhaps on a client's behalf.
    pub(super) fn on_ask(&mut self, step: &mut Step<'_>, ask: &Ask) {
        let (source, attempt) = (ask.source(), ask.attempt());
        if let Ask::Cancel { .. } = ask {
            return self.on_ended(step, attempt);
        }
        let Some(request) = step.client_request(attempt).and_then(|it| self.token(it)) else {
            return;
        };
        if !step.setup().is_local(source) {
            self.tell(step, Input::Charge { request, work: COST_PER_REMOTE_ASK });
        } else if source != STORE {
            let working = self.workers.start(attempt, request);
            self.tell(step, working);
        }
    }

    pub(super) fn on_bill(&mut self, step: &mut Step<'_>, id: RequestId, bill: Bill) {
        match (bill, self.requests.get(id)) {
            (Bill::Ended(attempt), _) => self.on_ended(step, attempt),
            (Bill::Work(work), _) => {
                if let Some(request) = self.token(id) {
                    self.tell(step, Input::Charge { request, work });
                }
            }
            // Live events are not charged, since no client decides how many there are.
            (Bill::Events { bytes, work }, Some(&Purpose::Query { token: request, .. })) => {
                self.tell(step, Input::Gathered { request, bytes });
                if work > 0 {
                    self.tell(step, Input::Charge { request, work });
                }
            }
            (Bill::Events { .. }, _) => {}
        }
    }

    fn on_ended(&mut self, step: &mut Step<'_>, attempt: AttemptId) {
        if let Some(worked) = self.workers.end(attempt) {
            self.tell(step, worked);
        }
    }

    /// The token of the `REQ` or the sync that a request is for.
    fn token(&self, id: RequestId) -> Option<RequestId> {
        match *self.requests.get(id)? {
            Purpose::Query { token, .. }
            | Purpose::Feed { token, .. }
            | Purpose::Count { token }
            | Purpose::List { token } => Some(token),
            _ => None,
        }
    }

    fn on_status(
        &mut self,
        step: &mut Step<'_>,
        id: RequestId,
        source: SourceId,
        status: DeliveryStatus,
        reason: Option<Excerpt>,
    ) {
        let Some(Purpose::Feed { token, is_down, .. }) = self.requests.get_mut(id) else { return };
        if status == DeliveryStatus::Unreported {
            return;
        }
        let (request, is_closed) = (*token, status == DeliveryStatus::Closed);
        if core::mem::replace(is_down, is_closed) != is_closed {
            self.tell(step, Input::Notice { request, text: status_notice(source, is_closed) });
        }
        if let Some(news) = self.upstreams.note(source, status, reason) {
            step.emit(news);
        }
    }

    pub(super) fn tell(&mut self, step: &mut Step<'_>, input: Input) {
        for action in self.server.machine.handle_input(step.now, input) {
            match action {
                // There is one for each subscriber, and no other part has a use for it.
                server::Action::Send { .. } => step.emit(Action::Server(action)),
                other => self.server.actions.push_back(other),
            }
        }
    }

    /// Opens a request that ends with a `REQ` or a sync.
    fn serve(&mut self, token: RequestId, purpose: Purpose) -> Ticket {
        let ticket = self.requests.open(purpose);
        self.served.entry(token).or_default().push(ticket.request);
        ticket
    }

    fn open_feeds(&mut self, step: &mut Step<'_>, token: RequestId, filters: &[Filter]) {
        self.served.entry(token).or_default();
        if let Some(text) = self.outages.notice() {
            self.tell(step, Input::Notice { request: token, text });
        }
        let has_search = filters.iter().any(|filter| filter.search.is_some());
        let live = step.setup().remote_routes().filter(|route| route.roles.contains(&Role::Live));
        for source in Vec::from_iter(live.map(|route| route.source)) {
            if source == MESH && self.mesh_hears_all {
                continue;
            }
            let query = Query::new(filters.iter().cloned()).with_limit(0).with_source(source);
            let ticket = self.serve(token, Purpose::Feed { token, is_down: false, has_search });
            step.router().subscribe(ticket, query);
        }
    }

    fn answer(&mut self, step: &mut Step<'_>, token: RequestId, limit: usize, report: QueryReport) {
        // An `EOSE` would tell the client that the events which it has had an `OK` for are gone.
        let is_broken = report.missing().any(|fetch| {
            step.setup().is_local(fetch.source)
                && matches!(fetch.outcome, FetchOutcome::Failed(_) | FetchOutcome::TimedOut)
        });
        if is_broken {
            return self.refuse_req(step, token, "error: the stored events cannot be read");
        }
        let hint = (report.is_complete() && report.events.len() < limit).then_some(Hint::Finish);
        let events = report.events.into_iter().map(|found| found.event).collect();
        self.tell(step, Input::Stored { request: token, events, hint });
    }

    fn on_progress(
        &mut self,
        step: &mut Step<'_>,
        id: RequestId,
        source: SourceId,
        outcome: PublishOutcome,
        peers: Option<&Peers>,
    ) {
        let Some(purpose) = self.requests.get_mut(id) else { return };
        let event = match purpose {
            Purpose::Unstored { token, event } if outcome.is_accepted() => {
                let (token, event) = (*token, event.clone());
                *purpose = Purpose::Forward(event.clone());
                self.send_ok(step, token, Some(&outcome));
                if outcome == PublishOutcome::Accepted {
                    step.router().hear(source, event.clone(), Arrival::Published(MARK));
                }
                event
            }
            Purpose::Forward(event) => event.clone(),
            _ => return,
        };
        let unheard =
            peers.filter(|it| source == MESH && outcome.is_accepted() && !it.is_wanted(&event));
        if unheard.is_some() && onward(step, &event) == [MESH] {
            self.unoffered.add(event.clone(), step.now.unix);
        }
        // A mesh with links by hand may well have none, and that is not worth a report.
        let outcome = match unheard.is_some_and(Peers::has_lanes) {
            true => PublishOutcome::Failed(Excerpt::new("no neighbour carries or wants it yet")),
            false => outcome,
        };
        step.report_passing_on(event.id(), source, outcome);
    }

    /// `None` if no source was asked. What a broken source said is not for clients to read.
    fn send_ok(
        &mut self,
        step: &mut Step<'_>,
        request: RequestId,
        outcome: Option<&PublishOutcome>,
    ) {
        let reason = match outcome {
            Some(PublishOutcome::Accepted) => Reason::none(),
            Some(PublishOutcome::Duplicate) => Reason::new(Prefix::Duplicate, "already stored"),
            Some(PublishOutcome::Refused(reason)) => Reason::from_text(reason.as_str()),
            Some(_) => Reason::new(Prefix::Error, "the event could not be stored"),
            None => Reason::new(Prefix::Blocked, "this relay does not take the event"),
        };
        let accepted = outcome.is_some_and(PublishOutcome::is_accepted);
        self.tell(step, Input::Verdict { request, accepted, reason });
    }

    /// The reason starts with its prefix.
    fn refuse_event(&mut self, step: &mut Step<'_>, request: RequestId, why: impl Display) {
        self.tell(
            step,
            Input::Verdict { request, accepted: false, reason: Reason::from_text(why) },
        );
    }

    /// The reason starts with its prefix.
    fn refuse_req(&mut self, step: &mut Step<'_>, request: RequestId, why: impl Display) {
        self.tell(step, Input::End { request, reason: Reason::from_text(why) });
    }
}

/// The sources elsewhere that a client's event goes on to.
fn onward(step: &Step<'_>, event: &VerifiedEvent) -> Vec<SourceId> {
    let routes =
        step.setup().remote_routes().filter(|route| step.privacy().may_pass_on(event, route));
    routes.map(|route| route.source).collect()
}
