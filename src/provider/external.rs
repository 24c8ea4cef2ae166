//! The embedder's own sources.

use alloc::vec::Vec;

use super::step::{Arrival, Message, Step};
use super::{IgnoreReason, Input};
use crate::event::{UnverifiedEvent, VerificationCache};
use crate::router;
use crate::seed::Seed;

#[derive(Clone, Debug)]
pub(super) struct External {
    verifier: VerificationCache,
}

impl External {
    pub(super) fn new(config: &router::Config, seed: Seed) -> Self {
        Self { verifier: VerificationCache::new(config.verification_cache, seed) }
    }

    pub(super) fn on_input(&mut self, step: &mut Step<'_>, input: router::Input) {
        use router::Input as I;
        match input {
            I::Heard { source, .. } if step.routes().iter().all(|route| route.source != source) => {
                step.ignore(Input::Source(input), IgnoreReason::NoSuchPart);
            }
            I::Heard { source, event } => {
                let arrival = if step.is_local(source) { Arrival::Published } else { Arrival::New };
                step.send(Message::Heard { source, event, arrival });
            }
            // Nobody waits for a stale attempt's events, so they are not worth a signature check.
            I::UnverifiedEvents { attempt, .. } if step.router.source_of(attempt).is_none() => {}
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
