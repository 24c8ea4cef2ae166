//! Who has asked for what.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;

use nostr::filter::Filter;
use nostr::message::{ClientMessage, SubscriptionId};
use slab::Slab;
use smallvec::SmallVec;

use super::index::Index;
use super::{CompiledFilter, Interest, Probe, Shards, write_filter};
use crate::error::ConfigError;
use crate::event::VerifiedEvent;
use crate::id::PeerId;
use crate::json::WriteJson;
use crate::seed::Seed;

/// The caps on one peer of a [`SubscriptionStore`]. Whatever exceeds one is refused, and nothing is evicted.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
#[non_exhaustive]
pub struct SubscriptionLimits {
    /// Subscriptions of one peer. One more is refused. Default: 64.
    pub max_subscriptions_per_peer: usize,
    /// Filters in one subscription. One with more is refused. Default: 16.
    pub max_filters_per_subscription: usize,
    /// The summed [`CompiledFilter::cost`] of one peer's filters. A subscription past it is refused. A
    /// unit takes up to 96 bytes. Default: 16,384.
    pub max_cost_per_peer: usize,
    /// The length of a subscription ID. Default: 256, which holds NIP-01's 64 characters.
    pub max_id_bytes: usize,
}

impl Default for SubscriptionLimits {
    fn default() -> Self {
        Self {
            max_subscriptions_per_peer: 64,
            max_filters_per_subscription: 16,
            max_cost_per_peer: 16_384,
            max_id_bytes: 256,
        }
    }
}

/// Which limit a subscription would exceed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum SubscribeError {
    /// The store's `max_peers`.
    #[error("no room for another subscriber")]
    TooManyPeers,
    /// `max_subscriptions_per_peer`.
    #[error("too many subscriptions")]
    TooManySubscriptions,
    /// `max_filters_per_subscription`.
    #[error("too many filters in one subscription")]
    TooManyFilters,
    /// `max_cost_per_peer`.
    #[error("the filters list too many values or searches")]
    TooCostly,
    /// `max_id_bytes`.
    #[error("the subscription ID is too long")]
    IdTooLong,
    /// A filter does not fit a record, even with one value in each list.
    #[error("a filter has a value or a search too long for a record")]
    TooLarge,
}

/// What a client's message did to a [`SubscriptionStore`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Applied {
    /// It opened or replaced a subscription.
    Subscribed,
    /// It named a subscription that is now closed, if it was ever open.
    Closed,
    /// It was neither a `REQ` nor a `CLOSE`.
    Ignored,
}

/// How much a [`SubscriptionStore`] holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct SubscriptionStats {
    /// Peers with at least one subscription.
    pub peers: usize,
    /// Subscriptions of all peers.
    pub subscriptions: usize,
    /// Filters of all subscriptions.
    pub filters: usize,
    /// The summed [`CompiledFilter::cost`] of those filters.
    pub cost: usize,
    /// The summed length of their JSON.
    pub filter_bytes: usize,
    /// The summed length of the `REQ`s that would open the subscriptions again.
    pub req_bytes: usize,
}

/// Peers' subscriptions on an inverted index: matching an event costs in proportion to the filters
/// that name something about it, not to the number of peers.
///
/// Every listing runs by peer ID and then by subscription ID.
#[derive(Clone, Debug)]
pub struct SubscriptionStore {
    max_peers: usize,
    limits: SubscriptionLimits,
    subscriptions: Slab<Subscription>,
    /// Each peer's keys into `subscriptions`, sorted by subscription ID.
    peers: BTreeMap<PeerId, SmallVec<[u32; 4]>>,
    index: Index,
    filters: usize,
    cost: usize,
    filter_bytes: usize,
    req_bytes: usize,
    ever_opened: u64,
}

#[derive(Clone, Debug)]
struct Subscription {
    peer: PeerId,
    id: SubscriptionId,
    filters: Box<[CompiledFilter]>,
    cost: usize,
    filter_bytes: u32,
    req_bytes: u32,
    /// Its place in the order of opening.
    serial: u64,
}

impl SubscriptionStore {
    /// An empty store for up to `max_peers` subscribers.
    ///
    /// # Errors
    ///
    /// If a setting is out of range. The error names the field.
    pub fn new(
        max_peers: usize,
        limits: SubscriptionLimits,
        seed: Seed,
    ) -> Result<Self, ConfigError> {
        ConfigError::refuse_zeros(&[
            ("max_peers", max_peers == 0),
            ("max_subscriptions_per_peer", limits.max_subscriptions_per_peer == 0),
            ("max_filters_per_subscription", limits.max_filters_per_subscription == 0),
            ("max_cost_per_peer", limits.max_cost_per_peer == 0),
            ("max_id_bytes", limits.max_id_bytes == 0),
        ])?;
        Ok(Self {
            max_peers,
            limits,
            subscriptions: Slab::new(),
            peers: BTreeMap::new(),
            index: Index::new(seed.salt("subscription index")),
            filters: 0,
            cost: 0,
            filter_bytes: 0,
            req_bytes: 0,
            ever_opened: 0,
        })
    }

    /// Opens a subscription, or replaces the peer's one with the same ID. An error changes nothing.
    ///
    /// # Errors
    ///
    /// If it would exceed a limit.
    pub fn subscribe(
        &mut self,
        peer: PeerId,
        id: SubscriptionId,
        filters: &[Filter],
    ) -> Result<(), SubscribeError> {
        self.subscribe_within(peer, id, filters, Shards::ALL)
    }

    /// The same, for events by these authors only.
    pub(crate) fn subscribe_within(
        &mut self,
        peer: PeerId,
        id: SubscriptionId,
        filters: &[Filter],
        shards: Shards,
    ) -> Result<(), SubscribeError> {
        let subscription = self.admit(peer, id, filters, shards)?;
        self.unsubscribe(peer, &subscription.id);
        let (Ok(position) | Err(position)) = self.position(peer, subscription.id.as_str());
        let key = self.subscriptions.vacant_key() as u32;
        self.index.insert(key, &subscription.filters);
        self.filters += subscription.filters.len();
        self.cost += subscription.cost;
        self.filter_bytes += subscription.filter_bytes as usize;
        self.req_bytes += subscription.req_bytes as usize;
        self.ever_opened += 1;
        self.subscriptions.insert(subscription);
        self.peers.entry(peer).or_default().insert(position, key);
        Ok(())
    }

    /// Closes a subscription, and returns whether it was open.
    pub fn unsubscribe(&mut self, peer: PeerId, id: &SubscriptionId) -> bool {
        let position = self.position(peer, id.as_str());
        let (Ok(position), Some(keys)) = (position, self.peers.get_mut(&peer)) else {
            return false;
        };
        let key = keys.remove(position);
        if keys.is_empty() {
            self.peers.remove(&peer);
        }
        self.discard(key);
        true
    }

    /// Subscribes for a `REQ` and unsubscribes for a `CLOSE`.
    ///
    /// # Errors
    ///
    /// If a `REQ` would exceed a limit.
    pub fn apply(
        &mut self,
        peer: PeerId,
        message: &ClientMessage<'_>,
    ) -> Result<Applied, SubscribeError> {
        match message {
            ClientMessage::Req { subscription_id, filters } => {
                let filters = Vec::from_iter(filters.iter().map(|filter| Filter::clone(filter)));
                self.subscribe(peer, SubscriptionId::clone(subscription_id), &filters)?;
                Ok(Applied::Subscribed)
            }
            ClientMessage::Close(id) => {
                self.unsubscribe(peer, id);
                Ok(Applied::Closed)
            }
            _ => Ok(Applied::Ignored),
        }
    }

    /// Closes all of a peer's subscriptions.
    pub fn remove_peer(&mut self, peer: PeerId) {
        for key in self.peers.remove(&peer).unwrap_or_default() {
            self.discard(key);
        }
    }

    /// The filters of one subscription.
    pub fn get(&self, peer: PeerId, id: &str) -> Option<&[CompiledFilter]> {
        let key = self.keys(peer)[self.position(peer, id).ok()?];
        Some(&self.subscriptions[key as usize].filters)
    }

    /// A peer's subscriptions.
    pub fn subscriptions(
        &self,
        peer: PeerId,
    ) -> impl ExactSizeIterator<Item = (&SubscriptionId, &[CompiledFilter])> {
        self.of_peer(peer).map(|subscription| (&subscription.id, &*subscription.filters))
    }

    /// Every subscription that matches the event, once each.
    pub fn matches(&self, event: &VerifiedEvent) -> Vec<(PeerId, &SubscriptionId)> {
        let probe = Probe::new(event);
        let mut hits = SmallVec::<[_; 32]>::new();
        self.index.candidates(&probe, |slot, anchor| hits.push((slot, anchor)));
        // An event with many tags can hit one filter many times.
        hits.sort_unstable_by_key(|(slot, _)| *slot);
        hits.dedup();
        // A pass of its own, so that these reads from all over memory overlap.
        let candidates = hits.iter().map(|&(slot, anchor)| {
            let subscription = &self.subscriptions[slot.subscription as usize];
            let filter = slot.filter.map(|number| &subscription.filters[number.get() as usize - 1]);
            (subscription.peer, &subscription.id, filter, anchor)
        });
        let candidates: SmallVec<[_; 16]> = candidates.collect();
        let mut found = Vec::with_capacity(candidates.len());
        for (peer, id, filter, anchor) in candidates {
            if filter.is_none_or(|filter| probe.matches_beyond(anchor, filter)) {
                found.push((peer, id));
            }
        }
        found.dedup_by(|a, b| core::ptr::eq(a.1, b.1));
        found.sort_unstable();
        found
    }

    /// Every peer that wants the event, once each.
    pub fn interested_peers(&self, event: &VerifiedEvent) -> Vec<PeerId> {
        let mut peers = Vec::from_iter(self.matches(event).into_iter().map(|(peer, _)| peer));
        peers.dedup();
        peers
    }

    /// One peer's subscriptions that match the event.
    pub fn peer_matches<'s>(
        &'s self,
        peer: PeerId,
        event: &VerifiedEvent,
    ) -> impl Iterator<Item = &'s SubscriptionId> {
        let probe = Probe::new(event);
        self.of_peer(peer).filter(move |s| probe.matches_any(&s.filters)).map(|s| &s.id)
    }

    /// The match that has been open longest, which every offer of the event so far has named.
    pub(crate) fn oldest_match(&self, peer: PeerId, event: &VerifiedEvent) -> Option<&str> {
        let probe = Probe::new(event);
        let matching = self.of_peer(peer).filter(|s| probe.matches_any(&s.filters));
        matching.min_by_key(|s| s.serial).map(|s| s.id.as_str())
    }

    /// Whether a peer wants the event.
    pub fn interest(&self, peer: PeerId, event: &VerifiedEvent) -> Interest {
        match self.peer_matches(peer, event).next() {
            Some(_) => Interest::Subscribed,
            None if self.peers.contains_key(&peer) => Interest::Unsubscribed,
            None => Interest::Unknown,
        }
    }

    /// How much the store holds.
    pub fn stats(&self) -> SubscriptionStats {
        SubscriptionStats {
            peers: self.peers.len(),
            subscriptions: self.subscriptions.len(),
            filters: self.filters,
            cost: self.cost,
            filter_bytes: self.filter_bytes,
            req_bytes: self.req_bytes,
        }
    }

    /// Checks every limit, counting a subscription that is about to be replaced as gone.
    fn admit(
        &self,
        peer: PeerId,
        id: SubscriptionId,
        filters: &[Filter],
        shards: Shards,
    ) -> Result<Subscription, SubscribeError> {
        let limits = &self.limits;
        let others = || self.of_peer(peer).filter(|other| other.id != id);
        if id.as_str().len() > limits.max_id_bytes {
            return Err(SubscribeError::IdTooLong);
        } else if filters.len() > limits.max_filters_per_subscription {
            return Err(SubscribeError::TooManyFilters);
        } else if !self.peers.contains_key(&peer) && self.peers.len() >= self.max_peers {
            return Err(SubscribeError::TooManyPeers);
        } else if others().count() >= limits.max_subscriptions_per_peer {
            return Err(SubscribeError::TooManySubscriptions);
        }
        let compiled: Box<[_]> =
            filters.iter().map(|f| CompiledFilter::within(f, shards)).collect();
        let cost = compiled.iter().map(CompiledFilter::cost).sum();
        if others().map(|other| other.cost).sum::<usize>() + cost > limits.max_cost_per_peer {
            return Err(SubscribeError::TooCostly);
        }
        let [filter_bytes, req_bytes] = encoded_sizes(&id, filters);
        let serial = self.ever_opened;
        Ok(Subscription { peer, id, filters: compiled, cost, filter_bytes, req_bytes, serial })
    }

    fn discard(&mut self, key: u32) {
        let subscription = self.subscriptions.remove(key as usize);
        self.index.remove(key, &subscription.filters);
        self.filters -= subscription.filters.len();
        self.cost -= subscription.cost;
        self.filter_bytes -= subscription.filter_bytes as usize;
        self.req_bytes -= subscription.req_bytes as usize;
        if self.subscriptions.is_empty() {
            self.subscriptions = Slab::new();
        }
    }

    fn keys(&self, peer: PeerId) -> &[u32] {
        self.peers.get(&peer).map_or(&[], |keys| keys)
    }

    fn of_peer(&self, peer: PeerId) -> impl ExactSizeIterator<Item = &Subscription> {
        self.keys(peer).iter().map(|&key| &self.subscriptions[key as usize])
    }

    fn position(&self, peer: PeerId, id: &str) -> Result<usize, usize> {
        self.keys(peer)
            .binary_search_by(|&key| self.subscriptions[key as usize].id.as_str().cmp(id))
    }
}

/// The length of the filters' JSON, and of their whole `REQ`.
fn encoded_sizes(id: &SubscriptionId, filters: &[Filter]) -> [u32; 2] {
    let mut json = String::new();
    let around = json.raw(r#"["REQ","#).string(id.as_str()).raw("]").len();
    let inside = filters.iter().fold(&mut json, write_filter).len() - around;
    let commas = filters.len();
    [inside, around + commas + inside].map(|bytes| u32::try_from(bytes).unwrap_or(u32::MAX))
}
