//! The ways in which a mesh gets its links: listening, dialling and attaching.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use nostr_sansio::PeerId;
use nostr_sansio::mesh::{Dialect, LinkPolicy};
use nostr_sansio::net::Peer;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, ToSocketAddrs};
use tokio::sync::{mpsc, oneshot};

use crate::net::{Dialler, Io, Spawner, tcp};

/// Gives a mesh its links, from any task. Its listeners end with the mesh's driver.
///
/// Plain TCP authenticates nobody and hides nothing. A dialled address is one peer across
/// reconnects. Each accepted connection is a new peer, so it can shed a bad score by connecting again.
#[derive(Clone, Debug)]
pub struct Peers {
    dialect: Dialect,
    policy: LinkPolicy,
    last_peer: Arc<AtomicU64>,
    arrivals: mpsc::UnboundedSender<Handover>,
    tasks: Spawner,
    #[cfg_attr(not(feature = "join"), allow(dead_code, reason = "it is for joining"))]
    pub(crate) dialler: Dialler,
}

/// What other tasks give the mesh.
pub(crate) enum Handover {
    Attach(Peer, Box<dyn Io>),
    /// The sender is dropped once the first attempt has worked or failed.
    Dial(Peer, String, oneshot::Sender<()>),
    /// A connection to the listener for secure links.
    #[cfg(feature = "join")]
    Accept(Box<dyn Io>, SocketAddr),
    #[cfg(feature = "join")]
    Join(
        Box<nostr_sansio::overlay::Overlay>,
        nostr_sansio::membership::Snapshot,
        crate::join::Watcher,
    ),
    #[cfg(feature = "join")]
    Interfaces(Vec<std::net::IpAddr>),
    #[cfg(feature = "lan")]
    Nearby(nostr_sansio::membership::Contact),
}

impl Peers {
    pub(super) fn new(
        arrivals: mpsc::UnboundedSender<Handover>,
        tasks: Spawner,
        dialler: Dialler,
    ) -> Self {
        let (dialect, policy, last_peer) = Default::default();
        Self { dialect, policy, last_peer, arrivals, tasks, dialler }
    }

    /// A handle whose links start in this dialect. The default is the array dialect.
    #[must_use]
    pub fn with_dialect(&self, dialect: Dialect) -> Self {
        Self { dialect, ..self.clone() }
    }

    /// A handle whose links have this policy.
    #[must_use]
    pub fn with_policy(&self, policy: LinkPolicy) -> Self {
        Self { policy, ..self.clone() }
    }

    /// Accepts peers on TCP, and returns the address that it has bound.
    ///
    /// # Errors
    ///
    /// If the address cannot be resolved or bound.
    pub async fn listen(&self, address: impl ToSocketAddrs) -> io::Result<SocketAddr> {
        let listener = TcpListener::bind(address).await?;
        let address = listener.local_addr()?;
        self.tasks.spawn(self.clone().accept(listener));
        Ok(address)
    }

    /// Keeps a TCP connection to `host:port` up, redialling after 0.1 s and then up to every 10 s.
    pub fn dial(&self, address: impl Into<String>) -> PeerId {
        self.dial_and_tell(address.into()).0
    }

    /// Also returns what resolves once the first attempt has succeeded or failed.
    pub(crate) fn dial_and_tell(&self, address: String) -> (PeerId, oneshot::Receiver<()>) {
        let (peer, (trying, tried)) = (self.new_peer(), oneshot::channel());
        self.hand_over(Handover::Dial(self.describe(peer), address, trying));
        (peer, tried)
    }

    /// Makes a link of any byte stream, to a new peer. The stream is dropped when the link ends.
    pub fn attach(&self, stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> PeerId {
        let peer = self.new_peer();
        self.attach_as(peer, stream);
        peer
    }

    /// As [`attach`](Self::attach), where the transport knows who the peer is. Its evidence then
    /// outlives a reconnect, and the link replaces any other to it. The IDs that this handle gives
    /// out count up from 1, so stay clear of those.
    pub fn attach_as(
        &self,
        peer: PeerId,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) {
        self.hand_over(Handover::Attach(self.describe(peer), Box::new(stream)));
    }

    pub(crate) fn hand_over(&self, handover: Handover) {
        _ = self.arrivals.send(handover);
    }

    /// Its tasks end with the mesh's driver.
    #[cfg(feature = "join")]
    pub(crate) fn spawner(&self) -> &Spawner {
        &self.tasks
    }

    fn describe(&self, id: PeerId) -> Peer {
        let mut peer = Peer::new(id);
        (peer.dialect, peer.policy) = (self.dialect, self.policy.clone());
        peer
    }

    fn new_peer(&self) -> PeerId {
        PeerId(self.last_peer.fetch_add(1, Ordering::Relaxed) + 1)
    }

    async fn accept(self, listener: TcpListener) {
        loop {
            let (stream, from) = tcp::accept(&listener).await;
            let peer = self.new_peer();
            throttled!(info, "peer {peer}: connected from {from}");
            self.attach_as(peer, stream);
        }
    }
}
