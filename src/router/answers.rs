//! What sources say: each answer passes the gate, and goes to the job or the feed that it is for.

use alloc::vec::Vec;

use nostr::event::{Event, EventId, Kind};

use super::attempts::{Attempt, Purpose};
use super::fetch::Batch;
use super::gate::{Arrival, Inadmissible, Item, Passed};
use super::intake::Offer;
use super::output::Output;
use super::owner::{Owner, SourceFeedId};
use super::parts::Session;
use super::{Answer, AttemptId, FetchOutcome, PublishOutcome, Role};
use crate::event::{UnverifiedEvent, VerifiedEvent};
use crate::filter::Mark;
use crate::id::SourceId;
use crate::relay::client::{self, Failure, SyncReport};
use crate::wire::nip01::Count;

impl Session<'_> {
    pub(crate) fn answer(&mut self, mut answer: Answer) {
        if let Answer::Heard { source, event } = answer {
            let is_stored = self.step.setup.is_local(source);
            let arrival =
                if is_stored { Arrival::Published(Mark::default()) } else { Arrival::New };
            return self.hear(source, event, arrival);
        } else if let Answer::Stored { source, event, mark } = answer {
            return self.hear(source, event, Arrival::Published(mark));
        }
        // Nobody waits for a stale attempt's events, so they are not even worth a signature check.
        let Some(attempt) = answer.attempt().and_then(|id| self.announced(id)) else { return };
        if let Answer::UnverifiedEvents { events, .. } = &answer {
            answer = Answer::Events { attempt: attempt.id, events: self.verify(attempt, events) };
        }
        if let Answer::Events { events, .. } = &mut answer
            && let Some(source_feed) = self.backfill_of(attempt)
        {
            if let Purpose::Sync(sync) = attempt.purpose {
                self.parts.jobs.syncs.on_received(sync, events);
            }
            // Most come from several relays, and only the first copy is worth the gate's time.
            events.retain(|event| !self.parts.feeds.is_done_with(source_feed.feed, event));
            if events.is_empty() {
                return;
            }
        }
        self.parts.gate.take_answer(&self.step, self.known, (attempt.source, attempt.id), answer);
        self.take_passed();
    }

    /// A source that keeps no subscriptions has an event.
    pub(crate) fn hear(&mut self, source: SourceId, event: VerifiedEvent, arrival: Arrival) {
        self.enter(Item::Single { source: Some(source), event, arrival });
    }

    /// A sync's relay calls for events.
    pub(crate) fn on_supply(&mut self, attempt: AttemptId, ids: Vec<EventId>) {
        if let Some(Attempt { purpose: Purpose::Sync(sync), .. }) = self.step.attempts.get(attempt)
        {
            self.parts.jobs.supply(&mut self.step, sync, ids);
        }
    }

    /// A sync's relay has done its part.
    pub(crate) fn on_synced(&mut self, attempt: AttemptId, report: SyncReport) {
        if let Some(Attempt { purpose: Purpose::Sync(sync), .. }) = self.step.attempts.get(attempt)
        {
            let outcome = report.outcome.clone().into();
            self.parts.jobs.syncs.on_report(sync, report);
            self.answer(Answer::Fetched { attempt, outcome });
        }
    }

    /// A relay has answered a count.
    pub(crate) fn on_counted(&mut self, attempt: AttemptId, result: Result<Count, Failure>) {
        if let Some(Attempt { purpose: Purpose::Fetch(owner), .. }) =
            self.step.attempts.get(attempt)
        {
            let outcome = match result {
                Ok(count) => {
                    self.parts.jobs.queries.note_count(owner, attempt, count.events);
                    FetchOutcome::Complete
                }
                Err(failure) => client::FetchOutcome::Failed(failure).into(),
            };
            self.answer(Answer::Fetched { attempt, outcome });
        }
    }

    pub(super) fn enter(&mut self, item: Item) {
        self.parts.gate.take(&self.step, self.known, item);
        self.take_passed();
    }

    pub(super) fn take_passed(&mut self) {
        while let Some(passed) = self.parts.gate.passed.pop_front() {
            match passed {
                Passed::Events { attempt, fit, inadmissible } => {
                    let Some(attempt) = self.step.attempts.get(attempt) else { continue };
                    self.on_events(attempt, Batch::Shown(fit));
                    if !inadmissible.is_empty() {
                        for event in &inadmissible {
                            self.hold_if_ahead(attempt.source, event);
                        }
                        self.on_events(attempt, Batch::Hidden(inadmissible));
                    }
                }
                Passed::Answer(answer) => {
                    if let Some(attempt) =
                        answer.attempt().and_then(|id| self.step.attempts.get(id))
                    {
                        self.on_answer(attempt, answer);
                    }
                }
                Passed::Single { source, event, arrival, ruling } => {
                    self.on_ruled(source, event, arrival, ruling);
                }
            }
        }
    }

    /// An attempt has had its time.
    pub(super) fn on_deadline(&mut self, Attempt { id, purpose, .. }: Attempt) {
        let Self { parts, step, known } = self;
        let jobs = &mut parts.jobs;
        if let Purpose::Live(source_feed) = purpose {
            return parts.feeds.on_live_answer(step, jobs, source_feed, None);
        }
        step.cancel(id);
        match purpose {
            Purpose::Fetch(owner) => {
                jobs.queries.end_fetch(step, owner, id, FetchOutcome::TimedOut)
            }
            Purpose::List(owner) => jobs.listings.end(step, owner, id, false),
            Purpose::Write(owner) => jobs.writes.end(step, owner, id, PublishOutcome::Unknown),
            Purpose::Vet => parts.gate.on_vetted(step, *known, id, None),
            Purpose::Live(_) | Purpose::Sync(_) => unreachable!("a sync has no deadline here"),
        }
    }

    /// An open attempt that its source has heard of.
    fn announced(&self, id: AttemptId) -> Option<Attempt> {
        self.step.attempts.get(id).filter(|attempt| match attempt.purpose {
            Purpose::Live(source_feed) => self.parts.feeds.is_announced(source_feed),
            _ => true,
        })
    }

    /// The backfill that an attempt syncs for.
    fn backfill_of(&self, attempt: Attempt) -> Option<SourceFeedId> {
        let Purpose::Sync(sync) = attempt.purpose else { return None };
        let Owner::Backfill(source_feed) = self.parts.jobs.syncs.owner(sync)? else { return None };
        Some(source_feed)
    }

    /// Returns the genuine events, and has the others counted.
    fn verify(&mut self, attempt: Attempt, events: &[Event]) -> Vec<VerifiedEvent> {
        let verify =
            |event| self.parts.verifier.verify(UnverifiedEvent::from_event(event).ok()?).ok();
        let verified = Vec::from_iter(events.iter().filter_map(verify));
        if verified.len() < events.len() {
            self.on_events(attempt, Batch::Invalid(events.len() - verified.len()));
        }
        verified
    }

    /// An answer that does not fit its attempt's purpose changes nothing.
    fn on_answer(&mut self, attempt: Attempt, answer: Answer) {
        let (Self { parts, step, known }, id) = (&mut *self, attempt.id);
        let jobs = &mut parts.jobs;
        match (attempt.purpose, answer) {
            (_, Answer::Events { events, .. }) => self.on_events(attempt, Batch::Shown(events)),
            (Purpose::Live(source_feed), answer) => {
                parts.feeds.on_live_answer(step, jobs, source_feed, Some(answer))
            }

            (Purpose::Fetch(owner), Answer::Fetched { outcome, .. }) => {
                jobs.queries.end_fetch(step, owner, id, outcome);
            }
            (Purpose::Fetch(owner), Answer::Failed { reason, .. }) => {
                jobs.queries.end_fetch(step, owner, id, FetchOutcome::Failed(reason));
            }
            (Purpose::Fetch(owner), Answer::Lagged { .. }) => jobs.queries.note_loss(owner, id),

            (Purpose::List(owner), Answer::Listed { items, is_complete, .. }) => {
                jobs.listings.on_listed(owner, items);
                jobs.listings.end(step, owner, id, is_complete);
            }
            (Purpose::List(owner), Answer::Fetched { outcome, .. }) => {
                jobs.listings.end(step, owner, id, outcome.has_all_that_is_held());
            }
            (Purpose::List(owner), Answer::Failed { .. }) => {
                jobs.listings.end(step, owner, id, false)
            }
            (Purpose::List(owner), Answer::Lagged { .. }) => jobs.listings.note_loss(owner),

            (Purpose::Write(owner), Answer::Published { outcome, .. }) => {
                jobs.writes.end(step, owner, id, outcome);
            }
            (Purpose::Write(owner), Answer::Failed { reason, .. }) => {
                jobs.writes.end(step, owner, id, PublishOutcome::Failed(reason));
            }

            (Purpose::Sync(sync), Answer::Fetched { .. }) => {
                jobs.queries.cancel(step, Owner::Sync(sync));
                jobs.syncs.on_compared(step, sync, id);
            }
            (Purpose::Sync(sync), Answer::Lagged { .. }) => jobs.syncs.note_loss(sync),

            (Purpose::Vet, Answer::Vetted { obsolete, .. }) => {
                parts.gate.on_vetted(step, *known, id, Some(&obsolete));
            }
            (Purpose::Vet, Answer::Failed { .. }) => parts.gate.on_vetted(step, *known, id, None),
            _ => {}
        }
    }

    fn on_events(&mut self, attempt: Attempt, batch: Batch) {
        let (Self { parts, step, .. }, source) = (&mut *self, attempt.source);
        match (attempt.purpose, batch) {
            (Purpose::Fetch(owner), batch) => {
                parts.jobs.queries.receive(step.config, owner, attempt.id, batch)
            }
            (Purpose::List(owner), batch) => parts.jobs.listings.receive(owner, attempt.id, batch),
            (Purpose::Live(source_feed), batch) => {
                let events = parts.feeds.on_live_events(step, &mut parts.jobs, source_feed, batch);
                if step.setup.is_local(source) {
                    return;
                }
                // A guest's came on the link that nobody authenticates on.
                let mark = if parts.feeds.is_guests(source_feed.feed) {
                    Mark::default()
                } else {
                    step.setup.mark(source)
                };
                for (is_live, event) in events {
                    if self.take_news(source, (&event, mark)) {
                        self.show(source, &event, !is_live);
                    }
                }
            }
            // What is deleted, replaced or against policy is not wanted here, and so not missing.
            (Purpose::Sync(sync), Batch::Shown(mut events)) => {
                if events.extract_if(.., |event| !step.setup.allows(source, event)).count() > 0 {
                    parts.jobs.syncs.note_hidden(sync);
                }
                for event in events {
                    match self.backfill_of(attempt) {
                        Some(source_feed) => self.take_backfilled(source_feed, &event),
                        None => {
                            let (sender, mark) = (Owner::Sync(sync), self.step.setup.mark(source));
                            self.parts.jobs.syncs.on_storing(sync);
                            self.store(Some(source), Offer { sender, event, mark });
                        }
                    }
                }
            }
            (Purpose::Sync(sync), _) => parts.jobs.syncs.note_hidden(sync),
            (Purpose::Write(_) | Purpose::Vet, _) => {}
        }
    }

    fn on_ruled(
        &mut self,
        from: Option<SourceId>,
        event: VerifiedEvent,
        arrival: Arrival,
        ruling: Result<(), Inadmissible>,
    ) {
        if let (Err(Inadmissible::Untimely(_)), Some(source)) = (ruling, from) {
            self.hold_if_ahead(source, &event);
        }
        if let Arrival::Due = arrival {
            self.parts.feeds.on_passed(&event);
        }
        match (arrival, ruling, from) {
            (Arrival::ForRuling(ticket), ..) => {
                self.step.emit(Output::Ruled { ticket, event, ruling })
            }
            (Arrival::Offered(ticket, mark), Ok(()), _) => {
                self.store(from, Offer { sender: Owner::Asker(ticket), event, mark });
            }
            (Arrival::Offered(ticket, _), Err(inadmissible), _) => {
                self.step.emit(Output::Taken { ticket, event, outcome: Err(inadmissible) });
            }
            (_, Err(Inadmissible::Unchecked), Some(source)) => self.miss(source, &event),
            // Its source may be gone by now.
            (Arrival::Due, Ok(()), Some(source)) => {
                self.show(source, &event, false);
                self.take_news(source, (&event, self.step.setup.mark(source)));
            }
            (_, Ok(()), Some(source)) if self.step.setup.uses(source, Role::Live) => {
                self.show(source, &event, false);
                match arrival {
                    Arrival::Published(mark) => {
                        self.step.emit(Output::News { event, mark, is_from_a_peer: false });
                    }
                    _ => _ = self.take_news(source, (&event, self.step.setup.mark(source))),
                }
            }
            _ => {}
        }
    }

    fn hold_if_ahead(&mut self, source: SourceId, event: &VerifiedEvent) {
        let Self { parts, step, .. } = self;
        if event.created_at() > step.setup.latest_date(step.now.unix)
            && step.setup.allows(source, event)
        {
            parts.feeds.hold(step, &mut parts.jobs, source, event);
        }
    }

    /// Returns whether the event is new, to anybody who may have it.
    fn take_news(&mut self, source: SourceId, (event, mark): (&VerifiedEvent, Mark)) -> bool {
        let Self { parts, step, .. } = self;
        // A deletion request may be for an event that a feed has had.
        let is_kept = step.setup.provider_settings.keep_carried
            || !step.setup.is_own_mesh(source)
            || event.kind() == Kind::EventDeletion
            || parts.feeds.wants(event);
        let Some(mark) =
            parts.intake.take_news(step, &mut parts.jobs, source, (event, mark), is_kept)
        else {
            return false;
        };
        let is_from_a_peer = step.setup.is_own_mesh(source);
        step.emit(Output::News { event: event.clone(), mark, is_from_a_peer });
        true
    }

    pub(super) fn take_backfilled(&mut self, source_feed: SourceFeedId, event: &VerifiedEvent) {
        if self.parts.feeds.on_stored_event(
            &mut self.step,
            &mut self.parts.jobs,
            source_feed,
            event,
        ) {
            self.take_history(source_feed.source, event);
        }
    }

    /// An event out of a source's history is kept, and not shared.
    pub(super) fn take_history(&mut self, source: SourceId, event: &VerifiedEvent) {
        self.show(source, event, true);
        self.parts.intake.take_history(&mut self.step, &mut self.parts.jobs, source, event);
    }

    fn store(&mut self, origin: Option<SourceId>, offer: Offer) {
        self.parts.intake.take_offer(&mut self.step, &mut self.parts.jobs, origin, offer);
    }

    /// An admitted event has come in, as news or out of a history.
    fn show(&mut self, source: SourceId, event: &VerifiedEvent, is_history: bool) {
        let Self { parts, step, .. } = self;
        parts.feeds.show(step, &mut parts.jobs, source, event, is_history);
        if let Some(posts) = &mut parts.posts {
            posts.on_seen(step, event);
        }
    }

    /// An event could not be vetted, so no index has it and no subscriber gets it.
    fn miss(&mut self, from: SourceId, event: &VerifiedEvent) {
        let Self { parts, step, .. } = self;
        for &source in parts.gate.vetters().iter().filter(|&&vetter| vetter != from) {
            let outcome = PublishOutcome::Unknown;
            step.emit(Output::NotPassedOn { event_id: event.id(), source, outcome });
        }
        parts.feeds.miss(step, &mut parts.jobs, from, event);
    }
}
