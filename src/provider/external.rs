//! The embedder's own sources.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use super::config::{MESH, STORE};
use super::step::{Arrival, Message, Step};
use super::{Config, IgnoreReason, Input};
use crate::event::{UnverifiedEvent, VerificationCache};
use crate::id::SourceId;
use crate::router;
use crate::seed::Seed;

#[derive(Clone, Debug)]
pub(super) struct External {
    verifier: VerificationCache,
    /// The sources that the provider runs itself. An answer in their name would leave them with a
    /// request that nobody cancels.
    parts: BTreeSet<SourceId>,
}

impl External {
    pub(super) fn new(config: &Config, seed: Seed) -> Self {
        let parts =
            config.client.relays.iter().map(|relay| relay.id).chain([STORE, MESH]).collect();
        Self { verifier: VerificationCache::new(config.router.verification_cache, seed), parts }
    }

    pub(super) fn on_input(&mut self, step: &mut Step<'_>, input: router::Input) {
        use router::Input as I;
        let asked = input.attempt().and_then(|attempt| step.router.source_of(attempt));
        match input {
            _ if asked.is_some_and(|source| self.parts.contains(&source)) => {
                step.ignore(Input::Source(input), IgnoreReason::NotForDrivers);
            }
            I::Heard { source, .. } if step.routes().iter().all(|route| route.source != source) => {
                step.ignore(Input::Source(input), IgnoreReason::NoSuchPart);
            }
            I::Heard { source, event } => {
                let arrival = if step.is_local(source) { Arrival::Published } else { Arrival::New };
                step.send(Message::Heard { source, event, arrival });
            }
            // Nobody waits for a stale attempt's events, so they are not worth a signature check.
            I::UnverifiedEvents { .. } if asked.is_none() => {}
            I::UnverifiedEvents { attempt, events } => {
                let (mut verified, mut invalid) = (Vec::new(), Vec::new());
                for event in events {
                    let parsed = UnverifiedEvent::from_event(&event);
                    match parsed.and_then(|parsed| self.verifier.verify(parsed)) {
                        Ok(event) => verified.push(event),
                        Err(_) => invalid.push(event),
                    }
                }
                if !invalid.is_empty() {
                    // For the router to count.
                    step.answer(I::UnverifiedEvents { attempt, events: invalid });
                }
                step.answer(I::Events { attempt, events: verified });
            }
            I::Missed { .. } => step.request(input),
            answer if answer.attempt().is_some() => step.answer(answer),
            other => step.ignore(Input::Source(other), IgnoreReason::NotForDrivers),
        }
    }
}
