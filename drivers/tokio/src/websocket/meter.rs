//! How much of a message a WebSocket holds while it waits for the rest, which tungstenite does not tell.

use std::io::{self, Cursor};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_tungstenite::tungstenite::protocol::frame::FrameHeader;
use tokio_tungstenite::tungstenite::protocol::frame::coding::OpCode;

use crate::net::Io;

const MAX_HEADER_BYTES: usize = 14;

/// A stream that follows the frames which are read from it.
pub(super) struct Metered {
    stream: Box<dyn Io>,
    pub(super) meter: Meter,
}

#[derive(Debug, Default)]
pub(super) struct Meter {
    /// All that has been read.
    pub(super) read: u64,
    /// What has been read of the message that is arriving.
    pub(super) held: usize,
    /// The start of a header that a read has cut.
    header: Vec<u8>,
    /// The frame that is arriving, and how much of its payload is to come.
    frame: Option<(FrameHeader, u64)>,
    is_between_fragments: bool,
}

impl Metered {
    pub(super) fn new(stream: Box<dyn Io>) -> Self {
        Self { stream, meter: Meter::default() }
    }
}

impl Meter {
    /// Whether what has been read ends where a message does.
    pub(super) fn is_between_messages(&self) -> bool {
        self.header.is_empty() && self.frame.is_none() && !self.is_between_fragments
    }

    fn follow(&mut self, mut bytes: &[u8]) {
        self.read += bytes.len() as u64;
        while let Some((header, missing)) = self.frame.take().or_else(|| self.header(&mut bytes)) {
            let arrived = missing.min(bytes.len() as u64);
            bytes = &bytes[arrived as usize..];
            let is_data = matches!(header.opcode, OpCode::Data(_));
            if is_data {
                self.held += arrived as usize;
            }
            if arrived < missing {
                self.frame = Some((header, missing - arrived));
                return;
            }
            if is_data {
                self.is_between_fragments = !header.is_final;
                self.held = if header.is_final { 0 } else { self.held };
            }
        }
    }

    /// Takes a header from `bytes`, or keeps them until it is whole.
    fn header(&mut self, bytes: &mut &[u8]) -> Option<(FrameHeader, u64)> {
        let earlier = self.header.len();
        self.header.extend(bytes.iter().take(MAX_HEADER_BYTES - earlier));
        let mut cursor = Cursor::new(&self.header);
        // Tungstenite meets the same error, and ends the connection.
        let parsed = FrameHeader::parse(&mut cursor).ok()??;
        *bytes = &bytes[cursor.position() as usize - earlier..];
        self.header.clear();
        Some(parsed)
    }
}

impl AsyncRead for Metered {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let earlier = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        self.meter.follow(&buffer.filled()[earlier..]);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Metered {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_counts_one_message_across_fragments_and_pings_however_the_reads_are_cut() {
        let first = [&[0x01, 0xfe, 0x01, 0x00, 1, 2, 3, 4][..], &[b'x'; 256]].concat();
        let (ping, last, empty) = (b"\x89\x02hi", b"\x80\x03end", b"\x81\x00");
        let steps: [(&[u8], usize, bool); 6] = [
            (&first[..3], 0, false),
            (&first[3..], 256, false),
            (ping, 256, false),
            (&last[..4], 258, false),
            (&last[4..], 0, true),
            (empty, 0, true),
        ];
        for size in [1, 2, 7, 1_000] {
            let mut meter = Meter::default();
            for (bytes, held, is_between) in steps {
                for read in bytes.chunks(size) {
                    meter.follow(read);
                }
                assert_eq!((meter.held, meter.is_between_messages()), (held, is_between));
            }
        }
        let mut meter = Meter::default();
        meter.follow(&[&first[..], ping, last, empty, &first[..18]].concat());
        assert_eq!(meter.held, 10);
    }
}
