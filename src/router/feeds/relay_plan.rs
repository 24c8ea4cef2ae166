//! Which source is asked for which part of a feed.

use alloc::collections::{BTreeMap, BTreeSet};

use crate::id::SourceId;
use crate::nip65::Party;
use crate::router::hole::Holes;
use crate::router::plan::{Piece, Plan};
use crate::router::setup::Setup;

/// The plan of outbox routing for all feeds together, by source.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(in crate::router) struct RelayPlan {
    /// Those for whom it was made.
    pub(in crate::router) planned: BTreeSet<Party>,
    pub(in crate::router) parties: BTreeMap<SourceId, BTreeSet<Party>>,
    /// Those who are read from the configured relays, for want of better.
    pub(in crate::router) fallback: BTreeSet<Party>,
    /// Those among them who may well write elsewhere.
    pub(in crate::router) uncovered: BTreeSet<Party>,
    pub(in crate::router) holes: Holes,
}

impl RelayPlan {
    /// What a source is to be asked of a feed with so many `filters`. If it `asks_configured`, the
    /// configured relays are asked for all authors, and otherwise only for their own.
    pub(super) fn pieces(
        &self,
        setup: &Setup,
        source: SourceId,
        (plan, filters): (&Plan, usize),
        asks_configured: bool,
    ) -> BTreeSet<Piece> {
        let is_own =
            |party: &Party| self.parties.get(&source).is_some_and(|own| own.contains(party));
        if setup.is_listed(source) {
            return plan.pieces(is_own);
        }
        let is_choosy = !asks_configured && setup.url(source).is_some();
        let is_whole = |at: usize| !is_choosy || !plan.goes_by_author(at);
        let mut pieces = BTreeSet::new();
        if is_choosy {
            pieces = plan.pieces(|party| {
                is_own(party) || self.fallback.contains(party) && party.key().is_some()
            });
            pieces.retain(|(at, _)| !is_whole(*at));
        }
        pieces.extend((0..filters).filter(|at| is_whole(*at)).map(|at| (at, None)));
        pieces
    }
}
