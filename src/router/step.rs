//! What each kind of request is lent while the router handles one input.

use alloc::vec::Vec;

use super::attempts::Attempts;
use super::{Action, AttemptId, Config};
use crate::filter::CompiledPolicy;
use crate::time::Now;

pub(super) struct Step<'a> {
    pub(super) now: Now,
    pub(super) config: &'a Config,
    pub(super) event_policy: &'a CompiledPolicy,
    pub(super) attempts: &'a mut Attempts,
    pub(super) out: &'a mut Vec<Action>,
}

impl Step<'_> {
    pub(super) fn emit(&mut self, action: Action) {
        self.out.push(action);
    }

    /// Forgets an attempt that its source has not ended, and tells the source.
    pub(super) fn cancel(&mut self, attempt: AttemptId) {
        if let Some(open) = self.attempts.close(attempt) {
            self.emit(Action::Cancel { attempt, source: open.source });
        }
    }
}
