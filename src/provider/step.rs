//! How the parts of a provider talk: each leaves messages, and none calls another.
//!
//! Messages are followed up in order, and never from within each other, so the stack stays flat.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::vec::Vec;

use nostr::event::EventId;

use super::admission::Unfit;
use super::{Action, IgnoreReason, Input};
use crate::event::VerifiedEvent;
use crate::id::{RequestId, SourceId};
use crate::machine::Machine;
use crate::mesh;
use crate::relay::{client, server};
use crate::router::{
    self, AttemptId, FetchOutcome, PublishOutcome, PublishReport, Route, Router, SourceKind,
};
use crate::store::Answer;
use crate::time::Now;

pub(super) enum Message {
    /// For the router, as it is.
    Request(router::Input),
    /// A source's answer to an attempt, whose events have yet to be admitted.
    Answer(router::Input),
    /// A source that keeps no subscriptions has an event.
    Heard {
        source: SourceId,
        event: VerifiedEvent,
        arrival: Arrival,
    },
    /// A part asks whether an event may come in: from a source, or else from a Nostr client.
    Admit {
        ticket: RequestId,
        source: Option<SourceId>,
        event: VerifiedEvent,
    },
    /// The one answer to that.
    Ruled {
        ticket: RequestId,
        event: VerifiedEvent,
        ruling: Result<(), Unfit>,
    },
    /// An admitted event from elsewhere, to keep and to share.
    TakeIn {
        source: SourceId,
        event: VerifiedEvent,
    },
    /// An event for the subscriptions of Nostr clients.
    Live(VerifiedEvent),
    /// What an attempt has cost a store in memory. It comes before the answer.
    Cost {
        attempt: AttemptId,
        work: usize,
    },
    /// The router has had a source's last word on an attempt.
    Ended(AttemptId),

    Router(router::Action),
    Mesh(mesh::Action),
    Client(client::Action),
    Server(server::Action),
}

/// How an event has come to a source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Arrival {
    /// From elsewhere.
    New,
    /// From elsewhere, and it has had a [`Message::Ruled`].
    Admitted,
    /// It was published here, or is in a local index already, so it needs no keeping.
    Published,
}

/// What the local indexes have made of an event.
pub(super) struct Stored {
    pub(super) is_new: bool,
    pub(super) has_failed: bool,
}

/// What a part is lent while it handles an input or a message.
pub(super) struct Step<'a> {
    pub(super) now: Now,
    pub(super) router: &'a Router,
    out: &'a mut Vec<Action>,
    messages: &'a mut VecDeque<Message>,
}

impl<'a> Step<'a> {
    pub(super) fn new(
        now: Now,
        router: &'a Router,
        out: &'a mut Vec<Action>,
        messages: &'a mut VecDeque<Message>,
    ) -> Self {
        Self { now, router, out, messages }
    }

    /// For the driver or the application.
    pub(super) fn emit(&mut self, action: Action) {
        self.out.push(action);
    }

    pub(super) fn ignore(&mut self, input: Input, reason: IgnoreReason) {
        self.emit(Action::Ignored { input: Box::new(input), reason });
    }

    pub(super) fn send(&mut self, message: Message) {
        self.messages.push_back(message);
    }

    pub(super) fn request(&mut self, input: router::Input) {
        self.send(Message::Request(input));
    }

    pub(super) fn answer(&mut self, input: router::Input) {
        self.send(Message::Answer(input));
    }

    /// Ends a fetch with `outcome`, unless the store that answers it has given up.
    pub(super) fn answer_fetch(
        &mut self,
        attempt: AttemptId,
        found: Answer,
        outcome: FetchOutcome,
    ) {
        let outcome = if found.is_complete { outcome } else { FetchOutcome::CutShort };
        self.send(Message::Cost { attempt, work: found.work });
        self.answer(router::Input::Events { attempt, events: found.events });
        self.answer(router::Input::Fetched { attempt, outcome });
    }

    /// Gives subscribers here an event that was published here, and that a source has taken.
    pub(super) fn announce(&mut self, source: SourceId, event: VerifiedEvent) {
        self.send(Message::Heard { source, event, arrival: Arrival::Published });
    }

    /// Takes the local indexes' answers to an event that was fetched for them, and gives it to
    /// subscribers here if it was new.
    pub(super) fn announce_if_stored(
        &mut self,
        event: VerifiedEvent,
        report: &PublishReport,
    ) -> Stored {
        let taker = report.sources.iter().find(|index| index.outcome == PublishOutcome::Accepted);
        if let Some(index) = taker {
            self.announce(index.source, event);
        }
        // One index that refuses may merely not keep such events. One that breaks may be the one
        // that lasts.
        let is_sound = |outcome: &PublishOutcome| {
            outcome.is_accepted() || matches!(outcome, PublishOutcome::Refused(_))
        };
        let has_failed = !report.sources.iter().all(|index| is_sound(&index.outcome));
        Stored { is_new: taker.is_some(), has_failed }
    }

    /// Gives a part's machine an input. Its actions come back to the part as messages.
    pub(super) fn drive<M: Machine>(
        &mut self,
        machine: &mut M,
        input: M::Input,
        wrap: fn(M::Action) -> Message,
    ) {
        self.messages.extend(machine.handle_input(self.now, input).into_iter().map(wrap));
    }

    /// Reports an event that the provider sent of its own accord, unless all is well.
    pub(super) fn report_passing_on(
        &mut self,
        event_id: EventId,
        source: SourceId,
        outcome: PublishOutcome,
    ) {
        match outcome {
            PublishOutcome::Accepted | PublishOutcome::Duplicate => {}
            PublishOutcome::Refused(_) if self.is_local(source) => {}
            _ => self.emit(Action::NotPassedOn { event_id, source, outcome }),
        }
    }

    pub(super) fn routes(&self) -> &'a [Route] {
        &self.router.config().routes
    }

    pub(super) fn local_indexes(&self) -> impl Iterator<Item = SourceId> + use<'a> {
        let local = self.routes().iter().filter(|route| route.kind == SourceKind::LocalIndex);
        local.map(|route| route.source)
    }

    pub(super) fn remote_routes(&self) -> impl Iterator<Item = &'a Route> + use<'a> {
        self.routes().iter().filter(|route| route.kind != SourceKind::LocalIndex)
    }

    pub(super) fn is_local(&self, source: SourceId) -> bool {
        self.local_indexes().any(|local| local == source)
    }
}
