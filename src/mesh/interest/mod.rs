//! What this node wants, and why.
//!
//! An event that matches a *subscription* is news: it is delivered once, cached and passed on. One
//! that matches a *query* is shown to that asker, even if it was delivered long ago, and goes no further.
//! One that matches only a *lane* that we carry is cached and passed on, and is not delivered.
//!
//! An event that we have *looked* at without keeping it is not fetched again for the REQs that were
//! open then. A later REQ gets it if it may match, which is decided when it is next offered, so that
//! opening one costs nothing for each such event.
//!
//! # Cancelling
//!
//! An offer that was made only for a cancelled request is not asked for, and one that has been asked is not
//! charged if it goes unserved. An array offer names its subscription. A compact offer shows only its ID,
//! kind and the start of its author, so it is excused if a filter that was closed after it, or up to
//! `max_request_timeout` before, may match those. Nothing is excused that `filters` is sure to match.
//!
//! # Dismissals
//!
//! A dismissal keeps the event's kind, time, the start of its author's key and the first 15 bytes of up to
//! six tags. A later filter that these cannot rule out, such as a search, has the event fetched and judged
//! once more. `Input::Dismiss` dismisses an event without a verdict.

mod catch_up;
mod lanes;
mod reqs;
mod split;

use alloc::boxed::Box;
use alloc::vec::Vec;

use nostr::event::EventId;
use nostr::filter::Filter;

use self::catch_up::CatchUp;
use self::lanes::Member;
pub(crate) use self::reqs::Purpose;
use self::reqs::{Req, Reqs};
use super::action::Action;
use super::clue::{Basis, Clue, Sketch};
use super::config::Config;
use super::slot::Peer;
use super::state::RetainedState;
use super::step::Step;
use crate::bounded::Recent;
use crate::error::ConfigError;
use crate::event::VerifiedEvent;
use crate::filter::{LanePlan, Probe, Shards, SubscriptionStore};
use crate::id::{FIRST_RESERVED, PeerId, RequestId};
use crate::seed::{QuickSalt, Salt};
use crate::time::{Instant, earliest};

#[derive(Clone, Debug)]
pub(crate) struct Interests {
    reqs: Reqs,
    catch_up: CatchUp,
    /// Once there is a plan.
    member: Option<Box<Member>>,
    /// What the REQs for [`Purpose::Topics`] hold.
    carried_topics: Vec<Filter>,
    /// Events that were delivered, published or carried here. Only a verified copy puts an ID in.
    delivered: Recent<EventId, (), QuickSalt>,
    /// The latest of those that were only carried, which a later subscription may yet be given from
    /// the cache. They are kept apart, so that a node with no lanes pays nothing for them.
    carried: Recent<EventId, (), QuickSalt>,
    /// Events that the policy refused, or that nothing matched.
    dismissed: Recent<EventId, Look>,
    /// Events that the queries have been shown. They are kept apart, so that a large answer pushes
    /// out no dismissal.
    answered: Recent<EventId, Look>,
}

#[derive(Clone, Debug)]
struct Look {
    /// The REQs with a lower number have no more use for the event.
    next_req: u64,
    sketch: Sketch,
}

/// Opening and closing.
impl Interests {
    pub(crate) fn new(config: &Config, salt: Salt) -> Result<Self, ConfigError> {
        let mut reqs = Reqs::default();
        let standing = reqs.prepare(Purpose::Standing, config.filters.clone());
        ConfigError::require(
            standing.is_ok(),
            "filters",
            "must fit 64 REQs of 4 filters and 64 KB each",
        )?;
        reqs.add(standing.unwrap_or_default());
        Ok(Self {
            reqs,
            catch_up: CatchUp::default(),
            member: None,
            carried_topics: Vec::new(),
            delivered: Recent::new(config.max_delivered_ids, config.delivered_ttl, salt.quick()),
            carried: Recent::new(
                config.max_cached_events.max(config.max_delivered_ids / 4),
                config.delivered_ttl,
                salt.quick(),
            ),
            dismissed: Recent::new(config.max_cached_events, config.cache_ttl, salt),
            answered: Recent::new(config.max_cached_events, config.route_ttl, salt),
        })
    }

    /// Opens every subscription on a new link.
    pub(crate) fn connect(&self, step: &mut Step<'_>, peer: Peer) {
        for req in self.reqs.open() {
            step.say(peer, |link, out| link.subscribe(out, &req.request));
        }
    }

    pub(crate) fn disconnect(&mut self, peer: Peer) {
        self.catch_up.disconnect(peer);
    }

    /// Opens or replaces what a request asks for.
    pub(crate) fn open(&mut self, step: &mut Step<'_>, purpose: Purpose, filters: Vec<Filter>) {
        let request = purpose.request().expect("the standing subscription opens with the node");
        let result = self.reqs.prepare(purpose, filters).map(|reqs| {
            self.close(step, purpose);
            let links = Vec::from_iter(step.peers.linked());
            for (req, &peer) in
                reqs.iter().flat_map(|req| links.iter().map(move |peer| (req, peer)))
            {
                let link = step.peers.link(peer).expect("it is linked");
                link.subscribe(&mut step.out, &req.request);
                if link.takes_subscriptions() {
                    self.catch_up.expect(request, peer, &req.name);
                } else {
                    // It is never told, so its replay may be over already.
                    self.catch_up.expect(request, peer, "");
                    step.peers.book_turn(peer);
                }
            }
            self.reqs.add(reqs);
        });
        step.out.emit(Action::Subscribed { request, result });
        self.review_wants(step);
        if let Some(member) = &mut self.member {
            let mut requests = self.reqs.open().chunk_by(|a, b| a.purpose == b.purpose);
            let reqs = requests.find(|reqs| reqs[0].purpose == purpose);
            member.report_coverage(step, reqs.unwrap_or_default());
        }
        if result.is_ok() && !self.catch_up.is_awaited(request) {
            step.out.emit(Action::CaughtUp { request });
        }
    }

    pub(crate) fn is_open(&self, request: RequestId) -> bool {
        self.reqs.open().iter().any(|req| req.purpose.request() == Some(request))
    }

    pub(crate) fn cancel(&mut self, step: &mut Step<'_>, request: RequestId) {
        self.close(step, Purpose::Subscription(request));
        self.review_wants(step);
    }

    fn close(&mut self, step: &mut Step<'_>, purpose: Purpose) {
        for name in self.reqs.close(step.now, purpose) {
            if let Some(request) = purpose.request() {
                self.catch_up.cancel(request, step.peers.linked());
                if let Some(member) = &mut self.member {
                    member.forget(request);
                }
            }
            for link in step.peers.linked().filter_map(|peer| step.peers.link(peer)) {
                link.unsubscribe(&mut step.out, &name);
            }
        }
    }

    pub(crate) fn on_end_of_replay(
        &mut self,
        step: &mut Step<'_>,
        peer: Peer,
        name: &str,
        refused: bool,
    ) {
        let is_named = step.peers.link(peer).is_some_and(|link| link.takes_subscriptions());
        let purpose = match self.reqs.named(name) {
            Some(req) if is_named => req.purpose,
            None if !is_named && name.is_empty() => Purpose::Standing,
            // It has been closed since.
            _ => return,
        };
        self.catch_up.on_end(peer, name, refused);
        if refused {
            step.out
                .emit(Action::Refused { peer: step.peers.id(peer), request: purpose.request() });
        }
    }

    /// Counts a link's ended replays as done. Nothing that it offered may be outstanding.
    pub(crate) fn report_caught_up(&mut self, step: &mut Step<'_>, peer: Peer) {
        for request in self.catch_up.finish(peer) {
            step.out.emit(Action::CaughtUp { request });
        }
    }

    /// The number of the open REQ of this name, as a [`Basis`] holds it.
    pub(crate) fn number_of(&self, name: &str) -> Option<u32> {
        self.reqs.named(name).map(|req| req.number as u32)
    }
}

/// Lanes. Without a plan these do nothing.
impl Interests {
    pub(crate) fn set_plan(&mut self, step: &mut Step<'_>, plan: LanePlan) {
        let member = self.member.get_or_insert_default();
        if core::mem::replace(&mut member.plan, plan).carried != member.plan.carried {
            let req = member.shard_req(self.reqs.open());
            let (purpose, filters) = req.unwrap_or((Purpose::Shards(Shards::NONE), Vec::new()));
            if !self.carry(step, purpose, filters) {
                // The next plan tries again.
                if let Some(member) = &mut self.member {
                    member.plan.carried = Shards::NONE;
                }
            }
        }
        self.review_wants(step);
        if let Some(member) = &mut self.member {
            member.report_coverage(step, self.reqs.open());
        }
    }

    fn review_wants(&mut self, step: &mut Step<'_>) {
        // If there is no room for the REQs that carry our topics whole, we are a member of none.
        for may_join in [true, false] {
            let Some(member) = &self.member else { return };
            let wants = member.wants(self.reqs.open(), may_join);
            if wants.to_carry == self.carried_topics
                || self.carry(step, Purpose::Topics, wants.to_carry.clone())
            {
                self.carried_topics = wants.to_carry;
                let member = self.member.as_mut().expect("it was there above");
                return member.report_wants(step, wants.lanes);
            }
        }
    }

    /// Replaces the REQs of a purpose that no request stands behind. Returns whether there was room.
    fn carry(&mut self, step: &mut Step<'_>, purpose: Purpose, filters: Vec<Filter>) -> bool {
        let Ok(reqs) = self.reqs.prepare(purpose, filters) else { return false };
        self.close(step, purpose);
        for link in step.peers.linked().filter_map(|peer| step.peers.link(peer)) {
            for req in &reqs {
                link.subscribe(&mut step.out, &req.request);
            }
        }
        self.reqs.add(reqs);
        true
    }

    /// A peer's subscriptions have changed. One from outside the overlay declares no lanes, and is a
    /// full node if it subscribes to everything.
    pub(crate) fn review_peer(&mut self, step: &mut Step<'_>, peer: Peer, of: &SubscriptionStore) {
        let id = step.peers.id(peer);
        if id.0 >= FIRST_RESERVED {
            return;
        }
        let Some(member) = self.member.as_mut() else { return };
        let is_full = of.subscriptions(id).flat_map(|(_, all)| all).any(|f| f.is_everything());
        if member.set_full(id, is_full) {
            member.report_coverage(step, self.reqs.open());
        }
    }

    /// Whether an event that we have not had is in a lane that we carry.
    pub(crate) fn carries(&self, event: &VerifiedEvent) -> bool {
        let probe = Probe::new(event);
        let mut lanes = self.reqs.open().iter().filter(|req| req.purpose.only_carries());
        lanes.any(|req| probe.matches_any(&req.filters)) && !self.was_delivered(&event.id())
    }

    /// Whether a peer that knows nothing of shards takes us to have subscribed to everything.
    pub(crate) fn carries_shards(&self) -> bool {
        self.reqs.open().iter().any(|req| matches!(req.purpose, Purpose::Shards(_)))
    }

    /// To be called once the event is cached, which marks it as delivered.
    pub(crate) fn note_only_carried(&mut self, now: Instant, id: EventId) {
        self.carried.insert(now, id, ());
    }

    /// Whether a subscription may have opened after a cached event came as merely carried.
    pub(crate) fn may_deliver_carried(&self) -> bool {
        let is_later = |req: &Req| matches!(req.purpose, Purpose::Subscription(_));
        self.member.is_some() && self.reqs.open().iter().any(is_later)
    }

    /// Delivers a cached event that a peer has shown, if it was merely carried and is now wanted.
    pub(crate) fn deliver_carried(
        &mut self,
        step: &mut Step<'_>,
        peer: Peer,
        event: &VerifiedEvent,
    ) {
        if self.carried.contains(&event.id())
            && self.is_subscribed_to(event)
            && !event.is_expired(step.unix)
        {
            self.note_delivered(step.now, event.id());
            step.out.emit(Action::Deliver { peer: step.peers.id(peer), event: event.clone() });
        }
    }

    pub(crate) fn note_published(&mut self, step: &mut Step<'_>, event: &VerifiedEvent) {
        if let Some(member) = &mut self.member {
            member.note_published(step, event);
        }
    }

    /// The peer has offered or sent something.
    pub(crate) fn note_heard(&mut self, peer: Peer) {
        if let Some(member) = &mut self.member {
            member.note_heard(peer);
        }
    }

    pub(crate) fn note_new(
        &mut self,
        step: &mut Step<'_>,
        event: &VerifiedEvent,
        is_reliable: impl Fn(Peer) -> bool,
    ) {
        if let Some(member) = &mut self.member {
            member.note_new(step, event, is_reliable);
        }
    }
}

/// Offers.
impl Interests {
    /// Whether to fetch an event that is not cached.
    pub(crate) fn wants(&self, clue: &Clue) -> bool {
        let is_delivered = self.was_delivered(&clue.id);
        let mut reqs =
            self.reqs.open().iter().filter(|req| !is_delivered || req.purpose.is_query());
        match self.last_look(&clue.id) {
            Some(look) => reqs.any(|req| look.is_of_use(clue.id, req)),
            None => reqs.any(|req| req.filters.iter().any(|filter| clue.may_match(filter))),
        }
    }

    /// Whether an offer that was wanted when it was `made_at` still is.
    pub(crate) fn still_wants(&self, clue: &Clue, made_at: Instant) -> bool {
        self.reqs.last_closed_at().is_none_or(|closed_at| closed_at < made_at)
            || !self.names_closed(clue) && self.wants(clue)
    }

    /// Whether an offer may have been made only for a REQ that we have closed. The peer then need not
    /// serve it. It can cross our CLOSE on the way, so it may have been made a little later.
    pub(crate) fn has_cancelled(&self, config: &Config, clue: &Clue, made_at: Instant) -> bool {
        if matches!(clue.basis, Basis::Subscription(_)) {
            return self.names_closed(clue);
        }
        let (mut closed, has_more) =
            self.reqs.closed(|at| made_at <= at + config.max_request_timeout);
        !self.is_standing(clue)
            && (has_more || closed.any(|req| req.filters.iter().any(|f| clue.may_match(f))))
    }

    fn names_closed(&self, clue: &Clue) -> bool {
        let Basis::Subscription(number) = clue.basis else { return false };
        self.reqs.open().iter().all(|req| req.number as u32 != number) && !self.is_standing(clue)
    }

    /// Whether the standing subscription is sure to match.
    fn is_standing(&self, clue: &Clue) -> bool {
        let standing = self.reqs.open().iter().take_while(|req| req.purpose == Purpose::Standing);
        standing.flat_map(|req| &req.filters).any(|filter| clue.must_match(filter))
    }
}

/// Events.
impl Interests {
    /// Whether a copy of the event would be of no use, whatever it turns out to hold.
    pub(crate) fn is_done_with(&self, id: &EventId) -> bool {
        let is_of_use = |look: &Look| self.reqs.open().iter().any(|req| look.is_of_use(*id, req));
        self.was_delivered(id) && !self.has_queries()
            || self.last_look(id).is_some_and(|look| !is_of_use(look))
    }

    pub(crate) fn has_subscriptions(&self) -> bool {
        self.reqs.open().iter().any(|req| req.purpose.delivers())
    }

    pub(crate) fn has_queries(&self) -> bool {
        self.reqs.open().iter().any(|req| req.purpose.is_query())
    }

    /// Whether the REQ of this name matches. With no name, all count.
    pub(crate) fn matches(&self, name: &str, event: &VerifiedEvent) -> bool {
        let probe = Probe::new(event);
        let mut reqs = self.reqs.open().iter().filter(|req| name.is_empty() || req.name == name);
        reqs.any(|req| probe.matches_any(&req.filters))
    }

    /// Whether a subscription matches, and the event has not been delivered.
    pub(crate) fn is_news(&self, event: &VerifiedEvent) -> bool {
        self.is_subscribed_to(event) && !self.was_delivered(&event.id())
    }

    fn is_subscribed_to(&self, event: &VerifiedEvent) -> bool {
        let probe = Probe::new(event);
        let mut subscriptions = self.reqs.open().iter().filter(|req| req.purpose.delivers());
        subscriptions.any(|req| probe.matches_any(&req.filters))
    }

    /// Shows an event to each query that it matches and that has not seen it. Returns whether there was one.
    pub(crate) fn answer(
        &mut self,
        step: &mut Step<'_>,
        peer: PeerId,
        event: &VerifiedEvent,
    ) -> bool {
        if !self.has_queries() || event.is_expired(step.unix) {
            return false;
        }
        let (probe, mut last) = (Probe::new(event), None);
        let first_new = self.answered.get(&event.id()).map_or(0, |look| look.next_req);
        for req in self.reqs.open().iter().filter(|req| req.number >= first_new) {
            if let Purpose::Query(request) = req.purpose
                && last != Some(request)
                && probe.matches_any(&req.filters)
            {
                last = Some(request);
                step.out.emit(Action::Answer { request, peer, event: event.clone() });
            }
        }
        if last.is_some() {
            self.answered.insert(
                step.now,
                event.id(),
                self.look(Sketch::of(event.as_unverified())),
            );
        }
        last.is_some()
    }

    /// Whether a subscription has ended so lately that pushes under it may still be on their way.
    pub(crate) fn has_narrowed(&self, now: Instant, config: &Config) -> bool {
        self.reqs.last_closed_at().is_some_and(|at| now < at + config.route_ttl)
    }

    /// Or published, or carried.
    pub(crate) fn was_delivered(&self, id: &EventId) -> bool {
        self.delivered.contains(id)
    }

    pub(crate) fn note_delivered(&mut self, now: Instant, id: EventId) {
        self.delivered.insert(now, id, ());
        self.carried.remove(&id);
    }

    pub(crate) fn dismiss(&mut self, now: Instant, id: EventId, sketch: Sketch) {
        self.dismissed.insert(now, id, self.look(sketch));
    }

    /// Oldest first.
    pub(crate) fn delivered(&self) -> impl Iterator<Item = EventId> {
        self.delivered.iter().map(|(id, ..)| *id).filter(|id| !self.carried.contains(id))
    }

    pub(crate) fn expire(&mut self, now: Instant) {
        self.delivered.expire(now);
        self.carried.expire(now);
        self.dismissed.expire(now);
        self.answered.expire(now);
    }

    pub(crate) fn next_expiry(&self) -> Option<Instant> {
        earliest([
            self.delivered.next_expiry(),
            self.carried.next_expiry(),
            self.dismissed.next_expiry(),
            self.answered.next_expiry(),
        ])
    }

    pub(crate) fn count(&self, now: Instant, state: &mut RetainedState) {
        (state.delivered_ids, state.delivered_window) =
            (self.delivered.len(), self.delivered.window(now));
        (state.dismissed_ids, state.answered_ids) = (self.dismissed.len(), self.answered.len());
        state.own_subscriptions = self.reqs.open().len();
    }

    /// Whether no fetch of the event should be open. One may outlive the REQ that it was for.
    pub(crate) fn forbids_fetch(&self, id: &EventId) -> bool {
        self.reqs.last_closed_at().is_none() && self.is_done_with(id)
    }

    fn look(&self, sketch: Sketch) -> Look {
        Look { next_req: self.reqs.next_number(), sketch }
    }

    fn last_look(&self, id: &EventId) -> Option<&Look> {
        self.dismissed
            .get(id)
            .into_iter()
            .chain(self.answered.get(id))
            .max_by_key(|look| look.next_req)
    }
}

impl Look {
    fn is_of_use(&self, id: EventId, req: &Req) -> bool {
        req.number >= self.next_req
            && req.filters.iter().any(|filter| self.sketch.may_match(id, filter))
    }
}

#[cfg(test)]
mod tests;
