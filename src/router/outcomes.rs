//! Takes each job's outcome to its owner.

use super::gate::Arrival;
use super::intake::Offer;
use super::output::Output;
use super::owner::{Owner, Ticket};
use super::parts::Session;
use super::step::{Outcome, Synced};
use super::{Action, CountReport, PublishOutcome, PublishReport, QueryReport, Refusal};
use crate::relay::client;

impl Session<'_> {
    /// Goes on until nothing is left but outputs.
    pub(super) fn follow_up(&mut self) {
        loop {
            let Self { parts, step, .. } = self;
            if let Some((owner, outcome)) = step.outcomes.pop_front() {
                self.on_outcome(owner, outcome);
                continue;
            }
            if let Some((source_feed, outcome)) = parts.intake.pop_parked() {
                match outcome {
                    Outcome::Queried(report) => {
                        parts.feeds.on_fetched(step, &mut parts.jobs, source_feed, &report)
                    }
                    Outcome::Synced(synced) => {
                        parts.feeds.on_synced(step, &mut parts.jobs, source_feed, synced)
                    }
                    other => unreachable!("a backfill has no job that ends in {other:?}"),
                }
                continue;
            }
            for relay in parts.publishes.take_released() {
                parts.temporary_relays.release(relay);
            }
            let Some(posts) = &mut parts.posts else { return };
            match posts.follow_up(step, &mut parts.jobs, &mut parts.temporary_relays) {
                Some(posted) => match posted.owner {
                    Owner::Publish(number) => {
                        parts.publishes.on_posted(step, number, posted, posts)
                    }
                    Owner::Asker(ticket) => {
                        step.emit(Output::Posted { ticket, result: posted.result })
                    }
                    other => unreachable!("{other:?} posts nothing"),
                },
                None if step.outcomes.is_empty() => return,
                None => {}
            }
        }
    }

    fn on_outcome(&mut self, owner: Owner, outcome: Outcome) {
        let Self { parts, step, .. } = self;
        let jobs = &mut parts.jobs;
        match (owner, outcome) {
            (_, Outcome::Deletion(source, event)) => self.take_history(source, &event),
            (Owner::Asker(ticket), Outcome::Queried(report)) if parts.counts.contains(ticket) => {
                let report = parts.counts.on_queried(ticket, report);
                self.tell_count(ticket, report);
            }
            (Owner::Count(ticket, place), Outcome::Listed { items, is_complete }) => {
                let report = parts.counts.on_listed((ticket, place), &items, is_complete);
                self.tell_count(ticket, report);
            }
            (Owner::Asker(ticket), outcome) => self.tell(ticket, outcome),

            (Owner::Publish(number), Outcome::Progress(source, outcome)) => {
                if let Some((event, mark)) =
                    parts.publishes.on_progress(step, number, source, outcome)
                {
                    self.hear(source, event, Arrival::Published(mark));
                }
            }
            (Owner::Publish(number), Outcome::Written(result)) => {
                parts.publishes.on_written(
                    step,
                    number,
                    result.expect("the event has been judged"),
                );
            }

            (Owner::Page(feed), Outcome::Queried(page)) => {
                parts.feeds.on_page(step, jobs, feed, &page)
            }
            (Owner::Backfill(source_feed), outcome) => {
                if let Outcome::Queried(report) = &outcome {
                    for found in &report.events {
                        self.take_backfilled(source_feed, &found.event);
                    }
                }
                self.parts.intake.park(source_feed, outcome);
            }
            (Owner::Address(local_read), Outcome::Queried(report)) => {
                parts.posts.as_mut().expect("only an outbox addresses").on_read(local_read, report);
            }

            (Owner::Sync(sync), Outcome::Listed { items, is_complete }) => {
                jobs.syncs.on_listed(step, sync, items, is_complete);
            }
            (Owner::Sync(sync), Outcome::Queried(found)) => jobs.syncs.on_found(step, sync, found),

            (Owner::Intake(number), Outcome::Progress(source, outcome)) => {
                if let Some((from, event)) = parts.intake.on_progress(step, number, source, outcome)
                {
                    parts.feeds.on_unstored(step, jobs, from, &event);
                }
            }
            (Owner::Intake(number), Outcome::Written(result)) => self.on_stored(number, result),

            (Owner::Send(_), Outcome::Progress(..)) => {}
            (Owner::Send(number), Outcome::Written(result)) => {
                let posts = parts.posts.as_mut().expect("only an outbox sends");
                posts.on_written(step, &mut parts.temporary_relays, number, result);
            }
            (owner, outcome) => unreachable!("{owner:?} has no job that ends in {outcome:?}"),
        }
    }

    fn tell(&mut self, ticket @ Ticket { asker, request }: Ticket, outcome: Outcome) {
        let action = match outcome {
            Outcome::Queried(report) => {
                if asker.reads_for_the_user() && self.step.setup.provider_settings.keep_fetched {
                    self.keep_fetched(&report);
                }
                Action::QueryDone { request, report }
            }
            Outcome::Listed { items, is_complete } => {
                Action::ListDone { request, items, is_complete }
            }
            Outcome::Progress(source, outcome) => {
                Action::PublishProgress { request, source, outcome }
            }
            Outcome::Deletion(..) => unreachable!("it is for the local indexes"),
            Outcome::Written(Ok(report)) => Action::PublishDone { request, report },
            Outcome::Written(Err(reason)) => Action::Refused { request, reason },
            Outcome::Synced(Synced { mut report, is_flawed, .. }) => {
                if is_flawed && report.outcome == client::FetchOutcome::Complete {
                    report.outcome = client::FetchOutcome::CutShort;
                }
                self.step.emit(Output::Synced { request, report });
                return self.release(ticket);
            }
        };
        self.step.emit(Output::Tell(asker, action));
        self.release(ticket);
    }

    fn tell_count(
        &mut self,
        ticket @ Ticket { asker, request }: Ticket,
        report: Option<CountReport>,
    ) {
        if let Some(report) = report {
            self.step.emit(Output::Tell(asker, Action::CountDone { request, report }));
            self.release(ticket);
        }
    }

    fn keep_fetched(&mut self, report: &QueryReport) {
        for found in &report.events {
            let mut sources = found.provenance.iter().map(|from| from.source);
            if !sources.clone().any(|source| self.step.setup.is_local(source))
                && let Some(source) = sources.next()
            {
                self.take_history(source, &found.event);
            }
        }
    }

    /// The local indexes have answered a write of the intake's.
    fn on_stored(&mut self, number: u64, result: Result<PublishReport, Refusal>) {
        let Some((Offer { sender, event, mark }, index, outcome)) =
            self.parts.intake.on_written(number, result)
        else {
            return;
        };
        let accepted_at = if outcome == Some(PublishOutcome::Accepted) { index } else { None };
        let news = accepted_at.map(|index| (index, event.clone()));
        // The sender goes first, so that a client has its `OK` before its own event comes back.
        let is_kept = outcome.as_ref().is_some_and(PublishOutcome::is_accepted);
        if let Owner::Asker(ticket) = sender {
            self.step.emit(Output::Taken { ticket, event, outcome: Ok(outcome) });
        }
        if let Some((index, event)) = news {
            self.hear(index, event, Arrival::Published(mark));
        }
        if let Owner::Sync(sync) = sender {
            self.parts.jobs.syncs.on_stored(&mut self.step, sync, is_kept);
        }
    }
}
