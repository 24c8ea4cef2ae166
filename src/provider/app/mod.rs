//! The application's requests that take several steps, and what it is told of all its requests.

mod batch;
mod edits;
mod lookups;
mod replies;

use super::Action;
use super::config::MESH;
use super::peers::Peers;
use super::step::Step;
use super::unoffered::Unoffered;
use crate::event::VerifiedEvent;
use crate::id::RequestId;
use crate::router::{self, Asker, PublishReport, Reach, Refusal, Setup, Ticket};
use crate::seed::Seed;
use crate::time::{Instant, earliest};

/// Each such request is made of the router's.
#[derive(Clone, Debug)]
pub(super) struct App {
    pub(super) lookups: lookups::Lookups,
    pub(super) edits: edits::Edits,
    pub(super) replies: replies::Replies,
}

impl App {
    pub(super) fn new(seed: Seed) -> Self {
        let (edits, replies) = (edits::Edits::new(), replies::Replies::new());
        Self { lookups: lookups::Lookups::new(seed), edits, replies }
    }

    pub(super) fn len(&self) -> usize {
        self.lookups.len() + self.edits.len() + self.replies.len()
    }

    pub(super) fn contains(&self, request: RequestId) -> bool {
        self.lookups.contains(request)
            || self.edits.contains(request)
            || self.replies.contains(request)
    }

    /// Checks one more of its own.
    pub(super) fn admit(&self, step: &Step<'_>, request: RequestId) -> Result<(), Refusal> {
        if self.contains(request) || step.router.is_open(request) {
            Err(Refusal::InUse)
        } else if self.len() >= step.config.router.max_requests {
            Err(Refusal::Busy)
        } else {
            Ok(())
        }
    }

    pub(super) fn tickets(&self) -> impl Iterator<Item = Ticket> {
        self.lookups.tickets().chain(self.edits.tickets()).chain(self.replies.tickets())
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        earliest([self.lookups.next_deadline(), self.replies.next_deadline()])
    }

    pub(super) fn tick(&mut self, step: &mut Step<'_>) {
        self.lookups.tick(step);
        self.replies.tick(step);
    }

    pub(super) fn cancel(&mut self, step: &mut Step<'_>, request: RequestId) {
        self.lookups.cancel(step, request);
        self.edits.cancel(step, request);
        self.replies.cancel(step, request);
    }

    /// Takes what the router says of a request of one of its parts.
    pub(super) fn on_outcome(
        &mut self,
        step: &mut Step<'_>,
        ticket: Ticket,
        outcome: router::Action,
    ) {
        match ticket.asker {
            Asker::Lookups => self.lookups.on_outcome(step, ticket.request, outcome),
            Asker::Edits => self.edits.on_outcome(step, ticket.request, outcome),
            _ => self.replies.on_outcome(step, ticket.request, outcome),
        }
    }
}

pub(super) fn translate(setup: &Setup, action: router::Action) -> Action {
    use router::Action as A;
    let url = |source| setup.url(source).cloned();
    match action {
        A::QueryDone { request, report } => Action::QueryDone { request, report },
        A::CountDone { request, report } => Action::CountDone { request, report },
        A::Deliver { request, event, from, is_live } => {
            Action::Deliver { request, event, from, is_live }
        }
        A::Removed { request, event_id, reason } => Action::Removed { request, event_id, reason },
        A::Status { request, source, status, overall, reason } => {
            Action::Status { request, source, url: url(source), status, overall, reason }
        }
        A::Gap { request, source, since } => {
            Action::Gap { request, source, url: url(source), since }
        }
        A::PublishProgress { request, source, outcome } => {
            Action::PublishProgress { request, source, outcome }
        }
        A::Refused { request, reason } => Action::Refused { request, reason },
        A::Ready => Action::Ready,
        other => unreachable!("the application cannot ask for {other:?}"),
    }
}

/// A mesh takes every event, but that proves something only if a peer has asked for such events.
/// One that has got no further than that is noted in `unoffered`.
pub(super) fn judge_mesh(
    step: &Step<'_>,
    peers: &Peers,
    unoffered: &mut Unoffered,
    (event, is_in_outbox): (VerifiedEvent, bool),
    report: &mut PublishReport,
) {
    let Some(mesh) = report.sources.iter_mut().find(|each| each.source == MESH) else { return };
    if !mesh.outcome.is_accepted() || peers.is_wanted(&event) {
        return;
    }
    mesh.proves = Reach::Here;
    if report.reach() == Reach::Here && !is_in_outbox {
        unoffered.add(event, step.now.unix);
    }
}
