//! NIP-42. The client authenticates only when a relay demands it, and the embedder signs.

use alloc::string::String;

use nostr::event::{EventId, Kind, Tag, UnsignedEvent};
use nostr::key::PublicKey;
use nostr::types::{RelayUrl, Timestamp};

use super::relay::Relay;
use super::{Action, Failure, Fault, Step, Timer};
use crate::event::VerifiedEvent;
use crate::id::RequestId;
use crate::time::Instant;
use crate::wire::nip01::{Prefix, Reason, ToRelay};

const MAX_CHALLENGE_BYTES: usize = 1_024;

/// A relay's demand for proof of who we are.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Challenge {
    url: RelayUrl,
    text: String,
    created_at: Timestamp,
}

impl Challenge {
    /// The kind 22242 event that answers it, ready for `author` to sign.
    pub fn to_unsigned(&self, author: PublicKey) -> UnsignedEvent {
        let tags = self.tags().map(|tag| Tag::parse(tag).expect("no tag is empty"));
        UnsignedEvent::new(author, self.created_at, Kind::Authentication, tags, "")
    }

    fn tags(&self) -> [[&str; 2]; 2] {
        [["relay", self.url.as_str()], ["challenge", &self.text]]
    }

    /// Keeps a mix-up in the signer from showing one relay what was meant for another.
    fn is_answered_by(&self, event: &VerifiedEvent) -> bool {
        let has = |[name, value]: [&str; 2]| {
            event.tags().any(|tag| tag.name() == name && tag.value().as_deref() == Some(value))
        };
        event.kind() == Kind::Authentication && self.tags().into_iter().all(has)
    }
}

/// One connection's authentication.
#[derive(Clone, Debug, Default)]
pub(super) struct Auth {
    challenge: Option<String>,
    /// The round under way, and the refusal that began it.
    round: Option<(Round, Reason)>,
    /// How often that round has started over with a newer challenge.
    restarts: u8,
    pub(super) timer: Option<Instant>,
    /// How many rounds have succeeded.
    pub(super) successes: u64,
}

#[derive(Clone, Debug)]
enum Round {
    AwaitingChallenge,
    Signing(RequestId, Challenge),
    Sent { id: EventId, challenge: String },
}

impl Relay {
    /// Handles a `CLOSED` or an `OK false`: the request is tried again after `AUTH`, or fails.
    pub(super) fn on_refusal(&mut self, step: &mut Step<'_>, id: RequestId, reason: Reason) {
        let Some(request) = self.requests.get_mut(&id) else { return };
        let may_retry = reason.prefix() == Some(Prefix::AuthRequired)
            && self.config.authenticate
            && request.auth_retries < step.config.max_auth_retries;
        if !may_retry {
            return self.fail(step, id, Failure::Refused(reason));
        }
        request.auth_retries += 1;
        if request.auth_successes < self.auth.successes {
            // The refusal crossed with an `AUTH` that has succeeded since.
            return self.advance(step, id);
        }
        self.awaiting_auth.push(id, ());
        if self.auth.round.is_none() {
            self.auth.round = Some((Round::AwaitingChallenge, reason));
            self.auth.restarts = 0;
            let deadline = step.now.monotonic + step.config.request_timeout;
            step.timers.reset(&mut self.auth.timer, Some(deadline), (self.config.id, Timer::Auth));
            self.ask_for_signature(step);
        }
    }

    pub(super) fn on_challenge(&mut self, step: &mut Step<'_>, challenge: String) {
        if challenge.len() > MAX_CHALLENGE_BYTES {
            return self.report(step, Fault::LongChallenge);
        }
        self.auth.challenge = Some(challenge);
        self.ask_for_signature(step);
    }

    fn ask_for_signature(&mut self, step: &mut Step<'_>) {
        if let Some((round @ Round::AwaitingChallenge, _)) = &mut self.auth.round
            && let Some(text) = self.auth.challenge.clone()
        {
            let request = RequestId(step.next_number());
            let url = self.config.url.clone();
            let challenge = Challenge { url, text, created_at: step.now.unix };
            *round = Round::Signing(request, challenge.clone());
            step.out.push(Action::Sign { relay: self.config.id, request, challenge });
        }
    }

    pub(super) fn on_signed(
        &mut self,
        step: &mut Step<'_>,
        request: RequestId,
        event: Option<VerifiedEvent>,
    ) {
        let Some((round, _)) = &mut self.auth.round else { return };
        let Round::Signing(expected, challenge) = round else { return };
        if *expected != request {
            return;
        }
        match event.filter(|event| challenge.is_answered_by(event)) {
            Some(event) => {
                *round = Round::Sent { id: event.id(), challenge: challenge.text.clone() };
                self.link.send(step, &ToRelay::Auth(event));
            }
            None => self.fail_auth(step, None),
        }
    }

    /// Handles an `OK`, if it is for our `AUTH`.
    pub(super) fn on_auth_verdict(
        &mut self,
        step: &mut Step<'_>,
        id: EventId,
        accepted: bool,
        reason: &Reason,
    ) {
        let Some((round, _)) = &mut self.auth.round else { return };
        let is_outdated = match round {
            Round::Sent { id: sent, challenge } if *sent == id => {
                self.auth.challenge.as_ref() != Some(challenge)
            }
            _ => return,
        };
        if accepted {
            self.end_round(step);
            self.auth.successes += 1;
            while let Some((request, ())) = self.awaiting_auth.pop_oldest() {
                self.advance(step, request);
            }
        } else if is_outdated && self.auth.restarts < step.config.max_auth_retries {
            // Some relays send a challenge with every refusal, and each voids the one before.
            *round = Round::AwaitingChallenge;
            self.auth.restarts += 1;
            self.ask_for_signature(step);
        } else {
            self.fail_auth(step, Some(reason.clone()));
        }
    }

    /// Fails all that waits, with the verdict on our `AUTH` or else with the relay's demand for it.
    pub(super) fn fail_auth(&mut self, step: &mut Step<'_>, verdict: Option<Reason>) {
        let demand = self.end_round(step);
        let Some(reason) = verdict.or(demand) else { return };
        while let Some((request, ())) = self.awaiting_auth.pop_oldest() {
            self.fail(step, request, Failure::Refused(reason.clone()));
        }
    }

    pub(super) fn end_round(&mut self, step: &mut Step<'_>) -> Option<Reason> {
        step.timers.reset(&mut self.auth.timer, None, (self.config.id, Timer::Auth));
        self.auth.round.take().map(|(_, demand)| demand)
    }
}
