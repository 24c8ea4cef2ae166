//! One client's connection: what it says, and the events that it has published.

use alloc::collections::BTreeMap;

use nostr::event::EventId;
use nostr::message::SubscriptionId;

use super::outbox::Outbox;
use super::subscription::Subscription;
use super::{Action, Step, Timer, Token};
use crate::bounded::Budget;
use crate::error::Excerpt;
use crate::event::RawEvent;
use crate::filter::{FilterError, SubscriptionStore};
use crate::id::{LinkId, RequestId};
use crate::relay::may_forward;
use crate::time::Instant;
use crate::wire::nip01::{Codec, DecodeError, Prefix, Reason, SplitToRelay, ToClient};

#[derive(Clone, Debug)]
pub(super) struct Session {
    pub(super) link: LinkId,
    pub(super) outbox: Outbox,
    pub(super) subscriptions: BTreeMap<SubscriptionId, Subscription>,
    /// The size of the live events that wait for a query's answer.
    pub(super) held_bytes: usize,
    /// Each with its deadline.
    pub(super) publishes: BTreeMap<RequestId, (EventId, Instant)>,
    budget: Budget,
}

impl Session {
    pub(super) fn new(link: LinkId) -> Self {
        let (subscriptions, publishes, budget) = Default::default();
        Self { link, outbox: Outbox::new(link), subscriptions, held_bytes: 0, publishes, budget }
    }

    pub(super) fn receive(
        &mut self,
        step: &mut Step<'_>,
        index: &mut SubscriptionStore,
        message: &[u8],
    ) {
        match Codec::new(step.config.max_message_bytes).split_to_relay(message) {
            Ok(SplitToRelay::Event(event)) => {
                if let Err(reason) = self.publish(step, &event) {
                    self.refuse_event(step, event.claimed_id(), reason);
                }
            }
            Ok(SplitToRelay::Req { subscription, filters }) => {
                self.withdraw(step, index, &subscription);
                if let Err(reason) = self.subscribe(step, index, &subscription, filters) {
                    self.outbox.send(step, ToClient::Closed { subscription, reason });
                }
            }
            Ok(SplitToRelay::Close(subscription)) => self.withdraw(step, index, &subscription),
            Ok(SplitToRelay::Auth(event)) => {
                let reason = Reason::new(Prefix::Invalid, "this relay has sent no challenge");
                self.refuse_event(step, event.claimed_id(), reason);
            }
            Ok(
                SplitToRelay::NegOpen { subscription, .. }
                | SplitToRelay::NegMsg { subscription, .. },
            ) => {
                let reason = Reason::new(Prefix::Blocked, "this relay does not sync");
                self.outbox.send(step, ToClient::NegErr { subscription, reason });
            }
            Ok(SplitToRelay::NegClose(_)) => {}
            Err(error) => self.complain(step, index, error),
        }
    }

    /// Answers in the way that the client is waiting for, if the message shows which that is.
    fn complain(&mut self, step: &mut Step<'_>, index: &mut SubscriptionStore, error: DecodeError) {
        let prefix = match error {
            DecodeError::Filter { error: FilterError::UnknownKey(_), .. }
            | DecodeError::Count(_)
            | DecodeError::UnknownType(_) => Prefix::Unsupported,
            _ => Prefix::Invalid,
        };
        let reason = Reason::new(prefix, &error);
        match &error {
            DecodeError::Event { event_id: Some(id), .. } => self.refuse_event(step, *id, reason),
            DecodeError::Filter { subscription, .. }
            | DecodeError::TooManyFilters(subscription)
            | DecodeError::Count(subscription) => {
                self.withdraw(step, index, subscription);
                let subscription = subscription.clone();
                self.outbox.send(step, ToClient::Closed { subscription, reason });
            }
            _ => self.outbox.send(step, ToClient::Notice(Excerpt::new(reason))),
        }
        step.out.push(Action::BadMessage { link: self.link, error });
    }

    pub(super) fn spend(&mut self, step: &Step<'_>) -> Result<(), Reason> {
        let affordable = self.budget.try_spend(step.now.monotonic, step.config.request_rate, 1);
        if affordable { Ok(()) } else { Err(Reason::new(Prefix::RateLimited, "slow down")) }
    }

    fn publish(&mut self, step: &mut Step<'_>, raw: &RawEvent<'_>) -> Result<(), Reason> {
        let link = self.link;
        self.spend(step)?;
        if self.publishes.len() >= step.config.max_pending_publishes {
            return Err(Reason::new(Prefix::RateLimited, "too many events await an OK"));
        }
        let event = raw.canonicalize().and_then(|event| event.verify()).map_err(|error| {
            let error = DecodeError::Event { event_id: Some(raw.claimed_id()), error };
            let reason = Reason::new(Prefix::Invalid, &error);
            step.out.push(Action::BadMessage { link, error });
            reason
        })?;
        if !may_forward(&event) {
            return Err(Reason::new(Prefix::Blocked, "AUTH and protected events are not relayed"));
        } else if event.is_expired(step.now.unix) {
            return Err(Reason::new(Prefix::Invalid, "the event has expired"));
        }
        let request = step.tokens.issue(Token::Publish(link));
        let deadline = step.now.monotonic + step.config.answer_timeout;
        step.timers.set(deadline, Timer::Request(request));
        self.publishes.insert(request, (event.id(), deadline));
        step.out.push(Action::Publish { request, link, event });
        Ok(())
    }

    fn refuse_event(&mut self, step: &mut Step<'_>, id: EventId, reason: Reason) {
        self.outbox.send(step, ToClient::Ok { event_id: id, accepted: false, reason });
    }

    pub(super) fn on_verdict(
        &mut self,
        step: &mut Step<'_>,
        request: RequestId,
        accepted: bool,
        reason: Reason,
    ) {
        if let Some((id, deadline)) = self.publishes.remove(&request) {
            step.retire(request, Some(deadline));
            // NIP-01 requires a prefix on every refusal.
            let is_bare = !accepted && reason.prefix().is_none();
            let reason = if is_bare { Reason::new(Prefix::Error, reason) } else { reason };
            self.outbox.send(step, ToClient::Ok { event_id: id, accepted, reason });
        }
    }

    /// Releases everything that the connection held.
    pub(super) fn end(mut self, step: &mut Step<'_>, index: &mut SubscriptionStore) {
        while let Some(id) = self.subscriptions.keys().next().cloned() {
            self.unsubscribe(step, index, &id);
        }
        for (request, (_, deadline)) in self.publishes {
            step.retire(request, Some(deadline));
        }
        self.outbox.wake_after(step, None);
    }
}
