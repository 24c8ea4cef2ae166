//! The ways in which a mesh gets its links: listening, dialling and attaching.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use nostr_sansio::mesh::{Dialect, Input, LinkPolicy};
use nostr_sansio::{PeerId, backoff};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, ToSocketAddrs};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout};

use crate::clock::random_bytes;
use crate::net::{Io, Spawner, tcp};

const FIRST_REDIAL: Duration = Duration::from_millis(100);
const LAST_REDIAL: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Gives a mesh its links, from any task. Its listeners and diallers end with the mesh's driver.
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
}

/// What other tasks give the mesh.
pub(super) enum Handover {
    Link(Arrival),
    #[cfg_attr(not(feature = "join"), expect(dead_code, reason = "only an overlay has any"))]
    Input(Input),
}

/// A connection that is to become a link.
pub(super) struct Arrival {
    pub(super) peer: PeerId,
    pub(super) dialect: Dialect,
    pub(super) policy: LinkPolicy,
    pub(super) stream: Box<dyn Io>,
    /// Dropped when the link ends.
    pub(super) alive: oneshot::Sender<()>,
}

impl Peers {
    pub(super) fn new(arrivals: mpsc::UnboundedSender<Handover>, tasks: Spawner) -> Self {
        let (dialect, policy, last_peer) = Default::default();
        Self { dialect, policy, last_peer, arrivals, tasks }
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
        self.tasks.spawn(self.clone().redial(peer, address, trying));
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
        drop(self.open(peer, Box::new(stream)));
    }

    /// What it returns resolves when the link has ended.
    fn open(&self, peer: PeerId, stream: Box<dyn Io>) -> oneshot::Receiver<()> {
        let (alive, ended) = oneshot::channel();
        let (dialect, policy) = (self.dialect, self.policy.clone());
        _ = self.arrivals.send(Handover::Link(Arrival { peer, dialect, policy, stream, alive }));
        ended
    }

    #[cfg(feature = "join")]
    pub(crate) fn tell_mesh(&self, input: Input) {
        _ = self.arrivals.send(Handover::Input(input));
    }

    /// Its tasks end with the mesh's driver.
    #[cfg(feature = "join")]
    pub(crate) fn spawner(&self) -> &Spawner {
        &self.tasks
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

    async fn redial(self, peer: PeerId, address: String, trying: oneshot::Sender<()>) {
        let (mut failures, mut trying) = (0_u32, Some(trying));
        loop {
            let link = self.connect(peer, &address).await;
            drop(trying.take());
            if let Some(ended) = link {
                let connected_at = Instant::now();
                _ = ended.await;
                throttled!(warn, "peer {peer}: connection to {address} lost");
                if connected_at.elapsed() > LAST_REDIAL {
                    failures = 0;
                }
            }
            let dice = u64::from_ne_bytes(random_bytes());
            sleep(backoff(FIRST_REDIAL, LAST_REDIAL, failures, dice)).await;
            failures = failures.saturating_add(1);
        }
    }

    async fn connect(&self, peer: PeerId, address: &str) -> Option<oneshot::Receiver<()>> {
        let connected = timeout(CONNECT_TIMEOUT, tcp::connect(address)).await;
        match connected.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())) {
            Ok(stream) => {
                throttled!(info, "peer {peer}: connected to {address}");
                Some(self.open(peer, Box::new(stream)))
            }
            Err(error) => {
                throttled!(warn, "peer {peer}: cannot reach {address}: {error}");
                None
            }
        }
    }
}
