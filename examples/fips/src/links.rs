//! Mesh links over FIPS's reliable streams, whose other ends are authenticated by their npub.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use fips_core::{FipsEndpoint, PeerIdentity};
use nostr_sansio::PeerId;
use nostr_sansio_tokio::Peers;
use tokio::sync::oneshot;

use crate::streams::Streams;

/// Keeps a mesh supplied with links. Dropping it resets them all.
pub struct Links {
    /// Secret, so that nobody can make a key whose `PeerId` is another's.
    peer_ids: RandomState,
    _running: oneshot::Sender<()>,
}

impl Links {
    /// Accepts streams from any peer, and keeps one open to each of the endpoint's neighbours.
    pub async fn start(endpoint: Arc<FipsEndpoint>, peers: Peers) -> anyhow::Result<Self> {
        let peer_ids = RandomState::new();
        let ids = peer_ids.clone();
        let attach = move |identity: PeerIdentity, stream| {
            let peer = peer_id(&ids, &identity);
            tracing::info!("peer {peer}: connected to {}", identity.npub());
            peers.attach_as(peer, stream);
        };
        Ok(Self { peer_ids, _running: Streams::spawn(endpoint, Box::new(attach)).await? })
    }

    /// What the mesh calls this npub, on every stream, so that its evidence outlives a reconnect.
    pub fn peer_id(&self, identity: &PeerIdentity) -> PeerId {
        peer_id(&self.peer_ids, identity)
    }
}

fn peer_id(secret: &RandomState, identity: &PeerIdentity) -> PeerId {
    PeerId(secret.hash_one(identity.pubkey().serialize()))
}
