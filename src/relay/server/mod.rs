//! The serving end of NIP-01 links: one machine for all of a relay's clients.
//!
//! The server stores nothing. It asks its owner for stored events and for verdicts, and takes each
//! live event from it once. Bad input is answered with `NOTICE`, `OK` or `CLOSED` and costs the client
//! nothing else. Only a client that does not read is closed.
//!
//! ```
//! use nostr_sansio::relay::server::{Action, Config, Input, Server};
//! use nostr_sansio::wire::nip01::Hint;
//! use nostr_sansio::{LinkId, Machine, Now, Seed};
//! # let now = Now::new(Default::default(), Default::default());
//!
//! let mut server = Server::new(Config::default(), Seed::insecure(1))?;
//! let (link, message) = (LinkId(1), r#"["REQ","feed",{"kinds":[1]}]"#.into());
//! let mut inputs = vec![Input::Received { link, message }, Input::LinkUp { link }];
//! let mut socket = Vec::new();
//! while let Some(input) = inputs.pop() {
//!     for action in server.handle_input(now, input) {
//!         match action {
//!             Action::Query { request, .. } => {
//!                 inputs.push(Input::Stored { request, events: vec![], hint: Some(Hint::Finish) })
//!             }
//!             Action::Send { message, .. } => socket.push(message),
//!             _ => {}
//!         }
//!     }
//! }
//! assert_eq!(socket, [r#"["EOSE","feed",["finish"]]"#]);
//! # Ok::<(), nostr_sansio::ConfigError>(())
//! ```

mod answer;
mod api;
mod config;
mod outbox;
mod session;
mod subscription;

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use nostr::event::EventId;
use nostr::message::SubscriptionId;

pub use self::api::{Action, DisconnectReason, Input, RetainedState};
pub use self::config::{Config, Limitation};
use self::session::Session;
use self::subscription::Phase;
use super::may_forward;
use crate::bounded::{QueueMap, Timers};
use crate::error::ConfigError;
use crate::event::VerifiedEvent;
use crate::filter::SubscriptionStore;
use crate::id::{LinkId, RequestId};
use crate::machine::Machine;
use crate::seed::{Salt, Seed};
use crate::time::{Clock, Instant, Now};
use crate::wire::nip01::{Prefix, Reason};

/// Serves Nostr clients on behalf of an owner that holds the events. See the [module](self).
#[derive(Clone, Debug)]
pub struct Server {
    config: Config,
    clock: Clock,
    clients: Clients,
    tokens: Tokens,
    timers: Timers<Timer>,
    salt: Salt,
}

#[derive(Clone, Debug)]
struct Clients {
    sessions: BTreeMap<LinkId, Session>,
    /// A session's `PeerId` here is the number of its link.
    index: SubscriptionStore,
    latest_events: QueueMap<EventId, ()>,
}

/// What each token that the owner may still use stands for.
#[derive(Clone, Debug, Default)]
struct Tokens {
    open: BTreeMap<RequestId, Token>,
    issued: u64,
}

#[derive(Clone, Debug)]
enum Token {
    Subscription(LinkId, SubscriptionId),
    Publish(LinkId),
}

impl Tokens {
    fn issue(&mut self, token: Token) -> RequestId {
        self.issued += 1;
        self.open.insert(RequestId(self.issued), token);
        RequestId(self.issued)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Outbox(LinkId),
    Request(RequestId),
}

/// What a session can reach while one input is handled.
struct Step<'a> {
    now: Now,
    config: &'a Config,
    salt: Salt,
    tokens: &'a mut Tokens,
    timers: &'a mut Timers<Timer>,
    out: &'a mut Vec<Action>,
    /// Clients to close once the input has been handled.
    too_slow: Vec<LinkId>,
}

impl Step<'_> {
    fn retire(&mut self, request: RequestId, mut timer: Option<Instant>) {
        self.tokens.open.remove(&request);
        self.timers.reset(&mut timer, None, Timer::Request(request));
    }

    fn may_serve(&self, event: &VerifiedEvent) -> bool {
        may_forward(event) && !event.is_expired(self.now.unix)
    }

    /// A quarter of the size of an ID, and salted so that nobody can make two collide.
    fn fingerprint(&self, event: &VerifiedEvent) -> u64 {
        self.salt.mix(0, event.id().as_bytes())
    }
}

impl Server {
    /// The NIPs that the server itself implements, for `supported_nips` in a NIP-11 document.
    pub const SUPPORTED_NIPS: &[u16] = &[1, 40, 67, 70];

    /// A server with no clients.
    ///
    /// # Errors
    ///
    /// If a setting is out of range. The error names the field.
    pub fn new(config: Config, seed: Seed) -> Result<Self, ConfigError> {
        config.validate()?;
        let clients = Clients {
            sessions: BTreeMap::new(),
            index: SubscriptionStore::new(config.max_clients, config.subscription_limits(), seed)?,
            latest_events: QueueMap::new(seed.salt("latest events")),
        };
        let (clock, tokens, timers) = Default::default();
        Ok(Self { config, clock, clients, tokens, timers, salt: seed.salt("overlap") })
    }

    /// The limits in force.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The size of every table. It visits every subscription.
    pub fn retained_state(&self) -> RetainedState {
        let Clients { sessions, index, latest_events } = &self.clients;
        let subscriptions = sessions.values().flat_map(|session| session.subscriptions.values());
        let overlaps = subscriptions.map(|subscription| match &subscription.phase {
            Phase::Live { overlap } => overlap.len(),
            Phase::Querying { .. } => 0,
        });
        RetainedState {
            clients: sessions.len(),
            subscriptions: index.stats().subscriptions,
            filters: index.stats().filters,
            pending_publishes: sessions.values().map(|session| session.publishes.len()).sum(),
            backlog_bytes: sessions.values().map(|session| session.outbox.bytes()).sum(),
            held_bytes: sessions.values().map(|session| session.held_bytes).sum(),
            overlap_ids: overlaps.sum(),
            remembered_events: latest_events.len(),
            timers: self.timers.len(),
        }
    }

    /// Panics if a cached count is wrong or a cap is exceeded.
    #[doc(hidden)]
    pub fn check_invariants(&self) {
        let (config, state) = (&self.config, self.retained_state());
        let (mut subscriptions, mut timers) = (0, state.pending_publishes);
        for session in self.clients.sessions.values() {
            let open = || session.subscriptions.values();
            assert_eq!(session.held_bytes, open().map(|s| s.phase.held_bytes()).sum::<usize>());
            assert!(session.held_bytes <= config.max_answer_bytes);
            assert!(session.outbox.bytes() <= config.max_backlog_bytes);
            assert!(session.publishes.len() <= config.max_pending_publishes);
            subscriptions += open().len();
            timers += session.outbox.check_invariants() + open().filter_map(|s| s.timer).count();
        }
        assert_eq!((subscriptions, timers), (state.subscriptions, state.timers));
        assert_eq!(self.tokens.open.len(), subscriptions + state.pending_publishes);
        assert!(state.clients <= config.max_clients);
        assert!(state.remembered_events <= config.max_remembered_events);
    }
}

impl Machine for Server {
    type Input = Input;
    type Action = Action;

    fn handle_input_into(&mut self, now: Now, input: Input, out: &mut Vec<Action>) {
        let Self { config, clock, clients, tokens, timers, salt } = self;
        let (now, salt) = (clock.advance(now), *salt);
        let step = &mut Step { now, config, salt, tokens, timers, out, too_slow: Vec::new() };
        clients.handle(step, input);
        for link in core::mem::take(&mut step.too_slow) {
            if let Some(session) = clients.sessions.remove(&link) {
                step.out.push(Action::Disconnect { link, reason: DisconnectReason::TooSlow });
                session.end(step, &mut clients.index);
            }
        }
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.timers.next()
    }
}

impl Clients {
    /// Gives up, with `None`, on input for a link or a token that is gone.
    fn handle(&mut self, step: &mut Step<'_>, input: Input) -> Option<()> {
        let Self { sessions, index, .. } = self;
        match input {
            Input::Tick => {
                while let Some(timer) = step.timers.pop_due(step.now.monotonic) {
                    self.on_timer(step, timer);
                }
            }
            Input::LinkUp { link } if sessions.contains_key(&link) => {}
            Input::LinkUp { link } if sessions.len() >= step.config.max_clients => {
                step.out
                    .push(Action::Disconnect { link, reason: DisconnectReason::TooManyClients });
            }
            Input::LinkUp { link } => _ = sessions.insert(link, Session::new(link)),
            Input::Received { link, message } => {
                sessions.get_mut(&link)?.receive(step, index, &message);
            }
            Input::Congested { link } => sessions.get_mut(&link)?.outbox.on_congested(step),
            Input::Drained { link } => sessions.get_mut(&link)?.outbox.on_drained(step),
            Input::LinkDown { link } => sessions.remove(&link)?.end(step, index),
            Input::Stored { request, events, hint } => {
                if let Token::Subscription(link, id) = step.tokens.open.get(&request)?.clone() {
                    sessions.get_mut(&link)?.on_stored(step, index, &id, events, hint);
                }
            }
            Input::End { request, reason } => {
                if let Token::Subscription(link, id) = step.tokens.open.get(&request)?.clone() {
                    sessions.get_mut(&link)?.close(step, index, id, reason);
                }
            }
            Input::Verdict { request, accepted, reason } => {
                if let Token::Publish(link) = *step.tokens.open.get(&request)? {
                    sessions.get_mut(&link)?.on_verdict(step, request, accepted, reason);
                }
            }
            Input::Live { event } => self.fan_out(step, &event),
        }
        Some(())
    }

    fn on_timer(&mut self, step: &mut Step<'_>, timer: Timer) -> Option<()> {
        let Self { sessions, index, .. } = self;
        match timer {
            Timer::Outbox(link) => sessions.get_mut(&link)?.outbox.on_timer(step),
            Timer::Request(request) => match step.tokens.open.get(&request)?.clone() {
                Token::Subscription(link, id) => {
                    sessions.get_mut(&link)?.on_subscription_timer(step, index, id);
                }
                Token::Publish(link) => {
                    let reason = Reason::new(Prefix::Error, "the event was not confirmed in time");
                    sessions.get_mut(&link)?.on_verdict(step, request, false, reason);
                }
            },
        }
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
            if let Some(session) = self.sessions.get_mut(&LinkId(peer.0))
                && !session.on_live(step, id, event, fingerprint)
            {
                overrun.push((session.link, id.clone()));
            }
        }
        for (link, id) in overrun {
            if let Some(session) = self.sessions.get_mut(&link) {
                let reason = Reason::new(Prefix::Error, "too many events came during the query");
                session.close(step, &mut self.index, id, reason);
            }
        }
    }
}
