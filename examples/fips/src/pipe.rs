//! FIPS's streams all belong to one object, so each reaches the driver through a pipe in memory.

use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWrite, DuplexStream};

const PIPE_BYTES: usize = 64 << 10;

/// Our end of the pipe, and at most one chunk on its way in each direction.
pub struct Pipe {
    end: DuplexStream,
    pub to_mesh: Bytes,
    pub to_peer: BytesMut,
    /// The driver has dropped its end.
    pub is_closed: bool,
}

impl Pipe {
    /// Also returns the driver's end.
    pub fn new() -> (Self, DuplexStream) {
        let (end, other) = tokio::io::duplex(PIPE_BYTES);
        (Self { end, to_mesh: Bytes::new(), to_peer: BytesMut::new(), is_closed: false }, other)
    }

    /// Moves what it can without waiting, and says whether anything has changed.
    pub fn poll(&mut self, context: &mut Context<'_>) -> bool {
        let mut has_changed = false;
        if !self.to_mesh.is_empty()
            && let Poll::Ready(written) = Pin::new(&mut self.end).poll_write(context, &self.to_mesh)
        {
            // If the driver has gone, the read below shows that.
            self.to_mesh.advance(written.unwrap_or(self.to_mesh.len()));
            has_changed = true;
        }
        if self.to_peer.is_empty() {
            self.to_peer.reserve(PIPE_BYTES);
            if let Poll::Ready(read) = pin!(self.end.read_buf(&mut self.to_peer)).poll(context) {
                self.is_closed = !matches!(read, Ok(1..));
                has_changed = true;
            }
        }
        has_changed
    }
}
