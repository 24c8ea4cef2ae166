//! An honest node: an overlay under a mesh, put together as a driver does.

use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::RefCell;

use nostr::event::EventId;

use crate::event::VerifiedEvent;
use crate::id::RequestId;
use crate::machine::Machine;
use crate::mesh::{self, Admission, Dialect, LinkPolicy, Mesh, StreamAction, Streams};
use crate::overlay::{Action, Input, Overlay};
use crate::seed::Seed;
use crate::time::{Instant, Now, earliest};

/// Every event of the run. A copy with the very same bytes needs no second signature check.
pub(super) type Published = Rc<RefCell<BTreeMap<EventId, VerifiedEvent>>>;

pub(super) struct Node {
    pub(super) overlay: Overlay,
    mesh: Mesh,
    streams: Streams,
    published: Published,
    /// What it has published or been delivered, and when.
    pub(super) events: Vec<(Instant, EventId)>,
}

impl Node {
    pub(super) fn new(overlay: Overlay, seed: Seed, published: Published) -> Self {
        let config = mesh::Config { admission: Admission::Delegated, ..mesh::Config::default() };
        let streams = Streams::new(&config);
        let mesh = Mesh::new(config, seed).expect("the defaults are valid");
        Self { overlay, mesh, streams, published, events: Vec::new() }
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        earliest([self.overlay.next_deadline(), self.mesh.next_deadline()])
    }

    /// Appends to `out` what is for the sockets.
    pub(super) fn handle(&mut self, now: Now, input: Input, out: &mut Vec<Action>) {
        if input == Input::Tick && now.until(self.mesh.next_deadline()).is_zero() {
            self.tell_mesh(now, mesh::Input::Tick, out);
        }
        self.tell_overlay(now, input, out);
        self.settle(now, out);
    }

    pub(super) fn publish(&mut self, now: Now, event: VerifiedEvent, out: &mut Vec<Action>) {
        self.published.borrow_mut().insert(event.id(), event.clone());
        self.events.push((now.monotonic, event.id()));
        self.tell_mesh(now, mesh::Input::Publish { request: RequestId(0), event }, out);
        self.settle(now, out);
    }

    fn settle(&mut self, now: Now, out: &mut Vec<Action>) {
        loop {
            while let Some(input) = self.streams.next_input() {
                self.tell_mesh(now, input, out);
            }
            let input = match self.streams.next_action() {
                Some(StreamAction::Write { link, bytes }) => Input::Send { link, bytes },
                Some(StreamAction::Disconnect { link }) => Input::Closed { link },
                None => return,
            };
            self.tell_overlay(now, input, out);
        }
    }

    fn tell_overlay(&mut self, now: Now, input: Input, out: &mut Vec<Action>) {
        for action in self.overlay.handle_input(now, input) {
            match action {
                Action::Up { link, peer, .. } => {
                    self.streams.opened(link, peer, Dialect::Array, LinkPolicy::default());
                }
                Action::Received { link, ref bytes } => self.streams.received(link, bytes.clone()),
                Action::Write { link, mesh_bytes, .. } => self.streams.written(link, mesh_bytes),
                Action::Close { link, .. } => self.streams.close(link),
                Action::Dial { .. } | Action::Refused { .. } => {}
            }
            out.push(action);
        }
    }

    fn tell_mesh(&mut self, now: Now, input: mesh::Input, out: &mut Vec<Action>) {
        for action in self.mesh.handle_input(now, input) {
            match self.streams.carry_out(action) {
                Some(mesh::Action::Deliver { event, .. }) => {
                    self.events.push((now.monotonic, event.id()));
                }
                Some(mesh::Action::Admit { request, event_id, json, .. }) => {
                    let known = self.published.borrow().get(&event_id).cloned();
                    let known = known.filter(|event| event.as_json().as_bytes() == json);
                    let verdict = known.map_or_else(|| VerifiedEvent::from_json(json), Ok).into();
                    self.tell_mesh(now, mesh::Input::Verdict { request, verdict }, out);
                }
                Some(mesh::Action::Misbehaved { peer, .. }) => {
                    let observation = self.mesh.observation(peer).unwrap_or_default();
                    self.tell_overlay(now, Input::Misbehaved { peer, observation }, out);
                }
                _ => {}
            }
        }
    }
}
