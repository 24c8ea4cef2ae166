//! A subscription's life: its turn, stored events, `EOSE`, then live ones, with no gap and no repeat.
//!
//! It enters the index before its query is asked, and live events wait until the answer is out. A
//! live event that the answer held is dropped, whether it came before the answer or shortly after.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::time::Duration;

use nostr::filter::Filter;
use nostr::message::SubscriptionId;

use super::answer;
use super::api::Action;
use super::config::Config;
use super::connection::{Connection, check_id};
use super::step::{Step, Timer, Token};
use crate::event::VerifiedEvent;
use crate::filter::{CompiledFilter, SubscribeError, SubscriptionStore};
use crate::id::{PeerId, RequestId};
use crate::pasted::has_pasted_values;
use crate::time::Instant;
use crate::wire::nip01::{Hint, Prefix, Reason, ToClient};

/// How long after `EOSE` a live copy of a stored event is recognised.
const OVERLAP_WINDOW: Duration = Duration::from_secs(30);

/// About what a unit of a filter's cost takes, here and at the owner.
pub(super) const BYTES_PER_COST: usize = 200;

/// One client's subscriptions. In the shared index, its `PeerId` is the number of its link.
#[derive(Clone, Debug, Default)]
pub(super) struct Subscriptions {
    open: BTreeMap<SubscriptionId, Subscription>,
    /// The size of the live events that wait for an `EOSE`.
    held_bytes: usize,
    /// The sum of their own `bytes`.
    bytes: usize,
}

#[derive(Clone, Debug)]
struct Subscription {
    request: RequestId,
    phase: Phase,
    /// What its filters take, and its overlap.
    bytes: usize,
    /// Live events that wait for the `EOSE`.
    held: Vec<VerifiedEvent>,
    /// When the query times out, or when the overlap is forgotten.
    timer: Option<Instant>,
}

#[derive(Clone, Debug)]
enum Phase {
    /// The owner has not heard of it.
    InLine { filters: Vec<Filter> },
    Querying {
        /// Whether the filters look for private events, and the client had proved no key. This depends
        /// on no event, so a hint that follows it gives none away.
        needs_auth: bool,
    },
    Live {
        /// The sorted fingerprints of the stored events that were sent.
        overlap: Vec<u64>,
    },
}

/// What has become of a live event for one subscription.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    /// It is sent, or is not for this client.
    Done,
    /// It waits, and takes memory.
    Held,
    /// The subscription must end.
    NoRoom,
}

impl Subscriptions {
    pub(super) fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn overlap_ids(&self) -> usize {
        let size = |subscription: &Subscription| match &subscription.phase {
            Phase::Live { overlap } => overlap.len(),
            _ => 0,
        };
        self.open.values().map(size).sum()
    }

    /// Puts a `REQ` in line, unless it can be answered without the owner.
    pub(super) fn open(
        &mut self,
        step: &mut Step<'_>,
        client: &mut Connection,
        index: &mut SubscriptionStore,
        id: &SubscriptionId,
        mut filters: Vec<Filter>,
    ) -> Result<(), Reason> {
        let config = step.config;
        client.spend(step)?;
        check_id(id)?;
        let bytes = check_filters(step, client, &mut filters)? * BYTES_PER_COST;
        if filters.is_empty() {
            client.send_queue.send(step, eose(config, id, Some(Hint::Finish)));
            return Ok(());
        }
        for filter in &mut filters {
            filter.limit = Some(filter.limit.unwrap_or(config.default_limit).min(config.max_limit));
        }
        index.subscribe(peer(client), id.clone(), &filters).map_err(|error| match error {
            SubscribeError::TooManySubscriptions => Reason::new(Prefix::RateLimited, error),
            _ => Reason::new(Prefix::Blocked, error),
        })?;

        let request = step.tokens.issue(client.link, Token::Subscription(id.clone()));
        client.turns.join(step, request, config.query_estimate(&filters));
        let (phase, held) = (Phase::InLine { filters }, Vec::new());
        self.bytes += bytes;
        self.open.insert(id.clone(), Subscription { request, phase, bytes, held, timer: None });
        Ok(())
    }

    /// Tells the owner of a subscription whose turn has come.
    pub(super) fn start(
        &mut self,
        step: &mut Step<'_>,
        client: &mut Connection,
        id: &SubscriptionId,
    ) {
        let subscription = self.open.get_mut(id).expect("it leaves the line when it ends");
        let Phase::InLine { filters } = &mut subscription.phase else {
            unreachable!("a subscription has one turn");
        };
        let (request, filters) = (subscription.request, core::mem::take(filters));
        let needs_auth =
            client.auth.is_anonymous() && filters.iter().any(|f| step.config.seeks_private(f));
        subscription.phase = Phase::Querying { needs_auth };

        let stored: Vec<Filter> = filters.iter().filter(|f| f.limit != Some(0)).cloned().collect();
        step.out.push(Action::Subscribed { request, link: client.link, filters });
        if stored.is_empty() {
            return self.go_live(step, client, id, Vec::new(), None);
        }
        let deadline = step.now.monotonic + step.config.answer_timeout;
        step.timers.reset(&mut subscription.timer, Some(deadline), Timer::Request(request));
        let audience = client.auth.audience().clone();
        step.out.push(Action::Query { request, filters: stored, audience });
    }

    pub(super) fn on_stored(
        &mut self,
        step: &mut Step<'_>,
        client: &mut Connection,
        index: &SubscriptionStore,
        id: &SubscriptionId,
        mut events: Vec<VerifiedEvent>,
        hint: Option<Hint>,
    ) {
        let Some(filters) = index.get(peer(client), id.as_str()) else { return };
        events.retain(|event| step.may_serve(event) && client.auth.audience().may_see(event));
        let is_cut = answer::select(&mut events, filters, step.config);
        self.go_live(step, client, id, events, if is_cut { Some(Hint::More) } else { hint });
    }

    fn go_live(
        &mut self,
        step: &mut Step<'_>,
        client: &mut Connection,
        id: &SubscriptionId,
        stored: Vec<VerifiedEvent>,
        hint: Option<Hint>,
    ) {
        let Some(subscription) = self.open.get_mut(id) else { return };
        let Phase::Querying { needs_auth } = subscription.phase else { return };
        client.turns.finish(step, subscription.request);
        let mut held = core::mem::take(&mut subscription.held);
        self.held_bytes -= release(step, &held);

        let mut overlap: Vec<u64> = stored.iter().map(|event| step.fingerprint(event)).collect();
        overlap.sort_unstable();
        subscription.bytes += size_of_val(overlap.as_slice());
        self.bytes += size_of_val(overlap.as_slice());
        held.retain(|event| {
            step.may_serve(event) && overlap.binary_search(&step.fingerprint(event)).is_err()
        });
        let until = (!overlap.is_empty()).then(|| step.now.monotonic + OVERLAP_WINDOW);
        step.timers.reset(&mut subscription.timer, until, Timer::Request(subscription.request));
        subscription.phase = Phase::Live { overlap };

        let hint = if needs_auth && hint != Some(Hint::More) { Some(Hint::Auth) } else { hint };
        let wrap = |event| ToClient::Event { subscription: id.clone(), event };
        let eose = eose(step.config, id, hint);
        client.send_queue.send_all(step, stored.into_iter().map(wrap).chain([eose]), (id, held));
    }

    pub(super) fn on_live(
        &mut self,
        step: &mut Step<'_>,
        client: &mut Connection,
        id: &SubscriptionId,
        event: &VerifiedEvent,
        fingerprint: u64,
    ) -> Fate {
        let Some(subscription) = self.open.get_mut(id) else { return Fate::Done };
        if !client.auth.audience().may_see(event) {
            return Fate::Done;
        }
        if let Phase::Live { overlap } = &subscription.phase {
            let has_had_it = overlap.binary_search(&fingerprint).is_ok();
            let is_done = has_had_it || client.send_queue.send_live(step, id, event);
            return if is_done { Fate::Done } else { Fate::Held };
        }
        if self.held_bytes + event.size() > step.config.max_answer_bytes {
            return Fate::NoRoom;
        }
        self.held_bytes += event.size();
        step.memory.hold_live(event);
        subscription.held.push(event.clone());
        Fate::Held
    }

    pub(super) fn on_timer(
        &mut self,
        step: &mut Step<'_>,
        client: &mut Connection,
        index: &mut SubscriptionStore,
        id: SubscriptionId,
    ) {
        if let Some(Subscription { phase: Phase::Live { overlap }, bytes, timer, .. }) =
            self.open.get_mut(&id)
        {
            *bytes -= size_of_val(overlap.as_slice());
            self.bytes -= size_of_val(overlap.as_slice());
            (*overlap, *timer) = (Vec::new(), None);
        } else {
            self.close(step, client, index, id, Reason::new(Prefix::Error, "the query timed out"));
        }
    }

    /// Ends a subscription from our side. What waits for it is still sent.
    pub(super) fn close(
        &mut self,
        step: &mut Step<'_>,
        client: &mut Connection,
        index: &mut SubscriptionStore,
        subscription: SubscriptionId,
        reason: Reason,
    ) {
        self.remove(step, client, index, &subscription);
        client.send_queue.send(step, ToClient::Closed { subscription, reason });
    }

    /// Ends a subscription because the client has closed or replaced it.
    pub(super) fn withdraw(
        &mut self,
        step: &mut Step<'_>,
        client: &mut Connection,
        index: &mut SubscriptionStore,
        id: &SubscriptionId,
    ) {
        self.remove(step, client, index, id);
        client.send_queue.withdraw(step, id);
    }

    pub(super) fn end(
        mut self,
        step: &mut Step<'_>,
        client: &mut Connection,
        index: &mut SubscriptionStore,
    ) {
        while let Some(id) = self.open.keys().next().cloned() {
            self.remove(step, client, index, &id);
        }
    }

    fn remove(
        &mut self,
        step: &mut Step<'_>,
        client: &mut Connection,
        index: &mut SubscriptionStore,
        id: &SubscriptionId,
    ) {
        let Some(Subscription { request, phase, bytes, held, timer }) = self.open.remove(id) else {
            return;
        };
        index.unsubscribe(peer(client), id);
        self.held_bytes -= release(step, &held);
        self.bytes -= bytes;
        client.turns.finish(step, request);
        step.retire(request, timer);
        if !matches!(phase, Phase::InLine { .. }) {
            step.out.push(Action::Unsubscribed { request });
        }
    }

    /// Returns how many there are, and how many timers they run.
    pub(super) fn check_invariants(&self, config: &Config) -> (usize, usize) {
        assert_eq!(self.held_bytes, self.open.values().map(|s| size(&s.held)).sum::<usize>());
        assert_eq!(self.bytes, self.open.values().map(|s| s.bytes).sum::<usize>());
        assert!(self.held_bytes <= config.max_answer_bytes);
        (self.open.len(), self.open.values().filter_map(|s| s.timer).count())
    }
}

fn peer(client: &Connection) -> PeerId {
    PeerId(client.link.0)
}

fn size(events: &[VerifiedEvent]) -> usize {
    events.iter().map(VerifiedEvent::size).sum()
}

/// Returns the size of live events that no longer wait for an `EOSE`.
fn release(step: &mut Step<'_>, held: &[VerifiedEvent]) -> usize {
    for event in held {
        step.memory.release_live(event);
    }
    size(held)
}

fn eose(config: &Config, id: &SubscriptionId, hint: Option<Hint>) -> ToClient {
    ToClient::Eose { subscription: id.clone(), hint: if config.eose_hints { hint } else { None } }
}

/// Checks the filters of a `REQ` or a `COUNT`, and removes those that match nothing. Returns their cost.
pub(super) fn check_filters(
    step: &mut Step<'_>,
    client: &mut Connection,
    filters: &mut Vec<Filter>,
) -> Result<usize, Reason> {
    let config = step.config;
    if !(1..=config.max_filters).contains(&filters.len()) {
        let text = alloc::format!("a REQ has 1 to {} filters", config.max_filters);
        return Err(Reason::new(Prefix::Invalid, text));
    }
    filters.iter().try_for_each(check_values)?;
    let mut cost = 0;
    filters.retain(|filter| {
        let compiled = CompiledFilter::new(filter).without_search();
        cost += compiled.cost();
        !compiled.matches_nothing()
    });
    if !filters.iter().any(|filter| config.seeks_private(filter)) {
        return Ok(cost);
    }
    client.challenge(step);
    if !client.auth.is_anonymous() || !filters.iter().all(|f| is_wholly_private(config, f)) {
        Ok(cost)
    } else if client.auth.is_offered() {
        let text = "these kinds are only for their author and recipients";
        Err(Reason::new(Prefix::AuthRequired, text))
    } else {
        Err(Reason::new(Prefix::Restricted, "private kinds need NIP-42, which this relay has off"))
    }
}

/// An npub in `#p` would match nothing, and its client would take that for the answer.
pub(super) fn check_values(filter: &Filter) -> Result<(), Reason> {
    if has_pasted_values(filter) {
        return Err(Reason::new(Prefix::Invalid, "#p and #e take 64 lowercase hex digits"));
    }
    Ok(())
}

fn is_wholly_private(config: &Config, filter: &Filter) -> bool {
    filter.kinds.as_ref().is_some_and(|kinds| kinds.iter().all(|kind| config.is_private(*kind)))
}
