//! The task that owns the service port: it dials, accepts, and moves bytes.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Buf;
use fips_core::{FipsEndpoint, PeerIdentity};
use fips_tcp::{ConnectionId, State};
use fips_tcp_endpoint::FipsTcpEndpoint;
use nostr_sansio::LinkId;
use tokio::io::DuplexStream;
use tokio::sync::oneshot;
use tokio::time::{Instant, MissedTickBehavior};

use crate::pipe::Pipe;

const SERVICE_PORT: u16 = 7368;
const ROLL_CALL: Duration = Duration::from_millis(250);
const FIRST_REDIAL: Duration = Duration::from_secs(1);
const LAST_REDIAL: Duration = Duration::from_secs(60);
/// Two streams that open this close together mean that both sides dialled. A later one means that
/// the peer has lost the first.
const CROSSING: Duration = Duration::from_secs(5);

/// Takes each new stream.
pub type Attach = Box<dyn Fn(PeerIdentity, DuplexStream) + Send + Sync>;

pub struct Streams {
    endpoint: Arc<FipsEndpoint>,
    tcp: FipsTcpEndpoint,
    started_at: Instant,
    /// At most one for each npub.
    open: HashMap<LinkId, Stream>,
    /// The peers that the endpoint has a direct link to, by npub.
    neighbours: HashMap<String, Dialler>,
    attach: Attach,
}

struct Stream {
    npub: String,
    opened_at: Instant,
    wins_crossing: bool,
    pipe: Pipe,
}

struct Dialler {
    attempt: Option<ConnectionId>,
    not_before: Instant,
    pause: Duration,
}

impl Streams {
    /// It runs until what it returns is dropped.
    pub async fn spawn(
        endpoint: Arc<FipsEndpoint>,
        attach: Attach,
    ) -> anyhow::Result<oneshot::Sender<()>> {
        // A small send buffer lets the mesh learn early that a link is congested.
        let config = fips_tcp::Config {
            send_buffer: 128 << 10,
            max_connections_per_peer: 4,
            ..fips_tcp::Config::default()
        };
        let sequence_seed = getrandom::u64().map_err(anyhow::Error::msg)?;
        let tcp = FipsTcpEndpoint::bind(endpoint.clone(), SERVICE_PORT, config, sequence_seed);
        let (running, stopped) = oneshot::channel();
        let (tcp, open, neighbours) = (tcp.await?, HashMap::new(), HashMap::new());
        let mut streams =
            Self { endpoint, tcp, started_at: Instant::now(), open, neighbours, attach };
        tokio::spawn(async move {
            if let Err(error) = streams.run(stopped).await {
                tracing::error!("the FIPS service has stopped: {error}");
            }
            for id in streams.open.keys() {
                let _ = streams.tcp.abort(ConnectionId::from_raw(id.0)).await;
            }
        });
        Ok(running)
    }

    /// Only a dead endpoint is an error. A segment that FIPS refuses is lost like any other, and
    /// the stream sends it again or times out.
    async fn run(&mut self, mut stopped: oneshot::Receiver<()>) -> anyhow::Result<()> {
        let mut roll_call = tokio::time::interval(ROLL_CALL);
        roll_call.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let timer = self.tcp.next_poll_at(self.now_ms());
            let wake = self.started_at + Duration::from_millis(timer.unwrap_or_default());
            tokio::select! {
                ready = self.tcp.wait_for_input() => {
                    ready?;
                    let _ = self.tcp.receive(self.now_ms()).await;
                }
                () = tokio::time::sleep_until(wake), if timer.is_some() => {
                    let _ = self.tcp.poll(self.now_ms()).await;
                }
                _ = roll_call.tick() => self.call_roll().await,
                () = poll_fn(|context| poll_pipes(&mut self.open, context)) => {}
                _ = &mut stopped => return Ok(()),
            }
            self.adopt_new_streams().await;
            for id in Vec::from_iter(self.open.keys().copied()) {
                if !self.move_bytes(id).await {
                    self.reset(id).await;
                }
            }
        }
    }

    /// Streams have no keep-alive, so the endpoint's links say who is still there.
    async fn call_roll(&mut self) {
        // A busy endpoint may not answer in time.
        let Ok(mut peers) = self.endpoint.peers().await else { return };
        peers.retain(|peer| peer.connected);
        let gone = self.neighbours.extract_if(|npub, _| peers.iter().all(|p| p.npub != *npub));
        for (npub, dialler) in Vec::from_iter(gone) {
            let attempt = dialler.attempt.map(|connection| LinkId(connection.get()));
            for id in [attempt, self.stream_to(&npub).map(|(id, _)| id)].into_iter().flatten() {
                self.reset(id).await;
            }
        }
        for peer in peers {
            let age = self.stream_to(&peer.npub).map(|(_, stream)| stream.opened_at.elapsed());
            let (now, now_ms) = (Instant::now(), self.now_ms());
            let Ok(identity) = PeerIdentity::from_npub(&peer.npub) else { continue };
            let first = Dialler { attempt: None, not_before: now, pause: FIRST_REDIAL };
            let dialler = self.neighbours.entry(peer.npub).or_insert(first);
            if age > Some(LAST_REDIAL) {
                dialler.pause = FIRST_REDIAL;
            } else if age.is_none() && dialler.attempt.is_none() && now >= dialler.not_before {
                dialler.attempt = self.tcp.connect(identity, now_ms).await.ok();
                dialler.not_before = now + dialler.pause;
                dialler.pause = LAST_REDIAL.min(dialler.pause * 2);
            }
        }
    }

    async fn adopt_new_streams(&mut self) {
        let is_settled = |id: &mut ConnectionId| self.tcp.state(*id) != Some(State::SynSent);
        let dialled = self.neighbours.values_mut().filter_map(|n| n.attempt.take_if(is_settled));
        for connection in Vec::from_iter(dialled) {
            self.adopt(connection, true).await;
        }
        while let Some(connection) = self.tcp.accept() {
            self.adopt(connection, false).await;
        }
    }

    async fn adopt(&mut self, connection: ConnectionId, we_dialled: bool) {
        let Some(identity) = self.tcp.peer(connection) else { return };
        let (id, npub) = (LinkId(connection.get()), identity.npub());
        // When both sides dial, deployed peers keep the stream that the smaller npub opened.
        let wins_crossing = we_dialled == (self.endpoint.npub() < npub.as_str());
        if let Some((old_id, old)) = self.stream_to(&npub) {
            if old.wins_crossing && !wins_crossing && old.opened_at.elapsed() < CROSSING {
                return self.reset(id).await;
            }
            self.reset(old_id).await;
        }
        let (pipe, drivers_end) = Pipe::new();
        self.open.insert(id, Stream { npub, opened_at: Instant::now(), wins_crossing, pipe });
        (self.attach)(identity, drivers_end);
    }

    /// Returns whether the stream is still open.
    async fn move_bytes(&mut self, id: LinkId) -> bool {
        let (connection, now_ms) = (ConnectionId::from_raw(id.0), self.now_ms());
        let Some(Stream { pipe, .. }) = self.open.get_mut(&id) else { return false };
        // After an error nobody knows how many bytes were moved, so the stream is out of step.
        if pipe.to_mesh.is_empty() {
            let Ok(read) = self.tcp.read(connection, usize::MAX, now_ms).await else {
                return false;
            };
            if read.is_empty() && self.tcp.is_read_closed(connection) {
                return false;
            }
            pipe.to_mesh = read.into();
        }
        if !pipe.to_peer.is_empty() {
            let Ok(written) = self.tcp.write(connection, &pipe.to_peer, now_ms).await else {
                return false;
            };
            pipe.to_peer.advance(written);
        }
        !pipe.is_closed
    }

    async fn reset(&mut self, id: LinkId) {
        let _ = self.tcp.abort(ConnectionId::from_raw(id.0)).await;
        self.open.remove(&id);
    }

    fn stream_to(&self, npub: &str) -> Option<(LinkId, &Stream)> {
        self.open.iter().find(|(_, stream)| stream.npub == npub).map(|(id, stream)| (*id, stream))
    }

    fn now_ms(&self) -> u64 {
        self.started_at.elapsed().as_millis() as u64
    }
}

fn poll_pipes(open: &mut HashMap<LinkId, Stream>, context: &mut Context<'_>) -> Poll<()> {
    let mut has_changed = false;
    for stream in open.values_mut() {
        has_changed |= stream.pipe.poll(context);
    }
    if has_changed { Poll::Ready(()) } else { Poll::Pending }
}
