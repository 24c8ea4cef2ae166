//! The mesh: signed events spread between peers by offer, request and answer.
//!
//! A node offers each new event to the peers that subscribe to it. A peer that lacks it asks one
//! provider at a time, so a payload crosses a link once, and a provider that lies or stays silent
//! costs time but never the event. `docs/mesh.md` gives every rule with its reason.
//!
//! ```
//! use std::collections::VecDeque;
//! use std::time::Duration;
//! use nostr_sansio::mesh::{Action, Config, Dialect, Input, LinkPolicy, Mesh};
//! use nostr_sansio::{LinkId, Machine, Now, PeerId, RequestId, Seed, VerifiedEvent};
//!
//! # let key = nostr_sansio::SecretKey::from_slice(&[1; 32])?;
//! # let event = VerifiedEvent::sign(&key, 1_790_000_000.into(), 1.into(), [], "hello")?;
//! let mut nodes = [
//!     Mesh::new(Config::default(), Seed::insecure(0))?,
//!     Mesh::new(Config::default(), Seed::insecure(1))?,
//! ];
//! let link = LinkId(1);
//! let up = |peer| Input::LinkUp { link, peer, dialect: Dialect::Array, policy: LinkPolicy::default() };
//! let mut inputs = VecDeque::from([
//!     (0, up(PeerId(1))),
//!     (1, up(PeerId(0))),
//!     (0, Input::Publish { request: RequestId(1), event: event.clone() }),
//! ]);
//!
//! let now = Now::new(Duration::ZERO, Duration::from_secs(1_800_000_000));
//! let mut delivered = Vec::new();
//! while let Some((node, input)) = inputs.pop_front() {
//!     for action in nodes[node].handle_input(now, input) {
//!         match action {
//!             Action::Send { record, .. } => inputs.push_back((1 - node, Input::Record { link, record })),
//!             Action::Deliver { event, .. } => delivered.push((node, event)),
//!             _ => {}
//!         }
//!     }
//! }
//! assert_eq!(delivered, [(1, event)]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod action;
mod cache;
mod compact;
mod config;
mod evidence;
mod fetch;
mod flow;
mod input;
mod inspect;
mod interests;
mod links;
mod peers;
mod publish;
mod records;
mod scan;
mod send;
#[cfg(feature = "sim")]
mod simulated;
mod snapshot;
mod streams;

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::time::Duration;

use bytes::Bytes;
use nostr::event::EventId;
use nostr::types::Timestamp;

pub use self::action::{Action, DisconnectReason, GapCause, Offence, PublishError};
use self::cache::{Cache, Seq};
use self::compact::Leases;
pub use self::config::{Admission, Config};
pub use self::evidence::PeerBehaviorObservation;
use self::fetch::Fetching;
use self::flow::Flow;
pub use self::input::{Dialect, Input, LinkPolicy, Verdict};
pub use self::inspect::RetainedState;
use self::interests::Interests;
use self::peers::Peers;
pub use self::send::{Candidate, select_peers};
#[cfg(feature = "sim")]
pub(crate) use self::simulated::Preverified;
pub use self::snapshot::{Snapshot, SnapshotError};
pub use self::streams::{StreamAction, Streams};
use crate::bounded::Recent;
use crate::error::ConfigError;
use crate::event::VerifiedEvent;
use crate::filter::SubscriptionStore;
use crate::id::{LinkId, PeerId};
use crate::machine::Machine;
use crate::seed::{QuickSalt, Salt, Seed};
use crate::time::{Clock, Instant, Now, earliest};
use crate::wire::Inventory;

/// One node of the mesh. See the [module](self) for its loop.
#[derive(Clone, Debug)]
pub struct Mesh {
    config: Config,
    clock: Clock,
    tie_break: Salt,
    peers: Peers,
    /// What peers want, and what we want.
    subscriptions: SubscriptionStore,
    interests: Interests,
    cache: Cache,
    /// Events that were delivered or published here. Only a verified copy puts an ID in.
    delivered: Recent<EventId, (), QuickSalt>,
    /// Events that we looked at and do not want.
    dismissed: Recent<EventId>,
    fetching: Fetching,
    leases: Leases,
    /// Events that the peers past the fanout have yet to hear of, and when they will.
    deferred: VecDeque<(Instant, Seq)>,
    flow: Flow,
    #[cfg(feature = "sim")]
    simulated: Option<simulated::Simulated>,
}

/// Old entries are dropped in batches this far apart, to spare the driver a tick for each.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

impl Mesh {
    /// A node with no links.
    ///
    /// # Errors
    ///
    /// If a setting is out of range. The error names the field.
    pub fn new(config: Config, seed: Seed) -> Result<Self, ConfigError> {
        config.validate()?;
        let tables = seed.salt("mesh tables");
        Ok(Self {
            clock: Clock::default(),
            tie_break: seed.salt("mesh ties"),
            peers: Peers::new(tables),
            subscriptions: SubscriptionStore::new(
                config.max_peers,
                config.subscriptions.clone(),
                seed,
            )
            .map_err(|error| error.within("subscriptions"))?,
            interests: Interests::new(&config.filters)?,
            cache: Cache::new(&config, tables),
            delivered: Recent::new(config.max_delivered_ids, config.delivered_ttl, tables.quick()),
            dismissed: Recent::new(config.max_cached_events, config.cache_ttl, tables),
            fetching: Fetching::new(tables),
            leases: Leases::new(&config, tables),
            deferred: VecDeque::new(),
            flow: Flow::default(),
            #[cfg(feature = "sim")]
            simulated: None,
            config,
        })
    }

    /// Dismisses an event ahead of the input that brings it.
    pub(crate) fn refuse(&mut self, now: Now, event: &VerifiedEvent) {
        let now = self.clock.advance(now).monotonic;
        self.dismiss(now, event.id());
    }

    pub(crate) fn has_links(&self) -> bool {
        self.peers.connected() > 0
    }

    fn dispatch(&mut self, step: &mut Step<'_>, input: Input) {
        match input {
            Input::Tick => self.tick(step),
            Input::LinkUp { link, peer, dialect, policy } => {
                self.link_up(step, link, peer, dialect, policy);
            }
            Input::LinkDown { link } => self.link_down(step, link),
            Input::Congested { link } => self.set_congested(link, true),
            Input::Drained { link } => self.set_congested(link, false),
            Input::SetPolicy { link, policy } => self.set_policy(step, link, policy),
            Input::Record { link, record } => self.on_record(step, link, &record),
            Input::BadRecord { link, error } => self.on_bad_record(step, link, error),
            Input::Frame { link, event } => self.on_verified_frame(step, link, event),
            Input::Disrupted { peer, event_id } => self.on_disruption(step, peer, event_id),
            Input::Verdict { request, verdict } => self.on_verdict(step, request, verdict),
            Input::Publish { request, event } => {
                let result = self.publish(step, event, None);
                step.emit(Action::Published { request, result });
            }
            Input::Replay { request, peer, event } => {
                let result = self.publish(step, event, Some(peer));
                step.emit(Action::Published { request, result });
            }
            Input::EndReplay { peer, subscription } => self.end_replay(peer, &subscription),
            Input::Restore(snapshot) => self.restore(step, snapshot),
            Input::Subscribe { request, filters } => {
                let result = self.subscribe(step, request, filters);
                step.emit(Action::Subscribed { request, result });
                if result.is_ok() && !self.interests.is_replaying(request) {
                    step.emit(Action::CaughtUp { request });
                }
            }
            Input::Cancel { request } => self.unsubscribe(step, request),
            Input::PauseFetching => self.set_paused(step, true),
            Input::ResumeFetching => self.set_paused(step, false),
        }
    }

    /// Timers fire only here. A driver that is behind can therefore hand over the answers that it
    /// has already read before their requests are judged late.
    fn tick(&mut self, step: &mut Step<'_>) {
        self.delivered.expire(step.now);
        self.dismissed.expire(step.now);
        self.leases.expire(step.now);
        while let Some(peer) = self.peers.pop_due(step.now) {
            self.expire_requests(step, peer);
            self.sending(step).expire_pins(peer);
        }
        self.fire_fetch_timers(step);
        while let Some(&(_, seq)) = self.deferred.front().filter(|(due, _)| *due <= step.now) {
            self.deferred.pop_front();
            self.sending(step).tell_everyone(seq);
            self.cache.unpin(seq);
        }
        if self.next_stall_check().is_some_and(|due| due <= step.now) {
            self.charge_stalls(step);
        }
        // The peers' turns can unpin events that are past their time.
        self.follow_up(step);
        self.cache.expire(step.now);
    }

    /// Gives each peer that the input touched its turn to ask and to send, and resets its timer.
    /// Handlers therefore only change state, and cannot forget a wake-up.
    fn follow_up(&mut self, step: &mut Step<'_>) {
        self.update_flow(step);
        while let Some(peer) = self.peers.next_touched() {
            if let Some(link) = self.peers.link(peer) {
                let (asks, sends, is_compact) =
                    (link.intake.has_queued(), link.outbox.has_work(), link.session.is_some());
                if asks {
                    self.ask_queued(step, peer);
                }
                if sends {
                    self.sending(step).flush(peer);
                }
                if is_compact {
                    self.finish_session_turn(step, peer);
                    self.report_caught_up(step, peer);
                }
            }
            self.peers.finish_turn(peer, step.now, &self.config, &self.flow);
            #[cfg(feature = "sim")]
            self.recount(peer);
            self.update_flow(step);
        }
    }

    /// Whether the event needs no fetching.
    fn knows(&self, id: &EventId) -> bool {
        self.delivered.contains(id) || self.cache.find(id).is_some() || self.dismissed.contains(id)
    }
}

impl Machine for Mesh {
    type Input = Input;
    type Action = Action;

    fn handle_input_into(&mut self, now: Now, input: Input, out: &mut Vec<Action>) {
        let Now { monotonic, unix } = self.clock.advance(now);
        let step = &mut Step { now: monotonic, unix, out, sent_bytes: 0, envelope_offer: None };
        self.dispatch(step, input);
        self.follow_up(step);
    }

    fn next_deadline(&self) -> Option<Instant> {
        let expiries = [
            self.cache.next_expiry(),
            self.delivered.next_expiry(),
            self.dismissed.next_expiry(),
            self.leases.next_expiry(),
        ];
        earliest([
            self.peers.next_deadline(),
            self.fetching.next_deadline(),
            self.deferred.front().map(|(due, _)| *due),
            self.next_stall_check(),
            earliest(expiries).map(|expiry| expiry + SWEEP_INTERVAL),
        ])
    }
}

/// The time of the input being handled, and where its actions go.
struct Step<'a> {
    now: Instant,
    unix: Timestamp,
    out: &'a mut Vec<Action>,
    /// The driver cannot report congestion in the middle of an input, so we keep count.
    sent_bytes: usize,
    envelope_offer: Option<(Inventory, Bytes)>,
}

impl Step<'_> {
    fn emit(&mut self, action: Action) {
        self.out.push(action);
    }

    fn send(&mut self, link: LinkId, record: Bytes) {
        self.sent_bytes += record.len();
        self.emit(Action::Send { link, record });
    }

    fn gap(&mut self, peer: PeerId, events: usize, cause: GapCause) {
        if events > 0 {
            self.emit(Action::Gap { peer, events, cause });
        }
    }
}
