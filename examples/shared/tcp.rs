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
use nostr_sansio::mesh::{Dialect, Input, LinkPolicy};
use nostr_sansio::wire::{RecordReader, length_prefix};
use nostr_sansio::{LinkId, PeerId};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};

const READ_BYTES: usize = 64 << 10;
const CONGESTED_BYTES: usize = 256 << 10;
const DRAINED_BYTES: usize = 64 << 10;
/// The mesh still sends subscriptions to a congested link, so the queue needs a cap of its own.
const MAX_QUEUE_BYTES: usize = 16 << 20;
const FIRST_REDIAL: Duration = Duration::from_millis(100);
const LAST_REDIAL: Duration = Duration::from_secs(10);

/// Reads a listening address. A port alone means loopback.
pub fn listen_address(text: &str) -> Result<String, std::convert::Infallible> {
    let port = text.strip_prefix(':').unwrap_or(text).parse::<u16>();
    Ok(port.map_or_else(|_| text.to_owned(), |port| format!("127.0.0.1:{port}")))
}

/// Turns sockets into mesh inputs, and queues what the mesh sends.
pub struct Links {
    dialect: Dialect,
    max_record_bytes: usize,
    open: HashMap<LinkId, Link>,
    inputs: VecDeque<Input>,
    unflushed: Vec<LinkId>,
    events: mpsc::Receiver<Event>,
    sender: mpsc::Sender<Event>,
    pub bytes_read: u64,
    pub bytes_written: u64,
}

struct Link {
    peer: PeerId,
    opened_at: Instant,
    reader: RecordReader,
    socket: Arc<OwnedWriteHalf>,
    queue: BytesMut,
    is_congested: bool,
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
    pub fn new(dialect: Dialect, max_record_bytes: usize) -> Self {
        let (sender, events) = mpsc::channel(16);
        Self {
            dialect,
            max_record_bytes,
            open: HashMap::new(),
            inputs: VecDeque::new(),
            unflushed: Vec::new(),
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

    /// The next input that has arrived already.
    pub fn try_next(&mut self) -> Option<Input> {
        self.inputs.pop_front()
    }

    /// The next input. It writes out the queues before it waits, and is safe to cancel.
    pub async fn next(&mut self) -> Input {
        loop {
            if self.inputs.is_empty() {
                self.flush();
            }
            if let Some(input) = self.try_next() {
                return input;
            }
            let event = self.events.recv().await.expect("we hold a sender");
            self.on_event(event);
        }
    }

    pub fn send(&mut self, id: LinkId, record: &[u8]) {
        let Some(link) = self.open.get_mut(&id) else { return };
        if link.queue.is_empty() {
            self.unflushed.push(id);
        }
        link.queue.extend_from_slice(&length_prefix(record));
        link.queue.extend_from_slice(record);
        if link.queue.len() > MAX_QUEUE_BYTES {
            self.close(id);
        } else if link.queue.len() > CONGESTED_BYTES && !link.is_congested {
            link.is_congested = true;
            self.inputs.push_front(Input::Congested(id));
        }
    }

    pub fn close(&mut self, id: LinkId) {
        if self.open.remove(&id).is_some() {
            self.inputs.push_back(Input::LinkDown(id));
        }
    }

    /// Writes what the sockets will take without waiting.
    pub fn flush(&mut self) {
        while let Some(id) = self.unflushed.pop() {
            let Some(link) = self.open.get_mut(&id) else { continue };
            match link.socket.try_write(&link.queue) {
                Ok(written) => {
                    link.queue.advance(written);
                    self.bytes_written += written as u64;
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                // The reader closes the link, once it has passed on what had arrived.
                Err(_) => link.queue.clear(),
            }
            if !link.queue.is_empty() {
                let (socket, events) = (link.socket.clone(), self.sender.clone());
                let (guard, dropped) = oneshot::channel();
                link.blocked = Some(guard);
                tokio::spawn(async move {
                    tokio::select! {
                        _ = socket.writable() => drop(events.send(Event::Writable(id)).await),
                        _ = dropped => {}
                    }
                });
            }
            if link.is_congested && link.queue.len() < DRAINED_BYTES {
                link.is_congested = false;
                self.inputs.push_back(Input::Drained(id));
            }
        }
    }

    fn on_event(&mut self, event: Event) {
        match event {
            Event::Opened(id, peer, socket, reading) => {
                let link = Link {
                    peer,
                    opened_at: Instant::now(),
                    reader: RecordReader::new(self.max_record_bytes),
                    socket: Arc::new(socket),
                    queue: BytesMut::new(),
                    is_congested: false,
                    _reading: reading,
                    blocked: None,
                };
                self.open.insert(id, link);
                let (dialect, policy) = (self.dialect, LinkPolicy::default());
                self.inputs.push_back(Input::LinkUp { link: id, peer, dialect, policy });
            }
            Event::Read(id, mut bytes) => {
                let Some(link) = self.open.get_mut(&id) else { return };
                self.bytes_read += bytes.len() as u64;
                while let Some(record) = link.reader.next_record(&mut bytes) {
                    self.inputs.push_back(match record {
                        Ok(record) => Input::Record { link: id, record },
                        Err(error) => Input::BadRecord { link: id, error },
                    });
                }
            }
            Event::Writable(id) => self.unflushed.push(id),
            Event::Closed(id) => self.close(id),
        }
    }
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
