//! This node's own subscriptions, cut into REQs that deployed peers accept.

use alloc::boxed::Box;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use bytes::Bytes;
use nostr::event::Kind;
use nostr::filter::Filter;

use super::compact::AwaitedEnds;
use super::{Dialect, Mesh, Step};
use crate::error::ConfigError;
use crate::event::VerifiedEvent;
use crate::filter::{CompiledFilter, Probe, SubscribeError};
use crate::id::RequestId;
use crate::time::Instant;
use crate::wire::array;

/// Deployed clients ignore a REQ with more filters, and evict subscriptions past this number.
const FILTERS_PER_REQ: usize = 4;
const MAX_REQS: usize = 64;

#[derive(Clone, Debug)]
pub(super) struct Interests {
    reqs: Vec<Req>,
    /// Names on the wire are never reused, so an offer under a closed one is recognised.
    next_name: u64,
    narrowed_at: Option<Instant>,
}

#[derive(Clone, Debug)]
struct Req {
    /// `None` for the standing subscription.
    owner: Option<RequestId>,
    name: String,
    filters: Box<[CompiledFilter]>,
    record: Bytes,
    /// Links that were up when it opened, and have yet to finish replaying for it.
    replaying: usize,
}

impl Interests {
    pub(super) fn new(standing: &[Filter]) -> Result<Self, ConfigError> {
        let mut interests = Self { reqs: Vec::new(), next_name: 0, narrowed_at: None };
        let reqs = interests.prepare(None, standing.to_vec());
        ConfigError::require(
            reqs.is_ok(),
            "filters",
            "must fit 64 REQs of 4 filters and 64 KB each",
        )?;
        interests.reqs = reqs.unwrap_or_default();
        Ok(interests)
    }

    pub(super) fn len(&self) -> usize {
        self.reqs.len()
    }

    /// The records that open every subscription on a new link.
    pub(super) fn requests(&self) -> impl Iterator<Item = Bytes> {
        self.reqs.iter().map(|req| req.record.clone())
    }

    pub(super) fn is_open(&self, name: &str) -> bool {
        self.reqs.iter().any(|req| req.name == name)
    }

    /// Whether an event of this kind could match, which is all that an offer lets us tell.
    pub(super) fn may_match(&self, kind: Kind) -> bool {
        let mut filters = self.reqs.iter().flat_map(|req| &req.filters);
        filters.any(|f| f.kinds.as_ref().is_none_or(|k| k.binary_search(&kind.as_u16()).is_ok()))
    }

    pub(super) fn matches(&self, event: &VerifiedEvent) -> bool {
        let probe = Probe::new(event);
        self.reqs.iter().any(|req| probe.matches_any(&req.filters))
    }

    /// Whether the REQ of this name matches. An envelope link has no names, and all count.
    pub(super) fn req_matches(&self, name: &str, event: &VerifiedEvent) -> bool {
        let probe = Probe::new(event);
        let mut reqs = self.reqs.iter().filter(|req| name.is_empty() || req.name == name);
        reqs.any(|req| probe.matches_any(&req.filters))
    }

    pub(super) fn is_replaying(&self, request: RequestId) -> bool {
        self.reqs.iter().any(|req| req.owner == Some(request) && req.replaying > 0)
    }

    /// Counts off one link's replay for one of the request's REQs, and returns whether it was the last.
    pub(super) fn note_replayed(&mut self, request: RequestId) -> bool {
        let req = self.reqs.iter_mut().find(|req| req.owner == Some(request) && req.replaying > 0);
        req.map(|req| req.replaying -= 1).is_some() && !self.is_replaying(request)
    }

    /// When a subscription last ended. Pushes under it may still be on their way.
    pub(super) fn narrowed_at(&self) -> Option<Instant> {
        self.narrowed_at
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
            let (count, record) = (1..=rest.len().min(FILTERS_PER_REQ))
                .rev()
                .map(|count| (count, array::req(&name, &rest[..count])))
                .find(|(_, record)| record.len() <= array::MAX_RECORD_BYTES)
                .ok_or(SubscribeError::TooCostly)?;
            let filters = rest[..count].iter().map(CompiledFilter::new).collect();
            reqs.push(Req { owner, name, filters, record, replaying: 0 });
            rest = &rest[count..];
        }
        Ok(reqs)
    }
}

impl Mesh {
    pub(super) fn subscribe(
        &mut self,
        step: &mut Step<'_>,
        request: RequestId,
        filters: Vec<Filter>,
    ) -> Result<(), SubscribeError> {
        let mut reqs = self.interests.prepare(Some(request), filters)?;
        self.unsubscribe(step, request);
        for req in &mut reqs {
            req.replaying = self.peers.connected();
            self.broadcast(step, &req.record, |ends| ends.add(request, &req.name));
        }
        self.interests.reqs.extend(reqs);
        // Some were dismissed only because nothing matched them then.
        self.dismissed.clear();
        Ok(())
    }

    pub(super) fn unsubscribe(&mut self, step: &mut Step<'_>, request: RequestId) {
        let reqs = &mut self.interests.reqs;
        for req in reqs.extract_if(.., |req| req.owner == Some(request)).collect::<Vec<_>>() {
            self.interests.narrowed_at = Some(step.now);
            self.broadcast(step, &array::close(&req.name), |ends| ends.forget(request));
        }
    }

    fn broadcast(&mut self, step: &mut Step<'_>, record: &Bytes, note: impl Fn(&mut AwaitedEnds)) {
        for peer in self.peers.linked() {
            let Some(link) =
                self.peers.link_mut(peer).filter(|link| link.dialect == Dialect::Array)
            else {
                continue;
            };
            note(&mut link.awaited_ends);
            step.send(link.id, record.clone());
        }
    }
}
