//! One client: it hands what the client and the owner say to the part that it concerns.

use core::net::IpAddr;

use nostr::event::EventId;
use nostr::message::SubscriptionId;

use super::accounts::AccountId;
use super::api::{Action, DisconnectReason, Input, RetainedState};
use super::config::Config;
use super::connection::Connection;
use super::counts::Counts;
use super::memory::STALLED_AFTER;
use super::publishes::{self, Publishes};
use super::step::{Step, Token};
use super::subscriptions::{Fate, Subscriptions};
use super::syncs::Syncs;
use crate::error::Excerpt;
use crate::event::{RawEvent, VerifiedEvent};
use crate::filter::{FilterError, SubscriptionStore};
use crate::id::RequestId;
use crate::time::Instant;
use crate::wire::nip01::{Codec, DecodeError, Prefix, Reason, SplitToRelay, ToClient};

#[derive(Clone, Debug)]
pub(super) struct Session {
    client: Connection,
    publishes: Publishes,
    subscriptions: Subscriptions,
    syncs: Syncs,
    counts: Counts,
    /// What the budget has it down for.
    charged: usize,
}

impl Session {
    pub(super) fn new(client: Connection) -> Self {
        let (publishes, subscriptions, syncs, counts) = Default::default();
        Self { client, publishes, subscriptions, syncs, counts, charged: 0 }
    }

    pub(super) fn address(&self) -> Option<IpAddr> {
        self.client.address
    }

    pub(super) fn account(&self) -> AccountId {
        self.client.turns.account
    }

    /// The memory that it holds, with its part in the live events that all share.
    pub(super) fn weight(&self) -> usize {
        let output = self.client.send_queue.weight() + self.subscriptions.held_bytes();
        let at_the_owner = self.publishes.bytes() + self.client.turns.gathered();
        output + at_the_owner + self.standing_bytes()
    }

    /// What stays however fast the client reads.
    fn standing_bytes(&self) -> usize {
        self.subscriptions.bytes() + self.syncs.bytes() + self.counts.bytes()
    }

    fn own_bytes(&self) -> usize {
        self.weight() - self.client.send_queue.live_bytes() - self.subscriptions.held_bytes()
    }

    /// Brings the budget and the client's line up to date. Call it after every change.
    pub(super) fn charge(&mut self, step: &mut Step<'_>) {
        self.client.turns.set_unread(step, self.client.send_queue.answer_bytes());
        let bytes = self.own_bytes();
        step.memory.held = step.memory.held - self.charged + bytes;
        self.charged = bytes;
    }

    /// Whether waiting would free little of what it holds.
    pub(super) fn is_stuck(&self, now: Instant) -> bool {
        let congested_since = self.client.send_queue.congested_since();
        congested_since.is_some_and(|since| now.duration_since(since) >= STALLED_AFTER)
            || self.standing_bytes() > self.weight() / 2
    }

    /// Gives up its syncs, if those are most of what it holds. Returns whether they were.
    pub(super) fn give_up_syncs(&mut self, step: &mut Step<'_>) -> bool {
        let are_heavy = self.syncs.bytes() > self.weight() / 2;
        if are_heavy {
            let reason = Reason::new(Prefix::RateLimited, DisconnectReason::Heaviest);
            self.syncs.close_all(step, &mut self.client, &reason);
            self.client.turns.schedule(step);
        }
        are_heavy
    }

    /// The memory that its next request needs.
    pub(super) fn need(&self) -> usize {
        self.client.turns.need()
    }

    /// There is room for its next request.
    pub(super) fn on_room(&mut self, step: &mut Step<'_>) {
        self.client.turns.on_room();
        self.take_turn(step);
        self.client.turns.schedule(step);
    }

    pub(super) fn receive(
        &mut self,
        step: &mut Step<'_>,
        index: &mut SubscriptionStore,
        message: &[u8],
    ) {
        // Behind others, a request waits for the timer, or a flood would set the line's pace.
        let is_first_in_line = self.client.turns.waiting() == 0;
        match Codec::new(step.config.max_message_bytes).split_to_relay(message) {
            Ok(message) => self.on_message(step, index, message),
            Err(error) => self.complain(step, index, error),
        }
        if is_first_in_line {
            self.take_turn(step);
        }
        self.client.turns.schedule(step);
    }

    fn on_message(
        &mut self,
        step: &mut Step<'_>,
        index: &mut SubscriptionStore,
        message: SplitToRelay<'_>,
    ) {
        let Self { client, publishes, subscriptions, syncs, counts, .. } = self;
        match message {
            SplitToRelay::Event(event) => {
                if let Err(reason) = publishes.open(step, client, &event) {
                    step.totals.refused_events += 1;
                    self.send_ok(step, event.claimed_id(), Err(reason));
                }
            }
            SplitToRelay::Auth(proof) => {
                let verdict = self.authenticate(step, &proof);
                self.send_ok(step, proof.claimed_id(), verdict);
            }
            SplitToRelay::Req { subscription, filters } => {
                step.totals.requests += 1;
                subscriptions.withdraw(step, client, index, &subscription);
                counts.remove(step, client, &subscription);
                if let Err(reason) = subscriptions.open(step, client, index, &subscription, filters)
                {
                    subscriptions.close(step, client, index, subscription, reason);
                }
            }
            SplitToRelay::Count { subscription, filters } => {
                // A `CLOSED` for this ID must not be taken for the end of a subscription that goes on.
                subscriptions.withdraw(step, client, index, &subscription);
                if let Err(reason) = counts.open(step, client, &subscription, filters) {
                    counts.close(step, client, subscription, reason);
                }
            }
            SplitToRelay::Close(id) => {
                subscriptions.withdraw(step, client, index, &id);
                counts.remove(step, client, &id);
            }
            SplitToRelay::NegOpen { subscription, filter, message } => {
                if let Err(reason) = syncs.open(step, client, &subscription, filter, message) {
                    syncs.close(step, client, subscription, reason);
                }
            }
            SplitToRelay::NegMsg { subscription, message } => {
                if let Err(reason) = syncs.on_query(step, client, &subscription, message) {
                    syncs.close(step, client, subscription, reason);
                }
            }
            SplitToRelay::NegClose(id) => syncs.remove(step, client, &id),
        }
    }

    fn authenticate(&mut self, step: &mut Step<'_>, proof: &RawEvent<'_>) -> Result<(), Reason> {
        let link = self.client.link;
        self.client.spend(step)?;
        self.client.auth.accept(step, link, |step| publishes::verify(step, link, proof))
    }

    /// Answers in the way that the client is waiting for, if the message shows which that is.
    fn complain(&mut self, step: &mut Step<'_>, index: &mut SubscriptionStore, error: DecodeError) {
        let prefix = match error {
            DecodeError::Filter { error: FilterError::UnknownKey(_), .. }
            | DecodeError::UnknownType(_) => Prefix::Unsupported,
            _ => Prefix::Invalid,
        };
        let (client, reason) = (&mut self.client, Reason::new(prefix, &error));
        match &error {
            DecodeError::Event { event_id: Some(id), .. } => {
                step.totals.refused_events += 1;
                self.send_ok(step, *id, Err(reason));
            }
            DecodeError::Filter { subscription, .. }
            | DecodeError::TooManyFilters(subscription) => {
                self.counts.remove(step, client, subscription);
                self.subscriptions.withdraw(step, client, index, subscription);
                self.subscriptions.close(step, client, index, subscription.clone(), reason);
            }
            DecodeError::Sync { subscription, .. } => {
                self.syncs.close(step, client, subscription.clone(), reason);
            }
            _ => client.send_queue.send(step, ToClient::Notice(Excerpt::new(reason))),
        }
        step.out.push(Action::BadMessage { link: self.client.link, error });
    }

    fn send_ok(&mut self, step: &mut Step<'_>, event_id: EventId, verdict: Result<(), Reason>) {
        let (accepted, reason) = (verdict.is_ok(), verdict.err().unwrap_or_else(Reason::none));
        self.client.send_queue.send(step, ToClient::Ok { event_id, accepted, reason });
    }

    /// Takes the owner's word on one of this client's requests. What does not fit its sort is ignored.
    pub(super) fn on_reply(
        &mut self,
        step: &mut Step<'_>,
        index: &mut SubscriptionStore,
        token: Token,
        input: Input,
    ) {
        let Self { client, publishes, subscriptions, syncs, counts, .. } = self;
        match (input, token) {
            (Input::Verdict { request, accepted, reason }, Token::Publish) => {
                publishes.on_verdict(step, client, request, accepted, reason);
            }
            (Input::Stored { events, hint, .. }, Token::Subscription(id)) => {
                subscriptions.on_stored(step, client, index, &id, events, hint);
            }
            (Input::End { reason, .. }, Token::Subscription(id)) => {
                subscriptions.close(step, client, index, id, reason);
            }
            (Input::Notice { text, .. }, Token::Subscription(id)) => {
                let text = Excerpt::new(format_args!("{text} (subscription {id})"));
                client.send_queue.send(step, ToClient::Notice(text));
            }
            (Input::Listed { items, is_complete, .. }, Token::Sync(id)) => {
                syncs.on_listed(step, client, id, items, is_complete);
            }
            (Input::End { reason, .. }, Token::Sync(id)) => syncs.close(step, client, id, reason),
            (Input::Counted { count, .. }, Token::Count(id)) => {
                counts.on_counted(step, client, id, count);
            }
            (Input::End { reason, .. }, Token::Count(id)) => counts.close(step, client, id, reason),
            (Input::Charge { work, .. }, _) => client.turns.charge(step, work),
            (Input::Gathered { request, bytes }, _) => {
                client.turns.on_gathered(step, request, bytes)
            }
            (Input::Working { request }, _) => client.turns.on_working(step, request),
            (Input::Worked { request }, _) => {
                let is_free = client.turns.on_worked(step, request);
                if is_free {
                    self.take_turn(step);
                }
            }
            _ => {}
        }
        self.client.turns.schedule(step);
    }

    pub(super) fn on_request_timer(
        &mut self,
        step: &mut Step<'_>,
        index: &mut SubscriptionStore,
        request: RequestId,
        token: Token,
    ) {
        let Self { client, publishes, subscriptions, syncs, counts, .. } = self;
        match token {
            Token::Subscription(id) => subscriptions.on_timer(step, client, index, id),
            Token::Sync(id) => syncs.on_timer(step, client, id),
            Token::Count(id) => {
                counts.close(step, client, id, Reason::new(Prefix::Error, "the count timed out"));
            }
            Token::Publish => {
                let reason = Reason::new(Prefix::Error, "the event was not confirmed in time");
                publishes.on_verdict(step, client, request, false, reason);
            }
        }
        client.turns.schedule(step);
    }

    pub(super) fn on_turn_timer(&mut self, step: &mut Step<'_>) {
        self.client.turns.on_timer();
        self.take_turn(step);
        self.client.turns.schedule(step);
    }

    fn take_turn(&mut self, step: &mut Step<'_>) {
        let Some(request) = self.client.turns.take(step) else { return };
        match step.tokens.get(request) {
            Some((_, Token::Subscription(id))) => {
                self.subscriptions.start(step, &mut self.client, &id)
            }
            Some((_, Token::Sync(id))) => self.syncs.start(step, &mut self.client, id),
            Some((_, Token::Count(id))) => self.counts.start(step, &self.client, &id),
            _ => unreachable!("only open subscriptions, syncs and counts stand in line"),
        }
    }

    pub(super) fn on_send_queue_timer(&mut self, step: &mut Step<'_>) {
        self.client.send_queue.on_timer(step);
    }

    pub(super) fn on_congested(&mut self, step: &mut Step<'_>) {
        self.client.send_queue.on_congested(step);
    }

    pub(super) fn on_drained(&mut self, step: &mut Step<'_>) {
        self.client.send_queue.on_drained(step);
    }

    /// Returns whether there was room for the event. If not, [`overrun`](Self::overrun) must follow.
    pub(super) fn on_live(
        &mut self,
        step: &mut Step<'_>,
        id: &SubscriptionId,
        event: &VerifiedEvent,
        fingerprint: u64,
    ) -> bool {
        let fate = self.subscriptions.on_live(step, &mut self.client, id, event, fingerprint);
        // Charging reads all of the session, which would slow a fan-out to thousands.
        if fate == Fate::Held {
            self.charge(step);
        }
        fate != Fate::NoRoom
    }

    pub(super) fn overrun(
        &mut self,
        step: &mut Step<'_>,
        index: &mut SubscriptionStore,
        id: SubscriptionId,
    ) {
        let reason = Reason::new(Prefix::Error, "too many events came during the query");
        self.subscriptions.close(step, &mut self.client, index, id, reason);
        self.client.turns.schedule(step);
    }

    /// Releases everything that the connection held.
    pub(super) fn end(self, step: &mut Step<'_>, index: &mut SubscriptionStore) {
        let Self { mut client, publishes, subscriptions, syncs, counts, charged } = self;
        step.memory.held -= charged;
        step.memory.line.retain(|waiter| waiter.link != client.link);
        subscriptions.end(step, &mut client, index);
        syncs.end(step, &mut client);
        counts.end(step, &mut client);
        publishes.end(step);
        client.turns.schedule(step);
        step.accounts.leave(client.turns.account, step.config.max_clients);
        client.send_queue.end(step);
    }

    pub(super) fn count(&self, state: &mut RetainedState) {
        state.pending_publishes += self.publishes.len();
        state.backlog_bytes += self.client.send_queue.bytes();
        state.held_bytes += self.subscriptions.held_bytes();
        state.overlap_ids += self.subscriptions.overlap_ids();
        state.waiting_requests += self.client.turns.waiting();
        state.syncs += self.syncs.len();
        state.counts += self.counts.len();
        state.sync_items += self.syncs.items();
    }

    /// What it holds and what it has reserved, as the budget counts them.
    pub(super) fn memory(&self) -> (usize, usize) {
        (self.own_bytes(), self.client.turns.reserved())
    }

    /// Returns how many subscriptions it has, and how many timers it runs.
    pub(super) fn check_invariants(&self, config: &Config) -> (usize, usize) {
        assert!(self.client.send_queue.backlog() <= config.max_backlog_bytes);
        assert!(self.publishes.len() <= config.max_pending_publishes);
        let (subscriptions, subscription_timers) = self.subscriptions.check_invariants(config);
        assert!(
            self.client.turns.waiting() <= subscriptions + self.syncs.len() + self.counts.len()
        );
        let timers = subscription_timers
            + self.publishes.len()
            + self.counts.timers()
            + self.syncs.check_invariants(config)
            + self.client.send_queue.check_invariants()
            + self.client.turns.check_invariants(config.max_open_queries);
        (subscriptions, timers)
    }
}
