//! Publishing: every route at once, and an outcome for each.

use alloc::vec::Vec;

use nostr::event::Kind;
use nostr::key::PublicKey;

use super::attempts::Attempt;
use super::{
    Action, AttemptId, Context, PublishOutcome, PublishReport, Refusal, Role, Route, Router,
    SourceKind, SourceOutcome,
};
use crate::event::VerifiedEvent;
use crate::filter::Decision;
use crate::id::{RequestId, SourceId};
use crate::time::Now;

#[derive(Clone, Debug)]
pub(super) struct PendingPublish {
    author: PublicKey,
    report: PublishReport,
    /// Each with its place in the report.
    open: Vec<(AttemptId, usize)>,
}

impl PendingPublish {
    pub(super) fn attempts(&self) -> impl Iterator<Item = AttemptId> {
        self.open.iter().map(|(attempt, _)| *attempt)
    }
}

fn context(author: PublicKey) -> Context {
    Context { author: Some(author), ..Context::default() }
}

impl Router {
    pub(super) fn publish(
        &mut self,
        now: Now,
        request: RequestId,
        event: &VerifiedEvent,
        origin: Option<SourceId>,
        reach: &dyn Fn(&Route) -> bool,
        out: &mut Vec<Action>,
    ) -> Result<(), Refusal> {
        let decision = self.admit_publish(now, request, event, origin)?;
        let bonus = decision.priority().unwrap_or_default();
        let stays_local = event.is_protected() && !self.config.forward_protected;
        let (mut sources, mut open) = (Vec::new(), Vec::new());
        for (route, choice) in self.config.choices(Role::Publish, &context(event.author())) {
            let source = route.source;
            let outcome = if Some(source) == origin || !reach(route) {
                continue;
            } else if stays_local && route.kind != SourceKind::LocalIndex {
                out.push(Action::PublishProgress {
                    request,
                    source,
                    outcome: PublishOutcome::Withheld,
                });
                PublishOutcome::Withheld
            } else {
                let deadline = now.monotonic + choice.timeout;
                let attempt = self.attempts.open(Role::Publish, request, source, deadline);
                open.push((attempt, sources.len()));
                out.push(Action::Publish { attempt, source, event: event.clone() });
                PublishOutcome::Unknown
            };
            let priority = choice.priority.saturating_add(bonus);
            sources.push(SourceOutcome { source, priority, outcome });
        }
        let report = PublishReport { decision, sources };
        if open.is_empty() {
            out.push(Action::PublishDone { request, report });
        } else {
            self.make_room_to_publish(out);
            self.publishes.push(request, PendingPublish { author: event.author(), report, open });
        }
        Ok(())
    }

    pub(super) fn end_publish(
        &mut self,
        attempt: Attempt,
        outcome: PublishOutcome,
        out: &mut Vec<Action>,
    ) {
        let Attempt { id, request, source, .. } = attempt;
        self.attempts.close(id);
        let Some(publish) = self.publishes.get_mut(&request) else { return };
        let Some(at) = publish.attempts().position(|open| open == id) else { return };
        let (_, place) = publish.open.remove(at);
        publish.report.sources[place].outcome = outcome.clone();
        out.push(Action::PublishProgress { request, source, outcome });
        if publish.open.is_empty() {
            let done = self.publishes.remove(&request);
            out.extend(done.map(|done| Action::PublishDone { request, report: done.report }));
        }
    }

    pub(super) fn abandon_publish(&mut self, attempt: AttemptId, out: &mut Vec<Action>) {
        if let Some(attempt) = self.attempts.cancel(attempt, out) {
            self.end_publish(attempt, PublishOutcome::Unknown, out);
        }
    }

    pub(super) fn reroute_publishes(&mut self, out: &mut Vec<Action>) {
        let mut lost = Vec::new();
        for (_, publish) in self.publishes.iter() {
            for &(attempt, place) in &publish.open {
                let source = publish.report.sources[place].source;
                if !self.config.allows(source, Role::Publish, &context(publish.author)) {
                    lost.push(attempt);
                }
            }
        }
        lost.into_iter().for_each(|attempt| self.abandon_publish(attempt, out));
    }

    fn admit_publish(
        &self,
        now: Now,
        request: RequestId,
        event: &VerifiedEvent,
        origin: Option<SourceId>,
    ) -> Result<Decision, Refusal> {
        if self.is_open(request) {
            return Err(Refusal::InUse);
        } else if event.kind() == Kind::Authentication {
            return Err(Refusal::Authentication);
        } else if event.is_expired(now.unix) {
            return Err(Refusal::Expired);
        }
        match self.event_policy.judge(event, origin) {
            Decision::Drop { reason } => Err(Refusal::Policy(reason.clone())),
            decision => Ok(decision.clone()),
        }
    }

    fn make_room_to_publish(&mut self, out: &mut Vec<Action>) {
        if self.publishes.len() >= self.config.max_publishes {
            let oldest = self.publishes.oldest().into_iter();
            let attempts: Vec<_> = oldest.flat_map(|(_, oldest)| oldest.attempts()).collect();
            attempts.into_iter().for_each(|attempt| self.abandon_publish(attempt, out));
        }
    }
}
