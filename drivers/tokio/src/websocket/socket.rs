//! One open WebSocket: its queue, its pings and its last words.

use std::collections::VecDeque;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, SinkExt, StreamExt};
#[cfg(feature = "server")]
use nostr_sansio::relay::server::DisconnectReason;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::error::ProtocolError;
pub(crate) use tokio_tungstenite::tungstenite::protocol::Role;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};

use super::meter::{Meter, Metered};
use crate::net::{Io, Turn};

/// After a longer message the buffers are replaced, since tungstenite never shrinks them.
const LARGE_BYTES: usize = 64 << 10;
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(1);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

/// Why a connection ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Ending {
    #[error("the connection has ended")]
    Ended,
    #[error("going away")]
    GoingAway,
    #[error("a message is too long")]
    TooLong,
    #[error("a text message is not UTF-8")]
    NotUtf8,
    #[error("a frame breaks the WebSocket protocol")]
    Malformed,
    #[error("a message has not arrived in time")]
    Overdue,
    #[error("messages are not read fast enough")]
    TooSlow,
    #[error("overloaded")]
    Overloaded,
    #[cfg(feature = "server")]
    #[error(transparent)]
    ByServer(DisconnectReason),
}

impl Ending {
    fn code(self) -> CloseCode {
        match self {
            Self::Ended => CloseCode::Normal,
            Self::GoingAway => CloseCode::Away,
            Self::TooLong => CloseCode::Size,
            Self::NotUtf8 => CloseCode::Invalid,
            Self::Malformed => CloseCode::Protocol,
            Self::Overdue | Self::TooSlow => CloseCode::Policy,
            Self::Overloaded => CloseCode::Again,
            #[cfg(feature = "server")]
            Self::ByServer(DisconnectReason::Blocked) => CloseCode::Policy,
            #[cfg(feature = "server")]
            Self::ByServer(_) => CloseCode::Again,
        }
    }

    /// Whether what is queued is the cause, and so must go.
    fn drops_queue(self) -> bool {
        match self {
            #[cfg(feature = "server")]
            Self::ByServer(_) => true,
            other => other == Self::TooSlow,
        }
    }
}

impl From<Error> for Ending {
    fn from(error: Error) -> Self {
        match error {
            Error::Capacity(_) => Self::TooLong,
            Error::Utf8(_) => Self::NotUtf8,
            Error::Protocol(ProtocolError::ResetWithoutClosingHandshake) => Self::Ended,
            Error::Protocol(_) => Self::Malformed,
            _ => Self::Ended,
        }
    }
}

pub(super) struct Socket {
    stream: WebSocketStream<Metered>,
    role: Role,
    pub(super) turn: Turn,
    queue: VecDeque<Message>,
    pub(super) queued_bytes: usize,
    has_large_buffers: bool,
}

impl Socket {
    pub(super) fn new(
        stream: Box<dyn Io>,
        role: Role,
        max_message_bytes: usize,
        turn: Turn,
    ) -> Self {
        // The default buffers are 128 KiB each, which is too much for thousands of sockets.
        let config = WebSocketConfig::default()
            .read_buffer_size(4 << 10)
            .write_buffer_size(16 << 10)
            .max_write_buffer_size(2 * max_message_bytes)
            .max_message_size(Some(max_message_bytes))
            .max_frame_size(Some(max_message_bytes));
        Self {
            stream: framed(Metered::new(stream), role, config),
            role,
            turn,
            queue: VecDeque::new(),
            queued_bytes: 0,
            has_large_buffers: false,
        }
    }

    pub(super) fn meter(&self) -> &Meter {
        &self.stream.get_ref().meter
    }

    /// Queues a message for the socket's next turn.
    pub(super) fn send(&mut self, message: Message) {
        self.queued_bytes += message.len();
        self.queue.push_back(message);
        self.turn.ask();
    }

    /// It is ready once all is written.
    pub(super) fn poll_write(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Ending>> {
        while !self.queue.is_empty() {
            ready!(self.stream.poll_ready_unpin(context))?;
            let message = self.queue.pop_front().expect("the queue is not empty");
            self.queued_bytes -= message.len();
            self.has_large_buffers |= message.len() > LARGE_BYTES;
            self.stream.start_send_unpin(message)?;
        }
        self.queue.shrink_to(8);
        self.stream.poll_flush_unpin(context).map_err(Ending::from)
    }

    /// The next message, which is `None` for a ping or a pong.
    pub(super) fn poll_read(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Result<Option<Bytes>, Ending>> {
        Poll::Ready(match ready!(self.stream.poll_next_unpin(context)).transpose()? {
            Some(message @ (Message::Text(_) | Message::Binary(_))) => {
                self.has_large_buffers |= message.len() > LARGE_BYTES;
                Ok(Some(message.into_data()))
            }
            Some(Message::Close(_)) | None => Err(Ending::Ended),
            Some(_) => Ok(None),
        })
    }

    /// Whether [`with_new_buffers`](Self::with_new_buffers) would free memory and lose nothing. Ask
    /// only once there is nothing left to read.
    pub(super) fn can_shrink(&mut self, context: &mut Context<'_>) -> bool {
        self.has_large_buffers
            && self.meter().is_between_messages()
            && self.poll_write(context) == Poll::Ready(Ok(()))
    }

    pub(super) fn with_new_buffers(self) -> Self {
        let config = *self.stream.get_config();
        let stream = framed(self.stream.into_inner(), self.role, config);
        self.turn.ask();
        Self { stream, has_large_buffers: false, ..self }
    }

    /// Sends what is queued and a Close frame.
    pub(super) async fn close(self, ending: Ending) {
        let Self { mut stream, mut queue, .. } = self;
        if ending.drops_queue() {
            queue.clear();
        }
        let frame = CloseFrame { code: ending.code(), reason: ending.to_string().into() };
        queue.push_back(Message::Close(Some(frame)));
        let farewell = async {
            for message in queue {
                // It fails if the other end has closed first. Our answer to that is then flushed.
                _ = stream.feed(message).await;
            }
            stream.flush().await
        };
        _ = timeout(FAREWELL_TIMEOUT, farewell).await;
        // Closing a socket that has unread bytes resets it, and the frame would be lost.
        let mut stream = stream.into_inner();
        let drain = async {
            stream.shutdown().await?;
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
        };
        _ = timeout(DRAIN_TIMEOUT, drain).await;
    }
}

fn framed(stream: Metered, role: Role, config: WebSocketConfig) -> WebSocketStream<Metered> {
    let framed = WebSocketStream::from_raw_socket(stream, role, Some(config));
    framed.now_or_never().expect("there is no handshake to wait for")
}
