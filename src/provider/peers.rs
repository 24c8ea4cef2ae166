//! The mesh as a source. An attempt's number is its token at the mesh.
//!
//! A query makes peers offer what they have, until they are done or its window ends. What comes goes
//! into the [`Mirror`], from which it is then answered.
//!
//! The mesh always waits for the provider's verdict on an event, so that it never relays what must
//! not leave the node.

mod mirror;
mod sharing;

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::time::Duration;

use nostr::filter::Filter;

use self::mirror::Mirror;
use self::sharing::Sharing;
use super::admission::Unfit;
use super::config::MESH;
use super::requests::{Asker, Requests};
use super::step::{Arrival, Message, Step};
use super::{Action, Config, IgnoreReason, RetainedState};
use crate::bounded::Timers;
use crate::error::{ConfigError, Excerpt};
use crate::event::VerifiedEvent;
use crate::filter::Audience;
use crate::id::{LinkId, RequestId};
use crate::machine::Machine;
use crate::mesh::{self, Admission, GapCause, Input, Mesh, PublishError, Verdict};
use crate::relay::may_forward;
use crate::router::{self, AttemptId, FetchOutcome, PublishOutcome};
use crate::seed::Seed;
use crate::store::EventStore;
use crate::time::{Instant, earliest};

/// Each table of attempts holds only those that are open at the router, whose caps therefore bound it.
#[derive(Clone, Debug)]
pub(super) struct Peers {
    mesh: Mesh,
    mirror: Mirror,
    sharing: Option<Sharing>,
    hears_all: bool,
    /// What peers may have.
    public: Audience,
    /// Whether the embedder gives verdicts of its own, ahead of ours.
    embedder_judges: bool,
    window: Duration,
    tickets: Requests<Candidate>,
    queries: BTreeMap<AttemptId, OpenQuery>,
    /// How often the mesh has reported events that it could not fetch.
    gaps: u64,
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

#[derive(Clone, Debug)]
struct OpenQuery {
    filters: Vec<Filter>,
    until: Instant,
    /// The mirror's next arrival and the count of gaps, when it opened.
    first_arrival: u64,
    gaps: u64,
}

/// How a verified event that awaits its ruling has come.
#[derive(Clone, Copy, Debug)]
enum Candidate {
    /// With the token of the mesh's `Admit` or `Review`.
    Verdict(RequestId),
    Frame(LinkId),
}

impl Peers {
    pub(super) fn new(
        mut own: mesh::Config,
        config: &Config,
        seed: Seed,
    ) -> Result<Self, ConfigError> {
        let embedder_judges = own.admission != Admission::Inline;
        if !embedder_judges {
            own.admission = Admission::Reviewed;
        }
        Ok(Self {
            mesh: Mesh::new(own.clone(), seed)?,
            mirror: Mirror::new(&own, config.future_tolerance(), seed.derive("mirror"))?,
            sharing: config.share.then(|| Sharing::new(config.public(), seed)),
            public: config.public(),
            hears_all: config.mesh_hears_all(),
            embedder_judges,
            window: config.mesh_window,
            tickets: Requests::new(Asker::Peers),
            queries: BTreeMap::new(),
            gaps: 0,
            windows: Timers::default(),
            live: BTreeSet::new(),
            lag_due: None,
            backlog: BTreeMap::new(),
            is_publishing: false,
            is_paused_by_embedder: false,
            is_paused: false,
        })
    }

    pub(super) fn mesh(&self) -> &Mesh {
        &self.mesh
    }

    /// The events that the mesh has carried lately.
    pub(super) fn index(&self) -> &EventStore {
        self.mirror.events()
    }

    pub(super) fn requests(&self) -> impl Iterator<Item = RequestId> {
        self.tickets.ids().chain(self.sharing.iter().flat_map(Sharing::requests))
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        earliest([self.mesh.next_deadline(), self.windows.next(), self.lag_due])
    }

    pub(super) fn count(&self, state: &mut RetainedState) {
        (state.mesh_queries, state.mesh_backlog) = (self.queries.len(), self.backlog.len());
        state.mesh_askers = self.sharing.as_ref().map_or(0, Sharing::askers);
        state.mesh_index = Some(self.index().retained_state());
        state.mesh = Some(self.mesh.retained_state());
    }

    pub(super) fn check_invariants(&self) {
        self.mesh.check_invariants();
        self.mirror.check_invariants();
        self.sharing.iter().for_each(|sharing| sharing.check_invariants(&self.mesh));
        assert_eq!(self.windows.len(), self.queries.len());
        assert!(self.is_publishing || self.backlog.is_empty());
    }

    pub(super) fn tick(&mut self, step: &mut Step<'_>) {
        let now = step.now.monotonic;
        while let Some(attempt) = self.windows.pop_due(now) {
            self.end_query(step, attempt, FetchOutcome::WindowEnded);
        }
        self.tell(step, Input::Tick);
        if self.lag_due.take_if(|due| *due <= now).is_some() {
            self.live.iter().for_each(|&attempt| step.answer(router::Input::Lagged { attempt }));
        }
    }

    /// Holds the peers back while a local index is behind, so that no event is lost on the way to it.
    pub(super) fn pace(&mut self, step: &mut Step<'_>, is_behind: bool) {
        let pause = self.is_paused_by_embedder || is_behind;
        if pause != core::mem::replace(&mut self.is_paused, pause) {
            self.tell(step, if pause { Input::PauseFetching } else { Input::ResumeFetching });
        }
    }

    pub(super) fn on_input(&mut self, step: &mut Step<'_>, input: Input) {
        match input {
            Input::Tick
            | Input::Publish { .. }
            | Input::Replay { .. }
            | Input::EndReplay { .. }
            | Input::Subscribe { .. }
            | Input::Query { .. }
            | Input::Cancel { .. } => {
                step.ignore(super::Input::Mesh(input), IgnoreReason::NotForDrivers);
            }
            Input::Verdict { request, verdict: Verdict::Verified(event) } => {
                self.admit(step, Candidate::Verdict(request), event);
            }
            Input::Frame { link, event } => self.admit(step, Candidate::Frame(link), event),
            Input::PauseFetching => self.is_paused_by_embedder = true,
            Input::ResumeFetching => self.is_paused_by_embedder = false,
            Input::Restore(_) => {
                self.tell(step, input);
                self.mesh.cached_events().for_each(|e| self.mirror.insert(step.now.unix, e));
            }
            Input::LinkUp { link, peer, .. } => {
                self.tell(step, input);
                self.sharing.iter_mut().for_each(|sharing| sharing.on_link_up(link, peer));
            }
            Input::Record { link, .. } => {
                self.tell(step, input);
                self.sharing.iter_mut().for_each(|s| s.cancel_closed(step, &self.mesh, link));
            }
            Input::LinkDown { link } => {
                self.tell(step, input);
                self.sharing.iter_mut().for_each(|s| s.on_link_down(step, &self.mesh, link));
            }
            input => self.tell(step, input),
        }
    }

    pub(super) fn on_ruling(
        &mut self,
        step: &mut Step<'_>,
        ticket: RequestId,
        event: VerifiedEvent,
        ruling: Result<(), Unfit>,
    ) {
        // The mesh relays whatever it lets in.
        let is_fit = ruling.is_ok() && may_forward(&event);
        let may_enter = is_fit && self.public.may_see(&event);
        if is_fit && !may_enter {
            // A private event stops here, for its recipient.
            let (event, arrival) = (event.clone(), Arrival::Admitted);
            step.send(Message::Heard { source: MESH, event, arrival });
        }
        match self.tickets.remove(ticket) {
            // Without a verdict the mesh reports a gap, and may fetch the event again.
            Some(Candidate::Verdict(_)) if ruling == Err(Unfit::Unchecked) => {}
            Some(Candidate::Verdict(request)) => {
                let verdict = if may_enter { Verdict::Verified(event) } else { Verdict::Dismissed };
                self.tell(step, Input::Verdict { request, verdict });
            }
            Some(Candidate::Frame(link)) => {
                if !may_enter {
                    self.tell(step, Input::Dismiss { event: event.clone() });
                }
                // The frame still has to settle its request, or an honest peer would be charged.
                self.tell(step, Input::Frame { link, event });
            }
            None => {}
        }
    }

    pub(super) fn on_outcome(
        &mut self,
        step: &mut Step<'_>,
        id: RequestId,
        outcome: router::Action,
    ) {
        if let Some(sharing) = &mut self.sharing {
            sharing.on_outcome(step, &mut self.mesh, id, outcome);
        }
    }

    pub(super) fn on_ask(&mut self, step: &mut Step<'_>, ask: router::Action) {
        match ask {
            router::Action::Fetch { attempt, filters, deadline, .. } => {
                // A window that ended at the deadline would count as timed out, with no events.
                let most = deadline.duration_since(step.now.monotonic) * 3 / 4;
                let until = step.now.monotonic + self.window.min(most);
                let (first_arrival, gaps) = (self.mirror.next_arrival(), self.gaps);
                self.queries.insert(
                    attempt,
                    OpenQuery { filters: filters.clone(), until, first_arrival, gaps },
                );
                self.windows.set(until, attempt);
                if self.mesh.retained_state().links > 0 {
                    self.tell(step, Input::Query { request: RequestId(attempt.0), filters });
                } else {
                    self.end_query(step, attempt, FetchOutcome::Complete);
                }
            }
            router::Action::Subscribe { attempt, filters, .. } => {
                self.live.insert(attempt);
                if self.hears_all {
                    step.answer(router::Input::Subscribed { attempt });
                } else {
                    self.tell(step, Input::Subscribe { request: RequestId(attempt.0), filters });
                }
            }
            router::Action::Publish { attempt, event, .. } if !self.public.may_see(&event) => {
                let outcome = PublishOutcome::Refused(Excerpt::new("blocked: the kind is private"));
                step.answer(router::Input::Published { attempt, outcome });
            }
            router::Action::Publish { attempt, event, .. } => {
                self.backlog.insert(attempt, event);
                if !self.is_publishing {
                    self.publish_next(step);
                }
            }
            router::Action::Cancel { attempt, .. } => {
                if self.backlog.remove(&attempt).is_none() {
                    self.unsubscribe(step, attempt);
                }
            }
            other => unreachable!("the mesh's route does not offer {other:?}"),
        }
    }

    pub(super) fn on_action(&mut self, step: &mut Step<'_>, action: mesh::Action) {
        use mesh::Action as A;
        match action {
            A::Review { request, event, .. } if !self.embedder_judges => {
                self.admit(step, Candidate::Verdict(request), event);
            }
            A::Answer { event, .. } => self.mirror.insert(step.now.unix, &event),
            A::Deliver { event, .. } => {
                self.mirror.insert(step.now.unix, &event);
                step.send(Message::Heard { source: MESH, event, arrival: Arrival::Admitted });
            }
            A::Published { request, result } => self.on_published(step, request, result),
            A::Ready => self.publish_next(step),
            A::Subscribed { request, result } => {
                let attempt = AttemptId(request.0);
                match result {
                    Ok(()) => step.answer(router::Input::Subscribed { attempt }),
                    Err(error) if self.live.contains(&attempt) => {
                        self.live.remove(&attempt);
                        step.answer(router::Input::Failed { attempt, reason: Excerpt::new(error) });
                    }
                    Err(_) => self.end_query(step, attempt, FetchOutcome::CutShort),
                }
            }
            A::CaughtUp { request } if self.queries.contains_key(&AttemptId(request.0)) => {
                self.end_query(step, AttemptId(request.0), FetchOutcome::Complete);
            }
            A::CaughtUp { .. } => {}
            for_the_driver => {
                self.take_note(step, &for_the_driver);
                step.emit(Action::Mesh(for_the_driver));
            }
        }
    }

    fn take_note(&mut self, step: &mut Step<'_>, news: &mesh::Action) {
        use mesh::Action as A;
        match (news, &mut self.sharing) {
            (A::Gap { cause, .. }, _) if is_inbound(*cause) => {
                self.gaps += 1;
                self.lag_due.get_or_insert(step.now.monotonic + self.window);
            }
            // A query that is refused never catches up, and so ends on its window.
            (A::Refused { request, .. }, _) => {
                let is_affected = |attempt: &&AttemptId| request.is_none_or(|id| id.0 == attempt.0);
                for &attempt in self.live.iter().filter(is_affected) {
                    step.answer(router::Input::Lagged { attempt });
                }
            }
            (A::PeerSubscribed { peer, subscription, filters, result: Ok(()) }, Some(sharing)) => {
                sharing.look_up(step, &self.mesh, (*peer, subscription.clone()), filters.clone());
            }
            (A::Disconnect { link, .. }, Some(sharing)) => {
                sharing.on_link_down(step, &self.mesh, *link);
            }
            _ => {}
        }
    }

    fn tell(&mut self, step: &mut Step<'_>, input: Input) {
        step.drive(&mut self.mesh, input, Message::Mesh);
    }

    fn admit(&mut self, step: &mut Step<'_>, candidate: Candidate, event: VerifiedEvent) {
        step.send(Message::Admit {
            ticket: self.tickets.open(candidate),
            source: Some(MESH),
            event,
        });
    }

    fn publish_next(&mut self, step: &mut Step<'_>) {
        self.is_publishing = !self.backlog.is_empty();
        if let Some((attempt, event)) = self.backlog.first_key_value() {
            self.tell(step, Input::Publish { request: RequestId(attempt.0), event: event.clone() });
        }
    }

    fn on_published(
        &mut self,
        step: &mut Step<'_>,
        request: RequestId,
        result: Result<(), PublishError>,
    ) {
        let outcome = match result {
            Ok(()) => PublishOutcome::Accepted,
            Err(PublishError::Busy) => return,
            Err(error) => PublishOutcome::Refused(Excerpt::new(format_args!("invalid: {error}"))),
        };
        let attempt = AttemptId(request.0);
        if let Some(event) = self.backlog.remove(&attempt).filter(|_| result.is_ok()) {
            self.mirror.insert(step.now.unix, &event);
        }
        self.publish_next(step);
        step.answer(router::Input::Published { attempt, outcome });
    }

    /// Ends a query or a live subscription, and returns it if it was a query.
    fn unsubscribe(&mut self, step: &mut Step<'_>, attempt: AttemptId) -> Option<OpenQuery> {
        self.tell(step, Input::Cancel { request: RequestId(attempt.0) });
        self.live.remove(&attempt);
        let query = self.queries.remove(&attempt)?;
        self.windows.cancel(query.until, attempt);
        Some(query)
    }

    fn end_query(&mut self, step: &mut Step<'_>, attempt: AttemptId, outcome: FetchOutcome) {
        if let Some(OpenQuery { filters, first_arrival, gaps, .. }) =
            self.unsubscribe(step, attempt)
        {
            let is_whole = self.mirror.is_whole_from(first_arrival) && self.gaps == gaps;
            let outcome = if is_whole { outcome } else { FetchOutcome::CutShort };
            let answer = self.index().query(step.now.unix, &filters, None);
            step.answer_fetch(attempt, answer, outcome);
        }
    }
}

fn is_inbound(cause: GapCause) -> bool {
    use GapCause::{NoVerdict, OfferExpired, OfferLost, OfferOverflow, TooLargeToFetch};
    matches!(cause, TooLargeToFetch | OfferOverflow | OfferExpired | OfferLost | NoVerdict)
}
