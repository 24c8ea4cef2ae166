//! Telling a feed's subscriber what has changed in its [coverage](super::coverage).

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use super::context::{FeedContext, FeedNews, Proof};
use super::coverage::{Coverage, unread};
use super::feed::{Feed, Phase};
use super::relay_plan::RelayPlan;
use crate::error::Excerpt;
use crate::id::SourceId;
use crate::nip65::Party;
use crate::router::output::Output;
use crate::router::owner::Ticket;
use crate::router::setup::Setup;
use crate::router::step::Step;
use crate::router::{Action, DeliveryStatus, Hole, HoleCause};

impl Feed {
    /// The `stale` parties have had news of their lists since the last routing.
    pub(super) fn coverage<'a>(
        &'a self,
        setup: &'a Setup,
        stale: &BTreeSet<Party>,
    ) -> Coverage<'a> {
        let mut holes = self.holes.clone();
        let is_looking_up = holes.iter().any(|hole| hole.cause == HoleCause::LookingUp);
        if !is_looking_up && !stale.is_disjoint(&self.plan.parties) {
            holes.push(Hole::new(HoleCause::LookingUp, None));
        }
        let is_reading = self.phase != Phase::Following;
        Coverage { setup, source_feeds: &self.source_feeds, ahead: &self.ahead, holes, is_reading }
    }

    /// Says what has changed, and makes the report once every source has had its say.
    pub(super) fn tell(
        &mut self,
        step: &mut Step<'_>,
        cx: &mut FeedContext<'_>,
        (relay_plan, stale): (&RelayPlan, &BTreeSet<Party>),
    ) {
        let has_spoken = self.told.overall.is_some();
        if self.phase != Phase::Following && !has_spoken {
            return;
        } else if self.ticket.is_none() {
            return self.tell_directory(step, cx);
        }
        self.tell_uncovered(step, relay_plan);
        let coverage = self.coverage(step.setup, stale);
        let (sources, overall) = (coverage.sources(), coverage.overall());
        if coverage.is_reading {
            // Source feeds that have been closed are about to be opened again, which is no news.
            let (&source, &status) = match self.told.sources.first_key_value() {
                Some(first) if self.told.overall == Some(DeliveryStatus::Active) => first,
                _ => return,
            };
            let (overall, reason) = (*self.told.overall.insert(DeliveryStatus::Unreported), None);
            return self.tell_asker(step, |request| Action::Status {
                request,
                source,
                status,
                overall,
                reason,
            });
        }
        let hole = coverage.holes.first().map(Excerpt::new);
        let is_settled = coverage.is_settled();
        self.tell_statuses(step, sources, (overall, hole));
        if is_settled {
            self.report(step, cx, stale);
        }
    }

    fn tell_uncovered(&mut self, step: &mut Step<'_>, relay_plan: &RelayPlan) {
        let uncovered =
            relay_plan.uncovered.intersection(&self.plan.parties).filter_map(Party::key);
        let authors = Vec::from_iter(BTreeSet::from_iter(uncovered));
        if let Some(Ticket { request, .. }) = self.ticket
            && authors != self.told.uncovered
        {
            self.told.uncovered.clone_from(&authors);
            step.emit(Output::Uncovered { request, authors });
        }
    }

    fn tell_statuses(
        &mut self,
        step: &mut Step<'_>,
        sources: Vec<(SourceId, DeliveryStatus, Option<Excerpt>)>,
        (overall, hole): (DeliveryStatus, Option<Excerpt>),
    ) {
        let now = sources.iter().map(|(source, status, _)| (*source, *status)).collect();
        let before = core::mem::replace(&mut self.told.sources, now);
        let gone = before.iter().filter(|(source, status)| {
            !self.told.sources.contains_key(source) && **status != DeliveryStatus::Closed
        });
        let closed =
            |source| (source, DeliveryStatus::Closed, Some(Excerpt::new("no longer routed")));
        let mut news = Vec::from_iter(gone.map(|(source, _)| closed(*source)));
        let was = |source| before.get(source).copied().unwrap_or(DeliveryStatus::Unreported);
        news.extend(sources.iter().filter(|(source, status, _)| was(source) != *status).cloned());
        // A hole has no source, so one that is unchanged brings the news.
        if self.told.overall.replace(overall).unwrap_or(DeliveryStatus::Unreported) != overall
            && news.is_empty()
        {
            news.extend(
                sources
                    .into_iter()
                    .next()
                    .map(|(source, status, own)| (source, status, own.or(hole))),
            );
        }
        for (source, status, reason) in news {
            self.tell_asker(step, |request| Action::Status {
                request,
                source,
                status,
                overall,
                reason,
            });
        }
    }

    /// Lists are proved at the configured relays. Those that they name are only followed.
    fn tell_directory(&mut self, step: &mut Step<'_>, cx: &mut FeedContext<'_>) {
        let setup = step.setup;
        let counts = |source| {
            setup.is_local(source) || setup.url(source).is_some() && !setup.is_listed(source)
        };
        let source_feeds = self
            .source_feeds
            .iter()
            .filter(|(id, source_feed)| counts(id.source) && source_feed.has_history);
        let proofs = source_feeds.map(|(_, source_feed)| match source_feed.status().0 {
            DeliveryStatus::Active => Proof::Whole,
            DeliveryStatus::Unreported => Proof::Pending,
            DeliveryStatus::Lagged | DeliveryStatus::Closed => Proof::Failed,
        });
        // A list that is dated ahead may be the right one, and our clock wrong.
        let proof = proofs
            .chain(self.ahead.first(None).map(|_| Proof::Failed))
            .max()
            .unwrap_or(Proof::Whole);
        if core::mem::replace(&mut self.told.proof, proof) != proof {
            cx.shared.news.push((self.id, FeedNews::Proved(proof)));
        }
        if proof != Proof::Pending {
            self.report(step, cx, &BTreeSet::new());
        }
    }

    pub(super) fn report(
        &mut self,
        step: &mut Step<'_>,
        cx: &mut FeedContext<'_>,
        stale: &BTreeSet<Party>,
    ) {
        if self.report_at.is_none() {
            return;
        }
        self.set_report_timer(cx, None);
        if self.ticket.is_none() {
            return cx.shared.news.push((self.id, FeedNews::Reported));
        }
        let report = match self.phase {
            Phase::Following => self.coverage(step.setup, stale).report(),
            _ => unread(step.setup),
        };
        self.tell_asker(step, |request| Action::QueryDone { request, report });
    }
}
