//! A secure link's bytes inside a WebSocket, which is all that a browser can open.

use std::io;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, SinkExt, StreamExt};
use nostr_sansio::Excerpt;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::server::{ErrorResponse, Request};
use tokio_tungstenite::tungstenite::http::{StatusCode, header};
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;

use super::Io;
use crate::join::Origins;

const MAX_MESSAGE_BYTES: usize = 64 << 10;

fn config() -> Option<WebSocketConfig> {
    let config = WebSocketConfig::default().read_buffer_size(4_096).write_buffer_size(0);
    let config = config.max_write_buffer_size(4 * MAX_MESSAGE_BYTES);
    Some(config.max_message_size(Some(MAX_MESSAGE_BYTES)).max_frame_size(Some(MAX_MESSAGE_BYTES)))
}

/// Takes a stream on which the WebSocket handshake has been made.
#[cfg(feature = "relays")]
pub(crate) async fn dialled(stream: Box<dyn Io>) -> Box<dyn Io> {
    let role = tokio_tungstenite::tungstenite::protocol::Role::Client;
    Tunnel::over(WebSocketStream::from_raw_socket(stream, role, config()).await)
}

/// A connection to the mesh's listener, whose first byte says whether it is a WebSocket. That is found
/// out on the first read, so the overlay's deadlines and limits hold from the start.
pub(crate) enum Accepted {
    Opening(BoxFuture<'static, io::Result<Box<dyn Io>>>),
    Open(Box<dyn Io>),
    /// With the reason, for whichever of a read and a write comes to report it.
    Failed(String),
}

impl Accepted {
    pub(crate) fn new(stream: TcpStream, from: IpAddr, origins: Arc<Origins>) -> Self {
        Self::Opening(Box::pin(async move {
            let mut first = [0];
            stream.peek(&mut first).await?;
            if first != *b"G" {
                return Ok(Box::new(stream) as Box<dyn Io>);
            }
            accept_websocket(stream, |origin| origins.allow(origin, from)).await
        }))
    }

    fn poll_open(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Pin<&mut dyn Io>>> {
        if let Self::Opening(opening) = self {
            *self = match ready!(opening.poll_unpin(context)) {
                Ok(stream) => Self::Open(stream),
                Err(error) => Self::Failed(error.to_string()),
            };
        }
        match self {
            Self::Opening(_) => Poll::Pending,
            Self::Open(stream) => Poll::Ready(Ok(Pin::new(&mut **stream))),
            Self::Failed(why) => Poll::Ready(Err(io::Error::other(why.clone()))),
        }
    }
}

async fn accept_websocket(
    stream: TcpStream,
    allows: impl Fn(&str) -> bool + Unpin,
) -> io::Result<Box<dyn Io>> {
    let mut refusal = None;
    let check = |request: &Request, response| {
        // Only a browser names an origin.
        let Some(origin) = request.headers().get(header::ORIGIN) else { return Ok(response) };
        let origin = origin.to_str().unwrap_or_default();
        if allows(origin) {
            return Ok(response);
        }
        refusal =
            Some(format!("its origin is not among the allowed ones: {}", Excerpt::new(origin)));
        let mut response = ErrorResponse::new(refusal.clone());
        *response.status_mut() = StatusCode::FORBIDDEN;
        Err(response)
    };
    match tokio_tungstenite::accept_hdr_async_with_config(stream, check, config()).await {
        Ok(socket) => Ok(Tunnel::over(socket)),
        Err(error) => Err(refusal.map_or_else(|| io::Error::other(error), io::Error::other)),
    }
}

impl AsyncRead for Accepted {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(self.poll_open(context))?.poll_read(context, buffer)
    }
}

impl AsyncWrite for Accepted {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_open(context))?.poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_open(context))?.poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_open(context))?.poll_shutdown(context)
    }
}

/// Binary messages as a stream of bytes.
struct Tunnel<S> {
    socket: WebSocketStream<S>,
    unread: Bytes,
}

impl<S: Io + 'static> Tunnel<S> {
    fn over(socket: WebSocketStream<S>) -> Box<dyn Io> {
        Box::new(Self { socket, unread: Bytes::new() })
    }
}

impl<S: Io> AsyncRead for Tunnel<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            match ready!(self.socket.poll_next_unpin(context))
                .transpose()
                .map_err(io::Error::other)?
            {
                Some(Message::Binary(bytes)) if !bytes.is_empty() => self.unread = bytes,
                Some(Message::Text(_)) => {
                    return Poll::Ready(Err(io::Error::other("it speaks text, as to a relay")));
                }
                Some(Message::Close(_)) | None => return Poll::Ready(Ok(())),
                // A flood of pings must not keep other links from their turns.
                Some(_) => {
                    context.waker().wake_by_ref();
                    return Poll::Pending;
                }
            }
        }
        let length = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl<S: Io> AsyncWrite for Tunnel<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.socket.poll_ready_unpin(context)).map_err(io::Error::other)?;
        let taken = &bytes[..bytes.len().min(MAX_MESSAGE_BYTES)];
        let sent = self.socket.start_send_unpin(Message::binary(taken.to_vec()));
        Poll::Ready(sent.map(|()| taken.len()).map_err(io::Error::other))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.poll_flush_unpin(context).map_err(io::Error::other)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.poll_close_unpin(context).map_err(io::Error::other)
    }
}
