//! A set of open WebSockets, and one stream of news from all.

use std::collections::{HashMap, HashSet, VecDeque};
use std::task::{Context, Poll};

use bytes::Bytes;
use nostr_sansio::LinkId;
use nostr_sansio::provider::LinkEvent;
use tokio::task::JoinSet;
use tokio_tungstenite::tungstenite::Message;

use super::socket::{Ending, Role, Socket};
use crate::net::{Io, Turns};

const CONGESTED_BYTES: usize = 256 << 10;
/// The machine stops sending to a congested client. A relay has only this cap.
const MAX_QUEUE_BYTES: usize = 64 << 20;
/// The least that a message may have. It is above the machines' default limits, so that one which
/// is somewhat too long gets an answer and the connection stays up.
const MIN_MESSAGE_LIMIT: usize = 4 << 20;
/// A turn ends after this many messages, or once it has led to this much output. More of either
/// means fewer and larger writes under load, and more memory.
const TURN_MESSAGES: usize = 64;
const TURN_BYTES: usize = 16 << 20;

pub(crate) enum News {
    Open(LinkEvent),
    Closed(LinkId, Ending),
}

pub(crate) struct Sockets {
    role: Role,
    max_message_bytes: usize,
    open: HashMap<LinkId, Socket>,
    congested: HashSet<LinkId>,
    turns: Turns,
    reader: Option<Reader>,
    /// While reading is paused: the sockets that would have been read.
    paused: Option<HashSet<LinkId>>,
    news: VecDeque<News>,
    closing: JoinSet<()>,
}

/// The socket whose turn it is, and what the turn has come to.
struct Reader {
    link: LinkId,
    messages: usize,
    output_bytes: usize,
}

impl Sockets {
    /// `role` is ours, and `max_message_bytes` the machine's limit.
    pub(crate) fn new(role: Role, max_message_bytes: usize) -> Self {
        Self {
            role,
            max_message_bytes: max_message_bytes.clamp(MIN_MESSAGE_LIMIT, usize::MAX / 2),
            open: HashMap::new(),
            congested: HashSet::new(),
            turns: Turns::new(),
            reader: None,
            paused: None,
            news: VecDeque::new(),
            closing: JoinSet::new(),
        }
    }

    pub(crate) fn links(&self) -> impl ExactSizeIterator<Item = &LinkId> {
        self.open.keys()
    }

    /// Takes a stream whose handshake is done.
    pub(crate) fn insert(&mut self, link: LinkId, stream: Box<dyn Io>) {
        let turn = self.turns.join(link);
        self.open.insert(link, Socket::new(stream, self.role, self.max_message_bytes, turn));
    }

    pub(crate) fn send(&mut self, link: LinkId, message: String) {
        let Some(socket) = self.open.get_mut(&link) else { return };
        if let Some(reader) = &mut self.reader {
            reader.output_bytes += message.len();
        }
        let earlier = socket.queued_bytes;
        socket.send(Message::text(message));
        if earlier > MAX_QUEUE_BYTES {
            self.end(link, Ending::TooSlow);
        } else if earlier > CONGESTED_BYTES && self.congested.insert(link) {
            self.news.push_back(News::Open(LinkEvent::Congested { link }));
        }
    }

    pub(crate) fn ping(&mut self, link: LinkId) {
        if let Some(socket) = self.open.get_mut(&link) {
            socket.send(Message::Ping(Bytes::new()));
        }
    }

    /// Closes a socket, with no news of that.
    pub(crate) fn close(&mut self, link: LinkId, ending: Ending) {
        self.congested.remove(&link);
        if let Some(socket) = self.open.remove(&link) {
            while self.closing.try_join_next().is_some() {}
            self.closing.spawn(socket.close(ending));
        }
    }

    /// Leaves the other ends waiting, or stops doing so. Writing goes on.
    pub(crate) fn pause_reading(&mut self, is_paused: bool) {
        if is_paused {
            self.paused.get_or_insert_default();
        } else if let Some(unread) = self.paused.take() {
            for it in unread.iter().filter_map(|link| self.open.get(link)) {
                it.turn.ask();
            }
        }
    }

    /// It is safe to cancel.
    pub(crate) async fn next(&mut self) -> News {
        loop {
            if let Some(news) = self.news.pop_front() {
                return news;
            }
            if let Some(reader) = self.reader.take() {
                self.read(reader);
                continue;
            }
            let link = self.turns.next().await;
            self.begin_turn(link);
        }
    }

    /// Returns once every socket has been sent its queue and a Close frame, or has timed out.
    pub(crate) async fn shut_down(mut self) {
        for link in Vec::from_iter(self.open.keys().copied()) {
            self.close(link, Ending::GoingAway);
        }
        while self.closing.join_next().await.is_some() {}
    }

    fn begin_turn(&mut self, link: LinkId) {
        let Some(socket) = self.open.get_mut(&link) else { return };
        socket.turn.begin();
        if let Poll::Ready(Err(ending)) =
            socket.poll_write(&mut Context::from_waker(&socket.turn.waker()))
        {
            return self.end(link, ending);
        }
        if socket.queued_bytes == 0 && self.congested.remove(&link) {
            self.news.push_back(News::Open(LinkEvent::Drained { link }));
        } else if socket.queued_bytes > 0 && self.congested.insert(link) {
            // The kernel takes no more. From here on the machine holds the output, within its budget.
            self.news.push_back(News::Open(LinkEvent::Congested { link }));
        }
        self.reader = Some(Reader { link, messages: 0, output_bytes: 0 });
    }

    /// Reads one message, and leaves the reader in place if its turn goes on.
    fn read(&mut self, reader: Reader) {
        let link = reader.link;
        let Some(socket) = self.open.get_mut(&link) else { return };
        if let Some(unread) = &mut self.paused {
            unread.insert(link);
            return;
        }
        if reader.messages == TURN_MESSAGES || reader.output_bytes > TURN_BYTES {
            return socket.turn.ask();
        }
        let (waker, earlier, was_holding) =
            (socket.turn.waker(), socket.meter().read, socket.meter().held > 0);
        let context = &mut Context::from_waker(&waker);
        let polled = socket.poll_read(context);
        let (read, held) = ((socket.meter().read - earlier) as usize, socket.meter().held);
        let is_whole = matches!(polled, Poll::Ready(Ok(Some(_)))) && !was_holding && held == 0;
        if read > 0 && !is_whole {
            self.news.push_back(News::Open(LinkEvent::Arriving { link, read, held }));
        }
        match polled {
            Poll::Ready(Ok(message)) => {
                self.news.extend(
                    message.map(|message| News::Open(LinkEvent::Received { link, message })),
                );
                self.reader = Some(Reader { messages: reader.messages + 1, ..reader });
            }
            Poll::Ready(Err(ending)) => self.end(link, ending),
            Poll::Pending if socket.can_shrink(context) => {
                let socket = self.open.remove(&link).expect("it was just read");
                self.open.insert(link, socket.with_new_buffers());
            }
            Poll::Pending => {}
        }
    }

    fn end(&mut self, link: LinkId, ending: Ending) {
        if self.open.contains_key(&link) {
            self.close(link, ending);
            self.news.push_back(News::Closed(link, ending));
        }
    }
}
