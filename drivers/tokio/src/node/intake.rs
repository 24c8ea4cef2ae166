//! The way from the sockets to the provider, on which other threads verify the events.

use std::collections::HashSet;
use std::future::pending;
use std::num::NonZeroUsize;

use nostr_sansio::net::HasMesh;
use nostr_sansio::provider::{Input, LinkEvent, Provider};
use nostr_sansio::wire::nip01::Peek;
use nostr_sansio::{EventId, RequestId, VerifiedEvent, mesh};

use super::sources::Sources;
use crate::verifiers::Verifiers;

pub(super) struct Intake {
    /// `None` where there is one thread.
    queues: Option<Queues>,
}

struct Queues {
    sockets: Verifiers<Waiting>,
    /// The mesh's events wait apart, so that a busy mesh keeps no other socket from being read.
    mesh: Verifiers<RequestId>,
    /// The events that are being verified, so that another relay's copy is not.
    ids: HashSet<EventId>,
}

/// An input, with the ID of its event if that is being verified. Any other only keeps its place.
type Waiting = (Input, Option<EventId>);

impl Intake {
    pub(super) fn new(threads: Option<NonZeroUsize>) -> Self {
        let queues = |threads| Queues {
            sockets: Verifiers::for_sockets(threads),
            mesh: Verifiers::for_mesh(threads),
            ids: HashSet::new(),
        };
        Self { queues: threads.map(queues) }
    }

    pub(super) fn is_full(&self) -> bool {
        self.queues.as_ref().is_some_and(|queues| queues.sockets.is_full())
    }

    /// Takes what a relay's or a client's socket has done, and gives it back unless it has to wait.
    pub(super) fn take(
        &mut self,
        input: Input,
        provider: &Provider,
        sources: &Sources,
    ) -> Option<Input> {
        let (message, client) = match &input {
            Input::Server(LinkEvent::Received { link, message }) => (message.clone(), Some(*link)),
            Input::Client(LinkEvent::Received { message, .. }) => (message.clone(), None),
            // To hear these late would overfill a queue.
            Input::Server(LinkEvent::Congested { .. } | LinkEvent::Drained { .. }) => {
                return Some(input);
            }
            _ => return self.keep_in_order(input, 0),
        };
        let Some(Peek { id, json, .. }) = Peek::of(&message) else {
            return self.keep_in_order(input, message.len());
        };
        // A relay is not asked for what the database holds.
        if client.is_some()
            && let Some(event) = sources.held(&id)
        {
            return self.keep_in_order(with_verified(input, event), message.len());
        }
        if let Some(Queues { sockets, ids, .. }) = &mut self.queues
            && provider.would_check(&id, client, sockets.len())
            && ids.insert(id)
        {
            sockets.submit((input, Some(id)), message.len(), Some(message.slice_ref(json)));
            return None;
        }
        self.keep_in_order(input, message.len())
    }

    fn keep_in_order(&mut self, input: Input, bytes: usize) -> Option<Input> {
        match &mut self.queues {
            Some(Queues { sockets, .. }) if sockets.len() > 0 => {
                sockets.submit((input, None), bytes, None);
                None
            }
            _ => Some(input),
        }
    }

    /// Takes the mesh's `Admit`, and answers it unless it has to wait.
    pub(super) fn admit(&mut self, request: RequestId, event: mesh::Payload) -> Option<Input> {
        match (&mut self.queues, event) {
            (Some(queues), mesh::Payload::Unverified { json, .. }) => {
                queues.mesh.submit(request, json.len(), Some(json));
                None
            }
            (_, event) => Some(verdict(request, event.verify().into())),
        }
    }

    /// The next verdict for the mesh, if it is in.
    pub(super) fn ready_verdict(&mut self) -> Option<Input> {
        let (request, checked) = self.queues.as_mut()?.mesh.try_next()?;
        Some(verdict(request, checked?.into()))
    }

    /// It is safe to cancel.
    pub(super) async fn next(&mut self) -> Input {
        let Some(Queues { sockets, mesh, ids }) = &mut self.queues else { return pending().await };
        let ((input, id), checked) = tokio::select! {
            next = sockets.next() => next,
            (request, Some(checked)) = mesh.next() => return verdict(request, checked.into()),
        };
        if let Some(id) = id {
            ids.remove(&id);
        }
        match checked {
            Some(Ok(event)) => with_verified(input, event),
            // The provider finds out for itself what is wrong with it.
            Some(Err(_)) | None => input,
        }
    }
}

fn with_verified(input: Input, event: VerifiedEvent) -> Input {
    match input {
        Input::Server(LinkEvent::Received { link, message }) => {
            Input::Server(LinkEvent::Verified { link, message, event })
        }
        Input::Client(LinkEvent::Received { link, message }) => {
            Input::Client(LinkEvent::Verified { link, message, event })
        }
        other => other,
    }
}

fn verdict(request: RequestId, verdict: mesh::Verdict) -> Input {
    Provider::mesh_input(mesh::Input::Verdict { request, verdict })
}
