//! What is still owed to relays: the outbox's `Send`s become writes, and their outcomes its answers.

mod places;
mod replacing;
mod waiters;

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use nostr::event::EventId;
use nostr::types::RelayUrl;

use self::places::{Places, Pool};
use self::waiters::Waiters;
pub(super) use self::waiters::{AtRelay, Post, Posted};
use super::jobs::Jobs;
use super::lists::{Addressing, Changes, Directory, TemporaryRelays, UNATTENDED};
use super::output::Output;
use super::owner::{Owner, RequestInfo};
use super::step::Step;
use super::writes::Write;
use super::{PublishOutcome, PublishReport, QueryReport, Refusal};
use crate::error::{ConfigError, Excerpt};
use crate::event::VerifiedEvent;
use crate::filter::Mark;
use crate::id::SourceId;
use crate::machine::{Machine, Nested};
use crate::nip65;
use crate::outbox::{self, Answer, Delivery, Entry, Input, Outbox, Record, Sender, State};
use crate::relay::client::Failure;
use crate::seed::Seed;
use crate::time::{Instant, earliest};
use crate::wire::nip01::{Prefix, Reason};

/// Each table holds only `Send`s that await their answer, which the outbox bounds.
#[derive(Clone, Debug)]
pub(super) struct Posts {
    outbox: Nested<Outbox>,
    /// A durable one that is not restored would leave the last run's events unsent, with no word.
    pub(super) awaits_restore: bool,
    waiters: Waiters,
    addressing: Option<Addressing>,
    sends: BTreeMap<u64, Send>,
    latest: u64,
    /// The same, by event.
    sending: BTreeMap<EventId, Vec<u64>>,
    /// Those whose relay has yet to become a source.
    unwritten: Vec<u64>,
    /// By [`Pool`].
    places: [Places; 2],
}

#[derive(Clone, Debug)]
struct Send {
    id: EventId,
    relay: RelayUrl,
    source: SourceId,
    /// Where it has its place, if only a list names the relay.
    pool: Option<Pool>,
}

impl Posts {
    pub(super) fn new(
        config: outbox::Config,
        nip65: Option<nip65::Config>,
        seed: Seed,
    ) -> Result<Self, ConfigError> {
        let places = Places::new(nip65.clone().unwrap_or_default().max_publish_connections);
        Ok(Self {
            awaits_restore: config.durable,
            outbox: Nested::new(Outbox::new(config, seed)?),
            waiters: Waiters::default(),
            addressing: nip65.map(|nip65| Addressing::new(nip65.max_tagged, seed)),
            sends: BTreeMap::new(),
            latest: 0,
            sending: BTreeMap::new(),
            unwritten: Vec::new(),
            places: [places.clone(), places],
        })
    }

    pub(super) fn outbox(&self) -> &Outbox {
        &self.outbox
    }

    pub(super) fn is_sending(&self) -> bool {
        !self.sending.is_empty() || self.places.iter().any(Places::has_waiting)
    }

    /// Those whose posts await their answer.
    pub(super) fn owners(&self) -> impl Iterator<Item = Owner> {
        self.waiters.owners()
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        earliest([self.outbox.next_deadline(), self.waiters.next_deadline()])
    }

    pub(super) fn check_invariants(&self, jobs: &Jobs) {
        self.outbox.check_invariants();
        let waiting: usize = self.places.iter().map(Places::waiting).sum();
        assert_eq!(self.outbox.retained_state().sending, self.sends.len() + waiting);
        assert_eq!(self.sending.values().map(Vec::len).sum::<usize>(), self.sends.len());
        assert!(self.sends.keys().all(|&number| jobs.writes.contains(Owner::Send(number))));
    }

    pub(super) fn tell(&mut self, step: &Step<'_>, input: Input) {
        self.outbox.tell(step.now, input);
    }

    pub(super) fn tick(&mut self, step: &Step<'_>) {
        self.tell(step, Input::Tick);
        self.waiters.tick(step);
    }

    pub(super) fn restore(&mut self, step: &mut Step<'_>, jobs: &mut Jobs, records: Vec<Record>) {
        self.awaits_restore = false;
        self.tell(step, Input::Restore { records });
        self.on_relays_changed(step);
        let open = self.outbox.entries().filter(|entry| entry.is_open);
        for event in Vec::from_iter(open.map(|entry| entry.event.clone())) {
            match &mut self.addressing {
                Some(addressing) => addressing.add(step, jobs, &event),
                // Without outbox routing, an event that an earlier run has left open has all its relays.
                None => {
                    let (event_id, own, relays) = (event.id(), Vec::new(), Vec::new());
                    self.tell(step, Input::Route { event_id, own, relays, is_last: true });
                }
            }
        }
    }

    /// Holds the events that wait to the relays and the settings that there are now.
    pub(super) fn on_relays_changed(&mut self, step: &Step<'_>) {
        let entries = self.outbox.entries();
        for change in Vec::from_iter(entries.filter_map(|it| replacing::review(step.setup, it))) {
            self.tell(step, change);
        }
    }

    pub(super) fn post(&mut self, step: &mut Step<'_>, jobs: &mut Jobs, post: Post) {
        let request = self.waiters.open(step, &post);
        let Post { event, sender, relays, by_url, follows_lists: is_open, .. } = post;
        let (mut configured, mut named) = (Vec::new(), Vec::new());
        for relay in relays {
            let urls = if by_url.contains(&relay) { &mut named } else { &mut configured };
            urls.extend(step.setup.url(relay).cloned());
        }
        let relays = configured;
        self.tell(
            step,
            Input::Add { request, event: event.clone(), relays, named, is_open, sender },
        );
        if is_open
            && self.outbox.get(&event.id()).is_some()
            && let Some(addressing) = &mut self.addressing
        {
            addressing.add(step, jobs, &event);
        }
    }

    pub(super) fn on_seen(&mut self, step: &Step<'_>, event: &VerifiedEvent) {
        if self.outbox.entries().next().is_some() {
            self.tell(step, Input::Seen { event: event.clone() });
        }
    }

    /// With `None` it is about every relay.
    pub(super) fn on_dialled(&mut self, step: &Step<'_>, relay: Option<SourceId>, is_up: bool) {
        self.waiters.set_down(step, relay, !is_up);
        let url = relay.and_then(|relay| step.setup.url(relay)).cloned();
        if is_up && url.is_some() == relay.is_some() {
            self.tell(step, Input::Reachable { relay: url });
        }
    }

    /// Carries out all that the outbox has asked for, and returns a post that has its answer.
    pub(super) fn follow_up(
        &mut self,
        step: &mut Step<'_>,
        jobs: &mut Jobs,
        temporary_relays: &mut TemporaryRelays,
    ) -> Option<Posted> {
        while let Some(action) = self.outbox.actions.pop_front() {
            self.on_action(step, jobs, temporary_relays, action);
        }
        self.waiters.answered.pop_front()
    }

    /// Whether there is nothing to [follow up](Self::follow_up).
    pub(super) fn is_idle(&self) -> bool {
        self.outbox.actions.is_empty() && self.waiters.answered.is_empty()
    }

    fn on_action(
        &mut self,
        step: &mut Step<'_>,
        jobs: &mut Jobs,
        temporary_relays: &mut TemporaryRelays,
        action: outbox::Action,
    ) {
        match action {
            outbox::Action::Send { event, relay, is_listed } => {
                let is_known = step.setup.configured_at(&relay).is_some();
                let provider_settings = &step.setup.provider_settings;
                let is_named = self.delivery(event.id(), &relay).is_some_and(|it| it.is_named);
                if is_known
                    || is_named && provider_settings.dials_relays
                    || is_listed && provider_settings.nip65.is_some()
                {
                    self.send(step, jobs, temporary_relays, event.id(), relay);
                } else {
                    // The relay has been removed, or was that of an earlier run.
                    self.answer(step, event.id(), relay, Answer::Unreachable);
                }
            }
            outbox::Action::Added { request: UNATTENDED, .. } => {}
            outbox::Action::Added { request, result } => {
                self.waiters.on_added(step, request, result)
            }
            outbox::Action::Done { ref entry, end } => {
                let id = entry.event.id();
                if let Some(addressing) = &mut self.addressing {
                    addressing.on_done(entry);
                }
                // It may have been added again since.
                if self.outbox.get(&id).is_none()
                    && let Some(addressing) = &mut self.addressing
                {
                    addressing.forget(&id);
                }
                // A copy may still be waiting for its connection.
                for number in self.sending.get(&id).cloned().unwrap_or_default() {
                    jobs.cancel(step, Owner::Send(number));
                    self.end_send(step, temporary_relays, number, PublishOutcome::Unknown);
                }
                let why = Excerpt::new(format_args!("{end} before the relay had taken it"));
                self.waiters.on_done(step, id, &why);
                step.emit(Output::Outbox(action.into()));
            }
            for_the_driver => step.emit(Output::Outbox(for_the_driver.into())),
        }
    }

    pub(super) fn on_written(
        &mut self,
        step: &mut Step<'_>,
        temporary_relays: &mut TemporaryRelays,
        number: u64,
        result: Result<PublishReport, Refusal>,
    ) {
        let outcome = match result.map(|mut report| report.sources.pop()) {
            Ok(Some(relay)) => relay.outcome,
            Ok(None) => PublishOutcome::Failed(Excerpt::new("it is not routed")),
            Err(refusal) => PublishOutcome::Refused(Excerpt::new(refusal)),
        };
        self.end_send(step, temporary_relays, number, outcome);
    }

    /// The local indexes have answered what addressing has asked.
    pub(super) fn on_read(&mut self, local_read: u64, report: QueryReport) {
        if let Some(addressing) = &mut self.addressing {
            addressing.on_read(local_read, report);
        }
    }

    /// Gives events the relays that lists have been found to name.
    pub(super) fn follow_lists(
        &mut self,
        step: &mut Step<'_>,
        jobs: &mut Jobs,
        lists: (&mut Directory, &Changes),
        temporary_relays: &TemporaryRelays,
    ) {
        let Some(addressing) = &mut self.addressing else { return };
        for input in addressing.on_idle(step, jobs, lists) {
            let Input::Route { event_id, is_last, .. } = input else {
                self.tell(step, input);
                continue;
            };
            self.tell(step, input);
            let relays = self.outbox.get(&event_id).into_iter().flat_map(|entry| &entry.relays);
            let pending = relays.filter(|(_, to)| to.state == State::Pending);
            let pending = Vec::from_iter(
                pending.map(|(url, _)| (temporary_relays.source_at(step.setup, url), url.clone())),
            );
            self.waiters.on_routed(step, event_id, &pending, is_last);
        }
    }

    /// Gives the places that have come free to relays that wait.
    pub(super) fn give_turns(
        &mut self,
        step: &mut Step<'_>,
        jobs: &mut Jobs,
        temporary_relays: &mut TemporaryRelays,
    ) {
        for pool in [Pool::Own, Pool::Inboxes] {
            while let Some((relay, events)) = self.places[pool as usize].next_turn() {
                for id in events {
                    self.send(step, jobs, temporary_relays, id, relay.clone());
                }
            }
        }
    }

    /// Call it once the relays that are acquired have become sources.
    pub(super) fn write_to_acquired(&mut self, step: &mut Step<'_>, jobs: &mut Jobs) {
        for number in core::mem::take(&mut self.unwritten) {
            self.write(step, jobs, number);
        }
    }

    fn send(
        &mut self,
        step: &mut Step<'_>,
        jobs: &mut Jobs,
        temporary_relays: &mut TemporaryRelays,
        id: EventId,
        relay: RelayUrl,
    ) {
        let Some(&Delivery { is_own, is_named, .. }) = self.delivery(id, &relay) else {
            return self.answer(step, id, relay, Answer::Unknown);
        };
        let source = temporary_relays.source_at(step.setup, &relay);
        let pool = if is_own || is_named { Pool::Own } else { Pool::Inboxes };
        let pool = step.setup.is_listed(source).then_some(pool);
        if let Some(pool) = pool {
            if !self.places[pool as usize].take(source, &relay, id) {
                return;
            }
            if is_named {
                temporary_relays.acquire_named(step.setup, &relay);
            } else {
                temporary_relays.acquire(step.setup, &relay);
            }
        }
        self.latest += 1;
        self.sends.insert(self.latest, Send { id, relay, source, pool });
        self.sending.entry(id).or_default().push(self.latest);
        if step.setup.route(source).is_some() {
            self.write(step, jobs, self.latest);
        } else {
            self.unwritten.push(self.latest);
        }
    }

    fn delivery(&self, event: EventId, relay: &RelayUrl) -> Option<&Delivery> {
        self.outbox.get(&event)?.relays.get(relay)
    }

    fn write(&mut self, step: &mut Step<'_>, jobs: &mut Jobs, number: u64) {
        let Some(&Send { id, source, .. }) = self.sends.get(&number) else { return };
        let Some(Entry { event, sender, .. }) = self.outbox.get(&id) else { return };
        let is_guest = match sender {
            Sender::Application | Sender::Targeted => false,
            Sender::Guest { .. } => true,
            Sender::Unknown => step.setup.provider_settings.privacy.has_guests(),
        };
        let (event, mark) = (event.clone(), Mark::default());
        let write = Write { event, mark, origin: None, targets: [source].into() };
        jobs.writes.start(
            step,
            Owner::Send(number),
            RequestInfo { is_guest, ..RequestInfo::default() },
            write,
        );
    }

    fn end_send(
        &mut self,
        step: &mut Step<'_>,
        temporary_relays: &mut TemporaryRelays,
        number: u64,
        outcome: PublishOutcome,
    ) {
        let Some(Send { id, relay, source, pool }) = self.sends.remove(&number) else { return };
        self.sending.entry(id).and_modify(|numbers| numbers.retain(|open| *open != number));
        if self.sending.get(&id).is_some_and(Vec::is_empty) {
            self.sending.remove(&id);
        }
        if let Some(pool) = pool {
            self.places[pool as usize].give_back(source);
            temporary_relays.release(source);
        }
        let was_waiting = self.outbox.get(&id).is_some();
        self.answer(step, id, relay.clone(), answer(&outcome));
        let state = self.delivery(id, &relay);
        let refusal = state.and_then(|to| to.refusal.clone());
        let outcome = match (state.map(|to| &to.state), outcome) {
            (Some(State::Pending), PublishOutcome::Failed(_)) => PublishOutcome::Queued,
            (Some(State::Pending), outcome) => {
                step.emit(Output::Deferred { event_id: id, source, outcome });
                PublishOutcome::Queued
            }
            (_, outcome) => outcome,
        };
        if was_waiting {
            self.waiters.on_answer(step, id, source, (&outcome, refusal.as_ref()));
        }
    }

    fn answer(&mut self, step: &Step<'_>, event_id: EventId, relay: RelayUrl, answer: Answer) {
        self.tell(step, Input::Answered { event_id, relay, answer });
    }
}

fn answer(outcome: &PublishOutcome) -> Answer {
    match outcome {
        PublishOutcome::Accepted | PublishOutcome::Duplicate => Answer::Accepted,
        PublishOutcome::Refused(why) => Answer::Refused(Reason::from_text(why)),
        PublishOutcome::Withheld => {
            Answer::Refused(Reason::new(Prefix::Blocked, Failure::NotForwardable))
        }
        PublishOutcome::Failed(_) => Answer::Unreachable,
        PublishOutcome::Unknown | PublishOutcome::Queued => Answer::Unknown,
    }
}
