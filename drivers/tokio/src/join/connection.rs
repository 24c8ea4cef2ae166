//! One secure link's two streams: its socket, and the pipe to the mesh.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{Buf, Bytes};
use nostr_sansio::overlay::Input;
use nostr_sansio::{LinkId, PeerId};
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf};
use tokio::net::TcpStream;

use crate::net::Turn;

/// The mesh's bytes are taken only when nothing waits for the socket, but replies to the peer's
/// requests cannot wait like that. One who asks and never reads is cut off here.
const MAX_UNWRITTEN_BYTES: usize = 1 << 20;
const PIPE_BYTES: usize = 64 << 10;

pub(super) struct Connection {
    turn: Turn,
    socket: Queued<TcpStream>,
    mesh: Option<(PeerId, Queued<DuplexStream>)>,
}

impl Connection {
    pub(super) fn new(socket: TcpStream, turn: Turn) -> Self {
        Self { turn, socket: Queued::new(socket), mesh: None }
    }

    pub(super) fn peer(&self) -> Option<PeerId> {
        self.mesh.as_ref().map(|(peer, _)| *peer)
    }

    /// Returns the mesh's end of the pipe.
    pub(super) fn open_pipe(&mut self, peer: PeerId) -> DuplexStream {
        let (ours, theirs) = tokio::io::duplex(PIPE_BYTES);
        self.mesh = Some((peer, Queued::new(ours)));
        self.turn.ask();
        theirs
    }

    pub(super) fn write_to_socket(&mut self, bytes: Bytes) {
        self.socket.push(bytes, &self.turn);
    }

    pub(super) fn write_to_mesh(&mut self, bytes: Bytes) {
        if let Some((_, pipe)) = &mut self.mesh {
            pipe.push(bytes, &self.turn);
        }
    }

    /// Writes what waits, and reads once from each stream whose other side has caught up.
    pub(super) fn take_turn(&mut self, link: LinkId, buffer: &mut [u8]) -> [Option<Input>; 2] {
        let Self { turn, socket, mesh } = self;
        let mut pipe = mesh.as_mut().map(|(_, pipe)| pipe);
        turn.begin();
        socket.write(turn);
        pipe.iter_mut().for_each(|pipe| pipe.write(turn));
        if socket.unwritten_bytes > MAX_UNWRITTEN_BYTES {
            return [Some(Input::Closed { link }), None];
        }
        let input = |read, wrap: fn(LinkId, Bytes) -> Input| match read {
            Poll::Ready(Some(bytes)) => Some(wrap(link, bytes)),
            Poll::Ready(None) => Some(Input::Closed { link }),
            Poll::Pending => None,
        };
        let has_room = pipe.as_ref().is_none_or(|pipe| pipe.unwritten.is_empty());
        let from_peer = if has_room { socket.read(turn, buffer) } else { Poll::Pending };
        let pipe = pipe.filter(|_| socket.unwritten.is_empty());
        let from_mesh = pipe.map_or(Poll::Pending, |pipe| pipe.read(turn, buffer));
        [
            input(from_peer, |link, bytes| Input::Read { link, bytes }),
            input(from_mesh, |link, bytes| Input::Send { link, bytes }),
        ]
    }
}

/// A stream, and what it has yet to take.
struct Queued<S> {
    stream: S,
    unwritten: VecDeque<Bytes>,
    unwritten_bytes: usize,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Queued<S> {
    fn new(stream: S) -> Self {
        Self { stream, unwritten: VecDeque::new(), unwritten_bytes: 0 }
    }

    fn push(&mut self, bytes: Bytes, turn: &Turn) {
        self.unwritten_bytes += bytes.len();
        self.unwritten.push_back(bytes);
        self.write(turn);
    }

    fn write(&mut self, turn: &Turn) {
        let waker = turn.waker();
        while let Some(bytes) = self.unwritten.front_mut() {
            let stream = Pin::new(&mut self.stream);
            let taken = match stream.poll_write(&mut Context::from_waker(&waker), bytes) {
                Poll::Pending => return,
                Poll::Ready(Ok(taken @ 1..)) => taken,
                // Reading ends a broken stream, once it has passed on what had arrived.
                Poll::Ready(_) => bytes.len(),
            };
            self.unwritten_bytes -= taken;
            bytes.advance(taken);
            if bytes.is_empty() {
                self.unwritten.pop_front();
            }
        }
    }

    /// `None` once the stream has ended.
    fn read(&mut self, turn: &Turn, buffer: &mut [u8]) -> Poll<Option<Bytes>> {
        let (waker, mut buffer) = (turn.waker(), ReadBuf::new(buffer));
        let read =
            Pin::new(&mut self.stream).poll_read(&mut Context::from_waker(&waker), &mut buffer);
        read.map(|result| {
            turn.ask();
            result.ok().filter(|()| !buffer.filled().is_empty())?;
            Some(Bytes::copy_from_slice(buffer.filled()))
        })
    }
}
