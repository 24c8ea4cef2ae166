//! Handing the router's attempts to the store, the mesh, the relay links or the embedder.

use super::machine::Step;
use super::{Action, Provider};
use crate::error::Excerpt;
use crate::id::SourceId;
use crate::router::{self, AttemptId, FetchOutcome, Input, PublishOutcome};
use crate::store::{Answer, Insertion};

impl Provider {
    pub(super) fn ask_source(
        &mut self,
        step: &mut Step<'_>,
        source: SourceId,
        ask: router::Action,
    ) {
        match ask {
            router::Action::Subscribe { attempt, .. } if self.is_local(source) => {
                self.tell_router(step, Input::Subscribed { attempt });
            }
            _ if source == Self::STORE => self.ask_store(step, ask),
            _ if source == Self::MESH => self.ask_mesh(step, ask),
            _ if self.is_relay_link(source) => self.ask_relay(step, ask),
            _ => step.out.push(Action::Source(ask)),
        }
    }

    pub(super) fn on_source_input(&mut self, step: &mut Step<'_>, input: Input) {
        match input {
            Input::Heard { source, event } => self.hear(step, source, &event),
            Input::Events { .. }
            | Input::UnverifiedEvents { .. }
            | Input::Fetched { .. }
            | Input::Published { .. }
            | Input::Subscribed { .. }
            | Input::Lagged { .. }
            | Input::Suspended { .. }
            | Input::Failed { .. } => self.tell_router(step, input),
            Input::Tick
            | Input::Query { .. }
            | Input::Subscribe { .. }
            | Input::Publish { .. }
            | Input::Cancel { .. }
            | Input::SetRoutes(_)
            | Input::SetPolicy(_) => {}
        }
    }

    /// Ends a fetch with `outcome`, unless the store that answers it has given up.
    pub(super) fn answer_fetch(
        &mut self,
        step: &mut Step<'_>,
        attempt: AttemptId,
        answer: Answer,
        outcome: FetchOutcome,
    ) {
        let outcome = if answer.is_complete { outcome } else { FetchOutcome::CutShort };
        self.tell_router(step, Input::Events { attempt, events: answer.events });
        self.tell_router(step, Input::Fetched { attempt, outcome });
    }

    fn is_relay_link(&self, source: SourceId) -> bool {
        self.config.client.relays.iter().any(|relay| relay.id == source)
    }

    fn ask_store(&mut self, step: &mut Step<'_>, ask: router::Action) {
        let Some(store) = &mut self.store else { return };
        match ask {
            router::Action::Fetch { attempt, filters, .. } => {
                // One more than the router keeps shows it that there are more.
                let limit = self.config.router.max_fetch_events.saturating_add(1);
                let answer = store.query(step.now.unix, &filters, Some(limit));
                self.answer_fetch(step, attempt, answer, FetchOutcome::Complete);
            }
            router::Action::Publish { attempt, event, .. } => {
                let outcome = match store.insert(step.now.unix, event) {
                    Ok(Insertion::Duplicate) => PublishOutcome::Duplicate,
                    Ok(_) => PublishOutcome::Accepted,
                    Err(refusal) => PublishOutcome::Refused(Excerpt::new(refusal)),
                };
                self.tell_router(step, Input::Published { attempt, outcome });
            }
            _ => {}
        }
    }
}
