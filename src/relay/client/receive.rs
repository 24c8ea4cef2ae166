//! What a relay says, or leaves unsaid, and what follows from it.

use alloc::string::String;

use nostr::event::EventId;

use super::api::{Action, Failure, Fault};
use super::complaint::overlong_list;
use super::flow::Mark;
use super::history::Stage;
use super::ledger::{Purpose, ReqId, Sent, Silence};
use super::link::PROBE;
use super::pacer::Sort;
use super::profile::{Eose, Weight};
use super::reading::End;
use super::relay::Relay;
use super::request::Job;
use super::step::Step;
use crate::event::VerifiedEvent;
use crate::id::RequestId;
use crate::wire::nip01::{Codec, Count, DecodeError, Hint, Reason, SplitToClient, ToRelay};

const MAX_CHALLENGE_BYTES: usize = 1_024;

impl Relay {
    /// Gives up, with `None`, on a message about a `REQ` that is gone.
    pub(super) fn receive(&mut self, step: &mut Step<'_>, message: &[u8]) -> Option<()> {
        use SplitToClient as M;
        self.link.on_heard(step);
        match Codec::new(step.config.max_message_bytes).split_to_client(message) {
            Ok(M::Eose { subscription, .. } | M::Event { subscription, .. })
                if subscription.as_str() == PROBE =>
            {
                if self.link.end_probe() {
                    self.transmit(step, &ToRelay::Close(subscription));
                }
            }
            Ok(M::Event { subscription, event }) => {
                self.on_event(step, ReqId::parse(subscription.as_str())?, event.text())?;
            }
            Ok(M::Eose { subscription, hint }) => {
                self.on_eose(step, ReqId::parse(subscription.as_str())?, hint)?;
            }
            Ok(M::Closed { subscription, reason } | M::NegErr { subscription, reason }) => {
                self.on_closed(step, ReqId::parse(subscription.as_str())?, &reason)?;
            }
            Ok(M::NegMsg { subscription, message }) => {
                self.on_comparison(step, ReqId::parse(subscription.as_str())?, &message)?;
            }
            Ok(M::Count { subscription, count }) => {
                self.on_count(step, ReqId::parse(subscription.as_str())?, count)?;
            }
            Ok(M::Ok { event_id, accepted, reason }) => {
                self.on_ok(step, event_id, accepted, reason)
            }
            Ok(M::Auth(challenge)) => self.on_challenge(step, challenge),
            Ok(M::Notice(text)) => {
                let reason = Reason::from_text(text.as_str());
                step.out.push(Action::Notice { relay: self.config.id, text });
                self.on_notice(step, &reason);
            }
            Err(error) => {
                let may_be_real = matches!(error, DecodeError::TooLarge { .. });
                self.report(step, Fault::Invalid(error));
                self.on_junk(step, addressee(message)?, may_be_real)?;
            }
        }
        Some(())
    }

    pub(super) fn report(&self, step: &mut Step<'_>, fault: Fault) {
        step.out.push(Action::BadMessage { relay: self.config.id, error: fault });
    }

    fn hear(&mut self, step: &mut Step<'_>, id: ReqId) -> Option<Purpose> {
        let proved = self.ledger.hear(step.now.monotonic, id);
        let (purpose, mark) = self.ledger.req(id).map(|req| (req.purpose, req.sent.mark))?;
        if let Some(weight) = proved {
            self.link.flow.on_arrived(step.now.monotonic, step.uplink, mark);
            self.note_answered(weight, Sort::Read);
        }
        Some(purpose)
    }

    fn note_answered(&mut self, weight: Weight, sort: Sort) {
        self.profile.note_answered(weight);
        self.pacer.on_answered(sort);
    }

    /// A part of the answer to a message has come, so what waits behind it is not being ignored.
    fn note_flow(&mut self, step: &Step<'_>, mark: Mark) {
        self.link.flow.on_progress(step.now.monotonic, mark.sent_at, step.config.request_timeout);
    }

    fn on_event(&mut self, step: &mut Step<'_>, id: ReqId, json: &str) -> Option<()> {
        let purpose = self.hear(step, id)?;
        let fault = match step.signatures.verify_json(json) {
            Err(error) => Fault::Invalid(DecodeError::Event { event_id: None, error }),
            Ok(event) => {
                let asked_for = match purpose {
                    Purpose::Live => self.on_live_event(step, id, &event),
                    Purpose::Page(request) | Purpose::Compare(request) => {
                        self.on_stored_event(step, request, event)
                    }
                    Purpose::Count(_) => None,
                };
                if asked_for.is_some() {
                    if let Some(at) = self.ledger.count_event(id) {
                        self.note_flow(step, at);
                    }
                    return Some(());
                }
                Fault::OutsideFilter
            }
        };
        self.report(step, fault);
        self.on_junk(step, id, false)
    }

    fn on_live_event(
        &mut self,
        step: &mut Step<'_>,
        id: ReqId,
        event: &VerifiedEvent,
    ) -> Option<()> {
        let (relay, now, is_live) = (self.config.id, step.now.unix, self.live.is_open(id));
        for request in self.live.audience(id, event)? {
            let history = self.history_mut(request)?;
            let is_new =
                if is_live { history.admit_live(event, now) } else { history.admit_stored(event) };
            if is_new && !event.is_expired(now) {
                step.out.push(Action::Deliver { relay, request, event: event.clone() });
            }
        }
        Some(())
    }

    fn on_stored_event(
        &mut self,
        step: &mut Step<'_>,
        request: RequestId,
        event: VerifiedEvent,
    ) -> Option<()> {
        let (now, may_share) = (step.now, self.may_share());
        let share = || {
            if may_share {
                step.downloads.share(now.monotonic, &event);
            }
        };
        if self.reads.get_mut(request)?.on_event(&event, now.unix, &mut self.profile, share)? {
            self.deliver_stored(step, request, event);
        }
        Some(())
    }

    pub(super) fn deliver_stored(
        &mut self,
        step: &mut Step<'_>,
        request: RequestId,
        event: VerifiedEvent,
    ) {
        let is_new = match self.job_mut(request) {
            Some(Job::Subscribe(history)) => history.admit_stored(&event),
            Some(Job::Sync(transfer)) => {
                transfer.note_received();
                true
            }
            Some(Job::Fetch | Job::Count | Job::Publish(_)) => true,
            None => false,
        };
        if is_new {
            self.note_progress(step, request);
            step.out.push(Action::Deliver { relay: self.config.id, request, event });
        }
    }

    /// Something for a `REQ` had to be dropped. If it `may_be_real`, an event is lost.
    fn on_junk(&mut self, step: &mut Step<'_>, id: ReqId, may_be_real: bool) -> Option<()> {
        match self.hear(step, id)? {
            Purpose::Page(request) => self.reads.get_mut(request)?.on_junk(may_be_real),
            Purpose::Compare(_) => self.give_up_comparison(step, id, false),
            Purpose::Live if may_be_real && self.live.is_open(id) => self.note_live_flaw(step, id),
            Purpose::Live | Purpose::Count(_) => {}
        }
        Some(())
    }

    /// Tells the subscriptions of a live `REQ` that it lacks events, now or once they have caught up.
    fn note_live_flaw(&mut self, step: &mut Step<'_>, id: ReqId) {
        for request in self.live.subscriptions_of(id) {
            let Some(history) = self.history_mut(request) else { continue };
            if history.stage() == Stage::Current {
                let relay = self.config.id;
                step.out.push(Action::Interrupted { relay, request, is_connected: true });
                step.out.push(Action::CaughtUp { relay, request, has_gap: true });
            } else {
                history.note_flaw();
            }
        }
    }

    fn on_eose(&mut self, step: &mut Step<'_>, id: ReqId, hint: Option<Hint>) -> Option<()> {
        self.profile.note_eose(Eose::Sent);
        self.hear(step, id)?;
        if let Some(sent) = self.ledger.unfinished(id) {
            self.note_flow(step, sent.mark);
        }
        if self.distrust_page(step, id).is_some() {
            return Some(());
        }
        if hint == Some(Hint::Auth) {
            self.auth.note_hint();
            if let Purpose::Page(request) = self.ledger.req(id)?.purpose
                && self.stop_guessing_wraps(step, request)
            {
                return Some(());
            }
            self.auth.on_hint(step, &self.config);
        }
        self.end_stored(step, id, End::Eose(hint))
    }

    fn end_stored(&mut self, step: &mut Step<'_>, id: ReqId, end: End) -> Option<()> {
        let is_restricted = end == End::Eose(Some(Hint::Auth));
        match self.ledger.req(id)?.purpose {
            Purpose::Live => {
                if is_restricted && !self.live.is_open(id) {
                    self.note_live_flaw(step, id);
                }
                self.ledger.finish(id);
                self.live.confirm(id);
            }
            Purpose::Page(request) => {
                self.ledger.close(id);
                self.reads.set_aside(request);
                let may_hide = self.may_hide(request);
                self.reads.get_mut(request)?.close_page(
                    end,
                    may_hide,
                    &mut self.profile,
                    step.config,
                );
                self.note_progress(step, request);
                self.read_on(step, request);
            }
            Purpose::Compare(_) => self.give_up_comparison(step, id, false),
            // It has taken the `COUNT` for a `REQ`.
            Purpose::Count(_) => {
                self.transmit(step, &ToRelay::Close(id.to_wire()));
                self.give_up_count(step, id, true);
            }
        }
        Some(())
    }

    fn on_count(&mut self, step: &mut Step<'_>, id: ReqId, count: Count) -> Option<()> {
        self.profile.note_count(step.now.monotonic, true);
        let Purpose::Count(request) = self.hear(step, id)? else { return None };
        self.ledger.close(id);
        self.reads.set_aside(request);
        let may_hide = self.may_hide(request);
        self.reads.get_mut(request)?.on_count(count, may_hide);
        self.read_on(step, request);
        Some(())
    }

    fn may_hide(&self, request: RequestId) -> bool {
        let mut filters = self.reads.get(request).into_iter().flat_map(|reading| reading.filters());
        filters.any(|filter| self.auth.may_hide(filter))
    }

    fn on_comparison(&mut self, step: &mut Step<'_>, id: ReqId, message: &[u8]) -> Option<()> {
        let Some(Purpose::Compare(request)) = self.hear(step, id) else {
            // It speaks NIP-77 after all, and was only slow.
            if self.profile.lacks_sync() {
                self.profile.note_sync(step.now.monotonic, true);
                self.transmit(step, &ToRelay::NegClose(id.to_wire()));
            }
            return None;
        };
        self.note_flow(step, self.ledger.req(id)?.sent.mark);
        self.note_progress(step, request);
        let (subscription, may_hide) = (id.to_wire(), self.may_hide(request));
        match self.reads.get_mut(request)?.on_comparison(
            message,
            may_hide,
            &mut self.profile,
            step.config,
        ) {
            Some(message) => {
                self.send_req(
                    step,
                    id,
                    Purpose::Compare(request),
                    &ToRelay::NegMsg { subscription, message },
                );
            }
            None => self.read_again(step, request),
        }
        Some(())
    }

    fn on_closed(&mut self, step: &mut Step<'_>, id: ReqId, reason: &Reason) -> Option<()> {
        let req = self.ledger.remove_req(id)?;
        // A relay may close a `REQ` for IDs once it has sent them all.
        match self.live.only_ids(id) {
            Some(want) if reason.as_str().is_empty() => _ = self.live.drop_want(want),
            _ => self.on_req_refused(step, id, &req, reason),
        }
        Some(())
    }

    fn on_ok(&mut self, step: &mut Step<'_>, event: EventId, accepted: bool, reason: Reason) {
        if let Some(Sent { mark, .. }) = self.ledger.event(event) {
            let now = step.now.monotonic;
            self.link.flow.on_arrived(now, step.uplink, mark);
            self.note_flow(step, mark);
            self.window
                .on_ok(now.duration_since(mark.sent_at), self.ledger.unanswered_events() - 1);
        }
        if accepted {
            if let Some(sent) = self.ledger.remove_event(event) {
                self.note_answered(sent.weight, Sort::Write);
            }
            for ticket in self.publishes.accepted_by(event) {
                self.end_publish(step, ticket, Ok(reason.clone()));
            }
        } else {
            self.on_event_refused(step, event, &reason, true);
        }
        let verdict = if accepted { Ok(()) } else { Err(reason) };
        if let Some(outcome) = self.auth.on_verdict(step, &self.config, event, verdict) {
            self.on_auth_outcome(step, outcome);
        }
    }

    fn on_challenge(&mut self, step: &mut Step<'_>, challenge: String) {
        if challenge.len() > MAX_CHALLENGE_BYTES {
            return self.report(step, Fault::LongChallenge);
        }
        self.auth.on_challenge(step, &self.config, challenge);
    }

    pub(super) fn on_signed(
        &mut self,
        step: &mut Step<'_>,
        request: RequestId,
        event: Option<VerifiedEvent>,
    ) {
        if self.signer.on_signed(request, event.as_ref()) {
            for ticket in self.publishes.vouch(self.signer.key()) {
                self.end_publish(step, ticket, Err(Failure::NotForwardable));
            }
        }
        match self.auth.on_signed(step, &self.config, request, event) {
            Some(Ok(event)) => {
                self.signer.set_key(Some(event.author()));
                let mark = self.transmit(step, &ToRelay::Auth(event));
                self.auth.on_sent(mark);
            }
            Some(Err(demand)) => self.on_auth_outcome(step, Err(demand)),
            None => {}
        }
    }

    /// Retries what is due, and judges the silences that have lasted long enough.
    pub(super) fn on_traffic_timer(&mut self, step: &mut Step<'_>) {
        let now = step.now.monotonic;
        self.traffic_timer = None;
        while let Some(asker) = self.retries.pop_due(now) {
            self.resume(step, asker);
        }
        while let Some((_, id, silence)) = self.next_silence(step).filter(|(at, ..)| *at <= now) {
            self.on_silence(step, id, silence);
        }
    }

    fn on_silence(&mut self, step: &mut Step<'_>, id: ReqId, silence: Silence) -> Option<()> {
        let req = self.ledger.req(id)?;
        let (purpose, weight) = (req.purpose, req.sent.weight);
        let failure = match silence {
            Silence::Ended { had_events } => {
                if had_events && self.profile.eose() == Eose::Unknown {
                    self.profile.note_eose(Eose::Omitted);
                }
                return self.end_stored(step, id, End::Silence);
            }
            Silence::LacksSync => {
                self.give_up_comparison(step, id, true);
                return Some(());
            }
            Silence::Dropped => None,
            Silence::Refused(reason) => {
                self.ledger.settle_notice(id);
                Some(Failure::Refused(reason))
            }
            Silence::TimedOut => {
                self.link.flow.on_timeout(step.now.monotonic, step.uplink);
                let late = match purpose {
                    Purpose::Live => self.live.subscriptions_of(id),
                    Purpose::Page(request)
                    | Purpose::Compare(request)
                    | Purpose::Count(request) => [request].into(),
                };
                for request in late {
                    self.note_timeout(request);
                }
                Some(Failure::TimedOut)
            }
        };
        self.ledger.close(id);
        match (purpose, failure) {
            (Purpose::Live, None) => self.live.withdraw(id),
            (Purpose::Live, Some(failure)) => {
                // The `NOTICE` may have been small talk, and the relay slow.
                if matches!(failure, Failure::Refused(_)) && self.live.give_second_chance(id) {
                    self.live.withdraw(id);
                } else {
                    self.fail_live(step, id, &failure);
                }
            }
            (Purpose::Count(request), Some(failure)) => self.fail_reading(step, request, failure),
            (Purpose::Count(request), None) => self.read_again(step, request),
            (Purpose::Page(request) | Purpose::Compare(request), failure) => {
                let reading = self.reads.get_mut(request)?;
                match failure {
                    Some(Failure::Refused(reason))
                        if overlong_list(reason.as_str())
                            .is_some_and(|list| reading.halve(list)) =>
                    {
                        self.read_again(step, request);
                    }
                    Some(Failure::Refused(_)) if reading.ask_for_less(weight) => {
                        self.read_again(step, request);
                    }
                    Some(failure) => self.fail_reading(step, request, failure),
                    None => self.read_again(step, request),
                }
            }
        }
        Some(())
    }
}

/// The `REQ` that a message which cannot be read seems to be for.
fn addressee(message: &[u8]) -> Option<ReqId> {
    let mut words = message[..message.len().min(64)].split(|byte| *byte == b'"').skip(1).step_by(2);
    words.next().filter(|word| matches!(*word, b"EVENT" | b"NEG-MSG"))?;
    ReqId::parse(str::from_utf8(words.next()?).ok()?)
}
