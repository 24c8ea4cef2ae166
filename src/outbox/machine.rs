//! The machine: an entry's life, from `Add` to `Done`.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::time::Duration;

use nostr::event::{EventId, Kind};
use nostr::types::RelayUrl;

use super::api::{Action, AddError, Answer, End, Input, RetainedState, Saved};
use super::config::Config;
use super::entries::{Entries, Slot};
use super::entry::{Delivery, Entry, Record, Sender, State};
use super::relay_queues::RelayQueues;
use super::shares::{self, Size};
use crate::bounded::Timers;
use crate::error::{ConfigError, Excerpt};
use crate::event::VerifiedEvent;
use crate::id::RequestId;
use crate::machine::Machine;
use crate::seed::Seed;
use crate::time::{Clock, Instant, Now, earliest};

/// Sends each event until its relays have answered. See the [module](super).
///
/// ```
/// use std::time::Duration;
/// use nostr_sansio::outbox::{Action, Answer, Config, Input, Outbox, Sender};
/// use nostr_sansio::{Machine, Now, RequestId, Seed, VerifiedEvent};
///
/// # let key = nostr_sansio::SecretKey::from_slice(&[1; 32])?;
/// # let event = VerifiedEvent::sign(&key, 1_790_000_000.into(), 1.into(), [], "hello")?;
/// let now = Now::new(Duration::ZERO, Duration::from_secs(1_800_000_000));
/// let mut config = Config::default();
/// config.durable = true;
/// let mut outbox = Outbox::new(config.clone(), Seed::insecure(1))?;
/// let relays = vec!["wss://relay.example.com".parse()?];
/// let sender = Sender::Application;
/// let add = Input::Add { request: RequestId(1), event, relays, named: vec![], is_open: false, sender };
/// let Action::Save { record, .. } = outbox.handle_input(now, add).remove(0) else { panic!() };
///
/// // After a crash, the record is all that is needed.
/// let mut outbox = Outbox::new(config, Seed::insecure(2))?;
/// let resumed = outbox.handle_input(now, Input::Restore { records: vec![record] }).remove(0);
/// let Action::Send { event, relay, .. } = resumed else { panic!() };
/// let answer = Input::Answered { event_id: event.id(), relay, answer: Answer::Accepted };
/// let ended = outbox.handle_input(now, answer);
/// assert!(matches!(ended[..], [Action::Erase { .. }, Action::Done { .. }]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Outbox {
    config: Config,
    clock: Clock,
    entries: Entries,
    relay_queues: RelayQueues,
    timers: Timers<EventId>,
    /// By the token of its `Save`, and so oldest first: an `Add`'s token and deadline.
    unsaved: BTreeMap<RequestId, (RequestId, Instant)>,
    last_save: RequestId,
    last_number: u64,
}

struct Step<'a> {
    now: Now,
    out: &'a mut Vec<Action>,
}

impl Outbox {
    /// An empty outbox.
    ///
    /// # Errors
    ///
    /// If a setting is out of range. The error names the field.
    pub fn new(config: Config, seed: Seed) -> Result<Self, ConfigError> {
        config.validate()?;
        Ok(Self {
            config,
            clock: Clock::default(),
            entries: Entries::default(),
            relay_queues: RelayQueues::new(seed.salt("outbox")),
            timers: Timers::default(),
            unsaved: BTreeMap::new(),
            last_save: RequestId(0),
            last_number: 0,
        })
    }

    /// The settings in force.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// An event's entry, while it waits.
    pub fn get(&self, event_id: &EventId) -> Option<&Entry> {
        self.entries.get(event_id).map(|slot| &slot.entry)
    }

    /// Every entry, by its event's ID.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().map(|slot| &slot.entry)
    }

    /// Says whether an `Add` of this event would fit.
    ///
    /// # Errors
    ///
    /// If the outbox is full, or a guest has used up its share.
    pub fn check_room(&self, event: &VerifiedEvent, sender: Sender) -> Result<(), AddError> {
        if self.unsaved.len() >= self.config.max_events {
            return Err(AddError::Full);
        } else if self.get(&event.id()).is_some() {
            return Ok(());
        }
        let room = shares::room(&self.config, sender);
        let free = Size {
            events: room.events.saturating_sub(self.entries.len()),
            bytes: room.bytes.saturating_sub(self.entries.bytes()),
        };
        if free.events == 0 || free.bytes < event.size() {
            Err(AddError::Full)
        } else if !self.entries.shares().allow(event, sender, free) {
            Err(AddError::OverShare)
        } else {
            Ok(())
        }
    }

    /// Whether half of its room is taken.
    pub fn is_half_full(&self) -> bool {
        self.entries.len() >= self.config.max_events.div_ceil(2)
            || self.entries.bytes() >= self.config.max_bytes.div_ceil(2)
    }

    /// The size of every table. It visits every relay.
    pub fn retained_state(&self) -> RetainedState {
        RetainedState {
            events: self.entries.len(),
            bytes: self.entries.bytes(),
            relays: self.relay_queues.len(),
            sending: self.relay_queues.sending(),
            unsaved: self.unsaved.len(),
        }
    }

    /// Panics unless the tables agree with each other, and every entry has a way forward.
    #[doc(hidden)]
    pub fn check_invariants(&self) {
        self.entries.check_invariants();
        let mut pending = BTreeSet::new();
        for Slot { entry, number, .. } in self.entries.iter() {
            assert!(entry.is_open || entry.pending().next().is_some());
            pending.extend(entry.pending().map(|relay| (relay, (*number, entry.event.id()))));
        }
        self.relay_queues.check_invariants(&self.config, pending);
        assert_eq!(self.timers.len(), self.entries.iter().filter_map(|slot| slot.timer).count());
    }

    fn add(
        &mut self,
        step: &mut Step<'_>,
        event: VerifiedEvent,
        (mut relays, named): (Vec<RelayUrl>, Vec<RelayUrl>),
        is_open: bool,
        sender: Sender,
    ) -> Result<Option<RequestId>, AddError> {
        let id = event.id();
        relays.extend(named.iter().cloned());
        let earlier = self.get(&id).into_iter().flat_map(|entry| entry.relays.keys());
        if BTreeSet::from_iter(earlier.chain(&relays)).len() > self.config.max_relays {
            return Err(AddError::TooManyRelays);
        }
        self.check_room(&event, sender)?;
        self.entries.add_sender(&id, sender);
        if self.get(&id).is_none() {
            self.last_number = self.last_number.saturating_add(1);
            let (added_at, relays) = (step.now.unix, BTreeMap::new());
            let entry = Entry { event: event.clone(), added_at, relays, is_open, sender };
            self.entries.insert(self.last_number, entry);
        }
        let Slot { entry, number, .. } = self.entries.get_mut(&id).expect("it has just been seen");
        entry.is_open |= is_open;
        for relay in relays {
            self.relay_queues.add(&relay, (*number, id));
            let is_named = named.contains(&relay);
            entry.relays.insert(relay, Delivery { is_named, ..Delivery::to_configured() });
        }
        if let Some(end) = self.entries.end_of(&event) {
            self.end(step, id, end);
        }
        // The new version is written before the old one is erased, so that a crash leaves one.
        let save = self.update(step, id);
        self.on_seen(step, &event);
        Ok(save)
    }

    fn restore(&mut self, step: &mut Step<'_>, records: &[Record]) {
        for record in records {
            let (number, entry) = match Entry::decode(record) {
                Ok((_, entry)) if self.get(&entry.event.id()).is_some() => continue,
                Ok(decoded) => decoded,
                Err(reason) => {
                    step.out.push(Action::Unreadable { reason });
                    continue;
                }
            };
            let (event, id) = (entry.event.clone(), entry.event.id());
            self.last_number = self.last_number.max(number);
            for relay in entry.pending() {
                self.relay_queues.add(relay, (number, id));
            }
            self.entries.insert(number, entry);
            if let Some(end) = self.entries.end_of(&event) {
                self.end(step, id, end);
            }
            self.review(step, id);
            self.on_seen(step, &event);
        }
    }

    fn route(
        &mut self,
        step: &mut Step<'_>,
        id: EventId,
        own: &[RelayUrl],
        relays: Vec<RelayUrl>,
        is_last: bool,
    ) {
        let Some(Slot { entry, number, .. }) = self.entries.get_mut(&id) else { return };
        let before = (entry.relays.len(), entry.is_open);
        if before.1 {
            for relay in relays {
                if entry.relays.len() < self.config.max_relays && !entry.relays.contains_key(&relay)
                {
                    self.relay_queues.add(&relay, (*number, id));
                    let is_own = own.contains(&relay);
                    let listed = Delivery { is_listed: true, is_own, ..Delivery::to_configured() };
                    entry.relays.insert(relay, listed);
                }
            }
        }
        entry.is_open &= !is_last;
        if (entry.relays.len(), entry.is_open) != before {
            self.update(step, id);
        }
    }

    fn redirect(&mut self, step: &mut Step<'_>, id: EventId, from: &[RelayUrl], to: Vec<RelayUrl>) {
        let Some(Slot { entry, number, .. }) = self.entries.get_mut(&id) else { return };
        for relay in from {
            if entry.relays.get(relay).is_some_and(|old| old.state == State::Pending) {
                self.relay_queues.remove(relay, (*number, id));
                entry.relays.remove(relay);
            }
        }
        for relay in to {
            if entry.relays.len() < self.config.max_relays && !entry.relays.contains_key(&relay) {
                self.relay_queues.add(&relay, (*number, id));
                entry.relays.insert(relay, Delivery::to_configured());
            }
        }
        self.update(step, id);
    }

    fn on_answer(&mut self, step: &mut Step<'_>, id: EventId, relay: &RelayUrl, answer: Answer) {
        let (mut slot, setting) = (self.entries.get_mut(&id), (step.now.monotonic, &self.config));
        let known = slot.as_ref().map(|slot| (slot.number, slot.entry.has_reached_a_relay()));
        let is_wrap = slot.as_ref().is_some_and(|slot| slot.entry.event.kind() == Kind::GiftWrap);
        if let Answer::Refused(words) = &answer
            && let Some(to) = slot.as_mut().and_then(|slot| slot.entry.relays.get_mut(relay))
            && to.state == State::Pending
        {
            to.refusal = Some(Excerpt::new(words));
        }
        if let Some(state) =
            self.relay_queues.on_answer(setting, relay, (known, id), answer.verdict(is_wrap))
            && let Some(Slot { entry, number, .. }) = slot
        {
            let to = entry.relays.get_mut(relay).expect("it was pending there");
            (to.state, to.refusal) = (state, None);
            self.relay_queues.remove(relay, (*number, id));
            self.update(step, id);
        }
    }

    fn on_seen(&mut self, step: &mut Step<'_>, event: &VerifiedEvent) {
        for (id, end) in self.entries.ended_by(event) {
            self.end(step, id, end);
        }
    }

    /// Saves an entry that has changed, unless that has ended it. Returns the token of the `Save`.
    fn update(&mut self, step: &mut Step<'_>, event_id: EventId) -> Option<RequestId> {
        self.review(step, event_id);
        if !self.config.durable {
            return None;
        }
        let slot = self.entries.get(&event_id)?;
        self.last_save.0 += 1;
        let (request, record) = (self.last_save, slot.entry.encode(slot.number));
        step.out.push(Action::Save { request, event_id, record });
        Some(request)
    }

    /// Ends an entry whose time has come, or sets its timer for that.
    fn review(&mut self, step: &mut Step<'_>, id: EventId) {
        let Some(Slot { entry, timer, number, .. }) = self.entries.get_mut(&id) else { return };
        let (now, patience) = (step.now.unix.as_secs(), self.config.give_up_after.as_secs());
        let give_up_at = entry.added_at.as_secs().saturating_add(patience);
        let give_up_at = entry.has_reached_a_relay().then_some(give_up_at);
        if give_up_at.is_some_and(|at| at <= now) {
            entry.is_open = false;
            for (relay, to) in entry.relays.iter_mut().filter(|(_, to)| to.state == State::Pending)
            {
                self.relay_queues.remove(relay, (*number, id));
                to.state = State::GivenUp;
            }
        }
        if !entry.is_open && entry.pending().next().is_none() {
            return self.end(step, id, End::Settled);
        } else if entry.event.is_expired(step.now.unix) {
            return self.end(step, id, End::Expired);
        }
        let due =
            entry.event.expiration().map(|at| at.as_secs()).into_iter().chain(give_up_at).min();
        let due = due.map(|due| step.now.monotonic + Duration::from_secs(due - now));
        self.timers.reset(timer, due.map(|due| due.kept_after(step.now.monotonic)), id);
    }

    fn end(&mut self, step: &mut Step<'_>, event_id: EventId, end: End) {
        let Some(Slot { entry, number, mut timer, .. }) = self.entries.remove(event_id) else {
            return;
        };
        self.timers.reset(&mut timer, None, event_id);
        for relay in entry.pending() {
            self.relay_queues.remove(relay, (number, event_id));
        }
        if self.config.durable {
            step.out.push(Action::Erase { event_id });
        }
        step.out.push(Action::Done { entry, end });
    }

    fn tick(&mut self, step: &mut Step<'_>) {
        let now = step.now.monotonic;
        while let Some(id) = self.timers.pop_due(now) {
            self.entries.get_mut(&id).expect("a timer ends with its entry").timer = None;
            self.review(step, id);
        }
        self.relay_queues.tick(now);
        while let Some(oldest) = self.unsaved.first_entry().filter(|save| save.get().1 <= now) {
            let result = Err(AddError::NotSaved(Excerpt::new("no answer in time")));
            step.out.push(Action::Added { request: oldest.remove().0, result });
        }
    }

    fn send_due(&mut self, step: &mut Step<'_>) {
        for (relay, id) in self.relay_queues.take_due(&self.config) {
            let entry = self.get(&id).expect("a lane holds only what is pending");
            let (event, is_listed) = (entry.event.clone(), entry.relays[&relay].is_listed);
            step.out.push(Action::Send { event, relay, is_listed });
        }
    }
}

impl Machine for Outbox {
    type Input = Input;
    type Action = Action;

    fn handle_input_into(&mut self, now: Now, input: Input, out: &mut Vec<Action>) {
        let step = &mut Step { now: self.clock.advance(now), out };
        match input {
            Input::Tick => self.tick(step),
            Input::Restore { records } => self.restore(step, &records),
            Input::Add { request, event, relays, named, is_open, sender } => {
                match self.add(step, event, (relays, named), is_open, sender) {
                    Ok(Some(save)) => {
                        let deadline = step.now.monotonic + self.config.save_timeout;
                        self.unsaved.insert(save, (request, deadline));
                    }
                    result => step.out.push(Action::Added { request, result: result.map(drop) }),
                }
            }
            Input::Route { event_id, own, relays, is_last } => {
                self.route(step, event_id, &own, relays, is_last);
            }
            Input::Redirect { event_id, from, to } => self.redirect(step, event_id, &from, to),
            Input::Park { event_id } => self.entries.end_share(&event_id),
            Input::Saved(Saved { request, error }) => {
                if let Some((request, _)) = self.unsaved.remove(&request) {
                    let result = error.map_or(Ok(()), |error| Err(AddError::NotSaved(error)));
                    step.out.push(Action::Added { request, result });
                }
            }
            Input::Answered { event_id, relay, answer } => {
                self.on_answer(step, event_id, &relay, answer);
            }
            Input::Seen { event } => self.on_seen(step, &event),
            Input::Withdraw { event_id } => self.end(step, event_id, End::Withdrawn),
            Input::RetryRefused => self.relay_queues.retry_refused(),
            Input::Reachable { relay: Some(relay) } => self.relay_queues.wake(&relay),
            Input::Reachable { relay: None } => self.relay_queues.wake_all(),
        }
        self.send_due(step);
    }

    fn next_deadline(&self) -> Option<Instant> {
        let save = self.unsaved.first_key_value().map(|(_, (_, deadline))| *deadline);
        earliest([self.timers.next(), self.relay_queues.next_deadline(), save])
    }
}
