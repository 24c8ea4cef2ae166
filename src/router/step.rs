//! What each part of a router is lent while it handles something.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use nostr::event::EventId;
use nostr::types::Timestamp;

use super::attempts::Attempts;
use super::output::Output;
use super::owner::{Owner, RequestInfo};
use super::setup::Setup;
use super::{Ask, AttemptId, Config, PublishOutcome, PublishReport, QueryReport, Refusal};
use crate::event::VerifiedEvent;
use crate::id::SourceId;
use crate::relay::client::SyncReport;
use crate::time::Now;

pub(super) struct Step<'a> {
    pub(super) now: Now,
    pub(super) setup: &'a Setup,
    pub(super) config: &'a Config,
    pub(super) attempts: &'a mut Attempts,
    pub(super) outputs: &'a mut VecDeque<Output>,
    pub(super) outcomes: &'a mut VecDeque<(Owner, Outcome)>,
}

/// What has come of a job. It waits its turn even if it is known at once, so that an owner never hears
/// of a job while it is still starting it.
#[derive(Clone, Debug)]
pub(super) enum Outcome {
    Queried(QueryReport),
    /// A query has found a request to delete an event that is stored here. It goes on.
    Deletion(SourceId, VerifiedEvent),
    Listed {
        items: Vec<(Timestamp, EventId)>,
        is_complete: bool,
    },
    /// One source has answered a write, which may go on.
    Progress(SourceId, PublishOutcome),
    Written(Result<PublishReport, Refusal>),
    Synced(Synced),
}

#[derive(Clone, Debug)]
pub(super) struct Synced {
    pub(super) report: SyncReport,
    /// The filter's events that were here before.
    pub(super) listed: Vec<(Timestamp, EventId)>,
    /// Those that have come, if the filter has a `limit`.
    pub(super) received: Vec<(Timestamp, EventId)>,
    /// Whether an event that came was not let in, and so may have used up some of a `limit`.
    pub(super) has_hidden: bool,
    /// Whether the local indexes have failed to list, to vet or to store something.
    pub(super) is_flawed: bool,
}

impl Step<'_> {
    pub(super) fn emit(&mut self, output: Output) {
        self.outputs.push_back(output);
    }

    pub(super) fn ask(&mut self, request_info: RequestInfo, ask: Ask) {
        self.emit(Output::Ask(request_info, ask));
    }

    pub(super) fn report(&mut self, owner: Owner, outcome: Outcome) {
        self.outcomes.push_back((owner, outcome));
    }

    /// Forgets an attempt that its source has not ended, and tells the source.
    pub(super) fn cancel(&mut self, attempt: AttemptId) {
        if let Some(open) = self.attempts.close(attempt) {
            self.ask(RequestInfo::default(), Ask::Cancel { attempt, source: open.source });
        }
    }

    /// Whether all that has been set off so far has been followed up.
    pub(super) fn is_idle(&self) -> bool {
        self.outputs.is_empty() && self.outcomes.is_empty()
    }
}
