//! What a relay says, and what follows from it.

use alloc::vec::Vec;

use nostr::event::EventId;

use super::feed::Stage;
use super::link::PROBE;
use super::pager::Pager;
use super::relay::Relay;
use super::request::{Job, ReqId};
use super::{Action, Fault, FetchOutcome, PublishOutcome, Step};
use crate::id::RequestId;
use crate::wire::nip01::{Codec, DecodeError, Hint, Reason, SplitToClient, ToRelay};

impl Relay {
    /// Gives up, with `None`, on a message about a `REQ` that is gone.
    pub(super) fn receive(&mut self, step: &mut Step<'_>, message: &[u8]) -> Option<()> {
        self.link.on_heard(step);
        match Codec::new(step.config.max_message_bytes).split_to_client(message) {
            Ok(SplitToClient::Event { subscription, event }) => {
                self.on_event(step, ReqId::parse(&subscription)?, event.text())?;
            }
            Ok(SplitToClient::Eose { subscription, .. }) if subscription.as_str() == PROBE => {
                self.link.send(step, &ToRelay::Close(subscription));
            }
            Ok(SplitToClient::Eose { subscription, hint }) => {
                self.on_eose(step, ReqId::parse(&subscription)?, hint)?;
            }
            Ok(SplitToClient::Closed { subscription, reason }) => {
                self.on_closed(step, ReqId::parse(&subscription)?, reason)?;
            }
            Ok(SplitToClient::Ok { event_id: id, accepted, reason }) => {
                self.on_ok(step, id, accepted, &reason);
                self.on_auth_verdict(step, id, accepted, &reason);
            }
            Ok(SplitToClient::Auth(challenge)) => self.on_challenge(step, challenge),
            Ok(SplitToClient::Notice(text)) => {
                step.out.push(Action::Notice { relay: self.config.id, text });
            }
            Ok(SplitToClient::NegMsg { .. } | SplitToClient::NegErr { .. }) => {}
            Err(error) => self.report(step, Fault::Invalid(error)),
        }
        Some(())
    }

    fn on_event(&mut self, step: &mut Step<'_>, req: ReqId, json: &str) -> Option<()> {
        let id = *self.reqs.get(&req)?;
        let request = self.requests.get_mut(&id)?;
        let page = request.pager.as_mut().filter(|_| request.page_req == Some(req));
        let feed = if let Job::Subscribe(feed) = &mut request.job { Some(feed) } else { None };
        let event = match (step.signatures.verify_json(json), &page, &feed) {
            (Err(error), ..) => Err(Fault::Invalid(DecodeError::Event { event_id: None, error })),
            (Ok(event), Some(pager), _) if pager.expects(&event) => Ok(event),
            (Ok(event), None, Some(feed)) if feed.expects(&event) => Ok(event),
            _ => Err(Fault::OutsideFilter),
        };
        let event = match event {
            Ok(event) => event,
            Err(fault) => {
                page.into_iter().for_each(Pager::spoil_page);
                self.report(step, fault);
                return None;
            }
        };
        let (now, is_paged) = (step.now.unix, page.is_some());
        let is_new = page.is_none_or(|pager| pager.observe(&event, now))
            && feed.is_none_or(|feed| {
                // Some relays send stored events even for `limit: 0`.
                if is_paged || feed.stage == Stage::Opening {
                    feed.admit_stored(&event, step.config)
                } else {
                    feed.admit_live(&event, now, step.config)
                }
            });
        if is_new && !event.is_expired(now) {
            step.out.push(Action::Deliver { relay: self.config.id, request: id, event });
        }
        Some(())
    }

    fn on_eose(&mut self, step: &mut Step<'_>, req: ReqId, hint: Option<Hint>) -> Option<()> {
        let id = *self.reqs.get(&req)?;
        let request = self.requests.get_mut(&id)?;
        match &mut request.job {
            _ if request.page_req == Some(req) => {
                request.pager.as_mut()?.close_page(hint, &mut self.largest_page, step.config);
            }
            Job::Subscribe(feed) if feed.stage == Stage::Opening => {
                feed.stage = Stage::CatchingUp;
                request.pager = Some(Pager::new(feed.catch_up_filters(step.config), step.config));
            }
            _ => return None,
        }
        let pager = request.pager.as_ref()?;
        if pager.is_done() {
            let doubt = pager.doubt();
            self.end_paging(step, id, doubt);
        } else {
            self.stop_paging(step, id);
            self.advance(step, id);
        }
        Some(())
    }

    /// Ends a fetch or a catch-up that may have missed events up to the second `doubt`.
    pub(super) fn end_paging(&mut self, step: &mut Step<'_>, id: RequestId, doubt: Option<u64>) {
        let relay = self.config.id;
        self.stop_paging(step, id);
        let Some(request) = self.requests.get_mut(&id) else { return };
        request.pager = None;
        if let Job::Subscribe(feed) = &mut request.job {
            let has_gap = feed.caught_up(doubt, step.config);
            self.set_deadline(step, id, false);
            step.out.push(Action::CaughtUp { relay, request: id, has_gap });
        } else {
            let outcome = doubt.map_or(FetchOutcome::Complete, |_| FetchOutcome::CutShort);
            self.finish(step, id, Some(Action::Fetched { relay, request: id, outcome }));
        }
    }

    fn on_closed(&mut self, step: &mut Step<'_>, req: ReqId, reason: Reason) -> Option<()> {
        let id = self.reqs.remove(&req)?;
        let request = self.requests.get(&id)?;
        match &request.job {
            Job::Subscribe(feed) if request.live_req == Some(req) => {
                // A relay may close a `REQ` for IDs once it has sent them all.
                if reason.as_str().is_empty()
                    && feed.stage != Stage::Opening
                    && feed.names_only_ids()
                {
                    let end = Action::Ended { relay: self.config.id, request: id, failure: None };
                    self.finish(step, id, Some(end));
                    return Some(());
                }
                self.detach(step, id);
            }
            _ => self.stop_paging(step, id),
        }
        self.on_refusal(step, id, reason);
        Some(())
    }

    fn on_ok(&mut self, step: &mut Step<'_>, event: EventId, accepted: bool, reason: &Reason) {
        let senders = self.awaiting_ok.range((event, RequestId(0))..=(event, RequestId(u64::MAX)));
        for request in senders.map(|(_, id)| *id).collect::<Vec<_>>() {
            self.awaiting_ok.remove(&(event, request));
            if let Some(Job::Publish { may_have_arrived, .. }) =
                self.requests.get_mut(&request).map(|request| &mut request.job)
            {
                *may_have_arrived = false;
            }
            if accepted {
                let (relay, outcome) = (self.config.id, PublishOutcome::Accepted(reason.clone()));
                self.finish(step, request, Some(Action::Published { relay, request, outcome }));
            } else {
                self.on_refusal(step, request, reason.clone());
            }
        }
    }
}
