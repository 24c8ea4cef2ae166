//! Fetching from peers' stores what our local indexes lack.
//!
//! One peer has the turn at a time, so that no event is fetched twice. One request is out at a time,
//! and the next waits until the last answer is stored, so live traffic is never more than one answer
//! behind.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;
use core::time::Duration;

use nostr::event::EventId;
use nostr::filter::Filter;

use super::round::Round;
use super::talk::{rest_after, say};
use crate::bounded::Timers;
use crate::event::VerifiedEvent;
use crate::filter::{Audience, CompiledFilter, Mark, Probe};
use crate::id::{PeerId, RequestId};
use crate::machine::Nested;
use crate::mesh::Mesh;
use crate::provider::Config;
use crate::provider::config::MESH;
use crate::provider::requests::Requests;
use crate::provider::step::Step;
use crate::relay::may_forward;
use crate::router::{self, Inadmissible, Listing, PublishOutcome, SourceKind, Ticket};
use crate::sync::Set;
use crate::time::{Instant, earliest};
use crate::wire::catch_up::{self, Dates, MAX_FETCHED, MAX_ITEMS, MAX_PAYLOAD_BYTES, Reply};

/// A peer that has not answered our greeting by then does not share.
const GREETING_TIMEOUT: Duration = Duration::from_secs(5);
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a peer that has not replied is left alone. It doubles each time.
const FIRST_RETRY: Duration = Duration::from_secs(5);
const MAX_DOUBLINGS: u32 = 7;
/// After this long, a peer gives way to those that wait.
const TURN: Duration = Duration::from_secs(30);
/// Lets a new link replay its cache first, and lets several peers' news share one round.
const START_DELAY: Duration = Duration::from_millis(250);
/// The wait before each request while the mesh has a backlog of offers.
const GIVE_WAY: Duration = Duration::from_millis(250);

#[derive(Clone, Debug)]
pub(super) struct Asker {
    span: Duration,
    /// Our side of a comparison shows its IDs, so it has only what peers may have.
    for_peers: Audience,
    /// The connected peers.
    links: BTreeMap<PeerId, Link>,
    greetings: Timers<PeerId>,
    retries: Timers<PeerId>,
    /// Those with a round to start or to go on with, but for the one that has the turn.
    queue: VecDeque<PeerId>,
    turn: Option<Turn>,
    not_before: Instant,
    /// The number of our latest request.
    number: u64,
    /// A listing at the router, or events at the intake.
    requests: Requests<()>,
    /// The indexes outlive the process, and no peer has yet settled what they missed meanwhile.
    was_away: bool,
    outcomes: Vec<Outcome>,
}

#[derive(Clone, Debug, Default)]
struct Link {
    greeting_due: Option<Instant>,
    /// How often it has not replied, and when it is asked again.
    stalls: u32,
    retry_at: Option<Instant>,
    /// Until its first round has ended. What it offers meanwhile may come from its store.
    is_new: bool,
    /// Whether there is a sign that the peer has had events that we have missed.
    is_suspect: bool,
    /// What the peer has told of since its round began.
    news: Option<Dates>,
    round: Option<Round>,
    gained: Option<Dates>,
}

#[derive(Clone, Debug)]
struct Turn {
    peer: PeerId,
    ends_at: Instant,
    stage: Stage,
    /// The slice in hand: what we hold of it, the next query, and what the last answer showed missing.
    ours: Option<Set>,
    query: Option<Vec<u8>>,
    missing: Vec<EventId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// The next step is ours, once the requests are done.
    Ready,
    Comparing {
        until: Instant,
    },
    Fetching {
        until: Instant,
    },
}

/// What has come of catching up from one peer.
#[derive(Clone, Copy, Debug)]
pub(super) enum Outcome {
    /// We hold events of these dates that have not spread through the mesh.
    Gained(PeerId, Dates),
    /// Events may be missing from the time in which subscriptions here were open.
    Missed(PeerId),
    /// Events may be missing from before this node started.
    MissedWhileAway(PeerId),
}

/// Links, and their peers' news.
impl Asker {
    pub(super) fn new(config: &Config) -> Self {
        let indexes = config.router.routes.iter().filter(|r| r.kind == SourceKind::LocalIndex);
        Self {
            span: config.catch_up,
            for_peers: config.privacy().for_peers(),
            links: BTreeMap::new(),
            greetings: Timers::default(),
            retries: Timers::default(),
            queue: VecDeque::new(),
            turn: None,
            not_before: Instant::ZERO,
            number: 0,
            requests: Requests::new(router::Asker::CatchUp),
            was_away: indexes.count() > usize::from(config.store.is_some())
                && config.keeps_carried()
                && config.mesh.as_ref().is_some_and(|mesh| !mesh.filters.is_empty()),
            outcomes: Vec::new(),
        }
    }

    pub(super) fn tickets(&self) -> impl Iterator<Item = Ticket> {
        self.requests.tickets()
    }

    pub(super) fn take_outcomes(&mut self) -> Vec<Outcome> {
        core::mem::take(&mut self.outcomes)
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        let next_step = match self.turn.as_ref().map(|turn| turn.stage) {
            Some(Stage::Comparing { until } | Stage::Fetching { until }) => Some(until),
            _ if self.requests.len() > 0 => None,
            Some(Stage::Ready) => Some(self.not_before),
            None => (!self.queue.is_empty()).then_some(self.not_before),
        };
        earliest([next_step, self.greetings.next(), self.retries.next()])
    }

    pub(super) fn on_link_up(&mut self, now: Instant, peer: PeerId) {
        let link = self.links.entry(peer).or_default();
        link.is_new = true;
        self.greetings.reset(&mut link.greeting_due, Some(now + GREETING_TIMEOUT), peer);
    }

    pub(super) fn greet(&self, step: &mut Step<'_>, mesh: &mut Nested<Mesh>, peer: PeerId) {
        say(step.now, mesh, peer, catch_up::hello(mesh.config().max_event_bytes));
    }

    pub(super) fn on_link_down(&mut self, step: &mut Step<'_>, peer: PeerId) {
        if self.links.contains_key(&peer) {
            self.give_up(step, peer);
            let retry_at = self.links.remove(&peer).and_then(|link| link.retry_at);
            if let Some(at) = retry_at {
                self.retries.cancel(at, peer);
            }
        }
    }

    /// Takes the mesh's word that we may have missed events, and returns whether a round may yet
    /// supply them.
    pub(super) fn on_absence(&mut self, peer: PeerId) -> bool {
        let link = self.links.get_mut(&peer).filter(|link| link.is_new);
        link.map(|link| link.is_suspect = true).is_some()
    }

    pub(super) fn on_delivered(&mut self, peer: PeerId, event: &VerifiedEvent) {
        if let Some(link) = self.links.get_mut(&peer).filter(|link| link.is_new) {
            Dates::of(event).add_to(&mut link.gained);
        }
    }

    pub(super) fn on_have(&mut self, now: Instant, peer: PeerId, dates: Dates) {
        let Some(link) = self.links.get_mut(&peer) else { return };
        self.greetings.reset(&mut link.greeting_due, None, peer);
        let is_waiting = link.news.is_some() || link.round.is_some();
        dates.add_to(&mut link.news);
        if !is_waiting {
            self.enqueue(now, peer);
        }
    }

    fn enqueue(&mut self, now: Instant, peer: PeerId) {
        if self.turn.is_none() && self.queue.is_empty() {
            self.not_before = now + START_DELAY;
        }
        self.queue.push_back(peer);
    }

    /// The peer will not supply what it may have. That is a gap only if there is a sign of one.
    fn give_up(&mut self, step: &mut Step<'_>, peer: PeerId) {
        if self.turn.take_if(|turn| turn.peer == peer).is_some() {
            for ticket in Vec::from_iter(self.requests.tickets()) {
                self.requests.cancel(step, ticket.request);
            }
        }
        self.queue.retain(|other| *other != peer);
        let link = self.links.get_mut(&peer).expect("the peer is connected");
        self.greetings.reset(&mut link.greeting_due, None, peer);
        link.is_suspect |= link.round.as_ref().is_some_and(|r| r.has_differed || !r.is_whole());
        link.news = None;
        self.conclude(peer, false);
    }

    fn conclude(&mut self, peer: PeerId, is_whole: bool) {
        let link = self.links.get_mut(&peer).expect("the peer is connected");
        let (was_suspect, was_new) = (link.is_suspect, link.is_new);
        (link.round, link.is_suspect, link.is_new) = (None, false, false);
        self.outcomes.extend(link.gained.take().map(|dates| Outcome::Gained(peer, dates)));
        let was_away = was_new && core::mem::take(&mut self.was_away);
        if !is_whole && was_suspect {
            self.outcomes.push(Outcome::Missed(peer));
        } else if !is_whole && was_away {
            self.outcomes.push(Outcome::MissedWhileAway(peer));
        }
    }

    pub(super) fn check_invariants(&self, links: usize) {
        let busy = self.links.values().filter(|l| l.news.is_some() || l.round.is_some());
        assert_eq!(busy.count(), self.queue.len() + usize::from(self.turn.is_some()));
        assert!(self.links.len() == links && self.greetings.len() <= links);
        assert!(self.requests.len() <= if self.turn.is_some() { MAX_FETCHED } else { 0 });
    }
}

/// One peer's turn.
impl Asker {
    /// Does whatever is due. `wants` gives the filters of all that this node subscribes to.
    pub(super) fn advance(
        &mut self,
        step: &mut Step<'_>,
        mesh: &mut Nested<Mesh>,
        wants: impl Fn(&Mesh) -> Vec<Filter>,
    ) {
        let now = step.now.monotonic;
        while let Some(peer) = self.greetings.pop_due(now) {
            self.links.entry(peer).and_modify(|link| link.greeting_due = None);
            self.give_up(step, peer);
        }
        while let Some(peer) = self.retries.pop_due(now) {
            self.links.entry(peer).and_modify(|link| link.retry_at = None);
            let (since, until) = (step.now.unix - self.span, step.now.unix + self.span);
            self.on_have(now, peer, Dates { since, until });
        }
        while self.next_deadline().is_some_and(|due| due <= now) {
            match &self.turn {
                None => self.start_turn(step, &wants(mesh)),
                Some(Turn { stage: Stage::Ready, .. }) => self.take_step(step, mesh),
                Some(Turn { peer, .. }) => self.on_stalled(step, *peer),
            }
        }
    }

    /// The peer may only be slow, or the link, so it is asked again later.
    fn on_stalled(&mut self, step: &mut Step<'_>, peer: PeerId) {
        self.give_up(step, peer);
        let link = self.links.get_mut(&peer).expect("the peer is connected");
        let delay = FIRST_RETRY.saturating_mul(1 << link.stalls.min(MAX_DOUBLINGS));
        link.stalls += 1;
        self.retries.reset(&mut link.retry_at, Some(step.now.monotonic + delay), peer);
    }

    fn start_turn(&mut self, step: &Step<'_>, wants: &[Filter]) {
        let peer = self.queue.pop_front().expect("there is a deadline only with a queue");
        let link = self.links.get_mut(&peer).expect("only a connected peer is queued");
        if link.round.is_none() {
            let news = link.news.take().expect("a peer is queued for a reason");
            let since = news.since.max(step.now.unix - self.span);
            let until = news.until.min(step.now.unix + self.span);
            let probes = link.is_suspect || link.is_new && self.was_away;
            link.round = Some(Round::new(wants, Dates { since, until }, probes));
        }
        let (ends_at, missing) = (step.now.monotonic + TURN, Vec::new());
        self.turn =
            Some(Turn { peer, ends_at, stage: Stage::Ready, ours: None, query: None, missing });
    }

    fn current(&mut self) -> Option<(&mut Turn, &mut Round)> {
        let turn = self.turn.as_mut()?;
        let round = self.links.get_mut(&turn.peer).and_then(|link| link.round.as_mut());
        Some((turn, round.expect("a turn is for a round")))
    }

    fn take_step(&mut self, step: &mut Step<'_>, mesh: &mut Nested<Mesh>) {
        self.number += 1;
        let (now, number, others_wait) = (step.now.monotonic, self.number, !self.queue.is_empty());
        let (turn, round) = self.current().expect("it is somebody's turn");
        let (peer, until) = (turn.peer, now + REPLY_TIMEOUT);
        let Some(slice) = round.slice() else { return self.end_round(now) };
        if others_wait && now >= turn.ends_at {
            // The slice starts afresh in its next turn, without what has been stored since.
            self.turn = None;
            self.queue.push_back(peer);
        } else if turn.ours.is_none() {
            // Events that only we hold must not push the probed ones out of our own listing.
            let limit = slice.is_probe.then_some(MAX_ITEMS);
            let listing = Listing::new(Filter { limit, ..slice.filter.clone() }, MAX_ITEMS);
            let listing = listing.with_audience(self.for_peers.clone());
            step.router().list(self.requests.open(()), listing);
        } else if !turn.missing.is_empty() {
            turn.stage = Stage::Fetching { until };
            say(step.now, mesh, peer, catch_up::fetch(number, turn.batch()));
        } else if let Some(query) = turn.query.take() {
            turn.stage = Stage::Comparing { until };
            say(step.now, mesh, peer, catch_up::compare(number, &slice.filter, &query));
        } else {
            turn.ours = None;
            round.finish_slice();
        }
    }

    fn end_round(&mut self, now: Instant) {
        let (turn, round) = self.current().expect("it is somebody's turn");
        let (peer, is_whole) = (turn.peer, round.is_whole());
        self.turn = None;
        let link = self.links.get_mut(&peer).expect("the peer is connected");
        // A flaw in the first round since the start is of the time before any subscription.
        let is_first = link.is_new && self.was_away;
        link.is_suspect |= !is_whole && !is_first;
        if link.news.is_some() {
            self.enqueue(now, peer);
        }
        self.conclude(peer, is_whole);
    }

    pub(super) fn on_reply(
        &mut self,
        step: &mut Step<'_>,
        mesh: &Mesh,
        (peer, number): (PeerId, u64),
        reply: Reply<'_>,
    ) {
        let turn = self.turn.as_mut().filter(|turn| turn.peer == peer && number == self.number);
        let Some(turn) = turn.filter(|turn| turn.stage != Stage::Ready) else { return };
        let has_backlog = mesh.retained_state().waiting_offers > mesh.config().max_wants_in_flight;
        self.not_before = step.now.monotonic + if has_backlog { GIVE_WAY } else { Duration::ZERO };
        let understood = match (core::mem::replace(&mut turn.stage, Stage::Ready), reply) {
            (Stage::Comparing { .. }, Reply::Compared(answer)) => self.on_compared(answer),
            (Stage::Fetching { .. }, Reply::Events { handled, is_whole, events }) => {
                let events = events.verify(mesh.config().max_event_bytes).ok();
                events.and_then(|events| self.on_events(step, mesh, handled, is_whole, events))
            }
            _ => None,
        };
        if understood.is_none() {
            self.give_up(step, peer);
        }
    }

    /// `None` if the answer makes no sense.
    fn on_compared(&mut self, answer: &[u8]) -> Option<()> {
        let (turn, round) = self.current()?;
        let items = turn.ours.as_ref()?.len();
        if answer.is_empty() {
            turn.ours = None;
            round.halve_slice();
        } else {
            let compared = turn.ours.as_ref()?.compare(answer, MAX_PAYLOAD_BYTES).ok()?;
            if round.slice()?.is_probe && !compared.only_theirs.is_empty() {
                round.note_flaw();
            } else {
                round.has_differed |= !compared.only_theirs.is_empty();
                (turn.missing, turn.query) = (compared.only_theirs, compared.next);
            }
        }
        self.not_before = self.not_before + rest_after(items);
        Some(())
    }

    /// `None` if they are not what was asked for.
    fn on_events(
        &mut self,
        step: &mut Step<'_>,
        mesh: &Mesh,
        handled: usize,
        is_whole: bool,
        events: Vec<VerifiedEvent>,
    ) -> Option<()> {
        let (turn, round) = self.current()?;
        let asked = turn.batch().get(..handled).filter(|ids| !ids.is_empty())?;
        let filter = CompiledFilter::new(&round.slice()?.filter);
        if !events.iter().all(|e| asked.contains(&e.id()) && Probe::new(e).matches(&filter)) {
            return None;
        }
        turn.missing.drain(..handled);
        if !is_whole {
            round.note_flaw();
        }
        let kinds = mesh.config().allowed_kinds.as_ref();
        for event in events.into_iter().filter(may_forward) {
            if kinds.is_none_or(|kinds| kinds.contains(&event.kind())) {
                step.router().offer(self.requests.open(()), Some(MESH), (event, Mark::MESH));
            }
        }
        Some(())
    }

    pub(super) fn on_taken(
        &mut self,
        ticket: RequestId,
        event: &VerifiedEvent,
        outcome: Result<Option<PublishOutcome>, Inadmissible>,
    ) {
        let (Some(_), Some((turn, round))) = (self.requests.remove(ticket), self.current()) else {
            return;
        };
        match outcome {
            Ok(Some(PublishOutcome::Accepted)) => {
                let peer = turn.peer;
                let link = self.links.get_mut(&peer).expect("the peer is connected");
                Dates::of(event).add_to(&mut link.gained);
            }
            Ok(None | Some(PublishOutcome::Duplicate | PublishOutcome::Refused(_))) => {}
            Ok(Some(_)) | Err(Inadmissible::Unchecked) => round.note_flaw(),
            // What is deleted, replaced or against policy is not wanted here, and so not missing.
            Err(_) => {}
        }
    }

    pub(super) fn on_listed(&mut self, step: &Step<'_>, id: RequestId, outcome: router::Action) {
        let (Some(_), Some((turn, round))) = (self.requests.remove(id), self.current()) else {
            return;
        };
        if let router::Action::ListDone { items, is_complete: true, .. } = outcome {
            let ours = turn.ours.insert(Set::from_iter(items));
            turn.query = Some(ours.open());
        } else {
            round.halve_slice();
            self.not_before = step.now.monotonic + rest_after(MAX_ITEMS);
        }
    }
}

impl Turn {
    fn batch(&self) -> &[EventId] {
        &self.missing[..self.missing.len().min(MAX_FETCHED)]
    }
}
