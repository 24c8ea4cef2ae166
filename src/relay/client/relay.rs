//! One relay's requests: admitting them, sending them, and carrying them across connections.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec;
use alloc::vec::Vec;

use nostr::event::EventId;

use super::auth::Auth;
use super::link::Link;
use super::request::{Job, ReqId, Request};
use super::{Action, Config, DisconnectReason, Failure, Fault, RelayConfig, Step, Timer};
use crate::bounded::QueueMap;
use crate::id::RequestId;
use crate::seed::Salt;
use crate::wire::nip01::ToRelay;

#[derive(Clone, Debug)]
pub(super) struct Relay {
    pub(super) config: RelayConfig,
    pub(super) link: Link,
    pub(super) auth: Auth,
    /// In order of admission, which is the order in which a new connection sends them.
    pub(super) requests: QueueMap<RequestId, Request>,
    pub(super) awaiting_auth: QueueMap<RequestId, ()>,
    awaiting_page: QueueMap<RequestId, ()>,
    pub(super) awaiting_ok: BTreeSet<(EventId, RequestId)>,
    pub(super) reqs: BTreeMap<ReqId, RequestId>,
    open_pages: usize,
    pub(super) publish_bytes: usize,
    /// The most events that it has sent in one page, so its cap is at least that.
    pub(super) largest_page: usize,
    owes_ready: bool,
}

impl Relay {
    pub(super) fn new(config: RelayConfig, salt: Salt) -> Self {
        Self {
            link: Link::new(config.id),
            config,
            auth: Auth::default(),
            requests: QueueMap::new(salt),
            awaiting_auth: QueueMap::new(salt),
            awaiting_page: QueueMap::new(salt),
            awaiting_ok: BTreeSet::new(),
            reqs: BTreeMap::new(),
            open_pages: 0,
            publish_bytes: 0,
            largest_page: 0,
            owes_ready: false,
        }
    }

    pub(super) fn admit(&mut self, step: &mut Step<'_>, id: RequestId, request: Request) {
        let publish_bytes = self.publish_bytes + request.publish_bytes();
        if let Some(outcome) = request.trivial_outcome(self.config.id, id) {
            return step.out.push(outcome);
        } else if self.requests.len() >= step.config.max_requests
            || publish_bytes > step.config.max_publish_bytes
        {
            self.owes_ready = true;
            return step.out.push(request.failed(self.config.id, id, Failure::Busy));
        }
        let is_subscription = matches!(request.job, Job::Subscribe(_));
        self.publish_bytes = publish_bytes;
        self.requests.push(id, request);
        self.set_deadline(step, id, !is_subscription);
        if self.link.is_up() {
            self.advance(step, id);
        } else if self.link.is_unreachable() {
            self.suspend(step, id);
        }
    }

    /// Sends whatever a request needs next.
    pub(super) fn advance(&mut self, step: &mut Step<'_>, id: RequestId) {
        let Some(request) = self.requests.get_mut(&id) else { return };
        request.auth_successes = self.auth.successes;
        match &mut request.job {
            Job::Publish { event, may_have_arrived } => {
                *may_have_arrived = true;
                self.awaiting_ok.insert((event.id(), id));
                self.link.send(step, &ToRelay::Event(event.clone()));
            }
            Job::Subscribe(feed) if request.live_req.is_none() => {
                let req = *request.live_req.insert(ReqId(step.next_number()));
                self.reqs.insert(req, id);
                let filters = feed.live_filters();
                self.link.send(step, &ToRelay::Req { subscription: req.to_wire(), filters });
                self.set_deadline(step, id, true);
            }
            Job::Subscribe(_) => {
                self.awaiting_page.push(id, ());
                self.set_deadline(step, id, false);
            }
            Job::Fetch => _ = self.awaiting_page.push(id, ()),
        }
    }

    /// Runs after every input: connects if there is work, and opens the pages that have room.
    pub(super) fn settle(&mut self, step: &mut Step<'_>) {
        if !self.requests.is_empty() {
            self.link.connect_if_closed(step, &self.config);
        }
        while self.open_pages < step.config.max_open_pages
            && let Some((id, ())) = self.awaiting_page.pop_oldest()
        {
            self.open_page(step, id);
        }
    }

    fn open_page(&mut self, step: &mut Step<'_>, id: RequestId) -> Option<()> {
        let request = self.requests.get_mut(&id)?;
        let filters = vec![request.pager.as_mut()?.open_page(step.config)?];
        let req = *request.page_req.insert(ReqId(step.next_number()));
        request.auth_successes = self.auth.successes;
        self.reqs.insert(req, id);
        self.open_pages += 1;
        self.link.send(step, &ToRelay::Req { subscription: req.to_wire(), filters });
        if request.deadline.is_none() {
            self.set_deadline(step, id, true);
        }
        Some(())
    }

    pub(super) fn set_deadline(&mut self, step: &mut Step<'_>, id: RequestId, is_running: bool) {
        if let Some(request) = self.requests.get_mut(&id) {
            let at = is_running.then(|| step.now.monotonic + step.config.request_timeout);
            step.timers.reset(&mut request.deadline, at, (self.config.id, Timer::Request(id)));
        }
    }

    /// Closes a request's page, and takes it out of every queue.
    pub(super) fn stop_paging(&mut self, step: &mut Step<'_>, id: RequestId) {
        self.awaiting_page.remove(&id);
        self.awaiting_auth.remove(&id);
        let Some(request) = self.requests.get_mut(&id) else { return };
        if let Some(req) = request.page_req.take() {
            request.pager.iter_mut().for_each(|pager| pager.abandon_page());
            self.open_pages -= 1;
            self.close_req(step, req);
        }
    }

    /// Closes all that a request has at the relay. A subscription then starts over.
    pub(super) fn detach(&mut self, step: &mut Step<'_>, id: RequestId) {
        self.stop_paging(step, id);
        let Some(request) = self.requests.get_mut(&id) else { return };
        match &mut request.job {
            Job::Fetch => {}
            Job::Publish { event, .. } => _ = self.awaiting_ok.remove(&(event.id(), id)),
            Job::Subscribe(feed) => {
                feed.reopen(self.link.last_heard);
                request.pager = None;
                if let Some(req) = request.live_req.take() {
                    self.close_req(step, req);
                }
                self.set_deadline(step, id, false);
            }
        }
    }

    /// Sends no `CLOSE` for a `REQ` that the relay has closed.
    fn close_req(&mut self, step: &mut Step<'_>, req: ReqId) {
        if self.reqs.remove(&req).is_some() {
            self.link.send(step, &ToRelay::Close(req.to_wire()));
        }
    }

    /// Forgets a request, after its last word if it has one.
    pub(super) fn finish(&mut self, step: &mut Step<'_>, id: RequestId, last: Option<Action>) {
        self.detach(step, id);
        self.set_deadline(step, id, false);
        let Some(request) = self.requests.remove(&id) else { return };
        self.publish_bytes -= request.publish_bytes();
        step.out.extend(last);
        if core::mem::take(&mut self.owes_ready) {
            step.out.push(Action::Ready { relay: self.config.id });
        }
    }

    /// A subscription whose live `REQ` stands survives a failed catch-up, with a gap.
    pub(super) fn fail(&mut self, step: &mut Step<'_>, id: RequestId, failure: Failure) {
        let Some(request) = self.requests.get(&id) else { return };
        if request.live_req.is_some() && request.pager.is_some() {
            self.end_paging(step, id, Some(u64::MAX));
        } else {
            self.finish(step, id, Some(request.failed(self.config.id, id, failure)));
        }
    }

    pub(super) fn report(&self, step: &mut Step<'_>, fault: Fault) {
        step.out.push(Action::BadMessage { relay: self.config.id, error: fault });
    }

    pub(super) fn on_connected(&mut self, step: &mut Step<'_>) {
        if self.link.on_connected(step) {
            self.request_ids().into_iter().for_each(|id| self.advance(step, id));
        }
    }

    pub(super) fn end_link(&mut self, step: &mut Step<'_>, reason: Option<DisconnectReason>) {
        self.link.end(step, reason);
        self.end_round(step);
        self.auth = Auth::default();
        self.request_ids().into_iter().for_each(|id| self.suspend(step, id));
    }

    /// Keeps a request for the next connection. A fetch does not wait for a relay that cannot be
    /// reached, so that its owner can turn to another.
    fn suspend(&mut self, step: &mut Step<'_>, id: RequestId) {
        self.detach(step, id);
        let Some(request) = self.requests.get_mut(&id) else { return };
        request.auth_retries = 0;
        match &mut request.job {
            Job::Fetch if self.link.is_unreachable() => self.fail(step, id, Failure::Unreachable),
            Job::Subscribe(feed) if !feed.is_interrupted => {
                feed.is_interrupted = true;
                step.out.push(Action::Interrupted { relay: self.config.id, request: id });
            }
            _ => {}
        }
    }

    pub(super) fn on_timer(&mut self, step: &mut Step<'_>, timer: Timer) {
        match timer {
            Timer::Link => {
                if let Some(reason) = self.link.on_timer(step, !self.requests.is_empty()) {
                    self.end_link(step, Some(reason));
                }
            }
            Timer::Auth => self.fail_auth(step, None),
            Timer::Request(id) if self.link.is_up() => self.fail(step, id, Failure::TimedOut),
            Timer::Request(id) => self.fail(step, id, Failure::Unreachable),
        }
    }

    fn request_ids(&self) -> Vec<RequestId> {
        self.requests.iter().map(|(id, _)| *id).collect()
    }

    /// Returns how many timers it runs.
    pub(super) fn check_invariants(&self, config: &Config) -> usize {
        let sum = |count: fn(&Request) -> usize| -> usize {
            self.requests.iter().map(|(_, request)| count(request)).sum()
        };
        assert_eq!(self.publish_bytes, sum(Request::publish_bytes));
        assert_eq!(self.open_pages, sum(|request| request.page_req.iter().len()));
        assert_eq!(self.reqs.len(), self.open_pages + sum(|r| r.live_req.iter().len()));
        assert!(self.requests.len() <= config.max_requests);
        assert!(self.publish_bytes <= config.max_publish_bytes);
        assert!(self.open_pages <= config.max_open_pages);
        let queued = self.awaiting_auth.iter().chain(self.awaiting_page.iter()).map(|(id, _)| id);
        for id in queued.chain(self.awaiting_ok.iter().map(|(_, id)| id)).chain(self.reqs.values())
        {
            assert!(self.requests.contains(id) && self.link.is_up());
        }
        assert!(self.awaiting_auth.is_empty() || self.auth.timer.is_some());
        assert!(self.requests.is_empty() || self.link.timer.is_some());
        sum(|r| r.deadline.iter().len()) + self.link.timer.iter().chain(&self.auth.timer).count()
    }
}
