//! One relay's parts, and the life of its requests: admitting them, ending them, and carrying them
//! across connections.

use alloc::vec::Vec;

use nostr::event::Kind;
use nostr::filter::{Filter, SingleLetterTag};

use super::api::{Action, DisconnectReason, Failure, FetchOutcome, PublishOutcome};
use super::auth::{Auth, Signer};
use super::config::{Config, RelayConfig};
use super::history::{Stage, SubscriptionHistory};
use super::ledger::Ledger;
use super::link::Link;
use super::live::{Live, State};
use super::pacer::Pacer;
use super::profile::Profile;
use super::publishes::{Publishes, Ticket, message_bytes};
use super::reading::Reading;
use super::reads::Reads;
use super::request::{Job, Request};
use super::retries::{Asker, Retries};
use super::step::{Step, Timer};
use super::window::Window;
use crate::bounded::QueueMap;
use crate::event::VerifiedEvent;
use crate::filter::is_message;
use crate::id::RequestId;
use crate::seed::Salt;
use crate::time::Instant;
use crate::wire::nip01::{Count, Reason};

#[derive(Clone, Debug)]
pub(super) struct Relay {
    pub(super) config: RelayConfig,
    pub(super) profile: Profile,
    pub(super) link: Link,
    pub(super) auth: Auth,
    pub(super) signer: Signer,
    pub(super) pacer: Pacer,
    pub(super) ledger: Ledger,
    pub(super) retries: Retries,
    pub(super) live: Live,
    pub(super) reads: Reads,
    pub(super) publishes: Publishes,
    pub(super) window: Window,
    /// In order of admission, which is the order in which a new connection sends them.
    pub(super) requests: QueueMap<RequestId, Request>,
    pub(super) traffic_timer: Option<Instant>,
    /// Which sort of message goes first while the relay's rate limit holds them back.
    pub(super) turn: usize,
    pub(super) publish_bytes: usize,
    owes_ready: bool,
}

impl Relay {
    pub(super) fn new(config: RelayConfig, salt: Salt) -> Self {
        Self {
            profile: Profile::new(config.limits),
            link: Link::new(config.id),
            signer: Signer::new(config.account),
            pacer: Pacer::new(config.limits.messages_per_minute),
            config,
            auth: Auth::default(),
            ledger: Ledger::default(),
            retries: Retries::default(),
            live: Live::default(),
            reads: Reads::default(),
            publishes: Publishes::default(),
            window: Window::default(),
            requests: QueueMap::new(salt),
            traffic_timer: None,
            turn: 0,
            publish_bytes: 0,
            owes_ready: false,
        }
    }

    pub(super) fn admit(
        &mut self,
        step: &mut Step<'_>,
        id: RequestId,
        job: Job,
        reading: Option<Reading>,
    ) {
        let (relay, publish_bytes) = (self.config.id, self.publish_bytes + job.publish_bytes());
        if let Job::Publish(event) = &job
            && let Err(failure) = self.check_event(step, event)
        {
            return step.out.push(job.failed(relay, id, failure));
        } else if matches!(&job, Job::Subscribe(history) if history.filters().is_empty()) {
            return step.out.push(Action::Ended { relay, request: id, failure: None });
        } else if matches!(job, Job::Count) && reading.iter().all(|r| r.filters().is_empty()) {
            let result = Ok(Count::default());
            return step.out.push(Action::Counted { relay, request: id, result });
        } else if matches!(job, Job::Fetch) && reading.iter().all(|r| r.filters().is_empty()) {
            return step.out.push(Action::Fetched {
                relay,
                request: id,
                outcome: FetchOutcome::Complete,
            });
        }
        let is_full = self.requests.len() >= step.config.max_requests
            || publish_bytes > step.config.max_publish_bytes;
        if is_full {
            self.owes_ready = true;
            return step.out.push(job.failed(relay, id, Failure::Busy));
        }
        match &job {
            Job::Subscribe(history) => self.live.subscribe(id, history.filters()),
            Job::Publish(event) => self.enqueue_event(step, id, event.clone()),
            Job::Fetch | Job::Count | Job::Sync(_) => {}
        }
        self.publish_bytes = publish_bytes;
        self.requests.push(
            id,
            Request { job, deadline: None, started: step.now.monotonic, has_timed_out: false },
        );
        self.start_clock(step, id);
        if let Some(reading) = reading {
            self.reads.insert(id, reading);
            self.read_on(step, id);
        }
        if self.link.is_unreachable() {
            self.suspend(step, id);
        }
    }

    pub(super) fn check_event(
        &self,
        step: &Step<'_>,
        event: &VerifiedEvent,
    ) -> Result<(), Failure> {
        let is_foreign =
            !self.config.authenticate || self.signer.key().is_some_and(|key| key != event.author());
        if event.kind() == Kind::Authentication
            || event.is_expired(step.now.unix)
            || event.is_protected() && is_foreign
        {
            Err(Failure::NotForwardable)
        } else if message_bytes(event) > self.profile.max_bytes(step.config) {
            Err(Failure::TooLarge)
        } else {
            Ok(())
        }
    }

    fn enqueue_event(&mut self, step: &mut Step<'_>, id: RequestId, event: VerifiedEvent) {
        let is_vouched = !event.is_protected() || self.signer.key().is_some();
        if !is_vouched {
            self.signer.ask(step, &self.config);
        }
        self.publishes.insert(id, event, is_vouched);
    }

    pub(super) fn job_mut(&mut self, id: RequestId) -> Option<&mut Job> {
        self.requests.get_mut(&id).map(|request| &mut request.job)
    }

    pub(super) fn history_mut(&mut self, id: RequestId) -> Option<&mut SubscriptionHistory> {
        if let Job::Subscribe(history) = self.job_mut(id)? { Some(history) } else { None }
    }

    /// Queues a reading's next `REQ`, or ends it. Whoever waits for a fetch goes first.
    pub(super) fn read_on(&mut self, step: &mut Step<'_>, id: RequestId) {
        let Some(reading) = self.reads.get(id) else { return };
        if !reading.is_done(&self.profile, step.config) {
            let is_fetch = matches!(self.job_mut(id), Some(Job::Fetch | Job::Count));
            let delay = step.config.request_timeout / 2 * u32::from(!is_fetch);
            return self.reads.enqueue(id, step.now.monotonic + delay);
        }
        // A relay that is asked for an account's messages learns nothing more from its `AUTH`.
        if reading.is_restricted()
            && reading.filters().iter().any(|it| self.is_for_own_messages(it))
        {
            self.auth.on_hint(step, &self.config);
        }
        if reading.is_restricted() && self.auth.is_under_way() {
            self.retries.await_auth(Asker::Read(id));
        } else if let Some(reading) = self.stop_reading(id) {
            self.end_reading(step, id, reading);
        }
    }

    fn is_for_own_messages(&self, filter: &Filter) -> bool {
        let tagged = filter.generic_tags.get(&SingleLetterTag::LOWERCASE_P);
        filter.kinds.iter().flatten().copied().any(is_message)
            && self.config.account.zip(tagged).is_some_and(|(key, all)| all.contains(&key.to_hex()))
    }

    /// Closes a reading's `REQ`, which is to be asked again, and goes on.
    pub(super) fn read_again(&mut self, step: &mut Step<'_>, id: RequestId) {
        self.pause_reading(id);
        self.read_on(step, id);
    }

    fn pause_reading(&mut self, id: RequestId) {
        if let Some(req) = self.reads.set_aside(id) {
            _ = self.ledger.close(req);
        }
        if let Some(reading) = self.reads.get_mut(id) {
            reading.abandon();
        }
    }

    fn stop_reading(&mut self, id: RequestId) -> Option<Reading> {
        self.pause_reading(id);
        self.retries.forget(Asker::Read(id));
        self.reads.remove(id)
    }

    fn end_reading(&mut self, step: &mut Step<'_>, id: RequestId, mut reading: Reading) {
        reading.teach(step.now.monotonic, &mut self.profile);
        let (relay, outcome) = (self.config.id, reading.outcome(&self.profile, step.config));
        let doubt = reading.doubt(&self.profile, step.config);
        match self.job_mut(id) {
            Some(Job::Subscribe(history)) => {
                let has_gap = history.caught_up(doubt);
                self.set_deadline(step, id, None);
                step.out.push(Action::CaughtUp { relay, request: id, has_gap });
            }
            Some(Job::Sync(transfer)) => {
                transfer.on_read(outcome, reading.is_reconciled(), reading.take_only_ours());
                self.send_on(step, id);
            }
            Some(Job::Count) => {
                let result = reading.count();
                self.finish(step, id, Some(Action::Counted { relay, request: id, result }));
            }
            _ => self.finish(step, id, Some(Action::Fetched { relay, request: id, outcome })),
        }
    }

    /// Asks the owner for a sync's next events once the last are through, or ends it.
    fn send_on(&mut self, step: &mut Step<'_>, id: RequestId) {
        self.start_clock(step, id);
        let relay = self.config.id;
        let Some(Job::Sync(transfer)) = self.job_mut(id) else { return };
        if transfer.is_waiting() {
            return;
        }
        let ids = transfer.next_batch();
        if ids.is_empty() {
            let report = transfer.report(None);
            self.finish(step, id, Some(Action::Synced { relay, request: id, report }));
        } else {
            step.out.push(Action::Supply { relay, request: id, ids });
        }
    }

    pub(super) fn on_supplied(
        &mut self,
        step: &mut Step<'_>,
        id: RequestId,
        events: Vec<VerifiedEvent>,
    ) {
        let Some(Job::Sync(transfer)) = self.job_mut(id) else { return };
        let Some(events) = transfer.on_supplied(events) else { return };
        for event in events {
            if self.check_event(step, &event).is_ok() {
                self.enqueue_event(step, id, event);
            } else if let Some(Job::Sync(transfer)) = self.job_mut(id) {
                transfer.on_published(event.id(), false);
            }
        }
        self.send_on(step, id);
    }

    /// Ends an event's way with the relay's `OK true`, or a failure.
    pub(super) fn end_publish(
        &mut self,
        step: &mut Step<'_>,
        ticket: Ticket,
        result: Result<Reason, Failure>,
    ) {
        let Some(may_have_arrived) = self.withdraw_event(ticket) else { return };
        let (relay, (event, request)) = (self.config.id, ticket);
        if let Some(Job::Sync(transfer)) = self.job_mut(request) {
            transfer.on_published(event, result.is_ok());
            return self.send_on(step, request);
        }
        let outcome = match result {
            Ok(reason) => PublishOutcome::Accepted(reason),
            Err(_) if may_have_arrived => PublishOutcome::Unknown,
            Err(failure) => PublishOutcome::Failed(failure),
        };
        self.finish(step, request, Some(Action::Published { relay, request, outcome }));
    }

    /// Returns whether the relay may have the event.
    fn withdraw_event(&mut self, ticket: Ticket) -> Option<bool> {
        let may_have_arrived = self.publishes.remove(ticket)?;
        self.retries.forget(Asker::Publish(ticket.0, ticket.1));
        if !self.publishes.is_sent(ticket.0) {
            self.ledger.remove_event(ticket.0);
        }
        Some(may_have_arrived)
    }

    /// Forgets a request, after its last word if it has one.
    pub(super) fn finish(&mut self, step: &mut Step<'_>, id: RequestId, last: Option<Action>) {
        self.set_deadline(step, id, None);
        let Some(Request { job, .. }) = self.requests.remove(&id) else { return };
        self.stop_reading(id);
        match &job {
            Job::Fetch | Job::Count => {}
            Job::Subscribe(_) => self.live.unsubscribe(id),
            Job::Publish(event) => _ = self.withdraw_event((event.id(), id)),
            Job::Sync(transfer) => {
                for event in transfer.sending() {
                    _ = self.withdraw_event((event, id));
                }
            }
        }
        self.publish_bytes -= job.publish_bytes();
        step.out.extend(last);
        if core::mem::take(&mut self.owes_ready) {
            step.out.push(Action::Ready { relay: self.config.id });
        }
    }

    pub(super) fn fail(&mut self, step: &mut Step<'_>, id: RequestId, failure: Failure) {
        match self.requests.get(&id).map(|request| &request.job) {
            Some(Job::Publish(event)) => self.end_publish(step, (event.id(), id), Err(failure)),
            Some(job) => self.finish(step, id, Some(job.failed(self.config.id, id, failure))),
            None => {}
        }
    }

    pub(super) fn interrupt(&mut self, step: &mut Step<'_>, id: RequestId) {
        if self.history_mut(id).is_some_and(SubscriptionHistory::interrupt) {
            self.set_deadline(step, id, None);
            step.out.push(Action::Interrupted {
                relay: self.config.id,
                request: id,
                is_connected: self.link.is_up(),
            });
        }
    }

    /// A page has met a demand for `AUTH`. If it asked for gift wraps of its own accord, the reading
    /// starts again without them, and true is returned: that is no gap, and no reason to sign in.
    pub(super) fn stop_guessing_wraps(&mut self, step: &mut Step<'_>, id: RequestId) -> bool {
        let Some(history) = self.history_mut(id).filter(|history| history.guesses_wraps()) else {
            return false;
        };
        let reading = history.catch_up(step.config, true);
        self.profile.guards_wraps = true;
        self.stop_reading(id);
        self.reads.insert(id, reading);
        self.read_on(step, id);
        true
    }

    /// Brings the subscriptions in line with what has happened to the live `REQ`s.
    pub(super) fn follow_live(&mut self, step: &mut Step<'_>) {
        while let Some(id) = self.live.pop_touched() {
            let (state, last_heard) = (self.live.state(id), self.link.last_heard());
            let guards_wraps = self.profile.guards_wraps;
            let Some(history) = self.history_mut(id) else { continue };
            match (state, history.stage()) {
                (Some(State::Open), Stage::Opening) => {
                    let reading = history.catch_up(step.config, guards_wraps);
                    self.reads.insert(id, reading);
                    self.read_on(step, id);
                }
                (Some(State::Waiting), stage @ (Stage::CatchingUp | Stage::Current)) => {
                    history.reopen(last_heard);
                    self.stop_reading(id);
                    if stage == Stage::Current {
                        self.interrupt(step, id);
                    }
                }
                (Some(State::Exhausted), _) => {
                    let end = Action::Ended { relay: self.config.id, request: id, failure: None };
                    self.finish(step, id, Some(end));
                }
                _ => {}
            }
        }
        while let Some(req) = self.live.pop_to_close() {
            self.ledger.close(req);
        }
        while let Some(want) = self.live.pop_dropped_want() {
            self.retries.forget(Asker::Live(want));
        }
    }

    /// What the relay has shown to a stranger may not be all.
    pub(super) fn ask_everything_again(&mut self, step: &mut Step<'_>) {
        self.live.withdraw_all();
        for id in self.reads.iter().map(|(id, _)| id).collect::<Vec<_>>() {
            self.pause_reading(id);
            if let Some(reading) = self.reads.get_mut(id) {
                reading.restart();
            }
            self.read_on(step, id);
        }
    }

    pub(super) fn end_link(&mut self, step: &mut Step<'_>, reason: Option<DisconnectReason>) {
        let is_size_to_blame = reason.is_none() && self.blame_size(step);
        self.link.end(step, reason, is_size_to_blame);
        self.auth.end_round(step, &self.config);
        self.signer.set_key(self.config.account);
        self.live.reset();
        if let Some((ticket, bytes)) = self.publishes.reset()
            && is_size_to_blame
        {
            self.profile.rule_out(bytes);
            self.end_publish(step, ticket, Err(Failure::TooLarge));
        }
        (self.auth, self.ledger, self.retries) = Default::default();
        let ids: Vec<_> = self.requests.iter().map(|(id, _)| *id).collect();
        for id in ids {
            self.suspend(step, id);
        }
    }

    /// Ends every request and timer, and the connection.
    pub(super) fn shut_down(mut self, step: &mut Step<'_>) {
        self.owes_ready = false;
        let ids: Vec<_> = self.requests.iter().map(|(id, _)| *id).collect();
        for id in ids {
            self.fail(step, id, Failure::UnknownRelay);
        }
        self.end_link(step, Some(DisconnectReason::Unused));
        self.link.stop_timer(step);
        step.timers.reset(&mut self.traffic_timer, None, (self.config.id, Timer::Traffic));
    }

    /// Many relays hang up on a message that is too long. Returns whether this one may have.
    fn blame_size(&mut self, step: &Step<'_>) -> bool {
        let (req, event) = (self.ledger.largest_unanswered(), self.publishes.largest_sent());
        if !self.profile.is_untried(req.max(event)) {
            return false;
        }
        if req > event {
            self.profile.blame_req(req, step.config);
            self.publishes.acquit();
        }
        self.profile.note_hang_up(step.now.monotonic);
        true
    }

    /// Keeps a request for the next connection. A fetch or a sync does not wait for a relay that
    /// cannot be reached, so that its owner can turn to another.
    fn suspend(&mut self, step: &mut Step<'_>, id: RequestId) {
        let is_unreachable = self.link.is_unreachable();
        match self.job_mut(id) {
            Some(Job::Fetch | Job::Count | Job::Sync(_)) if is_unreachable => {
                self.fail(step, id, Failure::Unreachable)
            }
            Some(Job::Fetch | Job::Count | Job::Sync(_)) => self.read_again(step, id),
            Some(Job::Subscribe(history)) => {
                history.on_outage();
                self.interrupt(step, id);
            }
            Some(Job::Publish(_)) | None => {}
        }
    }

    pub(super) fn remembered(&self) -> usize {
        let jobs = self.requests.iter().map(|(_, request)| &request.job);
        let by_histories = jobs
            .map(|job| if let Job::Subscribe(history) = job { history.remembered() } else { 0 });
        by_histories.chain(self.reads.iter().map(|(_, reading)| reading.remembered())).sum()
    }

    /// Returns how many timers it runs.
    pub(super) fn check_invariants(&self, config: &Config) -> usize {
        let requests = || self.requests.iter().map(|(_, request)| request);
        assert_eq!(self.publish_bytes, requests().map(|r| r.job.publish_bytes()).sum::<usize>());
        let events = requests().map(|request| match &request.job {
            Job::Publish(_) => 1,
            Job::Sync(transfer) => transfer.sending().count(),
            Job::Fetch | Job::Count | Job::Subscribe(_) => 0,
        });
        assert_eq!(self.publishes.len(), events.sum::<usize>());
        self.reads.check_invariants();
        self.ledger.check_invariants();
        assert_eq!(self.ledger.open_reqs(), self.reads.open() + self.live.check_invariants());
        assert!(self.link.is_up() || self.ledger.open_reqs() == 0);
        assert!(self.requests.len() <= config.max_requests);
        assert!(self.publish_bytes <= config.max_publish_bytes);
        assert!(self.reads.open() <= config.max_open_pages);
        assert!(self.reads.iter().all(|(id, _)| self.requests.contains(&id)));
        assert!(self.retries.askers().all(|asker| match asker {
            Asker::Publish(event, id) => self.publishes.contains((event, id)),
            Asker::Live(want) => self.live.has_want(want),
            Asker::Read(id) => self.reads.get(id).is_some(),
            Asker::Tidying => true,
        }));
        assert!(!self.retries.is_awaiting_auth() || self.auth.is_under_way());
        assert!(self.requests.is_empty() || self.link.has_timer());
        let others = [
            self.link.has_timer(),
            self.link.has_pulse_timer(),
            self.auth.is_under_way(),
            self.traffic_timer.is_some(),
        ];
        requests().map(|request| request.deadline.is_some()).chain(others).filter(|is| *is).count()
    }
}
