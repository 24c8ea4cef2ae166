//! What this node wants: its own subscriptions, and the events that it has had or has turned down.

use alloc::boxed::Box;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use nostr::event::{EventId, Kind};
use nostr::filter::Filter;

use super::action::Action;
use super::config::Config;
use super::link::Request;
use super::slot::{Peer, PerPeer};
use super::state::RetainedState;
use super::step::Step;
use crate::bounded::Recent;
use crate::error::ConfigError;
use crate::event::VerifiedEvent;
use crate::filter::{CompiledFilter, Probe, SubscribeError};
use crate::id::RequestId;
use crate::seed::{QuickSalt, Salt};
use crate::time::{Instant, earliest};

/// Deployed clients ignore a REQ with more filters, and evict subscriptions past this number.
const FILTERS_PER_REQ: usize = 4;
const MAX_REQS: usize = 64;

#[derive(Clone, Debug)]
pub(crate) struct Interests {
    reqs: Vec<Req>,
    /// Names on the wire are never reused, so an offer under a closed one is recognised.
    next_name: u64,
    narrowed_at: Option<Instant>,
    /// Each link's REQs that someone is waiting on, with their names until their replay ends.
    awaited: PerPeer<Vec<(RequestId, Option<String>)>>,
    /// Events that were delivered or published here. Only a verified copy puts an ID in.
    delivered: Recent<EventId, (), QuickSalt>,
    /// Events that we looked at and do not want.
    dismissed: Recent<EventId>,
}

#[derive(Clone, Debug)]
struct Req {
    /// `None` for the standing subscription.
    owner: Option<RequestId>,
    name: String,
    filters: Box<[CompiledFilter]>,
    request: Request,
    /// Links that were up when it opened, and have yet to finish replaying for it.
    replaying: usize,
}

impl Interests {
    pub(crate) fn new(config: &Config, salt: Salt) -> Result<Self, ConfigError> {
        let mut interests = Self {
            reqs: Vec::new(),
            next_name: 0,
            narrowed_at: None,
            awaited: PerPeer::default(),
            delivered: Recent::new(config.max_delivered_ids, config.delivered_ttl, salt.quick()),
            dismissed: Recent::new(config.max_cached_events, config.cache_ttl, salt),
        };
        let reqs = interests.prepare(None, config.filters.clone());
        ConfigError::require(
            reqs.is_ok(),
            "filters",
            "must fit 64 REQs of 4 filters and 64 KB each",
        )?;
        interests.reqs = reqs.unwrap_or_default();
        Ok(interests)
    }

    /// Opens every subscription on a new link.
    pub(crate) fn connect(&self, step: &mut Step<'_>, peer: Peer) {
        step.say(peer, |link, out| {
            self.reqs.iter().for_each(|req| link.subscribe(out, &req.request))
        });
    }

    pub(crate) fn disconnect(&mut self, peer: Peer) {
        self.awaited.remove(peer);
    }

    pub(crate) fn subscribe(
        &mut self,
        step: &mut Step<'_>,
        request: RequestId,
        filters: Vec<Filter>,
    ) {
        let result = self.prepare(Some(request), filters).map(|mut reqs| {
            self.cancel(step, request);
            let links = Vec::from_iter(step.peers.linked());
            for req in &mut reqs {
                req.replaying = links.len();
                for &peer in &links {
                    step.say(peer, |link, out| link.subscribe(out, &req.request));
                    self.awaited
                        .get_or_insert_with(peer, Vec::new)
                        .push((request, Some(req.name.clone())));
                }
            }
            self.reqs.extend(reqs);
            // Some were dismissed only because nothing matched them then.
            self.dismissed.clear();
        });
        step.out.emit(Action::Subscribed { request, result });
        if result.is_ok() && !self.is_replaying(request) {
            step.out.emit(Action::CaughtUp { request });
        }
    }

    pub(crate) fn cancel(&mut self, step: &mut Step<'_>, request: RequestId) {
        for req in self.reqs.extract_if(.., |req| req.owner == Some(request)) {
            self.narrowed_at = Some(step.now);
            for peer in Vec::from_iter(step.peers.linked()) {
                step.say(peer, |link, out| link.unsubscribe(out, &req.name));
                if let Some(awaited) = self.awaited.get_mut(peer) {
                    awaited.retain(|(owner, _)| *owner != request);
                }
            }
        }
    }

    /// A refused subscription never catches up.
    pub(crate) fn on_end_of_replay(&mut self, peer: Peer, name: &str, refused: bool) {
        if let Some(awaited) = self.awaited.get_mut(peer) {
            awaited.retain_mut(|(_, replaying)| {
                replaying.take_if(|other| other == name).is_none() || !refused
            });
        }
    }

    /// Counts a link's ended replays as done. Nothing that it offered may be outstanding.
    pub(crate) fn report_caught_up(&mut self, step: &mut Step<'_>, peer: Peer) {
        let Some(awaited) = self.awaited.get_mut(peer) else { return };
        for (request, _) in Vec::from_iter(awaited.extract_if(.., |(_, name)| name.is_none())) {
            let req =
                self.reqs.iter_mut().find(|req| req.owner == Some(request) && req.replaying > 0);
            req.expect("a link is awaited for an open REQ").replaying -= 1;
            if !self.is_replaying(request) {
                step.out.emit(Action::CaughtUp { request });
            }
        }
    }

    pub(crate) fn is_open(&self, name: &str) -> bool {
        self.reqs.iter().any(|req| req.name == name)
    }

    /// Whether an event of this kind could match, which is all that an offer lets us tell.
    pub(crate) fn may_match(&self, kind: Kind) -> bool {
        let mut filters = self.reqs.iter().flat_map(|req| &req.filters);
        filters.any(|f| f.kinds.as_ref().is_none_or(|k| k.binary_search(&kind.as_u16()).is_ok()))
    }

    /// Whether the REQ of this name matches. With no name, all count.
    pub(crate) fn matches(&self, name: &str, event: &VerifiedEvent) -> bool {
        let probe = Probe::new(event);
        let mut reqs = self.reqs.iter().filter(|req| name.is_empty() || req.name == name);
        reqs.any(|req| probe.matches_any(&req.filters))
    }

    /// Whether a subscription has ended so lately that pushes under it may still be on their way.
    pub(crate) fn has_narrowed(&self, now: Instant, config: &Config) -> bool {
        self.narrowed_at.is_some_and(|at| now < at + config.route_ttl)
    }

    pub(crate) fn was_delivered(&self, id: &EventId) -> bool {
        self.delivered.contains(id)
    }

    /// Whether the event was delivered or dismissed.
    pub(crate) fn is_done_with(&self, id: &EventId) -> bool {
        self.was_delivered(id) || self.dismissed.contains(id)
    }

    pub(crate) fn note_delivered(&mut self, now: Instant, id: EventId) {
        self.delivered.insert(now, id, ());
    }

    pub(crate) fn dismiss(&mut self, now: Instant, id: EventId) {
        self.dismissed.insert(now, id, ());
    }

    /// Oldest first.
    pub(crate) fn delivered(&self) -> impl Iterator<Item = EventId> {
        self.delivered.iter().map(|(id, ..)| *id)
    }

    pub(crate) fn expire(&mut self, now: Instant) {
        self.delivered.expire(now);
        self.dismissed.expire(now);
    }

    pub(crate) fn next_expiry(&self) -> Option<Instant> {
        earliest([self.delivered.next_expiry(), self.dismissed.next_expiry()])
    }

    pub(crate) fn count(&self, now: Instant, state: &mut RetainedState) {
        (state.delivered_ids, state.delivered_window) =
            (self.delivered.len(), self.delivered.window(now));
        (state.dismissed_ids, state.own_subscriptions) = (self.dismissed.len(), self.reqs.len());
    }

    fn is_replaying(&self, request: RequestId) -> bool {
        self.reqs.iter().any(|req| req.owner == Some(request) && req.replaying > 0)
    }

    /// Builds the REQs for `owner`, counting its present ones as gone.
    fn prepare(
        &mut self,
        owner: Option<RequestId>,
        mut filters: Vec<Filter>,
    ) -> Result<Vec<Req>, SubscribeError> {
        filters.retain(|filter| !CompiledFilter::new(filter).matches_nothing());
        let others = self.reqs.iter().filter(|req| req.owner != owner).count();
        let (mut reqs, mut rest) = (Vec::new(), filters.as_slice());
        while !rest.is_empty() {
            if others + reqs.len() == MAX_REQS {
                return Err(SubscribeError::TooManySubscriptions);
            }
            let name = self.next_name.to_string();
            self.next_name += 1;
            let (count, request) = (1..=rest.len().min(FILTERS_PER_REQ))
                .rev()
                .find_map(|count| Some((count, Request::new(&name, &rest[..count])?)))
                .ok_or(SubscribeError::TooCostly)?;
            let filters = rest[..count].iter().map(CompiledFilter::new).collect();
            reqs.push(Req { owner, name, filters, request, replaying: 0 });
            rest = &rest[count..];
        }
        Ok(reqs)
    }
}
