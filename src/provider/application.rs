//! The application's requests, under its own IDs.

use alloc::collections::BTreeMap;

use super::Action;
use super::config::MESH;
use super::requests::{Asker, Requests};
use super::step::Step;
use crate::event::VerifiedEvent;
use crate::id::{RequestId, SourceId};
use crate::router::{self, PublishOutcome, Query, Refusal};

#[derive(Clone, Debug)]
pub(super) struct Application {
    requests: Requests<Open>,
    /// From the application's IDs to the router's.
    ids: BTreeMap<RequestId, RequestId>,
    owes_ready: bool,
}

#[derive(Clone, Debug)]
struct Open {
    /// The application's.
    request: RequestId,
    sort: Sort,
}

#[derive(Clone, Debug)]
enum Sort {
    Query,
    Subscription,
    /// With the event, until subscribers here have been given it.
    Publish(Option<VerifiedEvent>),
}

impl Application {
    pub(super) fn new() -> Self {
        Self {
            requests: Requests::new(Asker::Application),
            ids: BTreeMap::new(),
            owes_ready: false,
        }
    }

    pub(super) fn requests(&self) -> impl Iterator<Item = RequestId> {
        self.requests.ids()
    }

    /// The router's ID for an open request.
    pub(super) fn routed(&self, request: RequestId) -> Option<RequestId> {
        self.ids.get(&request).copied()
    }

    pub(super) fn check_invariants(&self) {
        let ids = self.requests.ids().filter_map(|id| Some((self.requests.get(id)?.request, id)));
        assert_eq!(self.ids, ids.collect());
    }

    pub(super) fn publish(
        &mut self,
        step: &mut Step<'_>,
        request: RequestId,
        event: VerifiedEvent,
    ) {
        let request = self.open(request, Sort::Publish(Some(event.clone())));
        step.request(router::Input::Publish { request, event, origin: None });
    }

    pub(super) fn query(&mut self, step: &mut Step<'_>, request: RequestId, query: Query) {
        let request = self.open(request, Sort::Query);
        step.request(router::Input::Query { request, query });
    }

    pub(super) fn subscribe(
        &mut self,
        step: &mut Step<'_>,
        request: RequestId,
        query: Query,
        with_history: bool,
    ) {
        let request = self.open(request, Sort::Subscription);
        step.request(router::Input::Subscribe { request, query, with_history });
    }

    pub(super) fn cancel(&mut self, step: &mut Step<'_>, request: RequestId) {
        if let Some(routed) = self.ids.remove(&request) {
            self.requests.cancel(step, routed);
        }
    }

    pub(super) fn on_ready(&mut self, step: &mut Step<'_>) {
        if core::mem::take(&mut self.owes_ready) {
            step.emit(Action::Ready);
        }
    }

    pub(super) fn on_outcome(
        &mut self,
        step: &mut Step<'_>,
        id: RequestId,
        outcome: router::Action,
    ) {
        use router::Action as A;
        let Some(&mut Open { request, ref mut sort }) = self.requests.get_mut(id) else { return };
        let (action, is_over) = match outcome {
            A::QueryDone { report, .. } => {
                (Action::QueryDone { request, report }, matches!(sort, Sort::Query))
            }
            A::Deliver { event, from, .. } => (Action::Deliver { request, event, from }, false),
            A::Status { source, status, overall, reason, .. } => {
                (Action::Status { request, source, status, overall, reason }, false)
            }
            A::Gap { source, since, .. } => (Action::Gap { request, source, since }, false),
            A::PublishProgress { source, outcome, .. } => {
                if let Sort::Publish(unannounced) = sort {
                    announce_once(step, unannounced, source, &outcome);
                }
                (Action::PublishProgress { request, source, outcome }, false)
            }
            A::PublishDone { report, .. } => (Action::PublishDone { request, report }, true),
            A::Refused { reason, .. } => {
                self.owes_ready |= reason == Refusal::Busy;
                (Action::Refused { request, reason }, true)
            }
            other => unreachable!("the application cannot ask for {other:?}"),
        };
        if is_over {
            self.ids.remove(&request);
            self.requests.remove(id);
        }
        step.emit(action);
    }

    /// Returns the router's ID for the request. The application's must be free.
    fn open(&mut self, request: RequestId, sort: Sort) -> RequestId {
        let routed = self.requests.open(Open { request, sort });
        self.ids.insert(request, routed);
        routed
    }
}

/// A relay that takes an event sends it to our subscriptions itself.
fn announce_once(
    step: &mut Step<'_>,
    unannounced: &mut Option<VerifiedEvent>,
    source: SourceId,
    outcome: &PublishOutcome,
) {
    let is_here = source == MESH || step.is_local(source);
    let event = unannounced.take_if(|_| is_here && outcome.is_accepted());
    if let Some(event) = event.filter(|_| *outcome == PublishOutcome::Accepted) {
        step.announce(source, event);
    }
}
