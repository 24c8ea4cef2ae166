//! The task that owns the service port: it dials, accepts, and moves bytes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use fips_core::{FipsEndpoint, PeerIdentity};
use fips_tcp::{ConnectionId, State};
use fips_tcp_endpoint::FipsTcpEndpoint;
use nostr_sansio::LinkId;
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior};

const SERVICE_PORT: u16 = 7368;
const ROLL_CALL: Duration = Duration::from_millis(250);
const FIRST_REDIAL: Duration = Duration::from_secs(1);
const LAST_REDIAL: Duration = Duration::from_secs(60);
/// Two streams that open this close together mean that both sides dialled. A later one means that
/// the peer has lost the first.
const CROSSING: Duration = Duration::from_secs(5);

pub enum Command {
    Write(LinkId, BytesMut),
    Reset(LinkId),
}

pub enum Event {
    Opened(LinkId, PeerIdentity),
    Read(LinkId, Bytes),
    Written(LinkId, usize),
    Closed(LinkId),
}

pub struct Streams {
    endpoint: Arc<FipsEndpoint>,
    tcp: FipsTcpEndpoint,
    started_at: Instant,
    /// At most one for each npub.
    open: HashMap<LinkId, Stream>,
    /// The peers that the endpoint has a direct link to, by npub.
    neighbours: HashMap<String, Dialler>,
    events: mpsc::Sender<Event>,
}

struct Stream {
    npub: String,
    opened_at: Instant,
    wins_crossing: bool,
    unwritten: BytesMut,
}

struct Dialler {
    attempt: Option<ConnectionId>,
    not_before: Instant,
    pause: Duration,
}

impl Streams {
    pub async fn spawn(
        endpoint: Arc<FipsEndpoint>,
    ) -> anyhow::Result<(mpsc::UnboundedSender<Command>, mpsc::Receiver<Event>)> {
        // A small send buffer lets the mesh learn early that a link is congested.
        let config = fips_tcp::Config {
            send_buffer: 128 << 10,
            max_connections_per_peer: 4,
            ..fips_tcp::Config::default()
        };
        let sequence_seed = getrandom::u64().map_err(anyhow::Error::msg)?;
        let tcp = FipsTcpEndpoint::bind(endpoint.clone(), SERVICE_PORT, config, sequence_seed);
        // Commands need no bound here, since `Links` limits each stream's queue.
        let (commander, commands) = mpsc::unbounded_channel();
        let (events, listener) = mpsc::channel(16);
        let (tcp, open, neighbours) = (tcp.await?, HashMap::new(), HashMap::new());
        let mut streams =
            Self { endpoint, tcp, started_at: Instant::now(), open, neighbours, events };
        tokio::spawn(async move {
            if let Err(error) = streams.run(commands).await {
                eprintln!("the FIPS service has stopped: {error}");
            }
            for id in streams.open.keys() {
                let _ = streams.tcp.abort(ConnectionId::from_raw(id.0)).await;
            }
        });
        Ok((commander, listener))
    }

    /// Only a dead endpoint is an error. A segment that FIPS refuses is lost like any other, and
    /// the stream sends it again or times out.
    async fn run(&mut self, mut commands: mpsc::UnboundedReceiver<Command>) -> anyhow::Result<()> {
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
                command = commands.recv() => match command {
                    Some(Command::Write(id, bytes)) => {
                        if let Some(stream) = self.open.get_mut(&id) {
                            stream.unwritten.unsplit(bytes);
                        }
                    }
                    Some(Command::Reset(id)) => self.reset(id).await,
                    None => return Ok(()),
                },
            }
            self.adopt_new_streams().await;
            for id in Vec::from_iter(self.open.keys().copied()) {
                self.move_bytes(id).await;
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
        let (opened_at, unwritten) = (Instant::now(), BytesMut::new());
        self.open.insert(id, Stream { npub, opened_at, wins_crossing, unwritten });
        self.tell(Event::Opened(id, identity)).await;
    }

    async fn move_bytes(&mut self, id: LinkId) {
        let (connection, now_ms) = (ConnectionId::from_raw(id.0), self.now_ms());
        // After an error nobody knows how many bytes were moved, so the stream is out of step.
        let Ok(read) = self.tcp.read(connection, usize::MAX, now_ms).await else {
            return self.reset(id).await;
        };
        if !read.is_empty() {
            self.tell(Event::Read(id, read.into())).await;
        }
        if self.tcp.is_read_closed(connection) {
            return self.reset(id).await;
        }
        let Some(stream) = self.open.get_mut(&id).filter(|s| !s.unwritten.is_empty()) else {
            return;
        };
        match self.tcp.write(connection, &stream.unwritten, now_ms).await {
            Ok(0) => {}
            Ok(written) => {
                stream.unwritten.advance(written);
                self.tell(Event::Written(id, written)).await;
            }
            Err(_) => self.reset(id).await,
        }
    }

    async fn reset(&mut self, id: LinkId) {
        let _ = self.tcp.abort(ConnectionId::from_raw(id.0)).await;
        if self.open.remove(&id).is_some() {
            self.tell(Event::Closed(id)).await;
        }
    }

    /// If `Links` is gone, the closed command channel ends the task.
    async fn tell(&self, event: Event) {
        let _ = self.events.send(event).await;
    }

    fn stream_to(&self, npub: &str) -> Option<(LinkId, &Stream)> {
        self.open.iter().find(|(_, stream)| stream.npub == npub).map(|(id, stream)| (*id, stream))
    }

    fn now_ms(&self) -> u64 {
        self.started_at.elapsed().as_millis() as u64
    }
}
