//! This node's subscriptions, cut into REQs that deployed peers accept, and the ones closed lately.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::slice;

use nostr::filter::Filter;

use super::split::split;
use crate::filter::{CompiledFilter, Shards, SubscribeError};
use crate::id::RequestId;
use crate::mesh::link::Request;
use crate::time::Instant;

/// Deployed clients ignore a REQ with more filters, and evict subscriptions past this number.
const FILTERS_PER_REQ: usize = 4;
const MAX_REQS: usize = 64;
const LONGEST_NAME: &str = "18446744073709551615";

/// Why we want what a REQ matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// To deliver it and carry it for others, for as long as the node runs.
    Standing,
    /// The same, until it is cancelled.
    Subscription(RequestId),
    /// For this asker only.
    Query(RequestId),
    /// Only to carry it for others: the events of these authors.
    Shards(Shards),
    /// Only to carry it for others: what our own filters leave out of our topics.
    Topics,
}

impl Purpose {
    pub(super) fn request(self) -> Option<RequestId> {
        match self {
            Self::Standing | Self::Shards(_) | Self::Topics => None,
            Self::Subscription(request) | Self::Query(request) => Some(request),
        }
    }

    pub(super) fn is_query(self) -> bool {
        matches!(self, Self::Query(_))
    }

    pub(super) fn delivers(self) -> bool {
        matches!(self, Self::Standing | Self::Subscription(_))
    }

    pub(super) fn only_carries(self) -> bool {
        matches!(self, Self::Shards(_) | Self::Topics)
    }

    /// Whether opening for this purpose closes what is open for the `other`.
    pub(super) fn replaces(self, other: Self) -> bool {
        self == other
            || self.request().is_some() && self.request() == other.request()
            || matches!((self, other), (Self::Shards(_), Self::Shards(_)))
    }
}

#[derive(Clone, Debug)]
pub(super) struct Req {
    pub(super) purpose: Purpose,
    /// Its place in the order of opening, and its name on the wire. Names are never reused, so an
    /// offer under a closed one is recognised.
    pub(super) number: u64,
    pub(super) name: String,
    pub(super) filters: Box<[CompiledFilter]>,
    pub(super) request: Request,
}

#[derive(Clone, Debug)]
pub(super) struct Closed {
    pub(super) at: Instant,
    pub(super) filters: Box<[CompiledFilter]>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Reqs {
    open: Vec<Req>,
    /// The last `MAX_REQS`, oldest first.
    closed: VecDeque<Closed>,
    /// When the newest of those that `closed` has dropped was closed.
    forgotten_at: Option<Instant>,
    next_number: u64,
}

impl Reqs {
    /// Oldest first. One request's are next to each other.
    pub(super) fn open(&self) -> &[Req] {
        &self.open
    }

    pub(super) fn named(&self, name: &str) -> Option<&Req> {
        self.open.iter().find(|req| req.name == name)
    }

    /// Every REQ that opens from now on has at least this number.
    pub(super) fn next_number(&self) -> u64 {
        self.next_number
    }

    pub(super) fn last_closed_at(&self) -> Option<Instant> {
        self.closed.back().map(|closed| closed.at)
    }

    /// Those closed at a time that `is_recent`, and whether there were more than are remembered.
    pub(super) fn closed(
        &self,
        is_recent: impl Fn(Instant) -> bool,
    ) -> (impl Iterator<Item = &Closed>, bool) {
        let has_more = self.forgotten_at.is_some_and(&is_recent);
        (self.closed.iter().rev().take_while(move |closed| is_recent(closed.at)), has_more)
    }

    /// Builds the REQs for a purpose, counting its request's present ones as gone.
    pub(super) fn prepare(
        &mut self,
        purpose: Purpose,
        filters: Vec<Filter>,
    ) -> Result<Vec<Req>, SubscribeError> {
        let fits = |filter: &Filter| Request::new(LONGEST_NAME, slice::from_ref(filter)).is_some();
        let mut pieces = Vec::new();
        for filter in filters.into_iter().filter(|f| !CompiledFilter::new(f).matches_nothing()) {
            pieces.extend(split(filter, MAX_REQS, fits)?);
            if pieces.len() > MAX_REQS * FILTERS_PER_REQ {
                return Err(SubscribeError::TooManySubscriptions);
            }
        }
        let others = self.open.iter().filter(|req| !purpose.replaces(req.purpose)).count();
        let (mut reqs, mut rest) = (Vec::new(), pieces.as_slice());
        while !rest.is_empty() {
            if others + reqs.len() == MAX_REQS {
                return Err(SubscribeError::TooManySubscriptions);
            }
            let number = self.next_number;
            let (name, shards) = match purpose {
                Purpose::Shards(shards) => (shards.name_subscription(&number.to_string()), shards),
                _ => (number.to_string(), Shards::ALL),
            };
            self.next_number += 1;
            let (count, request) = (1..=rest.len().min(FILTERS_PER_REQ))
                .rev()
                .find_map(|count| Some((count, Request::new(&name, &rest[..count])?)))
                .expect("every piece fits by itself");
            let filters = rest[..count].iter().map(|f| CompiledFilter::within(f, shards)).collect();
            reqs.push(Req { purpose, number, name, filters, request });
            rest = &rest[count..];
        }
        Ok(reqs)
    }

    pub(super) fn add(&mut self, reqs: Vec<Req>) {
        self.open.extend(reqs);
    }

    /// Closes the REQs that this purpose replaces, and returns their names.
    pub(super) fn close(&mut self, now: Instant, purpose: Purpose) -> Vec<String> {
        let mut names = Vec::new();
        for req in self.open.extract_if(.., |req| purpose.replaces(req.purpose)) {
            if self.closed.len() == MAX_REQS {
                self.forgotten_at = self.closed.pop_front().map(|closed| closed.at);
            }
            self.closed.push_back(Closed { at: now, filters: req.filters });
            names.push(req.name);
        }
        names
    }
}
