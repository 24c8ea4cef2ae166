//! Whose each request at the router is, and the way back to them.

use alloc::collections::BTreeMap;

use nostr::event::EventId;
use nostr::message::SubscriptionId;

use super::machine::Step;
use super::{Action, Provider};
use crate::event::VerifiedEvent;
use crate::id::{PeerId, RequestId, SourceId};
use crate::router::{self, PublishOutcome, QueryReport, Refusal, Router};

/// Who waits for a request, with their own token for it.
#[derive(Clone, Debug)]
pub(super) enum Owner {
    Query(RequestId),
    Subscription(RequestId),
    Publish {
        request: RequestId,
        /// Until subscribers here have been given it.
        unannounced: Option<VerifiedEvent>,
    },
    /// A client's `REQ`, with the lowest of its limits.
    ClientQuery {
        token: RequestId,
        limit: usize,
    },
    /// A client's `REQ` at one source that has to be told the filters.
    ClientFeed(RequestId),
    /// A client's event on its way to the local indexes.
    ClientStore {
        token: RequestId,
        event: VerifiedEvent,
    },
    /// A client's event that no local index will vouch for, until a source has taken it.
    ClientForward {
        token: RequestId,
        event: VerifiedEvent,
    },
    /// A client's event that has had its `OK`.
    Forward(EventId),
    /// An event that has come in from a source.
    Keep(EventId),
    /// What the local indexes hold for a mesh peer's subscription.
    PeerQuery {
        peer: PeerId,
        subscription: SubscriptionId,
    },
}

impl Owner {
    fn application(&self) -> Option<RequestId> {
        match *self {
            Self::Query(request) | Self::Subscription(request) | Self::Publish { request, .. } => {
                Some(request)
            }
            _ => None,
        }
    }
}

/// One entry for each request that is open at the router, whose caps therefore bound it. The
/// router's IDs are never used twice, so an action for a request that has been closed finds nobody.
#[derive(Clone, Debug, Default)]
pub(super) struct Requests {
    owners: BTreeMap<RequestId, Owner>,
    /// From the application's IDs to the router's.
    application: BTreeMap<RequestId, RequestId>,
    issued: u64,
    keeping: usize,
    owes_ready: bool,
}

impl Requests {
    pub(super) fn len(&self) -> usize {
        self.owners.len()
    }

    /// How many are [`Owner::Keep`].
    pub(super) fn keeping(&self) -> usize {
        self.keeping
    }

    pub(super) fn of_application(&self, request: RequestId) -> Option<RequestId> {
        self.application.get(&request).copied()
    }

    pub(super) fn open(&mut self, owner: Owner) -> RequestId {
        self.issued += 1;
        let id = RequestId(self.issued);
        self.application.extend(owner.application().map(|request| (request, id)));
        self.keeping += usize::from(matches!(owner, Owner::Keep(_)));
        self.owners.insert(id, owner);
        id
    }

    fn remove(&mut self, id: RequestId) -> Option<Owner> {
        let owner = self.owners.remove(&id)?;
        if let Some(request) = owner.application() {
            self.application.remove(&request);
        }
        self.keeping -= usize::from(matches!(owner, Owner::Keep(_)));
        Some(owner)
    }

    pub(super) fn check_invariants(&self, router: &Router) {
        let state = router.retained_state();
        assert!(self.owners.keys().all(|&id| router.is_open(id)));
        assert!(self.len() >= state.publishes + state.subscriptions.max(state.queries));
        let application = self.owners.iter().filter_map(|(&id, o)| Some((o.application()?, id)));
        assert_eq!(self.application, application.collect());
        let keeping = self.owners.values().filter(|owner| matches!(owner, Owner::Keep(_)));
        assert_eq!(self.keeping, keeping.count());
    }
}

impl Provider {
    /// Returns the router's ID for the request, unless the application's is in use.
    pub(super) fn start(
        &mut self,
        step: &mut Step<'_>,
        owner: Owner,
        input: impl FnOnce(RequestId) -> router::Input,
    ) -> Option<RequestId> {
        let is_open = |request: &RequestId| self.requests.of_application(*request).is_some();
        if let Some(request) = owner.application().filter(is_open) {
            step.out.push(Action::Refused { request, reason: Refusal::InUse });
            return None;
        }
        let id = self.requests.open(owner);
        self.tell_router(step, input(id));
        Some(id)
    }

    pub(super) fn close(&mut self, step: &mut Step<'_>, request: RequestId) {
        if self.requests.remove(request).is_some() {
            self.tell_router(step, router::Input::Cancel { request });
        }
    }

    pub(super) fn on_router_action(&mut self, step: &mut Step<'_>, action: router::Action) {
        use router::Action as A;
        let subscription = |id| self.requests.owners.get(&id).and_then(Owner::application);
        match action {
            A::Fetch { source, .. }
            | A::Subscribe { source, .. }
            | A::Publish { source, .. }
            | A::Cancel { source, .. } => self.ask_source(step, source, action),
            A::QueryDone { request, report } => self.on_answer(step, request, report),
            A::Deliver { request, event, from } => {
                let request = subscription(request);
                // What the mesh and the local indexes deliver has been taken in already.
                if from.source != Self::MESH && !self.is_local(from.source) {
                    self.take_in(step, from.source, &event);
                }
                step.out.extend(request.map(|request| Action::Deliver { request, event, from }));
            }
            A::Status { request, source, status, overall, reason } => {
                let status = |request| Action::Status { request, source, status, overall, reason };
                step.out.extend(subscription(request).map(status));
            }
            A::Gap { request, source, since } => {
                let gap = |request| Action::Gap { request, source, since };
                step.out.extend(subscription(request).map(gap));
            }
            A::PublishProgress { request, source, outcome } => {
                self.with_progress(step, request, source, outcome);
            }
            A::PublishDone { request, report } => match self.requests.remove(request) {
                Some(Owner::Publish { request, .. }) => {
                    step.out.push(Action::PublishDone { request, report });
                }
                Some(Owner::ClientStore { token, event }) => {
                    self.on_stored_for_client(step, token, event, &report);
                }
                Some(Owner::ClientForward { token, .. }) => {
                    self.send_ok(step, token, report.sources.first().map(|s| &s.outcome));
                }
                _ => {}
            },
            A::Refused { request, reason } => self.on_refusal(step, request, reason),
            A::Ready if core::mem::take(&mut self.requests.owes_ready) => {
                step.out.push(Action::Ready);
            }
            A::Ready | A::RoutesRefused { .. } => {}
        }
    }

    fn on_answer(&mut self, step: &mut Step<'_>, id: RequestId, report: QueryReport) {
        if let Some(&Owner::Subscription(request)) = self.requests.owners.get(&id) {
            return step.out.push(Action::QueryDone { request, report });
        }
        match self.requests.remove(id) {
            Some(Owner::Query(request)) => {
                step.out.push(Action::QueryDone { request, report });
            }
            Some(Owner::ClientQuery { token, limit }) => {
                self.answer_client(step, token, limit, report);
            }
            Some(Owner::PeerQuery { peer, subscription }) => {
                self.offer_to_peer(step, peer, subscription, report);
            }
            _ => {}
        }
    }

    fn with_progress(
        &mut self,
        step: &mut Step<'_>,
        id: RequestId,
        source: SourceId,
        outcome: PublishOutcome,
    ) {
        let is_local = self.is_local(source);
        let Some(owner) = self.requests.owners.get_mut(&id) else { return };
        match owner {
            Owner::Publish { request, unannounced } => {
                // A relay that takes an event sends it to our subscriptions itself.
                let is_here = is_local || source == Self::MESH;
                let event = unannounced.take_if(|_| is_here && outcome.is_accepted());
                let news = event.filter(|_| outcome == PublishOutcome::Accepted);
                step.out.push(Action::PublishProgress { request: *request, source, outcome });
                news.into_iter().for_each(|event| self.announce(step, source, &event));
            }
            Owner::ClientForward { token, event } if outcome.is_accepted() => {
                let (token, event) = (*token, event.clone());
                *owner = Owner::Forward(event.id());
                self.acknowledge(step, token, &event, source, &outcome);
            }
            Owner::Forward(event_id) | Owner::Keep(event_id) => match outcome {
                PublishOutcome::Accepted | PublishOutcome::Duplicate => {}
                PublishOutcome::Refused(_) if is_local => {}
                _ => step.out.push(Action::NotPassedOn { event_id: *event_id, source, outcome }),
            },
            _ => {}
        }
    }

    fn on_refusal(&mut self, step: &mut Step<'_>, id: RequestId, reason: Refusal) {
        let Some(owner) = self.requests.remove(id) else { return };
        match owner {
            Owner::Query(request)
            | Owner::Subscription(request)
            | Owner::Publish { request, .. } => {
                self.requests.owes_ready |= reason == Refusal::Busy;
                step.out.push(Action::Refused { request, reason });
            }
            Owner::ClientQuery { token, .. } | Owner::ClientFeed(token) => {
                self.refuse_req(step, token, reason);
            }
            Owner::ClientStore { token, .. } | Owner::ClientForward { token, .. } => {
                self.refuse_event(step, token, reason);
            }
            Owner::Forward(_) | Owner::Keep(_) | Owner::PeerQuery { .. } => {}
        }
    }
}
