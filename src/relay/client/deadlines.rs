//! When a request is given up.
//!
//! It has `request_timeout` from its last step forward. Time does not count that goes to sending it,
//! to what is ahead of it on the connection, to the relay's rate limit, or to waiting for the signer.

use core::time::Duration;

use super::api::Failure;
use super::pacer::Sort;
use super::relay::Relay;
use super::request::Job;
use super::retries::Asker;
use super::step::{Step, Timer};
use crate::id::RequestId;
use crate::time::Instant;

/// How long a request can wait behind others, however well they get on.
const MAX_WAIT: Duration = Duration::from_secs(3_600);

impl Relay {
    /// Gives a request its `request_timeout`, from now.
    pub(super) fn start_clock(&mut self, step: &mut Step<'_>, id: RequestId) {
        self.note_progress(step, id);
        self.set_deadline(step, id, Some(step.now.monotonic + step.config.request_timeout));
    }

    /// A request may take any time, so long as it gets on. Its timer finds that out for itself.
    pub(super) fn note_progress(&mut self, step: &Step<'_>, id: RequestId) {
        if let Some(request) = self.requests.get_mut(&id) {
            (request.started, request.has_timed_out) = (step.now.monotonic, false);
        }
    }

    /// One of its `REQ`s has timed out, so the next one earns it no more time.
    pub(super) fn note_timeout(&mut self, id: RequestId) {
        if let Some(request) = self.requests.get_mut(&id) {
            request.has_timed_out = true;
        }
    }

    pub(super) fn set_deadline(&mut self, step: &mut Step<'_>, id: RequestId, at: Option<Instant>) {
        if let Some(request) = self.requests.get_mut(&id) {
            step.timers.reset(&mut request.deadline, at, (self.config.id, Timer::Request(id)));
        }
    }

    /// A subscription is not given up: its owner is told that it is late.
    pub(super) fn on_deadline(&mut self, step: &mut Step<'_>, id: RequestId) {
        let Some(request) = self.requests.get_mut(&id) else { return };
        request.deadline = None;
        let (now, config, started) = (step.now.monotonic, step.config, request.started);
        let is_subscription = matches!(request.job, Job::Subscribe(_));
        let (asker, sort) = match &request.job {
            Job::Publish(event) => (Asker::Publish(event.id(), id), Sort::Write),
            Job::Sync(transfer) if transfer.is_waiting() => (Asker::Read(id), Sort::Write),
            Job::Fetch | Job::Count | Job::Sync(_) | Job::Subscribe(_) => {
                (Asker::Read(id), Sort::Read)
            }
        };
        let refusal = self.retries.reason(asker);
        let excused = if refusal.is_none() { self.silent_since(step, id) } else { None };
        let due = excused.unwrap_or(started).clamp(started, started + MAX_WAIT);
        let due = due + config.request_timeout;
        let latest = started + config.request_timeout + config.rate_limit_patience;
        if now < due {
            self.set_deadline(step, id, Some(self.link.flow.next_review(now, due)));
        } else if is_subscription {
            self.interrupt(step, id);
        } else if self.auth.is_under_way() && self.retries.is_awaiting_auth()
            || self.signer.is_being_asked(now) && sort == Sort::Write
        {
            self.start_clock(step, id);
        } else if !self.link.is_up() {
            self.fail(step, id, Failure::Unreachable);
        } else if self.pacer.is_holding_back(now, sort) && now < latest {
            self.set_deadline(step, id, Some(latest.min(now + config.request_timeout)));
        } else {
            self.link.flow.on_timeout(now, step.uplink);
            self.fail(step, id, refusal.map_or(Failure::TimedOut, Failure::Refused));
        }
    }

    /// `None` if what the request waits for is not the connection.
    fn silent_since(&self, step: &Step<'_>, id: RequestId) -> Option<Instant> {
        let (request, flow) = (self.requests.get(&id)?, &self.link.flow);
        let sent = match &request.job {
            _ if !self.link.is_up() || request.has_timed_out => return None,
            Job::Publish(event) => self.ledger.event(event.id()),
            Job::Subscribe(_) if self.reads.get(id).is_none() => Some(self.ledger.newest_live()?),
            _ => self.reads.open_req(id).and_then(|req| self.ledger.req(req)).map(|req| req.sent),
        };
        Some(match sent {
            Some(sent) => flow.silent_since(step.uplink, sent.mark),
            None => flow.stalled_since(step.uplink, request.started),
        })
    }
}
