//! The loop that connects an overlay to its sockets, its clock and the mesh.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use nostr_sansio::membership::{self, AdvertError};
use nostr_sansio::nostr::nips::nip19::ToBech32;
use nostr_sansio::overlay::{Action, Input, Overlay, Reason};
use nostr_sansio::{LinkId, Machine, PeerId, PublicKey, link, mesh};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::{AbortHandle, JoinHandle};
use tokio::time::{MissedTickBehavior, interval};

use super::book::BookFile;
use super::connection::Connection;
use crate::clock::Clock;
use crate::mesh::Peers;
use crate::net::{Pace, Turns, tcp};

const SAVE_INTERVAL: Duration = Duration::from_secs(2);

/// What reaches the loop from other tasks.
pub(super) enum Event {
    Accepted(TcpStream, SocketAddr),
    Dialled(LinkId, SocketAddr, io::Result<TcpStream>),
    Input(Input),
}

/// The bytes that have crossed the sockets.
#[derive(Debug, Default)]
pub(super) struct Meter {
    pub(super) read: AtomicU64,
    pub(super) written: AtomicU64,
}

pub(super) struct Task {
    pub(super) meter: Arc<Meter>,
    overlay: Overlay,
    peers: Peers,
    clock: Clock,
    events: mpsc::Sender<Event>,
    turns: Turns,
    connections: HashMap<LinkId, Connection>,
    dials: HashMap<LinkId, AbortHandle>,
    last_accepted: u64,
    neighbours: watch::Sender<BTreeMap<PeerId, PublicKey>>,
    book: Option<BookFile>,
    /// A link has come or gone since the book was saved.
    is_book_stale: bool,
    saving: Option<JoinHandle<()>>,
}

impl Task {
    pub(super) fn new(
        overlay: Overlay,
        peers: Peers,
        events: mpsc::Sender<Event>,
        neighbours: watch::Sender<BTreeMap<PeerId, PublicKey>>,
        book: Option<BookFile>,
    ) -> Self {
        Self {
            meter: Arc::default(),
            overlay,
            peers,
            clock: Clock::start(),
            events,
            turns: Turns::new(),
            connections: HashMap::new(),
            dials: HashMap::new(),
            last_accepted: 0,
            neighbours,
            book,
            is_book_stale: false,
            saving: None,
        }
    }

    pub(super) async fn run(
        mut self,
        mut events: mpsc::Receiver<Event>,
        mut news: mpsc::UnboundedReceiver<Input>,
    ) {
        let (mut pace, mut saves) = (Pace::new(), interval(SAVE_INTERVAL));
        saves.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // So that what one read of the mesh's pipe gives is one Noise message.
        let mut buffer = vec![0; link::MAX_CHUNK_BYTES];
        loop {
            pace.keep().await;
            tokio::select! {
                link = self.turns.next() => {
                    let inputs = self.connections.get_mut(&link).map(|c| c.take_turn(link, &mut buffer));
                    inputs.into_iter().flatten().flatten().for_each(|input| self.handle(input));
                }
                Some(event) = events.recv() => self.on_event(event),
                Some(input) = news.recv() => self.handle(input),
                () = self.clock.until(self.overlay.next_deadline()) => self.handle(Input::Tick),
                _ = saves.tick(), if self.is_book_stale => self.save_book(),
            }
        }
    }

    fn on_event(&mut self, event: Event) {
        match event {
            Event::Accepted(socket, from) => {
                self.last_accepted += 1;
                let link = LinkId(self.last_accepted);
                self.connections.insert(link, Connection::new(socket, self.turns.join(link)));
                self.handle(Input::Accepted { link, from });
            }
            Event::Dialled(link, address, outcome) => match (self.dials.remove(&link), outcome) {
                (None, _) => {}
                (Some(_), Ok(socket)) => {
                    self.connections.insert(link, Connection::new(socket, self.turns.join(link)));
                    self.handle(Input::Connected { link });
                }
                (Some(_), Err(error)) => {
                    self.log_failure(address, &error);
                    self.handle(Input::Closed { link });
                }
            },
            Event::Input(input) => self.handle(input),
        }
    }

    pub(super) fn handle(&mut self, input: Input) {
        if let Input::Read { bytes, .. } = &input {
            self.meter.read.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        }
        for action in self.overlay.handle_input(self.clock.now(), input) {
            match action {
                Action::Dial { link, address, .. } => self.dial(link, address),
                Action::Write { link, bytes, .. } => {
                    self.meter.written.fetch_add(bytes.len() as u64, Ordering::Relaxed);
                    self.connection(link).write_to_socket(bytes);
                }
                Action::Lanes { plan, .. } => self.peers.tell_mesh(mesh::Input::Lanes(plan)),
                Action::Received { link, bytes, .. } => self.connection(link).write_to_mesh(bytes),
                Action::Up { link, peer, key, address, .. } => {
                    let pipe = self.connection(link).open_pipe(peer);
                    self.peers.attach_as(peer, pipe);
                    self.neighbours.send_modify(|keys| _ = keys.insert(peer, key));
                    self.is_book_stale = true;
                    let Ok(npub) = key.to_bech32();
                    throttled!(info, "peer {peer}: linked with {npub} at {address}");
                }
                Action::Close { link, address, reason, .. } => self.close(link, address, &reason),
                Action::Refused { address, error: AdvertError::NoAddress, .. } => {
                    throttled!(debug, "{address} named an address that this node may not dial");
                }
                Action::Refused { address, error, .. } => {
                    throttled!(warn, "refused an advert from {address}: {error}");
                }
                _ => {}
            }
        }
    }

    fn connection(&mut self, link: LinkId) -> &mut Connection {
        self.connections.get_mut(&link).expect("the overlay uses only links that it has not closed")
    }

    fn dial(&mut self, link: LinkId, address: SocketAddr) {
        let events = self.events.clone();
        let dial = self.peers.spawner().spawn(async move {
            _ = events.send(Event::Dialled(link, address, tcp::connect(address).await)).await;
        });
        self.dials.insert(link, dial);
    }

    fn close(&mut self, link: LinkId, address: SocketAddr, reason: &Reason) {
        self.is_book_stale = true;
        if let Some(dial) = self.dials.remove(&link) {
            dial.abort();
        }
        let Some(connection) = self.connections.remove(&link) else {
            // A dial that the socket refused has been logged with its own error.
            if *reason != link::Reason::Closed.into() {
                self.log_failure(address, reason);
            }
            return;
        };
        match (connection.peer(), reason) {
            (Some(peer), _) => {
                self.neighbours.send_modify(|keys| _ = keys.remove(&peer));
                throttled!(info, "peer {peer}: link with {address} ended: {reason}");
            }
            (
                None,
                Reason::Membership(membership::Reason::Done | membership::Reason::Duplicate),
            ) => {}
            (None, Reason::Membership(membership::Reason::Declined)) => {}
            (None, Reason::Link(link::Reason::Closed) | Reason::Membership(_)) => {
                self.log_failure(address, reason);
            }
            (None, _) => throttled!(warn, "no link with {address}: {reason}"),
        }
    }

    /// Any book holds nodes that have gone, so a warning is only while the node is alone, and only for
    /// an address that the user gave, if there is one.
    fn log_failure(&self, address: SocketAddr, cause: &dyn std::error::Error) {
        let given = &self.overlay.membership().config().join;
        let matters = given.is_empty() || given.iter().any(|contact| contact.address == address);
        if matters && self.neighbours.borrow().is_empty() {
            throttled!(warn, "no link with {address}: {cause}");
        } else {
            throttled!(debug, "no link with {address}: {cause}");
        }
    }

    fn save_book(&mut self) {
        if self.saving.as_ref().is_none_or(JoinHandle::is_finished) {
            self.is_book_stale = false;
            self.saving = self.book.clone().map(|file| {
                let book = self.overlay.membership().export();
                tokio::task::spawn_blocking(move || file.save(book))
            });
        }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.saving.iter().for_each(JoinHandle::abort);
        if let Some(file) = &self.book {
            file.save(self.overlay.membership().export());
        }
    }
}

pub(super) async fn accept(listener: TcpListener, events: mpsc::Sender<Event>) {
    loop {
        let (socket, from) = tcp::accept(&listener).await;
        _ = events.send(Event::Accepted(socket, from)).await;
    }
}
