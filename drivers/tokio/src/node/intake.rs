//! The way from the sockets to the provider, on which other threads verify the events.

use std::collections::HashSet;
use std::future::pending;
use std::num::NonZeroUsize;

use nostr_sansio::net::HasMesh;
use nostr_sansio::provider::{Input, LinkEvent, Provider};
use nostr_sansio::wire::nip01::Peek;
use nostr_sansio::{EventId, RequestId, mesh};

use super::sources::Sources;
use crate::verifiers::Verifiers;

/// An input, and one to go before it.
pub(super) type Inputs = (Option<Input>, Input);

pub(super) struct Intake {
    /// `None` where there is one thread.
    verifiers: Option<Verifiers<Waiting>>,
    /// The mesh's, which wait apart so that a busy mesh keeps no other socket from being read.
    admits: Option<Verifiers<RequestId>>,
    /// The events that are being verified, so that another relay's copy is not.
    ids: HashSet<EventId>,
}

#[expect(clippy::large_enum_variant, reason = "few wait at once")]
enum Waiting {
    Message(EventId, Input),
    /// They only keep their place.
    Plain(Inputs),
}

impl Intake {
    pub(super) fn new(threads: Option<NonZeroUsize>) -> Self {
        Self {
            verifiers: threads.map(Verifiers::new),
            admits: threads.map(Verifiers::new),
            ids: HashSet::new(),
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.verifiers.as_ref().is_some_and(Verifiers::is_full)
    }

    /// Takes what a relay's or a client's socket has done, and gives it back unless it has to wait.
    pub(super) fn take(
        &mut self,
        input: Input,
        provider: &Provider,
        sources: &Sources,
    ) -> Option<Inputs> {
        let (message, client) = match &input {
            Input::Server(LinkEvent::Received { link, message }) => (message.clone(), Some(*link)),
            Input::Client(LinkEvent::Received { message, .. }) => (message.clone(), None),
            // To hear these late would overfill a queue.
            Input::Server(LinkEvent::Congested { .. } | LinkEvent::Drained { .. }) => {
                return Some((None, input));
            }
            _ => return self.keep_in_order((None, input), 0),
        };
        let Some(Peek { id, json, .. }) = Peek::of(&message) else {
            return self.keep_in_order((None, input), message.len());
        };
        // A relay is not asked for what the database holds.
        if let Some(event) = client.and_then(|_| sources.held(&id)) {
            let held = Input::Server(LinkEvent::Verified { event });
            return self.keep_in_order((Some(held), input), message.len());
        }
        if let Some(verifiers) = &mut self.verifiers
            && provider.would_check(&id, client, verifiers.len())
            && self.ids.insert(id)
        {
            let json = Some(message.slice_ref(json));
            verifiers.submit(Waiting::Message(id, input), message.len(), json);
            return None;
        }
        self.keep_in_order((None, input), message.len())
    }

    fn keep_in_order(&mut self, inputs: Inputs, bytes: usize) -> Option<Inputs> {
        let Some(verifiers) = self.verifiers.as_mut().filter(|it| it.len() > 0) else {
            return Some(inputs);
        };
        verifiers.submit(Waiting::Plain(inputs), bytes, None);
        None
    }

    /// Takes the mesh's `Admit`, and answers it unless it has to wait.
    pub(super) fn admit(&mut self, request: RequestId, event: mesh::Payload) -> Option<Input> {
        match (&mut self.admits, event) {
            (Some(admits), mesh::Payload::Unverified { json, .. }) => {
                admits.submit(request, json.len(), Some(json));
                None
            }
            (_, event) => Some(verdict(request, event.verify().into())),
        }
    }

    /// It is safe to cancel.
    pub(super) async fn next(&mut self) -> Inputs {
        let (Some(verifiers), Some(admits)) = (&mut self.verifiers, &mut self.admits) else {
            return pending().await;
        };
        let next = tokio::select! {
            next = verifiers.next() => next,
            (request, Some(checked)) = admits.next() => return (None, verdict(request, checked.into())),
        };
        match next {
            (Waiting::Plain(inputs), _) => inputs,
            (Waiting::Message(id, input), checked) => {
                self.ids.remove(&id);
                // The provider finds out for itself what is wrong with any other.
                let verified =
                    checked.and_then(Result::ok).map(|event| LinkEvent::Verified { event });
                let side =
                    if matches!(input, Input::Server(_)) { Input::Server } else { Input::Client };
                (verified.map(side), input)
            }
        }
    }
}

fn verdict(request: RequestId, verdict: mesh::Verdict) -> Input {
    Provider::mesh_input(mesh::Input::Verdict { request, verdict })
}
