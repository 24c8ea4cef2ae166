//! Saying that a subscription has lost a source: to its client, and to the log.

use alloc::collections::BTreeMap;

use nostr::types::Timestamp;

use crate::error::Excerpt;
use crate::id::SourceId;
use crate::provider::action::Action;
use crate::provider::config::MESH;
use crate::router::DeliveryStatus;

/// The latest news of each source, so that the log hears of an outage once and not for every client.
#[derive(Clone, Debug, Default)]
pub(super) struct Upstreams(BTreeMap<SourceId, DeliveryStatus>);

impl Upstreams {
    pub(super) fn note(
        &mut self,
        source: SourceId,
        status: DeliveryStatus,
        reason: Option<Excerpt>,
    ) -> Option<Action> {
        let before = self.0.insert(source, status).unwrap_or(DeliveryStatus::Active);
        let was_lost = before == DeliveryStatus::Closed;
        let is_news = status != before && (was_lost || status != DeliveryStatus::Active);
        is_news.then_some(Action::Upstream { source, status, reason, was_lost })
    }
}

// What a source has said, and where it is, are not for clients to read.

pub(super) fn status_notice(source: SourceId, is_down: bool) -> Excerpt {
    Excerpt::new(match (source, is_down) {
        (MESH, true) => "error: the mesh does not cover these filters, so events may be missing",
        (MESH, false) => "the mesh covers these filters now",
        (_, true) => "error: an upstream source is unavailable, so events may be missing",
        (_, false) => "an upstream source is available again",
    })
}

pub(super) fn gap_notice(since: Timestamp) -> Excerpt {
    Excerpt::new(format_args!("error: events of an upstream source since {since} may be missing"))
}
