//! Bringing a feed's source feeds in live subscription with the routes, the policy and the plan of outbox routing.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use super::context::FeedContext;
use super::feed::{Feed, Phase};
use super::relay_plan::RelayPlan;
use super::source_feed::{Part, SourceFeed, Terms};
use super::stored::{Read, Stored};
use crate::id::SourceId;
use crate::nip65::Party;
use crate::router::owner::SourceFeedId;
use crate::router::plan::{Piece, filters_for, unknown_sources};
use crate::router::step::Step;
use crate::router::{Context, Hole, HoleCause, Query, Role};

/// So many make a request that any link sends at once.
const FEW_PIECES: usize = 64;

impl Feed {
    pub(super) fn needs_routing(&self) -> bool {
        self.phase == Phase::Read
            || self.has_wide_source_feed && !self.source_feeds.values().any(SourceFeed::is_busy)
    }

    /// Closes the source feeds that the routes or the policy no longer allow.
    pub(super) fn leave_unrouted(&mut self, step: &mut Step<'_>, cx: &mut FeedContext<'_>) {
        let setup = step.setup;
        self.close_source_feeds(step, cx, |_, source_feed| !source_feed.is_routed(setup));
    }

    pub(super) fn close_source_feeds(
        &mut self,
        step: &mut Step<'_>,
        cx: &mut FeedContext<'_>,
        is_closed: impl Fn(&SourceFeedId, &SourceFeed) -> bool,
    ) {
        let closed =
            self.source_feeds.iter().filter(|(id, source_feed)| is_closed(id, source_feed));
        for id in Vec::from_iter(closed.map(|(id, _)| *id)) {
            self.source_feeds.remove(&id).expect("it has just been seen").close(step, cx);
        }
    }

    /// Cuts whole filters into their authors, so that one more author is one more piece.
    pub(super) fn by_author(&self, pieces: BTreeSet<Piece>) -> BTreeSet<Piece> {
        let mut cut = BTreeSet::new();
        for (place, key) in pieces {
            match Party::routing_authors(&self.query.filters[place]) {
                Some(authors) if key.is_none() && self.is_applications() => {
                    cut.extend(authors.iter().map(|author| (place, Some(*author))));
                }
                _ => _ = cut.insert((place, key)),
            }
        }
        cut
    }

    pub(super) fn reroute(
        &mut self,
        step: &mut Step<'_>,
        cx: &mut FeedContext<'_>,
        relay_plan: &RelayPlan,
    ) {
        let is_first = match self.phase {
            Phase::Reading | Phase::Yielding(_) | Phase::Paused(_) => return,
            phase => phase == Phase::Read,
        };
        (self.phase, self.has_wide_source_feed) = (Phase::Following, false);
        self.holes = [self.plan.holes.clone(), relay_plan.holes.of(&self.plan.parties)].concat();
        self.holes.extend(unknown_sources(
            step.setup,
            &self.query.context,
            &[Role::Query, Role::Live],
        ));
        if !self.plan.parties.is_subset(&relay_plan.planned) {
            self.holes.push(Hole::new(HoleCause::LookingUp, None));
        }
        for route in &step.config.routes {
            let (source, plan) = (route.source, (&self.plan, self.query.filters.len()));
            let mut wanted = relay_plan.pieces(step.setup, source, plan, self.ticket.is_none());
            let context = Context { source: Some(source), ..self.query.context.clone() };
            let is_planned = self.plan.parties.iter().any(|party| {
                relay_plan.parties.get(&source).is_some_and(|own| own.contains(party))
            });
            let asker = if is_planned { &context } else { &self.query.context };
            let is_used = |role| step.setup.uses_for(source, role, asker);
            if is_planned && !is_used(Role::Query) {
                self.holes.push(Hole::new(HoleCause::NotAllowed, step.setup.url(source)));
            }
            if !is_used(Role::Query) && !is_used(Role::Live) {
                wanted.clear();
            }
            if wanted.is_empty() {
                self.close_source_feeds(step, cx, |id, _| id.source == source);
            }
            let missing = self.keep_source_feeds(step, cx, source, self.by_author(wanted));
            if !missing.is_empty() {
                self.open_source_feed(step, cx, (source, context), missing, is_first);
            }
        }
    }

    /// Closes a source's source feeds that are mostly for what is no longer wanted there, and returns the pieces
    /// that no source feed has. A large request under way is finished first, or a slow link would finish none.
    pub(super) fn keep_source_feeds(
        &mut self,
        step: &mut Step<'_>,
        cx: &mut FeedContext<'_>,
        source: SourceId,
        wanted: BTreeSet<Piece>,
    ) -> BTreeSet<Piece> {
        let mut missing = wanted.clone();
        for id in Vec::from_iter(self.source_feeds.keys().filter(|id| id.source == source).copied())
        {
            let source_feed = &self.source_feeds[&id];
            let needed = source_feed.pieces.intersection(&wanted).count();
            let is_wide = 2 * needed < source_feed.width;
            let must_finish = needed > 0 && source_feed.width > FEW_PIECES && source_feed.is_busy();
            if is_wide && !must_finish {
                if let Some(source_feed) = self.source_feeds.remove(&id) {
                    source_feed.close(step, cx);
                }
            } else {
                self.has_wide_source_feed |= is_wide;
                for piece in &source_feed.pieces {
                    missing.remove(piece);
                }
            }
        }
        missing
    }

    fn open_source_feed(
        &mut self,
        step: &mut Step<'_>,
        cx: &mut FeedContext<'_>,
        (source, context): (SourceId, Context),
        pieces: BTreeSet<Piece>,
        is_first: bool,
    ) {
        let (places, mut filters): (Vec<_>, Vec<_>) =
            filters_for(&self.query.filters, &pieces).into_iter().unzip();
        if self.follows_deletions(step) && step.setup.url(source).is_some() {
            self.maybe_deleted.follow(&mut filters);
        }
        let query =
            Query { context, ..Query::new(filters).with_audience(self.query.audience.clone()) };
        let read = if is_first { self.stored.read(source) } else { None };
        self.add_source_feed(step, cx, source, Part { pieces, query, places }, read);
    }

    pub(super) fn add_source_feed(
        &mut self,
        step: &mut Step<'_>,
        cx: &mut FeedContext<'_>,
        source: SourceId,
        part: Part,
        read: Option<Read>,
    ) {
        cx.shared.latest_source_feed += 1;
        let id = SourceFeedId { feed: self.id, source, number: cx.shared.latest_source_feed };
        let has_stored =
            Stored::indexes(step, &self.query).len() == step.setup.local_indexes().count();
        let (request_info, opened, scroll) = (self.request_info(), self.opened, &self.scroll);
        let is_read = read.is_some();
        let mut source_feed = SourceFeed::open(
            step,
            cx,
            id,
            (part, Terms { request_info, opened, scroll, has_stored }),
            read,
        );
        // The feed has scrolled back while the index was being read.
        if is_read && self.is_scrolling {
            source_feed.ask_for_a_page();
        }
        self.source_feeds.insert(id, source_feed);
    }
}
