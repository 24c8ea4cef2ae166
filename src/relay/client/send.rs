//! What is sent next, within the relay's limits.

use alloc::vec::Vec;
use core::time::Duration;

use nostr::filter::Filter;

use super::api::Failure;
use super::flow::Mark;
use super::ledger::{Purpose, ReqId, Silence};
use super::live::{Plan, Space};
use super::pacer::Sort;
use super::profile::Weight;
use super::publishes::Ticket;
use super::reading::Ask;
use super::relay::Relay;
use super::step::{Step, Timer};
use crate::event::VerifiedEvent;
use crate::time::{Instant, earliest};
use crate::wire::nip01::ToRelay;

/// How long other requests have on a new connection before an event goes that may end it.
const HEAD_START: Duration = Duration::from_secs(1);

impl Relay {
    /// Runs after every input: connects if there is work, and sends what may be sent.
    pub(super) fn settle(&mut self, step: &mut Step<'_>) {
        let now = step.now.monotonic;
        self.profile.expire(now);
        self.follow_live(step);
        while self.link.is_up() && self.send_next(step) {
            self.follow_live(step);
        }
        if !self.requests.is_empty() {
            self.link.connect_if_closed(step, &self.config);
        }
        let wake = self.link.is_up().then(|| self.next_wake(step)).flatten();
        let wake = wake.map(|at| at.kept_after(now));
        step.timers.reset(&mut self.traffic_timer, wake, (self.config.id, Timer::Traffic));
    }

    fn next_wake(&self, step: &Step<'_>) -> Option<Instant> {
        let has_reads =
            self.ledger.has_closes() || self.live.needs_planning() || self.reads.next().is_some();
        let has_writes = self.publishes.has_queued() || self.publishes.awaits_trial();
        let now = step.now.monotonic;
        earliest([
            if has_reads { self.pacer.wait_until(now, Sort::Read) } else { None },
            if has_writes { self.pacer.wait_until(now, Sort::Write) } else { None },
            self.trial_time().filter(|at| *at > now && self.publishes.awaits_trial()),
            self.retries.next_due(),
            self.next_silence(step).map(|(at, ..)| self.link.flow.next_review(now, at)),
        ])
    }

    pub(super) fn next_silence(&self, step: &Step<'_>) -> Option<(Instant, ReqId, Silence)> {
        let silent_since = |mark| self.link.flow.silent_since(step.uplink, mark);
        self.ledger.next_silence(self.profile.eose(), step.config, silent_since)
    }

    fn trial_time(&self) -> Option<Instant> {
        self.link.up_since().map(|since| since + HEAD_START)
    }

    /// Returns whether it has done anything.
    fn send_next(&mut self, step: &mut Step<'_>) -> bool {
        let now = step.now.monotonic;
        let [may_read, may_write] =
            [Sort::Read, Sort::Write].map(|sort| self.pacer.wait_until(now, sort).is_none());
        if may_read && let Some(close) = self.ledger.next_close() {
            self.transmit(step, &close);
            return true;
        }
        // When messages are scarce, no sort may starve the others.
        let first = if self.is_scarce(now) { self.turn } else { 0 };
        for turn in (first..first + 3).map(|turn| turn % 3) {
            let has_sent = match turn {
                0 => may_read && self.send_live(step),
                1 => may_write && self.send_event(step),
                _ => may_read && self.send_page(step),
            };
            if has_sent {
                self.turn = turn + 1;
                return true;
            }
        }
        may_write && self.send_trial(step)
    }

    fn is_scarce(&self, now: Instant) -> bool {
        [Sort::Read, Sort::Write].into_iter().any(|sort| self.pacer.is_holding_back(now, sort))
    }

    fn has_free_slot(&self) -> bool {
        self.profile.limits().max_subscriptions.is_none_or(|most| self.ledger.open_reqs() < most)
    }

    fn send_live(&mut self, step: &mut Step<'_>) -> bool {
        let (profile, config) = (&self.profile, step.config);
        let space = Space {
            req_bytes: profile.req_bytes(config),
            max_bytes: profile.max_bytes(config),
            max_filters: profile.max_filters(),
            quota: profile.live_quota(config),
            limit: profile.limits().max_subscriptions,
            has_free_slot: self.has_free_slot(),
        };
        match self.live.plan(space) {
            Some(Plan::Open(pack)) => {
                // With `limit: 0`, some relays send no `EOSE` and others all that they have.
                let filters =
                    pack.filters.into_iter().map(|filter| self.profile.widen(filter.limit(1)));
                let (id, filters) = (ReqId(step.next_number()), filters.collect::<Vec<Filter>>());
                self.live.opened(id, pack.wants, &filters);
                self.send_req(
                    step,
                    id,
                    Purpose::Live,
                    &ToRelay::Req { subscription: id.to_wire(), filters },
                );
            }
            Some(Plan::TooLarge(ids)) => {
                for id in ids {
                    self.fail(step, id, Failure::TooLarge);
                }
            }
            Some(Plan::Evicted) => {}
            // Splitting may have put a subscription's filters in `REQ`s that are open already.
            None => return self.live.has_news(),
        }
        true
    }

    fn send_page(&mut self, step: &mut Step<'_>) -> bool {
        let has_room = self.reads.open() < step.config.max_open_pages && self.has_free_slot();
        if !has_room {
            return false;
        }
        let Some(request) = self.reads.next() else { return false };
        if self.plan_downloads(step, request) {
            return true;
        }
        let Some(ask) =
            self.reads.get_mut(request).and_then(|r| r.open(&self.profile, step.config))
        else {
            self.reads.set_aside(request);
            self.read_on(step, request);
            return true;
        };
        let id = ReqId(step.next_number());
        let (purpose, message) = match ask {
            Ask::Req(filters) => {
                (Purpose::Page(request), ToRelay::Req { subscription: id.to_wire(), filters })
            }
            Ask::Count(filters) => {
                (Purpose::Count(request), ToRelay::Count { subscription: id.to_wire(), filters })
            }
            Ask::Compare(filter, message) => {
                let open =
                    ToRelay::NegOpen { subscription: id.to_wire(), filter: filter.into(), message };
                (Purpose::Compare(request), open)
            }
        };
        self.reads.set_open(request, id);
        self.send_req(step, id, purpose, &message);
        true
    }

    pub(super) fn send_req(
        &mut self,
        step: &mut Step<'_>,
        id: ReqId,
        purpose: Purpose,
        message: &ToRelay,
    ) {
        let mark = self.transmit(step, message);
        let mut weight = Weight { bytes: mark.bytes, ..Weight::default() };
        if let ToRelay::Req { filters, .. } = message {
            weight.filters = filters.len();
            weight.limit = filters.iter().filter_map(|filter| filter.limit).max().unwrap_or(0);
        }
        self.ledger.add_req(mark, id, purpose, weight, self.auth.successes());
    }

    fn send_event(&mut self, step: &mut Step<'_>) -> bool {
        let has_room = self.window.has_room(self.ledger.unanswered_events());
        let next = has_room.then(|| self.publishes.next(&self.profile)).flatten();
        next.map(|(ticket, event)| self.publish(step, ticket, event)).is_some()
    }

    fn send_trial(&mut self, step: &mut Step<'_>) -> bool {
        let is_time = self.ledger.is_settled() || self.trial_time() <= Some(step.now.monotonic);
        let next = is_time.then(|| self.publishes.next_trial()).flatten();
        next.map(|(ticket, event)| self.publish(step, ticket, event)).is_some()
    }

    fn publish(&mut self, step: &mut Step<'_>, ticket: Ticket, event: VerifiedEvent) {
        // More may be known by now than when it was admitted.
        if let Err(failure) = self.check_event(step, &event) {
            return self.end_publish(step, ticket, Err(failure));
        }
        self.publishes.set_sent(ticket);
        let mark = self.transmit(step, &ToRelay::Event(event));
        self.ledger.add_event(ticket.0, mark, self.auth.successes());
    }

    /// Sends at once.
    pub(super) fn transmit(&mut self, step: &mut Step<'_>, message: &ToRelay) -> Mark {
        let sort = if matches!(message, ToRelay::Event(_)) { Sort::Write } else { Sort::Read };
        self.pacer.on_sent(step.now.monotonic, sort);
        self.link.send(step, message)
    }
}
