//! What becomes of an event that has passed the gate: how it is marked, and where it is kept.
//!
//! | It comes as | Subscribers hear of it | Peers are offered it |
//! |---|---|---|
//! | news | at once | if they may have it |
//! | history | feeds alone, at once | no |
//! | an offer, whose sender waits for the outcome | once it is stored | its sender's affair |

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;

use nostr::event::EventId;

use super::jobs::Jobs;
use super::output::Output;
use super::owner::{Owner, RequestInfo, SourceFeedId};
use super::setup::Setup;
use super::step::{Outcome, Step};
use super::writes::Write;
use super::{PublishOutcome, PublishReport, Refusal};
use crate::bounded::QueueMap;
use crate::error::Excerpt;
use crate::event::VerifiedEvent;
use crate::filter::{Audience, Mark, Origin};
use crate::id::SourceId;
use crate::relay::may_forward;
use crate::seed::Seed;

const MAX_REMEMBERED: usize = 4_096;
/// The mesh should stop fetching while this many events are on their way.
const MAX_UNDER_WAY: usize = 1_024;

#[derive(Clone, Debug)]
pub(super) struct Intake {
    for_peers: Audience,
    /// The latest news, since many subscriptions can bring the same event.
    news: QueueMap<EventId, Mark>,
    /// The latest that the application has sent to named targets, which may send them back.
    confined: QueueMap<EventId, ()>,
    /// The writes that nobody waits for, whose failures are therefore logged.
    unattended: BTreeMap<u64, (SourceId, VerifiedEvent)>,
    /// What has come of backfills, each behind the writes up to this number.
    parked: VecDeque<(u64, SourceFeedId, Outcome)>,
    /// The others, whose senders pace themselves.
    offers: BTreeMap<u64, Offer>,
    latest: u64,
}

#[derive(Clone, Debug)]
pub(super) struct Offer {
    pub(super) sender: Owner,
    pub(super) event: VerifiedEvent,
    pub(super) mark: Mark,
}

impl Intake {
    pub(super) fn new(setup: &Setup, seed: Seed) -> Self {
        Self {
            for_peers: setup.provider_settings.privacy.for_peers(),
            news: QueueMap::new(seed.salt("taken in")),
            confined: QueueMap::new(seed.salt("confined")),
            unattended: BTreeMap::new(),
            parked: VecDeque::new(),
            offers: BTreeMap::new(),
            latest: 0,
        }
    }

    /// Those who wait for an offer's outcome.
    pub(super) fn senders(&self) -> impl Iterator<Item = Owner> {
        self.offers.values().map(|offer| offer.sender)
    }

    pub(super) fn remembered(&self) -> usize {
        self.news.len()
    }

    pub(super) fn is_behind(&self) -> bool {
        self.unattended.len() >= MAX_UNDER_WAY
    }

    pub(super) fn check_invariants(&self, jobs: &Jobs) {
        assert!(self.news.len() <= MAX_REMEMBERED && self.confined.len() <= MAX_REMEMBERED);
        let mut numbers = self.unattended.keys().chain(self.offers.keys());
        assert!(numbers.all(|&number| jobs.writes.contains(Owner::Intake(number))));
    }

    /// The application publishes an event.
    pub(super) fn on_publish(&mut self, event: EventId, is_confined: bool) {
        if is_confined {
            self.confined.push_within(MAX_REMEMBERED, event, ());
        } else {
            self.confined.remove(&event);
        }
    }

    /// Returns its mark if it is new, to anybody who may have it.
    pub(super) fn take_news(
        &mut self,
        step: &mut Step<'_>,
        jobs: &mut Jobs,
        source: SourceId,
        (event, mark): (&VerifiedEvent, Mark),
        is_kept: bool,
    ) -> Option<Mark> {
        let mark = self.narrow(event, mark);
        let earlier = self.news.get(&event.id());
        if earlier.is_some_and(|earlier| !earlier.is_confined || mark.is_confined) {
            return None;
        }
        self.news.push_within(MAX_REMEMBERED, event.id(), mark);
        let mesh = step.setup.provider_settings.mesh.filter(|&mesh| {
            mesh != source && may_forward(event) && self.for_peers.may_see_marked(event, mark)
        });
        if is_kept {
            self.keep(step, jobs, source, (event, mark), mesh);
        }
        Some(mark)
    }

    pub(super) fn take_history(
        &mut self,
        step: &mut Step<'_>,
        jobs: &mut Jobs,
        source: SourceId,
        event: &VerifiedEvent,
    ) {
        // A copy from one local index to another would lose its mark.
        if !step.setup.is_local(source) {
            let mark = self.narrow(event, step.setup.mark(source));
            self.keep(step, jobs, source, (event, mark), None);
        }
    }

    /// It comes back from [`on_written`](Self::on_written).
    pub(super) fn take_offer(
        &mut self,
        step: &mut Step<'_>,
        jobs: &mut Jobs,
        origin: Option<SourceId>,
        mut offer: Offer,
    ) {
        offer.mark = self.narrow(&offer.event, offer.mark);
        let targets = step.setup.local_indexes().collect();
        let write = Write { event: offer.event.clone(), mark: offer.mark, origin, targets };
        let number = self.write(step, jobs, write);
        self.offers.insert(number, offer);
    }

    /// Returns the event and its source, if a local index has failed to keep it.
    pub(super) fn on_progress(
        &self,
        step: &mut Step<'_>,
        number: u64,
        source: SourceId,
        outcome: PublishOutcome,
    ) -> Option<(SourceId, VerifiedEvent)> {
        if !step.setup.is_not_passed_on(source, &outcome) {
            return None;
        }
        let (from, event) = self.unattended.get(&number)?;
        let is_lost = step.setup.is_local(source) && outcome != PublishOutcome::Withheld;
        step.emit(Output::NotPassedOn { event_id: event.id(), source, outcome });
        is_lost.then(|| (*from, event.clone()))
    }

    /// A backfill proves nothing until its events are stored, so its outcome waits for that.
    pub(super) fn park(&mut self, source_feed: SourceFeedId, outcome: Outcome) {
        self.parked.push_back((self.latest, source_feed, outcome));
    }

    pub(super) fn pop_parked(&mut self) -> Option<(SourceFeedId, Outcome)> {
        let (latest, ..) = self.parked.front()?;
        let is_stored = self.unattended.first_key_value().is_none_or(|(first, _)| first > latest);
        is_stored
            .then(|| self.parked.pop_front())
            .flatten()
            .map(|(_, source_feed, outcome)| (source_feed, outcome))
    }

    /// If the write was an offer's, returns that, with the index whose answer counts and the answer.
    pub(super) fn on_written(
        &mut self,
        number: u64,
        result: Result<PublishReport, Refusal>,
    ) -> Option<(Offer, Option<SourceId>, Option<PublishOutcome>)> {
        self.unattended.remove(&number);
        let offer = self.offers.remove(&number)?;
        let (index, outcome) = match result {
            Ok(report) => decisive(report).unzip(),
            Err(refusal) => (None, Some(PublishOutcome::Refused(Excerpt::new(refusal)))),
        };
        Some((offer, index, outcome))
    }

    /// Confines what was read elsewhere and must go no further. A protected event (NIP-70) is served
    /// only by the relay that its author gave it to.
    fn narrow(&self, event: &VerifiedEvent, mut mark: Mark) -> Mark {
        if mark.origin == Origin::Read {
            mark.is_confined |= event.is_protected() || self.confined.contains(&event.id());
        }
        mark
    }

    fn keep(
        &mut self,
        step: &mut Step<'_>,
        jobs: &mut Jobs,
        source: SourceId,
        (event, mark): (&VerifiedEvent, Mark),
        mesh: Option<SourceId>,
    ) {
        let (provider_settings, mut targets) = (&step.setup.provider_settings, Vec::new());
        // A relay has no use for a protected event that it may not serve.
        if provider_settings.keep && !(event.is_protected() && provider_settings.privacy.serves) {
            targets.extend(step.setup.local_indexes());
        }
        targets.extend(mesh);
        if !targets.is_empty() {
            let write = Write { event: event.clone(), mark, origin: Some(source), targets };
            let number = self.write(step, jobs, write);
            self.unattended.insert(number, (source, event.clone()));
        }
    }

    fn write(&mut self, step: &mut Step<'_>, jobs: &mut Jobs, write: Write) -> u64 {
        self.latest += 1;
        jobs.writes.start(step, Owner::Intake(self.latest), RequestInfo::default(), write);
        self.latest
    }
}

/// The answer that counts, of those of all local indexes. One that refuses may merely not keep such
/// events. One that breaks may be the one that lasts.
fn decisive(report: PublishReport) -> Option<(SourceId, PublishOutcome)> {
    let rank = |outcome: &PublishOutcome| match outcome {
        PublishOutcome::Duplicate => 1,
        PublishOutcome::Accepted => 2,
        PublishOutcome::Refused(_) => 3,
        _ => 0,
    };
    let index = report.sources.into_iter().min_by_key(|index| rank(&index.outcome))?;
    Some((index.source, index.outcome))
}
