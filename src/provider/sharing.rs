//! Offering mesh peers what the local indexes hold, under [`Config::share`](super::Config::share).
//!
//! A peer hears that its replay has ended only if it was offered every match. Otherwise its query
//! ends on its time window, and says so.

use alloc::vec::Vec;

use nostr::filter::Filter;
use nostr::message::SubscriptionId;

use super::Provider;
use super::machine::{Pending, Step, is_local};
use super::requests::Owner;
use crate::bounded::{Budget, Rate};
use crate::id::{PeerId, RequestId};
use crate::machine::Machine;
use crate::mesh::{Action, Input};
use crate::relay::may_forward;
use crate::router::{self, Query, QueryReport};

/// The newest stored events that one subscription is offered.
const MAX_OFFERED: usize = 1_000;
/// Stored events that one peer may ask for, so that a stream of `REQ`s cannot keep us busy.
const ASK_RATE: Rate = Rate { burst: 65_536, per_second: 16_384 };
/// What a query counts as before its first event.
const COST_PER_QUERY: usize = 32;

impl Provider {
    pub(super) fn look_up_for_peer(
        &mut self,
        step: &mut Step<'_>,
        peer: PeerId,
        subscription: SubscriptionId,
        filters: Vec<Filter>,
    ) {
        let Some(source) = &mut self.mesh else { return };
        if !source.askers.contains(&peer) {
            source.askers.push_within(source.mesh.config().max_peers, peer, Budget::default());
        }
        let limits = filters.iter().map(|filter| filter.limit.unwrap_or(usize::MAX));
        let cost = COST_PER_QUERY + limits.fold(0, usize::saturating_add).min(MAX_OFFERED);
        let budget = source.askers.get_or_push(peer, Budget::default);
        if budget.try_spend(step.now.monotonic, ASK_RATE, cost) {
            let request = self.requests.open(Owner::PeerQuery { peer, subscription });
            let query = Query::new(filters).with_limit(MAX_OFFERED + 1);
            self.tell_router_within(step, router::Input::Query { request, query }, &is_local);
        }
    }

    pub(super) fn offer_to_peer(
        &mut self,
        step: &mut Step<'_>,
        peer: PeerId,
        subscription: SubscriptionId,
        report: QueryReport,
    ) {
        let Some(source) = &mut self.mesh else { return };
        let mut is_whole = report.is_complete() && report.events.len() <= MAX_OFFERED;
        let events = report.events.into_iter().take(MAX_OFFERED).map(|found| found.event);
        for event in events.filter(may_forward) {
            let replay = Input::Replay { request: RequestId(0), peer, event };
            for action in source.mesh.handle_input(step.now, replay) {
                match action {
                    Action::Published { result, .. } => is_whole &= result.is_ok(),
                    action => step.pending.push_back(Pending::Mesh(action)),
                }
            }
        }
        if is_whole {
            source.tell(step, Input::EndReplay { peer, subscription });
        }
    }
}
