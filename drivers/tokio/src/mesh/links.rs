//! The loop that connects a [`Net`] to its sockets, its clock and the tasks that bring it links.

use std::collections::{HashMap, VecDeque};

use nostr_sansio::mesh::DisconnectReason;
use nostr_sansio::net::{Action, HasMesh, Input, Net, News, Reason, Socket};
use nostr_sansio::{Machine, Now, PeerId};
use tokio::sync::{mpsc, oneshot};

use super::peers::{Handover, Peers};
use super::sockets::Sockets;
use crate::clock::{Clock, random_seed};
#[cfg(feature = "join")]
use crate::join::Watcher;
use crate::net::{Dialler, Tasks};

pub(crate) struct Links<M: HasMesh> {
    net: Net<M>,
    clock: Clock,
    sockets: Sockets,
    actions: Vec<Action<M::Action>>,
    /// The actions that concern no socket, for the owner.
    pub(crate) news: VecDeque<M::Action>,
    peers: Peers,
    handovers: mpsc::UnboundedReceiver<Handover>,
    /// Each is dropped once a peer's first dial has worked or failed.
    first_dials: HashMap<PeerId, oneshot::Sender<()>>,
    #[cfg(feature = "join")]
    watcher: Watcher,
    tasks: Tasks,
    has_stopped: bool,
}

impl<M: HasMesh> Links<M> {
    pub(crate) fn new(machine: M, dialler: Dialler) -> Self {
        let (tasks, (sender, handovers)) = (Tasks::default(), mpsc::unbounded_channel());
        Self {
            net: Net::new(machine, random_seed()),
            clock: Clock::start(),
            sockets: Sockets::new(dialler.clone()),
            actions: Vec::new(),
            news: VecDeque::new(),
            peers: Peers::new(sender, tasks.spawner(), dialler),
            handovers,
            first_dials: HashMap::new(),
            #[cfg(feature = "join")]
            watcher: Watcher::default(),
            tasks,
            has_stopped: false,
        }
    }

    pub(crate) fn net(&self) -> &Net<M> {
        &self.net
    }

    pub(crate) fn peers(&self) -> &Peers {
        &self.peers
    }

    pub(crate) fn has_stopped(&self) -> bool {
        self.has_stopped
    }

    pub(crate) fn now(&self) -> Now {
        self.clock.now()
    }

    /// When the link to a peer came up, if there is one.
    pub(crate) fn connected_since(&self, peer: PeerId) -> Option<std::time::Instant> {
        let (_, since) = self.net.peers().find(|(other, _)| *other == peer)?;
        Some(self.clock.instant(since)?.into_std())
    }

    pub(crate) fn handle(&mut self, input: Input<M::Input>) {
        self.net.handle_input_into(self.clock.now(), input, &mut self.actions);
        for action in self.actions.drain(..) {
            match action {
                Action::Dial { link, address, .. } => self.sockets.dial(link, address),
                Action::Write { link, bytes, .. } => self.sockets.write(link, bytes),
                Action::Close { link, .. } => self.sockets.close(link),
                Action::Inner(action) => self.news.push_back(action),
                Action::Stopped => self.has_stopped = true,
                Action::Log(news) => {
                    if let News::Up { peer, .. } | News::NoLink { peer: Some(peer), .. } = &news {
                        self.first_dials.remove(peer);
                    }
                    #[cfg(feature = "join")]
                    self.watcher.on_news(&news);
                    log(&news);
                }
                _ => {}
            }
        }
        #[cfg(feature = "join")]
        self.watcher.set_traffic(self.net.secure_traffic());
    }

    /// Handles what has been handed over or has happened already.
    pub(crate) fn catch_up(&mut self) {
        while let Ok(handover) = self.handovers.try_recv() {
            self.take_over(handover);
        }
        while let Some(socket) = self.sockets.try_next() {
            self.handle(socket.into());
        }
    }

    /// Writes what the sockets will take without waiting.
    pub(crate) fn flush(&mut self) {
        self.sockets.flush();
    }

    /// Waits for one thing to happen, and handles it. It is safe to cancel.
    pub(crate) async fn step(&mut self) {
        #[cfg(feature = "join")]
        let saving = self.watcher.save_book_when_due(self.net.overlay());
        #[cfg(not(feature = "join"))]
        let saving = std::future::pending::<()>();
        let deadline = self.net.next_deadline();
        tokio::select! {
            socket = self.sockets.next() => self.handle(socket.into()),
            Some(handover) = self.handovers.recv() => self.take_over(handover),
            () = self.clock.until(deadline) => self.handle(Input::Tick),
            () = saving => {}
        }
    }

    pub(crate) fn take_listeners(&mut self) -> Tasks {
        std::mem::take(&mut self.tasks)
    }

    fn take_over(&mut self, handover: Handover) {
        let input = match handover {
            Handover::Attach(peer, stream) => {
                Socket::Attached { link: self.sockets.adopt(stream), peer }.into()
            }
            Handover::Dial(peer, address, first_dial) => {
                self.first_dials.insert(peer.id, first_dial);
                Input::Dial { peer, address }
            }
            #[cfg(feature = "join")]
            Handover::Accept(stream, from) => {
                Socket::Accepted { link: self.sockets.adopt(stream), from }.into()
            }
            #[cfg(feature = "join")]
            Handover::Join(overlay, book, watcher) => {
                if self.net.set_overlay(*overlay).is_err() {
                    return tracing::error!("this mesh has begun to join already");
                }
                self.watcher = watcher;
                Input::Restore(book)
            }
            #[cfg(feature = "join")]
            Handover::Interfaces(addresses) => Input::Interfaces(addresses),
            #[cfg(feature = "lan")]
            Handover::Nearby(contact) => Input::Nearby(contact),
        };
        self.handle(input);
    }
}

#[cfg(feature = "join")]
impl<M: HasMesh> Drop for Links<M> {
    fn drop(&mut self) {
        self.watcher.save_book_now(self.net.overlay());
    }
}

/// Each sort has its own throttle, so that a flood of one hides no other.
pub(crate) fn log(news: &News) {
    match news {
        // Whoever attached the stream knows more of it.
        News::Up { address: None, .. } => {}
        News::Down { address: None, reason: Reason::Ended | Reason::Failed(_), .. } => {}
        News::Up { .. } => throttled!(info, "{news}"),
        #[cfg(feature = "join")]
        News::Down { reason: Reason::Overlay(_), .. } => throttled!(info, "{news}"),
        News::Down { reason: Reason::Mesh(DisconnectReason::Replaced), .. } => {
            throttled!(debug, "{news}");
        }
        News::Down { .. } => throttled!(warn, "{news}"),
        #[cfg(feature = "join")]
        News::Moved { .. } => throttled!(info, "{news}"),
        News::NoLink { is_routine: true, .. } => throttled!(debug, "{news}"),
        News::NoLink { .. } => throttled!(warn, "{news}"),
        #[cfg(feature = "join")]
        News::Refused { error: nostr_sansio::membership::AdvertError::NoAddress, .. } => {
            throttled!(debug, "{news}");
        }
        _ => throttled!(warn, "{news}"),
    }
}
