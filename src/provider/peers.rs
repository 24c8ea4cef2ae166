//! The mesh as a source. An attempt's number is its token at the mesh.
//!
//! A query makes peers offer what they have, until they are done or its window ends. What comes goes
//! into the [mesh index](super::mesh index), from which it is then answered.
//!
//! The mesh always waits for the provider's verdict on an event, so that it never relays what must
//! not leave the node.

mod carriers;
mod catch_up;
mod cover;
mod coverage;
mod overflow;
mod queries;
mod sharing;

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::time::Duration;

use nostr::event::Kind;
use nostr::filter::Filter;
use nostr::types::Timestamp;

use self::carriers::Carriers;
use self::catch_up::CatchUp;
use self::coverage::Coverage;
use self::overflow::{Change, Overflow, SHARED};
use self::queries::{OpenQuery, Queries};
use self::sharing::Sharing;
use super::config::MESH;
use super::requests::Requests;
use super::step::Step;
use super::{Action, Config, RetainedState};
use crate::error::{ConfigError, Excerpt};
use crate::event::VerifiedEvent;
use crate::filter::{Audience, Mark, SubscribeError};
use crate::id::{LinkId, RequestId};
use crate::machine::{Machine, Nested};
use crate::mesh::{
    self, Admission, Dialect, GapCause, Input, Mesh, Payload, PublishError, Verdict,
};
use crate::relay::may_forward;
use crate::router::{
    self, Answer, Arrival, Ask, Asker, AttemptId, FetchOutcome, Inadmissible, PublishOutcome,
    RequestInfo, Ticket,
};
use crate::seed::Seed;
use crate::store;
use crate::time::{Instant, earliest};

/// Gift wraps are dated up to this far back on purpose (NIP-59).
const WRAP_BACKDATING: Duration = Duration::from_secs(2 * 86_400);

/// Each table of attempts holds only those that are open at the router, whose caps therefore bound it.
#[derive(Clone, Debug)]
pub(super) struct Peers {
    pub(super) mesh: Nested<Mesh>,
    sharing: Option<Sharing>,
    catch_up: CatchUp,
    /// They cannot be asked again for what they have offered once.
    envelope_links: BTreeSet<LinkId>,
    coverage: Coverage,
    carriers: Carriers,
    hears_all: bool,
    /// Whether it lacks the peers that it expects.
    is_alone: bool,
    /// Whether the embedder gives verdicts of its own, ahead of ours.
    embedder_judges: bool,
    window: Duration,
    tickets: Requests<Candidate>,
    queries: Queries,
    /// How often the mesh has reported events that it could not fetch.
    gaps: u64,
    /// Each with its filters for what is made from its start on.
    live: BTreeMap<AttemptId, Vec<Filter>>,
    overflow: Overflow,
    /// When subscriptions hear of lost events, which tend to come in runs.
    lag_due: Option<Instant>,
    /// What goes into the mesh index once the mesh has taken it.
    publishes: BTreeMap<AttemptId, (VerifiedEvent, Mark)>,
    is_paused_by_embedder: bool,
    is_paused: bool,
}

/// How a verified event that awaits its ruling has come.
#[derive(Clone, Copy, Debug)]
enum Candidate {
    /// With the token of the mesh's `Admit`.
    Verdict(RequestId),
    Frame(LinkId),
}

impl Peers {
    pub(super) fn new(
        mut own: mesh::Config,
        config: &Config,
        seed: Seed,
    ) -> Result<Self, ConfigError> {
        if config.driver_verifies && own.admission == Admission::Inline {
            own.admission = Admission::Delegated;
        }
        let answers_from_store = config.share || config.has_index();
        Ok(Self {
            mesh: Nested::new(Mesh::for_provider(own.clone(), seed, answers_from_store)?),
            sharing: answers_from_store.then(|| Sharing::new(config.privacy().for_peers(), seed)),
            catch_up: CatchUp::new(config),
            envelope_links: BTreeSet::new(),
            coverage: Coverage::default(),
            carriers: Carriers::default(),
            hears_all: config.mesh_hears_all(),
            is_alone: config.expects_peers,
            embedder_judges: own.admission != Admission::Inline,
            window: config.mesh_window,
            tickets: Requests::new(Asker::Mesh),
            queries: Queries::default(),
            gaps: 0,
            live: BTreeMap::new(),
            overflow: Overflow::default(),
            lag_due: None,
            publishes: BTreeMap::new(),
            is_paused_by_embedder: false,
            is_paused: false,
        })
    }

    pub(super) fn has_lanes(&self) -> bool {
        self.coverage.has_plan
    }

    /// Whether a peer has subscribed to the event.
    pub(super) fn is_wanted(&self, event: &VerifiedEvent) -> bool {
        !self.mesh.subscriptions().interested_peers(event).is_empty()
    }

    pub(super) fn tickets(&self) -> impl Iterator<Item = Ticket> {
        let shared = self.sharing.iter().flat_map(Sharing::tickets);
        self.tickets.tickets().chain(shared).chain(self.catch_up.tickets())
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        earliest([
            self.mesh.next_deadline(),
            self.queries.next_deadline(),
            self.overflow.next_deadline(),
            self.carriers.next_deadline(),
            self.lag_due,
            self.catch_up.next_deadline(),
        ])
    }

    pub(super) fn count(&self, state: &mut RetainedState) {
        (state.mesh_queries, state.mesh_backlog) = (self.queries.len(), self.publishes.len());
        state.mesh_askers = self.sharing.as_ref().map_or(0, Sharing::askers);
        state.mesh = Some(self.mesh.retained_state());
    }

    pub(super) fn check_invariants(&self) {
        self.mesh.check_invariants();
        if let Some(sharing) = &self.sharing {
            sharing.check_invariants(&self.mesh);
        }
        self.queries.check_invariants();
        assert_eq!(self.publishes.len(), self.mesh.retained_state().waiting_publishes);
        self.catch_up.check_invariants(&self.mesh);
    }

    pub(super) fn tick(&mut self, step: &mut Step<'_>) {
        let now = step.now.monotonic;
        while let Some(attempt) = self.queries.pop_due(now) {
            let was_asked = !self.queries.is_waiting(attempt);
            let outcome =
                if was_asked { FetchOutcome::WindowEnded } else { FetchOutcome::CutShort };
            self.end_query(step, attempt, outcome);
        }
        self.change_overflow(step);
        self.tell(step, Input::Tick);
        if self.lag_due.take_if(|due| *due <= now).is_some() {
            for &attempt in self.live.keys() {
                step.answer(Answer::Lagged { attempt });
                // That also counts as a sign of life.
                if self.is_alone || self.carriers.uncarried.contains(&attempt) {
                    self.confirm(step, attempt);
                }
            }
        }
    }

    /// Holds the peers back while a local index is behind, so that no event is lost on the way to it.
    pub(super) fn on_idle(&mut self, step: &mut Step<'_>) {
        let pause = self.is_paused_by_embedder || step.router.is_behind();
        if pause != core::mem::replace(&mut self.is_paused, pause) {
            self.tell(step, if pause { Input::PauseFetching } else { Input::ResumeFetching });
        }
        self.review_carriers(step);
        let (live, keeps_carried) = (&self.live, step.config.keeps_carried());
        let wants = |mesh: &Mesh| {
            let standing = if keeps_carried { &mesh.config().filters[..] } else { &[] }.iter();
            standing.chain(live.values().flatten()).cloned().collect()
        };
        if self.catch_up.advance(step, &mut self.mesh, wants) {
            self.note_loss(step);
        }
    }

    pub(super) fn on_input(&mut self, step: &mut Step<'_>, input: Input) {
        self.catch_up.on_input(step, &input);
        match input {
            Input::Verdict { request, verdict: Verdict::Verified(event) } => {
                self.admit(step, Candidate::Verdict(request), event);
            }
            Input::Frame { link, event } => self.admit(step, Candidate::Frame(link), event),
            Input::PauseFetching => self.is_paused_by_embedder = true,
            Input::ResumeFetching => self.is_paused_by_embedder = false,
            Input::Restore(_) => {
                self.tell(step, input);
                for event in self.mesh.cached_events() {
                    note_carried(step, event, Mark::MESH);
                }
            }
            Input::LinkUp { link, peer, dialect, .. } => {
                self.envelope_links.extend((dialect == Dialect::Envelope).then_some(link));
                self.tell(step, input);
                if let Some(sharing) = &mut self.sharing {
                    sharing.on_link_up(link, peer);
                }
                self.overflow.on_link_up();
                self.carriers.on_link_up(step.now.monotonic, link, peer);
                self.note_links(step);
            }
            Input::Record { link, .. } => {
                let subscriptions = self.mesh.subscriptions().stats().subscriptions;
                self.tell(step, input);
                if self.mesh.subscriptions().stats().subscriptions != subscriptions {
                    self.carriers.on_change(step.now.monotonic);
                }
                if let Some(s) = &mut self.sharing {
                    s.cancel_closed(step, &self.mesh, link);
                }
            }
            Input::LinkDown { link } => {
                self.tell(step, input);
                self.on_link_down(step, link);
            }
            Input::Lanes(_) => {
                self.coverage.has_plan = true;
                self.note_links(step);
                self.tell(step, input);
            }
            input => self.tell(step, input),
        }
    }

    pub(super) fn on_ruling(
        &mut self,
        step: &mut Step<'_>,
        ticket: RequestId,
        event: VerifiedEvent,
        ruling: Result<(), Inadmissible>,
    ) {
        // The mesh relays whatever it lets in.
        let is_fit = ruling.is_ok() && may_forward(&event);
        let may_enter = is_fit && !step.privacy().keeps_here(event.kind());
        if is_fit && !may_enter {
            // It stops here, for its recipient.
            step.router().hear(MESH, event.clone(), Arrival::Admitted);
        }
        match self.tickets.remove(ticket) {
            // Without a verdict the mesh reports a gap, and may fetch the event again.
            Some(Candidate::Verdict(_)) if ruling == Err(Inadmissible::Unchecked) => {}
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

    pub(super) fn on_taken(
        &mut self,
        ticket: RequestId,
        event: &VerifiedEvent,
        outcome: Result<Option<PublishOutcome>, Inadmissible>,
    ) {
        self.catch_up.on_taken(ticket, event, outcome);
    }

    pub(super) fn on_outcome(
        &mut self,
        step: &mut Step<'_>,
        ticket: Ticket,
        outcome: router::Action,
    ) {
        match (ticket.asker, &mut self.sharing) {
            (Asker::Sharing, Some(sharing)) => {
                sharing.on_outcome(step, &mut self.mesh, ticket.request, outcome)
            }
            (Asker::CatchUp | Asker::Supplier, _) => {
                self.catch_up.on_outcome(step, &mut self.mesh, ticket, outcome);
            }
            _ => {}
        }
    }

    /// Unless the request names the mesh, peers are not told what it searches for, or that it wants
    /// private events. It still gets those that the mesh carries anyway.
    pub(super) fn on_ask(&mut self, step: &mut Step<'_>, ask: Ask, request_info: RequestInfo) {
        let privacy = step.privacy();
        let for_peers = |filters: &[Filter]| match request_info.names_sources {
            true => filters.to_vec(),
            false => {
                filters.iter().filter_map(|filter| privacy.fit_for_strangers(filter)).collect()
            }
        };
        if let Ask::Subscribe { .. } = ask {
            self.carriers.on_change(step.now.monotonic);
        }
        match ask {
            Ask::Fetch { attempt, filters, audience, deadline, .. } => {
                let asked = for_peers(&filters);
                if asked.is_empty() {
                    let answer = look_up(step, &filters, &audience);
                    return step.answer_fetch(attempt, answer, FetchOutcome::Complete);
                }
                // A window that ended at the deadline would count as timed out, with no events.
                let most = deadline.duration_since(step.now.monotonic) * 3 / 4;
                let latest = step.now.monotonic + most;
                let (first_arrival, gaps) = (step.mesh_index().next_arrival(), self.gaps);
                let is_first = !self.queries.has_waiting();
                let query = OpenQuery { filters, asked, audience, latest, first_arrival, gaps };
                self.queries.insert(attempt, query);
                if self.mesh.retained_state().links > 0 || self.coverage.has_plan {
                    if is_first {
                        self.start_query(step);
                    }
                } else if step.config.expects_peers {
                    self.end_query(step, attempt, FetchOutcome::CutShort);
                } else {
                    self.end_query(step, attempt, FetchOutcome::Complete);
                }
            }
            Ask::Subscribe { attempt, filters, .. } if self.hears_all => {
                self.live.insert(attempt, from_date(&for_peers(&filters), step.now.unix));
                self.confirm(step, attempt);
                if !self.coverage.is_covered(None) {
                    coverage::suspend(step, attempt);
                }
            }
            Ask::Subscribe { attempt, filters, .. } => {
                let filters = for_peers(&filters);
                if filters.is_empty() {
                    return step.answer(Answer::Subscribed { attempt });
                }
                let has_room =
                    self.overflow.has_own_room(self.live.len(), &filters, request_info.is_guest);
                let from_now = from_date(&filters, step.now.unix);
                self.live.insert(attempt, from_now.clone());
                if has_room {
                    // With only its limit of 0, a link that comes up later would not offer what we missed.
                    let (request, filters) = (RequestId(attempt.0), [filters, from_now].concat());
                    self.tell(step, Input::Subscribe { request, filters });
                } else {
                    self.join_overflow(step, attempt);
                }
            }
            Ask::Publish { attempt, event, .. } if privacy.keeps_here(event.kind()) => {
                let outcome = PublishOutcome::Refused(Excerpt::new("blocked: the kind is private"));
                step.answer(Answer::Published { attempt, outcome });
            }
            Ask::Publish { attempt, event, mark, .. } => {
                self.publishes.insert(attempt, (event.clone(), mark));
                self.tell(step, Input::Publish { request: RequestId(attempt.0), event });
            }
            Ask::Cancel { attempt, .. } => {
                self.publishes.remove(&attempt);
                self.unsubscribe(step, attempt);
            }
            other => unreachable!("the mesh's route does not offer {other:?}"),
        }
    }

    pub(super) fn on_action(&mut self, step: &mut Step<'_>, action: mesh::Action) {
        use mesh::Action as A;
        let Some(action) = self.catch_up.on_action(step, &mut self.mesh, action) else { return };
        match action {
            A::Admit { request, event: Payload::Verified(event), .. } if !self.embedder_judges => {
                self.admit(step, Candidate::Verdict(request), event);
            }
            A::Answer { event, .. } => note_carried(step, &event, Mark::MESH),
            A::Deliver { event, .. } => {
                note_carried(step, &event, Mark::MESH);
                step.router().hear(MESH, event, Arrival::Admitted);
            }
            A::Published { request, result } => {
                self.on_published(step, AttemptId(request.0), result)
            }
            A::Subscribed { request, result } => self.on_subscribed(step, request, result),
            A::CaughtUp { request } if self.queries.contains(AttemptId(request.0)) => {
                let has_all_offered = self.hears_all && step.mesh_index().is_whole_from(0);
                let outcome = match self.envelope_links.is_empty() || has_all_offered {
                    true => FetchOutcome::Complete,
                    false => FetchOutcome::CutShort,
                };
                self.end_query(step, AttemptId(request.0), outcome);
            }
            A::CaughtUp { .. } | A::Ready => {}
            for_the_driver => {
                self.take_note(step, &for_the_driver);
                step.emit(Action::Mesh(for_the_driver));
            }
        }
    }

    fn take_note(&mut self, step: &mut Step<'_>, news: &mesh::Action) {
        use mesh::Action as A;
        match (news, &mut self.sharing) {
            (A::Gap { cause, .. }, _) if is_inbound(*cause) => self.note_loss(step),
            // A query that is refused never catches up, and so ends on its window.
            (A::Refused { request, .. }, _) => {
                let is_affected =
                    |attempt: &&AttemptId| request.is_none_or(|id| self.serves(id, **attempt));
                for &attempt in self.live.keys().filter(is_affected) {
                    step.answer(Answer::Lagged { attempt });
                }
            }
            (A::PeerSubscribed { peer, subscription, filters, result: Ok(()) }, Some(sharing)) => {
                sharing.look_up(
                    step,
                    &mut self.mesh,
                    (*peer, subscription.clone()),
                    filters.clone(),
                );
            }
            (&A::Coverage { request, is_covered }, _) => {
                let is_open = |id: RequestId| {
                    let attempt = AttemptId(id.0);
                    id == SHARED
                        || self.live.contains_key(&attempt)
                        || self.queries.contains(attempt)
                };
                let is_served =
                    |live: &AttemptId| request.map_or(self.hears_all, |id| self.serves(id, *live));
                let served = Vec::from_iter(self.live.keys().copied().filter(is_served));
                if request.is_none_or(is_open) {
                    let cache_ttl = self.mesh.config().cache_ttl;
                    self.coverage.set(step, (request, is_covered), served.into_iter(), cache_ttl);
                }
            }
            (A::Disconnect { link, .. }, _) => self.on_link_down(step, *link),
            _ => {}
        }
    }

    /// Whether a request of the mesh's is the one that a live attempt gets its events by.
    fn serves(&self, request: RequestId, attempt: AttemptId) -> bool {
        if request == SHARED { self.overflow.serves(attempt) } else { request.0 == attempt.0 }
    }

    fn on_subscribed(
        &mut self,
        step: &mut Step<'_>,
        request: RequestId,
        result: Result<(), SubscribeError>,
    ) {
        let attempt = AttemptId(request.0);
        let is_live = self.live.contains_key(&attempt);
        match result {
            Ok(()) if request == SHARED => self.on_overflow_changed(step),
            Err(_) if request == SHARED => self.overflow.on_refused(step.now.monotonic),
            Ok(()) if is_live => self.confirm(step, attempt),
            Ok(()) => self.start_query(step),
            Err(SubscribeError::TooManySubscriptions) if is_live => {
                self.join_overflow(step, attempt)
            }
            Err(error) if is_live => {
                self.live.remove(&attempt);
                step.answer(Answer::Failed { attempt, reason: Excerpt::new(error) });
            }
            Err(SubscribeError::TooManySubscriptions)
                if self.queries.has_others_running(attempt) =>
            {
                self.queries.put_back(attempt);
            }
            Err(_) => self.end_query(step, attempt, FetchOutcome::CutShort),
        }
    }

    fn join_overflow(&mut self, step: &mut Step<'_>, attempt: AttemptId) {
        self.overflow.join(step.now, attempt, self.live[&attempt].clone());
        self.change_overflow(step);
    }

    fn change_overflow(&mut self, step: &mut Step<'_>) {
        match self.overflow.take_change(step.now, self.mesh.config().cache_ttl) {
            Some(Change::Subscribe(cover, since)) => {
                let live = cover.iter().map(|filter| filter.clone().limit(0));
                let filters = live.chain(from_date(&cover, since)).collect();
                self.tell(step, Input::Subscribe { request: SHARED, filters });
            }
            Some(Change::Keep) => {
                let is_covered = self.coverage.is_covered(Some(SHARED));
                for attempt in self.overflow.on_changed() {
                    self.confirm(step, attempt);
                    if !is_covered {
                        coverage::suspend(step, attempt);
                    }
                }
            }
            Some(Change::Cancel) => {
                self.tell(step, Input::Cancel { request: SHARED });
                self.coverage.forget(SHARED);
            }
            None => {}
        }
    }

    /// If the new subscription is not covered either, the mesh says so next.
    fn on_overflow_changed(&mut self, step: &mut Step<'_>) {
        if !self.coverage.is_covered(Some(SHARED)) {
            let served = self.live.keys().copied().filter(|live| self.overflow.serves(*live));
            self.coverage.set(step, (Some(SHARED), true), served, self.mesh.config().cache_ttl);
        }
        self.carriers.on_change(step.now.monotonic);
        for attempt in self.overflow.on_changed() {
            self.confirm(step, attempt);
        }
    }

    /// Asks the query whose turn it is. If the mesh takes it, the next one follows.
    fn start_query(&mut self, step: &mut Step<'_>) {
        // The room that running queries leave goes to the subscriptions first.
        if self.overflow.is_blocked() && self.queries.has_running() {
            return;
        }
        if let Some((attempt, filters)) = self.queries.start_next(step.now.monotonic, self.window) {
            self.tell(step, Input::Query { request: RequestId(attempt.0), filters });
        }
    }

    fn note_loss(&mut self, step: &Step<'_>) {
        self.gaps += 1;
        self.lag_due.get_or_insert(step.now.monotonic + self.window);
    }

    fn on_link_down(&mut self, step: &mut Step<'_>, link: LinkId) {
        self.envelope_links.remove(&link);
        self.overflow.on_link_down(step.now.unix);
        self.carriers.on_link_down(step.now.monotonic, link);
        if let Some(sharing) = &mut self.sharing {
            sharing.on_link_down(step, &self.mesh, link);
        }
        self.note_links(step);
    }

    /// A node that is meant to have peers serves no subscription without one. With lanes, their
    /// coverage says so.
    fn note_links(&mut self, step: &mut Step<'_>) {
        let is_alone = step.config.expects_peers
            && !self.coverage.has_plan
            && self.mesh.retained_state().links == 0;
        if is_alone != core::mem::replace(&mut self.is_alone, is_alone) {
            let served = self.live.keys().filter(|live| !self.overflow.is_pending(**live));
            for &attempt in served {
                self.confirm(step, attempt);
            }
        }
    }

    /// An envelope peer offers all that it has, and lanes have a coverage of their own.
    fn is_carried(&self, filters: &[Filter]) -> bool {
        self.coverage.has_plan
            || !self.envelope_links.is_empty()
            || self.carriers.carry(&self.mesh, filters)
    }

    fn review_carriers(&mut self, step: &mut Step<'_>) {
        let Some(may_suspend) = self.carriers.take_review(step.now.monotonic) else { return };
        for (&attempt, filters) in
            self.live.iter().filter(|(it, _)| !self.overflow.is_pending(**it))
        {
            if self.is_carried(filters) {
                if self.carriers.uncarried.remove(&attempt) {
                    step.answer(Answer::Lagged { attempt });
                    self.confirm(step, attempt);
                }
            } else if may_suspend && self.carriers.uncarried.insert(attempt) {
                coverage::suspend(step, attempt);
            }
        }
    }

    fn confirm(&self, step: &mut Step<'_>, attempt: AttemptId) {
        step.answer(Answer::Subscribed { attempt });
        if self.carriers.uncarried.contains(&attempt) {
            coverage::suspend(step, attempt);
        } else if self.is_alone {
            step.answer(Answer::Suspended {
                attempt,
                reason: Excerpt::new("no peer is connected"),
            });
        }
    }

    fn tell(&mut self, step: &Step<'_>, input: Input) {
        self.mesh.tell(step.now, input);
    }

    fn admit(&mut self, step: &mut Step<'_>, candidate: Candidate, event: VerifiedEvent) {
        step.router().rule_on(self.tickets.open(candidate), MESH, event);
    }

    fn on_published(
        &mut self,
        step: &mut Step<'_>,
        attempt: AttemptId,
        result: Result<(), PublishError>,
    ) {
        let Some((event, mark)) = self.publishes.remove(&attempt) else { return };
        let outcome = match result {
            Ok(()) => {
                note_carried(step, &event, mark);
                PublishOutcome::Accepted
            }
            Err(error) => PublishOutcome::Refused(Excerpt::new(format_args!("invalid: {error}"))),
        };
        step.answer(Answer::Published { attempt, outcome });
    }

    /// Ends a query, a live subscription or a publish that waits, and returns it if it was a query.
    fn unsubscribe(&mut self, step: &mut Step<'_>, attempt: AttemptId) -> Option<OpenQuery> {
        self.tell(step, Input::Cancel { request: RequestId(attempt.0) });
        self.live.remove(&attempt);
        self.carriers.uncarried.remove(&attempt);
        self.coverage.forget(RequestId(attempt.0));
        let query = self.queries.remove(attempt);
        self.overflow.leave(step.now.monotonic, attempt);
        self.change_overflow(step);
        self.start_query(step);
        query
    }

    fn end_query(&mut self, step: &mut Step<'_>, attempt: AttemptId, outcome: FetchOutcome) {
        let is_covered = self.coverage.is_covered(Some(RequestId(attempt.0)));
        if let Some(OpenQuery { filters, asked, audience, first_arrival, gaps, .. }) =
            self.unsubscribe(step, attempt)
        {
            let is_whole = is_covered
                && self.is_carried(&asked)
                && step.mesh_index().is_whole_from(first_arrival)
                && self.gaps == gaps;
            let outcome = if is_whole { outcome } else { FetchOutcome::CutShort };
            let answer = look_up(step, &filters, &audience);
            step.answer_fetch(attempt, answer, outcome);
        }
    }
}

fn note_carried(step: &mut Step<'_>, event: &VerifiedEvent, mark: Mark) {
    let now = step.now.unix;
    step.mesh_index().insert(now, event, mark);
}

fn look_up(step: &mut Step<'_>, filters: &[Filter], audience: &Audience) -> store::Answer {
    let now = step.now.unix;
    step.mesh_index().events().query_for(now, filters, None, audience)
}

/// The part of live filters that a peer's cache or store can be searched for.
fn from_date(filters: &[Filter], date: Timestamp) -> Vec<Filter> {
    let dated = |filter: &Filter| {
        let names_wraps = filter.kinds.as_ref().is_some_and(|it| it.contains(&Kind::GiftWrap));
        let start = if names_wraps { date - WRAP_BACKDATING } else { date };
        Filter { limit: None, since: filter.since.max(Some(start)), ..filter.clone() }
    };
    filters.iter().map(dated).collect()
}

fn is_inbound(cause: GapCause) -> bool {
    use GapCause::{Absence, NoVerdict, OfferExpired, OfferLost, OfferOverflow, TooLargeToFetch};
    matches!(
        cause,
        TooLargeToFetch | OfferOverflow | OfferExpired | OfferLost | NoVerdict | Absence
    )
}
