//! Bringing a feed's legs in line with the routes, the policy and the spread.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use super::desk::Desk;
use super::feed::{Feed, Phase};
use super::leg::{Leg, Part, Terms};
use super::spread::Spread;
use super::stored::{Read, Stored};
use crate::id::SourceId;
use crate::nip65::Party;
use crate::router::owner::LegId;
use crate::router::plan::{Piece, filters_for, unknown_sources};
use crate::router::step::Step;
use crate::router::{Context, Hole, HoleCause, Query, Role};

/// So many make a request that any link sends at once.
const FEW_PIECES: usize = 64;

impl Feed {
    pub(super) fn needs_routing(&self) -> bool {
        self.phase == Phase::Read || self.has_wide_leg && !self.legs.values().any(Leg::is_busy)
    }

    /// Closes the legs that the routes or the policy no longer allow.
    pub(super) fn leave_unrouted(&mut self, step: &mut Step<'_>, desk: &mut Desk<'_>) {
        let setup = step.setup;
        self.close_legs(step, desk, |_, leg| !leg.is_routed(setup));
    }

    pub(super) fn close_legs(
        &mut self,
        step: &mut Step<'_>,
        desk: &mut Desk<'_>,
        is_closed: impl Fn(&LegId, &Leg) -> bool,
    ) {
        let closed = self.legs.iter().filter(|(id, leg)| is_closed(id, leg));
        for id in Vec::from_iter(closed.map(|(id, _)| *id)) {
            self.legs.remove(&id).expect("it has just been seen").close(step, desk);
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

    pub(super) fn reroute(&mut self, step: &mut Step<'_>, desk: &mut Desk<'_>, spread: &Spread) {
        let is_first = match self.phase {
            Phase::Reading | Phase::Yielding(_) | Phase::Paused(_) => return,
            phase => phase == Phase::Read,
        };
        (self.phase, self.has_wide_leg) = (Phase::Following, false);
        self.holes = [self.plan.holes.clone(), spread.holes.of(&self.plan.parties)].concat();
        self.holes.extend(unknown_sources(
            step.setup,
            &self.query.context,
            &[Role::Query, Role::Live],
        ));
        if !self.plan.parties.is_subset(&spread.planned) {
            self.holes.push(Hole::new(HoleCause::LookingUp, None));
        }
        for route in &step.config.routes {
            let (source, plan) = (route.source, (&self.plan, self.query.filters.len()));
            let mut wanted = spread.pieces(step.setup, source, plan, self.ticket.is_none());
            let context = Context { source: Some(source), ..self.query.context.clone() };
            let is_planned =
                self.plan.parties.iter().any(|party| {
                    spread.parties.get(&source).is_some_and(|own| own.contains(party))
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
                self.close_legs(step, desk, |id, _| id.source == source);
            }
            let missing = self.keep_legs(step, desk, source, self.by_author(wanted));
            if !missing.is_empty() {
                self.open_leg(step, desk, (source, context), missing, is_first);
            }
        }
    }

    /// Closes a source's legs that are mostly for what is no longer wanted there, and returns the pieces
    /// that no leg has. A large request under way is finished first, or a slow link would finish none.
    pub(super) fn keep_legs(
        &mut self,
        step: &mut Step<'_>,
        desk: &mut Desk<'_>,
        source: SourceId,
        wanted: BTreeSet<Piece>,
    ) -> BTreeSet<Piece> {
        let mut missing = wanted.clone();
        for id in Vec::from_iter(self.legs.keys().filter(|id| id.source == source).copied()) {
            let leg = &self.legs[&id];
            let needed = leg.pieces.intersection(&wanted).count();
            let is_wide = 2 * needed < leg.width;
            let must_finish = needed > 0 && leg.width > FEW_PIECES && leg.is_busy();
            if is_wide && !must_finish {
                self.legs.remove(&id).into_iter().for_each(|leg| leg.close(step, desk));
            } else {
                self.has_wide_leg |= is_wide;
                leg.pieces.iter().for_each(|piece| _ = missing.remove(piece));
            }
        }
        missing
    }

    fn open_leg(
        &mut self,
        step: &mut Step<'_>,
        desk: &mut Desk<'_>,
        (source, context): (SourceId, Context),
        pieces: BTreeSet<Piece>,
        is_first: bool,
    ) {
        let (places, mut filters): (Vec<_>, Vec<_>) =
            filters_for(&self.query.filters, &pieces).into_iter().unzip();
        if self.follows_deletions(step) && step.setup.url(source).is_some() {
            self.suspects.follow(&mut filters);
        }
        let query =
            Query { context, ..Query::new(filters).with_audience(self.query.audience.clone()) };
        let read = if is_first { self.stored.read(source) } else { None };
        self.add_leg(step, desk, source, Part { pieces, query, places }, read);
    }

    pub(super) fn add_leg(
        &mut self,
        step: &mut Step<'_>,
        desk: &mut Desk<'_>,
        source: SourceId,
        part: Part,
        read: Option<Read>,
    ) {
        desk.shared.latest_leg += 1;
        let id = LegId { feed: self.id, source, number: desk.shared.latest_leg };
        let has_stored =
            Stored::indexes(step, &self.query).len() == step.setup.local_indexes().count();
        let (behalf, opened, scroll) = (self.behalf(), self.opened, &self.scroll);
        let is_read = read.is_some();
        let mut leg =
            Leg::open(step, desk, id, (part, Terms { behalf, opened, scroll, has_stored }), read);
        // The feed has scrolled back while the index was being read.
        if is_read && self.is_scrolling {
            leg.ask_for_a_page();
        }
        self.legs.insert(id, leg);
    }
}
