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
mod outbox;
mod reconcile;
mod replay;
mod reserve;
mod responder;
mod scan;
mod sender;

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
use self::outbox::Outbox;
use self::reconcile::bad_negentropy;
pub(crate) use self::reserve::LARGE_EVENT_BYTES;
use self::reserve::{Held, Reserve};
use self::scan::{MAX_SNAPSHOTS, Scans};
pub(crate) use self::sender::Origin;
use self::sender::Sender;
use super::action::{Action, GapCause, Offence};
use super::config::Config;
use super::evidence::MAX_SCORE;
use super::input::LinkPolicy;
use super::link::{Link, ShortId, Source, SyncQuery};
use super::shares::Class;
use super::slot::{Peer, PerPeer, Tally};
use super::state::RetainedState;
use super::step::Step;
use crate::error::ConfigError;
use crate::event::VerifiedEvent;
use crate::filter::{CompiledFilter, Shards, SubscribeError, SubscriptionStore};
use crate::id::PeerId;
use crate::seed::{Salt, Seed};
use crate::time::{Instant, earliest};

/// A refusal repeats the name, so one that is too long for us is told only up to this length.
const MAX_ECHOED_NAME: usize = 64;

/// Of the peers that most likely get a pushed event from elsewhere, one in so many hears only later.
const LATER_ONE_IN: u64 = 3;
/// With fewer interested peers than this, each offer is needed in case others are lost.
const PEERS_TO_SPARE_OFFERS: usize = 6;

#[derive(Clone, Debug)]
pub(crate) struct Spread {
    subscriptions: SubscriptionStore,
    shelf: Shelf,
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
struct Shelf {
    cache: Cache,
    audience: PerPeer<Listener>,
    /// The sum of every [`Outbox::sizes`].
    tally: Tally<6>,
    relayed_at: Option<Instant>,
}

/// All but `outbox` outlives a reconnect.
#[derive(Clone, Debug)]
struct Listener {
    outbox: Option<Box<Outbox>>,
    stalls: Stalls,
    tally: Tally<6>,
}

/// One peer's subscriptions that match an event.
type Matches<'a> = &'a [(PeerId, &'a SubscriptionId)];

impl Shelf {
    fn outbox(&mut self, peer: Peer) -> &mut Outbox {
        self.audience[peer].outbox.as_mut().expect("the peer is connected")
    }

    fn pins(&self, peer: Peer) -> usize {
        self.audience[peer].outbox.as_ref().map_or(0, |outbox| outbox.pins())
    }

    fn scans(&self) -> Scans {
        let [links, snapshots, ..] = self.tally.sizes();
        Scans { links, snapshots }
    }

    fn recount(&mut self, peer: Peer) {
        let Listener { outbox, tally, .. } = &mut self.audience[peer];
        self.tally.update(tally, outbox.as_ref().map_or([0; 6], |outbox| outbox.sizes()));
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
        let Listener { outbox, stalls, .. } = &mut self.audience[peer];
        Some(Sender {
            peer: step.peers.id(peer),
            link: step.peers.link_mut(peer)?,
            outbox: outbox.as_mut()?,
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
        let shelf =
            Shelf { cache, audience: PerPeer::default(), tally: Tally::ZERO, relayed_at: None };
        Ok(Self {
            subscriptions,
            shelf,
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
        let new = || Listener { outbox: None, stalls: Stalls::default(), tally: Tally::ZERO };
        let listener = self.shelf.audience.get_or_insert_with(peer, new);
        listener.outbox = Some(Box::new(Outbox::new(listener.stalls.may_pin(now))));
    }

    pub(crate) fn disconnect(&mut self, step: &mut Step<'_>, peer: Peer) {
        let outbox = self.shelf.audience[peer].outbox.take().expect("the peer is connected");
        self.subscriptions.remove_peer(step.peers.id(peer));
        step.gap(peer, outbox.close(&mut self.shelf.cache), GapCause::LinkDown);
    }

    pub(crate) fn forget(&mut self, peer: Peer) {
        self.shelf.recount(peer);
        self.shelf.audience.remove(peer);
    }

    pub(crate) fn set_policy(&mut self, peer: Peer, policy: &LinkPolicy) {
        let outbox = self.shelf.outbox(peer);
        (outbox.priority, outbox.outside_score, outbox.push) =
            (policy.priority, policy.score, policy.push);
    }

    /// New events do not wait.
    pub(crate) fn delay_replays(&mut self, peer: Peer, until: Instant) {
        self.shelf.outbox(peer).replays.wait_until(until);
    }

    pub(crate) fn upgrade(&mut self, step: &Step<'_>, peer: Peer) {
        let extras = self.shelf.outbox(peer).upgrade(self.tables);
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
            let extras = &mut self.shelf.outbox(peer).extras;
            extras.iter_mut().for_each(|extras| extras.ends.open(name, End::Refused));
        }
    }

    fn start_replay(&mut self, step: &mut Step<'_>, peer: Peer, name: &str) {
        let end = if self.holds_replays { End::Held } else { End::AfterReplay };
        let filters = self.subscriptions.get(step.peers.id(peer), name).unwrap_or_default();
        if let Some(Sender { link, outbox, cache, .. }) =
            self.shelf.to(step, &self.subscriptions, peer)
        {
            link.note_subscription(filters);
            outbox.start_replay(cache, name);
            outbox.extras.iter_mut().for_each(|extras| extras.ends.open(name, end));
        }
    }

    pub(crate) fn unsubscribe(&mut self, step: &mut Step<'_>, peer: Peer, name: &str) {
        step.peers.book_turn(peer);
        self.subscriptions.unsubscribe(step.peers.id(peer), &SubscriptionId::new(name));
        let outbox = self.shelf.outbox(peer);
        outbox.replays.cancel(name);
        outbox.extras.iter_mut().for_each(|extras| extras.ends.cancel(name));
    }

    pub(crate) fn hold_replays(&mut self) {
        self.holds_replays = true;
    }

    /// The provider has nothing more to offer under a peer's subscription.
    pub(crate) fn release_replay(&mut self, peer: Peer, name: &str) {
        if let Some(extras) =
            self.shelf.audience[peer].outbox.as_mut().and_then(|o| o.extras.as_mut())
        {
            extras.ends.release(name);
        }
    }

    pub(crate) fn on_credit(&mut self, step: &Step<'_>, peer: Peer, unsettled: u64) {
        let Listener { outbox, stalls, .. } = &mut self.shelf.audience[peer];
        if let Some(outbox) = outbox {
            outbox.on_credit(
                &mut self.shelf.cache,
                step.now,
                step.config,
                unsettled,
                stalls.may_pin(step.now),
            );
        }
    }

    pub(crate) fn on_lease(&mut self, step: &Step<'_>, peer: Peer, source: Source, seconds: u32) {
        self.shelf.outbox(peer).extras().lessees.set(step.now, step.config, source, seconds);
    }

    pub(crate) fn on_sync(&mut self, peer: Peer, query: &SyncQuery<'_>) -> Result<(), Offence> {
        let cached = 0..self.shelf.cache.next_seq();
        self.shelf.outbox(peer).extras().responder.on_query(cached, query)
    }

    pub(crate) fn on_sync_reply(
        &mut self,
        peer: Peer,
        session: u64,
        reply: &[u8],
    ) -> Result<(), Offence> {
        let outbox = self.shelf.audience[peer].outbox.as_mut().expect("the peer is connected");
        outbox.replays.on_sync_reply(&self.shelf.cache, session, reply)
    }

    /// The peer has ended its replay for a subscription of ours.
    pub(crate) fn on_end_of_replay(&mut self, peer: Peer, name: &str) {
        self.shelf.outbox(peer).extras().responder.finish(name);
    }
}

/// Events.
impl Spread {
    pub(crate) fn find(&self, id: &EventId) -> Option<Seq> {
        self.shelf.cache.find(id)
    }

    pub(crate) fn event(&self, seq: Seq) -> Option<&VerifiedEvent> {
        Some(&self.shelf.cache.get(seq)?.event)
    }

    pub(crate) fn find_short(&self, id: ShortId) -> Option<Seq> {
        self.shelf.cache.find_short(id)
    }

    /// When an event came, and on which tree.
    pub(crate) fn arrival(&self, seq: Seq) -> Option<(Instant, Option<Path>)> {
        self.shelf.cache.get(seq).map(|entry| (entry.arrived, entry.path))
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
        self.shelf.cache.iter().map(|(_, entry)| (&entry.event, entry.hops))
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
        let [.., backlog, _, _, unanswered] = self.shelf.tally.sizes();
        let is_full = |peer| self.shelf.pins(peer) >= step.config.max_backlog;
        let would_drop = backlog + unanswered >= step.config.max_backlog
            && self.is_patient(step)
            && step.peers.linked().any(is_full);
        self.flow.has_room(&self.shelf.cache, class, bytes) && !would_drop
    }

    /// Whether `publish_patience` applies: every subscribed peer has offers outstanding, so waiting
    /// for one keeps no other waiting.
    pub(crate) fn is_patient(&self, step: &Step<'_>) -> bool {
        let is_behind = |peer: Peer| {
            let (outbox, link) =
                (self.shelf.audience[peer].outbox.as_ref()?, step.peers.link(peer)?);
            // In a small cache, even offers too few to draw credit can be what fills it.
            let fills_cache = self.flow.is_under_pressure()
                && outbox.pins() > self.shelf.cache.pinned().events / 2;
            let is_subscribed = self.subscriptions.subscriptions(step.peers.id(peer)).len() > 0;
            is_subscribed.then(|| fills_cache || !outbox.is_up_to_date(link.window()))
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
        self.shelf.cache.insert(now, event, hops, path, class)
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
        let Some(entry) = self.shelf.cache.get_mut(seq) else { return };
        if hops > entry.hops && is_truthful(&entry.event) {
            let was_stopped = core::mem::replace(&mut entry.hops, hops) == 0;
            if was_stopped {
                self.tell(step, seq, Origin::Peer);
            }
        }
    }

    /// Notes that the peer has the event, so that it is not offered there.
    pub(crate) fn note_has(&mut self, step: &mut Step<'_>, peer: Peer, seq: Seq) {
        let Some(outbox) = &mut self.shelf.audience[peer].outbox else { return };
        if outbox.marks(seq).contains(Mark::SERVED) {
            self.reserve.note_receipt(step.now, seq);
        }
        let has_shrunk = outbox.note_has(&mut self.shelf.cache, step.now, seq);
        // Most offers are duplicates, and need no turn unless they make room for something.
        if outbox.has_work() {
            step.peers.book_turn(peer);
        } else if has_shrunk {
            self.shelf.recount(peer);
        }
    }

    pub(crate) fn serve(&mut self, step: &mut Step<'_>, peer: Peer, seq: Seq) {
        if let Some(mut sender) = self.shelf.to(step, &self.subscriptions, peer) {
            if sender.link.is_upgraded()
                && let Some(entry) = sender.cache.get(seq)
            {
                self.reserve.note_request(sender.out.now, seq, entry.event.size());
            }
            sender.serve(seq);
        }
    }

    pub(crate) fn tell_again(&mut self, step: &mut Step<'_>, peer: Peer, seq: Seq) {
        if let Some(mut sender) = self.shelf.to(step, &self.subscriptions, peer) {
            sender.tell_again(seq);
        }
    }

    /// Tells one peer, unless it has heard or is not interested.
    pub(crate) fn tell_one(&mut self, step: &mut Step<'_>, peer: Peer, seq: Seq, origin: Origin) {
        if let Some(entry) = self.shelf.offerable(step, seq)
            && let Some(mut sender) = self.shelf.to(step, &self.subscriptions, peer)
        {
            sender.tell_if_subscribed(seq, &entry, origin);
        }
    }

    /// The peer turns out not to have an event of which it had short notice.
    pub(crate) fn on_lack(&mut self, step: &mut Step<'_>, peer: Peer, id: ShortId) {
        self.shelf.outbox(peer).is_well_fed = false;
        match self.find_short(id) {
            Some(seq) => self.tell_one(step, peer, seq, Origin::Peer),
            None => step.gap(peer, 1, GapCause::Evicted),
        }
    }

    /// When we last told a peer of an event that came from another.
    pub(crate) fn relayed_at(&self) -> Option<Instant> {
        self.shelf.relayed_at
    }

    /// Tells the best `fanout` interested peers now, and the others shortly.
    pub(crate) fn tell(&mut self, step: &mut Step<'_>, seq: Seq, origin: Origin) {
        self.reserve_links(step, seq, origin);
        if !self.tell_fanout(step, seq, origin) {
            return;
        }
        // Republishing must not grow the queue without end.
        if self.deferred.len() >= step.config.max_cached_events {
            return self.tell_everyone(step, seq);
        }
        self.shelf.cache.pin(seq);
        self.deferred.push_back((step.now + step.config.fanout_delay, seq));
    }

    /// Holds a large event back from some upgraded peers, unless the cache is short of room.
    fn reserve_links(&mut self, step: &Step<'_>, seq: Seq, origin: Origin) {
        let Shelf { cache, audience, .. } = &mut self.shelf;
        let Some(Entry { event, .. }) = cache.get(seq) else { return };
        if event.size() <= LARGE_EVENT_BYTES || cache.pinned().exceeds(4, cache.capacity()) {
            return;
        }
        let mut peers = Vec::new();
        for matches in self.subscriptions.matches(event).chunk_by(|a, b| a.0 == b.0) {
            if step.peers.link(subscriber(step, matches)).is_some_and(Link::is_upgraded) {
                peers.push(matches[0].0);
            }
        }
        let mut late = Reserve::choose(peers, origin, &self.tie_break);
        late.retain(|&id| {
            let peer = step.peers.find(id).expect("a subscription ends with its link");
            let outbox = audience[peer].outbox.as_mut().expect("the peer is connected");
            let has_heard = outbox.marks(seq).intersects(Mark::INFORMED);
            if !has_heard {
                // Until it is due, it is passed over like a peer that has heard.
                outbox.mark(cache, seq, Mark::TOLD, Mark::empty());
            }
            !has_heard
        });
        if !late.is_empty() {
            cache.pin(seq);
            self.reserve.hold_back(step.now, seq, late);
        }
    }

    fn tell_reserved(&mut self, step: &mut Step<'_>, Held { seq, peers, .. }: Held) {
        for id in peers {
            if let Some(peer) = step.peers.find(id)
                && let Some(outbox) = &mut self.shelf.audience[peer].outbox
                && !outbox.marks(seq).intersects(Mark::PROMISED | Mark::SERVED)
            {
                outbox.mark(&mut self.shelf.cache, seq, Mark::empty(), Mark::TOLD);
                self.tell_one(step, peer, seq, Origin::Peer);
            }
        }
        self.shelf.cache.unpin(seq);
    }

    /// Tells the lessees and the best `fanout` of the others, and returns whether any are left.
    fn tell_fanout(&mut self, step: &mut Step<'_>, seq: Seq, origin: Origin) -> bool {
        let Self { subscriptions, shelf, tie_break, .. } = self;
        let Some(entry) = shelf.offerable(step, seq) else { return false };
        let matches = subscriptions.matches(&entry.event);
        let by_peer = || matches.chunk_by(|a, b| a.0 == b.0);
        let all_fit = by_peer().count() <= step.config.fanout;
        let is_on_tree = origin == Origin::Push
            && entry.path.is_some()
            && by_peer().count() >= PEERS_TO_SPARE_OFFERS;
        let of_event =
            (is_on_tree || !all_fit).then(|| tie_break.mix(0, entry.event.id().as_bytes()));
        let draw = |id: PeerId| tie_break.mix(of_event.unwrap_or_default() ^ id.0, &[]);
        let (mut candidates, mut has_left_out) = (Vec::new(), false);
        for matches in by_peer() {
            let (id, peer) = (matches[0].0, subscriber(step, matches));
            let outbox = shelf.audience[peer].outbox.as_ref().expect("the peer is connected");
            if outbox.marks(seq).intersects(Mark::INFORMED) {
                continue;
            } else if origin != Origin::Here {
                shelf.relayed_at = Some(step.now);
            }
            let can_wait = |link| outbox.takes_short_notice(step.now, link, &entry);
            if is_on_tree
                && draw(id).is_multiple_of(LATER_ONE_IN)
                && step.peers.link(peer).is_some_and(can_wait)
            {
                has_left_out = true;
            } else if all_fit || outbox.has_lease(step.now, &entry) {
                shelf.tell(step, subscriptions, (seq, &entry), (peer, matches), origin);
            } else {
                let (priority, score) = (outbox.priority, score(step, peer, outbox.outside_score));
                candidates.push(Candidate { peer: id, priority, score, tie_break: draw(id) });
            }
        }
        if all_fit {
            return has_left_out;
        }
        let interested = candidates.len();
        let chosen =
            select_peers(&mut candidates, step.config.fanout, step.config.unknown_peer_reserve);
        for &Candidate { peer, .. } in chosen {
            let from = matches.partition_point(|other| other.0 < peer);
            let matches =
                &matches[from..][..matches[from..].partition_point(|other| other.0 == peer)];
            shelf.tell(
                step,
                subscriptions,
                (seq, &entry),
                (subscriber(step, matches), matches),
                origin,
            );
        }
        has_left_out || interested > chosen.len()
    }

    /// Tells every interested peer that has not heard of the event, in short where that will do.
    fn tell_everyone(&mut self, step: &mut Step<'_>, seq: Seq) {
        let Some(entry) = self.shelf.offerable(step, seq) else { return };
        for matches in self.subscriptions.matches(&entry.event).chunk_by(|a, b| a.0 == b.0) {
            let peer = subscriber(step, matches);
            let (outbox, link) = (self.shelf.outbox(peer), step.peers.link_mut(peer));
            if outbox.marks(seq).intersects(Mark::INFORMED) {
                continue;
            }
            match link.filter(|link| outbox.takes_short_notice(step.now, link, &entry)) {
                Some(link) => {
                    link.have(&entry.event.id());
                    step.peers.book_turn(peer);
                }
                None => self.shelf.tell(
                    step,
                    &self.subscriptions,
                    (seq, &entry),
                    (peer, matches),
                    Origin::Peer,
                ),
            }
        }
    }
}

/// Our score of a peer and the embedder's together, if there is either.
fn score(step: &Step<'_>, peer: Peer, outside: Option<i32>) -> Option<i32> {
    let observation = step.peers.evidence(peer).observation(step.now);
    let score = match (observation.is_known().then_some(observation.score), outside) {
        (Some(ours), Some(theirs)) => Some(ours.saturating_add(theirs)),
        (ours, theirs) => ours.or(theirs),
    };
    score.map(|score| score.clamp(-MAX_SCORE, MAX_SCORE))
}

/// Turns, timers and pressure.
impl Spread {
    /// Sends a slice of what waits for the peer.
    pub(crate) fn take_turn(&mut self, step: &mut Step<'_>, peer: Peer) {
        if self.shelf.outbox(peer).has_work()
            && let Some(mut sender) = self.shelf.to(step, &self.subscriptions, peer)
        {
            sender.flush();
        }
    }

    /// Closes the replays that have been offered in full.
    pub(crate) fn end_replays(&mut self, step: &mut Step<'_>, peer: Peer) {
        let outbox = self.shelf.outbox(peer);
        step.say(peer, |link, out| outbox.send_ends(link, out));
    }

    pub(crate) fn is_asked_to_reconcile(&mut self, peer: Peer) -> bool {
        self.shelf.outbox(peer).extras().responder.has_job()
    }

    /// Goes on with showing the peer which of our events `matches` a subscription of ours.
    pub(crate) fn reconcile(
        &mut self,
        step: &mut Step<'_>,
        peer: Peer,
        matches: impl FnMut(&str, &VerifiedEvent) -> bool,
    ) {
        let Some(Sender { peer: id, link, outbox, cache, scans, out, .. }) =
            self.shelf.to(step, &self.subscriptions, peer)
        else {
            return;
        };
        let responder = &mut outbox.extras().responder;
        if link.is_congested() {
            return responder.expire(out.now);
        }
        match responder.work(out.now, cache, matches, out.config, scans) {
            Ok(Some((session, reply))) => link.sync_reply(out, session, &reply),
            Ok(None) => {}
            Err(error) => step.charge(id, None, bad_negentropy(error)),
        }
    }

    /// Returns when the peer next needs [`Self::expire_pins`] and a turn.
    pub(crate) fn end_turn(&mut self, step: &Step<'_>, peer: Peer) -> Option<Instant> {
        self.shelf.recount(peer);
        let outbox = self.shelf.audience[peer].outbox.as_ref()?;
        outbox.next_deadline(step.now, step.config, step.peers.link(peer)?)
    }

    pub(crate) fn expire_pins(&mut self, step: &mut Step<'_>, peer: Peer, is_patient: bool) {
        if let Some(Sender { link, outbox, cache, out, .. }) =
            self.shelf.to(step, &self.subscriptions, peer)
        {
            outbox.expire_pins(cache, out.now, out.config, link.window(), is_patient);
        }
    }

    /// `offers_wait` says whether our own fetching is being held up.
    pub(crate) fn tick(&mut self, step: &mut Step<'_>, offers_wait: bool) {
        while let Some(&(_, seq)) = self.deferred.front().filter(|(due, _)| *due <= step.now) {
            self.deferred.pop_front();
            self.tell_everyone(step, seq);
            self.shelf.cache.unpin(seq);
        }
        while let Some(held) = self.reserve.pop_due(step.now) {
            self.tell_reserved(step, held);
        }
        if self.next_stall_check(step.peers.connected()).is_some_and(|due| due <= step.now) {
            self.charge_stalls(step, offers_wait);
        }
    }

    pub(crate) fn next_deadline(&self, links: usize) -> Option<Instant> {
        let deferred = self.deferred.front().map(|(due, _)| *due);
        earliest([deferred, self.reserve.next_deadline(), self.next_stall_check(links)])
    }

    pub(crate) fn expire(&mut self, now: Instant) {
        self.shelf.cache.expire(now);
    }

    pub(crate) fn next_expiry(&self) -> Option<Instant> {
        self.shelf.cache.next_expiry()
    }

    /// Returns the first class that pressure holds back, or none, if that has changed.
    #[inline]
    pub(crate) fn update_pressure(
        &mut self,
        step: &mut Step<'_>,
        offers_wait: bool,
    ) -> Option<Option<Class>> {
        if self.flow.is_calm(&self.shelf.cache) {
            return None;
        }
        let is_on = self.flow.needs_pressure(&self.shelf.cache);
        if is_on != self.flow.is_under_pressure() {
            self.charge_stalls(step, offers_wait);
            self.flow.set_pressure(step.now, is_on);
        }
        if self.flow.has_refused() {
            self.look_for_room(step);
        }
        let held_back = self.flow.held_back(&self.shelf.cache);
        (core::mem::replace(&mut self.held_back, held_back) != held_back).then_some(held_back)
    }

    fn look_for_room(&mut self, step: &Step<'_>) {
        for class in Class::ALL {
            if self.flow.refused_bytes(class).is_some_and(|bytes| self.has_room(step, class, bytes))
            {
                self.flow.note_room(class);
            }
        }
    }

    /// Whether room has come, since the last call, for an event that [`Self::admits`] refused.
    pub(crate) fn take_new_room(&mut self) -> bool {
        self.flow.take_new_room()
    }

    /// To be called before a link is added. The time in which one peer was alone is charged to nobody.
    pub(crate) fn expect_company(&mut self, step: &Step<'_>) {
        if step.peers.connected() <= 1 {
            self.flow.take_stall(step.now);
        }
    }

    /// One peer alone can keep no other waiting.
    fn next_stall_check(&self, links: usize) -> Option<Instant> {
        self.flow.next_stall_check().filter(|_| links > 1)
    }

    /// Charges the time under pressure to the peers that are furthest behind.
    fn charge_stalls(&mut self, step: &mut Step<'_>, offers_wait: bool) {
        let Some(stall) = self.flow.take_stall(step.now) else { return };
        let pins = |peer| self.shelf.pins(peer);
        let most = step.peers.linked().map(pins).max().unwrap_or(0);
        let behind = Vec::from_iter(step.peers.linked().filter(|&peer| pins(peer) > most / 2));
        // If all are equally slow, none keeps another waiting, and the publisher can bear it.
        let work_waits = offers_wait || self.flow.has_refused();
        if !work_waits || behind.len() == step.peers.connected() || self.is_patient(step) {
            return;
        }
        let Shelf { cache, audience, .. } = &mut self.shelf;
        for peer in behind {
            step.peers.book_turn(peer);
            let Listener { outbox, stalls, .. } = &mut audience[peer];
            stalls.add(step.now, stall);
            if let Some(outbox) = outbox.as_mut().filter(|_| !stalls.may_pin(step.now)) {
                outbox.stop_pinning(cache);
            }
        }
    }

    pub(crate) fn count(&self, state: &mut RetainedState) {
        let cache = &self.shelf.cache;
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
        ] = self.shelf.tally.sizes();
        state.peer_subscriptions = self.subscriptions.stats();
    }

    pub(crate) fn check_invariants(&self, config: &Config) {
        let outboxes = || self.shelf.audience.values().filter_map(|peer| peer.outbox.as_ref());
        let mut pins = BTreeMap::new();
        let mut pin = |seq| *pins.entry(seq).or_insert(0) += 1;
        self.deferred.iter().for_each(|&(_, seq)| pin(seq));
        self.reserve.pinned().for_each(&mut pin);
        outboxes().for_each(|outbox| outbox.check_invariants(config, &mut pin));
        self.shelf.cache.check_invariants(&pins);
        assert_eq!(self.shelf.tally, Tally::sum(outboxes().map(|outbox| outbox.sizes())));
        assert!(self.shelf.scans().snapshots <= MAX_SNAPSHOTS + 1);
        assert!(self.deferred.len() <= config.max_cached_events);
        assert!(self.subscriptions.stats().peers <= outboxes().count());
    }
}

#[cfg(test)]
mod tests;
