//! An HTTP/1 server on which no client can hold a connection by doing nothing.

mod stall;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::error::Error;
use std::io::ErrorKind;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::{Request, Response};
use http_body::Body;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use nostr_sansio_tokio::Throttle;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tower_service::Service;

use self::stall::WriteTimeout;

const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// Together these cap the memory of unfinished heads.
const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_CONNECTIONS: usize = 1_024;
/// A younger connection is not asked to make room, since its request may be on the way.
const GRACE: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_millis(20);

type BoxError = Box<dyn Error + Send + Sync>;

/// Serves an axum `Router`, or any tower service, until the future is dropped.
///
/// Unlike `axum::serve`, it bounds what a client can hold:
///
/// - A request's head has 10 s and 64 KiB. That also ends an idle connection.
/// - A client that takes nothing of a response for 10 s is dropped.
/// - At 1,024 connections, or when descriptors run out, the oldest makes room for a new one: at
///   once if it awaits a head, and otherwise after its response.
///
/// A body's deadline is up to its reader. [`Nip98Layer`](crate::Nip98Layer) sets one.
pub async fn serve<S, Out>(listener: TcpListener, service: S) -> Infallible
where
    S: Service<Request<Incoming>, Response = Response<Out>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Into<BoxError>,
    Out: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
    let mut connections = Connections::default();
    loop {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => continue,
            Err(error) => {
                static FAILURES: Throttle = Throttle::new();
                if FAILURES.allows() {
                    tracing::warn!("cannot accept a connection: {error}");
                }
                connections.make_room().await;
                continue;
            }
        };
        while connections.is_full() {
            connections.make_room().await;
        }
        let (service, dismissed) =
            (TowerToHyperService::new(service.clone()), connections.register());
        connections.tasks.spawn(converse(http.clone(), stream, service, dismissed));
    }
}

/// Serves one connection. Its errors are its client's doing, and end nothing else.
async fn converse<S, Out>(
    http: http1::Builder,
    stream: TcpStream,
    service: S,
    dismissed: oneshot::Receiver<()>,
) where
    S: hyper::service::Service<Request<Incoming>, Response = Response<Out>, Error: Into<BoxError>>,
    Out: Body<Error: Into<BoxError>> + 'static,
{
    let has_asked = Arc::new(AtomicBool::new(false));
    let asking = has_asked.clone();
    let service = service_fn(move |request| {
        asking.store(true, Ordering::Relaxed);
        service.call(request)
    });
    let stream = TokioIo::new(WriteTimeout::new(stream, WRITE_TIMEOUT));
    let mut connection = pin!(http.serve_connection(stream, service).with_upgrades());
    tokio::select! {
        biased;
        _ = connection.as_mut() => return,
        _ = dismissed => {}
    }
    // hyper would wait for the rest of a first head.
    if has_asked.load(Ordering::Relaxed) {
        connection.as_mut().graceful_shutdown();
        _ = connection.await;
    }
}

#[derive(Default)]
struct Connections {
    tasks: JoinSet<()>,
    /// Oldest first. Dropping a sender asks its connection to leave.
    staying: VecDeque<(Instant, oneshot::Sender<()>)>,
}

impl Connections {
    fn is_full(&mut self) -> bool {
        while self.tasks.try_join_next().is_some() {}
        self.tasks.len() >= MAX_CONNECTIONS
    }

    fn register(&mut self) -> oneshot::Receiver<()> {
        if self.staying.len() >= 2 * MAX_CONNECTIONS {
            self.forget_ended();
        }
        let (dismiss, dismissed) = oneshot::channel();
        self.staying.push_back((Instant::now(), dismiss));
        dismissed
    }

    fn forget_ended(&mut self) {
        self.staying.retain(|(_, dismiss)| !dismiss.is_closed());
    }

    /// Asks the oldest connection to leave, and waits briefly for any to end.
    async fn make_room(&mut self) {
        self.forget_ended();
        if self.staying.front().is_some_and(|(since, _)| since.elapsed() >= GRACE) {
            self.staying.pop_front();
        }
        tokio::select! {
            Some(_) = self.tasks.join_next() => {}
            () = sleep(RETRY_DELAY) => {}
        }
    }
}
