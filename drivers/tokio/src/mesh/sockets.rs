//! The table of the sockets under a [`Net`](nostr_sansio::net::Net).

use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{Buf, Bytes};
use nostr_sansio::net::Socket;
use nostr_sansio::{Excerpt, LinkId};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::{AbortHandle, JoinSet};

use crate::net::{Destination, Dialler, Io, Turn, Turns};

const READ_BYTES: usize = 64 << 10;

/// With where it leads, unless that is to a proxy.
type Dialled = io::Result<(Box<dyn Io>, Option<SocketAddr>)>;

pub(super) struct Sockets {
    open: HashMap<LinkId, Connection>,
    last_link: u64,
    dialler: Dialler,
    dialling: HashMap<LinkId, AbortHandle>,
    dials: JoinSet<(LinkId, Dialled)>,
    /// Those that have been given something to write since the last flush.
    unflushed: Vec<LinkId>,
    /// What they have done, for the machine.
    done: VecDeque<Socket>,
    turns: Turns,
    /// One for all, so that an idle link holds none.
    buffer: Box<[u8]>,
}

struct Connection {
    stream: Box<dyn Io>,
    turn: Turn,
    unwritten: VecDeque<Bytes>,
    /// A write has failed. What had arrived is still read.
    is_broken: bool,
}

impl Sockets {
    pub(super) fn new(dialler: Dialler) -> Self {
        Self {
            dialler,
            open: HashMap::new(),
            last_link: 0,
            dialling: HashMap::new(),
            dials: JoinSet::new(),
            unflushed: Vec::new(),
            done: VecDeque::new(),
            turns: Turns::new(),
            buffer: vec![0; READ_BYTES].into(),
        }
    }

    /// Takes a stream that the machine has not asked for, and names it.
    pub(super) fn adopt(&mut self, stream: Box<dyn Io>) -> LinkId {
        self.last_link += 1;
        self.insert(LinkId(self.last_link), stream);
        LinkId(self.last_link)
    }

    pub(super) fn dial(&mut self, link: LinkId, address: String) {
        let dialler = self.dialler.clone();
        let dial = self.dials.spawn(async move { (link, connect(dialler, &address).await) });
        self.dialling.insert(link, dial);
    }

    pub(super) fn write(&mut self, link: LinkId, bytes: Bytes) {
        if let Some(connection) = self.open.get_mut(&link) {
            connection.unwritten.push_back(bytes);
            self.unflushed.push(link);
        }
    }

    pub(super) fn close(&mut self, link: LinkId) {
        self.dialling.remove(&link).inspect(AbortHandle::abort);
        if let Some(mut connection) = self.open.remove(&link) {
            connection.write();
        }
    }

    /// Writes what the streams will take without waiting.
    pub(super) fn flush(&mut self) {
        for link in std::mem::take(&mut self.unflushed) {
            self.write_out(link);
        }
    }

    /// What a socket has done already.
    pub(super) fn try_next(&mut self) -> Option<Socket> {
        self.done.pop_front()
    }

    /// It flushes before it waits, and is safe to cancel.
    pub(super) async fn next(&mut self) -> Socket {
        self.flush();
        loop {
            if let Some(done) = self.try_next() {
                return done;
            }
            tokio::select! {
                link = self.turns.next() => self.take_turn(link),
                Some(dialled) = self.dials.join_next() => {
                    if let Ok((link, stream)) = dialled {
                        self.on_dialled(link, stream);
                    }
                }
            }
        }
    }

    fn insert(&mut self, link: LinkId, stream: Box<dyn Io>) {
        let (turn, unwritten) = (self.turns.join(link), VecDeque::new());
        self.open.insert(link, Connection { stream, turn, unwritten, is_broken: false });
    }

    fn on_dialled(&mut self, link: LinkId, stream: Dialled) {
        if self.dialling.remove(&link).is_none() {
            return;
        }
        match stream {
            Ok((stream, address)) => {
                self.insert(link, stream);
                self.done.extend(address.map(|address| Socket::Resolved { link, address }));
                self.done.push_back(Socket::Connected { link });
            }
            Err(error) => {
                self.done.push_back(Socket::Closed { link, error: Some(Excerpt::new(error)) })
            }
        }
    }

    fn take_turn(&mut self, link: LinkId) {
        let Some(connection) = self.open.get(&link) else { return };
        connection.turn.begin();
        self.write_out(link);
        self.read(link);
    }

    fn write_out(&mut self, link: LinkId) {
        if let Some(bytes @ 1..) = self.open.get_mut(&link).map(Connection::write) {
            self.done.push_back(Socket::Written { link, bytes });
        }
    }

    fn read(&mut self, link: LinkId) {
        let Some(Connection { stream, turn, is_broken, .. }) = self.open.get_mut(&link) else {
            return;
        };
        let (waker, mut buffer) = (turn.waker(), ReadBuf::new(&mut self.buffer));
        let done = match Pin::new(stream).poll_read(&mut Context::from_waker(&waker), &mut buffer) {
            Poll::Pending if !*is_broken => return,
            Poll::Ready(Ok(())) if !buffer.filled().is_empty() => {
                turn.ask();
                Socket::Read { link, bytes: Bytes::copy_from_slice(buffer.filled()) }
            }
            Poll::Ready(Err(error)) => Socket::Closed { link, error: Some(Excerpt::new(error)) },
            _ => Socket::Closed { link, error: None },
        };
        self.done.push_back(done);
    }
}

async fn connect(dialler: Dialler, address: &str) -> Dialled {
    #[cfg(all(feature = "join", feature = "relays"))]
    if let Ok(url) = nostr_sansio::RelayUrl::parse(address) {
        return connect_by_websocket(dialler, url).await;
    }
    let to = Destination::new(address, false, false)?;
    let stream = dialler.connect(&to).await?;
    let address = dialler.proxy_for(&to)?.is_none().then(|| stream.peer_addr());
    Ok((Box::new(stream), address.transpose()?))
}

#[cfg(all(feature = "join", feature = "relays"))]
async fn connect_by_websocket(dialler: Dialler, url: nostr_sansio::RelayUrl) -> Dialled {
    use crate::websocket::dial::{Connector, Target};
    let connector = Connector {
        dialler,
        #[cfg(feature = "tls")]
        tls: crate::websocket::tls::Tls::new(&[]).map_err(io::Error::other)?,
    };
    let address = nostr_sansio::net::literal_address(&url);
    let opened = connector.open(Target { url, public_only: false, login: None }).await;
    Ok((crate::net::tunnel::dialled(opened.map_err(io::Error::other)?).await, address))
}

impl Connection {
    /// Returns how many bytes the stream has taken.
    fn write(&mut self) -> usize {
        let (waker, mut total) = (self.turn.waker(), 0);
        let context = &mut Context::from_waker(&waker);
        while !self.is_broken {
            let stream = Pin::new(&mut self.stream);
            let Some(bytes) = self.unwritten.front_mut() else {
                if let Poll::Ready(Err(_)) = stream.poll_flush(context) {
                    self.break_off();
                }
                break;
            };
            match stream.poll_write(context, bytes) {
                Poll::Pending => break,
                Poll::Ready(Ok(0) | Err(_)) => self.break_off(),
                Poll::Ready(Ok(taken)) => {
                    total += taken;
                    bytes.advance(taken);
                    if bytes.is_empty() {
                        self.unwritten.pop_front();
                    }
                }
            }
        }
        total
    }

    fn break_off(&mut self) {
        self.is_broken = true;
        self.turn.ask();
    }
}
