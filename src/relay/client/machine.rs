//! The machine, which hands each input to its relay.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::time::Duration;

use nostr::event::EventId;
use nostr::types::Timestamp;

use super::api::{Action, DisconnectReason, Failure, Fault, Input, RetainedState};
use super::config::{Config, Limits, RelayConfig};
use super::downloads::Downloads;
use super::flow::Uplink;
use super::history::Start;
use super::information::stated_limits;
use super::relay::Relay;
use super::request::{Job, Order};
use super::step::{Step, Timer};
use crate::bounded::{Timers, Unfinished};
use crate::error::{ConfigError, Excerpt};
use crate::event::VerificationCache;
use crate::id::{LinkId, RequestId, SourceId};
use crate::machine::Machine;
use crate::seed::{Salt, Seed};
use crate::time::{Clock, Instant, Now, earliest};

/// An open connection has a timer far sooner, so after this long with no input the machine has slept.
const MAX_SLEEP: Duration = Duration::from_secs(300);

/// Fetches from, subscribes at and publishes to the relays in its config. See the [module](super).
#[derive(Clone, Debug)]
pub struct Client {
    config: Config,
    clock: Clock,
    last_input: Option<Timestamp>,
    relays: BTreeMap<SourceId, Relay>,
    links: BTreeMap<LinkId, SourceId>,
    timers: Timers<(SourceId, Timer)>,
    unfinished: Unfinished,
    uplink: Uplink,
    signatures: VerificationCache,
    downloads: Downloads,
    /// The last number given to a link, a `REQ` or a signing request.
    numbers: u64,
    salt: Salt,
    /// For the relays' tables.
    table_salt: Salt,
}

impl Client {
    /// A client with no connection. It opens one when a request first needs it.
    ///
    /// # Errors
    ///
    /// If a setting is out of range. The error names the field.
    pub fn new(config: Config, seed: Seed) -> Result<Self, ConfigError> {
        config.validate()?;
        let table_salt = seed.salt("requests");
        let relay = |relay: &RelayConfig| (relay.id, Relay::new(relay.clone(), table_salt));
        Ok(Self {
            clock: Clock::default(),
            last_input: None,
            relays: config.relays.iter().map(relay).collect(),
            links: BTreeMap::new(),
            timers: Timers::default(),
            unfinished: Unfinished::default(),
            uplink: Uplink::default(),
            signatures: VerificationCache::new(config.verification_cache, seed),
            downloads: Downloads::new(seed.salt("downloads")),
            numbers: 0,
            salt: seed.salt("backoff"),
            table_salt,
            config,
        })
    }

    /// The settings in force.
    pub fn config(&self) -> &Config {
        &self.config
    }

    pub(crate) fn has_verified(&self, id: &EventId) -> bool {
        self.signatures.knows(id)
    }

    /// What a relay is known to allow: from the config, its NIP-11 document and its refusals.
    pub fn limits(&self, relay: SourceId) -> Option<Limits> {
        self.relays.get(&relay).map(|relay| relay.profile.limits())
    }

    /// Whose connection this is, while it is open or opening.
    pub(crate) fn relay_of(&self, link: LinkId) -> Option<SourceId> {
        self.links.get(&link).copied()
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.relays.values().any(|relay| relay.link.is_up())
    }

    /// Whether the last attempt to connect to a relay has failed, and the next is not yet due.
    pub(crate) fn is_unreachable(&self, relay: SourceId) -> bool {
        self.relays.get(&relay).is_some_and(|relay| relay.link.is_unreachable())
    }

    /// How many signatures it has had to check.
    pub fn signature_checks(&self) -> u64 {
        self.signatures.signature_checks()
    }

    /// The size of every table. It visits every request.
    pub fn retained_state(&self) -> RetainedState {
        let relays = || self.relays.values();
        RetainedState {
            links: self.links.len(),
            requests: relays().map(|relay| relay.requests.len()).sum(),
            open_reqs: relays().map(|relay| relay.ledger.open_reqs()).sum(),
            publish_bytes: relays().map(|relay| relay.publish_bytes).sum(),
            remembered_events: relays().map(Relay::remembered).sum(),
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

    fn add(&mut self, relay: RelayConfig, out: &mut Vec<Action>) {
        self.config.relays.push(relay.clone());
        if let Err(error) = self.config.validate() {
            self.config.relays.pop();
            return out.push(Action::NotAdded { relay: relay.id, reason: Excerpt::new(error) });
        }
        self.relays.insert(relay.id, Relay::new(relay, self.table_salt));
    }
}

impl Machine for Client {
    type Input = Input;
    type Action = Action;

    fn handle_input_into(&mut self, now: Now, input: Input, out: &mut Vec<Action>) {
        if let Input::RemoveRelay { relay } = input {
            self.config.relays.retain(|config| config.id != relay);
        }
        let Self {
            config,
            clock,
            last_input,
            relays,
            links,
            timers,
            unfinished,
            uplink,
            signatures,
            downloads,
            numbers,
            salt,
            ..
        } = self;
        let (now, salt) = (clock.advance(now), *salt);
        let step = &mut Step {
            now,
            config,
            salt,
            links,
            timers,
            unfinished,
            uplink,
            signatures,
            downloads,
            numbers,
            out,
        };
        step.downloads.is_on = relays.len() > 1;
        step.downloads.forget_old(now.monotonic);
        if last_input.replace(now.unix).is_some_and(|last| last + MAX_SLEEP < now.unix) {
            // What waits in the sockets would pass for news, and hide how long the gap is.
            for link in Vec::from_iter(step.links.keys().copied()) {
                disconnect(step, relays, link, DisconnectReason::Unresponsive);
            }
        }
        let addressee = match &input {
            Input::Tick => {
                while let Some((id, timer)) = step.timers.pop_due(now.monotonic) {
                    if let Some(relay) = relays.get_mut(&id) {
                        on_timer(step, relay, timer);
                        relay.settle(step);
                    }
                }
                for link in step.unfinished.overdue(now.monotonic, step.links.len()) {
                    disconnect(step, relays, link, DisconnectReason::Overdue);
                }
                return;
            }
            &Input::Arriving { link, read, held } => {
                let relay = step.links.get(&link).and_then(|id| relays.get_mut(id));
                if let Some(relay) = relay.filter(|relay| relay.link.is_up()) {
                    relay.link.on_bytes(step, held > 0);
                    step.unfinished.note(now.monotonic, link, read, held);
                    relay.link.on_arriving(step);
                }
                while let Some(link) = step.unfinished.next_excess() {
                    disconnect(step, relays, link, DisconnectReason::Overloaded);
                }
                return;
            }
            Input::NetworkUp => {
                for relay in relays.values_mut() {
                    relay.link.on_network_up(step, relay.profile.eose());
                    relay.settle(step);
                }
                return;
            }
            Input::Verified { event } => return step.signatures.expect(event.clone()),
            Input::AddRelay(relay) => return self.add(relay.clone(), out),
            Input::RemoveRelay { relay } => {
                if let Some(relay) = relays.remove(relay) {
                    relay.shut_down(step);
                }
                return;
            }
            Input::LinkUp { link } | Input::Received { link, .. } | Input::LinkDown { link } => {
                step.links.get(link)
            }
            Input::Fetch { relay, .. }
            | Input::Count { relay, .. }
            | Input::Subscribe { relay, .. }
            | Input::Publish { relay, .. }
            | Input::Cancel { relay, .. }
            | Input::Signed { relay, .. }
            | Input::Information { relay, .. }
            | Input::Sync { relay, .. }
            | Input::Supplied { relay, .. } => Some(relay),
        };
        let mut target = addressee.and_then(|id| relays.get_mut(id));
        dispatch(step, target.as_deref_mut(), input);
        if let Some(relay) = target {
            relay.settle(step);
        }
        while let Some(event) = step.downloads.news.pop() {
            for relay in relays.values_mut() {
                relay.on_shared(step, &event);
            }
        }
    }

    fn next_deadline(&self) -> Option<Instant> {
        earliest([self.timers.next(), self.unfinished.next_deadline()])
    }
}

fn disconnect(
    step: &mut Step<'_>,
    relays: &mut BTreeMap<SourceId, Relay>,
    link: LinkId,
    reason: DisconnectReason,
) {
    let relay = relays.get_mut(&step.links[&link]).expect("a link ends with its relay");
    relay.end_link(step, Some(reason));
    relay.settle(step);
}

fn dispatch(step: &mut Step<'_>, target: Option<&mut Relay>, input: Input) {
    match (input, target) {
        (Input::Fetch { relay, request, filters }, target) => {
            submit(step, target, relay, request, Order::Fetch(filters));
        }
        (Input::Count { relay, request, filters }, target) => {
            submit(step, target, relay, request, Order::Count(filters));
        }
        (Input::Subscribe { relay, request, filters, reads_history }, target) => {
            let start = if reads_history { Start::Anywhere } else { Start::Now };
            submit(step, target, relay, request, Order::Subscribe(filters, start));
        }
        (Input::Publish { relay, request, event }, target) => {
            submit(step, target, relay, request, Order::Publish(event));
        }
        (Input::Sync { relay, request, filter, direction, items }, target) => {
            submit(step, target, relay, request, Order::Sync(filter.into(), direction, items));
        }
        (Input::Tick | Input::NetworkUp | Input::Arriving { .. } | Input::Verified { .. }, _)
        | (Input::AddRelay(_) | Input::RemoveRelay { .. }, _)
        | (_, None) => {}
        (Input::Supplied { request, events, .. }, Some(relay)) => {
            relay.on_supplied(step, request, events)
        }
        (Input::Information { document, .. }, Some(relay)) => match stated_limits(&document) {
            Ok(limits) => {
                relay.link.on_informed(step.now.monotonic);
                relay.profile.set_stated(limits);
                relay.live.replan();
            }
            Err(error) => relay.report(step, Fault::BadDocument(error)),
        },
        (Input::LinkUp { .. }, Some(relay)) => relay.link.on_connected(step, &relay.config),
        (Input::Received { message, .. }, Some(relay)) => _ = relay.receive(step, &message),
        (Input::LinkDown { .. }, Some(relay)) => relay.end_link(step, None),
        (Input::Cancel { request, .. }, Some(relay)) => relay.finish(step, request, None),
        (Input::Signed { request, event, .. }, Some(relay)) => {
            relay.on_signed(step, request, event);
        }
    }
}

fn on_timer(step: &mut Step<'_>, relay: &mut Relay, timer: Timer) {
    match timer {
        Timer::Link | Timer::Pulse => {
            // A signature that takes long is of use only on the connection that it is for.
            let is_needed = !relay.requests.is_empty() || relay.auth.is_signing();
            let eose = relay.profile.eose();
            let ending = match timer {
                Timer::Link => relay.link.on_timer(step, is_needed, eose),
                _ => relay.link.on_pulse(step, is_needed, eose),
            };
            if let Some(reason) = ending {
                relay.end_link(step, Some(reason));
            }
        }
        Timer::Auth => {
            if let Some(demand) = relay.auth.on_timer(step, &relay.config, &relay.link.flow) {
                relay.on_auth_outcome(step, Err(demand));
            }
        }
        Timer::Traffic => relay.on_traffic_timer(step),
        Timer::Request(id) => relay.on_deadline(step, id),
    }
}

fn submit(
    step: &mut Step<'_>,
    target: Option<&mut Relay>,
    source: SourceId,
    id: RequestId,
    order: Order,
) {
    let (job, reading) = Job::new(order, step);
    let Some(relay) = target else {
        return step.out.push(job.failed(source, id, Failure::UnknownRelay));
    };
    relay.finish(step, id, None);
    match reading {
        Ok(reading) => relay.admit(step, id, job, reading),
        Err(failure) => step.out.push(job.failed(source, id, failure)),
    }
}
