//! Requests that await replies, as to a remote signer (NIP-46) or a wallet (NIP-47).
//!
//! A reply is mostly ephemeral, so it is lost unless somebody listens when it passes. Each source is
//! therefore sent the request only once it has confirmed the subscription, and waits for no other.

use alloc::collections::BTreeMap;
use core::time::Duration;

use crate::bounded::Timers;
use crate::error::Excerpt;
use crate::event::VerifiedEvent;
use crate::filter::{Decision, Mark, Origin};
use crate::id::{RequestId, SourceId};
use crate::provider::Action;
use crate::provider::config::MESH;
use crate::provider::requests::Requests;
use crate::provider::step::Step;
use crate::router::{
    self, Arrival, Asker, DeliveryStatus, PublishOutcome, PublishReport, Query, Refusal, Role,
    SourceOutcome, Ticket, Write,
};
use crate::time::Instant;

/// A person may have to agree on another device.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub(in crate::provider) struct Replies {
    open: BTreeMap<RequestId, Request>,
    /// Each of the router's subscriptions and writes, with the request that it is for.
    parts: Requests<RequestId>,
    timers: Timers<RequestId>,
}

#[derive(Clone, Debug)]
struct Request {
    event: VerifiedEvent,
    mark: Mark,
    decision: Decision,
    feed: RequestId,
    deadline: Instant,
    sources: BTreeMap<SourceId, (Stage, SourceOutcome)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Subscribing,
    Sending(RequestId),
    Answered,
}

impl Replies {
    pub(super) fn new() -> Self {
        let (open, timers) = Default::default();
        Self { open, parts: Requests::new(Asker::Replies), timers }
    }

    pub(super) fn len(&self) -> usize {
        self.open.len()
    }

    pub(super) fn contains(&self, request: RequestId) -> bool {
        self.open.contains_key(&request)
    }

    pub(super) fn tickets(&self) -> impl Iterator<Item = Ticket> {
        self.parts.tickets()
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.timers.next()
    }

    pub(in crate::provider) fn start(
        &mut self,
        step: &mut Step<'_>,
        request: RequestId,
        event: VerifiedEvent,
        replies: Query,
    ) -> Result<(), Refusal> {
        let (setup, is_named) = (step.setup(), replies.context.names_sources());
        let decision = setup.judge(step.now.unix, &event, None)?;
        let mut sources = BTreeMap::new();
        for route in &step.config.router.routes {
            let (source, is_private) = (route.source, step.privacy().is_private(event.kind()));
            let is_used = |role| setup.uses_for(source, role, &replies.context);
            if is_used(Role::Live)
                && is_used(Role::Publish)
                && (is_named || !is_private || !route.is_mesh())
            {
                let unsent =
                    PublishOutcome::Failed(Excerpt::new("it has not confirmed the subscription"));
                let outcome =
                    SourceOutcome::new(route, setup.url(source).cloned(), route.priority, unsent);
                sources.insert(source, (Stage::Subscribing, outcome));
            }
        }
        let is_on_mesh = sources.contains_key(&MESH);
        let mark = Mark { is_on_mesh, is_confined: is_named, ..Mark::new(Origin::Application) };
        let wait = replies.timeout.unwrap_or(DEFAULT_TIMEOUT);
        let deadline = (step.now.monotonic + wait).kept_after(step.now.monotonic);
        let ticket = self.parts.open(request);
        self.timers.set(deadline, request);
        let feed = ticket.request;
        self.open.insert(request, Request { event, mark, decision, feed, deadline, sources });
        step.router().subscribe(ticket, replies.with_limit(0));
        Ok(())
    }

    pub(super) fn tick(&mut self, step: &mut Step<'_>) {
        while let Some(request) = self.timers.pop_due(step.now.monotonic) {
            self.end(step, request);
        }
    }

    pub(super) fn cancel(
        &mut self,
        step: &mut Step<'_>,
        request: RequestId,
    ) -> Option<PublishReport> {
        let Request { decision, feed, deadline, sources, .. } = self.open.remove(&request)?;
        self.timers.cancel(deadline, request);
        self.parts.cancel(step, feed);
        for (stage, _) in sources.values() {
            if let Stage::Sending(write) = stage {
                self.parts.cancel(step, *write);
            }
        }
        Some(PublishReport::new(decision, sources.into_values().map(|(_, it)| it).collect()))
    }

    fn end(&mut self, step: &mut Step<'_>, request: RequestId) {
        if let Some(report) = self.cancel(step, request) {
            step.emit(Action::RequestDone { request, report });
        }
    }

    pub(super) fn on_outcome(
        &mut self,
        step: &mut Step<'_>,
        id: RequestId,
        outcome: router::Action,
    ) {
        use router::Action as A;
        let Some(&request) = self.parts.get(id) else { return };
        let open = self.open.get_mut(&request).expect("its parts end with it");
        match outcome {
            A::Deliver { event, from, is_live, .. } if event.id() != open.event.id() => {
                step.emit(Action::Deliver { request, event, from, is_live });
            }
            A::Status { source, status, reason, .. } => {
                let Some((stage @ Stage::Subscribing, there)) = open.sources.get_mut(&source)
                else {
                    return;
                };
                // A mesh that does not cover the replies still brings its neighbours' own.
                let is_listening =
                    matches!(status, DeliveryStatus::Active | DeliveryStatus::Lagged)
                        || source == MESH && status == DeliveryStatus::Closed;
                if is_listening {
                    let ticket = self.parts.open(request);
                    (*stage, there.outcome) =
                        (Stage::Sending(ticket.request), PublishOutcome::Unknown);
                    let (event, mark, targets) = (open.event.clone(), open.mark, [source].into());
                    step.router().write(ticket, Write { event, mark, origin: None, targets });
                } else if let Some(reason) = reason {
                    there.outcome = PublishOutcome::Failed(reason);
                }
            }
            A::PublishDone { mut report, .. } => {
                let outcome =
                    report.sources.pop().map_or(PublishOutcome::Withheld, |it| it.outcome);
                self.on_written(step, request, id, outcome);
            }
            // Another source may have the event already, so its reply is still awaited.
            A::Refused { reason, .. } if id != open.feed => {
                self.on_written(step, request, id, PublishOutcome::Refused(Excerpt::new(reason)));
            }
            A::Refused { reason, .. } => {
                self.parts.remove(id);
                self.cancel(step, request);
                step.emit(Action::Refused { request, reason });
            }
            _ => {}
        }
    }

    fn on_written(
        &mut self,
        step: &mut Step<'_>,
        request: RequestId,
        write: RequestId,
        outcome: PublishOutcome,
    ) {
        self.parts.remove(write);
        let open = self.open.get_mut(&request).expect("its parts end with it");
        open.note_outcome(step, write, outcome);
        if open.has_failed(step) {
            self.end(step, request);
        }
    }
}

impl Request {
    fn note_outcome(&mut self, step: &mut Step<'_>, write: RequestId, outcome: PublishOutcome) {
        let mut sources = self.sources.iter_mut();
        let Some((&source, (stage, there))) = sources.find(|(_, it)| it.0 == Stage::Sending(write))
        else {
            return;
        };
        (*stage, there.outcome) = (Stage::Answered, outcome);
        // Whoever answers may be a subscriber or a client of this node.
        if step.setup().is_local(source) && there.outcome == PublishOutcome::Accepted {
            step.router().hear(source, self.event.clone(), Arrival::Published(self.mark));
        }
    }

    /// Whether it was meant for other nodes, and each has turned it down.
    fn has_failed(&self, step: &Step<'_>) -> bool {
        let mut remote =
            self.sources.iter().filter(|(it, _)| !step.setup().is_local(**it)).peekable();
        let is_refused = |(stage, there): &(Stage, SourceOutcome)| {
            *stage == Stage::Answered
                && matches!(there.outcome, PublishOutcome::Refused(_) | PublishOutcome::Withheld)
        };
        !step.privacy().serves && remote.peek().is_some() && remote.all(|(_, it)| is_refused(it))
    }
}
