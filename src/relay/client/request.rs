//! One fetch, subscription or publish.

use alloc::string::ToString;
use alloc::vec::Vec;

use nostr::filter::Filter;
use nostr::message::SubscriptionId;

use super::feed::Feed;
use super::pager::Pager;
use super::{Action, Failure, FetchOutcome, PublishOutcome, Step};
use crate::event::VerifiedEvent;
use crate::filter::CompiledFilter;
use crate::id::{RequestId, SourceId};
use crate::relay::may_forward;
use crate::time::Instant;
use crate::wire::nip01::{Codec, EncodeError, ToRelay};

/// The number that serves as a `REQ`'s subscription ID. None is used twice, so that what a relay
/// still sends for a closed `REQ` is recognised.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ReqId(pub(super) u64);

impl ReqId {
    pub(super) fn parse(id: &SubscriptionId) -> Option<Self> {
        id.as_str().parse().ok().map(Self)
    }

    pub(super) fn to_wire(self) -> SubscriptionId {
        SubscriptionId::new(self.0.to_string())
    }
}

#[derive(Clone, Debug)]
pub(super) struct Request {
    pub(super) job: Job,
    /// A fetch always has one, and a subscription has one while it catches up.
    pub(super) pager: Option<Pager>,
    pub(super) page_req: Option<ReqId>,
    pub(super) live_req: Option<ReqId>,
    pub(super) deadline: Option<Instant>,
    pub(super) auth_retries: u8,
    /// How many rounds of `AUTH` had succeeded when it was last sent.
    pub(super) auth_successes: u64,
}

#[derive(Clone, Debug)]
pub(super) enum Job {
    Fetch,
    Subscribe(Feed),
    Publish {
        event: VerifiedEvent,
        /// Whether a copy was sent, on any connection, that the relay has not answered.
        may_have_arrived: bool,
    },
}

/// What an owner can ask for.
pub(super) enum Order {
    Fetch(Vec<Filter>),
    Subscribe(Vec<Filter>),
    Publish(VerifiedEvent),
}

/// What paging and a subscription ID can add to a `REQ`, for each filter.
const PAGING_BYTES: usize = 128;

impl Request {
    /// Also says whether the request is within the limits that do not depend on load.
    pub(super) fn new(order: Order, step: &Step<'_>) -> (Self, Result<(), Failure>) {
        let (job, pager, check) = match order {
            Order::Fetch(mut filters) => {
                let check = check_filters(&mut filters, step);
                (Job::Fetch, Some(Pager::new(filters, step.config)), check)
            }
            Order::Subscribe(mut filters) => {
                let check = check_filters(&mut filters, step);
                (Job::Subscribe(Feed::new(filters, step.now.unix)), None, check)
            }
            Order::Publish(event) => {
                let check = check_event(&event, step);
                (Job::Publish { event, may_have_arrived: false }, None, check)
            }
        };
        let (page_req, live_req, deadline, auth_retries, auth_successes) = Default::default();
        (Self { job, pager, page_req, live_req, deadline, auth_retries, auth_successes }, check)
    }

    pub(super) fn publish_bytes(&self) -> usize {
        if let Job::Publish { event, .. } = &self.job { event.size() } else { 0 }
    }

    pub(super) fn remembered(&self) -> usize {
        let by_feed = if let Job::Subscribe(feed) = &self.job { feed.remembered() } else { 0 };
        by_feed + self.pager.as_ref().map_or(0, Pager::remembered)
    }

    /// The last word on a request that needs no relay, because nothing can match it.
    pub(super) fn trivial_outcome(&self, relay: SourceId, request: RequestId) -> Option<Action> {
        match &self.job {
            Job::Fetch if self.pager.as_ref().is_some_and(Pager::is_done) => {
                Some(Action::Fetched { relay, request, outcome: FetchOutcome::Complete })
            }
            Job::Subscribe(feed) if feed.matches_nothing() => {
                Some(Action::Ended { relay, request, failure: None })
            }
            _ => None,
        }
    }

    /// The last word on a request that has failed.
    pub(super) fn failed(&self, relay: SourceId, request: RequestId, failure: Failure) -> Action {
        match self.job {
            Job::Fetch => {
                Action::Fetched { relay, request, outcome: FetchOutcome::Failed(failure) }
            }
            Job::Subscribe(_) => Action::Ended { relay, request, failure: Some(failure) },
            Job::Publish { may_have_arrived: true, .. } => {
                Action::Published { relay, request, outcome: PublishOutcome::Unknown }
            }
            Job::Publish { .. } => {
                Action::Published { relay, request, outcome: PublishOutcome::Failed(failure) }
            }
        }
    }
}

/// Leaves only the filters that can match, or none if they are refused.
fn check_filters(filters: &mut Vec<Filter>, step: &Step<'_>) -> Result<(), Failure> {
    let mut offered = core::mem::take(filters);
    if offered.len() > step.config.max_filters {
        return Err(Failure::TooLarge);
    }
    offered.retain(|filter| !CompiledFilter::new(filter).matches_nothing());
    let room = step.config.max_message_bytes.saturating_sub(PAGING_BYTES * offered.len());
    let req = ToRelay::Req { subscription: ReqId(0).to_wire(), filters: offered.clone() };
    if let Err(EncodeError::TooLarge { .. }) = Codec::new(room).encode_to_relay(&req) {
        return Err(Failure::TooLarge);
    }
    *filters = offered;
    Ok(())
}

fn check_event(event: &VerifiedEvent, step: &Step<'_>) -> Result<(), Failure> {
    if !may_forward(event) || event.is_expired(step.now.unix) {
        Err(Failure::NotForwardable)
    } else if event.size() + r#"["EVENT",]"#.len() > step.config.max_message_bytes {
        Err(Failure::TooLarge)
    } else {
        Ok(())
    }
}
