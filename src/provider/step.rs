//! What each part of a provider is lent while it handles something.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use nostr::event::EventId;

use super::billing::Bill;
use super::indexes::Indexes;
use super::mesh_index::MeshIndex;
use super::{Action, Config};
use crate::id::{RequestId, SourceId};
use crate::router::{
    Answer, Asker, AttemptId, FetchOutcome, Privacy, PublishOutcome, Router, Session, Setup,
};
use crate::store;
use crate::time::Now;

pub(super) struct Step<'a> {
    pub(super) now: Now,
    pub(super) config: &'a Config,
    pub(super) router: &'a mut Router,
    pub(super) indexes: &'a mut Indexes,
    /// What clients' requests have cost at the sources, until the server is told.
    pub(super) bills: &'a mut VecDeque<(RequestId, Bill)>,
    pub(super) out: &'a mut Vec<Action>,
}

impl Step<'_> {
    /// For the driver or the application.
    pub(super) fn emit(&mut self, action: Action) {
        self.out.push(action);
    }

    pub(super) fn router(&mut self) -> Session<'_> {
        self.router.session(self.now, self.indexes)
    }

    pub(super) fn setup(&self) -> &Setup {
        self.router.setup()
    }

    pub(super) fn privacy(&self) -> &Privacy {
        &self.setup().provider_settings.privacy
    }

    pub(super) fn mesh_index(&mut self) -> &mut MeshIndex {
        self.indexes.mesh_index.as_mut().expect("only a provider with a mesh hears from one")
    }

    /// The request of a client's that an attempt is for, if it is for one.
    pub(super) fn client_request(&self, attempt: AttemptId) -> Option<RequestId> {
        let ticket = self.router.ticket_of(attempt)?;
        (ticket.asker == Asker::Clients).then_some(ticket.request)
    }

    /// Gives the router a source's answer.
    pub(super) fn answer(&mut self, answer: Answer) {
        self.router().answer(answer);
    }

    /// As [`answer`](Self::answer), from a relay or a source of the embedder's. An index in memory
    /// says itself what it has cost.
    pub(super) fn answer_from_outside(&mut self, answer: Answer) {
        if let Some(attempt) = answer.attempt()
            && let Some(request) = self.client_request(attempt)
            && let Some(source) = self.router.source_of(attempt)
        {
            let bill = Bill::for_answer(&answer, self.setup().is_local(source));
            self.bills.extend(bill.map(|bill| (request, bill)));
        }
        self.answer(answer);
    }

    /// An index in memory has worked on an attempt. Say so before the answer.
    pub(super) fn charge(&mut self, attempt: AttemptId, work: usize) {
        let bill = self.client_request(attempt).map(|request| (request, Bill::Work(work)));
        self.bills.extend(bill);
    }

    /// Ends a fetch with `outcome`, unless the index that answers it has given up.
    pub(super) fn answer_fetch(
        &mut self,
        attempt: AttemptId,
        found: store::Answer,
        outcome: FetchOutcome,
    ) {
        let outcome = match FetchOutcome::of_store(found.is_complete, found.evicted) {
            FetchOutcome::Complete => outcome,
            flaw => flaw,
        };
        self.charge(attempt, found.work);
        self.answer(Answer::Events { attempt, events: found.events });
        self.answer(Answer::Fetched { attempt, outcome });
    }

    /// Reports an event that the provider sent of its own accord, unless all is well.
    pub(super) fn report_passing_on(
        &mut self,
        event_id: EventId,
        source: SourceId,
        outcome: PublishOutcome,
    ) {
        if self.setup().is_not_passed_on(source, &outcome) {
            self.emit(Action::NotPassedOn { event_id, source, outcome });
        }
    }
}
