//! The machine: it takes each input to the links, and runs the machine within on what they bring.

use alloc::vec::Vec;

use bytes::Bytes;

use super::api::{Action, Input, Socket, Traffic};
use super::dialler::{Dialler, Due, FIRST_DIALLED};
use super::inner::HasMesh;
use super::links::{Link, Links, Sort, Step};
use super::news::{News, Reason};
#[cfg(feature = "link")]
use super::secure;
use super::stopping::Stopping;
use crate::id::{LinkId, PeerId};
use crate::machine::Machine;
use crate::mesh;
#[cfg(feature = "link")]
use crate::overlay::{self, Overlay};
use crate::seed::Seed;
use crate::time::{Clock, Instant, Now, earliest};

/// A mesh or a provider, with its links. See the [module](super).
#[derive(Debug)]
pub struct Net<M: Machine> {
    inner: M,
    /// Its actions, while they are sorted.
    actions: Vec<M::Action>,
    links: Links,
    dialler: Dialler,
    #[cfg(feature = "link")]
    overlay: Option<Overlay>,
    /// Whether there is an overlay that has had no input yet.
    #[cfg(feature = "link")]
    is_overlay_new: bool,
    stopping: Option<Stopping>,
    clock: Clock,
}

impl<M: HasMesh> Net<M> {
    /// A machine with no links yet.
    pub fn new(inner: M, seed: Seed) -> Self {
        let config = inner.mesh().map(|mesh| mesh.config().clone()).unwrap_or_default();
        Self {
            inner,
            actions: Vec::new(),
            links: Links::new(&config),
            dialler: Dialler::new(seed.salt("dialler")),
            #[cfg(feature = "link")]
            overlay: None,
            #[cfg(feature = "link")]
            is_overlay_new: false,
            stopping: None,
            clock: Clock::default(),
        }
    }

    /// The machine within, to read.
    pub fn inner(&self) -> &M {
        &self.inner
    }

    /// Each peer that has a link, and since when.
    pub fn peers(&self) -> impl Iterator<Item = (PeerId, Instant)> {
        self.links.connected().map(|(_, peer, since)| (peer, since))
    }

    /// The mesh's bytes that have crossed all links.
    pub fn traffic(&self) -> Traffic {
        self.links.traffic
    }

    fn on_socket(&mut self, step: &mut Step<'_, M::Action>, socket: Socket) {
        match socket {
            Socket::Attached { link, peer } => {
                if self.is_free(link) {
                    self.links.insert(link, Sort::Attached, None);
                    self.links.bring_up(step, link, peer, None);
                }
            }
            #[cfg(feature = "link")]
            Socket::Accepted { link, from } => {
                if self.overlay.is_none() {
                    step.out.push(Action::Close { link });
                } else if self.is_free(link) {
                    self.links.insert(link, Sort::Secure, Some(alloc::format!("{from}")));
                    self.tell_overlay(step, overlay::Input::Accepted { link, from });
                }
            }
            #[cfg(feature = "link")]
            Socket::Resolved { link, address } => {
                self.tell_overlay(step, overlay::Input::Resolved { link, address });
            }
            #[cfg(not(feature = "link"))]
            Socket::Resolved { .. } => {}
            Socket::Connected { link } => self.on_connected(step, link),
            Socket::Read { link, bytes } => self.on_read(step, link, bytes),
            Socket::Written { link, bytes } => {
                self.links.on_written(step.now.monotonic, link, bytes);
                // The mesh may have more to add, once it hears that the link has drained.
                self.run_inner(step);
                self.flush(step, link);
            }
            Socket::Closed { link, error } => {
                self.close(step, link, error.map_or(Reason::Ended, Reason::Failed));
            }
        }
    }

    fn is_free(&mut self, link: LinkId) -> bool {
        link.0 < FIRST_DIALLED && self.links.get(link).is_none()
    }

    fn on_connected(&mut self, step: &mut Step<'_, M::Action>, link: LinkId) {
        match self.links.get(link) {
            Some(Link { sort: Sort::Dialled(peer), up: None, .. }) => {
                let peer = peer.clone();
                self.dialler.on_connected(step.now.monotonic, peer.id);
                self.links.bring_up(step, link, peer, None);
            }
            #[cfg(feature = "link")]
            Some(Link { sort: Sort::Secure, .. }) => {
                self.tell_overlay(step, overlay::Input::Connected { link });
            }
            _ => {}
        }
    }

    fn on_read(&mut self, step: &mut Step<'_, M::Action>, link: LinkId, bytes: Bytes) {
        match self.links.get(link) {
            #[cfg(feature = "link")]
            Some(Link { sort: Sort::Secure, .. }) => {
                self.links.secure_traffic.bytes_read += bytes.len() as u64;
                self.tell_overlay(step, overlay::Input::Read { link, bytes });
                if self.links.get(link).is_some_and(|it| it.unwritten > secure::MAX_UNWRITTEN_BYTES)
                {
                    self.close(step, link, Reason::TooSlow);
                }
            }
            Some(Link { up: Some(_), .. }) => self.links.receive(step.now.monotonic, link, bytes),
            _ => {}
        }
        while let Some(link) = self.links.next_excess() {
            self.close(step, link, Reason::Overloaded);
        }
    }

    fn tick(&mut self, step: &mut Step<'_, M::Action>) {
        let now = step.now.monotonic;
        for (link, reason) in self.links.sweep(now) {
            self.close(step, link, reason);
        }
        self.dial_due(step);
        #[cfg(feature = "link")]
        if self.overlay_deadline().is_some_and(|at| at <= now) {
            self.tell_overlay(step, overlay::Input::Tick);
        }
        self.run_inner(step);
        if self.inner.next_deadline().is_some_and(|at| at <= now) {
            self.tell_inner(step, M::mesh_input(mesh::Input::Tick));
        }
    }

    fn dial_due(&mut self, step: &mut Step<'_, M::Action>) {
        while let Some(due) = self.dialler.pop_due(step.now.monotonic) {
            match due {
                Due::Dial { link, peer, address } => {
                    self.links.insert(link, Sort::Dialled(peer), Some(address.clone()));
                    step.out.push(Action::Dial { link, address });
                }
                Due::TimedOut(link) => self.close(step, link, Reason::TimedOut),
            }
        }
    }

    fn disconnect(&mut self, step: &mut Step<'_, M::Action>, peer: PeerId) {
        let links = self.links.connected().filter(|(_, other, _)| *other == peer);
        for link in Vec::from_iter(links.map(|(link, ..)| link)) {
            while self.write_next(step, link) {}
            self.close(step, link, Reason::Ended);
        }
    }

    fn close(&mut self, step: &mut Step<'_, M::Action>, id: LinkId, reason: Reason) {
        #[cfg(feature = "link")]
        if let Some(Link { sort: Sort::Secure, closing, .. }) = self.links.get(id) {
            *closing = Some(reason);
            return self.tell_overlay(step, overlay::Input::Closed { link: id });
        }
        let Some(Link { sort, address, up, .. }) = self.links.remove(step, id) else { return };
        if let Sort::Dialled(peer) = &sort {
            self.dialler.on_closed(step.now.monotonic, peer.id, id);
        }
        let news = match (up, sort, address) {
            (Some((peer, _)), _, address) => News::Down { peer, address, reason },
            (None, Sort::Dialled(peer), Some(address)) => {
                News::NoLink { peer: Some(peer.id), address, reason, is_routine: false }
            }
            _ => unreachable!("a plain link is up unless it is being dialled"),
        };
        step.out.push(Action::Log(news));
    }

    /// Gives the mesh all that the links have brought.
    fn run_inner(&mut self, step: &mut Step<'_, M::Action>) {
        while let Some(input) =
            self.links.told.pop_front().or_else(|| self.links.streams.next_input())
        {
            if let mesh::Input::LinkDown { link } = input {
                // The streams close a link by themselves only when its queue overflows.
                self.close(step, link, Reason::TooSlow);
            }
            self.tell_inner(step, M::mesh_input(input));
        }
    }

    fn tell_inner(&mut self, step: &mut Step<'_, M::Action>, input: M::Input) {
        let mut actions = core::mem::take(&mut self.actions);
        self.inner.handle_input_into(step.now, input, &mut actions);
        for action in actions.drain(..) {
            match M::mesh_action(&action) {
                Some(mesh::Action::Send { link, record }) => self.links.streams.send(*link, record),
                Some(mesh::Action::Disconnect { link, reason }) => {
                    self.close(step, *link, Reason::Mesh(*reason));
                }
                #[cfg(feature = "link")]
                Some(news) => {
                    let mesh = if self.overlay.is_some() { self.inner.mesh() } else { None };
                    if let Some(input) = mesh.and_then(|mesh| overlay::Input::from_mesh(mesh, news))
                    {
                        self.tell_overlay(step, input);
                    }
                    step.out.push(Action::Inner(action));
                }
                _ => step.out.push(Action::Inner(action)),
            }
        }
        self.actions = actions;
    }

    /// Writes the mesh's next bytes once the last are out, so that they gather while a link is busy.
    fn flush(&mut self, step: &mut Step<'_, M::Action>, link: LinkId) {
        if self.links.get(link).is_some_and(|link| link.unwritten == 0) {
            self.write_next(step, link);
        }
    }

    /// Returns whether the mesh had anything for the link.
    fn write_next(&mut self, step: &mut Step<'_, M::Action>, link: LinkId) -> bool {
        #[cfg(feature = "link")]
        if let Some(Link { sort: Sort::Secure, .. }) = self.links.get(link) {
            // One message at a time, so that the overlay's own never wait behind much.
            let bytes = self.links.streams.take(link, crate::link::MAX_CHUNK_BYTES);
            let send = bytes.map(|bytes| overlay::Input::Send { link, bytes });
            return send.map(|send| self.tell_overlay(step, send)).is_some();
        }
        let bytes = self.links.streams.take(link, usize::MAX);
        bytes.map(|bytes| self.links.write(step, link, bytes, 0)).is_some()
    }

    #[cfg(not(feature = "link"))]
    fn overlay_deadline(&self) -> Option<Instant> {
        None
    }
}

#[cfg(feature = "link")]
impl<M: HasMesh> Net<M> {
    /// Has an overlay find the mesh's peers, and link with them securely. Its first tick is due at
    /// once. Follow it with [`Restore`](Input::Restore), if there is a saved address book.
    ///
    /// # Errors
    ///
    /// If there is an overlay already. It gives the new one back.
    pub fn set_overlay(&mut self, overlay: Overlay) -> Result<(), alloc::boxed::Box<Overlay>> {
        if self.overlay.is_some() {
            return Err(overlay.into());
        }
        (self.overlay, self.is_overlay_new) = (Some(overlay), true);
        Ok(())
    }

    /// The overlay, to read.
    pub fn overlay(&self) -> Option<&Overlay> {
        self.overlay.as_ref()
    }

    /// The bytes that have crossed the sockets of secure links, with handshakes, adverts and all.
    pub fn secure_traffic(&self) -> Traffic {
        self.links.secure_traffic
    }

    fn overlay_deadline(&self) -> Option<Instant> {
        self.overlay.as_ref()?.next_deadline()
    }

    fn tell_overlay(&mut self, step: &mut Step<'_, M::Action>, input: overlay::Input) {
        if let Some(overlay) = &mut self.overlay {
            self.is_overlay_new = false;
            secure::tell(overlay, &mut self.links, step, input);
        }
    }
}

impl<M: HasMesh> Machine for Net<M> {
    type Input = Input<M::Input>;
    type Action = Action<M::Action>;

    fn handle_input_into(&mut self, now: Now, input: Self::Input, out: &mut Vec<Self::Action>) {
        let step = &mut Step { now: self.clock.advance(now), out };
        // Until the mesh has its lanes from the overlay, it would take itself for alone, and for complete.
        #[cfg(feature = "link")]
        if self.is_overlay_new && matches!(input, Input::Inner(_)) {
            self.tell_overlay(step, overlay::Input::Restore(Default::default()));
            self.run_inner(step);
        }
        match input {
            Input::Tick => self.tick(step),
            Input::Inner(input) => self.tell_inner(step, input),
            Input::Socket(socket) => self.on_socket(step, socket),
            Input::Dial { peer, address } => {
                self.dialler.keep(step.now.monotonic, peer, address);
                self.dial_due(step);
            }
            Input::Disconnect { peer } => self.disconnect(step, peer),
            Input::NetworkUp => {
                self.dialler.on_network_up(step.now.monotonic);
                self.dial_due(step);
            }
            Input::ShutDown => {
                let written = self.traffic().bytes_written;
                self.stopping.get_or_insert(Stopping::new(step.now.monotonic, written));
            }
            #[cfg(feature = "link")]
            Input::Restore(book) => self.tell_overlay(step, overlay::Input::Restore(book)),
            #[cfg(feature = "link")]
            Input::Interfaces(ips) => self.tell_overlay(step, overlay::Input::Interfaces(ips)),
            #[cfg(feature = "link")]
            Input::Nearby(contact) => self.tell_overlay(step, overlay::Input::Nearby(contact)),
        }
        // The inputs go first, so that all the replies to one read go out in one write.
        self.run_inner(step);
        while let Some(link) = self.links.streams.next_changed() {
            self.flush(step, link);
            self.run_inner(step);
        }
        if let Some(stopping) = &mut self.stopping {
            let (written, has_peers) =
                (self.links.traffic.bytes_written, self.links.connected().next().is_some());
            if stopping.look(step.now.monotonic, written, has_peers, self.inner.is_settled()) {
                step.out.push(Action::Stopped);
            }
        }
    }

    fn next_deadline(&self) -> Option<Instant> {
        earliest([
            self.inner.next_deadline(),
            self.links.next_deadline(),
            self.stopping.as_ref().and_then(Stopping::next_deadline),
            self.dialler.next_deadline(),
            self.overlay_deadline(),
        ])
    }
}
