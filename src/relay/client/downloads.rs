//! Downloads an event once, where several relays have listed it.
//!
//! The first reading to ask for an ID claims it. The others ask for what is left, and take a claimed event
//! as it arrives. A claim ends after a second, so a relay that withholds an event delays it no longer.

use alloc::vec::Vec;
use core::time::Duration;

use nostr::event::EventId;

use crate::bounded::QueueMap;
use crate::event::VerifiedEvent;
use crate::seed::Salt;
use crate::time::Instant;

const CLAIM: Duration = Duration::from_secs(1);
const MAX_CLAIMS: usize = 32_768;
/// Events are kept for a relay whose listing comes later, but not for long, and not many.
const KEPT_FOR: Duration = Duration::from_secs(10);
const MAX_KEPT_BYTES: usize = 4 << 20;

#[derive(Clone, Debug)]
pub(super) struct Downloads {
    /// When each was first asked for.
    claims: QueueMap<EventId, Instant>,
    kept: QueueMap<EventId, (VerifiedEvent, Instant)>,
    kept_bytes: usize,
    /// What has arrived with this input, and has yet to be offered to the other readings.
    pub(super) news: Vec<VerifiedEvent>,
    /// Whether there is more than one relay.
    pub(super) is_on: bool,
}

/// How a reading gets an event that its relay has listed.
pub(super) enum Way {
    Ask,
    Take(VerifiedEvent),
    WaitUntil(Instant),
}

impl Downloads {
    pub(super) fn new(salt: Salt) -> Self {
        let (claims, kept) = (QueueMap::new(salt), QueueMap::new(salt));
        Self { claims, kept, kept_bytes: 0, news: Vec::new(), is_on: false }
    }

    /// A reading that is to ask claims the event, if it `may_share` what it gets.
    pub(super) fn way_to(&mut self, now: Instant, id: EventId, may_share: bool) -> Way {
        if let Some((event, _)) = self.kept.get(&id) {
            return Way::Take(event.clone());
        }
        match self.claims.get(&id) {
            Some(&asked_at) if now < asked_at + CLAIM => return Way::WaitUntil(asked_at + CLAIM),
            None if may_share && self.is_on => _ = self.claims.push_within(MAX_CLAIMS, id, now),
            _ => {}
        }
        Way::Ask
    }

    pub(super) fn share(&mut self, now: Instant, event: &VerifiedEvent) {
        if self.is_on && !self.kept.contains(&event.id()) {
            self.claims.remove(&event.id());
            self.kept.push(event.id(), (event.clone(), now));
            self.kept_bytes += event.size();
            self.news.push(event.clone());
        }
    }

    pub(super) fn forget_old(&mut self, now: Instant) {
        while self.claims.oldest().is_some_and(|(_, at)| *at + KEPT_FOR <= now) {
            self.claims.pop_oldest();
        }
        while let Some((_, (event, at))) = self.kept.oldest()
            && (self.kept_bytes > MAX_KEPT_BYTES || *at + KEPT_FOR <= now)
        {
            self.kept_bytes -= event.size();
            self.kept.pop_oldest();
        }
    }
}
