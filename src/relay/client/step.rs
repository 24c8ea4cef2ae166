//! What a relay can reach while one input is handled.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use super::api::Action;
use super::config::Config;
use super::downloads::Downloads;
use super::flow::Uplink;
use crate::bounded::{Timers, Unfinished};
use crate::event::VerificationCache;
use crate::id::{LinkId, RequestId, SourceId};
use crate::seed::Salt;
use crate::time::Now;

/// Timers that are due together fire in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    Link,
    Pulse,
    Auth,
    /// The next moment at which a message may be sent, a refusal retried or a silence judged.
    Traffic,
    Request(RequestId),
}

pub(super) struct Step<'a> {
    pub(super) now: Now,
    pub(super) config: &'a Config,
    pub(super) salt: Salt,
    pub(super) links: &'a mut BTreeMap<LinkId, SourceId>,
    pub(super) timers: &'a mut Timers<(SourceId, Timer)>,
    pub(super) unfinished: &'a mut Unfinished,
    pub(super) uplink: &'a mut Uplink,
    pub(super) signatures: &'a mut VerificationCache,
    pub(super) downloads: &'a mut Downloads,
    pub(super) numbers: &'a mut u64,
    pub(super) out: &'a mut Vec<Action>,
}

impl Step<'_> {
    pub(super) fn next_number(&mut self) -> u64 {
        *self.numbers += 1;
        *self.numbers
    }
}
