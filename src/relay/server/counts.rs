//! A client's `COUNT`s (NIP-45). Each takes a turn and is paid for, as a query is.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use nostr::event::EventId;
use nostr::filter::Filter;
use nostr::message::SubscriptionId;
use nostr::types::Timestamp;

use super::api::Action;
use super::connection::{Connection, check_id};
use super::step::{Step, Timer, Token};
use super::subscriptions::{BYTES_PER_COST, check_filters};
use crate::id::RequestId;
use crate::time::Instant;
use crate::wire::nip01::{Count, Prefix, Reason, ToClient};

/// Where counting stops, which bounds its work.
const MAX_COUNT: usize = 100_000;
/// What an owner needs for an event that it counts once over several filters.
const BYTES_PER_EVENT: usize = 2 * size_of::<(Timestamp, EventId)>();

#[derive(Clone, Debug, Default)]
pub(super) struct Counts {
    open: BTreeMap<SubscriptionId, Counting>,
    cost: usize,
}

#[derive(Clone, Debug)]
struct Counting {
    request: RequestId,
    /// Until its turn has come.
    filters: Vec<Filter>,
    cost: usize,
    /// From then on.
    timer: Option<Instant>,
    is_started: bool,
}

impl Counts {
    pub(super) fn len(&self) -> usize {
        self.open.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.cost * BYTES_PER_COST
    }

    pub(super) fn timers(&self) -> usize {
        self.open.values().filter_map(|count| count.timer).count()
    }

    /// Puts a `COUNT` in line.
    pub(super) fn open(
        &mut self,
        step: &mut Step<'_>,
        client: &mut Connection,
        id: &SubscriptionId,
        mut filters: Vec<Filter>,
    ) -> Result<(), Reason> {
        let config = step.config;
        self.remove(step, client, id);
        client.spend(step)?;
        check_id(id)?;
        if !config.counts {
            return Err(Reason::new(Prefix::Unsupported, "this relay does not count"));
        }
        let cost = check_filters(step, client, &mut filters)?;
        if filters.is_empty() {
            let (subscription, count) = (id.clone(), Count::default());
            client.send_queue.send(step, ToClient::Count { subscription, count });
            return Ok(());
        }
        if cost > config.max_filter_cost {
            return Err(Reason::new(Prefix::Blocked, "the filters list too many values"));
        } else if self.len() >= config.max_subscriptions {
            return Err(Reason::new(Prefix::RateLimited, "too many counts are under way"));
        }
        let request = step.tokens.issue(client.link, Token::Count(id.clone()));
        client.turns.join(step, request, MAX_COUNT * BYTES_PER_EVENT);
        self.cost += cost;
        let count = Counting { request, filters, cost, timer: None, is_started: false };
        self.open.insert(id.clone(), count);
        Ok(())
    }

    /// Its turn has come.
    pub(super) fn start(&mut self, step: &mut Step<'_>, client: &Connection, id: &SubscriptionId) {
        let count = self.open.get_mut(id).expect("it leaves the line when it ends");
        let (request, filters) = (count.request, core::mem::take(&mut count.filters));
        let deadline = step.now.monotonic + step.config.answer_timeout;
        step.timers.reset(&mut count.timer, Some(deadline), Timer::Request(request));
        count.is_started = true;
        let (audience, max_count) = (client.auth.audience().clone(), MAX_COUNT);
        step.out.push(Action::Count { request, filters, audience, max_count });
    }

    pub(super) fn on_counted(
        &mut self,
        step: &mut Step<'_>,
        client: &mut Connection,
        subscription: SubscriptionId,
        count: Count,
    ) {
        if self.open.get(&subscription).is_some_and(|open| open.is_started) {
            self.forget(step, client, &subscription);
            client.send_queue.send(step, ToClient::Count { subscription, count });
        }
    }

    /// Refuses or ends one from our side.
    pub(super) fn close(
        &mut self,
        step: &mut Step<'_>,
        client: &mut Connection,
        subscription: SubscriptionId,
        reason: Reason,
    ) {
        self.remove(step, client, &subscription);
        client.send_queue.send(step, ToClient::Closed { subscription, reason });
    }

    pub(super) fn remove(
        &mut self,
        step: &mut Step<'_>,
        client: &mut Connection,
        id: &SubscriptionId,
    ) {
        if let Some(Counting { request, is_started: true, .. }) = self.forget(step, client, id) {
            step.out.push(Action::CancelCount { request });
        }
    }

    pub(super) fn end(mut self, step: &mut Step<'_>, client: &mut Connection) {
        while let Some(id) = self.open.keys().next().cloned() {
            self.remove(step, client, &id);
        }
    }

    fn forget(
        &mut self,
        step: &mut Step<'_>,
        client: &mut Connection,
        id: &SubscriptionId,
    ) -> Option<Counting> {
        let count = self.open.remove(id)?;
        self.cost -= count.cost;
        client.turns.finish(step, count.request);
        step.retire(count.request, count.timer);
        Some(count)
    }
}
