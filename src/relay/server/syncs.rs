//! A client's syncs (NIP-77).
//!
//! The owner lists the matching events once, and every round is answered from that list. The listing
//! and each later round take a turn and are paid for. A list that is not whole is never used, since
//! the client would take it that we lack the rest.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::time::Duration;

use nostr::event::EventId;
use nostr::filter::Filter;
use nostr::message::SubscriptionId;
use nostr::types::Timestamp;

use super::api::Action;
use super::config::Config;
use super::connection::{Connection, check_id};
use super::step::{Step, Timer, Token};
use super::subscriptions::check_values;
use crate::filter::CompiledFilter;
use crate::id::RequestId;
use crate::sync::Set;
use crate::time::Instant;
use crate::wire::nip01::{Prefix, Reason, ToClient};

/// How long a sync waits for the client's next message.
const SYNC_TIMEOUT: Duration = Duration::from_secs(60);

/// The size of an answer before it is hex, which holds about 4,000 IDs.
const MAX_ANSWER_BYTES: usize = 128 << 10;
/// A round reads every item and the whole query, and this much of either is a unit of work.
const READ_PER_UNIT: usize = 16;
const ITEM_BYTES: usize = size_of::<(Timestamp, EventId)>();

#[derive(Clone, Debug, Default)]
pub(super) struct Syncs {
    open: BTreeMap<SubscriptionId, Sync>,
}

#[derive(Clone, Debug)]
struct Sync {
    request: RequestId,
    stage: Stage,
    /// Empty until it has been listed.
    set: Set,
    /// What is to be answered next.
    query: Vec<u8>,
    /// When the owner or the client has been silent for too long.
    timer: Option<Instant>,
}

#[derive(Clone, Debug)]
enum Stage {
    InLineToList(Box<Filter>),
    Listing,
    InLineToAnswer,
    Answered,
}

impl Syncs {
    pub(super) fn len(&self) -> usize {
        self.open.len()
    }

    pub(super) fn items(&self) -> usize {
        self.open.values().map(|sync| sync.set.len()).sum()
    }

    pub(super) fn bytes(&self) -> usize {
        self.open.values().map(|sync| sync.set.len() * ITEM_BYTES + sync.query.len()).sum()
    }

    /// Puts a `NEG-OPEN` in line.
    pub(super) fn open(
        &mut self,
        step: &mut Step<'_>,
        client: &mut Connection,
        id: &SubscriptionId,
        filter: Box<Filter>,
        query: Vec<u8>,
    ) -> Result<(), Reason> {
        let config = step.config;
        self.remove(step, client, id);
        client.spend(step)?;
        check_id(id)?;
        check_values(&filter)?;
        if !config.offers_sync() {
            return Err(Reason::new(Prefix::Blocked, "this relay does not sync"));
        }
        if self.len() >= config.max_syncs {
            return Err(Reason::new(Prefix::RateLimited, "too many syncs"));
        }
        if config.seeks_private(&filter) {
            if filter.kinds.is_some() {
                return Err(Reason::new(Prefix::Blocked, "private kinds are not synced: use REQ"));
            }
            client.challenge(step);
        }
        let compiled = CompiledFilter::new(&filter);
        if compiled.cost() > config.max_filter_cost {
            return Err(Reason::new(Prefix::Blocked, "the filter lists too many values"));
        }
        // Spares the owner a listing for what is not Negentropy at all.
        Set::default().answer(&query, 0).map_err(|error| Reason::new(Prefix::Invalid, error))?;

        let is_empty = compiled.matches_nothing() || filter.limit == Some(0);
        // The list is copied once on its way here.
        let most = filter.limit.unwrap_or(usize::MAX).min(config.max_sync_items);
        let need = if is_empty { 0 } else { most.saturating_mul(2 * ITEM_BYTES) };
        let stage = if is_empty { Stage::InLineToAnswer } else { Stage::InLineToList(filter) };
        let request = step.tokens.issue(client.link, Token::Sync(id.clone()));
        self.open
            .insert(id.clone(), Sync { request, stage, set: Set::default(), query, timer: None });
        client.turns.join(step, request, need);
        Ok(())
    }

    /// Puts a `NEG-MSG` in line.
    pub(super) fn on_query(
        &mut self,
        step: &mut Step<'_>,
        client: &mut Connection,
        id: &SubscriptionId,
        query: Vec<u8>,
    ) -> Result<(), Reason> {
        client.spend(step)?;
        let Some(sync) = self.open.get_mut(id) else {
            return Err(Reason::new(Prefix::Closed, "no such sync is open"));
        };
        let Stage::Answered = sync.stage else {
            return Err(Reason::new(Prefix::Invalid, "the last message has not been answered"));
        };
        sync.query = query;
        sync.enter(step, Stage::InLineToAnswer, None);
        client.turns.join(step, sync.request, 0);
        Ok(())
    }

    /// The sync's turn has come.
    pub(super) fn start(
        &mut self,
        step: &mut Step<'_>,
        client: &mut Connection,
        id: SubscriptionId,
    ) {
        let config = step.config;
        let sync = self.open.get_mut(&id).expect("it leaves the line when it ends");
        let Stage::InLineToList(filter) = &sync.stage else {
            return self.answer(step, client, id);
        };
        // A client that has authenticated for its mentions would take a list without them as whole.
        let audience = match config.seeks_private(filter) {
            true => client.auth.audience().clone(),
            false => config.anonymous(),
        };
        let (filter, max_items) = (filter.clone(), config.max_sync_items);
        step.out.push(Action::List { request: sync.request, filter, audience, max_items });
        sync.enter(step, Stage::Listing, Some(config.answer_timeout));
    }

    pub(super) fn on_listed(
        &mut self,
        step: &mut Step<'_>,
        client: &mut Connection,
        id: SubscriptionId,
        items: Vec<(Timestamp, EventId)>,
        is_complete: bool,
    ) {
        let (config, held) = (step.config, self.items());
        let Some(sync @ Sync { stage: Stage::Listing, .. }) = self.open.get_mut(&id) else {
            return;
        };
        sync.enter(step, Stage::InLineToAnswer, None);
        if !is_complete || items.len() > config.max_sync_items {
            let limit = config.max_sync_items;
            let text = alloc::format!("the matches cannot all be listed; the limit is {limit}");
            return self.close(step, client, id, Reason::new(Prefix::Blocked, text));
        }
        if held + items.len() > config.max_sync_items {
            let reason = Reason::new(Prefix::RateLimited, "other syncs hold too many events");
            return self.close(step, client, id, reason);
        }
        sync.set = items.into_iter().collect();
        self.answer(step, client, id);
    }

    fn answer(&mut self, step: &mut Step<'_>, client: &mut Connection, id: SubscriptionId) {
        let sync = self.open.get_mut(&id).expect("the caller has just found it");
        let query = core::mem::take(&mut sync.query);
        client.turns.finish(step, sync.request);
        client.turns.charge(step, (sync.set.len() + query.len()) / READ_PER_UNIT);
        match sync.set.answer(&query, MAX_ANSWER_BYTES.min(step.config.max_answer_bytes / 2)) {
            Ok(message) => {
                sync.enter(step, Stage::Answered, Some(SYNC_TIMEOUT));
                client.send_queue.send(step, ToClient::NegMsg { subscription: id, message });
            }
            Err(error) => self.close(step, client, id, Reason::new(Prefix::Invalid, error)),
        }
    }

    pub(super) fn on_timer(
        &mut self,
        step: &mut Step<'_>,
        client: &mut Connection,
        id: SubscriptionId,
    ) {
        let reason = match self.open.get(&id) {
            Some(Sync { stage: Stage::Listing, .. }) => {
                Reason::new(Prefix::Error, "the query timed out")
            }
            _ => Reason::new(Prefix::Closed, "the next message did not come in time"),
        };
        self.close(step, client, id, reason);
    }

    /// Refuses or ends a sync from our side.
    pub(super) fn close(
        &mut self,
        step: &mut Step<'_>,
        client: &mut Connection,
        subscription: SubscriptionId,
        reason: Reason,
    ) {
        self.remove(step, client, &subscription);
        client.send_queue.send(step, ToClient::NegErr { subscription, reason });
    }

    pub(super) fn remove(
        &mut self,
        step: &mut Step<'_>,
        client: &mut Connection,
        id: &SubscriptionId,
    ) {
        let Some(Sync { request, stage, timer, .. }) = self.open.remove(id) else { return };
        client.turns.finish(step, request);
        step.retire(request, timer);
        if let Stage::Listing = stage {
            step.out.push(Action::CancelList { request });
        }
    }

    pub(super) fn close_all(&mut self, step: &mut Step<'_>, client: &mut Connection, why: &Reason) {
        while let Some(id) = self.open.keys().next().cloned() {
            self.close(step, client, id, why.clone());
        }
    }

    pub(super) fn end(mut self, step: &mut Step<'_>, client: &mut Connection) {
        while let Some(id) = self.open.keys().next().cloned() {
            self.remove(step, client, &id);
        }
    }

    /// Returns how many timers they run.
    pub(super) fn check_invariants(&self, config: &Config) -> usize {
        assert!(self.len() <= config.max_syncs && self.items() <= config.max_sync_items);
        self.open.values().filter_map(|sync| sync.timer).count()
    }
}

impl Sync {
    fn enter(&mut self, step: &mut Step<'_>, stage: Stage, timeout: Option<Duration>) {
        self.stage = stage;
        let deadline = timeout.map(|timeout| step.now.monotonic + timeout);
        step.timers.reset(&mut self.timer, deadline, Timer::Request(self.request));
    }
}
