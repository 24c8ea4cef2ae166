//! The connections of Nostr clients.

use std::net::IpAddr;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use nostr_sansio::LinkId;
use nostr_sansio::provider::{ClientWrite, Config, Input, LinkEvent};
use nostr_sansio::relay::server::{Action, DisconnectReason};
use nostr_sansio::wire::nip01::{Prefix, Reason};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::net::{Io, Spawner, Tasks};
use crate::websocket::{Ending, News, Role, Sockets};

pub(super) type Judge = Box<dyn Fn(ClientWrite) -> BoxFuture<'static, Result<(), Reason>> + Send>;

pub(super) struct Clients {
    sockets: Sockets,
    client_sender: ClientSender,
    opened: mpsc::UnboundedReceiver<(Box<dyn Io>, IpAddr)>,
    last_link: u64,
    judge: Option<Judge>,
    judging: FuturesUnordered<BoxFuture<'static, Input>>,
    answer_timeout: Duration,
    tasks: Tasks,
}

/// How a listener hands in the WebSockets that it has opened, each with its client's address.
#[derive(Clone)]
pub(super) struct ClientSender {
    pub(super) opened: mpsc::UnboundedSender<(Box<dyn Io>, IpAddr)>,
    /// They end with the node.
    pub(super) tasks: Spawner,
}

impl Clients {
    pub(super) fn start(config: &Config, judge: Option<Judge>) -> Self {
        let (tasks, (sender, opened)) = (Tasks::default(), mpsc::unbounded_channel());
        let server = config.server.clone().unwrap_or_default();
        Self {
            sockets: Sockets::new(Role::Server, server.max_message_bytes),
            client_sender: ClientSender { opened: sender, tasks: tasks.spawner() },
            opened,
            last_link: 0,
            judge,
            judging: FuturesUnordered::new(),
            answer_timeout: server.answer_timeout,
            tasks,
        }
    }

    pub(super) fn client_sender(&self) -> ClientSender {
        self.client_sender.clone()
    }

    pub(super) fn judge(&mut self, write: ClientWrite) {
        let Some(judge) = &self.judge else { return };
        let judging = timeout(self.answer_timeout, judge(write.clone())).map(|verdict| {
            let too_late = |_| Err(Reason::new(Prefix::Error, "the event was not judged in time"));
            Input::Judged { write, verdict: verdict.unwrap_or_else(too_late) }
        });
        self.judging.push(judging.boxed());
    }

    pub(super) fn connected(&self) -> usize {
        self.sockets.links().len()
    }

    pub(super) fn pause_reading(&mut self, is_paused: bool) {
        self.sockets.pause_reading(is_paused);
    }

    /// Takes the actions that concern a socket, and gives back any other.
    pub(super) fn carry_out(&mut self, action: Action) -> Option<Action> {
        match action {
            Action::Send { link, message, .. } => self.sockets.send(link, message),
            Action::Ping { link, .. } => self.sockets.ping(link),
            Action::Disconnect { link, reason, .. } => {
                throttled!(warn, "client {link}: closed: {reason}");
                let ending = match reason {
                    DisconnectReason::TooSlow => Ending::TooSlow,
                    DisconnectReason::Heaviest
                    | DisconnectReason::Blocked
                    | DisconnectReason::TooManyFromAddress => Ending::ByServer(reason),
                    DisconnectReason::Overdue => Ending::Overdue,
                    _ => Ending::Overloaded,
                };
                self.sockets.close(link, ending);
            }
            other => return Some(other),
        }
        None
    }

    /// It is safe to cancel.
    pub(super) async fn next(&mut self) -> Input {
        tokio::select! {
            biased;
            Some(judged) = self.judging.next() => judged,
            Some((stream, address)) = self.opened.recv() => {
                self.last_link += 1;
                let link = LinkId(self.last_link);
                self.sockets.insert(link, stream);
                Input::Server(LinkEvent::Accepted { link, address })
            }
            news = self.sockets.next() => Input::Server(link_event(news)),
        }
    }

    pub(super) async fn shut_down(self) {
        self.tasks.stop().await;
        self.sockets.shut_down().await;
    }
}

fn link_event(news: News) -> LinkEvent {
    match news {
        News::Open(event) => event,
        News::Closed(link, ending) => {
            if ending != Ending::Ended {
                throttled!(warn, "client {link}: closed: {ending}");
            }
            LinkEvent::LinkDown { link }
        }
    }
}
