//! What has been sent on one connection and is not settled, and what a `NOTICE` or a silence means
//! for it.
//!
//! A `NOTICE` names no message. If its words name a limit, it is blamed on the unanswered message
//! that strains that limit most, and any other `REQ` that then stays unanswered is sent again. If
//! they do not, it is blamed on the `REQ`s that stay unanswered, once there are no more of those than
//! there were notices: a slow answer must not take the blame for another's fault.

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::string::ToString;
use alloc::vec::Vec;
use core::time::Duration;

use nostr::event::EventId;
use nostr::message::SubscriptionId;

use super::complaint::{Complaint, overlong_list};
use super::config::Config;
use super::flow::Mark;
use super::profile::{Eose, Weight};
use crate::id::RequestId;
use crate::time::Instant;
use crate::wire::nip01::{Reason, ToRelay};

/// How long after a `NOTICE` an unanswered `REQ` is taken to be refused.
const GRACE: Duration = Duration::from_secs(1);
/// The silence that stands in for `EOSE`, at a relay that has never sent one.
const QUIET: Duration = Duration::from_secs(2);
/// How long a relay has to show that it speaks NIP-77.
const SYNC_PATIENCE: Duration = Duration::from_secs(3);
const MAX_RECENT_CLOSES: usize = 64;

/// The number that serves as a `REQ`'s subscription ID. None is used twice, so that what a relay
/// still sends for a closed `REQ` is recognised.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ReqId(pub(super) u64);

impl ReqId {
    pub(super) fn parse(id: &str) -> Option<Self> {
        id.parse().ok().map(Self)
    }

    pub(super) fn to_wire(self) -> SubscriptionId {
        SubscriptionId::new(self.0.to_string())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Live,
    Page(RequestId),
    /// NIP-77. Relays count it as a subscription.
    Compare(RequestId),
    /// NIP-45. It ends with its answer.
    Count(RequestId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Subject {
    Req(ReqId),
    Event(EventId),
}

/// What is kept of any message that awaits an answer.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sent {
    order: u64,
    pub(super) mark: Mark,
    pub(super) weight: Weight,
    /// How many rounds of `AUTH` had succeeded.
    pub(super) auth_successes: u64,
}

#[derive(Clone, Debug)]
pub(super) struct Req {
    pub(super) purpose: Purpose,
    pub(super) sent: Sent,
    /// How many more events it has asked for.
    events_due: usize,
    /// When the relay last said something about it.
    heard_at: Option<Instant>,
    /// Whether the relay has answered an earlier message of the same comparison.
    is_follow_up: bool,
    /// When a `NOTICE` came while it was unanswered, and its text if nothing else has the blame.
    notice: Option<(Instant, Option<Reason>)>,
    /// The last `NOTICE` that came before its `EOSE`, and named no other message.
    pub(super) remark: Option<Reason>,
}

/// What a silence means.
#[derive(Clone, Debug)]
pub(super) enum Silence {
    /// The stored events seem to have ended, with no `EOSE`.
    Ended {
        had_events: bool,
    },
    /// It seems to be what this `NOTICE` was about.
    Refused(Reason),
    /// It may be what a `NOTICE` was about that something else was blamed for.
    Dropped,
    /// The relay does not answer `NEG-OPEN`.
    LacksSync,
    TimedOut,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Ledger {
    reqs: BTreeMap<ReqId, Req>,
    /// Those of `reqs` that have had no `EOSE`.
    unfinished: BTreeSet<ReqId>,
    events: BTreeMap<EventId, Sent>,
    events_in_order: BTreeMap<u64, EventId>,
    /// They go before any `REQ`, so the room that they take counts as free.
    closes: VecDeque<ToRelay>,
    /// Sent after the last message that was answered, so a rate limit may have dropped them.
    recent_closes: VecDeque<(u64, ToRelay)>,
    unclear_notices: usize,
    messages: u64,
}

impl Ledger {
    pub(super) fn open_reqs(&self) -> usize {
        self.reqs.len()
    }

    pub(super) fn req(&self, id: ReqId) -> Option<&Req> {
        self.reqs.get(&id)
    }

    /// Whether everything that was sent has been answered in full.
    pub(super) fn is_settled(&self) -> bool {
        self.unfinished.is_empty() && self.events.is_empty()
    }

    pub(super) fn event(&self, id: EventId) -> Option<Sent> {
        self.events.get(&id).copied()
    }

    pub(super) fn unanswered_events(&self) -> usize {
        self.events.len()
    }

    /// The last live `REQ` that has yet to have its `EOSE`.
    pub(super) fn newest_live(&self) -> Option<Sent> {
        let mut unfinished = self.unfinished.iter().rev().map(|id| &self.reqs[id]);
        unfinished.find(|req| req.purpose == Purpose::Live).map(|req| req.sent)
    }

    fn stamp(&mut self, mark: Mark, weight: Weight, auth_successes: u64) -> Sent {
        self.messages += 1;
        Sent { order: self.messages, mark, weight, auth_successes }
    }

    /// Notes a `REQ`, a `NEG-OPEN` or, under the ID of that, a `NEG-MSG`.
    pub(super) fn add_req(
        &mut self,
        mark: Mark,
        id: ReqId,
        purpose: Purpose,
        mut weight: Weight,
        auth_successes: u64,
    ) {
        let is_follow_up = self.reqs.remove(&id).is_some();
        weight.subscriptions = if is_follow_up { 0 } else { self.reqs.len() + 1 };
        let sent = self.stamp(mark, weight, auth_successes);
        let events_due = weight.filters.saturating_mul(weight.limit);
        let req = Req {
            purpose,
            sent,
            events_due,
            heard_at: None,
            is_follow_up,
            notice: None,
            remark: None,
        };
        self.reqs.insert(id, req);
        self.unfinished.insert(id);
    }

    pub(super) fn add_event(&mut self, id: EventId, mark: Mark, auth_successes: u64) {
        self.remove_event(id);
        let sent =
            self.stamp(mark, Weight { bytes: mark.bytes, ..Weight::default() }, auth_successes);
        self.events.insert(id, sent);
        self.events_in_order.insert(sent.order, id);
    }

    pub(super) fn remove_event(&mut self, id: EventId) -> Option<Sent> {
        let sent = self.events.remove(&id)?;
        self.events_in_order.remove(&sent.order);
        Some(sent)
    }

    /// The relay has said something for a `REQ`. Returns what that proves, the first time.
    pub(super) fn hear(&mut self, now: Instant, id: ReqId) -> Option<Weight> {
        let req = self.reqs.get_mut(&id)?;
        req.notice = None;
        let sent = req.heard_at.replace(now).is_none().then_some(req.sent)?;
        self.recent_closes.retain(|(order, _)| *order > sent.order);
        // Those that are unanswered may have been refused, so they prove nothing.
        Some(Weight { subscriptions: self.reqs.len() - self.unanswered().count(), ..sent.weight })
    }

    pub(super) fn unfinished(&self, id: ReqId) -> Option<Sent> {
        self.unfinished.contains(&id).then(|| self.reqs[&id].sent)
    }

    /// Counts a stored event. Returns its `REQ`'s place, unless that has had all that it asked for.
    pub(super) fn count_event(&mut self, id: ReqId) -> Option<Mark> {
        if !self.unfinished.contains(&id) {
            return None;
        }
        let req = self.reqs.get_mut(&id)?;
        req.events_due = req.events_due.checked_sub(1)?;
        Some(req.sent.mark)
    }

    /// A live `REQ` has had its stored events.
    pub(super) fn finish(&mut self, id: ReqId) {
        self.unfinished.remove(&id);
    }

    /// Forgets a `REQ` that the relay has closed.
    pub(super) fn remove_req(&mut self, id: ReqId) -> Option<Req> {
        self.unfinished.remove(&id);
        self.reqs.remove(&id)
    }

    /// Forgets a `REQ`, and queues the message that closes it.
    pub(super) fn close(&mut self, id: ReqId) -> Option<Req> {
        let req = self.remove_req(id)?;
        self.closes.extend(match req.purpose {
            Purpose::Compare(_) => Some(ToRelay::NegClose(id.to_wire())),
            Purpose::Live | Purpose::Page(_) => Some(ToRelay::Close(id.to_wire())),
            Purpose::Count(_) => None,
        });
        Some(req)
    }

    pub(super) fn next_close(&mut self) -> Option<ToRelay> {
        let close = self.closes.pop_front()?;
        if self.recent_closes.len() == MAX_RECENT_CLOSES {
            self.recent_closes.pop_front();
        }
        self.messages += 1;
        self.recent_closes.push_back((self.messages, close.clone()));
        Some(close)
    }

    pub(super) fn has_closes(&self) -> bool {
        !self.closes.is_empty()
    }

    fn unanswered(&self) -> impl Iterator<Item = (ReqId, &Req)> {
        let unfinished = self.unfinished.iter().map(|id| (*id, &self.reqs[id]));
        unfinished.filter(|(_, req)| req.heard_at.is_none())
    }

    /// The size of the largest `REQ` that is unanswered.
    pub(super) fn largest_unanswered(&self) -> usize {
        self.unanswered().map(|(_, req)| req.sent.weight.bytes).max().unwrap_or(0)
    }

    /// The oldest `NEG-OPEN` that is unanswered, and whether nothing else is.
    pub(super) fn unanswered_comparison(&self) -> Option<(ReqId, bool)> {
        let is_opening =
            |req: &Req| matches!(req.purpose, Purpose::Compare(_)) && !req.is_follow_up;
        let (id, _) = self.unanswered().find(|(_, req)| is_opening(req))?;
        Some((id, self.events.is_empty() && self.unanswered().all(|(_, req)| is_opening(req))))
    }

    /// The oldest `COUNT` that is unanswered, and whether nothing else is.
    pub(super) fn unanswered_count(&self) -> Option<(ReqId, bool)> {
        let is_count = |req: &Req| matches!(req.purpose, Purpose::Count(_));
        let (id, _) = self.unanswered().find(|(_, req)| is_count(req))?;
        Some((id, self.events.is_empty() && self.unanswered().all(|(_, req)| is_count(req))))
    }

    /// Returns the message to blame at once, if any.
    pub(super) fn on_notice(&mut self, now: Instant, reason: &Reason) -> Option<Subject> {
        let complaint = Complaint::of(reason.as_str());
        if complaint == Complaint::RateLimited {
            self.closes.extend(self.recent_closes.pop_back().map(|(_, close)| close));
        }
        let blamed = self.likeliest(complaint);
        // A list can be too long in a message that is not the largest.
        let is_unclear = blamed.is_none() || overlong_list(reason.as_str()).is_some();
        if is_unclear {
            for id in &self.unfinished {
                self.reqs.entry(*id).and_modify(|req| req.remark = Some(reason.clone()));
            }
        }
        let suspects = self.suspects();
        self.unclear_notices = self.unclear_notices.min(suspects) + usize::from(blamed.is_none());
        for id in self.unanswered().map(|(id, _)| id).collect::<Vec<_>>() {
            let notice = (now, blamed.is_none().then(|| reason.clone()));
            self.reqs.entry(id).and_modify(|req| _ = req.notice.get_or_insert(notice));
        }
        blamed
    }

    fn likeliest(&self, complaint: Complaint) -> Option<Subject> {
        let strain = |sent: &Sent| match complaint {
            Complaint::TooManySubscriptions => sent.weight.subscriptions,
            Complaint::TooManyFilters => sent.weight.filters,
            Complaint::LimitTooHigh => sent.weight.limit,
            Complaint::TooLarge => sent.weight.bytes,
            Complaint::AuthRequired | Complaint::RateLimited => 1,
            Complaint::Other => 0,
        };
        let reqs = self.unanswered().map(|(id, req)| (Subject::Req(id), &req.sent));
        let newest = self.events_in_order.values().rev();
        let events = newest.take(64).map(|id| (Subject::Event(*id), &self.events[id]));
        let strained = reqs.chain(events).filter(|(_, sent)| strain(sent) > 0);
        strained.max_by_key(|(_, sent)| (strain(sent), sent.order)).map(|(subject, _)| subject)
    }

    fn suspects(&self) -> usize {
        self.unanswered().filter(|(_, req)| matches!(req.notice, Some((_, Some(_))))).count()
    }

    /// The next silence that will mean something, and when. None counts from before `silent_since`.
    pub(super) fn next_silence(
        &self,
        eose: Eose,
        config: &Config,
        silent_since: impl Fn(Mark) -> Instant,
    ) -> Option<(Instant, ReqId, Silence)> {
        let is_clear = self.suspects() <= self.unclear_notices;
        let silences = self.unfinished.iter().map(|id| {
            let req = &self.reqs[id];
            let since = silent_since(req.sent.mark);
            // A page's request has a deadline of its own, which junk does not put off.
            let heard_at =
                if matches!(req.purpose, Purpose::Page(_)) { req.heard_at } else { None };
            let timeout = heard_at.unwrap_or(since).max(since) + config.request_timeout;
            let timeout = (timeout, Silence::TimedOut);
            let sooner = req.early_silence(eose, is_clear, since).filter(|(at, _)| *at < timeout.0);
            let (at, silence) = sooner.unwrap_or(timeout);
            (at, *id, silence)
        });
        silences.min_by_key(|(at, ..)| *at)
    }

    /// A `NOTICE` has been laid at this `REQ`'s door.
    pub(super) fn settle_notice(&mut self, id: ReqId) {
        self.unclear_notices = self.unclear_notices.saturating_sub(1);
        self.reqs.entry(id).and_modify(|req| req.notice = None);
    }

    pub(super) fn check_invariants(&self) {
        assert!(self.unfinished.iter().all(|id| self.reqs.contains_key(id)));
        assert_eq!(self.events.len(), self.events_in_order.len());
    }
}

impl Req {
    fn early_silence(
        &self,
        eose: Eose,
        is_blame_clear: bool,
        since: Instant,
    ) -> Option<(Instant, Silence)> {
        if matches!(self.purpose, Purpose::Compare(_)) && !self.is_follow_up {
            return Some((since + SYNC_PATIENCE, Silence::LacksSync));
        }
        match &self.notice {
            Some((at, None)) => return Some((since.max(*at) + GRACE, Silence::Dropped)),
            Some((at, Some(reason))) => {
                return is_blame_clear
                    .then(|| (since.max(*at) + GRACE, Silence::Refused(reason.clone())));
            }
            None => {}
        }
        let had_events = self.heard_at.is_some();
        let quiet_since = match (self.purpose, eose) {
            // Live events may never leave a pause.
            (Purpose::Live, Eose::Unknown | Eose::Omitted) => Some(since),
            (Purpose::Live, Eose::Sent) | (Purpose::Page(_), Eose::Unknown) => self.heard_at,
            (Purpose::Page(_), Eose::Omitted) => self.heard_at.or(Some(since)),
            (Purpose::Page(_), Eose::Sent) | (Purpose::Compare(_) | Purpose::Count(_), _) => None,
        };
        Some((quiet_since?.max(since) + QUIET, Silence::Ended { had_events }))
    }
}
