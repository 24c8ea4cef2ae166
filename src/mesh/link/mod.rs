//! One connection: its records as neutral messages and back, and its credit or window.
//!
//! This is the only part that knows the dialects. The others ask a link what it can do. Every link
//! can offer, ask and answer. An *upgraded* one, whose ends both speak the compact dialect, also has
//! words for credit, "don't have it", leases, trees, short notices of events, reconciliation and the
//! end of a replay, and it takes requests in any order.

mod credit;
mod dialect;
mod message;
mod pushes;
mod window;

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ops::Deref;
use core::time::Duration;

use bytes::Bytes;
use nostr::event::EventId;
use nostr::filter::Filter;
use smallvec::SmallVec;

pub(crate) use self::credit::Waiting;
use self::credit::{Credit, PUSH_WINDOW_BYTES};
pub use self::dialect::Dialect;
pub(crate) use self::message::{Body, Frame, Message, Source, SyncQuery};
use self::message::{Ids, Json, Payload};
use self::pushes::Pushes;
pub(crate) use self::window::Window;
use super::action::Offence;
use super::config::Config;
use super::out::Out;
use super::shares::Class;
use crate::bounded::{Budget, Rate};
use crate::event::{EventError, VerifiedEvent};
use crate::filter::CompiledFilter;
use crate::id::LinkId;
use crate::time::{Instant, earliest};
use crate::wire::compact::{self, MAX_BATCH, Marker, Parsed};
pub(crate) use crate::wire::compact::{ShortId, Tree, author_hint, short_id};
use crate::wire::{Inventory, array};

/// The wait before we repeat our count doubles up to this many times.
const MAX_COUNT_DOUBLINGS: u8 = 3;

#[derive(Clone, Debug)]
pub(crate) struct Link {
    id: LinkId,
    dialect: Dialect,
    is_congested: bool,
    window: Window,
    /// What the peer has pushed.
    pushes_taken: Budget,
    session: Option<Box<Session>>,
}

/// The state of an upgraded link. It ends with the stream.
#[derive(Clone, Debug)]
struct Session {
    /// The largest event that the peer takes.
    max_event_bytes: u32,
    batches: Option<Box<Batches>>,
    pushes_sent: Budget,
    /// From its first push.
    pushes: Option<Box<Pushes>>,
    credit: Credit,
    /// While the peer owes us credit: when to tell it our count, and how often we have in vain.
    count_due: Option<Instant>,
    counts_sent: u8,
}

/// What is gathered during one input, and written in the peer's turn.
#[derive(Clone, Debug, Default)]
struct Batches {
    offers: SmallVec<[compact::Offer; 1]>,
    wants: SmallVec<[EventId; 1]>,
    missing: Vec<EventId>,
    tree_offers: SmallVec<[(compact::Offer, Tree); 1]>,
    have: SmallVec<[ShortId; 2]>,
    lack: SmallVec<[ShortId; 2]>,
}

/// An event as we pass it on.
#[derive(Clone, Copy)]
pub(crate) struct Notice<'a> {
    pub(crate) event: &'a VerifiedEvent,
    pub(crate) hops: u8,
    pub(crate) tree: Option<Tree>,
}

/// One of our subscriptions, written once for all links.
#[derive(Clone, Debug)]
pub(crate) struct Request(Bytes);

impl Request {
    /// `None` if it is too long for a record.
    pub(crate) fn new(name: &str, filters: &[Filter]) -> Option<Self> {
        let record = array::req(name, filters);
        (record.len() <= array::MAX_RECORD_BYTES).then_some(Self(record))
    }
}

impl Link {
    pub(crate) fn new(id: LinkId, dialect: Dialect) -> Self {
        let (window, pushes_taken) = (Window::guess(dialect.offer_window()), Budget::default());
        Self { id, dialect, is_congested: false, window, pushes_taken, session: None }
    }

    pub(crate) fn id(&self) -> LinkId {
        self.id
    }

    pub(crate) fn is_upgraded(&self) -> bool {
        self.session.is_some()
    }

    /// Otherwise each side has one subscription with an empty name, which the other's embedder sets.
    pub(crate) fn takes_subscriptions(&self) -> bool {
        self.dialect == Dialect::Array
    }

    /// Whether an answer can be sent for a subscription that has been closed. Deployed peers charge
    /// for one that names such a subscription.
    pub(crate) fn answers_after_close(&self) -> bool {
        self.takes_subscriptions() && self.is_upgraded()
    }

    pub(crate) fn is_congested(&self) -> bool {
        self.is_congested
    }

    pub(crate) fn set_congested(&mut self, is_congested: bool) {
        self.is_congested = is_congested;
    }

    pub(crate) fn window(&self) -> &Window {
        &self.window
    }

    pub(crate) fn window_mut(&mut self) -> &mut Window {
        &mut self.window
    }

    /// A subscription's limits can show that its sender takes only a few events at once.
    pub(crate) fn note_subscription(&mut self, filters: &[CompiledFilter]) {
        if self.takes_subscriptions() {
            for filter in filters {
                self.window.note_limit(filter.limit);
            }
        }
    }

    /// Whether an event of this size can be served under this subscription.
    pub(crate) fn fits(&self, config: &Config, subscription: &str, event_bytes: usize) -> bool {
        match &self.session {
            Some(session) => event_bytes <= session.max_event_bytes as usize,
            None => self.dialect.fits(config, subscription, event_bytes),
        }
    }

    /// Whether the peer's budget allows a push of this size, which is then taken from it.
    pub(crate) fn take_push(&mut self, now: Instant, config: &Config, bytes: usize) -> bool {
        self.pushes_taken.try_spend(now, config.push_budget, bytes)
    }

    /// Reads a record. An offer counts only under a subscription of ours that has a number.
    #[inline]
    pub(crate) fn read<'a>(
        &mut self,
        config: &Config,
        record: &'a [u8],
        number_of: impl Fn(&str) -> Option<u32>,
    ) -> Result<Message<'a>, Offence> {
        if compact::is_compact(record) {
            return self.read_compact(config, record);
        }
        let json = match self.dialect {
            Dialect::Array => message::read_array(config, record, number_of)?,
            Dialect::Envelope => message::read_envelope(config, record)?,
        };
        Ok(match json {
            Json::Message(message) => message,
            Json::Marker(marker) => self.upgrade(config, marker),
        })
    }

    /// The frame of an event that the embedder has read itself.
    pub(crate) fn verified_frame(&self, event: VerifiedEvent) -> Frame<'static> {
        Frame::json(self.dialect, event.id(), Payload::Verified(event))
    }

    /// The frame of an event of which only the ID can be read.
    pub(crate) fn malformed_frame(&self, id: EventId, error: EventError) -> Frame<'static> {
        Frame::json(self.dialect, id, Payload::Malformed(error))
    }

    /// Our own marker went out when the link came up, so both have now been shown.
    fn upgrade(&mut self, config: &Config, marker: Marker) -> Message<'static> {
        if !config.upgrade || self.is_upgraded() {
            return Message::Nothing;
        }
        if !marker.has_version_2 {
            return Message::TooOld;
        }
        self.window = Window::granted();
        self.session = Some(Box::new(Session {
            max_event_bytes: marker.max_event_bytes,
            batches: None,
            pushes_sent: Budget::default(),
            pushes: None,
            credit: Credit::default(),
            count_due: None,
            counts_sent: 0,
        }));
        Message::Upgraded
    }

    fn read_compact<'a>(
        &mut self,
        config: &Config,
        record: &'a [u8],
    ) -> Result<Message<'a>, Offence> {
        let Session { credit, count_due, counts_sent, pushes, .. } =
            self.session.as_deref_mut().ok_or(Offence::OutOfTurn)?;
        Ok(match compact::Codec::for_events_up_to(config.max_event_bytes).parse(record)? {
            Parsed::Offer(offers) => Message::Offers { first: credit.spend(offers.len())?, offers },
            Parsed::Push(hops, tree, event) => {
                credit.note_push(record.len());
                Message::Event(Frame::push(event, hops, tree, credit.spend(1)?))
            }
            Parsed::Event(event) => Message::Event(Frame::answer(event)),
            Parsed::Have(ids) => Message::Have(ids),
            Parsed::Lack(ids) => Message::Lack(ids),
            Parsed::Want(ids) => Message::Wants(Ids(ids)),
            Parsed::DontHave(ids) => Message::DontHave(Ids(ids)),
            Parsed::Credit { settled, limit } => {
                let unsettled = self.window.grant(settled, limit).ok_or(Offence::OutOfTurn)?;
                (*count_due, *counts_sent) = (None, 0);
                for pushes in pushes.iter_mut() {
                    pushes.settle(settled);
                }
                Message::Credit { unsettled }
            }
            Parsed::Count(announced) => Message::Lost(credit.correct(announced)),
            Parsed::Lease(key, seconds) => Message::Lease { source: Source::Author(key), seconds },
            Parsed::TreeLease(tree, seconds) => {
                Message::Lease { source: Source::Tree(tree), seconds }
            }
            Parsed::Sync { session, events, subscription, payload } => {
                Message::Sync(SyncQuery { session, events, subscription, payload })
            }
            Parsed::SyncReply(session, payload) => Message::SyncReply { session, payload },
            Parsed::EndOfReplay(subscription, refused) => {
                Message::EndOfReplay { subscription, refused }
            }
            Parsed::Aside(body) => Message::Aside(body),
            Parsed::Ignorable => Message::Nothing,
        })
    }

    /// The first thing to say on a new link.
    pub(crate) fn greet(&self, out: &mut Out<'_>) {
        if out.config.upgrade {
            out.send(self.id, self.dialect.marker(out.config));
        }
    }

    pub(crate) fn subscribe(&self, out: &mut Out<'_>, request: &Request) {
        if self.takes_subscriptions() {
            out.send(self.id, request.0.clone());
        }
    }

    pub(crate) fn unsubscribe(&self, out: &mut Out<'_>, name: &str) {
        if self.takes_subscriptions() {
            out.send(self.id, array::close(name));
        }
    }

    pub(crate) fn want(&mut self, out: &mut Out<'_>, id: EventId) {
        match self.batches() {
            Some(batches) => batches.wants.push(id),
            None => out.send(self.id, self.dialect.want(out.config, &id)),
        }
    }

    /// Says that a WANT will get no answer, if the link has a word for that.
    pub(crate) fn dont_have(&mut self, id: EventId) {
        if let Some(batches) = self.batches() {
            batches.missing.push(id);
        }
    }

    /// Names an event in short, if the link has a word for that.
    pub(crate) fn have(&mut self, id: &EventId) {
        if let Some(batches) = self.batches() {
            batches.have.push(short_id(id));
        }
    }

    pub(crate) fn lack(&mut self, id: ShortId) {
        if let Some(batches) = self.batches() {
            batches.lack.push(id);
        }
    }

    /// Returns false if the subscriptions' names alone overflow a record.
    pub(crate) fn offer<'n>(
        &mut self,
        out: &mut Out<'_>,
        subscriptions: impl Iterator<Item = &'n str> + Clone,
        Notice { event, hops, tree }: Notice<'_>,
    ) -> bool {
        if let Some(batches) = self.batches() {
            let offer = compact::Offer::of(event, hops);
            match tree {
                Some(tree) => batches.tree_offers.push((offer, tree)),
                None => batches.offers.push(offer),
            }
            self.window.note_announced();
            return true;
        }
        let (offer, config) = (Inventory::of(event, hops), out.config);
        let record = match self.dialect {
            Dialect::Array => array::inv(subscriptions, &offer),
            Dialect::Envelope => out.shared_offer(offer, || config.envelope.inventory(&offer)),
        };
        let fits = self.dialect != Dialect::Array || record.len() <= array::MAX_RECORD_BYTES;
        if fits {
            out.send(self.id, record);
        }
        fits
    }

    /// Sends an event unasked. Returns false where that is not allowed, would stretch the hop
    /// budget, or would exceed the peer's budget for pushes.
    pub(crate) fn push(&mut self, out: &mut Out<'_>, notice: Notice<'_>, class: Class) -> bool {
        let Notice { event, hops, tree } = notice;
        let record = if let Some(session) = &mut self.session {
            // Its budget is taken to be like ours, and half is left for the difference of the clocks.
            let Rate { burst, per_second } = out.config.push_budget;
            let rate = Rate { burst: burst / 2, per_second: per_second / 2 };
            let is_too_large = event.size() > 2 * PUSH_WINDOW_BYTES as usize;
            if is_too_large || !session.pushes_sent.try_spend(out.now, rate, event.size()) {
                return false;
            }
            let record = compact::push(hops, tree, event);
            let pushes = session.pushes.get_or_insert_default();
            if !pushes.admit(out.now, class, self.window.announced(), record.len()) {
                return false;
            }
            self.window.note_announced();
            record
        } else if self.dialect.hops_of_push().is_some_and(|implied| hops >= implied) {
            // Unaddressed, because the TypeScript client drops an addressed event that it did not ask for.
            array::event(None, event)
        } else {
            return false;
        };
        out.send(self.id, record);
        true
    }

    pub(crate) fn answer(&self, out: &mut Out<'_>, subscription: &str, event: &VerifiedEvent) {
        let record = match self.session {
            Some(_) => compact::answer(event),
            None => self.dialect.answer(out.config, subscription, event),
        };
        out.send(self.id, record);
    }

    /// Asks for events to be pushed. No time at all ends that.
    pub(crate) fn lease(&self, out: &mut Out<'_>, source: Source, time: Duration) {
        let seconds = u32::try_from(time.as_secs()).unwrap_or(u32::MAX);
        self.say_if_upgraded(out, || match source {
            Source::Author(key) => compact::lease(&key, seconds),
            Source::Tree(tree) => compact::tree_lease(tree, seconds),
        });
    }

    pub(crate) fn sync(&self, out: &mut Out<'_>, query: &SyncQuery<'_>) {
        let SyncQuery { session, events, subscription, payload } = *query;
        self.say_if_upgraded(out, || compact::sync(session, events, subscription, payload));
    }

    pub(crate) fn sync_reply(&self, out: &mut Out<'_>, session: u64, payload: &[u8]) {
        self.say_if_upgraded(out, || compact::sync_reply(session, payload));
    }

    pub(crate) fn end_replay(&self, out: &mut Out<'_>, subscription: &str, refused: bool) {
        self.say_if_upgraded(out, || compact::end_of_replay(subscription, refused));
    }

    /// One that the peer would refuse for its size is left out.
    pub(crate) fn aside(&self, out: &mut Out<'_>, body: &[u8]) {
        let codec =
            |session: &Session| compact::Codec::for_events_up_to(session.max_event_bytes as usize);
        if self.session.as_deref().is_some_and(|s| body.len() < codec(s).max_record_bytes()) {
            out.send(self.id, compact::aside(body));
        }
    }

    /// Writes what this input has gathered.
    pub(crate) fn flush(&mut self, out: &mut Out<'_>, waiting: Waiting) {
        let Some(Session { batches: Some(batches), credit, .. }) = self.session.as_deref_mut()
        else {
            return;
        };
        if !batches.wants.is_empty() {
            credit.note_wants(batches.wants.len(), waiting);
        }
        if self.is_congested {
            batches.missing = Vec::new();
        }
        send_batches(out, self.id, &mut batches.wants, compact::want);
        send_batches(out, self.id, &mut batches.offers, compact::offer);
        send_batches(out, self.id, &mut batches.tree_offers, compact::tree_offer);
        send_batches(out, self.id, &mut batches.missing, compact::dont_have);
        send_batches(out, self.id, &mut batches.have, compact::have);
        send_batches(out, self.id, &mut batches.lack, compact::lack);
    }

    pub(crate) fn may_owe_credit(&self, config: &Config) -> bool {
        self.session.as_ref().is_some_and(|session| session.credit.may_be_due(config))
    }

    /// Grants more credit if it is time to.
    pub(crate) fn renew_credit(&mut self, out: &mut Out<'_>, waiting: Waiting) {
        if let Some(session) = self.session.as_mut()
            && !self.is_congested
            && let Some((settled, limit)) = session.credit.renew(out.now, out.config, waiting)
        {
            out.send(self.id, compact::credit(settled, limit));
        }
    }

    /// Tells a peer whose credit is overdue how many announcements we have made. If the link has lost
    /// some of them, or the credit, each side would otherwise wait for the other for ever.
    pub(crate) fn chase_credit(&mut self, out: &mut Out<'_>) {
        let Some(session) = &mut self.session else { return };
        if self.is_congested {
            session.count_due = None;
            return;
        }
        let Some(announced) = self.window.awaits_credit() else {
            session.count_due = None;
            return;
        };
        if session.count_due.take_if(|due| *due <= out.now).is_some() {
            session.counts_sent = MAX_COUNT_DOUBLINGS.min(session.counts_sent + 1);
            out.send(self.id, compact::count(announced));
        }
        // A peer at which offers wait repeats its credit after half of `pin_timeout`.
        let wait = (out.config.pin_timeout / 4).saturating_mul(3 << session.counts_sent);
        session.count_due.get_or_insert(out.now + wait);
    }

    pub(crate) fn next_deadline(&self, config: &Config, waiting: Waiting) -> Option<Instant> {
        if self.is_congested {
            return None;
        }
        let session = self.session.as_ref()?;
        earliest([session.credit.keepalive_at(config, waiting), session.count_due])
    }

    fn batches(&mut self) -> Option<&mut Batches> {
        Some(self.session.as_mut()?.batches.get_or_insert_default())
    }

    fn say_if_upgraded(&self, out: &mut Out<'_>, write: impl FnOnce() -> Bytes) {
        if self.is_upgraded() {
            out.send(self.id, write());
        }
    }
}

#[inline]
fn send_batches<T, B>(out: &mut Out<'_>, link: LinkId, entries: &mut B, write: fn(&[T]) -> Bytes)
where
    B: Default + Deref<Target = [T]>,
{
    if !entries.is_empty() {
        for batch in entries.chunks(MAX_BATCH) {
            out.send(link, write(batch));
        }
        *entries = B::default();
    }
}

#[cfg(test)]
mod tests;
