//! The mesh as a source. An attempt's number is its token at the mesh.
//!
//! A query subscribes, which makes peers offer what they have, until they are done or its window
//! ends. It is then answered from the [`Mirror`].
//!
//! The mesh always delegates admission to the provider, so that it never relays what must not leave
//! the node.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use nostr::filter::Filter;

use super::machine::{Pending, Step};
use super::mirror::Mirror;
use super::{Action, Provider, RetainedState};
use crate::bounded::{Budget, QueueMap, Timers};
use crate::error::{ConfigError, Excerpt};
use crate::event::VerifiedEvent;
use crate::id::{PeerId, RequestId};
use crate::machine::Machine;
use crate::mesh::{self, Admission, GapCause, Input, Mesh, PublishError, Verdict};
use crate::relay::may_forward;
use crate::router::{self, AttemptId, FetchOutcome, PublishOutcome};
use crate::seed::Seed;
use crate::time::{Instant, earliest};

/// Fetching pauses while this many events wait for a local index.
const MAX_KEEPING: usize = 1_024;

/// Each table of attempts holds only those that are open at the router, whose caps therefore bound it.
#[derive(Clone, Debug)]
pub(super) struct MeshSource {
    pub(super) mesh: Mesh,
    pub(super) mirror: Mirror,
    /// Whether the standing subscription covers everything, so that live ones need add nothing.
    pub(super) hears_all: bool,
    /// What each peer may still have us look up. The oldest go once there are `max_peers`.
    pub(super) askers: QueueMap<PeerId, Budget>,
    queries: BTreeMap<AttemptId, (Vec<Filter>, Instant)>,
    windows: Timers<AttemptId>,
    live: BTreeSet<AttemptId>,
    /// When subscriptions hear of lost events, which tend to come in runs.
    lag_due: Option<Instant>,
    /// In order. The first is with the mesh, or waits for it to be ready, if `is_publishing`.
    backlog: BTreeMap<AttemptId, VerifiedEvent>,
    is_publishing: bool,
    is_paused_by_embedder: bool,
    is_paused: bool,
}

impl MeshSource {
    pub(super) fn new(mut config: mesh::Config, seed: Seed) -> Result<Self, ConfigError> {
        config.admission = Admission::Delegated;
        let is_all = |filter: &Filter| Filter { limit: None, ..filter.clone() } == Filter::new();
        Ok(Self {
            mesh: Mesh::new(config.clone(), seed)?,
            mirror: Mirror::new(&config, seed.derive("mirror"))?,
            hears_all: config.filters.iter().any(is_all),
            askers: QueueMap::new(seed.salt("askers")),
            queries: BTreeMap::new(),
            windows: Timers::default(),
            live: BTreeSet::new(),
            lag_due: None,
            backlog: BTreeMap::new(),
            is_publishing: false,
            is_paused_by_embedder: false,
            is_paused: false,
        })
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        earliest([self.mesh.next_deadline(), self.windows.next(), self.lag_due])
    }

    pub(super) fn count(&self, state: &mut RetainedState) {
        (state.mesh_queries, state.mesh_backlog) = (self.queries.len(), self.backlog.len());
        state.mesh_askers = self.askers.len();
        state.mesh_index = Some(self.mirror.events().retained_state());
        state.mesh = Some(self.mesh.retained_state());
    }

    pub(super) fn check_invariants(&self) {
        self.mesh.check_invariants();
        self.mirror.check_invariants();
        assert!(self.askers.len() <= self.mesh.config().max_peers);
        assert_eq!(self.windows.len(), self.queries.len());
        assert!(self.is_publishing || self.backlog.is_empty());
    }

    pub(super) fn tell(&mut self, step: &mut Step<'_>, input: Input) {
        step.drive(Some(&mut self.mesh), input, Pending::Mesh);
    }

    fn publish_next(&mut self, step: &mut Step<'_>) {
        self.is_publishing = !self.backlog.is_empty();
        if let Some((attempt, event)) = self.backlog.first_key_value() {
            self.tell(step, Input::Publish { request: RequestId(attempt.0), event: event.clone() });
        }
    }

    /// Ends a query or a live subscription, and returns a query's filters.
    fn unsubscribe(&mut self, step: &mut Step<'_>, attempt: AttemptId) -> Option<Vec<Filter>> {
        self.tell(step, Input::Cancel { request: RequestId(attempt.0) });
        self.live.remove(&attempt);
        let (filters, until) = self.queries.remove(&attempt)?;
        self.windows.cancel(until, attempt);
        Some(filters)
    }
}

impl Provider {
    pub(super) fn on_mesh_input(&mut self, step: &mut Step<'_>, input: Input) {
        let input = match input {
            Input::Verdict { request, verdict } => {
                Input::Verdict { request, verdict: self.review(verdict) }
            }
            // The frame still has to settle its request, or an honest peer would be charged.
            Input::Frame { ref event, .. } if !self.may_enter(event) => {
                self.mesh.iter_mut().for_each(|source| source.mesh.refuse(step.now, event));
                input
            }
            input => input,
        };
        let Some(source) = &mut self.mesh else { return };
        match input {
            Input::Tick
            | Input::Publish { .. }
            | Input::Replay { .. }
            | Input::EndReplay { .. }
            | Input::Subscribe { .. }
            | Input::Cancel { .. } => {}
            Input::PauseFetching | Input::ResumeFetching => {
                source.is_paused_by_embedder = input == Input::PauseFetching;
                self.pace_mesh(step);
            }
            Input::Restore(_) => {
                source.tell(step, input);
                source.mesh.cached_events().for_each(|e| source.mirror.insert(step.now.unix, e));
            }
            input => source.tell(step, input),
        }
    }

    pub(super) fn ask_mesh(&mut self, step: &mut Step<'_>, ask: router::Action) {
        let Some(source) = &mut self.mesh else { return };
        match ask {
            router::Action::Fetch { attempt, filters, deadline, .. } => {
                // A window that ended at the deadline would count as timed out, with no events.
                let most = deadline.duration_since(step.now.monotonic) * 3 / 4;
                let until = step.now.monotonic + self.config.mesh_window.min(most);
                source.queries.insert(attempt, (filters.clone(), until));
                source.windows.set(until, attempt);
                if !source.mesh.has_links() {
                    self.end_mesh_query(step, attempt, FetchOutcome::Complete);
                } else {
                    source.tell(step, Input::Subscribe { request: RequestId(attempt.0), filters });
                }
            }
            router::Action::Subscribe { attempt, filters, .. } => {
                source.live.insert(attempt);
                if source.hears_all {
                    self.tell_router(step, router::Input::Subscribed { attempt });
                } else {
                    source.tell(step, Input::Subscribe { request: RequestId(attempt.0), filters });
                }
            }
            router::Action::Publish { attempt, event, .. } => {
                source.backlog.insert(attempt, event);
                if !source.is_publishing {
                    source.publish_next(step);
                }
            }
            router::Action::Cancel { attempt, .. } if source.backlog.remove(&attempt).is_none() => {
                source.unsubscribe(step, attempt);
            }
            _ => {}
        }
    }

    pub(super) fn on_mesh_action(&mut self, step: &mut Step<'_>, action: mesh::Action) {
        use mesh::Action as A;
        let is_inline = self.config.mesh.as_ref().is_some_and(|c| c.admission == Admission::Inline);
        let Some(source) = &mut self.mesh else { return };
        match action {
            A::Admit { request, json, .. } if is_inline => {
                let verdict = VerifiedEvent::from_json(json).into();
                self.on_mesh_input(step, Input::Verdict { request, verdict });
            }
            A::Deliver { event, .. } => {
                source.mirror.insert(step.now.unix, &event);
                self.hear(step, Self::MESH, &event);
            }
            A::Published { request, result } => self.on_mesh_published(step, request, result),
            A::Ready => source.publish_next(step),
            A::Subscribed { request, result } => {
                let attempt = AttemptId(request.0);
                match result {
                    Ok(()) => self.tell_router(step, router::Input::Subscribed { attempt }),
                    Err(error) if source.live.remove(&attempt) => {
                        let reason = Excerpt::new(error);
                        self.tell_router(step, router::Input::Failed { attempt, reason });
                    }
                    Err(_) => self.end_mesh_query(step, attempt, FetchOutcome::CutShort),
                }
            }
            A::CaughtUp { request } if source.queries.contains_key(&AttemptId(request.0)) => {
                self.end_mesh_query(step, AttemptId(request.0), FetchOutcome::Complete);
            }
            A::CaughtUp { .. } => {}
            A::PeerSubscribed { peer, ref subscription, ref filters, result: Ok(()) }
                if self.config.share =>
            {
                self.look_up_for_peer(step, peer, subscription.clone(), filters.clone());
                step.out.push(Action::Mesh(action));
            }
            A::Gap { cause, .. } if is_inbound(cause) => {
                source.lag_due.get_or_insert(step.now.monotonic + self.config.mesh_window);
                step.out.push(Action::Mesh(action));
            }
            for_the_driver => step.out.push(Action::Mesh(for_the_driver)),
        }
    }

    pub(super) fn tick_mesh(&mut self, step: &mut Step<'_>) {
        let now = step.now.monotonic;
        while let Some(attempt) = self.mesh.as_mut().and_then(|mesh| mesh.windows.pop_due(now)) {
            self.end_mesh_query(step, attempt, FetchOutcome::WindowEnded);
        }
        let Some(source) = &mut self.mesh else { return };
        source.tell(step, Input::Tick);
        if source.lag_due.take_if(|due| *due <= now).is_some() {
            for attempt in source.live.clone() {
                self.tell_router(step, router::Input::Lagged { attempt });
            }
        }
    }

    /// Holds the peers back while a local index is behind, so that no event is lost on the way to it.
    pub(super) fn pace_mesh(&mut self, step: &mut Step<'_>) {
        let Some(source) = &mut self.mesh else { return };
        let pause = source.is_paused_by_embedder || self.requests.keeping() >= MAX_KEEPING;
        if pause != core::mem::replace(&mut source.is_paused, pause) {
            source.tell(step, if pause { Input::PauseFetching } else { Input::ResumeFetching });
        }
    }

    fn end_mesh_query(&mut self, step: &mut Step<'_>, attempt: AttemptId, outcome: FetchOutcome) {
        let Some(source) = &mut self.mesh else { return };
        if let Some(filters) = source.unsubscribe(step, attempt) {
            let answer = source.mirror.events().query(step.now.unix, &filters, None);
            self.answer_fetch(step, attempt, answer, outcome);
        }
    }

    fn on_mesh_published(
        &mut self,
        step: &mut Step<'_>,
        request: RequestId,
        result: Result<(), PublishError>,
    ) {
        let (Some(source), attempt) = (&mut self.mesh, AttemptId(request.0)) else { return };
        let outcome = match result {
            Ok(()) => PublishOutcome::Accepted,
            Err(PublishError::Busy) => return,
            Err(error) => PublishOutcome::Refused(Excerpt::new(format_args!("invalid: {error}"))),
        };
        if let Some(event) = source.backlog.remove(&attempt).filter(|_| result.is_ok()) {
            source.mirror.insert(step.now.unix, &event);
        }
        source.publish_next(step);
        self.tell_router(step, router::Input::Published { attempt, outcome });
    }

    fn review(&self, verdict: Verdict) -> Verdict {
        match verdict {
            Verdict::Verified(event) if !self.may_enter(&event) => Verdict::Dismissed,
            verdict => verdict,
        }
    }

    /// The mesh relays whatever it lets in.
    fn may_enter(&self, event: &VerifiedEvent) -> bool {
        may_forward(event) && self.router.allows(Self::MESH, event) && !self.is_obsolete(event)
    }
}

fn is_inbound(cause: GapCause) -> bool {
    use GapCause::{NoVerdict, OfferExpired, OfferOverflow, TooLargeToFetch};
    matches!(cause, TooLargeToFetch | OfferOverflow | OfferExpired | NoVerdict)
}
