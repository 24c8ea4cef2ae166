//! The server: it finds the session that an input is for, and fans live events out.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::net::IpAddr;

use nostr::event::EventId;

use super::accounts::Accounts;
use super::api::{Action, DisconnectReason, Input, RetainedState, Totals};
use super::auth::Auth;
use super::config::Config;
use super::connection::Connection;
use super::liveness::Liveness;
use super::memory::{Memory, PATIENCE, RECHECK, Waiter};
use super::session::Session;
use super::step::{Step, Timer, Token, Tokens};
use crate::bounded::{QueueMap, Timers};
use crate::error::ConfigError;
use crate::event::{VerificationCache, VerifiedEvent};
use crate::filter::{Probe, SubscriptionStore};
use crate::id::{LinkId, PeerId, RequestId};
use crate::machine::Machine;
use crate::scope::subscriber_of;
use crate::seed::{Salt, Seed};
use crate::time::{Clock, Instant, Now, earliest};

/// Several sources of one subscription may each find the same event, at about the same time.
const MAX_REMEMBERED_HITS: usize = 4_096;
/// Many clients pass on the same popular event at about the same time.
const MAX_SIGNATURES: usize = 1_024;

/// Serves Nostr clients on behalf of an owner that holds the events. See the [module](super).
#[derive(Clone, Debug)]
pub struct Server {
    config: Config,
    clock: Clock,
    clients: Clients,
    tokens: Tokens,
    timers: Timers<Timer>,
    memory: Memory,
    accounts: Accounts,
    totals: Totals,
    signatures: VerificationCache,
    salt: Salt,
}

#[derive(Clone, Debug)]
struct Clients {
    sessions: BTreeMap<LinkId, Session>,
    liveness: Liveness,
    index: SubscriptionStore,
    latest_events: QueueMap<EventId, ()>,
    latest_hits: QueueMap<(RequestId, EventId), ()>,
}

impl Server {
    /// A server with no clients.
    ///
    /// # Errors
    ///
    /// If a setting is out of range. The error names the field.
    pub fn new(config: Config, seed: Seed) -> Result<Self, ConfigError> {
        config.validate()?;
        let clients = Clients {
            sessions: BTreeMap::new(),
            liveness: Liveness::default(),
            index: SubscriptionStore::new(config.max_clients, config.subscription_limits(), seed)?,
            latest_events: QueueMap::new(seed.salt("latest events")),
            latest_hits: QueueMap::new(seed.salt("latest hits")),
        };
        let (clock, tokens, timers, memory, totals) = Default::default();
        let (accounts, salt) = (Accounts::new(seed.salt("accounts")), seed.salt("overlap"));
        let signatures =
            VerificationCache::new(config.max_remembered_events.min(MAX_SIGNATURES), seed);
        Ok(Self {
            config,
            clock,
            clients,
            tokens,
            timers,
            memory,
            accounts,
            totals,
            signatures,
            salt,
        })
    }

    /// What it has done since its start.
    pub fn totals(&self) -> Totals {
        self.totals
    }

    /// Whether a client's rate allows it this many more events. A driver that verifies them ahead does so
    /// only then, or a flood that is refused unread would cost it their checks.
    pub fn would_check(&self, link: LinkId, events: usize) -> bool {
        self.clients.sessions.get(&link).is_some_and(|session| {
            let mut requests = self.accounts[session.account()].requests;
            requests.try_spend(self.clock.latest(), self.config.request_rate, events)
        })
    }

    /// The limits in force.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The size of every table. It visits every subscription.
    pub fn retained_state(&self) -> RetainedState {
        let Clients { sessions, index, latest_events, latest_hits, .. } = &self.clients;
        let mut state = RetainedState {
            clients: sessions.len(),
            addresses: self.accounts.addresses(),
            subscriptions: index.stats().subscriptions,
            filters: index.stats().filters,
            remembered_events: latest_events.len() + latest_hits.len(),
            memory_bytes: self.memory.used(),
            timers: self.timers.len(),
            ..RetainedState::default()
        };
        for session in sessions.values() {
            session.count(&mut state);
        }
        state
    }

    /// Panics if a cached count is wrong or a cap is exceeded.
    #[doc(hidden)]
    pub fn check_invariants(&self) {
        let (config, state) = (&self.config, self.retained_state());
        let (mut subscriptions, mut timers) = (0, self.memory.timer.iter().count());
        let (mut held, mut reserved) = (0, 0);
        for session in self.clients.sessions.values() {
            let counts = session.check_invariants(config);
            subscriptions += counts.0;
            timers += counts.1;
            held += session.memory().0;
            reserved += session.memory().1;
        }
        assert_eq!((subscriptions, timers), (state.subscriptions, state.timers));
        let others = state.syncs + state.counts + state.pending_publishes;
        assert_eq!(self.tokens.len(), subscriptions + others);
        assert_eq!((held, reserved), (self.memory.held, self.memory.reserved));
        assert!(state.memory_bytes <= config.countable_bytes());
        assert!(state.clients > 0 || state.memory_bytes == 0);
        assert!(state.clients <= config.max_clients);
        assert_eq!(state.clients, self.accounts.connections());
        assert!(self.clients.latest_events.len() <= config.max_remembered_events);
        assert!(self.clients.latest_hits.len() <= MAX_REMEMBERED_HITS);
    }
}

impl Machine for Server {
    type Input = Input;
    type Action = Action;

    fn handle_input_into(&mut self, now: Now, input: Input, out: &mut Vec<Action>) {
        let Self {
            config,
            clock,
            clients,
            tokens,
            timers,
            memory,
            accounts,
            totals,
            signatures,
            salt,
        } = self;
        let (now, salt, sent_bytes, too_slow) = (clock.advance(now), *salt, 0, Vec::new());
        let step = &mut Step {
            now,
            config,
            salt,
            tokens,
            timers,
            memory,
            accounts,
            totals,
            signatures,
            sent_bytes,
            out,
            too_slow,
        };
        clients.handle(step, input);
        clients.keep_to_budget(step);
        step.totals.sent_bytes += step.sent_bytes as u64;
    }

    fn next_deadline(&self) -> Option<Instant> {
        earliest([self.timers.next(), self.clients.liveness.next_deadline()])
    }
}

impl Clients {
    /// Gives up, with `None`, on input for a link or a token that is gone.
    fn handle(&mut self, step: &mut Step<'_>, input: Input) -> Option<()> {
        match input {
            Input::Tick => {
                while let Some(timer) = step.timers.pop_due(step.now.monotonic) {
                    self.on_timer(step, timer);
                }
                for (link, reason) in self.liveness.tick(step.now.monotonic, step.out) {
                    self.disconnect(step, link, reason);
                }
            }
            Input::LinkUp { link } => self.admit(step, link, None),
            Input::Accepted { link, address } => self.admit(step, link, Some(address)),
            Input::Expel { addresses } => self.expel(step, addresses),
            Input::Arriving { link, read, held } => {
                for (link, reason) in
                    self.liveness.on_arriving(step.now.monotonic, link, (read, held))
                {
                    self.disconnect(step, link, reason);
                }
            }
            Input::Received { link, message } => {
                step.totals.received_bytes += message.len() as u64;
                self.liveness.on_heard(step.now.monotonic, link);
                self.change(step, link, |it, step, index| it.receive(step, index, &message));
            }
            Input::Verified { event } => step.signatures.expect(event),
            Input::Congested { link } => {
                self.change(step, link, |it, step, _| it.on_congested(step))
            }
            Input::Drained { link } => self.change(step, link, |it, step, _| it.on_drained(step)),
            Input::LinkDown { link } => self.remove(link)?.end(step, &mut self.index),
            Input::Live { event, found_for: None } => self.fan_out(step, &event),
            Input::Live { event, found_for: Some(request) } => {
                self.on_hit(step, request, &event)?
            }
            Input::Stored { request, .. }
            | Input::End { request, .. }
            | Input::Verdict { request, .. }
            | Input::Notice { request, .. }
            | Input::Listed { request, .. }
            | Input::Counted { request, .. }
            | Input::Charge { request, .. }
            | Input::Gathered { request, .. }
            | Input::Working { request }
            | Input::Worked { request } => {
                let (link, token) = step.tokens.get(request)?;
                self.change(step, link, |it, step, index| it.on_reply(step, index, token, input));
            }
        }
        Some(())
    }

    /// Changes a session, if it is there, and charges it for what it then holds.
    fn change(
        &mut self,
        step: &mut Step<'_>,
        link: LinkId,
        change: impl FnOnce(&mut Session, &mut Step<'_>, &mut SubscriptionStore),
    ) {
        if let Some(session) = self.sessions.get_mut(&link) {
            change(session, step, &mut self.index);
            session.charge(step);
        }
    }

    fn remove(&mut self, link: LinkId) -> Option<Session> {
        self.liveness.remove(link);
        self.sessions.remove(&link)
    }

    fn disconnect(&mut self, step: &mut Step<'_>, link: LinkId, reason: DisconnectReason) {
        if let Some(session) = self.remove(link) {
            turn_away(step, link, reason);
            session.end(step, &mut self.index);
        }
    }

    /// Closes the clients that hold too much, and starts the requests for which there is room now.
    fn keep_to_budget(&mut self, step: &mut Step<'_>) {
        let (now, config) = (step.now.monotonic, step.config);
        let recheck_at = loop {
            if let Some(link) = step.too_slow.pop() {
                self.disconnect(step, link, DisconnectReason::TooSlow);
                continue;
            } else if step.memory.used() > config.countable_bytes() {
                self.shed(step, self.heaviest().expect("somebody holds it"));
                continue;
            }
            let Some(&Waiter { link, since, .. }) = step.memory.line.first() else { break None };
            let need = self.sessions[&link].need();
            if step.memory.has_room(config, need) {
                step.memory.line.pop_first();
                self.change(step, link, |it, step, _| it.on_room(step));
            } else if step.memory.is_busy(config, need) {
                break None;
            } else if step.memory.timer.is_some() {
                // Finding the heaviest visits every client, so it is not done for every input.
                break step.memory.timer;
            } else if let Some(heaviest) = self.heaviest()
                && (self.sessions[&heaviest].is_stuck(now) || now.duration_since(since) >= PATIENCE)
            {
                self.shed(step, heaviest);
            } else {
                break Some((now + RECHECK).kept_after(now));
            }
        };
        step.timers.reset(&mut step.memory.timer, recheck_at, Timer::Memory);
    }

    /// The heaviest connection of the heaviest address. Of equals it is the latest, so that earlier ones
    /// get to finish.
    fn heaviest(&self) -> Option<LinkId> {
        let mut totals = BTreeMap::<_, usize>::new();
        for session in self.sessions.values() {
            *totals.entry(session.account()).or_default() += session.weight();
        }
        let weights = |(_, it): &(_, &Session)| (totals[&it.account()], it.weight());
        self.sessions.iter().max_by_key(weights).map(|(link, _)| *link)
    }

    fn shed(&mut self, step: &mut Step<'_>, link: LinkId) {
        let mut has_given_way = false;
        self.change(step, link, |it, step, _| has_given_way = it.give_up_syncs(step));
        if !has_given_way {
            self.disconnect(step, link, DisconnectReason::Heaviest);
        }
    }

    fn admit(&mut self, step: &mut Step<'_>, link: LinkId, address: Option<IpAddr>) {
        if self.sessions.contains_key(&link) {
            return;
        } else if self.sessions.len() >= step.config.max_clients {
            return turn_away(step, link, DisconnectReason::TooManyClients);
        }
        let Some(account) = step.accounts.join(address, step.config.max_clients_per_address) else {
            return turn_away(step, link, DisconnectReason::TooManyFromAddress);
        };
        step.totals.connections += 1;
        self.liveness.insert(step.now.monotonic, link);
        let auth = Auth::new(step, step.totals.connections);
        self.sessions.insert(link, Session::new(Connection::new(link, address, account, auth)));
    }

    fn expel(&mut self, step: &mut Step<'_>, addresses: Vec<IpAddr>) {
        let blocked = BTreeSet::from_iter(addresses.into_iter().map(subscriber_of));
        let mut links = Vec::new();
        for (link, session) in &self.sessions {
            if session.address().is_some_and(|address| blocked.contains(&subscriber_of(address))) {
                links.push(*link);
            }
        }
        for link in links {
            self.disconnect(step, link, DisconnectReason::Blocked);
        }
    }

    fn on_timer(&mut self, step: &mut Step<'_>, timer: Timer) -> Option<()> {
        match timer {
            Timer::SendQueue(link) => {
                self.change(step, link, |it, step, _| it.on_send_queue_timer(step))
            }
            Timer::Turn(link) => self.change(step, link, |it, step, _| it.on_turn_timer(step)),
            Timer::Request(request) => {
                let (link, token) = step.tokens.get(request)?;
                self.change(step, link, |it, step, index| {
                    it.on_request_timer(step, index, request, token);
                });
            }
            Timer::Memory => step.memory.timer = None,
        }
        Some(())
    }

    fn on_hit(
        &mut self,
        step: &mut Step<'_>,
        request: RequestId,
        event: &VerifiedEvent,
    ) -> Option<()> {
        let (link, Token::Subscription(id)) = step.tokens.get(request)? else { return None };
        let (filters, probe) = (self.index.get(PeerId(link.0), id.as_str())?, Probe::new(event));
        if !probe.is_hit(filters)
            || !step.may_serve(event)
            || self.latest_hits.contains(&(request, event.id()))
        {
            return None;
        }
        self.latest_hits.push_within(MAX_REMEMBERED_HITS, (request, event.id()), ());
        self.change(step, link, |session, step, index| {
            if !session.on_live(step, &id, event, step.fingerprint(event)) {
                session.overrun(step, index, id);
            }
        });
        Some(())
    }

    fn fan_out(&mut self, step: &mut Step<'_>, event: &VerifiedEvent) {
        if !step.may_serve(event) || self.latest_events.contains(&event.id()) {
            return;
        }
        self.latest_events.push_within(step.config.max_remembered_events, event.id(), ());

        let fingerprint = step.fingerprint(event);
        let mut overrun = Vec::new();
        for (peer, id) in self.index.matches(event) {
            let link = LinkId(peer.0);
            let Some(session) = self.sessions.get_mut(&link) else { continue };
            if !session.on_live(step, id, event, fingerprint) {
                overrun.push((link, id.clone()));
            }
        }
        for (link, id) in overrun {
            self.change(step, link, |session, step, index| session.overrun(step, index, id));
        }
    }
}

fn turn_away(step: &mut Step<'_>, link: LinkId, reason: DisconnectReason) {
    step.totals.disconnections += 1;
    step.out.push(Action::Disconnect { link, reason });
}
