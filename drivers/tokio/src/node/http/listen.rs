//! Accepting connections, each of which has one HTTP request.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::FutureExt;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::AbortHandle;
use tokio::time::sleep;

use super::Response;
use crate::net::Spawner;

const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEAD_BYTES: usize = 16 << 10;
/// With more, the oldest is dropped. Their heads thus hold at most 64 MiB.
const MAX_HANDSHAKES: usize = 4_096;

/// Gives `answer` each request, with the address that its connection is from.
pub(super) fn start<F: Future<Output = Response> + Send + 'static>(
    listener: TcpListener,
    tasks: &Spawner,
    answer: impl Fn(SocketAddr, Request<Incoming>) -> F + Clone + Send + 'static,
) {
    tasks.spawn(accept(listener, tasks.clone(), answer));
}

async fn accept<F: Future<Output = Response> + Send + 'static>(
    listener: TcpListener,
    tasks: Spawner,
    answer: impl Fn(SocketAddr, Request<Incoming>) -> F + Clone + Send + 'static,
) {
    let mut handshakes = VecDeque::<AbortHandle>::new();
    loop {
        let accepted = listener.accept().await;
        if accepted.is_err() || handshakes.len() == MAX_HANDSHAKES {
            handshakes.retain(|handshake| !handshake.is_finished());
        }
        match accepted {
            Ok((stream, peer)) => {
                if handshakes.len() == MAX_HANDSHAKES {
                    handshakes.pop_front().inspect(AbortHandle::abort);
                }
                let answer = answer.clone();
                handshakes.push_back(tasks.spawn(serve(stream, move |it| answer(peer, it))));
            }
            // Most likely out of file descriptors. An unfinished request has one to give.
            Err(error) => {
                throttled!(warn, "cannot accept a client: {error}");
                // The newest may be an honest one that has not had its turn yet.
                let can_spare = handshakes.len() > 1;
                if can_spare {
                    handshakes.pop_front().inspect(AbortHandle::abort);
                }
                sleep(Duration::from_millis(if can_spare { 5 } else { 1_000 })).await;
            }
        }
    }
}

async fn serve<F: Future<Output = Response>>(
    stream: TcpStream,
    answer: impl Fn(Request<Incoming>) -> F,
) {
    // Each failure is that of a connection which has ended, or has not sent a request.
    _ = stream.set_nodelay(true);
    let service = service_fn(move |request| answer(request).map(Ok::<_, Infallible>));
    let mut http = http1::Builder::new();
    http.max_buf_size(MAX_HEAD_BYTES).half_close(true).title_case_headers(true);
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT);
    _ = http.serve_connection(TokioIo::new(stream), service).with_upgrades().await;
}
