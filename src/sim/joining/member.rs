//! What runs inside a node's `Net`: a bare mesh or a whole provider, with what it has seen.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::rc::Rc;
use alloc::vec;
use alloc::vec::Vec;
use core::cell::RefCell;

use nostr::event::EventId;
use nostr::filter::Filter;
use nostr::key::PublicKey;

use crate::event::VerifiedEvent;
use crate::id::RequestId;
use crate::machine::Machine;
use crate::membership::Carry;
use crate::mesh::{self, Action, Admission, Mesh, Payload, Verdict};
use crate::net::HasMesh;
use crate::provider::{self, Provider};
use crate::router::Query;
use crate::seed::Seed;
use crate::time::{Instant, Now};
use crate::wire::compact::{self, Parsed};

/// A record's length, and a Noise message's length, type and tag, as if no two records shared one.
const FRAMING_BYTES: usize = 4 + 2 + 1 + 16;

/// Every event of the run. A copy with the very same bytes needs no second signature check.
pub(super) type Published = Rc<RefCell<BTreeMap<EventId, VerifiedEvent>>>;

/// How a host's node is set up at every start.
#[derive(Clone)]
pub(super) struct Role {
    pub(super) carry: Carry,
    pub(super) filters: Vec<Filter>,
    pub(super) misbehaviour: Option<Misbehaviour>,
}

impl Default for Role {
    fn default() -> Self {
        Self { carry: Carry::All, filters: vec![Filter::new()], misbehaviour: None }
    }
}

/// A hostile node keeps its links and declares its lanes as any other does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Misbehaviour {
    /// It fetches every event, and passes none on.
    Drop,
    /// It offers every event, and serves none.
    Withhold,
    /// It drops the events of a quarter of the authors, the same for every censor.
    Censor,
}

impl Misbehaviour {
    fn drops(self, author: &PublicKey) -> bool {
        self == Self::Drop || self == Self::Censor && author.as_bytes()[31].is_multiple_of(4)
    }
}

/// What a node has received and sent. The bytes are those of compact records, which move events.
#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub(super) payloads: usize,
    pub(super) delivered: usize,
    pub(super) delivered_bytes: usize,
    pub(super) bytes_in: usize,
    pub(super) bytes_out: usize,
}

pub(super) enum Input {
    /// A `Publish` is the application's, whichever machine there is.
    Mesh(mesh::Input),
    StartCounting,
}

enum Inner {
    Mesh(Box<Mesh>),
    Provider(Box<Provider>),
}

pub(super) struct Member {
    inner: Inner,
    published: Published,
    misbehaviour: Option<Misbehaviour>,
    pub(super) started: Instant,
    /// What it has published or been delivered, and when.
    pub(super) events: Vec<(Instant, EventId)>,
    pub(super) uncovered: BTreeSet<Option<RequestId>>,
    pub(super) counts: Counts,
}

impl Member {
    pub(super) fn bare_mesh(role: Role, seed: Seed, published: Published, now: Now) -> Self {
        let Role { filters, misbehaviour, .. } = role;
        let admission = Admission::Delegated;
        let mut config = mesh::Config { admission, filters, ..Default::default() };
        if misbehaviour == Some(Misbehaviour::Withhold) {
            config.max_leases = 0;
        }
        let mesh = Mesh::new(config, seed).expect("it is valid");
        Self { misbehaviour, ..Self::new(Inner::Mesh(mesh.into()), published, now) }
    }

    /// It has the defaults of a node that joins, and one subscription to everything.
    pub(super) fn provider(seed: Seed, published: Published, now: Now) -> Self {
        let config = provider::Config { mesh: Some(Default::default()), ..Default::default() };
        let mut provider = Provider::new(config, seed).expect("it is valid");
        let query = Query::new([Filter::new()]);
        // With no link and no event yet, nothing comes of it that a driver would carry out.
        _ = provider.handle_input(now, provider::Input::Subscribe { request: RequestId(0), query });
        Self::new(Inner::Provider(provider.into()), published, now)
    }

    fn new(inner: Inner, published: Published, now: Now) -> Self {
        let (misbehaviour, events, uncovered, counts) = Default::default();
        Self { inner, published, misbehaviour, started: now.monotonic, events, uncovered, counts }
    }

    fn tell(&mut self, now: Now, input: mesh::Input, out: &mut Vec<Action>) {
        let (mut actions, mut verdicts) = (Vec::new(), Vec::new());
        match &mut self.inner {
            Inner::Mesh(mesh) => mesh.handle_input_into(now, input, &mut actions),
            Inner::Provider(provider) => {
                let input = match input {
                    mesh::Input::Publish { request, event } => {
                        provider::Input::publish(request, event)
                    }
                    input => Provider::mesh_input(input),
                };
                for action in provider.handle_input(now, input) {
                    match action {
                        provider::Action::Mesh(action) => actions.push(action),
                        provider::Action::Deliver { event, .. } => self.on_delivered(now, &event),
                        _ => {}
                    }
                }
            }
        }
        for action in actions {
            match action {
                Action::Send { ref record, .. } => {
                    if self.misbehaviour != Some(Misbehaviour::Withhold) || !is_payload(record) {
                        self.counts.bytes_out += event_bytes(record);
                        out.push(action);
                    }
                }
                Action::Deliver { event, .. } => self.on_delivered(now, &event),
                Action::Admit { request, event, .. } => {
                    verdicts.push(mesh::Input::Verdict { request, verdict: self.judge(event) });
                }
                Action::Coverage { request, is_covered: true } => {
                    self.uncovered.remove(&request);
                }
                Action::Coverage { request, .. } => _ = self.uncovered.insert(request),
                other => out.push(other),
            }
        }
        for verdict in verdicts {
            self.tell(now, verdict, out);
        }
    }

    fn on_delivered(&mut self, now: Now, event: &VerifiedEvent) {
        self.events.push((now.monotonic, event.id()));
        self.counts.delivered += 1;
        self.counts.delivered_bytes += event.size();
    }

    fn judge(&self, event: Payload) -> Verdict {
        if self.misbehaviour.is_some_and(|misbehaviour| misbehaviour.drops(&event.author())) {
            return Verdict::Dismissed;
        }
        match self.published.borrow().get(&event.id()) {
            Some(known) if known.as_json().as_bytes() == event.json() => {
                Verdict::Verified(known.clone())
            }
            _ => event.verify().into(),
        }
    }
}

impl Machine for Member {
    type Input = Input;
    type Action = Action;

    fn handle_input_into(&mut self, now: Now, input: Input, out: &mut Vec<Action>) {
        let Input::Mesh(input) = input else { return self.counts = Counts::default() };
        match &input {
            mesh::Input::Publish { event, .. } => {
                self.published.borrow_mut().insert(event.id(), event.clone());
                self.events.push((now.monotonic, event.id()));
            }
            mesh::Input::Record { record, .. } => {
                self.counts.payloads += usize::from(is_payload(record));
                self.counts.bytes_in += event_bytes(record);
            }
            _ => {}
        }
        self.tell(now, input, out);
    }

    fn next_deadline(&self) -> Option<Instant> {
        match &self.inner {
            Inner::Mesh(mesh) => mesh.next_deadline(),
            Inner::Provider(provider) => provider.next_deadline(),
        }
    }
}

impl HasMesh for Member {
    fn mesh(&self) -> Option<&Mesh> {
        match &self.inner {
            Inner::Mesh(mesh) => Some(mesh),
            Inner::Provider(provider) => provider.mesh(),
        }
    }

    fn mesh_input(input: mesh::Input) -> Input {
        Input::Mesh(input)
    }

    fn mesh_action(action: &Action) -> Option<&Action> {
        Some(action)
    }
}

fn is_payload(record: &[u8]) -> bool {
    let codec = compact::Codec::for_events_up_to(1 << 20);
    match compact::is_compact(record) {
        true => matches!(codec.parse(record), Ok(Parsed::Event(..) | Parsed::Push(..))),
        false => record.starts_with(br#"["EVENT""#),
    }
}

fn event_bytes(record: &[u8]) -> usize {
    if compact::is_compact(record) { record.len() + FRAMING_BYTES } else { 0 }
}
