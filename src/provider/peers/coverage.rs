//! Tells the router which of its subscriptions the mesh's lanes do not cover.

use alloc::collections::BTreeMap;
use core::time::Duration;

use crate::error::Excerpt;
use crate::id::RequestId;
use crate::provider::step::Step;
use crate::router::{Answer, AttemptId};
use crate::time::Instant;

#[derive(Clone, Debug, Default)]
pub(super) struct Coverage {
    /// Whether the mesh has been given lanes at all.
    pub(super) has_plan: bool,
    /// The mesh's open requests that are not covered, and since when. `None` is its standing one.
    uncovered: BTreeMap<Option<RequestId>, Instant>,
}

impl Coverage {
    pub(super) fn is_covered(&self, request: Option<RequestId>) -> bool {
        !self.uncovered.contains_key(&request)
    }

    /// A new link replays only `cache_ttl`, so a longer lapse leaves a gap in the `served` attempts.
    pub(super) fn set(
        &mut self,
        step: &mut Step<'_>,
        (request, is_covered): (Option<RequestId>, bool),
        served: impl Iterator<Item = AttemptId>,
        cache_ttl: Duration,
    ) {
        let now = step.now.monotonic;
        if !is_covered {
            self.uncovered.insert(request, now);
            for attempt in served {
                suspend(step, attempt);
            }
            return;
        }
        let is_whole = self.uncovered.remove(&request).is_none_or(|since| now < since + cache_ttl);
        for attempt in served {
            step.answer(if is_whole {
                Answer::Subscribed { attempt }
            } else {
                Answer::Lagged { attempt }
            });
        }
    }

    pub(super) fn forget(&mut self, request: RequestId) {
        self.uncovered.remove(&Some(request));
    }
}

pub(super) fn suspend(step: &mut Step<'_>, attempt: AttemptId) {
    let reason = Excerpt::new("not covered: no neighbour carries some of its events");
    step.answer(Answer::Suspended { attempt, reason });
}
