//! The client end of NIP-01 links: one machine for several relays, so that an event that many of
//! them send has its signature checked once.
//!
//! The owner fetches, subscribes and publishes. The client decides when to connect, pages through
//! capped answers, authenticates on demand, and carries subscriptions across reconnects without
//! losing or repeating an event.
//!
//! ```
//! use nostr_sansio::relay::client::{Action, Client, Config, FetchOutcome, Input, RelayConfig};
//! use nostr_sansio::{Filter, Machine, Now, RequestId, Seed, SourceId};
//! # let now = Now::new(Default::default(), Default::default());
//! # let empty_relay = |req: &str| {
//! #     let id = req.strip_prefix(r#"["REQ","#)?.split(',').next()?;
//! #     Some(format!(r#"["EOSE",{id}]"#).into())
//! # };
//!
//! let relay = SourceId(1);
//! let mut config = Config::default();
//! config.relays.push(RelayConfig::new(relay, "ws://127.0.0.1:7777".parse()?));
//! let mut client = Client::new(config, Seed::insecure(1))?;
//!
//! let filters = vec![Filter::new().limit(20)];
//! let mut inputs = vec![Input::Fetch { relay, request: RequestId(1), filters }];
//! let mut result = None;
//! while let Some(input) = inputs.pop() {
//!     for action in client.handle_input(now, input) {
//!         match action {
//!             Action::Connect { link, .. } => inputs.push(Input::LinkUp { link }),
//!             Action::Send { link, message, .. } => {
//!                 inputs.extend(empty_relay(&message).map(|message| Input::Received { link, message }))
//!             }
//!             Action::Fetched { outcome, .. } => result = Some(outcome),
//!             _ => {}
//!         }
//!     }
//! }
//! assert_eq!(result, Some(FetchOutcome::Complete));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod api;
mod auth;
mod config;
mod feed;
mod link;
mod pager;
mod receive;
mod relay;
mod request;

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

pub use self::api::{
    Action, Direction, DisconnectReason, Failure, Fault, FetchOutcome, Input, PublishOutcome,
    RetainedState, SyncReport,
};
pub use self::auth::Challenge;
pub use self::config::{Config, Limits, RelayConfig};
use self::relay::Relay;
use self::request::{Order, Request};
use crate::bounded::Timers;
use crate::error::ConfigError;
use crate::event::VerificationCache;
use crate::id::{LinkId, RequestId, SourceId};
use crate::machine::Machine;
use crate::seed::{Salt, Seed};
use crate::time::{Clock, Instant, Now};

/// Fetches from, subscribes at and publishes to the relays in its config. See the [module](self).
#[derive(Clone, Debug)]
pub struct Client {
    config: Config,
    clock: Clock,
    relays: BTreeMap<SourceId, Relay>,
    links: BTreeMap<LinkId, SourceId>,
    timers: Timers<(SourceId, Timer)>,
    signatures: VerificationCache,
    /// The last number given to a link, a `REQ` or a signing request.
    numbers: u64,
    salt: Salt,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Link,
    Auth,
    Request(RequestId),
}

/// What a relay can reach while one input is handled.
struct Step<'a> {
    now: Now,
    config: &'a Config,
    salt: Salt,
    links: &'a mut BTreeMap<LinkId, SourceId>,
    timers: &'a mut Timers<(SourceId, Timer)>,
    signatures: &'a mut VerificationCache,
    numbers: &'a mut u64,
    out: &'a mut Vec<Action>,
}

impl Step<'_> {
    fn next_number(&mut self) -> u64 {
        *self.numbers += 1;
        *self.numbers
    }
}

impl Client {
    /// A client with no connection. It opens one when a request first needs it.
    ///
    /// # Errors
    ///
    /// If a setting is out of range. The error names the field.
    pub fn new(config: Config, seed: Seed) -> Result<Self, ConfigError> {
        config.validate()?;
        let requests = seed.salt("requests");
        let relay = |relay: &RelayConfig| (relay.id, Relay::new(relay.clone(), requests));
        Ok(Self {
            clock: Clock::default(),
            relays: config.relays.iter().map(relay).collect(),
            links: BTreeMap::new(),
            timers: Timers::default(),
            signatures: VerificationCache::new(config.verification_cache, seed),
            numbers: 0,
            salt: seed.salt("backoff"),
            config,
        })
    }

    /// The settings in force.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// How many signatures it has had to check.
    pub fn signature_checks(&self) -> u64 {
        self.signatures.signature_checks()
    }

    /// The size of every table. It visits every request.
    pub fn retained_state(&self) -> RetainedState {
        let relays = || self.relays.values();
        let requests = || relays().flat_map(|relay| relay.requests.iter());
        RetainedState {
            links: self.links.len(),
            requests: requests().count(),
            open_reqs: relays().map(|relay| relay.reqs.len()).sum(),
            publish_bytes: relays().map(|relay| relay.publish_bytes).sum(),
            remembered_events: requests().map(|(_, request)| request.remembered()).sum(),
            timers: self.timers.len(),
        }
    }

    /// Panics if a cached count is wrong or a cap is exceeded.
    #[doc(hidden)]
    pub fn check_invariants(&self) {
        let timers = self.relays.values().map(|relay| relay.check_invariants(&self.config));
        assert_eq!(timers.sum::<usize>(), self.timers.len());
        let links = self.relays.iter().filter_map(|(id, relay)| Some((relay.link.id()?, *id)));
        assert_eq!(links.collect::<BTreeMap<_, _>>(), self.links);
    }
}

impl Machine for Client {
    type Input = Input;
    type Action = Action;

    fn handle_input_into(&mut self, now: Now, input: Input, out: &mut Vec<Action>) {
        let Self { config, clock, relays, links, timers, signatures, numbers, salt } = self;
        let (now, salt) = (clock.advance(now), *salt);
        let step = &mut Step { now, config, salt, links, timers, signatures, numbers, out };
        let addressee = match &input {
            Input::Tick => {
                while let Some((id, timer)) = step.timers.pop_due(now.monotonic) {
                    if let Some(relay) = relays.get_mut(&id) {
                        relay.on_timer(step, timer);
                        relay.settle(step);
                    }
                }
                return;
            }
            Input::LinkUp { link } | Input::Received { link, .. } | Input::LinkDown { link } => {
                step.links.get(link)
            }
            Input::Fetch { relay, .. }
            | Input::Subscribe { relay, .. }
            | Input::Publish { relay, .. }
            | Input::Cancel { relay, .. }
            | Input::Signed { relay, .. } => Some(relay),
            Input::Information { .. } | Input::NetworkUp => None,
        };
        let mut target = addressee.and_then(|id| relays.get_mut(id));
        dispatch(step, target.as_deref_mut(), input);
        if let Some(relay) = target {
            relay.settle(step);
        }
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.timers.next()
    }
}

fn dispatch(step: &mut Step<'_>, target: Option<&mut Relay>, input: Input) {
    match (input, target) {
        (Input::Fetch { relay, request, filters }, target) => {
            submit(step, target, relay, request, Order::Fetch(filters));
        }
        (Input::Subscribe { relay, request, filters }, target) => {
            submit(step, target, relay, request, Order::Subscribe(filters));
        }
        (Input::Publish { relay, request, event }, target) => {
            submit(step, target, relay, request, Order::Publish(event));
        }
        (Input::Tick | Input::Information { .. } | Input::NetworkUp, _) | (_, None) => {}
        (Input::LinkUp { .. }, Some(relay)) => relay.on_connected(step),
        (Input::Received { message, .. }, Some(relay)) => _ = relay.receive(step, &message),
        (Input::LinkDown { .. }, Some(relay)) => relay.end_link(step, None),
        (Input::Cancel { request, .. }, Some(relay)) => relay.finish(step, request, None),
        (Input::Signed { request, event, .. }, Some(relay)) => {
            relay.on_signed(step, request, event);
        }
    }
}

fn submit(
    step: &mut Step<'_>,
    target: Option<&mut Relay>,
    source: SourceId,
    id: RequestId,
    order: Order,
) {
    let (request, check) = Request::new(order, step);
    let Some(relay) = target else {
        return step.out.push(request.failed(source, id, Failure::UnknownRelay));
    };
    relay.finish(step, id, None);
    match check {
        Ok(()) => relay.admit(step, id, request),
        Err(failure) => step.out.push(request.failed(source, id, failure)),
    }
}
