//! The connection to one relay: opened on demand, probed when quiet, and reopened with backoff.

use alloc::vec;
use core::time::Duration;

use nostr::event::EventId;
use nostr::filter::Filter;
use nostr::message::SubscriptionId;
use nostr::types::Timestamp;

use super::{Action, DisconnectReason, RelayConfig, Step, Timer};
use crate::bounded::backoff;
use crate::id::{LinkId, SourceId};
use crate::time::Instant;
use crate::wire::nip01::{Codec, ToRelay};

#[derive(Clone, Debug)]
pub(super) struct Link {
    relay: SourceId,
    state: State,
    pub(super) timer: Option<Instant>,
    /// How many connections in a row have failed or not lasted.
    failures: u32,
    pub(super) last_heard: Timestamp,
}

#[derive(Clone, Copy, Debug)]
enum State {
    Closed,
    Connecting(LinkId),
    Up { id: LinkId, since: Instant, heard: Instant, is_probing: bool },
    BackingOff { was_up: bool },
}

impl Link {
    pub(super) fn new(relay: SourceId) -> Self {
        let last_heard = Timestamp::from_secs(0);
        Self { relay, state: State::Closed, timer: None, failures: 0, last_heard }
    }

    pub(super) fn id(&self) -> Option<LinkId> {
        match self.state {
            State::Connecting(id) | State::Up { id, .. } => Some(id),
            State::Closed | State::BackingOff { .. } => None,
        }
    }

    pub(super) fn is_up(&self) -> bool {
        matches!(self.state, State::Up { .. })
    }

    /// Whether the last attempt to connect failed, and the next is not yet due.
    pub(super) fn is_unreachable(&self) -> bool {
        matches!(self.state, State::BackingOff { was_up: false })
    }

    pub(super) fn send(&self, step: &mut Step<'_>, message: &ToRelay) {
        // Sizes are checked when a request is admitted.
        if let State::Up { id: link, .. } = self.state
            && let Ok(message) = Codec::new(usize::MAX).encode_to_relay(message)
        {
            step.out.push(Action::Send { link, message });
        }
    }

    pub(super) fn connect_if_closed(&mut self, step: &mut Step<'_>, config: &RelayConfig) {
        if let State::Closed = self.state {
            let (relay, link) = (self.relay, LinkId(step.next_number()));
            step.links.insert(link, relay);
            self.enter(step, State::Connecting(link), Some(step.config.connect_timeout));
            step.out.push(Action::Connect { relay, link, url: config.url.clone() });
        }
    }

    /// Returns whether the connection was still opening.
    pub(super) fn on_connected(&mut self, step: &mut Step<'_>) -> bool {
        let State::Connecting(id) = self.state else { return false };
        let now = step.now.monotonic;
        let up = State::Up { id, since: now, heard: now, is_probing: false };
        self.enter(step, up, Some(step.config.idle_timeout));
        true
    }

    /// The timer is left alone, and finds out for itself, which keeps this cheap.
    pub(super) fn on_heard(&mut self, step: &Step<'_>) {
        if let State::Up { heard, is_probing, .. } = &mut self.state {
            (*heard, *is_probing) = (step.now.monotonic, false);
            self.last_heard = step.now.unix;
        }
    }

    /// Returns why the connection must be closed, if it must.
    pub(super) fn on_timer(
        &mut self,
        step: &mut Step<'_>,
        is_needed: bool,
    ) -> Option<DisconnectReason> {
        match self.state {
            State::Closed | State::BackingOff { .. } => self.enter(step, State::Closed, None),
            State::Connecting(_) | State::Up { is_probing: true, .. } => {
                return Some(DisconnectReason::Unresponsive);
            }
            State::Up { id, since, heard, .. } => {
                let quiet = step.now.monotonic.duration_since(heard);
                if quiet < step.config.idle_timeout {
                    self.enter(step, self.state, Some(step.config.idle_timeout - quiet));
                } else if is_needed {
                    let probing = State::Up { id, since, heard, is_probing: true };
                    self.enter(step, probing, Some(step.config.connect_timeout));
                    self.probe(step);
                } else {
                    return Some(DisconnectReason::Unused);
                }
            }
        }
        None
    }

    /// A `REQ` for no event stands in for a WebSocket ping, which a browser cannot send.
    fn probe(&self, step: &mut Step<'_>) {
        let filters = vec![Filter::new().id(EventId::from_byte_array([0; 32])).limit(1)];
        self.send(step, &ToRelay::Req { subscription: SubscriptionId::new(PROBE), filters });
    }

    /// Forgets the connection. The next one must wait, unless this one was merely unused.
    pub(super) fn end(&mut self, step: &mut Step<'_>, reason: Option<DisconnectReason>) {
        let Some(link) = self.id() else { return };
        step.links.remove(&link);
        step.out.extend(reason.map(|reason| Action::Disconnect { link, reason }));
        if let State::Up { since, .. } = self.state
            && step.now.monotonic.duration_since(since) >= step.config.max_retry_delay
        {
            self.failures = 0;
        }
        if reason == Some(DisconnectReason::Unused) {
            return self.enter(step, State::Closed, None);
        }
        let (config, dice) = (step.config, step.salt.mix(link.0, &[]));
        let delay = backoff(config.retry_delay, config.max_retry_delay, self.failures, dice);
        self.failures = self.failures.saturating_add(1);
        self.enter(step, State::BackingOff { was_up: self.is_up() }, Some(delay));
    }

    fn enter(&mut self, step: &mut Step<'_>, state: State, timeout: Option<Duration>) {
        self.state = state;
        let deadline = timeout.map(|timeout| step.now.monotonic + timeout);
        step.timers.reset(&mut self.timer, deadline, (self.relay, Timer::Link));
    }
}

/// The subscription ID of a probe. Every other one is a number.
pub(super) const PROBE: &str = "probe";
