//! `nostr-pubsub`'s mesh as a node of the simulator, driven through its public API.
//!
//! The driver does what a careful embedder would: it offers the cache to each peer that connects,
//! and reports records that do not decode.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use nostr_pubsub::{
    DEFAULT_INV_WANT_MAX_WIRE_BYTES, InvWantAction, InvWantCodec, InvWantMesh, InvWantMeshOptions,
    InvWantWireMessage, MeshPeer, PubsubError, VerifiedEvent,
};
use nostr_sansio::mesh::{Dialect, Input};
use nostr_sansio::sim::{Effect, Error, Gauge, Node, Report, Scenario, Setup, Simulation};
use nostr_sansio::{Bytes, Excerpt, LinkId, Now, PeerId};
use nostr44::JsonUtil;
use nostr44::hashes::siphash24;

/// How `nostr-pubsub` is set up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tuning {
    /// As it comes.
    Defaults,
    /// Its fanout is the node's number of links.
    FanoutIsDegree,
    /// Each call is given eight of the node's peers, picked at random.
    EightRandomPeers,
}

/// Runs a scenario on envelope links, with `nostr-pubsub` at each honest node that `is_rival` picks
/// by its number. The other nodes, hostile ones included, are this crate's.
pub fn simulate(
    scenario: &Scenario,
    tuning: Tuning,
    is_rival: impl Fn(usize) -> bool,
) -> Result<Report, Error> {
    let mut scenario = scenario.clone();
    scenario.dialect = Dialect::Envelope;
    let verified = scenario.share_signature_checks.then(VerifiedFrames::default);
    let build = |setup: Setup| {
        if setup.attack.is_some() || !is_rival(setup.node) {
            return setup.into_node();
        }
        Ok(Box::new(Rival::new(&setup, tuning, verified.clone())) as Box<dyn Node>)
    };
    Simulation::new(&scenario).with_nodes(build).run()
}

/// The frames that have verified at any node, by their exact bytes.
type VerifiedFrames = Rc<RefCell<HashMap<Bytes, VerifiedEvent>>>;

struct Rival {
    mesh: InvWantMesh,
    codec: InvWantCodec,
    tuning: Tuning,
    verified: Option<VerifiedFrames>,
    peer_on: BTreeMap<LinkId, PeerId>,
    link_to: HashMap<String, LinkId>,
    peers: Vec<MeshPeer>,
    seed: u64,
    draws: u64,
}

impl Rival {
    fn new(setup: &Setup, tuning: Tuning, verified: Option<VerifiedFrames>) -> Self {
        let mut options = InvWantMeshOptions::default();
        if tuning == Tuning::FanoutIsDegree {
            options.fanout = setup.degree;
        }
        Self {
            mesh: InvWantMesh::new(options),
            codec: InvWantCodec::new("nostr.pubsub", 1, DEFAULT_INV_WANT_MAX_WIRE_BYTES),
            tuning,
            verified,
            peer_on: BTreeMap::new(),
            link_to: HashMap::new(),
            peers: Vec::new(),
            seed: setup.seed,
            draws: 0,
        }
    }

    /// How many of `self.peers`, from the front, the next call that can announce is given.
    fn draw_peers(&mut self) -> usize {
        if self.tuning != Tuning::EightRandomPeers {
            return self.peers.len();
        }
        self.draws += 1;
        let (seed, draw) = (self.seed, self.draws);
        self.peers.sort_by_cached_key(|peer| {
            siphash24::Hash::hash_to_u64_with_keys(seed, draw, peer.id.as_bytes())
        });
        self.peers.len().min(8)
    }

    fn receive(
        &mut self,
        peer: &str,
        record: Bytes,
        now_ms: u64,
    ) -> Result<Vec<InvWantAction>, PubsubError> {
        let message =
            self.codec.decode(&record).inspect_err(|_| self.mesh.record_invalid_message(peer))?;
        let InvWantWireMessage::Frame { event_id, event } = &message else {
            return self.mesh.receive(peer, message, &self.peers, now_ms);
        };
        let count = self.draw_peers();
        let peers = &self.peers[..count];
        match self.verified.as_ref().and_then(|frames| verify_once(frames, record, event)) {
            Some(event) => self.mesh.receive_verified_frame(peer, event_id, event, peers, now_ms),
            None => self.mesh.receive(peer, message, peers, now_ms),
        }
    }

    fn effect(&self, action: InvWantAction) -> Option<Effect> {
        Some(match action {
            InvWantAction::Send { peer_id, message } => {
                Effect::Send(*self.link_to.get(&peer_id)?, self.codec.encode(&message).ok()?.into())
            }
            InvWantAction::Deliver { event, .. } => Effect::Deliver(event.as_json()),
        })
    }
}

fn verify_once(
    frames: &VerifiedFrames,
    record: Bytes,
    event: &nostr44::Event,
) -> Option<VerifiedEvent> {
    let mut frames = frames.borrow_mut();
    if !frames.contains_key(&record) {
        frames.insert(record.clone(), event.clone().try_into().ok()?);
    }
    frames.get(&record).cloned()
}

impl Node for Rival {
    fn handle(&mut self, now: Now, input: Input, out: &mut Vec<Effect>) {
        let now_ms = now.monotonic.as_micros() / 1_000;
        let actions = match input {
            Input::LinkUp { link, peer, .. } => {
                self.peer_on.insert(link, peer);
                self.link_to.insert(peer.to_string(), link);
                self.peers.push(MeshPeer::new(peer.to_string()));
                self.mesh.replay_cached_to_peer(&peer.to_string(), now_ms)
            }
            Input::LinkDown { link } => {
                if let Some(name) = self.peer_on.remove(&link).map(|peer| peer.to_string()) {
                    self.link_to.remove(&name);
                    self.peers.retain(|peer| peer.id != name);
                }
                return;
            }
            Input::Record { link, record } => {
                let Some(&peer) = self.peer_on.get(&link) else { return };
                match self.receive(&peer.to_string(), record, now_ms) {
                    Ok(actions) => actions,
                    Err(error) => return out.push(Effect::Charge(peer, Excerpt::new(error))),
                }
            }
            Input::Publish { request, event } => {
                let (count, event) =
                    (self.draw_peers(), nostr44::Event::from_json(event.as_json()));
                match event.map(|event| self.mesh.publish(event, &self.peers[..count], now_ms)) {
                    Ok(Ok(actions)) => actions,
                    _ => return out.push(Effect::Refuse(request)),
                }
            }
            _ => return,
        };
        out.extend(actions.into_iter().filter_map(|action| self.effect(action)));
    }

    fn gauges(&self, out: &mut Vec<Gauge>) {
        let (state, options) = (self.mesh.retained_state(), self.mesh.options());
        let sizes = [
            ("cached_events", state.cached_events, options.max_cached_events),
            ("delivered_ids", state.delivered_events, options.max_seen_events),
            ("routes", state.upstream_routes, options.max_seen_events),
        ];
        out.extend(sizes.map(|(name, size, limit)| Gauge { name, size, limit }));
    }
}

#[cfg(test)]
mod tests {
    use nostr_sansio::sim::Workload;

    use super::*;

    fn small(name: &str, degree: usize) -> Scenario {
        let mut scenario = Scenario::named(name).unwrap();
        (scenario.nodes, scenario.degree) = (60, degree);
        if let Workload::Notes(notes) = &mut scenario.workload {
            notes.count = scenario.warm_up + 6;
        }
        scenario
    }

    #[test]
    fn a_half_and_half_network_delivers_everything_and_charges_nobody() {
        for name in ["clean", "repeating-authors"] {
            let report = simulate(&small(name, 8), Tuning::FanoutIsDegree, |n| n % 2 == 1).unwrap();
            assert_eq!(report.delivery, 1.0, "{name}");
        }
    }

    #[test]
    fn both_tunings_cure_the_starvation_of_the_defaults() {
        let delivery = |tuning| simulate(&small("clean", 24), tuning, |_| true).unwrap().delivery;
        assert!(delivery(Tuning::Defaults) < 0.9);
        assert_eq!(delivery(Tuning::FanoutIsDegree), 1.0);
        assert!(delivery(Tuning::EightRandomPeers) > 0.99);
    }

    #[test]
    fn sharing_signature_checks_changes_no_figure() {
        let mut scenario = small("bad-signature", 8);
        let shared = simulate(&scenario, Tuning::Defaults, |_| true).unwrap();
        scenario.share_signature_checks = false;
        assert_eq!(simulate(&scenario, Tuning::Defaults, |_| true).unwrap(), shared);
    }
}
