//! The one HTTP request that starts a connection: a WebSocket handshake, or a call for NIP-11.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::ready;
use std::sync::OnceLock;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;

use crate::net::{Io, Spawner};

const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEAD_BYTES: usize = 16 << 10;
/// With more, the oldest is dropped. Their heads thus hold at most 64 MiB.
const MAX_HANDSHAKES: usize = 4_096;

/// Sends each WebSocket to `opened`, and gives `document` to any other request.
pub(crate) async fn run(
    listener: TcpListener,
    document: Bytes,
    opened: mpsc::UnboundedSender<Box<dyn Io>>,
    tasks: Spawner,
) {
    let mut handshakes = VecDeque::<AbortHandle>::new();
    loop {
        let accepted = listener.accept().await;
        if accepted.is_err() || handshakes.len() == MAX_HANDSHAKES {
            handshakes.retain(|handshake| !handshake.is_finished());
        }
        match accepted {
            Ok((stream, _)) => {
                if handshakes.len() == MAX_HANDSHAKES {
                    handshakes.pop_front().inspect(AbortHandle::abort);
                }
                let (document, opened) = (document.clone(), opened.clone());
                handshakes.push_back(tasks.spawn(async move {
                    if let Ok(Some(socket)) = timeout(HEAD_TIMEOUT, answer(stream, document)).await
                    {
                        _ = opened.send(socket);
                    }
                }));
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

async fn answer(stream: TcpStream, document: Bytes) -> Option<Box<dyn Io>> {
    stream.set_nodelay(true).ok()?;
    let upgrade = OnceLock::new();
    let service =
        service_fn(|request| ready(Ok::<_, Infallible>(respond(request, &document, &upgrade))));
    let mut http = http1::Builder::new();
    http.max_buf_size(MAX_HEAD_BYTES).half_close(true).title_case_headers(true);
    http.serve_connection(TokioIo::new(stream), service).with_upgrades().await.ok()?;
    Some(Box::new(TokioIo::new(upgrade.into_inner()?.await.ok()?)))
}

fn respond(
    mut request: Request<Incoming>,
    document: &Bytes,
    upgrade: &OnceLock<OnUpgrade>,
) -> Response<Full<Bytes>> {
    // An offer of any other protocol, such as `h2c`, may be ignored.
    let mut offers = request.headers().get_all(header::UPGRADE).iter();
    if offers.any(|offer| offer.as_bytes().eq_ignore_ascii_case(b"websocket")) {
        let Ok(response) = create_response_with_body(&request, Full::default) else {
            return plain(StatusCode::BAD_REQUEST, Bytes::new());
        };
        _ = upgrade.set(hyper::upgrade::on(&mut request));
        return response;
    }
    match *request.method() {
        Method::GET | Method::HEAD => plain(StatusCode::OK, document.clone()),
        Method::OPTIONS => plain(StatusCode::OK, Bytes::new()),
        _ => plain(StatusCode::BAD_REQUEST, Bytes::new()),
    }
}

fn plain(status: StatusCode, body: Bytes) -> Response<Full<Bytes>> {
    Response::builder()
        .status(status)
        .header(header::CONTENT_TYPE, "application/nostr+json")
        .header(header::ACCESS_CONTROL_ALLOW_ORIGIN, "*")
        .header(header::ACCESS_CONTROL_ALLOW_HEADERS, "*")
        .header(header::ACCESS_CONTROL_ALLOW_METHODS, "GET, OPTIONS")
        .header(header::CONNECTION, "close")
        .body(Full::new(body))
        .expect("the headers are valid")
}
