//! Writes: an event goes to some sources at once, and each has an outcome.

use alloc::vec::Vec;

use nostr::key::PublicKey;

use super::attempts::Purpose;
use super::owner::{Owner, RequestInfo};
use super::step::{Outcome, Step};
use super::{
    Ask, AttemptId, Config, Context, PublishOutcome, PublishReport, Role, Route, SourceKind,
    SourceOutcome,
};
use crate::bounded::QueueMap;
use crate::error::Excerpt;
use crate::event::VerifiedEvent;
use crate::filter::Mark;
use crate::id::SourceId;
use crate::seed::Seed;

/// An event, and the sources that are to take it, as far as roles and policy allow.
pub(crate) struct Write {
    pub(crate) event: VerifiedEvent,
    pub(crate) mark: Mark,
    /// The source that it came from, if any. Policy sees this, and it is not sent back there.
    pub(crate) origin: Option<SourceId>,
    pub(crate) targets: Vec<SourceId>,
}

/// The writes that await an answer, oldest first. Each has an [`Outcome::Progress`] for every source,
/// and ends in one [`Outcome::Written`].
#[derive(Clone, Debug)]
pub(super) struct Writes {
    open: QueueMap<Owner, PendingWrite>,
}

#[derive(Clone, Debug)]
struct PendingWrite {
    author: PublicKey,
    report: PublishReport,
    /// Each with its place in the report.
    open: Vec<(AttemptId, usize)>,
}

impl PendingWrite {
    fn attempts(&self) -> impl Iterator<Item = AttemptId> {
        self.open.iter().map(|(attempt, _)| *attempt)
    }
}

fn context(author: PublicKey, sources: Vec<SourceId>) -> Context {
    Context { author: Some(author), sources: Some(sources), ..Context::default() }
}

impl Writes {
    pub(super) fn new(seed: Seed) -> Self {
        Self { open: QueueMap::new(seed.salt("router publishes")) }
    }

    pub(super) fn len(&self) -> usize {
        self.open.len()
    }

    pub(super) fn contains(&self, owner: Owner) -> bool {
        self.open.contains(&owner)
    }

    pub(super) fn attempts(&self) -> impl Iterator<Item = (AttemptId, Purpose)> {
        let open = self.open.iter();
        open.flat_map(|(&owner, write)| write.attempts().map(move |at| (at, Purpose::Write(owner))))
    }

    pub(super) fn check_invariants(&self, config: &Config) {
        assert!(self.len() <= config.max_publishes);
        assert!(self.open.iter().all(|(_, write)| !write.open.is_empty()));
    }

    pub(super) fn start(
        &mut self,
        step: &mut Step<'_>,
        owner: Owner,
        request_info: RequestInfo,
        write: Write,
    ) {
        let Write { event, mut mark, origin, targets } = write;
        let decision = match step.setup.judge(step.now.unix, &event, origin) {
            Ok(decision) => decision,
            Err(refusal) => return step.report(owner, Outcome::Written(Err(refusal))),
        };
        mark.names_this_relay = step.setup.provider_settings.privacy.is_asked_to_forget(&event);
        let bonus = decision.priority().unwrap_or_default();
        let (mut sources, mut open) = (Vec::new(), Vec::new());
        for (route, choice) in step.config.choices(Role::Publish, &context(event.author(), targets))
        {
            let source = route.source;
            let outcome = if Some(source) == origin {
                continue;
            } else if let Some(outcome) = held_back(step, route, &event, mark) {
                step.report(owner, Outcome::Progress(source, outcome.clone()));
                outcome
            } else {
                let deadline = step.now.monotonic + choice.timeout;
                let attempt = step.attempts.open(Purpose::Write(owner), source, Some(deadline));
                open.push((attempt, sources.len()));
                step.ask(
                    request_info,
                    Ask::Publish { attempt, source, event: event.clone(), mark },
                );
                PublishOutcome::Unknown
            };
            let priority = choice.priority.saturating_add(bonus);
            sources.push(SourceOutcome::new(
                route,
                step.setup.url(source).cloned(),
                priority,
                outcome,
            ));
        }
        let report = PublishReport::new(decision, sources);
        if open.is_empty() {
            step.report(owner, Outcome::Written(Ok(report)));
        } else {
            self.make_room(step);
            self.open.push(owner, PendingWrite { author: event.author(), report, open });
        }
    }

    pub(super) fn end(
        &mut self,
        step: &mut Step<'_>,
        owner: Owner,
        attempt: AttemptId,
        outcome: PublishOutcome,
    ) {
        step.attempts.close(attempt);
        let Some(write) = self.open.get_mut(&owner) else { return };
        let Some(at) = write.attempts().position(|open| open == attempt) else { return };
        let (_, place) = write.open.remove(at);
        let at_source = &mut write.report.sources[place];
        at_source.outcome = outcome.clone();
        step.report(owner, Outcome::Progress(at_source.source, outcome));
        if write.open.is_empty()
            && let Some(done) = self.open.remove(&owner)
        {
            step.report(owner, Outcome::Written(Ok(done.report)));
        }
    }

    pub(super) fn abandon(&mut self, step: &mut Step<'_>, owner: Owner, attempt: AttemptId) {
        step.cancel(attempt);
        self.end(step, owner, attempt, PublishOutcome::Unknown);
    }

    pub(super) fn cancel(&mut self, step: &mut Step<'_>, owner: Owner) {
        if let Some(write) = self.open.remove(&owner) {
            for attempt in write.attempts() {
                step.cancel(attempt);
            }
        }
    }

    /// Ends the attempts that the routes or the policy no longer allow.
    pub(super) fn reroute(&mut self, step: &mut Step<'_>) {
        let mut lost = Vec::new();
        for (&owner, write) in self.open.iter() {
            for &(attempt, place) in &write.open {
                let source = write.report.sources[place].source;
                let context = context(write.author, [source].into());
                if !step.setup.uses_for(source, Role::Publish, &context) {
                    lost.push((owner, attempt));
                }
            }
        }
        for (owner, attempt) in lost {
            self.abandon(step, owner, attempt);
        }
    }

    fn make_room(&mut self, step: &mut Step<'_>) {
        if self.len() >= step.config.max_publishes
            && let Some((&owner, oldest)) = self.open.oldest()
        {
            let attempts = Vec::from_iter(oldest.attempts());
            for attempt in attempts {
                self.abandon(step, owner, attempt);
            }
        }
    }
}

/// The outcome at a source that must not be given the event.
fn held_back(
    step: &Step<'_>,
    route: &Route,
    event: &VerifiedEvent,
    mark: Mark,
) -> Option<PublishOutcome> {
    if route.kind != SourceKind::LocalIndex {
        (event.is_protected() && !step.config.forward_protected).then_some(PublishOutcome::Withheld)
    } else if step.setup.provider_settings.privacy.would_leak(route, mark) {
        let why = "it lacks `Route::MARKS`, so it would give the event to clients or peers";
        Some(PublishOutcome::Failed(Excerpt::new(why)))
    } else {
        None
    }
}
