//! WebSockets, accepted or dialled: a task for each, and one stream of news from all.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use nostr_sansio::nostr::types::RelayUrl;
use nostr_sansio::{Bytes, Excerpt, LinkId};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, interval_at, timeout};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_tungstenite::{WebSocketStream, connect_async_with_config};

use crate::http;

const CONGESTED_BYTES: usize = 256 << 10;
/// The provider stops sending to a congested client. A relay has only this cap.
const MAX_QUEUE_BYTES: usize = 64 << 20;
/// Above the provider's limit, so that a message that is somewhat too long gets its `NOTICE`.
const MAX_MESSAGE_BYTES: usize = 4 << 20;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Writing is the only way to find out that the other end has vanished.
const PING_INTERVAL: Duration = Duration::from_secs(50);

pub enum News {
    Opened(LinkId),
    Message(LinkId, Bytes),
    Congested(LinkId),
    Drained(LinkId),
    Closed(LinkId),
}

pub struct Sockets {
    open: HashMap<LinkId, Handle>,
    own_news: VecDeque<News>,
    reports: mpsc::Receiver<Report>,
    reporter: mpsc::Sender<Report>,
}

enum Report {
    Accepted(LinkId, Handle),
    News(News),
}

/// Our end of a socket's task. Dropping it ends the task.
struct Handle {
    queue: mpsc::UnboundedSender<Outgoing>,
    queued_bytes: Arc<AtomicUsize>,
    is_congested: bool,
    _alive: oneshot::Sender<()>,
}

enum Outgoing {
    Text(String),
    /// Report [`News::Drained`] once all before it is written.
    Marker,
}

/// The task's end.
struct Socket {
    link: LinkId,
    queue: mpsc::UnboundedReceiver<Outgoing>,
    queued_bytes: Arc<AtomicUsize>,
    reporter: mpsc::Sender<Report>,
}

impl Sockets {
    pub fn new() -> Self {
        let (reporter, reports) = mpsc::channel(64);
        Self { open: HashMap::new(), own_news: VecDeque::new(), reports, reporter }
    }

    /// Accepts WebSockets, and gives `document` to any other request.
    pub async fn listen(&self, address: &str, document: String) -> io::Result<SocketAddr> {
        let listener = TcpListener::bind(address).await?;
        let (local, reporter) = (listener.local_addr()?, self.reporter.clone());
        let document = Arc::<str>::from(document);
        tokio::spawn(async move {
            for link in (1..).map(LinkId) {
                match listener.accept().await {
                    Ok((stream, _)) => {
                        tokio::spawn(accept(stream, link, document.clone(), reporter.clone()));
                    }
                    // Most likely out of file descriptors, which passes.
                    Err(error) => {
                        eprintln!("cannot accept a client: {error}");
                        tokio::time::sleep(Duration::from_secs(1)).await;
                    }
                }
            }
        });
        Ok(local)
    }

    pub fn dial(&mut self, link: LinkId, url: RelayUrl) {
        let (handle, socket, dropped) = Socket::new(link, self.reporter.clone());
        self.open.insert(link, handle);
        let connect = async move {
            match connect_async_with_config(url.as_str(), Some(config()), true).await {
                Ok((stream, _)) => {
                    eprintln!("relay {url}: connected");
                    socket.run(stream).await;
                    eprintln!("relay {url}: connection lost");
                }
                Err(error) => {
                    eprintln!("relay {url}: cannot connect: {}", Excerpt::new(error));
                    report(&socket.reporter, News::Closed(link)).await;
                }
            }
        };
        tokio::spawn(until(dropped, connect));
    }

    pub fn send(&mut self, link: LinkId, message: String) {
        let Some(handle) = self.open.get_mut(&link) else { return };
        let queued = handle.queued_bytes.fetch_add(message.len(), Relaxed);
        _ = handle.queue.send(Outgoing::Text(message));
        if queued > MAX_QUEUE_BYTES {
            self.close(link);
            self.own_news.push_back(News::Closed(link));
        } else if queued > CONGESTED_BYTES && !handle.is_congested {
            handle.is_congested = true;
            _ = handle.queue.send(Outgoing::Marker);
            self.own_news.push_back(News::Congested(link));
        }
    }

    pub fn close(&mut self, link: LinkId) {
        self.open.remove(&link);
    }

    /// Unless `may_read`, the other ends are left waiting. It is safe to cancel.
    pub async fn next(&mut self, may_read: bool) -> News {
        if let Some(news) = self.own_news.pop_front() {
            return news;
        } else if !may_read {
            return std::future::pending().await;
        }
        loop {
            let news = match self.reports.recv().await.expect("we hold a sender") {
                Report::Accepted(link, handle) => {
                    self.open.insert(link, handle);
                    continue;
                }
                Report::News(news) => news,
            };
            match news {
                News::Drained(link) => {
                    self.open.entry(link).and_modify(|handle| handle.is_congested = false);
                }
                News::Closed(link) => self.close(link),
                _ => {}
            }
            return news;
        }
    }
}

impl Socket {
    fn new(link: LinkId, reporter: mpsc::Sender<Report>) -> (Handle, Self, oneshot::Receiver<()>) {
        let ((sender, queue), (alive, dropped)) = (mpsc::unbounded_channel(), oneshot::channel());
        let socket = Self { link, queue, queued_bytes: Arc::default(), reporter };
        let queued_bytes = socket.queued_bytes.clone();
        (
            Handle { queue: sender, queued_bytes, is_congested: false, _alive: alive },
            socket,
            dropped,
        )
    }

    async fn run<S: AsyncRead + AsyncWrite + Unpin>(mut self, stream: WebSocketStream<S>) {
        let (link, reporter) = (self.link, self.reporter.clone());
        let (sink, messages) = stream.split();
        report(&reporter, News::Opened(link)).await;
        tokio::select! {
            _ = self.write(sink) => {}
            _ = read(messages, link, &reporter) => {}
        }
        report(&reporter, News::Closed(link)).await;
    }

    async fn write<S: AsyncRead + AsyncWrite + Unpin>(
        &mut self,
        mut sink: SplitSink<WebSocketStream<S>, Message>,
    ) -> Option<()> {
        let mut pings = interval_at(Instant::now() + PING_INTERVAL, PING_INTERVAL);
        loop {
            let mut next = tokio::select! {
                biased;
                first = self.queue.recv() => Some(first?),
                _ = pings.tick() => sink.feed(Message::Ping(Bytes::new())).await.ok().and(None),
            };
            while let Some(outgoing) = next {
                match outgoing {
                    Outgoing::Text(text) => {
                        self.queued_bytes.fetch_sub(text.len(), Relaxed);
                        sink.feed(Message::text(text)).await.ok()?;
                    }
                    Outgoing::Marker => report(&self.reporter, News::Drained(self.link)).await?,
                }
                next = self.queue.try_recv().ok();
            }
            sink.flush().await.ok()?;
        }
    }
}

async fn read<S: AsyncRead + AsyncWrite + Unpin>(
    mut messages: SplitStream<WebSocketStream<S>>,
    link: LinkId,
    reporter: &mpsc::Sender<Report>,
) -> Option<()> {
    loop {
        let message = messages.next().await?.ok()?;
        if message.is_text() || message.is_binary() {
            report(reporter, News::Message(link, message.into_data())).await?;
        }
    }
}

async fn accept(
    mut stream: TcpStream,
    link: LinkId,
    document: Arc<str>,
    reporter: mpsc::Sender<Report>,
) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    let read = timeout(HANDSHAKE_TIMEOUT, http::answer(&mut stream, &document)).await.ok()??;
    let stream = WebSocketStream::from_partially_read(stream, read, Role::Server, Some(config()));
    let (handle, socket, dropped) = Socket::new(link, reporter.clone());
    reporter.send(Report::Accepted(link, handle)).await.ok()?;
    until(dropped, socket.run(stream.await)).await;
    Some(())
}

async fn report(reporter: &mpsc::Sender<Report>, news: News) -> Option<()> {
    reporter.send(Report::News(news)).await.ok()
}

async fn until(dropped: oneshot::Receiver<()>, task: impl Future<Output = ()>) {
    tokio::select! {
        _ = dropped => {}
        () = task => {}
    }
}

/// The default buffers are 128 KiB each, which is too much for thousands of sockets.
fn config() -> WebSocketConfig {
    WebSocketConfig::default()
        .read_buffer_size(4 << 10)
        .write_buffer_size(16 << 10)
        .max_write_buffer_size(2 * MAX_MESSAGE_BYTES)
        .max_message_size(Some(MAX_MESSAGE_BYTES))
        .max_frame_size(Some(MAX_MESSAGE_BYTES))
}
