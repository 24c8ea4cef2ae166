//! NIP-42. The client authenticates only when a relay demands it, and the embedder signs.

use alloc::string::String;
use core::time::Duration;

use nostr::event::{EventId, Kind};
use nostr::filter::Filter;
use nostr::key::PublicKey;

use super::api::Action;
use super::challenge::Challenge;
use super::config::RelayConfig;
use super::flow::{Flow, Mark};
use super::step::{Step, Timer};
use crate::event::VerifiedEvent;
use crate::filter::seeks_private;
use crate::id::RequestId;
use crate::time::Instant;
use crate::wire::nip01::{Prefix, Reason};

/// One connection's authentication.
#[derive(Clone, Debug, Default)]
pub(super) struct Auth {
    challenge: Option<String>,
    /// The round under way, and the refusal that began it.
    round: Option<(Round, Reason)>,
    /// How often that round has started over with a newer challenge.
    restarts: u8,
    timer: Option<Instant>,
    successes: u64,
    /// Whether the relay has refused something for want of `AUTH`, which explains its challenge.
    has_refused: bool,
    /// Whether it says `auth` in an `EOSE` when it leaves events out.
    has_hinted: bool,
    has_followed_hint: bool,
}

#[derive(Clone, Debug)]
enum Round {
    AwaitingChallenge,
    Signing(RequestId, Challenge),
    /// With its place on the connection, once it has one.
    Sent {
        id: EventId,
        challenge: String,
        mark: Option<Mark>,
    },
}

/// How a round has ended. A failure is the verdict on our `AUTH`, or else the demand for it.
pub(super) type Outcome = Result<(), Reason>;

impl Auth {
    pub(super) fn successes(&self) -> u64 {
        self.successes
    }

    pub(super) fn is_under_way(&self) -> bool {
        self.round.is_some()
    }

    pub(super) fn is_signing(&self) -> bool {
        matches!(self.round, Some((Round::Signing(..), _)))
    }

    pub(super) fn has_challenge(&self) -> bool {
        self.challenge.is_some()
    }

    /// Whether there is a challenge, and no `AUTH` has succeeded.
    fn is_challenged(&self) -> bool {
        self.challenge.is_some() && self.successes == 0
    }

    /// Whether the relay may be leaving events out of its answers to this filter without a word. One
    /// that refuses in words is suspected of that only for private messages, and one that hints at it
    /// only where they are looked for.
    pub(super) fn may_hide(&self, filter: &Filter) -> bool {
        if self.has_hinted {
            return self.is_challenged() && seeks_private(filter);
        }
        let is_private = |kind: &Kind| matches!(kind.as_u16(), 4 | 1059);
        let asks_for_private = || filter.kinds.as_ref().is_none_or(|k| k.iter().any(is_private));
        self.is_challenged() && (!self.has_refused || asks_for_private())
    }

    pub(super) fn note_hint(&mut self) {
        self.has_hinted = true;
    }

    pub(super) fn note_refusal(&mut self) {
        self.has_refused = true;
    }

    /// An `EOSE` has hinted `auth`. That is followed once, since the signer may decline.
    pub(super) fn on_hint(&mut self, step: &mut Step<'_>, relay: &RelayConfig) {
        if relay.authenticate && self.is_challenged() && !self.has_followed_hint {
            self.has_followed_hint = true;
            self.begin(step, relay, Reason::new(Prefix::AuthRequired, "a hint"));
        }
    }

    /// Begins a round, unless one is under way.
    pub(super) fn begin(&mut self, step: &mut Step<'_>, relay: &RelayConfig, demand: Reason) {
        if self.round.is_none() {
            (self.round, self.restarts) = (Some((Round::AwaitingChallenge, demand)), 0);
            self.allow(step, relay, step.config.request_timeout);
            self.ask_for_signature(step, relay);
        }
    }

    pub(super) fn on_challenge(&mut self, step: &mut Step<'_>, relay: &RelayConfig, text: String) {
        let is_first = self.challenge.replace(text).is_none();
        if is_first && relay.authenticate_on_challenge {
            self.begin(step, relay, Reason::new(Prefix::AuthRequired, "a challenge"));
        }
        self.ask_for_signature(step, relay);
    }

    fn ask_for_signature(&mut self, step: &mut Step<'_>, relay: &RelayConfig) {
        if let Some((round @ Round::AwaitingChallenge, _)) = &mut self.round
            && let Some(text) = self.challenge.clone()
        {
            let (request, challenge) = ask_to_sign(step, relay, text);
            *round = Round::Signing(request, challenge);
            self.allow(step, relay, step.config.signer_timeout);
        }
    }

    /// Gives the round this long from now.
    fn allow(&mut self, step: &mut Step<'_>, relay: &RelayConfig, time: Duration) {
        let deadline = step.now.monotonic + time;
        step.timers.reset(&mut self.timer, Some(deadline), (relay.id, Timer::Auth));
    }

    /// Returns the event to send, or the round's failure. It is `None` if nobody waits for this.
    pub(super) fn on_signed(
        &mut self,
        step: &mut Step<'_>,
        relay: &RelayConfig,
        request: RequestId,
        event: Option<VerifiedEvent>,
    ) -> Option<Result<VerifiedEvent, Reason>> {
        let (round, _) = self.round.as_mut()?;
        let Round::Signing(expected, challenge) = round else { return None };
        if *expected != request {
            return None;
        }
        let is_its = |event: &VerifiedEvent| relay.account.is_none_or(|key| key == event.author());
        match event.filter(|event| challenge.is_answered_by(event) && is_its(event)) {
            Some(event) => {
                *round =
                    Round::Sent { id: event.id(), challenge: challenge.text().into(), mark: None };
                self.allow(step, relay, step.config.request_timeout);
                Some(Ok(event))
            }
            None => self.end_round(step, relay).map(Err),
        }
    }

    pub(super) fn on_sent(&mut self, sent: Mark) {
        if let Some((Round::Sent { mark, .. }, _)) = &mut self.round {
            *mark = Some(sent);
        }
    }

    /// Ends the round and returns its demand, unless the verdict is only held up on the connection.
    pub(super) fn on_timer(
        &mut self,
        step: &mut Step<'_>,
        relay: &RelayConfig,
        flow: &Flow,
    ) -> Option<Reason> {
        let now = step.now.monotonic;
        if let Some((Round::Sent { mark: Some(mark), .. }, _)) = self.round
            && let due = flow.silent_since(step.uplink, mark) + step.config.request_timeout
            && now < due
        {
            let at = Some(flow.next_review(now, due));
            step.timers.reset(&mut self.timer, at, (relay.id, Timer::Auth));
            return None;
        }
        self.end_round(step, relay)
    }

    /// Handles an `OK`, if it is for our `AUTH`.
    pub(super) fn on_verdict(
        &mut self,
        step: &mut Step<'_>,
        relay: &RelayConfig,
        id: EventId,
        verdict: Outcome,
    ) -> Option<Outcome> {
        let (round, _) = self.round.as_mut()?;
        let is_outdated = match round {
            Round::Sent { id: sent, challenge, .. } if *sent == id => {
                self.challenge.as_ref() != Some(challenge)
            }
            _ => return None,
        };
        if verdict.is_err() && is_outdated && self.restarts < step.config.max_auth_retries {
            // Some relays send a challenge with every refusal, and each voids the one before.
            *round = Round::AwaitingChallenge;
            self.restarts += 1;
            self.ask_for_signature(step, relay);
            return None;
        }
        self.end_round(step, relay);
        self.successes += u64::from(verdict.is_ok());
        Some(verdict)
    }

    /// Returns the demand that began the round.
    pub(super) fn end_round(&mut self, step: &mut Step<'_>, relay: &RelayConfig) -> Option<Reason> {
        step.timers.reset(&mut self.timer, None, (relay.id, Timer::Auth));
        self.round.take().map(|(_, demand)| demand)
    }
}

/// Whose key signs for a relay. Only that author's protected events (NIP-70) may be sent to it.
///
/// Many relays send no challenge until they have seen such an event. So unless the config names the
/// key, it is read from the answer to an empty challenge, which is never sent.
#[derive(Clone, Debug)]
pub(super) struct Signer {
    key: Option<PublicKey>,
    question: Option<(RequestId, Challenge, Instant)>,
}

impl Signer {
    pub(super) fn new(key: Option<PublicKey>) -> Self {
        Self { key, question: None }
    }

    pub(super) fn is_being_asked(&self, now: Instant) -> bool {
        self.question.as_ref().is_some_and(|(.., expiry)| now < *expiry)
    }

    pub(super) fn key(&self) -> Option<PublicKey> {
        self.key
    }

    /// Asks, unless an answer is still to be expected.
    pub(super) fn ask(&mut self, step: &mut Step<'_>, relay: &RelayConfig) {
        let now = step.now.monotonic;
        if !self.is_being_asked(now) {
            let (request, challenge) = ask_to_sign(step, relay, String::new());
            self.question = Some((request, challenge, now + step.config.signer_timeout));
        }
    }

    /// Returns whether this answers the question.
    pub(super) fn on_signed(&mut self, request: RequestId, event: Option<&VerifiedEvent>) -> bool {
        let Some((_, challenge, _)) = self.question.take_if(|(id, ..)| *id == request) else {
            return false;
        };
        self.key = event.filter(|event| challenge.is_answered_by(event)).map(|e| e.author());
        true
    }

    /// A signer may change its key between connections.
    pub(super) fn set_key(&mut self, key: Option<PublicKey>) {
        self.key = key;
    }
}

fn ask_to_sign(step: &mut Step<'_>, relay: &RelayConfig, text: String) -> (RequestId, Challenge) {
    let request = RequestId(step.next_number());
    let challenge = Challenge::new(relay.url.clone(), text, step.now.unix);
    let (account, relay) = (relay.account, relay.id);
    step.out.push(Action::Sign { relay, request, challenge: challenge.clone(), account });
    (request, challenge)
}
