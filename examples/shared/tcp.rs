//! Mesh links over plain TCP, which authenticates nobody and hides nothing.
//!
//! A dialled address is one peer across reconnects. Each accepted connection is a new peer, so it
//! can shed a bad score by connecting again.
#![allow(dead_code, reason = "each example uses a part")]

use std::collections::{HashMap, VecDeque};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes, BytesMut};
use nostr_sansio::mesh::{Config, Dialect, Input, LinkPolicy, StreamAction, Streams};
use nostr_sansio::{LinkId, PeerId};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};

const READ_BYTES: usize = 64 << 10;
const FIRST_REDIAL: Duration = Duration::from_millis(100);
const LAST_REDIAL: Duration = Duration::from_secs(10);

/// Reads a listening address. A port alone means loopback.
pub fn listen_address(text: &str) -> Result<String, std::convert::Infallible> {
    let port = text.strip_prefix(':').unwrap_or(text).parse::<u16>();
    Ok(port.map_or_else(|_| text.to_owned(), |port| format!("127.0.0.1:{port}")))
}

/// The sockets under a mesh's [`Streams`].
pub struct Links {
    pub streams: Streams,
    dialect: Dialect,
    open: HashMap<LinkId, Link>,
    events: mpsc::Receiver<Event>,
    sender: mpsc::Sender<Event>,
    pub bytes_read: u64,
    pub bytes_written: u64,
}

struct Link {
    peer: PeerId,
    opened_at: Instant,
    socket: Arc<OwnedWriteHalf>,
    unwritten: VecDeque<Bytes>,
    /// Dropping these ends the link's tasks, and with them the socket.
    _reading: oneshot::Sender<()>,
    blocked: Option<oneshot::Sender<()>>,
}

enum Event {
    Opened(LinkId, PeerId, OwnedWriteHalf, oneshot::Sender<()>),
    Read(LinkId, Bytes),
    Writable(LinkId),
    Closed(LinkId),
}

impl Links {
    pub fn new(dialect: Dialect, config: &Config) -> Self {
        let (sender, events) = mpsc::channel(16);
        Self {
            streams: Streams::new(config),
            dialect,
            open: HashMap::new(),
            events,
            sender,
            bytes_read: 0,
            bytes_written: 0,
        }
    }

    pub async fn listen(&self, address: &str) -> io::Result<SocketAddr> {
        let listener = TcpListener::bind(address).await?;
        let (local, events) = (listener.local_addr()?, self.sender.clone());
        tokio::spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((stream, from)) => {
                        let peer = PeerId(fresh_id());
                        eprintln!("peer {peer}: connected from {from}");
                        tokio::spawn(run_link(stream, peer, events.clone()));
                    }
                    // Most likely out of file descriptors, which passes.
                    Err(_) => tokio::time::sleep(FIRST_REDIAL).await,
                }
            }
        });
        Ok(local)
    }

    /// Keeps a connection to `address` up, redialling with backoff.
    pub fn dial(&self, address: String) -> PeerId {
        let (peer, events) = (PeerId(fresh_id()), self.sender.clone());
        tokio::spawn(async move {
            let mut pause = FIRST_REDIAL;
            while !events.is_closed() {
                match tokio::time::timeout(LAST_REDIAL, TcpStream::connect(&address)).await {
                    Ok(Ok(stream)) => {
                        eprintln!("peer {peer}: connected to {address}");
                        let connected_at = Instant::now();
                        run_link(stream, peer, events.clone()).await;
                        eprintln!("peer {peer}: connection to {address} lost");
                        if connected_at.elapsed() > LAST_REDIAL {
                            pause = FIRST_REDIAL;
                        }
                    }
                    Ok(Err(error)) => eprintln!("peer {peer}: cannot reach {address}: {error}"),
                    Err(_) => eprintln!("peer {peer}: cannot reach {address}: timed out"),
                }
                let jitter = f64::from(getrandom::u32().unwrap_or(0)) / f64::from(u32::MAX);
                tokio::time::sleep(pause.mul_f64(0.5 + jitter / 2.0)).await;
                pause = LAST_REDIAL.min(pause * 2);
            }
        });
        peer
    }

    /// Adopts a connection whose other end the caller knows.
    pub fn attach(&self, peer: PeerId, stream: TcpStream) {
        tokio::spawn(run_link(stream, peer, self.sender.clone()));
    }

    pub fn connected_for(&self, peer: PeerId) -> Option<Duration> {
        self.open.values().find(|link| link.peer == peer).map(|link| link.opened_at.elapsed())
    }

    /// The next input. It writes out the queues before it waits, and is safe to cancel.
    pub async fn next(&mut self) -> Input {
        loop {
            if let Some(input) = self.streams.next_input() {
                return input;
            }
            self.flush();
            if let Some(drained) = self.streams.next_input() {
                return drained;
            }
            let event = self.events.recv().await.expect("we hold a sender");
            self.on_event(event);
        }
    }

    /// Writes what the sockets will take without waiting.
    pub fn flush(&mut self) {
        while let Some(action) = self.streams.next_action() {
            match action {
                StreamAction::Write { link, bytes, .. } => {
                    self.open.entry(link).and_modify(|link| link.unwritten.push_back(bytes));
                    self.write(link);
                }
                StreamAction::Disconnect { link, .. } => drop(self.open.remove(&link)),
                _ => {}
            }
        }
    }

    fn write(&mut self, id: LinkId) {
        let Some(link) = self.open.get_mut(&id).filter(|link| link.blocked.is_none()) else {
            return;
        };
        while let Some(bytes) = link.unwritten.front_mut() {
            let taken =
                match link.socket.try_write(bytes).inspect(|n| self.bytes_written += *n as u64) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {
                        link.blocked =
                            Some(when_writable(id, link.socket.clone(), self.sender.clone()));
                        return;
                    }
                    // The reader closes a broken link, once it has passed on what had arrived.
                    written => written.unwrap_or(bytes.len()),
                };
            self.streams.written(id, taken);
            bytes.advance(taken);
            if bytes.is_empty() {
                link.unwritten.pop_front();
            }
        }
    }

    fn on_event(&mut self, event: Event) {
        match event {
            Event::Opened(id, peer, socket, _reading) => {
                let (opened_at, socket, unwritten) =
                    (Instant::now(), socket.into(), VecDeque::new());
                self.open.insert(
                    id,
                    Link { peer, opened_at, socket, unwritten, _reading, blocked: None },
                );
                self.streams.opened(id, peer, self.dialect, LinkPolicy::default());
            }
            Event::Read(id, bytes) => {
                self.bytes_read += bytes.len() as u64;
                self.streams.received(id, bytes);
            }
            Event::Writable(id) => {
                self.open.entry(id).and_modify(|link| link.blocked = None);
                self.write(id);
            }
            Event::Closed(id) => self.streams.close(id),
        }
    }
}

/// Sends [`Event::Writable`] once the socket is, unless what it returns is dropped first.
fn when_writable(
    id: LinkId,
    socket: Arc<OwnedWriteHalf>,
    events: mpsc::Sender<Event>,
) -> oneshot::Sender<()> {
    let (guard, dropped) = oneshot::channel();
    tokio::spawn(async move {
        tokio::select! {
            _ = socket.writable() => drop(events.send(Event::Writable(id)).await),
            _ = dropped => {}
        }
    });
    guard
}

fn fresh_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// Reads from one connection until either end closes it.
async fn run_link(stream: TcpStream, peer: PeerId, events: mpsc::Sender<Event>) {
    // Offers and WANTs are small and each waits for the other, so they must not be held back.
    let _ = stream.set_nodelay(true);
    let (id, (reader, writer)) = (LinkId(fresh_id()), stream.into_split());
    let (guard, dropped) = oneshot::channel();
    if events.send(Event::Opened(id, peer, writer, guard)).await.is_ok() {
        tokio::select! {
            _ = read_all(reader, id, &events) => drop(events.send(Event::Closed(id)).await),
            _ = dropped => {}
        }
    }
}

async fn read_all(socket: OwnedReadHalf, id: LinkId, events: &mpsc::Sender<Event>) -> Option<()> {
    loop {
        // Waiting first means that an idle link holds no buffer.
        socket.readable().await.ok()?;
        let mut buffer = BytesMut::with_capacity(READ_BYTES);
        match socket.try_read_buf(&mut buffer) {
            Ok(1..) => events.send(Event::Read(id, buffer.freeze())).await.ok()?,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Ok(0) | Err(_) => return None,
        }
    }
}
