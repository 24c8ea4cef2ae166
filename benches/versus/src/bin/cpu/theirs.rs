//! `nostr-pubsub` under the same load as the rig: bytes in, bytes out, and 10 ms for each event.

use std::hint::black_box;

use nostr_pubsub::{InvWantAction, InvWantCodec, InvWantMesh, InvWantMeshOptions, MeshPeer};
use nostr_sansio::VerifiedEvent;
use nostr_sansio::wire::envelope;
use nostr44::JsonUtil;

use common::mesh_rig::Traffic;
use common::{EPOCH, event};

pub struct Theirs {
    mesh: InvWantMesh,
    codec: InvWantCodec,
    peers: Vec<MeshPeer>,
    ms: u64,
    pub sent: u64,
    pub accepted: u64,
}

pub fn convert(event: &VerifiedEvent) -> nostr_pubsub::VerifiedEvent {
    nostr44::Event::from_json(event.as_json()).unwrap().try_into().unwrap()
}

impl Theirs {
    /// With its default caps unless `remembered_ids` is given, and with its tables full.
    pub fn new(peers: u64, remembered_ids: Option<usize>) -> Self {
        let mut options = InvWantMeshOptions::default();
        options.max_seen_events = remembered_ids.unwrap_or(options.max_seen_events);
        let old_events = options.max_seen_events;
        let mut theirs = Self {
            mesh: InvWantMesh::new(options),
            codec: InvWantCodec::new("nostr.pubsub", 1, envelope::MAX_RECORD_BYTES),
            peers: vec![MeshPeer::new("0")],
            ms: 0,
            sent: 0,
            accepted: 0,
        };
        // The clock stands still for this, which spares it a sweep of its tables for each event.
        for n in 0..old_events {
            let old = Traffic::new(
                common::mesh_rig::Wire::Envelope,
                event(0, 1, EPOCH - 1, &[], &format!("{n:>158}")),
            );
            theirs.record(0, &old.offer);
            theirs.record(0, &old.frame);
        }
        let peers = (0..peers).map(|peer| MeshPeer::new(peer.to_string())).collect();
        Self { peers, sent: 0, accepted: 0, ..theirs }
    }

    pub fn pass_time(&mut self) {
        self.ms += 10;
    }

    pub fn record(&mut self, peer: u64, record: &[u8]) {
        let message = self.codec.decode(record).unwrap();
        let actions =
            self.mesh.receive(&self.peers[peer as usize].id, message, &self.peers, self.ms);
        self.carry_out(actions.unwrap());
    }

    pub fn take_in(&mut self, traffic: &Traffic) {
        self.pass_time();
        self.record(0, &traffic.offer);
        self.record(0, &traffic.frame);
    }

    pub fn publish(&mut self, event: nostr_pubsub::VerifiedEvent) {
        let actions = self.mesh.publish_verified(event, &self.peers, self.ms);
        self.carry_out(actions.unwrap());
    }

    fn carry_out(&mut self, actions: Vec<InvWantAction>) {
        for action in actions {
            match action {
                InvWantAction::Deliver { .. } => self.accepted += 1,
                InvWantAction::Send { message, .. } => {
                    black_box(self.codec.encode(&message).unwrap());
                    self.sent += 1;
                }
            }
        }
    }
}
