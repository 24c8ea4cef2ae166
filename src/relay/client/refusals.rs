//! What follows when a relay says no: `AUTH`, a pause, a lighter try, or the end of that request alone.

use alloc::vec::Vec;

use nostr::event::EventId;

use super::api::Failure;
use super::auth::Outcome;
use super::complaint::{Complaint, overlong_list};
use super::ledger::{Purpose, Req, ReqId, Sent, Subject};
use super::pacer::Sort;
use super::relay::Relay;
use super::retries::Asker;
use super::step::Step;
use crate::id::RequestId;
use crate::wire::nip01::{Prefix, Reason};

/// What may still get a refused message through.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Remedy {
    Auth,
    Pause,
    Lighter,
    None,
}

impl Relay {
    pub(super) fn on_notice(&mut self, step: &mut Step<'_>, reason: &Reason) {
        let now = step.now.monotonic;
        let complaint = Complaint::of(reason.as_str());
        if complaint == Complaint::Other
            && let Some((id, is_alone)) = self.ledger.unanswered_comparison()
        {
            let is_named = reason.as_str().to_ascii_lowercase().contains("neg");
            self.give_up_comparison(step, id, is_alone || is_named);
            if is_alone || is_named {
                return;
            }
        }
        if complaint == Complaint::Other
            && let Some((id, is_alone)) = self.ledger.unanswered_count()
        {
            let text = reason.as_str().to_ascii_lowercase();
            let is_named = ["count", "unknown", "unsupported"].iter().any(|it| text.contains(it));
            if is_alone || is_named {
                return self.give_up_count(step, id, is_named);
            }
        }
        match self.ledger.on_notice(now, reason) {
            Some(Subject::Req(id)) => {
                let req = self.ledger.close(id);
                if let Some(req) = req {
                    self.on_req_refused(step, id, &req, reason);
                }
            }
            Some(Subject::Event(event)) => self.on_event_refused(step, event, reason, false),
            // Only a `CLOSE` has no answer to wait for.
            None if complaint == Complaint::RateLimited => {
                self.pacer.on_rate_limited(now, Sort::Read);
            }
            None => {}
        }
    }

    /// A page has had its `EOSE`. If a `NOTICE` before that may have been its failure, it is asked
    /// again or fails, and `Some` is returned.
    pub(super) fn distrust_page(&mut self, step: &mut Step<'_>, id: ReqId) -> Option<()> {
        let req = self.ledger.req(id)?;
        let (Purpose::Page(request), Some(reason)) = (req.purpose, req.remark.clone()) else {
            return None;
        };
        let reading = self.reads.get_mut(request).filter(|reading| reading.may_have_failed())?;
        if overlong_list(reason.as_str()).is_some_and(|list| reading.halve(list))
            || reading.strike()
        {
            self.read_again(step, request);
        } else {
            self.fail_reading(step, request, Failure::Refused(reason));
        }
        Some(())
    }

    /// Turns to paging. If the relay `lacks_sync`, so does every other reading.
    pub(super) fn give_up_comparison(&mut self, step: &mut Step<'_>, id: ReqId, lacks_sync: bool) {
        // A relay that does not know `NEG-OPEN` would only complain of `NEG-CLOSE` too.
        let req = if lacks_sync { self.ledger.remove_req(id) } else { self.ledger.close(id) };
        if lacks_sync {
            self.profile.note_sync(step.now.monotonic, false);
        }
        if let Some(Purpose::Compare(request)) = req.map(|req| req.purpose) {
            self.reads.set_aside(request);
            if let Some(reading) = self.reads.get_mut(request) {
                reading.fall_back();
            }
            self.note_progress(step, request);
            self.read_on(step, request);
        }
    }

    /// If that `is_certain`, no other count is tried for a while.
    pub(super) fn give_up_count(&mut self, step: &mut Step<'_>, id: ReqId, is_certain: bool) {
        if is_certain {
            self.profile.note_count(step.now.monotonic, false);
        }
        if let Some(Purpose::Count(request)) = self.ledger.remove_req(id).map(|req| req.purpose) {
            self.fail_reading(step, request, Failure::DoesNotCount);
        }
    }

    /// Some relays say `restricted:` where they mean that their challenge is unanswered.
    fn understand(&self, reason: &Reason, sent: Sent) -> Reason {
        let was_a_stranger = self.auth.has_challenge() && sent.auth_successes == 0;
        if reason.prefix() == Some(Prefix::Restricted) && was_a_stranger {
            return Reason::new(Prefix::AuthRequired, reason);
        }
        reason.clone()
    }

    fn remedy(&mut self, step: &mut Step<'_>, reason: &Reason, sent: Sent, sort: Sort) -> Remedy {
        let now = step.now.monotonic;
        self.link.flow.on_arrived(now, step.uplink, sent.mark);
        match Complaint::of(reason.as_str()) {
            Complaint::AuthRequired => {
                self.auth.note_refusal();
                if self.config.authenticate { Remedy::Auth } else { Remedy::None }
            }
            Complaint::RateLimited => {
                self.pacer.on_rate_limited(now, sort);
                Remedy::Pause
            }
            _ if sent.weight.filters > 0
                && self.profile.learn(now, reason.as_str(), sent.weight) =>
            {
                self.live.replan();
                Remedy::Lighter
            }
            Complaint::TooManySubscriptions => Remedy::Pause,
            complaint => {
                if sent.weight.filters > 0 {
                    self.profile.unlearn(complaint);
                }
                Remedy::None
            }
        }
    }

    /// Returns whether the asker is to try again.
    fn retry(
        &mut self,
        step: &mut Step<'_>,
        asker: Asker,
        remedy: Remedy,
        reason: &Reason,
        sent: Sent,
    ) -> bool {
        match remedy {
            Remedy::Auth if self.retries.allows_auth(asker, step.config.max_auth_retries) => {
                if sent.auth_successes < self.auth.successes() {
                    // The refusal crossed with an `AUTH` that has succeeded since.
                    self.resume(step, asker);
                } else {
                    self.retries.await_auth(asker);
                    self.auth.begin(step, &self.config, reason.clone());
                }
            }
            Remedy::Pause => self.pause(step, asker, reason.clone()),
            Remedy::Lighter if self.retries.allows_lighter(asker) => self.resume(step, asker),
            _ => return false,
        }
        true
    }

    fn pause(&mut self, step: &Step<'_>, asker: Asker, reason: Reason) {
        let dice = step.salt.mix(step.now.monotonic.as_micros(), b"pause");
        self.retries.delay(step.now.monotonic, asker, reason, dice);
    }

    pub(super) fn resume(&mut self, step: &mut Step<'_>, asker: Asker) {
        match asker {
            Asker::Publish(event, request) => self.publishes.resume((event, request)),
            Asker::Live(want) => self.live.resume(want),
            Asker::Read(request) => self.read_again(step, request),
            Asker::Tidying => self.live.pause_tidying(false),
        }
    }

    /// The ledger has forgotten the `REQ`.
    pub(super) fn on_req_refused(
        &mut self,
        step: &mut Step<'_>,
        id: ReqId,
        req: &Req,
        reason: &Reason,
    ) {
        let reason = &self.understand(reason, req.sent);
        let remedy = self.remedy(step, reason, req.sent, Sort::Read);
        let failure = Failure::Refused(reason.clone());
        match req.purpose {
            Purpose::Live if remedy == Remedy::None => self.fail_live(step, id, &failure),
            Purpose::Live => {
                for want in self.remove_live(step, id) {
                    if !self.retry(step, Asker::Live(want), remedy, reason, req.sent) {
                        self.fail_want(step, want, &failure);
                    }
                }
            }
            Purpose::Page(request) | Purpose::Count(request) => {
                self.reads.set_aside(request);
                let wants_auth = Complaint::of(reason.as_str()) == Complaint::AuthRequired;
                if wants_auth && self.stop_guessing_wraps(step, request) {
                    return;
                }
                let list = overlong_list(reason.as_str()).zip(self.reads.get_mut(request));
                if list.is_some_and(|(list, reading)| reading.halve(list)) {
                    self.read_again(step, request);
                } else if !self.retry(step, Asker::Read(request), remedy, reason, req.sent) {
                    self.fail_reading(step, request, failure);
                }
            }
            Purpose::Compare(request) => self.fail_reading(step, request, failure),
        }
    }

    pub(super) fn fail_reading(&mut self, step: &mut Step<'_>, id: RequestId, failure: Failure) {
        if let Some(req) = self.reads.set_aside(id) {
            _ = self.ledger.close(req);
        }
        if let Some(reading) = self.reads.get_mut(id) {
            reading.fail(failure.clone());
        }
        self.read_on(step, id);
    }

    /// The relay will not have a live `REQ`.
    pub(super) fn fail_live(&mut self, step: &mut Step<'_>, id: ReqId, failure: &Failure) {
        self.live.note_refusal(id);
        for want in self.remove_live(step, id) {
            self.fail_want(step, want, failure);
        }
    }

    /// Returns the wants that are left with no `REQ`. If there are none, the change can wait.
    fn remove_live(&mut self, step: &Step<'_>, id: ReqId) -> Vec<u64> {
        let homeless = self.live.remove(id);
        if homeless.is_empty() {
            self.live.pause_tidying(true);
            self.pause(step, Asker::Tidying, Reason::none());
        }
        homeless
    }

    fn fail_want(&mut self, step: &mut Step<'_>, want: u64, failure: &Failure) {
        if self.live.try_again(want) {
            return;
        }
        for id in self.live.subscriptions_of_want(want) {
            self.fail(step, id, failure.clone());
        }
    }

    /// Unless it `is_certain`, the refusal was a `NOTICE`, which may have been about another message.
    pub(super) fn on_event_refused(
        &mut self,
        step: &mut Step<'_>,
        event: EventId,
        reason: &Reason,
        is_certain: bool,
    ) {
        let Some(sent) = self.ledger.remove_event(event) else { return };
        let reason = &self.understand(reason, sent);
        let remedy = self.remedy(step, reason, sent, Sort::Write);
        if remedy == Remedy::None && !is_certain {
            // An `OK` may yet come.
            return self.ledger.add_event(event, sent.mark, sent.auth_successes);
        }
        for ticket in self.publishes.on_refusal(event, is_certain) {
            if !self.retry(step, Asker::Publish(ticket.0, ticket.1), remedy, reason, sent) {
                self.end_publish(step, ticket, Err(Failure::Refused(reason.clone())));
            }
        }
    }

    pub(super) fn on_auth_outcome(&mut self, step: &mut Step<'_>, outcome: Outcome) {
        let waiting = self.retries.take_awaiting_auth();
        if outcome.is_ok() && self.auth.successes() == 1 {
            self.ask_everything_again(step);
        }
        for asker in waiting {
            match (asker, outcome.clone().map_err(Failure::Refused)) {
                (Asker::Publish(event, id), Err(failure)) => {
                    self.end_publish(step, (event, id), Err(failure))
                }
                (Asker::Live(want), Err(failure)) => self.fail_want(step, want, &failure),
                (Asker::Read(id), Err(failure)) => self.fail_reading(step, id, failure),
                _ => self.resume(step, asker),
            }
        }
    }
}
