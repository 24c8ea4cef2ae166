//! A subscription's life: stored events, `EOSE`, then live ones, with no gap and no repeat.
//!
//! It enters the index before its query is asked, and live events wait until the answer is out. A
//! live event that the answer held is dropped, whether it came before the answer or shortly after.

use alloc::vec::Vec;

use nostr::filter::Filter;
use nostr::message::SubscriptionId;

use super::config::MAX_ID_CHARS;
use super::session::Session;
use super::{Action, Step, Timer, Token, answer};
use crate::event::VerifiedEvent;
use crate::filter::{CompiledFilter, SubscribeError, SubscriptionStore};
use crate::id::{PeerId, RequestId};
use crate::time::Instant;
use crate::wire::nip01::{Hint, Prefix, Reason, ToClient};

#[derive(Clone, Debug)]
pub(super) struct Subscription {
    request: RequestId,
    pub(super) phase: Phase,
    /// When the query times out, or when the overlap is forgotten.
    pub(super) timer: Option<Instant>,
}

#[derive(Clone, Debug)]
pub(super) enum Phase {
    Querying {
        held: Vec<VerifiedEvent>,
    },
    Live {
        /// The sorted fingerprints of the stored events that were sent.
        overlap: Vec<u64>,
    },
}

impl Phase {
    pub(super) fn held_bytes(&self) -> usize {
        match self {
            Self::Querying { held } => held.iter().map(VerifiedEvent::size).sum(),
            Self::Live { .. } => 0,
        }
    }
}

impl Session {
    fn peer(&self) -> PeerId {
        PeerId(self.link.0)
    }

    pub(super) fn subscribe(
        &mut self,
        step: &mut Step<'_>,
        index: &mut SubscriptionStore,
        id: &SubscriptionId,
        mut filters: Vec<Filter>,
    ) -> Result<(), Reason> {
        let config = step.config;
        self.spend(step)?;
        if !(1..=MAX_ID_CHARS).contains(&id.as_str().chars().count()) {
            return Err(Reason::new(Prefix::Invalid, "a subscription ID has 1 to 64 characters"));
        } else if !(1..=config.max_filters).contains(&filters.len()) {
            let text = alloc::format!("a REQ has 1 to {} filters", config.max_filters);
            return Err(Reason::new(Prefix::Invalid, text));
        }
        filters.retain(|filter| !CompiledFilter::new(filter).matches_nothing());
        if filters.is_empty() {
            let hint = Some(Hint::Finish);
            self.outbox.send(step, ToClient::Eose { subscription: id.clone(), hint });
            return Ok(());
        }
        for filter in &mut filters {
            filter.limit = Some(filter.limit.unwrap_or(config.default_limit).min(config.max_limit));
        }
        index.subscribe(self.peer(), id.clone(), &filters).map_err(|error| match error {
            SubscribeError::TooManySubscriptions => Reason::new(Prefix::RateLimited, error),
            _ => Reason::new(Prefix::Blocked, error),
        })?;

        let request = step.tokens.issue(Token::Subscription(self.link, id.clone()));
        let stored: Vec<Filter> = filters.iter().filter(|f| f.limit != Some(0)).cloned().collect();
        step.out.push(Action::Subscribed { request, link: self.link, filters });
        let (phase, timer) = if stored.is_empty() {
            self.outbox.send(step, ToClient::Eose { subscription: id.clone(), hint: None });
            (Phase::Live { overlap: Vec::new() }, None)
        } else {
            let deadline = step.now.monotonic + config.answer_timeout;
            step.timers.set(deadline, Timer::Request(request));
            step.out.push(Action::Query { request, filters: stored });
            (Phase::Querying { held: Vec::new() }, Some(deadline))
        };
        self.subscriptions.insert(id.clone(), Subscription { request, phase, timer });
        Ok(())
    }

    pub(super) fn on_stored(
        &mut self,
        step: &mut Step<'_>,
        index: &SubscriptionStore,
        id: &SubscriptionId,
        mut events: Vec<VerifiedEvent>,
        hint: Option<Hint>,
    ) {
        let Some(filters) = index.get(self.peer(), id.as_str()) else { return };
        let Some(subscription) = self.subscriptions.get_mut(id) else { return };
        self.held_bytes -= subscription.phase.held_bytes();
        let Phase::Querying { held } = &mut subscription.phase else { return };
        let mut held = core::mem::take(held);

        events.retain(|event| step.may_serve(event));
        let is_cut = answer::select(&mut events, filters, step.config.max_answer_bytes);
        let mut overlap: Vec<u64> = events.iter().map(|event| step.fingerprint(event)).collect();
        overlap.sort_unstable();
        held.retain(|event| {
            step.may_serve(event) && overlap.binary_search(&step.fingerprint(event)).is_err()
        });
        let until = (!overlap.is_empty()).then(|| step.now.monotonic + step.config.overlap_window);
        step.timers.reset(&mut subscription.timer, until, Timer::Request(subscription.request));
        subscription.phase = Phase::Live { overlap };

        let hint = if is_cut { Some(Hint::More) } else { hint };
        let wrap = |event| ToClient::Event { subscription: id.clone(), event };
        let eose = ToClient::Eose { subscription: id.clone(), hint };
        let (stored, held) = (events.into_iter().map(wrap), held.into_iter().map(wrap));
        self.outbox.send_all(step, stored.chain([eose]).chain(held));
    }

    /// Returns whether there was room for the event. If not, the subscription must end.
    pub(super) fn on_live(
        &mut self,
        step: &mut Step<'_>,
        id: &SubscriptionId,
        event: &VerifiedEvent,
        fingerprint: u64,
    ) -> bool {
        match self.subscriptions.get_mut(id).map(|subscription| &mut subscription.phase) {
            Some(Phase::Querying { held }) => {
                if self.held_bytes + event.size() > step.config.max_answer_bytes {
                    return false;
                }
                self.held_bytes += event.size();
                held.push(event.clone());
            }
            Some(Phase::Live { overlap }) if overlap.binary_search(&fingerprint).is_err() => {
                let (subscription, event) = (id.clone(), event.clone());
                self.outbox.send(step, ToClient::Event { subscription, event });
            }
            _ => {}
        }
        true
    }

    pub(super) fn on_subscription_timer(
        &mut self,
        step: &mut Step<'_>,
        index: &mut SubscriptionStore,
        id: SubscriptionId,
    ) {
        match self.subscriptions.get_mut(&id) {
            Some(Subscription { phase: Phase::Live { overlap }, timer, .. }) => {
                (*overlap, *timer) = (Vec::new(), None);
            }
            _ => self.close(step, index, id, Reason::new(Prefix::Error, "the query timed out")),
        }
    }

    /// Ends a subscription from our side. What waits for it is still sent.
    pub(super) fn close(
        &mut self,
        step: &mut Step<'_>,
        index: &mut SubscriptionStore,
        subscription: SubscriptionId,
        reason: Reason,
    ) {
        self.unsubscribe(step, index, &subscription);
        self.outbox.send(step, ToClient::Closed { subscription, reason });
    }

    /// Ends a subscription because the client has closed or replaced it.
    pub(super) fn withdraw(
        &mut self,
        step: &mut Step<'_>,
        index: &mut SubscriptionStore,
        id: &SubscriptionId,
    ) {
        self.unsubscribe(step, index, id);
        self.outbox.withdraw(step, id);
    }

    pub(super) fn unsubscribe(
        &mut self,
        step: &mut Step<'_>,
        index: &mut SubscriptionStore,
        id: &SubscriptionId,
    ) {
        if let Some(Subscription { request, phase, timer }) = self.subscriptions.remove(id) {
            index.unsubscribe(self.peer(), id);
            self.held_bytes -= phase.held_bytes();
            step.retire(request, timer);
            step.out.push(Action::Unsubscribed { request });
        }
    }
}
