//! Giving events to peers: the cache, what each peer subscribes to, who hears of an event, how
//! fast, and who is served.
//!
//! # Serving
//!
//! A WANT is served from the cache if the event matches one of that peer's subscriptions. If the event is
//! being fetched, the asker gets it on arrival. Otherwise nothing is kept.
//!
//! - Only congestion delays the first answer. Repeats spend `repeat_budget` (2 MiB, and 64 KiB a second), so
//!   a small request cannot draw unbounded traffic. A repeat that a new offer has invited is always served,
//!   and the peer's next replay waits until the budget would have covered it.
//! - An offer is a promise. On an upgraded array link it is kept even after the peer has closed its
//!   subscription. Deployed clients charge for that, so they get silence.
//! - An event that is offered again stays cached for `route_ttl` plus `max_request_timeout`, even past
//!   `cache_ttl`, and a full cache evicts the event that was offered longest ago.
//!
//! # Spreading
//!
//! - A peer hears only of events that match its subscriptions, in one offer that names them all. An envelope
//!   peer cannot subscribe, so its `LinkPolicy` has its filters.
//! - `fanout` (8) peers hear at once, by priority and then score, with `unknown_peer_reserve` (1) places kept
//!   so that a newcomer can earn a score. The rest hear after `fanout_delay` (250 ms) unless they have
//!   announced the event meanwhile.
//! - Forwarding takes one off the hop budget. An event with none left is served but not offered.
//! - A new subscription is offered the cache, in slices, including what that peer once had. A filter's
//!   `limit` picks its newest matches, unless the limits of the subscription add up to more than 4,096.
//! - With `LinkPolicy::push`, an array peer gets new events unasked. A push has no hop count, so it is
//!   offered onward with a budget of 1. It must match a subscription. Past `push_budget` (1 MiB, and 256 KiB
//!   a second) it counts as an offer, because the sender cannot know the budget. On an envelope link it is
//!   invalid.
//! - An expired event (NIP-40) is not published, delivered, offered or served.
//!
//! # Flow control
//!
//! The JSON dialects have no acknowledgements. An offer therefore pins its event in the cache until the peer
//! is served, announces the event, or wants a later offer. The compact dialect adds credit, which replaces
//! the windows below.
//!
//! | When | Then |
//! |---|---|
//! | Pins reach three quarters of the cache | `Publish` waits, `Replay` is refused as `Busy` until `Ready`, and each link is asked for one event in 500 ms, which passes the pressure upstream. |
//! | A peer leaves its offers unanswered for `pin_timeout` (2 s) | It pins nothing until it asks again. |
//! | `publish_patience` (off) is set, and every subscribed peer has offers outstanding | The row above and the row below do not apply, and a full backlog makes `Publish` wait too. A peer that fetches nothing for `publish_patience` loses its pins, whatever it says. With no subscribed peer nothing waits. |
//! | A peer keeps others waiting for 5 s within 30 s | It pins nothing for the next 30 s. |
//! | 64 offers to an array peer, or 1,024 to an envelope peer, are unanswered | Further offers wait, since deployed peers drop the excess. The window doubles with each 500 ms of silence. |
//! | An array peer has subscribed with a `limit` of 1 to 8, as the deployed FIPS client always does | Its window is 8 offers, and frames that have queued up go out 10 ms apart. That client closes a subscription that gets more than 16 events at once, and bans the sender for those still on their way. |
//! | A link is `Congested` | Up to `max_backlog` (16,384) offers and as many answers wait. It is asked for nothing. |
//! | The embedder sends `PauseFetching` | None is asked. Offers are kept within their quota: their `route_ttl` runs only while fetching is at full pace. |
//!
//! A `Gap` action names the peer, the number of events and the cause whenever one of these bounds, or a
//! record's size limit, keeps events from crossing a link.

mod backlog;
mod cache;
mod ends;
mod fanout;
mod flow;
mod leases;
mod lessees;
mod marks;
mod reconcile;
mod replay;
mod reserve;
mod responder;
mod scan;
mod send_queue;
mod sender;
mod telling;
mod turns;

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;

use nostr::event::EventId;
use nostr::filter::Filter;
use nostr::message::SubscriptionId;

use self::cache::{Cache, Entry};
pub(crate) use self::cache::{Path, Seq};
use self::ends::End;
pub use self::fanout::{Candidate, select_peers};
use self::flow::{Flow, Stalls};
pub(crate) use self::leases::{Delivery, Leases};
use self::marks::Mark;
pub(crate) use self::reserve::LARGE_EVENT_BYTES;
use self::reserve::Reserve;
use self::scan::{MAX_SNAPSHOTS, Scans};
use self::send_queue::SendQueue;
pub(crate) use self::sender::Origin;
use self::sender::Sender;
use super::action::{Action, GapCause, Offence};
use super::config::Config;
use super::input::LinkPolicy;
use super::link::{ShortId, Source, SyncQuery};
use super::shares::Class;
use super::slot::{Peer, PerPeer, Tally};
use super::state::RetainedState;
use super::step::Step;
use crate::error::ConfigError;
use crate::event::VerifiedEvent;
use crate::filter::{CompiledFilter, Shards, SubscribeError, SubscriptionStore};
use crate::id::PeerId;
use crate::seed::{Salt, Seed};
use crate::time::Instant;

/// A refusal repeats the name, so one that is too long for us is told only up to this length.
const MAX_ECHOED_NAME: usize = 64;

#[derive(Clone, Debug)]
pub(crate) struct Spread {
    subscriptions: SubscriptionStore,
    sending: SendState,
    /// Events that the peers past the fanout have yet to hear of, and when they will.
    deferred: VecDeque<(Instant, Seq)>,
    reserve: Reserve,
    flow: Flow,
    /// The first class that the tracker has been told to hold back.
    held_back: Option<Class>,
    /// Whether the end of a replay waits for [`Self::release_replay`].
    holds_replays: bool,
    tables: Salt,
    tie_break: Salt,
}

/// What sending changes, apart from the subscriptions whose names it borrows meanwhile.
#[derive(Clone, Debug)]
struct SendState {
    cache: Cache,
    subscribers: PerPeer<Subscriber>,
    /// The sum of every [`SendQueue::sizes`].
    tally: Tally<6>,
    relayed_at: Option<Instant>,
}

/// All but `send_queue` outlives a reconnect.
#[derive(Clone, Debug)]
struct Subscriber {
    send_queue: Option<Box<SendQueue>>,
    stalls: Stalls,
    tally: Tally<6>,
}

/// One peer's subscriptions that match an event.
type Matches<'a> = &'a [(PeerId, &'a SubscriptionId)];

impl SendState {
    fn send_queue(&mut self, peer: Peer) -> &mut SendQueue {
        self.subscribers[peer].send_queue.as_mut().expect("the peer is connected")
    }

    fn pins(&self, peer: Peer) -> usize {
        self.subscribers[peer].send_queue.as_ref().map_or(0, |send_queue| send_queue.pins())
    }

    fn scans(&self) -> Scans {
        let [links, snapshots, ..] = self.tally.sizes();
        Scans { links, snapshots }
    }

    fn recount(&mut self, peer: Peer) {
        let Subscriber { send_queue, tally, .. } = &mut self.subscribers[peer];
        self.tally
            .update(tally, send_queue.as_ref().map_or([0; 6], |send_queue| send_queue.sizes()));
    }

    /// Books the peer a turn. `None` if it is not connected.
    fn to<'a, 's>(
        &'a mut self,
        step: &'a mut Step<'s>,
        subscriptions: &'a SubscriptionStore,
        peer: Peer,
    ) -> Option<Sender<'a, 's>> {
        step.peers.book_turn(peer);
        let scans = self.scans();
        let Subscriber { send_queue, stalls, .. } = &mut self.subscribers[peer];
        Some(Sender {
            peer: step.peers.id(peer),
            link: step.peers.link_mut(peer)?,
            send_queue: send_queue.as_mut()?,
            may_pin: stalls.may_pin(step.now),
            scans,
            subscriptions,
            cache: &mut self.cache,
            unix: step.unix,
            out: &mut step.out,
        })
    }

    fn tell(
        &mut self,
        step: &mut Step<'_>,
        subscriptions: &SubscriptionStore,
        (seq, entry): (Seq, &Entry),
        (peer, matches): (Peer, Matches<'_>),
        origin: Origin,
    ) {
        if let Some(mut sender) = self.to(step, subscriptions, peer) {
            sender.tell(seq, entry, matches.iter().map(|(_, name)| name.as_str()), origin);
        }
    }

    fn offerable(&self, step: &Step<'_>, seq: Seq) -> Option<Entry> {
        self.cache.get(seq).filter(|entry| entry.is_offerable(step.unix)).cloned()
    }
}

fn subscriber(step: &Step<'_>, matches: Matches<'_>) -> Peer {
    step.peers.find(matches[0].0).expect("a subscription ends with its link")
}

/// Links, and what their peers subscribe to.
impl Spread {
    pub(crate) fn new(
        config: &Config,
        seed: Seed,
        tables: Salt,
        tie_break: Salt,
    ) -> Result<Self, ConfigError> {
        let subscriptions =
            SubscriptionStore::new(config.max_peers, config.subscriptions.clone(), seed)
                .map_err(|error| error.within("subscriptions"))?;
        let cache = Cache::new(config, tables);
        let sending = SendState {
            cache,
            subscribers: PerPeer::default(),
            tally: Tally::ZERO,
            relayed_at: None,
        };
        Ok(Self {
            subscriptions,
            sending,
            deferred: VecDeque::new(),
            reserve: Reserve::default(),
            flow: Flow::default(),
            held_back: None,
            holds_replays: false,
            tables,
            tie_break,
        })
    }

    pub(crate) fn subscriptions(&self) -> &SubscriptionStore {
        &self.subscriptions
    }

    pub(crate) fn connect(&mut self, now: Instant, peer: Peer) {
        let new = || Subscriber { send_queue: None, stalls: Stalls::default(), tally: Tally::ZERO };
        let subscriber = self.sending.subscribers.get_or_insert_with(peer, new);
        subscriber.send_queue = Some(Box::new(SendQueue::new(subscriber.stalls.may_pin(now))));
    }

    pub(crate) fn disconnect(&mut self, step: &mut Step<'_>, peer: Peer) {
        let send_queue =
            self.sending.subscribers[peer].send_queue.take().expect("the peer is connected");
        self.subscriptions.remove_peer(step.peers.id(peer));
        step.gap(peer, send_queue.close(&mut self.sending.cache), GapCause::LinkDown);
    }

    pub(crate) fn forget(&mut self, peer: Peer) {
        self.sending.recount(peer);
        self.sending.subscribers.remove(peer);
    }

    pub(crate) fn set_policy(&mut self, peer: Peer, policy: &LinkPolicy) {
        let send_queue = self.sending.send_queue(peer);
        (send_queue.priority, send_queue.outside_score, send_queue.push) =
            (policy.priority, policy.score, policy.push);
    }

    /// New events do not wait.
    pub(crate) fn delay_replays(&mut self, peer: Peer, until: Instant) {
        self.sending.send_queue(peer).replays.wait_until(until);
    }

    pub(crate) fn upgrade(&mut self, step: &Step<'_>, peer: Peer) {
        let extras = self.sending.send_queue(peer).upgrade(self.tables);
        if step.peers.link(peer).is_some_and(|link| !link.takes_subscriptions()) {
            // Its one subscription opened with the link.
            let is_open = self.subscriptions.get(step.peers.id(peer), "").is_some();
            extras.ends.open("", if is_open { End::AfterReplay } else { End::Refused });
        }
    }

    pub(crate) fn subscribe(
        &mut self,
        step: &mut Step<'_>,
        peer: Peer,
        name: &str,
        filters: Vec<Filter>,
    ) {
        let (id, shards) = (step.peers.id(peer), Shards::of_subscription(name));
        // Deployed clients may send the same REQ twice on one stream.
        let is_same = |open: &[CompiledFilter]| {
            open.len() == filters.len()
                && open
                    .iter()
                    .zip(&filters)
                    .all(|(open, new)| *open == CompiledFilter::within(new, shards))
        };
        if self.subscriptions.get(id, name).is_some_and(is_same) {
            return;
        }
        let result =
            self.subscriptions.subscribe_within(id, SubscriptionId::new(name), &filters, shards);
        let is_nameless = result == Err(SubscribeError::IdTooLong);
        let subscription = SubscriptionId::new(if is_nameless { "" } else { name });
        step.out.emit(Action::PeerSubscribed { peer: id, subscription, filters, result });
        if result.is_ok() {
            self.start_replay(step, peer, name);
        } else if !is_nameless || name.len() <= MAX_ECHOED_NAME {
            // The peer takes the old filters to be gone, and would charge us for their events.
            self.unsubscribe(step, peer, name);
            let extras = &mut self.sending.send_queue(peer).extras;
            for extras in extras.iter_mut() {
                extras.ends.open(name, End::Refused);
            }
        }
    }

    fn start_replay(&mut self, step: &mut Step<'_>, peer: Peer, name: &str) {
        let end = if self.holds_replays { End::Held } else { End::AfterReplay };
        let filters = self.subscriptions.get(step.peers.id(peer), name).unwrap_or_default();
        if let Some(Sender { link, send_queue, cache, .. }) =
            self.sending.to(step, &self.subscriptions, peer)
        {
            link.note_subscription(filters);
            send_queue.start_replay(cache, name);
            if let Some(extras) = &mut send_queue.extras {
                extras.ends.open(name, end);
            }
        }
    }

    pub(crate) fn unsubscribe(&mut self, step: &mut Step<'_>, peer: Peer, name: &str) {
        step.peers.book_turn(peer);
        self.subscriptions.unsubscribe(step.peers.id(peer), &SubscriptionId::new(name));
        let send_queue = self.sending.send_queue(peer);
        send_queue.replays.cancel(name);
        if let Some(extras) = &mut send_queue.extras {
            extras.ends.cancel(name);
        }
    }

    pub(crate) fn hold_replays(&mut self) {
        self.holds_replays = true;
    }

    /// The provider has nothing more to offer under a peer's subscription.
    pub(crate) fn release_replay(&mut self, peer: Peer, name: &str) {
        if let Some(extras) =
            self.sending.subscribers[peer].send_queue.as_mut().and_then(|o| o.extras.as_mut())
        {
            extras.ends.release(name);
        }
    }

    pub(crate) fn on_credit(&mut self, step: &Step<'_>, peer: Peer, unsettled: u64) {
        let Subscriber { send_queue, stalls, .. } = &mut self.sending.subscribers[peer];
        if let Some(send_queue) = send_queue {
            send_queue.on_credit(
                &mut self.sending.cache,
                step.now,
                step.config,
                unsettled,
                stalls.may_pin(step.now),
            );
        }
    }

    pub(crate) fn on_lease(&mut self, step: &Step<'_>, peer: Peer, source: Source, seconds: u32) {
        self.sending.send_queue(peer).extras().lessees.set(step.now, step.config, source, seconds);
    }

    pub(crate) fn on_sync(&mut self, peer: Peer, query: &SyncQuery<'_>) -> Result<(), Offence> {
        let cached = 0..self.sending.cache.next_seq();
        self.sending.send_queue(peer).extras().responder.on_query(cached, query)
    }

    pub(crate) fn on_sync_reply(
        &mut self,
        peer: Peer,
        session: u64,
        reply: &[u8],
    ) -> Result<(), Offence> {
        let send_queue =
            self.sending.subscribers[peer].send_queue.as_mut().expect("the peer is connected");
        send_queue.replays.on_sync_reply(&self.sending.cache, session, reply)
    }

    /// The peer has ended its replay for a subscription of ours.
    pub(crate) fn on_end_of_replay(&mut self, peer: Peer, name: &str) {
        self.sending.send_queue(peer).extras().responder.finish(name);
    }
}

/// Events.
impl Spread {
    pub(crate) fn find(&self, id: &EventId) -> Option<Seq> {
        self.sending.cache.find(id)
    }

    pub(crate) fn event(&self, seq: Seq) -> Option<&VerifiedEvent> {
        Some(&self.sending.cache.get(seq)?.event)
    }

    pub(crate) fn find_short(&self, id: ShortId) -> Option<Seq> {
        self.sending.cache.find_short(id)
    }

    /// When an event came, and on which tree.
    pub(crate) fn arrival(&self, seq: Seq) -> Option<(Instant, Option<Path>)> {
        self.sending.cache.get(seq).map(|entry| (entry.arrived, entry.path))
    }

    /// Whether the peer takes every event of some kinds, whatever its author and tags. Only such a
    /// peer can be relied on for a whole tree.
    pub(crate) fn carries_all(&self, peer: PeerId) -> bool {
        let mut filters = self.subscriptions.subscriptions(peer).flat_map(|(_, filters)| filters);
        filters.any(|f| {
            f.ids.is_none()
                && f.authors.is_none()
                && f.tags.is_empty()
                && f.search.is_none()
                && f.shards == Shards::ALL
        })
    }

    /// Oldest first, each with its hop budget.
    pub(crate) fn events(&self) -> impl Iterator<Item = (&VerifiedEvent, u8)> {
        self.sending.cache.iter().map(|(_, entry)| (&entry.event, entry.hops))
    }

    /// Whether there is room to publish an event. A refusal books a `Ready`.
    pub(crate) fn admits(&mut self, step: &Step<'_>, event: &VerifiedEvent, class: Class) -> bool {
        let admits = self.find(&event.id()).is_some() || self.has_room(step, class, event.size());
        if !admits {
            self.flow.refuse(class, event.size());
        }
        admits
    }

    fn has_room(&self, step: &Step<'_>, class: Class, bytes: usize) -> bool {
        let [.., backlog, _, _, unanswered] = self.sending.tally.sizes();
        let is_full = |peer| self.sending.pins(peer) >= step.config.max_backlog;
        let would_drop = backlog + unanswered >= step.config.max_backlog
            && self.is_patient(step)
            && step.peers.linked().any(is_full);
        self.flow.has_room(&self.sending.cache, class, bytes) && !would_drop
    }

    /// Whether `publish_patience` applies: every subscribed peer has offers outstanding, so waiting
    /// for one keeps no other waiting.
    pub(crate) fn is_patient(&self, step: &Step<'_>) -> bool {
        let is_behind = |peer: Peer| {
            let (send_queue, link) =
                (self.sending.subscribers[peer].send_queue.as_ref()?, step.peers.link(peer)?);
            // In a small cache, even offers too few to draw credit can be what fills it.
            let fills_cache = self.flow.is_under_pressure()
                && send_queue.pins() > self.sending.cache.pinned().events / 2;
            let is_subscribed = self.subscriptions.subscriptions(step.peers.id(peer)).len() > 0;
            is_subscribed.then(|| fills_cache || !send_queue.is_up_to_date(link.window()))
        };
        !step.config.publish_patience.is_zero()
            && step.peers.linked().all(|peer| is_behind(peer) != Some(false))
    }

    /// Caches an event and tells nobody.
    pub(crate) fn keep(
        &mut self,
        now: Instant,
        event: VerifiedEvent,
        hops: u8,
        path: Option<Path>,
        class: Class,
    ) -> Seq {
        self.sending.cache.insert(now, event, hops, path, class)
    }

    /// Raises an event's hop budget on the word of an offer that `is_truthful`. Otherwise whoever
    /// served first could stop the event here, by giving it a single hop.
    pub(crate) fn raise_hops(
        &mut self,
        step: &mut Step<'_>,
        seq: Seq,
        hops: u8,
        is_truthful: impl FnOnce(&VerifiedEvent) -> bool,
    ) {
        let Some(entry) = self.sending.cache.get_mut(seq) else { return };
        if hops > entry.hops && is_truthful(&entry.event) {
            let was_stopped = core::mem::replace(&mut entry.hops, hops) == 0;
            if was_stopped {
                self.tell(step, seq, Origin::Peer);
            }
        }
    }

    /// Notes that the peer has the event, so that it is not offered there.
    pub(crate) fn note_has(&mut self, step: &mut Step<'_>, peer: Peer, seq: Seq) {
        let Some(send_queue) = &mut self.sending.subscribers[peer].send_queue else { return };
        if send_queue.marks(seq).contains(Mark::SERVED) {
            self.reserve.note_receipt(step.now, seq);
        }
        let has_shrunk = send_queue.note_has(&mut self.sending.cache, step.now, seq);
        // Most offers are duplicates, and need no turn unless they make room for something.
        if send_queue.has_work() {
            step.peers.book_turn(peer);
        } else if has_shrunk {
            self.sending.recount(peer);
        }
    }

    pub(crate) fn serve(&mut self, step: &mut Step<'_>, peer: Peer, seq: Seq) {
        if let Some(mut sender) = self.sending.to(step, &self.subscriptions, peer) {
            if self.reserve.holds(seq)
                && sender.link.is_upgraded()
                && let Some(entry) = sender.cache.get(seq)
            {
                self.reserve.note_request(sender.out.now, seq, entry.event.size());
            }
            sender.serve(seq);
        }
    }
}

/// Sizes and checks.
impl Spread {
    pub(crate) fn count(&self, state: &mut RetainedState) {
        let cache = &self.sending.cache;
        (state.cached_events, state.cached_event_bytes) = (cache.load().events, cache.load().bytes);
        (state.pinned_events, state.deferred_announcements) =
            (cache.pinned().events, self.deferred.len());
        [
            _,
            state.reconciliations,
            state.backlog,
            state.replays,
            state.leases_granted,
            state.unanswered_offers,
        ] = self.sending.tally.sizes();
        state.peer_subscriptions = self.subscriptions.stats();
    }

    pub(crate) fn check_invariants(&self, config: &Config) {
        let send_queues =
            || self.sending.subscribers.values().filter_map(|peer| peer.send_queue.as_ref());
        let mut pins = BTreeMap::new();
        let mut pin = |seq| *pins.entry(seq).or_insert(0) += 1;
        for &(_, seq) in &self.deferred {
            pin(seq);
        }
        self.reserve.pinned().for_each(&mut pin);
        for send_queue in send_queues() {
            send_queue.check_invariants(config, &mut pin);
        }
        self.sending.cache.check_invariants(&pins);
        assert_eq!(
            self.sending.tally,
            Tally::sum(send_queues().map(|send_queue| send_queue.sizes()))
        );
        assert!(self.sending.scans().snapshots <= MAX_SNAPSHOTS + 1);
        assert!(self.deferred.len() <= config.max_cached_events);
        assert!(self.subscriptions.stats().peers <= send_queues().count());
    }
}

#[cfg(test)]
mod tests;
