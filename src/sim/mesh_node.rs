//! The driver that makes a [`Mesh`] a [`Node`].

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use super::preverified::{self, Preverified};
use super::{Effect, Gauge, Node, Recorder, Setup};
use crate::error::{ConfigError, Excerpt};
use crate::machine::Machine;
use crate::mesh::{Action, Input, Mesh, Offence, Payload, Snapshot};
use crate::seed::Seed;
use crate::time::{Instant, Now};

#[derive(Debug)]
pub(super) struct MeshNode {
    mesh: Mesh,
    preverified: Preverified,
    is_limit_lifted: bool,
    recorder: Recorder,
    delegates: bool,
    inputs: VecDeque<Input>,
    actions: Vec<Action>,
}

impl MeshNode {
    pub(super) fn new(setup: &Setup) -> Result<Self, ConfigError> {
        let (config, seed) = (setup.config.clone(), Seed::insecure(setup.seed));
        setup.recorder().start::<Mesh>(&config, seed);
        Ok(Self {
            mesh: Mesh::new(config, seed)?,
            preverified: setup.preverified.clone(),
            is_limit_lifted: false,
            recorder: setup.recorder(),
            delegates: false,
            inputs: VecDeque::new(),
            actions: Vec::new(),
        })
    }

    pub(super) fn delegating(self) -> Self {
        Self { delegates: true, ..self }
    }

    pub(super) fn mesh(&self) -> &Mesh {
        &self.mesh
    }

    fn carry_out(&mut self, action: Action, out: &mut Vec<Effect>) {
        match action {
            Action::Send { link, record } => out.push(Effect::Send(link, record)),
            Action::Disconnect { link, .. } => out.push(Effect::Disconnect(link)),
            Action::Deliver { event, .. } => out.push(Effect::Deliver(event.as_json().into())),
            Action::Misbehaved { peer, offence: Offence::Unserved, .. } => {
                out.push(Effect::Unserved(peer));
            }
            Action::Misbehaved { peer, offence, .. } => {
                out.push(Effect::Charge(peer, Excerpt::new(offence)));
            }
            Action::Admit { request, peer, event: Payload::Unverified { json, .. } }
                if self.delegates =>
            {
                out.push(Effect::Admit(request, peer, json));
            }
            Action::Admit { request, event, .. } => {
                let verdict = event.verify().into();
                self.inputs.push_back(Input::Verdict { request, verdict });
            }
            Action::Published { request, result: Err(_) } => out.push(Effect::Refuse(request)),
            _ => {}
        }
    }
}

impl Node for MeshNode {
    fn handle(&mut self, now: Now, input: Input, out: &mut Vec<Effect>) {
        // A workload never holds back. The trace of a node that keeps up is spared this input.
        if matches!(input, Input::Publish { .. })
            && !self.is_limit_lifted
            && self.mesh.retained_state().waiting_publishes > 0
        {
            self.is_limit_lifted = true;
            self.inputs.push_back(Input::LiftPublishLimit);
        }
        self.inputs.push_back(input);
        let mut actions = core::mem::take(&mut self.actions);
        while let Some(input) = self.inputs.pop_front() {
            if self.recorder.is_on() {
                self.recorder.handle(&mut self.mesh, now, input, &mut actions);
            } else {
                let verifier =
                    |event, _: Option<&mut _>| preverified::verify(&self.preverified, event);
                self.mesh.handle_with(&verifier, now, input, &mut actions);
            }
            for action in actions.drain(..) {
                self.carry_out(action, out);
            }
        }
        self.actions = actions;
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.mesh.next_deadline()
    }

    fn gauges(&self, out: &mut Vec<Gauge>) {
        let (state, config) = (self.mesh.retained_state(), self.mesh.config());
        let per_link = |limit: usize| limit.saturating_mul(state.links);
        let subscriptions = per_link(config.subscriptions.max_subscriptions_per_peer);
        let widening = if state.compact_links > 0 { 8 } else { 1 };
        macro_rules! gauges {
            ($($name:ident <= $limit:expr,)+) => {
                out.extend([$(Gauge { name: stringify!($name), size: state.$name, limit: $limit }),+])
            };
        }
        gauges! {
            cached_events <= config.max_cached_events,
            cached_event_bytes <= config.max_cached_bytes,
            pinned_events <= state.cached_events,
            delivered_ids <= config.max_delivered_ids,
            dismissed_ids <= config.max_cached_events,
            routes <= state.waiting_offers + state.open_requests + state.pending_verdicts,
            waiting_offers <= per_link(config.max_offers_per_peer),
            requests_in_flight <= per_link(config.max_wants_in_flight.saturating_mul(widening)),
            deferred_announcements <= config.max_cached_events,
            backlog <= per_link(config.max_backlog.saturating_mul(2)),
            replays <= subscriptions,
            leases_held <= config.max_leases,
            leases_granted <= per_link(config.max_leases),
            links <= config.max_peers,
            departed_peers <= config.max_departed_peers,
        }
        let size = state.peer_subscriptions.subscriptions;
        out.push(Gauge { name: "peer_subscriptions", size, limit: subscriptions });
    }

    fn export(&self) -> Option<Snapshot> {
        Some(self.mesh.export())
    }

    fn keeps_its_offers(&self) -> bool {
        true
    }

    fn audit(&self) {
        self.mesh.check_invariants();
    }
}
