//! Offering mesh peers what the local indexes hold: what belongs to the mesh, and under
//! [`Config::share`](crate::provider::Config::share) all that is public.
//!
//! A peer hears that its replay has ended only if it was offered every match. Otherwise its query
//! ends on its time window, and says so.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use nostr::filter::Filter;
use nostr::message::SubscriptionId;

use crate::bounded::{Budget, QueueMap, Rate};
use crate::filter::{Audience, Shards};
use crate::id::{LinkId, PeerId, RequestId};
use crate::machine::{Machine, Nested};
use crate::mesh::{Action, Input, Mesh};
use crate::provider::requests::Requests;
use crate::provider::step::Step;
use crate::relay::may_forward;
use crate::router::{self, Asker, Query, QueryReport, Ticket};
use crate::seed::Seed;

/// The newest stored events that one subscription is offered.
const MAX_OFFERED: usize = 1_000;
/// Stored events that one peer may ask for, so that a stream of `REQ`s cannot keep us busy.
const ASK_RATE: Rate = Rate { burst: 65_536, per_second: 16_384 };
/// What a query counts as before its first event.
const COST_PER_QUERY: usize = 32;

#[derive(Clone, Debug)]
pub(super) struct Sharing {
    /// What each peer may still have us look up. The oldest go once there are `max_peers`.
    budgets: QueueMap<PeerId, Budget>,
    requests: Requests<(PeerId, SubscriptionId)>,
    /// The same requests, by who waits for them.
    lookups: BTreeMap<(PeerId, SubscriptionId), RequestId>,
    links: BTreeMap<LinkId, PeerId>,
    for_peers: Audience,
}

impl Sharing {
    pub(super) fn new(for_peers: Audience, seed: Seed) -> Self {
        Self {
            budgets: QueueMap::new(seed.salt("askers")),
            requests: Requests::new(Asker::Sharing),
            lookups: BTreeMap::new(),
            links: BTreeMap::new(),
            for_peers,
        }
    }

    pub(super) fn askers(&self) -> usize {
        self.budgets.len()
    }

    pub(super) fn tickets(&self) -> impl Iterator<Item = Ticket> {
        self.requests.tickets()
    }

    pub(super) fn check_invariants(&self, mesh: &Mesh) {
        assert!(self.askers() <= mesh.config().max_peers);
        assert_eq!(self.lookups.len(), self.requests.len());
        assert!(self.lookups.keys().all(|(peer, subscription)| is_open(mesh, *peer, subscription)));
    }

    pub(super) fn on_link_up(&mut self, link: LinkId, peer: PeerId) {
        self.links.entry(link).or_insert(peer);
    }

    pub(super) fn on_link_down(&mut self, step: &mut Step<'_>, mesh: &Mesh, link: LinkId) {
        self.cancel_closed(step, mesh, link);
        self.links.remove(&link);
    }

    /// Stops the lookups for those subscriptions of a link's peer that have ended.
    pub(super) fn cancel_closed(&mut self, step: &mut Step<'_>, mesh: &Mesh, link: LinkId) {
        if self.lookups.is_empty() {
            return;
        }
        let Some(&peer) = self.links.get(&link) else {
            return;
        };
        let from_here = self.lookups.range((peer, SubscriptionId::new(""))..).map(|(key, _)| key);
        let own = from_here.take_while(|(asker, _)| *asker == peer);
        let closed: Vec<_> = own.filter(|(_, id)| !is_open(mesh, peer, id)).cloned().collect();
        for asker in &closed {
            self.cancel(step, asker);
        }
    }

    pub(super) fn look_up(
        &mut self,
        step: &mut Step<'_>,
        mesh: &mut Nested<Mesh>,
        asker: (PeerId, SubscriptionId),
        filters: Vec<Filter>,
    ) {
        self.cancel(step, &asker);
        let peer = asker.0;
        if !is_open(mesh, peer, &asker.1) {
            return;
        }
        // A carrier would pass old events on as new, to a whole mesh that has had them.
        let only_carries = mesh.subscriptions().get(peer, asker.1.as_str()).is_some_and(|all| {
            all.iter().all(|filter| {
                (filter.is_everything() || filter.shards != Shards::ALL) && filter.limit.is_none()
            })
        });
        if only_carries && !step.config.share {
            return mesh.actions.extend(mesh.machine.end_replay(step.now, peer, asker.1.as_str()));
        }
        if !self.budgets.contains(&peer) {
            self.budgets.push_within(mesh.config().max_peers, peer, Budget::default());
        }
        let limits = filters.iter().map(|filter| filter.limit.unwrap_or(usize::MAX));
        let cost = COST_PER_QUERY + limits.fold(0, usize::saturating_add).min(MAX_OFFERED);
        let budget = self.budgets.get_or_push(peer, Budget::default);
        if budget.try_spend(step.now.monotonic, ASK_RATE, cost) {
            let ticket = self.requests.open(asker.clone());
            self.lookups.insert(asker, ticket.request);
            let query = Query::new(filters).with_limit(MAX_OFFERED + 1);
            let query = query
                .with_sources(step.setup().local_indexes())
                .with_audience(self.for_peers.clone());
            step.router().query(ticket, query);
        }
    }

    pub(super) fn on_outcome(
        &mut self,
        step: &mut Step<'_>,
        mesh: &mut Nested<Mesh>,
        request: RequestId,
        outcome: router::Action,
    ) {
        let Some(asker) = self.requests.remove(request) else { return };
        self.lookups.remove(&asker);
        if let router::Action::QueryDone { report, .. } = outcome {
            offer(step, mesh, asker, report);
        }
    }

    fn cancel(&mut self, step: &mut Step<'_>, asker: &(PeerId, SubscriptionId)) {
        if let Some(request) = self.lookups.remove(asker) {
            self.requests.cancel(step, request);
        }
    }
}

fn is_open(mesh: &Mesh, peer: PeerId, subscription: &SubscriptionId) -> bool {
    mesh.subscriptions().get(peer, subscription.as_str()).is_some()
}

fn offer(
    step: &mut Step<'_>,
    mesh: &mut Nested<Mesh>,
    (peer, subscription): (PeerId, SubscriptionId),
    report: QueryReport,
) {
    let mut is_whole = report.is_complete() && report.events.len() <= MAX_OFFERED;
    let events = report.events.into_iter().take(MAX_OFFERED).map(|found| found.event);
    for event in events.filter(may_forward) {
        let replay = Input::Replay { request: RequestId(0), peer, event };
        // Any later outcome is that of a publish that has waited.
        let mut is_answered = false;
        for action in mesh.machine.handle_input(step.now, replay) {
            match action {
                Action::Published { result, .. } if !is_answered => {
                    is_whole &= result.is_ok();
                    is_answered = true;
                }
                action => mesh.actions.push_back(action),
            }
        }
    }
    if is_whole {
        mesh.actions.extend(mesh.machine.end_replay(step.now, peer, subscription.as_str()));
    }
}
